// Conversions between float32 and the floats of up to 8 bits: by instruction where the target has one, else by
// arithmetic on the bits. Decoding works on two at a time, which the two neighbours in a word then share.
#include "opt/select/select.h"

#include <math.h>

typedef struct {
    int exponent_bits, mantissa_bits;
    double greatest;
    const char *encode, *decode; // of a pair
} Format;

static const Format E4M3 = {4, 3, 448, "cvt.rn.satfinite.e4m3x2.f32", "cvt.rn.f16x2.e4m3x2"};
static const Format E5M2 = {5, 2, 57344, "cvt.rn.satfinite.e5m2x2.f32", "cvt.rn.f16x2.e5m2x2"};
static const Format E2M3 = {2, 3, 7.5, "cvt.rn.satfinite.e2m3x2.f32", "cvt.rn.f16x2.e2m3x2"};
static const Format E3M2 = {3, 2, 28, "cvt.rn.satfinite.e3m2x2.f32", "cvt.rn.f16x2.e3m2x2"};
static const Format E2M1 = {2, 1, 6,
                            "{\n.reg .b8 pair;\ncvt.rn.satfinite.e2m1x2.f32 pair, $1, $2;\ncvt.u16.u8 $0, pair;\n}",
                            "{\n.reg .b8 pair;\ncvt.u8.u16 pair, $1;\ncvt.rn.f16x2.e2m1x2 $0, pair;\n}"};

static const Format *format_of(DType type) {
    if (dtype_bits(type) == 6) return type == TYPE_E2M3 ? &E2M3 : &E3M2;
    return type == TYPE_E4M3 ? &E4M3 : type == TYPE_E5M2 ? &E5M2 : &E2M1;
}

static bool is_native(const Selector *selector, const Format *format) {
    return format == &E4M3 || format == &E5M2 ? selector->target->has_fp8 : selector->target->has_fp4;
}

static int bias_of(const Format *format) {
    return (1 << (format->exponent_bits - 1)) - 1;
}

static Expr *either(Selector *selector, Expr *a, Expr *b) {
    return expr_binary(selector->ir, EXPR_OR, a, b);
}

static Expr *masked(Selector *selector, Expr *value, int64_t mask) {
    return by_constant(selector, EXPR_AND, value, mask);
}

static Expr *shifted(Selector *selector, Expr *value, int left) {
    return by_constant(selector, left < 0 ? EXPR_SHR : EXPR_SHL, value, left < 0 ? -left : left);
}

// ---- Encoding ----

// A normal result is the float32's bits, rounded and rebiased. For a subnormal one, adding a power of two whose last
// place is the format's does the rounding.
static Expr *encode_bits(Selector *selector, const Format *format, Expr *value) {
    Ir *ir = selector->ir;
    int dropped = 23 - format->mantissa_bits, sign_bit = format->exponent_bits + format->mantissa_bits;
    double least_normal = ldexp(1, 1 - bias_of(format));
    Expr *size = typed2(selector, "min", typed1(selector, "abs", value), expr_real(ir, value->type, format->greatest));
    Expr *bits = bits_of(selector, size), *odd = masked(selector, shifted(selector, bits, -dropped), 1);
    int64_t adjustment = (1 << (dropped - 1)) - 1 - ((127 - bias_of(format)) << 23);
    Expr *normal =
        shifted(selector, by_constant(selector, EXPR_ADD, expr_binary(ir, EXPR_ADD, bits, odd), adjustment), -dropped);
    Expr *anchor = expr_real(ir, value->type, ldexp(least_normal, dropped));
    Expr *subnormal = masked(selector, bits_of(selector, typed2(selector, "add.rn", size, anchor)), 0xFF);
    Expr *is_subnormal = expr_binary(ir, EXPR_LT, size, expr_real(ir, value->type, least_normal));
    Expr *sign = masked(selector, shifted(selector, bits_of(selector, value), sign_bit - 31), 1 << sign_bit);
    Expr *number = either(selector, expr_select(ir, is_subnormal, subnormal, normal), sign);
    return expr_select(ir, is_nan(selector, value), word(selector, (1 << sign_bit) - 1), number);
}

static Expr *encode_exponent(Selector *selector, Expr *value) {
    Ir *ir = selector->ir;
    Expr *bits = masked(selector, bits_of(selector, value), INT32_MAX);
    Expr *exponent = shifted(selector, by_constant(selector, EXPR_ADD, bits, 0x7FFFFF), -23);
    exponent = expr_select(ir, by_constant(selector, EXPR_LE, bits, 0x400000), word(selector, 0),
                           by_constant(selector, EXPR_MIN, exponent, 0xFE));
    return expr_select(ir, is_nan(selector, value), word(selector, 0xFF), exponent);
}

