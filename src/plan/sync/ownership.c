// Which threads, or which iterations, can meet in one element, read off the indices.
//
// Threads t and u reach one element of `x[t // 32 * 16 + i, t % 32 * 4 + j]`, with i < 16 and j < 4, only if
//
//     16 * (t // 32 - u // 32) + (i - i') = 0      and      4 * (t % 32 - u % 32) + (j - j') = 0.
//
// Neither small term can make up for a step of the large one, so both digits of the thread number agree, and t is u.
// With the first alone they would be in one warp. Terms that are multiples of a digit's whole range hide nothing
// either.
#include "plan/sync/ownership.h"

#include "ir/linear.h"

#include <stdlib.h>

enum { LARGEST = 1 << 30 }; // of the factors and ranges that are reasoned about

// One index less the other: a constant, a range from the accesses' widths, and terms that vary independently.
typedef struct {
    int64_t least, most;
    Linear sides[2];
} Gap;

// The numbers from `first` up to `end`, and the digits in which two of them have been shown to agree.
typedef struct {
    const Expr *counter;
    int64_t first, end;
    Vec(Piece) agreed;
} Counter;

static void read_index(Linear *sum, Expr *index) {
    bool is_widened = index->op == EXPR_CAST && index->type == TYPE_I64 && index->args[0]->type == TYPE_I32;
    linear_of(sum, is_widened ? index->args[0] : index);
}

static Term *same_term(Linear *sum, Term term) {
    for (int i = 0; i < sum->count; i++)
        if (sum->terms[i].atom == term.atom && sum->terms[i].factor == term.factor) return &sum->terms[i];
    return NULL;
}

// Whether the gap is zero only where `digit`, which takes `count` values on each side, has the same on both.
static bool forces_agreement(const Gap *gap, Term digit, int64_t count) {
    int64_t step = llabs(digit.factor), least = gap->least, most = gap->most, period = 0;
    for (int side = 0; side < 2; side++)
        for (int i = 0; i < gap->sides[side].count; i++) {
            Term term = gap->sides[side].terms[i];
            if (!term.factor || term.atom == digit.atom) continue;
            if (llabs(term.factor) > LARGEST) return false;
            int64_t unit = llabs(term.factor) * gcd64(term.atom->divisor, LARGEST),
                    factor = side ? -term.factor : term.factor;
            if (unit >= step * count) {
                period = gcd64(period, unit);
                continue;
            }
            if (term.atom->min < -LARGEST || term.atom->max > LARGEST || llabs(least) > LARGEST ||
                llabs(most) > LARGEST)
                return false;
            least += min64(factor * term.atom->min, factor * term.atom->max);
            most += max64(factor * term.atom->min, factor * term.atom->max);
        }
    int64_t shift = period ? floor_div(least + step - 1, period) * period : 0;
    int64_t slack = max64(shift - least, most - shift);
    return slack < step && (!period || period > step * (count - 1) + slack);
}

static void note_agreed_digits(Context *context, Counter *counter, Gap *gap) {
    for (int i = 0; i < gap->sides[0].count; i++) {
        Term term = gap->sides[0].terms[i];
        Piece piece = piece_of(term.atom);
        if (piece.whole->op == EXPR_CAST && dtype_bits(piece.whole->type) >= 32) piece.whole = piece.whole->args[0];
        if (piece.whole != counter->counter || llabs(term.factor) > LARGEST || !same_term(&gap->sides[1], term))
            continue;
        int64_t count =
            piece.extent ? piece.extent : (counter->end - 1) / piece.place - counter->first / piece.place + 1;
        if (forces_agreement(gap, term, min64(count, INT32_MAX))) vec_push(context, &counter->agreed, piece);
    }
}

// Whether the digits that agree fix counter // place.
static bool fixes_all_above(const Counter *counter, int64_t place) {
    int64_t known = place; // counter // place is known modulo known / place
    for (int round = 0; round < counter->agreed.count; round++)
        vec_each (piece, counter->agreed) {
            if (known % piece->place) continue;
            if (!piece->extent) return true;
            if (piece->place * piece->extent % known == 0) known = piece->place * piece->extent;
        }
    return (counter->end - 1) / place - counter->first / place < known / place;
}

// ---- Iterations ----

typedef struct {
    Context *context;
    Map names; // that the loop binds
    bool found;
} Inner;

static void note_name(Stmt *stmt, void *data) {
    Inner *inner = data;
    if (stmt->var) map_put(inner->context, &inner->names, stmt->var->expr, stmt);
    for (int dim = 0; stmt->kind == STMT_PARALLEL && dim < stmt->parallel.rank; dim++)
        map_put(inner->context, &inner->names, stmt->parallel.vars[dim]->expr, stmt);
}

static void find_name(Expr *expr, void *data) {
    Inner *inner = data;
    inner->found |= map_get(&inner->names, expr) != NULL;
}

