"""Causal attention and its gradients, over sequences of different lengths that lie end to end.

Tensors are [tokens, heads, width], and several query heads share each of the `groups` heads of K and V. Sequence `s`
runs from token `Starts[s]` to `Starts[s + 1]`. The forward pass keeps the base-2 logarithm of each row's sum of
exponentials, from which the backward pass makes the weights again.
"""

import numpy as np

import tilecc
import tilecc.language as T

LOG2_E = 1.4426950408889634
BY_ROWS = T.GemmWarpPolicy.FullRow


def forward(heads, groups, width, dtype="bfloat16", tile=(128, 128), stages=2, threads=256):
    tokens, bounds = T.dynamic("tokens, bounds")
    rows, keys = tile
    scale = width**-0.5 * LOG2_E
    Queries, Keys = T.Tensor((tokens, heads, width), dtype), T.Tensor((tokens, groups, width), dtype)

    @T.prim_func
    def main(
        Q: Queries,
        K: Keys,
        V: Keys,
        Starts: T.Tensor((bounds,), T.int32),
        longest: T.int32,
        Out: Queries,
        LogSums: T.Tensor((heads, tokens), T.float32),
    ):
        with T.Kernel(T.ceildiv(longest, rows), heads, bounds - 1, threads=threads) as (x, head, sequence):
            q = T.alloc_shared((rows, width), dtype)
            k, v = (T.alloc_shared((keys, width), dtype) for _ in range(2))
            scores = T.alloc_fragment((rows, keys), T.float32)
            weights = T.alloc_fragment((rows, keys), dtype)
            out = T.alloc_fragment((rows, width), T.float32)
            top, shrink, part, total = (T.alloc_fragment((rows,), T.float32) for _ in range(4))

            start = Starts[sequence]
            length = Starts[sequence + 1] - start
            first = (T.ceildiv(longest, rows) - 1 - x) * rows  # the longest rows start first
            group = head // (heads // groups)
            if first < length:
                T.copy(Q[start + first : start + first + rows, head, :], q)
                T.clear(out)
                T.clear(total)
                T.fill(top, -T.infinity(T.float32))
                for step in T.Pipelined(T.ceildiv(T.min(first + rows, length), keys), num_stages=stages):
                    T.copy(K[start + step * keys : start + (step + 1) * keys, group, :], k)
                    for i, j in T.Parallel(rows, keys):
                        scores[i, j] = T.if_then_else(step * keys + j > first + i, -T.infinity(T.float32), 0.0)
                    T.gemm(q, k, scores, transpose_B=True, policy=BY_ROWS)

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
                    T.copy(V[start + step * keys : start + (step + 1) * keys, group, :], v)
                    T.gemm(weights, v, out, policy=BY_ROWS)

                for i, j in T.Parallel(rows, width):
                    if first + i < length:
                        Out[start + first + i, head, j] = out[i, j] / total[i]
                for i in T.Parallel(rows):
                    if first + i < length:
                        LogSums[head, start + first + i] = T.log2(total[i]) + top[i] * scale

    return main


def row_dots(heads, width, dtype="bfloat16", rows=32):
    """Each row of the output times its gradient, which the softmax's derivative subtracts."""
    tokens = T.dynamic("tokens")
    Queries = T.Tensor((tokens, heads, width), dtype)

    @T.prim_func
    def main(Out: Queries, DOut: Queries, Dots: T.Tensor((heads, tokens), T.float32)):
        with T.Kernel(T.ceildiv(tokens, rows), heads, threads=128) as (x, head):
            terms = T.alloc_fragment((rows, width), T.float32)
            dots = T.alloc_fragment((rows,), T.float32)
            for i, j in T.Parallel(rows, width):
                terms[i, j] = T.float32(Out[x * rows + i, head, j]) * T.float32(DOut[x * rows + i, head, j])
            T.reduce_sum(terms, dots, dim=1)
            T.copy(dots, Dots[head, x * rows : (x + 1) * rows])

    return main


