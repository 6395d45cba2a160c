// The logarithms and pow. Each starts from x = 2^exponent (1 + excess), with 1 + excess between sqrt(1/2) and sqrt(2).
#include "opt/select/series.h"

#include <math.h>

typedef struct {
    Expr *exponent, *excess;
} Split;

// A number of twice the precision.
typedef struct {
    Expr *high, *low;
} Sum;

// For a positive, finite x.
static Split split(Selector *selector, Expr *x) {
    Ir *ir = selector->ir;
    int shift = mantissa_bits(x);
    Expr *is_subnormal = below(selector, x, is_double(x) ? 0x1p-1022 : 0x1p-126);
    Expr *bits =
        bits_of(selector, choose(selector, is_subnormal, times(selector, x, number(selector, x, ldexp(1, shift))), x));
    Expr *offset = expr_binary(ir, EXPR_SUB, bits, bits_of(selector, number(selector, x, sqrt(0.5))));
    Expr *exponent = apply2(selector, bits->type, is_double(x) ? "shr.s64" : "shr.s32", offset, word(selector, shift));
    Expr *rest = expr_binary(ir, EXPR_SUB, bits, by_constant(selector, EXPR_MUL, exponent, INT64_C(1) << shift));
    Expr *added = choose(selector, is_subnormal, number(selector, x, shift), number(selector, x, 0));
    return (Split){minus(selector, expr_cast(ir, x->type, expr_cast(ir, TYPE_I32, exponent)), added),
                   minus(selector, expr_reinterpret(ir, x->type, rest), number(selector, x, 1))};
}

// A logarithm of x: `usual` if x is positive and finite.
static Expr *unless_special(Selector *selector, Expr *x, Expr *usual) {
    Expr *is_usual = ix_and(selector->ir, above(selector, x, 0), below(selector, x, INFINITY));
    Expr *special = choose(selector, below(selector, x, 0), number(selector, x, NAN), x);
    special = choose(selector, equals(selector, x, 0), number(selector, x, -INFINITY), special);
    return choose(selector, is_usual, usual, special);
}

// log(1 + excess) - excess
static Expr *curvature(Selector *selector, Expr *excess) {
    return times(selector, times(selector, polynomial(selector, LOG1P, excess), excess), excess);
}

static Expr *natural(Selector *selector, Split parts, Expr *small) {
    Expr *rest = fused(selector, parts.exponent, term(selector, small, LN_2, 1, 1), small);
    return fused(selector, parts.exponent, term(selector, small, LN_2, 0, 1), plus(selector, parts.excess, rest));
}

Expr *formula_log(Selector *selector, Expr *x) {
    Split parts = split(selector, x);
    return unless_special(selector, x, natural(selector, parts, curvature(selector, parts.excess)));
}

// log(1 + excess) times a constant.
static Expr *rebased(Selector *selector, Expr *excess, const Series *factor) {
    Expr *high = term(selector, excess, factor, 0, 1),
         *low = times(selector, excess, term(selector, excess, factor, 1, 1));
    return fused(selector, excess, high, fused(selector, curvature(selector, excess), high, low));
}

Expr *formula_log2(Selector *selector, Expr *x) {
    Split parts = split(selector, x);
    return unless_special(selector, x, plus(selector, parts.exponent, rebased(selector, parts.excess, LOG2_E)));
}

Expr *formula_log10(Selector *selector, Expr *x) {
    Split parts = split(selector, x);
    Expr *sum = rebased(selector, parts.excess, LOG10_E);
    for (int i = 1; i >= 0; i--) sum = fused(selector, parts.exponent, term(selector, x, LOG10_2, i, 1), sum);
    return unless_special(selector, x, sum);
}

// Adds back, to first order, what rounding 1 + x lost.
Expr *formula_log1p(Selector *selector, Expr *x) {
    Expr *one = number(selector, x, 1), *sum = plus(selector, x, one);
    Expr *lost = minus(selector, x, minus(selector, sum, one));
    Split parts = split(selector, sum);
    Expr *small = fused(selector, lost, near_reciprocal(selector, sum), curvature(selector, parts.excess));
    return with_sign_of(selector, unless_special(selector, sum, natural(selector, parts, small)), x);
}

// ---- pow: e^(y log x), with the product in twice the precision ----

