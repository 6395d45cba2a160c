"""The operations of single threads and warps, compiled and run in the simulator."""

import numpy as np
import pytest
from snippets import build, counting, run, same, zeros

import tilecc

TARGET = "sm_90a"
LANES = np.arange(32)
VALUES = (LANES * 7 + 3) % 11


def per_lane(expression, dtype="int32", values=VALUES, result="int64"):
    out = zeros(len(values), dtype=result)
    x = zeros(len(values), dtype=dtype)
    x[:] = values
    run(TARGET, f"x = X[tx]\nOut[tx] = {expression}", f"1, threads={len(values)}", X=x, Out=out)
    return out


def bits(truths):
    return sum(1 << int(lane) for lane in np.flatnonzero(truths))


ACROSS_A_WARP = {
    "T.shfl_sync(x, 5)": VALUES[5],
    "T.shfl_sync(x, 1, width=8)": VALUES[LANES // 8 * 8 + 1],
    "T.shfl_xor(x, 3)": VALUES[LANES ^ 3],
    "T.shfl_up(x, 2)": VALUES[np.where(LANES < 2, LANES, LANES - 2)],
    "T.shfl_down(x, 2, 16)": VALUES[np.where(LANES % 16 > 13, LANES, LANES + 2)],
    "T.warp_reduce_sum(x)": VALUES.sum(),
    "T.warp_reduce_max(x)": 10,
    "T.warp_reduce_min(x + 1)": 1,
    "T.warp_reduce_bitor(x)": 15,
    "T.warp_reduce_bitand(x | 16)": 16,
    "T.any_sync(x == 10) + 2 * T.any_sync(x == 11)": 1,
    "T.all_sync(x < 10) + 2 * T.all_sync(x < 11)": 2,
    "T.ballot(x > 4)": bits(VALUES > 4),
    "T.activemask()": 2**32 - 1,
    "T.match_any_sync(x)": [bits(value == VALUES) for value in VALUES],
    "T.match_any_sync(T.int64(x) << 40)": [bits(value == VALUES) for value in VALUES],
    "T.match_all_sync(x // 11) - T.match_all_sync(x)": 2**32 - 1,
    "T.call_extern(T.uint32, '__match_any_sync', 0xFFFFFFFF, x)": [bits(value == VALUES) for value in VALUES],
    "T.call_extern(T.int32, '__shfl_xor_sync', 0xFFFFFFFF, x, 1)": VALUES[LANES ^ 1],
    "T.call_extern(T.int32, '__popc', x)": [bin(value).count("1") for value in VALUES],
    "T.shuffle_elect(0)": LANES == 0,
}


@pytest.mark.parametrize("expression", ACROSS_A_WARP)
def test_across_a_warp(expression):
    same(per_lane(expression), np.broadcast_to(ACROSS_A_WARP[expression], 32))


@pytest.mark.parametrize("dtype", ["int8", "float16", "float8_e4m3fn", "float32", "float64", "int64"])
def test_a_shuffle_carries_any_type(dtype):
    same(per_lane("T.shfl_xor(x, 1)", dtype, VALUES - 5, "float64"), VALUES[LANES ^ 1] - 5)


def test_votes_across_a_block():
    votes = "T.syncthreads_count(x < 70) * 100 + T.syncthreads_and(x < 95) * 10 + T.syncthreads_or(x == 95)"
    same(per_lane(votes, values=np.arange(96)), np.full(96, 7001))


def test_conversion_toward_zero():
    values = np.array([1 + 2**-10 - 2**-20, -1 - 2**-10 + 2**-20, 1e9, -np.inf, 2**-25 * 1.5, 0.5], np.float32)
    got = per_lane("T.call_extern(T.float16, '__float2half_rz', x)", "float32", values, "float16")
    same(got, [1, -1, 65504, -np.inf, 0, 0.5])


@pytest.mark.parametrize("name, dtype, step", [("half", "float16", 2**-10), ("bfloat16", "bfloat16", 2**-7)])
def test_a_conversion_toward_zero_is_one_instruction(name, dtype, step):
    x, out = np.array([1 + 1.9 * step, -1 - 0.9 * step], np.float32), np.zeros(2, np.float32)
    kernel = run(
        TARGET, f"Out[tx] = T.call_extern(T.{dtype}, '__float2{name}_rz', X[tx])", "1, threads=2", X=x, Out=out
    )
    assert "cvt.rz" in kernel.get_kernel_source() and "cvt.rn" not in kernel.get_kernel_source()
    same(out, [1 + step, -1])


@pytest.mark.parametrize(
    "name, want",
    [("add", 5 + 528), ("max", 32), ("min", 1), ("or", 63), ("and", 0), ("xor", 5 ^ 32)],
)
@pytest.mark.parametrize("place", ["Out[0]", "s[0]"])
def test_atomics(name, want, place):
    out = np.array([5], np.int32)
    body = f"s = T.alloc_shared((1,), T.int32)\nT.copy(Out, s)\nT.atomic_{name}({place}, tx + 1)\n"
    run(TARGET, body + ("T.copy(s, Out)" if place == "s[0]" else ""), Out=out)
    same(out, [want])


def test_an_atomic_gives_each_thread_its_own_ticket():
    count, out = zeros(1), zeros(32)
    run(TARGET, "Out[tx] = T.atomic_add(Count[0], 1, 'acq_rel', return_prev=True)", Count=count, Out=out)
    same(np.sort(out), LANES)


@pytest.mark.parametrize("dtype, width", [("float32", 4), ("float32", 2), ("float16", 2)])
def test_vector_atomics_skip_what_lies_outside(dtype, width):
    a, out = counting(32 * width, dtype=dtype), zeros(31 * width, dtype=dtype)
    run(TARGET, f"T.atomic_addx{width}(Out[tx * {width}], A[tx * {width}])", "2, threads=32", A=a, Out=out)
    same(out, 2 * a[:-width])


def test_a_flag_hands_data_from_one_block_to_another():
    data, flag, out = zeros(1), zeros(2), zeros(1)
    body = """
        if bx == 0:
            Data[0] = 42
            T.atomic_store(Flag[0], 1, "release")
            T.atomic_store(Flag[2], 1)
        else:
            while T.atomic_load(Flag[0], "acquire") == 0:
                pass
            Out[0] = Data[0]
    """
    run(TARGET, body, "2, threads=1", Data=data, Flag=flag, Out=out)
    same(out, [42])


@pytest.mark.parametrize("elements", [1, 2, 4])
def test_one_threads_asynchronous_copy_gives_zeros_where_it_is_off_or_outside(elements):
    a, out = counting(30, elements), counting(32, elements)
    body = f"""
        s = T.alloc_shared((32, {elements}), T.int32)
        T.ptx_cp_async(T.access_ptr(s[31 - tx, 0], "w"), T.access_ptr(A[tx, 0], "r"), {elements}, tx != 3)
        T.ptx_commit_group()
        T.ptx_wait_group(0)
        T.sync_threads()
        T.copy(s, Out)
    """
    run(TARGET, body, A=a, Out=out)
    same(out[::-1], np.pad(a, [(0, 2), (0, 0)]) * (LANES != 3)[:, None])


def test_named_barriers_may_have_any_number():
    out = zeros(64)
    body = """
        s = T.alloc_shared((64,), T.int32)
        s[tx] = tx
        T.sync_threads(100, 64)
        Out[tx] = s[63 - tx]
    """
    run(TARGET, body, "1, threads=64", Out=out)
    same(out, np.arange(64)[::-1])


@pytest.mark.parametrize("target, present", [("sm_80", False), ("sm_90a", True)])
def test_dependent_launch_is_emitted_where_it_exists(target, present):
    out = zeros(32)
    ptx = run(target, "T.pdl_sync()\nOut[tx] = 1\nT.pdl_trigger()", Out=out).get_kernel_source()
    assert ("griddepcontrol.wait" in ptx) == ("griddepcontrol.launch_dependents" in ptx) == present
    same(out, np.ones(32))


def test_dp4a_any_of_and_all_of():
    a, out = np.array([[1, -2, 3, 127], [5, 6, 0, -128]], np.int8), np.array([10, 0, 0], np.int32)
    body = """
        T.dp4a(A[0, 0], A[1, 0], Out[0])
        Out[1] = T.all_of(A[0, :]) * 2 + T.all_of(A)
        Out[2] = T.any_of(A[1, 2:3]) * 2 + T.any_of(A)
    """
    run(TARGET, body, "1, threads=1", A=a, Out=out)
    same(out, [10 + 5 - 12 - 127 * 128, 2, 1])


@pytest.mark.parametrize("machine", ["evaluator", TARGET])
def test_random_words_are_philox(machine):
    out = zeros(2, 4, dtype="uint32")
    body = """
        T.rng_init(0, 0)
        for i in range(4):
            Out[0, i] = T.rng_rand()
        T.rng_init(0, 0, off=2)
        Out[1, 0] = T.rng_rand()
    """
    run(machine, body, "1, threads=1", Out=out)
    same(out, [[0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8], [0xBC57AC4C, 0, 0, 0]])  # the published test vector


def test_a_stream_is_the_one_that_curand_gives():
    out = zeros(8, dtype="float64")
    body = """
        T.rng_init(0x123456789AB, 0x500000007, 6)
        for i in range(3):
            Out[i] = T.rng_rand()
        Out[3] = T.rng_rand_float()
        Out[4] = T.rng_rand_float(64)
        for i in range(3):
            Out[5 + i] = T.rng_rand_float(dist="normal")
    """
    run(TARGET, body, "1, threads=1", Out=out)
    same(out[:5], [3388801205, 2371357537, 2271489319, np.float32(0.942408144), 0.75907785096205771])
    np.testing.assert_allclose(out[5:], [0.469952464, -0.784627736, -1.97736073], rtol=1e-6)


@pytest.mark.parametrize("dist, mean, deviation", [("uniform", 0.5, 12**-0.5), ("normal", 0, 1)])
def test_random_numbers_have_their_distribution(dist, mean, deviation):
    out = zeros(128, 16, dtype="float32")
    body = f"T.rng_init(7)\nfor i in range(16):\n    Out[tx, i] = T.rng_rand_float(dist='{dist}')"
    run(TARGET, body, "1, threads=128", Out=out)
    assert len(np.unique(out)) > 2040
    np.testing.assert_allclose([out.mean(), out.std()], [mean, deviation], atol=0.08 * deviation)


def test_print(capfd):
    body = """
        f = T.alloc_fragment((2,), T.float16)
        T.copy(A, f)
        T.print(f)
        T.print(A[1:2], "{tail}")
        if tx == 5:
            big = T.int64(A[1]) << 40
            T.print(big)
            T.print(msg="done")
    """
    kernel = run(TARGET, body, A=np.array([-1.5, 2], np.float32))
    assert sorted(capfd.readouterr().out.splitlines()) == [
        "block 0, thread 5: big = 2199023255552",
        "block 0, thread 5: done",
        "block 0: f[0] = -1.5",
        "block 0: f[1] = 2",
        "block 0: {tail}[1] = 2",
    ]
    assert "vprintf" not in kernel.get_kernel_source()


@pytest.mark.parametrize(
    "statement, says", [("T.device_assert(A[bx, tx] < 64, 'too big')", "too big"), ("assert A[bx, tx] < 64", "< 64")]
)
def test_a_failed_assertion_names_its_line_block_and_thread(statement, says):
    run(TARGET, statement, "2, threads=32", A=counting(2, 32) - 1)
    with pytest.raises(tilecc.KernelError, match=rf"snippet\.tile:6.*block 1, thread 31: .*{says}") as caught:
        run(TARGET, statement, "2, threads=32", A=counting(2, 32))
    assert caught.value.kind == "assert"


def test_an_assertion_before_the_kernel_checks_its_arguments():
    out = zeros(1)
    with pytest.raises(tilecc.KernelError, match="n must be even"):
        run(TARGET, "Out[0] = 1", before="assert n % 2 == 0, 'n must be even'", Out=out, n=3)
    same(out, [0])


@pytest.mark.parametrize("machine", ["evaluator", TARGET])
@pytest.mark.parametrize("half", ["float16", "bfloat16", "float32"])
def test_pairs(machine, half):
    a, out = zeros(4, dtype=half), zeros(5, dtype=half)
    a[:] = [-3, 2, 1, -5]
    body = f"""
        pairs = T.alloc_local((2,), T.{half}x2)
        x = T.{half}x2(A[0], A[1])
        y = T.alloc_var(T.{half}x2, init=T.{half}x2(A[2], A[3]))
        pairs[0] = T.max2(T.abs2(x), T.abs2(y))
        pairs[1] = T.fma2(x, y, T.sub2(x, y))
        T.copy(T.view(pairs, (4,), T.{half}), Out[0:4])
        Out[4] = T.extract_lane(T.mul2(pairs[0], x), 1)
    """
    run(machine, body, "1, threads=1", A=a, Out=out)
    same(out, [3, 5, -7, -3, 10])


@pytest.mark.parametrize("threads, dim", [((8, 4), 0), ((2, 16), 1), ((5, 12), 0), ((4, 32), 1)])
def test_a_reduction_across_one_thread_index(threads, dim):
    a, out = counting(*threads), zeros(*threads)
    body = f"""
        index = T.get_thread_bindings()
        with T.attr(T.comm_reducer(lambda x, y: x + y, [0]), "reduce_scope", 0):
            T.tvm_thread_allreduce(1, A[index[0], index[1]], True, Out[index[0], index[1]], index[{dim}])
    """
    run(TARGET, body, f"1, threads={threads}", A=a, Out=out)
    same(out, np.broadcast_to(a.sum(dim, keepdims=True), threads))


def test_a_grid_barrier_can_be_passed_again_and_again():
    data = zeros(2, 3, 64)
    body = """
        for k in range(4):
            Data[k % 2, bx, tx] = Data[1 - k % 2, (bx + 1) % 3, 63 - tx] + bx * 64 + tx
            T.sync_grid()
    """
    run(TARGET, body, "3, threads=64", Data=data)
    want = np.zeros((3, 64))
    for _ in range(4):
        want = np.roll(want, -1, 0)[:, ::-1] + np.arange(192).reshape(3, 64)
    same(data[1], want)


def test_cluster_launch_control_fences_its_answer_before_it_is_written_again():
    body = """
        answer = T.alloc_shared((4,), T.uint32)
        landed = T.alloc_barrier(1)
        for turn in T.serial(Out[0]):
            if tx == 0:
                T.mbarrier_arrive_expect_tx(landed, 16)
                T.clc_try_cancel(answer, landed)
            T.mbarrier_wait_parity(landed, turn % 2)
            if T.clc_is_canceled(answer):
                Out[bx] = T.clc_get_first_ctaid_x(answer)
    """
    ptx = tilecc.compile(build(body, "Out: T.Tensor((4,), T.int32)", "4"), target="sm_100a").get_kernel_source()
    assert ptx.count("clusterlaunchcontrol.try_cancel") == 1 and ptx.count("clusterlaunchcontrol.query_cancel") == 2
    assert "fence.proxy.async" in ptx[ptx.rindex("query_cancel") :]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["asinh", "acosh", "atanh", "hypot"])
