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


# Both operands are 8 x 8 core matrices, one after the other along k and then down the rows.
WGMMA = r"""
TL_DEVICE uint64_t describe(void *at) { return __cvta_generic_to_shared(at) >> 4 & 0x3fff | 8 << 16 | 16ull << 32; }
TL_DEVICE void start(half_t *a, half_t *b, float *c) {
    asm volatile("wgmma.fence.sync.aligned;" : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) :: "memory");
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "l"(describe(a)), "l"(describe(b)));
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
TL_DEVICE void start_two(half_t *a, half_t *b, float *c) { start(a, b, c), start(a, b, c); }
TL_DEVICE void finish(half_t *a, half_t *b, float *c) {
    start(a, b, c);
    asm volatile("wgmma.wait_group.sync.aligned 0;" : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]));
}
TL_DEVICE void try_first(half_t *a, half_t *b, float *c) {
    float copy[] = {c[0], c[1], c[2], c[3]};
    finish(a, b, copy), finish(a, b, c);
}
TL_DEVICE void add_old(half_t *a, half_t *b, float *c) {
    float old[] = {c[0], c[1], c[2], c[3]};
    finish(a, b, c);
    for (int i = 0; i < 4; i++) c[i] += old[i];
}
TL_DEVICE void rotate(float *c) { float first = c[0]; c[0] = c[1], c[1] = c[2], c[2] = c[3] = first; }
"""


def run_wgmma(function):
    """Calls it three times. Gives what it made of sums that were 1, and the product."""
    a, b = (counting(64, 16) % 5).astype("float16"), (counting(8, 16) % 7).astype("float16")
    out = zeros(64, 8, dtype="float32") + 1
    body = f"""
        a, b = T.alloc_shared((8, 2, 8, 8), T.float16), T.alloc_shared((2, 8, 8), T.float16)
        c = T.alloc_fragment((64, 8), T.float32)
        place = lambda i, j: (i // 16 * 32 + i % 8 * 4 + j // 2, i // 8 % 2 * 2 + j % 2)
        T.annotate_layout({{c: T.Fragment((64, 8), forward_fn=place)}})
        for i, k in T.Parallel(64, 16):
            a[i // 8, k // 8, i % 8, k % 8] = A[i, k]
        for j, k in T.Parallel(8, 16):
            b[k // 8, j, k % 8] = B[j, k]
        T.copy(Out, c)
        for _ in T.serial(n):
            T.call_extern("handle", "{function}", a, b, c.data)
        T.wait_wgmma(0)
        T.copy(c, Out)
    """
    run("sm_90a", body, "1, threads=128", f"T.import_source({WGMMA!r})", A=a, B=b, Out=out, n=3)
    return out, a.astype("float32") @ b.T


@pytest.mark.parametrize("function, times", [("start", 3), ("start_two", 6)])
def test_a_wgmma_that_the_source_starts_stays_in_flight_across_calls(function, times):
    """If ptxas had to add a wait, that would fail the test."""
    out, product = run_wgmma(function)
    same(out, 1 + times * product)


def test_a_wgmma_on_a_copy_of_the_sums_leaves_them_alone():
    out, product = run_wgmma("try_first")
    same(out, 1 + 3 * product)


def test_sums_that_are_read_again_after_a_wgmma_keep_their_old_values():
    out, product = run_wgmma("add_old")
    same(out, 8 + 7 * product)


@pytest.mark.parametrize(
    "call",
    [
        'T.call_extern("handle", "start", a, b, c)',
        'T.call_extern("handle", "add_old", a, b, c)',
        """T.asm(None, "wgmma.fence.sync.aligned;"
            "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {$0, $1, $2, $3}, $4, $4, 0, 1, 1, 0, 0;"
            "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
            *[T.address_of(c[i]) for i in range(4)], T.call_extern("uint64", "describe", a))""",
    ],
    ids=["in place", "through moves", "inline PTX"],
)
def test_each_accumulator_of_the_users_wgmma_is_read_before_a_fill(call):
    """ptxas loses the fill of one that nothing reads."""
    out = zeros(128, 4, dtype="float32")
    body = f"""
        a, b = T.alloc_shared((1024,), T.float16), T.alloc_shared((128,), T.float16)
        c = T.alloc_local((4,), T.float32)
        T.fill(a, 1), T.fill(b, 2), T.fill(c, 5)
        T.fence_proxy_async(), T.sync_threads()
        for i in T.serial(n):
            {call}
            T.wait_wgmma(0)
            T.fill(c, i)
        T.copy(c, Out[tx, 0])
    """
    kernel = run("sm_90a", body, "1, threads=128", f"T.import_source({WGMMA!r})", Out=out, n=3)
    same(out, 2)
    assert len(set(re.findall(r"@%p\d+ st.volatile.shared.b32 \S+ (%\w+);", kernel.get_kernel_source()))) == 4


def test_registers_that_the_source_moves_among_themselves():
    out = counting(32, 4, dtype="float32")
    body = """
        c = T.alloc_local((4,), T.float32)
        T.copy(Out[tx, 0], c)
        T.call_extern("handle", "rotate", c)
        T.copy(c, Out[tx, 0])
    """
    run("sm_90a", body, before=f"T.import_source({WGMMA!r})", Out=out)
    same(out, counting(32, 4)[:, [1, 2, 0, 0]])


def test_wgmmas_in_the_source_accumulate_in_an_array_that_is_kept_in_wider_registers():
    out = zeros(128, dtype="int64")
    body = """
        a, b = T.alloc_shared((1024,), T.float16), T.alloc_shared((128,), T.float16)
        c = T.alloc_local((4,), T.float32)
        T.fill(a, 1), T.fill(b, 2), T.fill(c, 5)
        T.call_extern("handle", "finish_two", a, b, c)
        Out[tx] = T.view(c, (2,), T.int64)[tx % 2]
    """
    source = WGMMA + "TL_DEVICE void finish_two(half_t *a, half_t *b, float *c) { finish(a, b, c), finish(a, b, c); }"
    run("sm_90a", body, "1, threads=128", f"T.import_source({source!r})", Out=out)
    same(out.view("float32"), 69)
