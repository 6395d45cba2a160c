// Finds the runs of statements that hold MMAs, schedules each, and tells the report.
//
// Inner statements come first, so a run sees a loop or a branch as one node, with nothing in flight after it.
#include "plan/memory/memory.h"
#include "plan/schedule/graph.h"

typedef struct {
    Scheduler *scheduler;
    Liveness *liveness;
    int registers;
} Walker;

// ---- The report ----

static const char *describe_node(Context *context, const Node *node) {
    if (node->pipeline)
        return format_string(context, "%s `%s`", node->kind == NODE_TAKE ? "wait for" : "release",
                             node->pipeline->name);
    const Buffer *written = NULL; // the last, since operands are loaded before an MMA
    vec_each (touch, node->footprint.touches) {
        const BufferPlan *plan = touch->root->plan;
        if (!touch->writes || touch->root->space == SPACE_LOCAL) continue;
        if (plan && plan->is_ring) return NULL; // a load, which has its own line
        written = touch->root;
    }
    const char *verb = node->work.cycles[UNIT_TENSOR] > 0 ? "MMA into" : "write";
    return written ? format_string(context, "%s `%s`", verb, written->name) : NULL;
}

static void report_steps(const Graph *graph, const Schedule *schedule, LoopSchedule *report) {
    Planner *planner = graph->scheduler->planner;
    int early = report->steps.count ? report->stages - 1 : 0;
    for (const Slot *slot = schedule->pass.at; slot < schedule->pass.at + schedule->pass.count; slot++) {
        const Node *node = &graph->nodes.items[slot->node];
        bool is_late = schedule->late & bit(slot->node);
        const char *what = slot->iteration == -is_late ? describe_node(planner->context, node) : NULL;
        if (what)
            vec_push(planner->context, &report->steps,
                     (ScheduledStep){node->stmts.items[0]->at, what, planner->specialized ? "consumers" : "all threads",
                                     early + is_late, node->cycles});
    }
}

static void report_loop(const Graph *graph, const Schedule *schedule) {
    Planner *planner = graph->scheduler->planner;
    LoopSchedule *report = loop_schedule(planner, graph->loop);
    report_steps(graph, schedule, report);
    if (planner->options->is_profiled) report_timeline(graph, schedule, report);
    report->cycles = schedule->cycles;
    report->bound = graph->work.cycles[busiest_unit(graph->work)] < 0.7 * schedule->cycles
                        ? "latency"
                        : unit_name(busiest_unit(graph->work));
    for (Bits late = schedule->late & graph->mmas; late; late &= late - 1)
        note(planner, "schedule", graph->nodes.items[__builtin_ctzll(late)].stmts.items[0]->at,
             "this MMA is issued an iteration late, and runs beside the next one's work");
    if (schedule->in_flight.count)
        note(planner, "schedule", graph->nodes.items[schedule->in_flight.at[0].node].stmts.items[0]->at,
             "this MMA stays in flight while the next iteration begins");
    if (schedule->doubled >= 0)
        note(planner, "schedule", report->at,
             "`%s` has two copies, so that one iteration fills it while an MMA of the last runs",
             graph->fragments.items[schedule->doubled].buffer->name);
    if (schedule->takes_turns)
        note(planner, "schedule", report->at, "ping-pong: the warpgroups take turns to issue their MMAs");
    if (schedule->limit)
        note(planner, "schedule", report->at, "less overlap than the dependences allow: %s", schedule->limit);
}

// ---- The walk ----

static void schedule_block(Walker *walker, Block *block);

static void schedule_run(Walker *walker, Block *block) {
    Block out = {0};
    for (int first = 0, count; first < block->count; first += count) {
        Block run = {block->items + first, block->count - first, 0};
        count = run.count = graph_capacity(walker->scheduler, run);
        bool has_mma = false;
        vec_each (stmt, run) has_mma |= is_schedulable_mma(*stmt);
        Graph graph = has_mma ? build_graph(walker->scheduler, walker->liveness, run, NULL) : (Graph){0};
        Schedule schedule = has_mma ? schedule_graph(&graph, walker->registers) : (Schedule){.is_synchronous = true};
        if (schedule.is_synchronous)
            block_append(walker->scheduler->planner->ir, &out, run);
        else
            expand_once(&graph, &schedule, &out);
    }
    *block = out;
}

