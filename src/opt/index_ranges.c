// Value-range analysis for the small integers that a thread keeps in one local array to index another.
//
//     picked[n] = 0 ... picked[n] = 3
//     y = x[8 + picked[0]]              =>     y = x[8 + min(picked[0], 3)]
//
// By its type the index could be anything, which would send `x` to local memory. With its range spelt out, four selects
// do. An array's range is the hull of zero and of all that is stored in it, wherever that happens.
#include "base/integer.h"
#include "ir/walk.h"
#include "opt/arrays.h"

enum { MOST_ROUNDS = 4, SEARCHED_NODES = 64, WIDEST_RANGE = 16 };

typedef struct {
    int64_t min, max;
} Range;

typedef struct {
    Ir *ir;
    Map ranges, lets; // a Range * for each array; the value of each variable
    Rewriter bounded;
    bool has_grown;
} Analysis;

static Range hull(Range a, Range b) {
    return (Range){min64(a.min, b.min), max64(a.max, b.max)};
}

static Range *range_of_array(Analysis *analysis, Buffer *buffer) {
    Range *range = map_get(&analysis->ranges, buffer_root(buffer));
    if (!range)
        map_put(analysis->ir->context, &analysis->ranges, buffer_root(buffer),
                range = NEW(analysis->ir->context, Range));
    return range;
}

static Range range_of(Analysis *analysis, const Expr *expr, int *budget) {
    Range own = {expr->min, expr->max}, found = own;
    if (!dtype_is_integer(expr->type) || dtype_bits(expr->type) > 32) return (Range){INT64_MIN, INT64_MAX};
    if (--*budget < 0) return own;
    const Expr *bound = expr->op == EXPR_VAR ? map_get(&analysis->lets, expr) : NULL;
    if (bound || expr->op == EXPR_CAST) found = range_of(analysis, bound ? bound : expr->args[0], budget);
    if (expr->op == EXPR_LOAD && !expr->buffer->base) found = *range_of_array(analysis, expr->buffer);
    if (expr->op == EXPR_SELECT)
        found = hull(range_of(analysis, expr->args[1], budget), range_of(analysis, expr->args[2], budget));
    return found.min >= own.min && found.max <= own.max ? found : own;
}

// `value` is NULL for what is not known.
static void widen(Analysis *analysis, Buffer *buffer, const Expr *value) {
    Range *range = range_of_array(analysis, buffer), wider = {INT64_MIN, INT64_MAX};
    if (value && !buffer->base) wider = hull(*range, range_of(analysis, value, &(int){SEARCHED_NODES}));
    analysis->has_grown |= wider.min != range->min || wider.max != range->max;
    *range = wider;
}

static void follow_stores(Stmt *stmt, void *data) {
    if (stmt->kind == STMT_STORE) widen(data, stmt->store.target->buffer, stmt->value);
}

static void survey_expr(Expr *expr, void *data) {
    Analysis *analysis = data;
    if (expr->op == EXPR_ADDRESS) widen(analysis, expr->buffer, NULL);
}

static void survey_slot(Expr **slot, void *data) {
    expr_visit(((Analysis *)data)->ir, *slot, USES_MEMORY, survey_expr, data);
}

// Whatever has an array's address, other than a store, may put anything there.
static void survey(Stmt *stmt, void *data) {
    Analysis *analysis = data;
    if (stmt->kind == STMT_LET) map_put(analysis->ir->context, &analysis->lets, stmt->var->expr, stmt->value);
    if (stmt->kind != STMT_STORE) {
        stmt_each_expr(stmt, survey_slot, analysis);
        return;
    }
    survey_slot(&stmt->value, analysis);
    survey_slot(&stmt->store.target->args[0], analysis);
}

static Expr *bound_value(Rewriter *rewriter, Expr *expr, Expr **args) {
    Analysis *analysis = rewriter->data;
    Ir *ir = analysis->ir;
    if ((expr->op != EXPR_LOAD && expr->op != EXPR_VAR) || !dtype_is_integer(expr->type)) return NULL;
    Range range = range_of(analysis, expr, &(int){SEARCHED_NODES});
    if (range.min < 0 || range.max >= WIDEST_RANGE || (range.min <= expr->min && range.max >= expr->max)) return NULL;
    Expr *value = expr->count ? expr_rebuild(ir, expr, args) : expr;
    value = expr_binary(ir, EXPR_MAX, value, expr_const(ir, expr->type, range.min));
    return expr_binary(ir, EXPR_MIN, value, expr_const(ir, expr->type, range.max));
}

static Expr *bound_index(Rewriter *rewriter, Expr *expr, Expr **args) {
    Analysis *analysis = rewriter->data;
    if ((expr->op != EXPR_LOAD && expr->op != EXPR_ADDRESS) || expr_is_const(args[0])) return NULL;
    Expr *index = rewrite_expr(&analysis->bounded, args[0]);
    return expr_rebuild(analysis->ir, expr, &index);
}

void bound_indices(Ir *ir, Block body) {
    Analysis analysis = {.ir = ir};
    block_visit(body, survey, &analysis);
    analysis.has_grown = true;
    for (int round = 0; analysis.has_grown; round++) {
        if (round == MOST_ROUNDS) return;
        analysis.has_grown = false;
        block_visit(body, follow_stores, &analysis);
    }
    analysis.bounded = (Rewriter){.ir = ir, .node = bound_value, .data = &analysis};
    rewrite_in_place(&(Rewriter){.ir = ir, .node = bound_index, .data = &analysis}, body);
}
