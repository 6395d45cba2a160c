// Short vectors, such as uint32x4, and the loads and stores that are named after their width.
//
// A vector is a local buffer of its own, which is written once. It can be indexed, assigned to a slice and viewed like
// any other, and the loops that move it become wide instructions where its address is known to allow them.
#include "analysis/uses.h"
#include "language/operations.h"

#include <stdlib.h>

enum { MAX_VECTOR_BITS = 256, WORD_BITS = 32, MOST_KEPT = 512 };

Value *vector_dtype(Builder *b, const char *name) {
    const char *cross = strrchr(name, 'x');
    char *end = NULL;
    long lanes = cross && cross[1] != '0' ? strtol(cross + 1, &end, 10) : 0;
    if (lanes < 2 || lanes > MAX_VECTOR_BITS || !is_power_of_two(lanes) || *end) return NULL;
    DType element = dtype_from_name(format_string(&b->context, "%.*s", (int)(cross - name), name));
    if (!element) return NULL;
    Value *value = value_dtype(b, element);
    value->lanes = (int)lanes;
    value->name = format_string(&b->context, "%s", name);
    return value;
}

Buffer *vector_new(Builder *b, DType type, int64_t lanes) {
    Buffer *vector = tile_new(b, SPACE_LOCAL, type, 1, (Expr *[]){expr_int(&b->ir, lanes)});
    vector->name = "vector";
    return vector;
}

static Expr *lane_of(Builder *b, Buffer *vector, Expr *lane) {
    return expr_address(&b->ir, vector, &lane);
}

static int64_t bits_of(const Buffer *vector) {
    return buffer_elements(vector) * dtype_bits(vector->type);
}

static Buffer *seen_as(Builder *b, Buffer *vector, DType type) {
    if (type == vector->type) return vector;
    return view_new(b, vector, type, 1, (Expr *[]){expr_int(&b->ir, bits_of(vector) / dtype_bits(type))});
}

// The length of a region that is one short row, or else 0.
static int64_t lanes_in(const Region *region) {
    int dims[MAX_RANK], rank = region_squeeze(region, dims);
    const Expr *lanes = region->extent[rank ? dims[0] : 0];
    bool is_short = expr_is_const(lanes) && lanes->max <= MAX_VECTOR_BITS / dtype_bits(region->buffer->type);
    return rank <= 1 && is_short ? lanes->max : 0;
}

// Moves the statements from `first` on back to where the slice got its name.
static void move_to_naming(Builder *b, const Window *slice, int first) {
    Block *current = scope_block(b), moved = {0};
    block_append(&b->ir, &moved, (Block){current->items + first, current->count - first, 0});
    current->count = first;
    Point point = {slice->named_in, slice->named_after, 0};
    vec_each (stmt, moved) point_insert(b, &point, *stmt);
}

// A copy of what a scalar, a pair or a short slice holds.
static Buffer *vector_of(Builder *b, Value *value) {
    if (value_is_scalar(value)) {
        Expr *bits = want_bits(b, value, "the value");
        Buffer *vector = vector_new(b, bits->type, 1);
        block_store(&b->ir, scope_block(b), b->at, lane_of(b, vector, expr_int(&b->ir, 0)), bits);
        return value->half ? seen_as(b, vector, value->half) : vector;
    }
    Region region = want_window(b, value, "the value").region;
    if (!lanes_in(&region))
        builder_refuse(b, "a vector is one row of up to %d bits, and this is %s", MAX_VECTOR_BITS,
                       describe_value(b, value));
    Buffer *vector = vector_new(b, region.buffer->type, lanes_in(&region));
    int first = scope_block(b)->count;
    copy_in_each_thread(b, copy_add(b, value, value_buffer(b, vector), COMBINE_NONE, NULL));
    if (value->kind == TILECC_REGION && value->window->named_in) move_to_naming(b, value->window, first);
    return vector;
}

