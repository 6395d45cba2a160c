// Follows control flow for a warp. A long loop is sampled: its first iteration, and a few from its middle.
#include "ir/walk.h"
#include "report/predict/walk.h"

#include <math.h>
#include <string.h>

enum {
    FEW_STEPS = 20000, // of one warp, after which loops are sampled once
    MOST_STEPS = 60000,
    SHORT_BODY = 24, // statements. Such a loop is sampled for as long as it may stay in one sector.
    LONG_SAMPLE = 8,
    SHORT_SAMPLE = 2,
    CUT_TILES = 3, // a persistent block's last, which stream-K may have cut short, and so are each walked
    LIKELY_ITERATIONS = 8,
    FEWEST_INDICES = 8,     // registers. ptxas works the others out again before it spills.
    MANY_ITERATIONS = 4096, // a loop with more and a `break` is taken to end by that
    REORDERED_CYCLES = 100, // of arithmetic, within which ptxas finds other work
};

// One warp alone cannot issue in every cycle.
#define CYCLES_TO_ISSUE 1.5

void occupy(Walk *walk, Unit unit, double cycles) {
    walk->line->cycles[unit] += walk->copies * walk->repeats * cycles;
}

void stall_until(Walk *walk, double cycle, LineCost *line, bool for_memory) {
    if (cycle <= walk->now) return;
    double cycles = (cycle - walk->now) * walk->repeats;
    walk->now = cycle;
    walk->latency += cycles;
    line->stall += walk->copies * cycles;
    if (for_memory && walk->iteration && walk->iteration->loop != walk->tile_loop)
        line->stall_each_time += walk->copies * cycles;
}

void issue_instructions(Walk *walk, double count) {
    occupy(walk, UNIT_ISSUE, count * LANES / walk->costs->instructions);
    stall_until(walk, walk->now + count * CYCLES_TO_ISSUE, walk->line, false);
}

static LineCost *line_at(Walk *walk, Position at) {
    if (!at.line) at = walk->kernel->at;
    if (walk->line && walk->line->at.line == at.line && walk->line->at.file == at.file) return walk->line;
    vec_each (line, walk->prediction->lines)
        if ((*line)->at.line == at.line && (*line)->at.file == at.file) return *line;
    LineCost *line = NEW(walk->context, LineCost);
    *line = (LineCost){at, .l2_bytes = NEW_ARRAY(walk->context, double, walk->function->parameters.count + 1)};
    vec_push(walk->context, &walk->prediction->lines, line);
    return line;
}

static void walk_block(Walk *walk, Block block);

// What a branch or a loop depends on must be ready, and nothing after it starts sooner.
static const Reading *control_value(Walk *walk, Expr *expr) {
    const Reading *value = walk_value(walk, expr);
    walk->control_from |= value->from;
    issue_instructions(walk, 1);
    stall_until(walk, value->ready, value->late_line, value->from_memory);
    walk->fence = walk->now;
    return value;
}

static uint32_t lanes_above(const Reading *value, int64_t least) {
    uint32_t lanes = 0;
    for (int lane = 0; lane < LANES; lane++) lanes |= (uint32_t)(lane_value(value, lane) > least) << lane;
    return lanes;
}

static bool always_traps(const Stmt *stmt) {
    return stmt->kind == STMT_INSTRUCTION && !stmt->instruction.guard && !strcmp(stmt->instruction.text, "brkpt");
}

static bool leaves(Block block) {
    return block.count && (is_jump(vec_last(block)) || always_traps(vec_last(block)));
}

// As `index < 0`, which marks padding.
static bool asks_if_negative(const Expr *condition) {
    return condition->op == EXPR_LT && dtype_is_integer(condition->args[1]->type) &&
           expr_is_const(condition->args[1]) && !condition->args[1]->min;
}

