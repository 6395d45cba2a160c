// cvt, between every pair of types.
#include "sim/isa/isa.h"

#include <math.h>

enum { FLUSH = 1, SATURATE = 2, RELU = 4, FINITE = 8, TO_INTEGRAL = 16 };

static uint64_t greatest_of(PtxType type) {
    return low_bits(type_bits(type) - is_signed(type));
}

static uint64_t clamp_integer(PtxType type, uint64_t value, bool negative) {
    if (!negative) return value > greatest_of(type) ? greatest_of(type) : value;
    return !is_signed(type) ? 0 : value < ~greatest_of(type) ? ~greatest_of(type) : value;
}

static uint64_t between_integers(const Instruction *in, const uint64_t *sources) {
    uint64_t value = extend(in->source_type, sources[0]);
    if (in->flags & SATURATE) value = clamp_integer(in->type, value, is_signed(in->source_type) && value >> 63);
    return extend(in->type, value);
}

static double to_integral(double value, Rounding rounding) {
    return rounding == ROUND_EVEN   ? nearbyint(value)
           : rounding == ROUND_ZERO ? trunc(value)
           : rounding == ROUND_DOWN ? floor(value)
                                    : ceil(value);
}

static double float_source(const Instruction *in, uint64_t bits) {
    PtxType type = element_of(in->source_type);
    double value = sim_decode(type, bits);
    if (in->flags & FLUSH && type == PTX_F32 && fabs(value) < 0x1p-126) value = copysign(0, value);
    return in->flags & TO_INTEGRAL ? to_integral(value, in->rounding) : value;
}

static uint64_t float_to_integer(const Instruction *in, const uint64_t *sources) {
    double value = float_source(in, sources[0]);
    int bits = type_bits(in->type);
    if (isnan(value)) return in->source_type == PTX_F64 || bits == 64 ? extend(in->type, UINT64_C(1) << (bits - 1)) : 0;
    if (value < 0) return clamp_integer(in->type, (uint64_t)(value < -0x1p63 ? INT64_MIN : (int64_t)value), true);
    return clamp_integer(in->type, value >= 0x1p64 ? UINT64_MAX : (uint64_t)value, false);
}

static uint64_t float_result(const Instruction *in, double value) {
    PtxType type = element_of(in->type);
    if (in->flags & SATURATE) value = value > 1 ? 1 : value > 0 ? value : 0;
    if (in->flags & RELU && value <= 0) value = 0;
    uint64_t bits = sim_encode(type, value, in->rounding, in->flags & FINITE);
    return in->flags & FLUSH && type == PTX_F32 && !(bits & 0x7F800000) ? bits & 0x80000000 : bits;
}

static uint64_t integer_to_float(const Instruction *in, const uint64_t *sources) {
    uint64_t value = extend(in->source_type, sources[0]);
    double high = is_signed(in->source_type) ? (double)(int32_t)(value >> 32) * 0x1p32 : (double)(value >> 32) * 0x1p32,
           low = (uint32_t)value;
    if (in->type != PTX_F64) return float_result(in, sim_odd_sum(high, low));
    double sum = high + low, error = low - (sum - high);
    bool up = in->rounding == ROUND_UP || (in->rounding == ROUND_ZERO && sum < 0);
    if (in->rounding != ROUND_EVEN && (up ? error > 0 : error < 0)) sum = nextafter(sum, up ? INFINITY : -INFINITY);
    return float_result(in, sum);
}

// Most conversions give the canonical NaN. Those from f64 keep the sign and payload, and .rna only cuts the bits.
static uint64_t convert_nan(const Instruction *in, uint64_t bits) {
    if (in->rounding == ROUND_AWAY) return (bits & 0xFFFFE000) - (in->flags & FINITE ? 0x2000 : 0);
    const TypeFacts *facts = &SIM_TYPES[in->type];
    uint64_t quiet = low_bits(facts->exponent_bits + 1) << (facts->mantissa_bits - 1);
    return bits >> 63 << (facts->bits - 1) | quiet | (bits & low_bits(52)) >> (52 - facts->mantissa_bits);
}

static uint64_t between_floats(const Instruction *in, const uint64_t *sources) {
    bool keeps_nan = in->rounding == ROUND_AWAY ||
                     (in->source_type == PTX_F64 && !(in->flags & SATURATE) && SIM_TYPES[in->type].mantissa_bits);
    if (keeps_nan && isnan(float_source(in, sources[0]))) return convert_nan(in, sources[0]);
    if (!is_pair(in->type)) return float_result(in, float_source(in, sources[0]));
    bool packed = is_pair(in->source_type);
    uint64_t high = packed ? sources[0] >> type_bits(in->source_type) / 2 : sources[0], low = sources[!packed];
    return float_result(in, float_source(in, high)) << type_bits(in->type) / 2 |
           float_result(in, float_source(in, low));
}

static uint64_t pack_integers(const Instruction *in, const uint64_t *sources) {
    int bits = type_bits(in->type);
    uint64_t packed = sources[2];
    for (int i = 0; i < 2; i++)
        packed =
            packed << bits | (clamp_integer(in->type, extend(PTX_S32, sources[i]), sources[i] >> 31) & low_bits(bits));
    return packed;
}

