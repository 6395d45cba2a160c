// The barriers of warps, blocks and clusters, and fences.
//
// Lanes may reach a barrier by different paths, so each becomes two instructions: one arrives, the other waits.
#include "sim/isa/isa.h"
#include "sim/machine/clock.h"
#include "sim/machine/flag.h"
#include "sim/machine/memory.h"
#include "sim/machine/report.h"
#include "sim/machine/undefined.h"

typedef enum { BARRIER_SYNC, BARRIER_ARRIVE, BARRIER_COUNT, BARRIER_AND, BARRIER_OR } BarrierOperation;

static uint32_t needed_threads(const Block *block, const NamedBarrier *barrier) {
    return barrier->expected ? barrier->expected : (uint32_t)block->live_warps * WARP_LANES;
}

static void complete_if_full(Block *block, NamedBarrier *barrier) {
    if (!barrier->threads || barrier->threads < needed_threads(block, barrier)) return;
    if (!barrier->expected) sim_join(block->cluster, barrier->clock, block->departed);
    EACH_LANE (index, barrier->waiters) {
        Warp *warp = &block->warps[index];
        sim_join(block->cluster, warp->clock, barrier->clock);
        warp->held = 0;
        warp->reduction = barrier->votes | (barrier->voters - barrier->votes) << 16;
        warp->executed_at_poll = warp->executed;
    }
    sim_clear_clock(block->cluster, barrier->clock);
    *barrier = (NamedBarrier){.clock = barrier->clock};
}

// A warp counts as 32 threads, and arrives when the last of its live lanes does.
static void arrive_if_whole(Warp *warp) {
    if (!warp->arriving || warp->arriving != warp->alive) return;
    NamedBarrier *barrier = &warp->block->barriers[warp->barrier];
    if (barrier->threads && barrier->expected != warp->barrier_threads &&
        needed_threads(warp->block, barrier) !=
            needed_threads(warp->block, &(NamedBarrier){.expected = warp->barrier_threads}))
        sim_fault(warp, NO_LANE, TILECC_SIM_DEADLOCK,
                  "this waits for %u threads at barrier %d, where others wait for %u",
                  needed_threads(warp->block, &(NamedBarrier){.expected = warp->barrier_threads}), warp->barrier,
                  needed_threads(warp->block, barrier));
    if (barrier->arrived >> warp->index & 1 && warp->cluster->launch->strict)
        sim_fault(warp, NO_LANE, TILECC_SIM_RACE,
                  "race: the warp arrives at barrier %d again before the others have arrived once", warp->barrier);
    barrier->arrived |= 1U << warp->index;
    if (!barrier->clock) barrier->clock = sim_new_clock(warp->cluster);
    sim_sync_lanes(warp, warp->alive);
    sim_join(warp->cluster, barrier->clock, warp->clock);
    barrier->expected = warp->barrier_threads;
    barrier->threads += WARP_LANES;
    barrier->votes += (uint32_t)__builtin_popcount(warp->votes);
    barrier->voters += (uint32_t)__builtin_popcount(warp->alive);
    if (warp->held) barrier->waiters |= 1U << warp->index;
    warp->arriving = warp->votes = 0;
    complete_if_full(warp->block, barrier);
}

// The sources are the barrier, the number of threads or 0, and the vote.
static Step arrive(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_require_sources(warp, in, lanes);
    uint32_t id = slot_of(warp, in->operands[0])[first_lane(lanes)],
             threads = slot_of(warp, in->operands[1])[first_lane(lanes)];
    if (id >= NAMED_BARRIERS || threads % WARP_LANES)
        sim_fault(warp, NO_LANE, TILECC_SIM_UNSUPPORTED,
                  "there are 16 barriers, each for whole warps: barrier %u cannot wait for %u threads", id, threads);
    if (warp->arriving && warp->barrier != (int)id)
        sim_fault(warp, NO_LANE, TILECC_SIM_DEADLOCK, "the lanes of one warp are at barriers %d and %u", warp->barrier,
                  id);
    warp->barrier = (int)id;
    warp->barrier_threads = threads;
    warp->arriving |= lanes;
    warp->votes |= sim_true_lanes(slot_of(warp, in->operands[2])) & lanes;
    if (in->operation != BARRIER_ARRIVE) warp->held |= lanes;
    arrive_if_whole(warp);
    return STEP_NEXT;
}

