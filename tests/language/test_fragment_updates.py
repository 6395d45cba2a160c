"""A fragment is one tile, whichever threads or iterations store to its elements, and updates in memory all count."""

import itertools
import textwrap

import numpy as np
import pytest
from snippets import counting, run, same, zeros

import tilecc


def updated(body, space="fragment"):
    x = counting(4, 64)
    kernel = run("sm_90a", f"f = T.alloc_{space}((4, 64), T.int32)\nT.copy(X, f)\n{body}\nT.copy(f, X)", "1", X=x, n=3)
    return x, kernel.explain()


@pytest.mark.parametrize(
    "space, statements, remedy",
    [
        ("fragment", ["f[i, j] += 1", "f[i, j + 1] -= j"], "atomic"),
        ("shared", ["f[i, j] += 1", "f[i, j + 1] -= j"], "atomic"),
        ("fragment", ["f[i, j] += 1", "if j > 9: f[i, j + n] += 2"], "atomic"),
        ("fragment", ["for k in range(4): f[i, j + k] += k"], "atomic"),
        ("shared", ["for k in range(4): f[i, j + k] += k"], "atomic"),
        ("fragment", ["f[i, j] *= 2", "f[i, j + 1] += 3"], "one thread"),
        ("fragment", ["f[i, j + 1] -= f[i, j]"], "one thread"),
    ],
)
def test_iterations_that_meet_through_several_accesses_do_not_race(space, statements, remedy):
    got, report = updated("for i, j in T.Parallel(4, 60):" + "".join(f"\n    {line}" for line in statements), space)
    want = counting(4, 64)
    for i, j, line in itertools.product(range(4), range(60), statements):
        exec(line, {"f": want, "i": i, "j": j, "n": 3})
    same(got, want)
    assert remedy in report


def scattered(line, space):
    """Runs the line for 128 values of i, in a kernel and in Python, and returns the kernel's report."""
    got, want = counting(256), counting(256)
    inputs = {"X": counting(128), "Keys": counting(128) * 37 % 128, "n": 5}
    loop = f"for i in T.Parallel(128):\n{textwrap.indent(line, '    ')}\n"
    shared = f"s = T.alloc_shared((256,), T.int32)\nT.copy(S, s)\n{loop}T.copy(s, S)"
    kernel = run("sm_90a", shared if space == "shared" else f"s = S\n{loop}", "1, threads=64", S=got, **inputs)
    exec(loop.replace("T.Parallel", "range"), {"s": want, "bx": 0, **inputs})
    same(got, want)
    return kernel.explain()


@pytest.mark.parametrize("space", ["shared", "global"])
@pytest.mark.parametrize(
    "line, remedy",
    [
        ("s[i // 2] += X[i]", "is atomic"),
        ("s[(i + bx) // 2] += X[i]", "is atomic"),
        ("s[(i + n) % 8] += X[i]", "is atomic"),
        ("s[i // n] += X[i]", "is atomic"),
        ("key = Keys[i // 2]\ns[key] += X[i]", "is atomic"),
        ("s[Keys[i] % 8] += 1", "is atomic"),
        ("if i < n: s[i // 2] += X[i]", "is atomic"),
        ("if X[i] > 5: s[i // 2] += X[i]", "is atomic"),
        ("if i < 100: s[i] += 1\nelse: s[i // 2] += 2", "is atomic"),
        ("if i % 3 == 0: s[i // 8] *= 3", "one thread runs"),
        ("if Keys[i] > s[i // 64]: s[i // 64] = Keys[i]", "one thread runs"),
        ("s[i + 1] += s[i]", "one thread runs"),
        ("if i < 65: s[i] = s[127 - i] + 1", "one thread runs"),
    ],
)
def test_iterations_that_are_seen_to_meet_in_memory_do_not_race(space, line, remedy):
    assert remedy in scattered(line, space)


@pytest.mark.parametrize(
    "line",
    [
        "s[Keys[i]] += 1",
        "s[Keys[i] % 128] += 1",
        "s[Keys[i // 64] * 2 + i % 64] += 1",
        "s[i // 4 * n + i % 4] += 1",
        "if i % 8 == 0: s[i // 8] += X[i]",
        "if i < 64: s[i] += s[i + 64]",
        "if i < n: s[i] = s[127 - i]",
        "if X[i] > 5: s[i // 2] *= 3",  # each pair is in one thread
    ],
)
def test_iterations_that_may_be_apart_in_memory_stay_plain(line):
    assert "may update one element" not in scattered(line, "global")


