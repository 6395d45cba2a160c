"""The names under `T.` that make and recognise symbols, or that set options of the function being built."""

from __future__ import annotations

import functools
from typing import Any

from tilecc.staging import values
from tilecc.staging.trace import active, current


@functools.cache
def _symbols(names: str, kind: str) -> Any:
    return values.call("dynamic", (names, kind), {})


def dynamic(name: str, dtype: Any = "int32") -> Any:
    """Sizes that are only known at launch. Several names may be separated by commas or spaces."""
    if active.trace is None and isinstance(name, str) and isinstance(dtype, str):
        return _symbols(name, dtype)  # the same object each time, so that it serves as a cache key
    return values.call("dynamic", (name, dtype), {})


class _SymbolType(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, values.Operand) and value._kind == values.EXPRESSION and value._label is not None


class Var(metaclass=_SymbolType):
    """Makes a symbol as `dynamic` does, and recognises one with `isinstance`."""

    def __new__(cls, name: str, dtype: Any = "int32") -> Any:
        return dynamic(name, dtype)


def annotate_pass_configs(configs: dict[Any, Any]) -> None:
    """Sets options for the function being built. Those passed to `compile` or `jit` win."""
    current("T.annotate_pass_configs").pass_configs.update(configs)


def annotate_compile_flags(flags: list[str] | str) -> None:
    """Adds to the `compile_flags` of the function being built."""
    current("T.annotate_compile_flags").compile_flags.extend([flags] if isinstance(flags, str) else flags)
