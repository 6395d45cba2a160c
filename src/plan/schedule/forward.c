// Replaces an index or a condition that comes from a buffer on chip with what was stored there, so that a producer can
// work it out.
//
//     T.copy(Mask[x, :], mask)
//     for k in T.Pipelined(n):              for k in T.Pipelined(n):
//         if mask[k]: ...             ->        if Mask[x, k]: ...
#include "analysis/coverage.h"
#include "plan/layout/layouts.h"
#include "plan/schedule/fills.h"
#include "plan/sweeps.h"

static Expr *forward_element(Rewriter *rewriter, Expr *expr, Expr **args) {
    const Definitions *definitions = rewriter->data;
    const Stmt *loop = expr->op == EXPR_LOAD ? map_get(&definitions->loops, expr->buffer) : NULL;
    if (!loop) return NULL;
    const Stmt *store = only_store(loop);
    Rewriter at = {.ir = rewriter->ir};
    for (int dim = 0; dim < expr->count; dim++) {
        const Expr *index = store->store.target->args[dim];
        if (index->op == EXPR_VAR) rewriter_bind(&at, index->var, expr_cast(at.ir, index->type, args[dim]));
    }
    return rewrite_expr(&at, store->value);
}

Rewriter forwarder(Definitions *definitions) {
    return (Rewriter){.ir = definitions->planner->ir, .node = forward_element, .data = definitions};
}

void forget_writes(Definitions *definitions, Stmt *stmt) {
    if (!definitions->loops.count) return;
    Uses uses = stmt_uses(definitions->planner->ir, stmt);
    vec_each (use, uses)
        if (use->writes && map_get(&definitions->loops, buffer_root(use->buffer)))
            map_put(definitions->planner->context, &definitions->loops, buffer_root(use->buffer), NULL);
}

static bool reads_only_tensors(Ir *ir, Stmt *stmt) {
    Uses uses = stmt_uses(ir, stmt);
    vec_each (use, uses)
        if (use->reads && use->buffer->space != SPACE_GLOBAL) return false;
    return true;
}

// Without a producer there is nothing to gain from reading an index again that was on chip before the loop.
static bool may_hold_indices(const Planner *planner, const Buffer *buffer, bool in_pipeline) {
    return buffer->space != SPACE_GLOBAL && buffer->space != SPACE_TMEM && !buffer->is_variable && !buffer->base &&
           !buffer->partial && !dtype_is_float(buffer->type) && (in_pipeline || planner->target->has_tma) &&
           !planner->by_hand && kernel_cluster_size(planner->kernel) == 1;
}

// The statement as a parallel loop with one store, or NULL.
static Stmt *as_one_store(Planner *planner, Stmt *stmt) {
    if (is_plain_load(stmt)) return loop_of_copy(planner, stmt);
    if (stmt->kind != STMT_FOR) return only_store(stmt) ? stmt : NULL;
    Stmt loop = {STMT_PARALLEL, stmt->at, stmt->group, .body = stmt->body,
                 .parallel = {1, {stmt->var}, .extents = {stmt->value}}};
    return only_store(&loop) ? duplicate(planner->context, &loop, sizeof loop) : NULL;
}

// As a running sum does. Such a read may find what the loop itself has stored.
static bool reads_other_elements(Ir *ir, Stmt *loop) {
    const Expr *target = only_store(loop)->store.target;
    Uses uses = stmt_uses(ir, loop);
    vec_each (use, uses)
        if (use->buffer == target->buffer && !(use->element && is_same_element(use->element, target))) return true;
    return false;
}

Stmt *definition_by(Definitions *definitions, Stmt *stmt, bool in_pipeline) {
    Planner *planner = definitions->planner;
    if (!is_whole_block(planner, stmt->group) ||
        (is_plain_load(stmt) && !may_hold_indices(planner, stmt->copy.target.buffer, in_pipeline)))
        return NULL;
    Stmt *loop = as_one_store(planner, stmt);
    Buffer *buffer = loop ? only_store(loop)->store.target->buffer : NULL;
    if (!buffer || !may_hold_indices(planner, buffer, in_pipeline) || reads_other_elements(planner->ir, loop) ||
        (buffer->space == SPACE_LOCAL && stmt->kind == STMT_PARALLEL)) // each thread has only its own iterations'
        return NULL;
    Rewriter rewriter = forwarder(definitions);
    loop = rewrite_stmt(&rewriter, loop);
    int variables = 0;
    for (int dim = 0; dim < buffer->rank; dim++) {
        const Expr *index = only_store(loop)->store.target->args[dim];
        if (index->op != EXPR_VAR && !expr_is(index, 0)) return NULL;
        variables += index->op == EXPR_VAR;
    }
    Coverage coverage = {0};
    bool is_whole = variables == loop->parallel.rank && coverage_add(planner->context, &coverage, loop, buffer) &&
                    coverage_is_whole(&coverage, buffer);
    return is_whole && reads_only_tensors(planner->ir, loop) && slice_has_operands(&definitions->slice, loop) ? loop
                                                                                                              : NULL;
}

void pass_statement(Definitions *definitions, Stmt *stmt, Stmt *definition) {
    forget_writes(definitions, stmt);
    if (definition)
        map_put(definitions->planner->context, &definitions->loops, only_store(definition)->store.target->buffer,
                definition);
}

static bool forward_value(Definitions *definitions, Stmt *stmt) {
    bool is_scalar = stmt->kind == STMT_LET || stmt->kind == STMT_IF ||
                     (stmt->kind == STMT_STORE && stmt->store.target->buffer->is_variable);
    if (!is_scalar || !definitions->loops.count || stmt->value->uses & USES_THREAD || dtype_is_float(stmt->value->type))
        return false;
    Uses uses = own_uses(definitions->planner->ir, stmt);
    vec_each (use, uses)
        if (map_get(&definitions->loops, use->buffer)) {
            Rewriter rewriter = forwarder(definitions);
            stmt->value = rewrite_expr(&rewriter, stmt->value);
            return true;
        }
    return false;
}

bool forward_scalars(Definitions *definitions, Block block, bool in_pipeline) {
    bool changed = false;
    vec_each (each, block) {
        Stmt *stmt = *each, *definition = definition_by(definitions, stmt, in_pipeline);
        changed |= forward_value(definitions, stmt);
        if (stmt_is_loop(stmt)) forget_writes(definitions, stmt);
        if (!is_tile_operation(stmt)) {
            changed |= forward_scalars(definitions, stmt->body,
                                       stmt_is_loop(stmt) ? stages_of(definitions->planner, stmt) > 1 : in_pipeline);
            forget_writes(definitions, stmt);
            changed |= forward_scalars(definitions, stmt->otherwise, in_pipeline);
        }
        pass_statement(definitions, stmt, definition);
    }
    return changed;
}
