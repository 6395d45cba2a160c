"""The scheduler's ladder: each rung gives the loop's sequential result, and the report says which was taken."""

import pathlib
import runpy

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, decisions, distinct, launch, product, run, same, small

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"
gemm_example = runpy.run_path(str(EXAMPLES / "gemm.py"))
gemm, tiling_for = gemm_example["gemm"], gemm_example["tiling_for"]
attention = runpy.run_path(str(EXAMPLES / "attention.py"))


def check_gemm(M, N, K, sizes=None, options=None, **schedule):
    a, b, c = small(M, K, dtype="float16"), small(K, N, dtype="float16"), blank(M, N)
    kernel = run(gemm(*(sizes or (M, N, K)), out_dtype="float32", **schedule), a, b, c, pass_configs=options)
    same(c, product(a, b))
    return kernel


@pytest.mark.parametrize(
    "options, says, instruction",
    [
        ({}, "a producer warpgroup", "setmaxnreg"),
        ({"disable_overlap": True}, "a producer warpgroup", "wgmma.wait_group.sync.aligned 0"),
        ({"disable_warp_specialization": True}, "ahead by TMA", "cp.async.bulk.tensor"),
        ({"disable_tma": True}, "a producer warpgroup", "cp.async.mbarrier.arrive"),
        ({"disable_tma": True, "disable_warp_specialization": True}, "ahead by cp.async", "cp.async.cg"),
        ({"disable_tma": True, "disable_async_copy": True}, "wgmma", "ld.global"),
        ({"disable_wgmma": True}, "mma.sync", "ldmatrix"),
    ],
)
def test_each_rung(options, says, instruction):
    kernel = check_gemm(136, 264, 328, options=options)
    assert says in decisions(kernel) and instruction in kernel.get_kernel_source()


def test_wide_accumulators_in_three_warpgroups_leave_no_room_for_a_producer():
    assert "no room" in decisions(check_gemm(192, 256, 192, tile=(192, 256, 64), threads=384, stages=3))


def test_stages_that_do_not_fit_are_given_up_and_reported():
    assert "fewer stages" in decisions(check_gemm(128, 256, 512, tile=(128, 256, 128), stages=4))


@pytest.mark.parametrize("off", [None, "disable_persistence", "disable_multicast"])
def test_many_tiles_persist_in_pairs_and_panels(off):
    kernel = check_gemm(1130, 1000, 136, options=off and {off: True}, tile=(64, 64, 128), stages=4, threads=128)
    assert ("persist" in decisions(kernel)) == (off != "disable_persistence")
    assert ("multicast::cluster" in kernel.get_kernel_source()) == (off != "disable_multicast")


@pytest.mark.parametrize("K, is_shared", [(4096, False), (4112, False), (4104, True)])
def test_rows_that_straddle_sectors_are_worth_sharing(K, is_shared):
    kernel = tilecc.compile(gemm(4096, 4096, K, transpose_b=True), target="sm_90a")
    assert ("multicast::cluster" in kernel.get_kernel_source()) == is_shared


@pytest.mark.parametrize("shape", [(1, 8, 8), (130, 520, 72), (300, 33, 65), (64, 64, 0)])
def test_every_size_known_only_at_run_time(shape):
    check_gemm(*shape, sizes=[T.dynamic(name) for name in "MNK"])


