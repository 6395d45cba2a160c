"""Calls of a kernel with PyTorch's tensors: what autograd is told, and the custom operator that tracers see.

A call with plain tensors is launched directly. Under a tracer or a dispatch mode, or with a tensor subclass such as a
fake tensor, it goes through an operator, so that the launch is recorded. Imported only once PyTorch is.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import _disable_current_modes

from tilecc import torch_gradients, torch_shapes
from tilecc.kernel import Kernel, Parameter

# The same as in native/runtime_torch.c.
_TRACING_KEYS = [
    torch._C._parse_dispatch_key(name) for name in ("Python", "PreDispatch", "Tracer", "FuncTorchDynamicLayerFrontMode")
]

_operators: dict[str, Any] = {}


def is_traced(values: Sequence[Any]) -> bool:
    """Whether something is watching PyTorch's operations on these values."""
    return any(map(torch._C._dispatch_tls_is_dispatch_key_included, _TRACING_KEYS)) or any(
        isinstance(value, torch.Tensor) and torch._C._dispatch_keys(value).has(_TRACING_KEYS[0]) for value in values
    )


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """For work of our own, such as tuning, which belongs in no graph."""
    with _disable_current_modes(), torch.no_grad():
        yield


def call(kernel: Kernel, arguments: tuple[Any, ...], profiles: list[Any] | None = None) -> Any:
    """`kernel(*arguments)`, outside torch.compile. `profiles` is as for `Kernel._launch`."""
    tensors = [value for value in arguments if isinstance(value, torch.Tensor)]
    torch_gradients.refuse_tangents(tensors, kernel.name)
    if is_traced(arguments):
        return call_operator(register(kernel, tensor_places(arguments)), arguments)
    written = _written(kernel, arguments)
    if tensors and all(tensor.is_meta for tensor in tensors):
        outputs = torch_shapes.checked_outputs(kernel, arguments)
        result = outputs if len(outputs) > 1 else next(iter(outputs), None)
    else:
        result = kernel._launch(arguments, profiles)
    torch.autograd.graph.increment_version(written)
    sources = torch_gradients.sources(tensors)
    for tensor in (*_as_list(result), *written) if sources else ():
        torch_gradients.mark(tensor, sources, kernel.name)
    return result


def _as_list(outputs: Any) -> list[Any]:
    return [] if outputs is None else list(outputs) if isinstance(outputs, (tuple, list)) else [outputs]


def _written(kernel: Kernel, arguments: Sequence[Any]) -> list[Any]:
    pairs = zip(arguments, kernel.inputs, strict=True)
    return [value for value, parameter in pairs if parameter.is_written and isinstance(value, torch.Tensor)]


# ---- The operator ----


class Operator(NamedTuple):
    """What `call_operator` needs to know, all of it constants for torch.compile."""

    name: str  # in torch.ops.tilecc
    kernel_name: str
    written: tuple[int, ...]  # places among the inputs
    is_ordered: bool  # it takes and returns a token as well, since it has effects that no tensor shows


def tensor_places(arguments: Sequence[Any]) -> tuple[int, ...]:
    """A pointer or a scalar may be given as a tensor too, and each such choice has its own operator."""
    return tuple([place for place, value in enumerate(arguments) if isinstance(value, torch.Tensor)])


def _schema_type(place: int, parameter: Parameter, is_tensor: bool) -> str:
    if is_tensor or parameter.shape:
        return f"Tensor(t{place}!)" if parameter.is_written else "Tensor?"
    if parameter.dtype == "uint64":
        return "SymInt?"
    return "bool" if parameter.dtype == "bool" else "float" if "float" in parameter.dtype else "SymInt"


def _run_reaching(launch: Callable[..., Any], homes: Sequence[Any], *inputs: Any) -> Any:
    """The last inputs are the graph's versions of `homes`, the tensors that the kernel finds by their addresses."""
    moved = [(home, now) for home, now in zip(homes, inputs[-len(homes) :], strict=True) if not home.is_set_to(now)]
    for home, now in moved:
        home.data.copy_(now)
    result = launch(*inputs[: -len(homes)])
    for home, now in moved:
        now.copy_(home)
    return result


