// Floating-point arithmetic. Types narrower than f64 are worked out in doubles and rounded once.
#include "sim/isa/isa.h"

#include <fenv.h>
#include <math.h>

typedef enum { ADD, SUB, MUL, FMA, MAD, DIV, MIN, MAX, ABS, NEG, RCP, SQRT, COPYSIGN, OPERATION_COUNT } Operation;

static const struct {
    const char *name;
    int sources;
} OPERATIONS[] = {{"add", 2}, {"sub", 2}, {"mul", 2}, {"fma", 3}, {"mad", 3},  {"div", 2},     {"min", 2},
                  {"max", 2}, {"abs", 1}, {"neg", 1}, {"rcp", 1}, {"sqrt", 1}, {"copysign", 2}};

enum { FLUSH = 1, SATURATE = 2, RELU = 4, KEEP_NAN = 8, XOR_SIGN = 16, OF_SIZES = 32 };

// a + b, moved to the odd neighbour if it is inexact, so that rounding it again to a narrower type is still right.
double sim_odd_sum(double a, double b) {
    double sum = a + b, b_part = sum - a, error = (a - (sum - b_part)) + (b - b_part);
    if (error == 0 || !isfinite(sum) || double_bits(sum) & 1) return sum;
    return as_double(double_bits(sum) + ((error > 0) == (sum > 0) ? 1 : UINT64_MAX));
}

double sim_float_extreme(double a, double b, bool greatest, bool keep_nan) {
    if (isnan(a) || isnan(b)) return isnan(a) == keep_nan ? a : b;
    bool a_is_less = a < b || (a == b && signbit(a));
    return a_is_less == greatest ? b : a;
}

static double extreme(const Instruction *in, const double *v) {
    double result = in->flags & OF_SIZES ? fabs(v[0]) : v[0];
    for (int i = 1; i + 1 < in->operand_count; i++)
        result = sim_float_extreme(result, in->flags & OF_SIZES ? fabs(v[i]) : v[i], in->operation == MAX,
                                   in->flags & KEEP_NAN);
    return in->flags & XOR_SIGN && !signbit(v[0]) != !signbit(v[1]) ? -result : result;
}

static double sum_of(const Instruction *in, double a, double b) {
    if (in->type == PTX_F64) return a + b;
    return in->rounding == ROUND_DOWN ? -sim_odd_sum(-a, -b) : sim_odd_sum(a, b); // x - x is -0 when rounding down
}

static double calculate(const Instruction *in, const double *v) {
    switch ((Operation)in->operation) {
    case ADD: return sum_of(in, v[0], v[1]);
    case SUB: return sum_of(in, v[0], -v[1]);
    case MUL: return v[0] * v[1];
    case FMA:
    case MAD: return in->type == PTX_F64 ? fma(v[0], v[1], v[2]) : sum_of(in, v[0] * v[1], v[2]);
    case DIV: return v[0] / v[1];
    case ABS: return fabs(v[0]);
    case NEG: return -v[0];
    case RCP: return 1 / v[0];
    case SQRT: return sqrt(v[0]);
    default: return extreme(in, v);
    }
}

static uint64_t flushed(PtxType type, uint64_t bits) {
    const TypeFacts *facts = &SIM_TYPES[type];
    bool subnormal = !(bits >> facts->mantissa_bits & low_bits(facts->exponent_bits));
    return subnormal ? bits & ~low_bits(facts->mantissa_bits) : bits;
}

// An f64 result is a source's NaN, made quiet, or else a fixed one. Hosts differ in this, so it is not left to them.
static double double_nan(const double *values) {
    for (int i = 0; i < 3; i++)
        if (isnan(values[i])) return as_double(double_bits(values[i]) | UINT64_C(1) << 51);
    return as_double(UINT64_C(0xFFF8) << 48);
}

static uint64_t one_element(const Instruction *in, const uint64_t *sources, int shift) {
    PtxType type = element_of(in->type);
    double values[3] = {0};
    for (int i = 0; i + 1 < in->operand_count; i++) {
        PtxType source_type = i + 2 < in->operand_count ? element_of(in->source_type) : type;
        uint64_t bits = sources[i] >> shift;
        values[i] = sim_decode(source_type, in->flags & FLUSH ? flushed(source_type, bits) : bits);
    }
    double value = calculate(in, values);
    if (isnan(value)) value = double_nan(values);
    if (in->flags & SATURATE) value = value > 1 ? 1 : value > 0 ? value : 0;
    if (in->flags & RELU && value <= 0) value = 0;
    uint64_t bits = sim_encode(type, value, in->rounding, false);
    return in->flags & FLUSH ? flushed(type, bits) : bits;
}

static uint64_t any_float(const Instruction *in, const uint64_t *sources) {
    int half = type_bits(in->type) / 2;
    return one_element(in, sources, 0) | (is_pair(in->type) ? one_element(in, sources, half) << half : 0);
}

