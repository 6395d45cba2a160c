// Unfolds a parallel loop into what one thread does: its thread digits come from the thread's number, the lowest
// values of its register digits are lanes, and the rest are loops.
#include "ir/conditions.h"
#include "layout/transport.h"
#include "lower/edges.h"

enum { PACED_REGISTERS = 16, MOST_UNROLLED = 16 };

typedef struct {
    Lowering *lowering;
    Unfolding *loop;
    const Layout *layout;
    const LoopPlan *plan;
    Worker worker;
    int lane_step[MAX_DIGITS]; // what each register digit's lanes step the lane number by
} Unfolder;

// Opens a loop for each register digit that the lanes do not use up, highest register first, and returns the lane
// count.
static int open_slots(Unfolder *unfolder) {
    const Layout *layout = unfolder->layout;
    int order[MAX_DIGITS], count = 0, lanes = 1;
    for (int i = 0; i < layout->count; i++) {
        if (layout->digits[i].axis != AXIS_REG) continue;
        int at = count++;
        for (; at > 0 && layout->digits[order[at - 1]].stride > layout->digits[i].stride; at--)
            order[at] = order[at - 1];
        order[at] = i;
    }
    for (int i = 0; i < count; lanes *= unfolder->plan->lanes[order[i++]]) unfolder->lane_step[order[i]] = lanes;
    for (int i = count - 1; i >= 0; i--) {
        const Digit *digit = &layout->digits[order[i]];
        int64_t trips = digit->extent / unfolder->plan->lanes[order[i]];
        bool is_short = digit->extent * digit->stride <= INT64_C(1) * MOST_UNROLLED * lanes;
        enter_for(unfolder->lowering, "slot", expr_int(unfolder->lowering->ir, trips),
                  unfolder->loop->stmt->parallel.is_cold ? LOOP_ROLLED
                  : is_short                             ? LOOP_UNROLLED
                                                         : LOOP_SERIAL,
                  &unfolder->loop->slots[order[i]]);
    }
    return lanes;
}

static void iteration_in_lane(const Unfolder *unfolder, Expr *lane, Expr **indices) {
    Ir *ir = unfolder->lowering->ir;
    const Layout *layout = unfolder->layout;
    Expr *registers[MAX_DIGITS];
    for (int i = 0; i < layout->count; i++) {
        int lanes = unfolder->plan->lanes[i];
        if (layout->digits[i].axis == AXIS_REG)
            registers[i] = ix_add(ir, ix_times(ir, unfolder->loop->slots[i], lanes),
                                  ix_digit(ir, lane, unfolder->lane_step[i], lanes));
    }
    iteration_of(ir, layout, &unfolder->worker, registers, indices);
    for (int dim = 0; dim < layout->rank; dim++)
        if (unfolder->loop->rounds[dim])
            indices[dim] = ix_add(ir, indices[dim], ix_times(ir, unfolder->loop->rounds[dim], layout->shape[dim]));
}

static Values new_values(Lowering *lowering, int lanes) {
    return (Values){lanes, NEW_ARRAY(lowering->context, Expr *, lanes)};
}

static Values merged(Values values) {
    int lane = 1;
    while (lane < values.count && values.at[lane] == values.at[0]) lane++;
    return (Values){lane == values.count ? 1 : values.count, values.at};
}

Expr *is_first_along(Lowering *lowering, unsigned axes) {
    Ir *ir = lowering->ir;
    const Kernel *kernel = lowering->kernel;
    Expr *is_first = expr_bool(ir, true);
    for (int i = 0; i < kernel->plan->block_axes.count; i++) {
        if (!(axes >> i & 1)) continue;
        const MeshAxis *axis = &kernel->plan->block_axes.items[i];
        Worker worker = worker_of(ir, kernel, NULL, lower_scalar(lowering, kernel->block[0]->expr));
        is_first =
            ix_and(ir, is_first, ix_is(ir, ix_digit(ir, worker.along[axis->axis], axis->stride, axis->extent), 0));
    }
    return is_first;
}

