// Conversions. Each rounds once, and gives what scalar_cast gives.
#include "opt/select/select.h"

static Expr *convert(Selector *selector, const char *stem, DType to, Expr *value) {
    return apply1(selector, to, with_type(selector, with_type(selector, stem, to), value->type), value);
}

static Expr *low_bits(Selector *selector, int bits, Expr *value) {
    DType type = dtype_unsigned(bits), from = dtype_unsigned(register_bits(value->type));
    return apply1(selector, type, with_type(selector, with_type(selector, "cvt", type), from), value);
}

static Expr *integer_to_integer(Selector *selector, DType to, Expr *value) {
    Ir *ir = selector->ir;
    int to_bits = register_bits(to), from_bits = register_bits(value->type);
    bool fits = value->min >= dtype_min(to) && value->max <= dtype_max(to);
    if (dtype_bits(to) < 16 && !fits)
        return low_bits(selector, 16, field_in_word(selector, to, expr_cast(ir, TYPE_U32, value), 0));
    if (to_bits == from_bits) return value;
    if (to_bits < from_bits) return low_bits(selector, to_bits, value);
    if (to_bits == 32 && value->op == EXPR_EXTRACT)
        return field_in_word(selector, value->type, value->args[0], (int)value->args[1]->min);
    DType extended = !dtype_is_signed(value->type) ? dtype_unsigned(to_bits) : to_bits == 32 ? TYPE_I32 : TYPE_I64;
    return convert(selector, "cvt", extended, value);
}

// A float32 from which any narrower float rounds as it would from the value itself: an inexact result is cut toward
// zero, and its last bit is set.
static Expr *rounded_to_odd(Selector *selector, Expr *value) {
    Ir *ir = selector->ir;
    bool is_float = dtype_is_float(value->type);
    if (!is_float && value->min >= -(1 << 24) && value->max <= 1 << 24) return expr_cast(ir, TYPE_F32, value);
    Expr *cut = convert(selector, "cvt.rz", TYPE_F32, value);
    Expr *inexact = expr_binary(ir, EXPR_NE, convert(selector, is_float ? "cvt" : "cvt.rzi", value->type, cut), value);
    Expr *bits = expr_binary(ir, EXPR_OR, bits_of(selector, cut), expr_cast(ir, TYPE_U32, inexact));
    return expr_reinterpret(ir, TYPE_F32, bits);
}

// An integer that fits the mantissa is put there, under the exponent that makes the last place 1, and the leading bit
// is subtracted. Unlike cvt, both steps run at full rate and on pairs: this is the inner loop of dequantising.
static Expr *small_integer_to_half(Selector *selector, DType to, Expr *value) {
    Ir *ir = selector->ir;
    int64_t leading = to == TYPE_F16 ? 1024 : 128, least = value->min < 0 ? value->min : 0;
    if (least <= -leading || value->max >= leading + least) return NULL;
    Expr *digits = expr_cast(ir, TYPE_U16, ix_plus(ir, expr_cast(ir, TYPE_I32, value), -least));
    Expr *exponent = expr_const(ir, TYPE_U16, (int64_t)dtype_encode(to, (double)leading));
    return expr_binary(ir, EXPR_SUB, apply2(selector, to, "or.b16", digits, exponent),
                       expr_const(ir, to, leading - least));
}

static Expr *integer_to_float(Selector *selector, DType to, Expr *value) {
    Expr *small = is_half(to) ? small_integer_to_half(selector, to, value) : NULL;
    if (small) return small;
    if (dtype_bits(to) < 32 && to != TYPE_F16) return expr_cast(selector->ir, to, rounded_to_odd(selector, value));
    if (dtype_bits(value->type) < 32) value = expr_cast(selector->ir, TYPE_I32, value);
    return convert(selector, "cvt.rn", to, value);
}

static Expr *float_to_integer(Selector *selector, DType to, Expr *value) {
    Ir *ir = selector->ir;
    if (dtype_bits(value->type) < 32) return expr_cast(ir, to, expr_cast(ir, TYPE_F32, value));
    if (dtype_bits(to) < 32) return expr_cast(ir, to, expr_cast(ir, TYPE_I32, value));
    Expr *result = convert(selector, "cvt.rzi", to, value);
    bool nan_gives_zero = dtype_bits(to) == 32 && dtype_bits(value->type) == 32;
    return nan_gives_zero ? result : expr_select(ir, is_nan(selector, value), expr_const(ir, to, 0), result);
}

