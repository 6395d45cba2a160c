// Sets a cluster up, and gives its warps their turns.
#include "base/integer.h"
#include "sim/machine/clock.h"
#include "sim/machine/memory.h"
#include "sim/machine/report.h"

enum {
    SLAB_BYTES = 256 * 1024,
    MBARRIERS_PER_BLOCK = 512,
    QUANTUM = 20000,
    SLICE = 200000,      // instructions between returns to the worker
    STUCK_ROUNDS = 8192, // of polling with nothing else happening
    IDLE_POLLS = 16,     // of global memory, before other clusters get a turn
    BUSY_POLLS = 1024,   // the same, even though other things are happening
    FRESH_BYTE = 0xCD,
};

typedef struct Slab {
    struct Slab *next;
    size_t bytes;
    max_align_t data[];
} Slab;

void *sim_allocate(Cluster *cluster, size_t bytes) {
    bytes = (bytes + 15) & ~(size_t)15;
    while (!cluster->slab || cluster->slab->bytes - cluster->slab_used < bytes) {
        Slab **next = cluster->slab ? &cluster->slab->next : &cluster->slabs;
        if (!*next) {
            size_t size = bytes > SLAB_BYTES ? bytes : SLAB_BYTES;
            *next = allocate(&cluster->context, sizeof(Slab) + size);
            (*next)->bytes = size;
        }
        cluster->slab = *next;
        cluster->slab_used = 0;
    }
    void *memory = (char *)cluster->slab->data + cluster->slab_used;
    cluster->slab_used += bytes;
    return memset(memory, 0, bytes);
}

static void *allocate_aligned(Context *context, size_t bytes) {
    char *memory = allocate(context, bytes + 64 + 3); // an atomic's word may overhang the end
    return memory + -(uintptr_t)memory % 64;
}

static void allocate_memory(Cluster *cluster) {
    const Launch *launch = cluster->launch;
    Context *context = &cluster->context;
    size_t slots = launch->kernel->slot_count, local = (size_t)launch->kernel->local_bytes * WARP_LANES;
    WarpMemory *warps = NEW_ARRAY(context, WarpMemory, cluster->warp_count);
    for (int i = 0; i < cluster->warp_count; i++)
        warps[i] = (WarpMemory){allocate_aligned(context, slots * sizeof(Slot)),
                                NEW_ARRAY(context, Slot, slots),
                                NEW_ARRAY(context, SlotState, slots),
                                NEW_ARRAY(context, Origin, slots),
                                allocate(context, local),
                                allocate(context, local)};
    cluster->block_memory = NEW_ARRAY(context, BlockMemory, launch->cluster_blocks);
    for (int i = 0; i < launch->cluster_blocks; i++)
        cluster->block_memory[i] =
            (BlockMemory){allocate_aligned(context, launch->shared_end), allocate_aligned(context, launch->shared_end),
                          NEW_ARRAY(context, Cell, launch->shared_end / CELL_BYTES + 1)};
    cluster->warp_memory = warps;
}

static uint32_t coordinate(uint64_t index, const uint32_t *shape, uint64_t axis) {
    for (uint64_t i = 0; i < axis; i++) index /= shape[i];
    return (uint32_t)(index % shape[axis]);
}

void sim_find_block(const Launch *launch, uint64_t cluster, int rank, uint32_t id[3]) {
    for (uint64_t axis = 0; axis < 3; axis++)
        id[axis] = coordinate(cluster, launch->clusters_across, axis) * launch->cluster_shape[axis] +
                   coordinate((uint64_t)rank, launch->cluster_shape, axis);
}

