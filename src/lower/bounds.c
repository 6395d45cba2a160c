// Proves bounds checks from the extents of the grid and of the loops, where those are known only at run time.
//
// Ranges are numbers, so they cannot say that block < n / 128. With that, block * 128 + i < n for any i below 128: put
// in the block's greatest value, n / 128 - 1, and then 128 * (n / 128) is at most n.
#include "ir/linear.h"
#include "lower/lowering.h"

void note_bound(Lowering *lowering, const Expr *index, Expr *extent) {
    if (index->op == EXPR_VAR && !expr_is_const(extent) && extent->type == index->type)
        map_put(lowering->context, &lowering->bounds, index, extent);
}

// Replaces one term by something that is no less. Returns whether there was one.
static bool raise_a_term(Lowering *lowering, Linear *sum) {
    for (int i = 0; i < sum->count && sum->count < MAX_TERMS / 2; i++) {
        Term term = sum->terms[i];
        if (term.factor <= 0 || term.factor > INT16_MAX) continue;
        Piece piece = piece_of(term.atom);
        Expr *extent = map_get(&lowering->bounds, term.atom);
        bool is_quotient = piece.place > 1 && !piece.extent && term.factor % piece.place == 0 && !piece.whole->uses;
        if (!extent && !is_quotient) continue;
        sum->terms[i] = sum->terms[--sum->count];
        linear_add(sum, extent ? extent : piece.whole, extent ? term.factor : term.factor / piece.place);
        if (extent) sum->constant -= term.factor;
        return true;
    }
    return false;
}

static bool is_surely_less(Lowering *lowering, Expr *a, Expr *b) {
    enum { MOST_STEPS = 6 };
    if (expr_is_const(a) || expr_is_const(b) || !dtype_is_signed(a->type) || dtype_bits(a->type) < 32) return false;
    Linear gap;
    linear_of(&gap, a);
    linear_add(&gap, b, -1);
    for (int step = 0; step < MOST_STEPS && raise_a_term(lowering, &gap); step++) {
        int64_t least, greatest;
        linear_range(&gap, &least, &greatest);
        if (greatest < 0) return true;
    }
    return false;
}

Expr *without_proven(Lowering *lowering, Expr *condition) {
    if (!lowering->bounds.count || condition->uses & USES_MEMORY) return condition;
    if (condition->op == EXPR_LT && is_surely_less(lowering, condition->args[0], condition->args[1]))
        return expr_bool(lowering->ir, true);
    if (condition->op != EXPR_AND || condition->depth > 32) return condition;
    Expr *a = without_proven(lowering, condition->args[0]), *b = without_proven(lowering, condition->args[1]);
    return a == condition->args[0] && b == condition->args[1] ? condition : ix_and(lowering->ir, a, b);
}
