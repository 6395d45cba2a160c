// The two sides of a pipeline.
#include "plan/schedule/pipeline.h"

#include "plan/select/select.h"
#include "plan/select/tmem.h"

Cursor new_cursor(const Pipeline *pipeline, Block *opening, int phase) {
    return (Cursor){.stage_counter = add_counter(pipeline->planner, opening, pipeline->at, "stage", 0),
                    .phase_counter = add_counter(pipeline->planner, opening, pipeline->at, "phase", phase)};
}

static Buffer *new_stage_barriers(const Pipeline *pipeline, const char *state, int arrivals) {
    Planner *planner = pipeline->planner;
    return new_load_barriers(planner, pipeline->at, format_string(planner->context, "%s_%s", pipeline->name, state),
                             pipeline->stages, arrivals);
}

// A fresh barrier's other phase counts as complete, so the producer finds every stage empty at first.
void open_pipeline(Pipeline *pipeline, Block *producer_opening) {
    pipeline->full = new_stage_barriers(pipeline, "full", pipeline->fillers);
    if (pipeline->readers) pipeline->empty = new_stage_barriers(pipeline, "empty", pipeline->readers);
    pipeline->cursors[ROLE_PRODUCER] = new_cursor(pipeline, producer_opening, 1);
    pipeline->cursors[ROLE_CONSUMER] = new_cursor(pipeline, &pipeline->planner->opening, 0);
}

static void advance(const Pipeline *pipeline, Cursor *cursor, Block *out) {
    Planner *planner = pipeline->planner;
    Ir *ir = planner->ir;
    cursor->stage = read_counter(planner, out, pipeline->at, cursor->stage_counter, pipeline->stages);
    cursor->phase = read_counter(planner, out, pipeline->at, cursor->phase_counter, pipeline->empty ? 2 : 1);
    Expr *wraps = ix_is(ir, cursor->stage, pipeline->stages - 1);
    set_counter(planner, out, pipeline->at, cursor->stage_counter,
                expr_select(ir, wraps, expr_int(ir, 0), ix_plus(ir, cursor->stage, 1)));
    set_counter(planner, out, pipeline->at, cursor->phase_counter, ix_binary(ir, EXPR_XOR, cursor->phase, wraps));
}

static void add_wait(const Pipeline *pipeline, Buffer *barriers, const Cursor *cursor, Block *out) {
    add_call(pipeline->planner, out, pipeline->at, CALL_WAIT,
             expr_address(pipeline->planner->ir, barriers, &cursor->stage), cursor->phase);
}

void pipeline_acquire(Pipeline *pipeline, Block *out) {
    advance(pipeline, &pipeline->cursors[ROLE_PRODUCER], out);
    if (pipeline->empty) add_wait(pipeline, pipeline->empty, &pipeline->cursors[ROLE_PRODUCER], out);
}

void pipeline_take(const Pipeline *pipeline, Cursor *cursor, Block *out) {
    advance(pipeline, cursor, out);
    add_wait(pipeline, pipeline->full, cursor, out);
}

// One lane of each warp arrives for each block.
void pipeline_release(const Pipeline *pipeline, Expr *thread, Expr *stage, Block *out) {
    Planner *planner = pipeline->planner;
    Ir *ir = planner->ir;
    Expr *lane = ix_mod(ir, thread, WARP);
    Stmt *chosen = block_if(ir, out, pipeline->at, ix_below(ir, lane, pipeline->blocks));
    add_call(planner, &chosen->body, pipeline->at, CALL_ARRIVE, expr_address(ir, pipeline->empty, &stage),
             pipeline->blocks > 1 ? lane : NULL);
}

// ---- The producer's side ----

// A branch for the producer's first warp, unless that is all of it.
static Block *for_first_warp(const Pipeline *pipeline, Block *out) {
    Planner *planner = pipeline->planner;
    Expr *thread = planner->plan->hardware_thread->expr;
    if (planner->plan->issuers == WARP) return out;
    return &block_if(planner->ir, out, pipeline->at, ix_below(planner->ir, thread, planner->kernel->threads + WARP))
                ->body;
}

