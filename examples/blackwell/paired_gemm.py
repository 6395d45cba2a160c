"""C = A B on pairs of blocks that share each product. Needs sm_100a, and runs in the simulator on any machine.

A pair works on 256 rows. Each block loads its own rows of A and half of B's columns, the even block multiplies for
both, and each finds its 128 rows of the result in its own tensor memory.
"""

import numpy as np

import tilecc
import tilecc.language as T


def paired_gemm(M, N, K, dtype="float16", out_dtype="float32", tile=(128, 256, 64), stages=4):
    rows, columns, depth = tile
    trips = T.ceildiv(K, depth)

    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), out_dtype)):
        with T.ClusterKernel(T.ceildiv(M, 2 * rows) * 2, T.ceildiv(N, columns), threads=128, cluster_dims=2) as (y, x):
            a = T.alloc_shared((stages, rows, depth), dtype)
            b = T.alloc_shared((stages, depth, columns // 2), dtype)
            c = T.alloc_tmem((rows, columns), out_dtype)
            loaded = T.alloc_cluster_barrier([64] * stages)
            used = T.alloc_cluster_barrier([1] * stages)
            done = T.alloc_cluster_barrier(1)
            warp, rank = T.get_thread_binding() // 32, T.block_rank_in_cluster()

            if warp == 0:
                for k in T.serial(trips):
                    stage = k % stages
                    T.mbarrier_wait_parity(used[stage], k // stages % 2 ^ 1)
                    T.tma_copy(A[y * rows, k * depth], a[stage, :, :], barrier=loaded[stage])
                    T.tma_copy(B[k * depth, x * columns + rank * (columns // 2)], b[stage, :, :], barrier=loaded[stage])
                    T.mbarrier_arrive(loaded[stage], 0)
            elif warp == 1 and rank == 0:
                for k in T.serial(trips):
                    stage = k % stages
                    T.mbarrier_wait_parity(loaded[stage], k // stages % 2)
                    T.tcgen05_gemm(
                        a[stage, :, :], b[stage, :, :], c, clear_accum=k == 0, mbar=used[stage], use_2cta=True
                    )
                T.tcgen05_mma_arrive(done, arrive_2cta=True)

            T.mbarrier_wait_parity(done, 0)
            T.copy(c, C[y * rows, x * columns])

    return main


def main():
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in [(200, 384), (384, 328)])
    c = tilecc.compile(paired_gemm(200, 328, 384), out_idx=-1, target="sm_100a")(a, b)
    np.testing.assert_allclose(c, a.astype(np.float32) @ b.astype(np.float32), rtol=1e-4, atol=1e-3)
    print("paired_gemm matches NumPy")


if __name__ == "__main__":
    main()
