// Runs the instructions that only compute, follows undefined bits through them, and decodes mov and selp.
#include "sim/isa/isa.h"
#include "sim/machine/undefined.h"

enum { MAX_SOURCES = 4 };

typedef uint32_t Wide[2 * WARP_LANES];

// Runs the instruction with each source's undefined bits all clear and all set, and sees which bits of the result move.
static void probe(const Warp *warp, const Instruction *in, uint64_t (*undefined)[WARP_LANES], unsigned suspects,
                  uint64_t *spread) {
    Wide first = {0}, result = {0}, trial[MAX_SOURCES] = {{0}};
    const uint32_t *sources[MAX_SOURCES] = {trial[0], trial[1], trial[2], trial[3]};
    unsigned set = 0;
    do {
        for (int i = 0; i + 1 < in->operand_count; i++) {
            for (uint32_t lane = 0; lane < WARP_LANES; lane++) {
                uint64_t value = lane_of(warp, in->operands[i + 1], lane);
                value = set >> i & 1 ? value | undefined[i][lane] : value & ~undefined[i][lane];
                trial[i][lane] = (uint32_t)value;
                trial[i][WARP_LANES + lane] = (uint32_t)(value >> 32);
            }
        }
        in->compute(in, set ? result : first, sources);
        for (int lane = 0; set && lane < WARP_LANES; lane++)
            spread[lane] |=
                (first[lane] ^ result[lane]) | (uint64_t)(first[WARP_LANES + lane] ^ result[WARP_LANES + lane]) << 32;
        set = (set - suspects) & suspects;
    } while (set);
}

static uint64_t spread_from(const Instruction *in, int source, uint64_t bits) {
    int half = type_bits(in->type) / 2, source_half = in->operands[source + 1].bits / 2;
    uint64_t low = low_bits(half);
    switch (in->spread) {
    case SPREAD_COPY: return bits;
    case SPREAD_BITS: return 0;
    case SPREAD_PACK: return source == 0 ? low << half : low;
    case SPREAD_HALVES: return (bits & low_bits(source_half) ? low : 0) | (bits >> source_half ? low << half : 0);
    default: return UINT64_MAX;
    }
}

static Origin find_undefined(const Warp *warp, const Instruction *in, uint32_t lanes, uint64_t *spread) {
    uint64_t undefined[MAX_SOURCES][WARP_LANES] = {{0}};
    unsigned suspects = 0;
    Origin origin = {0};
    for (int i = 0; i + 1 < in->operand_count; i++) {
        Value source = in->operands[i + 1];
        EACH_LANE (lane, undefined_lanes(warp, source) & lanes) {
            if (!(undefined[i][lane] = undefined_bits(warp, source, lane))) continue;
            spread[lane] |= spread_from(in, i, undefined[i][lane]);
            suspects |= 1U << i;
        }
        if (suspects >> i && !origin.load) origin = sim_origin_of(warp, source);
    }
    if (in->spread == SPREAD_BITS && suspects) probe(warp, in, undefined, suspects, spread);
    return origin;
}

ALWAYS_INLINE void write_slot(Warp *warp, uint32_t slot, const uint32_t *values, uint32_t lanes) {
    uint32_t *to = warp->memory.slots[slot];
    if (lanes == ALL_LANES)
        memcpy(to, values, sizeof(Slot));
    else
        for (uint32_t lane = 0; lane < WARP_LANES; lane++) {
            uint32_t keep = (lanes >> lane & 1) - 1;
            to[lane] = (to[lane] & keep) | (values[lane] & ~keep);
        }
    define_slot(warp, slot, lanes);
}

ALWAYS_INLINE void write_result(Warp *warp, Value result, const uint32_t *values, uint32_t lanes) {
    write_slot(warp, result.slot, values, lanes);
    if (result.bits > 32) write_slot(warp, result.slot + 1, values + WARP_LANES, lanes);
}

