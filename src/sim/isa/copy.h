// What plain and tensor bulk copies share.
#ifndef TILECC_SIM_ISA_COPY_H
#define TILECC_SIM_ISA_COPY_H

#include "sim/isa/isa.h"
#include "sim/isa/mbarrier.h"

enum { NO_REDUCTION = -1 };

// One thread's asynchronous copy.
typedef struct {
    Access read, write;
    int reduction; // an AtomicOperation on elements of `type`, or NO_REDUCTION
    PtxType type;
} Transfer;

// A copy that completes on an mbarrier, or one that joins the thread's open bulk group.
Transfer sim_transfer_on(Warp *warp, uint32_t lane, Mbarrier *barrier, int reduction, PtxType type);
Transfer sim_transfer_in_group(Warp *warp, uint32_t lane, int reduction, PtxType type);

// Checks, records and moves one run of bytes.
void sim_transfer(Transfer *transfer, const Place *to, const Place *from, size_t bytes);

// Where a copy to shared memory goes: to one block, or with a multicast mask to the same place in several.
typedef struct {
    uint32_t address;
    Mbarrier *barrier;
} Destination;

enum { COPY_MULTICAST = 1, COPY_IN_PAIR = 2, COPY_TO_OWN_BLOCK = 4, COPY_FLAGS_END = 8 };

// The instruction's first three sources are the destination, the mbarrier and the mask. Returns how many there are.
int sim_find_destinations(Warp *warp, const Instruction *in, uint32_t lane, Destination destinations[MAX_CLUSTER]);

#endif
