// The trace in which a profiled kernel records when it comes to each probe.
//
// A few of a launch's blocks record, evenly spaced over the grid, and in each of those the first lane of a few warps.
// Each such thread has a track of TRACK_WORDS zeroed 32-bit words to itself. The tracks are ordered by kernel, then by
// block, then by warp. A thread whose track is full records only its end.
//
// A *run* is probes that always follow one another. Its record is the number of its first probe plus 1, and then the
// low half of the SM's cycle counter at each probe, padded to whole vectors.
#ifndef TILECC_BASE_TRACE_H
#define TILECC_BASE_TRACE_H

#include <stdint.h>

typedef uint32_t TraceWord;

enum {
    TRACED_BLOCKS = 4,
    LONGEST_RUN = 63,
    TRACE_VECTOR = 4, // the words of one store
    TRACK_WORDS = 1 << 17,
    TRACK_BYTES = TRACK_WORDS * sizeof(TraceWord),

    // Places in a track.
    TRACK_START = 0,                          // the vector below
    TRACK_RUNS = TRACE_VECTOR,                // from here on, the record of each run that it came to
    TRACK_END = TRACK_WORDS - TRACE_VECTOR,   // as TRACK_START
    TRACK_FULL = TRACK_END - LONGEST_RUN - 1, // no record starts here or later
};

// The vector at either end of a track.
enum {
    MARK_CLOCK, // the low half of the SM's cycle counter
    MARK_TIME,  // the low half of the GPU's time in nanoseconds
    MARK_BLOCK, // the block's number in the grid, plus 1
};

static inline int record_words(int run_length) {
    return (run_length + TRACE_VECTOR) / TRACE_VECTOR * TRACE_VECTOR;
}

#endif
