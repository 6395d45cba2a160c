"""Products that a program puts together from single matrix instructions."""

import ml_dtypes
import numpy as np
import pytest

import tilecc
import tilecc.language as T
from tilecc import reference
from tilecc.compat.intrinsics import TensorCoreIntrinEmitter, get_swizzle_layout

M, K = 64, 64


def product(emitter, is_tiled):
    a, b, c = emitter.a_dtype, emitter.b_dtype, emitter.accum_dtype
    N, width = 2 * emitter.warp_col_tiles, emitter.micro_size_y
    a_shape, b_shape = (M, K), (N, K) if emitter.b_transposed else (K, N)
    c_shape = (M // 16, N // width, 16, width) if is_tiled else (2 * M, N)

    @T.prim_func
    def main(A: T.Tensor(a_shape, a), B: T.Tensor(b_shape, b), C: T.Tensor(c_shape, c)):
        with T.Kernel(1, threads=emitter.threads):
            left, right = T.alloc_shared(a_shape, a), T.alloc_shared(b_shape, b)
            T.annotate_layout({left: T.Layout(a_shape, lambda i, j: get_swizzle_layout(i, j, K, a))})
            x = T.alloc_local(emitter.warp_rows * emitter.local_size_a, a)
            y = T.alloc_local(emitter.warp_cols * emitter.local_size_b, b)
            sums = T.alloc_local(emitter.warp_rows * emitter.warp_cols * emitter.local_size_out, c)
            T.copy(A, left)
            T.copy(B, right)
            T.clear(sums)
            for step in T.serial(K // emitter.micro_size_k):
                emitter.ldmatrix_a(x, left, step)
                emitter.ldmatrix_b(y, right, step)
                emitter.mma(x, y, sums)
            emitter.stmatrix(sums, C, *(() if is_tiled else (1, 0)))

    return main


@pytest.mark.parametrize(
    "operands, sums, transposed, columns, is_tiled",
    [
        ("float16", "float32", (False, True), 32, True),
        ("float16", "float16", (True, False), 24, True),
        ("bfloat16", "float32", (False, False), 16, False),
        ("int8", "int32", (False, True), 16, False),
        ("float8_e4m3fn", "float32", (True, False), 16, True),
        ("float32", "float32", (False, True), 8, False),
    ],
)
def test_the_emitter(operands, sums, transposed, columns, is_tiled):
    emitter = TensorCoreIntrinEmitter(operands, operands, sums, *transposed, 2, 2, 32, columns, K, is_m_first=is_tiled)
    random = np.random.default_rng(0)
    a, b = random.integers(-3, 4, (M, K)), random.integers(-3, 4, (K, 2 * columns))
    given = [np.ascontiguousarray(x.T if flips else x) for x, flips in zip((a, b), transposed, strict=True)]
    kernel = tilecc.compile(reference.parse(product(emitter, is_tiled).script()))
    out = np.zeros(kernel.params[2].shape, sums)
    kernel(*(x.astype(getattr(ml_dtypes, operands, operands)) for x in given), out)
    np.testing.assert_array_equal(out.transpose(0, 2, 1, 3).reshape(M, -1) if is_tiled else out[M:], a @ b)
    assert ".local" not in kernel.get_kernel_source()


def spelled(shape, a_dtype, first=0):
    @T.prim_func
    def main(C: T.Tensor((32, 4), T.float32)):
        with T.Kernel(1, threads=32):
            ones, sums = T.alloc_local(8, T.float16), T.alloc_local(8, T.float32)
            T.fill(ones, 1)
            T.fill(sums, 3)
            T.ptx_mma(
                "float32", shape, "row", "col", a_dtype, "float16", "fp32", ones.data, first, ones, 4, sums, 4, False
            )
            C[T.get_thread_binding(), :] = sums[4:]

    return main


def test_the_instruction_spelled_out():
    out = np.zeros((32, 4), np.float32)
    tilecc.compile(spelled("m16n8k16", "fp16"))(out)
    assert (out == 19).all()
    for arguments, says in [
        (("m16n8k8", "fp16"), 'shape must be one of "m16n8k16"'),
        (("m16n8k16", "bf16"), "A_dtype must be the type of"),
        (("m16n8k16", "fp16", 2), "A must be 128 bits of"),
    ]:
        with pytest.raises(tilecc.CompileError, match=says):
            spelled(*arguments)
