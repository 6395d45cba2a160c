"""PTX from nvcc gives the right results and raises no alarm, with every check on and under any schedule."""

import functools
import pathlib
import subprocess
import tempfile

import numpy as np
import pytest

import tilecc
import tilecc.sim
from harness import blank, product, same, small

SEEDS = [0, 1, 2]


@functools.cache
def ptx():
    with tempfile.TemporaryDirectory() as folder:
        source, output = pathlib.Path(__file__).with_name("kernels.cu"), pathlib.Path(folder, "kernels.ptx")
        subprocess.run(["nvcc", "-ptx", "-lineinfo", "-arch=compute_90a", "-o", output, source], check=True)
        return output.read_text()


def launch(entry, grid, block, *arguments, **options):
    arguments = [np.int32(value) if isinstance(value, int) else value for value in arguments]
    tilecc.sim.launch(ptx(), entry, grid=grid, block=block, args=arguments, **options)


def tiles(array, rows):
    fields = {"global_dim": array.shape[::-1], "global_stride_bytes": array.strides[:1], "box_dim": [64, rows]}
    return tilecc.sim.TensorMap(array, dtype="FLOAT16", swizzle="128B", **fields)


@pytest.mark.parametrize("seed", SEEDS)
def test_tma_and_wgmma_gemm(seed):
    a, b, c = small(128, 520, dtype="float16"), small(48, 520, dtype="float16"), blank(128, 48)
    launch("hopper_gemm", (3, 2), 256, tiles(a, 64), tiles(b, 16), c, 48, 520, shared_bytes=3 * 10240, seed=seed)
    same(c, product(a, b.T))


@pytest.mark.parametrize("seed", SEEDS)
def test_mma_sync_gemm(seed):
    a, b, c = small(64, 80, dtype="float16"), small(80, 48, dtype="float16"), blank(64, 48)
    launch("ampere_gemm", (3, 2), 64, a, b, c, 48, 80, seed=seed)
    same(c, product(a, b))


@pytest.mark.parametrize("seed", SEEDS)
def test_softmax(seed):
    x, y = np.random.default_rng(0).normal(size=(3, 1001)).astype(np.float16), blank(3, 1001)
    launch("softmax", 3, 160, x, y, 1001, seed=seed)
    weights = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(y, weights / weights.sum(1, keepdims=True), rtol=2e-6)


def test_the_maths_library_with_calls_and_tables():
    t = np.arange(40)
    x, y = (-3.0) ** t, np.zeros(40)
    launch("library", 1, (8, 5), x, y)
    terms = np.array([np.sin(x), np.log1p(abs(x)), np.cos(x.astype(np.float32).astype(np.float64))])
    np.testing.assert_allclose(y, terms[t % 3, t] * 0.5 + terms[(t + 1) % 3, t] * np.where(t % 2, 8, -2), atol=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_distributed_shared_memory(seed):
    rows = np.arange(512, dtype=np.int32).reshape(2, 4, 64)
    want = rows + np.roll(rows, -1, 1)[..., ::-1]
    launch("neighbours", 8, 64, rows, seed=seed)
    same(rows, want)


@pytest.mark.parametrize("threads, seed", [(1, 0), (3, 0), (2, 5)])
def test_blocks_that_wait_for_each_other_run_to_the_end(threads, seed):
    values = np.arange(50, dtype=np.int32)
    launch("rotate", 50, 64, values, np.zeros(1, np.uint32), 3, 50, threads=threads, seed=seed)
    same(values, np.roll(np.arange(50), -3))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_grid_barrier_that_never_fills(threads):
    with pytest.raises(
        tilecc.KernelError, match=r"(?s)kernels.cu:\d+.*global memory that it polls never changes"
    ) as caught:
        launch("rotate", 4, 64, np.zeros(4, np.int32), np.zeros(1, np.uint32), 1, 5, threads=threads)
    assert caught.value.kind == "deadlock"


def test_a_seed_picks_a_schedule_and_repeats_it():
    def order(seed):
        result = blank(96, dtype="int32")
        launch("queue", 1, 96, np.zeros(1, np.int32), np.zeros(1, np.int32), result, seed=seed)
        assert sorted(result) == list(range(96))
        return tuple(result)

    assert order(1) == order(1)
    assert len({order(seed) for seed in range(4)}) > 2


def test_a_lock_between_blocks_on_several_threads():
    order = blank(8 * 40, dtype="int32")
    launch("queue", 8, 40, np.zeros(1, np.int32), np.zeros(1, np.int32), order, threads=3)
    assert sorted(order) == list(range(8 * 40))
