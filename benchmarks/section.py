"""What a section of the page is made of: the cases that it measures, and the targets that it is held to."""

import dataclasses
import pathlib
from collections.abc import Callable

OURS = "tilecc"


@dataclasses.dataclass
class Settings:
    prepared: pathlib.Path  # TileLang's compiled kernels
    ladder: pathlib.Path | None  # TileLang's examples


@dataclasses.dataclass
class Target:
    """A bound on the ratio to `peer`, or with no peer on our own figure.

    It applies to the rows whose names contain `rows`: to each of them, or to their geometric mean.
    """

    peer: str | None
    bound: float
    mean: bool = False
    rows: str = ""


@dataclasses.dataclass
class Section:
    """`cases(settings)` lists objects with a name in `work`, and a `measure()` that returns a row.

    A row is {"work", "unit", "figures": {contender: number}}, and may have "chosen": {contender: text}, "notes" and
    "versions". Ratios say how many times as fast tilecc is, or if `is_cost`, what share of the peer's time it takes.
    """

    name: str
    title: str
    method: str
    cases: Callable
    targets: list[Target]
    needs_gpu: bool = True
    is_cost: bool = False


@dataclasses.dataclass
class Measurement:
    """A case that is just a function, which returns each contender's figure."""

    work: str
    unit: str
    figures: Callable
    seconds_allowed: float = 60

    def measure(self):
        return {"work": self.work, "unit": self.unit, "figures": self.figures()}


class Skipped(Exception):
    """Something that this machine lacks."""
