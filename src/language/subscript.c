// Square brackets: elements and regions of buffers, items of tuples and dicts, and stores.
#include "language/builder.h"

#include <inttypes.h>

// ---- Elements ----

static void require_plain_memory(Builder *b, const Buffer *buffer) {
    if (buffer->arrivals) builder_refuse(b, "%s cannot be read or written as a number", describe_buffer(b, buffer));
    if (buffer->space == SPACE_TMEM)
        builder_refuse(b, "single elements of %s cannot be reached; copy it to or from a fragment",
                       describe_buffer(b, buffer));
}

Expr *load_element(Builder *b, Expr *place) {
    require_plain_memory(b, place->buffer);

    return expr_load(&b->ir, place->buffer, place->args);
}

void store_element(Builder *b, Expr *place, Value *value) {
    const Buffer *buffer = place->buffer;
    require_plain_memory(b, buffer);
    notes_of(b, buffer)->is_carried = false;

    DType half = half_in(b, buffer);
    if (half) {
        value = vector_as_pair(b, value);
        if (value->half != half) value = pair_of(b, half, value, value);
        value = value_expr(b, want_bits(b, value, "the stored value"));
    } else if (dtype_is_integer(buffer->type) && value->kind != TILECC_FLOAT) {
        DType type = want_scalar(b, value, "the stored value")->type;
        if (dtype_is_float(type) && !(value->kind == TILECC_EXPRESSION && value->unwrapped))
            builder_warn(b, "a %s is stored in %s, and loses its fraction", dtype_name(type),
                         describe_buffer(b, buffer));
    }
    Expr *converted = want_typed(b, value, "the stored value", buffer->type);
    bool accumulates = buffer->partial && reducer_is_updated(b, place, converted) && scope_in_parallel(b);
    block_store(&b->ir, scope_block(b), b->at, place, converted)->store.accumulates = accumulates;
    b->effects.count = 0;
}

Expr *place_offset(Builder *b, Expr *place, Expr *offset) {
    Expr *indices[MAX_RANK];
    memcpy(indices, place->args, sizeof(Expr *) * (size_t)place->count);
    indices[place->count - 1] = ix_add(&b->ir, indices[place->count - 1], offset);
    return expr_address(&b->ir, place->buffer, indices);
}

Expr *place_in_row_major(Builder *b, Expr *place, Expr *offset) {
    Expr *indices[MAX_RANK];
    for (int d = place->count - 1; d >= 0; d--) {
        Expr *sum = ix_add(&b->ir, place->args[d], offset), *size = place->buffer->shape[d];
        indices[d] = d ? ix_binary(&b->ir, EXPR_FLOORMOD, sum, size) : sum;
        offset = ix_binary(&b->ir, EXPR_FLOORDIV, sum, size);
    }
    return expr_address(&b->ir, place->buffer, indices);
}

// ---- Regions ----

// Binds each load to a variable, and equal loads to the same one, so that `x[0] * 64 : (x[0] + 1) * 64` is seen to
// have 64 elements. The rewriter's data is a list of the lets so far.
typedef struct {
    Builder *builder;
    Block lets;
} Loads;

static Expr *capture_load(Rewriter *rewriter, Expr *expr, Expr **args) {
    Loads *loads = rewriter->data;
    if (expr->op != EXPR_LOAD) return NULL;
    vec_each (let, loads->lets) {
        const Expr *known = (*let)->value;
        if (known->buffer == expr->buffer && !memcmp(known->args, args, sizeof(Expr *) * (size_t)expr->count))
            return (*let)->var->expr;
    }
    Builder *b = loads->builder;
    Block *block = scope_block(b);
    Expr *captured = block_let(&b->ir, block, b->at, expr->buffer->name, expr_load(&b->ir, expr->buffer, args));
    vec_push(&b->context, &loads->lets, vec_last(*block));
    return captured;
}

static Expr *without_loads(Rewriter *rewriter, Expr *expr) {
    return expr->uses & USES_MEMORY ? rewrite_expr(rewriter, expr) : expr;
}

static void narrow_to_index(Builder *b, Window *window, int dim, const Value *value) {
    Region *region = &window->region;
    Expr *size = region->extent[dim], *index = want_position(b, value, size);
    bool has_edge = region->buffer->space != SPACE_GLOBAL || size != region->buffer->shape[dim];
    if (value->kind == TILECC_INT && has_edge && (index->max < 0 || index->min >= size->max))
        builder_refuse(b, "index %" PRId64 " is outside dimension %d of %s%s", value->integer, dim - window->hidden,
                       size != region->buffer->shape[dim] ? "this slice of " : "", describe_buffer(b, region->buffer));
    region->origin[dim] = ix_add(&b->ir, region->origin[dim], index);
    region->extent[dim] = expr_int(&b->ir, 1);
    window->indexed |= 1u << dim;
}

