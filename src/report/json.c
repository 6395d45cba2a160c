// The report as JSON. Each kernel has an object under "kernels"; the top level gathers their lists.
#include "plan/select/tmem.h"
#include "report/predict/predict.h"
#include "report/report.h"

#include <math.h>
#include <string.h>

static void separate(Text *text) {
    char last = text->data[text->length - 1];
    if (last != '{' && last != '[') text_add(text, ", ");
}

int character_length(const char *text) {
    static const uint32_t LEAST[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0xC0 || bytes[0] > 0xF4) return bytes[0] < 0x80;
    int length = bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : 2;
    uint32_t character = bytes[0] & 0x7FU >> length;
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) return 0;
        character = character << 6 | (bytes[i] & 0x3F);
    }
    bool is_surrogate = character >= 0xD800 && character < 0xE000;
    return character >= LEAST[length] && character <= 0x10FFFF && !is_surrogate ? length : 0;
}

static void add_string(Text *text, const char *string) {
    text_add(text, "\"");
    while (*string) {
        int length = character_length(string);
        unsigned char letter = (unsigned char)*string;
        if (!length || letter < ' ' || letter == '"' || letter == '\\' || letter == '<')
            text_printf(text, "\\u%04x", length ? letter : 0xFFFD);
        else
            text_append(text, string, (size_t)length);
        string += length ? length : 1;
    }
    text_add(text, "\"");
}

const char *json_string(Context *context, const char *string) {
    Text text = {.context = context};
    add_string(&text, string);
    return text_string(&text);
}

// Starts a member of an object, or with no key an item of an array.
static void start(Text *text, const char *key, const char *opening) {
    separate(text);
    if (key) add_string(text, key);
    text_printf(text, "%s%s", key ? ": " : "", opening);
}

static void string_member(Text *text, const char *key, const char *value) {
    start(text, key, "");
    add_string(text, value);
}

static void number_member(Text *text, const char *key, int64_t value) {
    start(text, key, "");
    text_printf(text, "%lld", (long long)value);
}

// To three places, with a point whatever the locale.
static void real_member(Text *text, const char *key, double value) {
    long long thousandths = llround(fmin(value, 1e15) * 1000);
    start(text, key, "");
    text_printf(text, "%lld.%03lld", thousandths / 1000, thousandths % 1000);
}

static void add_line_object(Text *text, const LineCost *line) {
    start(text, NULL, "{");
    number_member(text, "line", line->at.line);
    real_member(text, "share", line->share);
    start(text, "accesses", "[");
    vec_each (each, line->accesses) {
        const AccessCost *access = *each;
        start(text, NULL, "{");
        string_member(text, "instruction", access->instruction);
        string_member(text, "buffer", access->buffer);
        number_member(text, "bytes", access->bytes);
        real_member(text, "requests", access->requests);
        number_member(text, "bank_conflicts", bank_conflicts_of(access));
        real_member(text, "sector_waste", sector_waste_of(access));
        text_add(text, "}");
    }
    text_add(text, "]}");
}

static void add_prediction(Text *text, const Prediction *prediction) {
    real_member(text, "predicted_us", prediction->us);
    string_member(text, "bound", bound_name(prediction->bound));
    start(text, "bounds_us", "{");
    for (int bound = 0; bound < BOUND_COUNT; bound++)
        real_member(text, bound_name(bound), prediction->bounds_us[bound]);
    text_add(text, "}, \"assumed_sizes\": {");
    vec_each (size, prediction->assumed) number_member(text, size->name, size->value);
    text_add(text, "}");
    start(text, "depends_on_data", prediction->depends_on_data ? "true" : "false");
    number_member(text, "blocks", prediction->blocks);
    number_member(text, "resident_blocks", prediction->resident_blocks);
    start(text, "findings", "[");
    vec_each (finding, prediction->findings) {
        start(text, NULL, "{");
        number_member(text, "line", finding->line->at.line);
        real_member(text, "share", finding->share);
        string_member(text, "cause", finding->cause);
        string_member(text, "remedy", finding->remedy);
        text_add(text, "}");
    }
    text_add(text, "], \"lines\": [");
    vec_each (line, prediction->lines) add_line_object(text, *line);
    text_add(text, "]");
}

static void add_copy_object(Text *text, const CopyPlan *copy) {
    static const char *const KINDS[] = {"loop", "cp.async", "tmem", "bulk", "tiled", "im2col", "gather"};
    start(text, NULL, "{");
    number_member(text, "line", copy->at.line);
    string_member(text, "source", copy->source);
    string_member(text, "target", copy->target);
    string_member(text, "kind", KINDS[copy->kind]);
    string_member(text, "instruction", report_copy_summary(copy));
    start(text, "traffic", "[");
    vec_each (traffic, copy->traffic) {
        start(text, NULL, "{");
        string_member(text, "instruction", traffic->instruction);
        number_member(text, "bytes", traffic->bytes);
        number_member(text, "count", traffic->count);
        number_member(text, "bank_conflicts", traffic->conflicts);
        text_add(text, "}");
    }
    text_add(text, "]");
    start(text, "passed_over", "{");
    vec_each (passed, copy->passed_over) string_member(text, passed->path, passed->reason);
    text_add(text, "}}");
}

