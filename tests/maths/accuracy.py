"""Measures the error of each mathematical function. Run as a script, it prints the tables of docs/maths.md.

PYTHONPATH=tests/acceptance [ACCEPT_GPU=1] python tests/maths/accuracy.py [POINTS]
"""

import math
import sys

import numpy as np

import tilecc.language as T
from harness import dtype_of, run

BLOCK = 256
WIDE = np.longdouble


def elementwise(function, *arrays, result=None, fast=False, target="sm_80"):
    """function(*elements), worked out by a kernel. It takes up to two arrays, of one dtype."""
    x, y = arrays[0], arrays[-1]
    count, arity, dtype = len(x), len(arrays), x.dtype.name
    result = result or dtype

    @T.prim_func
    def main(X: T.Tensor((count,), dtype), Y: T.Tensor((count,), dtype), Z: T.Tensor((count,), result)):
        with T.Kernel(T.ceildiv(count, BLOCK), threads=BLOCK // 2) as block:
            for i in T.Parallel(BLOCK):
                Z[block * BLOCK + i] = function(*(X[block * BLOCK + i], Y[block * BLOCK + i])[:arity])

    z = np.zeros(count, dtype_of(result))
    run(main, x.copy(), y.copy(), z, target=target, pass_configs={"tl.enable_fast_math": fast})
    return z


def erf(x):
    return np.vectorize(math.erf)(x.astype(np.float64)).astype(WIDE)


# name: the reference, and the most units in the last place allowed in float32 and in float64. The limits leave room for
# the error that PTX allows ex2.approx, rcp.approx and rsqrt.approx.
ACCURATE = {
    "sqrt": (np.sqrt, 0.5, 0.5),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2.5, 1.5),
    "exp": (np.exp, 3, 1.5),
    "exp2": (np.exp2, 2.5, 1.5),
    "exp10": (lambda x: np.power(WIDE(10), x), 3, 2),
    "expm1": (np.expm1, 2, 2.5),
    "log": (np.log, 1.5, 1.5),
    "log2": (np.log2, 1.5, 1.5),
    "log10": (np.log10, 2, 2),
    "log1p": (np.log1p, 2, 1.5),
    "sin": (np.sin, 2, 2),
    "cos": (np.cos, 2, 2),
    "tan": (np.tan, 4, 4),
    "asin": (np.arcsin, 3, 3),
    "acos": (np.arccos, 2, 2),
    "atan": (np.arctan, 2.5, 2),
    "sinh": (np.sinh, 2, 2),
    "cosh": (np.cosh, 2, 2),
    "tanh": (np.tanh, 2.5, 2),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 5, 3),
    "erf": (erf, 2, 2.5),
    "pow": (np.power, 2, 2),
    "atan2": (np.arctan2, 2.5, 2.5),
    "fmod": (np.fmod, 0, 0),
}
BINARY = ("pow", "atan2", "fmod")

# name: the interval, and the error allowed there, relative where the result is above 1 and absolute below.
FAST = {
    "sqrt": (1e-30, 1e30, 3e-7),
    "rsqrt": (1e-30, 1e30, 3e-7),
    "exp": (-80, 80, 5e-6),
    "exp2": (-120, 120, 3e-7),
    "exp10": (-30, 30, 6e-6),
    "log": (1e-30, 1e30, 4e-7),
    "log2": (1e-30, 1e30, 4e-7),
    "log10": (1e-30, 1e30, 4e-7),
    "sin": (-math.pi, math.pi, 1e-6),
    "cos": (-math.pi, math.pi, 1e-6),
    "tan": (-1.2, 1.2, 4e-6),
    "tanh": (-10, 10, 5e-4),
    "sigmoid": (-80, 80, 3e-7),
    "pow": (0.125, 8, 4e-6),
}


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, 1, 2, 3, 0.5, 2.5, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, 1 + info.eps]
    return np.array(sizes + [-size for size in sizes], dtype)


