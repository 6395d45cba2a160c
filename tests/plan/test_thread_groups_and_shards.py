"""Slices of a mesh's inner axes, shards over blocks, and tiles too large to convert or scan at once."""

import re

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import run, same, small
from tilecc.reference import evaluate

Matrix = T.Tensor((256, 512), T.float32)


def outcome(main, target="sm_90a"):
    a, out = small(256, 512), np.zeros((256, 512), np.float32)
    run(main, a, out, target=target)
    return a, out


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_a_barrier_in_a_slice_of_an_inner_axis_waits_for_its_workers(target):
    mesh = T.Mesh(thread={"group": 2, "warp": 4, "lane": 32})

    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(mesh):
            s = T.alloc_shared((4, 16), T.float32)
            with mesh.warp[1:3], mesh.lane[0:16]:
                row = mesh.group * 2 + mesh.warp - 1
                s[row, mesh.lane] = A[row, mesh.lane]
                T.sync_threads()
                Out[row, mesh.lane] = s[3 - row, 15 - mesh.lane]

    a, out = outcome(main, target)
    same(out[:4, :16], a[3::-1, 15::-1])


@pytest.mark.parametrize("group", ["odd warps", "half of each warp", "a run across warps"])
def test_tile_operations_happen_once_in_any_set_of_threads(group):
    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=128):
            x = T.alloc_fragment((3, 100), T.float32)
            sums = T.alloc_fragment((3,), T.float32)
            t = T.get_thread_binding()
            if {"odd warps": t // 32 % 2 == 1, "half of each warp": t % 32 < 16}.get(group, t >= 10 and t < 90):
                T.copy(A[0, 0], x)
                T.reduce_sum(x, sums, dim=1)
                for i, j in T.Parallel(3, 100):
                    T.atomic_add(Out[i, j], x[i, 99 - j] + sums[i])

    a, out = outcome(main)
    same(out[:3, :100], a[:3, 99::-1] + a[:3, :100].sum(1, keepdims=True))


def scan_over(mesh, shard):
    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(mesh):
            x = T.alloc_fragment((256, 512), T.float32)
            y = T.alloc_fragment((256, 512), T.float32)
            T.annotate_layout({x: shard})
            T.copy(A, x)
            T.cumsum(x, y, dim=1)
            T.copy(y, Out)

    return main


@pytest.mark.parametrize("parts", [1, 2])
def test_each_block_scans_its_own_lines_even_across_a_cluster(parts):
    mesh = T.Mesh(cta={"rows": 32}, cluster={"part": parts}, thread={"t": 64})
    a, out = outcome(scan_over(mesh, T.shard((mesh.rows, 8), (mesh.part, 8 // parts, mesh.t))))
    same(out, a.cumsum(1))


def test_a_scan_across_independent_blocks_is_refused():
    mesh = T.Mesh(cta={"rows": 32, "half": 2}, thread={"t": 64})
    with pytest.raises(tilecc.CompileError, match="this scan crosses the mesh axis `half`"):
        tilecc.compile(scan_over(mesh, T.shard((mesh.rows, 8), (mesh.half, 4, mesh.t))), target="sm_90a")


def test_a_reducer_updated_in_two_ways_is_merged_over_the_cluster():
    mesh = T.Mesh(cluster={"part": 2}, thread={"t": 64})

    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(mesh):
            x = T.alloc_fragment((256,), T.float32)
            sums = T.alloc_reducer((2,), T.float32, op="sum")
            T.annotate_layout({x: T.shard((mesh.part, 2, mesh.t))})
            T.copy(A[0, 0:256], x)
            T.clear(sums)
            for i in T.Parallel(256):
                sums[i % 2] += x[i]
            for i in T.Parallel(256):
                sums[i // 128] += x[i]
            T.finalize_reducer(sums)
            T.copy(sums, Out[0, 0:2])

    a, out = outcome(main)
    same(out[0, :2], a[0, :256].reshape(128, 2).sum(0) + a[0, :256].reshape(2, 128).sum(1))


@pytest.mark.parametrize("what", ["read", "update", "scan"])
def test_a_fragment_larger_than_the_shared_memory_that_is_left(what):
    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=256):
            ballast = T.alloc_shared((222, 256), T.float32)
            x = T.alloc_fragment((4, 512), T.float32)
            T.fill(ballast, 1)
            T.copy(A[0, 0], x)
            if what == "update":
                for j, i in T.Parallel(512, 4, loop_layout=T.Fragment((512, 4), lambda j, i: (j // 2, j % 2 * 4 + i))):
                    x[3 - i, (j + 1) % 512] += A[i, j]
            if what == "scan":
                T.cumsum(x, dim=1, reverse=True)
            for i, j in T.Parallel(4, 512):
                Out[i, j] = x[i, j] * ballast[i, j % 256] + (x[3 - i, 511 - j] if what == "read" else 0)

    a, out = outcome(main)
    assert ".local" not in tilecc.compile(main, target="sm_90a").get_kernel_source()
    x = a[:4]
    want = {"read": x + x[::-1, ::-1], "update": x + np.roll(x, 1, 1)[::-1], "scan": x[:, ::-1].cumsum(1)[:, ::-1]}
    same(out[:4], want[what])


def rows_picked_by_trip(count):
    """Each of two registers is set in one trip, from the same address."""

    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((128,), T.float32)
            picked = T.alloc_local((2,), T.float32)
            thread = T.get_thread_binding()
            for trip in T.serial(count):
                T.copy(A[trip, 0:128], s)
                if trip == 0:
                    picked[0] = s[127 - thread]
                if trip == 1:
                    picked[1] = s[127 - thread]
            Out[0, thread] = picked[0]
            Out[1, thread] = picked[1]

    return main


def test_a_register_that_a_loop_may_leave_unwritten_has_a_first_value_for_ptxas():
    a, out = outcome(rows_picked_by_trip(100))
    same(out[:2, :128], a[:2, 127::-1])
    assert tilecc.compile(rows_picked_by_trip(100), target="sm_90a").get_kernel_source().count("// placeholder") == 2


def test_a_copy_of_run_time_extent_overlaps_itself():
    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((512,), T.float32)
            T.copy(A[0, :], s)
            n = T.cast(A[1, 0], T.int32) + 300
            T.copy(s[0:n], s[7 : n + 7])
            T.copy(s, Out[0, :])

    a, out = outcome(main)
    n = int(a[1, 0]) + 300
    same(out[0], np.concatenate([a[0, :7], a[0, :n], a[0, n + 7 :]]))


def test_a_total_over_the_cluster_is_added_to_memory_once():
    mesh = T.Mesh(cluster={"part": 4}, thread={"t": 64})

    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(mesh):
            x = T.alloc_fragment((2, 256), T.float32)
            sums = T.alloc_fragment((2,), T.float32)
            T.annotate_layout({x: T.shard(2, (mesh.part, mesh.t))})
            for step in T.serial(3):
                T.copy(A[step * 2, 0], x)
                T.reduce_sum(x, sums, dim=1)
                T.atomic_add(Out[0, 0:2], sums)

    a, out = outcome(main)
    same(out[0, :2], a[:6, :256].sum(1).reshape(3, 2).sum(0))


@pytest.mark.parametrize("how", ["data", "slice", "variable"])
def test_replicas_that_differ_all_take_effect(how):
    mesh = T.Mesh(cta={"row": 3, "copy": 2}, thread={"t": 64})

    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(mesh):
            x = T.alloc_fragment((3, 64), T.float32)
            first = T.alloc_var(T.int32, mesh.copy * 3)
            T.annotate_layout({x: T.shard(mesh.row, mesh.t)})
            T.copy(A[mesh.copy * 3 if how == "data" else 0, 0], x)
            if how == "data":
                T.atomic_add(Out[0:3, 0:64], x)
            elif how == "slice":
                with mesh.copy[1]:
                    T.copy(x, Out[0, 0])
            else:
                T.copy(x, Out[first, 0])

    a, out = outcome(main)
    x = a[:3, :64]
    want = {"data": x + a[3:6, :64], "slice": x, "variable": np.vstack([x, x])}[how]
    same(out[: len(want), :64], want)


@pytest.mark.parametrize("copies", ["cta", "cluster"])
def test_a_reducer_counts_each_update_once_however_many_blocks_repeat_it(copies):
    levels = {"cta": {}, "cluster": {"part": 2}, "thread": {"t": 64}}
    levels[copies]["copy"] = 2
    mesh = T.Mesh(**levels)

    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(mesh):
            x = T.alloc_fragment((2, 256), T.float32)
            sums = T.alloc_reducer((2,), T.float32, op="sum")
            total = T.alloc_fragment((2,), T.float32)
            T.annotate_layout({x: T.shard(2, (mesh.part, 2, mesh.t))})
            T.reducer_init(sums)
            for step in T.serial(2):
                T.copy(A[step * 2, 0], x)
                for i, j in T.Parallel(2, 256):
                    T.reducer_update(sums[i], x[i, j])
                T.reducer_update(sums[1], 1000)
                T.finalize_reducer(sums, total)
            T.copy(total, Out[0, 0:2])

    a, out = outcome(main)
    same(out[0, :2], a[:4, :256].sum(1).reshape(2, 2).sum(0) + np.array([0, 2000]))


@pytest.mark.parametrize("level, dim", [("cta", 1), ("cluster", 0)])
def test_a_shard_that_is_read_backward_is_added_to_memory_once(level, dim):
    mesh = T.Mesh(**{level: {"rows": 2}}, thread={"t": 64})

    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(mesh):
            x = T.alloc_fragment((4, 64), T.float32)
            y = T.alloc_fragment((4, 64), T.float32)
            T.annotate_layout({x: T.shard((mesh.rows, 2), mesh.t)})
            T.copy(A[0, 0], x)
            for i, j in T.Parallel(4, 64):
                y[i, j] = x[i, 63 - j] if dim else x[3 - i, j]
            T.atomic_add(Out[0:4, 0:64], y)

    a, out = outcome(main)
    same(out[:4, :64], np.flip(a[:4, :64], dim))


@pytest.mark.parametrize("level", ["cta", "cluster"])
@pytest.mark.parametrize("what", ["element", "rows", "some warps", "update"])
def test_each_block_changes_its_own_part_of_a_shard(level, what):
    mesh = T.Mesh(**{level: {"rows": 4}}, thread={"warp": 4, "lane": 32})

    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(mesh):
            x = T.alloc_fragment((8, 64), T.float32)
            T.annotate_layout({x: T.shard((mesh.rows, 2), (mesh.lane, 2))})
            T.copy(A[0, 0], x)
            if what == "element":
                x[5, 9] = A[13, 9]
            elif what == "rows":
                T.copy(A[9:14, 0:64], x[1:6, :])
            elif what == "some warps":
                with mesh.warp[1:3]:
                    T.copy(A[8, 0], x)
            else:
                for i, j in T.Parallel(8, 64):
                    Out[i + 8, j] += A[i, j]
                    x[i, j] = A[i + 8, j]
            T.atomic_add(Out[0:4, 0:64], x[0:4, :])
            T.atomic_add(Out[4:8, 0:64], x[4:8, :])

    a, out = outcome(main)
    want, changed = a[:8, :64].copy(), {"element": (5, 9), "rows": slice(1, 6)}.get(what, ...)
    want[changed] = a[8:16, :64][changed]
    same(out[:8, :64], want)
    same(out[8:16, :64], a[:8, :64] * (what == "update"))


def test_a_total_over_part_of_a_cluster_axis_is_added_to_memory_once():
    mesh = T.Mesh(cluster={"part": 4}, thread={"t": 64})

    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(mesh):
            x = T.alloc_fragment((256,), T.float32)
            sums = T.alloc_fragment((2,), T.float32)
            T.annotate_layout({x: T.shard((mesh.part, mesh.t))})
            T.copy(A[0, 0:256], x)
            T.reduce_sum(T.reshape(x, (2, 128)), sums, dim=1)
            T.atomic_add(Out[0, 0:2], sums)

    a, out = outcome(main)
    same(out[0, :2], a[0, :256].reshape(2, 128).sum(1))


def test_a_reduction_across_the_cluster_by_some_of_its_threads_is_refused():
    mesh = T.Mesh(cluster={"part": 2}, thread={"warp": 2, "lane": 32})

    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(mesh):
            x = T.alloc_fragment((64,), T.float32)
            total = T.alloc_fragment((1,), T.float32)
            T.annotate_layout({x: T.shard((mesh.part, mesh.lane))})
            with mesh.warp[0]:
                T.copy(A[0, 0:64], x)
                for i in T.Parallel(64):
                    x[i] += 1
                T.reduce_sum(x, total, dim=0)
                T.copy(total, Out[0, 0:1])

    with pytest.raises(tilecc.CompileError, match="takes all their threads"):
        tilecc.compile(main, target="sm_90a")


@pytest.mark.parametrize("spelling", ["written out", "appended"])
def test_any_tuple_or_list_takes_a_run_time_index(spelling):
    weights = (2, 3, 5)

    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=32):
            stages = []
            for _ in (0, 1):
                stages.append(T.alloc_shared((64,), T.float32))
            even, odd = stages
            for k in T.serial(3):
                T.copy(A[k, 0:64], stages[k % 2] if spelling == "appended" else (even, odd)[k % 2])
                for j in T.Parallel(64):
                    Out[k, j] = even[j] * weights[k]

    a, out = outcome(main)
    same(out[:3, :64], a[[0, 0, 2], :64] * np.array(weights)[:, None])


def test_the_evaluator_adds_a_shard_to_memory_once_however_many_clusters_hold_it():
    mesh = T.Mesh(cta={"copy": 3}, cluster={"part": 2}, thread={"t": 32})

    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(mesh):
            x = T.alloc_fragment((64,), T.float32)
            T.annotate_layout({x: T.shard((mesh.part, mesh.t))})
            T.copy(A[0, 0:64], x)
            T.atomic_add(Out[0, 0:64], x)

    a, out = outcome(main)
    evaluate(main, a, out)
    same(out[0, :64], 2 * a[0, :64])


def reversed_by_each_warpgroup(barrier_id):
    @T.prim_func
    def main(A: Matrix, Out: Matrix):
        with T.Kernel(1, threads=256):
            s = T.alloc_shared((2, 128), T.float32)
            T.sync_threads(barrier_id(A), 256)
            for group in (0, 1):
                with T.ws(group):
                    T.copy(A[group, 0:128], s[group, :])
                    for i in T.Parallel(128):
                        Out[group, i] = s[group, 127 - i]

    return main


@pytest.mark.parametrize(
    "barrier_id, numbers",
    [(lambda A: 1, {1, 2, 3}), (lambda A: 2, {1, 2, 3}), (lambda A: T.int32(T.abs(A[9, 9])) + 1, set())],
    ids=["lowest", "between", "unknown"],
)
def test_named_barriers_take_the_lowest_numbers_that_are_known_to_be_free(barrier_id, numbers):
    main = reversed_by_each_warpgroup(barrier_id)
    a, out = outcome(main)
    same(out[:2, :128], a[:2, 127::-1])
    ptx = tilecc.compile(main, target="sm_90a").get_kernel_source()
    assert {int(number) for number in re.findall(r"bar\.sync (\d+), ", ptx)} == numbers
