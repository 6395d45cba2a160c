"""Layouts that are chosen by what they cost, and accesses that stay wide at the edges of tiles."""

import re

import numpy as np
import pytest

import tilecc.language as T
from harness import blank, distinct, product, run, same, small


def count(kernel, instruction):
    return len(re.findall(instruction, kernel.get_kernel_source()))


def test_a_gather_takes_its_vectors_along_the_data_and_not_the_indices():
    @T.prim_func
    def main(X: T.Tensor((96, 128), T.float16), Rows: T.Tensor((64,), T.int32), Out: T.Tensor((64, 128), T.float16)):
        with T.Kernel(1, threads=256):
            s = T.alloc_shared((64, 128), T.float16)
            for i, j in T.Parallel(64, 128):
                row = Rows[i]
                s[i, j] = X[row, j]
            T.copy(s, Out)

    x, out = distinct(96, 128, dtype="float16"), blank(64, 128, dtype="float16")
    rows = np.arange(64, dtype=np.int32) * 7 % 96
    kernel = run(main, x, rows, out)
    same(out, x[rows])
    assert not count(kernel, r"\.u16") and count(kernel, r"ld\.global\S*\.v4")


def test_scales_do_not_decide_how_weights_are_spread():
    @T.prim_func
    def main(Q: T.Tensor((128, 64), T.int8), Scale: T.Tensor((128,), T.float16), Out: T.Tensor((128, 64), T.float16)):
        with T.Kernel(1, threads=128):
            q, w = T.alloc_shared((128, 64), T.int8), T.alloc_shared((128, 64), T.float16)
            T.copy(Q, q)
            for i, j in T.Parallel(128, 64):
                w[i, j] = Scale[i] * T.float16(q[i, j])
            T.copy(w, Out)

    q, scale, out = small(128, 64, dtype="int8"), small(128, dtype="float16"), blank(128, 64, dtype="float16")
    kernel = run(main, q, scale, out)
    same(out, q * scale[:, None])
    assert not count(kernel, r"(ld|st)\.shared\.u(8|16)")


def test_a_thread_sums_a_column_of_shared_memory_by_itself():
    @T.prim_func
    def main(X: T.Tensor((16, 128), T.float32), Out: T.Tensor((128,), T.float32)):
        with T.Kernel(1, threads=128):
            s, total = T.alloc_shared((16, 128), T.float32), T.alloc_fragment((128,), T.float32)
            T.copy(X, s)
            T.reduce_sum(s, total, dim=0)
            T.copy(total, Out)

    x, out = small(16, 128), blank(128)
    kernel = run(main, x, out)
    same(out, x.sum(0))
    assert "reduction: in registers\n" in kernel.explain()


def wide(kernel):
    return [bool(count(kernel, rf"{kind}\.global\S*\.v4")) for kind in ("ld", "st")]


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
@pytest.mark.parametrize("form", ["copy", "branch", "mask", "extent"])
def test_only_the_vector_that_a_bound_cuts_goes_by_elements(form, dtype):
    size = T.dynamic("size")

    @T.prim_func
    def main(X: T.Tensor((size,), dtype), Y: T.Tensor((size,), dtype), n: T.int32):
        with T.Kernel(T.ceildiv(size, 2048), threads=64) as block:
            x, start = T.alloc_fragment((2048,), dtype), block * 2048
            if form == "copy":
                T.copy(X[start], x)
                T.copy(x, Y[start])
            for i in T.Parallel(T.min(2048, n - start) if form == "extent" else 2048):
                if form == "mask":
                    Y[start + i] = T.if_then_else(start + i < n, X[start + i], -77)
                elif form == "extent" or (form == "branch" and start + i < n):
                    Y[start + i] = X[start + i]

    x, room = small(3001, dtype=dtype), blank(3100, dtype=dtype)
    kernel = run(main, x, room[:3001], 2995)
    end = 3001 if form == "copy" else 2995
    same(room, np.r_[x[:end], blank(3100 - end)])
    assert wide(kernel) == [True, True]


