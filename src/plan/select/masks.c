// Keeps masks to the edge tiles, and folds the clearing of an accumulator into the product that follows.
//
// A mask such as `s[i, j] = -inf if step * 128 + j > row + i else 0` does nothing in most trips. Its condition is
// linear in i and j, so their extremes give a test, the same for all threads, of whether it hides anything. Where it
// does not, the loop is a plain clear, or nothing at all; and a clear costs nothing once the product does it.
#include "plan/schedule/schedule.h"
#include "plan/select/select.h"
#include "plan/sweeps.h"

#include <string.h>

enum { FEWEST_MASKED_REGISTERS = 16 }; // for which a second form of a loop is worth its code
enum { DEEPEST_MASK = 3 };             // in operators below a stored value

static bool is_zero(const Expr *value) {
    return expr_is_const(value) && value->value.integer == 0;
}

static bool stores_what_is_there(const Expr *target, const Expr *value) {
    return value->op == EXPR_LOAD && is_same_element(target, value);
}

static bool accumulates_into(Planner *planner, Stmt *stmt, Buffer *buffer) {
    return stmt->kind == STMT_GEMM && stmt->gemm.plan && stmt->gemm.plan->kind == MMA_WGMMA &&
           stmt->gemm.c.buffer == buffer && expr_is(stmt->gemm.clear, false) && stmt->gemm.a.buffer != buffer &&
           stmt->group.count == planner->kernel->threads;
}

// Makes the next statement that touches the buffer clear it when `condition` holds, if that is a product, or a loop
// that is sure to begin with one.
static bool fold_clear(Planner *planner, Block block, int from, Buffer *buffer, Expr *condition) {
    for (int i = from; i < block.count && !stmt_contains(block.items[i], is_jump); i++) {
        Stmt *stmt = block.items[i];
        if (!stmt_touches(planner->ir, stmt, buffer)) continue;
        if (stmt->kind == STMT_FOR && stmt->value->min > 0)
            return fold_clear(planner, stmt->body, 0, buffer,
                              ix_and(planner->ir, condition, ix_is(planner->ir, stmt->var->expr, 0)));
        if (!accumulates_into(planner, stmt, buffer)) return false;
        stmt->gemm.clear = condition;
        return true;
    }
    return false;
}

// Whether all the loop's threads can tell beforehand, and alike, where the condition holds.
static bool is_foreseen(Planner *planner, const Stmt *loop, Expr *condition) {
    return !(condition->uses & USES_MEMORY) &&
           !varies_by_thread(value_variation(planner->uniformity, condition), loop->group) &&
           !planner->options->disable_loop_splitting;
}

static bool is_mask(Planner *planner, const Stmt *loop, const Expr *value) {
    return value->op == EXPR_SELECT && is_foreseen(planner, loop, value->args[0]);
}

// `if c: s[i, j] = x`, with or without another arm, as a store of a choice; else the loop's only store, or NULL.
static Stmt *store_of_choice(Ir *ir, const Stmt *loop) {
    const Stmt *branch = loop->kind == STMT_PARALLEL && loop->body.count == 1 ? loop->body.items[0] : NULL;
    if (!branch || branch->kind != STMT_IF) return only_store(loop);
    if (branch->body.count != 1 || branch->otherwise.count > 1) return NULL;
    const Stmt *a = branch->body.items[0], *b = branch->otherwise.count ? branch->otherwise.items[0] : a;
    if (a->kind != STMT_STORE || b->kind != STMT_STORE || !is_same_element(a->store.target, b->store.target) ||
        a->store.target->buffer->space != SPACE_FRAGMENT || a->store.target->buffer->partial)
        return NULL;
    Expr *other = b == a ? expr_load(ir, a->store.target->buffer, a->store.target->args) : b->value;
    return block_store(ir, &(Block){0}, a->at, a->store.target, expr_select(ir, branch->value, a->value, other));
}

// The first choice in a value of which one arm is a constant that hides the other; or NULL. `is_in_arm` is set if it
// lies in an arm of another choice.
static Expr *find_mask(Planner *planner, const Stmt *loop, Expr *value, int depth, bool *is_in_arm) {
    if (is_mask(planner, loop, value) && (expr_is_const(value->args[1]) || expr_is_const(value->args[2]))) return value;
    Expr *found = NULL;
    for (int i = 0; depth && dtype_is_float(value->type) && value->op != EXPR_LOAD && i < value->count && !found; i++)
        found = find_mask(planner, loop, value->args[i], depth - 1, is_in_arm);
    *is_in_arm |= found && value->op == EXPR_SELECT;
    return found;
}

// A store's value in the tiles where its mask hides nothing, and the condition for those.
static Expr *unmasked(Planner *planner, const Stmt *loop, const Stmt *store, Expr **is_plain) {
    bool is_in_arm = false;
    Expr *mask = find_mask(planner, loop, store->value, DEEPEST_MASK, &is_in_arm);
    *is_plain = expr_bool(planner->ir, true);
    if (!mask) return store->value;
    bool shows = expr_is_const(mask->args[2]) && (!expr_is_const(mask->args[1]) || !is_zero(mask->args[2]));
    *is_plain =
        (is_in_arm ? would_hold_throughout : holds_throughout)(planner->ir, &loop->parallel, mask->args[0], shows);
    Rewriter rewriter = {.ir = planner->ir};
    map_put(planner->context, &rewriter.done, mask, mask->args[shows ? 1 : 2]);
    return rewrite_expr(&rewriter, store->value);
}

