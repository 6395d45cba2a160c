// Lowers statements, handing each to the file of its family.
#include "lower/edges.h"
#include "plan/select/select.h"

enum { LONGEST_CHAIN = 256 };

static Values unguarded(Lowering *lowering, Expr *expr) {
    return lower_values(lowering, expr, same_in_all(lowering, expr_bool(lowering->ir, true)));
}

// A let that reads no memory is kept only if it knows its range or divisor better than its value does, or ends a chain
// so long that the passes which recurse over it could run out of stack.
static void lower_let(Lowering *lowering, const Stmt *stmt) {
    Values values = unguarded(lowering, stmt->value);
    Values bound = {values.count, NEW_ARRAY(lowering->context, Expr *, values.count)};
    const Expr *like = stmt->var->expr;
    for (int lane = 0; lane < values.count; lane++) {
        Expr *value = bound.at[lane] = values.at[lane];
        int twin = earlier_twin(&values, 1, lane);
        if (twin < lane) {
            bound.at[lane] = bound.at[twin];
        } else if (!expr_is_const(value) &&
                   (value->uses & USES_MEMORY || stmt->var->kind == VAR_BLOCK || value->min < like->min ||
                    value->max > like->max || value->divisor % max64(like->divisor, 1) ||
                    value->depth > LONGEST_CHAIN)) {
            Stmt *let = block_add(lowering->ir, lowering->out, STMT_LET, stmt->at);
            let->var = var_like(lowering->ir, stmt->var->name, like);
            let->value = value;
            bound.at[lane] = let->var->expr;
        }
    }
    bind_values(lowering, stmt->var, bound);
}

static void lower_store(Lowering *lowering, const Stmt *stmt) {
    Expr *target = stmt->store.target;
    const Copy *copy = lowering->copy ? &lowering->copy->copy : NULL;
    if (copy && copy->plan->kind == MOVE_CP_ASYNC) {
        if (copy_asynchronously(lowering, stmt)) return;
        lowering->stored_at_once = true;
    }
    Values values = unguarded(lowering, stmt->value);
    if (target->buffer->space == SPACE_TMEM)
        fail(lowering->context, stmt->at, "`%s` is in tensor memory, which only T.copy and the matrix products reach",
             target->buffer->name);
    if (target->buffer->space >= SPACE_FRAGMENT) {
        store_registers(lowering, stmt, values);
        return;
    }
    Reach *reach = reach_element(lowering, target, same_in_all(lowering, effect_guard(lowering, target)));
    if (copy && copy->peer) reach->peers = same_in_all(lowering, lower_scalar(lowering, copy->peer));
    store_at_edges(lowering, reach, values);
}

// ptxas keeps addresses in uniform registers only under branches that it knows whole warps to take together.
static Values branch_condition(Lowering *lowering, const Stmt *stmt) {
    Block arm = stmt->body;
    if (stmt->value->uses != USES_THREAD || lowering->loop || !lowering->target->has_tma || !arm.count ||
        !group_is_aligned(arm.items[0]->group, WARP) || !group_is_aligned(stmt->group, WARP) ||
        arm.items[0]->group.count == stmt->group.count)
        return unguarded(lowering, stmt->value);
    Ir *ir = lowering->ir;
    ThreadGroup inner = arm.items[0]->group;
    Expr *warp = uniform_warp(lowering), *condition = expr_bool(ir, true);
    if (inner.first > stmt->group.first) condition = ix_not(ir, ix_below(ir, warp, inner.first / WARP));
    if (inner.first + inner.count < stmt->group.first + stmt->group.count)
        condition = ix_and(ir, condition, ix_below(ir, warp, (inner.first + inner.count) / WARP));
    return same_in_all(lowering, condition);
}

// Kernels write T.unroll over every tile that a role might get. Its time goes in waiting, and ptxas would take minutes.
static bool stays_unrolled(const Stmt *loop) {
    enum { MOST_WAITING_TRIPS = 64 };
    return loop->loop.kind == LOOP_UNROLLED &&
           (loop->value->max <= MOST_WAITING_TRIPS || !block_contains(loop->body, synchronizes_by_hand));
}

static void lower_iterations(Lowering *lowering, const Stmt *stmt, int64_t first, int64_t count) {
    Ir *ir = lowering->ir;
    Frame frame = {lowering->frame, .lanes = 1};
    Expr *counted;
    Block *outer = enter_for(lowering, stmt->var->name, expr_int(ir, count), LOOP_SERIAL, &counted);
    lowering->frame = &frame;
    bind_values(lowering, stmt->var,
                same_in_all(lowering, expr_cast(ir, stmt->var->expr->type, ix_plus(ir, counted, first))));
    lower_block(lowering, stmt->body);
    lowering->frame = frame.outer;
    leave(lowering, outer);
}

