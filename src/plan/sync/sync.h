// What keeps the threads and the asynchronous units in program order.
#ifndef TILECC_PLAN_SYNC_SYNC_H
#define TILECC_PLAN_SYNC_SYNC_H

#include "plan/planner.h"

void plan_convergence(Planner *planner);      // converge.c
void plan_scattered_groups(Planner *planner); // mbarrier_syncs.c
void plan_barriers(Planner *planner);         // barriers.c
void plan_launch_order(Planner *planner);     // pdl.c
void plan_dependent_launch(Planner *planner); // pdl.c
void plan_fences(Planner *planner);           // fences.c
void plan_barrier_ids(Planner *planner);      // barrier_ids.c

// The statements that need a barrier where none can stand.
typedef struct {
    Map in_group, in_warp;
    Map between_arms; // branches
} Unmet;

// Keeps threads together up to these statements, so that a barrier can go before each. Returns whether it changed
// anything. (converge.c)
bool converge_for_barriers(Planner *planner, Unmet unmet);

// The first of `count` symbolic barrier numbers in a row. The id of a CALL_SYNC_THREADS or a CALL_NAMED_ARRIVE may be
// it plus any expression whose range lies below `count`; plan_barrier_ids puts the hardware's numbers in their place.
Expr *new_named_barriers(Planner *planner, int count);
bool can_spare_barriers(const Planner *planner, int count); // for what could do without them

// A bit for each named barrier that this PTX may use.
unsigned barriers_named_in(const char *ptx);

// Gives each call of PTX or C++ the memory order that its text names. (foreign_order.c)
void find_foreign_orders(Planner *planner);

#endif
