// Places tcgen05's two fences. Its operations are asynchronous, so a barrier orders them only with a fence on each
// side:
//
//     tcgen05.ld; wait::ld; fence::before_thread_sync; arrive   |   wait; fence::after_thread_sync; tcgen05.mma
//
// A walk forward puts the second before each operation that may have a synchronisation between it and the last such
// fence. A walk backward puts the first after each operation that may reach a synchronisation before another fence, or
// a commit, which implies one. The whole thread group runs each fence. The barriers inside a reduction, of the
// scheduler's loads and after the allocation hand over no tensor memory.
#include "plan/select/tmem.h"

enum {
    HEARS = 1,      // it may learn of operations on tensor memory
    SEES_TILES = 2, // it learns that operands have landed in shared memory
    TELLS = 4,      // another thread may learn from it how far this one has got
    MULTIPLIES = 8, // of what follows, only a product like it is sure to run after it
    ANYTHING = 15,
};

static bool moves_registers(const Stmt *stmt) {
    return stmt->kind == STMT_COPY && stmt->copy.plan->tmem && stmt->copy.plan->tmem->shape;
}

static bool is_issued(const Stmt *stmt) {
    return runs_on_tensor_memory(stmt) || is_call(stmt, CALL_SCALES_COPY);
}

bool reaches_tensor_memory(const Stmt *stmt) {
    return moves_registers(stmt) || is_issued(stmt) || is_call(stmt, CALL_TMEM_COMMIT) || is_call(stmt, CALL_TMEM_FREE);
}

static bool is_fence(const Stmt *stmt, bool after_sync) {
    return is_call(stmt, CALL_TMEM_FENCE) && expr_is(stmt->call.args.items[0], after_sync);
}

static void add_fence(Planner *planner, Block *out, const Stmt *beside, bool after_sync) {
    add_call(planner, out, beside->at, CALL_TMEM_FENCE, expr_bool(planner->ir, after_sync), NULL);
}

static bool is_for_loads(const Stmt *call) {
    const BufferPlan *plan = buffer_root(call->call.args.items[0]->buffer)->plan;
    return plan && plan->paces_loads;
}

// A call that is not listed may synchronise in any way.
static unsigned effects_of_call(const Stmt *stmt) {
    switch (stmt->call.callee) {
    case CALL_WAIT: return is_for_loads(stmt) ? SEES_TILES : HEARS;
    case CALL_ARRIVE: return is_for_loads(stmt) ? 0 : TELLS;
    case CALL_ASYNC_WAIT: return SEES_TILES;
    case CALL_TMEM_COMMIT:
    case CALL_TMEM_FREE: return TELLS;
    case CALL_ASYNC_COMMIT:
    case CALL_STORE_COMMIT:
    case CALL_STORE_WAIT:
    case CALL_PROXY_FENCE:
    case CALL_SET_REGISTERS:
    case CALL_SCALES_COPY:
    case CALL_TMEM_ALLOCATE:
    case CALL_TMEM_FENCE: return 0;
    default: return HEARS | TELLS;
    }
}

// Leaving aside the statements within it.
static unsigned effects_of(const Stmt *stmt) {
    if (stmt->kind == STMT_CALL) return effects_of_call(stmt);
    if (runs_on_tensor_memory(stmt)) return (stmt->kind == STMT_GEMM ? MULTIPLIES : 0) | (stmt->value ? HEARS : 0);
    bool signals = stmt->kind == STMT_COPY && stmt->copy.barrier && !stmt->copy.plan->scheduled;
    return signals ? TELLS | (stmt->copy.peer ? HEARS : 0) : 0;
}

// ---- Forward: the effects since the last fence::after_thread_sync ----

static unsigned must_follow(const Stmt *stmt) {
    if (moves_registers(stmt) || is_call(stmt, CALL_TMEM_FREE)) return HEARS;
    return is_issued(stmt) ? HEARS | SEES_TILES | MULTIPLIES : 0;
}

// Returns the effects that are unfenced at the block's end. Without `places` it only works them out.
static unsigned fence_forward(Planner *planner, Block *block, unsigned unfenced, bool places) {
    Block out = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each;
        if (places && unfenced & must_follow(stmt)) {
            add_fence(planner, &out, stmt, true);
            unfenced = 0;
        }
        if (places) add_stmt(planner, &out, stmt);
        unfenced = is_fence(stmt, true) ? 0 : (unfenced & ~must_follow(stmt)) | effects_of(stmt);
        if (stmt->kind == STMT_IF) {
            unfenced = fence_forward(planner, &stmt->body, unfenced, places) |
                       fence_forward(planner, &stmt->otherwise, unfenced, places);
        } else if (stmt->body.count) {
            unfenced |= stmt_contains(stmt, is_jump) ? ANYTHING : fence_forward(planner, &stmt->body, 0, false);
            if (places) fence_forward(planner, &stmt->body, unfenced, true);
        }
    }
    if (places) *block = out;
    return unfenced;
}

