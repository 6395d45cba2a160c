// Instruction selection for tiles: copies, MMAs and vector widths.
#ifndef TILECC_PLAN_SELECT_SELECT_H
#define TILECC_PLAN_SELECT_SELECT_H

#include "plan/planner.h"

enum { MOST_HELD_BYTES = 32 }; // by each thread, of a load that goes through its registers by choice

void plan_gemms(Planner *planner);         // gemm.c, mma_sync.c, wgmma.c
void plan_precision(Planner *planner);     // precision.c
void plan_masks(Planner *planner);         // masks.c
void plan_staged_stores(Planner *planner); // epilogue.c
void plan_copies(Planner *planner);        // copy.c, tma.c
void plan_lanes(Planner *planner);         // vectorize.c

// NULL if TMA can do the copy, with the plan filled in; else the rule that forbids it.
const char *plan_tma(Planner *planner, const Copy *copy, CopyPlan *plan);

// Chooses again, after a copy's regions have changed.
void choose_copy(Planner *planner, Stmt *stmt);

static inline bool uses_tma(const Stmt *stmt) {
    return stmt->kind == STMT_COPY && stmt->copy.plan->kind >= MOVE_BULK;
}

// How many instructions TMA is given.
int64_t issue_count(const CopyPlan *plan);

#endif
