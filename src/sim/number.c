// One table describes every type; rounding to a float format reads it.
#include "sim/number.h"

#include <math.h>

const TypeFacts SIM_TYPES[PTX_TYPE_COUNT] = {
    [PTX_NONE] = {"", FAMILY_BITS, 0, PTX_NONE, 0, 0, 0},
    [PTX_PRED] = {"pred", FAMILY_BITS, 32, PTX_NONE, 0, 0, 0},
    [PTX_B8] = {"b8", FAMILY_BITS, 8, PTX_NONE, 0, 0, 0},
    [PTX_B16] = {"b16", FAMILY_BITS, 16, PTX_NONE, 0, 0, 0},
    [PTX_B32] = {"b32", FAMILY_BITS, 32, PTX_NONE, 0, 0, 0},
    [PTX_B64] = {"b64", FAMILY_BITS, 64, PTX_NONE, 0, 0, 0},
    [PTX_B128] = {"b128", FAMILY_BITS, 128, PTX_NONE, 0, 0, 0},
    [PTX_U2] = {"u2", FAMILY_UNSIGNED, 2, PTX_NONE, 0, 0, 0},
    [PTX_U4] = {"u4", FAMILY_UNSIGNED, 4, PTX_NONE, 0, 0, 0},
    [PTX_U8] = {"u8", FAMILY_UNSIGNED, 8, PTX_NONE, 0, 0, 0},
    [PTX_U16] = {"u16", FAMILY_UNSIGNED, 16, PTX_NONE, 0, 0, 0},
    [PTX_U32] = {"u32", FAMILY_UNSIGNED, 32, PTX_NONE, 0, 0, 0},
    [PTX_U64] = {"u64", FAMILY_UNSIGNED, 64, PTX_NONE, 0, 0, 0},
    [PTX_S2] = {"s2", FAMILY_SIGNED, 2, PTX_NONE, 0, 0, 0},
    [PTX_S4] = {"s4", FAMILY_SIGNED, 4, PTX_NONE, 0, 0, 0},
    [PTX_S8] = {"s8", FAMILY_SIGNED, 8, PTX_NONE, 0, 0, 0},
    [PTX_S16] = {"s16", FAMILY_SIGNED, 16, PTX_NONE, 0, 0, 0},
    [PTX_S32] = {"s32", FAMILY_SIGNED, 32, PTX_NONE, 0, 0, 0},
    [PTX_S64] = {"s64", FAMILY_SIGNED, 64, PTX_NONE, 0, 0, 0},
    [PTX_F16] = {"f16", FAMILY_FLOAT, 16, PTX_NONE, 5, 10, 2},
    [PTX_BF16] = {"bf16", FAMILY_FLOAT, 16, PTX_NONE, 8, 7, 2},
    [PTX_TF32] = {"tf32", FAMILY_FLOAT, 32, PTX_NONE, 8, 10, 2},
    [PTX_F32] = {"f32", FAMILY_FLOAT, 32, PTX_NONE, 8, 23, 2},
    [PTX_F64] = {"f64", FAMILY_FLOAT, 64, PTX_NONE, 11, 52, 2},
    [PTX_E4M3] = {"e4m3", FAMILY_FLOAT, 8, PTX_NONE, 4, 3, 1},
    [PTX_E5M2] = {"e5m2", FAMILY_FLOAT, 8, PTX_NONE, 5, 2, 2},
    [PTX_E2M3] = {"e2m3", FAMILY_FLOAT, 8, PTX_NONE, 2, 3, 0},
    [PTX_E3M2] = {"e3m2", FAMILY_FLOAT, 8, PTX_NONE, 3, 2, 0},
    [PTX_E2M1] = {"e2m1", FAMILY_FLOAT, 4, PTX_NONE, 2, 1, 0},
    [PTX_UE8M0] = {"ue8m0", FAMILY_FLOAT, 8, PTX_NONE, 8, 0, 1},
    [PTX_U16X2] = {"u16x2", FAMILY_UNSIGNED, 32, PTX_U16, 0, 0, 0},
    [PTX_S16X2] = {"s16x2", FAMILY_SIGNED, 32, PTX_S16, 0, 0, 0},
    [PTX_F16X2] = {"f16x2", FAMILY_FLOAT, 32, PTX_F16, 0, 0, 0},
    [PTX_BF16X2] = {"bf16x2", FAMILY_FLOAT, 32, PTX_BF16, 0, 0, 0},
    [PTX_F32X2] = {"f32x2", FAMILY_FLOAT, 64, PTX_F32, 0, 0, 0},
    [PTX_E4M3X2] = {"e4m3x2", FAMILY_FLOAT, 16, PTX_E4M3, 0, 0, 0},
    [PTX_E5M2X2] = {"e5m2x2", FAMILY_FLOAT, 16, PTX_E5M2, 0, 0, 0},
    [PTX_E2M3X2] = {"e2m3x2", FAMILY_FLOAT, 16, PTX_E2M3, 0, 0, 0},
    [PTX_E3M2X2] = {"e3m2x2", FAMILY_FLOAT, 16, PTX_E3M2, 0, 0, 0},
    [PTX_E2M1X2] = {"e2m1x2", FAMILY_FLOAT, 8, PTX_E2M1, 0, 0, 0},
    [PTX_UE8M0X2] = {"ue8m0x2", FAMILY_FLOAT, 16, PTX_UE8M0, 0, 0, 0},
};

