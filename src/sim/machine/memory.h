// Turns addresses into host memory, checking bounds and alignment.
#ifndef TILECC_SIM_MACHINE_MEMORY_H
#define TILECC_SIM_MACHINE_MEMORY_H

#include "sim/machine/race.h"

// The generic addresses of shared and local memory. No host address is so high. Those of the others are host addresses.
#define SHARED_WINDOW UINT64_C(0xFFFF000100000000)
#define LOCAL_WINDOW UINT64_C(0xFFFF000200000000)

typedef enum {
    LOCATE_READ = 0,
    LOCATE_WRITE = 1,
    LOCATE_ANY_BUFFER = 2, // the instruction's `// buffer` comment does not cover this operand
    LOCATE_ANY_PART = 4,   // it is enough that some of an aligned word is in bounds
} LocateFlags;

Place sim_locate_slowly(Warp *warp, uint32_t lane, Space space, uint64_t address, size_t bytes, size_t alignment,
                        unsigned flags);

static inline uint32_t shared_offset(uint64_t address) {
    return (uint32_t)address & ((1U << RANK_SHIFT) - 1);
}

static inline uint32_t shared_rank(uint64_t address) {
    return (uint32_t)address >> RANK_SHIFT;
}

static inline uint32_t shared_address(int rank, uint32_t offset) {
    return (uint32_t)rank << RANK_SHIFT | offset;
}

static inline uint8_t *host_pointer(uint64_t address) {
    return (uint8_t *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr): a device pointer is a host address
}

static inline Place shared_place(Block *block, uint32_t offset) {
    return (Place){SPACE_SHARED, block->memory.shared + offset, block->memory.undefined + offset, block, offset, true,
                   NULL};
}

static inline Place global_place(const Launch *launch, const Range *range, uint64_t address) {
    bool watched = atomic_load_explicit(&range->watched, memory_order_relaxed) || launch->overlaps;
    return (Place){SPACE_GLOBAL, host_pointer(address), NULL, NULL, address, watched, range};
}

static inline bool buffer_holds(const Launch *launch, const SharedBuffer *buffer, uint32_t offset, size_t bytes) {
    uint32_t start = launch->dynamic_start + buffer->offset;
    return offset >= start && offset - start + bytes <= buffer->bytes;
}

ALWAYS_INLINE Place sim_locate(Warp *warp, uint32_t lane, Space space, uint64_t address, size_t bytes, size_t alignment,
                               unsigned flags) {
    if (address & (alignment - 1)) return sim_locate_slowly(warp, lane, space, address, bytes, alignment, flags);
    if (space == SPACE_SHARED || space == SPACE_CLUSTER) {
        const Launch *launch = warp->cluster->launch;
        const SharedBuffer *buffer = warp->at->from->buffers[0];
        uint32_t offset = (uint32_t)address - shared_address(warp->block->rank, 0);
        if (offset >= SHARED_START && offset + bytes <= launch->shared_end &&
            (!buffer || buffer_holds(launch, buffer, offset, bytes)))
            return shared_place(warp->block, offset);
    } else if (space <= SPACE_GLOBAL) {
        Range *range = warp->cluster->last_range;
        bool watched = atomic_load_explicit(&range->watched, memory_order_relaxed);
        if (address >= range->start && address < range->end && bytes <= range->end - address &&
            (!(flags & LOCATE_WRITE) || (watched && !range->read_only)))
            return global_place(warp->cluster->launch, range, address);
    }
    return sim_locate_slowly(warp, lane, space, address, bytes, alignment, flags);
}

// Notes that the warp uses another block's memory, which must have started and must outlive the use.
void sim_visit(Warp *warp, uint32_t lane, Block *block);

// An arrival on another block's mbarrier takes time to get there, and a relaxed cluster barrier can overtake it.
void sim_note_arrival(Warp *warp, uint32_t lane, Block *block);

// Checks that nothing still needs the shared memory of the warp's block, whose last thread is exiting.
void sim_check_block_exit(Warp *warp);

const char *sim_name_place(const Warp *warp, const Place *place, size_t offset);

#endif
