// Floor division and remainder of a sum by a constant.
//
// These rules are what lets one layout be applied to indices that another has made. If x is a mixed-radix number
// and c falls between two of its digits, or inside one that it divides, then x / c and x % c come out as sums of digits
// again: (32 * r + 2 * t + v) / 8, with t < 16 and v < 2, is 4 * r + t / 4.
#include "base/integer.h"
#include "ir/linear.h"
#include "ir/node.h"

// Parts sum into unit * high + low, where low has the terms that unit does not divide.
static void split(const Linear *sum, int64_t unit, Linear *high, Linear *low) {
    high->type = low->type = sum->type;
    high->is_modular = low->is_modular = false;
    high->count = low->count = 0;
    high->constant = floor_div(sum->constant, unit);
    low->constant = floor_mod(sum->constant, unit);
    for (int i = 0; i < sum->count; i++) {
        Term term = sum->terms[i];
        if (term.factor % unit == 0)
            high->terms[high->count++] = (Term){term.atom, term.factor / unit};
        else
            low->terms[low->count++] = term;
    }
}

// The same, but only if low then lies in [0, unit).
static bool split_cleanly(const Linear *sum, int64_t unit, Linear *high, Linear *low) {
    int64_t min, max;
    split(sum, unit, high, low);
    linear_range(low, &min, &max);
    int64_t carry = floor_div(min, unit);
    if (carry != floor_div(max, unit) || min == INT64_MIN || max == INT64_MAX) return false;
    __int128 above = (__int128)high->constant + carry, below = low->constant - (__int128)carry * unit;
    high->constant = (int64_t)above;
    low->constant = (int64_t)below;
    return above == high->constant && below == low->constant;
}

// The greatest factor of `divisor` at which the sum splits cleanly, or 1.
static int64_t clean_unit(const Linear *sum, int64_t divisor, Linear *high, Linear *low) {
    if (split_cleanly(sum, divisor, high, low)) return divisor;
    int64_t best = 1;
    for (int i = 0; i < sum->count; i++) {
        int64_t unit = gcd64(divisor, sum->terms[i].factor);
        if (unit > best && split_cleanly(sum, unit, high, low)) best = unit;
    }
    if (best > 1) split_cleanly(sum, best, high, low);
    return best;
}

static bool is_multiple(Term term, int64_t divisor) {
    return term.atom->divisor % (divisor / gcd64(divisor, term.factor)) == 0;
}

static Expr *as_written(Ir *ir, ExprOp op, Expr *value, int64_t divisor) {
    return node_binary(ir, op, value->type, value, expr_const(ir, value->type, divisor));
}

// What is left of a sum once multiples of the divisor are taken out, with a constant from 0 up to the divisor.
typedef struct {
    Linear sum, high, low;
    int64_t unit; // if it is over 1, the sum is unit * high + low, and low lies in [0, unit)
} Rest;

// Whether the part of the rest that still has to be divided is safe from overflow.
static bool is_safe(Rest *rest, int64_t divisor, const Linear *whole) {
    rest->unit = clean_unit(&rest->sum, divisor, &rest->high, &rest->low);
    return rest->unit == divisor || (linear_part_fits(&rest->sum, rest->unit, whole) &&
                                     linear_is_exact(rest->unit > 1 ? &rest->high : &rest->sum));
}

// If the rest might overflow, its constant may go below 0 instead.
static bool make_safe(Rest *rest, int64_t divisor, const Linear *whole) {
    if (is_safe(rest, divisor, whole)) return true;
    rest->sum.constant -= divisor;
    return is_safe(rest, divisor, whole);
}

static Expr *divide_whole(Ir *ir, Expr *value, int64_t divisor) {
    Piece piece = piece_of(value);
    if (piece.whole != value && piece.extent % divisor == 0 && (__int128)piece.place * divisor <= INT32_MAX) {
        Expr *quotient = linear_divide(ir, piece.whole, piece.place * divisor);
        return piece.extent ? linear_remainder(ir, quotient, piece.extent / divisor) : quotient;
    }
    return as_written(ir, EXPR_FLOORDIV, value, divisor);
}

// Takes out of `rest` the terms that are multiples of the divisor for their atom's sake, and adds up their quotients.
static Expr *divide_multiples(Ir *ir, Linear *rest, int64_t divisor, Expr *quotient) {
    for (int i = rest->count - 1; i >= 0; i--) {
        Term term = rest->terms[i];
        if (!is_multiple(term, divisor)) continue;
        int64_t common = gcd64(divisor, term.factor);
        Expr *part = divide_whole(ir, term.atom, divisor / common);
        quotient = ix_add(ir, quotient, ix_times(ir, part, term.factor / common));
        rest->terms[i] = rest->terms[--rest->count];
    }
    return quotient;
}

Expr *linear_divide(Ir *ir, Expr *value, int64_t divisor) {
    if (divisor == 1) return value;
    if (floor_div(value->min, divisor) == floor_div(value->max, divisor))
        return expr_const(ir, value->type, floor_div(value->min, divisor));
    Linear whole, high;
    Rest rest;
    linear_of(&whole, value);
    if (!linear_is_exact(&whole)) return as_written(ir, EXPR_FLOORDIV, value, divisor);
    split(&whole, divisor, &high, &rest.sum);
    Expr *quotient = divide_multiples(ir, &rest.sum, divisor, linear_build(ir, &high));
    if (!make_safe(&rest, divisor, &whole)) return as_written(ir, EXPR_FLOORDIV, value, divisor);
    Expr *last = rest.unit > 1 ? linear_divide(ir, linear_build(ir, &rest.high), divisor / rest.unit)
                               : divide_whole(ir, linear_build(ir, &rest.sum), divisor);
    return ix_plus(ir, ix_add(ir, quotient, last), rest.sum.constant < 0);
}

Expr *linear_remainder(Ir *ir, Expr *value, int64_t divisor) {
    if (divisor == 1) return expr_const(ir, value->type, 0);
    if (value->min >= 0 && value->max < divisor) return value;
    Linear whole;
    Rest rest;
    linear_of(&whole, value);
    if (!linear_is_exact(&whole)) return as_written(ir, EXPR_FLOORMOD, value, divisor);
    Linear *sum = &rest.sum;
    linear_of(sum, value);
    sum->constant = floor_mod(sum->constant, divisor);
    for (int i = sum->count - 1; i >= 0; i--)
        if (is_multiple(sum->terms[i], divisor)) sum->terms[i] = sum->terms[--sum->count];
    if (!make_safe(&rest, divisor, &whole)) return as_written(ir, EXPR_FLOORMOD, value, divisor);

    if (rest.unit > 1) {
        Expr *upper = linear_remainder(ir, linear_build(ir, &rest.high), divisor / rest.unit);
        return ix_add(ir, ix_times(ir, upper, rest.unit), linear_build(ir, &rest.low));
    }
    Expr *left = linear_build(ir, sum);
    int64_t extent = piece_of(left).extent;
    if (extent && extent % divisor == 0) return linear_remainder(ir, left->args[0], divisor);
    return as_written(ir, EXPR_FLOORMOD, left, divisor);
}
