// Works out before a loop the values that no trip of it changes.
//
// A let before the loop is all that takes, as an expression that an enclosing block has worked out is never printed
// again. Each such value costs a register for the whole loop, so there is a budget, and only innermost loops give any
// up: an epilogue's addresses, hoisted from a loop over tiles, would stay live through the main loop within it.
//
// A branch that is a counted loop's whole body moves out too, if no trip changes its condition.
#include "ir/side_table.h"
#include "ir/walk.h"
#include "opt/passes.h"

enum { REGISTER_BUDGET = 20, PREDICATE_BUDGET = 3 };

// Each field holds the number of the last loop for which it was true.
typedef struct {
    int judged, varies, searched;
} Note;

typedef struct {
    Ir *ir;
    SideTable notes;
    int loop, registers, predicates;
    Block *out;
    Position at;
} Hoister;

static Note *note_of(Hoister *hoister, const Expr *expr) {
    return NOTE_OF(hoister->ir->context, &hoister->notes, Note, expr);
}

static void mark_varying(Stmt *stmt, void *data) {
    Hoister *hoister = data;
    if (stmt->var) note_of(hoister, stmt->var->expr)->varies = hoister->loop;
    if (stmt->kind != STMT_INSTRUCTION) return;
    vec_each (operand, stmt->instruction.operands)
        if (operand->role == OPERAND_WRITTEN) note_of(hoister, operand->expr)->varies = hoister->loop;
}

static bool varies(Hoister *hoister, const Expr *expr) {
    if (expr->uses & USES_MEMORY) return true;
    if (!(expr->uses & USES_BOUND)) return false;
    Note *note = note_of(hoister, expr);
    for (int i = 0; i < expr->count && note->judged != hoister->loop; i++)
        if (varies(hoister, expr->args[i])) note->varies = hoister->loop;
    note->judged = hoister->loop;
    return note->varies == hoister->loop;
}

static void hoist(Hoister *hoister, Expr *expr) {
    int *budget = expr->type == TYPE_BOOL ? &hoister->predicates : &hoister->registers;
    *budget -= dtype_bits(expr->type) == 64 ? 2 : 1;
    if (*budget >= 0) thin_let(hoister->ir, hoister->out, hoister->at, "invariant", expr);
}

static void search(Hoister *hoister, Expr *expr) {
    if (!expr->count || expr->uses & USES_MEMORY) return;
    Note *note = note_of(hoister, expr);
    if (note->searched == hoister->loop) return;
    note->searched = hoister->loop;
    bool is_offset = expr->op == EXPR_ADD;
    if (!is_offset && !varies(hoister, expr)) {
        hoist(hoister, expr);
        return;
    }
    int always_needed = expr->op == EXPR_SELECT ? 1 : expr->count;
    for (int i = 0; i < always_needed; i++) search(hoister, expr->args[i]);
}

static void search_slot(Expr **slot, void *data) {
    search(data, *slot);
}

static void search_stmt(Stmt *stmt, void *data) {
    ((Hoister *)data)->at = stmt->at;
    stmt_each_expr(stmt, search_slot, data);
}

// Returns the branch to put round the loop, or NULL. Where the loop may not run, the condition may have no value.
static Stmt *unswitch(Hoister *hoister, Stmt *loop) {
    if (loop->kind != STMT_FOR || loop->value->min < 1 || loop->body.count != 1) return NULL;
    Stmt *branch = loop->body.items[0];
    if (branch->kind != STMT_IF || branch->otherwise.count || varies(hoister, branch->value)) return NULL;
    loop->body = branch->body;
    branch->body = (Block){0};
    return branch;
}

static void hoist_from(Hoister *hoister, Block *out, Stmt *loop) {
    hoister->loop++;
    hoister->registers = REGISTER_BUDGET;
    hoister->predicates = PREDICATE_BUDGET;
    mark_varying(loop, hoister);
    block_visit(loop->body, mark_varying, hoister);
    for (Stmt *branch; (branch = unswitch(hoister, loop)); out = &branch->body)
        vec_push(hoister->ir->context, out, branch);
    hoister->out = out;
    block_visit(loop->body, search_stmt, hoister);
    vec_push(hoister->ir->context, out, loop);
}

// Returns whether the block holds a loop that repeats.
static bool hoist_in(Hoister *hoister, Block *block) {
    Block out = {0};
    bool has_loop = false;
    vec_each (item, *block) {
        Stmt *stmt = *item;
        bool in_body = hoist_in(hoister, &stmt->body), in_otherwise = hoist_in(hoister, &stmt->otherwise);
        bool repeats = stmt_is_loop(stmt) && !block_jumps_away(stmt->body);
        has_loop |= repeats || in_body || in_otherwise;
        if (repeats && !in_body)
            hoist_from(hoister, &out, stmt);
        else
            vec_push(hoister->ir->context, &out, stmt);
    }
    *block = out;
    return has_loop;
}

void hoist_invariants(const Unit *unit) {
    Hoister hoister = {.ir = unit->ir};
    hoist_in(&hoister, &unit->entry->body);
}
