// Operators on run-time scalars, and the rules that give two operands one type.
#include "language/builder.h"

// Of two floats the higher wins: float16 outranks bfloat16, and both outrank the narrow formats.
static int float_rank(DType type) {
    switch (type) {
    case TYPE_F64: return 8;
    case TYPE_F32: return 7;
    case TYPE_TF32: return 6;
    case TYPE_F16: return 5;
    case TYPE_BF16: return 4;
    case TYPE_E4M3:
    case TYPE_E5M2:
    case TYPE_E8M0: return 3;
    default: return !dtype_is_float(type) ? 0 : dtype_bits(type) == 6 ? 2 : 1;
    }
}

static DType common_type(DType x, DType y) {
    if (dtype_is_float(x) || dtype_is_float(y)) return float_rank(x) >= float_rank(y) ? x : y;
    if (x == TYPE_BOOL || y == TYPE_BOOL) return x == TYPE_BOOL ? y : x;
    if (dtype_bits(x) != dtype_bits(y)) return dtype_bits(x) > dtype_bits(y) ? x : y;
    return dtype_is_signed(x) ? y : x;
}

DType promote_values(Builder *b, Value *const *values, int count, Expr **exprs) {
    DType type = TYPE_BOOL;
    for (int i = 0; i < count; i++) {
        exprs[i] = want_scalar(b, values[i], "an operand");
        type = common_type(type, exprs[i]->type);
    }
    for (int i = 0; i < count; i++) // a plain float is rounded once, to the final type
        exprs[i] = values[i]->kind == TILECC_FLOAT ? expr_real(&b->ir, type, values[i]->real)
                                                   : want_typed(b, values[i], "an operand", type);
    return type;
}

// Whether the value is an integer that a float type of under 32 bits may not hold exactly.
static bool loses_an_integer(Builder *b, DType type, const Value *value) {
    if (!dtype_is_float(type) || dtype_bits(type) >= 32 || value->kind == TILECC_FLOAT) return false;
    const Expr *integer = want_scalar(b, value, "an operand");
    if (value->kind == TILECC_EXPRESSION && value->unwrapped && !dtype_is_float(integer->type))
        integer = value->unwrapped;
    if (!dtype_is_integer(integer->type)) return false;
    if (expr_is_const(integer)) return expr_const(&b->ir, type, integer->min)->value.real != (double)integer->min;
    int64_t exact = type == TYPE_F16 ? 2048 : type == TYPE_BF16 ? 256 : 1;
    return integer->min < -exact || integer->max > exact;
}

DType promote_operands(Builder *b, Value *const *values, int count, Expr **exprs) {
    DType type = promote_values(b, values, count, exprs);
    bool needs_float32 = false;
    for (int i = 0; i < count; i++) needs_float32 |= loses_an_integer(b, type, values[i]);
    for (int i = 0; i < count && needs_float32; i++) exprs[i] = want_typed(b, values[i], "an operand", TYPE_F32);
    return type;
}

static bool is_narrow_float(DType type) {
    return dtype_is_float(type) && dtype_bits(type) < 16;
}

static Expr *widened(Builder *b, Expr *expr) {
    return is_narrow_float(expr->type) ? expr_cast(&b->ir, TYPE_F32, expr) : expr;
}

static Expr *narrowed(Builder *b, Expr *result, DType type) {
    return result->type == TYPE_BOOL ? result : expr_cast(&b->ir, type, result);
}

Expr *typed_binary(Builder *b, ExprOp op, Expr *x, Expr *y) {
    return narrowed(b, expr_binary(&b->ir, op, widened(b, x), widened(b, y)), x->type);
}

Expr *typed_math(Builder *b, MathCall call, Expr *const *operands) {
    Expr *wide[3];
    for (int i = 0; i < math_arity(call.function); i++) wide[i] = widened(b, operands[i]);
    return narrowed(b, expr_math(&b->ir, call, wide), operands[0]->type);
}

// An atomic runs where it is written, so it cannot sit in an operand that may be skipped.
static void require_no_effect(Builder *b, Expr *skippable) {
    vec_each (effect, b->effects)
        if (expr_mentions(&b->ir, skippable, *effect))
            builder_refuse(b, "an atomic cannot be part of an operand that may be skipped; put it under an `if`");
}