static void narrow_to_slice(Builder *b, Window *window, int dim, Value *const *parts, Rewriter *capturer) {
    Ir *ir = &b->ir;
    Region *region = &window->region;
    int64_t step = 1;
    if (parts[2]->kind != TILECC_NONE && (!tilecc_as_int(parts[2], &step) || step != 1))
        builder_refuse(b, "a slice of a buffer cannot have a step");
    Expr *size = region->extent[dim];
    Expr *start =
        parts[0]->kind == TILECC_NONE ? expr_int(ir, 0) : without_loads(capturer, want_position(b, parts[0], size));
    Expr *stop = parts[1]->kind == TILECC_NONE ? size : without_loads(capturer, want_position(b, parts[1], size));
    Expr *extent = ix_sub(ir, stop, start);
    if (expr_is_const(extent)) extent = expr_int(ir, extent->value.integer);
    bool overhangs = region->buffer->space != SPACE_GLOBAL && (start->max < 0 || stop->min > size->max);
    if (extent->max < 0 || overhangs)
        builder_refuse(b, "the slice %s:%s %s dimension %d of %s", describe_extents(b, 1, &start),
                       describe_extents(b, 1, &stop), overhangs ? "reaches outside" : "runs backwards along",
                       dim - window->hidden, describe_buffer(b, region->buffer));
    if (size != region->buffer->shape[dim] && (start->max < 0 || stop->min > size->max))
        builder_refuse(b, "the slice %s:%s reaches outside the slice of %s that it is taken from",
                       describe_extents(b, 1, &start), describe_extents(b, 1, &stop),
                       describe_buffer(b, region->buffer));
    region->origin[dim] = ix_add(ir, region->origin[dim], start);
    region->extent[dim] = extent;
}

// The dimensions that `count` subscripts stand for: a window's sliced ones, or all that the user can see.
static int subscripted_dims(Builder *b, const Window *window, int count, int dims[MAX_RANK]) {
    const Buffer *buffer = window->region.buffer;
    int visible = buffer->rank - window->hidden, found = 0;
    for (int d = window->hidden; d < buffer->rank; d++)
        if (count == visible || !(window->indexed >> d & 1)) dims[found++] = d;
    if (found != count)
        builder_refuse(b, "%s%s needs %d %s, but was given %d", window->indexed ? "this slice of " : "",
                       describe_buffer(b, buffer), found, found == 1 ? "index" : "indices", count);
    return found;
}

static Value *subscript_window(Builder *b, Window window, Value *index) {
    Region *region = &window.region;
    window.named_in = NULL;
    window.slice = slice_around(b, &window);
    const Value *subscripts = value_as_tuple(b, index);
    if (!subscripts->count && region->buffer->rank == 1 && expr_is(region->extent[0], 1))
        subscripts = value_as_tuple(b, value_int(b, 0)); // A[()], for a tensor of no dimensions
    int dims[MAX_RANK], count = subscripted_dims(b, &window, subscripts->count, dims);
    Loads loads = {.builder = b};
    Rewriter capturer = {.ir = &b->ir, .node = capture_load, .data = &loads};
    bool sliced = false;
    for (int i = 0; i < count; i++) {
        const Value *subscript = subscripts->items[i];
        sliced |= subscript->kind == TILECC_SLICE;
        if (subscript->kind == TILECC_SLICE)
            narrow_to_slice(b, &window, dims[i], subscript->items, &capturer);
        else
            narrow_to_index(b, &window, dims[i], subscript);
    }
    if (!sliced) return element_within(b, window.slice, expr_address(&b->ir, region->buffer, region->origin));
    for (int d = 0; d < region->buffer->rank; d++) region->origin[d] = capture_expr(b, region->origin[d], "origin");
    return value_window(b, &window);
}

Window want_window(Builder *b, const Value *value, const char *what) {
    if (value->kind == TILECC_BUFFER && notes_of(b, value->buffer)->is_empty)
        builder_refuse(b, "'%s' was allocated with no elements, so it cannot be used", value->buffer->name);
    if (value->kind == TILECC_BUFFER) return (Window){.region = region_whole(&b->ir, value->buffer)};
    if (value->kind == TILECC_REGION) return *value->window;
    Expr *place = value_place(value);
    if (!place) builder_refuse(b, "%s must be a buffer or a part of one, but is %s", what, describe_value(b, value));
    notes_of(b, place->buffer)->is_carried = false; // the operation may set it
    place = capture_place(b, place);
    Window window = {.region.buffer = place->buffer, .slice = value->slice, .indexed = (1u << place->count) - 1};
    for (int d = 0; d < place->count; d++) {
        window.region.origin[d] = place->args[d];
        window.region.extent[d] = expr_int(&b->ir, 1);
    }
    return window;
}

