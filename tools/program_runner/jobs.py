"""Turns the paths and lists on the command line into programs to run."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Job:
    """One program, which gets a process of its own."""

    name: str
    path: Path
    arguments: tuple[str, ...] = ()
    code: str = ""  # for a script, what to run in it; for a test file, the one function to run
    project: Path | None = None  # the first folder of a listed path, which the program may import from

    @property
    def is_test(self) -> bool:
        """Whether pytest runs it."""
        return self.path.name.startswith("test_")


def parse(text: str, root: Path) -> Job:
    """One line of a list."""
    path, _, code = text.partition("::")
    words = [path] if code else shlex.split(path)
    return Job(text, (root / words[0]).resolve(), tuple(words[1:]), code, (root / Path(words[0]).parts[0]).resolve())


def _in_folder(folder: Job) -> Iterator[Job]:
    for path in sorted(folder.path.rglob("*.py")):
        text = path.read_text(errors="replace")
        if "def test" in text if path.name.startswith("test_") else "__main__" in text and "tilelang" in text:
            yield Job(str(folder.name / path.relative_to(folder.path)), path, project=folder.project)


def _expand(text: str, root: Path, lists_root: Path) -> Iterator[Job]:
    job = parse(text, root)
    if not job.path.exists():
        raise SystemExit(f"there is no file or folder '{job.path}'")
    if job.path.is_dir():
        yield from _in_folder(job)
    elif job.path.suffix == ".txt":
        for line in map(str.strip, job.path.read_text().splitlines()):
            if line and not line.startswith("#"):
                yield from _expand(line, lists_root, lists_root)
    else:
        yield job


def find(programs: list[str], root: Path) -> dict[str, Job]:
    """By name, in the order given."""
    return {job.name: job for text in programs for job in _expand(text, Path(), root)}
