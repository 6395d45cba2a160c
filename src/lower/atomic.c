// Atomic updates: one instruction where the hardware has it, vectors where lanes allow, else a compare-and-swap loop.
#include "lower/lowering.h"
#include "plan/layout/layouts.h"

static const char *const ORDERS[] = {".relaxed", ".acquire", ".release", ".acq_rel", ".acq_rel"};

// The operation and type of the instruction for one element, or NULL if there is none.
static const char *native_form(Lowering *lowering, Combine combine, DType type) {
    static const char *const OPERATIONS[] = {"exch", "add", "max", "min", "and", "or", "xor"};
    int bits = dtype_bits(type);
    bool is_bitwise = combine == COMBINE_NONE || combine >= COMBINE_AND;
    if (bits >= 32 && (is_bitwise || dtype_is_integer(type))) {
        char kind = is_bitwise ? 'b' : dtype_is_signed(type) && combine != COMBINE_SUM ? 's' : 'u';
        return format_string(lowering->context, "%s.%c%d", OPERATIONS[combine], kind, bits);
    }
    if (combine != COMBINE_SUM || !dtype_is_float(type) || bits < 16) return NULL;
    if (type == TYPE_BF16) return lowering->target->sm >= 90 ? "add.noftz.bf16" : NULL;
    return type == TYPE_F16 ? "add.noftz.f16" : type == TYPE_F64 ? "add.f64" : "add.f32";
}

static const char *qualifiers(Lowering *lowering, const Call *call, const Buffer *buffer) {
    const char *scope = buffer->space == SPACE_GLOBAL               ? "gpu"
                        : kernel_cluster_size(lowering->kernel) > 1 ? "cluster"
                                                                    : "cta";
    return format_string(lowering->context, "%s.%s.%s", ORDERS[call->order], scope, space_name(buffer->space));
}

// Swaps the word that holds the element until no other thread has changed it meanwhile. Returns the old element.
static Expr *swap_until_done(Lowering *lowering, const Call *call, Buffer *buffer, Expr *address, Expr *value) {
    Ir *ir = lowering->ir;
    Position at = lowering->stmt->at;
    int bits = dtype_bits(buffer->type), word_bits = bits < 32 ? 32 : bits;
    if (bits < 8) fail(lowering->context, at, "there are no atomics on %s", dtype_name(buffer->type));
    DType word = dtype_unsigned(word_bits), element = dtype_unsigned(bits);
    Expr *byte = bits < 32 ? ix_mod(ir, address, 4) : expr_int(ir, 0),
         *shift = expr_cast(ir, word, ix_times(ir, byte, 8));
    Buffer *seen = buffer_new(ir, "seen", at, SPACE_LOCAL, word, 1, (int64_t[]){1});
    Expr *zero = expr_int(ir, 0);
    address = ix_sub(ir, address, byte);
    value = emit_let(lowering, "value", value);
    block_store(ir, lowering->out, at, register_address(lowering, seen, zero), expr_const(ir, word, 0));

    Block *outer = lowering->out;
    lowering->out = &block_add(ir, outer, STMT_FOREVER, at)->body;
    Expr *expected = emit_let(lowering, "expected", register_value(lowering, seen, zero)),
         *found = new_result(lowering, "found", word);
    Expr *old = expr_cast(ir, element, expr_binary(ir, EXPR_SHR, expected, shift));
    Expr *fresh = expr_reinterpret(
        ir, element, combine_values(ir, call->combine, false, expr_reinterpret(ir, buffer->type, old), value));
    Expr *change = expr_binary(ir, EXPR_SHL, expr_cast(ir, word, expr_binary(ir, EXPR_XOR, old, fresh)), shift);
    emit(lowering, "atom%s.cas.b%d %w, %m, %r, %r", qualifiers(lowering, call, buffer), word_bits, found, address,
         expected, expr_binary(ir, EXPR_XOR, expected, change));
    block_add(ir, &block_if(ir, lowering->out, at, expr_binary(ir, EXPR_EQ, found, expected))->body, STMT_BREAK, at);
    block_store(ir, lowering->out, at, register_address(lowering, seen, zero), found);
    lowering->out = outer;
    return expr_reinterpret(
        ir, buffer->type,
        expr_cast(ir, element, expr_binary(ir, EXPR_SHR, register_value(lowering, seen, zero), shift)));
}

