// The report as text: for each kernel its geometry and predicted time, its decisions by source line, and its buffers.
#include "report/report.h"

#include "ir/print.h"
#include "plan/planner.h"

static void print_copy(Text *text, const CopyPlan *copy) {
    text_printf(text, "  line %d: copy %s -> %s\n", copy->at.line, copy->source, copy->target);
    vec_each (traffic, copy->traffic) {
        text_printf(text, "      %lld x %s, %d bytes each", (long long)traffic->count, traffic->instruction,
                    traffic->bytes);
        if (traffic->conflicts == 1) text_add(text, ", no bank conflicts");
        if (traffic->conflicts > 1) text_printf(text, ", %d-way bank conflicts", traffic->conflicts);
        text_add(text, "\n");
    }
    if (!copy->traffic.count) text_printf(text, "      %s\n", report_copy_summary(copy));
    vec_each (passed, copy->passed_over) text_printf(text, "      not %s: %s\n", passed->path, passed->reason);
}

const char *report_copy_summary(const CopyPlan *copy) {
    if (copy->traffic.count) return vec_last(copy->traffic).instruction;
    return copy->in_registers ? "register moves" : "element by element, each under its own predicate";
}

static int next_line(const KernelPlan *plan, int after) {
    int line = INT32_MAX;
    vec_each (note, plan->notes)
        if (note->at.line > after && note->at.line < line) line = note->at.line;
    vec_each (copy, plan->copies)
        if ((*copy)->at.line > after && (*copy)->at.line < line) line = (*copy)->at.line;
    return line;
}

static void print_decisions(Text *text, const KernelPlan *plan) {
    for (int line = next_line(plan, -1); line < INT32_MAX; line = next_line(plan, line)) {
        vec_each (note, plan->notes)
            if (note->at.line == line) text_printf(text, "  line %d: %s: %s\n", line, note->topic, note->text);
        vec_each (copy, plan->copies)
            if ((*copy)->at.line == line) print_copy(text, *copy);
    }
}

static void print_loop(Text *text, const LoopSchedule *loop) {
    text_printf(text, "loop at line %d: %d %s", loop->at.line, loop->stages, loop->stages == 1 ? "stage" : "stages");
    if (loop->bound) text_printf(text, ", about %.0f cycles an iteration, bound by %s", loop->cycles, loop->bound);
    text_add(text, "\n");
    vec_each (step, loop->steps) {
        text_printf(text, "  line %d: stage %d, %s: %s", step->at.line, step->stage, step->role, step->what);
        if (step->cycles >= 1) text_printf(text, " (%.0f cycles)", step->cycles);
        text_add(text, "\n");
    }
}

const char *report_buffer_type(Context *context, const Buffer *buffer) {
    Text text = {.context = context};
    for (int dim = 0; dim < buffer->rank; dim++)
        text_printf(&text, "%s%lld", dim ? ", " : "", (long long)buffer->shape[dim]->max);
    return format_string(context, "%s[%s]", dtype_name(buffer->type), text_string(&text));
}

static void print_buffer(Text *text, Buffer *buffer) {
    const Buffer *governor = buffer_governor(buffer);
    text_printf(text, "  %s: %s", governor->name, report_buffer_type(text->context, governor));
    const BufferPlan *plan = buffer_root(buffer)->plan;
    if (buffer->space == SPACE_SHARED)
        text_printf(text, ", shared bytes %lld to %lld\n", (long long)plan->offset,
                    (long long)(plan->offset + plan->bytes));
    else
        text_printf(text, ", %lld in each thread\n", (long long)layout_span(governor->layout, AXIS_REG));
    if (!buffer->arrivals)
        text_printf(text, "      %s (%s)\n", layout_text(text->context, governor->layout), plan->reason);
}

static void print_kernel(Text *text, Ir *ir, const Kernel *kernel, const Entry *entry) {
    text_printf(text, "%s: %s x %s x %s blocks of %d threads", entry->name, expr_text(ir, entry->grid[0]),
                expr_text(ir, entry->grid[1]), expr_text(ir, entry->grid[2]), entry->threads);
    if (kernel_cluster_size(kernel) > 1) text_printf(text, " in clusters of %d", kernel_cluster_size(kernel));
    text_printf(text, ", %lld bytes of shared memory\n", (long long)entry->shared_bytes);
    report_findings(text, kernel->plan->prediction);
    text_add(text, "decisions:\n");
    print_decisions(text, kernel->plan);
    vec_each (loop, kernel->plan->loops) print_loop(text, *loop);
    report_lines(text, kernel->plan->prediction);
    if (kernel->plan->shared.count || kernel->plan->fragments.count) text_add(text, "buffers:\n");
    vec_each (buffer, kernel->plan->shared) print_buffer(text, *buffer);
    vec_each (buffer, kernel->plan->fragments) print_buffer(text, *buffer);
    report_tmem(text, kernel->plan);
}

const char *report_text(const Compilation *compilation, const Module *module) {
    Text text = {.context = compilation->ir->context};
    text_printf(&text, "%s for %s\n", compilation->function->name, compilation->target->name);
    for (int i = 0; i < module->entries.count; i++)
        print_kernel(&text, compilation->ir, compilation->function->kernels.items[i], module->entries.items[i]);
    vec_each (note, module->notes) text_printf(&text, "note: %s\n", *note);
    return text_string(&text);
}
