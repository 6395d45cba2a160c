"""What a launch accepts, what it reads off its arguments, and how it refuses the rest."""

import concurrent.futures
import re

import ml_dtypes
import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, distinct, product, same, small
from launch_kernels import add, aligned, gemm, print_and_assert, reverse_in_two_steps, rotate_across_the_grid, scale


@pytest.fixture(scope="module")
def adder():
    return tilecc.compile(add(columns=64))


def read_only(array):
    array.flags.writeable = False
    return array


REFUSALS = {
    "dtype": (lambda: small(8, 64, dtype="float16"), TypeError, "add: B must be float32, but it is float16"),
    "byte order": (
        lambda: small(8, 64).astype(">f4"),
        TypeError,
        "B must be float32, but it is float32 with its bytes swapped",
    ),
    "rank": (lambda: small(512), ValueError, "B must have the 2-dimensional shape (M, 64), but it has shape (512,)"),
    "constant size": (lambda: small(8, 48), ValueError, "B must have shape (M=8, 64), but it has (8, 48)"),
    "shared size": (lambda: small(9, 64), ValueError, "B must have shape (M=8, 64), but it has (9, 64)"),
    "transposed": (
        lambda: small(64, 8).T,
        ValueError,
        "B must have strides (64, 1), but it has (1, 8); pass a contiguous",
    ),
    "reversed": (lambda: small(8, 64)[::-1], ValueError, "B has shape (8, 64) and strides (-64, 1)"),
    "odd address": (
        lambda: np.zeros(2050, np.uint8)[2:].view("float32").reshape(8, 64),
        ValueError,
        "B starts at an address",
    ),
    "list": (lambda: [1.0], TypeError, "argument B: it must be a float32 tensor, not a list"),
    "number": (lambda: 3, TypeError, "B must be a float32 tensor of shape (M, 64), but it is an integer"),
    "None": (lambda: None, TypeError, "B must be a float32 tensor of shape (M, 64), but it is None"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_wrong_argument_is_named_and_nothing_is_written(adder, case):
    make, kind, message = REFUSALS[case]
    c = blank(8, 64)
    with pytest.raises(kind, match=re.escape(message)):
        adder(small(8, 64), make(), c)
    same(c, blank(8, 64))


def test_only_a_written_tensor_must_be_writable(adder):
    a, c = read_only(small(8, 64)), blank(8, 64)
    adder(a, a, c)
    same(c, 2 * a)
    with pytest.raises(ValueError, match="C is read-only"):
        adder(a, a, read_only(c))


def test_arguments_are_counted_and_may_be_keywords(adder):
    a, b, c = small(8, 64), small(8, 64), blank(8, 64)
    with pytest.raises(TypeError, match=re.escape("3 arguments (A, B, C), but 2 were given")):
        adder(a, b)
    with pytest.raises(TypeError, match=re.escape("keywords (B, C), but got (B, D)")):
        adder(a, B=b, D=c)
    adder(a, C=c, B=b)
    same(c, a + b)


def test_the_stride_of_a_single_row_is_of_no_account(adder):
    a, c = small(5, 100)[2:3, :64], blank(1, 64)
    adder(a, a, c)
    same(c, 2 * a)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int8", "int64"])
def test_an_output_has_the_inputs_library_and_the_parameters_dtype(dtype):
    a = small(3, 5, dtype=dtype)
    c = tilecc.compile(add(dtype=dtype), out_idx=-1)(a, a)
    assert type(c) is np.ndarray and c.dtype == a.dtype
    same(c, a + a)


@pytest.mark.parametrize(
    "out_idx, message", [(3, "out_idx has 3"), (1, "factor, which is not a tensor"), ([2, -1], "again")]
)
def test_a_wrong_out_idx(out_idx, message):
    with pytest.raises(ValueError, match=message):
        tilecc.compile(scale(), out_idx=out_idx)


@pytest.mark.parametrize(
    "dtype, factor, want",
    [
        ("float32", 0.1, np.float32(0.1)),
        ("float32", 3, 3),
        ("float16", 0.1, np.float16(0.1)),
        ("float64", -2.5, -2.5),
        ("int8", -3, -3),
        ("int32", np.int64(7), 7),
        ("int64", -(2**40), -(2.0**40)),
        ("uint64", 2**63, 2.0**63),
        ("bool", True, 1),
    ],
)
def test_scalars(dtype, factor, want):
    same(tilecc.compile(scale(dtype), out_idx=2)(np.ones(3, "float32"), factor), [want] * 3)


def test_a_scalar_must_fit_its_type():
    kernel, x = tilecc.compile(scale("int8"), out_idx=2), small(4)
    with pytest.raises(ValueError, match="factor is 200, but this int8 must lie from -128 to 127"):
        kernel(x, 200)
    with pytest.raises(TypeError, match="factor must be a scalar of type int8, but it is a float"):
        kernel(x, 1.5)
    with pytest.raises(TypeError, match="factor must be a scalar of type int8, but it is a tensor"):
        kernel(x, x)


def test_symbols_come_from_strides_and_from_linear_sizes():
    n, pitch = T.dynamic("n, pitch")

    @T.prim_func
    def main(X: T.StridedTensor((2 * n + 1, 4), (pitch, 1), "float32"), Y: T.Tensor((n, 4), "float32")):
        with T.Kernel(n, threads=32) as x:
            for j in T.Parallel(4):
                Y[x, j] = X[2 * x + 1, j]

    kernel, x = tilecc.compile(main, out_idx=1), distinct(7, 11)[:, 2:6]
    same(kernel(x), x[1::2])
    with pytest.raises(ValueError, match=r"X must have shape \(.*=5, 4\), but it has \(6, 4\)"):
        kernel(x[:6])


def test_a_tensor_that_is_never_touched_may_be_none():
    @T.prim_func
    def main(Unused: T.Tensor((T.dynamic("k"),), "float32"), Y: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=32):
            for j in T.Parallel(4):
                Y[j] = j

    kernel = tilecc.compile(main, out_idx=1)
    same(kernel(None), [0, 1, 2, 3])
    assert len(kernel.variants) == 1


def test_a_table_of_pointers_reaches_only_the_arrays_listed():
    @T.prim_func
    def main(First: T.ptr, Table: T.Tensor((1,), "int64"), Y: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=32):
            first, second = T.make_tensor(First, (4,), "float32"), T.make_tensor(Table[0], (4,), "float32")
            for j in T.Parallel(4):
                Y[j] = first[j] - second[j]

    kernel, a, b = tilecc.compile(main, out_idx=2), distinct(4), small(4)
    table = np.array([b.ctypes.data], "int64")
    with pytest.raises(tilecc.KernelError, match="out of bounds"):
        kernel(a, table)
    kernel.reachable = [b]
    same(kernel(a, table), a - b)


def test_four_bit_tensors_are_packed_in_integers():
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((2, n), "uint4"), Y: T.Tensor((2, n), "int32")):
        with T.Kernel(T.ceildiv(n, 32), threads=32) as x:
            for i, j in T.Parallel(2, 32):
                Y[i, x * 32 + j] = X[i, x * 32 + j]

    kernel, packed = (
        tilecc.compile(main, out_idx=1),
        np.array([[0x21, 0x43, 0x65, 0x87], [0xA9, 0xCB, 0xED, 0x0F]], np.uint8),
    )
    for storage in (packed, packed.view(np.int32)):
        same(kernel(storage), (np.arange(1, 17) % 16).reshape(2, 8))
    with pytest.raises(TypeError, match="packed two to a byte.*with a byte to each value"):
        kernel(np.zeros((2, 8), ml_dtypes.uint4))


@pytest.mark.parametrize("shape", [(0, 64), (8, 0)])
def test_an_empty_grid_launches_nothing(shape):
    kernel = tilecc.compile(add(), out_idx=2)
    assert kernel(small(*shape), small(*shape)).shape == shape
    assert len(kernel.variants) == 1


def test_an_empty_sum_is_zero():
    kernel = tilecc.compile(gemm(M=16, K=T.dynamic("K")), out_idx=2)
    c = kernel(small(16, 0, dtype="float16"), small(0, 128, dtype="float16"))
    same(c, np.zeros((16, 128)))


def test_a_tensor_past_two_to_the_31_elements():
    rows = T.dynamic("rows")

    @T.prim_func
    def main(X: T.Tensor((rows, 1 << 16), "uint8"), Y: T.Tensor((32,), "uint8")):
        with T.Kernel(1, threads=32):
            for j in T.Parallel(32):
                Y[j] = X[rows - 1, 100 + j]

    x = np.zeros((1 + (1 << 16), 1 << 16), np.uint8)  # only the touched pages take memory
    x[-1, 100:132] = np.arange(32)
    same(tilecc.compile(main, out_idx=1)(x), np.arange(32))


def test_a_size_or_a_grid_that_is_too_large_is_refused():
    huge = np.lib.stride_tricks.as_strided(np.zeros(1, "float32"), (1 << 31,), (4,))
    with pytest.raises(ValueError, match="n would be 2147483648, too much for int32"):
        tilecc.compile(scale())(huge, 1.0, huge)
    tall = np.zeros((8 << 16, 1), "float32")
    with pytest.raises(ValueError, match=r"launch_kernels.py:\d+: the grid would be 65536 blocks along y"):
        tilecc.compile(add(), out_idx=2)(tall, tall)


def test_a_variant_is_made_once_for_each_thing_that_holds():
    kernel = tilecc.compile(add())

    def variants_after(rows, columns, offset=0, in_place=False):
        a, b = aligned(small(rows, columns), offset), aligned(small(rows, columns))
        c, want = (b if in_place else aligned(blank(rows, columns))), a + b
        kernel(a, b, c)
        same(c, want)
        return len(kernel.variants)

    assert [variants_after(8, 64), variants_after(3, 96)] == [1, 1]
    assert [variants_after(8, 7), variants_after(9, 65)] == [2, 2]
    assert [variants_after(8, 64, offset=1), variants_after(8, 64, offset=3)] == [2, 2]  # the same scalar code
    assert [variants_after(8, 64, offset=2), variants_after(8, 64, offset=6)] == [3, 3]
    assert [variants_after(8, 64, in_place=True), variants_after(8, 64)] == [4, 4]


def test_a_misaligned_operand_does_without_its_tensor_map():
    kernel = tilecc.compile(gemm(), target="sm_90a", out_idx=2)
    a, b = aligned(small(40, 128, dtype="float16"), 1), aligned(small(128, 128, dtype="float16"))
    same(kernel(a, b), product(a, b))
    first, second = (ptx.count(".param .align 64") for ptx in kernel.variants)
    assert second < first


def test_persistent_blocks_go_round_their_loop():
    kernel = tilecc.compile(gemm(N=256, K=512, stages=4), target="sm_90a", out_idx=2)
    a, b = aligned(small(900, 512, dtype="float16")), aligned(small(512, 256, dtype="float16"))
    assert "blocks persist" in kernel.explain()
    same(kernel(a, b), product(a, b))


def test_a_workspace_joins_two_launches():
    x = distinct(70)
    same(tilecc.compile(reverse_in_two_steps(), out_idx=1)(x), 2 * x[::-1])


def test_a_grid_barrier_starts_afresh_on_each_launch():
    kernel = tilecc.compile(rotate_across_the_grid(4), out_idx=1)
    for _ in range(2):
        same(kernel(blank(4, dtype="int32")), [11, 12, 13, 10])


def test_prints_and_assertions(capsys):
    kernel = tilecc.compile(print_and_assert())
    kernel(np.array([-42, 1], np.int32))
    assert re.search("first.*-42", capsys.readouterr().out)
    with pytest.raises(tilecc.KernelError, match=r"launch_kernels.py:\d+: .*must be positive") as raised:
        kernel(np.array([0, 0], np.int32))
    assert raised.value.kind == "assert"


def test_threads_share_a_kernel_and_its_variants():
    kernel = tilecc.compile(add(), out_idx=2)

    def check(columns):
        a = aligned(distinct(9, columns))
        same(kernel(a, a), 2 * a)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(check, [32, 33, 34, 36] * 8))
    assert len(kernel.variants) == 3  # 36 has the code of 32


