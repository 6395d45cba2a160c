// Atomics, on single elements and on tiles.
#include "language/operations.h"

static MemoryOrder read_order(Builder *b, const Args *args, MemoryOrder absent) {
    return (MemoryOrder)arg_choice(b, args, "memory_order", "relaxed acquire|consume release acq_rel seq_cst",
                                   (int)absent);
}

static void require_atomic(Builder *b, const Buffer *buffer, Combine combine) {
    if ((buffer->space != SPACE_GLOBAL && buffer->space != SPACE_SHARED) || buffer->arrivals)
        builder_refuse(b, "atomics work on tensors and shared buffers, not on %s", describe_buffer(b, buffer));
    if (combine >= COMBINE_AND && dtype_is_float(buffer->type))
        builder_refuse(b, "it needs integers, not %s", describe_buffer(b, buffer));
}

static Stmt *add_atomic(Builder *b, Block *block, Expr *place, Expr *value, Combine combine, MemoryOrder order) {
    require_atomic(b, place->buffer, combine);
    Expr *operands[] = {place, expr_cast(&b->ir, place->buffer->type, value)};
    Stmt *stmt = block_call(&b->ir, block, b->at, CALL_ATOMIC, 2, operands);
    stmt->call.combine = combine;
    stmt->call.order = order;
    return stmt;
}

static Value *result_of(Builder *b, Stmt *call) {
    Expr *result = scope_result(b, call, "old", call->call.args.items[0]->buffer->type);
    vec_push(&b->context, &b->effects, call->var);
    return value_expr(b, result);
}

static void add_to_tile(Builder *b, Value *target, Value *value, Combine combine, MemoryOrder order) {
    if (value_is_scalar(value)) {
        Region region = want_clipped(b, target, "dst");
        Expr *place, *scalar = capture_expr(b, want_typed(b, value, "the value", region.buffer->type), "value");
        Stmt *loop = parallel_over(b, &region, &place);
        add_atomic(b, &loop->body, place, scalar, combine, order);
        return;
    }
    if (!combine) builder_refuse(b, "it works on single elements");
    Stmt *stmt = copy_add(b, value, target, combine, NULL);
    require_atomic(b, stmt->copy.target.buffer, combine);
    if (order == ORDER_RELAXED) {
        copy_finish(b, stmt);
        return;
    }
    bool is_own = stmt->copy.source.buffer->space == SPACE_LOCAL && region_names_thread(&stmt->copy.target);
    copy_to_parallel(b, stmt);
    stmt->body.items[0]->call.order = order;
    if (is_own) parallel_to_serial(b, stmt, LOOP_SERIAL);
}

Value *build_atomic(Builder *b, const Args *args) {
    Combine combine = (Combine)args->row->variant;
    MemoryOrder order = read_order(b, args, ORDER_RELAXED);
    Value *target = arg(args, "dst"), *value = arg(args, "value");
    bool returns = arg_flag(b, args, "return_prev", combine == COMBINE_NONE);
    if (value_place(target) && value_is_scalar(value)) {
        Expr *place = want_element(b, target, "dst");
        Stmt *call = add_atomic(b, scope_block(b), place, want_typed(b, value, "the value", place->buffer->type),
                                combine, order);
        return returns ? result_of(b, call) : NULL;
    }
    if (returns) builder_refuse(b, "return_prev is for single elements, not tiles");
    add_to_tile(b, target, value, combine, order);
    return NULL;
}

// The variant is the number of neighbouring elements.
Value *build_atomic_vector(Builder *b, const Args *args) {
    Expr *target = capture_place(b, want_room(b, arg(args, "dst"), "dst", args->row->variant));
    Expr *source = capture_place(b, want_place(b, arg(args, "value"), "value"));
    Stmt *loop =
        block_for(&b->ir, scope_block(b), b->at, "lane", expr_int(&b->ir, args->row->variant), LOOP_VECTORIZED);
    source = place_within(b, slice_of(arg(args, "value")), place_offset(b, source, loop->var->expr));
    target = place_within(b, slice_of(arg(args, "dst")), place_offset(b, target, loop->var->expr));
    Stmt *call = add_atomic(b, &loop->body, target, load_element(b, source), COMBINE_SUM, ORDER_RELAXED);
    if (!arg_flag(b, args, "return_prev", false)) return NULL;
    Buffer *old = vector_new(b, target->buffer->type, args->row->variant);
    block_store(&b->ir, &loop->body, b->at, expr_address(&b->ir, old, &loop->var->expr),
                scope_result(b, call, "old", old->type));
    return value_buffer(b, old);
}

Value *build_compare_and_swap(Builder *b, const Args *args) {
    Expr *place = want_element(b, arg(args, "dst"), "dst");
    DType type = place->buffer->type;
    if (dtype_bits(type) < 16)
        builder_refuse(b, "it needs elements of 16, 32 or 64 bits, not %s", describe_buffer(b, place->buffer));
    Expr *expected = want_typed(b, arg(args, "expected"), "the expected value", type),
         *value = want_typed(b, arg(args, "value"), "the value", type);
    Stmt *call = add_atomic(b, scope_block(b), place, value, COMBINE_NONE, read_order(b, args, ORDER_RELAXED));
    vec_push(&b->context, &call->call.args, expected);
    return result_of(b, call);
}

Value *build_atomic_load(Builder *b, const Args *args) {
    Expr *place = want_element(b, arg(args, "src"), "src");
    MemoryOrder order = read_order(b, args, ORDER_SEQ_CST);
    require_atomic(b, place->buffer, COMBINE_NONE);
    if (order == ORDER_RELEASE || order == ORDER_ACQ_REL) builder_refuse(b, "a load cannot release");
    Stmt *call = scope_call(b, CALL_ATOMIC_LOAD, 1, &place);
    call->call.order = order;
    return value_expr(b, scope_result(b, call, "loaded", place->buffer->type));
}

Value *build_atomic_store(Builder *b, const Args *args) {
    Expr *place = want_element(b, arg(args, "dst"), "dst");
    MemoryOrder order = read_order(b, args, ORDER_SEQ_CST);
    require_atomic(b, place->buffer, COMBINE_NONE);
    if (order == ORDER_ACQUIRE || order == ORDER_ACQ_REL) builder_refuse(b, "a store cannot acquire");
    scope_call(b, CALL_ATOMIC_STORE, 2, (Expr *[]){place, arg_typed(b, args, "src", place->buffer->type, 0)})
        ->call.order = order;
    return NULL;
}
