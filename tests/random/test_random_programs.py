"""A fixed slice of the random programs. campaign.py runs many more, and shrinks those that fail."""

import math
import pathlib
import re

import bits
import pytest
from choices import Choices, shrink
from kernels import generate
from program import Case
from trial import evaluated, first_difference, run_case

import tilecc
from tilecc import reference

FOUND = pathlib.Path(__file__).parent / "found"
PER_TEST = 10


@pytest.mark.assembler_notes
@pytest.mark.parametrize("first", range(0, 100, PER_TEST))
def test_compiled_kernels_agree_with_the_evaluator(first):
    for seed in range(first, first + PER_TEST):
        verdict = run_case(generate(Choices.seeded(seed)), seed % 3)
        assert not verdict.kind, f"{verdict.message}\nTo shrink it: tests/random/campaign.py --first {seed} --count 1"


def overlapping(seed):
    """The program under the option `pdl`, with every other tensor that it only reads marked as constant."""
    case = generate(Choices.seeded(seed), ("sm_90a", "sm_100a"))
    parameters = tilecc.compile(reference.parse(case.text, "random.tile"), target=case.target).params
    constants = [parameter.name for parameter in parameters if not parameter.is_written][seed % 2 :: 2]
    text = case.text.replace(
        "    with T.Kernel", f"    T.annotate_constant({', '.join(constants)})\n    with T.Kernel", 1
    )
    return Case(text, case.target, case.tensors, (*case.options, "pdl"))


def test_overlapped_kernels_wait_before_they_touch_what_is_not_constant():
    for seed in range(12):
        verdict = run_case(overlapping(seed), seed % 3)
        assert not verdict.kind, f"seed {seed}: {verdict.message}"


@pytest.mark.parametrize("path", sorted(FOUND.glob("*.tile")), ids=lambda path: path.stem)
def test_programs_that_once_failed(path):
    for seed in range(2):
        verdict = run_case(Case.from_file(path.read_text()), seed)
        assert not verdict.kind, verdict.message


def elements_in(case):
    return sum(math.prod(tensor.shape) for tensor in case.tensors)


def test_a_printed_function_parses_back_to_itself():
    """Only the order of an integer sum's terms may differ, so the lines are compared by their names."""
    for case in sorted((generate(Choices.seeded(seed)) for seed in range(60)), key=elements_in)[:50]:
        functions = [first := reference.parse(case.text), reference.parse(first.script())]
        names = [[sorted(re.findall(r"[A-Za-z]\w*", line)) for line in f.script().splitlines()] for f in functions]
        assert names[0] == names[1]
        assert not any(map(first_difference, case.tensors, *(evaluated(function, case) for function in functions)))


def test_shrinking_keeps_only_what_fails():
    def fails(case):
        return "T.cumsum" in case.text

    choices = next(
        c for c in map(Choices.seeded, range(500)) if fails(case := generate(c)) and case.text.count("\n") > 50
    )
    small = generate(shrink(choices, generate, fails))
    assert fails(small) and small.text.count("\n") < 16


@pytest.mark.assembler_notes
def test_programs_on_real_numbers_repeat_to_the_bit():
    cases = sorted((bits.generate(Choices.seeded(seed)) for seed in range(30)), key=elements_in)[:12]
    assert [verdict.message for verdict in map(bits.compare, cases) if verdict.kind] == []
