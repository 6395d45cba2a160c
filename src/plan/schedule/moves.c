// Gives one form to the many ways of moving a tile from global into shared memory: a parallel loop over the tile, with
// one store.
//
//     for r in T.serial(4):
//         for v in T.vectorized(8):                              for i, j in T.Parallel(128, 64):
//             n = (r * 256 + thread) * 8 + v              ->         a[i, j] = A[i, k + j]
//             if n // 64 < M: a[n // 64, n % 64] = A[n // 64, k + n % 64]
//             else:           a[n // 64, n % 64] = 0
//
// Lets are put in, branches become masks, and a mask that hides only what lies outside the tensor is dropped, since a
// read there gives zero anyway.
#include "ir/linear.h"
#include "plan/layout/layouts.h"
#include "plan/schedule/fills.h"
#include "plan/sweeps.h"

#include <stdlib.h>

Expr *moved_element(const Stmt *loop) {
    const Stmt *store = only_store(loop);
    if (!store || store->store.target->buffer->space != SPACE_SHARED) return NULL;
    Expr *value = store->value;
    if (value->op == EXPR_SELECT && is_all_zero_bits(value->args[2])) value = value->args[1];
    return value->op == EXPR_LOAD && value->buffer->space == SPACE_GLOBAL ? value : NULL;
}

Stmt *loop_of_copy(Planner *planner, const Stmt *stmt) {
    Stmt twin = *stmt;
    give_copy_its_loop(planner, &twin);
    return twin.body.items[0];
}

bool is_same_element(const Expr *a, const Expr *b) {
    for (int dim = 0; a->buffer == b->buffer && dim < a->count; dim++)
        if (a->args[dim] != b->args[dim]) return false;
    return a->buffer == b->buffer;
}

int larger_factor_first(const void *a, const void *b) {
    int64_t left = ((const Term *)a)->factor, right = ((const Term *)b)->factor;
    return (left < right) - (left > right);
}

// ---- One flat loop ----

static Expr *masked(Ir *ir, Expr *condition, Expr *a, Expr *b) {
    if (is_all_zero_bits(a)) return expr_select(ir, ix_not(ir, condition), b, a);
    if (!is_all_zero_bits(b) || a->op != EXPR_SELECT || !is_all_zero_bits(a->args[2]))
        return expr_select(ir, condition, a, b);
    return expr_select(ir, ix_and(ir, condition, a->args[0]), a->args[1], b);
}

// Lists the block's stores, with its lets put in and its branches made choices. False if it has anything else.
static bool list_stores(Rewriter *rewriter, Block block, Block *stores) {
    Ir *ir = rewriter->ir;
    vec_each (each, block) {
        const Stmt *stmt = *each;
        Expr *value = stmt->value ? rewrite_expr(rewriter, stmt->value) : NULL;
        Block arms[2] = {{0}, {0}};
        if (stmt->kind == STMT_LET && !stores->count) {
            rewriter_bind(rewriter, stmt->var, value);
        } else if (stmt->kind == STMT_STORE) {
            if (value->op == EXPR_SELECT) value = masked(ir, value->args[0], value->args[1], value->args[2]);
            block_store(ir, stores, stmt->at, rewrite_expr(rewriter, stmt->store.target), value);
        } else if (stmt->kind != STMT_IF || !list_stores(rewriter, stmt->body, &arms[0]) ||
                   !list_stores(rewriter, stmt->otherwise, &arms[1]) || arms[0].count != arms[1].count) {
            return false;
        }
        for (int i = 0; i < arms[0].count; i++) {
            const Stmt *a = arms[0].items[i], *b = arms[1].items[i];
            if (!is_same_element(a->store.target, b->store.target)) return false;
            block_store(ir, stores, a->at, a->store.target, masked(ir, value, a->value, b->value));
        }
    }
    return true;
}

