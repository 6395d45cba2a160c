"""Where a candidate runs: on a bench in this process, or on one that stands for a worker in another.

A kernel that hangs on a GPU cannot be stopped, and one that faults ruins its process's CUDA context. So a worker holds
nothing of value. It is sent the inputs and one kernel at a time, and is replaced when a candidate takes it down. The
user's reference and checks stay in the user's process, and need not be picklable.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib
import pickle
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from tilecc import arrays, gpu, profiler
from tilecc.errors import CompileError, KernelError
from tilecc.kernel import DEADLINE, Kernel
from tilecc.tuning import parcels

Timing = dict[str, Any]  # the options of do_bench

_HARMLESS = (TypeError, ValueError, CompileError)  # nothing was launched


class WorkerError(RuntimeError):
    """No worker can be had, which is no candidate's fault."""


class Outputs(NamedTuple):
    """What one launch gave."""

    returned: list[Any]
    written: list[Any]


def home_of(inputs: list[Any]) -> tuple[arrays.Library, int]:
    """The library and the device of the first tensor, or else of the tensors that would be made up."""
    for value in inputs:
        if library := arrays.library_of(value):
            return library, library.device(value)
    return profiler.default_home()


def written_of(kernel: Kernel, inputs: list[Any]) -> list[Any]:
    """The tensors among the inputs that the kernel writes."""
    pairs = zip(inputs, kernel.inputs, strict=True)
    return [value for value, parameter in pairs if parameter.is_written and arrays.library_of(value)]


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _launch_checked(kernel: Kernel, inputs: list[Any]) -> Outputs:
    """New outputs are poisoned first, since their memory may still hold the right answer of an earlier candidate."""
    with _setting(arrays.POISONS, True):
        returned = profiler.as_list(kernel(*inputs))
    library, device = home_of(inputs)
    if device != arrays.HOST and gpu.gpus():
        gpu.synchronize(device, library.stream(device))
    return Outputs(returned, written_of(kernel, inputs))


class LocalBench:
    """In this process. The simulator reports faults and can be stopped, but a GPU's kernels have no time limit here."""

    def __init__(self, timer: Callable[..., Any], timeout: float | None) -> None:
        self.timer, self.timeout = timer, timeout

    def _limited(self) -> contextlib.AbstractContextManager[None]:
        return _setting(DEADLINE, (time.monotonic() + self.timeout, _overdue(self.timeout)) if self.timeout else None)

    def _fresh(self, kernel: Kernel, inputs: list[Any]) -> list[Any]:
        pairs = zip(inputs, kernel.inputs, strict=True)
        return [parcels.copy(value) if parameter.is_written else value for value, parameter in pairs]

    def run(self, kernel: Kernel, inputs: list[Any]) -> Outputs:
        """Leaves the inputs as they are."""
        with self._limited():
            return _launch_checked(kernel, self._fresh(kernel, inputs))

    def time(self, kernel: Kernel, inputs: list[Any], timing: Timing) -> float:
        """In milliseconds."""
        with self._limited():
            return float(self.timer(functools.partial(kernel, *self._fresh(kernel, inputs)), **timing))


def _overdue(timeout: float) -> TimeoutError:
    return TimeoutError(f"it did not finish within the timeout of {timeout:g} s")


# ---- In the worker ----


class Station:
    """The worker's side. Each step is one message."""

    def perform(self, step: str, *arguments: Any) -> tuple[Any, Exception | None]:
        """Gives the step's result, or an exception that any process can unpickle."""
        try:
            return getattr(self, step)(*arguments), None
        except Exception as error:
            is_known = type(error).__module__ == "builtins" or isinstance(error, (CompileError, KernelError))
            return None, error if is_known else RuntimeError(f"{type(error).__name__}: {error}")

    def open(self, device: int) -> str:
        """Gives the card's name. What is slow the first time is done here, outside any candidate's time limit."""
        self.device = device
        self.library: arrays.Library = arrays.NUMPY if device == arrays.HOST else arrays.TORCH
        if device == arrays.HOST:
            return "simulator"
        importlib.import_module("torch").cuda.set_device(device)
        profiler.do_bench(lambda: None, _n_warmup=1, _n_repeat=1)
        return gpu.gpus()[device].name

    def keep(self, inputs: list[Any]) -> None:
        self.parcels = inputs

    def load(self, pickled: bytes) -> None:
        """The inputs are unpacked anew for each candidate, since one that writes out of bounds may spoil them."""
        self.inputs: list[Any] = []
        self.inputs = [parcels.unpack(value, self.library, self.device) for value in self.parcels]
        self.kernel: Kernel = pickle.loads(pickled)
        if self.device != arrays.HOST:
            _ = self.kernel.resources  # loads the machine code

    def run(self) -> None:
        self.outputs = _launch_checked(self.kernel, self.inputs)

    def fetch(self) -> list[list[Any]]:
        return [[parcels.pack(value) for value in group] for group in vars(self).pop("outputs")]

    def time(self, timing: Timing) -> float:
        return float(profiler.do_bench(functools.partial(self.kernel, *self.inputs), **timing))


