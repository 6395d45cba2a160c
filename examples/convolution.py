"""A 2-D convolution of NHWC images as a GEMM whose left tiles T.im2col gathers, by TMA on Hopper."""

import numpy as np

import tilecc
import tilecc.language as T


def convolution(images, side, channels, filters, window, stride=1, dilation=1, pad=0, tile=(64, 128, 64), stages=3):
    rows, columns, depth = tile
    out = (side + 2 * pad - dilation * (window - 1) - 1) // stride + 1
    pixels, taps = images * out * out, window * window * channels

    @T.prim_func
    def main(
        X: T.Tensor((images, side, side, channels), T.float16),
        W: T.Tensor((window, window, channels, filters), T.float16),
        Y: T.Tensor((images, out, out, filters), T.float16),
    ):
        with T.Kernel(T.ceildiv(filters, columns), T.ceildiv(pixels, rows), threads=128) as (x, y):
            patches = T.alloc_shared((rows, depth), T.float16)
            weights = T.alloc_shared((depth, columns), T.float16)
            sums = T.alloc_fragment((rows, columns), T.float32)
            T.clear(sums)
            for k in T.Pipelined(T.ceildiv(taps, depth), num_stages=stages):
                T.im2col(X, patches, y, k, window, stride, dilation, pad)
                T.copy(T.reshape(W, (taps, filters))[k * depth, x * columns], weights)
                T.gemm(patches, weights, sums)
            T.copy(sums, T.reshape(Y, (pixels, filters))[y * rows, x * columns])

    return main


def main():
    random = np.random.default_rng(0)
    x, w = (random.integers(-2, 3, shape).astype(np.float16) for shape in [(2, 9, 9, 64), (3, 3, 64, 72)])
    y = tilecc.compile(convolution(2, 9, 64, 72, 3, stride=2, pad=1), out_idx=-1)(x, w)
    padded = np.pad(x.astype(np.float32), [(0, 0), (1, 1), (1, 1), (0, 0)])
    want = sum(padded[:, r : r + 9 : 2, c : c + 9 : 2] @ w[r, c].astype(np.float32) for r in range(3) for c in range(3))
    np.testing.assert_array_equal(y, want)
    print("convolution matches NumPy")


if __name__ == "__main__":
    main()
