"""Copies between every pair of memories. Each copy is checked one way: the way out never mirrors the way in."""

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import UNTOUCHED, blank, distinct, product, run, same, small
from test_gemm import check as check_gemm


def load_window(shape, corner, tile, dtype="float32", threads=128, layout=None, **how):
    rows, columns = tile

    @T.prim_func
    def main(A: T.Tensor(shape, dtype), Seen: T.Tensor(tile, dtype)):
        with T.Kernel(1, threads=threads):
            s = T.alloc_shared(tile, dtype)
            if layout is not None:
                T.annotate_layout({s: T.Layout(tile, layout)})
            T.copy(A[corner[0], corner[1]], s, **how)
            for i, j in T.Parallel(rows, columns):
                Seen[i, j] = s[i, j]

    return main


def store_window(shape, corner, tile, threads=128, **how):
    rows, columns = tile

    @T.prim_func
    def main(Out: T.Tensor(shape, T.int32)):
        with T.Kernel(1, threads=threads):
            s = T.alloc_shared(tile, T.int32)
            for i, j in T.Parallel(rows, columns):
                s[i, j] = i * columns + j + 1
            T.copy(s, Out[corner[0], corner[1]], **how)

    return main


def window(array, corner, tile):
    padded = np.pad(array.astype(np.float64), [(0, n) for n in tile])
    return padded[corner[0] : corner[0] + tile[0], corner[1] : corner[1] + tile[1]]


WINDOWS = [
    ((64, 64), (0, 0), (32, 32)),
    ((32, 64), (0, 1), (32, 32)),  # starts 4 bytes into a row
    ((70, 75), (64, 64), (32, 32)),  # hangs over both edges; rows are no multiple of 16 bytes
    ((72, 80), (64, 64), (32, 32)),
    ((1, 63), (0, 0), (1, 63)),  # 252 bytes
    ((1, 100), (0, 1), (1, 64)),
    ((40, 64), (3, 8), (17, 30)),
]


@pytest.mark.parametrize("prefer", [None, "tma", "cp_async", "sync"])
@pytest.mark.parametrize("shape, corner, tile", WINDOWS)
def test_load_is_right_whatever_path_is_preferred(shape, corner, tile, prefer):
    a, seen = distinct(*shape), blank(*tile)
    run(load_window(shape, corner, tile, prefer_instruction=prefer), a, seen)
    same(seen, window(a, corner, tile))


@pytest.mark.parametrize("threads", [1, 2, 31, 48, 128])
@pytest.mark.parametrize("shape, corner, tile", WINDOWS)
def test_store_writes_its_window_and_nothing_else(shape, corner, tile, threads):
    out = blank(*shape, dtype="int32")
    run(store_window(shape, corner, tile, threads), out)
    want = np.pad(blank(*shape, dtype="int32"), [(0, n) for n in tile])
    want[corner[0] : corner[0] + tile[0], corner[1] : corner[1] + tile[1]] = distinct(*tile)
    same(out, want[: shape[0], : shape[1]])


