// For the constructors only: makes a node exactly as given, with no simplification.
#ifndef TILECC_IR_NODE_H
#define TILECC_IR_NODE_H

#include "ir/expr.h"

// `shape` gives the operator, the type, the payload and the count of args.
Expr *node_make(Ir *ir, const Expr *shape, Expr *const *args);
Expr *node_binary(Ir *ir, ExprOp op, DType type, Expr *a, Expr *b);
Expr *node_const(Ir *ir, DType type, Scalar value);

// Works out min, max and divisor from the operands. (range.c)
void node_bound(const Ir *ir, Expr *expr);

// int32 and int64, whose arithmetic is taken never to overflow.
static inline bool is_index_type(DType type) {
    return type == TYPE_I32 || type == TYPE_I64;
}

static inline bool is_sum(const Expr *expr) {
    return expr->op == EXPR_ADD || (expr->op == EXPR_MUL && expr_is_const(expr->args[1]));
}

#endif
