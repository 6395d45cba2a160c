"""tilecc compiles TileLang kernels to PTX in milliseconds, and runs them on a GPU or in its own simulator.

Submodules load on first use, so importing the package costs next to nothing.
"""

from __future__ import annotations

import importlib

from tilecc.errors import CompileError, KernelError

TYPE_CHECKING = False  # as in `typing`, which takes ten times as long to import as this package
if TYPE_CHECKING:  # for editors
    from typing import Any

    from tilecc.autotuner import autotune as autotune
    from tilecc.building import compile as compile
    from tilecc.compiling import jit as jit
    from tilecc.compiling import par_compile as par_compile
    from tilecc.kernel import Kernel as Kernel

    _native: Any

__version__ = "0.1.0"
__all__ = ["CompileError", "KernelError", "cdiv", "next_power_of_2"]

# Each public name, and the submodule that defines it.
_HOMES = {
    "Kernel": "kernel",
    "TensorSupplyType": "profiler",
    "autotune": "autotuner",
    "compile": "building",
    "jit": "compiling",
    "par_compile": "compiling",
    "Profiler": "profiler",
    "Layout": "layout",
    "Fragment": "layout",
    "PassConfigKey": "settings",
}


def cdiv(numerator: Any, denominator: Any) -> Any:
    """The quotient, rounded up."""
    from tilecc.staging.values import Operand, call

    if isinstance(numerator, Operand) or isinstance(denominator, Operand):
        return call("ceildiv", (numerator, denominator), {})
    return -(-numerator // denominator)


def next_power_of_2(value: int) -> int:
    """The least power of two that is not below `value`."""
    return 1 << max(value - 1, 0).bit_length()


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        value = getattr(importlib.import_module(f"tilecc.{_HOMES[name]}"), name)
        globals()[name] = value
        return value
    if not name.startswith("__"):
        try:
            return importlib.import_module(f"tilecc.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"tilecc.{name}":
                raise
    raise AttributeError(f"tilecc has no '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
