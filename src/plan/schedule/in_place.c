// Completes each asynchronous load that stayed where it was with a wait, which sinks past the statements that do not
// need it so that neighbouring loads overlap.
#include "analysis/dependence.h"
#include "plan/schedule/scheduler.h"
#include "plan/select/select.h"

typedef struct {
    Stmt *load;
    Block wait;
} Outstanding;

typedef Vec(Outstanding) Outstandings;

static bool can_pass(Planner *planner, Stmt *stmt, const Stmt *load) {
    if (stmt->kind != STMT_LET && stmt->kind != STMT_STORE && stmt->kind != STMT_PARALLEL && stmt->kind != STMT_COPY)
        return false;
    return !keeps_its_place(stmt_effects(stmt) & ~(Effects)EFFECT_ASYNC) &&
           !stmt_touches(planner->ir, stmt, load->copy.target.buffer) &&
           !any_writes(planner, stmt_uses(planner->ir, stmt), load->copy.source.buffer);
}

// All outstanding cp.async are waited for together.
static void wait_for(Planner *planner, Outstandings *outstanding, Stmt *next, Block *out) {
    bool needs_cp_async = false;
    vec_each (each, *outstanding)
        needs_cp_async |= !uses_tma(each->load) && (!next || !can_pass(planner, next, each->load));
    if (needs_cp_async) {
        Position at = next ? next->at : vec_last(*outstanding).load->at;
        add_call(planner, out, at, CALL_ASYNC_COMMIT, NULL, NULL);
        add_call(planner, out, at, CALL_ASYNC_WAIT, expr_int(planner->ir, 0), NULL);
    }
    int kept = 0;
    vec_each (each, *outstanding) {
        bool is_due = uses_tma(each->load) ? !next || !can_pass(planner, next, each->load) : needs_cp_async;
        if (is_due)
            block_append(planner->ir, out, each->wait);
        else
            outstanding->items[kept++] = *each;
    }
    outstanding->count = kept;
}

static Block give_own_barrier(Planner *planner, Stmt *load, Block *out) {
    Ir *ir = planner->ir;
    Buffer *target = load->copy.target.buffer;
    Buffer *barrier =
        new_load_barriers(planner, load->at, format_string(planner->context, "%s_full", target->name), 1, 1);
    Buffer *counter = add_counter(planner, &planner->opening, load->at, "phase", 0);
    Expr *zero = expr_int(ir, 0);
    signal_through(load, expr_address(ir, barrier, &zero), true, load->copy.plan->bytes);
    if (load->copy.cluster_mask)
        add_call(planner, out, load->at, CALL_SYNC_CLUSTER, NULL, NULL); // every receiver is ready
    Block wait = {0};
    Expr *phase = read_counter(planner, &wait, load->at, counter, 2);
    add_call(planner, &wait, load->at, CALL_WAIT, expr_address(ir, barrier, &zero), phase);
    set_counter(planner, &wait, load->at, counter, ix_binary(ir, EXPR_XOR, phase, expr_int(ir, 1)));
    return wait;
}

static bool is_unfinished_load(const Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    return stmt->kind == STMT_COPY && copy->source.buffer->space == SPACE_GLOBAL && copy->plan->kind != MOVE_LOOP &&
           !copy->plan->scheduled && (copy->mode == COPY_PLAIN || (copy->mode == COPY_CLUSTER && !copy->barrier));
}

void complete_loads(Planner *planner, Block *block) {
    Block out = {0};
    Outstandings outstanding = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each;
        wait_for(planner, &outstanding, stmt, &out);
        if (is_unfinished_load(stmt)) {
            Block wait = uses_tma(stmt) ? give_own_barrier(planner, stmt, &out) : (Block){0};
            stmt->copy.plan->scheduled = true;
            vec_push(planner->context, &outstanding, (Outstanding){stmt, wait});
        } else if (!is_tile_operation(stmt)) {
            complete_loads(planner, &stmt->body);
            complete_loads(planner, &stmt->otherwise);
        }
        add_stmt(planner, &out, stmt);
    }
    wait_for(planner, &outstanding, NULL, &out);
    *block = out;
}
