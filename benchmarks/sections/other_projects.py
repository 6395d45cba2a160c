"""The duel: other projects' kernels, from the same source on tilecc and on TileLang."""

import dataclasses
import importlib.metadata
import importlib.util
import json
import math
import os
import pathlib
import re
import statistics
import subprocess
import zlib
from collections.abc import Iterator
from typing import Any

from fresh import PYTHON
from page import number, paragraph, table, times
from programs import HERE, ROOT
from scatter import Point, scatter
from section import OURS, Headline, Section, Settings, Skipped

Row = dict[str, Any]

PEER = "TileLang"
PROJECTS = {"tilelang": "TileLang's examples", "TileKernels": "TileKernels", "TileOPs": "TileOPs"}
SHORTEST = 12  # microseconds
SLOWEST_SHOWN = 12
SHORTEST_PREDICTED = 20  # microseconds
EVENTS_BEYOND_A_LAUNCH = 2  # microseconds
TOLERANCE = 0.25
PLOT = "predicted_times.svg"


def difference(theirs: Row, ours: Row) -> float | None:
    """The greatest relative distance between samples of the outputs, or None if the inputs were not the same."""
    if theirs["inputs"] != ours["inputs"] or list(map(len, theirs["outputs"])) != list(map(len, ours["outputs"])):
        return None
    pairs = zip(theirs["outputs"], ours["outputs"], strict=True)
    return max((math.dist(a, b) / (math.hypot(*a) or 1) for a, b in pairs), default=None)


def rows_of(result: Row) -> Iterator[Row]:
    """Kernels pair up by their order and their tensors' shapes."""
    program, left = result["program"], list(result[OURS]["kernels"])
    for theirs in result[PEER]["kernels"]:
        if ours := next((kernel for kernel in left if kernel["shapes"] == theirs["shapes"]), None):
            left.remove(ours)
            yield {
                "work": ours["name"],
                "program": program,
                "unit": "µs",
                "figures": {OURS: ours["microseconds"], PEER: theirs["microseconds"]},
                "difference": difference(theirs, ours),
                **ours.get("forecast", {}),
            }
    if result[OURS]["error"] and not result[PEER]["error"]:
        note = f"only TileLang runs it: {result[OURS]['error']}"
        yield {"work": file_of(program), "program": program, "unit": "µs", "figures": {}, "notes": [note]}


@dataclasses.dataclass
class Duel:
    checkouts: pathlib.Path
    programs: list[str]
    work: str = "the duel"
    unit: str = "µs"
    seconds_allowed: float = 4 * 3600

    def measure(self) -> list[Row]:
        command = [PYTHON, "-m", "duel.referee", self.checkouts, ROOT / "build-duel"]
        path = {"PYTHONPATH": f"{HERE}:{os.environ.get('PYTHONPATH', '')}"}
        lines = subprocess.check_output(command, input="\n".join(self.programs), text=True, env=os.environ | path)
        versions = {"versions": {PEER: importlib.metadata.version("tilelang")}}
        return [row | versions for line in lines.splitlines() for row in rows_of(json.loads(line))]


def cases(settings: Settings) -> list[Duel]:
    if not settings.checkouts:
        raise Skipped("it takes `--checkouts FOLDER`")
    if not importlib.util.find_spec("tilelang"):
        raise Skipped("TileLang is not installed")
    lines = [line for path in sorted((HERE / "duel/programs").iterdir()) for line in path.read_text().splitlines()]
    present = [project for project in PROJECTS if (settings.checkouts / project).is_dir()]
    programs = [line for line in lines if line.partition("/")[0] in present and settings.programs.search(line)]
    if not programs:
        raise Skipped(f"{settings.checkouts} has none of the programs; it should hold {', '.join(PROJECTS)}")
    return [Duel(settings.checkouts, programs)]


# ---- The page ----


def file_of(program: str) -> str:
    return re.match(r"\S*?\.py", program)[0]


def speed(row: Row) -> float:
    return row["figures"][PEER] / row["figures"][OURS]


def is_counted(row: Row) -> bool:
    return max(row["figures"].values(), default=0) >= SHORTEST


