// Layouts as users write them, and giving them to buffers and loops.
#include "language/operations.h"

#include <inttypes.h>

static Value *value_formula(Builder *b, const Formula *formula) {
    Value *value = value_new(b, TILECC_LAYOUT);
    value->formula = duplicate(&b->context, formula, sizeof *formula);
    return value;
}

const Formula *want_formula(Builder *b, const Value *value, const char *what) {
    if (value->kind != TILECC_LAYOUT)
        builder_refuse(b, "%s must be a layout, but is %s", what, describe_value(b, value));
    return value->formula;
}

static Formula formula_start(Builder *b, FormulaKind kind, int rank, Expr *const *shape, int64_t replicas) {
    if (rank > MAX_RANK) builder_refuse(b, "a layout has at most %d dimensions", MAX_RANK);
    Formula formula = {.kind = kind, .rank = rank, .replicas = replicas};
    for (int d = 0; d < rank; d++) {
        formula.shape[d] = shape[d];
        formula.indices[d] = var_counting(&b->ir, "i", shape[d]);
    }
    formula.replica = var_counting(&b->ir, "replica", expr_int(&b->ir, replicas));
    return formula;
}

static Formula formula_over(Builder *b, FormulaKind kind, const Args *args) {
    Expr *shape[MAX_RANK];
    int rank = want_shape(b, arg(args, "shape"), "the shape", shape);
    return formula_start(b, kind, rank, shape, arg_int(b, args, "replicate", 1, 1, MAX_THREADS));
}

static Value *evaluate(Builder *b, const Formula *formula, const Args *args, const char *name, bool with_replica) {
    Value *indices[MAX_RANK + 1];
    int count = formula->rank;
    for (int d = 0; d < count; d++) indices[d] = value_expr(b, formula->indices[d]->expr);
    if (with_replica && formula->replicas > 1) indices[count++] = value_expr(b, formula->replica->expr);
    return lambda_call(b, arg(args, name), name, indices, count);
}

static void read_outputs(Builder *b, Formula *formula, Value *result) {
    const Value *outputs = value_as_tuple(b, result);
    if (outputs->count > 2 * MAX_RANK) builder_refuse(b, "a layout gives at most %d coordinates", 2 * MAX_RANK);
    for (int i = 0; i < outputs->count; i++)
        vec_push(&b->context, &formula->outputs, want_index(b, outputs->items[i], "each result of a layout"));
}

Value *build_layout(Builder *b, const Args *args) {
    Formula formula = formula_over(b, FORMULA_MEMORY, args);
    read_outputs(b, &formula, evaluate(b, &formula, args, "forward_fn", false));
    if (!formula.outputs.count) builder_refuse(b, "forward_fn gives no coordinates");
    return value_formula(b, &formula);
}

Value *build_fragment(Builder *b, const Args *args) {
    Formula formula = formula_over(b, FORMULA_FRAGMENT, args);
    Value *thread, *slot = NULL;
    if (arg(args, "forward_fn")) {
        Value *pair = evaluate(b, &formula, args, "forward_fn", true);
        if (pair->kind != TILECC_TUPLE || pair->count != 2)
            builder_refuse(b, "forward_fn must give a thread and an index, but gives %s", describe_value(b, pair));
        thread = pair->items[0];
        slot = pair->items[1];
    } else {
        if (!arg(args, "forward_thread_fn")) builder_refuse(b, "it needs forward_fn or forward_thread_fn");
        thread = evaluate(b, &formula, args, "forward_thread_fn", true);
        if (arg(args, "forward_index_fn")) slot = evaluate(b, &formula, args, "forward_index_fn", false);
    }
    formula.thread = want_index(b, tilecc_length(thread) == 1 ? thread->items[0] : thread, "the thread");
    if (slot && slot->kind != TILECC_NONE) read_outputs(b, &formula, slot);
    return value_formula(b, &formula);
}

