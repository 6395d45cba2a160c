// Allocating tensor memory, and the waits, fences and commits that order its use.
#include "sim/isa/tmem.h"

#include "base/integer.h"
#include "sim/isa/mbarrier.h"
#include "sim/machine/clock.h"
#include "sim/machine/memory.h"
#include "sim/machine/report.h"
#include "sim/machine/undefined.h"

enum { UNITS = TMEM_COLUMNS / ALLOCATION_UNIT, NO_ROOM = TMEM_COLUMNS };

static TensorMemory *memory_of(Block *block) {
    if (!block->tensor_memory) block->tensor_memory = sim_allocate(block->cluster, sizeof(TensorMemory));
    return block->tensor_memory;
}

Access sim_issue_tcgen05(Warp *warp, uint32_t lane, TensorStream stream) {
    if (!warp->tcgen05_agent) {
        warp->tcgen05_agent = sim_new_agent(warp, AGENT_TCGEN05, false);
        sim_new_agent(warp, AGENT_TMEM_LOAD, true);
        sim_new_agent(warp, AGENT_TMEM_STORE, true);
    }
    warp->cluster->progressed = true;
    Access access = sim_async_access(warp, lane, ACCESS_READ, warp->tcgen05_agent + stream, ++warp->tcgen05_time);
    access.in_order = stream == STREAM_PIPELINE;
    return access;
}

static void record_rectangle(Access *access, TensorMemory *memory, uint32_t lane, uint32_t lanes, uint32_t column,
                             uint32_t columns) {
    for (uint32_t band = lane / BAND; band * BAND < lane + lanes; band++) {
        for (uint32_t at = column; at < column + columns; at++) {
            access->offset = band * BAND << 16 | at;
            sim_record_in(access, &memory->histories[band][at]);
        }
    }
}

TensorMemory *sim_use_tmem(const Access *operation, AccessKind kind, Block *block, uint32_t lane, uint32_t lanes,
                           uint32_t column, uint32_t columns) {
    Warp *warp = operation->warp;
    TensorMemory *memory = memory_of(block);
    Allocation allocation = column < TMEM_COLUMNS ? memory->allocations[column / ALLOCATION_UNIT] : (Allocation){0};
    if (lane + lanes > TMEM_LANES)
        sim_fault(warp, operation->lane, TILECC_SIM_TMEM, "this uses lanes %u to %u of tensor memory, which has 128",
                  lane, lane + lanes - 1);
    if (!allocation.width)
        sim_fault(warp, operation->lane, TILECC_SIM_TMEM,
                  "this uses column %u of tensor memory, which is not allocated", column);
    if (column + columns > allocation.start + allocation.width)
        sim_fault(warp, operation->lane, TILECC_SIM_TMEM, "this uses columns %u to %u of an allocation of %u (%s)",
                  column - allocation.start, column + columns - 1 - allocation.start, allocation.width,
                  sim_name_instruction(warp->cluster, allocation.at));
    Access access = {
        warp, operation->lane, operation->mark, {warp->tensor_clock}, .view_count = 1, .in_order = operation->in_order};
    access.mark.kind = kind;
    record_rectangle(&access, memory, lane, lanes, column, columns);
    return memory;
}

Block *sim_cta_group(Warp *warp, int count) {
    if (count == 2 && warp->cluster->launch->cluster_blocks % 2)
        sim_fault(warp, NO_LANE, TILECC_SIM_TMEM, ".cta_group::2 needs a cluster with an even number of blocks");
    return &warp->cluster->blocks[warp->block->rank / count * count];
}

