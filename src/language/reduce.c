// Reductions, scans and reducers.
#include "language/operations.h"

#include <math.h>

static const char *const COMBINERS = "sum max min bitand bitor bitxor abssum absmax";

Expr *combine_exprs(Builder *b, Combine combine, Expr *x, Expr *y) {
    static const ExprOp OPS[] = {[COMBINE_SUM] = EXPR_ADD, [COMBINE_MAX] = EXPR_MAX, [COMBINE_MIN] = EXPR_MIN,
                                 [COMBINE_AND] = EXPR_AND, [COMBINE_OR] = EXPR_OR,   [COMBINE_XOR] = EXPR_XOR};
    return typed_binary(b, OPS[combine], x, y);
}

static Expr *identity_of(Builder *b, Combine combine, DType type) {
    if (combine == COMBINE_AND || (combine == COMBINE_MIN && type == TYPE_U64)) return expr_const(&b->ir, type, -1);
    if (combine != COMBINE_MAX && combine != COMBINE_MIN) return expr_const(&b->ir, type, 0);
    if (dtype_is_float(type)) return expr_real(&b->ir, type, combine == COMBINE_MAX ? -INFINITY : INFINITY);
    return expr_const(&b->ir, type, combine == COMBINE_MAX ? dtype_min(type) : dtype_max(type));
}

static void require_fit(Builder *b, Combine combine, const Buffer *buffer) {
    if (combine >= COMBINE_AND && dtype_is_float(buffer->type))
        builder_refuse(b, "bitwise reductions need integers, not %s", describe_buffer(b, buffer));
}

Region want_reducible(Builder *b, const Value *value, const char *what, bool may_be_local) {
    Region region = want_tile(b, value, what);
    Space space = region.buffer->space;
    if (space != SPACE_FRAGMENT && space != SPACE_SHARED && (space != SPACE_LOCAL || !may_be_local))
        builder_refuse(b, "%s must be a fragment or a shared buffer, but is %s", what,
                       describe_buffer(b, region.buffer));
    return region;
}

int read_dim(Builder *b, const Args *args, const Value *source, int absent) {
    Window window = want_window(b, source, "the source");
    int rank = window.region.buffer->rank - window.hidden, dim = (int)arg_int(b, args, "dim", absent, -rank, rank - 1);
    return (dim < 0 ? dim + rank : dim) + window.hidden;
}

// Refuses a target that does not have the source's extents, less dimension `dim` if that is not negative.
static void require_result(Builder *b, const Region *source, int dim, const Region *target) {
    Expr *wanted[MAX_RANK] = {expr_int(&b->ir, 1)};
    int dims[MAX_RANK], count = region_squeeze(target, dims), kept = 0, matched = 0;
    bool same = true;
    for (int d = 0; d < source->buffer->rank; d++) {
        if (d == dim) continue;
        wanted[kept++] = source->extent[d];
        if (!expr_is(source->extent[d], 1))
            same &= matched < count && target->extent[dims[matched++]] == source->extent[d];
    }
    if (!same || matched != count)
        builder_refuse(b, "the shapes do not match: %s of '%s' gives %s, but the target is %s of '%s'",
                       describe_extents(b, source->buffer->rank, source->extent), source->buffer->name,
                       describe_extents(b, (int)max64(kept, 1), wanted),
                       describe_extents(b, target->buffer->rank, target->extent), target->buffer->name);
}

// Each thread reduces its own local buffer.
static void reduce_locally(Builder *b, const Reduce *reduce) {
    Ir *ir = &b->ir;
    Region target = reduce->target;
    DType type = target.buffer->type;
    if (target.buffer->space != SPACE_LOCAL)
        builder_refuse(b, "a local buffer reduces into a local buffer or a variable, not %s",
                       describe_buffer(b, target.buffer));
    if (reduce->clear) region_fill(b, &target, identity_of(b, reduce->combine, type));
    Expr *place;
    Stmt *loop = parallel_over(b, &reduce->source, &place);
    int dims[MAX_RANK], *next = dims;
    region_squeeze(&target, dims);
    for (int d = 0; d < place->count; d++) {
        if (d == reduce->dim || expr_is(reduce->source.extent[d], 1)) continue;
        Expr **index = &target.origin[*next++];
        *index = ix_add(ir, *index, ix_sub(ir, place->args[d], reduce->source.origin[d]));
    }
    Expr *operands[] = {expr_cast(ir, type, load_element(b, place)), expr_load(ir, target.buffer, target.origin)};
    if (reduce->absolute && (dtype_is_float(type) || dtype_is_signed(type)))
        operands[0] = typed_math(b, (MathCall){MATH_ABS, ROUND_DEFAULT}, operands);
    bool keeps_nan = reduce->propagates_nan && dtype_is_float(type) && reduce->combine != COMBINE_SUM;
    MathCall extreme = {reduce->combine == COMBINE_MAX ? MATH_MAX_NAN : MATH_MIN_NAN, ROUND_DEFAULT};
    Expr *merged =
        keeps_nan ? typed_math(b, extreme, operands) : combine_exprs(b, reduce->combine, operands[1], operands[0]);
    block_store(ir, &loop->body, b->at, expr_address(ir, target.buffer, target.origin), merged);
    parallel_to_serial(b, loop, LOOP_SERIAL);
}

