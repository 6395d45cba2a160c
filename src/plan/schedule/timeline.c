// Times a schedule, by running a few passes of it on a model of an SM.
//
// The threads take each statement's cycles in turn. An MMA starts when it is issued and the tensor cores are free. A
// take waits until the stage, released some iterations before, has been filled again. Warpgroups that meet at barriers
// act as one. Those that drift apart fill each other's gaps, and come closer to the busiest unit's time the more surely
// they alternate. Other blocks on the SM fill gaps too.
#include "plan/schedule/graph.h"
#include "plan/sync/sync.h"

#include <math.h>
#include <string.h>

enum { PASSES = 8, MEASURED_PASSES = 6, MMA_ISSUE_CYCLES = 16, STEP_CYCLES = 12, TURN_BARRIERS = 2 };
enum { REGISTERS_PER_MMA = 4 }; // for the second iteration's descriptors, in a pass of two

// The share of the gaps that stays unfilled.
static const double GAPS_IN_TURN = 0.25, GAPS_ADRIFT = 0.5;

int finished_before(const Order *order, const Slots *in_flight, Slot slot) {
    for (int count = in_flight->count; count; count--) {
        Slot mma = in_flight->at[count - 1];
        int distance = slot.iteration - mma.iteration;
        // An MMA of a later iteration can be in flight only if the slot and it depend on each other in no way.
        if (distance >= 0 && order->awaits[min64(distance, FARTHEST)][slot.node] & bit(mma.node)) return count;
    }
    return 0;
}

void finish_mmas(Slots *in_flight, int count) {
    in_flight->count -= count;
    memmove(in_flight->at, in_flight->at + count, (size_t)in_flight->count * sizeof(Slot));
}

static Buffer *a_operand(const Graph *graph, Slot mma) {
    return graph->nodes.items[mma.node].stmts.items[0]->gemm.a.buffer;
}

// If MMAs in flight as a pass ends read two fragments as A, or both copies of one, ptxas serialises all. Returns how
// many must end first.
static int before_last_register_operand(const Graph *graph, const Schedule *schedule, const Slots *in_flight) {
    const Buffer *doubled = schedule->doubled < 0 ? NULL : graph->fragments.items[schedule->doubled].buffer;
    const Slot *last = NULL;
    for (int i = in_flight->count - 1; i >= 0; i--) {
        const Slot *mma = &in_flight->at[i];
        const Buffer *a = a_operand(graph, *mma);
        if (a->space != SPACE_FRAGMENT) continue;
        if (last && (a != a_operand(graph, *last) || (a == doubled && mma->iteration != last->iteration))) return i + 1;
        last = mma;
    }
    return 0;
}

// What is in flight after a pass was issued in it, so one pass from an empty start finds the steady state.
static void place_waits(const Graph *graph, Schedule *schedule) {
    Slots in_flight = {0};
    for (int round = 0; round < (graph->loop ? 2 : 1); round++) {
        schedule->in_flight = in_flight;
        int older = in_flight.count;
        for (Slot *slot = schedule->pass.at; slot < schedule->pass.at + schedule->pass.count; slot++) {
            slot->finishes =
                (unsigned char)(schedule->is_synchronous ? in_flight.count
                                                         : finished_before(schedule->order, &in_flight, *slot));
            finish_mmas(&in_flight, slot->finishes);
            older -= slot->finishes;
            if (graph->mmas & bit(slot->node)) in_flight.at[in_flight.count++] = *slot;
        }
        schedule->closing = (int)max64(older, before_last_register_operand(graph, schedule, &in_flight));
        for (int i = 0; i < in_flight.count; i++)
            if (schedule->is_synchronous || schedule->drains ||
                !graph->nodes.items[in_flight.at[i].node].may_outlast_pass)
                schedule->closing = (int)max64(schedule->closing, i + 1);
        finish_mmas(&in_flight, schedule->closing);
        for (int i = 0; i < in_flight.count; i++)
            in_flight.at[i].iteration = (signed char)(in_flight.at[i].iteration - iterations_per_pass(schedule));
    }
}

// ---- Ping-pong ----

static double thread_cycles(const Graph *graph) {
    double cycles = 0;
    vec_each (node, graph->nodes) cycles += node->kind == NODE_THREADS ? node->cycles : 0;
    return cycles;
}

