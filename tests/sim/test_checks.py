"""Each check passes a correct kernel, and fails it on every schedule once the statement that made it right is gone."""

import numpy as np
import pytest
from ptx_snippets import fails, init, needs, run, wait

WRITE_OWN = "st.shared.u32 [%own], %t;"
OUTPUT = "st.global.u32 [%mine], %r0;"
CLUSTER_SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"
THREADS = np.arange(64)


def read_from(distance):
    return f"xor.b32 %r1, %t, {distance}; mad.lo.u32 %r1, %r1, 4, %shared; ld.shared.u32 %r0, [%r1];"


def test_a_read_needs_a_barrier_after_the_write():
    body = f"st.shared.u32 [%own], 99; bar.sync 0; {WRITE_OWN} bar.sync 0; {read_from(32)} {OUTPUT}"
    assert (needs("bar.sync 0;", "race", "no barrier orders", body)[:64] == THREADS ^ 32).all()


def test_a_write_needs_a_barrier_after_the_read():
    needs("bar.sync 0;", "race", "", f"{WRITE_OWN} bar.sync 0; {read_from(32)} bar.sync 0; st.shared.u32 [%own], 77;")


def test_lanes_of_one_warp_must_synchronise():
    needs("bar.warp.sync -1;", "race", "thread 1 of", f"{WRITE_OWN} bar.warp.sync -1; {read_from(1)}")


def test_a_warp_barrier_orders_only_its_members():
    halves = "setp.ge.u32 %p0, %t, 16; @%p0 exit; bar.warp.sync 0xFFFF;"
    run(f"{WRITE_OWN} {halves} {read_from(8)}")
    fails("race", "", f"{WRITE_OWN} {halves} {read_from(16)}")


def test_a_named_barrier_orders_only_its_warps():
    pairs = "shr.u32 %r2, %t, 6; add.u32 %r2, %r2, 1; bar.sync %r2, 64;"
    run(f"{WRITE_OWN} {pairs} {read_from(32)}", threads=128)
    fails("race", "", f"{WRITE_OWN} {pairs} {read_from(64)}", threads=128)


def test_bar_arrive_orders_one_way():
    body = f"{WRITE_OWN} @%warp0 bar.arrive 1, 64; @!%warp0 bar.sync 1, 64; @{{}}%warp0 exit; {read_from(32)}"
    run(body.format(""))
    fails("race", "", body.format("!"))


def test_a_warp_cannot_arrive_twice_in_one_phase():
    arrive = "@%warp0 bar.arrive 1, 96;"
    fails("race", "arrives at barrier 1 again", arrive + arrive)


def test_lanes_may_reach_a_barrier_by_different_paths_or_exit():
    body = f"""{WRITE_OWN} setp.ge.u32 %p0, %t, 70; @%p0 exit; and.b32 %r2, %t, 1; setp.eq.u32 %p0, %r2, 0;
        @%p0 bra even;
        barrier.sync 0; bra join; join: {read_from(64)} {OUTPUT} ret; even: barrier.sync 0; bra join;"""
    assert (run(body, threads=128)[:70] == np.arange(70) ^ 64).all()


def test_bytes_of_one_word_do_not_race():
    body = "add.u32 %r1, %shared, %t; st.shared.u8 [%r1], %t; ld.shared.u8 %r0, [%r1]; bar.sync 0;"
    needs("bar.sync 0;", "race", "", body + "ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%shared];")


def test_writes_of_one_value_do_not_race():
    assert run(f"st.shared.u32 [%shared], 5; ld.shared.u32 %r0, [%shared]; {OUTPUT} st.global.u32 [%out], 5;")[63] == 5
    fails("race", "element 0 of argument 1", "st.global.u32 [%out], %t;")


def test_global_memory_races_within_a_block_even_if_the_read_runs_first():
    body = "@%first ld.global.u32 %r0, [%out+252]; bar.sync 0; @!%warp0 st.global.u32 [%mine], 1;"
    needs("bar.sync 0;", "race", "element 63 of argument 1", body)


def test_atomics_race_with_plain_accesses_only():
    body = f"""@%first st.shared.u32 [%shared], 0; bar.sync 0; red.shared.add.u32 [%shared], %t; bar.sync 0;
        ld.shared.u32 %r0, [%shared]; {OUTPUT}"""
    assert needs("bar.sync 0;", "race", "", body)[5] == THREADS.sum()


