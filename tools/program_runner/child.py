"""Runs one program in its own process, and records what happens as lines of JSON."""

from __future__ import annotations

import argparse
import contextlib
import faulthandler
import json
import os
import random
import sys
import traceback
from collections import defaultdict
from pathlib import Path
from types import ModuleType
from typing import Any

import tilecc
from program_runner import hooks
from program_runner.jobs import Job


class Recorder:
    """Writes each event at once, so that it survives a crash."""

    def __init__(self, folder: Path, device: str) -> None:
        self.folder = folder
        self._file = os.open(folder / "events", os.O_WRONLY | os.O_APPEND)
        self._success = "compiled" if device == "none" else "passed"

    def __call__(self, **event: Any) -> None:
        os.write(self._file, (json.dumps(event) + "\n").encode())

    def outcome(self, error: BaseException | None) -> None:
        """Ends the current case."""
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self(status=self._success, finished=True)
            return
        ours = isinstance(error, tilecc.CompileError) or getattr(error, "refused_by_tilecc", False)
        is_wrong = isinstance(error, AssertionError) and self._success == "passed"  # or else there were no values
        status = "refused" if ours else "wrong" if is_wrong else "error"
        message = error.message if isinstance(error, tilecc.CompileError) else f"{type(error).__name__}: {error}"
        detail = "".join(traceback.format_exception(error, limit=-5))[-2500:]
        self(status=status, cause=" ".join(message.split())[:400], detail=detail, finished=True)


class PytestPlugin:
    """Samples each test function's parameters, and records its outcomes under the function's name."""

    def __init__(self, record: Recorder, sample: int) -> None:
        self._record, self._sample = record, sample

    def pytest_collection_finish(self, session: Any) -> None:
        """Like the next three, a hook of pytest's."""
        functions = defaultdict(list)
        for item in session.items:
            if not item.get_closest_marker("skip"):
                functions[item.originalname].append(item)
        session.items[:] = [
            item
            for name, items in functions.items()
            for item in random.Random(name).sample(items, min(self._sample or len(items), len(items)))
        ]

    def pytest_exception_interact(self, call: Any) -> None:
        """Also called when the file cannot be imported."""
        self._record.outcome(
            call.excinfo.value.__cause__
            if call.when == "collect" and call.excinfo.value.__cause__
            else call.excinfo.value
        )

    def pytest_runtest_setup(self, item: Any) -> None:
        """Starts a case."""
        self._record(case=item.originalname, finished=False, doing=f"running {item.name}")

    def pytest_runtest_logreport(self, report: Any) -> None:
        """Ends one that did not fail."""
        if report.skipped:
            self._record(status="skipped", finished=True)
        elif report.passed and report.when == "call":
            self._record.outcome(None)


def _run_tests(job: Job, record: Recorder, options: argparse.Namespace) -> None:
    import pytest

    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    arguments = [
        "::".join(filter(None, (str(job.path), job.code))),
        "-q",
        "-s",
        "--tb=native",
        "-p",
        "no:cacheprovider",
        *job.arguments,
    ]
    arguments += ["--assert=plain"] if options.device == "none" else []
    status = pytest.main(arguments, plugins=[PytestPlugin(record, options.sample)])
    if status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
        raise RuntimeError(f"pytest ended with {status!r}")
    record(case="", status="skipped", finished=True)


def _run_script(job: Job, record: Recorder, options: argparse.Namespace) -> None:
    sys.path.insert(0, str(job.path.parent))
    sys.argv = [str(job.path), *job.arguments]
    module = ModuleType(job.path.stem if job.code else "__main__")
    module.__file__ = str(job.path)
    sys.modules[module.__name__] = module
    optimize = 1 if options.device == "none" else 0
    exec(compile(job.path.read_bytes(), job.path, "exec", dont_inherit=True, optimize=optimize), vars(module))
    exec(compile(job.code, "<command line>", "exec", dont_inherit=True, optimize=optimize), vars(module))
    record.outcome(None)


def run(job: Job, folder: Path, options: argparse.Namespace) -> None:
    """Never raises."""
    record = Recorder(folder, options.device)
    try:
        faulthandler.enable()
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        os.chdir(folder)
        sys.path[:0] = options.path
        sys.path.append(str(job.project))
        record(doing="running the program")
        with hooks.installed(record, options):
            (_run_tests if job.is_test else _run_script)(job, record, options)
    except BaseException as error:
        traceback.print_exc()
        record.outcome(error)
    with contextlib.suppress(Exception):
        sys.stdout.flush()
