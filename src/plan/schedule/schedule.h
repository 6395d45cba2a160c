// Software pipelining: when each load and MMA is issued, by whom, and where it is waited for.
#ifndef TILECC_PLAN_SCHEDULE_SCHEDULE_H
#define TILECC_PLAN_SCHEDULE_SCHEDULE_H

#include "plan/planner.h"

void plan_halves(Planner *planner);     // halves.c
void plan_loop_forms(Planner *planner); // forms.c
void plan_fills(Planner *planner);      // fills.c, before any layout is chosen
void plan_schedule(Planner *planner);   // schedule.c, once the instructions are

// The global element that a parallel loop moves into shared memory, unchanged or masked to zero; NULL if it does more.
Expr *moved_element(const Stmt *loop);

bool is_same_element(const Expr *a, const Expr *b); // of loads or addresses

static inline bool is_pipelined(const Stmt *stmt) {
    return stmt->kind == STMT_FOR && stmt->loop.kind == LOOP_PIPELINED && stmt->loop.stages > 0;
}

// A plain atomic load counts: kernels spin on one, and then fence in code of their own.
static inline bool listens(const Stmt *stmt) {
    return is_call(stmt, CALL_ATOMIC_LOAD) ||
           (has_effect(stmt, EFFECT_ATOMIC | EFFECT_OPAQUE) && has_effect(stmt, EFFECT_ACQUIRES));
}

static inline bool asks_an_atomic(const Stmt *stmt) {
    return has_effect(stmt, EFFECT_OBSERVES) && has_effect(stmt, EFFECT_ATOMIC);
}

// A loop of any kind that asks an atomic again and again: a wait may also count its attempts.
static inline bool polls(const Stmt *stmt) {
    return (stmt->kind == STMT_FOR || stmt->kind == STMT_FOREVER) && block_contains(stmt->body, asks_an_atomic);
}

// The stages that a loop's loads may have; 0 if it is not pipelined.
int stages_of(const Planner *planner, const Stmt *loop);

#endif
