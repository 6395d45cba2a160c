"""Watches a program compile, launch and check, and spares it the timing and tuning that prove nothing."""

from __future__ import annotations

import argparse
import contextlib
import functools
import itertools
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from program_runner import compare, pretend
from tilecc import arrays, autotuner, profiler
from tilecc.kernel import Kernel

if TYPE_CHECKING:
    from program_runner.child import Recorder

_SOME_ADDRESS = 1 << 40


def _around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function with `wrapper(original, ...)`."""
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *given, **named: wrapper(original, *given, **named)))


def _as_tile_file(function: Any, options: dict[str, Any]) -> str:
    switches = {name: value for name, value in options.items() if isinstance(value, (int, str))}
    text: str = function.script()
    return text.replace("\n):\n", f"\n):\n    T.annotate_pass_configs({switches})\n", 1) if switches else text


def _watch_compiling(record: Recorder, options: argparse.Namespace) -> None:
    numbers = itertools.count()
    assembled = set()

    def construct(original: Any, kernel: Kernel, function: Any, *arguments: Any, **keywords: Any) -> None:
        record(doing=f"compiling {function.name}")
        stem = record.folder / f"{next(numbers)}_{function.name}"
        stem.with_suffix(".tile").write_text(_as_tile_file(function, keywords.get("pass_configs") or {}))
        started = time.perf_counter()
        original(kernel, function, *arguments, **keywords)
        record(count="kernels", milliseconds=round((time.perf_counter() - started) * 1000, 1))
        source = kernel.get_kernel_source()
        stem.with_suffix(".ptx").write_text(source)
        if not options.no_ptxas and source not in assembled:
            record(doing=f"assembling {function.name}")
            assembled.add(source)
            for entry in kernel.resources:
                if entry.notes or entry.local_bytes:
                    record(notes=f"{entry.entry}: {entry.local_bytes} bytes of local memory. {entry.notes}"[:300])
        record(doing="running the program")

    _around(Kernel, "__init__", construct)


def _describe(value: Any, index: int) -> Any:
    if not isinstance(value, torch.Tensor):
        return value.item() if hasattr(value, "item") else value
    address = _SOME_ADDRESS * (index + 1) + value.storage_offset() * value.element_size()
    dtype = str(value.dtype).removeprefix("torch.")
    return arrays.Description(address, dtype, arrays.HOST, False, tuple(value.shape), value.stride())


def _symbols(kernel: Kernel, arguments: list[Any], absent: bool) -> set[str]:
    """Those in the shapes of the tensors that were passed as None, or of the others."""
    shapes = [
        parameter.shape for parameter, value in zip(kernel.inputs, arguments, strict=True) if (value is None) == absent
    ]
    return set(re.findall(r"\b[^\W\d]\w*\b(?![.(])", str(shapes)))


def _pretend_to_launch(kernel: Kernel, *arguments: Any) -> Any:
    """Checks the arguments, and returns outputs that have no values."""
    if len(arguments) != len(kernel.inputs):
        return kernel._launch(arguments)
    given = [
        pretend.stand_in(value).item()
        if torch.is_tensor(value) and not (value.ndim or parameter.shape)
        else _describe(value, index)
        for index, (value, parameter) in enumerate(zip(arguments, kernel.inputs, strict=True))
    ]
    forms = kernel.shapes(*given, **dict.fromkeys(_symbols(kernel, given, True) - _symbols(kernel, given, False), 1))
    outputs = []
    for index in kernel.out_idx:
        dtype, shape, strides = arrays.stored_form(kernel.params[index].dtype, *forms[index] or ((), ()))
        outputs.append(torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device="meta"))
    return outputs if len(outputs) > 1 else next(iter(outputs), None)


def _watch_launches(record: Recorder, options: argparse.Namespace) -> None:
    seen: set[Kernel] = set()
    evaluated: Counter[str] = Counter()

    def perform(original: Any, kernel: Kernel, arguments: tuple[Any, ...]) -> Any:
        try:
            return (_pretend_to_launch if options.device == "none" else original)(kernel, *arguments)
        except (TypeError, ValueError) as error:
            vars(error)["refused_by_tilecc"] = True
            raise

    def perform_first(original: Any, kernel: Kernel, arguments: tuple[Any, ...]) -> Any:
        seen.add(kernel)
        evaluated[kernel.name] += 1
        record(doing=f"running {kernel.name}")
        is_evaluated = options.device != "none" and evaluated[kernel.name] <= options.evaluate
        launch = compare.Launch(kernel, arguments) if is_evaluated else None
        result = perform(original, kernel, arguments)
        torch.cuda.synchronize()  # so that a fault or a hang is blamed on this kernel
        if launch:
            record(doing=f"evaluating {kernel.name}")
            record(evaluator=f"{launch.verdict(result)[:200]} ({kernel.name})")
        record(count="launched", doing="running the program")
        return result

    def launch(original: Any, kernel: Kernel, *arguments: Any, **keywords: Any) -> Any:
        is_first = kernel not in seen and not torch.cuda.is_current_stream_capturing()
        with contextlib.nullcontext() if options.device == "gpu" else torch._C.DisableTorchFunction():
            return (perform_first if is_first else perform)(original, kernel, kernel._in_order(arguments, keywords))

    _around(Kernel, "__call__", launch)


def _count_checks(record: Recorder) -> None:
    def check(original: Any, *arguments: Any, **keywords: Any) -> Any:
        record(count="checks")
        return original(*arguments, **keywords)

    for owner, name in (
        (torch.testing, "assert_close"),
        (torch, "allclose"),
        (torch, "isclose"),
        (torch, "equal"),
        (profiler, "assert_close"),
    ):
        _around(owner, name, check)


def _shorten_timing(most_configs: int) -> None:
    def time_once(_: Any, fn: Callable[[], Any], *arguments: Any, quantiles: Any = None, **keywords: Any) -> Any:
        fn()
        return [1.0] * len(quantiles) if quantiles and len(quantiles) > 1 else 1.0

    def tune(original: Any, tuner: autotuner.AutoTuner, *arguments: Any, **keywords: Any) -> Any:
        configs = list(tuner.configs() if callable(tuner.configs) else tuner.configs)
        tuner.configs = configs[:: -(-len(configs) // most_configs)] if most_configs and configs else configs
        return original(tuner, *arguments, **keywords)

    _around(profiler, "do_bench", time_once)
    _around(autotuner, "do_bench", time_once)
    _around(autotuner.AutoTuner, "run", tune)
    if "triton" in sys.modules:  # some references are Triton kernels
        _around(
            sys.modules["triton"], "autotune", lambda tune, configs, *rest, **named: tune(configs[:1], *rest, **named)
        )


@contextlib.contextmanager
def installed(record: Recorder, options: argparse.Namespace) -> Iterator[None]:
    """For the rest of the process's life, but for the tensor mode."""
    os.environ["TILECC_CACHE_DIR"] = str(record.folder / "cache")
    torch.manual_seed(0)
    _watch_compiling(record, options)
    _watch_launches(record, options)
    _shorten_timing(options.configs)
    if options.device == "none":
        pretend.skip_checks()
    else:
        _count_checks(record)
    if options.device == "gpu":
        yield
        torch.cuda.synchronize()
        return
    pretend.pretend_gpu()
    with pretend.ShapesOnly() if options.device == "none" else pretend.HostTensors():
        yield
