// mbarriers. Their state is kept beside shared memory, which holds only a signature that shows them to be intact.
#include "sim/isa/mbarrier.h"

#include "sim/isa/isa.h"
#include "sim/machine/clock.h"
#include "sim/machine/memory.h"
#include "sim/machine/report.h"
#include "sim/machine/undefined.h"

enum { MBARRIER_BYTES = 8, MAX_COUNT = (1 << 20) - 1 };
static const char SIGNATURE[] = "mbarrier";

static const char *name_of(const Mbarrier *barrier) {
    Cluster *cluster = barrier->block->cluster;
    return sim_name_shared(cluster, &cluster->launch->kernel->code[barrier->initialized.pc], barrier->offset);
}

static Place locate(Warp *warp, uint32_t lane, uint64_t address, unsigned flags) {
    Space space = address >> 32 ? SPACE_GENERIC : SPACE_CLUSTER;
    Place place = sim_locate(warp, lane, space, address, MBARRIER_BYTES, MBARRIER_BYTES, flags);
    if (!place.block) sim_fault(warp, (int)lane, TILECC_SIM_BOUNDS, "an mbarrier must be in shared memory");
    return place;
}

static Mbarrier *barrier_at(const Place *place) {
    Mbarrier *barrier = place->block->mbarriers;
    while (barrier && barrier->offset != place->address) barrier = barrier->next;
    return barrier;
}

Mbarrier *sim_find_mbarrier(Warp *warp, uint32_t lane, uint64_t address, unsigned locate_flags) {
    Place place = locate(warp, lane, address, locate_flags);
    Mbarrier *barrier = barrier_at(&place);
    if (!barrier || memcmp(place.data, SIGNATURE, MBARRIER_BYTES) != 0)
        sim_fault(warp, (int)lane, TILECC_SIM_UNINITIALIZED, "%s is used as an mbarrier, but %s",
                  sim_name_place(warp, &place, 0),
                  barrier ? "it has been overwritten or invalidated" : "mbarrier.init has not run on it");
    Access access = sim_access(warp, lane, ACCESS_READ);
    if (!sim_comes_after(&access, &barrier->initialized))
        sim_fault(warp, (int)lane, TILECC_SIM_RACE,
                  "race: this uses the mbarrier at %s, which %s, and no barrier orders the two", name_of(barrier),
                  sim_describe_mark(warp->cluster, &barrier->initialized, "initialises"));
    return barrier;
}

// A wait tells phases apart only by parity, so each waiter must have seen the last phase before this one can end.
static void check_sightings(Warp *warp, uint32_t lane, const Mbarrier *barrier) {
    const Launch *launch = warp->cluster->launch;
    for (int i = 0; launch->strict && i < launch->block_warps; i++) {
        const Warp *waiter = &barrier->block->warps[i];
        if (barrier->sightings[i].time <= barrier->gathering[progress_agent(waiter)].seen) continue;
        sim_fault(warp, (int)lane, TILECC_SIM_RACE,
                  "race: this completes phase %u of the mbarrier at %s, but nothing makes it wait until %s has seen "
                  "the phase before (%s); "
                  "if it misses that, it waits for ever",
                  barrier->phase, name_of(barrier), sim_name_thread(waiter, NO_LANE),
                  sim_name_instruction(warp->cluster, barrier->sightings[i].at));
    }
}

static bool complete_if_due(Warp *warp, uint32_t lane, Mbarrier *barrier) {
    warp->cluster->progressed = true;
    if (barrier->pending || barrier->bytes) return false;
    check_sightings(warp, lane, barrier);
    barrier->gathering[barrier->agent].seen = barrier->time++;
    sim_join(warp->cluster, barrier->gathered, barrier->gathering);
    barrier->pending = barrier->expected;
    barrier->phase++;
    return true;
}

bool sim_arrive_on(Warp *warp, uint32_t lane, Mbarrier *barrier, int64_t count) {
    if (count > barrier->pending)
        sim_fault(warp, (int)lane, TILECC_SIM_RACE,
                  "this arrives on the mbarrier at %s with a count of %lld, but phase %u needs only %lld more of its "
                  "%lld arrivals, and %lld bytes",
                  name_of(barrier), (long long)count, barrier->phase, (long long)barrier->pending,
                  (long long)barrier->expected, (long long)barrier->bytes);
    barrier->pending -= count;
    return complete_if_due(warp, lane, barrier);
}

static void add_bytes(Warp *warp, uint32_t lane, Mbarrier *barrier, int64_t bytes) {
    barrier->bytes += bytes;
    if (barrier->bytes > MAX_COUNT || barrier->bytes < -MAX_COUNT)
        sim_fault(warp, (int)lane, TILECC_SIM_UNSUPPORTED, "the mbarrier at %s cannot count %lld bytes",
                  name_of(barrier), (long long)barrier->bytes);
}