static void explain_barrier(const Warp *warp, Text *text) {
    const NamedBarrier *barrier = &warp->block->barriers[warp->barrier];
    uint32_t needed = needed_threads(warp->block, barrier);
    text_printf(text, "barrier %d lacks %u of its %u threads", warp->barrier, needed - barrier->threads, needed);
}

static Step wait_at_barrier(Warp *warp, const Instruction *in, uint32_t lanes) {
    if (warp->arriving & lanes && !sim_converged(warp, warp->arriving, ALL_LANES)) return STEP_BLOCK;
    if (warp->held & lanes) return sim_block(warp, explain_barrier, NULL, 0);
    uint32_t ayes = warp->reduction & 0xFFFF, noes = warp->reduction >> 16;
    uint32_t result = in->operation == BARRIER_COUNT                  ? ayes
                      : (in->operation == BARRIER_AND ? !noes : ayes) ? UINT32_MAX
                                                                      : 0;
    EACH_LANE (lane, in->result_count ? lanes : 0) set_lane(warp, in->operands[0], lane, result);
    return STEP_NEXT;
}

static void decode_named_barrier(Decoder *decoder) {
    int operation = sim_take_one(decoder, "sync arrive red");
    bool reduces = operation == BARRIER_COUNT;
    if (reduces) {
        operation += sim_take_one(decoder, "popc and or");
        sim_take_one(decoder, "u32 pred");
    }
    Value zero = sim_constant(decoder, 0, 32), id = sim_source(decoder, reduces, PTX_U32);
    Value threads = decoder->operand_count > 1 + 2 * reduces ? sim_source(decoder, 1 + reduces, PTX_U32) : zero;
    Value vote = reduces ? sim_source(decoder, decoder->operand_count - 1, PTX_PRED) : zero;
    sim_emit(decoder, arrive, 0, VALUES(id, threads, vote))->operation = operation;
    Value result = reduces ? sim_result(decoder, 0, PTX_B32) : zero;
    sim_emit(decoder, wait_at_barrier, reduces, reduces, &result)->operation = operation;
}

static Step arrive_in_warp(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_require_sources(warp, in, lanes);
    warp->syncing |= lanes;
    return STEP_NEXT;
}

static Step wait_in_warp(Warp *warp, const Instruction *in, uint32_t lanes) {
    for (uint32_t waiting; (waiting = lanes & warp->syncing);) {
        uint32_t members = slot_of(warp, in->operands[0])[first_lane(waiting)] | 1U << first_lane(waiting);
        if (!sim_converged(warp, warp->syncing, members)) return STEP_BLOCK;
        sim_sync_lanes(warp, members & warp->alive);
        warp->syncing &= ~members;
    }
    return STEP_NEXT;
}

static int warps_missing_from_cluster_barrier(const Cluster *cluster) {
    int missing = 0;
    for (const Warp *warp = cluster->warps; warp < cluster->warps + cluster->warp_count; warp++)
        missing += warp->alive && warp->cluster_arrivals <= cluster->barrier_phase;
    return missing;
}

static void advance_cluster_barrier(Warp *warp) {
    Cluster *cluster = warp->cluster;
    if (warp->cluster_arriving && warp->cluster_arriving == warp->alive) {
        warp->cluster_arriving = 0;
        warp->cluster_arrivals++;
    }
    if (!cluster->gathering || warps_missing_from_cluster_barrier(cluster)) return;
    for (int rank = 0; rank < cluster->launch->cluster_blocks; rank++)
        sim_join(cluster, cluster->gathering, cluster->blocks[rank].departed);
    sim_join(cluster, cluster->gathered, cluster->gathering);
    cluster->barrier_phase++;
}

