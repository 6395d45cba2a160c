"""One search: compiles the candidates on all cores, then checks and times them, the most promising first."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tqdm import tqdm

from tilecc import arrays, gpu
from tilecc.kernel import Kernel
from tilecc.profiler import gpu_torch
from tilecc.tuning import cluster, parcels, processes
from tilecc.tuning.bench import LocalBench, RemoteBench, WorkerError, home_of
from tilecc.tuning.judge import Judge
from tilecc.tuning.settings import AutotuneResult, Config, ProfileArgs, Trial


@dataclasses.dataclass
class _Candidate:
    number: int
    kernel: Kernel
    inputs: list[Any] = dataclasses.field(default_factory=list)


def _in_threads(step: Callable[[Any], Any], items: Iterable[Any], count: int) -> Iterator[Callable[[], Any]]:
    """For each item in order, a function that gives the step's result. Only a few results wait to be taken."""
    if count == 1:
        yield from (functools.partial(step, item) for item in items)
        return
    torch = gpu_torch()
    pool = ThreadPoolExecutor(
        count, initializer=torch and functools.partial(torch.cuda.set_device, torch.cuda.current_device())
    )
    waiting: collections.deque[Future[Any]] = collections.deque()
    try:
        for item in items:
            waiting.append(pool.submit(step, item))
            if len(waiting) > 2 * count:
                yield waiting.popleft().result
        while waiting:
            yield waiting.popleft().result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _predicted_us(kernel: Kernel, sizes: dict[str, int]) -> float:
    return float(kernel.plan_at(sizes)["predicted_us"])


def _sizes(candidate: _Candidate) -> dict[str, int]:
    """The run-time sizes and the integer arguments, which the prediction would otherwise guess."""
    pairs = zip(candidate.kernel.inputs, candidate.inputs, strict=True)
    integers = {each.name: value for each, value in pairs if type(value) is int and each.dtype.startswith("int")}
    has_sizes = any(isinstance(size, str) for each in candidate.kernel.inputs for size in each.shape)
    return integers | (candidate.kernel.sizes(*candidate.inputs) if has_sizes else {})


def _prediction(candidate: _Candidate) -> float | None:
    """None if the inputs do not fit, which the candidate's first launch then reports."""
    with contextlib.suppress(TypeError, ValueError):
        return _predicted_us(candidate.kernel, _sizes(candidate))
    return None


def _assemble(candidate: _Candidate, is_remote: bool) -> None:
    """Leaves in the disk cache the machine code that the bench will want. Without ptxas, the driver makes it later."""
    with contextlib.suppress(RuntimeError):
        (pickle.loads(pickle.dumps(candidate.kernel)) if is_remote else candidate.kernel).get_cubin()


