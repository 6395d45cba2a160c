// On-chip buffers, variables, barriers and views, and filling them.
#include "language/operations.h"

#include <inttypes.h>

enum { MAX_ARRIVALS = (1 << 20) - 1, MAX_BARRIERS = 1024 };

Buffer *tile_new(Builder *b, Space space, DType type, int rank, Expr *const *shape) {
    const Mesh *mesh = scope_kernel(b)->mesh;
    int64_t sizes[MAX_RANK], elements = 1, limit = MAX_TILE_ELEMENTS;
    if (mesh && space == SPACE_FRAGMENT) // it may have the shape of the whole tensor
        limit = min64(limit * max64(mesh->size[AXIS_CTA], 1) * max64(mesh->size[AXIS_CLUSTER], 1), INT32_MAX);
    for (int d = 0; d < rank; d++) {
        if (!expr_is_const(shape[d]) || shape[d]->max < 1)
            builder_refuse(b, "an on-chip buffer's sizes must be positive constants, but these are %s",
                           describe_extents(b, rank, shape));
        sizes[d] = shape[d]->value.integer;
        if (sizes[d] > limit / elements)
            builder_refuse(b, "a %s buffer of %s is too large: the limit is %" PRId64 " elements", space_name(space),
                           describe_extents(b, rank, shape), limit);
        elements *= sizes[d];
    }
    return buffer_new(&b->ir, space_name(space), b->at, space, type, rank, sizes);
}

Value *build_tile(Builder *b, const Args *args) {
    Expr *shape[MAX_RANK];
    int rank = want_shape(b, arg(args, "shape"), "the shape", shape);
    int scope =
        arg_choice(b, args, "scope", "shared|shared.dyn local.fragment local|local.var|local.name shared.tmem", -1);
    Space space = scope < 0 ? (Space)args->row->variant : (Space)(SPACE_SHARED + scope);
    DType half = TYPE_VOID, type = arg(args, "dtype") ? want_storage(b, arg(args, "dtype"), "dtype", &half) : TYPE_F32;
    bool is_empty = false;
    for (int d = 0; d < rank; d++) is_empty |= expr_is(shape[d], 0);
    for (int d = 0; d < rank && is_empty; d++) shape[d] = expr_int(&b->ir, 1);
    Buffer *buffer = tile_new(b, space, type, rank, shape);
    buffer->is_name = scope >= 0 && !strcmp(arg(args, "scope")->text, "local.name") && type == TYPE_I32;
    buffer->is_variable = buffer->is_name || (scope >= 0 && !strcmp(arg(args, "scope")->text, "local.var"));
    notes_of(b, buffer)->is_empty = is_empty;
    notes_of(b, buffer)->is_iterations = scope_in_parallel(b);
    notes_of(b, buffer)->half = half;
    buffer->duplication = (Duplication)(1 + arg_choice(b, args, "duplication", "warpx4 warpx2_02_13 warpx2_01_23", -1));
    return value_buffer(b, buffer);
}

Value *build_any_buffer(Builder *b, const Args *args) {
    const Value *scope = arg(args, "scope");
    return !scope || !strcmp(want_string(b, scope, "scope"), "global") ? build_workspace(b, args) : build_tile(b, args);
}

Expr *variable_new(Builder *b, const char *name, Expr *initial) {
    Buffer *buffer = buffer_new(&b->ir, name, b->at, SPACE_LOCAL, initial->type, 1, (int64_t[]){1});
    Expr *zero = expr_int(&b->ir, 0), *place = expr_address(&b->ir, buffer, &zero);
    block_store(&b->ir, scope_block(b), b->at, place, initial);
    return place;
}

// A variable with no initial value is zeroed once, so its store moves ahead of the serial loops that are open.
static void zero_before_loops(Builder *b, const Buffer *variable) {
    const Scope *loop = NULL;
    for (const Scope *scope = b->scope; scope->kind != SCOPE_KERNEL && scope->kind != SCOPE_PARALLEL;
         scope = scope->outer)
        if (scope->kind == SCOPE_FOR || scope->kind == SCOPE_WHILE) loop = scope;
    if (!loop) return;
    Block *inner = scope_block(b), *outer = loop->outer->block;
    Stmt *store = inner->items[--inner->count], *whole_loop = vec_last(*outer);
    vec_last(*outer) = store;
    vec_push(&b->context, outer, whole_loop);
    notes_of(b, variable)->is_carried = true;
}

