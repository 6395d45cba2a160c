"""`tilecc.compile` and `tilecc.jit`: from a Python function to a kernel, and the caches between them."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from tilecc import _native, calls
from tilecc.kernel import Kernel, enrol
from tilecc.staging import eager
from tilecc.staging.definition import Definition
from tilecc.staging.function import PrimFunc, parameter_names
from tilecc.staging.trace import OutsideFunctionError, active, without_our_frames
from tilecc.targets import architecture

if TYPE_CHECKING:
    import inspect

_KEYWORDS = 0x08
_MOST_REMEMBERED_CALLS = 4096
_MOST_ROUTES = 64


def compile(
    func: PrimFunc,
    out_idx: int | list[int] | None = None,
    execution_backend: str | None = None,
    target: Any = None,
    target_host: Any = None,
    verbose: bool | None = None,
    pass_configs: dict[Any, Any] | None = None,
    compile_flags: list[str] | str | None = None,
) -> Kernel:
    """Compiles a `T.prim_func`. The kernel allocates and returns the parameters that `out_idx` lists.

    `execution_backend`, `target_host` and `verbose` choose among TileLang's host-side machinery, and are ignored.
    """
    if not isinstance(func, PrimFunc):
        raise TypeError(f"tilecc.compile takes a function decorated with T.prim_func, not {type(func).__name__}")
    if func.out_idx and out_idx is not None:
        raise ValueError(f"{func.name} returns the tensors that it makes with T.empty, so it takes no out_idx")
    options = {
        getattr(key, "value", key): value for key, value in {**func.pass_configs, **(pass_configs or {})}.items()
    }
    flags = [*func.compile_flags, *_words(compile_flags), *_words(options.pop("tl.device_compile_flags", None))]
    if flags:
        options["tl.device_compile_flags"] = " ".join(flags)
    return Kernel(func, out_idx=func.out_idx or out_idx, target=architecture(target), pass_configs=options)


def lower(func: PrimFunc, target: Any = None, **_host_options: Any) -> Kernel:
    """TileLang's way to see a function's code, which is the result's `kernel_source`."""
    return compile(func, target=target)


def _words(flags: list[str] | str | None) -> list[str]:
    return [flags] if isinstance(flags, str) else list(flags or ())


