// Relates a fragment access to its loop: as links, to infer layouts, and exactly, to judge the layouts inferred.
#include "plan/layout/links.h"

#include "ir/linear.h"
#include "plan/layout/layouts.h"

static void governor_indices(Planner *planner, const Use *use, Expr **indices) {
    view_indices(planner->ir, use->buffer, use->element->args, buffer_governor(use->buffer), indices);
}

static void add_link(const Parallel *loop, Term term, int to_dim, Links *links) {
    Piece piece = piece_of(term.atom);
    if (piece.whole->op == EXPR_CAST) piece.whole = piece.whole->args[0];
    for (int dim = 0; dim < loop->rank; dim++) {
        if (piece.whole != loop->vars[dim]->expr || term.factor < 0 || links->count == MAX_DIGITS) continue;
        int64_t extent = piece.extent ? piece.extent : piece.whole->max / piece.place + 1;
        links->items[links->count++] = (Link){{dim, piece.place}, {to_dim, term.factor}, extent};
    }
}

Links links_of(Planner *planner, const Use *use) {
    Expr *indices[MAX_RANK];
    governor_indices(planner, use, indices);
    Links links = {0};
    for (int dim = 0; dim < buffer_governor(use->buffer)->rank; dim++) {
        Linear sum;
        linear_of(&sum, indices[dim]);
        for (int i = 0; i < sum.count; i++) add_link(&use->loop->parallel, sum.terms[i], dim, &links);
    }
    return links;
}

bool is_one_to_one(Planner *planner, const Use *use) {
    const Buffer *governor = buffer_governor(use->buffer);
    if (!use->loop || governor->rank != use->loop->parallel.rank) return false;
    Expr *indices[MAX_RANK];
    governor_indices(planner, use, indices);
    for (int dim = 0; dim < governor->rank; dim++) {
        const Parallel *loop = &use->loop->parallel;
        int64_t size = governor->shape[dim]->max;
        if (!expr_is(loop->extents[dim], size) || (size > 1 && indices[dim] != loop->vars[dim]->expr)) return false;
    }
    return true;
}

// The indices that the worker reaches, for any values of the loop's register digits.
static void reached_indices(Planner *planner, const Use *use, const Worker *worker, Expr *thread, Expr **indices) {
    Ir *ir = planner->ir;
    const Parallel *loop = &use->loop->parallel;
    Expr *registers[MAX_DIGITS], *iteration[MAX_RANK];
    for (int i = 0; i < loop->layout->count; i++)
        registers[i] = var_counting(ir, "r", expr_int(ir, loop->layout->digits[i].extent))->expr;
    iteration_of(ir, loop->layout, worker, registers, iteration);
    Rewriter rewriter = {.ir = ir};
    rewriter_bind(&rewriter, planner->kernel->thread, thread);
    for (int dim = 0; dim < loop->rank; dim++) {
        if (loop->layout->shape[dim] < loop->extents[dim]->max) // the layout repeats along it
            iteration[dim] =
                ix_add(ir, iteration[dim],
                       ix_times(ir, var_new(ir, "round", VAR_BOUND, TYPE_I32)->expr, loop->layout->shape[dim]));
        rewriter_bind(&rewriter, loop->vars[dim], iteration[dim]);
    }
    Expr *own[MAX_RANK];
    for (int dim = 0; dim < use->buffer->rank; dim++) own[dim] = rewrite_expr(&rewriter, use->element->args[dim]);
    view_indices(ir, use->buffer, own, buffer_governor(use->buffer), indices);
}

// The first of the fragment's digits along which the element may belong to another worker, or NULL.
static const Digit *foreign_digit(Planner *planner, const Use *use, int64_t first, int64_t threads, Axis lowest) {
    Ir *ir = planner->ir;
    const Kernel *kernel = planner->kernel;
    const Layout *held = buffer_governor(use->buffer)->layout;
    Expr *relative = var_counting(ir, "t", expr_int(ir, threads))->expr, *thread = ix_plus(ir, relative, first);
    Worker worker = worker_of(ir, kernel, relative, kernel->block[0]->expr);
    Expr *indices[MAX_RANK];
    if (use->loop) {
        reached_indices(planner, use, &worker, thread, indices);
    } else {
        governor_indices(planner, use, indices);
        for (int dim = 0; dim < held->rank; dim++)
            indices[dim] = expr_substitute(ir, indices[dim], kernel->thread, thread);
    }
    bool stays_in_block = use->loop && map_get(&planner->left_to_holders, use->loop);
    worker.along[AXIS_THREAD] = ix_plus(ir, thread, -held->origin[AXIS_THREAD]);
    for (int i = 0; i < held->count; i++) {
        const Digit *digit = &held->digits[i];
        if (digit->dim == REPLICA || digit->axis < lowest || (stays_in_block && digit->axis > AXIS_THREAD)) continue;
        if (ix_digit(ir, indices[digit->dim], digit->place, digit->extent) !=
            ix_digit(ir, worker.along[digit->axis], digit->stride, digit->extent))
            return digit;
    }
    return NULL;
}

