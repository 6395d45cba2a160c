"""T.gemm's types, policies and operand places, on every architecture without tensor memory."""

import re

import numpy as np
import pytest

import tilecc.language as T
from harness import blank, product, run, same, small
from test_gemm import check

ORDERS = [(False, True), (False, False), (True, False)]


def one_tile(shape, dtype, out, ta, tb, spaces=("shared", "shared"), threads=128, policy=T.GemmWarpPolicy.Square):
    m, n, k = shape
    shapes = (k, m) if ta else (m, k), (n, k) if tb else (k, n)

    @T.prim_func
    def main(A: T.Tensor(shapes[0], dtype), B: T.Tensor(shapes[1], dtype), C: T.Tensor((m, n), out)):
        with T.Kernel(1, threads=threads):
            a = getattr(T, "alloc_" + spaces[0])(shapes[0], dtype)
            b = getattr(T, "alloc_" + spaces[1])(shapes[1], dtype)
            c = T.alloc_fragment((m, n), out)
            T.copy(A, a)
            T.copy(B, b)
            T.fill(c, 9)
            for step in T.serial(3):
                T.gemm(a, b, c, ta, tb, policy, clear_accum=step == 1)
            T.copy(c, C)

    return main


def check_tile(shape, dtype, out, ta, tb, target, **how):
    stored = "float32" if dtype == "tfloat32" else dtype
    a, b, c = (
        small(shape[0], shape[2], dtype=stored),
        small(shape[2], shape[1], dtype=stored),
        blank(*shape[:2], dtype=out),
    )
    operands = [np.ascontiguousarray(x.T) if turned else x for x, turned in ((a, ta), (b, tb))]
    kernel = run(one_tile(shape, dtype, out, ta, tb, **how), *operands, c, target=target)
    same(c, 2 * product(a, b))
    return kernel.get_kernel_source()


@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_90a"])
@pytest.mark.parametrize("ta, tb", ORDERS)
@pytest.mark.parametrize(
    "dtype, out",
    [
        ("float16", "float16"),
        ("tfloat32", "float32"),
        ("float8_e4m3fn", "float32"),
        ("float8_e5m2", "float32"),
        ("int8", "int32"),
    ],
)
def test_types(dtype, out, ta, tb, target):
    ptx = check_tile((64, 48, 64), dtype, out, ta, tb, target)
    assert ("wgmma" if target == "sm_90a" and (tb or dtype == "float16") else "mma.sync") in ptx


@pytest.mark.parametrize("dtype, threads", [("float64", 128), ("int32", 64), ("float16", 8)])
def test_what_no_matrix_instruction_does(dtype, threads):
    assert "mma" not in check_tile((12, 10, 7), dtype, dtype, False, False, "sm_90a", threads=threads)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("ta, tb", ORDERS)
@pytest.mark.parametrize("spaces", [("fragment", "shared"), ("shared", "fragment"), ("fragment", "fragment")])
def test_operands_in_registers(spaces, ta, tb, target):
    check_tile((64, 32, 48), "bfloat16", "float32", ta, tb, target, spaces=spaces, threads=256)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("policy", ["Square", "FullRow", "FullCol"])
@pytest.mark.parametrize("tile, threads", [((128, 64, 32), 256), ((64, 64, 64), 512), ((64, 96, 32), 384)])
def test_policies(tile, threads, policy, target):
    check(*tile, tile, threads=threads, stages=1, policy=getattr(T.GemmWarpPolicy, policy), target=target)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_operands_from_a_tuple_of_stages_under_a_variable_into_a_slice(target):
    @T.prim_func
    def main(A: T.Tensor((64, 128), T.float16), B: T.Tensor((64, 32), T.float16), C: T.Tensor((64, 64), T.float32)):
        with T.Kernel(1, threads=128):
            ring = (T.alloc_shared((64, 64), T.float16), T.alloc_shared((64, 64), T.float16))
            b = T.alloc_shared((64, 32), T.float16)
            c = T.alloc_fragment((64, 64), T.float32)
            stage = T.alloc_var(T.int32, init=1)
            T.copy(B, b)
            for half in T.serial(2):
                T.copy(A[0, half * 64], ring[stage], prefer_instruction="tma")
                T.gemm(ring[stage], b, c[:, half * 32 : half * 32 + 32], clear_accum=True)
                stage = 1 - stage
            T.copy(c, C)

    a, b, c = small(64, 128, dtype="float16"), small(64, 32, dtype="float16"), blank(64, 64)
    ptx = run(main, a, b, c, target=target).get_kernel_source()
    same(c, np.hstack([product(a[:, :64], b), product(a[:, 64:], b)]))
    assert ("wgmma" in ptx and "cp.async.bulk.tensor" in ptx) == (target == "sm_90a")


