"""Reads happen in Python's order, and names keep Python's meaning under run-time control, in both front ends.

Each body is also run as plain Python on NumPy arrays, which says what is right.
"""

import contextlib
import itertools
import linecache
import textwrap
import types

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from tilecc import reference

PROGRAM = """
LOG = []

def bump(B, at=0):
    B[at] = B[at] + 100
    return 1

@T.macro
def set_to(target: T.Ref, value):
    target = value
    return 0

@T.prim_func
def main(A: T.Tensor((8,), T.int32), X: T.Tensor((8,), T.float32), Out: T.Tensor((8,), T.float64), n: T.int32):
    before = 5
    with T.Kernel(1, threads={threads}):
{body}
"""
PLAIN = types.SimpleNamespace(
    prim_func=lambda function: function,
    macro=lambda function: function,
    Tensor=lambda *_: None,
    Ref=None,
    Kernel=lambda *_, **__: contextlib.nullcontext(),
    ws=lambda _: contextlib.nullcontext(),
    serial=range,
    unroll=range,
    grid=lambda *extents: itertools.product(*map(range, extents)),
    Parallel=range,
    alloc_var=lambda dtype, init=0: dtype(init),
    alloc_local=np.zeros,
    alloc_shared=np.zeros,
    copy=lambda source, target: np.copyto(target, source),
    **{name: getattr(np, name) for name in ("int32", "int64", "uint32", "float32", "float64")},
)
FILES = (f"<program {number}>" for number in itertools.count())


def execute(text, language):
    file, names = next(FILES), {"T": language, "__name__": "program"}
    linecache.cache[file] = len(text), None, text.splitlines(True), file
    exec(compile(text, file, "exec"), names)
    return names["main"]


FRONT_ENDS = {"python": lambda text: execute(text, T), "tile": reference.parse}


@pytest.fixture(params=FRONT_ENDS)
def read(request):
    return FRONT_ENDS[request.param]


def program(body, threads=1):
    return PROGRAM.format(threads=threads, body=textwrap.indent(textwrap.dedent(body).strip(), " " * 8))


def results(kernel):
    arrays = (
        np.array([5, -3, 8, 0, 2, 7, -1, 4], np.int32),
        np.linspace(-1.5, 2, 8, dtype=np.float32),
        np.full(8, -77.0),
    )
    kernel(*arrays, 6)
    return [array.tolist() for array in arrays]


def check(read, body, threads=1):
    text = program(body, threads)
    assert results(tilecc.compile(read(text))) == results(execute(text, PLAIN))