// An arm that leaves or is for padding is taken to be rare, and otherwise both are walked. A warp takes one
// of the two, unless its lanes have data of their own.
static void walk_branch_on_data(Walk *walk, const Stmt *stmt, bool diverges) {
    Block arms[] = {asks_if_negative(stmt->value) && !leaves(stmt->body) ? (Block){0} : stmt->body, stmt->otherwise};
    double repeats = walk->repeats;
    if (!diverges && arms[0].count && arms[1].count && !leaves(arms[0]) && !leaves(arms[1])) walk->repeats /= 2;
    walk->guesses++;
    for (int i = 0; i < COUNT_OF(arms); i++) {
        if (!leaves(arms[i]))
            walk_block(walk, arms[i]);
        else if (walk->iteration && vec_last(arms[i])->kind == STMT_BREAK)
            walk->iteration->ends_on_data = true;
    }
    walk->guesses--;
    walk->repeats = repeats;
}

static void walk_branch(Walk *walk, const Stmt *stmt) {
    double fence = walk->fence;
    const Reading *condition = control_value(walk, stmt->value);
    if (stmt->body.count == 1 && !stmt->otherwise.count && !stmt->body.items[0]->body.count)
        walk->fence = fence; // ptxas predicates it
    if (condition->from & FROM_DATA) {
        walk_branch_on_data(walk, stmt, condition->from & FROM_THREAD);
        return;
    }
    uint32_t taken = walk->active & lanes_above(condition, 0), others = walk->active & ~taken;
    walk->active = taken;
    walk_block(walk, stmt->body);
    taken = walk->active;
    walk->active = others;
    walk_block(walk, stmt->otherwise);
    walk->active |= taken;
}

// A spilled word goes out and comes back once in an iteration. The kernels that spill leave little of L1, so it goes
// to L2, and the warps of a block take turns on the way there.
static void pay_for_spills(Walk *walk, const Stmt *loop, int steps) {
    const int *spilled = map_get(&walk->spills, loop);
    if (!spilled) return;
    int words = (int)min64(*spilled, steps);
    double cycles = 2.0 * words * LANES * sizeof(int32_t) / walk->costs->l2_bytes, before = walk->line->stall;
    occupy(walk, UNIT_L2, cycles);
    issue_instructions(walk, 2.0 * words);
    stall_until(walk, walk->now + cycles * SCHEDULERS, walk->line, false);
    walk->line->spill_stall += walk->line->stall - before;
    walk->line->spilled_words = (int)max64(walk->line->spilled_words, words);
}

// With loads issued d iterations ahead, d iterations take at least a load's latency and the work that uses it.
static void walk_iteration(Walk *walk, Iteration *iteration, double repeats, bool is_first) {
    Iteration *outer = walk->iteration;
    double outer_repeats = walk->repeats, start = walk->now;
    Span span = {iteration->loop, .first = walk->step - walk->first_step};
    walk->round++;
    walk->iteration = iteration;
    walk->repeats *= repeats;
    iteration->waiting_line = NULL, iteration->waits = 0, iteration->load_cycles = 0;
    walk->load_line = NULL;
    walk_block(walk, iteration->loop->body);
    walk->active |= iteration->continued;
    iteration->continued = 0;
    walk->line = line_at(walk, iteration->loop->at);
    issue_instructions(walk, 2);
    span.end = walk->step - walk->first_step;
    vec_push(walk->context, &walk->spans, span);
    pay_for_spills(walk, iteration->loop, span.end - span.first);
    double latency = iteration->load_cycles;
    if (iteration->waiting_line && !is_first)
        stall_until(walk, start + (latency + (walk->now - start) / iteration->waits) / iteration->depth,
                    iteration->waiting_line, true);
    walk->iteration = outer;
    if (iteration->waiting_line && is_first) stall_until(walk, walk->now + latency, iteration->waiting_line, false);
    walk->repeats = outer_repeats;
    walk->fence = walk->now;
}

static void count_statement(Stmt *stmt, void *count) {
    (void)stmt;
    ++*(int *)count;
}

static int64_t sample_length(const Walk *walk, Block body) {
    int statements = 0;
    block_visit(body, count_statement, &statements);
    return walk->step - walk->first_step > FEW_STEPS ? 1 : statements < SHORT_BODY ? LONG_SAMPLE : SHORT_SAMPLE;
}

