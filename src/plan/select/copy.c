// Chooses how each copy moves: by TMA, by cp.async, or by its loop. Each path passed over leaves its
// reason.
#include "analysis/dependence.h"
#include "plan/layout/layouts.h"
#include "plan/schedule/schedule.h"
#include "plan/select/select.h"
#include "plan/select/vectors.h"

enum {
    SMALLEST_TMA_BYTES = 8192,
    SMALLEST_PART_BYTES = 512,
    FEW_ISSUES = 16,
    SMALLEST_OF_MANY_BYTES = 2048, // what an SM can receive in the time that a thread takes to issue a part
    MOST_ISSUES = 1024,
};

static void pass_over(Planner *planner, CopyPlan *plan, const char *path, const char *reason) {
    vec_push(planner->context, &plan->passed_over, (PassedOver){path, reason});
}

static bool is_between(const Copy *copy, Space source, Space target) {
    return copy->source.buffer->space == source && copy->target.buffer->space == target;
}

// Whether all that the kernel does to the tensor is to merge values into it, in this way and in any order.
static bool is_only_merged_into(Planner *planner, Buffer *tensor, Combine combine) {
    Uses uses = block_uses(planner->ir, planner->kernel->body);
    vec_each (use, uses) {
        if (!may_share_memory(planner, use->buffer, tensor)) continue;
        if (blind_merge(use) != combine) return false;
        if (use->stmt->kind == STMT_CALL && use->stmt->call.order != ORDER_RELAXED) return false;
    }
    return !(block_effects(planner->kernel->body) & (EFFECT_ACQUIRES | EFFECT_OPAQUE));
}

// TMA's accesses are not ordered with the threads' own, so it is kept from tensors that they share. Where tiles come
// from other blocks or kernels after an acquire, a pipeline's loads are worth the proxy fence that orders them.
static const char *why_tensor_is_shared(Planner *planner, const Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    bool is_load = copy->source.buffer->space == SPACE_GLOBAL;
    Buffer *tensor = is_load ? copy->source.buffer : copy->target.buffer;
    const BufferPlan *facts = buffer_plan(planner->ir, tensor);
    if (is_load ? !facts->written : !facts->read && !facts->scattered) return NULL;
    if (copy->combine && !is_load && !facts->scattered && is_only_merged_into(planner, tensor, copy->combine))
        return NULL;
    if (is_load && copy->plan->in_pipeline && copy->mode == COPY_PLAIN && !planner->by_hand &&
        block_contains(planner->kernel->body, listens))
        return NULL;
    return format_string(planner->context, "the kernel also %s `%s`, or a tensor that may overlap it",
                         is_load ? "writes" : "reads or writes", tensor->name);
}

static const char *why_unwanted(Planner *planner, const Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    bool is_store = copy->target.buffer->space == SPACE_GLOBAL;
    if (copy->peer) return copy->barrier ? NULL : "it has no barrier to tell";
    if (copy->disable_tma || planner->options->disable_tma || (is_store && planner->options->disable_tma_store))
        return "it is disabled";
    if (copy->prefer == PREFER_CP_ASYNC || copy->prefer == PREFER_SYNC || copy->loop_layout)
        return "another path is preferred";
    if (is_store && buffer_plan(planner->ir, copy->source.buffer)->is_ring) return "its source is a pipeline's stage";
    return why_tensor_is_shared(planner, stmt);
}

static const char *why_not_worth_it(Planner *planner, const Copy *copy, const CopyPlan *plan) {
    int64_t issues = issue_count(plan);
    bool is_asked_for = copy->prefer == PREFER_TMA || copy->mode != COPY_PLAIN;
    bool feeds_mma = buffer_plan(planner->ir, copy->target.buffer)->async_access;
    int smallest = issues > FEW_ISSUES && !feeds_mma && !copy->combine ? SMALLEST_OF_MANY_BYTES : SMALLEST_PART_BYTES;
    if (issues > MOST_ISSUES || (!is_asked_for && issues > 1 && plan->bytes / issues < smallest))
        return format_string(planner->context, "it would take %lld instructions of %lld bytes", (long long)issues,
                             (long long)(plan->bytes / issues));
    // Alone, a small copy is over before the tensor map has been fetched.
    bool has_more_to_gain = plan->in_pipeline || copy->combine || copy->im2col.kernel || feeds_mma;
    if (!is_asked_for && plan->bytes < (has_more_to_gain ? 128 : SMALLEST_TMA_BYTES))
        return format_string(planner->context, "%lld bytes are too few to gain from it", (long long)plan->bytes);
    return NULL;
}

