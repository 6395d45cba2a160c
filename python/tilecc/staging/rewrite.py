"""Rewrites a function so that what Python cannot overload goes through a `Scope`, its new first parameter `s`.

    x, y = f()               x, y = s.bind(("x", "y"), f())
    A: T.Tensor(...)         A = s.declare("A", A, T.Tensor(...))
    for i in range(n): ...   for i in s.loop("i", s.range(n)): ...
    with f() as x: ...       with s.enter("x", f()) as x: ...
    while c: ...             for _ in s.repeat(lambda: c, False): ...
    if c: ... else: ...      if s.begin_if(c): ...; if s.begin_else(): ...; s.end_if()
    break                    if s.leave_loop(True): break
    a and b                  s.both(a, lambda: b)
    x[i]                     s.indexable(x)[i]

Operators and calls are left alone. Every node keeps its position, so tracebacks show the user's lines.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import Any

# No source can spell these names.
SCOPE = ".scope"
_HELD, _LEFT, _MIDDLE = ".held", ".left", ".middle"

_LOAD, _STORE = ast.Load(), ast.Store()

# A line without one of these holds no expression that needs rewriting, and is not searched.
_LOGIC = re.compile(r"\b(?:and|or|not|if)\b|[<>]|[:=!]=|\[[^],:]+[](]|[])]\[")

# The names in an assignment's target, nested as they are there. None stands for any other target.
Pattern = str | tuple[Any, ...] | None


def _place(node: ast.stmt | ast.expr) -> dict[str, Any]:
    return {
        "lineno": node.lineno,
        "col_offset": node.col_offset,
        "end_lineno": node.end_lineno,
        "end_col_offset": node.end_col_offset,
    }


def _start(node: ast.stmt | ast.expr) -> dict[str, Any]:
    """A call that spans lines would be blamed on its last, so ours take no room."""
    line, column = node.lineno, node.col_offset
    return {"lineno": line, "col_offset": column, "end_lineno": line, "end_col_offset": column}


def _ask(node: ast.stmt | ast.expr, method: str, *arguments: Any) -> ast.Call:
    """A call of the scope's method, placed at `node`. Arguments that are not nodes become constants."""
    at = _start(node)
    given = [item if isinstance(item, ast.expr) else ast.Constant(item, **at) for item in arguments]
    return ast.Call(ast.Attribute(ast.Name(SCOPE, _LOAD, **at), method, _LOAD, **at), given, [], **at)


def _lambda(body: ast.expr, *names: str) -> ast.Lambda:
    at = _place(body)
    return ast.Lambda(parameters(names, at), body, **at)


def parameters(names: tuple[str, ...] | list[str], at: dict[str, Any]) -> ast.arguments:
    """A parameter list of plain names."""
    return ast.arguments([], [ast.arg(name, **at) for name in names], None, [], [], None, [])


def _pattern(target: ast.expr | None) -> Pattern:
    if isinstance(target, ast.Name):
        return target.id
    if isinstance(target, (ast.Tuple, ast.List)) and not any(isinstance(item, ast.Starred) for item in target.elts):
        return tuple(_pattern(item) for item in target.elts)
    return None


