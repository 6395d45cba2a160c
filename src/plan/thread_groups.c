// Works out which threads run each statement.
//
// A condition on the thread number alone that picks a run of threads, as T.ws does, gives its arms smaller thread
// groups, over which tile operations are spread and between which barriers work. Any other condition that may differ
// between threads makes its arms divergent, unless they hold a tile operation or a barrier: a valid kernel reaches
// those together.
#include "ir/sample.h"
#include "plan/planner.h"

static bool needs_every_thread(const Stmt *stmt) {
    if (stmt->kind == STMT_COPY) return stmt->copy.mode != COPY_TMA;
    return is_tile_operation(stmt) || is_call(stmt, CALL_SYNC_THREADS) || is_call(stmt, CALL_SYNC_CLUSTER) ||
           is_call(stmt, CALL_SYNC_GRID) || is_call(stmt, CALL_SYNC_COUNT);
}

// The threads of the thread group for which a condition on the thread number has the wanted value.
static ThreadGroup threads_where(Planner *planner, ThreadGroup group, Expr *condition, bool wanted) {
    Sampler sampler = {.ir = planner->ir, .threads = group.count};
    sampler_count_threads(&sampler, planner->kernel->thread->expr, group.first);
    sampler_count_threads(&sampler, planner->plan->hardware_thread->expr, group.first);
    const Column *column = sampler_add(&sampler, condition);
    bool has_other_leaves = sampler_choose(&sampler, 0);
    sampler_run(&sampler);
    int first = -1, last = -1, count = 0, run = 0;
    for (int thread = 0; thread < group.count; thread++) {
        if (column_at(column, thread) != wanted) continue;
        if (!count++) first = thread;
        last = thread;
        if (count == last - first + 1) run = count;
    }
    if (has_other_leaves || !count) return (ThreadGroup){group.first, group.count, .divergent = true};
    if (group.divergent || run == count)
        return (ThreadGroup){group.first + first, last - first + 1, .divergent = group.divergent};
    return (ThreadGroup){group.first + first, last - first + 1, true, count, run};
}

static ThreadGroup narrow(Taint *taint, ThreadGroup group, Expr *condition, bool wanted, bool together) {
    if (!is_tainted(taint, condition)) return group;
    if (condition->uses == USES_THREAD) return threads_where(taint->planner, group, condition, wanted);
    if (condition->op == (wanted ? EXPR_AND : EXPR_OR))
        return narrow(taint, narrow(taint, group, condition->args[0], wanted, together), condition->args[1], wanted,
                      together);
    group.divergent |= !together || (condition->uses & USES_THREAD && group.count > 1);
    if (group.divergent) group.members = group.run = 0;
    return group;
}

typedef struct {
    Planner *planner;
    Taint in_block, in_role; // a role's own variables are the same in all its threads; both made on first use
} Taints;

// The threads that get somewhere: those of a thread group for which a condition holds. It is NULL if that is not known.
typedef struct {
    ThreadGroup group;
    Expr *condition;
} Route;

static Taint *taint_for(Taints *taints, ThreadGroup group) {
    Planner *planner = taints->planner;
    bool is_role = group.count < planner->kernel->threads && planner->by_hand;
    Taint *taint = is_role ? &taints->in_role : &taints->in_block;
    if (!taint->planner) *taint = is_role ? taint_within_warps(planner) : taint_kernel(planner, false, NULL);
    return taint;
}

static bool trips_differ(Taint *taint, Stmt *loop) {
    return map_get(&taint->marks, loop) || (loop->kind == STMT_FOR && is_tainted(taint, loop->value));
}

// A loop that only a part of the block runs may differ between threads in general, and yet not within that part.
static bool loop_diverges(Taints *taints, Stmt *loop, ThreadGroup group) {
    Planner *planner = taints->planner;
    Taint *taint = taint_for(taints, group);
    if (!trips_differ(taint, loop)) return false;
    if (taint != &taints->in_block || group.divergent || group.count >= planner->kernel->threads) return true;
    Taint narrower = taint_within_group(planner, group);
    return trips_differ(&narrower, loop);
}

static bool holds_for_all_or_none(Taint *taint, ThreadGroup group, Expr *condition) {
    Planner *planner = taint->planner;
    Var *thread =
        var_in_range(planner->ir, "thread", VAR_THREAD, TYPE_I32, group.first, group.first + group.count - 1, 1);
    return !is_tainted(taint, expr_substitute(planner->ir, condition, planner->kernel->thread, thread->expr));
}

// What the earlier arms of a chain of roles leave over is ragged, but a later arm may pick a whole run out of it.
static Route enter_arm(Taint *taint, Route route, Expr *condition, bool wanted, bool together) {
    Ir *ir = taint->planner->ir;
    Expr *taken = wanted ? condition : ix_not(ir, condition);
    ThreadGroup group = narrow(taint, route.group, condition, wanted, together),
                hull = {route.group.first, route.group.count, .divergent = false};
    if (!group.divergent) return (Route){group, NULL};
    if (!route.group.divergent) return (Route){group, taken};
    if (!route.condition) return (Route){group, NULL};
    Expr *both = ix_and(ir, route.condition, taken);
    ThreadGroup run = narrow(taint, hull, both->uses == USES_THREAD ? both : taken, true, together);
    if (run.members && both->uses == USES_THREAD) return (Route){run, both};
    if (route.group.members && !is_tainted(taint, taken)) return route;
    bool is_whole = !run.divergent && (both->uses == USES_THREAD || holds_for_all_or_none(taint, run, route.condition));
    return is_whole ? (Route){run, NULL} : (Route){group, both};
}

static void mark_block(Taints *taints, Block block, Route route) {
    vec_each (each, block) {
        Stmt *stmt = *each;
        stmt->group = route.group;
        if (!stmt->body.count && !stmt->otherwise.count) continue;
        bool together = stmt_contains(stmt, needs_every_thread);
        Taint *taint = stmt->kind == STMT_IF ? taint_for(taints, route.group) : NULL;
        Route inner = route;
        if (stmt->kind == STMT_IF) {
            inner = enter_arm(taint, route, stmt->value, true, together);
            if (stmt->otherwise.count)
                mark_block(taints, stmt->otherwise, enter_arm(taint, route, stmt->value, false, together));
        } else if (!together && loop_diverges(taints, stmt, route.group)) {
            inner = (Route){{route.group.first, route.group.count, .divergent = true}, NULL};
        }
        mark_block(taints, stmt->body, inner);
    }
}

void mark_thread_groups(Planner *planner) {
    Taints taints = {.planner = planner};
    mark_block(&taints, planner->kernel->body, (Route){{0, planner->plan->threads, .divergent = false}, NULL});
}
