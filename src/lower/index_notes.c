// Writes the notes on indices: one for all the lanes that have one guard and differ by constants.
#include "lower/index_notes.h"

#include "ir/linear.h"

// The indices from `index + least` to `index + most`.
typedef struct {
    Expr *guard, *index;
    int64_t least, most;
} Span;

static bool is_inside(const Expr *index, int64_t count, int64_t size) {
    return index->min >= 0 && index->max <= size - count;
}

static void note_span(Lowering *lowering, Buffer *buffer, int dim, Span span) {
    Ir *ir = lowering->ir;
    int64_t size = buffer->shape[dim]->max, count = span.most - span.least + 1;
    bool is_wide = dtype_bits(span.index->type) > 32;
    Expr *first = ix_plus(ir, expr_cast(ir, is_wide ? TYPE_I64 : TYPE_I32, span.index), span.least);
    if (is_inside(first, count, size) || expr_is(span.guard, false)) return;
    emit(lowering, "// tilecc.index.s%d %v, %v, %d, %d", dtype_bits(first->type), span.guard, first,
         (int)min64(count, INT32_MAX), (int)size)
        ->buffer = slot_of(buffer);
}

static void note_dimension(Lowering *lowering, const Reach *reach, int dim) {
    Vec(Span) spans = {0};
    for (int lane = 0; lane < reach->lanes; lane++) {
        Expr *index = lane_of(reach->indices[dim], lane), *guard = reach->guards[lane];
        int64_t ahead = 0;
        int at = spans.count - 1;
        while (at >= 0 && (spans.items[at].guard != guard || !linear_difference(index, spans.items[at].index, &ahead)))
            at--;
        if (at < 0) {
            vec_push(lowering->context, &spans, (Span){guard, index, 0, 0});
        } else {
            spans.items[at].least = min64(spans.items[at].least, ahead);
            spans.items[at].most = max64(spans.items[at].most, ahead);
        }
    }
    vec_each (span, spans) note_span(lowering, reach->buffer, dim, *span);
}

void note_element_indices(Lowering *lowering, const Reach *reach) {
    for (int dim = 0; reach->buffer->space == SPACE_SHARED && dim < reach->element->count; dim++)
        if (!is_inside(reach->element->args[dim], 1, reach->buffer->shape[dim]->max))
            note_dimension(lowering, reach, dim);
}

void note_scatter(Lowering *lowering, const Reach *reach) {
    Ir *ir = lowering->ir;
    if (!lowering->loop || reach->lanes < 2 || !map_get(&lowering->loop->stmt->parallel.plan->scatters, reach->element))
        return;
    DType type = TYPE_I32;
    bool are_apart = true;
    for (int lane = 0; lane < reach->lanes; lane++) {
        int64_t ahead = 0;
        if (dtype_bits(reach->offsets[lane]->type) > 32) type = TYPE_I64;
        are_apart &= !lane || (linear_difference(reach->offsets[lane], reach->offsets[lane - 1], &ahead) && ahead > 0);
    }
    if (are_apart) return;
    Expr **offsets = NEW_ARRAY(lowering->context, Expr *, reach->lanes);
    for (int lane = 0; lane < reach->lanes; lane++)
        offsets[lane] =
            expr_select(ir, reach->guards[lane], expr_cast(ir, type, reach->offsets[lane]), expr_const(ir, type, -1));
    emit(lowering, "// tilecc.index.distinct.s%d %V", dtype_bits(type), reach->lanes, offsets);
}

void note_region_indices(Lowering *lowering, const Region *source, const Region *lowered) {
    for (int dim = 0; source->buffer->space == SPACE_SHARED && dim < source->buffer->rank; dim++) {
        int64_t count = source->extent[dim]->min;
        if (count > 0 && !is_inside(source->origin[dim], count, source->buffer->shape[dim]->max))
            note_span(lowering, source->buffer, dim,
                      (Span){expr_bool(lowering->ir, true), lowered->origin[dim], 0, count - 1});
    }
}
