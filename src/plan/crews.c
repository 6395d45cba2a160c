// Works out which threads run each statement.
//
// A condition on the thread number alone that picks a run of threads, as T.ws does, gives its arms smaller crews, over
// which tile operations are spread and between which barriers work. Any other condition that may differ between
// threads makes its arms divergent, unless they hold a tile operation or a barrier: a valid kernel reaches those
// together.
#include "ir/sample.h"
#include "plan/planner.h"

static bool needs_every_thread(const Stmt *stmt) {
    if (stmt->kind == STMT_COPY) return stmt->copy.mode != COPY_TMA;
    return is_tile_operation(stmt) || is_call(stmt, CALL_SYNC_THREADS) || is_call(stmt, CALL_SYNC_CLUSTER) ||
           is_call(stmt, CALL_SYNC_GRID) || is_call(stmt, CALL_SYNC_COUNT);
}

// The threads of the crew for which a condition on the thread number has the wanted value.
static Crew threads_where(Planner *planner, Crew crew, Expr *condition, bool wanted) {
    Sampler sampler = {.ir = planner->ir, .threads = crew.count};
    sampler_count_threads(&sampler, planner->kernel->thread->expr, crew.first);
    sampler_count_threads(&sampler, planner->plan->hardware_thread->expr, crew.first);
    const Column *column = sampler_add(&sampler, condition);
    bool has_other_leaves = sampler_choose(&sampler, 0);
    sampler_run(&sampler);
    int first = -1, last = -1, count = 0;
    for (int thread = 0; thread < crew.count; thread++) {
        if (column_at(column, thread) != wanted) continue;
        if (!count++) first = thread;
        last = thread;
    }
    if (has_other_leaves || !count) return (Crew){crew.first, crew.count, true};
    return (Crew){crew.first + first, last - first + 1, crew.divergent || count != last - first + 1};
}

static Crew narrow(Taint *taint, Crew crew, Expr *condition, bool wanted, bool together) {
    if (!is_tainted(taint, condition)) return crew;
    if (condition->uses == USES_THREAD) return threads_where(taint->planner, crew, condition, wanted);
    if (condition->op == (wanted ? EXPR_AND : EXPR_OR))
        return narrow(taint, narrow(taint, crew, condition->args[0], wanted, together), condition->args[1], wanted,
                      together);
    crew.divergent |= !together || (condition->uses & USES_THREAD && crew.count > 1);
    return crew;
}

static void mark_block(Taint *taint, Block block, Crew crew) {
    vec_each (each, block) {
        Stmt *stmt = *each;
        stmt->crew = crew;
        if (!stmt->body.count && !stmt->otherwise.count) continue;
        bool together = stmt_contains(stmt, needs_every_thread);
        Crew inner = crew;
        if (stmt->kind == STMT_IF) {
            inner = narrow(taint, crew, stmt->value, true, together);
            if (stmt->otherwise.count)
                mark_block(taint, stmt->otherwise, narrow(taint, crew, stmt->value, false, together));
        } else if (!together) {
            inner.divergent |=
                map_get(&taint->marks, stmt) || (stmt->kind == STMT_FOR && is_tainted(taint, stmt->value));
        }
        mark_block(taint, stmt->body, inner);
    }
}

void mark_crews(Planner *planner) {
    Taint taint = taint_kernel(planner, false, NULL);
    mark_block(&taint, planner->kernel->body, (Crew){0, planner->plan->threads, false});
}
