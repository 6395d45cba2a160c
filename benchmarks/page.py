"""Renders figures as docs/performance.md: a summary, then a table for each section."""

import statistics
import textwrap

from section import OURS

KEPT = "<!-- Everything from here on is kept when the page is generated again. -->"
INTRODUCTION = """\
# Performance

`make bench` measures everything here and writes this page. Cards and their clocks vary, so compare only the figures in
one row, which come from one run on one machine. Each section names that machine and the code that was measured.
"""
METHOD = """\
## Method

This is how the kernels of `examples/` are timed.

- Inputs are random normal values. Each candidate first runs on outputs filled with NaN, and its result must be within
  1% of PyTorch's in norm (2% for fp8; a copy and a transpose must be exact). One that fails is listed, and is
  not timed.
- A candidate is one choice of tile sizes and options. Where a compiler has several, each is timed once and the fastest
  is kept. The tables name tilecc's choice, and `performance.json` names every compiler's.
- The contenders then take turns for five rounds (three for the other shapes and the memory-bound kernels). A turn is a
  0.1 s pause, as a hot card lowers its clock, and about 16 ms of launches. Each launch follows a 256 MB write that
  empties the L2 cache, and is timed with CUDA events. The figure is the median of the turns' medians.

`make bench PYTHON=python` needs a Python with PyTorch, and runs whatever the machine allows. It leaves out Triton and
TileLang where they are missing, and says so. It takes these in `BENCH_FLAGS`:

| Flags | Effect |
|---|---|
| `--only gemm,fp8` | measures those sections; the others keep their figures |
| `--checkouts FOLDER` | adds the duel, from your checkouts `tilelang`, `TileKernels` and `TileOPs` |
| `--programs REGEX` | runs only those programs of the duel |
| `--out PAGE` | writes another page, with its figures beside it as JSON |
| `render FIGURES.json` | measures nothing, and takes that file's sections into the page |

The lists of other projects' programs name the commits that they suit. Running them all takes about 9 minutes on 16
cores, and leaves each kernel's `.tile` text, its report and TileLang's CUDA in `build-duel/`.
"""


def ratio(section, row, peer):
    """None if either side has no figure. With no peer, it is our own figure."""
    ours, theirs = row["figures"].get(OURS), row["figures"].get(peer)
    if ours is None or peer is None:
        return ours
    if not theirs:
        return None
    return ours / theirs if section.is_cost or row["unit"].endswith("/s") else theirs / ours


def number(value):
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def times(value):
    return f"{value:.3f}" if value < 2 else f"{value:.1f}"


def headline_figure(section, headline, rows):
    values = [ratio(section, row, headline.peer) for row in rows]
    known = [value for value in values if value is not None]
    if not known:
        return "not measured"
    value = statistics.geometric_mean(known) if headline.mean else max(known) if section.is_cost else min(known)
    figure = f"{times(value)} x {headline.peer}" if headline.peer else f"{number(value)} {rows[0]['unit']}"
    return figure if len(known) == len(values) else f"{figure} ({len(known)} of {len(values)} rows)"


def table(headings, lines):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, ["---"] * len(headings), *lines])


def summary_lines(section, record):
    for headline in section.headlines:
        rows = [row for row in record.get("rows", []) if headline.rows in row["work"] and section.is_counted(row)]
        scope = ["geometric mean" if headline.mean else "worst row"] if len(rows) > 1 or headline.mean else []
        work = ": ".join([section.title, *([headline.rows] if headline.rows else scope)])
        figure = headline_figure(section, headline, rows)
        yield [work, *(("", figure) if section.is_cost else (figure, ""))]


def figures_table(section, rows):
    if section.tables:
        return section.tables(rows)
    names = list(dict.fromkeys([OURS, *(name for row in rows for name in row["figures"])]))
    peers, unit = names[1:], rows[0]["unit"]
    word = "Share of" if section.is_cost else "Speed against"
    headings = ["", f"{OURS}, {unit}", *peers, *(f"{word} {peer}" for peer in peers), "Our choice"]

    def cells(row):
        figures = [row["figures"].get(name) for name in names]
        ratios = [ratio(section, row, peer) for peer in peers]
        return [
            row["work"],
            *("" if figure is None else number(figure) for figure in figures),
            *("" if value is None else times(value) for value in ratios),
            row.get("chosen", {}).get(OURS, ""),
        ]

    def mean(peer):
        values = [ratio(section, row, peer) for row in rows]
        return "" if None in values else times(statistics.geometric_mean(values))

    lines = [cells(row) for row in rows]
    if any(headline.mean for headline in section.headlines):
        lines.append(["geometric mean", *[""] * len(names), *map(mean, peers), ""])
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
    flags = f"--only {section.name} {section.flags}".strip()
    command = f'`make bench BENCH_FLAGS="{flags}"`'
    parts += [figures_table(section, record["rows"]), notes(record["rows"])]
    machine = paragraph(f"Measured on {record['machine']}; {versions}.")
    return "\n\n".join([*filter(None, parts), f"{machine}\n{command}"])


def kept_part(page):
    return page[page.index(KEPT) :] if KEPT in page else f"{KEPT}\n"


def summary(sections, figures):
    lines = [line for section in sections for line in summary_lines(section, figures.get(section.name, {}))]
    return table(["Work", "Speed", "Cost"], lines)


def render(sections, figures, old_page=""):
    """`figures` has a record by section name: {"machine", "versions", "rows"}, or {"skipped"}."""
    parts = [INTRODUCTION, summary(sections, figures)]
    parts += [section_text(section, figures.get(section.name, {})) for section in sections]
    return "\n\n".join(part.strip() for part in [*parts, METHOD, kept_part(old_page)]) + "\n"
