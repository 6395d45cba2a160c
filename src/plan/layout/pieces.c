// Cuts a long copy within global memory, whose two sides may overlap, into pieces that fit registers.
//
// As in memmove, the pieces go from the end if the target lies after the source, so that each element is read before it
// is overwritten. That holds only if the sides are the same distance apart all along.
#include "plan/layout/layouts.h"

enum { ELEMENTS_PER_THREAD = 32 }; // in a piece

typedef struct {
    int rank, from[MAX_RANK], to[MAX_RANK]; // the dimensions that pair up
} Pairing;

static bool follows_in_memory(Ir *ir, const Buffer *tensor, int outer, int inner) {
    Expr *step = tensor->strides[inner];
    return tensor->strides[outer] == ix_mul(ir, step, tensor->shape[inner]) ||
           (expr_is_const(step) && (expr_is(step, 1) || step->max < tensor->strides[outer]->min));
}

static bool keeps_its_distance(Ir *ir, const Copy *copy, const Pairing *pairing) {
    const Buffer *source = copy->source.buffer, *target = copy->target.buffer;
    bool keeps =
        dtype_bits(source->type) == dtype_bits(target->type) && (source == target || dtype_bits(source->type) >= 8);
    for (int i = 0; i < pairing->rank; i++) {
        int from = pairing->from[i], to = pairing->to[i];
        keeps &= source == target ? from == to
                                  : source->strides[from] == target->strides[to] &&
                                        (!i || follows_in_memory(ir, source, pairing->from[i - 1], from));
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

// Opens a loop that takes `step` at a time along one pair of dimensions, and narrows the copy to that.
static Block *step_along(Ir *ir, Stmt *stmt, int from, int to, int64_t step, Expr *backward, Block *out) {
    Region *source = &stmt->copy.source, *target = &stmt->copy.target;
    Expr *extent = source->extent[from], *trips = ix_div(ir, ix_plus(ir, extent, step - 1), step);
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

Block *cut_into_pieces(Planner *planner, Stmt *stmt, int threads, Block *out) {
    Ir *ir = planner->ir;
    const Copy *copy = &stmt->copy;
    Pairing pairing;
    pairing.rank = region_squeeze(&copy->source, pairing.from);
    region_squeeze(&copy->target, pairing.to);
    if (!keeps_its_distance(ir, copy, &pairing)) {
        if (copy->source.buffer != copy->target.buffer) return NULL;
        fail(planner->context, stmt->at,
             "the two sides of this copy may overlap, run along different dimensions of `%s`, and are too long to be "
             "read first; copy through another tensor",
             copy->source.buffer->name);
    }
    Expr *backward = block_let(ir, out, stmt->at, "backward", target_is_later(ir, copy, &pairing));
    int cut = pairing.rank - 1;
    int64_t room = (int64_t)threads * ELEMENTS_PER_THREAD;
    for (; cut > 0 && region_bound(&copy->source, pairing.from[cut]) <= room; cut--)
        room /= region_bound(&copy->source, pairing.from[cut]);
    note(planner, "copy", stmt->at, "its sides may overlap, so it goes through registers a piece at a time");
    for (int i = 0; i <= cut; i++)
        out = step_along(ir, stmt, pairing.from[i], pairing.to[i], i == cut ? room : 1, backward, out);
    return out;
}
