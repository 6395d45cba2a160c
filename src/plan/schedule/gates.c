// Gates: places before a pipelined loop where the producer waits for the consumers, to learn what it cannot work out.
//
//     consumers                          producer
//     tile = slot[0]                     barrier;  tile = handed[0];  barrier
//     handed[0] = tile;  barrier;  barrier
//     for k: take; MMA; release          for k: acquire; load(tile, k)
//
// That serves a tile's number that one thread has drawn, or an index that a reduction has found. After an acquire there
// is a gate with no value, past which the producer may load what other kernels have published. The producer cannot run
// ahead of a gate, so a kernel gets only as many as win it more loads.
#include "plan/schedule/scheduler.h"
#include "plan/sync/sync.h"

enum { MOST_HANDED = 8 };

static bool acquires_in_pipeline(const Stmt *stmt) {
    return is_pipelined(stmt) && block_contains(stmt->body, listens);
}

// The tensors that change only before an acquire. A release would let others change them again, and the user's own
// code may hold the fence that completes an acquire.
static Map find_acquired(Planner *planner) {
    Block body = planner->kernel->body;
    Map acquired = {0};
    if (!block_contains(body, listens) || planner->publishes || block_effects(body) & EFFECT_OPAQUE ||
        block_contains(body, acquires_in_pipeline))
        return acquired;
    Uses uses = block_uses(planner->ir, body);
    vec_each (use, uses) {
        Buffer *root = buffer_root(use->buffer);
        if (root->space == SPACE_GLOBAL && root->plan->written && !root->pointer && !map_get(&acquired, root) &&
            !any_writes(planner, uses, root))
            map_put(planner->context, &acquired, root, root);
    }
    return acquired;
}

static bool can_be_handed(Slice *slice, Stmt *stmt) {
    const Planner *planner = slice->planner;
    bool is_scalar = stmt->kind == STMT_LET || stmt->kind == STMT_IF ||
                     (stmt->kind == STMT_STORE && stmt->store.target->buffer->is_variable);
    return is_scalar && !dtype_is_float(stmt->value->type) && !map_get(&slice->gates->handed, stmt) &&
           !slice_has_value(slice, stmt->value) &&
           group_equals(stmt->group, (ThreadGroup){.count = planner->kernel->threads}) &&
           is_uniform(planner->uniformity, stmt->value, stmt->group);
}

// The first scalar on the way to a pipelined loop that the slice lacks.
static Stmt *first_unknown(Slice *slice, Block block) {
    while (block.count && !stmt_contains(vec_last(block), is_pipelined)) block.count--;
    vec_each (each, block) {
        Stmt *stmt = *each, *found = NULL;
        bool leads_on = stmt_contains(stmt, is_pipelined);
        if ((stmt->kind != STMT_IF || leads_on || stmt_contains(stmt, is_jump)) && can_be_handed(slice, stmt))
            return stmt;
        if (leads_on && !is_pipelined(stmt) && !(found = first_unknown(slice, stmt->body)))
            found = first_unknown(slice, stmt->otherwise);
        if (found) return found;
    }
    return NULL;
}

bool slice_has_load(const Slice *slice, const Load *load) {
    Slice loading = *slice;
    loading.known = (Map){0};
    loading.is_loading = load->loop != NULL;
    vec_each (part, load->parts)
        if (!slice_has_operands(&loading, *part)) return false;
    return true;
}

static int count_known(Slice *slice, Loads loads) {
    int count = 0;
    vec_each (load, loads) {
        bool is_known = (*load)->loop && slice_has_load(slice, *load);
        vec_each (around, (*load)->around) is_known &= slice_has(slice, *around);
        count += is_known || !(*load)->loop;
    }
    return count;
}

