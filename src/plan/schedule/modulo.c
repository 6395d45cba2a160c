// Searches for a graph's schedule. graph.h has the idea.
//
// The late stage must hold all that depends on any of its nodes, so each node gives one candidate: itself and its
// dependents. A candidate's pass is then a straight run of statements, which list scheduling orders: whatever needs no
// wait comes first, MMAs before the rest. The timeline prices each, and the best that fits the registers is refined by
// holding MMAs back, one at a time, to where they cover more.
#include "plan/schedule/graph.h"

enum { SPARE_REGISTERS = 24, REFINEMENTS = 2 }; // for addresses, counters and scalars

// What longer code and a longer prologue count against a schedule, and the least gain that is believed.
static const double PEELING_COST = 1.015, COUPLED_PEELING_COST = 1.15, DOUBLING_COST = 1.04, LEAST_GAIN = 1.002;

typedef struct {
    const Graph *graph;
    int budget;
    double height[MOST_NODES]; // the longest chain of cycles from a node to the iteration's end
    Schedule best;
    double least_refused; // the cost of the best schedule that the registers did not allow
    int refused_registers;
} Search;

static Order *order_of(const Graph *graph, int doubled) {
    Order *order = NEW(graph->scheduler->planner->context, Order);
    vec_each (edge, graph->edges)
        for (int distance = edge->distance; distance <= (edge->distance ? FARTHEST : 0); distance++) {
            if (distance == 1 && doubled >= 0 && edge->buffer == graph->fragments.items[doubled].buffer) continue;
            order->after[distance][edge->to] |= bit(edge->from);
            order->awaits[distance][edge->to] |= edge->awaits ? bit(edge->from) : 0;
        }
    for (int node = 0; node < graph->nodes.count; node++) order->after[1][node] |= bit(node);
    return order;
}

static bool follows(const Order *order, Slot later, Slot earlier) {
    int distance = later.iteration - earlier.iteration;
    return distance >= 0 && order->after[distance][later.node] & bit(earlier.node);
}

bool is_peeled(const Graph *graph, Bits late) {
    for (; late; late &= late - 1)
        if (graph->nodes.items[__builtin_ctzll(late)].kind != NODE_RELEASE) return true;
    return false;
}

// ---- One pass ----

// By iteration + 1, the nodes that are still to be placed.
typedef struct {
    Bits left[FARTHEST + 1];
} Unplaced;

static bool is_ready(const Order *order, const Unplaced *unplaced, Slot slot) {
    for (int distance = 0; distance <= slot.iteration + 1; distance++)
        if (order->after[distance][slot.node] & unplaced->left[slot.iteration + 1 - distance]) return false;
    return true;
}

// The lower, the sooner. Takes cost nothing here, and sink to their users afterwards.
static double urgency(const Search *search, const Schedule *schedule, const Slots *in_flight, Slot slot) {
    static const int RANKS[] = {[NODE_TAKE] = 0, [NODE_MMA] = 1, [NODE_RELEASE] = 2, [NODE_THREADS] = 3};
    NodeKind kind = search->graph->nodes.items[slot.node].kind;
    double height = search->height[slot.node];
    double place = kind == NODE_THREADS ? (slot.iteration > 0) + 1 / (2 + height) : 1 / (2 + height);
    return 16 * finished_before(schedule->order, in_flight, slot) + 2 * RANKS[kind] + place;
}

static void sink_takes(const Graph *graph, Schedule *schedule) {
    Slots *pass = &schedule->pass;
    for (int first = pass->count - 2; first >= 0; first--) {
        Slot take = pass->at[first];
        if (graph->nodes.items[take.node].kind != NODE_TAKE) continue;
        int at = first;
        for (; at + 1 < pass->count && !follows(schedule->order, pass->at[at + 1], take); at++)
            pass->at[at] = pass->at[at + 1];
        pass->at[at] = take;
    }
}

