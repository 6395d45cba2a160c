// What the parts of the scheduler share.
//
//     halves.c     gives each tile to two blocks, where there are too few
//     forms.c      rewrites other spellings of a pipelined loop, and bypass.c frees shared memory for its stages
//     fills.c      makes every filling of a tile from global memory a plain move, with moves.c and forward.c
//     factors.c    lets block scales and their kin travel with an MMA's operands
//     loads.c      finds those moves, and the live range of what each brings
//     slice.c      what a producer can work out for itself
//     gates.c      where it waits for the consumers to tell it the rest
//     roles.c      gives the loads to a producer, which hands tiles to the consumers through a pipeline.c
//     assign.c     says which loads travel in which pipeline
//     depth.c      adds stages to those pipelines where shared memory is left over
//     sharing.c    chooses how blocks are paired and ordered, and whether they persist; grid.c does it
//     panels.c     rasterises any other grid that would stream a tensor through L2 many times
//     tickets.c    deals uneven tiles to persistent blocks, and teams.c hides their epilogues
//     stream_k.c   shares out the last waves' iterations evenly, and relay.c hands their results on
//     derived.c    leaves to the launcher what is the same for all blocks
//     stores.c     takes a tile's stores off the tensor cores' path
//     prefetch.c   pipelines the loads that no producer took, within one role
//     handshakes.c gives stages to a producer that the user wrote
//     graph.c      a body's dependences and costs; modulo.c orders it, timeline.c times it, expand.c writes it out
//     commits.c    gives a tcgen05.mma the barriers that stand for wgmma's commit groups
//     in_place.c   waits for the loads that stay where they are
#ifndef TILECC_PLAN_SCHEDULE_SCHEDULER_H
#define TILECC_PLAN_SCHEDULE_SCHEDULER_H

#include "analysis/liveness.h"
#include "plan/schedule/schedule.h"
#include "plan/work.h"

typedef struct {
    Planner *planner;
    const Costs *costs;
    struct Stores *stores;
    Map steps;     // a consumer's statement -> the PipelineStep that it is part of
    Map refusals;  // a load's statement -> why it got no stages
    int blocks;    // that share an SM
    int registers; // that a consumer may use, if a producer has settled it; else 0
} Scheduler;

// Turns `if c: jump; rest` into `if not c: rest`, in a block whose end is where that jump leads. (forms.c)
void nest_after_jumps(Planner *planner, Block *block, StmtKind jump);

// ---- Loads (loads.c) ----

// Statements that between them fill a shared buffer from global memory, and the run of statements that uses it.
typedef struct {
    Buffer *buffer;
    Block parts; // asynchronous copies, with nothing but lets and other loads between them
    Block *block;
    int position, first_use, last_use; // in the block; the position is the last part's
    Block around;                      // the loops and branches that it is in, innermost first
    Stmt *loop;                        // the innermost loop, if that is pipelined
    bool repeats;                      // some loop is around it
} Load;

typedef Vec(Load *) Loads;

// Makes copies of the parallel loops in pipelined loops that cp.async can do.
void adopt_gathers(Scheduler *scheduler);

// In program order.
Loads find_loads(Scheduler *scheduler);
void refuse_load(Scheduler *scheduler, Block parts, const char *reason);

// Whether the statement is done with the buffer when it ends, and names it in a way that can be rewritten.
bool is_plain_user(Planner *planner, Stmt *stmt, Buffer *buffer);

int64_t load_bytes(const Load *load);
int64_t tma_bytes(const Load *load); // that arrive in this block

// A multi-buffer for a load's target, and the rewriting of statements to use one stage of it instead.
Buffer *new_ring(Planner *planner, Buffer *buffer, int stages);
void use_stage(Planner *planner, Stmt *stmt, Buffer *buffer, Buffer *ring, Expr *stage);

// Makes a TMA load tell `barrier`. The first of those that share it arrives, and announces the bytes of all.
void signal_through(Stmt *load, Expr *barrier, bool arrives, int64_t bytes);

