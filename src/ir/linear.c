// Taking sums apart and putting them together.
#include "ir/linear.h"

#include "base/integer.h"
#include "ir/node.h"

enum { OPEN_LIMIT = MAX_TERMS / 2 - 2 }; // so that any two sums can be added

static int64_t multiply_add(DType type, int64_t a, int64_t b, int64_t c) {
    return dtype_wrap(type, (int64_t)((uint64_t)a * (uint64_t)b + (uint64_t)c));
}

static void remove_term(Linear *sum, int index) {
    sum->terms[index] = sum->terms[--sum->count];
}

static void add_term(Linear *sum, Expr *expr, int64_t factor) {
    if (expr_is_const(expr)) {
        sum->constant = multiply_add(sum->type, expr->value.integer, factor, sum->constant);
        return;
    }
    if (expr->op == EXPR_MUL && expr_is_const(expr->args[1])) {
        factor = multiply_add(sum->type, factor, expr->args[1]->value.integer, 0);
        expr = expr->args[0];
    }
    int index = 0;
    while (index < sum->count && sum->terms[index].atom != expr) index++;
    if (index == sum->count) sum->terms[sum->count++] = (Term){expr, 0};
    sum->terms[index].factor = multiply_add(sum->type, factor, 1, sum->terms[index].factor);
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
    sum->count = 0;
    sum->constant = 0;
    linear_add(sum, expr, 1);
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
        remove_term(sum, high > low ? high : low);
        remove_term(sum, high > low ? low : high);
        linear_add(sum, joined, factor);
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

Expr *linear_build(Ir *ir, Linear *sum) {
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

void linear_range(const Linear *sum, int64_t *min, int64_t *max) {
    const __int128 far = (__int128)1 << 100;
    __int128 low = sum->constant, high = sum->constant;
    for (int i = 0; i < sum->count; i++) {
        const Term *term = &sum->terms[i];
        __int128 a = (__int128)term->factor * term->atom->min, b = (__int128)term->factor * term->atom->max;
        if (a <= -far || a >= far || b <= -far || b >= far) {
            a = -far;
            b = far;
        }
        low += a < b ? a : b;
        high += a < b ? b : a;
    }
    *min = low < INT64_MIN || low > INT64_MAX ? INT64_MIN : (int64_t)low;
    *max = high < INT64_MIN || high > INT64_MAX ? INT64_MAX : (int64_t)high;
}

bool linear_difference(Expr *a, Expr *b, int64_t *difference) {
    Linear sum;
    linear_of(&sum, a);
    linear_add(&sum, b, -1);
    *difference = sum.constant;
    return sum.count == 0;
}

Expr *linear_split_constant(Ir *ir, Expr *expr, int64_t *constant) {
    bool has_constant = expr->op == EXPR_ADD && expr_is_const(expr->args[1]);
    *constant = has_constant ? expr->args[1]->value.integer : expr_is_const(expr) ? expr->value.integer : 0;
    return has_constant ? expr->args[0] : expr_is_const(expr) ? expr_const(ir, expr->type, 0) : expr;
}
