// The trace in which a profiled kernel records when it comes to each probe.
//
// A few of a launch's blocks record, evenly spaced over the grid, and in each of those the first lane of a few warps.
// Each such thread has a track of TRACK_EVENTS zeroed events to itself. The tracks are ordered by kernel, then by
// block, then by warp. A thread whose track is full records only its end.
#ifndef TILECC_BASE_TRACE_H
#define TILECC_BASE_TRACE_H

#include <stdint.h>

typedef struct {
    uint32_t clock; // the low half of the SM's cycle counter
    uint32_t value;
} TraceEvent;

enum {
    TRACED_BLOCKS = 4,
    LONGEST_RUN = 64, // of probes that are recorded after one look for room
    TRACK_EVENTS = 1 << 16,
    TRACK_BYTES = TRACK_EVENTS * sizeof(TraceEvent),

    // Places in a track, and their values.
    TRACK_START = 0,                             // the low half of the GPU's time in nanoseconds
    TRACK_BLOCK = 1,                             // the block's number in the grid, plus 1
    TRACK_PROBES = 2,                            // from here on, the number of each probe that it came to, plus 1
    TRACK_FULL = TRACK_EVENTS - 1 - LONGEST_RUN, // no run of probes starts here or later
    TRACK_END = TRACK_EVENTS - 1,                // as TRACK_START
};

#endif
