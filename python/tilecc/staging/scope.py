"""What control flow means in one running call of a rewritten function.

Each method does what Python would when its operands are Python's, and builds device code when they are not.
"""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CellType, GeneratorType
from typing import Any

from tilecc.staging import values
from tilecc.staging.names import Names
from tilecc.staging.trace import SignatureKnown, Trace, refusal
from tilecc.staging.values import AND, IN, IS, LOOP, NOT, OR, SCALARS, Operand

_MOST_PYTHON_TRIPS = 1_000_000

# What can be open. An `if` on a Python value is True or False.
_DEVICE_IF, _UNBUILT_IF, _DEVICE_LOOP, _PYTHON_LOOP = "device if", "unbuilt if", "device loop", "Python loop"


class _Entered:
    """A `with` on one of the language's frames, or on a manager around one. It may be a branch: `T.ws(0)` is."""

    def __init__(self, trace: Trace, opened: list[bool | str], frame: Any) -> None:
        self._trace, self._open, self._frame = trace, opened, frame

    def __enter__(self) -> Any:
        control = self._trace.builder.control()
        given = type(self._frame).__enter__(self._frame)
        self._branches = self._trace.builder.control() > control
        if self._branches:
            self._open.append(_DEVICE_IF)
        return given

    def __exit__(self, kind: object, *failure: Any) -> Any:
        if self._branches and kind is None:
            self._open.pop()
        return type(self._frame).__exit__(self._frame, kind, *failure)


def _truth(condition: Any) -> bool | None:
    return condition._truth if isinstance(condition, Operand) else bool(condition)


def _is_run_time(item: Any) -> bool:
    return isinstance(item, Operand) and item._kind in SCALARS and item._truth is None


