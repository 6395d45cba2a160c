"""Races through global memory between blocks, and between a kernel and those that it overlaps."""

import numpy as np
import pytest
from probes import aligned
from ptx_snippets import fails, init, module, needs, run, wait

import tilecc
import tilecc.language as T
import tilecc.sim

BLOCK = "mov.u32 %r9, %ctaid.x; setp.eq.u32 %p1, %r9, 0;"
FLAG = "[%out+4092]"
WRITE = "add.u32 %r0, %t, 1; st.global.u32 [%mine], %r0;"
COPY = "ld.global.u32 %r0, [%mine]; st.global.u32 [%mine+256], %r0;"
COUNTED = np.arange(1, 65)


def until_set(load, flag=FLAG, value=1):
    return f"{{ again: {load}.global.u32 %r1, {flag}; setp.ne.u32 %p0, %r1, {value}; @%p0 bra again; }}"


def hand_over(release, acquire, use=COPY):
    """Block 0 writes 64 words and its first thread sets a flag. Block 1 waits for the flag and uses the words."""
    return f"""{BLOCK} @!%p1 bra reader; {WRITE} bar.sync 0; @!%first exit; {release} ret;
        reader: @!%first bra meet; {acquire} meet: bar.sync 1; {use}"""


RELEASE, ACQUIRE = f"st.release.gpu.global.u32 {FLAG}, 1;", until_set("ld.acquire.gpu")


@pytest.mark.parametrize("host_threads", [1, 2])
@pytest.mark.parametrize(
    "early, late",
    [
        ("st.global.u32 [%out], 1;", "st.global.u32 [%out], 2;"),
        ("st.global.u32 [%out], 1;", "ld.global.u32 %r0, [%out];"),
        ("ld.global.u32 %r0, [%out];", "st.global.u32 [%out], 1;"),
        ("st.global.u32 [%out], 0;", "red.global.add.u32 [%out], 1;"),
        ("red.global.add.u32 [%out], 1;", "ld.global.u32 %r0, [%out];"),
        ("st.global.v4.u32 [%out], {1, 1, 1, 1};", "st.global.u8 [%out+3], 2;"),
        ("cp.async.ca.shared.global [%own], [%out], 4;", "st.global.u32 [%out], 1;"),
    ],
)
def test_blocks_that_conflict(early, late, host_threads):
    body = f"{BLOCK} @%p1 {early} setp.eq.u32 %p1, %r9, 7; @%p1 {late}"
    ptx, output = module(body), aligned(np.zeros(4, np.uint32))
    with pytest.raises(tilecc.KernelError, match=r"race: .* argument 1, which .*block \([07], 0, 0\).*no grid barrier"):
        tilecc.sim.launch(
            ptx, "snippet", grid=8, block=1, shared_bytes=16, args=[bytes(8), output], threads=host_threads
        )


def test_blocks_may_share_a_word_write_one_value_and_add_atomically():
    body = f"""{BLOCK} cvt.u64.u32 %d0, %r9; add.u64 %d0, %d0, %out; @%first st.global.u8 [%d0], %r9;
        st.global.u32 [%out+8], 5; ld.global.u32 %r0, [%out+8]; red.global.add.u32 [%out+12], %r0;"""
    assert list(run(body, grid=8)[:4]) == [0x03020100, 0x07060504, 5, 5 * 64 * 8]


@pytest.mark.parametrize("grid, cluster", [(1, 1), (2, 1), (2, 2)])
def test_the_first_writer_of_a_value_may_write_it_again_but_no_other(grid, cluster):
    meet = f"red.relaxed.gpu.global.add.u32 {FLAG}, 1; {until_set('ld.relaxed.gpu', value=64 * grid)}"
    body = f"{BLOCK} st.global.u32 [%out], 5; {meet} st.global.u32 [%out], AGAIN;"
    assert run(body.replace("AGAIN", "5"), grid=grid, cluster=cluster)[0] == 5
    fails("race", "", body.replace("AGAIN", "6"), grid=grid, cluster=cluster)


def test_a_writer_is_found_among_many_readers():
    body = f"{BLOCK} ld.global.u32 %r0, [%mine]; setp.eq.u32 %p0, %r9, 39; @%p0 st.global.u32 [%mine], 1;"
    fails("race", "no grid barrier", body, grid=40)


