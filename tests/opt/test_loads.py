"""Loops are unrolled, and their loads merged and issued together, only where that changes no result."""

import re

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, distinct, launch, run, same, small


def traffic(kernel):
    """The global loads, stores and barriers in order, as a string of l, s and b."""
    return "".join(name[0] for name in re.findall(r"\b(ld\.global|st\.global|bar\.sync)", kernel.get_kernel_source()))


@pytest.mark.parametrize("dtype", ["int8", "float16", "bfloat16", "float32"])
@pytest.mark.parametrize("first", [0, 3])
def test_a_serial_loop_over_a_row_loads_vectors(dtype, first):
    @T.prim_func
    def main(A: T.Tensor((32, 80), dtype), Out: T.Tensor((32,), T.float32)):
        with T.Kernel(1, threads=32):
            total = T.alloc_var(T.float32, init=0)
            for k in T.serial(70):
                total += T.cast(A[T.get_thread_binding(), first + k], T.float32) * k
            Out[T.get_thread_binding()] = total

    a, out = small(32, 80, dtype=dtype), blank(32)
    assert "ld.global.nc.v4.b32" in run(main, a, out).get_kernel_source()
    same(out, a[:, first : first + 70].astype(np.float64) @ np.arange(70))


def test_a_loop_of_any_run_time_length_does_each_iteration_once():
    @T.prim_func
    def main(A: T.Tensor((40, 32), T.float32), count: T.int32, Out: T.Tensor((40, 32), T.float32)):
        with T.Kernel(1, threads=32):
            for k in T.serial(count):
                Out[k, T.get_thread_binding()] += A[k, T.get_thread_binding()]

    kernel, a = tilecc.compile(main, target="sm_90a"), distinct(40, 32)
    assert "llllllll" in traffic(kernel)
    for count in (-9, 0, 1, 7, 8, 9, 23, 40):
        launch(kernel, a, count, out := np.ones((40, 32), np.float32))
        same(out, 1 + a * (np.arange(40) < count)[:, None])


def test_a_gather_loads_all_its_indices_and_then_all_its_values():
    @T.prim_func
    def main(A: T.Tensor((50,), T.float32), Places: T.Tensor((4, 32), T.int32), Out: T.Tensor((4, 32), T.float32)):
        with T.Kernel(1, threads=32):
            T.annotate_safe_value({A: 7})
            place = T.alloc_var(T.int32)
            for k in T.serial(4):
                place = Places[k, T.get_thread_binding()]
                Out[k, T.get_thread_binding()] = A[place + k]

    a, places, out = distinct(50), np.arange(128, dtype=np.int32).reshape(4, 32) * 7 % 60, blank(4, 32)
    assert traffic(run(main, a, places, out)) == "l" * 8 + "s" * 4
    same(out, np.append(a, [7] * 20)[places + np.arange(4)[:, None]])


@pytest.mark.parametrize("distance", [1, 2, 5])
def test_a_load_stays_behind_the_store_that_it_reads(distance):
    @T.prim_func
    def main(A: T.Tensor((32, 24), T.float32), B: T.Tensor((32, 24), T.float32), step: T.int32):
        with T.Kernel(1, threads=32):
            row = T.get_thread_binding()
            for k in T.serial(16):
                A[row, k + distance] += A[row, k]
                B[row, k + step] += B[row, k]

    a, b = small(32, 24), small(32, 24)
    want = np.stack([a, b])
    for k in range(16):
        want[:, :, k + distance] += want[:, :, k]
    run(main, a, b, distance)
    same([a, b], want)


def test_a_load_stays_behind_a_store_to_a_tensor_that_overlaps_its_own():
    @T.prim_func
    def main(A: T.Tensor((8,), T.float32), B: T.Tensor((8,), T.float32)):
        with T.Kernel(1, threads=1):
            for k in T.serial(8):
                B[k] = A[k] + 1

    both = np.zeros(12, np.float32)
    tilecc.compile(main, target="sm_90a")(both[:8], both[4:])
    same(both, np.repeat([0, 1, 2], 4))


