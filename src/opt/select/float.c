// Float operators, and the functions that are an instruction or two.
//
// Multiply-adds are fused here and everything else names its rounding, so ptxas is left no choice that could change a
// result. What a narrow type has no instruction for is done in float32 and rounded once more.
#include "opt/select/formula.h"

#include <math.h>

enum { COMMON_DIVISOR_USES = 4 };

static const char *const ROUNDINGS[] = {[ROUND_DEFAULT] = ".rn", [ROUND_FAST] = ".rn", [ROUND_NEAREST] = ".rn",
                                        [ROUND_ZERO] = ".rz",    [ROUND_DOWN] = ".rm", [ROUND_UP] = ".rp"};

// float8_e8m0fnu rounds up, so it shows a difference that float32 would lose.
static Expr *widened(Selector *selector, const Expr *expr) {
    Ir *ir = selector->ir;
    DType wide = expr->args[0]->type == TYPE_E8M0 ? TYPE_F64 : TYPE_F32;
    Expr *args[3];
    for (int i = 0; i < expr->count; i++) args[i] = expr_cast(ir, wide, expr->args[i]);
    return expr_cast(ir, expr->type, expr_rebuild(ir, expr, args));
}

static bool is_fast(const Selector *selector, Rounding rounding, DType type) {
    return type != TYPE_F64 && (rounding == ROUND_FAST || (rounding == ROUND_DEFAULT && selector->fast_math));
}

// Before sm_90, bfloat16 has only the fused multiply-add.
static Expr *arithmetic(Selector *selector, MathFunction function, Rounding rounding, Expr *a, Expr *b) {
    if (a->type == TYPE_BF16 && selector->target->sm < 90) {
        if (function == MATH_MUL) return fused(selector, a, b, number(selector, a, -0.0));
        return fused(selector, b, number(selector, a, function == MATH_ADD ? 1 : -1), a);
    }
    const char *stem = function == MATH_ADD ? "add" : function == MATH_SUB ? "sub" : "mul";
    return typed2(selector, spell(selector, stem, ROUNDINGS[rounding]), a, b);
}

// Of two products, the one with other uses has to be worked out anyway.
static Expr *expand_sum(Selector *selector, const Expr *expr) {
    Expr *a = expr->args[0], *b = expr->args[1];
    bool subtracts = expr->op == EXPR_SUB;
    if (selector->disable_fma) return arithmetic(selector, subtracts ? MATH_SUB : MATH_ADD, ROUND_NEAREST, a, b);
    bool fuse_second = b->op == EXPR_MUL && (a->op != EXPR_MUL || uses_of(selector, b).all < uses_of(selector, a).all);
    if (fuse_second) return fused(selector, b->args[0], subtracts ? negated(selector, b->args[1]) : b->args[1], a);
    if (a->op == EXPR_MUL) return fused(selector, a->args[0], a->args[1], subtracts ? negated(selector, b) : b);
    return arithmetic(selector, subtracts ? MATH_SUB : MATH_ADD, ROUND_NEAREST, a, b);
}

static bool has_exact_reciprocal(const Expr *value) {
    int exponent;
    return expr_is_const(value) && fabs(frexp(value->value.real, &exponent)) == 0.5 && exponent > -125 &&
           exponent < 127;
}

static Expr *scale_of(Selector *selector, Expr *divisor) {
    Ir *ir = selector->ir;
    Expr *exponent = by_constant(selector, EXPR_AND, bits_of(selector, divisor), 0x7F800000);
    exponent =
        expr_binary(ir, EXPR_SUB, word(selector, 0x7E800000), by_constant(selector, EXPR_MIN, exponent, 0x7E000000));
    Expr *sign = by_constant(selector, EXPR_AND, bits_of(selector, divisor), 0x80000000);
    return expr_reinterpret(ir, divisor->type, expr_binary(ir, EXPR_OR, exponent, sign));
}

