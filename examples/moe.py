"""The first half of a mixture of experts: each row goes through its expert's gate and up projections, and SwiGLU.

Rows `Offsets[e]` to `Offsets[e + 1]` of the output belong to expert `e`, and row `r` comes from token `Tokens[r]`. The
groups are uneven and known only on the device, so the grid has a spare tile for each expert, and each block finds its
own.
"""

import numpy as np

import tilecc
import tilecc.language as T


def moe(experts, width, depth, gathers=True, dtype="bfloat16", tile=(128, 128, 64), stages=4, threads=256):
    """Each expert's weights are the gate's rows and then the up projection's. Unless it `gathers`, X is in order."""
    tokens, length = T.dynamic("tokens, length")
    rows, columns, step = tile

    @T.prim_func
    def main(
        X: T.Tensor((tokens, depth), dtype),
        W: T.Tensor((experts, 2 * width, depth), dtype),
        Tokens: T.Tensor((length,), T.int32),
        Offsets: T.Tensor((experts + 1,), T.int32),
        Out: T.Tensor((length, width), dtype),
    ):
        with T.Kernel(T.ceildiv(width, columns), T.ceildiv(length, rows) + experts, threads=threads) as (across, down):
            x = T.alloc_shared((rows, step), dtype)
            gate_weights = T.alloc_shared((columns, step), dtype)
            up_weights = T.alloc_shared((columns, step), dtype)
            gate = T.alloc_fragment((rows, columns), T.float32)
            up = T.alloc_fragment((rows, columns), T.float32)

            expert = T.alloc_var(T.int32, init=0)
            first = T.alloc_var(T.int32, init=0)
            last = T.alloc_var(T.int32, init=0)
            seen = T.alloc_var(T.int32, init=0)
            for each in T.serial(experts):
                tiles = T.ceildiv(Offsets[each + 1] - Offsets[each], rows)
                if down >= seen and down < seen + tiles:
                    expert = each
                    first = Offsets[each] + (down - seen) * rows
                    last = Offsets[each + 1]
                seen = seen + tiles

            if first < last:
                T.clear(gate)
                T.clear(up)
                for k in T.Pipelined(depth // step, num_stages=stages):
                    if gathers:
                        for i, j in T.Parallel(rows, step):
                            x[i, j] = X[Tokens[first + i], k * step + j]
                    else:
                        T.copy(X[first, k * step], x)
                    T.copy(W[expert, across * columns, k * step], gate_weights)
                    T.copy(W[expert, width + across * columns, k * step], up_weights)
                    T.gemm(x, gate_weights, gate, transpose_B=True)
                    T.gemm(x, up_weights, up, transpose_B=True)
                for i, j in T.Parallel(rows, columns):
                    if first + i < last:
                        Out[first + i, across * columns + j] = gate[i, j] * T.sigmoid(gate[i, j]) * up[i, j]

    return main


def main():
    random = np.random.default_rng(0)
    sizes, width, depth = [150, 0, 30], 128, 192
    x = random.standard_normal((100, depth)).astype(np.float16)
    weights = (random.standard_normal((len(sizes), 2 * width, depth)) * depth**-0.5).astype(np.float16)
    tokens, offsets = random.integers(0, len(x), sum(sizes), np.int32), np.cumsum([0, *sizes], dtype=np.int32)
    groups = np.split(x[tokens].astype(np.float32), offsets[1:-1])
    gate, up = np.hsplit(np.vstack([group @ own.T for group, own in zip(groups, weights)]), 2)
    for gathers in (True, False):
        kernel = tilecc.compile(moe(len(sizes), width, depth, gathers, "float16"), out_idx=-1)
        got = kernel(x if gathers else x[tokens], weights, tokens, offsets)
        np.testing.assert_allclose(got, gate / (1 + np.exp(-gate)) * up, rtol=2e-3, atol=1e-3)
    print("moe matches NumPy")


if __name__ == "__main__":
    main()
