// Loads, stores and cp.async, one for each group of lanes that can move as a vector.
#include "lower/lowering.h"

// How a group's bytes sit in registers.
typedef struct {
    DType type;
    int count, elements; // words, and elements in each
    const char *suffix;
} Words;

static DType stored_type(DType type) {
    return type == TYPE_BOOL ? TYPE_U8 : type == TYPE_E2M1_UNPACKED ? TYPE_E2M1 : type;
}

static int stored_bits(const Reach *reach) {
    return dtype_bits(stored_type(reach->buffer->type));
}

static Words words_for(const Reach *reach, Grouping grouping) {
    static const char *const SUFFIXES[][5] = {
        {0, "u8", "u16", 0, 0}, {0, "b32", "v2.b32", 0, "v4.b32"}, {0, "b64", "v2.b64", 0, 0}};
    int bits = stored_bits(reach), total = (int)max64(INT64_C(1) * grouping_width(grouping) * bits, 8);
    int word = bits == 64 ? 64 : total < 32 ? total : 32;
    return (Words){bits >= 32 ? reach->buffer->type : dtype_unsigned(word), total / word, word / bits,
                   word < 32 ? SUFFIXES[0][word / 8] : SUFFIXES[word / 32][total / word]};
}

Grouping group_reach(const Reach *reach, int most_bits) {
    if (reach->peers.count > 1) return (Grouping){0};
    if (reach->buffer->space == SPACE_GLOBAL)
        most_bits = (int)min64(most_bits, INT64_C(8) * buffer_root(reach->buffer)->plan->alignment);
    return group_lanes(reach->offsets, reach->guards, reach->lanes, most_bits / dtype_bits(reach->buffer->type));
}

Expr *pack_values(Ir *ir, Expr *const *values, int count) {
    if (count == 1) return values[0];
    return expr_pack(ir, pack_values(ir, values, count / 2), pack_values(ir, values + count / 2, count / 2));
}

void record_move(Lowering *lowering, Move move) {
    move.at = lowering->stmt->at;
    if (lowering->loop && !lowering->loop->depth && lowering->frame == lowering->loop->frame && move.reach->element)
        vec_push(lowering->context, &lowering->loop->moves, move);
}

static const char *space_of(const Reach *reach) {
    return reach->peers.count ? "shared::cluster" : space_name(reach->buffer->space);
}

static int slot_reached(const Reach *reach) {
    return reach->peers.count ? 0 : slot_of(reach->buffer);
}

static Expr *guard_or_none(Expr *guard) {
    return expr_is(guard, true) ? NULL : guard;
}

// Records the move, and gives its address.
static Expr *start_move(Lowering *lowering, const Reach *reach, Grouping grouping, int first, const char *instruction) {
    Expr *bytes = byte_offset(lowering, reach->buffer, reach->offsets[first]);
    record_move(lowering, (Move){reach, grouping, first, .address = bytes, .instruction = instruction});
    Expr *address = address_in(lowering, reach->buffer, bytes);
    return reach->peers.count ? in_peer(lowering, address, lane_of(reach->peers, first)) : address;
}

static Expr *fill_word(Lowering *lowering, const Buffer *buffer, Words words) {
    if (!buffer->safe_value) return expr_const(lowering->ir, words.type, 0);
    Expr *value = lower_scalar(lowering, buffer->safe_value), *values[8];
    for (int i = 0; i < words.elements; i++) values[i] = expr_cast(lowering->ir, stored_type(buffer->type), value);
    return expr_reinterpret(lowering->ir, words.type, pack_values(lowering->ir, values, words.elements));
}

