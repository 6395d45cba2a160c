"""A block gets more warps where its fragments would spill, unless the kernel could tell."""

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, decisions, distinct, product, run, same, small


def chained(rows, width, threads):
    """Two products in a loop, the first feeding the second, as in attention."""

    @T.prim_func
    def main(
        Q: T.Tensor((rows, 64), "float16"),
        K: T.Tensor((256, 64), "float16"),
        V: T.Tensor((256, width), "float16"),
        Out: T.Tensor((rows, width), "float32"),
    ):
        with T.Kernel(1, threads=threads):
            q = T.alloc_shared((rows, 64), "float16")
            k = T.alloc_shared((128, 64), "float16")
            v = T.alloc_shared((128, width), "float16")
            scores = T.alloc_fragment((rows, 128), "float32")
            weights = T.alloc_fragment((rows, 128), "float16")
            top = T.alloc_fragment((rows,), "float32")
            total = T.alloc_fragment((rows, width), "float32")
            T.copy(Q, q)
            T.clear(total)
            for step in T.Pipelined(2, num_stages=1):
                T.copy(K[step * 128, 0], k)
                T.copy(V[step * 128, 0], v)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                T.reduce_max(scores, top, dim=1)
                for i, j in T.Parallel(rows, 128):
                    weights[i, j] = scores[i, j] - top[i]
                T.gemm(weights, v, total, policy=T.GemmWarpPolicy.FullRow)
            T.copy(total, Out)

    return main


@pytest.mark.parametrize(
    "rows, width, threads, target, launched",
    [
        (128, 128, 128, "sm_90a", 256),
        (64, 512, 128, "sm_90a", 256),
        (128, 128, 32, "sm_80", 256),
        (64, 128, 128, "sm_90a", None),
    ],
)
def test_accumulators_that_would_spill_are_spread_over_more_warps(rows, width, threads, target, launched):
    q, k, v = small(rows, 64, dtype="float16"), small(256, 64, dtype="float16"), small(256, width, dtype="float16")
    out = blank(rows, width)
    kernel = run(chained(rows, width, threads), q, k, v, out, target=target)
    scores = product(q, k.T).reshape(rows, 2, 128)
    same(out, product((scores - scores.max(2, keepdims=True)).reshape(rows, 256), v))
    assert (
        (f"a block has {launched} threads" in decisions(kernel)) if launched else "a block has" not in decisions(kernel)
    )


@pytest.mark.assembler_notes
def test_the_option_keeps_the_threads_that_were_asked_for():
    kernel = tilecc.compile(chained(128, 128, 128), target="sm_90a", pass_configs={"disable_extra_warps": True})
    assert "no warps are added: it is disabled" in decisions(kernel)


@pytest.mark.parametrize("telling", ["number", "atomic", "variable", None])
def test_a_kernel_that_could_count_its_threads_keeps_them(telling):
    @T.prim_func
    def main(X: T.Tensor((32, 256), "float32"), Y: T.Tensor((32, 256), "float32"), Count: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=32):
            x = T.alloc_fragment((32, 256), "float32")
            T.copy(X, x)
            if telling == "number":
                Count[T.get_thread_binding()] = 1
            if telling == "atomic":
                T.atomic_add(Count[0], 1)
            if telling == "variable":
                seen = T.alloc_var("int32", init=0)
                for _ in T.Parallel(128):
                    seen += 1
                Count[0] = seen * 8
            T.copy(x, Y)

    x, y, count = distinct(32, 256), blank(32, 256), np.zeros(128, np.int32)
    kernel = run(main, x, y, count)
    same(y, x)
    assert count.sum() == (32 if telling else 0)
    assert ("no warps are added" if telling else "a block has 64 threads") in decisions(kernel)
