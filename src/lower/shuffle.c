// Shuffles of any type, as 32-bit words, and reductions across a warp.
#include "lower/lowering.h"
#include "plan/layout/layouts.h"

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

// The lanes of this warp that exist or, in a parallel loop, that its layout uses.
static Expr *present_lanes(Lowering *lowering) {
    Ir *ir = lowering->ir;
    if (lowering->loop && lowering->loop->present) return lowering->loop->present;
    const Layout *layout = lowering->loop ? lowering->loop->stmt->parallel.layout : NULL;
    int64_t first = layout ? layout->origin[AXIS_THREAD] : 0;
    int64_t end = layout ? first + layout_span(layout, AXIS_THREAD) : lowering->kernel->threads;
    Expr *all = expr_const(ir, TYPE_U32, UINT32_MAX), *warp = ix_div(ir, lowering->thread, WARP);
    Expr *low = expr_const(ir, TYPE_U32, (uint32_t)(UINT32_MAX << first % WARP));
    Expr *high = expr_const(ir, TYPE_U32, UINT32_MAX >> (WARP - 1 - (end - 1) % WARP));
    return expr_binary(ir, EXPR_AND, expr_select(ir, ix_is(ir, warp, first / WARP), low, all),
                       expr_select(ir, ix_is(ir, warp, (end - 1) / WARP), high, all));
}

static bool is_warp_reduction(const Stmt *stmt) {
    return is_call(stmt, CALL_WARP_REDUCE);
}

Expr *lanes_in_arm(Lowering *lowering, Expr *condition, Block arm) {
    if (!lowering->loop || !block_contains(arm, is_warp_reduction)) return NULL;
    Expr *lanes = new_result(lowering, "present", TYPE_U32);
    emit(lowering, "vote.sync.ballot.b32 %w, %r, %v", lanes, condition,
         expr_cast(lowering->ir, TYPE_I32, present_lanes(lowering)));
    return lanes;
}

// In a butterfly, absent lanes would have carried others' values. So runs of 1, 2, 4, ... lanes each come to agree,
// and then take in the total of the run beside them from any lane that is present in it.
static Expr *reduce_among(Lowering *lowering, Combine combine, Expr *value, Expr *present) {
    Ir *ir = lowering->ir;
    Expr *lane = ix_mod(ir, lowering->thread, WARP);
    for (int run = 1; run < WARP; run *= 2) {
        Expr *start = ix_times(ir, ix_binary(ir, EXPR_XOR, ix_div(ir, lane, run), expr_int(ir, 1)), run);
        Expr *beside =
            expr_binary(ir, EXPR_SHL, expr_const(ir, TYPE_U32, (1 << run) - 1), expr_cast(ir, TYPE_U32, start));
        Expr *lowest =
            expr_math(ir, (MathCall){.function = MATH_FFS}, (Expr *[]){expr_binary(ir, EXPR_AND, beside, present)});
        Expr *source = ix_plus(ir, expr_cast(ir, TYPE_I32, lowest), -1), *is_empty = ix_below(ir, source, 0);
        Expr *other = emit_shuffle(lowering, CALL_SHUFFLE, present, value, expr_select(ir, is_empty, lane, source),
                                   expr_int(ir, WARP));
        value = emit_let(lowering, "partial",
                         expr_select(ir, is_empty, value, combine_values(ir, combine, false, value, other)));
    }
    return value;
}

Expr *emit_redux(Lowering *lowering, Combine combine, Expr *value, Expr *mask) {
    static const char *const OPERATIONS[] = {"", "add", "max", "min", "and", "or", "xor"};
    const char *kind = combine >= COMBINE_AND ? "b" : value->type == TYPE_I32 ? "s" : "u";
    Expr *result = new_result(lowering, "reduced", value->type);
    emit(lowering, "redux.sync.%s.%s32 %w, %r, %v", OPERATIONS[combine], kind, result, value,
         expr_cast(lowering->ir, TYPE_I32, mask));
    return result;
}

static Expr *reduce_across_warp(Lowering *lowering, Combine combine, Expr *value) {
    Ir *ir = lowering->ir;
    Expr *present = present_lanes(lowering);
    if (value->type == TYPE_I32 || value->type == TYPE_U32) return emit_redux(lowering, combine, value, present);
    if (!expr_is(present, UINT32_MAX)) return reduce_among(lowering, combine, value, present);
    for (int distance = WARP / 2; distance; distance /= 2) {
        Expr *other =
            emit_shuffle(lowering, CALL_SHUFFLE_XOR, present, value, expr_int(ir, distance), expr_int(ir, WARP));
        value = emit_let(lowering, "partial", combine_values(ir, combine, false, value, other));
    }
    return value;
}

void lower_warp_reduce(Lowering *lowering, const Stmt *stmt) {
    Expr *value = emit_let(lowering, "partial", lower_scalar(lowering, stmt->call.args.items[0]));
    Expr *result = reduce_across_warp(lowering, stmt->call.combine, value);
    if (stmt->var) bind_values(lowering, stmt->var, same_in_all(lowering, result));
}
