// The places of maxima and minima, the k largest elements of each line, and sorting.
//
// The last two work on keys: unsigned integers that are in the order wanted, with each element's place in their low
// bits, so that no two are equal and ties go to the lower place. A few keys are picked by as many reductions. A whole
// line goes through a bitonic network, in which each element meets the one whose place differs in one bit. That too is
// a reduction: the exclusive or of the two, from which either gets the other.
#include "language/lines.h"
#include "language/operations.h"

enum { MOST_ROUNDS = 32 }; // for more, it is quicker to sort

static Expr *with_constant(Ir *ir, ExprOp op, Expr *value, uint64_t constant) {
    return expr_binary(ir, op, value, expr_const(ir, value->type, (int64_t)constant));
}

static Expr *is_nan(Ir *ir, Expr *value) {
    return expr_binary(ir, EXPR_NE, value, value);
}

// A type with the same values, in which they can be compared.
static DType comparable(DType type) {
    if (type == TYPE_BOOL) return TYPE_U8;
    return !dtype_is_float(type) || dtype_bits(type) >= 16 ? type : type == TYPE_E8M0 ? TYPE_F32 : TYPE_F16;
}

static Region want_places(Builder *b, const Value *value, const char *what, Lines lines, int64_t length) {
    Region places = want_like(b, value, what, lines);
    DType type = places.buffer->type;
    if (!dtype_is_integer(type) || dtype_max(type) < length - 1)
        builder_refuse(b, "%s must hold places up to %lld, but is %s", what, (long long)(length - 1),
                       describe_buffer(b, places.buffer));
    return places;
}

// ---- The first maximum or minimum ----

Value *build_extreme_place(Builder *b, const Args *args) {
    Ir *ir = &b->ir;
    Region source;
    Lines lines = want_lines(b, args, arg(args, "buffer"), "the source", &source), one = lines_of_length(lines, 1);
    int64_t length = lines_length(lines);
    Region target = want_places(b, arg(args, "out"), "the target", one, length);
    DType type = comparable(source.buffer->type);
    bool takes_nan = arg_flag(b, args, "nan_propagate", false) && dtype_is_float(type);

    Region best = lines_new(b, one, type, &source, "best"), hits = lines_new(b, lines, TYPE_I32, &source, "places");
    scope_add(b, STMT_REDUCE)->reduce = (Reduce){source,
                                                 best,
                                                 read_dim(b, args, arg(args, "buffer"), -1),
                                                 (Combine)args->row->variant,
                                                 .propagates_nan = takes_nan,
                                                 .clear = true};
    Sweep each = sweep_add(b, lines);
    Expr *own = block_let(ir, &each.stmt->body, b->at, "own",
                          expr_cast(ir, type, sweep_read(&each, &source, length, each.along)));
    Expr *is_best = expr_binary(ir, EXPR_EQ, own, sweep_read(&each, &best, 1, NULL));
    if (takes_nan) is_best = expr_binary(ir, EXPR_OR, is_best, is_nan(ir, own));
    sweep_write(&each, &hits, length, each.along, expr_select(ir, is_best, each.along, expr_int(ir, length)));
    Region first = lines_reduce(b, &hits, lines.dim, COMBINE_MIN, false);

    each = sweep_add(b, one);
    Expr *place = block_let(ir, &each.stmt->body, b->at, "place", sweep_read(&each, &first, 1, NULL));
    sweep_write(&each, &target, 1, NULL, expr_select(ir, ix_below(ir, place, length), place, expr_int(ir, 0)));
    if (!arg(args, "values")) return NULL;
    Region values = want_like(b, arg(args, "values"), "values", one);
    sweep_write(&each, &values, 1, NULL, sweep_read(&each, &best, 1, NULL));
    return NULL;
}

// ---- Keys ----

// A key is a value's rank above a tag: its place, and a bit that is set for -0, which ranks with 0. A rank of 64 bits
// leaves the tag a word of its own.
typedef struct {
    Builder *b;
    DType type; // of the values
    bool descending;
    int tag_bits; // 0 if places are not wanted
    int words;
    Lines lines; // with any padding, whose keys are all ones
    Region held[2];
} Keys;