Region want_tile(Builder *b, const Value *value, const char *what) {
    Window window = want_window(b, value, what);
    Region region = window.region;
    require_within(b, window.slice, &region);
    if (region.buffer->arrivals) builder_refuse(b, "%s cannot be %s", what, describe_buffer(b, region.buffer));
    if (half_in(b, region.buffer))
        builder_refuse(b, "%s, '%s', holds pairs; use a T.view of it as %s", what, region.buffer->name,
                       dtype_name(half_in(b, region.buffer)));
    if (region.buffer->partial)
        builder_refuse(b, "%s is %s, which holds only partial results until T.finalize_reducer", what,
                       describe_buffer(b, region.buffer));
    return region;
}

Region want_clipped(Builder *b, const Value *value, const char *what) {
    Window window = want_window(b, value, what);
    clip_to_slice(b, window.slice, &window.region, NULL);
    return want_tile(b, value_window(b, &(Window){.region = window.region}), what);
}

Expr *want_place(Builder *b, const Value *value, const char *what) {
    if (value_place(value)) return value->place;
    Region region = want_window(b, value, what).region;
    return expr_address(&b->ir, region.buffer, region.origin);
}

Expr *want_room(Builder *b, const Value *value, const char *what, int64_t count) {
    const Region *region = value->kind == TILECC_REGION ? &value->window->region : NULL;
    if (region && region->extent[region->buffer->rank - 1]->max < count)
        builder_refuse(b, "it writes %" PRId64 " elements, but %s is %s", count, what, describe_value(b, value));
    return want_place(b, value, what);
}

Expr *want_barrier(Builder *b, const Value *value, const char *what) {
    Value *numbered = b->scope->kernel ? b->scope->kernel->barriers : NULL;
    if (numbered && value_is_scalar(value) && !(value_place(value) && value->place->buffer->arrivals))
        value = value_index(b, numbered, value_size(b, want_index(b, value, what)));
    bool in_memory = value_place(value) || value->kind == TILECC_BUFFER || value->kind == TILECC_REGION;
    Expr *place = in_memory ? want_place(b, value, what) : NULL;
    if (!place || !place->buffer->arrivals)
        builder_refuse(b, "%s must come from T.alloc_barrier, but is %s", what, describe_value(b, value));
    return capture_place(b, place);
}

// ---- Tuples and dicts ----

static int64_t slice_bound(Builder *b, const Value *part, int64_t absent, int64_t count, bool backwards) {
    if (part->kind == TILECC_NONE) return absent;
    int64_t bound = want_int(b, part, "a bound of a tuple's slice", -INT64_MAX, INT64_MAX);
    return min64(max64(bound < 0 ? bound + count : bound, -(int64_t)backwards), count - backwards);
}

static Value *slice_tuple(Builder *b, const Value *tuple, Value *const *parts) {
    int64_t step = parts[2]->kind == TILECC_NONE ? 1 : want_int(b, parts[2], "a slice's step", INT32_MIN, INT32_MAX);
    if (!step) builder_refuse(b, "a slice's step cannot be zero");
    bool backwards = step < 0;
    int64_t start = slice_bound(b, parts[0], backwards ? tuple->count - 1 : 0, tuple->count, backwards);
    int64_t stop = slice_bound(b, parts[1], backwards ? -1 : tuple->count, tuple->count, backwards);
    int count = (int)max64(ceil_div(stop - start, step), 0);
    Value **items = NEW_ARRAY(&b->context, Value *, count);
    for (int i = 0; i < count; i++) items[i] = tuple->items[start + i * step];
    return value_sequence(b, TILECC_TUPLE, items, count);
}

// Chooses among items[first] to items[last] by halves.
static Value *choose_scalar(Builder *b, Value *const *items, int first, int last, Expr *index) {
    if (first == last) return items[first];
    int middle = (first + last + 1) / 2;
    Value *below = choose_scalar(b, items, first, middle - 1, index),
          *above = choose_scalar(b, items, middle, last, index);
    return value_select(b, value_expr(b, ix_below(&b->ir, index, middle)), below, above);
}

// NULL unless the tuple is long and holds only plain integers that fit int32.
static const Table *as_table(Builder *b, const Value *tuple) {
    enum { LONGEST_CHOICE = 16 };
    if (tuple->count <= LONGEST_CHOICE) return NULL;
    int32_t *values = NEW_ARRAY(&b->context, int32_t, tuple->count);
    for (int i = 0; i < tuple->count; i++) {
        const Value *item = tuple->items[i];
        if (item->kind != TILECC_INT || item->integer < INT32_MIN || item->integer > INT32_MAX) return NULL;
        values[i] = (int32_t)item->integer;
    }
    return duplicate(&b->context, &(Table){values, tuple->count}, sizeof(Table));
}

