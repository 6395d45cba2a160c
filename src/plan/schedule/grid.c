// Maps the blocks that are launched to the blocks that the user wrote: in panels, in pairs, or several to each.
#include "plan/schedule/schedule.h"

void renumber_blocks(Planner *planner, GridPlan *grid) {
    Ir *ir = planner->ir;
    Kernel *kernel = planner->kernel;
    if (grid->paired_axis < 0 && !grid->persistent && !grid->panel) return;
    Expr *total = expr_int(ir, 1);
    for (int axis = 0; axis < 3; axis++) {
        grid->user[axis] = kernel->block[axis];
        grid->grid[axis] = expr_cast(ir, TYPE_I32, kernel->grid[axis]);
        total = ix_mul(ir, total, ix_binary(ir, EXPR_MAX, grid->grid[axis], expr_int(ir, 0)));
    }
    for (int axis = 0; axis < 3; axis++) {
        kernel->grid[axis] = axis ? expr_int(ir, 1) : total;
        kernel->block[axis] =
            var_in_range(ir, "launched", VAR_BLOCK, TYPE_I32, 0, max64(kernel->grid[axis]->max - 1, 0), 1);
    }
    if (grid->paired_axis >= 0) kernel->cluster[0] = 2;
    planner->plan->persistent = grid->persistent;
    if (grid->persistent)
        planner->plan->resident =
            var_in_range(ir, "resident", VAR_BLOCK, TYPE_I32, kernel->cluster[0], 1 << 20, kernel->cluster[0]);
}

static Expr *quotient(Ir *ir, Expr *a, Expr *b) {
    return ix_binary(ir, EXPR_FLOORDIV, a, ix_binary(ir, EXPR_MAX, b, expr_int(ir, 1)));
}

static Expr *rest(Ir *ir, Expr *a, Expr *b) {
    return ix_binary(ir, EXPR_FLOORMOD, a, ix_binary(ir, EXPR_MAX, b, expr_int(ir, 1)));
}

// A panel is `height` blocks across one axis, which runs fastest, and all of the other; the last may be lower.
static void place_in_plane(Ir *ir, Expr *number, Expr *const *sizes, int across, int64_t height, Expr **place) {
    Expr *area = ix_times(ir, sizes[!across], height), *within = rest(ir, number, area);
    Expr *start = ix_times(ir, quotient(ir, number, area), height), *rows = expr_int(ir, height);
    if (sizes[across]->divisor % height) rows = ix_binary(ir, EXPR_MIN, rows, ix_sub(ir, sizes[across], start));
    place[across] = ix_add(ir, start, rest(ir, within, rows));
    place[!across] = quotient(ir, within, rows);
}

static void bind_user_blocks(Planner *planner, const GridPlan *grid, Expr *number, Block *out) {
    Ir *ir = planner->ir;
    Expr *sizes[3], *place[3];
    for (int axis = 0; axis < 3; axis++) sizes[axis] = ix_div(ir, grid->grid[axis], axis == grid->paired_axis ? 2 : 1);
    Expr *plane = ix_mul(ir, sizes[0], sizes[1]);
    int across = grid->panel_by_column ? 0 : 1;
    int64_t height = max64(across == grid->paired_axis ? grid->panel / 2 : grid->panel, 1);
    place_in_plane(ir, rest(ir, number, plane), sizes, across, min64(height, max64(sizes[across]->max, 1)), place);
    place[2] = quotient(ir, number, plane);
    if (grid->paired_axis >= 0)
        place[grid->paired_axis] =
            ix_add(ir, ix_times(ir, place[grid->paired_axis], 2), kernel_cluster_rank(ir, planner->kernel));
    for (int axis = 0; axis < 3; axis++) {
        Stmt *let = block_add(ir, out, STMT_LET, planner->kernel->at);
        let->var = grid->user[axis];
        let->value = expr_cast(ir, let->var->expr->type, place[axis]);
    }
}

Block in_user_blocks(Planner *planner, const GridPlan *grid, Block body) {
    Ir *ir = planner->ir;
    const Kernel *kernel = planner->kernel;
    if (!grid->user[0]) return body;
    Block outer = {0}, *inner = &outer;
    Expr *number = ix_div(ir, kernel->block[0]->expr, kernel->cluster[0]);
    if (grid->persistent) {
        Expr *step = ix_div(ir, planner->plan->resident->expr, kernel->cluster[0]);
        Expr *after_first = ix_plus(ir, ix_sub(ir, ix_div(ir, kernel->grid[0], kernel->cluster[0]), number), -1);
        Expr *trips = ix_plus(ir, quotient(ir, ix_binary(ir, EXPR_MAX, after_first, expr_int(ir, 0)), step), 1);
        Stmt *loop = block_for(ir, &outer, kernel->at, "tile", trips, LOOP_SERIAL);
        planner->plan->tile_loop = loop;
        inner = &loop->body;
        Stmt *let = block_add(ir, inner, STMT_LET, kernel->at);
        let->var = var_like(ir, "number", number);
        let->value = ix_add(ir, number, ix_mul(ir, loop->var->expr, step));
        number = let->var->expr;
    }
    bind_user_blocks(planner, grid, number, inner);
    block_append(ir, inner, body);
    return outer;
}
