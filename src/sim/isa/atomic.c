// atom and red. They are atomic on the host too, since other clusters run on other threads.
#include "sim/isa/isa.h"
#include "sim/machine/flag.h"
#include "sim/machine/memory.h"
#include "sim/machine/undefined.h"

#include <math.h>

typedef struct {
    AtomicOperation operation;
    PtxType type;  // not a pair
    bool in_cache; // atom and red on global memory flush f32 subnormals, and pass f64 NaNs through
    uint64_t value, replacement;
} Update;

static double flush_single(double value) {
    return fabs(value) < 0x1p-126 ? copysign(0, value) : value;
}

static uint64_t combine_floats(const Update *update, uint64_t old) {
    double a = sim_decode(update->type, old), b = sim_decode(update->type, update->value);
    if (update->in_cache && update->type == PTX_F64 && (isnan(a) || isnan(b))) return isnan(b) ? update->value : old;
    double result = update->operation != ATOMIC_ADD ? sim_float_extreme(a, b, update->operation == ATOMIC_MAX, false)
                    : update->in_cache && update->type == PTX_F32 ? flush_single(flush_single(a) + flush_single(b))
                                                                  : a + b;
    return sim_encode(update->type, result, ROUND_EVEN, false);
}

static uint64_t combine(const Update *update, uint64_t old) {
    if (is_float(update->type) && update->operation <= ATOMIC_MAX) return combine_floats(update, old);
    uint64_t value = update->value, bias = is_signed(update->type) ? UINT64_C(1) << (type_bits(update->type) - 1) : 0;
    switch (update->operation) {
    case ATOMIC_ADD: return old + value;
    case ATOMIC_MIN: return (value ^ bias) < (old ^ bias) ? value : old;
    case ATOMIC_MAX: return (value ^ bias) > (old ^ bias) ? value : old;
    case ATOMIC_INC: return old >= value ? 0 : old + 1;
    case ATOMIC_DEC: return old == 0 || old > value ? value : old - 1;
    case ATOMIC_AND: return old & value;
    case ATOMIC_OR: return old | value;
    case ATOMIC_XOR: return old ^ value;
    case ATOMIC_EXCH: return value;
    default: return old == value ? update->replacement : old;
    }
}

// Returns the old value.
static uint64_t apply(void *memory, const Update *update) {
#define APPLY(Word)                                                                                                    \
    do {                                                                                                               \
        Word old = __atomic_load_n((Word *)memory, __ATOMIC_RELAXED);                                                  \
        while (!__atomic_compare_exchange_n((Word *)memory, &old, (Word)combine(update, old), true, __ATOMIC_SEQ_CST,  \
                                            __ATOMIC_RELAXED))                                                         \
            continue;                                                                                                  \
        return old;                                                                                                    \
    } while (0)
    switch (type_bits(update->type)) {
    case 8: APPLY(uint8_t);
    case 16: APPLY(uint16_t);
    case 32: APPLY(uint32_t);
    default: APPLY(uint64_t);
    }
#undef APPLY
}

void sim_reduce_into(uint8_t *memory, const uint8_t *values, size_t bytes, AtomicOperation operation, PtxType type) {
    size_t size = (size_t)type_bits(type) / 8;
    for (size_t at = 0; at + size <= bytes; at += size) {
        Update update = {operation, type, false, 0, 0};
        memcpy(&update.value, values + at, size);
        apply(memory + at, &update);
    }
}

// Applies one register of a vector, and returns what was there.
static uint64_t apply_register(const Instruction *in, uint8_t *memory, bool global, uint64_t value,
                               uint64_t replacement) {
    PtxType type = element_of(in->type);
    uint64_t old = 0;
    for (int shift = 0; shift < type_bits(in->type); shift += type_bits(type)) {
        Update update = {(AtomicOperation)in->operation, type, global, value >> shift & low_bits(type_bits(type)),
                         replacement};
        old |= apply(memory + shift / 8, &update) << shift;
    }
    return old;
}

// Returns the undefined bits of the old value. In shared memory they spread; in global memory they are a fault.
static uint64_t follow_undefined(Warp *warp, const Instruction *in, uint32_t lane, const Place *place, size_t offset,
                                 Value value) {
    size_t size = (size_t)type_bits(in->type) / 8;
    uint64_t old = 0, incoming = undefined_bits(warp, value, lane);
    if (!place->undefined) {
        if (incoming)
            sim_report_undefined(
                warp, (int)lane, sim_origin_of(warp, value),
                format_string(&warp->cluster->context, "is written to %s", sim_name_place(warp, place, offset)));
        return 0;
    }
    memcpy(&old, place->undefined + offset, size);
    uint64_t bits = in->operation == ATOMIC_EXCH ? incoming : old | incoming;
    if (in->operation == ATOMIC_AND) bits = incoming | (old & lane_of(warp, value, lane));
    if (in->operation == ATOMIC_OR) bits = incoming | (old & ~lane_of(warp, value, lane));
    memcpy(place->undefined + offset, &bits, size);
    return old;
}

typedef struct {
    size_t first, count;
} Bytes;