SharedMatrix sim_read_tcgen05_descriptor(const Warp *warp, uint32_t lane, uint64_t descriptor) {
    static const Swizzle SWIZZLES[] = {SWIZZLE_NONE, SWIZZLE_128_ATOM_32, SWIZZLE_128, SWIZZLE_COUNT,
                                       SWIZZLE_64,   SWIZZLE_COUNT,       SWIZZLE_32,  SWIZZLE_COUNT};
    const char *fault = (descriptor >> 46 & 7) != 1                   ? "bits 46 to 48 must hold 1"
                        : descriptor >> 52 & 0x1FF                    ? "bits 52 to 60 must be 0"
                        : SWIZZLES[descriptor >> 61] == SWIZZLE_COUNT ? "bits 61 to 63 name no swizzle"
                                                                      : NULL;
    if (fault)
        sim_fault(warp, (int)lane, TILECC_SIM_TMEM, "the shared-memory descriptor 0x%016llx is not valid: %s",
                  (unsigned long long)descriptor, fault);
    return sim_shared_matrix(descriptor, SWIZZLES[descriptor >> 61]);
}

// Nothing promises where an allocation lands. A strict launch starts from the top, to catch code that assumes 0.
static uint32_t find_room(Block *block, uint32_t width) {
    for (uint32_t tried = 0; tried < TMEM_COLUMNS; tried += width) {
        uint32_t start = block->cluster->launch->strict ? TMEM_COLUMNS - width - tried : tried, end = start;
        while (end < start + width && !memory_of(block)->allocations[end / ALLOCATION_UNIT].width)
            end += ALLOCATION_UNIT;
        if (end == start + width) return start;
    }
    return NO_ROOM;
}

static uint32_t width_operand(const Warp *warp) {
    uint32_t width = slot_of(warp, warp->at->operands[1])[0];
    if (!is_power_of_two(width) || width < ALLOCATION_UNIT || width > TMEM_COLUMNS)
        sim_fault(warp, NO_LANE, TILECC_SIM_TMEM, "tensor memory comes in 32, 64, 128, 256 or 512 columns, not %u",
                  width);
    return width;
}

static void write_base(Warp *warp, uint32_t base) {
    Place place =
        sim_locate(warp, 0, SPACE_SHARED, (uint32_t)address_in(warp, warp->at->operands[0], 0), 4, 4, LOCATE_WRITE);
    sim_sync_lanes(warp, ALL_LANES);
    Access access = sim_access(warp, 0, ACCESS_WRITE);
    sim_record(&access, &place, sizeof base, &base);
    memcpy(place.data, &base, sizeof base);
    memset(place.undefined, 0, sizeof base);
    sim_sync_lanes(warp, ALL_LANES);
}

static void allocate_together(Warp *const *warps, const Instruction *in) {
    for (int i = 0; i < in->count; i++) {
        TensorMemory *memory = memory_of(warps[i]->block);
        uint32_t width = width_operand(warps[i]), start = find_room(warps[i]->block, width);
        if (width != width_operand(warps[0]) || start == NO_ROOM)
            sim_fault(warps[i], NO_LANE, TILECC_SIM_TMEM, "the two blocks of a pair allocate different widths");
        for (uint32_t column = start; column < start + width; column += ALLOCATION_UNIT)
            memory->allocations[column / ALLOCATION_UNIT] = (Allocation){start, width, warps[i]->at};
        for (int lane = 0; lane < TMEM_LANES; lane++) memset(&memory->undefined[lane][start], 0xFF, 4 * (size_t)width);
        for (int band = 0; band < TMEM_LANES / BAND; band++)
            memset(&memory->histories[band][start], 0, sizeof(History) * width);
        memory->narrowest = width;
        write_base(warps[i], start);
    }
}

// A pair allocates and frees through the warp of the same number in each block.
static Step meet_peer(Warp *warp, const Instruction *in, void (*perform)(Warp *const *, const Instruction *)) {
    Block *blocks = sim_cta_group(warp, in->count);
    return sim_meet(warp, (Warp *[]){&blocks[0].warps[warp->index], &blocks[in->count - 1].warps[warp->index]},
                    in->count, perform);
}

static void explain_allocation(const Warp *warp, Text *text) {
    int used = 0;
    for (int unit = 0; unit < UNITS; unit++)
        used += warp->block->tensor_memory->allocations[unit].width ? ALLOCATION_UNIT : 0;
    text_printf(text, "it needs %u columns of tensor memory, and the block holds %d of the 512", warp->wait.value,
                used);
}