static bool is_bool(Builder *b, const Value *value) {
    return want_scalar(b, value, "an operand")->type == TYPE_BOOL;
}

// As in Python, the result is one of the operands.
static Value *logical(Builder *b, tilecc_binary_operator op, Value *x, Value *y) {
    tilecc_truth truth = tilecc_truth_of(x);
    if (truth != TILECC_RUN_TIME) return (truth == TILECC_TRUE) == (op == TILECC_AND) ? y : x;
    Expr *left = want_condition(b, x, "an operand"), *right = want_condition(b, y, "an operand");
    require_no_effect(b, right);
    if (b->collectives.count) sift_collectives(b, right, op == TILECC_AND ? left : ix_not(&b->ir, left));
    Expr *condition = expr_binary(&b->ir, op == TILECC_AND ? EXPR_AND : EXPR_OR, left, right);
    if (!value_is_scalar(y) || (is_bool(b, x) && is_bool(b, y))) return value_expr(b, condition);
    Value *chosen = value_select(b, value_expr(b, left), op == TILECC_AND ? y : x, op == TILECC_AND ? x : y);
    chosen->condition = condition;
    return chosen;
}

// `value in container`, where the value or an item is known only at run time.
static Value *membership(Builder *b, Value *value, const Value *container) {
    Value *found = value_bool(b, false);
    for (int i = 0; i < container->count; i += container->kind == TILECC_DICT ? 2 : 1)
        found = logical(b, TILECC_OR, found, value_binary(b, TILECC_EQUAL, value, container->items[i]));
    return found;
}

static Expr *integer_power(Builder *b, Expr *base, int64_t exponent) {
    if (exponent <= 1) return exponent ? base : expr_const(&b->ir, base->type, 1);
    Expr *half = integer_power(b, base, exponent / 2), *square = typed_binary(b, EXPR_MUL, half, half);
    return exponent % 2 ? typed_binary(b, EXPR_MUL, square, base) : square;
}

// By squaring, in int64. A negative exponent gives what is left of the fraction.
static Expr *whole_power(Ir *ir, Expr *base, Expr *exponent) {
    enum { EXPONENT_BITS = 6 }; // with more, only 0, 1 and -1 do not overflow, and those bits tell their powers too
    Expr *one = expr_const(ir, TYPE_U64, 1), *result = one, *square = expr_cast(ir, TYPE_U64, base);
    for (int bit = 0; bit < EXPONENT_BITS; bit++, square = expr_binary(ir, EXPR_MUL, square, square)) {
        Expr *has_bit = ix_is(ir, ix_digit(ir, exponent, INT64_C(1) << bit, 2), 1);
        result = expr_binary(ir, EXPR_MUL, result, expr_select(ir, has_bit, square, one));
    }
    Expr *is_unit = expr_binary(ir, EXPR_OR, ix_is(ir, base, 1), ix_is(ir, base, -1));
    Expr *vanishes = expr_binary(ir, EXPR_OR, ix_and(ir, ix_below(ir, exponent, 0), ix_not(ir, is_unit)),
                                 ix_and(ir, ix_is(ir, base, 0), ix_not(ir, ix_is(ir, exponent, 0))));
    return expr_select(ir, vanishes, expr_const(ir, TYPE_I64, 0), expr_cast(ir, TYPE_I64, result));
}

// A power of integers whose exponent is not a small constant is a float32, since the exponent may be negative. It is
// still exact if it is converted to an integer type.
static Value *power(Builder *b, Expr *base, Expr *exponent, const Value *written) {
    int64_t times;
    if (tilecc_as_int(written, &times) && times >= 0 && times <= 64)
        return value_expr(b, integer_power(b, base, times));
    DType type = dtype_is_float(base->type) ? base->type : TYPE_F32;
    Expr *operands[] = {expr_cast(&b->ir, type, base), expr_cast(&b->ir, type, exponent)};
    Expr *real = typed_math(b, (MathCall){MATH_POW, ROUND_DEFAULT}, operands);
    if (dtype_is_float(base->type)) return value_expr(b, real);
    Ir *ir = &b->ir;
    Expr *whole = whole_power(ir, base, exponent), *size = expr_math(ir, (MathCall){MATH_ABS, ROUND_DEFAULT}, &real);
    Expr *is_whole =
        ix_and(ir, ix_not(ir, ix_below(ir, exponent, 0)), expr_binary(ir, EXPR_LT, size, expr_real(ir, type, 0x1p62)));
    Value *result = value_expr(b, expr_select(ir, is_whole, expr_cast(ir, type, whole), real));
    result->unwrapped = whole;
    return result;
}

