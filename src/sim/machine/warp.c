// Runs one warp. Lanes that branch apart become paths; the path furthest behind goes first, so they meet again.
#include "sim/isa/isa.h"
#include "sim/machine/report.h"
#include "sim/machine/undefined.h"

enum { REAL_WORK = 512 }; // more instructions than a polling loop has

VECTORIZED uint32_t sim_true_lanes(const uint32_t *predicate) {
#define BITS(first) 1U << (first), 2U << (first), 4U << (first), 8U << (first)
    static const uint32_t LANE_BITS[] = {BITS(0), BITS(4), BITS(8), BITS(12), BITS(16), BITS(20), BITS(24), BITS(28)};
#undef BITS
    uint32_t lanes = 0;
    for (int lane = 0; lane < WARP_LANES; lane++) lanes |= predicate[lane] & LANE_BITS[lane];
    return lanes;
}

Step sim_block(Warp *warp, void (*explain)(const Warp *, Text *), const void *object, uint32_t value) {
    warp->wait = (Wait){warp->at, explain, object, value};
    return STEP_BLOCK;
}

static void explain_divergence(const Warp *warp, Text *text) {
    text_printf(text, "the lanes 0x%08x of the warp never reach it", warp->wait.value);
}

bool sim_converged(Warp *warp, uint32_t lanes, uint32_t members) {
    uint32_t missing = members & warp->alive & ~lanes;
    if (missing && !warp->wait.at) sim_block(warp, explain_divergence, NULL, missing);
    return !missing;
}

bool sim_whole_warp(Warp *warp, uint32_t lanes) {
    if (warp->alive != ALL_LANES)
        sim_fault(warp, NO_LANE, TILECC_SIM_DEADLOCK, "this needs a whole warp, but the lanes 0x%08x are not running",
                  ~warp->alive);
    return sim_converged(warp, lanes, ALL_LANES);
}

Step sim_poll_in_vain(Warp *warp, bool global) {
    warp->cluster->polled = true;
    warp->cluster->global_polls += global;
    warp->executed_at_poll = warp->executed;
    return STEP_SPIN;
}

static void explain_poll(const Warp *warp, Text *text) {
    text_printf(text, "the %s memory that it polls never changes", warp->wait.value ? "global" : "shared");
}

Step sim_poll(Warp *warp, uint64_t hash, bool global) {
    hash = (hash + (uint64_t)warp->at->from->ptx_line) * UINT64_C(0x9E3779B97F4A7C15);
    uint32_t *remembered = &warp->polls[(hash >> 56) % POLL_MEMORY], digest = (uint32_t)(hash >> 24);
    if (*remembered == digest) {
        sim_block(warp, explain_poll, NULL, global);
        return sim_poll_in_vain(warp, global);
    }
    *remembered = digest;
    warp->cluster->progressed = true;
    return STEP_NEXT;
}

static void explain_meeting(const Warp *warp, Text *text) {
    text_printf(text, "%s never reaches it", sim_name_thread(warp->wait.object, NO_LANE));
}

Step sim_meet(Warp *warp, Warp *const *members, int count, void (*perform)(Warp *const *, const Instruction *)) {
    if (warp->meeting != MEETING_OVER) {
        warp->meeting = MEETING_ARRIVED;
        warp->meeting_at = warp->at;
        for (int i = 0; i < count; i++)
            if (members[i]->meeting != MEETING_ARRIVED || members[i]->meeting_at->execute != warp->at->execute)
                return sim_block(warp, explain_meeting, members[i], 0);
        for (int i = 0; i < count; i++) {
            members[i]->meeting = MEETING_OVER;
            members[i]->at = members[i]->meeting_at;
        }
        perform(members, warp->at);
        warp->cluster->progressed = true;
    }
    warp->meeting = MEETING_NONE;
    return STEP_NEXT;
}