static Step allocate_columns(Warp *warp, const Instruction *in, uint32_t lanes) {
    if (warp->meeting == MEETING_NONE) {
        if (!sim_whole_warp(warp, lanes)) return STEP_BLOCK;
        sim_require_sources(warp, in, lanes);
        const TensorMemory *memory = memory_of(warp->block);
        uint32_t width = width_operand(warp);
        if (memory->relinquished)
            sim_fault(warp, NO_LANE, TILECC_SIM_TMEM, "this allocates after tcgen05.relinquish_alloc_permit");
        if (memory->narrowest && width > memory->narrowest)
            sim_fault(warp, NO_LANE, TILECC_SIM_TMEM,
                      "this allocates %u columns after an allocation of %u, and none may be wider than an earlier one",
                      width, memory->narrowest);
        if (find_room(warp->block, width) == NO_ROOM) return sim_block(warp, explain_allocation, NULL, width);
    }
    return meet_peer(warp, in, allocate_together);
}

static void tell_own_clock(Warp *warp) {
    for (uint32_t stream = STREAM_LOADS; warp->tcgen05_agent && stream <= STREAM_STORES; stream++)
        learn(warp->clock, warp->tcgen05_agent + stream, warp->tensor_clock[warp->tcgen05_agent + stream].seen);
}

// Freeing counts as a write, which each warp must know to follow every use by the pair.
static void free_together(Warp *const *warps, const Instruction *in) {
    for (int i = 0; i < in->count; i++) {
        TensorMemory *memory = memory_of(warps[i]->block);
        uint32_t start = slot_of(warps[i], warps[i]->at->operands[0])[0], width = width_operand(warps[i]);
        Allocation allocation = start < TMEM_COLUMNS ? memory->allocations[start / ALLOCATION_UNIT] : (Allocation){0};
        if (allocation.start != start || allocation.width != width)
            sim_fault(warps[i], NO_LANE, TILECC_SIM_TMEM,
                      "this frees %u columns at address 0x%x, which no tcgen05.alloc gave", width, start);
        Access access = sim_access(warps[i], 0, ACCESS_WRITE);
        access.views[0] = warps[i]->tensor_clock;
        if (in->count == 2 && warps[i]->cluster->launch->strict)
            access.views[access.view_count++] = warps[1 - i]->tensor_clock;
        record_rectangle(&access, memory, 0, TMEM_LANES, start, width);
        memset(&memory->allocations[start / ALLOCATION_UNIT], 0, sizeof(Allocation) * width / ALLOCATION_UNIT);
    }
}

static Step free_columns(Warp *warp, const Instruction *in, uint32_t lanes) {
    if (!sim_whole_warp(warp, lanes)) return STEP_BLOCK;
    sim_require_sources(warp, in, lanes);
    return meet_peer(warp, in, free_together);
}

void sim_check_tensor_memory_freed(const Warp *warp) {
    const TensorMemory *memory = warp->block->tensor_memory;
    for (int unit = 0; memory && unit < UNITS; unit++)
        if (memory->allocations[unit].width)
            sim_fault(
                warp, NO_LANE, TILECC_SIM_TMEM, "the block exits without freeing %u columns of tensor memory (%s)",
                memory->allocations[unit].width, sim_name_instruction(warp->cluster, memory->allocations[unit].at));
}

static Step relinquish(Warp *warp, const Instruction *in, uint32_t lanes) {
    (void)in;
    if (!sim_whole_warp(warp, lanes)) return STEP_BLOCK;
    memory_of(warp->block)->relinquished = true;
    return STEP_NEXT;
}

static Step wait_for_stream(Warp *warp, const Instruction *in, uint32_t lanes) {
    if (!sim_whole_warp(warp, lanes)) return STEP_BLOCK;
    if (warp->tcgen05_agent)
        learn(warp->tensor_clock, warp->tcgen05_agent + (uint32_t)in->operation, warp->tcgen05_time);
    sim_sync_lanes(warp, lanes);
    return STEP_NEXT;
}

