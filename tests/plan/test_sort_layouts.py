"""A sort works in a layout of its own when its operand's layout is a table, or a copy in every thread."""

import numpy as np

import tilecc.language as T
from harness import blank, decisions, run, same


def test_a_table_is_converted_on_the_way_in_and_out_and_not_at_every_exchange():
    @T.prim_func
    def main(X: T.Tensor((16, 64), "int32"), Y: T.Tensor((16, 64), "int32")):
        with T.Kernel(1, threads=64):
            x = T.alloc_fragment((16, 64), "int32")
            in_threes = T.Fragment(
                (16, 64), lambda i, j: ((i * 64 + j) // 3 % 32, (i * 64 + j) // 96 * 3 + (i * 64 + j) % 3)
            )
            T.annotate_layout({x: in_threes})
            T.copy(X, x)
            T.sort(x, dim=1)
            T.copy(x, Y)

    x, y = np.random.default_rng(0).integers(-99, 99, (16, 64), np.int32), blank(16, 64, dtype="int32")
    kernel = run(main, x, y)
    same(y, np.sort(x, 1))
    assert decisions(kernel).count("goes through shared memory") <= 2


def test_a_fragment_that_every_thread_holds_is_sorted_once_among_them():
    @T.prim_func
    def main(X: T.Tensor((8, 32), "int32"), Y: T.Tensor((8, 32), "int32")):
        with T.Kernel(1, threads=64):
            x = T.alloc_fragment((8, 32), "int32")
            T.copy(X, x)
            x[3, 5] = 1000
            T.sort(x, dim=1)
            T.copy(x, Y)

    x, y = np.random.default_rng(0).integers(-99, 99, (8, 32), np.int32), blank(8, 32, dtype="int32")
    kernel = run(main, x, y)
    x[3, 5] = 1000
    same(y, np.sort(x, 1))
    assert decisions(kernel).count("goes through shared memory") <= 2