def test_options_and_targets():
    def source(**options):
        return tilecc.compile(gemm(), target="sm_90a", pass_configs=options).get_kernel_source()

    assert "wgmma" in source(**{"tl.disable_wgmma": False, "tl.Simplify": {}, "TL_FORCE_LET_INLINE": True})
    assert source(**{"tl.disable_tma_lower": True}) == source(disable_tma=True) != source()
    with pytest.raises(tilecc.CompileError, match="no option 'tl.disable_everything'"):
        source(**{"tl.disable_everything": True})
    with pytest.raises(tilecc.CompileError, match="'fast_math' is true or false, not 'very'"):
        source(fast_math="very")
    with pytest.raises(ValueError, match="no architecture 'sm_70'; tilecc has sm_80"):
        tilecc.compile(add(), target="sm_70")


def test_ptxas_gives_the_registers_and_the_occupancy():
    kernel = tilecc.compile(add(), target="sm_100a")
    (used,) = kernel.resources
    assert 8 <= used.registers <= 32 and (used.local_bytes, used.resident_blocks, used.notes) == (0, 16, "")
    assert f"{used.registers} registers" in kernel.explain()
    assert kernel.get_cubin().startswith(b"\x7fELF")


@pytest.mark.parametrize("strides, overlaps", [((0, 1), True), ((2, 1), True), ((4, 2), True), ((3, 2), False)])
def test_a_tensor_whose_elements_overlap_can_be_read_but_not_written(strides, overlaps):
    @T.prim_func
    def copy(
        X: T.StridedTensor((2, 3), T.dynamic("a, b"), "float32"),
        Y: T.StridedTensor((2, 3), T.dynamic("c, d"), "float32"),
    ):
        with T.Kernel(1, threads=32):
            T.copy(X, Y)

    kernel, dense = tilecc.compile(copy), np.zeros((2, 3), "float32")
    odd = np.lib.stride_tricks.as_strided(np.arange(9, dtype="float32"), (2, 3), [4 * step for step in strides])
    kernel(odd, dense)
    same(dense, odd)
    if overlaps:
        with pytest.raises(ValueError, match="Y is written, but .* its elements overlap"):
            kernel(-dense, odd)
    else:
        kernel(-dense, odd)
        same(odd, -dense)
