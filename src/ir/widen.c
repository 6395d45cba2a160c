// The rewrite to int64. Each node that may outgrow gets an int64 twin, and becomes that twin's low half; whatever can
// use all the bits takes the twin instead.
#include "ir/widen.h"

#include "base/integer.h"

static void set_twin(Rewriter *rewriter, const Expr *original, Expr *twin) {
    map_put(rewriter->ir->context, rewriter->data, original, twin);
}

static Expr *in_full(Rewriter *rewriter, Expr *original) {
    Expr *usual = rewrite_expr(rewriter, original), *twin = map_get(rewriter->data, original);
    return twin ? twin : usual;
}

static bool can_be_wide(const Expr *expr) {
    if (expr->op == EXPR_MATH) return expr->math.function == MATH_ABS;
    return expr->op == EXPR_CAST || (expr->op >= EXPR_ADD && expr->op <= EXPR_SELECT);
}

static Expr *widen_node(Rewriter *rewriter, Expr *expr, Expr **args) {
    Ir *ir = rewriter->ir;
    bool is_access = expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS, is_wide = may_outgrow(expr);
    for (int i = 0; is_access && i < expr->count; i++) args[i] = in_full(rewriter, expr->args[i]);
    if (expr->op == EXPR_LOAD && is_wide) { // a carried name
        Expr *load = expr_load(ir, rewriter->buffer(rewriter, expr->buffer), args);
        set_twin(rewriter, expr, load);
        return expr_cast(ir, expr->type, load);
    }
    if (!can_be_wide(expr)) return NULL;
    for (int i = 0; i < expr->count; i++) is_wide |= may_outgrow(expr->args[i]);
    if (!is_wide) return NULL;
    for (int i = 0; i < expr->count; i++)
        if (expr->args[i]->type == TYPE_I32) args[i] = expr_cast(ir, TYPE_I64, in_full(rewriter, expr->args[i]));
    Expr *wide = expr_rebuild(ir, expr, args);
    if (may_outgrow(expr)) set_twin(rewriter, expr, wide);
    return expr_cast(ir, expr->type, wide);
}

static bool widens(const Rewriter *rewriter) {
    return rewriter->node == widen_node;
}

Expr *rewrite_index(Rewriter *rewriter, Expr *original) {
    if (!widens(rewriter)) return rewrite_expr(rewriter, original);
    Expr *index = in_full(rewriter, original);
    return index->max > LONGEST_NARROW_EXTENT ? expr_cast(rewriter->ir, TYPE_I64, index) : index;
}

DType rewrite_element_type(const Rewriter *rewriter, const Buffer *original) {
    return widens(rewriter) && original->is_name ? TYPE_I64 : original->type;
}

static Var *replace_var(Rewriter *rewriter, const Var *original, Var *wide) {
    rewriter_bind(rewriter, original, wide->expr);
    set_twin(rewriter, original->expr, wide->expr);
    return wide;
}

static void widen_region(Rewriter *rewriter, const Region *original, Region *region) {
    for (int dim = 0; original->buffer && dim < original->buffer->rank; dim++) {
        region->extent[dim] = rewrite_index(rewriter, original->extent[dim]);
        if (region->buffer->space != SPACE_GLOBAL) continue;
        Expr *origin = in_full(rewriter, original->origin[dim]);
        bool reaches_far = (__int128)origin->max + region->extent[dim]->max > LONGEST_NARROW_EXTENT;
        region->origin[dim] = reaches_far && !expr_is(origin, 0) ? expr_cast(rewriter->ir, TYPE_I64, origin) : origin;
    }
}

static void widen_stmt(Rewriter *rewriter, const Stmt *original, Stmt *stmt) {
    Ir *ir = rewriter->ir;
    if ((stmt->kind == STMT_LET || stmt->kind == STMT_FOR) && may_outgrow(original->value)) {
        stmt->value = in_full(rewriter, original->value);
        Var *wide = (stmt->kind == STMT_LET ? var_like : var_counting)(ir, stmt->var->name, stmt->value);
        stmt->var = replace_var(rewriter, original->var, wide);
    }
    if (stmt->kind == STMT_STORE && stmt->store.target->buffer->is_name)
        stmt->value = expr_cast(ir, TYPE_I64, in_full(rewriter, original->value));
    for (int dim = 0; stmt->kind == STMT_PARALLEL && dim < stmt->parallel.rank; dim++) {
        const Var *var = original->parallel.vars[dim];
        Expr *extent = stmt->parallel.extents[dim] = rewrite_index(rewriter, original->parallel.extents[dim]);
        if (extent->type != var->expr->type)
            stmt->parallel.vars[dim] = replace_var(rewriter, var, var_counting(ir, var->name, extent));
    }
    if (stmt->kind != STMT_COPY) return;
    widen_region(rewriter, &original->copy.source, &stmt->copy.source);
    widen_region(rewriter, &original->copy.target, &stmt->copy.target);
    if (!stmt->copy.im2col.kernel) return;
    stmt->copy.im2col.pixel = in_full(rewriter, original->copy.im2col.pixel);
    stmt->copy.im2col.column = in_full(rewriter, original->copy.im2col.column);
}

void widen_with(Rewriter *rewriter) {
    rewriter->node = widen_node;
    rewriter->stmt = widen_stmt;
    rewriter->data = NEW(rewriter->ir->context, Map);
}
