// A pipeline from the producer to the consumers: multi-buffers, with two mbarriers for each stage.
//
//     producer:  acquire (wait on `empty`);  issue the loads, whose bytes complete `full`
//     consumers: take (wait on `full`);  use the stage;  release (each warp arrives on `empty`)
//
// Each side counts its own stage and phase, so they stay in step through any nest of loops and branches.
#ifndef TILECC_PLAN_SCHEDULE_PIPELINE_H
#define TILECC_PLAN_SCHEDULE_PIPELINE_H

#include "plan/schedule/scheduler.h"

// One side's place: mutable counters, and their values for the stage at hand.
typedef struct {
    Buffer *stage_counter, *phase_counter;
    Expr *stage, *phase;
} Cursor;

typedef struct Pipeline {
    Planner *planner;
    Position at;
    const char *name;
    int stages;
    int fillers, readers; // the arrivals that complete `full` and `empty`; no readers if it is filled only once
    int blocks;           // that must all be done with a stage before it is filled again
    Buffer *full, *empty;
    Cursor cursors[2]; // by role

    // For one that carries loads. They have one live range, in `loads.items[0]->block`.
    Loads loads;
    Buffers rings;
    int loaders; // the producer's threads that issue cp.async into it, or 0
    int position, first_use, last_use;
    struct Pipeline *owner; // of its stages, barriers and counters: itself, or an earlier one
    bool is_shared, is_refilled;
} Pipeline;

// The statements of one take or release, which the scheduler moves as one.
typedef struct {
    Pipeline *pipeline;
    bool is_release;
} PipelineStep;

// Fills grid->pipelines, and opens them. (assign.c)
void assign_pipelines(Planner *planner, Loads loads, int loaders, GridPlan *grid, Block *producer_opening);

// Makes the barriers, and starts the counters in each role's opening.
void open_pipeline(Pipeline *pipeline, Block *producer_opening);
Cursor new_cursor(const Pipeline *pipeline, Block *opening, int phase);

void pipeline_acquire(Pipeline *pipeline, Block *out);
void pipeline_take(const Pipeline *pipeline, Cursor *cursor, Block *out);
void pipeline_release(const Pipeline *pipeline, Expr *thread, Expr *stage, Block *out);

// The producer's side of a pipeline that carries loads. What does not change in their loop goes into `before_loop`.
void issue_loads(Pipeline *pipeline, Block *before_loop, Block *out);

// The producer's last step. A block must not exit while another's release is on its way to it, and the relaxed cluster
// barrier at its end can overtake one. So it waits until every stage is empty.
void await_peers_releases(Pipeline *pipeline, Block *out);

// The consumers' side: their take, the use of its stage, and their release.
void receive_loads(Scheduler *scheduler, Pipeline *pipeline, Block *before_use, Block *after_use, Block *after_loop);

// Spreads a gather over the producer's threads, and reads its indices ahead of it. (gathers.c)
void move_gather(Planner *planner, Stmt *copy, ThreadGroup loaders, Stmt *loop, Block *before_loop, Block *out);

// Lets a loop's small tiles share the stage of its first MMA's operands, by reading them beside it. (factors.c)
void move_factors(Planner *planner);
bool is_brief_read(const Stmt *stmt); // of a few registers, from shared memory

static inline Expr *read_local(Ir *ir, Buffer *local) {
    Expr *zero = expr_int(ir, 0);
    return expr_load(ir, local, &zero);
}

static inline bool is_wgmma(const Stmt *stmt) {
    return stmt->kind == STMT_GEMM && stmt->gemm.plan->kind == MMA_WGMMA;
}

// ptxas lets a wgmma stay in flight only if no branch keeps some warpgroups out of it.
bool is_wgmma_of_all(const Stmt *stmt);

#endif
