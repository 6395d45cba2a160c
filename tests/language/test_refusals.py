"""What the builder refuses, by the words that it uses."""

import re

import pytest
from snippets import build

import tilecc
import tilecc.language as T

PARAMETERS = "A: T.Tensor((64, 64), T.float32), I: T.Tensor((64,), T.int32), n: T.int32"
BUFFERS = """
s = T.alloc_shared((32, 16), T.float16)
w = T.alloc_shared((16, 8), T.float16)
f = T.alloc_fragment((32, 8), T.float32)
r = T.alloc_fragment((32,), T.float32)
bar = T.alloc_barrier(1)
"""

IN_A_KERNEL = {
    # Names and arguments
    "T.alloc_shard((4,), T.int32)": "tilecc has no T.alloc_shard; did you mean 'alloc_shared'?",
    "T.gemm(s, w, f, transpose_b=True)": "T.gemm: it has no keyword 'transpose_b'; did you mean 'transpose_B'?",
    "T.gemm(s, w)": "T.gemm: 'C' is missing",
    "T.gemm(s, w, f, C=f)": "'C' is given twice",
    "T.exp(1, 2)": "T.exp: it takes at most 1 argument, but was given 2",
    "T.alloc_shared((4,), 'flaot16')": "there is no dtype \"flaot16\"; did you mean 'float16'?",
    "x = s.shap": "the shared buffer 's' (float16, 32 x 16) has no attribute 'shap'; did you mean 'shape'?",
    "T.copy(A[0, 0], s, prefer_instruction='dma')": 'must be one of "tma", "cp_async", "sync"',
    # Scalars
    "I[0] = n / 2": "`/` between integers is ambiguous",
    "I[0] = n // 0": "division by zero",
    "A[0, 0] = A[0, 1] & 1": "`&` needs integers, not float32",
    "A[0, 0] = s + 1": "`+` cannot be applied to the shared buffer 's'",
    "A[0, 0] = T.exp(s)": "must be a scalar, but is the shared buffer 's'",
    "I[0] = T.reinterpret(s[0, 0], T.int32)": "float16 has 16 bits, but int32 has 32",
    "I[0] = T.infinity(T.int32)": "int32 has no infinity",
    "I[0] = 1 << 64": "does not fit in 64 bits",
    "I[0] = T.if_then_else(n > 0, T.atomic_add(I[1], 1, return_prev=True), 0)": "put it under an `if`",
    # Subscripts
    "A[0] = 1": "the tensor 'A' (float32, 64 x 64) needs 2 indices, but was given 1",
    "A[0, 0.5] = 1": "an index must be an integer, but is the float 0.5",
    "s[32, 0] = 1": "index 32 is outside dimension 0 of the shared buffer 's'",
    "T.clear(s[0:40, :])": "the slice 0:40 reaches outside dimension 0",
    "T.clear(s[8:4, :])": "the slice 8:4 runs backwards",
    "T.clear(s[::2, :])": "cannot have a step",
    "I[0] = bar[0]": "the barrier 'bar' cannot be read or written as a number",
    "T.clear((s, w)[n])": "buffers chosen at run time must be alike",
    # Scopes
    "for i in T.serial(n):\n    x = I[i]\nI[0] = x": "'x' was set inside the loop at line",
    "if n > 0:\n    x = n + 1\nI[0] = x": "'x' was set inside the run-time branch",
    "for i in T.Parallel(4):\n    break": "`break` cannot leave a T.Parallel loop",
    "for i in T.Parallel(4):\n    T.gemm(s, w, f)": "cannot stand inside a T.Parallel loop",
    "for i in T.serial(0, 4, 0):\n    pass": "the step cannot be zero",
    "while True:\n    I[0] = 1": "this loop never ends",
    "with T.Kernel(1):\n    pass": "one kernel cannot stand inside another",
    "with T.ws(1):\n    pass": "a warpgroup's number must be from 0 to 0, but is 1",
    # Tiles
    "T.alloc_shared((n, 4), T.int32)": "sizes must be positive constants, but these are n x 4",
    "T.alloc_shared((4096, 4096), T.int8)": "too large: the limit is 4194304 elements",
    "T.alloc_shared((1,) * 9, T.int8)": "the shape has 9 dimensions, and the limit is 8",
    "T.copy(s, f)": "the source is 32 x 16 of 's', and the target is 32 x 8 of 'f'",
    "T.copy(A[0:64, 0:16], s)": "the source is 64 x 16 of 'A', and the target is 32 x 16 of 's'",
    "T.copy(r, s[16, 8])": "32 elements from 8 reach outside dimension 1 of the shared buffer 's'",
    "T.tma_copy(A[0, 0], s)": "a load needs barrier=",
    "T.async_copy(s, A[0, 0])": "it copies from global to shared memory, not from shared to global",
    "T.gemm(s, w, f, transpose_B=True)": "'s' is 32 x 16, 'w', transposed, is 8 x 16 and 'f' is 32 x 8",
    "T.gemm(A[0:32, 0:16], w, f)": "copy it into a shared buffer or a fragment first",
    "T.gemm(s, T.view(w, dtype=T.bfloat16), f)": "A and B must have the same dtype",
    "T.reduce_sum(f, r, dim=0)": "32 x 8 of 'f' gives 8, but the target is 32 of 'r'",
    "T.reduce_sum(f, r, dim=2)": "dim must be from -2 to 1, but is 2",
    "T.reduce_bitor(f, r)": "bitwise reductions need integers",
    "T.reshape(s, (32, 15))": "does not have the same size as 32 x 15 of float16",
    "T.atomic_add(r[0], 1)": "atomics work on tensors and shared buffers, not on the fragment 'r'",
    "T.barrier_wait(s, 0)": "must come from T.alloc_barrier",
    "p = T.alloc_reducer((1,), T.int32)\nI[0] = p[0]": "T.finalize_reducer gives its result",
    "p = T.alloc_reducer((1,), T.int32)\np[0] = 5": "can only be added to",
    "T.rng_rand()": "T.rng_init must come first",
    # Layouts
    "T.annotate_layout({s: T.Layout((32, 16), lambda i: [i])})": "forward_fn takes 1 argument, but must take 2",
    "T.annotate_layout({s: T.Layout((8, 8), lambda i, j: [i, j])})": "the layout is for 8 x 8, which does not match",
    "T.annotate_layout({s: T.Layout((32, 16), lambda i, j: [i + n, j])})": "but this one reads 'n'",
    "T.annotate_layout({s: T.Layout((32, 16), lambda i, j: [i - 1, j])})": "the coordinate -1, which is negative",
    "T.annotate_layout({r: T.Layout((32,), lambda i: [i])})": "takes a T.Fragment or a T.shard",
    "T.annotate_layout({r: T.Fragment((32,), lambda i: (2 * i, 0))})": "reaches thread 62, but the kernel has 32",
    "I[0] = T.Mesh(thread={'lane': 32}).lane": "the axis 'lane' has a meaning only inside `with T.Kernel(mesh)`",
}


