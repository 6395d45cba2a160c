// PTX's types, and conversions between their bits and numbers.
#ifndef TILECC_SIM_NUMBER_H
#define TILECC_SIM_NUMBER_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// Marks a loop over lanes or elements that is worth compiling a second time for wide vector units.
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12 && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define VECTORIZED __attribute__((target_clones("arch=x86-64-v3", "default")))
#define WIDELY_VECTORIZED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define VECTORIZED
#define WIDELY_VECTORIZED
#endif
#define ALWAYS_INLINE static inline __attribute__((always_inline))

// clang-format off
typedef enum {
    PTX_NONE, PTX_PRED,
    PTX_B8, PTX_B16, PTX_B32, PTX_B64, PTX_B128,
    PTX_U2, PTX_U4, PTX_U8, PTX_U16, PTX_U32, PTX_U64,
    PTX_S2, PTX_S4, PTX_S8, PTX_S16, PTX_S32, PTX_S64,
    PTX_F16, PTX_BF16, PTX_TF32, PTX_F32, PTX_F64,
    PTX_E4M3, PTX_E5M2, PTX_E2M3, PTX_E3M2, PTX_E2M1, PTX_UE8M0,
    PTX_U16X2, PTX_S16X2, PTX_F16X2, PTX_BF16X2, PTX_F32X2,
    PTX_E4M3X2, PTX_E5M2X2, PTX_E2M3X2, PTX_E3M2X2, PTX_E2M1X2, PTX_UE8M0X2,
    PTX_TYPE_COUNT
} PtxType;
// clang-format on

typedef enum { FAMILY_BITS, FAMILY_UNSIGNED, FAMILY_SIGNED, FAMILY_FLOAT } TypeFamily;

typedef struct {
    const char *name;
    TypeFamily family;
    int bits;       // the room it takes; a predicate is 0 or all ones in 32 bits
    PtxType paired; // for an x2 type, what each half is
    int exponent_bits, mantissa_bits;
    int codes_above_finite; // 0: none; 1: a NaN; 2: infinity and NaNs
} TypeFacts;

extern const TypeFacts SIM_TYPES[PTX_TYPE_COUNT];

static inline int type_bits(PtxType type) {
    return SIM_TYPES[type].bits;
}

static inline bool is_float(PtxType type) {
    return SIM_TYPES[type].family == FAMILY_FLOAT;
}

static inline bool is_signed(PtxType type) {
    return SIM_TYPES[type].family == FAMILY_SIGNED;
}

static inline bool is_pair(PtxType type) {
    return SIM_TYPES[type].paired != PTX_NONE;
}

static inline PtxType element_of(PtxType type) {
    return is_pair(type) ? SIM_TYPES[type].paired : type;
}

static inline uint64_t low_bits(int count) {
    return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

// The low bits of value that an integer type holds, extended by its sign.
static inline uint64_t extend(PtxType type, uint64_t value) {
    int unused = 64 - type_bits(type);
    return is_signed(type) ? (uint64_t)((int64_t)(value << unused) >> unused) : value << unused >> unused;
}

// PTX_NONE if the name is not a type's.
PtxType sim_type_named(const char *name);

typedef enum { ROUND_EVEN, ROUND_ZERO, ROUND_DOWN, ROUND_UP, ROUND_AWAY } Rounding;

// For float types that are not pairs. A NaN becomes the canonical one, which is positive with every other bit set.
uint64_t sim_encode(PtxType type, double value, Rounding rounding, bool saturate);
double sim_decode(PtxType type, uint64_t bits);

// Decodes `count` elements that follow each other in memory, the first in the lowest bits.
void sim_unpack(PtxType type, const void *packed, int count, float *values);

ALWAYS_INLINE float as_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

ALWAYS_INLINE uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

ALWAYS_INLINE double as_double(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

ALWAYS_INLINE uint64_t double_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

// The conversions below agree with sim_encode and sim_decode, and have no branches, so that loops over them vectorise.

ALWAYS_INLINE uint32_t canonical_bits(float value) {
    return value != value ? 0x7FFFFFFF : float_bits(value);
}

ALWAYS_INLINE float half_to_float(uint32_t half) {
    uint32_t size = (half & 0x7FFF) << 13;
    uint32_t subnormal = float_bits(as_float(size + 0x38800000) - 0x1p-14F);
    uint32_t bits = size < 0x00800000 ? subnormal : size + (size >= 0x0F800000 ? 0x70000000 : 0x38000000);
    return as_float(bits | (half & 0x8000) << 16);
}

ALWAYS_INLINE uint32_t float_to_half(float value) {
    uint32_t size = float_bits(value) & 0x7FFFFFFF;
    uint32_t subnormal = float_bits(as_float(size) + 0.5F) - 0x3F000000;
    uint32_t normal = (size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13;
    uint32_t half = size < 0x38800000 ? subnormal : size >= 0x47800000 ? 0x7C00 : normal;
    return size > 0x7F800000 ? 0x7FFF : half | (float_bits(value) >> 16 & 0x8000);
}

ALWAYS_INLINE float bfloat_to_float(uint32_t bfloat) {
    return as_float(bfloat << 16);
}

ALWAYS_INLINE uint32_t float_to_bfloat(float value) {
    uint32_t bits = float_bits(value);
    return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

#endif
