"""The kernels of one decode step at batch 1. Weights are bfloat16, and what passes between kernels is float32.

At batch 1 the step is as fast as its weights can be read. Each kernel marks its weights as constant, so that under the
`pdl` option it starts loading them while the kernel before it is still running.
"""

import tilecc.language as T

EPSILON = 1e-6


def weights(*shape):
    return T.Tensor(shape, T.bfloat16)


def floats(*shape):
    return T.Tensor(shape, T.float32)


# The token to read, and its position. They live on the GPU, so that one graph serves every step.
State = T.Tensor((2,), T.int32)


def embed(vocabulary, hidden):
    @T.prim_func
    def embed(Now: State, Table: weights(vocabulary, hidden), X: floats(hidden)):
        with T.Kernel(1, threads=256):
            T.copy(Table[Now[0], :], X)

    return embed


def norm_project(rows, columns, tile=8, threads=256, gated=False):
    """Y = W rms_norm(X). If `gated`, W's rows alternate between gate and up, and Y = silu(gate) * up."""

    @T.prim_func
    def norm_project(X: floats(columns), Gain: weights(columns), W: weights(rows, columns), Y: floats(rows >> gated)):
        T.annotate_constant(Gain, W)
        with T.Kernel(rows // tile, threads=threads) as block:
            w, gain = T.alloc_fragment((tile, columns), T.bfloat16), T.alloc_fragment((columns,), T.bfloat16)
            x, squares = T.alloc_fragment((columns,), T.float32), T.alloc_fragment((columns,), T.float32)
            products = T.alloc_fragment((tile, columns), T.float32)
            sums, total = T.alloc_fragment((tile,), T.float32), T.alloc_fragment((1,), T.float32)
            T.copy(X, x)
            T.copy(Gain, gain)
            T.copy(W[block * tile, 0], w)
            for j in T.Parallel(columns):
                squares[j] = x[j] * x[j]
            for i, j in T.Parallel(tile, columns):
                products[i, j] = w[i, j] * (x[j] * gain[j])
            T.reduce_sum(squares, total)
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


def project_add(rows, columns, tile=4, threads=256):
    """Y += W X."""

    @T.prim_func
    def project_add(X: floats(columns), W: weights(rows, columns), Y: floats(rows)):
        T.annotate_constant(W)
        with T.Kernel(rows // tile, threads=threads) as block:
            w = T.alloc_fragment((tile, columns), T.bfloat16)
            products, sums = T.alloc_fragment((tile, columns), T.float32), T.alloc_fragment((tile,), T.float32)
            T.copy(W[block * tile, 0], w)
            for i, j in T.Parallel(tile, columns):
                products[i, j] = w[i, j] * X[j]
            T.reduce_sum(products, sums)
            for i in T.Parallel(tile):
                T.atomic_add(Y[block * tile + i], sums[i])

    return project_add


def attend(groups, queries, width, capacity, theta, chunk=32, threads=256):
    """Appends the new key and value to the cache, and attends to it: a block for each chunk, and then their merge.

    Each group of Heads is its queries, its key and its value, before the norm and the rotation.
    """
    chunks, half = capacity // chunk, width // 2
    Cache = weights(groups, capacity, width)

    @T.prim_func
    def attend(
        Now: State,
        Heads: floats(groups, queries + 2, width),
        Gains: weights(queries + 1, width),
        Keys: Cache,
        Values: Cache,
        Out: floats(groups * queries * width),
    ):
        T.annotate_constant(Gains)
        Parts = T.alloc_global((groups * queries, chunks, width), T.float32)
        LogSums = T.alloc_global((groups * queries, chunks), T.float32)
        with T.Kernel(groups, chunks, threads=threads) as (group, part):
            keys, values = T.alloc_shared((chunk, width), T.bfloat16), T.alloc_shared((chunk, width), T.bfloat16)
            squares, total = (
                T.alloc_fragment((queries + 1, width), T.float32),
                T.alloc_fragment((queries + 1,), T.float32),
            )
            normed, rotated = (
                T.alloc_shared((queries + 1, width), T.float32),
                T.alloc_shared((queries + 1, width), T.float32),
            )
            terms = T.alloc_fragment((queries, chunk, width), T.float32)
            scores = T.alloc_fragment((queries, chunk), T.float32)
            top, mass = T.alloc_fragment((queries,), T.float32), T.alloc_fragment((queries,), T.float32)
            out = T.alloc_fragment((queries, width), T.float32)
            position = Now[1]
            newest = position - part * chunk
            if newest >= 0:
                T.copy(Keys[group, part * chunk, 0], keys)
                T.copy(Values[group, part * chunk, 0], values)
                for i, d in T.Parallel(queries + 1, width):
                    squares[i, d] = Heads[group, i, d] * Heads[group, i, d]
                T.reduce_sum(squares, total)
                for i, d in T.Parallel(queries + 1, width):
                    normed[i, d] = Heads[group, i, d] * T.rsqrt(total[i] / width + EPSILON) * Gains[i, d]
                for i, d in T.Parallel(queries + 1, half):
                    angle = position * T.pow(T.float32(theta), -T.float32(d) / half)
                    rotated[i, d] = normed[i, d] * T.cos(angle) - normed[i, d + half] * T.sin(angle)
                    rotated[i, d + half] = normed[i, d + half] * T.cos(angle) + normed[i, d] * T.sin(angle)
                if newest < chunk:
                    for d in T.Parallel(width):
                        keys[newest, d] = Keys[group, position, d] = rotated[queries, d]
                        values[newest, d] = Values[group, position, d] = Heads[group, queries + 1, d]
                for i, j, d in T.Parallel(queries, chunk, width):
                    terms[i, j, d] = rotated[i, d] * keys[j, d]
                T.reduce_sum(terms, scores, dim=2)
                for i, j in T.Parallel(queries, chunk):
                    scores[i, j] = T.if_then_else(j <= newest, scores[i, j] * width**-0.5, -T.infinity(T.float32))
                T.reduce_max(scores, top)
                for i, j in T.Parallel(queries, chunk):
                    scores[i, j] = T.exp(scores[i, j] - top[i])
                T.reduce_sum(scores, mass)
                for i, j, d in T.Parallel(queries, chunk, width):
                    terms[i, j, d] = scores[i, j] * values[j, d]
                T.reduce_sum(terms, out, dim=1)
                for i, d in T.Parallel(queries, width):
                    Parts[group * queries + i, part, d] = out[i, d] / mass[i]
                for i in T.Parallel(queries):
                    LogSums[group * queries + i, part] = top[i] + T.log(mass[i])

        with T.Kernel(groups * queries, threads=threads) as head:
            shares, parts = T.alloc_fragment((chunks,), T.float32), T.alloc_fragment((chunks, width), T.float32)
            top, mass = T.alloc_fragment((1,), T.float32), T.alloc_fragment((1,), T.float32)
            out = T.alloc_fragment((width,), T.float32)
            last = Now[1] // chunk
            for j, d in T.Parallel(chunks, width):
                parts[j, d] = T.if_then_else(j <= last, Parts[head, j, d], 0)
            for j in T.Parallel(chunks):
                shares[j] = T.if_then_else(j <= last, LogSums[head, j], -T.infinity(T.float32))
            T.reduce_max(shares, top)
            for j in T.Parallel(chunks):
                shares[j] = T.exp(shares[j] - top[0])
            T.reduce_sum(shares, mass)
            for j, d in T.Parallel(chunks, width):
                parts[j, d] *= shares[j]
            T.reduce_sum(parts, out, dim=0)
            for d in T.Parallel(width):
                Out[head * width + d] = out[d] / mass[0]

    return attend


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
            scores, tokens = T.alloc_fragment((tile,), T.float32), T.alloc_fragment((tile,), T.int32)
            top, token = T.alloc_fragment((1,), T.float32), T.alloc_fragment((1,), T.int32)
            for j in T.Parallel(tile):
                tokens[j] = T.min(block * tile + j, vocabulary - 1)
                scores[j] = Logits[tokens[j]]
            argmax(scores, tokens, top, token)
            Tops[block], Tokens[block] = top[0], token[0]
        with T.Kernel(1, threads=32):
            scores, tokens = T.alloc_fragment((blocks,), T.float32), T.alloc_fragment((blocks,), T.int32)
            top, token = T.alloc_fragment((1,), T.float32), T.alloc_fragment((1,), T.int32)
            T.copy(Tops, scores)
            T.copy(Tokens, tokens)
            argmax(scores, tokens, top, token)
            if T.get_thread_binding() == 0:
                Now[0], Now[1] = token[0], Now[1] + 1

    return choose
