// Finds the runs of threads that name the same region.
//
// An origin may follow from the thread's number directly, as in `s[thread // 32, :]`, or by way of names and what they
// read, as after `row = Rows[thread // 32]`. Threads that agree on a read's indices agree on its value.
#include "ir/sample.h"
#include "plan/planner.h"

typedef struct {
    Planner *planner;
    ThreadGroup group;
    int size;
    Vec(Expr *) wanted; // what the threads of a run must agree on
    Map followed;
} Agreement;

typedef struct {
    const Map *own_names;
    bool found;
} Search;

static void find_own_name(Expr *expr, void *data) {
    Search *search = data;
    search->found |= expr->op == EXPR_VAR && map_get(search->own_names, expr);
}

static void note_if_own(Stmt *stmt, void *data) {
    Planner *planner = data;
    if (stmt->kind != STMT_LET) return;
    Search search = {&planner->own_names, stmt->value->uses & USES_THREAD};
    expr_visit(planner->ir, stmt->value, USES_BOUND, find_own_name, &search);
    if (search.found) map_put(planner->context, &planner->own_names, stmt->var->expr, stmt->value);
}

void note_own_names(Planner *planner) {
    block_visit(planner->kernel->body, note_if_own, planner);
}

static void agree_on_formula(Agreement *agreement, Expr *formula) {
    Planner *planner = agreement->planner;
    ThreadGroup group = agreement->group;
    for (int sample = 0; sample < 2; sample++) {
        Sampler sampler = {.ir = planner->ir, .threads = group.count};
        sampler_count_threads(&sampler, planner->kernel->thread->expr, group.first);
        const Column *column = sampler_add(&sampler, formula);
        sampler_choose(&sampler, sample);
        sampler_run(&sampler);
        for (int thread = 1; thread < group.count; thread++)
            if (column_at(column, thread) != column_at(column, thread - 1))
                agreement->size = (int)gcd64(agreement->size, thread);
    }
}

static void add_wanted(Agreement *agreement, Expr *expr) {
    if (!expr || map_get(&agreement->followed, expr)) return;
    map_put(agreement->planner->context, &agreement->followed, expr, expr);
    vec_push(agreement->planner->context, &agreement->wanted, expr);
}

static void follow_name(Expr *expr, void *data) {
    Agreement *agreement = data;
    if (expr->op == EXPR_VAR) add_wanted(agreement, map_get(&agreement->planner->own_names, expr));
}

static void agree_on(Agreement *agreement, Expr *expr) {
    if (expr->uses & USES_MEMORY || dtype_is_float(expr->type)) {
        follow_name(expr, agreement);
        for (int i = 0; i < expr->count; i++) add_wanted(agreement, expr->args[i]);
        return;
    }
    if (expr->uses & USES_THREAD) agree_on_formula(agreement, expr);
    expr_visit(agreement->planner->ir, expr, USES_BOUND, follow_name, agreement);
}

int agreeing_threads(Planner *planner, ThreadGroup group, const Region *region, int size) {
    Agreement agreement = {planner, group, .size = size};
    for (int dim = 0; dim < region->buffer->rank; dim++) add_wanted(&agreement, region->origin[dim]);
    for (int i = 0; i < agreement.wanted.count && agreement.size > 1; i++)
        agree_on(&agreement, agreement.wanted.items[i]);
    return agreement.size;
}
