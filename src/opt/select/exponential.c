// The exponentials, and the functions made of them.
//
// b^x is 2^n e^r, where n is the integer nearest x log2(b) and r is small enough for a polynomial. In float32 the
// hardware's ex2 is cheaper, and serves wherever its two units of error are not magnified.
#include "opt/select/series.h"

typedef struct {
    double ln, log2;
    const Series *log_of_2; // in this base; NULL for 1
} Base;

static const Base BASE_E = {1, 1.4426950408889634, LN_2};
static const Base BASE_2 = {0.6931471805599453, 1, NULL};
static const Base BASE_10 = {2.302585092994046, 3.321928094887362, LOG10_2};

// 2^exponent (1 + excess)
typedef struct {
    Expr *exponent, *excess;
} Power;

// Keeps NaN.
static Expr *clamped(Selector *selector, Expr *x, double limit) {
    Expr *end = with_sign_of(selector, number(selector, x, limit), x);
    return choose(selector, above(selector, magnitude(selector, x), limit), end, x);
}

// x - n log(2), in the base.
static Expr *residue(Selector *selector, const Base *base, Expr *x, Expr *n) {
    if (!base->log_of_2) return minus(selector, x, n);
    for (int i = 0; i < 2; i++) x = fused(selector, n, term(selector, x, base->log_of_2, i, -1), x);
    return x;
}

// Far enough to overflow and underflow, and near enough for half the exponent to fit.
static double exponent_limit(const Expr *x) {
    return is_double(x) ? 1600 : 200;
}

static Power power_of(Selector *selector, const Base *base, Expr *x, Expr *small) {
    x = clamped(selector, x, exponent_limit(x) / base->log2);
    Whole n = nearest_whole(selector, x, base->log2);
    Expr *r = residue(selector, base, x, n.real);
    if (base != &BASE_E) r = times(selector, r, number(selector, r, base->ln));
    if (small) r = plus(selector, r, small);
    return (Power){n.bits, fused(selector, times(selector, polynomial(selector, EXPM1, r), r), r, r)};
}

static Expr *two_to_the(Selector *selector, const Expr *like, Expr *exponent) {
    Expr *biased = by_constant(selector, EXPR_ADD, exponent, is_double(like) ? 1023 : 127);
    biased = expr_cast(selector->ir, dtype_unsigned(dtype_bits(like->type)), biased);
    return expr_reinterpret(selector->ir, like->type, by_constant(selector, EXPR_SHL, biased, mantissa_bits(like)));
}

// The power times 2^extra. It is scaled in two steps, so that only the last overflows or underflows.
static Expr *assembled(Selector *selector, Power power, int extra) {
    Expr *exponent = by_constant(selector, EXPR_ADD, power.exponent, extra);
    Expr *half = apply2(selector, TYPE_U32, "shr.s32", exponent, word(selector, 1));
    Expr *first = two_to_the(selector, power.excess, half);
    Expr *second = two_to_the(selector, power.excess, expr_binary(selector->ir, EXPR_SUB, exponent, half));
    return times(selector, fused(selector, power.excess, first, first), second);
}

// 2^n ex2(x log2(b) - n). Here n stops at +-126, so that 2^n is normal, and ex2 covers the rest of the range. A
// saturating multiply-add clamps it for nothing, and the anchor that rounds it adds the exponent's bias too.
// For e^x, n is found by rounding down, which gives CUDA's bits: programs compare with PyTorch's exp for equality.
static Expr *scaled_ex2(Selector *selector, const Base *base, Expr *x) {
    const double anchor = 0x1.8p23 + 127;
    bool rounds_down = base == &BASE_E;
    double slope = rounds_down ? 0x1.77313ap-8 : base->log2 / 252;
    Expr *share = typed3(selector, "fma.rn.sat", x, number(selector, x, slope), number(selector, x, 0.5));
    Expr *sum = typed3(selector, rounds_down ? "fma.rm" : "fma.rn", share, number(selector, x, 252),
                       number(selector, x, anchor - 126));
    Expr *high = number(selector, x, base->log2), *low = number(selector, x, base->log2 - high->value.real);
    Expr *rest = fused(selector, x, low, fused(selector, x, high, minus(selector, number(selector, x, anchor), sum)));
    return times(selector, typed1(selector, "ex2.approx.ftz", rest),
                 apply2(selector, x->type, "shl.b32", sum, word(selector, 23)));
}