static uint64_t ones(int bits) {
    return bits == 64 ? UINT64_MAX : (UINT64_C(1) << bits) - 1;
}

// Negative floats count downward, so all their bits are flipped; other signed numbers have only their sign flipped.
static Expr *flip_sign(Ir *ir, DType type, Expr *bits, Expr *is_negative) {
    int width = dtype_bits(type);
    Expr *sign = expr_const(ir, bits->type, (int64_t)(UINT64_C(1) << (width - 1)));
    if (dtype_is_float(type))
        sign = expr_select(ir, is_negative, expr_const(ir, bits->type, (int64_t)ones(width)), sign);
    return dtype_is_float(type) || dtype_is_signed(type) ? expr_binary(ir, EXPR_XOR, bits, sign) : bits;
}

static Expr *top_bit_is(Ir *ir, Expr *bits, int width, bool set) {
    return with_constant(ir, set ? EXPR_NE : EXPR_EQ, with_constant(ir, EXPR_AND, bits, UINT64_C(1) << (width - 1)), 0);
}

// Every NaN ranks above all numbers.
static void make_key(const Keys *keys, Expr *value, Expr *place, Expr *key[2]) {
    Ir *ir = &keys->b->ir;
    int width = dtype_bits(keys->type);
    DType word = keys->held[0].buffer->type;
    Expr *bits = expr_cast(ir, word, expr_reinterpret(ir, dtype_unsigned(width), value)), *tag = ix_times(ir, place, 2);
    if (dtype_is_float(keys->type) && keys->tag_bits) {
        Expr *is_minus_zero = with_constant(ir, EXPR_EQ, bits, UINT64_C(1) << (width - 1));
        tag = ix_add(ir, tag, expr_cast(ir, TYPE_I32, is_minus_zero));
        bits = expr_select(ir, is_minus_zero, expr_const(ir, word, 0), bits);
    }
    Expr *rank = flip_sign(ir, keys->type, bits, top_bit_is(ir, bits, width, true));
    if (dtype_is_float(keys->type))
        rank = expr_select(ir, is_nan(ir, value), expr_const(ir, word, (int64_t)ones(width)), rank);
    key[0] = keys->descending ? with_constant(ir, EXPR_XOR, rank, ones(width)) : rank;
    key[1] = expr_cast(ir, keys->words == 1 ? word : TYPE_U32, tag);
    if (keys->words == 1 && keys->tag_bits)
        key[0] = expr_binary(ir, EXPR_OR, with_constant(ir, EXPR_SHL, key[0], (uint64_t)keys->tag_bits), key[1]);
}

static Expr *tag_in(const Keys *keys, Expr *const *key) {
    Ir *ir = &keys->b->ir;
    return expr_cast(ir, TYPE_U32, with_constant(ir, EXPR_AND, key[keys->words - 1], ones(keys->tag_bits)));
}

static Expr *value_in(const Keys *keys, Expr *const *key) {
    Ir *ir = &keys->b->ir;
    int width = dtype_bits(keys->type);
    Expr *rank = keys->words == 1 ? with_constant(ir, EXPR_SHR, key[0], (uint64_t)keys->tag_bits) : key[0];
    if (keys->descending) rank = with_constant(ir, EXPR_XOR, rank, ones(width));
    Expr *bits = flip_sign(ir, keys->type, rank, top_bit_is(ir, rank, width, false));
    if (dtype_is_float(keys->type) && keys->tag_bits) {
        Expr *sign = expr_cast(ir, bits->type, with_constant(ir, EXPR_AND, tag_in(keys, key), 1));
        bits = expr_binary(ir, EXPR_OR, bits, with_constant(ir, EXPR_SHL, sign, (uint64_t)width - 1));
    }
    return expr_reinterpret(ir, keys->type, expr_cast(ir, dtype_unsigned(width), bits));
}