static Expr *update_element(Lowering *lowering, const Stmt *stmt, Buffer *buffer, Expr *address, Expr *value) {
    const Call *call = &stmt->call;
    const char *form = native_form(lowering, call->combine, buffer->type);
    if (!form) return swap_until_done(lowering, call, buffer, address, value);
    bool needs_answer =
        stmt->var || call->combine == COMBINE_NONE || (call->order != ORDER_RELAXED && call->order != ORDER_RELEASE);
    Expr *old = new_result(lowering, "old", buffer->type);
    Instruction *update =
        needs_answer
            ? emit(lowering, "atom%s.%s %w, %m, %v", qualifiers(lowering, call, buffer), form, old, address, value)
            : emit(lowering, "red%s.%s %m, %v", qualifiers(lowering, call, buffer), form, address, value);
    update->buffer = slot_of(buffer);
    return old;
}

static bool must_keep_subnormals(const Stmt *stmt, Buffer *buffer) {
    return buffer->space == SPACE_GLOBAL && buffer->type == TYPE_F32 && stmt->call.combine == COMBINE_SUM &&
           !stmt->var && buffer_root(buffer)->plan->keeps_subnormals;
}

// The hardware's float32 sum in global memory flushes subnormals. That cannot show with a term of 2^-100 or more: a
// subnormal is lost in its rounding, and what it cancels leaves a normal number or zero.
static void add_without_flushing(Lowering *lowering, const Stmt *stmt, Buffer *buffer, Expr *address, Expr *value) {
    Ir *ir = lowering->ir;
    value = emit_let(lowering, "term", value);
    Expr *is_small = ix_and(ir, expr_binary(ir, EXPR_LT, value, expr_real(ir, TYPE_F32, 0x1p-100)),
                            expr_binary(ir, EXPR_LT, expr_real(ir, TYPE_F32, -0x1p-100), value));
    Block *outer = lowering->out;
    Stmt *branch = block_if(ir, outer, stmt->at, is_small);
    lowering->out = &branch->body;
    swap_until_done(lowering, &stmt->call, buffer, address, value);
    lowering->out = &branch->otherwise;
    update_element(lowering, stmt, buffer, address, value);
    lowering->out = outer;
}

// How many bits of floats one instruction can add.
static int widest_sum(const Lowering *lowering, const Stmt *stmt, Buffer *buffer) {
    bool has_pairs = buffer->type == TYPE_F16 || (buffer->type == TYPE_BF16 && lowering->target->sm >= 90);
    if (stmt->var || stmt->call.combine != COMBINE_SUM || stmt->call.order != ORDER_RELAXED ||
        !(has_pairs || buffer->type == TYPE_F32) || must_keep_subnormals(stmt, buffer))
        return 0;
    return buffer->space == SPACE_GLOBAL && lowering->target->sm >= 90 ? 128 : 32;
}

static void add_vector(Lowering *lowering, const Stmt *stmt, Buffer *buffer, Expr *address, Expr **values, int width,
                       Expr *guard) {
    int pair = 32 / dtype_bits(buffer->type), words = width / pair;
    for (int i = 0; i < words; i++) values[i] = pack_values(lowering->ir, values + (ptrdiff_t)i * pair, pair);
    const char *type = buffer->type == TYPE_F32 ? "f32" : buffer->type == TYPE_F16 ? "f16x2" : "bf16x2";
    const char *start = format_string(lowering->context, "red%s.add%s", qualifiers(lowering, &stmt->call, buffer),
                                      pair > 1 ? ".noftz" : "");
    Instruction *sum = words == 1 ? emit(lowering, "%s.%s %m, %r", start, type, address, values[0])
                                  : emit(lowering, "%s.v%d.%s %m, %R", start, words, type, address, words, values);
    sum->buffer = slot_of(buffer);
    sum->guard = guard;
}

static bool is_only_summed(Lowering *lowering, Buffer *tensor) {
    if (tensor->pointer || lowering->compilation->assumptions.overlapping) return false;
    vec_each (use, *uses_in_kernel(lowering, tensor))
        if (!use->atomic ||
            (use->stmt->kind == STMT_COPY ? use->stmt->copy.combine : use->stmt->call.combine) != COMBINE_SUM)
            return false;
    return true;
}