bool sim_complete_bytes(Warp *warp, uint32_t lane, Mbarrier *barrier, int64_t bytes) {
    add_bytes(warp, lane, barrier, -bytes);
    return complete_if_due(warp, lane, barrier);
}

bool sim_finish_copy(Warp *warp, uint32_t lane, Mbarrier *barrier, int64_t bytes) {
    Agent *agent = &warp->cluster->agents[barrier->agent];
    agent->busy_until = barrier->time;
    agent->last = warp->at;
    sim_publish(warp, 1U << lane, barrier->gathering);
    return sim_complete_bytes(warp, lane, barrier, bytes);
}

static Mbarrier *new_barrier(Warp *warp, const Place *place) {
    Mbarrier *barrier = sim_allocate(warp->cluster, sizeof *barrier);
    *barrier = (Mbarrier){.next = place->block->mbarriers, .block = place->block, .offset = (uint32_t)place->address};
    barrier->agent = sim_new_agent(warp, AGENT_MBARRIER, false);
    barrier->gathering = sim_new_clock(warp->cluster);
    barrier->gathered = sim_new_clock(warp->cluster);
    return place->block->mbarriers = barrier;
}

// A shared::cta address need not say which block it is in.
static uint64_t barrier_address(const Warp *warp, const Instruction *in, uint32_t lane) {
    uint64_t address = address_in(warp, in->operands[in->result_count], lane);
    return in->space == SPACE_SHARED && !shared_rank(address)
               ? shared_address(warp->block->rank, shared_offset(address))
               : address;
}

static int64_t count_operand(const Warp *warp, const Instruction *in, uint32_t lane) {
    return (int64_t)lane_of(warp, in->operands[in->result_count + 1], lane);
}

static Step initialize(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_require_sources(warp, in, lanes);
    EACH_LANE (lane, lanes) {
        Place place = locate(warp, lane, barrier_address(warp, in, lane), LOCATE_WRITE);
        int64_t count = count_operand(warp, in, lane);
        if (count < 1 || count > MAX_COUNT)
            sim_fault(warp, (int)lane, TILECC_SIM_UNSUPPORTED, "an mbarrier cannot count %lld arrivals",
                      (long long)count);
        Access access = sim_access(warp, lane, ACCESS_WRITE);
        sim_record(&access, &place, MBARRIER_BYTES, SIGNATURE);
        memcpy(place.data, SIGNATURE, MBARRIER_BYTES);
        memset(place.undefined, 0xFF, MBARRIER_BYTES);
        Mbarrier *barrier = barrier_at(&place) ? barrier_at(&place) : new_barrier(warp, &place);
        barrier->initialized = access.mark;
        barrier->expected = barrier->pending = count;
        barrier->bytes = barrier->phase = 0;
        barrier->time++;
        memset(barrier->sightings, 0, sizeof barrier->sightings);
    }
    return STEP_NEXT;
}

static Step invalidate(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_require_sources(warp, in, lanes);
    EACH_LANE (lane, lanes) {
        Mbarrier *barrier = sim_find_mbarrier(warp, lane, barrier_address(warp, in, lane), LOCATE_WRITE);
        memset(barrier->block->memory.shared + barrier->offset, 0, MBARRIER_BYTES);
    }
    return STEP_NEXT;
}

enum { ARRIVES = 1, DROPS = 2, EXPECTS = 4, COMPLETES = 8, MAY_BLOCK = 16 };

// The lanes, among `lanes`, that name the same barrier as the first.
static uint32_t same_barrier(const Warp *warp, const Instruction *in, uint32_t lanes) {
    uint32_t same = 0;
    Value address = in->operands[in->result_count];
    EACH_LANE (lane, lanes)
        same |= (uint32_t)(lane_of(warp, address, lane) == lane_of(warp, address, first_lane(lanes))) << lane;
    return same;
}

static bool signal_lane(Warp *warp, const Instruction *in, uint32_t lane, Mbarrier *barrier) {
    int64_t count = count_operand(warp, in, lane);
    if (in->flags & COMPLETES) return sim_complete_bytes(warp, lane, barrier, count);
    if (in->flags & EXPECTS) {
        add_bytes(warp, lane, barrier, count);
        count = in->flags & ARRIVES;
    }
    if (in->flags & DROPS) barrier->expected -= count;
    if (in->result_count) set_lane(warp, in->operands[0], lane, (uint64_t)barrier->pending << 32 | barrier->phase);
    return sim_arrive_on(warp, lane, barrier, count);
}

static Step signal_barriers(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_require_sources(warp, in, lanes);
    bool completed = false;
    for (uint32_t same; lanes; lanes &= ~same) {
        same = same_barrier(warp, in, lanes);
        Mbarrier *barrier =
            sim_find_mbarrier(warp, first_lane(same), barrier_address(warp, in, first_lane(same)), LOCATE_WRITE);
        if (in->order & ORDER_RELEASE) sim_note_arrival(warp, first_lane(same), barrier->block);
        sim_publish_as(warp, same, in->order, barrier->gathering);
        EACH_LANE (lane, same) completed |= signal_lane(warp, in, lane, barrier);
    }
    return completed ? STEP_PAUSE : STEP_NEXT;
}

