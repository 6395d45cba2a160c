"""PTX from Triton, whose kernels are tested on real GPUs, gives the right results and raises no alarm.

For sm_100a this is the evidence that the simulator's tensor memory is the hardware's, so each test also checks that
Triton used the instructions that it is evidence for.
"""

import re

import ml_dtypes
import numpy as np
import pytest

from harness import distinct, product, same, small

pytest.importorskip("triton")
import gluon_kernels
import triton_samples as kernels
from triton_samples import Tiles, on_boundary, run

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def operand(*shape, dtype="float16"):
    return on_boundary(small(*shape, dtype=dtype))


def zeros(*shape, dtype="float32"):
    return on_boundary(np.zeros(shape, dtype))


def uses(ptx, *instructions):
    assert [text for text in instructions if text not in ptx] == []


@pytest.mark.parametrize(
    "capability, dtype, result, rows, b_is_nk, instructions",
    [
        (80, "float16", "float32", 64, False, ["mma.sync.aligned.m16n8k16", "ldmatrix", "cp.async.cg"]),
        (80, "int8", "int32", 64, True, ["mma.sync.aligned.m16n8k32"]),
        (90, "bfloat16", "float32", 64, False, ["wgmma.mma_async", "cp.async.cg"]),
        (100, "bfloat16", "float32", 128, False, ["kind::f16", "32x32b"]),
        (100, "float16", "float32", 64, True, ["kind::f16", "16x32bx2"]),
        (100, "float16", "float16", 128, True, ["kind::f16", "pack::16b"]),
        (100, "float32", "float32", 128, True, ["kind::tf32"]),
        (100, "float8_e4m3fn", "float32", 128, False, ["kind::f8f6f4"]),
        (100, "int8", "int32", 128, True, ["kind::i8"]),
    ],
)
def test_gemm_with_edge_tiles(capability, dtype, result, rows, b_is_nk, instructions):
    m, n, k = rows + 16, 80, 208
    a, b, c = (
        operand(m, k, dtype=dtype),
        operand(*((n, k) if b_is_nk else (k, n)), dtype=dtype),
        zeros(m, n, dtype=result),
    )
    uses(
        run(kernels.gemm, capability, (2, 2), a, b, c, m, n, k, BM=rows, BN=64, BK=64, B_IS_NK=b_is_nk, num_stages=3),
        *instructions,
    )
    same(c, product(a, b.T if b_is_nk else b))


@pytest.mark.parametrize(
    "capability, rows, options, instructions",
    [
        (90, 128, {}, ["wgmma.mma_async"]),
        (90, 128, {"seed": 7}, ["wgmma.mma_async"]),
        (100, 128, {}, ["tcgen05.mma.cta_group::1"]),
        (100, 128, {"SPECIALIZE": True}, ["tcgen05.mma.cta_group::1", "setmaxnreg"]),
        (100, 256, {"num_ctas": 2}, ["tcgen05.mma"]),
    ],
)
def test_tma_gemm(capability, rows, options, instructions):
    a, b, c = operand(rows + 40, 328), operand(328, 136), zeros(rows + 40, 136)
    tiles = Tiles(a, (rows, 64)), Tiles(b, (64, 128)), Tiles(c, (rows, 128))
    ptx = run(
        kernels.tma_gemm,
        capability,
        (2, 2),
        *tiles,
        328,
        BM=rows,
        BN=128,
        BK=64,
        num_stages=3,
        **{"SPECIALIZE": False, **options},
    )
    uses(ptx, "cp.async.bulk.tensor.2d", *instructions)
    same(c, product(a, b))


@pytest.mark.parametrize(
    "capability, rows, form",
    [
        (90, 64, r"wgmma.mma_async.*\}, \{"),
        (100, 128, r"tcgen05.mma\S* \[[^]]*\], \["),
        (100, 64, r"tcgen05.mma\S* \[[^]]*\], \["),
    ],
)
def test_a_from_registers_or_tensor_memory(capability, rows, form):
    a, b, c, out = operand(rows, 64), operand(64, 64), operand(64, 64), zeros(rows, 64)
    assert re.search(form, run(kernels.two_products, capability, (1,), a, b, c, out, M=rows, N=64))
    same(out, product(product(a, b), c))


def four_bit_operand(rows, k, seed):
    codes = np.random.default_rng(seed).integers(0, 16, (rows, k), np.uint8)
    return on_boundary(codes[:, ::2] | codes[:, 1::2] << 4), E2M1[codes]


def scales(rows, count, block, seed):
    """The bytes of some scales, and the factor for each element."""
    steps = np.random.default_rng(seed).integers(0, 3, (rows, count))
    if block == 16:
        return (1 + steps / 2).astype(ml_dtypes.float8_e4m3fn), np.repeat(1 + steps / 2, block, 1)
    return (126 + steps).astype(np.uint8), np.repeat(2.0 ** (steps - 1), block, 1)


