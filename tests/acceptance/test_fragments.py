"""Layout inference, reductions and scans: a valid program compiles and is right at any size and thread count."""

import numpy as np
import pytest

import tilecc.language as T
from harness import blank, distinct, product, run, same, small
from test_gemm import check as check_gemm


def reduction(shape, dim, op, threads, dtype="float32", clear=True):
    kept = shape[:dim] + shape[dim + 1 :]
    reduce = getattr(T, "reduce_" + op)

    @T.prim_func
    def main(A: T.Tensor(shape, dtype), Out: T.Tensor(kept, dtype)):
        with T.Kernel(1, threads=threads):
            a = T.alloc_fragment(shape, dtype)
            out = T.alloc_fragment(kept, dtype)
            T.copy(A, a)
            T.fill(out, 1000)
            reduce(a, out, dim=dim, clear=clear)
            T.copy(out, Out)

    return main


NUMPY = {"sum": np.sum, "max": np.max, "min": np.min, "absmax": lambda a, dim: np.abs(a).max(dim)}


@pytest.mark.parametrize("op", NUMPY)
@pytest.mark.parametrize(
    "shape, dim, threads",
    [
        ((1, 48), 1, 48),
        ((2, 8, 16), 1, 128),
        ((3, 192), 1, 128),
        ((5, 229), 1, 128),
        ((257, 3), 0, 96),
        ((4, 7), 1, 1024),
    ],
)
def test_reduce(shape, dim, threads, op):
    a = distinct(*shape) * np.where(small(*shape) < 0, -1, 1).astype(np.float32)
    want = NUMPY[op](a, dim)
    out = blank(*want.shape)
    run(reduction(shape, dim, op, threads), a, out)
    same(out, want)


def test_without_clear_the_old_value_counts_once():
    a, out = distinct(2, 512), blank(2)
    run(reduction((2, 512), 1, "sum", 256, clear=False), a, out)
    same(out, a.sum(1) + 1000)


def test_all_64_bits_cross_the_warp():
    a, out = distinct(2, 64, dtype="int64") * (2**33 + 1), blank(2, dtype="int64")
    run(reduction((2, 64), 1, "sum", 128, "int64"), a, out)
    np.testing.assert_array_equal(out, a.sum(1))