@pytest.mark.parametrize("half", [".release.cta", ".acquire.cta"])
def test_a_flag_needs_release_and_acquire(half):
    body = f"""@%first st.shared.u32 [%bar], 0; bar.sync 0; @%first st.shared.u32 [%shared], 7;
        @%first red.release.cta.shared.add.u32 [%bar], 1;
        again: atom.acquire.cta.shared.or.b32 %r1, [%bar], 0; setp.eq.u32 %p0, %r1, 0; @%p0 bra again;
        ld.shared.u32 %r0, [%shared]; {OUTPUT}"""
    assert needs(half, "race", "", body)[63] == 7


def test_one_lane_passes_on_only_what_its_warp_has_synchronised():
    body = f"""{init(1)} @!%warp0 bra reader; {WRITE_OWN} bar.warp.sync -1; elect.sync _|%p0, -1;
        @%p0 mbarrier.arrive.shared.b64 _, [%bar]; ret; reader: {wait()} {read_from(32)}"""
    needs("bar.warp.sync -1;", "race", "", body)


def test_an_mbarrier_must_be_initialised_first():
    needs("bar.sync 0;", "race uninitialized", "mbarrier", f"{init(64)} mbarrier.arrive.shared.b64 _, [%bar]; {wait()}")
    fails("uninitialized", "overwritten", f"{init(1)} st.shared.u32 [%bar], 0; {wait()}")


def test_a_phase_must_be_seen_before_the_next_can_pass():
    arrive = "@%first mbarrier.arrive.shared.b64 _, [%bar];"
    body = f"{init(1)} {arrive} {wait()} bar.sync 0; {arrive} {wait(parity=1)}"
    needs("bar.sync 0;", "race deadlock", "phase", body)
    run("".join(body.rsplit("bar.sync 0;", 1)), strict=False)


def test_waiting_on_a_state_and_dropping_out():
    body = f"""{init(64)} {WRITE_OWN} @!%warp0 mbarrier.arrive_drop.shared.b64 _, [%bar]; @!%warp0 exit;
        {{ mbarrier.arrive.shared.b64 %d0, [%bar];
        again: mbarrier.test_wait.shared.b64 %p0, [%bar], %d0; @!%p0 bra again; }}
        {read_from(32)} mbarrier.arrive.shared.b64 _, [%bar]; {wait(parity=1)} {OUTPUT}"""
    assert (run(body)[:32] == THREADS[32:]).all()


COPY = "mad.wide.u32 %d0, %t, 4, %in; cp.async.ca.shared.global [%own], [%d0], 4;"


@pytest.mark.parametrize(
    "statement, kind",
    [
        ("cp.async.commit_group;", "async"),
        ("cp.async.wait_group 0;", "async"),
        ("bar.sync 0;", "race async uninitialized"),
    ],
)
def test_cp_async_needs_its_commit_its_wait_and_a_barrier(statement, kind):
    body = f"{COPY} cp.async.commit_group; cp.async.wait_group 0; bar.sync 0; {read_from(32)} {OUTPUT}"
    assert (needs(statement, kind, "", body)[:64] == (THREADS ^ 32) + 1).all()


def test_cp_async_groups_finish_in_order():
    two = f"""{COPY} cp.async.commit_group; cp.async.ca.shared.global [%own+256], [%d0], 4; cp.async.commit_group;
        cp.async.wait_group 1;"""
    run(two + "ld.shared.u32 %r0, [%own];")
    fails("async", "cp.async.wait_group", two + "ld.shared.u32 %r0, [%own+256];")


def test_cp_async_through_an_mbarrier():
    track = "cp.async.mbarrier.arrive.shared.b64 [%bar];"
    needs(
        track, "async", "", f"{init(64)} {COPY} {track} mbarrier.arrive.shared.b64 _, [%bar]; {wait()} {read_from(32)}"
    )


BULK_STORE = "@%first cp.async.bulk.global.shared::cta.bulk_group [%out], [%shared], 256; cp.async.bulk.commit_group;"
WAIT_READ = "cp.async.bulk.wait_group.read 0;"


@pytest.mark.parametrize("order", ["fence.proxy.async; bar.sync 0;", "bar.sync 0; @%first fence.proxy.async;"])
def test_a_proxy_fence_may_be_on_either_side_of_the_barrier(order):
    needs(
        "fence.proxy.async",
        "async",
        "fence.proxy.async",
        f"{WRITE_OWN} {order} {BULK_STORE} {WAIT_READ}".replace("@%first fence", "fence"),
    )
    run(f"{WRITE_OWN} {order} {BULK_STORE} {WAIT_READ}")


