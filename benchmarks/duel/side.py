"""One half of a duel: a process that runs a program on one compiler, and then times its kernels whenever asked."""

import functools
import os
import pathlib
import re
import shlex
import signal
import sys
import traceback
import types
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import pytest
import torch
import triton
import triton.testing
from section import OURS

from duel.forecast import forecast
from duel.launches import Launch

MOST_KERNELS = 10  # of one program
PICK = 0.6  # how far along a test's parameter sets the one that runs is


class CutShort(BaseException):
    """The program's time is up. What it has launched still counts."""


class Watch:
    """Keeps the first launch of each kernel, and leaves its sources in the current folder."""

    def __init__(self) -> None:
        self.launches: dict[Any, Launch] = {}

    def call(self, kernel: Any, name: str, call: functools.partial, sources: Callable[[], dict[str, str]]) -> Any:
        if kernel in self.launches or len(self.launches) == MOST_KERNELS or torch.cuda.is_current_stream_capturing():
            return call()
        for suffix, text in sources().items():
            pathlib.Path(f"{len(self.launches)}_{name}.{suffix}").write_text(text)
        launch = self.launches[kernel] = Launch(name, call, call.args)
        return vars(launch).pop("result")

    def follow_tilelang(self) -> None:
        from tilelang.jit.kernel import JITKernel

        sys.modules["tilelang.utils.target"] = sys.modules["tilelang.backend.target"]  # TileKernels' name for it
        set_adapter = JITKernel._set_adapter

        def set_watched_adapter(kernel: Any, adapter: Any) -> None:
            run, name = adapter.func, str(kernel.prim_func.attrs["global_symbol"])
            adapter.func = lambda *given, **named: self.call(
                kernel, name, functools.partial(run, *given, **named), lambda: {"cu": kernel.get_kernel_source()}
            )
            set_adapter(kernel, adapter)

        JITKernel._set_adapter = set_watched_adapter

    def follow_tilecc(self) -> None:
        import tilecc.compat

        run = tilecc.Kernel.__call__
        tilecc.Kernel.__call__ = lambda kernel, *given, **named: self.call(
            kernel,
            kernel.name,
            functools.partial(run, kernel, *given, **named),
            lambda: {"txt": kernel.explain(), "tile": str(kernel.prim_func)},
        )


# ---- Sparing a program the work that is no part of the duel ----


def call_once(fn: Callable[[], Any], *_: Any, quantiles: list[float] | None = None, **__: Any) -> Any:
    fn()
    return [1.0] * len(quantiles) if quantiles and len(quantiles) > 1 else 1.0


def skip_timing() -> None:
    from tilelang.profiler import do_bench

    for name, module in list(sys.modules.items()):
        if name.startswith(("tilelang", "tilecc")) and vars(module).get("do_bench") is do_bench:
            module.do_bench = call_once
    triton.testing.do_bench = call_once