@pytest.mark.parametrize("statement", ["bar.sync 0;", "bar.sync 1;"])
def test_a_flag_serves_the_threads_that_a_barrier_joins_to_it(statement):
    assert (needs(statement, "race", "", hand_over(RELEASE, ACQUIRE), grid=2)[64:128] == COUNTED).all()


@pytest.mark.parametrize("cluster", [1, 2])
@pytest.mark.parametrize(
    "release, acquire",
    [
        (RELEASE.replace("release", "relaxed"), ACQUIRE),
        (RELEASE, until_set("ld.relaxed.gpu")),
        (RELEASE.replace("gpu", "cta"), ACQUIRE),
        (RELEASE, until_set("ld.acquire.cta")),
        (f"membar.cta; st.volatile.global.u32 {FLAG}, 1;", ACQUIRE),
        (f"st.release.gpu.global.u32 [%out+4088], 1; st.relaxed.gpu.global.u32 {FLAG}, 1;", ACQUIRE),
    ],
)
def test_a_flag_needs_both_orders_and_both_scopes(release, acquire, cluster):
    fails("race", "", hand_over(release, acquire), grid=2, cluster=cluster)


def test_the_scope_of_a_cluster_serves_that_cluster_alone():
    body = hand_over(RELEASE, ACQUIRE).replace("gpu", "cluster")
    assert (run(body, grid=2, cluster=2)[64:128] == COUNTED).all()
    fails("race", "", body, grid=2)


def test_atomics_whose_scope_is_too_narrow_race():
    fails("race", "the scope of one of them leaves out", "red.cta.global.add.u32 [%out], 1;", grid=2)


@pytest.mark.parametrize("fence", ["membar.gl;", "fence.acq_rel.gpu;"])
def test_fences_stand_in_for_release_and_acquire(fence):
    body = hand_over(
        f"membar.gl; atom.global.exch.b32 %r1, {FLAG}, 1;", until_set("ld.volatile") + "fence.acq_rel.gpu;"
    )
    assert (needs(fence, "race", "", body, grid=2)[64:128] == COUNTED).all()


def test_no_flag_serves_a_load_through_the_read_only_cache():
    fails(
        "race", "ld.global.nc may not see", hand_over(RELEASE, ACQUIRE, COPY.replace("global", "global.nc", 1)), grid=2
    )


def test_a_release_does_not_cover_what_follows_it():
    fails("race", "element 0 of", hand_over(RELEASE + "st.global.u32 [%mine], 9;", ACQUIRE), grid=2)


def test_each_warp_may_have_its_own_flag():
    body = f"""{BLOCK} shr.u32 %r2, %t, 5; mad.wide.u32 %d0, %r2, 4, %out; @!%p1 bra reader;
        {WRITE} bar.warp.sync -1; elect.sync _|%p0, -1; @%p0 st.release.gpu.global.u32 [%d0+4088], 1; ret;
        reader: {until_set("ld.acquire.gpu", "[%d0+4088]")} {COPY}"""
    assert (needs("bar.warp.sync -1;", "race", "", body, grid=2)[64:128] == COUNTED).all()
    fails("race", "", body.replace("%r1, [%d0+4088]", f"%r1, {FLAG}"), grid=2)


def test_order_passes_along_a_chain_of_blocks():
    body = f"""{BLOCK} {until_set("ld.acquire.gpu", value="%r9")} ld.global.u32 %r0, [%mine]; add.u32 %r0, %r0, %r9;
        st.global.u32 [%mine], %r0; bar.sync 0; @%first red.release.gpu.global.add.u32 {FLAG}, 1;"""
    assert (needs("bar.sync 0;", "race deadlock", "", body, grid=12)[:64] == 66).all()


def test_the_last_block_to_arrive_may_read_everything_and_reset_the_counter():
    body = f"""{BLOCK} mad.wide.u32 %d0, %r9, 4, %out; st.global.u32 [%d0], %r9; membar.gl;
        atom.global.add.u32 %r1, {FLAG}, 1; setp.ne.u32 %p0, %r1, 599; @%p0 exit; fence.sc.gpu;
        mov.u32 %r0, 0; mov.u32 %r2, 0;
        again: mad.wide.u32 %d0, %r2, 4, %out; ld.global.u32 %r1, [%d0]; add.u32 %r0, %r0, %r1; add.u32 %r2, %r2, 1;
        setp.lt.u32 %p0, %r2, 600; @%p0 bra again; st.global.u32 {FLAG}, %r0;"""
    assert needs("membar.gl;", "race", "", body, grid=600, threads=1)[-1] == sum(range(600))


