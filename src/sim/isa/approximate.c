// The special-function unit's operations, and the few instructions that ptxas puts around each to handle subnormals.
#include "sim/isa/approximate.h"

#include "sim/isa/isa.h"

#include <math.h>

enum { FRACTION_BITS = 23, FRACTION = (1 << FRACTION_BITS) - 1, OFFSET_BITS = 17, OFFSET = (1 << OFFSET_BITS) - 1 };
enum { FLUSH = 1 };

ALWAYS_INLINE int32_t rough_square(int32_t offset) {
    int32_t sum = 0;
#pragma GCC unroll 17
    for (int bit = 2; bit < OFFSET_BITS; bit++) sum += offset >> (18 - bit) & -(offset >> bit & 1);
    return sum >> 1;
}

// The sum has about 40 bits, so a double holds it exactly.
ALWAYS_INLINE double quadratic(const Segment *segments, int32_t index, int shift, int bias, int32_t offset,
                               int32_t square) {
    return (double)segments[index].a * (1 << shift) + bias + (double)segments[index].b * offset +
           (double)segments[index].c * square;
}

ALWAYS_INLINE double times_power(double value, int32_t exponent) {
    return value * as_double((uint64_t)(exponent + 1023) << 52);
}

ALWAYS_INLINE float flush(float x) {
    return fabsf(x) < 0x1p-126F ? copysignf(0, x) : x;
}

ALWAYS_INLINE float cut(double value) {
    return (float)as_double(double_bits(value) & ~low_bits(52 - FRACTION_BITS));
}

ALWAYS_INLINE float cut_and_flush(double value) {
    return fabs(value) < 0x1p-126 ? 0 : cut(value);
}

ALWAYS_INLINE int32_t exponent_of(float x) {
    return (int32_t)(float_bits(x) >> FRACTION_BITS & 0xFF) - 127;
}

ALWAYS_INLINE int32_t fraction_of(float x) {
    return (int32_t)(float_bits(x) & FRACTION);
}

// ---- The unit. It takes subnormals for zero, except in tanh. ----

ALWAYS_INLINE float unit_rcp(float x) {
    int32_t fraction = fraction_of(x), offset = fraction & 0xFFFF;
    double sum = quadratic(SIM_RCP_SEGMENTS, fraction >> 16, 13, 0x7E7, offset, rough_square(2 * offset));
    float size = exponent_of(x) == -127 ? INFINITY : cut_and_flush(times_power(sum, -39 - exponent_of(x)));
    return x != x ? x : copysignf(size, x);
}

// A root's segments span two binades.
ALWAYS_INLINE double root(const Segment *segments, int shift, float x) {
    int32_t place = (exponent_of(x) & 1) << FRACTION_BITS | fraction_of(x), offset = place & OFFSET;
    return quadratic(segments, place >> OFFSET_BITS, shift, (1 << shift) - 1, offset, 4 * rough_square(offset));
}

ALWAYS_INLINE float unit_rsqrt(float x) {
    bool is_power_of_four = !(exponent_of(x) & 1) && !fraction_of(x);
    float value =
        cut(times_power(is_power_of_four ? 0x1p40 : root(SIM_RSQRT_SEGMENTS, 14, x), -40 - (exponent_of(x) >> 1)));
    return flush(x) == 0 ? copysignf(INFINITY, x) : x == INFINITY ? 0 : x > 0 ? value : NAN;
}

ALWAYS_INLINE float unit_sqrt(float x) {
    float value = cut(times_power(root(SIM_SQRT_SEGMENTS, 16, x), (exponent_of(x) >> 1) - 41));
    return flush(x) == 0 || x == INFINITY ? flush(x) : x > 0 ? value : NAN;
}

// A negative argument's fraction is complemented, not negated.
ALWAYS_INLINE float unit_ex2(float x) {
    int32_t size = (int32_t)((fabsf(x) < 200 ? fabsf(x) : 200) * 0x1p23F);
    int32_t fixed = x < 0 ? -size - ((size & FRACTION) != 0) : size, offset = fixed & OFFSET;
    double sum = quadratic(SIM_EX2_SEGMENTS, fixed >> OFFSET_BITS & 63, 13, 0x17E2, offset, rough_square(offset));
    return x != x ? x : cut_and_flush(times_power(sum, (fixed >> FRACTION_BITS) - 38));
}