void issue_loads(Pipeline *pipeline, Block *before_loop, Block *out) {
    Planner *planner = pipeline->planner;
    const Cursor *cursor = &pipeline->cursors[ROLE_PRODUCER];
    ThreadGroup loaders = {.first = planner->kernel->threads, .count = pipeline->loaders};
    Block boxes = {0}, gathers = {0};
    int64_t bytes = 0;
    vec_each (load, pipeline->loads) {
        bytes += tma_bytes(*load);
        vec_each (part, (*load)->parts)
            if (!uses_tma(*part)) move_gather(planner, *part, loaders, (*load)->loop, before_loop, out);
    }
    if (!pipeline->loaders) out = for_first_warp(pipeline, out); // a warp that filled nothing could miss a phase
    pipeline_acquire(pipeline, out);
    Expr *full = expr_address(planner->ir, pipeline->full, &cursor->stage);
    for (int i = 0; i < pipeline->loads.count; i++)
        vec_each (part, pipeline->loads.items[i]->parts) {
            use_stage(planner, *part, pipeline->loads.items[i]->buffer, pipeline->rings.items[i], cursor->stage);
            if (uses_tma(*part)) signal_through(*part, full, !boxes.count, bytes);
            (*part)->copy.plan->scheduled = (*part)->copy.plan->ordered = true;
            add_stmt(planner, uses_tma(*part) ? &boxes : &gathers, *part);
        }
    if (boxes.count) block_append(planner->ir, pipeline->loaders ? for_first_warp(pipeline, out) : out, boxes);
    if (!gathers.count) return;
    block_append(planner->ir, out, gathers);
    add_call(planner, out, pipeline->at, CALL_ASYNC_ARRIVE, full, NULL);
}

void await_peers_releases(Pipeline *pipeline, Block *out) {
    Ir *ir = pipeline->planner->ir;
    if (pipeline->owner != pipeline || !pipeline->empty || pipeline->blocks == 1) return;
    out = for_first_warp(pipeline, out);
    pipeline_acquire(pipeline,
                     &block_for(ir, out, pipeline->at, "stage", expr_int(ir, pipeline->stages), LOOP_ROLLED)->body);
}

// ---- The consumers' side ----

bool is_wgmma_of_all(const Stmt *stmt) {
    const GemmPlan *plan = stmt->kind == STMT_GEMM ? stmt->gemm.plan : NULL;
    return plan && plan->kind == MMA_WGMMA && plan->groups_m * plan->groups_n * WARPGROUP == stmt->group.count;
}

// Each warp's lanes come together at a wgmma, and at the election of the thread that issues a tcgen05.mma.
static bool gathers_lanes(const Planner *planner, const Stmt *stmt) {
    if (stmt->kind != STMT_GEMM) return false;
    return stmt->gemm.plan->kind == MMA_WGMMA ||
           (runs_on_tensor_memory(stmt) && stmt->gemm.mode == GEMM_PLAIN && !stmt->gemm.paired &&
            stmt->group.count == planner->kernel->threads && group_is_aligned(stmt->group, WARP));
}

static bool is_ring_of(const Pipeline *pipeline, Buffer *buffer) {
    vec_each (ring, pipeline->rings)
        if (*ring == buffer_root(buffer)) return true;
    return false;
}

static bool is_read_by_lanes(const Pipeline *pipeline, Block users) {
    vec_each (user, users) {
        Uses uses = gathers_lanes(pipeline->planner, *user) ? (Uses){0} : stmt_uses(pipeline->planner->ir, *user);
        vec_each (use, uses)
            if (is_ring_of(pipeline, use->buffer)) return true;
    }
    return false;
}

