"""Tensor-core sums on each architecture, against the published rule. Hopper's are also among the recorded probes."""

import ml_dtypes
import numpy as np
import pytest

import tilecc
import tilecc.language as T

# For each target and dtype: the products summed at once, the bits kept when they are aligned, and those of the sum.
RULES = [
    ("sm_80", "float16", 8, 24, 23),
    ("sm_80", "float32", 4, 24, 23),
    ("sm_89", "bfloat16", 8, 24, 23),
    ("sm_89", "float8_e4m3fn", 16, 13, 13),
    ("sm_90a", "bfloat16", 16, 25, 23),
    ("sm_90a", "float8_e5m2", 32, 13, 13),
    ("sm_100a", "float16", 16, 25, 23),
    ("sm_100a", "float32", 8, 25, 23),
    ("sm_100a", "float8_e4m3fn", 32, 25, 23),
    ("sm_120", "float8_e4m3fn", 32, 25, 23),
]


def exponents(x, least):
    return np.where(x == 0, -9999, np.maximum(np.frexp(x)[1] - 1, least))


def cut(x, exponent):
    return np.ldexp(np.trunc(np.ldexp(x, -exponent)), exponent)


def expected(a, b, c, terms, aligned_bits, kept_bits):
    least = ml_dtypes.finfo(a.dtype).minexp
    a, b, c = a.astype(float)[:, None], b.astype(float)[None], c.astype(float)
    for x, y in zip(*(np.split(each, each.shape[-1] // terms, -1) for each in (a, b))):
        unit = np.maximum((exponents(x, least) + exponents(y, least)).max(-1), exponents(c, -126)) - aligned_bits
        c = cut(x * y, unit[..., None]).sum(-1) + cut(c, unit)
        c = cut(c, exponents(c, -126) - kept_bits)
    return c


@pytest.mark.parametrize("target, dtype, terms, aligned_bits, kept_bits", RULES)
def test_a_gemm_has_the_hardwares_bits(target, dtype, terms, aligned_bits, kept_bits):
    @T.prim_func
    def main(A: T.Tensor((128, 64), dtype), B: T.Tensor((64, 64), dtype), C: T.Tensor((128, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((128, 64), dtype), T.alloc_shared((64, 64), dtype)
            c = T.alloc_fragment((128, 64), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.copy(C, c)
            T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C)

    random = np.random.default_rng(0)
    a, b, c = (
        random.standard_normal((rows, 64)) * 2.0 ** random.integers(-12, 5, (rows, 64)) for rows in (128, 64, 128)
    )
    a, b = (x.astype("float16" if dtype == "float32" else dtype).astype(dtype) for x in (a, b))
    c = c.astype(np.float32)
    want = expected(a, b, c, terms, aligned_bits, kept_bits)
    tilecc.compile(main, target=target)(a, b, c)
    assert np.array_equal(c, want)