// ---- Backward: what may come before the next fence::before_thread_sync ----

typedef struct {
    bool tells;     // something that must follow this thread's loads and stores
    bool overtakes; // a synchronisation that is no commit, unless the thread is the one that issues for `committer`
    ThreadGroup committer; // or no threads
} Ahead;

static Ahead either(Ahead a, Ahead b) {
    ThreadGroup committer = a.overtakes ? a.committer : b.committer;
    if (a.overtakes && b.overtakes && !group_equals(a.committer, b.committer)) committer = (ThreadGroup){0};
    return (Ahead){a.tells || b.tells, a.overtakes || b.overtakes, committer};
}

static bool needs_fence_behind(const Stmt *stmt, Ahead ahead) {
    if (moves_registers(stmt)) return ahead.tells;
    return is_issued(stmt) && !committed_barrier(stmt) && ahead.overtakes &&
           !group_equals(ahead.committer, stmt->group);
}

static Ahead ahead_of(const Stmt *stmt, Ahead ahead) {
    if (is_fence(stmt, false) || stmt->kind == STMT_RETURN) return (Ahead){0};
    if (committed_barrier(stmt)) return (Ahead){true, ahead.overtakes, stmt->group};
    if (is_jump(stmt) || effects_of(stmt) & TELLS) return (Ahead){.tells = true, .overtakes = true};
    ahead.tells |= is_issued(stmt);
    return ahead;
}

// Returns what is ahead of the block's start.
static Ahead fence_backward(Planner *planner, Block *block, Ahead ahead, bool places) {
    Block reversed = {0};
    for (int i = block->count; i-- > 0;) {
        Stmt *stmt = block->items[i];
        if (places && needs_fence_behind(stmt, ahead)) {
            add_fence(planner, &reversed, stmt, false);
            ahead = (Ahead){0};
        }
        if (places) add_stmt(planner, &reversed, stmt);
        if (moves_registers(stmt)) ahead.tells = false;
        if (stmt->kind == STMT_IF) {
            Ahead taken = fence_backward(planner, &stmt->body, ahead, places);
            ahead = either(taken, fence_backward(planner, &stmt->otherwise, ahead, places));
        } else if (stmt->body.count) {
            ahead = either(ahead, fence_backward(planner, &stmt->body, ahead, false));
            if (places) fence_backward(planner, &stmt->body, ahead, true);
        }
        ahead = ahead_of(stmt, ahead);
    }
    if (places) *block = (Block){0};
    while (reversed.count) add_stmt(planner, block, reversed.items[--reversed.count]);
    return ahead;
}

// ---- One tcgen05.wait::st for a run of stores ----

static bool is_store(const Stmt *stmt) {
    return moves_registers(stmt) && stmt->copy.target.buffer->space == SPACE_TMEM;
}

static bool ends_run(const Stmt *stmt) {
    return stmt->kind == STMT_CALL || is_jump(stmt) || reaches_tensor_memory(stmt) || effects_of(stmt);
}

static bool can_join(Block run, const Stmt *store) {
    const Layout *own = store->copy.source.buffer->layout;
    vec_each (earlier, run) {
        const Copy *copy = &(*earlier)->copy;
        const Layout *layout = copy->source.buffer->layout;
        if (buffer_root(copy->target.buffer) == buffer_root(store->copy.target.buffer) ||
            layout->origin[AXIS_THREAD] != own->origin[AXIS_THREAD] ||
            layout_span(layout, AXIS_THREAD) != layout_span(own, AXIS_THREAD))
            return false;
    }
    return run.count > 0;
}

static void share_waits(Planner *planner, Block block) {
    Block run = {0};
    vec_each (each, block) {
        Stmt *stmt = *each;
        if (is_store(stmt) && can_join(run, stmt)) {
            Copy *earlier = &vec_last(run)->copy; // other statements may have the same plan
            earlier->plan = duplicate(planner->context, earlier->plan, sizeof *earlier->plan);
            earlier->plan->shares_next_wait = true;
        } else if (stmt_contains(stmt, ends_run)) {
            run.count = 0;
        }
        if (is_store(stmt)) add_stmt(planner, &run, stmt);
        share_waits(planner, stmt->body);
        share_waits(planner, stmt->otherwise);
    }
}

void plan_tmem_fences(Planner *planner) {
    if (!planner->plan->tmem->buffers.count) return;
    share_waits(planner, planner->kernel->body);
    fence_backward(planner, &planner->kernel->body, (Ahead){0}, true);
    fence_forward(planner, &planner->kernel->body, 0, true);
}