def par_compile(
    funcs: Iterable[PrimFunc],
    *arguments: Any,
    num_workers: int | None = None,
    ignore_error: bool = False,
    **options: Any,
) -> list[Any]:
    """`compile` for several functions at once. With `ignore_error`, one that fails gives None."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(num_workers or os.cpu_count()) as pool:
        futures = [pool.submit(compile, func, *arguments, **options) for func in funcs]
        return [None if ignore_error and future.exception() else future.result() for future in futures]


@_native.routes_first
class JitFunction(_native.Routed):  # type: ignore[misc]
    """What `tilecc.jit` makes.

    A lazy function returns a `T.prim_func`, and calling it gives the kernel. An eager function is the kernel's body
    itself, and calling it compiles the kernel, launches it and returns its outputs.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.func = function
        self.options = options
        self.mode = "auto"
        self._definition = Definition(function) if isinstance(function, FunctionType) else None
        self._kernels: dict[Any, Kernel] = {}
        self._calls: dict[Any, Any] = {}  # by the arguments as they were spelled: a kernel or a specialization
        self._specializations: dict[Any, calls.Specialization] = {}
        self._routes: list[tuple[Any, ...]] = []
        self._routed: set[Any] = set()  # each kernel and form of call for which a route has been sought
        self._run_time: dict[str, Any] = {}
        self._bind: Callable[..., Any] | None = None
        self._key = enrol(self)
        functools.update_wrapper(self, function, updated=())

    def __class_getitem__(cls, _: object) -> type[JitFunction]:
        return cls

    def __reduce__(self) -> str:
        """Like a function, it is pickled by name and never copied."""
        return self.func.__qualname__

    def __getattr__(self, name: str) -> Any:
        if name in _OPTIONS:
            return self.options.get(name)
        raise AttributeError(f"a function decorated with jit has no '{name}'")

    @property
    def signature(self) -> inspect.Signature:
        """That of the decorated function."""
        import inspect

        return inspect.signature(self.func)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            from tilecc import torch_ops

            return torch_ops.trace_jit(self._key, arguments, keywords)
        if self._bind is not None:
            return self._call_eager(self._bind(*arguments, **keywords), arguments, keywords)
        spelling = (arguments, *keywords.items(), *map(type, arguments), *map(type, keywords.values()))
        try:
            return self._calls[spelling]
        except (KeyError, TypeError):
            pass
        return self._call_undecided(spelling, arguments, keywords)

    def get_tir(self, *arguments: Any, **keywords: Any) -> PrimFunc:
        """The function that a call with these arguments compiles. Keywords may stand in for an eager one's tensors."""
        try:
            made = self._call_lazy(arguments, keywords)
            if made is not None:
                return made
            assert self._bind is not None
            tensors, settings, rest, more = self._bind(*arguments, **keywords)
            specialization = self._specialize(settings, rest, more)
            return specialization.template.build(specialization.constants(tensors))
        except Exception as error:
            raise without_our_frames(error)  # noqa: B904

    def compile(self, *arguments: Any, **keywords: Any) -> Kernel:
        """The kernel for these arguments, without launching it."""
        return compile(self.get_tir(*arguments, **keywords), **self.options)

    def par_compile(
        self, configs: Iterable[Any], num_workers: int | None = None, ignore_error: bool = False
    ) -> list[Any]:
        """`compile` for each tuple of arguments or dict of keywords."""
        funcs = [self.get_tir(**config) if isinstance(config, dict) else self.get_tir(*config) for config in configs]
        return par_compile(funcs, num_workers=num_workers, ignore_error=ignore_error, **self.options)

    def get_kernel_source(self, *arguments: Any, **keywords: Any) -> str:
        """The PTX for these arguments."""
        return self.compile(*arguments, **keywords).get_kernel_source()

    def _call_eager(self, bound: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        tensors, settings, rest, more = bound
        values = (*settings, *rest, *more.values()) if rest or more else settings
        spelling = (values, *map(type, values), *more)
        try:
            known = self._calls.get(spelling)
        except TypeError:
            known = None
        if known is None:
            known = self._remember(spelling, values, self._specialize(settings, rest, more))
        try:
            kernel = known.kernels[tuple([read(tensors[index]) for index, read in known.readers])]
        except (LookupError, TypeError, ValueError, AttributeError):
            kernel = None
        if kernel is None:
            kernel = self._find_kernel(known, tensors)
        try:
            result = kernel(*(tensors if known.passed is None else [tensors[index] for index in known.passed]))
        except TypeError:
            self._require({name: tensors[known.names.index(name)] for name in known.template.declared})
            raise
        form = kernel, len(arguments), *keywords
        if len(self._routes) < _MOST_ROUTES and form not in self._routed:
            self._routed.add(form)
            names = [*self._positional_names(len(arguments)), *keywords]
            route = known.route(kernel, names, (*arguments, *keywords.values()), keywords, tensors)
            self._routes += [route] if route else []
        return result

    def _positional_names(self, count: int) -> list[str]:
        assert self._definition is not None
        code = self._definition.code
        return [*code.co_varnames[: code.co_argcount], *["*"] * count][:count]

    def _call_undecided(self, spelling: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """A call that is the first of its kind on a lazy function, or the very first on an eager one."""
        self._decide()
        key = self._lazy_key(arguments, keywords) if self.mode == "lazy" else None
        kernel = self._kernels.get(key)
        if kernel is None:
            made = self._call_lazy(arguments, keywords)
            if made is None:
                return self(*arguments, **keywords)
            kernel = self._kernels[key or self._lazy_key(arguments, keywords)] = compile(made, **self.options)
        return self._remember(spelling, (*arguments, *keywords.values()), kernel)

    def _remember(self, spelling: Any, values: tuple[Any, ...], found: Any) -> Any:
        """Lets the next call with these values skip `calls.frozen`, if they and their types alone settle the kernel."""
        if len(self._calls) >= _MOST_REMEMBERED_CALLS:
            self._calls.clear()
        if not any(type(value).__hash__ is None or calls.has_twins(value) for value in values):
            self._calls[spelling] = found
        return found

    def _lazy_key(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return calls.frozen(arguments), calls.frozen(keywords)

    def _decide(self) -> None:
        """Settles the mode, if the function's code alone can."""
        definition = self._definition
        if self.mode != "auto":
            return
        if definition is None or "prim_func" in definition.code.co_names:
            self.mode = "lazy"
        elif {"Kernel", "ClusterKernel", "const"} & {*definition.code.co_names} or definition.rewritten.declared:
            self._become_eager()

    def _become_eager(self) -> None:
        assert self._definition is not None
        if self.options.get("out_idx") is not None:
            raise ValueError("out_idx is for lazy functions; an eager one makes its outputs with T.empty")
        self._run_time = eager.run_time_parameters(self._definition)
        self._bind = calls.make_binder(self._definition, self._run_time)
        self.mode = "eager"

    def _call_lazy(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> PrimFunc | None:
        """Runs the function as plain Python. None if it is, or turns out to be, eager."""
        self._decide()
        if self.mode == "eager":
            return None
        outer, active.trace = active.trace, None
        try:
            made = self.func(*arguments, **keywords)
        except OutsideFunctionError:
            if self.mode == "lazy":
                raise
            self._become_eager()
            return None
        finally:
            active.trace = outer
        if not isinstance(made, PrimFunc):
            name = getattr(self.func, "__name__", "the function")
            raise TypeError(f"{name} must return a T.prim_func or launch a T.Kernel, but it returned {made!r}")
        self.mode = "lazy"
        return made

    def _specialize(
        self, settings: tuple[Any, ...], rest: tuple[Any, ...], more: dict[str, Any]
    ) -> calls.Specialization:
        try:
            key = calls.frozen(settings), calls.frozen(rest), calls.frozen(more)
            if key not in self._specializations:
                self._specializations[key] = self._trace_template(settings, rest, more)
        except Exception as error:
            raise without_our_frames(error)  # noqa: B904
        return self._specializations[key]

    def _trace_template(self, settings: tuple[Any, ...], rest: Any, more: dict[str, Any]) -> calls.Specialization:
        definition = self._definition
        assert definition is not None
        names = [name for name in parameter_names(definition) if name not in self._run_time]
        given = dict(zip(names, settings, strict=True))
        self._require(given)
        given.update({"*": rest}, **(more if definition.code.co_flags & _KEYWORDS else {}))
        template = eager.Template(definition, self._run_time, given, {**given, **more})
        return calls.Specialization(template, list(self._run_time))

    def _require(self, arguments: dict[str, Any]) -> None:
        for name, value in arguments.items():
            if value is calls.MISSING:
                raise TypeError(f"{self.func.__name__}() needs the argument '{name}'") from None

    def _find_kernel(self, known: calls.Specialization, tensors: tuple[Any, ...]) -> Kernel:
        try:
            constants = known.constants(tensors)
            key = tuple(constants.values())
            if key not in known.kernels:
                known.kernels[key] = compile(known.template.build(constants), **self.options)
        except Exception as error:
            raise without_our_frames(error)  # noqa: B904
        return known.kernels[key]


_OPTIONS = ("out_idx", "execution_backend", "target", "target_host", "verbose", "pass_configs", "compile_flags")


def jit(func: Callable[..., Any] | None = None, *, debug_root_path: str | None = None, **options: Any) -> Any:
    """Decorates a lazy or an eager function. The options are those of `compile`."""
    for name in options:
        if name not in _OPTIONS:
            raise TypeError(f"jit has no option '{name}'; it takes {', '.join(_OPTIONS)}")
    if func is None:
        return functools.partial(jit, **options)
    if isinstance(func, PrimFunc):
        return compile(func, **options)
    return JitFunction(func, **options)