@pytest.mark.parametrize(
    "layout",
    [
        lambda i, j: [j, i],
        lambda i, j: [j // 16, i, j % 16],
        lambda i, j: [i, ((j // 8) ^ (i % 8)) * 8 + j % 8],
        lambda i, j: [i, (i + j) % 64],
    ],
    ids=["transposed", "panels", "swizzled", "rotated"],
)
@pytest.mark.parametrize("prefer", [None, "tma"])
def test_any_one_to_one_shared_layout(layout, prefer):
    a, seen = distinct(96, 128, dtype="float16"), blank(48, 64, dtype="float16")
    run(load_window((96, 128), (8, 64), (48, 64), "float16", layout=layout, prefer_instruction=prefer), a, seen)
    same(seen, a[8:56, 64:])


@pytest.mark.compiler
def test_a_layout_that_folds_two_elements_together_is_refused():
    with pytest.raises(tilecc.CompileError, match=r"test_copy\.py:\d+"):
        tilecc.compile(load_window((32, 32), (0, 0), (32, 32), layout=lambda i, j: [i, j // 2]), target="sm_90a")


@pytest.mark.parametrize(
    "target, prefer, shape, tile, instruction",
    [
        ("sm_90a", "tma", (128, 128), (64, 64), "cp.async.bulk.tensor"),
        ("sm_90a", "tma", (512, 32), (512, 16), "cp.async.bulk.tensor"),  # taller than any one box
        ("sm_90a", "tma", (1, 4096), (1, 2048), "cp.async.bulk"),
        ("sm_80", "cp_async", (128, 128), (64, 64), "cp.async.cg"),
    ],
)
def test_the_fast_path_is_taken_where_it_is_legal(target, prefer, shape, tile, instruction):
    a, seen = distinct(*shape, dtype="float16"), blank(*tile, dtype="float16")
    kernel = run(load_window(shape, (0, 0), tile, "float16", prefer_instruction=prefer), a, seen, target=target)
    same(seen, window(a, (0, 0), tile))
    assert instruction in kernel.get_kernel_source()


@pytest.mark.compiler
def test_the_report_says_why_tma_was_passed_over():
    kernel = tilecc.compile(load_window((70, 75), (0, 0), (32, 32), prefer_instruction="tma"), target="sm_90a")
    assert "300" in kernel.explain() and "16" in kernel.explain()  # a row is 300 bytes, not a multiple of 16


@pytest.mark.compiler
def test_an_explicit_tma_copy_that_cannot_be_one_is_refused():
    with pytest.raises(tilecc.CompileError, match=r"(?s)(?=.*300)(?=.*16)"):

        @T.prim_func
        def main(A: T.Tensor((70, 75), T.float32), Seen: T.Tensor((32, 32), T.float32)):
            with T.Kernel(1, threads=128):
                s = T.alloc_shared((32, 32), T.float32)
                landed = T.alloc_barrier(128)
                T.tma_copy(A[0:32, 0:32], s, barrier=landed)
                T.barrier_arrive(landed)
                T.barrier_wait(landed, 0)
                T.copy(s, Seen)

        tilecc.compile(main, target="sm_90a")


def test_a_tensor_that_starts_at_an_odd_address():
    a, seen = distinct(64 * 64 + 1)[1:].reshape(64, 64), blank(32, 32)
    run(load_window((64, 64), (0, 0), (32, 32), prefer_instruction="tma"), a, seen)
    same(seen, a[:32, :32])


def test_a_shared_tile_wider_than_the_data_keeps_its_pitch():
    @T.prim_func
    def main(A: T.Tensor((16, 32), T.float32), Seen: T.Tensor((16, 40), T.float32)):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((16, 40), T.float32)
            T.fill(s, 5)
            T.copy(A[:, :], s[:, 0:32], prefer_instruction="tma")
            for i, j in T.Parallel(16, 40):
                Seen[i, j] = s[i, j]

    a, seen = distinct(16, 32), blank(16, 40)
    run(main, a, seen)
    same(seen, np.pad(a, [(0, 0), (0, 8)], constant_values=5))


def test_padding_between_strided_rows_is_neither_read_nor_written():
    @T.prim_func
    def main(A: T.StridedTensor((2, 32), (40, 1), T.float32), B: T.StridedTensor((2, 32), (48, 1), T.float32)):
        with T.Kernel(1, threads=32):
            s = T.alloc_shared((2, 32), T.float32)
            T.copy(A, s, prefer_instruction="tma")
            T.copy(s, B)

    a, b = distinct(2, 40), blank(2, 48)
    run(main, a[:, :32], b[:, :32])
    same(b, np.pad(a[:, :32], [(0, 0), (0, 16)], constant_values=UNTOUCHED))


def test_the_safe_value_fills_what_lies_outside():
    @T.prim_func
    def main(A: T.Tensor((70, 76), T.float32), B: T.Tensor((96, 96), T.float16)):
        with T.Kernel(3, 3, threads=128) as (x, y):
            s = T.alloc_shared((32, 32), T.float32)
            T.annotate_safe_value({A: -99})
            T.copy(A[y * 32, x * 32], s, prefer_instruction="tma")
            T.copy(s, B[y * 32, x * 32])

    a, b = small(70, 76), blank(96, 96, dtype="float16")
    run(main, a, b)
    same(b, np.pad(a, [(0, 26), (0, 20)], constant_values=-99))


@pytest.mark.parametrize("stages", [1, 2, 3])
def test_a_pipelined_loop_reads_before_it_overwrites(stages):
    @T.prim_func
    def main(First: T.Tensor((32,), T.int32), Rows: T.Tensor((8, 32), T.int32), Sum: T.Tensor((32,), T.int32)):
        with T.Kernel(1, threads=32):
            s = T.alloc_shared((32,), T.int32)
            total = T.alloc_fragment((32,), T.int32)
            T.clear(total)
            T.copy(First, s)
            for k in T.Pipelined(8, num_stages=stages):
                for i in T.Parallel(32):
                    total[i] += s[i]
                T.copy(Rows[k, :], s)
            T.copy(total, Sum)

    first, rows, total = small(32, dtype="int32"), distinct(8, 32, dtype="int32"), blank(32, dtype="int32")
    run(main, first, rows, total)
    same(total, first + rows[:7].sum(0))


@pytest.mark.parametrize("tb", [False, True])
def test_ampere_gets_cp_async_ldmatrix_and_mma(tb):
    ptx = check_gemm(128, 256, 160, (128, 128, 32), tb=tb, target="sm_80").get_kernel_source()
    assert "cp.async.cg" in ptx and "ldmatrix" in ptx and "mma.sync" in ptx


def test_an_accumulator_reaches_shared_memory_by_stmatrix():
    @T.prim_func
    def main(A: T.Tensor((64, 64), T.float16), B: T.Tensor((64, 64), T.float16), C: T.Tensor((64, 64), T.float16)):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 64), T.float16)
            b = T.alloc_shared((64, 64), T.float16)
            staged = T.alloc_shared((64, 64), T.float16)
            c = T.alloc_fragment((64, 64), T.float32)
            T.copy(A, a)
            T.copy(B, b)
            T.clear(c)
            T.gemm(a, b, c)
            T.copy(c, staged)
            T.copy(staged, C)

    a, b, c = small(64, 64, dtype="float16"), small(64, 64, dtype="float16"), blank(64, 64, dtype="float16")
    assert "stmatrix" in run(main, a, b, c).get_kernel_source()
    same(c, product(a, b))


@pytest.mark.compiler
@pytest.mark.parametrize("columns", [64, 48, 7], ids=["contiguous", "row_by_row", "not_16_bytes"])
def test_one_block_copies_into_its_neighbours_shared_memory(columns):
    @T.prim_func
    def main(A: T.Tensor((8, 64), T.float32), Seen: T.Tensor((8, 64), T.float32)):
        with T.ClusterKernel(2, threads=128, cluster_dims=(2, 1, 1)) as rank:
            sent = T.alloc_shared((8, 64), T.float32)
            received = T.alloc_shared((8, 64), T.float32)
            landed = T.alloc_cluster_barrier([1])
            T.fill(received, 0)
            T.cluster_sync()
            if rank == 0:
                T.copy(A, sent)
                T.copy_cluster(sent[:, 0:columns], received[:, 0:columns], dst_block=1, remote_barrier=landed[0])
            if rank == 1:
                T.mbarrier_wait_parity(landed[0], 0)
                for i, j in T.Parallel(8, 64):
                    Seen[i, j] = received[i, j]
            T.cluster_sync()

    a, seen = distinct(8, 64), blank(8, 64)
    run(main, a, seen)
    same(seen, np.where(np.arange(64) < columns, a, 0))


@pytest.mark.compiler
def test_one_multicast_load_feeds_the_whole_cluster():
    @T.prim_func
    def main(A: T.Tensor((64, 64), T.float16), Seen: T.Tensor((4, 64, 64), T.float16)):
        with T.ClusterKernel(4, threads=128, cluster_dims=(4, 1, 1)) as rank:
            s = T.alloc_shared((64, 64), T.float16)
            T.copy_cluster(A[0, 0], s, cluster_mask=0b1111)
            for i, j in T.Parallel(64, 64):
                Seen[rank, i, j] = s[i, j]

    a, seen = distinct(64, 64, dtype="float16"), blank(4, 64, 64, dtype="float16")
    assert "multicast::cluster" in run(main, a, seen).get_kernel_source()
    same(seen, np.stack([a] * 4))


@pytest.mark.compiler
@pytest.mark.parametrize("stride, dilation, pad", [(1, 1, 1), (2, 1, 0), (1, 2, 2)])
def test_im2col(stride, dilation, pad):
    # The tensor map's upper corner is pad - (kernel - 1) * dilation; -pad is right only for "same" padding.
    images, side, channels = 2, 17, 64
    out = (side + 2 * pad - 2 * dilation - 1) // stride + 1
    pixels = images * out * out

    @T.prim_func
    def main(X: T.Tensor((images, side, side, channels), T.float16), Col: T.Tensor((pixels, 9 * channels), T.float16)):
        with T.Kernel(T.ceildiv(pixels, 64), 9, threads=128) as (p, k):
            s = T.alloc_shared((64, channels), T.float16)
            T.im2col(X, s, p, k, 3, stride, dilation, pad)
            for i, j in T.Parallel(64, channels):
                Col[p * 64 + i, k * channels + j] = s[i, j]

    x, col = small(images, side, side, channels, dtype="float16"), blank(pixels, 9 * channels, dtype="float16")
    assert "im2col" in run(main, x, col).get_kernel_source()
    padded = np.pad(x, [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    taps = [
        padded[:, r * dilation :: stride, c * dilation :: stride][:, :out, :out] for r in range(3) for c in range(3)
    ]
    same(col, np.concatenate(taps, -1).reshape(pixels, -1))
