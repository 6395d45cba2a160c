// One warp's walk through per-thread code: what the parts of the prediction share.
//
// Integers that come from sizes and from the numbers of the thread and the block have their true values in all 32
// lanes. Whatever comes from memory is *data*: a branch on it goes both ways, and a loop over it has a likely length.
#ifndef TILECC_REPORT_PREDICT_WALK_H
#define TILECC_REPORT_PREDICT_WALK_H

#include "ir/side_table.h"
#include "report/predict/predict.h"

enum { LANES = 32, SECTOR_BYTES = 32, SCHEDULERS = 4, TENSOR_SHIFT = 44, MMA_GROUPS = 4 };
enum { SM_REGISTERS = 65536, MOST_REGISTERS = 255, INDEX_REGISTERS = 24 };
enum { FROM_DATA = 1, FROM_BLOCK = 2, FROM_THREAD = 4 };

typedef struct {
    int64_t common, *lanes; // `lanes` counts only if it varies
    bool varies;
    unsigned from;
    int run, visited;
    int64_t changed, sources; // when it last changed, and the sum of that over its operands
    double ready;             // the cycle from which it can be used
    LineCost *late_line;      // ... and the line that makes it so late
    bool from_memory;         // ... by a load from global memory
    int halves;               // of registers, that a variable or a register takes
    int life;                 // its place in the run's `lives`, which its copies share; or 0
} Reading;

// Data in registers, from the step that makes it to its last use so far.
typedef struct {
    int halves, first, last;
} Life;

static inline int64_t lane_value(const Reading *value, int lane) {
    return value->varies ? value->lanes[lane] : value->common;
}

// The iteration of the innermost loop that is being walked.
typedef struct {
    const Stmt *loop;
    uint32_t broken, continued;
    bool ends_on_data, polls;
    LineCost *waiting_line; // waits for loads that were issued ahead
    int depth, waits;       // ... by this many iterations, at so many places
    double load_cycles;     // ... the slowest of which takes this long
} Iteration;

// The steps of one walked iteration.
typedef struct {
    const Stmt *loop;
    int first, end;
} Span;

// The grid is walked twice. These are what the first walk finds out for the second.
typedef struct {
    double bytes;
    double missing;                      // the share of its loads that wait for memory, and not just for L2
    double guessed_bytes, guessed_share; // stored under branches on data, and how much of that it has room for
} TensorFacts;

typedef struct {
    double bytes, latency; // of the loads that complete one phase of an mbarrier
    int64_t round;         // in which they were issued
} Delivery;

typedef struct {
    Context *context;
    const Kernel *kernel;
    const Entry *entry;
    const Function *function;
    const Costs *costs;
    const Conditions *conditions;
    Prediction *prediction;
    SideTable readings;
    Map registers;
    int run, step, first_step; // runs count warps, and steps statements
    int64_t changes;
    unsigned control_from; // what branches and loops have depended on
    bool is_scouting;      // this is the first walk
    int peak_words;
    Vec(Life) lives;      // of this run
    Vec(Span) spans;      // of this run
    int64_t round;        // counts iterations, and runs
    TensorFacts *tensors; // by parameter, and last for any other memory
    Map deliveries;       // an mbarrier's address -> Delivery
    Map spills;           // loop -> int, the words that a thread has no registers for

    // The block.
    int64_t grid[3], block[3];
    int64_t offered;   // as in Derivation
    Map sectors;       // of global memory that it has read
    Map exposed_waits; // instructions at which one of its warps waits for the load that it has just issued

    // The warp.
    int warp, registers_allowed;
    int guesses; // the branches on data that it is under
    uint32_t active;
    double copies;  // the warps of a block that it stands for
    double repeats; // the times that the statement at hand stands for
    LineCost *line;
    Iteration *iteration;
    const Stmt *tile_loop; // a persistent kernel's outermost
    double now, latency;   // `now` counts walked statements once, and `latency` with their repeats
    double fence;          // nothing later in the program starts before it
    double copies_end;     // when its copies by `cp.async` have all arrived
    double stores_end;     // when TMA has read all that it stores
    double mma_end, mma_commits[MMA_GROUPS];
    double mma_fence, mma_stall; // when its last wait for MMAs ended, and how long that took
    LineCost *mma_line, *load_line;
    int64_t own_barrier; // that its last asynchronous load signals
} Walk;

// ---- values.c ----

const Reading *walk_value(Walk *walk, Expr *expr);

// The reading of a variable, or of the register that an address names.
Reading *written_reading(Walk *walk, const Expr *target);
void assign_reading(Walk *walk, Reading *target, const Reading *value);
int64_t *vary_reading(Walk *walk, Reading *value);

// ---- instructions.c ----

void walk_instruction(Walk *walk, const Instruction *instruction);

// ---- walk.c ----

void occupy(Walk *walk, Unit unit, double cycles);
void issue_instructions(Walk *walk, double count);

// Moves the warp's time on to `cycle`, and blames the line.
void stall_until(Walk *walk, double cycle, LineCost *line, bool for_memory);

// Walks some warps of the block, and returns the longest latency. Their costs count `weight` times.
double walk_sample_block(Walk *walk, double weight);

#endif
