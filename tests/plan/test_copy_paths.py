"""The copy planner's special paths, each checked one way."""

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, distinct, dtype_of, run, same, small


def instructions(kernel):
    return " ".join(each["instruction"] for copy in kernel.plan["copies"] for each in copy["traffic"])


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
@pytest.mark.parametrize("columns, corner, instruction", [(80, 32, "cp.reduce.async.bulk.tensor"), (75, 32, "red")])
def test_a_tile_wide_atomic(dtype, columns, corner, instruction):
    @T.prim_func
    def main(Out: T.Tensor((40, columns), dtype)):
        with T.Kernel(3, threads=128):
            s = T.alloc_shared((32, 64), dtype)
            for i, j in T.Parallel(32, 64):
                s[i, j] = i * 8 + j
            T.atomic_add(Out[16, corner], s)

    out, want = np.ones((40, columns), dtype_of(dtype)), np.ones((40, columns))
    assert instruction in instructions(run(main, out))
    want[16:, corner:] += 3 * (np.arange(24)[:, None] * 8 + np.arange(columns - corner))
    same(out, want)


def test_a_users_tma_copy_with_two_leaders_and_an_eviction_policy():
    @T.prim_func
    def main(A: T.Tensor((64, 64), T.float32), Seen: T.Tensor((64, 32), T.float32)):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((2, 32, 32), T.float32)
            landed = T.alloc_barrier(128)
            half = T.get_thread_binding() // 64
            T.tma_copy(
                A[half * 32, 32], s[half, :, :], barrier=landed, leader_scope_threads=64, eviction_policy="evict_first"
            )
            T.barrier_arrive(landed)
            T.barrier_wait(landed, 0)
            for i, j in T.Parallel(64, 32):
                Seen[i, j] = s[i // 32, i % 32, j]

    a, seen = distinct(64, 64), blank(64, 32)
    assert "L2::cache_hint" in instructions(run(main, a, seen))
    same(seen, a[:, 32:])


def async_copy(columns):
    @T.prim_func
    def main(A: T.Tensor((16, columns), T.float16), Seen: T.Tensor((16, 32), T.float16)):
        with T.Kernel(1, threads=64):
            s = T.alloc_shared((16, 32), T.float16)
            T.async_copy(A[0, 0], s)
            T.ptx_wait_group(0)
            for i, j in T.Parallel(16, 32):
                Seen[i, j] = s[15 - i, j]

    return main


def test_an_async_copy_fills_with_zeros():
    a, seen = distinct(16, 24, dtype="float16"), blank(16, 32, dtype="float16")
    assert "cp.async.cg" in instructions(run(async_copy(24), a, seen, target="sm_80"))
    same(seen, np.pad(a[::-1], [(0, 0), (0, 8)]))


def test_an_async_copy_that_cannot_be_one_is_refused():
    with pytest.raises(tilecc.CompileError, match=r"(?s)test_copy_paths\.py:\d+.*cp\.async.*16 bits.*32"):
        tilecc.compile(async_copy(25), target="sm_80")


@pytest.mark.parametrize("mask", [0b0110, 0b1111])
def test_blocks_outside_a_multicasts_mask_load_for_themselves(mask):
    @T.prim_func
    def main(A: T.Tensor((3, 32, 64), T.float16), Seen: T.Tensor((4, 3, 32, 64), T.float16)):
        with T.ClusterKernel(4, threads=128, cluster_dims=(4, 1, 1)) as rank:
            s = T.alloc_shared((32, 64), T.float16)
            for k in T.serial(3):
                T.copy_cluster(A[k, :, :], s, cluster_mask=mask)
                for i, j in T.Parallel(32, 64):
                    Seen[rank, k, i, j] = s[i, j]

    a, seen = distinct(3, 32, 64, dtype="float16"), blank(4, 3, 32, 64, dtype="float16")
    run(main, a, seen)
    same(seen, np.stack([a] * 4))


@pytest.mark.parametrize("columns, kind", [(64, "bulk"), (32, "loop")])
def test_a_copy_to_a_peer_between_different_shapes(columns, kind):
    @T.prim_func
    def main(A: T.Tensor((8, 64), T.float32), Seen: T.Tensor((columns // 2, 16), T.float32)):
        with T.ClusterKernel(2, threads=128, cluster_dims=(2, 1, 1)) as rank:
            sent = T.alloc_shared((8, 64), T.float32)
            received = T.alloc_shared((columns // 2, 16), T.float32)
            landed = T.alloc_cluster_barrier([1])
            if rank == 1:
                T.copy(A, sent)
                T.copy_cluster(sent[:, 0:columns], received, dst_block=0, remote_barrier=landed[0])
            else:
                T.mbarrier_wait_parity(landed[0], 0)
                for i, j in T.Parallel(columns // 2, 16):
                    Seen[i, j] = received[i, j]
            T.cluster_sync()

    a, seen = distinct(8, 64), blank(columns // 2, 16)
    assert run(main, a, seen).plan["copies"][1]["kind"] == kind
    same(seen, a[:, :columns].reshape(-1, 16))


def test_gather4():
    @T.prim_func
    def main(A: T.Tensor((16, 128), T.float16), Rows: T.Tensor((4,), T.int32), Seen: T.Tensor((4, 64), T.float16)):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((4, 64), T.float16)
            landed = T.alloc_barrier(1)
            if T.get_thread_binding() == 0:
                T.mbarrier_expect_tx(landed, T.tma_gather4_bytes(64, T.float16))
                T.tma_gather4(A, s, 64, [Rows[0], Rows[1], Rows[2], Rows[3]], barrier=landed)
                T.barrier_arrive(landed)
            T.barrier_wait(landed, 0)
            for i, j in T.Parallel(4, 64):
                Seen[i, j] = s[i, j]

    a, rows, seen = distinct(16, 128, dtype="float16"), np.array([9, 2, 15, 2], np.int32), blank(4, 64, dtype="float16")
    assert "gather4" in instructions(run(main, a, rows, seen, target="sm_100a"))
    same(seen, a[rows, 64:])


def test_scatter4():
    @T.prim_func
    def main(Out: T.Tensor((16, 128), T.float16)):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((4, 64), T.float16)
            for i, j in T.Parallel(4, 64):
                s[i, j] = 64 * i + j
            T.tma_scatter4(s, Out, 64, [9, 2, 15, 3])

    out, want = blank(16, 128, dtype="float16"), blank(16, 128)
    assert "scatter4" in instructions(run(main, out, target="sm_100a"))
    want[[9, 2, 15, 3], 64:] = np.arange(256).reshape(4, 64)
    same(out, want)


FOUR_BIT_VALUES = {
    "int4": np.array([*range(8), *range(-8, 0)]),
    "float4_e2m1fn": np.concatenate([sign * np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6]) for sign in (1, -1)]),
}


def unpacked(packed, dtype):
    return FOUR_BIT_VALUES[dtype][np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1)]


@pytest.mark.parametrize(
    "dtype, held_as, target, corner, instruction",
    [
        *[(dtype, dtype, "sm_90a", 128, "cp.async.bulk.tensor") for dtype in FOUR_BIT_VALUES],
        *[(dtype, dtype, "sm_80", 128, "cp.async.cg") for dtype in FOUR_BIT_VALUES],
        ("int4", "int4", "sm_90a", 3, "ld.global"),
        ("float4_e2m1fn", "float4_e2m1_unpacked", "sm_100a", 128, "cp.async.bulk.tensor"),
        ("float4_e2m1fn", "float4_e2m1_unpacked", "sm_90a", 128, "ld.global"),
    ],
)
def test_four_bit_data_comes_in(dtype, held_as, target, corner, instruction):
    @T.prim_func
    def main(A: T.Tensor((40, 384), dtype), Seen: T.Tensor((32, 128), T.float32)):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((32, 128), held_as)
            T.copy(A[16, corner], s, prefer_instruction="tma")
            for i, j in T.Parallel(32, 128):
                Seen[i, j] = s[i, j]

    a, seen = np.random.default_rng(0).integers(0, 256, (40, 192), np.uint8), blank(32, 128)
    assert instruction in instructions(run(main, a, seen, target=target))
    same(seen, np.pad(unpacked(a, dtype)[16:, corner : corner + 128], [(0, 8), (0, 0)]))


@pytest.mark.parametrize("corner, columns", [(32, 64), (3, 7)])
@pytest.mark.parametrize("dtype", FOUR_BIT_VALUES)
def test_four_bit_data_goes_out(dtype, corner, columns):
    @T.prim_func
    def main(A: T.Tensor((8, columns), T.float32), Out: T.Tensor((8, 128), dtype)):
        with T.Kernel(1, threads=64):
            T.copy(A, Out[0, corner])

    a, out = small(8, columns), np.full((8, 64), 0x21, np.uint8)
    want = unpacked(out, dtype)
    want[:, corner : corner + columns] = a
    run(main, a, out)
    same(unpacked(out, dtype), want)


def test_a_transposition_in_shared_memory_uses_the_matrix_instructions():
    @T.prim_func
    def main(A: T.Tensor((64, 64), T.float16), B: T.Tensor((64, 64), T.float16)):
        with T.Kernel(1, threads=128):
            s, t = T.alloc_shared((64, 64), T.float16), T.alloc_shared((64, 64), T.float16)
            T.copy(A, s)
            for i, j in T.Parallel(64, 64):
                t[j, i] = s[i, j]
            T.copy(t, B)

    a, b = distinct(64, 64, dtype="float16"), blank(64, 64, dtype="float16")
    ptx = run(main, a, b).get_kernel_source()
    assert "ldmatrix" in ptx and "stmatrix.sync.aligned.m8n8.x4.trans" in ptx
    same(b, a.T)


def test_an_origin_read_from_a_fragment_and_a_copy_onto_itself():
    @T.prim_func
    def main(A: T.Tensor((300,), T.int32), Start: T.Tensor((1,), T.int32), Seen: T.Tensor((200,), T.int32)):
        with T.Kernel(1, threads=64):
            start = T.alloc_fragment((1,), T.int32)
            s = T.alloc_shared((200,), T.int32)
            T.copy(Start, start)
            T.copy(A[start[0]], s)
            T.copy(s[0:199], s[1:200])
            T.copy(s, Seen)

    a, seen = distinct(300, dtype="int32"), blank(200, dtype="int32")
    run(main, a, np.array([7], np.int32), seen)
    same(seen, [a[7], *a[7:206]])


def test_the_report_gives_each_copys_line_width_count_and_conflicts():
    @T.prim_func
    def main(A: T.Tensor((32, 32), T.float32), B: T.Tensor((32, 32), T.float32)):
        with T.Kernel(1, threads=32):
            s = T.alloc_shared((32, 32), T.float32)
            f = T.alloc_fragment((32, 32), T.float32)
            T.annotate_layout({s: T.Layout((32, 32), lambda i, j: [i, j])})
            T.annotate_layout({f: T.Fragment((32, 32), forward_thread_fn=lambda i, j: i)})
            T.copy(A, s, disable_tma=True)
            T.copy(s, f)
            T.copy(f, B)

    kernel = tilecc.compile(main, target="sm_90a")
    inward, across, _ = kernel.plan["copies"]
    assert across["line"] == inward["line"] + 1 and inward["passed_over"] == {"TMA": "it is disabled"}
    assert across["traffic"] == [{"instruction": "ld.shared.v4.b32", "bytes": 16, "count": 8, "bank_conflicts": 8}]
    assert "8 x ld.shared.v4.b32, 16 bytes each, 8-way bank conflicts" in kernel.explain()


def test_an_element_named_three_times_is_read_once():
    @T.prim_func
    def main(A: T.Tensor((64,), T.int32), B: T.Tensor((64,), T.int32)):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            B[t] = T.if_then_else(A[t] < 0, -A[t], A[t] * 2)

    a, b = small(64, dtype="int32"), blank(64, dtype="int32")
    assert run(main, a, b).get_kernel_source().count("ld.global") == 1
    same(b, np.where(a < 0, -a, a * 2))


def test_a_tma_copy_from_a_column_read_at_run_time():
    @T.prim_func
    def main(A: T.Tensor((8, 256), T.float32), Start: T.Tensor((1,), T.int32), Seen: T.Tensor((8, 32), T.float32)):
        with T.Kernel(1, threads=32):
            s = T.alloc_shared((8, 32), T.float32)
            landed = T.alloc_barrier(32)
            T.tma_copy(A[0, Start[0]], s, barrier=landed)
            T.barrier_arrive(landed)
            T.barrier_wait(landed, 0)
            for i, j in T.Parallel(8, 32):
                Seen[i, j] = s[i, j]

    a, seen = distinct(8, 256), blank(8, 32)
    kernel = run(main, a, np.array([36], np.int32), seen)
    same(seen, a[:, 36:68])
    with pytest.raises(tilecc.KernelError) as caught:
        kernel(a, np.array([37], np.int32), seen)
    assert caught.value.kind == "misaligned"


def test_a_thread_reads_back_what_stmatrix_stored_for_it():
    @T.prim_func
    def main(A: T.Tensor((8, 32), T.float32), B: T.Tensor((8, 32), T.float32)):
        with T.Kernel(1, threads=32):
            f = T.alloc_fragment((8, 32), T.float32)
            s = T.alloc_shared((8, 32), T.float32)
            T.annotate_layout({f: T.Fragment((8, 32), forward_thread_fn=lambda i, j: j)})
            T.copy(A, f)
            T.copy(f, s)
            for i, j in T.Parallel(8, 32):
                if f[i, j] > 5:
                    B[i, j] = s[i, j]

    a, b = distinct(8, 32), blank(8, 32)
    assert "stmatrix" in run(main, a, b).get_kernel_source()
    same(b, np.where(a > 5, a, blank(8, 32)))


def test_each_thread_fills_the_row_that_it_names():
    @T.prim_func
    def main(Seen: T.Tensor((64, 8), T.int32)):
        with T.Kernel(1, threads=64):
            s = T.alloc_shared((64, 8), T.int32)
            t = T.get_thread_binding()
            T.fill(s[t, :], t)
            T.copy(s, Seen)

    seen = blank(64, 8, dtype="int32")
    run(main, seen)
    same(seen, np.arange(64).repeat(8).reshape(64, 8))


def test_the_infinity_of_an_eight_bit_float_is_not_saturated():
    @T.prim_func
    def main(Out: T.Tensor((2, 64), T.float8_e5m2)):
        with T.Kernel(1, threads=32):
            T.fill(Out[0, :], T.infinity(T.float8_e5m2))
            T.fill(Out[1, :], 1e9)

    out = np.zeros((2, 64), dtype_of("float8_e5m2"))
    run(main, out)
    same(out, [[np.inf] * 64, [57344] * 64])


@pytest.mark.parametrize("shift", [-3, 2])
@pytest.mark.parametrize("arguments", ["one", "two"])
def test_a_long_copy_that_overlaps_itself_reads_before_it_writes(arguments, shift):
    rows = T.dynamic("rows")
    Wide = T.Tensor((rows, 5000), T.int32)

    @T.prim_func
    def main(A: Wide, B: Wide, by: T.int32):
        with T.Kernel(1, threads=96):
            if arguments == "one":
                T.copy(A[:, 3:4997], A[:, 3 + by : 4997 + by])
            else:
                T.copy(A, B)

    memory = distinct(15010, dtype="int32")
    want = memory.copy()
    run(main, memory[4:15004].reshape(3, 5000), memory[4 + shift : 15004 + shift].reshape(3, 5000), shift)
    moved = np.arange(15000).reshape(3, 5000)[:, slice(3, 4997) if arguments == "one" else slice(None)] + 4
    want[moved + shift] = want[moved]
    same(memory, want)


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_an_atomic_on_part_of_a_word_may_be_at_the_edge_of_its_buffer(dtype):
    @T.prim_func
    def main(A: T.Tensor((9, 6), dtype), Peaks: T.Tensor((6,), dtype)):
        with T.Kernel(1, threads=64):
            s = T.alloc_shared((7,), dtype)
            T.fill(s[1:7], -9)
            for i, j in T.Parallel(9, 6):
                T.atomic_max(s[j + 1], A[i, j])
            T.atomic_max(Peaks, s[1:7])

    a, peaks = small(9, 6, dtype=dtype), blank(8, dtype=dtype)
    run(main, a, peaks[1:7])
    same(peaks, [-77, *a.max(0), -77])


@pytest.mark.parametrize("threads_per_row", [1, 16])
@pytest.mark.parametrize("arguments", ["one", "two"])
def test_each_run_of_threads_shifts_the_row_that_it_names(arguments, threads_per_row):
    Rows = T.Tensor((4, 100), T.int32)

    @T.prim_func
    def main(A: Rows, B: Rows):
        with T.Kernel(1, threads=4 * threads_per_row):
            row = T.get_thread_binding() // threads_per_row
            T.copy(A[row, 0:99], (A if arguments == "one" else B)[row, 1:100])

    a = distinct(4, 100, dtype="int32")
    want = np.hstack([a[:, :1], a[:, :99]])
    run(main, a, a)
    same(a, want)


@pytest.mark.parametrize("threads_per_row", [1, 16])
def test_each_run_of_threads_copies_to_the_row_that_it_has_read(threads_per_row):
    Rows = T.Tensor((4, 100), T.int32)

    @T.prim_func
    def main(A: Rows, Places: T.Tensor((4,), T.int32), Out: Rows):
        with T.Kernel(1, threads=4 * threads_per_row):
            row = T.get_thread_binding() // threads_per_row
            place = Places[row]
            T.copy(A[row, 0:90], Out[place, 0:90])
            T.fill(Out[place, 90:100], 0)

    a, places, out = distinct(4, 100, dtype="int32"), np.int32([2, 0, 3, 1]), blank(4, 100, dtype="int32")
    run(main, a, places, out)
    same(out[places], a * (np.arange(100) < 90))


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_box_whose_index_needs_64_bits_is_outside_its_tensor(is_masked):
    pages = np.array([0, 2**32 + 1, 2 - 2**32, 2, -1, 2**31, 2**62], np.int64)

    @T.prim_func
    def main(
        Pages: T.Tensor((7,), "int64"),
        X: T.Tensor((3, 64, 64), "float16"),
        Read: T.Tensor((7, 64, 64), "float16"),
        Written: T.Tensor((3, 64, 64), "float16"),
    ):
        with T.Kernel(1, threads=128):
            x, y = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            for k in T.Pipelined(7, num_stages=2):
                page = Pages[k]
                if is_masked:
                    for i, j in T.Parallel(64, 64):
                        x[i, j] = T.if_then_else(page < 3, X[page, i, j], 0)
                else:
                    T.copy(X[page, :, :], x)
                T.copy(x, Read[k, :, :])
                T.fill(y, k)
                T.copy(y, Written[page, :, :])

    x = distinct(3, 64, 64, dtype="float16")
    read, written = blank(7, 64, 64, dtype="float16"), blank(3, 64, 64, dtype="float16")
    kernel = run(main, pages, x, read, written)
    same(read, [x[page] if 0 <= page < 3 else 0 * x[0] for page in pages])
    same(written, np.broadcast_to(np.array([0, -77, 3])[:, None, None], written.shape))
    assert "cp.async.bulk.tensor" in instructions(kernel)