static void find_replicas(const Unfolder *unfolder) {
    Ir *ir = unfolder->lowering->ir;
    Unfolding *loop = unfolder->loop;
    for (int i = 0; i < unfolder->layout->count; i++) {
        const Digit *digit = &unfolder->layout->digits[i];
        if (digit->dim != REPLICA || digit->axis != AXIS_THREAD) continue;
        loop->once =
            ix_and(ir, loop->once, ix_is(ir, ix_digit(ir, loop->thread->expr, digit->stride, digit->extent), 0));
    }
    loop->once_in_cluster = is_first_along(unfolder->lowering, unfolder->plan->same_along);
}

// Starts a basic block, across which ptxas moves nothing, with a loop that is never taken, and that ptxas cannot rule
// out or remove.
static void emit_scheduling_fence(Lowering *lowering) {
    emit(lowering,
         "{ .reg .pred never; setp.eq.u32 never, %r, 0; again: @never nanosleep.u32 0; @never bra.uni again; }",
         opaque_size(lowering->ir));
}

static void pace(const Unfolder *unfolder) {
    Lowering *lowering = unfolder->lowering;
    Ir *ir = lowering->ir;
    const Layout *layout = unfolder->layout;
    Expr *first = expr_int(ir, 0);
    for (int i = 0; i < layout->count; i++)
        if (layout->digits[i].axis == AXIS_REG)
            first = ix_add(ir, first,
                           ix_times(ir, unfolder->loop->slots[i], unfolder->plan->lanes[i] * layout->digits[i].stride));
    Block *outer = enter_if(lowering, ix_is(ir, ix_mod(ir, first, PACED_REGISTERS), 0));
    emit_scheduling_fence(lowering);
    leave(lowering, outer);
}

static void unfold_digits(Unfolder *unfolder, Frame *frame) {
    Lowering *lowering = unfolder->lowering;
    Ir *ir = lowering->ir;
    Unfolding *loop = unfolder->loop;
    int rank = unfolder->layout->rank;
    for (int dim = 0; dim < rank; dim++)
        if (unfolder->plan->rounds[dim])
            enter_for(lowering, "round", lower_scalar(lowering, unfolder->plan->rounds[dim]), LOOP_SERIAL,
                      &loop->rounds[dim]);
    frame->lanes = open_slots(unfolder);
    if (loop->stmt->parallel.is_paced) pace(unfolder);
    for (int dim = 0; dim < rank; dim++) loop->iteration[dim] = new_values(lowering, frame->lanes);
    for (int lane = 0; lane < frame->lanes; lane++) {
        Expr *indices[MAX_RANK];
        iteration_in_lane(unfolder, expr_int(ir, lane), indices);
        for (int dim = 0; dim < rank; dim++) loop->iteration[dim].at[lane] = indices[dim];
    }
    loop->lane = var_counting(ir, "lane", expr_int(ir, frame->lanes));
    iteration_in_lane(unfolder, loop->lane->expr, loop->symbolic);
}

// Looks up which element each register holds. Returns whether there is anything to do for it.
static Expr *unfold_table(const Unfolder *unfolder) {
    Lowering *lowering = unfolder->lowering;
    Ir *ir = lowering->ir;
    Unfolding *loop = unfolder->loop;
    const LayoutTable *points = unfolder->layout->table;
    Table *table = NEW(lowering->context, Table);
    *table = (Table){points->holder, (int)(points->span[AXIS_THREAD] * points->span[AXIS_REG])};
    enter_for(lowering, "slot", expr_int(ir, points->span[AXIS_REG]), LOOP_SERIAL, &loop->table_slot);
    Expr *point =
        expr_lookup(ir, table, ix_add(ir, ix_times(ir, loop->thread->expr, points->span[AXIS_REG]), loop->table_slot));
    loop->once = ix_is(ir, ix_mod(ir, point, points->replicas), 0);
    int64_t place = points->replicas;
    for (int dim = unfolder->layout->rank - 1; dim >= 0; place *= unfolder->layout->shape[dim--])
        loop->iteration[dim] = same_in_all(lowering, ix_digit(ir, point, place, unfolder->layout->shape[dim]));
    Expr *holds = ix_not(ir, ix_below(ir, point, 0));
    return unfolder->plan->first_replica_only ? ix_and(ir, holds, loop->once) : holds;
}

