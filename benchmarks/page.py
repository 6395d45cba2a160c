"""Renders figures as docs/performance.md: the targets and whether each is met, then a table for each section."""

import statistics
import textwrap

from section import OURS

KEPT = "<!-- Everything from here on is kept when the page is generated again. -->"
INTRODUCTION = """\
# Performance

`make bench` measures everything here and writes this page. Cards and their clocks vary, so compare only the figures in
one row, which come from one run on one machine.
"""
METHOD = """\
## Method

- Inputs are random normal values. Each candidate first runs on outputs filled with NaN, and its result must be within
  1% of PyTorch's in norm (2% for fp8; a copy, a transpose and top-k must be exact). One that fails is listed, and is
  not timed.
- Where a compiler has several candidates, each is timed once and the fastest goes on. The tables name ours, and
  `performance.json` names every compiler's.
- The contenders then take turns for five rounds (three for the other shapes, the memory-bound kernels and TileLang's
  examples). A turn is a 0.1 s pause, as a hot card lowers its clock, and about 16 ms of launches. Each launch follows a
  256 MB write that empties the L2 cache, and is timed with CUDA events. The figure is the median of the turns' medians.
- TileLang's kernels are compiled ahead for sm_90a, with its own `nvcc` options, and launched through the driver with
  the grid, shared memory and tensor maps that its host code asks for.

`make bench PYTHON=python` needs a Python with PyTorch, and runs whatever the machine allows. It leaves out Triton and
TileLang where they are missing, and says so. It takes these in `BENCH_FLAGS`:

| Flags | Effect |
|---|---|
| `--only gemm,fp8` | measures those sections; the others keep their figures |
| `--ladder tilelang/examples` | adds TileLang's examples, from a checkout of it |
| `--out PAGE` | writes another page, with its figures beside it as JSON |
| `--prepared FOLDER` | keeps TileLang's compiled kernels there, or takes them from there if TileLang is missing |
| `prepare` | only fills that folder, which needs TileLang and `nvcc` but no GPU |
| `render FIGURES.json` | measures nothing, and takes that file's sections into the page |
"""


def ratio(section, row, peer):
    """None if either side has no figure. With no peer, it is our own figure."""
    ours, theirs = row["figures"].get(OURS), row["figures"].get(peer)
    if ours is None or peer is None:
        return ours
    if not theirs:
        return None
    return ours / theirs if section.is_cost or row["unit"].endswith("/s") else theirs / ours


def is_met(section, target, value):
    return value <= target.bound if section.is_cost else value >= target.bound


def number(value):
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def times(value):
    return f"{value:.3f}" if value < 2 else f"{value:.1f}"


def bound(section, target, unit):
    limit = f"{target.bound:g} x {target.peer}" if target.peer else f"{target.bound:g} {unit}"
    return f"{'≤' if section.is_cost else '≥'} {limit}"


def judge(section, target, rows):
    """The figure and the verdict. A target is not met while one of its rows lacks a figure."""
    values = [ratio(section, row, target.peer) for row in rows]
    known = [value for value in values if value is not None]
    if not known:
        return "", "not measured"
    value = statistics.geometric_mean(known) if target.mean else max(known) if section.is_cost else min(known)
    figure = times(value) if target.peer else number(value)
    if len(known) < len(values):
        figure += f" ({len(known)} of {len(values)} rows)"
    if not is_met(section, target, value):
        return figure, "**missed**"
    return figure, "met" if len(known) == len(values) else "**incomplete**"


def table(headings, lines):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, ["---"] * len(headings), *lines])


def verdicts(section, record):
    """A line of the summary for each of the section's targets."""
    for target in section.targets:
        rows = [row for row in record.get("rows", []) if target.rows in row["work"]]
        scope = ["geometric mean" if target.mean else "worst row"] if len(rows) > 1 or target.mean else []
        work = ": ".join([section.title, *([target.rows] if target.rows else scope)])
        yield [work, bound(section, target, rows[0]["unit"] if rows else ""), *judge(section, target, rows)]


def row_targets(section, row):
    for target in section.targets:
        if not target.mean and target.rows in row["work"]:
            verdict = judge(section, target, [row])[1]
            yield bound(section, target, row["unit"]) + ("" if verdict == "met" else f", {verdict}")


def figures_table(section, rows):
    names = list(dict.fromkeys([OURS, *(name for row in rows for name in row["figures"])]))
    peers, unit = names[1:], rows[0]["unit"]
    word = "Share of" if section.is_cost else "Speed against"
    headings = ["", f"{OURS}, {unit}", *peers, *(f"{word} {peer}" for peer in peers), "Target", "Our choice"]

    def cells(row):
        figures = [row["figures"].get(name) for name in names]
        ratios = [ratio(section, row, peer) for peer in peers]
        return [
            row["work"],
            *("" if figure is None else number(figure) for figure in figures),
            *("" if value is None else times(value) for value in ratios),
            "; ".join(row_targets(section, row)),
            row.get("chosen", {}).get(OURS, ""),
        ]

    def mean(peer):
        values = [ratio(section, row, peer) for row in rows]
        return "" if None in values else times(statistics.geometric_mean(values))

    lines = [cells(row) for row in rows]
    if means := [target for target in section.targets if target.mean]:
        judged = (f"{bound(section, target, unit)}, {judge(section, target, rows)[1]}" for target in means)
        lines.append(["geometric mean", *[""] * len(names), *map(mean, peers), "; ".join(judged), ""])
    used = [column for column in range(len(headings)) if column < 2 or any(line[column] for line in lines)]
    return table([headings[column] for column in used], [[line[column] for column in used] for line in lines])


def notes(rows):
    """Each once, with the rows that it is about unless that is all of them."""
    about = {}
    for row in rows:
        for note in row.get("notes", []):
            about.setdefault(note, []).append(row["work"])
    return "\n".join(
        f"- {note}" if len(works) == len(rows) else f"- {'; '.join(works)}: {note}" for note, works in about.items()
    )


def paragraph(text):
    return textwrap.fill(" ".join(text.split()), 120, break_long_words=False, break_on_hyphens=False)


def section_text(section, record):
    parts = [f"## {section.title}", paragraph(section.method)]
    if "rows" not in record:
        return "\n\n".join([*parts, f"Not measured: {record.get('skipped', 'it has not been run')}."])
    versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items() if version)
    command = f'`make bench BENCH_FLAGS="--only {section.name}{" --ladder FOLDER" * (section.name == "ladder")}"`'
    parts += [figures_table(section, record["rows"]), notes(record["rows"])]
    machine = paragraph(f"Measured on {record['machine']}; {versions}.")
    return "\n\n".join([*filter(None, parts), f"{machine}\n{command}"])


def kept_part(page):
    return page[page.index(KEPT) :] if KEPT in page else f"{KEPT}\n"


def summary(sections, figures):
    lines = [line for section in sections for line in verdicts(section, figures.get(section.name, {}))]
    return table(["Work", "Target", "Figure", "Verdict"], lines)


def render(sections, figures, old_page=""):
    """`figures` has a record by section name: {"machine", "versions", "rows"}, or {"skipped"}."""
    parts = [INTRODUCTION, summary(sections, figures)]
    parts += [section_text(section, figures.get(section.name, {})) for section in sections]
    return "\n\n".join(part.strip() for part in [*parts, METHOD, kept_part(old_page)]) + "\n"
