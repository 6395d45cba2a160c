"""A fixed slice of the programs that also run as plain Python. run.py runs many more, and shrinks those that fail."""

import pathlib

import judge
import pytest
from choices import Choices
from whole_kernels import Case, generate

FOUND = pathlib.Path(__file__).parent / "found"
PER_TEST = 10


@pytest.fixture(autouse=True)
def without_ptxas(monkeypatch):
    """Assembling them would take ten times as long as all the rest. `run.py --assemble` does."""
    monkeypatch.delenv("TILECC_KEEP_PTX", raising=False)


@pytest.mark.parametrize("first", range(0, 100, PER_TEST))
def test_both_front_ends_agree_with_plain_python(first):
    for seed in range(first, first + PER_TEST):
        verdict = judge.run_case(generate(Choices.seeded(seed)), seed % 3)
        assert not verdict.kind, f"{verdict.message}\nTo shrink it: tests/oracle/run.py --first {seed} --count 1"


@pytest.mark.parametrize("path", sorted(FOUND.glob("*.tile")), ids=lambda path: path.stem)
def test_programs_that_plain_python_once_disagreed_with(path):
    verdict = judge.run_case(Case.from_file(path.read_text()))
    assert not verdict.kind, verdict.message


@pytest.mark.parametrize("front_end", judge.FRONT_ENDS)
def test_a_front_end_that_misreads_is_caught(front_end, monkeypatch):
    right = judge.FRONT_ENDS[front_end]
    monkeypatch.setitem(
        judge.FRONT_ENDS, front_end, lambda text: right(text.replace("T.copy(S, Tiles[0", "T.copy(S, Tiles[1"))
    )
    verdict = judge.run_case(generate(Choices.seeded(0)))
    assert verdict.kind == "wrong result" and front_end in verdict.message
