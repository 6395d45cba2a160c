// The middle end: tidies per-thread code until it can be printed instruction by instruction.
#ifndef TILECC_OPT_OPT_H
#define TILECC_OPT_OPT_H

#include "ir/module.h"
#include "target/target.h"

// Runs every pass over every entry. after_pass, if not NULL, is called with the name of each as it ends.
void optimize_module(Ir *ir, Module *module, const Target *target,
                     void (*after_pass)(const char *pass, const Entry *entry, void *data), void *data);

// The names of the passes in order, then NULL.
const char *opt_pass_name(int index);

#endif
