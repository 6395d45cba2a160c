// Integer arithmetic. One function per lane defines every form; the common ones also have loops that vectorise.
#include "sim/isa/isa.h"

typedef enum {
    ADD,
    SUB,
    MUL,
    MAD,
    DIV,
    REM,
    ABS,
    NEG,
    MIN,
    MAX,
    MUL24,
    MAD24,
    SAD,
    DP4A,
    DP2A,
    OPERATION_COUNT
} Operation;

static const struct {
    const char *name;
    int sources;
} OPERATIONS[] = {{"add", 2}, {"sub", 2}, {"mul", 2},   {"mad", 3},   {"div", 2}, {"rem", 2},  {"abs", 1}, {"neg", 1},
                  {"min", 2}, {"max", 2}, {"mul24", 2}, {"mad24", 3}, {"sad", 3}, {"dp4a", 3}, {"dp2a", 3}};

enum { HIGH = 1, WIDE = 2, SATURATE = 4, RELU = 8, CARRY_OUT = 16 };

__extension__ typedef __int128 Huge;
__extension__ typedef unsigned __int128 UnsignedHuge;

static Huge value_of(PtxType type, uint64_t bits) {
    return is_signed(type) ? (Huge)(int64_t)extend(type, bits) : (Huge)extend(type, bits);
}

static Huge product_part(const Instruction *in, Huge a, Huge b) {
    Huge product = (Huge)((UnsignedHuge)a * (UnsignedHuge)b);
    if (in->operation == MUL24 || in->operation == MAD24) {
        Huge a24 = is_signed(in->type) ? (int32_t)((uint32_t)a << 8) >> 8 : a & 0xFFFFFF;
        Huge b24 = is_signed(in->type) ? (int32_t)((uint32_t)b << 8) >> 8 : b & 0xFFFFFF;
        return value_of(in->type, (uint64_t)(in->flags & HIGH ? a24 * b24 >> 16 : a24 * b24));
    }
    if (in->flags & WIDE) return product;
    return value_of(in->type, (uint64_t)(in->flags & HIGH ? product >> type_bits(in->type) : product));
}

static uint64_t dot_product(const Instruction *in, const uint64_t *sources) {
    int count = in->operation == DP4A ? 4 : 2, first = in->flags & HIGH ? 2 : 0;
    PtxType a_type = count == 4 ? (is_signed(in->type) ? PTX_S8 : PTX_U8) : is_signed(in->type) ? PTX_S16 : PTX_U16;
    uint64_t sum = sources[2];
    for (int i = 0; i < count; i++)
        sum += extend(a_type, sources[0] >> i * type_bits(a_type)) *
               extend(is_signed(in->source_type) ? PTX_S8 : PTX_U8, sources[1] >> 8 * (first + i));
    return sum;
}

static Huge calculate(const Instruction *in, Huge a, Huge b, Huge c) {
    switch ((Operation)in->operation) {
    case ADD: return a + b;
    case SUB: return a - b;
    case DIV: return b ? a / b : -1;
    case REM: return b ? a % b : -1;
    case ABS: return a < 0 ? -a : a;
    case NEG: return -a;
    case MIN: return a < b ? a : b;
    case MAX: return a > b ? a : b;
    case SAD: return c + (a < b ? b - a : a - b);
    default: return product_part(in, a, b) + c;
    }
}

static uint64_t any_integer(const Instruction *in, const uint64_t *sources) {
    if (in->operation >= DP4A) return dot_product(in, sources);
    PtxType type = element_of(in->type);
    uint64_t packed = 0;
    for (int shift = 0; shift < type_bits(in->type); shift += type_bits(type)) {
        Huge c = in->flags & WIDE ? (Huge)sources[2] : value_of(type, sources[2]);
        Huge value = calculate(in, value_of(type, sources[0] >> shift), value_of(type, sources[1] >> shift), c);
        if (in->flags & SATURATE) value = value > INT32_MAX ? INT32_MAX : value < INT32_MIN ? INT32_MIN : value;
        if (in->flags & RELU && value < 0) value = 0;
        packed |= (is_pair(in->type) ? (uint16_t)value : (uint64_t)value) << shift;
    }
    return packed;
}