def backward(heads, groups, width, dtype="bfloat16", tile=(64, 128), stages=2, threads=256):
    """A block keeps a tile of keys, and walks over the queries that see them. It adds to DQ, which starts as zeros."""
    tokens, bounds = T.dynamic("tokens, bounds")
    rows, keys = tile
    members = heads // groups
    slope = width**-0.5
    scale = slope * LOG2_E
    Queries, Keys = T.Tensor((tokens, heads, width), dtype), T.Tensor((tokens, groups, width), dtype)
    ByRow = T.Tensor((heads, tokens), T.float32)

    @T.prim_func
    def main(
        Q: Queries,
        K: Keys,
        V: Keys,
        DOut: Queries,
        LogSums: ByRow,
        Dots: ByRow,
        Starts: T.Tensor((bounds,), T.int32),
        longest: T.int32,
        DQ: T.Tensor((tokens, heads, width), T.float32),
        DK: Keys,
        DV: Keys,
    ):
        with T.Kernel(groups, bounds - 1, T.ceildiv(longest, keys), threads=threads) as (group, sequence, x):
            k, v = (T.alloc_shared((keys, width), dtype) for _ in range(2))
            q, dout = (T.alloc_shared((rows, width), dtype) for _ in range(2))
            log_sums, dots = (T.alloc_shared((rows,), T.float32) for _ in range(2))
            dscores_shared = T.alloc_shared((keys, rows), dtype)
            scores, dweights = (T.alloc_fragment((keys, rows), T.float32) for _ in range(2))  # both transposed
            weights, dscores = (T.alloc_fragment((keys, rows), dtype) for _ in range(2))
            dk, dv = (T.alloc_fragment((keys, width), T.float32) for _ in range(2))
            dq = T.alloc_fragment((rows, width), T.float32)

            start = Starts[sequence]
            length = Starts[sequence + 1] - start
            first = x * keys
            if first < length:
                T.copy(K[start + first : start + first + keys, group, :], k)
                T.copy(V[start + first : start + first + keys, group, :], v)
                T.clear(dk)
                T.clear(dv)
                for member in T.serial(members):
                    head = group * members + member
                    for step in T.Pipelined(first // rows, T.ceildiv(length, rows), num_stages=stages):
                        at = start + step * rows
                        T.copy(Q[at : at + rows, head, :], q)
                        T.copy(LogSums[head, at : at + rows], log_sums)
                        T.copy(DOut[at : at + rows, head, :], dout)
                        T.copy(Dots[head, at : at + rows], dots)
                        T.gemm(k, q, scores, transpose_B=True, clear_accum=True, policy=BY_ROWS)
                        T.gemm(v, dout, dweights, transpose_B=True, clear_accum=True, policy=BY_ROWS)
                        for i, j in T.Parallel(keys, rows):
                            is_seen = first + i <= step * rows + j and step * rows + j < length
                            scores[i, j] = T.if_then_else(is_seen, T.exp2(scores[i, j] * scale - log_sums[j]), 0.0)
                        T.copy(scores, weights)
                        T.gemm(weights, dout, dv, policy=BY_ROWS)
                        for i, j in T.Parallel(keys, rows):
                            dscores[i, j] = scores[i, j] * (dweights[i, j] - dots[j]) * slope
                        T.gemm(dscores, q, dk, policy=BY_ROWS)
                        T.copy(dscores, dscores_shared)
                        T.gemm(dscores_shared, k, dq, transpose_A=True, clear_accum=True)
                        T.atomic_add(DQ[at : at + rows, head, :], dq)
                for i, j in T.Parallel(keys, width):
                    if first + i < length:
                        DK[start + first + i, group, j] = dk[i, j]
                        DV[start + first + i, group, j] = dv[i, j]

    return main


def reference(q, k, v, dout):
    """The output and the three gradients of one sequence, with one head of K and V."""
    q, k, v, dout = (each.astype(np.float64).swapaxes(0, 1) for each in (q, k, v, dout))
    slope = q.shape[-1] ** -0.5
    weights = np.exp(q @ k.swapaxes(1, 2) * slope) * np.tri(q.shape[1])
    weights /= weights.sum(-1, keepdims=True)
    dweights = dout @ v.swapaxes(1, 2)
    dscores = weights * (dweights - (weights * dweights).sum(-1, keepdims=True)) * slope
    dk, dv = ((left.swapaxes(1, 2) @ right).sum(0, keepdims=True) for left, right in [(dscores, q), (weights, dout)])
    return [each.swapaxes(0, 1) for each in (weights @ v, dscores @ k, dk, dv)]


def main():
    random = np.random.default_rng(0)
    heads, width, starts, longest = 2, 64, np.array([0, 150, 220], np.int32), 150
    q, dout = random.standard_normal((2, starts[-1], heads, width)).astype(np.float16)
    k, v = random.standard_normal((2, starts[-1], 1, width)).astype(np.float16)

    out, log_sums = tilecc.compile(forward(heads, 1, width, "float16"), out_idx=[5, 6])(q, k, v, starts, longest)
    dots = tilecc.compile(row_dots(heads, width, "float16"), out_idx=-1)(out, dout)
    kernel = tilecc.compile(backward(heads, 1, width, "float16"), out_idx=[8, 9, 10])
    results = [out, *kernel(q, k, v, dout, log_sums, dots, starts, longest)]

    for sequence in map(slice, starts, starts[1:]):
        for got, want in zip(results, reference(*(each[sequence] for each in (q, k, v, dout)))):
            np.testing.assert_allclose(got[sequence], want, rtol=3e-3, atol=3e-3)
    print("attention_backward matches NumPy")


if __name__ == "__main__":
    main()
