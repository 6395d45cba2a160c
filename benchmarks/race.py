"""Times contenders against one another on one card, after checking what each computes."""

import dataclasses
import pathlib
import statistics
import sys
import time

import torch

from tilecc.profiler import do_bench

sys.path.insert(0, str(pathlib.Path(__file__).parent.parent / "examples"))

ROUNDS = 5


@dataclasses.dataclass
class Row:
    """One line of a table: each contender's figure, and the one that ours is divided by."""

    work: str
    unit: str
    figures: dict
    baseline: str

    @property
    def ratio(self):
        """Above 1 where tilecc is ahead."""
        ours, theirs = self.figures["tilecc"], self.figures[self.baseline]
        return ours / theirs if self.unit.endswith("/s") else theirs / ours


def random(*shape, dtype=torch.bfloat16):
    return torch.randn(*shape, device="cuda").to(dtype)


def check(name, run, out, want, tolerance):
    """Runs once on a poisoned output. `run` may instead return a tensor of its own."""
    out.fill_(float("nan"))
    returned = run()
    got = returned if torch.is_tensor(returned) else out
    error = (got.float() - want.float()).norm() / want.float().norm()
    if not error <= tolerance:
        raise AssertionError(f"{name} is wrong: relative error {error:.3g}")


def race(contenders, rounds=ROUNDS):
    """The median milliseconds of each. They take turns, in short bursts with a pause, as a hot card slows its clock."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(0.1)
            times[name].append(do_bench(run, warmup=4, rep=16, return_mode="median"))
    return {name: statistics.median(each) for name, each in times.items()}


def fastest(candidates):
    """The quickest of several ways to run the same work."""
    times = race(dict(enumerate(candidates)), rounds=1) if len(candidates) > 1 else {0: 0}
    return candidates[min(times, key=times.get)]


def rates(work, amount, unit, contenders, baseline):
    """`amount` is in units of the rate's numerator, so TFLOP for TFLOP/s."""
    return Row(work, unit, {name: amount / ms * 1e3 for name, ms in race(contenders).items()}, baseline)