// ---- The report ----

LoopSchedule *loop_schedule(Planner *planner, const Stmt *loop);
void report_load(Planner *planner, const Load *load, const char *role);

// ---- The producer's slice (slice.c, gates.c) ----

typedef struct {
    Map handed;   // the lets, stores and branches whose values the consumers tell the producer
    Map acquired; // the tensors that it may load past the gates that follow acquires
    Expr *barrier;
} Gates;

typedef struct {
    Planner *planner;
    Expr *without; // a block variable that counts as unknown too, or NULL
    Map lost;      // the variables, local buffers and loops that are outside it
    Map known;
    const Gates *gates;    // or NULL
    bool grew, is_loading; // the second: the acquired tensors are in it
} Slice;

// The part of the kernel that follows from the arguments, the block's place and tensors that never change.
Slice slice_kernel(Planner *planner, const Var *without);
Slice slice_through(Planner *planner, const Gates *gates);
bool slice_has_load(const Slice *slice, const Load *load); // its operands
bool slice_has_value(Slice *slice, Expr *value);
bool slice_has_operands(Slice *slice, Stmt *stmt); // and those of the statements within it
bool slice_has(Slice *slice, Stmt *stmt);          // for a loop or a branch: its control

// NULL unless they would give the producer more of the loads, which are then to be found again.
Gates *plan_gates(Planner *planner, Slice *ungated, Loads loads);

// These append each role's side of a gate: after a let that is handed, or a statement that acquires.
void hand_on(Planner *planner, Gates *gates, const Stmt *stmt, Block *consumer, Block *producer);
void pass_acquire(Planner *planner, Gates *gates, const Stmt *stmt, Block *consumer, Block *producer);

// ---- The grid (sharing.c, grid.c, derived.c, stream_k.c, relay.c) ----

enum { PANEL = 16 }; // blocks across a panel of our own choosing

typedef enum {
    TILES_ONE_EACH,
    TILES_IN_TURN,   // persistent blocks take every so many
    TILES_BY_TEAMS,  // ... with two teams of consumers taking those in turn
    TILES_BY_TICKET, // ... or the next that nobody has taken
    TILES_SPLIT,     // ... or in turn, but for the last waves, whose iterations they share out evenly
} TileOrder;

typedef struct {
    TileOrder order;
    int paired_axis; // along which two blocks form a cluster, or -1
    bool has_ghosts; // that axis may be odd, and its last block's partner then only shares the loads
    int panel;       // for rasterisation; 0 for none
    bool panel_by_column;
    Var *user[3]; // the user's block variables, once the kernel has new ones
    Expr *grid[3];
    Expr *tiles;                      // the user's blocks, or pairs of them
    Var *is_real;                     // false in a ghost
    Vec(struct Pipeline *) pipelines; // all that carry loads
    struct Split *split;
    struct Tickets *tickets;
} GridPlan;

typedef enum { ROLE_CONSUMER, ROLE_PRODUCER } Role;

// Chooses the order of blocks, their pairing and persistence, and rewrites the kernel's body for them. The loads are
// then to be found again, and shared.
void plan_grid(Scheduler *scheduler, Loads loads, bool lacks_registers, GridPlan *grid);
void share_loads(Scheduler *scheduler, Loads loads, const GridPlan *grid);

// Gives the kernel a one-dimensional grid, if the plan needs one.
void renumber_blocks(Planner *planner, GridPlan *grid);
void silence_ghosts(Planner *planner, GridPlan *grid);

Expr *count_tiles(Planner *planner, const GridPlan *grid); // before the blocks are renumbered
Expr *tiles_in_turn(Planner *planner, Expr *tiles);        // how many of them fall to this block
Var *new_tile_number(Planner *planner, const GridPlan *grid);
Expr *add_let(Planner *planner, Block *out, Var *var, Expr *value);

// By a count that may be zero, which is then taken as one.
static inline Expr *quotient(Ir *ir, Expr *a, Expr *b) {
    return ix_binary(ir, EXPR_FLOORDIV, a, ix_binary(ir, EXPR_MAX, b, expr_int(ir, 1)));
}

