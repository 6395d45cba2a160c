// The scheduler: when each load is issued, by whom, and where it is waited for.
//
// It works from one fact about a load, read off the graph of reads and writes: the run of statements that uses what it
// brings, its segment. A load whose value lives only there can go into a ring of stages and be issued early, if nothing
// that it depends on is written meanwhile. Down the ladder: a producer warp issues it (roles.c); the threads
// themselves issue it some trips ahead, by TMA or cp.async (prefetch.c); it stays where it is (schedule.c).
#ifndef TILECC_PLAN_SCHEDULE_SCHEDULE_H
#define TILECC_PLAN_SCHEDULE_SCHEDULE_H

#include "plan/planner.h"

void plan_schedule(Planner *planner);

typedef struct {
    Stmt *stmt;
    int index, first_use, last_use; // in its block
    Stmt *parent;                   // whose body or else-arm that block is; NULL at the top
    Stmt *pipeline;                 // the innermost loop around it, if that is pipelined
    bool repeats;                   // some loop is around it
    Exprs controls;                 // the conditions and trip counts around it; NULL stands for a loop with jumps
} Load;

typedef Vec(Load *) Loads;

enum { STAGES_ACROSS_TILES = 2 }; // for a load that a persistent block makes once for each tile

// The copies from global to shared memory that have a segment, in program order. (segments.c)
Loads find_loads(Planner *planner);

int stages_of(Planner *planner, const Stmt *loop);

// A ring for a load's target, and the rewriting of statements to use one stage of it instead.
Buffer *new_ring(Planner *planner, Buffer *buffer, int stages);
void use_stage(Planner *planner, Stmt *stmt, Buffer *buffer, Buffer *ring, Expr *stage);

// Makes a TMA load tell `barrier`. The first of those that share it arrives, and announces the bytes of all.
void signal_through(Stmt *load, Expr *barrier, bool arrives, int64_t bytes);

// How blocks are numbered and paired. (grid.c)
typedef struct {
    int paired_axis; // along which two blocks form a cluster, or -1
    bool persistent;
    int panel;
    bool panel_by_column;
    Var *user[3]; // the user's block variables, once the kernel has new ones
    Expr *grid[3];
} GridPlan;

// Gives the kernel a one-dimensional grid, if the plan needs one.
void renumber_blocks(Planner *planner, GridPlan *grid);

// The body under the user's block variables: once, or for each block that this one stands for.
Block in_user_blocks(Planner *planner, const GridPlan *grid, Block body);

// Chooses pairs of blocks, the loads that they share, the order of blocks and whether they persist. (sharing.c)
void plan_sharing(Planner *planner, Loads loads, GridPlan *grid);

// Returns whether the kernel got a producer. (roles.c)
bool specialize(Planner *planner, GridPlan *grid);

void prefetch_loops(Planner *planner);

// A cluster barrier that orders no memory, and only keeps each block until its peers are done with it.
void add_farewell(Planner *planner, Block *block);

#endif