static bool is_written_since_naming(Builder *b, const Window *slice) {
    const Block *block = slice->named_in;
    for (int i = block->count - 1; i >= 0 && block->items[i] != slice->named_after; i--) {
        Uses uses = stmt_uses(&b->ir, block->items[i]);
        vec_each (use, uses)
            if (use->writes && buffer_root(use->buffer) == buffer_root(slice->region.buffer)) return true;
    }
    return false;
}

// In `A[i, :], A[j, :] = A[j, :], A[i, :]`, the second row is read before the first is stored.
static Value *as_it_was(Builder *b, Value *item) {
    const Window *slice = item->window;
    if (!is_written_since_naming(b, slice)) return item;
    int first = scope_block(b)->count;
    Region region = want_tile(b, item, "the value");
    double elements = 1;
    for (int d = 0; d < region.buffer->rank; d++) elements *= (double)region.extent[d]->max;
    if (elements > MOST_KEPT)
        builder_refuse(
            b, "%s is overwritten before it is assigned, and may have over %d elements; copy it to a fragment first",
            describe_value(b, item), MOST_KEPT);
    Window saved = {.region = region_saved(b, &region, SPACE_LOCAL)};
    move_to_naming(b, slice, first);
    return value_window(b, &saved);
}

Value *as_vector(Builder *b, Value *value) {
    bool is_named = value->kind == TILECC_REGION && value->window->named_in && lanes_in(&value->window->region);
    if (!is_named && value->kind == TILECC_REGION && value->window->is_item && value->window->named_in)
        return as_it_was(b, value);
    return is_named || (value->half && value_is_scalar(value)) ? value_buffer(b, vector_of(b, value)) : value;
}

Value *vector_as_pair(Builder *b, Value *value) {
    if (value->kind != TILECC_BUFFER && value->kind != TILECC_REGION) return value;
    Region region = want_window(b, value, "each operand").region;
    DType half = region.buffer->type;
    if (lanes_in(&region) != 2 || (half != TYPE_F16 && half != TYPE_BF16 && half != TYPE_F32)) return value;
    Value *vector = value_buffer(b, vector_of(b, value));
    return pair_of(b, half, value_index(b, vector, value_int(b, 0)), value_index(b, vector, value_int(b, 1)));
}

// A scalar goes to every lane.
static Value *filled(Builder *b, Value *value, DType type, int64_t lanes) {
    Value *vector = value_buffer(b, vector_new(b, type, lanes));
    value_store(b, vector, value_sequence(b, TILECC_SLICE, (Value *[]){b->none, b->none, b->none}, 3), value);
    return vector_as_pair(b, vector);
}

Value *vector_convert(Builder *b, Value *value, const Value *dtype) {
    int lanes = dtype->half ? 2 : dtype->lanes;
    if (value->half || !value_is_scalar(value)) {
        Buffer *given = vector_of(b, value);
        if (buffer_elements(given) != lanes)
            builder_refuse(b, "%s does not have %d lanes", describe_value(b, value), lanes);
        value = value_buffer(b, given);
    }
    return filled(b, value, dtype->half ? dtype->half : dtype->dtype, lanes);
}

Value *build_broadcast(Builder *b, const Args *args) {
    Value *value = arg(args, "value");
    return filled(b, value, want_scalar(b, value, "the value")->type, arg_int(b, args, "lanes", 0, 2, MAX_VECTOR_BITS));
}

// As an index, it is a slice.
Value *build_ramp(Builder *b, const Args *args) {
    Value *base = value_size(b, arg_index(b, args, "base", 0));
    Value *end = value_binary(b, TILECC_ADD, base, value_int(b, arg_int(b, args, "lanes", 0, 1, MAX_VECTOR_BITS)));
    arg_int(b, args, "stride", 1, 1, 1);
    return value_sequence(b, TILECC_SLICE, (Value *[]){base, end, b->none}, 3);
}