bool iterations_are_apart(Planner *planner, Stmt *loop, const Expr *element) {
    Inner inner = {.context = planner->context};
    block_visit((Block){&loop, 1, 1}, note_name, &inner);
    Counter counters[MAX_RANK];
    for (int i = 0; i < loop->parallel.rank; i++)
        counters[i] = (Counter){loop->parallel.vars[i]->expr, .end = max64(loop->parallel.extents[i]->max, 1)};
    for (int dim = 0; dim < element->count; dim++) {
        Gap gap = {0};
        read_index(&gap.sides[0], element->args[dim]);
        for (Term *term = gap.sides[0].terms; term < gap.sides[0].terms + gap.sides[0].count; term++) {
            inner.found = false;
            expr_visit(planner->ir, term->atom, USES_BOUND, find_name, &inner);
            if (!inner.found && is_uniform(planner->uniformity, term->atom, loop->group)) term->factor = 0;
        }
        gap.sides[1] = gap.sides[0];
        for (int i = 0; i < loop->parallel.rank; i++) note_agreed_digits(planner->context, &counters[i], &gap);
    }
    for (int i = 0; i < loop->parallel.rank; i++)
        if (!fixes_all_above(&counters[i], 1)) return false;
    return true;
}

// ---- Threads ----

// How many elements the access reaches along a dimension, from its index on.
static int64_t width_along(const Access *access, int dim) {
    const Use *use = &access->use;
    if (!use->escapes || dim + 1 < use->buffer->rank) return 1;
    return max64(use->stmt->call.args.items[2]->max * 8 / dtype_bits(use->buffer->type), 1);
}

static bool is_same_for_both(Planner *planner, Expr *value, bool same_trip) {
    bool may_change = value->uses & USES_BOUND || (value->uses & USES_BLOCK && planner->plan->persistent);
    return !(value->uses & USES_MEMORY) && (same_trip || !may_change) &&
           uniform_scope(planner->uniformity, value) >= SCOPE_BLOCK;
}

bool lies_alike(Planner *planner, Buffer *buffer, bool same_trip) {
    Expr *pointer = buffer_root(buffer)->pointer;
    for (int dim = 0; tensor_has_operands(buffer) && dim < buffer->rank; dim++)
        if (!is_same_for_both(planner, buffer->strides[dim], same_trip)) return false;
    return !pointer || is_same_for_both(planner, pointer, same_trip);
}

// Returns whether any term is left.
static bool measure_gap(Planner *planner, const Access *a, const Access *b, int dim, bool same_trip, Gap *gap) {
    read_index(&gap->sides[0], a->use.element->args[dim]);
    read_index(&gap->sides[1], b->use.element->args[dim]);
    int64_t constant = gap->sides[0].constant - gap->sides[1].constant;
    gap->least = constant - (width_along(b, dim) - 1);
    gap->most = constant + width_along(a, dim) - 1;
    int left = gap->sides[0].count + gap->sides[1].count;
    for (int i = 0; i < gap->sides[0].count; i++) {
        Term *term = &gap->sides[0].terms[i], *other = same_term(&gap->sides[1], *term);
        if (!other || !is_same_for_both(planner, term->atom, same_trip)) continue;
        term->factor = other->factor = 0;
        left -= 2;
    }
    return left;
}

static bool is_plain_element(const Access *access) {
    const Use *use = &access->use;
    if (!use->element || use->loop || access->kind != ACCESS_PLAIN || dtype_bits(use->buffer->type) < 8) return false;
    if (!use->escapes) return true;
    int last = use->buffer->rank - 1;
    return is_call(use->stmt, CALL_ASYNC_COPY) && use->element == use->stmt->call.args.items[0] &&
           use->buffer->shape[last]->max % width_along(access, last) == 0;
}

Scope meeting_scope(Planner *planner, const Access *a, const Access *b, bool same_trip) {
    if (a->use.buffer != b->use.buffer || !is_plain_element(a) || !is_plain_element(b) ||
        !lies_alike(planner, a->use.buffer, same_trip))
        return SCOPE_BLOCK;
    Counter thread = {planner->kernel->thread->expr, min64(a->group.first, b->group.first),
                      .end = max64(a->group.first + a->group.count, b->group.first + b->group.count)};
    for (int dim = 0; dim < a->use.buffer->rank; dim++) {
        Gap gap;
        if (!measure_gap(planner, a, b, dim, same_trip, &gap) && (gap.least > 0 || gap.most < 0)) return SCOPE_THREAD;
        note_agreed_digits(planner->context, &thread, &gap);
    }
    return fixes_all_above(&thread, 1) ? SCOPE_THREAD : fixes_all_above(&thread, WARP) ? SCOPE_WARP : SCOPE_BLOCK;
}