static void list_schedule(const Search *search, Schedule *schedule) {
    const Graph *graph = search->graph;
    Bits all = graph->nodes.count == MOST_NODES ? ~(Bits)0 : bit(graph->nodes.count) - 1, early = all & ~schedule->late;
    int step = iterations_per_pass(schedule);
    Unplaced unplaced = {{schedule->late, step == 1 ? early : all, step == 1 ? 0 : early}};
    Slots in_flight = {0};
    for (int node = 0; node < graph->nodes.count; node++)
        if (graph->nodes.items[node].may_outlast_pass)
            in_flight.at[in_flight.count++] =
                (Slot){(signed char)node, .iteration = schedule->late & bit(node) ? -2 : -1};
    schedule->pass.count = 0;
    while (unplaced.left[0] | unplaced.left[1] | unplaced.left[2]) {
        Slot next = {0};
        double least = 1e300;
        for (int iteration = -1; iteration < step; iteration++)
            for (Bits left = unplaced.left[iteration + 1]; left; left &= left - 1) {
                Slot slot = {(signed char)__builtin_ctzll(left), .iteration = (signed char)iteration};
                double own =
                    is_ready(schedule->order, &unplaced, slot) ? urgency(search, schedule, &in_flight, slot) : least;
                if (own < least) next = slot;
                least = own < least ? own : least;
            }
        ENSURE(graph->scheduler->planner->context, least < 1e300);
        unplaced.left[next.iteration + 1] &= ~bit(next.node);
        schedule->pass.at[schedule->pass.count++] = next;
        finish_mmas(&in_flight, finished_before(schedule->order, &in_flight, next));
        if (graph->mmas & bit(next.node) && in_flight.count < MOST_SLOTS) in_flight.at[in_flight.count++] = next;
    }
    sink_takes(graph, schedule);
}

// ---- The search ----

// Warpgroups that meet at barriers lose more to a late MMA than the timeline shows, as those are placed afterwards.
static double peeling_cost(const Graph *graph, Bits late) {
    if (!is_peeled(graph, late)) return 1;
    bool meet = graph->warpgroups == 1 && graph->scheduler->planner->kernel->threads > WARPGROUP;
    return meet && late & graph->mmas ? COUPLED_PEELING_COST : PEELING_COST;
}

static void consider(Search *search, Schedule *schedule) {
    time_schedule(search->graph, schedule);
    schedule->cost =
        schedule->cycles * peeling_cost(search->graph, schedule->late) * (schedule->doubled < 0 ? 1 : DOUBLING_COST);
    if (schedule->registers <= search->budget) {
        if (schedule->cost * LEAST_GAIN < search->best.cost) search->best = *schedule;
    } else if (schedule->cost < search->least_refused) {
        search->least_refused = schedule->cost;
        search->refused_registers = schedule->registers;
    }
}

static void try_stages(Search *search, const Order *order, Bits late, int doubled) {
    if (late & search->graph->pinned) return;
    Schedule schedule = {order, late, .doubled = doubled};
    list_schedule(search, &schedule);
    consider(search, &schedule);
    schedule.drains = schedule.registers > search->budget && schedule.in_flight.count;
    if (schedule.drains) consider(search, &schedule);
}

// The seeds, what depends on them, and the takes that only those need.
static Bits late_stage(const Graph *graph, const Order *order, Bits seeds) {
    Bits late = seeds, needed_early = 0;
    for (int node = 0; node < graph->nodes.count; node++) late |= order->after[0][node] & late ? bit(node) : 0;
    for (int node = graph->nodes.count - 1; node >= 0; node--) {
        if (graph->nodes.items[node].kind == NODE_TAKE && !(needed_early & bit(node))) late |= bit(node);
        if (!(late & bit(node))) needed_early |= order->after[0][node];
    }
    return late;
}

static bool is_worth_moving(const Graph *graph, const Node *node) {
    return node->kind == NODE_MMA ||
           (node->kind == NODE_THREADS && 50 * node->cycles > graph->work.cycles[UNIT_TENSOR]);
}

static void try_all_stages(Search *search, const Order *order, int doubled) {
    const Graph *graph = search->graph;
    try_stages(search, order, 0, doubled);
    Bits releases = 0;
    for (int node = graph->nodes.count - 1; graph->loop && node >= 0; node--) {
        if (graph->nodes.items[node].kind != NODE_RELEASE) continue;
        releases = late_stage(graph, order, releases | bit(node));
        if (graph->can_peel || !is_peeled(graph, releases)) try_stages(search, order, releases, doubled);
    }
    for (int node = graph->nodes.count - 1; graph->can_peel && node >= 0; node--) {
        Bits late = is_worth_moving(graph, &graph->nodes.items[node]) ? late_stage(graph, order, bit(node)) : 0;
        if (!late) continue;
        try_stages(search, order, late, doubled);
        if (releases & ~late) try_stages(search, order, late_stage(graph, order, late | releases), doubled);
    }
}