static Keys keys_of(Builder *b, const Region *source, Lines lines, bool descending, bool has_places, bool pads) {
    Ir *ir = &b->ir;
    int64_t length = lines_length(lines), padded = pads ? next_power_of_two(length) : length;
    Keys keys = {b, comparable(source->buffer->type), descending, has_places ? floor_log2(length) + 2 : 0,
                 .lines = lines_of_length(lines, padded)};
    int bits = dtype_bits(keys.type) + keys.tag_bits;
    keys.words = bits > 64 ? 2 : 1;
    for (int i = 0; i < keys.words; i++)
        keys.held[i] = lines_new(b, keys.lines, !i && bits > 32 ? TYPE_U64 : TYPE_U32, source, i ? "tags" : "keys");
    Sweep each = sweep_add(b, keys.lines);
    Expr *exists = ix_below(ir, each.along, length), *key[2];
    Expr *value = expr_cast(ir, keys.type, sweep_read(&each, source, length, each.along));
    value = block_let(ir, &each.stmt->body, b->at, "own", expr_select(ir, exists, value, expr_const(ir, keys.type, 0)));
    make_key(&keys, value, each.along, key);
    for (int i = 0; i < keys.words; i++)
        sweep_write(&each, &keys.held[i], padded, each.along,
                    expr_select(ir, exists, key[i], expr_const(ir, key[i]->type, -1)));
    return keys;
}

typedef struct {
    Region values, places; // the second may be absent
    int64_t count;
} Results;

static void write_result(const Keys *keys, const Sweep *each, const Results *results, Expr *at, Expr **key) {
    Builder *b = keys->b;
    for (int i = 0; i < keys->words; i++) key[i] = block_let(&b->ir, &each->stmt->body, b->at, "key", key[i]);
    sweep_write(each, &results->values, results->count, at, value_in(keys, key));
    if (results->places.buffer)
        sweep_write(each, &results->places, results->count, at, with_constant(&b->ir, EXPR_SHR, tag_in(keys, key), 1));
}

// ---- Picking the least keys one by one ----

static void pick_keys(const Keys *keys, const Results *results) {
    Builder *b = keys->b;
    Ir *ir = &b->ir;
    int64_t length = lines_length(keys->lines);
    Stmt *rounds = block_for(ir, scope_block(b), b->at, "round", expr_int(ir, results->count), LOOP_UNROLLED);
    scope_open(b, SCOPE_FOR, rounds, &rounds->body);
    Region least = lines_reduce(b, &keys->held[0], keys->lines.dim, COMBINE_MIN, false);
    Sweep each = sweep_add(b, keys->lines);
    Expr *own = block_let(ir, &each.stmt->body, b->at, "key", sweep_read(&each, &keys->held[0], length, each.along));
    sweep_write(&each, &keys->held[0], length, each.along,
                expr_select(ir, expr_binary(ir, EXPR_EQ, own, sweep_read(&each, &least, 1, NULL)),
                            expr_const(ir, own->type, -1), own));
    each = sweep_add(b, lines_of_length(keys->lines, 1));
    write_result(keys, &each, results, rounds->var->expr, (Expr *[2]){sweep_read(&each, &least, 1, NULL)});
    scope_close(b);
}

// ---- The bitonic network ----

// The exclusive or of each two keys that lie `distance` apart, as lines of half the length.
static Region pair_up(Builder *b, const Region *held, int dim, int64_t distance) {
    Expr *shape[MAX_RANK];
    Buffer *keys = held->buffer;
    for (int d = 0; d < keys->rank; d++) shape[d + 2 * (d > dim)] = keys->shape[d];
    shape[dim] = ix_div(&b->ir, keys->shape[dim], 2 * distance);
    shape[dim + 1] = expr_int(&b->ir, 2);
    shape[dim + 2] = expr_int(&b->ir, distance);
    Region pairs = region_whole(&b->ir, view_new(b, keys, keys->type, keys->rank + 2, shape));
    return lines_reduce(b, &pairs, dim + 1, COMBINE_XOR, false);
}

static Expr *of_pair(const Sweep *each, const Region *paired, int64_t distance) {
    Ir *ir = &each->b->ir;
    int dim = each->lines.dim;
    Expr *indices[MAX_RANK];
    for (int d = 0; d < each->lines.rank; d++) indices[d + 2 * (d > dim)] = each->stmt->parallel.vars[d]->expr;
    indices[dim] = ix_div(ir, each->along, 2 * distance);
    indices[dim + 1] = expr_int(ir, 0);
    indices[dim + 2] = ix_mod(ir, each->along, distance);
    return expr_load(ir, paired->buffer, indices);
}

