// What stream_k.c decides about a loop that is cut into pieces, and relay.c needs to hand their results on.
#ifndef TILECC_PLAN_SCHEDULE_STREAM_K_H
#define TILECC_PLAN_SCHEDULE_STREAM_K_H

#include "plan/schedule/scheduler.h"

enum { MOST_ITERATIONS = 1 << 20, MOST_BLOCKS = 160 }; // beyond which nothing is cut

// The last `tiles` tiles, each of `pitch` iterations, go to `blocks` blocks `share` iterations each. A tile's last
// piece also takes what lies beyond the pitch, so that the others have been handed over by the time that it is done.
typedef struct {
    Expr *tiles, *pitch, *share, *blocks, *is_relay;
} Cut;

typedef struct Split {
    Stmt *loop;
    Expr *iterations;          // of a whole tile
    Buffers carried, partials; // the fragments, and where each is handed over
    Block unloads;             // right after the loop: those of them that it carries in tensor memory are read out
    Buffer *flags, *handed;    // in global memory, one for each block; and the barrier at which its consumers wait
    bool only_sums;
    int toll; // in iterations: what it costs to write or to read all that is carried
    Cut cut;
    bool may_swap;              // nothing happens between one piece's end and the next one's loop
    Var *swaps;                 // this block gives its first piece and takes its second in one go
    Var *first, *count, *peers; // of the piece at hand: its iterations, and the blocks whose sums it is to add
} Split;

// Has the launcher work out split->cut.
void make_cut(Planner *planner, const GridPlan *grid, Split *split);

#endif
