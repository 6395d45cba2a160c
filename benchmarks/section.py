"""What a section of the page is made of: the cases that it measures, and the figures that sum it up."""

import dataclasses
import pathlib
import re
from collections.abc import Callable

OURS = "tilecc"


@dataclasses.dataclass
class Settings:
    checkouts: pathlib.Path | None = None  # of the duel's projects
    programs: re.Pattern = re.compile("")  # those of the duel to run


@dataclasses.dataclass
class Headline:
    """A line of the page's summary: the ratio to `peer`, or with no peer our own figure.

    It is taken over the rows whose names contain `rows`: the worst of them, or their geometric mean.
    """

    peer: str | None
    mean: bool = False
    rows: str = ""


@dataclasses.dataclass
class Section:
    """`cases(settings)` lists objects with a name in `work`, and a `measure()` that returns a row or several.

    A row is {"work", "unit", "figures": {contender: number}}, and may have "chosen": {contender: text}, "notes" and
    "versions". Ratios say how many times as fast tilecc is, or if `is_cost`, what share of the peer's time it takes.
    """

    name: str
    title: str
    method: str
    cases: Callable
    headlines: list[Headline]
    needs_gpu: bool = True
    is_cost: bool = False
    flags: str = ""  # that `make bench` needs for it
    is_counted: Callable = lambda row: True  # in its headlines
    tables: Callable | None = None  # makes text of its rows, if there are too many to list
    pictures: Callable = lambda rows: {}  # the SVG files that this text shows, by name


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
