"""Finds the fastest of a kernel's configurations, and remembers it for each card and set of arguments.

Candidates compile on all cores. Each is checked before it is timed: against the reference if there is one, and
otherwise against what most of the others give. The names and arguments are TileLang's.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tqdm import tqdm

import tilecc
from tilecc import _native, arrays
from tilecc.compiling import JitFunction, compile
from tilecc.gpu import gpus
from tilecc.kernel import Kernel
from tilecc.profiler import Profiler, TensorSupplyType, as_list, assert_close, do_bench, gpu_torch

Config = dict[str, Any]

_MOST_RIVAL_ANSWERS = 4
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


@dataclasses.dataclass
class ProfileArgs:
    """How candidates are checked and timed. Those from `timeout` on are accepted and not used."""

    warmup: float = 25
    rep: float = 100
    supply_type: TensorSupplyType = TensorSupplyType.Auto
    ref_prog: Callable[..., Any] | None = None
    supply_prog: Callable[..., Any] | None = None
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float = 0.01
    skip_check: bool = False
    manual_check_prog: Callable[..., Any] | None = None
    backend: str = "event"
    early_stop_factor: float = 2.0
    timeout: float = 100
    cache_input_tensors: bool = False
    early_stop: bool = False


@dataclasses.dataclass
class AutotuneResult:
    """The winner, and the reason for each candidate that was skipped. Times are in milliseconds."""

    latency: float
    config: Config
    ref_latency: float | None
    kernel: Kernel
    failures: list[tuple[Config, Exception]] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.kernel.latency, self.kernel.config, self.kernel.ref_latency = self.latency, self.config, self.ref_latency
        self.func = self.kernel.prim_func
        self.libcode = self.kernel.get_kernel_source()


def _key(value: Any) -> Any:
    """What matters of a value for tuning: of a tensor, only its form."""
    if isinstance(value, (tuple, list)):
        return tuple(map(_key, value))
    if isinstance(value, dict):
        return tuple(sorted((str(name), _key(item)) for name, item in value.items()))
    if hasattr(value, "shape") and hasattr(value, "__dlpack__"):
        strides = value.stride() if hasattr(value, "stride") else getattr(value, "strides", None)
        return tuple(value.shape), strides, str(value.dtype), str(getattr(value, "device", ""))
    return repr(value)


def _copy(value: Any) -> Any:
    library = arrays.library_of(value)
    if library is arrays.TORCH:
        return value.new_empty_strided(value.shape, value.stride()).copy_(value.detach())
    if library is arrays.NUMPY or library is arrays.CUPY:
        found = library.describe(value, 0, [])
        copy, _ = library.allocate(found.dtype, found.device, found.shape, found.strides)
        copy[...] = value
        return copy
    return value.copy() if library else value


@dataclasses.dataclass
class _Candidate:
    index: int
    kernel: Kernel
    inputs: list[Any] = dataclasses.field(default_factory=list)

    def fresh_inputs(self) -> list[Any]:
        """With copies of those that the kernel writes, which may be the caller's."""
        pairs = zip(self.inputs, self.kernel.inputs, strict=True)
        return [_copy(value) if parameter.is_written else value for value, parameter in pairs]