ORDER = {
    "a list": "old = [A[j] for j in range(4)]\nfor j in (0, 1, 2, 3):\n    A[j] = old[3 - j]",
    "a dict": "old = {'a': A[0] * 2}\nA[0] = 1\nOut[0] = old['a']",
    "a tuple used in a loop": "old = (A[0], A[1] + 1)\nfor i in range(4):\n    A[0] += old[0]\n    A[1] += old[1]",
    "a key that comes twice": "d = {k % 2: A[k] for k in (3, 0, 1)}\nfor k in d:\n    Out[1] = Out[1] * 10 + d[k]",
    "an operand": "Out[0] = A[0] + bump(A) + A[0]",
    "an argument": "Out[0] = max(A[0], bump(A))",
    "an update": "A[0] += bump(A)",
    "the index of an update": "Out[A[3]] += bump(A, 3)",
    "a value before its index": "Out[bump(A)] = A[0]",
    "a helper's names": "def f(B):\n    a, b = B[0], B[1]\n    B[0] = a + b\n    B[1] = a - b\nf(A)",
    "a helper's argument": "def f(x):\n    A[0] = 0\n    Out[0] = x\nf(A[0])",
    "a default": "def f(x=A[0]):\n    return x\nA[0] = 0\nOut[0] = f()",
    "a walrus": "Out[0] = (x := A[0])\nA[0] = 0\nOut[1] = x",
    "a local buffer": "b = T.alloc_local((1,), T.int32)\nb[0] = 3\nold = [b[0]]\nb[0] = 4\nOut[0] = old[0]",
    "a copy": "s = T.alloc_shared((8,), T.int32)\ns[0] = 9\nold = [s[0]]\nT.copy(A, s)\nOut[0] = old[0]",
    "a variable in a list": "v = T.alloc_var(T.int32, 2)\nold = [v]\nv = 3\nOut[0] = old[0] * 10 + v",
    "targets": "k = T.alloc_var(T.int32, 0)\nA[k], k = 3, 2\nk, A[k] = 4, 9",
    "chained targets": "k = 0\nA[k] = k = A[k + 1] = A[4]",
    "joined lists of variables": """
        vs = [T.alloc_var(T.int32, k) for k in (1, 2)]
        ws = vs + vs
        us = [7] + vs
        vs = vs + [T.alloc_var(T.int32, 3)]
        us += ws
        for i in range(n):
            vs[0] += 10
            vs[2] += 1
            ws[1] += 100
        Out[0], Out[1], Out[2], Out[3], Out[4] = vs[0], vs[1], vs[2], ws[0], ws[1]
        Out[5], Out[6], Out[7] = ws[3], us[1], us[4]
    """,
    "items that are variables": """
        totals = [T.alloc_var(T.int32, 0) for _ in (0, 1)]
        for j in range(4):
            old = totals[0]
            totals[0] += A[j]
            totals[j % 2] = totals[1] + old
            Out[j], Out[4 + j] = totals[0], totals[1]
    """,
    "variables in a helper": """
        totals = [T.alloc_var(T.int32, 1) for _ in (0, 1)]
        def add(items, x):
            old = items[0]
            items[0] += x
            items[1] = old + items[1]
        for j in range(4):
            add(totals, A[j])
        Out[0], Out[1] = totals
    """,
    "copies of a list of variables": """
        totals = [T.alloc_var(T.int32, 1) for _ in (0, 1)]
        a, b, c = list(totals), totals[:], [x for x in totals]
        totals[0] = 5
        Out[0], Out[1], Out[2], Out[3] = a[0], b[0], c[0], sum(totals)
    """,
    "rows of variables": """
        rows = [[T.alloc_var(T.int32, k) for k in (1, 2)] for _ in (0, 1)]
        old, back = [x for row in rows for x in row], list(reversed(rows[0]))
        rows[0][0] = 7
        Out[0], Out[1], Out[2] = old[0], back[1], rows[0][0]
    """,
    "a minimum or a counter that is negative by its form": """
        for i in range(-1, -4, -1):
            Out[i] = A[i] + 100 * A[min(i, -2)]
    """,
    "or and and": "for i in range(4):\n    Out[i], Out[4 + i] = A[i] or 7, A[i] and X[i]",
    "membership": "for i in range(8):\n    Out[i] = (i in {1, 3}) + 2 * (2 in (A[i], 9)) + 4 * (i not in {5: 0})",
    "built-ins": """
        for i in range(8):
            Out[i] = bool(A[i]) + 2 * any(x > i for x in (A[0], A[4])) + 4 * all([A[i], i]) + 8 * max([i, A[i]])
    """,
    "a generator in a loop": "for k, x in enumerate(A[j] for j in (0, 1, 2)):\n    A[k + 1] += x",
    "a named generator": "m = 1\ng = (A[k] * m for k in (0, 1))\nm, A[0] = 2, 9\nOut[0], Out[1] = sum(g), sum(g)",
    "clauses": "Out[0], Out[1] = (10 * i + j for i in (1, 2, 3) if i > 1 for j in range(i) if j == 1)",
    "zip is used up": "z = zip((1, 2), reversed((3, 4)))\nfor r in (0, 1):\n    for a, b in z: Out[r] += a * b",
    "any stops early": "Out[0] = any(bump(A, k) for k in (0, 1))",
    "all stops early": "Out[0] = all(k and 6 // k for k in (1, 0, None))",
    "a walrus in a comprehension": "t = 0\nsums = [t := t + A[k] for k in (0, 1, 2)]\nOut[0], Out[1] = t, sums[1]",
    "a loop over variables": """
        totals = [T.alloc_var(T.int32, 1) for _ in (0, 1, 2)]
        for k, v in enumerate(totals):
            totals[(k + 1) % 3] += v
        Out[0], Out[1], Out[2] = totals
    """,
    "a list with two names": """
        def add(items):
            items += [A[0]]
        a = []
        b, c, pair = a, a[:] + [2], (a,)
        add(a)
        b *= 2
        for x in c:
            c += [x - 1] * x
        Out[0], Out[1], Out[2] = sum(a), len(c), len(*pair)
    """,
    "exact constants": "import math\nOut[0], Out[1] = math.ceil(2**60 + 1) - 2**60, str(True) == 'True'",
    "a macro in an arm": "@T.macro\ndef f(x):\n    y = x + A[1]\n    return y\nOut[0] = f(A[0]) if n > 2 else 0",
}
CARRIED = {
    "a break in a grid": """
        count = 0
        for k in range(2):
            for h, i, j in T.grid(2, n, 4):
                if j == 1:
                    continue
                if A[i + j] == 7 + k:
                    break
                count += 1
                if count > 40:
                    break
            Out[k] = count
    """,
    "one arm": "for i in range(8):\n    v = X[i]\n    if v < 0:\n        v = 0.0\n    Out[i] = v",
    "both arms": "if A[0] > n:\n    v = A[1]\nelif A[2] > n:\n    v = X[2]\nelse:\n    v = 3\nOut[0] = v",
    "the second arm sees the old value": "v = 1\nif n < 0:\n    v = 2\nelse:\n    Out[0] = v\nOut[1] = v",
    "the condition's memory changes": "v = 1\nif A[0] == 5:\n    A[0] = 0\n    v = 2\nOut[0] = v",
    "a total": "total = 0.0\nfor i in range(n):\n    total += X[i]\n    Out[i] = total\nOut[7] = total",
    "an integer that becomes a float": "total = 0\nfor i in range(8):\n    total = total + X[i]\nOut[0] = total",
    "a wider integer": "total = 0\nfor i in range(8):\n    total += T.int64(A[i]) * 2**40\nOut[0] = total",
    "a negative number beside uint32": """
        found, last = -1, -1
        if A[1] > 0:
            found = T.uint32(A[1])
        for i in range(8):
            Out[i] = last
            last = T.uint32(A[i])
        Out[7] = found
    """,
    "no iterations": "v = 3\nfor i in range(n - 6):\n    v = A[i]\nOut[0] = v",
    "the last iteration": "for i in range(4):\n    v = A[i]\nOut[0], Out[1] = v, i",
    "a swap": "a, b = 0, 1\nfor i in range(8):\n    a, b = b, a + b\n    Out[i] = a",
    "one name uncovers another": """
        first, total = True, 0
        for i in range(8):
            if first:
                first = False
            else:
                total += A[i]
            Out[i] = total
    """,
    "jumps": """
        v = 0
        for i in range(8):
            Out[i] = v
            v = 1
            if A[i] < 0:
                continue
            v = 2
            if A[i] == 7:
                break
            v = 3 + i
        A[0], A[1] = v, i
    """,
    "a first value that is never used": """
        total, count = 0, 0
        for i in range(8):
            for j in range(2):
                if i > 0:
                    Out[i] = 1 if j > 1 else total // count
            total, count = total + A[i], count + 1
    """,
    "a search": "found = -1\nfor i in range(n):\n    if A[i] > 4:\n        found = i\nOut[0] = found",
    "nested loops": "t = 0\nfor i in range(3):\n    for j in range(i):\n        t = t * 2 + j\n    Out[i] = t",
    "while": "k = 0\nwhile k < n:\n    Out[k] = k\n    k += 2\nA[0] = k",
    "a while that Python starts": "done, k = False, 0\nwhile not done:\n    done = A[k] == 0\n    k += 1\nOut[0] = k",
    "a while that Python runs": "k = 1\nwhile k < 3:\n    Out[k] = len([0] * k)\n    k += 1",
    "a while with a break": "k = 0\nwhile k < 8:\n    if A[k] == 2:\n        break\n    k += 1\nOut[0] = k",
    "a walrus in a condition": "k = 0\nwhile (x := A[k]) != 0:\n    Out[k] = x\n    k += 1\nOut[7] = x",
    "a parameter": "for i in range(3):\n    n -= 1\n    Out[i] = n",
    "a name from before the kernel": "for i in range(3):\n    before *= 2\nOut[0] = before",
    "a macro's parameter": """
        @T.macro
        def f(x):
            for i in range(3):
                x = x * 2 + i
            return x
        Out[0] = f(1) + f(A[0])
    """,
    "a closure": "t = 1\nf = lambda: t * 2\nfor i in range(4):\n    Out[i] = f()\n    t += A[i]\nOut[4] = f()",
    "a constant stays one": "m = 2\nfor i in range(n):\n    if m > 2:\n        m = 1\n    Out[i] = len([0] * m)",
    "a name used again": "x = A\nfor i in range(4):\n    x = X[i]\n    Out[i] = x",
    "a variable that is stored to, read and declared again": """
        v = T.alloc_var(T.int32, 1)
        for k in range(3):
            v = A[k]
            Out[k] = v
            v = T.alloc_var(T.int32, k)
            Out[4 + k] = v
    """,
    "the name of an iteration's variable, used again": """
        for i in T.Parallel(n):
            v = T.alloc_var(T.int32, A[i])
        for k in range(3):
            for i in T.Parallel(4):
                v = X[i] + k
                Out[i] = v
            for i in T.Parallel(4):
                v = T.alloc_var(T.int64, k)
                Out[4 + i] = v
    """,
    "a new buffer": "if n > 0:\n    b = T.alloc_local((1,), T.int32)\n    b[0] = 4\nif n > 1:\n    Out[0] = b[0]",
    "a return": "v = 1\nif n < 0:\n    v = 2\n    return\nOut[0] = len([0] * v)",
}


