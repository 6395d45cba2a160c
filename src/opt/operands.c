// Keeps ptxas from writing a wgmma's A registers, or a sparse one's metadata, before the wait that frees them.
//
// ptxas removes a move by giving its source and its target one register. It does so even where a wgmma of the last
// iteration still reads the target when the source is written. Such a move becomes an operation that it cannot remove:
//
//     for k in n:                      for k in n:
//         x = ld [X + k]                   x = ld [X + k]
//         wgmma.wait_group 0               wgmma.wait_group 0
//         a = x                 =>         a = x ^ zero          # a zero that ptxas cannot work out
//         wgmma {a}                        wgmma {a}
//
// So does every move of a constant there: where two wgmma get the same one, ptxas may keep only the later move.
//
// The walk numbers the statements, and goes through each loop twice to see what an iteration leaves in flight.
#include "base/integer.h"
#include "base/text.h"
#include "ir/side_table.h"
#include "ir/walk.h"
#include "opt/passes.h"

#include <stdlib.h>
#include <string.h>

enum { REMEMBERED_GROUPS = 8 };

typedef struct {
    int finished;                   // every wgmma before this time has ended
    int commits[REMEMBERED_GROUPS]; // their times, the latest first
} Progress;

typedef struct {
    bool closed;
} Scope;

// Where a value was first worked out.
typedef struct {
    const Scope *scope;
    int time, finished;
    Stmt *let; // of a variable
} Origin;

typedef struct {
    Ir *ir;
    SideTable origins;
    Map read;     // register -> when a wgmma last read it as A
    Map operands; // every register that one reads as A
    Map moves;    // the stores and lets to rewrite
    Progress progress;
    Scope *scope;
    int now;
    int outermost;       // when the outermost loop began; 0 outside loops
    int finished_at_top; // as the innermost loop's iteration began
    Expr *zero;
} Walk;

static bool is_a_register(const Operand *operand) {
    return operand->role == OPERAND_REGISTER && (operand->expr->op == EXPR_LOAD || operand->expr->op == EXPR_ADDRESS);
}

static bool reads_a_from_registers(const Stmt *stmt) {
    if (!is_instruction(stmt, "wgmma.mma_async")) return false;
    vec_each (operand, stmt->instruction.operands)
        if (is_a_register(operand)) return true;
    return false;
}

static void note_operands(Stmt *stmt, void *data) {
    Walk *walk = data;
    if (!is_instruction(stmt, "wgmma.mma_async")) return;
    vec_each (operand, stmt->instruction.operands)
        if (is_a_register(operand)) map_put(walk->ir->context, &walk->operands, operand->expr->buffer, stmt);
}

static Origin *origin_of(Walk *walk, const Expr *expr) {
    return NOTE_OF(walk->ir->context, &walk->origins, Origin, expr);
}

static void note_value(Walk *walk, const Expr *expr) {
    const Origin *origin = origin_of(walk, expr);
    if (origin->scope && !origin->scope->closed && !(expr->uses & USES_MEMORY)) return;
    *origin_of(walk, expr) = (Origin){walk->scope, walk->now, walk->progress.finished, NULL};
    for (int i = 0; i < expr->count; i++) note_value(walk, expr->args[i]);
}

static void note_slot(Expr **slot, void *walk) {
    note_value(walk, *slot);
}

// The move to keep, if the instruction that gives its value may run while the wgmma issued at `read` is in flight. Of a
// chain of moves, that is the first which comes late enough, so that the rest cost no registers.
static Stmt *move_to_keep(Walk *walk, Stmt *move, const Expr *value, int read) {
    if (value->op == EXPR_LOAD) return read > walk->finished_at_top ? move : NULL;
    Origin origin = *origin_of(walk, value);
    bool is_early = read > origin.finished && origin.finished < walk->progress.finished;
    if (origin.time <= walk->outermost) return NULL;
    if (origin.let) return move_to_keep(walk, is_early ? move : origin.let, origin.let->value, read);
    return is_early && value->uses & USES_BOUND ? move : NULL;
}