LANEWISE(widen_signed, int32_t, int64_t, a)
LANEWISE(widen_unsigned, uint32_t, uint64_t, a)
LANEWISE(keep_low, uint32_t, uint32_t, a)
LANEWISE(keep_16, uint32_t, uint32_t, a & 0xFFFF)
LANEWISE(f16_to_f32, uint32_t, uint32_t, canonical_bits(half_to_float(a)))
LANEWISE(bf16_to_f32, uint32_t, uint32_t, a << 16)
LANEWISE(f32_to_f16, uint32_t, uint32_t, float_to_half(as_float(a)))
LANEWISE(f32_to_bf16, uint32_t, uint32_t, float_to_bfloat(as_float(a)))
LANEWISE(f32_to_f16x2, uint32_t, uint32_t, float_to_half(as_float(a)) << 16 | float_to_half(as_float(b)))
LANEWISE(f32_to_bf16x2, uint32_t, uint32_t, float_to_bfloat(as_float(a)) << 16 | float_to_bfloat(as_float(b)))
LANEWISE(s32_to_f32, int32_t, uint32_t, float_bits((float)a))

// The plain forms: no flags, rounding to nearest, and a register of the result's own width.
static const struct {
    PtxType to, from;
    Compute compute;
} FAST_FORMS[] = {
    {PTX_S64, PTX_S32, widen_signed},   {PTX_U64, PTX_S32, widen_signed},   {PTX_U64, PTX_U32, widen_unsigned},
    {PTX_S64, PTX_U32, widen_unsigned}, {PTX_U32, PTX_U64, keep_low},       {PTX_S32, PTX_S64, keep_low},
    {PTX_U32, PTX_S64, keep_low},       {PTX_U32, PTX_U16, keep_16},        {PTX_U16, PTX_U32, keep_16},
    {PTX_F32, PTX_F16, f16_to_f32},     {PTX_F32, PTX_BF16, bf16_to_f32},   {PTX_F16, PTX_F32, f32_to_f16},
    {PTX_BF16, PTX_F32, f32_to_bf16},   {PTX_F16X2, PTX_F32, f32_to_f16x2}, {PTX_BF16X2, PTX_F32, f32_to_bf16x2},
    {PTX_F32, PTX_S32, s32_to_f32},
};

void sim_emit_extend(Decoder *decoder, Value result, Value value, PtxType type) {
    sim_emit_compute(decoder, is_signed(type) ? widen_signed : widen_unsigned, SPREAD_BITS, VALUES(result, value));
}

static void decode_pack(Decoder *decoder) {
    PtxType type = sim_take_type(decoder);
    sim_take(decoder, "sat");
    sim_take(decoder, "s32");
    if (is_float(type) || type_bits(type) > 16) sim_reject(decoder, "it does not take this type");
    Value rest = sim_take(decoder, "b32") ? sim_source(decoder, 3, PTX_B32) : sim_constant(decoder, 0, 32);
    sim_emit_scalar(
        decoder, pack_integers, SPREAD_BITS,
        VALUES(sim_result(decoder, 0, PTX_B32), sim_source(decoder, 1, PTX_S32), sim_source(decoder, 2, PTX_S32), rest))
        ->type = type;
}

static void take_rounding(Decoder *decoder, Instruction *in) {
    static const char *const NAMES[] = {"ftz", "sat", "relu", "satfinite"};
    for (int i = 0; i < COUNT_OF(NAMES); i++) in->flags |= (unsigned)sim_take(decoder, NAMES[i]) << i;
    int rounding = sim_take_any(decoder, "rni rzi rmi rpi");
    if (rounding >= 0)
        in->flags |= TO_INTEGRAL;
    else
        rounding = sim_take_any(decoder, "rn rz rm rp rna");
    in->rounding = rounding < 0 ? ROUND_EVEN : (Rounding)rounding;
}

void sim_decode_convert(Decoder *decoder) {
    if (sim_take(decoder, "pack")) {
        decode_pack(decoder);
        return;
    }
    PtxType to = sim_take_type(decoder), from = sim_take_type(decoder);
    if ((is_pair(from) && !is_pair(to)) || (is_pair(to) && !(is_float(to) && is_float(from))))
        sim_reject(decoder, "it does not take these types");
    bool packs = is_pair(to) && !is_pair(from);
    Value values[] = {sim_result(decoder, 0, to), sim_source(decoder, 1, from),
                      packs ? sim_source(decoder, 2, from) : (Value){0}};
    Scalar scalar = is_float(from) ? (is_float(to) ? between_floats : float_to_integer)
                    : is_float(to) ? integer_to_float
                                   : between_integers;
    Spread spread = packs                        ? SPREAD_PACK
                    : is_pair(to)                ? SPREAD_HALVES
                    : scalar == between_integers ? SPREAD_BITS
                                                 : SPREAD_ALL;
    Instruction *in = sim_emit_scalar(decoder, scalar, spread, 2 + packs, values);
    in->type = to;
    in->source_type = from;
    take_rounding(decoder, in);
    bool plain = !in->flags && in->rounding == ROUND_EVEN && (values[0].bits > 32) == (type_bits(to) > 32);
    for (int i = 0; plain && i < COUNT_OF(FAST_FORMS); i++)
        if (FAST_FORMS[i].to == to && FAST_FORMS[i].from == from) in->compute = FAST_FORMS[i].compute;
}