def in_groups(codes, per_step):
    rows, count = codes.shape
    groups = (
        codes.reshape(rows // 128, 4, 32, count // 4, 4)
        .transpose(0, 3, 2, 1, 4)
        .reshape(rows // 128, count // 4, 2, 256)
    )
    return Tiles(on_boundary(groups), (rows // 128, per_step, 2, 256))


@pytest.mark.parametrize(
    "form, block, n, kind", [("e4m3", 32, 256, "mxf8f6f4"), ("e2m1", 32, 128, "mxf4"), ("e2m1", 16, 256, "mxf4nvf4")]
)
def test_block_scaled_gemm(form, block, n, kind):
    per_byte, k, c = 1 + (form == "e2m1"), 768, zeros(128, n)
    arguments, values = [], []
    for rows, seed in ((128, 1), (n, 2)):
        data, numbers = (
            four_bit_operand(rows, k, seed) if per_byte == 2 else [operand(rows, k, dtype="float8_e4m3fn")] * 2
        )
        codes, factors = scales(rows, k // block, block, seed)
        arguments += [Tiles(data, (rows, 128)), in_groups(codes, 32 * per_byte // block)]
        values.append(numbers.astype(np.float64) * factors)
    ptx = run(kernels.scaled_gemm, 100, (1,), *arguments, c, k, FORMAT=form, PER_BYTE=per_byte, BLOCK=block, N=n)
    uses(ptx, f"kind::{kind}.block_scale", "tcgen05.cp.cta_group::1.warpx4.32x128b")
    same(c, values[0] @ values[1].T)


def test_fp8_times_padded_fp4():
    a, (b, b_numbers), c = operand(128, 128, dtype="float8_e4m3fn"), four_bit_operand(128, 128, 3), zeros(128, 128)
    (a_codes, a_factors), (b_codes, b_factors) = scales(128, 4, 32, 4), scales(128, 4, 32, 5)
    ptx = run(
        kernels.mixed_gemm,
        100,
        (1,),
        Tiles(a, (128, 128)),
        on_boundary(a_codes),
        Tiles(b, (128, 64)),
        on_boundary(b_codes),
        c,
    )
    uses(ptx, "kind::mxf8f6f4", "tcgen05.st")
    same(c, (a.astype(np.float64) * a_factors) @ (b_numbers * b_factors).T)


def test_gather4_and_scatter4():
    source, target = on_boundary(np.arange(50 * 96, dtype=np.float32).reshape(50, 96)), zeros(70, 96)
    picks, places = (on_boundary((np.arange(32) * step % count).astype(np.int32)) for step, count in ((7, 50), (9, 70)))
    uses(
        run(kernels.move_rows, 100, (1,), Tiles(source, (1, 64)), Tiles(target, (1, 64)), picks, places),
        "gather4",
        "scatter4",
    )
    want = np.zeros_like(target)
    want[places, 32:] = source[picks, 16:80]
    same(target, want)


def test_a_tensor_map_built_by_the_kernel():
    source, target = on_boundary(np.arange(20 * 64, dtype=np.float32).reshape(20, 64)), zeros(16, 32)
    uses(run(kernels.own_descriptor, 90, (1,), source, target, 20, 64), "tensormap.replace")
    same(target, np.pad(source[8:, 16:48], ((0, 4), (0, 0))))


@pytest.mark.parametrize("capability", [80, 100])
def test_softmax(capability):
    x, y = on_boundary(np.random.default_rng(0).normal(size=(5, 781)).astype(np.float32)), zeros(5, 781)
    run(kernels.softmax, capability, (5,), x, y, 781, BLOCK=1024, strict=True)
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize(
    "store, load", [("16x64b", "16x128b"), ("16x128b", "16x256b"), ("16x256b", "32x32b"), ("32x32b", "16x64b")]
)
def test_one_shape_stores_and_another_loads(store, load):
    source, target = on_boundary(distinct(128, 32)), zeros(128, 32)
    ptx = run(gluon_kernels.reshape, 100, (1,), source, target, STORE=store, LOAD=load)
    uses(ptx, f"tcgen05.st.sync.aligned.{store}", f"tcgen05.ld.sync.aligned.{load}")
    same(target, source)


@pytest.mark.parametrize("columns, swizzle, shape", [(64, 128, "128x256b"), (16, 32, "128x256b"), (32, 64, "128x256b")])
def test_copy_to_tensor_memory(columns, swizzle, shape):
    source, target = on_boundary(distinct(128, columns)), zeros(128, columns)
    uses(run(gluon_kernels.copy, 100, (1,), source, target, COLUMNS=columns, SWIZZLE=swizzle), shape)
    same(target, source)


@pytest.mark.parametrize("m", [128, 256])
def test_gemm_across_a_pair_of_blocks(m):
    a, b, c = operand(m, 64), operand(64, 128), zeros(m, 128)
    uses(run(gluon_kernels.pair_gemm, 100, (1,), a, b, c, M=m, N=128, num_ctas=2), "tcgen05.mma.cta_group::2")
    same(c, product(a, b))
