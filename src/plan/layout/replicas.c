// Finds the loops that do the same in all the blocks along a mesh axis, so that only the first changes global memory,
// or adds to a reducer that those blocks merge.
//
// A loop is such a one if it works on data that is replicated along the axis, by a shard or by a reduction across it,
// and nothing that it reads or is guarded by depends on the block's place there.
#include "plan/layout/layouts.h"

#include <string.h>

enum { REPLICATED = 1, VARIES = 2 };
enum { MOST_AXES = 32 }; // the bits of a set of them

typedef struct {
    Planner *planner;
    const MeshAxis *axis;
    Var *place;  // along the axis
    Expr *block; // the block's number in terms of that
    Map marks;   // variables' expressions and on-chip buffers -> unsigned
    unsigned found;
    const Buffer *updated; // the reducer that the statement at hand adds to
} Tracer;

static unsigned *marks_of(Tracer *tracer, const void *thing) {
    unsigned *marks = map_get(&tracer->marks, thing);
    if (!marks)
        map_put(tracer->planner->context, &tracer->marks, thing, marks = NEW(tracer->planner->context, unsigned));
    return marks;
}

static unsigned marks_of_layout(const Tracer *tracer, const Layout *layout) {
    unsigned marks = 0;
    for (int i = 0; i < layout->count; i++)
        if (is_along(tracer->axis, &layout->digits[i])) marks |= layout->digits[i].dim == REPLICA ? REPLICATED : VARIES;
    return marks;
}

static void trace_leaf(Expr *expr, void *data) {
    Tracer *tracer = data;
    if (expr->op == EXPR_VAR) tracer->found |= *marks_of(tracer, expr);
    if (expr->op != EXPR_LOAD || expr->buffer == tracer->updated) return;
    const Buffer *root = buffer_root(expr->buffer);
    bool is_gathered = root->plan && root->plan->is_spread && tracer->axis->axis == AXIS_CLUSTER &&
                       marks_of_layout(tracer, root->layout) & VARIES;
    tracer->found |= is_gathered ? REPLICATED : *marks_of(tracer, root);
}

static void trace_slot(Expr **slot, void *data) {
    Tracer *tracer = data;
    Ir *ir = tracer->planner->ir;
    expr_visit(ir, *slot, USES_BOUND | USES_MEMORY, trace_leaf, tracer);
    if ((*slot)->uses & USES_BLOCK &&
        expr_mentions(ir, expr_substitute(ir, *slot, tracer->planner->kernel->block[0], tracer->block), tracer->place))
        tracer->found |= VARIES;
}

static void trace_stmt(Stmt *stmt, void *data) {
    Tracer *tracer = data;
    tracer->updated = stmt->kind == STMT_STORE && stmt->store.accumulates ? stmt->store.target->buffer : NULL;
    stmt_each_expr(stmt, trace_slot, tracer);
    if (stmt->kind == STMT_PARALLEL) tracer->found |= marks_of_layout(tracer, stmt->parallel.layout);
    Uses uses = own_uses(tracer->planner->ir, stmt);
    vec_each (use, uses) {
        tensor_each_expr(use->buffer, trace_slot, tracer);
        if (use->region && use->reads) tracer->found |= *marks_of(tracer, buffer_root(use->buffer));
    }
}

static void mark_loop(Stmt *stmt, void *data) {
    const Tracer *tracer = data;
    if (stmt->kind != STMT_PARALLEL) return;
    unsigned axis = 1U << (tracer->axis - tracer->planner->plan->block_axes.items);
    LoopPlan *plan = stmt->parallel.plan;
    plan->same_along = tracer->found == REPLICATED ? plan->same_along | axis : plan->same_along & ~axis;
    plan->alike_along = tracer->found & VARIES ? plan->alike_along & ~axis : plan->alike_along | axis;
}

static void trace_merge(Tracer *tracer, const Stmt *stmt) {
    vec_each (digit, stmt->reduce.plan->across)
        if (is_along(tracer->axis, digit)) *marks_of(tracer, stmt->reduce.source.buffer) = REPLICATED;
}

static void trace_block(Tracer *tracer, Block block, unsigned control) {
    vec_each (each, block) {
        Stmt *stmt = *each;
        Block alone = {each, 1, 1};
        if (stmt->kind == STMT_REDUCE) {
            trace_merge(tracer, stmt);
            continue;
        }
        tracer->found = control;
        if (is_tile_operation(stmt)) {
            block_visit(alone, trace_stmt, tracer);
            block_visit(alone, mark_loop, tracer);
        } else {
            trace_stmt(stmt, tracer);
        }
        unsigned found = tracer->found;
        if (stmt->var) *marks_of(tracer, stmt->var->expr) |= found;
        Uses uses =
            is_tile_operation(stmt) ? stmt_uses(tracer->planner->ir, stmt) : own_uses(tracer->planner->ir, stmt);
        vec_each (use, uses)
            if (use->writes && use->buffer->space != SPACE_GLOBAL) *marks_of(tracer, buffer_root(use->buffer)) |= found;
        if (is_tile_operation(stmt)) continue;
        for (int round = stmt->kind == STMT_IF; round < 2; round++) trace_block(tracer, stmt->body, found & VARIES);
        trace_block(tracer, stmt->otherwise, found & VARIES);
    }
}

static void cut_axis_at(Planner *planner, Axis level, int64_t stride) {
    KernelPlan *plan = planner->plan;
    for (int i = 0; i < plan->block_axes.count && plan->block_axes.count < MOST_AXES; i++) {
        MeshAxis whole = plan->block_axes.items[i];
        int64_t low = stride / whole.stride;
        if (whole.axis != level || stride % whole.stride || low < 2 || low >= whole.extent || whole.extent % low)
            continue;
        vec_push(planner->context, &plan->block_axes, whole);
        MeshAxis *parts = &plan->block_axes.items[i];
        memmove(parts + 1, parts, (size_t)(plan->block_axes.count - 1 - i) * sizeof *parts);
        parts[0] = (MeshAxis){whole.name, level, whole.extent / low, stride};
        parts[1].extent = low;
    }
}

static void cut_axes(Stmt *stmt, void *planner) {
    const Layout *layout = stmt->kind == STMT_PARALLEL ? stmt->parallel.layout : NULL;
    for (int i = 0; layout && i < layout->count; i++)
        cut_axis_at(planner, layout->digits[i].axis, layout->digits[i].stride);
}

void plan_block_axes(Planner *planner) {
    vec_each (axis, planner->kernel->mesh)
        if (axis->axis != AXIS_THREAD && axis->extent > 1)
            vec_push(planner->context, &planner->plan->block_axes, *axis);
    if (planner->plan->block_axes.count) block_visit(planner->kernel->body, cut_axes, planner);
}

void plan_replicas(Planner *planner) {
    Ir *ir = planner->ir;
    const Kernel *kernel = planner->kernel;
    vec_each (axis, planner->plan->block_axes) {
        int64_t stride = axis->stride * (axis->axis == AXIS_CTA ? kernel->cluster[0] : 1);
        Var *place = var_counting(ir, "place", expr_int(ir, axis->extent));
        Expr *below = var_counting(ir, "below", expr_int(ir, stride))->expr;
        Expr *above = var_counting(ir, "above", ix_div(ir, kernel->grid[0], stride * axis->extent))->expr;
        Expr *block =
            ix_add(ir, ix_times(ir, ix_add(ir, ix_times(ir, above, axis->extent), place->expr), stride), below);
        trace_block(&(Tracer){planner, axis, place, .block = block}, kernel->body, 0);
    }
}
