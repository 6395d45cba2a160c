"""`tilelang.jit.adapter`, for the programs that patch its handling of `out_idx` when they are imported."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any


class BaseKernelAdapter:
    """Holds a kernel's parameters and outputs. No kernel of tilecc's goes through it, so a patch changes nothing."""

    def __init__(self, mod: Any, params: Sequence[Any], result_idx: int | Iterable[int] | None) -> None:
        self.mod, self.params = mod, params
        self.result_idx = self._legalize_result_idx(result_idx)

    def _legalize_result_idx(self, result_idx: int | Iterable[int] | None) -> list[int]:
        listed = [result_idx] if isinstance(result_idx, int) else result_idx or []
        return [range(len(self.params))[index] for index in listed]
