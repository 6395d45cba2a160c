"""Seeded runs of one thread's loads and stores on its own rows, in loops and branches, against plain Python."""

import random

import numpy as np
import pytest

from harness import run
from tilecc import reference

COLUMNS = 32


def element(rng, rows, counters):
    """Most fall in a few neighbouring columns, so that they merge and overlap."""
    if rng.random() < 0.1:
        return f"{rng.choice(rows)}[t, In[t, {rng.choice([*counters, 0])}] % 8]"
    return f"{rng.choice(rows)}[t, {rng.choice([*counters, 0])} + {rng.randrange(4)}]"


def statements(rng, counters, depth):
    for _ in range(rng.randint(2, 10 >> depth) + 1):
        kind = rng.choices(["load", "store", "for", "if"], [5, 5, depth < 2, depth < 2])[0]
        if kind == "load":
            loaded = element(rng, ["In", "A", "B", "s"], counters)
            yield f"v[{rng.randrange(3)}] = (v[{rng.randrange(3)}] + {loaded}) % 61"
        elif kind == "store":
            yield f"{element(rng, ['A', 'A', 'B', 's'], counters)} = v[{rng.randrange(3)}] + {rng.randrange(9)}"
        else:
            counter = f"k{depth}"
            yield {
                "for": f"for {counter} in range({rng.choice([2, 4, 11, 'n', 'n - 12'])}):",
                "if": f"if {rng.choice(['t', 'v[0]', *counters])} % 3 > 0:",
            }[kind]
            yield from (f"    {line}" for line in statements(rng, counters + [counter] * (kind == "for"), depth + 1))


def check(seed):
    rng = random.Random(seed)
    dtype = rng.choice(["int8", "int16", "int32"])
    body = ["for j in range(3):", "    v[j] = j", f"for j in range({COLUMNS}):", "    s[t, j] = 1"]
    body += [*statements(rng, [], 0), "for j in range(3):", "    B[t, 24 + j] = v[j] + s[t, j]"]
    tensor = f"T.Tensor((4, {COLUMNS}), T.{dtype})"
    text = f"""
@T.prim_func
def main(In: {tensor}, A: {tensor}, B: {tensor}, n: T.int32):
    with T.Kernel(1, threads=4):
        t, v, s = T.get_thread_binding(), T.alloc_local((3,), T.int32), T.alloc_shared((4, {COLUMNS}), T.{dtype})
""" + "".join(f"        {line}\n" for line in body)
    got = [np.random.default_rng([seed, i]).integers(0, 50, (4, COLUMNS)).astype(dtype) for i in range(3)]
    want = dict(zip(["In", "A", "B"], (array.astype(int) for array in got), strict=True))
    for t in range(4):
        exec("\n".join(body), {**want, "t": t, "n": 11, "v": [0] * 3, "s": np.zeros((4, COLUMNS), int)})
    run(reference.parse(text), *got, 11)
    assert np.array_equal(got, list(want.values())), text


@pytest.mark.parametrize("first", range(0, 30, 10))
def test_each_thread_keeps_its_own_order(first):
    for seed in range(first, first + 10):
        check(seed)
