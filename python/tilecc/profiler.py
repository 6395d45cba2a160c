"""Times and checks kernels, on inputs made up for them. The names and arguments are TileLang's.

Inputs are PyTorch tensors where there is a GPU or PyTorch is already in use, and otherwise NumPy arrays. Without a GPU,
the times are the simulator's, and say nothing about speed on one.
"""

from __future__ import annotations

import enum
import functools
import importlib
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tilecc import arrays
from tilecc.gpu import gpus

if TYPE_CHECKING:
    from tilecc.kernel import Kernel, Parameter

_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
}
_MOST_REPEATS = 1000


class TensorSupplyType(enum.Enum):
    """What made-up inputs hold. Auto is Uniform for floats of 16 bits or more, and Integer for the rest."""

    Integer = 1
    Uniform = 2
    Normal = 3
    Randn = 4
    Zero = 5
    One = 6
    Auto = 7


def gpu_torch() -> Any:
    """PyTorch, if there is a GPU for it to use, or else None."""
    if not gpus():
        return None
    torch = importlib.import_module("torch")
    return torch if torch.cuda.is_available() else None


# ---- Inputs ----


def _fill(array: Any, dtype: str, supply: TensorSupplyType) -> None:
    is_float = "float" in dtype and "float4" not in dtype
    if supply is TensorSupplyType.Auto:
        supply = TensorSupplyType.Uniform if is_float and "float8" not in dtype else TensorSupplyType.Integer
    if supply in (TensorSupplyType.Zero, TensorSupplyType.One):
        array[...] = int(supply is TensorSupplyType.One)
        return
    shape, least = tuple(array.shape), -2 if dtype.startswith("int") or (is_float and "e8m0" not in dtype) else 0
    if arrays.library_of(array) is arrays.TORCH:
        torch = sys.modules["torch"]
        uniform, normal = (functools.partial(draw, shape, device=array.device) for draw in (torch.rand, torch.randn))
    else:
        random = importlib.import_module("numpy").random
        uniform, normal = (functools.partial(draw, shape) for draw in (random.random_sample, random.standard_normal))
    if supply is TensorSupplyType.Integer or not is_float:
        array[...] = uniform() * (2 if dtype == "bool" else 3 - least) // 1 + least
    elif supply is TensorSupplyType.Uniform:
        array[...] = 2 * uniform() - 1
    else:
        array[...] = normal() - int(supply is TensorSupplyType.Normal)


def default_home() -> tuple[arrays.Library, int]:
    """The library and the device of made-up tensors: the current GPU, if there is one."""
    torch = gpu_torch()
    library = arrays.TORCH if "torch" in sys.modules else arrays.NUMPY
    return library, torch.cuda.current_device() if torch else arrays.HOST


def make_tensor(dtype: str, shape: arrays.Sizes, strides: arrays.Sizes, supply: TensorSupplyType) -> Any:
    """Filled as `supply` says."""
    library, device = default_home()
    array, _ = library.allocate(dtype, device, shape, strides)
    is_packed = library is arrays.TORCH and "float4" in dtype
    _fill(array.view(sys.modules["torch"].uint8) if is_packed else array, dtype, supply)
    return array


def get_tensor_supply(supply_type: TensorSupplyType = TensorSupplyType.Integer) -> Callable[[Parameter], Any]:
    """A function that makes up a row-major tensor for one of `Kernel.params`."""

    def supply(parameter: Parameter) -> Any:
        shape = tuple(size for size in parameter.shape if isinstance(size, int))
        if not shape or shape != tuple(parameter.shape):
            raise ValueError(f"only a tensor of constant shape can be made up, and {parameter.name} is not one")
        return make_tensor(str(parameter.dtype), shape, arrays.row_major(shape), supply_type)

    return supply


# ---- Comparing ----


def as_list(outputs: Any) -> list[Any]:
    """What a kernel or a reference returned."""
    return [] if outputs is None else list(outputs) if isinstance(outputs, (tuple, list)) else [outputs]


