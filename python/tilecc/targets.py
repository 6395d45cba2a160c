"""From the ways in which TileLang's programs name a target to an architecture."""

from __future__ import annotations

import functools
import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

from tilecc import _native

_VARIABLE = "TILELANG_DEFAULT_TARGET"

# TVM's tags for cards, after "nvidia/": what each starts with.
_TAGS = {
    "sm_80": ("nvidia-a100", "nvidia-a30"),
    "sm_86": ("nvidia-a10", "nvidia-a16", "nvidia-a2", "nvidia-a40", "geforce-rtx-30", "rtx-a"),
    "sm_87": ("jetson-agx-orin", "jetson-orin"),
    "sm_89": ("geforce-rtx-40", "nvidia-l4"),
    "sm_90a": ("nvidia-h100", "nvidia-h200"),
    "sm_100a": ("nvidia-b100", "nvidia-b200"),
}


def named_architecture(target: Any) -> str | None:
    """The one that the target names, or None if it leaves the choice to the machine.

    With no target it is that of TileLang's environment variable.
    """
    if target is not None:
        return _parse(target)
    try:
        return _parse(os.environ.get(_VARIABLE, "").strip() or "auto")
    except ValueError as error:
        raise ValueError(f"{_VARIABLE}: {error}") from None


def architecture(target: Any = None) -> str:
    """What to compile for: the architecture that the target names, else the machine's."""
    named = named_architecture(target)
    if named:
        return named
    _warn_of_unknown_cards()
    default: str = _native.default_arch()
    return default


def _parse(target: Any) -> str | None:
    if isinstance(target, Mapping):
        return _of_kind(target.get("kind", "cuda"), target.get("arch"))
    text = str(target).strip()  # a TVM target prints in one of these forms
    if text.startswith("{"):
        import json

        try:
            return _parse(json.loads(text))
        except json.JSONDecodeError:
            raise ValueError(f'{text} is no JSON object, such as {{"kind": "cuda", "arch": "sm_90"}}') from None
    if text.startswith("nvidia/"):
        return next((arch for arch, tags in _TAGS.items() if text.removeprefix("nvidia/").startswith(tags)), text)
    if text.startswith("sm_"):
        return text
    arch = re.search(r"-arch[= ](\S+)", text)
    return _of_kind(text.partition(" ")[0], arch and arch[1])


def _of_kind(kind: Any, arch: Any) -> str | None:
    if kind not in ("auto", "cuda", "cutedsl"):
        raise ValueError(f"there is no target {kind!r}: tilecc takes 'cuda' or an architecture such as 'sm_90a'")
    return str(arch) if arch else None


@functools.cache
def _warn_of_unknown_cards() -> None:
    from tilecc.gpu import gpus

    for gpu in gpus():
        if gpu.arch and not gpu.is_known:
            warnings.warn(
                f"tilecc does not know the {gpu.name} (compute capability {gpu.capability[0]}.{gpu.capability[1]}), "
                f"and compiles for it as {gpu.arch}, which may leave its new instructions unused",
                RuntimeWarning,
                stacklevel=4,
            )