// A bfloat16 is the top half of a float32, so one in a word needs a single logical operation.
static Expr *widen_bfloat(Selector *selector, Expr *value) {
    if (value->op != EXPR_EXTRACT || dtype_bits(value->args[0]->type) != 32)
        return convert(selector, "cvt", TYPE_F32, value);
    if (expr_is(value->args[1], 0)) return apply2(selector, TYPE_F32, "shl.b32", value->args[0], word(selector, 16));
    return apply2(selector, TYPE_F32, "and.b32", value->args[0], word(selector, 0xFFFF0000));
}

static Expr *float_to_float(Selector *selector, DType to, Expr *value) {
    Ir *ir = selector->ir;
    int to_bits = dtype_bits(to), from_bits = dtype_bits(value->type);
    if (from_bits < 16) return expr_cast(ir, to, decode_small_float(selector, value));
    if (from_bits == 16 && to_bits != 32) return expr_cast(ir, to, expr_cast(ir, TYPE_F32, value));
    if (from_bits == 16 && value->op == EXPR_MATH && value->math.function == MATH_ABS) // which is free on a float32
        return expr_math(ir, value->math, (Expr *[]){expr_cast(ir, to, value->args[0])});
    if (from_bits == 16)
        return value->type == TYPE_BF16 ? widen_bfloat(selector, value) : convert(selector, "cvt", to, value);
    if (from_bits == 64 && to_bits < 32 && to != TYPE_F16) return expr_cast(ir, to, rounded_to_odd(selector, value));
    if (to_bits < 16) return encode_small_float(selector, to, value);
    return to_bits == from_bits ? value : convert(selector, to_bits < from_bits ? "cvt.rn" : "cvt", to, value);
}

// Whether the sum takes 1 from the bits of the nearest half where that is further from zero than the float32 was.
static bool steps_back(Ir *ir, const Expr *sum, Expr *bits) {
    Expr *nearest = bits->op == EXPR_REINTERPRET ? bits->args[0] : NULL;
    if (!nearest || nearest->op != EXPR_CAST || !is_half(nearest->type) || nearest->args[0]->type != TYPE_F32)
        return false;
    MathCall magnitude = {MATH_ABS, ROUND_DEFAULT};
    Expr *widened = expr_cast(ir, TYPE_F32, nearest);
    Expr *went_past =
        expr_binary(ir, EXPR_LT, expr_math(ir, magnitude, nearest->args), expr_math(ir, magnitude, &widened));
    return sum == expr_binary(ir, EXPR_SUB, bits, expr_cast(ir, TYPE_U16, went_past));
}

Expr *expand_truncation(Selector *selector, Expr *sum) {
    for (int side = 0; side < 2 && sum->op == EXPR_ADD && sum->type == TYPE_U16; side++) {
        if (!steps_back(selector->ir, sum, sum->args[side])) continue;
        Expr *nearest = sum->args[side]->args[0];
        return expr_reinterpret(selector->ir, TYPE_U16, convert(selector, "cvt.rz", nearest->type, nearest->args[0]));
    }
    return NULL;
}

Expr *expand_cast(Selector *selector, Expr *expr) {
    Ir *ir = selector->ir;
    Expr *value = expr->args[0];
    DType to = expr->type, from = value->type;
    if (from == TYPE_BOOL) return expr_select(ir, value, expr_const(ir, to, 1), expr_const(ir, to, 0));
    if (to == TYPE_BOOL && from == TYPE_E8M0) return expr_bool(ir, true); // it has no zero
    if (to == TYPE_BOOL) return by_constant(selector, EXPR_NE, value, 0);
    if (dtype_is_float(from)) return (dtype_is_float(to) ? float_to_float : float_to_integer)(selector, to, value);
    return (dtype_is_float(to) ? integer_to_float : integer_to_integer)(selector, to, value);
}
