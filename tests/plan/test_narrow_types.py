"""Types narrower than a byte, in every memory. Each test packs or unpacks on the host, never both on the device."""

import re

import ml_dtypes
import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, product, run, same, small
from tilecc import reference

TYPES = ["uint1", "int2", "uint3", "int4", "int5", "uint6", "int7", "float6_e3m2fn", "float6_e2m3fn"]


def bits_of(dtype):
    return T.dtype(dtype).bits


def packed(codes, dtype):
    bits = codes[..., None] >> np.arange(bits_of(dtype)) & 1
    return np.packbits(bits.reshape(*codes.shape[:-1], -1).astype(np.uint8), axis=-1, bitorder="little")


def drawn(dtype, *shape):
    """Random codes, and the values that they stand for."""
    bits = bits_of(dtype)
    codes = np.random.default_rng(shape).integers(0, 1 << bits, shape).astype(np.uint8)
    if "float" in dtype:
        return codes, codes.view(getattr(ml_dtypes, dtype)).astype(np.float32)
    signs = (codes >> (bits - 1)).astype(np.int32) * dtype.startswith("int")
    return codes, (codes - (signs << bits)).astype(np.float32)


def through(source, target, *stops, shape=(16, 256), threads=128):
    """Copies a matrix by way of on-chip buffers, given as (allocator, dtype)."""

    @T.prim_func
    def main(X: T.Tensor(shape, source), Y: T.Tensor(shape, target)):
        with T.Kernel(1, threads=threads):
            first, second = stops[0][0](shape, stops[0][1]), stops[1][0](shape, stops[1][1])
            T.copy(X, first)
            T.copy(first, second)
            T.copy(second, Y)

    return main


@pytest.mark.parametrize("dtype", TYPES)
def test_unpacking_and_packing_by_way_of_shared_memory_and_registers(dtype):
    codes, values = drawn(dtype, 8, 128)
    stops = (T.alloc_shared, dtype), (T.alloc_fragment, dtype)
    unpack = through(dtype, "float32", *stops, shape=(8, 128), threads=32)
    pack = through("float32", dtype, *stops[::-1], shape=(8, 128), threads=32)
    for machine in run, reference.evaluate:
        out, stored = blank(8, 128), np.zeros_like(packed(codes, dtype))
        machine(unpack, packed(codes, dtype), out)
        same(out, values)
        machine(pack, values, stored)
        same(stored, packed(codes, dtype))


@pytest.mark.parametrize("dtype", ["uint1", "uint3", "int7", "float6_e3m2fn"])
def test_single_elements_leave_their_neighbours_alone(dtype):
    @T.prim_func
    def main(X: T.Tensor((3, 32), dtype), Y: T.Tensor((3, 32), dtype), Z: T.Tensor((3, 32), "float32")):
        with T.Kernel(1, threads=32):
            for i, j in T.Parallel(3, 11):
                Y[i, 3 * j] = X[i, 31 - j]
            own = T.alloc_local((32,), dtype)
            for k in T.serial(32):
                own[k * 5 % 32] = X[1, k]
            Z[0, T.get_thread_binding()] = own[T.get_thread_binding() * 5 % 32]

    (codes, values), (old, _) = drawn(dtype, 3, 32), drawn(dtype, 96)
    want, stored, out = old.reshape(3, 32), packed(old.reshape(3, 32), dtype), blank(3, 32)
    run(main, packed(codes, dtype), stored, out)
    want[:, ::3] = codes[:, :20:-1]
    same(stored, packed(want, dtype))
    same(out[0], values[1])


@pytest.mark.parametrize(
    ("dtype", "target", "instruction"),
    [
        ("uint3", "sm_90a", "cp.async.bulk.tensor"),
        ("int2", "sm_90a", "cp.async.bulk.tensor"),
        ("float6_e2m3fn", "sm_100a", "cp.async.bulk.tensor"),
        ("int5", "sm_80", "cp.async.cg"),
    ],
)
def test_pipelined_weights_that_hang_over_the_edge(dtype, target, instruction):
    @T.prim_func
    def main(W: T.Tensor((50, 384), dtype), A: T.Tensor((8, 384), "float16"), C: T.Tensor((50, 8), "float32")):
        with T.Kernel(1):
            stored, a = T.alloc_shared((64, 128), dtype), T.alloc_shared((8, 128), "float16")
            w, c = T.alloc_fragment((64, 128), "float16"), T.alloc_fragment((64, 8), "float32")
            T.clear(c)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(W[0, k * 128], stored)
                T.copy(A[0, k * 128], a)
                T.copy(stored, w)
                T.gemm(w, a, c, transpose_B=True)
            T.copy(c, C[0, 0])

    (codes, values), a, c = drawn(dtype, 50, 384), small(8, 384, dtype="float16"), blank(50, 8)
    kernel = run(main, packed(codes, dtype), a, c, target=target)
    same(c, product(values, a.T))
    assert instruction in kernel.get_kernel_source()
    assert "ld.global" not in kernel.get_kernel_source()


def test_narrow_integers_multiply_as_bytes():
    @T.prim_func
    def main(A: T.Tensor((16, 64), "int3"), B: T.Tensor((8, 64), "int3"), C: T.Tensor((16, 8), "int32")):
        with T.Kernel(1, threads=32):
            a, b, c = (
                T.alloc_shared((16, 64), "int3"),
                T.alloc_shared((8, 64), "int3"),
                T.alloc_fragment((16, 8), "int32"),
            )
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    (a, left), (b, right), c = drawn("int3", 16, 64), drawn("int3", 8, 64), blank(16, 8, dtype="int32")
    assert "s8.s8" in run(main, packed(a, "int3"), packed(b, "int3"), c).get_kernel_source()
    same(c, product(left, right.T))


