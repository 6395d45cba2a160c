// A profile as text, as JSON, and as a trace for Perfetto.
#include "report/measured.h"

#include <math.h>

// With a point whatever the locale.
static const char *decimal(Context *context, double value, int places) {
    long long scale = llround(pow(10, places)), scaled = llround(value * (double)scale);
    return format_string(context, "%lld.%0*lld", scaled / scale, places, scaled % scale);
}

static double microseconds(const Measured *measured, double cycles) {
    return cycles / measured->ghz / 1000;
}

// ---- Text ----

static void print_role(Text *text, const MeasuredKernel *kernel, const MeasuredRole *role, const char *unit) {
    double rest = 0;
    text_printf(text, "%s: %.0f %s\n   share  %12s    times\n", role->name, role->cycles, unit, unit);
    vec_each (line, role->lines) {
        double share = 100 * line->cycles / kernel->block_cycles;
        if (share < 0.5) {
            rest += share;
            continue;
        }
        text_printf(text, "  %5s%%  %12.0f  %7.0f  line %d: %s\n", decimal(text->context, share, 1), line->cycles,
                    line->count, line->probe->at.line, line->probe->what);
    }
    if (rest > 0) text_printf(text, "  %5s%%  %21s  all the rest\n", decimal(text->context, rest, 1), "");
}

static void print_kernel(Text *text, const Measured *measured, const MeasuredKernel *kernel) {
    if (!kernel->blocks.count) {
        text_printf(text, "%s: no block ran\n", kernel->entry->name);
        return;
    }
    text_printf(text, "%s: a block takes %.0f %s", kernel->entry->name, kernel->block_cycles, measured_unit(measured));
    if (!measured->is_simulated)
        text_printf(text, ", or %s us at %s GHz",
                    decimal(text->context, microseconds(measured, kernel->block_cycles), 2),
                    decimal(text->context, measured->ghz, 2));
    text_printf(text, " (the mean of %d)\n", kernel->blocks.count);
    if (kernel->cut_at)
        text_printf(text, "only the first %d or so statements of some warps were recorded\n",
                    kernel->cut_at / 1000 * 1000);
    vec_each (role, kernel->roles) print_role(text, kernel, role, measured_unit(measured));
}

const char *profile_text(const Measured *measured) {
    Text text = {.context = measured->compilation->ir->context};
    if (measured->is_simulated)
        text_add(&text, "This ran in the simulator, which counts each warp's instructions and says nothing of time.\n");
    vec_each (kernel, measured->kernels) print_kernel(&text, measured, kernel);
    return text_string(&text);
}

// ---- JSON ----

static void add_line_object(Text *text, const MeasuredKernel *kernel, const MeasuredRole *role,
                            const MeasuredLine *line) {
    Context *context = text->context;
    text_printf(text, "{\"role\": %s, \"file\": %s, \"line\": %d, \"what\": %s, \"is_wait\": %s, ",
                json_string(context, role->name),
                json_string(context, line->probe->at.file ? line->probe->at.file : ""), line->probe->at.line,
                json_string(context, line->probe->what), line->probe->is_wait ? "true" : "false");
    text_printf(text, "\"cycles\": %s, \"times\": %s, \"share\": %s}", decimal(context, line->cycles, 1),
                decimal(context, line->count, 1), decimal(context, line->cycles / fmax(kernel->block_cycles, 1), 4));
}

static void add_kernel_object(Text *text, const MeasuredKernel *kernel) {
    text_printf(text, "{\"name\": %s, \"block_cycles\": %s, \"is_truncated\": %s, \"blocks\": [",
                json_string(text->context, kernel->entry->name), decimal(text->context, kernel->block_cycles, 1),
                kernel->cut_at ? "true" : "false");
    vec_each (block, kernel->blocks)
        text_printf(text, "%s{\"number\": %lld, \"cycles\": %lld}", block == kernel->blocks.items ? "" : ", ",
                    (long long)block->number, (long long)block->cycles);
    text_add(text, "], \"lines\": [");
    vec_each (role, kernel->roles)
        vec_each (line, role->lines) {
            text_add(text, text->data[text->length - 1] == '[' ? "" : ", ");
            add_line_object(text, kernel, role, line);
        }
    text_add(text, "]}");
}

const char *profile_json(const Measured *measured) {
    Text text = {.context = measured->compilation->ir->context};
    text_printf(&text, "{\"is_simulated\": %s, \"ghz\": %s, \"kernels\": [", measured->is_simulated ? "true" : "false",
                decimal(text.context, measured->ghz, 3));
    vec_each (kernel, measured->kernels) {
        text_add(&text, kernel == measured->kernels.items ? "" : ", ");
        add_kernel_object(&text, kernel);
    }
    text_add(&text, "]}");
    return text_string(&text);
}

// ---- The trace: a process for each block, and a thread for each track ----

// Perfetto writes the number right after the name, so no name ends in one of its own.
static void add_name(Text *text, const char *kind, int process, int thread, const char *name) {
    text_printf(text, ",\n{\"ph\":\"M\",\"name\":\"%s_name\",\"pid\":%d,\"tid\":%d,\"args\":{\"name\":%s}}", kind,
                process, thread, json_string(text->context, name));
}

// Both ends are rounded to whole nanoseconds, so that neighbours never overlap.
static void add_intervals(Text *text, const Measured *measured, const MeasuredTrack *track, const char **names,
                          int process, int thread, int64_t origin) {
    vec_each (interval, track->intervals) {
        long long start = origin + llround((double)interval->start / measured->ghz);
        long long length = origin + llround((double)interval->end / measured->ghz) - start;
        text_printf(
            text,
            ",\n{\"ph\":\"X\",\"name\":%s,\"cat\":\"%s\",\"pid\":%d,\"tid\":%d,\"ts\":%lld.%03lld,\"dur\":%lld.%03lld}",
            names[interval->probe->number], interval->probe->is_wait ? "wait" : "work", process, thread, start / 1000,
            start % 1000, length / 1000, length % 1000);
    }
}

static const char **probe_names(Context *context, const Probes *probes) {
    const char **names = NEW_ARRAY(context, const char *, probes->all.count);
    vec_each (probe, probes->all)
        names[(*probe)->number] =
            json_string(context, format_string(context, "line %d: %s", (*probe)->at.line, (*probe)->what));
    return names;
}

static uint32_t earliest_time(const Measured *measured) {
    const MeasuredBlock *first = NULL;
    vec_each (kernel, measured->kernels)
        vec_each (block, kernel->blocks)
            if (!first || (int32_t)(block->start_time - first->start_time) < 0) first = block;
    return first ? first->start_time : 0;
}

const char *profile_trace(const Measured *measured) {
    Context *context = measured->compilation->ir->context;
    Text text = {.context = context};
    uint32_t earliest = earliest_time(measured);
    int process = 0, thread = 0;
    text_add(&text, "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"
                    "{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":0,\"args\":{\"name\":\"tilecc\"}}");
    vec_each (kernel, measured->kernels) {
        const char **names = probe_names(context, kernel->plan->probes);
        vec_each (block, kernel->blocks) {
            add_name(&text, "process", ++process, 0,
                     format_string(context, "block %lld (%s)", (long long)block->number, kernel->entry->name));
            vec_each (track, block->tracks) {
                add_name(&text, "thread", process, ++thread,
                         format_string(context, "warp %d (%s)", track->track->thread / WARP, track->track->role));
                add_intervals(&text, measured, track, names, process, thread,
                              measured->is_simulated ? 0 : (uint32_t)(block->start_time - earliest));
            }
        }
    }
    text_add(&text, "\n]}\n");
    return text_string(&text);
}
