"""What a Python program pays on the host: for a launch, and for the import."""

import functools

from fresh import PYTHON, figure_from, medians
from section import OURS, Headline, Measurement, Section

CALLS = {"a compiled kernel": False, "an eager function": True}
IMPORTS = {
    "`import tilecc`": "import tilecc",
    "`import tilecc.language` and all that `tilecc.jit` needs": "import tilecc.language; tilecc.jit",
}


def launch_times(is_eager):
    import launch_cost

    return dict(zip((OURS, "torch.add"), launch_cost.measure(is_eager), strict=True))


def import_time(statement):
    timed = f"import time; start = time.perf_counter(); {statement}; print(1e3 * (time.perf_counter() - start))"
    return lambda: figure_from(PYTHON, "-c", timed)


def import_times(statement):
    return medians({OURS: import_time(statement), "NumPy": import_time("import numpy")}, rounds=5)


LAUNCH = Section(
    "launch",
    "Host time of a launch",
    """This is the wall time of a call from Python with three PyTorch tensors, compared with
    `torch.add(a, b, out=c)`. It is the median
    of 41 alternating rounds of 500 calls, which are too few to fill the stream's queue.""",
    lambda settings: [
        Measurement(work, "µs", functools.partial(launch_times, is_eager)) for work, is_eager in CALLS.items()
    ],
    [Headline("torch.add")],
    is_cost=True,
)
IMPORT = Section(
    "import",
    "Import time",
    """This is the wall time of the import, compared with `import numpy`.
    Each figure is the median of five fresh processes. The package loads its parts on
    first use, so the second row is what a program with a kernel pays.""",
    lambda settings: [Measurement(work, "ms", functools.partial(import_times, code)) for work, code in IMPORTS.items()],
    [Headline("NumPy")],
    needs_gpu=False,
    is_cost=True,
)
