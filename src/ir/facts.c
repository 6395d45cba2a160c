// Reads ranges and divisors off a condition.
#include "ir/facts.h"

#include "base/integer.h"
#include "ir/linear.h"

enum { FAR = 1 << 30 }; // a bound beyond this comes from the other side's type, and says nothing of use

bool is_same_subject(const Expr *a, const Expr *b) {
    if (a->op != EXPR_LOAD || b->op != EXPR_LOAD || a->buffer != b->buffer) return a == b;
    for (int dim = 0; dim < a->count; dim++)
        if (a->args[dim] != b->args[dim]) return false;
    return true;
}

static Fact *find(Facts facts, const Expr *subject) {
    vec_each (fact, facts)
        if (is_same_subject(fact->subject, subject)) return fact;
    return NULL;
}

Fact facts_about(Facts facts, Expr *value) {
    const Fact *known = find(facts, value);
    return known ? *known : (Fact){value, value->min, value->max, value->divisor};
}

// A fact that no value could meet is dropped: the check of the condition is sure to fail first.
static void add(Ir *ir, Facts *facts, Fact fact) {
    while (fact.subject->op == EXPR_CAST && dtype_is_integer(fact.subject->args[0]->type) &&
           fact.subject->min == fact.subject->args[0]->min && fact.subject->max == fact.subject->args[0]->max &&
           fact.subject->args[0]->type != TYPE_U64)
        fact.subject = fact.subject->args[0];
    Fact old = facts_about(*facts, fact.subject);
    if (!old.divisor || old.divisor >= FAR || fact.divisor >= FAR) return;
    fact.divisor *= old.divisor / gcd64(old.divisor, fact.divisor);
    fact.min = fact.min > -FAR ? max64(fact.min, old.min) : old.min;
    fact.max = fact.max < FAR ? min64(fact.max, old.max) : old.max;
    if (fact.min > fact.max || (fact.min == old.min && fact.max == old.max && fact.divisor == old.divisor)) return;
    Fact *known = find(*facts, fact.subject);
    if (known)
        *known = fact;
    else
        vec_push(ir->context, facts, fact);
}

// Whether the value is one term and a constant, in a type whose arithmetic does not wrap.
static bool is_one_term(Expr *value, Term *term, int64_t *constant) {
    Linear sum;
    linear_of(&sum, value);
    *term = sum.terms[0];
    *constant = sum.constant;
    if (sum.count != 1 || value->type == TYPE_U64 || !dtype_is_integer(value->type)) return false;
    if (term->atom == value) return true;
    return (value->type == TYPE_I32 || value->type == TYPE_I64) && sum.constant > -FAR && sum.constant < FAR;
}

static void learn_bounds(Ir *ir, Facts *facts, Expr *value, int64_t min, int64_t max) {
    Term term;
    int64_t constant;
    if (expr_is_const(value) || !is_one_term(value, &term, &constant)) return;
    Fact fact = {term.atom, INT64_MIN, INT64_MAX, 1};
    if (min > -FAR && min < FAR && term.factor > 0) fact.min = ceil_div(min - constant, term.factor);
    if (min > -FAR && min < FAR && term.factor < 0) fact.max = floor_div(min - constant, term.factor);
    if (max > -FAR && max < FAR && term.factor > 0) fact.max = floor_div(max - constant, term.factor);
    if (max > -FAR && max < FAR && term.factor < 0) fact.min = ceil_div(max - constant, term.factor);
    add(ir, facts, fact);
}

static void learn_divisor(Ir *ir, Facts *facts, Expr *value, int64_t divisor) {
    Term term;
    int64_t constant;
    if (divisor > 1 && !expr_is_const(value) && is_one_term(value, &term, &constant) && constant % divisor == 0)
        add(ir, facts, (Fact){term.atom, INT64_MIN, INT64_MAX, divisor / gcd64(divisor, term.factor)});
}

// a <= b - gap
static void learn_order(Ir *ir, Facts *facts, Expr *a, Expr *b, int gap) {
    Fact low = facts_about(*facts, a), high = facts_about(*facts, b);
    if (high.max > -FAR) learn_bounds(ir, facts, a, INT64_MIN, high.max - gap);
    if (low.min < FAR) learn_bounds(ir, facts, b, low.min + gap, INT64_MAX);
}

static void learn_equality(Ir *ir, Facts *facts, Expr *a, Expr *b) {
    bool is_remainder = (a->op == EXPR_FLOORMOD || a->op == EXPR_TRUNCMOD) && expr_is_const(a->args[1]);
    bool is_masked =
        a->op == EXPR_AND && expr_is_const(a->args[1]) && a->args[1]->max < FAR && is_power_of_two(a->args[1]->max + 1);
    if ((is_remainder || is_masked) && expr_is(b, 0)) {
        learn_divisor(ir, facts, a->args[0], a->args[1]->max + is_masked);
        return;
    }
    learn_order(ir, facts, a, b, 0);
    learn_order(ir, facts, b, a, 0);
    learn_divisor(ir, facts, a, b->divisor);
    learn_divisor(ir, facts, b, a->divisor);
}

void facts_learn(Ir *ir, Facts *facts, Expr *condition) {
    if (condition->count != 2 || dtype_is_float(condition->args[0]->type) || condition->args[0]->type == TYPE_U64)
        return;
    Expr *a = condition->args[0], *b = condition->args[1];
    if (condition->op == EXPR_AND) {
        facts_learn(ir, facts, a);
        facts_learn(ir, facts, b);
    }
    if (condition->op == EXPR_LT || condition->op == EXPR_LE) learn_order(ir, facts, a, b, condition->op == EXPR_LT);
    if (condition->op == EXPR_EQ) learn_equality(ir, facts, a, b);
}