// div.rn.f32 is some ten instructions around a branch. Where many divisions have one divisor, they share its reciprocal
// instead, and each corrects its product by its own remainder. Both operands are first scaled to bring the divisor
// near 1. The result is correctly rounded unless it is below 2^-100, where the remainder may underflow.
static Expr *shared_quotient(Selector *selector, Expr *a, Expr *b) {
    Ir *ir = selector->ir;
    Expr *scale = scale_of(selector, b);
    Expr *opposite = times(selector, a, negated(selector, scale));
    b = expr_binary(ir, EXPR_MUL, b, scale);
    Expr *slope = negated(selector, expr_math(ir, (MathCall){MATH_RECIPROCAL, ROUND_NEAREST}, &b));
    Expr *guess = times(selector, opposite, slope);
    Expr *corrected = fused(selector, fused(selector, guess, b, opposite), slope, guess);
    return choose(selector, is_nan(selector, corrected), guess, corrected); // an infinity needs no correction
}

static bool is_common_divisor(Selector *selector, const Expr *divisor) {
    if (uses_of(selector, divisor).as_divisor >= COMMON_DIVISOR_USES) return true;
    return divisor->op == EXPR_CAST && is_common_divisor(selector, divisor->args[0]);
}

static Expr *quotient(Selector *selector, Rounding rounding, Expr *a, Expr *b) {
    const char *suffix = ROUNDINGS[rounding];
    bool fast = is_fast(selector, rounding, a->type);
    if (has_exact_reciprocal(b) || (fast && expr_is_const(b)))
        return arithmetic(selector, MATH_MUL, rounding, a, number(selector, a, 1 / b->value.real));
    bool is_reciprocal = expr_is_const(a) && a->value.real == 1;
    if (!fast && !is_reciprocal && rounding == ROUND_DEFAULT && !is_double(a) && is_common_divisor(selector, b))
        return shared_quotient(selector, a, b);
    if (!fast && !is_reciprocal) return typed2(selector, spell(selector, "div", suffix), a, b);
    Expr *reciprocal = typed1(selector, fast ? "rcp.approx.ftz" : spell(selector, "rcp", suffix), b);
    return is_reciprocal ? reciprocal : times(selector, a, reciprocal);
}

static Expr *comparison(Selector *selector, const Expr *expr) {
    static const char *const STEMS[] = {
        [EXPR_EQ] = "setp.eq", [EXPR_NE] = "setp.neu", [EXPR_LT] = "setp.lt", [EXPR_LE] = "setp.le"};
    DType type = expr->args[0]->type;
    if (type == TYPE_BF16) return widened(selector, expr);
    return apply2(selector, TYPE_BOOL, with_type(selector, STEMS[expr->op], type), expr->args[0], expr->args[1]);
}

static Expr *small_negation(Selector *selector, Expr *x) {
    int sign = x->type == TYPE_E8M0 ? 0 : x->type == TYPE_E2M1_UNPACKED ? 8 : 1 << (dtype_bits(x->type) - 1);
    return expr_reinterpret(selector->ir, x->type, by_constant(selector, EXPR_XOR, bits_of(selector, x), sign));
}

Expr *expand_float(Selector *selector, Expr *expr) {
    Expr *a = expr->args[0], *b = expr->args[expr->count - 1];
    if (dtype_bits(a->type) < 16 && expr->op == EXPR_NEG) return small_negation(selector, a);
    if (dtype_bits(a->type) < 16 || (is_half(a->type) && expr->op == EXPR_DIV)) return widened(selector, expr);
    switch (expr->op) {
    case EXPR_ADD:
    case EXPR_SUB: return expand_sum(selector, expr);
    case EXPR_MUL: return arithmetic(selector, MATH_MUL, ROUND_NEAREST, a, b);
    case EXPR_DIV: return quotient(selector, ROUND_DEFAULT, a, b);
    case EXPR_NEG: return typed1(selector, "neg", a);
    case EXPR_MIN: return typed2(selector, "min", a, b);
    case EXPR_MAX: return typed2(selector, "max", a, b);
    default:
        ENSURE(selector->ir->context, expr->op >= EXPR_EQ && expr->op <= EXPR_LE);
        return comparison(selector, expr);
    }
}

// ---- Functions ----

