// Loops that run in order. Each counts from 0 by 1: a start and a step are arithmetic on its variable.
#include "language/operations.h"

enum { MAX_STAGES = 64 };

static Value *counter_value(Builder *b, Var *var, Expr *index) {
    Value *value = value_expr(b, index);
    value->unnamed = var;
    return value;
}

static Var *open_loop(Builder *b, Scope *scope, Expr *trips, LoopKind kind) {
    scope->stmt = block_for(&b->ir, scope->block, b->at, "i", trips, kind);
    scope->block = &scope->stmt->body;
    return scope->stmt->var;
}

// An empty range needs no step. That is left out where the launcher could not test it but can test the step.
static void require_progress(Builder *b, Expr *distance, Expr *step) {
    Ir *ir = &b->ir;
    Expr *moves = ix_not(ir, ix_is(ir, step, 0));
    if (step->uses || !distance->uses) moves = expr_binary(ir, EXPR_OR, moves, ix_is(ir, distance, 0));
    assume_rule(b, moves, format_string(&b->context, "the step of the loop at line %d cannot be zero", b->at.line));
}

// The distance between two int32 may be no int32, although the loop is short or empty.
static Expr *trip_count(Builder *b, Expr *start, Expr *stop, Expr *step) {
    Ir *ir = &b->ir;
    if (expr_is(step, 0)) builder_refuse(b, "the step cannot be zero");
    if (step->max < 0) return trip_count(b, stop, start, ix_times(ir, step, -1));
    Expr *distance = ix_sub(ir, stop, start);
    if (step->min <= 0) require_progress(b, distance, step);
    bool may_pass_below = distance->min < INT32_MIN && start->max > 0;
    bool may_pass_above = distance->max > INT32_MAX && start->min < 0 && !expr_is(step, 1);
    if (distance->type != TYPE_I32 || (!may_pass_below && !may_pass_above)) return ix_ceil_div(ir, distance, step);
    if (!may_pass_above && step->min >= 0)
        return ix_ceil_div(ir, ix_sub(ir, ix_binary(ir, EXPR_MAX, stop, start), start), step);
    Expr *trips = ix_ceil_div(ir, ix_sub(ir, expr_cast(ir, TYPE_I64, stop), start), step);
    trips = ix_binary(ir, EXPR_MIN, ix_binary(ir, EXPR_MAX, trips, expr_int(ir, 0)), expr_int(ir, INT32_MAX));
    return expr_cast(ir, TYPE_I32, trips);
}

// The detail marks T.parallel, which is T.Parallel with a start.
Value *build_loop(Builder *b, const Args *args) {
    Ir *ir = &b->ir;
    Expr *start = arg(args, "stop") ? arg_index(b, args, "start", 0) : expr_int(ir, 0);
    Expr *stop = arg_index(b, args, arg(args, "stop") ? "stop" : "start", 0), *step = arg_index(b, args, "step", 1);
    Expr *trips = trip_count(b, start, stop, step);
    if (expr_is_const(trips)) trips = expr_int(ir, max64(trips->value.integer, 0));
    int stages = (int)arg_int(b, args, "num_stages", 0, 0, MAX_STAGES);

    Scope *scope = scope_open(b, args->row->detail ? SCOPE_PARALLEL : SCOPE_FOR, NULL, scope_block(b));
    Var *var;
    if (args->row->detail) {
        scope->stmt = parallel_add(b, 1, &trips);
        scope->block = &scope->stmt->body;
        var = scope->stmt->parallel.vars[0];
    } else {
        var = open_loop(b, scope, trips, (LoopKind)args->row->variant);
        scope->stmt->loop.stages = stages;
    }
    Value *counter = counter_value(b, var, ix_add(ir, start, ix_mul(ir, var->expr, step)));
    counter->signs = signs_of_counter(start, step);
    return counter;
}

static int read_extents(Builder *b, Value *given, Expr *extents[MAX_RANK]) {
    if (given->kind == TILECC_TUPLE && !given->count) builder_refuse(b, "it needs at least one extent");
    int rank = want_shape(b, given, "the list of extents", extents);
    for (int d = 0; d < rank; d++) extents[d] = capture_expr(b, extents[d], "extent");
    return rank;
}

