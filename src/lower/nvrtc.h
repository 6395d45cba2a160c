// NVIDIA's run-time C++ compiler, opened only when a kernel calls C++.
#ifndef TILECC_LOWER_NVRTC_H
#define TILECC_LOWER_NVRTC_H

#include "ir/function.h"
#include "lower/headers.h"
#include "target/target.h"

typedef struct {
    Position at;
    const char *function; // what the kernel wanted to call there
    const Target *target;
    const Options *options;
    Preprocessing preprocessing;
    const char *opening, *source; // before the headers that are included first, and after them
    Reached reached;
} CxxUnit;

typedef struct {
    bool succeeded;
    const char *text; // the PTX, or else the compiler's messages
} NvrtcResult;

NvrtcResult nvrtc_compile(Context *context, const CxxUnit *unit);

#endif