static void load_words(Lowering *lowering, const Reach *reach, Grouping grouping, int first, Words words,
                       Expr **results) {
    Ir *ir = lowering->ir;
    Buffer *buffer = reach->buffer, *held = NULL;
    Expr *guard = guard_or_none(reach->guards[first]), *places[4];
    bool is_constant = buffer->space == SPACE_GLOBAL && !buffer_root(buffer)->plan->written;
    bool meets_atomics = !is_constant && !grouping.count && stored_bits(reach) == 4; // a neighbour's store_half_byte
    const char *name = format_string(lowering->context, "ld.%s%s%s.%s", meets_atomics ? "volatile." : "",
                                     space_of(reach), is_constant ? ".nc" : "", words.suffix);
    Expr *address = start_move(lowering, reach, grouping, first, name);
    if (guard) held = buffer_new(ir, "loaded", buffer->at, SPACE_LOCAL, words.type, 1, (int64_t[]){words.count});
    for (int i = 0; i < words.count; i++) {
        places[i] =
            held ? register_address(lowering, held, expr_int(ir, i)) : new_result(lowering, buffer->name, words.type);
        if (held) block_store(ir, lowering->out, lowering->stmt->at, places[i], fill_word(lowering, buffer, words));
    }
    Instruction *load = words.count > 1 ? emit(lowering, "%s %W, %m", name, words.count, places, address)
                                        : emit(lowering, "%s %w, %m", name, places[0], address);
    *load = (Instruction){load->text, load->operands, guard, true, slot_reached(reach)};
    for (int i = 0; i < words.count; i++)
        results[i] =
            held ? emit_let(lowering, buffer->name, register_value(lowering, held, expr_int(ir, i))) : places[i];
}

static Expr *half_byte_shift(Ir *ir, Expr *offset) {
    return expr_cast(ir, TYPE_U32, ix_times(ir, ix_mod(ir, offset, 2), 4));
}

static void load_group(Lowering *lowering, const Reach *reach, Grouping grouping, int first, Expr **values) {
    Ir *ir = lowering->ir;
    DType type = reach->buffer->type;
    Words words = words_for(reach, grouping);
    Expr *results[4];
    load_words(lowering, reach, grouping, first, words, results);
    if (!grouping.count && stored_bits(reach) == 4) { // the byte's other half may never have been written
        results[0] =
            expr_binary(ir, EXPR_SHR, expr_cast(ir, TYPE_U32, results[0]), half_byte_shift(ir, reach->offsets[first]));
        results[0] = expr_binary(ir, EXPR_AND, results[0], expr_const(ir, TYPE_U32, 15));
    }
    for (int i = 0; i < grouping_width(grouping); i++)
        values[grouping_lane(grouping, first, i)] =
            expr_cast(ir, type, expr_extract(ir, stored_type(type), results[i / words.elements], i % words.elements));
}

// Lanes that read the same elements share one load.
static bool repeat_earlier(const Reach *reach, Grouping grouping, int first, Expr **values) {
    for (int earlier = 0; earlier < first; earlier++) {
        if (!grouping_starts_at(grouping, earlier) || reach->peers.count > 1 ||
            reach->offsets[earlier] != reach->offsets[first] || reach->guards[earlier] != reach->guards[first])
            continue;
        for (int i = 0; i < grouping_width(grouping); i++)
            values[grouping_lane(grouping, first, i)] = values[grouping_lane(grouping, earlier, i)];
        return true;
    }
    return false;
}

Values load_memory(Lowering *lowering, const Reach *reach) {
    Values values = {reach->lanes, NEW_ARRAY(lowering->context, Expr *, reach->lanes)};
    Grouping grouping = group_reach(reach, 128);
    if (load_matrices(lowering, reach, grouping_width(grouping) * stored_bits(reach), values.at)) return values;
    for (int first = 0; first < reach->lanes; first++)
        if (grouping_starts_at(grouping, first) && !repeat_earlier(reach, grouping, first, values.at))
            load_group(lowering, reach, grouping, first, values.at);
    return values;
}

