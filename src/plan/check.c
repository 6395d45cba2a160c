// What must hold between the planning passes. A failure names the pass that broke it, and is a bug in tilecc.
//
// Always: each statement stands in one place, a variable is used only where it is bound, a jump has a loop, and a
// parallel loop holds no tile operation. The table adds what each pass ensures for all that follow.
#include "plan/select/select.h"

#include <string.h>

typedef struct {
    Planner *planner;
    const char *pass;
    const Stmt *stmt;
    Map in_scope, seen;
    unsigned ensured; // a bit for each row of the table
} Checker;

static void require(const Checker *checker, bool holds, const char *what) {
    if (holds) return;
    fail_as(checker->planner->context, FAULT_INTERNAL, checker->stmt->at, "after the pass `%s`, %s", checker->pass,
            what);
}

// ---- What the passes ensure ----

static bool copy_has_plan(Planner *planner, Stmt *stmt) {
    (void)planner;
    return stmt->kind != STMT_COPY || stmt->copy.plan;
}

static bool gemm_has_instruction(Planner *planner, Stmt *stmt) {
    (void)planner;
    return stmt->kind != STMT_GEMM || stmt->gemm.plan;
}

static bool has_layouts_in(Planner *planner, Stmt *stmt, Space space) {
    Uses uses = own_uses(planner->ir, stmt);
    vec_each (use, uses)
        if (use->buffer->space == space && !buffer_governor(use->buffer)->layout) return false;
    return true;
}

static bool fragments_have_layouts(Planner *planner, Stmt *stmt) {
    return has_layouts_in(planner, stmt, SPACE_FRAGMENT);
}

static bool shared_buffers_have_layouts(Planner *planner, Stmt *stmt) {
    return has_layouts_in(planner, stmt, SPACE_SHARED);
}

static bool only_merges_are_left(Planner *planner, Stmt *stmt) {
    (void)planner;
    return stmt->kind != STMT_SCAN && (stmt->kind != STMT_REDUCE || stmt->reduce.plan);
}

static bool copy_moves_something(Planner *planner, Stmt *stmt) {
    (void)planner;
    return stmt->kind != STMT_COPY || stmt->body.count || uses_tma(stmt) || stmt->copy.plan->tmem;
}

static bool load_is_waited_for(Planner *planner, Stmt *stmt) {
    (void)planner;
    const Copy *copy = &stmt->copy;
    if (stmt->kind != STMT_COPY || copy->source.buffer->space != SPACE_GLOBAL || copy->mode != COPY_PLAIN) return true;
    return copy->plan->kind == MOVE_LOOP || (copy->plan->scheduled && (!uses_tma(stmt) || copy->barrier));
}

static bool loop_has_threads(Planner *planner, Stmt *stmt) {
    (void)planner;
    const Layout *layout = stmt->parallel.layout;
    return stmt->kind != STMT_PARALLEL || (layout && stmt->parallel.plan && layout->rank == stmt->parallel.rank);
}

static bool shared_buffers_have_places(Planner *planner, Stmt *stmt) {
    Uses uses = own_uses(planner->ir, stmt);
    vec_each (use, uses) {
        const BufferPlan *plan = buffer_root(use->buffer)->plan;
        if (use->buffer->space == SPACE_SHARED &&
            (!plan || !plan->slot || plan->offset + plan->bytes > planner->plan->shared_bytes))
            return false;
    }
    return true;
}

static const struct {
    const char *pass;
    bool (*holds)(Planner *, Stmt *);
    const char *broken;
} ENSURED[] = {
    {"loops", copy_has_plan, "a copy has no plan"},
    {"gemms", gemm_has_instruction, "a GEMM has no instruction"},
    {"fragments", fragments_have_layouts, "a fragment has no layout"},
    {"merges", only_merges_are_left, "a reduction or a scan is left unplanned"},
    {"banks", shared_buffers_have_layouts, "a shared buffer has no layout"},
    {"copies", copy_moves_something, "a copy has neither a loop nor an instruction"},
    {"schedule", load_is_waited_for, "nothing waits for an asynchronous load"},
    {"lanes", loop_has_threads, "a parallel loop has no layout or no vector widths"},
    {"storage", shared_buffers_have_places, "a shared buffer has no place"},
};

// ---- What always holds ----

static void check_variable(Expr *expr, void *data) {
    const Checker *checker = data;
    if (expr->op != EXPR_VAR || expr->var->kind != VAR_BOUND || map_get(&checker->in_scope, expr)) return;
    require(checker, false,
            format_string(checker->planner->context, "`%s` is used where it is not bound", expr->var->name));
}

static void check_expression(Expr **slot, void *data) {
    expr_visit(((Checker *)data)->planner->ir, *slot, USES_BOUND, check_variable, data);
}

static void set_scope(Checker *checker, const Stmt *stmt, bool is_open) {
    Context *context = checker->planner->context;
    if (stmt->var) map_put(context, &checker->in_scope, stmt->var->expr, is_open ? checker : NULL);
    for (int dim = 0; stmt->kind == STMT_PARALLEL && dim < stmt->parallel.rank; dim++)
        map_put(context, &checker->in_scope, stmt->parallel.vars[dim]->expr, is_open ? checker : NULL);
}

static void check_block(Checker *checker, Block block, bool in_loop, bool in_parallel) {
    vec_each (each, block) {
        Stmt *stmt = *each;
        checker->stmt = stmt;
        require(checker, !map_get(&checker->seen, stmt), "a statement stands in two places");
        map_put(checker->planner->context, &checker->seen, stmt, stmt);
        require(checker, in_loop || !leaves_a_trip(stmt), "a jump has no loop");
        bool is_own_copy = stmt->kind == STMT_COPY && !checker->ensured; // a thread's, until the first row's pass
        require(checker, !in_parallel || !is_tile_operation(stmt) || is_own_copy,
                "a parallel loop holds a tile operation");
        stmt_each_expr(stmt, check_expression, checker);
        for (int i = 0; i < COUNT_OF(ENSURED); i++)
            require(checker, !(checker->ensured >> i & 1) || ENSURED[i].holds(checker->planner, stmt),
                    ENSURED[i].broken);
        bool is_loop = stmt->kind == STMT_FOR || stmt->kind == STMT_FOREVER, is_parallel = stmt->kind == STMT_PARALLEL;
        set_scope(checker, stmt, true);
        check_block(checker, stmt->body, in_loop || is_loop || is_parallel, in_parallel || is_parallel);
        check_block(checker, stmt->otherwise, in_loop, in_parallel);
        if (is_loop || is_parallel) set_scope(checker, stmt, false);
    }
    vec_each (stmt, block) set_scope(checker, *stmt, false);
}

void check_plan(Planner *planner, int passes) {
    Checker checker = {.planner = planner, .pass = plan_pass_name(passes - 1)};
    for (int pass = 0; pass < passes; pass++)
        for (int i = 0; i < COUNT_OF(ENSURED); i++)
            checker.ensured |= (unsigned)!strcmp(ENSURED[i].pass, plan_pass_name(pass)) << i;
    check_block(&checker, planner->kernel->body, false, false);
}
