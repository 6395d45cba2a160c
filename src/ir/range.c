// The range and the divisor of an integer node, from those of its operands.
#include "base/integer.h"
#include "ir/buffer.h"
#include "ir/node.h"

typedef __int128 Wide;

typedef struct {
    Wide min, max;
    int64_t divisor;
} Range;

static Range type_range(DType type) {
    return (Range){type == TYPE_U64 ? INT64_MIN : dtype_min(type), dtype_max(type), 1};
}

static Range range_of(const Expr *expr) {
    return (Range){expr->min, expr->max, expr->divisor};
}

static int64_t low_bit(int64_t divisor) {
    return divisor & -divisor;
}

// Of a term of a sum, or of the terms before it. Unlike the whole sum they may pass the ends of the type, and their own
// ranges stop there.
static Range range_in_sum(const Expr *part, DType limit) {
    const Wide far = (Wide)1 << 64;
    Range range = range_of(part);
    if (!is_sum(part) || !is_index_type(part->type)) return range;
    if (range.min == dtype_min(limit)) range.min = -far;
    if (range.max == dtype_max(limit)) range.max = far;
    return range;
}

static Range total(Range a, Range b) {
    return (Range){a.min + b.min, a.max + b.max, gcd64(a.divisor, b.divisor)};
}

static Wide times(Wide a, Wide b) {
    const Wide far = (Wide)1 << 100;
    Wide result;
    return !__builtin_mul_overflow(a, b, &result) ? result : (a < 0) == (b < 0) ? far : -far;
}

static Range product(Range a, Range b) {
    Wide corners[] = {times(a.min, b.min), times(a.min, b.max), times(a.max, b.min), times(a.max, b.max)};
    Range range = {corners[0], corners[0], 0};
    for (int i = 1; i < 4; i++) {
        if (corners[i] < range.min) range.min = corners[i];
        if (corners[i] > range.max) range.max = corners[i];
    }
    if (__builtin_mul_overflow(a.divisor, b.divisor, &range.divisor)) range.divisor = a.divisor;
    return range;
}

static Range quotient(const Expr *a, const Expr *b, Range unknown) {
    if (b->min <= 0) return a->min >= 0 && b->min == 0 ? (Range){0, a->max, 1} : unknown;
    bool exact = b->min == b->max && a->divisor % b->min == 0;
    return (Range){floor_div(a->min, a->min < 0 ? b->min : b->max), floor_div(a->max, a->max < 0 ? b->max : b->min),
                   exact ? a->divisor / b->min : 1};
}

static Range remainder_of(const Expr *a, const Expr *b, Range unknown) {
    if (b->min < 0 || b->max == 0) return unknown;
    return (Range){0, a->min >= 0 ? min64(a->max, b->max - 1) : b->max - 1, gcd64(a->divisor, b->divisor)};
}

static Range bitwise(ExprOp op, const Expr *a, const Expr *b, Range unknown) {
    if (op == EXPR_AND) {
        if (a->min >= 0) unknown = (Range){0, a->max, 1};
        if (b->min >= 0) unknown = (Range){0, b->max < unknown.max ? b->max : unknown.max, 1};
        unknown.divisor = max64(low_bit(a->divisor), low_bit(b->divisor));
        return unknown;
    }
    if (a->min >= 0 && b->min >= 0) unknown = (Range){0, ((Wide)2 << floor_log2(a->max | b->max | 1)) - 1, 1};
    unknown.divisor = low_bit(gcd64(a->divisor, b->divisor));
    return unknown;
}