static Step fence_before(Warp *warp, const Instruction *in, uint32_t lanes) {
    (void)in;
    tell_own_clock(warp);
    sim_fence(warp, lanes);
    return STEP_NEXT;
}

static Step fence_after(Warp *warp, const Instruction *in, uint32_t lanes) {
    (void)in, (void)lanes;
    sim_join(warp->cluster, warp->tensor_clock, warp->clock);
    return STEP_NEXT;
}

// The sources are the mbarrier and, for a multicast, the mask.
static Step commit(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_require_sources(warp, in, lanes);
    tell_own_clock(warp);
    EACH_LANE (lane, lanes) {
        uint32_t address = (uint32_t)address_in(warp, in->operands[0], lane);
        EACH_LANE (rank, in->operand_count > 1 ? (uint32_t)lane_of(warp, in->operands[1], lane) : 1) {
            Mbarrier *barrier = sim_find_mbarrier(
                warp, lane, in->operand_count > 1 ? shared_address((int)rank, shared_offset(address)) : address,
                LOCATE_WRITE);
            sim_publish(warp, 1U << lane, barrier->gathering);
            if (warp->tcgen05_agent) learn(barrier->gathering, warp->tcgen05_agent, warp->tcgen05_time);
            sim_arrive_on(warp, lane, barrier, 1);
        }
    }
    return STEP_PAUSE;
}

int sim_take_cta_group(Decoder *decoder) {
    return 1 + sim_take_one(decoder, "cta_group::1 cta_group::2");
}

static void decode_allocation(Decoder *decoder, bool frees) {
    sim_take(decoder, "shared::cta");
    int group = sim_take_cta_group(decoder);
    Value address = frees ? sim_source(decoder, 0, PTX_B32) : sim_address(decoder, 0, NULL);
    sim_emit(decoder, frees ? free_columns : allocate_columns, 0, VALUES(address, sim_source(decoder, 1, PTX_U32)))
        ->count = group;
}

static void decode_commit(Decoder *decoder) {
    sim_take_cta_group(decoder);
    while (sim_take_any(decoder, "mbarrier::arrive::one shared::cluster b64") >= 0) continue;
    bool multicast = sim_take(decoder, "multicast::cluster");
    Value values[] = {sim_address(decoder, 0, NULL), multicast ? sim_source(decoder, 1, PTX_B16) : (Value){0}};
    sim_emit(decoder, commit, 0, 1 + multicast, values);
}

void sim_decode_tcgen05(Decoder *decoder) {
    enum { ALLOC, DEALLOC, RELINQUISH, WAIT_LOAD, WAIT_STORE, BEFORE, AFTER, COMMIT, LOAD, STORE, COPY, MMA };
    decoder->kernel->uses |= USES_TENSOR_MEMORY;
    while (sim_take_any(decoder, "sync aligned b32") >= 0) continue;
    int operation = sim_take_any(decoder, "alloc dealloc relinquish_alloc_permit wait::ld wait::st "
                                          "fence::before_thread_sync fence::after_thread_sync commit ld st cp mma");
    switch (operation) {
    case ALLOC:
    case DEALLOC: decode_allocation(decoder, operation == DEALLOC); break;
    case RELINQUISH: sim_emit(decoder, relinquish, 0, 0, NULL)->count = sim_take_cta_group(decoder); break;
    case WAIT_LOAD:
    case WAIT_STORE:
        sim_emit(decoder, wait_for_stream, 0, 0, NULL)->operation =
            operation == WAIT_LOAD ? STREAM_LOADS : STREAM_STORES;
        break;
    case BEFORE:
    case AFTER: sim_emit(decoder, operation == BEFORE ? fence_before : fence_after, 0, 0, NULL); break;
    case COMMIT: decode_commit(decoder); break;
    case LOAD:
    case STORE: sim_decode_tmem_move(decoder, operation == STORE); break;
    case COPY: sim_decode_tmem_copy(decoder); break;
    case MMA: sim_decode_tmem_mma(decoder); break;
    default: sim_reject(decoder, "");
    }
}
