// The pure scalar operations: conversions, limits and mathematics.
#include "language/operations.h"

#include <float.h>
#include <math.h>

static Value *operand(const Args *args, int index) {
    return args->slots[index].value;
}

Value *build_identity(Builder *b, const Args *args) {
    (void)b;
    return operand(args, 0);
}

Value *build_read_only(Builder *b, const Args *args) {
    return arg(args, "index") ? value_index(b, operand(args, 0), arg(args, "index")) : operand(args, 0);
}

Value *build_nothing(Builder *b, const Args *args) {
    (void)args;
    return b->none;
}

Value *build_opaque(Builder *b, const Args *args) {
    (void)args;
    return value_new(b, TILECC_OBJECT);
}

// ---- Types ----

Value *build_dtype(Builder *b, const Args *args) {
    const Value *given = spelled_dtype(b, arg(args, "value"));
    if (given->lanes) return vector_dtype(b, given->name);
    DType half;
    Value *dtype = value_dtype(b, want_storage(b, arg(args, "value"), "the value", &half));
    dtype->half = half;
    return dtype;
}

static Value *converted(Builder *b, const Value *value, DType type) {
    if (value->kind == TILECC_STRING && dtype_is_float(type)) {
        const char *word = value->text + (value->text[0] == '-');
        double real = !strcmp(word, "inf") ? INFINITY : !strcmp(word, "nan") ? NAN : 0;
        if (real != 0) value = value_float(b, word == value->text ? real : -real);
    }
    Value *result = value_expr(b, want_typed(b, value, "the value", type));
    result->literal = value_is_number(value);
    if (dtype_is_signed(type) && dtype_bits(type) >= 32) result->signs = signs_of(value);
    return result;
}

// T.float32(x), and T.int32() as an annotation.
Value *build_convert(Builder *b, const Args *args) {
    if (!arg(args, "value") || args->self->is_pointer) return args->self;
    b->row = NULL;
    Value *low = arg(args, "value"), *high = arg(args, "high");
    if (args->self->half) return pair_of(b, args->self->half, low, high ? high : low);
    DType type = want_dtype(b, args->self, "a conversion's type");
    if (high) builder_refuse(b, "T.%s takes one value", dtype_name(type));
    return converted(b, low, type);
}

Value *build_cast(Builder *b, const Args *args) {
    bool is_random = arg_choice(b, args, "round", "rn| rs", 0);
    if (is_random != (arg(args, "rbits") != NULL)) builder_refuse(b, "round=\"rs\" and rbits go together");
    if (is_random)
        return value_expr(b, rounded_at_random(b, want_scalar(b, arg(args, "value"), "the value"),
                                               arg_dtype(b, args, "dtype", TYPE_F32),
                                               want_typed(b, arg(args, "rbits"), "rbits", TYPE_U32),
                                               arg_flag(b, args, "sat", true)));
    if (!arg_flag(b, args, "sat", true)) builder_refuse(b, "sat=False is not supported: narrow floats always saturate");
    Value *value = args->self ? args->self : arg(args, "value");
    const Value *dtype = spelled_dtype(b, arg(args, "dtype"));
    if (dtype->kind == TILECC_DTYPE && (dtype->lanes || dtype->half)) return vector_convert(b, value, dtype);
    return converted(b, value, arg_dtype(b, args, "dtype", TYPE_F32));
}

Value *build_reinterpret(Builder *b, const Args *args) {
    bool swapped = operand(args, 0)->kind == TILECC_DTYPE || operand(args, 0)->kind == TILECC_STRING; // the old order
    Value *given = operand(args, swapped);
    const Value *dtype = spelled_dtype(b, operand(args, !swapped));
    if (dtype->lanes || given->kind == TILECC_BUFFER || given->kind == TILECC_REGION)
        return vector_reinterpret(b, given, dtype);
    Expr *value = want_bits(b, given, "the value");
    DType half, type = want_storage(b, dtype, "dtype", &half);
    if (dtype_bits(type) != dtype_bits(value->type))
        builder_refuse(b, "%s has %d bits, but %s has %d", dtype_name(value->type), dtype_bits(value->type),
                       dtype_name(type), dtype_bits(type));
    return value_pair(b, expr_reinterpret(&b->ir, type, value), half);
}

