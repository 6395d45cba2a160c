"""The instructions that load and convert packed weights."""

import numpy as np
import pytest

import tilecc.language as T
from harness import blank, run, same


def through_a_product(convert, dtype, stored="uint8", changes=False):
    """Returns the converted weights, by multiplying them with an identity matrix, and the PTX."""

    @T.prim_func
    def main(W: T.Tensor((3, 64, 64), stored), A: T.Tensor((128, 128), dtype), C: T.Tensor((3, 64, 128), "float32")):
        with T.Kernel(1):
            a, w = T.alloc_shared((128, 128), dtype), T.alloc_shared((64, 64), stored)
            d, c = T.alloc_fragment((64, 128), dtype), T.alloc_fragment((64, 128), "float32")
            T.copy(A, a)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(W[k, :, :], w)
                if changes:
                    for i, j in T.Parallel(64, 64):
                        w[i, j] ^= 1
                for i, j in T.Parallel(64, 128):
                    d[i, j] = convert(w[i, j // 2], j % 2)
                T.gemm(d, a, c, clear_accum=True)
                T.copy(c, C[k, :, :])

    w, a, c = (
        np.random.default_rng(0).integers(0, 256, (3, 64, 64), np.uint8),
        blank(128, 128, dtype=dtype),
        blank(3, 64, 128),
    )
    a[:] = np.eye(128)
    return w.view(stored), c, run(main, w.view(stored), a, c).get_kernel_source()


def nibbles(w):
    return np.stack([w & 15, w >> 4], -1).reshape(3, 64, 128).astype(np.float64)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_bytes_that_threads_take_in_turn_come_as_vectors_at_no_cost_in_shifts(dtype):
    w, got, ptx = through_a_product(lambda byte, half: T.cast(byte >> half * 4 & 15, dtype) - 8, dtype)
    same(got, nibbles(w) - 8)
    assert "ld.shared.v4" in ptx and "ld.shared.u8" not in ptx
    assert ptx.count("prmt") == ptx.count("lop3")


@pytest.mark.parametrize("stored", ["uint8", "int8"])
def test_such_bytes_keep_their_values_in_any_arithmetic(stored):
    w, got, ptx = through_a_product(lambda byte, half: T.int32(byte) // 3 + half, "float16", stored)
    same(got, (w.astype(np.int32) // 3).repeat(2, -1) + np.arange(128) % 2)
    assert "ld.shared.v4" in ptx


def test_bytes_that_threads_also_write_are_read_only_by_those_that_want_them():
    w, got, _ = through_a_product(lambda byte, half: byte >> half * 4 & 15, "float16", changes=True)
    same(got, nibbles(w ^ 1))


@pytest.mark.parametrize(
    ("zero", "scale", "is_folded"),
    [(8, 0.125, True), (0, 1 / 15, True), (7, 1 / 15, False), (0, 100, False), (0, -0.5, False), (-1500, 0.5, False)],
)
def test_a_constant_scale_joins_the_subtraction_where_the_result_is_the_same(zero, scale, is_folded):
    @T.prim_func
    def main(W: T.Tensor((256,), "uint8"), Out: T.Tensor((256, 2), "float16")):
        with T.Kernel(1, threads=32):
            for i, j in T.Parallel(256, 2):
                Out[i, j] = T.cast(T.int32(W[i] >> j * 4 & 15) - zero, "float16") * T.float16(scale)

    w, out = np.arange(256, dtype=np.uint8), blank(256, 2, dtype="float16")
    ptx = run(main, w, out).get_kernel_source()
    wanted = (np.stack([w & 15, w >> 4], -1).astype(np.int32) - zero).astype(np.float16) * np.float16(scale)
    np.testing.assert_array_equal(out.view(np.uint16), wanted.view(np.uint16))
    assert ("mul.rn.f16" not in ptx) == is_folded


@pytest.mark.parametrize(("scale", "multiplications"), [(0.3, 1), (6, 2)])
def test_a_constant_scale_joins_the_bias_of_a_small_float_unless_that_overflows(scale, multiplications):
    @T.prim_func
    def main(W: T.Tensor((32, 2), "float4_e2m1fn"), Out: T.Tensor((32, 2), "float16")):
        with T.Kernel(1, threads=32):
            for j in T.vectorized(2):
                Out[T.get_thread_binding(), j] = T.cast(W[T.get_thread_binding(), j], "float16") * T.float16(scale)

    codes, out = np.arange(64).reshape(32, 2) * 7 % 16, blank(32, 2, dtype="float16")
    ptx = run(main, (codes[:, :1] | codes[:, 1:] << 4).astype(np.uint8), out).get_kernel_source()
    sizes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float16)
    wanted = np.concatenate([sizes, -sizes])[codes] * np.float16(scale)
    np.testing.assert_array_equal(out.view(np.uint16), wanted.view(np.uint16))
    assert ptx.count("mul.rn.f16") == multiplications
