// Thread groups that are not whole warps side by side, such as a slice of a mesh's inner axis.
//
// Their tile operations are left to their first run of threads. The hardware's barriers count whole warps, so they
// meet at mbarriers instead.
#include "plan/sync/sync.h"

typedef struct {
    Taint taint;
    Map own; // the variables that the statement binds itself
    bool found;
} Search;

static void find_in_leaf(Expr *expr, void *data) {
    Search *search = data;
    if (expr->op == EXPR_VAR) search->found |= !map_get(&search->own, expr) && is_tainted(&search->taint, expr);
}

static void find_in_slot(Expr **slot, void *data) {
    Search *search = data;
    expr_visit(search->taint.planner->ir, *slot, USES_THREAD | USES_BOUND, find_in_leaf, data);
}

static void find_in_stmt(Stmt *stmt, void *data) {
    Search *search = data;
    Context *context = search->taint.planner->context;
    if (stmt->var) map_put(context, &search->own, stmt->var->expr, stmt);
    for (int dim = 0; stmt->kind == STMT_PARALLEL && dim < stmt->parallel.rank; dim++)
        map_put(context, &search->own, stmt->parallel.vars[dim]->expr, stmt);
    stmt_each_expr(stmt, find_in_slot, search);
}

bool is_personal(Planner *planner, Stmt *stmt) {
    Search search = {.taint = taint_kernel(planner, false, NULL)};
    block_visit((Block){&stmt, 1, 1}, find_in_stmt, &search);
    Uses uses = stmt_uses(planner->ir, stmt);
    vec_each (use, uses) {
        search.found |= use->buffer->space == SPACE_TMEM; // each warp has its own lanes
        if (use->buffer->space == SPACE_LOCAL)
            search.found |= use->writes || map_get(&search.taint.marks, buffer_root(use->buffer));
    }
    return search.found;
}

static void leave_to_first_run(Planner *planner, Stmt *stmt, Block *out) {
    ThreadGroup group = stmt->group;
    bool is_plain = (stmt->kind != STMT_COPY || stmt->copy.mode == COPY_PLAIN) &&
                    (stmt->kind != STMT_GEMM || stmt->gemm.mode == GEMM_PLAIN);
    if (group.members && is_tile_operation(stmt) && is_plain && !is_personal(planner, stmt)) {
        Expr *in_run = ix_below(planner->ir, planner->kernel->thread->expr, group.first + group.run);
        out = &block_if(planner->ir, out, stmt->at, in_run)->body;
    }
    add_stmt(planner, out, stmt);
}

void plan_scattered_groups(Planner *planner) {
    replace_each(planner, &planner->kernel->body, leave_to_first_run);
}

bool needs_mbarrier(const Planner *planner, ThreadGroup group) {
    if (group.divergent) return group.members > 0;
    return group.first % WARP + group.count > WARP && group.count != planner->plan->threads &&
           !group_is_aligned(group, WARP);
}
