"""The kernels of one decode step at batch 1. Weights are bfloat16, and what passes between kernels is float32.

At batch 1 the step is as fast as its weights can be read. Each kernel marks its weights as constant, so that under the
`pdl` option it starts loading them while the kernel before it is still running.
"""

import tilecc.language as T

EPSILON = 1e-6
MMA_ROWS = 16  # a group's few queries are padded to this many, for the tensor cores


def weights(*shape):
    return T.Tensor(shape, T.bfloat16)


def floats(*shape):
    return T.Tensor(shape, T.float32)


def fragment(*shape):
    return T.alloc_fragment(shape, T.float32)


# The token to read, and its position. They live on the GPU, so that one graph serves every step.
State = T.Tensor((2,), T.int32)


def embed(vocabulary, hidden):
    @T.prim_func
    def embed(Now: State, Table: weights(vocabulary, hidden), X: floats(hidden)):
        with T.Kernel(1, threads=256):
            T.copy(Table[Now[0], :], X)

    return embed


def by_columns(rows, columns, threads):
    """Each thread takes eight columns at a time from every row, so that it reads little of the vector."""
    return T.Fragment(
        (rows, columns), forward_fn=lambda i, j: (j // 8 % threads, (j // 8 // threads * rows + i) * 8 + j % 8)
    )


def norm_project(rows, columns, tile=8, threads=128, gated=False):
    """Y = W rms_norm(X). If `gated`, W's rows alternate between gate and up, and Y = silu(gate) * up."""

    @T.prim_func
    def norm_project(X: floats(columns), Gain: weights(columns), W: weights(rows, columns), Y: floats(rows >> gated)):
        T.annotate_constant(Gain, W)
        with T.Kernel(rows // tile, threads=threads) as block:
            w, gain = T.alloc_shared((tile, columns), T.bfloat16), T.alloc_fragment((columns,), T.bfloat16)
            x, squares, total = fragment(columns), fragment(columns), fragment(1)
            products, sums = fragment(tile, columns), fragment(tile)
            T.annotate_layout({products: by_columns(tile, columns, threads)})
            T.copy(W[block * tile, 0], w, eviction_policy="evict_first")
            T.copy(Gain, gain)
            T.copy(X, x)
            for j in T.Parallel(columns):
                squares[j] = x[j] * x[j]
            T.reduce_sum(squares, total)
            for i, j in T.Parallel(tile, columns):
                products[i, j] = w[i, j] * (x[j] * gain[j])
            T.reduce_sum(products, sums)
            scale = T.rsqrt(total[0] / columns + EPSILON)
            if gated:
                for i in T.Parallel(tile // 2):
                    gate, up = sums[2 * i] * scale, sums[2 * i + 1] * scale
                    Y[block * (tile // 2) + i] = gate / (1 + T.exp(-gate)) * up
            else:
                for i in T.Parallel(tile):
                    Y[block * tile + i] = sums[i] * scale

    return norm_project


def project_add(rows, columns, tile=8, threads=128):
    """Y += W X. Each element gets one addition, which is atomic only so that nothing waits to read it."""

    @T.prim_func
    def project_add(X: floats(columns), W: weights(rows, columns), Y: floats(rows)):
        T.annotate_constant(W)
        with T.Kernel(rows // tile, threads=threads) as block:
            w, x = T.alloc_shared((tile, columns), T.bfloat16), fragment(columns)
            products, sums = fragment(tile, columns), fragment(tile)
            T.annotate_layout({products: by_columns(tile, columns, threads)})
            T.copy(W[block * tile, 0], w, eviction_policy="evict_first")
            T.copy(X, x)
            for i, j in T.Parallel(tile, columns):
                products[i, j] = w[i, j] * x[j]
            T.reduce_sum(products, sums)
            for i in T.Parallel(tile):
                T.atomic_add(Y[block * tile + i], sums[i])

    return project_add


def attend(groups, queries, width, capacity, chunk, threads=128):
    """Attention of each group's queries to one chunk of its cache, in which the new key and value take their place.

    A group of Heads is its queries, its key and its value, before the norm and the rotation. Turns has each position's
    cosines and signed sines. The position and the cache were written in earlier steps, so they are constants here.
    """
    chunks, heads = capacity // chunk, queries + 2
    Cache = weights(groups, capacity, width)

    @T.prim_func
    def attend(
        Now: State,
        Heads: floats(groups, heads, width),
        Gains: weights(heads, width),
        Turns: floats(capacity, 2, width),
        Keys: Cache,
        Values: Cache,
        Newest: weights(groups, 2, width),
        Parts: floats(groups, queries, chunks, width),
        LogSums: floats(groups, queries, chunks),
    ):
        T.annotate_constant(Now, Gains, Turns, Keys, Values)
        with T.Kernel(groups, chunks, threads=threads) as (group, part):
            keys, values = T.alloc_shared((chunk, width), T.bfloat16), T.alloc_shared((chunk, width), T.bfloat16)
            q, p = T.alloc_shared((MMA_ROWS, width), T.bfloat16), T.alloc_shared((MMA_ROWS, chunk), T.bfloat16)
            cos, sin, x, turned, squares = (fragment(heads, width) for _ in range(5))
            total, top, mass = fragment(heads), fragment(MMA_ROWS), fragment(MMA_ROWS)
            scores, out = fragment(MMA_ROWS, chunk), fragment(MMA_ROWS, width)
            position = Now[1]
            last = position - part * chunk
            if last >= 0:
                T.copy(Keys[group, part * chunk, 0], keys, eviction_policy="evict_first")
                T.copy(Values[group, part * chunk, 0], values, eviction_policy="evict_first")
                T.clear(q)
                for i, d in T.Parallel(heads, width):
                    cos[i, d] = Turns[position, 0, d] * Gains[i, d]
                    sin[i, d] = Turns[position, 1, d] * Gains[i, (d + width // 2) % width]
                for i, d in T.Parallel(heads, width):
                    x[i, d] = Heads[group, i, d]
                    squares[i, d] = x[i, d] * x[i, d]
                    turned[i, d] = x[i, d] * cos[i, d] + Heads[group, i, (d + width // 2) % width] * sin[i, d]
                T.reduce_sum(squares, total)
                for i, d in T.Parallel(heads, width):
                    normed = turned[i, d] * T.rsqrt(total[i] / width + EPSILON)
                    if i < queries:
                        q[i, d] = normed
                    elif last < chunk and i == queries:
                        keys[last, d] = Newest[group, 0, d] = normed
                    elif last < chunk:
                        values[last, d] = Newest[group, 1, d] = x[i, d]

                T.gemm(q, keys, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(MMA_ROWS, chunk):
                    scores[i, j] = T.if_then_else(j <= last, scores[i, j] * width**-0.5, -T.infinity(T.float32))
                T.reduce_max(scores, top)
                for i, j in T.Parallel(MMA_ROWS, chunk):
                    p[i, j] = scores[i, j] = T.__exp(scores[i, j] - top[i])
                T.reduce_sum(scores, mass)
                T.gemm(p, values, out, clear_accum=True)
                for i, d in T.Parallel(MMA_ROWS, width):
                    if i < queries:
                        Parts[group, i, part, d] = out[i, d] * (1 / mass[i])
                for i in T.Parallel(MMA_ROWS):
                    if i < queries:
                        LogSums[group, i, part] = top[i] + T.__log(mass[i])

    return attend


def merge(groups, queries, width, capacity, chunk):
    """Weighs the chunks' results into each head's, and appends the new key and value to the cache."""
    chunks, Cache = capacity // chunk, weights(groups, capacity, width)

    @T.prim_func
    def merge(
        Now: State,
        Newest: weights(groups, 2, width),
        Parts: floats(groups, queries, chunks, width),
        LogSums: floats(groups, queries, chunks),
        Keys: Cache,
        Values: Cache,
        Out: floats(groups, queries, width),
    ):
        T.annotate_constant(Now)
        with T.Kernel(groups, queries, threads=width) as (group, head):
            shares, parts = T.alloc_local((chunks,), T.float32), T.alloc_local((chunks,), T.float32)
            d, position = T.get_thread_binding(), Now[1]
            key, value = Newest[group, 0, d], Newest[group, 1, d]
            top, mass, out = -T.infinity(T.float32), T.float32(0), T.float32(0)
            for j in T.unroll(chunks):
                shares[j] = T.if_then_else(j * chunk <= position, LogSums[group, head, j], -T.infinity(T.float32))
                parts[j] = T.if_then_else(j * chunk <= position, Parts[group, head, j, d], 0)
                top = T.max(top, shares[j])
            for j in T.unroll(chunks):
                share = T.__exp(shares[j] - top)
                mass, out = mass + share, out + share * parts[j]
            Out[group, head, d] = out / mass
            if head == 0:
                Keys[group, position, d], Values[group, position, d] = key, value

    return merge


def choose(vocabulary, tile=2048):
    """Makes the likeliest token the next one, at the next position. Ties go to the lowest."""
    blocks = -(-vocabulary // tile)

    @T.macro
    def argmax(scores, tokens, top, token):
        T.reduce_max(scores, top)
        for j in T.Parallel(scores.shape[0]):
            tokens[j] = T.if_then_else(scores[j] == top[0], tokens[j], vocabulary)
        T.reduce_min(tokens, token)

    @T.prim_func
    def choose(Logits: floats(vocabulary), Now: State):
        Tops, Tokens = T.alloc_global((blocks,), T.float32), T.alloc_global((blocks,), T.int32)
        with T.Kernel(blocks, threads=256) as block:
            scores, tokens = fragment(tile), T.alloc_fragment((tile,), T.int32)
            top, token = fragment(1), T.alloc_fragment((1,), T.int32)
            for j in T.Parallel(tile):
                tokens[j] = T.min(block * tile + j, vocabulary - 1)
                scores[j] = Logits[tokens[j]]
            argmax(scores, tokens, top, token)
            Tops[block], Tokens[block] = top[0], token[0]
        with T.Kernel(1, threads=32):
            scores, tokens = fragment(blocks), T.alloc_fragment((blocks,), T.int32)
            top, token = fragment(1), T.alloc_fragment((1,), T.int32)
            T.copy(Tops, scores)
            T.copy(Tokens, tokens)
            argmax(scores, tokens, top, token)
            if T.get_thread_binding() == 0:
                Now[0], Now[1] = token[0], Now[1] + 1

    return choose
