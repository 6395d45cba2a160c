"""What the names of one running call of a rewritten function stand for.

The builder follows each name through the kernel's branches and loops, so every assignment is reported to it, and every
read asks it. Numbers go as they are. Any other object stays here, and the builder has only its id, as a string.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import CellType, ModuleType
from typing import Any

from tilecc.errors import CompileError
from tilecc.staging import values
from tilecc.staging.trace import Trace, refusal
from tilecc.staging.values import BUFFER, EXPRESSION, REGION, SCALARS, VARIABLE, Operand, Value


class _Items:
    """A tuple, a list or a dict, while it is indexed. An item that is a variable is read and stored to."""

    def __init__(self, items: Any) -> None:
        self._items = items
        self._kind: Any = type(items).__bases__[-1] if isinstance(items, (_Indexable, _Dict)) else type(items)

    def _is_chosen_at_run_time(self, index: Any) -> bool:
        return isinstance(index, Operand) and index._number is None and not isinstance(self._items, dict)

    def _held(self) -> tuple[Any, ...]:
        return tuple(self._kind.__iter__(self._items))

    def __getitem__(self, index: Any) -> Any:
        if self._is_chosen_at_run_time(index):
            return _as_read(values.apply("index", self._held(), index))
        found = self._kind.__getitem__(self._items, index)
        return type(found)(map(_as_read, found)) if type(index) is slice else _as_read(found)

    def __setitem__(self, index: Any, value: Any) -> None:
        if self._is_chosen_at_run_time(index):
            values.apply("store", self._held(), index, value)
            return
        is_new = isinstance(self._items, dict) and index not in self._items
        old: Any = None if is_new else self._kind.__getitem__(self._items, index)
        if _stores(old, value):
            old[0] = value
        elif isinstance(self._items, (_List, _Dict)):
            self._kind.__setitem__(self._items, index, value)
        else:
            self._items[index] = value


class _Indexable:
    """Named buffers or variables, which keep their meaning in an undecorated function."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        return _Items(self)[index]

    def __iter__(self) -> Iterator[Any]:
        return map(_as_read, super().__iter__())  # type: ignore[misc]

    def __reversed__(self) -> Iterator[Any]:
        return map(_as_read, reversed(_Items(self)._held()))

    def __add__(self, other: Any) -> Any:
        return _operand(self) + _operand(other)

    def __radd__(self, other: Any) -> Any:
        return _operand(other) + _operand(self)

    def __mul__(self, times: Any) -> Any:
        return _operand(self) * times

    __rmul__ = __mul__


class _Tuple(_Indexable, tuple[Any, ...]):
    pass


class _List(_Indexable, list[Any]):
    def __setitem__(self, index: Any, value: Any) -> None:
        _Items(self)[index] = value

    def __iadd__(self, other: Any) -> Any:
        return list.__iadd__(self, _operand(other))

    def __imul__(self, times: Any) -> Any:
        return list.__imul__(self, times)

    def copy(self) -> list[Any]:
        return list(self)


class _Dict(dict[Any, Any]):
    """Likewise for named variables in a dict."""

    def __getitem__(self, key: Any) -> Any:
        return _Items(self)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        _Items(self)[key] = value

    def __iter__(self) -> Iterator[Any]:
        return super().__iter__()  # so that `dict(d)` and `**d` ask for each item

    def get(self, key: Any, default: Any = None) -> Any:
        return _as_read(super().get(key, default))

    def values(self) -> Any:
        return self._as_read().values()

    def items(self) -> Any:
        return self._as_read().items()

    def _as_read(self) -> Any:
        return dict(self) if any(_is_kind(item, VARIABLE) for item in super().values()) else super()

    def copy(self) -> dict[Any, Any]:
        return dict(self)


class _Attributes:
    """An object, while one of its attributes is assigned."""

    def __init__(self, owner: Any) -> None:
        vars(self)[".owner"] = owner

    def __getattr__(self, name: str) -> Any:
        return _as_read(getattr(vars(self)[".owner"], name))

    def __setattr__(self, name: str, value: Any) -> None:
        owner = vars(self)[".owner"]
        old: Any = vars(owner).get(name) if type(owner).__dictoffset__ else None
        if _stores(old, value):
            old[0] = value
        else:
            setattr(owner, name, value)


