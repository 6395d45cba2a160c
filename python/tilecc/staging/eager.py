"""Eager functions, whose bodies declare their tensors and take their sizes from the arguments.

The body runs twice. A probe, in which each `T.const` is a symbol, stops as soon as the tensors are declared and notes
which dimension or stride gives each constant. The second run has the constants' values and builds the function.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tilecc.errors import CompileError
from tilecc.staging import function, values
from tilecc.staging.definition import Definition
from tilecc.staging.dtypes import dtype
from tilecc.staging.function import PrimFunc
from tilecc.staging.scope import Scope
from tilecc.staging.trace import Place, SignatureKnown, current, refusal, user_place
from tilecc.staging.values import BUFFER, NAME_DTYPE, NAMES, Operation, Value

_TENSOR_WORDS = frozenset({"Tensor", "StridedTensor", "Buffer"})


class Undeclared:
    """A run-time argument that the body has not annotated yet."""

    def __init__(self, name: str) -> None:
        self.parameter = name
        self.unusable = f"'{name}' is used before an annotation such as `{name}: T.Tensor(shape, dtype)` declares it"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") or name == "ndim" else refusal(self.unusable)

    def __getitem__(self, index: Any) -> Any:
        raise refusal(self.unusable)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise refusal(self.unusable)


class Source(NamedTuple):
    """A dimension or stride of an argument, which gives a constant its value."""

    parameter: str
    axis: int
    is_stride: bool
    rank: int
    packed_bits: int  # of an element, if several share one of the argument's and that scales this number; else 0

    def reader(self) -> Callable[[Any], int]:
        """The quickest way to `read`, for a caller that leaves a wrong argument to the launch."""
        axis = self.axis
        return self.read if self.is_stride or self.packed_bits else lambda tensor: tensor.shape[axis]

    def read(self, tensor: Any) -> int:
        """The value for this argument."""
        shape = getattr(tensor, "shape", None)
        if shape is None:
            raise TypeError(f"'{self.parameter}' must be a tensor, not {type(tensor).__name__}")
        if len(shape) != self.rank:
            raise ValueError(f"'{self.parameter}' must have {self.rank} dimensions, but its shape is {tuple(shape)}")
        number = _strides(tensor)[self.axis] if self.is_stride else shape[self.axis]
        return int(number) * _bytes(tensor) * 8 // self.packed_bits if self.packed_bits else int(number)


def _bytes(tensor: Any) -> int:
    return int(tensor.dtype.itemsize)


def _strides(tensor: Any) -> Any:
    if hasattr(tensor, "stride"):
        return tensor.stride()
    if hasattr(tensor, "strides"):
        return [stride // _bytes(tensor) for stride in tensor.strides]
    strides = [1]
    for extent in tensor.shape[:0:-1]:
        strides.insert(0, strides[0] * extent)
    return strides


class EagerRun:
    """One run of an eager body. Without `constants` it is the probe."""

    def __init__(self, definition: Definition, constants: dict[str, int] | None, keywords: dict[str, Any]) -> None:
        self.definition = definition
        self.probing = constants is None
        self.constants = constants or {}
        self.keywords = keywords
        self.taken: set[str] = set()  # the keywords that gave a constant
        self.symbols: dict[str, Place] = {}
        self.declared: dict[str, Any] = {}
        self.pending: set[str] = set()
        self.trace = function.begin(definition)
        self.trace.eager = self

    def run(self, run_time: dict[str, Any], settings: dict[str, Any]) -> Any:
        """Runs the body. `run_time` gives each run-time parameter's annotation in the signature, or None."""
        self.pending = {name for name, annotation in run_time.items() if annotation is None}
        arguments = dict(settings)
        for name, annotation in run_time.items():
            if annotation is None:
                arguments[name] = Undeclared(name)
            else:
                arguments[name] = function.add_parameter(self.trace, self.definition, name, annotation)
                self.declared[name] = arguments[name]
        if self.probing and not self.pending:
            return None
        code = self.definition.code
        positional = [arguments.pop(name) for name in code.co_varnames[: code.co_argcount]]
        rest = arguments.pop("*", ())
        return self.definition.instantiate()(
            Scope(self.trace, self.definition.cells, is_macro=False), *positional, *rest, **arguments
        )

    def declare(self, name: str, value: Any, annotation: Any) -> Any:
        """`name: annotation` in the body."""
        if not isinstance(value, Undeclared):
            return value
        declared = self.declared[name] = self.trace.here().parameter(name, annotation)
        self.pending.discard(name)
        if self.probing and not self.pending:
            raise SignatureKnown
        return declared

    def constant(self, name: str, kind: Any) -> Any:
        """One name of a `T.const`."""
        if name in self.keywords:
            self.taken.add(name)
            return self.keywords[name]
        if self.probing:
            self.symbols[name] = user_place()
            return values.call("dynamic", (name, kind), {})
        if name not in self.constants:
            raise refusal(_unsourced(name))
        return self.constants[name]


