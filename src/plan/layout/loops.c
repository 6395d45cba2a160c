// Gives every copy the loop that says what it means, and sorts out the loops that each thread runs alone.
//
// With that loop in its body, a copy needs no rules of its own in layout inference, and always has a way to be done.
#include "ir/facts.h"
#include "ir/print.h"
#include "plan/layout/layouts.h"

Expr *im2col_outputs(Ir *ir, const Im2col *how, Expr *inputs) {
    return ix_plus(
        ir, ix_div(ir, ix_plus(ir, inputs, 2 * how->pad - how->dilation * (how->kernel - 1) - 1), how->stride), 1);
}

static void im2col_source(Ir *ir, const Copy *copy, Expr *row, Expr *column, Expr **indices) {
    const Im2col *how = &copy->im2col;
    Expr *const *shape = copy->source.buffer->shape;
    Expr *pixel = ix_add(ir, how->pixel, row), *k = ix_add(ir, how->column, column);
    Expr *tap = ix_binary(ir, EXPR_FLOORDIV, k, shape[3]);
    Expr *taps[] = {NULL, ix_div(ir, tap, how->kernel), ix_mod(ir, tap, how->kernel)};
    for (int dim = 2; dim >= 1; dim--) {
        Expr *outputs = im2col_outputs(ir, how, shape[dim]);
        Expr *corner = ix_times(ir, ix_binary(ir, EXPR_FLOORMOD, pixel, outputs), how->stride);
        indices[dim] = ix_plus(ir, ix_add(ir, corner, ix_times(ir, taps[dim], how->dilation)), -how->pad);
        pixel = ix_binary(ir, EXPR_FLOORDIV, pixel, outputs);
    }
    indices[0] = expr_select(ir, ix_below(ir, taps[1], how->kernel), pixel, expr_const(ir, pixel->type, -1));
    indices[3] = ix_binary(ir, EXPR_FLOORMOD, k, shape[3]);
}

static void gathered_element(Ir *ir, const Copy *copy, const Region *global, Expr *const *offsets, Expr **indices) {
    indices[0] = expr_cast(ir, TYPE_I32, copy->rows[3]);
    for (int row = 2; row >= 0; row--)
        indices[0] = expr_select(ir, ix_is(ir, offsets[0], row), expr_cast(ir, TYPE_I32, copy->rows[row]), indices[0]);
    indices[1] = ix_add(ir, global->origin[1], offsets[1]);
}

// The offsets within `region` of the element that comes at the same place in row-major order.
static void repair_offsets(Ir *ir, const Stmt *loop, const Region *region, Expr **offsets) {
    Expr *flat = expr_int(ir, 0), *extents[MAX_RANK];
    for (int dim = 0; dim < loop->parallel.rank; dim++)
        flat = ix_add(ir, ix_mul(ir, flat, loop->parallel.extents[dim]), offsets[dim]);
    for (int dim = squeezed_extents(region, extents) - 1; dim >= 0; dim--) {
        offsets[dim] = ix_binary(ir, EXPR_FLOORMOD, flat, extents[dim]);
        flat = ix_binary(ir, EXPR_FLOORDIV, flat, extents[dim]);
    }
}

// The user's layout for a copy may still have the dimensions of extent 1.
static const Layout *squeezed_layout(Planner *planner, const Layout *layout, const Stmt *loop) {
    if (!layout || layout->table) return layout && layout->rank == loop->parallel.rank ? layout : NULL;
    Layout *squeezed = duplicate(planner->context, layout, sizeof *layout);
    int renamed[MAX_RANK];
    squeezed->rank = 0;
    for (int dim = 0; dim < layout->rank; dim++) {
        renamed[dim] = squeezed->rank;
        if (layout->shape[dim] > 1) squeezed->shape[squeezed->rank++] = layout->shape[dim];
    }
    for (int i = 0; i < layout->count; i++)
        if (layout->digits[i].dim != REPLICA) squeezed->digits[i].dim = renamed[layout->digits[i].dim];
    return squeezed->rank == loop->parallel.rank ? squeezed : NULL;
}

