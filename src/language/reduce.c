// Reductions, scans and reducers.
#include "language/operations.h"

#include <math.h>

static const char *const COMBINERS = "sum max min bitand bitor bitxor abssum absmax";

static const ExprOp OPERATORS[] = {[COMBINE_SUM] = EXPR_ADD, [COMBINE_MAX] = EXPR_MAX, [COMBINE_MIN] = EXPR_MIN,
                                   [COMBINE_AND] = EXPR_AND, [COMBINE_OR] = EXPR_OR,   [COMBINE_XOR] = EXPR_XOR};

Expr *combine_exprs(Builder *b, Combine combine, Expr *x, Expr *y) {
    return typed_binary(b, OPERATORS[combine], x, y);
}

Expr *identity_of(Builder *b, Combine combine, DType type) {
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
    if (reduce.source.buffer->space == SPACE_LOCAL && regions_may_overlap(b, &reduce.source, &reduce.target))
        reduce.source = region_saved(b, &reduce.source, SPACE_LOCAL);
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
    vec_push(&b->context, &scope_kernel(b)->reducers, buffer);
    return value_buffer(b, buffer);
}

static bool ignores_repeats(Combine combine) {
    return combine != COMBINE_SUM && combine != COMBINE_XOR;
}

static bool reads_buffer(const Expr *expr, const Buffer *buffer, Map *seen, Context *context) {
    if (!(expr->uses & USES_MEMORY) || map_get(seen, expr)) return false;
    if (expr->op == EXPR_LOAD && expr->buffer == buffer) return true;
    map_put(context, seen, expr, seen);
    for (int i = 0; i < expr->count; i++)
        if (reads_buffer(expr->args[i], buffer, seen, context)) return true;
    return false;
}

static bool reads(Builder *b, const Expr *expr, const Buffer *buffer) {
    return reads_buffer(expr, buffer, &(Map){0}, &b->context);
}

static bool is_the_element(const Expr *load, const Expr *place) {
    bool is_so = load->op == EXPR_LOAD && load->buffer == place->buffer;
    for (int d = 0; is_so && d < place->count; d++)
        is_so = load->args[d] == place->args[d] || load->args[d]->uses & place->args[d]->uses & USES_MEMORY;
    return is_so;
}

// Whether the value is the element merged with something else by the reducer's own operator. Only then does it mean the
// same on one thread's partial result as it would on the whole.
static bool is_an_update(Builder *b, const Expr *value, const Expr *place) {
    const Buffer *reducer = place->buffer;
    int carrier = -1, carriers = 0;
    for (int i = 0; i < value->count; i++)
        if (reads(b, value->args[i], reducer)) carrier = i, carriers++;
    if (!carriers) return is_the_element(value, place);
    if (value->op == EXPR_SELECT)
        return !reads(b, value->args[0], reducer) && is_an_update(b, value->args[1], place) &&
               is_an_update(b, value->args[2], place);
    bool is_sum = reducer->partial == COMBINE_SUM;
    bool merges = value->op == OPERATORS[reducer->partial] || value->op == EXPR_CAST ||
                  (is_sum && value->op == EXPR_SUB && carrier == 0) ||
                  (is_sum && value->op == EXPR_MATH && value->math.function == MATH_ADD) ||
                  (is_sum && value->op == EXPR_MATH && value->math.function == MATH_FMA && carrier == 2);
    return merges && carriers == 1 && is_an_update(b, value->args[carrier], place);
}

static void require_started(Builder *b, const Buffer *reducer) {
    if (!notes_of(b, reducer)->is_started)
        builder_refuse(b, "%s has not been started; call T.reducer_init first", describe_buffer(b, reducer));
}

bool reducer_is_updated(Builder *b, const Expr *place, Expr *stored) {
    static const char *const FORMS[] = {[COMBINE_SUM] = "r[i] += x",
                                        [COMBINE_MAX] = "r[i] = T.max(r[i], x)",
                                        [COMBINE_MIN] = "r[i] = T.min(r[i], x)",
                                        [COMBINE_AND] = "r[i] &= x",
                                        [COMBINE_OR] = "r[i] |= x",
                                        [COMBINE_XOR] = "r[i] ^= x"};
    const Buffer *reducer = place->buffer;
    BufferNotes *notes = notes_of(b, reducer);
    if (reads(b, stored, reducer)) {
        if (!is_an_update(b, stored, place))
            builder_refuse(b, "%s holds each thread's partial result, so its `op` allows only updates like `%s`",
                           describe_buffer(b, reducer), FORMS[reducer->partial]);
        require_started(b, reducer);
        return true;
    }
    bool is_cleared = stored == identity_of(b, reducer->partial, reducer->type) && !notes->has_start;
    if (!ignores_repeats(reducer->partial) && !is_cleared)
        builder_refuse(b, "an element of %s can only be added to; T.reducer_init gives it a starting value",
                       describe_buffer(b, reducer));
    notes->is_started = true;
    return false;
}

