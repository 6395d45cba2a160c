// The table of effects.
#include "analysis/effects.h"

enum {
    SYNCHRONIZES = EFFECT_BARRIER | EFFECT_SIGNALS | EFFECT_AWAITS,
    ACROSS_BLOCKS = EFFECT_WITH_PEERS | EFFECT_PER_BLOCK,
    ORDERS_GLOBAL = EFFECT_RELEASES | EFFECT_ACQUIRES,
    ON_TENSOR_MEMORY = EFFECT_ASYNC | EFFECT_ASYNC_PROXY | EFFECT_PER_BLOCK,
    NOTHING = 1U << 30, // tells a row with no effects from one that was forgotten
};

static const Effects CALLS[CALL_COUNT] = {
    [CALL_SYNC_THREADS] = SYNCHRONIZES,
    [CALL_NAMED_ARRIVE] = EFFECT_SIGNALS | EFFECT_BY_HAND,
    [CALL_SYNC_WARP] = EFFECT_WARP_WIDE | EFFECT_SIGNALS | EFFECT_AWAITS,
    [CALL_SYNC_CLUSTER] = SYNCHRONIZES | ACROSS_BLOCKS | ORDERS_GLOBAL,
    [CALL_CLUSTER_ARRIVE] = EFFECT_SIGNALS | ACROSS_BLOCKS | EFFECT_RELEASES,
    [CALL_CLUSTER_WAIT] = EFFECT_AWAITS | ACROSS_BLOCKS | EFFECT_ACQUIRES,
    [CALL_SYNC_GRID] = SYNCHRONIZES | ACROSS_BLOCKS | ORDERS_GLOBAL,
    [CALL_SYNC_COUNT] = SYNCHRONIZES,

    [CALL_ARRIVE] = EFFECT_SIGNALS | EFFECT_BY_HAND,
    [CALL_EXPECT] = EFFECT_MARKS,
    [CALL_ARRIVE_EXPECT] = EFFECT_SIGNALS | EFFECT_BY_HAND,
    [CALL_WAIT] = EFFECT_AWAITS | EFFECT_BY_HAND | EFFECT_ENDS_LOADS,
    [CALL_SET_REGISTERS] = EFFECT_BY_HAND | EFFECT_PER_BLOCK,
    [CALL_PROXY_FENCE] = EFFECT_MARKS,

    [CALL_ASYNC_COPY] = EFFECT_ASYNC | EFFECT_KEEPS_OTHERS,
    [CALL_ASYNC_COMMIT] = EFFECT_MARKS,
    [CALL_ASYNC_WAIT] = EFFECT_ENDS_LOADS,
    [CALL_ASYNC_ARRIVE] = EFFECT_BY_HAND,
    [CALL_STORE_COMMIT] = EFFECT_MARKS,
    [CALL_STORE_WAIT] = EFFECT_ENDS_STORES,

    [CALL_ATOMIC] = EFFECT_ATOMIC,
    [CALL_ATOMIC_LOAD] = EFFECT_ATOMIC | EFFECT_KEEPS_FIRST,
    [CALL_ATOMIC_STORE] = EFFECT_ATOMIC,

    [CALL_SHUFFLE] = EFFECT_WARP_WIDE,
    [CALL_SHUFFLE_XOR] = EFFECT_WARP_WIDE,
    [CALL_SHUFFLE_UP] = EFFECT_WARP_WIDE,
    [CALL_SHUFFLE_DOWN] = EFFECT_WARP_WIDE,
    [CALL_WARP_REDUCE] = EFFECT_WARP_WIDE,
    [CALL_VOTE_ANY] = EFFECT_WARP_WIDE,
    [CALL_VOTE_ALL] = EFFECT_WARP_WIDE,
    [CALL_BALLOT] = EFFECT_WARP_WIDE,
    [CALL_ACTIVE_MASK] = EFFECT_WARP_WIDE,
    [CALL_MATCH_ANY] = EFFECT_WARP_WIDE,
    [CALL_MATCH_ALL] = EFFECT_WARP_WIDE,

    [CALL_LAUNCH_NEXT] = EFFECT_MARKS, // it orders no memory: the next kernel's wait does
    [CALL_WAIT_PREVIOUS] = EFFECT_ACQUIRES,
    [CALL_PREFETCH] = EFFECT_KEEPS_FIRST,
    [CALL_PRINT] = EFFECT_OUTPUT,
    [CALL_FAIL] = EFFECT_OUTPUT,
    [CALL_ASSUME] = NOTHING, // it does nothing in a kernel that keeps its promises
    [CALL_EXTERN] = EFFECT_OPAQUE | EFFECT_PER_BLOCK,

    [CALL_ASM] = EFFECT_OPAQUE | EFFECT_PER_BLOCK,
    [CALL_PURE_ASM] = NOTHING,
    [CALL_TENSOR_MAP] = NOTHING,

    [CALL_LOAD_MATRICES] = EFFECT_WARP_WIDE | EFFECT_KEEPS_OTHERS,
    [CALL_MMA] = EFFECT_WARP_WIDE,
    [CALL_WGMMA_FENCE] = EFFECT_WARP_WIDE,
    [CALL_WGMMA_COMMIT] = EFFECT_WARP_WIDE,
    [CALL_WGMMA_WAIT] = EFFECT_WARP_WIDE | EFFECT_ENDS_MMAS,

    [CALL_TMEM_ALLOCATE] = EFFECT_PER_BLOCK,
    [CALL_TMEM_FREE] = EFFECT_PER_BLOCK,
    [CALL_TMEM_COMMIT] = EFFECT_PER_BLOCK,
    [CALL_TMEM_FENCE] = EFFECT_PER_BLOCK,
    [CALL_SCALES_COPY] = ON_TENSOR_MEMORY,
    [CALL_SCALES_SHUFFLE] = EFFECT_WARP_WIDE | EFFECT_PER_BLOCK,
    [CALL_CANCEL] = EFFECT_ASYNC | EFFECT_ASYNC_PROXY | EFFECT_PER_BLOCK,
    [CALL_CANCELLED] = EFFECT_KEEPS_FIRST | EFFECT_PER_BLOCK,
};

