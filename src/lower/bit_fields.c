// Elements that do not fill whole bytes: the integers of 1 to 7 bits and the 6- and 4-bit floats.
//
// In every memory they form one string of bits, lowest first, so element i of a 3-bit type is bits 3i to 3i + 2. A
// group of 32 of them is three words, and moves as three accesses of 4 bytes. Its elements are shifts and masks of
// those words, and number 10 has two bits in the first word and one in the second:
//
//     word 0   [10 10] [9 9 9] ... [1 1 1] [0 0 0]
//     word 1   [21] [20 20 20] ... [11 11 11] [10]
//
// Each element remembers the words that it was cut from. A word that is put together again from the same elements is
// the word itself, so a copy costs no arithmetic.
//
// A group of under 8 may start and end within a byte. It is read by bytes, and written by atomics, since another thread
// may be writing the rest of such a byte.
#include "lower/lowering.h"

enum { WORD = 32, MOST_WORDS = 28 }; // of 128 elements of 7 bits

// The 64 bits high:low, from bit `shift` on.
typedef struct {
    Expr *low, *high, *shift;
} Source;

static Expr *word_of(Ir *ir, int64_t value) {
    return expr_const(ir, TYPE_U32, value);
}

static Expr *mask_of(Ir *ir, int bits) {
    return word_of(ir, (INT64_C(1) << bits) - 1);
}

static Expr *shifted(Ir *ir, ExprOp op, Expr *word, Expr *count) {
    return expr_is(count, 0) ? word : expr_binary(ir, op, word, expr_cast(ir, TYPE_U32, count));
}

static Expr *either(Ir *ir, Expr *so_far, Expr *more) {
    return so_far ? expr_binary(ir, EXPR_OR, so_far, more) : more;
}

static Expr *straddles(Ir *ir, Expr *shift, int bits) {
    return WORD % bits ? ix_not(ir, ix_below(ir, shift, WORD - bits + 1)) : expr_bool(ir, false);
}

static Expr *rest_of_word(Ir *ir, Expr *shift) {
    return ix_sub(ir, expr_int(ir, WORD), shift);
}

static Expr *cut_field(Lowering *lowering, DType type, Source source) {
    Ir *ir = lowering->ir;
    int bits = dtype_bits(type);
    Expr *field = shifted(ir, EXPR_SHR, source.low, source.shift);
    if (source.high)
        field =
            expr_select(ir, straddles(ir, source.shift, bits),
                        either(ir, field, shifted(ir, EXPR_SHL, source.high, rest_of_word(ir, source.shift))), field);
    field = expr_binary(ir, EXPR_AND, field, mask_of(ir, bits));
    field = expr_reinterpret(ir, type, expr_cast(ir, dtype_unsigned(bits), field));
    map_put(lowering->context, &lowering->sources, field, duplicate(lowering->context, &source, sizeof source));
    return field;
}

static Expr *bits_of(Ir *ir, Expr *field) {
    return expr_cast(ir, TYPE_U32, expr_reinterpret(ir, dtype_unsigned(dtype_bits(field->type)), field));
}

// The word from which the field that starts `shift` bits into a word was cut, if it lay in the same place there.
static Expr *word_behind(Lowering *lowering, Expr *field, int shift) {
    const Source *source = map_get(&lowering->sources, field);
    if (!source || !expr_is(source->shift, floor_mod(shift, WORD))) return NULL;
    return shift < 0 ? source->high : source->low;
}

// One of the words that the fields fill. Bits past the last field are left to chance.
static Expr *join_fields(Lowering *lowering, Expr *const *fields, int count, int word) {
    Ir *ir = lowering->ir;
    int bits = dtype_bits(fields[0]->type), first = word * WORD / bits;
    Expr *joined = NULL, *original = word_behind(lowering, fields[first], first * bits - word * WORD);
    for (int i = first, shift; i < count && (shift = i * bits - word * WORD) < WORD; i++) {
        if (word_behind(lowering, fields[i], shift) != original) original = NULL;
        Expr *count_of_bits = expr_int(ir, shift < 0 ? -shift : shift);
        joined =
            either(ir, joined, shifted(ir, shift < 0 ? EXPR_SHR : EXPR_SHL, bits_of(ir, fields[i]), count_of_bits));
    }
    return original ? original : joined;
}

