// Inserts proxy fences. What threads write to shared memory reaches TMA and the tensor cores only if each writer
// fences before the barrier that hands it over, so a fence goes before the first such hand-over after a write.
#include "plan/planner.h"

typedef struct {
    Planner *planner;
    bool waits_land_writes; // cp.async fills a buffer that the asynchronous proxy reaches
    bool barriers_land_writes;
} Fencer;

static bool meets_async_proxy(const Planner *planner, Buffer *buffer) {
    const BufferPlan *own = buffer_root(buffer)->plan;
    if (buffer->space == SPACE_GLOBAL) return own->async_access;
    vec_each (other, planner->plan->shared) {
        const BufferPlan *plan = (*other)->plan;
        bool comes_later = plan == own || planner->tight || plan->first_use > own->first_use;
        if (plan->async_access && may_share_memory(planner, buffer, *other) && comes_later) return true;
    }
    return false;
}

static bool hands_over(const Stmt *stmt) {
    if (stmt->kind == STMT_GEMM) return stmt->gemm.plan->kind != MMA_SYNC;
    if (stmt->kind == STMT_REDUCE) return stmt->reduce.plan->workspace != NULL;
    if (stmt->kind != STMT_CALL) return uses_copy_engine(stmt) || is_jump(stmt);
    Callee callee = stmt->call.callee;
    if (callee == CALL_SYNC_COUNT) return true;
    return callee <= CALL_ARRIVE_EXPECT && callee != CALL_EXPECT && callee != CALL_CLUSTER_WAIT;
}

static bool writes_unfenced(const Fencer *fencer, Stmt *stmt) {
    if (is_call(stmt, CALL_ASYNC_WAIT)) return fencer->waits_land_writes;
    if (is_call(stmt, CALL_SCALES_COPY)) return false;
    if (is_call(stmt, CALL_WAIT)) return fencer->barriers_land_writes;
    if (stmt->kind == STMT_COPY && stmt->copy.plan->kind != MOVE_LOOP) return false;
    Uses uses = is_tile_operation(stmt) ? stmt_uses(fencer->planner, stmt) : own_uses(fencer->planner, stmt);
    vec_each (use, uses)
        if (use->writes && use->buffer->space <= SPACE_SHARED && meets_async_proxy(fencer->planner, use->buffer))
            return true;
    return false;
}

// Returns whether the block ends with a write unfenced. If nothing is handed over in it, its fence can come later.
static bool fence_block(const Fencer *fencer, Block *block, bool is_last) {
    Planner *planner = fencer->planner;
    Block result = {0};
    bool unfenced = false, has_handover = false;
    vec_each (each, *block) {
        Stmt *stmt = *each;
        bool needs_fence = is_tile_operation(stmt) ? hands_over(stmt) : stmt_contains(stmt, hands_over);
        has_handover |= needs_fence;
        if (unfenced && needs_fence) add_call(planner, &result, stmt->at, CALL_PROXY_FENCE, NULL, NULL);
        unfenced &= !needs_fence && !is_call(stmt, CALL_PROXY_FENCE);
        add_stmt(planner, &result, stmt);
        unfenced |= writes_unfenced(fencer, stmt);
        if (is_tile_operation(stmt)) continue;
        bool ends_kernel = is_last && stmt->kind == STMT_IF && each == &vec_last(*block);
        unfenced |= fence_block(fencer, &stmt->body, ends_kernel);
        unfenced |= fence_block(fencer, &stmt->otherwise, ends_kernel);
    }
    if (unfenced && has_handover && !is_last)
        add_call(planner, &result, vec_last(result)->at, CALL_PROXY_FENCE, NULL, NULL);
    *block = result;
    return unfenced && !has_handover;
}

static void survey(Stmt *stmt, void *data) {
    Fencer *fencer = data;
    if (stmt->kind == STMT_COPY && stmt->copy.plan->kind == MOVE_CP_ASYNC)
        fencer->waits_land_writes |= meets_async_proxy(fencer->planner, stmt->copy.target.buffer);
    if (stmt->kind == STMT_CALL) {
        Uses uses = own_uses(fencer->planner, stmt);
        vec_each (use, uses)
            if (use->escapes && use->buffer->space == SPACE_SHARED)
                fencer->waits_land_writes |= meets_async_proxy(fencer->planner, use->buffer);
    }
    fencer->barriers_land_writes |= is_call(stmt, CALL_ASYNC_ARRIVE);
}

void plan_fences(Planner *planner) {
    Fencer fencer = {.planner = planner};
    block_visit(planner->kernel->body, survey, &fencer);
    fencer.barriers_land_writes &= fencer.waits_land_writes;
    if (planner->target->has_tma) fence_block(&fencer, &planner->kernel->body, true);
}
