// What keeps the threads and the asynchronous units in program order.
#ifndef TILECC_PLAN_SYNC_SYNC_H
#define TILECC_PLAN_SYNC_SYNC_H

#include "plan/planner.h"

void plan_scattered_groups(Planner *planner); // mbarrier_syncs.c
void plan_barriers(Planner *planner);         // barriers.c
void plan_fences(Planner *planner);           // fences.c
void plan_mbarrier_syncs(Planner *planner);   // mbarrier_syncs.c

#endif
