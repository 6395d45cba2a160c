// The course of a launch, whichever machine runs it: outputs, the choice of a variant, grids and tensor maps.
#include "runtime/launch.h"

#include "base/integer.h"
#include "base/text.h"
#include "runtime/gpu.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void launch_refuse(Launch *launch, FaultKind kind, const char *format, ...) {
    Text text = {.context = launch->context};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&text, format, arguments);
    va_end(arguments);
    fail_as(launch->context, kind, NOWHERE, "%s: %s", launch->program->name, text_string(&text));
}

uint32_t launch_persistent_blocks(const Stage *stage, int64_t capacity, const uint32_t grid[3]) {
    int64_t clusters = max64(capacity / ((int64_t)grid[1] * grid[2]) / stage->cluster[0], 1);
    int64_t work = max64(grid[0] / stage->cluster[0], 1);
    // The fewest blocks that need no more rounds: the SMs left idle leave their power to the rest.
    if (!stage->fills_card) clusters = ceil_div(work, ceil_div(work, clusters));
    return (uint32_t)min64(grid[0], clusters * stage->cluster[0]);
}

uint32_t launch_derive(Launch *launch, const Stage *stage, uint32_t offered) {
    int64_t *slots = launch->values + launch->program->slot_count;
    slots[0] = offered;
    for (int i = 0; i < stage->derived_count; i++) slots[1 + i] = formula_value(stage->derived[i], launch->values);
    return stage->blocks ? (uint32_t)formula_value(stage->blocks, launch->values) : offered;
}

void *launch_passed(Launch *launch, const Passed *passed) {
    switch (passed->kind) {
    case PASS_SLOT: return &launch->values[passed->index]; // a narrower value is its low bytes
    case PASS_MAP: return &launch->maps[passed->index];
    case PASS_COUNTERS: return &launch->counters;
    case PASS_SCRATCH: return &launch->scratch;
    case PASS_MESSAGES: return &launch->earlier_messages;
    case PASS_TRACE: return &launch->trace;
    default: return &launch->log;
    }
}

// ---- Memory ----

static void *temporary(Launch *launch, const Machine *machine, const char *name, size_t bytes) {
    const tilecc_launch_options *options = launch->options;
    if (!bytes) return NULL;
    if (!options->allocate) return machine->reserve(launch, bytes);
    tilecc_argument tensor = {.kind = TILECC_ARGUMENT_OUTPUT,
                              .dtype = "uint8",
                              .device = launch->device,
                              .rank = 1,
                              .shape = {(int64_t)bytes},
                              .strides = {1}};
    if (!options->allocate(options->user, -1, &tensor))
        launch_refuse(launch, FAULT_MEMORY, "the %zu bytes of %s could not be allocated", bytes, name);
    return tensor.data;
}

static void provide_workspace(Launch *launch, const Machine *machine, int parameter) {
    const Slot *slot = &launch->program->slots[parameter];
    tilecc_argument tensor;
    size_t bytes;
    describe_tensor(launch, parameter, &tensor);
    if (tensor_bytes(&tensor, slot->bits, &bytes)) tensor.data = temporary(launch, machine, slot->name, bytes);
    bind_memory(launch, parameter, &tensor);
}

static void provide_output(Launch *launch, int parameter, tilecc_argument *tensor) {
    const Slot *slot = &launch->program->slots[parameter];
    const tilecc_launch_options *options = launch->options;
    if (!options->allocate)
        launch_refuse(launch, FAULT_VALUE, "%s is left for the launch to provide, but there is no allocator",
                      slot->name);
    if (!options->allocate(options->user, slot->argument, tensor))
        launch_refuse(launch, FAULT_MEMORY, "the output %s could not be allocated", slot->name);
    tensor->kind = TILECC_ARGUMENT_TENSOR;
    bind_memory(launch, parameter, tensor);
}

static void provide_tensors(Launch *launch, const Machine *machine) {
    for (int i = 0; i < launch->program->parameter_count; i++) {
        int place = launch->program->slots[i].argument;
        if (place >= 0 && launch->arguments[place].kind != TILECC_ARGUMENT_OUTPUT) continue;
        launch->has_allocated = true;
        if (place < 0)
            provide_workspace(launch, machine, i);
        else
            provide_output(launch, i, &launch->arguments[place]);
        launch->spans[i].is_blank = !launch->program->slots[i].is_sum;
        if (launch->program->slots[i].is_sum && launch->spans[i].bytes)
            machine->clear(launch, launch->values[i], launch->spans[i].bytes);
    }
}

// ---- The variant ----

static bool overlaps_another(const Launch *launch, int parameter) {
    uint64_t start = (uint64_t)launch->values[parameter], end = start + launch->spans[parameter].bytes;
    for (int i = 0; i < launch->program->parameter_count; i++) {
        uint64_t other = (uint64_t)launch->values[i], bytes = launch->spans[i].bytes;
        if (i != parameter && bytes && other < end && start < other + bytes && launch->program->slots[i].is_used)
            return true;
    }
    return false;
}

// What holds of the launch, as far as `best` cares.
static void observe(const Launch *launch, const Assumed *best, Assumed *assumed) {
    const Program *program = launch->program;
    assumed->overlapping = best->overlapping;
    assumed->empty = best->empty;
    for (int i = 0; i < program->slot_count; i++) {
        const Slot *slot = &program->slots[i];
        assumed->divisors[i] = divisor_within(launch->values[i], best->divisors[i]);
        if (i >= program->parameter_count || !slot->is_used) continue;
        if (slot->rank && !launch->spans[i].bytes) assumed->empty = true;
        if (slot->is_written && !assumed->overlapping && overlaps_another(launch, i)) assumed->overlapping = true;
    }
}

