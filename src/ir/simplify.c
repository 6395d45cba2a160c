// The operators' constructors, each with its simplifications.
#include "base/integer.h"
#include "ir/linear.h"
#include "ir/node.h"

// The constant that the operation gives if all its operands are constants, else NULL.
static Expr *fold(Ir *ir, const Expr *shape, Expr *const *args) {
    Scalar values[3];
    for (int i = 0; i < shape->count; i++) {
        if (!expr_is_const(args[i])) return NULL;
        values[i] = args[i]->value;
    }
    union {
        Expr expr;
        char room[sizeof(Expr) + 3 * sizeof(Expr *)];
    } whole = {.expr = *shape};
    for (int i = 0; i < shape->count; i++) whole.expr.args[i] = args[i];
    return node_const(ir, shape->type, expr_apply(&whole.expr, values));
}

static Expr *fold_or_make(Ir *ir, const Expr *shape, Expr *const *args) {
    Expr *folded = fold(ir, shape, args);
    return folded ? folded : node_make(ir, shape, args);
}

static Expr *combine(Ir *ir, Expr *a, Expr *b, int64_t factor) {
    Linear sum;
    linear_of(&sum, a);
    linear_add(&sum, b, factor);
    if (linear_is_exact(&sum)) return linear_build(ir, &sum);
    Expr *term = factor == 1 ? b : node_binary(ir, EXPR_MUL, b->type, b, expr_const(ir, b->type, factor));
    return expr_is(a, 0) ? term : node_binary(ir, EXPR_ADD, a->type, a, term);
}

static bool is_ordered(const Expr *a, const Expr *b) {
    return !dtype_is_float(a->type) && (a->type != TYPE_U64 || (a->min >= 0 && b->min >= 0));
}

// Whether a <= b - gap for certain.
static bool is_below(Expr *a, Expr *b, int gap) {
    if (!is_ordered(a, b)) return false;
    if ((__int128)a->max + gap <= b->min) return true;
    if (!is_index_type(a->type) || expr_is_const(a) || expr_is_const(b)) return false;
    Linear sum;
    int64_t min, max;
    linear_of(&sum, b);
    linear_add(&sum, a, -1);
    linear_range(&sum, &min, &max);
    return min >= gap;
}

static bool is_small(int64_t constant) {
    return constant > -(1 << 29) && constant < 1 << 29;
}

// Whether the value still fits its type with that much added.
static bool can_move(Expr *value, int64_t distance) {
    Linear whole, moved;
    linear_of(&whole, value);
    linear_of(&moved, value);
    return !__builtin_add_overflow(whole.constant, distance, &moved.constant) && linear_part_fits(&moved, 1, &whole);
}

// a + x < b + y, with the constants gathered and rounded to what a and b are multiples of. The lanes of a vector
// then share one predicate.
static Expr *gathered_less(Ir *ir, Expr *left, Expr *right, bool or_equal) {
    int64_t x, y;
    Expr *a = linear_split_constant(ir, left, &x), *b = linear_split_constant(ir, right, &y);
    int64_t unit = gcd64(a->divisor, b->divisor);
    if (!is_small(x) || !is_small(y) || !is_small(unit) || !unit) return NULL;
    int64_t gap = round_up(y + or_equal - x, unit);
    if (expr_is_const(b)) return node_binary(ir, EXPR_LT, TYPE_BOOL, a, ix_plus(ir, b, gap));
    if (!expr_is_const(a) && (unit == 1 || !can_move(left, -x - gap))) return NULL;
    return node_binary(ir, EXPR_LT, TYPE_BOOL, ix_plus(ir, a, -gap), b);
}

static Expr *less(Ir *ir, Expr *a, Expr *b, bool or_equal) {
    if (is_below(a, b, !or_equal)) return expr_bool(ir, true);
    if (is_below(b, a, or_equal)) return expr_bool(ir, false);
    return is_index_type(a->type) ? gathered_less(ir, a, b, or_equal) : NULL;
}

static Expr *equal(Ir *ir, Expr *a, Expr *b, bool wanted) {
    if (a == b) return expr_bool(ir, wanted);
    if (is_below(a, b, 1) || is_below(b, a, 1)) return expr_bool(ir, !wanted);
    if (a->type == TYPE_BOOL && expr_is_const(b)) return expr_is(b, wanted) ? a : ix_not(ir, a);
    return NULL;
}

static Expr *bitwise(Ir *ir, ExprOp op, Expr *a, Expr *b) {
    if (a == b) return op == EXPR_XOR ? expr_const(ir, a->type, 0) : a;
    if (!expr_is_const(b)) return NULL;
    int64_t mask = b->value.integer;
    if (mask == 0) return op == EXPR_AND ? b : a;
    if (mask == dtype_wrap(a->type, -1) && op != EXPR_XOR) return op == EXPR_AND ? a : b;
    if (op == EXPR_AND && is_index_type(a->type) && is_small(mask) && is_power_of_two(mask + 1))
        return linear_remainder(ir, a, mask + 1);
    return NULL;
}

