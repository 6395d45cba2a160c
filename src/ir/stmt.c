// Making statements.
#include "ir/stmt.h"

Stmt *block_add(Ir *ir, Block *block, StmtKind kind, Position at) {
    Stmt *stmt = NEW(ir->context, Stmt);
    ir->statement_count++;
    stmt->kind = kind;
    stmt->at = at;
    vec_push(ir->context, block, stmt);
    return stmt;
}

Stmt *block_store(Ir *ir, Block *block, Position at, Expr *target, Expr *value) {
    ENSURE(ir->context, target->op == EXPR_ADDRESS && target->buffer->type == value->type);
    Stmt *stmt = block_add(ir, block, STMT_STORE, at);
    stmt->store.target = target;
    stmt->value = value;
    return stmt;
}

Stmt *block_if(Ir *ir, Block *block, Position at, Expr *condition) {
    Stmt *stmt = block_add(ir, block, STMT_IF, at);
    stmt->value = condition;
    return stmt;
}

Stmt *block_for(Ir *ir, Block *block, Position at, const char *name, Expr *trips, LoopKind kind) {
    Stmt *stmt = block_add(ir, block, STMT_FOR, at);
    stmt->var = var_counting(ir, name, trips);
    stmt->value = trips;
    stmt->loop.kind = kind;
    return stmt;
}

Stmt *block_call(Ir *ir, Block *block, Position at, Callee callee, int count, Expr *const *args) {
    Stmt *stmt = block_add(ir, block, STMT_CALL, at);
    stmt->call.callee = callee;
    for (int i = 0; i < count; i++) vec_push(ir->context, &stmt->call.args, args[i]);
    return stmt;
}

Expr *block_let(Ir *ir, Block *block, Position at, const char *name, Expr *value) {
    Stmt *stmt = block_add(ir, block, STMT_LET, at);
    stmt->var = var_like(ir, name, value);
    stmt->value = value;
    return stmt->var->expr;
}

void block_append(Ir *ir, Block *block, Block more) {
    vec_each (stmt, more) vec_push(ir->context, block, *stmt);
}

// Factors that come as plain integers are NVFP4's if they cover 16 of fp4, and else those of the MX formats.
DType gemm_scale_type(const Gemm *gemm, bool is_b) {
    DType own = (is_b ? gemm->scale_b : gemm->scale_a).buffer->type;
    if (dtype_is_float(own)) return own;
    return gemm->a.buffer->type == TYPE_E2M1 && (is_b ? gemm->granularity_b : gemm->granularity_a) == 16 ? TYPE_E4M3
                                                                                                         : TYPE_E8M0;
}
