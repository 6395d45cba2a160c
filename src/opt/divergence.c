// Keeps a warp's lanes together in a kernel that may run out of convergence barriers.
//
// Lanes that part at a branch meet again at one of twelve such barriers. When ptxas (13.0) needs more, it spills one
// while lanes may be waiting at it. They then run on alone, through code that takes the warp to be whole. We count what
// may hold a barrier, and change a kernel only if that is too much:
//
// - Five branches or guarded stores in a row on one divergent condition become a ladder of jumps, which holds a barrier
//   for the whole kernel. So every fifth tests a copy of the condition that ptxas cannot recognise.
// - A loop around a divergent branch may unroll into such a ladder, so it stays rolled.
// - Each level of divergent nesting holds one. If that alone is too much, every divergent branch and loop gets a warp
//   barrier that is never reached. ptxas then stops counting on the lanes to meet, and gathers them where it must.
//
// What matters is what ptxas takes to be divergent, so all that is loaded or that an instruction gives counts as such.
#include "base/integer.h"
#include "ir/side_table.h"
#include "opt/passes.h"

#include <string.h>

// Four barriers are left for the branches within one statement, such as a guarded division.
enum { BARRIERS = 12 - 4, LADDER = 5 };

typedef struct {
    bool is_judged, varies;
} Note;

typedef struct {
    Ir *ir;
    SideTable notes;
    Block divergent;    // the branches and loops at which lanes may part
    Block unrollable;   // the loops around those
    Vec(Expr **) rungs; // the conditions that would complete a ladder
} Walk;

typedef struct {
    int depth;
    bool has_test;
    bool breaks, continues; // to the loop around it
    bool parts_at_break, parts_at_continue;
} Nest;

static void note_variable(Walk *walk, const Expr *variable, bool varies) {
    *NOTE_OF(walk->ir->context, &walk->notes, Note, variable) = (Note){true, varies};
}

static bool varies(Walk *walk, const Expr *expr) {
    if (!expr || !expr->uses) return false;
    if (expr->uses & USES_MEMORY) return true;
    Note *note = NOTE_OF(walk->ir->context, &walk->notes, Note, expr);
    if (note->is_judged) return note->varies;
    note->is_judged = true;
    if (expr->op == EXPR_VAR)
        note->varies = expr->var->kind == VAR_SPECIAL ? starts_with(expr->var->name, "%tid") : expr->uses & USES_BOUND;
    for (int i = 0; i < expr->count && !note->varies; i++) note->varies = varies(walk, expr->args[i]);
    return note->varies;
}

static void join(Nest *nest, Nest other) {
    nest->depth = (int)max64(nest->depth, other.depth);
    nest->has_test |= other.has_test;
    nest->breaks |= other.breaks;
    nest->continues |= other.continues;
    nest->parts_at_break |= other.parts_at_break;
    nest->parts_at_continue |= other.parts_at_continue;
}

static Nest walk_block(Walk *walk, Block block);

static Nest walk_branch(Walk *walk, Stmt *branch) {
    Nest nest = walk_block(walk, branch->body);
    join(&nest, walk_block(walk, branch->otherwise));
    if (!varies(walk, branch->value)) return nest;
    vec_push(walk->ir->context, &walk->divergent, branch);
    return (Nest){nest.depth + 1, true, nest.breaks, nest.continues, nest.breaks, nest.continues};
}

static Nest walk_loop(Walk *walk, Stmt *loop) {
    if (loop->var) note_variable(walk, loop->var->expr, false);
    Nest body = walk_block(walk, loop->body);
    bool parts = body.parts_at_break || varies(walk, loop->value);
    if (parts) vec_push(walk->ir->context, &walk->divergent, loop);
    if (body.has_test && !loop_stays_rolled(loop)) vec_push(walk->ir->context, &walk->unrollable, loop);
    return (Nest){.depth = body.depth + parts + body.parts_at_continue};
}

// The condition that ptxas may branch on. A guarded load stays one instruction.
static Expr **test_of(Stmt *stmt) {
    if (stmt->kind == STMT_IF) return &stmt->value;
    if (stmt->kind != STMT_INSTRUCTION || !stmt->instruction.guard) return NULL;
    return stmt->instruction.transfer && !stmt->instruction.transfer->is_store ? NULL : &stmt->instruction.guard;
}

static const Expr *without_negation(const Expr *condition) {
    return condition->op == EXPR_INSTRUCTION && !strcmp(condition->text, "not.pred") ? condition->args[0] : condition;
}

static Nest walk_block(Walk *walk, Block block) {
    Nest nest = {0};
    const Expr *last = NULL;
    int run = 0;
    vec_each (item, block) {
        Stmt *stmt = *item;
        if (stmt->kind == STMT_LET) note_variable(walk, stmt->var->expr, varies(walk, stmt->value));
        Expr **test = test_of(stmt);
        if (test && varies(walk, *test)) {
            nest.has_test = true;
            run = without_negation(*test) == last ? run + 1 : 1;
            last = without_negation(*test);
            if (run % LADDER == 0) vec_push(walk->ir->context, &walk->rungs, test);
        }
        if (stmt->kind == STMT_IF) join(&nest, walk_branch(walk, stmt));
        if (stmt_is_loop(stmt)) join(&nest, walk_loop(walk, stmt));
        nest.breaks |= stmt->kind == STMT_BREAK;
        nest.continues |= stmt->kind == STMT_CONTINUE;
    }
    return nest;
}

static void begin_with_warp_barrier(Ir *ir, Stmt *stmt, Expr *never) {
    Block body = {0};
    thin_add(ir, &body, STMT_INSTRUCTION, stmt->at)->instruction = (Instruction){"bar.warp.sync -1", .guard = never};
    block_append(ir, &body, stmt->body);
    stmt->body = body;
}

void limit_divergence(const Unit *unit) {
    Ir *ir = unit->ir;
    Walk walk = {.ir = ir};
    int depth = walk_block(&walk, unit->entry->body).depth;
    if (depth + walk.unrollable.count + walk.rungs.count <= BARRIERS) return;
    Expr *operands[] = {opaque_size(ir), expr_const(ir, TYPE_U32, !unit->entry->shared_bytes)};
    Expr *never = expr_instruction(ir, TYPE_BOOL, "setp.eq.u32", 2, operands);
    vec_each (test, walk.rungs) **test = expr_instruction(ir, TYPE_BOOL, "xor.pred", 2, (Expr *[]){**test, never});
    vec_each (loop, walk.unrollable) (*loop)->loop.kind = LOOP_ROLLED;
    if (depth <= BARRIERS) return;
    vec_each (stmt, walk.divergent) begin_with_warp_barrier(ir, *stmt, never);
}
