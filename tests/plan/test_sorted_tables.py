"""A sort works in a layout of its own when its operand's layout is a table."""

import numpy as np

import tilecc.language as T
from harness import blank, decisions, run, same


def in_threes_by_turns(i, j):
    place = i * 64 + j
    return place // 3 % 32, place // 96 * 3 + place % 3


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