static void add_move(Planner *planner, Block *block, const Stmt *stmt, Expr **source, Expr **target) {
    Ir *ir = planner->ir;
    Buffer *to = stmt->copy.target.buffer;
    Expr *value = expr_cast(ir, to->type, expr_load(ir, stmt->copy.source.buffer, source));
    Expr *place = expr_address(ir, to, target);
    if (stmt->copy.combine)
        add_call(planner, block, stmt->at, CALL_ATOMIC, place, value)->call.combine = stmt->copy.combine;
    else
        block_store(ir, block, stmt->at, place, value);
}

void give_copy_its_loop(Planner *planner, Stmt *stmt) {
    Ir *ir = planner->ir;
    Copy *copy = &stmt->copy;
    bool gathers = copy->rows[0] && copy->source.buffer->space == SPACE_GLOBAL;
    const Region *shaping = copy->im2col.kernel || gathers ? &copy->target : &copy->source;
    Expr *extents[MAX_RANK], *offsets[MAX_RANK], *source[MAX_RANK], *target[MAX_RANK];
    int rank = squeezed_extents(shaping, extents);
    stmt->body = (Block){0};
    Stmt *loop = add_parallel(planner, &stmt->body, stmt->at, rank, extents, offsets);
    loop->group = stmt->group;
    loop->parallel.coalesced_width = copy->coalesced_width;
    loop->parallel.layout = squeezed_layout(planner, copy->loop_layout, loop);

    if (copy->im2col.kernel) {
        region_element(ir, &copy->target, offsets, target);
        int last = copy->target.buffer->rank - 1;
        im2col_source(ir, copy, ix_sub(ir, target[last - 1], copy->target.origin[last - 1]),
                      ix_sub(ir, target[last], copy->target.origin[last]), source);
    } else if (copy->rows[0]) {
        if (rank < 2) offsets[1] = expr_int(ir, 0);
        region_element(ir, shaping, offsets, gathers ? target : source);
        gathered_element(ir, copy, gathers ? &copy->source : &copy->target, offsets, gathers ? source : target);
    } else {
        region_element(ir, &copy->source, offsets, source);
        if (copy->peer) repair_offsets(ir, loop, &copy->target, offsets);
        region_element(ir, &copy->target, offsets, target);
    }
    add_move(planner, &loop->body, stmt, source, target);
    if (copy->plan) return;
    copy->plan = NEW(planner->context, CopyPlan);
    *copy->plan = (CopyPlan){stmt->at, region_text(ir, &copy->source), .target = region_text(ir, &copy->target)};
    copy->plan->reported = copy->plan;
}

bool lives_outside(Planner *planner, Buffer *variable, const Stmt *loop) {
    Uses uses = block_uses(planner->ir, planner->kernel->body);
    vec_each (use, uses)
        if (buffer_root(use->buffer) == variable && use->loop != loop) return true;
    return false;
}

// Whether each thread runs the whole loop: it works on the thread's own arrays, or only some threads get to it.
static bool runs_alone(Planner *planner, Stmt *loop) {
    Uses uses = stmt_uses(planner->ir, loop);
    bool indexes_local = false, has_other_effects = false;
    vec_each (use, uses) {
        if (use->buffer->space == SPACE_FRAGMENT && !loop->group.divergent) return false;
        has_other_effects |= use->writes && (use->buffer->space != SPACE_LOCAL || use->buffer->is_variable);
        for (int dim = 0; use->buffer->space == SPACE_LOCAL && dim < loop->parallel.rank; dim++)
            indexes_local = indexes_local || (expr_mentions(planner->ir, use->element, loop->parallel.vars[dim]) &&
                                              lives_outside(planner, buffer_root(use->buffer), loop));
    }
    return loop->group.divergent || (indexes_local && is_personal(planner, loop)) ||
           (!has_other_effects && uses.count && uses.items[uses.count - 1].writes);
}

