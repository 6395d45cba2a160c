// Where a shared buffer is next used, and whether what it holds may still be read.
//
// The answers come from an index of each block that is made on first use, so that asking about every buffer of a long
// kernel does not read it through each time. They hold until a statement is changed.
#ifndef TILECC_PLAN_LIVENESS_H
#define TILECC_PLAN_LIVENESS_H

#include "plan/planner.h"

// Start one as `Liveness liveness = {.planner = planner}`.
typedef struct {
    Planner *planner;
    Map indexes; // by a block's items
} Liveness;

// The first statement from block.items[from] on that touches the buffer, or the block's length.
int next_user(Liveness *liveness, Block block, int from, Buffer *buffer);

// Whether the buffer's contents before block.items[from] may be read, given whether those at the block's end may be.
bool is_live(Liveness *liveness, Block block, int from, Buffer *buffer, bool live_at_end);

#endif
