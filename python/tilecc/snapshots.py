"""Records all that building a kernel can read, so that a kernel is never used for other values than its own.

A snapshot walks from a function or from compile-time arguments through closure variables, globals, helpers, attributes
and containers. It gives two things. The *key* is equal for two states only if they build the same kernel. The *guards*
are a flat list of checks that nothing has changed since, which C runs in a few nanoseconds each. For

    sizes = [64, 128]
    def build(): return make(sizes[0])

the guards say that the globals `sizes` and `make` are the same objects, that the list still holds 64 and 128, and the
same of whatever `make` reads. When one fails, a new snapshot's key says whether a kernel for that state exists.

Code of the standard library and of installed packages is taken not to change, except in the function's own package.
The environment, context variables, thread-local objects and the values of ctypes are watched all the same.
"""

from __future__ import annotations

import array
import collections
import contextlib
import contextvars
import enum
import functools
import importlib
import os
import sys
import weakref
from _thread import _local
from collections.abc import Callable, Iterable, Iterator, MappingView
from types import CellType, CodeType, FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from tilecc import _native, arrays, reads

# A guard is (kind, holder, name, expected). native/runtime_guards.c says what each kind checks.
Guard = tuple[int, Any, Any, Any]
Key = Any  # nested tuples that can be hashed
_ITEM, _ATTRIBUTE, _CONTENTS, _SIZE, _PROBE = range(5)
_ABSENT = NotImplemented

ATOMS = (int, str, float, bytes, type(None), enum.Enum)
SEQUENCES: tuple[Any, ...] = (list, set, collections.deque, bytearray, array.array, memoryview, MappingView)
_ONLY_WRITES = frozenset({"append", "extend", "insert", "add", "update", "clear"})
_FORM = frozenset({"shape", "ndim", "dtype", "device", "size", "stride", "strides", "dim", "numel", "element_size"})
_HOLDS_SETTINGS = frozenset({"types", "argparse", "collections", "configparser"})  # of the standard library's modules
_OURS = frozenset({"tilecc", "tilelang"})


def _package(module: Any) -> str:
    return str(module).partition(".")[0]


def has_attributes(value: Any) -> bool:
    """Of a number, a string or a tuple: whether it is of a user's subclass, which may hold more than its value."""
    return (
        hasattr(value, "__dict__")
        and not isinstance(value, enum.Enum)
        and _package(type(value).__module__) not in _OURS
    )


def _attribute(value: Any, name: str) -> Any:
    try:
        return getattr(value, name)
    except Exception:  # which the function meets itself, if it gets that far
        return _ABSENT