Value *build_reduce(Builder *b, const Args *args) {
    Reduce reduce = {.combine = (Combine)args->row->variant, .absolute = args->row->detail};
    if (!reduce.combine) {
        int choice = COMBINE_SUM + arg_choice(b, args, "reduce_type", COMBINERS, 0);
        reduce.absolute = choice > COMBINE_XOR;
        reduce.combine = (Combine)(reduce.absolute ? choice - COMBINE_XOR : choice);
    }
    reduce.source = want_reducible(b, arg(args, "buffer"), "the source", true);
    reduce.target = want_reducible(b, arg(args, "out"), "the target", reduce.source.buffer->space == SPACE_LOCAL);
    reduce.dim = read_dim(b, args, arg(args, "buffer"), -1);
    reduce.clear = arg_flag(b, args, "clear", true);
    reduce.propagates_nan = arg_flag(b, args, "nan_propagate", false);
    require_result(b, &reduce.source, reduce.dim, &reduce.target);
    require_fit(b, reduce.combine, reduce.target.buffer);
    if (reduce.source.buffer->space == SPACE_LOCAL)
        reduce_locally(b, &reduce);
    else if (scope_in_parallel(b))
        builder_refuse(b, "it works on whole tiles, so it cannot stand inside a T.Parallel loop");
    else
        scope_add(b, STMT_REDUCE)->reduce = reduce;
    return NULL;
}

Value *build_scan(Builder *b, const Args *args) {
    Reduce scan = {
        .combine = (Combine)args->row->variant, .clear = true, .reverse = arg_flag(b, args, "reverse", false)};
    scan.source = want_reducible(b, arg(args, "src"), "the source", false);
    scan.target = arg(args, "dst") ? want_reducible(b, arg(args, "dst"), "the target", false) : scan.source;
    scan.dim = read_dim(b, args, arg(args, "src"), 0);
    require_result(b, &scan.source, -1, &scan.target);
    scope_add(b, STMT_SCAN)->reduce = scan;
    return NULL;
}

// T.any_of and T.all_of: each thread reads the whole region.
Value *build_tile_test(Builder *b, const Args *args) {
    Combine combine = (Combine)args->row->variant;
    Region region = want_tile(b, arg(args, "buffer"), "the buffer");
    Expr *result = variable_new(b, args->row->name, identity_of(b, combine, TYPE_BOOL)), *place;
    Stmt *loop = parallel_over(b, &region, &place);
    Expr *truth = want_condition(b, value_element(b, place), "each element");
    block_store(&b->ir, &loop->body, b->at, result, combine_exprs(b, combine, load_element(b, result), truth));
    parallel_to_serial(b, loop, LOOP_SERIAL);
    return value_expr(b, capture_expr(b, load_element(b, result), args->row->name));
}

// ---- Reducers ----

Value *build_reducer(Builder *b, const Args *args) {
    Expr *shape[MAX_RANK];
    int rank = want_shape(b, arg(args, "shape"), "the shape", shape);
    Buffer *buffer = tile_new(b, SPACE_FRAGMENT, arg_dtype(b, args, "dtype", TYPE_F32), rank, shape);
    Combine combine = (Combine)(COMBINE_SUM + arg_choice(b, args, "op", "sum max min bitand bitor bitxor", 0));
    require_fit(b, combine, buffer);
    if (dtype_is_bit_field(buffer->type))
        builder_refuse(b, "a reducer cannot be of %s; use a type of whole bytes", dtype_name(buffer->type));
    buffer->name = "reducer";
    buffer->partial = combine;
    arg_choice(b, args, "replication", "all none", 0);
    notes_of(b, buffer)->partial = buffer;
    return value_buffer(b, buffer);
}

