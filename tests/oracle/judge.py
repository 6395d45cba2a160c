"""Runs one program as plain Python, and then through both front ends, the compiler and the simulator or a GPU."""

import linecache
import math
import warnings

import numpy as np
import plain
from trial import Verdict, kind_of

import harness
import tilecc
import tilecc.language as T
from tilecc import reference

MARGIN = 16  # elements on either side of each tensor, which nothing may write


def stage(text):
    file, names = "<oracle>", {"T": T}
    linecache.cache[file] = len(text), None, text.splitlines(True), file
    exec(compile(text, file, "exec"), names)
    return names["main"]


FRONT_ENDS = {"Python": stage, ".tile": reference.parse}


def tensor(case, position):
    """A third of the values lie at the ends of their interval, or next to zero."""
    shape, dtype, low, high = case.arguments[position]
    shape = [case.size if size == "n" else size for size in shape]
    random, count = np.random.default_rng([position, case.size]), math.prod(shape) + 2 * MARGIN
    edges = random.choice([low, high, *np.clip([-1, 0, 1], low, high)], count)
    values = np.where(random.random(count) < 1 / 3, edges, random.integers(low, high, count, endpoint=True))
    return values.astype(dtype)[MARGIN:-MARGIN].reshape(shape)


def copied(argument):
    return argument if type(argument) is int else argument.base.copy()[MARGIN:-MARGIN].reshape(argument.shape)


def first_difference(kernel, got, want):
    for parameter, ours, right in zip(kernel.params, got, want, strict=True):
        if type(ours) is int or np.array_equal(ours.base, right.base):
            continue
        wrong = np.argwhere(ours != right)
        if not len(wrong):
            return f"memory around {parameter.name} was written"
        at = tuple(map(int, wrong[0]))
        return f"{len(wrong)} elements are wrong: {parameter.name}{list(at)} is {ours[at]}, not {right[at]}"
    return None


def run_case(case, seed=0, assembles=False):
    """With a GPU, the front ends take turns on it from seed to seed, and the other is simulated."""
    warnings.filterwarnings("ignore", "tilecc is simulating")
    given = [each if type(each) is int else tensor(case, at) for at, each in enumerate(case.arguments)]
    want, step, scripts = list(map(copied, given)), "plain Python", set()
    try:
        plain.run(case.text, want, {"n": case.size})
        for turn, front_end in enumerate(sorted(FRONT_ENDS, reverse=seed % 2 == 1)):
            step = f"the {front_end} front end"
            function = FRONT_ENDS[front_end](case.text)
            if (script := function.script()) in scripts:
                break
            scripts.add(script)
            step, got = "compile", list(map(copied, given))
            kernel = tilecc.compile(function, target=case.target)
            if assembles and kernel.resources[0].notes:
                raise RuntimeError(kernel.resources[0].notes)
            step, kernel.seed = "run", seed
            kernel(*got) if turn else harness.launch(kernel, *got, target=case.target)
            if problem := first_difference(kernel, got, want):
                return Verdict("wrong result", f"From the {front_end} front end, {problem}")
    except Exception as error:
        return Verdict(kind_of(step, f"{type(error).__name__} {getattr(error, 'message', error)}"), str(error))
    return Verdict()
