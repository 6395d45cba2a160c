// What can be asked of a kernel: its code, its parameters, its report and its resources.
#include "api/kernel.h"

#include "base/text.h"
#include "parse/source.h"
#include "report/report.h"
#include "runtime/assemble.h"

#include <string.h>

const char *tilecc_kernel_name(const tilecc_kernel *kernel) {
    return kernel->program.name;
}

const char *tilecc_kernel_arch(const tilecc_kernel *kernel) {
    return kernel->program.target->name;
}

const char *tilecc_kernel_ptx(const tilecc_kernel *kernel) {
    return tilecc_variant_ptx(kernel, 0);
}

const char *tilecc_variant_ptx(const tilecc_kernel *kernel, int variant) {
    const Variant *found = program_distinct(&kernel->program, variant);
    return found ? found->ptx : NULL;
}

// ---- Parameters ----

int tilecc_parameter_count(const tilecc_kernel *kernel) {
    return kernel->program.argument_count;
}

// Judged at unrelated sample values of the sizes.
static bool is_row_major(const Slot *slot) {
    int64_t samples[MAX_PARAMETERS + MAX_SYMBOLS];
    for (int i = 0; i < COUNT_OF(samples); i++) samples[i] = 1009 + 2 * i;
    uint64_t dense = 1;
    for (int dim = slot->rank - 1; dim >= 0; dim--) {
        if ((uint64_t)formula_value(slot->strides[dim].formula, samples) != dense) return false;
        dense *= (uint64_t)formula_value(slot->shape[dim].formula, samples);
    }
    return true;
}

bool tilecc_parameter_at(const tilecc_kernel *kernel, int index, tilecc_parameter_info *info) {
    if (index < 0 || index >= kernel->program.argument_count) return false;
    const Slot *slot = kernel->program.slots;
    while (slot->argument != index) slot++;
    *info = (tilecc_parameter_info){.name = slot->name,
                                    .dtype = dtype_name(slot->type),
                                    .bits = slot->bits,
                                    .rank = slot->rank,
                                    .is_output = slot->is_output,
                                    .is_written = slot->is_written,
                                    .is_row_major = is_row_major(slot)};
    for (int dim = 0; dim < slot->rank; dim++) {
        const Formula *formula = slot->shape[dim].formula;
        info->shape[dim] = formula->op == FORMULA_CONSTANT ? formula->value : -1;
        info->formulas[dim] = slot->shape[dim].text;
    }
    return true;
}

const char *tilecc_symbol_name(const tilecc_kernel *kernel, int index) {
    const Program *program = &kernel->program;
    return index >= 0 && index < program->slot_count - program->parameter_count
               ? program->slots[program->parameter_count + index].name
               : NULL;
}

bool tilecc_declare_output(tilecc_kernel *kernel, int index) {
    if (index < 0 || index >= kernel->program.argument_count) return false;
    Slot *slot = kernel->program.slots;
    while (slot->argument != index) slot++;
    slot->is_output = slot->rank > 0;
    return slot->is_output;
}

unsigned tilecc_side_effects(const tilecc_kernel *kernel) {
    return kernel->program.side_effects;
}

// ---- Machine code and resources ----

typedef struct {
    tilecc_kernel *kernel;
    void *result;
    size_t bytes;
    tilecc_report_format format;
    int variant;
    bool covers_all;
} Question;

static void give_cubin(Context *context, void *data) {
    Question *question = data;
    Assembly assembly = assemble_variant(context, &question->kernel->program, question->kernel->program.variants);
    question->result = api_give(context, assembly.cubin, assembly.bytes);
    question->bytes = assembly.bytes;
}

void *tilecc_kernel_cubin(tilecc_kernel *kernel, size_t *bytes, tilecc_error *error) {
    Question question = {.kernel = kernel};
    api_call(give_cubin, &question, error);
    *bytes = question.bytes;
    return question.result;
}

int tilecc_entry_count(const tilecc_kernel *kernel) {
    return ((const Variant *)kernel->program.variants)->stage_count;
}

