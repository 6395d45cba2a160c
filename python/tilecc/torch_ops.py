"""Kernels as PyTorch custom operators, which is how `torch.compile` takes them into its graph without a break.

Imported only once PyTorch is.
"""

from __future__ import annotations

import functools
import hashlib
import operator
import re
from typing import Any, TypeVar

import torch

from tilecc import arrays
from tilecc.kernel import CALLABLES, Kernel, Parameter
from tilecc.staging import dtypes

_library = torch.library.Library("tilecc", "FRAGMENT")
_registered: set[str] = set()

_Function = TypeVar("_Function")


def _schema_type(index: int, parameter: Parameter) -> str:
    if parameter.shape:
        return f"Tensor(t{index}!)?" if parameter.is_written else "Tensor?"
    return "bool" if parameter.dtype == "bool" else "float" if "float" in parameter.dtype else "SymInt"


def _schema(kernel: Kernel) -> str:
    inputs = [f"{_schema_type(index, parameter)} p{index}" for index, parameter in enumerate(kernel.inputs)]
    return f"({', '.join(inputs)}) -> ({', '.join(['Tensor'] * len(kernel.out_idx))})"


def _stand_in(value: Any, parameter: Parameter) -> Any:
    """For the launcher's checks. Reading a symbolic size makes the graph specific to it."""
    if not isinstance(value, torch.Tensor):
        return value if value is None else float(value) if "float" in parameter.dtype else int(value)
    shape, strides = tuple(map(int, value.shape)), tuple(map(int, value.stride()))
    return arrays.Description(256, str(value.dtype).removeprefix("torch."), arrays.HOST, False, shape, strides)


def _symbolic_shapes(kernel: Kernel, inputs: tuple[Any, ...]) -> list[tuple[Any, ...]] | None:
    """The outputs' shapes, if each size is a constant or a whole dimension of some input."""
    sizes: dict[int | str, Any] = {}
    for value, parameter in zip(inputs, kernel.inputs, strict=True):
        if isinstance(value, torch.Tensor) and parameter.dtype not in arrays.PACKED:
            sizes.update(zip(parameter.shape, value.shape, strict=False))
    shapes = [kernel.params[index].shape for index in kernel.out_idx]
    if not all(isinstance(size, int) or size in sizes for shape in shapes for size in shape):
        return None
    return [tuple(size if isinstance(size, int) else sizes[size] for size in shape) for shape in shapes]


def _fake_outputs(kernel: Kernel, inputs: tuple[Any, ...]) -> list[Any]:
    device = next((value.device for value in inputs if isinstance(value, torch.Tensor)), None)
    shapes = _symbolic_shapes(kernel, inputs)
    if shapes is not None and all(kernel.params[index].is_row_major for index in kernel.out_idx):
        forms: list[Any] = [(shape, arrays.row_major(shape)) for shape in shapes]
    else:
        found = kernel.shapes(*map(_stand_in, inputs, kernel.inputs))
        forms = [found[index] for index in kernel.out_idx]
    stored = [
        arrays.stored_form(kernel.params[index].dtype, *form) for index, form in zip(kernel.out_idx, forms, strict=True)
    ]
    return [
        torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=device)
        for dtype, shape, strides in stored
    ]


def _as_returned(outputs: Any) -> Any:
    if not isinstance(outputs, list):
        return outputs
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def register(kernel: Kernel) -> str:
    """Returns its name in `torch.ops.tilecc`, which depends on the code, since compiled graphs are cached by it."""
    identity = f"{kernel.get_kernel_source()} {kernel.prim_func} {kernel.params} {kernel.out_idx}"
    name = f"{re.sub('[^A-Za-z0-9]', '_', 'k_' + kernel.name)}_{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    if name not in _registered:
        _library.define(name + _schema(kernel), tags=(torch.Tag.needs_fixed_stride_order,))
        _library.impl(name, lambda *inputs: _as_returned(kernel(*inputs)), "CompositeExplicitAutograd")
        torch.library.register_fake(
            f"tilecc::{name}", lambda *inputs: _as_returned(_fake_outputs(kernel, inputs)), lib=_library
        )
        _registered.add(name)
    return name


# ---- What torch.compile follows in place of a call ----


def _constant(function: _Function) -> _Function:
    """torch.compile calls it once, as plain Python, and keeps the result."""
    marked: _Function = torch.compiler.assume_constant_result(function)
    return marked


def _call_operator(name: str, *arguments: Any) -> Any:
    outputs = getattr(torch.ops.tilecc, name)(*arguments)
    return list(outputs) if isinstance(outputs, tuple) else outputs


@_constant
def _operator_for_kernel(key: str) -> str:
    return register(CALLABLES[key])


def trace_kernel(key: str, arguments: tuple[Any, ...]) -> Any:
    """For a `Kernel`."""
    return _call_operator(_operator_for_kernel(key), *arguments)


def _as_constant(value: Any) -> tuple[Any, ...]:
    """Reading a symbolic size makes the graph specific to it, as the kernel may be."""
    if isinstance(value, torch.Tensor):
        return tuple(map(operator.index, value.shape)), tuple(map(operator.index, value.stride())), value.dtype
    if isinstance(value, dtypes.dtype):
        return "dtype", value.name
    return (operator.index(value) if type(value) is int else value,)


def _from_constant(constant: tuple[Any, ...]) -> Any:
    if len(constant) == 3:
        return torch.empty_strided(constant[0], constant[1], dtype=constant[2], device="meta")
    return dtypes.dtype(constant[1]) if len(constant) == 2 else constant[0]


@_constant
def _operator_for_call(key: str, constants: tuple[Any, ...], keywords: tuple[str, ...]) -> tuple[str, Any]:
    """Also gives each input of an eager function's kernel as (its place among the constants, its default)."""
    function, values = CALLABLES[key], [_from_constant(constant) for constant in constants]
    count = len(values) - len(keywords)
    kernel = function.compile(*values[:count], **dict(zip(keywords, values[count:], strict=True)))
    if function.mode == "lazy":
        return register(kernel), None
    parameters = function.signature.parameters
    names = [*list(parameters)[:count], *keywords]
    return register(kernel), tuple(
        (names.index(each.name), None) if each.name in names else (-1, parameters[each.name].default)
        for each in kernel.inputs
    )


def trace_jit(key: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """For a function decorated with `tilecc.jit`."""
    values = [*arguments, *keywords.values()]
    name, sources = _operator_for_call(key, tuple([_as_constant(value) for value in values]), tuple(keywords))
    if sources is None:
        return functools.partial(_call_operator, name)
    return _call_operator(name, *[default if place < 0 else values[place] for place, default in sources])
