// If-conversion of loads: moves them out of short branches, under a guard, so that they can be issued with the others.
//
//     if i < n: x = ld [X + i]; st [Y + i], x            @(i < n) x = ld [X + i]; if i < n: st [Y + i], x
//     if j < n: y = ld [X + j]; st [Y + j], y     =>     @(j < n) y = ld [X + j]; if j < n: st [Y + j], y
//
// Threads that skip the branch then pay for the load's address, so a branch with no other load near it keeps its own.
// What follows `if c: return` is a branch too, under `not c`.
#include "base/integer.h"
#include "ir/side_table.h"
#include "ir/walk.h"
#include "opt/obstacles.h"

enum { MOST_WORDS = 16, MOST_WORDS_AFTER_EXIT = 32, LONGEST_ARM = 96, MOST_EXITS = 4 };

// Each field holds the number of the last arm for which it was true.
typedef struct {
    int judged, stays, leaves;
    const Expr *value; // of a let
} Note;

typedef struct {
    Ir *ir;
    SideTable notes;
    int arm;
} Converter;

static Note *note_of(Converter *converter, const Expr *expr) {
    return NOTE_OF(converter->ir->context, &converter->notes, Note, expr);
}

static bool stays(Converter *converter, const Expr *expr) {
    if (!expr || !(expr->uses & (USES_BOUND | USES_MEMORY))) return false;
    if (expr->uses & USES_MEMORY) return true;
    Note *note = note_of(converter, expr);
    for (int i = 0; i < expr->count && note->judged != converter->arm; i++)
        if (stays(converter, expr->args[i])) note->stays = converter->arm;
    note->judged = converter->arm;
    return note->stays == converter->arm;
}

static void mark_leaving(Converter *converter, const Expr *expr) {
    if (!expr || !(expr->uses & USES_BOUND)) return;
    Note *note = note_of(converter, expr);
    if (note->leaves == converter->arm) return;
    note->leaves = converter->arm;
    if (note->judged == converter->arm) mark_leaving(converter, note->value);
    for (int i = 0; i < expr->count; i++) mark_leaving(converter, expr->args[i]);
}

static bool can_leave(Converter *converter, const Stmt *stmt, const Obstacles *obstacles) {
    const Instruction *load = &stmt->instruction;
    if (!is_global_load(stmt) || last_obstacle(obstacles, load) || stays(converter, load->guard)) return false;
    vec_each (operand, load->operands)
        if (operand->role != OPERAND_WRITTEN && stays(converter, operand->expr)) return false;
    return true;
}

static void add_guard(Converter *converter, Instruction *load, Expr *condition) {
    Ir *ir = converter->ir;
    for (int i = 0; !load->guard && load->operands.items[i].role == OPERAND_WRITTEN; i++)
        vec_push(ir->context, &load->operands,
                 (Operand){OPERAND_DEFAULT, expr_const(ir, load->operands.items[i].expr->type, 0)});
    mark_leaving(converter, load->guard);
    vec_each (operand, load->operands) mark_leaving(converter, operand->expr);
    load->guard = load->guard ? ix_and(ir, condition, load->guard) : condition;
}

static void guard_loads(Converter *converter, Block arm, Expr *condition, int most_words) {
    Obstacles obstacles = {0};
    int64_t words = 0;
    vec_each (item, arm) {
        Stmt *stmt = *item;
        if (stmt->kind == STMT_LET) {
            bool is_tied = stays(converter, stmt->value) || (obstacles.checked && let_narrows(stmt));
            *note_of(converter, stmt->var->expr) =
                (Note){converter->arm, is_tied ? converter->arm : 0, .value = stmt->value};
        }
        if (can_leave(converter, stmt, &obstacles) &&
            (words += ceil_div(stmt->instruction.transfer->bytes, 4)) <= most_words)
            add_guard(converter, &stmt->instruction, condition);
        else if (stmt->kind == STMT_INSTRUCTION)
            vec_each (operand, stmt->instruction.operands)
                if (operand->role == OPERAND_WRITTEN) note_of(converter, operand->expr)->stays = converter->arm;
        obstacles_add(&obstacles, stmt, 1);
    }
}

static void convert_arm(Converter *converter, Block *out, Block *arm, Expr *condition, int most_words) {
    converter->arm++;
    guard_loads(converter, *arm, condition, most_words);
    int kept = 0;
    vec_each (item, *arm) {
        Stmt *stmt = *item;
        const Expr *result = stmt->kind == STMT_LET ? stmt->var->expr
                             : is_global_load(stmt) ? stmt->instruction.operands.items[0].expr
                                                    : NULL;
        if (result && note_of(converter, result)->leaves == converter->arm)
            vec_push(converter->ir->context, out, stmt);
        else
            arm->items[kept++] = stmt;
    }
    arm->count = kept;
}

static bool is_convertible(const Stmt *stmt, Block arm) {
    return stmt->kind == STMT_IF && arm.count <= LONGEST_ARM && has_global_load(arm);
}

static void convert_in(Converter *converter, Block *block) {
    int loading = 0, branches = 0;
    vec_each (item, *block) {
        Stmt *stmt = *item;
        convert_in(converter, &stmt->body);
        convert_in(converter, &stmt->otherwise);
        branches += is_convertible(stmt, stmt->body) || is_convertible(stmt, stmt->otherwise);
        loading += is_global_load(stmt);
    }
    if (!branches || branches + loading < 2) return;
    Block out = {0};
    vec_each (item, *block) {
        Stmt *stmt = *item;
        if (is_convertible(stmt, stmt->body)) convert_arm(converter, &out, &stmt->body, stmt->value, MOST_WORDS);
        if (is_convertible(stmt, stmt->otherwise))
            convert_arm(converter, &out, &stmt->otherwise, ix_not(converter->ir, stmt->value), MOST_WORDS);
        vec_push(converter->ir->context, &out, stmt);
    }
    *block = out;
}

static bool is_exit(const Stmt *stmt) {
    return stmt->kind == STMT_IF && stmt->body.count == 1 && ends_thread(stmt->body.items[0]) && !stmt->otherwise.count;
}

// From the last exit to the first, so that a load may pass several.
static void convert_exits(Converter *converter, Block *block) {
    int first = 0;
    while (first < block->count && !stmt_contains(block->items[first], is_global_load)) first++;
    for (int i = block->count - 1, exits = 0; i > first && exits < MOST_EXITS; i--) {
        Stmt *exit = block->items[i];
        if (!is_exit(exit)) continue;
        Block out = {0}, rest = {block->items + i + 1, block->count - i - 1, 0};
        block_append(converter->ir, &out, (Block){block->items, i, 0});
        convert_arm(converter, &out, &rest, ix_not(converter->ir, exit->value), MOST_WORDS_AFTER_EXIT);
        vec_push(converter->ir->context, &out, exit);
        block_append(converter->ir, &out, rest);
        *block = out;
        exits++;
    }
}

void predicate_loads(const Unit *unit) {
    Converter converter = {.ir = unit->ir};
    convert_exits(&converter, &unit->entry->body);
    convert_in(&converter, &unit->entry->body);
}
