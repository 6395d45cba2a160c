// Calls that ask for one instruction by name.
#include "lower/lowering.h"

// An architecture with no dependent launches starts each kernel after the last has ended, which serves for both.
void lower_bare(Lowering *lowering, const Stmt *stmt) {
    static const char *const TEXTS[CALL_COUNT] = {
        [CALL_LAUNCH_NEXT] = "griddepcontrol.launch_dependents",
        [CALL_WAIT_PREVIOUS] = "griddepcontrol.wait",
        [CALL_WGMMA_FENCE] = "wgmma.fence.sync.aligned",
        [CALL_WGMMA_COMMIT] = "wgmma.commit_group.sync.aligned",
    };
    lowering->has_waited |= stmt->call.callee == CALL_WAIT_PREVIOUS;
    bool needs_wgmma = stmt->call.callee == CALL_WGMMA_FENCE || stmt->call.callee == CALL_WGMMA_COMMIT;
    if (needs_wgmma ? lowering->target->has_wgmma : lowering->target->sm >= 90)
        emit(lowering, "%s", TEXTS[stmt->call.callee]);
}

void lower_prefetch(Lowering *lowering, const Stmt *stmt) {
    static const char *const NAMES[] = {"prefetch.global.L2", "prefetch.global.L2::evict_normal",
                                        "prefetch.global.L2::evict_last", "prefetch.global.L1", "prefetchu.L1"};
    Place place = lower_place(lowering, stmt->call.args.items[0]);
    Block *outer = enter_if(lowering, place.exists);
    emit(lowering, "%s %m", NAMES[stmt->call.args.count > 1 ? vec_last(stmt->call.args)->max : PREFETCH_L2],
         place.address);
    leave(lowering, outer);
}

void lower_async_vector(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    Expr *const *args = stmt->call.args.items;
    Place target = lower_place(lowering, args[0]), source = lower_place(lowering, args[1]);
    int bytes = (int)args[2]->value.integer;
    Expr *is_read = ix_and(ir, source.exists, lower_scalar(lowering, args[3]));
    const char *name = bytes == 16 ? "cp.async.cg.shared.global" : "cp.async.ca.shared.global";
    Block *outer = enter_if(lowering, effect_guard(lowering, args[0]));
    Instruction *copy = expr_is(is_read, true)
                            ? emit(lowering, "%s %m, %m, %d", name, target.address, source.address, bytes)
                            : emit(lowering, "%s %m, %m, %d, %r", name, target.address, source.address, bytes,
                                   expr_select(ir, is_read, expr_int(ir, bytes), expr_int(ir, 0)));
    copy->buffer = target.slot;
    leave(lowering, outer);
}

// Cluster launch control: one thread asks to take over a block that has not started.
void lower_cancel(Lowering *lowering, const Stmt *stmt) {
    Expr *const *args = stmt->call.args.items;
    Place answer = lower_place(lowering, args[0]), barrier = lower_place(lowering, args[1]);
    Block *outer = enter_if(lowering, is_leader(lowering));
    emit(lowering, "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes%s.b128 %m, %m",
         expr_is(args[2], true) ? ".multicast::cluster::all" : "", answer.address, barrier.address)
        ->buffer = answer.slot;
    leave(lowering, outer);
}

void lower_cancelled(Lowering *lowering, const Stmt *stmt) {
    Place place = lower_place(lowering, stmt->call.args.items[0]);
    int question = (int)stmt->call.args.items[1]->value.integer;
    Expr *halves[] = {new_result(lowering, "low", TYPE_U64), new_result(lowering, "high", TYPE_U64)};
    Expr *answer = new_result(lowering, "answer", question ? TYPE_I32 : TYPE_BOOL);
    const char *query = question ? format_string(lowering->context, "get_first_ctaid::%c.b32", "xyz"[question - 1])
                                 : "is_canceled.pred";
    emit(lowering, "ld.shared.v2.b64 %W, %m", 2, halves, place.address)->buffer = place.slot;
    emit(lowering,
         "{ .reg .b128 response; mov.b128 response, %R; clusterlaunchcontrol.query_cancel.%s.b128 %w, response; }", 2,
         halves, query, answer);
    if (stmt->var) bind_values(lowering, stmt->var, same_in_all(lowering, expr_cast(lowering->ir, TYPE_I32, answer)));
}
