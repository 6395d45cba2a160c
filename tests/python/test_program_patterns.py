"""Small kernels in the manner of real TileLang programs, each of which once went wrong."""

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
