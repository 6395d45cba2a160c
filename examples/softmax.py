"""Softmax along rows that are read once and kept in registers: a block to a row, or a cluster to a long one."""

import numpy as np

import tilecc
import tilecc.language as T

LOG2_E = 1.4426950408889634


@T.macro
def normalize(x, top, total):
    """Turns x into exp(x - top), each row summing to 1."""
    rows, columns = x.shape
    T.reduce_max(x, top, dim=1)
    for i, j in T.Parallel(rows, columns):
        x[i, j] = T.exp2(x[i, j] * LOG2_E - top[i] * LOG2_E)
    T.reduce_sum(x, total, dim=1)
    for i, j in T.Parallel(rows, columns):
        x[i, j] *= 1 / total[i]


def softmax(rows, columns, dtype="bfloat16", threads=128):
    @T.prim_func
    def main(X: T.Tensor((rows, columns), dtype), Y: T.Tensor((rows, columns), dtype)):
        with T.Kernel(rows, threads=threads) as row:
            x = T.alloc_fragment((1, columns), T.float32)
            T.copy(X[row, 0], x)
            normalize(x, T.alloc_fragment((1,), T.float32), T.alloc_fragment((1,), T.float32))
            T.copy(x, Y[row, 0])

    return main


def softmax_on_mesh(rows, columns, dtype="bfloat16", blocks_per_row=8, threads=256):
    mesh = T.Mesh(cta={"row": rows}, cluster={"part": blocks_per_row}, thread={"t": threads})
    layout = T.shard(mesh.row, (mesh.part, columns // (blocks_per_row * threads * 8), mesh.t, 8))

    @T.prim_func
    def main(X: T.Tensor((rows, columns), dtype), Y: T.Tensor((rows, columns), dtype)):
        with T.Kernel(mesh):
            x = T.alloc_fragment((rows, columns), T.float32)
            T.annotate_layout({x: layout})
            T.copy(X, x)
            normalize(x, T.alloc_fragment((rows,), T.float32), T.alloc_fragment((rows,), T.float32))
            T.copy(x, Y)

    return main


def main():
    x = np.random.default_rng(0).standard_normal((3, 4096), np.float32) * 4
    want = np.exp(x - x.max(1, keepdims=True))
    want /= want.sum(1, keepdims=True)
    for program in (softmax(3, 4096, "float32"), softmax_on_mesh(3, 4096, "float32", blocks_per_row=2, threads=128)):
        np.testing.assert_allclose(tilecc.compile(program, out_idx=-1)(x), want, rtol=1e-4)
    print("softmax matches NumPy")


if __name__ == "__main__":
    main()