// The variant is the swizzle's width in bytes, or 0 for the widest that fits. The detail asks for none.
Value *build_swizzled(Builder *b, const Args *args) {
    Window window = want_window(b, arg(args, "buffer"), "the buffer");
    const Buffer *buffer = window.region.buffer;
    if (buffer->space == SPACE_GLOBAL)
        builder_refuse(b, "it lays out on-chip buffers, not %s", describe_buffer(b, buffer));
    int64_t whole[MAX_RANK], *shape = whole + window.hidden;
    buffer_shape(buffer, whole);
    int rank = buffer->rank - window.hidden, bits = dtype_bits(buffer->type), span = args->row->variant;
    if (span && shape[rank - 1] * bits % (span * 8))
        builder_refuse(b, "a row of %s is no multiple of %d bytes", describe_buffer(b, buffer), span);
    Formula formula = formula_start(b, FORMULA_FIXED, rank, buffer->shape + window.hidden, 1);
    formula.fixed = arg_flag(b, args, "is_smooth", args->row->detail)
                        ? layout_row_major(&b->context, rank, shape)
                        : layout_swizzled(&b->context, rank, shape, bits, span);
    return value_formula(b, &formula);
}

Value *build_replicated(Builder *b, const Args *args) {
    const Buffer *buffer = want_buffer(b, arg(args, "buffer"), "the buffer");
    Formula formula =
        formula_start(b, FORMULA_FRAGMENT, buffer->rank, buffer->shape, arg_int(b, args, "threads", 1, 1, MAX_THREADS));
    formula.thread = formula.replica->expr;
    return value_formula(b, &formula);
}

// ---- Methods: new layouts from old ----

static const Formula *want_written(Builder *b, const Args *args) {
    const Formula *formula = args->self->formula;
    if (formula->kind > FORMULA_FRAGMENT) builder_refuse(b, "it is for layouts made by T.Layout and T.Fragment");
    return formula;
}

// Appends to `result` what `old` gives at these indices.
static void compose(Builder *b, Formula *result, const Formula *old, Expr *const *indices, Expr *replica) {
    Rewriter rewriter = {.ir = &b->ir};
    for (int d = 0; d < old->rank; d++) rewriter_bind(&rewriter, old->indices[d], indices[d]);
    rewriter_bind(&rewriter, old->replica, replica);
    vec_each (output, old->outputs) vec_push(&b->context, &result->outputs, rewrite_expr(&rewriter, *output));
    if (old->thread) result->thread = rewrite_expr(&rewriter, old->thread);
}

// The variant asks for the thread instead of the coordinates.
Value *build_layout_apply(Builder *b, const Args *args) {
    const Formula *formula = want_written(b, args);
    const Value *given = value_as_tuple(b, arg(args, "indices"));
    if (given->count != formula->rank)
        builder_refuse(b, "the layout takes %d indices, not %d", formula->rank, given->count);
    if (args->row->variant && !formula->thread) builder_refuse(b, "only a T.Fragment has threads");
    Expr *indices[MAX_RANK];
    for (int d = 0; d < given->count; d++) indices[d] = want_index(b, given->items[d], "an index");
    Formula result = {0};
    compose(b, &result, formula, indices, expr_int(&b->ir, 0));
    if (args->row->variant) return value_sizes(b, 1, &result.thread);
    return value_sizes(b, result.outputs.count, result.outputs.items);
}

Value *build_layout_expand(Builder *b, const Args *args) {
    const Formula *old = want_written(b, args);
    Expr *shape[2 * MAX_RANK], *indices[MAX_RANK];
    int leading = tilecc_length(arg(args, "leading_shape"))
                      ? want_shape(b, arg(args, "leading_shape"), "leading_shape", shape)
                      : 0;
    memcpy(shape + leading, old->shape, sizeof(Expr *) * (size_t)old->rank);
    Formula formula = formula_start(b, old->kind, leading + old->rank, shape, old->replicas);
    for (int d = 0; d < formula.rank; d++) indices[d] = formula.indices[d]->expr;
    for (int d = 0; d < leading && old->outputs.count; d++) vec_push(&b->context, &formula.outputs, indices[d]);
    compose(b, &formula, old, indices + leading, formula.replica->expr);
    return value_formula(b, &formula);
}

