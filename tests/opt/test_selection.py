"""The instructions that the middle end picks, and their results."""

import re

import numpy as np
import pytest

import tilecc.language as T
from harness import blank, run, same, small


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("width", [2, 4, 16])
def test_fp8_pairs_are_never_decoded_from_an_upper_half_which_ptxas_gets_wrong(dtype, width):
    @T.prim_func
    def main(A: T.Tensor((32 * width,), dtype), Out: T.Tensor((32 * width,), T.float32)):
        with T.Kernel(1, threads=32):
            for i in T.vectorized(width):
                Out[T.get_thread_binding() * width + i] = A[T.get_thread_binding() * width + i]

    a, out = small(32 * width, dtype=dtype), blank(32 * width)
    ptx = run(main, a, out).get_kernel_source()
    same(out, a)
    pairs = re.findall(r"cvt.rn.f16x2.e\dm\dx2 \S+ (%h\d+);", ptx)
    assert len(pairs) == width // 2 and all(f"cvt.u16.u32 {pair}," in ptx for pair in pairs)


def test_a_negation_is_never_shifted_with_its_sign_which_ptxas_gets_wrong():
    @T.prim_func
    def main(X: T.Tensor((64,), T.int64), Out: T.Tensor((3, 64), T.int32)):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(64):
                x = T.cast(X[i], T.int32)
                Out[0, i] = -x // 4 + i
                Out[1, i] = (-x >> 3) + 1
                Out[2, i] = (-x >> i) + 1

    x, out, i = np.arange(-32, 32) * 67108859, np.zeros((3, 64), np.int32), np.arange(64)
    assert "shr.s32" not in run(main, x, out).get_kernel_source()
    same(out, [-x // 4 + i, (-x >> 3) + 1, (-x >> i) + 1])


@pytest.mark.parametrize("extreme, expected", [(T.max, np.maximum), (T.min, np.minimum)], ids=["max", "min"])
def test_a_float16_extreme_is_never_moved_beside_its_operand_which_ptxas_gets_wrong(extreme, expected):
    @T.prim_func
    def main(A: T.Tensor((32, 8), T.float16), Out: T.Tensor((32, 8), T.float16)):
        with T.Kernel(1, threads=32):
            thread, row = T.get_thread_binding(), T.alloc_local((8,), T.float16)
            for i in T.vectorized(8):
                row[i] = A[thread, i]
            for i in T.unroll(7):
                row[6 - i] = extreme(row[7 - i], row[6 - i])
            for i in T.vectorized(8):
                Out[thread, i] = row[i]

    a, out = small(32, 8, dtype="float16"), blank(32, 8, dtype="float16")
    ptx = run(main, a, out).get_kernel_source()
    same(out, expected.accumulate(a[:, ::-1], axis=1)[:, ::-1])
    packs = re.findall(r"mov.b32 %r\d+, \{(%h\d+), (%h\d+)\}", ptx)
    assert packs and all(low == high for low, high in packs)


def test_bytes_are_transposed_by_permutes_and_picked_a_word_at_a_time():
    @T.prim_func
    def main(A: T.Tensor((32, 4, 4), T.int8), Out: T.Tensor((32, 4), T.int8)):
        with T.Kernel(1, threads=32):
            thread, tile = T.get_thread_binding(), T.alloc_local((4, 4), T.int8)
            for i in T.unroll(4):
                for j in T.vectorized(4):
                    tile[j, i] = A[thread, i, j]
            for j in T.vectorized(4):
                Out[thread, j] = tile[thread % 4, j]

    a, out = (np.arange(512) * 37).astype(np.int8).reshape(32, 4, 4), blank(32, 4, dtype="int8")
    ptx = run(main, a, out).get_kernel_source()
    same(out, a[np.arange(32), :, np.arange(32) % 4])
    assert (ptx.count("prmt"), ptx.count("selp"), ptx.count("bfe")) == (4, 3, 0)


def test_a_short_loop_whose_counter_decides_a_divisor_divides_by_constants():
    @T.prim_func
    def main(X: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=32):
            x = T.alloc_shared((64,), "int32")
            T.copy(X, x)
            for step in T.serial(6):
                for i in T.Parallel(32):
                    low = i // (1 << step) * (2 << step) + i % (1 << step)
                    x[low + (1 << step)] += x[low]
            T.copy(x, X)

    x = np.arange(64, dtype=np.int32)
    want = [sum(j for j in range(64) if j & i == j) for i in range(64)]
    assert "div." not in run(main, x).get_kernel_source()
    same(x, np.array(want, np.int32))
