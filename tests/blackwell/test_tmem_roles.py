"""Blackwell pipelines whose roles are written by hand."""

import tilecc.language as T
from harness import blank, product, run, same, small


def test_roles_walk_their_tiles_with_counters_of_their_own():
    """The roles come out of order and under a condition on the block, and each has a loop that only it runs."""
    tiles = 3

    @T.prim_func
    def main(
        A: T.Tensor((tiles * 128, 32), T.float16),
        B: T.Tensor((32, 64), T.float16),
        C: T.Tensor((tiles * 128, 64), T.float32),
    ):
        with T.Kernel(2, threads=256) as x:
            a, b = T.alloc_shared((128, 32), T.float16), T.alloc_shared((32, 64), T.float16)
            c = T.alloc_tmem((2, 128, 64), T.float32)
            loaded, used = T.alloc_barrier(32), T.alloc_barrier(1)
            full, empty = T.alloc_barrier([1, 1]), T.alloc_barrier([128, 128])
            n, tx = T.alloc_var(T.int32), T.get_thread_binding()
            T.copy(B, b)
            if 160 <= tx < 192:
                while n < tiles * x:
                    T.mbarrier_wait_parity(used, n % 2 ^ 1)
                    T.tma_copy(A[n * 128, 0], a, barrier=loaded)
                    T.mbarrier_arrive(loaded)
                    n += 1
            elif x == 1 and tx >= 224:
                while n < tiles:
                    T.mbarrier_wait_parity(empty[n % 2], n // 2 % 2 ^ 1)
                    T.mbarrier_wait_parity(loaded, n % 2)
                    T.tcgen05_gemm(a, b, c[n % 2, :, :], clear_accum=True, mbar=used)
                    T.tcgen05_mma_arrive(full[n % 2])
                    n += 1
            elif tx < 128:
                while n < tiles * x:
                    T.mbarrier_wait_parity(full[n % 2], n // 2 % 2)
                    T.copy(c[n % 2, :, :], C[n * 128, 0])
                    T.mbarrier_arrive(empty[n % 2])
                    n += 1

    a, b, c = small(tiles * 128, 32, dtype="float16"), small(32, 64, dtype="float16"), blank(tiles * 128, 64)
    run(main, a, b, c, target="sm_100a")
    same(c, product(a, b))


def test_an_epilogue_takes_the_pipelines_shared_memory_when_nothing_else_fits():
    stages = 6

    @T.prim_func
    def main(
        A: T.Tensor((128, 64 * stages), T.float16),
        B: T.Tensor((128, 64 * stages), T.float16),
        C: T.Tensor((128, 128), T.float32),
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((stages, 128, 64), T.float16), T.alloc_shared((stages, 128, 64), T.float16)
            c, out = T.alloc_tmem((128, 128), T.float32), T.alloc_shared((128, 128), T.float32)
            loaded, done = T.alloc_barrier([32] * stages), T.alloc_barrier(1)
            if T.get_thread_binding() < 32:
                for k in T.serial(stages):
                    T.tma_copy(A[0, k * 64], a[k, :, :], barrier=loaded[k])
                    T.tma_copy(B[0, k * 64], b[k, :, :], barrier=loaded[k])
                    T.mbarrier_arrive(loaded[k])
            elif T.get_thread_binding() < 64:
                for k in T.serial(stages):
                    T.mbarrier_wait_parity(loaded[k], 0)
                    T.tcgen05_gemm(a[k, :, :], b[k, :, :], c, transpose_B=True, clear_accum=k == 0)
                T.tcgen05_mma_arrive(done)
            T.mbarrier_wait_parity(done, 0)
            T.copy(c, out)
            T.copy(out, C)

    a, b, c = small(128, 64 * stages, dtype="float16"), small(128, 64 * stages, dtype="float16"), blank(128, 128)
    assert run(main, a, b, c, target="sm_100a").plan["shared_bytes"] < 200_000
    same(c, product(a, b.T))