// What replaces some bits of one word: they are cleared by `keep`, and set by `bits`.
typedef struct {
    Expr *needed, *keep, *bits;
} Patch;

// For `count` bits that start `shift` bits into a word: that word's patch, or the next one's.
static Patch patch_for(Ir *ir, Expr *value, int count, Expr *shift, bool is_next) {
    ExprOp op = is_next ? EXPR_SHR : EXPR_SHL;
    Expr *distance = is_next ? rest_of_word(ir, shift) : shift;
    return (Patch){is_next ? straddles(ir, shift, count) : expr_bool(ir, true),
                   expr_unary(ir, EXPR_NOT, shifted(ir, op, mask_of(ir, count), distance)),
                   shifted(ir, op, value, distance)};
}

// ---- Global and shared memory ----

static bool fills_bytes(DType type, Grouping grouping) {
    return grouping_width(grouping) * dtype_bits(type) % 8 == 0;
}

bool moves_as_bit_fields(DType type, Grouping grouping) {
    return dtype_is_bit_field(type) || !fills_bytes(type, grouping);
}

static Expr *bit_in_byte(Ir *ir, DType type, Expr *offset) {
    return ix_mod(ir, ix_times(ir, expr_cast(ir, TYPE_I32, ix_mod(ir, offset, 8)), dtype_bits(type)), 8);
}

static void load_whole_bytes(Lowering *lowering, const Reach *reach, Grouping grouping, int first, Expr **words) {
    Ir *ir = lowering->ir;
    DType type = reach->buffer->type;
    int piece = grouping_width(grouping) * dtype_grain(type);
    for (int bit = 0; bit < grouping_width(grouping) * dtype_bits(type); bit += piece) {
        Expr *loaded[4];
        load_piece(lowering, reach, grouping, first, piece, expr_int(ir, bit / 8), loaded);
        for (int i = 0; i < ceil_div(piece, WORD); i++)
            words[bit / WORD + i] =
                either(ir, words[bit / WORD + i],
                       shifted(ir, EXPR_SHL, expr_cast(ir, TYPE_U32, loaded[i]), expr_int(ir, bit % WORD)));
    }
}

// Such a group spans at most four bytes. Where it spans fewer than it might, its last byte is read again.
static Expr *load_within_bytes(Lowering *lowering, const Reach *reach, Grouping grouping, int first, DType type) {
    Ir *ir = lowering->ir;
    int bits = grouping_width(grouping) * dtype_bits(type);
    Expr *shift = bit_in_byte(ir, type, reach->offsets[first]), *word = NULL;
    Expr *last = ix_div(ir, ix_plus(ir, shift, bits - 1), 8);
    int64_t latest_start = min64(shift->max, 8 - gcd64(bits, 8));
    for (int i = 0; i < ceil_div(latest_start + bits, 8); i++) {
        Expr *byte, *skip = 8 * i < bits ? expr_int(ir, i) : last;
        load_piece(lowering, reach, grouping, first, 8, skip, &byte);
        word = either(ir, word, shifted(ir, EXPR_SHL, expr_cast(ir, TYPE_U32, byte), expr_int(ir, INT64_C(8) * i)));
    }
    return shifted(ir, EXPR_SHR, word, shift);
}

