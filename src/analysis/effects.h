// What a statement does beyond the elements that it names: whom it waits for, and what it orders.
//
// One table has a row for each Callee. Passes ask it instead of naming calls, so a new call is right in all of them
// once it has its row. The elements that a statement reads and writes are in uses.h.
#ifndef TILECC_ANALYSIS_EFFECTS_H
#define TILECC_ANALYSIS_EFFECTS_H

#include "ir/stmt.h"

enum {
    // Who has to take part.
    EFFECT_WARP_WIDE = 1 << 0,  // the lanes of a warp make it together, and may exchange values
    EFFECT_BARRIER = 1 << 1,    // every thread of its group gets there before any goes on
    EFFECT_WITH_PEERS = 1 << 2, // other blocks of the cluster or the grid take part
    EFFECT_BY_HAND = 1 << 3,    // part of a protocol among only some threads, which the author has scheduled

    // What it orders among the threads of a block or a cluster.
    EFFECT_SIGNALS = 1 << 4, // another thread may go on, and count on this one's earlier accesses being done
    EFFECT_AWAITS = 1 << 5,  // the other end of a signal

    // What it orders in global memory, towards other blocks, kernels and the host.
    EFFECT_RELEASES = 1 << 6, // earlier accesses must be complete, so none may sink below it
    EFFECT_ACQUIRES = 1 << 7, // any tensor may hold something new, so no access may rise above it
    EFFECT_OBSERVES = 1 << 8, // its result depends on how far other threads have come

    // The asynchronous work that it waits for.
    EFFECT_ENDS_LOADS = 1 << 9,
    EFFECT_ENDS_STORES = 1 << 10,
    EFFECT_ENDS_MMAS = 1 << 11,

    // How it reaches the places among its arguments. Without these it reads and writes them all.
    EFFECT_ATOMIC = 1 << 12,      // the first, atomically
    EFFECT_KEEPS_FIRST = 1 << 13, // it only reads the first
    EFFECT_KEEPS_OTHERS = 1 << 14,
    EFFECT_ASYNC = 1 << 15,       // the access goes on after the statement
    EFFECT_ASYNC_PROXY = 1 << 16, // through the proxy of TMA and the tensor cores

    EFFECT_OUTPUT = 1 << 17,    // it prints, or ends the launch
    EFFECT_OPAQUE = 1 << 18,    // the user's own code, which may do any of the above
    EFFECT_PER_BLOCK = 1 << 19, // it speaks of the block that was launched, which can therefore stand for no other
    EFFECT_JUMPS = 1 << 20,     // break, continue or return
    EFFECT_MARKS = 1 << 21,     // what it means depends on its place among other statements, as a commit's does
};

typedef unsigned Effects;

// Of the statement itself; and of it, or a block, with everything inside.
Effects own_effects(const Stmt *stmt);
Effects stmt_effects(const Stmt *stmt);
Effects block_effects(Block block);

static inline bool has_effect(const Stmt *stmt, Effects any) {
    return own_effects(stmt) & any;
}

#endif