def skip_tuning() -> None:
    """A tuner takes its middle candidate, so that both compilers get the same source."""
    from tilelang.autotuner import AutoTuner

    tune, tune_triton = AutoTuner.run, triton.autotune

    def middle(configs: Any) -> list[Any]:
        configs = list(configs)
        return configs[len(configs) // 2 :][:1]

    def run(tuner: Any, *given: Any, **named: Any) -> Any:
        configs = tuner.configs
        tuner.configs = (lambda *each, **more: middle(configs(*each, **more))) if callable(configs) else middle(configs)
        return tune(tuner, *given, **named)

    AutoTuner.run = run
    triton.autotune = lambda configs, *given, **named: tune_triton(configs[:1], *given, **named)


def skip_tileops_baselines() -> None:
    """TileOPs' benchmarks also time other libraries. Only its own operator is called here, once."""
    from benchmarks import baselines, benchmark_base

    def profile(_: Any, operator: Callable[..., Any], *inputs: Any) -> None:
        with torch.no_grad():
            operator(*inputs)
        pytest.skip("launched")

    def compare(benchmark: Any, operators: dict[str, Any], *inputs: Any, **_: Any) -> None:
        own = operators[next((name for name in operators if "tileops" in name), next(iter(operators)))]
        profile(benchmark, *((own[0], *own[1]) if isinstance(own, tuple) else (own, *inputs)))

    benchmark_base.BenchmarkBase.profile, benchmark_base.BenchmarkBase.compare = profile, compare
    for name in "_resolve flaggems_op flaggems_group_norm flashinfer_op vllm_op assert_matches_reference".split():
        setattr(baselines, name, lambda *_, **__: lambda *_, **__: None)


# ---- Running it ----


class OneCase:
    """A plugin for pytest that runs one parameter set, and keeps its failure."""

    error: BaseException | None = None

    def pytest_collection_finish(self, session: Any) -> None:
        session.items[:] = session.items[int((len(session.items) - 1) * PICK + 0.5) :][:1]

    def pytest_runtest_call(self) -> None:
        torch.manual_seed(0)

    def pytest_exception_interact(self, call: Any) -> None:
        self.error = call.excinfo.value


def run_test(path: pathlib.Path, function: str, arguments: list[str]) -> None:
    plugin = OneCase()
    status = pytest.main([f"{path}::{function}", "-qs", "-p", "no:cacheprovider", *arguments], plugins=[plugin])
    if plugin.error or status > pytest.ExitCode.TESTS_FAILED:  # TileKernels also fails for want of recorded times
        raise plugin.error or RuntimeError(f"pytest ended with {status!r}")


def run_script(path: pathlib.Path, code: str, arguments: list[str]) -> None:
    sys.path.insert(0, str(path.parent))
    sys.argv = [str(path), *arguments]
    module = types.ModuleType(path.stem if code else "__main__")
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    exec(code, vars(module))


def run_program(program: str, checkouts: pathlib.Path) -> None:
    command, _, code = program.partition("::")
    file, *arguments = shlex.split(command)
    project, path = checkouts / file.partition("/")[0], checkouts / file
    if project.name != "tilelang":
        sys.path += [str(project), str(project / "src")]
    if project.name == "TileOPs":
        skip_tileops_baselines()
    torch.manual_seed(0)
    (run_test if path.name.startswith(("test_", "bench_")) else run_script)(path, code, arguments)


def cut_short(*_: Any) -> None:
    raise CutShort


def enter_folder(kept: pathlib.Path, program: str, compiler: str) -> None:
    folder = kept / re.sub(r"\W+", "_", program)[:150]
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    log = os.open(f"{compiler}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())


def serve(
    program: str, compiler: str, checkouts: pathlib.Path, kept: pathlib.Path, seconds: int, pipe: Connection
) -> None:
    """Sends {"error", "kernels"}, and then each kernel's microseconds in answer to every message."""
    enter_folder(kept, program, compiler)
    watch, error = Watch(), None
    signal.signal(signal.SIGALRM, cut_short)
    signal.alarm(seconds)
    try:
        watch.follow_tilecc() if compiler == OURS else watch.follow_tilelang()
        skip_timing()
        skip_tuning()
        run_program(program, checkouts)
    except BaseException as caught:
        if not isinstance(caught, SystemExit) or caught.code:
            traceback.print_exc()
            error = " ".join(f"{type(caught).__name__}: {caught}".split())[:200]
    signal.alarm(0)
    sys.stdout.flush()
    if watch.launches:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        ballast = torch.empty(1 << 28, dtype=torch.uint8, device="cuda")
    for kernel, launch in watch.launches.items() if compiler == OURS else ():
        launch.facts["forecast"] = forecast(kernel, launch.arguments[1:], torch.cuda.get_device_name())
    pipe.send({"error": error, "kernels": [launch.facts for launch in watch.launches.values()]})
    while pipe.recv():
        pipe.send([launch.microseconds(ballast) for launch in watch.launches.values()])
