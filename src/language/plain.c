// Operators on values that are known while building. They give what Python gives, within 64 bits.
#include "language/builder.h"

#include <math.h>

const char *operator_symbol(tilecc_binary_operator op) {
    static const char *const SYMBOLS[] = {"+", "-",  "*",  "/", "//", "%", "**", "<<",  ">>", "&",  "|",
                                          "^", "==", "!=", "<", "<=", ">", ">=", "and", "or", "is", "in"};
    _Static_assert(COUNT_OF(SYMBOLS) == TILECC_IN + 1, "one symbol for each operator");
    return SYMBOLS[op];
}

static double real_of(const Value *value) {
    return value->kind == TILECC_FLOAT ? value->real : (double)value->integer;
}

static DType dtype_of(const Value *value) {
    return value->kind == TILECC_DTYPE    ? value->dtype
           : value->kind == TILECC_STRING ? dtype_from_name(value->text)
                                          : TYPE_VOID;
}

static void count_comparison(Builder *b) {
    if (b->comparisons == MAX_COMPARISONS)
        builder_refuse(b, "a function may compare at most %d items of tuples", MAX_COMPARISONS);
    b->comparisons++;
}

static const Value *representative(const Value *sequence) {
    while (sequence->equal) sequence = sequence->equal;
    return sequence;
}

// The other dict's value for the key at that place of this one, or NULL. It is most likely at the same place.
static const Value *counterpart(Builder *b, const Value *dict, int place, const Value *other) {
    for (int i = 0; i < other->count; i += 2) {
        int tried = (place + i) % other->count;
        count_comparison(b);
        if (plain_equal(b, dict->items[place], other->items[tried])) return other->items[tried + 1];
    }
    return NULL;
}

// Sequences remember being equal, since `t = (t, t)` sixty times over has more paths than could ever be followed.
static bool sequences_equal(Builder *b, const Value *x, const Value *y) {
    x = representative(x);
    y = representative(y);
    bool is_dict = x->kind == TILECC_DICT;
    for (int i = is_dict; i < x->count && x != y; i += 1 + is_dict) {
        count_comparison(b);
        const Value *other = is_dict ? counterpart(b, x, i - 1, y) : y->items[i];
        if (!other || !plain_equal(b, x->items[i], other)) return false;
    }
    if (x != y) ((Value *)(x < y ? y : x))->equal = x < y ? x : y;
    return true;
}

bool plain_equal(Builder *b, const Value *x, const Value *y) {
    int64_t left, right;
    if (tilecc_as_int(x, &left) && tilecc_as_int(y, &right)) return left == right;
    if (value_is_number(x) && value_is_number(y)) return real_of(x) == real_of(y);
    if (x->half || y->half || x->lanes || y->lanes)
        return tilecc_as_string(x) && tilecc_as_string(y) && !strcmp(tilecc_as_string(x), tilecc_as_string(y));
    if (x->kind == TILECC_DTYPE || y->kind == TILECC_DTYPE) return dtype_of(x) == dtype_of(y);
    if (x == y) return true;
    if (x->kind != y->kind || tilecc_length(x) != tilecc_length(y)) return false;
    if (x->kind == TILECC_STRING) return !strcmp(x->text, y->text);
    if (x->kind == TILECC_EXPRESSION) return x->expr == y->expr;
    return tilecc_length(x) >= 0 && sequences_equal(b, x, y);
}

// Two tuples that are not alike now may still be equal when the kernel runs.
static bool surely_equal(Builder *b, const Value *x, const Value *y) {
    if (plain_equal(b, x, y)) return true;
    if (tilecc_length(x) > 0 && tilecc_length(x) == tilecc_length(y) && (x->is_run_time || y->is_run_time))
        builder_refuse(b, "tuples that hold run-time values cannot be compared; compare their items");
    return false;
}

// `order` has the sign of x - y.
static Value *compared(Builder *b, tilecc_binary_operator op, int order) {
    bool less = op == TILECC_LESS || op == TILECC_LESS_EQUAL;
    if (order == 0) return value_bool(b, op == TILECC_LESS_EQUAL || op == TILECC_GREATER_EQUAL);
    return value_bool(b, less == (order < 0));
}

