"""The constructors of `tvm.tir` whose arguments differ from those of their `T.` counterparts."""

from __future__ import annotations

import functools
from typing import Any

from tilecc import language
from tilecc.staging import values

__path__: list[str] = []  # so that tvm.tir can have submodules


def const(value: Any, dtype: Any = None) -> Any:
    """A constant, int32 or float32 unless a dtype is given."""
    natural = "bool" if isinstance(value, bool) else "int32" if isinstance(value, int) else "float32"
    return values.call("cast", (value, dtype or natural), {})


def typed_constant(dtype: Any, value: Any) -> Any:
    """`IntImm`, `FloatImm` and `Cast`, which take the dtype first."""
    return const(value, dtype)


def reinterpret(dtype: Any, value: Any) -> Any:
    """The value's bits as another type."""
    return values.call("reinterpret", (value, dtype), {})


def all(*conditions: Any) -> Any:
    """`and` over any number of conditions."""
    return functools.reduce(language.And, conditions)


def any(*conditions: Any) -> Any:
    """`or` over any number of conditions."""
    return functools.reduce(language.Or, conditions)


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return values.look_up(name)


IntImm = FloatImm = Cast = typed_constant
Var = language.Var
PrimExpr = Buffer = values.Operand
