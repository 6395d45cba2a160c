// The circular functions and their inverses.
//
// An angle is first reduced to a number of quarter turns and a rest of at most an eighth of a turn. Three multiply-adds
// do that for any likely angle. The others branch to a multiplication, in integers, by just those bits of 2 / pi that
// decide the quadrant and the rest.
#include "opt/select/series.h"

#include <math.h>

typedef struct {
    Expr *quarters, *rest;
} Angle;

typedef Expr *Circular(Selector *selector, Angle angle);

static Angle reduce_small(Selector *selector, Expr *size) {
    Whole quarters = nearest_whole(selector, size, 1 / HALF_PI[1].terms[0]);
    for (int i = 0; i < 3; i++) size = fused(selector, quarters.real, term(selector, size, HALF_PI, i, -1), size);
    return (Angle){quarters.bits, size};
}

// 64 bits of the table, from 64 * part bits past `start`.
static Expr *table_bits(Selector *selector, Expr *start, int part) {
    Expr *words[3], *halves[2];
    for (int i = 0; i < 3; i++) {
        Expr *index = by_constant(selector, EXPR_ADD, by_constant(selector, EXPR_SHR, start, 5), 2 * part + i);
        words[i] = expr_lookup(selector->ir, &TWO_OVER_PI, index);
    }
    for (int i = 0; i < 2; i++) halves[i] = apply3(selector, TYPE_U32, "shf.l.wrap.b32", words[i + 1], words[i], start);
    return expr_pack(selector->ir, halves[1], halves[0]);
}

// A signed fraction of a quarter turn, of 128 bits, as a float64 angle.
static Expr *radians(Selector *selector, Expr *upper, Expr *lower) {
    Ir *ir = selector->ir;
    Expr *most = expr_cast(ir, TYPE_F64, expr_cast(ir, TYPE_I64, upper));
    Expr *lost = expr_binary(ir, EXPR_SUB, upper, apply1(selector, TYPE_U64, "cvt.rzi.s64.f64", most));
    Expr *least = fused(selector, expr_cast(ir, TYPE_F64, lower), number(selector, most, 0x1p-64),
                        expr_cast(ir, TYPE_F64, expr_cast(ir, TYPE_I32, lost)));
    Expr *angle = times(selector, least, term(selector, most, HALF_PI, 0, 0x1p-64));
    for (int i = 1; i >= 0; i--) angle = fused(selector, most, term(selector, most, HALF_PI, i, 0x1p-64), angle);
    return angle;
}

// With size = significand * 2^e, the table's bits of weight 2^(2 - e) and more make only whole turns. The next 192,
// times the significand, give the quarters in the top two bits and then their fraction.
static Angle reduce_large(Selector *selector, Expr *size) {
    Ir *ir = selector->ir;
    const int64_t one = INT64_C(1) << 52;
    Expr *bits = bits_of(selector, expr_cast(ir, TYPE_F64, size));
    Expr *significand = by_constant(selector, EXPR_OR, by_constant(selector, EXPR_AND, bits, one - 1), one);
    Expr *exponent = expr_cast(ir, TYPE_U32, by_constant(selector, EXPR_SHR, bits, 52));
    Expr *start = by_constant(selector, EXPR_MIN, by_constant(selector, EXPR_SUB, exponent, 1013), 1033);

    Expr *middle_bits = table_bits(selector, start, 1);
    Expr *carried = typed2(selector, "mul.hi", significand, table_bits(selector, start, 2));
    Expr *low = typed3(selector, "mad.lo", significand, middle_bits, carried);
    Expr *high = typed3(selector, "mad.lo", significand, table_bits(selector, start, 0),
                        typed2(selector, "mul.hi", significand, middle_bits));
    high = expr_binary(ir, EXPR_ADD, high, expr_cast(ir, TYPE_U64, expr_binary(ir, EXPR_LT, low, carried)));

    Expr *quarters = by_constant(selector, EXPR_SHR, by_constant(selector, EXPR_ADD, high, INT64_C(1) << 61), 62);
    Expr *upper =
        expr_binary(ir, EXPR_OR, by_constant(selector, EXPR_SHL, high, 2), by_constant(selector, EXPR_SHR, low, 62));
    Expr *rest = radians(selector, upper, by_constant(selector, EXPR_SHL, low, 2));
    return (Angle){expr_cast(ir, TYPE_U32, quarters), expr_cast(ir, size->type, rest)};
}

static Expr *of_size(Selector *selector, Circular *function, Expr *x) {
    Expr *size = magnitude(selector, x);
    Expr *is_large =
        ix_and(selector->ir, above(selector, size, is_double(x) ? 0x1p31 : 0x1p16), below(selector, size, INFINITY));
    return rarely(selector, is_large, function(selector, reduce_large(selector, size)),
                  function(selector, reduce_small(selector, size)));
}

static Expr *has_sign_bit(Selector *selector, Expr *x) {
    return by_constant(selector, EXPR_LT, expr_reinterpret(selector->ir, is_double(x) ? TYPE_I64 : TYPE_I32, x), 0);
}

