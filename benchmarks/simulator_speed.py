"""The simulator, with every check on, against Triton's interpreter, which checks nothing. Needs no GPU.

Both multiply 1024 x 1024 float16 matrices in the same tiles. The grid is then widened, to show how cost grows with it.
"""

import os
import pathlib
import resource
import statistics
import sys
import time

os.environ["TRITON_INTERPRET"] = "1"
sys.path.insert(0, str(pathlib.Path(__file__).parent.parent / "examples"))

import numpy as np
import torch
import triton
import triton.language as tl
from gemm import gemm

import tilecc

SIZE, TILE, ROUNDS = 1024, (128, 128, 64), 3
TARGETS = ("sm_80", "sm_90a", "sm_100a")


@triton.jit
def triton_gemm(a, b, c, SIZE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, SIZE, BK):
        depth = start + tl.arange(0, BK)
        x = tl.load(a + rows[:, None] * SIZE + depth[None, :])
        total = tl.dot(x, tl.load(b + depth[:, None] * SIZE + columns[None, :]), total)
    tl.store(c + rows[:, None] * SIZE + columns[None, :], total)


def operands(rows):
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, (count, SIZE), np.int8).astype(np.float16) for count in (rows, SIZE))
    return a, b, np.ones((rows, SIZE), np.float32)


def simulated(target, a, b, c):
    program = gemm(len(a), SIZE, SIZE, out_dtype="float32", tile=TILE, stages=3, threads=128)
    kernel = tilecc.compile(program, target=target)
    return lambda: kernel(a, b, c)


def interpreted(*arrays):
    tensors = [torch.from_numpy(array) for array in arrays]
    return lambda: triton_gemm[SIZE // TILE[0], SIZE // TILE[1]](*tensors, SIZE, *TILE)


def timed(run):
    """Seconds on the clock, and seconds of all cores together."""
    start = time.perf_counter(), time.process_time()
    run()
    return time.perf_counter() - start[0], time.process_time() - start[1]


def compare():
    a, b, c = operands(SIZE)
    contenders = {"Triton's interpreter": interpreted(a, b, c)}
    contenders |= {f"simulator, {target}": simulated(target, a, b, c) for target in TARGETS}
    times = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            c.fill(np.nan)
            times[name].append(timed(run))
            assert np.array_equal(c, a.astype(np.float32) @ b.astype(np.float32)), f"{name} is wrong"
    for name, each in times.items():
        wall, busy = map(statistics.median, zip(*each))
        print(f"{name:22} {wall:6.2f} s  {busy:6.2f} s of CPU")


def widen():
    a, b, c = operands(16 * SIZE)
    for rows in (SIZE, 4 * SIZE, 16 * SIZE):
        _, busy = timed(simulated("sm_90a", a[:rows], b, c[:rows]))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"sm_90a, M = {rows:5}      {busy:6.2f} s of CPU, peak memory so far {peak:.0f} MB")


if __name__ == "__main__":
    compare()
    widen()
