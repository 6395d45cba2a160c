"""The outputs of a kernel that does not run, for PyTorch's meta and fake tensors.

A size that PyTorch keeps symbolic stays so: an output's formula, such as `(M + 63) // 64`, is worked out on it.
"""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilecc import arrays
from tilecc.kernel import Kernel, Parameter

_OPERATORS: dict[Any, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "int32": operator.pos,
    "int64": operator.pos,
}


def _value(node: Any, sizes: dict[str, Any]) -> Any:
    """Raises LookupError if a size or an operator is unknown."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left, sizes), _value(node.right, sizes))
    if isinstance(node, ast.UnaryOp):
        return _OPERATORS[type(node.op)](_value(node.operand, sizes))
    if isinstance(node, ast.Call):
        return _OPERATORS[getattr(node.func, "attr", None)](*(_value(each, sizes) for each in node.args))
    return sizes[getattr(node, "id", "")]


def _parsed(size: int | str) -> Any:
    return ast.parse(str(size), mode="eval").body


def _solve(formula: int | str, actual: Any, sizes: dict[str, Any]) -> None:
    """Adds the formula's one unknown size, if the formula is linear in it, as `2 * n + 1` is."""
    node = _parsed(formula)
    unknown = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    if len(unknown) == 1 and not unknown & sizes.keys():
        (name,) = unknown
        start, second, far = (_value(node, {name: sample}) for sample in (0, 1, 1000003))
        if second != start and far - start == 1000003 * (second - start):
            sizes[name] = actual - start if second - start == 1 else (actual - start) // (second - start)


def _symbolic_shapes(kernel: Kernel, inputs: Sequence[Any]) -> list[tuple[Any, ...]]:
    pairs = list(zip(inputs, kernel.inputs, strict=True))
    sizes = {parameter.name: value for value, parameter in pairs if isinstance(value, (int, torch.SymInt))}
    for value, parameter in pairs:
        if isinstance(value, torch.Tensor) and parameter.dtype not in arrays.PACKED:
            for formula, actual in zip(parameter.shape, value.shape, strict=False):
                _solve(formula, actual, sizes)
    return [tuple(_value(_parsed(size), sizes) for size in kernel.params[index].shape) for index in kernel.out_idx]


def _stand_in(value: Any, parameter: Parameter) -> Any:
    """For the launcher's checks. Reading a symbolic size makes the graph specific to it."""
    if not isinstance(value, torch.Tensor):
        return value if value is None else float(value) if "float" in parameter.dtype else int(value)
    if not (parameter.shape or value.ndim):
        return 1  # a scalar whose value is not known
    shape, strides = tuple(map(int, value.shape)), tuple(map(int, value.stride()))
    return arrays.Description(256, str(value.dtype).removeprefix("torch."), arrays.HOST, False, shape, strides)


def _empty(kernel: Kernel, inputs: Sequence[Any], forms: Sequence[Any]) -> list[Any]:
    devices = (value.device for value in inputs if isinstance(value, torch.Tensor))
    device = next(devices, None) or ("cuda" if torch.cuda.is_available() else "cpu")
    stored = [
        arrays.stored_form(kernel.params[index].dtype, *form) for index, form in zip(kernel.out_idx, forms, strict=True)
    ]
    return [
        torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=device)
        for dtype, shape, strides in stored
    ]


def checked_outputs(kernel: Kernel, inputs: Sequence[Any]) -> list[Any]:
    """Checks the inputs as a launch does."""
    found = kernel.shapes(*map(_stand_in, inputs, kernel.inputs))
    return _empty(kernel, inputs, [found[index] for index in kernel.out_idx])


def outputs(kernel: Kernel, inputs: Sequence[Any]) -> list[Any]:
    """With symbolic sizes, wherever the outputs are row-major and the inputs' shapes give theirs."""
    if all(kernel.params[index].is_row_major for index in kernel.out_idx):
        with contextlib.suppress(LookupError, SyntaxError):
            shapes = _symbolic_shapes(kernel, inputs)
            return _empty(kernel, inputs, [(shape, arrays.row_major(shape)) for shape in shapes])
    return checked_outputs(kernel, inputs)
