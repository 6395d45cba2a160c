// Taking sums apart and putting them together.
#include "ir/linear.h"

#include "base/integer.h"
#include "ir/node.h"

enum { OPEN_LIMIT = MAX_TERMS / 2 - 2 }; // so that any two sums can be added

typedef __int128 Wide;

static int64_t multiply_add(Linear *sum, int64_t a, int64_t b, int64_t c) {
    Wide exact = (Wide)a * b + c;
    if (!is_index_type(sum->type)) return dtype_wrap(sum->type, (int64_t)exact);
    sum->is_modular |= exact != (int64_t)exact;
    return (int64_t)exact;
}

static void remove_term(Linear *sum, int index) {
    sum->terms[index] = sum->terms[--sum->count];
}

// A sum that is left unopened may be only a part of what was promised to fit.
static bool may_have_wrapped(const Expr *expr) {
    return is_sum(expr) && is_index_type(expr->type) &&
           (expr->min <= dtype_min(expr->type) || expr->max >= dtype_max(expr->type));
}

static void add_term(Linear *sum, Expr *expr, int64_t factor) {
    if (expr->op == EXPR_MUL && expr_is_const(expr->args[1])) {
        factor = multiply_add(sum, factor, expr->args[1]->value.integer, 0);
        expr = expr->args[0];
    }
    if (expr_is_const(expr)) {
        sum->constant = multiply_add(sum, expr->value.integer, factor, sum->constant);
        return;
    }
    sum->is_modular |= may_have_wrapped(expr);
    int index = 0;
    while (index < sum->count && sum->terms[index].atom != expr) index++;
    if (index == sum->count) sum->terms[sum->count++] = (Term){expr, 0};
    sum->terms[index].factor = multiply_add(sum, factor, 1, sum->terms[index].factor);
    if (!sum->terms[index].factor) remove_term(sum, index);
}

void linear_add(Linear *sum, Expr *expr, int64_t factor) {
    for (int opened = 0; expr->op == EXPR_ADD && opened < OPEN_LIMIT && sum->count < MAX_TERMS - 1; opened++) {
        add_term(sum, expr->args[1], factor);
        expr = expr->args[0];
    }
    add_term(sum, expr, factor);
}

void linear_of(Linear *sum, Expr *expr) {
    sum->type = expr->type;
    sum->is_modular = false;
    sum->count = 0;
    sum->constant = 0;
    linear_add(sum, expr, 1);
}

bool linear_is_exact(const Linear *sum) {
    if (sum->type != TYPE_I32) return !sum->is_modular;
    for (int i = 0; i < sum->count; i++)
        if (sum->terms[i].factor != (int32_t)sum->terms[i].factor) return false;
    return !sum->is_modular && sum->constant == (int32_t)sum->constant;
}

static bool is_by_constant(const Expr *expr, ExprOp op) {
    return expr->op == op && expr_is_const(expr->args[1]) && expr->args[1]->value.integer > 0;
}

Piece piece_of(Expr *atom) {
    Piece piece = {atom, 1, 0};
    if (is_by_constant(piece.whole, EXPR_FLOORMOD)) piece = (Piece){atom->args[0], 1, atom->args[1]->value.integer};
    if (is_by_constant(piece.whole, EXPR_FLOORDIV))
        piece = (Piece){piece.whole->args[0], piece.whole->args[1]->value.integer, piece.extent};
    return piece;
}

// Joins terms[low] with the digit just above it, if the sum has that at the matching weight.
static bool join_digit(Ir *ir, Linear *sum, int low) {
    Piece piece = piece_of(sum->terms[low].atom);
    int64_t factor = sum->terms[low].factor;
    for (int high = 0; piece.extent && high < sum->count; high++) {
        Piece next = piece_of(sum->terms[high].atom);
        if (high == low || next.whole != piece.whole || next.place != (__int128)piece.place * piece.extent ||
            sum->terms[high].factor != (__int128)factor * piece.extent ||
            (__int128)piece.extent * next.extent > INT32_MAX)
            continue;
        Expr *joined = linear_divide(ir, piece.whole, piece.place);
        if (next.extent) joined = linear_remainder(ir, joined, piece.extent * next.extent);
        Linear shorter = *sum;
        remove_term(&shorter, high > low ? high : low);
        remove_term(&shorter, high > low ? low : high);
        linear_add(&shorter, joined, factor);
        if (!linear_is_exact(&shorter)) return false;
        *sum = shorter;
        return true;
    }
    return false;
}

static bool comes_before(const Expr *a, const Expr *b) {
    return a->newest != b->newest ? a->newest < b->newest : a->id < b->id;
}

static void sort_terms(Linear *sum) {
    for (int i = 1; i < sum->count; i++) {
        Term term = sum->terms[i];
        int j = i;
        for (; j > 0 && comes_before(term.atom, sum->terms[j - 1].atom); j--) sum->terms[j] = sum->terms[j - 1];
        sum->terms[j] = term;
    }
}

// In the unsigned type, which promises nothing.
static Expr *build_modular(Ir *ir, const Linear *sum) {
    DType type = dtype_unsigned(dtype_bits(sum->type));
    Expr *total = expr_const(ir, type, sum->constant);
    for (const Term *term = sum->terms; term < sum->terms + sum->count; term++) {
        Expr *product = expr_binary(ir, EXPR_MUL, expr_cast(ir, type, term->atom), expr_const(ir, type, term->factor));
        total = expr_binary(ir, EXPR_ADD, total, product);
    }
    return expr_cast(ir, sum->type, total);
}

