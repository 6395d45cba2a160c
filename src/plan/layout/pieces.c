// Cuts a long copy within global memory, whose two sides may overlap, into pieces that fit registers. Each piece is
// read whole and then written, and their order sees to it that none is overwritten before it is read.
//
// If the sides are the same distance apart all along, the pieces go from the end when the target lies after the source,
// as in memmove. Otherwise the sides may cross, as those of B[0:n] = A[0:n] do when A starts lower and has stride 2.
// Then one pass goes up through the pieces whose target ends no later than their source, and a second comes down
// through the rest. A piece of the first kind can only overwrite sources below its own, and those are of the first kind
// too; the second kind is its mirror image. This needs both sides to go up through memory, which the kernel checks if
// it must.
#include "plan/layout/layouts.h"

enum {
    ELEMENTS_PER_THREAD = 32, // in a piece
    MOST_HELD = 1 << 16,      // elements that a copy reads before it writes any, if it cannot be cut
    MOST_HELD_PER_THREAD = 512,
};

typedef struct {
    int rank, from[MAX_RANK], to[MAX_RANK]; // the dimensions that pair up, slowest first
} Pairing;

// Of a stride that is known only at run time, all that is known is that it is likely to be more than 1.
static Pairing pairing_of(const Copy *copy) {
    Pairing pairing;
    pairing.rank = region_squeeze(&copy->source, pairing.from);
    region_squeeze(&copy->target, pairing.to);
    Expr *const *strides = copy->target.buffer->strides;
    for (int i = 1; i < pairing.rank; i++)
        for (int j = i; j && expr_is_const(strides[pairing.to[j - 1]]) &&
                        strides[pairing.to[j - 1]]->max < strides[pairing.to[j]]->max;
             j--) {
            Pairing before = pairing;
            pairing.from[j] = before.from[j - 1], pairing.from[j - 1] = before.from[j];
            pairing.to[j] = before.to[j - 1], pairing.to[j - 1] = before.to[j];
        }
    return pairing;
}

static bool keeps_its_distance(const Copy *copy, const Pairing *pairing) {
    const Buffer *source = copy->source.buffer, *target = copy->target.buffer;
    bool keeps =
        source == target || (dtype_bits(source->type) == dtype_bits(target->type) && dtype_bits(source->type) >= 8);
    for (int i = 0; i < pairing->rank; i++) {
        int from = pairing->from[i], to = pairing->to[i];
        keeps &= source == target ? from == to : source->strides[from] == target->strides[to];
    }
    return keeps;
}

static Expr *target_is_later(Ir *ir, const Copy *copy, const Pairing *pairing) {
    const Region *source = &copy->source, *target = &copy->target;
    if (source->buffer != target->buffer)
        return expr_binary(ir, EXPR_LT, expr_address(ir, source->buffer, source->origin),
                           expr_address(ir, target->buffer, target->origin));
    Expr *is_later = expr_bool(ir, false);
    for (int i = pairing->rank - 1; i >= 0; i--) {
        Expr *from = source->origin[pairing->from[i]], *to = target->origin[pairing->to[i]];
        is_later = expr_select(ir, ix_binary(ir, EXPR_EQ, from, to), is_later, ix_binary(ir, EXPR_LT, from, to));
    }
    return is_later;
}

// ---- Sides that may cross ----

static Expr *wide(Ir *ir, Expr *value) {
    return expr_cast(ir, TYPE_I64, value);
}

static Expr *either(Ir *ir, Expr *a, Expr *b) {
    return expr_binary(ir, EXPR_OR, a, b);
}

// The address of the element that is `beyond` further on, counted in bits.
static Expr *bit_at(Ir *ir, Buffer *tensor, Expr *const *indices, Expr *beyond) {
    Expr *zeros[MAX_RANK], *offset = wide(ir, beyond);
    for (int dim = 0; dim < tensor->rank; dim++) {
        zeros[dim] = expr_int(ir, 0);
        offset = ix_add(ir, offset, ix_mul(ir, wide(ir, indices[dim]), tensor->strides[dim]));
    }
    int bits = tensor->type == TYPE_E2M1_UNPACKED ? 4 : dtype_bits(tensor->type);
    return ix_add(ir, ix_times(ir, wide(ir, expr_address(ir, tensor, zeros)), 8), ix_times(ir, offset, bits));
}

