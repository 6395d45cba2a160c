"""The two selections of a language model: a token's best experts, and the likeliest token of a long row of logits."""

import numpy as np

import tilecc
import tilecc.language as T


def top_experts(tokens, experts, k, dtype="float32", rows=4):
    @T.prim_func
    def main(
        Scores: T.Tensor((tokens, experts), dtype),
        Best: T.Tensor((tokens, k), dtype),
        Experts: T.Tensor((tokens, k), T.int32),
    ):
        with T.Kernel(T.ceildiv(tokens, rows)) as block:
            scores = T.alloc_fragment((rows, experts), dtype)
            best, chosen = T.alloc_fragment((rows, k), dtype), T.alloc_fragment((rows, k), T.int32)
            T.copy(Scores[block * rows, 0], scores)
            T.topk(scores, best, chosen)
            T.copy(best, Best[block * rows, 0])
            T.copy(chosen, Experts[block * rows, 0])

    return main


def greedy_token(rows, vocabulary, dtype="float32", blocks_per_row=8, threads=256):
    """Each row is read once, into the registers of a cluster."""
    mesh = T.Mesh(cta={"row": rows}, cluster={"part": blocks_per_row}, thread={"t": threads})
    layout = T.shard(mesh.row, (mesh.part, vocabulary // (blocks_per_row * threads * 8), mesh.t, 8))

    @T.prim_func
    def main(Logits: T.Tensor((rows, vocabulary), dtype), Tokens: T.Tensor((rows,), T.int32)):
        with T.Kernel(mesh):
            logits, tokens = T.alloc_fragment((rows, vocabulary), dtype), T.alloc_fragment((rows,), T.int32)
            T.annotate_layout({logits: layout})
            T.copy(Logits, logits)
            T.reduce_argmax(logits, tokens)
            T.copy(tokens, Tokens)

    return main


def main():
    random = np.random.default_rng(0)
    scores, logits = random.standard_normal((10, 256), np.float32), random.standard_normal((2, 16384), np.float32)
    best, experts = tilecc.compile(top_experts(10, 256, 8), out_idx=[1, 2])(scores)
    np.testing.assert_array_equal(experts, np.argsort(-scores)[:, :8])
    np.testing.assert_array_equal(best, -np.sort(-scores)[:, :8])
    np.testing.assert_array_equal(tilecc.compile(greedy_token(2, 16384), out_idx=-1)(logits), logits.argmax(1))
    print("sampling matches NumPy")


if __name__ == "__main__":
    main()
