"""What torch.compile follows in place of a call of a kernel, a jit function or a tuned one.

It runs the functions marked `_constant` once, as plain Python, and keeps their results. All that is passed to them
makes the graph specific to its value. So they are told only the sizes that a kernel is compiled for, and `T.dynamic`
sizes and run-time scalars stay symbolic. Other tracers come here too for a tuned function, to put off its tuning until
there are values.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from tilecc import torch_ops
from tilecc.kernel import CALLABLES
from tilecc.staging import dtypes

_Function = TypeVar("_Function")

# Of a call: the callee's key, the generation of its closure and globals, and the keywords that name the last values.
_Call = tuple[str, str, tuple[str, ...]]


def _constant(function: _Function) -> _Function:
    marked: _Function = torch.compiler.assume_constant_result(function)
    return marked


# ---- Kernels ----


@_constant
def _kernel_operator(key: str, count: int, keywords: tuple[str, ...], tensors: tuple[int, ...], reaches: bool) -> Any:
    """Also gives the place of each input among the call's values."""
    kernel = CALLABLES[key]
    places = kernel._in_order(tuple(range(count)), {name: count + place for place, name in enumerate(keywords)})
    given = tuple(index for index, place in enumerate(places) if place in tensors)
    reachable = [each for each in kernel.reachable if isinstance(each, torch.Tensor)] if reaches else ()
    return tuple(torch_ops.register(kernel, given, reachable)), places


def trace_kernel(key: str, reachable: Sequence[Any], /, *arguments: Any, **keywords: Any) -> Any:
    """For a `Kernel`."""
    values = [*arguments, *keywords.values()]
    reachable = [each for each in reachable if isinstance(each, torch.Tensor)]
    tensors = torch_ops.tensor_places(values)
    found, places = _kernel_operator(key, len(arguments), tuple(keywords), tensors, len(reachable) > 0)
    return torch_ops.call_operator(found, [values[place] for place in places], reachable)


# ---- A call's values as constants ----


def _setting(value: Any) -> tuple[Any, ...]:
    """A compile-time argument, taken apart so that torch.compile guards each number in it."""
    if isinstance(value, dtypes.dtype):
        return "dtype", value.name
    if isinstance(value, torch.Tensor):
        return _argument(value, ())
    if type(value) in (tuple, list, torch.Size):
        return "items", type(value), tuple([_setting(item) for item in value])
    if type(value) is dict:
        return "items", dict, tuple([_setting(item) for item in value.items()])
    if hasattr(type(value), "__dataclass_fields__"):
        fields = [(name, _setting(getattr(value, name))) for name in type(value).__dataclass_fields__]
        return "record", type(value), tuple(fields)
    return "value", guard_scalar(value) if type(value) in (int, float, torch.SymInt, torch.SymFloat) else value


def _argument(value: Any, needed: Any) -> tuple[Any, ...]:
    """`needed` lists the (is_stride, axis) of each size to keep, or is None for all."""
    if not isinstance(value, torch.Tensor):
        return "value", None if value is None else 1
    numbers = [
        [
            operator.index(size) if needed is None or (is_stride, axis) in needed else 1
            for axis, size in enumerate(sizes)
        ]
        for is_stride, sizes in ((False, value.shape), (True, value.stride()))
    ]
    return "tensor", tuple(numbers[0]), tuple(numbers[1]), value.dtype


def _restored(constant: tuple[Any, ...]) -> Any:
    if constant[0] == "tensor":
        return torch.empty_strided(constant[1], constant[2], dtype=constant[3], device="meta")
    if constant[0] == "items":
        return constant[1](map(_restored, constant[2]))
    if constant[0] == "record":
        record = object.__new__(constant[1])
        for name, field in constant[2]:
            object.__setattr__(record, name, _restored(field))
        return record
    return dtypes.dtype(constant[1]) if constant[0] == "dtype" else constant[1]


def _split(values: Sequence[Any], keywords: tuple[str, ...]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    count = len(values) - len(keywords)
    return tuple(values[:count]), dict(zip(keywords, values[count:], strict=True))


# ---- Jit functions ----


@_constant
def _run_time_places(call: _Call, count: int) -> tuple[int, ...]:
    function = CALLABLES[call[0]].jit_impl
    names = [*function._positional_names(count), *call[2]]
    return tuple(place for place, name in enumerate(names) if name in function._run_time_names())


@_constant
def _needed_sizes(call: _Call, constants: tuple[Any, ...]) -> Any:
    """For each value, the sizes that give a `T.const`."""
    callee = CALLABLES[call[0]]
    with torch_ops.untraced():
        arguments, keywords = _split([_restored(constant) for constant in constants], call[2])
        sources = callee._constant_sources(arguments, keywords)
    names = [*callee.jit_impl._positional_names(len(arguments)), *keywords]
    return tuple(
        None if sources is None else tuple((each.is_stride, each.axis) for each in sources if each.parameter == name)
        for name in names
    )


@_constant
def _jit_operator(call: _Call, constants: tuple[Any, ...]) -> Any:
    """A lazy function's kernel by its key; or an operator, with each of its inputs as (place, default)."""
    callee = CALLABLES[call[0]]
    function = callee.jit_impl
    with torch_ops.untraced():
        values = [_restored(constant) for constant in constants]
        arguments, keywords = _split(values, call[2])
        kernel = callee._kernel_for(arguments, keywords)
        snapshot = function._watch_traced(constants)
    if function.mode == "lazy":
        return kernel._key, None
    names, parameters = [*function._positional_names(len(arguments)), *keywords], function.signature.parameters
    sources = [
        (names.index(each.name), None) if each.name in names else (-1, parameters[each.name].default)
        for each in kernel.inputs
    ]
    tensors = torch_ops.tensor_places([values[place] if place >= 0 else None for place, _ in sources])
    if callee is function:
        return tuple(torch_ops.register(kernel, tensors)), tuple(sources)

    def launch(*inputs: Any) -> Any:
        given = dict(zip([place for place, _ in sources], inputs, strict=True))
        real = _split([given.get(place, value) for place, value in enumerate(values)], call[2])
        return callee._run_for_operator(kernel, *real)

    name = f"{call} {hash(snapshot.key)}"
    return tuple(torch_ops.register(kernel, tensors, (), launch, name)), tuple(sources)


def trace_jit(key: str, generation: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """For a function decorated with `tilecc.jit` or `tilecc.autotune`."""
    call, values = (key, generation, tuple(keywords)), [*arguments, *keywords.values()]
    run_time = _run_time_places(call, len(arguments))
    outline = [_argument(value, ()) if place in run_time else _setting(value) for place, value in enumerate(values)]
    needed = _needed_sizes(call, tuple(outline))
    constants = [
        _argument(value, needed[place]) if isinstance(value, torch.Tensor) else outline[place]
        for place, value in enumerate(values)
    ]
    found, sources = _jit_operator(call, tuple(constants))
    if sources is None:
        return functools.partial(trace_kernel, found, ())
    return torch_ops.call_operator(found, [default if place < 0 else values[place] for place, default in sources])
