"""`tilelang.testing`: marks for pytest, seeds, and a comparison that forgives a few elements."""

from __future__ import annotations

import contextlib
import importlib.util
import operator
import os
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from tilecc import profiler
from tilecc.compat import device

Decorator = Callable[[Any], Any]


def _skip_unless(holds: Callable[[], bool], reason: str) -> Decorator:
    def decorate(test: Any) -> Any:
        import pytest

        return pytest.mark.skipif(not holds(), reason=reason)(test)

    return decorate


requires_cuda = requires_cuda_or_cdna = requires_gpu = _skip_unless(lambda: device.has_gpu(), "needs an NVIDIA GPU")
requires_rocm = requires_cdna = requires_gfx950 = requires_metal = requires_llvm = _skip_unless(
    lambda: False, "tilecc compiles for NVIDIA GPUs only"
)


def requires_package(*packages: str) -> Decorator:
    """Skips a test unless the packages are installed."""
    return _skip_unless(lambda: all(map(importlib.util.find_spec, packages)), f"needs {', '.join(packages)}")


def requires_cuda_compute_version(major_version: int, minor_version: int = 0, mode: str = "ge") -> Decorator:
    """Skips a test unless the GPU's compute capability compares with this one as `mode` says."""
    if mode not in ("ge", "gt", "le", "lt", "eq"):
        raise ValueError(f"mode must be ge, gt, le, lt or eq, not {mode!r}")
    wanted = major_version, minor_version
    return _skip_unless(
        lambda: device.has_gpu() and getattr(operator, mode)(device.capability(), wanted),
        f"needs an NVIDIA GPU of compute capability {mode} {major_version}.{minor_version}",
    )


def _comparing(mode: str) -> Callable[..., Decorator]:
    return lambda major_version, minor_version=0: requires_cuda_compute_version(major_version, minor_version, mode)


requires_cuda_compute_version_ge = _comparing("ge")
requires_cuda_compute_version_gt = _comparing("gt")
requires_cuda_compute_version_le = _comparing("le")
requires_cuda_compute_version_lt = _comparing("lt")
requires_cuda_compute_version_eq = _comparing("eq")


def main() -> NoReturn:
    """Runs pytest on the calling file."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))


@contextlib.contextmanager
def suppress_stdout_stderr() -> Iterator[None]:
    """Discards what is printed meanwhile, by native libraries too."""
    with contextlib.ExitStack() as undo:
        sink = undo.enter_context(open(os.devnull, "w"))
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            kept = os.dup(stream.fileno())
            undo.callback(os.close, kept)
            undo.callback(os.dup2, kept, stream.fileno())
            undo.callback(stream.flush)
            os.dup2(sink.fileno(), stream.fileno())
        yield


def set_random_seed(seed: int = 42) -> None:
    """Seeds Python and NumPy, and PyTorch if it is installed."""
    import numpy as np

    random.seed(seed)
    np.random.seed(seed)
    if importlib.util.find_spec("torch"):
        importlib.import_module("torch").manual_seed(seed)


def torch_assert_close(
    tensor_a: Any,
    tensor_b: Any,
    rtol: float = 1e-2,
    atol: float = 1e-3,
    max_mismatched_ratio: float = 0.001,
    verbose: bool = False,
    equal_nan: bool = True,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    base_name: str = "LHS",
    ref_name: str = "RHS",
) -> bool:
    """Raises AssertionError if more than that share of the elements differ."""
    for wanted, attribute in ((check_device, "device"), (check_dtype, "dtype"), (check_layout, "layout")):
        ours, theirs = getattr(tensor_a, attribute), getattr(tensor_b, attribute)
        if wanted and ours != theirs:
            raise AssertionError(f"the {attribute} of {base_name} is {ours}, but that of {ref_name} is {theirs}")
    if check_stride and tensor_a.stride() != tensor_b.stride():
        raise AssertionError(f"{base_name} has strides {tensor_a.stride()}, but {ref_name} has {tensor_b.stride()}")
    if not equal_nan and int((tensor_a != tensor_a).sum()) > max_mismatched_ratio * tensor_a.numel():
        raise AssertionError(f"{base_name} holds NaN")
    profiler.assert_close(tensor_a, tensor_b, rtol, atol, max_mismatched_ratio)
    return True
