// What earlier launches on a GPU worked out, for later ones whose arguments differ only in their addresses.
//
// Each call of the driver leaves the processor's caches cold, so a launch costs as much as the code that it goes
// through. A repeat skips the checks of shapes, the search for symbols and the sizing of grids. Repeats are only ever
// added, so launches find theirs without taking the lock.
#ifndef TILECC_RUNTIME_REPEAT_H
#define TILECC_RUNTIME_REPEAT_H

#include "runtime/gpu.h"

// If an earlier launch in that CUDA context was like this one, fills in the launch up to its variant and grids, and
// returns the machine code. If not, returns NULL, with the launch's values and spans undefined.
Loaded *recall_launch(Launch *launch, unsigned long long context_id);

// For a launch that is ready to run. Only a program's first few kinds are kept.
void remember_launch(Launch *launch, Loaded *loaded);

#endif
