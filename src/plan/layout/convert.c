// Mends the fragment accesses that the layouts do not serve.
//
// An access whose element is in the thread's own registers, in whatever order, needs nothing, and a read from
// another lane of the warp may take shuffles (shuffles.c). Otherwise the fragment is copied to a shared buffer before
// the statement, which uses that instead, and is copied back after if it was written. The copies are moved out of as
// many loops as they can be, and always to where all the holders are together.
#include "plan/layout/layouts.h"
#include "plan/layout/links.h"

#include <stdlib.h>

typedef struct {
    Planner *planner;
    Buffer *fragment, *shadow; // governors
    int order;
    bool is_staged; // around a statement that holds the one at hand
} Conversion;

typedef struct {
    Planner *planner;
    Map conversions; // by governor
    Map foreign;     // the elements that a thread may not hold
} Converter;

// The rewriter's data maps governors to the conversions that are being staged.
static Expr *shadow_element(Rewriter *rewriter, Expr *expr, Expr **args) {
    bool is_element = expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS;
    const Conversion *conversion = is_element ? map_get(rewriter->data, buffer_governor(expr->buffer)) : NULL;
    if (!conversion) return NULL;
    Buffer *view = conversion->shadow;
    if (expr->buffer != conversion->fragment) {
        view = duplicate(rewriter->ir->context, expr->buffer, sizeof *view);
        *view = (Buffer){view->name, view->at, SPACE_SHARED, view->type, view->rank, .base = conversion->shadow};
        for (int dim = 0; dim < view->rank; dim++) view->shape[dim] = expr->buffer->shape[dim];
    }
    return (expr->op == EXPR_LOAD ? expr_load : expr_address)(rewriter->ir, view, args);
}

const Layout *block_part_layout(Planner *planner, const Layout *held) {
    if (!layout_spans_blocks(held)) return NULL;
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
    Conversion *conversion;
    bool foreign, own, written, in_matrix, in_peer;
} Accesses;

// The accesses of some statements, for each fragment that needs a conversion and has none around them.
typedef struct {
    Vec(Accesses *) all;
    Map by_conversion;
} Tally;

static Tally tally_of(const Converter *converter, Uses uses) {
    Context *context = converter->planner->context;
    Tally tally = {0};
    vec_each (use, uses) {
        Conversion *conversion = map_get(&converter->conversions, buffer_governor(use->buffer));
        if (!conversion || conversion->is_staged) continue;
        Accesses *accesses = map_get(&tally.by_conversion, conversion);
        if (!accesses) {
            map_put(context, &tally.by_conversion, conversion, accesses = NEW(context, Accesses));
            vec_push(context, &tally.all, accesses);
            accesses->conversion = conversion;
        }
        bool is_foreign = use->element && map_get(&converter->foreign, use->element);
        accesses->foreign |= is_foreign;
        accesses->in_peer |= is_foreign && reaches_peer(converter->planner, use);
        accesses->own |= !is_foreign;
        accesses->written |= use->writes;
        accesses->in_matrix |= !use->element;
    }
    return tally;
}

static bool has_foreign(const Tally *tally, const Conversion *conversion) {
    const Accesses *accesses = map_get(&tally->by_conversion, conversion);
    return accesses && accesses->foreign;
}

bool is_whole_block(const Planner *planner, ThreadGroup group) {
    return !group.divergent && group.count == planner->kernel->threads;
}

void refuse_part_of_block(Planner *planner, const Stmt *stmt) {
    fail(planner->context, stmt->at,
         "a shard is exchanged here between the blocks of a cluster, which takes all their threads, but only some "
         "of them get to it");
}

