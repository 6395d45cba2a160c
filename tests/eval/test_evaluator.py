"""The reference evaluator against NumPy. It is the oracle for other tests, so it is held to independent answers."""

import textwrap

import ml_dtypes
import numpy as np
import pytest

import tilecc
from tilecc import reference

rng = np.random.default_rng(0)


def small(*shape, dtype="float32"):
    return rng.integers(-3, 4, shape).astype(getattr(ml_dtypes, dtype, dtype))


def counting(*shape, dtype="float32"):
    return np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)


def blank(*shape, dtype="float32"):
    return np.full(shape, -77).astype(dtype)


def same(got, want):
    np.testing.assert_array_equal(np.asarray(got).astype(np.float64), np.asarray(want).astype(np.float64))


def run(body, launch="1, threads=64", prelude="", **arrays):
    """Evaluates one kernel whose parameters are the keywords. Its block is `b`, its thread `t`, its first line 6."""
    parameters = ", ".join(f"{name}: T.Tensor({a.shape}, T.{a.dtype.name})" for name, a in arrays.items())
    heading = f"{prelude}\n@T.prim_func\ndef main({parameters}):\n    with T.Kernel({launch}) as b:\n"
    body = "t = T.get_thread_binding()\n" + textwrap.dedent(body).strip()
    reference.evaluate(reference.parse(heading + textwrap.indent(body, " " * 8), "kernel.tile"), *arrays.values())


# ---- Copies ----


def test_a_window_that_overhangs_reads_the_safe_value_and_writes_nothing_outside():
    a, out = counting(5, 6), blank(3, 7, dtype="float16")
    body = """
        s = T.alloc_shared((4, 4), T.float32)
        T.annotate_safe_value({A: 9})
        T.copy(A[3, 4], s)
        T.copy(s, Out[0, 4])
    """
    run(body, A=a, Out=out)
    same(out, np.hstack([blank(3, 4), [[23, 24, 9], [29, 30, 9], [9, 9, 9]]]))


def test_scalar_accesses_are_checked_in_each_dimension():
    a, out = counting(2, 3), blank(2, 4)
    run("for i, j in T.Parallel(3, 5):\n    Out[i, j] = A[i, j - 1 + b]", A=a, Out=out)
    same(out, [[0, 1, 2, 3], [0, 4, 5, 6]])


def test_a_copy_reads_all_before_it_writes():
    out = blank(8)
    run(
        "s = T.alloc_shared((8,), T.float32)\nT.copy(A, s)\nT.copy(s[0:6], s[2:8])\nT.copy(s, Out)",
        A=counting(8),
        Out=out,
    )
    same(out, [1, 2, 1, 2, 3, 4, 5, 6])


def test_a_view_shows_the_same_bytes():
    a, out = counting(2, 4), blank(4, 4, dtype="int16")
    run("s = T.alloc_shared((2, 4), T.float32)\nT.copy(A, s)\nT.copy(T.view(s, (4, 4), T.int16), Out)", A=a, Out=out)
    same(out, a.view(np.int16).reshape(4, 4))


def test_four_bit_elements_start_in_the_low_half():
    a, out = np.array([0x21, 0xF7], np.uint8), blank(4)
    run("s = T.alloc_shared((2,), T.uint8)\nT.copy(A, s)\nT.copy(T.view(s, (4,), T.float4_e2m1fn), Out)", A=a, Out=out)
    same(out, [0.5, 1, 6, -6])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_every_value_of_a_narrow_float_widens_exactly(dtype):
    element = np.dtype(getattr(ml_dtypes, dtype, dtype))
    a = np.arange(256**element.itemsize).astype(f"u{element.itemsize}").view(element)
    out = blank(a.size)
    run(f"for i in T.Parallel({a.size}):\n    Out[i] = A[i]", A=a, Out=out)
    with np.errstate(invalid="ignore"):
        same(out, a.astype(np.float32))


