// What a layout costs: the cycles for which an SM is busy with one block's run of a loop, a merge or a conversion.
#ifndef TILECC_PLAN_LAYOUT_PRICE_H
#define TILECC_PLAN_LAYOUT_PRICE_H

#include "plan/planner.h"

// What a parallel loop does, in a form that is quick to price under one layout after another.
typedef struct LoopModel LoopModel;

LoopModel *model_loop(Planner *planner, Stmt *loop);
double loop_cycles(LoopModel *model, const Layout *layout);

// Of merging the partial results that a loop with this layout leaves, when it reduces its dimension `dim`.
double merge_cycles(const Planner *planner, const Stmt *loop, int dim);

// Of passing a fragment through shared memory to a loop that needs other threads' elements.
double conversion_cycles(const Planner *planner, const Stmt *loop, const Buffer *fragment);

// Of that many shuffles in each thread, with the choices among their results.
double shuffle_cycles(const Planner *planner, const Stmt *loop, double count);

// How often a loop is taken to go round.
double expected_trips(const Stmt *loop);

// ---- One warp's access, given each lane's byte address or IDLE_LANE ----

typedef struct {
    int sectors, lines; // of 32 and of 128 bytes
    int useful_bytes;
} Footprint;

Footprint global_footprint(const int64_t *addresses, int count, int bytes);

#endif
