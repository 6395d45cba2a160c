"""Small kernels in the manner of real TileLang programs, each of which once went wrong."""

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, distinct, run, same
from tilecc import arrays


def test_rows_of_a_tensor_with_a_run_time_height_move_as_vectors():
    rows = T.dynamic("rows")

    @T.prim_func
    def main(A: T.Tensor((rows, 512), T.float16), Out: T.Tensor((256,), T.float16)):
        with T.Kernel(1, threads=32):
            s = T.alloc_shared((256,), T.float16)
            T.async_copy(A[rows - 1, 256:512], s)
            T.ptx_wait_group(0)
            for i in T.Parallel(256):
                Out[i] = s[255 - i]

    a, out = distinct(3, 512, dtype="float16"), blank(256, dtype="float16")
    assert "cp.async.cg" in run(main, a, out).get_kernel_source()
    same(out, a[2, :255:-1])


def test_an_asynchronous_copy_from_an_odd_address_still_copies():
    @T.prim_func
    def main(A: T.Tensor((64,), T.float16), Out: T.Tensor((64,), T.float16)):
        with T.Kernel(1, threads=32):
            s = T.alloc_shared((64,), T.float16)
            T.async_copy(A, s)
            T.ptx_wait_group(0)
            for i in T.Parallel(64):
                Out[i] = s[63 - i]

    a, out = distinct(65, dtype="float16")[1:], blank(64, dtype="float16")
    run(main, a, out)
    same(out, a[::-1])


def test_a_persistent_loop_whose_greatest_index_would_overflow():
    rows = T.dynamic("rows")

    @T.prim_func
    def main(A: T.Tensor((rows, 4), T.float32), Out: T.Tensor((rows, 4), T.float32)):
        with T.Kernel(132, threads=128) as block:
            held = T.alloc_fragment((32, 4), T.float32)
            for tile in T.Persistent([T.ceildiv(rows, 32)], 132, block, group_size=1):
                T.copy(A[tile * 32, 0], held)
                for i, j in T.Parallel(32, 4):
                    Out[tile * 32 + i, j] = -held[i, j]

    a, out = distinct(70, 4), blank(70, 4)
    run(main, a, out)
    same(out, -a)


def test_arms_that_different_warps_take_do_not_share_memory():
    @T.prim_func
    def main(A: T.Tensor((2, 32), T.float32), Out: T.Tensor((2, 32), T.float32)):
        with T.Kernel(1, threads=64):
            first, second = T.alloc_shared((32,), T.float32), T.alloc_shared((32,), T.float32)
            T.copy(A[0, :], first)
            if T.get_thread_binding() < 32:
                for i in T.Parallel(32):
                    Out[0, i] = first[31 - i]
            else:
                T.copy(A[1, :], second)
                for i in T.Parallel(32):
                    Out[1, i] = second[31 - i]

    a, out = distinct(2, 32), blank(2, 32)
    run(main, a, out)
    same(out, a[:, ::-1])


def test_an_output_that_is_only_added_to_starts_as_zeros(monkeypatch):
    allocate = arrays.NumPy.allocate

    def dirty(*request):
        array, address = allocate(*request)
        array[...] = 99
        return array, address

    @tilecc.jit
    def sums(A):
        A: T.Tensor((4, 8), T.float32)
        Columns, Total, Partial = T.empty((8,)), T.empty((1,)), T.empty((2,))
        with T.Kernel(4, threads=32) as row:
            held = T.alloc_fragment((8,), T.float32)
            T.copy(A[row, :], held)
            T.atomic_add(Columns, held)
            for i in T.Parallel(8):
                T.atomic_add(Total[0], held[i])
                if row + i == 0:
                    Partial[0] = 1
        return Columns, Total, Partial

    monkeypatch.setattr(arrays.NumPy, "allocate", dirty)
    a = distinct(4, 8)
    columns, total, partial = sums(a)
    same(columns, a.sum(0))
    same(total, [a.sum()])
    same(partial, [1, 99])


def test_a_fragment_filled_a_row_at_a_time_stays_in_registers():
    @T.prim_func
    def main(A: T.Tensor((4, 1024), T.float32), Out: T.Tensor((4,), T.float32)):
        with T.Kernel(1, threads=128):
            rows, sums = T.alloc_fragment((4, 1024), T.float32), T.alloc_fragment((4,), T.float32)
            for i in T.serial(4):
                for j in T.Parallel(1024):
                    rows[i, j] = A[3 - i, j]
            T.reduce_sum(rows, sums, dim=1)
            T.copy(sums, Out)

    a, out = distinct(4, 1024), blank(4)
    assert run(main, a, out).plan["shared_bytes"] < 1024
    same(out, a.sum(1)[::-1])


