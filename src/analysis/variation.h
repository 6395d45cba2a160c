// Where a value may differ: the lattice of the uniformity analysis, whose header has a worked case.
#ifndef TILECC_ANALYSIS_VARIATION_H
#define TILECC_ANALYSIS_VARIATION_H

#include "ir/stmt.h"

// Immutable. NULL is a value that is the same throughout the grid.
typedef const struct Edges *Variation;

// The widest set of threads in which a value is the same. Each includes those before it.
typedef enum { SCOPE_THREAD, SCOPE_WARP, SCOPE_WARPGROUP, SCOPE_BLOCK, SCOPE_GRID } Scope;

enum { EVERY_GRID_AXIS = 7 };

Variation variation_every(Context *context, int run, int threads); // between runs of that many threads
Variation variation_along(Context *context, unsigned grid_axes);   // between blocks; a bit for each axis
Variation variation_by_iteration(Context *context);                // between the iterations of a parallel loop

// The exact variation of a formula in the thread's number alone. False for any other expression.
bool formula_variation(Ir *ir, Expr *formula, int threads, Variation *variation);

// The threads of a group for which such a formula has the wanted value; none has a count of 0. False for any other.
bool threads_where(Ir *ir, ThreadGroup group, Expr *formula, bool wanted, ThreadGroup *threads);

// Gives `a` itself if `b` adds nothing to it.
Variation variation_join(Context *context, Variation a, Variation b);

// Without the edges outside the group; and with no edges between threads at all.
Variation variation_within(Context *context, Variation variation, ThreadGroup group);
Variation variation_of_blocks(Context *context, Variation variation);

Scope variation_scope(Variation variation);
bool varies_along(Variation variation, int grid_axis);
bool varies_by_iteration(Variation variation);

// Whether it tells the group's threads apart, and not only the iterations that they are given.
bool varies_by_thread(Variation variation, ThreadGroup group);

// The greatest divisor of the group's size such that each run of that many of its threads agrees.
int uniform_run(Variation variation, ThreadGroup group);

// Into how many runs, of any lengths, the edges cut the group.
int count_runs(Variation variation, ThreadGroup group);

static inline bool is_uniform_in(Variation variation, ThreadGroup group) {
    return !varies_by_iteration(variation) && !varies_by_thread(variation, group);
}

#endif
