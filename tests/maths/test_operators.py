"""Casts and integer operators in kernels agree with NumPy, wherever NumPy defines the result."""

import operator

import ml_dtypes
import numpy as np
import pytest
from accuracy import elementwise

import tilecc.language as T
from harness import dtype_of, run

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
SATURATING = ["float8_e4m3fn", "float8_e5m2"]
FLOATS = ["float16", "bfloat16", "float32", "float64", *SATURATING]
COUNT = 1024


def values_of(dtype, seed=0):
    """Random bits, random sizes, and a few edges."""
    rng, dtype = np.random.default_rng(seed), dtype_of(dtype)
    values = np.frombuffer(rng.bytes(COUNT * dtype.itemsize), dtype).copy()
    if dtype.name in INTEGERS:
        values >>= rng.integers(0, 8 * dtype.itemsize, COUNT).astype(dtype)
        values[:3] = [0, np.iinfo(dtype).min, np.iinfo(dtype).max]
    elif dtype.itemsize > 1:
        with np.errstate(all="ignore"):
            values[::2] = (rng.integers(-4096, 4096, COUNT // 2) * 2.0 ** rng.integers(-22, 6, COUNT // 2)).astype(
                dtype
            )
        values[:5] = np.array([0, -0.0, np.inf, -np.inf, np.nan]).astype(dtype)
    return values


def rounded(exact, dtype):
    """To nearest even in one step, which NumPy's casts do not promise. The 8-bit floats saturate."""
    info = ml_dtypes.finfo(dtype_of(dtype))
    if dtype in SATURATING:
        exact = np.clip(exact, -float(info.max), float(info.max))
    _, exponent = np.frexp(np.maximum(np.abs(exact), float(info.tiny)))
    unit = np.ldexp(np.longdouble(1), exponent - 1 - info.nmant)
    return (np.rint(exact / unit) * unit).astype(np.float64).astype(dtype_of(dtype))


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("source", INTEGERS + FLOATS)
def test_casts(source, target):
    x = values_of(source)
    with np.errstate(all="ignore"):
        exact = (x if source in INTEGERS else x.astype(np.float64)).astype(np.longdouble)
        for result in (name for name in FLOATS if name != source):
            got = elementwise(lambda value, to=result: T.cast(value, to), x, result=result, target=target)
            np.testing.assert_array_equal(got.astype(np.float64), rounded(exact, result).astype(np.float64), result)
        for result in INTEGERS:
            got = elementwise(lambda value, to=result: T.cast(value, to), x, result=result, target=target)
            want = (x if source in INTEGERS else exact).astype(result)
            defined = (source in INTEGERS) | ((exact >= np.iinfo(result).min) & (exact <= np.iinfo(result).max))
            np.testing.assert_array_equal(got[defined], want[defined], result)


OPERATORS = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor]
OPERATORS += [operator.floordiv, operator.mod]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators(dtype):
    x, y = values_of(dtype), values_of(dtype, 1)[::-1]
    with np.errstate(all="ignore"):
        for function in OPERATORS:
            np.testing.assert_array_equal(elementwise(function, x, y), function(x, y), function.__name__)
    np.testing.assert_array_equal(elementwise(T.min, x, y), np.minimum(x, y))
    np.testing.assert_array_equal(elementwise(operator.lt, x, y, result="bool"), x < y)
    amounts = y % (8 * x.itemsize)
    for function in (operator.lshift, operator.rshift):
        np.testing.assert_array_equal(elementwise(function, x, amounts), function(x, amounts), function.__name__)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("divisor", [3, 7, 64, 96, 1000003])
def test_division_by_a_constant(dtype, divisor):
    x = values_of(dtype)
    np.testing.assert_array_equal(elementwise(lambda value: value // divisor, x), x // divisor)
    np.testing.assert_array_equal(elementwise(lambda value: value % divisor, x), x % divisor)


@pytest.mark.parametrize("bins", [4, 100])
def test_a_local_array_under_a_run_time_index(bins):
    x = np.random.default_rng(0).integers(0, bins, (32, 50)).astype(np.int32)

    @T.prim_func
    def main(X: T.Tensor(x.shape, "int32"), Counts: T.Tensor((32, bins), "int16")):
        with T.Kernel(1, threads=32):
            row = T.get_thread_binding()
            counts = T.alloc_local((bins,), "int16")
            for i in T.serial(bins):
                counts[i] = 0
            for i in T.serial(x.shape[1]):
                counts[X[row, i]] += 1
            for i in T.serial(bins):
                Counts[row, i] = counts[i]

    counts = np.zeros((32, bins), np.int16)
    kernel = run(main, x, counts)
    np.testing.assert_array_equal(counts, [np.bincount(row, minlength=bins) for row in x])
    assert ("counts is kept in local memory" in kernel.explain()) == (bins == 100)