// Another thread may be writing the byte's other half, so the word is changed by atomics.
static void store_half_byte(Lowering *lowering, const Reach *reach, int lane, Expr *value) {
    Ir *ir = lowering->ir;
    Expr *address = start_move(lowering, reach, (Grouping){0}, lane, "red.and, red.or");
    Expr *byte = ix_mod(ir, address, 4), *word = ix_sub(ir, address, byte);
    Expr *shift = expr_binary(ir, EXPR_ADD, expr_cast(ir, TYPE_U32, ix_times(ir, byte, 8)),
                              half_byte_shift(ir, reach->offsets[lane]));
    Expr *bits = expr_binary(ir, EXPR_SHL, expr_cast(ir, TYPE_U32, expr_reinterpret(ir, TYPE_U4, value)), shift);
    Expr *mask = expr_unary(ir, EXPR_NOT, expr_binary(ir, EXPR_SHL, expr_const(ir, TYPE_U32, 15), shift));
    emit(lowering, "red.%s.and.b32 %m, %v", space_of(reach), word, mask)->guard = guard_or_none(reach->guards[lane]);
    emit(lowering, "red.%s.or.b32 %m, %v", space_of(reach), word, bits)->guard = guard_or_none(reach->guards[lane]);
}

static void store_group(Lowering *lowering, const Reach *reach, Grouping grouping, int first, Values values) {
    Ir *ir = lowering->ir;
    Words words = words_for(reach, grouping);
    Expr *elements[32], *packed[4];
    for (int i = 0; i < grouping_width(grouping); i++)
        elements[i] =
            expr_cast(ir, stored_type(reach->buffer->type), lane_of(values, grouping_lane(grouping, first, i)));
    if (!grouping.count && stored_bits(reach) == 4) {
        store_half_byte(lowering, reach, first, elements[0]);
        return;
    }
    for (int i = 0; i < words.count; i++)
        packed[i] =
            expr_reinterpret(ir, words.type, pack_values(ir, elements + (ptrdiff_t)i * words.elements, words.elements));
    const char *name = format_string(lowering->context, "st.%s.%s", space_of(reach), words.suffix);
    Expr *address = start_move(lowering, reach, grouping, first, name);
    Instruction *store = words.count > 1 ? emit(lowering, "%s %m, %R", name, address, words.count, packed)
                                         : emit(lowering, "%s %m, %r", name, address, packed[0]);
    store->guard = guard_or_none(reach->guards[first]);
    store->buffer = slot_reached(reach);
}

void store_memory(Lowering *lowering, const Reach *reach, Values values) {
    Grouping grouping = group_reach(reach, 128);
    if (store_matrices(lowering, reach, grouping_width(grouping) * stored_bits(reach), values)) return;
    for (int first = 0; first < reach->lanes; first++)
        if (grouping_starts_at(grouping, first)) store_group(lowering, reach, grouping, first, values);
}

// Where the source does not exist, no byte is read and zeros are written; the address then need not be valid.
bool copy_asynchronously(Lowering *lowering, const Stmt *store) {
    Ir *ir = lowering->ir;
    if (store->value->op != EXPR_LOAD) return false;
    const Reach *from = reach_element(lowering, store->value, same_in_all(lowering, expr_bool(ir, true)));
    const Reach *to = reach_element(lowering, store->store.target,
                                    same_in_all(lowering, effect_guard(lowering, store->store.target)));
    Grouping grouping = group_reach(from, 128), other = group_reach(to, 128);
    int common = 0;
    while (common < grouping.count && common < other.count && grouping.bits[common] == other.bits[common]) common++;
    grouping.count = common;
    int bytes = grouping_width(grouping) * stored_bits(to) / 8;
    if (bytes < 4 || from->lanes != to->lanes) return false;

    const char *name = bytes == 16 ? "cp.async.cg.shared.global" : "cp.async.ca.shared.global";
    for (int first = 0; first < to->lanes; first++) {
        if (!grouping_starts_at(grouping, first)) continue;
        Expr *source = start_move(lowering, from, grouping, first, NULL),
             *target = start_move(lowering, to, grouping, first, name);
        Expr *size = expr_select(ir, from->guards[first], expr_int(ir, bytes), expr_int(ir, 0));
        Instruction *copy = expr_is(size, bytes)
                                ? emit(lowering, "%s %m, %m, %d", name, target, source, bytes)
                                : emit(lowering, "%s %m, %m, %d, %r", name, target, source, bytes, size);
        copy->guard = guard_or_none(to->guards[first]);
        copy->buffer = slot_of(to->buffer);
    }
    return true;
}
