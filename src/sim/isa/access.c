// ld and st. A vector is a row of pieces of at most 32 bits, and Instruction.count is the bytes in each.
#include "sim/isa/isa.h"
#include "sim/machine/flag.h"
#include "sim/machine/memory.h"
#include "sim/machine/report.h"
#include "sim/machine/undefined.h"

enum { MAX_BYTES = 32 };

// Calls an inlined function with the access's size as a constant.
#define WITH_SIZE(function, bytes, ...)                                                                                \
    ((bytes) == 4    ? function(__VA_ARGS__, 4)                                                                        \
     : (bytes) == 16 ? function(__VA_ARGS__, 16)                                                                       \
     : (bytes) == 8  ? function(__VA_ARGS__, 8)                                                                        \
     : (bytes) == 2  ? function(__VA_ARGS__, 2)                                                                        \
                     : function(__VA_ARGS__, bytes))

ALWAYS_INLINE uint32_t piece_at(const uint8_t *data, int index, int piece_bytes) {
    uint32_t word;
    uint16_t half;
    if (piece_bytes == 4) return memcpy(&word, data + 4 * (size_t)index, 4), word;
    if (piece_bytes == 2) return memcpy(&half, data + 2 * (size_t)index, 2), half;
    return data[index];
}

ALWAYS_INLINE uint32_t extend_piece(const Instruction *in, uint32_t piece) {
    return in->count < 4 && is_signed(in->type) ? (uint32_t)extend(in->type, piece) : piece;
}

ALWAYS_INLINE bool any_set(const uint8_t *bytes, size_t count) {
    uint64_t words[MAX_BYTES / 8] = {0};
    memcpy(words, bytes, count);
    return words[0] | words[1] | words[2] | words[3];
}

static void load_undefined(Warp *warp, const Instruction *in, uint32_t lane, const Place *place,
                           const uint8_t *undefined) {
    for (int i = 0; i < in->result_count; i++)
        sim_undefine(warp, in->operands[i], lane, extend_piece(in, piece_at(undefined, i, in->count)),
                     sim_origin_at(warp, place, (size_t)i * (size_t)in->count));
}

// Another host thread may be writing a flag, and what it wrote before the flag must be seen with it.
static void read_strongly(uint8_t *to, const uint8_t *from, size_t bytes) {
    for (size_t done = 0; done < bytes; done += 8) {
        const void *at = from + done;
        uint64_t word = bytes >= 8   ? __atomic_load_n((const uint64_t *)at, __ATOMIC_SEQ_CST)
                        : bytes == 4 ? __atomic_load_n((const uint32_t *)at, __ATOMIC_SEQ_CST)
                        : bytes == 2 ? __atomic_load_n((const uint16_t *)at, __ATOMIC_SEQ_CST)
                                     : __atomic_load_n((const uint8_t *)at, __ATOMIC_SEQ_CST);
        memcpy(to + done, &word, bytes < 8 ? bytes : 8);
    }
}

// Whether the whole warp uses one run of global memory, lane after lane. Such a run is recorded at once.
ALWAYS_INLINE bool locate_run(Warp *warp, Value address, uint32_t lanes, size_t bytes, unsigned flags, Place *run) {
    if (warp->at->space != SPACE_GLOBAL || warp->at->order || lanes != ALL_LANES || address.bits <= 32) return false;
    const uint32_t *low = slot_of(warp, address), *high = low + WARP_LANES;
    uint32_t strays = 0;
    for (uint32_t lane = 0; lane < WARP_LANES; lane++)
        strays |= (low[lane] - low[0] - lane * (uint32_t)bytes) | (high[lane] ^ high[0]);
    if (strays || low[WARP_LANES - 1] < low[0]) return false;
    *run = sim_locate(warp, 0, SPACE_GLOBAL, address_in(warp, address, 0), bytes, bytes, flags);
    return run->address + WARP_LANES * bytes <= run->range->end;
}

