// Elements in host memory, which is little-endian like a GPU's. A place is counted in bits.
#ifndef TILECC_EVAL_ELEMENTS_H
#define TILECC_EVAL_ELEMENTS_H

#include "ir/expr.h"

#include <string.h>

static inline int global_bits(DType type) {
    return type == TYPE_E2M1_UNPACKED ? 4 : dtype_bits(type);
}

// By an element narrower than a byte.
static inline size_t bytes_spanned(int64_t place, int width) {
    return (place & 7) + width > 8 ? 2 : 1;
}

static inline uint64_t bits_read(const uint8_t *data, int64_t place, int width) {
    uint64_t bits = 0;
    data += place >> 3;
    switch (width) {
    case 8: return *data;
    case 16: memcpy(&bits, data, 2); return bits;
    case 32: memcpy(&bits, data, 4); return bits;
    case 64: memcpy(&bits, data, 8); return bits;
    default: memcpy(&bits, data, bytes_spanned(place, width)); return bits >> (place & 7) & ((1U << width) - 1);
    }
}

static inline void bits_write(uint8_t *data, int64_t place, int width, uint64_t bits) {
    data += place >> 3;
    switch (width) {
    case 8: *data = (uint8_t)bits; break;
    case 16: memcpy(data, &bits, 2); break;
    case 32: memcpy(data, &bits, 4); break;
    case 64: memcpy(data, &bits, 8); break;
    default: {
        uint64_t old = 0, mask = (uint64_t)((1U << width) - 1) << (place & 7);
        memcpy(&old, data, bytes_spanned(place, width));
        bits = (old & ~mask) | (bits << (place & 7) & mask);
        memcpy(data, &bits, bytes_spanned(place, width));
    }
    }
}

static inline float float_from_bits(uint64_t bits) {
    float value;
    memcpy(&value, &(uint32_t){(uint32_t)bits}, sizeof value);
    return value;
}

// These two are scalar_from_bits and scalar_to_bits, with short cuts for the common types.
static inline Scalar decode(DType type, uint64_t bits) {
    if (type == TYPE_F32 || type == TYPE_BF16)
        return (Scalar){.real = float_from_bits(type == TYPE_F32 ? bits : bits << 16)};
    if (type != TYPE_F16 || (bits & 0x7C00) == 0x7C00) return scalar_from_bits(type, bits);
    return (Scalar){.real = float_from_bits((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13) * 0x1p112};
}

static inline uint64_t encode(DType type, Scalar value) {
    if (type != TYPE_F32) return scalar_to_bits(type, value);
    uint32_t bits;
    memcpy(&bits, &(float){(float)value.real}, sizeof bits);
    return bits;
}

#endif
