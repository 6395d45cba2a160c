"""However a pipelined loop fills a tile from global memory, that is a load, and gets stages."""

import numpy as np
import pytest

import tilecc.language as T
from harness import blank, distinct, product, run, same, small

ROWS, DEPTH, STEP = 64, 320, 64


@T.macro
def by_loop(X, Rows, on_chip, x, k):
    for i, j in T.Parallel(ROWS, STEP):
        x[i, j] = X[ROWS + i, k * STEP + j]


@T.macro
def by_gather(X, Rows, on_chip, x, k):
    for i, j in T.Parallel(ROWS, STEP):
        x[i, j] = X[Rows[i], k * STEP + j]


@T.macro
def by_index_on_chip(X, Rows, on_chip, x, k):
    for i, j in T.Parallel(ROWS, STEP):
        x[i, j] = X[on_chip[i], k * STEP + j]


@T.macro
def by_masked_gather(X, Rows, on_chip, x, k):
    for i, j in T.Parallel(ROWS, STEP):
        if Rows[i] % 3 == 0:
            x[i, j] = 0
        else:
            x[i, j] = X[Rows[i], k * STEP + j]


@T.macro
def by_rows(X, Rows, on_chip, x, k):
    for i in T.Parallel(ROWS):
        T.copy(X[Rows[i], k * STEP : (k + 1) * STEP], x[i, :])