// Returns false, having done nothing, if some of it may be undefined.
ALWAYS_INLINE bool load_run(Warp *warp, const Instruction *in, const Place *run, size_t bytes) {
    if (run->range->written) return false;
    Access access = sim_access(warp, 0, ACCESS_READ);
    access.lane_bytes = bytes;
    sim_record(&access, run, WARP_LANES * bytes, NULL);
    for (int i = 0; i < in->result_count; i++)
        for (size_t lane = 0; lane < WARP_LANES; lane++)
            slot_of(warp, in->operands[i])[lane] = extend_piece(in, piece_at(run->data + lane * bytes, i, in->count));
    return true;
}

ALWAYS_INLINE Step load_sized(Warp *warp, const Instruction *in, uint32_t lanes, size_t bytes) {
    Value address = in->operands[in->result_count];
    require_defined(warp, address, lanes, "is used as an address");
    for (int i = 0; i < in->result_count; i++) define_slot(warp, in->operands[i].slot, lanes);
    Place run;
    if (locate_run(warp, address, lanes, bytes, LOCATE_READ, &run) && load_run(warp, in, &run, bytes)) return STEP_NEXT;
    Access access = sim_access(warp, 0, in->order ? ACCESS_STRONG_READ : ACCESS_READ);
    uint64_t hash = 0;
    bool global = false;
    FlagAccess flags;
    if (in->order) sim_begin_flags(&flags, warp, lanes, FLAG_READ);
    EACH_LANE (lane, lanes) {
        Place place = sim_locate(warp, lane, in->space, address_in(warp, address, lane), bytes, bytes, LOCATE_READ);
        uint8_t data[MAX_BYTES], unwritten[MAX_BYTES];
        if (in->order) {
            sim_use_flags(&flags, &place, bytes);
            read_strongly(data, place.data, bytes);
            for (size_t i = 0; i < bytes; i++) hash = hash * 257 + data[i] + place.address;
            global |= place.space == SPACE_GLOBAL;
        } else {
            memcpy(data, place.data, bytes);
        }
        move_to_lane(&access, lane);
        if (place.watched) sim_record(&access, &place, bytes, NULL);
        for (int i = 0; i < in->result_count; i++)
            slot_of(warp, in->operands[i])[lane] = extend_piece(in, piece_at(data, i, in->count));
        if (place.undefined && any_set(place.undefined, bytes)) load_undefined(warp, in, lane, &place, place.undefined);
        if (find_unwritten(&place, bytes, unwritten)) load_undefined(warp, in, lane, &place, unwritten);
    }
    if (!in->order) return STEP_NEXT;
    sim_end_flags(&flags);
    return sim_poll(warp, hash, global);
}

static Step load(Warp *warp, const Instruction *in, uint32_t lanes) {
    size_t bytes = (size_t)in->result_count * (size_t)in->count;
    return WITH_SIZE(load_sized, bytes, warp, in, lanes);
}

// Here `count` is the offset among the parameters, and the pieces are whole words.
Step sim_load_parameter(Warp *warp, const Instruction *in, uint32_t lanes) {
    for (int i = 0; i < in->result_count; i++) {
        uint32_t word = piece_at(warp->cluster->launch->parameters + in->count, i, 4),
                 *to = slot_of(warp, in->operands[i]);
        for (uint32_t lane = 0; lane < WARP_LANES; lane++) to[lane] = lanes >> lane & 1 ? word : to[lane];
        define_slot(warp, in->operands[i].slot, lanes);
    }
    return STEP_NEXT;
}

ALWAYS_INLINE void put_piece(uint8_t *data, int index, int piece_bytes, uint32_t piece) {
    if (piece_bytes == 4)
        memcpy(data + 4 * (size_t)index, &piece, 4);
    else if (piece_bytes == 2)
        memcpy(data + 2 * (size_t)index, &piece, 2);
    else
        data[index] = (uint8_t)piece;
}

bool sim_pack_pieces(const Warp *warp, const Value *pieces, int count, int piece_bytes, uint32_t lane, uint8_t *data,
                     uint8_t *undefined) {
    bool any = false;
    for (int i = 0; i < count; i++) {
        uint32_t bits = (uint32_t)undefined_bits(warp, pieces[i], lane);
        put_piece(data, i, piece_bytes, slot_of(warp, pieces[i])[lane]);
        put_piece(undefined, i, piece_bytes, bits);
        any |= bits != 0;
    }
    return any;
}

