"""Kernels whose producers and consumers the user wrote: their stages, fences and order of blocks."""

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, decisions, product, run, same, small


def handshake(M, N, K, stages, consumers=1, extra=None):
    @T.prim_func
    def main(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float32")):
        with T.Kernel(N // 64, M // 128, threads=128 * consumers + 128) as (bx, by):
            a = T.alloc_shared((128, 32), "float16")
            b = T.alloc_shared((32, 64), "float16")
            c = T.alloc_fragment((128, 64), "float32")
            note = T.alloc_shared((1,), "float32")
            full = T.alloc_barrier(128)
            empty = T.alloc_barrier(128 * consumers)
            is_consumer = T.get_thread_binding() >= 128
            if is_consumer:
                T.clear(c)
            for k in T.Pipelined(K // 32, num_stages=stages):
                if T.get_thread_binding() < 128:
                    T.barrier_wait(empty, (k + 1) % 2)
                    T.tma_copy(A[by * 128, k * 32], a, barrier=full)
                    T.tma_copy(B[k * 32, bx * 64], b, barrier=full)
                    if extra == "note":
                        note[0] = k
                    T.barrier_arrive(full)
                else:
                    T.barrier_wait(full, k % 2)
                    T.gemm(a, b, c)
                    if extra == "note":
                        for i, j in T.Parallel(128, 64):
                            c[i, j] += note[0]
                    T.barrier_arrive(empty)
            if is_consumer:
                if extra == "again":
                    T.gemm(a, b, c)
                T.copy(c, C[by * 128, bx * 64])

    return main


@pytest.mark.parametrize("stages, steps, consumers", [(2, 7, 1), (3, 8, 2), (4, 2, 1)])
def test_a_handshake_gets_the_stages_of_its_loop(stages, steps, consumers):
    a, b, c = small(128, 32 * steps, dtype="float16"), small(32 * steps, 128, dtype="float16"), blank(128, 128)
    kernel = run(handshake(128, 128, 32 * steps, stages, consumers), a, b, c)
    same(c, product(a, b))
    assert f"own producer get {stages} stages" in decisions(kernel)


@pytest.mark.parametrize("extra, says", [("note", "does more than load"), ("again", "also used outside")])
def test_a_handshake_that_guards_more_than_its_tiles_stays(extra, says):
    a, b, c = small(128, 128, dtype="float16"), small(128, 64, dtype="float16"), blank(128, 64)
    kernel = run(handshake(128, 64, 128, 2, extra=extra), a, b, c)
    same(c, product(a, b) + (6 if extra == "note" else product(a[:, 96:], b[96:])))
    assert says in decisions(kernel)


@pytest.mark.parametrize("steps", [2, 3, 4])
def test_a_handshake_still_orders_what_comes_before_its_loop(steps):
    @T.prim_func
    def main(A: T.Tensor((128, 32 * steps), "float32"), Sum: T.Tensor((128, 32), "float32"), Seen: T.Tensor((128,))):
        with T.Kernel(1, threads=256):
            a, total = T.alloc_shared((128, 32), "float32"), T.alloc_fragment((128, 32), "float32")
            note = T.alloc_shared((128,), "float32")
            full, empty = T.alloc_barrier(128), T.alloc_barrier(128)
            thread = T.get_thread_binding()
            if thread >= 128:
                T.clear(total)
                note[255 - thread] = thread
            for k in T.Pipelined(steps, num_stages=3):
                if thread < 128:
                    T.barrier_wait(empty, (k + 1) % 2)
                    T.tma_copy(A[0, k * 32], a, barrier=full)
                    T.barrier_arrive(full)
                else:
                    T.barrier_wait(full, k % 2)
                    for i, j in T.Parallel(128, 32):
                        total[i, j] += a[i, j]
                    T.barrier_arrive(empty)
            if thread >= 128:
                T.copy(total, Sum)
            else:
                Seen[thread] = note[thread]

    a, total, seen = small(128, 32 * steps), blank(128, 32), blank(128)
    kernel = run(main, a, total, seen)
    same(total, a.reshape(128, steps, 32).sum(1))
    same(seen, 255 - np.arange(128))
    assert ("own producer get 3 stages" in decisions(kernel)) == (steps > 3)


@pytest.mark.parametrize("K, has_panels", [(256, False), (8192, True)])
def test_blocks_run_in_panels_if_a_shared_tensor_would_leave_l2(K, has_panels):
    kernel = tilecc.compile(handshake(8192, 8192, K, 2), target="sm_90a")
    assert ("panels" in decisions(kernel)) == has_panels


def test_only_the_wait_that_cp_async_ends_in_is_fenced():
    @T.prim_func
    def main(
        A: T.Tensor((64, 64), "float16"),
        B: T.Tensor((256, 64), "float16"),
        Rows: T.Tensor((128,), "int32"),
        C: T.Tensor((64, 64), "float32"),
    ):
        with T.Kernel(1, threads=256):
            tx = T.get_thread_binding()
            a = T.alloc_shared((64, 64), "float16")
            b = T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            full = T.alloc_barrier(128)
            empty = T.alloc_barrier(128)
            T.copy(A, a)
            if tx >= 128:
                for k in T.serial(2):
                    T.barrier_wait(empty, (k + 1) % 2)
                    for r in T.serial(4):
                        row = r * 16 + (tx - 128) // 8
                        T.ptx_cp_async(b[row, tx % 8 * 8], B[Rows[k * 64 + row], tx % 8 * 8], 8)
                    T.cp_async_barrier_noinc(full[0])
            else:
                T.clear(c)
                for k in T.serial(2):
                    T.barrier_wait(full, k % 2)
                    T.gemm(a, b, c, transpose_B=True)
                    T.barrier_arrive(empty)
                T.copy(c, C)

    a, b, c = small(64, 64, dtype="float16"), small(256, 64, dtype="float16"), blank(64, 64)
    rows = np.arange(128, dtype=np.int32) * 37 % 256
    ptx = run(main, a, b, rows, c, pass_configs={"disable_tma_store": True}).get_kernel_source()
    same(c, product(a, b[rows[:64]].T) + product(a, b[rows[64:]].T))
    assert ptx.count("fence.proxy.async") == 1
