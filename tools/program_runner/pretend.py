"""Lets a program written for a GPU run on a machine with none.

Every tensor claims to be on cuda:0 and is really on the host. When values are not wanted, tensors of floats are
on PyTorch's meta device instead, so that references cost nothing; small ones of integers keep their values, since
programs take sizes from them. A meta tensor that is asked for a value gives a harmless one.
"""

from __future__ import annotations

import contextlib
import importlib.machinery
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tilecc import profiler
from tilecc.compat import device

_GPU, _HOST, _META = torch.device("cuda:0"), torch.device("cpu"), torch.device("meta")
_LARGEST_KEPT, _LARGEST_STAND_IN = 1 << 22, 1 << 26
_FACTORIES = {
    torch.empty,
    torch.zeros,
    torch.ones,
    torch.full,
    torch.rand,
    torch.randn,
    torch.randint,
    torch.empty_strided,
}
_ASKS_FOR_A_VALUE = {
    "item",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
    "__format__",
    "tolist",
    "numpy",
    "__array__",
}
_ANSWERS: dict[Any, Any] = {
    torch.Tensor.device.__get__: _GPU,  # type: ignore[attr-defined]
    torch.Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    torch.Tensor.get_device: 0,
}


def stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """A host tensor of the same form, full of ones."""
    return torch.ones(tensor.shape, dtype=tensor.dtype) if tensor.is_meta else tensor


def _is_device(item: Any) -> bool:
    return isinstance(item, (torch.device, str))


class HostTensors(TorchFunctionMode):
    """Keeps every tensor on the host."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func in _ANSWERS:
            return _ANSWERS[func]
        if func in (torch.Tensor.cuda, torch.Tensor.cpu, torch.Tensor.pin_memory, torch.Tensor.record_stream):
            return args[0]
        kwargs.pop("pin_memory", None)
        if func is torch.Tensor.to:
            args = [
                item.dtype if i and torch.is_tensor(item) else item
                for i, item in enumerate(args)
                if not _is_device(item)
            ]
            kwargs.pop("device", None)
        elif "device" in kwargs:
            kwargs["device"] = None
        return self.perform(func, args, kwargs)

    def perform(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Makes a call that no longer names a device."""
        return func(*args, **kwargs)


class ShapesOnly(HostTensors):
    """Keeps only the shapes of most tensors."""

    def perform(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Moves a call to the meta device if any operand is there."""
        if func in _FACTORIES:
            return self._make(func, args, kwargs)
        name = getattr(func, "__name__", "")
        tensors = [item for item in tree_leaves((args, kwargs)) if isinstance(item, torch.Tensor)]
        if func is torch.Tensor.requires_grad_ and not args[0].is_meta:
            return func(args[0].to(_META), *args[1:], **kwargs)
        if not any(tensor.is_meta for tensor in tensors):
            return func(*args, **kwargs)
        if name in ("allclose", "equal"):
            return True
        if name in _ASKS_FOR_A_VALUE:
            return func(stand_in(args[0]), *args[1:], **kwargs)
        in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        is_tracked = args and tensors[0].is_meta and any(tensor.requires_grad for tensor in tensors)
        if in_place and args and name != "requires_grad_" and not is_tracked:
            return args[0] if name != "__setitem__" else None
        try:
            moved = tree_map_only(torch.Tensor, lambda tensor: tensor.to(_META), (args, kwargs))
            return func(*moved[0], **{key: item for key, item in moved[1].items() if key != "generator"})
        except (NotImplementedError, RuntimeError):
            if sum(tensor.numel() for tensor in tensors) > _LARGEST_STAND_IN:
                raise
            args, kwargs = tree_map_only(torch.Tensor, stand_in, (args, kwargs))
            return func(*args, **kwargs)

    def _make(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        made = func(*args, **{**{key: item for key, item in kwargs.items() if key != "generator"}, "device": _META})
        if made.is_floating_point() or made.numel() > _LARGEST_KEPT:
            return made
        return func(*args, **kwargs).zero_() if func is torch.empty else func(*args, **kwargs)


class _Anything(contextlib.nullcontext[Any]):
    """A stream, an event, a profile or a device guard."""

    cuda_stream = 0

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__(self)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *_, **__: 1.0 if name == "elapsed_time" else self


class _HostGenerator(torch.Generator):
    """On the host, whatever device it is asked for. It is a class, as annotations name it."""

    def __new__(cls, device: Any = None) -> Any:
        return super().__new__(cls)


def _answer(value: Any) -> Callable[..., Any]:
    return lambda *_, **__: value


def _backward(tensor: torch.Tensor, gradient: Any = None, retain_graph: bool | None = None) -> None:
    """As Tensor.backward, which would switch the mode off for the kernels that it launches."""
    gradient = torch.ones_like(tensor) if gradient is None else gradient
    if tensor.is_meta and not gradient.is_meta:
        gradient = gradient + torch.zeros_like(tensor)
    engine = torch.autograd.Variable._execution_engine
    engine.run_backward(
        (tensor,), (gradient,), bool(retain_graph), False, (), allow_unreachable=True, accumulate_grad=True
    )


def pretend_gpu() -> None:
    """Makes torch.cuda describe a card of tilecc's default architecture."""
    major, minor = device.capability()
    properties = SimpleNamespace(
        name="NVIDIA H100", major=major, minor=minor, total_memory=80 << 30, L2_cache_size=50 << 20
    )
    properties.multi_processor_count = device.get_num_sms()
    properties.shared_memory_per_multiprocessor = device.get_max_dynamic_shared_size_bytes()
    properties.shared_memory_per_block_optin = device.get_max_dynamic_shared_size_bytes()
    properties.shared_memory_per_block = device.get_shared_memory_per_block()
    answers = {"is_available": True, "device_count": 1, "current_device": 0, "get_device_properties": properties}
    answers |= {"get_device_capability": (major, minor), "get_device_name": properties.name}
    answers |= {"mem_get_info": (80 << 30, 80 << 30), "is_current_stream_capturing": False}
    answers |= dict.fromkeys(["synchronize", "empty_cache", "set_device", "manual_seed", "manual_seed_all"])
    for name, value in answers.items():
        setattr(torch.cuda, name, _answer(value))
    for name in ("Event", "Stream", "device", "stream", "current_stream", "default_stream"):
        setattr(torch.cuda, name, _Anything)
    replacements = [
        (torch, "Generator", _HostGenerator),
        (torch.profiler, "profile", _Anything),
        (torch, "set_default_device", _answer(None)),
        (torch.Tensor, "backward", _backward),
        (torch.library.CustomOpDef, "__call__", lambda operator, *given, **named: operator._init_fn(*given, **named)),
        (device, "has_gpu", _answer(True)),
    ]
    for owner, name, replacement in replacements:
        setattr(owner, name, replacement)


def skip_checks() -> None:
    """Without values a check means nothing, and must not end the program before its later kernels compile."""
    for module in (torch.testing, profiler):
        vars(module)["assert_close"] = _answer(None)
    importlib.import_module("torch.fx.experimental._config").__setattr__("meta_nonzero_assume_all_nonzero", True)
    if "triton" in sys.modules:
        sys.modules["triton"].runtime.KernelInterface.__getitem__ = _answer(_answer(None))
    loader: Any = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    def without_asserts(self: Any, name: str) -> Any:
        if self.path.startswith((sys.prefix, sys.base_prefix)) or name.startswith("tilecc"):
            return get_code(self, name)
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True, optimize=1)

    loader.get_code = without_asserts