static void stage_before(Stmt *stmt, Accesses accesses, Block *out) {
    Conversion *conversion = accesses.conversion;
    Planner *planner = conversion->planner;
    Buffer *fragment = conversion->fragment;
    if (accesses.in_matrix || (fragment->partial && accesses.written))
        fail(planner->context, stmt->at,
             "`%s` is used here by threads that do not hold it; pass it through shared memory", fragment->name);
    if (accesses.in_peer && accesses.written && !is_tile_operation(stmt) && stmt->body.count + stmt->otherwise.count)
        refuse_part_of_block(planner, stmt);
    if (!conversion->shadow) {
        int64_t shape[MAX_RANK];
        buffer_shape(fragment, shape);
        conversion->shadow = buffer_new(planner->ir, format_string(planner->context, "%s_converted", fragment->name),
                                        stmt->at, SPACE_SHARED, fragment->type, fragment->rank, shape);
        const Layout *layout = block_part_layout(planner, fragment->layout);
        if (layout) set_layout(planner, conversion->shadow, layout, "this block's part of a shard");
    }
    planner->borrows_memory = true;
    note(planner, "conversion", stmt->at,
         "`%s` goes through shared memory: threads need elements that they do not hold", fragment->name);
    if (!overwrites(planner->ir, stmt, fragment)) add_transfer(conversion, out, stmt->at, fragment, conversion->shadow);
    if (accesses.in_peer) {
        conversion->shadow->plan->is_spread = conversion->shadow->plan->filled_ahead = true;
        add_call(planner, out, stmt->at, CALL_SYNC_CLUSTER, NULL, NULL);
    }
}

static void stage_after(const Stmt *stmt, Accesses accesses, Block *out) {
    const Conversion *conversion = accesses.conversion;
    if (accesses.in_peer) add_call(conversion->planner, out, stmt->at, CALL_SYNC_CLUSTER, NULL, NULL);
    if (accesses.written) add_transfer(conversion, out, stmt->at, conversion->shadow, conversion->fragment);
}

static bool holders_are_together(const Tally *tally, const Conversion *conversion, Block block) {
    if (!has_foreign(tally, conversion)) return true;
    const Layout *held = conversion->fragment->layout;
    const Accesses *accesses = map_get(&tally->by_conversion, conversion);
    ThreadGroup group = block.items[0]->group;
    if (accesses->in_peer) return is_whole_block(conversion->planner, group);
    return !group.divergent && group_covers(group, held->origin[AXIS_THREAD], layout_span(held, AXIS_THREAD));
}

static int by_order(const void *left, const void *right) {
    return (*(Accesses *const *)left)->conversion->order - (*(Accesses *const *)right)->conversion->order;
}

// Marks the fragments that are staged around the statement. Returns whether others are to be staged within it.
static bool choose_staging(const Converter *converter, Stmt *stmt, Tally tally) {
    Planner *planner = converter->planner;
    bool is_whole = is_tile_operation(stmt), jumps = stmt_contains(stmt, is_jump), any_within = false;
    Tally own = tally_of(converter, own_uses(planner->ir, stmt)),
          body = tally_of(converter, block_uses(planner->ir, stmt->body)),
          otherwise = tally_of(converter, block_uses(planner->ir, stmt->otherwise));
    vec_each (each, tally.all) {
        const Accesses *accesses = *each;
        Conversion *conversion = accesses->conversion;
        if (!accesses->foreign) continue;
        bool is_mixed = accesses->own || (accesses->written && (jumps || accesses->in_peer)) || stmt->kind == STMT_IF;
        bool descends = is_mixed && !is_whole && !has_foreign(&own, conversion) &&
                        holders_are_together(&body, conversion, stmt->body) &&
                        holders_are_together(&otherwise, conversion, stmt->otherwise);
        conversion->is_staged = !descends;
        any_within |= descends;
    }
    return any_within;
}

static void convert_block(const Converter *converter, Block *block);

