// What a view of another width asks of the layout that governs it.
//
// The two types' elements end together after so many bits: 32 of uint3 are 3 of uint32. That is the view's unit. If the
// layout keeps each unit's bits side by side, in one thread's registers or in shared memory, the view costs nothing.
// A fragment whose units are spread over threads goes through shared memory instead.
#include "layout/transport.h"
#include "plan/layout/layouts.h"

static bool table_keeps_runs(const Layout *layout, int64_t run) {
    const int32_t *places = layout->table->coordinates[AXIS_MEM];
    for (int64_t i = 0; places && i < layout_elements(layout); i++)
        if (places[i] % run != i % run || places[i] / run != places[i - i % run] / run) return false;
    return places != NULL;
}

// Whether each `run` elements, in row-major order, lie side by side along the axis from a multiple of `run`.
static bool keeps_runs(const Layout *layout, Axis axis, int64_t run) {
    if (run == 1) return true;
    if (layout->table) return table_keeps_runs(layout, run);
    if (layout->swizzle.bits && (INT64_C(1) << layout->swizzle.base) % run) return false;
    int64_t covered = 1;
    for (int i = layout->count - 1; i >= 0; i--) {
        const Digit *digit = &layout->digits[i];
        if (digit->dim == REPLICA) continue;
        if (covered % run == 0 && digit->axis == axis && digit->stride % run) return false;
        if (covered % run == 0) continue;
        if (digit->axis != axis || digit->stride != covered) return false;
        covered *= min64(digit->extent, ceil_div(layout->shape[digit->dim], digit->place));
    }
    return covered % run == 0;
}

bool keeps_units(const Layout *layout, Buffer *view) {
    return keeps_runs(layout, view->space == SPACE_SHARED ? AXIS_MEM : AXIS_REG,
                      view_unit(buffer_governor(view), view));
}

void note_units(Planner *planner, Uses uses) {
    vec_each (use, uses) {
        const Buffer *governor = buffer_governor(use->buffer);
        if (use->buffer->space != SPACE_FRAGMENT || dtype_bits(use->buffer->type) == dtype_bits(governor->type))
            continue;
        int *unit = &buffer_plan(planner->ir, use->buffer)->unit_bits;
        int own = view_unit(use->buffer, governor) * dtype_bits(use->buffer->type);
        *unit = *unit ? *unit / (int)gcd64(*unit, own) * own : own;
    }
}

// Numbers the registers in the order of their elements, if that is what the units need.
const Layout *ordered_for_views(Planner *planner, const Layout *layout, Buffer *fragment) {
    int run = buffer_plan(planner->ir, fragment)->unit_bits / dtype_bits(fragment->type);
    if (!run || layout->table || keeps_runs(layout, AXIS_REG, run)) return layout;
    Layout *ordered = duplicate(planner->context, layout, sizeof *layout);
    for (int i = 0; i < ordered->count; i++)
        if (ordered->digits[i].axis == AXIS_REG) ordered->digits[i].stride = ordered->count - i;
    layout_renumber_registers(ordered);
    return layout_finish(ordered);
}

void require_units(Planner *planner, const Use *use) {
    const Buffer *governor = buffer_governor(use->buffer);
    if (keeps_units(governor->layout, use->buffer)) return;
    fail(planner->context, use->stmt->at,
         "`%s` is seen here as %s, which needs each %d of its %s elements side by side, and its layout parts them",
         use->buffer->name, dtype_name(use->buffer->type), view_unit(governor, use->buffer),
         dtype_name(governor->type));
}
