"""Rewrites a function so that what Python cannot overload goes through a `Scope`, its new first parameter `s`.

    x                        s.read("x")
    x = f()                  x = s.bind("x", f())
    A[i], y = f()            (t, u) = s.unpack(f(), 2); A[i] = t; y = s.bind("y", u)
    A: T.Tensor(...)         A = s.bind("A", s.declare("A", A, T.Tensor(...)))
    for i in range(n): ...   for t in s.loop(s.range(n)): i = s.bind("i", t); ...
    with f() as x: ...       with s.enter(f()) as t: x = s.bind("x", t); ...
    while c: ...             for _ in s.repeat(lambda: c): ...
    if c: ... else: ...      if s.begin_if(c): ...; if s.begin_else(): ...; s.end_if()
    break                    if s.leave_loop(True): break
    a and b                  s.both(a, lambda: b)
    a in b                   s.contains(a, b)
    x[i]                     s.indexable(x)[i]
    f(x)                     s.returned(s.mark(), f(x))

Operators are left alone. Every node keeps its position, so tracebacks show the user's lines.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from tilecc.staging import nodes
from tilecc.staging.nodes import LOAD, SCOPE, STORE, ask, deferred, place, start

_LEFT, _MIDDLE = ".left", ".middle"
_MOST_RETRIED_LOOPS = 4  # within one another, since Python nests at most 20 loops, `try` and `with`
_STAGED_BUILTINS = ("all", "any", "bool")
_STAGING_DECORATORS = ("inline", "jit", "macro", "prim_func")


def _noted(node: ast.stmt, names: Iterable[str]) -> list[ast.stmt]:
    """For the names that Python has just bound by itself."""
    at = start(node)
    return [ast.Expr(ask(node, "note", name, ast.Name(name, LOAD, **at)), **at) for name in names]


class _Reads(ast.NodeTransformer):
    """Rewrites the reads of a function's names: its `own`, and those of the functions around it."""

    def __init__(self, own: set[str], outer: set[str]) -> None:
        self.own, self.outer = own, outer

    def follows(self, name: str) -> bool:
        """Whether the name is one of those."""
        return name in self.own or name in self.outer

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            return node
        if node.id in self.own:
            return ask(node, "read", node.id)
        return ask(node, "read_outer", node.id, node) if node.id in self.outer else node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        node.value = self.visit(node.value)
        if self.follows(node.target.id):
            node.value = ask(node, "name", node.target.id, node.value)
        return node

    def without(self, hidden: Iterable[str]) -> Any:
        """For a scope within this one."""
        inner = object.__new__(type(self))  # a shallow copy, without the time that importing `copy` takes
        vars(inner).update(vars(self))
        inner.own, inner.outer = self.own - {*hidden}, self.outer - {*hidden}
        return inner

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        self.visit_defaults(node.args)
        node.body = self.without(
            [*nodes.parameter_names(node.args), *nodes.bound_names(node.body, with_values=True)]
        ).visit(node.body)
        return node

    def visit_defaults(self, signature: ast.arguments) -> None:
        """Those belong to the scope around the function."""
        signature.defaults = [self.visit(default) for default in signature.defaults]
        signature.kw_defaults = [default and self.visit(default) for default in signature.kw_defaults]

    def _comprehension(self, node: Any) -> ast.expr:
        first = node.generators[0]
        items, first.iter = self.visit(first.iter), ast.Constant(None)
        self.without(nodes.bound_names(*(clause.target for clause in node.generators))).generic_visit(node)
        first.iter = items
        rewritten: ast.expr = node
        return rewritten

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _comprehension

    def _definition(self, node: Any) -> ast.stmt:
        """A function or a class keeps its meaning as plain Python, and only sees the right values of our names."""
        if not isinstance(node, ast.ClassDef):
            self.visit_defaults(node.args)
        if not any(nodes.last_word(decorator) in _STAGING_DECORATORS for decorator in node.decorator_list):
            hidden = {*nodes.bound_names(*node.body, with_values=True), *nodes.declared_names(node.body, ast.Global)}
            hidden -= nodes.declared_names(node.body, ast.Nonlocal)
            hidden |= set() if isinstance(node, ast.ClassDef) else {*nodes.parameter_names(node.args)}
            node.body = _Plain(set(), (self.own | self.outer) - hidden).visit(ast.Module(node.body, [])).body
        rewritten: ast.stmt = node
        return rewritten

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = _definition


