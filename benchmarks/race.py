"""Times contenders against one another on one card."""

import pathlib
import statistics
import sys
import time

from tilecc.profiler import do_bench

sys.path.insert(0, str(pathlib.Path(__file__).parent.parent / "examples"))

ROUNDS = 5


def race(contenders, rounds=ROUNDS, pause=0.1):
    """The median milliseconds of each. They take turns, in short bursts with a pause, as a hot card slows its clock."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(pause)
            times[name].append(do_bench(run, warmup=4, rep=16, return_mode="median"))
    return {name: statistics.median(each) for name, each in times.items()}


def fastest(candidates):
    """The quickest of several ways to run the same work."""
    times = race(dict(enumerate(candidates)), rounds=1) if len(candidates) > 1 else {0: 0}
    return candidates[min(times, key=times.get)]
