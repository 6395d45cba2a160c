// Checks a launch against its entry, and lays out the parameters, variables and ranges that all clusters share.
#include "base/integer.h"
#include "sim/machine/grid_race.h"

#include <stdio.h>

enum { MAX_THREADS = 1024, MAX_SHARED = 227 * 1024, SM_REGISTERS = 65536, MAX_REGISTERS = 256 };

typedef struct {
    Context context;
    Launch launch;
} Preparation;

static void find_kernel(Context *context, Launch *launch) {
    const char *entry = launch->request->entry ? launch->request->entry : "";
    Text names = {.context = context};
    vec_each (kernel, launch->module->kernels) {
        if (!strcmp((*kernel)->name, entry)) launch->kernel = *kernel;
        text_printf(&names, "%s%s", names.length ? ", " : "", (*kernel)->name);
    }
    if (!launch->kernel)
        fail(context, NOWHERE, "the module has no entry named %s; it has %s", entry,
             names.length ? text_string(&names) : "none");
}

static void check_block(Context *context, Launch *launch) {
    const SimKernel *kernel = launch->kernel;
    const uint32_t *block = launch->request->block, *required = kernel->required_block;
    int64_t threads = 1;
    for (int axis = 0; axis < 3; axis++) threads *= min64(block[axis], MAX_THREADS + 1);
    int64_t most = kernel->max_threads ? min64(kernel->max_threads, MAX_THREADS) : MAX_THREADS;
    if (required[0] && memcmp(block, required, sizeof kernel->required_block) != 0)
        fail(context, NOWHERE, "%s needs a block of (%u, %u, %u)", kernel->name, required[0], required[1], required[2]);
    if (threads < 1 || threads > most)
        fail(context, NOWHERE, "a block of %s has 1 to %d threads, not (%u, %u, %u)", kernel->name, (int)most, block[0],
             block[1], block[2]);
    launch->block_threads = (int)threads;
    launch->block_warps = (int)ceil_div(threads, WARP_LANES);
}

static void check_grid(Context *context, Launch *launch) {
    const uint32_t *required = launch->kernel->required_cluster, *grid = launch->request->grid,
                   *given = launch->request->cluster;
    bool stated = given[0] > 1 || given[1] > 1 || given[2] > 1;
    int64_t blocks = 1;
    for (int axis = 0; axis < 3; axis++) {
        uint32_t size = (uint32_t)max64(1, stated ? given[axis] : required[axis]);
        if (required[0] && size != required[axis])
            fail(context, NOWHERE, "%s needs a cluster of (%u, %u, %u)", launch->kernel->name, required[0], required[1],
                 required[2]);
        if (grid[axis] < 1 || grid[axis] > (axis ? 65535 : INT32_MAX))
            fail(context, NOWHERE, "a grid cannot be (%u, %u, %u)", grid[0], grid[1], grid[2]);
        if (grid[axis] % size)
            fail(context, NOWHERE, "the grid (%u, %u, %u) is not a whole number of clusters", grid[0], grid[1],
                 grid[2]);
        launch->cluster_shape[axis] = size;
        launch->clusters_across[axis] = grid[axis] / size;
        blocks *= min64(size, MAX_CLUSTER + 1);
    }
    if (blocks > MAX_CLUSTER) fail(context, NOWHERE, "a cluster has at most %d blocks", MAX_CLUSTER);
    launch->cluster_blocks = (int)blocks;
    launch->cluster_count = (uint64_t)grid[0] * grid[1] * grid[2] / (uint64_t)blocks;
}

static void lay_out_shared(Context *context, Launch *launch) {
    size_t dynamic = launch->request->shared_bytes;
    launch->dynamic_start = (uint32_t)round_up(launch->kernel->static_shared_end, launch->kernel->dynamic_alignment);
    size_t end = dynamic ? launch->dynamic_start + dynamic : launch->kernel->static_shared_end;
    if (dynamic > MAX_SHARED || end > SHARED_START + MAX_SHARED)
        fail(context, NOWHERE, "a block has at most %d bytes of shared memory, not %zu", MAX_SHARED,
             end - SHARED_START);
    launch->shared_end = (uint32_t)end;
}

// What ptxas gives each thread of a kernel that uses setmaxnreg: all that its bounds allow.
static int start_registers(const SimKernel *kernel) {
    if (kernel->max_registers) return (int)round_up(kernel->max_registers, 8);
    if (!kernel->max_threads) return 0;
    int64_t threads =
        round_up(kernel->max_threads, (int64_t)WARPGROUP_WARPS * WARP_LANES) * max64(1, kernel->min_blocks);
    return (int)min64(SM_REGISTERS / threads / 8 * 8, MAX_REGISTERS);
}

static uint8_t *allocate_aligned(Context *context, size_t bytes) {
    uint8_t *memory = allocate(context, bytes + 1024);
    return memory + -(uintptr_t)memory % 1024;
}