def test_a_proxy_fence_covers_only_what_its_thread_has_seen():
    body = f"{WRITE_OWN} @%first fence.proxy.async; bar.sync 0; {BULK_STORE} {WAIT_READ}"
    fails("async", "fence.proxy.async", body)
    assert (run(body, strict=False)[:64] == THREADS).all()


def test_a_bulk_store_must_be_waited_for():
    start = f"{WRITE_OWN} fence.proxy.async; bar.sync 0; {BULK_STORE}"
    needs(WAIT_READ, "async", "exits without waiting", start + WAIT_READ)
    fails("async", "element 0 of argument 1", f"{start} {WAIT_READ} @%first ld.global.u32 %r0, [%out];")


@pytest.mark.parametrize(
    "statement, pattern",
    [
        ("wgmma.fence.sync.aligned;", "wgmma.fence"),
        ("wgmma.commit_group.sync.aligned;", "accumulator"),
        ("wgmma.wait_group.sync.aligned 0;", "accumulator"),
        ("fence.proxy.async;", "async proxy"),
        ("bar.sync 0;", ""),
    ],
)
def test_what_wgmma_needs(statement, pattern):
    product = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, {%r4, %r4, %r4, %r4}, %d0"
    finish = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
    body = f"""mov.b32 %r4, 0x3C003C00; st.shared.u32 [%own], %r4; fence.proxy.async; bar.sync 0;
        shr.u32 %r5, %shared, 4; cvt.u64.u32 %d0, %r5; or.b64 %d0, %d0, 0x80000;
        wgmma.fence.sync.aligned; {product}, 0, 1, 1, 0; {finish} add.f32 %r0, %r0, %r0;
        wgmma.fence.sync.aligned; {product}, 1, 1, 1, 0; {finish} {OUTPUT}"""
    assert (needs(statement, "async race", pattern, body, threads=128).view(np.float32)[:128] == 48).all()


EXCHANGE = "xor.b32 %r1, %rank, 1; mapa.shared::cluster.u32 %r1, %own, %r1;"


def test_another_block_must_have_started_and_must_not_exit():
    needs(
        CLUSTER_SYNC,
        "race",
        "may not have started|has exited",
        f"""{CLUSTER_SYNC} {EXCHANGE} st.shared::cluster.u32 [%r1], 1; barrier.cluster.arrive.release;
            barrier.cluster.wait;""",
        cluster=2,
    )
    needs(
        CLUSTER_SYNC,
        "race",
        "exit",
        f"{WRITE_OWN} {CLUSTER_SYNC} {EXCHANGE} ld.shared::cluster.u32 %r0, [%r1]; {CLUSTER_SYNC}",
        cluster=2,
    )


def test_a_relaxed_cluster_barrier_needs_a_fence():
    body = f"""{WRITE_OWN} fence.acq_rel.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;
        {EXCHANGE} ld.shared::cluster.u32 %r0, [%r1]; {CLUSTER_SYNC}"""
    needs("fence.acq_rel.cluster;", "race", "in the block of rank", body, cluster=2)


@pytest.mark.parametrize("remedy", [wait(), "fence.acq_rel.cluster;"])
def test_a_relaxed_cluster_barrier_can_overtake_an_arrival_on_another_block(remedy):
    body = f"""{init(1)} {CLUSTER_SYNC} xor.b32 %r2, %rank, 1; mapa.shared::cluster.u32 %r2, %bar, %r2;
        @%first mbarrier.arrive.shared::cluster.b64 _, [%r2]; {remedy}
        barrier.cluster.arrive.relaxed; barrier.cluster.wait;"""
    needs(remedy, "race", "on its way", body, cluster=2)


def test_a_bulk_copy_between_blocks():
    body = f"""mad.lo.u32 %r0, %rank, 100, %t; st.shared.u32 [%own+256], %r0; fence.proxy.async;
        {init(1)} {CLUSTER_SYNC}
        {EXCHANGE} xor.b32 %r2, %rank, 1; mapa.shared::cluster.u32 %r2, %bar, %r2;
        @%first mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%r2], 256;
        @%first cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%r1], [%shared+256], 256, [%r2];
        {wait()} ld.shared.u32 %r0, [%own]; mad.wide.u32 %mine, %rank, 256, %mine; {OUTPUT} {CLUSTER_SYNC}"""
    assert (needs(wait(), "async uninitialized", "", body, cluster=2)[:128] == [*(THREADS + 100), *THREADS]).all()


