"""Runs each program in a fork of this process, which has imported the slow libraries once and never touches a GPU."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from program_runner import tally
from program_runner.jobs import Job

_PRELOADED = ("numpy", "torch", "torch.testing", "torch._dynamo", "pytest", "einops", "triton", "tilecc.autotuner")


@dataclass
class Running:
    """A child, which leads a process group of its own."""

    job: Job
    folder: Path
    started: float
    deadline: float


def _preload(device: str) -> None:
    if device != "gpu":  # on a GPU, some references count on torch.compile to fuse a multiplication and an addition
        os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    for name in _PRELOADED:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(name)
    sys.dont_write_bytecode = True


def _start(job: Job, folder: Path, options: argparse.Namespace) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "events").write_text("")
    sys.stdout.flush()
    child = os.fork()
    if child:
        with contextlib.suppress(OSError):
            os.setpgid(child, child)
        return child
    try:
        os.setpgid(0, 0)
        output = os.open(folder / "output", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        importlib.import_module("program_runner.child").run(job, folder, options)
    finally:
        os._exit(0)


def _stop(child: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)


def _reap(running: dict[int, Running]) -> Iterator[list[tally.Result]]:
    for child, entry in list(running.items()):
        late = time.monotonic() > entry.deadline
        if late:
            _stop(child)
        ended, status = os.waitpid(child, 0 if late else os.WNOHANG)
        if ended:
            del running[child]
            ending = signal.Signals(os.WTERMSIG(status)).name if os.WIFSIGNALED(status) else ""
            seconds = time.monotonic() - entry.started
            yield tally.read(entry.job.name, entry.folder, "timeout" if late else ending, seconds)


def run(jobs: list[Job], options: argparse.Namespace) -> Iterator[list[tally.Result]]:
    """Yields each program's results as it ends."""
    end = time.monotonic() + options.budget
    options.path = [os.path.abspath(path) for path in options.path]
    _preload(options.device)
    waiting, running = jobs[::-1], dict[int, Running]()
    with tempfile.TemporaryDirectory() as scratch:
        home = (options.keep or Path(scratch)).resolve()
        try:
            while running or (waiting and time.monotonic() < end):
                while waiting and len(running) < options.jobs and time.monotonic() < end:
                    job, now = waiting.pop(), time.monotonic()
                    folder = home / re.sub(r"\W+", "_", job.name)[-160:]
                    running[_start(job, folder, options)] = Running(job, folder, now, min(now + options.limit, end))
                time.sleep(0.02)
                yield from _reap(running)
        finally:
            for child in running:
                _stop(child)
    for job in reversed(waiting):
        yield [{"program": job.name, "status": "not run", "cause": "the time for all programs was spent"}]
