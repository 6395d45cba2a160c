"""Runs any PTX in the simulator, on host arrays, with every check on."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tilecc import _native, arrays

__all__ = ["TensorMap", "launch"]

# The driver's enumerations, in its order.
_DATA_TYPES = (
    *("UINT8", "UINT16", "UINT32", "INT32", "UINT64", "INT64", "FLOAT16", "FLOAT32", "FLOAT64", "BFLOAT16"),
    *("FLOAT32_FTZ", "TFLOAT32", "TFLOAT32_FTZ", "16U4_ALIGN8B", "16U4_ALIGN16B", "16U6_ALIGN16B"),
)
_INTERLEAVES = ("NONE", "16B", "32B")
_SWIZZLES = ("NONE", "32B", "64B", "128B", "128B_ATOM_32B", "128B_ATOM_32B_FLIP_8B", "128B_ATOM_64B")
_PROMOTIONS = ("NONE", "64B", "128B", "256B")
_FILLS = ("ZERO", "NAN")

_QUIET_SECONDS = 2


class _Range(NamedTuple):
    name: str
    start: int
    size: int
    element_bits: int
    read_only: bool


def _locate(name: str, array: Any, keep: list[Any]) -> tuple[int, _Range]:
    """The address of an array's first element, and the memory that its elements span."""
    library = arrays.library_of(array)
    if library is None:
        raise TypeError(f"{name} must be an array, a NumPy scalar, bytes or a TensorMap, not {type(array).__name__}")
    if library.device(array) != arrays.HOST:
        raise ValueError(f"{name} is on a GPU, and the simulator takes host arrays")
    tensor = library.describe(array, 0, keep)
    size = array.dtype.itemsize
    reaches = [(extent - 1) * stride * size for extent, stride in zip(tensor.shape, tensor.strides, strict=True)]
    start = tensor.address + sum(reach for reach in reaches if reach < 0)
    span = size + sum(map(abs, reaches)) if all(tensor.shape) else 0
    return tensor.address, _Range(name, start, span, 8 * size, tensor.read_only)


def _choice(field: str, value: str, choices: Sequence[str]) -> int:
    if str(value).upper() not in choices:
        raise ValueError(f"{field} must be one of {', '.join(choices)}, not {value!r}")
    return choices.index(str(value).upper())


def _padded(field: str, values: Sequence[int], wanted: int, room: int) -> tuple[int, ...]:
    if len(values) != wanted:
        raise ValueError(f"{field} has {len(values)} entries, but this map needs {wanted}")
    return (*map(int, values), *[0] * room)[:room]


class TensorMap:
    """A tensor map of a host array, to pass to `launch`. `bytes(map)` is what a kernel reads.

    The fields are those of `cuTensorMapEncodeTiled`, or with `pixels_per_column` of `cuTensorMapEncodeIm2col`. Lists
    run from the innermost dimension, and the strides leave that one out. `dtype` is the driver's name for it.
    """

    def __init__(
        self,
        array: Any,
        *,
        dtype: str,
        global_dim: Sequence[int],
        global_stride_bytes: Sequence[int] = (),
        box_dim: Sequence[int] = (),
        element_stride: Sequence[int] | None = None,
        interleave: str = "NONE",
        swizzle: str = "NONE",
        l2_promotion: str = "NONE",
        oob_fill: str = "ZERO",
        lower_corner: Sequence[int] = (),
        upper_corner: Sequence[int] = (),
        channels_per_pixel: int = 0,
        pixels_per_column: int = 0,
    ) -> None:
        self.array = array
        rank, im2col = len(global_dim), pixels_per_column != 0
        _choice("l2_promotion", l2_promotion, _PROMOTIONS)
        self._encoded: bytes = _native.sim_encode_tensor_map(
            _choice("dtype", dtype, _DATA_TYPES),
            rank,
            _locate("the tensor map's array", array, [])[0],
            _padded("global_dim", global_dim, rank, 5),
            _padded("global_stride_bytes", global_stride_bytes, max(rank - 1, 0), 4),
            _padded("box_dim", box_dim, 0 if im2col else rank, 5),
            _padded("element_stride", [1] * rank if element_stride is None else element_stride, rank, 5),
            _choice("interleave", interleave, _INTERLEAVES),
            _choice("swizzle", swizzle, _SWIZZLES),
            _choice("oob_fill", oob_fill, _FILLS),
            im2col,
            _padded("lower_corner", lower_corner, max(rank - 2, 0) * im2col, 3),
            _padded("upper_corner", upper_corner, max(rank - 2, 0) * im2col, 3),
            channels_per_pixel,
            pixels_per_column,
        )

    def __bytes__(self) -> bytes:
        return self._encoded


