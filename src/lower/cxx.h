// Compiles the wrappers of a kernel's calls of C++, with the user's sources and the names that those count on.
#ifndef TILECC_LOWER_CXX_H
#define TILECC_LOWER_CXX_H

#include "ir/function.h"
#include "target/target.h"

typedef struct {
    Position at;
    const char *name; // of the function that it calls
    const char *body; // of a kernel with no parameters
    const char *ptx;  // afterwards: the module that has it, and
    const char *code; // its opening brace there
} Wrapped;

// Fails at the call that the compiler's messages are about.
void compile_wrapped(Context *context, const Function *function, const Target *target, Wrapped *calls, int count);

#endif
