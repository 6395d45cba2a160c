"""What assignments and control flow mean in one running call of a rewritten function.

Each method does what Python would when its operands are Python's, and builds device code when they are not.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from typing import Any

from tilecc.staging import values
from tilecc.staging.rewrite import Pattern
from tilecc.staging.trace import SignatureKnown, Trace, refusal
from tilecc.staging.values import AND, BUFFER, LOOP, NOT, OR, SCALARS, VARIABLE, Operand, Value

_MOST_PYTHON_TRIPS = 1_000_000

# What can be open. An `if` on a Python value is True or False.
_DEVICE_IF, _UNBUILT_IF, _DEVICE_LOOP, _PYTHON_LOOP = "device if", "unbuilt if", "device loop", "Python loop"


class _Ring(tuple[Any, ...]):
    """A tuple of buffers, which a run-time value may index."""

    def __getitem__(self, index: Any) -> Any:
        return values.apply("index", self, index) if isinstance(index, Operand) else super().__getitem__(index)


class _ListRing(list[Any]):
    """The same for a list."""

    def __getitem__(self, index: Any) -> Any:
        return values.apply("index", self, index) if isinstance(index, Operand) else super().__getitem__(index)


class _Items:
    """Any other tuple or list, while it is indexed."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def __getitem__(self, index: Any) -> Any:
        is_unknown = isinstance(index, Operand) and index._number is None
        return values.apply("index", self._items, index) if is_unknown else self._items[index]


class _Entered:
    """A `with` on one of the language's frames."""

    def __init__(self, scope: Scope, pattern: Pattern, frame: Operand) -> None:
        self._scope, self._pattern, self._frame = scope, pattern, frame

    def __enter__(self) -> Any:
        self._outermost = self._scope.trace.builder.depth() == 0
        given = self._frame.__enter__()
        return given if self._pattern is None else self._scope.bind(self._pattern, given, fresh=True)

    def __exit__(self, *failure: Any) -> None:
        self._frame.__exit__(*failure)
        if self._outermost:
            self._scope.variables.clear()


def _truth(condition: Any) -> bool | None:
    return condition._truth if isinstance(condition, Operand) else bool(condition)


