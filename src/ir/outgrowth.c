// The test of whether a launch's sizes make some int32 arithmetic outgrow its type: interval arithmetic, in which the
// ends of each interval are formulas in the sizes. A block's number lies in [0, grid - 1], and so on from there.
#include "base/integer.h"
#include "ir/linear.h"
#include "ir/node.h"
#include "ir/widen.h"

enum { LONGEST_BOUND = 200 }; // in nodes, since the launcher works each out as a tree

// Both are int64 and known at launch, or both are NULL.
typedef struct {
    Expr *least, *most;
} Bounds;

// The test holds if value > limit.
typedef struct {
    Expr *value;
    int64_t limit;
} Threshold;

typedef struct {
    Ir *ir;
    Map bounds, measured, thresholds_by_value;
    Vec(Threshold *) thresholds;
} Measurer;

static Expr *wide(Ir *ir, int64_t value) {
    return expr_const(ir, TYPE_I64, value);
}

static int nodes_left(const Expr *expr, int nodes) {
    nodes--;
    for (int i = 0; i < expr->count && nodes >= 0; i++) nodes = nodes_left(expr->args[i], nodes);
    return nodes;
}

static Bounds remember(Measurer *measurer, const Expr *expr, Bounds bounds) {
    if (bounds.most && (nodes_left(bounds.least, LONGEST_BOUND) < 0 || nodes_left(bounds.most, LONGEST_BOUND) < 0))
        bounds = (Bounds){0};
    map_put(measurer->ir->context, &measurer->bounds, expr, duplicate(measurer->ir->context, &bounds, sizeof bounds));
    return bounds;
}

static Expr *magnitude(Ir *ir, Bounds bounds) {
    return ix_binary(ir, EXPR_MAX, bounds.most, ix_times(ir, bounds.least, -1));
}

// A factor that does not fit has settled the test already, and must not make the product overflow.
static Expr *capped(Ir *ir, Expr *factor) {
    return ix_binary(ir, EXPR_MIN, factor, wide(ir, INT64_C(1) << 31));
}

static Bounds product(Ir *ir, const Expr *expr, Bounds a, Bounds b) {
    if (expr->args[0]->min >= 0 && expr->args[1]->min >= 0)
        return (Bounds){wide(ir, 0), ix_mul(ir, capped(ir, a.most), capped(ir, b.most))};
    Expr *size = ix_mul(ir, capped(ir, magnitude(ir, a)), capped(ir, magnitude(ir, b)));
    return (Bounds){ix_times(ir, size, -1), size};
}

static Bounds scaled(Ir *ir, Bounds a, int64_t factor) {
    return (Bounds){ix_times(ir, factor < 0 ? a.most : a.least, factor),
                    ix_times(ir, factor < 0 ? a.least : a.most, factor)};
}

static Bounds quotient(Ir *ir, const Expr *expr, Bounds a, Bounds b) {
    if (expr->op == EXPR_FLOORDIV && b.least == b.most && expr->args[1]->min > 0)
        return (Bounds){ix_binary(ir, EXPR_FLOORDIV, a.least, b.least), ix_binary(ir, EXPR_FLOORDIV, a.most, b.least)};
    Expr *size = ix_binary(ir, EXPR_FLOORDIV, magnitude(ir, a), ix_binary(ir, EXPR_MAX, b.least, wide(ir, 1)));
    return (Bounds){expr->min >= 0 ? wide(ir, 0) : ix_plus(ir, ix_times(ir, size, -1), -1), size};
}

static Bounds remainder_of(Ir *ir, const Expr *expr, Bounds b) {
    Expr *size = ix_plus(ir, magnitude(ir, b), -1);
    return (Bounds){expr->min >= 0 ? wide(ir, 0) : ix_times(ir, size, -1), size};
}

