// Parallel loops whose iterations gather into one element of a fragment, as `total[i] += x[i, j]` does.
//
// Such iterations conflict, but TileLang runs them one after another in the thread that holds the element, and programs
// count on that. So each dimension that the element does not depend on becomes a serial loop inside the parallel one.
#include "ir/builder/builder.h"

typedef struct {
    Builder *builder;
    const Var *counter;
    Vec(const Var *) derived; // from the counter, within the loop
    Map read;                 // the fragments that have been read so far, by root
} Search;

static bool depends(const Search *search, Expr *expr) {
    Ir *ir = &search->builder->ir;
    vec_each (var, search->derived)
        if (expr_mentions(ir, expr, *var)) return true;
    return expr_mentions(ir, expr, search->counter);
}

// Whether the condition holds for at most one value of the counter, as `j == 0` does.
static bool picks_one(const Search *search, Expr *condition) {
    if (condition->op == EXPR_AND && condition->type == TYPE_BOOL)
        return picks_one(search, condition->args[0]) || picks_one(search, condition->args[1]);
    if (condition->op != EXPR_EQ || !dtype_is_signed(condition->args[0]->type) ||
        dtype_bits(condition->args[0]->type) < 32)
        return false;
    Ir *ir = &search->builder->ir;
    Expr *gap = ix_sub(ir, condition->args[0], condition->args[1]), *counter = search->counter->expr;
    return !depends(search, ix_sub(ir, gap, counter)) || !depends(search, ix_add(ir, gap, counter));
}

static void note_load(Expr *expr, void *data) {
    Search *search = data;
    if (expr->op == EXPR_LOAD && expr->buffer->space == SPACE_FRAGMENT)
        map_put(&search->builder->context, &search->read, buffer_root(expr->buffer), expr);
}

// Iterations that all store the same value need no order.
static bool is_contested(const Search *search, const Stmt *store) {
    Buffer *buffer = store->store.target->buffer;
    return buffer->space == SPACE_FRAGMENT && !buffer->partial && !depends(search, store->store.target) &&
           (map_get(&search->read, buffer_root(buffer)) || depends(search, store->value));
}

static bool gathers(Search *search, Block block) {
    vec_each (each, block) {
        const Stmt *stmt = *each;
        if (stmt->value) expr_visit(&search->builder->ir, stmt->value, USES_MEMORY, note_load, search);
        if (stmt->var && (!stmt->value || depends(search, stmt->value)))
            vec_push(&search->builder->context, &search->derived, stmt->var);
        if (stmt->kind == STMT_STORE && is_contested(search, stmt)) return true;
        bool is_picked = stmt->kind == STMT_IF && picks_one(search, stmt->value);
        if ((!is_picked && gathers(search, stmt->body)) || gathers(search, stmt->otherwise)) return true;
    }
    return false;
}

void gather_serially(Builder *b, Stmt *stmt) {
    Parallel *loop = &stmt->parallel;
    for (int d = loop->rank - 1; d >= 0; d--) {
        if (loop->extents[d]->max <= 1 || !gathers(&(Search){.builder = b, .counter = loop->vars[d]}, stmt->body))
            continue;
        Block body = stmt->body;
        stmt->body = (Block){0};
        Stmt *serial = block_add(&b->ir, &stmt->body, STMT_FOR, stmt->at);
        serial->var = loop->vars[d];
        serial->value = loop->extents[d];
        serial->body = body;
        loop->coalesced_width = 0;
        for (int later = d + 1; later < loop->rank; later++) {
            loop->vars[later - 1] = loop->vars[later];
            loop->extents[later - 1] = loop->extents[later];
        }
        if (--loop->rank) continue;
        loop->extents[loop->rank++] = expr_int(&b->ir, 1);
        loop->vars[0] = var_counting(&b->ir, "once", loop->extents[0]);
    }
}
