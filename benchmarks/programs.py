"""A kernel's source and settings, which tilecc and TileLang can each stage."""

import dataclasses
import functools
import importlib.util
import pathlib
import sys

HERE = pathlib.Path(__file__).resolve().parent
ROOT = HERE.parent
ARCH = "sm_90a"


@dataclasses.dataclass
class Program:
    """`function(**keywords)` in `file`, which is relative to the repository.

    `options` are pass options. `sizes` has the value of each run-time size, which a plain function gets as a symbol.
    """

    file: str
    function: str
    keywords: dict
    options: dict = dataclasses.field(default_factory=dict)
    sizes: dict = dataclasses.field(default_factory=dict)

    @property
    def path(self):
        return ROOT / self.file

    def stage(self, language):
        """The prim_func. `language` is the module that the kernel is to know as T."""
        maker = getattr(load(self.path, language), self.function)
        return maker(**{name: language.dynamic(name) for name in self.sizes}, **self.keywords)


@functools.cache
def load(path, language=None):
    """Imports a file, without leaving byte code beside it. Each language gets a copy of its own."""
    name = f"program_{path.stem}_{getattr(language, '__name__', '').replace('.', '_')}"
    spec = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_text(), str(path), "exec"), module.__dict__)
    if language:
        module.T = language
    return module


def compile_with_tilecc(program):
    """A kernel that takes every tensor as an argument, outputs included."""
    import tilecc.language

    function = program.stage(tilecc.language)
    return tilecc.Kernel(function, target=ARCH, pass_configs={**function.pass_configs, **program.options})
