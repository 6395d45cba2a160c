// The usual layouts of addressable memory.
#include "base/integer.h"
#include "layout/layout.h"

#include <string.h>

const Layout *layout_row_major(Context *context, int rank, const int64_t *shape) {
    Layout *layout = layout_start(context, rank, shape);
    int64_t stride = 1;
    for (int dim = rank - 1; dim >= 0; dim--) {
        layout_add(context, layout, dim, shape[dim], stride, AXIS_MEM);
        stride *= shape[dim];
    }
    return layout_finish(layout);
}

const Layout *layout_swizzled(Context *context, int rank, const int64_t *shape, int element_bits, int span) {
    int64_t row_bits = shape[rank - 1] * element_bits;
    if (rank < 2 || !is_power_of_two(element_bits) || (!span && row_bits % 128))
        return layout_row_major(context, rank, shape);
    if (!span) span = (int)gcd64(row_bits / 8, 128);

    int64_t width = span * 8 / element_bits, panels = ceil_div(shape[rank - 1], width);
    int64_t stride = shape[rank - 2] * width;
    Layout *layout = layout_start(context, rank, shape);
    layout_add(context, layout, rank - 1, width, 1, AXIS_MEM);
    layout_add(context, layout, rank - 2, shape[rank - 2], width, AXIS_MEM);
    layout_add(context, layout, rank - 1, panels, stride, AXIS_MEM);
    stride *= panels;
    for (int dim = rank - 3; dim >= 0; dim--) {
        layout_add(context, layout, dim, shape[dim], stride, AXIS_MEM);
        stride *= shape[dim];
    }
    if (span > 16) layout->swizzle = (Swizzle){floor_log2(span / 16), floor_log2(128 / element_bits), 3};
    return layout_finish(layout);
}

static const LayoutTable *stack_table(Context *context, const Layout *layout, int64_t count, int64_t pitch, Axis axis) {
    LayoutTable *table = duplicate(context, layout->table, sizeof *table);
    int64_t points = layout_elements(layout) * table->replicas;
    for (int each = 0; each < AXIS_COUNT; each++) {
        const int32_t *old = table->coordinates[each];
        if (!old && each != (int)axis) continue;
        int32_t *stacked = NEW_ARRAY(context, int32_t, count * points);
        for (int64_t i = 0; i < count * points; i++)
            stacked[i] = (int32_t)((old ? old[i % points] : 0) + (each == (int)axis ? i / points * pitch : 0));
        table->coordinates[each] = stacked;
    }
    return table;
}

const Layout *layout_stack(Context *context, const Layout *layout, int64_t count, int64_t pitch, Axis axis) {
    ENSURE(context, layout->rank < MAX_RANK);
    Layout *stack = duplicate(context, layout, sizeof *layout);
    memcpy(stack->shape + 1, layout->shape, (size_t)layout->rank * sizeof *layout->shape);
    stack->shape[0] = count;
    stack->rank++;
    if (layout->table)
        return layout_fit(context, NOWHERE, stack->rank, stack->shape,
                          stack_table(context, layout, count, pitch, axis));
    for (int i = 0; i < stack->count; i++) stack->digits[i].dim += stack->digits[i].dim != REPLICA;
    Swizzle swizzle = layout->swizzle;
    if (axis == AXIS_MEM && swizzle.bits)
        pitch = round_up(pitch, INT64_C(1) << (swizzle.base + swizzle.shift + swizzle.bits));
    layout_add(context, stack, 0, count, pitch, axis);
    return layout_finish(stack);
}
