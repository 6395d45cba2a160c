"""Finds in a function's bytecode the names that it reads from outside itself, and the attributes that it takes of them.

For `def f(): return helper(config.tile.rows)` they are the globals `("helper",)` and `("config", "tile", "rows")`.
Functions that are defined inside it count as part of it.
"""

from __future__ import annotations
import __future__

import functools
import re
from collections.abc import Iterator
from types import CodeType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import dis

GLOBAL, CELL, OWNER, IMPORT = range(4)  # OWNER is the first parameter, which matters if the function is a method

Path = tuple[str, ...]

_POSTPONED = __future__.annotations.compiler_flag
_DOTTED = r"(?<![\w.'\"])[^\W\d][\w.]*"


@functools.lru_cache(4096)
def reads(code: CodeType) -> tuple[tuple[int, Path], ...]:
    """Each place with its path, once. A name that is handed on whole has no attributes."""
    owner = code.co_varnames[0] if code.co_argcount else None
    found: dict[tuple[int, Path], None] = {}
    for opname, path in _loads(code):
        if opname == "IMPORT_NAME":
            found[IMPORT, path] = None
        elif "GLOBAL" in opname or opname in ("LOAD_NAME", "ANNOTATION"):
            found[(OWNER, ()) if path[0] == "super" else (GLOBAL, path)] = None
        elif path[0] == owner:
            found[OWNER, path[1:]] = None
        elif path[0] in code.co_freevars and "DEREF" in opname:
            found[CELL, path] = None
    return tuple(found)


def _loads(code: CodeType) -> Iterator[tuple[str, Path]]:
    import dis

    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        opname, operand = instruction.opname, instruction.argval
        if opname == "IMPORT_NAME" or ("LOAD_" in opname and re.search("GLOBAL|NAME|DEREF|FAST", opname)):
            *others, name = operand if isinstance(operand, tuple) else (operand,)
            yield from ((opname, (other,)) for other in others)
            yield opname, (name, *_attributes(instructions, index + 1))
        elif opname == "IMPORT_FROM":
            module = next(each.argval for each in instructions[index::-1] if each.opname == "IMPORT_NAME")
            yield "IMPORT_NAME", (module, operand)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _loads(constant)
        elif code.co_flags & _POSTPONED and isinstance(constant, tuple):  # parameters and their annotations, as text
            for annotation in constant[1::2]:
                names = re.findall(_DOTTED, annotation) if isinstance(annotation, str) else ()
                yield from (("ANNOTATION", tuple(name.split("."))) for name in names)


def _attributes(instructions: list[dis.Instruction], index: int) -> Iterator[str]:
    while index < len(instructions) and instructions[index].opname in ("LOAD_ATTR", "LOAD_METHOD"):
        yield instructions[index].argval
        index += 1
