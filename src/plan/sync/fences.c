// Inserts proxy fences. What threads write to shared memory reaches TMA and the tensor cores only if each writer
// fences before the barrier that hands it over, so a fence goes before the first such hand-over after a write.
//
// Reads of memory that TMA or cluster launch control fills again need the same. A load can queue behind other warps'
// bank conflicts while its warp's arrival on an mbarrier overtakes it, and it then reads the next tile.
//
// The user's C++ may use the asynchronous proxy too, which shows only when it is compiled. So the kernel is gone
// through again as if it did, and lowering keeps the fences that this adds only if it does.
#include "plan/select/select.h"
#include "plan/sync/sync.h"

#include <string.h>

typedef struct {
    Planner *planner;
    bool waits_land_writes; // cp.async fills a buffer that the asynchronous proxy reaches
    bool has_own_copies;    // ... and the user has written it with T.ptx_cp_async
    Map landing_barriers;   // the barriers that such a cp.async tells, and all of the user's that any does
    bool is_unannounced;    // one has been issued since the last that told a barrier, as far as the survey has come
    Buffers met;            // the shared buffers that threads read or TMA fills, as far as the survey has come
    Buffers refilled;       // TMA may fill these after threads have read their memory
    bool suspects_externs;  // of reaching by the asynchronous proxy the shared buffers that they are given
} Fencer;

enum { WRITES = 1, READS = 2 }; // a set of the threads' accesses

static bool meets_async_proxy(const Fencer *fencer, Buffer *buffer) {
    const Planner *planner = fencer->planner;
    const BufferPlan *own = buffer_root(buffer)->plan;
    if (buffer->space == SPACE_GLOBAL) return own->async_access;
    vec_each (other, planner->plan->shared) {
        const BufferPlan *plan = (*other)->plan;
        bool comes_later = plan == own || planner->tight || plan->first_use > own->first_use;
        bool is_async = plan->async_access || (fencer->suspects_externs && plan->is_handed_out);
        if (is_async && may_share_memory(planner, buffer, *other) && comes_later) return true;
    }
    return false;
}

static bool shares_with_any(const Planner *planner, Buffer *buffer, Buffers others) {
    vec_each (other, others)
        if (may_share_memory(planner, buffer, *other)) return true;
    return false;
}

static bool is_async_product(const Stmt *stmt) {
    return stmt->kind == STMT_GEMM && stmt->gemm.plan->kind != MMA_SYNC;
}

static bool hands_over_reads(const Stmt *stmt) {
    if (stmt->kind == STMT_REDUCE) return stmt->reduce.workspace != NULL;
    if (stmt->kind != STMT_CALL) return uses_tma(stmt) || is_jump(stmt);
    return has_effect(stmt, EFFECT_SIGNALS) || is_call(stmt, CALL_CANCEL);
}

static bool hands_over_writes(const Stmt *stmt) {
    return is_async_product(stmt) || hands_over_reads(stmt);
}

static bool gives_out_shared_memory(const Stmt *stmt) {
    for (int i = 0; is_call(stmt, CALL_EXTERN) && i < stmt->call.args.count; i++) {
        const Expr *argument = stmt->call.args.items[i];
        if (argument->op == EXPR_ADDRESS && argument->buffer->space == SPACE_SHARED) return true;
    }
    return false;
}

static int handed_over(const Fencer *fencer, Stmt *stmt) {
    if (fencer->suspects_externs && stmt_contains(stmt, gives_out_shared_memory)) return WRITES | READS;
    if (is_tile_operation(stmt)) return hands_over_writes(stmt) * WRITES | hands_over_reads(stmt) * READS;
    return stmt_contains(stmt, hands_over_writes) * WRITES | stmt_contains(stmt, hands_over_reads) * READS;
}