static void store_undefined(Warp *warp, const Instruction *in, uint32_t lane, const Place *place) {
    for (int i = 0; i + 1 < in->operand_count; i++) {
        Value piece = in->operands[i + 1];
        uint32_t bits = (uint32_t)undefined_bits(warp, piece, lane);
        if (place->undefined)
            put_piece(place->undefined, i, in->count, bits);
        else if (bits)
            sim_report_undefined(warp, (int)lane, sim_origin_of(warp, piece),
                                 format_string(&warp->cluster->context, "is written to %s",
                                               sim_name_place(warp, place, (size_t)i * (size_t)in->count)));
    }
}

ALWAYS_INLINE Step store_run(Warp *warp, const Instruction *in, const Place *run, size_t bytes) {
    uint8_t data[WARP_LANES * MAX_BYTES];
    for (int i = 0; i + 1 < in->operand_count; i++)
        for (size_t lane = 0; lane < WARP_LANES; lane++)
            put_piece(data + lane * bytes, i, in->count, slot_of(warp, in->operands[i + 1])[lane]);
    warp->cluster->progressed |= memcmp(run->data, data, WARP_LANES * bytes) != 0;
    Access access = sim_access(warp, 0, ACCESS_WRITE);
    access.lane_bytes = bytes;
    sim_record(&access, run, WARP_LANES * bytes, data);
    memcpy(run->data, data, WARP_LANES * bytes);
    return STEP_NEXT;
}

ALWAYS_INLINE Step store_sized(Warp *warp, const Instruction *in, uint32_t lanes, size_t bytes) {
    require_defined(warp, in->operands[0], lanes, "is used as an address");
    uint32_t undefined = 0;
    for (int i = 1; i < in->operand_count; i++) undefined |= undefined_lanes(warp, in->operands[i]);
    Place run;
    if (!undefined && locate_run(warp, in->operands[0], lanes, bytes, LOCATE_WRITE, &run))
        return store_run(warp, in, &run, bytes);
    Access access = sim_access(warp, 0, in->order ? ACCESS_STRONG_WRITE : ACCESS_WRITE);
    FlagAccess flags;
    if (in->order) {
        sim_begin_flags(&flags, warp, lanes, FLAG_WRITE);
        atomic_thread_fence(memory_order_seq_cst);
    }
    bool changed = false;
    EACH_LANE (lane, lanes) {
        Place place =
            sim_locate(warp, lane, in->space, address_in(warp, in->operands[0], lane), bytes, bytes, LOCATE_WRITE);
        uint8_t data[MAX_BYTES];
        for (int i = 0; i + 1 < in->operand_count; i++)
            put_piece(data, i, in->count, slot_of(warp, in->operands[i + 1])[lane]);
        move_to_lane(&access, lane);
        changed = changed || memcmp(place.data, data, bytes) != 0;
        sim_record(&access, &place, bytes, data);
        if (in->order) sim_use_flags(&flags, &place, bytes);
        if (in->order) sim_note_written(&place, bytes);
        if (undefined >> lane & 1)
            store_undefined(warp, in, lane, &place);
        else if (place.undefined)
            memset(place.undefined, 0, bytes);
        memcpy(place.data, data, bytes);
    }
    if (in->order) sim_end_flags(&flags);
    warp->cluster->progressed |= changed;
    return STEP_NEXT;
}

static Step store(Warp *warp, const Instruction *in, uint32_t lanes) {
    size_t bytes = (size_t)(in->operand_count - 1) * (size_t)in->count;
    return WITH_SIZE(store_sized, bytes, warp, in, lanes);
}

static int piece_bytes_of(Decoder *decoder, PtxType type, int count) {
    int bits = type_bits(type);
    if (bits < 8 || bits * count > MAX_BYTES * 8) sim_reject(decoder, "it moves a size that is not modelled");
    return bits < 32 ? bits / 8 : 4;
}