static Expr *start_of(Ir *ir, const Region *side) {
    return bit_at(ir, side->buffer, side->origin, expr_int(ir, 0));
}

// Just past its last element. If that is outside the tensor, then past every element before it and no later one.
static Expr *end_of(Ir *ir, const Region *side, const int *dims, int rank) {
    Expr *last[MAX_RANK], *zero = wide(ir, expr_int(ir, 0)), *below = expr_bool(ir, false), *above = below;
    for (int dim = 0; dim < side->buffer->rank; dim++)
        last[dim] = ix_plus(ir, ix_add(ir, wide(ir, side->origin[dim]), side->extent[dim]), -1);
    for (int i = 0; i < rank; i++) {
        Expr *index = last[dims[i]], *top = ix_plus(ir, wide(ir, side->buffer->shape[dims[i]]), -1);
        below = either(ir, below, ix_and(ir, ix_not(ir, above), ix_below(ir, index, 0)));
        above = either(ir, above, ix_and(ir, ix_not(ir, below), ix_binary(ir, EXPR_LT, top, index)));
        last[dims[i]] = expr_select(ir, below, zero, expr_select(ir, above, top, index));
    }
    return bit_at(ir, side->buffer, last, ix_not(ir, below));
}

static bool is_dense(Ir *ir, const Buffer *tensor) {
    bool is_so = expr_is(tensor->strides[tensor->rank - 1], 1);
    for (int dim = 1; dim < tensor->rank; dim++) {
        Expr *step = tensor->strides[dim], *size = tensor->shape[dim], *outer = tensor->strides[dim - 1];
        is_so &= outer == ix_mul(ir, step, size) || wide(ir, outer) == ix_mul(ir, wide(ir, step), size);
    }
    return is_so;
}

// Whether each element lies after the one before it.
static Expr *goes_up(Ir *ir, const Region *side, const int *dims, int rank) {
    const Buffer *tensor = side->buffer;
    Expr *is_so = expr_bool(ir, true), *reach = wide(ir, expr_int(ir, 0));
    bool is_in_order = is_dense(ir, tensor);
    for (int i = 1; i < rank; i++) is_in_order &= dims[i - 1] < dims[i];
    for (int i = rank - 1; i >= 0 && !is_in_order; i--) {
        Expr *stride = tensor->strides[dims[i]];
        is_so = ix_and(ir, is_so,
                       either(ir, ix_below(ir, side->extent[dims[i]], 2), ix_binary(ir, EXPR_LT, reach, stride)));
        reach = ix_add(ir, reach, ix_mul(ir, wide(ir, ix_plus(ir, tensor->shape[dims[i]], -1)), stride));
    }
    return is_so;
}

// Whether the sides have no memory in common, or each element is copied onto itself.
static Expr *takes_any_order(Ir *ir, const Copy *copy, const Pairing *pairing) {
    const Region *source = &copy->source, *target = &copy->target;
    Expr *from = start_of(ir, source), *to = start_of(ir, target);
    Expr *is_same = ix_and(ir, ix_binary(ir, EXPR_EQ, from, to),
                           expr_bool(ir, dtype_bits(source->buffer->type) == dtype_bits(target->buffer->type)));
    for (int i = 0; i < pairing->rank; i++) {
        Expr *step = source->buffer->strides[pairing->from[i]];
        is_same = ix_and(ir, is_same, ix_binary(ir, EXPR_EQ, step, target->buffer->strides[pairing->to[i]]));
    }
    return either(ir, is_same,
                  either(ir, ix_binary(ir, EXPR_LE, end_of(ir, source, NULL, 0), to),
                         ix_binary(ir, EXPR_LE, end_of(ir, target, NULL, 0), from)));
}

static void require_an_order(Planner *planner, const Stmt *stmt, const Pairing *pairing, Expr *both_go_up, Block *out) {
    Ir *ir = planner->ir;
    if (expr_is(both_go_up, true)) return;
    Expr *has_order = either(ir, both_go_up, takes_any_order(ir, &stmt->copy, pairing));
    block_call(ir, &block_if(ir, out, stmt->at, ix_not(ir, has_order))->body, stmt->at, CALL_FAIL, 0, NULL)->call.text =
        "the two sides of this copy overlap, run through memory in different orders, and are too long to be read "
        "first; copy through another tensor";
}

