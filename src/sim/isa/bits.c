// Logic, shifts, and the instructions that count, pick or move bits.
#include "sim/isa/isa.h"

LANEWISE(and_32, uint32_t, uint32_t, a &b)
LANEWISE(or_32, uint32_t, uint32_t, a | b)
LANEWISE(xor_32, uint32_t, uint32_t, a ^ b)
LANEWISE(not_32, uint32_t, uint32_t, ~a)
LANEWISE(and_64, uint64_t, uint64_t, a &b)
LANEWISE(or_64, uint64_t, uint64_t, a | b)
LANEWISE(xor_64, uint64_t, uint64_t, a ^ b)
LANEWISE(not_64, uint64_t, uint64_t, ~a)
LANEWISE(shl_32, uint32_t, uint32_t, b < 32 ? a << (b & 31) : 0)
LANEWISE(shl_64, uint64_t, uint64_t, sources[1][lane] < 64 ? a << (sources[1][lane] & 63) : 0)
LANEWISE(shr_u32, uint32_t, uint32_t, b < 32 ? a >> (b & 31) : 0)
LANEWISE(shr_s32, uint32_t, int32_t, (int32_t)a >> (b < 32 ? b : 31))
LANEWISE(extract_u32, uint32_t, uint32_t,
         ((b & 0xFF) < 32 ? a >> (b & 31) : 0) & ((c & 0xFF) < 32 ? ~(UINT32_MAX << (c & 31)) : UINT32_MAX))

ALWAYS_INLINE uint32_t pick_byte(uint32_t low, uint32_t high, uint32_t selector) {
    uint32_t byte = (selector & 4 ? high : low) >> 8 * (selector & 3) & 0xFF;
    return selector & 8 ? (byte >> 7) * 0xFF : byte;
}

ALWAYS_INLINE uint32_t pick_bytes(uint32_t a, uint32_t b, uint32_t c) {
    return pick_byte(a, b, c) | pick_byte(a, b, c >> 4) << 8 | pick_byte(a, b, c >> 8) << 16 |
           pick_byte(a, b, c >> 12) << 24;
}

LANEWISE(permute, uint32_t, uint32_t, pick_bytes(a, b, c))

// The selectors that the modes f4e, b4e, rc8, ecl, ecr and rc16 stand for.
static const uint16_t PERMUTE_MODES[][4] = {
    {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123}, {0x0000, 0x1111, 0x2222, 0x3333},
    {0x3210, 0x3211, 0x3222, 0x3333}, {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232},
};

static uint64_t permute_by_mode(const Instruction *in, const uint64_t *v) {
    return pick_bytes((uint32_t)v[0], (uint32_t)v[1], PERMUTE_MODES[in->operation][v[2] & 3]);
}

ALWAYS_INLINE uint32_t look_up(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
    uint32_t result = 0;
    for (int row = 0; row < 8; row++)
        result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c) & (0 - (table >> row & 1));
    return result;
}

LANEWISE(three_way_logic, uint32_t, uint32_t, look_up(a, b, c, sources[3][lane]))

static uint64_t shift_right(const Instruction *in, const uint64_t *v) {
    uint64_t value = extend(in->type, v[0]);
    if (is_signed(in->type)) return (uint64_t)((int64_t)value >> (v[1] < 64 ? v[1] : 63));
    return v[1] < 64 ? value >> v[1] : 0;
}

enum { CLAMP = 1, LEFT = 2, SHIFT_AMOUNT = 4 };

static uint64_t funnel_shift(const Instruction *in, const uint64_t *v) {
    uint64_t both = v[1] << 32 | v[0], count = !(in->flags & CLAMP) ? v[2] & 31 : v[2] < 32 ? v[2] : 32;
    return in->flags & LEFT ? both << count >> 32 : both >> count;
}

static uint64_t extract(const Instruction *in, const uint64_t *v) {
    uint64_t position = v[1] & 0xFF;
    int length = (int)(v[2] & 0xFF);
    uint64_t field = shift_right(in, (uint64_t[]){v[0], position});
    if (length == 0 || length >= 64) return length ? field : 0;
    return is_signed(in->type) && field >> (length - 1) & 1 ? field | ~low_bits(length) : field & low_bits(length);
}

static uint64_t insert(const Instruction *in, const uint64_t *v) {
    (void)in;
    uint64_t position = v[2] & 0xFF, mask = position < 64 ? low_bits((int)(v[3] & 0xFF)) << position : 0;
    return (v[1] & ~mask) | (v[0] << (position & 63) & mask);
}

static uint64_t find_top_bit(const Instruction *in, const uint64_t *v) {
    uint64_t value = extend(in->type, v[0]);
    if (is_signed(in->type) && value >> 63) value = ~value;
    if (!value) return UINT32_MAX;
    int position = 63 - __builtin_clzll(value);
    return (uint64_t)(in->flags & SHIFT_AMOUNT ? type_bits(in->type) - 1 - position : position);
}

static uint64_t make_mask(const Instruction *in, const uint64_t *v) {
    if (in->flags & CLAMP && v[0] >= 32) return 0;
    return low_bits(in->flags & CLAMP && v[1] >= 32 ? 32 : (int)(v[1] & 31)) << (v[0] & 31);
}

