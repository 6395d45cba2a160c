// What each operator means on values.
#include "base/integer.h"
#include "ir/expr.h"

#include <fenv.h>
#include <math.h>

static Scalar integer(DType type, uint64_t value) {
    return (Scalar){.integer = type == TYPE_I32 ? (int32_t)value : dtype_wrap(type, (int64_t)value)};
}

static Scalar real(DType type, double value) {
    if (type == TYPE_F32 || type == TYPE_TF32) return (Scalar){.real = (float)value};
    return (Scalar){.real = type == TYPE_F64 ? value : dtype_decode(type, dtype_encode(type, value))};
}

// As the hardware does it: toward zero, stopping at the ends of the type, or of int32 for the narrower ones.
static Scalar truncated(DType type, double value) {
    if (type == TYPE_BOOL) return integer(type, value != 0);
    if (isnan(value)) return integer(type, 0);
    if (type == TYPE_U64) return integer(type, value <= 0 ? 0 : value >= 0x1p64 ? UINT64_MAX : (uint64_t)value);
    DType limit = dtype_bits(type) < 32 ? TYPE_I32 : type;
    if (value <= (double)dtype_min(limit)) return integer(type, (uint64_t)dtype_min(limit));
    return integer(type, (uint64_t)(value >= (double)dtype_max(limit) ? dtype_max(limit) : (int64_t)value));
}

// A double from which any narrower float rounds as it would from the integer: the bits that do not fit become one.
static double rounded_to_odd(DType type, int64_t value) {
    bool negative = type != TYPE_U64 && value < 0;
    uint64_t size = negative ? 0 - (uint64_t)value : (uint64_t)value;
    if (size >> 53 && size & 0x7FF) size = (size & ~UINT64_C(0x7FF)) | 0x800;
    return negative ? -(double)size : (double)size;
}

Scalar scalar_cast(DType to, DType from, Scalar value) {
    if (dtype_is_float(from)) return dtype_is_float(to) ? real(to, value.real) : truncated(to, value.real);
    if (!dtype_is_float(to)) return integer(to, (uint64_t)value.integer);
    if (to != TYPE_F64) return real(to, rounded_to_odd(from, value.integer));
    return real(to, from == TYPE_U64 ? (double)(uint64_t)value.integer : (double)value.integer);
}

static uint64_t low_bits(DType type, uint64_t bits) {
    return dtype_bits(type) == 64 ? bits : bits & ((UINT64_C(1) << dtype_bits(type)) - 1);
}

uint64_t scalar_to_bits(DType type, Scalar value) {
    if (type == TYPE_E5M2 && isinf(value.real)) return value.real < 0 ? 0xFC : 0x7C; // encoding would saturate
    return dtype_is_float(type) ? dtype_encode(type, value.real) : low_bits(type, (uint64_t)value.integer);
}

Scalar scalar_from_bits(DType type, uint64_t bits) {
    bits = low_bits(type, bits);
    return dtype_is_float(type) ? (Scalar){.real = dtype_decode(type, bits)} : integer(type, bits);
}

static Scalar apply_real(ExprOp op, DType type, double a, double b) {
    switch (op) {
    case EXPR_ADD: return real(type, a + b);
    case EXPR_SUB: return real(type, a - b);
    case EXPR_MUL: return real(type, a * b);
    case EXPR_DIV: return real(type, a / b);
    case EXPR_MIN: return real(type, a != b ? fmin(a, b) : signbit(a) ? a : b);
    case EXPR_MAX: return real(type, a != b ? fmax(a, b) : signbit(a) ? b : a);
    case EXPR_EQ: return integer(type, a == b);
    case EXPR_NE: return integer(type, a != b);
    case EXPR_LT: return integer(type, a < b);
    default: return integer(type, a <= b);
    }
}

static uint64_t divide(ExprOp op, DType type, int64_t a, int64_t b) {
    if (b == 0) return 0;
    bool is_quotient = op == EXPR_FLOORDIV || op == EXPR_TRUNCDIV;
    if (!dtype_is_signed(type)) return is_quotient ? (uint64_t)a / (uint64_t)b : (uint64_t)a % (uint64_t)b;
    if (op == EXPR_FLOORDIV || op == EXPR_FLOORMOD || b == -1)
        return (uint64_t)(is_quotient ? floor_div(a, b) : floor_mod(a, b));
    return (uint64_t)(is_quotient ? a / b : a % b);
}

static uint64_t apply_integer(ExprOp op, DType type, int64_t a, int64_t b) {
    uint64_t x = (uint64_t)a, y = (uint64_t)b;
    bool less = type == TYPE_U64 ? x < y : a < b;
    switch (op) {
    case EXPR_ADD: return x + y;
    case EXPR_SUB: return x - y;
    case EXPR_MUL: return x * y;
    case EXPR_MIN: return less ? x : y;
    case EXPR_MAX: return less ? y : x;
    case EXPR_AND: return x & y;
    case EXPR_OR: return x | y;
    case EXPR_XOR: return x ^ y;
    case EXPR_SHL: return y < 64 ? x << y : 0;
    case EXPR_SHR: return dtype_is_signed(type) ? (uint64_t)(a >> (y < 64 ? y : 63)) : y < 64 ? x >> y : 0;
    case EXPR_EQ: return a == b;
    case EXPR_NE: return a != b;
    case EXPR_LT: return less;
    case EXPR_LE: return less || a == b;
    default: return divide(op, type, a, b);
    }
}