def test_a_mask_from_data_leaves_a_load_wide():
    @T.prim_func
    def main(X: T.Tensor((1024,), T.float32), Keep: T.Tensor((1024,), T.int8), Y: T.Tensor((1024,), T.float32)):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(1024):
                Y[i] = T.if_then_else(Keep[i] > 0, X[i], -1)

    x, keep, y = distinct(1024), small(1024, dtype="int8"), blank(1024)
    kernel = run(main, x, keep, y)
    same(y, np.where(keep > 0, x, -1))
    assert wide(kernel) == [True, True]


@pytest.mark.parametrize("offset", [0, 3, 8])
def test_a_tensor_from_a_pointer_moves_in_vectors_if_it_is_aligned(offset):
    Row = T.Tensor((1100,), T.float16)

    @T.prim_func
    def main(X: Row, Y: Row, offset: T.int32):
        with T.Kernel(1, threads=64):
            source = T.make_tensor(T.address_of(X[offset]), (1024,), T.float16)
            target = T.make_tensor(T.address_of(Y[2 * offset]), (1024,), T.float16)
            T.copy(source, target)

    x, y = distinct(1100, dtype="float16"), blank(1100, dtype="float16")
    kernel = run(main, x, y, offset)
    same(y, np.r_[blank(2 * offset), x[offset : offset + 1024], blank(76 - 2 * offset)])
    assert wide(kernel) == [True, True]