static uint64_t preset_value(const Warp *warp, const Preset *preset, uint32_t lane) {
    const Launch *launch = warp->cluster->launch;
    const Block *block = warp->block;
    uint64_t value = preset->value;
    switch (preset->kind) {
    case PRESET_CONSTANT:
    case PRESET_PARAMETER: return value;
    case PRESET_SHARED: return shared_address(block->rank, 0) + value;
    case PRESET_DYNAMIC_SHARED: return shared_address(block->rank, launch->dynamic_start) + value;
    case PRESET_PARAMETER_WINDOW: return (uintptr_t)launch->parameters;
    case PRESET_VARIABLE: return (uintptr_t)launch->variables + value;
    case PRESET_TID: return coordinate((uint32_t)warp->index * WARP_LANES + lane, launch->request->block, value);
    case PRESET_NTID: return launch->request->block[value];
    case PRESET_CTAID: return block->id[value];
    case PRESET_NCTAID: return launch->request->grid[value];
    case PRESET_CLUSTERID: return block->id[value] / launch->cluster_shape[value];
    case PRESET_NCLUSTERID: return launch->clusters_across[value];
    case PRESET_CLUSTER_CTAID: return block->id[value] % launch->cluster_shape[value];
    case PRESET_CLUSTER_NCTAID: return launch->cluster_shape[value];
    case PRESET_CLUSTER_RANK: return (uint64_t)block->rank;
    case PRESET_CLUSTER_SIZE: return (uint64_t)launch->cluster_blocks;
    case PRESET_LANE: return lane;
    case PRESET_WARP: return (uint64_t)warp->index;
    case PRESET_SM: return (warp->cluster->index * (uint64_t)launch->cluster_blocks + (uint64_t)block->rank) % SM_COUNT;
    case PRESET_SM_COUNT: return SM_COUNT;
    case PRESET_DYNAMIC_BYTES: return launch->request->shared_bytes;
    default: return (value & 1 ? (1U << lane) - 1 : 0) | (value & 2 ? 1U << lane : 0) | (value & 4 ? ~1U << lane : 0);
    }
}

static void fill_preset(Warp *warp, const Preset *preset) {
    bool varies = preset->kind == PRESET_TID || preset->kind == PRESET_LANE || preset->kind == PRESET_LANES;
    uint64_t value = preset_value(warp, preset, 0);
    Slot *slots = &warp->memory.slots[preset->slot];
    for (uint32_t lane = 0; lane < WARP_LANES; lane++)
        slots[0][lane] = (uint32_t)(varies ? preset_value(warp, preset, lane) : value);
    for (uint32_t lane = 0; lane < WARP_LANES && preset->wide; lane++) slots[1][lane] = (uint32_t)(value >> 32);
}

static void start_warp(Block *block, int index, bool first_use) {
    Cluster *cluster = block->cluster;
    const Launch *launch = cluster->launch;
    const SimKernel *kernel = launch->kernel;
    Warp *warp = &block->warps[index];
    warp->cluster = cluster;
    warp->block = block;
    warp->index = index;
    warp->id = (int)(warp - cluster->warps);
    warp->memory = cluster->warp_memory[warp->id];
    warp->alive = (uint32_t)low_bits((int)min64(launch->block_threads - index * WARP_LANES, WARP_LANES));
    warp->paths[warp->path_count++] = (Path){0, warp->alive};
    warp->now = 1;
    warp->first_agent = (uint32_t)warp->id * WARP_LANES;
    warp->clock = sim_new_clock(cluster);
    warp->tensor_clock = launch->strict && kernel->uses & USES_TENSOR_MEMORY ? sim_new_clock(cluster) : warp->clock;
    warp->registers = launch->start_registers;

    memcpy(warp->memory.states, launch->first_states, sizeof(SlotState) * kernel->slot_count);
    if (!first_use) memset(warp->memory.origins, 0, sizeof(Origin) * kernel->slot_count);
    memset(warp->memory.local_undefined, 0xFF, (size_t)kernel->local_bytes * WARP_LANES);
    vec_each (preset, kernel->presets)
        if (first_use || preset->kind != PRESET_CONSTANT) fill_preset(warp, preset);
}

static void start_block(Cluster *cluster, int rank, bool first_use) {
    const Launch *launch = cluster->launch;
    Block *block = &cluster->blocks[rank];
    block->cluster = cluster;
    block->rank = rank;
    block->memory = cluster->block_memory[rank];
    block->warps = &cluster->warps[(ptrdiff_t)rank * launch->block_warps];
    block->live_warps = launch->block_warps;
    block->departed = sim_new_clock(cluster);
    for (int scope = 0; scope < SCOPE_COUNT; scope++) sim_hold_grid_clock(cluster, &block->observed[scope]);
    sim_find_block(launch, cluster->index, rank, block->id);
    memset(block->memory.shared, FRESH_BYTE, launch->shared_end);
    memset(block->memory.undefined, 0xFF, launch->shared_end);
    if (!first_use) memset(block->memory.cells, 0, sizeof(Cell) * (launch->shared_end / CELL_BYTES + 1));
    for (int index = 0; index < launch->block_warps; index++) start_warp(block, index, first_use);
}