static Expr *negated_if(Selector *selector, Expr *condition, Expr *x) {
    return choose(selector, condition, negated(selector, x), x);
}

static Expr *has_quarter_bit(Selector *selector, Angle angle, int bit) {
    return by_constant(selector, EXPR_NE, by_constant(selector, EXPR_AND, angle.quarters, bit), 0);
}

static Expr *sine_of_rest(Selector *selector, Angle angle) {
    return odd_series(selector, SIN, angle.rest, times(selector, angle.rest, angle.rest));
}

static Expr *cosine_of_rest(Selector *selector, Angle angle) {
    Expr *square = times(selector, angle.rest, angle.rest);
    return fused(selector, polynomial(selector, COS, square), square, number(selector, square, 1));
}

static Expr *sine(Selector *selector, Angle angle) {
    Expr *value = choose(selector, has_quarter_bit(selector, angle, 1), cosine_of_rest(selector, angle),
                         sine_of_rest(selector, angle));
    return negated_if(selector, has_quarter_bit(selector, angle, 2), value);
}

static Expr *cosine(Selector *selector, Angle angle) {
    return sine(selector, (Angle){by_constant(selector, EXPR_ADD, angle.quarters, 1), angle.rest});
}

static Expr *tangent(Selector *selector, Angle angle) {
    Expr *turned = has_quarter_bit(selector, angle, 1);
    Expr *across = cosine_of_rest(selector, angle), *up = sine_of_rest(selector, angle);
    return typed2(selector, "div.rn", choose(selector, turned, negated(selector, across), up),
                  choose(selector, turned, up, across));
}

Expr *formula_sin(Selector *selector, Expr *x) {
    return negated_if(selector, has_sign_bit(selector, x), of_size(selector, sine, x));
}

Expr *formula_cos(Selector *selector, Expr *x) {
    return of_size(selector, cosine, x);
}

Expr *formula_tan(Selector *selector, Expr *x) {
    return negated_if(selector, has_sign_bit(selector, x), of_size(selector, tangent, x));
}

// ---- Inverses ----

// quarters * pi / 2 - factor * angle
static Expr *short_of(Selector *selector, int quarters, double factor, Expr *angle) {
    Expr *rest = fused(selector, angle, number(selector, angle, -factor), term(selector, angle, HALF_PI, 1, quarters));
    return plus(selector, rest, term(selector, angle, HALF_PI, 0, quarters));
}

// asin |x|; or where |x| is more than 1/2, and the curve steep, half of acos |x|.
static Expr *gentle_asin(Selector *selector, Expr *x, Expr **is_steep) {
    Expr *size = magnitude(selector, x);
    Expr *gap = fused(selector, size, number(selector, x, -0.5), number(selector, x, 0.5));
    *is_steep = above(selector, size, 0.5);
    return odd_series(selector, ASIN, choose(selector, *is_steep, typed1(selector, "sqrt.rn", gap), size),
                      choose(selector, *is_steep, gap, times(selector, x, x)));
}

Expr *formula_asin(Selector *selector, Expr *x) {
    Expr *is_steep, *angle = gentle_asin(selector, x, &is_steep);
    return with_sign_of(selector, choose(selector, is_steep, short_of(selector, 1, 2, angle), angle), x);
}

Expr *formula_acos(Selector *selector, Expr *x) {
    Expr *is_steep, *angle = gentle_asin(selector, x, &is_steep);
    Expr *steep =
        choose(selector, below(selector, x, 0), short_of(selector, 2, 2, angle), plus(selector, angle, angle));
    return choose(selector, is_steep, steep, short_of(selector, 1, 1, with_sign_of(selector, angle, x)));
}

// The angle of a slope that is at most 1, or with is_steep of its reciprocal.
static Expr *slope_angle(Selector *selector, Expr *slope, Expr *is_steep) {
    Expr *angle = odd_series(selector, ATAN, slope, times(selector, slope, slope));
    return choose(selector, is_steep, short_of(selector, 1, 1, angle), angle);
}

Expr *formula_atan(Selector *selector, Expr *x) {
    Expr *size = magnitude(selector, x), *is_steep = above(selector, size, 1);
    Expr *slope = choose(selector, is_steep, near_reciprocal(selector, size), size);
    return with_sign_of(selector, slope_angle(selector, slope, is_steep), x);
}

Expr *formula_atan2(Selector *selector, Expr *y, Expr *x) {
    Ir *ir = selector->ir;
    Expr *up = magnitude(selector, y), *across = magnitude(selector, x),
         *is_steep = expr_binary(ir, EXPR_LT, across, up);
    Expr *slope =
        typed2(selector, "div.rn", choose(selector, is_steep, across, up), choose(selector, is_steep, up, across));
    Expr *tie = choose(selector, equals(selector, up, 0), number(selector, x, 0), number(selector, x, 1));
    Expr *angle = slope_angle(selector, choose(selector, expr_binary(ir, EXPR_EQ, up, across), tie, slope), is_steep);
    return with_sign_of(selector, choose(selector, has_sign_bit(selector, x), short_of(selector, 2, 1, angle), angle),
                        y);
}
