"""A fixed slice of the random programs. campaign.py runs many more, and shrinks those that fail."""

import pytest
from choices import Choices, shrink
from statements import generate
from trial import run_case

from tilecc import reference

PER_TEST = 25


@pytest.mark.parametrize("first", range(0, 200, PER_TEST))
def test_compiled_kernels_agree_with_the_evaluator(first):
    for seed in range(first, first + PER_TEST):
        verdict = run_case(generate(Choices.seeded(seed)), seed % 3)
        assert not verdict.kind, f"{verdict.message}\nTo shrink it: tests/random/campaign.py --first {seed} --count 1"


def test_a_printed_function_parses_back_to_itself():
    for seed in range(200):
        text = reference.parse(generate(Choices.seeded(seed)).text).script()
        assert reference.parse(text).script() == text


def test_shrinking_keeps_only_what_fails():
    def fails(case):
        return "T.cumsum" in case.text

    choices = next(
        c for c in map(Choices.seeded, range(500)) if fails(case := generate(c)) and case.text.count("\n") > 50
    )
    small = generate(shrink(choices, generate, fails))
    assert fails(small) and small.text.count("\n") < 16