static __attribute__((noinline)) void write_with_undefined(Warp *warp, const Instruction *in, const uint32_t *values,
                                                           uint32_t lanes) {
    uint64_t spread[WARP_LANES] = {0};
    Origin origin = find_undefined(warp, in, lanes, spread);
    write_result(warp, in->operands[0], values, lanes);
    EACH_LANE (lane, lanes)
        if (spread[lane]) sim_undefine(warp, in->operands[0], lane, spread[lane], origin);
}

VECTORIZED static void compute(Warp *warp, const Instruction *in, uint32_t lanes) {
    const uint32_t *zero = warp->memory.slots[ZERO_SLOT], *sources[MAX_SOURCES] = {zero, zero, zero, zero};
    uint32_t undefined = 0;
    for (int i = 1; i < in->operand_count; i++) {
        sources[i - 1] = slot_of(warp, in->operands[i]);
        undefined |= undefined_lanes(warp, in->operands[i]);
    }
    _Alignas(64) Wide values;
    in->compute(in, values, sources);
    if (undefined & lanes)
        write_with_undefined(warp, in, values, lanes);
    else
        write_result(warp, in->operands[0], values, lanes);
}

Step sim_compute(Warp *warp, const Instruction *in, uint32_t lanes) {
    if (in->spread != SPREAD_COPY) {
        compute(warp, in, lanes);
        return STEP_NEXT;
    }
    // ptxas gives both names of a moved value one register, so the new name inherits what wgmma knows of the old.
    SlotState from = warp->memory.states[in->operands[1].slot], *to = &warp->memory.states[in->operands[0].slot];
    compute(warp, in, lanes);
    to->written = from.written;
    to->busy = from.busy;
    return STEP_NEXT;
}

Instruction *sim_emit_compute(Decoder *decoder, Compute function, Spread spread, int count, const Value *values) {
    for (int i = 0; i < count; i++)
        if (values[i].bits > 64) sim_reject(decoder, "it computes with 128 bits");
    Instruction *in = sim_emit(decoder, sim_compute, 1, count, values);
    in->compute = function;
    in->spread = spread;
    return in;
}

static void each_lane(const Instruction *in, uint32_t *restrict result, const uint32_t *const *sources) {
    uint64_t values[WARP_LANES][MAX_SOURCES] = {{0}};
    for (int i = 0; i + 1 < in->operand_count; i++) {
        int bits = in->operands[i + 1].bits;
        for (int lane = 0; lane < WARP_LANES; lane++)
            values[lane][i] = (bits > 32 ? SOURCE_IN(uint64_t, i) : sources[i][lane]) & low_bits(bits);
    }
    for (int lane = 0; lane < WARP_LANES; lane++) {
        uint64_t value = in->scalar(in, values[lane]);
        result[lane] = (uint32_t)value;
        result[WARP_LANES + lane] = (uint32_t)(value >> 32);
    }
}

Instruction *sim_emit_scalar(Decoder *decoder, Scalar scalar, Spread spread, int count, const Value *values) {
    Instruction *in = sim_emit_compute(decoder, each_lane, spread, count, values);
    in->scalar = scalar;
    return in;
}

LANEWISE(copy_32, uint32_t, uint32_t, a)
LANEWISE(copy_64, uint64_t, uint64_t, a)
LANEWISE(invert, uint32_t, uint32_t, ~a)
LANEWISE(select_32, uint32_t, uint32_t, (a & c) | (b & ~c))
LANEWISE(shift_down, uint32_t, uint32_t, a >> b)
LANEWISE(insert_above, uint32_t, uint32_t, (a & ((1U << c) - 1)) | b << c)

void sim_emit_move(Decoder *decoder, Value to, Value from) {
    if (to.bits > 32 && from.bits <= 32) sim_reject(decoder, "its registers differ in width");
    sim_emit_compute(decoder, to.bits > 32 ? copy_64 : copy_32, SPREAD_COPY, VALUES(to, from));
}