bool add_dimension(Parallel *loop, Var *var, Expr *extent) {
    if (loop->rank == MAX_RANK || !expr_is_const(extent) || extent->max < 1) return false;
    loop->vars[loop->rank] = var;
    loop->extents[loop->rank++] = extent;
    return true;
}

// Takes the loops that end the body, after nothing but lets, as further dimensions.
static bool flatten(Planner *planner, Stmt *flat, Block body, Rewriter *rewriter) {
    Stmt *inner = body.count ? vec_last(body) : NULL;
    if (inner && is_plain_load(inner)) inner = loop_of_copy(planner, inner);
    if (!inner || (inner->kind != STMT_FOR && inner->kind != STMT_PARALLEL))
        return list_stores(rewriter, body, &flat->body);
    if (!list_stores(rewriter, (Block){body.items, body.count - 1, 0}, &flat->body) || flat->body.count) return false;
    bool fits = inner->kind == STMT_PARALLEL ? !inner->parallel.layout
                                             : add_dimension(&flat->parallel, inner->var, inner->value);
    for (int dim = 0; fits && inner->kind == STMT_PARALLEL && dim < inner->parallel.rank; dim++)
        fits = add_dimension(&flat->parallel, inner->parallel.vars[dim], inner->parallel.extents[dim]);
    return fits && flatten(planner, flat, inner->body, rewriter);
}

// ---- The loop over the box ----

// One of the old variables, as it is put together from digits of the new.
typedef struct {
    Expr *value;
    Vec(Piece) digits;
} Inverse;

// Adds the dimension that an index sweeps, if that is a constant and a number whose digits are the old variables'.
static Expr *invert_index(Ir *ir, const Parallel *old, Expr *index, Inverse *inverses, Parallel *box) {
    if (expr_is_const(index)) return index;
    Linear sum;
    linear_of(&sum, index);
    qsort(sum.terms, (size_t)sum.count, sizeof(Term), larger_factor_first);
    if (sum.type != TYPE_I32 || index->min != sum.constant || index->max - index->min >= INT32_MAX) return NULL;
    Expr *extent = expr_int(ir, index->max - index->min + 1);
    Var *fresh = var_counting(ir, "i", extent);
    int64_t span = 1;
    for (int i = sum.count - 1; i >= 0; i--) {
        Piece piece = piece_of(sum.terms[i].atom);
        int which = 0;
        while (which < old->rank && old->vars[which]->expr != piece.whole) which++;
        if (which == old->rank || sum.terms[i].factor != span) return NULL;
        if (!piece.extent) piece.extent = ceil_div(old->extents[which]->max, piece.place);
        Inverse *inverse = &inverses[which];
        Expr *digit = ix_digit(ir, fresh->expr, span, piece.extent);
        inverse->value = ix_add(ir, inverse->value, ix_times(ir, digit, piece.place));
        vec_push(ir->context, &inverse->digits, piece);
        fresh->name = old->vars[which]->name;
        if ((span *= piece.extent) > extent->max) return NULL;
    }
    return span == extent->max && add_dimension(box, fresh, extent) ? ix_plus(ir, fresh->expr, sum.constant) : NULL;
}

// Whether the digits count to the extent, each number once.
static bool is_whole_number(const Inverse *inverse, int64_t extent) {
    int64_t place = 1;
    for (int used = 0; used < inverse->digits.count; used++) {
        const Piece *next = NULL;
        vec_each (digit, inverse->digits) next = digit->place == place && digit->extent > 1 ? digit : next;
        if (!next) return false;
        place *= next->extent;
    }
    return place == extent;
}

