// Ping-pong between tiles: two teams of consumers take a persistent block's tiles in turn, so that one's epilogue runs
// under the other's loop.
//
//     team 0   loop 0 | epilogue 0     | loop 2 | epilogue 2
//     team 1          | loop 1 | epilogue 1     | loop 3 ...
//
// Each team is a copy of the user's threads, and runs the same code. One producer feeds both through the same
// pipelines, so a team steps over the stages of the other's tile, and may enter its loop only when the other has left:
// an mbarrier's phase tells no more than one round from the next. Each team has its own copy of any other shared
// buffer.
#include "plan/memory/memory.h"
#include "plan/schedule/pipeline.h"
#include "plan/select/select.h"
#include "plan/sync/sync.h"

enum { SPARE_REGISTERS = 32, INSTRUCTION_SPARE = 26, LONG_CHAIN = 10 };

static const double LEAST_EPILOGUE = 0.1; // of the loop's time

static bool is_loaded(Loads loads, const Buffer *buffer) {
    vec_each (load, loads)
        if ((*load)->buffer == buffer) return true;
    return false;
}

static bool is_part_of(Loads loads, const Stmt *stmt) {
    vec_each (load, loads)
        vec_each (part, (*load)->parts)
            if (*part == stmt) return true;
    return false;
}

typedef struct {
    Planner *planner;
    Loads loads;
    int widest; // of the accumulators of one instruction, in registers
    const char *refusal;
} Survey;

static void survey_statement(Stmt *stmt, void *data) {
    Survey *survey = data;
    if (stmt->group.divergent || stmt->group.count != survey->planner->kernel->threads || stmt->kind == STMT_CALL)
        if (!is_call(stmt, CALL_ATOMIC) && !is_call(stmt, CALL_WAIT_PREVIOUS) && !is_call(stmt, CALL_LAUNCH_NEXT))
            survey->refusal = "the kernel has code for single threads";
    if (stmt->kind == STMT_REDUCE && stmt->reduce.workspace) survey->refusal = "a reduction goes through shared memory";
    if (stmt->kind == STMT_COPY && uses_tma(stmt) && stmt->copy.target.buffer->space == SPACE_SHARED &&
        !is_part_of(survey->loads, stmt))
        survey->refusal = "the consumers have a TMA load of their own";
    if (stmt->kind == STMT_GEMM && stmt->gemm.plan->kind == MMA_WGMMA)
        survey->widest = (int)max64(survey->widest, stmt->gemm.plan->n * dtype_bits(stmt->gemm.c.buffer->type) / 64);
}

static const char *why_no_room(Planner *planner, Loads loads, int widest) {
    int users = planner->kernel->threads, pressure = 0;
    Liveness *liveness = analyze_liveness(planner->ir, planner->kernel->body);
    vec_each (stmt, planner->kernel->body) pressure = (int)max64(pressure, register_pressure(liveness, *stmt));
    if (2 * users + WARPGROUP > 1024 || widest + INSTRUCTION_SPARE > register_limit(2 * users + WARPGROUP) ||
        pressure + SPARE_REGISTERS > team_registers(planner))
        return format_string(planner->context, "twice %d threads cannot have %d registers each", users,
                             pressure + SPARE_REGISTERS);
    int64_t bytes = estimate_shared_bytes(planner);
    Uses uses = block_uses(planner->ir, planner->kernel->body);
    Map seen = {0};
    vec_each (use, uses) {
        Buffer *buffer = use->buffer;
        if (buffer->space != SPACE_SHARED || is_loaded(loads, buffer) || map_get(&seen, buffer)) continue;
        if (buffer->base || buffer_governor(buffer) != buffer || buffer->rank == MAX_RANK)
            return format_string(planner->context, "`%s` has views", buffer_root(buffer)->name);
        map_put(planner->context, &seen, buffer, buffer);
        bytes += shared_bytes_of(buffer);
    }
    return bytes + 512 > planner->target->shared_limit ? "two copies of its shared memory do not fit" : NULL;
}

int team_registers(const Planner *planner) {
    return registers_beside_producer(2 * planner->kernel->threads, 1, TMA_REGISTERS);
}

static double cycles_of(Work work) {
    return work.cycles[busiest_unit(work)];
}

