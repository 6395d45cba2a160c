"""The benchmarks' own logic: that they refuse wrong results, sum figures up, and outlive a case that fails."""

import json
import os
import pathlib
import subprocess
import sys
import xml.etree.ElementTree

import pytest

pytest.importorskip("torch")
BENCHMARKS = pathlib.Path(__file__).parents[2] / "benchmarks"


def python(code, *arguments):
    """In a process of its own, as the benchmarks' modules have plain names."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(BENCHMARKS), os.environ["PYTHONPATH"]])}
    done = subprocess.run([sys.executable, *code, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_page_sums_figures_up_and_keeps_what_was_written_by_hand(tmp_path):
    def row(work, **figures):
        return {"work": work, "unit": "TFLOP/s", "figures": figures}

    where = {"machine": "a card", "versions": {}}
    figures = {
        "gemm": {**where, "rows": [row("one", tilecc=900, cuBLAS=1000), row("two", tilecc=1600, cuBLAS=1000)]},
        "attention": {**where, "rows": [row("one", tilecc=700, cuDNN=500), row("two", cuDNN=500)]},
        "launch": {**where, "rows": [{"work": "add", "unit": "µs", "figures": {"tilecc": 4, "torch.add": 5}}]},
    }
    (tmp_path / "run.json").write_text(json.dumps(figures))
    page = tmp_path / "page.md"
    page.write_text("old\n<!-- Everything from here on is kept when the page is generated again. -->\nMy words.\n")
    python([BENCHMARKS / "run.py"], "render", tmp_path / "run.json", "--out", page)
    text = page.read_text()
    assert "| bf16 GEMM: geometric mean | 1.200 x cuBLAS |  |" in text
    assert "| bf16 GEMM: worst row | 0.900 x cuBLAS |  |" in text
    assert "| one | 900 | 1000 | 0.900 |" in text
    assert "| 1.400 x cuDNN (1 of 2 rows) |" in text
    assert "|  | 0.800 x torch.add |" in text
    assert "| fp8 GEMM | not measured |" in text
    assert text.endswith("My words.\n") and not text.startswith("old")


CASES = """
import json, os, sys, time, workers
sys.modules["tilelang"] = None
from entrants import Library
from sections import products

def qualify():
    contest = products.product((64, 128, 128), products.SMALL)
    contest.contenders["tilecc"] = contest.contenders["tilecc"][:1]
    contest.contenders["idle"] = [Library(lambda a, b, c: None)]
    contest.contenders["wrong"] = [Library(lambda a, b, c: a @ b)]
    tensors, notes = contest.make_tensors("cpu"), []
    wanted = contest.reference(*tensors)
    names = ["tilecc", "idle", "cuBLAS", "wrong", "TileLang"]
    return [name for name in names if contest.qualify(name, tensors, wanted, notes)], notes

jobs = [(lambda: 1 / 0, 60), (lambda: time.sleep(60), 0.1), (lambda: os._exit(1), 60), (qualify, 120)]
print(json.dumps(list(workers.outcomes(jobs))))
"""


def test_only_right_results_qualify_and_a_failure_costs_one_case():
    *failures, ((passed, notes), error) = json.loads(python(["-c", CASES]))
    reasons = ["ZeroDivisionError: division by zero", "it ran past 0.1 s", "its process died"]
    assert failures == [[None, reason] for reason in reasons]
    assert (passed, error) == (["tilecc", "cuBLAS"], None)
    assert notes[0] == "idle failed: AssertionError: wrong result, with a relative error of nan"
    assert notes[1].startswith("wrong failed: AssertionError: wrong result")
    assert notes[2].startswith("TileLang was skipped")


def test_the_workloads_are_right_in_the_simulator():
    """But for `varlen`, whose reference takes seconds to import. Its kernels are an example's, and tested as such."""
    code = "from sections.workloads import FAMILIES; print(sum(f.rehearse() for f in FAMILIES if f.work != 'varlen'))"
    assert python(["-c", code]) == "23\n"


def test_the_inference_kernels_are_right_in_the_simulator():
    code = "from sections.inference import FAMILIES; print(sum(f.rehearse() for f in FAMILIES))"
    assert python(["-c", code]) == "3\n"


DUEL = """
import json
from sections import other_projects

def kernel(name, size, microseconds, output=1.0):
    return {"name": name, "shapes": [[size]], "inputs": [7], "outputs": [[output]], "microseconds": microseconds}

result = {
    "program": "TileOPs/bench_a.py::test_a",
    "TileLang": {"error": None, "kernels": [kernel("x", 1, 30), kernel("x", 2, 40), kernel("x", 3, 5)]},
    "tilecc": {"error": "boom", "kernels": [kernel("b", 2, 80, 1.5), kernel("a", 1, 15), kernel("short", 3, 10)]},
}
result["tilecc"]["kernels"][0]["forecast"] = {"predicted_us": 64, "depends_on_data": False}
rows = list(other_projects.rows_of(result))
print(json.dumps([rows, other_projects.tables(rows), other_projects.pictures(rows)]))
"""


def test_a_duel_pairs_kernels_by_their_shapes_and_counts_only_long_ones():
    rows, text, pictures = json.loads(python(["-c", DUEL]))
    assert [(row["work"], row["difference"]) for row in rows[:3]] == [("a", 0), ("b", 0.5), ("short", 0)]
    assert rows[3]["notes"] == ["only TileLang runs it: boom"]
    assert "| TileOPs | 2 | 1.000 | 0.500 | 2.0 | 1 |" in text
    assert "| `b` | `TileOPs/bench_a.py` | 80.0 | 40.0 | 0.500 |" in text and "short" not in text
    assert "for 1 of 1 (100%)" in " ".join(text.split()) and "](predicted_times.svg)" in text
    (point,) = xml.etree.ElementTree.fromstring(pictures["predicted_times.svg"]).findall("{*}circle")
    assert point[0].text == "b: 80.0 µs measured, 66.0 predicted"