typedef struct {
    Context *context;
    Program *program;
    Variant *variant;
    int entry, device;
    Usage usage;
    const char *notes;
} Survey;

static void ask_gpu(void *data) {
    Survey *survey = data;
    const Loaded *loaded = gpu_loaded(survey->context, survey->program, survey->variant, survey->device);
    survey->usage = loaded->stages[survey->entry].usage;
    survey->notes = loaded->notes;
}

static void keep_notes(void *data) {
    Survey *survey = data;
    survey->notes = *survey->notes ? copy_string(&survey->program->memory, survey->notes) : "";
}

static void take_survey(Context *context, void *data) {
    Survey *survey = data;
    Program *program = survey->program;
    const Variant *variant = survey->variant;
    if (survey->entry < 0 || survey->entry >= variant->stage_count)
        fail_as(context, FAULT_VALUE, NOWHERE, "%s has no entry %d", program->name, survey->entry);
    survey->context = context;
    survey->device = gpu_suited_to(context, program->target);
    if (survey->device != TILECC_HOST) {
        driver_on_device(context, survey->device, ask_gpu, survey);
        return;
    }
    const char *log = assemble_variant(context, program, variant).log;
    survey->usage = assembler_usage(context, log, &variant->stages[survey->entry], program->target);
    survey->notes = assembler_notes(context, log);
    program_locked(context, program, keep_notes, survey);
}

static bool find_resources(tilecc_kernel *kernel, Variant *variant, int entry, tilecc_resources *resources,
                           tilecc_error *error) {
    Survey survey = {.program = &kernel->program, .variant = variant, .entry = entry};
    if (!api_call(take_survey, &survey, error)) return false;
    const Stage *stage = &variant->stages[entry];
    *resources = (tilecc_resources){stage->name,
                                    stage->threads,
                                    stage->shared_bytes,
                                    survey.usage.registers,
                                    survey.usage.local_bytes,
                                    survey.usage.resident_blocks,
                                    survey.notes};
    return true;
}

bool tilecc_entry_resources(tilecc_kernel *kernel, int entry, tilecc_resources *resources, tilecc_error *error) {
    return find_resources(kernel, kernel->program.variants, entry, resources, error);
}

// ---- Reports ----

static Variant *variant_numbered(Context *context, const Program *program, int number) {
    Variant *variant = program_distinct(program, number);
    if (!variant) fail_as(context, FAULT_VALUE, NOWHERE, "%s has no variant %d", program->name, number);
    return variant;
}

// Says how the arguments that first called for the variant fell short of the best case.
static void add_heading(Text *text, const Program *program, const Variant *variant, int number) {
    const Assumed *assumed = &variant->assumed, *best = program->best;
    text_printf(text, "\nvariant %d, for launches in which\n", number);
    for (int i = 0; i < program->slot_count; i++) {
        const Slot *slot = &program->slots[i];
        if (assumed->divisors[i] < best->divisors[i])
            text_printf(text, "  %s%s is no multiple of %d\n", slot->rank ? "the address of " : "", slot->name,
                        2 * assumed->divisors[i]);
    }
    if (assumed->overlapping && !best->overlapping) text_add(text, "  a tensor that is written overlaps another\n");
    if (assumed->wide && !best->wide) text_add(text, "  arithmetic on sizes outgrows int32\n");
    if (assumed->empty && !best->empty) text_add(text, "  a tensor is empty, or no tensor map can describe it\n");
    text_add(text, "\n");
}

static void add_resources(Text *text, tilecc_kernel *kernel, Variant *variant) {
    tilecc_resources used = {.notes = ""};
    tilecc_error error;
    text_add(text, "\nmachine code\n");
    for (int i = 0; i < tilecc_entry_count(kernel); i++) {
        if (!find_resources(kernel, variant, i, &used, &error)) {
            text_printf(text, "  unknown: %s\n", error.message);
            return;
        }
        text_printf(text,
                    "  %s: %d registers a thread, %d bytes spilled to local memory, occupancy %d block%s of %d threads "
                    "a multiprocessor\n",
                    used.entry, used.registers, used.local_bytes, used.resident_blocks,
                    used.resident_blocks == 1 ? "" : "s", used.threads);
    }
    text_add(text, used.notes);
}