@T.macro
def by_pages(X, Rows, on_chip, x, k):
    for page in T.serial(ROWS // 16):
        T.copy(X[Rows[page] // 16 * 16, k * STEP], x[page * 16 : (page + 1) * 16, :])


FILLS = {
    "loop": (by_loop, lambda x, rows: x[ROWS:]),
    "gather": (by_gather, lambda x, rows: x[rows]),
    "index in shared memory": (by_index_on_chip, lambda x, rows: x[rows]),
    "index in a fragment": (by_index_on_chip, lambda x, rows: x[rows]),
    "masked": (by_masked_gather, lambda x, rows: x[rows] * (rows % 3 != 0)[:, None]),
    "rows": (by_rows, lambda x, rows: x[rows]),
    "pages": (by_pages, lambda x, rows: x.reshape(-1, 16, DEPTH)[rows[: ROWS // 16] // 16].reshape(ROWS, DEPTH)),
}


def filled_product(how):
    fill = FILLS[how][0]

    @T.prim_func
    def kernel(
        X: T.Tensor((2 * ROWS, DEPTH), "float16"),
        Rows: T.Tensor((ROWS,), "int32"),
        W: T.Tensor((32, DEPTH), "float16"),
        C: T.Tensor((ROWS, 32), "float32"),
    ):
        with T.Kernel(1, threads=128):
            x, w = T.alloc_shared((ROWS, STEP), "float16"), T.alloc_shared((32, STEP), "float16")
            on_chip = (T.alloc_fragment if "fragment" in how else T.alloc_shared)((ROWS,), "int32")
            c = T.alloc_fragment((ROWS, 32), "float32")
            T.copy(Rows, on_chip)
            T.clear(c)
            for k in T.Pipelined(DEPTH // STEP, num_stages=3):
                fill(X, Rows, on_chip, x, k)
                T.copy(W[0, k * STEP], w)
                T.gemm(x, w, c, transpose_B=True)
            T.copy(c, C)

    return kernel


def steps(kernel):
    (loop,) = kernel.plan["loops"]
    return {step["what"]: step for step in loop["steps"]}


def load_and_product(kernel, name):
    load = next(step for what, step in steps(kernel).items() if what.startswith(f"load `{name}`"))
    return load, steps(kernel)["MMA into `c`"]


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("how", FILLS)
def test_a_fill_runs_ahead_of_its_product(how, target):
    x, w, c = small(2 * ROWS, DEPTH, dtype="float16"), small(32, DEPTH, dtype="float16"), blank(ROWS, 32)
    rows = np.random.default_rng(0).permutation(2 * ROWS)[:ROWS].astype(np.int32)
    kernel = run(filled_product(how), x, rows, w, c, target=target)
    same(c, product(FILLS[how][1](x, rows), w.T))
    load, mma = load_and_product(kernel, "x")
    assert mma["stage"] - load["stage"] == 2
    assert load["role"] == ("producer" if target == "sm_90a" else "all threads")


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a"])
@pytest.mark.parametrize("control", ["while", "break"])
def test_an_enclosing_loop_that_ends_by_data_keeps_the_pipeline(control, target):
    @T.macro
    def multiply(A, B, a, b, c, turn):
        for k in T.Pipelined(DEPTH // STEP, num_stages=3):
            T.copy(A[turn * ROWS, k * STEP], a)
            T.copy(B[0, k * STEP], b)
            T.gemm(a, b, c, transpose_B=True)

    @T.prim_func
    def kernel(
        A: T.Tensor((3 * ROWS, DEPTH), "float16"),
        B: T.Tensor((32, DEPTH), "float16"),
        Turns: T.Tensor((1,), "int32"),
        C: T.Tensor((ROWS, 32), "float32"),
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((ROWS, STEP), "float16"), T.alloc_shared((32, STEP), "float16")
            c, done = T.alloc_fragment((ROWS, 32), "float32"), T.alloc_var("int32", 0)
            T.clear(c)
            if control == "while":
                while done < Turns[0]:
                    multiply(A, B, a, b, c, done)
                    done += 1
            else:
                for turn in T.serial(3):
                    if turn == Turns[0]:
                        break
                    multiply(A, B, a, b, c, turn)
            T.copy(c, C)

    a, b, c = small(3 * ROWS, DEPTH, dtype="float16"), small(32, DEPTH, dtype="float16"), blank(ROWS, 32)
    compiled = run(kernel, a, b, np.array([2], np.int32), c, target=target)
    same(c, product(a[:ROWS] + a[ROWS : 2 * ROWS], b.T))
    assert any(what.startswith("load `a`") for what in steps(compiled))


@pytest.mark.parametrize("columns, is_staged", [(1024, False), (8192, True)])
def test_a_fragment_waits_in_shared_memory_only_if_registers_cannot_hold_the_next(columns, is_staged):
    @T.prim_func
    def kernel(X: T.Tensor((5, columns), "float32"), Y: T.Tensor((columns,), "float32")):
        with T.Kernel(1, threads=128):
            x, total = T.alloc_fragment((columns,), "float32"), T.alloc_fragment((columns,), "float32")
            T.clear(total)
            for k in T.Pipelined(5, num_stages=2):
                T.copy(X[k, :], x)
                for j in T.Parallel(columns):
                    total[j] = total[j] * 2 + x[j]
            T.copy(total, Y)

    x, y = small(5, columns), blank(columns)
    compiled = run(kernel, x, y)
    same(y, 2.0 ** np.arange(4, -1, -1) @ x)
    assert (compiled.plan["shared_bytes"] >= 2 * x[0].nbytes) == is_staged


def test_a_load_that_cannot_run_ahead_has_its_reason_in_the_report():
    @T.prim_func
    def kernel(X: T.Tensor((5, 128), "float32")):
        with T.Kernel(1, threads=128):
            x = T.alloc_shared((128,), "float32")
            for k in T.Pipelined(4, num_stages=2):
                T.copy(X[k, :], x)
                for j in T.Parallel(128):
                    X[k + 1, j] += x[127 - j]

    x = small(5, 128)
    want = x.copy()
    for k in range(4):
        want[k + 1] += want[k, ::-1]
    assert "not issued early: it depends on what the loop writes" in run(kernel, x).explain()
    same(x, want)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_a_pipeline_that_skips_its_first_load_still_waits_for_the_readers_of_its_last_run(target):
    @T.prim_func
    def kernel(
        A: T.Tensor((ROWS, DEPTH), "float16"), Keep: T.Tensor((2, 5), "int32"), C: T.Tensor((ROWS, ROWS), "float32")
    ):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((ROWS, STEP), "float16"), T.alloc_fragment((ROWS, ROWS), "float32")
            T.clear(c)
            for turn in T.serial(2):
                for k in T.Pipelined(5, num_stages=3):
                    if Keep[turn, k] != 0:
                        T.copy(A[0, k * STEP], a)
                        T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C)

    a, c = small(ROWS, DEPTH, dtype="float16"), blank(ROWS, ROWS)
    run(kernel, a, np.array([[1, 1, 1, 1, 1], [0, 1, 1, 1, 1]], np.int32), c, target=target)
    same(c, product(a, a.T) + product(a[:, STEP:], a[:, STEP:].T))


@pytest.mark.parametrize("is_read", [False, True])
def test_a_tile_that_is_loaded_again_before_any_read_is_loaded_once(is_read):
    @T.prim_func
    def main(X: T.Tensor((256, 64), "float32"), Y: T.Tensor((128, 64), "float32")):
        with T.Kernel(1, threads=128):
            x = T.alloc_shared((64, 64), "float32")
            y = T.alloc_fragment((64, 64), "float32")
            for k in T.Pipelined(2, num_stages=2):
                T.clear(y)
                T.copy(X[k * 64, 0], x)
                if is_read:
                    T.copy(x, y)
                T.copy(X[128 + k * 64, 0], x)
                for i, j in T.Parallel(64, 64):
                    Y[k * 64 + i, j] = x[i, j] + y[i, j]

    x, y = distinct(256, 64), blank(128, 64)
    kernel = run(main, x, y)
    same(y, x[128:] + x[:128] * is_read)
    assert ("left out" in kernel.explain()) != is_read


@pytest.mark.parametrize("rows, is_async", [(128, True), (32, False)])
def test_a_large_gather_in_a_loop_with_no_stages_takes_cp_async(rows, is_async):
    @T.prim_func
    def main(X: T.Tensor((rows, 128), "float16"), count: T.int32, Y: T.Tensor((128, rows), "float16")):
        with T.Kernel(1, threads=128):
            x = T.alloc_shared((rows, 32), "float16")
            for k in T.serial(4):
                for i, j in T.Parallel(rows, 32):
                    x[i, j] = T.if_then_else(i < count, X[i, k * 32 + j], 0)
                for j, i in T.Parallel(32, rows):
                    Y[k * 32 + j, i] = x[i, j]

    x, y = small(rows, 128, dtype="float16"), blank(128, rows, dtype="float16")
    kernel = run(main, x, 21, y)
    same(y, (x * (np.arange(rows) < 21)[:, None]).T)
    assert ("cp.async" in kernel.get_kernel_source()) == is_async
