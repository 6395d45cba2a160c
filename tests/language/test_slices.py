"""What is taken from a slice ends where the slice does: outside it a read gives zero, and a write does nothing."""

import numpy as np
import pytest
from snippets import counting, run, same, zeros

import tilecc

MACHINES = pytest.mark.parametrize("machine", ["evaluator", "sm_90a"])
EACH = "for i in T.Parallel(16): "
TILE = "tile = T.alloc_shared((16,), T.int32)\n"
STAGED = "s = T.alloc_shared((32,), T.int32)\nT.copy(X, s)\n"


def seen(offset, first=8, last=14, outside=0):
    """Sixteen elements of X[first:last], from `offset` on."""
    return [first + i + 1 if 0 <= i < last - first else outside for i in range(offset, offset + 16)]


READS = {
    "elements": (EACH + "Y[i] = part[i + k]", seen),
    "named elements": ("for i in T.Parallel(16):\n    v = part[i + k]\n    Y[i] = v", seen),
    "copied elements": (EACH + "T.copy(part[i + k], Y[i])", seen),
    "atomics": (EACH + "Y[i] = T.atomic_add(part[i + k], 0, return_prev=True)", seen),
    "a corner": (TILE + "T.copy(part[k], tile)\nT.copy(tile, Y)", seen),
    "a named corner": (TILE + "corner = part[k]\nT.copy(corner, tile)\nT.copy(tile, Y)", seen),
    "into a fragment": ("f = T.alloc_fragment((16,), T.int32)\nT.copy(part[k], f)\nT.copy(f, Y)", seen),
    "into a tensor": ("T.copy(part[k : k + 16], Y)", seen),
    "an assignment": ("if tx < 4: Y[tx * 4 : tx * 4 + 4] = part[k + tx * 4 : k + tx * 4 + 4]", seen),
    "a named vector": ("if tx < 4:\n    v = part[k + tx * 4 : k + tx * 4 + 4]\n    Y[tx * 4 : tx * 4 + 4] = v", seen),
    "words": (EACH + "Y[i] = T.ldg32(part[i + k])", seen),
    "an inner slice": ("inner = part[0:n]\n" + EACH + "Y[i] = inner[i + k]", lambda k: seen(k, last=11)),
    "an outer slice": ("inner = part[0 : n + 9]\n" + EACH + "Y[i] = inner[i + k]", seen),
    "a safe value": ("T.annotate_safe_value({X: 7})\n" + EACH + "Y[i] = part[i + k]", lambda k: seen(k, outside=7)),
    "on chip": (STAGED + "inner = s[a:b]\n" + EACH + "Y[i] = inner[i + k]", seen),
    "a corner on chip": (STAGED + TILE + "T.copy(s[a:b][k], tile)\nT.copy(tile, Y)", seen),
}


@MACHINES
@pytest.mark.parametrize("how", READS)
def test_a_read_outside_a_slice_gives_zero(machine, how):
    lines, want = READS[how]
    for k in (2, -3, 7):
        y = zeros(16) - 1
        run(machine, "part = X[a:b]\n" + lines, X=counting(32), Y=y, a=8, b=14, k=k, n=3)
        same(y, want(k))


WRITES = {
    "elements": EACH + "part[i + k] = 5",
    "copied elements": EACH + "T.copy(Fives[i], part[i + k])",
    "atomics": EACH + "T.atomic_add(part[i + k], 5)",
    "atomic stores": EACH + "T.atomic_store(part[i + k], 5)",
    "swaps": EACH + "T.atomic_cas(part[i + k], 0, 5)",
    "words": EACH + "T.stg32(part[i + k], Fives[i])",
    "references": "@T.macro\ndef put(place: T.Ref):\n    place = 5\n" + EACH + "put(part[i + k])",
    "a corner": TILE + "T.copy(Fives, tile)\nT.copy(tile, part[k])",
    "a fill": "T.fill(part[k : k + 16], 5)",
    "an atomic on a region": "T.atomic_add(part[k : k + 16], 5)",
    "an atomic from a tile": "T.atomic_add(part[k], Fives)",
}


@MACHINES
@pytest.mark.parametrize("how", WRITES)
def test_a_write_outside_a_slice_does_nothing(machine, how):
    for k in (2, -3):
        y, want = zeros(32), zeros(32)
        run(machine, "part = Y[a:b]\n" + WRITES[how], Fives=zeros(16) + 5, Y=y, a=8, b=14, k=k)
        want[8 + max(k, 0) : 14] = 5
        same(y, want)


@MACHINES
def test_a_row_outside_a_slice_is_neither_read_nor_written(machine):
    body = """
        rows, into = X[1:n, :], Y[1:n, :]
        for r in range(4):
            T.copy(rows[r, :], Z[r, :])
            T.fill(into[r, :], 5)
    """
    x, y, z = counting(6, 8), zeros(6, 8), zeros(4, 8) - 1
    run(machine, body, X=x, Y=y, Z=z, n=3)
    same(z, np.r_[x[1:3], zeros(2, 8)])
    same(y[:, 0], [0, 5, 5, 0, 0, 0])


@MACHINES
def test_padding_does_not_overwrite_its_own_source(machine):
    x = counting(8)
    run(machine, "T.copy(X[2:n][0:8], X)", X=x, n=5)
    same(x, [3, 4, 5, 0, 0, 0, 0, 0])


def test_another_tile_operation_that_leaves_its_slice_ends_the_launch():
    with pytest.raises(tilecc.KernelError, match="outside the slice of 'X'"):
        run("sm_90a", "T.transpose(X[0:n, :][0:4, :], Y)", X=counting(4, 4), Y=zeros(4, 4), n=3)


def test_a_safe_value_that_comes_too_late_is_refused():
    with pytest.raises(tilecc.CompileError, match="before the reads"):
        run("sm_90a", "Y[tx] = X[0:n][tx]\nT.annotate_safe_value({X: 7})", X=counting(32), Y=zeros(32), n=3)
