// What planning leaves on buffers, statements and kernels, for lowering to follow and the report to show.
#ifndef TILECC_PLAN_DECISIONS_H
#define TILECC_PLAN_DECISIONS_H

#include "analysis/uniformity.h"
#include "ir/module.h"
#include "plan/plan.h"

typedef Vec(Buffer *) Buffers;

// On the base of a family of views.
typedef struct BufferPlan {
    Buffer *governor;   // the member whose layout holds for them all
    const char *reason; // where that layout came from

    // Fragments.
    int unit_bits;     // the fewest that are whole elements of each of its views; 0 if it has none of another width
    bool was_fragment; // until threads were found to store elements of their own: it is now in shared memory

    // Reducers.
    unsigned shared_along; // a bit for each of the kernel's block_axes whose blocks share out the updates

    // Global memory.
    int alignment;         // of its address, in bytes
    bool read, written;    // it, or a tensor that may overlap it; written also by others, before an acquire
    bool is_output;        // some kernel of the function writes it
    bool is_scratch;       // the launch provides it, `offset` bytes into its scratch memory
    bool is_settled;       // it may be read before the wait for the kernel before
    bool is_counters;      // ... or into its counters
    bool scattered;        // written by threads, not only by TMA
    bool keeps_subnormals; // its atomic sums stand for plain ones, and so may not flush

    // Shared memory.
    int slot; // from 1
    int64_t offset, bytes;
    int first_use, last_use; // in statements from the kernel's start
    bool is_spread;          // over the cluster, as its layout says: each read goes to the block that has the element
    bool is_per_team;        // its first dimension counts teams, which reach it at any time
    bool is_ring;            // its first dimension counts stages
    bool filled_ahead;       // by a producer or a peer, at any time from the kernel's start on
    bool paces_loads;        // barriers of the scheduler's, which tell only that a tile has landed or may be replaced
    bool is_kept_in_order;   // the scheduler has placed all the waits and barriers that its accesses need
    bool async_access;       // TMA or the tensor cores reach it
    bool is_handed_out;      // the user's C++ or PTX has its address

    // Tensor memory.
    int allocation, column;
    bool freed_by_hand;
} BufferPlan;

// A thread runs `lanes[i]` values of the layout's i-th digit side by side, so that their accesses can be merged.
typedef struct LoopPlan {
    int lanes[MAX_DIGITS];
    bool first_replica_only; // it writes no fragment, so the other replicas have nothing to do
    unsigned same_along;     // a bit for each of the kernel's block_axes along which every block does the same
    unsigned alike_along;    // those, and the others on which nothing in it depends
    Expr *rounds[MAX_RANK];  // where the layout covers only a part of a dimension: how often it repeats; else NULL
    Map scatters;            // the loads of updates whose lanes are only taken to reach different elements
} LoopPlan;

typedef enum {
    MOVE_LOOP,     // the statement's body: loads and stores, merged into vectors or matrices where they can be
    MOVE_CP_ASYNC, // the same, with cp.async for each vector of 4 bytes or more
    MOVE_TMEM,     // tcgen05.ld, st or cp
    MOVE_BULK,     // contiguous runs
    MOVE_TILED,    // boxes of a tensor map
    MOVE_IM2COL,
    MOVE_GATHER, // or scatter
} MoveKind;

// The instruction is issued `extent` times, each time `step` further along dimension `dim` of the far side, which is
// global memory or a peer's, and `stride` elements further in this block's shared memory.
typedef struct {
    int dim;
    int64_t extent, step, stride;
} Repeat;

typedef struct {
    const char *path, *reason;
} PassedOver;

// One side of a copy, as it was emitted.
typedef struct {
    const char *instruction;
    int bytes;     // that one thread moves with each
    int64_t count; // in each thread that takes part
    int conflicts; // shared-memory wavefronts over the fewest possible; 1 for none, 0 if that does not apply
} Traffic;

// One instruction of a loop's first warp on shared memory, as it was emitted.
typedef struct {
    Position at;
    const Buffer *buffer;
    const char *instruction;
    bool in_copy;
    int count, bytes;      // of the addresses, and at each
    int64_t addresses[32]; // by lane, from the start of the block's shared memory; IDLE_LANE in padding
    int conflicts;         // as in Traffic
} BankAccess;

typedef struct CopyPlan {
    Position at;
    const char *source, *target; // as the user wrote them
    MoveKind kind;
    Vec(PassedOver) passed_over;
    Vec(Traffic) traffic;

    // For the kinds that TMA does.
    TensorMapRecipe map;
    int dims[TENSOR_MAP_RANK]; // the tensor's dimension behind each of the map's
    int eighths;               // of the map's element that each of the tensor's takes: it counts narrower data in bytes
    bool start_on_trust;       // its alignment within a row
    int64_t run;               // MOVE_BULK: elements in each
    int repeat_count;
    Repeat repeats[MAX_DIGITS];
    int64_t bytes; // that the barrier will count

    const struct TmemMove *tmem;
    bool shares_next_wait; // a tcgen05.st that the next one's wait covers in time

    Expr *is_whole; // for a store whose loop has a mask: true where that hides nothing; else NULL
    bool in_loop, in_pipeline, in_registers;
    bool tells_leader; // a load for a paired product: both blocks' bytes count on the even one's barrier

    // Set by the scheduler.
    bool scheduled;            // the commit, the barrier and the wait are its own, not the user's
    bool ordered;              // it has seen to every hazard on the shared side
    bool arrives;              // the issuing thread arrives on the barrier; if not, another load does so for this one
    int64_t announced;         // the bytes that it announces in arriving
    bool by_each_warp;         // a store: every warp issues its own, which the regions name
    bool split;                // multicast: every block of the mask issues a part, which the regions name
    struct CopyPlan *reported; // where to record the traffic, when a load is issued from several places
} CopyPlan;