// Those that the statement's threads make themselves, leaving out the blocks of a loop or a branch.
static Uses threads_uses(Planner *planner, Stmt *stmt) {
    if (is_call(stmt, CALL_SCALES_COPY) || (stmt->kind == STMT_COPY && stmt->copy.plan->kind != MOVE_LOOP))
        return (Uses){0};
    return is_tile_operation(stmt) ? stmt_uses(planner->ir, stmt) : own_uses(planner->ir, stmt);
}

static bool is_read_from_shared(const Use *use) {
    return use->reads && use->buffer->space == SPACE_SHARED && !use->buffer->arrivals && !is_async_product(use->stmt) &&
           !has_effect(use->stmt, EFFECT_ENDS_MMAS) && !is_call(use->stmt, CALL_WAIT);
}

static bool is_pipelines(Buffer *barriers) {
    return buffer_root(barriers)->plan && buffer_root(barriers)->plan->paces_loads;
}

static bool lands_writes(const Fencer *fencer, Buffer *barriers) {
    return map_get(&fencer->landing_barriers, buffer_root(barriers)) &&
           (is_pipelines(barriers) || fencer->waits_land_writes);
}

static bool names_landing(const Fencer *fencer, const char *text) {
    return strstr(text, "cp.async.wait") || strstr(text, "cp_async_wait") || strstr(text, "pipeline_wait") ||
           (fencer->landing_barriers.count && strstr(text, "wait"));
}

// The wait for such a copy may be in inline PTX or C++. A C++ function may call any other.
static bool waits_out_of_sight(const Fencer *fencer, const Stmt *stmt) {
    if (!fencer->has_own_copies || (!is_call(stmt, CALL_ASM) && !is_call(stmt, CALL_EXTERN))) return false;
    vec_each (source, fencer->planner->compilation->function->sources)
        if (is_call(stmt, CALL_EXTERN) && names_landing(fencer, *source)) return true;
    return names_landing(fencer, stmt->call.text);
}

static int left_unfenced(const Fencer *fencer, Stmt *stmt) {
    if (is_call(stmt, CALL_ASYNC_WAIT)) return fencer->waits_land_writes * WRITES;
    if (is_call(stmt, CALL_WAIT)) return lands_writes(fencer, stmt->call.args.items[0]->buffer) * WRITES;
    Planner *planner = fencer->planner;
    Uses uses = threads_uses(planner, stmt);
    int accesses = waits_out_of_sight(fencer, stmt) * WRITES;
    vec_each (use, uses) {
        bool lands_later = is_call(use->stmt, CALL_ASYNC_COPY);
        if (use->writes && !lands_later && use->buffer->space <= SPACE_SHARED && meets_async_proxy(fencer, use->buffer))
            accesses |= WRITES;
        if (is_read_from_shared(use) && shares_with_any(planner, use->buffer, fencer->refilled)) accesses |= READS;
    }
    return accesses;
}

// It goes ahead of a wait for MMAs, where the threads would be idle.
static void add_fence(Planner *planner, Block *out, Position at, Expr *if_async) {
    Stmt *wait = out->count && is_call(vec_last(*out), CALL_WGMMA_WAIT) ? out->items[--out->count] : NULL;
    add_call(planner, out, at, CALL_PROXY_FENCE, if_async, NULL);
    if (wait) add_stmt(planner, out, wait);
}

