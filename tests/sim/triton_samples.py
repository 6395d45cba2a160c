"""Kernels for Triton to compile, and the little that it takes to run its PTX in the simulator."""

import dataclasses

import numpy as np
import triton
import triton.language as tl
from probes import aligned
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

import tilecc.sim

TYPE_NAMES = {
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float8_e4m3fn": "fp8e4nv",
    "int8": "i8",
    "uint8": "u8",
    "int32": "i32",
}
MAP_TYPES = "UINT8 UINT16 UINT32 INT32 UINT64 INT64 FLOAT16 FLOAT32 FLOAT32_FTZ FLOAT64 BFLOAT16".split()


@dataclasses.dataclass
class Tiles:
    """An argument that the kernel sees as a tensor descriptor."""

    array: np.ndarray
    block: tuple

    def parameters(self, facts):
        shape, strides = self.array.shape, [stride // self.array.itemsize for stride in self.array.strides]
        padded = facts["fp4_padded"]
        tensor_map = tilecc.sim.TensorMap(
            self.array,
            dtype="16U4_ALIGN16B" if padded else MAP_TYPES[facts["elem_type"]],
            global_dim=[shape[-1] * (1 + padded), *shape[-2::-1]],
            global_stride_bytes=self.array.strides[-2::-1],
            box_dim=facts["block_size"][::-1],
            swizzle=["NONE", "32B", "64B", "128B"][facts["swizzle"]],
        )
        return [tensor_map, *map(np.int32, shape), *map(np.int64, strides)]


def on_boundary(array):
    return aligned(array).view(array.dtype).reshape(array.shape)


def without_assembling(*arguments):
    """A hook on Triton's stages: ptxas takes longer than all the rest, and its output is not needed."""
    if not arguments:
        return "ptx", "ptx"
    arguments[1]["cubin"] = lambda source, metadata: b""


def type_of(argument):
    if isinstance(argument, Tiles):
        return f"tensordesc<{TYPE_NAMES[argument.array.dtype.name]}{list(argument.block)}>"
    return "i32" if isinstance(argument, int) else "*" + TYPE_NAMES[argument.dtype.name]


def run(kernel, capability, grid, *arguments, num_warps=4, num_stages=2, num_ctas=1, strict=False, seed=0, **constants):
    """Compiles for a GPU of that compute capability, runs in the simulator, and returns the PTX."""
    signature = dict(zip(kernel.arg_names, map(type_of, arguments))) | dict.fromkeys(constants, "constexpr")
    multiples = [
        i
        for i, value in enumerate(arguments)
        if isinstance(value, np.ndarray) or (isinstance(value, int) and value % 16 == 0)
    ]
    source = (GluonASTSource if kernel.is_gluon() else ASTSource)(
        kernel, signature, constants, {(i,): [["tt.divisibility", 16]] for i in multiples}
    )
    options = {"num_warps": num_warps, "num_stages": num_stages, "num_ctas": num_ctas}
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.add_stages_inspection_hook = without_assembling
        compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
    facts, values = compiled.metadata, []
    maps = iter(facts.tensordesc_meta or ())
    for value in arguments:
        values += (
            value.parameters(next(maps))
            if isinstance(value, Tiles)
            else [np.int32(value) if isinstance(value, int) else value]
        )
    scratch = aligned(np.zeros(facts.global_scratch_size * int(np.prod(grid)) * num_ctas + 16, np.uint8))
    tilecc.sim.launch(
        compiled.asm["ptx"],
        facts.name,
        grid=(grid[0] * num_ctas, *grid[1:]),
        block=32 * facts.num_warps,
        cluster=num_ctas,
        args=[*values, scratch, np.uint64(0)],
        shared_bytes=facts.shared,
        strict=strict,
        seed=seed,
    )
    return compiled.asm["ptx"]


@triton.jit
def gemm(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, B_IS_NK: tl.constexpr):
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), c.dtype.element_ty)
    for start in range(0, k, BK):
        depth = start + tl.arange(0, BK)
        x = tl.load(a + rows[:, None] * k + depth[None, :], (rows[:, None] < m) & (depth[None, :] < k), 0.0)
        at = columns[None, :] * k + depth[:, None] if B_IS_NK else depth[:, None] * n + columns[None, :]
        y = tl.load(b + at, (depth[:, None] < k) & (columns[None, :] < n), 0.0)
        total = tl.dot(x, y, total, out_dtype=c.dtype.element_ty)
    tl.store(c + rows[:, None] * n + columns[None, :], total, (rows[:, None] < m) & (columns[None, :] < n))


