"""The compiler's own loads and stores keep to the user's acquires and releases."""

import re

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, launch, product, run, same, small


def hand_over(acquire):
    """Block 0 makes Y and publishes it. Block 1 waits for it, and multiplies it in a pipelined loop."""

    @T.prim_func
    def kernel(
        X: T.Tensor((128, 128), "float16"),
        Y: T.Tensor((128, 128), "float16"),
        Z: T.Tensor((128, 128), "float32"),
        Flag: T.Tensor((1,), "int32"),
    ):
        with T.Kernel(2, threads=128) as block:
            x, y = T.alloc_shared((128, 128), "float16"), T.alloc_shared((128, 64), "float16")
            c = T.alloc_fragment((128, 128), "float32")
            if block == 0:
                T.copy(X, x)
                T.gemm(x, x, c, clear_accum=True)
                T.copy(c, Y)
                T.sync_threads()
                if T.get_thread_binding() == 0:
                    T.atomic_add(Flag[0], 1, memory_order="release")
            else:
                while acquire(Flag) == 0:
                    pass
                T.clear(c)
                for k in T.Pipelined(2, num_stages=2):
                    T.copy(Y[0, k * 64], y)
                    T.gemm(y, y, c, transpose_B=True)
                T.copy(c, Z)

    return kernel


ACQUIRES = {
    "load": lambda Flag: T.atomic_load(Flag[0], memory_order="acquire"),
    "update": lambda Flag: T.atomic_add(Flag[0], 0, memory_order="acq_rel", return_prev=True),
}


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("how", ACQUIRES)
def test_a_tile_that_one_block_publishes_is_what_another_loads(how, target):
    x, y, z = np.sign(small(128, 128, dtype="float16")), blank(128, 128, dtype="float16"), blank(128, 128)
    run(hand_over(ACQUIRES[how]), x, y, z, np.zeros(1, np.int32), target=target)
    same(z, product(product(x, x), product(x, x).T))


def test_a_tensor_that_only_another_kernel_writes_is_loaded_after_the_acquire():
    @T.prim_func
    def kernel(Y: T.Tensor((128, 128), "float16"), Z: T.Tensor((128, 128), "float32"), Flag: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=128):
            y, c = T.alloc_shared((128, 64), "float16"), T.alloc_fragment((128, 128), "float32")
            while T.atomic_load(Flag[0], memory_order="acquire") == 0:
                pass
            T.fill(c, Y[0, 0])
            for k in T.Pipelined(2, num_stages=2):
                T.copy(Y[0, k * 64], y)
                T.gemm(y, y, c, transpose_B=True)
            T.copy(c, Z)

    compiled = tilecc.compile(kernel, target="sm_90a")
    before, after = compiled.get_kernel_source().split("ld.acquire", 1)
    assert not re.search(r"ld\.global|cp\.async", before) and ".nc" not in after
    assert "waits here for the consumers to acquire" in compiled.explain()
    assert re.search(r"\.sync \d+, 160;\s+fence\.proxy\.async;.*cp\.async\.bulk\.tensor\.2d\.shared", after, re.S)
    y, z = small(128, 128, dtype="float16"), blank(128, 128)
    launch(compiled, y, z, np.ones(1, np.int32))
    same(z, product(y, y.T) + y[0, 0])


def test_a_release_waits_until_a_store_by_tma_is_complete():
    @T.prim_func
    def kernel(X: T.Tensor((128, 128), "float16"), Y: T.Tensor((128, 128), "float16"), Flag: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=128):
            x, c = T.alloc_shared((128, 128), "float16"), T.alloc_fragment((128, 128), "float32")
            T.copy(X, x)
            T.gemm(x, x, c, clear_accum=True)
            T.copy(c, Y)
            if T.get_thread_binding() == 64:
                T.atomic_add(Flag[0], 1, memory_order="release")

    ptx = tilecc.compile(kernel, target="sm_90a").get_kernel_source()
    assert re.search(r"bulk\.commit_group.*bulk\.wait_group 0.*bar(rier)?\.sync.*(red|atom)\.release", ptx, re.S)