static void explain_wait(const Warp *warp, Text *text) {
    const Mbarrier *barrier = warp->wait.object;
    text_printf(text, "phase %u of the mbarrier at %s lacks %lld of its %lld arrivals", barrier->phase,
                name_of(barrier), (long long)barrier->pending, (long long)barrier->expected);
    if (barrier->bytes > 0) text_printf(text, " and %lld bytes", (long long)barrier->bytes);
    if (barrier->bytes < 0)
        text_printf(text, ", and has had %lld bytes more than it expects", (long long)-barrier->bytes);
    if (barrier->phase) text_add(text, "; or they meant an earlier phase, and missed it");
}

static Step wait_for_phase(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_require_sources(warp, in, lanes);
    Mbarrier *barriers[WARP_LANES];
    uint32_t passed = 0, leaders = 0;
    for (uint32_t left = lanes, same; left; left &= ~same) {
        same = same_barrier(warp, in, left);
        uint32_t first = first_lane(same);
        Mbarrier *barrier = barriers[first] =
            sim_find_mbarrier(warp, first, barrier_address(warp, in, first), LOCATE_READ);
        if (barrier->block != warp->block)
            sim_fault(warp, (int)first, TILECC_SIM_BOUNDS, "a thread can wait only on an mbarrier of its own block");
        EACH_LANE (lane, same) passed |= ((slot_of(warp, in->operands[2])[lane] ^ barrier->phase) & 1) << lane;
        if (passed & same) leaders |= 1U << first;
        if (same & ~passed) sim_block(warp, explain_wait, barrier, 0);
    }
    if (passed != lanes && in->flags & MAY_BLOCK && !warp->cluster->impatient) return STEP_BLOCK;
    EACH_LANE (lane, leaders) {
        sim_join(warp->cluster, warp->clock, barriers[lane]->gathered);
        barriers[lane]->sightings[warp->index] = (Sighting){warp->now, in};
    }
    define_slot(warp, in->operands[0].slot, lanes);
    EACH_LANE (lane, lanes) slot_of(warp, in->operands[0])[lane] = 0 - (passed >> lane & 1);
    return passed == lanes ? STEP_NEXT : sim_poll_in_vain(warp, false);
}

static void decode_signal(Decoder *decoder, Space space, unsigned order) {
    static const unsigned ARRIVALS[] = {0, ARRIVES, ARRIVES | DROPS};
    unsigned flags = ARRIVALS[1 + sim_take_any(decoder, "arrive arrive_drop")];
    if (sim_take(decoder, "expect_tx")) flags |= EXPECTS;
    if (!flags && sim_take_one(decoder, "complete_tx") == 0) flags = COMPLETES;
    sim_take(decoder, "noComplete");
    int first = flags & ARRIVES;
    bool returns = first && sim_operand(decoder, 0)->kind != SYNTAX_SINK;
    Value values[] = {returns ? sim_result(decoder, 0, PTX_B64) : (Value){0}, sim_address(decoder, first, &space),
                      decoder->operand_count > first + 1 ? sim_source(decoder, first + 1, PTX_U32)
                                                         : sim_constant(decoder, 1, 32)};
    Instruction *in = sim_emit(decoder, signal_barriers, returns, 2 + returns, values + !returns);
    in->flags = flags;
    in->space = space;
    in->order = first ? order : ORDER_STRONG;
}

void sim_decode_mbarrier(Decoder *decoder) {
    decoder->kernel->uses |= USES_MBARRIERS;
    sim_take(decoder, "b64");
    Space space = sim_take_space(decoder);
    unsigned order = sim_take_order(decoder, ORDER_RELEASE);
    int kind = sim_take_any(decoder, "init inval pending_count test_wait try_wait");
    if (kind < 0) {
        decode_signal(decoder, space, order);
    } else if (kind < 2) {
        Value address = sim_address(decoder, 0, &space), count = kind ? address : sim_source(decoder, 1, PTX_U32);
        sim_emit(decoder, kind ? invalidate : initialize, 0, VALUES(address, count))->space = space;
    } else if (kind == 2) {
        sim_emit_move(decoder, sim_result(decoder, 0, PTX_U32), word_of(sim_source(decoder, 1, PTX_B64), 1));
    } else {
        sim_take(decoder, "parity"); // the low bit of a state is its phase's parity too
        Value address = sim_address(decoder, 1, &space);
        Instruction *in = sim_emit(decoder, wait_for_phase, 1,
                                   VALUES(sim_result(decoder, 0, PTX_PRED), address, sim_source(decoder, 2, PTX_U32)));
        in->space = space;
        in->flags = kind == 4 ? MAY_BLOCK : 0;
    }
}
