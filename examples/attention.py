"""Flash attention's forward pass, causal or not, at any sequence length. Tensors are [batch, heads, length, width]."""

import numpy as np

import tilecc
import tilecc.language as T

LOG2_E = 1.4426950408889634


def attention(batch, heads, length, width, causal=False, dtype="float16", tile=(128, 128), stages=2, threads=256):
    rows, keys = tile
    shape = (batch, heads, length, width)
    scale = width**-0.5 * LOG2_E
    row_tiles = T.ceildiv(length, rows)

    @T.prim_func
    def main(
        Q: T.Tensor(shape, dtype), K: T.Tensor(shape, dtype), V: T.Tensor(shape, dtype), Out: T.Tensor(shape, dtype)
    ):
        with T.Kernel(row_tiles, heads, batch, threads=threads) as (x, head, item):
            q = T.alloc_shared((rows, width), dtype)
            k = T.alloc_shared((keys, width), dtype)
            v = T.alloc_shared((keys, width), dtype)
            scores = T.alloc_fragment((rows, keys), T.float32)
            weights = T.alloc_fragment((rows, keys), dtype)
            out = T.alloc_fragment((rows, width), T.float32)
            top = T.alloc_fragment((rows,), T.float32)
            shrink = T.alloc_fragment((rows,), T.float32)
            part = T.alloc_fragment((rows,), T.float32)
            total = T.alloc_fragment((rows,), T.float32)

            first = (row_tiles - 1 - x) * rows  # the longest causal rows start first
            T.copy(Q[item, head, first : first + rows, :], q)
            T.clear(out)
            T.clear(total)
            T.fill(top, -T.infinity(T.float32))
            visible = T.min(first + rows, length) if causal else length
            for step in T.Pipelined(T.ceildiv(visible, keys), num_stages=stages):
                T.copy(K[item, head, step * keys : (step + 1) * keys, :], k)
                for i, j in T.Parallel(rows, keys):
                    hidden = step * keys + j > first + i if causal else step * keys + j >= length
                    scores[i, j] = T.if_then_else(hidden, -T.infinity(T.float32), 0)
                T.gemm(q, k, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)

                T.copy(top, shrink)
                T.reduce_max(scores, top, dim=1, clear=False)
                for i in T.Parallel(rows):
                    shrink[i] = T.exp2(shrink[i] * scale - top[i] * scale)
                for i, j in T.Parallel(rows, keys):
                    scores[i, j] = T.exp2(scores[i, j] * scale - top[i] * scale)
                T.reduce_sum(scores, part, dim=1)
                for i in T.Parallel(rows):
                    total[i] = total[i] * shrink[i] + part[i]
                T.copy(scores, weights)

                for i, j in T.Parallel(rows, width):
                    out[i, j] *= shrink[i]
                T.copy(V[item, head, step * keys : (step + 1) * keys, :], v)
                T.gemm(weights, v, out, policy=T.GemmWarpPolicy.FullRow)

            for i, j in T.Parallel(rows, width):
                out[i, j] *= 1 / total[i]
            T.copy(out, Out[item, head, first : first + rows, :])

    return main


def reference(q, k, v, causal):
    q, k, v = (each.astype(np.float64) for each in (q, k, v))
    scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
    if causal:
        scores = np.where(np.tri(q.shape[-2], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def main():
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 600, 64)).astype(np.float16)
    for causal in (False, True):
        kernel = tilecc.compile(attention(1, 1, 600, 64, causal), out_idx=-1, pass_configs={"fast_math": True})
        np.testing.assert_allclose(kernel(q, k, v), reference(q, k, v, causal), atol=3e-3)
    print("attention matches NumPy")


if __name__ == "__main__":
    main()