// As Python does it, from the exact remainder.
static Expr *floor_divide_floats(Builder *b, tilecc_binary_operator op, Expr *x, Expr *y) {
    Ir *ir = &b->ir;
    Expr *zero = expr_const(ir, x->type, 0);
    Expr *rest = expr_math(ir, (MathCall){MATH_FMOD, ROUND_DEFAULT}, (Expr *[]){x, y});
    Expr *signs_differ =
        expr_binary(ir, EXPR_NE, expr_binary(ir, EXPR_LT, rest, zero), expr_binary(ir, EXPR_LT, y, zero));
    Expr *is_over = ix_and(ir, expr_binary(ir, EXPR_NE, rest, zero), signs_differ);
    if (op == TILECC_MODULO) {
        rest = expr_select(ir, is_over, expr_binary(ir, EXPR_ADD, rest, y), rest);
        return expr_math(ir, (MathCall){MATH_COPYSIGN, ROUND_DEFAULT}, (Expr *[]){rest, y});
    }
    Expr *multiple = expr_math(ir, (MathCall){MATH_SUB, ROUND_NEAREST}, (Expr *[]){x, rest});
    multiple = expr_select(ir, expr_binary(ir, EXPR_EQ, y, zero), x, multiple);
    Expr *quotient = expr_math(ir, (MathCall){MATH_DIV, ROUND_NEAREST}, (Expr *[]){multiple, y});
    quotient = expr_math(ir, (MathCall){MATH_RINT, ROUND_DEFAULT}, &quotient);
    return expr_binary(ir, EXPR_SUB, quotient, expr_cast(ir, x->type, is_over));
}

static Expr *divide(Builder *b, tilecc_binary_operator op, Expr *x, Expr *y) {
    Ir *ir = &b->ir;
    if (dtype_is_float(x->type)) {
        if (op == TILECC_DIVIDE) return typed_binary(b, EXPR_DIV, x, y);
        DType type = dtype_bits(x->type) < 32 ? TYPE_F32 : x->type;
        return expr_cast(ir, x->type, floor_divide_floats(b, op, expr_cast(ir, type, x), expr_cast(ir, type, y)));
    }
    if (op == TILECC_DIVIDE)
        builder_refuse(b, "`/` between integers is ambiguous; write `//`, or cast one of them to a float");
    return expr_binary(ir, op == TILECC_MODULO ? EXPR_FLOORMOD : EXPR_FLOORDIV, x, y);
}

static Expr *apply_operator(Builder *b, tilecc_binary_operator op, Expr *x, Expr *y) {
    static const ExprOp OPS[] = {
        [TILECC_ADD] = EXPR_ADD,        [TILECC_SUBTRACT] = EXPR_SUB,     [TILECC_MULTIPLY] = EXPR_MUL,
        [TILECC_SHIFT_LEFT] = EXPR_SHL, [TILECC_SHIFT_RIGHT] = EXPR_SHR,  [TILECC_BIT_AND] = EXPR_AND,
        [TILECC_BIT_OR] = EXPR_OR,      [TILECC_BIT_XOR] = EXPR_XOR,      [TILECC_EQUAL] = EXPR_EQ,
        [TILECC_NOT_EQUAL] = EXPR_NE,   [TILECC_LESS] = EXPR_LT,          [TILECC_LESS_EQUAL] = EXPR_LE,
        [TILECC_GREATER] = EXPR_LT,     [TILECC_GREATER_EQUAL] = EXPR_LE,
    };
    if (op >= TILECC_DIVIDE && op <= TILECC_MODULO) return divide(b, op, x, y);
    if (op >= TILECC_SHIFT_LEFT && op <= TILECC_BIT_XOR && dtype_is_float(x->type))
        builder_refuse(b, "`%s` needs integers, not %s; T.reinterpret gives a float's bits", operator_symbol(op),
                       dtype_name(x->type));
    bool reversed = op == TILECC_GREATER || op == TILECC_GREATER_EQUAL;
    return typed_binary(b, OPS[op], reversed ? y : x, reversed ? x : y);
}

