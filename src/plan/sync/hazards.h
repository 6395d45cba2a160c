// When two accesses to shared or global memory need something between them.
#ifndef TILECC_PLAN_SYNC_HAZARDS_H
#define TILECC_PLAN_SYNC_HAZARDS_H

#include "plan/planner.h"

typedef enum {
    ACCESS_PLAIN,
    ACCESS_STARTS, // a write whose end is marked by a wait: it must follow what came before, and leaves nothing pending
    ACCESS_ENDS,   // that wait, or one for wgmma: it follows nothing, and leaves the access pending
    ACCESS_LANDS,  // a TMA load whose barrier every reader waits on: only a later write can conflict
    ACCESS_STORING, // either side of a TMA store, which goes on until its thread waits for it
    // A pipeline's later cp.async, which is its first if a branch skipped the others. It is like ACCESS_STARTS, but the
    // pipeline's barrier already puts it after everything except TMA stores.
    ACCESS_REFILLS,
} AccessKind;

typedef struct {
    Use use;
    AccessKind kind;
    ThreadGroup group;
    int role;                  // the first thread of the user's role that it is in, or -1
    Expr *signature[MAX_RANK]; // equal in two accesses that give each element to the same thread; else NULL
    Effects ordering;          // an atomic's: whether it releases or acquires
    bool slides;               // a later trip of a loop is seen to give one of its elements to another thread
    int place;                 // scratch: where a list of pending accesses has it
} Access;

// An access that no barrier has followed yet.
typedef struct {
    Access *access;
    enum { SAME_TRIP, OTHER_ELEMENTS, ANY_ELEMENTS } age; // what its indices mean after a loop has gone round
    ThreadGroup met;                                      // the threads, if only some, that have met at a barrier since
    bool warps_met;                                       // each warp has met by itself since
    bool is_awaited_within; // a TMA store whose wait is inside the branch or loop being probed
} Pending;

enum { NEED_BARRIER = 1, NEED_STORE_READ = 2, NEED_STORE_DONE = 4, NEED_WARP_BARRIER = 8 };

// `canonical` holds a variable for each dimension of a parallel loop, to stand for every loop's own.
void sign_access(Planner *planner, Access *access, Var *const *canonical);

unsigned hazard_between(Planner *planner, Pending earlier, const Access *later);

// The same access, seen from the next trip of the loop.
Pending carried_round(Planner *planner, Pending pending, Stmt *loop);

#endif
