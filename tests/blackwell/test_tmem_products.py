"""Products on tcgen05.mma, asked for or chosen by the compiler."""

import pathlib
import re
import runpy

import ml_dtypes
import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, product, run, same, small
from test_gemm import check
from tilecc import reference

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / name))


def blackwell(func, *arrays):
    return run(func, *arrays, target="sm_100a")


def stored(matrix, transposed):
    return np.ascontiguousarray(matrix.T) if transposed else matrix


def one_tile(m, n, k, dtype, sum_type, a_in="shared", ta=False, tb=True, threads=128, b_type=None):
    b_type = b_type or dtype
    a_shape, b_shape = (k, m) if ta else (m, k), (n, k) if tb else (k, n)

    @T.prim_func
    def main(A: T.Tensor(a_shape, dtype), B: T.Tensor(b_shape, b_type), C: T.Tensor((m, n), sum_type)):
        with T.Kernel(1, threads=threads):
            a = getattr(T, f"alloc_{a_in}")(a_shape, dtype)
            b = T.alloc_shared(b_shape, b_type)
            c = T.alloc_tmem((m, n), sum_type)
            T.copy(A, a)
            T.copy(B, b)
            T.copy(C, c)
            T.gemm(a, b, c, transpose_A=ta, transpose_B=tb)
            T.copy(c, C)

    a, b, c = small(m, k, dtype=dtype), small(k, n, dtype=b_type), small(m, n, dtype=sum_type)
    want = product(a, b) + c
    kernel = blackwell(main, stored(a, ta), stored(b, tb), c)
    same(c, want)
    return kernel


@pytest.mark.parametrize("n, a_in, widths", [(24, "tmem", []), (24, "fragment", [24]), (272, "tmem", [16])])
def test_a_in_tensor_memory_keeps_n_to_multiples_of_16(n, a_in, widths):
    report = one_tile(128, n, 32, "float16", "float32", a_in).explain()
    assert [int(width) for width in re.findall(r"tcgen05.mma m128n(\d+)", report)] == widths
    assert ("N must be a multiple of 16" in report) == (n == 24)


KINDS = [
    ("float16", "float16", "f16"),
    ("bfloat16", "float32", "f16"),
    ("float32", "float32", "tf32"),
    ("float8_e4m3fn", "float16", "f8f6f4"),
    ("float8_e5m2", "float32", "f8f6f4"),
    ("int8", "int32", "i8"),
]


@pytest.mark.parametrize("dtype, sum_type, kind", KINDS)
@pytest.mark.parametrize(
    "m, a_in, ta, tb",
    [(128, "shared", False, True), (64, "shared", True, False), (128, "tmem", False, False), (64, "tmem", False, True)],
)
def test_every_kind_with_every_operand(dtype, sum_type, kind, m, a_in, ta, tb):
    kernel = one_tile(m, 96, 64, dtype, sum_type, a_in, ta, tb)
    assert f"kind::{kind} " in kernel.get_kernel_source()
    assert ("copied within shared memory" in kernel.explain()) == (kind == "tf32" and not tb)


@pytest.mark.parametrize(
    "dtype, b_type, sum_type", [("float8_e4m3fn", "float8_e5m2", "float32"), ("int8", "uint8", "int32")]
)
def test_operands_of_two_types(dtype, b_type, sum_type):
    one_tile(128, 32, 32, dtype, sum_type, b_type=b_type)


@pytest.mark.parametrize(
    "m, n, k, a_in, threads",
    [
        (256, 128, 32, "shared", 256),
        (256, 64, 32, "fragment", 128),
        (192, 40, 16, "tmem", 384),
        (128, 384, 16, "shared", 256),
        (64, 8, 24, "shared", 128),
    ],
)
def test_products_of_several_instructions(m, n, k, a_in, threads):
    one_tile(m, n, k, "float16", "float32", a_in, threads=threads)


@pytest.mark.parametrize(
    "m, n, k, dtype, sum_type, a_in, threads",
    [
        (32, 64, 32, "float16", "float32", "shared", 128),
        (100, 20, 24, "float16", "float32", "tmem", 130),
        (128, 32, 24, "float16", "float32", "tmem", 128),
        (128, 32, 32, "bfloat16", "float16", "tmem", 128),
    ],
)
def test_a_plain_product_that_no_instruction_does_in_place_goes_through_registers(
    m, n, k, dtype, sum_type, a_in, threads
):
    assert "goes through registers" in one_tile(m, n, k, dtype, sum_type, a_in, threads=threads).explain()


