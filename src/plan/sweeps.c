// Boxes and extremes of the expressions in a parallel loop.
#include "plan/sweeps.h"

#include "analysis/uses.h"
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

typedef struct {
    Ir *ir;
    bool takes_all;
    Vec(const Var *) vars;
} Dependents;

static void find_dependent(Stmt *stmt, void *data) {
    Dependents *found = data;
    bool depends = found->takes_all || !stmt->value;
    vec_each (var, found->vars) depends = depends || expr_mentions(found->ir, stmt->value, *var);
    if (stmt->var && depends) vec_push(found->ir->context, &found->vars, stmt->var);
    for (int dim = 0; found->takes_all && stmt->kind == STMT_PARALLEL && dim < stmt->parallel.rank; dim++)
        vec_push(found->ir->context, &found->vars, stmt->parallel.vars[dim]);
}

bool moves_a_tensor(Ir *ir, Stmt *stmt, const Var *var) {
    Dependents found = {ir, .takes_all = !var};
    Uses uses = stmt_uses(ir, stmt);
    bool has_searched = false;
    if (var) vec_push(ir->context, &found.vars, var);
    vec_each (use, uses) {
        if (!tensor_has_operands(use->buffer)) continue;
        if (!has_searched) block_visit((Block){&stmt, 1, 1}, find_dependent, &found);
        has_searched = true;
        vec_each (each, found.vars)
            if (tensor_mentions(ir, use->buffer, *each)) return true;
    }
    return false;
}

bool swept_region(Ir *ir, const Parallel *loop, const Expr *element, Region *region) {
    *region = (Region){.buffer = element->buffer};
    for (int dim = 0; dim < loop->rank; dim++)
        if (tensor_mentions(ir, element->buffer, loop->vars[dim])) return false;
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

// Whether the atom is a digit of a counter that no other term has, so that it takes both its extremes in the loop.
static bool reaches_its_ends(const Parallel *loop, int dim, Expr *atom, unsigned *taken) {
    bool is_first = !(*taken >> dim & 1);
    *taken |= 1u << dim;
    return is_first && piece_of(atom).whole == loop->vars[dim]->expr && expr_is_const(loop->extents[dim]);
}

// The least or greatest value over the loop's iterations; NULL if it is not linear in them. The program promises only
// that what it works out fits int32, so an extreme that it may never work out is int64 unless its range fits.
static Expr *extreme(Ir *ir, const Parallel *loop, Expr *value, bool greatest, bool is_worked_out) {
    Linear sum;
    linear_of(&sum, value);
    unsigned taken = 0;
    for (int i = sum.count - 1; i >= 0; i--)
        for (int dim = 0; dim < loop->rank; dim++) {
            Term term = sum.terms[i];
            if (!expr_mentions(ir, term.atom, loop->vars[dim])) continue;
            if (term.atom->newest > loop->vars[loop->rank - 1]->expr->id || term.atom->max - term.atom->min > INT32_MAX)
                return NULL;
            is_worked_out &= reaches_its_ends(loop, dim, term.atom, &taken);
            sum.constant += term.factor * ((term.factor > 0) == greatest ? term.atom->max : term.atom->min);
            sum.terms[i] = sum.terms[--sum.count];
            break;
        }
    int64_t min, max;
    linear_range(&sum, &min, &max);
    if (!taken || is_worked_out || (min >= INT32_MIN && max <= INT32_MAX)) return linear_build(ir, &sum);
    if (sum.is_modular) return NULL;
    Expr *wide = expr_const(ir, TYPE_I64, sum.constant);
    for (const Term *term = sum.terms; term < sum.terms + sum.count; term++)
        wide = ix_add(ir, wide, ix_times(ir, expr_cast(ir, TYPE_I64, term->atom), term->factor));
    return wide;
}

// Where one operand of `and` or `or` is enough, the other may be skipped. Where both are needed, either they are both
// worked out in every iteration or the first fails the test.
static Expr *test_for(Ir *ir, const Parallel *loop, Expr *condition, bool wanted, bool is_worked_out) {
    Expr *const *args = condition->args;
    if (!(condition->uses & USES_MEMORY) && !mentions_loop(ir, condition, loop))
        return wanted ? condition : ix_not(ir, condition);
    if (condition->op == EXPR_NOT) return test_for(ir, loop, args[0], !wanted, is_worked_out);
    if (condition->op == EXPR_AND || condition->op == EXPR_OR) {
        bool needs_both = (condition->op == EXPR_AND) == wanted;
        Expr *first = test_for(ir, loop, args[0], wanted, is_worked_out && needs_both);
        return expr_binary(ir, needs_both ? EXPR_AND : EXPR_OR, first,
                           test_for(ir, loop, args[1], wanted, is_worked_out && needs_both));
    }
    if ((condition->op != EXPR_LT && condition->op != EXPR_LE) || args[0]->type != TYPE_I32)
        return expr_bool(ir, false);
    Expr *left = extreme(ir, loop, args[0], wanted, is_worked_out);
    Expr *right = extreme(ir, loop, args[1], !wanted, is_worked_out);
    if (!left || !right) return expr_bool(ir, false);
    Expr *test = ix_binary(ir, condition->op, left, right);
    return wanted ? test : ix_not(ir, test);
}

Expr *holds_throughout(Ir *ir, const Parallel *loop, Expr *condition, bool wanted) {
    return test_for(ir, loop, condition, wanted, true);
}

Expr *would_hold_throughout(Ir *ir, const Parallel *loop, Expr *condition, bool wanted) {
    return test_for(ir, loop, condition, wanted, false);
}