@pytest.mark.parametrize("length", [1, 128, 129, 500])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("off", [None, "disable_turns", "disable_overlap", "disable_loop_splitting"])
def test_attention_at_any_length(off, causal, length):
    q, k, v = np.random.default_rng(length).standard_normal((3, 1, 1, length, 64)).astype(np.float16)
    out = blank(1, 1, length, 64, dtype="float16")
    program = attention["attention"](1, 1, T.dynamic("length"), 64, causal)
    text = decisions(run(program, q, k, v, out, pass_configs=off and {off: True}))
    np.testing.assert_allclose(out, attention["reference"](q, k, v, causal), atol=3e-3)
    assert ("runs beside" in text) == (off != "disable_overlap")
    assert ("take turns" in text) == (off not in ("disable_overlap", "disable_turns"))
    assert ("hides something" in text) == (off != "disable_loop_splitting")


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize("width, keys, stages", [(128, 128, 2), (256, 64, 1)])
def test_attention_persists_and_the_next_queries_get_a_stage_if_it_fits(width, keys, stages, target):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 5, 200, width)).astype(np.float16)
    out = blank(1, 5, 200, width, dtype="float16")
    kernel = run(
        attention["attention"](1, T.dynamic("heads"), 200, width, tile=(128, keys)), q, k, v, out, target=target
    )
    np.testing.assert_allclose(out, attention["reference"](q, k, v, False), atol=3e-3)
    assert "persist" in decisions(kernel)
    assert [stages, 128, width] in [buffer["shape"] for buffer in kernel.plan["buffers"] if buffer["name"] == "q"]


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_a_persistent_block_changes_and_stores_a_tile_that_it_loaded(target):
    rows = T.dynamic("rows")

    @T.prim_func
    def main(
        A: T.Tensor((rows, 512), T.float16),
        B: T.Tensor((512, 64), T.float16),
        C: T.Tensor((rows, 64)),
        D: T.Tensor((rows, 64)),
    ):
        with T.Kernel(T.ceildiv(rows, 128), threads=128) as x:
            a = T.alloc_shared((128, 128), T.float16)
            b = T.alloc_shared((128, 64), T.float16)
            bias = T.alloc_shared((128, 64), T.float32)
            c = T.alloc_fragment((128, 64), T.float32)
            T.copy(C[x * 128, 0], bias)
            T.clear(c)
            for k in T.Pipelined(4, num_stages=3):
                T.copy(A[x * 128, k * 128], a)
                T.copy(B[k * 128, 0], b)
                T.gemm(a, b, c)
            for i, j in T.Parallel(128, 64):
                bias[i, j] += c[i, j]
            T.copy(bias, D[x * 128, 0])

    a, b = small(1300, 512, dtype="float16"), small(512, 64, dtype="float16")
    c, d = distinct(1300, 64), blank(1300, 64)
    assert "persist" in decisions(run(main, a, b, c, d, target=target))
    same(d, product(a, b) + c)


@pytest.mark.parametrize("target", ["sm_80", "sm_86", "sm_89", "sm_120"])
def test_attention_without_wgmma(target):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 200, 64)).astype(np.float16)
    out = blank(1, 2, 200, 64, dtype="float16")
    run(attention["attention"](1, 2, 200, 64, True, tile=(64, 64), threads=128), q, k, v, out, target=target)
    np.testing.assert_allclose(out, attention["reference"](q, k, v, True), atol=3e-3)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_loads_under_a_branch_with_a_trip_count_and_addresses_from_memory(target):
    @T.prim_func
    def main(
        A: T.Tensor((64, 512), T.float16),
        B: T.Tensor((512, 64), T.float16),
        Order: T.Tensor((2, 9), T.int32),
        C: T.Tensor((2, 64, 64), T.float32),
    ):
        with T.Kernel(2, threads=128) as x:
            a = T.alloc_shared((64, 64), T.float16)
            b = T.alloc_shared((64, 64), T.float16)
            c = T.alloc_fragment((64, 64), T.float32)
            T.clear(c)
            for k in T.Pipelined(Order[x, 8], num_stages=3):
                which = Order[x, k]
                if which >= 0:
                    T.copy(A[0, which * 64], a)
                    T.copy(B[which * 64, 0], b)
                    T.gemm(a, b, c)
            T.copy(c, C[x, :, :])

    a, b, c = small(64, 512, dtype="float16"), small(512, 64, dtype="float16"), blank(2, 64, 64)
    run(main, a, b, np.array([[5, -1, 0, 7, -1, 2, 2, 1, 7], [0] * 9], np.int32), c, target=target)
    same(c[0], sum(product(a[:, 64 * k :][:, :64], b[64 * k :][:64]) for k in (5, 0, 7, 2, 2)))
    same(c[1], np.zeros((64, 64)))


def running_sum(same_tensor):
    @T.prim_func
    def main(A: T.Tensor((9, 256), T.int32), B: T.Tensor((9, 256), T.int32)):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((256,), T.int32)
            for k in T.Pipelined(8, num_stages=3):
                T.copy(A[k, :], s)
                for i in T.Parallel(256):
                    (A if same_tensor else B)[k + 1, i] = s[255 - i] + 1

    return main


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("how", ["one parameter", "two parameters"])
def test_a_load_stays_behind_the_store_that_it_reads(how, target):
    a = distinct(9, 256, dtype="int32")
    want = a.copy()
    for k in range(8):
        want[k + 1] = want[k, ::-1] + 1
    kernel = tilecc.compile(running_sum(how == "one parameter"), target=target)
    launch(kernel, a, blank(9, 256, dtype="int32") if how == "one parameter" else a, target=target)
    same(a, want)


