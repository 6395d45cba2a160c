// Sums up statements as footprints, and compares those.
#include "analysis/dependence.h"

#include "base/integer.h"
#include "ir/walk.h"

const Touch *footprint_touch(const Footprint *footprint, const Buffer *root) {
    vec_each (touch, footprint->touches)
        if (touch->root == root) return touch;
    return NULL;
}

static void add_use(Ir *ir, Footprint *footprint, const Use *use) {
    Buffer *root = buffer_root(use->buffer);
    bool is_new = !footprint_touch(footprint, root);
    if (is_new) vec_push(ir->context, &footprint->touches, (Touch){.root = root});
    Touch *touch = (Touch *)footprint_touch(footprint, root);
    touch->reads |= use->reads;
    touch->writes |= use->writes;
    touch->through_view |= use->buffer != root || use->escapes || dtype_bits(root->type) < 8;
    for (int dim = 0; !touch->through_view && dim < root->rank; dim++) {
        const Expr *origin = use->element ? use->element->args[dim] : use->region->origin[dim];
        int64_t last;
        if (__builtin_add_overflow(origin->max, use->element ? 0 : use->region->extent[dim]->max - 1, &last))
            last = INT64_MAX;
        touch->first[dim] = is_new ? origin->min : min64(touch->first[dim], origin->min);
        touch->last[dim] = is_new ? last : max64(touch->last[dim], last);
    }
}

typedef struct {
    Ir *ir;
    Footprint *footprint;
    Map met; // the variables bound within, and those listed already
    bool has_operands;
} Mentions;

static void note_mention(Expr *expr, void *data) {
    Mentions *mentions = data;
    if (expr->op != EXPR_VAR || map_get(&mentions->met, expr)) return;
    map_put(mentions->ir->context, &mentions->met, expr, expr);
    vec_push(mentions->ir->context, &mentions->footprint->mentions, expr);
}

static void note_mentions_in(Expr **slot, void *data) {
    Mentions *mentions = data;
    // A renumbered grid gives the user's block indices their values by lets.
    expr_visit(mentions->ir, *slot, USES_BOUND | USES_BLOCK, note_mention, mentions);
}

static void note_statement(Stmt *stmt, void *data) {
    Mentions *mentions = data;
    stmt_each_expr(stmt, note_mentions_in, mentions);
    Uses uses = mentions->has_operands ? own_uses(mentions->ir, stmt) : (Uses){0};
    vec_each (use, uses) tensor_each_expr(use->buffer, note_mentions_in, mentions);
    if (stmt->var) map_put(mentions->ir->context, &mentions->met, stmt->var->expr, stmt);
    for (int dim = 0; stmt->kind == STMT_PARALLEL && dim < stmt->parallel.rank; dim++)
        map_put(mentions->ir->context, &mentions->met, stmt->parallel.vars[dim]->expr, stmt);
}

Footprint footprint_of(Ir *ir, Block stmts) {
    Footprint footprint = {.effects = block_effects(stmts)};
    Uses uses = block_uses(ir, stmts);
    Mentions mentions = {.ir = ir, .footprint = &footprint};
    vec_each (use, uses) {
        add_use(ir, &footprint, use);
        mentions.has_operands |= tensor_has_operands(use->buffer);
    }
    block_visit(stmts, note_statement, &mentions);
    vec_each (stmt, stmts)
        if ((*stmt)->var && (*stmt)->kind != STMT_FOR) vec_push(ir->context, &footprint.binds, (*stmt)->var->expr);
    return footprint;
}

static bool may_meet(const Touch *a, const Touch *b, bool overlapping) {
    if (a->root != b->root)
        return a->root->space == SPACE_GLOBAL && b->root->space == SPACE_GLOBAL &&
               (overlapping || a->root->pointer || b->root->pointer);
    // A thread's registers count as one piece: ptxas lets nothing touch an accumulator while an MMA is in flight.
    if (a->through_view || b->through_view || a->root->space == SPACE_FRAGMENT) return true;
    if (a->root->pointer) return true; // it may lie elsewhere in the next iteration
    for (int dim = 0; dim < a->root->rank; dim++)
        if (a->last[dim] < b->first[dim] || b->last[dim] < a->first[dim]) return false;
    return true;
}

static bool uses_value_of(const Footprint *later, const Footprint *earlier) {
    vec_each (bound, earlier->binds)
        vec_each (mention, later->mentions)
            if (*bound == *mention) return true;
    return false;
}

Dependences dependences_between(Ir *ir, const Footprint *earlier, const Footprint *later, int distance,
                                bool overlapping) {
    Dependences found = {0};
    vec_each (a, earlier->touches)
        vec_each (b, later->touches) {
            if (!(a->writes || b->writes) || !may_meet(a, b, overlapping)) continue;
            DependenceKind kind = !a->writes ? DEPENDENCE_ANTI : b->reads ? DEPENDENCE_FLOW : DEPENDENCE_OUTPUT;
            vec_push(ir->context, &found, (Dependence){kind, a->root});
        }
    if (!distance && uses_value_of(later, earlier)) vec_push(ir->context, &found, (Dependence){DEPENDENCE_VALUE, NULL});
    if (keeps_its_place(earlier->effects | later->effects))
        vec_push(ir->context, &found, (Dependence){DEPENDENCE_ORDER, NULL});
    return found;
}

Combine blind_merge(const Use *use) {
    const Stmt *stmt = use->stmt;
    if (!use->atomic) return COMBINE_NONE;
    return stmt->kind == STMT_COPY ? stmt->copy.combine : stmt->var ? COMBINE_NONE : stmt->call.combine;
}

bool atomics_commute(const Use *a, const Use *b) {
    return blind_merge(a) != COMBINE_NONE && blind_merge(a) == blind_merge(b);
}
