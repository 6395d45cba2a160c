// Tensor memory's addresses, its allocation and release, commits and fences.
#include "lower/tmem.h"

static const TmemPlan *plan_of(const Lowering *lowering) {
    return lowering->kernel->plan->tmem;
}

int block_group(const Lowering *lowering) {
    return plan_of(lowering)->paired ? 2 : 1;
}

Expr *tmem_offset(Lowering *lowering, Buffer *buffer, TmemPlace place) {
    Ir *ir = lowering->ir;
    Expr *column = ix_plus(ir, ix_div(ir, place.bit, CELL_BITS), buffer_root(buffer)->plan->column);
    return expr_cast(ir, TYPE_I32, ix_add(ir, ix_times(ir, place.lane, TMEM_LANE_STEP), column));
}

Expr *tmem_address(Lowering *lowering, Buffer *buffer, Expr *offset) {
    Expr **bases = map_get(&lowering->made, plan_of(lowering));
    return ix_add(lowering->ir, bases[buffer_root(buffer)->plan->allocation], offset);
}

Expr *tmem_element(Lowering *lowering, Buffer *buffer, Expr *const *indices) {
    return tmem_address(lowering, buffer, tmem_offset(lowering, buffer, tmem_place(lowering->ir, buffer, indices)));
}

static Expr *cluster_rank(Lowering *lowering) {
    return lower_scalar(lowering, kernel_cluster_rank(lowering->ir, lowering->kernel));
}

// In a pair, the even block issues for both.
Block *enter_issuer(Lowering *lowering) {
    Ir *ir = lowering->ir;
    Block *outer = enter_if(lowering, ix_is(ir, ix_mod(ir, cluster_rank(lowering), block_group(lowering)), 0));
    enter_if(lowering, is_leader(lowering));
    return outer;
}

static void commit(Lowering *lowering, Expr *barrier, bool tells_pair) {
    Ir *ir = lowering->ir;
    const char *name = format_string(
        lowering->context, "tcgen05.commit.cta_group::%d.mbarrier::arrive::one.shared::cluster", block_group(lowering));
    Expr *address = lower_place(lowering, barrier).address;
    if (!tells_pair) {
        emit(lowering, "%s.b64 %m", name, address);
        return;
    }
    Expr *even = expr_cast(ir, TYPE_I32, ix_times(ir, ix_div(ir, cluster_rank(lowering), 2), 2));
    emit(lowering, "%s.multicast::cluster.b64 %m, %r", name, address,
         expr_cast(ir, TYPE_U16, expr_binary(ir, EXPR_SHL, expr_int(ir, 3), even)));
}

void finish_issue(Lowering *lowering, Block *outer, Expr *barrier, bool tells_pair) {
    if (barrier) commit(lowering, barrier, tells_pair);
    leave(lowering, outer);
    const Stmt *stmt = lowering->stmt;
    if (!stmt->value) return;
    Block wait = {0};
    block_call(lowering->ir, &wait, stmt->at, CALL_WAIT, 2, (Expr *[]){barrier, stmt->value})->group = stmt->group;
    lower_block(lowering, wait);
}

static Block *enter_first_warp(Lowering *lowering) {
    ThreadGroup group = lowering->stmt->group;
    return enter_if(lowering, group.count == WARP ? expr_bool(lowering->ir, true)
                                                  : ix_is(lowering->ir, uniform_warp(lowering), group.first / WARP));
}

// A pair allocates together, so each block must know that the other has started, and then that it has its columns.
static void allocate_columns(Lowering *lowering, Place answers) {
    Ir *ir = lowering->ir;
    const TmemPlan *plan = plan_of(lowering);
    verify_columns(lowering);
    if (plan->paired) emit_cluster_barrier(lowering, false);
    Block *outer = enter_first_warp(lowering);
    for (int i = 0; i < plan->arena.widths.count; i++)
        emit(lowering, "tcgen05.alloc.cta_group::%d.sync.aligned.shared::cta.b32 %m, %d", block_group(lowering),
             ix_plus(ir, answers.address, INT64_C(4) * i), plan->arena.widths.items[i]);
    emit(lowering, "tcgen05.relinquish_alloc_permit.cta_group::%d.sync.aligned", block_group(lowering));
    leave(lowering, outer);
    plan->paired ? emit_cluster_barrier(lowering, true) : emit_group_barrier(lowering);
    Expr **bases = NEW_ARRAY(lowering->context, Expr *, plan->arena.widths.count);
    for (int i = 0; i < plan->arena.widths.count; i++) {
        bases[i] = var_in_range(ir, "tmem", VAR_BOUND, TYPE_I32, 0, TMEM_COLUMNS, 1)->expr;
        emit(lowering, "ld.shared.b32 %w, %m", bases[i], ix_plus(ir, answers.address, INT64_C(4) * i))->buffer =
            answers.slot;
    }
    map_put(lowering->context, &lowering->made, plan, bases);
}

static void free_columns(Lowering *lowering, Buffer *buffer) {
    Block *outer = enter_first_warp(lowering);
    emit(lowering, "tcgen05.dealloc.cta_group::%d.sync.aligned.b32 %r, %d", block_group(lowering),
         tmem_address(lowering, buffer, expr_int(lowering->ir, 0)),
         plan_of(lowering)->arena.widths.items[buffer_root(buffer)->plan->allocation]);
    leave(lowering, outer);
}

void lower_tmem_call(Lowering *lowering, const Stmt *stmt) {
    Expr *const *args = stmt->call.args.items;
    if (!lowering->target->has_tmem)
        fail(lowering->context, stmt->at, "this operation needs sm_100a, and the target is %s", lowering->target->name);
    switch (stmt->call.callee) {
    case CALL_TMEM_ALLOCATE: allocate_columns(lowering, lower_place(lowering, args[0])); break;
    case CALL_TMEM_FREE: free_columns(lowering, args[0]->buffer); break;
    case CALL_TMEM_FENCE:
        emit(lowering, "tcgen05.fence::%s_thread_sync", expr_is(args[0], true) ? "after" : "before");
        break;
    case CALL_SCALES_COPY: lower_scales_copy(lowering, stmt); break;
    case CALL_SCALES_SHUFFLE: lower_scales_shuffle(lowering, stmt); break;
    default: finish_issue(lowering, enter_issuer(lowering), args[0], expr_is(args[1], true));
    }
}
