// The two sides of a channel.
#include "plan/schedule/channel.h"

#include "plan/select/tmem.h"

static Cursor new_cursor(const Channel *channel, Block *opening, int phase) {
    return (Cursor){.stage_counter = add_counter(channel->planner, opening, channel->at, "stage", 0),
                    .phase_counter = add_counter(channel->planner, opening, channel->at, "phase", phase)};
}

Channel *new_channel(Planner *planner, Loads loads, bool persists, Block *producer_opening) {
    const Load *first = loads.items[0];
    Channel *channel = NEW(planner->context, Channel);
    int stages = first->pipeline ? stages_of(planner, first->pipeline) : persists ? STAGES_ACROSS_TILES : 1;
    *channel = (Channel){planner, first->stmt->at, loads, .stages = stages, .blocks = 1};
    vec_each (load, loads) {
        const Copy *copy = &(*load)->stmt->copy;
        if (copy->cluster_mask) channel->blocks = kernel_cluster_size(planner->kernel);
        vec_push(planner->context, &channel->targets, copy->target.buffer);
        vec_push(planner->context, &channel->rings, new_ring(planner, copy->target.buffer, channel->stages));
        vec_last(channel->rings)->plan->filled_ahead = true;
    }
    const char *name = channel->targets.items[0]->name;
    channel->full =
        new_load_barriers(planner, channel->at, format_string(planner->context, "%s_full", name), channel->stages, 1);
    if (persists || first->repeats)
        channel->empty = new_load_barriers(planner, channel->at, format_string(planner->context, "%s_empty", name),
                                           channel->stages, planner->kernel->threads / WARP * channel->blocks);
    channel->producer = new_cursor(channel, producer_opening, 1); // a fresh barrier's other phase counts as complete
    channel->consumer = new_cursor(channel, &planner->opening, 0);
    return channel;
}

static void advance(const Channel *channel, Cursor *cursor, Block *out) {
    Planner *planner = channel->planner;
    Ir *ir = planner->ir;
    cursor->stage = read_counter(planner, out, channel->at, cursor->stage_counter, channel->stages);
    cursor->phase = read_counter(planner, out, channel->at, cursor->phase_counter, channel->empty ? 2 : 1);
    Expr *wraps = ix_is(ir, cursor->stage, channel->stages - 1);
    set_counter(planner, out, channel->at, cursor->stage_counter,
                expr_select(ir, wraps, expr_int(ir, 0), ix_plus(ir, cursor->stage, 1)));
    set_counter(planner, out, channel->at, cursor->phase_counter, ix_binary(ir, EXPR_XOR, cursor->phase, wraps));
}

static void add_wait(const Channel *channel, Block *out, Buffer *barriers, const Cursor *cursor) {
    add_call(channel->planner, out, channel->at, CALL_WAIT,
             expr_address(channel->planner->ir, barriers, &cursor->stage), cursor->phase);
}

void channel_acquire(Channel *channel, Block *out) {
    advance(channel, &channel->producer, out);
    if (channel->empty) add_wait(channel, out, channel->empty, &channel->producer);
}

void channel_issue(const Channel *channel, Stmt *load, Block *out) {
    Planner *planner = channel->planner;
    int64_t bytes = 0;
    int which = 0;
    for (int i = 0; i < channel->loads.count; i++) {
        const Stmt *each = channel->loads.items[i]->stmt;
        bytes += each->copy.plan->bytes * (each->copy.plan->split ? 2 : 1);
        if (each == load) which = i;
    }
    use_stage(planner, load, channel->targets.items[which], channel->rings.items[which], channel->producer.stage);
    signal_through(load, expr_address(planner->ir, channel->full, &channel->producer.stage), !which, bytes);
    load->copy.plan->ordered = true;
    add_stmt(planner, out, load);
}

// Each warp's lanes come together at a wgmma, and at the election of the thread that issues a tcgen05.mma.
static bool gathers_lanes(const Planner *planner, const Stmt *stmt) {
    if (stmt->kind != STMT_GEMM) return false;
    return stmt->gemm.plan->kind == MMA_WGMMA ||
           (runs_on_tensor_memory(stmt) && stmt->gemm.mode == GEMM_PLAIN && !stmt->gemm.paired &&
            stmt->group.count == planner->kernel->threads && group_is_aligned(stmt->group, WARP));
}

static bool is_read_by_lanes(const Channel *channel, Block block) {
    const Load *first = channel->loads.items[0];
    for (int i = first->first_use; i <= first->last_use; i++) {
        if (gathers_lanes(channel->planner, block.items[i])) continue;
        Uses uses = block_uses(channel->planner->ir, (Block){&block.items[i], 1, 1});
        vec_each (use, uses)
            vec_each (target, channel->targets)
                if (buffer_root(use->buffer) == buffer_root(*target)) return true;
    }
    return false;
}

