// Python's binary operators, where they tell apart values that the builder does not.
//
// To the builder a list is a tuple, and an integer from 2^63 up is a uint64, which wraps. The stager knows which values
// were written as those.
#include "parse/stage.h"

#include <string.h>

__extension__ typedef __int128 Wide;

bool stage_is_list(const Stager *stager, const Value *value) {
    return map_get(&stager->lists, value);
}

static Value *built(Stager *stager, Position at, tilecc_binary_operator op, Value *a, Value *b) {
    return stage_checked(stager, tilecc_binary(stage_builder(stager, at), op, a, b));
}

// ---- Integers from 2^63 up ----

Value *stage_integer(Stager *stager, uint64_t number) {
    Value *value = stage_checked(stager, tilecc_unsigned(stager->builder, number));
    if (number > INT64_MAX)
        map_put(stager->context, &stager->large, value, duplicate(stager->context, &number, sizeof number));
    return value;
}

static bool as_wide(const Stager *stager, const Value *value, Wide *result) {
    const uint64_t *large = map_get(&stager->large, value);
    int64_t small = 0;
    if (!large && (tilecc_kind_of(value) == TILECC_EXPRESSION || !tilecc_as_int(value, &small))) return false;
    *result = large ? (Wide)*large : small;
    return true;
}

// One operand is at least 2^63, and both are below 2^64. A result that is too large need not be exact.
static Wide wide_result(tilecc_binary_operator op, Wide x, Wide y) {
    Wide too_large = (Wide)1 << 64, product;
    bool rounds_down = y && x % y && (x < 0) != (y < 0);
    switch (op) {
    case TILECC_ADD: return x + y;
    case TILECC_SUBTRACT: return x - y;
    case TILECC_MULTIPLY: return __builtin_mul_overflow(x, y, &product) ? too_large : product;
    case TILECC_FLOOR_DIVIDE: return y ? x / y - rounds_down : too_large;
    case TILECC_MODULO: return y ? x % y + (rounds_down ? y : 0) : too_large;
    case TILECC_POWER: return !y || (x == -1 && y % 2 == 0) ? 1 : y == 1 || (x >= -1 && x <= 1) ? x : too_large;
    case TILECC_SHIFT_LEFT: return x && y ? too_large : x;
    case TILECC_SHIFT_RIGHT: return x >> (y > 64 ? 64 : y);
    case TILECC_BIT_AND: return x & y;
    case TILECC_BIT_OR: return x | y;
    default: return x ^ y;
    }
}

static Value *as_real(Stager *stager, Value *value) {
    double number;
    return tilecc_as_float(value, &number) ? stage_checked(stager, tilecc_float(stager->builder, number)) : value;
}

// NULL unless the operands are plain numbers, and one of them is large.
static Value *large_binary(Stager *stager, Position at, tilecc_binary_operator op, Value *a, Value *b) {
    if (op >= TILECC_AND || (!map_get(&stager->large, a) && !map_get(&stager->large, b))) return NULL;
    if (tilecc_kind_of(a) == TILECC_FLOAT || tilecc_kind_of(b) == TILECC_FLOAT)
        return built(stager, at, op, as_real(stager, a), as_real(stager, b));
    Wide x, y;
    if (!as_wide(stager, a, &x) || !as_wide(stager, b, &y)) return NULL;
    tilecc_builder *builder = stager->builder;
    if (op >= TILECC_EQUAL) return built(stager, at, op, tilecc_int(builder, x > y), tilecc_int(builder, x < y));
    if (op == TILECC_DIVIDE || (op == TILECC_POWER && y < 0))
        return built(stager, at, op, as_real(stager, a), as_real(stager, b));
    bool divides = op == TILECC_FLOOR_DIVIDE || op == TILECC_MODULO;
    if (divides && !y) fail(stager->context, at, "division by zero");
    if ((op == TILECC_SHIFT_LEFT || op == TILECC_SHIFT_RIGHT) && y < 0)
        fail(stager->context, at, "a shift count cannot be negative");
    Wide result = wide_result(op, x, y);
    if (result < INT64_MIN || result > UINT64_MAX) fail(stager->context, at, "the result does not fit in 64 bits");
    return result < 0 ? tilecc_int(builder, (int64_t)result) : stage_integer(stager, (uint64_t)result);
}

Value *stage_unary(Stager *stager, Position at, tilecc_unary_operator op, Value *value) {
    if (op == TILECC_NOT || !map_get(&stager->large, value))
        return stage_checked(stager, tilecc_unary(stage_builder(stager, at), op, stage_known(stager, at, value)));
    if (op == TILECC_PLUS) return value;
    return large_binary(stager, at, TILECC_SUBTRACT, tilecc_int(stager->builder, -(op == TILECC_INVERT)), value);
}

// ---- Lists ----