// Runs of `run` keys are being put in order, upward and downward by turns.
static void exchange(const Keys *keys, int64_t run, int64_t distance) {
    Builder *b = keys->b;
    Ir *ir = &b->ir;
    int64_t length = lines_length(keys->lines);
    Region paired[2];
    for (int i = 0; i < keys->words; i++) paired[i] = pair_up(b, &keys->held[i], keys->lines.dim, distance);
    Sweep each = sweep_add(b, keys->lines);
    Expr *own[2], *other[2], *is_less = NULL;
    for (int i = keys->words - 1; i >= 0; i--) {
        own[i] = block_let(ir, &each.stmt->body, b->at, "own", sweep_read(&each, &keys->held[i], length, each.along));
        other[i] = block_let(ir, &each.stmt->body, b->at, "other",
                             expr_binary(ir, EXPR_XOR, own[i], of_pair(&each, &paired[i], distance)));
        Expr *here = expr_binary(ir, EXPR_LT, own[i], other[i]);
        is_less = is_less ? expr_select(ir, expr_binary(ir, EXPR_EQ, own[i], other[i]), is_less, here) : here;
    }
    Expr *wants_less = ix_binary(ir, EXPR_EQ, ix_digit(ir, each.along, distance, 2), ix_digit(ir, each.along, run, 2));
    for (int i = 0; i < keys->words; i++)
        sweep_write(&each, &keys->held[i], length, each.along,
                    expr_select(ir, expr_binary(ir, EXPR_XOR, is_less, wants_less), other[i], own[i]));
}

static void sort_keys(const Keys *keys, const Results *results) {
    int64_t length = lines_length(keys->lines);
    for (int64_t run = 2; run <= length; run *= 2)
        for (int64_t distance = run / 2; distance; distance /= 2) exchange(keys, run, distance);
    Sweep each = sweep_add(keys->b, lines_of_length(keys->lines, results->count));
    Expr *key[2];
    for (int i = 0; i < keys->words; i++) key[i] = sweep_read(&each, &keys->held[i], length, each.along);
    write_result(keys, &each, results, each.along, key);
}

Value *build_sort(Builder *b, const Args *args) {
    Results results = {0};
    Lines lines = want_lines(b, args, arg(args, "buffer"), "the buffer", &results.values);
    results.count = lines_length(lines);
    if (arg(args, "indices")) results.places = want_places(b, arg(args, "indices"), "indices", lines, results.count);
    Keys keys = keys_of(b, &results.values, lines, arg_flag(b, args, "descending", false), results.places.buffer, true);
    sort_keys(&keys, &results);
    return NULL;
}

// The extent that `values` has beyond the source's other dimensions.
static int64_t count_wanted(Builder *b, const Value *values, Lines lines) {
    Region region = want_reducible(b, values, "values", false);
    int dims[MAX_RANK];
    return region_squeeze(&region, dims) == lines.rank ? region.extent[dims[lines.dim]]->max : 1;
}

Value *build_topk(Builder *b, const Args *args) {
    Region source;
    Lines lines = want_lines(b, args, arg(args, "buffer"), "the source", &source);
    int64_t length = lines_length(lines), count = count_wanted(b, arg(args, "values"), lines);
    if (count < 1 || count > length)
        builder_refuse(b, "values has room for %lld elements of each line, and a line has %lld", (long long)count,
                       (long long)length);
    Results results = {want_like(b, arg(args, "values"), "values", lines_of_length(lines, count)), .count = count};
    if (arg(args, "indices"))
        results.places = want_places(b, arg(args, "indices"), "indices", lines_of_length(lines, count), length);
    bool picks = count <= MOST_ROUNDS && dtype_bits(source.buffer->type) < 64;
    Keys keys = keys_of(b, &source, lines, arg_flag(b, args, "largest", true), picks || results.places.buffer, !picks);
    (picks ? pick_keys : sort_keys)(&keys, &results);
    return NULL;
}
