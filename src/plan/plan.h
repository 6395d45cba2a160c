// Planning: every decision about a function, made before any instruction is emitted.
#ifndef TILECC_PLAN_PLAN_H
#define TILECC_PLAN_PLAN_H

#include "ir/function.h"
#include "target/target.h"

// One compilation of one variant. The function is its own clone, and is rewritten in place.
typedef struct Compilation {
    Ir *ir;
    Function *function;
    const Target *target;
    Assumptions assumptions;
    bool checks_passes; // as src/plan/check.c says, after each

    // Optional: called with the name of each pass once it has run over a kernel.
    void (*after_pass)(struct Compilation *compilation, const char *pass, const Kernel *kernel);
    void *data;
} Compilation;

void plan_function(Compilation *compilation);

// The names of the passes in order, then NULL.
const char *plan_pass_name(int index);

#endif