static double greatest_finite(DType type) {
    if (type == TYPE_F64) return DBL_MAX;
    uint64_t bits = dtype_encode(type, INFINITY);
    return dtype_decode(type, isinf(dtype_decode(type, bits)) ? bits - 1 : bits);
}

Value *build_limit(Builder *b, const Args *args) {
    DType type = arg_dtype(b, args, "dtype", TYPE_F32);
    int limit = args->row->variant;
    if (limit == LIMIT_INFINITY && !dtype_is_float(type))
        builder_refuse(b, "%s has no infinity; T.max_value gives its greatest value", dtype_name(type));
    if (!dtype_is_float(type))
        return value_expr(b, expr_const(&b->ir, type,
                                        limit == LIMIT_LEAST ? dtype_min(type)
                                        : type == TYPE_U64   ? -1
                                                             : dtype_max(type)));
    if (limit == LIMIT_INFINITY && type == TYPE_E5M2) // it has one, though conversions stop short of it
        return value_expr(b, expr_reinterpret(&b->ir, type, expr_const(&b->ir, TYPE_U8, 0x7C)));
    double size = limit == LIMIT_INFINITY ? INFINITY : greatest_finite(type);
    return value_expr(b, expr_real(&b->ir, type, limit != LIMIT_LEAST ? size : type == TYPE_E8M0 ? 0 : -size));
}

// ---- Operators by name ----

Value *build_operator(Builder *b, const Args *args) {
    return value_binary(b, (tilecc_binary_operator)args->row->variant, operand(args, 0), operand(args, 1));
}

Value *build_unary(Builder *b, const Args *args) {
    bool is_flag = operand(args, 0)->kind == TILECC_BOOL; // T.bitwise_not flips one, as it does at run time
    return value_unary(b, is_flag ? TILECC_NOT : (tilecc_unary_operator)args->row->variant, operand(args, 0));
}

Value *build_select(Builder *b, const Args *args) {
    return value_select(b, operand(args, 0), operand(args, 1), operand(args, 2));
}

static Value *extreme(Builder *b, ExprOp op, Value *x, Value *y) {
    if (value_is_number(x) && value_is_number(y)) {
        if (x->kind != TILECC_FLOAT && y->kind != TILECC_FLOAT)
            return (op == EXPR_MAX ? y->integer > x->integer : y->integer < x->integer) ? y : x;
        Expr *left = want_typed(b, x, "an operand", TYPE_F64), *right = want_typed(b, y, "an operand", TYPE_F64);
        return value_float(b, expr_binary(&b->ir, op, left, right)->value.real);
    }
    Expr *operands[2];
    if (promote_values(b, (Value *[]){x, y}, 2, operands) == TYPE_BOOL) op = op == EXPR_MAX ? EXPR_OR : EXPR_AND;
    Value *result = value_expr(b, typed_binary(b, op, operands[0], operands[1]));
    result->signs = signs_of(x) | signs_of(y);
    return result;
}

Value *build_extreme(Builder *b, const Args *args) {
    const Value *values = arg(args, "values");
    bool listed = values->count == 1 && values->items[0]->kind == TILECC_TUPLE;
    if (listed) values = values->items[0];
    if (values->count < 2 - listed) builder_refuse(b, "it needs at least two values");
    Value *result = values->items[0];
    for (int i = 1; i < values->count; i++) result = extreme(b, (ExprOp)args->row->variant, result, values->items[i]);
    return result;
}

Value *build_clamp(Builder *b, const Args *args) {
    return extreme(b, EXPR_MIN, extreme(b, EXPR_MAX, operand(args, 0), operand(args, 1)), operand(args, 2));
}

static void require_integers(Builder *b, const Args *args) {
    for (int i = 0; i < 2; i++) want_index(b, operand(args, i), "each operand");
    if (tilecc_truth_of(operand(args, 1)) == TILECC_FALSE) builder_refuse(b, "division by zero");
}

