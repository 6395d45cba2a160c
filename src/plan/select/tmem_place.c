// Where the elements of a buffer in tensor memory are.
#include "plan/select/tmem.h"

const Buffer *tmem_governor(Buffer *buffer) {
    return buffer->layout ? buffer : buffer_governor(buffer);
}

TmemPlace tmem_place(Ir *ir, Buffer *buffer, Expr *const *indices) {
    const Buffer *governor = tmem_governor(buffer);
    Expr *own[MAX_RANK];
    Expr *part = view_indices(ir, buffer, indices, governor, own);
    Expr *position = layout_coordinate(ir, governor->layout, own, AXIS_COLUMN);
    return (TmemPlace){
        layout_coordinate(ir, governor->layout, own, AXIS_LANE),
        ix_add(ir, ix_times(ir, position, dtype_bits(governor->type)), ix_times(ir, part, dtype_bits(buffer->type)))};
}

int tmem_width(Buffer *buffer) {
    const Buffer *governor = buffer_governor(buffer);
    int64_t positions = governor->layout->origin[AXIS_COLUMN] + layout_span(governor->layout, AXIS_COLUMN);
    return (int)ceil_div(positions * dtype_bits(governor->type), CELL_BITS);
}

const Layout *tmem_window(Ir *ir, const Region *region) {
    const Layout *whole = tmem_governor(region->buffer)->layout;
    Buffer alone = *region->buffer;
    Region seen = *region;
    if (alone.layout) {
        alone.base = NULL;
        alone.plan = NULL;
        seen.buffer = &alone;
    }
    Layout window;
    if ((!alone.layout && layout_replicas(whole) > 1) || !region_window(ir, &seen, &window)) return NULL;
    Layout *squeezed = layout_start(ir->context, 1, (int64_t[]){1});
    for (int dim = 0, kept = 0; dim < window.rank; dim++) {
        if (window.shape[dim] == 1) continue;
        if (layout_padded(&window, dim) != window.shape[dim]) return NULL;
        for (const Digit *digit = window.digits + window.count; digit-- > window.digits;)
            if (digit->dim == dim) layout_add(ir->context, squeezed, kept, digit->extent, digit->stride, digit->axis);
        squeezed->shape[kept] = window.shape[dim];
        squeezed->rank = ++kept;
    }
    for (const Digit *digit = whole->digits; digit < whole->digits + whole->count; digit++)
        if (digit->dim == REPLICA)
            layout_add(ir->context, squeezed, REPLICA, digit->extent, digit->stride, digit->axis);
    return layout_finish(squeezed);
}

Matrix matrix_within(const Region *region) {
    Matrix matrix = {region, 0, region->buffer->rank - 1};
    while (expr_is(region->extent[matrix.outer_dim], 1)) matrix.outer_dim++;
    while (expr_is(region->extent[matrix.k_dim], 1)) matrix.k_dim--;
    return matrix;
}
