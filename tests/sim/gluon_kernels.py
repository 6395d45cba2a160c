"""Kernels in Triton's lower-level dialect, for the tcgen05 forms that plain Triton does not choose."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.blackwell import TensorMemoryLayout, mbarrier
from triton.experimental.gluon.language.nvidia.hopper import cluster


@gluon.jit
def pointers(base, ROWS: gl.constexpr, COLUMNS: gl.constexpr, layout: gl.constexpr):
    rows, columns = gl.arange(0, ROWS, gl.SliceLayout(1, layout)), gl.arange(0, COLUMNS, gl.SliceLayout(0, layout))
    return base + rows[:, None] * COLUMNS + columns[None, :]


@gluon.jit
def to_shared(source, ROWS: gl.constexpr, COLUMNS: gl.constexpr, SWIZZLE: gl.constexpr, SPLIT: gl.constexpr):
    values = gl.load(pointers(source, ROWS, COLUMNS, gl.BlockedLayout([1, 8], [8, 4], [4, 1], [1, 0], SPLIT)))
    layout: gl.constexpr = gl.NVMMASharedLayout(SWIZZLE, values.dtype.primitive_bitwidth, cga_layout=SPLIT)
    shared = gl.allocate_shared_memory(values.dtype, [ROWS, COLUMNS], layout, values)
    blackwell.fence_async_shared()
    return shared


@gluon.jit
def to_global(target, tile, SHAPE: gl.constexpr):
    layout: gl.constexpr = tile.get_reg_layout(instr_variant=SHAPE)
    gl.store(pointers(target, tile.shape[0], tile.shape[1], layout), tile.load(layout))


@gluon.jit
def reshape(source, target, STORE: gl.constexpr, LOAD: gl.constexpr):
    tile = blackwell.allocate_tensor_memory(gl.float32, [128, 32], TensorMemoryLayout((128, 32), 1))
    tile.store(gl.load(pointers(source, 128, 32, tile.get_reg_layout(instr_variant=STORE))))
    to_global(target, tile, LOAD)


@gluon.jit
def copy(source, target, COLUMNS: gl.constexpr, SWIZZLE: gl.constexpr):
    shared = to_shared(source, 128, COLUMNS, SWIZZLE, [])
    tile = blackwell.allocate_tensor_memory(gl.float32, [128, COLUMNS], TensorMemoryLayout((128, COLUMNS), 1))
    done = mbarrier.allocate_mbarrier()
    mbarrier.init(done, 1)
    blackwell.tcgen05_copy(shared, tile)
    blackwell.tcgen05_commit(done)
    mbarrier.wait(done, 0)
    to_global(target, tile, "32x32b")


@gluon.jit
def pair_gemm(a, b, c, M: gl.constexpr, N: gl.constexpr):
    x, y = to_shared(a, M, 64, 128, [[1, 0]]), to_shared(b, 64, N, 64, [[0, 1]])
    total = blackwell.allocate_tensor_memory(gl.float32, [M, N], TensorMemoryLayout((M // 2, N), 1, [[1, 0]], True))
    done = mbarrier.allocate_mbarrier()
    mbarrier.init(done, 1)
    cluster.barrier()
    blackwell.tcgen05_mma(x, y, total, use_acc=False, mbarriers=[done])
    mbarrier.wait(done, 0)
    to_global(c, total, "32x32b")