class Scope(Names):
    """The first argument of a rewritten function."""

    def __init__(self, trace: Trace, closure: dict[str, CellType], is_macro: bool) -> None:
        super().__init__(trace, closure)
        self.result: Any = None
        self._is_macro = is_macro
        self._open: list[bool | str] = []
        self._cleanups: list[int] = []  # how much was open as each `try` with a `finally` began
        self._loops: dict[str, tuple[int, int, int]] = {}  # by label: how much was open when each device loop began

    def declare(self, name: str, value: Any, annotation: Any) -> Any:
        """A bare annotation on a parameter."""
        eager = self.trace.eager
        return value if eager is None or self._is_macro else eager.declare(name, value, annotation)

    # ---- Branches ----

    def begin_if(self, condition: Any) -> bool:
        """Whether to run the first arm."""
        truth = _truth(condition)
        if truth is not None:
            self._open.append(truth)
            return truth
        if self.trace.is_probing:
            self._open.append(_UNBUILT_IF)
            return False
        self.trace.here().begin_if(condition)
        self.trace.containers.open()
        self._open.append(_DEVICE_IF)
        return True

    def begin_else(self) -> bool:
        """Whether to run the second arm."""
        if self._open[-1] is _DEVICE_IF:
            self.trace.close_containers()
            self.trace.builder.begin_else()
            self.trace.containers.open()
        return self._open[-1] is not True

    def end_if(self) -> None:
        """Follows the last arm."""
        if self._open.pop() is _DEVICE_IF:
            self.trace.close_containers()
            self.trace.builder.end()

    def check(self, condition: Any, message: Callable[[], Any] | None) -> None:
        """`assert condition, message`."""
        truth = _truth(condition)
        if truth is None and not self.trace.is_probing:
            text = None if message is None else str(message())
            self.trace.here().check(condition, text)
        elif truth is False:
            raise AssertionError(*(() if message is None else (message(),)))

    # ---- Expressions that ask for a truth ----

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
        chosen = first() if truth else second()
        if isinstance(condition, values.Operand) and isinstance(chosen, int) and chosen < 0:
            return values.apply("select", condition, chosen, chosen)  # as an index, it must not count from the end
        return chosen

    def contains(self, item: Any, container: Any) -> Any:
        """`item in container`."""
        holds_run_time = isinstance(container, (tuple, list)) and any(map(_is_run_time, container))
        if holds_run_time or (_is_run_time(item) and isinstance(container, Iterable)):
            return values.apply("binary", IN, item, tuple(container))
        return item in container

    @staticmethod
    def same(left: Any, right: Any) -> Any:
        """`left is right`, which the builder refuses between a run-time value and a number."""
        is_mixed = any(_is_run_time(a) and isinstance(b, (int, float)) for a, b in ((left, right), (right, left)))
        return values.apply("binary", IS, left, right) if is_mixed else left is right

    def subject(self, value: Any) -> Any:
        """That of a `match` with a pattern such as `True` or `int()`, which no run-time value could be asked about."""
        if _is_run_time(value):
            raise refusal("`match` cannot look at a run-time value; use `if`")
        for item in value.values() if isinstance(value, dict) else value if isinstance(value, (tuple, list)) else ():
            self.subject(item)
        return value

    def builtin(self, named: Any) -> Any:
        """What one of Python's built-in functions means here, where its arguments may be run-time values."""
        if named is builtins.bool:
            return lambda value=False: self.negate(self.negate(value))
        if named is builtins.any or named is builtins.all:
            return functools.partial(self._fold, named is builtins.any)
        return named

    def _fold(self, decisive: bool, items: Iterable[Any]) -> Any:
        """`any` or `all`, which stops at the first item whose truth is the decisive one."""
        result: Any = not decisive
        rest, end = iter(items), object()
        while _truth(result) is not decisive:
            item = next(rest, end) if _truth(result) is not None else self._arm(lambda: next(rest, end))
            if item is end:
                break
            result = values.apply("binary", OR if decisive else AND, result, self.negate(self.negate(item)))
        return result

    def _arm(self, evaluate: Callable[[], Any]) -> Any:
        self.trace.builder.skippable(True)
        self.trace.containers.open()
        try:
            return evaluate()
        finally:
            self.trace.builder.skippable(False)
            self.trace.close_containers()

    # ---- Loops ----

    def _builds_loops(self) -> bool:
        builder = self.trace.builder
        return bool(builder.depth()) and not builder.is_skippable()

    def range(self, named: Any) -> Any:
        """What `range` means at the head of a loop."""
        return values.Operation("serial") if named is builtins.range and self._builds_loops() else named

    def loop(self, label: str, items: Any, has_else: bool) -> Iterator[Any]:
        """Every trip of a Python loop. A device loop has one, on symbolic indices, or more if it carries a name."""
        if type(items) is range and self._builds_loops():
            items = values.call("serial", (items.start, items.stop, items.step), {})
        if not isinstance(items, Operand) or items._kind != LOOP:
            return self._python_trips(items)
        if has_else:
            raise refusal("a device loop cannot have an 'else'")
        if self.trace.is_probing:
            raise SignatureKnown
        return self._device_trips(label, items)

    def _python_trips(self, items: Iterable[Any]) -> Iterator[Any]:
        depth = len(self._open)
        self._open.append(_PYTHON_LOOP)
        opened = self.trace.builder.depth()
        for item in items:
            if not isinstance(items, GeneratorType) and self.trace.builder.depth() > opened:
                raise refusal(values.NOT_A_SEQUENCE)  # a generator within it has begun one
            yield item
        del self._open[depth:]

    def _device_trips(self, label: str, loop: Operand) -> Iterator[Any]:
        while (yield from self._device_trip(label, self.trace.here().begin_for(loop))):
            pass

    def _device_trip(self, label: str, indices: Any) -> Any:
        """Gives whether the builder took the loop back, to have it built again."""
        depth = len(self._open)
        self._open.append(_DEVICE_LOOP)
        trace = self.trace
        self._loops[label] = trace.builder.depth() - 1, len(trace.entered), trace.containers.depth
        trace.containers.open()
        yield indices
        del self._open[depth:]
        if self._loops.pop(label, None) is None:
            return True
        self.trace.close_containers()
        return self.trace.builder.end_loop()

    def retry(self, label: str, assigned: tuple[str, ...]) -> bool:
        """After an exception in a loop's body: whether to build the loop again, with more of its names carried."""
        trace = self.trace
        if label not in self._loops or not isinstance(sys.exc_info()[1], Exception):
            return False
        depth, entered, watched = self._loops.pop(label)
        if not trace.builder.retry_loop(
            depth, [self._locals[name].handle for name in assigned if name in self._locals]
        ):
            return False
        del trace.entered[entered:]
        while trace.containers.depth > watched:
            trace.close_containers()
        return True

    def repeat(self, label: str, condition: Callable[[], Any], stays_open: bool, has_else: bool) -> Iterator[Any]:
        """`while condition`. Python runs the trips whose condition is known, unless the loop `stays_open`."""
        depth = len(self._open)
        for _ in range(_MOST_PYTHON_TRIPS):
            truth = self._begin_while(condition, stays_open) if self._builds_loops() else bool(condition())
            if truth is None and has_else:
                raise refusal("a device loop cannot have an 'else'")
            if truth:
                self._open.append(_PYTHON_LOOP)
                yield None
                del self._open[depth:]
            elif truth is False or not (yield from self._device_trip(label, None)):
                return
        raise refusal("this loop's condition is a Python value that stays true")

    def _begin_while(self, condition: Callable[[], Any], stays_open: bool) -> bool | None:
        """Gives the condition's truth, or None with a device loop open."""
        builder = self.trace.here()
        builder.begin_while()
        value = condition()
        truth = _truth(value)
        if truth is None or (truth and stays_open):
            self.trace.here().while_condition(value if truth is None else True)
            return None
        builder.while_condition(False)
        builder.end()
        return truth

    def leave_loop(self, breaks: bool) -> bool:
        """`break` or `continue`. Returns whether Python should jump."""
        index = max(index for index, kind in enumerate(self._open) if kind in (_DEVICE_LOOP, _PYTHON_LOOP))
        if self._open[index] is _DEVICE_LOOP:
            if self._cleanups and self._cleanups[-1] > index:
                raise refusal("a device loop cannot be left through a 'finally'")
            builder = self.trace.here()
            (builder.break_loop if breaks else builder.continue_loop)()
            return False
        if _DEVICE_IF in self._open[index:]:
            raise refusal(
                "this loop is unrolled by Python, so a run-time condition cannot leave it; loop over T.serial"
            )
        del self._open[index + (not breaks) :]
        return True

    # ---- Frames and returns ----

    def begin_try(self) -> None:
        """Precedes a `try` that has a `finally`."""
        self._cleanups.append(len(self._open))

    def begin_finally(self) -> None:
        """Starts that `finally`."""
        self._cleanups.pop()

    def enter(self, manager: Any) -> Any:
        """The context manager for `with manager`."""
        return _Entered(self.trace, self._open, manager) if hasattr(type(manager), "__exit__") else manager

    def leave_function(self, value: Any) -> bool:
        """`return value`. Returns whether Python should."""
        if _DEVICE_IF not in self._open and _DEVICE_LOOP not in self._open:
            self.result = self.capture(value) if self._is_macro else value
            if not self._is_macro:
                self.trace.here()
            return True
        if self._is_macro or value is not None:
            raise refusal(
                "cannot return from inside a run-time branch or loop; assign a name, and return it afterwards"
            )
        if self._cleanups:
            raise refusal("a thread cannot return through a 'finally'")
        values.call("thread_return", (), {})
        return False