enum { TF32_UNUSED_BITS = 13 };

PtxType sim_type_named(const char *name) {
    for (int type = PTX_PRED; type < PTX_TYPE_COUNT; type++)
        if (name[0] == SIM_TYPES[type].name[0] && !strcmp(name, SIM_TYPES[type].name)) return (PtxType)type;
    return PTX_NONE;
}

static uint64_t encode_exponent_only(double value, Rounding rounding, bool saturate) {
    if (isnan(value)) return 0xFF;
    double size = fabs(value);
    if (size <= 0x1p-127) return 0;
    int exponent = isinf(size) ? 255 : ilogb(size) + 127;
    if (rounding == ROUND_UP && double_bits(size) << 12) exponent++;
    return exponent < 255 ? (uint64_t)exponent : saturate ? 0xFE : 0xFF;
}

// significand >> shift, rounded. `outwards` is whether a directed rounding leads away from zero.
static uint64_t round_units(uint64_t significand, int shift, Rounding rounding, bool outwards) {
    if (shift > 62) shift = 62;
    uint64_t units = significand >> shift, rest = significand & low_bits(shift), half = UINT64_C(1) << (shift - 1);
    if (rounding == ROUND_EVEN) return units + (rest + (units & 1) > half);
    return units + (rounding == ROUND_AWAY ? rest >= half : outwards && rest);
}

static uint64_t encode_narrow(const TypeFacts *facts, double value, Rounding rounding, bool saturate) {
    uint64_t sign_bit = UINT64_C(1) << (facts->exponent_bits + facts->mantissa_bits);
    if (isnan(value)) return sign_bit - 1;
    uint64_t reserved =
        facts->codes_above_finite == 2 ? UINT64_C(1) << facts->mantissa_bits : (uint64_t)facts->codes_above_finite;
    uint64_t greatest = sign_bit - 1 - reserved, sign = signbit(value) ? sign_bit : 0;
    if (value == 0) return sign;
    if (isinf(value)) return sign | (greatest + !saturate);

    // Counting in units of the last place makes a mantissa that rounds up carry into the exponent by itself.
    int exponent = (int)(double_bits(value) >> 52 & 0x7FF) - 1023, least = 2 - (1 << (facts->exponent_bits - 1));
    int shift = 52 - facts->mantissa_bits + (exponent < least ? least - exponent : 0);
    bool outwards = rounding == (sign ? ROUND_DOWN : ROUND_UP);
    uint64_t bits = round_units((double_bits(value) & low_bits(52)) | UINT64_C(1) << 52, shift, rounding, outwards);
    if (exponent > least) bits += (uint64_t)(exponent - least) << facts->mantissa_bits;
    if (bits > greatest)
        bits = greatest + (!saturate && (outwards || rounding == ROUND_EVEN || rounding == ROUND_AWAY));
    return sign | bits;
}

