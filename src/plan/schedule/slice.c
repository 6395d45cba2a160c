// The slice of a kernel that another warp can run for itself, at any time, and get the same values.
//
// Outside it are the thread's number, shared memory, fragments, tensors that change, the results of calls, and all that
// depends on those through values or control.
#include "plan/schedule/scheduler.h"

static void lose(Slice *slice, void *thing) {
    if (map_get(&slice->lost, thing)) return;
    map_put(slice->planner->context, &slice->lost, thing, thing);
    slice->grew = true;
}

static bool has_memory(Slice *slice, Buffer *buffer) {
    Buffer *root = buffer_root(buffer);
    if (root->space == SPACE_LOCAL) return !map_get(&slice->lost, root);
    for (int dim = 0; tensor_has_operands(buffer) && dim < buffer->rank; dim++)
        if (!slice_has_value(slice, buffer->shape[dim]) || !slice_has_value(slice, buffer->strides[dim])) return false;
    if (slice->is_loading && slice->gates && map_get(&slice->gates->acquired, root)) return true;
    return root->space == SPACE_GLOBAL && !buffer_plan(slice->planner->ir, root)->written &&
           (!root->pointer || slice_has_value(slice, root->pointer));
}

bool slice_has_value(Slice *slice, Expr *value) {
    if (value->uses & USES_THREAD) return false;
    if (!value->uses) return true;
    if (value->op == EXPR_VAR) return value != slice->without && !map_get(&slice->lost, value);
    const void *known = map_get(&slice->known, value);
    if (known) return known == slice;
    bool has = (value->op != EXPR_LOAD && value->op != EXPR_ADDRESS) || has_memory(slice, value->buffer);
    for (int i = 0; i < value->count && has; i++) has = slice_has_value(slice, value->args[i]);
    map_put(slice->planner->context, &slice->known, value, has ? (void *)slice : value);
    return has;
}

typedef struct {
    Slice *slice;
    const Stmt *stmt;
    bool has_all;
} Operands;

static void check_operand(Expr **slot, void *data) {
    Operands *operands = data;
    bool is_target = operands->stmt->kind == STMT_STORE && slot == &operands->stmt->store.target;
    if (!is_target) operands->has_all &= slice_has_value(operands->slice, *slot);
    for (int i = 0; is_target && i < (*slot)->count; i++)
        operands->has_all &= slice_has_value(operands->slice, (*slot)->args[i]);
}

static void check_operands(Stmt *stmt, void *data) {
    Operands *operands = data;
    operands->stmt = stmt;
    stmt_each_expr(stmt, check_operand, operands);
    if (stmt->kind == STMT_COPY) operands->has_all &= has_memory(operands->slice, stmt->copy.source.buffer);
}

bool slice_has_operands(Slice *slice, Stmt *stmt) {
    Operands operands = {.slice = slice, .has_all = true};
    block_visit((Block){&stmt, 1, 1}, check_operands, &operands);
    return operands.has_all;
}

static bool is_handed(const Slice *slice, const Stmt *stmt) {
    return slice->gates && map_get(&slice->gates->handed, stmt);
}

bool slice_has(Slice *slice, Stmt *stmt) {
    switch (stmt->kind) {
    case STMT_LET: return slice_has_value(slice, stmt->var->expr);
    case STMT_STORE:
        return stmt->store.target->buffer->space == SPACE_LOCAL && slice_has_value(slice, stmt->store.target);
    case STMT_IF: return is_handed(slice, stmt) || slice_has_value(slice, stmt->value);
    case STMT_FOR: return slice_has_value(slice, stmt->value) && !map_get(&slice->lost, stmt);
    case STMT_FOREVER: return !map_get(&slice->lost, stmt);
    default: return is_jump(stmt) || is_call(stmt, CALL_WAIT_PREVIOUS);
    }
}

static void lose_results(Slice *slice, Stmt *stmt) {
    if (stmt->var) lose(slice, stmt->var->expr);
    Uses uses = own_uses(slice->planner->ir, stmt);
    vec_each (use, uses)
        if (use->writes && use->buffer->space == SPACE_LOCAL) lose(slice, buffer_root(use->buffer));
}

// `is_lost` says that the slice cannot tell whether the block runs. A loop is lost with any of its jumps.
static void spread(Slice *slice, Block block, bool is_lost, Stmt *loop) {
    vec_each (each, block) {
        Stmt *stmt = *each;
        bool is_loop = stmt->kind == STMT_FOR || stmt->kind == STMT_FOREVER;
        bool has_it = stmt->kind == STMT_LET || stmt->kind == STMT_STORE ? slice_has_operands(slice, stmt)
                                                                         : slice_has(slice, stmt);
        has_it |= is_handed(slice, stmt);
        if (is_lost || !has_it) lose_results(slice, stmt);
        if (is_lost && leaves_a_trip(stmt) && loop) lose(slice, loop);
        if (stmt->kind == STMT_COPY && stmt->copy.target.buffer->space != SPACE_LOCAL) continue;
        spread(slice, stmt->body, is_lost || !has_it, is_loop ? stmt : loop);
        spread(slice, stmt->otherwise, is_lost || !has_it, loop);
    }
}

static Slice completed(Slice slice) {
    do {
        slice.grew = false;
        spread(&slice, slice.planner->kernel->body, false, NULL);
        slice.known = (Map){0};
    } while (slice.grew);
    return slice;
}

Slice slice_kernel(Planner *planner, const Var *without) {
    return completed((Slice){.planner = planner, .without = without ? without->expr : NULL});
}

Slice slice_through(Planner *planner, const Gates *gates) {
    return completed((Slice){.planner = planner, .gates = gates});
}