static void add_path(Warp *warp, int pc, uint32_t lanes) {
    if (!lanes) return;
    int at = 0;
    while (at < warp->path_count && warp->paths[at].pc < pc) at++;
    if (at < warp->path_count && warp->paths[at].pc == pc) {
        warp->paths[at].lanes |= lanes;
        return;
    }
    for (int i = warp->path_count++; i > at; i--) warp->paths[i] = warp->paths[i - 1];
    warp->paths[at] = (Path){pc, lanes};
}

// An undefined guard makes a computed result undefined. On anything else it is a fault.
static void run_with_undefined_guard(Warp *warp, const Instruction *in, uint32_t active, uint32_t unsure) {
    Origin origin = warp->memory.origins[in->guard];
    if (in->execute != sim_compute)
        sim_report_undefined(warp, (int)first_lane(unsure), origin,
                             in->execute == sim_jump ? "decides a branch" : "decides whether this runs");
    sim_compute(warp, in, active | unsure);
    EACH_LANE (lane, unsure) sim_undefine(warp, in->operands[0], lane, UINT64_MAX, origin);
}

ALWAYS_INLINE uint32_t apply_guard(Warp *warp, const Instruction *in, uint32_t lanes) {
    uint32_t truth = sim_true_lanes(warp->memory.slots[in->guard]),
             active = lanes & (in->guard_negated ? ~truth : truth);
    uint32_t unsure = lanes & warp->memory.states[in->guard].undefined;
    if (!unsure) return active;
    run_with_undefined_guard(warp, in, active, unsure);
    return 0;
}

// Runs a path that has been taken off the list, and puts its lanes back. `*stopped` gains those that must wait.
static Step run_path(Warp *warp, Path path, int meeting_pc, uint64_t deadline, uint32_t *stopped) {
    const Instruction *code = warp->cluster->launch->kernel->code;
    for (int pc = path.pc;;) {
        const Instruction *in = warp->at = &code[pc];
        uint32_t active = in->guard < 0 ? path.lanes : apply_guard(warp, in, path.lanes);
        if (warp->wgmma_issued != warp->wgmma_finished && active) sim_check_wgmma_registers(warp, in);
        Step step = active ? in->execute(warp, in, active) : STEP_NEXT;
        warp->executed += step != STEP_BLOCK || active != path.lanes;
        int next = step == STEP_JUMP ? in->target : step == STEP_BLOCK ? pc : pc + 1;
        bool straight = step == STEP_NEXT || (step == STEP_JUMP && active == path.lanes && !warp->path_count);
        if (straight && next != meeting_pc && warp->executed < deadline) {
            pc = next;
            continue;
        }
        add_path(warp, pc + 1, path.lanes & ~active);
        if (step == STEP_EXIT)
            sim_retire(warp, active);
        else
            add_path(warp, next, active);
        if (step == STEP_BLOCK || step == STEP_SPIN) *stopped |= active;
        return step;
    }
}

void sim_run_warp(Warp *warp, int quantum) {
    uint64_t deadline = warp->executed + (uint64_t)quantum;
    uint32_t stopped = 0;
    Wait earlier = warp->wait;
    warp->wait.at = NULL;
    for (Step step = STEP_NEXT; step != STEP_PAUSE && warp->executed < deadline;) {
        int at = 0;
        while (at < warp->path_count && !(warp->paths[at].lanes & ~stopped)) at++;
        if (at == warp->path_count) break;
        Path path = warp->paths[at];
        warp->path_count--;
        for (int i = at; i < warp->path_count; i++) warp->paths[i] = warp->paths[i + 1];
        stopped &= ~path.lanes;
        step = run_path(warp, path, at < warp->path_count ? warp->paths[at].pc : -1, deadline, &stopped);
    }
    if (!warp->wait.at) warp->wait = earlier;
    if (warp->executed - warp->executed_at_poll > REAL_WORK) {
        warp->executed_at_poll = warp->executed;
        warp->cluster->progressed = true;
    }
}
