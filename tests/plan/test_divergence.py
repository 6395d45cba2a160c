"""Threads that differ: on a condition, on a region, or on how far they go in a loop."""

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, distinct, product, run, same, small

Tile = T.Tensor((4, 128), T.float32)
THREADS = np.arange(128)


def held(value):
    return T.alloc_var(value.dtype, value)


def converted(kernel):
    return "lockstep" in kernel.explain()


CONDITIONS = {
    "one thread, in a variable": (lambda t, n, A: held(t == 0), True),
    "a run-time bound": (lambda t, n, A: t < n, True),
    "a run-time thread": (lambda t, n, A: t == n, True),
    "each thread's data": (lambda t, n, A: A[0, t] % 7 == 0, True),
    "a warp's vote": (lambda t, n, A: T.any_sync(t == n), True),
    "every thread, unprovably": (lambda t, n, A: T.atomic_load(A[0, 0], memory_order="relaxed") > 0, True),
    "no thread": (lambda t, n, A: t > n + 128, False),
}


@pytest.mark.parametrize("name", CONDITIONS)
def test_tile_operations_under_a_condition_happen_once_and_whole(name):
    condition, holds = CONDITIONS[name]

    @T.prim_func
    def main(A: Tile, Out: Tile, n: T.int32):
        with T.Kernel(1, threads=128):
            s, f = T.alloc_shared((4, 128), T.float32), T.alloc_fragment((4, 128), T.float32)
            total = T.alloc_fragment((4,), T.float32)
            if condition(T.get_thread_binding(), n, A):
                T.copy(A, s)
                T.copy(s, f)
                T.reduce_sum(f, total, dim=1)
                for i, j in T.Parallel(4, 128):
                    Out[i, j] += total[i] + s[3 - i, 127 - j]
                T.atomic_add(Out, s)

    a, out = distinct(4, 128), np.ones((4, 128), np.float32)
    run(main, a, out, 70)
    same(out, 1 + holds * (a.sum(1, keepdims=True) + a[::-1, ::-1] + a))


@pytest.mark.parametrize("step, end", [(1, 32), (3, 128)])
def test_what_a_part_of_the_block_reduces_reaches_every_thread(step, end):
    @T.prim_func
    def main(A: Tile, Out: Tile):
        with T.Kernel(1, threads=128):
            t, f, total = T.get_thread_binding(), T.alloc_fragment((128,), T.float32), T.alloc_fragment((1,), T.float32)
            T.clear(total)
            if t % step == 0 and t < end:
                T.copy(A[0, :], f)
                T.reduce_sum(f, total, dim=0)
                Out[0, t] = total[0]
            Out[1, t] = total[0]

    a, out = distinct(4, 128), blank(4, 128)
    run(main, a, out)
    same(out[0, :end:step], a[0].sum())
    same(out[1], a[0].sum())


def test_a_product_under_a_condition_keeps_its_pipeline():
    @T.prim_func
    def main(A: T.Tensor((64, 128), T.float16), C: T.Tensor((64, 64), T.float32), n: T.int32):
        with T.Kernel(1, threads=128):
            s, c = T.alloc_shared((64, 32), T.float16), T.alloc_fragment((64, 64), T.float32)
            if T.get_thread_binding() == n:
                T.clear(c)
                for k in T.Pipelined(4, num_stages=2):
                    T.copy(A[0, k * 32], s)
                    T.gemm(s, s, c, transpose_B=True)
                T.copy(c, C)

    a, c = small(64, 128, dtype="float16"), blank(64, 64)
    kernel = run(main, a, c, 5)
    same(c, product(a, a.T))
    assert "2 stages" in kernel.explain()


def test_all_the_warps_read_tensor_memory_for_the_odd_threads():
    Square = T.Tensor((128, 32), T.float32)

    @T.prim_func
    def main(A: Square, Out: Square):
        with T.Kernel(1, threads=128):
            tile = T.alloc_tmem((128, 32), T.float32)
            T.copy(A, tile)
            if T.get_thread_binding() % 2 == 1:
                T.copy(tile, Out)

    a, out = distinct(128, 32), blank(128, 32)
    run(main, a, out, target="sm_100a")
    same(out, a)


