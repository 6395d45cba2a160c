// What statements ask of an SM's units, from their operations and the table of costs.
#ifndef TILECC_PLAN_WORK_H
#define TILECC_PLAN_WORK_H

#include "plan/planner.h"
#include "target/costs.h"

typedef enum { UNIT_TENSOR, UNIT_ISSUE, UNIT_SPECIAL, UNIT_SHARED, UNIT_L2, UNIT_COUNT } Unit;

// For all the threads that run the statements, once.
typedef struct {
    double cycles[UNIT_COUNT];
    double latency; // of the chains of dependent steps, which no other thread's work shortens
} Work;

Work stmt_work(Planner *planner, Stmt *stmt);
Work block_work(Planner *planner, Block block);
void work_add(Work *total, Work more, double times);

Unit busiest_unit(Work work);
bool has_idle_tensor_cores(Work work); // there are MMAs, and the threads' instructions take over twice their time
const char *unit_name(Unit unit);

typedef struct {
    int instructions, specials; // the second: those of them that are the special-function units'
} FunctionCost;

FunctionCost function_cost(MathCall call, bool fast_math);

// A count as it is if known, and else a likely one.
double likely_count(const Expr *count);

#endif
