// Reductions, in two steps.
//
// First each becomes a loop that folds every element into its thread's partial result, a merge of the partial
// results, and a loop that stores them. Once the loop has a layout, the merge is planned from the digits that it
// removes: the bits of a lane number by shuffles, the rest through shared memory, a peer's if they span a cluster.
#include "layout/transport.h"
#include "plan/layout/layouts.h"

#include <math.h>
#include <string.h>

enum { WORKSPACE_CELLS = 4096 }; // more than that go through in rounds

Expr *combine_identity(Ir *ir, Combine combine, DType type) {
    if (combine != COMBINE_MAX && combine != COMBINE_MIN) return expr_const(ir, type, combine == COMBINE_AND ? -1 : 0);
    if (dtype_is_float(type)) return expr_real(ir, type, combine == COMBINE_MAX ? -INFINITY : INFINITY);
    return expr_const(ir, type, combine == COMBINE_MAX ? dtype_min(type) : type == TYPE_U64 ? -1 : dtype_max(type));
}

Expr *combine_values(Ir *ir, Combine combine, bool propagates_nan, Expr *a, Expr *b) {
    static const ExprOp OPS[] = {[COMBINE_SUM] = EXPR_ADD, [COMBINE_MAX] = EXPR_MAX, [COMBINE_MIN] = EXPR_MIN,
                                 [COMBINE_AND] = EXPR_AND, [COMBINE_OR] = EXPR_OR,   [COMBINE_XOR] = EXPR_XOR};
    if (combine == COMBINE_NONE) return b;
    if (propagates_nan && dtype_is_float(a->type) && (combine == COMBINE_MAX || combine == COMBINE_MIN))
        return expr_math(ir, (MathCall){.function = combine == COMBINE_MAX ? MATH_MAX_NAN : MATH_MIN_NAN},
                         (Expr *[]){a, b});
    if (a->type == TYPE_BOOL && combine <= COMBINE_MIN)
        return expr_binary(ir, combine == COMBINE_MIN ? EXPR_AND : EXPR_OR, a, b);
    return expr_binary(ir, OPS[combine], a, b);
}

static Stmt *add_merge(Planner *planner, Block *out, const Stmt *original, Buffer *partial) {
    Stmt *merge = block_add(planner->ir, out, STMT_REDUCE, original->at);
    merge->reduce = original->reduce;
    merge->reduce.source = merge->reduce.target = region_whole(planner->ir, partial);
    merge->reduce.dim = ACROSS_PARTIALS;
    merge->reduce.clear = false;
    merge->reduce.plan = NEW(planner->context, ReducePlan);
    return merge;
}

static void add_result(Planner *planner, Block *out, const Stmt *stmt, const Region *merged, bool clear) {
    Ir *ir = planner->ir;
    const Reduce *reduce = &stmt->reduce;
    Expr *extents[MAX_RANK], *offsets[MAX_RANK], *from[MAX_RANK], *to[MAX_RANK];
    Stmt *loop = add_parallel(planner, out, stmt->at, squeezed_extents(&reduce->target, extents), extents, offsets);
    region_element(ir, merged, offsets, from);
    region_element(ir, &reduce->target, offsets, to);
    Buffer *target = reduce->target.buffer;
    Expr *value = expr_cast(ir, target->type, expr_load(ir, merged->buffer, from));
    if (!clear) value = combine_values(ir, reduce->combine, reduce->propagates_nan, expr_load(ir, target, to), value);
    block_store(ir, &loop->body, stmt->at, expr_address(ir, target, to), value);
}

