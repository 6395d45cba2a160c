"""Softmax that reads each row once: a block to a row, or a cluster to a long one."""

import numpy as np

import tilecc
import tilecc.language as T

LOG2_E = 1.4426950408889634


def softmax(rows, columns, dtype="bfloat16", threads=128):
    @T.prim_func
    def main(X: T.Tensor((rows, columns), dtype), Y: T.Tensor((rows, columns), dtype)):
        with T.Kernel(rows, threads=threads) as row:
            x = T.alloc_fragment((columns,), T.float32)
            top = T.alloc_fragment((1,), T.float32)
            total = T.alloc_fragment((1,), T.float32)
            T.copy(X[row, :], x)
            T.reduce_max(x, top, dim=0)
            for j in T.Parallel(columns):
                x[j] = T.exp2((x[j] - top[0]) * LOG2_E)
            T.reduce_sum(x, total, dim=0)
            for j in T.Parallel(columns):
                Y[row, j] = x[j] * (1 / total[0])

    return main


def softmax_on_mesh(rows, columns, dtype="bfloat16", blocks_per_row=8, threads=128):
    """Each block's part waits in shared memory. Working out exp twice costs less than the registers to keep it."""
    part = columns // blocks_per_row
    mesh = T.Mesh(cta={"row": rows}, cluster={"part": blocks_per_row}, thread={"t": threads})
    layout = T.shard(mesh.row, (mesh.part, part // (threads * 8), mesh.t, 8))

    @T.prim_func
    def main(X: T.Tensor((rows, columns), dtype), Y: T.Tensor((rows, columns), dtype)):
        with T.Kernel(mesh):
            x = T.alloc_shared((part,), dtype)
            y = T.alloc_fragment((rows, columns), T.float32)
            top = T.alloc_fragment((rows,), T.float32)
            total = T.alloc_fragment((rows,), T.float32)
            T.annotate_layout({y: layout})
            T.copy(X[mesh.row, mesh.part * part], x)
            for i, j in T.Parallel(rows, columns):
                y[i, j] = x[j % part]
            T.reduce_max(y, top, dim=1)
            for i, j in T.Parallel(rows, columns):
                y[i, j] = T.exp2((x[j % part] - top[i]) * LOG2_E)
            T.reduce_sum(y, total, dim=1)
            for i, j in T.Parallel(rows, columns):
                y[i, j] = T.exp2((x[j % part] - top[i]) * LOG2_E) * (1 / total[i])
            T.copy(y, Y)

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
