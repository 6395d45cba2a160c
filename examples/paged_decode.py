"""Attention for one new token of each sequence, over a cache of keys and values that is kept in pages.

`Table[item]` lists a sequence's pages. A block takes the query heads that share one head of the cache, and one of
`splits` parts of the sequence. A second kernel merges the parts, weighing each by its sum of exponentials.
"""

import numpy as np

import tilecc
import tilecc.language as T

LOG2_E = 1.4426950408889634


def paged_decode(heads, groups, width, page, by_rows=False, dtype="bfloat16", splits=4, tile=(16, 64), stages=2):
    """Pages shorter than a tile are copied one by one, or `by_rows` in a parallel loop."""
    batch, pages, longest = T.dynamic("batch, pages, longest")
    rows, keys = tile
    members = heads // groups
    scale = width**-0.5 * LOG2_E
    Cache = T.Tensor((pages, page, groups, width), dtype)

    @T.macro
    def load(Source, Table, item, group, first, target):
        if page >= keys:
            T.copy(Source[Table[item, first // page], first % page : first % page + keys, group, :], target)
        elif by_rows:
            for i, j in T.Parallel(keys, width):
                target[i, j] = Source[Table[item, (first + i) // page], (first + i) % page, group, j]
        else:
            for n in T.unroll(keys // page):
                T.copy(Source[Table[item, first // page + n], :, group, :], target[n * page : (n + 1) * page, :])

    @T.prim_func
    def main(
        Q: T.Tensor((batch, heads, width), dtype),
        K: Cache,
        V: Cache,
        Table: T.Tensor((batch, longest), T.int32),
        Lengths: T.Tensor((batch,), T.int32),
        Parts: T.Tensor((batch, heads, splits, width), T.float32),
        LogSums: T.Tensor((batch, heads, splits), T.float32),
        Out: T.Tensor((batch, heads, width), dtype),
    ):
        with T.Kernel(splits, groups, batch, threads=128) as (split, group, item):
            q = T.alloc_shared((rows, width), dtype)
            k = T.alloc_shared((keys, width), dtype)
            v = T.alloc_shared((keys, width), dtype)
            scores = T.alloc_fragment((rows, keys), T.float32)
            weights = T.alloc_shared((rows, keys), dtype)
            out = T.alloc_fragment((rows, width), T.float32)
            top, shrink, part, total = (T.alloc_fragment((rows,), T.float32) for _ in range(4))

            length = Lengths[item]
            share = T.ceildiv(T.ceildiv(length, keys), splits)
            steps = T.max(T.min(share, T.ceildiv(length, keys) - split * share), 0)
            T.copy(Q[item, group * members : group * members + rows, :], q)
            T.clear(out)
            T.clear(total)
            T.fill(top, -T.infinity(T.float32))
            for step in T.Pipelined(steps, num_stages=stages):
                first = (split * share + step) * keys
                load(K, Table, item, group, first, k)
                load(V, Table, item, group, first, v)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                for i, j in T.Parallel(rows, keys):
                    scores[i, j] = T.if_then_else(first + j < length, scores[i, j], -T.infinity(T.float32))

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
                T.gemm(weights, v, out, policy=T.GemmWarpPolicy.FullRow)

            for i, j in T.Parallel(rows, width):
                if i < members:
                    Parts[item, group * members + i, split, j] = T.if_then_else(total[i] > 0, out[i, j] / total[i], 0.0)
            for i in T.Parallel(rows):
                if i < members:
                    LogSums[item, group * members + i, split] = T.log2(total[i]) + top[i] * scale

        with T.Kernel(heads, batch, threads=width) as (head, item):
            merged = T.alloc_fragment((width,), T.float32)
            greatest = T.alloc_var(T.float32, init=-1e30)
            norm = T.alloc_var(T.float32, init=0.0)
            T.clear(merged)
            for split in T.serial(splits):
                greatest = T.max(greatest, LogSums[item, head, split])
            for split in T.serial(splits):
                weight = T.exp2(LogSums[item, head, split] - greatest)
                norm = norm + weight
                for j in T.Parallel(width):
                    merged[j] += weight * Parts[item, head, split, j]
            for j in T.Parallel(width):
                Out[item, head, j] = merged[j] / norm

    return main


def reference(q, k, v):
    """For one sequence, with its keys and values in order."""
    q = q.astype(np.float64).reshape(k.shape[1], -1, q.shape[-1])
    weights = np.exp(np.einsum("gmw,tgw->gmt", q, k) * q.shape[-1] ** -0.5)
    return np.einsum("gmt,tgw->gmw", weights / weights.sum(-1, keepdims=True), v).reshape(-1, q.shape[-1])


def main():
    random = np.random.default_rng(0)
    heads, groups, width, lengths = 8, 2, 64, np.array([70, 384], np.int32)
    q = random.standard_normal((2, heads, width)).astype(np.float16)
    for page, by_rows in [(64, False), (16, False), (16, True)]:
        table = random.permutation(768 // page).astype(np.int32).reshape(2, -1)
        k, v = random.standard_normal((2, table.size, page, groups, width)).astype(np.float16)
        kernel = tilecc.compile(paged_decode(heads, groups, width, page, by_rows, "float16"), out_idx=[5, 6, 7])
        *_, got = kernel(q, k, v, table, lengths)
        for item, length in enumerate(lengths):
            own = (cache[table[item]].reshape(-1, groups, width)[:length] for cache in (k, v))
            np.testing.assert_allclose(got[item], reference(q[item], *own), atol=2e-3)
    print("paged_decode matches NumPy")


if __name__ == "__main__":
    main()