class Local:
    """One name. `latest` is what was assigned last, on whichever path."""

    __slots__ = ("handle", "latest")

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.latest: Any = None


class Names:
    """The part of a `Scope` that assigns and reads."""

    def __init__(self, trace: Trace, closure: dict[str, CellType]) -> None:
        self.trace = trace
        self._depth = trace.builder.depth()
        self._closure = closure
        self._locals = {name: trace.lent[id(cell)][1] for name, cell in closure.items() if id(cell) in trace.lent}
        self._unfollowed: set[str] = set()  # declared global, or nonlocal to a function that is not rewritten

    def begin(
        self, names: tuple[str, ...], arguments: tuple[Any, ...], lent: Callable[[], Any], declared: tuple[str, ...]
    ) -> None:
        """Starts the body. The closure of `lent` holds the names that macros defined within may see."""
        self._unfollowed = set(declared) - self._locals.keys()
        for name, cell in zip(lent.__code__.co_freevars, lent.__closure__ or (), strict=True):
            self.trace.lent[id(cell)] = cell, self._local(name)
        for name, value in zip(names, arguments, strict=True):
            self.note(name, value)

    def _local(self, name: str) -> Local:
        local = self._locals.get(name)
        if local is None:
            local = self._locals[name] = Local(self.trace.builder.local(name, self._depth))
        return local

    # ---- Assigning ----

    def bind(self, name: str, value: Any, is_new: bool = False) -> Any:
        """`name = value`. A new name is never a store to the variable that it hides."""
        previous = None if is_new else self._variable(name)
        value = self.named(name, value, previous)
        if previous is None or not _is_kind(value, VARIABLE) or name not in self._unfollowed:
            self.note(name, value)
        return value

    def name(self, name: str, value: Any) -> Any:
        """`(name := value)`."""
        return _as_read(self.bind(name, value))

    def named(self, name: str, value: Any, previous: Value | None = None) -> Any:
        """What a name that is given the value stands for."""
        if isinstance(value, Operand) or (previous is not None and _is_scalar(value)):
            return self.trace.here().bind(name, value, previous)
        if type(value) in (tuple, list) and value and all(_is_kind(item, BUFFER, VARIABLE) for item in value):
            self.trace.here().bind(name, value, None)
            return _Tuple(value) if type(value) is tuple else _List(value)
        if self.trace.containers.knows(value):  # by another name, so a copy will not do
            return value
        if type(value) is dict and any(_is_kind(item, VARIABLE) for item in value.values()):
            self.trace.here().bind(name, tuple(item for item in value.values() if _is_kind(item, VARIABLE)), None)
            return _Dict(value)
        if isinstance(value, (tuple, list)) and any(_is_kind(item, VARIABLE) for item in value):
            self.trace.here().bind(name, tuple(item for item in value if _is_kind(item, VARIABLE)), None)
            return _Tuple(value) if type(value) is tuple else _List(value) if type(value) is list else value
        if type(value) in (tuple, list) and _holds_rows_of_variables(value):
            return type(value)(self.named(f"{name}_{number}", row) for number, row in enumerate(value))
        return value

    def note(self, name: str, value: Any) -> None:
        """The name stands for the value from here on."""
        trace = self.trace
        if name in self._unfollowed:
            if trace.builder.control():
                raise refusal(f"'{name}' lives outside the kernel, so a run-time branch or loop cannot change it")
            return
        local = self._local(name)
        local.latest = value
        builder = trace.builder if type(value) is Value else trace.here()  # which has just made the value
        if not _is_builders(value, trace):
            value = sys.intern(value) if type(value) is str else value
            trace.containers.bound(value)
            trace.objects[str(id(value))], value = value, str(id(value))
        builder.assign(local.handle, value)

    def _variable(self, name: str) -> Any:
        if name in self._locals:
            return self.trace.builder.variable_of(self._locals[name].handle)
        held = self._closure[name].cell_contents if name in self._unfollowed and name in self._closure else None
        return held if _is_kind(held, VARIABLE) else None

    def capture(self, value: Any) -> Any:
        """The value, with what it reads in variables, for a place that is no name."""
        if type(value) is Value and (value._kind in SCALARS or value._kind == REGION):
            return self.trace.here().unpack((value,), 1)[0]
        return tuple([self.capture(item) for item in value]) if type(value) is tuple else value

    def unpack(self, value: Any, count: int | None) -> Any:
        """The items for `count` targets, or for any number if one is starred."""
        if isinstance(value, Operand) and count is not None:
            return self.trace.here().unpack(value, count)
        items = [self.capture(item) for item in value]
        if count is not None and len(items) != count:
            raise refusal(f"cannot unpack {len(items)} values into {count} names")
        return items

    # ---- Reading ----

    def read(self, name: str) -> Any:
        """One of the function's own names."""
        trace, local = self.trace, self._locals.get(name)
        if local is None:
            raise UnboundLocalError(f"the local variable '{name}' is read before it is set")
        if not trace.is_open:
            return local.latest
        try:
            value = trace.builder.read(local.handle)
        except CompileError as error:
            raise refusal(error.message) from None
        if type(value) is str:
            value = trace.objects[value]
            trace.containers.read(name, value)
        return value

    def read_outer(self, name: str, value: Any) -> Any:
        """A name of a function around the one that reads it, where Python finds that value."""
        if name in self._locals:
            return self.read(name)
        self.trace.containers.read(name, value)
        return _as_read(value)

    @staticmethod
    def loaded(attribute: Any) -> Any:
        """Reads an attribute that is a variable."""
        return _as_read(attribute)

    def mark(self) -> int:
        """Precedes a call, for `returned`."""
        return len(self.trace.variables)

    def returned(self, mark: int, value: Any) -> Any:
        """Reads a variable that a call returns, unless that call declared it."""
        is_older = _is_kind(value, VARIABLE) and not any(value is new for new in self.trace.variables[mark:])
        return value[0] if is_older else value

    @staticmethod
    def holder(empty: Any) -> Any:
        """A list or a dict whose variables, once it has some, are read when it is iterated or copied."""
        return _List() if type(empty) is list else _Dict()

    def attributes(self, owner: Any) -> Any:
        """Makes an assignment to an attribute that is a variable a store."""
        if isinstance(owner, ModuleType):
            self.trace.containers.read(owner.__name__, vars(owner), is_deep=False)
        return _Attributes(owner)

    def indexable(self, value: Any) -> Any:
        """Lets a run-time value index a tuple or a list, wherever that came from."""
        if not isinstance(value, (tuple, list, dict)):
            return value
        self.trace.containers.read(type(value).__name__, value)
        return _Items(value)