@pytest.mark.parametrize(
    "body, pattern",
    [
        (
            f"{init(3)} @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 48; {wait()}",
            "threads 0 to 63 .*phase 0 .* lacks 2 of its 3 arrivals and 48 bytes",
        ),
        (
            f"{init(1)} again: mbarrier.test_wait.parity.shared.b64 %p0, [%bar], 0; nanosleep.u32 9; @!%p0 bra again;",
            "lacks 1 of its 1",
        ),
        ("@!%warp0 exit; bar.sync 3, 64;", "barrier 3 lacks 32 of its 64 threads.*32 to 63 .* have exited"),
        ("@%warp0 bar.sync 0; barrier.cluster.arrive; barrier.cluster.wait;", "cluster barrier lacks 32"),
        ("@%first bar.sync 0; shfl.sync.idx.b32 %r0, %t, 0, 31, -1;", "never reach"),
    ],
)
def test_a_deadlock_says_who_waits_for_what(body, pattern):
    fails("deadlock", pattern, body)


def test_setmaxnreg_draws_on_what_others_give_up():
    body = (
        "setp.lt.u32 %p0, %t, 256; @!%p0 setmaxnreg.dec.sync.aligned.u32 40; @%p0 setmaxnreg.inc.sync.aligned.u32 {};"
    )
    run(body.format(232), threads=384, directives=".maxntid 384")
    fails("deadlock", "can never be granted", body.format(240), threads=384, directives=".maxntid 384")


UNDEFINED = "ld.shared.u32 %r1, [%own];"


@pytest.mark.parametrize(
    "use, pattern",
    [
        (
            f"add.u32 %r0, %r1, 1; {OUTPUT}",
            "is written to element \\d+ of argument 1; it comes from byte \\d+ of dynamic shared memory",
        ),
        ("and.b32 %r1, %r1, 4; add.u32 %r1, %r1, %shared; ld.shared.u32 %r0, [%r1];", "address"),
        ("setp.eq.u32 %p0, %r1, 0; @%p0 bra end; end:", "branch"),
        (f"setp.eq.u32 %p0, %r1, 0; mov.u32 %r0, 1; @%p0 mov.u32 %r0, 2; {OUTPUT}", "is written"),
        (f"selp.u32 %r0, %r1, 0, %first; shfl.sync.idx.b32 %r0, %r0, 0, 31, -1; @%first exit; {OUTPUT}", "is written"),
        (f"st.shared.u32 [%own+256], %r1; ld.shared.u32 %r0, [%own+256]; {OUTPUT}", "is written"),
        (f"fence.proxy.async; {BULK_STORE}", "is written to element 0"),
        (f".local .b32 spill; ld.local.u32 %r0, [spill]; {OUTPUT}", "local memory"),
        (OUTPUT, "never written"),
        (f"mov.b32 %r0, 0; // placeholder\n{OUTPUT}", "never written"),
    ],
)
def test_an_undefined_value_that_matters(use, pattern):
    fails("uninitialized", pattern, UNDEFINED + use)


@pytest.mark.parametrize(
    "use",
    [
        "add.f32 %r2, %r1, %r1; setp.ne.u32 %p0, %t, 99; selp.u32 %r0, 7, %r2, %p0;",
        "and.b32 %r1, %r1, 0xFFFFFFF0; or.b32 %r1, %r1, 7; shl.b32 %r0, %r1, 28; shr.u32 %r0, %r0, 28;",
        """bfi.b32 %r1, 7, %r1, 4, 4; bfi.b32 %r1, 0, %r1, 8, 4; st.shared.u32 [%own], %r1; ld.shared.u16 %r1, [%own];
            bfe.u32 %r0, %r1, 4, 8;""",
        """cvt.rn.f16x2.f32 %r1, %r1, 0f40600000; add.f16x2 %r1, %r1, %r1; mov.b32 {%h0, _}, %r1;
            cvt.rzi.u32.f16 %r0, %h0;""",
    ],
)
def test_undefined_bits_that_are_dropped(use):
    assert (run(UNDEFINED + use + OUTPUT)[:64] == 7).all()


def test_an_undefined_row_of_an_mma_spoils_only_its_own_results():
    body = """mov.b32 %r4, 0x3C003C00; mov.f32 %r6, 0.0;
        mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%r0, %r1, %r2, %r3}, {%r4, %r5}, {%r4},
        {%r6, %r6, %r6, %r6};"""
    assert run(body + OUTPUT).view(np.float32)[0] == 8
    fails("uninitialized", "never written", body + "st.global.u32 [%mine], %r2;")


