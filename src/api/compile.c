// Makes kernels and their variants: the list of passes from a function to PTX.
#include "api/kernel.h"

#include "base/text.h"
#include "ir/options.h"
#include "language/result.h"
#include "lower/lower.h"
#include "opt/opt.h"
#include "ptx/ptx.h"
#include "runtime/digest.h"
#include "runtime/files.h"
#include "runtime/gpu.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// ---- Targets and options ----

static void find_gpu_arch(Context *context, void *data) {
    int generation = gpu_generation(context, driver_current_device(context));
    const Target *target = target_for_gpu(generation);
    if (target) *(const char **)data = target->name;
}

const char *tilecc_default_arch(void) {
    const char *arch = getenv("TILECC_ARCH");
    if (driver_if_present()) api_call(find_gpu_arch, &arch, NULL);
    return arch && *arch ? arch : "sm_90a";
}

const Target *target_requested(Context *context, const char *arch) {
    const char *name = arch && strcmp(arch, "cuda") != 0 ? arch : tilecc_default_arch();
    const Target *target = target_named(name);
    if (!target)
        fail_as(context, FAULT_VALUE, NOWHERE, "there is no architecture '%s'%s; tilecc has %s", name,
                name == arch ? "" : " (from TILECC_ARCH)", target_names(context));
    return target;
}

Options options_requested(Context *context, const Function *function, const tilecc_compile_options *options) {
    Options result = function->options;
    for (int i = 0; options && i < options->option_count; i++)
        options_set(context, function->at, &result, options->options[i].name, options->options[i].value);
    return result;
}

// ---- One variant ----

Compilation *compilation_start(Context *context, const tilecc_kernel *kernel, const Assumed *assumed) {
    const Program *program = &kernel->program;
    int *divisors = NEW_ARRAY(context, int, program->slot_count + 1);
    for (int i = 0; i < program->slot_count; i++) divisors[i] = assumed->divisors[i];
    Compilation *compilation = NEW(context, Compilation);
    compilation->ir = NEW(context, Ir);
    compilation->ir->context = context;
    compilation->target = program->target;
    compilation->checks_passes = getenv("TILECC_CHECK_PASSES") != NULL;
    compilation->assumptions = (Assumptions){.alignment = divisors,
                                             .divisor = divisors + program->parameter_count,
                                             .overlapping = assumed->overlapping,
                                             .wide = assumed->wide,
                                             .empty = assumed->empty};
    compilation->function = function_clone(compilation->ir, kernel->function, &compilation->assumptions);
    compilation->function->options = kernel->options;
    return compilation;
}

Module *compilation_run(Compilation *compilation, void (*after_opt_pass)(const char *, const Entry *, void *)) {
    plan_function(compilation);
    Module *module = lower_function(compilation);
    optimize_module(compilation->ir, module, compilation->target, after_opt_pass, compilation->data);
    return module;
}

static const char *ptx_path(Context *context, const char *folder, const Target *target, const char *ptx) {
    return format_string(context, "%s/%.16s.%s.ptx", folder, digest_of(ptx, strlen(ptx)).hex, target->name);
}

// Leaves a copy in the folder that TILECC_KEEP_PTX names, if it names one. A file that already has the name holds
// either the same PTX or someone's edits.
static void keep_ptx(Context *context, const Target *target, const char *ptx) {
    const char *folder = getenv("TILECC_KEEP_PTX");
    if (!folder || !*folder) return;
    folder_make(context, folder);
    const char *path = ptx_path(context, folder, target, ptx);
    if (access(path, F_OK)) file_write(context, path, ptx, strlen(ptx));
}

// The file of that copy's name in the folder that TILECC_EDITED_PTX names, if there is one, and otherwise the PTX.
static const char *edited_ptx(Context *context, const Target *target, const char *ptx) {
    static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";
    const char *folder = getenv("TILECC_EDITED_PTX");
    if (!folder || !*folder) return ptx;
    if (access(folder, X_OK))
        fail_as(context, FAULT_SYSTEM, NOWHERE, "cannot use TILECC_EDITED_PTX, %s: %s", folder, strerror(errno));
    const char *path = ptx_path(context, folder, target, ptx);
    if (access(path, F_OK)) return ptx;
    size_t bytes;
    const char *edited = file_read(context, path, &bytes);
    if (!edited || !bytes || strlen(edited) != bytes)
        fail_as(context, FAULT_SYSTEM, NOWHERE, "%s, in TILECC_EDITED_PTX, %s", path,
                !edited  ? "cannot be read"
                : !bytes ? "is empty"
                         : "is not ASCII or UTF-8 text");
    return strncmp(edited, BYTE_ORDER_MARK, 3) ? edited : edited + 3;
}

typedef struct {
    Context scratch;
    tilecc_kernel *kernel;
    Variant *variant; // NULL to describe the function instead
} Job;

static void run_job(void *data) {
    Job *job = data;
    Program *program = &job->kernel->program;
    program->memory.escape = job->scratch.escape; // running out of either memory must release the scratch
    if (!job->variant) {
        describe_function(&(Ir){.context = &job->scratch}, program, job->kernel->function);
        return;
    }
    Compilation *compilation = compilation_start(&job->scratch, job->kernel, &job->variant->assumed);
    const Module *module = compilation_run(compilation, NULL);
    job->variant->ptx = copy_string(&program->memory, ptx_print(compilation->ir, module, program->target));
    describe_module(compilation->ir, program, module, job->variant);
    if (!job->variant->is_trial) keep_ptx(&job->scratch, program->target, job->variant->ptx);
    job->variant->ptx = edited_ptx(&program->memory, program->target, job->variant->ptx);
}

