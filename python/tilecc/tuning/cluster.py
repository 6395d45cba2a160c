"""Workers on a Ray cluster: an actor for each of its GPUs, or on a cluster without any, a simulator for each CPU."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from tilecc import arrays
from tilecc.tuning.bench import RemoteBench, Station


def _ray() -> Any:
    try:
        ray = importlib.import_module("ray")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("workers='ray' needs Ray: pip install 'tilecc[ray]'", name="ray") from error
    if not ray.is_initialized():
        raise RuntimeError("workers='ray' needs a cluster: call ray.init() first")
    return ray


class RayWorker:
    """A `Station` as an actor."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.ray = _ray()
        self.actor = self.ray.remote(Station).options(**options).remote()

    def perform(self, timeout: float | None, step: str, *arguments: Any) -> Any:
        try:
            return self.ray.get(self.actor.perform.remote(step, *arguments), timeout=timeout)
        except self.ray.exceptions.GetTimeoutError:
            raise TimeoutError from None
        except self.ray.exceptions.RayActorError as error:
            return None, RuntimeError(f"the worker's process ended: {error}")

    def stop(self) -> None:
        self.ray.kill(self.actor)


def cards(options: dict[str, Any] | None) -> str:
    """What the times depend on, for the disk cache's key."""
    kinds = sorted(name for name in _ray().cluster_resources() if name.startswith(("accelerator_type:", "GPU")))
    return f"ray {kinds} {options}"


def bench(most: int, options: dict[str, Any] | None, timeout: float | None) -> tuple[RemoteBench, int]:
    """Also gives the number of its workers. Each sees its own GPU as number 0."""
    resources = _ray().cluster_resources()
    on_gpu = resources.get("GPU", 0) >= 1
    count = max(min(int(resources.get("GPU" if on_gpu else "CPU", 1)), most), 1)
    hire = functools.partial(RayWorker, {"num_gpus" if on_gpu else "num_cpus": 1, **(options or {})})
    return RemoteBench(hire, count, 0 if on_gpu else arrays.HOST, timeout), count