static Value *subscript_tuple(Builder *b, Value *tuple, const Value *subscript) {
    if (subscript->kind == TILECC_SLICE) return slice_tuple(b, tuple, subscript->items);
    Expr *index = from_either_end(b, want_index(b, subscript, "an index"), expr_int(&b->ir, tuple->count));
    if (!tuple->count || index->max < 0 || index->min >= tuple->count)
        builder_refuse(b, "%s is outside a tuple of %d", describe_value(b, subscript), tuple->count);
    if (expr_is_const(index)) return tuple->items[index->value.integer];
    index = capture_expr(b, index, "stage");
    const Value *first = tuple->items[0];
    if (!value_is_scalar(first) || (value_place(first) && first->place->buffer->arrivals))
        return ring_index(b, tuple, index);
    if (b->scope->kernel && !b->skippable)
        assert_at_run_time(b, ix_within(&b->ir, index, expr_int(&b->ir, tuple->count)),
                           "the index is outside the tuple");
    const Table *table = as_table(b, tuple);
    return table ? value_expr(b, expr_lookup(&b->ir, table, expr_cast(&b->ir, TYPE_I32, index)))
                 : choose_scalar(b, tuple->items, 0, tuple->count - 1, index);
}

static Value *subscript_dict(Builder *b, const Value *dict, const Value *key) {
    if (value_is_run_time(key))
        builder_refuse(b, "a dict's key must be known while compiling, but is %s", describe_value(b, key));
    for (int i = dict->count - 2; i >= 0; i -= 2)
        if (plain_equal(b, dict->items[i], key)) return dict->items[i + 1];
    builder_refuse(b, "the dict has no key equal to %s", describe_value(b, key));
}

// T.Tensor[(M, N), dtype], where a lone shape needs no parentheses of its own.
static Value *subscript_type(Builder *b, Value *type, Value *index) {
    Value *parts = value_as_tuple(b, index);
    const Value *last = parts->count ? parts->items[parts->count - 1] : NULL;
    if (!last || value_is_scalar(last)) return value_call(b, type, &parts, NULL, 1);
    return value_call(b, type, parts->items, NULL, parts->count);
}

static bool is_assignable(const Value *value) {
    return value->kind == TILECC_VARIABLE || (value->kind == TILECC_EXPRESSION && value->assignable);
}

Value *value_index(Builder *b, Value *value, Value *index) {
    int64_t only;
    switch (value->kind) {
    case TILECC_BUFFER:
    case TILECC_REGION: return subscript_window(b, want_window(b, value, "it"), index);
    case TILECC_TUPLE: return subscript_tuple(b, value, index);
    case TILECC_DICT: return subscript_dict(b, value, index);
    case TILECC_MESH_AXIS: return mesh_slice(b, value, index);
    case TILECC_EXPRESSION:
    case TILECC_VARIABLE:
        if (is_assignable(value) && tilecc_as_int(index, &only) && only == 0) return variable_element(b, value);
        break;
    case TILECC_OPERATION:
        if (value->row && value->row->role == ROLE_PURE && !strncmp(value->row->signature, "shape", 5))
            return subscript_type(b, value, index);
        break;
    default: break;
    }
    builder_refuse(b, "%s cannot be indexed", describe_value(b, value));
}

// ---- Stores ----

// A slice is assigned by each thread on its own, as a short vector is.
static void store_slice(Builder *b, Value *target, Value *value) {
    value = as_vector(b, value);
    if (!value_is_scalar(value)) {
        Block after = {0};
        copy_in_each_thread(b, copy_add(b, value, target, COMBINE_NONE, &after));
        vec_each (padding, after)
            if ((*padding)->kind == STMT_PARALLEL) parallel_to_serial(b, *padding, LOOP_SERIAL);
        block_append(&b->ir, scope_block(b), after);
        return;
    }
    Region region = want_clipped(b, target, "the target");
    Expr *place, *filler = capture_expr(b, want_typed(b, value, "the stored value", region.buffer->type), "value");
    Stmt *loop = parallel_over(b, &region, &place);
    block_store(&b->ir, &loop->body, b->at, place, filler);
    parallel_to_serial(b, loop, LOOP_VECTORIZED);
}

void value_store(Builder *b, Value *target, Value *index, Value *value) {
    if (target->kind == TILECC_TUPLE) {
        store_item(b, target, index, value);
        return;
    }
    if (target->kind != TILECC_BUFFER && target->kind != TILECC_REGION && !is_assignable(target))
        builder_refuse(b, "only a buffer's elements can be assigned, and this is %s", describe_value(b, target));
    Value *part = value_index(b, target, index);
    if (part->kind == TILECC_REGION)
        store_slice(b, part, value);
    else
        store_within(b, part->slice, part->place, value);
}
