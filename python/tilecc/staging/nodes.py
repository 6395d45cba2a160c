"""Makes the syntax that rewritten functions are made of, and asks which names a piece of syntax binds."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any

SCOPE = ".scope"  # no source can spell a name with a dot

LOAD, STORE = ast.Load(), ast.Store()

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def place(node: ast.stmt | ast.expr) -> dict[str, Any]:
    """The node's position, as keywords for another."""
    return {
        "lineno": node.lineno,
        "col_offset": node.col_offset,
        "end_lineno": node.end_lineno,
        "end_col_offset": node.end_col_offset,
    }


def start(node: ast.stmt | ast.expr) -> dict[str, Any]:
    """Its first character. A call that spans lines would be blamed on its last, so ours take no room."""
    line, column = node.lineno, node.col_offset
    return {"lineno": line, "col_offset": column, "end_lineno": line, "end_col_offset": column}


def ask(node: ast.stmt | ast.expr, method: str, *arguments: Any) -> ast.Call:
    """A call of the scope's method, placed at `node`. Arguments that are not nodes become constants."""
    at = start(node)
    given = [item if isinstance(item, ast.expr) else ast.Constant(item, **at) for item in arguments]
    return ast.Call(ast.Attribute(ast.Name(SCOPE, LOAD, **at), method, LOAD, **at), given, [], **at)


def deferred(body: ast.expr, *names: str) -> ast.Lambda:
    """A lambda of those parameters."""
    at = place(body)
    return ast.Lambda(parameters(names, at), body, **at)


def parameters(names: Iterable[str], at: dict[str, Any]) -> ast.arguments:
    """A parameter list of plain names."""
    return ast.arguments([], [ast.arg(name, **at) for name in names], None, [], [], None, [])


def parameter_names(signature: ast.arguments) -> list[str]:
    """Starred ones included."""
    every = [*signature.posonlyargs, *signature.args, signature.vararg, *signature.kwonlyargs, signature.kwarg]
    return [argument.arg for argument in every if argument is not None]


def last_word(node: ast.expr) -> str:
    """`Tensor` for `T.Tensor(shape)`."""
    while isinstance(node, (ast.Call, ast.Subscript)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


_BINDING_FIELDS = frozenset(
    {
        "body",
        "orelse",
        "finalbody",
        "handlers",
        "cases",
        "pattern",
        "targets",
        "target",
        "items",
        "optional_vars",
        "elts",
        "names",
    }
)


def _own_nodes(roots: Iterable[ast.AST], with_values: bool) -> Iterator[ast.AST]:
    """Leaves out what belongs to the functions, classes and comprehensions within."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Name, str)):
            continue
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif with_values or isinstance(node, (ast.Starred, ast.pattern)):
            pending += ast.iter_child_nodes(node)
        else:
            for field, part in vars(node).items():
                if field in _BINDING_FIELDS and part:
                    pending += part if type(part) is list else [part]


def bound_names(*roots: ast.AST, with_values: bool = False) -> list[str]:
    """The names that these assign, import or define in their own scope. Only `with_values` finds those of `:=`."""
    found = []
    for node in _own_nodes(roots, with_values):
        if type(node) is ast.Name:
            found += [node.id] if type(node.ctx) is ast.Store else []
        elif type(node) is ast.alias:
            found.append((node.asname or node.name).partition(".")[0])
        elif isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.ExceptHandler, ast.pattern)):
            found += [name for name in (getattr(node, "name", None), getattr(node, "rest", None)) if name]
    return found


def declared_names(body: list[ast.stmt], *kinds: type[ast.Global | ast.Nonlocal]) -> set[str]:
    """Those of the body's `global` or `nonlocal` statements."""
    return {name for node in _own_nodes(body, False) if isinstance(node, kinds) for name in node.names}


def has_jump(body: list[ast.stmt]) -> bool:
    """Whether a `break` or a `continue` in the body belongs to the loop around it."""
    return any(
        isinstance(node, (ast.Break, ast.Continue))
        or (isinstance(node, (ast.If, ast.With)) and has_jump(node.body + getattr(node, "orelse", [])))
        for node in body
    )


def asks_identity(pattern: ast.pattern) -> bool:
    """Whether it tests for True, False or one of Python's types of number, which a value cannot overload."""
    return any(
        (isinstance(node, ast.MatchSingleton) and node.value is not None)
        or (isinstance(node, ast.MatchClass) and last_word(node.cls) in ("bool", "int", "float"))
        for node in ast.walk(pattern)
    )
