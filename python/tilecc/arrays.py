"""What a launch needs from each array library: a tensor's description, the current stream, and new tensors.

A library is imported here only once the caller has passed one of its arrays.
"""

from __future__ import annotations

import contextvars
import importlib
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilecc import _native

HOST = -1
Sizes = tuple[int, ...]

# The dtypes that are packed along the last dimension, lowest bit first, and their widths.
PACKED = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in range(1, 8)} | {
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
    "float4_e2m1fn": 4,
    "float4_e2m1_unpacked": 4,
}

# Whether new tensors are filled with ones in every bit, which is NaN in a float. The tuner sets it.
POISONS = contextvars.ContextVar("poisons", default=False)


class Description(NamedTuple):
    """A tensor as the launcher takes it. Strides count elements."""

    address: int
    dtype: str
    device: int
    read_only: bool
    shape: Sizes
    strides: Sizes


def stored_form(dtype: str, shape: Sizes, strides: Sizes) -> tuple[str, Sizes, Sizes]:
    """The dtype, shape and strides of the array that holds such a tensor."""
    if dtype not in PACKED:
        return "float32" if dtype == "tfloat32" else dtype, shape, strides
    bits = PACKED[dtype]
    if strides[-1] != 1 or any(run * bits % 8 for run in (shape[-1], *strides[:-1])):
        raise ValueError(f"a {dtype} tensor of shape {shape} and strides {strides} does not pack into whole bytes")
    stored = "float4_e2m1fn_x2" if dtype.startswith("float4") else "int8" if dtype.startswith("int") else "uint8"
    return stored, (*shape[:-1], shape[-1] * bits // 8), (*(stride * bits // 8 for stride in strides[:-1]), 1)


def row_major(shape: Sizes) -> Sizes:
    """The strides of a contiguous tensor."""
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def reach(shape: Sizes, strides: Sizes) -> int:
    """The elements from the first to the last."""
    return all(shape) * (1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)))


def numpy_dtype(name: str) -> Any:
    """NumPy's dtype for one of `stored_form`'s."""
    import numpy as np

    if name == "float4_e2m1fn_x2":
        return np.dtype("uint8")
    if name.startswith(("bfloat", "float8")):
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    return np.dtype(name)


class Library:
    """Any library that speaks DLPack. Its streams are unknown, so a launch waits for the kernel."""

    waits = True

    def __init__(self, example: Any = None) -> None:
        self.example = example

    def device(self, array: Any) -> int:
        """HOST, or the GPU's number."""
        kind, number = array.__dlpack_device__()
        return int(number) if kind in (2, 13) else HOST

    def stream(self, device: int) -> int:
        """The one to launch in."""
        return 0

    def describe(self, array: Any, stream: int, keep: list[Any]) -> Description:
        """Adds to `keep` whatever must live while the description is used."""
        ordering = None if self.device(array) == HOST else stream or 1  # DLPack calls the default stream 1
        try:
            capsule = array.__dlpack__(stream=ordering, max_version=(1, 0))
        except TypeError:
            capsule = array.__dlpack__(stream=ordering)
        keep.append(capsule)
        found = Description(*_native.describe_dlpack(capsule))
        # JAX does not say that its arrays are immutable, but it shares their memory and caches their values.
        is_immutable = isinstance(array, getattr(sys.modules.get("jax"), "Array", ()))
        return found._replace(read_only=True) if is_immutable else found

    def allocate(self, dtype: str, device: int, shape: Sizes, strides: Sizes) -> tuple[Any, int]:
        """A new array, and its address."""
        dtype, shape, strides = stored_form(dtype, shape, strides)
        if not hasattr(self.example, "__array_namespace__"):
            raise TypeError(f"tilecc cannot make a new {type(self.example).__name__}, so pass the outputs too")
        space = self.example.__array_namespace__()
        array = space.zeros(
            shape, dtype=getattr(space, dtype.replace("float4_e2m1fn_x2", "uint8")), device=self.example.device
        )
        refuse_jax_tracers("a kernel", [array])
        made = self.describe(array, 0, [])
        if made.dtype != dtype.replace("float4_e2m1fn_x2", "uint8") or made.shape != shape:
            hint = "; JAX makes 64-bit arrays only under jax_enable_x64" if "64" in dtype else ""
            raise TypeError(f"an output must be {dtype}, but {space.__name__} made it {made.dtype}{hint}")
        if strides != row_major(shape):
            raise ValueError(f"a {type(array).__name__} cannot be made with strides {strides}")
        return array, made.address


