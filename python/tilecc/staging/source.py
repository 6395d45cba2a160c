"""Finds the syntax tree of one function without parsing the file around it."""

from __future__ import annotations
import __future__

import ast
import contextlib
import os
import time
from collections.abc import Iterator
from types import CodeType
from typing import Any

from tilecc.errors import CompileError

_STARTED = time.time() - 1  # a file's times may be coarser than the clock


def source_lines(code: CodeType, namespace: dict[str, Any]) -> list[str]:
    """The lines of the file, or notebook cell, that defines `code`."""
    import linecache

    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, namespace)
    if len(lines) < code.co_firstlineno:
        raise CompileError(
            f"the source of '{code.co_name}' cannot be read; define kernels in a file or a notebook cell",
            code.co_filename,
            code.co_firstlineno,
        )
    return lines


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def check_unchanged(code: CodeType, lines: list[str], namespace: dict[str, Any]) -> None:
    """Refuses a function whose text has been edited since Python compiled it."""
    file = code.co_filename
    is_rewritten = any(name.startswith("@py") for each in _codes_in(code) for name in each.co_names)  # by pytest
    if (
        namespace.get("__file__") != file
        or is_rewritten
        or not os.path.exists(file)
        or os.path.getmtime(file) < _STARTED
    ):
        return
    with contextlib.suppress(SyntaxError):
        flags = code.co_flags & __future__.annotations.compiler_flag
        if code in _codes_in(compile("".join(lines), file, "exec", flags, True)):
            return
    message = f"'{code.co_name}' has changed or moved since this file was imported; reload the module, or start again"
    raise CompileError(message, file, code.co_firstlineno)


def last_line(code: CodeType, lines: list[str]) -> int:
    """Where the definition ends, going by its last instruction and then by indentation."""
    opening = lines[code.co_firstlineno - 1]
    indent = len(opening) - len(opening.lstrip())
    end = max((line or 0 for _, _, line in code.co_lines()), default=0)
    end = max(end, code.co_firstlineno)
    while end < len(lines):
        line = lines[end]
        text = line.lstrip()
        if text and text[0] not in "#)]}" and len(line) - len(text) <= indent:
            break
        end += 1
    return end


def parse_definition(code: CodeType, lines: list[str], end: int) -> ast.FunctionDef:
    """The `def` of `code`, with the lines and columns that it has in its file."""
    first = code.co_firstlineno
    text = "".join(lines[first - 1 : end])
    heading = "\n" * (first - 2) + "if 1:\n" if text[0] in " \t" else "\n" * (first - 1)
    try:
        node = ast.parse(heading + text, code.co_filename).body[0]
    except (SyntaxError, IndexError):
        return _search_file(code, lines)
    node = node.body[0] if isinstance(node, ast.If) else node
    if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
        return node
    return _search_file(code, lines)


def _search_file(code: CodeType, lines: list[str]) -> ast.FunctionDef:
    """For a definition whose indentation misleads, as a string that runs over several lines can."""
    try:
        nodes = list(ast.walk(ast.parse("".join(lines), code.co_filename)))
    except SyntaxError:
        nodes = []
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            opening = node.decorator_list[0] if node.decorator_list else node
            if opening.lineno == code.co_firstlineno:
                return node
    raise CompileError(
        f"no 'def {code.co_name}' is here: a kernel must be made by def, in a file unchanged since it was imported",
        code.co_filename,
        code.co_firstlineno,
    )
