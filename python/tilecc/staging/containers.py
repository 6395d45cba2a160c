"""Refuses changes to Python's lists, dicts, sets, iterators and objects under a run-time branch or loop.

Python makes such a change once, while the kernel is built, however often the kernel would. So each container that is
older than the innermost branch or loop is copied when it is first named there, and compared when that ends.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator
from types import BuiltinMethodType, FunctionType, MethodType, SimpleNamespace
from typing import Any

_SEQUENCES: tuple[Any, ...] = (tuple, list, set, deque, bytearray)
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "tilecc", "torch"} - {"builtins"}  # their objects' state is their own
_MADE_BY_CLASS = 1 << 9  # a flag of types


def _own_state(item: Any) -> dict[Any, Any]:
    """The attributes of a class or a function, and a function's defaults."""
    attributes = {name: value for name, value in vars(item).items() if not name.startswith("__")}
    return {**attributes, 0: getattr(item, "__defaults__", None)}


def _contents(item: Any) -> dict[Any, Any] | None:
    """None for what cannot change, or is not watched."""
    if isinstance(item, dict):
        return dict(dict.items(item))
    if isinstance(item, _SEQUENCES):
        return dict(enumerate(next(kind for kind in _SEQUENCES if isinstance(item, kind)).__iter__(item)))
    if isinstance(item, Iterator):
        return {0: object()}  # to name one is to move it on
    if isinstance(item, (MethodType, BuiltinMethodType)):
        return {0: item.__self__}
    if isinstance(item, (type, FunctionType)):
        return None if str(item.__module__).partition(".")[0] in {*_LIBRARIES, "builtins"} else _own_state(item)
    kind = type(item)
    if kind.__name__ == "ndarray":
        return {0: item.tobytes()}
    is_users = kind.__flags__ & _MADE_BY_CLASS and kind.__module__.partition(".")[0] not in _LIBRARIES
    if not is_users and kind is not SimpleNamespace:
        return None
    slots = {name: getattr(item, name, None) for name in getattr(kind, "__slots__", ())}
    return {**slots, **getattr(item, "__dict__", {})}


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and type(old) in (int, float, str, bytes) and old == new)


def _has_changed(item: Any, old: dict[Any, Any]) -> bool:
    new = _contents(item) or {}
    may_grow = not isinstance(item, (dict, *_SEQUENCES))  # as cached properties make an object do
    return (len(new) != len(old) and not may_grow) or any(
        key not in new or not _is_same(value, new[key]) for key, value in old.items()
    )


class Containers:
    """Those of one trace. The branches and loops are numbered as they open."""

    def __init__(self) -> None:
        self._opened = 0
        self._births: dict[int, tuple[int, Any]] = {}  # by id: how many had opened when it was first named
        self._open: list[tuple[int, dict[int, tuple[str, Any, dict[Any, Any]]]]] = []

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

    def read(self, name: str, value: Any) -> None:
        """A name is read, so whatever it leads to may be about to change."""
        if not self._open:
            return
        number, copies = self._open[-1]
        pending = [(value, 0)]
        while pending:
            item, birth = pending.pop()
            contents = None if id(item) in copies else _contents(item)
            if contents is None:
                continue
            birth = self._births.setdefault(id(item), (birth, item))[0]
            copies[id(item)] = name if birth < number else "", item, contents
            pending += [(part, birth) for part in contents.values() if not isinstance(part, (int, float, str))]

    def open(self) -> None:
        """A branch or a loop begins."""
        self._opened += 1
        self._open.append((self._opened, {}))

    def close(self) -> str | None:
        """It ends. Gives the name of an older container that it changed, if there is one."""
        copies = self._open.pop()[1].values()
        return next((name for name, item, old in copies if name and _has_changed(item, old)), None)