@pytest.mark.parametrize("case", ORDER)
def test_a_read_happens_where_it_is_written(read, case):
    check(read, ORDER[case])


@pytest.mark.parametrize("case", CARRIED)
def test_a_number_is_carried(read, case):
    check(read, CARRIED[case])


def test_a_number_is_carried_within_an_iteration_of_a_parallel_loop(read):
    body = """
        for i in T.Parallel(8):
            t = 0
            for j in range(i):
                if A[j] > 0:
                    t += A[j]
            Out[i] = t
    """
    check(read, body, threads=4)


def test_a_warpgroup_role_is_a_branch(read):
    body = "v = 1\nwith T.ws(1):\n    v = 2\nif T.get_thread_binding() % 128 == 0:\n    Out[T.get_warp_group_idx()] = v"
    assert results(tilecc.compile(read(program(body, 256))))[2][:3] == [1, 2, -77]


def test_a_return_in_a_role_ends_only_its_threads(read):
    body = "with T.ws(0):\n    return\nif T.get_thread_binding() % 128 == 0:\n    Out[T.get_warp_group_idx()] = 1"
    assert results(tilecc.compile(read(program(body, 256))))[2][:2] == [-77, 1]


def test_a_variable_is_read_before_a_later_operand_stores_to_it(read):
    body = "v = T.alloc_var(T.int32, 2)\nOut[0] = v + set_to(v, 30) + v"
    assert results(tilecc.compile(read(program(body))))[2][0] == 32


