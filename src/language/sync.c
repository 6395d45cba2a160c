// Barriers, fences and waits: calls that have operands and no result.
#include "language/operations.h"

// How each argument in turn becomes an operand:
//   b  a barrier          i  an int32, left out if absent     n  a small constant
//   m  a mask of lanes    f  a flag; the row's detail if absent     p  a place in shared memory
static const char *const OPERANDS[CALL_COUNT] = {
    [CALL_NAMED_ARRIVE] = "ii", [CALL_SYNC_WARP] = "m",      [CALL_CLUSTER_ARRIVE] = "f", [CALL_ARRIVE] = "bi",
    [CALL_EXPECT] = "bi",       [CALL_ARRIVE_EXPECT] = "bi", [CALL_WAIT] = "bi",          [CALL_ASYNC_WAIT] = "n",
    [CALL_ASYNC_ARRIVE] = "b",  [CALL_WGMMA_WAIT] = "n",     [CALL_TMEM_COMMIT] = "bf",   [CALL_TMEM_FENCE] = "f",
    [CALL_CANCEL] = "pbf",
};

enum { MAX_GROUPS_IN_FLIGHT = 63, LEAST_REGISTERS = 24, MOST_REGISTERS = 256 };

static Expr *want_shared_place(Builder *b, const Value *value, const char *what) {
    Expr *place = want_place(b, value, what);
    if (place->buffer->space != SPACE_SHARED)
        builder_refuse(b, "%s must be in shared memory, but is %s", what, describe_value(b, value));
    return capture_place(b, place);
}

static Expr *read_operand(Builder *b, const Args *args, int index, char form) {
    const char *spelling = index < args->count ? args->slots[index].spelling : "";
    const char *name = format_string(&b->context, "%.*s", (int)strcspn(spelling, " ?|="), spelling);
    switch (form) {
    case 'b': return want_barrier(b, arg(args, name), name);
    case 'p': return want_shared_place(b, arg(args, name), name);
    case 'n': return expr_int(&b->ir, arg_int(b, args, name, 0, 0, MAX_GROUPS_IN_FLIGHT));
    case 'm': return arg_typed(b, args, name, TYPE_U32, UINT32_MAX);
    case 'f': return expr_bool(&b->ir, arg_flag(b, args, name, args->row->detail));
    default: return arg(args, name) ? expr_cast(&b->ir, TYPE_I32, arg_index(b, args, name, 0)) : NULL;
    }
}

Value *build_call(Builder *b, const Args *args) {
    Callee callee = (Callee)args->row->variant;
    const char *forms = OPERANDS[callee] ? OPERANDS[callee] : "";
    Expr *operands[3];
    int count = 0;
    for (int i = 0; forms[i]; i++) {
        Expr *operand = read_operand(b, args, i, forms[i]);
        if (operand) operands[count++] = operand;
    }
    if (callee == CALL_ARRIVE && count == 2) operands[0]->buffer->cluster_visible = true;
    scope_call(b, callee, count, operands);
    return NULL;
}

Value *build_storage_sync(Builder *b, const Args *args) {
    static const char *const NAMES[] = {"sync_threads", "sync_warp", "sync_grid"};
    const char *name = NAMES[arg_choice(b, args, "storage_scope", "shared|shared.dyn warp global", 0)];
    return value_call(b, name_lookup(b, name), NULL, NULL, 0);
}

Value *build_sync_threads(Builder *b, const Args *args) {
    if (scope_in_parallel(b)) builder_refuse(b, "the iterations of a T.Parallel loop cannot wait for each other");
    if (!arg(args, "barrier_id") && arg(args, "arrive_count")) builder_refuse(b, "arrive_count needs a barrier_id");
    Expr *id = read_operand(b, args, 0, 'i'), *threads = read_operand(b, args, 1, 'i');
    if (id && id->max < 0) builder_refuse(b, "barrier_id cannot be negative");
    if (threads && expr_is_const(threads) && (threads->max < 1 || threads->max % WARP_THREADS))
        builder_refuse(b, "arrive_count must be a positive multiple of %d, but is %s", WARP_THREADS,
                       describe_extents(b, 1, &threads));
    if (!threads) threads = expr_int(&b->ir, round_up(scope_kernel(b)->kernel->threads, WARP_THREADS));
    scope_call(b, CALL_SYNC_THREADS, id ? 2 : 0, (Expr *[]){id, threads});
    return NULL;
}

Value *build_registers(Builder *b, const Args *args) {
    int64_t count = arg_int(b, args, "reg_count", 0, LEAST_REGISTERS, MOST_REGISTERS);
    if (count % 8) builder_refuse(b, "reg_count must be a multiple of 8, but is %d", (int)count);
    Expr *increase = expr_bool(&b->ir, arg_flag(b, args, "is_inc", args->row->variant));
    scope_call(b, CALL_SET_REGISTERS, 2, (Expr *[]){expr_int(&b->ir, count), increase});
    return NULL;
}

Value *build_store_wait(Builder *b, const Args *args) {
    Expr *groups = read_operand(b, args, 0, 'n');
    scope_call(b, CALL_STORE_WAIT, 2, (Expr *[]){groups, expr_bool(&b->ir, arg_flag(b, args, "read", true))});
    return NULL;
}

Value *build_cancelled(Builder *b, const Args *args) {
    Expr *operands[] = {want_shared_place(b, arg(args, "result"), "result"), expr_int(&b->ir, args->row->variant)};
    return value_expr(b, scope_result(b, scope_call(b, CALL_CANCELLED, 2, operands), "answer", TYPE_I32));
}
