"""Fragments, barriers, tensor maps and swizzled shared memory, passed to the user's C++."""

import re

import numpy as np
import pytest
from snippets import build, counting, run, same, zeros

import tilecc
from tilecc import reference

SOURCE = r"""
#include <cuda.h>
TL_DEVICE unsigned shared(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// The PTX manual's layout of accumulators, for warps that have 16 rows each.
template <int N> TL_DEVICE void add_places(float *sums) {
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll
    for (int i = 0; i < N; i++)
        sums[i] += 1000 * (16 * warp + lane / 4 + i / 2 % 2 * 8) + i / 4 * 8 + lane % 4 * 2 + i % 2;
}
TL_DEVICE void number(int *own) { for (int i = 0; i < 4; i++) own[i] += 10 * threadIdx.x + i; }
TL_DEVICE void store(int *own, int *out) { for (int i = 0; i < 4; i++) out[4 * threadIdx.x + i] = own[i]; }

TL_DEVICE void arrive(uint64_t &barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(shared(&barrier)));
}
TL_DEVICE void arrive_at(uint64_t *barriers, int which) { arrive(barriers[which]); }
template <class Barrier> TL_DEVICE void load(const CUtensorMap &map, Barrier &barrier, void *tile) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, 0}], [%2];"
                 :: "r"(shared(tile)), "l"(&map), "r"(shared(&barrier)) : "memory");
}
TL_DEVICE int swizzled(int *tile, int row, int column) { return tile[32 * row + (column ^ row % 8 * 4)]; }
TL_DEVICE void send(int *out, int *tile) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 128; cp.async.bulk.commit_group;"
                 "cp.async.bulk.wait_group 0;" :: "l"(__cvta_generic_to_global(out)), "r"(shared(tile)) : "memory");
}
TL_DEVICE void copy(int *out, int *tile) { for (int i = 0; i < 32; i++) out[i] = tile[i]; }
"""
IMPORT = f"T.import_source({SOURCE!r})"

PRODUCT = """
    a, b = T.alloc_shared(({m}, 16), T.float16), T.alloc_shared(({n}, 16), T.float16)
    c = T.alloc_fragment(({m}, {n}), T.float32)
    T.copy(A, a)
    T.copy(B, b)
    T.gemm(a, b, c, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.{policy})
    T.call_extern("handle", "add_places<{own}>", c.data)
    T.copy(c, Out)
"""