// A turn holds MMAs with no wait between them, nor a release that another warpgroup's tile could be waiting for.
static void place_turns(const Graph *graph, Schedule *schedule) {
    Slots *pass = &schedule->pass;
    int turns = 0, last = -1;
    for (int i = 0; i < pass->count; i++) {
        Slot *slot = &pass->at[i];
        NodeKind kind = graph->nodes.items[slot->node].kind;
        if (slot->finishes || kind == NODE_RELEASE) last = -1;
        slot->opens_turn = kind == NODE_MMA && last < 0;
        slot->closes_turn = kind == NODE_MMA;
        turns += slot->opens_turn;
        if (kind == NODE_MMA && last >= 0) pass->at[last].closes_turn = false;
        if (kind == NODE_MMA) last = i;
    }
    const Planner *planner = graph->scheduler->planner;
    schedule->takes_turns = graph->can_peel && graph->warpgroups > 1 && turns == iterations_per_pass(schedule) &&
                            !schedule->is_synchronous && !planner->options->disable_turns &&
                            can_spare_barriers(planner, graph->warpgroups);
}

// ---- Time ----

typedef struct {
    double now, tensor_free;
    double done[PASSES * MOST_SLOTS + MOST_SLOTS]; // of each MMA, in the order of issue
    const Node *mmas[PASSES * MOST_SLOTS + MOST_SLOTS];
    int oldest, issued;
    double released[MOST_NODES][2 * PASSES + 1]; // by take, and by iteration counted from the late stage's first
    LoopSchedule *report;                        // that takes the spans, or NULL
} Clock;

static int take_of(const Graph *graph, const Pipeline *pipeline) {
    int node = 0;
    while (node < graph->nodes.count - 1 && graph->nodes.items[node].pipeline != pipeline) node++;
    return node;
}

static double refill_cycles(const Graph *graph, const Pipeline *pipeline) {
    const Costs *costs = graph->scheduler->costs;
    double bytes = 0;
    vec_each (load, pipeline->loads) bytes += (double)load_bytes(*load);
    return costs->memory_latency + bytes * graph->scheduler->blocks / costs->l2_bytes;
}

static void note_span(const Graph *graph, const Clock *clock, const Node *node, PredictedSpan span) {
    if (!clock->report || span.end <= span.start) return;
    span.at = node->stmts.count ? node->stmts.items[0]->at : graph->loop->at;
    vec_push(graph->scheduler->planner->context, &clock->report->timeline, span);
}

static void wait_for_mmas(Clock *clock, int count) {
    clock->oldest += count;
    if (count) clock->now = fmax(clock->now, clock->done[clock->oldest - 1]);
}

static void run_slot(const Graph *graph, Clock *clock, Slot slot, int iteration, double share) {
    const Node *node = &graph->nodes.items[slot.node];
    double before = clock->now;
    wait_for_mmas(clock, slot.finishes);
    double start = clock->now;
    if (slot.finishes)
        note_span(graph, clock, clock->mmas[clock->oldest - 1] ? clock->mmas[clock->oldest - 1] : node,
                  (PredictedSpan){.is_wait = true, .start = before, .end = start});
    if (node->kind == NODE_MMA) {
        clock->now += MMA_ISSUE_CYCLES;
        clock->tensor_free = fmax(clock->tensor_free, clock->now) + share * node->cycles;
        note_span(graph, clock, node,
                  (PredictedSpan){.on_tensor_cores = true,
                                  .start = clock->tensor_free - share * node->cycles,
                                  .end = clock->tensor_free});
        clock->mmas[clock->issued] = node;
        clock->done[clock->issued++] = clock->tensor_free + graph->scheduler->costs->mma_latency;
    } else if (node->kind == NODE_THREADS) {
        clock->now += share * node->cycles + node->work.latency;
    } else if (node->kind == NODE_RELEASE) {
        clock->released[take_of(graph, node->pipeline)][iteration] = clock->now += STEP_CYCLES;
    } else {
        int emptied = iteration - node->pipeline->stages;
        if (emptied > 0 && share == 1)
            clock->now = fmax(clock->now, clock->released[slot.node][emptied] + refill_cycles(graph, node->pipeline));
        clock->now += STEP_CYCLES;
    }
    note_span(graph, clock, node,
              (PredictedSpan){.is_wait = node->kind == NODE_TAKE, .start = start, .end = clock->now});
}

// Of one iteration, for threads that have this share of the work and the SM to themselves.
// `report`, unless NULL, takes the spans of the last pass.
static double run_passes(const Graph *graph, const Schedule *schedule, double share, LoopSchedule *report) {
    Clock clock;
    clock.now = clock.tensor_free = 0;
    clock.oldest = clock.issued = 0;
    for (int i = 0; i < schedule->in_flight.count; i++) {
        clock.mmas[clock.issued] = NULL;
        clock.done[clock.issued++] = 0;
    }
    memset(clock.released, 0, (size_t)graph->nodes.count * sizeof clock.released[0]);
    int step = iterations_per_pass(schedule), passes = graph->loop ? PASSES : 1;
    double start = 0;
    for (int pass = 0; pass < passes; pass++) {
        if (pass == PASSES - MEASURED_PASSES) start = clock.now;
        clock.report = pass == passes - 1 ? report : NULL;
        for (const Slot *slot = schedule->pass.at; slot < schedule->pass.at + schedule->pass.count; slot++)
            run_slot(graph, &clock, *slot, pass * step + slot->iteration + 1, share);
        wait_for_mmas(&clock, schedule->closing);
    }
    return graph->loop ? (clock.now - start) / (MEASURED_PASSES * step) : clock.now;
}