def test_derived_functions(name, dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.tiny, 1e-20, 1e-4, 0.3, 0.9, 1 - limits.epsneg, 1, 1 + limits.eps, 1.7, 40, 2e9, 1e25]
    x = np.array([*sizes, limits.max / 2, np.inf, np.nan], dtype)
    x = np.concatenate([x, -x])
    with np.errstate(all="ignore"):
        want = np.hypot(x, x * 0.75) if name == "hypot" else getattr(np, name.replace("a", "arc", 1))(x)
    got = per_lane("T.hypot(x, x * 0.75)" if name == "hypot" else f"T.{name}(x)", dtype, x, dtype)
    np.testing.assert_allclose(got, want, rtol=4 * limits.eps)


def test_operators_under_tvms_names():
    got = per_lane("T.Add(T.Mul(T.Div(T.Sub(x, 5), 2), 100), T.Mod(x - 5, 2)) + 10 * T.GE(x, 3) + T.Div(x, 0.5)")
    same(got, np.trunc((VALUES - 5) / 2) * 100 + np.fmod(VALUES - 5, 2) + 10 * (VALUES >= 3) + 2 * VALUES)


def test_a_block_knows_its_cluster():
    out = zeros(6)
    body = "Out[bx] = 100 * T.get_cluster_id() + 10 * T.get_cluster_extent() + T.get_cluster_size()"
    run(TARGET, body, "6, threads=1, cluster_dims=2", Out=out)
    same(out, np.arange(6) // 2 * 100 + 32)


def test_a_buffer_may_be_empty_if_it_is_never_used():
    out = zeros(32)
    run(TARGET, "s = T.alloc_shared((4, 0), T.int32)\nOut[tx] = tx", Out=out)
    same(out, LANES)
    with pytest.raises(tilecc.CompileError, match="'s' was allocated with no elements"):
        build("s = T.alloc_shared((4, 0), T.int32)\ns[0, 0] = 1")


def test_a_shuffle_with_its_mask_first():
    same(per_lane("T.shfl_sync(0xFFFFFFFF, x, 4)"), VALUES[[4] * 32])
    same(per_lane("T.shfl_sync(0xFFFFFFFF, x, 1, 8) + T.shfl_xor(0, offset=1)"), VALUES[LANES // 8 * 8 + 1])


@pytest.mark.parametrize("size", ["16", "bytes=16", "8"])
def test_an_asynchronous_copy_counts_elements_or_bytes(size):
    values, out = counting(32, 8, dtype="float16"), zeros(32, 8, dtype="float16")
    body = f"""
        s = T.alloc_shared((32, 8), T.float16)
        T.ptx_cp_async(T.access_ptr(s[tx, 0], "w"), T.access_ptr(A[tx, 0], "r"), {size})
        T.ptx_commit_group()
        T.ptx_wait_group(0)
        Out[tx, :] = s[tx, :]
    """
    run(TARGET, body, A=values, Out=out)
    same(out, values)


def test_barriers_by_number():
    out = zeros(2, 128)
    body = """
        s = T.alloc_shared((2, 128), T.int32)
        T.create_list_of_mbarrier(128, 128)
        for k in T.serial(2):
            with T.ws(1):
                s[k, tx - 128] = T.__ldg(A, 255 - tx) + k
                T.mbarrier_arrive(T.get_mbarrier(k))
            with T.ws(0):
                T.barrier_wait(k, 0)
                Out[k, tx] = s[k, tx]
    """
    run(TARGET, body, "1, threads=256", A=counting(128), Out=out)
    same(out, counting(128)[::-1] + np.arange(2)[:, None])


def test_a_fragment_serves_as_each_threads_variable():
    out, body = zeros(32), "f = T.alloc_fragment((1,), T.int32)\nf[0] = tx\nOut[tx] = f[0]"
    run(TARGET, body, Out=out)
    same(out, LANES)
    with pytest.raises(tilecc.CompileError, match="different values in one element of the fragment 'f'"):
        run("evaluator", body, Out=out)