def run_product(target, m, n, threads, policy):
    a, b = (counting(m, 16) % 5).astype("float16"), (counting(n, 16) % 7).astype("float16")
    out = zeros(m, n, dtype="float32")
    body = PRODUCT.format(m=m, n=n, policy=policy, own=m * n // threads)
    kernel = run(target, body, f"1, threads={threads}", IMPORT, A=a, B=b, Out=out)
    return kernel, out - a.astype("float32") @ b.T


@pytest.mark.parametrize(
    "target, m, n, threads, policy",
    [
        ("sm_90a", 64, 32, 128, "Square"),
        ("sm_90a", 128, 16, 256, "FullRow"),
        ("sm_80", 64, 32, 128, "FullRow"),
        ("sm_80", 16, 32, 32, "Square"),
    ],
)
def test_an_accumulator_is_passed_in_the_instructions_layout(target, m, n, threads, policy):
    kernel, added = run_product(target, m, n, threads, policy)
    same(added, 1000 * np.arange(m)[:, None] + np.arange(n))
    assert ".local" not in kernel.get_kernel_source()


def test_an_accumulator_that_the_compiler_may_share_out_as_it_likes_is_refused():
    with pytest.raises(tilecc.CompileError, match="add_places<16> cannot know which elements of `c` each thread holds"):
        run_product("sm_80", 64, 32, 128, "Square")


def test_an_annotated_fragment_is_passed_in_its_layout():
    a, out = 1000 * counting(4, 32), zeros(4, 32)
    body = """
        x = T.alloc_fragment((4, 32), T.int32)
        T.annotate_layout({x: T.Fragment((4, 32), forward_fn=lambda i, j: (j, i % 2 * 2 + i // 2))})
        T.copy(A, x)
        T.call_extern("handle", "number", x.data)
        T.copy(x, Out)
    """
    run("sm_90a", body, before=IMPORT, A=a, Out=out)
    same(out - a, 10 * np.arange(32) + np.array([[0], [2], [1], [3]]))


def test_a_fragment_whose_values_only_the_source_uses_needs_no_layout():
    out = zeros(128)
    body = """
        x, unread = T.alloc_fragment((4, 32), T.int32), T.alloc_shared((4, 32), T.int32)
        T.fill(x, 7)
        for _ in T.serial(2):
            T.call_extern("handle", "number", x.data)
        T.copy(x, unread)
        T.call_extern("handle", "store", x.data, Out)
    """
    run("sm_90a", body, before=IMPORT, Out=out)
    same(out, 7 + 2 * (10 * np.arange(32)[:, None] + np.arange(4)).ravel())


@pytest.mark.parametrize(
    "lines, words",
    [
        ('T.call_extern("handle", "number", x.data)\nT.copy(x, Out)', "give it a layout with T.annotate_layout"),
        ('T.copy(Out, x)\nT.call_extern("handle", "store", x.data, Out)', "give it a layout with T.annotate_layout"),
        ('T.call_extern("handle", "number", T.address_of(x[1, 0]))', "can be passed to number only whole"),
        ('for i in T.Parallel(32):\n    T.call_extern("handle", "number", x.data)', "only outside T.Parallel"),
    ],
)
def test_fragments_that_cannot_be_passed(lines, words):
    with pytest.raises(tilecc.CompileError, match=words):
        run("sm_90a", "x = T.alloc_fragment((4, 32), T.int32)\n" + lines, before=IMPORT, Out=zeros(4, 32))


@pytest.mark.parametrize(
    "call", ['"arrive", ready[1]', '"arrive_at", T.address_of(ready[0]), 1', '"arrive_at", ready, 1']
)
def test_barriers_by_reference_and_by_pointer(call):
    body = f"""
        ready, s = T.alloc_barrier([1, 32]), T.alloc_shared((32,), T.int32)
        if tx < 32:
            s[tx] = 5 * tx
            T.call_extern("handle", {call})
        else:
            T.barrier_wait(ready[1], 0)
            Out[tx - 32] = s[63 - tx]
    """
    func = build(body, "Out: T.Tensor((32,), T.int32)", "1, threads=64", IMPORT)
    for each in (func, reference.parse(str(func), "printed.tile")):
        same(tilecc.compile(each, out_idx=0, target="sm_90a")(), 5 * np.arange(32)[::-1])


def test_the_source_loads_a_swizzled_tile_by_tma():
    a, out = counting(8, 32), zeros(8, 32)
    body = """
        larger, tile = T.alloc_shared((260,), T.int32), T.alloc_shared((8, 32), T.int32)
        full = T.alloc_barrier(1)
        larger[tx] = 0
        if tx == 0:
            T.mbarrier_expect_tx(full, 1024)
            map = T.create_tma_descriptor(3, 2, A.data, 32, 8, 4, 128, 32, 8, 1, 1, 0, 3, 0, 0)
            T.call_extern("handle", "load", map, full[0], T.access_ptr(tile, "w"))
            T.barrier_arrive(full)
        T.barrier_wait(full, 0)
        for row in T.serial(8):
            Out[row, tx] = T.call_extern("int32", "swizzled", tile.data, row, tx) + larger[tx]
    """
    run("sm_90a", body, before=IMPORT, A=a, Out=out)
    same(out, a)


@pytest.mark.parametrize("function, is_fenced", [("send", True), ("copy", False)])
def test_proxy_fences_are_added_only_for_source_that_uses_the_asynchronous_proxy(function, is_fenced):
    out = zeros(32)
    body = f"""
        s = T.alloc_shared((32,), T.int32)
        s[tx] = 3 * tx
        if tx == 0:
            T.call_extern("handle", "{function}", Out, s)
    """
    kernel = run("sm_90a", body, before=IMPORT, Out=out)
    same(out, 3 * np.arange(32))
    assert ("fence.proxy.async" in kernel.get_kernel_source()) == is_fenced


# Warps 0 and 1 need a barrier of the compiler's, while warps 2 to 4 meet at one that they name themselves.
NAMED = """
    s = T.alloc_shared((64,), T.int32)
    if tx < 64:
        s[tx] = tx
        Out[tx] = s[63 - tx]{vote}
    else:
        {call}
"""


def compile_named(tmp_path, call, vote=""):
    header = tmp_path / "meet.h"
    header.write_text(
        '__device__ void meet(int id) { asm volatile("barrier.sync %0, 96;" :: "r"(id)); }\n'
        'template <int ID> __device__ void meet() { asm volatile("bar.sync %0, 96;" :: "n"(ID)); }\n'
    )
    func = build(NAMED.format(call=call, vote=vote), "Out: T.Tensor((64,), T.int32)", "1, threads=160")
    return tilecc.compile(func, out_idx=0, target="sm_90a", compile_flags=["-include", str(header)])


@pytest.mark.parametrize(
    "call, ours",
    [
        ('T.call_extern("handle", "meet<1>")', None),
        ('T.call_extern("handle", "meet", bx + 1)', None),
        ('T.call_extern("handle", "meet<9>")', "1"),
        ('T.asm(None, "bar.cta.sync 1, 96;")', "2"),
    ],
)
def test_the_compilers_barriers_avoid_those_that_the_users_code_names(tmp_path, call, ours):
    kernel = compile_named(tmp_path, call)
    same(kernel(), np.arange(64)[::-1])
    assert re.findall(r"bar\.sync (\d+), 64", kernel.get_kernel_source()) == ([ours] if ours else [])


def test_a_vote_cannot_give_up_its_named_barrier(tmp_path):
    with pytest.raises(tilecc.CompileError, match="meet<1> may use named barrier 1, which the kernel needs for a vote"):
        compile_named(tmp_path, 'T.call_extern("handle", "meet<1>")', " + T.syncthreads_count(tx < 3)")
