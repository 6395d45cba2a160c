// Predicts a kernel's time, and says which lines it goes to.
//
// A few warps of a few blocks walk through the per-thread code with real addresses and no data. They count what each
// line asks of each unit of the SM, and how long a warp would take if it had the SM to itself: its *latency*. Each
// unit, the card's memory and that latency then give a time for the whole grid, and the prediction is a little above
// the greatest of them. A first walk finds out what depends on the whole kernel, such as which loops spill. For 1024
// blocks that each copy 32 KB, 8 at a time on each of 132 SMs:
//
//     memory    64 MB at 3.1 TB/s                    21.7 us     <- the bound
//     L2        8 blocks x 64 KB at 29 B a cycle     10.3 us
//     latency   1 wave x 4 round trips to memory      1.6 us
#ifndef TILECC_REPORT_PREDICT_PREDICT_H
#define TILECC_REPORT_PREDICT_PREDICT_H

#include "plan/work.h"

// The units of an SM come first.
enum { BOUND_MEMORY = UNIT_COUNT, BOUND_LATENCY, BOUND_COUNT };

typedef struct {
    const char *name;
    int64_t value;
} NamedSize;

typedef struct {
    Vec(NamedSize) sizes;       // of symbols and integer arguments; any other is given a likely value
    double memory_bytes_per_ns; // 0 for the table's
} Conditions;

// All the uses of one instruction on one buffer by one line. Counts are for a block, and of whole warps' requests.
typedef struct AccessCost {
    const char *instruction, *buffer;
    int bytes; // that a thread moves with each
    bool is_global, is_store;
    double requests;
    double passes, fewest_passes;   // through shared memory or L1
    double sectors, fewest_sectors; // of 32 bytes of global memory
} AccessCost;

// Cycles are an SM's, for one block.
typedef struct {
    Position at;
    double cycles[UNIT_COUNT];
    double *l2_bytes;       // by parameter, and last for any other memory
    double stall;           // cycles that warps spend on it, or waiting for it
    double stall_each_time; // those of them that are waits for global memory in a loop
    double spill_stall;     // and those that go to the spills of a loop
    int spilled_words;      // by each thread, in each of its iterations
    double queued_cycles;   // for which its atomics hold the average sector that they reach
    Vec(AccessCost *) accesses;

    // Worked out from those, for the grid.
    double us[BOUND_COUNT], share, memory_bytes;
    bool is_queued; // its time in L2 is that of its atomics' turns
} LineCost;

typedef struct {
    const LineCost *line;
    double share; // of the kernel's time
    const char *cause, *remedy;
} Finding;

typedef struct Prediction {
    double us, bounds_us[BOUND_COUNT];
    int bound;
    int64_t blocks, resident_blocks; // the second: on one SM
    bool fills_card;
    double l2_bytes, memory_bytes;
    bool depends_on_data;   // some loop's length does, and was guessed
    Vec(NamedSize) assumed; // the sizes that were not given
    Vec(LineCost *) lines;  // the costliest first
    Vec(Finding) findings;
} Prediction;

// The entry must have its registers, and no instructions selected yet.
Prediction *predict_entry(const Compilation *compilation, const Kernel *kernel, const Entry *entry,
                          const Conditions *conditions);

const char *bound_name(int bound);

// By how much the predicted time would fall, if the latency were that much less.
double gain_from_less_latency(const Prediction *prediction, double us);

// How many times the fewest passes or sectors an access takes.
int bank_conflicts_of(const AccessCost *access);
double sector_waste_of(const AccessCost *access);

// As "12.3", whatever the locale.
const char *in_tenths(Context *context, double value);

int percent(double share);

// findings.c
void find_costly_lines(Context *context, const KernelPlan *plan, Prediction *prediction);

#endif
