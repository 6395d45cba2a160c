// Leaves each iteration of a loop over a slice of a shard to the block that holds its element.
//
// In `T.fill(x[5:9, :], 0)`, with x's rows split between blocks, no digit of the loop says which block that is. So
// every block goes through all the iterations, and skips those of the others.
#include "plan/layout/layouts.h"
#include "plan/layout/links.h"

static bool is_over_blocks(const Digit *digit) {
    return digit->dim != REPLICA && digit->axis > AXIS_THREAD;
}

static bool is_shard(Buffer *buffer) {
    return buffer->space == SPACE_FRAGMENT && layout_spans_blocks(buffer_governor(buffer)->layout);
}

// Whether this block holds the element. NULL if that cannot be known before the loop's body.
static Expr *is_held_here(Planner *planner, const Use *use) {
    Ir *ir = planner->ir;
    const Parallel *loop = &use->loop->parallel;
    if (use->buffer != buffer_governor(use->buffer) || use->buffer->partial) return NULL;
    const Layout *held = use->buffer->layout;
    Worker worker = worker_of(ir, planner->kernel, NULL, planner->kernel->block[0]->expr);
    Expr *is_held = expr_bool(ir, true);
    for (const Digit *digit = held->digits; digit < held->digits + held->count; digit++) {
        if (!is_over_blocks(digit)) continue;
        Expr *index = expr_cast(ir, TYPE_I32, use->element->args[digit->dim]);
        if (index->uses & USES_MEMORY || index->newest > loop->vars[loop->rank - 1]->expr->id) return NULL;
        Expr *holder = ix_digit(ir, index, digit->place, digit->extent);
        Expr *place = ix_digit(ir, worker.along[digit->axis], digit->stride, digit->extent);
        is_held = ix_and(ir, is_held, ix_binary(ir, EXPR_EQ, holder, place));
    }
    return is_held;
}

// NULL unless one block holds all that an iteration needs, and the others need nothing of what it does.
static Expr *common_holder(Planner *planner, Uses uses) {
    Expr *common = NULL;
    vec_each (use, uses) {
        if (!is_shard(use->buffer)) {
            if (use->writes && use->buffer->space != SPACE_GLOBAL) return NULL;
            continue;
        }
        Expr *is_held = is_held_here(planner, use);
        if (!is_held || (common && common != is_held)) return NULL;
        common = is_held;
    }
    return common;
}

static const Layout *in_every_block(Planner *planner, const Layout *runs) {
    Layout *layout = duplicate(planner->context, runs, sizeof *runs);
    int64_t registers = layout_span(layout, AXIS_REG);
    for (int i = layout->count - 1; i >= 0; i--) {
        Digit *digit = &layout->digits[i];
        if (!is_over_blocks(digit)) continue;
        digit->axis = AXIS_REG;
        digit->stride = registers;
        registers *= digit->extent;
    }
    return layout_finish(layout);
}

static void leave_to_holders(Stmt *loop, void *data) {
    Planner *planner = data;
    if (loop->kind != STMT_PARALLEL || loop->parallel.layout->table) return;
    Uses uses = stmt_uses(planner->ir, loop);
    bool is_needed = false;
    vec_each (use, uses) is_needed |= is_shard(use->buffer) && is_out_of_reach(planner, use);
    Expr *is_held = is_needed ? common_holder(planner, uses) : NULL;
    if (!is_held) return;
    map_put(planner->context, &planner->left_to_holders, loop, loop);
    Block guarded = {0};
    block_if(planner->ir, &guarded, loop->at, is_held)->body = loop->body;
    loop->body = guarded;
    loop->parallel.layout = in_every_block(planner, loop->parallel.layout);
    note(planner, "layout", loop->at,
         "every block goes through this loop, and does the iterations whose elements it holds");
}

void plan_owners(Planner *planner) {
    if (planner->kernel->mesh.count) block_visit(planner->kernel->body, leave_to_holders, planner);
}