static Stmt *add_folding_loop(Planner *planner, Block *out, const Stmt *stmt, Buffer *partial) {
    Ir *ir = planner->ir;
    const Reduce *reduce = &stmt->reduce;
    const Region *source = &reduce->source;
    Expr *offsets[MAX_RANK], *from[MAX_RANK], *kept[MAX_RANK] = {expr_int(ir, 0)};
    Stmt *loop = add_parallel(planner, out, stmt->at, source->buffer->rank, source->extent, offsets);
    for (int dim = 0, next = 0; dim < source->buffer->rank; dim++) {
        from[dim] = ix_add(ir, source->origin[dim], offsets[dim]);
        if (dim != reduce->dim && !expr_is(source->extent[dim], 1)) kept[next++] = offsets[dim];
    }
    Expr *value = expr_cast(ir, reduce->target.buffer->type, expr_load(ir, source->buffer, from));
    if (reduce->absolute) value = expr_math(ir, (MathCall){.function = MATH_ABS}, &value);
    value = combine_values(ir, reduce->combine, reduce->propagates_nan, expr_load(ir, partial, kept),
                           expr_cast(ir, partial->type, value));
    block_store(ir, &loop->body, stmt->at, expr_address(ir, partial, kept), value);
    return loop;
}

// Whether updates may follow a merge with no fresh start between, as for a running total. `before` is its block so far.
static bool goes_on(Planner *planner, Block before, Buffer *reducer) {
    int merges = 0;
    Uses uses = block_uses(planner->ir, planner->kernel->body);
    vec_each (use, uses)
        merges += use->buffer == reducer && use->region && use->writes == (use->stmt->reduce.plan != NULL);
    vec_each (stmt, before)
        if (overwrites(planner->ir, *stmt, reducer)) return merges > 1;
    return true;
}

// A merge leaves the total in every partial result. For it to count once in the next, only one may keep it.
static void keep_total_once(Planner *planner, Block *out, const Stmt *stmt) {
    Ir *ir = planner->ir;
    Buffer *reducer = stmt->reduce.source.buffer;
    Buffer *total = buffer_new(ir, reducer->name, stmt->at, SPACE_FRAGMENT, reducer->type, 1, (int64_t[]){1});
    total->rank = reducer->rank;
    memcpy(total->shape, reducer->shape, sizeof total->shape);
    Expr *at[MAX_RANK];
    Block *body = &add_parallel(planner, out, stmt->at, reducer->rank, reducer->shape, at)->body;
    block_store(ir, body, stmt->at, expr_address(ir, total, at), expr_load(ir, reducer, at));
    add_fill(planner, out, stmt->at, reducer, combine_identity(ir, reducer->partial, reducer->type));
    body = &add_parallel(planner, out, stmt->at, reducer->rank, reducer->shape, at)->body;
    Expr *sum = combine_values(ir, reducer->partial, false, expr_load(ir, reducer, at), expr_load(ir, total, at));
    block_store(ir, body, stmt->at, expr_address(ir, reducer, at), sum)->store.accumulates = true;
}

static void expand(Planner *planner, Stmt *stmt, Block *out) {
    Ir *ir = planner->ir;
    const Reduce *reduce = &stmt->reduce;
    if (stmt->kind == STMT_SCAN) {
        expand_scan(planner, stmt, out);
    } else if (stmt->kind != STMT_REDUCE) {
        add_stmt(planner, out, stmt);
    } else if (reduce->dim == ACROSS_PARTIALS) {
        add_merge(planner, out, stmt, reduce->source.buffer);
        add_result(planner, out, stmt, &reduce->source, reduce->clear);
        bool counts_repeats = reduce->combine == COMBINE_SUM || reduce->combine == COMBINE_XOR;
        if (counts_repeats && goes_on(planner, *out, reduce->source.buffer)) keep_total_once(planner, out, stmt);
    } else {
        Region kept = reduce->source;
        kept.extent[reduce->dim] = expr_int(ir, 1);
        DType type = dtype_in_bytes(reduce->target.buffer->type);
        Buffer *partial = buffer_for_region(planner, &kept, SPACE_FRAGMENT, type, "partial");
        partial->partial = reduce->combine;
        partial->at = stmt->at;
        add_fill(planner, out, stmt->at, partial, combine_identity(ir, reduce->combine, type));
        Stmt *loop = add_folding_loop(planner, out, stmt, partial);
        ReducePlan *plan = add_merge(planner, out, stmt, partial)->reduce.plan;
        plan->loop = loop;
        plan->dim = reduce->dim;
        Region merged = region_whole(ir, partial);
        squeezed_extents(&kept, merged.extent);
        add_result(planner, out, stmt, &merged, reduce->clear);
    }
}

