"""Makes a backward pass through a kernel raise, where it would otherwise lose a gradient in silence.

What a kernel makes or writes gets a node in autograd's graph that leads to the inputs that need gradients. In a traced
graph the backward pass is traced along with the forward one, so there the error comes from an operator when it runs.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

import torch


def sources(tensors: Sequence[Any]) -> list[Any]:
    """Those that need a gradient."""
    return [tensor for tensor in tensors if tensor.requires_grad] if torch.is_grad_enabled() else []


def _refuse(name: str) -> NoReturn:
    raise RuntimeError(
        f"the kernel {name} has no gradient. Call it inside a torch.autograd.Function that gives one, or under "
        "torch.no_grad() or on detached tensors if none should flow"
    )


def refuse_tangents(tensors: Sequence[Any], name: str) -> None:
    """In forward mode there is no later pass in which to raise."""
    forward = torch.autograd.forward_ad
    if forward._current_level >= 0 and any(forward.unpack_dual(tensor).tangent is not None for tensor in tensors):
        _refuse(name)


def _takes_history(tensor: Any) -> bool:
    """A parameter that an optimiser's kernel updates stays a leaf."""
    return bool(tensor.is_floating_point() and not (tensor.requires_grad and tensor.is_leaf))


class _Undifferentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, tensor: Any, name: str, *_sources: Any) -> Any:
        context.kernel_name = name
        context.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(context: Any, _gradient: Any) -> NoReturn:
        _refuse(context.kernel_name)


def mark(tensor: Any, inputs: Sequence[Any], name: str) -> None:
    """Records that the kernel of that name computed the tensor from the inputs."""
    try:
        if _takes_history(tensor):
            _Undifferentiable.apply(tensor, name, *[each for each in inputs if each is not tensor])
    except RuntimeError:  # PyTorch gives no history to some views, such as those of a leaf or those from `chunk`
        if tensor._base is not None:
            mark(tensor._base, [each for each in inputs if each is not tensor], name)


# ---- In a traced graph ----


def marked(tensor: Any, inputs: Sequence[Any], name: str) -> Any:
    """A copy with the history that `mark` gives."""
    for source in inputs if tensor.is_floating_point() else ():
        tensor = torch.ops.tilecc.undifferentiable(tensor, source, name)
    return tensor


def mark_in_graph(tensor: Any, inputs: Sequence[Any], name: str) -> None:
    """`mark`, by way of a copy."""
    if _takes_history(tensor) and (tensor._base is None or _takes_history(tensor._base)):
        tensor.copy_(marked(tensor, inputs, name))


def refuse_backward(operator: Any, name: str | None = None) -> None:
    """Gives a custom operator the formula that raises. Without a name, the kernel's is the operator's last input."""

    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.kernel_name = name or inputs[-1]
        ctx.forms = [(each.shape, each.dtype) if isinstance(each, torch.Tensor) else None for each in inputs]

    def backward(ctx: Any, *gradients: Any) -> Any:
        never = torch.ops.tilecc.no_gradient([each for each in gradients if each is not None], ctx.kernel_name)
        pairs = zip(ctx.forms, ctx.needs_input_grad, strict=False)
        return tuple(never.to(form[1]).expand(form[0]) if is_needed else None for form, is_needed in pairs)

    operator.register_autograd(backward, setup_context=setup_context)


@functools.cache
def define_operators() -> tuple[Any, Any]:
    """`tilecc::undifferentiable`, a copy that depends on a source, and `tilecc::no_gradient`, which raises."""
    define = functools.partial(torch.library.custom_op, mutates_args=())
    raising = define(
        "tilecc::no_gradient", lambda _, name: _refuse(name), schema="(Tensor[] gradients, str name) -> Tensor"
    )
    raising.register_fake(lambda gradients, _: gradients[0].new_empty((), dtype=torch.float32))
    schema = "(Tensor value, Tensor source, str name) -> Tensor"
    copying = define("tilecc::undifferentiable", lambda value, *_: value.clone(), schema=schema)
    copying.register_fake(lambda value, *_: value.clone())
    refuse_backward(copying)
    return raising, copying