class Search:
    """`build` compiles the configuration of a given number, and `inputs_for` gives the inputs for a kernel."""

    def __init__(
        self,
        configs: list[Config],
        settings: ProfileArgs,
        build: Callable[[int], Kernel],
        inputs_for: Callable[[Kernel], list[Any]],
        timer: Callable[..., Any],
    ) -> None:
        self.settings, self.build, self.inputs_for = settings, build, inputs_for
        self.trials = [Trial(config) for config in configs]
        self.failures: list[tuple[Config, Exception]] = []
        self.judge = Judge(settings)
        self.local = LocalBench(timer, settings.timeout)
        self.bench: LocalBench | RemoteBench = self.local
        self.width = 1  # how many candidates the bench takes at once

    def run(self) -> AutotuneResult:
        """Goes further down a list that was cut only if none of the candidates before works."""
        if self.settings.workers in ("auto", "process") and gpu_torch():
            processes.server(on_gpu=True)
        candidates = self._compile()
        step = self.settings.max_candidates or len(self.trials)
        with self._bench_for(candidates):
            for start in range(0, len(candidates), step):
                if timed := self._time(self._check(self._assemble(candidates[start : start + step]))):
                    return self._result(min(timed, key=timed.__getitem__), timed, candidates)
        config, error = self.failures[0]
        raise RuntimeError(f"none of the {len(self.trials)} configurations works; {config} gave: {error}") from error

    def confirms(self, kernel: Kernel) -> bool:
        """Whether a remembered winner passes the reference as it is today."""
        if self.settings.ref_prog is None or self.settings.skip_check:
            return True
        with (
            contextlib.suppress(Exception),
            self._bench_for([_Candidate(0, kernel)] * (self.settings.workers == "ray")),
        ):
            inputs = self.inputs_for(kernel)
            Judge(self.settings).hear(0, kernel, inputs, self.bench.run(kernel, inputs))
            return True
        return False

    # ---- The steps ----

    def _skip(self, number: int, error: Exception) -> None:
        trial = self.trials[number]
        trial.error = f"{type(error).__name__}: {error}"
        self.failures.append((trial.config, error))
        tqdm.write(f"tilecc.autotune: skipping {trial.config}: {trial.error.splitlines()[0]}", sys.stderr)

    def _each(
        self,
        label: str,
        items: Sequence[Any],
        step: Callable[[Any], Any],
        threads: int = 1,
        then: Callable[[Any, Any], Any] = lambda _, result: result,
    ) -> dict[int, Any]:
        """By number, `then(item, step(item))` for each candidate that survives both. `then` runs in this thread."""
        results = {}
        for take, item in zip(
            _in_threads(step, items, threads), tqdm(items, label, leave=False, disable=None), strict=True
        ):
            number = getattr(item, "number", item)
            try:
                results[number] = then(item, take())
            except WorkerError:
                raise
            except Exception as error:
                self._skip(number, error)
        return results

    def _compile(self) -> list[_Candidate]:
        threads = os.cpu_count() or 1
        kernels = self._each("compiling", range(len(self.trials)), self.build, threads)
        inputs = self._each("making inputs", list(kernels), lambda number: self.inputs_for(kernels[number]))
        candidates = [_Candidate(number, kernels[number], inputs[number]) for number in inputs]
        for number, microseconds in self._each("predicting", candidates, _prediction, threads).items():
            self.trials[number].predicted_us = microseconds
        return sorted(candidates, key=lambda each: self.trials[each.number].predicted_us or float("inf"))

    def _assemble(self, candidates: list[_Candidate]) -> list[_Candidate]:
        if gpu.gpus():
            assemble = functools.partial(_assemble, is_remote=self.bench is not self.local)
            self._each("assembling", candidates, assemble, os.cpu_count() or 1)
        return candidates

    def _check(self, candidates: list[_Candidate]) -> list[_Candidate]:
        if self.settings.skip_check:
            return candidates
        passed = self._each(
            "checking",
            candidates,
            lambda each: self.bench.run(each.kernel, each.inputs),
            self.width,
            lambda each, outputs: self.judge.hear(each.number, each.kernel, each.inputs, outputs),
        )
        wrong = self.judge.verdicts()
        for number in sorted(wrong):
            self._skip(number, wrong[number])
        return [each for each in candidates if each.number in passed and each.number not in wrong]

    def _timing(self, best: float | None) -> dict[str, Any]:
        """A candidate that starts out far slower than the best so far gets only a few runs."""
        settings = self.settings
        hopeless = None if best is None else best * settings.early_stop_factor
        options = {"warmup": settings.warmup, "rep": settings.rep, "backend": settings.backend}
        return {**options, "return_mode": "median", "early_stop_baseline": hopeless}

    def _time(self, candidates: list[_Candidate]) -> dict[int, float]:
        def measure(candidate: _Candidate) -> float:
            best = min((trial.latency for trial in self.trials if trial.latency is not None), default=None)
            latency = self.bench.time(candidate.kernel, candidate.inputs, self._timing(best))
            self.trials[candidate.number].latency = latency
            return latency

        return self._each("timing", candidates, measure, self.width)

    def _result(self, winner: int, timed: dict[int, float], candidates: list[_Candidate]) -> AutotuneResult:
        kernel = next(each.kernel for each in candidates if each.number == winner)
        reference = None
        if self.settings.ref_prog:
            call = functools.partial(self.settings.ref_prog, *map(parcels.copy, self.inputs_for(kernel)))
            reference = float(self.local.timer(call, **self._timing(None)))
        return AutotuneResult(timed[winner], self.trials[winner].config, reference, kernel, self.trials, self.failures)

    # ---- Where candidates run ----

    def _device(self, candidates: list[_Candidate]) -> int:
        for candidate in candidates:
            with contextlib.suppress(Exception):  # which is reported when the candidate's turn comes
                return home_of(self.inputs_for(candidate.kernel))[1]
        return arrays.HOST

    @contextlib.contextmanager
    def _bench_for(self, candidates: list[_Candidate]) -> Iterator[None]:
        settings, device = self.settings, self._device(candidates)
        follows_addresses = any(each.kernel.follows_addresses for each in candidates)
        if follows_addresses and settings.workers in ("process", "ray"):
            raise ValueError("a kernel that follows pointers can be tuned only in the process that they point into")
        needs_process = settings.workers == "auto" and device != arrays.HOST and gpu.gpus() and not follows_addresses
        if candidates and settings.workers == "ray":
            self.bench, self.width = cluster.bench(len(candidates), settings.ray_options, settings.timeout)
        elif candidates and (needs_process or settings.workers == "process"):
            hire = functools.partial(processes.ProcessWorker, on_gpu=device != arrays.HOST)
            self.bench = RemoteBench(hire, 1, device, settings.timeout)
        try:
            yield
        finally:
            if isinstance(self.bench, RemoteBench):
                self.bench.close()
            self.bench, self.width = self.local, 1