void plan_reductions(Planner *planner) {
    replace_each(planner, &planner->kernel->body, expand);
}

void refuse_independent_blocks(Planner *planner, const Stmt *stmt, const Digit *digit) {
    const char *name = "cta";
    vec_each (axis, planner->kernel->mesh)
        if (axis->axis == AXIS_CTA && axis->stride <= digit->stride && digit->stride < axis->stride * axis->extent)
            name = axis->name;
    fail(planner->context, stmt->at,
         "this %s crosses the mesh axis `%s`, whose blocks are independent; make it a cluster axis, or reduce "
         "within each block and merge with an atomic",
         stmt->kind == STMT_SCAN ? "scan" : "reduction", name);
}

static void add_tier(Planner *planner, const Stmt *stmt, const Layout *layout, Digit digit) {
    ReducePlan *plan = stmt->reduce.plan;
    if (digit.axis == AXIS_CTA) refuse_independent_blocks(planner, stmt, &digit);
    bool in_step =
        digit.axis == AXIS_THREAD && layout->origin[AXIS_THREAD] % WARP == 0 && is_power_of_two(digit.stride);
    for (; in_step && digit.stride < WARP && digit.extent % 2 == 0; digit.stride *= 2, digit.extent /= 2)
        plan->shuffle_mask |= (int)digit.stride;
    if (digit.extent == 1) return;
    vec_push(planner->context, &plan->across, digit);
    plan->parties *= digit.extent;
    plan->has_peers |= digit.axis == AXIS_CLUSTER;
}

// Blocks that did not share out a reducer's updates each have the whole total, so its replicas there are left alone.
static void add_block_tiers(Planner *planner, const Stmt *stmt, const Layout *layout, Digit digit) {
    int64_t end = digit.stride * digit.extent;
    for (int i = planner->plan->block_axes.count - 1; i >= 0; i--) {
        const MeshAxis *axis = &planner->plan->block_axes.items[i];
        if (!is_along(axis, &digit) || stmt->reduce.source.buffer->plan->shared_along >> i & 1) continue;
        digit.extent = axis->stride / digit.stride;
        if (digit.extent > 1) add_tier(planner, stmt, layout, digit);
        digit.stride = axis->stride * axis->extent;
        digit.extent = end / digit.stride;
    }
    if (digit.extent > 1) add_tier(planner, stmt, layout, digit);
}

static void describe_merge(Planner *planner, const Stmt *stmt) {
    const ReducePlan *plan = stmt->reduce.plan;
    Text text = {.context = planner->context};
    if (plan->by_redux)
        text_printf(&text, ", then redux.sync");
    else if (plan->shuffle_mask)
        text_printf(&text, ", then %d shuffles", __builtin_popcount((unsigned)plan->shuffle_mask));
    vec_each (digit, plan->across)
        text_printf(&text, ", then %lld parts through %sshared memory", (long long)digit->extent,
                    digit->axis == AXIS_CLUSTER ? "distributed " : "");
    const char *whole = format_string(planner->context, "in registers%s", text_string(&text));
    vec_each (earlier, planner->plan->notes) // a sort makes dozens of reductions
        if (earlier->at.line == stmt->at.line && !strcmp(earlier->text, whole)) return;
    note(planner, "reduction", stmt->at, "%s", whole);
}

// redux.sync takes integers. A float's bits can be ordered as one, and partial maxima and minima are never NaN.
static bool suits_redux(const Stmt *stmt) {
    const Reduce *reduce = &stmt->reduce;
    DType type = reduce->source.buffer->type;
    bool is_ordered = type == TYPE_F32 && reduce->plan->loop && !reduce->propagates_nan &&
                      (reduce->combine == COMBINE_MAX || reduce->combine == COMBINE_MIN);
    return reduce->plan->shuffle_mask == WARP - 1 && (is_ordered || type == TYPE_I32 || type == TYPE_U32);
}

// Where a whole warp wants the same many parts, each lane reads one vector of them, or for redux.sync one part.
static int count_sharers(const ReducePlan *plan) {
    if (plan->shuffle_mask != WARP - 1 || plan->parties > WARP) return 1;
    if (plan->by_redux) return plan->parties > 4 ? (int)plan->parties : 1;
    return plan->parties >= 16 && is_power_of_two(plan->parties) ? (int)plan->parties / 4 : 1;
}