def test_only_loads_of_what_nothing_writes_pass_a_barrier():
    @T.prim_func
    def main(A: T.Tensor((4, 64), T.float32), Out: T.Tensor((4, 64), T.float32)):
        with T.Kernel(1, threads=64):
            thread = T.get_thread_binding()
            last = T.alloc_shared((64, 2), T.float32)
            last[thread, 0] = 0
            last[thread, 1] = 0
            for k in T.serial(4):
                before = last[63 - thread, 0]
                last[thread, 1] = A[k, thread] + k
                Out[k, thread] = before + last[63 - thread, 1]

    a, out = distinct(4, 64), blank(4, 64)
    assert re.match(r"b*llll[^l]*b", traffic(run(main, a, out)))
    same(out, a[:, ::-1] + np.arange(4)[:, None])


@pytest.mark.parametrize("rounds_up", [False, True])
def test_the_grid_and_the_loops_prove_bounds_only_if_they_round_down(rounds_up):
    rows, columns = T.dynamic("rows"), T.dynamic("columns")

    @T.prim_func
    def main(A: T.Tensor((rows, columns), T.float32), Out: T.Tensor((rows, columns), T.float32)):
        with T.Kernel((rows + rounds_up) // 4, threads=32) as block:
            for k in T.serial((columns + rounds_up) // 8):
                for i, j in T.Parallel(4, 8):
                    Out[block * 4 + i, k * 8 + j] = A[block * 4 + i, k * 8 + j]

    a, out, want = distinct(7, 23), blank(7, 23), blank(7, 23)
    ptx = run(main, a, out).get_kernel_source()
    covered = np.s_[:, :] if rounds_up else np.s_[:4, :16]
    want[covered] = a[covered]
    same(out, want)
    assert bool(re.search(r"@\S+ st.global", ptx)) == rounds_up


def test_loads_leave_their_branches_only_under_the_branch_s_condition():
    @T.prim_func
    def main(A: T.Tensor((4, 32), T.int32), Out: T.Tensor((4, 32), T.int32), count: T.int32):
        with T.Kernel(1, threads=32):
            thread = T.get_thread_binding()
            for k in T.serial(4):
                if k * 32 + thread < count:
                    value = A[k, thread]
                    if value > 0:
                        Out[k, thread] += A[3 - k, value]

    a, out = small(4, 32, dtype="int32"), np.ones((4, 32), np.int32)
    kernel = run(main, a, out, 100)
    chosen = (np.arange(128).reshape(4, 32) < 100) & (a > 0)
    same(out, 1 + chosen * np.take_along_axis(a[::-1], a.clip(0), 1))
    assert traffic(kernel) == "l" * 12 + "s" * 4
    assert not re.search(r"^\s*ld.global", kernel.get_kernel_source(), re.MULTILINE)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
def test_stores_are_merged_but_not_past_what_reads_or_overwrites_them(dtype):
    @T.prim_func
    def main(A: T.Tensor((32, 16), T.float32), Out: T.Tensor((32, 48), dtype), place: T.int32):
        with T.Kernel(1, threads=32):
            row = T.get_thread_binding()
            for k in T.serial(16):
                Out[row, 15 - k] = T.cast(A[row, k], dtype)
            for k in T.serial(16):
                Out[row, 16 + k] = Out[row, 16 + place] + 1
            for k in T.serial(16):
                Out[row, 32 + k] = k
                Out[row, 32 + place] = -k

    a, out = small(32, 16), np.zeros_like(blank(32, 48, dtype=dtype))
    assert "st.global.v4.b32" in run(main, a, out, 5).get_kernel_source()
    same(out[:, :16], a[:, ::-1])
    same(out[:, 16:], [[1] * 6 + [2] * 10 + [*range(5), -15, *range(6, 16)]] * 32)


def test_a_loop_that_waits_at_barriers_loads_an_iteration_ahead():
    @T.prim_func
    def main(
        A: T.Tensor((9, 64), T.float16),
        B: T.Tensor((9, 64, 64), T.float16),
        Out: T.Tensor((64, 64), T.float32),
        count: T.int32,
    ):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), T.float16), T.alloc_fragment((64, 64), T.float32)
            T.annotate_safe_value({A: 2})
            T.clear(c)
            for k in T.serial(count):
                for i, j in T.Parallel(64, 64):
                    a[i, j] = A[k + 1, i] + B[k, i, j]
                T.gemm(a, a, c)
            T.copy(c, Out)

    kernel = tilecc.compile(main, target="sm_90a")
    ptx = kernel.get_kernel_source()
    assert re.search(r"ld.global.*nounroll.*fence.proxy.*ld.global.*wgmma.mma", ptx, re.DOTALL)
    a, b = small(9, 64, dtype="float16"), small(9, 64, 64, dtype="float16")
    tiles = np.vstack([a[1:], [[2] * 64]])[:, :, None] + b
    for count in (0, 1, 9):
        launch(kernel, a, b, out := blank(64, 64), count)
        same(out, (tiles @ tiles)[:count].sum(0))