// Of two values that the builder found equal. `seen` keeps `t = (t, t)` from doubling the work.
static bool lists_match(Stager *stager, Position at, Value *a, Value *b, Map *seen) {
    if (a == b || tilecc_length(a) < 0 || map_get(seen, a) == b) return true;
    if (stage_is_list(stager, a) != stage_is_list(stager, b)) return false;
    bool is_dict = tilecc_kind_of(a) == TILECC_DICT;
    stage_spend(stager, at, 1 + tilecc_length(a) / 8);
    for (int i = is_dict; i < tilecc_length(a); i += 1 + is_dict) {
        Value *other = is_dict ? stage_index(stager, at, b, tilecc_item(a, i - 1)) : tilecc_item(b, i);
        if (!lists_match(stager, at, tilecc_item(a, i), other, seen)) return false;
    }
    map_put(stager->context, seen, a, b);
    return true;
}

static bool are_equal(Stager *stager, Position at, Value *a, Value *b) {
    return tilecc_truth_of(built(stager, at, TILECC_EQUAL, a, b)) == TILECC_TRUE &&
           lists_match(stager, at, a, b, &(Map){0});
}

// NULL unless this compares containers, which may be or hold lists.
static Value *lists_compared(Stager *stager, Position at, tilecc_binary_operator op, Value *a, Value *b) {
    if (!stager->lists.count || tilecc_length(a) < 0) return NULL;
    if (op == TILECC_EQUAL || op == TILECC_NOT_EQUAL)
        return tilecc_bool(stager->builder, are_equal(stager, at, a, b) == (op == TILECC_EQUAL));
    if (op != TILECC_IN || tilecc_kind_of(b) != TILECC_TUPLE) return NULL;
    bool is_found = false;
    stage_spend(stager, at, tilecc_length(b));
    for (int i = 0; i < tilecc_length(b) && !is_found; i++) is_found = are_equal(stager, at, a, tilecc_item(b, i));
    return tilecc_bool(stager->builder, is_found);
}

// Where no statement can stand, its value has to do.
static Value *copied_variable(Stager *stager, Position at, Value *variable) {
    Value *value = stage_index(stager, at, variable, tilecc_int(stager->builder, 0));
    if (tilecc_builder_is_skippable(stager->builder)) return value;
    Value *given[] = {stage_attribute(stager, at, value, "dtype"), value};
    return stage_call_language(stager, "alloc_var", &(Arguments){at, {given, 2, 2}, {(const char *[2]){0}, 2, 2}});
}

static bool holds_variable(Stager *stager, Position at, const Value *value) {
    if (tilecc_kind_of(value) != TILECC_TUPLE) return false;
    stage_spend(stager, at, tilecc_length(value) / 64);
    for (int i = 0; i < tilecc_length(value); i++)
        if (tilecc_kind_of(tilecc_item(value, i)) == TILECC_VARIABLE) return true;
    return false;
}

Value *stage_operand(Stager *stager, const Node *node, tilecc_binary_operator op) {
    Value *value = stage_evaluate(stager, node);
    bool is_new = node->kind == NODE_TUPLE || node->kind == NODE_COMPREHENSION;
    if (is_new || op > TILECC_MULTIPLY || !holds_variable(stager, node->at, value)) return value;
    Values items = {0};
    stage_spend(stager, node->at, tilecc_length(value));
    for (int i = 0; i < tilecc_length(value); i++) {
        Value *item = tilecc_item(value, i);
        if (tilecc_kind_of(item) == TILECC_VARIABLE) item = copied_variable(stager, node->at, item);
        vec_push(stager->context, &items, item);
    }
    Value *copy = stage_tuple(stager, node->at, items);
    return stage_is_list(stager, value) ? stage_list(stager, copy) : copy;
}

// ---- Any operands ----

static Value *container_for(Stager *stager, Position at, Value *value) {
    const Object *object = stage_object_of(stager, value);
    return object && object->kind == OBJECT_SET ? object->members : stage_drained(stager, at, value);
}

Value *stage_binary(Stager *stager, Position at, tilecc_binary_operator op, Value *a, Value *b) {
    stage_known(stager, at, a);
    b = stage_known(stager, at, op == TILECC_IN ? container_for(stager, at, b) : b);
    Value *result = large_binary(stager, at, op, a, b);
    if (!result) result = lists_compared(stager, at, op, a, b);
    if (!result) result = built(stager, at, op, a, b);
    if (op <= TILECC_MULTIPLY && (stage_is_list(stager, a) || stage_is_list(stager, b))) stage_list(stager, result);
    const char *text = tilecc_kind_of(result) == TILECC_STRING ? tilecc_as_string(result) : "";
    stage_spend(stager, at, (tilecc_length(result) + (int)strlen(text)) / 8);
    return result;
}
