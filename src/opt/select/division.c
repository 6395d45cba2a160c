// Integer division and remainder, each as cheap as the ranges of its operands allow.
//
// The hardware has no divider. A constant divisor becomes a shift or a multiplication; rounding toward minus infinity
// costs extra only where an operand may be negative; and a remainder reuses its quotient.
#include "base/integer.h"
#include "opt/select/select.h"

static bool may_be_negative(const Expr *value) {
    return dtype_is_signed(value->type) && value->min < 0;
}

static Expr *shift_right(Selector *selector, Expr *value, int amount) {
    return amount ? typed2(selector, "shr", value, word(selector, amount)) : value;
}

// ptxas 13.0 may take (-x >> k) + y for y - (x >> k), and it finds negations that variables hide from us. So a 32-bit
// shift is unsigned, with a bias where the value may be negative. A multiple of two or more is no bare negation.
Expr *floor_shift(Selector *selector, Expr *value, Expr *amount) {
    Ir *ir = selector->ir;
    bool is_multiple = (value->op == EXPR_SHL && value->args[1]->min > 0) ||
                       (value->op == EXPR_MUL && expr_is_const(value->args[1]) && value->args[1]->min > 1);
    if (value->type != TYPE_I32 || is_multiple) return typed2(selector, "shr", value, amount);
    if (!may_be_negative(value)) return apply2(selector, TYPE_I32, "shr.u32", value, amount);
    amount = by_constant(selector, EXPR_MIN, amount, 31);
    Expr *bias = word(selector, INT64_C(1) << 31), *biased = apply2(selector, TYPE_U32, "add.u32", value, bias);
    return apply2(selector, TYPE_I32, "sub.u32", typed2(selector, "shr", biased, amount),
                  expr_binary(ir, EXPR_SHR, bias, amount));
}

static Expr *exclusive_or(Selector *selector, Expr *a, Expr *b) {
    return apply2(selector, a->type, with_width(selector, "xor", a->type), a, b);
}

// ptxas 13.0 fuses a 32-bit mul.hi with an addition. Where s += hi(a * b) then comes several times in a row, as in a
// loop that it unrolls, it drops all but two. It leaves a widening product alone.
Expr *upper_product(Selector *selector, Expr *a, Expr *b) {
    if (dtype_bits(a->type) == 64) return typed2(selector, "mul.hi", a, b);
    Expr *whole = apply2(selector, TYPE_U64, with_type(selector, "mul.wide", a->type), a, b);
    return apply1(selector, a->type, "mov.b64 {_, $0}, $1", whole);
}

// value / divisor for 0 <= value <= greatest, which leaves the top bit clear. With m = ceil(2^k / divisor), the
// quotient is value * m >> k so long as value * (m * divisor - 2^k) < 2^k.
static Expr *multiply_by_inverse(Selector *selector, Expr *value, int64_t greatest, int64_t divisor) {
    Ir *ir = selector->ir;
    int bits = greatest <= INT32_MAX && divisor <= INT32_MAX ? 32 : 64;
    DType type = dtype_unsigned(bits);
    for (int shift = 0;; shift++) {
        unsigned __int128 power = (unsigned __int128)1 << (bits + shift), inverse = power / (uint64_t)divisor + 1;
        if ((inverse * (uint64_t)divisor - power) * (uint64_t)greatest >= power) continue;
        Expr *a = expr_cast(ir, type, value), *b = expr_const(ir, type, (int64_t)inverse);
        Expr *high = shift ? typed2(selector, "mul.hi", a, b) : upper_product(selector, a, b);
        return expr_cast(ir, value->type, shift_right(selector, high, shift));
    }
}

static Expr *floor_by_constant(Selector *selector, Expr *value, int64_t divisor) {
    int bits = dtype_bits(value->type);
    if (is_power_of_two(divisor)) return floor_shift(selector, value, word(selector, floor_log2(divisor)));
    if (may_be_negative(value)) {
        Expr *sign = shift_right(selector, value, bits - 1); // floor(a / d) is ~(~a / d)
        Expr *size = exclusive_or(selector, value, sign);
        return exclusive_or(selector, multiply_by_inverse(selector, size, max64(value->max, ~value->min), divisor),
                            sign);
    }
    if (value->min >= 0 && value->max >> (bits - 1) == 0)
        return multiply_by_inverse(selector, value, value->max, divisor);
    return typed2(selector, "div", value, expr_const(selector->ir, value->type, divisor));
}

static Expr *remainder_from(Selector *selector, Expr *a, Expr *b, Expr *quotient) {
    return typed3(selector, "mad.lo", quotient, expr_unary(selector->ir, EXPR_NEG, b), a);
}

static Expr *zero_if_undefined(Selector *selector, Expr *result, Expr *divisor) {
    Ir *ir = selector->ir;
    return expr_select(ir, by_constant(selector, EXPR_EQ, divisor, 0), expr_const(ir, result->type, 0), result);
}

static Expr *any_quotient(Selector *selector, Expr *a, Expr *b, bool floors) {
    Ir *ir = selector->ir;
    if (!may_be_negative(a) && !may_be_negative(b)) {
        bool small = a->min >= 0 && b->min >= 0 && a->max <= UINT32_MAX && b->max <= UINT32_MAX;
        DType type = small ? TYPE_U32 : dtype_unsigned(dtype_bits(a->type));
        return expr_cast(ir, a->type, typed2(selector, "div", expr_cast(ir, type, a), expr_cast(ir, type, b)));
    }
    Expr *quotient = typed2(selector, "div", a, b);
    if (!floors) return quotient;
    Expr *rest = remainder_from(selector, a, b, quotient);
    Expr *rounded_up =
        ix_and(ir, by_constant(selector, EXPR_NE, rest, 0), ix_below(ir, exclusive_or(selector, rest, b), 0));
    return expr_binary(ir, EXPR_SUB, quotient, expr_cast(ir, a->type, rounded_up));
}

Expr *expand_division(Selector *selector, Expr *expr) {
    Expr *a = expr->args[0], *b = expr->args[1];
    bool floors = expr->op == EXPR_FLOORDIV || expr->op == EXPR_FLOORMOD;
    bool by_positive_constant = floors && expr_is_const(b) && b->min > 0;
    if (expr->op == EXPR_FLOORMOD && by_positive_constant && is_power_of_two(b->min))
        return apply2(selector, a->type, with_width(selector, "and", a->type), a,
                      by_constant(selector, EXPR_SUB, b, 1));
    if (expr_is(b, 0)) return b;
    Expr *result = by_positive_constant ? floor_by_constant(selector, a, b->min) : any_quotient(selector, a, b, floors);
    if (expr->op == EXPR_FLOORMOD || expr->op == EXPR_TRUNCMOD) result = remainder_from(selector, a, b, result);
    return zero_if_undefined(selector, result, b);
}