def test_tma_needs_a_proxy_fence_after_another_blocks_write():
    load = f"""fence.proxy.async; {init(1)} @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 256;
        @%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%shared], [%out], 256, [%bar];
        {wait()} ld.shared.u32 %r0, [%own]; st.global.u32 [%mine+256], %r0;"""
    body = hand_over(RELEASE, ACQUIRE, load)
    assert (needs("fence.proxy.async;", "async", "async proxy", body, grid=2)[64:128] == COUNTED).all()
    fails("async", "async proxy", body.replace("proxy.async", "proxy.async.shared::cta"), grid=2)
    run(hand_over("fence.proxy.async;" + RELEASE, ACQUIRE, load.replace("fence.proxy.async;", "")), grid=2)


def test_a_bulk_store_must_have_landed_before_its_flag():
    store = """st.shared.u32 [%own], %t; fence.proxy.async; bar.sync 0;
        @%first cp.async.bulk.global.shared::cta.bulk_group [%out], [%shared], 256; cp.async.bulk.commit_group;
        cp.async.bulk.wait_group.read 0; cp.async.bulk.wait_group 0;"""
    body = hand_over(RELEASE, ACQUIRE).replace(WRITE, store)
    assert (needs("cp.async.bulk.wait_group 0;", "race", "cp.async.bulk", body, grid=2)[64:128] == COUNTED - 1).all()


def test_a_race_is_found_however_much_traffic_lies_between():
    body = """@%first st.global.u32 [%out], 1; mov.u32 %r1, 0; mad.wide.u32 %d0, %t, 256, %out;
        again: add.u64 %d0, %d0, 16384; st.global.u32 [%d0], 1; add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 300;
        @%p0 bra again; @!%warp0 ld.global.u32 %r0, [%out];"""
    with pytest.raises(tilecc.KernelError, match="race: this reads element 0 of"):
        tilecc.sim.launch(module(body), "snippet", grid=1, block=64, args=[bytes(8), np.zeros(5 << 18, np.uint32)])


@pytest.mark.parametrize("waits", [True, False])
def test_a_grid_barrier_orders_all_blocks(waits):
    @T.prim_func
    def main(X: T.Tensor((4, 128), "float32"), Y: T.Tensor((4, 128), "float32")):
        with T.Kernel(4) as block:
            for i in T.Parallel(128):
                X[block, i] += 1
            if waits:
                T.sync_grid()
            for i in T.Parallel(128):
                Y[block, i] = X[3 - block, i]

    x, y = np.arange(512, dtype=np.float32).reshape(4, 128), np.zeros((4, 128), np.float32)
    if waits:
        tilecc.compile(main)(x, y)
        assert (y == np.arange(512).reshape(4, 128)[::-1] + 1).all()
    else:
        with pytest.raises(tilecc.KernelError, match=r"race: this \w+ element \d+ of X"):
            tilecc.compile(main)(x, y)


@pytest.mark.parametrize(
    "body, use, message",
    [
        ("griddepcontrol.wait; ld.global.u32 %r0, [%mine];", "being_written", "reads .* still be writing"),
        ("ld.global.u32 %r0, [%mine]; griddepcontrol.wait;" + WRITE, "being_read", "writes .* still be reading"),
        ("@%first griddepcontrol.wait; bar.sync 0;" + WRITE, "being_written", "writes .* still be writing"),
    ],
)
def test_an_overlapped_kernel_must_wait_for_what_the_one_before_uses(body, use, message):
    def launch(text):
        source, output = np.zeros(64, np.uint32), np.zeros(64, np.uint32)
        text = "ld.global.u32 %r0, [%in]; griddepcontrol.launch_dependents;" + text
        tilecc.sim.launch(module(text), "snippet", grid=1, block=64, args=[source, output], **{use: [output]})

    launch(body)
    with pytest.raises(tilecc.KernelError, match=f"race: this {message}"):
        launch(body.replace("griddepcontrol.wait;", "mov.u32 %r0, 0;"))
    if "reads" in message:
        with pytest.raises(tilecc.KernelError, match="may run before the wait"):
            launch(body.replace("ld.global", "ld.global.nc"))