static Bounds each_end(Ir *ir, ExprOp lower, ExprOp upper, Bounds a, Bounds b) {
    return (Bounds){ix_binary(ir, lower, a.least, b.least), ix_binary(ir, upper, a.most, b.most)};
}

// Where nothing finer is known, a range will do if it is far from the ends of int32.
static Bounds from_range(Ir *ir, const Expr *expr) {
    bool is_small = expr->min > -(1 << 24) && expr->max < 1 << 24;
    return is_small || expr_is_const(expr) ? (Bounds){wide(ir, expr->min), wide(ir, expr->max)} : (Bounds){0};
}

static Bounds combined(Ir *ir, const Expr *expr, const Bounds *args) {
    Bounds a = args[0], b = args[expr->count - 1];
    switch (expr->op) {
    case EXPR_ADD: return each_end(ir, EXPR_ADD, EXPR_ADD, a, b);
    case EXPR_MUL: return is_sum(expr) ? scaled(ir, a, expr->args[1]->min) : product(ir, expr, a, b);
    case EXPR_FLOORDIV:
    case EXPR_TRUNCDIV: return quotient(ir, expr, a, b);
    case EXPR_FLOORMOD:
    case EXPR_TRUNCMOD: return remainder_of(ir, expr, b);
    case EXPR_MIN:
    case EXPR_MAX: return each_end(ir, expr->op, expr->op, a, b);
    case EXPR_SELECT: return each_end(ir, EXPR_MIN, EXPR_MAX, args[1], b);
    case EXPR_CAST:
        return expr->min == expr->args[0]->min && expr->max == expr->args[0]->max ? a : from_range(ir, expr);
    default: return from_range(ir, expr);
    }
}

static Bounds bounds_of(Measurer *measurer, Expr *expr) {
    Ir *ir = measurer->ir;
    const Bounds *known = map_get(&measurer->bounds, expr);
    if (known) return *known;
    if (dtype_is_float(expr->type) || expr->type == TYPE_U64 || expr->op == EXPR_LOAD) return (Bounds){0};
    if (expr_is_const(expr) || expr->type == TYPE_BOOL || expr->uses == USES_THREAD) {
        Bounds fixed = from_range(ir, expr);
        if (fixed.most) return fixed;
    }
    if (expr->op == EXPR_VAR)
        return expr->uses ? (Bounds){0} : (Bounds){expr_cast(ir, TYPE_I64, expr), expr_cast(ir, TYPE_I64, expr)};
    if (expr->type != TYPE_I32 && expr->type != TYPE_I64) return (Bounds){0};
    Bounds args[3] = {0};
    for (int i = 0; i < expr->count; i++) {
        args[i] = bounds_of(measurer, expr->args[i]);
        if (!args[i].most) return remember(measurer, expr, (Bounds){0});
    }
    return remember(measurer, expr, combined(ir, expr, args));
}

// ---- Gathering the thresholds ----

// Those that differ only in a constant, as an unrolled loop's do, become one.
static void add_threshold(Measurer *measurer, Expr *value, int64_t limit) {
    Context *context = measurer->ir->context;
    if (!value || value->max <= limit) return;
    int64_t constant;
    value = linear_split_constant(measurer->ir, value, &constant);
    Threshold *known = map_get(&measurer->thresholds_by_value, value);
    if (!known) {
        known = duplicate(context, &(Threshold){value, INT64_MAX}, sizeof *known);
        map_put(context, &measurer->thresholds_by_value, value, known);
        vec_push(context, &measurer->thresholds, known);
    }
    known->limit = min64(known->limit, limit - max64(constant, INT64_MIN / 2));
}

static void measure(Measurer *measurer, Expr *expr);

static void measure_extent(Measurer *measurer, Expr *extent) {
    measure(measurer, extent);
    add_threshold(measurer, bounds_of(measurer, extent).most, LONGEST_NARROW_EXTENT);
}

