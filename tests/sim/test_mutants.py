"""Deleting a barrier, wait or fence from the PTX of an example must be noticed."""

import functools

import mutate
import pytest

# docs/simulator.md says why each of these can go without making its kernel wrong.
EXCUSED = {
    "sm_80": {"attention": ["cp.async.wait_group"], "convolution": ["bar.sync"]},
    "sm_90a": {"attention": ["bar.sync", "wgmma.fence"], "multicast_gemm": ["barrier.cluster.wait"]},
}
NEEDED_ON_BLACKWELL = ("mbarrier", "fence.proxy", "cp.async", "barrier.cluster.arrive")


@functools.cache
def mutants(target):
    return [mutant for example in mutate.EXAMPLES for mutant in mutate.mutants_of(example, target)]


def survivors(target):
    return [mutant for mutant in mutants(target) if not mutant.verdict]


@pytest.mark.parametrize("target", EXCUSED)
def test_every_survivor_is_known(target):
    excused = EXCUSED[target]
    assert [str(m) for m in survivors(target) if not m.opcode.startswith(tuple(excused.get(m.example, ())))] == []


def test_no_deleted_mbarrier_wait_or_proxy_fence_survives_on_blackwell():
    assert [str(mutant) for mutant in survivors("sm_100a") if mutant.opcode.startswith(NEEDED_ON_BLACKWELL)] == []


@pytest.mark.parametrize(
    "targets",
    [
        ("sm_80", "sm_90a"),
        pytest.param(("sm_100a",), marks=pytest.mark.xfail(reason="the compiler repeats tcgen05 fences")),
    ],
    ids=" ".join,
)
def test_nine_in_ten_deletions_are_flagged(targets):
    assert 10 * sum(len(survivors(target)) for target in targets) <= sum(len(mutants(target)) for target in targets)