// Of [keepers, cells, parties]. A keeper's parts lie together, unless a warp's keepers would then share their banks.
static const Layout *workspace_layout(Planner *planner, const ReducePlan *plan, const int64_t *shape) {
    int64_t in_warp = min64(shape[0], WARP >> __builtin_popcount((unsigned)plan->shuffle_mask));
    if (in_warp == 1 || in_warp * shape[1] * shape[2] <= WARP || shape[1] * shape[2] <= 4)
        return layout_row_major(planner->context, 3, shape);
    Layout *layout = layout_start(planner->context, 3, shape);
    int64_t vector = gcd64(shape[1], 4);
    layout_add(planner->context, layout, 1, vector, 1, AXIS_MEM);
    layout_add(planner->context, layout, 0, shape[0], vector, AXIS_MEM);
    layout_add(planner->context, layout, 1, shape[1] / vector, vector * shape[0], AXIS_MEM);
    layout_add(planner->context, layout, 2, shape[2], shape[0] * shape[1], AXIS_MEM);
    return layout_finish(layout);
}

static void plan_merge(Planner *planner, Stmt *stmt, Block *out) {
    add_stmt(planner, out, stmt);
    if (stmt->kind != STMT_REDUCE) return;
    ReducePlan *plan = stmt->reduce.plan;
    Buffer *partial = stmt->reduce.source.buffer;
    const Layout *held = partial->layout, *layout = plan->loop ? plan->loop->parallel.layout : held;
    plan->parties = 1;
    for (int i = layout->count - 1; i >= 0; i--) {
        Digit digit = layout->digits[i];
        if (digit.axis == AXIS_REG || digit.dim != (plan->loop ? plan->dim : REPLICA)) continue;
        (plan->loop || digit.axis == AXIS_THREAD ? add_tier : add_block_tiers)(planner, stmt, layout, digit);
    }
    if (plan->has_peers && !is_whole_block(planner, stmt->group)) refuse_part_of_block(planner, stmt);
    plan->by_redux = suits_redux(stmt);
    plan->sharers = count_sharers(plan);
    describe_merge(planner, stmt);
    if (plan->parties == 1) return;

    int64_t keepers = layout_span(held, AXIS_THREAD) >> __builtin_popcount((unsigned)plan->shuffle_mask);
    vec_each (digit, plan->across)
        if (digit->axis == AXIS_THREAD) keepers /= digit->extent;
    int window = planner->restraint.window_bytes;
    int64_t room = window ? min64(window / 4, WORKSPACE_CELLS) : WORKSPACE_CELLS;
    planner->borrows_memory = true;
    int64_t cells = min64(layout_span(held, AXIS_REG), max64(room / (keepers * plan->parties), 1));
    int64_t shape[] = {keepers, cells, plan->parties};
    DType type = dtype_bits(partial->type) < 8 ? TYPE_F32 : partial->type;
    stmt->reduce.workspace = buffer_new(planner->ir, format_string(planner->context, "%s_workspace", partial->name),
                                        stmt->at, SPACE_SHARED, type, 3, shape);
    set_layout(planner, stmt->reduce.workspace, workspace_layout(planner, plan, shape), "a reduction's workspace");
}

void plan_merges(Planner *planner) {
    replace_each(planner, &planner->kernel->body, plan_merge);
    vec_each (each, planner->kernel->body) {
        const Stmt *stmt = *each;
        ReducePlan *plan = stmt->kind == STMT_REDUCE ? stmt->reduce.plan : NULL;
        if (!plan || !plan->has_peers || dtype_bits(stmt->reduce.workspace->type) < 32 ||
            stmt->reduce.workspace->shape[1]->max < layout_span(stmt->reduce.source.buffer->layout, AXIS_REG))
            continue;
        Expr *zero = expr_int(planner->ir, 0);
        plan->landed = expr_address(planner->ir, new_barriers(planner, stmt->at, "parts_landed", 1, 1), &zero);
    }
}
