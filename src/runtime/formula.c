// Works out formulas.
#include "runtime/formula.h"

#include "base/integer.h"

int64_t formula_apply(const Formula *formula, const int64_t *slots) {
    int64_t a = formula_value(formula->operands[0], slots), b = formula_value(formula->operands[1], slots);
    switch (formula->op) {
    case FORMULA_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
    case FORMULA_MULTIPLY: return (int64_t)((uint64_t)a * (uint64_t)b);
    case FORMULA_FLOOR_DIVIDE: return b ? floor_div(a, b) : 0;
    case FORMULA_FLOOR_MODULO: return b ? floor_mod(a, b) : 0;
    case FORMULA_DIVIDE: return b == -1 ? floor_div(a, b) : b ? a / b : 0;
    case FORMULA_MODULO: return b && b != -1 ? a % b : 0;
    case FORMULA_MIN: return min64(a, b);
    case FORMULA_MAX: return max64(a, b);
    case FORMULA_AND: return a & b;
    case FORMULA_OR: return a | b;
    case FORMULA_XOR: return a ^ b;
    case FORMULA_SHIFT_LEFT: return (int64_t)((uint64_t)a << (b & 63));
    case FORMULA_SHIFT_RIGHT: return a >> (b & 63);
    case FORMULA_EQUAL: return a == b;
    case FORMULA_LESS: return a < b;
    default: return a ? b : formula_value(formula->operands[2], slots);
    }
}
