"""The Python objects that stand for a kernel's values, and the operators on them.

A `Value` belongs to the builder of one function. What is made outside any function, such as `T.dynamic("M") * 2`, is a
`Recipe`: the call that made it, checked at once in a scratch builder and replayed into each function that uses it.
"""

from __future__ import annotations

import builtins
import operator
import sys
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from tilecc import _native
from tilecc.errors import CompileError
from tilecc.staging import dtypes
from tilecc.staging.nodes import SCOPE
from tilecc.staging.trace import SignatureKnown, Trace, active, current, refusal, user_frame

# The enumerations of tilecc/builder.h.
EXPRESSION, VARIABLE, BUFFER, REGION, TENSOR_TYPE, LAYOUT, MESH, MESH_AXIS, LOOP, FRAME, OPERATION = range(9, 20)
NAME_DTYPE, NAME_CONSTANT, NAME_PURE, NAME_STATEMENT = range(4)
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor")
EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL, AND, OR, IS, IN = range(12, 22)
NEGATE, PLUS, INVERT, NOT = range(4)

NAMES: dict[str, int] = _native.language_names()
SCALARS = frozenset({EXPRESSION, VARIABLE, MESH_AXIS})
_VARIADIC = 0x04
NOT_A_SEQUENCE = (
    "a device loop gives Python just one item, so it cannot be enumerated, zipped or listed; put it straight after "
    "`for ... in`, and index with its variable"
)


class MissingNameError(CompileError, AttributeError):
    """A name or attribute that the language lacks."""


def new_trace(name: str) -> Trace:
    """A trace with an empty builder."""
    return Trace(_native.Builder(name, Value, dtypes.dtype, _adapt))


def apply(step: str, *arguments: Any) -> Any:
    """Makes a value by one of the builder's methods, inside a function or outside."""
    trace = active.trace
    if trace is not None:
        return getattr(trace.here(), step)(*arguments)
    with new_trace("scratch") as scratch:
        scratch.is_scratch = True
        return _keep(getattr(scratch.here(), step)(*arguments), step, arguments)


