"""The tile language: `import tilecc.language as T`.

Nearly every name comes from the C builder's table, on first use. Those imported here stage a program rather than
describe it. Editors read __init__.pyi, which lists them all.
"""

from __future__ import annotations

import typing as _typing

from tilecc.staging import values as _values
from tilecc.staging.dtypes import DtypeTable as _DtypeTable
from tilecc.staging.dtypes import dtype as dtype
from tilecc.staging.eager import const as const
from tilecc.staging.eager import match_buffer as match_buffer
from tilecc.staging.function import PrimFunc as PrimFunc
from tilecc.staging.function import Ref as Ref
from tilecc.staging.function import macro as macro
from tilecc.staging.function import prim_func as prim_func
from tilecc.staging.symbols import Var as Var
from tilecc.staging.symbols import annotate_compile_flags as annotate_compile_flags
from tilecc.staging.symbols import annotate_pass_configs as annotate_pass_configs
from tilecc.staging.symbols import dynamic as dynamic

inline = macro
symbolic = dynamic
DataType = dtype
PrimExpr = _values.Operand
_TORCH_DTYPE_TO_STR = _DtypeTable()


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