Value *vector_reinterpret(Builder *b, Value *value, const Value *dtype) {
    DType half = TYPE_VOID, type = dtype->lanes ? dtype->dtype : want_storage(b, dtype, "dtype", &half);
    Buffer *vector = vector_of(b, value);
    int64_t wanted = max64(dtype->lanes, 1) * dtype_bits(type);
    if (wanted != bits_of(vector))
        builder_refuse(b, "the value has %d bits, but %s has %d", (int)bits_of(vector), tilecc_as_string(dtype),
                       (int)wanted);
    vector = seen_as(b, vector, type);
    if (dtype->lanes) return value_buffer(b, vector);
    return value_pair(b, load_element(b, lane_of(b, vector, expr_int(&b->ir, 0))), half);
}

// ---- Loads and stores. The variant is the number of bits, and the detail the kind of memory. ----

static Expr *want_start(Builder *b, const Args *args) {
    Expr *start = capture_place(b, want_place(b, args->slots[0].value, "the place"));
    const Buffer *buffer = start->buffer;
    if (buffer->space != (Space)args->row->detail || dtype_bits(buffer->type) > args->row->variant)
        builder_refuse(b, "it moves %d bits of %s memory, and this is %s", args->row->variant,
                       space_name((Space)args->row->detail), describe_buffer(b, buffer));
    const Expr *stride = buffer->strides[buffer->rank - 1];
    if (buffer->space == SPACE_GLOBAL && !expr_is(stride, 1) && dtype_bits(buffer->type) < args->row->variant)
        builder_refuse(b, "the rows of %s are not known to be contiguous", describe_buffer(b, buffer));
    return start;
}

// A vector is aligned, so it can run on into the next row only if rows are not whole vectors.
static Expr *element_for(Builder *b, const Args *args, Expr *start, const Stmt *loop) {
    const Expr *row = start->buffer->shape[start->count - 1];
    Expr *place = (row->divisor % loop->value->max ? place_in_row_major : place_offset)(b, start, loop->var->expr);
    return place_within(b, slice_of(args->slots[0].value), place);
}

static Expr *read_predicate(Builder *b, const Args *args) {
    const Value *given = arg(args, "pred");
    return given ? capture_expr(b, want_condition(b, given, "pred"), "wanted") : expr_bool(&b->ir, true);
}

static Stmt *add_lanes(Builder *b, const Buffer *vector, Expr *wanted) {
    Block *block = expr_is(wanted, true) ? scope_block(b) : &block_if(&b->ir, scope_block(b), b->at, wanted)->body;
    return block_for(&b->ir, block, b->at, "lane", vector->shape[0], LOOP_VECTORIZED);
}

Value *build_vector_load(Builder *b, const Args *args) {
    Expr *start = want_start(b, args), *wanted = read_predicate(b, args);
    DType type = start->buffer->type;
    Buffer *vector = vector_new(b, type, args->row->variant / dtype_bits(type)), *words = seen_as(b, vector, TYPE_U32);
    Region all = region_whole(&b->ir, words);
    if (!expr_is(wanted, true)) region_fill(b, &all, expr_const(&b->ir, TYPE_U32, 0));
    Stmt *loop = add_lanes(b, vector, wanted);
    block_store(&b->ir, &loop->body, b->at, lane_of(b, vector, loop->var->expr),
                load_element(b, element_for(b, args, start, loop)));
    if (args->row->variant > WORD_BITS) return value_buffer(b, words);
    return value_expr(b, load_element(b, lane_of(b, words, expr_int(&b->ir, 0))));
}

Value *build_vector_store(Builder *b, const Args *args) {
    Expr *start = want_start(b, args), *wanted = read_predicate(b, args);
    Buffer *vector = vector_of(b, arg(args, "value"));
    if (bits_of(vector) != args->row->variant)
        builder_refuse(b, "it stores %d bits, but the value has %d", args->row->variant, (int)bits_of(vector));
    vector = seen_as(b, vector, start->buffer->type);
    want_room(b, args->slots[0].value, "dst", vector->shape[0]->max);
    Stmt *loop = add_lanes(b, vector, wanted);
    block_store(&b->ir, &loop->body, b->at, element_for(b, args, start, loop),
                load_element(b, lane_of(b, vector, loop->var->expr)));
    return NULL;
}