uint64_t sim_encode(PtxType type, double value, Rounding rounding, bool saturate) {
    if (type == PTX_F64) return double_bits(value);
    if (type == PTX_UE8M0) return encode_exponent_only(value, rounding, saturate);
    uint64_t bits = encode_narrow(&SIM_TYPES[type], value, rounding, saturate);
    return type == PTX_TF32 ? bits << TF32_UNUSED_BITS : bits;
}

// For the formats of 8 bits or fewer that have a sign.
ALWAYS_INLINE float decode_small(uint32_t bits, int exponent_bits, int mantissa_bits) {
    int size_bits = exponent_bits + mantissa_bits;
    uint32_t size = bits & ((1U << size_bits) - 1), bias = (1U << (exponent_bits - 1)) - 1;
    float normal = as_float((size << (23 - mantissa_bits)) + ((127 - bias) << 23));
    float subnormal = (float)(int)size * as_float((128 - bias - (uint32_t)mantissa_bits) << 23);
    return as_float(float_bits(size >> mantissa_bits ? normal : subnormal) | (bits >> size_bits & 1) << 31);
}

ALWAYS_INLINE float decode_e4m3(uint32_t bits) {
    return (bits & 0x7F) == 0x7F ? NAN : decode_small(bits, 4, 3);
}

double sim_decode(PtxType type, uint64_t bits) {
    uint32_t word = (uint32_t)bits;
    switch (type) {
    case PTX_F64: return as_double(bits);
    case PTX_F32: return as_float(word);
    case PTX_TF32: return as_float(word >> TF32_UNUSED_BITS << TF32_UNUSED_BITS);
    case PTX_F16: return half_to_float(word);
    case PTX_BF16: return bfloat_to_float(word);
    case PTX_E5M2: return half_to_float(word << 8);
    case PTX_E4M3: return decode_e4m3(word);
    case PTX_UE8M0: return (word & 0xFF) == 0xFF ? NAN : as_double((uint64_t)((word & 0xFF) + 1023 - 127) << 52);
    default: return decode_small(word, SIM_TYPES[type].exponent_bits, SIM_TYPES[type].mantissa_bits);
    }
}

ALWAYS_INLINE uint32_t element_at(const uint8_t *bytes, int index, size_t size) {
    uint16_t half;
    uint32_t word;
    if (size == 2) return memcpy(&half, bytes + 2 * (size_t)index, 2), half;
    return memcpy(&word, bytes + 4 * (size_t)index, 4), word;
}

WIDELY_VECTORIZED void sim_unpack(PtxType type, const void *packed, int count, float *restrict values) {
    const uint8_t *bytes = packed;
#define EACH(...)                                                                                                      \
    for (int i = 0; i < count; i++) values[i] = (float)(__VA_ARGS__);                                                  \
    break
    switch (type) {
    case PTX_F16: EACH(half_to_float(element_at(bytes, i, 2)));
    case PTX_BF16: EACH(bfloat_to_float(element_at(bytes, i, 2)));
    case PTX_TF32: EACH(as_float(element_at(bytes, i, 4) >> TF32_UNUSED_BITS << TF32_UNUSED_BITS));
    case PTX_E4M3: EACH(decode_e4m3(bytes[i]));
    case PTX_E5M2: EACH(half_to_float((uint32_t)bytes[i] << 8));
    case PTX_E2M1: EACH(decode_small(bytes[i / 2] >> i % 2 * 4, 2, 1));
    case PTX_U8: EACH(bytes[i]);
    case PTX_S8: EACH((int8_t)bytes[i]);
    case PTX_U4:
    case PTX_S4: EACH((int64_t)extend(type, bytes[i / 2] >> i % 2 * 4));
    default: EACH(sim_decode(type, bytes[i]));
    }
#undef EACH
}
