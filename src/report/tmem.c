// Tensor memory's column map, as text.
#include "plan/select/tmem.h"
#include "report/report.h"

static Buffer *next_tenant(const TmemPlan *plan, int allocation, int from) {
    Buffer *next = NULL;
    vec_each (buffer, plan->buffers) {
        const BufferPlan *place = (*buffer)->plan;
        if (place->allocation == allocation && place->column >= from && (!next || place->column < next->plan->column))
            next = *buffer;
    }
    return next;
}

static void print_tenant(Text *text, Buffer *buffer) {
    const Buffer *governor = buffer_governor(buffer);
    text_printf(text, "    %3d to %3d  %s: %s[", buffer->plan->column, buffer->plan->column + tmem_width(buffer),
                governor->name, dtype_name(governor->type));
    for (int dim = 0; dim < governor->rank; dim++)
        text_printf(text, "%s%lld", dim ? ", " : "", (long long)governor->shape[dim]->max);
    text_printf(text, "]%s\n%16s%s (%s)\n", buffer->plan->freed_by_hand ? ", freed by hand" : "", "",
                layout_text(text->context, governor->layout), buffer->plan->reason);
}

void report_tmem(Text *text, const KernelPlan *kernel) {
    const TmemPlan *plan = kernel->tmem;
    if (!plan->buffers.count) return;
    text_printf(text, "tensor memory: %d of %d columns\n", plan->arena.total, TMEM_COLUMNS);
    for (int allocation = 0; allocation < plan->arena.widths.count; allocation++) {
        int width = plan->arena.widths.items[allocation];
        text_printf(text, "  allocation %d, %d columns:\n", allocation, width);
        for (int column = 0; column < width;) {
            Buffer *next = next_tenant(plan, allocation, column);
            int start = next ? next->plan->column : width;
            if (start > column) text_printf(text, "    %3d to %3d  unused\n", column, start);
            if (next) print_tenant(text, next);
            column = next ? start + tmem_width(next) : width;
        }
    }
}