@pytest.mark.parametrize(
    "before, line",
    [
        ("", "S[tx] += X[i]"),
        ("", "S[tx * 2 + i % 2] += X[i]"),
        ("row = X[tx]", "S[row] += X[i]"),
        ("row = T.alloc_var(T.int32, init=tx)", "if X[i] > 0: S[row] += X[i]"),
        ("s = T.alloc_shared((32,), T.int32)", "s[tx] = X[i]; S[i] = s[tx]"),
    ],
)
def test_a_threads_iterations_take_turns_at_its_own_element_in_memory(before, line):
    out = zeros(512)
    run("sm_90a", f"{before}\nfor i in T.Parallel(512):\n    {line}", S=out, X=counting(512))
    assert out.sum() == counting(512).sum()


def test_iterations_that_each_own_two_elements_stay_parallel():
    got, report = updated("for i, j in T.Parallel(4, 32):\n    f[i, j], f[i, 63 - j] = f[i, 63 - j], f[i, j]")
    same(got, counting(4, 64)[:, ::-1])
    assert "may update one element" not in report


@pytest.mark.parametrize(
    "line",
    ["f[tx % 4, tx // 4] = tx", "if tx == 5: f[1, 1] = tx", "if tx == n: f[2, 9] = 0", "if tx < n: f[0, tx] += 7"],
)
def test_an_element_that_one_thread_stores_is_part_of_the_tile(line):
    want = counting(4, 64)
    for tx in range(128):
        exec(line, {"f": want, "tx": tx, "n": 3})
    same(updated(line)[0], want)


def test_threads_may_still_keep_values_of_their_own_in_a_fragment():
    out = zeros(32)
    run("sm_90a", "f = T.alloc_fragment((2,), T.int32)\nT.clear(f)\nif tx % 3: f[1] = tx\nOut[tx] = f[1]", Out=out)
    same(out, np.arange(32) * (np.arange(32) % 3 > 0))


def test_a_loop_sees_what_single_threads_stored_and_may_update_it():
    body = """
        scale, counts = T.alloc_fragment((2,), T.int32), T.alloc_fragment((8,), T.int32)
        if tx == 77: scale[1] = 5
        if tx < 8: counts[tx] = tx
        for i in T.Parallel(64): counts[Keys[i] % 8] += scale[1]
        T.copy(counts, Out)
    """
    out = zeros(8)
    run("sm_90a", body, "1", Keys=counting(64), Out=out)
    same(out, np.arange(8) + 40)


def test_an_update_that_becomes_an_atomic_keeps_subnormals():
    terms = np.array([0, 1e-41, -3e-40, 2.0**-126, -1.5 * 2.0**-126, 2.0**-100, -(2.0**-101), 1], np.float32)
    start, x = np.repeat(terms, 8), np.stack([np.tile(terms, 8), zeros(64, dtype="float32")], 1).ravel()
    got = start.copy()
    kernel = run("sm_90a", "for i in T.Parallel(128):\n    S[i // 2] += X[i]", "1, threads=128", S=got, X=x)
    assert "is atomic" in kernel.explain()
    same(got, start + x[::2])


@pytest.mark.parametrize("space", ["shared", "global"])
@pytest.mark.parametrize("count", [512, 510, "n"])
@pytest.mark.parametrize(
    "update",
    ["s[Keys[i]] += 1", "key = Keys[i]; old = s[key]; s[key] = old + 1", "if Keys[i] >= 0: s[Keys[i]] += 1"],
)
def test_an_update_lost_to_keys_that_repeat_within_a_thread_is_reported(space, count, update):
    loop = f"for i in T.Parallel({count}):\n    {update}\n"
    shared = f"s = T.alloc_shared((512,), T.int32)\nT.copy(S, s)\n{loop}T.copy(s, S)"
    body = shared if space == "shared" else f"s = S\n{loop}"
    got, keys = zeros(512), counting(512) - 1
    keys[510:] = 508 if count != 512 else keys[510:]  # past the loop's end
    kernel = run("sm_90a", body, "1, threads=128", S=got, Keys=keys, n=510)
    same(got, np.arange(512) < (512 if count == 512 else 510))
    got[:], keys[5] = 0, 4
    try:
        kernel(got, keys, 510)
    except tilecc.KernelError as error:
        assert error.kind == "race"
    else:
        assert got[4] == 2


@pytest.mark.parametrize("update", ["S[Keys[i]] += 1", "if S[Keys[i]] < 5: S[Keys[i]] += 1"])
def test_keys_may_repeat_where_nothing_is_stored(update):
    got, keys = zeros(512), counting(512) - 1
    got[0], keys[:4] = 9, 0 if update.startswith("if") else 600
    run("sm_90a", f"for i in T.Parallel(512):\n    {update}", "1, threads=128", S=got, Keys=keys)
    same(got, [9, 0, 0, 0] + [1] * 508)
