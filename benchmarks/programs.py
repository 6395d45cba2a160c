"""A kernel's source and settings as plain data, which tilecc and TileLang can each stage in a process of their own."""

import dataclasses
import functools
import hashlib
import importlib.util
import json
import pathlib
import sys

HERE = pathlib.Path(__file__).resolve().parent
ROOT = HERE.parent
ARCH = "sm_90a"


@dataclasses.dataclass
class Program:
    """`function(**keywords)` in `file`, which is relative to the repository unless it is absolute.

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

    @property
    def key(self):
        """A file name that is the same on every machine."""
        settings = json.dumps([self.function, self.keywords, self.options, self.sizes], sort_keys=True)
        return f"{self.path.stem}-{hashlib.sha256(settings.encode()).hexdigest()[:12]}"

    @property
    def source_digest(self):
        return hashlib.sha256(self.path.read_bytes()).hexdigest()

    def to_json(self):
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text):
        return cls(**json.loads(text))

    def stage(self, language):
        """The prim_func and its pass options. `language` is the module that kernels know as T."""
        maker = getattr(load(self.path), self.function)
        maker = getattr(maker, "jit_impl", maker)  # under an autotuner
        if hasattr(maker, "get_tir"):
            return maker.get_tir(**self.keywords), {**(maker.pass_configs or {}), **self.options}
        return maker(**{name: language.dynamic(name) for name in self.sizes}, **self.keywords), self.options


@functools.cache
def load(path):
    """Imports a file, without leaving byte code beside it."""
    spec = importlib.util.spec_from_file_location(f"program_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_text(), str(path), "exec"), module.__dict__)
    return module


def compile_with_tilecc(program):
    """A kernel that takes every tensor as an argument, outputs included."""
    import tilecc.compat
    import tilecc.language

    function, options = program.stage(tilecc.language)
    return tilecc.Kernel(function, target=ARCH, pass_configs={**function.pass_configs, **options})