def _beside(array: Any, like: Any) -> Any:
    """In the library and on the device of `like`."""
    if arrays.library_of(like) is arrays.TORCH:
        return sys.modules["torch"].as_tensor(array).detach().to(like.device)
    return array if hasattr(array, "astype") else importlib.import_module("numpy").asarray(array)


def widened(array: Any, like: Any) -> Any:
    """In a float type that holds its values, and in the library and on the device of `like`."""
    array = _beside(array, like)
    if arrays.library_of(like) is not arrays.TORCH:
        return array.astype("float64")
    if "float4" in str(array.dtype):
        array = array.view(sys.modules["torch"].uint8)
    return array.double() if array.element_size() > 2 else array.float()


def assert_close(
    got: Any, want: Any, rtol: float = 1e-2, atol: float = 1e-2, max_mismatched_ratio: float = 0.0
) -> None:
    """Raises AssertionError if more than that share of the elements differ. NaN equals NaN."""
    if tuple(got.shape) != tuple(want.shape):
        raise AssertionError(f"the result has shape {tuple(got.shape)}, but the reference has {tuple(want.shape)}")
    ours, theirs = widened(got, got).reshape(-1), widened(want, got).reshape(-1)
    close = (abs(ours - theirs) <= atol + rtol * abs(theirs)) & (abs(theirs) != float("inf"))
    wrong = ~(close | (ours == theirs) | ((ours != ours) & (theirs != theirs)))
    names = {str(array.dtype).removeprefix("torch.") for array in (got, want)}
    if not rtol and atol < 1 and names in ({"int64"}, {"uint64"}):  # past float64
        wrong |= (got != _beside(want, got)).reshape(-1)
    count = int(wrong.sum())
    if count > max_mismatched_ratio * len(ours):
        first = int((wrong * 1).argmax())
        raise AssertionError(
            f"{count} of {len(ours)} elements differ from the reference (rtol {rtol}, atol {atol}); "
            f"element {first} is {float(ours[first])}, not {float(theirs[first])}"
        )


# ---- Timing ----


def _host_times(function: Callable[[], Any], repeats: int) -> list[float]:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(1e3 * (time.perf_counter() - start))
    return times


def _event_times(torch: Any, function: Callable[[], Any], flush: Any, repeats: int) -> list[float]:
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeats)]
    for start, end in events:
        flush.zero_()
        start.record()
        function()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in events]


def _graph_times(torch: Any, function: Callable[[], Any], flush: Any, repeats: int) -> list[float]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            function()
    return [total / repeats for total in _event_times(torch, graph.replay, flush, 10)]


def _quantile(times: list[float], share: float) -> float:
    ordered, place = sorted(times), share * (len(times) - 1)
    low = int(place)
    return ordered[low] + (place - low) * (ordered[min(low + 1, len(times) - 1)] - ordered[low])


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: Sequence[float] | None = None,
    fast_flush: bool = True,
    backend: str = "event",
    return_mode: str = "mean",
    device: Any = None,
    cache_size: int = 256,
    early_stop_baseline: float | None = None,
) -> Any:
    """The milliseconds that `fn()` takes, from about `rep` ms of runs after `warmup` ms, or from those counts of runs.

    `cache_size` MB are written before each run, to empty the L2 cache. "cupti" is timed with events too.
    """
    if backend not in ("event", "cupti", "cudagraph") or return_mode not in _SUMMARIES:
        raise ValueError(f"backend is event, cupti or cudagraph, and return_mode one of {', '.join(_SUMMARIES)}")
    torch = gpu_torch()
    if torch is None:
        times = _host_times(fn, _n_repeat or 1)
    else:
        with torch.cuda.device(torch.cuda.current_device() if device is None else device):
            flush = torch.empty(cache_size << 18, dtype=torch.int32, device="cuda")
            fn()
            times = _event_times(torch, fn, flush, 5)
            estimate = max(statistics.median(times), 1e-3)
            if early_stop_baseline is None or estimate <= early_stop_baseline:
                for _ in range(_n_warmup or min(int(warmup / estimate), _MOST_REPEATS)):
                    fn()
                repeats = _n_repeat or min(max(int(rep / estimate), 1), _MOST_REPEATS)
                times = (_graph_times if backend == "cudagraph" else _event_times)(torch, fn, flush, repeats)
    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    found = [_quantile(times, share) for share in quantiles]
    return found[0] if len(found) == 1 else found


