// Leaves a tcgen05.mma in flight, and waits for it, as wgmma's commit groups would.
//
// Each MMA of a schedule commits to barriers of its own, every phase of which all threads wait for. One that outlasts
// its pass is issued again before it is waited for, so it has two barriers that it uses in turn. The first pass finds
// none in flight, which the counts of commits and of waits tell.
#include "plan/schedule/graph.h"
#include "plan/select/tmem.h"

Commits new_commits(Planner *planner, const Stmt *mma, int depth) {
    const char *name = format_string(planner->context, "%s_done", mma->gemm.c.buffer->name);
    return (Commits){new_barriers(planner, mma->at, name, depth, 1), depth,
                     .made = depth > 1 ? add_counter(planner, &planner->opening, mma->at, "commits", 0) : NULL,
                     .awaited = add_counter(planner, &planner->opening, mma->at, "waits", 0)};
}

// Counts go round in two phases of every barrier.
static Expr *count_one(Planner *planner, const Commits *commits, Buffer *counter, Position at, Block *out) {
    Expr *count = read_counter(planner, out, at, counter, INT64_C(2) * commits->depth);
    set_counter(planner, out, at, counter,
                ix_mod(planner->ir, ix_plus(planner->ir, count, 1), INT64_C(2) * commits->depth));
    return count;
}

static Expr *barrier_of(Ir *ir, const Commits *commits, Expr *count) {
    Expr *index = ix_mod(ir, count, commits->depth);
    return expr_address(ir, commits->barriers, &index);
}

Expr *next_commit(Planner *planner, const Commits *commits, Position at, Block *out) {
    Expr *count = commits->made ? count_one(planner, commits, commits->made, at, out) : expr_int(planner->ir, 0);
    return barrier_of(planner->ir, commits, count);
}

Stmt *await_commit(Planner *planner, const Commits *commits, int newer, Position at, Block *out) {
    Ir *ir = planner->ir;
    if (commits->made) {
        int64_t round = INT64_C(2) * commits->depth;
        Expr *made = read_counter(planner, out, at, commits->made, round);
        Expr *in_flight = ix_mod(ir, ix_sub(ir, made, read_counter(planner, out, at, commits->awaited, round)), round);
        out = &block_if(ir, out, at, ix_not(ir, ix_below(ir, in_flight, newer + 1)))->body;
    }
    Expr *count = count_one(planner, commits, commits->awaited, at, out);
    return add_call(planner, out, at, CALL_WAIT, barrier_of(ir, commits, count), ix_div(ir, count, commits->depth));
}