void channel_receive(Channel *channel, Block block, Block *at_load, Block *before_use) {
    const Load *first = channel->loads.items[0];
    channel->read_by_lanes = is_read_by_lanes(channel, block);
    advance(channel, &channel->consumer, &channel->taking);
    block_append(channel->planner->ir, at_load, channel->taking);
    add_wait(channel, &channel->taking, channel->full, &channel->consumer);
    add_stmt(channel->planner, before_use, vec_last(channel->taking));
    for (int i = 0; i < channel->rings.count; i++)
        for (int use = first->first_use; use <= first->last_use; use++)
            use_stage(channel->planner, block.items[use], channel->targets.items[i], channel->rings.items[i],
                      channel->consumer.stage);
}

// One lane of each warp arrives for each block, once all its lanes are done.
static void add_arrival(const Channel *channel, Block *out, Expr *stage) {
    Planner *planner = channel->planner;
    Ir *ir = planner->ir;
    Expr *lane = ix_mod(ir, planner->kernel->thread->expr, WARP);
    if (channel->read_by_lanes) add_call(planner, out, channel->at, CALL_SYNC_WARP, expr_const(ir, TYPE_U32, -1), NULL);
    Stmt *chosen = block_if(ir, out, channel->at, ix_below(ir, lane, channel->blocks));
    add_call(planner, &chosen->body, channel->at, CALL_ARRIVE, expr_address(ir, channel->empty, &stage),
             channel->blocks > 1 ? lane : NULL);
}

bool is_wgmma_of_all(const Stmt *stmt) {
    const GemmPlan *plan = stmt->kind == STMT_GEMM ? stmt->gemm.plan : NULL;
    return plan && plan->kind == MMA_WGMMA && plan->groups_m * plan->groups_n * WARPGROUP == stmt->group.count;
}

// The loop's last statement is a wgmma, and nothing else in the loop needs it to have finished.
static bool can_stay_in_flight(const Channel *channel, Block block) {
    Planner *planner = channel->planner;
    const Load *load = channel->loads.items[0];
    Stmt *last = vec_last(block);
    if (planner->options->disable_overlap || channel->stages < 2 || load->parent != load->pipeline ||
        load->last_use != block.count - 1 || last->kind != STMT_GEMM || !is_wgmma_of_all(last) ||
        last->gemm.a.buffer->space != SPACE_SHARED)
        return false;
    vec_each (stmt, block) {
        if ((*stmt)->kind == STMT_COPY && (*stmt)->copy.plan->ordered) continue; // the producer's
        Uses uses = stmt_uses(planner->ir, *stmt);
        vec_each (use, uses) {
            Buffer *root = buffer_root(use->buffer);
            bool queues = use->stmt->kind == STMT_GEMM && use->stmt->gemm.plan->kind == MMA_WGMMA && use->writes;
            if (root == buffer_root(last->gemm.c.buffer) && !queues) return false;
            bool is_operand = root == buffer_root(last->gemm.a.buffer) || root == buffer_root(last->gemm.b.buffer);
            if (is_operand && use->writes) return false;
        }
    }
    return true;
}

static void release_previous(const Channel *channel, Block *out, Expr *condition, Expr *next_stage) {
    Ir *ir = channel->planner->ir;
    Expr *stage =
        expr_select(ir, ix_is(ir, next_stage, 0), expr_int(ir, channel->stages - 1), ix_plus(ir, next_stage, -1));
    Block *block = &block_if(ir, out, channel->at, condition)->body;
    Stmt *let = block_add(ir, block, STMT_LET, channel->at);
    let->var = var_counting(ir, "previous", expr_int(ir, channel->stages));
    let->value = stage;
    add_arrival(channel, block, let->var->expr);
}

void channel_release(Channel *channel, Block block, Block *after_use, Block *after_parent) {
    Planner *planner = channel->planner;
    Ir *ir = planner->ir;
    if (!channel->empty || release_from_tensor_cores(channel, block, after_parent)) return;
    if (!can_stay_in_flight(channel, block)) {
        add_arrival(channel, &channel->giving, channel->consumer.stage);
        block_append(ir, after_use, channel->giving);
        return;
    }
    Stmt *gemm = vec_last(block);
    const Stmt *loop = channel->loads.items[0]->pipeline;
    if (gemm->gemm.mode == GEMM_PLAIN) {
        gemm->gemm.mode = GEMM_WGMMA;
        add_call(planner, after_use, gemm->at, CALL_WGMMA_WAIT, expr_int(ir, 1), NULL);
        add_call(planner, after_parent, gemm->at, CALL_WGMMA_WAIT, expr_int(ir, 0), NULL);
        note(planner, "schedule", gemm->at, "one group of wgmma stays in flight while the next is issued");
    }
    Expr *zero = expr_int(ir, 0);
    release_previous(channel, after_use, ix_binary(ir, EXPR_LT, zero, loop->var->expr), channel->consumer.stage);
    release_previous(
        channel, after_parent, ix_binary(ir, EXPR_LT, zero, loop->value),
        read_counter(planner, after_parent, channel->at, channel->consumer.stage_counter, channel->stages));
}
