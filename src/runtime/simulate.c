// Runs a launch on host memory, in the simulator.
#include "runtime/launch.h"

#include "base/integer.h"
#include "base/text.h"
#include "runtime/assemble.h"
#include "runtime/log.h"
#include "runtime/maps.h"

#include <stdlib.h>
#include <string.h>

// Few enough that a persistent kernel goes round its loop on a small input.
enum { RESIDENT_CLUSTERS = 3, ALIGNMENT = 256 };
enum { MOST_SMS = 148 }; // whose blocks the simulator runs at once

typedef struct {
    Launch *launch;
    int stage;
} Running;

static void *reserve(Launch *launch, size_t bytes) {
    char *memory = allocate(launch->context, bytes + ALIGNMENT);
    return memory + (0 - (uintptr_t)memory) % ALIGNMENT;
}

static const char *encode(Launch *launch, const MapRecipe *recipe, EncodedMap *encoded) {
    TensorMapFields fields = map_fields(recipe, launch->values);
    const char *reason = tensor_map_why_unusable(launch->context, &fields);
    if (reason) return reason;
    tilecc_sim_tensor_map map = map_in_driver_terms(&fields);
    tilecc_sim_error error;
    if (tilecc_sim_encode_tensor_map(&map, encoded->bytes, &error) != TILECC_SIM_OK)
        launch_refuse(launch, FAULT_INTERNAL, "the simulator refuses a tensor map: %s", error.message);
    return NULL;
}

static _Noreturn void report(Launch *launch, const tilecc_sim_error *error) {
    FaultKind kind = error->status == TILECC_SIM_INVALID     ? FAULT_INTERNAL
                     : error->status == TILECC_SIM_NO_MEMORY ? FAULT_MEMORY
                                                             : FAULT_KERNEL;
    launch->verdict = error->status;
    bool is_bare_trap = error->status == TILECC_SIM_ASSERT; // a failed assertion has been reported from the log
    fail_as(launch->context, kind, NOWHERE, "%s%s", is_bare_trap ? "the condition of a T.assume is false: " : "",
            error->message);
}

static const tilecc_sim_module *parsed(Launch *launch) {
    Variant *variant = launch->variant->original;
    if (variant->simulated) return variant->simulated;
    tilecc_sim_error error;
    tilecc_sim_module *module = tilecc_sim_parse(variant->ptx, &error), *none = NULL;
    if (!module) report(launch, &error);
    if (!atomic_compare_exchange_strong(&variant->simulated, &none, module)) tilecc_sim_free(module);
    return variant->simulated;
}

static tilecc_sim_range reachable_range(Launch *launch, int index) {
    const tilecc_argument *tensor = &launch->options->reachable[index];
    DType type = tensor->dtype ? dtype_from_name(tensor->dtype) : TYPE_VOID;
    tilecc_sim_range range = {format_string(launch->context, "reachable[%d]", index), tensor->data, 0,
                              type ? dtype_bits(type) : 8, .read_only = tensor->read_only};
    if (tensor->rank > TILECC_MAX_RANK || !tensor_bytes(tensor, range.element_bits, &range.bytes))
        launch_refuse(launch, FAULT_VALUE, "%s has an impossible shape or strides", range.name);
    return range;
}

// Elements of under 8 bits are stored by updating a byte, which the simulator would take for a read.
static unsigned char *written_bytes(Launch *launch, int parameter) {
    Span *span = &launch->spans[parameter];
    if (span->is_blank && !span->written && launch->program->slots[parameter].bits >= 8)
        span->written = allocate(launch->context, span->bytes / 8 + 1);
    return span->written;
}

// What kernels that may still be running do with a tensor: anything, unless it is constant. But an author who waits by
// hand and marks nothing is taken to know what came before the function, and may read what the function has not
// written.
static tilecc_sim_use earlier_use(const Launch *launch, int stage, const Slot *slot) {
    const Program *program = launch->program;
    if (!launch->variant->stages[stage].overlaps) return TILECC_SIM_UNUSED;
    bool is_trusted = launch->variant->stages[stage].waits_by_hand;
    for (int i = 0; i < program->parameter_count; i++) is_trusted &= !program->slots[i].is_constant;
    return slot->is_constant || (is_trusted && slot->first_writer >= stage) ? TILECC_SIM_READ : TILECC_SIM_WRITTEN;
}