static Expr *exponential(Selector *selector, const Base *base, Expr *x) {
    if (is_double(x)) return assembled(selector, power_of(selector, base, x, NULL), 0);
    return base == &BASE_2 ? typed1(selector, "ex2.approx", x) : scaled_ex2(selector, base, x);
}

Expr *formula_exp(Selector *selector, Expr *x) {
    return exponential(selector, &BASE_E, x);
}

Expr *formula_exp2(Selector *selector, Expr *x) {
    return exponential(selector, &BASE_2, x);
}

Expr *formula_exp10(Selector *selector, Expr *x) {
    return exponential(selector, &BASE_10, x);
}

Expr *exp_of_sum(Selector *selector, Expr *x, Expr *small) {
    Expr *in_range = below(selector, magnitude(selector, x), exponent_limit(x) / BASE_E.log2);
    return assembled(selector,
                     power_of(selector, &BASE_E, x, choose(selector, in_range, small, number(selector, x, 0))), 0);
}

// 2^n excess + (2^n - 1), until the 1 no longer matters.
Expr *formula_expm1(Selector *selector, Expr *x) {
    Power power = power_of(selector, &BASE_E, x, NULL);
    Expr *scale = two_to_the(selector, x, power.exponent), *one = number(selector, x, 1);
    Expr *near = fused(selector, scale, power.excess, minus(selector, scale, one));
    Expr *far = minus(selector, assembled(selector, power, 0), one);
    return with_sign_of(selector, choose(selector, below(selector, magnitude(selector, x), 40), near, far), x);
}

// (e^size + sign e^-size) / 2
static Expr *hyperbolic(Selector *selector, Expr *size, double sign) {
    Expr *half = assembled(selector, power_of(selector, &BASE_E, size, NULL), -1);
    return fused(selector, near_reciprocal(selector, half), number(selector, size, sign / 4), half);
}

Expr *formula_sinh(Selector *selector, Expr *x) {
    Expr *size = magnitude(selector, x), *near = odd_series(selector, SINH, size, times(selector, x, x));
    return with_sign_of(selector, choose(selector, below(selector, size, 1), near, hyperbolic(selector, size, -1)), x);
}

Expr *formula_cosh(Selector *selector, Expr *x) {
    return hyperbolic(selector, magnitude(selector, x), 1);
}

// e^(factor x), where an error in proportion to x is harmless.
static Expr *rough_exp(Selector *selector, Expr *x, double factor) {
    if (is_double(x)) return formula_exp(selector, expr_binary(selector->ir, EXPR_MUL, x, number(selector, x, factor)));
    return typed1(selector, "ex2.approx.ftz", times(selector, x, number(selector, x, factor * BASE_E.log2)));
}

Expr *formula_tanh(Selector *selector, Expr *x) {
    Expr *size = magnitude(selector, x), *one = number(selector, x, 1);
    Expr *near = odd_series(selector, TANH, size, times(selector, x, x));
    Expr *share = near_reciprocal(selector, plus(selector, rough_exp(selector, size, 2), one));
    Expr *far = fused(selector, share, number(selector, x, -2), one);
    return with_sign_of(selector, choose(selector, below(selector, size, 0.625), near, far), x);
}

Expr *formula_sigmoid(Selector *selector, Expr *x) {
    Expr *small = formula_exp(selector, negated(selector, magnitude(selector, x)));
    Expr *upper = near_reciprocal(selector, plus(selector, small, number(selector, x, 1)));
    return choose(selector, below(selector, x, 0), times(selector, small, upper), upper);
}

// In float32 the polynomial is short enough to take x as it is, and gives ex2 its argument directly.
static Expr *far_erfc(Selector *selector, Expr *x) {
    if (!is_double(x))
        return typed1(selector, "ex2.approx.ftz",
                      polynomial(selector, LOG_ERFC, typed2(selector, "min", x, number(selector, x, 4))));
    Expr *past_one = typed2(selector, "min", minus(selector, x, number(selector, x, 1)), number(selector, x, 5));
    return formula_exp(selector, polynomial(selector, LOG_ERFC, past_one));
}

Expr *formula_erf(Selector *selector, Expr *x) {
    Expr *size = magnitude(selector, x);
    Expr *near = fused(selector, polynomial(selector, ERF, times(selector, x, x)), size, size);
    Expr *far = minus(selector, number(selector, x, 1), far_erfc(selector, size));
    return with_sign_of(selector, choose(selector, above(selector, size, is_double(x) ? 1 : 0.9), far, near), x);
}