Expr *variable_read(Builder *b, Expr *place) {
    BufferNotes *notes = notes_of(b, place->buffer);
    if (notes->is_carried)
        builder_warn(
            b, "'%s' is zero only in the first trip of the loop that declares it; give T.alloc_var an init to reset it",
            place->buffer->name);
    notes->is_carried = false;
    return load_element(b, place);
}

Value *build_variable(Builder *b, const Args *args) {
    DType half, type = want_storage(b, arg(args, "dtype"), "dtype", &half);
    Value *init = arg(args, "init");
    bool has_init = init && init->kind != TILECC_STRING; // which is the scope, given in its place
    Value *value = value_new(b, TILECC_VARIABLE);
    value->place = variable_new(b, "variable",
                                has_init && !half ? want_typed(b, init, "init", type) : expr_const(&b->ir, type, 0));
    if (!has_init) zero_before_loops(b, value->place->buffer);
    value->place->buffer->is_variable = true;
    notes_of(b, value->place->buffer)->half = value->half = half;
    if (has_init && half) store_element(b, value->place, init);
    value->scope = value_buffer(b, value->place->buffer)->scope;
    value->fresh = true;
    return value;
}

static Buffer *barriers_new(Builder *b, const Value *counts) {
    if (counts->count < 1 || counts->count > MAX_BARRIERS)
        builder_refuse(b, "it makes 1 to %d barriers, not %d", MAX_BARRIERS, counts->count);
    int *arrivals = NEW_ARRAY(&b->context, int, counts->count);
    for (int i = 0; i < counts->count; i++)
        arrivals[i] = (int)want_int(b, counts->items[i], "arrive_count", 1, MAX_ARRIVALS);
    Buffer *buffer = buffer_new(&b->ir, "barrier", b->at, SPACE_SHARED, TYPE_U64, 1, (int64_t[]){counts->count});
    buffer->arrivals = arrivals;
    return buffer;
}

// The variant says whether other blocks arrive on them.
Value *build_barriers(Builder *b, const Args *args) {
    Buffer *buffer = barriers_new(b, value_as_tuple(b, arg(args, "arrive_count")));
    buffer->cluster_visible = args->row->variant;
    return value_buffer(b, buffer);
}

// Older programs make one list of barriers for the kernel, and name each by its number.
Value *build_numbered_barriers(Builder *b, const Args *args) {
    const Value *counts = arg(args, "counts");
    KernelNotes *notes = scope_kernel(b);
    if (notes->barriers) builder_refuse(b, "a kernel has only one such list");
    notes->barriers =
        value_buffer(b, barriers_new(b, counts->count == 1 ? value_as_tuple(b, counts->items[0]) : counts));
    return NULL;
}

Value *build_numbered_barrier(Builder *b, const Args *args) {
    return value_element(b, want_barrier(b, arg(args, "number"), "the barrier"));
}

// ---- Views ----

static Expr *bits_in(Builder *b, DType type, int rank, Expr *const *shape) {
    Expr *bits = expr_const(&b->ir, TYPE_I64, dtype_bits(type));
    for (int d = 0; d < rank; d++) bits = ix_mul(&b->ir, bits, shape[d]);
    return bits;
}

static Buffer *tensor_view(Builder *b, const Buffer *tensor, DType element, int rank, Expr *const *shape) {
    TensorType type = {.type = element, .rank = tensor->rank};
    memcpy(type.shape, tensor->shape, sizeof type.shape);
    tensor_set_strides(b, &type, NULL);
    for (int d = 0; d < tensor->rank; d++)
        if (!expr_is(tensor->shape[d], 1) && !expr_is(ix_sub(&b->ir, type.strides[d], tensor->strides[d]), 0))
            builder_refuse(b, "%s is not contiguous, so it cannot be seen in another shape",
                           describe_buffer(b, tensor));
    type.rank = rank;
    for (int d = 0; d < rank; d++) type.shape[d] = capture_expr(b, shape[d], "size");
    tensor_set_strides(b, &type, NULL);
    return tensor_new(b, tensor->name, &type);
}

