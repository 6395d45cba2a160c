"""Barriers, overlapped products, replicas and run-time extents leave a kernel's meaning as the evaluator gives it."""

import numpy as np
import pytest

import tilecc.language as T
from harness import decisions, run, same, small
from tilecc.reference import evaluate

Matrix = T.Tensor((256, 256), T.float32)
Halves = T.Tensor((256, 256), T.float16)


def check(main, dtype="float32", target="sm_90a"):
    a = np.sign(small(256, 256, dtype=dtype)) if dtype == "float16" else small(256, 256)
    got, want = np.zeros((2, 256, 256), np.float32)
    evaluate(main, a, want)
    kernel = run(main, a, got, target=target)
    assert want.any()
    same(got, want)
    return kernel


@pytest.mark.parametrize("group", [4, 64, 256])
@pytest.mark.parametrize("in_shared", [False, True])
def test_one_iteration_writes_what_its_group_reads_under_the_same_index(in_shared, group):
    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((1, 64), T.float32) if in_shared else Out
            for i in T.Parallel(256):
                if i % group == 3:
                    s[0, i // group] = A[0, i] + 9
            for i in T.Parallel(256):
                Out[1, i] = s[0, i // group]

    check(main)


def test_rows_summed_by_atomics_are_read_back():
    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((4,), T.float32)
            a = T.alloc_fragment((4, 256), T.float32)
            T.clear(s)
            T.copy(A[0, 0], a)
            for i, j in T.Parallel(4, 256):
                T.atomic_add(s[i], a[i, j])
            for i, j in T.Parallel(4, 256):
                Out[i, j] = a[i, j] + s[i]

    check(main)


@pytest.mark.parametrize("into_operand", [False, True])
def test_a_third_load_between_two_overlapped_products(into_operand):
    @T.prim_func
    def main(A: Halves, Out: Matrix):
        with T.Kernel(1, threads=128):
            q, k, v, bias = [T.alloc_shared((64, 64), T.float16) for _ in range(4)]
            s, o, z = [T.alloc_fragment((64, 64), T.float32) for _ in range(3)]
            p = T.alloc_fragment((64, 64), T.float16)
            T.copy(A[0, 0], q)
            T.clear(o)
            T.clear(z)
            for t in T.Pipelined(4, num_stages=4):
                T.copy(A[t * 64, 64], k)
                T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                T.copy(s, p)
                T.copy(A[128, t * 64], bias)
                for i, j in T.Parallel(64, 64):
                    (p if into_operand else z)[i, j] += s[i, j] * bias[i, j]
                T.copy(A[t * 64, 128], v)
                T.gemm(p, v, o)
            T.copy(o, Out[0, 0])
            T.copy(z, Out[0, 64])

    (loop,) = check(main, "float16").plan["loops"]
    assert {step["stage"] for step in loop["steps"]} == {0, 3, 4}


def test_an_operand_loaded_before_the_loop_is_changed_in_it():
    @T.prim_func
    def main(A: Halves, Out: Matrix):
        with T.Kernel(1, threads=256):
            q = T.alloc_shared((128, 64), T.float16)
            k = T.alloc_shared((64, 64), T.float16)
            o = T.alloc_fragment((128, 64), T.float32)
            T.copy(A[0, 0], q)
            T.clear(o)
            for t in T.Pipelined(4, num_stages=3):
                T.copy(A[t * 64, 64], k)
                for i, j in T.Parallel(128, 64):
                    q[i, j] += 1
                T.gemm(q, k, o)
            T.copy(o, Out[0, 0])

    check(main, "float16")


def test_a_replicated_loop_updates_a_fragment_at_computed_places():
    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=128):
            a = T.alloc_fragment((4, 256), T.float32)
            sums = T.alloc_fragment((4,), T.float32)
            bins = T.alloc_fragment((256,), T.float32)
            T.copy(A[0, 0], a)
            T.copy(A[9, :], bins)
            T.reduce_sum(a, sums, dim=1)
            for i in T.Parallel(4):
                sums[i] += 1
                bins[T.cast(A[5, i], T.int32) + 3 + i * 8] += sums[i]
            T.copy(bins, Out[0, :])
            T.copy(sums, Out[1, 0:4])

    check(main)


def test_a_loop_that_the_user_replicates_updates_memory_once():
    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=128):
            a = T.alloc_fragment((4,), T.float32)
            for i in T.Parallel(4, loop_layout=T.Fragment((4,), lambda i, r: (r * 4 + i, 0), replicate=32)):
                Out[0, i] += A[0, i] + 5
                a[i] = Out[0, i]
            for i, j in T.Parallel(4, 128):
                Out[1 + i, j] = a[i]

    check(main)


