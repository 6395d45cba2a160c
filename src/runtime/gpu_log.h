// The logs of kernels on GPUs, which are read without making the host wait.
//
// A failed assertion is raised by the next launch or synchronisation that finds it, whichever kernel that is for, and
// is printed if the process ends first. Lines are printed by a host function that follows the kernel in its stream.
#ifndef TILECC_RUNTIME_GPU_LOG_H
#define TILECC_RUNTIME_GPU_LOG_H

#include "runtime/launch.h"

// Makes the variant's messages known to whoever reads a log, for as long as the process lasts. Returns how many
// messages come before them.
int gpu_log_enrol(Context *context, const Variant *variant);

// Calls run(launch), which starts the kernels, with launch->log set.
void gpu_log_around(Launch *launch, unsigned long long context_id, void (*run)(void *));

// Fails with an assertion that has failed on any GPU, if that has not been reported yet.
void gpu_log_check(Context *context);

#endif
