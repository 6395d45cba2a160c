// Loads and stores with a memory order, and the barrier across a whole grid that is built from them.
#include "lower/lowering.h"

// Sequential consistency is a fence, and then an access that acquires or releases.
static const char *begin_ordered(Lowering *lowering, const Stmt *stmt, const Place *place, const char *strong_order) {
    const Buffer *buffer = stmt->call.args.items[0]->buffer;
    const char *scope = buffer->space == SPACE_GLOBAL               ? "gpu"
                        : kernel_cluster_size(lowering->kernel) > 1 ? "cluster"
                                                                    : "cta";
    if (dtype_bits(buffer->type) < 8)
        fail(lowering->context, stmt->at, "there are no atomics on %s", dtype_name(buffer->type));
    if (stmt->call.order == ORDER_SEQ_CST) emit(lowering, "fence.sc.%s", scope);
    return format_string(lowering->context, "%s.%s.%s.%s%d",
                         stmt->call.order == ORDER_RELAXED ? "relaxed" : strong_order, scope, place->space,
                         is_call(stmt, CALL_ATOMIC) ? "cas.b" : "u", dtype_bits(buffer->type));
}

void lower_ordered_load(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    const Buffer *buffer = stmt->call.args.items[0]->buffer;
    Place place = lower_place(lowering, stmt->call.args.items[0]);
    DType bits = dtype_unsigned(dtype_bits(buffer->type));
    Expr *word = new_result(lowering, "loaded", bits);
    Instruction *load =
        emit(lowering, "ld.%s %w, %m", begin_ordered(lowering, stmt, &place, "acquire"), word, place.address);
    load->buffer = place.slot;
    if (!expr_is(place.exists, true)) load->guard = place.exists;
    Expr *value = buffer->type == TYPE_BOOL ? expr_cast(ir, TYPE_BOOL, word) : expr_reinterpret(ir, buffer->type, word);
    Expr *outside = buffer->safe_value ? lower_scalar(lowering, buffer->safe_value) : expr_const(ir, buffer->type, 0);
    value = emit_let(lowering, "loaded", expr_select(ir, place.exists, value, outside));
    if (stmt->var) bind_values(lowering, stmt->var, same_in_all(lowering, value));
}

void lower_ordered_store(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    Expr *element = stmt->call.args.items[0], *value = lower_scalar(lowering, stmt->call.args.items[1]);
    Place place = lower_place(lowering, element);
    if (value->type == TYPE_BOOL) value = expr_cast(ir, TYPE_U8, value);
    Block *outer = enter_if(lowering, ix_and(ir, place.exists, effect_guard(lowering, element)));
    emit(lowering, "st.%s %m, %r", begin_ordered(lowering, stmt, &place, "release"), place.address, value)->buffer =
        place.slot;
    leave(lowering, outer);
}

void lower_compare_and_swap(Lowering *lowering, const Stmt *stmt) {
    static const char *const ORDERS[] = {"relaxed", "acquire", "release", "acq_rel", "acq_rel"};
    Ir *ir = lowering->ir;
    Expr *const *args = stmt->call.args.items, *zero = expr_int(ir, 0);
    Expr *value = lower_scalar(lowering, args[1]), *expected = lower_scalar(lowering, args[2]);
    Place place = lower_place(lowering, args[0]);
    Buffer *old = buffer_new(ir, "old", stmt->at, SPACE_LOCAL, value->type, 1, (int64_t[]){1});
    block_store(ir, lowering->out, stmt->at, register_address(lowering, old, zero), expr_const(ir, old->type, 0));
    Block *outer = enter_if(lowering, ix_and(ir, place.exists, effect_guard(lowering, args[0])));
    emit(lowering, "atom.%s %w, %m, %r, %r", begin_ordered(lowering, stmt, &place, ORDERS[stmt->call.order]),
         register_address(lowering, old, zero), place.address, expected, value)
        ->buffer = place.slot;
    leave(lowering, outer);
    if (stmt->var)
        bind_values(lowering, stmt->var,
                    same_in_all(lowering, emit_let(lowering, "old", register_value(lowering, old, zero))));
}

// One thread of each block adds to a counter, and waits for its top bit to turn. The first block adds whatever makes a
// round come to 2^31, so the counter needs no resetting.
void lower_grid_barrier(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    const Kernel *kernel = lowering->kernel;
    Expr *counter = argument_for(lowering, (Argument){.kind = ARGUMENT_COUNTERS}, TYPE_I64);
    Expr *blocks = expr_int(ir, 1), *is_first = expr_bool(ir, true);
    for (int axis = 0; axis < 3; axis++) {
        blocks = ix_mul(ir, blocks, lower_scalar(lowering, kernel->grid[axis]));
        is_first = ix_and(ir, is_first, ix_is(ir, lower_scalar(lowering, kernel->block[axis]->expr), 0));
    }
    Expr *rest =
        expr_binary(ir, EXPR_SUB, expr_const(ir, TYPE_U32, UINT32_C(0x80000001)), expr_cast(ir, TYPE_U32, blocks));
    Expr *share = expr_select(ir, is_first, rest, expr_const(ir, TYPE_U32, 1));

    emit_group_barrier(lowering);
    Block *outer = enter_if(lowering, ix_is(ir, lowering->thread, stmt->group.first));
    Expr *before = new_result(lowering, "before", TYPE_I32), *now = new_result(lowering, "now", TYPE_I32);
    emit(lowering, "atom.acq_rel.gpu.global.add.u32 %w, %m, %r", before, counter, share);
    lowering->out = &block_add(ir, lowering->out, STMT_FOREVER, stmt->at)->body;
    emit(lowering, "ld.acquire.gpu.global.u32 %w, %m", now, counter);
    Expr *has_turned = ix_below(ir, expr_binary(ir, EXPR_XOR, before, now), 0);
    block_add(ir, &block_if(ir, lowering->out, stmt->at, has_turned)->body, STMT_BREAK, stmt->at);
    leave(lowering, outer);
    emit_group_barrier(lowering);
}