static inline Expr *own_cluster(Planner *planner) {
    return ix_div(planner->ir, planner->kernel->block[0]->expr, planner->kernel->cluster[0]);
}

static inline Expr *resident_clusters(Planner *planner) {
    const Derivation *derivation = &planner->plan->derivation;
    return ix_div(planner->ir, derivation->blocks ? derivation->blocks : derivation->offered->expr,
                  planner->kernel->cluster[0]);
}

// A count that is the same for the whole launch, as a value that the launcher works out.
Expr *derive(Planner *planner, const char *name, Expr *value);
bool can_derive(Planner *planner, Expr *value); // the launcher knows only integers and their plain operators

typedef struct {
    Expr *quotient, *rest;
} Division;

// Of a count by one that is the same for the whole launch. A divisor of zero is taken as one.
Division divide(Planner *planner, Block *out, Expr *count, Expr *divisor);

// The body under the user's block variables: once, or for each block that this one stands for.
Block in_user_blocks(Planner *planner, GridPlan *grid, Role role, Block body);

// Whether two teams can and should hide the epilogue, and the registers that each thread then has. (teams.c)
bool plan_teams(Scheduler *scheduler, Loads loads, Stmt *loop, double tiles);
int team_registers(const Planner *planner);

// Returns why the loop's iterations cannot or should not be shared out, or NULL with grid->split made.
const char *plan_split(Scheduler *scheduler, Stmt *loop, GridPlan *grid);
void apply_split(Planner *planner, GridPlan *grid);
Block watch_flags(Planner *planner, const GridPlan *grid, Block producer);
Expr *most_split_blocks(Planner *planner, const GridPlan *grid);

// Each opens the loop over a block's tiles in `out`, and returns its body; `number` becomes the tile's.
Block *open_team_loop(Planner *planner, const GridPlan *grid, Block *body, Block *out, Expr **number);
Block *open_split_loop(Planner *planner, const GridPlan *grid, Block *out, Expr **number);
Block *open_ticket_loop(Planner *planner, GridPlan *grid, Role role, Block *out, Expr **number); // tickets.c
void close_ticket_loop(Planner *planner, const GridPlan *grid, Role role, Block *body);

// Global memory that the launch provides. Counters are zero when the kernel starts, and it must leave them so.
Buffer *new_scratch(Planner *planner, const char *name, DType type, int64_t elements, bool is_counters);

// A cluster barrier that orders no memory, and only keeps each block until its peers are done with it.
void add_farewell(Planner *planner, Block *block);

// `blocks_by_registers` is the most that an SM could hold, whatever their shared memory. (depth.c)
void deepen_pipelines(Scheduler *scheduler, Loads loads, int blocks_by_registers);

// What setmaxnreg can give each of that many consumers, where the producer's warpgroup keeps `kept`. (roles.c)
int registers_beside_producer(int consumers, int blocks, int kept);

enum { TMA_REGISTERS = 24 }; // that a producer needs for TMA alone

// ---- The stores that end a tile (stores.c) ----

typedef struct Stores Stores;

// NULL if they stay as they are.
Stores *find_stores(Scheduler *scheduler, const GridPlan *grid, Loads loads);
int registers_to_hold(const Stores *stores); // all that it would pay to put off
void rewrite_stores(Stores *stores, int spare_registers);
void finish_stores(Stores *stores, Block *consumers);
void put_stores_in_loop(Stores *stores); // once its MMAs are scheduled

// ---- The steps, in order ----

void choose_panels(Scheduler *scheduler, GridPlan *grid); // panels.c
void stage_handshakes(Scheduler *scheduler);              // handshakes.c
bool specialize(Scheduler *scheduler, GridPlan *grid);    // whether the kernel got a producer
void prefetch_loops(Scheduler *scheduler);
void complete_loads(Planner *planner, Block *block);
void schedule_mmas(Scheduler *scheduler); // bodies.c

#endif