static void read_repeats(Builder *b, const Args *args, const Formula *old, int64_t repeats[MAX_RANK]) {
    const Value *given = value_as_tuple(b, arg(args, "repeats"));
    for (int d = 0; d < old->rank; d++) repeats[d] = 1;
    if (old->kind == FORMULA_MEMORY) {
        int64_t dim = arg_int(b, args, "dim", 0, -old->rank, old->rank - 1);
        repeats[floor_mod(dim, old->rank)] = arg_int(b, args, "factor", 1, 1, MAX_TILE_ELEMENTS);
        return;
    }
    if (given->count != old->rank) builder_refuse(b, "it needs %d repeats, not %d", old->rank, given->count);
    for (int d = 0; d < old->rank; d++) repeats[d] = want_int(b, given->items[d], "each repeat", 1, MAX_TILE_ELEMENTS);
}

// Tiles the old layout. The number of a tile goes before the old coordinates, or else picks further threads.
Value *build_layout_repeat(Builder *b, const Args *args) {
    Ir *ir = &b->ir;
    const Formula *old = want_written(b, args);
    int64_t repeats[MAX_RANK];
    read_repeats(b, args, old, repeats);
    Expr *shape[MAX_RANK], *within[MAX_RANK], *tile = expr_int(ir, 0);
    for (int d = 0; d < old->rank; d++) shape[d] = ix_times(ir, old->shape[d], repeats[d]);
    Formula formula = formula_start(b, old->kind, old->rank, shape, old->replicas);
    bool last_is_fastest = arg_flag(b, args, "lower_dim_first", true);
    for (int step = 0; step < old->rank; step++) {
        int d = last_is_fastest ? step : old->rank - 1 - step;
        within[d] = ix_binary(ir, EXPR_FLOORMOD, formula.indices[d]->expr, old->shape[d]);
        tile = ix_add(ir, ix_times(ir, tile, repeats[d]),
                      ix_binary(ir, EXPR_FLOORDIV, formula.indices[d]->expr, old->shape[d]));
    }
    bool on_threads = old->thread && arg_flag(b, args, "repeat_on_thread", false);
    if (!on_threads && old->outputs.count) vec_push(&b->context, &formula.outputs, tile);
    compose(b, &formula, old, within, formula.replica->expr);
    if (on_threads) formula.thread = ix_add(ir, formula.thread, ix_times(ir, tile, old->thread->max + 1));
    return value_formula(b, &formula);
}

Value *build_fragment_replicate(Builder *b, const Args *args) {
    Ir *ir = &b->ir;
    const Formula *old = want_written(b, args);
    if (!old->thread) builder_refuse(b, "only a T.Fragment can be replicated");
    int64_t replicas = old->replicas * arg_int(b, args, "replicate", 1, 1, MAX_THREADS / old->replicas);
    Formula formula = formula_start(b, old->kind, old->rank, old->shape, replicas);
    Expr *indices[MAX_RANK], *replica = formula.replica->expr;
    for (int d = 0; d < old->rank; d++) indices[d] = formula.indices[d]->expr;
    compose(b, &formula, old, indices, ix_mod(ir, replica, old->replicas));
    formula.thread = ix_add(ir, formula.thread, ix_times(ir, ix_div(ir, replica, old->replicas), old->thread->max + 1));
    return value_formula(b, &formula);
}

// ---- Meeting a buffer or a loop ----

const Layout *layout_repeated(Builder *b, const Layout *layout, int64_t count, Space space) {
    Axis axis = space == SPACE_FRAGMENT ? AXIS_REG : space == SPACE_TMEM ? AXIS_COLUMN : AXIS_MEM;
    return layout_stack(&b->context, layout, count, layout_span(layout, axis), axis);
}