static const char *try_tma(Planner *planner, Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    const char *refusal = copy->mode == COPY_TMA ? NULL : why_unwanted(planner, stmt);
    if (!refusal) refusal = plan_tma(planner, copy, copy->plan);
    if (!refusal && copy->cluster_mask && !planner->target->has_multicast) refusal = "the target has no multicast";
    return refusal ? refusal : why_not_worth_it(planner, copy, copy->plan);
}

// A cp.async that no stage runs ahead is waited for in its own iteration, where a plain load can be made in the one
// before.
static bool is_better_prefetched(Planner *planner, const Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    int64_t bits = dtype_bits(copy->target.buffer->type);
    for (int dim = 0; dim < copy->target.buffer->rank; dim++)
        bits = min64(bits * min64(copy->target.extent[dim]->max, INT16_MAX), INT32_MAX);
    return copy->plan->in_loop && !copy->plan->in_pipeline && copy->mode == COPY_PLAIN && !copy->prefer &&
           !buffer_plan(planner->ir, copy->source.buffer)->written &&
           bits <= INT64_C(8) * MOST_HELD_BYTES * stmt->group.count;
}

static const char *try_cp_async(Planner *planner, Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    const Buffer *source = copy->source.buffer;
    if (!is_between(copy, SPACE_GLOBAL, SPACE_SHARED) || copy->combine)
        return "it only loads from global into shared memory";
    if (copy->mode != COPY_ASYNC && (planner->options->disable_async_copy || copy->prefer == PREFER_SYNC))
        return copy->prefer ? "another path is preferred" : "it is disabled";
    if (source->type != copy->target.buffer->type)
        return format_string(planner->context, "it converts %s", dtype_name(source->type));
    if (source->safe_value && scalar_to_bits(source->type, source->safe_value->value))
        return format_string(planner->context, "it would fill with zero, not with the safe value of `%s`",
                             source->name);
    if (is_better_prefetched(planner, stmt)) return "so few bytes are better loaded ahead into registers";
    Stmt *loop = stmt->body.items[0];
    Uses uses = stmt_uses(planner->ir, loop);
    int64_t bits = 128;
    vec_each (use, uses) {
        int width, dim = contiguous_dimension(planner, use, &width);
        if (dim >= 0 && loop->parallel.layout) width = (int)gcd64(width, own_run(loop->parallel.layout, dim));
        bits = min64(bits, INT64_C(1) * width * dtype_grain(source->type));
    }
    return bits >= 32
               ? NULL
               : format_string(planner->context,
                               "only %lld bits are known to be contiguous and aligned on both sides, and it needs 32",
                               (long long)bits);
}

void choose_copy(Planner *planner, Stmt *stmt) {
    Copy *copy = &stmt->copy;
    CopyPlan *plan = copy->plan;
    if (plan->kind == MOVE_TMEM) return;
    plan->passed_over.count = 0;
    bool is_load = is_between(copy, SPACE_GLOBAL, SPACE_SHARED);
    bool suits_tma = is_load || is_between(copy, SPACE_SHARED, SPACE_GLOBAL) || copy->peer;
    if (copy->mode == COPY_TMA && !suits_tma)
        fail(planner->context, stmt->at, "T.tma_copy moves data between global and shared memory, not from %s to %s",
             space_name(copy->source.buffer->space), space_name(copy->target.buffer->space));
    if (suits_tma && copy->mode != COPY_ASYNC) {
        const char *refusal = try_tma(planner, stmt);
        if (!refusal) return;
        if (copy->mode == COPY_TMA || (copy->cluster_mask && copy->barrier))
            fail(planner->context, stmt->at, "this copy cannot be a TMA copy: %s", refusal);
        if (planner->target->has_tma || copy->prefer == PREFER_TMA) pass_over(planner, plan, "TMA", refusal);
    }
    plan->kind = MOVE_LOOP;
    if (!is_load && copy->mode != COPY_ASYNC && copy->prefer != PREFER_CP_ASYNC) return;
    const char *refusal = try_cp_async(planner, stmt);
    // The kernel is not to blame for the address that a launch or a table of pointers gives it.
    bool may_be_misaligned = is_load && buffer_plan(planner->ir, copy->source.buffer)->alignment < 4;
    if (!refusal)
        plan->kind = MOVE_CP_ASYNC;
    else if (copy->mode == COPY_ASYNC && !may_be_misaligned)
        fail(planner->context, stmt->at, "this copy cannot be a cp.async: %s", refusal);
    else
        pass_over(planner, plan, "cp.async", refusal);
}

