// The budgets of shared memory and registers, and the place of each shared buffer.
#ifndef TILECC_PLAN_MEMORY_MEMORY_H
#define TILECC_PLAN_MEMORY_MEMORY_H

#include "plan/planner.h"

void plan_warps(Planner *planner); // warps.c
void plan_storage(Planner *planner);

// The registers that each thread may have when a block has this many.
int register_limit(int threads);

// The shared memory that all buffers would take with no reuse, pipelined loads' stages included.
int64_t estimate_shared_bytes(Planner *planner);

// The bytes of a shared buffer, with or without a layout so far.
int64_t shared_bytes_of(Buffer *buffer);

#endif
