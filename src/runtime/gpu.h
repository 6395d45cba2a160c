// Programs on a GPU: their machine code in each CUDA context, and their launches.
#ifndef TILECC_RUNTIME_GPU_H
#define TILECC_RUNTIME_GPU_H

#include "runtime/driver.h"
#include "runtime/launch.h"

// What a stage takes of an SM.
typedef struct {
    int registers, local_bytes;
    int resident_blocks;
} Usage;

typedef struct {
    CUfunction function;
    Usage usage;
    int64_t capacity; // blocks resident on the whole GPU, in whole clusters; persistent and cooperative stages only
} LoadedStage;

// A variant in one CUDA context. It is never unloaded, since a stream or a captured graph may still run it.
typedef struct Loaded {
    unsigned long long context_id;
    LoadedStage *stages;
    const char *notes; // the assembler's remarks on lost performance
    struct StreamCounters *_Atomic counters;
    int earlier_messages; // as base/log.h says
    struct Loaded *next;
} Loaded;

// In the current CUDA context, which is on that device. Loads it if need be. (load.c)
Loaded *gpu_loaded(Context *context, Program *program, Variant *variant, int device);

// Compute capability, as 90 for 9.0.
int gpu_generation(Context *context, int device);

// The current GPU if it can run the target's code, else TILECC_HOST.
int gpu_suited_to(Context *context, const Target *target);

// `attributes` has room for two.
CUlaunchConfig gpu_launch_config(const Stage *stage, const uint32_t grid[3], CUlaunchAttribute *attributes);

void gpu_launch(Launch *launch);

// For a launch that is not bound yet. False, having run nothing, unless an earlier one was like it.
bool gpu_launch_again(Launch *launch);

// Launches a fresh copy of `launch` each time, and gives the median in milliseconds. (timing.c)
double gpu_time(const Launch *launch, int repeats);

#endif