static void follow_wgmmas(Walk *walk, const Stmt *stmt) {
    Progress *progress = &walk->progress;
    if (starts_with(stmt->instruction.text, "wgmma.commit_group")) {
        memmove(progress->commits + 1, progress->commits, sizeof progress->commits - sizeof *progress->commits);
        progress->commits[0] = walk->now;
    } else if (starts_with(stmt->instruction.text, "wgmma.wait_group")) {
        long left = strtol(strrchr(stmt->instruction.text, ' '), NULL, 10);
        if (left < REMEMBERED_GROUPS)
            progress->finished = (int)max64(progress->finished, left ? progress->commits[left] : walk->now);
    } else if (starts_with(stmt->instruction.text, "wgmma.mma_async")) {
        vec_each (operand, stmt->instruction.operands)
            if (is_a_register(operand))
                map_put(walk->ir->context, &walk->read, operand->expr->buffer, (void *)(intptr_t)walk->now);
    }
}

static void walk_stmt(Walk *walk, Stmt *stmt) {
    walk->now++;
    stmt_each_expr(stmt, note_slot, walk);
    if (stmt->kind == STMT_LET)
        *origin_of(walk, stmt->var->expr) = (Origin){walk->scope, walk->now, walk->progress.finished, stmt};
    if (stmt->kind == STMT_INSTRUCTION) {
        vec_each (operand, stmt->instruction.operands)
            if (operand->role == OPERAND_WRITTEN) note_value(walk, operand->expr);
        follow_wgmmas(walk, stmt);
    }
    if (stmt->kind != STMT_STORE) return;
    if (!stmt->value->uses && map_get(&walk->operands, stmt->store.target->buffer))
        map_put(walk->ir->context, &walk->moves, stmt, stmt);
    if (!walk->outermost) return;
    int read = (int)(intptr_t)map_get(&walk->read, stmt->store.target->buffer);
    Stmt *move = read ? move_to_keep(walk, stmt, stmt->value, read) : NULL;
    if (move) map_put(walk->ir->context, &walk->moves, move, move);
}

static void walk_block(Walk *walk, Block block);

static void walk_loop(Walk *walk, Stmt *loop) {
    int outermost = walk->outermost, finished_at_top = walk->finished_at_top;
    if (!outermost) walk->outermost = walk->now;
    for (int trips = stmt_contains(loop, reads_a_from_registers) ? 2 : 1; trips; trips--) {
        walk->finished_at_top = walk->progress.finished;
        walk_block(walk, loop->body);
    }
    walk->outermost = outermost;
    walk->finished_at_top = finished_at_top;
}

// A branch or a loop may be skipped, so the commits and the waits within it do not count afterwards.
static void walk_block(Walk *walk, Block block) {
    if (!block.count) return;
    Scope *outer = walk->scope;
    walk->scope = NEW(walk->ir->context, Scope);
    vec_each (item, block) {
        Stmt *stmt = *item;
        walk_stmt(walk, stmt);
        Progress before = walk->progress;
        stmt_is_loop(stmt) ? walk_loop(walk, stmt) : walk_block(walk, stmt->body);
        walk->progress = before;
        walk_block(walk, stmt->otherwise);
        walk->progress = before;
    }
    walk->scope->closed = true;
    walk->scope = outer;
}

static void rewrite_move(Stmt *stmt, void *data) {
    Walk *walk = data;
    if (!map_get(&walk->moves, stmt)) return;
    Expr *target = stmt->kind == STMT_LET ? stmt->var->expr : stmt->store.target;
    Operand operands[] = {{OPERAND_WRITTEN, target}, {OPERAND_REGISTER, stmt->value}, {OPERAND_REGISTER, walk->zero}};
    stmt->kind = STMT_INSTRUCTION;
    stmt->var = NULL;
    stmt->value = NULL;
    stmt->instruction = (Instruction){.text = "xor.b32 $, $, $"};
    for (int i = 0; i < COUNT_OF(operands); i++) vec_push(walk->ir->context, &stmt->instruction.operands, operands[i]);
}

void keep_operand_moves(const Unit *unit) {
    Ir *ir = unit->ir;
    Walk walk = {.ir = ir};
    block_visit(unit->entry->body, note_operands, &walk);
    if (!walk.operands.count) return;
    walk_block(&walk, unit->entry->body);
    Expr *size = opaque_size(ir);
    walk.zero = expr_instruction(ir, TYPE_U32, "shr.u32", 2, (Expr *[]){size, expr_const(ir, TYPE_U32, 31)});
    block_visit(unit->entry->body, rewrite_move, &walk);
}
