"""Builds a function around a few lines of kernel, and runs it."""

import textwrap

import ml_dtypes
import numpy as np

import tilecc
from tilecc import reference


def build(body, parameters="", launch="1, threads=32", before="", after=""):
    """The function whose one kernel has that body. `bx` is the block, and `tx` the thread."""
    lines = [
        "@T.prim_func",
        f"def main({parameters}):",
        textwrap.indent(textwrap.dedent(before), " " * 4),
        f"    with T.Kernel({launch}) as bx:",
        "        tx = T.get_thread_binding()",
        textwrap.indent(textwrap.dedent(body), " " * 8),
        textwrap.indent(textwrap.dedent(after), " " * 4),
    ]
    return reference.parse("\n".join(lines) + "\n", "snippet.tile")


def annotation(value):
    if isinstance(value, np.ndarray):
        return f"T.Tensor({value.shape}, T.{value.dtype.name})"
    return "T.int32" if isinstance(value, int) else "T.float32"


def zeros(*shape, dtype="int32"):
    return np.zeros(shape, getattr(ml_dtypes, dtype, dtype))


def counting(*shape, dtype="int32"):
    return np.arange(1, np.prod(shape) + 1).reshape(shape).astype(getattr(ml_dtypes, dtype, dtype))


def run(machine, body, launch="1, threads=32", before="", after="", **arguments):
    """Runs the body on the arrays in place, in the "evaluator" or, compiled for a target, in the simulator."""
    parameters = ", ".join(f"{name}: {annotation(value)}" for name, value in arguments.items())
    func = build(body, parameters, launch, before, after)
    if machine == "evaluator":
        reference.evaluate(func, *arguments.values())
        return None
    kernel = tilecc.compile(func, target=machine)
    kernel(*arguments.values())
    return kernel


def same(got, want):
    np.testing.assert_array_equal(np.asarray(got).astype(np.float64), np.asarray(want).astype(np.float64))
