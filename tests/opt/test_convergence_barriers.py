"""ptxas loses a warp's lanes when it spills a convergence barrier, so it must need no spill, or not count on them."""

import itertools

import numpy as np
import pytest

import tilecc.language as T
from harness import run, same, small

THREADS = 128


def warp_sums(values):
    return values.reshape(-1, 32).sum(axis=1).repeat(32)


def masked_rows(loops, rows):
    @T.prim_func
    def kernel(X: T.Tensor((rows, THREADS), T.int32), Y: T.Tensor((loops, rows, THREADS), T.int32)):
        with T.Kernel(1, threads=THREADS):
            thread = T.get_thread_binding()
            for n in T.unroll(loops):
                for row in T.unroll(rows):
                    value = X[row, thread] + n
                    if thread < 100 - n:
                        Y[n, row, thread] = value

    return kernel


def nested(depth):
    @T.macro
    def descend(X, Y, total, thread, level):
        if X[level, thread] > -3:
            total[0] += X[level, thread]
            if level + 1 < depth:
                descend(X, Y, total, thread, level + 1)
            Y[level, thread] = total[0]

    @T.prim_func
    def kernel(X: T.Tensor((depth, THREADS), T.int32), Y: T.Tensor((depth + 1, THREADS), T.int32)):
        with T.Kernel(1, threads=THREADS):
            thread, total = T.get_thread_binding(), T.alloc_local((1,), T.int32)
            total[0] = 0
            descend(X, Y, total, thread, 0)
            Y[depth, thread] = T.warp_reduce_sum(total[0])

    return kernel


def longest_ladder(ptx):
    guards = [line.split()[0] for line in ptx.splitlines() if line.startswith("\t@")]
    return max(len(list(alike)) for _, alike in itertools.groupby(guards))


@pytest.mark.parametrize(("loops", "longest"), [(2, 8), (14, 4)])
def test_runs_of_stores_under_one_condition_are_broken_up_only_where_they_are_many(loops, longest):
    x, y = small(8, THREADS, dtype="int32"), np.zeros((loops, 8, THREADS), np.int32)
    ptx = run(masked_rows(loops, 8), x, y).get_kernel_source()
    same(y, [np.where(np.arange(THREADS) < 100 - n, x + n, 0) for n in range(loops)])
    assert longest_ladder(ptx) == longest


@pytest.mark.parametrize(("loops", "rolled"), [(2, 0), (14, 14)])
def test_loops_around_divergent_branches_stay_rolled_only_where_they_are_many(loops, rolled):
    @T.prim_func
    def kernel(X: T.Tensor((32, THREADS), T.int32), Y: T.Tensor((loops, THREADS), T.int32)):
        with T.Kernel(1, threads=THREADS):
            thread = T.get_thread_binding()
            for n in T.unroll(loops):
                for row in T.serial(32):
                    if X[row, thread] == n % 3:
                        Y[n, thread] = row
                        break

    x, y = small(32, THREADS, dtype="int32"), np.zeros((loops, THREADS), np.int32)
    ptx = run(kernel, x, y).get_kernel_source()
    same(y, [np.argmax(x == n % 3, axis=0) for n in range(loops)])
    assert ptx.count("nounroll") == rolled


@pytest.mark.parametrize(("depth", "barriers"), [(4, 0), (24, 24)])
def test_lanes_meet_again_after_deeply_nested_branches(depth, barriers):
    x, y = small(depth, THREADS, dtype="int32"), np.zeros((depth + 1, THREADS), np.int32)
    ptx = run(nested(depth), x, y).get_kernel_source()
    entered = np.cumprod(x > -3, axis=0)
    total = (entered * x).sum(axis=0)
    same(y, [*(entered * total), warp_sums(total)])
    assert ptx.count("bar.warp.sync") == barriers
