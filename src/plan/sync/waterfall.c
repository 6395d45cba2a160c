// Tile operations whose operands differ between threads, or are known only to some.
//
// Such an operation means one for each run of threads that agree on its operands. A waterfall loop finds those runs
// while the kernel runs: the first thread of the next one passes its operands on through shared memory, and the whole
// thread group does the operation with them. If all the threads turn out to agree, the loop goes round once.
#include "plan/sync/lockstep.h"

typedef struct {
    Planner *planner;
    Map inner; // the operation's own names, the buffers that it writes, and the expressions that depend on either
    Map seen, taken;
    Exprs operands;
} Survey;

static void take(Survey *survey, Expr *expr) {
    if (!expr->uses || map_get(&survey->inner, expr) || map_get(&survey->taken, expr)) return;
    map_put(survey->planner->context, &survey->taken, expr, expr);
    vec_push(survey->planner->context, &survey->operands, expr);
}

static void survey_slot(Expr **slot, void *data);

// Memory is left to be read where the operation reads it, and so is a fragment that all the threads have alike.
static bool is_read_within(Survey *survey, Expr *access) {
    Buffer *root = buffer_root(access->buffer);
    if (access->op == EXPR_ADDRESS || map_get(&survey->inner, root)) return true;
    if (root->space != SPACE_FRAGMENT) return root->space != SPACE_LOCAL;
    for (int dim = 0; dim < access->count; dim++)
        if (!expr_is_const(access->args[dim])) return true;
    return false;
}

static bool is_inner(Survey *survey, Expr *expr) {
    if (!expr->count || !expr->uses || map_get(&survey->seen, expr)) return map_get(&survey->inner, expr);
    map_put(survey->planner->context, &survey->seen, expr, expr);
    bool is_access = expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS;
    bool found = is_access && is_read_within(survey, expr);
    if (is_access) tensor_each_expr(expr->buffer, survey_slot, survey);
    for (int i = 0; i < expr->count; i++) found |= is_inner(survey, expr->args[i]);
    for (int i = 0; found && i < expr->count; i++) take(survey, expr->args[i]);
    if (found) map_put(survey->planner->context, &survey->inner, expr, expr);
    return found;
}

static void survey_slot(Expr **slot, void *data) {
    if (!is_inner(data, *slot)) take(data, *slot);
}

static void survey_region(Region *region, bool written, void *survey) {
    (void)written;
    tensor_each_expr(region->buffer, survey_slot, survey);
}

static void survey_stmt(Stmt *stmt, void *data) {
    Survey *survey = data;
    stmt_each_expr(stmt, survey_slot, survey);
    stmt_each_region(stmt, survey_region, survey);
    if (stmt->var) map_put(survey->planner->context, &survey->inner, stmt->var->expr, stmt);
    for (int dim = 0; stmt->kind == STMT_PARALLEL && dim < stmt->parallel.rank; dim++)
        map_put(survey->planner->context, &survey->inner, stmt->parallel.vars[dim]->expr, stmt);
}

Exprs outer_operands(Planner *planner, Stmt *operation) {
    Survey survey = {.planner = planner};
    Uses uses = stmt_uses(planner->ir, operation);
    vec_each (use, uses)
        if (use->writes) map_put(planner->context, &survey.inner, buffer_root(use->buffer), use->buffer);
    block_visit((Block){&operation, 1, 1}, survey_stmt, &survey);
    return survey.operands;
}

static DType carrier_of(DType type) {
    return dtype_is_float(type) ? dtype_unsigned(dtype_bits(type)) : type;
}

static Expr *to_word(Ir *ir, Expr *value) {
    return expr_cast(ir, TYPE_U64, expr_reinterpret(ir, carrier_of(value->type), value));
}

static Expr *from_word(Ir *ir, DType type, Expr *word) {
    return expr_reinterpret(ir, type, expr_cast(ir, carrier_of(type), word));
}

// Gives the lowest thread that wants a turn, and leaves the loop if none does.
static Expr *add_election(Planner *planner, Block *loop, Position at, ThreadGroup group, Expr *wants) {
    Ir *ir = planner->ir;
    Expr *zero = expr_int(ir, 0), *nobody = expr_int(ir, INT32_MAX), *thread = planner->kernel->thread->expr;
    Buffer *ballot = buffer_new(ir, "first_of_run", at, SPACE_SHARED, TYPE_I32, 1, (int64_t[]){1});
    block_store(ir, &block_if(ir, loop, at, ix_is(ir, thread, group.first))->body, at, expr_address(ir, ballot, &zero),
                nobody);
    add_call(planner, &block_if(ir, loop, at, wants)->body, at, CALL_ATOMIC, expr_address(ir, ballot, &zero), thread)
        ->call.combine = COMBINE_MIN;
    Expr *first = block_let(ir, loop, at, "first", expr_load(ir, ballot, &zero));
    block_add(ir, &block_if(ir, loop, at, expr_binary(ir, EXPR_EQ, first, nobody))->body, STMT_BREAK, at);
    return first;
}

void add_for_each_run(Planner *planner, Stmt *operation, Exprs operands, Expr *active, Block *out) {
    Ir *ir = planner->ir;
    Position at = operation->at;
    Expr *zero = expr_int(ir, 0), *thread = planner->kernel->thread->expr, *differs = expr_bool(ir, false);
    note(planner, "divergence", at, "threads may disagree on the operands, so this is done for each run that agrees");
    Expr **own = NEW_ARRAY(planner->context, Expr *, operands.count);
    for (int i = 0; i < operands.count; i++)
        own[i] = block_let(ir, out, at, "operand",
                           expr_select(ir, active, to_word(ir, operands.items[i]), expr_const(ir, TYPE_U64, 0)));
    Buffer *wants = add_counter(planner, out, at, "wants_turn", 0);
    set_counter(planner, out, at, wants, active);

    Block *loop = &block_add(ir, out, STMT_FOREVER, at)->body;
    Expr *first = add_election(planner, loop, at, operation->group, ix_is(ir, expr_load(ir, wants, &zero), 1));
    Block *publishing = &block_if(ir, loop, at, expr_binary(ir, EXPR_EQ, thread, first))->body;
    Buffer *board = buffer_new(ir, "operands", at, SPACE_SHARED, TYPE_U64, 1, (int64_t[]){operands.count});
    Rewriter rewriter = {.ir = ir};
    for (int i = 0; i < operands.count; i++) {
        Expr *operand = operands.items[i], *place = expr_int(ir, i);
        block_store(ir, publishing, at, expr_address(ir, board, &place), own[i]);
        Expr *word = block_let(ir, loop, at, "word", expr_load(ir, board, &place));
        differs = expr_binary(ir, EXPR_OR, differs, expr_binary(ir, EXPR_NE, word, own[i]));
        Stmt *let = block_add(ir, loop, STMT_LET, at);
        let->var = var_like(ir, "operand", operand);
        let->value = from_word(ir, operand->type, word);
        map_put(planner->context, &rewriter.done, operand, let->var->expr);
    }
    set_counter(planner, loop, at, wants,
                ix_and(ir, ix_and(ir, active, differs), ix_binary(ir, EXPR_LT, first, thread)));
    rewrite_in_place(&rewriter, (Block){&operation, 1, 1});
    add_stmt(planner, loop, operation);
}