@pytest.mark.parametrize("how", ["fill", "while", "select"])
@pytest.mark.parametrize("trips", [1, 100])
def test_a_product_is_read_before_it_is_overwritten_so_that_ptxas_cannot_remove_it(trips, how):
    @T.prim_func
    def main(A: T.Tensor((64, 64), T.float16), Out: T.Tensor((64, 64), T.float32)):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 64), T.float16)
            c = T.alloc_fragment((64, 64), T.float32)
            count = T.alloc_var(T.int32, init=0)
            T.copy(A, a)
            T.clear(c)
            for _ in T.serial(trips):
                T.gemm(a, a, c)
            if how == "fill":
                T.fill(c, 5)
            while count < 3:
                if how == "while":
                    T.fill(c, count + 3)
                count += 1
            if how == "select":
                for i, j in T.Parallel(64, 64):
                    c[i, j] = T.if_then_else(count == 3, 5, c[i, j])
            T.copy(c, Out)

    out = np.zeros((64, 64), np.float32)
    ptx = run(main, small(64, 64, dtype="float16"), out).get_kernel_source()
    same(out, np.full((64, 64), 5))
    accumulators = re.search(r"wgmma.mma_async\S* \{(.*?)\}", ptx)[1].split(", ")
    assert re.search(r"@%p\d+ st.volatile.shared.b32 \S+ (%r\d+);", ptx.partition("wait_group")[2])[1] in accumulators


def test_accumulators_that_are_only_scaled_need_no_such_read():
    @T.prim_func
    def main(A: T.Tensor((64, 64), T.float16), Out: T.Tensor((64, 64), T.float32)):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 64), T.float16)
            c = T.alloc_fragment((64, 64), T.float32)
            T.copy(A, a)
            T.clear(c)
            for _ in T.serial(2):
                T.gemm(a, a, c)
                for i, j in T.Parallel(64, 64):
                    c[i, j] *= 2
            T.copy(c, Out)

    a, out = small(64, 64, dtype="float16"), np.zeros((64, 64), np.float32)
    assert "st.volatile" not in run(main, a, out).get_kernel_source()
    same(out, 6 * product(a, a))


@pytest.mark.parametrize("how", ["copied", "loaded early"])
def test_a_move_into_an_operand_that_was_in_use_is_one_that_ptxas_cannot_remove(how):
    """Without the move, the load would overwrite the registers that the last iteration's wgmma is reading."""
    depth = 64 if how == "copied" else 128

    @T.prim_func
    def main(
        A: T.Tensor((120, 1024), T.float16), B: T.Tensor((256, 1024), T.float16), C: T.Tensor((120, 256), T.float32)
    ):
        with T.Kernel(1, threads=256):
            a, loaded = (T.alloc_fragment((128, depth), T.float16) for _ in range(2))
            b, e, staged = (T.alloc_shared((128, depth), T.float16) for _ in range(3))
            c, d = (T.alloc_fragment((128, 128), T.float32) for _ in range(2))
            T.clear(c)
            T.clear(d)
            for k in T.Pipelined(1024 // depth, num_stages=3 if how == "copied" else 1):
                T.copy(A[0, k * depth], staged if how == "copied" else a)
                if how == "copied":
                    T.copy(staged, loaded)
                    T.copy(loaded, a)
                T.copy(B[0, k * depth], b)
                T.gemm(a, b, c, transpose_B=True)
                T.copy(B[128, k * depth], e)
                T.gemm(a, e, d, transpose_B=True)
            T.copy(c, C[0, 0])
            T.copy(d, C[0, 128])

    a, b, out = small(120, 1024, dtype="float16"), small(256, 1024, dtype="float16"), np.zeros((120, 256), np.float32)
    ptx = run(main, a, b, out, pass_configs={"tl.disable_warp_specialized": how != "copied"}).get_kernel_source()
    same(out, product(a, b.T))
    zero = re.search(r"mov.b32 (%r\d+), %dynamic_smem_size;.*?shr.u32 (%r\d+), \1, 31;", ptx, re.DOTALL)[2]
    assert len(re.findall(rf"xor.b32 %r\d+, %r\d+, {zero};", ptx)) >= 16


def test_ptxas_cannot_see_a_constant_in_the_a_registers():
    @T.prim_func
    def main(B: T.Tensor((64, 64), "float16"), Out: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_fragment((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.copy(B, b)
            T.fill(a, -3)
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, Out)

    b, out = small(64, 64, dtype="float16"), np.zeros((64, 64), np.float32)
    ptx = run(main, b, out).get_kernel_source()
    same(out, product(np.full_like(b, -3), b))
    operands = re.findall(r"%r\d+", "".join(re.findall(r"wgmma.mma_async.*}, {(.*)}", ptx)))
    assert len(operands) == 16 and all(f"xor.b32 {name}," in ptx for name in operands)