static void add_buffer_object(Text *text, Buffer *buffer) {
    const Buffer *governor = buffer_governor(buffer);
    const BufferPlan *plan = buffer_root(buffer)->plan;
    start(text, NULL, "{");
    string_member(text, "name", governor->name);
    string_member(text, "space", space_name(buffer->space));
    string_member(text, "dtype", dtype_name(governor->type));
    start(text, "shape", "[");
    for (int dim = 0; dim < governor->rank; dim++) number_member(text, NULL, governor->shape[dim]->max);
    text_add(text, "]");
    string_member(text, "layout", layout_text(text->context, governor->layout));
    string_member(text, "reason", plan->reason);
    if (buffer->space == SPACE_SHARED) {
        number_member(text, "offset", plan->offset);
        number_member(text, "bytes", plan->bytes);
    }
    text_add(text, "}");
}

// Of the kernel that takes the most columns.
static void add_tmem_object(Text *text, Kernel *const *kernels, int count) {
    const TmemPlan *plan = &(TmemPlan){0};
    for (int i = 0; i < count; i++)
        if (kernels[i]->plan->tmem->arena.total > plan->arena.total) plan = kernels[i]->plan->tmem;
    start(text, "tmem", "{");
    number_member(text, "columns", plan->arena.total);
    start(text, "allocations", "[");
    vec_each (width, plan->arena.widths) number_member(text, NULL, *width);
    text_add(text, "], \"buffers\": {");
    vec_each (buffer, plan->buffers) {
        int namesakes = 0;
        for (Buffer **other = plan->buffers.items; other < buffer; other++)
            namesakes += !strcmp((*other)->name, (*buffer)->name);
        start(text, namesakes ? format_string(text->context, "%s#%d", (*buffer)->name, namesakes + 1) : (*buffer)->name,
              "{");
        number_member(text, "allocation", (*buffer)->plan->allocation);
        number_member(text, "column", (*buffer)->plan->column);
        number_member(text, "width", tmem_width(*buffer));
        string_member(text, "layout", layout_text(text->context, buffer_governor(*buffer)->layout));
        string_member(text, "reason", (*buffer)->plan->reason);
        text_add(text, "}");
    }
    text_add(text, "}}");
}

static void add_loop_object(Text *text, const LoopSchedule *loop) {
    start(text, NULL, "{");
    number_member(text, "line", loop->at.line);
    number_member(text, "stages", loop->stages);
    if (loop->bound) {
        number_member(text, "cycles", (int64_t)loop->cycles);
        string_member(text, "bound", loop->bound);
    }
    start(text, "steps", "[");
    vec_each (step, loop->steps) {
        start(text, NULL, "{");
        number_member(text, "line", step->at.line);
        string_member(text, "what", step->what);
        string_member(text, "role", step->role);
        number_member(text, "stage", step->stage);
        number_member(text, "cycles", (int64_t)step->cycles);
        text_add(text, "}");
    }
    text_add(text, "]}");
}

static void add_lists(Text *text, Kernel *const *kernels, int count) {
    int64_t shared_bytes = 0;
    for (int i = 0; i < count; i++) shared_bytes = max64(shared_bytes, kernels[i]->plan->shared_bytes);
    number_member(text, "shared_bytes", shared_bytes);
    add_tmem_object(text, kernels, count);
    start(text, "copies", "[");
    for (int i = 0; i < count; i++)
        vec_each (copy, kernels[i]->plan->copies) add_copy_object(text, *copy);
    text_add(text, "], \"buffers\": [");
    for (int i = 0; i < count; i++) {
        vec_each (buffer, kernels[i]->plan->shared) add_buffer_object(text, *buffer);
        vec_each (buffer, kernels[i]->plan->fragments) add_buffer_object(text, *buffer);
    }
    text_add(text, "], \"loops\": [");
    for (int i = 0; i < count; i++)
        vec_each (loop, kernels[i]->plan->loops) add_loop_object(text, *loop);
    text_add(text, "], \"decisions\": [");
    for (int i = 0; i < count; i++)
        vec_each (note, kernels[i]->plan->notes) {
            start(text, NULL, "{");
            number_member(text, "line", note->at.line);
            string_member(text, "topic", note->topic);
            string_member(text, "text", note->text);
            text_add(text, "}");
        }
    text_add(text, "]");
}

const char *report_json(const Compilation *compilation, const Module *module) {
    const Function *function = compilation->function;
    Text text = {.context = compilation->ir->context};
    text_add(&text, "{");
    string_member(&text, "name", function->name);
    string_member(&text, "target", compilation->target->name);
    double us = 0;
    vec_each (kernel, function->kernels) us += (*kernel)->plan->prediction->us;
    real_member(&text, "predicted_us", us);
    add_lists(&text, function->kernels.items, function->kernels.count);
    start(&text, "kernels", "[");
    for (int i = 0; i < module->entries.count; i++) {
        const Entry *entry = module->entries.items[i];
        start(&text, NULL, "{");
        string_member(&text, "name", entry->name);
        number_member(&text, "threads", entry->threads);
        number_member(&text, "cluster", kernel_cluster_size(function->kernels.items[i]));
        start(&text, "persistent", entry->persistent ? "true" : "false");
        add_prediction(&text, function->kernels.items[i]->plan->prediction);
        add_lists(&text, &function->kernels.items[i], 1);
        text_add(&text, "}");
    }
    text_add(&text, "], \"notes\": [");
    vec_each (note, module->notes) string_member(&text, NULL, *note);
    text_add(&text, "]}");
    return text_string(&text);
}
