"""RMSNorm that reads each row once: plainly, and over a mesh that can spread a row over a cluster."""

import numpy as np

import tilecc
import tilecc.language as T

EPSILON = 1e-6


def rms_norm(rows, columns, dtype="bfloat16", threads=128):
    @T.prim_func
    def main(X: T.Tensor((rows, columns), dtype), G: T.Tensor((columns,), dtype), Y: T.Tensor((rows, columns), dtype)):
        with T.Kernel(rows, threads=threads) as row:
            x = T.alloc_fragment((columns,), dtype)
            squares = T.alloc_fragment((columns,), T.float32)
            total = T.alloc_fragment((1,), T.float32)
            T.copy(X[row, :], x)
            for j in T.Parallel(columns):
                squares[j] = T.float32(x[j]) * T.float32(x[j])
            T.reduce_sum(squares, total, dim=0)
            scale = T.rsqrt(total[0] / columns + EPSILON)
            for j in T.Parallel(columns):
                Y[row, j] = x[j] * scale * G[j]

    return main


def rms_norm_on_mesh(rows, columns, dtype="bfloat16", blocks_per_row=1, threads=128):
    """With one block to a row this is a cta x thread mesh; with more, the sum also crosses distributed shared memory.

    Each block's part waits in shared memory, which holds more rows in flight than registers would.
    """
    part = columns // blocks_per_row
    mesh = T.Mesh(cta={"row": rows}, cluster={"part": blocks_per_row}, thread={"t": threads})
    layout = T.shard(mesh.row, (mesh.part, part // (threads * 8), mesh.t, 8))

    @T.prim_func
    def main(X: T.Tensor((rows, columns), dtype), G: T.Tensor((columns,), dtype), Y: T.Tensor((rows, columns), dtype)):
        with T.Kernel(mesh):
            x = T.alloc_shared((part,), dtype)
            y = T.alloc_fragment((rows, columns), T.float32)
            total = T.alloc_fragment((rows,), T.float32)
            T.annotate_layout({y: layout})
            T.copy(X[mesh.row, mesh.part * part], x)
            for i, j in T.Parallel(rows, columns):
                y[i, j] = T.float32(x[j % part]) * T.float32(x[j % part])
            T.reduce_sum(y, total, dim=1)
            for i, j in T.Parallel(rows, columns):
                y[i, j] = x[j % part] * T.rsqrt(total[i] / columns + EPSILON) * G[j]
            T.copy(y, Y)

    return main


def main():
    random = np.random.default_rng(0)
    x, g = random.standard_normal((3, 4096), np.float32), random.standard_normal(4096, np.float32)
    want = x / np.sqrt((x * x).mean(1, keepdims=True) + EPSILON) * g
    for program in (
        rms_norm(3, 4096, "float32"),
        rms_norm_on_mesh(3, 4096, "float32"),
        rms_norm_on_mesh(3, 4096, "float32", blocks_per_row=4),
    ):
        np.testing.assert_allclose(tilecc.compile(program, out_idx=-1)(x, g), want, rtol=1e-5)
    print("rms_norm matches NumPy")


if __name__ == "__main__":
    main()
