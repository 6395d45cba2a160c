// One table describes every element type; the conversions read the float formats from it.
#include "base/dtype.h"

#include <math.h>
#include <string.h>

typedef enum { CLASS_OTHER, CLASS_SIGNED, CLASS_UNSIGNED, CLASS_FLOAT } TypeClass;

typedef struct {
    const char *name, *short_name, *old_name;
    TypeClass class;
    int bits, exponent_bits, mantissa_bits;
    double saturation; // the greatest finite value, for types whose conversions stop there
} TypeRow;

static const TypeRow TYPES[TYPE_COUNT] = {
    [TYPE_VOID] = {"void", "void", "void", CLASS_OTHER, 0, 0, 0, 0},
    [TYPE_BOOL] = {"bool", "bool", "bool", CLASS_OTHER, 8, 0, 0, 0},
    [TYPE_I4] = {"int4", "i4", "s4", CLASS_SIGNED, 4, 0, 0, 0},
    [TYPE_U4] = {"uint4", "u4", "u4", CLASS_UNSIGNED, 4, 0, 0, 0},
    [TYPE_I8] = {"int8", "i8", "s8", CLASS_SIGNED, 8, 0, 0, 0},
    [TYPE_U8] = {"uint8", "u8", "uchar", CLASS_UNSIGNED, 8, 0, 0, 0},
    [TYPE_I16] = {"int16", "i16", "short", CLASS_SIGNED, 16, 0, 0, 0},
    [TYPE_U16] = {"uint16", "u16", "ushort", CLASS_UNSIGNED, 16, 0, 0, 0},
    [TYPE_I32] = {"int32", "i32", "int", CLASS_SIGNED, 32, 0, 0, 0},
    [TYPE_U32] = {"uint32", "u32", "uint", CLASS_UNSIGNED, 32, 0, 0, 0},
    [TYPE_I64] = {"int64", "i64", "long", CLASS_SIGNED, 64, 0, 0, 0},
    [TYPE_U64] = {"uint64", "u64", "ulong", CLASS_UNSIGNED, 64, 0, 0, 0},
    [TYPE_F16] = {"float16", "f16", "half", CLASS_FLOAT, 16, 5, 10, 0},
    [TYPE_BF16] = {"bfloat16", "bf16", "bf16", CLASS_FLOAT, 16, 8, 7, 0},
    [TYPE_F32] = {"float32", "f32", "float", CLASS_FLOAT, 32, 8, 23, 0},
    [TYPE_TF32] = {"tfloat32", "tf32", "tf32", CLASS_FLOAT, 32, 8, 23, 0},
    [TYPE_F64] = {"float64", "f64", "double", CLASS_FLOAT, 64, 11, 52, 0},
    [TYPE_E4M3] = {"float8_e4m3fn", "e4m3", "float8_e4m3", CLASS_FLOAT, 8, 4, 3, 448},
    [TYPE_E5M2] = {"float8_e5m2", "e5m2", "e5m2_float8", CLASS_FLOAT, 8, 5, 2, 57344},
    [TYPE_E8M0] = {"float8_e8m0fnu", "e8m0", "ue8m0", CLASS_FLOAT, 8, 8, 0, 0},
    [TYPE_E2M1] = {"float4_e2m1fn", "e2m1", "fp4", CLASS_FLOAT, 4, 2, 1, 6},
    [TYPE_E2M1_UNPACKED] = {"float4_e2m1_unpacked", "e2m1_unpacked", "fp4_unpacked", CLASS_FLOAT, 8, 2, 1, 6},
    [TYPE_I1] = {"int1", "i1", "s1", CLASS_SIGNED, 1, 0, 0, 0},
    [TYPE_U1] = {"uint1", "u1", "u1", CLASS_UNSIGNED, 1, 0, 0, 0},
    [TYPE_I2] = {"int2", "i2", "s2", CLASS_SIGNED, 2, 0, 0, 0},
    [TYPE_U2] = {"uint2", "u2", "u2", CLASS_UNSIGNED, 2, 0, 0, 0},
    [TYPE_I3] = {"int3", "i3", "s3", CLASS_SIGNED, 3, 0, 0, 0},
    [TYPE_U3] = {"uint3", "u3", "u3", CLASS_UNSIGNED, 3, 0, 0, 0},
    [TYPE_I5] = {"int5", "i5", "s5", CLASS_SIGNED, 5, 0, 0, 0},
    [TYPE_U5] = {"uint5", "u5", "u5", CLASS_UNSIGNED, 5, 0, 0, 0},
    [TYPE_I6] = {"int6", "i6", "s6", CLASS_SIGNED, 6, 0, 0, 0},
    [TYPE_U6] = {"uint6", "u6", "u6", CLASS_UNSIGNED, 6, 0, 0, 0},
    [TYPE_I7] = {"int7", "i7", "s7", CLASS_SIGNED, 7, 0, 0, 0},
    [TYPE_U7] = {"uint7", "u7", "u7", CLASS_UNSIGNED, 7, 0, 0, 0},
    [TYPE_E2M3] = {"float6_e2m3fn", "e2m3", "e2m3", CLASS_FLOAT, 6, 2, 3, 7.5},
    [TYPE_E3M2] = {"float6_e3m2fn", "e3m2", "e3m2", CLASS_FLOAT, 6, 3, 2, 28},
};

