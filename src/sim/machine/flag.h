// Synchronisation through memory: release and acquire, by an access itself or by a fence beside a relaxed one.
//
// Any word that is written after a release is a *flag*, and carries a clock for each scope. A release adds to the
// clocks of its scope and all narrower ones, and an acquire reads the same. The clock of a block or a cluster is that
// block's or cluster's own. So `st.release.cta` reaches only the acquires of its block, whatever their scope.
#ifndef TILECC_SIM_MACHINE_FLAG_H
#define TILECC_SIM_MACHINE_FLAG_H

#include "sim/machine/race.h"

typedef enum { FLAG_READ = 1, FLAG_WRITE = 2 } FlagUse; // a set: atom does both, and red only writes

// One strong instruction. From beginning to end, no other host thread uses a flag, so values and clocks go together.
typedef struct {
    Warp *warp;
    unsigned use;
    bool active, locked;
    GridClock released[SCOPE_COUNT], observed[SCOPE_COUNT];
} FlagAccess;

void sim_begin_flags(FlagAccess *access, Warp *warp, uint32_t lanes, unsigned use);
void sim_use_flags(FlagAccess *access, const Place *place, size_t bytes);
void sim_end_flags(FlagAccess *access);

// For a fence instruction, which gives the order and the scope.
void sim_fence_flags(Warp *warp, uint32_t lanes);

#endif