static void add_serial_nest(Planner *planner, const Stmt *loop, Block *out) {
    for (int dim = 0; dim < loop->parallel.rank; dim++) {
        Stmt *serial = block_add(planner->ir, out, STMT_FOR, loop->at);
        serial->var = loop->parallel.vars[dim];
        serial->value = loop->parallel.extents[dim];
        serial->loop.kind = dim + 1 == loop->parallel.rank ? LOOP_VECTORIZED : LOOP_SERIAL;
        out = &serial->body;
    }
    *out = loop->body;
}

static bool reads_what_it_writes(Planner *planner, const Copy *copy) {
    return !copy->peer && copy->source.buffer->space != SPACE_LOCAL &&
           may_share_memory(planner, copy->source.buffer, copy->target.buffer) &&
           !regions_are_apart(planner->ir, &copy->source, &copy->target);
}

// Everything is read before anything is written.
static void copy_through_registers(Planner *planner, Stmt *stmt, Block *out) {
    const Region *source = &stmt->copy.source;
    Region held =
        region_whole(planner->ir, buffer_for_region(planner, source, SPACE_FRAGMENT, source->buffer->type, "held"));
    squeezed_extents(source, held.extent);
    for (int dim = 0, next = 0; dim < source->buffer->rank; dim++)
        if (!expr_is(source->extent[dim], 1))
            held.buffer->shape[next++] = expr_int(planner->ir, region_bound(source, dim));
    add_copy(planner, out, stmt->at, *source, held);
    stmt->copy.source = held;
}

// Returns the block in which the copy is to write what was read.
static Block *read_first(Planner *planner, Stmt *stmt, Block *out) {
    Block *body = cut_into_pieces(planner, stmt, stmt->group.count, out);
    copy_through_registers(planner, stmt, body);
    return body;
}

static bool names_other_element(const Expr *load, const Expr *target) {
    bool differs = load->buffer != target->buffer;
    for (int dim = 0; !differs && dim < load->count; dim++)
        differs = !is_same_subject(load->args[dim], target->args[dim]);
    return differs;
}

// A store may need a barrier between what it loads and what it writes: in shared memory, which buffers take in turn, or
// where it reads other elements of its own tensor.
static void part_load_from_store(Planner *planner, Stmt *stmt, Block *out) {
    Uses uses = own_uses(planner->ir, stmt);
    Expr *target = stmt->store.target;
    vec_each (use, uses) {
        if (!use->reads || use->escapes || use->buffer->space != target->buffer->space || stmt->value->op == EXPR_VAR)
            continue;
        if (use->buffer->space == SPACE_SHARED ||
            (use->buffer->space == SPACE_GLOBAL && buffer_root(use->buffer) == buffer_root(target->buffer) &&
             names_other_element(use->element, target)))
            stmt->value = block_let(planner->ir, out, stmt->at, "value", stmt->value);
    }
}

// So may a condition and its arms. It may also need a fragment's element from another thread, and the arms the same
// fragment in their own registers.
static void part_condition_from_arms(Planner *planner, Stmt *stmt, Block *out) {
    Uses uses = own_uses(planner->ir, stmt);
    vec_each (use, uses) {
        Space space = use->buffer->space;
        if (stmt->value->op == EXPR_VAR || space == SPACE_LOCAL ||
            (space == SPACE_GLOBAL && !buffer_plan(planner->ir, use->buffer)->written))
            continue;
        if (space == SPACE_FRAGMENT || any_writes(planner, stmt_uses(planner->ir, stmt), use->buffer))
            stmt->value = block_let(planner->ir, out, stmt->at, "condition", stmt->value);
    }
}