// The result is in fixed point, with 36 bits after the point, and is complemented if it is negative.
ALWAYS_INLINE float unit_lg2(float x) {
    int32_t fraction = fraction_of(x), offset = fraction & OFFSET;
    double sum = quadratic(SIM_LG2_SEGMENTS, fraction >> OFFSET_BITS, 12, 0x345, offset, 2 * rough_square(offset));
    double fixed = floor(sum / 4) + exponent_of(x) * 0x1p36;
    float value = x == 1 ? 0 : cut((fixed + (fixed < 0)) * 0x1p-36);
    return flush(x) == 0 ? -INFINITY : x == INFINITY ? x : x > 0 ? value : NAN;
}

// The argument is in turns. The segments span a quarter of one.
ALWAYS_INLINE float unit_sin(float turns, int32_t quarters_ahead) {
    float size = fabsf(turns) < 0x1p23F ? fabsf(turns) : 0;
    int32_t fixed = (int32_t)((size - floorf(size)) * 0x1p25F) + (quarters_ahead << FRACTION_BITS);
    int32_t place = fixed >> FRACTION_BITS & 1 ? ~fixed : fixed, offset = place & OFFSET;
    float value =
        cut(quadratic(SIM_SIN_SEGMENTS, place >> OFFSET_BITS & 63, 12, 0, offset, rough_square(offset)) * 0x1p-37);
    bool negative = (fixed >> (FRACTION_BITS + 1) & 1) != (!quarters_ahead && signbit(turns));
    return !isfinite(turns) ? NAN : negative ? -value : value;
}

// Each binade from 2^-8 to 8 has its own segments.
ALWAYS_INLINE float unit_tanh(float x) {
    static const uint8_t FIRST[] = {0, 1, 2, 3, 5, 7, 11, 15, 19, 27, 43, 51};
    int32_t exponent = exponent_of(x);
    if (exponent < -8 || x != x) return x;
    if (exponent > 2) return copysignf(1, x);
    int32_t place = fraction_of(x) * (FIRST[exponent + 9] - FIRST[exponent + 8]) >> (FRACTION_BITS - OFFSET_BITS),
            offset = place & OFFSET;
    double sum =
        quadratic(SIM_TANH_SEGMENTS, FIRST[exponent + 8] + (place >> OFFSET_BITS), 14, 0, offset, rough_square(offset));
    return copysignf(cut(times_power(sum, (exponent < 0 ? exponent : 0) - 39)), x);
}

// ---- The instructions ----

// What a subnormal argument is multiplied by first, unless it is to be flushed.
ALWAYS_INLINE float raised(const Instruction *in, float x, float factor) {
    return !(in->flags & FLUSH) && fabsf(x) < 0x1p-126F ? factor : 1;
}

ALWAYS_INLINE float ex2(const Instruction *in, float x) {
    bool halves = !(in->flags & FLUSH) && x < -126;
    float value = unit_ex2(halves ? x / 2 : x);
    return halves ? value * value : value;
}

ALWAYS_INLINE float rcp(const Instruction *in, float x) {
    float scale = !(in->flags & FLUSH) && fabsf(x) > 0x1p126F ? 0.25F : raised(in, x, 0x1p24F);
    return unit_rcp(x * scale) * scale;
}

ALWAYS_INLINE float quotient(const Instruction *in, float x, float y, bool full_range) {
    float scale = full_range && fabsf(y) > 0x1p126F ? 0.25F : raised(in, y, 0x1p24F), inverse = unit_rcp(y * scale);
    return in->flags & FLUSH ? flush(flush(x * scale) * inverse) : x * scale * inverse;
}

ALWAYS_INLINE float in_turns(float x) {
    return cut(x * (double)0x1.45F306p-3F);
}

#define X as_float(a)
#define SINGLE(name, ...) LANEWISE(name, uint32_t, uint32_t, canonical_bits(__VA_ARGS__))
SINGLE(ex2_f32, ex2(in, X))
SINGLE(lg2_f32, unit_lg2(X *raised(in, X, 0x1p24F)) - (raised(in, X, 25) - 1))
SINGLE(rcp_f32, rcp(in, X))
SINGLE(rsqrt_f32, unit_rsqrt(X *raised(in, X, 0x1p24F)) * raised(in, X, 0x1p12F))
SINGLE(sqrt_f32, unit_sqrt(X *raised(in, X, 0x1p24F)) * raised(in, X, 0x1p-12F))
SINGLE(sin_f32, unit_sin(in_turns(X), 0))
SINGLE(cos_f32, unit_sin(in_turns(X), 1))
SINGLE(tanh_f32, unit_tanh(X))
SINGLE(div_f32, quotient(in, X, as_float(b), false))
SINGLE(div_full_f32, quotient(in, X, as_float(b), true))

