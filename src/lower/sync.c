// Barriers, mbarriers, commits, waits and fences.
#include "lower/extern.h"
#include "lower/lowering.h"

static const GroupBarrier *planned_barrier(Lowering *lowering) {
    const GroupBarrier *barrier = map_get(&lowering->kernel->plan->barriers, lowering->stmt);
    ENSURE(lowering->context, barrier);
    return barrier;
}

static void meet_at(Lowering *lowering, Expr *barrier) {
    emit(lowering,
         "{ .reg .pred done; .reg .b64 state; mbarrier.arrive.shared.b64 state, %m; "
         "again: mbarrier.test_wait.shared.b64 done, %m, state; @!done bra again; }",
         barrier, barrier);
}

static Expr *teams_own(Lowering *lowering, int id) {
    const Var *team = lowering->kernel->plan->team;
    return team ? ix_plus(lowering->ir, lower_scalar(lowering, team->expr), id) : expr_int(lowering->ir, id);
}

static void meet_by_name(Lowering *lowering, const GroupBarrier *barrier) {
    Block *outer = lowering->out;
    if (barrier->mbarrier) {
        Stmt *is_taken = branch_on_externs(lowering, 1U << barrier->id);
        lowering->out = &is_taken->body;
        meet_at(lowering, address_in(lowering, barrier->mbarrier, expr_int(lowering->ir, 0)));
        lowering->out = &is_taken->otherwise;
    }
    emit(lowering, "bar.sync %v, %d", teams_own(lowering, barrier->id), lowering->stmt->group.count);
    leave(lowering, outer);
}

void emit_group_barrier(Lowering *lowering) {
    ThreadGroup group = lowering->stmt->group;
    const GroupBarrier *barrier = planned_barrier(lowering);
    switch (barrier->kind) {
    case BARRIER_BLOCK: emit(lowering, "bar.sync 0"); break;
    case BARRIER_WARP:
        emit(lowering, "bar.warp.sync %d", (int)(UINT32_MAX >> (WARP - group.count) << group.first % WARP));
        break;
    case BARRIER_NAMED: meet_by_name(lowering, barrier); break;
    case BARRIER_IN_MEMORY: meet_at(lowering, address_in(lowering, barrier->mbarrier, expr_int(lowering->ir, 0)));
    }
}

void emit_cluster_barrier(Lowering *lowering, bool orders_memory) {
    emit(lowering, orders_memory ? "barrier.cluster.arrive" : "barrier.cluster.arrive.relaxed");
    emit(lowering, "barrier.cluster.wait");
}

static Expr *argument(Lowering *lowering, int index) {
    return expr_cast(lowering->ir, TYPE_I32, lower_scalar(lowering, lowering->stmt->call.args.items[index]));
}

static int constant(Lowering *lowering, int index) {
    return (int)lowering->stmt->call.args.items[index]->value.integer;
}

static Expr *barrier(Lowering *lowering) {
    return lower_place(lowering, lowering->stmt->call.args.items[0]).address;
}

void emit_wait(Lowering *lowering, Expr *barrier, Expr *parity, bool acquires_from_peers) {
    const char *test = lowering->target->has_tma ? "try_wait" : "test_wait";
    emit(lowering, "{ .reg .pred done; again: mbarrier.%s.parity%s.shared.b64 done, %m, %v; @!done bra again; }", test,
         acquires_from_peers ? ".acquire.cluster" : "", barrier, ix_mod(lowering->ir, parity, 2));
}

static void wait_for_phase(Lowering *lowering, const Stmt *stmt) {
    bool has_peers = stmt->call.args.items[0]->buffer->cluster_visible && lowering->target->has_tma;
    emit_wait(lowering, barrier(lowering), argument(lowering, 1), has_peers);
}

static void arrive(Lowering *lowering, const Stmt *stmt) {
    if (stmt->call.args.count == 1) {
        emit(lowering, "mbarrier.arrive.shared.b64 _, %m", barrier(lowering));
        return;
    }
    bool publishes = stmt->call.args.items[0]->buffer->cluster_visible;
    emit(lowering, "mbarrier.arrive%s.shared::cluster.b64 _, %m", publishes ? ".release.cluster" : "",
         in_peer(lowering, barrier(lowering), argument(lowering, 1)));
}

// The asynchronous arrival does not order ordinary stores.
static void arrive_when_landed(Lowering *lowering) {
    if (lowering->stored_at_once) emit(lowering, "cp.async.wait_all");
    emit(lowering,
         lowering->stored_at_once ? "mbarrier.arrive.shared.b64 _, %m" : "cp.async.mbarrier.arrive.noinc.shared.b64 %m",
         barrier(lowering));
    lowering->stored_at_once = false;
}