LANEWISE(add_32, uint32_t, uint32_t, a + b)
LANEWISE(sub_32, uint32_t, uint32_t, a - b)
LANEWISE(mad_32, uint32_t, uint32_t, a *b + c)
LANEWISE(neg_32, uint32_t, uint32_t, 0 - a)
LANEWISE(add_64, uint64_t, uint64_t, a + b)
LANEWISE(sub_64, uint64_t, uint64_t, a - b)
LANEWISE(mad_64, uint64_t, uint64_t, a *b + c)
LANEWISE(min_s32, int32_t, int32_t, a < b ? a : b)
LANEWISE(max_s32, int32_t, int32_t, a > b ? a : b)
LANEWISE(min_u32, uint32_t, uint32_t, a < b ? a : b)
LANEWISE(max_u32, uint32_t, uint32_t, a > b ? a : b)
LANEWISE(div_u32, uint32_t, uint32_t, b ? a / b : UINT32_MAX)
LANEWISE(rem_u32, uint32_t, uint32_t, b ? a % b : UINT32_MAX)
LANEWISE(div_s32, int32_t, int32_t, b ? (int64_t)a / b : -1)
LANEWISE(rem_s32, int32_t, int32_t, b ? (int64_t)a % b : -1)
LANEWISE(high_u32, uint32_t, uint32_t, (uint32_t)((uint64_t)a *b >> 32) + c)
LANEWISE(high_s32, int32_t, uint32_t, (uint32_t)((int64_t)a *b >> 32) + (uint32_t)c)
LANEWISE(wide_u32, uint32_t, uint64_t, (uint64_t)a *b + SOURCE_IN(uint64_t, 2))
LANEWISE(wide_s32, int32_t, uint64_t, (uint64_t)((int64_t)a *b) + SOURCE_IN(uint64_t, 2))

// A missing source reads as zero, so mad's loops serve mul. The low bits of a sum or product ignore the high ones.
static Compute fast_form(Operation operation, PtxType type, unsigned flags) {
    static const Compute UNSIGNED_32[OPERATION_COUNT] = {add_32,  sub_32, mad_32, mad_32,  div_u32,
                                                         rem_u32, NULL,   neg_32, min_u32, max_u32};
    static const Compute SIGNED_32[OPERATION_COUNT] = {add_32,  sub_32, mad_32, mad_32,  div_s32,
                                                       rem_s32, NULL,   neg_32, min_s32, max_s32};
    static const Compute ANY_64[OPERATION_COUNT] = {add_64, sub_64, mad_64, mad_64};
    bool product = operation == MUL || operation == MAD;
    if (product && flags == HIGH) return type == PTX_U32 ? high_u32 : type == PTX_S32 ? high_s32 : NULL;
    if (product && flags == WIDE) return type == PTX_U32 ? wide_u32 : type == PTX_S32 ? wide_s32 : NULL;
    if (flags || is_pair(type) || (type_bits(type) < 32 && operation > MAD)) return NULL;
    return (type_bits(type) == 64 ? ANY_64 : is_signed(type) ? SIGNED_32 : UNSIGNED_32)[operation];
}

static Operation operation_named(const char *name, size_t length) {
    Operation operation = ADD;
    while (strncmp(OPERATIONS[operation].name, name, length) != 0) operation++;
    return operation;
}

static unsigned take_half(Decoder *decoder) {
    static const unsigned HALVES[] = {0, 0, HIGH, WIDE};
    return HALVES[1 + sim_take_any(decoder, "lo hi wide")];
}

