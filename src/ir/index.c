// Shorthands for index arithmetic.
#include "ir/expr.h"

static bool is_wide(const Expr *expr) {
    return dtype_bits(expr->type) == 64 || (expr->type != TYPE_I32 && expr->max > INT32_MAX);
}

Expr *ix_binary(Ir *ir, ExprOp op, Expr *a, Expr *b) {
    DType type = is_wide(a) || is_wide(b) ? TYPE_I64 : TYPE_I32;
    return expr_binary(ir, op, expr_cast(ir, type, a), expr_cast(ir, type, b));
}

Expr *ix_add(Ir *ir, Expr *a, Expr *b) {
    return ix_binary(ir, EXPR_ADD, a, b);
}

Expr *ix_sub(Ir *ir, Expr *a, Expr *b) {
    return ix_binary(ir, EXPR_SUB, a, b);
}

Expr *ix_mul(Ir *ir, Expr *a, Expr *b) {
    return ix_binary(ir, EXPR_MUL, a, b);
}

Expr *ix_plus(Ir *ir, Expr *a, int64_t b) {
    return ix_add(ir, a, expr_int(ir, b));
}

Expr *ix_times(Ir *ir, Expr *a, int64_t b) {
    return ix_mul(ir, a, expr_int(ir, b));
}

Expr *ix_div(Ir *ir, Expr *a, int64_t b) {
    return ix_binary(ir, EXPR_FLOORDIV, a, expr_int(ir, b));
}

Expr *ix_ceil_div(Ir *ir, Expr *a, Expr *b) {
    DType type = is_wide(a) || is_wide(b) ? TYPE_I64 : TYPE_I32;
    return expr_ceil_div(ir, expr_cast(ir, type, a), expr_cast(ir, type, b));
}

Expr *ix_mod(Ir *ir, Expr *a, int64_t b) {
    return ix_binary(ir, EXPR_FLOORMOD, a, expr_int(ir, b));
}

Expr *ix_digit(Ir *ir, Expr *a, int64_t place, int64_t extent) {
    return ix_mod(ir, ix_div(ir, a, place), extent);
}

Expr *ix_below(Ir *ir, Expr *a, int64_t b) {
    return ix_binary(ir, EXPR_LT, a, expr_int(ir, b));
}

Expr *ix_is(Ir *ir, Expr *a, int64_t b) {
    return ix_binary(ir, EXPR_EQ, a, expr_int(ir, b));
}

Expr *ix_within(Ir *ir, Expr *a, Expr *extent) {
    return ix_and(ir, ix_binary(ir, EXPR_LE, expr_int(ir, 0), a), ix_binary(ir, EXPR_LT, a, extent));
}

Expr *ix_and(Ir *ir, Expr *a, Expr *b) {
    return expr_binary(ir, EXPR_AND, a, b);
}

Expr *ix_not(Ir *ir, Expr *a) {
    return expr_unary(ir, EXPR_NOT, a);
}
