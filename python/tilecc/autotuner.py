"""Finds the fastest of a kernel's configurations, and remembers it for each card and set of arguments.

The names and arguments are TileLang's. The search itself is in tilecc/tuning.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import json
import re
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import tilecc
from tilecc import _native, arrays, calls
from tilecc.compiling import JitFunction, compile
from tilecc.gpu import gpus
from tilecc.kernel import Kernel, enrol
from tilecc.profiler import Profiler, do_bench, gpu_torch
from tilecc.snapshots import Snapshot
from tilecc.tuning import cluster
from tilecc.tuning.search import Search
from tilecc.tuning.settings import AutotuneResult, Config, ProfileArgs, Trial

__all__ = ["AutoTuner", "AutotuneResult", "ProfileArgs", "Trial", "autotune", "set_autotune_inputs"]

_TILELANG_WORKER_OPTIONS = frozenset(
    {"use_pipeline", "enable_grouped_compile", "group_compile_size", "benchmark_devices", "benchmark_multi_gpu"}
)
_given_inputs: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar("autotune_inputs", default=None)


@contextlib.contextmanager
def set_autotune_inputs(*inputs: Any) -> Iterator[None]:
    """Within this, candidates run on these inputs in place of made-up ones."""
    is_list = len(inputs) == 1 and isinstance(inputs[0], (list, tuple))
    token = _given_inputs.set(list(inputs[0] if is_list else inputs))
    try:
        yield
    finally:
        _given_inputs.reset(token)


def get_autotune_inputs() -> list[Any] | None:
    """Those of the innermost `set_autotune_inputs`."""
    return _given_inputs.get()


def _doubling(value: Any) -> Hashable:
    """Of an integer: 65 to 128 are one, and 129 to 256 the next. A float makes no difference to tuning."""
    if isinstance(value, bool) or value is None:
        return value
    return max(int(value) - 1, 0).bit_length() if hasattr(value, "__index__") and not arrays.library_of(value) else ""


def _untraced() -> contextlib.AbstractContextManager[Any]:
    if "torch" not in sys.modules:
        return contextlib.nullcontext()
    from tilecc import torch_ops

    return torch_ops.untraced()


def _arguments_of(config: Config) -> Config:
    return {name: value for name, value in config.items() if name != "pass_configs"}


def _with_passes(options: dict[str, Any], config: Config) -> dict[str, Any]:
    return {**options, "pass_configs": {**(options.get("pass_configs") or {}), **(config.get("pass_configs") or {})}}


class AutoTuner:
    """Tunes `fn(**config)`, which returns a `T.prim_func` or a kernel. A config's "pass_configs" go to the compiler."""

    def __init__(self, fn: Callable[..., Any], configs: Any) -> None:
        self.fn = fn
        self.configs = configs
        self.compile_args: dict[str, Any] = {}
        self.profile_args = ProfileArgs()
        self.named_inputs: dict[str, Any] = {}
        self.size_key: Hashable = None  # stands for the run-time sizes in the disk cache

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Any) -> AutoTuner:
        """The same as the constructor."""
        return cls(kernel, configs)

    def set_compile_args(self, out_idx: Any = None, target: Any = None, **options: Any) -> AutoTuner:
        """Takes those of `tilecc.compile`."""
        self.compile_args = {"out_idx": out_idx, "target": target, **options}
        return self

    def set_profile_args(self, **options: Any) -> AutoTuner:
        """Takes the fields of `ProfileArgs`."""
        self.profile_args = ProfileArgs(**options)
        return self

    def run(
        self, warmup: float | None = None, rep: float | None = None, timeout: float | None = None, **options: Any
    ) -> AutotuneResult:
        """Tunes, unless the disk cache has the answer. It takes the fields of `ProfileArgs` too."""
        given = {"warmup": warmup, "rep": rep, "timeout": timeout, **options}
        given = {
            name: value for name, value in given.items() if value is not None and name not in _TILELANG_WORKER_OPTIONS
        }
        self.profile_args = dataclasses.replace(self.profile_args, **given)
        configs = [dict(config) for config in (self.configs() if callable(self.configs) else self.configs)]
        if not configs:
            raise ValueError("there are no configurations to tune")
        staged = [self._stage(config) for config in configs]
        build = functools.partial(self._build, staged, configs)
        search = Search(configs, self.profile_args, build, functools.partial(self._inputs_for, {}), do_bench)
        key = self._disk_key(staged, configs)
        with _untraced():
            return _recall(key, configs, search) or _remember(key, search.run())

    __call__ = run

    def _stage(self, config: Config) -> Any:
        """The function, the kernel, or the exception."""
        try:
            return self.fn(**_arguments_of(config))
        except Exception as error:
            return error

    def _build(self, staged: list[Any], configs: list[Config], number: int) -> Kernel:
        made, config = staged[number], configs[number]
        if isinstance(made, Exception):
            raise made
        if not isinstance(made, Kernel):
            return compile(made, **_with_passes(self.compile_args, config))
        if not config.get("pass_configs"):
            return made
        return Kernel(made.prim_func, made.out_idx, made.target, {**made.pass_configs, **config["pass_configs"]})

    def _inputs_for(self, made: dict[Any, list[Any]], kernel: Kernel) -> list[Any]:
        form = tuple((each.name, each.dtype, each.shape, each.is_row_major) for each in kernel.inputs)
        if form not in made:
            given, supply = get_autotune_inputs(), self.profile_args.supply_prog
            if given is None and supply is not None:
                given = list(supply(kernel.inputs))
            if given is None and all(parameter.name in self.named_inputs for parameter in kernel.inputs):
                given = [self.named_inputs[parameter.name] for parameter in kernel.inputs]
            made[form] = Profiler(kernel, self.profile_args.supply_type)._get_inputs() if given is None else list(given)
        return made[form]

    def _disk_key(self, staged: list[Any], configs: list[Config]) -> str:
        """The text of every candidate stands for the source, the closure and the constant sizes."""
        torch, settings = gpu_torch(), self.profile_args
        card = gpus()[torch.cuda.current_device()].name if torch else "simulator"
        card = cluster.cards(settings.ray_options) if settings.workers == "ray" else card
        texts = [
            made._identity
            if isinstance(made, Kernel)
            else (str(made), *(getattr(made, name, None) for name in ("out_idx", "pass_configs", "compile_flags")))
            for made in staged
        ]
        checks = {name: value is not None if callable(value) else value for name, value in vars(settings).items()}
        inputs = [
            (*map(_doubling, value.shape), str(getattr(value, "device", "")))
            if arrays.library_of(value)
            else _doubling(value)
            for value in get_autotune_inputs() or ()
        ]
        passes = [config.get("pass_configs") for config in configs]
        parts = tilecc.__version__, card, texts, passes, self.compile_args, checks, inputs, self.size_key
        return "autotune " + hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()


