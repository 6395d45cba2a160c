// Thread groups that are not whole warps side by side, such as a slice of a mesh's inner axis.
//
// Their tile operations are left to their first run of threads. The hardware's barriers count whole warps, so they
// meet at mbarriers instead.
#include "plan/sync/sync.h"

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
