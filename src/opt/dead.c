// Removes the statements that nothing with an effect depends on.
//
// A live statement makes live the binders of the variables that it reads, every writer of the registers that it reads,
// and the statements around it.
#include "ir/side_table.h"
#include "opt/passes.h"

typedef struct Node {
    Stmt *stmt;
    struct Node *parent;
    bool live;
} Node;

typedef struct Writer {
    Node *node;
    struct Writer *next;
} Writer;

typedef struct {
    Node *binder;
    bool reached;
} Note;

typedef struct {
    Context *context;
    SideTable notes;
    Map writers;            // register -> those not yet made live
    Vec(Node *) all, queue; // `all` has parents first
    int swept;
} Liveness;

static void make_live(Liveness *liveness, Node *node) {
    for (; node && !node->live; node = node->parent) {
        node->live = true;
        vec_push(liveness->context, &liveness->queue, node);
    }
}

static void record_write(Liveness *liveness, Node *node, const Expr *written) {
    Context *context = liveness->context;
    if (written->op == EXPR_VAR) {
        NOTE_OF(context, &liveness->notes, Note, written)->binder = node;
        return;
    }
    Writer writer = {node, map_get(&liveness->writers, written->buffer)};
    map_put(context, &liveness->writers, written->buffer, duplicate(context, &writer, sizeof writer));
}

static bool has_effect(const Stmt *stmt) {
    if (stmt->kind == STMT_INSTRUCTION) return !stmt->instruction.removable;
    return stmt->kind != STMT_LET && stmt->kind != STMT_STORE && stmt->kind != STMT_IF && stmt->kind != STMT_FOR;
}

static void index_block(Liveness *liveness, Block block, Node *parent) {
    Node *node = NEW_ARRAY(liveness->context, Node, block.count);
    for (int i = 0; i < block.count; i++, node++) {
        Stmt *stmt = block.items[i];
        *node = (Node){stmt, parent, false};
        vec_push(liveness->context, &liveness->all, node);
        if (stmt->kind == STMT_LET) record_write(liveness, node, stmt->var->expr);
        if (stmt->kind == STMT_STORE) record_write(liveness, node, stmt->store.target);
        if (stmt->kind == STMT_INSTRUCTION)
            vec_each (operand, stmt->instruction.operands)
                if (operand_is_written(operand)) record_write(liveness, node, operand->expr);
        if (has_effect(stmt)) make_live(liveness, node);
        index_block(liveness, stmt->body, node);
        index_block(liveness, stmt->otherwise, node);
    }
}

static void reach(Liveness *liveness, const Expr *expr) {
    if (!expr || !(expr->uses & (USES_BOUND | USES_MEMORY))) return;
    Note *note = NOTE_OF(liveness->context, &liveness->notes, Note, expr);
    if (note->reached) return;
    note->reached = true;
    make_live(liveness, note->binder);
    if (expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS) {
        for (Writer *writer = map_get(&liveness->writers, expr->buffer); writer; writer = writer->next)
            make_live(liveness, writer->node);
        map_put(liveness->context, &liveness->writers, expr->buffer, NULL);
    }
    for (int i = 0; i < expr->count; i++) reach(liveness, expr->args[i]);
}

static void reach_inputs(Liveness *liveness, const Stmt *stmt) {
    reach(liveness, stmt->value);
    if (stmt->kind != STMT_INSTRUCTION) return;
    reach(liveness, stmt->instruction.guard);
    vec_each (operand, stmt->instruction.operands)
        if (operand->role != OPERAND_WRITTEN) reach(liveness, operand->expr);
}

static void sweep(Liveness *liveness, Block *block) {
    int kept = 0;
    vec_each (stmt, *block) {
        bool live = liveness->all.items[liveness->swept++]->live;
        sweep(liveness, &(*stmt)->body);
        sweep(liveness, &(*stmt)->otherwise);
        if (live) block->items[kept++] = *stmt;
    }
    block->count = kept;
}

void remove_dead_code(const Unit *unit) {
    Liveness liveness = {.context = unit->ir->context};
    index_block(&liveness, unit->entry->body, NULL);
    while (liveness.queue.count) reach_inputs(&liveness, liveness.queue.items[--liveness.queue.count]->stmt);
    sweep(&liveness, &unit->entry->body);
}
