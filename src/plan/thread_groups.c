// Works out which threads run each statement.
//
// A condition on the thread number alone, as T.ws makes, picks a smaller thread group for its arms. Tile operations are
// spread over their group, and barriers wait for just that group. Any other condition or loop leaves the group as it is
// if the uniformity analysis proves that those threads agree on it, and otherwise makes the group divergent.
#include "plan/planner.h"

// The threads that get somewhere.
typedef struct {
    Expr *formula;  // in the thread's number: no other thread does
    Variation rest; // of all the other conditions on the way
    ThreadGroup group;
} Route;

static Route with_variation(Planner *planner, Route route, Variation variation) {
    route.rest = variation_join(planner->context, route.rest, variation);
    if (!is_uniform_in(route.rest, route.group))
        route.group = (ThreadGroup){route.group.first, route.group.count, .divergent = true};
    return route;
}

static Route enter_arm(Planner *planner, Route route, Expr *condition, bool wanted) {
    Ir *ir = planner->ir;
    if (condition->uses == USES_THREAD) {
        Expr *formula = ix_and(ir, route.formula, wanted ? condition : ix_not(ir, condition));
        ThreadGroup group, hull = {route.group.first, route.group.count, .divergent = false};
        if (threads_where(ir, hull, formula, true, &group) && group.count)
            return with_variation(planner, (Route){formula, route.rest, group}, NULL);
    }
    if (condition->uses & USES_THREAD && condition->op == (wanted ? EXPR_AND : EXPR_OR))
        return enter_arm(planner, enter_arm(planner, route, condition->args[0], wanted), condition->args[1], wanted);
    return with_variation(planner, route, value_variation(planner->uniformity, condition));
}

static void mark_block(Planner *planner, Block block, Route route) {
    vec_each (each, block) {
        Stmt *stmt = *each;
        stmt->group = route.group;
        if (!stmt->body.count && !stmt->otherwise.count) continue;
        Route inner = route;
        if (stmt->kind == STMT_IF) {
            inner = enter_arm(planner, route, stmt->value, true);
            if (stmt->otherwise.count)
                mark_block(planner, stmt->otherwise, enter_arm(planner, route, stmt->value, false));
        } else if (!is_tile_operation(stmt)) {
            inner = with_variation(planner, route, loop_variation(planner->uniformity, stmt));
        }
        mark_block(planner, stmt->body, inner);
    }
}

static bool is_written(const Buffer *tensor) {
    return !tensor->plan || tensor->plan->written;
}

void mark_thread_groups(Planner *planner) {
    int threads = planner->plan->threads;
    planner->uniformity = analyze_uniformity(planner->ir, planner->kernel, threads, is_written, planner->uniformity);
    mark_block(planner, planner->kernel->body, (Route){expr_bool(planner->ir, true), .group = {.count = threads}});
}

typedef struct {
    Planner *planner;
    ThreadGroup group;
    Map passed_over; // the names that the statement binds itself, and what has been searched
    bool found;
} Search;

static void find_in_slot(Expr **slot, void *search);

static void find_in_expr(Search *search, Expr *expr) {
    if (search->found || map_get(&search->passed_over, expr) ||
        !varies_by_thread(value_variation(search->planner->uniformity, expr), search->group))
        return;
    map_put(search->planner->context, &search->passed_over, expr, expr);
    search->found = expr->op == EXPR_VAR;
    if (expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS) {
        search->found = buffer_root(expr->buffer)->space == SPACE_LOCAL;
        tensor_each_expr(expr->buffer, find_in_slot, search);
    }
    for (int i = 0; i < expr->count; i++) find_in_expr(search, expr->args[i]);
}

static void find_in_slot(Expr **slot, void *search) {
    find_in_expr(search, *slot);
}

static void find_in_stmt(Stmt *stmt, void *data) {
    Search *search = data;
    if (stmt->var) map_put(search->planner->context, &search->passed_over, stmt->var->expr, stmt);
    stmt_each_expr(stmt, find_in_slot, search);
}

bool is_personal(Planner *planner, Stmt *stmt) {
    Search search = {planner, stmt->group, .found = false};
    block_visit((Block){&stmt, 1, 1}, find_in_stmt, &search);
    Uses uses = stmt_uses(planner->ir, stmt);
    vec_each (use, uses) // each warp has its own lanes of tensor memory
        search.found |=
            use->buffer->space == SPACE_TMEM || (use->buffer->space == SPACE_LOCAL && (use->writes || use->region));
    return search.found;
}
