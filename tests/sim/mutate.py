"""Deletes each barrier, wait and fence in turn from the PTX of the examples, and lists those that are not missed."""

import argparse
import contextlib
import dataclasses
import io
import os
import pathlib
import re
import runpy
import sys
import tempfile
from unittest import mock

import tilecc

FOLDER = pathlib.Path(__file__).parents[2] / "examples"
# docs/simulator.md says which examples are left out, and why.
EXAMPLES = [
    FOLDER / "attention.py",
    FOLDER / "blackwell/block_scaled.py",
    FOLDER / "blackwell/paired_gemm.py",
    FOLDER / "convolution.py",
    FOLDER / "gemm.py",
    FOLDER / "multicast_gemm.py",
    FOLDER / "quantized_gemm.py",
    FOLDER / "rms_norm.py",
    FOLDER / "sampling.py",
    FOLDER / "softmax.py",
    FOLDER / "transpose.py",
]
TARGETS = ("sm_80", "sm_90a", "sm_100a")
MOST_LAUNCHES = 3  # of one example, whose later ones only vary a parameter
ORDERING = re.compile(
    r"^[ \t]*(?:@!?\S+\s+)?((?:bar\.|barrier\.|membar|fence\.|mbarrier\.(?:try|test)_wait|wgmma\.fence|"
    r"[\w.]+\.wait_(?:group|all)|tcgen05\.(?:wait|fence))[\w.:]*)[^;]*;",
    re.MULTILINE,
)


@dataclasses.dataclass
class Mutant:
    example: str
    target: str
    ptx: str
    statement: re.Match
    verdict: str | None = None  # the kind of fault that the simulator found

    @property
    def opcode(self):
        return self.statement[1]

    def edited(self):
        """A deleted wait on an mbarrier succeeds at once."""
        waited = re.search(r"_wait\S*\s+(\S+),", self.statement[0]) if self.opcode.startswith("mbarrier") else None
        stand_in = f"mov.pred {waited[1]}, 1;" if waited else ""
        return self.ptx[: self.statement.start()] + stand_in + self.ptx[self.statement.end() :]

    def __str__(self):
        line = self.ptx.count("\n", 0, self.statement.start(1)) + 1
        return f"{self.example} {self.target}, line {line} of the PTX: {self.statement[0].strip()}"


def launches_of(example):
    """A function for each launch that the example makes, which compiles its kernel for a target and launches it."""
    launches, compile_kernel = [], tilecc.compile

    def record(*program, **options):
        def launch(*arguments):
            launches.append(lambda target: compile_kernel(*program, **{**options, "target": target})(*arguments))
            return launches[-1](options.get("target", "sm_90a"))

        return launch

    with (
        mock.patch.object(tilecc, "compile", record),
        mock.patch.object(sys, "argv", [str(example)]),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        runpy.run_path(str(example), run_name="__main__")
    return launches


def ptx_that_runs(launch, target, folder):
    """The file of the variant that the launch runs, or None if the kernel needs clusters and the target has none."""
    with mock.patch.dict(os.environ, TILECC_KEEP_PTX=folder):
        try:
            launch(target)
        except tilecc.CompileError as error:
            if target == "sm_80" and "cluster" in str(error):
                return None
            raise
    return max(pathlib.Path(folder).iterdir(), key=lambda path: path.stat().st_mtime_ns)


def verdict_on(launch, target, folder):
    with mock.patch.dict(os.environ, TILECC_KEEP_PTX="", TILECC_EDITED_PTX=folder):
        try:
            launch(target)
        except tilecc.KernelError as error:
            return error.kind
    return None


def mutants_of(example, target):
    if example.parent.name == "blackwell" and target != "sm_100a":
        return
    for launch in launches_of(example)[:MOST_LAUNCHES]:
        with tempfile.TemporaryDirectory() as folder:
            path = ptx_that_runs(launch, target, folder)
            ptx = path.read_text() if path else ""
            for statement in ORDERING.finditer(ptx):
                mutant = Mutant(example.stem, target, ptx, statement)
                path.write_text(mutant.edited())
                mutant.verdict = verdict_on(launch, target, folder)
                yield mutant


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=TARGETS)
    parser.add_argument("--examples", nargs="+", type=pathlib.Path, default=EXAMPLES, metavar="FILE")
    options = parser.parse_args()
    for target in options.targets:
        mutants = [mutant for example in options.examples for mutant in mutants_of(example, target)]
        survivors = [mutant for mutant in mutants if not mutant.verdict]
        print(*survivors, f"{target}: {len(mutants) - len(survivors)} of {len(mutants)} deletions flagged", sep="\n")


if __name__ == "__main__":
    main()