def test_iterations_may_hide_a_tensors_name(read):
    body = """
        for k in range(2):
            Out[k] = X[k]
            for i in T.Parallel(2):
                X = A[i]
                Out[4 + i] = X
    """
    assert results(tilecc.compile(read(program(body))))[2] == [-1.5, -1, -77, -77, 5, -3, -77, -77]


def test_a_loop_that_is_built_again_starts_its_reducer_afresh(read):
    body = """
        r, total = T.alloc_reducer((1,), T.int32, op="sum"), 0
        T.reducer_init(r)
        for k in range(1):
            for i in T.Parallel(8):
                r[0] += A[i]
            T.finalize_reducer(r)
            total += r[0]
        Out[0] = total
    """
    assert results(tilecc.compile(read(program(body, 32))))[2][0] == 22


def test_what_is_not_changed_or_not_read_costs_nothing(read):
    text = str(read(program("v = 0\nold = [A[1]]\nfor i in range(n):\n    v = i\n    X[i] = v\nOut[0] = A[0] + A[1]")))
    assert "local" not in text and "read =" not in text


def test_a_choice_between_numbers_is_a_select(read):
    text = str(read(program("v = X[0]\nif v < 0:\n    v = 0.0\nOut[0] = v")))
    assert "local" not in text and "\n        if " not in text