static bool ignores_repeats(Combine combine) {
    return combine != COMBINE_SUM && combine != COMBINE_XOR;
}

static void forget_if_read(Expr *expr, void *data) {
    const Buffer **unread = data;
    if (expr->op == EXPR_LOAD && expr->buffer == *unread) *unread = NULL;
}

bool reducer_is_updated(Builder *b, const Buffer *reducer, Expr *stored) {
    const Buffer *unread = reducer;
    expr_visit(&b->ir, stored, USES_MEMORY, forget_if_read, &unread);
    if (unread && !ignores_repeats(reducer->partial) && stored != identity_of(b, reducer->partial, reducer->type))
        builder_refuse(b, "an element of %s can only be added to; T.reducer_init gives it a starting value",
                       describe_buffer(b, reducer));
    return !unread;
}

// Partial results start from the identity. A starting value that would count once for each is set aside instead.
void reducer_start(Builder *b, Buffer *reducer, Expr *start) {
    BufferNotes *notes = notes_of(b, reducer);
    Expr *identity = identity_of(b, reducer->partial, reducer->type);
    bool is_idempotent = ignores_repeats(reducer->partial);
    if (!start) start = identity;
    if (!is_idempotent && notes->start)
        block_store(&b->ir, scope_block(b), b->at, notes->start, start);
    else if (!is_idempotent && start != identity)
        notes->start = variable_new(b, format_string(&b->context, "%s_start", reducer->name), start);
    Region whole = region_whole(&b->ir, reducer);
    region_fill(b, &whole, is_idempotent ? start : identity);
    notes->value->buffer = reducer;
}

static Buffer *want_reducer(Builder *b, const Value *value) {
    Buffer *buffer = want_buffer(b, value, "the reducer");
    if (!buffer->partial && notes_of(b, buffer)->partial) builder_refuse(b, "'%s' is already finalised", buffer->name);
    if (!buffer->partial)
        builder_refuse(b, "it needs a buffer from T.alloc_reducer, not %s", describe_buffer(b, buffer));
    return buffer;
}

Value *build_reducer_init(Builder *b, const Args *args) {
    Buffer *reducer = want_reducer(b, arg(args, "reducer"));
    reducer_start(b, reducer, arg(args, "init") ? arg_typed(b, args, "init", reducer->type, 0) : NULL);
    return NULL;
}

Value *build_reducer_update(Builder *b, const Args *args) {
    Expr *place = value_place(arg(args, "target")), *one = expr_int(&b->ir, 1);
    if (!place || !place->buffer->partial)
        builder_refuse(b, "the target must be an element of a reducer, but is %s",
                       describe_value(b, arg(args, "target")));
    Buffer *reducer = place->buffer;
    Expr *value = arg_typed(b, args, "value", reducer->type, 0);
    value = combine_exprs(b, reducer->partial, expr_load(&b->ir, reducer, place->args), value);
    Block *block = scope_in_parallel(b) ? scope_block(b) : &parallel_add(b, 1, &one)->body;
    block_store(&b->ir, block, b->at, place, value)->store.accumulates = true;
    return NULL;
}

// With no `dst`, the result takes over the reducer's name, until the reducer is filled again.
static Buffer *take_over_name(Builder *b, Buffer *reducer) {
    BufferNotes *notes = notes_of(b, reducer);

    if (!notes->merged) {
        notes->merged = tile_new(b, SPACE_FRAGMENT, reducer->type, reducer->rank, reducer->shape);
        notes->merged->name = reducer->name;
        *notes_of(b, notes->merged) = (BufferNotes){.value = notes->value, .named = true, .partial = reducer};
    }
    return notes->value->buffer = notes->merged;
}

Value *build_reducer_finish(Builder *b, const Args *args) {
    Buffer *reducer = want_reducer(b, arg(args, "reducer"));
    Expr *start = notes_of(b, reducer)->start;
    Reduce reduce = {.source = region_whole(&b->ir, reducer),
                     .dim = ACROSS_PARTIALS,
                     .combine = reducer->partial,
                     .clear = !start && arg_flag(b, args, "clear", true)};
    reduce.target = arg(args, "dst") ? want_reducible(b, arg(args, "dst"), "dst", false)
                                     : region_whole(&b->ir, take_over_name(b, reducer));
    require_result(b, &reduce.source, -1, &reduce.target);
    if (start) region_fill(b, &reduce.target, expr_cast(&b->ir, reduce.target.buffer->type, load_element(b, start)));
    scope_add(b, STMT_REDUCE)->reduce = reduce;
    return NULL;
}
