// The calls of the user's C++ are compiled together, once the rest of their kernel has been lowered.
#ifndef TILECC_LOWER_EXTERN_H
#define TILECC_LOWER_EXTERN_H

#include "lower/lowering.h"

// What that C++ may prove to use. The lower bits are the named barriers.
enum { EXTERNS_USE_ASYNC_PROXY = 1 << 16 };

// Appends a branch whose condition will be whether it uses any of them.
Stmt *branch_on_externs(Lowering *lowering, unsigned uses);

void finish_externs(Lowering *lowering);

#endif
