// The element types, and their values as bits.
#ifndef TILECC_BASE_DTYPE_H
#define TILECC_BASE_DTYPE_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    TYPE_VOID,
    TYPE_BOOL, // a byte in memory
    TYPE_I4,
    TYPE_U4,
    TYPE_I8,
    TYPE_U8,
    TYPE_I16,
    TYPE_U16,
    TYPE_I32,
    TYPE_U32,
    TYPE_I64,
    TYPE_U64,
    TYPE_F16,
    TYPE_BF16,
    TYPE_F32,
    TYPE_TF32, // float32 in every way, but asks tensor cores for their tf32 forms
    TYPE_F64,
    TYPE_E4M3,
    TYPE_E5M2,
    TYPE_E8M0,
    TYPE_E2M1,          // two to a byte, the first in the low half
    TYPE_E2M1_UNPACKED, // takes a byte's room in shared memory
    TYPE_I1,
    TYPE_U1,
    TYPE_I2,
    TYPE_U2,
    TYPE_I3,
    TYPE_U3,
    TYPE_I5,
    TYPE_U5,
    TYPE_I6,
    TYPE_U6,
    TYPE_I7,
    TYPE_U7,
    TYPE_E2M3,
    TYPE_E3M2,
    TYPE_COUNT
} DType;

// TileLang's name, such as "float8_e4m3fn".
const char *dtype_name(DType type);

// Takes TileLang's names and the short ones ("f16", "e4m3"). TYPE_VOID for any other.
DType dtype_from_name(const char *name);

// The room that one element takes in memory.
int dtype_bits(DType type);

// The greatest power of two that divides that: from a multiple of n elements, n are aligned to n times as many bits.
static inline int dtype_grain(DType type) {
    return dtype_bits(type) & -dtype_bits(type);
}

// Narrower than a byte, and no half of one. Such elements are reached by shifts and masks, never as a word's fields.
static inline bool dtype_is_bit_field(DType type) {
    return dtype_bits(type) < 8 && dtype_bits(type) != 4;
}

// A type of a byte that has all the values of a bit-field type; any other type itself.
DType dtype_in_bytes(DType type);

bool dtype_is_float(DType type);
bool dtype_is_integer(DType type); // not bool
bool dtype_is_signed(DType type);  // a signed integer

// The unsigned integer type of that width.
DType dtype_unsigned(int bits);

// The least and greatest value of an integer type or bool. The greatest uint64 is given as INT64_MAX.
int64_t dtype_min(DType type);
int64_t dtype_max(DType type);

// Keeps the type's low bits of value, and extends them by its sign. For bool, whether value is non-zero.
int64_t dtype_wrap(DType type, int64_t value);

// A float type's bits for value, rounded to nearest even. The types of up to 8 bits saturate; the others overflow to
// infinity. float8_e8m0fnu, which has only an exponent, rounds up.
uint64_t dtype_encode(DType type, double value);
double dtype_decode(DType type, uint64_t bits);

#endif
