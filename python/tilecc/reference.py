"""What a kernel means, to test against: the reference evaluator, and functions read from `.tile` text."""

from __future__ import annotations

import math
from typing import Any

from tilecc import _native, arrays
from tilecc.staging.function import PrimFunc


def evaluate(func: PrimFunc, *arguments: Any) -> None:
    """Runs the function's statements in program order on host arrays, in place. Nothing is compiled.

    It takes every parameter, outputs included. A kernel whose threads or blocks wait for one another raises
    `CompileError`, and an on-chip index out of range `KernelError`.
    """
    keep: list[Any] = []
    _native.evaluate(func.handle, tuple(_described(argument, keep) for argument in arguments), 0, (), math.inf)


def evaluate_sample(
    func: PrimFunc, *arguments: Any, work_limit: int = 100_000_000, seconds: float = math.inf
) -> list[Any]:
    """Like `evaluate`, but stops after touching about that many elements, if the last kernel's blocks are independent.

    Returns, for each argument that is an array, a NumPy array of bools of its shape: which elements were given their
    final values. Raises TimeoutError after `seconds`.
    """
    import numpy as np

    keep: list[Any] = []
    described = tuple(_described(argument, keep) for argument in arguments)
    sizes = [
        argument.dtype.itemsize if isinstance(form, tuple) else 0
        for argument, form in zip(arguments, described, strict=True)
    ]
    masks = [
        np.zeros(arrays.reach(form.shape, form.strides) * size // 8 + 1, np.uint8) if size else None
        for form, size in zip(described, sizes, strict=True)
    ]
    _native.evaluate(
        func.handle, described, work_limit, tuple(0 if mask is None else mask.ctypes.data for mask in masks), seconds
    )
    return [
        None
        if mask is None
        else np.ndarray(
            form.shape, bool, np.unpackbits(mask, bitorder="little"), 0, [step * size for step in form.strides]
        )
        for form, size, mask in zip(described, sizes, masks, strict=True)
    ]


def _described(argument: Any, keep: list[Any]) -> Any:
    library = arrays.library_of(argument)
    if library:
        return library.describe(argument, 0, keep)
    value = argument.item() if hasattr(argument, "item") else argument
    if value is not None and not isinstance(value, (int, float)):
        raise TypeError(f"an argument must be an array or a number, not a {type(argument).__name__}")
    return value


class _ParsedFunc(PrimFunc):
    def __init__(self, handle: Any, name: str) -> None:
        self.handle = handle
        self.name = self.__name__ = name
        self.out_idx = []
        self.pass_configs = {}
        self.compile_flags = []
        self.attrs = {}


def parse(text: str | bytes, file: str = "<text>", /, **constants: Any) -> PrimFunc:
    """The function that `.tile` text describes. Keywords set its constants, as `-D` does.

    Its kernel takes every parameter, those made by `T.empty` last.
    """
    source = text.encode() if isinstance(text, str) else text
    return _ParsedFunc(
        _native.parse(source, file, tuple((name, repr(value)) for name, value in constants.items())), file
    )