static bool is_counter(const Builder *b, const Var *var) {
    for (const Scope *scope = b->scope; scope; scope = scope->outer) {
        const Stmt *loop = scope->stmt;
        if (loop && loop->kind == STMT_FOR && loop->var == var) return true;
        for (int dim = 0; loop && loop->kind == STMT_PARALLEL && dim < loop->parallel.rank; dim++)
            if (loop->parallel.vars[dim] == var) return true;
    }
    return false;
}

// Whether it is made of sizes and of the numbers of blocks, threads and iterations, by arithmetic of a modest depth.
static bool is_position(const Builder *b, const Expr *expr) {
    enum { DEEPEST = 8 };
    if (expr->op == EXPR_VAR) return expr->var->kind != VAR_BOUND || is_counter(b, expr->var);
    bool is_so = expr_is_const(expr) || (expr->op >= EXPR_ADD && expr->op <= EXPR_MAX && expr->depth <= DEEPEST);
    for (int i = 0; i < expr->count; i++) is_so = is_so && is_position(b, expr->args[i]);
    return is_so;
}

// `block << 10` is a product, which may outgrow int32 as any other does. A shift of data, or of a byte, wraps round.
static bool shifts_a_position(const Builder *b, tilecc_binary_operator op, const Expr *x, const Expr *amount) {
    return op == TILECC_SHIFT_LEFT && x->type == TYPE_I32 && expr_is_const(amount) && amount->min >= 0 &&
           amount->min < 31 && x->min >= 0 && x->max > UINT8_MAX && !expr_is_const(x) && is_position(b, x);
}

// Whether a row of some tensor, or of a flat view of one, may be that long.
static bool may_be_a_size(const Function *function, int64_t size) {
    vec_each (parameter, function->parameters)
        for (int dim = 0; parameter->buffer && dim < parameter->buffer->rank; dim++) {
            const Expr *length = parameter->buffer->shape[dim], *stride = parameter->buffer->strides[dim];
            if (length->divisor % size == 0 || stride->divisor % size == 0 || length->max > INT32_MAX) return true;
        }
    return false;
}

// A product with a large odd constant is no index but a step of a hash, which counts on wrapping round.
static bool scrambles(const Builder *b, tilecc_binary_operator op, const Expr *x, const Expr *factor) {
    enum { LEAST_FACTOR = 1 << 20 };
    if (op != TILECC_MULTIPLY || x->type != TYPE_I32 || !expr_is_const(factor) || factor->max % 2 == 0) return false;
    int64_t size = max64(factor->max, -factor->max);
    if (size < LEAST_FACTOR || (x->max <= INT32_MAX / size && x->min >= -INT32_MAX / size)) return false;
    return !(x->op == EXPR_VAR && x->var->kind == VAR_SYMBOL) && !may_be_a_size(b->function, size);
}

static Expr *wrapping_product(Ir *ir, Expr *x, Expr *y) {
    return expr_cast(ir, TYPE_I32, expr_binary(ir, EXPR_MUL, expr_cast(ir, TYPE_U32, x), expr_cast(ir, TYPE_U32, y)));
}

// C works out narrow integers in int, and programs count on that in `float(q - zero)`.
static Expr *without_wrapping(Builder *b, tilecc_binary_operator op, const Value *x, const Value *y, DType type) {
    if (op > TILECC_MULTIPLY || !dtype_is_integer(type) || dtype_bits(type) >= 32) return NULL;
    Expr *wide =
        apply_operator(b, op, want_typed(b, x, "an operand", TYPE_I32), want_typed(b, y, "an operand", TYPE_I32));
    return wide->min < dtype_min(type) || wide->max > dtype_max(type) ? wide : NULL;
}