def _remember(key: str, result: AutotuneResult) -> AutotuneResult:
    winner = next(number for number, trial in enumerate(result.trials) if trial.config is result.config)
    trials = [(trial.latency, trial.predicted_us, trial.error) for trial in result.trials]
    _native.cache_store(key, json.dumps([winner, result.kernel._identity, result.ref_latency, trials]))
    return result


def _recall(key: str, configs: list[Config], search: Search) -> AutotuneResult | None:
    """The winner is taken only if it still compiles to the code that was checked, and still passes the reference."""
    remembered = _native.cache_load(key)
    if remembered:
        winner, identity, reference, found = json.loads(remembered)
        with contextlib.suppress(tilecc.CompileError):
            kernel = search.build(winner)
            if kernel._identity == identity and search.confirms(kernel):
                trials = [Trial(config, *fields) for config, fields in zip(configs, found, strict=True)]
                return AutotuneResult(found[winner][0], configs[winner], reference, kernel, trials)
    return None


# ---- The decorator ----


class _Winner(NamedTuple):
    function: JitFunction
    config: Config  # the keywords to add to a call
    result: AutotuneResult | None  # None if the caller has chosen


def _form(value: Any) -> Hashable:
    if not hasattr(value, "__dlpack__"):
        return _doubling(value)
    return tuple(value.shape), value.dtype, getattr(value, "device", None)


def _is_fake(value: Any) -> bool:
    """Whether it is a tensor of one of PyTorch's tracers, which has a device but no values."""
    return type(value).__module__.startswith("torch._subclasses")


