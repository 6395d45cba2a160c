// mbarriers, as the asynchronous instructions that signal them need them.
#ifndef TILECC_SIM_ISA_MBARRIER_H
#define TILECC_SIM_ISA_MBARRIER_H

#include "sim/machine/race.h"

// A wait that saw the last phase complete.
typedef struct {
    uint32_t time;
    const Instruction *at;
} Sighting;

typedef struct Mbarrier {
    struct Mbarrier *next;
    Block *block;
    uint32_t offset;
    Mark initialized;
    int64_t expected, pending, bytes;
    uint32_t phase;
    uint32_t agent, time; // of the copies that complete in this phase
    Clock gathering, gathered;
    Sighting sightings[MAX_WARPS];
} Mbarrier;

// `address` is in the cluster's shared memory, or generic.
Mbarrier *sim_find_mbarrier(Warp *warp, uint32_t lane, uint64_t address, unsigned locate_flags);

// Each returns whether it completed the phase. Pass on what the waiters are to know, into `gathering`, first.
bool sim_arrive_on(Warp *warp, uint32_t lane, Mbarrier *barrier, int64_t count);
bool sim_complete_bytes(Warp *warp, uint32_t lane, Mbarrier *barrier, int64_t bytes);

// Ends a copy that completes on the barrier.
bool sim_finish_copy(Warp *warp, uint32_t lane, Mbarrier *barrier, int64_t bytes);

#endif