Value sim_emit_not(Decoder *decoder, Value predicate) {
    Value result = sim_scratch(decoder, 32);
    sim_emit_compute(decoder, invert, SPREAD_ALL, VALUES(result, predicate));
    return result;
}

void sim_emit_select(Decoder *decoder, Value result, Value if_true, Value if_false, Value predicate) {
    for (int word = 0; word <= (if_true.bits > 32); word++)
        sim_emit_compute(decoder, select_32, SPREAD_BITS,
                         VALUES(word_of(result, word), word_of(if_true, word), word_of(if_false, word), predicate));
}

void sim_decode_select(Decoder *decoder) {
    PtxType type = sim_take_type(decoder);
    Value if_true = sim_source(decoder, 1, type), if_false = sim_source(decoder, 2, type);
    sim_emit_select(decoder, sim_result(decoder, 0, type), if_true, if_false, sim_source(decoder, 3, PTX_PRED));
}

static PtxType part_type(Decoder *decoder, PtxType whole, int count) {
    for (PtxType type = PTX_B8; type <= PTX_B64; type++)
        if (type_bits(type) * count == type_bits(whole)) return type;
    sim_reject(decoder, "its vector does not make up its type");
}

// Moving less than a word makes a new value, and not a second name for a register that a wgmma may own.
static void emit_part(Decoder *decoder, Value to, Value from, int bits) {
    if (bits < 32)
        sim_emit_compute(decoder, copy_32, SPREAD_BITS, VALUES(to, from));
    else
        sim_emit_move(decoder, to, from);
}

static void decode_pack(Decoder *decoder, PtxType whole, const Syntax *parts) {
    PtxType type = part_type(decoder, whole, parts->count);
    Value result = sim_result(decoder, 0, whole);
    for (int i = 0, bits = type_bits(type); i < parts->count; i++) {
        Value part = sim_read(decoder, &parts->items[i], type), word = word_of(result, i * bits / 32);
        if (i * bits % 32)
            sim_emit_compute(decoder, insert_above, SPREAD_BITS,
                             VALUES(word, word, part, sim_constant(decoder, (uint64_t)(i * bits % 32), 32)));
        else
            emit_part(decoder, (Value){word.slot, bits > 32 ? bits : word.bits, 0}, part, bits);
    }
}

static void decode_unpack(Decoder *decoder, PtxType whole, const Syntax *parts) {
    PtxType type = part_type(decoder, whole, parts->count);
    Value source = sim_source(decoder, 1, whole);
    for (int i = 0, bits = type_bits(type); i < parts->count; i++) {
        if (parts->items[i].kind == SYNTAX_SINK) continue;
        Value part = sim_write(decoder, &parts->items[i], type), word = word_of(source, i * bits / 32);
        if (i * bits % 32)
            sim_emit_compute(decoder, shift_down, SPREAD_BITS,
                             VALUES(part, word, sim_constant(decoder, (uint64_t)(i * bits % 32), 32)));
        else
            emit_part(decoder, part, (Value){word.slot, bits, 0}, bits);
    }
}

void sim_decode_move(Decoder *decoder) {
    PtxType type = sim_take_type(decoder);
    const Syntax *to = sim_operand(decoder, 0), *from = sim_operand(decoder, 1);
    if (from->kind == SYNTAX_LIST && from->count > 1) {
        decode_pack(decoder, type, from);
    } else if (to->kind == SYNTAX_LIST && to->count > 1) {
        decode_unpack(decoder, type, to);
    } else {
        Value result = sim_write(decoder, to, type), source = sim_read(decoder, from, type);
        for (uint32_t word = 0; type == PTX_B128 && word < 4; word++)
            sim_emit_move(decoder, word_of(result, (int)word), word_of(source, (int)word));
        if (type != PTX_B128) sim_emit_move(decoder, result, source);
    }
}