static void choose_in(Planner *planner, Block block, bool in_pipeline, bool in_loop) {
    vec_each (each, block) {
        Stmt *stmt = *each;
        if (stmt->kind == STMT_COPY) {
            stmt->copy.plan->in_pipeline = in_pipeline && stmt->copy.source.buffer->space == SPACE_GLOBAL;
            stmt->copy.plan->in_loop = in_loop;
            stmt->copy.plan->in_registers = is_between(&stmt->copy, SPACE_FRAGMENT, SPACE_FRAGMENT);
            choose_copy(planner, stmt);
            vec_push(planner->context, &planner->plan->copies, stmt->copy.plan);
        }
        choose_in(planner, stmt->body, stmt->kind == STMT_FOR ? is_pipelined(stmt) : in_pipeline,
                  in_loop || (stmt->kind == STMT_FOR && stmt->value->max > 1));
        choose_in(planner, stmt->otherwise, in_pipeline, in_loop);
    }
}

// Notes the tensors that something other than a copy from shared memory writes.
static void mark_scattered(Planner *planner, Block block) {
    vec_each (each, block) {
        Stmt *stmt = *each;
        if (stmt->kind == STMT_COPY && is_between(&stmt->copy, SPACE_SHARED, SPACE_GLOBAL)) continue;
        Uses uses = own_uses(planner->ir, stmt);
        vec_each (use, uses)
            if (use->writes && !use->atomic) buffer_plan(planner->ir, use->buffer)->scattered = true;
        mark_scattered(planner, stmt->body);
        mark_scattered(planner, stmt->otherwise);
    }
}

static void demote_beside_loops(Stmt *stmt, void *data) {
    Planner *planner = data;
    if (stmt->kind != STMT_COPY || !is_between(&stmt->copy, SPACE_SHARED, SPACE_GLOBAL)) return;
    BufferPlan *facts = buffer_plan(planner->ir, stmt->copy.target.buffer);
    if (!uses_tma(stmt) && !stmt->copy.combine) facts->scattered = true;
    if (uses_tma(stmt) && facts->scattered) choose_copy(planner, stmt);
}

static bool block_holds(Block block, const Stmt *wanted) {
    vec_each (stmt, block)
        if (*stmt == wanted || block_holds((*stmt)->body, wanted) || block_holds((*stmt)->otherwise, wanted))
            return true;
    return false;
}

typedef struct {
    const Stmt *store;
    bool found;
} RivalSearch;

static void find_rival(Stmt *stmt, void *data) {
    RivalSearch *search = data;
    bool is_loop = stmt->kind == STMT_FOR || stmt->kind == STMT_FOREVER;
    search->found |= stmt->kind == STMT_COPY && stmt != search->store &&
                     buffer_root(stmt->copy.target.buffer) == buffer_root(search->store->copy.target.buffer);
    search->found |= is_loop && block_holds(stmt->body, search->store);
}

// TMA stores whole boxes, and none that starts at a negative index. A tile that turns out otherwise takes the loop.
static void part_ragged_store(Planner *planner, Stmt *stmt, Block *out) {
    Ir *ir = planner->ir;
    add_stmt(planner, out, stmt);
    if (!uses_tma(stmt) || stmt->copy.mode != COPY_PLAIN || stmt->copy.target.buffer->space != SPACE_GLOBAL ||
        !stmt->body.count)
        return;
    const Region *target = &stmt->copy.target;
    Expr *is_whole = stmt->copy.plan->is_whole ? stmt->copy.plan->is_whole : expr_bool(ir, true);
    for (int dim = 0; dim < target->buffer->rank && stmt->copy.plan->kind == MOVE_TILED; dim++)
        is_whole = ix_and(ir, is_whole, ix_not(ir, ix_below(ir, target->origin[dim], 0)));
    if (expr_is(is_whole, true)) return;
    RivalSearch search = {stmt, false};
    block_visit(planner->kernel->body, find_rival, &search);
    BufferPlan *facts = buffer_plan(ir, target->buffer);
    if (search.found && !stmt->copy.combine) facts->scattered = facts->async_access = true; // both ways may meet in it
    Stmt *boxes = duplicate(planner->context, stmt, sizeof *stmt);
    *stmt = (Stmt){STMT_IF, boxes->at, boxes->group, .value = is_whole,
                   .otherwise = rewrite_block(&(Rewriter){.ir = ir}, boxes->body)};
    stmt->otherwise.items[0]->parallel.is_cold = true;
    add_stmt(planner, &stmt->body, boxes);
    note(planner, "copy", stmt->at, "whole tiles leave by TMA, and ragged ones as vectors");
}

void plan_copies(Planner *planner) {
    mark_scattered(planner, planner->kernel->body);
    choose_in(planner, planner->kernel->body, false, false);
    for (int round = 0; round < 2; round++) block_visit(planner->kernel->body, demote_beside_loops, planner);
    replace_each(planner, &planner->kernel->body, part_ragged_store);
}