REFUSED = {
    "if n > 0:\n    s = A\nelse:\n    s = X\nOut[0] = s[0]": "what 's' stands for depends on the run-time branch",
    "mode = 'a'\nif n > 0:\n    mode = 'b'\nOut[0] = mode == 'a'": "what 'mode' stands for",
    "v = None\nif n > 0:\n    v = 1\nOut[0] = v is None": "what 'v' stands for",
    "t = (1, 2)\nfor i in range(n):\n    t = (3, 4)\nOut[0] = t[0]": "what 't' stands for depends on the loop",
    "def f(): return 1\nif n > 0:\n    def f(): return 2\nOut[0] = f()": "what 'f' stands for",
    "p, q = A, X\nfor i in range(4):\n    Out[i] = p[0]\n    p, q = q, p": "'p' is changed here and read by the next",
    "v = T.alloc_var(T.int32)\nfor i in range(4):\n    if n: v = 1\n    A[i] = v\n    v = T.alloc_var(T.int32)": "'v'",
    "v = T.alloc_var(T.int8)\nfor i in range(4):\n    v = i\n    Out[i] = v\n    v = T.alloc_var(T.int32)": "'v' is",
    "t = ()\nfor i in range(4):\n    t += (1,)": "'t' is changed here",
    "if n > 0:\n    v = A[0]\nOut[0] = v": "'v' was set inside the run-time branch .* may be unset",
    "for i in range(n):\n    v = A[i]\nOut[0] = v": "'v' was set inside the loop .* may be unset",
    "for i in range(4):\n    if i == 0:\n        m = 5\n    Out[i] = m\n    m = 7": "'m' may come from an earlier",
    "t = 0\nfor i in T.Parallel(8):\n    t += A[i]": "'t' is changed inside a T.Parallel loop",
    "t = 0\nfor i in T.Parallel(8):\n    t = A[i]\nOut[0] = t": "'t' was set inside the T.Parallel loop",
    "k = 0\nwith T.While(A[0] > 0):\n    A[0] -= k\n    k = 1": "'k' cannot be carried round this kind of loop",
    "for i in T.Parallel(8):\n    if A[i] > 0:\n        return": "cannot return from inside a T.Parallel",
    "Out[0] = n > 0 and bump(A)": "a store cannot be an arm",
    "Out[0] = 1 if n > 0 else T.clear(A) is None": "T.clear cannot be an arm",
    "Out[0] = n > 0 and T.call_extern('int32', 'launch')": "T.call_extern cannot be an arm",
    "x = 1\nOut[0] = n > 0 and (x := 2)": "changing 'x' cannot be an arm",
    "t = 0\nfor i in range(4):\n    Out[i] = t + X[1, 2]\n    t += 1": "needs 1 index",
    "Out[0] = (n > 0) is True": "`is` cannot compare",
    "Out[0] = {1: 2}[n]": "dict",
    "Out[0] = len({A[0]: 1, A[1]: 2})": "dict",
    "totals = [T.alloc_var(T.int32)] * 2": "'totals' holds one T.alloc_var several times",
    "Out[0] = any(A[k] + bump(A, k) for k in (0, 1))": "a store cannot be an arm",
    "Out[0] = (n, 1) == (6, 1)": "run-time",
    "acc = [0.0]\nfor i in range(4):\n    acc[0] = 1.0": "'acc' is changed inside|only the items .* T.alloc_var",
}


@pytest.mark.parametrize("body", REFUSED)
def test_what_cannot_be_carried_is_refused_by_name(read, body):
    with pytest.raises(tilecc.CompileError, match=REFUSED[body]):
        read(program(body))


