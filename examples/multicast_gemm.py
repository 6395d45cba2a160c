"""A GEMM whose blocks run in pairs, one above the other, and load their common tile of B once."""

import numpy as np

import tilecc
import tilecc.language as T


def multicast_gemm(M, N, K, dtype="float16", tile=(128, 128, 64), stages=3):
    rows, columns, depth = tile

    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.ClusterKernel(
            T.ceildiv(M, 2 * rows) * 2, T.ceildiv(N, columns), threads=128, cluster_dims=(2, 1, 1)
        ) as (y, x):
            a = T.alloc_shared((rows, depth), dtype)
            b = T.alloc_shared((depth, columns), dtype)
            c = T.alloc_fragment((rows, columns), T.float32)
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, depth), num_stages=stages):
                T.copy(A[y * rows, k * depth], a)
                T.copy_cluster(B[k * depth, x * columns], b, cluster_mask=0b11)
                T.gemm(a, b, c)
            T.copy(c, C[y * rows, x * columns])

    return main


def main():
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in [(300, 320), (320, 136)])
    c = tilecc.compile(multicast_gemm(300, 136, 320), out_idx=-1)(a, b)
    np.testing.assert_allclose(c, a.astype(np.float32) @ b.astype(np.float32), rtol=2e-3, atol=2e-2)
    print("multicast_gemm matches NumPy")


if __name__ == "__main__":
    main()