@pytest.mark.parametrize("rows, groups", [(2, 6), (16, 14)])
def test_groups_of_a_reshaped_fragment(rows, groups):
    @T.prim_func
    def main(A: T.Tensor((rows, groups * 32), T.float32), Out: T.Tensor((rows, groups * 32), T.float32)):
        with T.Kernel(1, threads=128):
            a = T.alloc_fragment((rows, groups * 32), T.float32)
            sums = T.alloc_fragment((rows, groups), T.float32)
            T.copy(A, a)
            T.reduce_sum(T.reshape(a, (rows, groups, 32)), sums, dim=2)
            for i, j in T.Parallel(rows, groups * 32):
                Out[i, j] = sums[i, j // 32] - a[i, j]

    a, out = distinct(rows, groups * 32), blank(rows, groups * 32)
    run(main, a, out)
    same(out, a.reshape(rows, groups, 32).sum(2).repeat(32, 1) - a)


def test_a_reducer_counts_iterations_not_threads():
    @T.prim_func
    def main(A: T.Tensor((8,), T.float32), Out: T.Tensor((1,), T.float32)):
        with T.Kernel(1, threads=128):
            a = T.alloc_fragment((8,), T.float32)
            total = T.alloc_fragment((1,), T.float32)
            pending = T.alloc_reducer((1,), T.float32, op="sum")
            T.copy(A, a)
            T.reducer_init(pending)
            for i in T.Parallel(8):
                T.reducer_update(pending[0], a[i])
            T.finalize_reducer(pending, total)
            T.copy(total, Out)

    out = blank(1)
    run(main, distinct(8), out)
    same(out, [36])


def test_an_atomic_in_a_replicated_loop_happens_once():
    @T.prim_func
    def main(A: T.Tensor((4, 256), T.float32), Out: T.Tensor((4,), T.float32)):
        with T.Kernel(1, threads=128):
            a = T.alloc_fragment((4, 256), T.float32)
            sums = T.alloc_fragment((4,), T.float32)
            T.copy(A, a)
            T.reduce_sum(a, sums, dim=1)
            for i in T.Parallel(4):
                sums[i] = sums[i] * 2
                T.atomic_add(Out[i], sums[i])

    a, out = distinct(4, 256), np.zeros(4, np.float32)
    run(main, a, out)
    same(out, 2 * a.sum(1))


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_changes_only_its_slice(dim, reverse):
    @T.prim_func
    def main(A: T.Tensor((128, 8), T.float32), Out: T.Tensor((128, 8), T.float32)):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((128, 8), T.float32)
            T.copy(A, s)
            T.cumsum(s[64:128, :], dim=dim, reverse=reverse)
            T.copy(s, Out)

    a, out = distinct(128, 8), blank(128, 8)
    run(main, a, out)
    scanned = np.flip(np.flip(a[64:], dim).cumsum(dim), dim) if reverse else a[64:].cumsum(dim)
    same(out, np.concatenate([a[:64], scanned]))


def test_a_fragment_read_in_two_conflicting_orders():
    @T.prim_func
    def main(A: T.Tensor((64, 64), T.float32), Out: T.Tensor((64, 64), T.float32)):
        with T.Kernel(1, threads=128):
            a = T.alloc_fragment((64, 64), T.float32)
            T.copy(A, a)
            for i, j in T.Parallel(64, 64):
                Out[i, j] = a[i, j] + 2 * a[j, i]

    a, out = distinct(64, 64), blank(64, 64)
    run(main, a, out)
    same(out, a + 2 * a.T)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize(
    "tile, threads", [((64, 24, 64), 128), ((64, 64, 24), 128), ((64, 64, 80), 128), ((16, 104, 32), 384)]
)
def test_gemm_tiles_that_no_instruction_divides(tile, threads, target):
    check_gemm(tile[0], 2 * tile[1], 2 * tile[2], tile, threads=threads, stages=2, target=target)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_a_product_feeds_the_next_from_registers_and_a_sliced_operand(target):
    @T.prim_func
    def main(A: T.Tensor((64, 128), T.float16), B: T.Tensor((128, 128), T.float16), C: T.Tensor((64, 128), T.float32)):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 128), T.float16)
            b = T.alloc_shared((128, 128), T.float16)
            scores = T.alloc_fragment((64, 64), T.float32)
            narrow = T.alloc_fragment((64, 64), T.float16)
            c = T.alloc_fragment((64, 128), T.float32)
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b[64:128, :], scores, transpose_B=True, clear_accum=True)
            T.copy(scores, narrow)
            T.gemm(narrow, b[0:64, :], c, clear_accum=True)
            T.copy(c, C)

    a, b, c = small(64, 128, dtype="float16"), small(128, 128, dtype="float16"), blank(64, 128)
    run(main, a, b, c, target=target)
    same(c, product(product(a, b[64:].T), b[:64]))


def test_a_persistent_block_keeps_its_barriers_in_phase_across_tiles():
    @T.prim_func
    def main(A: T.Tensor((128, 96), T.float16), B: T.Tensor((96, 576), T.float16), C: T.Tensor((128, 576), T.float32)):
        with T.Kernel(4, threads=128) as block:
            a = T.alloc_shared((64, 32), T.float16)
            b = T.alloc_shared((32, 64), T.float16)
            c = T.alloc_fragment((64, 64), T.float32)
            for y, x in T.Persistent([2, 9], 4, block):
                T.clear(c)
                for k in T.Pipelined(3, num_stages=2):
                    T.copy(A[y * 64, k * 32], a)
                    T.copy(B[k * 32, x * 64], b)
                    T.gemm(a, b, c)
                T.copy(c, C[y * 64, x * 64])

    a, b, c = small(128, 96, dtype="float16"), small(96, 576, dtype="float16"), blank(128, 576)
    run(main, a, b, c)
    same(c, product(a, b))


@pytest.mark.compiler
def test_barriers_appear_around_a_shared_atomic():
    @T.prim_func
    def main(Out: T.Tensor((1024,), T.int32)):
        with T.Kernel(1, threads=1024):
            s = T.alloc_shared((1024,), T.int32)
            t = T.get_thread_binding()
            s[t ^ 1] = 0
            T.atomic_add(s[t], 1)
            Out[t] = s[t ^ 32]

    out = blank(1024, dtype="int32")
    run(main, out)
    same(out, np.ones(1024))
