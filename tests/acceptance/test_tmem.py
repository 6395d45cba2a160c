"""Blackwell tensor memory through the language. These run in the simulator; test_sim_tmem.py pins its lane maps."""

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, distinct, product, run, same, small

LAYOUTS = {
    "rows_on_lanes": ((128, 128), lambda i, j: [i, j]),
    "transposed": ((128, 128), lambda i, j: [j, i]),
    "batches_along_columns": ((3, 128, 128), lambda b, i, j: [i, 128 * b + j]),
    "lanes_from_two_axes": ((3, 32, 64, 4), lambda b, i, j, q: [32 * q + i, 64 * b + j]),
    "half_of_each_quarter": ((64, 64), lambda i, j: [i % 16 + 32 * (i // 16), j]),
}


def part(buffer, axis, start, stop):
    return buffer[tuple(slice(start, stop) if d == axis else slice(None) for d in range(len(buffer.shape)))]


def through_tmem(shape, layout, dtype="float32", threads=128, axis=0, stores=1, loads=1):
    stored, loaded = shape[axis] // stores, shape[axis] // loads

    @T.prim_func
    def main(A: T.Tensor(shape, dtype), B: T.Tensor(shape, dtype)):
        with T.Kernel(1, threads=threads):
            before = T.alloc_fragment(shape, dtype)
            after = T.alloc_fragment(shape, dtype)
            held = T.alloc_tmem(shape, dtype)
            T.annotate_layout({held: T.Layout(shape, layout)})
            T.copy(A, before)
            for n in T.serial(stores):
                T.copy(part(before, axis, n * stored, (n + 1) * stored), part(held, axis, n * stored, (n + 1) * stored))
            T.fill(before, -1)
            T.fill(after, -2)
            for n in T.serial(loads):
                T.copy(part(held, axis, n * loaded, (n + 1) * loaded), part(after, axis, n * loaded, (n + 1) * loaded))
            T.copy(after, B)

    a, b = distinct(*shape, dtype=dtype), blank(*shape, dtype=dtype)
    ptx = run(main, a, b, target="sm_100a").get_kernel_source()
    same(b, a)
    assert "tcgen05.st" in ptx and "tcgen05.ld" in ptx
    return ptx


@pytest.mark.parametrize("threads", [128, 256])
@pytest.mark.parametrize("name", LAYOUTS)
def test_any_layout(name, threads):
    through_tmem(*LAYOUTS[name], threads=threads)


@pytest.mark.parametrize("threads", [128, 256])
@pytest.mark.parametrize(
    "name, axis, stores, loads",
    [
        ("rows_on_lanes", 1, 2, 2),
        ("rows_on_lanes", 1, 4, 1),
        ("batches_along_columns", 2, 2, 1),
        ("batches_along_columns", 2, 1, 2),
        ("batches_along_columns", 0, 3, 3),
        ("lanes_from_two_axes", 0, 3, 1),
    ],
)
def test_slices_cut_one_way_and_read_another(name, axis, stores, loads, threads):
    through_tmem(*LAYOUTS[name], threads=threads, axis=axis, stores=stores, loads=loads)


@pytest.mark.compiler
@pytest.mark.parametrize(
    "columns, layout, packs", [(64, lambda i, j: [i, 2 * j], True), (128, lambda i, j: [i, j], False)]
)
def test_16_bit_values_one_or_two_to_a_cell(columns, layout, packs):
    ptx = through_tmem((128, columns), layout, "bfloat16")
    assert (".pack::16b" in ptx) == packs and (".unpack::16b" in ptx) == packs


def four_buffers(widths, free_first=False):
    """Fills up to four buffers, then reads them all, so that they are alive together."""
    w0, w1, w2, w3 = (*widths, 0, 0, 0)[:4]
    total = sum(widths)

    @T.macro
    def put(A, start, held):
        staged = T.alloc_fragment(held.shape, T.float32)
        T.copy(A[0, start], staged)
        T.copy(staged, held)

    @T.macro
    def get(held, B, start):
        staged = T.alloc_fragment(held.shape, T.float32)
        T.copy(held, staged)
        T.copy(staged, B[0, start])

    @T.prim_func
    def main(A: T.Tensor((128, total), T.float32), B: T.Tensor((128, total), T.float32)):
        with T.Kernel(1, threads=128):
            t0 = T.alloc_tmem((128, w0), T.float32)
            t1 = T.alloc_tmem((128, w1), T.float32)
            t2 = T.alloc_tmem((128, w2), T.float32) if w2 else None
            t3 = T.alloc_tmem((128, w3), T.float32) if w3 else None
            put(A, 0, t0)
            put(A, w0, t1)
            if w2:
                put(A, w0 + w1, t2)
            if w3:
                put(A, w0 + w1 + w2, t3)
            get(t0, B, 0)
            if free_first:
                T.deallocate_tmem(t0)
            get(t1, B, w0)
            if w2:
                get(t2, B, w0 + w1)
            if w3:
                get(t3, B, w0 + w1 + w2)

    a, b = distinct(128, total), blank(128, total)
    kernel = run(main, a, b, target="sm_100a")
    same(b, a)
    return kernel


@pytest.mark.parametrize("widths", [(384, 4, 4, 4), (96, 32), (192, 192, 128)])
def test_buffers_that_share_an_allocation_keep_their_data(widths):
    four_buffers(widths)


@pytest.mark.compiler
@pytest.mark.parametrize(
    "widths, allocations, columns",
    [
        ((384, 4, 4, 4), [512], [0, 384, 388, 392]),
        ((128, 4, 4), [128, 32], [0, 0, 4]),
        ((96, 32), [128], [0, 96]),
        ((128, 64, 128), [128, 128, 64], [0, 0, 0]),
        ((32, 256), [256, 32], [0, 0]),
        ((192, 192, 128), [512], [0, 192, 384]),  # the next three defeat first-fit packing
        ((160, 160, 160), [512], [0, 160, 320]),
        ((96, 96, 64), [256], [0, 96, 192]),
    ],
)
def test_the_plan_uses_the_fewest_columns(widths, allocations, columns):
    kernel = four_buffers(widths)
    plan = kernel.plan["tmem"]
    assert plan["allocations"] == allocations
    assert [plan["buffers"][f"t{n}"]["column"] for n in range(len(widths))] == columns
    assert kernel.get_kernel_source().count("tcgen05.alloc") == len(allocations)


@pytest.mark.compiler
def test_a_buffer_freed_by_hand_has_its_own_allocation():
    assert four_buffers((96, 32), free_first=True).plan["tmem"]["allocations"] == [128, 32]


@pytest.mark.compiler
@pytest.mark.parametrize("widths, free_first", [((384, 384), False), ((384, 4), True)])
def test_more_than_512_columns_at_once_is_refused(widths, free_first):
    with pytest.raises(tilecc.CompileError, match=r"(?s)(?=.*512)(?=.*\bt0\b)"):
        four_buffers(widths, free_first)


def shared_to_tmem(rows, multicast, duplication=None, lanes=None):
    lanes = lanes or rows

    @T.prim_func
    def main(A: T.Tensor((rows, 16), T.int32), B: T.Tensor((lanes, 16), T.int32)):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((rows, 16), T.int32)
            held = T.alloc_tmem((rows, 16), T.int32, duplication=duplication)
            r = T.alloc_fragment((lanes, 16), T.int32)
            T.copy(A, s)
            T.copy(s, held, multicast=multicast)
            T.copy(held[0:lanes, 0:8], r[:, 0:8])
            T.copy(held[0:lanes, 8:16], r[:, 8:16])
            T.copy(r, B)

    a, b = distinct(rows, 16, dtype="int32"), blank(lanes, 16, dtype="int32")
    ptx = run(main, a, b, target="sm_100a").get_kernel_source()
    same(b, a[:lanes])
    return ptx


@pytest.mark.parametrize(
    "rows, multicast, spelled",
    [
        (128, None, "tcgen05.cp"),
        (32, "warpx4", ".warpx4"),
        (64, "warpx2_02_13", ".warpx2::02_13"),
        (64, "warpx2_01_23", ".warpx2::01_23"),
    ],
)
def test_multicast_copies(rows, multicast, spelled):
    assert spelled in shared_to_tmem(rows, multicast)


@pytest.mark.compiler
@pytest.mark.parametrize(
    "case, says",
    [
        (dict(rows=64, multicast="warpx4"), "32"),
        (dict(rows=32, multicast="warpx2_02_13"), "64"),
        (dict(rows=32, multicast="warpx8"), "warpx4"),  # lists the names that exist
        (dict(rows=64, multicast="warpx2_01_23", duplication="warpx2_02_13"), "warpx2_02_13"),
        (dict(rows=64, multicast="warpx2_01_23", lanes=32), "duplicat"),  # a lane slice of a duplicated buffer
    ],
)
def test_impossible_duplication_is_refused(case, says):
    with pytest.raises(tilecc.CompileError, match=says):
        shared_to_tmem(**case)


@pytest.mark.parametrize("bm, bn, tb", [(128, 128, True), (128, 256, False), (64, 64, True)])
def test_gemm_accumulates_in_tensor_memory(bm, bn, tb):
    @T.prim_func
    def main(
        A: T.Tensor((128, 192), T.bfloat16),
        B: T.Tensor((256, 192) if tb else (192, 256), T.bfloat16),
        C: T.Tensor((128, 256), T.float32),
    ):
        with T.Kernel(256 // bn, 128 // bm, threads=128) as (x, y):
            a = T.alloc_shared((bm, 64), T.bfloat16)
            b = T.alloc_shared((bn, 64) if tb else (64, bn), T.bfloat16)
            held = T.alloc_tmem((bm, bn), T.float32)
            c = T.alloc_fragment((bm, bn), T.float32)
            done = T.alloc_barrier(1)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[y * bm, k * 64], a)
                if tb:
                    T.copy(B[x * bn, k * 64], b)
                else:
                    T.copy(B[k * 64, x * bn], b)
                T.tcgen05_gemm(a, b, held, transpose_B=tb, clear_accum=k == 0, mbar=done)
                T.mbarrier_wait_parity(done, k % 2)
                T.sync_threads()
            T.copy(held, c)
            T.copy(c, C[y * bm, x * bn])

    a, b, c = small(128, 192, dtype="bfloat16"), small(192, 256, dtype="bfloat16"), blank(128, 256)
    kernel = run(main, a, np.ascontiguousarray(b.T) if tb else b, c, target="sm_100a")
    same(c, product(a, b))
    assert "tcgen05.mma" in kernel.get_kernel_source()


def test_the_plain_gemm_moves_to_tensor_memory_by_itself():
    from test_gemm import check

    assert "tcgen05.mma" in check(256, 256, 320, (128, 128, 64), target="sm_100a").get_kernel_source()


@pytest.mark.compiler
def test_hopper_has_no_tensor_memory():
    with pytest.raises(tilecc.CompileError, match="sm_100"):

        @T.prim_func
        def main(A: T.Tensor((128, 32), T.float32)):
            with T.Kernel(1, threads=128):
                held = T.alloc_tmem((128, 32), T.float32)
                r = T.alloc_fragment((128, 32), T.float32)
                T.copy(A, r)
                T.copy(r, held)
                T.copy(held, r)
                T.copy(r, A)

        tilecc.compile(main, target="sm_90a")
