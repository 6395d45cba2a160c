// How a fragment's indices follow a parallel loop's variables.
#ifndef TILECC_PLAN_LAYOUT_LINKS_H
#define TILECC_PLAN_LAYOUT_LINKS_H

#include "layout/transport.h"
#include "plan/planner.h"

// From the loop's indices to those of the fragment's governor. Terms that are no digit of a loop variable are left out.
Links links_of(Planner *planner, const Use *use);

// Whether the access is governor[i, j, ...] in a loop over i, j, ... of the same shape.
bool is_one_to_one(Planner *planner, const Use *use);

// Whether the indices are the same in all the threads that make the access.
bool all_name_one_element(Planner *planner, const Use *use);

// Whether an access in a loop may need another block's element in a way that no conversion can serve.
bool is_out_of_reach(Planner *planner, const Use *use);

// Whether an access that is not local may need an element from another block of the cluster.
bool reaches_peer(Planner *planner, const Use *use);

#endif
