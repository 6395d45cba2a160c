// TVM's reduction across one of a block's thread indices, which older programs write as
//
//     with T.attr(T.comm_reducer(lambda x, y: x + y, [0.0]), "reduce_scope", ...):
//         T.evaluate(T.tvm_thread_allreduce(1, value, True, result[0], tx, dtype="handle"))
#include "language/operations.h"

typedef struct Combiner {
    Var *operands[2];
    Expr *result, *identity;
} Combiner;

Value *build_combiner(Builder *b, const Args *args) {
    const Value *identities = value_as_tuple(b, arg(args, "identity"));
    if (identities->count != 1) builder_refuse(b, "it combines one value at a time, not %d", identities->count);
    Combiner *combiner = NEW(&b->context, Combiner);
    combiner->identity = want_scalar(b, identities->items[0], "the identity");
    Value *operands[2];
    for (int i = 0; i < 2; i++) {
        combiner->operands[i] = var_new(&b->ir, "operand", VAR_BOUND, combiner->identity->type);
        operands[i] = value_expr(b, combiner->operands[i]->expr);
    }
    Value *result = lambda_call(b, arg(args, "combiner"), "the combiner", operands, 2);
    combiner->result = want_typed(b, result, "the combiner's result", combiner->identity->type);
    Value *value = value_new(b, TILECC_OBJECT);
    value->combiner = combiner;
    return value;
}

static Expr *combined(Builder *b, const Combiner *combiner, Expr *x, Expr *y) {
    Rewriter rewriter = {.ir = &b->ir};
    rewriter_bind(&rewriter, combiner->operands[0], x);
    rewriter_bind(&rewriter, combiner->operands[1], y);
    return rewrite_expr(&rewriter, combiner->result);
}

// `count` threads, `pitch` apart, lie in one warp.
static Expr *reduce_by_shuffles(Builder *b, const Combiner *combiner, Expr *value, int pitch, int count) {
    Ir *ir = &b->ir;
    for (int distance = pitch; distance < pitch * count; distance *= 2) {
        Expr *operands[] = {expr_const(ir, TYPE_U32, UINT32_MAX), value, expr_int(ir, distance),
                            expr_int(ir, WARP_THREADS)};
        Expr *other = scope_result(b, scope_call(b, CALL_SHUFFLE_XOR, 4, operands), "other", value->type);
        value = block_let(ir, scope_block(b), b->at, "partial", combined(b, combiner, value, other));
    }
    return value;
}

static Expr *reduce_in_shared(Builder *b, const Combiner *combiner, Expr *value, int pitch, int count) {
    Ir *ir = &b->ir;
    const Kernel *kernel = scope_kernel(b)->kernel;
    Expr *thread = kernel->thread->expr, *size = expr_int(ir, kernel->threads);
    Buffer *partials = tile_new(b, SPACE_SHARED, value->type, 1, &size);
    partials->name = "partials";
    block_store(ir, scope_block(b), b->at, expr_address(ir, partials, &thread), value);
    scope_call(b, CALL_SYNC_THREADS, 0, NULL);
    Expr *total = variable_new(b, "total", combiner->identity);
    Stmt *loop = block_for(ir, scope_block(b), b->at, "peer", expr_int(ir, count), LOOP_SERIAL);
    Expr *peer =
        ix_add(ir, thread, ix_times(ir, ix_sub(ir, loop->var->expr, ix_digit(ir, thread, pitch, count)), pitch));
    block_store(ir, &loop->body, b->at, total,
                combined(b, combiner, load_element(b, total), expr_load(ir, partials, &peer)));
    scope_call(b, CALL_SYNC_THREADS, 0, NULL);
    return load_element(b, total);
}

Value *build_allreduce(Builder *b, const Args *args) {
    const KernelNotes *notes = scope_kernel(b);
    const Scope *scope = b->scope;
    while (scope && !scope->combiner) scope = scope->outer;
    if (!scope) builder_refuse(b, "it must stand inside `with T.attr(T.comm_reducer(...), \"reduce_scope\", ...)`");
    const Combiner *combiner = scope->combiner;
    arg_int(b, args, "count", 1, 1, 1);
    Expr *index = want_index(b, arg(args, "index"), "the thread index"),
         *place = want_place(b, arg(args, "result"), "the result");
    int dim = 0, pitch = 1;
    while (dim < 3 && index != ix_digit(&b->ir, notes->kernel->thread->expr, pitch, notes->threads[dim]))
        pitch *= notes->threads[dim++];
    if (dim == 3)
        builder_refuse(b, "it reduces across one of T.get_thread_bindings(), not %s",
                       describe_value(b, arg(args, "index")));

    Expr *value = arg_typed(b, args, "value", combiner->identity->type, 0);
    value = expr_select(&b->ir, want_condition(b, arg(args, "condition"), "the condition"), value, combiner->identity);
    value = capture_expr(b, value, "partial");
    int count = notes->threads[dim];
    bool in_one_warp = WARP_THREADS % (pitch * count) == 0 && notes->kernel->threads % WARP_THREADS == 0;
    store_element(
        b, place,
        value_expr(b, (in_one_warp ? reduce_by_shuffles : reduce_in_shared)(b, combiner, value, pitch, count)));
    return NULL;
}