static Expr *extreme_or_nan(Selector *selector, bool greatest, Expr *a, Expr *b) {
    if (a->type != TYPE_F64) return typed2(selector, greatest ? "max.NaN" : "min.NaN", a, b);
    return choose(selector, apply2(selector, TYPE_BOOL, "setp.nan.f64", a, b), number(selector, a, NAN),
                  typed2(selector, greatest ? "max" : "min", a, b));
}

static Expr *square_root(Selector *selector, Rounding rounding, Expr *x) {
    if (is_fast(selector, rounding, x->type)) return typed1(selector, "sqrt.approx.ftz", x);
    return typed1(selector, spell(selector, "sqrt", ROUNDINGS[rounding]), x);
}

static Expr *reciprocal_root(Selector *selector, Rounding rounding, Expr *x) {
    Ir *ir = selector->ir;
    if (x->type != TYPE_F64 && rounding < ROUND_NEAREST)
        return typed1(selector, is_fast(selector, rounding, x->type) ? "rsqrt.approx.ftz" : "rsqrt.approx", x);
    Expr *root = typed1(selector, "sqrt.rn", expr_cast(ir, TYPE_F64, x));
    return expr_cast(ir, x->type, typed1(selector, "rcp.rn", root));
}

static Expr *half_with_sign_of(Selector *selector, Expr *size, Expr *sign) {
    Expr *bits = expr_binary(selector->ir, EXPR_OR, by_constant(selector, EXPR_AND, bits_of(selector, size), 0x7FFF),
                             by_constant(selector, EXPR_AND, bits_of(selector, sign), 0x8000));
    return expr_reinterpret(selector->ir, size->type, bits);
}

// Whether 16-bit floats need no conversion for it.
static bool works_on_halves(MathCall call) {
    MathFunction function = call.function;
    bool rounds = function == MATH_ADD || function == MATH_SUB || function == MATH_MUL || function == MATH_FMA;
    if (rounds) return call.rounding <= ROUND_NEAREST;
    return function == MATH_ABS || function == MATH_COPYSIGN || function == MATH_MAX_NAN || function == MATH_MIN_NAN;
}

Expr *expand_float_math(Selector *selector, Expr *expr) {
    Expr *x = expr->args[0], *y = expr->args[expr->count > 1];
    MathFunction function = expr->math.function;
    Rounding rounding = expr->math.rounding;
    if (dtype_bits(x->type) < 32 && !(is_half(x->type) && works_on_halves(expr->math))) return widened(selector, expr);
    switch (function) {
    case MATH_ABS: return typed1(selector, "abs", x);
    case MATH_FLOOR: return to_integral(selector, "cvt.rmi", x);
    case MATH_CEIL: return to_integral(selector, "cvt.rpi", x);
    case MATH_TRUNC: return to_integral(selector, "cvt.rzi", x);
    case MATH_RINT: return to_integral(selector, "cvt.rni", x);
    case MATH_ROUND:
        return to_integral(selector, "cvt.rzi",
                           typed2(selector, "add.rz", x, with_sign_of(selector, number(selector, x, 0.5), x)));
    case MATH_SQRT: return square_root(selector, rounding, x);
    case MATH_RSQRT: return reciprocal_root(selector, rounding, x);
    case MATH_RECIPROCAL: return quotient(selector, rounding, number(selector, x, 1), x);
    case MATH_COPYSIGN: return (is_half(x->type) ? half_with_sign_of : with_sign_of)(selector, x, y);
    case MATH_MAX_NAN:
    case MATH_MIN_NAN: return extreme_or_nan(selector, function == MATH_MAX_NAN, x, y);
    case MATH_ADD:
    case MATH_SUB:
    case MATH_MUL: return arithmetic(selector, function, rounding, x, y);
    case MATH_DIV: return quotient(selector, rounding == ROUND_DEFAULT ? ROUND_NEAREST : rounding, x, y);
    case MATH_FMA: return typed3(selector, spell(selector, "fma", ROUNDINGS[rounding]), x, y, expr->args[2]);
    case MATH_ISNAN: return is_nan(selector, x);
    case MATH_ISINF: return equals(selector, magnitude(selector, x), INFINITY);
    case MATH_ISFINITE: return below(selector, magnitude(selector, x), INFINITY);
    default: return transcendental(selector, function, is_fast(selector, rounding, x->type), x, y);
    }
}