READS = {
    "a neighbour": lambda i, j: (i, j ^ 2),
    "the other half": lambda i, j: (i, (j + 32) % 64),
    "backwards": lambda i, j: (i, 63 - j),
    "one column": lambda i, j: (i, 37),
    "interleaved": lambda i, j: (i, j // 2 + j % 2 * 32),
    "the next": lambda i, j: (i, (j + 1) % 64),
    "another warp's row": lambda i, j: (7 - i, j),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", READS)
def test_a_conversion_within_warps_takes_shuffles(name, dtype):
    layout = T.Fragment((8, 64), lambda i, j: (i % 4 * 32 + j // 2, i // 4 * 2 + j % 2))

    @T.prim_func
    def main(X: T.Tensor((8, 64), dtype), Y: T.Tensor((8, 64), dtype)):
        with T.Kernel(1, threads=128):
            x, y = T.alloc_fragment((8, 64), dtype), T.alloc_fragment((8, 64), dtype)
            T.annotate_layout({x: layout, y: layout})
            T.copy(X, x)
            for i, j in T.Parallel(8, 64):
                y[i, j] = x[READS[name](i, j)]
            T.copy(y, Y)

    x, y = distinct(8, 64, dtype=dtype), blank(8, 64, dtype=dtype)
    kernel = run(main, x, y)
    same(y, x[READS[name](*np.indices((8, 64)))])
    assert bool(count(kernel, r"(ld|ldmatrix\S*)\.shared")) == (name == "another warp's row")


def test_shuffles_pick_among_registers_that_differ_between_lanes():
    @T.prim_func
    def main(X: T.Tensor((64,), T.float32), From: T.Tensor((64,), T.int32), Y: T.Tensor((2, 64), T.float32)):
        with T.Kernel(1, threads=32):
            x = T.alloc_fragment((64,), T.float32)
            T.annotate_layout({x: T.Fragment((64,), lambda j: (j // 2, j % 2))})
            T.copy(X, x)
            for j in T.Parallel(64, loop_layout=T.Fragment((64,), lambda j: (j % 32, j // 32))):
                Y[0, j] = x[j]
                Y[1, j] = T.if_then_else(From[j] >= 0, x[From[j]], -1)

    x, source, y = distinct(64), np.arange(64, dtype=np.int32) * 27 % 67 - 3, blank(2, 64)
    kernel = run(main, x, source, y)
    same(y, [x, np.where(source >= 0, x[source], -1)])
    assert not count(kernel, r"ld\.shared")


@pytest.mark.parametrize("threads", [96, 192, 512])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_many_warps_merge_their_results(dtype, threads):
    @T.prim_func
    def main(X: T.Tensor((3072,), dtype), Out: T.Tensor((3,), dtype)):
        with T.Kernel(1, threads=threads):
            x, result = T.alloc_fragment((3072,), dtype), T.alloc_fragment((1,), dtype)
            T.copy(X, x)
            for place, reduce in enumerate([T.reduce_sum, T.reduce_max, T.reduce_min]):
                reduce(x, result, dim=0)
                Out[place] = result[0]

    x, out = (-(distinct(3072, dtype="int32") * 37 % 3079) - 1).astype(dtype), blank(3, dtype=dtype)
    kernel = run(main, x, out)
    same(out, [x.sum(), x.max(), x.min()])
    assert count(kernel, "redux")


def test_the_first_rows_of_an_accumulator_are_stored_by_the_warp_that_holds_them():
    @T.prim_func
    def main(A: T.Tensor((64, 32), T.float16), Out: T.Tensor((16, 64), T.float32)):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 32), T.float16), T.alloc_fragment((64, 64), T.float32)
            T.copy(A, a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            T.copy(c[0:16, :], Out)

    a, out = small(64, 32, dtype="float16"), blank(16, 64)
    kernel = run(main, a, out)
    same(out, product(a[:16], a.T))
    assert "conversion" not in kernel.explain()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("rows, tile, length", [(1, 1024, 2501), (4, 512, 1203), (2, 1001, 1001), (1, 512, None)])
def test_rows_of_odd_length_are_peeled(rows, tile, length, dtype):
    size = length or T.dynamic("size")
    Matrix = T.Tensor((12, size), dtype)

    @T.prim_func
    def main(X: Matrix, Y: Matrix, Z: Matrix, Sums: T.Tensor((12,), T.float32)):
        with T.Kernel(12 // rows, threads=64) as block:
            x, marked = T.alloc_fragment((rows, tile), T.float32), T.alloc_fragment((rows, tile), T.float32)
            total = T.alloc_fragment((rows,), T.float32)
            T.clear(total)
            for k in range(T.ceildiv(size, tile)):
                T.copy(X[block * rows, k * tile], x)
                for i, j in T.Parallel(rows, tile):
                    marked[i, j] = T.if_then_else(k * tile + j < size, x[i, j] + j % 5, 0)
                T.reduce_sum(marked, total, dim=1, clear=False)
                T.copy(marked, Y[block * rows, k * tile])
            T.copy(total, Sums[block * rows])
            for i, j in T.Parallel(rows, 300):
                Z[block * rows + i, j + 3] += X[block * rows + i, j + 3]

    length = length or 777
    x, sums = small(12, length, dtype=dtype), blank(12)
    y, z = blank(12, length, dtype=dtype), blank(12, length, dtype=dtype)
    kernel = run(main, x, y, z, sums)
    same(y, x + np.arange(length) % tile % 5)
    same(sums, y.astype(np.float64).sum(1))
    same(z, -77 + x * ((np.arange(length) >= 3) & (np.arange(length) < 303)))
    assert kernel.explain().count("peel:") >= 1 + (tile != 1001)
    assert count(kernel, r"ld\.global\S*\.v[24]") and count(kernel, r"st\.global\S*\.v[24]")


def test_rows_are_peeled_beside_weights_that_are_aligned():
    Matrix = T.Tensor((8, 1027), T.float16)

    @T.prim_func
    def main(X: Matrix, W: T.Tensor((1027,), T.float16), Y: Matrix):
        with T.Kernel(8, threads=64) as row:
            for j in T.Parallel(1027):
                Y[row, j] = X[row, j] * W[j]

    x, w, y = small(8, 1027, dtype="float16"), small(1027, dtype="float16"), blank(8, 1027, dtype="float16")
    kernel = run(main, x, w, y)
    same(y, x * w)
    assert "peel:" in kernel.explain()


def test_a_fragment_that_meets_rows_with_different_starts_is_not_peeled():
    Matrix = T.Tensor((6, 513), T.float16)

    @T.prim_func
    def main(X: Matrix, Y: Matrix):
        with T.Kernel(1, threads=64):
            x, last = T.alloc_fragment((512,), T.float16), T.alloc_fragment((512,), T.float16)
            T.clear(last)
            for row in range(6):
                T.copy(X[row, 0], x)
                T.copy(last, Y[row, 0])
                T.copy(x, last)

    x, y = distinct(6, 513, dtype="float16"), blank(6, 513, dtype="float16")
    run(main, x, y)
    same(y[:, :512], np.r_[np.zeros((1, 512)), x[:5, :512]])


@pytest.mark.parametrize("rows", [4, 8])
def test_a_store_whose_instructions_would_each_fill_half_sectors_is_staged(rows):
    @T.prim_func
    def main(A: T.Tensor((rows, 1024), T.float16), Out: T.Tensor((rows, 1024), T.float32)):
        with T.Kernel(1, threads=128):
            x = T.alloc_fragment((rows, 1024), T.float32)
            T.annotate_layout({x: T.Fragment((rows, 1024), forward_fn=lambda i, j: (j // 8, i * 8 + j % 8))})
            T.copy(A, x)
            T.copy(x, Out)

    a, out = small(rows, 1024, dtype="float16"), blank(rows, 1024)
    assert "leaves through shared memory" in run(main, a, out).explain()
    same(out, a)


@pytest.mark.parametrize("sees_threads, threads", [(False, 32), (True, 128)])
def test_a_block_has_no_more_warps_than_its_tiles_can_use(sees_threads, threads):
    n = T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor((n, 4, 4), T.float32), Out: T.Tensor((n, 4), T.float32), Seen: T.Tensor((n, 128), T.int32)):
        with T.Kernel(n, threads=128) as block:
            x, total = T.alloc_fragment((4, 4), T.float32), T.alloc_fragment((4,), T.float32)
            T.copy(A[block, :, :], x)
            T.reduce_sum(x, total, dim=0)
            T.copy(total, Out[block, :])
            if sees_threads:
                Seen[block, T.get_thread_binding()] = 1

    a, out, seen = distinct(3, 4, 4), blank(3, 4), np.zeros((3, 128), np.int32)
    assert count(run(main, a, out, seen), rf"\.maxntid {threads},")
    same(out, a.sum(1))
    same(seen, np.full((3, 128), sees_threads))


@pytest.mark.parametrize("blocks, threads", [(3, 512), (None, 128)])
def test_many_blocks_that_merge_in_a_loop_have_fewer_warps(blocks, threads):
    n = blocks or T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor((n, 9001), T.float16), Out: T.Tensor((n, 3), T.float32)):
        with T.Kernel(n, threads=512) as row:
            x, total = T.alloc_fragment((4096,), T.float32), T.alloc_fragment((1,), T.float32)
            for k in T.serial(3):
                for j in T.Parallel(4096):
                    x[j] = A[row, k * 4096 + j] * T.float32(j % 5)
                T.reduce_sum(x, total, dim=0)
                Out[row, k] = total[0]

    a, out = small(3, 9001, dtype="float16"), blank(3, 3)
    assert count(run(main, a, out), rf"\.maxntid {threads},")
    same(out, np.pad(a.astype(np.float64), ((0, 0), (0, 3 * 4096 - 9001))).reshape(3, 3, 4096) @ (np.arange(4096) % 5))


@pytest.mark.parametrize("dtype, threads", [("float16", 128), ("float32", 256)])
def test_an_elementwise_block_has_no_more_threads_than_whole_vectors(dtype, threads):
    n = T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor((n, 1024), dtype), Out: T.Tensor((n, 1024), dtype)):
        with T.Kernel(n, threads=256) as row:
            for j in T.Parallel(1024):
                Out[row, j] = A[row, j] + 1

    a, out = small(2, 1024, dtype=dtype), blank(2, 1024, dtype=dtype)
    kernel = run(main, a, out)
    assert count(kernel, rf"\.maxntid {threads},") and count(kernel, r"ld\.global\S*\.v4")
    same(out, a + 1)
