// Boxes and extremes of the expressions in a parallel loop.
#include "plan/sweeps.h"

#include "ir/linear.h"

Stmt *only_store(const Stmt *loop) {
    return loop->kind == STMT_PARALLEL && loop->body.count == 1 && loop->body.items[0]->kind == STMT_STORE
               ? loop->body.items[0]
               : NULL;
}

bool mentions_loop(Ir *ir, Expr *expr, const Parallel *loop) {
    for (int dim = 0; dim < loop->rank; dim++)
        if (expr_mentions(ir, expr, loop->vars[dim])) return true;
    return false;
}

bool swept_region(Ir *ir, const Parallel *loop, const Expr *element, Region *region) {
    *region = (Region){.buffer = element->buffer};
    int next = 0;
    for (int dim = 0; dim < element->count; dim++) {
        Expr *index = element->args[dim];
        bool steps = next < loop->rank && expr_mentions(ir, index, loop->vars[next]);
        region->origin[dim] = steps ? ix_sub(ir, index, loop->vars[next]->expr) : index;
        region->extent[dim] = steps ? loop->extents[next++] : expr_int(ir, 1);
        if (mentions_loop(ir, region->origin[dim], loop)) return false;
    }
    return next == loop->rank;
}

// The least or greatest value over the loop's iterations; NULL if it is not linear in them.
static Expr *extreme(Ir *ir, const Parallel *loop, Expr *value, bool greatest) {
    Linear sum;
    linear_of(&sum, value);
    for (int i = sum.count - 1; i >= 0; i--)
        for (int dim = 0; dim < loop->rank; dim++) {
            Term term = sum.terms[i];
            if (!expr_mentions(ir, term.atom, loop->vars[dim])) continue;
            if (term.atom->newest > loop->vars[loop->rank - 1]->expr->id || term.atom->max - term.atom->min > INT32_MAX)
                return NULL;
            sum.constant += term.factor * ((term.factor > 0) == greatest ? term.atom->max : term.atom->min);
            sum.terms[i] = sum.terms[--sum.count];
            break;
        }
    return linear_build(ir, &sum);
}

Expr *holds_throughout(Ir *ir, const Parallel *loop, Expr *condition, bool wanted) {
    Expr *const *args = condition->args;
    if (!(condition->uses & USES_MEMORY) && !mentions_loop(ir, condition, loop))
        return wanted ? condition : ix_not(ir, condition);
    if (condition->op == EXPR_NOT) return holds_throughout(ir, loop, args[0], !wanted);
    if (condition->op == EXPR_AND || condition->op == EXPR_OR)
        return expr_binary(ir, (condition->op == EXPR_AND) == wanted ? EXPR_AND : EXPR_OR,
                           holds_throughout(ir, loop, args[0], wanted), holds_throughout(ir, loop, args[1], wanted));
    if ((condition->op != EXPR_LT && condition->op != EXPR_LE) || args[0]->type != TYPE_I32)
        return expr_bool(ir, false);
    Expr *left = extreme(ir, loop, args[0], wanted), *right = extreme(ir, loop, args[1], !wanted);
    if (!left || !right) return expr_bool(ir, false);
    Expr *test = expr_binary(ir, condition->op, left, right);
    return wanted ? test : ix_not(ir, test);
}
