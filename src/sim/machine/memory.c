// The general case of finding memory, with the reports for addresses that lead nowhere.
#include "sim/machine/memory.h"

#include "sim/machine/clock.h"
#include "sim/machine/report.h"

typedef struct {
    Warp *warp;
    int lane;
    uint64_t address;
    size_t bytes;
    unsigned flags;
} Request;

static const char *verb(const Request *request) {
    return request->flags & LOCATE_WRITE ? "writes" : "reads";
}

static size_t overhang_of(const Request *request) {
    return request->flags & LOCATE_ANY_PART ? request->bytes - 1 : 0;
}

static Place locate_global(const Request *request) {
    Cluster *cluster = request->warp->cluster;
    const Launch *launch = cluster->launch;
    uint64_t address = request->address, fault_at = address, overhang = overhang_of(request);
    bool writes = request->flags & LOCATE_WRITE, read_only = false;
    for (Range *range = launch->ranges; range < launch->ranges + launch->range_count; range++) {
        if (address + overhang < range->start || address >= range->end) continue;
        if (request->bytes - overhang > range->end - address) {
            fault_at = range->end;
        } else if (writes && range->read_only) {
            read_only = true;
        } else {
            if (writes && !range->watched) range->watched = true;
            cluster->last_range = range;
            return global_place(launch, range, address);
        }
    }
    if (read_only)
        sim_fault(request->warp, request->lane, TILECC_SIM_BOUNDS, "this writes %s, which is read-only",
                  sim_name_global(cluster, address));
    sim_fault(request->warp, request->lane, TILECC_SIM_BOUNDS, "out of bounds: this %s %s", verb(request),
              sim_name_global(cluster, fault_at));
}

static Place locate_local(const Request *request) {
    const WarpMemory *memory = &request->warp->memory;
    size_t size = request->warp->cluster->launch->kernel->local_bytes, offset = (uint32_t)request->address;
    if (offset + request->bytes > size)
        sim_fault(request->warp, request->lane, TILECC_SIM_BOUNDS,
                  "out of bounds: this %s byte %d of local memory, which has %zu", verb(request), (int)offset, size);
    size_t start = size * (size_t)request->lane + offset;
    return (Place){SPACE_LOCAL, memory->local + start, memory->local_undefined + start, NULL, offset, false, NULL};
}

static void check_buffers(const Request *request, uint32_t offset) {
    const Launch *launch = request->warp->cluster->launch;
    const SharedBuffer *const *buffers = request->warp->at->from->buffers, *first = buffers[0];
    if (!first || request->flags & LOCATE_ANY_BUFFER || buffer_holds(launch, first, offset, request->bytes)) return;
    if (buffers[1] && buffer_holds(launch, buffers[1], offset, request->bytes)) return;
    long long start = (long long)offset - launch->dynamic_start - first->offset;
    sim_fault(request->warp, request->lane, TILECC_SIM_BOUNDS,
              "out of bounds: this %s bytes %lld to %lld of %s, which has %u", verb(request), start,
              start + (long long)request->bytes - 1, first->name, first->bytes);
}

void sim_visit(Warp *warp, uint32_t lane, Block *block) {
    if (block == warp->block) return;
    if (!block->live_warps)
        sim_fault(warp, (int)lane, TILECC_SIM_RACE,
                  "race: this uses the memory of the block of rank %d, which has exited", block->rank);
    if (!warp->cluster->launch->strict) return;
    bool started = false;
    for (int i = 0; i < warp->cluster->launch->block_warps && !started; i++)
        started = warp->clock[progress_agent(&block->warps[i])].seen;
    if (!started)
        sim_fault(warp, (int)lane, TILECC_SIM_RACE,
                  "race: this uses the memory of the block of rank %d, which may not have started: a cluster barrier "
                  "must come first",
                  block->rank);
    if (!block->visits) block->visits = sim_allocate(warp->cluster, sizeof(Visit) * (size_t)warp->cluster->warp_count);
    block->visits[warp->id] = (Visit){warp->now, warp->at, lane};
}

void sim_note_arrival(Warp *warp, uint32_t lane, Block *block) {
    if (block == warp->block) return;
    if (!block->arrivals)
        block->arrivals = sim_allocate(warp->cluster, sizeof(Visit) * (size_t)warp->cluster->warp_count);
    block->arrivals[warp->id] = (Visit){warp->now, warp->at, lane};
}