def test_two_roles_update_one_reducer():
    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=256):
            pending = T.alloc_reducer((8,), T.float32, op="sum")
            total = T.alloc_fragment((8,), T.float32)
            T.reducer_init(pending)
            for role in (0, 1):
                with T.ws(role):
                    for i, j in T.Parallel(8, 64):
                        T.reducer_update(pending[i], A[i + 8 * role, j])
            T.finalize_reducer(pending, total)
            T.copy(total, Out[0, 0:8])

    check(main)


@pytest.mark.parametrize("unrolled", [False, True])
def test_a_reducer_keeps_a_running_total(unrolled):
    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=128):
            pending = T.alloc_reducer((4,), T.float32, op="sum")
            total = T.alloc_fragment((4,), T.float32)
            T.reducer_init(pending)
            for step in (0, 1, 2) if unrolled else T.serial(3):
                for i, j in T.Parallel(4, 64):
                    T.reducer_update(pending[i], A[i, step * 64 + j])
                T.finalize_reducer(pending, total)
                T.copy(total, Out[step, 0:4])

    check(main)


def test_a_guarded_fragment_does_not_cut_a_run_time_extent_short():
    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=128):
            f = T.alloc_fragment((64,), T.float32)
            T.copy(A[0, 0:64], f)
            n = T.cast(A[0, 0], T.int32) + 200
            for i in T.Parallel(n):
                if i >= 16 and i < 80:
                    Out[0, i] = f[i - 16]
                Out[1, i] = 1
            for i in T.Parallel(n):
                Out[2, i] = f[i] if i < 64 else 5.0

    check(main)


def test_a_scan_of_a_run_time_number_of_lines():
    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((16, 64), T.float32)
            T.copy(A[0, 0], s)
            n = T.cast(A[0, 0], T.int32) + 8
            T.cumsum(s[0:n, :], dim=1)
            T.copy(s, Out[0, 0])

    check(main)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("on_the_left", [False, True])
def test_an_accumulator_is_its_own_operand(on_the_left, target):
    @T.prim_func
    def main(A: Halves, Out: Matrix):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((64, 64), T.float16)
            c = T.alloc_fragment((64, 64), T.float16)
            T.copy(A[0, 0], s)
            T.copy(A[64, 0], c)
            T.gemm(*((c, s) if on_the_left else (s, c)), c)
            T.copy(c, Out[0, 0])

    check(main, "float16", target)


def test_a_table_that_every_thread_has_does_not_repeat_a_loop():
    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=128):
            table = T.alloc_local((4,), T.float32)
            for k in T.serial(4):
                table[k] = A[0, k] + 5
            for i, j in T.Parallel(8, 128):
                T.atomic_add(Out[i, j], table[j % 4])

    check(main)


