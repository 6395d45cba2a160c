"""`T.prim_func` and `T.macro`."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from types import MethodType
from typing import Any

from tilecc import _native
from tilecc.errors import CompileError
from tilecc.staging import values
from tilecc.staging.definition import Definition
from tilecc.staging.dtypes import dtype
from tilecc.staging.scope import Scope
from tilecc.staging.trace import Trace, current, without_our_frames
from tilecc.staging.values import TENSOR_TYPE, Operand


class Ref:
    """Annotates a macro's parameter that aliases the variable, element or region passed to it."""

    def __class_getitem__(cls, _: object) -> type[Ref]:
        return cls


class PrimFunc:
    """A function of the tile language, ready for `tilecc.compile`."""

    def __init__(self, name: str, trace: Trace, returned: Any) -> None:
        builder = trace.builder
        builder.give(returned)
        self.handle = builder.finish()
        self.name = self.__name__ = name
        outputs = returned if isinstance(returned, (tuple, list)) else () if returned is None else (returned,)
        self.out_idx: list[int] = [output._place for output in outputs]
        self.pass_configs = trace.pass_configs
        self.compile_flags = trace.compile_flags
        self.attrs: dict[str, Any] = {"global_symbol": name}
        self._builder = builder
        _pass_on_warnings(builder)

    @property
    def body(self) -> Any:
        """TileLang's functions are TVM's IR, which some programs edit. Ours are not."""
        raise NotImplementedError(
            f"tilecc has no counterpart of TVM's IR, so `{self.name}` has no body to read or rewrite"
        )

    with_body = body

    def __class_getitem__(cls, _: object) -> type[PrimFunc]:
        return cls

    @functools.cached_property
    def params(self) -> list[Any]:
        """Those of its kernel, which this compiles. Each has a `name`, a `dtype` and a `shape`."""
        from tilecc.kernel import Kernel

        return Kernel(self).params

    @property
    def buffer_map(self) -> dict[Any, Any]:
        """TVM's map from each parameter that is a tensor to its description, which here is the parameter itself."""
        return {parameter: parameter for parameter in self.params if parameter.shape}

    def script(self) -> str:
        """The function as `.tile` text."""
        text: str = _native.function_text(self.handle)
        return text

    def show(self) -> None:
        """Prints `script()`."""
        print(self.script())

    def __str__(self) -> str:
        return self.script()

    def __repr__(self) -> str:
        return f"<tilecc function {self.name}>"


def _pass_on_warnings(builder: Any) -> None:
    index = 0
    while (warning := builder.warning(index)) is not None:
        warnings.warn_explicit(warning[0], UserWarning, warning[1], warning[2])
        index += 1


def parameter_names(definition: Definition) -> tuple[str, ...]:
    """The parameters that have names of their own, keyword-only ones last."""
    code = definition.code
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def is_parameter_type(annotation: Any) -> bool:
    """Whether the annotation describes something that is passed when the kernel is launched."""
    return isinstance(annotation, dtype) or (isinstance(annotation, Operand) and annotation._kind == TENSOR_TYPE)


def begin(definition: Definition) -> Trace:
    """A trace for the function, placed at its `def`."""
    trace = values.new_trace(definition.function.__name__)
    trace.builder.at(definition.code.co_filename, definition.rewritten.line, 0)
    return trace


def add_parameter(trace: Trace, definition: Definition, name: str, annotation: Any) -> Any:
    """Declares a parameter that the signature annotates."""
    trace.builder.at(definition.code.co_filename, definition.line_of(name), 0)
    return trace.builder.parameter(name, annotation)


def _stage(definition: Definition) -> PrimFunc:
    with begin(definition) as trace:
        arguments = {}
        for name in parameter_names(definition):
            annotation = definition.annotation(name)
            annotation = (
                dtype(annotation) if annotation is int or annotation is float or annotation is bool else annotation
            )
            if not is_parameter_type(annotation):
                message = f"the parameter '{name}' needs an annotation such as T.Tensor(shape, dtype) or T.int32"
                raise CompileError(message, definition.code.co_filename, definition.line_of(name))
            arguments[name] = add_parameter(trace, definition, name, annotation)
        positional = [arguments.pop(name) for name in definition.code.co_varnames[: definition.code.co_argcount]]
        returned = definition.instantiate()(Scope(trace, definition.cells, is_macro=False), *positional, **arguments)
        return PrimFunc(definition.function.__name__, trace, returned)


def prim_func(
    function: Callable[..., Any] | None = None, *, private: bool = False, check_well_formed: bool = True
) -> Any:
    """Builds a function of the tile language by running the decorated one at once.

    `private` and `check_well_formed` are TVM's, and change nothing: every function is checked.
    """
    if function is None:
        return prim_func
    try:
        return _stage(Definition(function))
    except Exception as error:
        raise without_our_frames(error)  # noqa: B904


class Macro:
    """A rewritten function that is inlined wherever it is called."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._definition = Definition(function)
        self._staged: Callable[..., Any] | None = None
        functools.update_wrapper(self, function)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        definition = self._definition
        trace = current(f"the macro '{definition.code.co_name}'")
        if self._staged is None:
            self._staged = definition.instantiate()
        self._staged.__defaults__ = definition.function.__defaults__
        self._staged.__kwdefaults__ = definition.function.__kwdefaults__
        scope = Scope(trace, definition.cells, is_macro=True)
        names = definition.code.co_varnames[: definition.code.co_argcount]
        given = [self._receive(scope, name, value) for name, value in zip(names, arguments, strict=False)]
        keywords = {name: self._receive(scope, name, value) for name, value in keywords.items()}
        return self._staged(scope, *given, *arguments[len(given) :], **keywords)

    def _receive(self, scope: Scope, name: str, value: Any) -> Any:
        is_reference = name in self._definition.rewritten.references
        return scope.trace.here().reference(value) if is_reference else scope.named(name, value)


def macro(function: Callable[..., Any] | None = None, *, hygienic: bool = True) -> Any:
    """Makes a function's `if`, `for`, `while` and assignments build device code when a kernel calls it."""
    if not hygienic:
        raise ValueError("a macro sees the names around its definition, never its caller's, so it must be hygienic")
    return macro if function is None else Macro(function)
