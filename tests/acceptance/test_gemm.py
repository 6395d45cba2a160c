"""The plain tiled GEMM, from source to tensor cores."""

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, launch, product, run, same, small


def gemm(M, N, K, tile, dtype="float16", ta=False, tb=False, stages=3, threads=128, policy=None):
    bm, bn, bk = tile
    policy = T.GemmWarpPolicy.Square if policy is None else policy

    @T.prim_func
    def main(
        A: T.Tensor((K, M) if ta else (M, K), dtype),
        B: T.Tensor((N, K) if tb else (K, N), dtype),
        C: T.Tensor((M, N), T.float32),
    ):
        with T.Kernel(T.ceildiv(N, bn), T.ceildiv(M, bm), threads=threads) as (x, y):
            a = T.alloc_shared((bk, bm) if ta else (bm, bk), dtype)
            b = T.alloc_shared((bn, bk) if tb else (bk, bn), dtype)
            c = T.alloc_fragment((bm, bn), T.float32)
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, bk), num_stages=stages):
                if ta:
                    T.copy(A[k * bk, y * bm], a)
                else:
                    T.copy(A[y * bm, k * bk], a)
                if tb:
                    T.copy(B[x * bn, k * bk], b)
                else:
                    T.copy(B[k * bk, x * bn], b)
                T.gemm(a, b, c, transpose_A=ta, transpose_B=tb, policy=policy)
            T.copy(c, C[y * bm, x * bn])

    return main


def check(M, N, K, tile, dtype="float16", ta=False, tb=False, target="sm_90a", **schedule):
    a, b, c = small(M, K, dtype=dtype), small(K, N, dtype=dtype), blank(M, N)
    stored = [np.ascontiguousarray(x.T) if t else x for x, t in ((a, ta), (b, tb))]
    kernel = run(gemm(M, N, K, tile, dtype, ta, tb, **schedule), *stored, c, target=target)
    same(c, product(a, b))
    return kernel


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("ta", [False, True])
@pytest.mark.parametrize("tb", [False, True])
def test_every_operand_order(dtype, ta, tb):
    check(256, 256, 320, (128, 128, 64), dtype, ta, tb)


@pytest.mark.parametrize(
    "tile, threads", [((64, 64, 32), 128), ((128, 128, 32), 128), ((128, 256, 64), 256), ((192, 96, 128), 384)]
)
def test_tiles(tile, threads):
    check(384, 768, 256, tile, threads=threads, stages=2)


def test_rows_stay_in_order_across_two_warpgroups():
    check(256, 128, 64, (256, 128, 32), threads=256, stages=2, policy=T.GemmWarpPolicy.FullRow)


@pytest.mark.parametrize("stages", [0, 1, 2, 4])
@pytest.mark.parametrize("trips", [1, 2, 7])
def test_any_trip_count_with_any_depth(stages, trips):
    check(64, 64, 32 * trips, (64, 64, 32), stages=stages)


@pytest.mark.parametrize("shape", [(200, 136, 72), (1, 8, 8), (127, 129, 33)])
def test_sizes_that_no_tile_divides(shape):
    check(*shape, (64, 64, 32), stages=2)


def test_hopper_gets_tma_and_wgmma():
    ptx = check(128, 256, 256, (128, 256, 64), tb=True, threads=256).get_kernel_source()
    assert "cp.async.bulk.tensor" in ptx and "wgmma.mma_async" in ptx


def test_one_kernel_serves_every_row_count():
    kernel = tilecc.compile(gemm(T.dynamic("M"), 128, 128, (64, 64, 64)), target="sm_90a")
    for rows in (1, 64, 100):
        a, b, c = small(rows, 128, dtype="float16"), small(128, 128, dtype="float16"), blank(rows, 128)
        launch(kernel, a, b, c)
        same(c, product(a, b))


@tilecc.jit
def gemm_bias_relu(A, B, Bias, block: int = 64):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), T.float16)
    B: T.Tensor((K, N), T.float16)
    Bias: T.Tensor((N,), T.float32)
    C = T.empty((M, N), T.float16)
    with T.Kernel(T.ceildiv(N, block), T.ceildiv(M, block), threads=128) as (x, y):
        a = T.alloc_shared((block, 32), T.float16)
        b = T.alloc_shared((32, block), T.float16)
        c = T.alloc_fragment((block, block), T.float32)
        T.use_swizzle(panel_size=3)
        T.clear(c)
        for k in T.Pipelined(T.ceildiv(K, 32), num_stages=3):
            T.copy(A[y * block, k * 32], a)
            T.copy(B[k * 32, x * block], b)
            T.gemm(a, b, c)
        for i, j in T.Parallel(block, block):
            c[i, j] = T.max(c[i, j] + Bias[x * block + j], 0)
        T.copy(c, C[y * block, x * block])
    return C


def test_eager_call_with_a_fused_epilogue():
    a, b, bias = small(256, 96, dtype="float16"), small(96, 320, dtype="float16"), small(320)
    same(launch(gemm_bias_relu, a, b, bias), np.maximum(product(a, b) + bias, 0))


@pytest.mark.compiler
def test_a_wrong_argument_is_named_and_nothing_runs():
    kernel = tilecc.compile(gemm(64, 64, 64, (64, 64, 32)), target="sm_90a")
    a, c = small(64, 64, dtype="float16"), blank(64, 64)
    with pytest.raises((TypeError, ValueError), match=r"(?s)(?=.*\bB\b)(?=.*float16)"):
        kernel(a, small(64, 64), c)
    with pytest.raises((TypeError, ValueError), match=r"(?s)(?=.*\bB\b)(?=.*48)"):
        kernel(a, small(64, 48, dtype="float16"), c)
    same(c, blank(64, 64))


@pytest.mark.compiler
def test_too_much_shared_memory_is_refused_in_the_users_terms():
    with pytest.raises(tilecc.CompileError, match=r"(?s)test_gemm\.py:\d+.*shared"):
        tilecc.compile(gemm(512, 512, 4096, (128, 256, 512), threads=256, stages=4), target="sm_90a")
