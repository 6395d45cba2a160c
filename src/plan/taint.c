// Finds the variables whose values may differ between threads, or that a producer warp could not work out.
#include "plan/planner.h"

static void mark(Taint *taint, void *thing) {
    if (map_get(&taint->marks, thing)) return;
    map_put(taint->planner->context, &taint->marks, thing, thing);
    taint->grew = true;
}

static bool memory_is_tainted(Taint *taint, Buffer *buffer) {
    Buffer *root = buffer_root(buffer);
    if (root->pointer && is_tainted(taint, root->pointer)) return true;
    if (taint->for_producer && root->space != SPACE_LOCAL)
        return root->space != SPACE_GLOBAL || buffer_plan(taint->planner->ir, root)->written;
    return map_get(&taint->marks, root) != NULL;
}

bool is_tainted(Taint *taint, Expr *expr) {
    if (expr->uses & USES_THREAD) return true;
    if (!expr->uses) return false;
    if (expr->op == EXPR_VAR) return expr == taint->also || map_get(&taint->marks, expr) != NULL;
    const void *known = map_get(&taint->known, expr);
    if (known) return known == taint;
    bool tainted = (expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS) && memory_is_tainted(taint, expr->buffer);
    for (int i = 0; i < expr->count && !tainted; i++) tainted = is_tainted(taint, expr->args[i]);
    map_put(taint->planner->context, &taint->known, expr, tainted ? (void *)taint : expr);
    return tainted;
}

// In a parallel loop each thread writes its own part of a fragment, and the whole is the same for all.
static void mark_writes(Taint *taint, Stmt *stmt, bool in_parallel) {
    Uses uses = own_uses(taint->planner->ir, stmt);
    vec_each (use, uses)
        if (use->writes && (use->buffer->space == SPACE_LOCAL ||
                            (use->buffer->space == SPACE_FRAGMENT && use->element && !in_parallel)))
            mark(taint, buffer_root(use->buffer));
}

// A branch into a role leaves its variables the same in all that role's threads.
static bool picks_role(const Taint *taint, Expr *condition) {
    Planner *planner = taint->planner;
    return planner->specialized && expr_mentions(planner->ir, condition, planner->plan->hardware_thread);
}

// Returns whether some threads may have left the block early while others went on.
static bool spread(Taint *taint, Block block, bool some_threads, bool in_parallel) {
    bool left = false;
    vec_each (each, block) {
        Stmt *stmt = *each;
        bool partly = some_threads || left, tainted = stmt->value && is_tainted(taint, stmt->value);
        if (stmt->kind == STMT_STORE) tainted |= partly || is_tainted(taint, stmt->store.target);
        if (stmt->kind == STMT_CALL || stmt->kind == STMT_COPY) tainted = true;
        if (stmt->var && (tainted || (partly && taint->for_producer))) mark(taint, stmt->var->expr);
        if (tainted) mark_writes(taint, stmt, in_parallel);

        if (stmt->kind == STMT_PARALLEL) {
            for (int dim = 0; dim < stmt->parallel.rank; dim++) mark(taint, stmt->parallel.vars[dim]->expr);
            spread(taint, stmt->body, true, true);
        } else if (stmt->kind == STMT_IF) {
            if (tainted && picks_role(taint, stmt->value)) tainted = false;
            bool jumps = spread(taint, stmt->body, partly || tainted, in_parallel);
            jumps |= spread(taint, stmt->otherwise, partly || tainted, in_parallel);
            left |= jumps;
        } else if (spread(taint, stmt->body,
                          partly || (tainted && stmt->kind == STMT_FOR) || map_get(&taint->marks, stmt), in_parallel)) {
            mark(taint, stmt);
        }
        left |= partly && leaves_a_trip(stmt);
    }
    return left;
}

static Taint settled(Taint taint) {
    do {
        taint.grew = false;
        spread(&taint, taint.planner->kernel->body, false, false);
        taint.known = (Map){0};
    } while (taint.grew);
    return taint;
}

Taint taint_kernel(Planner *planner, bool for_producer, const Var *also) {
    return settled((Taint){.planner = planner, .for_producer = for_producer, .also = also ? also->expr : NULL});
}
