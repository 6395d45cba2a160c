// Steps between neighbouring floats: T.nextafter, and stochastic rounding. Both count in a float's bits.
#include "language/operations.h"

#include <math.h>

static Expr *with_constant(Ir *ir, ExprOp op, Expr *value, int64_t constant) {
    return expr_binary(ir, op, value, expr_const(ir, value->type, constant));
}

static Expr *math(Ir *ir, MathFunction function, Rounding rounding, Expr *x, Expr *y) {
    return expr_math(ir, (MathCall){function, rounding}, (Expr *[]){x, y});
}

Value *build_next_float(Builder *b, const Args *args) {
    Ir *ir = &b->ir;
    Expr *operands[2];
    DType type = promote_values(b, (Value *[]){arg(args, "x1"), arg(args, "x2")}, 2, operands);
    if (!dtype_is_float(type) || dtype_bits(type) < 16)
        builder_refuse(b, "it takes floats of 16 bits or more, not %s", dtype_name(type));
    Expr *x = operands[0], *toward = operands[1], *bits = expr_reinterpret(ir, dtype_unsigned(dtype_bits(type)), x);
    Expr *grows = expr_binary(ir, EXPR_EQ, expr_binary(ir, EXPR_LT, x, toward),
                              expr_binary(ir, EXPR_LT, expr_const(ir, type, 0), x));
    Expr *next = expr_select(ir, grows, with_constant(ir, EXPR_ADD, bits, 1), with_constant(ir, EXPR_SUB, bits, 1));
    Expr *least = math(ir, MATH_COPYSIGN, ROUND_DEFAULT, expr_real(ir, type, dtype_decode(type, 1)), toward);
    next = expr_select(ir, with_constant(ir, EXPR_EQ, x, 0), least, expr_reinterpret(ir, type, next));
    Expr *differ = expr_binary(ir, EXPR_OR, expr_binary(ir, EXPR_LT, x, toward), expr_binary(ir, EXPR_LT, toward, x));
    return value_expr(b, expr_select(ir, differ, next, expr_select(ir, expr_binary(ir, EXPR_NE, x, x), x, toward)));
}

// The random bits are added to those that the type has no room for, and the sum is cut off. A number below the type's
// least normal one is first added to that, which gives it the same last place.
Expr *rounded_at_random(Builder *b, Expr *value, DType type, Expr *random, bool saturates) {
    Ir *ir = &b->ir;
    if (value->type != TYPE_F32 || !dtype_is_float(type) || dtype_bits(type) > 16 || type == TYPE_E8M0)
        builder_refuse(b, "stochastic rounding is from float32 to a signed float of up to 16 bits, not from %s to %s",
                       dtype_name(value->type), dtype_name(type));
    int64_t mantissas = (int64_t)(dtype_encode(type, 4) - dtype_encode(type, 2)), dropped = (1 << 23) / mantissas - 1;
    Expr *size = math(ir, MATH_ABS, ROUND_DEFAULT, value, NULL), *anchor = NULL;
    if (type != TYPE_BF16) {
        Expr *least_normal = expr_real(ir, TYPE_F32, dtype_decode(type, (uint64_t)mantissas));
        anchor =
            expr_select(ir, expr_binary(ir, EXPR_LT, size, least_normal), least_normal, expr_const(ir, TYPE_F32, 0));
        size = math(ir, MATH_ADD, ROUND_NEAREST, size, anchor);
    }
    Expr *bits =
        expr_binary(ir, EXPR_ADD, expr_reinterpret(ir, TYPE_U32, size), with_constant(ir, EXPR_AND, random, dropped));
    size = expr_reinterpret(ir, TYPE_F32, with_constant(ir, EXPR_AND, bits, ~dropped));
    if (anchor) size = math(ir, MATH_SUB, ROUND_NEAREST, size, anchor);
    if (saturates && dtype_bits(type) == 16)
        size = expr_binary(ir, EXPR_MIN, size,
                           expr_real(ir, TYPE_F32, dtype_decode(type, dtype_encode(type, INFINITY) - 1)));
    Expr *rounded = math(ir, MATH_COPYSIGN, ROUND_DEFAULT, size, value);
    return expr_cast(ir, type, expr_select(ir, expr_binary(ir, EXPR_NE, value, value), value, rounded));
}