static Step arrive_in_cluster(Warp *warp, const Instruction *in, uint32_t lanes) {
    Cluster *cluster = warp->cluster;
    EACH_LANE (lane, lanes)
        if (warp->cluster_waits[lane] != warp->cluster_arrivals || warp->cluster_arriving >> lane & 1)
            sim_fault(warp, (int)lane, TILECC_SIM_DEADLOCK,
                      "this arrives at the cluster barrier a second time without waiting");
    if (!cluster->gathering) {
        cluster->gathering = sim_new_clock(cluster);
        cluster->gathered = sim_new_clock(cluster);
    }
    sim_publish_as(warp, lanes, in->order, cluster->gathering);
    warp->cluster_arriving |= lanes;
    advance_cluster_barrier(warp);
    return STEP_NEXT;
}

static void explain_cluster_barrier(const Warp *warp, Text *text) {
    text_printf(text, "phase %u of the cluster barrier lacks %d threads", warp->cluster->barrier_phase,
                warps_missing_from_cluster_barrier(warp->cluster) * WARP_LANES);
}

static Step wait_in_cluster(Warp *warp, const Instruction *in, uint32_t lanes) {
    (void)in;
    EACH_LANE (lane, lanes)
        if (warp->cluster_waits[lane] >= warp->cluster->barrier_phase)
            return sim_block(warp, explain_cluster_barrier, NULL, 0);
    EACH_LANE (lane, lanes) warp->cluster_waits[lane]++;
    sim_join(warp->cluster, warp->clock, warp->cluster->gathered);
    return STEP_NEXT;
}

void sim_decode_barrier(Decoder *decoder) {
    sim_take(decoder, "aligned");
    if (sim_take(decoder, "warp")) {
        sim_take_one(decoder, "sync");
        Value members = sim_source(decoder, 0, PTX_B32);
        sim_emit(decoder, arrive_in_warp, 0, VALUES(members));
        sim_emit(decoder, wait_in_warp, 0, VALUES(members));
    } else if (sim_take(decoder, "cluster")) {
        Execute execute = sim_take_one(decoder, "arrive wait") ? wait_in_cluster : arrive_in_cluster;
        sim_emit(decoder, execute, 0, 0, NULL)->order = sim_take_order(decoder, ORDER_RELEASE);
    } else {
        sim_take(decoder, "cta");
        decode_named_barrier(decoder);
    }
}

void sim_retire(Warp *warp, uint32_t lanes) {
    Block *block = warp->block;
    sim_publish(warp, lanes, block->departed);
    warp->alive &= ~lanes;
    warp->cluster->progressed = true;
    warp->cluster_arriving &= ~lanes;
    arrive_if_whole(warp);
    advance_cluster_barrier(warp);
    if (warp->alive) return;
    warp->cluster->live_warps--;
    block->live_warps--;
    for (int id = 0; id < NAMED_BARRIERS; id++) complete_if_full(block, &block->barriers[id]);
    if (block->live_warps) return;
    sim_check_tensor_memory_freed(warp);
    sim_check_block_exit(warp);
}

static Step fence(Warp *warp, const Instruction *in, uint32_t lanes) {
    atomic_thread_fence(memory_order_seq_cst);
    if (in->order) sim_fence_flags(warp, lanes);
    sim_fence(warp, lanes);
    return STEP_NEXT;
}

static Step proxy_fence(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_proxy_fence(warp, lanes, in->space <= SPACE_GLOBAL);
    return STEP_NEXT;
}

// Tensor maps are read as ordinary memory and there are no aliased mappings, so those proxies need only a plain fence.
void sim_decode_fence(Decoder *decoder) {
    bool async =
        sim_take(decoder, "proxy") && sim_take_one(decoder, "async async::generic alias tensormap::generic") < 2;
    Space space = sim_take_space(decoder);
    bool for_barriers = sim_take(decoder, "mbarrier_init") || sim_take_prefixed(decoder, "sync_restrict::");
    Instruction *in = sim_emit(decoder, async ? proxy_fence : fence, 0, 0, NULL);
    in->space = space;
    if (async || for_barriers) {
        sim_take_order(decoder, ORDER_WEAK);
        return;
    }
    sim_take_scoped_order(decoder, in, ORDER_STRONG | ORDER_ACQUIRE | ORDER_RELEASE);
    decoder->kernel->uses |= USES_FENCES;
}
