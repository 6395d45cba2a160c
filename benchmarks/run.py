"""Measures tilecc against its peers, and writes the figures as a page and as JSON. `make bench` runs it."""

import argparse
import json
import pathlib
import re
import sys
import time

import machine
import page
import workers
from contest import Contest
from programs import ROOT
from section import Settings, Skipped
from sections import SECTIONS

PAGE = ROOT / "docs/performance.md"


def chosen_sections(text):
    known = {section.name: section for section in SECTIONS}
    if unknown := [name for name in text.split(",") if name not in known]:
        raise argparse.ArgumentTypeError(f"there is no section '{unknown[0]}'; they are {', '.join(known)}")
    return [known[name] for name in dict.fromkeys(text.split(","))]


def existing(text):
    if not (path := pathlib.Path(text).resolve()).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return path


def pattern(text):
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text} is no regular expression: {error}") from None


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add, names = parser.add_argument, ", ".join(section.name for section in SECTIONS)
    add("action", nargs="?", default="measure", choices=["measure", "render"])
    add("files", nargs="*", type=existing, metavar="FIGURES.json", help="for render: figures from other runs")
    add("--only", type=chosen_sections, default=SECTIONS, metavar="SECTION,...", help=names)
    add("--out", type=pathlib.Path, default=PAGE, metavar="PAGE", help="the figures go beside it, as .json")
    add("--checkouts", type=existing, metavar="FOLDER", help="holds the projects whose programs the duel runs")
    add("--programs", type=pattern, default="", metavar="REGEX", help="which of those programs")
    return parser.parse_args()


class Report:
    """The page and its figures on disk. A section that could not be measured keeps the figures that it had."""

    def __init__(self, path):
        self.path, self.figures_path = path, path.with_suffix(".json")
        self.figures = json.loads(self.figures_path.read_text()) if self.figures_path.exists() else {}

    def add(self, name, record):
        if "rows" in record or "rows" not in self.figures.get(name, {}):
            self.figures[name] = record

    def save(self):
        old = next((path.read_text() for path in (self.path, PAGE) if path.exists()), "")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.figures_path.write_text(json.dumps(self.figures, indent=1, ensure_ascii=False) + "\n")
        self.path.write_text(page.render(SECTIONS, self.figures, old))
        for section in SECTIONS:
            for name, picture in section.pictures(self.figures.get(section.name, {}).get("rows", [])).items():
                self.path.with_name(name).write_text(picture)


def list_cases(sections, settings, lacking_gpu=None):
    """{name: cases} for the sections that can run, and {name: why not} for the rest."""
    cases, skipped = {}, {}
    for section in sections:
        try:
            if section.needs_gpu and lacking_gpu:
                raise Skipped(lacking_gpu)
            cases[section.name] = section.cases(settings)
        except Skipped as reason:
            print(f"Skipping {section.name}: {reason}")
            skipped[section.name] = str(reason)
    return cases, skipped


def contests_among(cases):
    return [case for each in cases.values() for case in each if isinstance(case, Contest)]


def make_record(where, cases, outcomes):
    record = {**where, "rows": []}
    for case, (rows, error) in zip(cases, outcomes, strict=False):
        rows = rows or {"work": case.work, "unit": case.unit, "figures": {}, "notes": [f"failed: {error}"]}
        for row in rows if isinstance(rows, list) else [rows]:
            row["figures"] = {name: float(f"{figure:.5g}") for name, figure in row["figures"].items()}
            record["versions"] = record["versions"] | row.pop("versions", {})
            record["rows"].append(row)
    return record


def measure(sections, settings, report):
    """Whether tilecc has a figure in every row."""
    start, host = time.monotonic(), machine.host()
    ((card, lacking_gpu),) = workers.outcomes([(machine.card, 60)])
    cases, skipped = list_cases(sections, settings, lacking_gpu)
    for name, reason in skipped.items():
        report.add(name, {"skipped": reason})
    if contests := contests_among(cases):
        workers.compile_ahead(contests)
    print(f"Ready after {time.monotonic() - start:.0f} s")
    outcomes = workers.outcomes((case.measure, case.seconds_allowed) for each in cases.values() for case in each)
    is_whole = True
    for section in (section for section in sections if section.name in cases):
        record = make_record(card if section.needs_gpu else host, cases[section.name], outcomes)
        is_whole &= all("tilecc" in row["figures"] for row in record["rows"])
        report.add(section.name, record)
        report.save()
        print(f"\n{section.title}, at {time.monotonic() - start:.0f} s")
        print(page.figures_table(section, record["rows"]), page.notes(record["rows"]), sep="\n")
    outcomes.close()
    return is_whole


def main():
    sys.stdout.reconfigure(line_buffering=True)
    arguments = parse_arguments()
    settings = Settings(arguments.checkouts, arguments.programs)
    report = Report(arguments.out)
    for path in arguments.files:
        for name, record in json.loads(path.read_text()).items():
            if name in (section.name for section in arguments.only):
                report.add(name, record)
    is_whole = arguments.action == "render" or measure(arguments.only, settings, report)
    report.save()
    print(f"\n{page.summary(arguments.only, report.figures)}\n\nWrote {report.path}")
    return 0 if is_whole else 1


if __name__ == "__main__":
    sys.exit(main())
