// T.print and failed assertions, as records in the log that base/log.h describes.
//
// A call to vprintf or __assertfail would make ptxas serialise every wgmma in the kernel.
#include "lower/lowering.h"

// `brkpt` and `trap` become the same machine instruction. But in a loop with a wgmma in flight, `trap` makes ptxas 13.0
// overlook setmaxnreg, spill, and serialise every wgmma.
static Instruction *emit_trap(Lowering *lowering) {
    return emit(lowering, "brkpt");
}

static Expr *as_word(Ir *ir, Expr *value) {
    if (dtype_is_float(value->type)) value = expr_reinterpret(ir, dtype_unsigned(dtype_bits(value->type)), value);
    return expr_cast(ir, TYPE_U64, value);
}

// The message's number goes last, so that a trap never leaves it with half its values. The host may read an assertion
// at any time.
static void write_record(Lowering *lowering, Expr *const *words, int count, bool is_assertion) {
    Ir *ir = lowering->ir;
    Expr *log = argument_for(lowering, (Argument){.kind = ARGUMENT_LOG}, TYPE_I64);
    Expr *claimed = new_result(lowering, "claimed", TYPE_I64);
    emit(lowering, "atom.relaxed.gpu.global.add.u64 %w, %m, %d", claimed, log, count);
    Block *outer = enter_if(lowering, ix_below(ir, claimed, LOG_WORDS - count));
    Expr *start = emit_let(lowering, "record", ix_add(ir, log, ix_times(ir, claimed, sizeof(uint64_t))));
    for (int i = count; i--;) {
        if (!i && count > 1 && is_assertion) emit(lowering, "fence.sc.sys");
        emit(lowering, "st.volatile.global.u64 %m, %r", ix_plus(ir, start, (i + 1) * (int64_t)sizeof(uint64_t)),
             words[i]);
    }
    leave(lowering, outer);
}

void lower_log(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    const Call *call = &stmt->call;
    LogMessage message = {stmt->at, call->text, call->args.count, .is_assertion = call->callee == CALL_FAIL};
    Expr *words[1 + LOG_VALUES];
    for (int i = 0; i < message.count; i++) {
        message.types[i] = call->args.items[i]->type;
        words[1 + i] = as_word(ir, lower_scalar(lowering, call->args.items[i]));
    }
    vec_push(lowering->context, &lowering->module->messages, message);
    Expr *earlier = argument_for(lowering, (Argument){.kind = ARGUMENT_MESSAGES}, TYPE_I64);
    words[0] = ix_plus(ir, earlier, lowering->module->messages.count);

    Block *outer = enter_if(lowering, message.is_assertion ? expr_bool(ir, true) : effect_guard(lowering, NULL));
    write_record(lowering, words, 1 + message.count, message.is_assertion);
    if (message.is_assertion) {
        emit(lowering, "fence.sc.sys");
        emit_trap(lowering);
    }
    leave(lowering, outer);
}

// It has no message, so that an assumption gives a kernel no log to write.
void lower_assumption(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    Expr *all = expr_bool(ir, true);
    Values holds = lower_values(lowering, stmt->call.args.items[0], same_in_all(lowering, all));
    for (int i = 0; i < holds.count; i++) all = ix_and(ir, all, holds.at[i]);
    if (!expr_is(all, true)) emit_trap(lowering)->guard = ix_not(ir, all);
}