// Returns what the block leaves unfenced. If that is not handed over in it, its fence can come later.
static int fence_block(const Fencer *fencer, Block *block, int unfenced, bool is_last) {
    Planner *planner = fencer->planner;
    Block result = {0};
    Expr *if_async = fencer->suspects_externs ? expr_bool(planner->ir, true) : NULL;
    int handed_in_block = 0;
    vec_each (each, *block) {
        Stmt *stmt = *each;
        int handed = handed_over(fencer, stmt);
        handed_in_block |= handed;
        if (unfenced & handed) add_fence(planner, &result, stmt->at, if_async);
        if (unfenced & handed || is_call(stmt, CALL_PROXY_FENCE)) unfenced = 0;
        add_stmt(planner, &result, stmt);
        int own = left_unfenced(fencer, stmt); // for a branch or a loop, what its condition or trip count reads
        unfenced |= own;
        if (is_tile_operation(stmt)) continue;
        bool ends_kernel = is_last && stmt->kind == STMT_IF && each == &vec_last(*block);
        unfenced |= fence_block(fencer, &stmt->body, own, ends_kernel);
        unfenced |= fence_block(fencer, &stmt->otherwise, own, ends_kernel);
    }
    bool is_due = unfenced & handed_in_block;
    if (is_due && !is_last) add_call(planner, &result, vec_last(result)->at, CALL_PROXY_FENCE, if_async, NULL);
    *block = result;
    return is_due ? 0 : unfenced;
}

static void find_refills(Fencer *fencer, Block block, bool in_loop) {
    Planner *planner = fencer->planner;
    vec_each (each, block) {
        Stmt *stmt = *each;
        Buffer *target = uses_tma(stmt)               ? stmt->copy.target.buffer
                         : is_call(stmt, CALL_CANCEL) ? stmt->call.args.items[0]->buffer
                                                      : NULL;
        if (target && target->space == SPACE_SHARED) {
            if (in_loop || shares_with_any(planner, target, fencer->met))
                vec_push(planner->context, &fencer->refilled, target);
            vec_push(planner->context, &fencer->met, target);
        }
        Uses uses = threads_uses(planner, stmt);
        vec_each (use, uses)
            if (is_read_from_shared(use)) vec_push(planner->context, &fencer->met, use->buffer);
        if (is_tile_operation(stmt)) continue;
        find_refills(fencer, stmt->body, in_loop || stmt->kind != STMT_IF);
        find_refills(fencer, stmt->otherwise, in_loop);
    }
}

static void survey(Stmt *stmt, void *data) {
    Fencer *fencer = data;
    if (stmt->kind == STMT_COPY && stmt->copy.plan->kind == MOVE_CP_ASYNC) {
        bool is_producers = stmt->group.first >= fencer->planner->kernel->threads;
        *(is_producers ? &fencer->is_unannounced : &fencer->waits_land_writes) |=
            meets_async_proxy(fencer, stmt->copy.target.buffer);
    }
    if (stmt->kind == STMT_CALL) {
        Uses uses = own_uses(fencer->planner->ir, stmt);
        vec_each (use, uses)
            if (use->escapes && use->buffer->space == SPACE_SHARED)
                fencer->waits_land_writes |= meets_async_proxy(fencer, use->buffer);
    }
    if (is_call(stmt, CALL_ASYNC_COPY))
        fencer->has_own_copies |= meets_async_proxy(fencer, stmt->call.args.items[0]->buffer);
    if (!is_call(stmt, CALL_ASYNC_ARRIVE)) return;
    Buffer *barriers = stmt->call.args.items[0]->buffer;
    if (fencer->is_unannounced || !is_pipelines(barriers))
        map_put(fencer->planner->context, &fencer->landing_barriers, buffer_root(barriers), stmt);
    fencer->is_unannounced = false;
}

static void add_fences(Planner *planner, bool suspects_externs) {
    Fencer fencer = {.planner = planner, .suspects_externs = suspects_externs};
    vec_each (buffer, planner->plan->shared)
        if (suspects_externs && (*buffer)->plan->is_handed_out) vec_push(planner->context, &fencer.refilled, *buffer);
    block_visit(planner->kernel->body, survey, &fencer);
    find_refills(&fencer, planner->kernel->body, false);
    fence_block(&fencer, &planner->kernel->body, 0, true);
}

void plan_fences(Planner *planner) {
    if (!planner->target->has_tma) return;
    add_fences(planner, false);
    if (block_contains(planner->kernel->body, gives_out_shared_memory)) add_fences(planner, true);
}