// The number of leading dimensions that the formula is repeated over. Those that follow have the formula's sizes, or
// at least its number of elements.
static int leading_dims(Builder *b, const Formula *formula, int rank, Expr *const *extents, const char *subject) {
    int leading = rank - formula->rank;
    if (leading >= 0 && !memcmp(extents + leading, formula->shape, sizeof(Expr *) * (size_t)formula->rank))
        return leading;
    Expr *own = expr_const(&b->ir, TYPE_I64, 1), *other = own;
    for (int d = 0; d < formula->rank; d++) own = ix_mul(&b->ir, own, formula->shape[d]);
    for (int d = 0; d < rank; d++) other = ix_mul(&b->ir, other, extents[d]);
    if (own != other || formula->kind == FORMULA_FIXED)
        builder_refuse(b, "the layout is for %s, which does not match %s",
                       describe_extents(b, formula->rank, formula->shape), subject);
    return 0;
}

static const Layout *realise(Builder *b, const Formula *formula, Space space, int rank, Expr *const *extents,
                             const char *subject) {
    int64_t shape[MAX_RANK];
    for (int d = 0; d < rank; d++) {
        if (!expr_is_const(extents[d]))
            builder_refuse(b, "%s has no constant size, so it cannot have a layout", subject);
        shape[d] = extents[d]->value.integer;
    }
    bool for_threads = formula->kind == FORMULA_FRAGMENT || formula->kind == FORMULA_SHARD;
    if (for_threads != (space == SPACE_FRAGMENT))
        builder_refuse(b, "%s takes %s", subject,
                       for_threads ? "a T.Layout, not a T.Fragment or a T.shard"
                                   : "a T.Fragment or a T.shard, not a T.Layout");
    if (formula->kind == FORMULA_SHARD) return shard_layout(b, formula, rank, shape);
    if (formula->fixed && space == SPACE_TMEM)
        builder_refuse(b, "%s takes a T.Layout that gives [lane, position]", subject);

    int leading = leading_dims(b, formula, rank, extents, subject);
    const Layout *layout =
        formula->fixed ? formula->fixed : formula_fit(b, formula, space, rank - leading, shape + leading);
    while (leading--) layout = layout_repeated(b, layout, shape[leading], space);
    return layout;
}

const Layout *formula_for_threads(Builder *b, const Formula *formula, int rank, Expr *const *extents) {
    const char *subject = format_string(&b->context, "a loop over %s", describe_extents(b, rank, extents));
    return realise(b, formula, SPACE_FRAGMENT, rank, extents, subject);
}

static void annotate(Builder *b, Buffer *buffer, const Formula *formula) {
    if (buffer->space == SPACE_GLOBAL) {
        reorder_tensor(b, buffer, formula);
        return;
    }
    if (buffer->space == SPACE_LOCAL) {
        builder_warn(b, "each thread has its own copy of %s, so its layout is ignored", describe_buffer(b, buffer));
        return;
    }
    if (buffer->arrivals) builder_refuse(b, "%s cannot have a layout", describe_buffer(b, buffer));
    BufferNotes *notes = notes_of(b, buffer_root(buffer));
    if (notes->annotated && notes->annotated != buffer)
        builder_refuse(b, "'%s' shares its memory with '%s', which already has a layout", buffer->name,
                       notes->annotated->name);
    buffer->layout = realise(b, formula, buffer->space, buffer->rank, buffer->shape, describe_buffer(b, buffer));
    notes->annotated = buffer;
}

Value *build_annotate_layout(Builder *b, const Args *args) {
    const Value *map = arg(args, "layout_map");
    if (map->kind != TILECC_DICT)
        builder_refuse(b, "it takes a dict from buffers to layouts, not %s", describe_value(b, map));
    for (int i = 0; i < map->count; i += 2) {
        Buffer *buffer = want_buffer(b, map->items[i], "each key");
        Value *layout = map->items[i + 1];
        if (layout->kind == TILECC_OPERATION) { // a bare lambda
            Value *parts[] = {value_sizes(b, buffer->rank, buffer->shape), layout};
            layout = value_call(b, name_lookup(b, "Layout"), parts, NULL, 2);
        }
        annotate(b, buffer, want_formula(b, layout, "each value"));
    }
    return NULL;
}