class NumPy(Library):
    """With the dtypes of ml_dtypes."""

    def device(self, array: Any) -> int:
        return HOST

    def describe(self, array: Any, stream: int, keep: list[Any]) -> Description:
        dtype, size = array.dtype.name, array.itemsize or 1
        if dtype in PACKED:
            dtype += " with a byte to each value"
        if not array.dtype.isnative:
            dtype += " with its bytes swapped"
        if any(stride % size and extent > 1 for stride, extent in zip(array.strides, array.shape, strict=True)):
            raise ValueError(f"its strides, {array.strides} bytes, are not whole elements")
        address, read_only = array.__array_interface__["data"]
        return Description(
            address, dtype, HOST, read_only, array.shape, tuple(stride // size for stride in array.strides)
        )

    def allocate(self, dtype: str, device: int, shape: Sizes, strides: Sizes) -> tuple[Any, int]:
        import numpy as np

        dtype, shape, strides = stored_form(dtype, shape, strides)
        element = numpy_dtype(dtype)
        room = np.zeros(reach(shape, strides) * element.itemsize + 64, np.uint8)
        if POISONS.get():
            room.fill(0xFF)
        array = np.ndarray(
            shape, element, room, -room.ctypes.data % 64, [stride * element.itemsize for stride in strides]
        )
        return array, array.ctypes.data


class Torch(Library):
    """On the host or a GPU."""

    waits = False

    def device(self, array: Any) -> int:
        if not (array.is_cuda or array.is_cpu):
            raise ValueError(f"it is on the device {array.device}, neither the host nor an NVIDIA GPU")
        return int(array.get_device())

    def stream(self, device: int) -> int:
        return int(sys.modules["torch"].cuda.current_stream(device).cuda_stream)

    def describe(self, array: Any, stream: int, keep: list[Any]) -> Description:
        if array.layout != sys.modules["torch"].strided or array.is_neg():
            raise ValueError("it is sparse or a negated view, not plain memory")
        dtype = str(array.dtype).removeprefix("torch.")
        return Description(array.data_ptr(), dtype, self.device(array), False, tuple(array.shape), array.stride())

    def allocate(self, dtype: str, device: int, shape: Sizes, strides: Sizes) -> tuple[Any, int]:
        torch = sys.modules["torch"]
        dtype, shape, strides = stored_form(dtype, shape, strides)
        element = getattr(torch, dtype, torch.uint8)
        tensor = torch.empty_strided(shape, strides, dtype=element, device="cpu" if device == HOST else device)
        if POISONS.get():
            tensor.untyped_storage().fill_(0xFF)
        return tensor, tensor.data_ptr()


class CuPy(Library):
    """Read through DLPack, in its own current stream."""

    waits = False

    def stream(self, device: int) -> int:
        cuda = sys.modules["cupy"].cuda
        with cuda.Device(device):
            return int(cuda.get_current_stream().ptr)

    def allocate(self, dtype: str, device: int, shape: Sizes, strides: Sizes) -> tuple[Any, int]:
        cupy = sys.modules["cupy"]
        dtype, shape, strides = stored_form(dtype, shape, strides)
        element = numpy_dtype(dtype)
        with cupy.cuda.Device(device):
            room = cupy.cuda.alloc(reach(shape, strides) * element.itemsize)
            if POISONS.get():
                room.memset_async(0xFF, room.mem.size)
            return cupy.ndarray(shape, element, room, tuple(stride * element.itemsize for stride in strides)), room.ptr


NUMPY, TORCH, CUPY = NumPy(), Torch(), CuPy()


def library_of(value: Any) -> Library | None:
    """None if it is not an array."""
    for module, name, library in (("numpy", "ndarray", NUMPY), ("torch", "Tensor", TORCH), ("cupy", "ndarray", CUPY)):
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return library
    return Library(value) if hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__") else None


def describe_on_host(array: Any, keep: list[Any]) -> Description:
    """For any library's array."""
    library = library_of(array)
    if library is None or library.device(array) != HOST:
        raise ValueError(f"the simulator can reach only arrays on the host, which this {type(array).__name__} is not")
    return library.describe(array, 0, keep)


def are_for_torch(arguments: Sequence[Any]) -> bool:
    """Whether a call has a PyTorch tensor, or no array at all while PyTorch is in use."""
    torch = sys.modules.get("torch")
    return torch is not None and (
        any(isinstance(value, torch.Tensor) for value in arguments) or not any(map(library_of, arguments))
    )


def refuse_jax_tracers(name: str, values: Sequence[Any]) -> None:
    """They stand for arrays that have no memory yet."""
    tracer = getattr(sys.modules.get("jax.core"), "Tracer", None)
    if tracer and any(isinstance(value, tracer) for value in values):
        raise TypeError(
            f"calling {name} under jax.jit, jax.grad or jax.vmap is not supported; call it outside them, on real arrays"
        )
