"""Deleting a barrier, wait or fence from the PTX of a listed example must be noticed."""

import functools
from collections import Counter

import mutate
import pytest

AFTER = "tcgen05.fence::after_thread_sync"

# How many of each may survive, over all of an example's kernels. docs/simulator.md says why.
EXCUSED = {
    "sm_80": {
        ("attention", "cp.async.wait_group"): 2,
        ("convolution", "bar.sync"): 1,
        ("quantized_gemm", "bar.sync"): 1,
    },
    "sm_90a": {
        ("attention", "bar.sync"): 2,
        ("attention", "wgmma.fence.sync.aligned"): 2,
        ("convolution", "bar.sync"): 1,
        ("multicast_gemm", "bar.sync"): 1,
        ("multicast_gemm", "barrier.cluster.wait"): 2,
        ("quantized_gemm", "bar.sync"): 1,
    },
    "sm_100a": {
        ("attention", "tcgen05.wait::ld.sync.aligned"): 2,
        ("block_scaled", "bar.warp.sync"): 3,
        ("block_scaled", AFTER): 3,
        ("convolution", AFTER): 1,
        ("gemm", AFTER): 1,
        ("multicast_gemm", "barrier.cluster.wait"): 2,
        ("paired_gemm", AFTER): 1,
        ("quantized_gemm", "bar.warp.sync"): 1,
        ("quantized_gemm", "fence.proxy.async.shared::cta"): 1,
    },
}


@functools.cache
def mutants(target):
    return [mutant for example in mutate.EXAMPLES for mutant in mutate.mutants_of(example, target)]


def survivors(target):
    return [mutant for mutant in mutants(target) if not mutant.verdict]


@pytest.mark.parametrize("target", mutate.TARGETS)
def test_every_survivor_is_known(target):
    unexcused = Counter((mutant.example, mutant.opcode) for mutant in survivors(target)) - Counter(EXCUSED[target])
    assert [str(mutant) for mutant in survivors(target) if (mutant.example, mutant.opcode) in unexcused] == []


@pytest.mark.parametrize("targets", [mutate.TARGETS, ("sm_80", "sm_90a"), ("sm_100a",)], ids=" ".join)
def test_nine_in_ten_deletions_are_flagged(targets):
    assert 10 * sum(len(survivors(target)) for target in targets) <= sum(len(mutants(target)) for target in targets)