def test_a_merged_load_and_a_merged_store_do_not_cross():
    @T.prim_func
    def main(A: T.Tensor((4,), T.int32)):
        with T.Kernel(1, threads=1):
            A[0] = 10
            second = A[1]
            A[1] = 20
            A[2] = A[0] + second

    run(main, a := np.arange(4, dtype=np.int32))
    same(a, [10, 20, 11, 3])


def test_accesses_are_merged_only_as_far_as_the_tensors_are_aligned():
    columns = T.dynamic("columns")

    @T.prim_func
    def main(A: T.Tensor((4, columns), T.float16), Out: T.Tensor((4, columns), T.float16)):
        with T.Kernel(1, threads=4):
            for k in T.serial(columns):
                Out[T.get_thread_binding(), k] = A[T.get_thread_binding(), k]

    kernel = tilecc.compile(main, target="sm_90a")
    for first, size in [(0, 32), (1, 32), (2, 32), (0, 9), (4, 12)]:
        a, out = (make(200, dtype="float16")[first:][: 4 * size].reshape(4, size) for make in (distinct, blank))
        kernel(a, out)
        same(out, a)


@pytest.mark.parametrize(("columns", "stages", "path"), [(128, 0, "loop"), (128, 2, "tiled"), (16384, 0, "cp.async")])
def test_small_and_finely_cut_copies_leave_tma_and_the_smallest_are_loaded_ahead(columns, stages, path):
    size = T.dynamic("size")

    @T.prim_func
    def main(A: T.Tensor((2, size), T.float16), Out: T.Tensor((2, columns), T.float16)):
        with T.Kernel(1, threads=64):
            row = T.alloc_shared((columns,), T.float16)
            for k in T.Pipelined(2, num_stages=stages):
                T.copy(A[k, :columns], row)
                for j in T.Parallel(columns):
                    Out[k, j] = row[columns - 1 - j]

    a, out = small(2, columns, dtype="float16"), blank(2, columns, dtype="float16")
    assert run(main, a, out).plan["copies"][0]["kind"] == path
    same(out, a[:, ::-1])


@pytest.mark.parametrize(("blocks", "threads", "bound"), [(1, 256, "1"), (5000, 256, "4"), (5000, 1024, None)])
def test_ptxas_may_spend_the_registers_that_leave_a_few_blocks_resident(blocks, threads, bound):
    @T.prim_func
    def main(A: T.Tensor((blocks, threads * 32), T.float32)):
        with T.Kernel(blocks, threads=threads) as block:
            row, total = T.alloc_fragment((threads * 32,), T.float32), T.alloc_fragment((1,), T.float32)
            T.copy(A[block, :], row)
            T.reduce_sum(row, total, dim=0)
            for j in T.Parallel(threads * 32):
                A[block, j] = row[j] / total[0]

    ptx = tilecc.compile(main, target="sm_90a").get_kernel_source()
    assert re.findall(r"minnctapersm (\d+)", ptx) == ([bound] if bound else [])