// Partial results start from the identity. A starting value that would count once for each is set aside instead.
void reducer_start(Builder *b, Buffer *reducer, Expr *start) {
    BufferNotes *notes = notes_of(b, reducer);
    Expr *identity = identity_of(b, reducer->partial, reducer->type);
    bool is_idempotent = ignores_repeats(reducer->partial);
    if (!start) start = identity;
    if (!is_idempotent && notes->start)
        block_store(&b->ir, scope_block(b), b->at, notes->start, start);
    else if (!is_idempotent) {
        notes->start = variable_new(b, format_string(&b->context, "%s_start", reducer->name), start);
        notes_of(b, notes->start->buffer)->starts = reducer;
    }
    Region whole = region_whole(&b->ir, reducer);
    region_fill(b, &whole, is_idempotent ? start : identity);
    notes->value->buffer = reducer;
    notes->has_start |= !is_idempotent && start != identity;
    notes->is_started = true;
    notes->started_in = b->scope;
}

void reducer_start_in(Builder *b, Buffer *reducer, Block *block) {
    Ir *ir = &b->ir;
    Expr *identity = identity_of(b, reducer->partial, reducer->type), *start = notes_of(b, reducer)->start;
    Expr *indices[MAX_RANK];
    if (start && notes_of(b, reducer)->has_start) block_store(ir, block, reducer->at, start, identity);
    Stmt *loop = block_add(ir, block, STMT_PARALLEL, reducer->at);
    loop->parallel = (Parallel){.rank = reducer->rank, .over_region = true};
    for (int d = 0; d < reducer->rank; d++) {
        loop->parallel.extents[d] = reducer->shape[d];
        loop->parallel.vars[d] = var_counting(ir, "i", reducer->shape[d]);
        indices[d] = loop->parallel.vars[d]->expr;
    }
    block_store(ir, &loop->body, reducer->at, expr_address(ir, reducer, indices), identity);
}

// Whether a starting value may have been set aside. Within a loop, it may be one that is written further down.
static bool may_have_start(const Builder *b, const BufferNotes *notes) {
    if (!notes->start || notes->has_start) return notes->has_start;
    for (const Scope *scope = b->scope; scope && scope != notes->started_in; scope = scope->outer)
        if (scope->kind == SCOPE_FOR || scope->kind == SCOPE_WHILE) return true;
    return false;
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
    Expr *place = value_place(arg(args, "target"));
    if (!place || !place->buffer->partial)
        builder_refuse(b, "the target must be an element of a reducer, but is %s",
                       describe_value(b, arg(args, "target")));
    Buffer *reducer = place->buffer;
    Expr *value = arg_typed(b, args, "value", reducer->type, 0);
    value = combine_exprs(b, reducer->partial, expr_load(&b->ir, reducer, place->args), value);
    require_started(b, reducer);
    block_store(&b->ir, scope_block(b), b->at, place, value)->store.accumulates = scope_in_parallel(b);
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

static void put_start(Builder *b, const Reduce *reduce, Expr *start, bool clears) {
    Expr *place;
    start = expr_cast(&b->ir, reduce->target.buffer->type, capture_expr(b, start, "start"));
    Stmt *loop = parallel_over(b, &reduce->target, &place);
    block_store(&b->ir, &loop->body, b->at, place,
                clears ? start : combine_exprs(b, reduce->combine, load_element(b, place), start));
}

Value *build_reducer_finish(Builder *b, const Args *args) {
    Buffer *reducer = want_reducer(b, arg(args, "reducer"));
    require_started(b, reducer);
    Expr *start = may_have_start(b, notes_of(b, reducer)) ? notes_of(b, reducer)->start : NULL;
    bool clears = arg_flag(b, args, "clear", true) || !arg(args, "dst");
    Reduce reduce = {.source = region_whole(&b->ir, reducer),
                     .dim = ACROSS_PARTIALS,
                     .combine = reducer->partial,
                     .clear = !start && clears};
    reduce.target = arg(args, "dst") ? want_reducible(b, arg(args, "dst"), "dst", false)
                                     : region_whole(&b->ir, take_over_name(b, reducer));
    require_result(b, &reduce.source, -1, &reduce.target);
    if (start) put_start(b, &reduce, load_element(b, start), clears);
    scope_add(b, STMT_REDUCE)->reduce = reduce;
    return NULL;
}

static bool is_idle_start(Builder *b, const Buffer *variable) {
    const BufferNotes *notes = map_get(&b->notes, variable);
    return notes && notes->starts && !notes_of(b, notes->starts)->has_start;
}

// Only at the kernel's end is it known which reducers never had a starting value. What was made for one goes: the
// stores to its variable, and the let and the loop that put it before each merge.
void drop_idle_starts(Builder *b, Block *block) {
    int kept = 0;
    for (int i = 0; i < block->count; i++) {
        Stmt *stmt = block->items[i];
        const Expr *read = stmt->kind == STMT_LET ? stmt->value : NULL;
        if (read && read->op == EXPR_LOAD && is_idle_start(b, read->buffer)) {
            block->items[i + 2]->reduce.clear = !(block->items[i + 1]->body.items[0]->value->uses & USES_MEMORY);
            i++;
        } else if (stmt->kind != STMT_STORE || !is_idle_start(b, stmt->store.target->buffer)) {
            drop_idle_starts(b, &stmt->body);
            drop_idle_starts(b, &stmt->otherwise);
            block->items[kept++] = stmt;
        }
    }
    block->count = kept;
}
