"""What a thread stores and reads back stays in its registers, as do local arrays with indices of a small range."""

import numpy as np
import pytest

import tilecc.language as T
from harness import blank, distinct, run, same


@pytest.mark.parametrize("others_read, loads, stores", [(False, 0, 0), (True, 1, 1)])
def test_a_tile_that_each_thread_reads_back_skips_shared_memory(others_read, loads, stores):
    @T.prim_func
    def main(X: T.Tensor((128,), "float32"), Y: T.Tensor((128,), "float32"), Z: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            x = T.alloc_shared((128,), "float32")
            for i in T.Parallel(128):
                x[i] = X[i] * 2
            for i in T.Parallel(128):
                Y[i] = x[i] + 1
            if others_read:
                for i in T.Parallel(128):
                    Z[i] = x[127 - i]

    x, y, z = distinct(128), blank(128), blank(128)
    ptx = run(main, x, y, z).get_kernel_source()
    same(y, x * 2 + 1)
    same(z, x[::-1] * 2 if others_read else blank(128))
    assert (ptx.count("ld.shared"), ptx.count("st.shared")) == (loads, stores)


def test_a_store_that_may_hit_the_same_element_is_seen():
    @T.prim_func
    def main(Which: T.Tensor((32,), "int32"), Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            x = T.alloc_shared((32, 2), "int32")
            x[tx, 0] = 1
            x[tx, Which[tx] & 1] = 2
            Y[tx] = x[tx, 0]

    which, y = np.arange(32, dtype=np.int32) % 3, blank(32, dtype="int32")
    run(main, which, y)
    same(y, 2 - which % 2)


def test_stores_stay_for_an_atomic_that_is_a_loop_of_exchanges():
    @T.prim_func
    def main(X: T.Tensor((128,), "float16"), Y: T.Tensor((128,), "float16"), Z: T.Tensor((128,), "float16")):
        with T.Kernel(1, threads=128):
            x = T.alloc_shared((128,), "float16")
            for i in T.Parallel(128):
                x[i] = X[i]
                Y[i] = x[i]
            for i in T.Parallel(128):
                Z[i] = T.atomic_max(x[127 - i], 0, return_prev=True)

    x, y, z = distinct(128, dtype="float16"), blank(128, dtype="float16"), blank(128, dtype="float16")
    run(main, x, y, z)
    same(y, x)
    same(z, x[::-1])


@pytest.mark.parametrize("is_bounded", [True, False])
def test_an_index_that_only_takes_small_constants_keeps_an_array_in_registers(is_bounded):
    @T.prim_func
    def main(X: T.Tensor((32, 32), "int32"), Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            x = T.alloc_local((32,), "int32")
            last = T.alloc_local((1,), "int32")
            for i in T.vectorized(32):
                x[i] = X[tx, i]
            last[0] = 0
            for i in T.unroll(4):
                if x[i] % 3 == 0:
                    last[0] = i if is_bounded else x[i] % 24
            Y[tx] = x[8 + last[0]]

    x, y = np.random.default_rng(0).integers(0, 1000, (32, 32), dtype=np.int32), blank(32, dtype="int32")
    ptx = run(main, x, y).get_kernel_source()
    picks = [[0] + [i if is_bounded else row[i] % 24 for i in range(4) if row[i] % 3 == 0] for row in x]
    same(y, [row[8 + each[-1]] for row, each in zip(x, picks, strict=True)])
    assert ("ld.local" in ptx) != is_bounded