class _Plain(_Reads):
    """The body of an undecorated function within a rewritten one, whose `nonlocal` names it may assign."""

    def _assignment(self, node: ast.Assign | ast.AugAssign | ast.AnnAssign) -> Any:
        if self.outer.isdisjoint(nodes.bound_names(node)):
            return self.generic_visit(node)
        return Rewriter(self, set()).block([node])

    visit_Assign = visit_AugAssign = visit_AnnAssign = _assignment

    def _block(self, node: ast.For | ast.With) -> ast.stmt:
        heads = [node.target] if isinstance(node, ast.For) else node.items
        self.generic_visit(node)
        node.body[:0] = _noted(node, self.outer.intersection(nodes.bound_names(*heads)))
        return node

    visit_For = visit_With = _block


class _Expressions(_Reads):
    """Also rewrites the expressions that would ask a run-time value for its truth."""

    def __init__(self, own: set[str], outer: set[str], given: list[str]) -> None:
        super().__init__(own, outer)
        self._given = given

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        method = "both" if isinstance(node.op, ast.And) else "either"
        result: ast.expr = self.visit(node.values[-1])
        for value in reversed(node.values[:-1]):
            result = ask(value, method, self.visit(value), deferred(result))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        node.operand = self.visit(node.operand)
        return ask(node, "negate", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        arms = deferred(self.visit(node.body)), deferred(self.visit(node.orelse))
        return ask(node, "choose", self.visit(node.test), *arms)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name, owner = getattr(node.func, "id", ""), getattr(getattr(node.func, "value", None), "id", "")
        if name == "super" and not node.args and self._given:  # which would take the scope for the method's owner
            node.args = [ast.Name(each, LOAD, **place(node)) for each in ("__class__", self._given[0])]
        self.generic_visit(node)
        node.func = ask(node, "builtin", node.func) if name in _STAGED_BUILTINS else node.func
        gives_no_older_variable = name == "range" or (owner == "T" and not self.follows(owner))
        return node if gives_no_older_variable else ask(node, "returned", ask(node, "mark"), node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.slice, (ast.Slice, ast.Tuple)) and not isinstance(node.ctx, ast.Del):
            node.value = ask(node.value, "indexable", node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        node.value = self.visit(node.value)
        if isinstance(node.ctx, ast.Store):
            node.value = ask(node.value, "attributes", node.value)
        elif isinstance(node.ctx, ast.Load) and isinstance(node.value, ast.Call):  # not of a module, such as `T`
            return ask(node, "loaded", node)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        return self._chain(node.left, node.ops, node.comparators, place(node))

    def _chain(self, left: ast.expr, ops: list[ast.cmpop], rest: list[ast.expr], at: dict[str, Any]) -> ast.expr:
        """`a < b < c` is `(lambda left, middle: left < middle and middle < c)(a, b)`."""
        if len(ops) > 1:
            middle = ast.Name(_MIDDLE, LOAD, **at)
            first = self._chain(ast.Name(_LEFT, LOAD, **at), ops[:1], [middle], at)
            both = ask(first, "both", first, deferred(self._chain(middle, ops[1:], rest[1:], at)))
            return ast.Call(deferred(both, _LEFT, _MIDDLE), [left, rest[0]], [], **at)
        test = ast.Compare(left, ops, rest, **at)
        if not isinstance(ops[0], (ast.In, ast.NotIn, ast.Is, ast.IsNot)):
            return test
        found = ask(test, "same" if isinstance(ops[0], (ast.Is, ast.IsNot)) else "contains", left, rest[0])
        return found if isinstance(ops[0], (ast.In, ast.Is)) else ask(test, "negate", found)


class _WithVariables(_Expressions):
    """In a function that declares variables, an empty list or dict may come to hold some."""

    def visit_List(self, node: ast.List) -> ast.AST:
        return (
            self.generic_visit(node) if node.elts or not isinstance(node.ctx, ast.Load) else ask(node, "holder", node)
        )

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        return self.generic_visit(node) if node.keys else ask(node, "holder", node)


def function_body(node: ast.FunctionDef, free: Iterable[str], cells: Iterable[str], text: str) -> list[ast.stmt]:
    """The rewritten body. `free` are the names of data that it takes from outside, and `cells` those that it lends."""
    given = nodes.parameter_names(node.args)
    declared = nodes.declared_names(node.body, ast.Global, ast.Nonlocal)
    own = {*given, *nodes.bound_names(*node.body, with_values=":=" in text)} - declared
    expressions = _WithVariables if "alloc_var" in text else _Expressions
    body = Rewriter(expressions(own, {*free, *declared}, given), set(given)).block(node.body)
    at = start(node)
    arguments = ast.Tuple([ast.Name(name, LOAD, **at) for name in given], LOAD, **at)
    lent = ast.Tuple([ast.Name(name, LOAD, **at) for name in cells if name in own], LOAD, **at)
    return [ast.Expr(ask(node, "begin", tuple(given), arguments, deferred(lent), tuple(declared)), **at), *body]


class Rewriter:
    """Rewrites the statements of one function."""

    def __init__(self, expressions: _Reads, parameter_names: set[str]) -> None:
        self._expressions = expressions
        self._value: Callable[[Any], Any] = expressions.visit
        self._parameter_names = parameter_names
        self._loops = 0
        self._temporaries = (f".{number}" for number in itertools.count())

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """The statements that replace these."""
        return [new for old in statements for new in _RULES.get(type(old), Rewriter._other)(self, old)]

    def _other(self, node: ast.stmt) -> list[ast.stmt]:
        names = [] if isinstance(node, ast.Expr) else nodes.bound_names(node)
        return [self._value(node), *_noted(node, names)]

    # ---- Assignment ----

    def _temporary(self, node: ast.stmt | ast.expr) -> tuple[ast.Name, ast.Name]:
        """A new name, to store to and to load."""
        name, at = next(self._temporaries), start(node)
        return ast.Name(name, STORE, **at), ast.Name(name, LOAD, **at)

    def _assignment(self, target: ast.expr, value: ast.expr, is_new: bool = False) -> list[ast.stmt]:
        """The variables of loops and `with` are new, even where their names stood for something assignable."""
        if isinstance(target, (ast.Tuple, ast.List)):
            return self._unpacking(target, value, is_new)
        if isinstance(target, ast.Name) and self._expressions.follows(target.id):
            value = ask(target, "bind", target.id, value, is_new)
        elif not isinstance(target, ast.Subscript):
            value = ask(target, "capture", value)
        return [ast.Assign([self._value(target)], value, **place(target))]

    def _unpacking(self, target: ast.Tuple | ast.List, value: ast.expr, is_new: bool) -> list[ast.stmt]:
        at = place(target)
        held: list[ast.expr] = []
        assignments: list[ast.stmt] = []
        for item in target.elts:
            store, load = self._temporary(item)
            held.append(ast.Starred(store, STORE, **at) if isinstance(item, ast.Starred) else store)
            assignments += self._assignment(item.value if isinstance(item, ast.Starred) else item, load, is_new)
        count = None if any(isinstance(item, ast.Starred) for item in held) else len(held)
        return [ast.Assign([ast.Tuple(held, STORE, **at)], ask(target, "unpack", value, count), **at), *assignments]

    def _assign(self, node: ast.Assign) -> list[ast.stmt]:
        value = self._value(node.value)
        if len(node.targets) == 1:
            return self._assignment(node.targets[0], value)
        store, load = self._temporary(node)
        held = ast.Assign([store], ask(node, "capture", value), **place(node))
        return [held, *(new for target in node.targets for new in self._assignment(target, load))]

    def _update(self, node: ast.AugAssign) -> list[ast.stmt]:
        target = node.target
        node.value = self._value(node.value)
        if not isinstance(target, ast.Name):
            node.target = self._value(target)
            return [node]
        node.target, load = self._temporary(node)
        old = ast.Assign([node.target], self._value(ast.Name(target.id, LOAD, **place(target))), **place(node))
        return [old, node, *self._assignment(target, load)]

    def _annotated(self, node: ast.AnnAssign) -> list[ast.stmt]:
        if node.value is not None:
            return self._assignment(node.target, self._value(node.value))
        if not isinstance(node.target, ast.Name) or node.target.id not in self._parameter_names:
            return [node]
        name = node.target.id
        declared = ask(node, "declare", name, ask(node, "read", name), self._value(node.annotation))
        return [ast.Assign([node.target], declared, **place(node)), *_noted(node, [name])]

    # ---- Control flow ----

    def _if(self, node: ast.If) -> list[ast.stmt]:
        at = place(node)
        result: list[ast.stmt] = [
            ast.If(ask(node, "begin_if", self._value(node.test)), self.block(node.body), [], **at)
        ]
        if node.orelse:
            result.append(ast.If(ask(node, "begin_else"), self.block(node.orelse), [], **at))
        return [*result, ast.Expr(ask(node, "end_if"), **start(node))]

    def _for(self, node: ast.For) -> list[ast.stmt]:
        is_range = isinstance(node.iter, ast.Call) and getattr(node.iter.func, "id", "") == "range"
        items = self._value(node.iter)
        if is_range:
            items.func = ask(items, "range", items.func)
        store, load = self._temporary(node.target)
        body = self._assignment(node.target, load, is_new=True) + self._loop_body(node, store.id)
        trips = ask(items, "loop", store.id, items, bool(node.orelse))
        return [ast.For(store, trips, body, self.block(node.orelse), **place(node))]

    def _while(self, node: ast.While) -> list[ast.stmt]:
        stays_open = isinstance(node.test, ast.Constant) or (nodes.has_jump(node.body) and not node.orelse)
        store = self._temporary(node)[0]
        trips = ask(node, "repeat", store.id, deferred(self._value(node.test)), stays_open, bool(node.orelse))
        return [ast.For(store, trips, self._loop_body(node, store.id), self.block(node.orelse), **place(node))]

    def _loop_body(self, node: ast.For | ast.While, label: str) -> list[ast.stmt]:
        """`try: body; except: if not s.retry(...): raise`, where the body assigns names."""
        assigned, at = tuple(dict.fromkeys(nodes.bound_names(*node.body))), start(node)
        self._loops += 1
        body = self.block(node.body)
        self._loops -= 1
        if not assigned or self._loops >= _MOST_RETRIED_LOOPS:
            return body
        retry = ast.If(ask(node, "retry", label, assigned), [ast.Pass(**at)], [ast.Raise(None, None, **at)], **at)
        return [ast.Try(body, [ast.ExceptHandler(None, None, [retry], **at)], [], [], **at)]

    def _jump(self, node: ast.Break | ast.Continue) -> list[ast.stmt]:
        return [ast.If(ask(node, "leave_loop", isinstance(node, ast.Break)), [node], [], **place(node))]

    def _with(self, node: ast.With) -> list[ast.stmt]:
        body = self.block(node.body)
        for item in reversed(node.items):
            manager, target = self._value(item.context_expr), item.optional_vars
            store, load = self._temporary(manager)
            body = (self._assignment(target, load, is_new=True) if target else []) + body
            body = [ast.With([ast.withitem(ask(manager, "enter", manager), store)], body, **place(node))]
        return body

    def _assert(self, node: ast.Assert) -> list[ast.stmt]:
        message = deferred(self._value(node.msg)) if node.msg else None
        return [ast.Expr(ask(node, "check", self._value(node.test), message), **place(node))]

    def _return(self, node: ast.Return) -> list[ast.stmt]:
        at = place(node)
        leaves = ask(node, "leave_function", self._value(node.value) if node.value else None)
        result = ast.Attribute(ast.Name(SCOPE, LOAD, **at), "result", LOAD, **at)
        return [ast.If(leaves, [ast.Return(result, **at)], [], **at)]

    def _try(self, node: ast.Try) -> list[ast.stmt]:
        for handler in node.handlers:
            handler.body = _noted(node, [handler.name] if handler.name else []) + self.block(handler.body)
        node.body, node.orelse, node.finalbody = map(self.block, (node.body, node.orelse, node.finalbody))
        if not node.finalbody:
            return [node]
        node.finalbody.insert(0, ast.Expr(ask(node, "begin_finally"), **start(node)))
        return [ast.Expr(ask(node, "begin_try"), **start(node)), node]

    def _match(self, node: ast.Match) -> list[ast.stmt]:
        node.subject = self._value(node.subject)
        if any(nodes.asks_identity(case.pattern) for case in node.cases):
            node.subject = ask(node, "subject", node.subject)
        for case in node.cases:
            names = nodes.bound_names(case.pattern)
            case.guard = case.guard and self._expressions.without(names).visit(case.guard)
            case.body = _noted(node, names) + self.block(case.body)
        return [node]


_RULES: dict[type, Callable[[Rewriter, Any], list[ast.stmt]]] = {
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