Value *value_binary(Builder *b, tilecc_binary_operator op, Value *x, Value *y) {
    if (op == TILECC_AND || op == TILECC_OR) return logical(b, op, x, y);
    bool is_container = y->kind == TILECC_TUPLE || y->kind == TILECC_DICT;
    if (op == TILECC_IN && is_container && (value_is_run_time(x) || value_is_run_time(y))) return membership(b, x, y);
    if (op == TILECC_IS && value_is_scalar(x) && value_is_scalar(y) && value_is_number(x) != value_is_number(y))
        builder_refuse(b, "`is` cannot compare a number with a value of the kernel; use `==`");
    bool both_plain = value_is_number(x) && value_is_number(y);
    if (op >= TILECC_IS || both_plain || !value_is_scalar(x) || !value_is_scalar(y)) return plain_binary(b, op, x, y);

    Expr *operands[2];
    DType type = promote_operands(b, (Value *[]){x, y}, 2, operands);
    if (type == TYPE_BOOL && (op < TILECC_BIT_AND || op > TILECC_BIT_XOR))
        for (int i = 0; i < 2; i++) operands[i] = expr_cast(&b->ir, TYPE_I32, operands[i]);
    if (op >= TILECC_DIVIDE && op <= TILECC_MODULO && value_is_number(y) && expr_is(operands[1], 0))
        builder_refuse(b, "division by zero");
    if (shifts_a_position(b, op, operands[0], operands[1]))
        return value_binary(b, TILECC_MULTIPLY, x, value_int(b, INT64_C(1) << operands[1]->min));
    if (scrambles(b, op, operands[0], operands[1]) || scrambles(b, op, operands[1], operands[0]))
        return value_expr(b, wrapping_product(&b->ir, operands[0], operands[1]));
    Value *result = op == TILECC_POWER ? power(b, operands[0], operands[1], y)
                                       : value_expr(b, apply_operator(b, op, operands[0], operands[1]));
    if (dtype_is_float(type) && operands[0]->type != type) result = value_expr(b, narrowed(b, result->expr, type));
    if (op == TILECC_POWER) return result;
    result->unwrapped = without_wrapping(b, op, x, y, type);
    result->signs = signs_of_binary(op, x, y);
    return result;
}

// A narrow float's sign is flipped in place: by way of float32, the infinity of float8_e5m2 would saturate.
static Expr *apply_unary(Builder *b, tilecc_unary_operator op, Expr *operand) {
    if (op == TILECC_PLUS) return operand;
    if (op == TILECC_INVERT && dtype_is_float(operand->type))
        builder_refuse(b, "`~` needs an integer, not %s", dtype_name(operand->type));
    if (op == TILECC_INVERT) return expr_unary(&b->ir, EXPR_NOT, operand);
    if (operand->type == TYPE_BOOL) operand = expr_cast(&b->ir, TYPE_I32, operand);
    if (operand->type == TYPE_E5M2) return expr_unary(&b->ir, EXPR_NEG, operand);
    return narrowed(b, expr_unary(&b->ir, EXPR_NEG, widened(b, operand)), operand->type);
}

Value *value_unary(Builder *b, tilecc_unary_operator op, Value *x) {
    if (value_is_number(x) || !value_is_scalar(x)) return plain_unary(b, op, x);
    if (op == TILECC_NOT) return value_expr(b, expr_unary(&b->ir, EXPR_NOT, want_condition(b, x, "the operand")));
    Value *result = value_expr(b, apply_unary(b, op, want_scalar(b, x, "the operand")));
    result->signs = signs_of_unary(op, x);
    return result;
}

Value *value_select(Builder *b, Value *condition, Value *x, Value *y) {
    Expr *test = want_condition(b, condition, "the condition"), *arms[2];
    if (!value_is_scalar(x) || !value_is_scalar(y)) {
        if (expr_is_const(test)) return expr_is(test, true) ? x : y;
        if (x->kind == TILECC_BUFFER && y->kind == TILECC_BUFFER)
            return ring_index(b, value_sequence(b, TILECC_TUPLE, (Value *[]){y, x}, 2),
                              expr_cast(&b->ir, TYPE_I32, test));
    }
    if (value_is_number(condition) && value_is_number(x) && value_is_number(y)) return expr_is(test, true) ? x : y;
    promote_values(b, (Value *[]){x, y}, 2, arms);
    require_no_effect(b, arms[0]);
    require_no_effect(b, arms[1]);
    for (int i = 0; i < 2 && b->collectives.count; i++) sift_collectives(b, arms[i], i ? ix_not(&b->ir, test) : test);
    Value *chosen = value_expr(b, expr_select(&b->ir, test, arms[0], arms[1]));
    chosen->signs = signs_of_choice(x, y);
    return chosen;
}