// ---- The pieces ----

// Opens a loop that takes `step` at a time along one pair of dimensions, and narrows the copy to that.
static Block *step_along(Ir *ir, Stmt *stmt, int from, int to, int64_t step, Expr *backward, Block *out) {
    Region *source = &stmt->copy.source, *target = &stmt->copy.target;
    Expr *extent = source->extent[from], *trips = ix_ceil_div(ir, extent, expr_int(ir, step));
    Stmt *loop = block_for(ir, out, stmt->at, "piece", trips, LOOP_SERIAL);
    Expr *trip = loop->var->expr;
    Expr *piece = block_let(ir, &loop->body, stmt->at, "piece",
                            expr_select(ir, backward, ix_sub(ir, ix_plus(ir, trips, -1), trip), trip));
    Expr *start = ix_times(ir, piece, step), *size = expr_int(ir, step);
    source->origin[from] = ix_add(ir, source->origin[from], start);
    target->origin[to] = ix_add(ir, target->origin[to], start);
    source->extent[from] = target->extent[to] =
        extent->divisor % step ? ix_binary(ir, EXPR_MIN, size, ix_sub(ir, extent, start)) : size;
    return &loop->body;
}

static Block *step_through(Ir *ir, Stmt *stmt, const Pairing *pairing, int threads, Expr *backward, Block *out) {
    const Region *source = &stmt->copy.source;
    int cut = pairing->rank - 1;
    int64_t room = (int64_t)threads * ELEMENTS_PER_THREAD;
    for (; cut > 0 && region_bound(source, pairing->from[cut]) <= room; cut--)
        room /= region_bound(source, pairing->from[cut]);
    for (int i = 0; i <= cut; i++)
        out = step_along(ir, stmt, pairing->from[i], pairing->to[i], i == cut ? room : 1, backward, out);
    return out;
}

static Block *in_two_passes(Ir *ir, Stmt *stmt, const Pairing *pairing, int threads, Block *out) {
    const Copy *copy = &stmt->copy;
    Stmt *pass = block_for(ir, out, stmt->at, "pass", expr_int(ir, 2), LOOP_SERIAL);
    Expr *backward = ix_is(ir, pass->var->expr, 1);
    out = step_through(ir, stmt, pairing, threads, backward, &pass->body);
    Expr *moves_up = ix_binary(ir, EXPR_LT, end_of(ir, &copy->source, pairing->from, pairing->rank),
                               end_of(ir, &copy->target, pairing->to, pairing->rank));
    moves_up = block_let(ir, out, stmt->at, "moves_up", moves_up);
    return &block_if(ir, out, stmt->at, expr_binary(ir, EXPR_EQ, moves_up, backward))->body;
}

Block *cut_into_pieces(Planner *planner, Stmt *stmt, int threads, Block *out) {
    Ir *ir = planner->ir;
    const Copy *copy = &stmt->copy;
    double elements = 1;
    for (int dim = 0; dim < copy->source.buffer->rank; dim++) elements *= (double)region_bound(&copy->source, dim);
    if (copy->source.buffer->space != SPACE_GLOBAL ||
        elements <= (double)min64(MOST_HELD, (int64_t)threads * MOST_HELD_PER_THREAD))
        return out;
    Pairing pairing = pairing_of(copy);
    Expr *both_go_up = ix_and(ir, goes_up(ir, &copy->source, pairing.from, pairing.rank),
                              goes_up(ir, &copy->target, pairing.to, pairing.rank));
    if (elements <= MOST_HELD && !expr_is(both_go_up, true)) return out;
    note(planner, "copy", stmt->at, "its sides may overlap, so it goes through registers a piece at a time");
    if (keeps_its_distance(copy, &pairing) &&
        (expr_is(both_go_up, true) || copy->source.buffer == copy->target.buffer)) {
        Expr *backward = block_let(ir, out, stmt->at, "backward", target_is_later(ir, copy, &pairing));
        return step_through(ir, stmt, &pairing, threads, backward, out);
    }
    require_an_order(planner, stmt, &pairing, both_go_up, out);
    return in_two_passes(ir, stmt, &pairing, threads, out);
}
