// Lets the code after a T.assume see the ranges and divisors that it promises.
//
// A variable never changes once bound, nor does what is known of it. So after `start = offsets[g]` and
// `T.assume(start % 64 == 0)` a new variable takes the value of `start`, with the divisor 64, and stands for it to the
// end of the block. An element of a tensor that the kernel does not write is treated alike. The check stays, on the old
// variable, so a false promise ends the launch. Promises about sizes and arguments are the launcher's: see function.h.
#include "ir/facts.h"
#include "plan/planner.h"

typedef struct {
    Expr *subject, *narrowed;
} Narrowing;

typedef struct {
    Planner *planner;
    Uses uses;
    Map results; // the variables that lets and calls bind. Indices must keep their names, for layouts to follow them.
    Vec(Narrowing) open;
    Rewriter rewriter;
} Learner;

static Expr *narrowed(Rewriter *rewriter, Expr *expr, Expr **args) {
    const Learner *learner = rewriter->data;
    if (expr->op != EXPR_VAR && expr->op != EXPR_LOAD) return NULL;
    Expr *known = expr->op == EXPR_LOAD ? expr_load(rewriter->ir, expr->buffer, args) : expr;
    vec_each (narrowing, learner->open)
        if (is_same_subject(narrowing->subject, known)) known = narrowing->narrowed;
    return known;
}

static bool keeps_its_value(const Learner *learner, const Expr *subject) {
    if (subject->op != EXPR_LOAD) return map_get(&learner->results, subject);
    return subject->buffer->space == SPACE_GLOBAL && !any_writes(learner->planner, learner->uses, subject->buffer) &&
           !(block_effects(learner->planner->kernel->body) & (EFFECT_ACQUIRES | EFFECT_OPAQUE));
}

static void learn_from(Learner *learner, const Stmt *assumption, Block *out) {
    Ir *ir = learner->planner->ir;
    Facts facts = {0};
    facts_learn(ir, &facts, assumption->call.args.items[0]);
    vec_each (fact, facts) {
        Expr *subject = fact->subject;
        if (!keeps_its_value(learner, subject)) continue;
        Stmt *let = block_add(ir, out, STMT_LET, assumption->at);
        let->value = subject;
        let->var = var_in_range(ir, subject->op == EXPR_VAR ? subject->var->name : subject->buffer->name, VAR_BOUND,
                                subject->type, fact->min, fact->max, fact->divisor);
        map_put(ir->context, &learner->results, let->var->expr, let);
        vec_push(ir->context, &learner->open, (Narrowing){subject, let->var->expr});
        learner->rewriter.done = (Map){0};
    }
}

static void learn_in(Learner *learner, Block *block) {
    int outer = learner->open.count;
    Block out = {0};
    vec_each (item, *block) {
        Stmt *stmt = *item;
        if (learner->open.count) rewrite_operands(&learner->rewriter, stmt);
        if (stmt->var && stmt->kind != STMT_FOR)
            map_put(learner->planner->context, &learner->results, stmt->var->expr, stmt);
        learn_in(learner, &stmt->body);
        learn_in(learner, &stmt->otherwise);
        add_stmt(learner->planner, &out, stmt);
        if (is_call(stmt, CALL_ASSUME)) learn_from(learner, stmt, &out);
    }
    *block = out;
    if (learner->open.count > outer) learner->rewriter.done = (Map){0};
    learner->open.count = outer;
}

static bool is_assumption(const Stmt *stmt) {
    return is_call(stmt, CALL_ASSUME);
}

void plan_assumptions(Planner *planner) {
    Block *body = &planner->kernel->body;
    if (!block_contains(*body, is_assumption)) return;
    Learner learner = {.planner = planner, .uses = block_uses(planner->ir, *body)};
    learner.rewriter = (Rewriter){.ir = planner->ir, .node = narrowed, .data = &learner};
    learn_in(&learner, body);
}
