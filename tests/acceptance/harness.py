"""Runs a kernel on NumPy arrays: in the simulator, or with ACCEPT_GPU=1 on a Hopper GPU where its target allows."""

import os

import ml_dtypes
import numpy as np

import tilecc

ON_GPU = os.environ.get("ACCEPT_GPU") == "1"
GPU_TARGETS = ("sm_80", "sm_90a")  # what a Hopper card can run
UNTOUCHED = -77


def dtype_of(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def small(*shape, dtype="float32"):
    """Integers in -3..3, so that sums and products are exact in float32."""
    rng = np.random.default_rng([*shape, small.calls])
    small.calls += 1
    return rng.integers(-3, 4, shape).astype(dtype_of(dtype))


small.calls = 0


def distinct(*shape, dtype="float32"):
    """A different value in every element, so that a permutation shows."""
    count, dtype = int(np.prod(shape)), dtype_of(dtype)
    if dtype.name in ("float16", "bfloat16"):
        assert count <= 0x7000
        return (np.arange(count, dtype=np.uint16) + 0x400).view(dtype).reshape(shape)
    return np.arange(1, count + 1).astype(dtype).reshape(shape)


def blank(*shape, dtype="float32"):
    return np.full(shape, UNTOUCHED).astype(dtype_of(dtype))


def same(got, want):
    np.testing.assert_array_equal(np.asarray(got).astype(np.float64), np.asarray(want).astype(np.float64))


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def decisions(kernel):
    return " | ".join(each["text"] for each in kernel.plan["decisions"])


def run(func, *arrays, target="sm_90a", **options):
    """Compiles func, launches it on the arrays in place, and returns the kernel."""
    kernel = tilecc.compile(func, target=target, **options)
    launch(kernel, *arrays, target=target)
    return kernel


def launch(kernel, *arrays, target="sm_90a"):
    """Calls a kernel on the arrays in place, and returns what it returns as a host array."""
    return _launch_on_gpu(kernel, arrays) if ON_GPU and target in GPU_TARGETS else kernel(*arrays)


def _launch_on_gpu(kernel, arguments):
    import torch

    storages = {}  # by host address, so that arrays which share memory do so on the GPU

    def move(array):
        base = array
        while isinstance(base.base, np.ndarray):
            base = base.base
        if base.ctypes.data not in storages:
            host = torch.from_numpy(base.reshape(-1).view(np.uint8))
            storages[base.ctypes.data] = host, host.cuda()
        size = array.itemsize
        offset = (array.ctypes.data - base.ctypes.data) // size
        typed = storages[base.ctypes.data][1].view(getattr(torch, array.dtype.name))
        return typed.as_strided(array.shape, [s // size for s in array.strides], offset)

    result = kernel(*(move(each) if isinstance(each, np.ndarray) else each for each in arguments))
    for host, device in storages.values():
        host.copy_(device)
    return result.cpu().numpy() if torch.is_tensor(result) else None