class _Search:
    """One round of tuning."""

    def __init__(self, tuner: AutoTuner, configs: list[Config]) -> None:
        self.tuner = tuner
        self.settings = tuner.profile_args
        self.configs = configs
        self.failures: list[tuple[Config, Exception]] = []
        self.made_inputs: dict[Any, list[Any]] = {}
        self.references: dict[int, list[Any]] = {}
        self.answers: list[tuple[list[Any], list[_Candidate]]] = []

    def skip(self, index: int, error: Exception) -> None:
        self.failures.append((self.configs[index], error))
        reason = str(error).partition("\n")[0]
        tqdm.write(f"tilecc.autotune: skipping {self.configs[index]}: {type(error).__name__}: {reason}", sys.stderr)

    def each(self, label: str, step: Callable[[int], Any], indices: Sequence[int]) -> dict[int, Any]:
        """The step's result for each candidate that survives it."""
        results = {}
        for index in tqdm(indices, label, leave=False, disable=None):
            try:
                results[index] = step(index)
            except Exception as error:
                self.skip(index, error)
        return results

    def compile_all(self) -> dict[int, _Candidate]:
        torch = gpu_torch()
        device = torch.cuda.current_device() if torch else None

        def build(index: int) -> _Candidate:
            if torch:
                torch.cuda.set_device(device)
            kernel = self.tuner.build(self.configs[index])
            if torch:
                _ = kernel.resources  # loads the machine code, which is most of the work
            return _Candidate(index, kernel)

        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            futures = [pool.submit(build, index) for index in range(len(self.configs))]
            return self.each("compiling", lambda index: futures[index].result(), range(len(futures)))
        finally:
            pool.shutdown(cancel_futures=True)

    def inputs_for(self, kernel: Kernel) -> list[Any]:
        form = tuple(parameter[:3] for parameter in kernel.inputs)
        if form not in self.made_inputs:
            given, supply = get_autotune_inputs(), self.settings.supply_prog
            if given is None and supply is not None:
                given = list(supply(kernel.inputs))
            if given is None and all(parameter.name in self.tuner.named_inputs for parameter in kernel.inputs):
                given = [self.tuner.named_inputs[parameter.name] for parameter in kernel.inputs]
            self.made_inputs[form] = (
                Profiler(kernel, self.settings.supply_type)._get_inputs() if given is None else given
            )
        return self.made_inputs[form]

    def compare(self, outputs: list[Any], wanted: list[Any]) -> None:
        if len(outputs) != len(wanted):
            raise AssertionError(f"the kernel gives {len(outputs)} tensors, but the reference gives {len(wanted)}")
        for got, want in zip(outputs, wanted, strict=True):
            if want is not None:
                assert_close(got, want, self.settings.rtol, self.settings.atol, self.settings.max_mismatched_ratio)

    def check(self, candidate: _Candidate) -> None:
        kernel, settings = candidate.kernel, self.settings
        candidate.inputs = self.inputs_for(kernel)
        if settings.skip_check:
            return
        inputs = candidate.fresh_inputs()
        returned = as_list(kernel(*inputs))
        written = [value for value, parameter in zip(inputs, kernel.inputs, strict=True) if parameter.is_written]
        if settings.ref_prog is None:
            self.vote(candidate, returned + written)
            return
        if id(candidate.inputs) not in self.references:
            self.references[id(candidate.inputs)] = as_list(settings.ref_prog(*candidate.fresh_inputs()))
        wanted = self.references[id(candidate.inputs)]
        (settings.manual_check_prog or self.compare)(returned or (written if wanted else []), wanted)

    def vote(self, candidate: _Candidate, outputs: list[Any]) -> None:
        for answer, voters in self.answers:
            with contextlib.suppress(AssertionError):
                self.compare(outputs, answer)
                voters.append(candidate)
                return
        if len(self.answers) < _MOST_RIVAL_ANSWERS:
            self.answers.append((outputs, [candidate]))

    def drop_dissenters(self, candidates: list[_Candidate]) -> list[_Candidate]:
        """Those whose tensors have the majority's shapes must have its values too."""
        voters = max((voters for _, voters in self.answers), key=len, default=[])
        self.answers.clear()
        if 2 * len(voters) <= len(candidates):
            return candidates
        agreed, form = {voter.index for voter in voters}, voters[0].kernel.params
        dissenters = {each.index for each in candidates if each.index not in agreed and each.kernel.params == form}
        for index in sorted(dissenters):
            self.skip(index, AssertionError(f"its results differ from those of {len(voters)} other candidates"))
        return [each for each in candidates if each.index not in dissenters]

    def time(self, function: Callable[..., Any], candidate: _Candidate, best: float | None = None) -> float:
        settings = self.settings
        hopeless = None if best is None else best * settings.early_stop_factor
        call = functools.partial(function, *candidate.fresh_inputs())
        options = {"backend": settings.backend, "return_mode": "median", "early_stop_baseline": hopeless}
        return float(do_bench(call, settings.warmup, settings.rep, **options))  # type: ignore[arg-type]

    def run(self) -> AutotuneResult:
        compiled = self.compile_all()
        checked = self.each("checking", lambda index: self.check(compiled[index]), list(compiled))
        times: dict[int, float] = {}

        def time_one(index: int) -> None:
            times[index] = self.time(compiled[index].kernel, compiled[index], min(times.values(), default=None))

        self.each(
            "timing", time_one, [each.index for each in self.drop_dissenters([compiled[index] for index in checked])]
        )
        if not times:
            config, error = self.failures[0]
            raise RuntimeError(
                f"none of the {len(self.configs)} configurations works; {config} gave: {error}"
            ) from error
        winner = compiled[min(times, key=times.__getitem__)]
        reference = self.settings.ref_prog and self.time(self.settings.ref_prog, winner)
        return AutotuneResult(times[winner.index], self.configs[winner.index], reference, winner.kernel, self.failures)


