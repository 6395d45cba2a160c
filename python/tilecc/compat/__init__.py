"""After `import tilecc.compat`, `import tilelang` gives tilecc, whether or not TileLang is installed.

`tvm` gives the few names that kernels take from it, unless a real one is installed.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn

from tilecc.compat.names import MODULES, SAME


def _refusing(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(f"tilecc has no counterpart of {name}")

    return refuse


class Facade(ModuleType):
    """A module of TileLang's, whose names are looked up in ours when first used."""

    def __getattr__(self, name: str) -> Any:
        names = MODULES[self.__name__]
        if name == "__all__":
            return list(names)
        if names.get(name) == "":
            return _refusing(f"{self.__name__}.{name}")
        if name in names:
            module, _, attribute = names[name].partition(":")
            found = importlib.import_module(module)
            self.__dict__[name] = getattr(found, attribute) if attribute else found
            return self.__dict__[name]
        if f"{self.__name__}.{name}" in MODULES or f"{self.__name__}.{name}" in SAME:
            return importlib.import_module(f"{self.__name__}.{name}")
        raise AttributeError(f"tilecc has no counterpart of {self.__name__}.{name}")

    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the module `tilelang.jit` must not hide the function `tilelang.jit`."""
        if not (isinstance(value, Facade) and name in MODULES[self.__name__]):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return list(MODULES[self.__name__])


class Finder:
    """Finds and loads one top-level package and everything under it."""

    def __init__(self, package: str) -> None:
        self.package = package

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        """Part of the import system's protocol, like the next two."""
        top = name.partition(".")[0]
        if top != self.package or (name != top and not isinstance(sys.modules.get(top), Facade)):
            return None
        if name not in MODULES and name not in SAME:
            raise ModuleNotFoundError(f"tilecc has no counterpart of the module {name}", name=name)
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        """An empty facade."""
        module = Facade(spec.name) if spec.name in MODULES else ModuleType(spec.name)
        module.__dict__["__file__"] = __file__
        return module

    def exec_module(self, module: ModuleType) -> None:
        """Puts one of our own modules in place of the empty one, where that is all it takes."""
        if module.__name__ in SAME:
            sys.modules[module.__name__] = importlib.import_module(SAME[module.__name__])


def _find_headers() -> None:
    """Says where an installed TileLang keeps its C++ headers, in the variables that importing it would have set."""
    spec = PathFinder.find_spec("tilelang")
    for package in (spec and spec.submodule_search_locations) or ():
        for root in (package, os.path.dirname(package)):  # of a wheel, or of a checkout
            if os.path.isdir(os.path.join(root, "src", "tl_templates")):
                os.environ.setdefault("TL_TEMPLATE_PATH", os.path.join(root, "src"))
                os.environ.setdefault("TL_CUTLASS_PATH", os.path.join(root, "3rdparty", "cutlass", "include"))


def _install() -> None:
    present = sys.modules.get("tilelang")
    if present is not None and not isinstance(present, Facade):
        raise ImportError("tilecc.compat must be imported before anything imports tilelang")
    _find_headers()
    sys.meta_path.insert(0, Finder("tilelang"))
    sys.meta_path.append(Finder("tvm"))


_install()