@pytest.mark.parametrize("stride, dilation, pad", [(1, 1, 1), (2, 1, 0), (1, 2, 2)])
def test_im2col(stride, dilation, pad):
    x = small(2, 7, 7, 8)
    side = (7 + 2 * pad - 2 * dilation - 1) // stride + 1
    out = blank(2 * side * side, 72)
    body = f"""
        s = T.alloc_shared((16, 8), T.float32)
        for k in T.serial(9):
            T.im2col(X, s, b, k, 3, {stride}, {dilation}, {pad})
            T.copy(s, Out[b * 16, k * 8])
    """
    run(body, f"{-(-len(out) // 16)}", X=x, Out=out)
    padded = np.pad(x, [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    taps = [
        padded[:, r * dilation :: stride, c * dilation :: stride][:, :side, :side] for r in range(3) for c in range(3)
    ]
    same(out, np.concatenate(taps, -1).reshape(out.shape))


# ---- Products, reductions and scans ----


@pytest.mark.parametrize("dtype, wide", [("float16", "float32"), ("int8", "int32")])
@pytest.mark.parametrize("transpose_a, transpose_b", [(False, False), (True, False), (False, True)])
def test_gemm(dtype, wide, transpose_a, transpose_b):
    a, b, c = small(5, 7, dtype=dtype), small(7, 11, dtype=dtype), small(5, 11, dtype=wide)
    want = c + 2 * a.astype(float) @ b.astype(float)
    a, b = (a.T.copy() if transpose_a else a), (b.T.copy() if transpose_b else b)
    body = f"""
        x = T.alloc_shared({a.shape}, T.{dtype})
        y = T.alloc_shared({b.shape}, T.{dtype})
        z = T.alloc_fragment((5, 11), T.{wide})
        T.copy(A, x)
        T.copy(B, y)
        for k in T.Pipelined(3, num_stages=2):
            T.gemm(x, y, z, {transpose_a}, {transpose_b}, clear_accum=k < 2)
        T.atomic_add(C, z)
    """
    run(body, A=a, B=b, C=c)
    same(c, want)


@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize(
    "op, combine", [("sum", np.add), ("max", np.maximum), ("min", np.minimum), ("absmax", np.maximum)]
)
def test_reduce_merges_with_the_old_value_once(dim, op, combine):
    a = small(3, 4, 5) * counting(3, 4, 5)
    want = combine(combine.reduce(np.abs(a) if op == "absmax" else a, dim), 2)
    out = blank(*want.shape)
    body = f"""
        x = T.alloc_fragment((3, 4, 5), T.float32)
        y = T.alloc_fragment({want.shape}, T.float32)
        T.copy(A, x)
        T.fill(y, 2)
        T.reduce_{op}(x, y, dim={dim}, clear=False)
        T.copy(y, Out)
    """
    run(body, A=a, Out=out)
    same(out, want)


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_changes_only_its_slice(dim, reverse):
    a, out = counting(6, 4), blank(6, 4)
    body = f"""
        s = T.alloc_shared((6, 4), T.float32)
        T.copy(A, s)
        T.cumsum(s[2:6, :], dim={dim}, reverse={reverse})
        T.copy(s, Out)
    """
    run(body, A=a, Out=out)
    same(out, np.vstack([a[:2], np.flip(np.flip(a[2:], dim).cumsum(dim), dim) if reverse else a[2:].cumsum(dim)]))


def test_a_reducer_counts_iterations_not_threads():
    a, out = counting(3, 5), blank(3)
    body = """
        total = T.alloc_fragment((3,), T.float32)
        pending = T.alloc_reducer((3,), T.float32, op="sum")
        T.reducer_init(pending)
        for i, j in T.Parallel(3, 5):
            T.reducer_update(pending[i], A[i, j])
        T.finalize_reducer(pending, total)
        T.copy(total, Out)
    """
    run(body, A=a, Out=out)
    same(out, a.sum(1))


# ---- Threads ----


def test_all_threads_read_before_any_writes():
    out = blank(64)
    run("s = T.alloc_shared((64,), T.float32)\ns[t] = t\ns[t] = s[63 - t]\nOut[t] = s[t]", Out=out)
    same(out, np.arange(64)[::-1])


def test_an_atomic_runs_on_every_thread_or_once_for_each_iteration():
    out = np.zeros(2, np.int32)
    run("T.atomic_add(Out[0], 1)\nfor i in T.Parallel(5):\n    T.atomic_add(Out[1], 1)", "3, threads=64", Out=out)
    same(out, [192, 15])


def test_threads_leave_loops_at_different_times():
    def expected(t):
        total = sum(i for i in range(t % 7) if i != 2 and not (t > 40 and i >= 4))
        while total < t:
            total += 5
        return -77 if t == 9 else total

    out = blank(64, dtype="int32")
    body = """
        total = T.alloc_var(T.int32)
        for i in T.serial(t % 7):
            if i == 2:
                continue
            elif t > 40 and i == 4:
                break
            total += i
        if t == 9:
            T.thread_return()
        while total < t:
            total += 5
        Out[t] = total
    """
    run(body, Out=out)
    same(out, [expected(t) for t in range(64)])


def test_each_thread_copies_into_its_own_local_buffer():
    a, out = counting(128), blank(64)
    run(
        "pair = T.alloc_local((2,), T.float32)\nT.copy(A[2 * t : 2 * t + 2], pair)\nOut[t] = pair[0] * pair[1]",
        A=a,
        Out=out,
    )
    same(out, a[::2] * a[1::2])


def test_shuffles():
    out, t = blank(3, 64, dtype="int32"), np.arange(64)
    run("Out[0, t] = T.shfl_xor(t, 5)\nOut[1, t] = T.shfl_down(t, 3)\nOut[2, t] = T.shfl_up(t, 1)", Out=out)
    same(out, [t ^ 5, np.where(t % 32 < 29, t + 3, t), np.where(t % 32, t - 1, t)])


def test_a_fragment_spread_over_blocks_is_one_tensor():
    a, sums, owners = counting(4, 64), np.zeros(4, np.float32), blank(4, 64, dtype="int32")
    body = """
        x = T.alloc_fragment((4, 64), T.float32)
        y = T.alloc_fragment((4,), T.float32)
        T.annotate_layout({x: T.shard((m.pair, 2), (m.lane, 2))})
        T.copy(A, x)
        T.reduce_sum(x, y, dim=1)
        T.atomic_add(Sums, y)
        for i, j in T.Parallel(4, 64):
            Owners[i, j] = T.if_then_else(x[i, j] > 0, m.pair * 100 + m.lane, 0)
    """
    run(body, "m", 'm = T.Mesh(cta={"pair": 2}, thread={"lane": 32})', A=a, Sums=sums, Owners=owners)
    same(sums, a.sum(1))
    same(owners, np.arange(4)[:, None] // 2 * 100 + np.arange(64) // 2)


# ---- Whole functions ----


def test_two_kernels_a_workspace_a_scalar_and_a_run_time_size():
    function = reference.parse("""
n = T.dynamic("n")
@T.prim_func
def main(A: T.Tensor((n,), T.float32), scale: T.float32, Out: T.StridedTensor((n,), (2,), T.float32)):
    W = T.alloc_global((n,), T.float32)
    with T.Kernel(n, threads=1) as i:
        W[i] = A[i] * scale
    with T.Kernel(n, threads=1) as i:
        Out[i] = W[n - 1 - i]
""")
    for n in (0, 5):
        out = blank(2 * n)
        reference.evaluate(function, counting(n), 1.5, out[::2])
        same(out.reshape(n, 2), np.stack([1.5 * counting(n)[::-1], blank(n)], 1))
    with pytest.raises(TypeError, match="A must be float32"):
        reference.evaluate(function, counting(5, dtype="int32"), 1.5, out[::2])


def test_an_on_chip_index_out_of_range_is_reported():
    with pytest.raises(tilecc.KernelError, match=r"kernel\.tile:7.*s\[63\] is out of range"):
        run("s = T.alloc_shared((63,), T.float32)\ns[t] = 1\nOut[0] = s[0]", Out=blank(1))


@pytest.mark.parametrize(
    "body, reason",
    [
        (
            "m = T.alloc_barrier(32)\nif t < 32:\n    T.barrier_wait(m, 0)\nelse:\n    T.barrier_arrive(m)",
            "its own threads",
        ),
        ("T.sync_grid()", "T.sync_grid"),
        ("for i in T.Parallel(8):\n    Out[i] = t", "which thread"),
    ],
)
def test_what_has_no_meaning_in_program_order_is_refused(body, reason):
    with pytest.raises(tilecc.CompileError, match=f"cannot run 'main'.*{reason}"):
        run(body, Out=blank(8))