static bool is_operand(const Graph *graph, int fragment) {
    vec_each (node, graph->nodes)
        if (node->kind == NODE_MMA && node->touches & bit(fragment)) return true;
    return false;
}

// Makes a statement follow a later one that does not depend on it.
static void hold_back(Search *search, const Schedule *start, int index) {
    const Graph *graph = search->graph;
    Slot held = start->pass.at[index];
    bool depends[MOST_SLOTS] = {false};
    depends[index] = true;
    for (int i = index + 1; i < start->pass.count; i++) {
        Slot other = start->pass.at[i];
        for (int j = index; j < i; j++) depends[i] |= depends[j] && follows(start->order, other, start->pass.at[j]);
        if (depends[i] || other.iteration != held.iteration || !is_worth_moving(graph, &graph->nodes.items[other.node]))
            continue;
        Order *order = duplicate(graph->scheduler->planner->context, start->order, sizeof *order);
        order->after[0][held.node] |= bit(other.node);
        try_stages(search, order, start->late, start->doubled);
    }
}

static void refine(Search *search) {
    for (int round = 0; round < REFINEMENTS && search->best.doubled < 0 && !search->best.is_synchronous; round++) {
        Schedule start = search->best;
        for (int i = 0; i < start.pass.count; i++)
            if (search->graph->mmas & bit(start.pass.at[i].node)) hold_back(search, &start, i);
        if (search->best.order == start.order) return;
    }
}

// Where the written order is short of registers already, another may fit that writes some fragment later.
static const Order *relieve(Search *search, const Schedule *as_written, int room) {
    Search trial = *search;
    trial.budget = room;
    trial.best = (Schedule){as_written->order, .cost = 1e300};
    for (int node = 0; node < search->graph->nodes.count; node++)
        if (search->graph->nodes.items[node].kills) hold_back(&trial, as_written, node);
    if (trial.best.pass.count) *search = trial;
    return trial.best.order;
}

static void measure_heights(Search *search, const Order *order) {
    const Graph *graph = search->graph;
    for (int node = graph->nodes.count - 1; node >= 0; node--) {
        search->height[node] += graph->nodes.items[node].cycles;
        for (Bits before = order->after[0][node]; before; before &= before - 1)
            if (search->height[__builtin_ctzll(before)] < search->height[node])
                search->height[__builtin_ctzll(before)] = search->height[node];
    }
}

Schedule schedule_graph(const Graph *graph, int registers) {
    const Planner *planner = graph->scheduler->planner;
    const Order *order = order_of(graph, -1);
    Search search = {graph, .best = {order, 0, -1, .is_synchronous = true}, .least_refused = 1e300};
    for (int node = 0; node < graph->nodes.count; node++)
        search.best.pass.at[search.best.pass.count++] = (Slot){.node = (signed char)node};
    time_schedule(graph, &search.best);
    search.best.cost = search.best.cycles;
    if (!graph->mmas || planner->options->disable_overlap || (planner->by_hand && planner->target->has_tmem))
        return search.best;

    search.budget = (int)max64(registers - SPARE_REGISTERS, search.best.registers);
    Schedule as_written = search.best;
    as_written.is_synchronous = false;
    consider(&search, &as_written);
    if (planner->by_hand) return search.best;
    measure_heights(&search, order);
    if (search.budget > registers - SPARE_REGISTERS) order = relieve(&search, &as_written, registers - SPARE_REGISTERS);
    try_all_stages(&search, order, -1);
    for (int i = 0; i < graph->fragments.count; i++)
        if (graph->fragments.items[i].is_private && is_operand(graph, i) &&
            search.best.cost > DOUBLING_COST * graph->work.cycles[UNIT_TENSOR])
            try_all_stages(&search, order_of(graph, i), i);
    refine(&search);
    if (search.least_refused * 1.05 < search.best.cost)
        search.best.limit = format_string(
            planner->context, "a schedule %.0f%% faster needs about %d registers, and a thread has %d",
            100 * (search.best.cost / search.least_refused - 1), search.refused_registers + SPARE_REGISTERS, registers);
    return search.best;
}
