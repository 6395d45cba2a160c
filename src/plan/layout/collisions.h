// Whether two iterations of a parallel loop reach one element that the loop writes. All accesses are to one buffer.
#ifndef TILECC_PLAN_LAYOUT_COLLISIONS_H
#define TILECC_PLAN_LAYOUT_COLLISIONS_H

#include "analysis/uses.h"
#include "plan/planner.h"

typedef Vec(const Use *) Accesses;

typedef enum {
    MAY_MEET, // nothing was shown either way
    NEVER_MEET,
    MEET_UNLESS_SKIPPED, // their indices meet, under a condition that depends on data
    DO_MEET,
} Finding;

// If every iteration made every access. Indices count only if they are constants apart.
Finding compare_indices(Planner *planner, Accesses accesses);

// Whether they meet whatever the kernel's arguments are.
bool always_collide(Planner *planner, Accesses accesses);

// Whether an access meets itself, at least where the kernel's sizes are large. Never NEVER_MEET.
Finding find_collision(Planner *planner, const Use *access);

// Whether a store is seen to reach one element twice in a thread, as `s[thread]` does, or may if data lets it.
bool repeats_within_thread(Planner *planner, const Use *store);

// Whether no branch or jump in the loop can skip the access.
bool is_unconditional(Planner *planner, const Use *access);

// Whether an iteration that makes the other access is sure to make this one too.
bool is_sure_beside(Planner *planner, const Use *access, const Use *other);

// Whether the two are written with the same buffer and indices.
bool names_the_same(const Use *a, const Use *b);

#endif
