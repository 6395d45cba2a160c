// Makes sure that a wgmma's result is read before its accumulators are overwritten.
//
// ptxas (12.9 and 13.0) removes a wgmma whose result it finds to be unread, and then loses the values that are later
// moved into the same registers. What it can find depends on the loops that it unrolls and the values that it works
// out, so we do not try to foresee it. We add a read that never happens, and that it cannot rule out:
//
//     wgmma {a, b}                     wgmma {a, b}
//     a = x                  =>        @never st.shared [0], a
//     b = x                            a = x
//                                      b = x
//
// One read serves all the registers that the same instructions accumulate in. But if the last of those may ignore the
// old sums, ptxas judges each register alone, so each gets a read. `a = a * x` needs none: wherever the new value is
// needed, so is the old one.
//
// The user's C++ and inline PTX are not read that closely. If they hold a wgmma, it may ignore the old sums, and every
// register that they write may be an accumulator: ptxas sees through the moves in and out.
#include "ir/side_table.h"
#include "ir/walk.h"
#include "opt/passes.h"

enum { SEARCHED_NODES = 32 };

typedef struct {
    bool closed;
} Scope;

// Registers that are accumulators of exactly the same instructions.
typedef struct Group {
    int issued;           // when a wgmma last wrote them, or may have on an earlier iteration; 0 for never
    bool is_loose;        // that wgmma may have ignored what they held
    const Scope *read;    // where the read since then was added, or NULL
    const Stmt *split_by; // the last wgmma that named some of them, which moved to `part`
    struct Group *part;
} Group;

typedef struct {
    const Expr *value;
    int time;
} Binding;

typedef struct {
    const Unit *unit;
    Ir *ir;
    Map groups; // by register
    Group unused;
    SideTable bindings;
    Scope *scope;
    Expr *never;
    int now;
} Walk;

static bool is_wgmma(const Stmt *stmt) {
    return stmt->kind == STMT_INSTRUCTION && holds_wgmma(&stmt->instruction);
}

static bool is_accumulator(const Operand *operand) {
    return operand_is_written(operand) && operand->expr->op == EXPR_ADDRESS;
}

// Our own is one instruction, whose last operand says so. The user's text is in braces.
static bool adds_to_old_sums(const Instruction *wgmma) {
    return wgmma->text[0] != '{' && expr_is(vec_last(wgmma->operands).expr, true);
}

static void split_groups(Stmt *stmt, void *data) {
    Walk *walk = data;
    if (!is_wgmma(stmt)) return;
    vec_each (operand, stmt->instruction.operands) {
        if (!is_accumulator(operand)) continue;
        Group *group = map_get(&walk->groups, operand->expr->buffer);
        if (!group) group = &walk->unused;
        if (group->split_by != stmt) *group = (Group){.split_by = stmt, .part = NEW(walk->ir->context, Group)};
        map_put(walk->ir->context, &walk->groups, operand->expr->buffer, group->part);
    }
}

static void note_issue(Stmt *stmt, void *data) {
    Walk *walk = data;
    if (!is_wgmma(stmt)) return;
    Group issued = {.issued = walk->now, .is_loose = !adds_to_old_sums(&stmt->instruction)};
    vec_each (operand, stmt->instruction.operands)
        if (is_accumulator(operand)) *(Group *)map_get(&walk->groups, operand->expr->buffer) = issued;
}

// Whether the value comes by float arithmetic, which ptxas cannot fold away, from the latest result in the accumulator
// or in one that ptxas judges together with it.
static bool is_computed_from(Walk *walk, const Expr *value, const Buffer *sum, int *budget) {
    const Group *group = map_get(&walk->groups, sum);
    if (--*budget < 0) return false;
    if (value->op == EXPR_VAR) {
        const Binding *binding = NOTE_OF(walk->ir->context, &walk->bindings, Binding, value);
        return binding->time > group->issued && is_computed_from(walk, binding->value, sum, budget);
    }
    if (value->op == EXPR_LOAD)
        return group->is_loose ? value->buffer == sum : map_get(&walk->groups, value->buffer) == group;
    bool moves_bits = value->op == EXPR_REINTERPRET || value->op == EXPR_PACK || value->op == EXPR_EXTRACT;
    if (value->op == EXPR_SELECT || !(moves_bits || dtype_is_float(value->type))) return false;
    for (int i = 0; i < value->count; i++)
        if (is_computed_from(walk, value->args[i], sum, budget)) return true;
    return false;
}

static void add_read(Walk *walk, Block *out, Position at, const Expr *target) {
    Ir *ir = walk->ir;
    if (!walk->never) walk->never = opaque_false(walk->unit);
    Instruction *store = &thin_add(ir, out, STMT_INSTRUCTION, at)->instruction;
    *store = (Instruction){"st.volatile.shared.b32 $, $", .guard = walk->never};
    vec_push(ir->context, &store->operands, (Operand){OPERAND_MEMORY, expr_int(ir, 0)});
    vec_push(ir->context, &store->operands, (Operand){OPERAND_REGISTER, expr_load(ir, target->buffer, target->args)});
}

// `value` is NULL for an instruction's result.
static void before_write(Walk *walk, Block *out, Position at, const Expr *target, const Expr *value) {
    Group *group = target->op == EXPR_ADDRESS ? map_get(&walk->groups, target->buffer) : NULL;
    if (!group || !group->issued || (group->read && !group->read->closed)) return;
    if (value && is_computed_from(walk, value, target->buffer, &(int){SEARCHED_NODES})) return;
    add_read(walk, out, at, target);
    if (!group->is_loose) group->read = walk->scope;
}

// A mask leaves a row of these. With no read in them, ptxas makes them selects.
static bool only_moves_constants(const Stmt *branch) {
    vec_each (inner, branch->body)
        if ((*inner)->kind != STMT_STORE || !expr_is_const((*inner)->value)) return false;
    return branch->kind == STMT_IF && !branch->otherwise.count;
}

static void before_stmt(Walk *walk, Block *out, Stmt *stmt) {
    walk->now++;
    if (stmt->kind == STMT_LET)
        *NOTE_OF(walk->ir->context, &walk->bindings, Binding, stmt->var->expr) = (Binding){stmt->value, walk->now};
    if (stmt->kind == STMT_STORE) before_write(walk, out, stmt->at, stmt->store.target, stmt->value);
    if (only_moves_constants(stmt))
        vec_each (move, stmt->body) before_write(walk, out, stmt->at, (*move)->store.target, NULL);
    if (stmt_is_loop(stmt)) block_visit(stmt->body, note_issue, walk);
    if (is_wgmma(stmt))
        note_issue(stmt, walk);
    else if (stmt->kind == STMT_INSTRUCTION)
        vec_each (operand, stmt->instruction.operands)
            if (operand_is_written(operand)) before_write(walk, out, stmt->at, operand->expr, NULL);
}

static void walk_block(Walk *walk, Block *block) {
    if (!block->count) return;
    Scope *outer = walk->scope;
    walk->scope = NEW(walk->ir->context, Scope);
    Block out = {0};
    vec_each (stmt, *block) {
        before_stmt(walk, &out, *stmt);
        walk_block(walk, &(*stmt)->body);
        walk_block(walk, &(*stmt)->otherwise);
        vec_push(walk->ir->context, &out, *stmt);
    }
    *block = out;
    walk->scope->closed = true;
    walk->scope = outer;
}

void keep_accumulators_live(const Unit *unit) {
    Walk walk = {.unit = unit, .ir = unit->ir};
    block_visit(unit->entry->body, split_groups, &walk);
    if (walk.groups.count) walk_block(&walk, &unit->entry->body);
}