// ---- Registers ----

static Bits in_iteration(const Schedule *schedule, Bits fragments, int iteration) {
    if (schedule->doubled < 0 || !(iteration & 1) || !(fragments & bit(schedule->doubled))) return fragments;
    return (fragments & ~bit(schedule->doubled)) | bit(MOST_FRAGMENTS);
}

static int registers_of(const Graph *graph, const Schedule *schedule, Bits fragments) {
    int total = graph->other_registers;
    for (; fragments; fragments &= fragments - 1) {
        int number = __builtin_ctzll(fragments);
        total += graph->fragments.items[number == MOST_FRAGMENTS ? schedule->doubled : number].registers;
    }
    return total;
}

// ptxas needs room for a second copy of an A operand that is in flight as a pass ends, or it serialises every MMA.
static int carried_operands(const Graph *graph, const Schedule *schedule) {
    int registers = 0;
    for (const Slot *mma = schedule->in_flight.at; mma < schedule->in_flight.at + schedule->in_flight.count; mma++) {
        Buffer *a = a_operand(graph, *mma);
        if (schedule->doubled < 0 || a != graph->fragments.items[schedule->doubled].buffer)
            registers += fragment_registers(buffer_governor(a));
    }
    return registers;
}

// An MMA holds its operands until it is waited for.
static int peak_registers(const Graph *graph, const Schedule *schedule) {
    const Slots *pass = &schedule->pass;
    Bits live_after[MOST_SLOTS], live = 0;
    for (int round = 0; round < (graph->loop ? 2 : 1); round++) {
        live |= graph->live_out;
        for (int i = pass->count - 1; i >= 0; i--) {
            const Node *node = &graph->nodes.items[pass->at[i].node];
            live_after[i] = live;
            live = (live & ~in_iteration(schedule, node->kills, pass->at[i].iteration)) |
                   in_iteration(schedule, node->reads, pass->at[i].iteration);
        }
    }
    Slots in_flight = schedule->in_flight;
    int peak = 0;
    for (int i = 0; i < pass->count; i++) {
        finish_mmas(&in_flight, pass->at[i].finishes);
        if (graph->mmas & bit(pass->at[i].node)) in_flight.at[in_flight.count++] = pass->at[i];
        Bits held = live_after[i];
        for (const Slot *mma = in_flight.at; mma < in_flight.at + in_flight.count; mma++)
            held |= in_iteration(schedule, graph->nodes.items[mma->node].touches, mma->iteration);
        peak = (int)max64(peak, registers_of(graph, schedule, held));
    }
    if (schedule->doubled >= 0) peak += REGISTERS_PER_MMA * (__builtin_popcountll(graph->mmas) - 1);
    return peak + carried_operands(graph, schedule);
}

void time_schedule(const Graph *graph, Schedule *schedule) {
    place_waits(graph, schedule);
    place_turns(graph, schedule);
    schedule->registers = peak_registers(graph, schedule);
    double busiest = fmax(graph->work.cycles[UNIT_TENSOR], thread_cycles(graph));
    double together = fmax(run_passes(graph, schedule, 1, NULL), busiest);
    double apart = graph->warpgroups == 1
                       ? together
                       : fmin(fmax(run_passes(graph, schedule, 1.0 / graph->warpgroups, NULL), busiest), together);
    double adrift = apart + (together - apart) * GAPS_ADRIFT;
    double in_turn =
        apart + (together - apart) * GAPS_IN_TURN + TURN_BARRIERS * graph->scheduler->costs->barrier_latency;
    schedule->takes_turns &= in_turn < adrift;
    double alone = schedule->takes_turns ? in_turn : adrift;
    schedule->cycles = busiest + (alone - busiest) / graph->scheduler->blocks;
}

// The model's pass is stretched to the predicted cycles, which allow for the other warpgroups and blocks too.
void report_timeline(const Graph *graph, const Schedule *schedule, LoopSchedule *report) {
    report->timeline.count = 0;
    report->timeline_iterations = iterations_per_pass(schedule);
    double share = schedule->takes_turns ? 1.0 / graph->warpgroups : 1;
    double scale = schedule->cycles / fmax(run_passes(graph, schedule, share, report), 1), origin = INFINITY;
    vec_each (span, report->timeline) origin = fmin(origin, span->start);
    vec_each (span, report->timeline) {
        span->start = (span->start - origin) * scale;
        span->end = (span->end - origin) * scale;
    }
}