void load_bit_fields(Lowering *lowering, const Reach *reach, Grouping grouping, int first, DType type, Expr **values) {
    Ir *ir = lowering->ir;
    const Buffer *buffer = reach->buffer;
    Expr *words[MOST_WORDS + 1] = {0};
    if (fills_bytes(type, grouping))
        load_whole_bytes(lowering, reach, grouping, first, words);
    else
        words[0] = load_within_bytes(lowering, reach, grouping, first, type);
    for (int i = 0; i < grouping_width(grouping); i++) {
        int bit = i * dtype_bits(type);
        Expr *field =
            cut_field(lowering, type, (Source){words[bit / WORD], words[bit / WORD + 1], expr_int(ir, bit % WORD)});
        field = expr_cast(ir, buffer->type, field);
        if (buffer->safe_value)
            field = expr_select(ir, reach->guards[first], field,
                                expr_cast(ir, buffer->type, lower_scalar(lowering, buffer->safe_value)));
        values[grouping_lane(grouping, first, i)] = field;
    }
}

static void store_within_bytes(Lowering *lowering, const Reach *reach, Grouping grouping, int first,
                               Expr *const *fields) {
    Ir *ir = lowering->ir;
    DType type = fields[0]->type;
    int bits = grouping_width(grouping) * dtype_bits(type);
    Expr *address = start_move(lowering, reach, grouping, first, "red.and, red.or"), *byte = ix_mod(ir, address, 4);
    Expr *shift =
        ix_add(ir, ix_times(ir, expr_cast(ir, TYPE_I32, byte), 8), bit_in_byte(ir, type, reach->offsets[first]));
    Expr *value =
        expr_binary(ir, EXPR_AND, join_fields(lowering, fields, grouping_width(grouping), 0), mask_of(ir, bits));
    for (int next = 0; next < 2; next++) {
        Patch patch = patch_for(ir, value, bits, shift, next);
        Expr *word = ix_plus(ir, ix_sub(ir, address, byte), INT64_C(4) * next);
        Expr *guard = ix_and(ir, reach->guards[first], patch.needed);
        if (expr_is(guard, false)) continue;
        if (expr_is(guard, true)) guard = NULL;
        emit(lowering, "red.%s.and.b32 %m, %v", space_reached(reach), word, patch.keep)->guard = guard;
        emit(lowering, "red.%s.or.b32 %m, %v", space_reached(reach), word, patch.bits)->guard = guard;
    }
}

void store_bit_fields(Lowering *lowering, const Reach *reach, Grouping grouping, int first, Expr *const *fields) {
    Ir *ir = lowering->ir;
    DType type = fields[0]->type;
    if (!fills_bytes(type, grouping)) {
        store_within_bytes(lowering, reach, grouping, first, fields);
        return;
    }
    int count = grouping_width(grouping), piece = count * dtype_grain(type);
    for (int bit = 0; bit < count * dtype_bits(type); bit += piece) {
        Expr *words[4];
        for (int i = 0; i < ceil_div(piece, WORD); i++) words[i] = join_fields(lowering, fields, count, bit / WORD + i);
        if (piece < WORD) words[0] = expr_extract(ir, dtype_unsigned(piece), words[0], bit % WORD / piece);
        store_piece(lowering, reach, grouping, first, piece, expr_int(ir, bit / 8), words);
    }
}

// ---- Registers, which are seen as words ----

static Buffer *words_of(Lowering *lowering, Buffer *buffer) {
    Buffer *words = registers_of(lowering, buffer, TYPE_U32), *root = buffer_root(words);
    root->shape[0] = expr_int(lowering->ir, ceil_div(buffer_elements(words) * WORD, dtype_bits(root->type)));
    return words;
}

static Expr *first_bit(Ir *ir, const Reach *reach, int lane) {
    return ix_times(ir, reach->offsets[reach->lanes > 1 ? lane : 0], dtype_bits(reach->buffer->type));
}

static Expr *word_holding(Lowering *lowering, Buffer *words, Expr *bit, Map *read) {
    Expr *number = ix_div(lowering->ir, bit, WORD), *word = map_get(read, number);
    if (!word) map_put(lowering->context, read, number, word = register_value(lowering, words, number));
    return word;
}

