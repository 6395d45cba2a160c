"""The function that this thread is building, and the place in the user's source that is building it."""

from __future__ import annotations

import _thread
import os
import sys
from types import CellType, CodeType, FrameType, TracebackType
from typing import Any, TypeVar

from tilecc.errors import CompileError
from tilecc.staging.containers import Containers

Place = tuple[str, int, int]

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_Error = TypeVar("_Error", bound=BaseException)


class OutsideFunctionError(CompileError):
    """A statement of the language was made where no function is being built."""


class SignatureKnown(BaseException):
    """Ends a run that only wanted the parameters of an eager function."""


class Trace:
    """One run of a function's body. `with trace:` makes it this thread's current one."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder
        self.replayed: dict[int, tuple[Any, Any]] = {}  # by a recipe's id: the recipe, and its value here
        self.objects: dict[str, Any] = {}  # what names stand for, if the builder has only their ids
        self.lent: dict[int, tuple[CellType, Any]] = {}  # by its id: a cell of a rewritten function, and its Local
        self.containers = Containers()
        self.entered: list[tuple[Any, Any]] = []  # for each open `with`: its watch on plain Python, and what it gave
        self.is_open = False
        self.is_scratch = False  # only checks a value made outside any function
        self.eager: Any = None  # the EagerRun, if the function is an eager one
        self.variables: list[Any] = []  # each T.alloc_var so far
        self.pass_configs: dict[str, Any] = {}
        self.compile_flags: list[str] = []
        self._positions: dict[int, tuple[CodeType, list[Any]]] = {}
        self._outer: Trace | None = None

    def __enter__(self) -> Trace:
        self._outer, active.trace = active.trace, self
        self.is_open = True
        return self

    def __exit__(self, *_: object) -> None:
        active.trace = self._outer
        self.is_open = False
        self.replayed.clear()
        self.objects.clear()
        self.lent.clear()
        self.variables.clear()
        self.containers = Containers()
        self.builder.release_callbacks()

    @property
    def is_probing(self) -> bool:
        """Whether this run of an eager function only looks for its parameters."""
        return self.eager is not None and bool(self.eager.probing)

    def close_containers(self) -> None:
        """Ends a run-time branch or loop, as far as Python's own objects go."""
        name = self.containers.close()
        if name is not None:
            raise refusal(
                f"'{name}' is changed inside this run-time branch or loop, but Python changes it just once, while the "
                "kernel is built; keep its numbers in names or in T.alloc_var items, or loop over a tuple"
            )

    def here(self) -> Any:
        """The builder, told which expression of the user's is running."""
        frame = user_frame()
        code = frame.f_code
        known = self._positions.get(id(code))
        if known is None:
            whole = not self.is_scratch and hasattr(code, "co_positions")
            known = self._positions[id(code)] = code, list(code.co_positions()) if whole else []
        self.builder.at(*_place(frame, known[1]))
        return self.builder


class _Active(_thread._local):  # which is `threading.local`, without that module's import
    trace: Trace | None = None


active = _Active()


def current(what: str) -> Trace:
    """The function being built, which `what` needs."""
    trace = active.trace
    if trace is None or trace.is_scratch:
        message = f"{what} can only be used inside a function decorated with T.prim_func or tilecc.jit"
        raise OutsideFunctionError(message, *user_place())
    return trace


def user_place() -> Place:
    """The file, line and column of the innermost expression that is not tilecc's."""
    frame = user_frame()
    return _place(frame, list(frame.f_code.co_positions()) if hasattr(frame.f_code, "co_positions") else [])


def refusal(message: str) -> CompileError:
    """An error at the user's place."""
    return CompileError(message, *user_place())


def without_our_frames(error: _Error) -> _Error:
    """Cuts tilecc's own frames from a traceback that blames the user's code."""
    kept: list[TracebackType] = []
    entry, ours = error.__traceback__, False
    while entry is not None:
        ours = entry.tb_frame.f_code.co_filename.startswith(_PACKAGE)
        if not ours:
            kept.append(entry)
        entry = entry.tb_next
    if ours and not isinstance(error, (CompileError, AssertionError)):
        return error
    following = None
    for entry in reversed(kept):
        entry.tb_next, following = following, entry
    return error.with_traceback(following)


def user_frame() -> FrameType:
    """The innermost frame that is not tilecc's."""
    frame = sys._getframe(2)
    while frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def _place(frame: FrameType, positions: list[Any]) -> Place:
    file = frame.f_code.co_filename
    line, _, offset, _ = positions[frame.f_lasti >> 1] if positions else (None, None, None, None)
    if line is None or offset is None:
        return file, frame.f_lineno, 0
    import linecache

    text = linecache.getline(file, line)
    return file, line, 1 + (offset if text.isascii() else len(text.encode()[:offset].decode(errors="ignore")))
