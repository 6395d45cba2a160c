"""Refuses changes to Python's lists, dicts, sets, iterators and objects under a run-time branch or loop.

Python makes such a change once, while the kernel is built, however often the kernel would. So each container that is
older than the innermost branch or loop is copied when it is first named there, and compared when that ends. To
name a function is to name the globals and closure variables that it uses, though it may fill a cache among those.
"""

from __future__ import annotations

import functools
import io
import itertools
import operator
import os
import sys
from collections import deque
from collections.abc import Iterator
from types import BuiltinMethodType, CodeType, FunctionType, MethodType
from typing import Any

from tilecc.staging.nodes import SCOPE

_SEQUENCES: tuple[Any, ...] = (tuple, list, set, deque, bytearray)
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "tilecc", "torch"} - {"builtins"}  # their objects' state is their own
_HOLDERS = ("argparse", "collections", "types")  # but theirs are the user's
_MADE_BY_CLASS = 1 << 9  # a flag of types


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _surroundings(function: FunctionType) -> dict[Any, Any]:
    """The globals and closure variables of a user's function, except those that are not set yet or are the kernel's."""
    code, known = function.__code__, function.__globals__
    if "-packages" + os.sep in code.co_filename or SCOPE in code.co_freevars:
        return {}
    found = {("global", name): known[name] for name in _global_names(code) if name in known}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            found["cell", name] = cell.cell_contents
        except ValueError:
            continue
    return {key: value for key, value in found.items() if value is not None and not _is_ours(value)}


def _is_ours(item: Any) -> bool:
    return type(item).__module__.startswith("tilecc.")


def _own_state(item: Any) -> dict[Any, Any]:
    """The attributes of a class or a function, and a function's defaults and surroundings."""
    attributes = {name: value for name, value in vars(item).items() if not name.startswith("__")}
    if isinstance(item, type):
        return {**attributes, **dict(enumerate(item.__bases__))}
    return {**attributes, 0: item.__defaults__, **_surroundings(item)}


def is_watched(item: Any) -> bool:
    """Whether it is something that could be changed."""
    return _contents(item) is not None


def _position(iterator: Iterator[Any]) -> Any:
    """How far it has got. One that does not tell is taken to move on whenever it is named."""
    if type(iterator) is itertools.count:
        return repr(iterator)
    is_sized = type(iterator).__module__ == "builtins" and hasattr(iterator, "__length_hint__")
    return operator.length_hint(iterator) if is_sized else object()


def _contents(item: Any) -> dict[Any, Any] | None:
    """None for what cannot change, or is not watched."""
    if isinstance(item, dict):
        return dict(dict.items(item))
    if isinstance(item, _SEQUENCES):
        return dict(enumerate(next(kind for kind in _SEQUENCES if isinstance(item, kind)).__iter__(item)))
    if isinstance(item, Iterator) and not isinstance(item, io.IOBase):
        return {0: _position(item)}
    if isinstance(item, (MethodType, BuiltinMethodType)):
        return {0: item.__self__, 1: getattr(item, "__func__", None)}
    if isinstance(item, (type, FunctionType)):
        return None if str(item.__module__).partition(".")[0] in {*_LIBRARIES, "builtins"} else _own_state(item)
    kind = type(item)
    if kind is functools.partial:
        return dict(enumerate((item.func, *item.args, *item.keywords.values())))
    if kind.__name__ == "ndarray" or kind.__module__ == "array":
        return {0: item.tobytes()}
    is_users = kind.__flags__ & _MADE_BY_CLASS and kind.__module__.partition(".")[0] not in _LIBRARIES
    if not is_users and kind.__module__ not in _HOLDERS:
        return None
    slots = {name: getattr(item, name, None) for name in getattr(kind, "__slots__", ())}
    shared = {name: value for name, value in vars(kind).items() if type(value) in (bool, int, float, str)}
    return {0: kind, **shared, **slots, **(vars(item) if kind.__dictoffset__ else {})}


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and type(old) in (int, float, str, bytes) and old == new)


def _has_changed(item: Any, old: dict[Any, Any], may_be_cache: bool) -> bool:
    new = _contents(item) or {}
    may_grow = not isinstance(item, (dict, *_SEQUENCES))  # as cached properties make an object do
    may_grow |= may_be_cache and isinstance(item, (dict, set))
    return (len(new) != len(old) and not may_grow) or any(
        key not in new or not _is_same(value, new[key]) for key, value in old.items()
    )


class Containers:
    """Those of one trace. The branches and loops are numbered as they open."""

    def __init__(self) -> None:
        self._opened = 0
        self._births: dict[int, tuple[int, Any]] = {}  # by id: how many had opened when it was first named
        self._open: list[tuple[int, dict[int, tuple[str, Any, dict[Any, Any], bool]]]] = []

    @property
    def depth(self) -> int:
        """How many branches and loops are open."""
        return len(self._open)

    def bound(self, value: Any) -> None:
        """A name is given a value, which is new unless it was seen before."""
        self._births.setdefault(id(value), (self._opened, value))

    def knows(self, value: Any) -> bool:
        """Whether it has been seen before."""
        return id(value) in self._births

    def read(self, name: str, value: Any, is_deep: bool = True) -> None:
        """A name is read, so whatever it leads to may be about to change."""
        if not self._open:
            return
        number, copies = self._open[-1]
        if id(value) in copies:
            copies[id(value)] = *copies[id(value)][:3], False
        pending = [(value, 0, False)]
        while pending:
            item, birth, is_hidden = pending.pop()
            contents = None if id(item) in copies else _contents(item)
            if contents is None:
                continue
            birth = self._births.setdefault(id(item), (birth, item))[0]
            copies[id(item)] = name if birth < number else "", item, contents, is_hidden
            is_hidden |= isinstance(item, (type, FunctionType))
            parts = contents.values() if is_deep else ()
            pending += [(part, birth, is_hidden) for part in parts if not isinstance(part, (int, float, str))]

    def open(self) -> None:
        """A branch or a loop begins."""
        self._opened += 1
        self._open.append((self._opened, {}))

    def close(self) -> str | None:
        """It ends. Gives the name of an older container that it changed, if there is one."""
        copies = self._open.pop()[1].values()
        return next((name for name, item, old, hidden in copies if name and _has_changed(item, old, hidden)), None)
