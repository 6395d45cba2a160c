"""Each mathematical function stays within its stated error, at infinities, NaN and large arguments too."""

import ml_dtypes
import numpy as np
import pytest
from accuracy import ACCURATE, FAST, WIDE, accurate_error, elementwise, fast_error, reference, sample, units_off

import tilecc
import tilecc.language as T
from harness import dtype_of, run

POINTS = 8192
REFERENCE_SLACK = 0.002  # an 80-bit reference is itself off by this much of a float64's last place
has_wide_reference = pytest.mark.skipif(np.finfo(WIDE).nmant < 63, reason="long double is no wider than double")


@pytest.mark.parametrize("name", ACCURATE)
def test_float32_is_accurate(name):
    units, worst = accurate_error(name, "float32", POINTS)
    assert units <= ACCURATE[name][1], worst


@has_wide_reference
@pytest.mark.parametrize("name", ACCURATE)
def test_float64_is_accurate(name):
    units, worst = accurate_error(name, "float64", POINTS)
    assert units <= ACCURATE[name][2] + REFERENCE_SLACK, worst


@pytest.mark.parametrize("name", FAST)
def test_fast_math_is_close(name):
    assert fast_error(name, POINTS) <= FAST[name][2]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["exp", "log", "rsqrt", "tanh", "sin", "erf"])
def test_halves_round_the_float32_result(name, dtype):
    x = np.arange(0, 1 << 16, 4, dtype=np.uint16).view(dtype_of(dtype))
    assert units_off(elementwise(getattr(T, name), x), reference(name, x), ml_dtypes.finfo(x.dtype)).max() <= 0.501


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, -1, 0.5, 4, -3])
def test_pow_with_a_constant_exponent(exponent):
    x = sample("float32", 1024, 0)
    got = elementwise(lambda value: T.pow(value, float(exponent)), x)
    assert units_off(got, reference("pow", x, np.full(len(x), exponent)), np.finfo("float32")).max() <= 2


def test_a_shared_divisor_rounds_correctly():
    x, y = sample("float32", POINTS, 0)[:POINTS].reshape(-1, 8), sample("float32", POINTS // 8, 1)[: POINTS // 8]
    y[:6] = [0, -0.0, np.inf, np.nan, 1e-45, 3e38]
    x[:, 0], x[:, 1] = np.resize([0, -0.0, np.inf], len(x)), x[::-1, 2]

    @T.prim_func
    def main(X: T.Tensor(x.shape, "float32"), Y: T.Tensor(y.shape, "float32"), Z: T.Tensor(x.shape, "float32")):
        with T.Kernel(len(y) // 128, threads=128) as block:
            row = block * 128 + T.get_thread_binding()
            divisor = Y[row]
            for column in T.unroll(8):
                Z[row, column] = X[row, column] / divisor

    z = np.zeros_like(x)
    assert "div.rn" not in run(main, x, y, z).get_kernel_source()
    with np.errstate(all="ignore"):
        want = x / y[:, None]
    units = units_off(z, want, np.finfo("float32"))
    assert np.all(units <= np.where(np.abs(want) < 2.0**-100, 2, 0))


@pytest.mark.parametrize("fast, instruction", [(False, "ex2.approx.f32"), (True, "ex2.approx.ftz.f32")])
def test_exp2_is_one_instruction(fast, instruction):
    @T.prim_func
    def main(X: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                X[i] = T.exp2(X[i])

    ptx = tilecc.compile(main, target="sm_90a", pass_configs={"tl.enable_fast_math": fast}).get_kernel_source()
    opcodes = [line.split()[0] for line in ptx.splitlines() if ".f32 " in line and "global" not in line]
    assert opcodes == [instruction]