static bool is_ordering(tilecc_binary_operator op) {
    return op >= TILECC_LESS && op <= TILECC_GREATER_EQUAL;
}

// NULL for an operator that floats lack.
static Value *real_binary(Builder *b, tilecc_binary_operator op, double x, double y) {
    if (is_ordering(op)) return isunordered(x, y) ? value_bool(b, false) : compared(b, op, (x > y) - (x < y));
    double rest = fmod(x, y);
    if (rest != 0 && (rest < 0) != (y < 0)) rest += y;
    switch (op) {
    case TILECC_ADD: return value_float(b, x + y);
    case TILECC_SUBTRACT: return value_float(b, x - y);
    case TILECC_MULTIPLY: return value_float(b, x * y);
    case TILECC_DIVIDE: return value_float(b, x / y);
    case TILECC_FLOOR_DIVIDE: return value_float(b, round((x - rest) / y));
    case TILECC_MODULO: return value_float(b, copysign(rest, y));
    case TILECC_POWER: return value_float(b, pow(x, y));
    default: return NULL;
    }
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*result, base, result)) return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return true;
    }
    return false;
}

static bool integer_overflows(tilecc_binary_operator op, int64_t x, int64_t y, int64_t *result) {
    switch (op) {
    case TILECC_ADD: return __builtin_add_overflow(x, y, result);
    case TILECC_SUBTRACT: return __builtin_sub_overflow(x, y, result);
    case TILECC_MULTIPLY: return __builtin_mul_overflow(x, y, result);
    case TILECC_POWER: return power_overflows(x, y, result);
    case TILECC_SHIFT_LEFT: return __builtin_mul_overflow(x, UINT64_C(1) << min64(y, 63), result) || (x && y > 63);
    case TILECC_FLOOR_DIVIDE: *result = floor_div(x, y); return x == INT64_MIN && y == -1;
    case TILECC_MODULO: *result = floor_mod(x, y); return false;
    case TILECC_SHIFT_RIGHT: *result = x >> min64(y, 63); return false;
    case TILECC_BIT_AND: *result = x & y; return false;
    case TILECC_BIT_OR: *result = x | y; return false;
    default: *result = x ^ y; return false;
    }
}

static Value *number_binary(Builder *b, tilecc_binary_operator op, const Value *x, const Value *y) {
    bool divides = op == TILECC_DIVIDE || op == TILECC_FLOOR_DIVIDE || op == TILECC_MODULO;
    if ((divides && real_of(y) == 0) || (op == TILECC_POWER && real_of(x) == 0 && real_of(y) < 0))
        builder_refuse(b, "division by zero");
    if (x->kind == TILECC_FLOAT || y->kind == TILECC_FLOAT || op == TILECC_DIVIDE ||
        (op == TILECC_POWER && y->integer < 0))
        return real_binary(b, op, real_of(x), real_of(y));
    if (is_ordering(op)) return compared(b, op, (x->integer > y->integer) - (x->integer < y->integer));
    if ((op == TILECC_SHIFT_LEFT || op == TILECC_SHIFT_RIGHT) && y->integer < 0)
        builder_refuse(b, "a shift count cannot be negative");
    int64_t result;
    if (integer_overflows(op, x->integer, y->integer, &result))
        builder_refuse(b, "the result of `%s` does not fit in 64 bits", operator_symbol(op));
    bool logical = x->kind == TILECC_BOOL && y->kind == TILECC_BOOL && op >= TILECC_BIT_AND;
    return logical ? value_bool(b, result) : value_int(b, result);
}