typedef enum { EX2, TANH, RCP, RSQRT, LG2, SQRT, SIN, COS, DIV, OPERATION_COUNT } Operation;

static uint64_t of_halves(const Instruction *in, const uint64_t *sources) {
    PtxType type = element_of(in->type);
    uint64_t result = 0;
    for (int shift = 0; shift < type_bits(in->type); shift += 16) {
        float x = (float)sim_decode(type, sources[0] >> shift & 0xFFFF);
        float value = in->operation == EX2 ? unit_ex2(x) : unit_tanh(x);
        result |= sim_encode(type, type == PTX_F16 && value >= 0x1p16F ? INFINITY : value, ROUND_ZERO, false) << shift;
    }
    return result;
}

// Only the high word of the argument counts, and the low word of the result is zero.
static uint64_t of_double(const Instruction *in, const uint64_t *sources) {
    uint64_t high_word = ~(uint64_t)UINT32_MAX;
    double x = as_double(sources[0] & high_word), value;
    int half = isnormal(x) ? ilogb(x) >> 1 : 0;
    float reduced = (float)ldexp(x, -2 * half);
    value = in->operation == RCP ? ldexp(unit_rcp(reduced), -2 * half) : ldexp(unit_rsqrt(reduced), -half);
    return (isnan(value) ? INT64_MAX : double_bits(fabs(value) < 0x1p-1022 ? copysign(0, value) : value)) & high_word;
}

// Without .ftz, ptxas refines that root by one step of the third order.
static uint64_t refined_rsqrt(const Instruction *in, const uint64_t *sources) {
    double x = as_double(sources[0]);
    if (isnan(x)) return sources[0] | UINT64_C(1) << 51;
    if (x < 0) return UINT64_C(0xFFF8) << 48;
    if (x == 0 || isinf(x)) return double_bits(1 / x);
    int raise = isnormal(x) ? 0 : 27;
    x = ldexp(x, 2 * raise);
    double root = as_double(of_double(in, (uint64_t[]){double_bits(x)})), error = fma(x, -(root * root), 1);
    return double_bits(ldexp(fma(fma(error, 0.375, 0.5), root * error, root), raise));
}

bool sim_decode_approximate(Decoder *decoder, PtxType type, bool full_range, bool flushes) {
    static const struct {
        const char *name;
        Compute single;
    } OPERATIONS[] = {{"ex2", ex2_f32},   {"tanh", tanh_f32}, {"rcp", rcp_f32}, {"rsqrt", rsqrt_f32}, {"lg2", lg2_f32},
                      {"sqrt", sqrt_f32}, {"sin", sin_f32},   {"cos", cos_f32}, {"div", div_f32}};
    int operation = 0;
    while (operation < OPERATION_COUNT && strcmp(OPERATIONS[operation].name, decoder->name) != 0) operation++;
    bool suits = type == PTX_F32   ? operation < OPERATION_COUNT
                 : type == PTX_F64 ? (flushes && operation == RCP) || operation == RSQRT
                                   : type != PTX_F32X2 && operation <= TANH;
    if (!suits) return false;
    Value values[3] = {sim_result(decoder, 0, type)};
    int count = operation == DIV ? 3 : 2;
    for (int i = 1; i < count; i++) values[i] = sim_source(decoder, i, type);
    Compute single = full_range && operation == DIV ? div_full_f32 : OPERATIONS[operation].single;
    Scalar other = type != PTX_F64 ? of_halves : flushes ? of_double : refined_rsqrt;
    Spread spread = is_pair(type) ? SPREAD_HALVES : SPREAD_ALL;
    Instruction *in = type == PTX_F32 ? sim_emit_compute(decoder, single, spread, count, values)
                                      : sim_emit_scalar(decoder, other, spread, count, values);
    in->operation = operation;
    in->type = type;
    in->flags = flushes ? FLUSH : 0;
    return true;
}