static Expr *shift(Ir *ir, ExprOp op, Expr *a, Expr *b) {
    if (expr_is(b, 0)) return a;
    if (!expr_is_const(b) || !is_index_type(a->type) || b->min < 0 || b->min > 30) return NULL;
    if (op == EXPR_SHR) return linear_divide(ir, a, INT64_C(1) << b->min);
    bool keeps_every_bit = a->min >= 0 && a->max <= dtype_max(a->type) >> b->min;
    return keeps_every_bit ? ix_times(ir, a, INT64_C(1) << b->min) : NULL;
}

static Expr *divide(Ir *ir, ExprOp op, Expr *a, Expr *b) {
    bool is_quotient = op == EXPR_FLOORDIV || op == EXPR_TRUNCDIV;
    if (op == EXPR_TRUNCDIV || op == EXPR_TRUNCMOD) {
        if (dtype_is_signed(a->type) && (a->min < 0 || b->min < 0)) return NULL;
        return expr_binary(ir, is_quotient ? EXPR_FLOORDIV : EXPR_FLOORMOD, a, b);
    }
    if (expr_is(a, 0)) return a;
    if (!expr_is_const(b) || !is_index_type(a->type) || b->min <= 0) return NULL;
    return is_quotient ? linear_divide(ir, a, b->min) : linear_remainder(ir, a, b->min);
}

static Expr *simplify_integer(Ir *ir, ExprOp op, Expr *a, Expr *b) {
    switch (op) {
    case EXPR_ADD: return expr_is(b, 0) ? a : combine(ir, a, b, 1);
    case EXPR_SUB: return combine(ir, a, b, -1);
    case EXPR_MUL:
        if (expr_is(b, 1)) return a;
        return expr_is_const(b) ? combine(ir, expr_const(ir, a->type, 0), a, b->value.integer) : NULL;
    case EXPR_FLOORDIV:
    case EXPR_FLOORMOD:
    case EXPR_TRUNCDIV:
    case EXPR_TRUNCMOD: return divide(ir, op, a, b);
    case EXPR_MIN: return is_below(a, b, 0) ? a : is_below(b, a, 0) ? b : NULL;
    case EXPR_MAX: return is_below(a, b, 0) ? b : is_below(b, a, 0) ? a : NULL;
    case EXPR_AND:
    case EXPR_OR:
    case EXPR_XOR: return bitwise(ir, op, a, b);
    case EXPR_SHL:
    case EXPR_SHR: return shift(ir, op, a, b);
    case EXPR_EQ:
    case EXPR_NE: return equal(ir, a, b, op == EXPR_EQ);
    case EXPR_LT:
    case EXPR_LE: return less(ir, a, b, op == EXPR_LE);
    default: return NULL;
    }
}

static bool commutes(ExprOp op) {
    return op == EXPR_ADD || op == EXPR_MUL || op == EXPR_MIN || op == EXPR_MAX || op == EXPR_AND || op == EXPR_OR ||
           op == EXPR_XOR || op == EXPR_EQ || op == EXPR_NE;
}

// Constants whose sum or product overflows are left apart: it may be one term of a sum that fits.
static bool overflows(ExprOp op, const Expr *a, const Expr *b) {
    if (op < EXPR_ADD || op > EXPR_MUL || !is_index_type(a->type) || !expr_is_const(a) || !expr_is_const(b))
        return false;
    __int128 x = a->value.integer, y = b->value.integer,
             exact = op == EXPR_ADD   ? x + y
                     : op == EXPR_SUB ? x - y
                                      : x * y;
    return exact < dtype_min(a->type) || exact > dtype_max(a->type);
}

Expr *expr_binary(Ir *ir, ExprOp op, Expr *a, Expr *b) {
    ENSURE(ir->context, a->type == b->type);
    Expr shape = {.op = op, .type = op >= EXPR_EQ && op <= EXPR_LE ? TYPE_BOOL : a->type, .count = 2};
    Expr *result = overflows(op, a, b) ? NULL : fold(ir, &shape, (Expr *[]){a, b});
    if (result) return result;
    if (commutes(op) && expr_is_const(a) && !expr_is_const(b)) return expr_binary(ir, op, b, a);
    if (!dtype_is_float(a->type))
        result = simplify_integer(ir, op, a, b);
    else if ((op == EXPR_MUL || op == EXPR_DIV) && expr_is_const(b) && b->value.real == 1)
        result = a;
    return result ? result : node_make(ir, &shape, (Expr *[]){a, b});
}

