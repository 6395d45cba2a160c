"""What a search is told, and what it finds."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from tilecc.kernel import Kernel
from tilecc.profiler import TensorSupplyType

Config = dict[str, Any]

_WORKERS = ("auto", "none", "process", "ray")


@dataclasses.dataclass
class ProfileArgs:
    """How candidates are checked and timed. TileLang's `cache_input_tensors` and `early_stop` always hold."""

    warmup: float = 25
    rep: float = 100
    supply_type: TensorSupplyType = TensorSupplyType.Auto
    ref_prog: Callable[..., Any] | None = None
    supply_prog: Callable[..., Any] | None = None
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float | None = None
    skip_check: bool = False
    manual_check_prog: Callable[..., Any] | None = None
    backend: str = "event"
    early_stop_factor: float = 2.0
    timeout: float | None = 100  # seconds for a candidate's checked run, and again for its timing; 0 for no limit
    cache_input_tensors: bool = False
    early_stop: bool = False
    max_candidates: int | None = None  # tries only this many, those with the least predicted time
    workers: str = "auto"
    ray_options: dict[str, Any] | None = None  # for each actor, such as its accelerator_type

    def __post_init__(self) -> None:
        if self.workers not in _WORKERS:
            raise ValueError(f"workers must be one of {', '.join(map(repr, _WORKERS))}, not {self.workers!r}")
        if self.ray_options is not None and self.workers != "ray":
            raise ValueError("ray_options is for workers='ray'")
        if self.max_candidates is not None and self.max_candidates < 1:
            raise ValueError(f"max_candidates must be at least 1, not {self.max_candidates}")
        if self.timeout is not None and not self.timeout >= 0:
            raise ValueError(f"timeout must be a number of seconds, or 0 for no limit, not {self.timeout}")


@dataclasses.dataclass
class Trial:
    """What became of one configuration. One that was cut from the list has neither a latency nor an error."""

    config: Config
    latency: float | None = None  # in milliseconds
    predicted_us: float | None = None
    error: str | None = None


@dataclasses.dataclass
class AutotuneResult:
    """The winner, and a trial for each configuration in the order given. Times are in milliseconds.

    `failures` has the exception of each candidate that was skipped, unless the result came from the disk cache.
    """

    latency: float
    config: Config
    ref_latency: float | None
    kernel: Kernel
    trials: list[Trial]
    failures: list[tuple[Config, Exception]] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.func = self.label(self.kernel).prim_func
        self.libcode = self.kernel.get_kernel_source()

    def label(self, kernel: Kernel) -> Kernel:
        """Notes the findings on a kernel that was built with the winning configuration."""
        kernel.latency, kernel.ref_latency = self.latency, self.ref_latency
        kernel.config, kernel.trials = self.config, self.trials
        return kernel