static Sum exact_product(Selector *selector, Expr *a, Expr *b) {
    Expr *high = times(selector, a, b);
    return (Sum){high, fused(selector, a, b, negated(selector, high))};
}

// a is zero, or at least as large as b.
static Sum exact_sum(Selector *selector, Expr *a, Expr *b) {
    Expr *high = plus(selector, a, b);
    return (Sum){high, minus(selector, b, minus(selector, high, a))};
}

static Sum product(Selector *selector, Expr *a, Sum b) {
    Sum result = exact_product(selector, a, b.high);
    return (Sum){result.high, fused(selector, a, b.low, result.low)};
}

static Sum constant(Selector *selector, const Expr *like, const Series *series) {
    return (Sum){term(selector, like, series, 0, 1), term(selector, like, series, 1, 1)};
}

// log(1 + f) is 2 atanh(s), where s = f / (2 + f). The first two terms of its series need the extra precision.
static Sum precise_log1p(Selector *selector, Expr *f) {
    Expr *two = number(selector, f, 2);
    Sum divisor = exact_sum(selector, two, f);
    Expr *inverse = near_reciprocal(selector, divisor.high), *s = times(selector, f, inverse),
         *back = negated(selector, s);
    Expr *s_low = times(selector, fused(selector, back, divisor.low, fused(selector, back, divisor.high, f)), inverse);
    Sum square = exact_product(selector, s, s), cube = product(selector, s, square);
    Sum two_thirds = constant(selector, f, TWO_THIRDS), second = product(selector, cube.high, two_thirds);
    Expr *low = fused(selector, cube.low, two_thirds.high, second.low);
    low = fused(selector, s_low, fused(selector, square.high, two, two), low);
    low = fused(selector, times(selector, cube.high, square.high), polynomial(selector, ATANH_TAIL, square.high), low);
    Sum sum = exact_sum(selector, plus(selector, s, s), second.high);
    return (Sum){sum.high, plus(selector, sum.low, low)};
}

// For x that is not negative.
static Expr *precise_power(Selector *selector, Expr *x, Expr *y) {
    Split parts = split(selector, x);
    Sum whole = product(selector, parts.exponent, constant(selector, x, LN_2)),
        rest = precise_log1p(selector, parts.excess);
    Sum log = exact_sum(selector, whole.high, rest.high);
    log = exact_sum(selector, log.high, plus(selector, plus(selector, log.low, whole.low), rest.low));
    log.high = unless_special(selector, x, log.high);
    Sum exponent = product(selector, y, log);
    return exp_of_sum(selector, exponent.high, exponent.low);
}

// NULL unless y is a constant that a product or two gives at least as well.
static Expr *small_power(Selector *selector, Expr *x, const Expr *y) {
    double exponent = expr_is_const(y) ? y->value.real : NAN;
    if (exponent == 0) return number(selector, x, 1);
    if (exponent == 1) return x;
    if (exponent == 2) return times(selector, x, x);
    if (exponent == 3) return times(selector, times(selector, x, x), x);
    return exponent == -1 ? typed1(selector, "rcp.rn", x) : NULL;
}

Expr *formula_pow(Selector *selector, bool fast, Expr *x, Expr *y) {
    Ir *ir = selector->ir;
    Expr *result = small_power(selector, x, y), *size = magnitude(selector, x);
    if (result) return result;
    result = fast ? typed1(selector, "ex2.approx.ftz", times(selector, y, typed1(selector, "lg2.approx.ftz", size)))
                  : precise_power(selector, size, y);
    Expr *is_one = expr_binary(ir, EXPR_OR, equals(selector, size, 1), equals(selector, y, 0));
    result = choose(selector, is_one, number(selector, x, 1), result);
    if (expr_is_const(x) && x->value.real > 0) return result;

    Expr *pairs = to_integral(selector, "cvt.rzi", times(selector, y, number(selector, y, 0.5)));
    Expr *is_odd = equals(selector, magnitude(selector, fused(selector, pairs, number(selector, y, -2), y)), 1);
    Expr *is_fraction = expr_binary(ir, EXPR_NE, to_integral(selector, "cvt.rzi", y), y);
    Expr *is_complex = ix_and(ir, is_fraction, ix_and(ir, below(selector, x, 0), above(selector, x, -INFINITY)));
    result = choose(selector, is_odd, with_sign_of(selector, result, x), result);
    return choose(selector, is_complex, number(selector, x, NAN), result);
}
