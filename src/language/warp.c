// Operations in which the threads of a warp, or of a block, exchange values.
#include "language/operations.h"

static Expr *read_mask(Builder *b, const Args *args) {
    return arg_typed(b, args, "mask", TYPE_U32, UINT32_MAX);
}

static Expr *shuffled(Builder *b, Callee callee, Expr *mask, Expr *value, Expr *lane, int64_t width) {
    Expr *operands[] = {mask, value, expr_cast(&b->ir, TYPE_I32, lane), expr_int(&b->ir, width)};
    return scope_result(b, scope_call(b, callee, 4, operands), "shuffled", value->type);
}

// Until 0.1.9, T.shfl_sync took its mask first. Nobody shuffles a plain number, so one in that place is the mask.
static Args with_mask_last(const Args *args) {
    Args moved = *args;
    const Value *last = arg(args, "mask");
    bool ends_in_mask = last && (last->kind != TILECC_INT || last->integer > WARP_THREADS);
    if (args->row->detail && args->slots[0].value->kind == TILECC_INT && arg(args, "width") && !ends_in_mask)
        for (int i = 0; i < args->count; i++) moved.slots[i].value = args->slots[(i + 1) % args->count].value;
    return moved;
}

// The detail says whether the name has that older order.
Value *build_shuffle(Builder *b, const Args *given) {
    const Args moved = with_mask_last(given), *args = &moved;
    int64_t width = arg_int(b, args, "width", WARP_THREADS, 1, WARP_THREADS);
    if (!is_power_of_two(width)) builder_refuse(b, "width must be a power of two, but is %d", (int)width);
    Expr *value = want_bits(b, arg(args, "value"), "the value"), *lane = want_index(b, arg(args, "delta"), "the lane");
    return value_pair(b, shuffled(b, (Callee)args->row->variant, read_mask(b, args), value, lane, width),
                      arg(args, "value")->half);
}

static void note_collective(Builder *b, Stmt *call, Expr *neutral) {
    if (b->skippable) vec_push(&b->context, &b->collectives, (Collective){call, neutral, b->skippable});
}

static bool feeds(Builder *b, int place, Expr *operand) {
    const Var *result = b->collectives.items[place].call->var;
    for (int later = place + 1; later < b->collectives.count; later++)
        if (expr_mentions(&b->ir, vec_last(b->collectives.items[later].call->call.args), result) &&
            expr_mentions(&b->ir, operand, b->collectives.items[later].call->var))
            return true;
    return expr_mentions(&b->ir, operand, result);
}

void sift_collectives(Builder *b, Expr *operand, Expr *condition) {
    int kept = 0;
    for (int i = 0; i < b->collectives.count; i++) {
        Collective collective = b->collectives.items[i];
        if (collective.skippable == b->skippable + 1 && feeds(b, i, operand)) {
            Expr **last = &vec_last(collective.call->call.args);
            *last = expr_select(&b->ir, condition, *last, collective.neutral);
            collective.skippable--;
        }
        if (collective.skippable) b->collectives.items[kept++] = collective;
    }
    b->collectives.count = kept;
}

Value *build_warp_reduce(Builder *b, const Args *args) {
    Combine combine = (Combine)args->row->variant;
    Expr *value = capture_expr(b, want_scalar(b, arg(args, "value"), "the value"), "partial");
    if (combine >= COMBINE_AND && dtype_is_float(value->type))
        builder_refuse(b, "it needs an integer, not %s", dtype_name(value->type));
    if (value->type == TYPE_BOOL) value = expr_cast(&b->ir, TYPE_I32, value);
    Stmt *call = scope_call(b, CALL_WARP_REDUCE, 1, &value);
    call->call.combine = combine;
    note_collective(b, call, identity_of(b, combine, value->type));
    return value_expr(b, scope_result(b, call, "reduced", value->type));
}

// The detail is the type of the answer.
Value *build_vote(Builder *b, const Args *args) {
    Callee callee = (Callee)args->row->variant;
    const Value *predicate = arg(args, "predicate");
    Expr *operands[] = {read_mask(b, args), predicate ? want_condition(b, predicate, "the predicate") : NULL};
    Stmt *call = scope_call(b, callee, predicate ? 2 : 0, operands);
    if (predicate) note_collective(b, call, expr_bool(&b->ir, callee == CALL_VOTE_ALL));
    Expr *answer =
        scope_result(b, call, "vote", callee == CALL_VOTE_ANY || callee == CALL_VOTE_ALL ? TYPE_BOOL : TYPE_U32);
    return value_expr(b, expr_cast(&b->ir, (DType)args->row->detail, answer));
}

Value *build_match(Builder *b, const Args *args) {
    Expr *value = want_scalar(b, arg(args, "value"), "the value");
    int bits = dtype_bits(value->type);
    if (dtype_is_float(value->type)) value = expr_reinterpret(&b->ir, dtype_unsigned(bits), value);
    Expr *operands[] = {read_mask(b, args), expr_cast(&b->ir, bits == 64 ? TYPE_U64 : TYPE_U32, value)};
    return value_expr(b, scope_result(b, scope_call(b, (Callee)args->row->variant, 2, operands), "matching", TYPE_U32));
}

// All three count: the threads for which the predicate holds or, for `and`, those for which it does not.
Value *build_block_vote(Builder *b, const Args *args) {
    Ir *ir = &b->ir;
    Combine combine = (Combine)args->row->variant;
    Expr *predicate = want_condition(b, arg(args, "predicate"), "the predicate");
    if (combine == COMBINE_AND) predicate = ix_not(ir, predicate);
    Stmt *call = scope_call(b, CALL_SYNC_COUNT, 1, &predicate);
    note_collective(b, call, expr_bool(ir, false));
    Expr *count = scope_result(b, call, "count", TYPE_I32);
    if (combine == COMBINE_SUM) return value_expr(b, count);
    Expr *none = ix_is(ir, count, 0);
    return value_expr(b, expr_cast(ir, TYPE_I32, combine == COMBINE_AND ? none : ix_not(ir, none)));
}
