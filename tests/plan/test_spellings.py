"""Other ways to write a pipelined loop keep its stages and its overlap, and give the loop's sequential result."""

import pathlib
import runpy

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, decisions, product, run, same, small

ROW = T.GemmWarpPolicy.FullRow
TARGETS = ["sm_80", "sm_90a", "sm_100a"]
STEPS = 6


def loads(kernel):
    steps = [step for loop in kernel.plan["loops"] for step in loop["steps"]]
    return {(step["what"], step["role"]) for step in steps if step["what"].startswith("load")}


def shared_bytes_of(kernel, name):
    return sum(2 * np.prod(buffer["shape"]) for buffer in kernel.plan["buffers"] if buffer["name"] == name)


# ---- Loops ----


def looped_product(form, stages=3):
    @T.macro
    def load(A, B, a, b, k):
        T.copy(A[0, k * 64], a)
        T.copy(B[0, k * 64], b)

    @T.macro
    def step(A, B, a, b, c, k):
        load(A, B, a, b, k)
        T.gemm(a, b, c, transpose_B=True)

    @T.prim_func
    def kernel(
        A: T.Tensor((64, 64 * STEPS), "float16"),
        B: T.Tensor((32, 64 * STEPS), "float16"),
        Keep: T.Tensor((2, STEPS), "int32"),
        C: T.Tensor((2, 64, 32), "float32"),
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((32, 64), "float16")
            c = T.alloc_fragment((64, 32), "float32")
            keep = getattr(T, f"alloc_{form.split()[-1]}" if "mask" in form else "alloc_shared")((STEPS,), "int32")
            for turn in T.serial(2):
                T.clear(c)
                if form == "mask in local":
                    for n in T.serial(STEPS):
                        keep[n] = Keep[turn, n]
                elif "mask" in form:
                    T.copy(Keep[turn, :], keep)
                if form == "inner loop":
                    for k in T.Pipelined(STEPS // 2, num_stages=stages):
                        for half in T.serial(2):
                            step(A, B, a, b, c, 2 * k + half)
                elif form == "three places":
                    step(A, B, a, b, c, 0)
                    for k in T.Pipelined(1, 3, num_stages=stages):
                        step(A, B, a, b, c, k)
                    for k in T.Pipelined(3, STEPS, num_stages=stages - 1):
                        step(A, B, a, b, c, k)
                else:
                    for k in T.Pipelined(STEPS, num_stages=stages):
                        if "mask" in form and keep[k] == 0:
                            continue
                        if form == "break before" and Keep[turn, k] == 0:
                            break
                        load(A, B, a, b, k)
                        if form == "barriers":
                            T.sync_threads()
                        if form == "continue between" and Keep[turn, k] == 0:
                            continue
                        if form == "break between" and Keep[turn, k] == 0:
                            break
                        for half in T.serial(2):
                            part = slice(half * 32, (half + 1) * 32)
                            T.gemm(a[:, part], b[:, part], c, transpose_B=True)
                T.copy(c, C[turn, :, :])

    return kernel


def check_looped_product(form, keep, **options):
    a, b, c = small(64, 64 * STEPS, dtype="float16"), small(32, 64 * STEPS, dtype="float16"), blank(2, 64, 32)
    keep = np.array(keep, np.int32)
    kernel = run(looped_product(form), a, b, keep, c, **options)
    kept = np.repeat(keep.cumprod(1) if "break" in form else keep, 64, axis=1)
    same(c, [product(a * row, b.T) for row in kept])
    return kernel


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("form", ["break before", "break between", "continue between"])
@pytest.mark.parametrize("has_producer", [False, True])
def test_a_loop_with_a_jump_keeps_its_stages(form, has_producer, target):
    options = {"target": target, "pass_configs": {"disable_warp_specialization": not has_producer}}
    kernel = check_looped_product(form, [[1, 1, 0, 1, 0, 1], [1, 1, 1, 1, 1, 0]], **options)
    check_looped_product(form, [[0, 1, 1, 1, 1, 1], [1] * STEPS], **options)
    role = "producer" if has_producer and target != "sm_80" else "all threads"
    assert [each for _, each in loads(kernel)] == [role, role]


@pytest.mark.parametrize("space", ["shared", "fragment", "local"])
def test_a_producer_follows_a_mask_that_was_copied_on_chip(space):
    kernel = check_looped_product(f"mask in {space}", [[0, 1, 1, 0, 1, 1], [1, 0, 0, 0, 1, 0]])
    assert loads(kernel) == {("load `a` by TMA", "producer"), ("load `b` by TMA", "producer")}


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("form", ["inner loop", "three places"])
def test_a_buffer_that_is_loaded_in_several_places_has_one_set_of_stages(form, target):
    kernel = check_looped_product(form, np.ones((2, STEPS)), target=target)
    assert loads(kernel) == {("load `a` by TMA", "producer"), ("load `b` by TMA", "producer")}
    assert shared_bytes_of(kernel, "a") == 3 * 64 * 64 * 2


@pytest.mark.parametrize("target", TARGETS)
def test_a_barrier_that_program_order_implies_is_dropped(target):
    assert "gives way" in decisions(check_looped_product("barriers", np.ones((2, STEPS)), target=target))


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("how", ["drawn", "reduced", "searched", "loaded"])
def test_the_consumers_tell_the_producer_which_tile_they_have_found(how, target):
    @T.macro
    def multiply(A, B, C, tile):
        a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((32, 64), "float16")
        c = T.alloc_fragment((64, 32), "float32")
        T.clear(c)
        for k in T.Pipelined(tile % 3 + 1, num_stages=2):
            T.copy(A[tile * 64, k * 64], a)
            T.copy(B[0, k * 64], b)
            T.gemm(a, b, c, transpose_B=True)
        T.copy(c, C[tile * 64, 0])

    @T.prim_func
    def kernel(
        A: T.Tensor((5 * 64, 192), "float16"),
        B: T.Tensor((32, 192), "float16"),
        Order: T.Tensor((5,), "int32"),
        Drawn: T.Tensor((1,), "int32"),
        C: T.Tensor((5 * 64, 32), "float32"),
    ):
        with T.Kernel(2 if how == "drawn" else 5, threads=128) as x:
            slot, tile = T.alloc_shared((1,), "int32"), T.alloc_var("int32")
            if how == "drawn":
                while True:
                    if T.get_thread_binding() == 0:
                        slot[0] = T.atomic_add(Drawn[0], 1, return_prev=True)
                    if slot[0] >= 5:
                        break
                    multiply(A, B, C, slot[0])
            elif how == "reduced":
                smaller, count = T.alloc_fragment((5,), "int32"), T.alloc_fragment((1,), "int32")
                for n in T.Parallel(5):
                    smaller[n] = T.cast(Order[n] < Order[x], "int32")
                T.reduce_sum(smaller, count, dim=0)
                tile = count[0]
                multiply(A, B, C, tile)
            elif how == "loaded":
                kept = T.alloc_shared((64, 64), "float16")
                T.copy(A[x * 64, 0], kept)
                tile = T.if_then_else(kept[3, 5] == A[x * 64 + 3, 5], x, 5)
                multiply(A, B, C, tile)
            else:
                if T.get_thread_binding() < 5 and Order[T.get_thread_binding()] == x:
                    slot[0] = T.get_thread_binding()
                multiply(A, B, C, slot[0])

    a, b, c = small(5 * 64, 192, dtype="float16"), small(32, 192, dtype="float16"), blank(5 * 64, 32)
    compiled = run(kernel, a, b, np.array([3, 0, 4, 2, 1], np.int32), np.zeros(1, np.int32), c, target=target)
    same(c, product(a * (np.arange(192) // 64 <= np.arange(5 * 64)[:, None] // 64 % 3), b.T))
    assert loads(compiled) == {("load `a` by TMA", "producer"), ("load `b` by TMA", "producer")}


@pytest.mark.parametrize("is_allowed", [False, True])
def test_a_long_serial_loop_of_products_is_pipelined_unless_an_option_forbids_it(is_allowed):
    @T.prim_func
    def kernel(A: T.Tensor((64, 1024), "float16"), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in range(16):
                for m, n in T.Parallel(64, 64):
                    a[m, n] = A[m, k * 64 + n]
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C)

    a, c = small(64, 1024, dtype="float16"), blank(64, 64)
    compiled = run(kernel, a, c, pass_configs={"disable_extra_stages": not is_allowed})
    same(c, product(a, a.T))
    assert (shared_bytes_of(compiled, "a") > 64 * 64 * 2) == bool(loads(compiled)) == is_allowed


# ---- Fills ----

HEIGHT, DEPTH = 50, 168  # of a tensor that tiles of 64 x 64 overhang


@T.macro
def by_flat_loop(X, x, k, n):
    for i in T.Parallel(64 * 64):
        x[i // 64, i % 64] = X[i // 64, k * 64 + i % 64]


@T.macro
def by_columns_first(X, x, k, n):
    for j, i in T.Parallel(64, 64):
        x[i, j] = X[i, k * 64 + j]


@T.macro
def by_each_thread(X, x, k, n):
    for turn in T.serial(4):
        for lane in T.vectorized(8):
            i = (turn * 128 + T.get_thread_binding()) * 8 + lane
            x[i // 64, i % 64] = X[i // 64, k * 64 + i % 64]


@T.macro
def within_bounds(X, x, k, n):
    for i, j in T.Parallel(64, 64):
        if i < HEIGHT and k * 64 + j < DEPTH:
            x[i, j] = X[i, k * 64 + j]
        else:
            x[i, j] = 0


@T.macro
def short_of_bounds(X, x, k, n):
    for i, j in T.Parallel(64, 64):
        x[i, j] = T.if_then_else(i < HEIGHT - 1, X[i, k * 64 + j], 0)


@T.macro
def after_a_clear(X, x, k, n):
    T.clear(x)
    for i, j in T.Parallel(64, 64):
        if i + k < 20:
            x[i, j] = X[i, k * 64 + j]


@T.macro
def to_a_column(X, x, k, n):
    for i, j in T.Parallel(64, 64):
        x[i, j] = T.if_then_else(k * 64 + j < n, X[i, k * 64 + j], 0)


@T.macro
def by_either_arm(X, x, k, n):
    if k * 64 < n:
        T.copy(X[0, k * 64], x)
    else:
        T.copy(X[8, k * 64], x)


@T.macro
def masked_in_one_arm(X, x, k, n):
    if k * 64 < n:
        T.copy(X[0, k * 64], x)
    else:
        for i, j in T.Parallel(64, 64):
            x[i, j] = T.if_then_else(i < 7, X[i, k * 64 + j], 0)


@T.macro
def transposed(X, x, k, n):
    for i, j in T.Parallel(64, 64):
        x[i, j] = X[j, k * 64 + i]


i, j = np.ogrid[:64, :192]
FILLS = {  # what is loaded, and the elements that it gives where `n` is 101
    by_flat_loop: ("`x` by TMA", lambda x: x[:64]),
    by_columns_first: ("`x` by TMA", lambda x: x[:64]),
    by_each_thread: ("`x` by TMA", lambda x: x[:64]),
    within_bounds: ("`x` by TMA", lambda x: x[:64]),
    short_of_bounds: ("`x` by cp.async", lambda x: x[:64] * (i < HEIGHT - 1)),
    after_a_clear: ("`x` by cp.async", lambda x: x[:64] * (i + j // 64 < 20)),
    to_a_column: ("`X_tile` by TMA", lambda x: x[:64] * (j < 101)),
    by_either_arm: ("`x` by TMA", lambda x: np.where(j < 128, x[:64], x[8:72])),
    masked_in_one_arm: ("`x` by cp.async", lambda x: x[:64] * ((j < 128) | (i < 7))),
    transposed: ("`X_tile` by TMA", lambda x: x[j % 64, j // 64 * 64 + i]),
}


@pytest.mark.parametrize("target", TARGETS[:2])
@pytest.mark.parametrize("fill", FILLS, ids=lambda fill: fill.__name__)
def test_a_fill_takes_the_fastest_path_that_means_the_same(fill, target):
    @T.prim_func
    def kernel(
        X: T.Tensor((HEIGHT, DEPTH), "float16"), W: T.Tensor((32, 192), "float16"), C: T.Tensor((64, 32)), n: T.int32
    ):
        with T.Kernel(1, threads=128):
            x, w = T.alloc_shared((64, 64), "float16"), T.alloc_shared((32, 64), "float16")
            c = T.alloc_fragment((64, 32), "float32")
            T.clear(c)
            for k in T.Pipelined(3, num_stages=2):
                fill(X, x, k, n)
                T.copy(W[0, k * 64], w)
                T.gemm(x, w, c, transpose_B=True)
            T.copy(c, C)

    x, w, c = small(HEIGHT, DEPTH, dtype="float16"), small(32, 192, dtype="float16"), blank(64, 32)
    compiled = run(kernel, x, w, c, 101, target=target)
    path, elements = FILLS[fill]
    same(c, product(elements(np.pad(x, ((0, 72 - HEIGHT), (0, 192 - DEPTH)))), w.T))
    assert "load " + (path if target == "sm_90a" else path.replace("TMA", "cp.async")) in dict(loads(compiled))


def test_a_mask_stays_if_it_also_guards_a_read_on_chip():
    @T.prim_func
    def kernel(X: T.Tensor((50, 8, 64), "int32"), Y: T.Tensor((2, 64, 64), "int32")):
        with T.Kernel(1, threads=128):
            places, x = T.alloc_shared((50,), "int32"), T.alloc_shared((64, 64), "int32")
            if T.get_thread_binding() < 50:
                places[T.get_thread_binding()] = T.get_thread_binding() % 7
            for k in T.Pipelined(2, num_stages=2):
                for m, n in T.Parallel(64, 64):
                    x[m, n] = T.if_then_else(m < 50, X[m, places[m] + k, n], 0)
                T.copy(x, Y[k, :, :])

    x, y, rows = small(50, 8, 64, dtype="int32"), blank(2, 64, 64, dtype="int32"), np.arange(50)
    run(kernel, x, y)
    same(y, [np.pad(x[rows, rows % 7 + k], ((0, 14), (0, 0))) for k in range(2)])


def test_a_mask_stays_if_it_guards_a_read_on_chip_in_another_mask():
    @T.prim_func
    def kernel(X: T.Tensor((40, 128), "int32"), Y: T.Tensor((2, 64, 64), "int32")):
        with T.Kernel(1, threads=128):
            wanted, x = T.alloc_shared((40,), "float32"), T.alloc_shared((64, 64), "int32")
            for m in T.Parallel(40):
                wanted[m] = m % 2
            for k in T.Pipelined(2, num_stages=2):
                for m, n in T.Parallel(64, 64):
                    x[m, n] = T.if_then_else(m < 40, T.if_then_else(wanted[m] > 0, X[m, k * 64 + n], 0), 0)
                T.copy(x, Y[k, :, :])

    x, y = small(40, 128, dtype="int32"), blank(2, 64, 64, dtype="int32")
    run(kernel, x, y)
    kept = np.pad(x * (np.arange(40) % 2)[:, None], ((0, 24), (0, 0)))
    same(y, [kept[:, :64], kept[:, 64:]])


def test_a_branch_around_a_mask_stays_if_it_keeps_the_store_in_bounds():
    @T.prim_func
    def kernel(X: T.Tensor((128, 32), "float32"), Y: T.Tensor((128, 32), "float32"), n: T.int32, by: T.int32):
        with T.Kernel(1, threads=128):
            y = T.alloc_fragment((128, 32), "float32")
            T.annotate_layout({y: T.Fragment((128, 32), forward_fn=lambda i, j: (i, j))})
            x = T.alloc_fragment((128, 32), "float32")
            T.annotate_layout({x: T.Fragment((128, 32), forward_fn=lambda i, j: (i, j))})
            T.copy(X, x)
            T.clear(y)
            for k in T.serial(2):
                for i, j in T.Parallel(128, 32):
                    if j >= by:
                        y[i, j - by] = T.if_then_else(k * 32 + j < n, x[i, j], 0.0)
            T.copy(y, Y)

    x, y = small(128, 32), blank(128, 32)
    run(kernel, x, y, 64, 4)
    same(y, np.pad(x[:, 4:], ((0, 0), (0, 4))))


def test_a_mask_in_a_branch_may_overflow_in_the_iterations_that_skip_it():
    @T.prim_func
    def kernel(X: T.Tensor((64, 64), "float32"), Bounds: T.Tensor((3,), "int32"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            y = T.alloc_fragment((64, 64), "float32")
            start, count, end = Bounds[0], Bounds[1], Bounds[2]
            T.clear(y)
            for _ in T.serial(2):
                for i, j in T.Parallel(64, 64):
                    if j < count:
                        y[i, j] = T.if_then_else(start + j < end, X[i, j], 0.0)
            T.copy(y, Y)

    x, y = small(64, 64), blank(64, 64)
    run(kernel, x, np.array([2**31 - 10, 9, 2**31 - 8], np.int32), y)
    same(y, x * (np.arange(64) < 2))


def test_an_index_is_not_taken_from_what_its_buffer_held_before_the_same_loop_changed_it():
    @T.prim_func
    def kernel(X: T.Tensor((8, 256), "int32"), Rows: T.Tensor((3, 256), "int32"), Y: T.Tensor((2, 256), "int32")):
        with T.Kernel(1, threads=128):
            rows, x = T.alloc_shared((256,), "int32"), T.alloc_shared((256,), "int32")
            for k in T.Pipelined(2, num_stages=2):
                T.copy(Rows[2, :], rows)
                for n in T.Parallel(256):
                    rows[n] = Rows[k, n]
                    x[n] = X[rows[n], n]
                T.copy(x, Y[k, :])

    x, rows, y = small(8, 256, dtype="int32"), small(3, 256, dtype="int32") + 3, blank(2, 256, dtype="int32")
    run(kernel, x, rows, y)
    same(y, x[rows[:2], np.arange(256)])


def test_a_result_goes_past_a_shared_buffer_that_would_cost_the_blocks_their_persistence():
    rows = T.dynamic("rows")

    @T.prim_func
    def kernel(A: T.Tensor((rows, 128), "float16"), B: T.Tensor((256, 128), "float16"), C: T.Tensor((rows, 256))):
        with T.Kernel(T.ceildiv(rows, 128), threads=256) as x:
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((256, 64), "float16")
            c, out = T.alloc_fragment((128, 256), "float32"), T.alloc_shared((128, 256), "float32")
            T.clear(c)
            for k in T.Pipelined(2, num_stages=4):
                T.copy(A[x * 128, k * 64], a)
                T.copy(B[0, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, out)
            T.copy(out, C[x * 128, 0])

    a, b, c = small(600, 128, dtype="float16"), small(256, 128, dtype="float16"), blank(600, 256)
    assert "blocks persist" in decisions(run(kernel, a, b, c))
    same(c, product(a, b.T))


@pytest.mark.parametrize("target", TARGETS[:2])
def test_a_column_of_scales_is_loaded_ahead_and_a_loop_of_atomics_leaves_by_tma(target):
    @T.prim_func
    def kernel(A: T.Tensor((64, 256), "float16"), Scales: T.Tensor((60, 4)), C: T.Tensor((64, 64))):
        with T.Kernel(2, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[0, k * 64], a)
                T.gemm(a, a, c, transpose_B=True, clear_accum=True)
                for m, n in T.Parallel(64, 64):
                    c[m, n] *= Scales[m, k]
                for m, n in T.Parallel(64, 64):
                    T.atomic_add(C[m, n], c[m, n])

    a, scales, c = small(64, 256, dtype="float16"), small(60, 4), np.ones((64, 64), np.float32)
    compiled = run(kernel, a, scales, c, target=target)
    same(c, 1 + 2 * product(a * np.pad(scales, ((0, 4), (0, 0))).repeat(64, axis=1), a.T))
    assert "load `Scales_tile` by cp.async" in dict(loads(compiled))
    assert ("cp.reduce.async.bulk" in compiled.get_kernel_source()) == (target == "sm_90a")


def test_aligned_row_numbers_do_not_turn_a_gather_s_threads_along_its_rows():
    @T.prim_func
    def kernel(A: T.Tensor((512, 512), "float16"), Rows: T.Tensor((128,), "int32"), C: T.Tensor((128, 128))):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((128, 64), "float16"), T.alloc_fragment((128, 128), "float32")
            T.clear(c)
            for k in T.Pipelined(8, num_stages=2):
                for m, n in T.Parallel(128, 64):
                    a[m, n] = A[Rows[m], k * 64 + n]
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C)

    a, rows, c = small(512, 512, dtype="float16"), np.arange(128, dtype=np.int32) * 37 % 512, blank(128, 128)
    assert "cp.async.cg.shared.global, 16 bytes each, no bank conflicts" in run(kernel, a, rows, c).explain()
    same(c, product(a[rows], a[rows].T))


# ---- Attention ----


def sparse_attention(skip, mask):
    """Row i sees the keys up to 3 i of the tiles that are kept, and `tiles` counts those."""
    length = 128 * STEPS

    @T.prim_func
    def kernel(
        Q: T.Tensor((128, 64), "float16"),
        K: T.Tensor((length, 64), "float16"),
        V: T.Tensor((length, 64), "float16"),
        Keep: T.Tensor((4, STEPS), "int32"),
        Out: T.Tensor((4, 128, 64), "float32"),
    ):
        with T.Kernel(4, threads=256) as x:
            q, k, v = (T.alloc_shared((128, 64), "float16") for _ in range(3))
            s, p = T.alloc_fragment((128, 128), "float32"), T.alloc_fragment((128, 128), "float16")
            o, tiles = T.alloc_fragment((128, 64), "float32"), T.alloc_var("int32", 0)
            T.copy(Q, q)
            T.clear(o)
            for t in T.Pipelined(STEPS, num_stages=2):
                weight = Keep[x, t]
                if skip == "break" and weight == 0:
                    break
                if weight != 0:
                    T.copy(K[t * 128, 0], k)
                    T.gemm(q, k, s, transpose_B=True, clear_accum=True, policy=ROW)
                    for m, n in T.Parallel(128, 128):
                        if mask == "if":
                            if t * 128 + n > 3 * m + 200:
                                s[m, n] = -T.infinity("float32")
                        else:
                            s[m, n] += T.if_then_else(t * 128 + n > 3 * m + 200, -T.infinity("float32"), 0)
                    for m, n in T.Parallel(128, 128):
                        s[m, n] = T.exp2(s[m, n] / 64)
                    T.copy(s, p)
                    T.copy(V[t * 128, 0], v)
                    T.gemm(p, v, o, policy=ROW)
                    for m, n in T.Parallel(128, 64):
                        o[m, n] += weight * t
                    tiles += 1
                if skip == "third" and tiles == 3:
                    break
            T.copy(o, Out[x, :, :])

    return kernel


@pytest.mark.parametrize("skip, mask", [("branch", "if"), ("break", "added"), ("third", "if")])
def test_attention_that_skips_tiles_still_overlaps_its_products(skip, mask):
    q, k, v = (small(rows, 64, dtype="float16") for rows in (128, 128 * STEPS, 128 * STEPS))
    keep = np.array([[0, 0, 1, 2, 0, 3], [0] * STEPS, [0, 0, 0, 0, 0, 2], [1, 2, 3, 4, 0, 1]], np.int32)
    out = blank(4, 128, 64)
    text = decisions(run(sparse_attention(skip, mask), q, k, v, keep, out))
    keep *= {"branch": 1, "break": keep.cumprod(1) > 0, "third": (keep > 0).cumsum(1) <= 3}[skip]
    p = np.exp2(product(q, k.T) / 64) * (np.arange(128 * STEPS) <= 3 * np.arange(128)[:, None] + 200)
    for got, weights in zip(out, keep):
        want = product(p * np.repeat(weights > 0, 128), v) + weights @ np.arange(STEPS)
        np.testing.assert_allclose(got, want, atol=0.2)
    assert "an iteration late" in text and "hides something" in text


@pytest.mark.parametrize("width, queries", [(128, 64), (64, 128)])
def test_a_backward_pass_with_few_registers_to_spare_is_not_serialised(width, queries):
    """The harness assembles the kernel, and fails on a remark from ptxas."""
    tensor, sums = T.Tensor((2, 4096, width), "float16"), T.Tensor((2, 4096, width), "float32")

    @T.prim_func
    def kernel(Q: tensor, K: tensor, V: tensor, DO: tensor, L: T.Tensor((4096,)), DQ: sums, DK: tensor, DV: tensor):
        with T.Kernel(2, 32, threads=256) as (h, x):
            k, v = (T.alloc_shared((128, width), "float16") for _ in range(2))
            q, do = (T.alloc_shared((queries, width), "float16") for _ in range(2))
            s, dp = (T.alloc_fragment((128, queries), "float32") for _ in range(2))
            p, ds = (T.alloc_fragment((128, queries), "float16") for _ in range(2))
            dk, dv = (T.alloc_fragment((128, width), "float32") for _ in range(2))
            dq, dss = T.alloc_fragment((queries, width), "float32"), T.alloc_shared((128, queries), "float16")
            T.copy(K[h, x * 128, 0], k)
            T.copy(V[h, x * 128, 0], v)
            T.clear(dk)
            T.clear(dv)
            for t in T.Pipelined(4096 // queries, num_stages=2):
                T.copy(Q[h, t * queries, 0], q)
                T.copy(DO[h, t * queries, 0], do)
                T.gemm(k, q, s, transpose_B=True, clear_accum=True, policy=ROW)
                T.gemm(v, do, dp, transpose_B=True, clear_accum=True, policy=ROW)
                for m, n in T.Parallel(128, queries):
                    s[m, n] = T.exp2(s[m, n] - L[t * queries + n])
                T.copy(s, p)
                T.gemm(p, do, dv, policy=ROW)
                for m, n in T.Parallel(128, queries):
                    ds[m, n] = s[m, n] * dp[m, n]
                T.gemm(ds, q, dk, policy=ROW)
                T.copy(ds, dss)
                T.gemm(dss, k, dq, transpose_A=True, clear_accum=True)
                T.atomic_add(DQ[h, t * queries, 0], dq)
            T.copy(dk, DK[h, x * 128, 0])
            T.copy(dv, DV[h, x * 128, 0])

    source = tilecc.compile(kernel, target="sm_90a", pass_configs={"fast_math": True}).get_kernel_source()
    assert "wgmma.wait_group.sync.aligned 1" in source


@pytest.mark.parametrize("heads, has_producer", [(1, True), (64, False)])
def test_a_producer_does_not_cost_one_warpgroup_its_neighbour_on_the_sm(heads, has_producer):
    attention = runpy.run_path(str(pathlib.Path(__file__).parents[2] / "examples" / "attention.py"))["attention"]
    kernel = tilecc.compile(attention(1, heads, 2048, 128, tile=(128, 64), threads=128), target="sm_90a")
    assert {role for _, role in loads(kernel)} == {"producer" if has_producer else "all threads"}
    assert ("second block" in decisions(kernel)) != has_producer


@pytest.mark.parametrize("alloc", [T.alloc_local, T.alloc_shared])
def test_a_running_sum_of_offsets_reads_what_it_has_stored(alloc):
    @T.prim_func
    def main(Sizes: T.Tensor((4,), "int32"), A: T.Tensor((64, 256), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 32), "float16"), T.alloc_fragment((64, 64), "float32")
            starts = alloc((4,), "int32")
            T.clear(c)
            for i in T.serial(4):
                starts[i] = 0
            for i in T.serial(4):
                starts[i] = starts[T.max(i - 1, 0)] + Sizes[i]
            for k in T.Pipelined(4, num_stages=2):
                start = starts[k]
                T.copy(A[0, start * 32], a)
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C)

    sizes, a, c = np.array([1, 2, 1, 3], np.int32), small(64, 256, dtype="float16"), blank(64, 64)
    run(main, sizes, a, c)
    chosen = a.reshape(64, 8, 32)[:, sizes.cumsum()].reshape(64, 128)
    same(c, product(chosen, chosen.T))
