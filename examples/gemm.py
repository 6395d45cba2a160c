"""C = A B, a tile at a time. On Hopper this plain loop becomes a persistent TMA and wgmma kernel."""

import math

import numpy as np

import tilecc
import tilecc.language as T

STAGES_BY_WIDTH = {256: 4, 224: 4, 192: 5, 160: 5, 128: 6}  # as many as Hopper's shared memory holds


def gemm(M, N, K, dtype="float16", out_dtype=None, tile=(128, 256, 64), stages=4, threads=256, transpose_b=False):
    rows, columns, depth = tile
    out_dtype = out_dtype or dtype

    @T.prim_func
    def main(
        A: T.Tensor((M, K), dtype),
        B: T.Tensor((N, K) if transpose_b else (K, N), dtype),
        C: T.Tensor((M, N), out_dtype),
    ):
        with T.Kernel(T.ceildiv(N, columns), T.ceildiv(M, rows), threads=threads) as (x, y):
            a = T.alloc_shared((rows, depth), dtype)
            b = T.alloc_shared((columns, depth) if transpose_b else (depth, columns), dtype)
            c = T.alloc_fragment((rows, columns), T.float32)
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, depth), num_stages=stages):
                T.copy(A[y * rows, k * depth], a)
                T.copy(B[x * columns, k * depth] if transpose_b else B[k * depth, x * columns], b)
                T.gemm(a, b, c, transpose_B=transpose_b)
            T.copy(c, C[y * rows, x * columns])

    return main


def tiling_for(M, N, multiprocessors=132):
    """`gemm`'s tile and stages for a large 16-bit product. Tiles run in rounds, and the last should leave few idle."""

    def cost(columns):
        tiles = math.ceil(M / 128) * math.ceil(N / columns)
        return math.ceil(tiles / multiprocessors) * (columns + 16)  # a narrow tile does less work for each load

    columns = min(STAGES_BY_WIDTH, key=cost)
    return {"tile": (128, columns, 64), "stages": STAGES_BY_WIDTH[columns]}


def main():
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in [(200, 320), (320, 520)])
    c = tilecc.compile(gemm(200, 520, 320), out_idx=-1)(a, b)
    np.testing.assert_allclose(c, a.astype(np.float32) @ b.astype(np.float32), rtol=2e-3, atol=2e-2)
    print("gemm matches NumPy")


if __name__ == "__main__":
    main()
