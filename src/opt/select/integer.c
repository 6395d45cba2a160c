// Operators and functions on integers and bool.
#include "base/integer.h"
#include "ir/linear.h"
#include "opt/select/select.h"

// `any_width` operators keep a narrow value properly extended; the others are done in 32 bits. So are min and max:
// ptxas pairs those of 16 bits, and then takes `max(x, 3) == 3` for `max(x, 3) == x`.
static const struct {
    const char *stem;
    bool untyped, any_width;
} OPERATORS[] = {
    [EXPR_ADD] = {"add", false, false},   [EXPR_MUL] = {"mul.lo", false, false}, [EXPR_MIN] = {"min", false, false},
    [EXPR_MAX] = {"max", false, false},   [EXPR_AND] = {"and", true, true},      [EXPR_OR] = {"or", true, true},
    [EXPR_XOR] = {"xor", true, true},     [EXPR_NOT] = {"not", true, false},     [EXPR_SHL] = {"shl", true, false},
    [EXPR_SHR] = {"shr", false, false},   [EXPR_EQ] = {"setp.eq", false, true},  [EXPR_NE] = {"setp.ne", false, true},
    [EXPR_LT] = {"setp.lt", false, true}, [EXPR_LE] = {"setp.le", false, true},
};

static Expr *in_32_bits(Selector *selector, const Expr *expr) {
    Ir *ir = selector->ir;
    DType wide = dtype_is_signed(expr->args[0]->type) ? TYPE_I32 : TYPE_U32;
    Expr *args[2];
    for (int i = 0; i < expr->count; i++) args[i] = expr_cast(ir, wide, expr->args[i]);
    return expr_cast(ir, expr->type, expr_rebuild(ir, expr, args));
}

static Expr *from_table(Selector *selector, const Expr *expr, Expr *const *args) {
    const char *stem = OPERATORS[expr->op].stem;
    const char *text = (OPERATORS[expr->op].untyped ? with_width : with_type)(selector, stem, args[0]->type);
    return expr_instruction(selector->ir, expr->type, text, expr->count, args);
}

static Expr *expand_bool(Selector *selector, Expr *expr) {
    if (expr->op >= EXPR_AND && expr->op <= EXPR_NOT) return from_table(selector, expr, expr->args);
    if (expr->op != EXPR_EQ && expr->op != EXPR_NE) return in_32_bits(selector, expr);
    Expr *differ = expr_binary(selector->ir, EXPR_XOR, expr->args[0], expr->args[1]);
    return expr->op == EXPR_NE ? differ : ix_not(selector->ir, differ);
}

// A 64-bit factor as a value of the 32-bit type, if that takes no work.
static Expr *as_32_bits(Selector *selector, DType type, Expr *factor) {
    while (factor->op == EXPR_CAST && dtype_is_integer(factor->args[0]->type) && dtype_bits(factor->type) == 64)
        factor = factor->args[0];
    bool fits = factor->min >= dtype_min(type) && factor->max <= dtype_max(type);
    bool is_free = expr_is_const(factor) || dtype_bits(factor->type) <= 32;
    return fits && is_free ? expr_cast(selector->ir, type, factor) : NULL;
}

// a * b, plus c if it is not NULL, by one widening instruction. NULL if there is none.
static Expr *wide_product(Selector *selector, DType type, Expr *a, Expr *b, Expr *c) {
    for (DType narrow = TYPE_I32; dtype_bits(type) == 64 && narrow <= TYPE_U32; narrow++) {
        Expr *args[] = {as_32_bits(selector, narrow, a), as_32_bits(selector, narrow, b), c};
        if (args[0] && args[1])
            return expr_instruction(selector->ir, type, with_type(selector, c ? "mad.wide" : "mul.wide", narrow),
                                    c ? 3 : 2, args);
    }
    return NULL;
}

Expr *multiply_add(Selector *selector, Expr *a, Expr *b, Expr *c) {
    Expr *wide = wide_product(selector, c->type, a, b, c);
    return wide ? wide : apply3(selector, c->type, with_type(selector, "mad.lo", c->type), a, b, c);
}

static Expr *expand_product(Selector *selector, Expr *expr) {
    Expr *a = expr->args[0], *b = expr->args[1];
    Expr *wide = wide_product(selector, expr->type, a, b, NULL);
    if (wide) return wide;
    if (!expr_is_const(b) || !is_power_of_two(b->value.integer)) return from_table(selector, expr, expr->args);
    return apply2(selector, a->type, with_width(selector, "shl", a->type), a, word(selector, floor_log2(b->min)));
}

// Looks through a change of sign, which changes no bits.
static const Expr *product_in(const Expr *term) {
    if (term->op == EXPR_CAST && dtype_is_integer(term->args[0]->type) &&
        dtype_bits(term->args[0]->type) == dtype_bits(term->type))
        term = term->args[0];
    return term->op == EXPR_MUL ? term : NULL;
}

// A 32-bit product that cannot overflow, widened.
static const Expr *widened_product_in(const Expr *term) {
    if (term->op != EXPR_CAST || dtype_bits(term->type) != 64) return NULL;
    term = term->args[0];
    return term->op == EXPR_MUL && term->type == TYPE_I32 && term->min > INT32_MIN && term->max < INT32_MAX ? term
                                                                                                            : NULL;
}

static Expr *expand_sum(Selector *selector, Expr *expr) {
    for (int side = 1; side >= 0; side--) {
        const Expr *widened = widened_product_in(expr->args[side]);
        if (widened)
            return wide_product(selector, expr->type, widened->args[0], widened->args[1], expr->args[1 - side]);
        const Expr *product = product_in(expr->args[side]);
        if (!product) continue;
        Expr *a = product->args[0], *b = product->args[1], *rest = expr->args[1 - side];
        if (expr_is(b, dtype_wrap(b->type, -1))) return typed2(selector, "sub", rest, a);
        return multiply_add(selector, a, b, rest);
    }
    return from_table(selector, expr, expr->args);
}

