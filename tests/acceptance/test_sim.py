"""The simulator on PTX that nvcc wrote: it agrees with a Hopper GPU, and it catches planted bugs on every run."""

import numpy as np
import pytest

import tilecc
import tilecc.sim
from harness import blank, distinct, product, same, small
from recorded import integers, ptx_of, rows

pytestmark = pytest.mark.compiler
SHAPES = {
    "reverse": (128, 512),
    "async_copy": (32, 512),
    "bulk": (128, 520),
    "wgmma": (128, 2304),
    "wgmma_unwaited": (128, 2304),
    "tiled": (1, 4104),
}


def launch(entry, *args):
    threads, shared = SHAPES[entry]
    args = [np.int32(a) if isinstance(a, int) else a for a in args]
    tilecc.sim.launch(
        ptx_of("hopper.cu", "90a"), entry, grid=(1, 1, 1), block=(threads, 1, 1), shared_bytes=shared, args=args
    )


@pytest.mark.parametrize(
    "entry, want", [("reverse", lambda a: a[::-1]), ("async_copy", lambda a: a), ("bulk", lambda a: a + 1)]
)
def test_correct_kernels_raise_no_alarm(entry, want):
    a, out = distinct(128, dtype="int32"), blank(128, dtype="int32")
    launch(entry, a, out, 0)
    same(out, want(a))


def test_wgmma():
    a, b, out = small(64, 16, dtype="float16"), small(8, 16, dtype="float16"), blank(64, 8)
    launch("wgmma", a, b, out)
    same(out, product(a, b.T))


def test_tiled_loads_match_the_gpu_byte_for_byte():
    source = np.arange(1, 32769, dtype=np.uint16)
    for row, fields in rows("tensor_map_images.tsv"):
        out, corner = np.zeros(4096, np.uint8), integers(row["coordinates"])
        tensor_map = tilecc.sim.TensorMap(source, **fields)
        launch(
            "tiled", tensor_map, len(corner), *(corner + [0])[:3], int(row["shared_offset"]), int(row["tx_bytes"]), out
        )
        assert out.tobytes() == bytes.fromhex(row["shared_hex"]).ljust(4096, b"\xee"), fields


@pytest.mark.parametrize(
    "entry, fault, kinds",
    [
        ("reverse", 1, {"race", "uninitialized"}),  # no barrier between the write and the read
        ("reverse", 2, {"bounds"}),  # one word past shared memory
        ("reverse", 3, {"bounds"}),  # one word past the output
        ("reverse", 4, {"uninitialized"}),  # half of the tile is never written, and reaches the output
        ("reverse", 5, {"deadlock"}),  # two halves wait at different barriers
        ("reverse", 6, {"misaligned"}),
        ("async_copy", 1, {"async"}),  # read before the wait
        ("bulk", 1, {"async", "race", "uninitialized"}),  # read before the mbarrier completes
        ("bulk", 2, {"deadlock"}),  # expects 16 bytes that never come
        ("bulk", 3, {"async"}),  # no proxy fence before the bulk store
        ("bulk", 4, {"async"}),  # overwrites what the store is still reading
    ],
)
def test_planted_bug(entry, fault, kinds):
    with pytest.raises(tilecc.KernelError) as caught:
        launch(entry, distinct(128, dtype="int32"), blank(128, dtype="int32"), fault)
    assert caught.value.kind in kinds


def test_an_accumulator_read_before_its_wait():
    with pytest.raises(tilecc.KernelError) as caught:
        launch("wgmma_unwaited", small(64, 16, dtype="float16"), small(8, 16, dtype="float16"), blank(64, 8))
    assert caught.value.kind == "async"
