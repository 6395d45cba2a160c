// Shuffles of any type, as 32-bit words.
#include "lower/lowering.h"

Expr *emit_shuffle(Lowering *lowering, Callee which, Expr *mask, Expr *value, Expr *lane, Expr *width) {
    static const char *const MODES[] = {"idx", "bfly", "up", "down"};
    Ir *ir = lowering->ir;
    DType type = value->type;
    int bits = dtype_bits(type);
    if (bits == 64) {
        value = emit_let(lowering, "whole", value);
        Expr *low = emit_shuffle(lowering, which, mask, expr_extract(ir, TYPE_U32, value, 0), lane, width);
        Expr *high = emit_shuffle(lowering, which, mask, expr_extract(ir, TYPE_U32, value, 1), lane, width);
        return expr_reinterpret(ir, type, expr_pack(ir, low, high));
    }
    DType carrier = dtype_is_float(type) ? dtype_unsigned(bits) : type;
    Expr *word = bits == 32 ? value : expr_cast(ir, TYPE_U32, expr_reinterpret(ir, carrier, value));
    Expr *segment =
        ix_plus(ir, ix_times(ir, ix_sub(ir, expr_int(ir, WARP), width), 256), which == CALL_SHUFFLE_UP ? 0 : WARP - 1);
    Expr *result = new_result(lowering, "shuffled", word->type);
    emit(lowering, "shfl.sync.%s.b32 %w, %r, %v, %v, %v", MODES[which - CALL_SHUFFLE], result, word,
         expr_cast(ir, TYPE_I32, lane), expr_cast(ir, TYPE_I32, segment), expr_cast(ir, TYPE_I32, mask));
    return bits == 32 ? result : expr_reinterpret(ir, type, expr_cast(ir, carrier, result));
}

void lower_shuffle(Lowering *lowering, const Stmt *stmt) {
    Expr *args[4];
    for (int i = 0; i < 4; i++) args[i] = lower_scalar(lowering, stmt->call.args.items[i]);
    Expr *result = emit_shuffle(lowering, stmt->call.callee, args[0], args[1], args[2], args[3]);
    if (stmt->var) bind_values(lowering, stmt->var, same_in_all(lowering, result));
}