@contextlib.contextmanager
def progress_bar(name: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a callback for (blocks done, blocks), which draws a bar on a terminal once a run has proved long."""
    start = time.monotonic()
    bar = None

    def advance(done: int, total: int) -> None:
        nonlocal bar
        if bar is None and time.monotonic() - start > _QUIET_SECONDS and sys.stderr and sys.stderr.isatty():
            from tqdm import tqdm

            bar = tqdm(desc=f"simulating {name}", total=total, initial=done, unit="block", leave=False)
        if bar is not None:
            bar.update(done - bar.n)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()


def _shape(field: str, sizes: int | Sequence[int]) -> tuple[int, ...]:
    given = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
    if not 1 <= len(given) <= 3 or min(given) < 1:
        raise ValueError(f"{field} must be one to three positive sizes, not {sizes!r}")
    return (*given, 1, 1)[:3]


def _encode(name: str, value: Any, ranges: list[_Range], keep: list[Any]) -> bytes:
    """The bytes of one parameter. Adds the memory that it gives the kernel to `ranges`."""
    if isinstance(value, (bytes, bytearray)):
        return bytes(value)
    scalar_type: Any = getattr(sys.modules.get("numpy"), "generic", ())
    if isinstance(value, scalar_type):
        return bytes(value.tobytes())
    address, span = _locate(name, value.array if isinstance(value, TensorMap) else value, keep)
    ranges.append(span)
    return bytes(value) if isinstance(value, TensorMap) else address.to_bytes(8, "little")


@functools.lru_cache(maxsize=8)
def _parse(ptx: str) -> Any:
    return _native.sim_parse(ptx)


def launch(
    ptx: str,
    entry: str,
    *,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    args: Sequence[Any] = (),
    shared_bytes: int = 0,
    cluster: int | Sequence[int] = (1, 1, 1),
    strict: bool = True,
    seed: int = 0,
    threads: int = 0,
    reachable: Sequence[Any] = (),
    being_read: Sequence[Any] = (),
    being_written: Sequence[Any] = (),
) -> None:
    """Runs an entry of a PTX module, and raises `KernelError` at its first fault.

    Arrays pass as pointers; NumPy scalars, bytes and `TensorMap`s pass by value. `reachable` lists any further arrays
    that the kernel finds through those bytes or through memory. `strict=False` drops the fence rules that other
    compilers' tested code ignores. A `seed` other than 0 shuffles the schedule. `threads=0` uses every core.
    `being_read` and `being_written` list arrays that an earlier kernel uses until `griddepcontrol.wait`.
    """
    if shared_bytes < 0:
        raise ValueError(f"shared_bytes cannot be {shared_bytes}")
    ranges: list[_Range] = []
    keep: list[Any] = []
    values = tuple(_encode(f"argument {index}", value, ranges, keep) for index, value in enumerate(args))
    spans = [(*span, 0) for span in ranges]
    for use, (name, listed) in enumerate([("reachable", reachable), ("read", being_read), ("written", being_written)]):
        spans += [(*_locate(f"{name} array {index}", array, keep)[1], use) for index, array in enumerate(listed)]
    shapes = _shape("grid", grid), _shape("block", block), _shape("cluster", cluster)
    with progress_bar(entry) as advance:
        _native.sim_launch(
            _parse(ptx), entry, *shapes, shared_bytes, values, tuple(spans), strict, seed, threads, advance
        )
