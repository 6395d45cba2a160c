"""ptxas moves shared loads past their writes near 200 cp.async in a row, so no run may be that long."""

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, run, same, small


def staged(tiles, apart):
    @T.prim_func
    def kernel(X: T.Tensor((tiles, 25), "float32"), Y: T.Tensor((tiles, 25), "float32")):
        with T.Kernel(1, threads=1):
            tile = T.alloc_shared((25,), "float32")
            for n in T.unroll(tiles):
                T.copy(X[n, :], tile, prefer_instruction="cp_async")
                for i in T.serial(25):
                    Y[n, i] = tile[24 - i]
                if apart:
                    T.sync_threads()

    return kernel


def longest_run(ptx):
    return max(part.count("cp.async.ca") for part in ptx.split("bar."))


@pytest.mark.parametrize("tiles", [8, 20])
def test_a_long_run_is_broken_up(tiles):
    x, y = small(tiles, 25), blank(tiles, 25)
    ptx = run(staged(tiles, apart=False), x, y).get_kernel_source()
    same(y, np.flip(x, 1))
    assert ptx.count("cp.async.ca") == 25 * tiles and longest_run(ptx) < 200


@pytest.mark.parametrize("tiles, apart", [(4, False), (20, True)])
def test_short_runs_get_no_barrier(tiles, apart):
    ptx = tilecc.compile(staged(tiles, apart)).get_kernel_source()
    assert ptx.count("cp.async.ca") == 25 * tiles and "%dynamic_smem_size" not in ptx