void sim_add_pieces(Decoder *decoder, Values *values, const Syntax *list, int count, PtxType type) {
    sim_expect_items(decoder, list, count);
    for (int i = 0; i < count; i++) {
        Value value = sim_read(decoder, sim_item(decoder, list, i), type);
        for (int word = 0; word * 32 < value.bits; word++) sim_add(decoder, values, word_of(value, word));
    }
}

// The offset among the parameters if the load is of whole words of one of them, and otherwise -1.
static int parameter_offset(Decoder *decoder, int piece_bytes, int pieces) {
    const Syntax *base = sim_item(decoder, sim_operand(decoder, 1), 0);
    if (base->kind != SYNTAX_SYMBOL || base->symbol->space != SPACE_PARAMETER || piece_bytes != 4) return -1;
    bool inside = base->bits <= base->symbol->bytes && 4 * (uint64_t)pieces <= base->symbol->bytes - base->bits;
    return inside ? (int)(base->symbol->offset + base->bits) : -1;
}

static Space take_space(Decoder *decoder) {
    sim_take_cache_hints(decoder);
    sim_take(decoder, "mmio");
    return sim_take_space(decoder);
}

void sim_decode_load(Decoder *decoder) {
    bool noncoherent = sim_take(decoder, "nc");
    Space space = take_space(decoder);
    int count = sim_take_vector(decoder);
    PtxType type = sim_take_type(decoder);
    int piece_bytes = piece_bytes_of(decoder, type, count);
    const Syntax *list = sim_operand(decoder, 0);
    sim_expect_items(decoder, list, count);
    Values values = {0};
    Value results[8];
    for (int i = 0; i < count; i++) {
        results[i] = sim_write(decoder, sim_item(decoder, list, i), type);
        for (int word = 0; word * 32 < type_bits(type); word++) sim_add(decoder, &values, word_of(results[i], word));
    }
    int pieces = values.count, offset = parameter_offset(decoder, piece_bytes, pieces);
    if (offset < 0) sim_add(decoder, &values, sim_address(decoder, 1, &space));
    Instruction *in = sim_emit(decoder, offset < 0 ? load : sim_load_parameter, pieces, values.count, values.items);
    in->space = space;
    in->type = type;
    in->noncoherent = noncoherent;
    in->count = offset < 0 ? piece_bytes : offset;
    sim_take_scoped_order(decoder, in, ORDER_WEAK);
    for (int i = 0; i < count; i++)
        if (results[i].bits == 64 && type_bits(type) < 64)
            sim_emit_extend(decoder, results[i], word_of(results[i], 0), type);
}

static Step clear_bulk(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_require_sources(warp, in, lanes);
    EACH_LANE (lane, lanes) {
        size_t bytes = (uint32_t)lane_of(warp, in->operands[1], lane);
        Place place =
            sim_locate(warp, lane, SPACE_SHARED, address_in(warp, in->operands[0], lane), bytes, 8, LOCATE_WRITE);
        Access access = sim_access(warp, lane, ACCESS_WRITE);
        sim_record(&access, &place, bytes, NULL);
        memset(place.data, 0, bytes);
        memset(place.undefined, 0, bytes);
    }
    return STEP_NEXT;
}

void sim_decode_store(Decoder *decoder) {
    if (sim_take(decoder, "async")) {
        sim_decode_async_store(decoder, false);
        return;
    }
    Space space = take_space(decoder);
    Values values = {0};
    sim_add(decoder, &values, sim_address(decoder, 0, &space));
    if (sim_take(decoder, "bulk")) {
        sim_take(decoder, "weak");
        sim_emit(decoder, clear_bulk, 0, VALUES(values.items[0], sim_source(decoder, 1, PTX_U32)));
        return;
    }
    int count = sim_take_vector(decoder);
    PtxType type = sim_take_type(decoder);
    int piece_bytes = piece_bytes_of(decoder, type, count);
    sim_add_pieces(decoder, &values, sim_operand(decoder, 1), count, type);
    Instruction *in = sim_emit(decoder, store, 0, values.count, values.items);
    in->space = space;
    in->count = piece_bytes;
    sim_take_scoped_order(decoder, in, ORDER_WEAK);
    in->flags = FLAG_STORES;
}