// Whether each word of a 16-bit tensor holds two of its elements, which the kernel only ever adds to.
static bool has_whole_pairs(Lowering *lowering, const Stmt *stmt, Buffer *buffer) {
    int last = buffer->rank - 1;
    if (buffer->space != SPACE_GLOBAL || dtype_bits(buffer->type) != 16 || !widest_sum(lowering, stmt, buffer) ||
        buffer_root(buffer)->plan->alignment < 4 || !expr_is(buffer->strides[last], 1) ||
        buffer->shape[last]->divisor % 2)
        return false;
    for (int dim = 0; dim < last; dim++)
        if (buffer->strides[dim]->divisor % 2) return false;
    return is_only_summed(lowering, buffer_root(buffer));
}

// The hardware adds one 16-bit float by a compare-and-swap loop, but a pair at once. Adding -0 changes no number.
static void add_half(Lowering *lowering, const Stmt *stmt, Buffer *buffer, Expr *offset, Expr *value, Expr *guard) {
    Ir *ir = lowering->ir;
    Expr *half = ix_mod(ir, offset, 2), *is_low = ix_is(ir, half, 0), *nothing = expr_real(ir, buffer->type, -0.0);
    Expr *pair[] = {expr_select(ir, is_low, value, nothing), expr_select(ir, is_low, nothing, value)};
    Expr *address = address_in(lowering, buffer, byte_offset(lowering, buffer, ix_sub(ir, offset, half)));
    add_vector(lowering, stmt, buffer, address, pair, 2, guard);
}

// `old` receives the answer, if the statement wants one.
static void update_group(Lowering *lowering, const Reach *reach, Grouping grouping, int first, Values values,
                         Expr *old) {
    const Stmt *stmt = lowering->stmt;
    Buffer *buffer = reach->buffer;
    Expr *address = start_move(lowering, reach, grouping, first, "red"), *group[8];
    Expr *guard = without_proven(lowering, reach->guards[first]);
    for (int i = 0; i < grouping_width(grouping); i++) group[i] = lane_of(values, grouping_lane(grouping, first, i));
    if (grouping.count) {
        add_vector(lowering, stmt, buffer, address, group, grouping_width(grouping), guard);
    } else if (has_whole_pairs(lowering, stmt, buffer)) {
        add_half(lowering, stmt, buffer, reach->offsets[first], group[0], guard);
    } else if (must_keep_subnormals(stmt, buffer)) {
        Block *outer = enter_if(lowering, guard);
        add_without_flushing(lowering, stmt, buffer, address, group[0]);
        leave(lowering, outer);
    } else {
        Block *outer = enter_if(lowering, guard);
        Expr *answer = update_element(lowering, stmt, buffer, address, group[0]);
        if (stmt->var) block_store(lowering->ir, lowering->out, stmt->at, old, answer);
        leave(lowering, outer);
    }
}

void lower_atomic(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    Expr *place = stmt->call.args.items[0], *zero = expr_int(ir, 0);
    if (place->buffer->space > SPACE_SHARED)
        fail(lowering->context, stmt->at, "an atomic needs global or shared memory, and `%s` is a %s buffer",
             place->buffer->name, space_name(place->buffer->space));
    Values values = lower_values(lowering, stmt->call.args.items[1], same_in_all(lowering, expr_bool(ir, true)));
    const Reach *reach = reach_element(lowering, place, same_in_all(lowering, effect_guard(lowering, place)));
    Buffer *buffer = reach->buffer,
           *old = buffer_new(ir, "old", stmt->at, SPACE_LOCAL, buffer->type, 1, (int64_t[]){1});
    if (stmt->var)
        block_store(ir, lowering->out, stmt->at, register_address(lowering, old, zero),
                    expr_const(ir, buffer->type, 0));
    if (stmt->call.order == ORDER_SEQ_CST) emit(lowering, "fence.sc.gpu");

    Grouping grouping = group_reach(reach, widest_sum(lowering, stmt, buffer));
    for (int first = 0; first < reach->lanes; first++)
        if (grouping_starts_at(grouping, first))
            update_group(lowering, reach, grouping, first, values, register_address(lowering, old, zero));
    if (stmt->var)
        bind_values(lowering, stmt->var,
                    same_in_all(lowering, emit_let(lowering, "old", register_value(lowering, old, zero))));
}