def call(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """`T.name(*arguments, **keywords)`."""
    if NAMES.get(name) != NAME_STATEMENT:
        return apply("call", name, arguments, keywords)
    trace = current(f"T.{name}")
    result = trace.here().call(name, arguments, keywords)
    if type(result) is Value and result._kind == VARIABLE:
        trace.variables.append(result)
    return result


def _keep(result: Any, step: str, arguments: tuple[Any, ...]) -> Any:
    if type(result) is Value:
        return Recipe(step, arguments, result)
    if type(result) is tuple:
        whole = Recipe(step, arguments, None)
        return tuple(_keep(item, "index", (whole, index)) for index, item in enumerate(result))
    return result


def _adapt(builder: Any, item: Any) -> Any:
    """Something that the builder takes, in place of an object that it does not."""
    if isinstance(item, Recipe):
        return item.replay(builder)
    if isinstance(item, Operation):
        return builder.lookup(item.name)
    if isinstance(item, Value):
        return _borrowed(builder, item)
    if isinstance(item, int):
        raise refusal(f"the integer {item} does not fit in 64 bits")
    if isinstance(item, range):
        return tuple(item)
    if isinstance(item, type) or type(item).__name__ == "dtype" or type(item).__name__.endswith("DType"):
        return _as_dtype(item)
    if callable(item):
        return builder.function(item, _arity(item))
    if getattr(item, "ndim", None) == 0 and hasattr(item, "item"):
        return item.item()
    raise refusal(getattr(item, "unusable", None) or f"a {type(item).__name__} cannot be used in a kernel")


def _as_dtype(item: Any) -> str:
    try:
        return dtypes.dtype(item)
    except TypeError as error:
        raise refusal(str(error)) from None


def _borrowed(builder: Any, item: Value) -> Any:
    """Of another function's values, only the constants and symbols mean something in this one."""
    if item._kind == EXPRESSION and (item._number is not None or item._label is not None):
        dtype = item._builder.attribute(item, "dtype")
        if item._number is not None:
            return builder.call(dtype, (item._number,), {})
        return builder.call("dynamic", (item._label, dtype), {})
    raise refusal(f"{item._description} belongs to another function")


def _arity(function: Any) -> int | None:
    if not isinstance(function, FunctionType) or function.__defaults__ or function.__code__.co_flags & _VARIADIC:
        return None
    return function.__code__.co_argcount


class _PlainControl:
    """A device loop or branch in the running function, if that is not rewritten, so that it can carry nothing."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._frame = trace, user_frame()
        code = self._frame.f_code
        self._before = {} if SCOPE in code.co_varnames + code.co_cellvars else dict(self._frame.f_locals)
        trace.containers.open()
        for name, value in self._before.items():
            trace.containers.read(name, value)

    def close(self, given: Any) -> None:
        """Refuses a change to anything but the names that took what the loop or the `with` gave."""
        self._trace.close_containers()
        now = self._frame.f_locals if self._before else {}
        indices = [given, *given] if type(given) is tuple else [given]
        for name, old in self._before.items():
            new = now.get(name, old)
            if new is not old and not any(new is index for index in indices) and not _is_gone(old):
                raise refusal(
                    f"plain Python cannot carry '{name}' through a run-time branch or loop; decorate this function "
                    "with T.macro"
                )


def _loop_heads() -> tuple[int, int]:
    """The instructions by which `for` and `yield from` ask for an iterator."""
    from opcode import opmap

    return opmap["GET_ITER"], opmap.get("GET_YIELD_FROM_ITER", -1)


def _is_gone(item: Any) -> bool:
    """Whether it belongs to a branch or a loop that has ended."""
    if type(item) is not Value or item._kind != EXPRESSION:
        return False
    try:
        apply("attribute", item, "dtype")
    except CompileError:
        return True
    return False


def _is_compared_by_value(scalar: Operand) -> bool:
    """Outside kernels, a symbol is a key like any other, and equals only itself."""
    trace = active.trace
    if trace is None or trace.is_probing:
        return False
    return bool(trace.builder.depth()) or (type(scalar) is Value and scalar._label is None)


class Operand:
    """Any value of a kernel, for `isinstance` and annotations. It has the operators that values and recipes share."""

    __slots__ = ()
    __array_ufunc__ = None
    _kind: int
    _number: int | float | None
    _label: str | None
    _truth: bool | None
    _description: str

    def __hash__(self) -> int:
        if self._number is not None:
            return hash(self._number)
        if self._kind in SCALARS and _is_compared_by_value(self):
            raise refusal(
                f"{self._description} is only known when the kernel runs, so it cannot be looked up in a set or a "
                "dict; index a tuple with it, or compare it with `==` or `in`"
            )
        return id(self) >> 4

    def __eq__(self, other: object) -> Any:
        return self._compare(EQUAL, other)

    def __ne__(self, other: object) -> Any:
        return self._compare(NOT_EQUAL, other)

    def _compare(self, how: int, other: object) -> Any:
        if self._kind not in SCALARS or other is None or isinstance(other, (str, tuple, list)):
            return (self is other) == (how == EQUAL)
        result = apply("binary", how, self, other)
        if type(result) is Recipe and result._truth is None:
            result._identity = (self is other) == (how == EQUAL)
        return result

    def __neg__(self) -> Any:
        return apply("unary", NEGATE, self)

    def __pos__(self) -> Any:
        return apply("unary", PLUS, self)

    def __invert__(self) -> Any:
        return apply("unary", INVERT, self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __abs__(self) -> Any:
        return call("abs", (self,), {})

    def __bool__(self) -> bool:
        if self._truth is None:
            raise refusal(
                f"{self._description} is only known when the kernel runs, so plain Python cannot branch on it; "
                "decorate this function with T.macro, or use T.if_then_else"
            )
        return self._truth

    def _constant(self, hint: str) -> int | float:
        if self._number is None:
            raise refusal(
                f"Python needs a number here, but {self._description} is only known when the kernel runs{hint}"
            )
        return self._number

    def __index__(self) -> int:
        return operator.index(self._constant(""))  # type: ignore[arg-type]

    def __int__(self) -> int:
        return int(self._constant("; T.int32(...) casts it"))

    def __float__(self) -> float:
        return float(self._constant("; T.float32(...) casts it"))

    def __getitem__(self, index: Any) -> Any:
        return apply("index", self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        current("a store").here().store(self, index, value)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return apply("call", self, arguments, keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "value" and self._number is not None:
            return self._number
        try:
            return apply("attribute", self, name)
        except CompileError as error:
            raise MissingNameError(*error.args) from None

    def __iter__(self) -> Iterator[Any]:
        if self._kind == LOOP:
            caller = sys._getframe(1)
            if caller.f_code.co_code[caller.f_lasti] not in _loop_heads():
                raise refusal(NOT_A_SEQUENCE)
            return self._iterate()
        if self._kind == EXPRESSION:
            return iter((self,))
        raise refusal(f"cannot iterate over {self._description}")

    def _iterate(self) -> Iterator[Any]:
        trace = current("a loop")
        depth = trace.builder.depth()
        plain = _PlainControl(trace)
        indices = trace.here().begin_for(self)
        yield indices
        if trace.builder.depth() != depth + 1:
            raise refusal("plain Python cannot leave a device loop early; decorate the function with T.macro")
        plain.close(indices)
        trace.builder.end()

    def __enter__(self) -> Any:
        trace = current("this 'with'")
        if trace.is_probing:
            raise SignatureKnown
        control = trace.builder.control()
        given = trace.here().begin_with(self)
        trace.entered.append((_PlainControl(trace) if trace.builder.control() > control else None, given))
        return given

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            trace = current("this 'with'")
            plain, given = trace.entered.pop()
            if plain is not None:
                plain.close(given)
            trace.here().end()

    def __repr__(self) -> str:
        if self._number is not None:
            return repr(self._number)
        return self._label or f"<{self._description}>"

    def __format__(self, specification: str) -> str:
        return format(repr(self) if self._number is None else self._number, specification)


def _operator(how: int, reflected: bool = False) -> Callable[[Operand, Any], Any]:
    if reflected:
        return lambda self, other: apply("binary", how, other, self)
    return lambda self, other: apply("binary", how, self, other)


for _how, _name in enumerate(_ARITHMETIC):
    setattr(Operand, f"__{_name}__", _operator(_how))
    setattr(Operand, f"__r{_name}__", _operator(_how, reflected=True))
for _how, _name in enumerate(("lt", "le", "gt", "ge"), LESS):
    setattr(Operand, f"__{_name}__", _operator(_how))


class Value(Operand, _native.Value):  # type: ignore[misc]
    """A scalar, buffer, region, layout, loop or frame of the function being built."""

    __slots__ = ()


class Recipe(Operand):
    """A value made outside any function."""

    __slots__ = ("_arguments", "_description", "_identity", "_kind", "_label", "_number", "_step", "_truth")

    def __init__(self, step: str, arguments: tuple[Any, ...], trial: Value | None) -> None:
        self._step, self._arguments = step, _frozen(arguments)
        self._identity: bool | None = None
        if trial is not None:
            self._kind, self._number, self._label = trial._kind, trial._number, trial._label
            self._truth, self._description = trial._truth, trial._description

    def __bool__(self) -> bool:
        """Outside functions, `==` and `!=` on symbols ask whether they are the same one."""
        return super().__bool__() if self._identity is None else self._identity

    def replay(self, builder: Any) -> Any:
        """Its value in the current function."""
        trace = active.trace
        assert trace is not None
        known = trace.replayed.get(id(self))
        if known is None:
            known = trace.replayed[id(self)] = self, getattr(builder, self._step)(*self._arguments)
        return known[1]


def _frozen(item: Any) -> Any:
    """A copy that later changes to a list or dict do not reach."""
    if type(item) in (tuple, list):
        return tuple([_frozen(part) for part in item])
    return {key: _frozen(part) for key, part in item.items()} if type(item) is dict else item


class Operation:
    # A name under `T.`. Each has a docstring of its own, so the class has none.

    def __init__(self, name: str) -> None:
        self.name = self.__name__ = name

    def _described(self) -> Any:
        from tilecc.staging.descriptions import descriptions  # `inspect` is slow to import

        return descriptions().get(self.name)

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        row = self._described()
        return row.docstring if row else None

    @property
    def __signature__(self) -> Any:
        row = self._described()
        return row.signature if row else None

    def __get__(self, instance: Any, owner: type | None = None) -> Operation:
        """With this, help() takes it for a function."""
        return self

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return call(self.name, arguments, keywords)

    def __getitem__(self, index: Any) -> Any:
        return apply("index", self, index)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = self.__dict__[name] = look_up(f"{self.name}.{name}")
        return found

    def __or__(self, other: Any) -> Operation:
        """For annotations such as `T.Tensor | None`."""
        return self

    def __repr__(self) -> str:
        return f"T.{self.name}"


def look_up(name: str) -> Any:
    """The Python object for `T.name`."""
    kind = NAMES.get(name)
    if kind == NAME_DTYPE:
        return dtypes.dtype(name)
    if kind in (NAME_PURE, NAME_STATEMENT):
        return Operation(name)
    try:
        found = apply("lookup", name)
    except CompileError as error:
        raise MissingNameError(*error.args) from None
    return Operation(name) if isinstance(found, Operand) else found


def _needs_the_language(item: Any) -> bool:
    """Python's own min and max cannot take a run-time value, and would keep a NaN that comes first."""
    return isinstance(item, Operand) or (isinstance(item, float) and item != item)


def _extreme(name: str) -> Callable[..., Any]:
    def extreme(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) == 1 and not keywords:
            arguments = tuple(arguments[0])
            if not any(map(_needs_the_language, arguments)):
                return getattr(builtins, name)(arguments)
        if keywords or not any(map(_needs_the_language, arguments)):
            return getattr(builtins, name)(*arguments, **keywords)
        result = arguments[0]
        for item in arguments[1:]:
            result = call(name, (result, item), {})
        return result

    return extreme


# Inside a rewritten function, these of Python's builtins take run-time values too.
BUILTINS = {"min": _extreme("min"), "max": _extreme("max")}
