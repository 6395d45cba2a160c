// Reads happen where they are written.
//
// `A[0]` makes no statement, so that it can become part of one, or only name a place. But its value may wait in a list,
// or as an operand, while other statements are made. Each value therefore remembers its point in the kernel. When it is
// used, and something since may have changed what it reads, a let goes in at that point after all:
//
//     old = [A[0]]          let read = A[0]     <- put here by the last line
//     A[0] = 7              A[0] = 7
//     B[0] = old[0]         B[0] = read
#include "analysis/uses.h"
#include "language/builder.h"

// ---- Points ----

Point point_here(const Builder *b) {
    Block *block = b->scope ? b->scope->block : NULL;
    return (Point){block, block && block->count ? vec_last(*block) : NULL, b->ir.statement_count};
}

// What is written before a kernel takes effect at its start.
static Block *block_of(Builder *b, Point point) {
    return point.block ? point.block : &scope_kernel(b)->kernel->body;
}

void point_insert(Builder *b, Point *point, Stmt *stmt) {
    Block *block = block_of(b, *point);
    vec_push(&b->context, block, stmt);
    int place = block->count - 1;
    for (; place > 0 && block->items[place - 1] != point->after; place--) block->items[place] = block->items[place - 1];
    block->items[place] = point->after = stmt;
}

Expr *point_capture(Builder *b, Point *point, const char *name, Expr *expr) {
    if (!(expr->uses & USES_MEMORY)) return expr;
    Block made = {0};
    Expr *captured = block_let(&b->ir, &made, b->at, name, expr);
    point_insert(b, point, made.items[0]);
    return captured;
}

// ---- What may have changed ----

typedef struct {
    Builder *builder;
    Uses uses;
    bool synchronizes, is_changed;
} Interference;

static const void *storage_of(Builder *b, Buffer *buffer) {
    Buffer *root = buffer_root(buffer);
    return ring_around(b, root) ? ring_around(b, root) : root;
}

// Any two tensors may be the same memory.
static void check_load(Expr *expr, void *data) {
    Interference *interference = data;
    Builder *b = interference->builder;
    if (expr->op != EXPR_LOAD) return;
    interference->is_changed |= interference->synchronizes;
    vec_each (use, interference->uses) {
        bool may_alias = use->buffer->space == SPACE_GLOBAL && expr->buffer->space == SPACE_GLOBAL;
        interference->is_changed |=
            use->writes && (may_alias || storage_of(b, use->buffer) == storage_of(b, expr->buffer));
    }
}

static bool may_change(Builder *b, Stmt *stmt, Expr *expr) {
    const Effects harmless =
        EFFECT_MARKS | EFFECT_WARP_WIDE | EFFECT_ATOMIC | EFFECT_KEEPS_FIRST | EFFECT_OUTPUT | EFFECT_JUMPS;
    if (stmt->kind == STMT_LET) return false;
    Interference interference = {b, stmt_uses(&b->ir, stmt), stmt_effects(stmt) & ~harmless, false};
    expr_visit(&b->ir, expr, USES_MEMORY, check_load, &interference);
    return interference.is_changed;
}

// Whether reading now may give something else than at the point. An operation reads its arguments before it acts, so
// its own statements do not count. In another block, the rest of a loop that is not built yet may change anything.
static bool is_stale(Builder *b, Point point, Expr *expr) {
    Point now = b->call_start;
    if (!(expr->uses & USES_MEMORY) || !now.block || point.statements >= now.statements) return false;
    if (block_of(b, point) != now.block) return true;
    int place = now.block->count - 1;
    while (place >= 0 && now.block->items[place] != now.after) place--;
    for (; place >= 0 && now.block->items[place] != point.after; place--)
        if (may_change(b, now.block->items[place], expr)) return true;
    return false;
}

// ---- Settling ----

static void confine_to_kernel(Builder *b, Value *value) {
    if (value->read_at.block) return;
    for (value->scope = b->scope; value->scope->depth > 1;) value->scope = value->scope->outer;
}

void settle_read(Builder *b, Value *value) {
    if (value->kind != TILECC_EXPRESSION || only_names_a_place(value)) return;
    if (!is_stale(b, value->read_at, value->expr)) {
        if (value->expr->uses & USES_MEMORY && value->read_at.statements < b->call_start.statements &&
            value->read_at.block == b->call_start.block)
            value->read_at = b->call_start; // so that the next use looks no further back
        return;
    }
    confine_to_kernel(b, value);
    Point point = value->read_at;
    value->expr = point_capture(b, &point, "read", value->expr);
    if (value->unwrapped) value->unwrapped = point_capture(b, &point, "read", value->unwrapped);
    value->condition = NULL;
}

void settle_place(Builder *b, Value *value) {
    Expr *place = value->kind == TILECC_EXPRESSION ? value->place : NULL, *indices[MAX_RANK];
    bool is_moved = false;
    for (int d = 0; place && d < place->count; d++) is_moved |= is_stale(b, value->read_at, place->args[d]);
    if (!is_moved) return;
    confine_to_kernel(b, value);
    for (int d = 0; d < place->count; d++) indices[d] = point_capture(b, &value->read_at, "index", place->args[d]);
    value->place = expr_address(&b->ir, place->buffer, indices);
    if (value->expr == place) value->expr = value->place;
    if (value->expr->op == EXPR_LOAD) value->expr = expr_load(&b->ir, place->buffer, indices);
}

// ---- Operands that may be skipped ----

void require_statement(Builder *b, const char *what) {
    if (b->skippable)
        builder_refuse(b,
                       "%s cannot be an arm that a run-time 'and', 'or' or conditional expression may skip, nor part "
                       "of a layout's formula; use an 'if' statement",
                       what);
}
