// Whether the iterations of a T.vectorized loop may run side by side.
//
// As lanes, all the iterations make one access before any makes the next. That changes the meaning if a later
// iteration's first access meets an earlier iteration's second, and one of them writes: A[i + 1] = A[i] would read all
// the old values. Two accesses count as meeting unless their indices prove otherwise. If both go through global memory
// one element at a time, as in A[i + distance] = B[i], the kernel can tell from their addresses.
#include "analysis/dependence.h"
#include "ir/linear.h"
#include "plan/select/vectors.h"

enum { MOST_LANES = 32 };

typedef struct {
    Planner *planner;
    const Stmt *loop;
    Vec(const Var *) inner;   // all that the body binds
    Vec(const Var *) varying; // those that may differ between the two accesses
    bool repeats;             // an inner loop brings each access before every other
    Expr *first_lane;         // the iteration that it runs, in any trip
} Survey;

static bool mentions_varying(const Survey *survey, Expr *expr) {
    vec_each (var, survey->varying)
        if (expr_mentions(survey->planner->ir, expr, *var)) return true;
    return false;
}

static void note_binding(Stmt *stmt, void *data) {
    Survey *survey = data;
    survey->repeats |= stmt->kind == STMT_FOR && stmt->value->max > 1;
    if (!stmt->var) return;
    vec_push(survey->planner->context, &survey->inner, stmt->var);
    if (stmt->kind != STMT_LET || mentions_varying(survey, stmt->value) ||
        expr_mentions(survey->planner->ir, stmt->value, survey->loop->var))
        vec_push(survey->planner->context, &survey->varying, stmt->var);
}

// The element that the access reaches in one lane. What varies gets new variables, of which only the range is known.
static Expr *in_lane(const Survey *survey, const Use *use, int lane) {
    Ir *ir = survey->planner->ir;
    Rewriter rewriter = {.ir = ir};
    rewriter_bind(&rewriter, survey->loop->var, ix_plus(ir, survey->first_lane, lane));
    vec_each (var, survey->varying)
        if (expr_mentions(ir, use->element, *var))
            rewriter_bind(&rewriter, *var, var_like(ir, "any", (*var)->expr)->expr);
    return rewrite_expr(&rewriter, use->element);
}

static bool never_equal(Ir *ir, Expr *a, Expr *b) {
    int64_t constant;
    if (a->type == b->type && linear_difference(a, b, &constant)) return constant != 0;
    Expr *gap = ix_sub(ir, a, b), *rest = linear_split_constant(ir, gap, &constant);
    return gap->min > 0 || gap->max < 0 || (rest->divisor > 1 && constant % rest->divisor);
}

static bool are_apart(Ir *ir, const Expr *a, const Expr *b) {
    for (int dim = a->count - 1; dim >= 0; dim--)
        if (never_equal(ir, a->args[dim], b->args[dim])) return true;
    return false;
}

// Whether `first` is sure not to reach what `second` reaches in an earlier lane. Both name one buffer.
static bool never_overtakes(const Survey *survey, const Use *first, const Use *second) {
    Expr *earlier[MOST_LANES];
    for (int lane = 1; lane < survey->loop->loop.stages; lane++) {
        Expr *later = in_lane(survey, first, lane);
        earlier[lane - 1] = in_lane(survey, second, lane - 1);
        for (int before = 0; before < lane; before++)
            if (!are_apart(survey->planner->ir, later, earlier[before])) return false;
    }
    return true;
}

// The element of the first iteration, if each iteration takes the next in global memory. Else NULL.
static Expr *start_of_run(const Survey *survey, const Use *use) {
    Ir *ir = survey->planner->ir;
    const Var *counter = survey->loop->var;
    int last = use->buffer->rank - 1;
    bool is_run = use->buffer->space == SPACE_GLOBAL && dtype_bits(use->buffer->type) >= 8 &&
                  expr_is(use->buffer->strides[last], 1) &&
                  !(use->buffer->pointer && use->buffer->pointer->newest > counter->expr->id);
    Expr *indices[MAX_RANK];
    for (int dim = 0; dim <= last && is_run; dim++) {
        indices[dim] = dim == last ? ix_sub(ir, use->element->args[dim], counter->expr) : use->element->args[dim];
        is_run = !(indices[dim]->uses & USES_MEMORY) && !expr_mentions(ir, indices[dim], counter);
        vec_each (var, survey->inner) is_run &= !expr_mentions(ir, indices[dim], *var);
    }
    return is_run ? expr_cast(ir, TYPE_I64, expr_address(ir, use->buffer, indices)) : NULL;
}

// The condition under which lanes may make `first` before `second`.
static Expr *may_precede(const Survey *survey, const Use *first, const Use *second) {
    Ir *ir = survey->planner->ir;
    bool is_own_sum = second->buffer->space >= SPACE_FRAGMENT && (first->writes || second->writes) &&
                      !expr_mentions(ir, (second->writes ? second : first)->element, survey->loop->var);
    bool may_meet = first->buffer->space == SPACE_GLOBAL
                        ? may_share_memory(survey->planner, first->buffer, second->buffer)
                        : buffer_root(first->buffer) == buffer_root(second->buffer);
    if (is_own_sum || !(first->writes || second->writes) || (first->atomic && first == second) ||
        atomics_commute(first, second) || !may_meet ||
        (first->buffer == second->buffer && never_overtakes(survey, first, second)))
        return expr_bool(ir, true);
    Expr *from = start_of_run(survey, first), *to = start_of_run(survey, second);
    int bits = dtype_bits(first->buffer->type);
    if (!from || !to || bits != dtype_bits(second->buffer->type)) return expr_bool(ir, false);
    Expr *distance = ix_sub(ir, to, from);
    return expr_binary(ir, EXPR_OR, ix_below(ir, distance, 1),
                       ix_not(ir, ix_below(ir, distance, survey->loop->loop.stages * bits / 8)));
}

Expr *lanes_keep_order(Planner *planner, const Stmt *loop) {
    Ir *ir = planner->ir;
    Survey survey = {.planner = planner, .loop = loop};
    block_visit(loop->body, note_binding, &survey);
    int64_t trips = loop->value->max / loop->loop.stages;
    Expr *trip = trips > 1 ? var_counting(ir, "trip", expr_int(ir, trips))->expr : expr_int(ir, 0);
    survey.first_lane = ix_times(ir, trip, loop->loop.stages);
    Uses uses = block_uses(ir, loop->body);
    Expr *is_safe = expr_bool(ir, true);
    vec_each (first, uses)
        for (const Use *second = survey.repeats ? uses.items : first + 1;
             second < uses.items + uses.count && !expr_is(is_safe, false); second++)
            is_safe = ix_and(ir, is_safe, may_precede(&survey, first, second));
    return is_safe;
}
