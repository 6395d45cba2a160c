// Running several iterations of a loop side by side in one thread, as lanes, and merging their memory accesses.
#ifndef TILECC_PLAN_SELECT_VECTORS_H
#define TILECC_PLAN_SELECT_VECTORS_H

#include "plan/planner.h"

enum { MAX_LANES = 128 };

// How many consecutive indices along a dimension one thread holds.
int64_t own_run(const Layout *layout, int dim);

// Which lanes move together: those whose numbers differ only in `bits`, the first of which steps by one element.
typedef struct {
    int count;
    int bits[7];
} Grouping;

static inline int grouping_width(Grouping grouping) {
    return 1 << grouping.count;
}

// The lane at position `index` of the group that starts with lane `first`.
int grouping_lane(Grouping grouping, int first, int index);
bool grouping_starts_at(Grouping grouping, int lane);

// The widest groups, of at most `limit` elements, whose offsets are consecutive and aligned and whose guards agree.
Grouping group_lanes(Expr *const *offsets, Expr *const *guards, int lanes, int limit);

// ldmatrix and stmatrix: every 32 bits of consecutive lanes are a thread's share of one 8-row matrix.
typedef struct {
    int matrices; // in each instruction: 1, 2 or 4; 0 if the access is none of these
    bool transposed;
    Expr *rows; // the offset of the row that this thread names, for the instruction that starts at lane `first_lane`
    Var *first_lane;
} MatrixAccess;

// `offset` is given in terms of the variables for the thread, counted from a warp's first, and the lane.
MatrixAccess match_matrix(Ir *ir, Expr *offset, const Var *thread, const Var *lane, int lanes, int bits);

// The passes that shared memory needs for one warp's accesses of that size, given their byte addresses. (banks.c)
int bank_wavefronts(const int64_t *addresses, int count, int bytes);

enum { IDLE_LANE = -1 }; // for an address

static inline int lanes_served_together(int bytes) {
    return bytes <= 4 ? WARP : WARP * 4 / bytes;
}

// The condition under which a T.vectorized loop means the same with `stages` iterations side by side. (lane_order.c)
Expr *lanes_keep_order(Planner *planner, const Stmt *loop);

#endif
