// Parallel loops whose iterations gather into one element of a fragment, as `total[i] += x[i, j]` does.
//
// Such iterations conflict, but TileLang runs them one after another in the thread that holds the element, and programs
// count on that. So each dimension that names an element more than once becomes a serial loop inside the parallel one.
#include "ir/builder/builder.h"

typedef struct {
    Builder *builder;
    const Var *counter;
    Vec(const Var *) derived; // from the counter, within the loop
    Map read;                 // the fragments that have been read so far, by root
} Search;

static bool is_derived(const Search *search, Expr *expr) {
    vec_each (var, search->derived)
        if (expr_mentions(&search->builder->ir, expr, *var)) return true;
    return false;
}

static bool depends(const Search *search, Expr *expr) {
    return is_derived(search, expr) || expr_mentions(&search->builder->ir, expr, search->counter);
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

// Whether the first iteration and a later one name the same element, as they do in `total[j // 8]`.
static bool repeats(const Search *search, Expr *place) {
    enum { MOST_TRIED = 256 };
    Ir *ir = &search->builder->ir;
    const Expr *counter = search->counter->expr;
    for (int64_t later = 1; later <= min64(counter->max, MOST_TRIED); later++) {
        bool same = true;
        for (int d = 0; same && d < place->count; d++) {
            Expr *index = place->args[d];
            same = !depends(search, index) ||
                   (!is_derived(search, index) && !(index->uses & USES_MEMORY) &&
                    expr_substitute(ir, index, search->counter, expr_const(ir, counter->type, 0)) ==
                        expr_substitute(ir, index, search->counter, expr_const(ir, counter->type, later)));
        }
        if (same) return true;
    }
    return false;
}

// `is_sifted` says that a test of the counter stands around the store, which may leave one iteration for each element.
static bool is_contested(const Search *search, Expr *target, bool is_sifted) {
    if (target->buffer->space != SPACE_FRAGMENT || target->buffer->partial) return false;
    if (!depends(search, target)) return true;
    Buffer *root = buffer_root(target->buffer);
    bool is_arranged = notes_of(search->builder, root)->annotated; // the user has put those iterations in one thread
    return !is_sifted && !is_arranged && map_get(&search->read, root) && repeats(search, target);
}

static bool gathers(Search *search, Block block, bool is_sifted) {
    vec_each (each, block) {
        const Stmt *stmt = *each;
        if (stmt->value) expr_visit(&search->builder->ir, stmt->value, USES_MEMORY, note_load, search);
        if (stmt->var && (!stmt->value || depends(search, stmt->value)))
            vec_push(&search->builder->context, &search->derived, stmt->var);
        if (stmt->kind == STMT_STORE && is_contested(search, stmt->store.target, is_sifted)) return true;
        bool is_picked = stmt->kind == STMT_IF && picks_one(search, stmt->value);
        bool sifts = stmt->kind == STMT_IF && stmt->value->op == EXPR_EQ && !(stmt->value->uses & USES_MEMORY) &&
                     depends(search, stmt->value);
        if (!is_picked && gathers(search, stmt->body, is_sifted || sifts)) return true;
        if (gathers(search, stmt->otherwise, is_sifted)) return true;
    }
    return false;
}

void gather_serially(Builder *b, Stmt *stmt) {
    Parallel *loop = &stmt->parallel;
    for (int d = loop->rank - 1; d >= 0; d--) {
        if (loop->extents[d]->max <= 1 ||
            !gathers(&(Search){.builder = b, .counter = loop->vars[d]}, stmt->body, false))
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
