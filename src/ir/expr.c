// Making nodes: hash-consing, variables, constants and memory references.
#include "base/integer.h"
#include "ir/buffer.h"
#include "ir/node.h"

#include <string.h>

static Expr *new_node(Ir *ir, const Expr *shape, Expr *const *args) {
    Expr *expr = allocate(ir->context, sizeof *expr + (size_t)shape->count * sizeof(Expr *));
    *expr = (Expr){.op = shape->op, .type = shape->type, .value = shape->value, .count = shape->count};
    expr->id = ++ir->next_id;
    for (int i = 0; i < expr->count; i++) {
        expr->args[i] = args[i];
        expr->uses |= args[i]->uses;
        if (args[i]->depth >= expr->depth) expr->depth = args[i]->depth + 1;
        if (args[i]->newest > expr->newest) expr->newest = args[i]->newest;
    }
    if (expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS) {
        expr->uses |= USES_MEMORY;
        expr->newest = expr->id;
    }
    node_bound(ir, expr);
    return expr;
}

// With its hash beside it, neither a search nor the table's growth reads a node that it does not want.
typedef struct Interned {
    Expr *expr;
    uint32_t hash;
} Interned;

static uint32_t hash_of(const Expr *shape, Expr *const *args) {
    uint64_t hash = (uint64_t)shape->value.integer * 31 + (uint64_t)shape->op * 64 + shape->type;
    for (int i = 0; i < shape->count; i++) hash = hash * 1000003 + (uint64_t)args[i]->id;
    hash ^= hash >> 29;
    return (uint32_t)(hash * 0x9E3779B97F4A7C15U >> 32);
}

// With no shape, finds an empty one.
static Interned *find_slot(const Ir *ir, uint32_t hash, const Expr *shape, Expr *const *args) {
    for (size_t slot = hash;; slot++) {
        Interned *entry = &ir->interned[slot & (ir->interned_capacity - 1)];
        const Expr *held = entry->expr;
        if (!held) return entry;
        if (shape && entry->hash == hash && held->op == shape->op && held->type == shape->type &&
            held->value.integer == shape->value.integer &&
            (!shape->count || !memcmp(held->args, args, (size_t)shape->count * sizeof(Expr *))))
            return entry;
    }
}

static void grow_table(Ir *ir) {
    const Interned *old = ir->interned;
    size_t old_capacity = ir->interned_capacity, capacity = old_capacity ? 4 * old_capacity : 1024;
    ir->interned = NEW_ARRAY(ir->context, Interned, capacity);
    ir->interned_capacity = capacity;
    for (size_t slot = 0; slot < old_capacity; slot++)
        if (old[slot].expr) *find_slot(ir, old[slot].hash, NULL, NULL) = old[slot];
}

Expr *node_make(Ir *ir, const Expr *shape, Expr *const *args) {
    bool is_unique = shape->op == EXPR_LOAD || shape->op == EXPR_ADDRESS;
    for (int i = 0; i < shape->count; i++) is_unique |= (args[i]->uses & USES_MEMORY) != 0;
    if (is_unique) return new_node(ir, shape, args);

    if (4 * ir->interned_count >= 3 * ir->interned_capacity) grow_table(ir);
    uint32_t hash = hash_of(shape, args);
    Interned *slot = find_slot(ir, hash, shape, args);
    if (!slot->expr) {
        *slot = (Interned){new_node(ir, shape, args), hash};
        ir->interned_count++;
    }
    return slot->expr;
}

Expr *node_binary(Ir *ir, ExprOp op, DType type, Expr *a, Expr *b) {
    return node_make(ir, &(Expr){.op = op, .type = type, .count = 2}, (Expr *[]){a, b});
}

Expr *node_const(Ir *ir, DType type, Scalar value) {
    return node_make(ir, &(Expr){.op = EXPR_CONST, .type = type, .value = value}, NULL);
}

Var *var_new(Ir *ir, const char *name, VarKind kind, DType type) {
    static const unsigned USES[] = {[VAR_BOUND] = USES_BOUND,
                                    [VAR_BLOCK] = USES_BLOCK,
                                    [VAR_THREAD] = USES_THREAD,
                                    [VAR_SPECIAL] = USES_THREAD | USES_BLOCK};
    Var *var = NEW(ir->context, Var);
    *var = (Var){name, kind, new_node(ir, &(Expr){.op = EXPR_VAR, .type = type, .var = var}, NULL)};
    var->expr->uses = USES[kind];
    var->expr->newest = var->expr->id;
    return var;
}

Var *var_in_range(Ir *ir, const char *name, VarKind kind, DType type, int64_t min, int64_t max, int64_t divisor) {
    Var *var = var_new(ir, name, kind, type);
    bool is_cut = type == TYPE_I32 && !ir->is_unbounded && min <= INT32_MAX && max >= INT32_MIN;
    var->expr->min = is_cut ? max64(min, INT32_MIN) : min;
    var->expr->max = is_cut ? min64(max, INT32_MAX) : max;
    var->expr->divisor = divisor;
    return var;
}

Var *var_like(Ir *ir, const char *name, const Expr *value) {
    return var_in_range(ir, name, VAR_BOUND, value->type, value->min, value->max, value->divisor);
}

Var *var_counting(Ir *ir, const char *name, const Expr *extent) {
    return var_in_range(ir, name, VAR_BOUND, extent->type, 0, extent->max > 0 ? extent->max - 1 : 0, 1);
}

Expr *expr_const(Ir *ir, DType type, int64_t value) {
    return node_const(ir, type, scalar_cast(type, TYPE_I64, (Scalar){.integer = value}));
}

Expr *expr_real(Ir *ir, DType type, double value) {
    return node_const(ir, type, scalar_cast(type, TYPE_F64, (Scalar){.real = value}));
}

Expr *expr_int(Ir *ir, int64_t value) {
    return node_const(ir, value == (int32_t)value ? TYPE_I32 : TYPE_I64, (Scalar){.integer = value});
}

Expr *expr_bool(Ir *ir, bool value) {
    return node_const(ir, TYPE_BOOL, (Scalar){.integer = value});
}

Expr *expr_load(Ir *ir, Buffer *buffer, Expr *const *indices) {
    return node_make(ir, &(Expr){.op = EXPR_LOAD, .type = buffer->type, .buffer = buffer, .count = buffer->rank},
                     indices);
}

Expr *expr_address(Ir *ir, Buffer *buffer, Expr *const *indices) {
    return node_make(ir, &(Expr){.op = EXPR_ADDRESS, .type = TYPE_U64, .buffer = buffer, .count = buffer->rank},
                     indices);
}