static Value *plain_quotient(Builder *b, Value *x, Value *y, bool rounds_up) {
    int64_t quotient = plain_binary(b, TILECC_FLOOR_DIVIDE, x, y)->integer;
    return value_int(b, quotient + (rounds_up && floor_mod(x->integer, y->integer) != 0));
}

// The variant is true for T.align_up, which multiplies back.
Value *build_ceiling(Builder *b, const Args *args) {
    require_integers(b, args);
    Value *dividend = operand(args, 0), *divisor = operand(args, 1), *quotient;
    if (value_is_number(dividend) && value_is_number(divisor)) {
        quotient = plain_quotient(b, dividend, divisor, true);
    } else {
        Expr *operands[3];
        promote_values(b, (Value *[]){dividend, divisor, value_int(b, 1)}, 3, operands);
        quotient = value_expr(b, expr_ceil_div(&b->ir, operands[0], operands[1]));
    }
    return args->row->variant ? value_binary(b, TILECC_MULTIPLY, quotient, divisor) : quotient;
}

Value *build_truncated(Builder *b, const Args *args) {
    Expr *operands[2];
    require_integers(b, args);
    if (value_is_number(operand(args, 0)) && value_is_number(operand(args, 1))) {
        bool rounds_up = (operand(args, 0)->integer < 0) != (operand(args, 1)->integer < 0);
        Value *quotient = plain_quotient(b, operand(args, 0), operand(args, 1), rounds_up);
        if (args->row->variant == EXPR_TRUNCDIV) return quotient;
        return value_int(b, operand(args, 0)->integer - quotient->integer * operand(args, 1)->integer);
    }
    promote_values(b, (Value *[]){operand(args, 0), operand(args, 1)}, 2, operands);
    return value_expr(b, expr_binary(&b->ir, (ExprOp)args->row->variant, operands[0], operands[1]));
}

// As in C: integers are divided toward zero.
Value *build_quotient(Builder *b, const Args *args) {
    Expr *operands[2];
    if (!dtype_is_float(promote_values(b, (Value *[]){operand(args, 0), operand(args, 1)}, 2, operands)))
        return build_truncated(b, args);
    return value_binary(b, TILECC_DIVIDE, operand(args, 0), operand(args, 1));
}

Value *build_coordinates(Builder *b, const Args *args) {
    const Value *shape = value_as_tuple(b, arg(args, "shape"));
    Value **coordinates = NEW_ARRAY(&b->context, Value *, shape->count), *rest = arg(args, "index");
    for (int d = shape->count - 1; d >= 0; d--) {
        coordinates[d] = value_binary(b, TILECC_MODULO, rest, shape->items[d]);
        rest = value_binary(b, TILECC_FLOOR_DIVIDE, rest, shape->items[d]);
    }
    return value_sequence(b, TILECC_TUPLE, coordinates, shape->count);
}

Value *build_dot4(Builder *b, const Args *args) {
    Expr *left = want_place(b, arg(args, "A"), "A"), *right = want_place(b, arg(args, "B"), "B"),
         *sum = want_place(b, arg(args, "C"), "C");
    if (left->buffer->type != TYPE_I8 || right->buffer->type != TYPE_I8 || sum->buffer->type != TYPE_I32)
        builder_refuse(b, "A and B must be int8, and C int32");
    Expr *total = load_element(b, sum);
    for (int i = 0; i < 4; i++) {
        Expr *x = load_element(b, place_offset(b, left, expr_int(&b->ir, i))),
             *y = load_element(b, place_offset(b, right, expr_int(&b->ir, i)));
        total = ix_add(&b->ir, total, ix_mul(&b->ir, expr_cast(&b->ir, TYPE_I32, x), expr_cast(&b->ir, TYPE_I32, y)));
    }
    store_element(b, sum, value_expr(b, total));
    return NULL;
}

// ---- Mathematics ----

