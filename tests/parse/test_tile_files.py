"""Reading .tile files: what they mean, how they may be saved, and what is said when they are wrong."""

import math
import pathlib
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilecc
from tilecc import reference

FEATURES = (pathlib.Path(__file__).parent / "features.tile").read_text(encoding="utf-8")
STORE = "@T.prim_func\ndef main(Out: T.Tensor((1,), T.float64)):\n    with T.Kernel(1):\n        Out[0] = X\n"


def value_of(module, **constants):
    out = np.zeros(1)
    reference.evaluate(reference.parse(f"{module}\n{STORE}", "file.tile", **constants), out)
    return out[0]


def check_features(source):
    a, out = np.arange(16, dtype=np.int32), np.zeros((6, 16), np.int32)
    reference.evaluate(reference.parse(source), a, out)
    first_high = np.where(a % 2, 1, 2)
    high = np.maximum(first_high, [1 << max(t - 1, 0).bit_length() for t in range(16)])
    want = [2 * a + 4 * a * a, np.where((a > 2) & (a <= 9), -a, a // 3), 3 - first_high, high, 24 + 0 * a, a ^ 3]
    np.testing.assert_array_equal(out, want)


SAVED = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "trailing blanks": lambda text: text.replace("\n", " \t\n").encode() + b"   ",
    "shebang and form feed": lambda text: b"#!/usr/bin/env tilecc\n\f\n" + text.encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_means_the_same_however_it_was_saved(form):
    check_features(SAVED[form](FEATURES))


@pytest.mark.parametrize(
    "source, message",
    [
        (FEATURES.encode("utf-16-le"), "UTF-16 without its mark"),
        (FEATURES.encode("utf-16")[:-1], "cut short"),
        ("X = \u201ca\u201d".encode("cp1252"), "0x93 is neither ASCII nor UTF-8"),
        ("X\u00a0= 1".encode("cp1252"), "0xA0 is neither"),
    ],
    ids=["no mark", "cut short", "quotes", "space"],
)
def test_a_file_that_cannot_be_read_says_why(source, message):
    with pytest.raises(tilecc.CompileError, match=message):
        reference.parse(source)


def test_names_and_messages_in_another_encoding_reach_the_user(capfd):
    source = "@T.prim_func\ndef gr\xf6\xdfe(\xe9: T.Tensor((1,), T.int32)):\n with T.Kernel(1, threads=1):\n"
    kernel = tilecc.compile(reference.parse(f"{source}  \xe9[0] = 3\n  T.print(msg='caf\xe9')".encode("cp1252")))
    kernel(out := np.zeros(1, np.int32))
    assert out[0] == 3 and "caf" in capfd.readouterr().out and kernel.plan and kernel.explain()


def test_the_printed_form_means_the_same():
    check_features(reference.parse(FEATURES).script())


OPERATORS = ["+", "-", "*", "//", "%", "&", "|", "^", "<", "<=", "==", "!=", ">", "and", "or", "if 1 else", "if 0 else"]
EXPRESSIONS = st.recursive(
    st.integers(1, 9).map(str),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from(OPERATORS), inner).map(" ".join),
        st.tuples(
            st.sampled_from(["-{}", "~{}", "({})", "(not {})", "({}) ** 2", "({} >> 1)", "-2 ** 2 * {}"]), inner
        ).map(lambda pair: pair[0].format(pair[1])),
    ),
    max_leaves=8,
)


@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(EXPRESSIONS)
def test_operators_bind_as_in_python(text):
    try:
        want = eval(text)
    except ZeroDivisionError:
        with pytest.raises(tilecc.CompileError, match="zero"):
            value_of(f"X = {text}")
    else:
        assert abs(want) > 2**31 or value_of(f"X = {text}") == want