# ---- In the user's process ----


class Worker(Protocol):
    """A `Station` in another process."""

    def perform(self, timeout: float | None, step: str, *arguments: Any) -> tuple[Any, Exception | None]:
        """Raises TimeoutError, or EOFError if the process has died."""

    def stop(self) -> None:
        """Ends the process, whatever it is doing."""


class _Seat:
    """A worker, and the inputs that it has been sent."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.inputs: list[Any] | None = None

    def ask(self, step: str, *arguments: Any, timeout: float | None = None) -> Any:
        try:
            result, error = self.worker.perform(timeout or None, step, *arguments)
        except TimeoutError:
            raise _overdue(timeout or 0) from None
        except EOFError:
            raise RuntimeError("the worker's process ended") from None
        if error is not None:
            raise error
        return result


class RemoteBench:
    """Up to `count` workers, which that many threads may use at once. A worker takes work once it has started."""

    def __init__(self, hire: Callable[[], Worker], count: int, device: int, timeout: float | None) -> None:
        self.hire, self.device, self.timeout = hire, device, timeout
        self.idle: queue.SimpleQueue[_Seat | WorkerError] = queue.SimpleQueue()
        self.lock = threading.Lock()
        self.workers: list[Worker] | None = []  # None once closed
        self.card: str | None = None
        self.packed: tuple[Any, list[Any]] = None, []
        for _ in range(count):
            self._add_worker()

    def close(self) -> None:
        """Ends every worker."""
        with self.lock:
            workers, self.workers = self.workers or [], None
        self.idle.put(WorkerError("the search has ended"))
        for worker in workers:
            worker.stop()

    def _add_worker(self) -> None:
        with self.lock:
            if self.workers is not None:
                self.workers.append(self.hire())
                threading.Thread(target=self._open, args=(_Seat(self.workers[-1]),), daemon=True).start()

    def _open(self, seat: _Seat) -> None:
        try:
            card = seat.ask("open", self.device)
            self.card = self.card or card
            if card != self.card:
                raise RuntimeError(f"it has a {card} and another a {self.card}, whose times cannot be compared")
            self.idle.put(seat)
        except Exception as error:
            advice = "with workers='none', candidates run in this process"
            self.idle.put(WorkerError(f"a worker of the tuner could not start: {error}; {advice}"))

    def _parcels(self, inputs: list[Any]) -> list[Any]:
        with self.lock:
            if self.packed[0] is not inputs:
                self.packed = inputs, [parcels.pack(value) for value in inputs]
            return self.packed[1]

    @contextlib.contextmanager
    def _loaded(self, kernel: Kernel, inputs: list[Any]) -> Iterator[_Seat]:
        seat = self.idle.get()
        if isinstance(seat, WorkerError):
            self.idle.put(seat)
            raise seat
        try:
            if seat.inputs is not inputs:
                seat.ask("keep", self._parcels(inputs))
                seat.inputs = inputs
            seat.ask("load", pickle.dumps(kernel))
            yield seat
        except _HARMLESS:
            self.idle.put(seat)
            raise
        except Exception:
            seat.worker.stop()
            self._add_worker()
            raise
        self.idle.put(seat)

    def run(self, kernel: Kernel, inputs: list[Any]) -> Outputs:
        """The outputs come back to the inputs' device."""
        with self._loaded(kernel, inputs) as seat:
            seat.ask("run", timeout=self.timeout)
            groups = seat.ask("fetch")
        library, device = home_of(inputs)
        library = library if library is arrays.NUMPY else arrays.TORCH
        return Outputs(*([parcels.unpack(value, library, device) for value in group] for group in groups))

    def time(self, kernel: Kernel, inputs: list[Any], timing: Timing) -> float:
        """In milliseconds."""
        with self._loaded(kernel, inputs) as seat:
            return float(seat.ask("time", timing, timeout=self.timeout))