Buffer *view_new(Builder *b, Buffer *buffer, DType type, int rank, Expr *const *shape) {
    if (buffer->arrivals || buffer->partial) builder_refuse(b, "%s cannot be viewed", describe_buffer(b, buffer));
    if (buffer->space == SPACE_TMEM && type != buffer->type &&
        (dtype_is_bit_field(type) || dtype_is_bit_field(buffer->type)))
        builder_refuse(b, "in tensor memory an element of %s takes a byte, so it cannot be seen as another type",
                       dtype_name(dtype_is_bit_field(type) ? type : buffer->type));
    bool is_global = buffer->space == SPACE_GLOBAL;
    Buffer *view =
        is_global ? tensor_view(b, buffer, type, rank, shape) : tile_new(b, buffer->space, type, rank, shape);
    Expr *excess = ix_sub(&b->ir, bits_in(b, type, rank, shape), bits_in(b, buffer->type, buffer->rank, buffer->shape));
    if (excess->min > 0 || excess->max < 0)
        builder_refuse(b, "%s does not have the same size as %s of %s", describe_buffer(b, buffer),
                       describe_extents(b, rank, shape), dtype_name(type));
    require_at_launch(b, ix_below(&b->ir, excess, 1),
                      format_string(&b->context, "a view of '%s' as %s of %s would be larger than it is", buffer->name,
                                    describe_extents(b, rank, shape), dtype_name(type)));
    view->name = buffer->name;
    view->base = buffer_root(buffer);
    view->duplication = buffer->duplication;
    if (!is_global) vec_push(&b->context, &scope_kernel(b)->views, view);
    return view;
}

// A stage of a ring is viewed as the same stage of a view of the whole ring.
static Value *view_stage(Builder *b, const Window *stage, DType type, int rank, Expr *const *shape) {
    Buffer *ring = stage->region.buffer;
    for (int d = 1; d < ring->rank; d++)
        if (stage->region.extent[d] != ring->shape[d])
            builder_refuse(b, "only a whole buffer can be viewed, not a slice");
    if (rank == MAX_RANK) builder_refuse(b, "a stage of a ring has at most %d dimensions", MAX_RANK - 1);
    Expr *stacked[MAX_RANK] = {ring->shape[0]};
    memcpy(stacked + 1, shape, sizeof(Expr *) * (size_t)rank);
    Window window = {
        .region = region_whole(&b->ir, view_new(b, ring, type, rank + 1, stacked)), .indexed = 1, .hidden = 1};
    window.region.origin[0] = stage->region.origin[0];
    window.region.extent[0] = stage->region.extent[0];
    return value_window(b, &window);
}

Value *build_view(Builder *b, const Args *args) {
    const Value *source = arg(args, "src");
    Window window = want_window(b, source, "the source");
    const Buffer *buffer = window.region.buffer;
    DType half = half_in(b, buffer),
          type = arg(args, "dtype") ? want_storage(b, arg(args, "dtype"), "dtype", &half) : buffer->type;
    Expr *shape[MAX_RANK];
    int rank = buffer->rank - window.hidden;
    memcpy(shape, buffer->shape + window.hidden, sizeof(Expr *) * (size_t)rank);
    if (arg(args, "shape")) rank = want_shape(b, arg(args, "shape"), "the shape", shape);
    Value *view = window.hidden ? view_stage(b, &window, type, rank, shape)
                                : value_buffer(b, view_new(b, want_buffer(b, source, "the source"), type, rank, shape));
    notes_of(b, window.hidden ? view->window->region.buffer : view->buffer)->half = half;
    return view;
}

// ---- Contents ----

void region_fill(Builder *b, const Region *region, Expr *value) {
    Expr *place;
    value = capture_expr(b, value, "filler");
    Stmt *loop = parallel_over(b, region, &place);
    block_store(&b->ir, &loop->body, b->at, place, value);
    if (region->buffer->space == SPACE_LOCAL) parallel_to_serial(b, loop, LOOP_VECTORIZED);
}