@pytest.mark.parametrize(
    "module",
    [
        "X = 1_000 + 0b101 + 0o17 + 0xFf",
        "X = 1.5e-3 + .25 + 3. + 1E2",
        "X = 2 ** -1 + 2 ** 3 ** 2 + 7 / 2",
        "X = len('a' 'b' == \"ab\" and '''x''' != r'\\x' and (1, 2) or ())",
        "X = sum(a * b for a in range(4) for b in range(a) if b)",
        "X = {k: v for k, v in zip(('a', 'b'), (1, 2))}['b']",
        "X = max(3, 9, 2) - min([4, 1]) + abs(-2) + int(2.9) + divmod(7, 2)[1] + all([1, 2]) + any([])",
        "X = [1, 2, 3, 4][::-1][1] + (3 in (1, 3)) + (None is not None) + (1 not in [1])",
        "X = math.ceil(math.log2(100)) + math.sqrt(2) * math.pi",
        "a = b = 2\na, (b, c) = b + 1, (a, 5)\nX = a * 100 + b * 10 + c",
        "def f(n):\n    return 1 if n < 2 else n * f(n - 1)\nX = f(10)",
        "def add(a):\n    return lambda b, **more: a + b + more['c']\nX = add(1)(**{'b': 2, 'c': 4})",
        "X = 1\nwhile True:\n    X *= 3\n    if X < 50:\n        continue\n    break",
        "X = (y := 4) * y",
    ],
)
def test_constants_are_worked_out_as_in_python(module):
    names = {"math": math}
    exec(module, names)
    assert value_of(module) == names["X"]


def test_a_definition_replaces_the_first_value_only():
    assert value_of("A, B = 1, 2\nA = A * 10\nX = A + B", A=5) == 52
    assert value_of("X = Y + 1", Y=2) == 3
    with pytest.raises(ValueError, match="no constant 'Z'"):
        value_of("X = 1", Z=2)


LAZY = """
@tilelang.jit(out_idx=[-1])
def scale(N, factor=2, dtype: str = "float32"):
    @T.prim_func
    def main(A: T.Tensor((N,), dtype), B: T.Tensor((N,), dtype)):
        with T.Kernel(N, threads=1) as i:
            B[i] = A[i] * factor
    return main

if __name__ == "__main__":
    print(scale(torch.randn(4).shape[0]))
"""
EAGER = """
@tilecc.jit
def scale(A, factor: int = 2):
    N = T.const("N")
    A: T.Tensor((N,), T.float32)
    B = T.empty((N,), T.float32)
    with T.Kernel(N, threads=1) as i:
        B[i] = A[i] * factor
    return B
"""


@pytest.mark.parametrize("source", [LAZY, EAGER], ids=["lazy", "eager"])
def test_a_jit_function_takes_its_constants_from_definitions(source):
    a, b = np.arange(4, dtype=np.float32), np.zeros(4, np.float32)
    reference.evaluate(reference.parse(source, N=4, factor=3), a, b)
    np.testing.assert_array_equal(b, 3 * a)
    with pytest.raises(tilecc.CompileError, match="-D N="):
        reference.parse(source)


KERNEL = "@T.prim_func\ndef main(A: T.Tensor((8,), T.int32)):\n    with T.Kernel(1):\n"


@pytest.mark.parametrize(
    "body, place, message",
    [
        ("x = (1,", "4:13", "'(' is never closed"),
        ("x = [1)", "4:15", "does not match the '['"),
        ("if A[0]\n            pass", "4:16", "expected ':', found the end of the line"),
        ("A[0] = é + 1", "4:16", "the name 'é' is not defined"),
        ("A[0] = 'é' + zz", "4:22", "the name 'zz' is not defined"),
        ("A[0] = 1 \u2212 2", "4:18", "a minus sign"),
        ("A[0] = \u201ca\u201d", "4:16", "curly quote"),
        ("A[0]\u00a0= 1", "4:13", "non-breaking space"),
        ("x = 'abc", "4:13", "never closed"),
        ("x = 012", "4:13", "cannot start with 0"),
        ("x = 99999999999999999999", "4:13", "64 bits"),
        ("x = 1\n          y = 2", "5:11", "no block begins"),
        ("x = 1\n      y = 2", "5:7", "matches no enclosing block"),
        ("x = 1\n\ty = 2", "5:2", "tabs and spaces"),
        ("A.x = 1", "4:9", "attribute cannot be assigned"),
        ("T.cpy(A, A)", "4:9", "cpy"),
        ("A[0, 1] = 1", "4:9", "needs 1 index"),
        ("try:", "4:9", "'try' cannot be used"),
        ("break", "4:9", "outside any loop"),
        ("if A[0]: return 1", "4:18", "'return' cannot leave"),
        ("for i in (1, 2):\n            if A[i]: break", "5:22", "unrolled while compiling"),
        ("x = A[0] > 0 and T.atomic_add(A[1], 1)", "4:26", "may skip"),
        ("[].append(1)", "4:9", "list cannot be changed"),
        ("(lambda x: x)(y=1)", "4:10", "no parameter 'y'"),
        ("raise ValueError('too wide')", "4:9", "too wide"),
        ("layout = T.Layout((8,), lambda i: [j])", "4:44", "'j' is not defined"),
    ],
)
def test_an_error_names_its_place_and_cause(body, place, message):
    with pytest.raises(tilecc.CompileError, match=rf"^file\.tile:{place}: .*{re.escape(message)}"):
        reference.parse(f"{KERNEL}        {body}\n", "file.tile")