bool launch_suits(const Launch *launch, const Variant *variant) {
    Assumed assumed;
    assumed.wide = variant->assumed.wide; // it depends on sizes and scalars alone, and those are the same
    observe(launch, variant->original == launch->program->variants ? &variant->assumed : launch->program->best,
            &assumed);
    return variant_assumes(launch->program, variant, &assumed);
}

// ---- Grids ----

static bool has_blocks(const Launch *launch, const Formula *const *grid) {
    return formula_value(grid[0], launch->values) > 0 && formula_value(grid[1], launch->values) > 0 &&
           formula_value(grid[2], launch->values) > 0;
}

static bool has_work(const Launch *launch) {
    for (int i = 0; i < launch->program->kernel_count; i++)
        if (has_blocks(launch, &launch->program->grids[3 * i])) return true;
    return false;
}

static void size_grid(Launch *launch, const Stage *stage, uint32_t grid[3]) {
    static const int64_t LIMITS[] = {INT32_MAX, UINT16_MAX, UINT16_MAX};
    grid[0] = grid[1] = grid[2] = 0;
    if (!has_blocks(launch, stage->grid)) return;
    for (int axis = 0; axis < 3; axis++) {
        int64_t blocks = formula_value(stage->grid[axis], launch->values);
        if (blocks > LIMITS[axis])
            fail_as(launch->context, FAULT_VALUE, stage->at,
                    "the grid would be %" PRId64 " blocks along %c, but a GPU takes at most %" PRId64, blocks,
                    "xyz"[axis], LIMITS[axis]);
        if (stage->cluster[axis] > 1 && blocks % stage->cluster[axis])
            fail_as(launch->context, FAULT_VALUE, stage->at,
                    "the grid would be %" PRId64 " blocks along %c, which clusters of %d do not divide", blocks,
                    "xyz"[axis], stage -> cluster[axis]);
        grid[axis] = (uint32_t)blocks;
    }
}

// ---- Running ----

void check_requirements(Launch *launch) {
    const Program *program = launch->program;
    for (int i = 0; i < program->requirement_count && has_work(launch); i++)
        if (!formula_value(program->requirements[i].formula, launch->values))
            launch_refuse(launch, FAULT_VALUE, "%s", program->requirements[i].text);
}

static void run_and_record(Launch *launch, const Machine *machine) {
    size_t bytes = launch->variant->trace_bytes;
    launch->trace = temporary(launch, machine, "the trace", bytes);
    machine->clear(launch, (int64_t)(uintptr_t)launch->trace, bytes);
    machine->run(launch);
    *launch->recording = (Recording){launch->variant, malloc(bytes), launch->device == TILECC_HOST};
    if (!launch->recording->trace) launch_refuse(launch, FAULT_MEMORY, "there is no memory for the trace");
    machine->fetch(launch, launch->recording->trace, launch->trace, bytes);
}

// Runs nothing, and says why, if the arguments give a tensor map that the driver would refuse.
static const char *try_variant(Launch *launch, const Machine *machine, const Assumed *assumed) {
    Variant *variant = launch->variant = program_choose(launch->context, launch->program, assumed);
    EncodedMap maps[variant->map_count + 1];
    uint32_t grids[variant->stage_count + 1][3];
    for (int i = 0; i < variant->stage_count; i++) size_grid(launch, &variant->stages[i], grids[i]);
    for (int i = 0; i < variant->map_count; i++) {
        const char *reason = machine->encode(launch, &variant->maps[i], &maps[i]);
        if (reason)
            return format_string(launch->context, "no tensor map can describe %s: %s",
                                 launch->program->slots[variant->maps[i].slot].name, reason);
    }
    launch->scratch = temporary(launch, machine, "scratch memory", variant->scratch_bytes);
    launch->maps = maps;
    launch->grids = grids;
    if (variant->trace_bytes)
        run_and_record(launch, machine);
    else
        machine->run(launch);
    launch->maps = NULL;
    launch->grids = NULL;
    return NULL;
}

void launch_on(Launch *launch, const Machine *machine) {
    check_requirements(launch);
    provide_tensors(launch, machine);
    if (!has_work(launch)) return;
    Assumed assumed;
    assumed.wide = formula_value(launch->program->outgrowth, launch->values);
    observe(launch, launch->program->best, &assumed);
    const char *reason = try_variant(launch, machine, &assumed);
    if (reason && !assumed.empty) {
        assumed.empty = true; // the variant for empty tensors does without maps wherever it can
        reason = try_variant(launch, machine, &assumed);
    }
    if (reason) launch_refuse(launch, FAULT_VALUE, "%s", reason);
}

static void bind_then(Launch *launch, bool run, int64_t *symbols) {
    static const tilecc_launch_options DEFAULTS;
    const Program *program = launch->program;
    int64_t values[program->slot_count + DERIVED_SLOTS];
    Span spans[program->parameter_count + 1];
    launch->values = values;
    launch->spans = spans;
    if (!launch->options) launch->options = &DEFAULTS;

    if (!run || !program->repeats || !gpu_launch_again(launch)) {
        memset(values, 0, (size_t)program->slot_count * sizeof *values);
        memset(spans, 0, sizeof spans);
        bind_arguments(launch);
        for (int i = program->parameter_count; symbols && i < program->slot_count; i++) *symbols++ = values[i];
        if (run) (launch->device == TILECC_HOST ? simulate : gpu_launch)(launch);
    }
    launch->values = NULL;
    launch->spans = NULL;
}

void launch_program(Launch *launch) {
    bind_then(launch, true, NULL);
}

void launch_describe(Launch *launch, int64_t *symbols) {
    bind_then(launch, false, symbols);
}
