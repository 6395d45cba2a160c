"""A reducer means what one tile updated in program order would, or is refused."""

import textwrap

import pytest
from snippets import counting, run, same, zeros

import tilecc

START, FINISH = "T.reducer_init(acc)\n", "T.finalize_reducer(acc, result)\n"
FROM_FIVE = "T.reducer_init(acc, 5)\n"
UPDATE = "for i in T.Parallel(8): T.reducer_update(acc[0], x[i])\n"


def under(heading, *lines):
    return heading + ":\n" + textwrap.indent("".join(lines), "    ")


def each(statement):
    return f"for i in T.Parallel(8): {statement}\n"


def reduced(machine, lines, op="sum"):
    opening = f"""
        x, result = T.alloc_fragment((8,), T.float32), T.alloc_fragment((1,), T.float32)
        acc = T.alloc_reducer((1,), T.float32, op="{op}")
        T.copy(A, x)
    """
    out = zeros(1, dtype="float32")
    body = textwrap.dedent(opening) + "".join(lines) + "T.copy(result, Out)"
    run(machine, body, "1, threads=128", A=counting(8, dtype="float32"), Out=out)
    return out


@pytest.mark.parametrize("machine", ["evaluator", "sm_90a"])
@pytest.mark.parametrize(
    "lines, want",
    [
        ([FROM_FIVE, START, UPDATE, FINISH], 36),
        ([under("for k in range(4)", START, UPDATE), FINISH], 36),
        ([START, under("for k in range(4)", UPDATE, FINISH)], 144),
        ([FROM_FIVE, under("for k in range(4)", UPDATE, FINISH)], 149),
        ([START, under("for k in range(2)", UPDATE, FINISH, FROM_FIVE)], 41),
        ([under("if A[0] < 5", START), under("else", FROM_FIVE), UPDATE, FINISH], 36),
        (["T.fill(result, 100)\n", FROM_FIVE, UPDATE, "T.finalize_reducer(acc, result, clear=False)\n"], 141),
        ([START, "T.reducer_update(acc[0], x[1])\n", FINISH], 2),
        ([START, each("acc[0] = T.if_then_else(x[i] > 4, acc[0] - x[i], acc[0])"), FINISH], -26),
    ],
)
def test_a_reducer_follows_program_order(machine, lines, want):
    same(reduced(machine, lines), [want])


@pytest.mark.parametrize(
    "update, want",
    [
        ("T.reducer_update(acc[0], tx)\n", 8128),
        ("if tx < 4: T.reducer_update(acc[0], 1)\n", 4),
        ("if tx < 4: T.reducer_update(acc[0], A[tx])\n", 10),
    ],
)
def test_every_thread_adds_a_value_of_its_own(update, want):
    same(reduced("sm_90a", [START, update, FINISH]), [want])


@pytest.mark.parametrize(
    "lines, op, says",
    [
        ([UPDATE, FINISH], "sum", "has not been started"),
        ([each("acc[0] += x[i]"), FINISH], "sum", "has not been started"),
        ([FINISH], "max", "has not been started"),
        ([START, each("acc[0] = acc[0] * 2 + x[i]"), FINISH], "sum", "only updates like"),
        ([START, each("acc[0] = x[i] - acc[0]"), FINISH], "sum", "only updates like"),
        ([START, each("acc[0] = T.max(acc[0], x[i])"), FINISH], "sum", "only updates like"),
        ([START, each("acc[0] += x[i]"), FINISH], "max", "only updates like"),
        ([START, each("acc[0] += T.if_then_else(acc[0] > 0, 0, 1)"), FINISH], "sum", "only updates like"),
        ([FROM_FIVE, UPDATE, "acc[0] = 0\n", FINISH], "sum", "can only be added to"),
    ],
)
def test_what_partial_results_cannot_do_is_refused(lines, op, says):
    with pytest.raises(tilecc.CompileError, match=says):
        reduced("sm_90a", lines, op)


IN_PLACE, HALVE, KEEP = "T.finalize_reducer(acc)\n", "acc[0] /= 2\n", "T.copy(acc, result)\n"


@pytest.mark.parametrize("machine", ["evaluator", "sm_90a"])
@pytest.mark.parametrize(
    "lines, want",
    [
        ([under("if A[0] > 5", FROM_FIVE), UPDATE, FINISH], 36),
        ([under("if A[0] < 5", FROM_FIVE), UPDATE, FINISH], 41),
        ([under("for k in range(T.int32(A[0]) - 1)", START), UPDATE, FINISH], 36),
        ([under("for k in range(3)", under("if k == 0", FROM_FIVE), UPDATE), FINISH], 113),
        ([START, under("for k in range(3)", UPDATE, IN_PLACE), KEEP], 108),
        ([under("for k in range(T.int32(A[2]))", "T.fill(acc, 4)\n", UPDATE, IN_PLACE, HALVE), KEEP], 20),
        ([under("for k in range(3)", "acc[0] = 0\n", UPDATE, IN_PLACE, HALVE), KEEP], 18),
        ([FROM_FIVE, UPDATE, "T.finalize_reducer(acc, clear=False)\n", KEEP], 41),
    ],
)
def test_a_reducer_is_followed_along_every_path(machine, lines, want):
    same(reduced(machine, lines), [want])


@pytest.mark.parametrize(
    "lines, says",
    [
        ([START, under("for k in range(3)", UPDATE, IN_PLACE, HALVE), KEEP], "changed since"),
        (
            [START, under("while A[0] < 5", UPDATE, IN_PLACE, under("if A[1] > 0", HALVE, "continue\n"))],
            "changed since",
        ),
        ([START, IN_PLACE, HALVE, under("if A[0] > 5", "T.clear(acc)\n"), UPDATE, FINISH], "changed since"),
        ([START, UPDATE, under("if A[0] > 5", IN_PLACE), KEEP], "has not been finalised"),
        ([START, under("for k in range(3)", UPDATE, under("if k == 1", "break\n"), IN_PLACE), KEEP], "not been final"),
        ([START, IN_PLACE, under("for k in range(3)", KEEP, "T.clear(acc)\n", UPDATE)], "has not been finalised"),
    ],
)
def test_a_reducer_whose_name_may_stand_for_an_old_value_is_refused(lines, says):
    with pytest.raises(tilecc.CompileError, match=says):
        reduced("sm_90a", lines)