static void convert_stmt(const Converter *converter, Stmt *stmt, Block *out) {
    Planner *planner = converter->planner;
    Tally tally = tally_of(converter, stmt_uses(planner->ir, stmt));
    if (tally.all.count) qsort(tally.all.items, (size_t)tally.all.count, sizeof(Accesses *), by_order);
    if (tally.all.count && choose_staging(converter, stmt, tally)) {
        convert_block(converter, &stmt->body);
        convert_block(converter, &stmt->otherwise);
    }
    Map staged = {0};
    vec_each (accesses, tally.all) {
        Conversion *conversion = (*accesses)->conversion;
        if (!conversion->is_staged) continue;
        map_put(planner->context, &staged, conversion->fragment, conversion);
        stage_before(stmt, **accesses, out);
    }
    Rewriter rewriter = {.ir = planner->ir, .node = shadow_element, .data = &staged};
    if (staged.count) rewrite_in_place(&rewriter, (Block){&stmt, 1, 1});
    add_stmt(planner, out, stmt);
    for (int i = tally.all.count - 1; i >= 0; i--) {
        if (tally.all.items[i]->conversion->is_staged) stage_after(stmt, *tally.all.items[i], out);
        tally.all.items[i]->conversion->is_staged = false;
    }
}

static void convert_block(const Converter *converter, Block *block) {
    Block result = {0};
    ThreadGroup group = block->count ? block->items[0]->group : (ThreadGroup){0};
    vec_each (stmt, *block) convert_stmt(converter, *stmt, &result);
    vec_each (stmt, result) (*stmt)->group = group;
    *block = result;
}

// The run of threads that takes in all who touch the buffer.
static ThreadGroup group_of_users(Uses uses, const Buffer *buffer) {
    int first = INT32_MAX, end = 0;
    vec_each (use, uses) {
        if (use->buffer != buffer) continue;
        first = (int)min64(first, use->stmt->group.first);
        end = (int)max64(end, use->stmt->group.first + use->stmt->group.count);
    }
    return (ThreadGroup){first, end - first, .divergent = false};
}

// A reducer that several loops update in different ways is held whole by every thread.
static void widen_reducers(Planner *planner, Uses uses) {
    vec_each (use, uses) {
        Buffer *reducer = use->buffer;
        bool is_update = reducer->partial && use->element && use->writes && use->stmt->store.accumulates;
        if (!is_update || is_local(planner, use)) continue;
        ThreadGroup group = group_of_users(uses, reducer);
        set_layout(planner, reducer,
                   layout_everywhere(planner->context, reducer->rank, reducer->layout->shape, group.first, group.count),
                   "its updates do not follow one layout");
    }
}

static bool has_digit_at(const Layout *layout, const Digit *digit) {
    for (int i = 0; i < layout->count; i++) {
        const Digit *own = &layout->digits[i];
        if (own->axis == digit->axis && own->stride <= digit->stride && digit->stride < own->stride * own->extent)
            return true;
    }
    return false;
}

// Blocks that share out the updates each have a partial result, even if the reducer took its layout from elsewhere.
static void span_blocks(Planner *planner, Uses uses) {
    vec_each (use, uses) {
        Buffer *reducer = use->buffer;
        if (!reducer->partial || !use->loop || !use->writes || !use->stmt->store.accumulates) continue;
        const Layout *runs = use->loop->parallel.layout;
        for (int i = 0; i < runs->count; i++) {
            const Digit *digit = &runs->digits[i];
            if (digit->axis <= AXIS_THREAD || digit->dim == REPLICA) continue;
            for (int axis = 0; axis < planner->plan->block_axes.count; axis++)
                if (is_along(&planner->plan->block_axes.items[axis], digit)) reducer->plan->shared_along |= 1U << axis;
            if (has_digit_at(reducer->layout, digit)) continue;
            Layout *wider = duplicate(planner->context, reducer->layout, sizeof *wider);
            layout_add(planner->context, wider, REPLICA, digit->extent, digit->stride, digit->axis);
            set_layout(planner, reducer, layout_finish(wider), reducer->plan->reason);
        }
    }
}