static Effects ordering_of(MemoryOrder order) {
    if (order == ORDER_RELAXED) return 0;
    return (order == ORDER_ACQUIRE ? 0 : EFFECT_RELEASES) | (order == ORDER_RELEASE ? 0 : EFFECT_ACQUIRES);
}

static Effects call_effects(const Stmt *stmt) {
    const Call *call = &stmt->call;
    Effects effects = CALLS[call->callee] ? CALLS[call->callee] & ~(Effects)NOTHING : EFFECT_OPAQUE;
    if (call->callee == CALL_SYNC_THREADS && call->args.count) effects |= EFFECT_BY_HAND;
    if (effects & EFFECT_OPAQUE) effects |= ordering_of(call->order);
    if (effects & EFFECT_ATOMIC) effects |= ordering_of(call->order) | (stmt->var ? EFFECT_OBSERVES : 0);
    return effects;
}

static Effects copy_effects(const Copy *copy) {
    static const Effects MODES[] = {
        [COPY_PLAIN] = 0,
        [COPY_ASYNC] = EFFECT_ASYNC,
        [COPY_TMA] = EFFECT_ASYNC | EFFECT_ASYNC_PROXY,
        [COPY_CLUSTER] = EFFECT_ASYNC | ACROSS_BLOCKS,
    };
    return MODES[copy->mode] | (copy->combine ? EFFECT_ATOMIC : 0);
}

Effects own_effects(const Stmt *stmt) {
    switch (stmt->kind) {
    case STMT_CALL: return call_effects(stmt);
    case STMT_COPY: return copy_effects(&stmt->copy);
    case STMT_GEMM:
        return (stmt->gemm.mode == GEMM_PLAIN ? 0 : EFFECT_ASYNC | EFFECT_ASYNC_PROXY) |
               (stmt->gemm.paired ? ACROSS_BLOCKS : 0);
    case STMT_BREAK:
    case STMT_CONTINUE:
    case STMT_RETURN: return EFFECT_JUMPS;
    case STMT_INSTRUCTION: return stmt->instruction.removable ? 0 : EFFECT_OPAQUE;
    default: return 0;
    }
}

Effects stmt_effects(const Stmt *stmt) {
    return own_effects(stmt) | block_effects(stmt->body) | block_effects(stmt->otherwise);
}

Effects block_effects(Block block) {
    Effects effects = 0;
    vec_each (stmt, block) effects |= stmt_effects(*stmt);
    return effects;
}
