"""The benchmarks' own logic: that they refuse wrong results, mark misses, and outlive a case that fails."""

import json
import os
import pathlib
import subprocess
import sys

import pytest

pytest.importorskip("torch")
BENCHMARKS = pathlib.Path(__file__).parents[2] / "benchmarks"


def python(code, *arguments):
    """In a process of its own, as the benchmarks' modules have plain names and bring in tilecc.compat."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(BENCHMARKS), os.environ["PYTHONPATH"]])}
    done = subprocess.run([sys.executable, *code, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_page_marks_misses_and_keeps_what_was_written_by_hand(tmp_path):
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
    assert "| bf16 GEMM: geometric mean | ≥ 1.02 x cuBLAS | 1.200 | met |" in text
    assert "| bf16 GEMM: worst row | ≥ 0.95 x cuBLAS | 0.900 | **missed** |" in text
    assert "| one | 900 | 1000 | 0.900 | ≥ 0.95 x cuBLAS, **missed** |" in text
    assert "| 1.400 (1 of 2 rows) | **incomplete** |" in text
    assert "| ≤ 0.7 x torch.add | 0.800 | **missed** |" in text
    assert "| ≥ 1 x cuBLASLt |  | not measured |" in text
    assert text.endswith("My words.\n") and not text.startswith("old")


CASES = """
import json, os, pathlib, time, workers
from entrants import Library
from section import Settings
from sections import products

def qualify():
    contest = products.product(Settings(pathlib.Path("absent"), None), (64, 128, 128), products.SMALL)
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