// Where threads name different targets, each run of those that name the same one makes a copy of its own. Returns how
// many are in a run, or 0 if the thread group makes one copy together.
static int threads_per_copy(Planner *planner, const Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    ThreadGroup group = stmt->group;
    if (copy->mode != COPY_PLAIN || copy->source.buffer->space > SPACE_SHARED ||
        copy->target.buffer->space > SPACE_SHARED)
        return 0;
    if (group.divergent) return 1;
    Variation target = region_variation(planner->uniformity, &copy->target);
    Variation source = region_variation(planner->uniformity, &copy->source);
    Expr *extents[MAX_RANK];
    if (copy->loop_layout || is_uniform_in(target, group)) return 0;
    if (squeezed_extents(&copy->source, extents) == MAX_RANK) return 1;
    return uniform_run(variation_join(planner->context, target, source), group);
}

// Spreads the loop over `size` threads, and gives it one more dimension, which counts such runs of the thread group.
static void deal_to_runs(Planner *planner, Stmt *loop, int size) {
    Parallel *parallel = &loop->parallel;
    int64_t shape[MAX_RANK], runs = loop->group.count / size;
    loop_shape(planner, loop, shape);
    loop->group.count = size;
    Layout *layout = duplicate(planner->context, spread_loop(planner, loop, shape, true), sizeof *layout);
    int last = layout->rank++;
    layout->shape[last] = runs;
    layout_add(planner->context, layout, last, runs, size, AXIS_THREAD);
    parallel->extents[parallel->rank++] = expr_int(planner->ir, runs);
    parallel->vars[last] = var_counting(planner->ir, "group", parallel->extents[last]);
    parallel->layout = layout_finish(layout);
}

static Stmt *loop_for_runs(Planner *planner, Stmt *stmt, int size) {
    give_copy_its_loop(planner, stmt);
    if (size > 1) deal_to_runs(planner, stmt->body.items[0], size);
    return stmt->body.items[0];
}

static void add_for_runs(Planner *planner, Stmt *loop, int size, Block *out) {
    if (size > 1)
        add_stmt(planner, out, loop);
    else
        add_serial_nest(planner, loop, out);
}

static Expr **moved_value(const Stmt *loop) {
    Stmt *move = loop->body.items[0];
    return move->kind == STMT_STORE ? &move->value : &move->call.args.items[1];
}

// Of two loops for one copy, leaves only the reading to the first, and only the writing to the second.
static void hold_between(Planner *planner, const Copy *copy, Stmt *first, Stmt *second) {
    Ir *ir = planner->ir;
    const Layout *layout = first->parallel.layout;
    Expr *value = *moved_value(first), *from[MAX_RANK], *to[MAX_RANK];
    int64_t shape[MAX_RANK];
    loop_shape(planner, first, shape);
    Buffer *held = buffer_new(ir, format_string(planner->context, "%s_held", copy->source.buffer->name), first->at,
                              layout ? SPACE_FRAGMENT : SPACE_LOCAL, value->type, first->parallel.rank, shape);
    if (layout) set_layout(planner, held, second->parallel.layout = layout, "read before anything is written");
    for (int dim = 0; dim < held->rank; dim++) {
        to[dim] = first->parallel.vars[dim]->expr;
        from[dim] = second->parallel.vars[dim]->expr;
    }
    first->body = (Block){0};
    block_store(ir, &first->body, first->at, expr_address(ir, held, to), value);
    *moved_value(second) = expr_load(ir, held, from);
}

static void copy_in_runs(Planner *planner, Stmt *stmt, int size, Block *out) {
    const Copy *copy = &stmt->copy;
    Block *body = reads_what_it_writes(planner, copy) ? cut_into_pieces(planner, stmt, size, out) : NULL;
    Stmt *loop = loop_for_runs(planner, stmt, size);
    if (body) {
        Stmt *reading = loop_for_runs(planner, stmt, size);
        hold_between(planner, copy, reading, loop);
        add_for_runs(planner, reading, size, body);
    }
    add_for_runs(planner, loop, size, body ? body : out);
}

void add_for_each_thread(Planner *planner, Stmt *stmt, Block *out) {
    if (stmt->kind == STMT_COPY)
        copy_in_runs(planner, stmt, 1, out);
    else
        add_serial_nest(planner, stmt, out);
}

