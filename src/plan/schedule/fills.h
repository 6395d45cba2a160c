// What the parts of the passes `loop-forms` and `fills` share. forms.c and fills.c have the ideas.
#ifndef TILECC_PLAN_SCHEDULE_FILLS_H
#define TILECC_PLAN_SCHEDULE_FILLS_H

#include "plan/schedule/scheduler.h"

void bypass_buffers(Planner *planner); // bypass.c

// ---- What a buffer on chip is known to hold (forward.c) ----

typedef struct {
    Planner *planner;
    Slice slice;
    Map loops; // a buffer -> the loop whose one store says what it holds
} Definitions;

// A loop that gives every element of a buffer as a formula in its indices and in tensors that never change; or NULL.
Stmt *definition_by(Definitions *definitions, Stmt *stmt, bool in_pipeline);

// The first is for each statement in program order; the second before a loop, and between a branch's arms.
void pass_statement(Definitions *definitions, Stmt *stmt, Stmt *definition);
void forget_writes(Definitions *definitions, Stmt *stmt);

// Replaces each read of such a buffer with what was stored there.
Rewriter forwarder(Definitions *definitions);

// Does that in the kernel's conditions and scalars. Returns whether it changed any.
bool forward_scalars(Definitions *definitions, Block block, bool in_pipeline);

// ---- Statements that only move elements into shared memory (moves.c) ----

// Gives one parallel loop for each store, whose variables count the dimensions of the box that it fills.
bool list_moves(Definitions *definitions, Stmt *stmt, Block *moves);

static inline bool is_plain_load(const Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    return stmt->kind == STMT_COPY && copy->mode == COPY_PLAIN && copy->source.buffer->space == SPACE_GLOBAL &&
           !copy->combine && !copy->im2col.kernel && !copy->rows[0] && !copy->loop_layout;
}

static inline bool is_gemm(const Stmt *stmt) {
    return stmt->kind == STMT_GEMM;
}

static inline bool is_all_zero_bits(const Expr *value) {
    return expr_is_const(value) && !scalar_to_bits(value->type, value->value);
}

Stmt *loop_of_copy(Planner *planner, const Stmt *stmt);
bool add_dimension(Parallel *loop, Var *var, Expr *extent); // false unless it is a constant, and there is room
int larger_factor_first(const void *a, const void *b);      // for qsort, of terms

#endif