class _Logic(ast.NodeTransformer):
    """Rewrites the expressions that would ask a run-time value for its truth."""

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        method = "both" if isinstance(node.op, ast.And) else "either"
        result: ast.expr = self.visit(node.values[-1])
        for value in reversed(node.values[:-1]):
            result = _ask(value, method, self.visit(value), _lambda(result))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        node.operand = self.visit(node.operand)
        return _ask(node, "negate", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        arms = _lambda(self.visit(node.body)), _lambda(self.visit(node.orelse))
        return _ask(node, "choose", self.visit(node.test), *arms)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        node.value = _ask(node, "bind", node.target.id, self.visit(node.value))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and not isinstance(node.slice, (ast.Constant, ast.Slice, ast.Tuple)):
            node.value = _ask(node.value, "indexable", node.value)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        return self._chain(node.left, node.ops, node.comparators, _place(node))

    def _chain(self, left: ast.expr, ops: list[ast.cmpop], rest: list[ast.expr], at: dict[str, Any]) -> ast.expr:
        """`a < b < c` is `(lambda left, middle: left < middle and middle < c)(a, b)`."""
        if len(ops) == 1:
            return ast.Compare(left, ops, rest, **at)
        first = ast.Compare(ast.Name(_LEFT, _LOAD, **at), ops[:1], [ast.Name(_MIDDLE, _LOAD, **at)], **at)
        others = self._chain(ast.Name(_MIDDLE, _LOAD, **at), ops[1:], rest[1:], at)
        return ast.Call(_lambda(_ask(first, "both", first, _lambda(others)), _LEFT, _MIDDLE), [left, rest[0]], [], **at)


class Rewriter:
    """Rewrites the statements of one function. Functions and classes defined inside it stay as they are."""

    def __init__(self, lines: list[str], parameter_names: set[str]) -> None:
        self._lines = lines
        self._parameter_names = parameter_names
        self._logic = _Logic()

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """The statements that replace these."""
        result: list[ast.stmt] = []
        for statement in statements:
            rule = _RULES.get(type(statement))
            result += rule(self, statement) if rule else [statement]
        return result

    def _value(self, node: ast.expr) -> ast.expr:
        for line in self._lines[node.lineno - 1 : node.end_lineno]:
            if _LOGIC.search(line):
                rewritten: ast.expr = self._logic.visit(node)
                return rewritten
        return node

    def _expression(self, node: ast.Expr) -> list[ast.stmt]:
        node.value = self._value(node.value)
        return [node]

    def _assignment(self, node: ast.stmt, target: ast.expr, value: ast.expr) -> ast.stmt:
        if not isinstance(target, ast.Subscript):
            value = _ask(target, "bind", _pattern(target), value)
        return ast.Assign([self._value(target)], value, **_place(node))

    def _assign(self, node: ast.Assign) -> list[ast.stmt]:
        value = self._value(node.value)
        if len(node.targets) == 1:
            return [self._assignment(node, node.targets[0], value)]
        at = _place(node)
        held = ast.Assign([ast.Name(_HELD, _STORE, **at)], _ask(node, "bind", None, value), **at)
        return [held, *(self._assignment(node, target, ast.Name(_HELD, _LOAD, **at)) for target in node.targets)]

    def _update(self, node: ast.AugAssign) -> list[ast.stmt]:
        node.value = self._value(node.value)
        self._value(node.target)
        if not isinstance(node.target, ast.Name):
            return [node]
        return [node, self._assignment(node, node.target, ast.Name(node.target.id, _LOAD, **_place(node)))]

    def _annotated(self, node: ast.AnnAssign) -> list[ast.stmt]:
        if node.value is not None:
            return [self._assignment(node, node.target, self._value(node.value))]
        if not isinstance(node.target, ast.Name) or node.target.id not in self._parameter_names:
            return [node]
        name, at = node.target.id, _place(node)
        declared = _ask(node, "declare", name, ast.Name(name, _LOAD, **at), self._value(node.annotation))
        return [ast.Assign([node.target], declared, **at)]

    def _if(self, node: ast.If) -> list[ast.stmt]:
        at = _place(node)
        result: list[ast.stmt] = [
            ast.If(_ask(node, "begin_if", self._value(node.test)), self.block(node.body), [], **at)
        ]
        if node.orelse:
            result.append(ast.If(_ask(node, "begin_else"), self.block(node.orelse), [], **at))
        return [*result, ast.Expr(_ask(node, "end_if"), **_start(node))]

    def _for(self, node: ast.For) -> list[ast.stmt]:
        items = self._value(node.iter)
        if isinstance(items, ast.Call) and isinstance(items.func, ast.Name) and items.func.id == "range":
            items.func = _ask(items, "range", items.func)
        node.iter = _ask(items, "loop", _pattern(node.target), items, bool(node.orelse))
        node.body, node.orelse = self.block(node.body), self.block(node.orelse)
        return [node]

    def _while(self, node: ast.While) -> list[ast.stmt]:
        endless = isinstance(node.test, ast.Constant) and bool(node.test.value)
        acts = any(isinstance(part, ast.Call) for part in ast.walk(node.test))
        trips = _ask(node, "repeat", _lambda(self._value(node.test)), endless, acts, bool(node.orelse))
        target = ast.Name(_HELD, _STORE, **_start(node))
        return [ast.For(target, trips, self.block(node.body), self.block(node.orelse), **_place(node))]

    def _jump(self, node: ast.Break | ast.Continue) -> list[ast.stmt]:
        return [ast.If(_ask(node, "leave_loop", isinstance(node, ast.Break)), [node], [], **_place(node))]

    def _with(self, node: ast.With) -> list[ast.stmt]:
        for item in node.items:
            manager = self._value(item.context_expr)
            item.context_expr = _ask(manager, "enter", _pattern(item.optional_vars), manager)
        node.body = self.block(node.body)
        return [node]

    def _assert(self, node: ast.Assert) -> list[ast.stmt]:
        message = _lambda(node.msg) if node.msg else None
        return [ast.Expr(_ask(node, "check", self._value(node.test), message), **_place(node))]

    def _return(self, node: ast.Return) -> list[ast.stmt]:
        at = _place(node)
        leaves = _ask(node, "leave_function", self._value(node.value) if node.value else None)
        result = ast.Attribute(ast.Name(SCOPE, _LOAD, **at), "result", _LOAD, **at)
        return [ast.If(leaves, [ast.Return(result, **at)], [], **at)]

    def _try(self, node: ast.Try) -> list[ast.stmt]:
        for handler in node.handlers:
            handler.body = self.block(handler.body)
        node.body, node.orelse, node.finalbody = map(self.block, (node.body, node.orelse, node.finalbody))
        return [node]

    def _match(self, node: ast.Match) -> list[ast.stmt]:
        for case in node.cases:
            case.body = self.block(case.body)
        return [node]


_RULES: dict[type, Callable[[Rewriter, Any], list[ast.stmt]]] = {
    ast.Expr: Rewriter._expression,
    ast.Assign: Rewriter._assign,
    ast.AugAssign: Rewriter._update,
    ast.AnnAssign: Rewriter._annotated,
    ast.If: Rewriter._if,
    ast.For: Rewriter._for,
    ast.While: Rewriter._while,
    ast.Break: Rewriter._jump,
    ast.Continue: Rewriter._jump,
    ast.With: Rewriter._with,
    ast.Assert: Rewriter._assert,
    ast.Return: Rewriter._return,
    ast.Try: Rewriter._try,
    ast.Match: Rewriter._match,
}