def test_a_slice_of_run_time_length_fills_a_fragment_of_one():
    length = T.dynamic("length")

    @T.prim_func
    def main(A: T.Tensor((length,), T.float32), Out: T.Tensor((1,), T.float32)):
        with T.Kernel(1, threads=32):
            held = T.alloc_fragment((1,), T.float32)
            T.copy(A[1:], held)
            T.copy(held, Out)

    out = blank(1)
    run(main, distinct(2), out)
    same(out, [2])


def test_a_layout_on_a_local_buffer_is_ignored_aloud():
    with pytest.warns(UserWarning, match="layout is ignored"):

        @T.prim_func
        def main(Out: T.Tensor((32,), T.float32)):
            with T.Kernel(1, threads=32):
                own = T.alloc_local((1,), T.float32)
                T.annotate_layout({own: T.Fragment(own.shape, forward_thread_fn=lambda i: i)})
                own[0] = T.get_thread_binding() + 1
                Out[T.get_thread_binding()] = own[0]

    out = blank(32)
    run(main, out)
    same(out, distinct(32))


def test_tvms_pointers_and_shuffles():
    @T.prim_func
    def main(A: T.Tensor((2, 32), T.float32), Out: T.Tensor((32,), T.float32)):
        with T.Kernel(1, threads=32):
            lane, s = T.get_thread_binding(), T.alloc_shared((32,), T.float32)
            kind = T.type_annotation(T.float32)
            T.ptx_cp_async(
                T.tvm_access_ptr(kind, s.data, lane, 1, 2), T.tvm_access_ptr(kind, A.data, 32 + lane, 1, 1), 1
            )
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            Out[lane] = T.tvm_warp_shuffle_up(T.uint32(0xFFFFFFFF), s[lane], 1, 32, 32)

    a, out = distinct(2, 32), blank(32)
    run(main, a, out)
    same(out, [a[1, 0], *a[1, :-1]])


def test_a_tuned_argument_that_only_seeds_the_search_is_still_tuned():
    @tilecc.autotune(configs=[{"threads": 32}, {"threads": 64}], do_not_specialize=["threads"])
    @tilecc.jit(out_idx=[0])
    def ones(threads):
        @T.prim_func
        def main(Out: T.Tensor((8,), T.int32), unused: T.Tensor((1,), T.float32)):
            with T.Kernel(1, threads=threads):
                T.fill(Out, 1)

        return main

    kernel = ones(threads=96)
    assert kernel.config["threads"] in (32, 64) and f".maxntid {kernel.config['threads']}" in kernel.get_kernel_source()
    function = kernel.prim_func
    assert [function.buffer_map[parameter].dtype for parameter in function.params] == ["int32", "float32"]


def test_without_tilelangs_sync_pass_the_barriers_of_two_roles_meet():
    @T.prim_func
    def main(A: T.Tensor((32,), T.float32), Out: T.Tensor((32,), T.float32)):
        with T.Kernel(1, threads=64):
            thread, s = T.get_thread_binding(), T.alloc_shared((32,), T.float32)
            if thread < 32:
                T.sync_threads()
                Out[thread] = s[31 - thread]
            else:
                s[thread - 32] = A[thread - 32]
                T.sync_threads()

    a, out = distinct(32), blank(32)
    run(main, a, out, pass_configs={tilecc.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True})
    same(out, a[::-1])


def test_loops_that_store_past_a_fragments_end():
    def overrun(also_store):
        @T.prim_func
        def main(A: T.Tensor((8, 16), T.float32), Out: T.Tensor((8, 16), T.float32)):
            with T.Kernel(1, threads=32):
                tile, scales = T.alloc_fragment((8, 16), T.float32), T.alloc_fragment((2,), T.float32)
                T.copy(A, tile)
                for i in T.Parallel(8):
                    scales[i] = i
                for i, j in T.Parallel(8, 64):
                    tile[i, j] *= scales[i]
                    if also_store:
                        A[i, j] = 0
                T.copy(tile, Out)

        return main

    a, out = distinct(8, 16), blank(8, 16)
    with pytest.warns(UserWarning) as warned:
        run(overrun(False), a, out)
    same(out, a * np.arange(8)[:, None])
    assert "grows to 8" in str(warned[0].message) and "cut short" in str(warned[1].message)
    with pytest.raises(tilecc.CompileError, match="stores past the end of the fragment 'tile'"):
        overrun(True)
