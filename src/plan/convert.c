// Mends the fragment accesses that the layouts do not serve.
//
// An access whose element is in the thread's own registers, in whatever order, needs nothing. Otherwise the fragment is
// copied to a shared buffer before the statement, which uses that instead, and is copied back after if it was
// written. The copies are moved out of as many loops as they can be, and always to where all the holders are together.
#include "plan/links.h"

typedef struct {
    Planner *planner;
    Buffer *fragment, *shadow; // governors
    Map foreign;               // the elements, of any fragment, that a thread may not hold
} Conversion;

static Expr *shadow_element(Rewriter *rewriter, Expr *expr, Expr **args) {
    const Conversion *conversion = rewriter->data;
    bool is_element = expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS;
    if (!is_element || buffer_governor(expr->buffer) != conversion->fragment) return NULL;
    Buffer *view = conversion->shadow;
    if (expr->buffer != conversion->fragment) {
        view = duplicate(rewriter->ir->context, expr->buffer, sizeof *view);
        *view = (Buffer){view->name, view->at, SPACE_SHARED, view->type, view->rank, .base = conversion->shadow};
        for (int dim = 0; dim < view->rank; dim++) view->shape[dim] = expr->buffer->shape[dim];
    }
    return (expr->op == EXPR_LOAD ? expr_load : expr_address)(rewriter->ir, view, args);
}

static void redirect(Stmt *stmt, void *rewriter) {
    rewrite_operands(rewriter, stmt);
}

// The shadow of a fragment that is split over blocks holds only this block's part.
static const Layout *shadow_layout(Planner *planner, const Layout *held) {
    if (!layout_splits(held, AXIS_CTA) && !layout_splits(held, AXIS_CLUSTER)) return NULL;
    Layout *layout = layout_start(planner->context, held->rank, held->shape);
    int64_t stride = 1;
    for (int i = held->count - 1; i >= 0; i--) {
        const Digit *digit = &held->digits[i];
        if (digit->dim == REPLICA) continue;
        bool in_block = digit->axis <= AXIS_THREAD;
        layout_add(planner->context, layout, digit->dim, digit->extent, in_block ? stride : digit->stride,
                   in_block ? AXIS_MEM : digit->axis);
        if (in_block) stride *= digit->extent;
    }
    return layout_finish(layout);
}

static void add_transfer(const Conversion *conversion, Block *out, Position at, Buffer *from, Buffer *to) {
    Ir *ir = conversion->planner->ir;
    Expr *indices[MAX_RANK];
    Stmt *loop = add_parallel(conversion->planner, out, at, from->rank, from->shape, indices);
    loop->parallel.layout = conversion->fragment->layout;
    block_store(ir, &loop->body, at, expr_address(ir, to, indices), expr_load(ir, from, indices));
}

typedef struct {
    bool foreign, own, written, in_matrix, in_peer;
} Accesses;

static Accesses accesses_in(const Conversion *conversion, Uses uses) {
    Accesses accesses = {0};
    vec_each (use, uses) {
        if (use->buffer->space != SPACE_FRAGMENT || buffer_governor(use->buffer) != conversion->fragment) continue;
        bool is_foreign = use->element && map_get(&conversion->foreign, use->element);
        accesses.foreign |= is_foreign;
        accesses.in_peer |= is_foreign && reaches_peer(conversion->planner, use);
        accesses.own |= !is_foreign;
        accesses.written |= use->writes;
        accesses.in_matrix |= !use->element;
    }
    return accesses;
}

static void stage_around(Conversion *conversion, Stmt *stmt, Accesses accesses, Block *out) {
    Planner *planner = conversion->planner;
    Buffer *fragment = conversion->fragment;
    if (accesses.in_matrix || (fragment->partial && accesses.written))
        fail(planner->context, stmt->at,
             "`%s` is used here by threads that do not hold it; pass it through shared memory", fragment->name);
    if (!conversion->shadow) {
        int64_t shape[MAX_RANK];
        buffer_shape(fragment, shape);
        conversion->shadow = buffer_new(planner->ir, format_string(planner->context, "%s_converted", fragment->name),
                                        stmt->at, SPACE_SHARED, fragment->type, fragment->rank, shape);
        const Layout *layout = shadow_layout(planner, fragment->layout);
        if (layout) set_layout(planner, conversion->shadow, layout, "this block's part of a shard");
    }
    note(planner, "conversion", stmt->at,
         "`%s` goes through shared memory: threads need elements that they do not hold", fragment->name);
    if (!overwrites(planner, stmt, fragment)) add_transfer(conversion, out, stmt->at, fragment, conversion->shadow);
    if (accesses.in_peer) {
        conversion->shadow->plan->is_spread = conversion->shadow->plan->filled_ahead = true;
        add_call(planner, out, stmt->at, CALL_SYNC_CLUSTER, NULL, NULL);
    }
    Rewriter rewriter = {.ir = planner->ir, .node = shadow_element, .data = conversion};
    block_visit((Block){&stmt, 1, 1}, redirect, &rewriter);
    add_stmt(planner, out, stmt);
    if (accesses.in_peer) add_call(planner, out, stmt->at, CALL_SYNC_CLUSTER, NULL, NULL);
    if (accesses.written) add_transfer(conversion, out, stmt->at, conversion->shadow, fragment);
}