// NULL unless the store writes each element of a box once.
static Stmt *loop_over_box(Ir *ir, const Stmt *flat, const Stmt *store) {
    const Parallel *old = &flat->parallel;
    Stmt loop = {.kind = STMT_PARALLEL, .at = flat->at, .group = flat->group};
    Inverse inverses[MAX_RANK] = {0};
    Expr *target = store->store.target, *indices[MAX_RANK];
    for (int dim = 0; dim < old->rank; dim++) inverses[dim].value = expr_int(ir, 0);
    for (int dim = 0; dim < target->count; dim++) {
        indices[dim] = invert_index(ir, old, target->args[dim], inverses, &loop.parallel);
        if (!indices[dim] || indices[dim]->min < 0 || indices[dim]->max >= target->buffer->shape[dim]->max) return NULL;
    }
    Rewriter rewriter = {.ir = ir};
    for (int dim = 0; dim < old->rank; dim++) {
        if (!is_whole_number(&inverses[dim], old->extents[dim]->max)) return NULL;
        rewriter_bind(&rewriter, old->vars[dim], expr_cast(ir, old->vars[dim]->expr->type, inverses[dim].value));
    }
    block_store(ir, &loop.body, store->at, expr_address(ir, target->buffer, indices),
                rewrite_expr(&rewriter, store->value));
    return loop.parallel.rank && moved_element(&loop) ? duplicate(ir->context, &loop, sizeof loop) : NULL;
}

// ---- Masks ----

// Whether `low <= high + slack` follows from `inner <= outer`.
static bool is_wider(Expr *low, Expr *high, int64_t slack, Expr *inner, Expr *outer) {
    Linear gap;
    linear_of(&gap, high);
    linear_add(&gap, low, -1);
    linear_add(&gap, outer, -1);
    linear_add(&gap, inner, 1);
    int64_t least, greatest;
    linear_range(&gap, &least, &greatest);
    return !gap.is_modular && least >= -slack;
}

// Whether every read in it is checked against bounds, so that it needs no mask to be made.
static bool is_safe_to_read(Ir *ir, Expr *value) {
    Uses uses = own_uses(ir, duplicate(ir->context, &(Stmt){STMT_LET, .value = value}, sizeof(Stmt)));
    vec_each (use, uses)
        if (use->buffer->space == SPACE_GLOBAL ? buffer_root(use->buffer)->pointer != NULL : !use->buffer->is_variable)
            return false;
    return true;
}

// The mask without the tests that every element of the tensor passes, but for those that guard a read in a later test.
static Expr *within_tensor(Ir *ir, Expr *mask, const Expr *element) {
    Expr *const *args = mask->args;
    if ((mask->op == EXPR_AND || mask->op == EXPR_OR) && mask->depth < 32) {
        Expr *rest = within_tensor(ir, args[1], element);
        bool guards = mask->op == EXPR_AND && !is_safe_to_read(ir, rest);
        return expr_binary(ir, mask->op, guards ? args[0] : within_tensor(ir, args[0], element), rest);
    }
    if ((mask->op != EXPR_LT && mask->op != EXPR_LE) || (args[0]->type != TYPE_I32 && args[0]->type != TYPE_I64))
        return mask;
    int64_t slack = mask->op == EXPR_LT ? -1 : 0;
    for (int dim = 0; dim < element->count; dim++) {
        Expr *index = element->args[dim];
        if (index->type == args[0]->type && (is_wider(args[0], args[1], slack, expr_int(ir, 0), index) ||
                                             is_wider(args[0], args[1], slack + 1, index, element->buffer->shape[dim])))
            return expr_bool(ir, true);
    }
    return mask;
}

static Expr *mask_of(Ir *ir, const Stmt *move) {
    Expr *value = only_store(move)->value;
    return value->op == EXPR_SELECT ? value->args[0] : expr_bool(ir, true);
}

static void set_value(Ir *ir, Stmt *move, Expr *mask, Expr *element) {
    if (!element->buffer->safe_value && is_safe_to_read(ir, element)) mask = within_tensor(ir, mask, element);
    only_store(move)->value = expr_select(ir, mask, element, expr_const(ir, element->type, 0));
}

// ---- Branches ----