static Range binary_range(const Expr *expr, Range unknown, DType limit) {
    const Expr *a = expr->args[0], *b = expr->args[1];
    int64_t common = gcd64(a->divisor, b->divisor);
    bool unordered = expr->type == TYPE_U64 && (a->min < 0 || b->min < 0);
    switch (expr->op) {
    case EXPR_ADD: return total(range_in_sum(a, limit), range_in_sum(b, limit));
    case EXPR_MUL: return product(is_sum(expr) ? range_in_sum(a, limit) : range_of(a), range_of(b));
    case EXPR_FLOORDIV: return unordered ? unknown : quotient(a, b, unknown);
    case EXPR_FLOORMOD: return unordered ? unknown : remainder_of(a, b, unknown);
    case EXPR_MIN: return unordered ? unknown : (Range){min64(a->min, b->min), min64(a->max, b->max), common};
    case EXPR_MAX: return unordered ? unknown : (Range){max64(a->min, b->min), max64(a->max, b->max), common};
    case EXPR_AND:
    case EXPR_OR:
    case EXPR_XOR: return bitwise(expr->op, a, b, unknown);
    case EXPR_SHR: return a->min >= 0 ? (Range){0, a->max >> min64(max64(b->min, 0), 63), 1} : unknown;
    default: return unknown;
    }
}

static Range table_range(const Table *table) {
    Range range = {table->values[0], table->values[0], 0};
    for (int i = 0; i < table->count; i++) {
        int32_t value = table->values[i];
        range = (Range){value < range.min ? value : range.min, value > range.max ? value : range.max,
                        range.divisor == 1 ? 1 : gcd64(range.divisor, value)};
    }
    return range;
}

static Range exact_range(const Expr *expr, Range unknown, DType limit) {
    switch (expr->op) {
    case EXPR_LOOKUP: return table_range(expr->table);
    case EXPR_CAST: return dtype_is_float(expr->args[0]->type) ? unknown : range_of(expr->args[0]);
    case EXPR_SELECT: {
        const Expr *a = expr->args[1], *b = expr->args[2];
        return (Range){min64(a->min, b->min), max64(a->max, b->max), gcd64(a->divisor, b->divisor)};
    }
    case EXPR_MATH: {
        MathFunction function = expr->math.function;
        bool counts_bits = function == MATH_POPCOUNT || function == MATH_CLZ || function == MATH_FFS;
        return counts_bits ? (Range){0, dtype_bits(expr->type), 1} : unknown;
    }
    case EXPR_INSTRUCTION:
    case EXPR_LOAD:
    case EXPR_ADDRESS: return unknown;
    default: return expr->count == 2 ? binary_range(expr, unknown, limit) : unknown;
    }
}

// What is left to say of a result that no rule covers.
static Range unknown_range(const Expr *expr, DType limit) {
    if (expr->op == EXPR_LOAD) return type_range(limit);
    bool is_bitwise = (expr->op >= EXPR_FLOORDIV && expr->op <= EXPR_SHR) || expr->op == EXPR_MATH;
    for (int i = 0; is_bitwise && i < expr->count; i++)
        if (expr->args[i]->min < INT32_MIN || expr->args[i]->max > INT32_MAX) return type_range(limit);
    return type_range(expr->type);
}

void node_bound(const Ir *ir, Expr *expr) {
    bool is_name = expr->op == EXPR_LOAD && expr->buffer->is_name;
    bool is_unbounded =
        ir->is_unbounded && expr->type == TYPE_I32 && (is_name || (expr->op >= EXPR_ADD && expr->op <= EXPR_MATH));
    DType limit = is_unbounded ? TYPE_I64 : expr->type;
    Range whole = type_range(limit), range = whole;
    if (expr->op == EXPR_CONST && !dtype_is_float(expr->type)) {
        range = (Range){expr->value.integer, expr->value.integer, gcd64(expr->value.integer, 0)};
    } else if (dtype_is_integer(expr->type)) {
        range = exact_range(expr, unknown_range(expr, limit), limit);
        bool fits = range.min >= dtype_min(limit) && range.max <= whole.max;
        bool may_clamp = is_index_type(expr->type) && expr->op != EXPR_CAST;
        if (!fits && may_clamp && range.min < whole.max && range.max > whole.min)
            range = (Range){range.min < whole.min ? whole.min : range.min,
                            range.max > whole.max ? whole.max : range.max, range.divisor};
        else if (!fits)
            range = (Range){whole.min, whole.max, low_bit(range.divisor)};
    }
    expr->min = (int64_t)range.min;
    expr->max = (int64_t)range.max;
    expr->divisor = range.divisor;
}