const char *dtype_name(DType type) {
    return TYPES[type].name;
}

DType dtype_from_name(const char *name) {
    for (int type = 0; type < TYPE_COUNT; type++) {
        const TypeRow *row = &TYPES[type];
        if (!strcmp(name, row->name) || !strcmp(name, row->short_name) || !strcmp(name, row->old_name))
            return (DType)type;
    }
    return TYPE_VOID;
}

int dtype_bits(DType type) {
    return TYPES[type].bits;
}

DType dtype_in_bytes(DType type) {
    return !dtype_is_bit_field(type) ? type
           : dtype_is_float(type)    ? TYPE_E4M3
           : dtype_is_signed(type)   ? TYPE_I8
                                     : TYPE_U8;
}

bool dtype_is_float(DType type) {
    return TYPES[type].class == CLASS_FLOAT;
}

bool dtype_is_integer(DType type) {
    return TYPES[type].class == CLASS_SIGNED || TYPES[type].class == CLASS_UNSIGNED;
}

bool dtype_is_signed(DType type) {
    return TYPES[type].class == CLASS_SIGNED;
}

DType dtype_unsigned(int bits) {
    static const DType NARROW[] = {TYPE_VOID, TYPE_U1, TYPE_U2, TYPE_U3, TYPE_U4, TYPE_U5, TYPE_U6, TYPE_U7, TYPE_U8};
    return bits <= 8 ? NARROW[bits] : bits == 16 ? TYPE_U16 : bits == 32 ? TYPE_U32 : TYPE_U64;
}

int64_t dtype_min(DType type) {
    return dtype_is_signed(type) ? -dtype_max(type) - 1 : 0;
}

int64_t dtype_max(DType type) {
    if (!dtype_is_integer(type)) return 1;
    int value_bits = TYPES[type].bits - dtype_is_signed(type);
    return value_bits >= 63 ? INT64_MAX : (INT64_C(1) << value_bits) - 1;
}

int64_t dtype_wrap(DType type, int64_t value) {
    if (!dtype_is_integer(type)) return value != 0;
    int unused = 64 - TYPES[type].bits;
    uint64_t high = (uint64_t)value << unused;
    return dtype_is_signed(type) ? (int64_t)high >> unused : (int64_t)(high >> unused);
}

static uint64_t encode_exponent_only(double value) {
    if (isnan(value)) return 0xFF;
    if (fabs(value) <= 0x1p-127) return 0;
    if (fabs(value) >= 0x1p127) return 0xFE;
    int exponent;
    double fraction = frexp(fabs(value), &exponent);
    return (uint64_t)(exponent + 127) - (fraction == 0.5);
}

uint64_t dtype_encode(DType type, double value) {
    if (type == TYPE_E8M0) return encode_exponent_only(value);
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (type == TYPE_F64) return bits;

    const TypeRow *row = &TYPES[type];
    uint64_t sign_bit = UINT64_C(1) << (row->exponent_bits + row->mantissa_bits);
    uint64_t infinity = sign_bit - (UINT64_C(1) << row->mantissa_bits);
    if (isnan(value)) return sign_bit - 1;
    uint64_t sign = signbit(value) ? sign_bit : 0;
    double size = row->saturation > 0 ? fmin(fabs(value), row->saturation) : fabs(value);
    if (isinf(size)) return sign | infinity;

    // Counting in units of the last place makes a mantissa that rounds up carry into the exponent by itself.
    int least_exponent = 2 - (1 << (row->exponent_bits - 1));
    int exponent = size < ldexp(1, least_exponent) ? least_exponent : ilogb(size);
    uint64_t units = (uint64_t)nearbyint(ldexp(size, row->mantissa_bits - exponent));
    bits = ((uint64_t)(exponent - least_exponent) << row->mantissa_bits) + units;
    return sign | (row->saturation == 0 && bits > infinity ? infinity : bits);
}

double dtype_decode(DType type, uint64_t bits) {
    if (type == TYPE_E8M0) return (bits & 0xFF) == 0xFF ? NAN : ldexp(1, (int)(bits & 0xFF) - 127);
    double value;
    if (type == TYPE_F64) {
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    const TypeRow *row = &TYPES[type];
    uint64_t one = UINT64_C(1) << row->mantissa_bits, mantissa = bits & (one - 1);
    int top = (1 << row->exponent_bits) - 1, exponent = (int)(bits >> row->mantissa_bits) & top;
    bool has_infinity = row->exponent_bits >= 5;
    if (exponent == top && has_infinity)
        value = mantissa ? NAN : INFINITY;
    else if (exponent == top && type == TYPE_E4M3 && mantissa == one - 1)
        value = NAN;
    else
        value = ldexp((double)(mantissa | (exponent ? one : 0)), exponent + !exponent - top / 2 - row->mantissa_bits);
    return bits >> (row->exponent_bits + row->mantissa_bits) & 1 ? -value : value;
}
