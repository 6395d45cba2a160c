// Modulo scheduling of the statements that the consumers run, around asynchronous MMAs.
//
// Threads issue statements in order. An MMA then runs on by itself, and finishes in order with the others. A schedule
// puts each statement of a loop's body into the early or the late stage, and gives the order of one pass, in which the
// late statements belong to the iteration before. Attention's body is
//
//     s = q k;  softmax(s);  p = s;  o *= scale;  o += p v
//
// and with the last MMA in the late stage, one pass is
//
//     s = q k (i);  o += p v (i - 1);  wait for 1;  softmax(s);  wait for 0;  p = s;  o *= scale
//
// so that the tensor cores work during the softmax. Waits are no statements of the graph: each goes before the first
// statement that depends on an MMA in flight. A GEMM is the same with only the release of its stage late.
//
// Where a fragment alone keeps an iteration from starting, a pass may take two iterations and the fragment two copies:
// modulo variable expansion. Warpgroups that share nothing may also issue their MMAs in turn, which is ping-pong.
#ifndef TILECC_PLAN_SCHEDULE_GRAPH_H
#define TILECC_PLAN_SCHEDULE_GRAPH_H

#include "analysis/dependence.h"
#include "plan/schedule/pipeline.h"

enum { MOST_NODES = 64, MOST_FRAGMENTS = 63, MOST_SLOTS = 2 * MOST_NODES, FARTHEST = 2 };

typedef uint64_t Bits; // a set of nodes, or of fragments

static inline Bits bit(int index) {
    return UINT64_C(1) << index;
}

// ---- The graph (graph.c) ----

typedef enum { NODE_THREADS, NODE_MMA, NODE_TAKE, NODE_RELEASE } NodeKind;

typedef struct {
    NodeKind kind;
    Block stmts;
    Footprint footprint;
    const Pipeline *pipeline; // that it takes or releases
    Work work;
    double cycles;              // for which it holds the threads, or an MMA the tensor cores
    Bits reads, touches, kills; // fragments
    bool may_outlast_pass;      // an MMA whose accumulator only MMAs touch: ptxas serialises any other
} Node;

typedef struct {
    int from, to;
    int distance;         // 0 within an iteration; else that many iterations or more
    const Buffer *buffer; // or NULL
    bool awaits;          // `from` is an MMA, which must have finished and not only begun
} Edge;

typedef struct {
    Buffer *buffer;
    int registers;
    bool is_private; // to one iteration
} Fragment;

typedef struct {
    Scheduler *scheduler;
    Stmt *loop;      // whose iterations run the nodes; NULL if they run once
    bool can_peel;   // the first iteration that runs them can be written out
    bool is_counted; // ... and they are all of the loop's body, so that every iteration does
    Bits pinned;     // to the early stage, by the rest of the body
    Vec(Node) nodes;
    Vec(Edge) edges;
    Vec(Fragment) fragments;
    Bits mmas;
    Bits live_out;       // fragments
    int other_registers; // of those that are live throughout, and untouched
    int warpgroups;      // that can drift apart; 1 if they meet at barriers
    Work work;
} Graph;

bool is_schedulable_mma(const Stmt *stmt);

// How many of the statements fit one graph.
int graph_capacity(const Scheduler *scheduler, Block stmts);
Graph build_graph(Scheduler *scheduler, const Liveness *liveness, Block stmts, Stmt *loop);

// ---- Schedules (modulo.c, timeline.c) ----

// The edges as sets, by distance: the nodes that each node follows, and the MMAs that it waits for.
typedef struct {
    Bits after[FARTHEST + 1][MOST_NODES], awaits[FARTHEST + 1][MOST_NODES];
} Order;

typedef struct {
    signed char node, iteration; // counted from the pass's first, so -1 in the late stage
    unsigned char finishes;      // how many of the MMAs in flight, oldest first, are waited for before it
    bool opens_turn, closes_turn;
} Slot;

typedef struct {
    int count;
    Slot at[MOST_SLOTS];
} Slots;

typedef struct {
    const Order *order;
    Bits late;
    int doubled; // the fragment that has two copies, or -1
    Slots pass;
    Slots in_flight; // as a pass begins
    int closing;     // the MMAs that are waited for as it ends
    bool is_synchronous, takes_turns;
    bool drains;         // no MMA outlasts a pass, though one could
    double cycles, cost; // of one iteration; and with what counts against the schedule added
    int registers;
    const char *limit; // why a faster one was passed over, or NULL
} Schedule;

static inline int iterations_per_pass(const Schedule *schedule) {
    return schedule->doubled < 0 ? 1 : 2;
}

// Whether the late stage does work of its own, so that the first iteration has to be written out before the loop.
bool is_peeled(const Graph *graph, Bits late);

Schedule schedule_graph(const Graph *graph, int registers);

// How many of the MMAs in flight must have finished before the slot.
int finished_before(const Order *order, const Slots *in_flight, Slot slot);
void finish_mmas(Slots *in_flight, int count);

// Places the waits and the turns, and works out the cycles and registers.
void time_schedule(const Graph *graph, Schedule *schedule);
void report_timeline(const Graph *graph, const Schedule *schedule, LoopSchedule *report);

// ---- Writing out (expand.c, commits.c) ----

// Of one tcgen05.mma, of which `depth` may be in flight.
typedef struct {
    Buffer *barriers;
    int depth;
    Buffer *made, *awaited; // counters; the first is NULL at a depth of one
} Commits;

Commits new_commits(Planner *planner, const Stmt *mma, int depth);
Expr *next_commit(Planner *planner, const Commits *commits, Position at, Block *out); // gives its barrier

// Waits for the oldest, unless no more than `newer` are in flight.
Stmt *await_commit(Planner *planner, const Commits *commits, int newer, Position at, Block *out);

void expand_once(const Graph *graph, const Schedule *schedule, Block *out);

// The graph's statements are block->items[first] and on. The loop's statement becomes a branch around all of it.
void expand_loop(const Graph *graph, const Schedule *schedule, Block *block, int first, int count);

#endif
