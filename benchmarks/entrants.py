"""The ways to run a piece of work: tilecc, TileLang, Triton, or a call of PyTorch.

Each has a `label`, and a `bind(*tensors)` that gives a function to time. One that compiles has a `compile_ahead`, which
fills its compiler's disk cache with no GPU; it takes a function that makes the tensors without their data.
"""

import dataclasses
import functools
from collections.abc import Callable

from programs import ARCH, Program, compile_with_tilecc
from section import Skipped


def label_of(settings):
    """Such as "tile 128x256x64, stages 4, disable_multicast"."""

    def words(name, value):
        return name if value is True else f"{name} {'x'.join(map(str, value)) if isinstance(value, tuple) else value}"

    return ", ".join(words(name, value) for name, value in settings.items() if value is not False)


@dataclasses.dataclass
class Ours:
    program: Program
    label: str = ""

    def compile_ahead(self, make_tensors):
        compile_with_tilecc(self.program).get_cubin()

    def bind(self, *tensors):
        return functools.partial(compile_with_tilecc(self.program), *tensors)


def ours(file, function, keywords, candidates, sizes=None):
    """One entrant for each candidate, which is more keywords for the function, with pass options under "options"."""
    entrants = []
    for candidate in candidates:
        tuning, options = {k: v for k, v in candidate.items() if k != "options"}, candidate.get("options", {})
        program = Program(file, function, {**keywords, **tuning}, options, sizes or {})
        entrants.append(Ours(program, label_of({**tuning, **options})))
    return entrants


@dataclasses.dataclass
class TileLang:
    program: Program
    label: str = ""

    def _compile(self):
        try:
            import tilelang.language
        except ImportError as error:
            raise Skipped(str(error)) from None
        function = self.program.stage(tilelang.language)
        return tilelang.compile(function, target={"kind": "cuda", "arch": ARCH}, pass_configs=self.program.options)

    def compile_ahead(self, make_tensors):
        self._compile()

    def bind(self, *tensors):
        return functools.partial(self._compile(), *tensors)


@dataclasses.dataclass
class Triton:
    """`launcher` names a function of triton_kernels.py."""

    launcher: str
    tuning: dict
    keywords: dict = dataclasses.field(default_factory=dict)

    @property
    def label(self):
        return label_of(self.tuning)

    def _launch(self, tensors):
        try:
            import triton_kernels
        except ImportError as error:
            raise Skipped(str(error)) from None
        return getattr(triton_kernels, self.launcher)(*tensors, **self.tuning, **self.keywords)

    def compile_ahead(self, make_tensors):
        return self._launch(make_tensors()).compile_without_gpu()

    def bind(self, *tensors):
        return self._launch(tensors).run


@dataclasses.dataclass
class Library:
    """`function(*tensors)` writes the output or returns its own. One that does other work has its own `reference`."""

    function: Callable
    reference: Callable | None = None
    label = ""
    compile_ahead = None

    def bind(self, *tensors):
        return functools.partial(self.function, *tensors)