static void set_loop_index(Walk *walk, const Stmt *loop, int64_t value) {
    Reading *counter = written_reading(walk, loop->var->expr);
    counter->from = FROM_DATA; // so that every lane takes the new value
    assign_reading(walk, counter, &(Reading){value, .run = walk->run, .changed = ++walk->changes});
}

// A loop that polls memory or draws tickets is taken to go round once.
static void walk_until_break(Walk *walk, const Stmt *stmt) {
    Iteration iteration = {.loop = stmt};
    for (int i = 0; walk->active; i++) {
        bool is_guess = iteration.ends_on_data || walk->step - walk->first_step > FEW_STEPS;
        if (stmt->kind == STMT_FOR) set_loop_index(walk, stmt, i);
        walk_iteration(walk, &iteration, is_guess ? LIKELY_ITERATIONS - 1 : 1, !i);
        walk->prediction->depends_on_data |= is_guess;
        if (is_guess || (iteration.ends_on_data && (iteration.polls || stmt == walk->tile_loop))) break;
    }
    walk->active |= iteration.broken;
}

static bool breaks(const Stmt *stmt) {
    return stmt->kind == STMT_BREAK;
}

static void walk_for(Walk *walk, const Stmt *stmt) {
    Reading count = {.lanes = (int64_t[LANES]){0}, .from = FROM_DATA};
    assign_reading(walk, &count, control_value(walk, stmt->value));
    if (count.from & FROM_DATA) {
        count = (Reading){.common = min64(stmt->value->max, LIKELY_ITERATIONS)};
        walk->prediction->depends_on_data = true;
    }
    int64_t trips = 0, length = sample_length(walk, stmt->body);
    for (int lane = 0; lane < LANES; lane++)
        trips = max64(trips, walk->active >> lane & 1 ? lane_value(&count, lane) : 0);
    if (trips > MANY_ITERATIONS && block_contains(stmt->body, breaks)) {
        walk_until_break(walk, stmt);
        return;
    }
    int64_t tail = stmt == walk->tile_loop && trips > 1 + length + CUT_TILES ? CUT_TILES : 0, head = trips - tail;
    int64_t middle = max64((head - length) / 2 / length * length, 1);
    Iteration iteration = {.loop = stmt};
    uint32_t done = 0;
    for (int64_t i = 0; i <= min64(length + tail, trips - 1) && walk->active; i++) {
        bool is_sampled = i && i <= length && head > length + 1;
        int64_t index = is_sampled ? middle + i - 1 : i > length ? head + i - length - 1 : i;
        done |= walk->active & ~lanes_above(&count, index);
        walk->active &= ~done;
        set_loop_index(walk, stmt, index);
        walk_iteration(walk, &iteration, is_sampled ? (double)(head - 1) / (double)length : 1, !i);
    }
    walk->active |= done | iteration.broken;
}

static void walk_assignment(Walk *walk, const Expr *target, Expr *expr) {
    const Reading *value = walk_value(walk, expr);
    Reading *written = written_reading(walk, target);
    if (target->op == EXPR_VAR) written->from = FROM_DATA; // no lane keeps an earlier value
    if (written != value) assign_reading(walk, written, value);
    if (target->op != EXPR_VAR) written->changed = ++walk->changes;
    if (target->op != EXPR_VAR && walk->guesses) written->from |= FROM_DATA;
    if (!written->from_memory) stall_until(walk, written->ready - REORDERED_CYCLES, written->late_line, false);
}

static void walk_jump(Walk *walk, const Stmt *stmt) {
    if (stmt->kind == STMT_BREAK && walk->iteration) walk->iteration->broken |= walk->active;
    if (stmt->kind == STMT_CONTINUE && walk->iteration) walk->iteration->continued |= walk->active;
    walk->active = 0;
}