static void add_report(Text *text, tilecc_kernel *kernel, int number, tilecc_report_format format) {
    Variant *variant = variant_numbered(text->context, &kernel->program, number);
    Compilation *compilation = compilation_start(text->context, kernel, &variant->assumed);
    const Module *module = compilation_predict(compilation, NULL);
    if (format == TILECC_REPORT_JSON) {
        text_add(text, report_json(compilation, module));
        return;
    }
    if (number) add_heading(text, &kernel->program, variant, number);
    text_add(text, report_text(compilation, module));
    add_resources(text, kernel, variant);
}

static void give_report(Context *context, void *data) {
    Question *question = data;
    Text text = {.context = context};
    add_report(&text, question->kernel, question->variant, question->format);
    for (int i = 1; question->covers_all && program_distinct(&question->kernel->program, i); i++)
        add_report(&text, question->kernel, i, question->format);
    question->result = api_give(context, text_string(&text), text.length);
}

char *tilecc_explain(tilecc_kernel *kernel, tilecc_report_format format, tilecc_error *error) {
    Question question = {.kernel = kernel, .format = format, .covers_all = format == TILECC_REPORT_TEXT};
    api_call(give_report, &question, error);
    return question.result;
}

char *tilecc_explain_variant(tilecc_kernel *kernel, int variant, tilecc_report_format format, tilecc_error *error) {
    Question question = {.kernel = kernel, .format = format, .variant = variant};
    api_call(give_report, &question, error);
    return question.result;
}

typedef struct {
    tilecc_kernel *kernel;
    int variant;
    tilecc_source_reader *read;
    void *user;
    char *result;
} Showing;

static const char *read_source(Context *context, const char *file, void *data) {
    const Showing *showing = data;
    size_t length = 0;
    const char *bytes = showing->read ? showing->read(showing->user, file, &length) : NULL;
    return bytes && length <= SOURCE_LIMIT ? source_decode(context, file, bytes, length) : NULL;
}

// Leaves the request as it is if there is neither a GPU nor an assembler to ask.
static void find_usage(Context *context, tilecc_kernel *kernel, Variant *variant, PageRequest *request) {
    MachineUsage *usage = NEW_ARRAY(context, MachineUsage, tilecc_entry_count(kernel));
    tilecc_resources used = {.notes = ""};
    for (int i = 0; i < tilecc_entry_count(kernel); i++) {
        if (!find_resources(kernel, variant, i, &used, NULL)) return;
        usage[i] = (MachineUsage){used.registers, used.local_bytes, used.resident_blocks};
    }
    request->usage = usage;
    request->remarks = used.notes;
}

const char *page_of(tilecc_kernel *kernel, Variant *variant, const Compilation *compilation, const Module *module,
                    const struct Measured *measured, tilecc_source_reader *read, void *user) {
    PageRequest request = {.read = read_source, .data = &(Showing){.read = read, .user = user}, .measured = measured};
    find_usage(compilation->ir->context, kernel, variant, &request);
    return report_html(compilation, module, &request);
}

static void give_page(Context *context, void *data) {
    Showing *showing = data;
    Variant *variant = variant_numbered(context, &showing->kernel->program, showing->variant);
    Compilation *compilation = compilation_start(context, showing->kernel, &variant->assumed);
    const Module *module = compilation_predict(compilation, NULL);
    const char *page = page_of(showing->kernel, variant, compilation, module, NULL, showing->read, showing->user);
    showing->result = api_give(context, page, strlen(page));
}

char *tilecc_explain_variant_html(tilecc_kernel *kernel, int variant, tilecc_source_reader *read, void *user,
                                  tilecc_error *error) {
    Showing showing = {kernel, variant, read, user, NULL};
    api_call(give_page, &showing, error);
    return showing.result;
}

char *tilecc_explain_html(tilecc_kernel *kernel, tilecc_source_reader *read, void *user, tilecc_error *error) {
    return tilecc_explain_variant_html(kernel, 0, read, user, error);
}