class TunedFunction:
    """What `tilecc.autotune` makes of a jit function. It is called in the same way, without the tuned arguments.

    `results` has the `AutotuneResult` of each search so far.
    """

    def __init__(
        self, function: JitFunction, configs: Any, do_not_specialize: Sequence[str], key: Any, settings: ProfileArgs
    ) -> None:
        self.jit_impl = function
        self.configs = configs if callable(configs) else list(configs)
        self.profile_args = settings
        self.results: list[AutotuneResult] = []
        self._unspecialized = do_not_specialize
        self._size_key = key
        self._winners: dict[Hashable, _Winner] = {}
        self._calls: dict[Hashable, _Winner] = {}  # the same, by exact shapes
        self._working: Config | None = None  # the configuration that last compiled
        self._key = enrol(self)
        functools.update_wrapper(self, function.func, updated=())

    def __reduce__(self) -> str:
        """Like a function, it is pickled by name and never copied."""
        return self.jit_impl.func.__qualname__

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            from tilecc import torch_compile

            return torch_compile.trace_jit(self._key, self.jit_impl._generation, arguments, keywords)
        values = (*arguments, *keywords.values())
        if any(map(_is_fake, values)):
            from tilecc import torch_compile

            return torch_compile.trace_jit(self._key, self.jit_impl._generation, arguments, keywords)
        if any(getattr(value, "is_meta", False) is True for value in values):
            return self.jit_impl(*arguments, **{**keywords, **self._any_config(arguments, keywords)})
        function, config, result = self._winner(arguments, keywords)
        made = function(*arguments, **{**keywords, **config})
        return result.label(made) if result and function.mode == "lazy" else made

    def compile(self, /, *arguments: Any, **keywords: Any) -> Kernel:
        """The winning kernel, without launching it on these arguments."""
        function, config, result = self._winner(arguments, keywords)
        kernel = function._kernel_for(arguments, {**keywords, **config})
        return result.label(kernel) if result else kernel

    # ---- Which search a call belongs to ----

    def _named(self, arguments: tuple[Any, ...], keywords: Config) -> list[tuple[str, Any]]:
        return [*zip(self.jit_impl._positional_names(len(arguments)), arguments, strict=True), *keywords.items()]

    def _winner(self, arguments: tuple[Any, ...], keywords: Config) -> _Winner:
        run_time, settings, forms = self.jit_impl._run_time_names(), [], []
        for name, value in sorted(self._named(arguments, keywords), key=lambda pair: pair[0]):
            if name in self._unspecialized:
                continue
            if name in run_time or hasattr(value, "__dlpack__"):
                forms.append((name, _form(value)))
            else:
                settings.append((name, calls.concrete(value)))
        fixed = self.jit_impl._refresh(), Snapshot(tuple(settings), self.jit_impl._home).key
        exact = fixed, *forms, self._users_key(arguments, keywords)
        winner: _Winner = self._calls.get(exact) or calls.put(
            self._calls, exact, self._seek(fixed, arguments, keywords)
        )
        return winner

    def _users_key(self, arguments: tuple[Any, ...], keywords: Config) -> Any:
        """Without the `T.dynamic` sizes that it names, which take a kernel to find."""
        if self._size_key is None or callable(self._size_key):
            return self._size_key and self._size_key(*arguments, **keywords)
        given = dict(self._named(arguments, keywords))
        values: list[Any] = [given.get(name) for name in self._size_key]
        return tuple(tuple(value.shape) if hasattr(value, "__dlpack__") else repr(value) for value in values)

    def _seek(self, fixed: Hashable, arguments: tuple[Any, ...], keywords: Config) -> _Winner:
        function, configs = self.jit_impl, self._configs(arguments, keywords)
        if configs is None:
            return _Winner(function, {}, None)
        inputs, sizes = {}, self._users_key(arguments, keywords)
        if function._run_time_names():
            kernel, inputs = self._probe(configs, arguments, keywords)[1], function._inputs(arguments, keywords)
            sizes = sizes, kernel and self._sizes(kernel, inputs)
        if (fixed, sizes) not in self._winners:
            tuner = AutoTuner(functools.partial(function.get_tir, *arguments, **keywords), configs)
            tuner.compile_args, tuner.profile_args = function.options, self.profile_args
            tuner.named_inputs, tuner.size_key = inputs, sizes
            self.results.append(result := tuner.run())
            if "pass_configs" in result.config:
                function = JitFunction(function.func, **_with_passes(function.options, result.config))
            self._winners[fixed, sizes] = _Winner(function, _arguments_of(result.config), result)
        return self._winners[fixed, sizes]

    def _configs(self, arguments: tuple[Any, ...], keywords: Config) -> list[Config] | None:
        """None if the caller has given one of the tuned arguments."""
        configs = list(self.configs(*arguments, **keywords) if callable(self.configs) else self.configs)
        given = {name for name, _ in self._named(arguments, keywords)}.difference(self._unspecialized)
        return None if any(given.intersection(config) for config in configs) else configs

    def _probe(
        self, configs: list[Config], arguments: tuple[Any, ...], keywords: Config
    ) -> tuple[Config, Kernel | None]:
        """Some configuration that compiles, and its kernel, which shows the sizes that are left for run time."""
        for config in sorted(configs, key=lambda each: each is not self._working):
            with contextlib.suppress(Exception):  # which the search reports
                kernel = self.jit_impl._kernel_for(arguments, {**keywords, **_arguments_of(config)})
                self._working = config
                return config, kernel
        return next(iter(configs), {}), None

    def _sizes(self, kernel: Kernel, inputs: Config) -> Hashable:
        """Constant sizes as they are, and run-time ones by their doubling unless the user's key stands for them."""
        kept = [each for each in kernel.inputs if each.name not in self._unspecialized]
        forms = [(each.dtype, each.shape, str(getattr(inputs.get(each.name), "device", ""))) for each in kept]
        is_given = all(each.name in inputs for each in kernel.inputs)
        sizes = kernel.sizes(*(inputs[each.name] for each in kernel.inputs)) if is_given else {}
        if self._size_key is None:
            used = set(re.findall(r"\w+", str([each.shape for each in kept]))).difference(self._unspecialized)
            scalars = [_doubling(inputs.get(each.name)) for each in kept if not each.shape and each.dtype != "uint64"]
            return *forms, *scalars, *((name, _doubling(size)) for name, size in sizes.items() if name in used)
        names = () if callable(self._size_key) else self._size_key
        for name in names if is_given else ():
            if name not in sizes and name not in self.jit_impl.signature.parameters:
                raise ValueError(f"the key names '{name}', which is neither a parameter nor a T.dynamic size")
        return *forms, *(sizes.get(name) for name in names)

    # ---- For tracers, whose tensors have no values. An eager function is tuned when the graph first runs. ----

    def _any_config(self, arguments: tuple[Any, ...], keywords: Config) -> Config:
        return _arguments_of(self._probe(self._configs(arguments, keywords) or [], arguments, keywords)[0])

    def _constant_sources(self, arguments: tuple[Any, ...], keywords: Config) -> Any:
        """None if every size may matter, as it does to a function that gives the configurations."""
        if callable(self.configs):
            return None
        if not self.jit_impl._run_time_names():
            return []
        failure: Exception = ValueError("there are no configurations to tune")
        for config in self._configs(arguments, keywords) or [{}]:
            try:
                return self.jit_impl._constant_sources(arguments, {**keywords, **_arguments_of(config)})
            except Exception as error:
                failure = error
        raise failure

    def _kernel_for(self, arguments: tuple[Any, ...], keywords: Config) -> Kernel:
        if not self.jit_impl._run_time_names():
            return self.compile(*arguments, **keywords)
        return self.jit_impl._kernel_for(arguments, {**keywords, **self._any_config(arguments, keywords)})

    def _run_for_operator(self, traced: Kernel, arguments: tuple[Any, ...], keywords: Config) -> Any:
        function, config, _ = self._winner(arguments, keywords)
        kernel = function._kernel_for(arguments, {**keywords, **config})
        if kernel.params != traced.params:
            raise RuntimeError(
                f"{kernel.name} cannot be traced, since the shapes of its tensors depend on the configuration; "
                "call .compile(...) first, and trace the kernel that it gives"
            )
        inputs = function._inputs(arguments, keywords)
        return kernel._run(*(inputs[parameter.name] for parameter in kernel.inputs))


def autotune(
    func: Any = None,
    *,
    configs: Any,
    do_not_specialize: Sequence[str] | None = None,
    key: Callable[..., Hashable] | Sequence[str] | None = None,
    **settings: Any,
) -> Any:
    """Decorates a jit function. `configs` is a list of dicts, or a function of the call's arguments that gives one.

    Run-time sizes are tuned for once in each doubling, or else once for each value of `key`, which is a function of the
    call's arguments or a list of names. The other options are the fields of `ProfileArgs`.
    """
    profile_args = ProfileArgs(**settings)

    def decorate(function: Any) -> TunedFunction:
        if not isinstance(function, JitFunction):
            raise TypeError("@tilecc.autotune goes above @tilecc.jit")
        return TunedFunction(
            function, configs, do_not_specialize or (), [key] if isinstance(key, str) else key, profile_args
        )

    return decorate if func is None else decorate(func)
