"""Meshes, shards and stage rings. Plain tensors pair with sharded ones; each level reduces in its own way."""

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, distinct, run, same, small


@pytest.mark.compiler
def test_each_lane_receives_its_own_pair_of_columns():
    mesh = T.Mesh(thread={"lane": 32})

    @T.prim_func
    def main(A: T.Tensor((4, 64), T.float32), Seen: T.Tensor((4, 64), T.float32), Owner: T.Tensor((4, 64), T.int32)):
        with T.Kernel(mesh):
            x = T.alloc_fragment((4, 64), T.float32)
            T.annotate_layout({x: T.shard(4, (mesh.lane, 2))})
            T.copy(A, x)
            for i, j in T.Parallel(4, 64):
                Seen[i, j] = x[i, j]
                Owner[i, j] = mesh.lane

    a, seen, owner = distinct(4, 64), blank(4, 64), blank(4, 64, dtype="int32")
    run(main, a, seen, owner)
    same(seen, a)
    same(owner, np.tile(np.arange(64) // 2, (4, 1)))


def test_a_window_passes_through_two_different_shards():
    mesh = T.Mesh(thread={"row": 2, "warp": 4, "lane": 32})

    @T.prim_func
    def main(A: T.Tensor((2, 5120), T.bfloat16), B: T.Tensor((2, 5120), T.bfloat16)):
        with T.Kernel(mesh):
            x = T.alloc_fragment((2, 5120), T.bfloat16)
            y = T.alloc_fragment((2, 5120), T.bfloat16)
            T.annotate_layout(
                {
                    x: T.shard(mesh.row, (mesh.warp, 10, mesh.lane, 4)),
                    y: T.shard(2, (mesh.lane, 20, mesh.row, mesh.warp)),
                }
            )
            T.copy(A, x)
            T.copy(x, y)
            T.copy(y, B)

    a, b = distinct(2, 5120, dtype="bfloat16"), blank(2, 5120, dtype="bfloat16")
    run(main, a, b)
    same(b, a)


def rms_norm(rows, columns, mesh, layout):
    @T.prim_func
    def main(
        X: T.Tensor((rows, columns), T.bfloat16),
        G: T.Tensor((columns,), T.float32),
        Y: T.Tensor((rows, columns), T.float32),
    ):
        with T.Kernel(mesh):
            x = T.alloc_fragment((rows, columns), T.float32)
            squares = T.alloc_fragment((rows, columns), T.float32)
            total = T.alloc_fragment((rows,), T.float32)
            T.annotate_layout({x: layout})
            T.copy(X, x)
            for i, j in T.Parallel(rows, columns):
                squares[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(squares, total, dim=1)
            for i, j in T.Parallel(rows, columns):
                x[i, j] *= T.rsqrt(total[i] / columns + 1e-6) * G[j]
            T.copy(x, Y)

    x, g, y = small(rows, columns, dtype="bfloat16"), small(columns), blank(rows, columns)
    x *= np.arange(1, rows + 1).astype(x.dtype)[:, None]
    kernel = run(main, x, g, y)
    x = x.astype(np.float64)
    np.testing.assert_allclose(y, x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * g, rtol=1e-5)
    return kernel


def test_rms_norm_over_blocks_and_threads():
    mesh = T.Mesh(cta={"pair": 3}, thread={"row": 2, "warp": 4, "lane": 32})
    kernel = rms_norm(6, 5120, mesh, T.shard((mesh.pair, mesh.row), (mesh.warp, 10, mesh.lane, 4)))
    assert kernel.plan["shared_bytes"] <= 128  # 8 warps need 8 slots, however many blocks there are


def test_rms_norm_of_a_row_spread_over_a_cluster():
    mesh = T.Mesh(cta={"row": 2}, cluster={"part": 4}, thread={"t": 128})
    rms_norm(2, 8192, mesh, T.shard(mesh.row, (mesh.part, 2, mesh.t, 8)))


def test_a_reduce_that_keeps_several_cells_in_each_thread():
    mesh = T.Mesh(cta={"block": 4}, thread={"t": 128})

    @T.prim_func
    def main(A: T.Tensor((8, 4, 512), T.float32), Out: T.Tensor((8, 4), T.float32)):
        with T.Kernel(mesh):
            x = T.alloc_fragment((8, 4, 512), T.float32)
            sums = T.alloc_fragment((8, 4), T.float32)
            T.annotate_layout({x: T.shard((mesh.block, 2), 4, (mesh.t, 4))})
            T.copy(A, x)
            T.reduce_sum(x, sums, dim=2)
            T.copy(sums, Out)

    a, out = distinct(8, 4, 512), blank(8, 4)
    run(main, a, out)
    same(out, a.sum(2))


@pytest.mark.compiler
def test_a_reduce_across_independent_blocks_names_the_axis():
    mesh = T.Mesh(cta={"part": 4}, thread={"t": 128})
    with pytest.raises(tilecc.CompileError, match=r"\bpart\b"):
        rms_norm(1, 1024, mesh, T.shard(1, (mesh.part, mesh.t, 2)))


@pytest.mark.compiler
def test_a_slice_of_a_two_level_mesh_runs_on_its_own_workers():
    mesh = T.Mesh(cta={"block": 2}, thread={"warp": 4, "lane": 32})

    @T.prim_func
    def main(Out: T.Tensor((2, 4, 32), T.int32)):
        with T.Kernel(mesh):
            s = T.alloc_shared((4, 32), T.int32)
            with mesh.warp[1:3]:
                s[mesh.warp, mesh.lane] = mesh.warp
                T.sync_threads()
                Out[mesh.block, mesh.warp, mesh.lane] = s[3 - mesh.warp, mesh.lane]

    out, want = blank(2, 4, 32, dtype="int32"), blank(2, 4, 32)
    run(main, out)
    want[:, 1], want[:, 2] = 2, 1
    same(out, want)


def test_a_run_time_index_picks_the_stage_from_a_tuple_of_buffers():
    @T.prim_func
    def main(A: T.Tensor((6, 8), T.bfloat16), B: T.Tensor((6, 8), T.bfloat16)):
        with T.Kernel(1, threads=32):
            stages = (T.alloc_shared((8,), T.bfloat16), T.alloc_shared((8,), T.bfloat16))
            T.fill(stages[1], 0)
            for i in T.serial(2):
                for j in T.serial(3):
                    T.copy(A[3 * i + j, :], stages[(3 * i + j) % 2])
                    T.copy(stages[(3 * i + j + 1) % 2], B[3 * i + j, :])

    a, b = distinct(6, 8, dtype="bfloat16"), blank(6, 8, dtype="bfloat16")
    run(main, a, b)
    same(b, np.concatenate([np.zeros((1, 8)), a[:5].astype(np.float64)]))
