// Parts an address into a base, which the elements of a thread's tile share, and what sets each one apart:
//
//     pointer + ((row + 2) * stride + column + 64) * 2     is     [base + stride * 4 + 128]
//
// The constant goes into the instruction, and each run-time stride costs one multiply-add.
#include "opt/select/select.h"

enum { MAX_STRIDES = 4 };

typedef struct {
    Ir *ir;
    int bits;
    uint64_t constant;
    int count;
    struct {
        Expr *stride;
        uint64_t steps;
    } terms[MAX_STRIDES];
} Offset;

// A cast that widens lets nothing through: what is left inside might overflow.
static bool passes_through(const Offset *offset, const Expr *cast) {
    DType from = cast->args[0]->type;
    return dtype_bits(cast->type) == offset->bits && dtype_bits(from) == offset->bits;
}

// (a + c) * b leaves a * b.
static Expr *without_steps(Offset *offset, Expr *product, uint64_t scale) {
    for (int side = 0; side < 2 && offset->count < MAX_STRIDES; side++) {
        Expr *index = product->args[side], *stride = product->args[1 - side];
        if (index->op != EXPR_ADD || !expr_is_const(index->args[1])) continue;
        offset->terms[offset->count].stride = stride;
        offset->terms[offset->count++].steps = scale * (uint64_t)index->args[1]->value.integer;
        Expr *args[2];
        args[side] = index->args[0];
        args[1 - side] = stride;
        return expr_rebuild(offset->ir, product, args);
    }
    return product;
}

// Moves into *offset what it can of sum * scale, and returns the rest of sum.
static Expr *without_offset(Offset *offset, Expr *sum, uint64_t scale) {
    if (!dtype_is_integer(sum->type)) return sum;
    if (expr_is_const(sum)) {
        offset->constant += scale * (uint64_t)sum->value.integer;
        return expr_const(offset->ir, sum->type, 0);
    }
    if (sum->op == EXPR_MUL && !expr_is_const(sum->args[1]))
        return dtype_bits(sum->type) == offset->bits ? without_steps(offset, sum, scale) : sum;
    if (sum->op != EXPR_ADD && sum->op != EXPR_MUL && !(sum->op == EXPR_CAST && passes_through(offset, sum)))
        return sum;
    Expr *args[] = {sum->args[0], sum->args[sum->count - 1]};
    if (sum->op == EXPR_MUL) scale *= (uint64_t)args[1]->value.integer;
    bool changed = false;
    for (int i = 0; i < (sum->op == EXPR_ADD ? 2 : 1); i++) {
        args[i] = without_offset(offset, args[i], scale);
        changed |= args[i] != sum->args[i];
    }
    return changed ? expr_rebuild(offset->ir, sum, args) : sum;
}

Expr *address_base(Selector *selector, Expr *address, int32_t *constant) {
    Offset offset = {.ir = selector->ir, .bits = dtype_bits(address->type)};
    Expr *base = without_offset(&offset, address, 1);
    *constant = (int32_t)offset.constant;
    if (expr_is_const(base) || (offset.bits == 64 && *constant != (int64_t)offset.constant)) {
        *constant = 0;
        return address;
    }
    for (int i = 0; i < offset.count; i++) {
        Expr *stride = offset.terms[i].stride;
        base = multiply_add(selector, stride, expr_const(selector->ir, stride->type, (int64_t)offset.terms[i].steps),
                            base);
    }
    return base;
}