// How a shared-memory descriptor shows one instruction's operand.
typedef struct {
    bool along_k;                      // "K-major": neighbours in k are neighbours in memory
    int swizzle;                       // in bytes; 16 for none
    int64_t leading_bytes, step_bytes; // the LBO and SBO fields
} MatrixView;

typedef enum { MMA_SYNC, MMA_WGMMA, MMA_TCGEN05 } MmaKind;

typedef struct GemmPlan {
    MmaKind kind;
    int m, n, k;            // one instruction; a sparse A has half as many columns
    int groups_m, groups_n; // of warps, or of warpgroups
    int tiles_m, tiles_n;   // instructions in each group, for each step along k
    MatrixView a_view, b_view;
    struct TmemProduct *tmem;
    DType scale_type; // of the factors that an mma.sync takes, if any
} GemmPlan;

// After planning, the only reductions left merge partial results in place. Each tier removes some replica digits.
typedef struct ReducePlan {
    Stmt *loop; // the one loop that made the partial results, reducing its dimension `dim`; NULL for a user's reducer
    int dim;
    int shuffle_mask;  // the bits of the lane number to merge across
    Vec(Digit) across; // the thread and cluster digits that go through shared memory
    int64_t parties;
    bool has_peers; // some of those digits are cluster digits
    bool by_redux;  // a warp merges in one instruction
    int sharers;    // the lanes that share out the reading of the parties' results, and merge again
    Expr *landed;   // a barrier that counts the parts' bytes, for a merge with peers that runs only once; else NULL
} ReducePlan;

typedef struct {
    enum { BARRIER_BLOCK, BARRIER_WARP, BARRIER_NAMED, BARRIER_IN_MEMORY } kind;
    int id;           // if it is named
    Buffer *mbarrier; // if it is in memory, or has to be if the kernel's C++ proves to use `id`
} GroupBarrier;

typedef struct {
    const char *topic;
    Position at;
    const char *text;
} Note;

// A statement of a pipelined loop, in the order in which its role runs them.
typedef struct {
    Position at;
    const char *what, *role;
    int stage;
    double cycles;
} ScheduledStep;

// When the model expects the threads or the tensor cores to be at a statement, in cycles from the start of a pass.
typedef struct {
    Position at;
    bool on_tensor_cores, is_wait;
    double start, end;
} PredictedSpan;

typedef struct {
    const Stmt *loop;
    Position at;
    int stages;
    Vec(ScheduledStep) steps;
    Vec(PredictedSpan) timeline; // of one pass in the steady state, which runs this many iterations:
    int timeline_iterations;
    double cycles;     // predicted for one iteration; 0 if the body was not scheduled
    const char *bound; // the unit that sets them
} LoopSchedule;

typedef struct KernelPlan {
    int threads;          // with the producer's
    Var *hardware_thread; // counts them all, where the kernel's own variable counts the user's
    Var *team;   // 0 or 1, where the block holds the user's threads twice over; the numbers above count them once
    int issuers; // the producer's threads that have work
    int min_blocks;
    bool has_fewer_warps; // than the kernel asked for
    bool persistent, cooperative;
    bool fills_card;                      // a persistent kernel that has use for every block that fits
    int64_t counter_bytes, scratch_bytes; // of the launch's scratch memory
    bool overlaps, waits_by_hand; // it may start before the kernel before it has ended; the user has placed that wait
    bool hands_back;              // it may tell others that they can overwrite what it has read
    BufferPlan *tensors;          // by parameter: its plan in this kernel, since the next kernel plans it anew
    Derivation derivation;
    Stmt *tile_loop;        // persistent kernels: the consumers' loop over the blocks that the user asked for
    Uniformity *uniformity; // of the kernel as it is to be lowered
    int64_t shared_bytes;
    Buffers shared, fragments;
    Vec(MeshAxis) block_axes; // the mesh's, cut wherever a loop splits along only a part of one
    Map barriers;             // statement -> the GroupBarrier at which its threads meet
    unsigned fixed_barriers;  // a bit for each named barrier of ours that no mbarrier can replace
    struct Probes *probes;    // NULL unless it is profiled
    struct TmemPlan *tmem;
    Vec(CopyPlan *) copies;
    Vec(LoopSchedule *) loops;
    Vec(Note) notes;
    Vec(BankAccess) bank_accesses;
    const struct Prediction *prediction; // made only for a report
    Vec(int) statement_lines;            // of the statements that first_use and last_use count
} KernelPlan;

#endif