// Rounding twice in one direction is rounding once. The nearest half is moved by one place if it lies on the wrong
// side.
static Expr *directed_on_halves(Builder *b, MathCall call, DType type, Expr *const *operands) {
    Ir *ir = &b->ir;
    if (dtype_bits(type) < 16)
        builder_refuse(b, "%s has no rounding mode but \"rn\", so it cannot take \"r%c\"", dtype_name(type),
                       "zdu"[call.rounding - ROUND_ZERO]);
    Expr *wide[3];
    for (int i = 0; i < math_arity(call.function); i++) wide[i] = expr_cast(ir, TYPE_F32, operands[i]);
    Expr *exact = expr_math(ir, call, wide), *nearest = expr_cast(ir, type, exact),
         *got = expr_cast(ir, TYPE_F32, nearest);
    MathCall size = {MATH_ABS, ROUND_DEFAULT};
    Expr *is_larger = expr_binary(ir, EXPR_LT, expr_math(ir, size, &exact), expr_math(ir, size, &got));
    Expr *is_wrong = call.rounding == ROUND_ZERO ? is_larger
                     : call.rounding == ROUND_UP ? expr_binary(ir, EXPR_LT, got, exact)
                                                 : expr_binary(ir, EXPR_LT, exact, got);
    Expr *step = expr_select(ir, is_larger, expr_const(ir, TYPE_U16, -1), expr_const(ir, TYPE_U16, 1));
    Expr *moved = expr_binary(ir, EXPR_ADD, expr_reinterpret(ir, TYPE_U16, nearest), step);
    return expr_select(ir, is_wrong, expr_reinterpret(ir, type, moved), nearest);
}

static Value *apply_math(Builder *b, MathCall call, const Args *args) {
    MathFunction function = call.function;
    Value *values[3] = {0};
    Expr *operands[3];
    int arity = math_arity(function);
    for (int i = 0; i < arity; i++) values[i] = operand(args, i);
    if (function == MATH_ABS && value_is_number(values[0]))
        return extreme(b, EXPR_MAX, values[0], plain_unary(b, TILECC_NEGATE, values[0]));

    DType type = promote_operands(b, values, arity, operands);
    bool for_integers = function >= MATH_POPCOUNT;
    if (for_integers && !dtype_is_integer(type)) builder_refuse(b, "it needs an integer, not %s", dtype_name(type));
    if (!dtype_is_float(type) && !for_integers) {
        bool keeps_integers = function <= MATH_RINT && (function != MATH_ABS || !dtype_is_signed(type));
        if (keeps_integers) return values[0];
        for (int i = 0; i < arity && function != MATH_ABS; i++) operands[i] = expr_cast(&b->ir, TYPE_F32, operands[i]);
    }
    if (!dtype_is_float(type) || dtype_bits(type) >= 32) return value_expr(b, typed_math(b, call, operands));
    if (call.rounding >= ROUND_ZERO) return value_expr(b, directed_on_halves(b, call, type, operands));
    Expr *result = typed_math(b, call, operands);
    return value_expr(b, math_is_test(function) ? result : expr_cast(&b->ir, type, result));
}

Value *build_math(Builder *b, const Args *args) {
    MathCall call = {(MathFunction)args->row->variant, (Rounding)args->row->detail};
    if (arg(args, "rounding_mode"))
        call.rounding = (Rounding)(ROUND_NEAREST + arg_choice(b, args, "rounding_mode", "rn rz rd ru", 0));
    return apply_math(b, call, args);
}

Value *build_nth_bit(Builder *b, const Args *args) {
    Expr *operands[3];
    for (int i = 0; i < 3; i++) operands[i] = want_typed(b, operand(args, i), "each argument", TYPE_U32);
    return value_expr(b, expr_math(&b->ir, (MathCall){MATH_FNS, ROUND_DEFAULT}, operands));
}

Value *build_round(Builder *b, const Args *args) {
    bool away = arg_choice(b, args, "rounding_mode", "ties-to-even ties-away-from-zero", 0);
    return apply_math(b, (MathCall){away ? MATH_ROUND : MATH_RINT, ROUND_DEFAULT}, args);
}