// The condition under which the loop at block.items[index] can be skipped.
static Expr *skip_condition(Planner *planner, Block block, int index) {
    Ir *ir = planner->ir;
    Stmt *loop = block.items[index], *store = store_of_choice(ir, loop);
    Expr *never = expr_bool(ir, false), *plain;
    if (!store || store->store.target->buffer->space != SPACE_FRAGMENT) return never;
    Expr *value = unmasked(planner, loop, store, &plain);
    Buffer *buffer = store->store.target->buffer;
    if (plain == never || stores_what_is_there(store->store.target, value)) return plain;
    Stmt as_one = *loop;
    as_one.body = (Block){&store, 1, 1};
    return is_zero(value) && overwrites(ir, &as_one, buffer) && fold_clear(planner, block, index + 1, buffer, plain)
               ? plain
               : never;
}

static bool clears(Planner *planner, Stmt *stmt, Buffer *buffer) {
    const Stmt *store = only_store(stmt);
    return store && is_zero(store->value) && overwrites(planner->ir, stmt, buffer);
}

static int next_toucher(Planner *planner, Block block, int from, int step, Buffer *buffer) {
    while (from >= 0 && from < block.count && !stmt_touches(planner->ir, block.items[from], buffer)) from += step;
    return from;
}

// `clear; loop { product; ...; clear }` becomes `loop { clear; product; ... }; clear`, whose first clear then folds.
static void turn_clears(Planner *planner, Block block, int index) {
    Stmt *clear = block.items[index], *store = only_store(clear);
    Buffer *buffer = store ? store->store.target->buffer : NULL;
    if (!buffer || buffer->space != SPACE_FRAGMENT || !clears(planner, clear, buffer)) return;
    int at = next_toucher(planner, block, index + 1, 1, buffer);
    if (at == block.count || block.items[at]->kind != STMT_FOR ||
        block_contains((Block){block.items + index, at - index + 1, 0}, is_jump))
        return;
    Block body = block.items[at]->body;
    int first = next_toucher(planner, body, 0, 1, buffer),
        last = next_toucher(planner, body, body.count - 1, -1, buffer);
    if (first >= last || !accumulates_into(planner, body.items[first], buffer) ||
        !clears(planner, body.items[last], buffer))
        return;
    Stmt *inner = body.items[last];
    memmove(body.items + first + 1, body.items + first, (size_t)(last - first) * sizeof(Stmt *));
    body.items[first] = inner;
    memmove(block.items + index, block.items + index + 1, (size_t)(at - index) * sizeof(Stmt *));
    block.items[at] = clear;
}

// Whether the iterations that a branch kept from the store may make it too. The branch may be what keeps it in bounds.
static bool can_store_throughout(const Stmt *loop, const Expr *target) {
    const Stmt *only = loop->body.items[0];
    for (int dim = 0; only->kind == STMT_IF && !only->otherwise.count && dim < target->count; dim++) {
        const Expr *index = target->args[dim];
        if (index->uses & USES_MEMORY || index->min < 0 || index->max >= target->buffer->shape[dim]->max) return false;
    }
    return true;
}

// A mask around other work in a loop: the tiles in which it hides nothing get a loop without it.
static bool add_both_forms(Planner *planner, Stmt *loop, Block *out) {
    Ir *ir = planner->ir;
    const Stmt *store = store_of_choice(ir, loop);
    if (!store || store->store.target->buffer->space != SPACE_FRAGMENT || !loop->parallel.layout ||
        layout_span(loop->parallel.layout, AXIS_REG) < FEWEST_MASKED_REGISTERS ||
        !can_store_throughout(loop, store->store.target))
        return false;
    Expr *is_plain, *value = unmasked(planner, loop, store, &is_plain);
    if (expr_is_const(is_plain) || expr_is_const(value)) return false;
    Stmt *branch = block_if(ir, out, loop->at, is_plain), plain = *loop;
    plain.body = (Block){0};
    block_store(ir, &plain.body, store->at, store->store.target, value)->store.accumulates = store->store.accumulates;
    add_stmt(planner, &branch->body, rewrite_stmt(&(Rewriter){.ir = ir}, &plain));
    add_stmt(planner, &branch->otherwise, loop);
    note(planner, "mask", loop->at, "applied only to the tiles in which it hides something");
    return true;
}

static void trim_block(Planner *planner, Block *block, bool repeats) {
    for (int i = block->count - 1; i >= 0; i--) turn_clears(planner, *block, i);
    Block out = {0};
    for (int i = 0; i < block->count; i++) {
        Stmt *stmt = block->items[i];
        Expr *skips = skip_condition(planner, *block, i);
        if (!expr_is_const(skips)) {
            add_stmt(planner, &block_if(planner->ir, &out, stmt->at, ix_not(planner->ir, skips))->body, stmt);
            note(planner, "mask", stmt->at, "applied only to the tiles in which it hides something");
        } else if (expr_is(skips, false) && !(repeats && add_both_forms(planner, stmt, &out))) {
            add_stmt(planner, &out, stmt);
        }
        if (is_tile_operation(stmt)) continue;
        trim_block(planner, &stmt->body, repeats || stmt->kind != STMT_IF);
        trim_block(planner, &stmt->otherwise, repeats);
    }
    *block = out;
}

void plan_masks(Planner *planner) {
    trim_block(planner, &planner->kernel->body, false);
}