static void add_ranges(Launch *launch, int stage, tilecc_sim_launch *run) {
    const Program *program = launch->program;
    tilecc_sim_range *ranges =
        NEW_ARRAY(launch->context, tilecc_sim_range, program->parameter_count + launch->options->reachable_count + 4);
    int count = 0;
    for (int i = 0; i < program->parameter_count; i++) {
        const Slot *slot = &program->slots[i];
        const Span *span = &launch->spans[i];
        if (span->bytes)
            ranges[count++] = (tilecc_sim_range){slot->name,
                                                 (void *)(uintptr_t)launch->values[i],
                                                 span->bytes,
                                                 slot->rank ? slot->bits : 0,
                                                 .read_only = span->read_only,
                                                 .earlier = earlier_use(launch, stage, slot),
                                                 .written = written_bytes(launch, i)};
    }
    for (int i = 0; i < launch->options->reachable_count; i++) ranges[count++] = reachable_range(launch, i);
    if (launch->counters)
        ranges[count++] = (tilecc_sim_range){"counters", launch->counters, (size_t)launch->variant->counter_bytes,
                                             .read_only = false};
    if (launch->scratch)
        ranges[count++] =
            (tilecc_sim_range){"scratch", launch->scratch, launch->variant->scratch_bytes, .read_only = false};
    if (launch->log)
        ranges[count++] = (tilecc_sim_range){"log", launch->log, LOG_WORDS * sizeof(uint64_t), .read_only = false};
    if (launch->trace)
        ranges[count++] = (tilecc_sim_range){"trace", launch->trace, launch->variant->trace_bytes, .read_only = false};
    run->ranges = ranges;
    run->range_count = count;
}

static void add_arguments(Launch *launch, const Stage *stage, tilecc_sim_launch *run) {
    tilecc_sim_argument *arguments = NEW_ARRAY(launch->context, tilecc_sim_argument, stage->passed_count);
    for (int i = 0; i < stage->passed_count; i++)
        arguments[i] = (tilecc_sim_argument){launch_passed(launch, &stage->passed[i]), (size_t)stage->passed[i].bytes};
    run->arguments = arguments;
    run->argument_count = stage->passed_count;
}

static bool show_progress(void *user, uint64_t blocks_done, uint64_t blocks) {
    const tilecc_launch_options *options = ((Running *)user)->launch->options;
    return !options->progress || options->progress(options->user, blocks_done, blocks);
}

static bool name_element(void *user, int buffer, size_t offset, char *name, size_t capacity) {
    const Running *running = user;
    Program *program = running->launch->program;
    return program->name_element(program, running->launch->variant, running->stage, buffer, offset, name, capacity);
}

static void drain_log(Launch *launch) {
    const Variant *variant = launch->variant;
    LogContents contents = log_read(launch->context, launch->log, variant->messages, variant->message_count);
    log_empty(launch->log);
    log_deliver(launch->context, &contents, launch->options);
}

// Only where blocks share a tile's loop can their number show in the result.
static uint32_t persistent_blocks(Launch *launch, const Stage *stage, const uint32_t grid[3]) {
    const char *text = getenv("TILECC_SMS");
    if (!text || !*text || !stage->blocks)
        return (uint32_t)min64(grid[0], (int64_t)RESIDENT_CLUSTERS * stage->cluster[0]);
    char *end;
    long sms = strtol(text, &end, 10);
    if (*end || sms < 1 || sms > MOST_SMS)
        launch_refuse(launch, FAULT_VALUE, "TILECC_SMS must be from 1 to %d, not '%s'", MOST_SMS, text);
    const char *log = assemble_variant(launch->context, launch->program, launch->variant).log;
    Usage usage = assembler_usage(launch->context, log, stage, launch->program->target);
    return launch_persistent_blocks(stage, sms * usage.resident_blocks, grid);
}

static void run_stage(Launch *launch, int index) {
    const Stage *stage = &launch->variant->stages[index];
    Running running = {launch, index};
    tilecc_sim_launch run = {.entry = stage->name,
                             .block = {(uint32_t)stage->threads, 1, 1},
                             .shared_bytes = (size_t)stage->shared_bytes,
                             .strict = true,
                             .seed = launch->options->seed,
                             .threads = launch->options->threads,
                             .progress = show_progress,
                             .name_element = name_element,
                             .user = &running};
    for (int axis = 0; axis < 3; axis++) {
        run.grid[axis] = launch->grids[index][axis];
        run.cluster[axis] = (uint32_t)stage->cluster[axis];
    }
    if (stage->persistent) run.grid[0] = persistent_blocks(launch, stage, run.grid);
    run.grid[0] = launch_derive(launch, stage, run.grid[0]);
    if (!launch->counters && launch->variant->counter_bytes)
        launch->counters = allocate(launch->context, (size_t)launch->variant->counter_bytes);
    add_ranges(launch, index, &run);
    add_arguments(launch, stage, &run);

    tilecc_sim_error error;
    tilecc_sim_status status = tilecc_sim_run(parsed(launch), &run, &error);
    if (launch->log) drain_log(launch);
    if (status != TILECC_SIM_OK) report(launch, &error);
}

static void run_stages(Launch *launch) {
    if (launch->variant->message_count) launch->log = reserve(launch, LOG_WORDS * sizeof(uint64_t));
    for (int i = 0; i < launch->variant->stage_count; i++)
        if (launch->grids[i][0]) run_stage(launch, i);
}

static void clear(Launch *launch, int64_t address, size_t bytes) {
    (void)launch;
    memset((void *)(uintptr_t)address, 0, bytes);
}

static void fetch(Launch *launch, void *to, const void *from, size_t bytes) {
    (void)launch;
    memcpy(to, from, bytes);
}

void simulate(Launch *launch) {
    static const Machine SIMULATOR = {reserve, encode, run_stages, clear, fetch};
    launch_on(launch, &SIMULATOR);
}