def test_buffers_whose_lifetimes_do_not_meet_share_memory():
    @T.prim_func
    def main(A: T.Tensor((3, 16384), T.float32), B: T.Tensor((3, 16384), T.float32)):
        with T.Kernel(1, threads=256):
            for n in (0, 1, 2):
                s = T.alloc_shared((16384,), T.float32)
                T.copy(A[n, :], s)
                for i in T.Parallel(16384):
                    B[n, i] = s[16383 - i]

    a, b = distinct(3, 16384), blank(3, 16384)
    assert run(main, a, b).plan["shared_bytes"] < 65536 + 64
    same(b, a[:, ::-1])


@pytest.mark.parametrize("trips", [0, 3])
def test_a_clear_at_the_end_of_each_trip_folds_into_the_next_product(trips):
    @T.prim_func
    def main(A: T.Tensor((64, 64), T.float16), Out: T.Tensor((2, 64, 64), T.float32), count: T.int32):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 64), T.float16)
            part = T.alloc_fragment((64, 64), T.float32)
            total = T.alloc_fragment((64, 64), T.float32)
            T.copy(A, a)
            T.clear(part)
            T.clear(total)
            for k in T.serial(count):
                T.gemm(a, a, part)
                for i, j in T.Parallel(64, 64):
                    total[i, j] += part[i, j] * k
                T.clear(part)
            T.copy(total, Out[0, :, :])
            T.copy(part, Out[1, :, :])

    a, out = small(64, 64, dtype="float16"), blank(2, 64, 64)
    tilecc.compile(main, target="sm_90a")(a, out, trips)
    same(out, [product(a, a) * sum(range(trips)), np.zeros((64, 64))])


def test_a_product_that_leaves_warpgroups_idle_does_not_stay_in_flight():
    kernel = check_gemm(64, 64, 192, sizes=(64, 64, T.dynamic("K")), tile=(64, 64, 64), threads=384, stages=2)
    assert "in flight" not in decisions(kernel)


def reading_behind_bank_conflicts(trips):
    """Each read of the stage queues behind slow stores, and nothing needs its value before the stage is given back."""

    @T.prim_func
    def main(A: T.Tensor((trips, 512), T.int32), Out: T.Tensor((trips, 512), T.int32)):
        with T.Kernel(1, threads=512):
            s = T.alloc_shared((512,), T.int32)
            slow = T.alloc_shared((512 * 32,), T.int32)
            x = T.alloc_fragment((512,), T.int32)
            thread = T.get_thread_binding()
            for k in T.Pipelined(trips, num_stages=1):
                T.copy(A[k, :], s, prefer_instruction="tma")
                for n in T.unroll(4):
                    slow[thread * 32 + n * 8] = k
                T.copy(s, x)
                for i in T.Parallel(512):
                    Out[k, i] = x[i] + slow[i * 32 + k % 4 * 8]

    return main


@pytest.mark.parametrize("has_producer", [True, False])
def test_reads_are_fenced_before_tma_fills_their_stage_again(has_producer):
    a, out = distinct(64, 512, dtype="int32"), blank(64, 512, dtype="int32")
    options = {"disable_warp_specialization": not has_producer}
    kernel = run(reading_behind_bank_conflicts(64), a, out, pass_configs=options)
    same(out, a + np.arange(64)[:, None])
    assert ("a producer warp issues" in decisions(kernel)) == has_producer


def test_the_simulator_reports_a_read_that_is_not_fenced(edit_ptx):
    a, out = distinct(4, 512, dtype="int32"), blank(4, 512, dtype="int32")
    edit_ptx(reading_behind_bank_conflicts(4), "sm_90a", lambda ptx: ptx.replace("fence.proxy.async.shared::cta;", ""))
    with pytest.raises(tilecc.KernelError, match=r"no fence\.proxy\.async has followed since .* read it"):
        tilecc.compile(reading_behind_bank_conflicts(4), target="sm_90a")(a, out)


@pytest.mark.parametrize("M, N, columns", [(4096, 4096, 256), (5120, 5120, 224), (3072, 3072, 192), (512, 4096, 128)])
def test_the_tile_that_fills_the_last_round(M, N, columns):
    tiling = tiling_for(M, N)
    assert tiling["tile"] == (128, columns, 64)
    assert "fewer stages" not in decisions(check_gemm(136, 264, 328, **tiling))


