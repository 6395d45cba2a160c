"""The instructions that the middle end picks, and their results."""

import re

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
