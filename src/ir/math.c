// The table of scalar functions.
#include "ir/math.h"

#include <math.h>
#include <stddef.h>

// `unary` is the C library's function, where it has the one we mean.
static const struct {
    const char *name;
    int arity;
    double (*unary)(double);
} FUNCTIONS[MATH_COUNT] = {
    [MATH_ABS] = {"abs", 1, fabs},
    [MATH_FLOOR] = {"floor", 1, floor},
    [MATH_CEIL] = {"ceil", 1, ceil},
    [MATH_TRUNC] = {"trunc", 1, trunc},
    [MATH_ROUND] = {"round", 1, round},
    [MATH_RINT] = {"nearbyint", 1, nearbyint},
    [MATH_SQRT] = {"sqrt", 1, sqrt},
    [MATH_RSQRT] = {"rsqrt", 1, NULL},
    [MATH_RECIPROCAL] = {"ieee_frcp", 1, NULL},
    [MATH_EXP] = {"exp", 1, exp},
    [MATH_EXP2] = {"exp2", 1, exp2},
    [MATH_EXP10] = {"exp10", 1, NULL},
    [MATH_EXPM1] = {"expm1", 1, expm1},
    [MATH_LOG] = {"log", 1, log},
    [MATH_LOG2] = {"log2", 1, log2},
    [MATH_LOG10] = {"log10", 1, log10},
    [MATH_LOG1P] = {"log1p", 1, log1p},
    [MATH_SIN] = {"sin", 1, sin},
    [MATH_COS] = {"cos", 1, cos},
    [MATH_TAN] = {"tan", 1, tan},
    [MATH_ASIN] = {"asin", 1, asin},
    [MATH_ACOS] = {"acos", 1, acos},
    [MATH_ATAN] = {"atan", 1, atan},
    [MATH_SINH] = {"sinh", 1, sinh},
    [MATH_COSH] = {"cosh", 1, cosh},
    [MATH_TANH] = {"tanh", 1, tanh},
    [MATH_SIGMOID] = {"sigmoid", 1, NULL},
    [MATH_ERF] = {"erf", 1, erf},
    [MATH_POW] = {"pow", 2, NULL},
    [MATH_ATAN2] = {"atan2", 2, NULL},
    [MATH_FMOD] = {"fmod", 2, NULL},
    [MATH_COPYSIGN] = {"copysign", 2, NULL},
    [MATH_MAX_NAN] = {"max_nan", 2, NULL},
    [MATH_MIN_NAN] = {"min_nan", 2, NULL},
    [MATH_ADD] = {"ieee_add", 2, NULL},
    [MATH_SUB] = {"ieee_sub", 2, NULL},
    [MATH_MUL] = {"ieee_mul", 2, NULL},
    [MATH_DIV] = {"ieee_fdiv", 2, NULL},
    [MATH_FMA] = {"ieee_fmaf", 3, NULL},
    [MATH_ISNAN] = {"isnan", 1, NULL},
    [MATH_ISINF] = {"isinf", 1, NULL},
    [MATH_ISFINITE] = {"isfinite", 1, NULL},
    [MATH_POPCOUNT] = {"popcount", 1, NULL},
    [MATH_CLZ] = {"clz", 1, NULL},
    [MATH_FFS] = {"ffs", 1, NULL},
    [MATH_BREV] = {"brev", 1, NULL},
    [MATH_MULHI] = {"mulhi", 2, NULL},
    [MATH_FNS] = {"__fns", 3, NULL},
};

const char *math_name(MathFunction function) {
    return FUNCTIONS[function].name;
}

int math_arity(MathFunction function) {
    return FUNCTIONS[function].arity;
}

bool math_is_test(MathFunction function) {
    return function == MATH_ISNAN || function == MATH_ISINF || function == MATH_ISFINITE;
}

// With -0 below +0.
static bool is_less(double a, double b) {
    return a < b || (a == b && signbit(a));
}

double math_apply(MathFunction function, const double *args) {
    double a = args[0];
    if (FUNCTIONS[function].unary) return FUNCTIONS[function].unary(a);
    switch (function) {
    case MATH_RSQRT: return 1 / sqrt(a);
    case MATH_RECIPROCAL: return 1 / a;
    case MATH_EXP10: return pow(10, a);
    case MATH_SIGMOID: return 1 / (1 + exp(-a));
    case MATH_POW: return pow(a, args[1]);
    case MATH_ATAN2: return atan2(a, args[1]);
    case MATH_FMOD: return fmod(a, args[1]);
    case MATH_COPYSIGN: return copysign(a, args[1]);
    case MATH_MAX_NAN: return isunordered(a, args[1]) ? NAN : is_less(a, args[1]) ? args[1] : a;
    case MATH_MIN_NAN: return isunordered(a, args[1]) ? NAN : is_less(args[1], a) ? args[1] : a;
    case MATH_ADD: return a + args[1];
    case MATH_SUB: return a - args[1];
    case MATH_MUL: return a * args[1];
    case MATH_DIV: return a / args[1];
    case MATH_FMA: return fma(a, args[1], args[2]);
    case MATH_ISNAN: return isnan(a) != 0;
    case MATH_ISINF: return isinf(a) != 0;
    case MATH_ISFINITE: return isfinite(a) != 0;
    default: return NAN;
    }
}
