"""The Triton kernels, and for each a function that takes a contest's tensors and gives a Launch."""

import dataclasses
import functools

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.tools.tensor_descriptor import TensorDescriptor

LOG2_E = 1.4426950408889634


class AbsentHopper:
    """As much of a Triton driver as compiling takes."""

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


@dataclasses.dataclass
class Launch:
    """A persistent kernel gets at most a block for each multiprocessor."""

    kernel: triton.JITFunction
    grid: tuple
    arguments: tuple
    threads: int
    stages: int = 1
    is_persistent: bool = False

    @property
    def options(self):
        return {"num_warps": self.threads // 32, "num_stages": self.stages}

    @functools.cached_property
    def blocks(self):
        if not self.is_persistent:
            return self.grid
        return (min(self.grid[0], torch.cuda.get_device_properties(0).multi_processor_count),)

    def run(self):
        self.kernel[self.blocks](*self.arguments, **self.options)

    def compile_without_gpu(self):
        """The process cannot launch Triton kernels afterwards."""
        triton.runtime.driver.set_active(AbsentHopper())
        return self.kernel.warmup(*self.arguments, grid=self.grid, **self.options)


@triton.jit
def gemm_kernel(a, b, c, M, N, K, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    PANEL: tl.constexpr = 8
    down, across = tl.cdiv(M, ROWS), tl.cdiv(N, COLUMNS)
    steps = tl.cdiv(K, DEPTH)
    for tile in tl.range(tl.program_id(0), down * across, tl.num_programs(0), flatten=True):
        top, within = tile // (PANEL * across) * PANEL, tile % (PANEL * across)
        height = tl.minimum(down - top, PANEL)
        row, column = (top + within % height) * ROWS, within // height * COLUMNS
        sums = tl.zeros((ROWS, COLUMNS), tl.float32)
        for step in range(steps):
            sums = tl.dot(a.load([row, step * DEPTH]), b.load([column, step * DEPTH]).T, sums)
        c.store([row, column], sums.to(c.dtype))


def gemm(a, b, c, tile, stages, threads):
    (M, K), N, (rows, columns, depth) = a.shape, b.shape[0], tile
    boxes = [(a, [rows, depth]), (b, [columns, depth]), (c, [rows, columns])]
    arguments = (*(TensorDescriptor.from_tensor(*box) for box in boxes), M, N, K, *tile)
    tiles = triton.cdiv(M, rows) * triton.cdiv(N, columns)
    return Launch(gemm_kernel, (tiles,), arguments, threads, stages, is_persistent=True)


@triton.jit
def attend_to(state, queries, k, v, head, first, start, end, scale, KEYS: tl.constexpr, MASKED: tl.constexpr):
    out, top, total = state
    for key in tl.range(start, end, KEYS):
        scores = tl.dot(queries, k.load([head + key, 0]).T)
        if MASKED:
            is_visible = first + tl.arange(0, queries.shape[0])[:, None] >= key + tl.arange(0, KEYS)[None, :]
            scores = tl.where(is_visible, scores, float("-inf"))
        higher = tl.maximum(top, tl.max(scores, 1) * scale)
        weights, shrink = tl.exp2(scores * scale - higher[:, None]), tl.exp2(top - higher)
        out = tl.dot(weights.to(queries.dtype), v.load([head + key, 0]), out * shrink[:, None])
        top, total = higher, total * shrink + tl.sum(weights, 1)
    return out, top, total


@triton.jit
def attention_kernel(q, k, v, result, length, scale, ROWS: tl.constexpr, KEYS: tl.constexpr, CAUSAL: tl.constexpr):
    head, first = tl.program_id(1) * length, (tl.num_programs(0) - 1 - tl.program_id(0)) * ROWS
    queries = q.load([head + first, 0])
    nothing = tl.zeros((ROWS,), tl.float32)
    state = tl.zeros(queries.shape, tl.float32), nothing + float("-inf"), nothing
    if CAUSAL:
        state = attend_to(state, queries, k, v, head, first, 0, first, scale, KEYS, False)
        state = attend_to(state, queries, k, v, head, first, first, first + ROWS, scale, KEYS, True)
    else:
        state = attend_to(state, queries, k, v, head, first, 0, length, scale, KEYS, False)
    out, _, total = state
    result.store([head + first, 0], (out / total[:, None]).to(queries.dtype))


def attention(q, k, v, out, tile, stages, threads, causal):
    """The tile must divide the length."""
    (batch, heads, length, width), (rows, keys) = q.shape, tile
    boxes = [(q, rows), (k, keys), (v, keys), (out, rows)]
    maps = [TensorDescriptor.from_tensor(tensor.view(-1, width), [height, width]) for tensor, height in boxes]
    arguments = (*maps, length, width**-0.5 * LOG2_E, rows, keys, causal)
    return Launch(attention_kernel, (length // rows, batch * heads), arguments, threads, stages)


@triton.jit
def rms_norm_kernel(x, gain, y, COLUMNS: tl.constexpr, PADDED: tl.constexpr):
    start, columns = tl.program_id(0).to(tl.int64) * COLUMNS, tl.arange(0, PADDED)
    is_inside = columns < COLUMNS
    row = tl.load(x + start + columns, mask=is_inside, other=0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / COLUMNS + 1e-6)
    tl.store(y + start + columns, row * scale * tl.load(gain + columns, mask=is_inside), mask=is_inside)


def rms_norm(x, gain, y, threads):
    rows, columns = x.shape
    return Launch(rms_norm_kernel, (rows,), (x, gain, y, columns, triton.next_power_of_2(columns)), threads)
