"""The rules by which the CUDA driver accepts a tensor map."""

from __future__ import annotations

from collections.abc import Sequence

from tilecc import _native

_INTERLEAVES = {"NONE": 0, "16B": 16, "32B": 32}
_SWIZZLES = {"NONE": 0, "32B": 32, "64B": 64, "128B": 128}
_PROMOTIONS = {"NONE": 0, "64B": 64, "128B": 128, "256B": 256}
_FILLS = {"ZERO": 0, "NAN": 1}


def _choice(field: str, value: str, choices: dict[str, int]) -> int:
    if str(value).upper() not in choices:
        raise ValueError(f"{field} must be one of {', '.join(choices)}, not {value!r}")
    return choices[str(value).upper()]


def why_rejected(
    address: int = 0,
    *,
    dtype: str,
    global_dim: Sequence[int],
    box_dim: Sequence[int],
    global_stride_bytes: Sequence[int] = (),
    element_stride: Sequence[int] | None = None,
    interleave: str = "NONE",
    swizzle: str = "NONE",
    l2_promotion: str = "NONE",
    oob_fill: str = "ZERO",
) -> str | None:
    """None if `cuTensorMapEncodeTiled` accepts these arguments, or else the first rule that they break.

    Lists run from the innermost dimension, and the strides leave that one out. `dtype` is the driver's name, such as
    "FLOAT16", or an element type, such as "float8_e4m3fn".
    """
    rank = len(global_dim)
    steps = [1] * rank if element_stride is None else element_stride
    lengths = {
        "global_stride_bytes": (len(global_stride_bytes), max(rank - 1, 0)),
        "box_dim": (len(box_dim), rank),
        "element_stride": (len(steps), rank),
    }
    for field, (given, wanted) in lengths.items():
        if given != wanted:
            return f"{field} has {given} entries, but a map of rank {rank} needs {wanted}"
    reason: str | None = _native.tensor_map_fault(
        str(dtype),
        address,
        global_dim,
        global_stride_bytes,
        box_dim,
        steps,
        _choice("interleave", interleave, _INTERLEAVES),
        _choice("swizzle", swizzle, _SWIZZLES),
        _choice("l2_promotion", l2_promotion, _PROMOTIONS),
        _choice("oob_fill", oob_fill, _FILLS),
    )
    return reason
