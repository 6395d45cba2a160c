// Plans the copies to and from tensor memory.
//
// From shared memory it is tcgen05.cp where that can do it. Anything else goes through a fragment in a layout that
// tcgen05.ld and tcgen05.st can serve: the copy's own if it has or can take such a layout, else a stand-in, from which
// an ordinary copy goes on. A region that no such layout covers exactly is reached through an image of the cells
// around it, which for a store are read, changed and written back.
#include "plan/layout/layouts.h"
#include "plan/select/tmem.h"

static void become_move(Stmt *stmt, const TmemMove *move) {
    stmt->body = (Block){0};
    stmt->copy.plan->kind = MOVE_TMEM;
    stmt->copy.plan->tmem = move;
}

static void pass_over(Planner *planner, Stmt *stmt, const char *path, const char *reason) {
    vec_push(planner->context, &stmt->copy.plan->passed_over, (PassedOver){path, reason});
}

static const char *try_shared_copy(Planner *planner, Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    const Layout *window = tmem_window(planner->ir, &copy->target);
    TmemMove move = {.multicast = &TMEM_MULTICASTS[buffer_root(copy->target.buffer)->duplication]};
    int bits = dtype_bits(copy->target.buffer->type);
    if (planner->plan->tmem->paired) return "in a kernel of paired products it would fill both blocks";
    if (copy->source.buffer->type != copy->target.buffer->type) return "it does not convert";
    if (!window || window->rank != 2 || window->shape[1] * bits % 128) return "it moves matrices of 16-byte pieces";
    TmemPlace origin = tmem_place(planner->ir, copy->target.buffer, copy->target.origin);
    if (!layout_equal(window, tmem_layout_copy(planner->context, move.multicast, window->shape[1])) ||
        !expr_is(origin.lane, 0) || origin.bit->divisor % 128)
        return "it fills every lane, a row to each, from a multiple of 4 columns";
    move.row_bits = move.multicast->rows == TMEM_LANES && window->shape[1] * bits % 256 == 0 ? 256 : 128;
    Matrix source = matrix_within(&copy->source);
    prefer_swizzled(planner, &source);
    if (!describe_matrix(planner, &source, move.multicast->rows, move.row_bits / bits, &move.view) ||
        !move.view.along_k)
        return "no descriptor can show the source with this layout and origin";
    buffer_plan(planner->ir, copy->source.buffer)->async_access = true;
    become_move(stmt, duplicate(planner->context, &move, sizeof move));
    return NULL;
}

// The layout of the copy's loop in which every thread has its own elements of the fragment on the other side.
static const Layout *layout_of_other_side(Planner *planner, Stmt *stmt) {
    Uses uses = stmt_uses(planner->ir, stmt);
    vec_each (use, uses)
        if (use->buffer->space == SPACE_FRAGMENT && buffer_governor(use->buffer)->layout) {
            const Layout *layout = loop_layout_for(planner, use);
            if (layout && group_covers(stmt->group, layout->origin[AXIS_THREAD], layout_span(layout, AXIS_THREAD)))
                return layout;
        }
    return NULL;
}

static bool can_be_moved_itself(const Region *region, DType type, const Layout *layout) {
    Buffer *buffer = region->buffer;
    const Buffer *governor = buffer_governor(buffer);
    if (buffer->space != SPACE_FRAGMENT || buffer->type != type || buffer->rank != layout->rank || buffer->partial ||
        !region_is_whole(region))
        return false;
    return !governor->layout || (governor == buffer && layout_equal(buffer->layout, layout));
}

static Region new_fragment(Planner *planner, const Region *like, const Layout *layout, const char *role) {
    Buffer *buffer = buffer_for_region(planner, like, SPACE_FRAGMENT, like->buffer->type, role);
    set_layout(planner, buffer, layout, "moved to or from tensor memory");
    return region_whole(planner->ir, buffer);
}

static void plan_copy(Planner *planner, Stmt *stmt, Block *out);

