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

static Words words_for(const Reach *reach, int total) {
    static const char *const SUFFIXES[][5] = {
        {0, "u8", "u16", 0, 0}, {0, "b32", "v2.b32", 0, "v4.b32"}, {0, "b64", "v2.b64", 0, 0}};
    int bits = stored_bits(reach), word = bits == 64 ? 64 : total < 32 ? total : 32;
    return (Words){bits >= 32 ? reach->buffer->type : dtype_unsigned(word), total / word, word / bits,
                   word < 32 ? SUFFIXES[0][word / 8] : SUFFIXES[word / 32][total / word]};
}

const Uses *uses_in_kernel(Lowering *lowering, Buffer *root) {
    if (!lowering->uses.count)
        lowering->uses = uses_by_buffer(lowering->ir, block_uses(lowering->ir, lowering->kernel->body));
    return map_get(&lowering->uses, root);
}

Grouping group_reach(const Reach *reach, int most_bits) {
    if (reach->peers.count > 1) return (Grouping){0};
    if (reach->buffer->space == SPACE_GLOBAL)
        most_bits = (int)min64(most_bits, INT64_C(8) * buffer_root(reach->buffer)->plan->alignment);
    return group_lanes(reach->offsets, reach->guards, reach->lanes, most_bits / dtype_grain(reach->buffer->type));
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

const char *space_reached(const Reach *reach) {
    return reach->peers.count ? "shared::cluster" : space_name(reach->buffer->space);
}

static int slot_reached(const Reach *reach) {
    return reach->peers.count ? 0 : slot_of(reach->buffer);
}

static Expr *guard_or_none(Lowering *lowering, Expr *guard) {
    guard = without_proven(lowering, guard);
    return expr_is(guard, true) ? NULL : guard;
}

static Expr *address_of_byte(Lowering *lowering, const Reach *reach, int lane, Expr *bytes) {
    Expr *address = address_in(lowering, reach->buffer, bytes);
    return reach->peers.count ? in_peer(lowering, address, lane_of(reach->peers, lane)) : address;
}

Expr *start_move(Lowering *lowering, const Reach *reach, Grouping grouping, int first, const char *instruction) {
    Expr *bytes = byte_offset(lowering, reach->buffer, reach->offsets[first]);
    record_move(lowering, (Move){reach, grouping, first, .address = bytes, .instruction = instruction});
    return address_of_byte(lowering, reach, first, bytes);
}

static Expr *start_piece(Lowering *lowering, const Reach *reach, Grouping grouping, int first, Expr *skip,
                         const char *instruction) {
    if (expr_is(skip, 0)) return start_move(lowering, reach, grouping, first, instruction);
    return address_of_byte(lowering, reach, first,
                           ix_add(lowering->ir, byte_offset(lowering, reach->buffer, reach->offsets[first]), skip));
}

static Expr *fill_word(Lowering *lowering, const Buffer *buffer, Words words) {
    if (!buffer->safe_value || dtype_is_bit_field(buffer->type)) return expr_const(lowering->ir, words.type, 0);
    Expr *value = lower_scalar(lowering, buffer->safe_value), *values[8];
    for (int i = 0; i < words.elements; i++) values[i] = expr_cast(lowering->ir, stored_type(buffer->type), value);
    return expr_reinterpret(lowering->ir, words.type, pack_values(lowering->ir, values, words.elements));
}

static const Transfer *transfer_of(Lowering *lowering, const Reach *reach, Transfer transfer) {
    Buffer *root = buffer_root(reach->buffer);
    bool is_apart = root->space == SPACE_GLOBAL && !root->pointer && !lowering->compilation->assumptions.overlapping;
    transfer.space = root->space;
    transfer.is_rare = lowering->is_cold || (lowering->loop && lowering->loop->stmt->parallel.is_cold);
    transfer.tensor = is_apart ? root : NULL;
    return reach->peers.count ? NULL : duplicate(lowering->context, &transfer, sizeof transfer);
}

void load_piece(Lowering *lowering, const Reach *reach, Grouping grouping, int first, int bits, Expr *skip,
                Expr **results) {
    Words words = words_for(reach, bits);
    Buffer *buffer = reach->buffer;
    bool is_constant = buffer->space == SPACE_GLOBAL && !buffer_root(buffer)->plan->written;
    // ptxas moves ld.global.nc across a release, and across the wait for the kernel before, both up and down.
    const KernelPlan *plan = lowering->kernel->plan;
    bool is_pinned =
        plan->hands_back || (plan->overlaps && !(buffer_root(buffer)->plan->is_settled && lowering->has_waited));
    bool meets_atomics = !is_constant && grouping_width(grouping) * stored_bits(reach) % 8; // in the same byte
    const char *stem = format_string(lowering->context, "ld.%s%s%s", meets_atomics ? "volatile." : "",
                                     space_reached(reach), is_constant && !is_pinned ? ".nc" : "");
    const char *name = format_string(lowering->context, "%s.%s", stem, words.suffix);
    Expr *address = start_piece(lowering, reach, grouping, first, skip, name);
    Expr *guard = guard_or_none(lowering, reach->guards[first]),
         *fill = guard ? fill_word(lowering, buffer, words) : NULL;
    for (int i = 0; i < words.count; i++) results[i] = new_result(lowering, buffer->name, words.type);
    Instruction *load = words.count > 1 ? emit(lowering, "%s %W, %m", name, words.count, results, address)
                                        : emit(lowering, "%s %w, %m", name, results[0], address);
    Transfer transfer = {stem, .bytes = words.count * dtype_bits(words.type) / 8, .is_constant = is_constant};
    *load =
        (Instruction){load->text, load->operands,      guard,
                      true,       slot_reached(reach), meets_atomics ? NULL : transfer_of(lowering, reach, transfer)};
    for (int i = 0; guard && i < words.count; i++)
        vec_push(lowering->context, &load->operands, (Operand){OPERAND_DEFAULT, fill});
}

static void load_group(Lowering *lowering, const Reach *reach, Grouping grouping, int first, Expr **values) {
    Ir *ir = lowering->ir;
    DType type = reach->buffer->type;
    if (moves_as_bit_fields(stored_type(type), grouping)) {
        load_bit_fields(lowering, reach, grouping, first, stored_type(type), values);
        return;
    }
    int bits = grouping_width(grouping) * stored_bits(reach);
    Words words = words_for(reach, bits);
    Expr *results[4];
    load_piece(lowering, reach, grouping, first, bits, expr_int(ir, 0), results);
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
    if (load_interleaved(lowering, reach, values.at)) return values;
    for (int first = 0; first < reach->lanes; first++)
        if (grouping_starts_at(grouping, first) && !repeat_earlier(reach, grouping, first, values.at))
            load_group(lowering, reach, grouping, first, values.at);
    return values;
}

void store_piece(Lowering *lowering, const Reach *reach, Grouping grouping, int first, int bits, Expr *skip,
                 Expr *const *packed) {
    Words words = words_for(reach, bits);
    const char *stem = format_string(lowering->context, "st.%s", space_reached(reach));
    const char *name = format_string(lowering->context, "%s.%s", stem, words.suffix);
    Expr *address = start_piece(lowering, reach, grouping, first, skip, name);
    Instruction *store = words.count > 1 ? emit(lowering, "%s %m, %R", name, address, words.count, packed)
                                         : emit(lowering, "%s %m, %r", name, address, packed[0]);
    store->guard = guard_or_none(lowering, reach->guards[first]);
    store->buffer = slot_reached(reach);
    store->transfer = transfer_of(
        lowering, reach, (Transfer){stem, .bytes = words.count * dtype_bits(words.type) / 8, .is_store = true});
}

static void store_group(Lowering *lowering, const Reach *reach, Grouping grouping, int first, Values values) {
    Ir *ir = lowering->ir;
    DType type = stored_type(reach->buffer->type);
    Expr *elements[MAX_LANES], *packed[4];
    for (int i = 0; i < grouping_width(grouping); i++)
        elements[i] = expr_cast(ir, type, lane_of(values, grouping_lane(grouping, first, i)));
    if (moves_as_bit_fields(type, grouping)) {
        store_bit_fields(lowering, reach, grouping, first, elements);
        return;
    }
    int bits = grouping_width(grouping) * stored_bits(reach);
    Words words = words_for(reach, bits);
    for (int i = 0; i < words.count; i++)
        packed[i] =
            expr_reinterpret(ir, words.type, pack_values(ir, elements + (ptrdiff_t)i * words.elements, words.elements));
    store_piece(lowering, reach, grouping, first, bits, expr_int(ir, 0), packed);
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
    bool is_masked = store->value->op == EXPR_SELECT;
    Expr *element = is_masked ? store->value->args[1] : store->value;
    if (element->op != EXPR_LOAD) return false;
    Values is_read = same_in_all(lowering, expr_bool(ir, true));
    lowering->pins = true;
    if (is_masked) is_read = lower_values(lowering, store->value->args[0], is_read);
    lowering->pins = false;
    const Reach *from = reach_element(lowering, element, is_read);
    const Reach *to = reach_element(lowering, store->store.target,
                                    same_in_all(lowering, effect_guard(lowering, store->store.target)));
    Grouping grouping = group_reach(from, 128), other = group_reach(to, 128);
    int common = 0;
    while (common < grouping.count && common < other.count && grouping.bits[common] == other.bits[common]) common++;
    grouping.count = common;
    int bytes = grouping_width(grouping) * dtype_grain(stored_type(to->buffer->type)) / 8;
    if (bytes < 4 || from->lanes != to->lanes) return false;

    const char *name = bytes == 16 ? "cp.async.cg.shared.global" : "cp.async.ca.shared.global";
    for (int first = 0; first < to->lanes; first++) {
        if (!grouping_starts_at(grouping, first)) continue;
        Expr *source = start_move(lowering, from, grouping, first, NULL),
             *target = start_move(lowering, to, grouping, first, name);
        Expr *size =
            expr_select(ir, without_proven(lowering, from->guards[first]), expr_int(ir, bytes), expr_int(ir, 0));
        for (int skip = 0; skip < grouping_width(grouping) * stored_bits(to) / 8; skip += bytes) {
            Expr *in = ix_plus(ir, target, skip), *out_of = ix_plus(ir, source, skip);
            Instruction *copy = expr_is(size, bytes)
                                    ? emit(lowering, "%s %m, %m, %d", name, in, out_of, bytes)
                                    : emit(lowering, "%s %m, %m, %d, %r", name, in, out_of, bytes, size);
            copy->guard = guard_or_none(lowering, to->guards[first]);
            copy->buffer = slot_of(to->buffer);
        }
    }
    return true;
}