Expr *encode_small_float(Selector *selector, DType type, Expr *value) {
    const Format *format = format_of(type);
    if (type == TYPE_E8M0) return apply1(selector, type, "cvt.u16.u32", encode_exponent(selector, value));
    if (!is_native(selector, format))
        return apply1(selector, type, "cvt.u16.u32", encode_bits(selector, format, value));
    return apply2(selector, type, format->encode, expr_const(selector->ir, TYPE_F32, 0), value);
}

// ---- Decoding ----

// Two float16 from two values side by side. Each is moved to the top of a half, its exponent and mantissa are lined up
// with float16's, and one multiplication puts the bias right, for subnormals too.
static Expr *decode_bits(Selector *selector, const Format *format, Expr *pair) {
    Ir *ir = selector->ir;
    const int64_t both = 0x10001;
    int bits = 1 + format->exponent_bits + format->mantissa_bits, gap = 5 - format->exponent_bits;
    pair = expr_cast(ir, TYPE_U32, pair);
    Expr *tops = bits > 4 ? apply3(selector, TYPE_U32, "prmt.b32", shifted(selector, pair, 8 - bits), word(selector, 0),
                                   word(selector, 0x1404))
                          : by_constant(selector, EXPR_MUL, pair, (1 << 12) + (1 << 24));
    if (!gap) return tops;
    Expr *sizes =
        masked(selector, shifted(selector, tops, -gap), both * (((1 << (bits - 1)) - 1) << (16 - bits - gap)));
    if (format == &E4M3) // all ones is NaN, and carries into the exponent's top bit
        sizes = either(selector, sizes,
                       masked(selector, by_constant(selector, EXPR_ADD, sizes, both * 0x80), both * 0x4000));
    Expr *scale = word(selector, both * (int64_t)dtype_encode(TYPE_F16, ldexp(1, 15 - bias_of(format))));
    return apply2(selector, TYPE_U32, "mul.rn.f16x2", either(selector, sizes, masked(selector, tops, both * 0x8000)),
                  apply1(selector, TYPE_U32, "mov.b32", scale));
}

static Expr *decode_exponent(Selector *selector, Expr *value) {
    Ir *ir = selector->ir;
    Expr *exponent = expr_cast(ir, TYPE_U32, bits_of(selector, value));
    Expr *bits = by_constant(selector, EXPR_MAX, shifted(selector, exponent, 23), 0x400000);
    bits = expr_select(ir, by_constant(selector, EXPR_EQ, exponent, 0xFF), word(selector, INT32_MAX), bits);
    return expr_reinterpret(ir, TYPE_F32, bits);
}

// The operand of a decoding instruction. ptxas 13.0 folds `mov.b32 {_, pair}, word` into the instruction, and if it
// later finds the word to be constant, decodes some other number. So the pair is always the low end of a whole word.
static Expr *pair_operand(Selector *selector, Expr *pair) {
    if (dtype_bits(pair->type) < 16) return pair;
    bool is_field = pair->op == EXPR_EXTRACT;
    Expr *whole = is_field ? pair->args[0] : pair;
    int field = is_field ? (int)pair->args[1]->min : 0;
    bool is_lowest = is_field && !field && dtype_bits(whole->type) == 32;
    return apply1(selector, TYPE_U16, "cvt.u16.u32",
                  is_lowest ? whole : field_in_word(selector, TYPE_U16, whole, field));
}

Expr *decode_small_float(Selector *selector, Expr *value) {
    Ir *ir = selector->ir;
    if (value->type == TYPE_E8M0) return decode_exponent(selector, value);
    const Format *format = format_of(value->type);
    Expr *pair = bits_of(selector, value);
    int field = 0;
    if (value->op == EXPR_EXTRACT && value->type != TYPE_E2M1_UNPACKED) {
        field = (int)value->args[1]->min;
        pair = expr_extract(ir, dtype_unsigned(2 * dtype_bits(value->type)), value->args[0], field / 2);
    }
    Expr *halves = is_native(selector, format)
                       ? apply1(selector, TYPE_U32, format->decode, pair_operand(selector, pair))
                       : decode_bits(selector, format, pair);
    return expr_extract(ir, TYPE_F16, halves, field % 2);
}
