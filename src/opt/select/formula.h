// The vocabulary in which the mathematical functions are written, once for float32 and float64. Every step is one
// correctly rounded instruction, which nothing later fuses or reorders.
#ifndef TILECC_OPT_SELECT_FORMULA_H
#define TILECC_OPT_SELECT_FORMULA_H

#include "opt/select/select.h"

// Any function from MATH_EXP to MATH_FMOD. y is read only by those that take two arguments. (transcendental.c)
Expr *transcendental(Selector *selector, MathFunction function, bool fast, Expr *x, Expr *y);

typedef Expr *Formula(Selector *selector, Expr *x);

// exponential.c
Formula formula_exp, formula_exp2, formula_exp10, formula_expm1;
Formula formula_sinh, formula_cosh, formula_tanh, formula_sigmoid, formula_erf;
Expr *exp_of_sum(Selector *selector, Expr *x, Expr *small); // e^(x + small)

// logarithm.c
Formula formula_log, formula_log2, formula_log10, formula_log1p;
Expr *formula_pow(Selector *selector, bool fast, Expr *x, Expr *y);

// trigonometry.c
Formula formula_sin, formula_cos, formula_tan, formula_asin, formula_acos, formula_atan;
Expr *formula_atan2(Selector *selector, Expr *y, Expr *x);

static inline bool is_double(const Expr *x) {
    return x->type == TYPE_F64;
}

static inline int mantissa_bits(const Expr *x) {
    return is_double(x) ? 52 : 23;
}

static inline Expr *number(Selector *selector, const Expr *like, double value) {
    return expr_real(selector->ir, like->type, value);
}

static inline Expr *plus(Selector *selector, Expr *a, Expr *b) {
    return typed2(selector, "add.rn", a, b);
}

static inline Expr *minus(Selector *selector, Expr *a, Expr *b) {
    return typed2(selector, "sub.rn", a, b);
}

static inline Expr *times(Selector *selector, Expr *a, Expr *b) {
    return typed2(selector, "mul.rn", a, b);
}

// a * b + c
static inline Expr *fused(Selector *selector, Expr *a, Expr *b, Expr *c) {
    return typed3(selector, "fma.rn", a, b, c);
}

static inline Expr *negated(Selector *selector, Expr *x) {
    return expr_unary(selector->ir, EXPR_NEG, x);
}

static inline Expr *magnitude(Selector *selector, Expr *x) {
    return expr_math(selector->ir, (MathCall){MATH_ABS, ROUND_DEFAULT}, &x);
}

static inline Expr *with_sign_of(Selector *selector, Expr *size, Expr *sign) {
    return typed2(selector, "copysign", sign, size);
}

static inline Expr *to_integral(Selector *selector, const char *stem, Expr *x) {
    return typed1(selector, with_type(selector, stem, x->type), x);
}

static inline Expr *below(Selector *selector, Expr *x, double limit) {
    return expr_binary(selector->ir, EXPR_LT, x, number(selector, x, limit));
}

static inline Expr *above(Selector *selector, Expr *x, double limit) {
    return expr_binary(selector->ir, EXPR_LT, number(selector, x, limit), x);
}

static inline Expr *equals(Selector *selector, Expr *x, double value) {
    return expr_binary(selector->ir, EXPR_EQ, x, number(selector, x, value));
}

static inline Expr *choose(Selector *selector, Expr *condition, Expr *a, Expr *b) {
    return expr_select(selector->ir, condition, a, b);
}

// Within a unit in the last place, where neither x nor the result is subnormal.
static inline Expr *near_reciprocal(Selector *selector, Expr *x) {
    return typed1(selector, is_double(x) ? "rcp.rn" : "rcp.approx.ftz", x);
}

// An integer of no great size, as a float and in 32 bits.
typedef struct {
    Expr *real, *bits;
} Whole;

// The integer nearest x * factor. Adding a number whose last place is 1 rounds to it, and leaves it in the low bits.
static inline Whole nearest_whole(Selector *selector, Expr *x, double factor) {
    Expr *anchor = number(selector, x, is_double(x) ? 0x1.8p52 : 0x1.8p23);
    Expr *sum = fused(selector, x, number(selector, x, factor), anchor);
    Expr *bits = expr_cast(selector->ir, TYPE_U32, bits_of(selector, sum));
    return (Whole){minus(selector, sum, anchor), by_constant(selector, EXPR_SUB, bits, is_double(x) ? 0 : 0x4B400000)};
}

#endif