ONLY_PYTHON = {
    "the views of a dict beside a variable": """
        total, sizes = T.alloc_var(T.int32, 1), {}
        values = sizes.values()
        sizes["a"] = 2
        Out[0] = total + len(sizes.items() & {("a", 2)}) * 10 + sum(values) * 100
    """,
    "an object that looks its attributes up": """
        class Settings:
            __slots__ = ("table",)
            def __getattr__(self, name):
                return self.table[name]
        settings = Settings()
        settings.table = {"rows": 3}
        for i in range(n):
            Out[i] = settings.rows
    """,
    "a method that returns a variable": """
        class Counter:
            def __init__(self):
                self.count = T.alloc_var(T.int32, 1)
            def get(self):
                return self.count
        def declare():
            return T.alloc_var(T.int32, 4)
        counter, made = Counter(), declare()
        old = counter.get()
        olds = [counter.get()]
        counter.count += 10
        old += 100
        for i in range(n):
            made += 1
        Out[0], Out[1], Out[2], Out[3] = old, olds[0], counter.get(), made
    """,
    "an iterator that is only near": """
        import itertools
        class Tile:
            serials, spare = itertools.count(), iter((1, 2))
            size = 3
        tile = Tile()
        for i in range(n):
            Out[i] = tile.size
    """,
    "a macro's nonlocal": """
        t = 0
        @T.macro
        def add(x):
            nonlocal t
            t += x
        for i in range(n):
            add(A[i])
        Out[0] = t
    """,
    "a plain function's nonlocal": """
        t = 0
        def add(x):
            nonlocal t
            t += x
        for i in range(n):
            add(A[i])
        Out[0] = t
    """,
    "a nonlocal that a loop or a walrus binds": """
        x = y = 0
        def f():
            nonlocal x, y
            for x in (1, 2): pass
            return (y := 3)
        f()
        Out[0], Out[1] = x, y
    """,
    "a named tuple of variables": """
        import collections
        p = collections.namedtuple('P', 'a b')(T.alloc_var(T.int32, 1), 2)
        a, b = p
        a += b
        Out[0], Out[1] = a, p.a
    """,
    "an attribute that is a variable": """
        class Box: pass
        b = Box()
        b.v = T.alloc_var(T.int32, 1)
        for i in range(4):
            old = b.v
            b.v += A[i]
            Out[i] = old * 100 + b.v
    """,
    "a dict of variables": """
        d = {'a': T.alloc_var(T.int32, 1)}
        old = d.get('a'), list(d.values()), dict(d), d.copy()
        for i in range(3):
            d['a'] += A[i]
        Out[0], Out[1], Out[2], Out[3], Out[4] = old[0], old[1][0], old[2]['a'], old[3]['a'], d['a']
    """,
    "variables that are added one by one": """
        vs, d, mixed = [], {}, [T.alloc_var(T.int32, 3), 0]
        vs.append(T.alloc_var(T.int32, 1))
        d['a'] = T.alloc_var(T.int32, 2)
        old = list(vs), dict(d), list(mixed)
        for v in vs:
            v += 100
        for i in range(3):
            vs[0], d['a'], mixed[0] = vs[0] + A[i], i, i
        Out[0], Out[1], Out[2], Out[3], Out[4] = old[0][0], old[1]['a'], old[2][0], vs[0], d['a']
    """,
    "a copy of a list": "vs = [T.alloc_var(T.int32, 1)]\nold = vs.copy()\nvs[0] = 2\nOut[0] = old[0]",
    "a starred target": "a, *rest = A[0], A[1], A[2]\nA[1] = 0\nOut[0] = a + rest[0]",
    "an attribute": "class Box: pass\nb = Box()\nb.x = [A[0]]\nA[0] = 0\nOut[0] = b.x[0]",
    "a list made in the loop": "for i in range(4):\n    xs = []\n    xs.append(A[i])\n    Out[i] = xs[0]",
    "a comprehension's own name": "j = 0\nif n > 0:\n    j = 1\nOut[0] = sum([j for j in (0, 5)]) + j",
}


@pytest.mark.parametrize("case", ONLY_PYTHON)
def test_what_only_python_can_say(case):
    check(FRONT_ENDS["python"], ONLY_PYTHON[case])


