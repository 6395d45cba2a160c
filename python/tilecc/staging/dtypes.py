"""Element types, which are strings with a few more abilities, as TileLang's are."""

from __future__ import annotations

import re
from typing import Any

from tilecc.staging import values

_ALIASES = {
    "short": "int16",
    "int": "int32",
    "uint": "uint32",
    "long": "int64",
    "ulong": "uint64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "bool_": "bool",
    "float4_e2m1fn_x2": "float4_e2m1fnx2",
    "e4m3_float8": "float8_e4m3",
    "e5m2_float8": "float8_e5m2",
}
_SPELLING = re.compile(r"(?:bool|handle|ptr|(?:u?int|[bt]?float)(\d+)(?:_\w+?)?)(?:x(\d+))?")
_TORCH_NAMES = {
    "float8_e4m3": "float8_e4m3fn",
    "tfloat32": "float32",
    **{f"{sign}int{bits}": f"{sign}int8" for sign in ("", "u") for bits in range(1, 8)},
    "float6_e2m3fn": "uint8",
    "float6_e3m2fn": "uint8",
    "float4_e2m1fn": "float4_e2m1fn_x2",
    "float4_e2m1fnx2": "float4_e2m1fn_x2",
}
_known: dict[Any, dtype] = {}


class dtype(str):
    """A dtype, made from its name or from a type of Python's, NumPy's or PyTorch's. Calling one casts."""

    name: str  # as a plain string, which is all that some versions of torch.compile can hold
    bits: int
    lanes: int

    def __new__(cls, value: Any) -> dtype:
        known = _known.get(value)
        if known is not None:
            return known
        name = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
        name = _ALIASES.get(name, name)
        spelling = _SPELLING.fullmatch(name)
        if spelling is None:
            raise TypeError(f"{value!r} is not a dtype")
        self = super().__new__(cls, name)
        self.name = name
        self.bits = int(spelling[1] or (8 if name.startswith("bool") else 64))
        self.bits = 8 if self.is_float4_e2m1_unpacked() else self.bits
        self.lanes = int(spelling[2] or 1)
        return _known.setdefault(value, _known.setdefault(name, self))

    def __call__(self, *parts: Any) -> Any:
        return values.call(self, parts, {}) if parts and self not in ("ptr", "handle") else self

    def __repr__(self) -> str:
        return f"T.{self}"

    @property
    def bytes(self) -> int:
        """The room that one element takes, rounded up."""
        return (self.bits * self.lanes + 7) // 8

    itemsize = bytes

    def as_torch(self) -> Any:
        """The PyTorch dtype that stores this one."""
        import torch

        found = getattr(torch, _TORCH_NAMES.get(self, self), None)
        if not isinstance(found, torch.dtype):
            raise ValueError(f"PyTorch has no dtype for {self}")
        return found

    def is_float4(self) -> bool:
        """Whether it is a 4-bit float, packed or not."""
        return self.startswith("float4")

    def is_float4_e2m1fn(self) -> bool:
        """Whether it is a 4-bit float stored two to a byte."""
        return self.startswith("float4_e2m1fn")

    def is_float4_e2m1_unpacked(self) -> bool:
        """Whether it is a 4-bit float that takes a byte in shared memory."""
        return self.startswith("float4_e2m1_unpacked")


class DtypeTable(dict[Any, dtype]):
    """A mapping to dtypes from whatever names one."""

    def __missing__(self, key: Any) -> dtype:
        return dtype(key)
