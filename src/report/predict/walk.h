// One warp's walk through per-thread code: what the parts of the prediction share.
//
// Integers that come from sizes and from the numbers of the thread and the block have their true values in all 32
// lanes. Whatever comes from memory is *data*: a branch on it goes both ways, and a loop over it has a likely length.
#ifndef TILECC_REPORT_PREDICT_WALK_H
#define TILECC_REPORT_PREDICT_WALK_H

#include "ir/side_table.h"
#include "report/predict/predict.h"

enum { LANES = 32, SECTOR_BYTES = 32, SCHEDULERS = 4, TENSOR_SHIFT = 44, MMA_GROUPS = 4 };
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
    int words, live_until;    // registers that it takes if it is data, and its last use so far
} Reading;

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
} Iteration;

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
    int peak_words;
    Vec(int) word_changes; // by step of this run

    // The block.
    int64_t grid[3], block[3];
    int64_t offered;   // as in Derivation
    Map sectors;       // of global memory that it has read
    Map exposed_waits; // instructions at which one of its warps waits for the load that it has just issued

    // The warp.
    int warp;
    uint32_t active;
    double copies;  // the warps of a block that it stands for
    double repeats; // the times that the statement at hand stands for
    LineCost *line;
    Iteration *iteration;
    const Stmt *tile_loop; // a persistent kernel's outermost
    double now, latency;   // `now` counts walked statements once, and `latency` with their repeats
    double fence;          // nothing later in the program starts before it
    double copies_end;     // when its copies by `cp.async` have all arrived
    double mma_end, mma_commits[MMA_GROUPS];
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