static void bind_iteration(Lowering *lowering, Unfolding *loop, Expr *exists) {
    Ir *ir = lowering->ir;
    const Parallel *parallel = &loop->stmt->parallel;
    int lanes = lowering->frame->lanes;
    loop->valid = new_values(lowering, lanes);
    for (int lane = 0; lane < lanes; lane++) loop->valid.at[lane] = exists;
    for (int dim = 0; dim < parallel->rank; dim++) {
        Expr *extent = lower_scalar(lowering, parallel->extents[dim]);
        if (!loop->rounds[dim]) extent = ix_binary(ir, EXPR_MIN, extent, expr_int(ir, parallel->layout->shape[dim]));
        Values typed = new_values(lowering, lanes);
        for (int lane = 0; lane < lanes; lane++) {
            Expr *index = lane_of(loop->iteration[dim], lane);
            typed.at[lane] = expr_cast(ir, parallel->vars[dim]->expr->type, index);
            loop->valid.at[lane] = ix_and(ir, loop->valid.at[lane], ix_binary(ir, EXPR_LT, index, extent));
        }
        bind_values(lowering, parallel->vars[dim], merged(typed));
    }
    loop->valid = merged(loop->valid);
}

static void lower_arm(Lowering *lowering, Block arm, Expr *present, Block *out) {
    Expr *before = present ? lowering->loop->present : NULL;
    if (present) lowering->loop->present = present;
    lowering->out = out;
    lower_block(lowering, arm);
    if (present) lowering->loop->present = before;
}

static void branch_by_lanes(Lowering *lowering, Values condition, Block body, Block otherwise) {
    const Stmt *stmt = lowering->stmt;
    Frame *outer = lowering->frame;
    unsigned together = shared_lane_bits(condition);
    for (int lane = 0; lane < condition.count; lane++) {
        if (lane & together) continue;
        if (condition.count > 1) lowering->frame = frame_of_lanes(lowering, lane, together);
        if (expr_is_const(condition.at[lane])) {
            lower_block(lowering, expr_is(condition.at[lane], true) ? body : otherwise);
        } else {
            Block *out = lowering->out;
            Expr *taking = lanes_in_arm(lowering, condition.at[lane], body);
            Expr *passing = lanes_in_arm(lowering, ix_not(lowering->ir, condition.at[lane]), otherwise);
            Stmt *branch = block_if(lowering->ir, out, stmt->at, condition.at[lane]);
            lower_arm(lowering, body, taking, &branch->body);
            lower_arm(lowering, otherwise, passing, &branch->otherwise);
            lowering->out = out;
        }
        lowering->frame = outer;
    }
}

// Whether anything is left in the block that lanes could move together.
static bool reaches_memory(Lowering *lowering, Block block) {
    Uses uses = block_uses(lowering->ir, block);
    vec_each (use, uses)
        if (use->buffer->space <= SPACE_SHARED && !bound_values(lowering, lowering->frame, use->element)) return true;
    return false;
}