Expr *expr_unary(Ir *ir, ExprOp op, Expr *value) {
    if (value->op == op) return value->args[0];
    if (op == EXPR_NEG && !dtype_is_float(value->type))
        return expr_binary(ir, EXPR_SUB, expr_const(ir, value->type, 0), value);
    if (value->op == EXPR_EQ || value->op == EXPR_NE)
        return expr_binary(ir, value->op == EXPR_EQ ? EXPR_NE : EXPR_EQ, value->args[0], value->args[1]);
    if ((value->op == EXPR_LT || value->op == EXPR_LE) && !dtype_is_float(value->args[0]->type))
        return expr_binary(ir, value->op == EXPR_LT ? EXPR_LE : EXPR_LT, value->args[1], value->args[0]);
    return fold_or_make(ir, &(Expr){.op = op, .type = value->type, .count = 1}, &value);
}

static Expr *plus(Ir *ir, Expr *a, int64_t b) {
    return expr_binary(ir, EXPR_ADD, a, expr_const(ir, a->type, b));
}

// Whether it is a short formula that the launcher will bound, and so cannot overflow unnoticed. See widen.h.
static bool is_watched(const Ir *ir, const Expr *expr) {
    enum { DEEPEST = 6 };
    bool is_so = ir->is_unbounded && expr->type == TYPE_I32 && !(expr->uses & (USES_MEMORY | USES_BOUND)) &&
                 (!expr->count || (expr->op >= EXPR_ADD && expr->op <= EXPR_MAX && expr->depth <= DEEPEST));
    for (int i = 0; i < expr->count; i++) is_so = is_so && is_watched(ir, expr->args[i]);
    return is_so;
}

// The first form that the ranges allow: (a + b - 1) / b, or (a - 1) / b + 1, or a / b + (a % b != 0).
Expr *expr_ceil_div(Ir *ir, Expr *a, Expr *b) {
    bool fits = is_ordered(a, b) && (__int128)a->max + b->max - 1 <= dtype_max(a->type);
    if (b->min >= 0 && (fits || (is_watched(ir, a) && is_watched(ir, b))))
        return expr_binary(ir, EXPR_FLOORDIV, expr_binary(ir, EXPR_ADD, a, plus(ir, b, -1)), b);
    if (is_index_type(a->type) && expr_is_const(b) && b->min > 0 && a->min > dtype_min(a->type))
        return plus(ir, expr_binary(ir, EXPR_FLOORDIV, plus(ir, a, -1), b), 1);
    Expr *is_inexact = expr_binary(ir, EXPR_NE, expr_binary(ir, EXPR_FLOORMOD, a, b), expr_const(ir, a->type, 0));
    return expr_binary(ir, EXPR_ADD, expr_binary(ir, EXPR_FLOORDIV, a, b), expr_cast(ir, a->type, is_inexact));
}

Expr *expr_select(Ir *ir, Expr *condition, Expr *a, Expr *b) {
    ENSURE(ir->context, condition->type == TYPE_BOOL && a->type == b->type);
    if (expr_is_const(condition) || a == b) return expr_is(condition, false) ? b : a;
    return node_make(ir, &(Expr){.op = EXPR_SELECT, .type = a->type, .count = 3}, (Expr *[]){condition, a, b});
}

// Whether the integer type has room for every value of `value`.
static bool has_room(DType type, const Expr *value) {
    return dtype_is_integer(type) && is_ordered(value, value) && value->min >= dtype_min(type) &&
           value->max <= dtype_max(type);
}

// An int64 sum that fits int32, worked out in int32. NULL if some term needs more.
static Expr *narrow_sum(Ir *ir, Expr *value) {
    Linear sum;
    linear_of(&sum, value);
    sum.type = TYPE_I32;
    for (int i = 0; i < sum.count; i++)
        if (!has_room(TYPE_I32, sum.terms[i].atom)) return NULL;
    if (!linear_is_exact(&sum)) return NULL;
    Expr *total = expr_const(ir, TYPE_I32, sum.constant);
    for (int i = 0; i < sum.count; i++)
        total = combine(ir, total, expr_cast(ir, TYPE_I32, sum.terms[i].atom), sum.terms[i].factor);
    return total;
}

// With the constant outside, where an address takes it as an offset. NULL if it has to stay inside.
static Expr *widen_sum(Ir *ir, Expr *value) {
    int64_t constant;
    Expr *rest = linear_split_constant(ir, value, &constant);
    return constant ? ix_plus(ir, expr_cast(ir, TYPE_I64, rest), constant) : NULL;
}

