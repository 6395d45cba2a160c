"""The tensor-map rules against what a real driver accepted and refused."""

import pytest

import tilecc.tma
from recorded import rows

pytestmark = pytest.mark.compiler


def test_every_verdict_matches_the_driver():
    wrong = []
    for row, fields in rows("tensor_map_verdicts.tsv"):
        reason = tilecc.tma.why_rejected(address=int(row["address_offset"]), **fields)
        if (reason is None) != (row["verdict"] == "accept"):
            wrong.append((row, reason))
    assert not wrong, f"{len(wrong)} differ, the first: {wrong[0]}"