// The amount is a 32-bit operand, and one past the width shifts everything out.
static Expr *expand_shift(Selector *selector, Expr *expr) {
    Ir *ir = selector->ir;
    Expr *amount = expr->args[1];
    if (dtype_bits(amount->type) == 64 && (amount->min < 0 || amount->max > UINT32_MAX))
        amount = by_constant(selector, EXPR_MIN, expr_cast(ir, TYPE_U64, amount), 64);
    amount = expr_cast(ir, TYPE_U32, amount);
    return expr->op == EXPR_SHR ? floor_shift(selector, expr->args[0], amount)
                                : from_table(selector, expr, (Expr *[]){expr->args[0], amount});
}

// a + x < b + y is a - b < y - x, so that all the elements of a mask share one subtraction.
static Expr *expand_comparison(Selector *selector, Expr *expr) {
    Ir *ir = selector->ir;
    if (expr->args[0]->type != TYPE_I32) return from_table(selector, expr, expr->args);
    int64_t x, y;
    Expr *a = linear_split_constant(ir, expr->args[0], &x), *b = linear_split_constant(ir, expr->args[1], &y);
    bool fits = a->max - b->min <= INT32_MAX && a->min - b->max >= INT32_MIN && y - x == (int32_t)(y - x);
    if (!fits || (!x && !y) || expr_is_const(a) || expr_is_const(b)) return from_table(selector, expr, expr->args);
    return from_table(selector, expr, (Expr *[]){typed2(selector, "sub", a, b), expr_int(ir, y - x)});
}

Expr *expand_integer(Selector *selector, Expr *expr) {
    DType type = expr->args[0]->type;
    if (type == TYPE_BOOL) return expand_bool(selector, expr);
    if (dtype_bits(type) < 32 && !OPERATORS[expr->op].any_width) return in_32_bits(selector, expr);
    switch (expr->op) {
    case EXPR_ADD: return expand_sum(selector, expr);
    case EXPR_MUL: return expand_product(selector, expr);
    case EXPR_FLOORDIV:
    case EXPR_FLOORMOD:
    case EXPR_TRUNCDIV:
    case EXPR_TRUNCMOD: return expand_division(selector, expr);
    case EXPR_SHL:
    case EXPR_SHR: return expand_shift(selector, expr);
    case EXPR_EQ:
    case EXPR_NE:
    case EXPR_LT:
    case EXPR_LE: return expand_comparison(selector, expr);
    default: return from_table(selector, expr, expr->args);
    }
}

// ---- Functions ----

static Expr *call(Selector *selector, MathFunction function, Expr *value) {
    return expr_math(selector->ir, (MathCall){function, ROUND_DEFAULT}, &value);
}

static Expr *narrow_function(Selector *selector, const Expr *expr) {
    Ir *ir = selector->ir;
    Expr *value = expr->args[0];
    MathFunction function = expr->math.function;
    int bits = dtype_bits(value->type);
    if (function == MATH_ABS) return in_32_bits(selector, expr);
    if (function == MATH_MULHI) {
        DType wide = dtype_is_signed(value->type) ? TYPE_I32 : TYPE_U32;
        Expr *product = expr_binary(ir, EXPR_MUL, expr_cast(ir, wide, value), expr_cast(ir, wide, expr->args[1]));
        return expr_cast(ir, expr->type, by_constant(selector, EXPR_SHR, product, bits));
    }
    Expr *result = call(selector, function, expr_cast(ir, TYPE_U32, expr_cast(ir, dtype_unsigned(bits), value)));
    if (function == MATH_CLZ) result = by_constant(selector, EXPR_SUB, result, 32 - bits);
    if (function == MATH_BREV) result = by_constant(selector, EXPR_SHR, result, 32 - bits);
    return expr_cast(ir, expr->type, result);
}

static Expr *count_bits(Selector *selector, const char *stem, Expr *value) {
    return expr_cast(selector->ir, value->type,
                     apply1(selector, TYPE_U32, with_width(selector, stem, value->type), value));
}

Expr *expand_integer_math(Selector *selector, Expr *expr) {
    Ir *ir = selector->ir;
    Expr *value = expr->args[0];
    DType type = value->type;
    MathFunction function = expr->math.function;
    if (math_is_test(function)) return expr_bool(ir, function == MATH_ISFINITE);
    if (dtype_bits(type) < 32) return narrow_function(selector, expr);
    switch (function) {
    case MATH_ABS: return dtype_is_signed(type) ? typed1(selector, "abs", value) : value;
    case MATH_POPCOUNT: return count_bits(selector, "popc", value);
    case MATH_CLZ: return count_bits(selector, "clz", value);
    case MATH_BREV: return apply1(selector, type, with_width(selector, "brev", type), value);
    case MATH_MULHI: return upper_product(selector, value, expr->args[1]);
    case MATH_FNS: return apply3(selector, type, "fns.b32", value, expr->args[1], expr->args[2]);
    case MATH_FFS: {
        Expr *lowest = expr_binary(ir, EXPR_AND, value, expr_unary(ir, EXPR_NEG, value));
        return expr_binary(ir, EXPR_SUB, expr_const(ir, type, dtype_bits(type)), call(selector, MATH_CLZ, lowest));
    }
    default: fail_as(ir->context, FAULT_INTERNAL, NOWHERE, "%s was applied to an integer", math_name(function));
    }
}