def _unsourced(name: str) -> str:
    return f"the constant '{name}' is no whole dimension or stride of a tensor argument, and no keyword gives it"


def const(names: str, dtype: Any = "int32") -> Any:
    """Sizes that an eager function takes from its arguments' shapes and strides, and is compiled for."""
    eager = current("T.const").eager
    if eager is None:
        raise refusal("T.const is for eager functions; in a T.prim_func, use a Python number or T.dynamic")
    found = tuple(eager.constant(name, dtype) for name in re.split(r"[\s,]+", names.strip(" ,")))
    return found if len(found) > 1 or "," in names else found[0]


def match_buffer(pointer: Any, shape: Any, dtype: Any = "float32", strides: Any = None, align: int = 0) -> Any:
    """Gives a pointer argument a shape and a dtype. `align` is ignored: each launch looks at the address itself."""
    if not isinstance(pointer, Undeclared):
        return values.call("make_tensor", (pointer, shape, dtype, strides), {})
    if strides is None:
        annotation = values.call("Tensor", (shape, dtype), {})
    else:
        annotation = values.call("StridedTensor", (shape, strides, dtype), {})
    return current("T.match_buffer").eager.declare(pointer.parameter, pointer, annotation)


def run_time_parameters(definition: Definition) -> dict[str, Any]:
    """Those passed at launch, in order, each with its annotation in the signature, or None if the body has it."""
    found: dict[str, Any] = {}
    for name in function.parameter_names(definition):
        word = definition.rewritten.declared.get(name, "")
        if word in _TENSOR_WORDS or (NAMES.get(word) == NAME_DTYPE and word not in ("int", "float", "bool")):
            found[name] = None
        else:
            annotation = definition.annotation(name, lenient=True)
            if function.is_parameter_type(annotation):
                found[name] = annotation
            elif isinstance(annotation, Operation) and annotation.name in _TENSOR_WORDS:
                found[name] = None
    return found


class Template:
    """An eager function whose compile-time arguments are fixed, and whose constants are not.

    `settings` are those arguments, and `keywords` the call's keywords that name no parameter.
    """

    def __init__(
        self, definition: Definition, run_time: dict[str, Any], settings: dict[str, Any], keywords: dict[str, Any]
    ) -> None:
        self._definition, self._run_time = definition, run_time
        probe = EagerRun(definition, None, {**settings, **keywords})
        with probe.trace:
            with contextlib.suppress(SignatureKnown):
                probe.run(run_time, settings)
            self.sources = _find_sources(probe)
        self.declared = [name for name in run_time if name in probe.declared]

    def constants(self, tensors: dict[str, Any]) -> dict[str, int]:
        """The value of each constant, from the first of its sources that was passed."""
        found = {}
        for name, sources in self.sources.items():
            source = next((source for source in sources if tensors.get(source.parameter) is not None), None)
            if source is None:
                raise TypeError(
                    f"{self._definition.code.co_name} needs the tensor '{sources[0].parameter}' or the keyword "
                    f"'{name}' to know the constant '{name}'"
                )
            found[name] = source.read(tensors[source.parameter])
        return found

    def build(self, constants: dict[str, int], settings: dict[str, Any], keywords: dict[str, Any]) -> PrimFunc:
        """The function for these constants, its inputs in the order of the signature.

        The settings are given again, since the objects that the probe saw may have changed since.
        """
        run = EagerRun(self._definition, constants, {**settings, **keywords})
        with run.trace:
            returned = run.run(self._run_time, settings)
            for name in sorted(keywords.keys() - run.taken - settings.keys()):
                function_name = self._definition.code.co_name
                raise TypeError(f"{function_name}() got the keyword '{name}', which is no parameter and no T.const")
            if [name for name in self._run_time if name in run.declared] != self.declared:
                raise refusal("which arguments a function declares must not depend on its T.const values")
            for index, name in enumerate(self.declared):
                run.trace.builder.move_parameter(name, index)
            return PrimFunc(self._definition.function.__name__, run.trace, returned)


def _find_sources(probe: EagerRun) -> dict[str, list[Source]]:
    sources: dict[str, list[Source]] = {name: [] for name in probe.symbols}
    tensors = {name: value for name, value in probe.declared.items() if value._kind == BUFFER} if sources else {}
    for is_stride in (False, True):
        for parameter, tensor in tensors.items():
            numbers = tensor.strides if is_stride else tensor.shape
            bits = dtype(tensor.dtype).bits
            for axis, number in enumerate(numbers):
                if type(number) is Value and number._label in sources:
                    scaled = bits < 8 and (axis == len(numbers) - 1) != is_stride
                    sources[number._label or ""].append(Source(parameter, axis, is_stride, len(numbers), bits * scaled))
    for name, found in sources.items():
        if not found:
            raise CompileError(_unsourced(name), *probe.symbols[name])
    return sources