// Scalar work and jumps, which an MMA may be in flight across.
static bool is_inert(Walker *walker, Stmt *stmt) {
    Footprint footprint = footprint_of(walker->scheduler->planner->ir, (Block){&stmt, 1, 1});
    vec_each (touch, footprint.touches)
        if (touch->root->space != SPACE_LOCAL && (touch->writes || touch->root->space != SPACE_GLOBAL)) return false;
    return !map_get(&walker->scheduler->steps, stmt) && !(footprint.effects & ~(Effects)EFFECT_JUMPS) &&
           !stmt_contains(stmt, ends_thread);
}

// The statements that do a loop's work: its body, or what is left inside inert statements and branches.
static Block *find_core(Walker *walker, Block *block, bool is_whole_body, Block *core) {
    *core = *block;
    while (core->count && is_inert(walker, core->items[0])) *core = (Block){core->items + 1, core->count - 1, 0};
    while (core->count && is_inert(walker, vec_last(*core))) core->count--;
    if (core->count == 1 && core->items[0]->kind == STMT_IF && !core->items[0]->otherwise.count &&
        !(core->items[0]->value->uses & USES_MEMORY &&
          !is_inert(walker, &(Stmt){STMT_IF, .value = core->items[0]->value})) &&
        is_uniform(walker->scheduler->planner->uniformity, core->items[0]->value, core->items[0]->group))
        return find_core(walker, &core->items[0]->body, false, core);
    if (is_whole_body && !block_contains(*block, is_jump)) *core = *block;
    return block;
}

static void schedule_within(Walker *walker, Block stmts);

static void schedule_loop(Walker *walker, Stmt *loop) {
    Block core, *block = find_core(walker, &loop->body, true, &core);
    if (!core.count || graph_capacity(walker->scheduler, core) < core.count) {
        schedule_block(walker, &loop->body);
        return;
    }
    schedule_within(walker, core);
    Graph graph = build_graph(walker->scheduler, walker->liveness, core, loop);
    Schedule schedule = schedule_graph(&graph, walker->registers);
    report_loop(&graph, &schedule);
    if (!schedule.is_synchronous) expand_loop(&graph, &schedule, block, (int)(core.items - block->items), core.count);
}

static void schedule_within(Walker *walker, Block stmts) {
    vec_each (each, stmts) {
        Stmt *stmt = *each;
        if (is_tile_operation(stmt)) continue;
        if (is_pipelined(stmt) && stmt->value->max > 1) {
            schedule_loop(walker, stmt);
        } else {
            schedule_block(walker, &stmt->body);
            schedule_block(walker, &stmt->otherwise);
        }
    }
}

static void schedule_block(Walker *walker, Block *block) {
    schedule_within(walker, *block);
    schedule_run(walker, block);
}

static bool counts_groups_by_hand(const Stmt *stmt) {
    return (stmt->kind == STMT_GEMM && stmt->gemm.mode == GEMM_WGMMA) ||
           has_effect(stmt, EFFECT_ENDS_MMAS | EFFECT_OPAQUE);
}

static bool needs_scheduling(const Stmt *stmt) {
    return is_pipelined(stmt) || is_schedulable_mma(stmt);
}

// Overlap may not cost a block its place on the SM.
static int blocks_on_sm(Planner *planner, const Liveness *liveness) {
    int needed = 0, fewest = (int)max64(planner->plan->min_blocks, 1);
    vec_each (stmt, planner->kernel->body) needed = (int)max64(needed, register_pressure(liveness, *stmt) + 40);
    int blocks = (int)min64(planner->target->shared_limit / (estimate_shared_bytes(planner) + 1024), 4);
    double launched = 1;
    for (int axis = 0; axis < 3; axis++) launched *= (double)planner->kernel->grid[axis]->max;
    while (blocks > 1 && (blocks - 1.0) * target_costs(planner->target)->sms >= launched) blocks--;
    while (blocks > fewest && register_limit(planner->plan->threads * blocks) < needed) blocks--;
    return (int)max64(blocks, fewest);
}

void schedule_mmas(Scheduler *scheduler) {
    Planner *planner = scheduler->planner;
    Block *body = &planner->kernel->body;
    if (!block_contains(*body, needs_scheduling) || block_contains(*body, counts_groups_by_hand)) return;
    mark_thread_groups(planner);
    planner->schedules_mmas = true;
    Walker walker = {scheduler, analyze_liveness(planner->ir, *body), scheduler->registers};
    scheduler->blocks = walker.registers ? planner->plan->min_blocks : blocks_on_sm(planner, walker.liveness);
    if (!walker.registers) walker.registers = register_limit(planner->plan->threads * scheduler->blocks);
    schedule_block(&walker, body);
}