static PtxType take_integer_type(Decoder *decoder) {
    PtxType type = sim_take_type(decoder);
    if (is_float(type) || type_bits(type) < 16 || type_bits(type) > 64)
        sim_reject(decoder, "it does not take this type");
    return type;
}

void sim_decode_integer(Decoder *decoder) {
    Operation operation = operation_named(decoder->name, strlen(decoder->name) + 1);
    unsigned flags =
        take_half(decoder) | (sim_take(decoder, "sat") ? SATURATE : 0) | (sim_take(decoder, "relu") ? RELU : 0);
    PtxType type = take_integer_type(decoder), second_type = operation >= DP4A ? sim_take_type(decoder) : type;
    PtxType sum_type = !(flags & WIDE) ? type : type_bits(type) == 16 ? PTX_B32 : PTX_B64;
    Value values[4] = {sim_result(decoder, 0, sum_type)};
    int count = 1 + OPERATIONS[operation].sources;
    for (int i = 1; i < count; i++) values[i] = sim_source(decoder, i, i == 3 ? sum_type : type);

    bool may_pack_bytes = operation == MAD && !flags && type_bits(type) == 16; // high * 256 + low
    Spread spread = is_pair(type) ? SPREAD_HALVES : may_pack_bytes ? SPREAD_BITS : SPREAD_ALL;
    Compute fast = fast_form(operation, type, flags);
    Instruction *in = fast ? sim_emit_compute(decoder, fast, spread, count, values)
                           : sim_emit_scalar(decoder, any_integer, spread, count, values);
    in->operation = (int)operation;
    in->type = type;
    in->source_type = second_type;
    in->flags = flags;
}

// The sources are a, b, c and the carry.
static uint64_t with_carry(const Instruction *in, const uint64_t *sources) {
    uint64_t mask = low_bits(type_bits(in->type));
    Huge value = in->operation == ADD ? (Huge)sources[0] + sources[1] + sources[3]
                 : in->operation == SUB
                     ? (Huge)sources[0] - sources[1] - sources[3]
                     : (product_part(in, value_of(in->type, sources[0]), value_of(in->type, sources[1])) & mask) +
                           sources[2] + sources[3];
    return in->flags & CARRY_OUT ? (uint64_t)(value >> type_bits(in->type)) & 1 : (uint64_t)value;
}

static void decode_carry_chain(Decoder *decoder, bool carry_in, bool carry_out) {
    Operation operation = operation_named(decoder->name, 3);
    unsigned flags = take_half(decoder);
    PtxType type = take_integer_type(decoder);
    if (!decoder->carry.slot) decoder->carry = sim_scratch(decoder, 32);
    Value zero = sim_constant(decoder, 0, 64), carry = sim_scratch(decoder, 32);
    Value values[] = {carry, sim_source(decoder, 1, type), sim_source(decoder, 2, type),
                      operation == MAD ? sim_source(decoder, 3, type) : zero, carry_in ? decoder->carry : zero};
    for (int pass = !carry_out; pass < 2; pass++) {
        if (pass) values[0] = sim_result(decoder, 0, type);
        Instruction *in = sim_emit_scalar(decoder, with_carry, SPREAD_ALL, COUNT_OF(values), values);
        in->operation = (int)operation;
        in->type = type;
        in->flags = flags | (pass ? 0 : CARRY_OUT);
    }
    if (carry_out) sim_emit_move(decoder, decoder->carry, carry);
}

void sim_decode_with_carry(Decoder *decoder) {
    decode_carry_chain(decoder, true, sim_take(decoder, "cc"));
}

void sim_decode_arithmetic(Decoder *decoder) {
    if (is_float(sim_peek_type(decoder)))
        sim_decode_float(decoder);
    else if ((!strcmp(decoder->name, "add") || !strcmp(decoder->name, "sub") || !strcmp(decoder->name, "mad")) &&
             sim_take(decoder, "cc"))
        decode_carry_chain(decoder, false, true);
    else
        sim_decode_integer(decoder);
}
