"""Runs random programs on real numbers, and compares a Hopper GPU's results with the simulator's, bit for bit.

ACCEPT_GPU=1 python tests/random/bits.py --count 2000

Without a GPU it compares two of the simulator's schedules, which shows only that results repeat.
"""

import dataclasses
import os
import sys
import warnings

import campaign
import kernels
import numpy as np
from operands import ANYWHERE, index_names, some_part, target
from program import INPUT_BOUND, require
from statements import parallel
from trial import ON_GPU, Verdict, kind_of, launch_on_gpu, missed, paths_in, storage_for, view_of

import tilecc
from tilecc import reference

TARGET = "sm_90a"  # Hopper would run sm_80's code too, but not with Ampere's sums
warnings.filterwarnings("ignore", "tilecc is simulating")

# None exceeds INPUT_BOUND.
FUNCTIONS = [
    "T.exp(-T.abs({0}))",
    "T.exp2(T.min({0}, 1))",
    "T.log(1 + T.min(T.abs({0}), 9))",
    "T.log2(0.5 + T.min(T.abs({0}), 7))",
    "T.sqrt(T.min(T.abs({0}), 9))",
    "T.rsqrt(1 + T.abs({0}))",
    "{0} / (1 + T.abs({0}))",
    *(f"T.{name}({{0}})" for name in ("sin", "cos", "tanh", "sigmoid", "erf")),
]


def function_of(program, choices):
    """Its argument depends on an input, since ptxas works out an approximation of a constant in its own way."""
    given = some_part(program, choices)
    taken, names = target(program, choices, given.shape, ANYWHERE, avoiding=[given]), index_names(given.shape)
    require("float" in taken.tile.dtype)
    dtype = choices.pick(["float32", "float32", "float32", "float16", "bfloat16", "float64"])
    factor = program.add_tensor("In", (1,), "float32").name
    value = choices.pick(FUNCTIONS).format(f"T.cast(T.cast({given.at(*names)}, T.{dtype}) * {factor}[0], T.{dtype})")
    program.emit(parallel(given.shape), f"    {taken.at(*names)} = T.cast({value}, T.{taken.tile.dtype})")
    program.writes(taken, lambda bounds: INPUT_BOUND)


def generate(choices, targets=(TARGET,)):
    options = ("fast_math",) * choices.chance(40)
    case = kernels.generate(choices, (TARGET,) if ON_GPU else targets, {function_of: 8})
    return dataclasses.replace(case, options=case.options + options)


def real_numbers(rng, count):
    """Half are spread evenly, and the rest over many binades."""
    return rng.uniform(-INPUT_BOUND, INPUT_BOUND, count) * 2.0 ** np.minimum(rng.integers(-12, 12, count), 0)


def storages_for(case):
    draws = [{"draw": real_numbers} if "float" in tensor.dtype else {} for tensor in case.tensors]
    return [storage_for(tensor, np.random.default_rng(n), **draws[n]) for n, tensor in enumerate(case.tensors)]


def first_difference(tensor, got, want):
    """Atomic sums of floats are left out, as their order is not fixed."""
    wrong = np.flatnonzero(got.view(f"u{got.itemsize}") != want.view(f"u{got.itemsize}"))
    if not len(wrong) or (tensor.name.startswith("Sum") and "float" in tensor.dtype):
        return None
    values = float(got[wrong[0]]).hex(), float(want[wrong[0]]).hex()
    return f"{len(wrong)} elements of {tensor.name} differ: one is {values[0]}, and {values[1]} in the simulator"


def compare(case, seed=0, assembles=False):
    stage, want = "compile", storages_for(case)
    got = storages_for(case)
    try:
        function = reference.parse(case.text, "random.tile")
        kernel = tilecc.compile(function, target=case.target, pass_configs=dict.fromkeys(case.options, True))
        stage, kernel.seed = "simulate", seed
        kernel(*map(view_of, want, case.tensors))
        stage, kernel.seed = "run", seed + 1
        if ON_GPU:
            launch_on_gpu(kernel, got, case.tensors)
        else:
            kernel(*map(view_of, got, case.tensors))
    except Exception as error:
        return Verdict(kind_of(stage, error), str(error))
    problem = next(filter(None, map(first_difference, case.tensors, got, want)), None)
    return Verdict("different bits" if problem else "", problem or "", frozenset(paths_in(kernel.plan)))


if __name__ == "__main__":
    if ON_GPU:
        import torch

        os.environ["TILECC_SMS"] = str(torch.cuda.get_device_properties(0).multi_processor_count)
    sys.exit(campaign.main(__doc__, generate, compare, missed))