static void copy_arguments(Context *context, Launch *launch) {
    const SimKernel *kernel = launch->kernel;
    const tilecc_sim_launch *request = launch->request;
    if (request->argument_count != kernel->parameters.count)
        fail(context, NOWHERE, "%s takes %d arguments, not %d", kernel->name, kernel->parameters.count,
             request->argument_count);
    launch->parameters = allocate_aligned(context, kernel->parameter_bytes + TILECC_SIM_TENSOR_MAP_BYTES);
    for (int i = 0; i < request->argument_count; i++) {
        const KernelParameter *parameter = &kernel->parameters.items[i];
        if (request->arguments[i].bytes != parameter->bytes)
            fail(context, NOWHERE, "argument %d of %s has %u bytes, not %zu", i, kernel->name, parameter->bytes,
                 request->arguments[i].bytes);
        if (parameter->bytes)
            memcpy(launch->parameters + parameter->offset, request->arguments[i].data, parameter->bytes);
    }
}

static void add_range(Launch *launch, tilecc_sim_range range) {
    uintptr_t start = (uintptr_t)range.start;
    launch->ranges[launch->range_count++] = (Range){range.name ? range.name : "an argument",
                                                    start,
                                                    start + range.bytes,
                                                    range.element_bits,
                                                    range.read_only,
                                                    range.earlier,
                                                    range.written,
                                                    false};
    launch->overlaps |= range.earlier != TILECC_SIM_UNUSED;
}

static void gather_ranges(Context *context, Launch *launch) {
    const tilecc_sim_module *module = launch->module;
    launch->ranges = NEW_ARRAY(context, Range, launch->request->range_count + module->variables.count + 1);
    for (int i = 0; i < launch->request->range_count; i++) add_range(launch, launch->request->ranges[i]);
    add_range(launch, (tilecc_sim_range){"the parameters", launch->parameters, launch->kernel->parameter_bytes,
                                         .read_only = true});
    launch->variables = allocate_aligned(context, module->variable_bytes);
    vec_each (variable, module->variables) {
        uint8_t *start = launch->variables + variable->offset;
        if (variable->initial) memcpy(start, variable->initial, variable->initial_bytes);
        add_range(launch, (tilecc_sim_range){variable->name, start, variable->bytes, .read_only = variable->constant});
        launch->ranges[launch->range_count - 1].watched = !variable->constant;
    }
    vec_each (relocation, module->relocations) {
        const uint8_t *target = launch->variables + relocation->target;
        memcpy(launch->variables + relocation->at, (const void *)&target, sizeof target);
    }
}

static void watch_overlapping(Launch *launch, uintptr_t start, uintptr_t end) {
    for (Range *range = launch->ranges; range < launch->ranges + launch->range_count; range++) {
        if (range->watched || range->end <= start || range->start >= end) continue;
        range->watched = true;
        watch_overlapping(launch, range->start, range->end);
    }
}

// A tensor map starts with its tensor's address, so it counts as a pointer.
static void watch_written_ranges(Launch *launch) {
    uint64_t written = launch->kernel->written_parameters;
    if (written == UINT64_MAX) watch_overlapping(launch, 0, UINTPTR_MAX);
    for (uint32_t word = 0; word < launch->kernel->parameter_bytes / 8; word++) {
        uintptr_t pointer;
        memcpy(&pointer, launch->parameters + 8 * (size_t)word, sizeof pointer);
        if (written >> (word < 63 ? word : 63) & 1) watch_overlapping(launch, pointer, pointer + 1);
    }
}

static void prepare(void *data) {
    Context *context = &((Preparation *)data)->context;
    Launch *launch = &((Preparation *)data)->launch;
    find_kernel(context, launch);
    check_block(context, launch);
    check_grid(context, launch);
    lay_out_shared(context, launch);
    copy_arguments(context, launch);
    gather_ranges(context, launch);
    watch_written_ranges(launch);
    sim_prepare_grid_races(context, launch);
    launch->start_registers = start_registers(launch->kernel);
    launch->first_states = NEW_ARRAY(context, SlotState, launch->kernel->slot_count);
    for (uint32_t slot = 0; slot < launch->kernel->slot_count; slot++) launch->first_states[slot].undefined = ALL_LANES;
    vec_each (preset, launch->kernel->presets)
        launch->first_states[preset->slot].undefined = launch->first_states[preset->slot + preset->wide].undefined = 0;
}

tilecc_sim_status tilecc_sim_run(const tilecc_sim_module *module, const tilecc_sim_launch *launch,
                                 tilecc_sim_error *error) {
    Preparation preparation = {.launch = {.module = module,
                                          .request = launch,
                                          .strict = launch->strict,
                                          .flag_lock = PTHREAD_MUTEX_INITIALIZER,
                                          .node_lock = PTHREAD_MUTEX_INITIALIZER}};
    error->status = TILECC_SIM_OK;
    error->message[0] = 0;
    if (context_protect(&preparation.context, prepare, &preparation)) {
        sim_run_grid(&preparation.launch, error);
    } else {
        error->status = preparation.context.fault.kind == FAULT_MEMORY ? TILECC_SIM_NO_MEMORY : TILECC_SIM_INVALID;
        snprintf(error->message, sizeof error->message, "%s", preparation.context.fault.message);
    }
    context_release(&preparation.context);
    return error->status;
}