static void compile_variant(Program *program, Variant *variant) {
    Job job = {.kernel = (tilecc_kernel *)program, .variant = variant};
    jmp_buf *escape = program->memory.escape;
    bool succeeded = context_protect(&job.scratch, run_job, &job);
    program->memory.escape = escape;
    if (!succeeded && job.scratch.fault.kind) program->memory.fault = job.scratch.fault;
    context_release(&job.scratch);
    if (!succeeded) fail_again(&program->memory);
}

// ---- Names for the simulator's reports ----

typedef struct {
    tilecc_kernel *kernel;
    const Variant *variant;
    int stage, buffer;
    size_t offset;
    char *name;
    size_t capacity;
    bool found;
} Naming;

static bool find_element(const Layout *layout, int64_t position, int64_t *index) {
    int64_t coordinates[AXIS_COUNT], elements = layout_elements(layout);
    for (int64_t element = 0; element < elements; element++) {
        int64_t rest = element;
        for (int dim = layout->rank - 1; dim >= 0; rest /= layout->shape[dim--]) index[dim] = rest % layout->shape[dim];
        layout_locate(layout, index, 0, coordinates);
        if (coordinates[AXIS_MEM] == position) return true;
    }
    return false;
}

static void name_in_buffer(Context *context, Naming *naming, const Buffer *buffer) {
    int64_t shape[MAX_RANK], index[MAX_RANK];
    buffer_shape(buffer, shape);
    const Layout *layout = buffer->layout ? buffer->layout : layout_row_major(context, buffer->rank, shape);
    naming->found = find_element(layout, (int64_t)naming->offset * 8 / dtype_bits(buffer->type), index);
    Text text = {.context = context};
    for (int dim = 0; naming->found && dim < layout->rank; dim++)
        text_printf(&text, "%s%lld", dim ? ", " : "", (long long)index[dim]);
    snprintf(naming->name, naming->capacity, "%s[%s]", buffer->name, text_string(&text));
}

static void find_name(Context *context, void *data) {
    Naming *naming = data;
    Compilation *compilation = compilation_start(context, naming->kernel, &naming->variant->assumed);
    plan_function(compilation);
    const Entry *entry = lower_function(compilation)->entries.items[naming->stage];
    vec_each (slot, entry->shared)
        if (slot->id == naming->buffer) name_in_buffer(context, naming, slot->buffer);
}

static bool name_element(Program *program, const Variant *variant, int stage, int buffer, size_t offset, char *name,
                         size_t capacity) {
    Naming naming = {(tilecc_kernel *)program, variant, stage, buffer, offset, name, capacity, false};
    return api_call(find_name, &naming, NULL) && naming.found;
}

// ---- Kernels ----

typedef struct {
    tilecc_function *function;
    const tilecc_compile_options *options;
    tilecc_kernel *kernel;
} Making;

static void describe(void *program) {
    Options *options = &((tilecc_kernel *)program)->options;
    if (options->compile_flags)
        options->compile_flags = copy_string(&((Program *)program)->memory, options->compile_flags);
    compile_variant(program, NULL);
}

// Leaves the kernel in `making` even if it fails.
static void start_kernel(Context *context, Making *making, const Target *target, Options options) {
    const Function *function = builder_function(making->function);
    tilecc_kernel *kernel = making->kernel = malloc(sizeof *kernel);
    if (!kernel) fail_as(context, FAULT_MEMORY, NOWHERE, "out of memory");
    *kernel = (tilecc_kernel){.program = {.target = target, .compile = compile_variant, .name_element = name_element},
                              .builder = making->function,
                              .function = function,
                              .options = options};
    tilecc_builder_retain(kernel->builder);
    program_start(&kernel->program);

    Assumed best;
    program_locked(context, &kernel->program, describe, &kernel->program);
    program_best_case(&kernel->program, &best);
    program_variant(context, &kernel->program, &best);
}

static void make_kernel(Context *context, void *data) {
    Making *making = data;
    const Function *function = making->function ? builder_function(making->function) : NULL;
    if (!function) fail_as(context, FAULT_VALUE, NOWHERE, "only a finished function can be compiled");
    const Target *target = target_requested(context, making->options ? making->options->arch : NULL);
    start_kernel(context, making, target, options_requested(context, function, making->options));
}

typedef struct {
    Context *context;
    const tilecc_kernel *original;
    Making making;
} Twinning;

static void make_twin(void *data) {
    Twinning *twinning = data;
    Options options = twinning->original->options;
    options.is_profiled = true;
    start_kernel(twinning->context, &twinning->making, twinning->original->program.target, options);
}

tilecc_kernel *profiled_twin(Context *context, tilecc_kernel *kernel) {
    if (kernel->twin) return kernel->twin;
    Twinning twinning = {context, kernel, {.function = kernel->builder}};
    tilecc_kernel *none = NULL;
    bool succeeded = context_protect(context, make_twin, &twinning);
    if (!succeeded || !atomic_compare_exchange_strong(&kernel->twin, &none, twinning.making.kernel))
        tilecc_kernel_free(twinning.making.kernel);
    if (!succeeded) fail_again(context);
    return kernel->twin;
}

tilecc_kernel *tilecc_compile(tilecc_function *function, const tilecc_compile_options *options, tilecc_error *error) {
    Making making = {function, options, NULL};
    if (api_call(make_kernel, &making, error)) return making.kernel;
    tilecc_kernel_free(making.kernel);
    return NULL;
}

void tilecc_kernel_free(tilecc_kernel *kernel) {
    if (!kernel) return;
    tilecc_kernel_free(kernel->twin);
    program_release(&kernel->program);
    tilecc_builder_free(kernel->builder);
    free(kernel);
}
