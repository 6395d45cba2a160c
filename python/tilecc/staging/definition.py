"""A decorated function: its rewritten code, kept for as long as its own code lives, and the names that it sees."""

from __future__ import annotations
import __future__

import ast
import re
import sys
import weakref
from collections.abc import Callable
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from tilecc.errors import CompileError
from tilecc.staging import containers, nodes, rewrite, source
from tilecc.staging.values import BUILTINS

_POSTPONED = __future__.annotations.compiler_flag
_NESTED = 0x10
_WORD = re.compile(r"[^\W\d]\w*")


class Rewritten(NamedTuple):
    """What rewriting learns from the source alone."""

    code: CodeType
    declared: dict[str, str]  # the last word, such as "Tensor", of each bare annotation on a parameter in the body
    line: int  # of the `def`
    lines: dict[str, int]  # where each parameter is written
    references: frozenset[str]  # the parameters annotated with T.Ref, or T.Var as it was once spelled


_rewritten: dict[int, Rewritten] = {}


class Definition:
    """Make one while the function's decorator runs, when the frames around its `def` can still be seen."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(f"expected a function made by def, not {type(function).__name__}")
        self.function = function
        self.code = function.__code__
        postponed = self.code.co_flags & _POSTPONED and self.code.co_flags & _NESTED
        self._enclosing = _enclosing_names(function) if postponed else {}

    @property
    def rewritten(self) -> Rewritten:
        """The code to run under a trace."""
        key = id(self.code)
        found = _rewritten.get(key)
        if found is None:
            found = _rewritten[key] = self._rewrite()
            weakref.finalize(self.code, _rewritten.pop, key, None).atexit = False
        return found

    @property
    def cells(self) -> dict[str, CellType]:
        """Those of the free variables."""
        return dict(zip(self.code.co_freevars, self.function.__closure__ or (), strict=True))

    def instantiate(self) -> Callable[..., Any]:
        """The rewritten function, which takes a scope before its own arguments."""
        function, code = self.function, self.rewritten.code
        cells = self.cells
        closure = tuple([cells[name] if name in cells else self._cell(name) for name in code.co_freevars])
        staged = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
        staged.__kwdefaults__ = function.__kwdefaults__
        return staged

    def annotation(self, name: str, lenient: bool = False) -> Any:
        """A parameter's annotation, evaluated if Python left it as text, or None.

        With `lenient`, text that names something undefined, as one meant only for type checkers may, is no annotation.
        """
        annotation = self.function.__annotations__.get(name)
        if type(annotation) is not str:
            return annotation
        names = {**self.function.__globals__, **self._enclosing, **self.closure()}
        try:
            return eval(annotation, names)
        except CompileError as error:
            raise CompileError(error.message, self.code.co_filename, self.line_of(name)) from None
        except NameError as error:
            if lenient and "Tensor(" not in annotation:
                return None
            raise CompileError(
                f"in the annotation of '{name}': {error}", self.code.co_filename, self.line_of(name)
            ) from None

    def closure(self) -> dict[str, Any]:
        """The values of the free variables that have one."""
        values = {}
        for name, cell in self.cells.items():
            try:
                values[name] = cell.cell_contents
            except ValueError:
                continue
        return values

    def line_of(self, parameter: str) -> int:
        """The line on which the parameter is written."""
        return self.rewritten.lines.get(parameter, self.code.co_firstlineno)

    def _cell(self, name: str) -> CellType:
        if name in self._enclosing:
            return CellType(self._enclosing[name])
        if name in self.function.__globals__:
            return CellType(self.function.__globals__[name])
        return CellType(BUILTINS[name]) if name in BUILTINS else CellType()

    def _global_data(self) -> list[str]:
        """The globals that it names and that could change: not modules, nor the functions and classes of libraries."""
        found = {name: self.function.__globals__.get(name, print) for name in self.code.co_names}
        return [
            name
            for name, value in found.items()
            if (not callable(value) and not isinstance(value, ModuleType)) or containers.is_watched(value)
        ]

    def _rewrite(self) -> Rewritten:
        code = self.code
        lines = source.source_lines(code, self.function.__globals__)
        node = source.parse_definition(code, lines, source.last_line(code, lines))
        text = "".join(lines[node.lineno - 1 : node.end_lineno])
        source.check_unchanged(code, lines, self.function.__globals__)
        signature = node.args
        named = [*signature.posonlyargs, *signature.args, *signature.kwonlyargs]
        places = {argument.arg: argument.lineno for argument in named}
        declared = _declared(node.body, set(places))
        references = [
            item.arg for item in named if item.annotation and nodes.last_word(item.annotation) in ("Ref", "Var")
        ]
        at: dict[str, Any] = {"lineno": node.lineno, "col_offset": node.col_offset}
        for argument in (*named, signature.vararg, signature.kwarg):
            if argument is not None:
                argument.annotation = None
        node.body = rewrite.function_body(node, [*code.co_freevars, *self._global_data()], code.co_cellvars, text)
        signature.posonlyargs.insert(0, ast.arg(nodes.SCOPE, **at))
        signature.defaults, signature.kw_defaults = [], [None] * len(signature.kwonlyargs)
        node.decorator_list, node.returns, node.name = [], None, "." + node.name
        inner = _compile_with_free_names(node, sorted({*code.co_freevars, *self._enclosing, *BUILTINS}), code)
        return Rewritten(inner, declared, node.lineno, places, frozenset(references))


def _compile_with_free_names(node: ast.FunctionDef, names: list[str], original: CodeType) -> CodeType:
    """Compiles the function inside another, whose parameters it then takes from its closure."""
    at: dict[str, Any] = {"lineno": node.lineno, "col_offset": node.col_offset}
    wrapper = ast.FunctionDef(**vars(node))
    wrapper.args, wrapper.body = nodes.parameters(names, at), [node]
    code: CodeType = compile(
        ast.Module([wrapper], []), original.co_filename, "exec", original.co_flags & _POSTPONED, True
    )
    for _ in range(2):
        code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return code.replace(co_name=original.co_name)


def _declared(body: list[ast.stmt], parameters: set[str]) -> dict[str, str]:
    found = {}
    for node in body:
        if isinstance(node, ast.If):
            found.update(_declared(node.body + node.orelse, parameters))
        elif isinstance(node, ast.AnnAssign) and node.value is None and getattr(node.target, "id", "") in parameters:
            found[getattr(node.target, "id", "")] = nodes.last_word(node.annotation)
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Call) and node.value.args:
            name = getattr(node.value.args[0], "id", "")
            if name in parameters and nodes.last_word(node.value) == "match_buffer":
                found[name] = "Tensor"
    return found


def _enclosing_names(function: FunctionType) -> dict[str, Any]:
    """The variables of the functions around this one that it mentions.

    Under `from __future__ import annotations`, a name used only in annotations is missing from the closure.
    """
    code = inner = function.__code__
    lines = source.source_lines(code, function.__globals__)
    words = set(_WORD.findall("".join(lines[code.co_firstlineno - 1 : source.last_line(code, lines)])))
    names: dict[str, Any] = {}
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and inner.co_flags & _NESTED:
        if frame.f_globals is function.__globals__ and any(constant is inner for constant in frame.f_code.co_consts):
            names = {**{name: value for name, value in frame.f_locals.items() if name in words}, **names}
            inner = frame.f_code
        frame = frame.f_back
    return names
