// Local arrays that cannot be registers: their accesses become ld.local and st.local.
//
// Expressions are worked out whether or not a select chooses them, so a load keeps its index within the array.
#include "opt/arrays.h"

#include "base/integer.h"
#include "base/text.h"

enum { LOCAL_MEMORY_LIMIT = 512 * 1024 };

static void clear(Arrays *arrays, Expr *base, int64_t bytes) {
    Ir *ir = arrays->ir;
    Stmt *loop = block_for(ir, &arrays->prologue, arrays->at, "word", expr_int(ir, bytes / 8), LOOP_SERIAL);
    Instruction *store = &thin_add(ir, &loop->body, STMT_INSTRUCTION, arrays->at)->instruction;
    store->text = "st.local.b64 $, 0";
    vec_push(ir->context, &store->operands,
             (Operand){OPERAND_MEMORY, ix_add(ir, base, ix_times(ir, loop->var->expr, 8))});
}

Expr *local_memory_reserve(Arrays *arrays, const Buffer *root, bool cleared) {
    Context *context = arrays->ir->context;
    Entry *entry = arrays->unit->entry;
    LocalArray array = {.symbol = format_string(context, "tilecc_local_%d", entry->local_arrays.count),
                        .bytes = round_up(ceil_div(buffer_elements(root) * dtype_bits(root->type), 8), 8)};
    int64_t total = array.bytes;
    vec_each (earlier, entry->local_arrays) total += earlier->bytes;
    if (total > LOCAL_MEMORY_LIMIT)
        fail(context, root->at, "with %s, each thread needs %lld bytes of local memory, but the limit is %d",
             root->name, (long long)total, LOCAL_MEMORY_LIMIT);
    vec_push(context, &entry->local_arrays, array);
    Expr *base = var_new(arrays->ir, array.symbol, VAR_SPECIAL, TYPE_I32)->expr;
    if (cleared) clear(arrays, base, array.bytes);
    return base;
}

static Expr *byte_address(Ir *ir, Expr *base, const Buffer *buffer, Expr *index) {
    int bits = dtype_bits(buffer->type);
    index = expr_cast(ir, TYPE_I32, index);
    return ix_add(ir, base, bits < 8 ? ix_div(ir, index, 8 / bits) : ix_times(ir, index, bits / 8));
}

static Expr *clamped(Ir *ir, const Buffer *buffer, Expr *index) {
    int64_t last = buffer_elements(buffer) - 1;
    if (index->min >= 0 && index->max <= last) return index;
    return expr_binary(ir, EXPR_MIN, expr_cast(ir, TYPE_U32, index), expr_const(ir, TYPE_U32, last));
}

// The type in which an element moves.
static DType carrier(DType type) {
    return type == TYPE_BOOL || dtype_bits(type) < 8 ? TYPE_U8 : type;
}

static Instruction *add_access(Arrays *arrays, const char *verb, Operand first, Operand second, DType type) {
    Context *context = arrays->ir->context;
    Instruction *access = &thin_add(arrays->ir, arrays->out, STMT_INSTRUCTION, arrays->at)->instruction;
    access->text =
        format_string(context, "%s.local.%c%d $, $", verb, dtype_is_signed(type) ? 's' : 'u', dtype_bits(type));
    vec_push(context, &access->operands, first);
    vec_push(context, &access->operands, second);
    return access;
}

static Expr *load_carrier(Arrays *arrays, Expr *base, const Buffer *buffer, Expr *index) {
    Expr *value = var_new(arrays->ir, buffer->name, VAR_BOUND, carrier(buffer->type))->expr;
    Operand address = {OPERAND_MEMORY, byte_address(arrays->ir, base, buffer, index)};
    add_access(arrays, "ld", (Operand){OPERAND_WRITTEN, value}, address, value->type)->removable = true;
    return value;
}

static Expr *is_even(Ir *ir, Expr *index) {
    return ix_is(ir, ix_mod(ir, expr_cast(ir, TYPE_I32, index), 2), 0);
}

Expr *local_memory_load(Arrays *arrays, Expr *base, const Buffer *buffer, Expr *index) {
    Ir *ir = arrays->ir;
    DType type = buffer->type;
    index = clamped(ir, buffer, index);
    Expr *value = load_carrier(arrays, base, buffer, index);
    if (dtype_bits(type) >= 8) return expr_cast(ir, type, value);
    return expr_select(ir, is_even(ir, index), expr_extract(ir, type, value, 0), expr_extract(ir, type, value, 1));
}

void local_memory_store(Arrays *arrays, Expr *base, const Buffer *buffer, Expr *index, Expr *value) {
    Ir *ir = arrays->ir;
    DType type = value->type;
    if (dtype_bits(type) < 8) {
        Expr *old = load_carrier(arrays, base, buffer, clamped(ir, buffer, index));
        value = expr_select(ir, is_even(ir, index), expr_pack(ir, value, expr_extract(ir, type, old, 1)),
                            expr_pack(ir, expr_extract(ir, type, old, 0), value));
    }
    Operand address = {OPERAND_MEMORY, byte_address(ir, base, buffer, index)};
    add_access(arrays, "st", address, (Operand){OPERAND_REGISTER, expr_cast(ir, carrier(type), value)}, carrier(type));
}

Expr *local_memory_address(Arrays *arrays, Expr *base, const Buffer *buffer, Expr *index) {
    Ir *ir = arrays->ir;
    Expr *address = expr_cast(ir, TYPE_U64, byte_address(ir, base, buffer, index));
    return expr_instruction(ir, TYPE_U64, "cvta.local.u64", 1, &address);
}