@pytest.mark.parametrize(
    "kind, body, pattern",
    [
        ("bounds", "st.global.u32 [%out+4096], 0;", "element 1024 of argument 1, which has 1024"),
        ("bounds", "ld.global.u32 %r0, [%out+-4];", "element -1 of argument 1"),
        ("bounds", "mov.u64 %d0, 0; ld.u32 %r0, [%d0];", "address 0x0"),
        ("bounds", "ld.shared.u32 %r0, [%shared+-4];", "bytes -4 to -1 of shared memory"),
        ("bounds", "mapa.shared::cluster.u32 %r1, %own, 1; ld.shared::cluster.u32 %r0, [%r1];", "outside its cluster"),
        ("bounds", ".local .b32 spill[2]; st.local.u32 [spill+8], 0;", "local memory, which has 8"),
        ("bounds", "ld.param.u64 %d0, [output+8];", "parameters"),
        ("misaligned", "ld.global.v2.u32 {%r0, %r1}, [%in+4];", "multiple of 8"),
        ("misaligned", "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%own];", "multiple of 16"),
        ("misaligned", "cp.async.bulk.global.shared::cta.bulk_group [%out], [%shared], 24;", "not 24"),
        ("assert", "@!%warp0 trap;", "trapped"),
        ("unsupported", "vadd.u32.u32.u32 %r0, %t, %t;", "does not model vadd.u32.u32.u32"),
        ("unsupported", "cvt.rs.f16x2.f32 %r0, %t, %t, %t;", "it has .rs"),
    ],
)
def test_a_bad_instruction(kind, body, pattern):
    fails(kind, pattern, body)


def test_an_access_must_stay_inside_the_buffer_that_its_comment_names():
    heading = "// tilecc.buffer 4 0 252 A shared\n// tilecc.buffer 5 252 256 B"
    run(f"@%warp0 {WRITE_OWN} // buffer 4", heading=heading)
    fails("bounds", "bytes 252 to 255 of A shared, which has 252", f"{WRITE_OWN} // buffer 4", heading=heading)


def test_what_one_buffer_leaves_behind_is_undefined_in_the_next():
    heading = "// tilecc.buffer 1 0 256 early\n// tilecc.buffer 2 0 512 late"
    write = f"{WRITE_OWN} // buffer 2"
    body = f"{WRITE_OWN} // buffer 1\n{write}\nld.shared.u32 %r0, [%own]; // buffer 2\n{OUTPUT}"
    assert (needs(write, "uninitialized", "of late", body, heading=heading)[:64] == THREADS).all()


def test_a_race_names_both_lines_the_element_and_the_threads():
    body = """.loc 1 10 0
        setp.eq.u32 %p0, %t, 37; @%first st.shared.u32 [%shared+24], 1; // buffer 0
        .loc 1 20 0
        @%p0 ld.shared.u32 %r0, [%shared+24]; // buffer 0"""
    heading = '.file 1 "kernel.py"\n// tilecc.buffer 0 16 64 tile'
    for part in ("kernel.py:10", "kernel.py:20", "byte 8 of tile", r"thread 0 of block \(0, 0, 0\)", "thread 37 of"):
        fails("race", part, body, heading=heading)


def test_an_atomic_races_only_on_the_bytes_that_it_may_change():
    body = """@%first st.shared.u32 [%shared], 0; bar.sync 0; @%first st.shared.u8 [%shared+1], 5;
        @!%warp0 red.shared.or.b32 [%shared], {}; bar.sync 0; ld.shared.u32 %r0, [%shared];"""
    assert run(body.format("0x70000") + OUTPUT)[0] == 0x70500
    fails("race", "", body.format("0x700"))


def test_a_fault_in_inlined_library_code_names_the_callers_line_and_variable():
    body = """.shared .align 4 .b8 _ZZ7snippetE4sums[8];
        .loc 1 12 3
        .loc 2 50 1, function_name outer, inlined_at 1 12 3
        .loc 2 90 7, function_name inner, inlined_at 2 50 1
        st.shared.u32 [_ZZ7snippetE4sums+4], %t;"""
    fails("race", "^kernel.cu:12: .* byte 4 of sums", body, heading='.file 1 "kernel.cu"\n.file 2 "library.h"')
