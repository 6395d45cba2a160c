"""The tile language: `import tilecc.language as T`.

Nearly every name comes from the C builder's table, on first use. Those defined here stage a program rather than
describe it.
"""

from __future__ import annotations

import functools as _functools
import typing as _typing

from tilecc.staging import values as _values
from tilecc.staging.dtypes import dtype as dtype
from tilecc.staging.eager import const as const
from tilecc.staging.eager import match_buffer as match_buffer
from tilecc.staging.function import PrimFunc as PrimFunc
from tilecc.staging.function import Ref as Ref
from tilecc.staging.function import macro as macro
from tilecc.staging.function import prim_func as prim_func
from tilecc.staging.trace import active as _active
from tilecc.staging.trace import current as _current

inline = macro
DataType = dtype
PrimExpr = _values.Operand


@_functools.cache
def _symbols(names: str, kind: str) -> _typing.Any:
    return _values.call("dynamic", (names, kind), {})


def dynamic(name: str, dtype: _typing.Any = "int32") -> _typing.Any:
    """Sizes that are only known at launch. Several names may be separated by commas or spaces."""
    if _active.trace is None and isinstance(name, str) and isinstance(dtype, str):
        return _symbols(name, dtype)  # the same object each time, so that it serves as a cache key
    return _values.call("dynamic", (name, dtype), {})


symbolic = dynamic


class _SymbolType(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _values.Operand) and value._kind == _values.EXPRESSION and value._label is not None


class Var(metaclass=_SymbolType):
    """Makes a symbol as `dynamic` does, and recognises one with `isinstance`."""

    def __new__(cls, name: str, dtype: _typing.Any = "int32") -> _typing.Any:
        return dynamic(name, dtype)


def annotate_pass_configs(configs: dict[_typing.Any, _typing.Any]) -> None:
    """Sets options for the function being built. Those passed to `compile` or `jit` win."""
    _current("T.annotate_pass_configs").pass_configs.update(configs)


def annotate_compile_flags(flags: list[str] | str) -> None:
    """Adds to the `compile_flags` of the function being built."""
    _current("T.annotate_compile_flags").compile_flags.extend([flags] if isinstance(flags, str) else flags)


def __dir__() -> list[str]:
    ours = {name for name in globals() if not name.startswith("_")} - {"annotations"}
    return sorted(ours | {name.partition(".")[0] for name in _values.NAMES})


def __getattr__(name: str) -> _typing.Any:
    if name == "__all__":
        return __dir__()
    if name.endswith("__"):
        raise AttributeError(name)
    found = globals()[name] = _values.look_up(name)
    return found