def test_an_index_that_was_given_back_by_a_release_is_not_read_again():
    @T.prim_func
    def kernel(
        X: T.Tensor((128, 128), "float16"),
        Row: T.Tensor((1,), "int32"),
        Z: T.Tensor((64, 64), "float32"),
        Flags: T.Tensor((1,), "int32"),
    ):
        with T.Kernel(2, threads=128) as block:
            x, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            row = Row[0]
            T.sync_threads()
            if T.get_thread_binding() == 0:
                T.atomic_add(Flags[0], 1, memory_order="release")
            T.clear(c)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(X[row, k * 64], x)
                T.gemm(x, x, c, transpose_B=True)
            if block == 0:
                T.copy(c, Z)

    x, z = small(128, 128, dtype="float16"), blank(64, 64)
    compiled = run(kernel, x, np.array([64], np.int32), z, np.zeros(1, np.int32))
    same(z, product(x[64:], x[64:].T))
    ptx = compiled.get_kernel_source()
    assert not re.search(r"ld\.global", ptx[re.search(r"(red|atom)\.release", ptx).start() :])


def test_a_load_cannot_sink_past_a_release():
    """ptxas moves ld.global.nc down to its use, by when the flag's reader may have overwritten X."""

    @T.prim_func
    def kernel(X: T.Tensor((128,), "float32"), Y: T.Tensor((128,), "float32"), Flags: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=128):
            value = X[T.get_thread_binding()]
            T.atomic_add(Flags[0], 1, memory_order="release")
            if Flags[1] == 0:
                Y[T.get_thread_binding()] = value

    x, y = small(128), blank(128)
    assert "ld.global.nc" not in run(kernel, x, y, np.zeros(2, np.int32)).get_kernel_source()
    same(y, x)


def fence_in_ptx():
    T.asm(None, "fence.acq_rel.gpu;")


def fence_in_cxx():
    T.evaluate(T.call_extern("int32", "__threadfence"))


@pytest.mark.parametrize("fence", [fence_in_ptx, fence_in_cxx])
def test_a_fence_in_the_users_own_code_orders_the_compilers_copies(fence):
    @T.prim_func
    def kernel(X: T.Tensor((128, 128), "float16"), Y: T.Tensor((128, 128), "float16"), Flags: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=128):
            x, c = T.alloc_shared((128, 64), "float16"), T.alloc_fragment((128, 128), "float32")
            while T.atomic_add(Flags[0], 0, return_prev=True) == 0:
                pass
            fence()
            T.clear(c)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(X[0, k * 64], x)
                T.gemm(x, x, c, transpose_B=True)
            T.copy(c, Y)
            if T.get_thread_binding() == 0:
                fence()
                T.atomic_add(Flags[1], 1)

    x, y = small(128, 128, dtype="float16"), blank(128, 128, dtype="float16")
    ptx = run(kernel, x, y, np.array([1, 0], np.int32)).get_kernel_source()
    same(y, product(x, x.T))
    before, between, after = re.split(r"fence\.acq_rel\.gpu|fence\.sc\.gpu|membar\.gl", ptx)
    assert "cp.async" not in before and "cp.async.bulk.tensor" not in after
    assert re.search(r"bulk\.commit_group.*bulk\.wait_group 0.*bar(rier)?\.sync", between, re.S)


def test_a_copy_that_inline_ptx_waits_for_is_fenced_before_a_wgmma_reads_it():
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), B: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            t = T.get_thread_binding()
            T.copy(B, b)
            for k in T.unroll(4):
                row, column = k * 16 + t // 8, t % 8 * 8
                T.ptx_cp_async(T.access_ptr(a[row, column], "w", 8), T.access_ptr(A[row, column], "r", 8), 8)
            T.ptx_commit_group()
            T.asm(None, "cp.async.wait_group 0;")
            T.sync_threads()
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, C)

    a, b, c = small(64, 64, dtype="float16"), small(64, 64, dtype="float16"), blank(64, 64)
    run(main, a, b, c)
    same(c, product(a, b))