Expr *expr_cast(Ir *ir, DType type, Expr *value) {
    if (value->type == type) return value;
    if (value->op == EXPR_CAST && has_room(value->type, value->args[0])) return expr_cast(ir, type, value->args[0]);
    Expr *result = NULL;
    if (is_sum(value) && value->type == TYPE_I64 && type == TYPE_I32 && has_room(type, value))
        result = narrow_sum(ir, value);
    if (is_sum(value) && value->type == TYPE_I32 && type == TYPE_I64) result = widen_sum(ir, value);
    return result ? result : fold_or_make(ir, &(Expr){.op = EXPR_CAST, .type = type, .count = 1}, &value);
}

Expr *expr_reinterpret(Ir *ir, DType type, Expr *value) {
    if (value->op == EXPR_REINTERPRET) value = value->args[0];
    if (value->type == type) return value;
    if (dtype_is_integer(type) && dtype_is_integer(value->type)) return expr_cast(ir, type, value);
    Expr shape = {.op = EXPR_REINTERPRET, .type = type, .count = 1};
    Expr *folded = fold(ir, &shape, &value);
    bool keeps_bits = folded && scalar_to_bits(type, folded->value) == scalar_to_bits(value->type, value->value);
    return keeps_bits ? folded : node_make(ir, &shape, &value); // a constant cannot hold a NaN's payload
}

Expr *expr_math(Ir *ir, MathCall call, Expr *const *args) {
    Expr shape = {.op = EXPR_MATH, .type = math_is_test(call.function) ? TYPE_BOOL : args[0]->type, .math = call};
    shape.count = math_arity(call.function);
    return fold_or_make(ir, &shape, args);
}

Expr *expr_lookup(Ir *ir, const Table *table, Expr *index) {
    return fold_or_make(ir, &(Expr){.op = EXPR_LOOKUP, .type = TYPE_I32, .table = table, .count = 1}, &index);
}

Expr *expr_pack(Ir *ir, Expr *low, Expr *high) {
    DType type = dtype_unsigned(2 * dtype_bits(low->type));
    if (low->op == EXPR_EXTRACT && high->op == EXPR_EXTRACT && low->args[0] == high->args[0] &&
        low->args[1]->min % 2 == 0 && high->args[1]->min == low->args[1]->min + 1)
        return expr_extract(ir, type, low->args[0], (int)low->args[1]->min / 2);
    return fold_or_make(ir, &(Expr){.op = EXPR_PACK, .type = type, .count = 2}, (Expr *[]){low, high});
}

Expr *expr_extract(Ir *ir, DType type, Expr *whole, int field) {
    int fields = dtype_bits(whole->type) / dtype_bits(type);
    if (fields == 1) return expr_reinterpret(ir, type, whole);
    if (whole->op == EXPR_PACK) return expr_extract(ir, type, whole->args[2 * field / fields], field % (fields / 2));
    if (whole->op == EXPR_EXTRACT)
        return expr_extract(ir, type, whole->args[0], (int)whole->args[1]->min * fields + field);
    return fold_or_make(ir, &(Expr){.op = EXPR_EXTRACT, .type = type, .count = 2},
                        (Expr *[]){whole, expr_int(ir, field)});
}

Expr *expr_instruction(Ir *ir, DType type, const char *text, int count, Expr *const *args) {
    return node_make(ir, &(Expr){.op = EXPR_INSTRUCTION, .type = type, .text = text, .count = count}, args);
}

Expr *expr_rebuild(Ir *ir, const Expr *expr, Expr *const *args) {
    switch (expr->op) {
    case EXPR_CONST: return node_const(ir, expr->type, expr->value);
    case EXPR_VAR: return expr->var->expr;
    case EXPR_LOAD: return expr_load(ir, expr->buffer, args);
    case EXPR_ADDRESS: return expr_address(ir, expr->buffer, args);
    case EXPR_LOOKUP: return expr_lookup(ir, expr->table, args[0]);
    case EXPR_CAST: return expr_cast(ir, expr->type, args[0]);
    case EXPR_REINTERPRET: return expr_reinterpret(ir, expr->type, args[0]);
    case EXPR_NEG:
    case EXPR_NOT: return expr_unary(ir, expr->op, args[0]);
    case EXPR_SELECT: return expr_select(ir, args[0], args[1], args[2]);
    case EXPR_MATH: return expr_math(ir, expr->math, args);
    case EXPR_PACK: return expr_pack(ir, args[0], args[1]);
    case EXPR_EXTRACT: return expr_extract(ir, expr->type, args[0], (int)args[1]->min);
    case EXPR_INSTRUCTION: return expr_instruction(ir, expr->type, expr->text, expr->count, args);
    default: return expr_binary(ir, expr->op, args[0], args[1]);
    }
}