// x's items `times` times over, and then y's.
static Value *tuple_joined(Builder *b, const Value *x, int64_t times, const Value *y) {
    times = x->count ? max64(times, 0) : 0;
    int more = y ? y->count : 0;
    if (times > MAX_TUPLE_ITEMS || x->count * times + more > MAX_TUPLE_ITEMS)
        builder_refuse(b, "a tuple may have at most %d items", MAX_TUPLE_ITEMS);
    int repeated = x->count * (int)times;
    Value **items = NEW_ARRAY(&b->context, Value *, repeated + more);
    for (int i = 0; i < repeated + more; i++) items[i] = i < repeated ? x->items[i % x->count] : y->items[i - repeated];
    return value_sequence(b, TILECC_TUPLE, items, repeated + more);
}

static Value *contains(Builder *b, const Value *container, const Value *item) {
    const char *part = tilecc_as_string(item), *whole = tilecc_as_string(container);
    if (part && whole && item->kind == TILECC_STRING) return value_bool(b, strstr(whole, part) != NULL);
    if (container->kind != TILECC_TUPLE && container->kind != TILECC_DICT) return NULL;
    for (int i = 0; i < container->count; i += container->kind == TILECC_DICT ? 2 : 1) {
        count_comparison(b);
        if (surely_equal(b, container->items[i], item)) return value_bool(b, true);
    }
    return value_bool(b, false);
}

static Value *string_binary(Builder *b, tilecc_binary_operator op, const char *x, const char *y) {
    if (is_ordering(op)) return compared(b, op, strcmp(x, y));
    if (op != TILECC_ADD) return NULL;
    if (strlen(x) + strlen(y) > 1 << 20) builder_refuse(b, "a string may have at most %d characters", 1 << 20);
    return value_string(b, format_string(&b->context, "%s%s", x, y));
}

static Value *try_binary(Builder *b, tilecc_binary_operator op, Value *x, Value *y) {
    if (op == TILECC_IS)
        return value_bool(b, x == y || (x->kind == y->kind && x->kind <= TILECC_DTYPE && plain_equal(b, x, y)));
    if (op == TILECC_IN) return contains(b, y, x);
    if (op == TILECC_EQUAL || op == TILECC_NOT_EQUAL)
        return value_bool(b, surely_equal(b, x, y) == (op == TILECC_EQUAL));
    if (value_is_number(x) && value_is_number(y)) return number_binary(b, op, x, y);
    if (x->kind == TILECC_STRING && y->kind == TILECC_STRING) return string_binary(b, op, x->text, y->text);
    if (op == TILECC_ADD && x->kind == TILECC_TUPLE && y->kind == TILECC_TUPLE) return tuple_joined(b, x, 1, y);
    int64_t times;
    if (op == TILECC_MULTIPLY && x->kind == TILECC_TUPLE && tilecc_as_int(y, &times))
        return tuple_joined(b, x, times, NULL);
    if (op == TILECC_MULTIPLY && y->kind == TILECC_TUPLE && tilecc_as_int(x, &times))
        return tuple_joined(b, y, times, NULL);
    return NULL;
}

Value *plain_binary(Builder *b, tilecc_binary_operator op, Value *x, Value *y) {
    Value *result = try_binary(b, op, x, y);
    if (result) return result;
    bool on_tiles =
        x->kind == TILECC_BUFFER || x->kind == TILECC_REGION || y->kind == TILECC_BUFFER || y->kind == TILECC_REGION;
    builder_refuse(b, "`%s` cannot be applied to %s and %s%s", operator_symbol(op), describe_value(b, x),
                   describe_value(b, y), on_tiles ? "; work on their elements, in a T.Parallel loop" : "");
}

Value *plain_unary(Builder *b, tilecc_unary_operator op, Value *x) {
    if (op == TILECC_NOT) return value_bool(b, tilecc_truth_of(x) == TILECC_FALSE);
    if (!value_is_number(x) || (op == TILECC_INVERT && x->kind == TILECC_FLOAT))
        builder_refuse(b, "`%c` cannot be applied to %s", "-+~"[op], describe_value(b, x));
    if (op == TILECC_INVERT) return value_int(b, ~x->integer);
    return number_binary(b, TILECC_MULTIPLY, x, value_int(b, op == TILECC_NEGATE ? -1 : 1));
}