// One tcgen05.mma is all that the loop does with its accumulator and its operands, so it may run on past its iteration.
static bool can_run_on(const Pipeline *pipeline, Stmt *mma) {
    Planner *planner = pipeline->planner;
    const Load *load = pipeline->loads.items[0];
    if (planner->options->disable_overlap || !load->loop || load->block != &load->loop->body ||
        pipeline->first_use != pipeline->last_use || pipeline->blocks > 2 || pipeline->loaders || pipeline->is_shared ||
        mma->kind != STMT_GEMM || !runs_on_tensor_memory(mma) || mma->gemm.mode != GEMM_PLAIN || mma->gemm.barrier ||
        mma->group.count != planner->kernel->threads)
        return false;
    Uses uses = block_uses(planner->ir, *load->block);
    vec_each (use, uses) {
        Buffer *root = buffer_root(use->buffer);
        bool is_operand = root == buffer_root(mma->gemm.a.buffer) || root == buffer_root(mma->gemm.b.buffer);
        bool is_stage = root->plan && root->plan->is_ring; // another pipeline's would be released before the MMA ended
        if (use->stmt != mma &&
            (root->space == SPACE_TMEM || ((is_operand || is_stage) && use->writes && !is_ring_of(pipeline, root))))
            return false;
    }
    return true;
}

// Only the warp that issues the MMA then follows the pipeline, so no other can fall a phase behind it.
static void release_from_tensor_cores(const Pipeline *pipeline, Stmt *mma, Stmt *wait, Block *after_loop) {
    Planner *planner = pipeline->planner;
    Ir *ir = planner->ir;
    int *arrivals = NEW_ARRAY(planner->context, int, pipeline->stages);
    for (int stage = 0; stage < pipeline->stages; stage++) arrivals[stage] = pipeline->blocks;
    pipeline->empty->arrivals = arrivals;
    mma->gemm.mode = GEMM_TCGEN05;
    mma->gemm.barrier = expr_address(ir, pipeline->empty, &pipeline->cursors[ROLE_CONSUMER].stage);
    mma->gemm.plan->tmem->is_awaited = true;
    mma->gemm.plan->tmem->tells_pair = pipeline->blocks > 1;

    Stmt *own_wait = duplicate(planner->context, wait, sizeof *wait);
    *wait = (Stmt){.kind = STMT_IF, .at = own_wait->at, .value = ix_below(ir, planner->kernel->thread->expr, WARP)};
    add_stmt(planner, &wait->body, own_wait);

    Expr *done, *phase = new_mma_phase(planner, mma, mma->gemm.c.buffer, &done, after_loop);
    add_call(planner, after_loop, mma->at, CALL_TMEM_COMMIT, done, expr_bool(ir, false));
    add_call(planner, after_loop, mma->at, CALL_WAIT, done, phase);
    note(planner, "schedule", mma->at, "the tensor cores run on, and give each stage back themselves");
}

static void add_step(Scheduler *scheduler, PipelineStep step, Block stmts, Block *out) {
    Context *context = scheduler->planner->context;
    PipelineStep *kept = duplicate(context, &step, sizeof step);
    vec_each (stmt, stmts) map_put(context, &scheduler->steps, *stmt, kept);
    block_append(scheduler->planner->ir, out, stmts);
}

void receive_loads(Scheduler *scheduler, Pipeline *pipeline, Block *before_use, Block *after_use, Block *after_loop) {
    Planner *planner = pipeline->planner;
    Cursor *cursor = &pipeline->cursors[ROLE_CONSUMER];
    Block users = {pipeline->loads.items[0]->block->items + pipeline->first_use,
                   pipeline->last_use - pipeline->first_use + 1, 0};
    Block taking = {0}, releasing = {0};
    pipeline_take(pipeline, cursor, &taking);
    add_step(scheduler, (PipelineStep){pipeline, false}, taking, before_use);
    for (int i = 0; i < pipeline->rings.count; i++) {
        const Load *load = pipeline->loads.items[i];
        for (int use = load->first_use; use <= load->last_use; use++)
            use_stage(planner, load->block->items[use], load->buffer, pipeline->rings.items[i], cursor->stage);
    }
    if (!pipeline->empty) return;
    if (can_run_on(pipeline, users.items[0])) {
        release_from_tensor_cores(pipeline, users.items[0], vec_last(taking), after_loop);
        return;
    }
    if (is_read_by_lanes(pipeline, users))
        add_call(planner, &releasing, pipeline->at, CALL_SYNC_WARP, expr_const(planner->ir, TYPE_U32, -1), NULL);
    pipeline_release(pipeline, planner->kernel->thread->expr, cursor->stage, &releasing);
    add_step(scheduler, (PipelineStep){pipeline, true}, releasing, after_use);
}