@pytest.mark.parametrize(
    "module, message",
    [
        ("X = " + "(" * 5000, "limit of 200"),
        ("X = " + "-" * 5000 + "1", "limit of 200"),
        ("X = T" + ".a" * 5000, "limit of 200"),
        ("X = " + "lambda: " * 5000 + "1", "limit of 200"),
        ("if 0: pass\n" + "elif 0: pass\n" * 5000, "limit of 200"),
        ("".join(" " * depth + "if 1:\n" for depth in range(300)), "limit of 200"),
        ("def f(): return f()\nX = f()", "nested too deeply"),
        ("while 1: pass", "endless loop"),
        ("X = range(10 ** 12)", "at most 1048576"),
        ("X = (0,) * (2 ** 20 + 1)", "at most 1048576"),
        ("t = (0,) * 2 ** 19\nX = t + (1,) in (t + (2,),) * 2 ** 19", "compare at most"),
        ("#" * (5 << 20), "limit of 4 MiB"),
        ("X = 1\0", "zero byte"),
    ],
    ids=lambda value: value[:20],
)
def test_limits(module, message):
    with pytest.raises(tilecc.CompileError, match=message):
        value_of(module)


def test_a_tuple_may_be_as_long_as_the_manual_says():
    assert value_of("X = len((0,) * 2 ** 19 + (1,) * 2 ** 19)") == 2**20


@pytest.mark.parametrize("leaf, answer", [(1, 7), (2, 0)])
def test_deeply_nested_tuples_are_compared_quickly(leaf, answer):
    nest = f"a, b = 1, {leaf}\nfor i in range(60):\n    a, b = (a, a), (b, b)\n"
    assert value_of(nest + "X = (a == b) + 2 * (a in (0, b)) + 4 * (a in {b: 0})") == answer


def test_the_options_of_a_decorator_apply():
    def ptx(options):
        body = "def f(A: T.Tensor((1,), T.float32)):\n    with T.Kernel(1):\n        A[0] = T.log(A[0])\n"
        return tilecc.compile(reference.parse(f"@tilecc.jit({options})\n{body}")).get_kernel_source()

    fast = ptx("pass_configs={'fast_math': True}")
    assert fast != ptx("out_idx=None") and fast == ptx("compile_flags=['-O3', '--use_fast_math']")
    assert fast == ptx("pass_configs={tilecc.PassConfigKey.TL_ENABLE_FAST_MATH: True}")
    with pytest.raises(tilecc.CompileError, match="no option 'pass_config'"):
        ptx("pass_config={}")


SUM = """
def total(n=4):
    @T.prim_func
    def main(X: T.Tensor((n,), T.float32), scale: T.float32, Sum: T.Tensor((1,), T.float32)):
        with T.Kernel(n, threads=1) as i:
            T.atomic_add(Sum[0], X[i] * scale)
"""


@pytest.mark.parametrize("out_idx, clears", [("-1", True), ("[2]", True), ("None", False)])
def test_exported_c_clears_an_output_that_the_decorator_lists(out_idx, clears, tmp_path):
    func = reference.parse(f"@tilecc.jit(out_idx={out_idx}){SUM}")
    for each in (func, reference.parse(func.script())):
        tilecc.compile(each, target="sm_90a").export(tmp_path / "total.c")
        assert ("cleared first" in (tmp_path / "total.h").read_text()) == clears


@pytest.mark.parametrize(
    "out_idx, says", [("3", "has 3 parameters"), ("[1]", "not a tensor"), ("[2, -1]", "twice"), ("[0.5]", "numbers")]
)
def test_a_decorator_lists_only_tensors_as_outputs(out_idx, says):
    with pytest.raises(tilecc.CompileError, match=says):
        reference.parse(f"@tilecc.jit(out_idx={out_idx}){SUM}")


def test_a_long_sum_is_not_deep():
    assert value_of("X = " + " + ".join(["1"] * 50_000)) == 50_000


def test_a_file_must_have_one_kernel():
    with pytest.raises(tilecc.CompileError, match="no kernel here"):
        reference.parse("")
    with pytest.raises(ValueError, match="several kernels here.*main, other"):
        reference.parse(STORE + STORE.replace("main", "other"))
