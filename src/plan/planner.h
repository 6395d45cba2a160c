// What the planning passes share. plan.c lists them in order, and each folder declares its own.
#ifndef TILECC_PLAN_PLANNER_H
#define TILECC_PLAN_PLANNER_H

#include "analysis/uniformity.h"
#include "analysis/uses.h"
#include "base/integer.h"
#include "base/text.h"
#include "ir/walk.h"
#include "plan/place.h"

enum { WARP = 32, WARPGROUP = 128 };

// What a kernel gives up, step by step, until its buffers fit shared memory.
typedef struct {
    bool no_staged_reads, no_staged_stores, no_persistence, no_producer, no_extra_warps, no_extra_stages;
    int fewer_stages;
    int window_bytes; // conversions, reductions and scans borrow about this much at a time; 0 for no limit
} Restraint;

typedef struct {
    Ir *ir;
    Context *context;
    const Compilation *compilation;
    const Target *target;
    const Options *options;
    Kernel *kernel;
    KernelPlan *plan;
    Restraint restraint;
    int deepest_ring;       // the most stages that any loop got
    bool staged_reads;      // some read waits in a shared buffer of ours
    bool staged_stores;     // some store goes through a shared buffer of ours
    bool borrows_memory;    // for a conversion, a reduction or a scan
    bool added_warps;       // a block has more threads than the kernel asked for
    bool added_stages;      // some loop has more than it asked for
    bool specialized;       // a producer was added
    bool schedules_mmas;    // the waits for wgmma are ours, and name the operands that they end
    bool publishes;         // an atomic of the user's releases
    bool by_hand;           // the user's threads take roles and meet at barriers of their own
    bool tight;             // buffers share memory even within one loop
    int symbolic_barriers;  // how many numbers new_named_barriers has given out
    Uniformity *uniformity; // of the kernel as the last pass left it
    Map left_to_holders;    // the loops in which a block skips the iterations whose elements it does not hold
    Block opening;          // goes before all else: the scheduler's counters
} Planner;

void note(Planner *planner, const char *topic, Position at, const char *format, ...) PRINTF_LIKE(4);

void plan_assumptions(Planner *planner); // assumptions.c
void plan_survey(Planner *planner);      // survey.c
void plan_dead_loads(Planner *planner);  // dead_loads.c

// Fails unless what should hold after that many passes does. (check.c)
void check_plan(Planner *planner, int passes);

// ---- Buffers that may lie in the same memory (aliases.c) ----

bool may_share_memory(const Planner *planner, Buffer *a, Buffer *b);
bool any_writes(const Planner *planner, Uses uses, Buffer *buffer);

// Whether replicas of an iteration may all make these accesses, with the writes left to the first.
bool has_repeatable_effects(const Planner *planner, Uses uses);

// Whether that many elements fill whole runs of `bytes`.
static inline bool is_multiple(const Expr *elements, int bits, int bytes) {
    return elements->divisor % max64(bytes * 8 / (bits & -bits), 1) == 0;
}

static inline bool synchronizes_by_hand(const Stmt *stmt) {
    return has_effect(stmt, EFFECT_BY_HAND);
}

// ---- Rewriting (edit.c) ----

// Replaces each statement outside parallel loops and copies, innermost first, with what `replace` appends to `out`.
void replace_each(Planner *planner, Block *block, void (*replace)(Planner *, Stmt *, Block *out));

void add_stmt(Planner *planner, Block *block, Stmt *stmt);
Stmt *add_call(Planner *planner, Block *block, Position at, Callee callee, Expr *first, Expr *second);
Stmt *add_parallel(Planner *planner, Block *block, Position at, int rank, Expr *const *extents, Expr **indices);
Stmt *add_copy(Planner *planner, Block *block, Position at, Region source, Region target);
void add_fill(Planner *planner, Block *block, Position at, Buffer *buffer, Expr *value);

// The extents other than 1. Returns how many there are.
int squeezed_extents(const Region *region, Expr **extents);

// An on-chip buffer for what a region holds, without its dimensions of extent 1.
Buffer *buffer_for_region(Planner *planner, const Region *region, Space space, DType type, const char *role);

// A mutable int32 of each thread, and a read of it that is known to lie in [0, limit).
Buffer *add_counter(Planner *planner, Block *block, Position at, const char *name, int start);
Expr *read_counter(Planner *planner, Block *block, Position at, Buffer *counter, int64_t limit);
void set_counter(Planner *planner, Block *block, Position at, Buffer *counter, Expr *value);

Buffer *new_barriers(Planner *planner, Position at, const char *name, int count, int arrivals);
Buffer *new_load_barriers(Planner *planner, Position at, const char *name, int count, int arrivals);
void set_layout(Planner *planner, Buffer *buffer, const Layout *layout, const char *reason);

// ---- Which threads run what (thread_groups.c) ----

// Also renews planner->uniformity. It runs after every pass.
void mark_thread_groups(Planner *planner);

static inline bool group_covers(ThreadGroup outer, int64_t first, int64_t count) {
    return outer.first <= first && first + count <= outer.first + outer.count;
}

static inline bool group_equals(ThreadGroup a, ThreadGroup b) {
    return a.first == b.first && a.count == b.count && a.divergent == b.divergent && a.members == b.members &&
           a.run == b.run;
}

// The same for thread groups that may have gaps. It errs towards false.
static inline bool group_includes(ThreadGroup outer, ThreadGroup inner) {
    if (!outer.members) return group_covers(outer, inner.first, inner.count);
    return group_equals(outer, inner) ||
           (inner.first >= outer.first && inner.first + inner.count <= outer.first + outer.run);
}

// Whether a statement means something else in each thread, so that each has to do it.
bool is_personal(Planner *planner, Stmt *stmt);
// Whether its threads can meet, but not at one of the hardware's barriers. (mbarrier_syncs.c)
bool needs_mbarrier(const Planner *planner, ThreadGroup group);

static inline bool group_is_aligned(ThreadGroup group, int unit) {
    return !group.divergent && group.first % unit == 0 && group.count % unit == 0;
}

#endif