@triton.jit
def tma_gemm(a, b, c, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SPECIALIZE: tl.constexpr):
    row, column = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for start in tl.range(0, k, BK, warp_specialize=SPECIALIZE):
        total = tl.dot(a.load([row, start]), b.load([start, column]), total)
    c.store([row, column], total)


@triton.jit
def two_products(a, b, c, out, M: tl.constexpr, N: tl.constexpr):
    rows, columns = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :]
    square = tl.arange(0, N)[:, None] * N + columns
    first = tl.dot(tl.load(a + rows * N + columns), tl.load(b + square))
    tl.store(out + rows * N + columns, tl.dot(first.to(tl.float16), tl.load(c + square)))


@triton.jit
def scaled_gemm(
    a, a_scales, b, b_scales, c, k, FORMAT: tl.constexpr, PER_BYTE: tl.constexpr, BLOCK: tl.constexpr, N: tl.constexpr
):
    """128 x N. The scales come in 512-byte groups of 128 rows x 4, as tcgen05.cp takes them."""
    BK: tl.constexpr = 128 * PER_BYTE
    GROUPS: tl.constexpr = BK // BLOCK // 4
    total = tl.zeros((128, N), tl.float32)
    for step in range(k // BK):
        x_scales = a_scales.load([0, step * GROUPS, 0, 0]).reshape(1, GROUPS, 32, 4, 4).trans(0, 3, 2, 1, 4)
        y_scales = b_scales.load([0, step * GROUPS, 0, 0]).reshape(N // 128, GROUPS, 32, 4, 4).trans(0, 3, 2, 1, 4)
        x, y = a.load([0, step * 128]), b.load([0, step * 128])
        total = tl.dot_scaled(
            x, x_scales.reshape(128, 4 * GROUPS), FORMAT, y.T, y_scales.reshape(N, 4 * GROUPS), FORMAT, total
        )
    tl.store(c + tl.arange(0, 128)[:, None] * N + tl.arange(0, N)[None, :], total)


@triton.jit
def mixed_gemm(a, a_scales, b, b_scales, c):
    """fp8 times fp4, 128 x 128 x 128."""
    lines = tl.arange(0, 128)
    scales = lines[:, None] * 4 + tl.arange(0, 4)[None, :]
    total = tl.dot_scaled(
        a.load([0, 0]), tl.load(a_scales + scales), "e4m3", b.load([0, 0]).T, tl.load(b_scales + scales), "e2m1"
    )
    tl.store(c + lines[:, None] * 128 + lines[None, :], total)


@triton.jit
def move_rows(source, target, picks, places):
    rows = tl.arange(0, 32)
    target.scatter(source.gather(tl.load(picks + rows), 16), tl.load(places + rows), 32)


@triton.jit
def own_descriptor(source, target, m, n):
    tiles = tl.make_tensor_descriptor(source, [m, n], [n, 1], [16, 32])
    tl.store(target + tl.arange(0, 16)[:, None] * 32 + tl.arange(0, 32)[None, :], tiles.load([8, 16]))


@triton.jit
def softmax(x, y, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * n + columns, columns < n, -float("inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(y + tl.program_id(0) * n + columns, weights / tl.sum(weights, 0), columns < n)
