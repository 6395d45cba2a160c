// Integer formulas over a launch's values, for shapes, strides and grids.
//
// A launch keeps its values in slots: one for each parameter, then one for each symbol. Formulas are worked out in 64
// bits whatever the types in the kernel, so the byte stride of a tensor with int32 sizes cannot overflow.
#ifndef TILECC_RUNTIME_FORMULA_H
#define TILECC_RUNTIME_FORMULA_H

#include <stdint.h>

typedef enum {
    FORMULA_CONSTANT,
    FORMULA_SLOT,
    FORMULA_ADD,
    FORMULA_MULTIPLY,
    FORMULA_FLOOR_DIVIDE, // division by zero gives 0, here and in the next three
    FORMULA_FLOOR_MODULO,
    FORMULA_DIVIDE,
    FORMULA_MODULO,
    FORMULA_MIN,
    FORMULA_MAX,
    FORMULA_AND,
    FORMULA_OR,
    FORMULA_XOR,
    FORMULA_SHIFT_LEFT,
    FORMULA_SHIFT_RIGHT,
    FORMULA_EQUAL,
    FORMULA_LESS,
    FORMULA_SELECT,
    FORMULA_COUNT
} FormulaOp;

typedef struct Formula {
    FormulaOp op;
    int64_t value;    // the constant, or the slot
    uint64_t symbols; // a bit for each symbol within
    const struct Formula *operands[3];
} Formula;

int64_t formula_apply(const Formula *formula, const int64_t *slots);

static inline int64_t formula_value(const Formula *formula, const int64_t *slots) {
    if (formula->op == FORMULA_CONSTANT) return formula->value;
    return formula->op == FORMULA_SLOT ? slots[formula->value] : formula_apply(formula, slots);
}

#endif
