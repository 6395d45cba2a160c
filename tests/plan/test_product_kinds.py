"""Sparse and block-scaled products, and those that keep float32's precision."""

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, dtype_of, product, run, same, small
from tilecc import reference
from tilecc.sparse import GROUP_CONFIG, compress, get_e_factor

RNG = np.random.default_rng(0)


def flipped(shape, flip):
    return shape[::-1] if flip else shape


def stored(array, flip):
    return np.ascontiguousarray(array.T if flip else array)


def allocator(in_registers):
    return T.alloc_fragment if in_registers else T.alloc_shared


# ---- Sparsity ----


def sparse(m, n, k, dtype="float16", meta="int16", flips="", registers="", threads=128, tile=(64, 32, 64)):
    rows, columns, depth = tile
    factor, accumulator = get_e_factor(dtype, meta), "int32" if "int" in dtype else "float32"
    flip_a, flip_e, flip_b = (name in flips for name in "AEB")

    @T.prim_func
    def main(
        A: T.Tensor(flipped((m, k // 2), flip_a), dtype),
        E: T.Tensor(flipped((m, k // factor), flip_e), meta),
        B: T.Tensor(flipped((k, n), flip_b), dtype),
        C: T.Tensor((m, n), accumulator),
    ):
        with T.Kernel(T.ceildiv(m, rows), T.ceildiv(n, columns), threads=threads) as (x, y):
            a = allocator("A" in registers)(flipped((rows, depth // 2), flip_a), dtype)
            e = allocator("E" in registers)(flipped((rows, depth // factor), flip_e), meta)
            b = T.alloc_shared(flipped((depth, columns), flip_b), dtype)
            c = T.alloc_fragment((rows, columns), accumulator)
            for step in T.Pipelined(T.ceildiv(k, depth), num_stages=2):
                T.copy(A[flipped((x * rows, step * depth // 2), flip_a)], a)
                T.copy(E[flipped((x * rows, step * depth // factor), flip_e)], e)
                T.copy(B[flipped((step * depth, y * columns), flip_b)], b)
                T.gemm_sp(a, e, b, c, flip_a, flip_e, flip_b, clear_accum=step == 0)
            T.copy(c, C[x * rows, y * columns])

    return main


def pruned(m, k, dtype):
    kept, group = GROUP_CONFIG[dtype]
    return np.where(RNG.random((m, k // group, group)).argsort().reshape(m, k) < kept, small(m, k), 0).astype(
        dtype_of(dtype)
    )


@pytest.mark.parametrize(
    ("target", "instruction", "how"),
    [
        ("sm_90a", "wgmma.mma_async.sp", {}),
        (
            "sm_90a",
            "wgmma.mma_async.sp",
            {"dtype": "bfloat16", "meta": "int32", "flips": "AEB", "tile": (128, 32, 128), "threads": 256},
        ),
        ("sm_90a", "wgmma.mma_async.sp", {"meta": "uint8", "registers": "AE", "tile": (64, 32, 32)}),
        ("sm_90a", "wgmma.mma_async.sp", {"dtype": "int8", "meta": "int32", "flips": "B", "tile": (64, 32, 128)}),
        ("sm_90a", "wgmma.mma_async.sp", {"dtype": "float8_e4m3fn", "flips": "B", "registers": "A"}),
        ("sm_90a", "wgmma.mma_async.sp", {"dtype": "float32", "flips": "B"}),
        ("sm_90a", "mma.sp", {"tile": (16, 32, 48)}),
        ("sm_90a", "mma.sp", {"dtype": "int8", "tile": (24, 16, 32)}),
        ("sm_80", "mma.sp", {"flips": "A"}),
        ("sm_80", "mma.sp", {"dtype": "float32", "meta": "int8"}),
        ("sm_89", "mma.sp", {"dtype": "float8_e5m2", "flips": "B"}),
        ("sm_120", "mma.sp", {"dtype": "float8_e4m3fn"}),
        ("sm_100a", "mma.sp", {"dtype": "bfloat16"}),
    ],
)
def test_a_sparse_product_is_that_of_the_dense_matrix(target, instruction, how):
    m, n, k = 80, 48, 200 if how.get("meta") == "uint8" else 192
    dtype, flips = how.get("dtype", "float16"), how.get("flips", "")
    dense, b, c = (
        pruned(m, k, dtype),
        small(k, n, dtype=dtype),
        blank(m, n, dtype="int32" if "int" in dtype else "float32"),
    )
    arrays = (*compress(dense, how.get("meta", "int16")), b)
    kernel = run(
        sparse(m, n, k, **how), *(stored(x, name in flips) for x, name in zip(arrays, "AEB")), c, target=target
    )
    same(c, product(dense, b))
    assert instruction in kernel.get_kernel_source()


def test_a_column_that_is_left_out_does_not_meet_infinity():
    dense, b = (
        np.tile(np.float16([1, 0, 0, 2]), (64, 16)),
        np.tile(np.float16([[1], [np.inf], [np.nan], [1]]), (16, 32)),
    )
    func, c = sparse(64, 32, 64), blank(2, 64, 32)
    run(func, *compress(dense), b, c[0])
    reference.evaluate(func, *compress(dense), b, c[1])
    same(c, np.full_like(c, 48))


def test_the_form_of_a_compressed_matrix():
    values, metadata = compress(np.array([[1, 2, 0, 0, 0, 3, 0, 4, 0, 0, 5, 0, 0, 0, 0, 0]], np.float16), "uint16")
    same(values, [[1, 2, 3, 4, 0, 5, 0, 0]])
    same(metadata, [[0x48D4]])
    values, metadata = compress(np.array([[1, 0, 0, 2]], np.float32), "uint8")
    same(values, [[1, 2]])
    same(metadata, [[0xE4]])
    with pytest.raises(ValueError, match="more than 2 nonzero"):
        compress(np.ones((1, 16), np.float16))
    with pytest.raises(ValueError, match="multiple of 16 columns"):
        compress(np.zeros((1, 8), np.float16))
    with pytest.raises(TypeError, match="no sparse product of float64"):
        compress(np.zeros((1, 16)))
    with pytest.raises(TypeError, match="not float16"):
        compress(np.zeros((1, 16), np.float16), "float16")


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float32"])
def test_pytorchs_matrices_compress_as_numpys_do(dtype):
    torch = pytest.importorskip("torch")
    dense = pruned(5, 64, dtype)
    by_columns = torch.tensor(dense.astype(np.float32)).to(getattr(torch, dtype)).T.contiguous().T
    for got, want in zip(compress(by_columns, torch.int32), compress(dense, "int32"), strict=True):
        assert got.is_contiguous()
        same(got.double(), want)


@pytest.mark.parametrize(
    ("dtype", "metadata", "message"),
    [
        ("float16", ((64, 2), "int16"), "E must have 2 bits for each element of A"),
        ("float16", ((64, 4), "float16"), "E must hold integers"),
        ("int4", ((64, 4), "int16"), "no sparse product of int4"),
    ],
)
def test_sparse_operands_that_do_not_fit_are_refused(dtype, metadata, message):
    with pytest.raises(tilecc.CompileError, match=message):

        @T.prim_func
        def main():
            with T.Kernel(1):
                a, b = T.alloc_shared((64, 32), dtype), T.alloc_shared((64, 32), dtype)
                T.gemm_sp(a, T.alloc_shared(*metadata), b, T.alloc_fragment((64, 32), "float32"))


# ---- Block scaling ----

FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def scaled(m, n, k, dtype, block, holder, depth, layout):
    columns = k // block // T.dtype(holder).bytes
    how = {"sf_a_granularity_k": block, "sf_b_granularity_k": block, "sf_layout": layout}

    @T.prim_func
    def main(
        A: T.Tensor((m, k), dtype),
        B: T.Tensor((n, k), dtype),
        P: T.Tensor((m, columns), holder),
        Q: T.Tensor((n, columns), holder),
        C: T.Tensor((m, n), "float32"),
    ):
        with T.Kernel(1):
            a, b = T.alloc_shared((m, depth), dtype), T.alloc_shared((n, depth), dtype)
            p, q = T.alloc_shared((m, columns), holder), T.alloc_shared((n, columns), holder)
            c = T.alloc_fragment((m, n), "float32")
            T.copy(P, p)
            T.copy(Q, q)
            T.clear(c)
            for step in T.Pipelined(k // depth, num_stages=2):
                T.copy(A[0, step * depth], a)
                T.copy(B[0, step * depth], b)
                T.gemm_blockscaled(a, b, c, p, q, transpose_B=True, k_start=step * depth, **how)
            T.copy(c, C)

    return main


def scaled_operand(rows, k, dtype, block, holder, layout):
    """The elements and the factors as they are stored, and the matrix that they stand for."""
    if dtype == "float4_e2m1fn":
        codes = RNG.integers(0, 16, (rows, k), np.uint8)
        elements, values = codes[:, 0::2] | codes[:, 1::2] << 4, FP4[codes]
    else:
        elements = values = small(rows, k, dtype=dtype)
    is_e4m3 = holder == "float8_e4m3fn" or block == 16
    factors = RNG.choice([0.5, 1, 1.5, 3] if is_e4m3 else [0.5, 1, 2, 4], (rows, k // block))
    held = factors.astype(dtype_of("float8_e4m3fn" if is_e4m3 else "float8_e8m0fnu")).view(dtype_of(holder))
    if layout != "rowmajor":
        held = np.ascontiguousarray(held.reshape(-1, 32, held.shape[1]).T).reshape(held.shape)
    return elements, held, values.astype(np.float64) * factors.repeat(block, 1)


@pytest.mark.parametrize(
    ("target", "form", "m", "dtype", "block", "holder", "depth", "layout"),
    [
        ("sm_120a", "mxf4nvf4", 128, "float4_e2m1fn", 16, "uint32", 128, "blockscaled_chunk_kmajor"),
        ("sm_120a", "mxf4nvf4", 24, "float4_e2m1fn", 32, "float8_e4m3fn", 32, "rowmajor"),
        ("sm_120a", "mxf4", 32, "float4_e2m1fn", 32, "uint8", 64, "rowmajor"),
        ("sm_120a", "mxf8f6f4", 32, "float8_e4m3fn", 64, "uint32", 64, "rowmajor"),
        ("sm_120a", None, 32, "float8_e5m2", 32, "float8_e4m3fn", 64, "rowmajor"),
        ("sm_90a", None, 64, "float4_e2m1fn", 16, "uint32", 64, "rowmajor"),
        ("sm_80", None, 16, "float8_e4m3fn", 32, "float8_e8m0fnu", 64, "rowmajor"),
    ],
)
def test_each_block_is_multiplied_by_its_factor(target, form, m, dtype, block, holder, depth, layout):
    n, k = 32, 256
    (a, p, left), (b, q, right) = (scaled_operand(rows, k, dtype, block, holder, layout) for rows in (m, n))
    func, c = scaled(m, n, k, dtype, block, holder, depth, layout), blank(2, m, n)
    ptx = run(func, a, b, p, q, c[0], target=target).get_kernel_source()
    reference.evaluate(func, a, b, p, q, c[1])
    same(c, [left @ right.T] * 2)
    assert f"kind::{form}." in ptx if form else "block_scale" not in ptx


# ---- Precision ----


def precise(precision):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float32"), B: T.Tensor((32, 64), "float32"), C: T.Tensor((64, 32), "float32")):
        with T.Kernel(1):
            a, b = T.alloc_shared((64, 32), "float32"), T.alloc_shared((32, 32), "float32")
            c = T.alloc_fragment((64, 32), "float32")
            for step in T.Pipelined(2, num_stages=2):
                T.copy(A[0, step * 32], a)
                T.copy(B[0, step * 32], b)
                T.gemm(a, b, c, transpose_B=True, clear_accum=step == 0, precision=precision)
            T.copy(c, C)

    return main


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a"])
def test_float32_precision_keeps_the_digits_that_tf32_drops(target):
    a, b, c = RNG.standard_normal((64, 64), np.float32), RNG.standard_normal((32, 64), np.float32), blank(64, 32)
    a[0, 0], a[1, 0], a[2, 0], b[0, 0] = np.inf, np.nan, np.finfo(np.float32).max / 8, 1
    run(precise("float32"), a, b, c, target=target)
    same(c[:2], product(a, b.T)[:2])
    assert (abs(c[2:] - product(a[2:], b.T)) <= 2**-19 * product(abs(a[2:]), abs(b.T))).all()


@pytest.mark.parametrize(
    "threads, dtype, sums, scale, error",
    [
        (16, "float32", "float32", 1, 2**-19),
        (32, "float32", "float64", 1, 2**-40),
        (16, "float32", "float16", 2**20, 2**-10),
        (16, "float16", "bfloat16", 1, 2**-7),
    ],
)
def test_a_product_in_scalar_code_is_as_precise_as_its_sums_can_be(threads, dtype, sums, scale, error):
    @T.prim_func
    def main(A: T.Tensor((16, 64), dtype), B: T.Tensor((64, 8), dtype), C: T.Tensor((16, 8), sums)):
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_shared((16, 32), dtype), T.alloc_shared((32, 8), dtype)
            c = T.alloc_fragment((16, 8), sums)
            for step in T.serial(2):
                T.copy(A[0, step * 32], a)
                T.copy(B[step * 32, 0], b)
                T.gemm(a, b, c, clear_accum=step == 0, precision="float32")
            T.copy(c, C)

    a, b = (RNG.random((16, 64)) * scale).astype(dtype), (RNG.random((64, 8)) / scale).astype(dtype)
    c = np.zeros((16, 8), dtype_of(sums))
    run(main, a, b, c, target="sm_80")
    np.testing.assert_allclose(c.astype(float), a.astype(float) @ b.astype(float), rtol=error)


def test_the_report_says_when_float32_is_multiplied_as_tf32():
    assert 'precision="float32"' in tilecc.compile(precise("tf32"), target="sm_90a").explain()
