"""C = A B^T on block-scaled operands: MXFP8, MXFP4 or NVFP4. Needs sm_100a, and runs in the simulator on any machine.

Each run of `block` values along K shares one 8-bit scale factor. Four of a row's factors travel as one 32-bit word, so
a tile is four blocks deep. One warp loads tiles, one rearranges their factors, one multiplies, and all four store.
"""

import sys
from typing import NamedTuple

import ml_dtypes
import numpy as np

import tilecc
import tilecc.language as T


class Format(NamedTuple):
    dtype: str
    block: int
    scale: str


FORMATS = {
    "mxfp8": Format("float8_e4m3fn", 32, "float8_e8m0fnu"),
    "mxfp4": Format("float4_e2m1fn", 32, "float8_e8m0fnu"),
    "nvfp4": Format("float4_e2m1fn", 16, "float8_e4m3fn"),
}


def block_scaled_gemm(M, N, K, form, stages=3):
    rows, columns, depth = 128, 128, 4 * form.block
    trips = K // depth

    @T.prim_func
    def main(
        A: T.Tensor((M, K), form.dtype),
        B: T.Tensor((N, K), form.dtype),
        ScalesA: T.Tensor((trips, M), T.uint32),
        ScalesB: T.Tensor((trips, N), T.uint32),
        C: T.Tensor((M, N), T.float32),
    ):
        with T.Kernel(N // columns, M // rows, threads=128) as (x, y):
            a = T.alloc_shared((stages, rows, depth), form.dtype)
            b = T.alloc_shared((stages, columns, depth), form.dtype)
            words_a = T.alloc_shared((stages, rows), T.uint32)
            words_b = T.alloc_shared((stages, columns), T.uint32)
            c = T.alloc_tmem((rows, columns), T.float32)
            # Each stage has its own columns, because nothing orders a copy after the product that read the last one.
            scales_a = T.alloc_tmem((stages, 128, 4), T.uint32)
            scales_b = T.alloc_tmem((stages, 128, 4), T.uint32)
            loaded = T.alloc_barrier([32] * stages)
            ready = T.alloc_barrier([32] * stages)
            used = T.alloc_barrier([1] * stages)
            done = T.alloc_barrier(1)
            warp = T.get_thread_binding() // 32

            if warp == 0:
                for k in T.serial(trips):
                    stage = k % stages
                    T.mbarrier_wait_parity(used[stage], k // stages % 2 ^ 1)
                    T.tma_copy(A[y * rows, k * depth], a[stage, :, :], barrier=loaded[stage])
                    T.tma_copy(B[x * columns, k * depth], b[stage, :, :], barrier=loaded[stage])
                    T.tma_copy(ScalesA[k, y * rows], words_a[stage, :], barrier=loaded[stage])
                    T.tma_copy(ScalesB[k, x * columns], words_b[stage, :], barrier=loaded[stage])
                    T.mbarrier_arrive(loaded[stage])
            elif warp == 1:
                for k in T.serial(trips):
                    stage = k % stages
                    T.mbarrier_wait_parity(loaded[stage], k // stages % 2)
                    T.tcgen05_sf_warp_transpose(words_a[stage, :])
                    T.tcgen05_sf_warp_transpose(words_b[stage, :])
                    T.mbarrier_arrive(ready[stage])
            elif warp == 2:
                for k in T.serial(trips):
                    stage = k % stages
                    T.mbarrier_wait_parity(ready[stage], k // stages % 2)
                    T.tcgen05_cp_warpx4(words_a[stage, :], scales_a[stage, :, :])
                    T.tcgen05_cp_warpx4(words_b[stage, :], scales_b[stage, :, :])
                    T.tcgen05_gemm_blockscaled(
                        a[stage, :, :],
                        b[stage, :, :],
                        c,
                        scales_a[stage, :, :],
                        scales_b[stage, :, :],
                        transpose_B=True,
                        clear_accum=k == 0,
                        mbar=used[stage],
                        k_start=k * depth,
                        sf_a_granularity_k=form.block,
                        sf_b_granularity_k=form.block,
                    )
                T.tcgen05_mma_arrive(done)

            T.mbarrier_wait_parity(done, 0)
            T.copy(c, C[y * rows, x * columns])

    return main


def quantize(x, form):
    """The values as the kernel takes them, their scale factors in words, and the numbers that the two stand for."""
    value_type, scale_type = getattr(ml_dtypes, form.dtype), getattr(ml_dtypes, form.scale)
    blocks = x.reshape(len(x), -1, form.block)
    scales = np.abs(blocks).max(axis=2, keepdims=True) / float(ml_dtypes.finfo(value_type).max)
    if form.scale == "float8_e8m0fnu":
        scales = np.exp2(np.ceil(np.log2(scales)))
    scales = scales.astype(scale_type)
    values = (blocks / scales.astype(np.float32)).astype(value_type)
    meant = (values.astype(np.float32) * scales.astype(np.float32)).reshape(x.shape)
    values = values.reshape(x.shape)
    if form.dtype == "float4_e2m1fn":
        nibbles = values.view(np.uint8)
        values = nibbles[:, 0::2] | nibbles[:, 1::2] << 4
    return values, np.ascontiguousarray(scales[:, :, 0].view(np.uint32).T), meant


def main(name):
    M, N, K = 256, 256, 640
    random = np.random.default_rng(0)
    a, b = (
        random.standard_normal((rows, K)) * np.exp2(random.integers(-2, 3, (rows, K // 16))).repeat(16, 1)
        for rows in (M, N)
    )
    (a, scales_a, meant_a), (b, scales_b, meant_b) = quantize(a, FORMATS[name]), quantize(b, FORMATS[name])
    kernel = tilecc.compile(block_scaled_gemm(M, N, K, FORMATS[name]), out_idx=-1, target="sm_100a")
    np.testing.assert_allclose(kernel(a, b, scales_a, scales_b), meant_a @ meant_b.T, rtol=1e-4, atol=1e-3)
    print(f"{name} matches NumPy")


if __name__ == "__main__":
    for name in sys.argv[1:] or FORMATS:
        main(name)
