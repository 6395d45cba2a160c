"""Decides which candidates give the right results: by the user's reference, or without one by majority.

Every element is compared. Two right kernels that add in different orders can still miss the tolerance in a few
elements, where a long sum happens to cancel. So results are *near* if at most 1% of their elements miss it, and each of
those only by what `rtol` allows an element of average size. A near candidate is used only if none matches outright.
"""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

from tilecc import profiler
from tilecc.kernel import Kernel
from tilecc.tuning import parcels
from tilecc.tuning.bench import Outputs, written_of
from tilecc.tuning.settings import ProfileArgs

_NEAR_SHARE = 0.01
_MOST_ANSWERS = 8


@dataclasses.dataclass
class _Answer:
    """One candidate's outputs, with the candidates that match them and those that are at least near."""

    outputs: list[Any]
    matching: list[int]
    near: list[int]


@dataclasses.dataclass
class _Ballot:
    """Among candidates whose parameters have the same shapes."""

    voters: list[int] = dataclasses.field(default_factory=list)
    answers: list[_Answer] = dataclasses.field(default_factory=list)
    difference: str = ""


def _average_size(values: Any) -> float:
    sizes = abs(profiler.widened(values, values)).reshape(-1)
    finite = sizes[sizes < float("inf")]
    return float(finite.mean()) if len(finite) else 0.0


class Judge:
    """Hears each candidate, and then gives its verdicts."""

    def __init__(self, settings: ProfileArgs) -> None:
        self.settings = settings
        self.references: dict[int, list[Any]] = {}  # by the identity of the inputs
        self.has_match = False
        self.near: dict[int, AssertionError] = {}
        self.ballots: dict[Any, _Ballot] = {}

    def hear(self, number: int, kernel: Kernel, inputs: list[Any], outputs: Outputs) -> None:
        """Raises if the candidate is known to be wrong already."""
        wanted = self._reference(kernel, inputs)
        got = outputs.returned or outputs.written
        if self.settings.ref_prog and self.settings.manual_check_prog:
            self.settings.manual_check_prog(got if wanted else outputs.returned, wanted)
        elif all(each is None for each in wanted):
            self._vote(self.ballots.setdefault(tuple(kernel.params), _Ballot()), number, [*outputs[0], *outputs[1]])
        elif miss := self._compare(got, wanted):
            self.near[number] = miss
        else:
            self.has_match = True

    def verdicts(self) -> dict[int, Exception]:
        """The candidates that are wrong after all. Raises RuntimeError if that cannot be told."""
        wrong: dict[int, Exception] = dict(self.near) if self.has_match else {}
        for ballot in self.ballots.values():
            right = self._majority(ballot)
            error = AssertionError(f"its results differ from those of {len(right)} other candidates")
            wrong.update({number: error for number in ballot.voters if number not in right})
        self.near, self.ballots = {}, {}
        return wrong

    def _reference(self, kernel: Kernel, inputs: list[Any]) -> list[Any]:
        """What it returns, or else what it writes in place as the kernel does. It works on copies of all the inputs."""
        if self.settings.ref_prog is None:
            return []
        if id(inputs) not in self.references:
            copies = [parcels.copy(value) for value in inputs]
            wanted = profiler.as_list(self.settings.ref_prog(*copies))
            if (
                not wanted
                and not kernel.out_idx
                and not self._are_equal(*(written_of(kernel, each) for each in (copies, inputs)))
            ):
                wanted = written_of(kernel, copies)
            self.references[id(inputs)] = wanted
        return self.references[id(inputs)]

    def _are_equal(self, first: list[Any], second: list[Any]) -> bool:
        with contextlib.suppress(AssertionError):
            for one, other in zip(first, second, strict=True):
                profiler.assert_close(one, other, rtol=0, atol=0)
            return True
        return False

    def _compare(self, outputs: list[Any], wanted: list[Any]) -> AssertionError | None:
        """None if they match, and how they miss if they are near. Raises that if they are not even near."""
        if len(outputs) != len(wanted):
            raise AssertionError(f"the kernel gives {len(outputs)} tensors, but the reference gives {len(wanted)}")
        rtol, atol, share = self.settings.rtol, self.settings.atol, self.settings.max_mismatched_ratio
        miss = None
        for got, want in zip(outputs, wanted, strict=True):
            try:
                if want is not None:
                    profiler.assert_close(got, want, rtol if "float" in str(got.dtype) else 0, atol, share or 0.0)
            except AssertionError as error:
                if share is not None or not self._is_near(got, want):
                    raise
                miss = error.with_traceback(None)
        return miss

    def _is_near(self, got: Any, want: Any) -> bool:
        rtol, atol = self.settings.rtol, self.settings.atol
        with contextlib.suppress(AssertionError):
            profiler.assert_close(got, want, rtol, atol, _NEAR_SHARE)
            profiler.assert_close(got, want, rtol, atol + rtol * _average_size(want))
            return "float" in str(got.dtype)
        return False

    def _vote(self, ballot: _Ballot, number: int, outputs: list[Any]) -> None:
        ballot.voters.append(number)
        for answer in ballot.answers:
            try:
                if not self._compare(outputs, answer.outputs):
                    answer.matching.append(number)
                answer.near.append(number)
            except AssertionError as error:
                ballot.difference = ballot.difference or str(error).replace("from the reference ", "")
        if len(ballot.answers) < _MOST_ANSWERS and not any(number in answer.matching for answer in ballot.answers):
            ballot.answers.append(_Answer(outputs, [number], [number]))

    def _majority(self, ballot: _Ballot) -> list[int]:
        for groups in ([answer.matching for answer in ballot.answers], [answer.near for answer in ballot.answers]):
            largest = max(groups, key=len)
            if 2 * len(largest) > len(ballot.voters):
                return largest
        raise RuntimeError(
            f"{len(ballot.voters)} candidates give results that differ, and no majority agrees ({ballot.difference}). "
            "Give a ref_prog to say which are right, or skip_check=True if they may differ"
        )
