// T.assume. The launcher checks a promise about sizes and arguments, and the kernel checks any other.
#include "language/operations.h"

enum { LONGEST_REQUIREMENT = 64 }; // in nodes

// Gives what is left of `nodes`, or less than 0 unless the launcher can work it out.
static int launcher_can_test(const Expr *expr, int nodes) {
    bool is_arithmetic = expr->op <= EXPR_SELECT && expr->op != EXPR_LOOKUP && expr->op != EXPR_REINTERPRET;
    if (expr->uses || !is_arithmetic || dtype_is_float(expr->type) || expr->type == TYPE_U64) return -1;
    nodes--;
    for (int i = 0; i < expr->count && nodes >= 0; i++) nodes = launcher_can_test(expr->args[i], nodes);
    return nodes;
}

static bool required(Builder *b, Requirement requirement) {
    if (launcher_can_test(requirement.condition, LONGEST_REQUIREMENT) < 0) return false;
    vec_push(&b->context, &b->function->requirements, requirement);
    return true;
}

void require_at_launch(Builder *b, Expr *condition, const char *message) {
    bool always_runs = b->scope->kind == SCOPE_FUNCTION || b->scope->kind == SCOPE_KERNEL;
    if (expr_is(condition, true) || b->skippable ||
        (always_runs && required(b, (Requirement){condition, b->at, message, true})))
        return;
    assert_at_run_time(b, condition, message);
}

void assume_rule(Builder *b, Expr *condition, const char *message) {
    if (!expr_is(condition, true)) scope_call(b, CALL_ASSUME, 1, &condition)->call.text = message;
}

Value *build_assume(Builder *b, const Args *args) {
    const Value *given = arg(args, "cond");
    Expr *condition = want_condition(b, given, "the condition");
    bool always_runs = b->scope->kind == SCOPE_FUNCTION || b->scope->kind == SCOPE_KERNEL;
    if (expr_is(condition, false) && value_is_number(given) && always_runs) builder_refuse(b, "the condition is false");
    if (expr_is(condition, true) || (!b->scope->kernel && required(b, (Requirement){condition, b->at, NULL, false})))
        return NULL;
    block_call(&b->ir, b->scope->kernel ? scope_block(b) : &b->prologue, b->at, CALL_ASSUME, 1, &condition);
    return NULL;
}

// One of several kernels may have no blocks while the others run, and then it promises nothing.
void assumptions_to_launcher(Builder *b) {
    if (b->function->kernels.count != 1) return;
    Block *body = &b->function->kernels.items[0]->body, kept = {0};
    bool is_reached = true;
    vec_each (item, *body) {
        Stmt *stmt = *item;
        if (is_reached && is_call(stmt, CALL_ASSUME) &&
            required(b, (Requirement){stmt->call.args.items[0], stmt->at, stmt->call.text, false}))
            continue;
        is_reached &= !stmt_contains(stmt, ends_thread);
        vec_push(&b->context, &kept, stmt);
    }
    *body = kept;
}