class AutoTuner:
    """Tunes `fn(**config)`, which returns a `T.prim_func` or a kernel. A config's "pass_configs" go to the compiler."""

    def __init__(self, fn: Callable[..., Any], configs: Any) -> None:
        self.fn = fn
        self.configs = configs
        self.compile_args: dict[str, Any] = {}
        self.profile_args = ProfileArgs()
        self.named_inputs: dict[str, Any] = {}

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

    def build(self, config: Config) -> Kernel:
        """Compiles one candidate."""
        made = self.fn(**{name: value for name, value in config.items() if name != "pass_configs"})
        return made if isinstance(made, Kernel) else compile(made, **_with_passes(self.compile_args, config))

    def _memory_key(self, configs: list[Config]) -> str | None:
        """The first candidate that can be staged stands for the source, the closure and the sizes of them all."""
        torch, settings = gpu_torch(), self.profile_args
        card = gpus()[torch.cuda.current_device()].name if torch else "simulator"
        check = [getattr(program, "__qualname__", None) for program in (settings.ref_prog, settings.manual_check_prog)]
        check += [settings.rtol, settings.atol, settings.max_mismatched_ratio, settings.skip_check]
        for config in configs:
            with contextlib.suppress(Exception):
                made = self.fn(**{name: value for name, value in config.items() if name != "pass_configs"})
                parts = (
                    str(getattr(made, "prim_func", made)),
                    configs,
                    self.compile_args,
                    self.named_inputs,
                    get_autotune_inputs(),
                )
                return f"autotune {tilecc.__version__} {card} {check} {_key(parts)}"
        return None

    def run(
        self, warmup: float | None = None, rep: float | None = None, timeout: float = 0, **_: Any
    ) -> AutotuneResult:
        """Tunes, unless the disk cache has the answer. TileLang's options for its own workers are ignored."""
        times = {name: value for name, value in (("warmup", warmup), ("rep", rep)) if value is not None}
        self.profile_args = dataclasses.replace(self.profile_args, **times)  # type: ignore[arg-type]
        configs = [dict(config) for config in (self.configs() if callable(self.configs) else self.configs)]
        if not configs:
            raise ValueError("there are no configurations to tune")
        key = self._memory_key(configs)
        remembered = key and _native.cache_load(key)
        if remembered:
            index, latency, reference = json.loads(remembered)
            with contextlib.suppress(tilecc.CompileError):
                return AutotuneResult(latency, configs[index], reference, self.build(configs[index]))
        result = _Search(self, configs).run()
        if key:
            _native.cache_store(key, json.dumps([configs.index(result.config), result.latency, result.ref_latency]))
        return result

    __call__ = run


def _with_passes(options: dict[str, Any], config: Config) -> dict[str, Any]:
    return {**options, "pass_configs": {**(options.get("pass_configs") or {}), **(config.get("pass_configs") or {})}}


class TunedFunction:
    """What `tilecc.autotune` makes of a jit function. It is called in the same way, without the tuned arguments."""

    def __init__(
        self, function: JitFunction, configs: Any, do_not_specialize: Sequence[str], settings: ProfileArgs
    ) -> None:
        self.jit_impl = function
        self.configs = configs
        self.profile_args = settings
        self._unspecialized = do_not_specialize
        self._signature = inspect.signature(function.func)
        self._winners: dict[Any, tuple[JitFunction, Config, AutotuneResult | None]] = {}
        functools.update_wrapper(self, function.func, updated=())

    def _tune(
        self, arguments: tuple[Any, ...], keywords: Config, named: Config
    ) -> tuple[JitFunction, Config, AutotuneResult | None]:
        function = self.jit_impl
        configs = list(self.configs(*arguments, **keywords) if callable(self.configs) else self.configs)
        if configs and any(name in named and name not in self._unspecialized for name in configs[0]):
            return function, {}, None  # the caller has chosen
        tuner = AutoTuner(functools.partial(function.get_tir, *arguments, **keywords), configs)
        tuner.compile_args, tuner.profile_args, tuner.named_inputs = function.options, self.profile_args, named
        result = tuner.run()
        if "pass_configs" in result.config:
            function = JitFunction(function.func, **_with_passes(function.options, result.config))
        return function, {name: value for name, value in result.config.items() if name != "pass_configs"}, result

    def _winner(
        self, arguments: tuple[Any, ...], keywords: Config
    ) -> tuple[JitFunction, Config, AutotuneResult | None]:
        named = {**dict(zip(self._signature.parameters, arguments, strict=False)), **keywords}
        key = _key({name: value for name, value in named.items() if name not in self._unspecialized})
        if key not in self._winners:
            self._winners[key] = self._tune(arguments, keywords, named)
        return self._winners[key]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        function, config, result = self._winner(arguments, keywords)
        if self.jit_impl.mode != "lazy":
            return function(*arguments, **{**keywords, **config})
        return self._tuned(result, lambda: function(*arguments, **{**keywords, **config}))

    def compile(self, *arguments: Any, **keywords: Any) -> Kernel:
        """The winning kernel, without launching it on these arguments."""
        function, config, result = self._winner(arguments, keywords)
        return self._tuned(result, lambda: function.compile(*arguments, **{**keywords, **config}))

    def _tuned(self, result: AutotuneResult | None, make: Callable[[], Kernel]) -> Kernel:
        """The winner itself, unless it may have been built for other values of the unspecialised arguments."""
        kernel = result.kernel if result and not self._unspecialized else make()
        if result:
            kernel.latency, kernel.config, kernel.ref_latency = result.latency, result.config, result.ref_latency
        return kernel


def autotune(func: Any = None, *, configs: Any, do_not_specialize: Sequence[str] | None = None, **settings: Any) -> Any:
    """Decorates a jit function. `configs` is a list of dicts, or a function of the call's arguments that gives one.

    The other options are the fields of `ProfileArgs`.
    """
    profile_args = ProfileArgs(**settings)

    def decorate(function: Any) -> TunedFunction:
        if not isinstance(function, JitFunction):
            raise TypeError("@tilecc.autotune goes above @tilecc.jit")
        return TunedFunction(function, configs, do_not_specialize or (), profile_args)

    return decorate if func is None else decorate(func)