static uint64_t directed_double(const Instruction *in, const uint64_t *sources) {
    static const int MODES[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    Scalar volatile opaque = any_float; // so that the arithmetic stays between the two changes of mode
    fesetround(MODES[in->rounding]);
    uint64_t bits = opaque(in, sources);
    fesetround(FE_TONEAREST);
    return bits;
}

static uint64_t copy_sign(const Instruction *in, const uint64_t *sources) {
    uint64_t size = low_bits(type_bits(in->type) - 1);
    return (sources[0] & ~size) | (sources[1] & size);
}

ALWAYS_INLINE uint32_t flush_if(const Instruction *in, uint32_t bits) {
    uint32_t least = in->flags & FLUSH ? 0x00800000 : 0;
    return (bits & 0x7FFFFFFF) < least ? bits & 0x80000000 : bits;
}

ALWAYS_INLINE float lesser(float x, float y) {
    return x == y ? as_float(float_bits(x) | float_bits(y)) : (x < y) | (y != y) ? x : y;
}

ALWAYS_INLINE float greater(float x, float y) {
    return x == y ? as_float(float_bits(x) & float_bits(y)) : (x > y) | (y != y) ? x : y;
}

#define X as_float(flush_if(in, a))
#define Y as_float(flush_if(in, b))
#define SINGLE(name, ...) LANEWISE(name, uint32_t, uint32_t, flush_if(in, canonical_bits(__VA_ARGS__)))
SINGLE(add_f32, X + Y)
SINGLE(sub_f32, X - Y)
SINGLE(mul_f32, (X)*Y)
SINGLE(fma_f32, fmaf(X, Y, as_float(flush_if(in, c))))
SINGLE(div_f32, X / Y)
SINGLE(min_f32, lesser(X, Y))
SINGLE(max_f32, greater(X, Y))
SINGLE(abs_f32, fabsf(X))
SINGLE(neg_f32, -X)
SINGLE(rcp_f32, 1 / X)
SINGLE(sqrt_f32, sqrtf(X))

// A float has over twice a half's digits, so rounding these twice changes nothing.
#define HALVES(name, from, to, operator)                                                                               \
    LANEWISE(name, uint32_t, uint32_t, to(from(a) operator from(b)) | to(from(a >> 16) operator from(b >> 16)) << 16)
HALVES(add_f16, half_to_float, float_to_half, +)
HALVES(sub_f16, half_to_float, float_to_half, -)
HALVES(mul_f16, half_to_float, float_to_half, *)
HALVES(add_bf16, bfloat_to_float, float_to_bfloat, +)
HALVES(sub_bf16, bfloat_to_float, float_to_bfloat, -)

static Compute fast_form(const Instruction *in) {
    static const Compute SINGLES[OPERATION_COUNT] = {add_f32, sub_f32, mul_f32, fma_f32, fma_f32, div_f32,
                                                     min_f32, max_f32, abs_f32, neg_f32, rcp_f32, sqrt_f32};
    static const Compute HALF[OPERATION_COUNT] = {add_f16, sub_f16, mul_f16},
                         BFLOAT[OPERATION_COUNT] = {add_bf16, sub_bf16};
    if (in->rounding != ROUND_EVEN || in->source_type != in->type ||
        in->operand_count != 1 + OPERATIONS[in->operation].sources)
        return NULL;
    if (in->type == PTX_F32 && !(in->flags & ~FLUSH)) return SINGLES[in->operation];
    PtxType element = element_of(in->type);
    return in->flags             ? NULL
           : element == PTX_F16  ? HALF[in->operation]
           : element == PTX_BF16 ? BFLOAT[in->operation]
                                 : NULL;
}

static unsigned take_flags(Decoder *decoder) {
    static const char *const NAMES[] = {"ftz", "sat", "relu", "NaN", "xorsign", "abs"};
    unsigned flags = 0;
    for (int i = 0; i < COUNT_OF(NAMES); i++) flags |= (unsigned)sim_take(decoder, NAMES[i]) << i;
    return flags;
}

static bool is_arithmetic_type(PtxType type) {
    type = element_of(type);
    return type == PTX_F16 || type == PTX_BF16 || type == PTX_F32 || type == PTX_F64;
}

void sim_decode_float(Decoder *decoder) {
    PtxType type = sim_take_type(decoder);
    PtxType source_type = sim_peek_type(decoder) ? sim_take_type(decoder) : type; // of all sources but the last
    if (!is_arithmetic_type(type) || !is_arithmetic_type(source_type))
        sim_reject(decoder, "it does not take this type");
    unsigned flags = take_flags(decoder);
    int accuracy = sim_take_any(decoder, "approx full");
    if (accuracy >= 0 && sim_decode_approximate(decoder, type, accuracy == 1, flags & FLUSH)) return;
    Operation operation = ADD;
    while (operation < OPERATION_COUNT && strcmp(OPERATIONS[operation].name, decoder->name) != 0) operation++;
    if (operation == OPERATION_COUNT) sim_reject(decoder, "it is not .approx, or does not take this type");
    int count =
        1 + OPERATIONS[operation].sources + ((operation == MIN || operation == MAX) && decoder->operand_count == 4);
    Value values[4] = {sim_result(decoder, 0, type)};
    for (int i = 1; i < count; i++) values[i] = sim_source(decoder, i, i + 1 < count ? source_type : type);

    int rounding = sim_take_any(decoder, "rn rz rm rp");
    Scalar scalar = operation == COPYSIGN                      ? copy_sign
                    : type == PTX_F64 && rounding > ROUND_EVEN ? directed_double
                                                               : any_float;
    Instruction *in = sim_emit_scalar(decoder, scalar, is_pair(type) ? SPREAD_HALVES : SPREAD_ALL, count, values);
    in->operation = (int)operation;
    in->type = type;
    in->source_type = source_type;
    in->rounding = rounding < 0 ? ROUND_EVEN : (Rounding)rounding;
    in->flags = flags;
    if (fast_form(in)) in->compute = fast_form(in);
}