static void measure_buffer(Measurer *measurer, const Buffer *buffer) {
    if (buffer->space != SPACE_GLOBAL || map_get(&measurer->measured, buffer)) return;
    map_put(measurer->ir->context, &measurer->measured, buffer, measurer);
    for (int dim = 0; dim < buffer->rank; dim++) {
        measure_extent(measurer, buffer->shape[dim]);
        measure(measurer, buffer->strides[dim]);
    }
    if (buffer->pointer) measure(measurer, buffer->pointer);
}

// The parts of a sum may overflow without harm.
static void measure_within(Measurer *measurer, Expr *expr) {
    for (int i = 0; i < expr->count; i++)
        (is_sum(expr) && is_sum(expr->args[i]) && (!i || expr->args[i]->op == EXPR_MUL) ? measure_within : measure)(
            measurer, expr->args[i]);
}

static void measure(Measurer *measurer, Expr *expr) {
    if (!expr->count || map_get(&measurer->measured, expr)) return;
    map_put(measurer->ir->context, &measurer->measured, expr, measurer);
    if (expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS) measure_buffer(measurer, expr->buffer);
    measure_within(measurer, expr);
    if (!may_outgrow(expr) || (expr->op != EXPR_ADD && expr->op != EXPR_MUL)) return;
    Bounds bounds = bounds_of(measurer, expr);
    if (expr->max > INT32_MAX) add_threshold(measurer, bounds.most, INT32_MAX);
    if (expr->min < INT32_MIN && bounds.least)
        add_threshold(measurer, ix_times(measurer->ir, bounds.least, -1), -(int64_t)INT32_MIN);
}

static void measure_slot(Expr **slot, void *measurer) {
    measure(measurer, *slot);
}

static void measure_region(Region *region, bool written, void *measurer) {
    (void)written;
    measure_buffer(measurer, region->buffer);
}

static void count_up_to(Measurer *measurer, const Var *var, Expr *extent) {
    Expr *most = bounds_of(measurer, extent).most;
    Bounds bounds = most ? (Bounds){wide(measurer->ir, 0), ix_plus(measurer->ir, most, -1)} : (Bounds){0};
    remember(measurer, var->expr, bounds);
}

static void measure_stmt(Stmt *stmt, void *measurer) {
    stmt_each_expr(stmt, measure_slot, measurer);
    stmt_each_region(stmt, measure_region, measurer);
    if (stmt->kind == STMT_LET) remember(measurer, stmt->var->expr, bounds_of(measurer, stmt->value));
    if (stmt->kind == STMT_FOR) count_up_to(measurer, stmt->var, stmt->value);
    for (int dim = 0; stmt->kind == STMT_PARALLEL && dim < stmt->parallel.rank; dim++) {
        measure_extent(measurer, stmt->parallel.extents[dim]);
        count_up_to(measurer, stmt->parallel.vars[dim], stmt->parallel.extents[dim]);
    }
}

// By halves, so that the formula is not deep.
static Expr *any_is_passed(Ir *ir, Threshold *const *thresholds, int count) {
    if (!count) return expr_bool(ir, false);
    if (count == 1) return ix_binary(ir, EXPR_LT, wide(ir, thresholds[0]->limit), thresholds[0]->value);
    Expr *first = any_is_passed(ir, thresholds, count / 2);
    return expr_binary(ir, EXPR_OR, first, any_is_passed(ir, thresholds + count / 2, count - count / 2));
}

Expr *function_outgrowth(Ir *ir, const Function *function) {
    Measurer measurer = {.ir = ir};
    vec_each (kernel, function->kernels) {
        for (int axis = 0; axis < 3; axis++) {
            measure(&measurer, (*kernel)->grid[axis]);
            count_up_to(&measurer, (*kernel)->block[axis], (*kernel)->grid[axis]);
        }
        block_visit((*kernel)->body, measure_stmt, &measurer);
    }
    return any_is_passed(ir, measurer.thresholds.items, measurer.thresholds.count);
}