def summary(name: str, rows: list[Row]) -> list[str]:
    speeds = [speed(row) for row in rows]
    figures = map(times, (statistics.geometric_mean(speeds), min(speeds), max(speeds)))
    return [name, str(len(speeds)), *figures, str(sum(each < 0.9 for each in speeds))]


def predictions(rows: list[Row]) -> list[tuple[Row, Point]]:
    def point(row: Row) -> Point:
        project = PROJECTS[row["program"].partition("/")[0]]
        return Point(project, row["work"], row["figures"][OURS], row["predicted_us"] + EVENTS_BEYOND_A_LAUNCH)

    rows = [row for row in rows if not row.get("depends_on_data", True)]
    return [(row, point(row)) for row in rows if row["figures"][OURS] >= SHORTEST_PREDICTED]


def is_held_out(row: Row) -> bool:
    """Whoever improves the model must not look at these programs' kernels."""
    return zlib.crc32(file_of(row["program"]).encode()) % 3 == 0


def count_close(points: list[Point]) -> str:
    close = sum(abs(point.predicted / point.measured - 1) <= TOLERANCE for point in points)
    return f"{close} of {len(points)} ({close / len(points):.0%})" if points else "none"


def prediction_text(rows: list[Row]) -> list[str]:
    if not (found := predictions(rows)):
        return []
    held_out = [point for row, point in found if is_held_out(row)]
    text = f"""The plot has the kernels that take {SHORTEST_PREDICTED} µs or more and have no loop whose length depends
        on data. The [predicted time](report.md#the-predicted-time) is within {TOLERANCE:.0%} of the measured one for
        {count_close([point for _, point in found])}. A third of the programs, chosen by a checksum of their names, are
        held out from work on the model; among their kernels it is {count_close(held_out)}. The model assumes a cold L2
        cache, as here, and is given the card's memory bandwidth. Of the 4 µs that CUDA events measure around an empty
        kernel it counts only the launch's 2, so {EVENTS_BEYOND_A_LAUNCH} µs is added to each prediction."""
    return [paragraph(text), f"![Predicted against measured time, with a band of {TOLERANCE:.0%} either way]({PLOT})"]


def pictures(rows: list[Row]) -> dict[str, str]:
    points = [point for _, point in predictions(rows)]
    return {PLOT: scatter(points, TOLERANCE)} if points else {}


def tables(rows: list[Row]) -> str:
    rows = sorted(filter(is_counted, rows), key=speed)
    groups = {name: [row for row in rows if row["program"].startswith(key)] for key, name in PROJECTS.items()}
    totals = [summary(name, group) for name, group in (groups | {"all": rows}).items() if group]
    slowest = [
        [f"`{row['work']}`", f"`{file_of(row['program'])}`", *map(number, row["figures"].values()), times(speed(row))]
        for row in rows[:SLOWEST_SHOWN]
    ]
    return "\n\n".join(
        [
            table(["", "Kernels", "Speed against TileLang: geometric mean", "Worst", "Best", "Under 0.9"], totals),
            table(["The slowest", "Program", "tilecc, µs", PEER, "Speed against TileLang"], slowest),
            *prediction_text(rows),
        ]
    )


SECTION = Section(
    "duel",
    "Other projects' kernels",
    f"""In this duel, the programs listed in `benchmarks/duel/programs` run unedited on TileLang and,
    through `tilecc.compat`, on
    tilecc. They are TileLang's examples, DeepSeek's TileKernels, and TileOPs. A tuner takes its middle candidate, so
    both compilers get the same source. Each kernel's first launch is replayed with a cold L2 cache while all other
    programs are paused, and its time is the lesser of two medians of up to nine launches. CUDA events add about 4 µs,
    so the tables leave out kernels that take under {SHORTEST} µs on both compilers. `performance.json` has every
    kernel, with the distance between the two compilers' outputs.""",
    cases,
    [Headline(PEER, mean=True), Headline(PEER)],
    flags="--checkouts FOLDER",
    is_counted=is_counted,
    tables=tables,
    pictures=pictures,
)