static bool holders_are_together(const Conversion *conversion, Block block) {
    const Layout *held = conversion->fragment->layout;
    Crew crew = block.count ? block.items[0]->crew : (Crew){0};
    return !crew.divergent && crew_covers(crew, held->origin[AXIS_THREAD], layout_span(held, AXIS_THREAD));
}

static bool can_stage_within(const Conversion *conversion, Block block) {
    return !accesses_in(conversion, block_uses(conversion->planner, block)).foreign ||
           holders_are_together(conversion, block);
}

static void convert_block(Conversion *conversion, Block *block) {
    Planner *planner = conversion->planner;
    Block result = {0};
    Crew crew = block->count ? block->items[0]->crew : (Crew){0};
    vec_each (each, *block) {
        Stmt *stmt = *each;
        Accesses accesses = accesses_in(conversion, stmt_uses(planner, stmt));
        bool is_mixed = accesses.own || (accesses.written && stmt_contains(stmt, is_jump)) || stmt->kind == STMT_IF;
        bool descends = accesses.foreign && is_mixed && !is_tile_operation(stmt) &&
                        !accesses_in(conversion, own_uses(planner, stmt)).foreign &&
                        can_stage_within(conversion, stmt->body) && can_stage_within(conversion, stmt->otherwise);
        if (descends) {
            convert_block(conversion, &stmt->body);
            convert_block(conversion, &stmt->otherwise);
        }
        if (accesses.foreign && !descends)
            stage_around(conversion, stmt, accesses, &result);
        else
            add_stmt(planner, &result, stmt);
    }
    vec_each (stmt, result) (*stmt)->crew = crew;
    *block = result;
}

// A reducer that several loops update in different ways is held whole by every thread.
static void widen_reducers(Planner *planner, Uses uses) {
    vec_each (use, uses) {
        Buffer *reducer = use->buffer;
        bool is_update = reducer->partial && use->element && use->writes && use->stmt->store.accumulates;
        if (!is_update || layout_is_everywhere(reducer->layout) || is_local(planner, use)) continue;
        Crew crew = use->stmt->crew;
        set_layout(planner, reducer,
                   layout_everywhere(planner->context, reducer->rank, reducer->layout->shape, crew.first, crew.count),
                   "its updates do not follow one layout");
    }
}

// Every thread sets all its own partial results, whatever layout the loop was given before theirs was known.
static void follow_reducers(Planner *planner, Uses uses) {
    vec_each (use, uses)
        if (use->buffer->partial && use->loop && use->writes && !use->stmt->store.accumulates &&
            use->loop->body.count == 1 && !(use->stmt->value->uses & USES_MEMORY) && is_one_to_one(planner, use))
            use->loop->parallel.layout = use->buffer->layout;
}

static Map foreign_elements(Planner *planner, Uses uses, Buffer *fragment) {
    Map foreign = {0};
    vec_each (use, uses)
        if (use->element && use->buffer->space == SPACE_FRAGMENT && buffer_governor(use->buffer) == fragment &&
            !is_local(planner, use))
            map_put(planner->context, &foreign, use->element, use);
    return foreign;
}

void plan_conversions(Planner *planner) {
    Uses uses = block_uses(planner, planner->kernel->body);
    widen_reducers(planner, uses);
    follow_reducers(planner, uses);
    Map seen = {0};
    vec_each (use, uses) {
        Buffer *fragment = buffer_governor(use->buffer);
        if (fragment->space != SPACE_FRAGMENT || map_get(&seen, fragment)) continue;
        map_put(planner->context, &seen, fragment, fragment);
        vec_push(planner->context, &planner->plan->fragments, fragment);
    }
    vec_each (fragment, planner->plan->fragments) {
        Conversion conversion = {planner, *fragment, .foreign = foreign_elements(planner, uses, *fragment)};
        if (!conversion.foreign.count) continue;
        convert_block(&conversion, &planner->kernel->body);
        mark_crews(planner);
        uses = block_uses(planner, planner->kernel->body);
    }
}
