// NVIDIA's run-time C++ compiler, opened only when a kernel calls C++.
#ifndef TILECC_LOWER_NVRTC_H
#define TILECC_LOWER_NVRTC_H

#include "base/context.h"
#include "target/target.h"

// Gives the PTX, or fails at `at` with the compiler's own messages. `function` is what the kernel wanted to call,
// and `fuses` lets a product and a sum become one instruction. `flags` are nvcc's, or NULL: those for the preprocessor
// are passed on.
const char *nvrtc_compile(Context *context, Position at, const Target *target, const char *function, const char *source,
                          bool fuses, const char *flags);

#endif