static void lower_with_ends_apart(Lowering *lowering, const Stmt *stmt) {
    int64_t last = stmt->value->max - 1;
    bool was_repeat = lowering->is_repeat;
    lower_iterations(lowering, stmt, 0, 1);
    lowering->is_repeat = true;
    lower_iterations(lowering, stmt, 1, last - 1);
    lower_iterations(lowering, stmt, last, 1);
    lowering->is_repeat = was_repeat;
}

static void lower_for(Lowering *lowering, const Stmt *stmt) {
    Values trips = unguarded(lowering, stmt->value);
    Frame *outer = lowering->frame;
    unsigned together = shared_lane_bits(trips);
    for (int lane = 0; lane < trips.count; lane++) {
        if (lane & together) continue;
        if (trips.count > 1) lowering->frame = frame_of_lanes(lowering, lane, together);
        Block *out = lowering->out;
        Stmt *loop = block_for(lowering->ir, out, stmt->at, stmt->var->name,
                               expr_cast(lowering->ir, stmt->var->expr->type, trips.at[lane]),
                               stays_unrolled(stmt) ? LOOP_UNROLLED : LOOP_SERIAL);
        loop->var->expr->max = min64(loop->var->expr->max, stmt->var->expr->max);
        bind_values(lowering, stmt->var,
                    same_in_all(lowering, loop->var->expr->max ? loop->var->expr
                                                               : expr_const(lowering->ir, loop->var->expr->type, 0)));
        note_bound(lowering, loop->var->expr, loop->value);
        lowering->out = &loop->body;
        lower_block(lowering, stmt->body);
        lowering->out = out;
        lowering->frame = outer;
    }
}

static void lower_compound(Lowering *lowering, const Stmt *stmt) {
    if (lowering->loop) lowering->loop->depth++;

    if (stmt->kind == STMT_IF) {
        lower_branch(lowering, branch_condition(lowering, stmt), stmt->body, stmt->otherwise);
    } else if (stmt->kind == STMT_FOREVER) {
        Block *outer = lowering->out;
        lowering->out = &block_add(lowering->ir, outer, STMT_FOREVER, stmt->at)->body;
        lower_block(lowering, stmt->body);
        lowering->out = outer;
    } else if (stmt->loop.kind == LOOP_VECTORIZED) {
        lower_vectorized(lowering, stmt);
    } else if (stmt->loop.has_ragged_ends && expr_is_const(stmt->value) && stmt->value->max > 2) {
        lower_with_ends_apart(lowering, stmt);
    } else {
        lower_for(lowering, stmt);
    }

    if (lowering->loop) lowering->loop->depth--;
}

// After a copy made by stores, the peer's barrier gets the one arrival that a bulk copy would have given it.
static void tell_peer(Lowering *lowering, const Copy *copy) {
    emit(lowering, "fence.acq_rel.cluster");
    emit_group_barrier(lowering);
    Expr *barrier = in_peer(lowering, lower_place(lowering, copy->barrier).address, lower_scalar(lowering, copy->peer));
    Block *outer = enter_if(lowering, is_leader(lowering));
    emit(lowering, "mbarrier.arrive.release.cluster.shared::cluster.b64 _, %m", barrier);
    leave(lowering, outer);
}

static void lower_copy(Lowering *lowering, const Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    if (uses_tma(stmt) || copy->plan->tmem) {
        (copy->plan->tmem ? lower_tmem_copy : lower_tma_copy)(lowering, stmt);
        return;
    }
    lowering->copy = stmt;
    lower_block(lowering, stmt->body);
    lowering->copy = NULL;
    if (copy->mode == COPY_ASYNC) emit(lowering, "cp.async.commit_group");
    if (copy->peer && copy->barrier) tell_peer(lowering, copy);
}

static void lower_stmt(Lowering *lowering, const Stmt *stmt) {
    switch (stmt->kind) {
    case STMT_LET: lower_let(lowering, stmt); break;
    case STMT_STORE: lower_store(lowering, stmt); break;
    case STMT_IF:
    case STMT_FOR:
    case STMT_FOREVER: lower_compound(lowering, stmt); break;
    case STMT_PARALLEL: lower_parallel(lowering, stmt); break;
    case STMT_COPY: lower_copy(lowering, stmt); break;
    case STMT_GEMM: (stmt->gemm.plan->tmem ? lower_tmem_product : lower_gemm)(lowering, stmt); break;
    case STMT_REDUCE: lower_merge(lowering, stmt); break;
    case STMT_CALL: lower_call(lowering, stmt); break;
    default: ENSURE(lowering->context, is_jump(stmt)); block_add(lowering->ir, lowering->out, stmt->kind, stmt->at);
    }
}

void lower_block(Lowering *lowering, Block block) {
    const Stmt *outer = lowering->stmt;
    vec_each (stmt, block) {
        lowering->stmt = *stmt;
        lowering->loaded = (Map){0};
        lower_probe(lowering, *stmt);
        lower_stmt(lowering, *stmt);
    }
    lowering->stmt = outer;
    lowering->loaded = (Map){0};
}