// A peer in the cluster can be read from, and no other block reached at all.
static const Digit *unreachable_digit(Planner *planner, const Use *use, int64_t first, int64_t threads) {
    return foreign_digit(planner, use, first, threads, use->writes ? AXIS_CLUSTER : AXIS_CTA);
}

bool is_out_of_reach(Planner *planner, const Use *use) {
    const Layout *runs = use->loop->parallel.layout;
    return unreachable_digit(planner, use, runs->origin[AXIS_THREAD], layout_span(runs, AXIS_THREAD));
}

static void refuse_other_blocks(Planner *planner, const Use *use, int64_t first, int64_t threads) {
    const Digit *digit = unreachable_digit(planner, use, first, threads);
    if (!digit) return;
    const char *name = layout_axis_name(digit->axis);
    vec_each (axis, planner->kernel->mesh)
        if (axis->axis == digit->axis && axis->stride <= digit->stride && digit->stride < axis->stride * axis->extent)
            name = axis->name;
    fail(planner->context, use->stmt->at,
         "`%s` is split over the mesh axis `%s`, and this needs elements that another block holds", use->buffer->name,
         name);
}

static bool writes_every_replica(const Use *use, const Layout *held, const Layout *runs) {
    bool whole_group = layout_span(runs, AXIS_THREAD) == min64(use->stmt->group.count, layout_span(held, AXIS_THREAD));
    if (layout_is_everywhere(held) && layout_is_everywhere(runs) && whole_group) return true;
    return layout_replicas_along(held, AXIS_THREAD) == layout_replicas_along(runs, AXIS_THREAD);
}

bool all_name_one_element(Planner *planner, const Use *use) {
    for (int dim = 0; dim < use->element->count; dim++)
        if (!is_uniform(planner->uniformity, use->element->args[dim], use->stmt->group)) return false;
    return true;
}

bool is_local(Planner *planner, const Use *use) {
    const Layout *held = buffer_governor(use->buffer)->layout, *runs = use->loop ? use->loop->parallel.layout : NULL;
    if (!keeps_units(held, use->buffer)) return false;
    if (runs && layout_equal(held, runs) && is_one_to_one(planner, use)) return true;
    ThreadGroup holders = {(int)held->origin[AXIS_THREAD], (int)layout_span(held, AXIS_THREAD), .divergent = false},
                group = use->stmt->group;
    int64_t first = runs ? runs->origin[AXIS_THREAD] : group.first,
            threads = runs ? layout_span(runs, AXIS_THREAD) : group.count;
    if (held->table) return false;
    if (runs && runs->table) {
        return layout_is_everywhere(held) && group_covers(holders, first, threads) &&
               (!use->writes || use->buffer->partial);
    }
    bool held_here = group_covers(holders, first, threads) && !foreign_digit(planner, use, first, threads, AXIS_THREAD);
    if (runs && held_here) return !use->writes || use->buffer->partial || writes_every_replica(use, held, runs);

    // Outside a loop, a store is left to whichever threads hold its element.
    bool reaches_holders =
        !group.divergent && group_covers(group, holders.first, holders.count) && use->stmt->kind == STMT_STORE;
    if (held_here || (!runs && use->writes && reaches_holders && all_name_one_element(planner, use))) return true;
    refuse_other_blocks(planner, use, first, threads);
    return false;
}

const Layout *loop_layout_for(Planner *planner, const Use *use) {
    Parallel *loop = &use->loop->parallel;
    int64_t shape[MAX_RANK];
    loop_shape(planner, use->loop, shape);
    Links links = links_of(planner, use), reversed = links_reversed(&links);
    loop->layout =
        layout_transport(planner->context, buffer_governor(use->buffer)->layout, &reversed, loop->rank, shape, NULL);
    return loop->layout && is_local(planner, use) ? loop->layout : NULL;
}

bool reaches_peer(Planner *planner, const Use *use) {
    if (!layout_splits(buffer_governor(use->buffer)->layout, AXIS_CLUSTER) ||
        buffer_governor(use->buffer)->layout->table)
        return false;
    const Layout *runs = use->loop ? use->loop->parallel.layout : NULL;
    if (!runs || runs->table) return true;
    return foreign_digit(planner, use, runs->origin[AXIS_THREAD], layout_span(runs, AXIS_THREAD), AXIS_CLUSTER) != NULL;
}
