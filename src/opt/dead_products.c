// Removes each wgmma whose accumulators are all overwritten or left unread.
//
// ptxas (12.9 and 13.0) would remove it too, and then loses values that are later moved into the same registers.
// remove_dead_code cannot see such a product, as it keeps every writer of a register that anything reads.
#include "ir/walk.h"
#include "opt/passes.h"

#include <string.h>

typedef bool *Live; // by accumulator: whether something may read its present value

typedef struct {
    Context *context;
    Map numbers; // of the accumulators' registers, from 1
    size_t count;
    Map needed; // the products that some walk has found live
} Search;

// What is live where the innermost loop's jumps go.
typedef struct {
    Live at_break, at_continue;
} Exits;

static bool is_product(const Stmt *stmt) {
    return stmt->kind == STMT_INSTRUCTION && !strncmp(stmt->instruction.text, "wgmma.mma_async", 15);
}

static void number_accumulators(Stmt *stmt, void *data) {
    Search *search = data;
    if (!is_product(stmt)) return;
    vec_each (operand, stmt->instruction.operands)
        if (operand->role == OPERAND_UPDATED && !map_get(&search->numbers, operand->expr->buffer))
            map_put(search->context, &search->numbers, operand->expr->buffer, (void *)++search->count);
}

// For anything but an accumulator's register, a place that means nothing.
static bool *flag_of(const Search *search, Live live, const Expr *expr) {
    bool is_register = expr && (expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS);
    return &live[is_register ? (size_t)map_get(&search->numbers, expr->buffer) : 0];
}

static Live copy_of(const Search *search, Live live) {
    return duplicate(search->context, live, search->count + 1);
}

// Returns whether that added any.
static bool merge(const Search *search, Live live, Live more) {
    bool grew = false;
    for (size_t i = 1; i <= search->count; i++) {
        grew |= more[i] && !live[i];
        live[i] |= more[i];
    }
    return grew;
}

static void pass_instruction(Search *search, Stmt *stmt, Live live) {
    const Instruction *instruction = &stmt->instruction;
    if (is_product(stmt)) {
        bool is_needed = false;
        vec_each (operand, instruction->operands)
            is_needed |= operand->role == OPERAND_UPDATED && *flag_of(search, live, operand->expr);
        if (!is_needed) return;
        map_put(search->context, &search->needed, stmt, stmt);
    }
    vec_each (operand, instruction->operands)
        if (operand->role == OPERAND_WRITTEN && !instruction->guard) *flag_of(search, live, operand->expr) = false;
    vec_each (operand, instruction->operands)
        if (operand->role != OPERAND_WRITTEN) *flag_of(search, live, operand->expr) = true;
}

static void pass_block(Search *search, Block block, Live live, Exits exits);

static void pass_loop(Search *search, const Stmt *loop, Live live) {
    Exits exits = {copy_of(search, live), live};
    Live at_top;
    do pass_block(search, loop->body, at_top = copy_of(search, live), exits);
    while (merge(search, live, at_top));
}

// Turns what is live after the block into what is live before it.
static void pass_block(Search *search, Block block, Live live, Exits exits) {
    for (int i = block.count - 1; i >= 0; i--) {
        Stmt *stmt = block.items[i];
        if (stmt->kind == STMT_INSTRUCTION) pass_instruction(search, stmt, live);
        if (stmt->kind == STMT_STORE) *flag_of(search, live, stmt->store.target) = false;
        if (stmt->kind == STMT_BREAK) merge(search, live, exits.at_break);
        if (stmt->kind == STMT_CONTINUE) merge(search, live, exits.at_continue);
        if (stmt_is_loop(stmt)) pass_loop(search, stmt, live);
        if (stmt->kind == STMT_IF) {
            Live otherwise = copy_of(search, live);
            pass_block(search, stmt->body, live, exits);
            pass_block(search, stmt->otherwise, otherwise, exits);
            merge(search, live, otherwise);
        }
        *flag_of(search, live, stmt->value) = true;
    }
}

static bool sweep(const Search *search, Block *block) {
    int kept = 0;
    bool removed = false;
    vec_each (stmt, *block) {
        removed |= sweep(search, &(*stmt)->body);
        removed |= sweep(search, &(*stmt)->otherwise);
        if (!is_product(*stmt) || map_get(&search->needed, *stmt)) block->items[kept++] = *stmt;
    }
    removed |= kept < block->count;
    block->count = kept;
    return removed;
}

bool remove_dead_products(const Unit *unit) {
    Search search = {.context = unit->ir->context};
    block_visit(unit->entry->body, number_accumulators, &search);
    if (!search.count) return false;
    pass_block(&search, unit->entry->body, NEW_ARRAY(search.context, bool, search.count + 1), (Exits){0});
    return sweep(&search, &unit->entry->body);
}
