"""How persistent blocks share out the tiles: stream-K, two teams, tickets, odd grids, and ragged stores."""

import importlib

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import ON_GPU, UNTOUCHED, blank, decisions, launch, product, run, same, small


def dense(M, N, K, columns=64, stages=8, epilogue=None, start=0):
    @T.prim_func
    def kernel(A: T.Tensor((M, K), "float16"), B: T.Tensor((N, K), "float16"), C: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(N, columns), T.ceildiv(M, 64), threads=128) as (x, y):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((columns, 64), "float16")
            c = T.alloc_fragment((64, columns), "float32")
            T.fill(c, start)
            for k in T.Pipelined(T.ceildiv(K, 64), num_stages=stages):
                T.copy(A[y * 64, k * 64], a)
                T.copy(B[x * columns, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            if epilogue:
                for i, j in T.Parallel(64, columns):
                    c[i, j] = epilogue(c[i, j])
            T.copy(c, C[y * 64, x * columns])

    return kernel


@pytest.mark.parametrize("M, trips", [(64, 41), (250, 40), (448, 41)])
def test_few_long_tiles_are_split_along_k(M, trips):
    a, b, c = small(M, trips * 64, dtype="float16"), small(64, trips * 64, dtype="float16"), blank(M, 64)
    kernel = run(dense(M, 64, trips * 64, epilogue=lambda v: T.max(v, 0) + 1), a, b, c)
    assert "stream-K:" in decisions(kernel) and "no stream-K" not in decisions(kernel)
    same(c, np.maximum(product(a, b.T), 0) + 1)


@pytest.mark.parametrize("tiles", [1, 2, 4, 5])
@pytest.mark.parametrize("start", [0, 3])
def test_sums_in_tensor_memory_are_split_and_relayed(start, tiles):
    a, b, c = small(64 * tiles, 4096, dtype="float16"), small(64, 4096, dtype="float16"), blank(64 * tiles, 64)
    kernel = run(dense(T.dynamic("M"), 64, 4096, start=start), a, b, c, target="sm_100a")
    assert "share out" in decisions(kernel) and "tcgen05.mma" in kernel.get_kernel_source()
    same(c, product(a, b.T) + start)


def test_split_sums_repeat_bit_for_bit_and_an_option_keeps_them_whole():
    a, b = np.random.default_rng(0).standard_normal((2, 64, 2560)).astype(np.float16)
    first, again, whole = blank(64, 64), blank(64, 64), blank(64, 64)
    kernel = run(dense(64, 64, 2560), a, b, first)
    launch(kernel, a, b, again)
    same(again, first)
    unsplit = run(dense(64, 64, 2560), a, b, whole, pass_configs={"disable_stream_k": True})
    assert "share out" in decisions(kernel) and "share out" not in decisions(unsplit)
    np.testing.assert_allclose(first, whole, atol=0.02)


def test_the_simulator_splits_sums_for_the_number_of_sms_that_it_is_given(monkeypatch):
    a, b = np.random.default_rng(0).standard_normal((2, 64, 8192)).astype(np.float16)
    split = tilecc.compile(dense(64, 64, 8192), out_idx=-1)
    whole = tilecc.compile(dense(64, 64, 8192), out_idx=-1, pass_configs={"disable_stream_k": True})(a, b)
    by_default, results = split(a, b), {}
    for sms in (1, 3, 132):
        monkeypatch.setenv("TILECC_SMS", str(sms))
        results[sms] = split(a, b)
    same(results[1], whole)
    same(results[3], by_default)
    assert not np.array_equal(results[132], by_default)
    np.testing.assert_allclose(results[132], product(a, b.T), atol=0.02)
    monkeypatch.setenv("TILECC_SMS", "H200")
    with pytest.raises(ValueError, match="TILECC_SMS must be from 1 to 148, not 'H200'"):
        split(a, b)


@pytest.mark.parametrize("tiles", [4, 5, 7])
def test_a_tile_that_is_relayed_keeps_its_bits(tiles):
    tiles += 300 * ON_GPU  # a relay needs more tiles than blocks; fewer are split, and summed in another order
    random = np.random.default_rng(0)
    a, b = (random.standard_normal((rows, 3072)).astype(np.float16) for rows in (64 * tiles - 9, 64))
    relayed, whole = blank(len(a), 64), blank(len(a), 64)
    kernel = run(dense(T.dynamic("M"), 64, 3072), a, b, relayed)
    assert "share out" in decisions(kernel)
    run(dense(T.dynamic("M"), 64, 3072), a, b, whole, pass_configs={"disable_stream_k": True})
    same(relayed, whole)
    np.testing.assert_allclose(relayed, product(a, b.T), atol=0.02)


def test_a_relay_passes_a_tile_that_is_loaded_before_the_loop_and_used_after_it():
    M, K = T.dynamic("M"), 3072

    @T.prim_func
    def kernel(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((64, K), "float16"),
        Bias: T.Tensor((M, 64), "float32"),
        C: T.Tensor((M, 64), "float32"),
    ):
        with T.Kernel(T.ceildiv(M, 64), threads=128) as y:
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            bias, c = T.alloc_shared((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            T.copy(Bias[y * 64, 0], bias)
            T.clear(c)
            for k in T.Pipelined(K // 64, num_stages=12):
                T.copy(A[y * 64, k * 64], a)
                T.copy(B[0, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            for i, j in T.Parallel(64, 64):
                c[i, j] += bias[i, j]
            T.copy(c, C[y * 64, 0])

    a, b, bias, c = small(256, K, dtype="float16"), small(64, K, dtype="float16"), small(256, 64), blank(256, 64)
    assert "share out" in decisions(run(kernel, a, b, bias, c))
    same(c, product(a, b.T) + bias)


@pytest.mark.parametrize("tiles", [2, 4, 5])
def test_a_loop_that_carries_more_than_sums_is_relayed(tiles):
    M, trips = T.dynamic("M"), 40

    @T.prim_func
    def kernel(
        A: T.Tensor((M, 64), "float16"), B: T.Tensor((trips * 64, 64), "float16"), C: T.Tensor((M, 64), "float32")
    ):
        with T.Kernel(T.ceildiv(M, 64), threads=128) as y:
            T.annotate_min_blocks_per_sm(1)
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            s, c = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            top = T.alloc_fragment((64,), "float32")
            T.copy(A[y * 64, 0], a)
            T.fill(top, -1000)
            T.fill(c, 1)
            for k in T.Pipelined(trips, num_stages=2):
                T.copy(B[k * 64, 0], b)
                T.gemm(a, b, s, transpose_B=True, clear_accum=True)
                T.reduce_max(s, top, dim=1, clear=False)
                for i, j in T.Parallel(64, 64):
                    c[i, j] = s[i, j] + top[i] - c[i, j]
            T.copy(c, C[y * 64, 0])

    a, b, c = small(64 * tiles, 64, dtype="float16"), small(trips * 64, 64, dtype="float16"), blank(64 * tiles, 64)
    assert "share out" in decisions(run(kernel, a, b, c))
    top, want = -1000, 1
    for s in np.split(product(a, b.T), trips, axis=1):
        top = np.maximum(top, s.max(axis=1, keepdims=True))
        want = s + top - want
    same(c, want)


@pytest.mark.parametrize("trips", [1, 5, 12])
def test_parts_of_a_tile_leave_under_the_next_one_however_short_that_is(trips):
    a, b = small(4 * 64 - 5, trips * 64, dtype="float16"), small(2 * 256 - 8, trips * 64, dtype="float16")
    c = blank(len(a) + 8, len(b))
    kernel = run(dense(T.dynamic("M"), len(b), T.dynamic("K"), columns=256, stages=5), a, b, c[: len(a)])
    assert "wait in registers" in decisions(kernel) and "each warp sends" in decisions(kernel)
    same(c[: len(a)], product(a, b.T))
    same(c[len(a) :], UNTOUCHED)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (16, 2), (19, 3), (35, 1), (2, 7)])
def test_panels_of_a_run_time_grid_reach_every_tile(rows, columns):
    a, b = small(rows * 64, 64, dtype="float16"), small(columns * 64, 64, dtype="float16")
    c = blank(len(a), len(b))
    assert "panels" in decisions(run(dense(T.dynamic("M"), T.dynamic("N"), T.dynamic("K")), a, b, c))
    same(c, product(a, b.T))


@pytest.mark.parametrize("tiles", [2, 4])
@pytest.mark.parametrize("rows_in", ["shared", "global"])
def test_block_scales_travel_with_the_operands(tiles, rows_in):
    M, trips = T.dynamic("M"), 33

    @T.prim_func
    def kernel(
        A: T.Tensor((M, trips * 64), "float16"),
        B: T.Tensor((64, trips * 64), "float16"),
        Rows: T.Tensor((trips, M), "float32"),
        Scale: T.Tensor((trips - 1,), "float32"),
        C: T.Tensor((M, 64), "float32"),
    ):
        with T.Kernel(T.ceildiv(M, 128), threads=256) as y:
            T.annotate_min_blocks_per_sm(1)
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 64), "float16")
            rows = T.alloc_shared((128,), "float32")
            part, c = T.alloc_fragment((128, 64), "float32"), T.alloc_fragment((128, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(trips, num_stages=3):
                T.copy(A[y * 128, k * 64], a)
                T.copy(B[0, k * 64], b)
                if rows_in == "shared":
                    T.copy(Rows[k, y * 128 : (y + 1) * 128], rows)
                T.gemm(a, b, part, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                for i, j in T.Parallel(128, 64):
                    c[i, j] += part[i, j] * ((rows[i] if rows_in == "shared" else Rows[k, y * 128 + i]) * Scale[k])
            T.copy(c, C[y * 128, 0])

    height = 128 * tiles - 32
    a, b = small(height, trips * 64, dtype="float16"), small(64, trips * 64, dtype="float16")
    rows, scale, c = small(trips, height), small(trips - 1), blank(height, 64)
    assert decisions(run(kernel, a, b, rows, scale, c)).count("travels in the stage") == 2
    factors = rows.T * np.append(scale, 0)
    same(c, product(a * factors.repeat(64, axis=1), b.T))


def wide_tiles(ending, columns_by):
    M, N, K = 6 * 64 - 3, 6 * 256 - 136, 128

    @T.prim_func
    def kernel(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((K, N), "float16"),
        Bias: T.Tensor((N,), "float32"),
        C: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(6, 6, threads=128) as blocks:
            x, y = blocks[columns_by], blocks[1 - columns_by]
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 256), "float16")
            c, top = T.alloc_fragment((64, 256), "float32"), T.alloc_fragment((64,), "float32")
            bias = (T.alloc_fragment if ending == "fragment" else T.alloc_shared)((256,), "float32")
            T.copy(Bias[x * 256], bias)
            T.clear(c)
            for k in T.Pipelined(K // 64, num_stages=2):
                T.copy(A[y * 64, k * 64], a)
                T.copy(B[k * 64, x * 256], b)
                T.gemm(a, b, c)
            if ending == "reduced":
                T.reduce_max(c, top, dim=1)
            for i, j in T.Parallel(64, 256):
                if ending == "reduced":
                    C[y * 64 + i, x * 256 + j] = c[i, j] - top[i]
                elif ending == "mirrored":
                    C[y * 64 + i, x * 256 + j] = c[i, 255 - j]
                else:
                    c[i, j] += bias[j] + j
            if ending in ("fragment", "shared"):
                T.copy(c, C[y * 64, x * 256])

    a, b, bias, c = small(M, K, dtype="float16"), small(K, N, dtype="float16"), small(N), blank(M, N)
    text = decisions(run(kernel, a, b, bias, c))
    return text, c, np.pad(product(a, b), [(0, 0), (0, 136)]).reshape(M, 6, 256), bias


@pytest.mark.parametrize(("bias_in", "columns_by"), [("fragment", 0), ("shared", 1)])
def test_two_blocks_share_each_of_too_few_tiles(bias_in, columns_by):
    text, c, tiles, bias = wide_tiles(bias_in, columns_by)
    assert "two blocks share each tile, 128 columns each" in text
    same(c, (tiles + np.arange(256)).reshape(len(c), -1)[:, : len(bias)] + bias)


@pytest.mark.parametrize("ending", ["reduced", "mirrored"])
def test_a_tile_whose_columns_meet_is_not_halved(ending):
    text, c, tiles, bias = wide_tiles(ending, 0)
    assert "needs the whole tile" in text
    want = tiles - tiles.max(axis=2, keepdims=True) if ending == "reduced" else tiles[:, :, ::-1]
    same(c, want.reshape(len(c), -1)[:, : len(bias)])


@pytest.fixture
def example(monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath / "examples")
    return lambda name, *sizes, **more: decisions(
        tilecc.compile(getattr(importlib.import_module(name), name)(*sizes, **more), target="sm_90a")
    )


def test_one_wave_streams_a_tensor_that_is_larger_than_l2_and_pairs_no_blocks(example):
    text = example("gemm", 512, 4096, 14336, transpose_b=True)
    assert text.count("all run at once, so L2 drops them first") == 1 and "multicasting" not in text


def test_panels_are_of_nearly_equal_height(example):
    assert "panels 11 rows high" in example("gemm", 33 * 128, 4096, 4096)


def test_a_loop_that_memory_bounds_trades_a_block_for_a_stage(example):
    assert "3 stages instead of 2" in example("paged_decode", 32, 8, 128, 64)


def test_warpgroups_keep_their_turns_from_tile_to_tile_with_no_barrier_between():
    M = 144 * 128

    @T.prim_func
    def kernel(A: T.Tensor((M, 96), "float16"), B: T.Tensor((96, 32), "float16"), C: T.Tensor((M, 32), "float32")):
        with T.Kernel(M // 128, threads=256) as y:
            T.annotate_min_blocks_per_sm(1)
            a, b = T.alloc_shared((128, 32), "float16"), T.alloc_shared((32, 32), "float16")
            c = T.alloc_fragment((128, 32), "float32")
            T.clear(c)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[y * 128, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, c, policy=T.GemmWarpPolicy.FullRow)
            T.copy(c, C[y * 128, 0])

    a, b, c = small(M, 96, dtype="float16"), small(96, 32, dtype="float16"), blank(M, 32)
    text = decisions(run(kernel, a, b, c))
    assert "warpgroups take turns" in text and "each warp sends" in text
    same(c, product(a, b))


def test_a_long_epilogue_runs_under_the_next_tile():
    M, N, K = 17 * 64, 16 * 32, 192
    a, b, c = small(M, K, dtype="float16"), small(N, K, dtype="float16"), blank(M, N)
    kernel = run(dense(M, N, K, columns=32, stages=12, epilogue=lambda v: v * (1 + T.erf(v * 8))), a, b, c)
    assert "two teams" in decisions(kernel)
    same(c, 2 * np.maximum(product(a, b.T), 0))


def test_an_odd_grid_multicasts_and_writes_only_its_own_tiles():
    M, N, K = 16 * 64 + 3, 17 * 64, 192
    a, b, c = small(M, K, dtype="float16"), small(N, K, dtype="float16"), blank(M + 128, N)
    assert "multicasting" in decisions(run(dense(M, N, K), a, b, c[:M]))
    same(c[:M], product(a, b.T))
    same(c[M:], UNTOUCHED)


def test_uneven_tiles_are_drawn_by_ticket_and_ragged_rows_leave_as_vectors():
    groups, rows = 150, T.dynamic("rows")

    @T.prim_func
    def kernel(
        A: T.Tensor((rows, 256), "float16"),
        B: T.Tensor((64, 256), "float16"),
        Starts: T.Tensor((groups + 1,), "int32"),
        C: T.Tensor((rows, 64), "float16"),
    ):
        with T.Kernel(groups, threads=128) as g:
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            start, count = Starts[g], Starts[g + 1] - Starts[g]
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(count, 16), num_stages=8):
                T.copy(A[start, k * 64], a)
                T.copy(B[0, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            for i, j in T.Parallel(64, 64):
                if i < count:
                    C[start + i, j] = c[i, j]

    counts = np.resize([0, 64, 5, 17, 0, 48, 1], groups)
    starts = np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)
    a, b = small(starts[-1] + 9, 256, dtype="float16"), small(64, 256, dtype="float16")
    want = blank(len(a), 64, dtype="float16")
    for start, count in zip(starts, counts):
        depth = -(-count // 16) * 64
        want[start : start + count] = product(a[start : start + count, :depth], b.T[:depth])
    compiled = run(kernel, a, b, starts, c := blank(*want.shape, dtype="float16"))
    same(c, want)
    launch(compiled, a, b, starts, c := blank(*want.shape, dtype="float16"))
    same(c, want)
    assert "work is uneven" in decisions(compiled) and "ragged ones as vectors" in decisions(compiled)


def test_a_clear_in_an_inner_loop_happens_only_in_the_tile_s_first_piece():
    @T.prim_func
    def kernel(
        A: T.Tensor((64, 2560), "float16"), B: T.Tensor((64, 2560), "float16"), C: T.Tensor((64, 64), "float32")
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.fill(c, 5)
            for k in T.Pipelined(40, num_stages=8):
                T.copy(A[0, k * 64], a)
                T.copy(B[0, k * 64], b)
                for _ in T.serial(20):  # too many to be unrolled
                    T.gemm(a, b, c, transpose_B=True, clear_accum=k == 0)
            T.copy(c, C)

    a, b, c = small(64, 2560, dtype="float16"), small(64, 2560, dtype="float16"), blank(64, 64)
    assert "share out" in decisions(run(kernel, a, b, c))
    same(c, 20 * product(a, b.T) - 19 * product(a[:, :64], b.T[:64]))


def test_a_spare_block_works_out_the_indices_that_its_partner_stores():
    @T.prim_func
    def kernel(
        A: T.Tensor((17 * 64, 128), "float16"),
        B: T.Tensor((9 * 32, 128), "float16"),
        Order: T.Tensor((18, 9, 64), "int32"),
        C: T.Tensor((17 * 64, 9 * 32), "float32"),
    ):
        with T.Kernel(9, 17, threads=128) as (x, y):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((32, 64), "float16")
            c, tile = T.alloc_fragment((64, 32), "float32"), T.alloc_shared((64, 32), "float32")
            order = T.alloc_shared((64,), "int32")
            T.clear(c)
            T.fill(order, 1 << 20)
            for k in T.Pipelined(2, num_stages=12):
                T.copy(A[y * 64, k * 64], a)
                T.copy(B[x * 32, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, tile)
            for i in T.Parallel(64):
                order[i] = 63 - i
                Order[y, x, i] = 63 - i
            for i, j in T.Parallel(64, 32):
                C[y * 64 + i, x * 32 + j] = tile[order[i], j]

    a, b = small(17 * 64, 128, dtype="float16"), small(9 * 32, 128, dtype="float16")
    order, c = np.full((18, 9, 64), -1, np.int32), blank(17 * 64, 9 * 32)
    assert "multicasting" in decisions(run(kernel, a, b, order, c))
    same(c, product(a, b.T).reshape(17, 64, -1)[:, ::-1].reshape(c.shape))
    same(order[:17], np.broadcast_to(np.arange(63, -1, -1), (17, 9, 64)))
    same(order[17], -1)


@pytest.mark.parametrize("waits_first", [True, False])
def test_sums_are_handed_over_only_once_the_kernel_before_has_ended(waits_first):
    @T.prim_func
    def kernel(
        A: T.Tensor((64, 2560), "float16"), B: T.Tensor((64, 2560), "float16"), C: T.Tensor((64, 64), "float32")
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            if waits_first:
                T.pdl_sync()
            for k in T.Pipelined(40, num_stages=8):
                T.copy(A[0, k * 64], a)
                T.copy(B[0, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            if not waits_first:
                T.pdl_sync()
            T.copy(c, C)

    a, b, c = small(64, 2560, dtype="float16"), small(64, 2560, dtype="float16"), blank(64, 64)
    assert ("share out" in decisions(run(kernel, a, b, c))) == waits_first
    same(c, product(a, b.T))


def test_a_part_that_waits_keeps_all_the_bits_of_its_origin():
    @T.prim_func
    def kernel(
        A: T.Tensor((512, 320), "float16"),
        B: T.Tensor((256, 320), "float16"),
        C: T.Tensor((512, 256), "float32"),
        tiles: T.int32,
    ):
        with T.Kernel(tiles, threads=128) as y:
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((256, 64), "float16")
            c = T.alloc_fragment((64, 256), "float32")
            T.clear(c)
            for k in T.Pipelined(5, num_stages=5):
                T.copy(A[y * 64, k * 64], a)
                T.copy(B[0, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[y * 64 + T.cast(y % 2, T.int64) * 2**32, 0])

    a, b, c = small(512, 320, dtype="float16"), small(256, 320, dtype="float16"), blank(8, 64, 256)
    assert "wait in registers" in decisions(run(kernel, a, b, c.reshape(512, 256), 8))
    same(c[::2], product(a, b.T).reshape(c.shape)[::2])
    assert (c[1::2] == UNTOUCHED).all()


def counted(trips, keeps_last):
    M = T.dynamic("M")

    @T.prim_func
    def kernel(
        A: T.Tensor((M, 2560), "float16"),
        B: T.Tensor((64, 2560), "float16"),
        C: T.Tensor((M, 64), "float32"),
        n: T.int32,
    ):
        with T.Kernel(T.ceildiv(M, 64), threads=128) as y:
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c, last = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(trips(n), num_stages=8):
                T.copy(A[y * 64, k * 64], a)
                T.copy(B[0, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
                if keeps_last and k == n - 1:
                    T.copy(c, last)
            T.copy(last if keeps_last else c, C[y * 64, 0])

    a, b, c = small(256, 2560, dtype="float16"), small(64, 2560, dtype="float16"), blank(256, 64)
    text = decisions(run(kernel, a, b, c, 40))
    same(c, product(a, b.T))
    return text


@pytest.mark.parametrize(
    "trips, is_cut",
    [
        (lambda n: T.min(n, 100), True),
        (lambda n: T.popcount(n) * 20, False),
        (lambda n: T.cast(T.cast(n, "float32") + 0.5, "int32"), False),
    ],
)
def test_a_loop_is_cut_only_if_the_launcher_can_work_out_its_length(trips, is_cut):
    assert ("share out" in counted(trips, keeps_last=False)) == is_cut


def test_a_fragment_that_only_a_late_iteration_fills_is_not_handed_on_empty():
    assert "`last` may have no value yet" in counted(lambda n: n, keeps_last=True)


@pytest.mark.parametrize("breaks", [False, True])
def test_a_wait_that_counts_its_attempts_sees_the_block_before(breaks):
    M = T.dynamic("M")

    @T.prim_func
    def kernel(
        A: T.Tensor((M, 2560), "float16"),
        B: T.Tensor((64, 2560), "float16"),
        C: T.Tensor((M, 64), "float32"),
        Flags: T.Tensor((8,), "int32"),
    ):
        with T.Kernel(T.ceildiv(M, 64), threads=128) as y:
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(40, num_stages=8):
                T.copy(A[y * 64, k * 64], a)
                T.copy(B[0, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[y * 64, 0])
            if T.get_thread_binding() == 0:
                seen = T.alloc_var("int32", init=0)
                for _ in T.serial(20000):
                    if seen == 0:
                        seen = T.atomic_add(Flags[y], 0, return_prev=True)
                    elif breaks:
                        break
                T.atomic_add(Flags[y + 1], seen + 1)

    a, b, c = small(448, 2560, dtype="float16"), small(64, 2560, dtype="float16"), blank(448, 64)
    flags = np.array([1] + [0] * 7, np.int32)
    text = decisions(run(kernel, a, b, c, flags))
    same(flags, np.arange(1, 9))
    same(c, product(a, b.T))
    assert "a block may wait for another" in text
