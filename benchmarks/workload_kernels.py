"""Kernels written as a user would write them, with no thought for the compiler. `sections/workloads.py` times them."""

import tilecc.language as T

LOG2_E = 1.4426950408889634
BY_ROWS = T.GemmWarpPolicy.FullRow
GROUP = 128  # elements that share a scale


def gemm(m, n, k, how="grid", tile=(128, 256, 64), stages=4, threads=256, workers=132, dtype="bfloat16"):
    """C = A @ B.T. `how` is "grid", "pdl" (after T.pdl_sync), "while" (persistent by hand) or "gelu" (an epilogue)."""
    rows, columns, depth = tile
    across, down = T.ceildiv(n, columns), T.ceildiv(m, rows)

    @T.macro
    def one_tile(A, B, C, a, b, c, y, x):
        T.clear(c)
        for step in T.Pipelined(T.ceildiv(k, depth), num_stages=stages):
            T.copy(A[y * rows, step * depth], a)
            T.copy(B[x * columns, step * depth], b)
            T.gemm(a, b, c, transpose_B=True)
        if how == "gelu":
            for i, j in T.Parallel(rows, columns):
                c[i, j] = 0.5 * c[i, j] * (1 + T.erf(c[i, j] * 0.7071067811865476))
        T.copy(c, C[y * rows, x * columns])

    @T.prim_func
    def main(A: T.Tensor((m, k), dtype), B: T.Tensor((n, k), dtype), C: T.Tensor((m, n), dtype)):
        with T.Kernel(*((workers, 1) if how == "while" else (across, down)), threads=threads) as (x, y):
            a = T.alloc_shared((rows, depth), dtype)
            b = T.alloc_shared((columns, depth), dtype)
            c = T.alloc_fragment((rows, columns), T.float32)
            if how == "pdl":
                T.pdl_sync()
            if how == "while":
                number = T.alloc_var(T.int32)
                number = x
                while number < across * down:
                    one_tile(A, B, C, a, b, c, number // across, number % across)
                    number = number + workers
            else:
                one_tile(A, B, C, a, b, c, y, x)

    return main


def skinny_gemm(n, k, tile=(16, 32, 256), stages=6, threads=128, dtype="bfloat16"):
    """C = A @ B.T for a few rows."""
    m = T.dynamic("m")
    rows, columns, depth = tile

    @T.prim_func
    def main(A: T.Tensor((m, k), dtype), B: T.Tensor((n, k), dtype), C: T.Tensor((m, n), dtype)):
        with T.Kernel(T.ceildiv(n, columns), T.ceildiv(m, rows), threads=threads) as (x, y):
            a, b = T.alloc_shared((rows, depth), dtype), T.alloc_shared((columns, depth), dtype)
            c = T.alloc_fragment((rows, columns), T.float32)
            T.clear(c)
            for step in T.Pipelined(k // depth, num_stages=stages):
                T.copy(A[y * rows, step * depth], a)
                T.copy(B[x * columns, step * depth], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[y * rows, x * columns])

    return main


def w4a16_in_registers(n, k, tile, stages, threads, dtype="float16"):
    """C = A @ ((W - Zeros) * Scales).T, with two weights to a byte. They are the product's left operand."""
    m = T.dynamic("m")
    rows, columns, depth = tile
    ByGroup = T.Tensor((k // GROUP, n), dtype)

    @T.prim_func
    def main(
        A: T.Tensor((m, k), dtype),
        W: T.Tensor((n, k // 2), T.uint8),
        Scales: ByGroup,
        Zeros: ByGroup,
        C: T.Tensor((m, n), dtype),
    ):
        with T.Kernel(T.ceildiv(n, columns), T.ceildiv(m, rows), threads=threads) as (x, y):
            a = T.alloc_shared((rows, depth), dtype)
            packed = T.alloc_shared((columns, depth // 2), T.uint8)
            scales, zeros = T.alloc_shared((columns,), dtype), T.alloc_shared((columns,), dtype)
            w = T.alloc_fragment((columns, depth), dtype)
            c = T.alloc_fragment((columns, rows), T.float32)
            T.clear(c)
            for step in T.Pipelined(k // depth, num_stages=stages):
                T.copy(A[y * rows, step * depth], a)
                T.copy(W[x * columns, step * (depth // 2)], packed)
                T.copy(Scales[step * depth // GROUP, x * columns : (x + 1) * columns], scales)
                T.copy(Zeros[step * depth // GROUP, x * columns : (x + 1) * columns], zeros)
                for i, j in T.Parallel(columns, depth):
                    w[i, j] = (T.cast((packed[i, j // 2] >> (j % 2 * 4)) & 15, dtype) - zeros[i]) * scales[i]
                T.gemm(w, a, c, transpose_B=True, policy=BY_ROWS)
            for i, j in T.Parallel(columns, rows):
                C[y * rows + j, x * columns + i] = c[i, j]

    return main


def w4a16_through_shared_memory(n, k, tile, stages, threads, dtype="float16"):
    """The same, as anyone first writes it: A on the left, and the scales read in place."""
    m = T.dynamic("m")
    rows, columns, depth = tile
    Activations, Outputs = T.Tensor((m, k), dtype), T.Tensor((m, n), dtype)
    ByGroup = T.Tensor((k // GROUP, n), dtype)

    @T.prim_func
    def main(A: Activations, W: T.Tensor((n, k // 2), T.uint8), Scales: ByGroup, Zeros: ByGroup, C: Outputs):
        with T.Kernel(T.ceildiv(n, columns), T.ceildiv(m, rows), threads=threads) as (x, y):
            a = T.alloc_shared((rows, depth), dtype)
            packed = T.alloc_shared((columns, depth // 2), T.uint8)
            w = T.alloc_shared((columns, depth), dtype)
            c = T.alloc_fragment((rows, columns), T.float32)
            T.clear(c)
            for step in T.Pipelined(k // depth, num_stages=stages):
                T.copy(A[y * rows, step * depth], a)
                T.copy(W[x * columns, step * (depth // 2)], packed)
                group = step * depth // GROUP
                for i, j in T.Parallel(columns, depth):
                    code = T.cast((packed[i, j // 2] >> (j % 2 * 4)) & 15, dtype)
                    w[i, j] = (code - Zeros[group, x * columns + i]) * Scales[group, x * columns + i]
                T.gemm(a, w, c, transpose_B=True)
            T.copy(c, C[y * rows, x * columns])

    return main


def fp8_with_block_scales(n, k, tile=(128, 128), stages=4, threads=256):
    """A scale for each 1 x 128 of A, stored transposed, and for each 128 x 128 of B."""
    m = T.dynamic("m")
    rows, columns = tile

    @T.prim_func
    def main(
        A: T.Tensor((m, k), T.float8_e4m3fn),
        B: T.Tensor((n, k), T.float8_e4m3fn),
        ScalesA: T.Tensor((k // GROUP, m), T.float32),
        ScalesB: T.Tensor((n // GROUP, k // GROUP), T.float32),
        C: T.Tensor((m, n), T.bfloat16),
    ):
        with T.Kernel(T.ceildiv(n, columns), T.ceildiv(m, rows), threads=threads) as (x, y):
            a = T.alloc_shared((rows, GROUP), T.float8_e4m3fn)
            b = T.alloc_shared((columns, GROUP), T.float8_e4m3fn)
            scales = T.alloc_shared((rows,), T.float32)
            part, c = T.alloc_fragment((rows, columns), T.float32), T.alloc_fragment((rows, columns), T.float32)
            T.clear(c)
            for step in T.Pipelined(k // GROUP, num_stages=stages):
                T.copy(A[y * rows, step * GROUP], a)
                T.copy(B[x * columns, step * GROUP], b)
                T.copy(ScalesA[step, y * rows : (y + 1) * rows], scales)
                T.gemm(a, b, part, transpose_B=True, clear_accum=True, policy=BY_ROWS)
                for i, j in T.Parallel(rows, columns):
                    c[i, j] += part[i, j] * (scales[i] * ScalesB[x * columns // GROUP, step])
            T.copy(c, C[y * rows, x * columns])

    return main


def attention(heads, length, width, sums_last=False, tile=(128, 128), stages=2, threads=256, dtype="float16"):
    """If it `sums_last`, the running sum is updated after the second product, which changes no result."""
    rows, keys = tile
    scale = width**-0.5 * LOG2_E
    Heads = T.Tensor((heads, length, width), dtype)

    @T.macro
    def add_to_total(total, shrink, part):
        for i in T.Parallel(rows):
            total[i] = total[i] * shrink[i] + part[i]

    @T.prim_func
    def main(Q: Heads, K: Heads, V: Heads, Out: Heads):
        with T.Kernel(length // rows, heads, threads=threads) as (x, head):
            q, k, v = (T.alloc_shared((count, width), dtype) for count in (rows, keys, keys))
            scores, weights = (T.alloc_fragment((rows, keys), each) for each in (T.float32, dtype))
            out = T.alloc_fragment((rows, width), T.float32)
            top, shrink, part, total = (T.alloc_fragment((rows,), T.float32) for _ in range(4))
            T.copy(Q[head, x * rows : (x + 1) * rows, :], q)
            T.clear(out)
            T.clear(total)
            T.fill(top, -1e30)
            for step in T.Pipelined(length // keys, num_stages=stages):
                T.copy(K[head, step * keys : (step + 1) * keys, :], k)
                T.gemm(q, k, scores, transpose_B=True, policy=BY_ROWS, clear_accum=True)
                T.copy(top, shrink)
                T.reduce_max(scores, top, dim=1, clear=False)
                for i in T.Parallel(rows):
                    shrink[i] = T.exp2(shrink[i] * scale - top[i] * scale)
                for i, j in T.Parallel(rows, keys):
                    scores[i, j] = T.exp2(scores[i, j] * scale - top[i] * scale)
                T.reduce_sum(scores, part, dim=1)
                if not sums_last:
                    add_to_total(total, shrink, part)
                T.copy(scores, weights)
                for i, j in T.Parallel(rows, width):
                    out[i, j] *= shrink[i]
                T.copy(V[head, step * keys : (step + 1) * keys, :], v)
                T.gemm(weights, v, out, policy=BY_ROWS)
                if sums_last:
                    add_to_total(total, shrink, part)
            for i, j in T.Parallel(rows, width):
                out[i, j] *= 1 / total[i]
            T.copy(out, Out[head, x * rows : (x + 1) * rows, :])

    return main


def cross_entropy(classes, chunk=8192, threads=512, dtype="bfloat16"):
    """The loss of each row, in one pass. A negative label has none."""
    rows = T.dynamic("rows")

    @T.prim_func
    def main(
        X: T.Tensor((rows, classes), dtype), Labels: T.Tensor((rows,), T.int64), Loss: T.Tensor((rows,), T.float32)
    ):
        with T.Kernel(rows, threads=threads) as row:
            x = T.alloc_fragment((chunk,), T.float32)
            top, old, part, total = (T.alloc_fragment((1,), T.float32) for _ in range(4))
            T.fill(top, -T.infinity(T.float32))
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(classes, chunk), num_stages=2):
                for j in T.Parallel(chunk):
                    column = step * chunk + j
                    x[j] = T.if_then_else(column < classes, T.float32(X[row, column]), -T.infinity(T.float32))
                T.copy(top, old)
                T.reduce_max(x, top, dim=0, clear=False)
                for j in T.Parallel(chunk):
                    x[j] = T.exp(x[j] - top[0])
                T.reduce_sum(x, part, dim=0)
                total[0] = total[0] * T.exp(old[0] - top[0]) + part[0]
            log_sum = top[0] + T.log(total[0])
            label = T.int32(Labels[row])
            Loss[row] = T.if_then_else(label < 0, 0.0, log_sum - T.float32(X[row, T.max(label, 0)]))

    return main


def add_norm_quantize(width, threads=256, epsilon=1e-6, dtype="bfloat16"):
    """Residual += X, and then its RMSNorm in fp8, with a scale for each 128."""
    rows, groups = T.dynamic("rows"), width // GROUP

    @T.prim_func
    def main(
        X: T.Tensor((rows, width), dtype),
        Residual: T.Tensor((rows, width), dtype),
        Gain: T.Tensor((width,), dtype),
        Out: T.Tensor((rows, width), T.float8_e4m3fn),
        Scales: T.Tensor((rows, groups), T.float32),
    ):
        with T.Kernel(rows, threads=threads) as row:
            x, squares = T.alloc_fragment((groups, GROUP), T.float32), T.alloc_fragment((groups, GROUP), T.float32)
            part, total = T.alloc_fragment((groups,), T.float32), T.alloc_fragment((1,), T.float32)
            peak = T.alloc_fragment((groups,), T.float32)
            for i, j in T.Parallel(groups, GROUP):
                x[i, j] = T.float32(X[row, i * GROUP + j]) + T.float32(Residual[row, i * GROUP + j])
                Residual[row, i * GROUP + j] = x[i, j]
                squares[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(squares, part, dim=1)
            T.reduce_sum(part, total, dim=0)
            for i, j in T.Parallel(groups, GROUP):
                x[i, j] = x[i, j] * T.rsqrt(total[0] / width + epsilon) * Gain[i * GROUP + j]
            T.reduce_absmax(x, peak, dim=1)
            for i in T.Parallel(groups):
                peak[i] = T.max(peak[i], 1e-4) / 448.0
                Scales[row, i] = peak[i]
            for i, j in T.Parallel(groups, GROUP):
                Out[row, i * GROUP + j] = T.clamp(x[i, j] / peak[i], -448.0, 448.0)

    return main