static void walk_block(Walk *walk, Block block) {
    for (int i = 0; i < block.count && walk->active && walk->step - walk->first_step < MOST_STEPS; i++) {
        const Stmt *stmt = block.items[i];
        if (is_note(stmt)) continue;
        walk->step++;
        walk->line = line_at(walk, stmt->at);
        if (stmt_is_loop(stmt) && !walk->iteration && walk->entry->persistent) walk->tile_loop = stmt;
        switch (stmt->kind) {
        case STMT_LET: walk_assignment(walk, stmt->var->expr, stmt->value); break;
        case STMT_STORE: walk_assignment(walk, stmt->store.target, stmt->value); break;
        case STMT_INSTRUCTION: walk_instruction(walk, &stmt->instruction); break;
        case STMT_IF: walk_branch(walk, stmt); break;
        case STMT_FOR: walk_for(walk, stmt); break;
        case STMT_FOREVER: walk_until_break(walk, stmt); break;
        default: walk_jump(walk, stmt);
        }
    }
}

static void count_registers(Walk *walk) {
    int steps = walk->step - walk->first_step + 1, *live = NEW_ARRAY(walk->context, int, steps);
    for (int i = 1; i < walk->lives.count; i++) {
        Life life = walk->lives.items[i];
        live[life.first - walk->first_step] += life.halves;
        live[life.last - walk->first_step] -= life.halves;
    }
    for (int step = 1; step < steps; step++) {
        live[step] += live[step - 1];
        walk->peak_words = (int)max64(walk->peak_words, live[step] / 2);
    }
    vec_each (span, walk->spans) {
        int most = 0, *known = map_get(&walk->spills, span->loop);
        for (int step = span->first; step <= span->end; step++) most = (int)max64(most, live[step] / 2);
        int spilled = most + FEWEST_INDICES - walk->registers_allowed;
        if (spilled > (known ? *known : 0))
            map_put(walk->context, &walk->spills, span->loop, duplicate(walk->context, &spilled, sizeof spilled));
    }
}

static double walk_warp(Walk *walk, int warp, double copies) {
    int threads = (int)min64(walk->entry->threads - warp * LANES, LANES);
    int64_t resident_warps = ceil_div(walk->entry->threads, LANES) * max64(walk->entry->min_blocks, 1);
    walk->registers_allowed = (int)min64(SM_REGISTERS / LANES / round_up(resident_warps, SCHEDULERS), MOST_REGISTERS);
    walk->run++, walk->round++;
    walk->first_step = ++walk->step;
    walk->lives.count = walk->spans.count = 0;
    vec_push(walk->context, &walk->lives, (Life){0});
    walk->warp = warp, walk->copies = copies, walk->repeats = 1, walk->own_barrier = -1;
    walk->active = (uint32_t)((UINT64_C(1) << threads) - 1);
    walk->now = walk->latency = walk->fence = walk->copies_end = walk->stores_end = walk->mma_end = walk->mma_stall = 0;
    for (int i = 0; i < MMA_GROUPS; i++) walk->mma_commits[i] = 0;
    walk->mma_line = walk->load_line = NULL;
    walk_block(walk, walk->entry->body);
    if (walk->is_scouting) count_registers(walk);
    return walk->latency;
}

// Roles go by warpgroup, and a group's first warp may do more than the rest. The second group stands for all but the
// first and the last.
double walk_sample_block(Walk *walk, double weight) {
    int warps = (int)ceil_div(walk->entry->threads, LANES), groups = (int)ceil_div(warps, SCHEDULERS);
    double longest = 0;
    walk->sectors = (Map){0};
    for (int group = 0; group < groups; group = group == 1 && groups > 2 ? groups - 1 : group + 1) {
        int first = group * SCHEDULERS, others = (int)min64(warps - first, SCHEDULERS) - 1;
        double alike = weight * (group == 1 && groups > 2 ? groups - 2 : 1);
        longest = fmax(longest, walk_warp(walk, first, alike));
        if (others) longest = fmax(longest, walk_warp(walk, first + 1, alike * others));
    }
    return longest;
}
