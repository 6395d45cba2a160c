"""A T.unroll of long iterations stays a loop, unless something needs its variable to be constant."""

import numpy as np
import pytest

import tilecc.language as T
from harness import blank, distinct, run, same

TRIPS, SIDE = 12, 128


def doubled_tiles(with_immediate):
    shape = (TRIPS, SIDE, SIDE)

    @T.prim_func
    def main(X: T.Tensor(shape, T.float32), Y: T.Tensor(shape, T.float32)):
        with T.Kernel(1, threads=64):
            tile = T.alloc_fragment((SIDE, SIDE), T.float32)
            for n in T.unroll(TRIPS):
                if with_immediate:
                    T.asm(None, "cp.async.wait_group $0;", n)
                T.copy(X[n, :, :], tile)
                for i, j in T.Parallel(SIDE, SIDE):
                    tile[i, j] *= 2
                T.copy(tile, Y[n, :, :])

    return main


@pytest.mark.parametrize(("with_immediate", "copies"), [(False, 1), (True, TRIPS)])
def test_long_iterations_are_written_out_only_for_a_reason(with_immediate, copies):
    x, y = distinct(TRIPS, SIDE, SIDE), blank(TRIPS, SIDE, SIDE)
    kernel = run(doubled_tiles(with_immediate), x, y, pass_configs={"disable_extra_warps": True})
    same(y, np.float32(2) * x)
    assert kernel.get_kernel_source().count("st.global.v4") == copies * SIDE * SIDE // 64 // 4
    assert ("is not unrolled" in kernel.explain()) != with_immediate