Expr *linear_build(Ir *ir, Linear *sum) {
    if (!linear_is_exact(sum)) return build_modular(ir, sum);
    for (int i = 0; is_index_type(sum->type) && i < sum->count; i++)
        if (join_digit(ir, sum, i)) i = -1;
    sort_terms(sum);
    Expr *total = NULL;
    for (int i = 0; i < sum->count; i++) {
        Expr *term = sum->terms[i].atom;
        if (sum->terms[i].factor != 1)
            term = node_binary(ir, EXPR_MUL, sum->type, term, expr_const(ir, sum->type, sum->terms[i].factor));
        total = total ? node_binary(ir, EXPR_ADD, sum->type, total, term) : term;
    }
    if (total && !sum->constant) return total;
    Expr *constant = expr_const(ir, sum->type, sum->constant);
    return total ? node_binary(ir, EXPR_ADD, sum->type, total, constant) : constant;
}

typedef struct {
    Wide min, max;
} Interval;

static const Wide FAR = (Wide)1 << 100;

static void add_range(Interval *total, Term term) {
    Wide a = (Wide)term.factor * term.atom->min, b = (Wide)term.factor * term.atom->max;
    if (a <= -FAR || a >= FAR || b <= -FAR || b >= FAR) {
        a = -FAR;
        b = FAR;
    }
    total->min += a < b ? a : b;
    total->max += a < b ? b : a;
}

static Interval interval_of(const Linear *sum) {
    if (sum->is_modular) return (Interval){-FAR, FAR};
    Interval total = {sum->constant, sum->constant};
    for (int i = 0; i < sum->count; i++) add_range(&total, sum->terms[i]);
    return total;
}

void linear_range(const Linear *sum, int64_t *min, int64_t *max) {
    Interval total = interval_of(sum);
    *min = total.min < INT64_MIN || total.min > INT64_MAX ? INT64_MIN : (int64_t)total.min;
    *max = total.max < INT64_MIN || total.max > INT64_MAX ? INT64_MAX : (int64_t)total.max;
}

static bool has_term(const Linear *sum, const Expr *atom) {
    for (int i = 0; i < sum->count; i++)
        if (sum->terms[i].atom == atom) return true;
    return false;
}

static int64_t term_divisor(Term term) {
    int64_t divisor;
    return __builtin_mul_overflow(term.factor, term.atom->divisor, &divisor) ? 1 : divisor;
}

// A number that divides every term.
static int64_t step_of(const Linear *sum) {
    int64_t step = 0;
    for (int i = 0; i < sum->count; i++) step = gcd64(step, term_divisor(sum->terms[i]));
    return max64(step, 1);
}

static Wide round_down(Wide value, int64_t step) {
    return value - (value % step + step) % step;
}

// Where the part lies if the whole fits its type. The part's terms that span at least `span` are bounded together, by
// what the others leave them. If 128 * q + i + 16 fits, with i in [0, 16), then 128 * q does, and so does 128 * q + i.
static Interval implied_interval(const Linear *part, const Linear *whole, Wide span) {
    Interval others = {whole->constant, whole->constant}, own = {part->constant, part->constant};
    int64_t step = 0;
    for (const Term *term = whole->terms; term < whole->terms + whole->count; term++) {
        Interval alone = {0, 0};
        add_range(&alone, *term);
        bool is_in_part = has_term(part, term->atom);
        if (is_in_part && alone.max - alone.min >= span) {
            step = gcd64(step, term_divisor(*term));
            continue;
        }
        add_range(&others, *term);
        if (is_in_part) add_range(&own, *term);
    }
    step = max64(step, 1);
    return (Interval){own.min - round_down(others.max - dtype_min(whole->type), step),
                      own.max + round_down(dtype_max(whole->type) - others.min, step)};
}

bool linear_part_fits(const Linear *part, int64_t unit, const Linear *whole) {
    if (whole->is_modular) return false;
    Wide size = (Wide)dtype_max(whole->type) + 1, floor = -size * unit, ceiling = size * unit - 1;
    Interval own = interval_of(part);
    bool fits_below = own.min >= floor, fits_above = own.max <= ceiling;
    for (int round = 0; round < 2 && !(fits_below && fits_above); round++) {
        Interval implied = implied_interval(part, whole, round ? size / 2 : 0);
        fits_below |= implied.min >= floor;
        fits_above |= implied.max <= ceiling;
    }
    return fits_below && fits_above;
}

bool linear_difference(Expr *a, Expr *b, int64_t *difference) {
    Linear sum;
    linear_of(&sum, a);
    linear_add(&sum, b, -1);
    *difference = sum.constant;
    return sum.count == 0 && !sum.is_modular;
}

// Leaves in the sum what keeps it a multiple of its step, so that the elements of an aligned vector still share it.
static Expr *split_with_care(Ir *ir, Expr *expr, int64_t *constant) {
    Linear whole, part;
    linear_of(&whole, expr);
    part = whole;
    part.constant = 0;
    if (!linear_part_fits(&part, 1, &whole) &&
        __builtin_sub_overflow(whole.constant, floor_mod(whole.constant, step_of(&part)), &part.constant))
        return expr;
    if (!linear_is_exact(&whole) || !linear_is_exact(&part) || !linear_part_fits(&part, 1, &whole)) return expr;
    *constant = whole.constant - part.constant;
    return *constant ? linear_build(ir, &part) : expr;
}

Expr *linear_split_constant(Ir *ir, Expr *expr, int64_t *constant) {
    *constant = expr_is_const(expr) ? expr->value.integer : 0;
    if (expr_is_const(expr)) return expr_const(ir, expr->type, 0);
    if (expr->op != EXPR_ADD || !expr_is_const(expr->args[1])) return expr;
    if (may_have_wrapped(expr->args[0])) return split_with_care(ir, expr, constant);
    *constant = expr->args[1]->value.integer;
    return expr->args[0];
}