// Tensor memory is written from registers.
static void fill_tensor_memory(Builder *b, const Region *region, Expr *value) {
    Region staged =
        region_whole(&b->ir, tile_new(b, SPACE_FRAGMENT, value->type, region->buffer->rank, region->extent));
    staged.buffer->name = format_string(&b->context, "%s_filler", region->buffer->name);
    region_fill(b, &staged, value);
    Stmt *stmt = scope_add(b, STMT_COPY);
    stmt->copy.source = staged;
    stmt->copy.target = *region;
    copy_finish(b, stmt);
}

Value *build_fill(Builder *b, const Args *args) {
    Window window = want_window(b, arg(args, "buffer"), "the buffer");
    Region region = window.region;
    Buffer *reducer = notes_of(b, region.buffer)->partial;
    Expr *value = arg_typed(b, args, "value", region.buffer->type, 0);
    if (reducer && region_is_whole(&region)) {
        reducer_start(b, reducer, value);
        return NULL;
    }
    region = want_clipped(b, value_window(b, &window), "the buffer");
    if (region.buffer->space == SPACE_TMEM)
        fill_tensor_memory(b, &region, value);
    else
        region_fill(b, &region, value);
    return NULL;
}

Value *build_constants(Builder *b, const Args *args) {
    const Value *tensors = arg(args, "tensors");
    for (int i = 0; i < tensors->count; i++) {
        Buffer *buffer = want_buffer(b, tensors->items[i], "each argument");
        if (buffer->space != SPACE_GLOBAL)
            builder_refuse(b, "only a tensor can be constant, and this is %s", describe_buffer(b, buffer));
        buffer_root(buffer)->is_constant = true;
    }
    return NULL;
}

Value *build_safe_values(Builder *b, const Args *args) {
    const Value *map = arg(args, "safe_value_map");
    if (map->kind != TILECC_DICT)
        builder_refuse(b, "it takes a dict from tensors to values, not %s", describe_value(b, map));
    for (int i = 0; i < map->count; i += 2) {
        Buffer *buffer = want_buffer(b, map->items[i], "each key");
        if (buffer->space != SPACE_GLOBAL)
            builder_refuse(b, "only a tensor has an outside to read, and this is %s", describe_buffer(b, buffer));
        if (notes_of(b, buffer)->padded_in == scope_kernel(b)->kernel)
            builder_refuse(b, "it must come before the reads through slices of '%s'", buffer->name);
        Expr *value = want_typed(b, map->items[i + 1], "the safe value", buffer->type);
        if (value->uses) builder_refuse(b, "the safe value of '%s' must be known at launch", buffer->name);
        map_put(&b->context, &scope_kernel(b)->safe_values, buffer, value);
    }
    return NULL;
}

typedef struct {
    Builder *builder;
    const KernelNotes *notes;
    Map twins;
} SafeValues;

// A safe value holds for one kernel. Where there are others, this one reads a view that has it.
static Buffer *with_safe_value(Rewriter *rewriter, Buffer *tensor) {
    SafeValues *safe = rewriter->data;
    Builder *b = safe->builder;
    Expr *value = map_get(&safe->notes->safe_values, tensor);
    Buffer *twin = value ? map_get(&safe->twins, tensor) : tensor;
    if (twin) return twin;
    twin = b->kernels.count == 1 ? tensor : duplicate(&b->context, tensor, sizeof *tensor);
    if (twin != tensor) twin->base = buffer_root(tensor);
    twin->safe_value = value;
    map_put(&b->context, &safe->twins, tensor, twin);
    return twin;
}

void safe_values_apply(Builder *b, KernelNotes *notes) {
    if (!notes->safe_values.count) return;
    SafeValues safe = {.builder = b, .notes = notes};
    rewrite_in_place(&(Rewriter){.ir = &b->ir, .buffer = with_safe_value, .data = &safe}, notes->kernel->body);
}

Value *build_address(Builder *b, const Args *args) {
    Expr *place = want_place(b, args->self ? args->self : arg(args, "base"), "the base");
    if (arg_dtype(b, args, "ptype", place->buffer->type) != place->buffer->type)
        builder_refuse(b, "the type must be that of %s", describe_buffer(b, place->buffer));
    Expr *offset = arg_index(b, args, "offset", 0);
    if (!expr_is(offset, 0)) place = place_in_row_major(b, place, offset);
    Value *value = value_expr(b, place);
    value->place = place;
    return value;
}
