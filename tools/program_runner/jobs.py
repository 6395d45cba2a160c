"""Turns the paths and lists on the command line into programs to run."""

from __future__ import annotations

import re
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
    code: str = ""

    @property
    def is_test(self) -> bool:
        """Whether pytest runs it."""
        return self.path.name.startswith("test_") and not self.code


def parse(text: str, root: Path) -> Job:
    """One line of a list."""
    path, _, code = text.partition("::")
    words = [path] if code else shlex.split(path)
    return Job(text, (root / words[0]).resolve(), tuple(words[1:]), code)


def _in_folder(folder: Path, name: str) -> Iterator[Job]:
    for path in sorted(folder.rglob("*.py")):
        text = path.read_text(errors="replace")
        if "def test" in text if path.name.startswith("test_") else "__main__" in text and "tilelang" in text:
            yield Job(str(name / path.relative_to(folder)), path.resolve())


def _expand(text: str, root: Path, lists_root: Path) -> Iterator[Job]:
    job = parse(text, root)
    if not job.path.exists():
        raise SystemExit(f"there is no file or folder '{job.path}'")
    if job.path.is_dir():
        yield from _in_folder(job.path, text)
    elif job.path.suffix == ".txt":
        for line in map(str.strip, job.path.read_text().splitlines()):
            if line and not line.startswith("#"):
                yield from _expand(line, lists_root, lists_root)
    else:
        yield job


def find(programs: list[str], root: Path, only: str) -> list[Job]:
    """In the order given, without repeats."""
    found = {job.name: job for text in programs for job in _expand(text, Path(), root)}
    return [job for name, job in found.items() if re.search(only, name)]
