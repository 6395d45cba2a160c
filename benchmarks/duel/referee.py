"""Runs many duels side by side, and prints a line of JSON for each.

    python -m duel.referee CHECKOUTS KEPT < one program a line

When both halves of a duel have run, all other processes are paused, and the two time their kernels in turns.
"""

import json
import multiprocessing
import os
import pathlib
import signal
import sys
import time
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", TORCHDYNAMO_DISABLE="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")

from section import OURS

from duel import side

FORK = multiprocessing.get_context("fork")
SIDES = ("TileLang", OURS)
ROUNDS = 2
MOST_AT_ONCE = 12  # more can exhaust the card's memory
SECONDS_TO_RUN, SECONDS_TO_ANSWER, SECONDS_TO_DRAIN = 60, 20, 0.25


class Child:
    """One program on one compiler."""

    def __init__(self, program: str, compiler: str, checkouts: pathlib.Path, kept: pathlib.Path) -> None:
        self.pipe, theirs = FORK.Pipe()
        self.process = FORK.Process(
            target=side.serve, args=(program, compiler, checkouts, kept, SECONDS_TO_RUN, theirs)
        )
        self.process.start()
        theirs.close()
        self.deadline = time.monotonic() + SECONDS_TO_RUN + SECONDS_TO_ANSWER
        self.report: dict[str, Any] = {}

    def receive(self, seconds: float) -> Any:
        try:
            return self.pipe.recv() if self.pipe.poll(seconds) else None
        except (EOFError, OSError):
            return {"error": "its process died", "kernels": []}

    def has_run(self) -> bool:
        self.report = self.report or self.receive(0) or {}
        if not self.report and time.monotonic() > self.deadline:
            self.report = {"error": "it hung", "kernels": []}
            self.process.kill()
        return bool(self.report)

    def time_kernels(self) -> None:
        if not self.report["kernels"]:
            return
        self.pipe.send("time")
        times = self.receive(SECONDS_TO_ANSWER)
        if not isinstance(times, list):
            self.report = {"error": "it hung or died while being timed", "kernels": []}
            self.process.kill()
            return
        for kernel, microseconds in zip(self.report["kernels"], times, strict=True):
            kernel["microseconds"] = min(microseconds, kernel.get("microseconds", microseconds))

    def signal(self, number: int) -> None:
        if self.process.is_alive():
            os.kill(self.process.pid, number)


def time_alone(ready: list[list[Child]], others: list[Child]) -> None:
    paused = time.monotonic()
    for child in others:
        child.signal(signal.SIGSTOP)
    time.sleep(SECONDS_TO_DRAIN)
    for pair in ready:
        for child in pair * ROUNDS:
            child.time_kernels()
        for child in pair:
            child.process.kill()
    for child in others:
        child.deadline += time.monotonic() - paused
        child.signal(signal.SIGCONT)


def main() -> None:
    checkouts, kept = (pathlib.Path(argument).resolve() for argument in sys.argv[1:])
    waiting, running = sys.stdin.read().splitlines(), {}
    while waiting or running:
        while waiting and len(running) < min(os.cpu_count(), MOST_AT_ONCE):
            program = waiting.pop(0)
            running[program] = [Child(program, compiler, checkouts, kept) for compiler in SIDES]
        time.sleep(1)
        ended = [program for program, pair in running.items() if all([child.has_run() for child in pair])]
        ready = {program: running.pop(program) for program in ended}
        if ready:
            time_alone(list(ready.values()), [child for pair in running.values() for child in pair])
        for program, pair in ready.items():
            reports = {compiler: child.report for compiler, child in zip(SIDES, pair, strict=True)}
            print(json.dumps({"program": program, **reports}), flush=True)


if __name__ == "__main__":
    main()