class Scope:
    """The first argument of a rewritten function."""

    def __init__(self, trace: Trace, is_macro: bool) -> None:
        self.trace = trace
        self.variables: dict[str, Value] = {}  # what names stand for, if scalars: assigning to a variable's stores
        self.result: Any = None
        self._is_macro = is_macro
        self._open: list[bool | str] = []

    # ---- Names ----

    def bind(self, pattern: Pattern, value: Any, fresh: bool = False) -> Any:
        """What an assignment's target receives. A fresh name is never a store to the variable that it hides."""
        if type(pattern) is tuple:
            items = self._unpack(value, len(pattern))
            return [self.bind(part, item, fresh) for part, item in zip(pattern, items, strict=True)]
        if not isinstance(pattern, str):
            return self._capture(value)
        previous = self.variables.pop(pattern, None)
        if isinstance(value, Operand) or (previous is not None and previous._kind == VARIABLE and _is_number(value)):
            value = self.trace.here().bind(pattern, value, None if fresh else previous)
            if type(value) is Value and value._kind in SCALARS:
                self.variables[pattern] = value
        elif type(value) in (tuple, list) and value and all(_is_buffer(item) for item in value):
            self.trace.here().bind(pattern, value, None)
            return _Ring(value) if type(value) is tuple else _ListRing(value)
        return value

    @staticmethod
    def indexable(value: Any) -> Any:
        """Lets a run-time value index a tuple or a list, wherever that came from."""
        return _Items(value) if type(value) in (tuple, list) else value

    def declare(self, name: str, value: Any, annotation: Any) -> Any:
        """A bare annotation on a parameter."""
        eager = self.trace.eager
        return value if eager is None or self._is_macro else eager.declare(name, value, annotation)

    def _capture(self, value: Any) -> Any:
        if type(value) is Value and value._kind in SCALARS:
            return self.trace.here().unpack((value,), 1)[0]
        return tuple([self._capture(item) for item in value]) if type(value) is tuple else value

    def _unpack(self, value: Any, count: int) -> Any:
        if isinstance(value, Operand):
            return self.trace.here().unpack(value, count)
        items = [self._capture(item) for item in value]
        if len(items) != count:
            raise refusal(f"cannot unpack {len(items)} values into {count} names")
        return items

    # ---- Branches ----

    def begin_if(self, condition: Any) -> bool:
        """Whether to run the first arm."""
        truth = _truth(condition)
        if truth is not None:
            self._open.append(truth)
            return truth
        if self._probing():
            self._open.append(_UNBUILT_IF)
            return False
        self.trace.here().begin_if(condition)
        self._open.append(_DEVICE_IF)
        return True

    def begin_else(self) -> bool:
        """Whether to run the second arm."""
        if self._open[-1] is _DEVICE_IF:
            self.trace.builder.begin_else()
        return self._open[-1] is not True

    def end_if(self) -> None:
        """Follows the last arm."""
        if self._open.pop() is _DEVICE_IF:
            self.trace.builder.end()

    def both(self, left: Any, right: Callable[[], Any]) -> Any:
        """`left and right`."""
        truth = _truth(left)
        if truth is None:
            return values.apply("binary", AND, left, self._arm(right))
        return right() if truth else left

    def either(self, left: Any, right: Callable[[], Any]) -> Any:
        """`left or right`."""
        truth = _truth(left)
        if truth is None:
            return values.apply("binary", OR, left, self._arm(right))
        return left if truth else right()

    def negate(self, operand: Any) -> Any:
        """`not operand`."""
        truth = _truth(operand)
        return values.apply("unary", NOT, operand) if truth is None else not truth

    def choose(self, condition: Any, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
        """`first if condition else second`."""
        truth = _truth(condition)
        if truth is None:
            return values.apply("select", condition, self._arm(first), self._arm(second))
        return first() if truth else second()

    def check(self, condition: Any, message: Callable[[], Any] | None) -> None:
        """`assert condition, message`."""
        truth = _truth(condition)
        if truth is None and not self._probing():
            text = None if message is None else str(message())
            self.trace.here().check(condition, text)
        elif truth is False:
            raise AssertionError(*(() if message is None else (message(),)))

    def _arm(self, evaluate: Callable[[], Any]) -> Any:
        self.trace.conditional += 1
        try:
            return evaluate()
        finally:
            self.trace.conditional -= 1

    def _probing(self) -> bool:
        return self.trace.eager is not None and bool(self.trace.eager.probing)

    # ---- Loops ----

    def range(self, named: Any) -> Any:
        """What `range` means at the head of a loop."""
        return values.Operation("serial") if named is builtins.range and self.trace.builder.depth() else named

    def loop(self, pattern: Pattern, items: Any, has_else: bool) -> Iterator[Any]:
        """One trip on symbolic indices for a device loop; every trip for anything else."""
        if type(items) is range and self.trace.builder.depth():
            items = values.call("serial", (items.start, items.stop, items.step), {})
        if not isinstance(items, Operand) or items._kind != LOOP:
            return self._trips(_PYTHON_LOOP, (self.bind(pattern, item) for item in items))
        if has_else:
            raise refusal("a device loop cannot have an 'else'")
        if self._probing():
            raise SignatureKnown
        indices = self.trace.here().begin_for(items)
        return self._trips(_DEVICE_LOOP, iter((self.bind(pattern, indices, fresh=True),)))

    def repeat(self, condition: Callable[[], Any], endless: bool, acts: bool, has_else: bool) -> Iterator[Any]:
        """`while condition`, where the condition `acts` if it makes calls, which must then be inside the loop."""
        builder = self.trace.here()
        opened = builder.depth() > 0 and (endless or acts)
        if opened:
            builder.begin_while()
        first = condition()
        if _truth(first) is not None and not (endless and opened):
            if opened:
                builder.while_condition(False)
                builder.end()
            return self._trips(_PYTHON_LOOP, self._while_true(first, condition))
        if has_else:
            raise refusal("a device loop cannot have an 'else'")
        if not opened:
            self.trace.here().begin_while()
        builder.while_condition(first)
        return self._trips(_DEVICE_LOOP, iter((None,)))

    def leave_loop(self, breaks: bool) -> bool:
        """`break` or `continue`. Returns whether Python should jump."""
        index = max(index for index, kind in enumerate(self._open) if kind in (_DEVICE_LOOP, _PYTHON_LOOP))
        if self._open[index] is _DEVICE_LOOP:
            builder = self.trace.here()
            (builder.break_loop if breaks else builder.continue_loop)()
            return False
        if _DEVICE_IF in self._open[index:]:
            raise refusal(
                "this loop is unrolled by Python, so a run-time condition cannot leave it; loop over T.serial"
            )
        del self._open[index + (not breaks) :]
        return True

    def _while_true(self, value: Any, condition: Callable[[], Any]) -> Iterator[None]:
        for _ in range(_MOST_PYTHON_TRIPS):
            truth = _truth(value)
            if truth is None:
                raise refusal("this condition was a Python value on the first trip; keep its variables in T.alloc_var")
            if not truth:
                return
            yield None
            value = condition()
        raise refusal("this loop's condition is a Python value that stays true")

    def _trips(self, kind: str, items: Iterator[Any]) -> Iterator[Any]:
        depth = len(self._open)
        self._open.append(kind)
        yield from items
        del self._open[depth:]
        if kind is _DEVICE_LOOP:
            self.trace.builder.end()

    # ---- Frames and returns ----

    def enter(self, pattern: Pattern, manager: Any) -> Any:
        """The context manager for `with manager as pattern`."""
        return _Entered(self, pattern, manager) if isinstance(manager, Operand) else manager

    def leave_function(self, value: Any) -> bool:
        """`return value`. Returns whether Python should."""
        if _DEVICE_IF not in self._open and _DEVICE_LOOP not in self._open:
            self.result = self._capture(value) if self._is_macro else value
            if not self._is_macro:
                self.trace.here()
            return True
        if self._is_macro or value is not None:
            raise refusal("cannot return from inside a run-time branch or loop; set a T.alloc_var and return it after")
        values.call("thread_return", (), {})
        return False


def _is_buffer(item: Any) -> bool:
    return type(item) is Value and item._kind == BUFFER


def _is_number(item: Any) -> bool:
    return isinstance(item, (int, float)) or getattr(item, "ndim", None) == 0