bool plan_teams(Scheduler *scheduler, Loads loads, Stmt *loop, double tiles) {
    Planner *planner = scheduler->planner;
    Work in_loop = stmt_work(planner, loop), outside = block_work(planner, planner->kernel->body);
    work_add(&outside, in_loop, -1);
    outside.cycles[UNIT_L2] = 0; // its stores go on behind it
    if (!planner->target->has_wgmma || planner->kernel->threads % WARPGROUP || tiles < 2 * scheduler->costs->sms ||
        cycles_of(outside) < LEAST_EPILOGUE * in_loop.cycles[UNIT_TENSOR] || busiest_unit(in_loop) == UNIT_SPECIAL)
        return false;
    Survey survey = {.planner = planner, .loads = loads};
    block_visit(planner->kernel->body, survey_statement, &survey);
    vec_each (load, loads)
        if ((*load)->loop != loop || !uses_tma((*load)->parts.items[0]) || (*load)->parts.count > 1)
            survey.refusal = "the producer has more to load than boxes in one loop";
    if (loop->value->uses || block_effects(loop->body) & EFFECT_JUMPS)
        survey.refusal = "the loop's length is not known beforehand";
    if (planner->options->disable_turns || planner->options->disable_overlap) survey.refusal = "it is disabled";
    if (!survey.refusal) survey.refusal = why_no_room(planner, loads, survey.widest);
    if (survey.refusal)
        note(planner, "schedule", loop->at, "the epilogue is not hidden under the next tile: %s", survey.refusal);
    else
        note(planner, "schedule", loop->at,
             "ping-pong between tiles: two teams of %d threads take turns, and one's epilogue runs under the other's "
             "loop",
             planner->kernel->threads);
    return !survey.refusal;
}

// ---- Doing it ----

static void give_each_team_its_own(Planner *planner, Block body) {
    Uses uses = block_uses(planner->ir, body);
    Map seen = {0};
    vec_each (use, uses) {
        Buffer *buffer = use->buffer;
        if (buffer->space != SPACE_SHARED || buffer->plan->is_ring || map_get(&seen, buffer)) continue;
        Buffer *both = new_ring(planner, buffer, 2);
        both->plan->is_ring = false;
        both->plan->is_per_team = true;
        map_put(planner->context, &seen, buffer, both);
        vec_each (stmt, body) use_stage(planner, *stmt, buffer, both, planner->plan->team->expr);
    }
}

// Teams leave few registers spare, and ptxas would spill to start every element's chain of a long function at once.
static void pace_long_chains(Stmt *stmt, void *data) {
    Planner *planner = data;
    if (stmt->kind != STMT_PARALLEL || !stmt->parallel.layout) return;
    double instructions = stmt_work(planner, stmt).cycles[UNIT_ISSUE] * target_costs(planner->target)->instructions;
    stmt->parallel.is_paced = instructions > LONG_CHAIN * (double)layout_elements(stmt->parallel.layout);
}

static void step_over(const Pipeline *pipeline, Expr *count, Block *out) {
    Planner *planner = pipeline->planner;
    Ir *ir = planner->ir;
    const Cursor *cursor = &pipeline->cursors[ROLE_CONSUMER];
    Expr *stage = read_counter(planner, out, pipeline->at, cursor->stage_counter, pipeline->stages);
    Expr *phase = read_counter(planner, out, pipeline->at, cursor->phase_counter, 2);
    Expr *place = ix_add(ir, ix_add(ir, stage, ix_times(ir, phase, pipeline->stages)),
                         ix_mod(ir, ix_binary(ir, EXPR_MAX, count, expr_int(ir, 0)), INT64_C(2) * pipeline->stages));
    set_counter(planner, out, pipeline->at, cursor->stage_counter, ix_mod(ir, place, pipeline->stages));
    set_counter(planner, out, pipeline->at, cursor->phase_counter, ix_digit(ir, place, pipeline->stages, 2));
}

Block *open_team_loop(Planner *planner, const GridPlan *grid, Block *body, Block *out, Expr **number) {
    Ir *ir = planner->ir;
    Stmt *loop = grid->pipelines.items[0]->loads.items[0]->loop;
    Expr *team = planner->plan->team->expr, *both = expr_int(ir, INT64_C(2) * planner->kernel->threads);
    Expr *barriers = new_named_barriers(planner, 2),
         *tiles = block_let(ir, out, loop->at, "tiles", tiles_in_turn(planner, grid->tiles));
    Stmt *tile_loop = block_for(ir, out, planner->kernel->at, "tile",
                                ix_div(ir, ix_plus(ir, ix_sub(ir, tiles, team), 1), 2), LOOP_SERIAL);
    Expr *turn = ix_add(ir, ix_times(ir, tile_loop->var->expr, 2), team);
    *number = add_let(planner, &tile_loop->body, new_tile_number(planner, grid),
                      ix_add(ir, own_cluster(planner), ix_mul(ir, turn, resident_clusters(planner))));
    give_each_team_its_own(planner, *body);
    block_visit(*body, pace_long_chains, planner);
    Block ordered = {0};
    vec_each (stmt, *body) {
        if (*stmt == loop) {
            Block *follows = &block_if(ir, &ordered, loop->at, ix_not(ir, ix_is(ir, turn, 0)))->body;
            vec_each (pipeline, grid->pipelines) step_over(*pipeline, loop->value, follows);
            add_call(planner, follows, loop->at, CALL_SYNC_THREADS, ix_add(ir, barriers, team), both);
        }
        add_stmt(planner, &ordered, *stmt);
        if (*stmt == loop)
            add_call(planner,
                     &block_if(ir, &ordered, loop->at, ix_binary(ir, EXPR_LT, ix_plus(ir, turn, 1), tiles))->body,
                     loop->at, CALL_NAMED_ARRIVE, ix_sub(ir, ix_plus(ir, barriers, 1), team), both);
    }
    *body = ordered;
    return &tile_loop->body;
}