def test_a_reduction_wraps_in_its_targets_type():
    @T.prim_func
    def main(X: T.Tensor((2, 256), "int5"), Y: T.Tensor((2,), "int32")):
        with T.Kernel(1):
            x, total = T.alloc_fragment((2, 256), "int5"), T.alloc_fragment((2,), "int5")
            T.copy(X, x)
            T.reduce_sum(x, total)
            T.copy(total, Y)

    (codes, values), out = drawn("int5", 2, 256), blank(2, dtype="int32")
    run(main, packed(codes, "int5"), out)
    same(out, (values.sum(1) + 16) % 32 - 16)


def test_a_copy_of_one_type_moves_words():
    codes, _ = drawn("uint5", 16, 256)
    stored = np.zeros_like(packed(codes, "uint5"))
    func = through("uint5", "uint5", (T.alloc_fragment, "uint5"), (T.alloc_shared, "uint5"))
    ptx = run(func, packed(codes, "uint5"), stored).get_kernel_source()
    same(stored, packed(codes, "uint5"))
    assert not re.search(r"\b(or|bfe|bfi|red|lop3)\.", ptx)


def test_tensor_memory_converts_as_any_other_does():
    x, out = np.arange(128 * 32, dtype=np.int32).reshape(128, 32) % 23, blank(128, 32)
    stops = (T.alloc_tmem, "int3"), (T.alloc_fragment, "float32")
    run(through("int32", "float32", *stops, shape=(128, 32)), x, out, target="sm_100a")
    same(out, (x + 4) % 8 - 4)


@pytest.mark.parametrize("carrier", ["uint8", "uint32"])
@pytest.mark.parametrize("dtype", ["int3", "uint6"])
def test_a_fragment_of_bytes_is_seen_as_weights_at_no_cost(dtype, carrier):
    """The weights are stored with k in the order in which the threads of an MMA want it."""
    columns = 128 * bits_of(dtype) // bits_of(carrier)

    def stored_at(k):
        return k // 2 % 4 * 32 + k // 8 * 2 + k % 2

    @T.prim_func
    def main(W: T.Tensor((64, columns), carrier), A: T.Tensor((8, 128), "float16"), C: T.Tensor((64, 8), "float32")):
        with T.Kernel(1):
            raw, a = T.alloc_fragment((64, columns), carrier), T.alloc_shared((8, 128), "float16")
            w, c = T.alloc_fragment((64, 128), "float16"), T.alloc_fragment((64, 8), "float32")
            T.copy(W, raw)
            T.copy(A, a)
            weights = T.view(raw, (64, 128), dtype)
            for n, k in T.Parallel(64, 128):
                w[n, k] = weights[n, stored_at(k)]
            T.gemm(w, a, c, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    (codes, values), a, c = drawn(dtype, 64, 128), small(8, 128, dtype="float16"), blank(64, 8)
    kernel = run(main, packed(codes, dtype).view(carrier), a, c)
    same(c, product(values[:, stored_at(np.arange(128))], a.T))
    assert "ld.shared" not in kernel.get_kernel_source()


@pytest.mark.parametrize("spread", [False, True])
def test_weights_are_packed_through_a_view(spread):
    @T.prim_func
    def main(X: T.Tensor((8, 128), "int32"), Y: T.Tensor((8, 12), "uint32")):
        with T.Kernel(1, threads=32):
            raw = T.alloc_fragment((8, 12), "uint32")
            if spread:
                T.annotate_layout({raw: T.Fragment((8, 12), forward_fn=lambda i, j: (i * 4 + j % 4, j // 4))})
            T.copy(X, T.view(raw, (8, 128), "uint3"))
            T.copy(raw, Y)

    (codes, _), out = drawn("uint3", 8, 128), blank(8, 12, dtype="uint32")
    kernel = run(main, codes.astype(np.int32), out)
    same(out, packed(codes, "uint3").view(np.uint32))
    assert ("ld.shared" in kernel.get_kernel_source()) == spread


def test_a_layout_that_parts_a_views_elements_is_refused():
    @T.prim_func
    def main(X: T.Tensor((8, 64), "uint8"), Y: T.Tensor((8, 16), "uint32")):
        with T.Kernel(1):
            s = T.alloc_shared((8, 64), "uint8")
            T.annotate_layout({s: T.Layout((8, 64), lambda i, j: (j, i))})
            T.copy(X, s)
            T.copy(T.view(s, (8, 16), "uint32"), Y)

    with pytest.raises(tilecc.CompileError, match="needs each 4 of its uint8 elements side by side"):
        tilecc.compile(main, target="sm_90a")


def test_sizes_are_read_from_the_bytes_and_outputs_are_made_of_them():
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n,), "uint3"), Y: T.Tensor((n,), "uint5")):
        with T.Kernel(T.ceildiv(n, 64), threads=32) as block:
            for i in T.Parallel(64):
                Y[block * 64 + i] = X[block * 64 + i] * 3

    kernel, (codes, _) = tilecc.compile(main, out_idx=[1], target="sm_90a"), drawn("uint3", 88)
    same(kernel(packed(codes, "uint3")), packed(codes * 3, "uint5"))
    with pytest.raises(ValueError, match="a row of X is 80 bits, which is no whole number of uint3 values"):
        kernel(np.zeros(10, np.uint8))
