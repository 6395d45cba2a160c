"""2:4 sparse matrices in the form that `T.gemm_sp` takes.

Of each four neighbours in a row two are kept, or one of each two for float32. Four bits of metadata give their places,
the first in the low two bits, and the groups of a row are packed into the metadata's elements from the low end.
"""

from __future__ import annotations

import importlib
from typing import Any

from tilecc.staging.dtypes import dtype

# For each dtype: how many elements are kept, of how many.
GROUP_CONFIG = {dtype("float32"): (1, 2)} | dict.fromkeys(
    map(dtype, ("float16", "bfloat16", "int8", "uint8", "float8_e4m3", "float8_e4m3fn", "float8_e5m2")), (2, 4)
)


def get_e_factor(a_dtype: Any, meta_dtype: Any) -> int:
    """How many columns of the dense matrix one element of metadata covers."""
    return dtype(meta_dtype).bits // 4 * GROUP_CONFIG[dtype(a_dtype)][1]


def get_e_replicate_factor(a_dtype: Any) -> int:
    """How many threads of an MMA may hold the same metadata."""
    return 1 if dtype(a_dtype).bits == 8 else 2


def compress(dense: Any, meta_dtype: Any = "int16") -> tuple[Any, Any]:
    """The kept elements and the metadata of a NumPy or PyTorch matrix, whose other elements must be zero."""
    is_torch = type(dense).__module__.startswith("torch")
    space = importlib.import_module("torch" if is_torch else "numpy")
    if dtype(dense.dtype) not in GROUP_CONFIG:
        raise TypeError(f"there is no sparse product of {dtype(dense.dtype)}")
    if dtype(meta_dtype).removeprefix("u") not in ("int8", "int16", "int32"):
        raise TypeError(f"the metadata must be integers of 8, 16 or 32 bits, not {dtype(meta_dtype)}")
    kept, group = GROUP_CONFIG[dtype(dense.dtype)]
    factor = get_e_factor(dense.dtype, meta_dtype)
    if dense.ndim != 2 or dense.shape[1] % factor:
        raise ValueError(f"the matrix must have a multiple of {factor} columns, but its shape is {tuple(dense.shape)}")
    rows, count = len(dense), dense.shape[1] // group
    groups = dense.reshape(rows, count, group)
    is_zero = (groups.float() if is_torch else groups) == 0
    if (is_zero.sum(-1) < group - kept).any():
        raise ValueError(f"the matrix has more than {kept} nonzero elements among {group} neighbours")
    places = space.argsort(is_zero * group + space.ones_like(is_zero).cumsum(-1))[..., :kept]
    places = space.stack([space.amin(places, -1), space.amax(places, -1)], -1)
    take = space.take_along_dim if is_torch else space.take_along_axis
    bits = groups.view(getattr(space, f"int{8 * dense.itemsize}"))
    values = take(bits, places[..., :kept], -1).reshape(rows, count * kept).view(dense.dtype)
    codes = places[..., 0] + 4 * places[..., 1] if kept == 2 else 0x4 + 0xA * places[..., 0]
    packed = space.asarray(codes[:, 0::2] + 16 * codes[:, 1::2], dtype=space.uint8)
    return values, packed.view(getattr(space, dtype(meta_dtype)))