// Where a bound parts the lanes, those of most threads are all within it, and take a path on which they stay together.
void lower_branch(Lowering *lowering, Values condition, Block body, Block otherwise) {
    Ir *ir = lowering->ir;
    Exprs loads = condition.count > 1 && !otherwise.count ? load_ahead(lowering, body, condition) : (Exprs){0};
    bool parts = condition.count > 1 && !(shared_lane_bits(condition) & 1);
    Expr *all = parts && reaches_memory(lowering, body) ? holds_in_all(ir, condition.at, condition.count) : NULL;
    Block *out = lowering->out;
    if (all) {
        Stmt *branch = block_if(ir, out, lowering->stmt->at, all);
        Map known = map_copy(lowering->context, &lowering->frame->values);
        lowering->out = &branch->body;
        lower_block(lowering, body);
        lowering->frame->values = known;
        lowering->out = &branch->otherwise;
    }
    bool was_cold = lowering->is_cold;
    lowering->is_cold |= all && !otherwise.count;
    branch_by_lanes(lowering, condition, body, otherwise);
    lowering->is_cold = was_cold;
    lowering->out = out;
    forget_loads(lowering, loads);
}

void lower_parallel(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    const Layout *layout = stmt->parallel.layout;
    int64_t first = layout->origin[AXIS_THREAD], threads = layout_span(layout, AXIS_THREAD);
    if (!group_covers(stmt->group, first, threads))
        fail(lowering->context, stmt->at, "this loop's layout needs threads %lld to %lld, and %d to %d run it",
             (long long)first, (long long)(first + threads - 1), stmt->group.first,
             stmt->group.first + stmt->group.count - 1);
    Frame frame = {lowering->frame, .lanes = 1};
    Expr *yes = expr_bool(ir, true), *exists = yes;
    Unfolding loop = {stmt, &frame, thread_from(lowering, first, threads), .once = yes, .once_in_cluster = yes};
    Expr *block =
        lowering->kernel->mesh.count ? lower_scalar(lowering, lowering->kernel->block[0]->expr) : expr_int(ir, 0);
    Unfolder unfolder = {lowering, &loop, layout, stmt->parallel.plan,
                         .worker = worker_of(ir, lowering->kernel, loop.thread->expr, block)};

    Block *outer = enter_if(lowering, is_among(lowering, first, threads));
    find_replicas(&unfolder);
    if (stmt->parallel.plan->first_replica_only && !layout->table) {
        enter_if(lowering, loop.once);
        loop.once = yes;
    }
    if (layout->table)
        exists = unfold_table(&unfolder);
    else
        unfold_digits(&unfolder, &frame);
    lowering->frame = &frame;
    lowering->loop = &loop;
    bind_iteration(lowering, &loop, exists);
    loop.is_converged = !layout->table && loop.valid.count == 1 && loop.valid.at[0] == yes && first % WARP == 0 &&
                        threads % WARP == 0 &&
                        !(stmt->parallel.plan->first_replica_only && layout_replicas(layout) > 1);
    lower_branch(lowering, loop.valid, stmt->body, (Block){0});
    lowering->stmt = stmt;
    verify_loop(lowering, &loop);
    lowering->loop = NULL;
    lowering->frame = frame.outer;
    leave(lowering, outer);
}

void lower_vectorized(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    Frame frame = {lowering->frame, .lanes = stmt->loop.stages};
    int64_t trips = stmt->value->max / frame.lanes;
    Expr *slot;
    Block *outer =
        enter_for(lowering, "slot", expr_int(ir, trips), trips <= MOST_UNROLLED ? LOOP_UNROLLED : LOOP_SERIAL, &slot);
    Values index = new_values(lowering, frame.lanes);
    for (int lane = 0; lane < frame.lanes; lane++)
        index.at[lane] = expr_cast(ir, stmt->var->expr->type, ix_plus(ir, ix_times(ir, slot, frame.lanes), lane));
    lowering->frame = &frame;
    bind_values(lowering, stmt->var, index);
    lower_block(lowering, stmt->body);
    lowering->frame = frame.outer;
    leave(lowering, outer);
}

Expr *effect_guard(Lowering *lowering, Expr *element) {
    const Unfolding *loop = lowering->loop;
    if (!loop) return expr_bool(lowering->ir, true);
    bool is_common = element && element->buffer->space == SPACE_GLOBAL;
    return is_common ? ix_and(lowering->ir, loop->once, loop->once_in_cluster) : loop->once;
}
