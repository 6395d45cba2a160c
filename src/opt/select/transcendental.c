// Chooses a formula for each function: the accurate one, or under fast math the hardware's approximation. Also fmod.
#include "opt/select/formula.h"

#include <math.h>

// An approximation is `after` * instruction(`before` * x).
static const struct {
    Formula *accurate;
    const char *instruction;
    double before, after;
} FUNCTIONS[MATH_COUNT] = {
    [MATH_EXP] = {formula_exp, "ex2.approx.ftz", 1.4426950408889634, 1},
    [MATH_EXP2] = {formula_exp2, "ex2.approx.ftz", 1, 1},
    [MATH_EXP10] = {formula_exp10, "ex2.approx.ftz", 3.321928094887362, 1},
    [MATH_EXPM1] = {.accurate = formula_expm1},
    [MATH_LOG] = {formula_log, "lg2.approx.ftz", 1, 0.6931471805599453},
    [MATH_LOG2] = {formula_log2, "lg2.approx.ftz", 1, 1},
    [MATH_LOG10] = {formula_log10, "lg2.approx.ftz", 1, 0.3010299956639812},
    [MATH_LOG1P] = {.accurate = formula_log1p},
    [MATH_SIN] = {formula_sin, "sin.approx.ftz", 1, 1},
    [MATH_COS] = {formula_cos, "cos.approx.ftz", 1, 1},
    [MATH_TAN] = {.accurate = formula_tan},
    [MATH_ASIN] = {.accurate = formula_asin},
    [MATH_ACOS] = {.accurate = formula_acos},
    [MATH_ATAN] = {.accurate = formula_atan},
    [MATH_SINH] = {.accurate = formula_sinh},
    [MATH_COSH] = {.accurate = formula_cosh},
    [MATH_TANH] = {formula_tanh, "tanh.approx", 1, 1},
    [MATH_SIGMOID] = {.accurate = formula_sigmoid},
    [MATH_ERF] = {.accurate = formula_erf},
};

static Expr *scaled(Selector *selector, Expr *x, double factor) {
    return factor == 1 ? x : times(selector, x, number(selector, x, factor));
}

static Expr *approximation(Selector *selector, MathFunction function, Expr *x) {
    Expr *value = typed1(selector, FUNCTIONS[function].instruction, scaled(selector, x, FUNCTIONS[function].before));
    return scaled(selector, value, FUNCTIONS[function].after);
}

// Long division, in which every step is exact: the divisor doubles until it passes half the dividend, and is taken off
// wherever it fits as it halves again.
#define LONG_DIVISION(type)                                                                                            \
    "{\n.reg ." type " rest, part, next;\n.reg .pred more;\nmov." type " rest, $1;\nmov." type " next, $2;\n"          \
    "GROW:\nmov." type " part, next;\nadd.rn." type " next, part, part;\nsetp.le." type " more, next, rest;\n"         \
    "@more bra GROW;\nSHRINK:\nsetp.le." type " more, part, rest;\n@more sub.rn." type " rest, rest, part;\n"          \
    "setp.gt." type " more, part, $2;\nmul.rn." type " part, part, $3;\n@more bra SHRINK;\nmov." type " $0, rest;\n}"

static Expr *formula_fmod(Selector *selector, Expr *x, Expr *y) {
    Expr *dividend = magnitude(selector, x), *divisor = magnitude(selector, y), *undefined = number(selector, x, NAN);
    Expr *is_defined = ix_and(selector->ir, below(selector, dividend, INFINITY), above(selector, divisor, 0));
    Expr *rest = apply3(selector, x->type, is_double(x) ? LONG_DIVISION("f64") : LONG_DIVISION("f32"),
                        choose(selector, is_defined, dividend, undefined), divisor, number(selector, x, 0.5));
    return with_sign_of(selector, rest, x);
}

Expr *transcendental(Selector *selector, MathFunction function, bool fast, Expr *x, Expr *y) {
    if (function == MATH_POW) return formula_pow(selector, fast, x, y);
    if (function == MATH_ATAN2) return formula_atan2(selector, x, y);
    if (function == MATH_FMOD) return formula_fmod(selector, x, y);
    if (fast && function == MATH_TAN)
        return times(selector, approximation(selector, MATH_SIN, x),
                     near_reciprocal(selector, approximation(selector, MATH_COS, x)));
    if (fast && function == MATH_SIGMOID)
        return near_reciprocal(
            selector, plus(selector, approximation(selector, MATH_EXP, negated(selector, x)), number(selector, x, 1)));
    if (fast && FUNCTIONS[function].instruction) return approximation(selector, function, x);
    ENSURE(selector->ir->context, FUNCTIONS[function].accurate);
    return FUNCTIONS[function].accurate(selector, x);
}