void add_planned_copy(Planner *planner, const Stmt *like, Region source, Region target, Combine combine, Block *out) {
    Stmt *stmt = block_add(planner->ir, &(Block){0}, STMT_COPY, like->at);
    stmt->group = like->group;
    stmt->copy = (Copy){source, target, .combine = combine};
    give_copy_its_loop(planner, stmt);
    plan_copy(planner, stmt, out);
}

static bool move_directly(Planner *planner, Stmt *stmt, bool stores, Block *out) {
    Copy *copy = &stmt->copy;
    const Region *near = stores ? &copy->target : &copy->source;
    Region *other = stores ? &copy->source : &copy->target, original = *other;
    const Layout *layout = layout_of_other_side(planner, stmt);
    const TmemMove *move = match_tmem_move(planner, near, layout, stores);
    if (!move)
        move = match_tmem_move(planner, near, layout = natural_tmem_fragment(planner, near, stmt->group), stores);
    if (!move) return false;
    bool is_own = can_be_moved_itself(other, near->buffer->type, layout);
    if (!is_own)
        *other = new_fragment(planner, near, layout, "registers");
    else if (!other->buffer->layout)
        set_layout(planner, other->buffer, layout, "moved to or from tensor memory");
    become_move(stmt, move);
    if (!is_own && stores) add_planned_copy(planner, stmt, original, *other, COMBINE_NONE, out);
    add_stmt(planner, out, stmt);
    if (!is_own && !stores) add_planned_copy(planner, stmt, *other, original, copy->combine, out);
    copy->combine = COMBINE_NONE;
    return true;
}

typedef struct {
    Expr *element;
    Buffer *image;
    Expr *indices[2];
} Redirection;

static Expr *to_image(Rewriter *rewriter, Expr *expr, Expr **args) {
    (void)args;
    const Redirection *redirection = rewriter->data;
    if (expr != redirection->element) return NULL;
    return (expr->op == EXPR_LOAD ? expr_load : expr_address)(rewriter->ir, redirection->image, redirection->indices);
}

// The whole quarters and whole cells that a place may be in, as a region of a view that has the hardware's own shape.
static Region cells_around(Planner *planner, Buffer *buffer, TmemPlace place) {
    Ir *ir = planner->ir;
    int bits = dtype_bits(buffer->type), per_cell = (int)ceil_div(CELL_BITS, bits);
    int64_t shape[] = {TMEM_LANES, (int64_t)tmem_width(buffer) * CELL_BITS / bits};
    Buffer *view = buffer_new(ir, buffer->name, buffer->at, SPACE_TMEM, buffer->type, 2, shape);
    Layout *layout = layout_start(planner->context, 2, shape);
    layout_add(planner->context, layout, 0, shape[0], 1, AXIS_LANE);
    layout_add(planner->context, layout, 1, shape[1], 1, AXIS_COLUMN);
    view->base = buffer_root(buffer);
    view->layout = layout_finish(layout);
    Region region = {.buffer = view};
    Expr *coordinates[] = {place.lane, ix_div(ir, place.bit, bits)};
    for (int dim = 0; dim < 2; dim++) {
        int64_t unit = dim ? per_cell : TMEM_QUARTER, first = max64(coordinates[dim]->min, 0) / unit * unit;
        region.origin[dim] = expr_int(ir, first);
        region.extent[dim] = expr_int(ir, round_up(min64(coordinates[dim]->max, shape[dim] - 1) + 1, unit) - first);
    }
    return region;
}

