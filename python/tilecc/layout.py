"""Layouts for `T.annotate_layout`, under the names that `tilelang.layout` has."""

from __future__ import annotations

from typing import Any

from tilecc.staging import values

Layout = values.look_up("Layout")
Fragment = values.look_up("Fragment")

__all__ = ["Fragment", "Layout", *(name.removeprefix("layout.") for name in values.NAMES if name.startswith("layout."))]


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    found = globals()[name] = values.look_up(f"layout.{name}")
    return found
