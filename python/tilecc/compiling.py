"""`tilecc.jit` and `tilecc.par_compile`: from a Python function to a kernel, and the caches between them."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any

from tilecc import _native, calls
from tilecc.building import compile as compile
from tilecc.kernel import Kernel, enrol
from tilecc.snapshots import Snapshot, check_arguments
from tilecc.staging import eager
from tilecc.staging.definition import Definition
from tilecc.staging.function import PrimFunc, parameter_names
from tilecc.staging.trace import OutsideFunctionError, active, without_our_frames

if TYPE_CHECKING:
    import inspect

    from tilecc.profiles import Profile

_KEYWORDS = 0x08
_MOST_GENERATIONS = 64
_MOST_ROUTES = 64


def lower(
    func: PrimFunc,
    target: Any = None,
    target_host: Any = None,
    runtime_only: bool = False,
    enable_host_codegen: bool = False,
    enable_device_compile: bool = False,
) -> Kernel:
    """TileLang's way to see a function's code, which is the result's `kernel_source`. Only `target` matters."""
    return compile(func, target=target)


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
        self._home = getattr(function, "__module__", None)
        self._snapshot: Snapshot | None = None
        self._current = calls.Generation(0)
        self._generations: dict[Any, calls.Generation] = {}  # by a snapshot's key
        self._traced: dict[Any, Snapshot] = {}  # of the compile-time arguments in torch.compile's graphs
        self._trace_epoch = 0
        self._numbers = itertools.count(1)
        self._by_code: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()
        self._routes: tuple[Any, ...] = ()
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

    def __setattr__(self, name: str, value: Any) -> None:
        """Setting an option drops the kernels that were compiled without it."""
        if name not in _OPTIONS:
            super().__setattr__(name, value)
            return
        self.options = {**self.options, name: value}
        self._generations, self._snapshot, self._routes = {}, None, ()

    @property
    def signature(self) -> inspect.Signature:
        """That of the decorated function."""
        import inspect

        return inspect.signature(self.func)

    @property
    def jit_impl(self) -> JitFunction:
        """Itself, as that of a tuned function is the jit function under it."""
        return self

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            from tilecc import torch_compile

            return torch_compile.trace_jit(self._key, self._generation, arguments, keywords)
        self._refresh()
        if self._bind is not None:
            return self._call_eager(self._bind(*arguments, **keywords), arguments, keywords)
        spelling = (arguments, *keywords.items(), *map(type, arguments), *map(type, keywords.values()))
        return self._recall(spelling) or self._find_lazy(spelling, arguments, keywords) or self(*arguments, **keywords)

    def get_tir(self, /, *arguments: Any, **keywords: Any) -> PrimFunc:
        """The function that a call with these arguments compiles. Keywords may stand in for an eager one's tensors."""
        self._refresh()
        made = self._call_lazy(arguments, keywords)
        if made is not None:
            return made
        assert self._bind is not None
        self._refresh()
        bound = self._bind(*arguments, **keywords)
        known = self._specialize(bound)
        with self._building():
            return known.template.build(known.constants(bound[0]), *self._settings(bound))

    def compile(self, *arguments: Any, **keywords: Any) -> Kernel:
        """The kernel for these arguments, without launching it."""
        return compile(self.get_tir(*arguments, **keywords), **self.options)

    def par_compile(
        self, configs: Iterable[Any], num_workers: int | None = None, ignore_error: bool = False
    ) -> list[Any]:
        """`compile` for each tuple of arguments or dict of keywords."""
        funcs = [self.get_tir(**config) if isinstance(config, dict) else self.get_tir(*config) for config in configs]
        return par_compile(funcs, num_workers=num_workers, ignore_error=ignore_error, **self.options)

    def profile(self, /, *arguments: Any, **keywords: Any) -> Profile:
        """`Kernel.profile` for a call of an eager function."""
        kernel = self._kernel_for(arguments, keywords)
        if self.mode == "lazy":
            raise TypeError(f"{self.func.__name__} returns a kernel; call that kernel's profile with its tensors")
        inputs = self._inputs(arguments, keywords)
        self._require({each.name: inputs.get(each.name, calls.MISSING) for each in kernel.inputs})
        return kernel.profile(*(inputs[each.name] for each in kernel.inputs))

    def get_kernel_source(self, *arguments: Any, **keywords: Any) -> str:
        """The PTX for these arguments."""
        return self.compile(*arguments, **keywords).get_kernel_source()

    # ---- Closure variables and globals ----

    def _refresh(self) -> int:
        """Turns to the kernels for what the function would read now."""
        if self._snapshot is None or not _native.guards_hold(self._snapshot.guards):
            key = self._take_snapshot()
            self._current = self._generations.get(key) or self._keep(key, calls.Generation(next(self._numbers)))
        return self._current.number

    def _take_snapshot(self) -> Any:
        rewritten = None
        if self._definition and self._bind:
            rewritten = self._definition.rewritten.code
            calls.give_defaults(self._bind, self._definition)
        self._snapshot = snapshot = Snapshot(self.func, self._home, rewritten)
        self._routes, self._routed = (), set()
        return snapshot.key

    def _keep(self, key: Any, generation: calls.Generation) -> calls.Generation:
        calls.put(self._generations, key, generation, _MOST_GENERATIONS)
        return generation

    @contextlib.contextmanager
    def _building(self) -> Iterator[None]:
        """What the function itself changes as it runs, such as a counter of builds, is no reason to run it again."""
        generation = self._current
        try:
            yield
        except Exception as error:
            raise without_our_frames(error)  # noqa: B904
        finally:
            if generation is self._current and not (self._snapshot and self._snapshot.holds()):
                self._keep(self._take_snapshot(), generation)

    # ---- Finding a call's kernel ----

    def _recall(self, spelling: Any) -> Any:
        try:
            found, guards = self._current.calls[spelling]
        except (KeyError, TypeError):
            return None
        return found if not guards or _native.guards_hold(guards) else None

    def _find(self, spelling: Any, values: tuple[Any, ...], given: Any, build: Callable[[], Any]) -> Any:
        """What `build` gives for the compile-time arguments `given`, which are these values with their names."""
        generation = self._current
        snapshot = Snapshot(given, self._home)
        found = generation.built.get(snapshot.key)
        if found is None:
            found = build()
        if found is not None:
            if snapshot.key not in generation.built:
                calls.put(generation.built, snapshot.key, found)
            if spelling and all(map(calls.is_told_by_equality, values)):
                calls.put(generation.calls, spelling, (found, snapshot.guards))
        return found

    def _compile(self, func: PrimFunc) -> Kernel:
        """A change that made no difference to the code gives the kernel that is already loaded."""
        kernel = compile(func, **self.options)
        known = self._by_code.setdefault(kernel.get_kernel_source(), kernel)
        return known if known is kernel or known._identity == kernel._identity else kernel

    def _find_lazy(self, spelling: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Kernel | None:
        """None if the function is, or turns out to be, eager."""
        self._decide()
        if self.mode == "eager":
            return None
        values = (*arguments, *keywords.values())
        arguments, keywords = calls.concrete(arguments), {name: calls.concrete(keywords[name]) for name in keywords}
        if self.mode == "lazy":
            check_arguments(values)

        def build() -> Kernel | None:
            made = self._call_lazy(arguments, keywords)
            return None if made is None else self._compile(made)

        found: Kernel | None = self._find(spelling, values, (arguments, *sorted(keywords.items())), build)
        return found

    def _specialize(self, bound: Any) -> calls.Specialization:
        _, settings, rest, more = bound
        values = (*settings, *rest, *more.values()) if rest or more else settings
        spelling = (values, *map(type, values), *more)
        known: calls.Specialization = self._recall(spelling) or self._specialize_anew(spelling, values, bound)
        return known

    def _specialize_anew(self, spelling: Any, values: tuple[Any, ...], bound: Any) -> Any:
        check_arguments(values)
        settings, keywords = self._settings(bound)

        def probe() -> calls.Specialization:
            assert self._definition is not None
            with self._building():
                template = eager.Template(self._definition, self._run_time, settings, keywords)
            return calls.Specialization(template, list(self._run_time))

        return self._find(spelling, values, (*settings.items(), *keywords.items()), probe)

    def _settings(self, bound: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The compile-time arguments by name, and the keywords that name no parameter."""
        assert self._definition is not None
        _, settings, rest, more = bound
        names = [name for name in parameter_names(self._definition) if name not in self._run_time]
        given = dict(zip(names, calls.concrete(settings), strict=True))
        self._require(given)
        more = {name: calls.concrete(value) for name, value in more.items()}
        given.update({"*": calls.concrete(rest)}, **(more if self._definition.code.co_flags & _KEYWORDS else {}))
        return given, more

    def _eager_kernel(self, known: calls.Specialization, bound: Any) -> Kernel:
        tensors = bound[0]
        try:
            return known.kernels[tuple([read(tensors[index]) for index, read in known.readers])]
        except (LookupError, TypeError, ValueError, AttributeError):
            pass
        with self._building():
            constants = known.constants(tensors)
            key = tuple(constants.values())
            if key not in known.kernels:
                known.kernels[key] = self._compile(known.template.build(constants, *self._settings(bound)))
        return known.kernels[key]

    def _call_eager(self, bound: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        tensors, known = bound[0], self._specialize(bound)
        kernel = self._eager_kernel(known, bound)
        try:
            result = kernel(*(tensors if known.passed is None else [tensors[index] for index in known.passed]))
        except TypeError:
            self._require({name: tensors[known.names.index(name)] for name in known.template.declared})
            raise
        form = known, kernel, len(arguments), *keywords
        if len(self._routes) < _MOST_ROUTES and form not in self._routed and self._snapshot:
            self._routed.add(form)
            names = [*self._positional_names(len(arguments)), *keywords]
            guards = self._snapshot.guards + Snapshot((*bound[1:3], *bound[3].values()), self._home).guards
            route = known.route(kernel, names, (*arguments, *keywords.values()), keywords, tensors, guards)
            self._routes += (route,) if route else ()
        return result

    def _require(self, arguments: dict[str, Any]) -> None:
        for name, value in arguments.items():
            if value is calls.MISSING:
                raise TypeError(f"{self.func.__name__}() needs the argument '{name}'") from None

    # ---- For the tuner and for torch.compile ----

    def _watch_traced(self, arguments: Any) -> Snapshot:
        """torch.compile does not guard what a function among the arguments reads, so `_generation` does."""
        snapshot = Snapshot(arguments, self._home)
        if snapshot.guards:
            self._traced[snapshot.key] = snapshot
        return snapshot

    def _trace_generation(self) -> str:
        """Changes whenever a graph that holds one of the kernels is stale. Reading `_generation` calls this."""
        if not all(snapshot.holds() for snapshot in list(self._traced.values())):
            self._traced, self._trace_epoch = {}, self._trace_epoch + 1
        return f"{self._refresh()}.{self._trace_epoch}"

    def _positional_names(self, count: int) -> list[str]:
        code = self._definition and self._definition.code
        return [*(code.co_varnames[: code.co_argcount] if code else ()), *["*"] * count][:count]

    def _run_time_names(self) -> Iterable[str]:
        self._decide()
        return self._run_time

    def _kernel_for(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Kernel:
        """The kernel that the call would give or launch."""
        self._refresh()
        kernel = self._find_lazy(None, arguments, keywords)
        if kernel is not None:
            return kernel
        assert self._bind is not None
        self._refresh()
        bound = self._bind(*arguments, **keywords)
        return self._eager_kernel(self._specialize(bound), bound)

    def _inputs(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        """An eager call's run-time arguments by name, with their defaults."""
        assert self._bind is not None
        pairs = zip(self._run_time, self._bind(*arguments, **keywords)[0], strict=True)
        return {name: value for name, value in pairs if value is not calls.MISSING}

    def _constant_sources(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[eager.Source]:
        """The sizes of the call's tensors that its kernel is compiled for."""
        self._decide()
        if self.mode == "auto":
            self._call_lazy(arguments, keywords)
        if self._bind is None:
            return []
        self._refresh()
        bound = self._bind(*arguments, **keywords)
        return self._specialize(bound).sources(bound[0])

    # ---- Lazy or eager ----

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
        self.mode, self._snapshot = "eager", None

    def _call_lazy(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> PrimFunc | None:
        """Runs the function as plain Python. None if it is, or turns out to be, eager."""
        self._decide()
        if self.mode == "eager":
            return None
        outer, active.trace = active.trace, None
        try:
            with self._building():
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
