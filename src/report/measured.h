// What a profiled launch recorded, in terms of the kernel's source.
#ifndef TILECC_REPORT_MEASURED_H
#define TILECC_REPORT_MEASURED_H

#include "plan/probes.h"
#include "report/report.h"

// From a probe to the thread's next. Times are in cycles from the start of the block.
typedef struct {
    const Probe *probe;
    int64_t start, end;
} Interval;

typedef struct {
    const Track *track;
    Vec(Interval) intervals;
    int64_t start, end;
    bool is_full; // the intervals stop short of the end
} MeasuredTrack;

typedef struct {
    int64_t number;      // in the grid
    int64_t cycles;      // from its first track's start to its last one's end
    int64_t nanoseconds; // the same
    uint32_t start_time; // the GPU's
    Vec(MeasuredTrack) tracks;
} MeasuredBlock;

// One kind of work or wait of one source line, in one role. The figures are means over the role's tracks.
typedef struct {
    const Probe *probe; // the most frequent of those that it adds up
    double cycles, count;
} MeasuredLine;

typedef struct {
    const char *name;
    int tracks;              // in all the blocks
    double cycles;           // that its lines add up to
    Vec(MeasuredLine) lines; // the costliest first
} MeasuredRole;

typedef struct {
    const Entry *entry;
    const KernelPlan *plan;
    Vec(MeasuredBlock) blocks; // none if the grid was empty
    Vec(MeasuredRole) roles;
    double block_cycles; // the mean
    int cut_at;          // the fewest intervals of any full track, or 0
} MeasuredKernel;

typedef struct Measured {
    const Compilation *compilation;
    bool is_simulated; // times then count each warp's own instructions
    double ghz;
    Vec(MeasuredKernel) kernels;
} Measured;

// The trace is as base/trace.h describes, or NULL if nothing ran.
const Measured *measure(const Compilation *compilation, const Module *module, const void *trace, bool is_simulated);

// "cycles" or "instructions".
const char *measured_unit(const Measured *measured);

// ---- Showing it (profile.c) ----

const char *profile_text(const Measured *measured);
const char *profile_json(const Measured *measured);

// In the Trace Event format, which Perfetto and chrome://tracing open.
const char *profile_trace(const Measured *measured);

#endif