static uint64_t extend_field(const Instruction *in, const uint64_t *v) {
    return extract(in, (uint64_t[]){v[0], 0, in->flags & CLAMP && v[1] >= 32 ? 32 : v[1] & 31});
}

static uint64_t reverse(const Instruction *in, const uint64_t *v) {
    uint64_t result = 0;
    for (int bit = 0; bit < type_bits(in->type); bit++) result = result << 1 | (v[0] >> bit & 1);
    return result;
}

static uint64_t leading_zeros(const Instruction *in, const uint64_t *v) {
    return (uint64_t)(type_bits(in->type) - (v[0] ? 64 - __builtin_clzll(v[0]) : 0));
}

static uint64_t count_ones(const Instruction *in, const uint64_t *v) {
    (void)in;
    return (uint64_t)__builtin_popcountll(v[0]);
}

static uint64_t logical_not(const Instruction *in, const uint64_t *v) {
    (void)in;
    return !v[0];
}

static uint64_t find_nth(const Instruction *in, const uint64_t *v) {
    (void)in;
    int64_t offset = (int32_t)v[2], left = offset < 0 ? -offset : offset;
    for (uint64_t position = v[1]; position<32; position += offset> 0 ? 1 : UINT64_MAX) {
        if (v[0] >> position & 1 && --left <= 0) return position;
        if (!offset) break;
    }
    return UINT32_MAX;
}

typedef struct {
    const char *name;
    const char *operands; // the result, then the sources: t has the instruction's type, w is 32 bits
    Spread spread;
    Scalar any;
    Compute unsigned_32, signed_32, any_64; // the first serves narrower types too if there is no `any`
} BitOperation;

static const BitOperation BIT_OPERATIONS[] = {
    {"and", "ttt", SPREAD_BITS, NULL, and_32, and_32, and_64},
    {"or", "ttt", SPREAD_BITS, NULL, or_32, or_32, or_64},
    {"xor", "ttt", SPREAD_BITS, NULL, xor_32, xor_32, xor_64},
    {"not", "tt", SPREAD_BITS, NULL, not_32, not_32, not_64},
    {"shl", "ttw", SPREAD_BITS, NULL, shl_32, shl_32, shl_64},
    {"shr", "ttw", SPREAD_BITS, shift_right, shr_u32, shr_s32, NULL},
    {"shf", "wwww", SPREAD_BITS, funnel_shift, NULL, NULL, NULL},
    {"lop3", "wwwww", SPREAD_BITS, NULL, three_way_logic, NULL, NULL},
    {"prmt", "wwww", SPREAD_BITS, permute_by_mode, permute, NULL, NULL},
    {"bfe", "ttww", SPREAD_BITS, extract, extract_u32, NULL, NULL},
    {"bfi", "tttww", SPREAD_BITS, insert, NULL, NULL, NULL},
    {"szext", "www", SPREAD_BITS, extend_field, NULL, NULL, NULL},
    {"brev", "tt", SPREAD_BITS, reverse, NULL, NULL, NULL},
    {"bmsk", "www", SPREAD_ALL, make_mask, NULL, NULL, NULL},
    {"bfind", "wt", SPREAD_ALL, find_top_bit, NULL, NULL, NULL},
    {"clz", "wt", SPREAD_ALL, leading_zeros, NULL, NULL, NULL},
    {"popc", "wt", SPREAD_ALL, count_ones, NULL, NULL, NULL},
    {"cnot", "tt", SPREAD_ALL, logical_not, NULL, NULL, NULL},
    {"fns", "wwww", SPREAD_ALL, find_nth, NULL, NULL, NULL},
};

void sim_emit_logic(Decoder *decoder, int and_or_xor, Value result, Value a, Value b) {
    sim_emit_compute(decoder, BIT_OPERATIONS[and_or_xor].unsigned_32, SPREAD_BITS, VALUES(result, a, b));
}

void sim_decode_bits(Decoder *decoder) {
    const BitOperation *row = BIT_OPERATIONS;
    while (strcmp(row->name, decoder->name) != 0) row++;
    PtxType type = sim_take_type(decoder);
    int mode = row->any == permute_by_mode ? sim_take_any(decoder, "f4e b4e rc8 ecl ecr rc16") : -1;
    Value values[5];
    int count = (int)strlen(row->operands);
    for (int i = 0; i < count; i++)
        values[i] = (i ? sim_source : sim_result)(decoder, i, row->operands[i] == 't' ? type : PTX_B32);

    Compute fast = type_bits(type) == 64 ? row->any_64 : is_signed(type) ? row->signed_32 : row->unsigned_32;
    if (row->any && (type_bits(type) < 32 || mode >= 0)) fast = NULL;
    if ((!fast && !row->any) || (row->any == permute_by_mode && type != PTX_B32))
        sim_reject(decoder, "it does not take this type");
    Instruction *in = fast ? sim_emit_compute(decoder, fast, row->spread, count, values)
                           : sim_emit_scalar(decoder, row->any, row->spread, count, values);
    in->type = type;
    in->operation = mode;
    in->flags = (sim_take_any(decoder, "wrap clamp") == 1 ? CLAMP : 0) |
                (sim_take_any(decoder, "r l") == 1 ? LEFT : 0) | (sim_take(decoder, "shiftamt") ? SHIFT_AMOUNT : 0);
}
