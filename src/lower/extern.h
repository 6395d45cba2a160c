// The calls of the user's C++ are compiled together, once the rest of their kernel has been lowered.
#ifndef TILECC_LOWER_EXTERN_H
#define TILECC_LOWER_EXTERN_H

#include "lower/lowering.h"

// Like enter_if, for what is needed only if that C++ proves to use TMA or the tensor cores' reads of shared memory.
Block *enter_if_externs_are_async(Lowering *lowering);

void finish_externs(Lowering *lowering);

#endif