Value *build_grid(Builder *b, const Args *args) {
    Expr *extents[MAX_RANK];
    Value *counters[MAX_RANK];
    int rank = read_extents(b, arg(args, "extents"), extents);
    Scope *scope = scope_open(b, SCOPE_FOR, NULL, scope_block(b));
    for (int d = 0; d < rank; d++) {
        Var *var = open_loop(b, scope, extents[d], LOOP_SERIAL);
        counters[d] = counter_value(b, var, var->expr);
    }
    return rank == 1 ? counters[0] : value_sequence(b, TILECC_TUPLE, counters, rank);
}

Value *build_parallel(Builder *b, const Args *args) {
    Expr *extents[MAX_RANK];
    Value *counters[MAX_RANK];
    int rank = read_extents(b, arg(args, "extents"), extents);
    int width = (int)arg_int(b, args, "coalesced_width", 0, 1, MAX_TILE_ELEMENTS);
    const Formula *layout = arg(args, "loop_layout") ? want_formula(b, arg(args, "loop_layout"), "loop_layout") : NULL;

    Scope *scope = scope_open(b, SCOPE_PARALLEL, NULL, scope_block(b));
    Stmt *stmt = scope->stmt = parallel_add(b, rank, extents);
    stmt->parallel.coalesced_width = width;
    scope->block = &stmt->body;
    scope->loop_layout = layout;
    for (int d = 0; d < rank; d++) counters[d] = counter_value(b, stmt->parallel.vars[d], stmt->parallel.vars[d]->expr);
    return rank == 1 ? counters[0] : value_sequence(b, TILECC_TUPLE, counters, rank);
}

// Tiles are numbered in groups along the last dimension: within a group first, then by the other dimensions, then by
// group. Worker `index` takes every wave_size-th of them.
Value *build_persistent(Builder *b, const Args *args) {
    Ir *ir = &b->ir;
    Expr *domain[MAX_RANK], *one = expr_int(ir, 1);
    int rank = read_extents(b, arg(args, "domain"), domain);
    Expr *wave = arg_index(b, args, "wave_size", 1), *worker = arg_index(b, args, "index", 0), *last = domain[rank - 1];
    if (wave->max < 1) builder_refuse(b, "wave_size must be positive");
    Expr *group = ix_binary(ir, EXPR_MAX, one, ix_binary(ir, EXPR_MIN, arg_index(b, args, "group_size", 8), last));
    if (rank == 1) group = one;
    Expr *padded = ix_mul(ir, trip_count(b, expr_int(ir, 0), last, group), group), *total = padded;
    for (int d = 0; d < rank - 1; d++) total = ix_mul(ir, total, domain[d]);

    Scope *scope = scope_open(b, SCOPE_FOR, NULL, scope_block(b));
    Var *round = open_loop(b, scope, trip_count(b, worker, total, wave), LOOP_SERIAL);
    round->name = "wave";
    Expr *tile = ix_add(ir, ix_mul(ir, round->expr, wave), worker), *rest = ix_binary(ir, EXPR_FLOORDIV, tile, group);
    Value *coordinates[MAX_RANK];
    for (int d = rank - 2; d >= 0; d--) {
        coordinates[d] = value_expr(b, ix_binary(ir, EXPR_FLOORMOD, rest, domain[d]));
        rest = ix_binary(ir, EXPR_FLOORDIV, rest, domain[d]);
    }
    Expr *along = ix_add(ir, ix_mul(ir, rest, group), ix_binary(ir, EXPR_FLOORMOD, tile, group));
    coordinates[rank - 1] = value_expr(b, along);
    if (padded != last) scope->block = &block_if(ir, scope->block, b->at, ix_binary(ir, EXPR_LT, along, last))->body;
    return rank == 1 ? coordinates[0] : value_sequence(b, TILECC_TUPLE, coordinates, rank);
}
