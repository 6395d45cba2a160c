"""Copies of tensors that keep their strides, within a process and between processes."""

from __future__ import annotations

import importlib
import sys
from typing import Any, NamedTuple

from tilecc import arrays


class Parcel(NamedTuple):
    """A tensor in a form that belongs to no library. `data` is a NumPy array of its bytes, from first to last."""

    dtype: str
    shape: arrays.Sizes
    strides: arrays.Sizes
    data: Any


def _bytes_of(tensor: Any) -> Any:
    """A view, in the tensor's own library, so that elements which share memory are copied once."""
    if arrays.library_of(tensor) is arrays.TORCH:
        span = tensor.detach().as_strided((arrays.reach(tuple(tensor.shape), tensor.stride()),), (1,))
        return span.view(sys.modules["torch"].uint8)
    module = importlib.import_module("numpy" if arrays.library_of(tensor) is arrays.NUMPY else "cupy")
    strides = tuple(stride // tensor.itemsize for stride in tensor.strides)
    if min(strides, default=0) < 0:
        raise ValueError(f"a tensor has the strides {strides}, but none may be negative")
    first = tensor.reshape(1)[:1] if not tensor.ndim else tensor[(slice(0, 1),) * tensor.ndim].reshape(-1)
    size = arrays.reach(tensor.shape, strides) * tensor.itemsize
    return module.lib.stride_tricks.as_strided(first.view("uint8"), (size,), (1,))


def copy(value: Any) -> Any:
    """On the same device. Anything but a tensor is returned as it is."""
    library = arrays.library_of(value)
    if library not in (arrays.TORCH, arrays.NUMPY, arrays.CUPY):
        return value.copy() if library else value
    found = library.describe(value, 0, [])
    made, _ = library.allocate(found.dtype, found.device, found.shape, found.strides)
    _bytes_of(made)[...] = _bytes_of(value)
    return made


def pack(value: Any) -> Any:
    """Anything but a tensor is returned as it is."""
    library = arrays.library_of(value)
    if library is None:
        return value
    if library is not arrays.NUMPY and library is not arrays.TORCH:
        value, library = importlib.import_module("torch").from_dlpack(value), arrays.TORCH
    found, data = library.describe(value, 0, []), _bytes_of(value)
    return Parcel(found.dtype, found.shape, found.strides, data.cpu().numpy() if library is arrays.TORCH else data)


def unpack(value: Any, library: arrays.Library, device: int) -> Any:
    """As a tensor of NumPy's or PyTorch's."""
    if not isinstance(value, Parcel):
        return value
    made, _ = library.allocate(value.dtype, device, value.shape, value.strides)
    if library is arrays.TORCH:
        data = value.data if value.data.flags.writeable else value.data.copy()
        _bytes_of(made).copy_(sys.modules["torch"].from_numpy(data))
    else:
        _bytes_of(made)[...] = value.data
    return made
