// What the passes of programmatic dependent launch share. pdl.c explains the idea.
#ifndef TILECC_PLAN_SYNC_PDL_H
#define TILECC_PLAN_SYNC_PDL_H

#include "plan/planner.h"

// Whether a buffer is a tensor that may be read before the wait.
static inline bool is_settled(Buffer *buffer) {
    return buffer_root(buffer)->plan && buffer_root(buffer)->plan->is_settled;
}

// Whether the statement, or one inside it, may not run before the wait; and whether it reads such a tensor.
bool must_wait(const Planner *planner, Stmt *stmt);
bool reads_settled(const Planner *planner, Stmt *stmt);

// Appends to `out` prefetches into L2 for the first reads of such tensors in `coming`, which that thread group is about
// to run. Returns whether there were any. (pdl_prefetch.c)
bool add_prefetches(Planner *planner, Block coming, ThreadGroup group, Block *out);

#endif