def test_only_one_a_operand_in_registers_stays_in_flight_round_the_loop():
    """With both, ptxas remarks that it serialises the MMAs, which fails the test."""

    @T.prim_func
    def main(
        K: T.Tensor((2, 64, 64), "float16"),
        Q: T.Tensor((2, 256, 64), "float16"),
        Shift: T.Tensor((2, 256), "float32"),
        steps: T.int32,
        Out: T.Tensor((2, 64, 64), "float32"),
    ):
        with T.Kernel(1, threads=128):
            k, v, q, g = (T.alloc_shared((64, 64), "float16") for _ in range(4))
            s, p, dv, dk = (T.alloc_fragment((64, 64), "float32") for _ in range(4))
            s_cast, p_cast = (T.alloc_fragment((64, 64), "float16") for _ in range(2))
            first, second = (T.alloc_shared((64,), "float32") for _ in range(2))
            T.copy(K[0, :, :], k)
            T.copy(K[1, :, :], v)
            T.clear(dv)
            T.clear(dk)
            for step in T.Pipelined(steps, num_stages=3):
                T.copy(Q[0, step * 64 : step * 64 + 64, :], q)
                T.gemm(k, q, s, transpose_B=True, clear_accum=True)
                T.copy(Shift[0, step * 64 : step * 64 + 64], first)
                for i, j in T.Parallel(64, 64):
                    s[i, j] = T.exp2(T.min(T.abs(s[i, j] - first[j]), 2))
                T.copy(Q[1, step * 64 : step * 64 + 64, :], g)
                T.gemm(v, g, p, transpose_B=True, clear_accum=True)
                T.copy(s, s_cast)
                T.gemm(s_cast, g, dv)
                T.copy(Shift[1, step * 64 : step * 64 + 64], second)
                for i, j in T.Parallel(64, 64):
                    p_cast[i, j] = s[i, j] * (p[i, j] - second[j])
                T.gemm(p_cast, q, dk)
            T.copy(dv, Out[0, :, :])
            T.copy(dk, Out[1, :, :])

    k, q, out = small(2, 64, 64, dtype="float16"), small(2, 256, 64, dtype="float16"), blank(2, 64, 64)
    shift = small(2, 256)
    run(main, k, q, shift, 4, out)
    s = np.exp2(np.minimum(abs(product(k[0], q[0].T) - shift[0]), 2))
    same(out, [product(s, q[1]), product(s * (product(k[1], q[1].T) - shift[1]), q[0])])


@pytest.mark.parametrize(
    "size, tile, options, stages",
    [
        (128, (64, 64, 32), {}, 8),  # alone on its SM
        (128, (64, 64, 32), {"disable_extra_stages": True}, 2),
        (8192, (128, 128, 64), {}, 2),  # a third stage would cost the second block
    ],
)
def test_spare_shared_memory_becomes_stages(size, tile, options, stages):
    schedule = {"tile": tile, "stages": 2, "threads": 128}
    if size == 128:
        kernel = check_gemm(size, size, 1056, options=options, **schedule)
    else:
        kernel = tilecc.compile(gemm(size, size, size, **schedule), target="sm_90a")
    assert f": {stages} stages, about" in kernel.explain()


def test_loops_take_turns_only_while_named_barriers_are_left():
    loops = 9

    @T.prim_func
    def kernel(Q: T.Tensor((128, 64), "float16"), K: T.Tensor((256, 64), "float16"), C: T.Tensor((128, 64), "float32")):
        with T.Kernel(1, threads=256):
            q, k, v = (T.alloc_shared((rows, 64), "float16") for rows in (128, 64, 64))
            s, c = T.alloc_fragment((128, 64), "float32"), T.alloc_fragment((128, 64), "float32")
            p = T.alloc_fragment((128, 64), "float16")
            T.copy(Q, q)
            T.clear(c)
            for _ in [None] * loops:
                for step in T.Pipelined(4, num_stages=2):
                    T.copy(K[step * 64, 0], k)
                    T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                    for i, j in T.Parallel(128, 64):
                        p[i, j] = T.exp2(T.floor(T.max(T.min(s[i, j], 3), 0)))
                    T.copy(K[step * 64, 0], v)
                    T.gemm(p, v, c)
            T.copy(c, C)

    q, k, c = small(128, 64, dtype="float16"), small(256, 64, dtype="float16"), blank(128, 64)
    assert 0 < decisions(run(kernel, q, k, c)).count("take turns") < loops
    same(c, loops * product(2 ** np.clip(product(q, k.T), 0, 3), k))


def test_the_most_stages_run_in_the_simulator():
    @T.prim_func
    def kernel(A: T.Tensor((70, 128), "float32"), C: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=32):
            row, total = T.alloc_shared((128,), "float32"), T.alloc_fragment((128,), "float32")
            T.clear(total)
            for k in T.Pipelined(70, num_stages=64):
                T.copy(A[k, 0], row)
                for j in T.Parallel(128):
                    total[j] += row[127 - j] * k
            T.copy(total, C)

    a, c = small(70, 128), blank(128)
    assert "63 iterations ahead" in decisions(run(kernel, a, c, target="sm_80"))
    same(c, np.arange(70) @ a[:, ::-1])
