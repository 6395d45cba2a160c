"""The time and memory that compiling takes. None of this needs a GPU."""

import dataclasses
import functools
import importlib.metadata
import importlib.util
import os
import statistics
import tempfile
import time

from compile_times import KERNELS
from fresh import PYTHON, figure_from, medians, output_of
from programs import ARCH, HERE, ROOT
from section import OURS, Headline, Measurement, Section

TIMER = HERE / "compile_times.py"
PEERS = {"Triton": "triton", "TileLang": "tilelang"}
CACHES = ("TILECC_CACHE_DIR", "TRITON_CACHE_DIR", "TILELANG_CACHE_DIR")


def ptx_times(kernel):
    with tempfile.TemporaryDirectory() as folder:
        ptx = f"{folder}/kernel.ptx"

        def assemble():
            start = time.perf_counter()
            output_of("ptxas", "-arch", ARCH, ptx, "-o", f"{folder}/kernel.cubin")
            return 1e3 * (time.perf_counter() - start)

        return medians({OURS: lambda: figure_from(PYTHON, TIMER, "ptx", kernel, ptx), "ptxas": assemble}, rounds=5)


def peak_memory():
    """A child's peak starts at its parent's size, so a shell runs the command and then becomes the one who asks."""
    command = f"{os.environ.get('TILECC_BUILD', ROOT / 'build')}/tilecc"
    ask = "import resource; print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)"
    script = f'"$1" build "$2" --arch {ARCH} --emit ptx >/dev/null && exec "$3" -c "$4"'
    return {OURS: figure_from("sh", "-c", script, "sh", command, ROOT / "examples/gemm.tile", PYTHON, ask)}


@functools.cache
def cold_runs(compiler):
    """Each kernel's time, from each of three processes with empty caches."""

    def run():
        with tempfile.TemporaryDirectory() as folder:
            return figure_from(PYTHON, TIMER, "cold", compiler, **dict.fromkeys(CACHES, folder))

    return [run() for _ in range(3)]


@dataclasses.dataclass
class ColdCompile:
    work: str
    peers: list
    unit: str = "ms"
    seconds_allowed: float = 900

    def measure(self):
        times = {name: [run[self.work] for run in cold_runs(name)] for name in (OURS, *self.peers)}
        return {
            "work": self.work,
            "unit": self.unit,
            "figures": {name: statistics.median(each) for name, each in times.items()},
            "notes": [f"{name} was skipped: it is not installed" for name in PEERS if name not in self.peers],
            "versions": {name: importlib.metadata.version(PEERS[name]) for name in self.peers},
        }


def cold_cases(settings):
    installed = [name for name, package in PEERS.items() if importlib.util.find_spec(package)]
    return [ColdCompile(kernel, installed) for kernel in KERNELS]


PTX = Section(
    "ptx",
    "Source to PTX",
    """This is the wall time from calling the example's function to holding its PTX, which includes running its Python.
    It is compared with the time that `ptxas` takes on that PTX.
    Each is the median of five processes. tilecc's process has imported `tilecc` and
    `tilecc.language` but compiled nothing, so it also pays for the modules that load on first use.""",
    lambda settings: [Measurement(kernel, "ms", functools.partial(ptx_times, kernel)) for kernel in KERNELS],
    [Headline("ptxas", rows="GEMM")],
    needs_gpu=False,
    is_cost=True,
)
MEMORY = Section(
    "memory",
    "Memory of the command",
    """This is the peak resident size of `tilecc build examples/gemm.tile --emit ptx`.""",
    lambda settings: [Measurement("GEMM", "MB", peak_memory)],
    [Headline(None)],
    needs_gpu=False,
    is_cost=True,
)
COLD = Section(
    "cold",
    "Cold compile to machine code",
    """Each compiler goes from source to a cubin for sm_90a with empty caches, and `ptxas` or `nvcc` is included.
    The kernels are the 4096³ GEMM, attention
    without a mask, and RMSNorm on rows of 5120, as above. It is the processor time of the compiler and the programs it
    runs, as the median of three processes. Each has first compiled one small kernel, which takes start-up costs out.
    Building Triton's and TileLang's host-side launchers is not counted.""",
    cold_cases,
    [Headline("TileLang", mean=True), Headline("Triton", mean=True)],
    needs_gpu=False,
)
