"""T.assume: the compiler uses what it promises, and a false promise is an error."""

import numpy as np
import pytest
from snippets import build, counting, run, same, zeros

import tilecc

ROWS = """
    start = Starts[bx]
    {promise}
    for i in T.Parallel(128):
        B[bx, i] = A[{start} + i]
"""


def rows(machine, promise, starts, start="start"):
    a, b = counting(512), zeros(2, 128)
    body = ROWS.format(promise=promise, start=start)
    kernel = run(machine, body, "2, threads=32", A=a, B=b, Starts=np.array(starts, np.int32))
    same(b, [a[first : first + 128] for first in starts])
    return kernel


@pytest.mark.parametrize(
    "promise, start",
    [
        ("T.assume(start % 4 == 0)", "start"),
        ("T.assume((start + 128 * bx) & 15 == 0 and start >= 0)", "start"),
        ("T.assume(Starts[bx] % 4 == 0)", "Starts[bx]"),
    ],
)
def test_a_promised_divisor_gives_vector_loads(promise, start):
    assert "ld.global.nc.v4" not in rows("sm_90a", "pass", [16, 320], start).get_kernel_source()
    assert "ld.global.nc.v4" in rows("sm_90a", promise, [16, 320], start).get_kernel_source()


@pytest.mark.parametrize("target, instruction", [("sm_90a", "cp.async.bulk.tensor"), ("sm_80", "cp.async.cg")])
def test_a_promised_column_lets_a_load_be_pipelined(target, instruction):
    body = """
        tile, total = T.alloc_shared((32, 64), T.int32), T.alloc_fragment((32, 64), T.int32)
        T.clear(total)
        for k in T.Pipelined(3, num_stages=2):
            column = Columns[k]
            T.assume(column % 64 == 0)
            T.copy(A[0, column], tile)
            for i, j in T.Parallel(32, 64):
                total[i, j] += tile[i, j]
        T.copy(total, B)
    """
    a, b, columns = counting(32, 256), zeros(32, 64), np.array([128, 0, 192], np.int32)
    assert instruction in run(target, body, "1, threads=128", A=a, B=b, Columns=columns).get_kernel_source()
    same(b, sum(a[:, column : column + 64] for column in columns))


def test_a_promised_range_removes_the_guards():
    assert "@" not in rows("sm_90a", "T.assume(0 <= start <= 384)", [3, 384]).get_kernel_source().split("brkpt")[1]


@pytest.mark.parametrize("machine", ["evaluator", "sm_90a"])
@pytest.mark.parametrize("promise", ["start % 4 == 0", "start < 18", "start * start != 324"])
def test_a_false_promise_ends_the_launch(machine, promise):
    with pytest.raises(tilecc.KernelError, match="T.assume"):
        rows(machine, f"T.assume({promise})", [16, 18])


def test_a_promise_holds_only_where_it_is_made():
    rows("sm_90a", "if bx == 0: T.assume(start % 16 == 0)", [16, 3])


def test_a_promise_about_an_element_does_not_outlive_a_store():
    a = np.array([4, 0], np.int32)
    run("sm_90a", "T.assume(A[0] % 4 == 0)\nA[0] = 7\nA[1] = A[0] % 4", "1, threads=1", A=a)
    same(a, [7, 3])


@pytest.mark.parametrize("where", ["body", "before"])
def test_the_launcher_checks_a_promise_about_an_argument(where):
    text = {"body": "", "before": "", where: "T.assume(n % 24 == 0 and 0 < n < 100)\n"}
    func = build(
        text["body"] + "A[0] = n % 12 + n // 100", "A: T.Tensor((1,), T.int32), n: T.int32", before=text["before"]
    )
    kernel, a = tilecc.compile(func, target="sm_90a"), counting(1)
    assert "brkpt" not in kernel.get_kernel_source() and "mul" not in kernel.get_kernel_source()
    kernel(a, 48)
    same(a, [0])
    for n in (12, 0, 120):
        with pytest.raises(ValueError, match=r"T.assume\(n % 24 == 0"):
            kernel(a, n)