// Makes `a` do what `b` does where the condition is false, if they read the same tensor some way apart.
static bool merge_moves(Ir *ir, Expr *condition, Stmt *a, const Stmt *b) {
    Rewriter rewriter = {.ir = ir};
    for (int dim = 0; dim < a->parallel.rank; dim++) {
        if (b->parallel.rank != a->parallel.rank || b->parallel.extents[dim] != a->parallel.extents[dim]) return false;
        rewriter_bind(&rewriter, b->parallel.vars[dim], a->parallel.vars[dim]->expr);
    }
    Expr *own = moved_element(a), *other = rewrite_expr(&rewriter, moved_element(b)), *indices[MAX_RANK];
    if (own->buffer != other->buffer ||
        !is_same_element(only_store(a)->store.target, rewrite_expr(&rewriter, only_store(b)->store.target)))
        return false;
    for (int dim = 0; dim < own->count; dim++) {
        Expr *apart = ix_sub(ir, own->args[dim], other->args[dim]);
        if (apart->uses & USES_MEMORY || mentions_loop(ir, apart, &a->parallel)) return false;
        indices[dim] = ix_add(ir, other->args[dim], expr_select(ir, condition, apart, expr_const(ir, apart->type, 0)));
    }
    Expr *mask = expr_select(ir, condition, mask_of(ir, a), rewrite_expr(&rewriter, mask_of(ir, b)));
    set_value(ir, a, mask, expr_load(ir, own->buffer, indices));
    return true;
}

static bool list_moves_of_branch(Definitions *definitions, Stmt *branch, Block *moves) {
    Planner *planner = definitions->planner;
    Block others = {0};
    if (!branch->otherwise.count || branch->body.count != branch->otherwise.count ||
        !slice_has_value(&definitions->slice, branch->value))
        return false;
    for (int i = 0; i < branch->body.count; i++)
        if (!list_moves(definitions, branch->body.items[i], moves) ||
            !list_moves(definitions, branch->otherwise.items[i], &others) || moves->count != others.count)
            return false;
    for (int i = 0; i < others.count; i++)
        if (!merge_moves(planner->ir, branch->value, moves->items[i], others.items[i])) return false;
    return true;
}

// ---- Any statement ----

static bool is_parallel(const Stmt *stmt) {
    return stmt->kind == STMT_PARALLEL;
}

static bool reads_what_it_writes(Planner *planner, Stmt *flat) {
    Uses uses = stmt_uses(planner->ir, flat);
    vec_each (use, uses)
        for (const Use *other = use + 1; other < uses.items + uses.count; other++)
            if ((use->writes || other->writes) && may_share_memory(planner, use->buffer, other->buffer)) return true;
    return false;
}

// Outside a parallel loop the thread's number is one more variable, and must be all that tells the threads apart.
bool list_moves(Definitions *definitions, Stmt *stmt, Block *moves) {
    Planner *planner = definitions->planner;
    Ir *ir = planner->ir;
    forget_writes(definitions, stmt);
    if (stmt->kind == STMT_IF) return !moves->count && list_moves_of_branch(definitions, stmt, moves);
    Stmt flat = {.kind = STMT_PARALLEL, .at = stmt->at, .group = stmt->group};
    Rewriter rewriter = forwarder(definitions);
    if (moves_a_tensor(ir, stmt, NULL) || !flatten(planner, &flat, (Block){&stmt, 1, 1}, &rewriter) ||
        !flat.body.count || reads_what_it_writes(planner, &flat))
        return false;
    bool is_by_thread = !is_parallel(stmt) && is_personal(planner, stmt);
    if (is_by_thread && (planner->by_hand || stmt_contains(stmt, is_parallel) ||
                         !add_dimension(&flat.parallel, planner->kernel->thread, expr_int(ir, stmt->group.count))))
        return false;
    vec_each (store, flat.body) {
        Stmt *move = loop_over_box(ir, &flat, *store);
        if (!move || (is_by_thread && !slice_has_operands(&definitions->slice, move))) return false;
        set_value(ir, move, mask_of(ir, move), moved_element(move));
        add_stmt(planner, moves, move);
    }
    return true;
}
