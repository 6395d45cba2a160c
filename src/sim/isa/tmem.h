// Blackwell's tensor memory: 128 lanes of 512 columns of 32-bit cells. An address is lane << 16 | column.
//
// Each warp has three agents: one for mma and cp, which run in the order of their issue, one for loads and one for
// stores. In a strict launch these accesses are checked against Warp.tensor_clock, which learns from the warp's own
// clock only at tcgen05.fence::after_thread_sync, and tells it only at tcgen05.fence::before_thread_sync.
#ifndef TILECC_SIM_ISA_TMEM_H
#define TILECC_SIM_ISA_TMEM_H

#include "sim/isa/isa.h"
#include "sim/isa/matrix.h"

enum { TMEM_LANES = 128, TMEM_COLUMNS = 512, QUARTER = 32, BAND = 16, ALLOCATION_UNIT = 32 };

typedef struct {
    uint32_t start, width; // width 0: free
    const Instruction *at;
} Allocation;

typedef struct TensorMemory {
    uint32_t cells[TMEM_LANES][TMEM_COLUMNS], undefined[TMEM_LANES][TMEM_COLUMNS];
    History histories[TMEM_LANES / BAND][TMEM_COLUMNS];     // no instruction uses less than a band of 16 lanes
    Allocation allocations[TMEM_COLUMNS / ALLOCATION_UNIT]; // the one that holds each unit
    uint32_t narrowest;
    bool relinquished;
} TensorMemory;

typedef enum { STREAM_PIPELINE, STREAM_LOADS, STREAM_STORES } TensorStream;

static inline uint32_t tmem_lane(uint32_t address) {
    return address >> 16;
}

static inline uint32_t tmem_column(uint32_t address) {
    return address & 0xFFFF;
}

static inline Origin tmem_origin(const Warp *warp, uint32_t lane, uint32_t column) {
    return (Origin){warp->at, lane << 16 | column, ORIGIN_TENSOR_MEMORY};
}

// Starts an operation, and returns its access to shared memory. sim_use_tmem takes the same one.
Access sim_issue_tcgen05(Warp *warp, uint32_t lane, TensorStream stream);

// Checks and records the use of a rectangle of a block's tensor memory.
TensorMemory *sim_use_tmem(const Access *operation, AccessKind kind, Block *block, uint32_t lane, uint32_t lanes,
                           uint32_t column, uint32_t columns);

// The first of the `count` blocks that the instruction's .cta_group covers.
Block *sim_cta_group(Warp *warp, int count);

SharedMatrix sim_read_tcgen05_descriptor(const Warp *warp, uint32_t lane, uint64_t descriptor);

int sim_take_cta_group(Decoder *decoder);
void sim_decode_tmem_move(Decoder *decoder, bool stores);
void sim_decode_tmem_copy(Decoder *decoder);
void sim_decode_tmem_mma(Decoder *decoder);

#endif