// Code updates a part of a word by an atomic that leaves the rest as it is. Only the bytes that may change count as
// used, so that the others may belong to another thread, buffer or argument.
static Bytes bytes_at_stake(const Warp *warp, const Instruction *in, uint32_t lane, size_t bytes) {
    const Value *values = in->operands + in->result_count + 1;
    bool is_bitwise = in->operation == ATOMIC_AND || in->operation == ATOMIC_OR || in->operation == ATOMIC_CAS;
    if (bytes != 4 || !is_bitwise) return (Bytes){0, bytes};
    uint32_t change = (uint32_t)lane_of(warp, values[0], lane);
    if (in->operation == ATOMIC_AND) change = ~change;
    if (in->operation == ATOMIC_CAS) change ^= (uint32_t)lane_of(warp, values[1], lane);
    if (!change) return (Bytes){0, 0};
    size_t first = (size_t)__builtin_ctz(change) / 8;
    return (Bytes){first, 4 - (size_t)__builtin_clz(change) / 8 - first};
}

// A swap that would change nothing still reads some part of its word, and does not show which.
static bool is_all_unwritten(const Place *word) {
    uint32_t undefined;
    return word->range && word->address >= word->range->start && word->address + 4 <= word->range->end &&
           find_unwritten(word, 4, (uint8_t *)&undefined) && undefined == UINT32_MAX;
}

static Place use_memory(Access *access, const Instruction *in, uint64_t address, size_t bytes, Bytes used) {
    uint32_t lane = (uint32_t)access->lane;
    unsigned flags = used.count < bytes ? LOCATE_WRITE | LOCATE_ANY_PART | LOCATE_ANY_BUFFER : LOCATE_WRITE;
    Place place = sim_locate(access->warp, lane, in->space, address, bytes, bytes, flags), part = place;
    if (used.count && used.count < bytes)
        part = sim_locate(access->warp, lane, in->space, address + used.first, used.count, 1, LOCATE_WRITE);
    sim_record(access, &part, used.count, NULL);
    if (in->operation == ATOMIC_EXCH) sim_note_written(&part, used.count);
    sim_require_written(access->warp, lane, &part, !used.count && is_all_unwritten(&place) ? bytes : used.count);
    return place;
}

// The sources are the address, `count` values, and for cas the replacement.
static Step atomic(Warp *warp, const Instruction *in, uint32_t lanes) {
    const Value *sources = in->operands + in->result_count;
    size_t size = (size_t)type_bits(in->type) / 8, bytes = size * (size_t)in->count;
    require_defined(warp, sources[0], lanes, "is used as an address");
    Access access = sim_access(warp, 0, ACCESS_STRONG_WRITE);
    FlagAccess flags;
    sim_begin_flags(&flags, warp, lanes, in->result_count ? FLAG_READ | FLAG_WRITE : FLAG_WRITE);
    uint64_t hash = 0;
    bool global = false;
    EACH_LANE (lane, lanes) {
        move_to_lane(&access, lane);
        Bytes used = bytes_at_stake(warp, in, lane, bytes);
        Place place = use_memory(&access, in, address_in(warp, sources[0], lane), bytes, used);
        sim_use_flags(&flags, &place, bytes);
        global |= place.space == SPACE_GLOBAL;
        for (int i = 0; i < in->count; i++) {
            size_t offset = size * (size_t)i;
            uint64_t undefined = follow_undefined(warp, in, lane, &place, offset, sources[1 + i]);
            uint64_t old = apply_register(in, place.data + offset, global, lane_of(warp, sources[1 + i], lane),
                                          lane_of(warp, in->operands[in->operand_count - 1], lane));
            hash = hash * 257 + old + place.address * 31;
            if (!in->result_count) continue;
            set_lane(warp, in->operands[i], lane, old);
            if (in->operation == ATOMIC_CAS) undefined &= low_bits(8 * (int)used.count) << 8 * used.first;
            if (undefined) sim_undefine(warp, in->operands[i], lane, undefined, sim_origin_at(warp, &place, offset));
        }
    }
    sim_end_flags(&flags);
    warp->cluster->progressed |= !in->result_count;
    return in->result_count ? sim_poll(warp, hash, global) : STEP_NEXT;
}

void sim_decode_atomic(Decoder *decoder) {
    bool returns = !strcmp(decoder->name, "atom");
    if (!returns && sim_take(decoder, "async")) {
        sim_decode_async_store(decoder, true);
        return;
    }
    sim_take_cache_hints(decoder);
    sim_take(decoder, "noftz");
    Space space = sim_take_space(decoder);
    int count = sim_take_vector(decoder), operation = sim_take_one(decoder, REDUCTION_NAMES " exch cas");
    PtxType type = sim_take_type(decoder);
    if (type_bits(type) < 16 || type_bits(type) > 64) sim_reject(decoder, "it does not take this type");
    Values values = {0};
    for (int i = 0; returns && i < count; i++)
        sim_add(decoder, &values, sim_write(decoder, sim_item(decoder, sim_operand(decoder, 0), i), type));
    sim_add(decoder, &values, sim_address(decoder, returns, &space));
    for (int i = 0; i < count; i++)
        sim_add(decoder, &values, sim_read(decoder, sim_item(decoder, sim_operand(decoder, 1 + returns), i), type));
    if (operation == ATOMIC_CAS) sim_add(decoder, &values, sim_source(decoder, 3, type));
    Instruction *in = sim_emit(decoder, atomic, returns ? count : 0, values.count, values.items);
    in->space = space;
    in->type = type;
    in->count = count;
    in->operation = operation;
    sim_take_scoped_order(decoder, in, ORDER_STRONG);
    in->order |= ORDER_UPDATE;
    in->flags = FLAG_STORES;
}