// Whether the update is made by all the threads that use its reducer.
static bool is_made_by_all(Planner *planner, const Stmt *update) {
    Uses uses =
        update->group.count == planner->kernel->threads ? (Uses){0} : block_uses(planner->ir, planner->kernel->body);
    vec_each (use, uses)
        if (use->buffer == update->store.target->buffer && use->stmt->kind == STMT_REDUCE &&
            !group_includes(update->group, use->stmt->group))
            return false;
    return true;
}

// An update of a reducer that is the same in all threads counts once, like one iteration of a parallel loop.
static bool is_common_update(Planner *planner, Stmt *stmt) {
    if (stmt->kind != STMT_STORE || !stmt->store.target->buffer->partial || stmt->group.divergent) return false;
    Uses uses = own_uses(planner->ir, stmt);
    vec_each (use, uses)
        if (use->reads && use->buffer == stmt->store.target->buffer)
            return !is_personal(planner, stmt) && is_made_by_all(planner, stmt);
    return false;
}

// An atomic from a local buffer is made once, unless the threads name different targets.
static void merge_from_local(Planner *planner, Stmt *stmt, Block *out) {
    Variation target = region_variation(planner->uniformity, &stmt->copy.target);
    bool is_own = stmt->group.divergent || !is_uniform_in(target, stmt->group);
    give_copy_its_loop(planner, stmt);
    if (is_own)
        add_serial_nest(planner, stmt->body.items[0], out);
    else
        add_stmt(planner, out, stmt->body.items[0]);
}

// The builder leaves a copy in an iteration if its sides may overlap.
static void unfold_inner_copy(Planner *planner, Stmt *stmt, Block *out) {
    if (stmt->kind == STMT_COPY)
        add_for_each_thread(planner, stmt, out);
    else
        add_stmt(planner, out, stmt);
}

static void sort_out(Planner *planner, Stmt *stmt, Block *out) {
    if (stmt->kind == STMT_PARALLEL) replace_each(planner, &stmt->body, unfold_inner_copy);
    if (stmt->kind == STMT_COPY && stmt->copy.combine && stmt->copy.source.buffer->space == SPACE_LOCAL) {
        merge_from_local(planner, stmt, out);
        return;
    }
    int run = stmt->kind == STMT_COPY ? threads_per_copy(planner, stmt) : 0;
    if (run) {
        copy_in_runs(planner, stmt, run, out);
        return;
    }
    if (stmt->kind == STMT_COPY) {
        if (!stmt->group.divergent && reads_what_it_writes(planner, &stmt->copy)) out = read_first(planner, stmt, out);
        give_copy_its_loop(planner, stmt);
    }
    Stmt *loop = stmt->kind == STMT_COPY ? stmt->body.items[0] : stmt;
    bool is_plain = stmt->kind == STMT_PARALLEL || (stmt->kind == STMT_COPY && stmt->copy.mode == COPY_PLAIN);
    if (is_plain && runs_alone(planner, loop)) {
        add_serial_nest(planner, loop, out);
        return;
    }
    if (is_common_update(planner, stmt)) {
        stmt->store.accumulates = true;
        add_stmt(planner, &add_parallel(planner, out, stmt->at, 0, NULL, (Expr *[1]){0})->body, stmt);
        return;
    }
    if (stmt->group.divergent && is_tile_operation(stmt) && stmt->kind != STMT_COPY &&
        !(stmt->kind == STMT_GEMM && stmt->gemm.mode == GEMM_TCGEN05))
        fail(planner->context, stmt->at,
             "this operation needs all its threads, but a condition around it holds for only some");
    if (stmt->kind == STMT_IF) part_condition_from_arms(planner, stmt, out);
    if (stmt->kind == STMT_STORE) part_load_from_store(planner, stmt, out);
    add_stmt(planner, out, stmt);
}

void plan_loops(Planner *planner) {
    replace_each(planner, &planner->kernel->body, sort_out);
}
