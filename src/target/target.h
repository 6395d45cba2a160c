// What each architecture has.
#ifndef TILECC_TARGET_TARGET_H
#define TILECC_TARGET_TARGET_H

#include <stdbool.h>

typedef struct {
    const char *name;
    int sm;                  // 90 for sm_90a
    const char *ptx_version; // the oldest that has all we emit
    int shared_limit;        // bytes for one block
    bool has_tma;            // and with it clusters, stmatrix, elect and transaction barriers
    bool has_multicast, has_setmaxnreg, has_wgmma, has_tmem;
    bool has_fp8; // conversions and mma.sync
    bool has_fp4; // conversions
} Target;

// By name, with or without its final "a". NULL if there is none.
const Target *target_named(const char *name);

// The best for a GPU of that compute capability. NULL if it is too old.
const Target *target_for_gpu(int major, int minor);

// All the names, for messages.
extern const char TARGET_NAMES[];

#endif