REFUSED_IN_PYTHON = {
    "xs = []\nfor i in range(4):\n    xs.append(1)": "'xs' is changed inside",
    "d = {'k': [0]}\nif n > 0:\n    d['k'][0] = 1": "'d' is changed inside",
    "class Box: pass\nb = Box()\nb.x = 0\nfor i in range(4):\n    b.x += 1": "'b' is changed inside",
    "it = iter((1, 2))\nfor i in range(2):\n    Out[i] = next(it)": "'it' is changed inside",
    "class Box: pass\nb = Box()\nb.c = Box()\nb.c.x = 0\nif n > 0:\n    b.c.x = 1": "'b' is changed inside",
    "for i in range(4):\n    LOG.append(1)": "'LOG' is changed inside",
    "xs = [1, 2]\nOut[0] = xs.pop() if n > 0 else 7": "'xs' is changed inside",
    "push = [].append\nfor i in range(4):\n    push(1)": "'push' is changed inside",
    "class Box: k = 0\nfor i in range(4):\n    Box.k += 1": "'Box' is changed inside",
    "def f(k=[0]): k[0] += 1\nfor i in range(4):\n    f()": "is changed inside",
    "for i in range(4):\n    try:\n        if A[i]: break\n    finally:\n        Out[i] = 1": "through a 'finally'",
    "for k, i in enumerate(T.serial(4)):\n    Out[i] = k": "cannot be enumerated, zipped or listed",
    "def f():\n    for i, w in zip(T.serial(2), (5, 6)): Out[i] = w\nf()": "cannot be enumerated",
    "def g(): yield from T.serial(4)\nfor k, i in enumerate(g()):\n    Out[i] = k": "cannot be enumerated",
    "match n > 0, n > 9:\n    case True, False: Out[0] = 1": "`match` cannot look at a run-time value",
    "class Box: k = 0\nb = Box()\nif n < 0:\n    b.k = 1": "'b' is changed inside",
    "import argparse\na = argparse.Namespace(k=0)\nfor i in range(4):\n    a.k += 1": "'a' is changed inside",
    "import array\na = array.array('i', [0])\nfor i in range(4):\n    a[0] += 1": "'a' is changed inside",
    "import functools\nf = functools.partial([].append, 1)\nif n > 0:\n    f()": "'f' is changed inside",
    "import types\nm = types.ModuleType('config')\nm.k = 0\nif n > 0:\n    m.k = 1": "'config' is changed inside",
    "global count\nif n > 0:\n    count = 1": "'count' lives outside the kernel",
    "Out[0] = {1: 2}.get(n, 0)": "cannot be looked up in a set or a dict",
    "def f():\n    t = 0\n    for i in T.serial(4):\n        t += A[i]\n        Out[i] = t\nf()": "cannot carry 't'",
    "def f():\n    t = 0\n    with T.If(n > 0), T.Then():\n        t = 1\n    return t\nf()": "cannot carry 't'",
}


@pytest.mark.parametrize("body", REFUSED_IN_PYTHON)
def test_pythons_own_state_cannot_change_under_run_time_control(body):
    with pytest.raises(tilecc.CompileError, match=REFUSED_IN_PYTHON[body]):
        FRONT_ENDS["python"](program(body))


COUNTERS = {
    "a global": "count = 0\ndef step():\n    global count\n    count += 1\n    return count",
    "a list": "def step():\n    LOG.append(1)\n    return len(LOG)",
    "an iterator": "numbers = iter((1, 2, 3))\ndef step(): return next(numbers)",
    "a closure": "def make(seen): return lambda: seen.pop()\nstep = make([1, 2, 3])",
    "a class": "class S:\n    k = 0\n    def __call__(self):\n        S.k += 1\n        return S.k\nstep = S()",
}


@pytest.mark.parametrize("case", COUNTERS)
def test_a_helper_cannot_count_under_run_time_control(case):
    with pytest.raises(tilecc.CompileError, match="'step' is changed inside"):
        execute(COUNTERS[case] + program("for i in range(3):\n    Out[i] = step()"), T)


def test_a_macro_that_is_a_method_may_call_super():
    classes = """
        class Base:
            def apply(self, x): return x * self.factor
        class Clipped(Base):
            factor = 3
            @T.macro
            def apply(self, x): return super().apply(x) if x > 0 else 0
    """
    text = textwrap.dedent(classes) + program("for i in range(n):\n    Out[i] = Clipped().apply(A[i])")
    assert results(tilecc.compile(execute(text, T))) == results(execute(text, PLAIN))


