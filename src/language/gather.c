// Parallel loops whose iterations gather into one element of a fragment, as `total[i] += x[i, j]` does.
//
// Such iterations conflict, but TileLang runs them one after another in the thread that holds the element, and programs
// count on that. So each dimension that names an element more than once becomes a serial loop inside the parallel one.
#include "ir/linear.h"
#include "language/builder.h"

typedef struct {
    Builder *builder;
    const Var *counter;
    Vec(const Var *) derived; // from the counter, within the loop
    Map read;                 // the fragments that have been read so far, by root
    Piece kept;               // the digit of the counter that the contested element depends on, if any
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

// Whether the element depends on the counter through one of its digits alone, as `total[i, j // 8]` does. Longer
// formulas are written to keep each element's iterations in one thread already.
static bool keeps_one_digit(Search *search, const Expr *target) {
    const Expr *counter = search->counter->expr;
    int count = 0;
    Piece piece = {0};
    for (int d = 0; d < target->count; d++)
        if (depends(search, target->args[d]) && !count++) piece = piece_of(target->args[d]);
    if (count != 1 || piece.whole != counter || (piece.place == 1 && !piece.extent)) return false;
    search->kept = piece;
    return true;
}

// `is_sifted` says that a test of the counter stands around the store, which may leave one iteration for each element.
static bool is_contested(Search *search, Expr *target, bool is_sifted) {
    if (target->buffer->space != SPACE_FRAGMENT || target->buffer->partial) return false;
    if (!depends(search, target)) return true;
    Buffer *root = buffer_root(target->buffer);
    bool is_arranged = notes_of(search->builder, root)->annotated; // the user has put those iterations in one thread
    return !is_sifted && !is_arranged && map_get(&search->read, root) && keeps_one_digit(search, target);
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

static Stmt *open_serial(Builder *b, Stmt *stmt, Var *counter, Expr *trips) {
    Block body = stmt->body;
    stmt->body = (Block){0};
    Stmt *serial = block_add(&b->ir, &stmt->body, STMT_FOR, stmt->at);
    serial->var = counter;
    serial->value = trips;
    serial->body = body;
    stmt->parallel.coalesced_width = 0;
    return serial;
}

// Leaves one digit of the counter parallel. Returns false if the loop is not a whole number of that digit's turns.
static bool serialise_other_digits(Builder *b, Stmt *stmt, int dim, Piece kept) {
    Ir *ir = &b->ir;
    Parallel *loop = &stmt->parallel;
    if (!kept.whole || !expr_is_const(loop->extents[dim])) return false;
    int64_t trips = loop->extents[dim]->max, extent = kept.extent ? kept.extent : trips / kept.place;
    if (extent < 2 || extent == trips || trips % (extent * kept.place)) return false;
    Var *digit = var_counting(ir, loop->vars[dim]->name, expr_int(ir, extent));
    Var *rest = var_counting(ir, "rest", expr_int(ir, trips / extent));
    Expr *above = ix_add(ir, ix_times(ir, ix_div(ir, rest->expr, kept.place), extent), digit->expr);
    Rewriter rewriter = {.ir = ir};
    rewriter_bind(&rewriter, loop->vars[dim],
                  ix_add(ir, ix_times(ir, above, kept.place), ix_mod(ir, rest->expr, kept.place)));
    stmt->body = rewrite_block(&rewriter, stmt->body);
    open_serial(b, stmt, rest, expr_int(ir, trips / extent));
    loop->vars[dim] = digit;
    loop->extents[dim] = expr_int(ir, extent);
    return true;
}

static void serialise_dimension(Builder *b, Stmt *stmt, int dim) {
    Parallel *loop = &stmt->parallel;
    open_serial(b, stmt, loop->vars[dim], loop->extents[dim]);
    for (int later = dim + 1; later < loop->rank; later++) {
        loop->vars[later - 1] = loop->vars[later];
        loop->extents[later - 1] = loop->extents[later];
    }
    if (--loop->rank) return;
    loop->extents[loop->rank++] = expr_int(&b->ir, 1);
    loop->vars[0] = var_counting(&b->ir, "once", loop->extents[0]);
}

void gather_serially(Builder *b, Stmt *stmt) {
    for (int dim = stmt->parallel.rank - 1; dim >= 0;) {
        Search search = {.builder = b, .counter = stmt->parallel.vars[dim]};
        if (stmt->parallel.extents[dim]->max <= 1 || !gathers(&search, stmt->body, false))
            dim--;
        else if (!serialise_other_digits(b, stmt, dim, search.kept))
            serialise_dimension(b, stmt, dim--);
    }
}
