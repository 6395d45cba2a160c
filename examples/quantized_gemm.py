"""A product with weights of 2 to 8 bits, for few rows: C = A @ ((W - zero) * scale).T, with a scale for each 128 of K.

The weights are repacked once, tile by tile, with K in the order in which an MMA's threads take it. Each thread then
reads its own as whole words, and converts them in registers. The scales multiply each group's sums, which are
an eighth as many as its weights.
"""

import numpy as np

import tilecc
import tilecc.language as T

GROUP = 128  # weights that share a scale, and the depth of a tile
TILE = 128  # rows of W in a tile


def stored_at(k, bits):
    """A thread takes neighbouring pairs, eight apart. A pair that is stored whole bytes apart converts fastest."""
    thread, pair, half = k // 2 % 4, k // 8, k % 2
    apart = 16 // bits if 16 % bits == 0 else 8 if bits % 2 else 1
    return thread * 32 + pair // apart * 2 * apart + half * apart + pair % apart


def repack(n, k, bits):
    """From a byte for each weight."""

    @T.prim_func
    def main(Codes: T.Tensor((n, k), T.uint8), W: T.Tensor((n // TILE, k // GROUP, TILE, GROUP), f"uint{bits}")):
        with T.Kernel(n // TILE, k // GROUP) as (tile, group):
            ordered = T.alloc_shared((TILE, GROUP), T.uint8)
            for i, j in T.Parallel(TILE, GROUP):
                ordered[i, stored_at(j, bits)] = Codes[tile * TILE + i, group * GROUP + j]
            T.copy(ordered, W[tile, group, :, :])

    return main


def quantized_gemm(n, k, bits, dtype="float16", rows=16, stages=2):
    m, weight = T.dynamic("m"), f"uint{bits}"

    @T.prim_func
    def main(
        A: T.Tensor((m, k), dtype),
        W: T.Tensor((n // TILE, k // GROUP, TILE, GROUP), weight),
        Scales: T.Tensor((k // GROUP, n), dtype),
        C: T.Tensor((m, n), dtype),
    ):
        with T.Kernel(n // TILE, T.ceildiv(m, rows)) as (tile, part):
            a = T.alloc_shared((rows, GROUP), dtype)
            stored = T.alloc_shared((TILE, GROUP), weight)
            scales = T.alloc_shared((TILE,), dtype)
            w = T.alloc_fragment((TILE, GROUP), dtype)
            sums = T.alloc_fragment((rows, TILE), T.float32)
            c = T.alloc_fragment((rows, TILE), T.float32)
            T.clear(c)
            for group in T.Pipelined(k // GROUP, num_stages=stages):
                T.copy(A[part * rows, group * GROUP], a)
                T.copy(W[tile, group, :, :], stored)
                T.copy(Scales[group, tile * TILE : (tile + 1) * TILE], scales)
                for i, j in T.Parallel(TILE, GROUP):
                    w[i, j] = T.int32(stored[i, stored_at(j, bits)]) - 2 ** (bits - 1)
                T.gemm(a, w, sums, transpose_B=True, clear_accum=True)
                for row, i in T.Parallel(rows, TILE):
                    c[row, i] += sums[row, i] * scales[i]
            T.copy(c, C[part * rows, tile * TILE])

    return main


def main():
    random = np.random.default_rng(0)
    a = random.standard_normal((5, 4096)).astype(np.float16)
    scales = random.uniform(0.01, 0.02, (32, 128)).astype(np.float16)
    for bits in range(2, 9):
        codes = random.integers(0, 2**bits, (128, 4096), np.uint8)
        weights = (codes - np.float32(2 ** (bits - 1))) * scales.T.repeat(GROUP, axis=1)
        stored = tilecc.compile(repack(128, 4096, bits), out_idx=-1)(codes)
        got = tilecc.compile(quantized_gemm(128, 4096, bits), out_idx=-1)(a, stored, scales)
        np.testing.assert_allclose(got, a.astype(np.float32) @ weights.T, rtol=1e-3, atol=1e-3)
    print("quantized_gemm matches NumPy")


if __name__ == "__main__":
    main()