// Counts set bits from `base` upward, or downward for a negative count. A count of 0 looks at `base` alone.
static uint64_t nth_set_bit(uint64_t mask, uint64_t base, int64_t count) {
    int64_t step = count < 0 ? -1 : 1, seen = 0;
    for (int64_t bit = (int64_t)base; bit >= 0 && bit < 32 && (count || bit == (int64_t)base); bit += step)
        if (mask >> bit & 1 && ++seen >= count * step) return (uint64_t)bit;
    return UINT32_MAX;
}

static uint64_t apply_integer_math(MathFunction function, DType type, const Scalar *args) {
    uint64_t bits = low_bits(type, (uint64_t)args[0].integer), reversed = 0;
    int width = dtype_bits(type);
    switch (function) {
    case MATH_ABS: return dtype_is_signed(type) && args[0].integer < 0 ? 0 - bits : bits;
    case MATH_POPCOUNT: return (uint64_t)__builtin_popcountll(bits);
    case MATH_CLZ: return (uint64_t)(bits ? __builtin_clzll(bits) - 64 + width : width);
    case MATH_FFS: return (uint64_t)__builtin_ffsll((long long)bits);
    case MATH_BREV:
        for (int i = 0; i < width; i++) reversed = reversed << 1 | (bits >> i & 1);
        return reversed;
    case MATH_FNS: return nth_set_bit(bits, (uint64_t)args[1].integer, (int32_t)args[2].integer);
    case MATH_MULHI:
        if (dtype_is_signed(type)) return (uint64_t)((__int128)args[0].integer * args[1].integer >> width);
        return (uint64_t)((unsigned __int128)bits * (uint64_t)args[1].integer >> width);
    default: return function == MATH_ISFINITE;
    }
}

// Rounding to double and then to float32, both in one direction, is rounding once. The volatile values keep the
// arithmetic between the two changes of mode.
static Scalar apply_directed(MathCall call, DType type, const double *values) {
    int usual = fegetround();
    fesetround(call.rounding == ROUND_ZERO ? FE_TOWARDZERO : call.rounding == ROUND_DOWN ? FE_DOWNWARD : FE_UPWARD);
    volatile double first = values[0];
    volatile double result = math_apply(call.function, (double[]){first, values[1], values[2]});
    volatile float narrow = (float)result;
    fesetround(usual);
    return (Scalar){.real = type == TYPE_F64 ? result : narrow};
}

static Scalar apply_math(const Expr *expr, const Scalar *args) {
    DType type = expr->args[0]->type;
    if (!dtype_is_float(type)) return integer(expr->type, apply_integer_math(expr->math.function, type, args));
    double values[3] = {0};
    for (int i = 0; i < expr->count; i++) values[i] = args[i].real;
    if (expr->math.rounding >= ROUND_ZERO) return apply_directed(expr->math, type, values);
    if (expr->math.function == MATH_FMA && type == TYPE_F32)
        return real(type, fmaf((float)values[0], (float)values[1], (float)values[2]));
    return scalar_cast(expr->type, TYPE_F64, (Scalar){.real = math_apply(expr->math.function, values)});
}

Scalar expr_apply(const Expr *expr, const Scalar *args) {
    if (expr->op == EXPR_CONST) return expr->value;
    DType type = expr->type, from = expr->args[0]->type;
    switch (expr->op) {
    case EXPR_LOOKUP: {
        bool inside = args[0].integer >= 0 && args[0].integer < expr->table->count;
        return (Scalar){.integer = inside ? expr->table->values[args[0].integer] : 0};
    }
    case EXPR_CAST: return scalar_cast(type, from, args[0]);
    case EXPR_REINTERPRET: return scalar_from_bits(type, scalar_to_bits(from, args[0]));
    case EXPR_NEG: return (Scalar){.real = -args[0].real};
    case EXPR_NOT: return integer(type, type == TYPE_BOOL ? !args[0].integer : ~(uint64_t)args[0].integer);
    case EXPR_SELECT: return args[args[0].integer ? 1 : 2];
    case EXPR_MATH: return apply_math(expr, args);
    case EXPR_PACK:
        return integer(type, scalar_to_bits(from, args[0]) | scalar_to_bits(expr->args[1]->type, args[1])
                                                                 << dtype_bits(from));
    case EXPR_EXTRACT:
        return scalar_from_bits(type, scalar_to_bits(from, args[0]) >> (args[1].integer * dtype_bits(type)));
    default:
        if (dtype_is_float(from)) return apply_real(expr->op, type, args[0].real, args[1].real);
        return integer(type, apply_integer(expr->op, from, args[0].integer, args[1].integer));
    }
}
