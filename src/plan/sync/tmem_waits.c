// Waiting for the tensor cores. They tell of their progress only by a commit to an mbarrier.
#include "plan/select/tmem.h"

bool runs_on_tensor_memory(const Stmt *stmt) {
    if (stmt->kind == STMT_GEMM) return stmt->gemm.c.buffer->space == SPACE_TMEM;
    return stmt->kind == STMT_COPY && stmt->copy.plan->kind == MOVE_TMEM && !stmt->copy.plan->tmem->shape;
}

bool is_left_running(const Stmt *stmt) {
    return stmt->kind == STMT_GEMM && stmt->gemm.mode == GEMM_TCGEN05 && !stmt->gemm.plan->tmem->is_awaited;
}

Expr *committed_barrier(const Stmt *stmt) {
    if (is_call(stmt, CALL_TMEM_COMMIT)) return stmt->call.args.items[0];
    if (!runs_on_tensor_memory(stmt)) return NULL;
    return stmt->kind == STMT_GEMM ? stmt->gemm.barrier : stmt->copy.barrier;
}

Expr *new_mma_phase(Planner *planner, const Stmt *stmt, const Buffer *subject, Expr **barrier, Block *out) {
    Ir *ir = planner->ir;
    Buffer *done = new_barriers(planner, stmt->at, format_string(planner->context, "%s_done", subject->name), 1, 1);
    Buffer *counter = add_counter(planner, &planner->opening, stmt->at, "phase", 0);
    Expr *zero = expr_int(ir, 0), *phase = read_counter(planner, out, stmt->at, counter, 2);
    set_counter(planner, out, stmt->at, counter, ix_binary(ir, EXPR_XOR, phase, expr_int(ir, 1)));
    *barrier = expr_address(ir, done, &zero);
    return phase;
}

void tell_users_barrier(Planner *planner, Position at, Expr *barrier, Block *out) {
    if (barrier && planner->by_hand)
        add_call(planner, out, at, CALL_TMEM_COMMIT, barrier, expr_bool(planner->ir, false));
}

static void await_one(Planner *planner, Stmt *stmt, Block *out) {
    bool is_product = stmt->kind == STMT_GEMM;
    if (!runs_on_tensor_memory(stmt) || stmt->value || (is_product && stmt->gemm.mode != GEMM_PLAIN)) {
        add_stmt(planner, out, stmt);
        return;
    }
    Expr **barrier = is_product ? &stmt->gemm.barrier : &stmt->copy.barrier, *users = *barrier;
    stmt->value =
        new_mma_phase(planner, stmt, is_product ? stmt->gemm.c.buffer : stmt->copy.target.buffer, barrier, out);
    add_stmt(planner, out, stmt);
    tell_users_barrier(planner, stmt->at, users, out);
}

void await_tensor_cores(Planner *planner) {
    replace_each(planner, &planner->kernel->body, await_one);
}
