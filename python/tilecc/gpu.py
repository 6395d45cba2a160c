"""The GPUs that the CUDA driver finds."""

from __future__ import annotations

import functools
from typing import NamedTuple

from tilecc import _native


class Gpu(NamedTuple):
    """`arch` is the target that suits it, or None if it is too old. A card that is not known gets an older one's."""

    name: str
    capability: tuple[int, int]
    arch: str | None
    multiprocessors: int
    shared_bytes_per_block: int
    l2_bytes: int
    is_known: bool = True


@functools.cache
def gpus() -> tuple[Gpu, ...]:
    """By their number. Empty when there is no driver."""
    return tuple(Gpu(*fields) for fields in _native.gpus())


def default_arch() -> str:
    """That of the current GPU, else the environment's TILECC_ARCH, else sm_90a."""
    arch: str = _native.default_arch()
    return arch


def synchronize(device: int = 0, stream: int = 0) -> None:
    """Waits for a stream, given by its handle. Raises `KernelError` if an assertion has failed in any kernel."""
    _native.synchronize(device, stream)
