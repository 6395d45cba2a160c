"""Deleting a barrier, wait or fence from the PTX of an example must be noticed."""

import mutate

# docs/simulator.md says why each of these can go without making its kernel wrong.
EXCUSED = {
    ("attention", "bar.sync"),
    ("attention", "wgmma.fence.sync.aligned"),
    ("attention", "cp.async.wait_group"),
    ("multicast_gemm", "barrier.cluster.wait"),
}


def test_nine_in_ten_deletions_are_flagged_and_the_rest_are_known():
    mutants = [
        m for target in mutate.TARGETS for example in mutate.EXAMPLES for m in mutate.mutants_of(example, target)
    ]
    survivors = [mutant for mutant in mutants if not mutant.verdict]
    assert [str(mutant) for mutant in survivors if (mutant.example, mutant.opcode) not in EXCUSED] == []
    assert len(survivors) <= len(mutants) // 10
