"""The GEMM that TileLang runs: examples/gemm.py, plus two things that TileLang leaves to the kernel's author.

They are an order of blocks that suits the L2 cache, and a way out through shared memory, which makes the store a TMA.
"""

import tilelang.language as T


def gemm(M, N, K, dtype, out_dtype, tile, stages, threads):
    rows, columns, depth = tile

    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((N, K), dtype), C: T.Tensor((M, N), out_dtype)):
        with T.Kernel(T.ceildiv(N, columns), T.ceildiv(M, rows), threads=threads) as (x, y):
            a = T.alloc_shared((rows, depth), dtype)
            b = T.alloc_shared((columns, depth), dtype)
            c = T.alloc_fragment((rows, columns), T.float32)
            leaving = T.alloc_shared((rows, columns), out_dtype)
            T.use_swizzle(panel_size=8)
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, depth), num_stages=stages):
                T.copy(A[y * rows, k * depth], a)
                T.copy(B[x * columns, k * depth], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, leaving)
            T.copy(leaving, C[y * rows, x * columns])

    return main