def sample(dtype, count, seed):
    """Any bits at all, moderate values, the ends of exp's range, and the neighbours of 1 and of multiples of pi / 2."""
    rng, info, part = np.random.default_rng(seed), np.finfo(dtype), count // 8
    hardest_angles = [float.fromhex("0x1.f37c8ap+95"), math.ldexp(6381956970095103, 797)]
    parts = [
        np.frombuffer(rng.bytes(2 * part * info.bits // 8), dtype),
        rng.uniform(-1, 1, part),
        rng.uniform(-6, 6, part),
        rng.uniform(-1.2, 1.2, part) * info.maxexp * rng.choice([1, math.log(2), math.log10(2)], part),
        rng.normal(size=part) * 2.0 ** rng.integers(-30, 36, part),
        1 + rng.normal(size=part) * 2.0 ** rng.integers(-info.nmant, 0, part),
        np.rint(2 ** rng.uniform(0, 34, part)) * math.pi / 2,
        np.array(hardest_angles + [math.log(info.max), math.log(info.max) + math.log(2)]),
    ]
    with np.errstate(all="ignore"):
        return np.concatenate([values.astype(dtype) for values in parts])


def arguments(name, dtype, count):
    special, x = special_values(dtype), sample(dtype, count, 0)
    if name not in BINARY:
        return [np.concatenate([special, x])]
    y = np.random.default_rng(1).permutation(sample(dtype, count, 1))
    if name == "pow":  # half the results are spread over the whole range, where the logarithm's error tells most
        with np.errstate(all="ignore"):
            spread = np.random.default_rng(2).uniform(-1, 1, len(x)) * np.finfo(dtype).maxexp / np.log2(np.abs(x))
            y[::2], x[::4] = spread[::2].astype(dtype), np.abs(x[::4])
            y[2::4] = np.rint(y[2::4])
    pairs = np.meshgrid(special, special)
    return [np.concatenate([pair.ravel(), values]) for pair, values in zip(pairs, (x, y), strict=True)]


def units_off(got, want, info):
    """Each error in units in the last place. A wrong NaN or sign is infinitely wrong."""
    with np.errstate(all="ignore"):
        past_greatest = np.ldexp(WIDE(1), info.maxexp)
        got, want = (np.clip(values.astype(WIDE), -past_greatest, past_greatest) for values in (got, want))
        _, exponent = np.frexp(np.clip(np.abs(want), WIDE(float(info.tiny)), WIDE(float(info.max))))
        units = np.abs(got - want) / np.ldexp(WIDE(1), exponent - 1 - info.nmant)
    units[np.isnan(got) | np.isnan(want) | (np.signbit(got) != np.signbit(want))] = np.inf
    units[np.isnan(got) & np.isnan(want)] = 0
    return units


def reference(name, *arrays):
    with np.errstate(all="ignore"):
        return ACCURATE[name][0](*(array.astype(np.float64).astype(WIDE) for array in arrays))


def accurate_error(name, dtype, count):
    """The greatest error in units in the last place, and the arguments that give it."""
    arrays = arguments(name, dtype, count)
    units = units_off(elementwise(getattr(T, name), *arrays), reference(name, *arrays), np.finfo(dtype))
    return float(units.max()), [array[units.argmax()] for array in arrays]


def fast_error(name, count):
    start, end, _ = FAST[name]
    x = (np.geomspace if start > 0 else np.linspace)(start, end, count).astype(np.float32)
    arrays = [x, np.random.default_rng(0).permutation(x)] if name in BINARY else [x]
    want = reference(name, *arrays)
    got = elementwise(getattr(T, name), *arrays, fast=True)
    return float(np.max(np.abs(got - want) / np.maximum(np.abs(want), 1)))


def print_tables(count):
    print("| Function | float32 | limit | float64 | limit |\n|---|--:|--:|--:|--:|")
    for name, (_, single_limit, double_limit) in ACCURATE.items():
        single, double = (accurate_error(name, dtype, count)[0] for dtype in ("float32", "float64"))
        print(f"| `{name}` | {single:.2f} | {single_limit} | {double:.2f} | {double_limit} |")
    print("\n| Function | Interval | Error | Limit |\n|---|---|--:|--:|")
    for name, (start, end, limit) in FAST.items():
        print(f"| `{name}` | {start:.3g} to {end:.3g} | {fast_error(name, count):.1e} | {limit:.0e} |")


if __name__ == "__main__":
    print_tables(int(sys.argv[1]) if sys.argv[1:] else 1 << 18)