@pytest.mark.parametrize("group", [1, 4, 32, 48])
def test_each_run_of_threads_copies_the_row_that_it_names(group):
    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=96):
            s = T.alloc_shared((96 // group, 40), T.float32)
            row = T.get_thread_binding() // group
            T.copy(A[row, 0:40], s[row, :])
            T.copy(s, Out[0, 0])

    check(main)


def test_an_update_outside_a_loop_counts_once():
    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=128):
            sums = T.alloc_reducer((4,), T.float32, op="sum")
            T.clear(sums)
            for i, j in T.Parallel(4, 200):
                sums[i] += A[i, j]
            sums[1] += 100
            T.finalize_reducer(sums)
            T.copy(sums, Out[0, 0:4])

    check(main)


@pytest.mark.parametrize("how", ["uniform", "element", "slice", "elected"])
def test_updates_of_memory_meet_under_a_condition_that_cannot_tell_them_apart(how):
    @T.prim_func
    def main(X: T.Tensor((128,), "float32"), Y: T.Tensor((32,), "float32"), n: T.int32):
        with T.Kernel(1, threads=128):
            part = Y[0:n]
            for i in T.Parallel(128):
                if how == "slice":
                    part[i // 4] += X[i]
                elif {"uniform": n > 0, "element": i // 4 < n, "elected": i % 4 == 0}[how]:
                    Y[i // 4] += X[i]

    x, y = np.arange(128, dtype=np.float32), np.ones(32, np.float32)
    assert ("may update one element" in decisions(run(main, x, y, 20))) == (how != "elected")
    sums = x[::4] if how == "elected" else x.reshape(32, 4).sum(1)
    same(y, 1 + sums * (np.arange(32) < (20 if how in ("element", "slice") else 32)))


@pytest.mark.parametrize("space", ["global", "shared"])
@pytest.mark.parametrize("second", ["add", "max", "ticket", "tile"])
def test_atomics_of_different_loops_keep_their_order_unless_they_commute(space, second):
    @T.prim_func
    def main(Y: T.Tensor((128,), "int32"), Seen: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            y, floor = Y if space == "global" else T.alloc_shared((128,), "int32"), T.alloc_fragment((128,), "int32")
            T.clear(y)
            T.fill(floor, 100)
            for i in T.Parallel(128):
                T.atomic_add(y[127 - i], i)
            if second == "tile":
                T.atomic_max(y, floor)
            else:
                for i in T.Parallel(128):
                    if second == "ticket":
                        Seen[i] = T.atomic_add(y[i], 100, return_prev=True)
                    else:
                        {"add": T.atomic_add, "max": T.atomic_max}[second](y[i], 100)
            if space == "shared":
                T.copy(y, Y)

    y, seen, first = np.zeros(128, np.int32), np.zeros(128, np.int32), np.arange(128)[::-1]
    run(main, y, seen)
    same(y, first + 100 if second in ("add", "ticket") else np.maximum(first, 100))
    same(seen, first * (second == "ticket"))


@pytest.mark.parametrize("step, meets", [(33, True), (-6, True), (256, False), (0, False)])
def test_a_statement_follows_its_earlier_trips_in_other_threads(step, meets):
    @T.prim_func
    def main(Y: T.Tensor((1024,), "int32")):
        with T.Kernel(1, threads=128):
            for k in T.serial(3):
                Y[12 + T.get_thread_binding() * 2 + step * k] = Y[12 + T.get_thread_binding() * 2 + step * k] * 3 + k

    got, want = np.ones((2, 1024), np.int32)
    for k in range(3):
        want[12 + step * k :][:256:2] = want[12 + step * k :][:256:2] * 3 + k
    assert ("bar." in run(main, got).get_kernel_source()) == meets
    same(got, want)


@pytest.mark.parametrize("space", ["global", "shared"])
def test_a_thread_s_own_atomics_follow_a_store_and_atomics_of_another_kind(space):
    @T.prim_func
    def main(Y: T.Tensor((32,), "int32"), Seen: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            y, thread = Y if space == "global" else T.alloc_shared((32,), "int32"), T.get_thread_binding()
            if thread < 32:
                y[thread] = thread
            T.atomic_add(y[thread // 4], 1)
            T.atomic_max(y[31 - thread // 4], 20)
            Seen[thread] = y[thread % 32]

    seen = np.zeros(128, np.int32)
    run(main, np.zeros(32, np.int32), seen)
    same(seen, np.maximum(np.arange(128) % 32 + 4, 20))
