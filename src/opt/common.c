// Common subexpressions of neighbouring branches.
//
// The printer reuses only what an enclosing block has worked out, so each of a row of branches, as an unrolled loop
// leaves, would work out the same addresses anew. A value that a branch needs, and a statement soon after needs too,
// gets a let before that branch.
#include "base/integer.h"
#include "ir/side_table.h"
#include "ir/walk.h"
#include "opt/passes.h"

enum { MOST_WORDS = 12, MOST_PREDICATES = 2, FARTHEST = 64 }; // the last in statements

typedef struct {
    int block, index; // of the statement that was last found to need it
    bool is_at_hand;  // in that block from there on
} Note;

typedef struct {
    const Unit *unit;
    SideTable notes;
    int blocks;
    int budget; // in words; -1 until it is needed
} Finder;

typedef struct {
    Finder *finder;
    Block statements, *lets; // the second has those to go before each statement
    int number, index;
    bool in_branch;
    int words, predicates;
} Search;

static bool can_afford(Search *search, const Expr *expr) {
    Finder *finder = search->finder;
    if (finder->budget < 0) finder->budget = (int)min64(spare_registers(finder->unit), MOST_WORDS);
    if (expr->type == TYPE_BOOL) return finder->budget && ++search->predicates <= MOST_PREDICATES;
    return (search->words += dtype_bits(expr->type) == 64 ? 2 : 1) <= finder->budget;
}

static void search_expr(Search *search, Expr *expr) {
    if (!expr->count || expr->uses & USES_MEMORY) return;
    Ir *ir = search->finder->unit->ir;
    Note *note = NOTE_OF(ir->context, &search->finder->notes, Note, expr);
    bool is_known = note->block == search->number;
    if (is_known && (note->is_at_hand || note->index == search->index)) return;
    if (is_known && expr->op != EXPR_ADD && search->index - note->index <= FARTHEST && can_afford(search, expr)) {
        thin_let(ir, &search->lets[note->index], search->statements.items[note->index]->at, "common", expr);
        note->is_at_hand = true;
        return;
    }
    *note = (Note){search->number, search->index, !search->in_branch};
    for (int i = 0; i < (expr->op == EXPR_SELECT ? 1 : expr->count); i++) search_expr(search, expr->args[i]);
}

static void search_slot(Expr **slot, void *data) {
    search_expr(data, *slot);
}

static void search_stmt(Stmt *stmt, void *data) {
    stmt_each_expr(stmt, search_slot, data);
}

static bool is_short_branch(Stmt *stmt) {
    return stmt->kind == STMT_IF && !stmt_contains(stmt, stmt_is_loop);
}

static void share_in(Finder *finder, Block *block) {
    Ir *ir = finder->unit->ir;
    int branches = 0;
    vec_each (stmt, *block) {
        share_in(finder, &(*stmt)->body);
        share_in(finder, &(*stmt)->otherwise);
        branches += is_short_branch(*stmt);
    }
    if (branches < 2) return;
    Search search = {finder, *block, NEW_ARRAY(ir->context, Block, block->count), .number = ++finder->blocks};
    for (; search.index < block->count; search.index++) {
        Stmt *stmt = block->items[search.index];
        search.in_branch = false;
        search_stmt(stmt, &search);
        if (!(search.in_branch = is_short_branch(stmt))) continue;
        block_visit(stmt->body, search_stmt, &search);
        block_visit(stmt->otherwise, search_stmt, &search);
    }
    *block = (Block){0};
    for (int i = 0; i < search.statements.count; i++) {
        block_append(ir, block, search.lets[i]);
        vec_push(ir->context, block, search.statements.items[i]);
    }
}

void share_common_values(const Unit *unit) {
    share_in(&(Finder){unit, .budget = -1}, &unit->entry->body);
}
