"""Branches inside parallel loops: a thread's iterations that agree on a condition stay a vector."""

import re

import numpy as np
import pytest

import tilecc.language as T
from harness import blank, distinct, product, run, same, small

ROWS = np.array([3, -1, 0, 7, 3, 9, -5, 1] * 8, np.int32)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_atomics_under_a_condition_on_the_row_are_paired(dtype):
    @T.prim_func
    def main(A: T.Tensor((64, 64), T.float16), Rows: T.Tensor((64,), T.int32), Out: T.Tensor((8, 64), dtype)):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 64), T.float16)
            c = T.alloc_fragment((64, 64), T.float32)
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                row = Rows[i]
                if (row > -1) & (row < 7):
                    T.atomic_add(Out[row, j], T.min(T.max(c[i, j], -3), 3))

    a, out, want = small(64, 64, dtype="float16"), np.zeros_like(blank(8, 64, dtype=dtype)), np.zeros((8, 64))
    ptx = run(main, a, ROWS, out).get_kernel_source()
    kept = (ROWS > -1) & (ROWS < 7)
    np.add.at(want, ROWS[kept], product(a, a).clip(-3, 3)[kept])
    same(out, want)
    updates = [line for line in ptx.splitlines() if "red.relaxed" in line]
    assert updates and all(".v2." in line or "16x2" in line for line in updates)


def test_both_arms_and_inner_loops_keep_their_vectors():
    @T.prim_func
    def main(A: T.Tensor((64, 64), T.float32), Rows: T.Tensor((64,), T.int32), Out: T.Tensor((2, 64, 64), T.float32)):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 64), T.float16)
            c = T.alloc_fragment((64, 64), T.float32)
            T.clear(a)
            T.gemm(a, a, c, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                if Rows[i] > 2:
                    for k in T.serial(Rows[i]):
                        c[i, j] += A[k, j]
                    Out[0, i, j] = c[i, j]
                else:
                    Out[1, i, j] = A[i, j]

    a, out, want = distinct(64, 64), blank(2, 64, 64), blank(2, 64, 64)
    ptx = run(main, a, ROWS, out).get_kernel_source()
    for i, row in enumerate(ROWS):
        want[int(row <= 2), i] = a[:row].sum(0) if row > 2 else a[i]
    same(out, want)
    assert "st.global.b32" not in ptx and "st.global.v2" in ptx


def test_neighbouring_branches_work_out_what_they_share_once():
    @T.prim_func
    def main(Rows: T.Tensor((64,), T.int32), Out: T.Tensor((4, 7), T.int32), size: T.int32):
        with T.Kernel(1, threads=7):
            for k in T.unroll(4):
                if Rows[k] >= 0:
                    Out[k, T.get_thread_binding()] = 100 // (size + T.get_thread_binding())

    out = blank(4, 7, dtype="int32")
    assert run(main, ROWS, out, 3).get_kernel_source().count("div.") == 1
    same(out, np.where(ROWS[:4, None] >= 0, 100 // np.arange(3, 10), blank(4, 7)))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("columns", [10, 9])
def test_a_lone_16_bit_sum_takes_its_neighbour_along_if_it_has_one(dtype, columns):
    @T.prim_func
    def main(Rows: T.Tensor((64,), T.int32), Out: T.Tensor((2, columns), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(64):
                T.atomic_add(Out[1, Rows[i] + 5], 1)

    out = -np.zeros_like(blank(2, columns, dtype=dtype))
    ptx = run(main, ROWS, out).get_kernel_source()
    counts = np.bincount(ROWS + 5)[:columns]
    same(out, [[0] * columns, counts])
    assert np.array_equal(np.signbit(out.astype(np.float32)[1]), counts == 0)
    assert ("16x2" in ptx) == (columns == 10)


def test_a_branch_that_no_trip_changes_is_taken_before_the_loop():
    @T.prim_func
    def main(X: T.Tensor((63, 63), T.float32), Y: T.Tensor((63, 63), T.float32)):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((63, 63), T.float32)
            T.copy(X, tile, prefer_instruction="cp_async")
            T.copy(tile, Y)

    x, y = distinct(63, 63), blank(63, 63)
    ptx = run(main, x, y).get_kernel_source()
    same(y, x)
    loops = re.findall(r"(\$L\d+):\n(.*?)\t@%p\d+ bra \1;", ptx, re.DOTALL)
    assert loops and not any("bra" in body for _, body in loops)


def test_a_register_that_a_branch_may_leave_unwritten_has_a_first_value_for_ptxas():
    @T.prim_func
    def main(Y: T.Tensor((2, 32), T.int32)):
        with T.Kernel(1, threads=32):
            thread, cubes = T.get_thread_binding(), T.alloc_local((2,), T.int32)
            for row in T.unroll(2):
                if thread < 20 + 8 * row:
                    cubes[row] = thread * thread * thread
                T.sync_threads()
                Y[row, thread] = T.if_then_else(thread < 20 + 8 * row, cubes[row], -1)

    y, threads = blank(2, 32, dtype="int32"), np.arange(32)
    ptx = run(main, y).get_kernel_source()
    same(y, [np.where(threads < limit, threads**3, -1) for limit in (20, 28)])
    assert ptx.count("// placeholder") == 2
