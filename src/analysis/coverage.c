// Boxes that statements write, and their sums.
#include "analysis/coverage.h"

#include "ir/linear.h"
#include "ir/walk.h"

enum { MOST_BOXES = 64 };

static bool region_box(const Region *region, Box *box) {
    for (int dim = 0; dim < region->buffer->rank; dim++) {
        if (!expr_is_const(region->origin[dim]) || !expr_is_const(region->extent[dim])) return false;
        box->first[dim] = region->origin[dim]->max;
        box->count[dim] = region->extent[dim]->max;
    }
    return true;
}

// Each index is a constant, or a constant plus a variable of the loop that no other index has.
static bool store_box(const Parallel *loop, const Expr *target, Box *box) {
    unsigned taken = 0;
    for (int dim = 0; dim < target->count; dim++) {
        box->first[dim] = target->args[dim]->min;
        box->count[dim] = 1;
        if (expr_is_const(target->args[dim])) continue;
        int which = 0;
        while (which < loop->rank && !linear_difference(target->args[dim], loop->vars[which]->expr, &box->first[dim]))
            which++;
        if (which == loop->rank || taken >> which & 1) return false;
        taken |= 1U << which;
        box->count[dim] = loop->extents[which]->max;
    }
    return true;
}

static bool loop_box(const Stmt *loop, const Buffer *buffer, Box *box) {
    for (int dim = 0; dim < loop->parallel.rank; dim++)
        if (!expr_is_const(loop->parallel.extents[dim]) || loop->parallel.extents[dim]->max < 1) return false;
    if (block_contains(loop->body, is_jump)) return false;
    vec_each (inner, loop->body)
        if ((*inner)->kind == STMT_STORE && (*inner)->store.target->buffer == buffer &&
            store_box(&loop->parallel, (*inner)->store.target, box))
            return true;
    return false;
}

bool written_box(const Stmt *stmt, const Buffer *buffer, Box *box) {
    const Copy *copy = &stmt->copy;
    bool found = stmt->kind == STMT_COPY
                     ? copy->target.buffer == buffer && !copy->peer && !copy->combine && region_box(&copy->target, box)
                     : stmt->kind == STMT_PARALLEL && loop_box(stmt, buffer, box);
    for (int dim = 0; found && dim < buffer->rank; dim++)
        found = box->first[dim] >= 0 && box->first[dim] + box->count[dim] <= buffer->shape[dim]->max;
    return found;
}

static bool boxes_meet(const Box *a, const Box *b, int rank) {
    for (int dim = 0; dim < rank; dim++)
        if (a->first[dim] + a->count[dim] <= b->first[dim] || b->first[dim] + b->count[dim] <= a->first[dim])
            return false;
    return true;
}

bool coverage_add(Context *context, Coverage *coverage, const Stmt *stmt, const Buffer *buffer) {
    Box box;
    if (coverage->boxes.count == MOST_BOXES || !written_box(stmt, buffer, &box)) return false;
    vec_each (other, coverage->boxes)
        if (boxes_meet(&box, other, buffer->rank)) return false;
    int64_t elements = 1;
    for (int dim = 0; dim < buffer->rank; dim++) elements *= box.count[dim];
    vec_push(context, &coverage->boxes, box);
    coverage->elements += elements;
    return true;
}
