"""The functions of `tilelang.quantize` that take one integer field out of a packed word.

Each is given the word's type, and returns the function that a kernel calls with the field's width, the word, the
field's place from the low end, and the result's dtype.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilecc import language
from tilecc.staging.trace import refusal

Decoder = Callable[..., Any]


def _field(storage: str, width: int, word: Any, place: Any) -> Any:
    if word.dtype != storage:
        raise refusal(f"this decoder was made for {storage} words, but is given {word.dtype}")
    return language.cast(word >> (language.cast(place, "int32") * width), "int32") & ((1 << width) - 1)


def unsigned_field(storage_type: str = "uint", storage_nbit: int = 8) -> Decoder:
    """The field as it is."""
    return lambda nbit, val, pos, dtype: _field(f"{storage_type}{storage_nbit}", nbit, val, pos).astype(dtype)


def field_less_zero_point(storage_type: str = "uint", storage_nbit: int = 8) -> Decoder:
    """The field less a value, which the decoder takes before the dtype."""
    storage = f"{storage_type}{storage_nbit}"
    return lambda nbit, val, pos, zero, dtype: (_field(storage, nbit, val, pos).astype(storage) - zero).astype(dtype)


def centred_field(storage_type: str = "uint", storage_nbit: int = 8) -> Decoder:
    """The field less half its range."""
    storage = f"{storage_type}{storage_nbit}"
    return lambda nbit, val, pos, dtype: (_field(storage, nbit, val, pos) - (1 << nbit - 1)).astype(dtype)


def signed_field(storage_type: str = "uint", storage_nbit: int = 8) -> Decoder:
    """The field in two's complement."""

    def decode(nbit: int, val: Any, pos: Any, dtype: Any) -> Any:
        sign = 1 << nbit - 1
        return ((_field(f"{storage_type}{storage_nbit}", nbit, val, pos) ^ sign) - sign).astype(dtype)

    return decode