static void sync_threads(Lowering *lowering, const Stmt *stmt) {
    if (stmt->call.args.count == 2)
        emit(lowering, "bar.sync %v, %v", argument(lowering, 0), argument(lowering, 1));
    else if (stmt->call.args.count)
        emit(lowering, "bar.sync %v", argument(lowering, 0));
    else
        emit_group_barrier(lowering);
}

static void sync_and_count(Lowering *lowering, const Stmt *stmt) {
    const GroupBarrier *barrier = planned_barrier(lowering);
    Expr *count = new_result(lowering, "count", TYPE_I32),
         *condition = lower_scalar(lowering, stmt->call.args.items[0]);
    if (barrier->kind == BARRIER_BLOCK)
        emit(lowering, "bar.red.popc.u32 %w, 0, %r", count, condition);
    else
        emit(lowering, "bar.red.popc.u32 %w, %d, %d, %r", count, barrier->id, stmt->group.count, condition);
    if (stmt->var) bind_values(lowering, stmt->var, same_in_all(lowering, count));
}

static void fence_proxy(Lowering *lowering) {
    bool reaches_global = false;
    vec_each (parameter, lowering->compilation->function->parameters)
        reaches_global |= parameter->buffer && parameter->buffer->plan && parameter->buffer->plan->async_access &&
                          parameter->buffer->plan->scattered;
    if (!lowering->target->has_tma) return;
    Block *outer = lowering->out;
    if (lowering->stmt->call.args.count) lowering->out = &branch_on_externs(lowering, EXTERNS_USE_ASYNC_PROXY)->body;
    emit(lowering, reaches_global || lowering->reaches_peers ? "fence.proxy.async" : "fence.proxy.async.shared::cta");
    leave(lowering, outer);
}

void lower_sync(Lowering *lowering, const Stmt *stmt) {
    const Target *target = lowering->target;
    bool has_peers = kernel_cluster_size(lowering->kernel) > 1;
    switch (stmt->call.callee) {
    case CALL_SYNC_THREADS: sync_threads(lowering, stmt); break;
    case CALL_SYNC_COUNT: sync_and_count(lowering, stmt); break;
    case CALL_NAMED_ARRIVE: emit(lowering, "bar.arrive %v, %v", argument(lowering, 0), argument(lowering, 1)); break;
    case CALL_SYNC_WARP: emit(lowering, "bar.warp.sync %v", argument(lowering, 0)); break;
    case CALL_SYNC_CLUSTER: has_peers ? emit_cluster_barrier(lowering, true) : emit_group_barrier(lowering); break;
    case CALL_CLUSTER_ARRIVE:
        emit(lowering, "barrier.cluster.arrive%s", constant(lowering, 0) ? ".relaxed" : "");
        break;
    case CALL_CLUSTER_WAIT: emit(lowering, "barrier.cluster.wait"); break;
    case CALL_ARRIVE: arrive(lowering, stmt); break;
    case CALL_EXPECT:
        emit(lowering, "mbarrier.expect_tx.shared.b64 %m, %v", barrier(lowering), argument(lowering, 1));
        break;
    case CALL_ARRIVE_EXPECT:
        emit(lowering, "mbarrier.arrive.expect_tx.shared.b64 _, %m, %v", barrier(lowering), argument(lowering, 1));
        break;
    case CALL_WAIT: wait_for_phase(lowering, stmt); break;
    case CALL_ASYNC_COMMIT: emit(lowering, "cp.async.commit_group"); break;
    case CALL_ASYNC_WAIT: emit(lowering, "cp.async.wait_group %d", constant(lowering, 0)); break;
    case CALL_ASYNC_ARRIVE: arrive_when_landed(lowering); break;
    case CALL_STORE_COMMIT: emit(lowering, "cp.async.bulk.commit_group"); break;
    case CALL_STORE_WAIT:
        emit(lowering, "cp.async.bulk.wait_group%s %d", constant(lowering, 1) ? ".read" : "", constant(lowering, 0));
        break;
    case CALL_WGMMA_WAIT: emit(lowering, "wgmma.wait_group.sync.aligned %d", constant(lowering, 0)); break;
    case CALL_PROXY_FENCE: fence_proxy(lowering); break;
    default:
        if (target->has_setmaxnreg)
            emit(lowering, "setmaxnreg.%s.sync.aligned.u32 %d", constant(lowering, 1) ? "inc" : "dec",
                 constant(lowering, 0));
    }
}
