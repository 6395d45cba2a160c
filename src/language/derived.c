// The rarer functions, which are written in terms of the others. Types narrower than float32 are worked out in it.
#include "language/operations.h"

#include <math.h>

typedef struct {
    Builder *builder;
    DType type;
} Reals;

static Expr *number(Reals reals, double value) {
    return expr_real(&reals.builder->ir, reals.type, value);
}

static Expr *binary(Reals reals, ExprOp op, Expr *x, Expr *y) {
    return expr_binary(&reals.builder->ir, op, x, y);
}

static Expr *apply(Reals reals, MathFunction function, Expr *x, Expr *y) {
    return expr_math(&reals.builder->ir, (MathCall){function, ROUND_DEFAULT}, (Expr *[]){x, y});
}

static Expr *choose(Reals reals, Expr *condition, Expr *x, Expr *y) {
    return expr_select(&reals.builder->ir, condition, x, y);
}

// log(1 + excess), or else log(2 x) where x is so large that its square may overflow.
static Expr *logarithm_of_large(Reals reals, Expr *x, Expr *excess) {
    Expr *doubled = binary(reals, EXPR_ADD, apply(reals, MATH_LOG, x, NULL), number(reals, log(2)));
    return choose(reals, binary(reals, EXPR_LT, number(reals, 1e9), x), doubled,
                  apply(reals, MATH_LOG1P, excess, NULL));
}

static Expr *inverse_sinh(Reals reals, Expr *x) {
    Expr *one = number(reals, 1), *size = apply(reals, MATH_ABS, x, NULL), *square = binary(reals, EXPR_MUL, x, x);
    Expr *root = apply(reals, MATH_SQRT, binary(reals, EXPR_ADD, square, one), NULL);
    Expr *excess = binary(reals, EXPR_ADD, size, binary(reals, EXPR_DIV, square, binary(reals, EXPR_ADD, root, one)));
    return apply(reals, MATH_COPYSIGN, logarithm_of_large(reals, size, excess), x);
}

static Expr *inverse_cosh(Reals reals, Expr *x) {
    Expr *below = binary(reals, EXPR_SUB, x, number(reals, 1)), *above = binary(reals, EXPR_ADD, x, number(reals, 1));
    Expr *root = binary(reals, EXPR_MUL, apply(reals, MATH_SQRT, below, NULL), apply(reals, MATH_SQRT, above, NULL));
    return logarithm_of_large(reals, x, binary(reals, EXPR_ADD, below, root));
}

static Expr *inverse_tanh(Reals reals, Expr *x) {
    Expr *size = apply(reals, MATH_ABS, x, NULL);
    Expr *excess =
        binary(reals, EXPR_DIV, binary(reals, EXPR_ADD, size, size), binary(reals, EXPR_SUB, number(reals, 1), size));
    Expr *twice = apply(reals, MATH_LOG1P, excess, NULL);
    return apply(reals, MATH_COPYSIGN, binary(reals, EXPR_MUL, twice, number(reals, 0.5)), x);
}

// Both sides are first scaled by a power of two, if their squares could overflow or vanish.
static Expr *hypotenuse(Reals reals, Expr *x, Expr *y) {
    int exponent = reals.type == TYPE_F64 ? 600 : 90, limit = reals.type == TYPE_F64 ? 400 : 50;
    Expr *longer = binary(reals, EXPR_MAX, apply(reals, MATH_ABS, x, NULL), apply(reals, MATH_ABS, y, NULL));
    Expr *scale = choose(reals, binary(reals, EXPR_LT, longer, number(reals, ldexp(1, -limit))),
                         number(reals, ldexp(1, exponent)), number(reals, 1));
    scale = choose(reals, binary(reals, EXPR_LT, number(reals, ldexp(1, limit)), longer),
                   number(reals, ldexp(1, -exponent)), scale);
    x = binary(reals, EXPR_MUL, x, scale);
    y = binary(reals, EXPR_MUL, y, scale);
    Expr *sum = binary(reals, EXPR_ADD, binary(reals, EXPR_MUL, x, x), binary(reals, EXPR_MUL, y, y));
    return choose(reals, apply(reals, MATH_ISINF, longer, NULL), longer,
                  binary(reals, EXPR_DIV, apply(reals, MATH_SQRT, sum, NULL), scale));
}

Value *build_derived(Builder *b, const Args *args) {
    Value *values[] = {args->slots[0].value, args->slots[args->count - 1].value};
    Expr *operands[2];
    DType type = promote_values(b, values, 2, operands);
    Reals reals = {b, type == TYPE_F64 ? TYPE_F64 : TYPE_F32};
    Expr *x = expr_cast(&b->ir, reals.type, operands[0]), *y = expr_cast(&b->ir, reals.type, operands[1]);
    int which = args->row->variant;
    Expr *result = which == DERIVED_ASINH   ? inverse_sinh(reals, x)
                   : which == DERIVED_ACOSH ? inverse_cosh(reals, x)
                   : which == DERIVED_ATANH ? inverse_tanh(reals, x)
                                            : hypotenuse(reals, x, y);
    return value_expr(b, dtype_is_float(type) ? expr_cast(&b->ir, type, result) : result);
}