def test_a_tile_operation_takes_its_operands_from_the_threads_that_reach_it():
    @T.prim_func
    def main(A: Tile, Out: Tile, Turns: T.Tensor((1,), T.int32), n: T.int32):
        with T.Kernel(1, threads=128):
            f = T.alloc_fragment((128,), T.float32)
            if T.get_thread_binding() == n:
                row = T.atomic_add(Turns[0], 1, return_prev=True)
                scale = held(A[0, n])
                T.copy(A[1, :], f)
                for j in T.Parallel(128):
                    Out[row, j] += f[j] * scale

    a, out, turns = distinct(4, 128), np.zeros((4, 128), np.float32), np.array([2], np.int32)
    run(main, a, out, turns, 70)
    same(out, np.outer([0, 0, 71, 0], a[1]))
    same(turns, [3])


def test_a_loop_does_a_tile_operation_while_any_thread_is_in_it():
    @T.prim_func
    def main(A: Tile, Out: Tile, Steps: T.Tensor((128,), T.int32)):
        with T.Kernel(1, threads=128):
            t = T.get_thread_binding()
            for k in range(t % 7):
                if k == 1:
                    continue
                if k + t // 64 >= 5:
                    break
                T.atomic_add(Out, A)
                Steps[t] += 1
            Steps[t] += 100

    a, out, steps = distinct(4, 128), np.zeros((4, 128), np.float32), np.zeros(128, np.int32)
    run(main, a, out, steps)
    same(out, 4 * a)
    same(steps, [100 + sum(k != 1 and k + t // 64 < 5 for k in range(t % 7)) for t in range(128)])


@pytest.mark.parametrize("n", [0, 1, 70])
def test_threads_that_return_leave_no_part_of_a_tile_undone(n):
    @T.prim_func
    def main(A: Tile, Out: Tile, Own: Tile, n: T.int32):
        with T.Kernel(1, threads=128):
            t = T.get_thread_binding()
            if t >= n:
                T.thread_return()
            T.atomic_add(Out, A)
            for i in T.Parallel(4):
                Own[i, t] += 1

    a, out, own = distinct(4, 128), np.zeros((4, 128), np.float32), np.zeros((4, 128), np.float32)
    run(main, a, out, own, n)
    same(out, a * (n > 0))
    same(own, np.tile(THREADS < n, (4, 1)))


ROWS = {
    "a formula": lambda t, mode: t // 32,
    "uneven runs": lambda t, mode: T.min(t // 24, 3),
    "a variable": lambda t, mode: held(t // 32),
    "one value of an argument": lambda t, mode: T.if_then_else(mode == 1, t // 32, 0),
    "a shuffle": lambda t, mode: T.shfl_sync(t, 5) // 32,
}


@pytest.mark.parametrize("name", ROWS)
def test_an_operation_on_a_region_that_differs_is_done_for_each_run(name):
    @T.prim_func
    def main(A: Tile, Copied: Tile, Added: Tile, Spread: Tile, Scanned: Tile, Sums: Tile, mode: T.int32):
        with T.Kernel(1, threads=128):
            s, f = T.alloc_shared((4, 128), T.float32), T.alloc_fragment((128,), T.float32)
            filled = T.alloc_fragment((4, 128), T.float32)
            row = ROWS[name](T.get_thread_binding(), mode)
            T.copy(A[row, :], s[row, :])
            T.copy(s[row, :], Copied[row, :])
            T.atomic_add(Added[row, :], s[row, :])
            T.copy(A[0, :], f)
            T.copy(f, Spread[row, :])
            T.cumsum(s[row, :], dim=-1)
            T.copy(s, Scanned)
            T.fill(filled[row, :], 2)
            T.copy(filled, Sums)
            T.atomic_add(Sums[row, :], 1)

    a = distinct(4, 128)
    outs = [np.zeros((4, 128), np.float32) for _ in range(5)]
    run(main, a, *outs, 1)
    for out, want in zip(outs, [a, a, np.tile(a[0], (4, 1)), a.cumsum(1), 3]):
        same(out, want)


def test_each_warp_stores_through_its_own_pointer():
    @T.prim_func
    def main(A: Tile, Out: Tile):
        with T.Kernel(1, threads=128):
            f = T.alloc_fragment((128,), T.float32)
            row = T.make_tensor(T.address_of(Out[T.get_thread_binding() // 32, 0]), (128,), T.float32)
            T.copy(A[2, :], f)
            T.copy(f, row)

    a, out = distinct(4, 128), blank(4, 128)
    run(main, a, out)
    same(out, np.tile(a[2], (4, 1)))


@pytest.mark.parametrize("size", [1, 3])
def test_every_thread_adds_its_own_value_to_a_region(size):
    @T.prim_func
    def main(A: Tile, Out: T.Tensor((size,), T.float32)):
        with T.Kernel(1, threads=128):
            T.atomic_add(Out, A[0, T.get_thread_binding()])
            T.atomic_add(Out, A[1, 0])

    a, out = np.ones((4, 128), np.float32), np.zeros(size, np.float32)
    run(main, a, out)
    same(out, 129)


def test_different_sources_for_one_target_are_refused():
    @T.prim_func
    def main(A: Tile, Out: Tile):
        with T.Kernel(1, threads=128):
            f, row = T.alloc_fragment((128,), T.float32), held(T.get_thread_binding() // 32)
            T.copy(A[row, :], f)
            T.copy(f, Out[row, :])

    with pytest.raises(tilecc.CompileError, match="threads may name different parts of `A`"):
        tilecc.compile(main, target="sm_90a")


def test_an_asynchronous_copy_that_some_threads_miss_is_refused():
    @T.prim_func
    def main(A: Tile, Out: Tile, n: T.int32):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((4, 128), T.float32)
            if T.get_thread_binding() < n:
                T.async_copy(A, s)
                T.ptx_wait_group(0)
            T.copy(s, Out)

    with pytest.raises(tilecc.CompileError, match="needs all its threads"):
        tilecc.compile(main, target="sm_90a")


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("space", ["shared", "global"])
def test_threads_under_a_branch_exchange_values(space, by_hand):
    @T.prim_func
    def main(Out: Tile, n: T.int32):
        with T.Kernel(1, threads=128):
            t, x = T.get_thread_binding(), T.alloc_shared((4, 128), T.float32) if space == "shared" else Out
            if t < n:
                x[1, t] = t
                if by_hand:
                    T.sync_threads()
                seen = x[1, n - 1 - t]
                x[1, t] = 2 * seen
                Out[0, t] = seen + x[1, (t + 1) % n]
            else:
                Out[0, t] = -1

    out = blank(4, 128)
    run(main, out, 70)
    same(out[0], np.where(THREADS < 70, 69 - THREADS + 2 * (69 - (THREADS + 1) % 70), -1))


@pytest.mark.parametrize("threads", [32, 48, 128])
def test_threads_exchange_values_in_a_loop_that_they_leave_one_by_one(threads):
    @T.prim_func
    def main(A: Tile, Out: Tile):
        with T.Kernel(1, threads=threads):
            t, x, step = T.get_thread_binding(), T.alloc_shared((128,), T.float32), T.alloc_var(T.int32, 1)
            x[t] = A[0, t]
            while step <= t:
                x[t] += x[t - step]
                step *= 2
            Out[0, t] = x[t]

    a, out = distinct(4, 128), blank(4, 128)
    run(main, a, out)
    same(out[0, :threads], a[0, :threads].cumsum())


@pytest.mark.parametrize("bounded", [False, True])
def test_a_statement_reads_before_any_thread_writes(bounded):
    @T.prim_func
    def main(Out: Tile, n: T.int32):
        with T.Kernel(1, threads=128):
            t = T.get_thread_binding()
            if not bounded or t < n:
                Out[0, t] = Out[0, n - 1 - t]
                if Out[1, n - 1 - t] > 0:
                    Out[1, t] = 0
                for _ in range(t % 2):
                    for j in T.vectorized(2):
                        Out[2, t * 4 + j + n // 128] = Out[2, t * 4 + j] if t < 32 else 0

    out = distinct(4, 128)
    run(main, out, 128)
    same(out[:2], [THREADS[::-1] + 1, THREADS * 0])
    same(out[2], [257 + (i // 4 * 4 if i % 8 in (5, 6) else i) for i in range(128)])


@pytest.mark.parametrize("bound", ["a formula", "an argument"])
def test_the_second_arm_sees_what_the_first_wrote(bound):
    @T.prim_func
    def main(Out: Tile, n: T.int32):
        with T.Kernel(1, threads=128):
            t, x = T.get_thread_binding(), T.alloc_shared((128,), T.float32)
            if t < (64 if bound == "a formula" else n):
                x[t] = t
            else:
                Out[0, t] = x[127 - t]

    out = blank(4, 128)
    run(main, out, 64)
    same(out[0, 64:], 127 - THREADS[64:])


def test_a_ragged_group_exchanges_values_after_some_of_it_has_returned():
    @T.prim_func
    def main(Out: Tile, n: T.int32):
        with T.Kernel(1, threads=128):
            t, x = T.get_thread_binding(), T.alloc_shared((128,), T.float32)
            if t >= n:
                T.thread_return()
            if t < 48:
                x[t] = t
                Out[0, t] = x[n - 1 - t]

    out = np.zeros((4, 128), np.float32)
    run(main, out, 40)
    same(out[0], np.where(THREADS < 40, 39 - THREADS, 0))


def test_barriers_after_a_return_count_the_threads_that_are_left():
    @T.prim_func
    def main(Out: Tile, n: T.int32):
        with T.Kernel(1, threads=128):
            t, x = T.get_thread_binding(), T.alloc_shared((128,), T.float32)
            x[t] = t
            if t < n:
                T.thread_return()
            left = T.syncthreads_count(True)
            if x[127 - t] % 2 == 0:
                x[t] = x[t ^ 1] + left
            Out[0, t] = x[t]
            if t % 32 < 8:
                Out[1, t] = T.syncthreads_count(t % 2 == 0)

    out = np.zeros((4, 128), np.float32)
    run(main, out, 6)
    same(out[0, 6:], np.where(THREADS % 2, THREADS - 1 + 122, THREADS)[6:])
    same(out[1, 6:], np.where(THREADS % 32 < 8, 13, 0)[6:])


def test_a_group_within_a_converted_branch_still_does_its_operations_once():
    @T.prim_func
    def main(A: Tile, Out: Tile, n: T.int32):
        with T.Kernel(1, threads=64):
            t, row = T.get_thread_binding(), held(n % 4)
            if t % 32 < 8:
                T.atomic_add(Out[row, :], 1)
                if t < n:
                    T.atomic_add(Out, A)
                    row = 0

    a, out = distinct(4, 128), np.zeros((4, 128), np.float32)
    run(main, a, out, 5)
    same(out, a + [[0], [1], [0], [0]])


def test_threads_that_take_a_lock_are_left_to_themselves():
    @T.prim_func
    def main(Lock: T.Tensor((1,), T.int32), Out: Tile, n: T.int32):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            if t % 32 < n:
                while T.atomic_exch(Lock[0], 1, memory_order="acquire") == 1:
                    pass
                before = Out[0, 0]
                Out[0, 0] = before + 1
                T.atomic_store(Lock[0], 0, memory_order="release")

    out = np.zeros((4, 128), np.float32)
    run(main, np.zeros(1, np.int32), out, 1)
    same(out[0, 0], 2)


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
@pytest.mark.parametrize("threads, n", [(7, 7), (48, 48), (64, 41)])
def test_a_warp_reduces_the_lanes_that_are_there(threads, n, dtype):
    @T.prim_func
    def main(A: T.Tensor((64,), dtype), Out: T.Tensor((3, 64), dtype), n: T.int32):
        with T.Kernel(1, threads=threads):
            t = T.get_thread_binding()
            if t % 3 == 1:
                Out[2, t] = T.warp_reduce_min(A[t])
            if t >= n:
                T.thread_return()
            Out[0, t] = T.warp_reduce_sum(A[t])
            Out[1, t] = T.warp_reduce_max(-A[t])

    a, out = distinct(64, dtype=dtype), np.zeros((3, 64), dtype)
    run(main, a, out, n)
    same(out[0, :n], [a[:n][t // 32 * 32 :][:32].sum() for t in range(n)])
    same(out[1, :n], [-a[t // 32 * 32] for t in range(n)])
    same(out[2, 1:threads:3], [2 if t < 32 else 35 for t in range(1, threads, 3)])


def test_a_warp_reduces_the_iterations_that_get_there():
    @T.prim_func
    def main(A: Tile, Out: Tile, n: T.int32):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(50, loop_layout=T.Fragment((50,), lambda i: (i, 0))):
                if i < n:
                    Out[0, i] = T.warp_reduce_sum(A[0, i])
                else:
                    Out[0, i] = T.warp_reduce_max(-A[0, i])

    a, out = distinct(4, 128), blank(4, 128)
    run(main, a, out, 39)
    same(out[0, :50], [a[0, :32].sum()] * 32 + [a[0, 32:39].sum()] * 7 + [-40] * 11)


def test_what_is_broadcast_or_assigned_alike_is_known_to_be_uniform():
    @T.prim_func
    def main(A: Tile, Out: Tile, Next: T.Tensor((1,), T.int32)):
        with T.Kernel(1, threads=64):
            t, row = T.get_thread_binding(), T.alloc_var(T.int32, 0)
            if t < 32:
                while row < 4:
                    T.atomic_add(Out[row, :], A[row, :])
                    if t == 0:
                        row = T.atomic_add(Next[0], 1, return_prev=True)
                    row = T.shfl_sync(row, 0)

    a, out = distinct(4, 128), np.zeros((4, 128), np.float32)
    kernel = run(main, a, out, np.ones(1, np.int32))
    same(out, a)
    assert not converted(kernel) and "each run" not in kernel.explain()


def test_threads_that_keep_to_their_own_elements_get_no_barrier():
    @T.prim_func
    def main(Out: T.Tensor((512,), T.float32), n: T.int32):
        with T.Kernel(1, threads=128):
            for i in range(T.get_thread_binding(), n, 128):
                old = Out[i]
                Out[i] = old * old

    out = distinct(512)
    kernel = run(main, out, 300)
    same(out, np.where(np.arange(512) < 300, distinct(512) ** 2, distinct(512)))
    assert "bar." not in kernel.get_kernel_source()


PLACES = {
    "blocks": lambda i, j, key: i // 4 * 8 + j // 8,
    "shifted": lambda i, j, key: (j + 4) // 8,
    "diagonals": lambda i, j, key: (i + j) % 32,
    "in pairs": lambda i, j, key: i * 2 + j % 2,
    "by key": lambda i, j, key: key[i, j],
}
UPDATES = {
    "sum": (lambda old, x: old + x, np.add),
    "maximum": (lambda old, x: T.max(x, old), np.maximum),
    "two steps": (lambda old, x: T.if_then_else(x > old, x, old), np.maximum),
}


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize(
    "place, allocate",
    [*((name, "alloc_fragment") for name in PLACES), ("blocks", "alloc_shared"), ("in pairs", "alloc_shared")],
)
def test_iterations_that_update_one_element_do_not_race(place, allocate, update):
    @T.prim_func
    def main(X: T.Tensor((16, 64), T.float32), Key: T.Tensor((16, 64), T.int32), Out: T.Tensor((32,), T.float32)):
        with T.Kernel(1):
            x, total = T.alloc_fragment((16, 64), T.float32), getattr(T, allocate)((32,), T.float32)
            T.copy(X, x)
            T.clear(total)
            for i, j in T.Parallel(16, 64):
                at = PLACES[place](i, j, Key)
                total[at] = UPDATES[update][0](total[at], x[i, j])
            T.copy(total, Out)

    x, out, want = distinct(16, 64) * 37 % 101, blank(32), np.zeros(32)
    key = (distinct(16, 64, dtype="int32") * 5 % 29).astype(np.int32)
    run(main, x, key, out)
    UPDATES[update][1].at(want, PLACES[place](*np.indices((16, 64)), key), x)
    same(out, want)


def test_updates_in_steps_that_one_thread_makes_follow_one_another():
    @T.prim_func
    def main(X: Tile, Out: T.Tensor((128,), T.float32)):
        with T.Kernel(1, threads=128):
            total = T.alloc_fragment((128,), T.float32)
            T.annotate_layout({total: T.Fragment((128,), forward_fn=lambda k: (k, 0))})
            T.clear(total)
            for i, j in T.Parallel(4, 128, loop_layout=T.Fragment((4, 128), lambda i, j: (i * 32 + j // 4, j % 4))):
                old = total[i * 32 + j // 4]
                total[i * 32 + j // 4] = old + X[i, j]
            T.copy(total, Out)

    x, out = distinct(4, 128), blank(128)
    run(main, x, out)
    same(out, x.reshape(128, 4).sum(1))


@pytest.mark.parametrize("keep", [lambda t: t, held], ids=["a formula", "a variable"])
def test_each_thread_stores_to_an_element_that_another_holds(keep):
    @T.prim_func
    def main(Out: T.Tensor((128,), T.int32)):
        with T.Kernel(1, threads=128):
            t, f = T.get_thread_binding(), T.alloc_fragment((128,), T.int32)
            T.annotate_layout({f: T.Fragment((128,), forward_fn=lambda k: (k, 0))})
            f[127 - keep(t)] = t
            T.copy(f, Out)

    out = np.zeros(128, np.int32)
    run(main, out)
    same(out, THREADS[::-1])


@pytest.mark.parametrize("keep", [lambda t: t, held], ids=["a formula", "a variable"])
def test_lanes_that_name_different_rows_do_not_share_a_matrix_instruction(keep):
    Halves, Square = T.Tensor((2, 64, 64), T.float16), T.Tensor((64, 64), T.float16)

    @T.prim_func
    def main(A: Halves, B: Square, Out: Halves):
        with T.Kernel(1, threads=128):
            s, b = T.alloc_shared((2, 64, 64), T.float16), T.alloc_shared((64, 64), T.float16)
            f, c = T.alloc_fragment((64, 64), T.float16), T.alloc_fragment((64, 64), T.float32)
            half = keep(T.get_thread_binding()) % 2
            T.copy(A, s)
            T.copy(B, b)
            for i, j in T.Parallel(64, 64):
                f[i, j] = s[half, i, j]
            T.gemm(f, b, c, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                s[1 - half, i, j] = c[i, j]
            T.copy(s, Out)

    a, out = small(2, 64, 64, dtype="float16"), np.zeros((2, 64, 64), np.float16)
    run(main, a, np.eye(64, dtype=np.float16), out, target="sm_90a")
    same(out, np.stack([np.where(np.arange(64) // 2 % 2, a[1], a[0])] * 2))


def test_the_lanes_that_skip_an_operand_stay_out_of_its_reductions_and_votes():
    @T.prim_func
    def main(Out: T.Tensor((4, 32), T.int32)):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            Out[0, t] = T.warp_reduce_sum(t) if t % 2 else T.warp_reduce_max(T.warp_reduce_min(t) - t - 1)
            Out[1, t] = t < 20 and (T.warp_reduce_sum(1) if t >= 15 else 0)
            Out[2, t] = t >= 8 or T.all_sync(t < 8)
            Out[3, t] = T.syncthreads_count(True) if t < 3 else 0

    out, t = blank(4, 32, dtype="int32"), THREADS[:32]
    run(main, out)
    same(out, [np.where(t % 2, 256, -1), 5 * ((t >= 15) & (t < 20)), t >= 0, 3 * (t < 3)])