def register(
    kernel: Kernel,
    tensors: tuple[int, ...] = (),
    reachable: Sequence[Any] = (),
    launch: Callable[..., Any] | None = None,
    launch_name: str = "",
    keeps_order: bool = True,
) -> Operator:
    """The operator for calls with tensors in those places. `launch` may stand in for the kernel when it runs.

    The name follows from the kernel's text, since compiled graphs are cached by it and exported ones refer to it.
    """
    types = [_schema_type(place, parameter, place in tensors) for place, parameter in enumerate(kernel.inputs)]
    written = tuple(place for place, kind in enumerate(types) if "!" in kind)
    types += [f"Tensor(r{place}!)" for place in range(len(reachable))]
    is_ordered = keeps_order and (kernel.follows_addresses or kernel.prints)
    identity = kernel._identity, types, is_ordered, launch_name, reachable and (kernel._key, *map(id, reachable))
    stem = re.sub("[^A-Za-z0-9]", "_", "k_" + kernel.name)
    name = f"{stem}_{hashlib.sha256(str(identity).encode()).hexdigest()[:16]}"
    if name not in _operators:
        launch = launch or kernel._run
        launch = functools.partial(_run_reaching, launch, reachable) if reachable else launch
        _operators[name] = _define(name, kernel, types, launch, is_ordered)
    return Operator(name, kernel.name, written, is_ordered)


def _define(name: str, kernel: Kernel, types: list[str], launch: Callable[..., Any], is_ordered: bool) -> Any:
    def wrapped(make_outputs: Callable[..., Any]) -> Callable[..., Any]:
        def implementation(*inputs: Any) -> Any:
            outputs = _as_list(make_outputs(*inputs[: len(types)]))
            outputs += [torch.empty_like(token) for token in inputs[len(types) :]]
            return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

        return implementation

    if is_ordered:
        _define_token()
    inputs = [f"{kind} p{place}" for place, kind in enumerate([*types, *["Tensor"] * is_ordered])]
    written = [each.split()[-1] for each in inputs if "!" in each]
    schema = f"({', '.join(inputs)}) -> ({', '.join(['Tensor'] * (len(kernel.out_idx) + is_ordered))})"
    operator = torch.library.custom_op(
        f"tilecc::{name}", wrapped(launch), mutates_args=written, schema=schema, tags=(torch.Tag.needs_exact_strides,)
    )
    operator.register_fake(wrapped(lambda *given: torch_shapes.outputs(kernel, given[: len(kernel.inputs)])))
    torch_gradients.define_operators()
    if kernel.out_idx and not written:
        torch_gradients.refuse_backward(operator, kernel.name)
    return operator


@functools.cache
def _define_token() -> Any:
    """`tilecc::token` is an operator that no compiler drops or reorders. A launch hangs between two of them."""

    def token(_after: Any, device: Any) -> Any:
        return torch.empty(0, device=device)

    schema = "(Tensor? after, Device device) -> Tensor"
    operator = torch.library.custom_op("tilecc::token", token, mutates_args=(), schema=schema)
    operator.register_fake(token)
    operator.register_effect(torch.library.EffectType.ORDERED)
    return operator


def call_operator(operator: Any, arguments: Sequence[Any], reachable: Sequence[Any] = ()) -> Any:
    """Returns what a kernel does. torch.compile follows this function."""
    name, kernel_name, written, is_ordered = operator
    tensors = [value for value in arguments if isinstance(value, torch.Tensor)]
    # PyTorch takes no gradient formula for an operator that writes its arguments.
    sources = torch_gradients.sources(tensors) if written or reachable else []
    inputs = [*arguments, *reachable]
    inputs = [value.detach() if sources and isinstance(value, torch.Tensor) else value for value in inputs]
    if is_ordered:
        inputs.append(torch.ops.tilecc.token(None, tensors[0].device if tensors else torch.device("cpu")))
    outputs = _as_list(getattr(torch.ops.tilecc, name)(*inputs))
    if is_ordered:
        torch.ops.tilecc.token(outputs.pop().detach(), inputs[-1].device)
    if sources:
        outputs = [torch_gradients.marked(output, sources, kernel_name) for output in outputs]
        for place in written:
            torch_gradients.mark_in_graph(arguments[place], sources, kernel_name)
    return outputs if len(outputs) > 1 else outputs[0] if outputs else None