def test_two_accumulators_share_their_columns_on_different_lanes():
    @T.prim_func
    def main(
        A: T.Tensor((2, 64, 32), T.float16), B: T.Tensor((32, 64), T.float16), C: T.Tensor((2, 64, 64), T.float32)
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((2, 64, 32), T.float16), T.alloc_shared((32, 64), T.float16)
            c = T.alloc_tmem((2, 64, 64), T.float32)
            T.annotate_layout({c: T.Layout((2, 64, 64), lambda n, i, j: [i % 16 + 32 * (i // 16) + 16 * n, j])})
            T.copy(A, a)
            T.copy(B, b)
            for n in T.serial(2):
                T.gemm(a[n, :, :], b, c[n, :, :], clear_accum=True)
            T.copy(c, C)

    a, b, c = small(2, 64, 32, dtype="float16"), small(32, 64, dtype="float16"), blank(2, 64, 64)
    assert blackwell(main, a, b, c).plan["tmem"]["allocations"] == [64]
    same(c, product(a, b))


@pytest.mark.parametrize("joined", [True, False])
def test_the_issuing_thread_is_held_back_until_all_have_seen_the_phase(joined):
    @T.prim_func
    def main(A: T.Tensor((128, 32), T.float16), C: T.Tensor((128, 128), T.float32), Trips: T.Tensor((256,), T.int32)):
        with T.Kernel(1, threads=256):
            a, c = T.alloc_shared((128, 32), T.float16), T.alloc_tmem((128, 128), T.float32)
            done = T.alloc_barrier(1)
            T.copy(A, a)
            for k in T.serial(5):
                T.tcgen05_gemm(a, a, c, transpose_B=True, clear_accum=k == 0, mbar=done)
                if not joined:
                    Trips[T.get_thread_binding()] = k
                T.mbarrier_wait_parity(done, k % 2)
            T.copy(c, C)

    a, c = small(128, 32, dtype="float16"), blank(128, 128)
    blackwell(main, a, c, np.zeros(256, np.int32))
    same(c, 5 * product(a, a.T))


# ---- Fragment accumulators ----


def in_tensor_memory(kernel):
    return "tcgen05.mma" in kernel.get_kernel_source() and "mma.sync" not in kernel.get_kernel_source()


@pytest.mark.parametrize(
    "shape, tile, options",
    [
        ((200, 136, 200), (128, 128, 64), dict(ta=True)),
        ((128, 512, 448), (128, 256, 64), dict(threads=256, tb=True)),
        ((256, 64, 96), (256, 64, 32), dict(threads=256, stages=1)),
        ((192, 96, 256), (192, 96, 128), dict(threads=384, stages=2)),
        ((127, 129, 33), (64, 64, 32), dict(stages=2)),
        ((64, 64, 160), (64, 64, 32), dict(stages=0)),
        ((128, 64, 256), (128, 64, 64), dict(dtype="float8_e4m3fn")),
        ((128, 64, 64), (128, 64, 16), dict(dtype="float32", tb=True)),
    ],
)
def test_a_plain_gemm_stays_in_tensor_memory_for_its_whole_loop(shape, tile, options):
    kernel = check(*shape, tile, target="sm_100a", **options)
    assert in_tensor_memory(kernel) and "tcgen05.st" not in kernel.get_kernel_source()


def test_persistent_pairs_of_blocks_give_their_stages_back_to_each_other():
    kernel = check(19 * 64, 8 * 64, 384, (64, 64, 128), stages=4, target="sm_100a")
    assert in_tensor_memory(kernel) and kernel.plan["kernels"][0]["persistent"]
    assert "multicasting half" in kernel.explain() and "give each stage back themselves" in kernel.explain()


@pytest.mark.parametrize("option", ["disable_warp_specialization", "disable_tma", "disable_overlap"])
def test_a_plain_gemm_under_each_schedule(option):
    a, b, c = small(128, 320, dtype="float16"), small(320, 128, dtype="float16"), blank(128, 128)
    gemm = example("gemm.py")["gemm"](128, 128, 320, out_dtype="float32", tile=(128, 128, 64), stages=3)
    assert in_tensor_memory(run(gemm, a, b, c, target="sm_100a", pass_configs={option: True}))
    same(c, product(a, b))


@pytest.mark.parametrize(
    "tile, options, why",
    [
        ((32, 64, 32), {}, "no multiple of 64"),
        ((64, 64, 32), dict(threads=64), "whole warpgroups"),
        ((64, 64, 32), dict(dtype="float32"), "no descriptor"),
        ((320, 128, 16), dict(threads=640), "no room"),
    ],
)
def test_what_cannot_move_falls_back_and_says_why(tile, options, why):
    kernel = check(tile[0], tile[1], 64, tile, target="sm_100a", **options)
    assert "mma.sync" in kernel.get_kernel_source() and "tcgen05" not in kernel.get_kernel_source()
    assert why in kernel.explain()


@pytest.mark.parametrize("tile, threads", [((128, 128), 256), ((128, 64), 128), ((64, 64), 128)])
def test_attention(tile, threads):
    module = example("attention.py")
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 300, 64)).astype(np.float16)
    out = np.zeros_like(q)
    kernel = blackwell(module["attention"](1, 1, 300, 64, True, tile=tile, threads=threads), q, k, v, out)
    np.testing.assert_allclose(out, module["reference"](q, k, v, True), atol=3e-3)
    assert in_tensor_memory(kernel) and "goes through shared memory" not in kernel.explain()


@pytest.mark.parametrize("trips", [0, 1, 4])
def test_an_accumulator_comes_back_wherever_it_is_needed(trips):
    @T.prim_func
    def main(A: T.Tensor((64, 32), T.float16), C: T.Tensor((64, 64), T.float32), n: T.int32):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 32), T.float16), T.alloc_fragment((64, 64), T.float32)
            T.copy(A, a)
            T.clear(c)
            for _ in T.serial(n):
                T.gemm(a, a, c, transpose_B=True)
            for k in T.serial(n):
                T.gemm(a, a, c, transpose_B=True)
                if k == 2:
                    break
                if k == 1:
                    for i, j in T.Parallel(64, 64):
                        c[i, j] *= 2
                T.gemm(a, a[0:32, :], c[:, 32:64], transpose_B=True)
            T.copy(c, C)

    a, c = small(64, 32, dtype="float16"), blank(64, 64)
    square = product(a, a.T)
    want = trips * square
    for k in range(trips):
        want += square
        if k == 2:
            break
        want *= 2 if k == 1 else 1
        want[:, 32:] += square[:, :32]
    assert in_tensor_memory(blackwell(main, a, c, trips))
    same(c, want)


# ---- Pairs of blocks, and scale factors ----


@pytest.mark.parametrize(
    "dtype, out_dtype, tile",
    [("float16", "float32", (128, 256, 64)), ("bfloat16", "float32", (64, 128, 32)), ("int8", "int32", (128, 64, 64))],
)
def test_paired_products(dtype, out_dtype, tile):
    a, b, c = small(200, 320, dtype=dtype), small(320, 272, dtype=dtype), blank(200, 272, dtype=out_dtype)
    gemm = example("blackwell/paired_gemm.py")["paired_gemm"](200, 272, 320, dtype, out_dtype, tile, stages=2)
    assert "tcgen05.mma.cta_group::2" in blackwell(gemm, a, b, c).get_kernel_source()
    same(c, product(a, b))


@pytest.mark.parametrize("rows", [64, 128])
def test_a_paired_product_takes_a_from_each_blocks_tensor_memory(rows):
    @T.prim_func
    def main(
        A: T.Tensor((2 * rows, 32), T.float16), B: T.Tensor((64, 32), T.float16), C: T.Tensor((2 * rows, 64), T.float32)
    ):
        with T.ClusterKernel(2, threads=128, cluster_dims=2) as x:
            a, b = T.alloc_tmem((rows, 32), T.float16), T.alloc_shared((32, 32), T.float16)
            c, done = T.alloc_tmem((rows, 64), T.float32), T.alloc_cluster_barrier(1)
            T.copy(A[x * rows, 0], a)
            T.copy(B[x * 32, 0], b)
            T.cluster_sync()
            T.tcgen05_gemm(a, b, c, transpose_B=True, clear_accum=True, mbar=done, use_2cta=True)
            T.mbarrier_wait_parity(done, 0)
            T.copy(c, C[x * rows, 0])

    a, b, c = small(2 * rows, 32, dtype="float16"), small(64, 32, dtype="float16"), blank(2 * rows, 64)
    blackwell(main, a, b, c)
    same(c, product(a, b.T))


@pytest.mark.parametrize("name", ["mxfp8", "mxfp4", "nvfp4"])
def test_the_block_scaled_example(name, capsys):
    example("blackwell/block_scaled.py")["main"](name)
    assert "matches" in capsys.readouterr().out


def test_the_paired_example(capsys):
    example("blackwell/paired_gemm.py")["main"]()
    assert "matches" in capsys.readouterr().out


def scaled_tile(m, n, k, types, block, scale_type, columns=None, gemm=T.tcgen05_gemm_blockscaled):
    """One product, whose scale factors come as tensor memory holds them: [row % 32, word, row // 32, byte]."""
    words = -(-k // (4 * block))
    widths = [columns or words * rows // 8 for rows in (m, n)]
    in_global = [name.replace("_unpacked", "fn") for name in types]

    @T.prim_func
    def main(
        A: T.Tensor((m, k), in_global[0]),
        B: T.Tensor((n, k), in_global[1]),
        SA: T.Tensor((32, widths[0]), scale_type),
        SB: T.Tensor((32, widths[1]), scale_type),
        C: T.Tensor((m, n), T.float32),
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((m, k), types[0]), T.alloc_shared((n, k), types[1])
            sa = T.alloc_tmem((32, widths[0]), scale_type, duplication="warpx4")
            sb = T.alloc_tmem((32, widths[1]), scale_type, duplication="warpx4")
            c, done = T.alloc_tmem((m, n), T.float32), T.alloc_barrier(1)
            T.copy(A, a)
            T.copy(B, b)
            T.copy(SA, sa)
            T.copy(SB, sb)
            gemm(
                a,
                b,
                c,
                sa,
                sb,
                transpose_B=True,
                clear_accum=True,
                mbar=done,
                k_start=0,
                sf_a_granularity_k=block,
                sf_b_granularity_k=block,
            )
            T.mbarrier_wait_parity(done, 0)
            T.copy(c, C)

    return main


@pytest.mark.parametrize(
    "m, n, k, types, block, scale_type",
    [
        (128, 256, 256, ("float4_e2m1fn", "float4_e2m1fn"), 16, "float8_e4m3fn"),
        (256, 128, 128, ("float4_e2m1fn", "float4_e2m1fn"), 16, "float8_e8m0fnu"),
        (128, 128, 256, ("float4_e2m1fn", "float4_e2m1fn"), 32, "float8_e8m0fnu"),
        (128, 128, 256, ("float8_e5m2", "float4_e2m1_unpacked"), 32, "float8_e8m0fnu"),
        (128, 128, 256, ("float8_e4m3fn", "float8_e4m3fn"), 64, "float8_e8m0fnu"),
    ],
)
def test_a_product_takes_as_many_words_of_scale_factors_as_it_is_deep(m, n, k, types, block, scale_type):
    operands, scales, meant = [], [], []
    for rows, dtype in zip((m, n), types, strict=True):
        values, factors = small(rows, k), np.exp2(small(rows, k // block) // 2)
        meant.append(values * factors.repeat(block, axis=1))
        values = values.astype(getattr(ml_dtypes, dtype.replace("_unpacked", "fn")))
        nibbles = values.view(np.uint8)
        operands.append(nibbles[:, 0::2] | nibbles[:, 1::2] << 4 if "float4" in dtype else values)
        laid_out = factors.reshape(rows // 32, 32, -1, 4).transpose(1, 2, 0, 3).reshape(32, -1)
        scales.append(laid_out.astype(getattr(ml_dtypes, scale_type)))
    gemm = T.gemm_blockscaled if n == 256 or block == 64 else T.tcgen05_gemm_blockscaled
    for execute in (blackwell, reference.evaluate):
        c = blank(m, n)
        execute(scaled_tile(m, n, k, types, block, scale_type, gemm=gemm), *operands, *scales, c)
        same(c, product(meant[0], meant[1].T))


@pytest.mark.parametrize("execute", [blackwell, reference.evaluate], ids=["simulator", "evaluator"])
def test_words_in_row_order_scale_one_product_for_each_byte(execute):
    @T.prim_func
    def main(
        A: T.Tensor((128, 256), T.float8_e4m3fn),
        B: T.Tensor((256, 256), T.float8_e4m3fn),
        Words: T.Tensor((384,), T.uint32),
        C: T.Tensor((128, 256), T.float32),
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((128, 64), T.float8_e4m3fn), T.alloc_shared((256, 64), T.float8_e4m3fn)
            words = T.alloc_shared((384,), T.uint32)
            sa, sb = T.alloc_tmem((128, 4), T.uint32), T.alloc_tmem((128, 8), T.uint32)
            c, done = T.alloc_tmem((128, 256), T.float32), T.alloc_barrier(1)
            T.copy(Words, words)
            T.tcgen05_sf_warp_transpose(words)
            T.tcgen05_cp_warpx4(words[:128], sa)
            T.tcgen05_cp_warpx4(words[128:], sb)
            for k in T.serial(4):
                T.copy(A[0, 64 * k], a)
                T.copy(B[0, 64 * k], b)
                T.tcgen05_gemm_blockscaled(
                    a,
                    b,
                    c,
                    sa,
                    sb,
                    transpose_B=True,
                    clear_accum=k == 0,
                    mbar=done,
                    k_start=64 * k,
                    sf_a_granularity_k=64,
                    sf_b_granularity_k=64,
                )
                T.mbarrier_wait_parity(done, k % 2)
            T.copy(c, C)

    values, exponents, c = small(384, 256, dtype="float8_e4m3fn"), small(384, 4) // 2, blank(128, 256)
    meant = values.astype(np.float32) * np.exp2(exponents).repeat(64, axis=1)
    execute(main, values[:128], values[128:], (exponents + 127).astype(np.uint8).view(np.uint32).ravel(), c)
    same(c, product(meant[:128], meant[128:].T))


@pytest.mark.parametrize(
    "dtype, block, scale_type, columns, says",
    [
        ("float4_e2m1fn", 64, "float8_e8m0fnu", None, "by 16 or 32"),
        ("float8_e4m3fn", 16, "float8_e8m0fnu", None, "multiples of 32"),
        ("float8_e4m3fn", 32, "float8_e4m3fn", None, "must be float8_e8m0fnu"),
        ("float4_e2m1fn", 16, "float8_e4m3fn", 16, "need 16 columns"),
    ],
)
def test_scale_factors_that_no_instruction_takes_are_refused(dtype, block, scale_type, columns, says):
    with pytest.raises(tilecc.CompileError, match=says):
        tilecc.compile(scaled_tile(128, 128, 256, (dtype, dtype), block, scale_type, columns), target="sm_100a")


@pytest.mark.parametrize(
    "case, says",
    [
        ("layout", "must lie as"),
        ("sum", "no form for bfloat16"),
        ("pair", "even number of blocks"),
        ("rows", "multiple"),
    ],
)
def test_products_that_no_instruction_does_are_refused(case, says):
    rows = 32 if case == "rows" else 128
    with pytest.raises(tilecc.CompileError, match=says):

        @T.prim_func
        def main(A: T.Tensor((128, 32), T.bfloat16)):
            with T.Kernel(1, threads=128):
                a = T.alloc_shared((128, 32), T.bfloat16)
                c = T.alloc_tmem((rows, 256 if case == "pair" else 128), T.float16 if case == "sum" else T.float32)
                if case == "layout":
                    T.annotate_layout({c: T.Layout((128, 128), lambda i, j: [j, i])})
                T.copy(A, a)
                T.tcgen05_gemm(a[0:rows, :], a, c, transpose_B=True, use_2cta=case == "pair")

        tilecc.compile(main, target="sm_100a")
