// What each architecture has.
#ifndef TILECC_TARGET_TARGET_H
#define TILECC_TARGET_TARGET_H

#include "base/context.h"

typedef struct {
    const char *name;
    int sm;                              // 90 for sm_90a
    int family;                          // the cards that a name ending in "f" spans
    int ptx_version;                     // the oldest that we may declare: 78 for 7.8
    int shared_limit;                    // bytes for one block
    int resident_warps, resident_blocks; // the most on one SM
    bool has_tma;                        // and with it clusters, stmatrix, elect and transaction barriers
    bool has_multicast, has_setmaxnreg, has_wgmma, has_tmem;
    bool has_tmem_int8;  // tcgen05.mma on integers
    bool has_fp8;        // conversions and mma.sync
    bool has_scaled_mma; // mma.sync with block scaling
    bool has_fp4;        // conversions
} Target;

// By name, of which a final "a" may be left out. NULL if there is none.
const Target *target_named(const char *name);

// All the names, for messages.
const char *target_names(Context *context);

// Compute capabilities are given as 90 for 9.0.
bool target_runs_on(const Target *target, int sm);
bool target_is_for_one_card(const Target *target);

// The best for a GPU. NULL if it is too old. If the table has no row for that GPU, the result's `sm` is an older one.
const Target *target_for_gpu(int sm);

#endif