def _is_kind(item: Any, *kinds: int) -> bool:
    return type(item) is Value and item._kind in kinds


def _holds_rows_of_variables(rows: Any) -> bool:
    first: Any = rows[0] if rows else None
    return (
        type(first) in (tuple, list)
        and bool(first)
        and (_is_kind(first[0], VARIABLE) or _holds_rows_of_variables(first))
    )


def _is_scalar(item: Any) -> bool:
    if isinstance(item, Operand):
        return item._kind in SCALARS
    return isinstance(item, (int, float)) or getattr(item, "ndim", None) == 0


def _stores(old: Any, value: Any) -> bool:
    """Whether putting the value where `old` is means a store to that."""
    return _is_kind(old, VARIABLE) and _is_scalar(value) and not _is_kind(value, VARIABLE)


def _as_read(item: Any) -> Any:
    return item[0] if _is_kind(item, VARIABLE) else item


def _operand(items: Any) -> Any:
    """What `+` or `*` makes of a named list or tuple has its own copies of that one's variables."""
    if not isinstance(items, _Indexable):
        return items
    copies = [_copied(item) if _is_kind(item, VARIABLE) else item for item in _Items(items)._held()]
    return copies if isinstance(items, list) else tuple(copies)


def _copied(variable: Value) -> Any:
    value = variable[0]
    return value if variable._builder.is_skippable() else values.call("alloc_var", (value.dtype, value), {})


def _is_builders(value: Any, trace: Trace) -> bool:
    """Whether the builder gives the value back just as it is."""
    if type(value) is int:
        return -(2**63) <= value < 2**63
    if _is_kind(value, EXPRESSION, VARIABLE):
        return value._builder is trace.builder
    return value is None or type(value) in (float, bool)
