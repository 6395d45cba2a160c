"""The simulator's tensor memory against the lane maps of the PTX manual."""

import numpy as np
import pytest

import tilecc
import tilecc.sim
from harness import same
from recorded import ptx_of

pytestmark = pytest.mark.compiler
THREAD, R = np.meshgrid(np.arange(128), np.arange(4), indexing="ij")
QUARTER, LANE = THREAD // 32 * 32, THREAD % 32


def launch(entry, *args):
    out = np.zeros((128, 4), np.uint32)
    args = [out, *map(np.int32, args)]
    tilecc.sim.launch(
        ptx_of("blackwell.cu", "100a"), entry, grid=(1, 1, 1), block=(128, 1, 1), shared_bytes=4096, args=args
    )
    return out


def cell(lane, column):
    return 256 * (QUARTER + lane) + column


@pytest.mark.parametrize(
    "shape, want",
    list(
        enumerate(
            [
                cell(LANE, R),
                cell(LANE // 4 + 8 * (LANE % 2), LANE // 2 % 2 + 2 * R),
                cell(LANE // 4 + 8 * (R % 2), LANE % 4 + 4 * (R // 2)),
                cell(LANE // 4 + 8 * (R // 2), R % 2 + 2 * (LANE % 4)),
                cell(LANE % 16, R + 8 * (LANE // 16)),
                cell(LANE, 2 * R) + (cell(LANE, 2 * R + 1) << 16),
            ]
        )
    ),
    ids=["32x32b", "16x64b", "16x128b", "16x256b", "16x32bx2", "pack16b"],
)
def test_load_shapes(shape, want):
    same(launch("shapes", shape, 0), want)


@pytest.mark.parametrize(
    "mode, row",
    list(enumerate([THREAD, THREAD % 32, THREAD % 64, THREAD % 32 + 32 * (THREAD // 64)])),
    ids=["none", "warpx4", "warpx2_02_13", "warpx2_01_23"],
)
def test_every_lane_after_a_multicast(mode, row):
    same(launch("multicast", mode), 4 * row + R)


@pytest.mark.parametrize(
    "fault, kinds",
    [
        (1, {"tmem"}),  # never freed
        (2, {"tmem", "bounds"}),  # another warp's lanes
        (3, {"async"}),  # load before the store's wait
        (4, {"tmem"}),  # an allocation wider than the one before
        (5, {"tmem", "bounds"}),  # columns past the allocation
    ],
)
def test_planted_bug(fault, kinds):
    with pytest.raises(tilecc.KernelError) as caught:
        launch("shapes", 0, fault)
    assert caught.value.kind in kinds
