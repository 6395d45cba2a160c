// Compares conditions term by term, and keeps the strictest or the weakest of each kind.
#include "ir/conditions.h"

#include "ir/linear.h"

enum { MOST_BOUNDS = 8 };

typedef struct {
    Expr *items[MOST_BOUNDS];
    int count;
    bool keeps_weakest; // of each kind, and not the strictest
} Bounds;

// How much stricter one comparison is than another, if they differ only by constants.
static bool compare_bounds(Expr *a, Expr *b, int64_t *stricter) {
    int64_t left, right;
    if (a->op == EXPR_NOT && b->op == EXPR_NOT) return compare_bounds(b->args[0], a->args[0], stricter);
    if (a->op != b->op || (a->op != EXPR_LT && a->op != EXPR_LE) || a->args[0]->type != b->args[0]->type ||
        (a->args[0]->type != TYPE_I32 && a->args[0]->type != TYPE_I64) ||
        !linear_difference(a->args[0], b->args[0], &left) || !linear_difference(a->args[1], b->args[1], &right))
        return false;
    *stricter = left - right;
    return true;
}

static bool add_bound(Bounds *bounds, Expr *condition) {
    if (condition->op == EXPR_AND)
        return add_bound(bounds, condition->args[0]) && add_bound(bounds, condition->args[1]);
    for (int i = 0; i < bounds->count; i++) {
        int64_t stricter = 0;
        if (condition != bounds->items[i] && !compare_bounds(condition, bounds->items[i], &stricter)) continue;
        if (bounds->keeps_weakest ? stricter < 0 : stricter > 0) bounds->items[i] = condition;
        return true;
    }
    if (bounds->count == MOST_BOUNDS) return false;
    bounds->items[bounds->count++] = condition;
    return true;
}

Expr *holds_in_all(Ir *ir, Expr *const *conditions, int count) {
    Bounds bounds = {0};
    int of_first = 0;
    for (int lane = 0; lane < count; lane++) {
        if (!expr_is(conditions[lane], true) && !add_bound(&bounds, conditions[lane])) return NULL;
        if (!of_first) of_first = bounds.count;
    }
    Expr *all = expr_bool(ir, true);
    for (int i = 0; i < bounds.count; i++) all = ix_and(ir, all, bounds.items[i]);
    return bounds.count > of_first + 1 || (count == 2 && bounds.count > of_first) || expr_is(all, false) ? NULL : all;
}

Expr *holds_in_some(Ir *ir, Expr *const *conditions, int count) {
    Bounds weakest = {.keeps_weakest = true};
    Expr *any = expr_bool(ir, false), *loosest = expr_bool(ir, true);
    bool are_alike = true;
    for (int lane = 0; lane < count; lane++) {
        Bounds own = {0};
        any = expr_binary(ir, EXPR_OR, any, conditions[lane]);
        int before = weakest.count;
        are_alike &= add_bound(&own, conditions[lane]) && add_bound(&weakest, conditions[lane]) &&
                     own.count == weakest.count && (!lane || before == weakest.count);
    }
    for (int i = 0; i < weakest.count; i++) loosest = ix_and(ir, loosest, weakest.items[i]);
    return are_alike ? loosest : any;
}
