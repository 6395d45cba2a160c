"""Sorting a jit function's arguments, and knowing a call again."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

from tilecc.kernel import Kernel
from tilecc.snapshots import ATOMS, Guard, has_attributes
from tilecc.staging import eager
from tilecc.staging.definition import Definition
from tilecc.staging.function import parameter_names

_VARIADIC = 0x04


def is_told_by_equality(value: Any) -> bool:
    """Whether an equal value of the same type is as good, which (1.0,) is not for (1,), nor -0.0 for 0.0."""
    if isinstance(value, ATOMS):
        return not has_attributes(value) and not (isinstance(value, float) and value == 0)
    kind: Any = type(value)
    return kind.__eq__ is object.__eq__ and kind.__hash__ is object.__hash__


def concrete(value: Any) -> Any:
    """A compile-time argument, with the sizes that one of PyTorch's tracers kept symbolic made numbers."""
    if type(value) in (tuple, list) or isinstance(value, getattr(sys.modules.get("torch"), "Size", ())):
        items = [concrete(item) for item in value]
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    return int(value) if type(value) is getattr(sys.modules.get("torch"), "SymInt", None) else value


def make_binder(definition: Definition, run_time: Iterable[str]) -> Callable[..., Any]:
    """A function with the user's signature that sorts a call's arguments, at the speed of Python's own binding.

    It returns the run-time arguments, the compile-time ones, the extra positional ones and the extra keywords.
    """
    code, names = definition.code, parameter_names(definition)
    heading = [*names[: code.co_argcount], "*_rest" if code.co_flags & _VARIADIC else "*"]
    heading += names[code.co_argcount :]
    heading = heading[:-1] if heading[-1] == "*" else heading
    passed = "".join(f"{name}, " for name in run_time)
    settings = "".join(f"{name}, " for name in names if name not in run_time)
    rest = "_rest" if code.co_flags & _VARIADIC else "()"
    binder: Any = eval(f"lambda {', '.join([*heading, '**_more'])}: (({passed}), ({settings}), {rest}, _more)")
    binder.__qualname__ = definition.function.__qualname__
    give_defaults(binder, definition)
    return binder  # type: ignore[no-any-return]


def give_defaults(binder: Any, definition: Definition) -> None:
    """Gives a binder the defaults that its function has now."""
    function, count = definition.function, definition.code.co_argcount
    given, named = function.__defaults__ or (), parameter_names(definition)[count:]
    binder.__defaults__ = (MISSING,) * (count - len(given)) + given
    binder.__kwdefaults__ = {**dict.fromkeys(named, MISSING), **(function.__kwdefaults__ or {})}


class _Missing:
    """The default of an argument that has none."""


MISSING = _Missing()


def _is_given(value: Any) -> bool:
    return value is not None and value is not MISSING


class Specialization:
    """The kernels of an eager function for one set of compile-time arguments, by the values of its constants."""

    def __init__(self, template: eager.Template, names: list[str]) -> None:
        self.template = template
        self.names = names
        self.kernels: dict[tuple[int, ...], Kernel] = {}
        self.passed = None if template.declared == names else [names.index(name) for name in template.declared]
        first = [sources[0] for sources in template.sources.values()]
        self.readers = [(names.index(source.parameter), source.reader()) for source in first]

    def constants(self, tensors: tuple[Any, ...]) -> dict[str, int]:
        given = {name: tensor for name, tensor in zip(self.names, tensors, strict=True) if tensor is not MISSING}
        return self.template.constants(given)

    def sources(self, tensors: tuple[Any, ...]) -> list[eager.Source]:
        """Where each constant is read from."""
        given = dict(zip(self.names, tensors, strict=True))
        return [
            next((source for source in sources if _is_given(given[source.parameter])), sources[0])
            for sources in self.template.sources.values()
        ]

    def route(
        self,
        kernel: Kernel,
        names: list[str],
        given: tuple[Any, ...],
        keywords: Iterable[str],
        bound: tuple[Any, ...],
        guards: tuple[Guard, ...],
    ) -> tuple[Any, ...] | None:
        """How to launch a call like this one from C, for as long as the guards hold.

        `names` has the parameter that each of the `given` values is for, and `bound` the run-time arguments.
        """
        tensors = dict(zip(self.names, bound, strict=True))
        settings = [(place, value) for place, value in enumerate(given) if names[place] not in tensors]
        sizes = []
        for source in self.sources(bound):
            if source.packed_bits or source.parameter not in names:
                return None
            number = source.read(tensors[source.parameter])
            sizes.append((names.index(source.parameter), source.axis, source.is_stride, number))
        inputs = [names.index(name) if name in names else (tensors[name],) for name in self.template.declared]
        return kernel._route(len(given), keywords, settings, sizes, inputs, guards)


class Generation:
    """What a jit function has built for one state of the closure variables and globals that it reads."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.built: dict[Any, Any] = {}  # by the key of the compile-time arguments: a kernel or a specialization
        self.calls: dict[Any, tuple[Any, tuple[Guard, ...]]] = {}  # the same, by the arguments as they were spelled


def put(table: dict[Any, Any], key: Any, value: Any, most: int = 4096) -> Any:
    """Drops the oldest entry of a table that is full."""
    if len(table) >= most:
        table.pop(next(iter(table)), None)
    table[key] = value
    return value
