// The counters in global memory by which a kernel's blocks work together: tickets, flags and grid barriers.
//
// Every kernel leaves them as good as new, so a stream keeps its own from one launch to the next, and nothing has to
// clear them. A captured graph may run on any stream, several times at once, and so clears a set of its own.
#ifndef TILECC_RUNTIME_COUNTERS_H
#define TILECC_RUNTIME_COUNTERS_H

#include "runtime/gpu.h"

// Calls `run` with the launch, whose `counters` are then set.
void counters_around(Launch *launch, Loaded *loaded, void (*run)(void *));

#endif