static _Noreturn void refuse_for_threads(Planner *planner, const Stmt *stmt, const Buffer *buffer, TmemPlace place) {
    bool is_duplicated = layout_replicas(buffer_governor((Buffer *)buffer)->layout) > 1;
    fail(planner->context, stmt->at,
         "threads %d to %d cannot move this part of `%s`, on lanes %lld to %lld: warp w reaches only the 32 lanes from "
         "32 * (w %% 4), and the warps must come in the lanes' order%s",
         stmt->group.first, stmt->group.first + stmt->group.count - 1, buffer->name,
         (long long)max64(place.lane->min, 0),
         is_duplicated ? TMEM_LANES - 1LL : (long long)min64(place.lane->max, TMEM_LANES - 1),
         is_duplicated ? "; a duplicated buffer moves in whole cells" : "");
}

static void move_through_image(Planner *planner, Stmt *stmt, bool stores, Block *out) {
    Ir *ir = planner->ir;
    Stmt *loop = stmt->body.items[0];
    Uses uses = stmt_uses(planner->ir, loop);
    const Use *use = uses.items;
    while (use->buffer->space != SPACE_TMEM || use->writes != stores) use++;
    TmemPlace place = tmem_place(ir, use->buffer, use->element->args);
    Region cells = cells_around(planner, use->buffer, place);
    const Layout *layout = natural_tmem_fragment(planner, &cells, stmt->group);
    if (!layout || layout_replicas(buffer_governor(use->buffer)->layout) > 1)
        refuse_for_threads(planner, stmt, use->buffer, place);
    Region image = new_fragment(planner, &cells, layout, "cells");
    Expr *position = ix_div(ir, place.bit, dtype_bits(use->buffer->type));
    Redirection redirection = {
        use->element, image.buffer, {ix_sub(ir, place.lane, cells.origin[0]), ix_sub(ir, position, cells.origin[1])}};
    rewrite_operands(&(Rewriter){.ir = ir, .node = to_image, .data = &redirection}, loop->body.items[0]);
    note(planner, "copy", stmt->at, "no shape of tcgen05.%s fits this part of `%s`, so the cells around it are moved",
         stores ? "st" : "ld", use->buffer->name);
    add_planned_copy(planner, stmt, cells, image, COMBINE_NONE, out);
    add_stmt(planner, out, loop);
    if (stores) add_planned_copy(planner, stmt, image, cells, COMBINE_NONE, out);
}

static void copy_within_tmem(Planner *planner, Stmt *stmt, Block *out) {
    const Copy *copy = &stmt->copy;
    Region held = region_whole(
        planner->ir, buffer_for_region(planner, &copy->source, SPACE_FRAGMENT, copy->source.buffer->type, "held"));
    squeezed_extents(&copy->source, held.extent);
    add_planned_copy(planner, stmt, copy->source, held, COMBINE_NONE, out);
    add_planned_copy(planner, stmt, held, copy->target, COMBINE_NONE, out);
}

static void plan_copy(Planner *planner, Stmt *stmt, Block *out) {
    const Copy *copy = &stmt->copy;
    bool loads = stmt->kind == STMT_COPY && copy->source.buffer->space == SPACE_TMEM;
    bool stores = stmt->kind == STMT_COPY && copy->target.buffer->space == SPACE_TMEM;
    if (stmt->kind == STMT_COPY && copy->mode == COPY_TMA && copy->barrier)
        copy->plan->tells_leader = planner->plan->tmem->paired && copy->barrier->buffer->cluster_visible;
    if (stores && copy->combine) fail(planner->context, stmt->at, "tensor memory has no atomic operations");
    if (stores && copy->source.buffer->space == SPACE_SHARED) {
        const char *refusal = try_shared_copy(planner, stmt);
        if (refusal) pass_over(planner, stmt, "tcgen05.cp", refusal);
        stores = refusal != NULL;
    }
    if (!loads && !stores)
        add_stmt(planner, out, stmt);
    else if (loads && stores)
        copy_within_tmem(planner, stmt, out);
    else if (!move_directly(planner, stmt, stores, out))
        move_through_image(planner, stmt, stores, out);
}

void plan_tmem_copies(Planner *planner) {
    if (planner->target->has_tmem) replace_each(planner, &planner->kernel->body, plan_copy);
}
