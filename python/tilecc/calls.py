"""Sorting a jit function's arguments, and knowing a call again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tilecc.kernel import Kernel
from tilecc.staging import eager
from tilecc.staging.definition import Definition
from tilecc.staging.function import parameter_names

_VARIADIC = 0x04


def _is_record(value: Any) -> bool:
    """Whether it is of a dataclass that compares by its fields."""
    return hasattr(type(value), "__dataclass_params__") and value.__dataclass_params__.eq


def has_twins(value: Any) -> bool:
    """Whether an equal value of the same type could build a different kernel, as with (1,) and (1.0,), or -0.0."""
    return isinstance(value, (tuple, frozenset)) or (isinstance(value, float) and value == 0) or _is_record(value)


def _never_changes(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_never_changes, value))
    return type(value).__hash__ is not None and not _is_record(value)


def frozen(value: Any) -> Any:
    """A key that tells apart the compile-time values that could build different kernels, such as 1 and 1.0."""
    if isinstance(value, (tuple, list)):
        return type(value), *map(frozen, value)
    if isinstance(value, dict):
        return dict, frozenset((key, frozen(item)) for key, item in value.items())
    if isinstance(value, (set, frozenset)):
        return frozenset(map(frozen, value))
    if isinstance(value, float):
        return float, value.hex()
    if _is_record(value):
        fields = value.__dataclass_fields__
        return type(value), *(frozen(getattr(value, name)) for name in fields if fields[name].compare)
    if type(value).__hash__ is None:
        raise TypeError(
            f"a compile-time argument must be hashable, and a {type(value).__name__} is not; "
            "a tensor argument needs an annotation such as T.Tensor(shape, dtype)"
        )
    return type(value), value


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
    function = definition.function
    given = function.__defaults__ or ()
    binder.__defaults__ = (MISSING,) * (code.co_argcount - len(given)) + given
    binder.__kwdefaults__ = {**dict.fromkeys(names[code.co_argcount :], MISSING), **(function.__kwdefaults__ or {})}
    binder.__qualname__ = function.__qualname__
    return binder  # type: ignore[no-any-return]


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

    def route(
        self, kernel: Kernel, names: list[str], given: tuple[Any, ...], keywords: Iterable[str], bound: tuple[Any, ...]
    ) -> tuple[Any, ...] | None:
        """How to launch a call like this one from C, if comparing its values is enough to know it again.

        `names` has the parameter that each of the `given` values is for, and `bound` the run-time arguments.
        """
        tensors = dict(zip(self.names, bound, strict=True))
        settings = [(place, value) for place, value in enumerate(given) if names[place] not in tensors]
        if not all(_never_changes(value) for _, value in settings):
            return None
        sizes = []
        for sources in self.template.sources.values():
            source = next(source for source in sources if _is_given(tensors[source.parameter]))
            if source.packed_bits or source.parameter not in names:
                return None
            number = source.read(tensors[source.parameter])
            sizes.append((names.index(source.parameter), source.axis, source.is_stride, number))
        inputs = [names.index(name) if name in names else (tensors[name],) for name in self.template.declared]
        return kernel._route(len(given), keywords, settings, sizes, inputs)