def test_a_helper_may_fill_a_cache_under_run_time_control():
    helper = "CACHE = {}\ndef square(k): return CACHE.setdefault(k, k * k)"
    text = helper + program("for i in range(3):\n    Out[i] = square(3)")
    assert results(tilecc.compile(execute(text, T))) == results(execute(text, PLAIN))


def test_a_return_within_a_manager_around_a_role_ends_only_its_threads():
    helper = "import contextlib\n@contextlib.contextmanager\ndef role(k):\n    with T.ws(k): yield"
    body = "with role(0):\n    return\nif T.get_thread_binding() % 128 == 0:\n    Out[T.get_warp_group_idx()] = 1"
    assert results(tilecc.compile(execute(helper + program(body, 256), T)))[2][:2] == [-77, 1]


@pytest.mark.parametrize("length", [2, 64])
def test_two_slices_change_places(read, length):
    body = f"""
        s = T.alloc_shared((2, {length}), T.int32)
        for i, j in T.Parallel(2, {length}):
            s[i, j] = A[i] + j
        s[0, :], s[1, :] = s[1, :], s[0, :]
        Out[0], Out[1] = s[0, 1], s[1, 1]
    """
    assert results(tilecc.compile(read(program(body))))[2][:2] == [-2, 6]


PLAIN_VALUES = [
    "[1, 2] == (1, 2), [1, 2] != (1, 2), [1, 2] == [1, 2], ([1],) == ((1,),), list((1,)) == [1], tuple([1]) == (1,)",
    "[1] in ((1,), [2]), (1,) in ([1], (1,)), {1: [2]} == {1: (2,)}, {1: [2], 3: ()} == {3: (), 1: [2]}",
    "{1: 2, 3: 4} == {3: 4, 1: 2}, {1: 2, 3: 4} == {3: 2, 1: 4}, {1: 2} == {2: 2}, ({1: 2, 3: 4},) != ({3: 4, 1: 2},)",
    "big > -1, big == -1, big % -7, big // -(2**40), (big & -2) - big, -1 ^ (big >> 60), max(big, -1) == big",
    "big / 2**62, big * 0.5, (big >> 62) - 5, (big - 1) % 10, 5 - big // 2**62, -9223372036854775808 // 2**60",
]


@pytest.mark.parametrize("values", PLAIN_VALUES)
def test_plain_values_follow_pythons_rules(read, values):
    check(read, f"big = 0xFFFFFFFFFFFFFFFF\nfor k, value in enumerate(({values})):\n    Out[k] = value")


REFUSED_IN_TILE_FILES = {
    "Out[0] = 0xFFFFFFFFFFFFFFFF + 1": "does not fit in 64 bits",
    "big = 0x9E3779B97F4A7C15\nOut[0] = big * 3 // 4": "does not fit in 64 bits",
    "Out[0] = -0xFFFFFFFFFFFFFFFF": "does not fit in 64 bits",
    "for k in {1, 1, 2}: Out[0] += k": "not a set|a set can only",
    "Out[0] = len({k % 2 for k in range(5)})": "not a set",
    "Out[0] = {1, 2} == {2, 1}": "a set can only stand after `in`",
    "from config import USE_BIAS\nif USE_BIAS: Out[0] = 1": "'config.USE_BIAS' has no value",
    "import config\nOut[0] = config.MODE == 'fast'": "'config.MODE' has no value",
    "import config\nOut[0] = 1 if config.BIAS is None else 2": "'config.BIAS' has no value",
    "import config\nOut[0] = not config.BIAS": "'config.BIAS' has no value",
    "import config\nOut[0] = all((1, config.BIAS))": "'config.BIAS' has no value",
    "z = zip((1,), (2,))\nfor i in range(4):\n    for a, b in z: Out[i] = a": "this iterator is older",
    "a = [1]\nb = a\nif n > 0: a += [2]\nOut[0] = len(b)": "this list is older",
}


@pytest.mark.parametrize("body", REFUSED_IN_TILE_FILES)
def test_a_tile_file_refuses_what_it_cannot_work_out_as_python_would(body):
    with pytest.raises(tilecc.CompileError, match=REFUSED_IN_TILE_FILES[body]):
        reference.parse(program(body))
