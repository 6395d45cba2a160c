// Who can meet in one element, read off the indices of the accesses.
#ifndef TILECC_PLAN_SYNC_OWNERSHIP_H
#define TILECC_PLAN_SYNC_OWNERSHIP_H

#include "plan/sync/hazards.h"

// Whether equal indices name one place in both accesses. A tensor with operands may lie elsewhere for another
// thread, or in another trip.
bool lies_alike(Planner *planner, Buffer *buffer, bool same_trip);

// The narrowest scope that holds any two threads which reach one element by these accesses. Unless `same_trip`, a
// loop's names may have changed in between.
Scope meeting_scope(Planner *planner, const Access *a, const Access *b, bool same_trip);

// Whether no two iterations of a parallel loop can reach one element by this access in it.
bool iterations_are_apart(Planner *planner, Stmt *loop, const Expr *element);

#endif