// Every thread sets all its own partial results, whatever layout the loop was given before theirs was known.
static void follow_reducers(Planner *planner, Uses uses) {
    vec_each (use, uses)
        if (use->buffer->partial && use->loop && use->writes && !use->stmt->store.accumulates &&
            use->loop->body.count == 1 && !(use->stmt->value->uses & USES_MEMORY) && is_one_to_one(planner, use))
            use->loop->parallel.layout = use->buffer->layout;
}

static void mark_foreign(Converter *converter, Use *use) {
    Planner *planner = converter->planner;
    Conversion conversion = {planner, buffer_governor(use->buffer), .order = converter->conversions.count};
    map_put(planner->context, &converter->foreign, use->element, use);
    if (!map_get(&converter->conversions, conversion.fragment))
        map_put(planner->context, &converter->conversions, conversion.fragment,
                duplicate(planner->context, &conversion, sizeof conversion));
}

// Whether a part of the block writes a fragment of which every thread has a copy, and a wider group reads it. Roles
// that each write it keep copies of their own.
static bool leaves_copies_stale(const Use *write, Uses uses) {
    const Buffer *fragment = buffer_governor(write->buffer);
    if (!write->writes || !write->loop || fragment->partial || !layout_is_everywhere(fragment->layout)) return false;
    ThreadGroup writers = write->loop->group;
    if (writers.count >= layout_span(fragment->layout, AXIS_THREAD)) return false;
    bool is_read_widely = false;
    vec_each (use, uses) {
        ThreadGroup group = use->stmt->group;
        if (buffer_governor(use->buffer) != fragment) continue;
        if (use->writes && (group.first >= writers.first + writers.count || writers.first >= group.first + group.count))
            return false;
        is_read_widely |=
            use->reads && group.count > writers.count && group_covers(group, writers.first, writers.count);
    }
    return is_read_widely;
}

static bool updates_a_shadow(const Converter *converter, Uses uses) {
    vec_each (use, uses) {
        if (!map_get(&converter->foreign, use->element) || !any_writes(converter->planner, uses, use->buffer)) continue;
        vec_each (other, uses)
            if (other->reads && buffer_root(other->buffer) == buffer_root(use->buffer)) return true;
    }
    return false;
}

// Replicas of an iteration cannot all update memory. Once the loop writes no registers, only the first runs.
static void keep_to_one_replica(Stmt *loop, void *data) {
    Converter *converter = data;
    if (loop->kind != STMT_PARALLEL || layout_replicas_along(loop->parallel.layout, AXIS_THREAD) == 1) return;
    Uses uses = stmt_uses(converter->planner->ir, loop);
    if (has_repeatable_effects(converter->planner, uses) && !updates_a_shadow(converter, uses)) return;
    vec_each (use, uses)
        if (use->buffer->space == SPACE_FRAGMENT && use->writes && !use->buffer->partial) mark_foreign(converter, use);
}

void plan_conversions(Planner *planner) {
    Uses uses = block_uses(planner->ir, planner->kernel->body);
    widen_reducers(planner, uses);
    span_blocks(planner, uses);
    follow_reducers(planner, uses);
    Map seen = {0};
    Converter converter = {.planner = planner};
    vec_each (use, uses) {
        Buffer *fragment = buffer_governor(use->buffer);
        if (fragment->space != SPACE_FRAGMENT) continue;
        if (use->element && !is_local(planner, use) && !read_by_shuffles(planner, use)) mark_foreign(&converter, use);
        if (leaves_copies_stale(use, uses)) mark_foreign(&converter, use);
        if (!map_get(&seen, fragment)) vec_push(planner->context, &planner->plan->fragments, fragment);
        map_put(planner->context, &seen, fragment, fragment);
    }
    block_visit(planner->kernel->body, keep_to_one_replica, &converter);
    if (converter.conversions.count) convert_block(&converter, &planner->kernel->body);
}