static Place locate_shared(const Request *request, bool remote_allowed) {
    Warp *warp = request->warp;
    const Launch *launch = warp->cluster->launch;
    uint32_t offset = shared_offset(request->address), rank = shared_rank(request->address);
    if (!remote_allowed && rank == 0) rank = (uint32_t)warp->block->rank;
    if (rank >= (uint32_t)launch->cluster_blocks || (!remote_allowed && rank != (uint32_t)warp->block->rank))
        sim_fault(warp, request->lane, TILECC_SIM_BOUNDS,
                  "out of bounds: this %s shared address 0x%x, which is outside its %s", verb(request),
                  (uint32_t)request->address, remote_allowed ? "cluster" : "block");
    check_buffers(request, offset);
    if (offset < SHARED_START || offset + request->bytes - overhang_of(request) > launch->shared_end) {
        long long start = (long long)offset - SHARED_START;
        sim_fault(warp, request->lane, TILECC_SIM_BOUNDS,
                  "out of bounds: this %s bytes %lld to %lld of shared memory, which has %u", verb(request), start,
                  start + (long long)request->bytes - 1, launch->shared_end - SHARED_START);
    }
    sim_visit(warp, (uint32_t)request->lane, &warp->cluster->blocks[rank]);
    return shared_place(&warp->cluster->blocks[rank], offset);
}

const char *sim_name_place(const Warp *warp, const Place *place, size_t offset) {
    uint64_t address = place->address + offset;
    if (place->space == SPACE_GLOBAL) return sim_name_global(warp->cluster, address);
    if (place->space == SPACE_SHARED) return sim_name_shared(warp->cluster, warp->at, (uint32_t)address);
    return format_string(&warp->cluster->context, "byte %u of local memory", (uint32_t)address);
}

Place sim_locate_slowly(Warp *warp, uint32_t lane, Space space, uint64_t address, size_t bytes, size_t alignment,
                        unsigned flags) {
    const Launch *launch = warp->cluster->launch;
    if (space >= SPACE_PARAMETER)
        address = (uintptr_t)(space == SPACE_PARAMETER ? launch->parameters : launch->variables) + (uint32_t)address;
    Request request = {warp, (int)lane, address, bytes, flags};
    if (space == SPACE_GENERIC && address >> 32 == SHARED_WINDOW >> 32) space = SPACE_CLUSTER;
    if (space == SPACE_GENERIC && address >> 32 == LOCAL_WINDOW >> 32) space = SPACE_LOCAL;
    Place place = space == SPACE_SHARED || space == SPACE_CLUSTER ? locate_shared(&request, space == SPACE_CLUSTER)
                  : space == SPACE_LOCAL                          ? locate_local(&request)
                                                                  : locate_global(&request);
    if (address & (alignment - 1))
        sim_fault(warp, (int)lane, TILECC_SIM_MISALIGNED,
                  "misaligned: this %s %s, at an address that is not a multiple of %zu bytes", verb(&request),
                  sim_name_place(warp, &place, 0), alignment);
    return place;
}

void sim_check_block_exit(Warp *warp) {
    const Block *block = warp->block;
    Cluster *cluster = warp->cluster;
    if (!cluster->launch->strict) return;
    for (int id = 0; block->visits && id < cluster->warp_count; id++)
        if (block->visits[id].time > block->departed[progress_agent(&cluster->warps[id])].seen)
            sim_fault(
                warp, NO_LANE, TILECC_SIM_RACE,
                "race: the block may exit before %s has used its memory (%s): a cluster barrier must come between",
                sim_name_thread(&cluster->warps[id], NO_LANE), sim_name_instruction(cluster, block->visits[id].at));
    for (int id = 0; block->arrivals && id < cluster->warp_count; id++) {
        const Warp *peer = &cluster->warps[id];
        Visit arrival = block->arrivals[id];
        if (arrival.time > block->departed[peer->first_agent + arrival.lane].seen)
            sim_fault(warp, NO_LANE, TILECC_SIM_RACE,
                      "race: the block may exit while the arrival of %s (%s) is on its way: it must wait for that "
                      "mbarrier, or at a cluster barrier that is not relaxed",
                      sim_name_thread(peer, (int)arrival.lane), sim_name_instruction(cluster, arrival.at));
    }
    for (uint32_t id = cluster->thread_count + (uint32_t)cluster->warp_count; id < cluster->agent_count; id++) {
        const Agent *agent = &cluster->agents[id];
        if (agent->home == block && agent->busy_until > block->departed[id].seen)
            sim_fault(warp, NO_LANE, TILECC_SIM_ASYNC,
                      "the block exits without waiting for %s, which may still use its shared memory",
                      sim_name_instruction(cluster, agent->last));
    }
}