def _is_tensor(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__") and hasattr(type(value), "shape")


def _is_c_data(value: Any) -> bool:
    ctypes = sys.modules.get("ctypes")
    return ctypes is not None and issubclass(type(value), ctypes.Array.__base__)


def _form(tensor: Any) -> Key:
    strides = tensor.stride() if hasattr(tensor, "stride") else getattr(tensor, "strides", None)
    return str((tensor.shape, strides, tensor.dtype, getattr(tensor, "device", None)))


def _contents(tensor: Any) -> Key:
    """A digest of the values. Those of a PyTorch tensor on a GPU are not fetched, if its version stands for them."""
    import hashlib

    if arrays.library_of(tensor) is not arrays.TORCH:
        return _form(tensor), hashlib.blake2b(tensor.tobytes()).digest()
    torch = sys.modules["torch"]
    if tensor.is_meta or tensor.layout != torch.strided or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return id(tensor)
    if not tensor.is_cpu and not tensor.is_inference():
        return _form(tensor), id(tensor), tensor.data_ptr(), tensor._version
    with importlib.import_module("tilecc.torch_ops").untraced():
        flat = tensor.detach().cpu().contiguous().reshape(-1)
        return _form(tensor), hashlib.blake2b(flat.view(torch.uint8).numpy()).digest()


class _Identity:
    """Stands in a key for an object that cannot be hashed."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


class _Held:
    """Iterates over what one of the standard library's holders has in it at the time."""

    def __init__(self, read: Callable[[], Iterable[Any]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[Any]:
        return iter(self._read())


def _held_by(value: Any) -> _Held | None:
    if value is os.environ or value is os.getenv:
        variables = vars(os.environ)["_data"]  # far quicker than decoding them
        return _Held(lambda: (*variables, *variables.values()))
    if isinstance(value, contextvars.ContextVar):
        return _Held(lambda: [value.get(_ABSENT)])
    if isinstance(value, _local):
        return _Held(lambda: (*vars(value), *vars(value).values()))
    if isinstance(value, CellType):
        return _Held(lambda: [_attribute(value, "cell_contents")])
    return _Held(lambda: [value()]) if isinstance(value, weakref.ref) else None


class Snapshot:
    """Of `value` and all that it leads to. `home` is the module whose package is followed even if it is installed.

    `rewritten` is more code of the function `value`. It shows the names in bare annotations, which Python leaves out.
    """

    def __init__(self, value: Any, home: str | None, rewritten: CodeType | None = None) -> None:
        self._home = _package(home)
        self._guards: dict[tuple[int, int, Any], Guard] = {}
        self._seen: dict[Any, tuple[int, Any]] = {}
        self.key = self._function(value, rewritten=rewritten) if rewritten else self._visit(value)
        self._guards.pop((_ATTRIBUTE, id(value), "__code__"), None)  # a jit function keeps the code that it was given
        self.guards = tuple(self._guards.values())
        del self._guards, self._seen

    def holds(self) -> bool:
        """Whether nothing has changed since."""
        return bool(_native.guards_hold(self.guards))

    def _guard(self, kind: int, holder: Any, name: Any, expected: Any) -> Any:
        self._guards[kind, id(holder), name] = kind, holder, name, expected
        return expected

    def _is_library(self, name: Any) -> bool:
        package = _package(name)
        if package == self._home:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        is_standard = package in sys.stdlib_module_names and (not file or file.startswith(os.path.dirname(os.__file__)))
        return is_standard or package in _OURS or "-packages" + os.sep in file

    def _is_library_code(self, function: FunctionType) -> bool:
        return self._is_library(function.__globals__.get("__name__"))

    def _is_opaque(self, kind: type) -> bool:
        """Whether instances are known by their identity alone, as loggers, locks and our own symbols are."""
        package = _package(kind.__module__)
        if issubclass(kind, (type, FunctionType)) or package in _HOLDS_SETTINGS or not self._is_library(package):
            return False
        return package in _OURS or package in sys.stdlib_module_names

    def _again(self, *values: Any) -> Key:
        """None the first time, and after that a key that refers back, so that cycles end."""
        identity = tuple(map(id, values))
        if identity in self._seen:
            return "again", self._seen[identity][0]
        self._seen[identity] = len(self._seen), values
        return None

    # ---- Whole values ----

    def _visit(self, value: Any) -> Key:
        kind = type(value)
        if isinstance(value, enum.Enum):
            return kind, value, self._again(value) or self._visit(value.value)
        if isinstance(value, (*ATOMS, complex, range, tuple, frozenset)):
            return kind, self._immutable(value), self._visit(vars(value)) if has_attributes(value) else None
        if issubclass(kind, getattr(sys.modules.get("numpy"), "generic", ())):
            return kind, value.tobytes()
        if held := _held_by(value):
            return self._again(value) or (kind, _Identity(value), self._items(held))
        if isinstance(value, FunctionType):
            return self._function(value), self._added_to(value)
        if isinstance(value, MethodType):
            return self._function(value.__func__, value.__self__), self._added_to(value.__func__)
        return self._again(value) or self._changeable(value)

    def _immutable(self, value: Any) -> Key:
        if isinstance(value, (tuple, frozenset)):
            return tuple(map(self._visit, value))
        return repr(value) if isinstance(value, (float, complex, range)) else value

    def _changeable(self, value: Any) -> Key:
        if isinstance(value, SEQUENCES):
            return type(value), self._items(value), self._visit(getattr(value, "__dict__", None))
        if isinstance(value, (dict, MappingProxyType)):
            attributes = self._visit(getattr(value, "__dict__", None))
            return type(value), self._items(value.keys()), self._items(value.values()), attributes
        if _is_tensor(value):
            probe = functools.partial(_contents, value)
            return self._guard(_PROBE, probe, None, probe())
        if _is_c_data(value):  # `_objects` is what its pointers lead to, if ctypes made that
            probe = functools.partial(bytes, memoryview(value))
            targets = self._guard(_ATTRIBUTE, value, "_objects", value._objects)
            return self._instance(value), self._guard(_PROBE, probe, None, probe()), self._visit(targets)
        if isinstance(value, ModuleType):
            return value, self._is_library(value.__name__) or self._members(vars(value))
        if isinstance(value, type):
            bases = [base for base in value.__mro__ if not self._is_library(base.__module__)]
            return value, *(self._members(vars(base)) for base in bases)
        if isinstance(value, functools.partial):
            return self._visit((value.func, value.args, value.keywords)), self._added_to(value)
        if isinstance(value, (staticmethod, classmethod, property)):
            return self._visit(value.fget if isinstance(value, property) else value.__func__)
        return self._instance(value)

    def _items(self, holder: Iterable[Any]) -> tuple[Key, ...]:
        return tuple(map(self._visit, self._guard(_CONTENTS, holder, None, tuple(holder))))

    def _added_to(self, function: Any) -> Key:
        """The attributes that the user has given to a function, or to what a decorator made of one."""
        fields = getattr(function, "__dict__", None)
        if type(fields) is not dict or (isinstance(function, FunctionType) and self._is_library_code(function)):
            return None
        if again := self._again(function, fields):
            return again
        names = list(fields)
        if "__wrapped__" in fields and not isinstance(function, FunctionType):  # the decorator's own come before that
            copied = getattr(fields["__wrapped__"], "__dict__", {})
            names = [name for place, name in enumerate(names) if place > names.index("__wrapped__") or name in copied]
        self._guard(_SIZE, fields, None, len(fields))
        return tuple(self._item(fields, name) for name in names if name[:2] != "__" or name == "__wrapped__")

    def _item(self, holder: dict[str, Any], name: str) -> Key:
        return name, self._visit(self._guard(_ITEM, holder, name, holder[name]))

    def _members(self, namespace: Any) -> Key:
        """Of a module or a class, without the data that Python keeps there for itself."""
        self._guard(_CONTENTS, namespace.values(), None, tuple(namespace.values()))
        members = list(namespace.items())
        return tuple((name, self._visit(item)) for name, item in members if name[:2] != "__" or callable(item))

    def _instance(self, value: Any) -> Key:
        kind, package = type(value), _package(type(value).__module__)
        fields = getattr(value, "__dict__", None)
        try:
            hash(value)
            identity = value
        except TypeError:
            identity = _Identity(value) if fields is None and self._is_library(package) else None
        if fields and "__wrapped__" in fields and self._is_library(package):  # a macro, a jit function or a cache
            return identity, self._visit(fields["__wrapped__"]), self._added_to(value)
        if self._is_opaque(kind):
            owner = getattr(value, "__self__", None) if package == "builtins" else None  # as in `table.get`
            return kind, _Identity(value) if identity is None else identity, self._visit(owner)
        slots = [
            self._visit(self._guard(_ATTRIBUTE, value, name, _attribute(value, name)))
            for base in kind.__mro__
            for name, member in vars(base).items()
            if "__slots__" in vars(base) and isinstance(member, MemberDescriptorType)
        ]
        return self._visit(kind), identity, self._visit(fields), *slots

    # ---- What a function reads ----

    def _function(self, function: Any, owner: Any = _ABSENT, rewritten: CodeType | None = None) -> Key:
        """`owner` is the object whose method it is."""
        if not isinstance(function, FunctionType):
            wrapped = getattr(function, "__wrapped__", None)
            return self._function(wrapped, owner) if wrapped else (self._visit(function), self._visit(owner))
        if self._is_library_code(function):
            return function, self._visit(vars(function).get("__wrapped__")), self._visit(owner)
        again = self._again(function, owner)
        if again:
            return again
        code = function.__code__
        if rewritten is None:  # an eager function keeps the code that it was rewritten from
            self._guard(_ATTRIBUTE, function, "__code__", code)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        found = dict.fromkeys((*reads.reads(code), *(reads.reads(rewritten) if rewritten else ())))
        values = [self._read(place, path, function, cells, owner) for place, path in found]
        return _Identity(code), self._defaults(function), *values

    def _defaults(self, function: FunctionType) -> Key:
        """Those that a function lacks need no guard, as no call has left one out."""
        positional, named = function.__defaults__, function.__kwdefaults__ or {}
        for name, defaults in (("__defaults__", positional), ("__kwdefaults__", named)):
            if defaults:
                self._guard(_ATTRIBUTE, function, name, defaults)
        return self._visit(positional), *(self._item(named, name) for name in named)

    def _read(self, place: int, path: reads.Path, function: FunctionType, cells: dict[str, Any], owner: Any) -> Key:
        if place == reads.OWNER:
            return None if owner is _ABSENT else self._follow(owner, path)
        name, value = path[0], _ABSENT
        if place == reads.CELL and name in cells:
            with contextlib.suppress(ValueError):
                value = cells[name].cell_contents
            self._guard(_ATTRIBUTE, cells[name], "cell_contents", value)
        elif place == reads.IMPORT:
            value = self._guard(_ITEM, sys.modules, name, sys.modules.get(name, _ABSENT))
        elif place == reads.GLOBAL and name in function.__globals__:
            value = self._guard(_ITEM, function.__globals__, name, function.__globals__[name])
        return self._follow(value, path[1:])

    def _follow(self, value: Any, path: reads.Path) -> Key:
        """Takes in only what these attributes of it lead to, so that `self.rows` does not depend on `self.steps`."""
        if not path or isinstance(value, (*ATOMS, tuple)):
            return self._visit(value)
        name = path[0]
        if isinstance(value, (*SEQUENCES, dict)):
            return None if name in _ONLY_WRITES and hasattr(type(value), name) else self._visit(value)
        if _is_tensor(value):
            return self._form(value, name) if name in _FORM and hasattr(value, name) else self._visit(value)
        if value is os and name in ("environ", "getenv"):
            return self._visit(os.environ)
        if isinstance(value, ModuleType) and self._is_library(value.__name__):
            return self._visit(value)
        if not isinstance(value, ModuleType) and self._is_opaque(type(value)):
            return self._visit(value), self._plain_attribute(value, name)
        member = getattr(type(value), name, None)
        if isinstance(member, (property, FunctionType)):  # which may be replaced, or hidden by the object's own
            self._guard(_ATTRIBUTE, type(value), name, member)
            if type(own := getattr(value, "__dict__", None)) is dict:
                self._guard(_ITEM, own, name, own.get(name, _ABSENT))
        if isinstance(member, property):
            return self._function(member.fget, value)
        found = _attribute(value, name)
        if isinstance(found, MethodType):
            return self._visit(found)
        if found is not _attribute(value, name):  # made anew each time
            return self._visit(value)
        return self._follow(self._guard(_ATTRIBUTE, value, name, found), path[1:])

    def _form(self, tensor: Any, name: str) -> Key:
        """A tensor's shape or dtype, which `resize_` or a model's `half()` changes in place."""
        found = getattr(tensor, name)
        probe = found if callable(found) else functools.partial(getattr, tensor, name)
        return str(self._guard(_PROBE, probe, None, probe()))

    def _plain_attribute(self, value: Any, name: str) -> Key:
        """A number or a string of one of the standard library's objects, such as a `multiprocessing.Value`."""
        found = None if _package(type(value).__module__) in _OURS else _attribute(value, name)
        if type(found) not in (bool, int, float, str):
            return None
        return self._visit(self._guard(_ATTRIBUTE, value, name, found))


def check_arguments(values: Iterable[Any]) -> None:
    """Refuses a tensor among compile-time arguments, which is nearly always one whose annotation was forgotten."""
    for value in values:
        if isinstance(value, (tuple, list, dict)):
            check_arguments(value.values() if isinstance(value, dict) else value)
        elif _is_tensor(value):
            raise TypeError(
                f"a {type(value).__name__} cannot be a compile-time argument: a tensor needs an annotation such as "
                "T.Tensor(shape, dtype), and a number or a table must be hashable, as a float or a tuple is"
            )