static uint32_t most_agents(const Cluster *cluster) {
    unsigned uses = cluster->launch->kernel->uses;
    int per_warp = WARP_LANES * (1 + (uses & USES_COPY_GROUPS ? 1 : 0) + (uses & USES_BULK_GROUPS ? 2 : 0)) + 5;
    return (uint32_t)(cluster->warp_count * per_warp +
                      (uses & USES_MBARRIERS ? cluster->launch->cluster_blocks * MBARRIERS_PER_BLOCK : 0));
}

void sim_start_cluster(Cluster *cluster, uint64_t index) {
    const Launch *launch = cluster->launch;
    memset(&cluster->index, 0, sizeof *cluster - offsetof(Cluster, index));
    cluster->slab = NULL;
    cluster->index = index;
    cluster->random = launch->request->seed * UINT64_C(0x9E3779B97F4A7C15) + index;
    cluster->warp_count = cluster->live_warps = launch->cluster_blocks * launch->block_warps;
    cluster->thread_count = (uint32_t)cluster->warp_count * WARP_LANES;
    cluster->agent_count = cluster->thread_count + (uint32_t)cluster->warp_count;
    cluster->agent_capacity = most_agents(cluster);
    cluster->last_range = launch->ranges;
    bool first_use = !cluster->warp_memory;
    if (first_use) {
        cluster->agents = NEW_ARRAY(&cluster->context, Agent, cluster->agent_capacity);
        allocate_memory(cluster);
    }
    cluster->warps = sim_allocate(cluster, sizeof(Warp) * (size_t)cluster->warp_count);
    cluster->blocks = sim_allocate(cluster, sizeof(Block) * (size_t)launch->cluster_blocks);
    for (int rank = 0; rank < launch->cluster_blocks; rank++) start_block(cluster, rank, first_use);
}

static int random_below(Cluster *cluster, int limit) {
    cluster->random = cluster->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (int)((cluster->random >> 33) % (uint64_t)limit);
}

// Gives every warp one turn, and returns how many instructions ran. A seed shuffles the turns and cuts them short.
static uint64_t run_round(Cluster *cluster) {
    bool shuffled = cluster->launch->request->seed != 0;
    int order[MAX_CLUSTER * MAX_WARPS];
    for (int i = 0; i < cluster->warp_count; i++) {
        int other = shuffled ? random_below(cluster, i + 1) : i;
        order[i] = other == i ? i : order[other];
        order[other] = i;
    }
    uint64_t executed = 0;
    for (int i = 0; i < cluster->warp_count; i++) {
        Warp *warp = &cluster->warps[order[i]];
        uint64_t before = warp->executed;
        if (warp->alive) sim_run_warp(warp, shuffled ? 1 << random_below(cluster, 12) : QUANTUM);
        executed += warp->executed - before;
    }
    return executed;
}

ClusterState sim_run_cluster(Cluster *cluster) {
    cluster->global_polls = 0;
    for (uint64_t executed = 0; executed < SLICE;) {
        cluster->progressed = cluster->polled = false;
        uint64_t in_round = run_round(cluster);
        if (!cluster->live_warps) {
            sim_drop_grid_clocks(cluster);
            return CLUSTER_FINISHED;
        }
        executed += in_round;
        if (cluster->progressed) {
            cluster->idle_rounds = 0;
            cluster->impatient = false;
        } else if (!in_round) {
            if (cluster->impatient) sim_report_deadlock(cluster, "");
            cluster->impatient = true;
        } else if (cluster->polled) {
            cluster->idle_rounds += cluster->idle_rounds < STUCK_ROUNDS;
            cluster->impatient |= cluster->idle_rounds > IDLE_POLLS;
        }
        bool stuck = cluster->idle_rounds == STUCK_ROUNDS;
        if (cluster->global_polls >= (cluster->idle_rounds >= IDLE_POLLS ? IDLE_POLLS : BUSY_POLLS))
            return stuck ? CLUSTER_STUCK : CLUSTER_WAITING;
        if (stuck && executed > SLICE / 2 && !cluster->global_polls) sim_report_deadlock(cluster, "");
    }
    return CLUSTER_RUNNING;
}
