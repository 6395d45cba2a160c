// If-conversion: keeps threads together through control flow on which they disagree.
#ifndef TILECC_PLAN_SYNC_LOCKSTEP_H
#define TILECC_PLAN_SYNC_LOCKSTEP_H

#include "plan/planner.h"

typedef struct Lockstep Lockstep;

// Why threads have to be together before some statements, and what then happens there.
typedef struct {
    Scope scope; // SCOPE_WARP, or SCOPE_BLOCK for the thread group
    Map points;  // those statements

    // Whether this branch or loop, which holds some of them, is to be converted. May be NULL.
    bool (*accepts)(Planner *planner, Block construct, const Map *points);

    // Appends what all the threads run in place of a point, where `active` holds in those that the program brings
    // there. With NULL those run it alone, and the others only pass by.
    void (*place)(Lockstep *lockstep, Planner *planner, Stmt *point, Expr *active, Block *out);
    bool skips_if_idle; // no point is placed where `active` may be false in every thread
} Convergence;

// Returns whether anything was converted. Thread groups are marked anew if so.
bool run_in_lockstep(Planner *planner, const Convergence *convergence);

// Whether all the threads, the inactive too, can work a value out and get the same.
bool is_common(Lockstep *lockstep, Expr *value);

// The threads that go through the construct together.
ThreadGroup lockstep_group(const Lockstep *lockstep);

// `active and condition` as it is now. It reads nothing in the other threads.
Expr *bind_condition(Planner *planner, Block *out, Position at, Expr *active, Expr *condition);

// ---- Operands that differ between threads (waterfall.c) ----

// The largest parts of a tile operation's expressions that each thread can work out before it begins.
Exprs outer_operands(Planner *planner, Stmt *operation);

// Has the whole thread group do the operation once for each run of active threads that agree on these operands.
void add_for_each_run(Planner *planner, Stmt *operation, Exprs operands, Expr *active, Block *out);

#endif
