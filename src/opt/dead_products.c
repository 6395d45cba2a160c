// Removes each wgmma whose results reach nothing with an effect.
//
// ptxas (12.9 and 13.0) would remove it too, and then loses values that are later moved into the same registers. So we
// must find all that it can, following registers backward through loops and branches. remove_dead_code does not: it
// keeps every writer of a register that anything reads.
#include "ir/side_table.h"
#include "ir/walk.h"
#include "opt/passes.h"

#include <string.h>

typedef bool *Live; // by register: whether its present value may be needed

typedef struct {
    Context *context;
    Map numbers; // of the registers, from 1
    size_t count;
    SideTable values; // a bool for each pure expression or variable: whether it is needed
    Map products;     // those that are needed
    bool has_products;
} Search;

// What is live where the innermost loop's jumps go.
typedef struct {
    Live at_break, at_continue;
} Exits;

static bool is_product(const Stmt *stmt) {
    return stmt->kind == STMT_INSTRUCTION && !strncmp(stmt->instruction.text, "wgmma.mma_async", 15);
}

static void number_register(Search *search, const Expr *access) {
    if (access->op != EXPR_VAR && !map_get(&search->numbers, access->buffer))
        map_put(search->context, &search->numbers, access->buffer, (void *)++search->count);
}

static void survey(Stmt *stmt, void *data) {
    Search *search = data;
    search->has_products |= is_product(stmt);
    if (stmt->kind == STMT_STORE) number_register(search, stmt->store.target);
    if (stmt->kind != STMT_INSTRUCTION) return;
    vec_each (operand, stmt->instruction.operands)
        if (operand_is_written(operand)) number_register(search, operand->expr);
}

static bool is_register(const Expr *expr) {
    return expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS;
}

// Registers that nothing writes share place 0.
static bool *flag_of(Search *search, Live live, const Expr *expr) {
    return is_register(expr) ? &live[(size_t)map_get(&search->numbers, expr->buffer)]
                             : NOTE_OF(search->context, &search->values, bool, expr);
}

static void need(Search *search, Live live, const Expr *expr) {
    if (!expr || !(expr->uses & (USES_BOUND | USES_MEMORY))) return;
    bool *flag = flag_of(search, live, expr);
    if (*flag) return;
    *flag = true;
    for (int i = 0; i < expr->count; i++) need(search, live, expr->args[i]);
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

// Its last operand says whether it adds to the accumulators.
static bool starts_afresh(const Stmt *stmt) {
    return is_product(stmt) && expr_is(vec_last(stmt->instruction.operands).expr, false);
}

// ---- Each turns what is live after the code into what is live before, and says if any of it is needed ----

static bool pass_instruction(Search *search, Stmt *stmt, Live live) {
    const Instruction *instruction = &stmt->instruction;
    bool is_needed = !instruction->removable && !is_product(stmt), is_fresh = starts_afresh(stmt);
    vec_each (operand, instruction->operands)
        is_needed |= operand_is_written(operand) && *flag_of(search, live, operand->expr);
    if (!is_needed) return false;
    if (is_product(stmt)) map_put(search->context, &search->products, stmt, stmt);
    vec_each (operand, instruction->operands)
        if (operand_is_written(operand) && is_register(operand->expr) && !instruction->guard)
            *flag_of(search, live, operand->expr) = false;
    vec_each (operand, instruction->operands)
        if (!operand_is_written(operand) || (operand->role == OPERAND_UPDATED && !is_fresh))
            need(search, live, operand->expr);
    need(search, live, instruction->guard);
    return true;
}

static bool pass_block(Search *search, Block block, Live live, Exits exits);

static bool pass_loop(Search *search, const Stmt *loop, Live live) {
    Exits exits = {copy_of(search, live), live};
    if (loop->kind == STMT_FOREVER) memset(live, 0, search->count + 1);
    Live at_top;
    bool is_needed;
    do is_needed = pass_block(search, loop->body, at_top = copy_of(search, live), exits);
    while (merge(search, live, at_top));
    if (loop->kind == STMT_FOR && loop->value->min > 0) memcpy(live, at_top, search->count + 1);
    return is_needed;
}

static bool pass_branch(Search *search, const Stmt *branch, Live live, Exits exits) {
    Live otherwise = copy_of(search, live);
    bool is_needed = pass_block(search, branch->body, live, exits);
    is_needed |= pass_block(search, branch->otherwise, otherwise, exits);
    merge(search, live, otherwise);
    return is_needed;
}

// Leaves the statement's `value` to its caller.
static bool pass_stmt(Search *search, Stmt *stmt, Live live, Exits exits) {
    switch (stmt->kind) {
    case STMT_LET: return *flag_of(search, live, stmt->var->expr);
    case STMT_STORE: {
        bool *flag = flag_of(search, live, stmt->store.target), was_live = *flag;
        *flag = false;
        return was_live;
    }
    case STMT_INSTRUCTION: return pass_instruction(search, stmt, live);
    case STMT_IF: return pass_branch(search, stmt, live, exits);
    case STMT_FOR:
    case STMT_FOREVER: return pass_loop(search, stmt, live);
    case STMT_RETURN: memset(live, 0, search->count + 1); return true;
    default:
        ENSURE(search->context, exits.at_break);
        memmove(live, stmt->kind == STMT_BREAK ? exits.at_break : exits.at_continue, search->count + 1);
        return true;
    }
}

static bool pass_block(Search *search, Block block, Live live, Exits exits) {
    bool is_needed = false;
    for (int i = block.count - 1; i >= 0; i--) {
        if (!pass_stmt(search, block.items[i], live, exits)) continue;
        need(search, live, block.items[i]->value);
        is_needed = true;
    }
    return is_needed;
}

// ---- Removing ----

static bool sweep(const Search *search, Block *block) {
    int kept = 0;
    bool removed = false;
    vec_each (stmt, *block) {
        removed |= sweep(search, &(*stmt)->body);
        removed |= sweep(search, &(*stmt)->otherwise);
        if (!is_product(*stmt) || map_get(&search->products, *stmt)) block->items[kept++] = *stmt;
    }
    removed |= kept < block->count;
    block->count = kept;
    return removed;
}

bool remove_dead_products(const Unit *unit) {
    Search search = {.context = unit->ir->context};
    block_visit(unit->entry->body, survey, &search);
    if (!search.has_products) return false;
    pass_block(&search, unit->entry->body, NEW_ARRAY(search.context, bool, search.count + 1), (Exits){0});
    return sweep(&search, &unit->entry->body);
}