Values load_register_fields(Lowering *lowering, const Reach *reach) {
    Ir *ir = lowering->ir;
    DType type = reach->buffer->type;
    Buffer *words = words_of(lowering, reach->buffer);
    Values values = {reach->lanes, NEW_ARRAY(lowering->context, Expr *, reach->lanes)};
    Map read = {0};
    for (int lane = 0; lane < reach->lanes; lane++) {
        Expr *bit = first_bit(ir, reach, lane);
        Source source = {word_holding(lowering, words, bit, &read),
                         word_holding(lowering, words, ix_plus(ir, bit, dtype_bits(type) - 1), &read),
                         ix_mod(ir, bit, WORD)};
        values.at[lane] = cut_field(lowering, type, source);
        if (lowering->pins) values.at[lane] = emit_let(lowering, words->name, values.at[lane]);
    }
    return values;
}

static void set_word(Lowering *lowering, Buffer *words, Expr *number, Expr *value) {
    block_store(lowering->ir, lowering->out, lowering->stmt->at, register_address(lowering, words, number), value);
}

// So that no word mixes defined and undefined bits.
static void clear_at_first(Lowering *lowering, Buffer *words) {
    if (map_get(&lowering->made, words)) return;
    map_put(lowering->context, &lowering->made, words, words);
    Block *outer = lowering->out;
    Expr *number;
    lowering->out = &lowering->opening;
    enter_for(lowering, "word", words->shape[0], LOOP_UNROLLED, &number);
    set_word(lowering, words, number, word_of(lowering->ir, 0));
    leave(lowering, outer);
}

static void patch_register(Lowering *lowering, Buffer *words, Expr *bit, Expr *field) {
    Ir *ir = lowering->ir;
    int bits = dtype_bits(field->type);
    Expr *value = emit_let(lowering, "field", bits_of(ir, field));
    clear_at_first(lowering, words);
    for (int next = 0; next < 2; next++) {
        Patch patch = patch_for(ir, value, bits, ix_mod(ir, bit, WORD), next);
        if (expr_is(patch.needed, false)) continue;
        Expr *number = ix_div(ir, ix_plus(ir, bit, next ? bits - 1 : 0), WORD);
        Expr *old = register_value(lowering, words, number);
        set_word(
            lowering, words, number,
            expr_select(ir, patch.needed, either(ir, expr_binary(ir, EXPR_AND, old, patch.keep), patch.bits), old));
    }
}

// The fields may be read from the words that they replace, so all the words are worked out first.
static void set_whole_words(Lowering *lowering, Buffer *words, Expr *bit, Expr *const *fields, int count) {
    Ir *ir = lowering->ir;
    Expr *joined[MOST_WORDS];
    int total = count * dtype_bits(fields[0]->type) / WORD;
    for (int i = 0; i < total; i++)
        joined[i] = emit_let(lowering, words->name, join_fields(lowering, fields, count, i));
    for (int i = 0; i < total; i++) set_word(lowering, words, ix_plus(ir, ix_div(ir, bit, WORD), i), joined[i]);
}

void store_register_fields(Lowering *lowering, const Reach *reach, Values values) {
    Ir *ir = lowering->ir;
    Buffer *words = words_of(lowering, reach->buffer);
    int whole = WORD / dtype_grain(reach->buffer->type);
    Expr *no_guards[MAX_LANES] = {0}, *fields[WORD];
    Grouping grouping = group_lanes(reach->offsets, no_guards, reach->lanes, whole);
    for (int lane = 0; lane < lowering->frame->lanes; lane++) {
        if (grouping_width(grouping) < whole) {
            patch_register(lowering, words, first_bit(ir, reach, lane), lane_of(values, lane));
        } else if (grouping_starts_at(grouping, lane)) {
            for (int i = 0; i < whole; i++) fields[i] = lane_of(values, grouping_lane(grouping, lane, i));
            set_whole_words(lowering, words, first_bit(ir, reach, lane), fields, whole);
        }
    }
}