class Profiler:
    """What `Kernel.get_profiler` gives."""

    def __init__(self, kernel: Kernel, supply_type: TensorSupplyType | None = None) -> None:
        self.func = self.adapter = kernel
        self.params = kernel.params
        self.result_idx = kernel.out_idx
        self.supply_type = supply_type or TensorSupplyType.Auto

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.func(*arguments, **keywords)

    def _get_inputs(
        self, with_output: bool = False, dynamic_symbolic_constraints: dict[str, int] | None = None
    ) -> list[Any]:
        kernel = self.func
        for parameter in kernel.inputs:
            if not parameter.shape:
                raise ValueError(f"{kernel.name} takes the scalar {parameter.name}, so its inputs must be given")
        forms = kernel.shapes(*[None] * len(kernel.inputs), **(dynamic_symbolic_constraints or {}))
        return [
            make_tensor(parameter.dtype, *form, self.supply_type)
            for index, (parameter, form) in enumerate(zip(self.params, forms, strict=True))
            if form and (with_output or index not in self.result_idx)
        ]

    def _both(self, reference: Callable[..., Any], inputs: Sequence[Any] | None) -> tuple[list[Any], list[Any]]:
        inputs = self._get_inputs() if inputs is None else inputs
        wanted = as_list(reference(*inputs))
        got = as_list(self.func(*inputs))
        if len(got) != len(wanted):
            raise AssertionError(f"the kernel returns {len(got)} tensors, but the reference returns {len(wanted)}")
        return got, wanted

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
    ) -> None:
        """Compares the outputs with the reference's, leaving out any for which that gives None."""
        for got, wanted in zip(*self._both(reference_program, input_tensors), strict=True):
            if wanted is not None:
                assert_close(got, wanted, rtol, atol, max_mismatched_ratio)

    def manual_assert_close(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        manual_check_prog: Callable[[list[Any], list[Any]], Any] | None = None,
    ) -> None:
        """Calls `manual_check_prog(outputs, reference outputs)`."""
        if manual_check_prog is None:
            raise TypeError("manual_assert_close needs manual_check_prog")
        manual_check_prog(*self._both(reference_program, input_tensors))

    def assert_consistent(self, repeat: int = 10) -> None:
        """Checks that the same inputs keep giving the same outputs."""
        inputs = self._get_inputs()
        first = as_list(self.func(*inputs))
        for _ in range(repeat):
            for got, wanted in zip(as_list(self.func(*inputs)), first, strict=True):
                assert_close(got, wanted, rtol=1e-5, atol=1e-8)

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        """Calls the kernel, or `func`, on made-up inputs."""
        return (func or self.func)(*self._get_inputs())

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        warmup: float = 25,
        rep: float = 100,
        n_warmup: int = 0,
        n_repeat: int = 0,
        input_tensors: Sequence[Any] | None = None,
        dynamic_symbolic_constraints: dict[str, int] | None = None,
        **options: Any,
    ) -> Any:
        """Times the kernel, or `func` on the same inputs. The other options are those of the function `do_bench`."""
        inputs = self._get_inputs(False, dynamic_symbolic_constraints) if input_tensors is None else input_tensors
        return do_bench(functools.partial(func or self.func, *inputs), warmup, rep, n_warmup, n_repeat, **options)