@pytest.mark.parametrize("body", IN_A_KERNEL)
def test_in_a_kernel(body):
    with pytest.raises(tilecc.CompileError, match=r"(?s)^snippet\.tile:\d+.*" + re.escape(IN_A_KERNEL[body])):
        build(BUFFERS + body, PARAMETERS)


@pytest.mark.parametrize(
    "where, says",
    [
        (dict(before="T.alloc_shared((4,), T.int32)"), "T.alloc_shared: it can be used only inside `with T.Kernel"),
        (dict(before="x = I[0]"), "must stand inside `with T.Kernel"),
        (dict(before="if n > 0:\n    pass"), "a condition must be known when the function is compiled"),
        (dict(before="C = T.empty((4,), T.int32)"), "'C' is made by T.empty, so the function must return it"),
        (dict(after="return A"), "returns only tensors made by T.empty"),
        (dict(launch="T.dynamic('M')"), "nothing gives 'M' a value"),
        (dict(launch="I[0]"), "the grid's size must be known at launch"),
        (dict(launch="1, 70000"), "dimension 1 of the grid is 70000, and must be from 0 to 65535"),
        (dict(launch="1, threads=(64, 32)"), "threads comes to 2048 in all, and the limit is 1024"),
        (dict(launch="3, cluster_dims=2"), "is 3, which clusters of 2 do not divide"),
    ],
)
def test_around_a_kernel(where, says):
    with pytest.raises(tilecc.CompileError, match=re.escape(says)):
        build("pass", PARAMETERS, **where)


@pytest.mark.parametrize(
    "body, says",
    [
        ("x = mesh.lnae", "the mesh has no axis 'lnae'; it has 'block', 'warp', 'lane'"),
        (
            "T.annotate_layout({x: T.shard((mesh.lane, 4))})",
            "256 elements, but its factors, lane (32) x 4, come to 128",
        ),
        ("T.annotate_layout({x: T.shard((mesh.warp, 16, mesh.warp))})", "uses the axis 'warp' twice"),
        ("T.annotate_layout({x: T.shard((128, mesh.block))})", "the axis 'block' splits dimension 0 between blocks"),
        ("with mesh.warp[1:5]:\n    pass", "a bound on the axis 'warp' must be from -4 to 4, but is 5"),
        ("with mesh.warp[2:2]:\n    pass", "this slice of the axis 'warp' is empty"),
    ],
)
def test_mesh_errors_name_the_axis(body, says):
    mesh = "mesh = T.Mesh(cta={'block': 2}, thread={'warp': 4, 'lane': 32})"
    with pytest.raises(tilecc.CompileError, match=re.escape(says)):
        build("x = T.alloc_fragment((256,), T.int32)\n" + body, launch="mesh", before=mesh)


def test_an_expression_nested_too_deeply_is_refused_before_it_can_exhaust_the_stack():
    def chain(x):
        for _ in range(5000):
            x = x * x + 1
        return x

    with pytest.raises(tilecc.CompileError, match="at most 1000 operators"):

        @T.prim_func
        def main(A: T.Tensor((1,), T.float32)):
            with T.Kernel(1):
                A[0] = chain(A[0])


def test_a_variable_that_is_carried_round_its_own_loop_draws_a_warning():
    with pytest.warns(UserWarning) as caught:

        @T.prim_func
        def main(A: T.Tensor((4, 3), T.float32)):
            with T.Kernel(1, threads=1):
                row = T.alloc_local((3,), T.float32)
                for i in range(4):
                    total, first, peak = (T.alloc_var(T.float32) for _ in range(3))
                    T.copy(A[i, :], row)
                    T.reduce_max(row, peak)
                    first = row[0]
                    total += first + peak
                    A[i, 0] = total

    assert ["'total' is zero only in the first trip" in str(warning.message) for warning in caught] == [True]
