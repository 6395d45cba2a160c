// Uniformity analysis: which threads are sure to agree on a value, or to reach a statement together.
//
// The answer is a Variation: the places between neighbouring threads at which a value may change. Two threads that are
// at the same statement in the same iteration hold the same value if no such edge lies between them. With 128 threads:
//
//     warp = thread // 32          edges before threads 32, 64 and 96, found by working it out for every thread
//     row = Rows[warp]             the same edges: threads that read one place together get one value
//     v = 0
//     if thread < 16: v = n        uniform among those that take the branch; afterwards v has an edge before 16
//     v = shfl_sync(v + row, 0)    the edges between warps, and no others
//
// So one answer serves every scope: `row` is uniform in a warp, and in the group of threads 40 to 47, but not in the
// block. Variations flow through names, variables, loads, shuffles, branches, loops and jumps to a fixed point. The
// analysis proves, and what it cannot prove varies.
//
// It takes the kernel to be free of races, which the planner's barriers see to. Answers hold until the kernel changes.
#ifndef TILECC_ANALYSIS_UNIFORMITY_H
#define TILECC_ANALYSIS_UNIFORMITY_H

#include "analysis/variation.h"
#include "ir/function.h"

typedef struct Uniformity Uniformity;

// `threads` may exceed the kernel's own. `is_written` says whether a tensor may change while the kernel runs.
// `earlier` is the last analysis of this kernel, or NULL. It is given back if the kernel has not changed since.
Uniformity *analyze_uniformity(Ir *ir, const Kernel *kernel, int threads, bool (*is_written)(const Buffer *tensor),
                               Uniformity *earlier);

// Of an expression where the kernel evaluates it. It may also be a new one, made of the kernel's.
Variation value_variation(Uniformity *uniformity, Expr *value);
Variation tensor_variation(Uniformity *uniformity, Buffer *buffer); // of its own operands, if it has any
Variation region_variation(Uniformity *uniformity, const Region *region);
Variation operand_variation(Uniformity *uniformity, Stmt *stmt); // of all the statement's own expressions

// Of whether, and how often, a thread gets to the statement: from the branches, loops and jumps around and before it.
Variation control_variation(const Uniformity *uniformity, const Stmt *stmt);

// The part of that which comes from returns: whether a thread has left the kernel by then.
Variation return_variation(const Uniformity *uniformity, const Stmt *stmt);

// Of how far threads that enter a serial loop together get in it: from its count, its breaks and its continues.
Variation loop_variation(const Uniformity *uniformity, const Stmt *loop);

static inline Scope uniform_scope(Uniformity *uniformity, Expr *value) {
    return variation_scope(value_variation(uniformity, value));
}

static inline bool is_uniform(Uniformity *uniformity, Expr *value, ThreadGroup group) {
    return is_uniform_in(value_variation(uniformity, value), group);
}

#endif
