"""Kernels called with JAX's arrays."""

import pytest

import tilecc
import tilecc.language as T
from launch_kernels import scale

jax = pytest.importorskip("jax")


def test_an_output_that_jax_would_narrow_is_refused():
    @T.prim_func
    def widen(X: T.Tensor((128,), T.int32), Y: T.Tensor((128,), T.int64)):
        with T.Kernel(1):
            T.copy(X, Y)

    kernel, x = tilecc.compile(widen, out_idx=1), jax.numpy.arange(128)
    with pytest.raises(TypeError, match="must be int64, but jax.numpy made it int32.*jax_enable_x64"):
        kernel(x)
    with jax.enable_x64():
        assert kernel(x).tolist() == list(range(128))


def test_under_jax_jit_the_error_says_that_it_is_not_supported():
    kernel, x = tilecc.compile(scale(), out_idx=2), jax.numpy.ones(4)
    assert kernel(x, 2.0).tolist() == [2] * 4
    for function, argument in [
        (lambda x: kernel(x, 2.0), x),
        (lambda a: kernel(x, a), 2.0),
        (lambda _: kernel(x, 2.0), 0),
    ]:
        with pytest.raises(TypeError, match="under jax.jit.* is not supported"):
            jax.jit(function)(argument)


def test_an_array_is_never_written_in_place():
    x = jax.numpy.ones(4)
    with pytest.raises(ValueError, match="Y is read-only, but the kernel writes it"):
        tilecc.compile(scale())(x, 2.0, x + 1)