// A branch or a store takes its handed value from a let, which is handed instead.
static void bind_handed(Planner *planner, Gates *gates, Block *block) {
    Block out = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each;
        if (stmt->kind != STMT_LET && map_get(&gates->handed, stmt)) {
            Stmt let = {STMT_LET, stmt->at, stmt->group, var_like(planner->ir, "handed", stmt->value),
                        .value = stmt->value};
            add_stmt(planner, &out, duplicate(planner->context, &let, sizeof let));
            stmt->value = let.var->expr;
            map_put(planner->context, &gates->handed, stmt, NULL);
            map_put(planner->context, &gates->handed, vec_last(out), stmt);
        }
        add_stmt(planner, &out, stmt);
        if (is_tile_operation(stmt)) continue;
        bind_handed(planner, gates, &stmt->body);
        bind_handed(planner, gates, &stmt->otherwise);
    }
    *block = out;
}

Gates *plan_gates(Planner *planner, Slice *ungated, Loads loads) {
    int most = count_known(ungated, loads), needed = -1;
    if (most == loads.count) return NULL;
    Gates *gates = NEW(planner->context, Gates);
    gates->acquired = find_acquired(planner);
    Block handed = {0};
    while (most < loads.count) {
        Slice slice = slice_through(planner, gates);
        int count = count_known(&slice, loads);
        if (count > most) needed = handed.count;
        most = (int)max64(most, count);
        Stmt *next = handed.count < MOST_HANDED ? first_unknown(&slice, planner->kernel->body) : NULL;
        if (!next) break;
        add_stmt(planner, &handed, next);
        map_put(planner->context, &gates->handed, next, next);
    }
    for (int i = (int)max64(needed, 0); i < handed.count; i++)
        map_put(planner->context, &gates->handed, handed.items[i], NULL);
    if (needed < 0) return NULL;
    bind_handed(planner, gates, &planner->kernel->body);
    mark_thread_groups(planner);
    return gates;
}

// ---- Writing out ----

static void add_barrier(Planner *planner, Gates *gates, Position at, Block *consumer, Block *producer) {
    if (!gates->barrier) gates->barrier = new_named_barriers(planner, 1);
    Expr *count = expr_int(planner->ir, planner->kernel->threads + planner->plan->issuers);
    add_call(planner, consumer, at, CALL_SYNC_THREADS, gates->barrier, count);
    add_call(planner, producer, at, CALL_SYNC_THREADS, gates->barrier, count);
}

void hand_on(Planner *planner, Gates *gates, const Stmt *stmt, Block *consumer, Block *producer) {
    Ir *ir = planner->ir;
    Expr *zero = expr_int(ir, 0), *value = stmt->var->expr;
    int64_t shape[] = {1};
    DType type = dtype_bits(value->type) < 32 ? TYPE_I32 : value->type;
    Buffer *slot = buffer_new(ir, "handed", stmt->at, SPACE_SHARED, type, 1, shape);
    set_layout(planner, slot, layout_row_major(planner->context, 1, shape), "a value for the producer");
    slot->plan->filled_ahead = slot->plan->is_kept_in_order = true;
    Stmt *first_thread = block_if(ir, consumer, stmt->at, ix_is(ir, planner->kernel->thread->expr, 0));
    block_store(ir, &first_thread->body, stmt->at, expr_address(ir, slot, &zero), expr_cast(ir, type, value));
    add_barrier(planner, gates, stmt->at, consumer, producer);
    add_let(planner, producer, stmt->var, expr_load(ir, slot, &zero));
    add_barrier(planner, gates, stmt->at, consumer, producer);
    note(planner, "schedule", stmt->at, "the producer waits here for the consumers to tell it this value");
}

void pass_acquire(Planner *planner, Gates *gates, const Stmt *stmt, Block *consumer, Block *producer) {
    add_barrier(planner, gates, stmt->at, consumer, producer);
    vec_each (parameter, planner->compilation->function->parameters)
        if (parameter->buffer && map_get(&gates->acquired, parameter->buffer)) // so that the fence covers global memory
            parameter->buffer->plan->async_access = parameter->buffer->plan->scattered = true;
    add_call(planner, producer, stmt->at, CALL_PROXY_FENCE, NULL, NULL);
    note(planner, "schedule", stmt->at, "the producer waits here for the consumers to acquire");
}
