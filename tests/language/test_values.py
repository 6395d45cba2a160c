"""Plain and run-time values get the same answers, and integers are exact wherever the source does not overflow."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from snippets import build, counting, run, same, zeros

import tilecc
import tilecc.language as T
from tilecc import reference

MOST, LEAST = 2**31 - 1, -(2**31)


@pytest.fixture(params=["evaluator", "sm_90a"])
def machine(request):
    return request.param


def applied(machine, formula, result, x, y=None):
    """The formula in `x` and `y`, at each pair of elements."""
    out = zeros(len(x), dtype=result)
    body = f"for i in T.Parallel({len(x)}):\n    x, y = X[i], Y[i]\n    Out[i] = {formula}"
    run(machine, body, X=x, Y=x if y is None else y, Out=out)
    return out


def pairs(first, second, dtype):
    return (grid.ravel().astype(dtype) for grid in np.meshgrid(first, second))


@pytest.mark.parametrize(
    "formula, points",
    [
        ("(x - 3000000) * 1000 // 8", [(3000000, 0), (3000100, 0), (2999999, 0)]),
        ("(x - y) * 4096 // 3", [(MOST, MOST - 5), (LEAST, LEAST + 5)]),
        ("(x - 1) // 4 + (y - 1) % 6", [(MOST, MOST), (LEAST + 1, LEAST + 1)]),
        ("(x + 6 * y) % 3", [(MOST, -5), (LEAST, 7)]),
        ("x - 9 + y < MOST - 4", [(MOST, 3), (MOST, 6)]),
        ("T.int64(x - 9 + y)", [(MOST, 9), (5, 6)]),
        ("T.ceildiv(x, 128) + T.ceildiv(y, 96)", [(MOST, MOST), (LEAST, LEAST), (5, 0)]),
        ("T.ceildiv(x, y)", [(MOST, MOST), (MOST, 2), (7, -3), (-7, -3), (-7, 3), (LEAST, 5)]),
        ("T.ceildiv(x, -3)", [(7, 0), (-7, 0), (6, 0), (MOST, 0)]),
        ("x ** y", [(3, 19), (10, 9), (-7, 11), (0, 0), (0, 64), (-1, 101), (2, 40)]),
    ],
)
def test_integer_arithmetic_is_exact(machine, formula, points):
    formula = formula.replace("MOST", str(MOST))
    exact = type("T", (), {"ceildiv": staticmethod(lambda a, b: -(-a // b)), "int64": int})
    x, y = np.array(points, np.int32).T.copy()
    want = [eval(formula, {"T": exact, "x": a, "y": b}) for a, b in points]
    assert applied(machine, formula, "int64", x, y).tolist() == want


@pytest.mark.parametrize(
    "start, stop, step",
    [(MOST - 300, MOST, 128), (LEAST, MOST, 2**30), (MOST, -5, 1), (MOST, LEAST, 7), (MOST, LEAST, -(2**30))],
)
@pytest.mark.parametrize("step_is_plain", [True, False])
def test_a_loop_between_distant_bounds(machine, start, stop, step, step_is_plain):
    out = zeros(8)
    body = f"""
        count = T.alloc_var(T.int32)
        for i in range(R[0], R[1], {step if step_is_plain else "R[2]"}):
            Out[count] = i
            count += 1
        Out[7] = count
    """
    run(machine, body, "1, threads=1", R=np.array([start, stop, step], np.int32), Out=out)
    assert out[: out[7]].tolist() == list(range(start, stop, step))


LOOPS = ["range(0, 8, {})", "T.serial(bx, 8, {})", "T.Persistent([8], {}, bx)"]


@pytest.mark.parametrize("loop", LOOPS)
def test_a_step_of_zero_ends_the_launch(machine, loop):
    with pytest.raises((ValueError, tilecc.KernelError), match="step of the loop at line 6 cannot be zero"):
        run(machine, f"for i in {loop.format('step')}: Out[i] = 1", Out=zeros(8), step=0)
    with pytest.raises((ValueError, tilecc.KernelError)):
        run(machine, f"for i in {loop.format('Steps[0]')}: Out[i] = 1", Out=zeros(8), Steps=zeros(1))


def test_a_step_of_zero_is_harmless_where_no_loop_would_run(machine):
    out = zeros(2)
    body = "for i in range(0, n, n // 4): Out[0] = 1\nif n > 0:\n    for i in range(0, 8, n): Out[0] = 1\nOut[1] = 2"
    run(machine, body, Out=out, n=0)
    same(out, [0, 2])


@pytest.mark.parametrize(
    "mask, rows",
    [
        ("j >= count or first + j < limit", 128),
        ("not (j < count and first + j >= limit)", 128),
        ("first + j < limit", "count"),
        ("first + (j - j // 2) < limit - 1", 128),
    ],
)
def test_a_mask_within_a_tile_of_the_largest_integer(mask, rows):
    body = f"""
        first, limit, count = R[0], R[1], T.min(R[2], 128)
        tile = T.alloc_fragment((128,), T.int32)
        T.fill(tile, 1)
        for j in T.Parallel({rows}):
            tile[j] = T.if_then_else({mask}, tile[j], -1)
        T.copy(tile, Out)
    """
    out, names = zeros(128), {"first": MOST - 70, "limit": MOST - 65, "count": 10}
    run("sm_90a", body, R=np.array(list(names.values()), np.int32), Out=out)
    same(out, [1 if j >= eval(str(rows), names) or eval(mask, {**names, "j": j}) else -1 for j in range(128)])


def test_a_power_of_integers_stays_exact_under_a_name(machine):
    x, y = pairs([3, 7, 10, -5], range(9), np.int32)
    same(applied(machine, "x ** y + 1", "float32", x, y), (x.astype(np.int64) ** y).astype(np.float32) + 1)
    out = zeros(1, dtype="int64")
    run(machine, "power = X[0] ** n\nX[0] = 0\nOut[0] = power", "1, threads=1", X=x, Out=out, n=30)
    assert out[0] == 3**30


def test_ceildiv_of_an_argument_near_the_end(machine):
    out = zeros(1)
    run(machine, "Out[0] = T.ceildiv(n, 128)", Out=out, n=MOST)
    same(out, [2**24])


@pytest.mark.parametrize(
    "function", ["T.ceildiv", "T.align_up", "T.truncdiv", "T.truncmod", "T.floordiv", "T.floormod"]
)
def test_plain_and_run_time_integers_agree(machine, function):
    x, y = pairs([-7, -6, 0, 5, 9], [-3, 2], np.int32)
    plain = [eval(f"{function}({a}, {b})") for a, b in zip(x, y, strict=True)]
    same(applied(machine, f"{function}(x, y)", "int32", x, y), plain)
    assert T.ceildiv(7, -3) == tilecc.cdiv(7, -3) == -2
    assert T.truncdiv(LEAST, -1) == 2**31


@pytest.mark.parametrize("formula", ["T.max(x, y)", "T.min(x, y)", "max(x, y)", "min(x, y)", "T.clamp(x, y, 1.0)"])
def test_plain_and_run_time_floats_agree_on_nan(machine, formula):
    x, y = pairs([math.nan, 2.0, -1.0], [math.nan, 0.5], np.float32)
    plain = zeros(len(x), dtype="float32")
    line = "x, y = float('{}'), float('{}')\nOut[{}] = {}\n"
    run(machine, "".join(line.format(x[i], y[i], i, formula) for i in range(len(x))), "1, threads=1", Out=plain)
    same(applied(machine, formula, "float32", x, y), plain)
    assert np.isnan(plain).sum() == (formula != "T.clamp(x, y, 1.0)")


def test_pythons_max_in_a_kernel_ignores_a_plain_nan():
    @T.prim_func
    def main(Out: T.Tensor((1,), T.float32)):
        with T.Kernel(1, threads=1):
            Out[0] = max(math.nan, 2.0)

    same(tilecc.compile(main, [0], target="sm_90a")(), [2])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_float_division_rounds_down_as_in_python(machine, dtype):
    x, y = pairs([5000, 40000, -40000, 1, -0.0, 6, 0.3], [3, -3, 360, 0.1, np.inf], dtype)
    with np.errstate(all="ignore"):
        same(applied(machine, "x // y", dtype, x, y), x // y)
        got = applied(machine, "x % y", dtype, x, y)
        same(got, x % y)
    same(np.signbit(got), np.signbit(y))


def test_a_half_meets_an_integer_that_it_cannot_hold(machine):
    x, y = np.array([1000, 2048], np.float16), np.array([100000, 2049], np.int32)
    same(applied(machine, "x / 100000", "float32", x), (x / np.float32(100000)).astype(np.float16))
    same(applied(machine, "x / y", "float32", x, y), (x / y).astype(np.float16))
    same(applied(machine, "x < y", "int32", x, y), [1, 1])
    same(applied(machine, "T.ieee_fdiv(x, y)", "float32", x, y), (x / y).astype(np.float16))
    same(applied(machine, "(-x / x) ** y", "float32", x, y), [1, -1])


def directed(exact, mode, dtype):
    near = dtype(float(exact))
    choices = [np.nextafter(near, dtype(-np.inf)), near, np.nextafter(near, dtype(np.inf))]
    if mode == "ru" or (mode == "rz" and exact < 0):
        return min(value for value in choices if float(value) >= exact)
    return max(value for value in choices if float(value) <= exact)


@pytest.mark.parametrize("mode", ["rz", "rd", "ru"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_directed_rounding(machine, dtype, mode):
    x, y = pairs([1, -1, 3, -0.7], [2.0**-13, -(2.0**-13), 0.3, 7], dtype)
    for name, function in [("add", operator.add), ("mul", operator.mul), ("fdiv", operator.truediv)]:
        exact = [function(Fraction(float(a)), Fraction(float(b))) for a, b in zip(x, y, strict=True)]
        got = applied(machine, f'T.ieee_{name}(x, y, "{mode}")', x.dtype.name, x, y)
        same(got, [directed(value, mode, dtype) for value in exact])


def test_directed_rounding_of_plain_floats_and_of_bytes(machine):
    same(applied(machine, 'T.ieee_add(1.0, 1e-10, "ru")', "float32", counting(1)), [1 + 2**-23])
    with pytest.raises(tilecc.CompileError, match='float8_e4m3fn has no rounding mode but "rn"'):
        build('y = T.ieee_add(x, x, "ru")', "x: T.float8_e4m3fn")


def test_the_infinity_of_e5m2_can_be_negated(machine):
    same(applied(machine, "-T.infinity(T.float8_e5m2)", "float8_e5m2", counting(1)), [-np.inf])


def test_unsigned_integers_are_not_divided_by_a_slash():
    with pytest.raises(tilecc.CompileError, match="between integers is ambiguous"):
        build("y = x / 2", "x: T.uint32")


# ---- Negative indices ----


@pytest.mark.parametrize(
    "index",
    [
        "bx * 4 - 1",
        "bx // 2 - 1",
        "i - 4",
        "3 - (i + 4)",
        "T.min(bx, 0) - 1",
        "T.if_then_else(bx < 0, i, -1)",
        "i if bx else -1",
        "i - i - 1",
        "bx // 2 - i - 1",
    ],
)
def test_a_short_loop_or_grid_does_not_make_an_index_count_from_the_end(machine, index):
    out = counting(4)
    body = f"for i in T.Parallel(4):\n    at = {index}\n    Out[i] = X[at]"
    run(machine, body, X=counting(8), Out=out)
    same(out, [0] * 4)
    text = build(body, "X: T.Tensor((8,), T.int32), Out: T.Tensor((4,), T.int32)").script()  # as a pickle holds it
    same(tilecc.compile(reference.parse(text), 1)(counting(8)), [0] * 4)
    assert reference.parse(text).script() == text


@pytest.mark.parametrize("index", ["-1", "-i", "-i - 1", "-(i + 1)", "~i", "-2 * i - 1 - bx", "T.int64(-1 - i // 2)"])
def test_an_index_that_is_negative_by_its_form_counts_from_the_end(machine, index):
    x, out = counting(8), zeros(4)
    run(machine, f"for i in T.Parallel(4):\n    at = {index}\n    Out[i] = X[at]", X=x, Out=out)
    same(out, [x[eval(index.replace("T.int64", ""), {"i": i, "bx": 0})] for i in range(4)])


@pytest.mark.parametrize("source", ["X[bx * 8 - 1]", "X[bx * 8 - 1 : bx * 8 + 7]"])
def test_a_halo_reads_zero_in_a_grid_of_one_block(machine, source):
    out = zeros(8)
    run(machine, f"T.copy({source}, Out)", X=counting(8), Out=out)
    same(out, np.arange(8))


def test_a_choice_that_the_grid_settles_does_not_count_from_the_end():
    @T.prim_func
    def main(X: T.Tensor((4,), T.int32), Out: T.Tensor((1,), T.int32)):
        with T.Kernel(1, threads=1) as block:
            Out[0] = X[block - 1 if block > 0 else -1]

    same(tilecc.compile(main, [1], target="sm_90a")(counting(4)), [0])


def test_any_negative_index_into_a_tuple_counts_from_the_end(machine):
    same(applied(machine, "(10, 20, 30)[x]", "int32", np.arange(-3, 3, dtype=np.int32)), [10, 20, 30] * 2)


def test_an_index_outside_a_tuple_ends_the_launch(machine):
    with pytest.raises(tilecc.KernelError, match="outside the tuple"):
        applied(machine, "(10, 20, 30)[x]", "int32", counting(3))


@pytest.mark.parametrize("size, error", [("n", ValueError), ("Sizes[0]", tilecc.KernelError)])
def test_a_view_cannot_be_larger_than_its_tensor(machine, size, error):
    body, x = f"flat = T.reshape(X, ({size},))\nX[0, 0] = flat[7]", counting(2, 4)
    run(machine, body, "1, threads=1", X=x, Sizes=np.array([8], np.int32), n=8)
    assert x[0, 0] == 8
    with pytest.raises(error, match="would be larger than it is"):
        run(machine, body, "1, threads=1", X=x, Sizes=np.array([9], np.int32), n=9)


def test_a_loop_over_a_fragment_cannot_fill_each_threads_array():
    body = (
        "own, x = T.alloc_local((8,), T.int32), T.alloc_fragment((8,), T.int32)\nfor i in T.Parallel(8): own[i] = x[i]"
    )
    with pytest.raises(tilecc.CompileError, match="shared out among the threads"):
        build(body)
