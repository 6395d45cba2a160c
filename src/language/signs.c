// Which indices count from the end.
//
// `X[-1]` and `X[-i - 1]` do, as in Python. `X[block * 128 - 1]` does not: it is the element before a tile, and reads
// zero in the first block. Ranges cannot tell the two apart, as both are negative when the grid has one block. So each
// value carries the signs that its form allows, whatever the sizes of loops and grids. An index counts from the end if
// its form does not allow it to be positive.
#include "language/builder.h"

enum { ZERO = 1, POSITIVE = 2, NEGATIVE = 4, ANY = ZERO | POSITIVE | NEGATIVE }; // ZERO is always allowed

unsigned signs_of(const Value *value) {
    int64_t number;
    bool is_expression = value->kind == TILECC_EXPRESSION;
    if ((!is_expression || value->literal) && tilecc_as_int(value, &number))
        return ZERO | (number > 0 ? POSITIVE : 0) | (number < 0 ? NEGATIVE : 0);
    if (is_expression && value->signs) return value->signs;
    return value->kind == TILECC_MESH_AXIS || (is_expression && value->expr->min >= 0) ? ZERO | POSITIVE : ANY;
}

static unsigned opposite(unsigned signs) {
    return ZERO | (signs & POSITIVE ? NEGATIVE : 0) | (signs & NEGATIVE ? POSITIVE : 0);
}

static unsigned product(unsigned x, unsigned y) {
    return ZERO | (x & POSITIVE ? y : 0) | (x & NEGATIVE ? opposite(y) : 0);
}

unsigned signs_of_binary(tilecc_binary_operator op, const Value *x, const Value *y) {
    switch (op) {
    case TILECC_ADD: return signs_of(x) | signs_of(y);
    case TILECC_SUBTRACT: return signs_of(x) | opposite(signs_of(y));
    case TILECC_MULTIPLY:
    case TILECC_FLOOR_DIVIDE: return product(signs_of(x), signs_of(y));
    case TILECC_MODULO: return signs_of(y);
    case TILECC_SHIFT_LEFT:
    case TILECC_SHIFT_RIGHT: return signs_of(x);
    default: return 0;
    }
}

unsigned signs_of_unary(tilecc_unary_operator op, const Value *x) {
    return op == TILECC_PLUS ? signs_of(x) : opposite(signs_of(x)) | (op == TILECC_INVERT ? NEGATIVE : 0);
}

// `i if valid else -1` names no element where it is not valid, even if that is everywhere.
unsigned signs_of_choice(const Value *x, const Value *y) {
    return signs_of(x) | signs_of(y) | POSITIVE;
}

// Only a loop that starts below zero and goes down is negative whatever its length.
unsigned signs_of_counter(const Expr *start, const Expr *step) {
    bool is_negative = expr_is_const(start) && start->max < 0 && step->max < 0;
    return ZERO | (is_negative ? 0 : POSITIVE) | (start->min < 0 || step->min < 0 ? NEGATIVE : 0);
}

Expr *from_either_end(Builder *b, Expr *index, Expr *size) {
    Ir *ir = &b->ir;
    if (index->min >= 0) return index;
    Expr *wrapped = ix_add(ir, index, size);
    return expr_select(ir, ix_below(ir, index, 0), wrapped, expr_cast(ir, wrapped->type, index));
}

Expr *want_position(Builder *b, const Value *index, Expr *size) {
    Expr *position = want_index(b, index, "an index");
    return signs_of(index) & POSITIVE ? position : from_either_end(b, position, size);
}