def test_loads_pass_the_checks_of_assumptions_which_become_one():
    @T.prim_func
    def main(A: T.Tensor((40, 32), T.float32), first: T.int32, Out: T.Tensor((8, 32), T.float32)):
        with T.Kernel(1, threads=32):
            for k in T.serial(8):
                T.assume(first + k < 40)
                Out[k, T.get_thread_binding()] = A[first + k, T.get_thread_binding()]

    kernel, a = tilecc.compile(main, target="sm_90a"), distinct(40, 32)
    assert traffic(kernel) == "l" * 8 + "s" * 8 and kernel.get_kernel_source().count("brkpt") == 1
    launch(kernel, a, 32, out := blank(8, 32))
    same(out, a[32:])
    with pytest.raises(tilecc.KernelError, match="T.assume"):
        kernel(a, 33, out)


@pytest.mark.parametrize("count", [4, "count"])
@pytest.mark.parametrize("bad", [0, 1, 3])
def test_a_load_that_counts_on_an_assumption_stays_behind_its_check(count, bad):
    is_fixed = count != "count"

    @T.prim_func
    def main(
        A: T.Tensor((50,), T.float32), Places: T.Tensor((4,), T.int32), n: T.int32, Out: T.Tensor((4,), T.float32)
    ):
        with T.Kernel(1, threads=1):
            for k in T.serial(4 if is_fixed else n):
                place = Places[k]
                T.assume(0 <= place < 50)
                Out[k] = A[place]

    kernel, a, places = tilecc.compile(main, target="sm_90a"), distinct(50), np.array([7, 49, 0, 3], np.int32)
    launch(kernel, a, places, 4, out := blank(4))
    same(out, a[places])
    places[bad] = 1 << 28
    with pytest.raises(tilecc.KernelError, match="T.assume"):
        kernel(a, places, 4, out)


def test_the_iterations_that_unrolling_leaves_over_load_together():
    @T.prim_func
    def main(A: T.Tensor((20, 32), T.float32), count: T.int32, Out: T.Tensor((20, 32), T.float32)):
        with T.Kernel(1, threads=32):
            for k in T.serial(count):
                Out[k, T.get_thread_binding()] = A[k, T.get_thread_binding()] + k

    kernel, a = tilecc.compile(main, target="sm_90a"), distinct(20, 32)
    assert traffic(kernel).endswith("s" + "l" * 7 + "s" * 7)
    for count in (-1, 0, 1, 6, 7, 8, 15):
        launch(kernel, a, count, out := np.zeros((20, 32), np.float32))
        same(out, (a + np.arange(20)[:, None]) * (np.arange(20) < count)[:, None])


def test_loads_after_a_return_join_those_before_it():
    @T.prim_func
    def main(A: T.Tensor((3, 32), T.float32), Flags: T.Tensor((5,), T.int32), Out: T.Tensor((5, 2, 32), T.float32)):
        with T.Kernel(5, threads=32) as block:
            if Flags[block] > 0:
                Out[block, 0, T.get_thread_binding()] = 1
            if block >= 3:
                T.thread_return()
            Out[block, 1, T.get_thread_binding()] = A[block, T.get_thread_binding()]

    a, flags, out = distinct(3, 32), np.array([1, 0, 1, 0, 1], np.int32), np.zeros((5, 2, 32), np.float32)
    assert traffic(run(main, a, flags, out)).replace("b", "") == "llss"
    same(out[:, 0], np.repeat(flags[:, None], 32, 1))
    same(out[:, 1], np.pad(a, ((0, 2), (0, 0))))


@pytest.mark.parametrize("width, takes_lines", [(16, True), (64, False)])
def test_a_load_brings_its_whole_line_only_if_the_rest_is_read_next(width, takes_lines):
    @T.prim_func
    def main(A: T.Tensor((8, 128), T.float32), Out: T.Tensor((8, width), T.float32)):
        with T.Kernel(1, threads=2 * width):
            for i, j in T.Parallel(8, width):
                Out[i, j] = A[i, j] + A[i, width + j]

    a, out = distinct(8, 128), blank(8, width)
    assert ("L2::128B" in run(main, a, out).get_kernel_source()) == takes_lines
    same(out, a[:, :width] + a[:, width : 2 * width])
