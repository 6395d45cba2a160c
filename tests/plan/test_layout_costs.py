"""Layouts that are chosen by what they cost, and accesses that stay wide at the edges of tiles."""

import re

import numpy as np

import tilecc.language as T
from harness import blank, distinct, run, same, small


def count(kernel, instruction):
    return len(re.findall(instruction, kernel.get_kernel_source()))


def test_a_gather_takes_its_vectors_along_the_data_and_not_the_indices():
    @T.prim_func
    def main(X: T.Tensor((96, 128), T.float16), Rows: T.Tensor((64,), T.int32), Out: T.Tensor((64, 128), T.float16)):
        with T.Kernel(1, threads=256):
            s = T.alloc_shared((64, 128), T.float16)
            for i, j in T.Parallel(64, 128):
                row = Rows[i]
                s[i, j] = X[row, j]
            T.copy(s, Out)

    x, out = distinct(96, 128, dtype="float16"), blank(64, 128, dtype="float16")
    rows = np.arange(64, dtype=np.int32) * 7 % 96
    kernel = run(main, x, rows, out)
    same(out, x[rows])
    assert not count(kernel, r"\.u16") and count(kernel, r"ld\.global\S*\.v4")


def test_scales_do_not_decide_how_weights_are_spread():
    @T.prim_func
    def main(Q: T.Tensor((128, 64), T.int8), Scale: T.Tensor((128,), T.float16), Out: T.Tensor((128, 64), T.float16)):
        with T.Kernel(1, threads=128):
            q, w = T.alloc_shared((128, 64), T.int8), T.alloc_shared((128, 64), T.float16)
            T.copy(Q, q)
            for i, j in T.Parallel(128, 64):
                w[i, j] = Scale[i] * T.float16(q[i, j])
            T.copy(w, Out)

    q, scale, out = small(128, 64, dtype="int8"), small(128, dtype="float16"), blank(128, 64, dtype="float16")
    kernel = run(main, q, scale, out)
    same(out, q * scale[:, None])
    assert not count(kernel, r"(ld|st)\.shared\.u(8|16)")


def test_a_thread_sums_a_column_of_shared_memory_by_itself():
    @T.prim_func
    def main(X: T.Tensor((16, 128), T.float32), Out: T.Tensor((128,), T.float32)):
        with T.Kernel(1, threads=128):
            s, total = T.alloc_shared((16, 128), T.float32), T.alloc_fragment((128,), T.float32)
            T.copy(X, s)
            T.reduce_sum(s, total, dim=0)
            T.copy(total, Out)

    x, out = small(16, 128), blank(128)
    kernel = run(main, x, out)
    same(out, x.sum(0))
    assert "reduction: in registers\n" in kernel.explain()
