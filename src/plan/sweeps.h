// What a parallel loop's expressions come to over all its iterations.
#ifndef TILECC_PLAN_SWEEPS_H
#define TILECC_PLAN_SWEEPS_H

#include "plan/planner.h"

// The store of a parallel loop that has nothing else, or NULL.
Stmt *only_store(const Stmt *loop);

bool mentions_loop(Ir *ir, Expr *expr, const Parallel *loop);

// Whether the address or shape of a tensor in the statement depends on this variable, directly or through lets; or, if
// that is NULL, on any variable that the statement binds.
bool moves_a_tensor(Ir *ir, Stmt *stmt, const Var *var);

// The box that an element sweeps, if the loop's variables step its dimensions in their own order.
bool swept_region(Ir *ir, const Parallel *loop, const Expr *element, Region *region);

// A condition under which `condition` has the wanted value in every iteration. It errs towards false.
Expr *holds_throughout(Ir *ir, const Parallel *loop, Expr *condition, bool wanted);

// The same for one that only some iterations work out, and that may overflow in the others.
Expr *would_hold_throughout(Ir *ir, const Parallel *loop, Expr *condition, bool wanted);

#endif
