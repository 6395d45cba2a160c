// Which file lowers each call, and the oldest architecture that has it.
#include "lower/lowering.h"

static const struct {
    void (*lower)(Lowering *, const Stmt *);
    int sm;
} CALLS[CALL_COUNT] = {
    [CALL_SYNC_THREADS] = {lower_sync, 80},
    [CALL_NAMED_ARRIVE] = {lower_sync, 80},
    [CALL_SYNC_WARP] = {lower_sync, 80},
    [CALL_SYNC_CLUSTER] = {lower_sync, 80},
    [CALL_CLUSTER_ARRIVE] = {lower_sync, 90},
    [CALL_CLUSTER_WAIT] = {lower_sync, 90},
    [CALL_ARRIVE] = {lower_sync, 80},
    [CALL_EXPECT] = {lower_sync, 90},
    [CALL_ARRIVE_EXPECT] = {lower_sync, 90},
    [CALL_WAIT] = {lower_sync, 80},
    [CALL_ASYNC_COMMIT] = {lower_sync, 80},
    [CALL_ASYNC_WAIT] = {lower_sync, 80},
    [CALL_ASYNC_ARRIVE] = {lower_sync, 80},
    [CALL_STORE_COMMIT] = {lower_sync, 90},
    [CALL_STORE_WAIT] = {lower_sync, 90},
    [CALL_WGMMA_WAIT] = {lower_sync, 90},
    [CALL_PROXY_FENCE] = {lower_sync, 80},
    [CALL_SET_REGISTERS] = {lower_sync, 80},
    [CALL_ATOMIC] = {lower_atomic, 80},
    [CALL_SHUFFLE] = {lower_shuffle, 80},
    [CALL_SHUFFLE_XOR] = {lower_shuffle, 80},
    [CALL_SHUFFLE_UP] = {lower_shuffle, 80},
    [CALL_SHUFFLE_DOWN] = {lower_shuffle, 80},
    [CALL_WARP_REDUCE] = {lower_warp_reduce, 80},
    [CALL_SYNC_GRID] = {lower_grid_barrier, 80},
    [CALL_ATOMIC_LOAD] = {lower_ordered_load, 80},
    [CALL_ATOMIC_STORE] = {lower_ordered_store, 80},
    [CALL_VOTE_ANY] = {lower_vote, 80},
    [CALL_VOTE_ALL] = {lower_vote, 80},
    [CALL_BALLOT] = {lower_vote, 80},
    [CALL_ACTIVE_MASK] = {lower_vote, 80},
    [CALL_MATCH_ANY] = {lower_vote, 80},
    [CALL_MATCH_ALL] = {lower_vote, 80},
    [CALL_SYNC_COUNT] = {lower_sync, 80},
    [CALL_ASYNC_COPY] = {lower_async_vector, 80},
    [CALL_LAUNCH_NEXT] = {lower_bare, 80},
    [CALL_WAIT_PREVIOUS] = {lower_bare, 80},
    [CALL_PREFETCH] = {lower_prefetch, 80},
    [CALL_PRINT] = {lower_log, 80},
    [CALL_FAIL] = {lower_log, 80},
    [CALL_ASSUME] = {lower_assumption, 80},
    [CALL_EXTERN] = {lower_extern, 80},
    [CALL_ASM] = {lower_assembly, 80},
    [CALL_PURE_ASM] = {lower_assembly, 80},
    [CALL_TENSOR_MAP] = {lower_tensor_map, 90},
    [CALL_LOAD_MATRICES] = {lower_load_matrices, 80},
    [CALL_MMA] = {lower_mma_step, 80},
    [CALL_WGMMA_FENCE] = {lower_bare, 80},
    [CALL_WGMMA_COMMIT] = {lower_bare, 80},
    [CALL_TMEM_ALLOCATE] = {lower_tmem_call, 100},
    [CALL_TMEM_FREE] = {lower_tmem_call, 100},
    [CALL_TMEM_COMMIT] = {lower_tmem_call, 100},
    [CALL_TMEM_FENCE] = {lower_tmem_call, 100},
    [CALL_SCALES_COPY] = {lower_tmem_call, 100},
    [CALL_SCALES_SHUFFLE] = {lower_tmem_call, 100},
    [CALL_CANCEL] = {lower_cancel, 100},
    [CALL_CANCELLED] = {lower_cancelled, 100},
};

void lower_call(Lowering *lowering, const Stmt *stmt) {
    Callee callee = stmt->call.callee;
    if (!CALLS[callee].lower || lowering->target->sm < CALLS[callee].sm)
        fail(lowering->context, stmt->at, "this operation is not available on %s", lowering->target->name);
    (callee == CALL_ATOMIC && stmt->call.args.count == 3 ? lower_compare_and_swap : CALLS[callee].lower)(lowering,
                                                                                                         stmt);
}
