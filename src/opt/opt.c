// The list of passes, and the little that they share.
#include "opt/opt.h"

#include "base/text.h"
#include "opt/passes.h"

#include <string.h>

static const struct {
    const char *name;
    void (*run)(const Unit *unit);
} PASSES[] = {
    {"unroll", unroll_loops},
    {"registers", assign_registers},
    {"forward", forward_stores},
    {"dead", remove_dead_code},
    {"checks", join_checks},
    {"merge", merge_accesses},
    {"predicate-loads", predicate_loads},
    {"early-loads", issue_loads_early},
    {"whole-lines", fetch_whole_lines},
    {"prefetch-loads", prefetch_loads},
    {"launch-bounds", set_launch_bounds},
    {"accumulators", keep_accumulators_live},
    {"copy-runs", shorten_copy_runs},
    {"select", select_instructions},
    {"common", share_common_values},
    {"operands", keep_operand_moves},
    {"hoist", hoist_invariants},
    {"divergence", limit_divergence},
    {"placeholders", add_placeholders},
};

const char *opt_pass_name(int index) {
    return index < COUNT_OF(PASSES) ? PASSES[index].name : NULL;
}

void optimize_module(Ir *ir, Module *module, const Target *target,
                     void (*after_pass)(const char *pass, const Entry *entry, void *data), void *data) {
    vec_each (entry, module->entries) {
        Unit unit = {ir, target, module, *entry};
        for (int i = 0; i < COUNT_OF(PASSES); i++) {
            PASSES[i].run(&unit);
            if (after_pass) after_pass(PASSES[i].name, *entry, data);
        }
    }
}

_Static_assert(sizeof(Instruction) >= sizeof(Loop) && sizeof(Instruction) >= sizeof(Store),
               "thin statements are too thin");

Stmt *thin_add(Ir *ir, Block *block, StmtKind kind, Position at) {
    Stmt *stmt = allocate(ir->context, offsetof(Stmt, instruction) + sizeof(Instruction));
    stmt->kind = kind;
    stmt->at = at;
    vec_push(ir->context, block, stmt);
    return stmt;
}

Expr *thin_let(Ir *ir, Block *block, Position at, const char *name, Expr *value) {
    Stmt *let = thin_add(ir, block, STMT_LET, at);
    let->var = var_like(ir, name, value);
    let->value = value;
    return let->var->expr;
}

Stmt *thin_store(Ir *ir, Block *block, Position at, Expr *target, Expr *value) {
    Stmt *store = thin_add(ir, block, STMT_STORE, at);
    store->store.target = target;
    store->value = value;
    return store;
}

static int nodes_left(const Expr *expr, int nodes) {
    nodes--;
    for (int i = 0; i < expr->count && nodes >= 0; i++) nodes = nodes_left(expr->args[i], nodes);
    return nodes;
}

bool expr_is_within(const Expr *expr, int nodes) {
    return nodes_left(expr, nodes) >= 0;
}

Expr *default_result(Ir *ir, const Instruction *instruction, int n) {
    for (int i = 0; i < instruction->operands.count; i++)
        if (instruction->operands.items[i].role == OPERAND_DEFAULT) return instruction->operands.items[i + n].expr;
    return expr_const(ir, instruction->operands.items[n].expr->type, 0);
}

bool holds_wgmma(const Instruction *instruction) {
    return strstr(instruction->text, "wgmma.mma_async");
}

Expr *opaque_false(const Unit *unit) {
    return ix_is(unit->ir, opaque_size(unit->ir), unit->entry->shared_bytes ? 0 : 1);
}

bool block_jumps_away(Block block) {
    const Stmt *last = block.count ? vec_last(block) : NULL;
    return last && is_jump(last);
}

void unit_note(const Unit *unit, Position at, const char *message) {
    Context *context = unit->ir->context;
    const char *note = at.line ? format_string(context, "line %d: %s", at.line, message) : message;
    vec_each (earlier, unit->module->notes)
        if (!strcmp(*earlier, note)) return;
    vec_push(context, &unit->module->notes, note);
}
