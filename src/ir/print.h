// The IR as text.
//
// A function straight from the builder prints as a .tile file that parses back to the same function. Planned and
// per-thread code prints in the same syntax, but only to be read. The strings live in the Ir's context.
#ifndef TILECC_IR_PRINT_H
#define TILECC_IR_PRINT_H

#include "ir/module.h"

// For messages: variables and buffers appear under the user's names, unique or not.
const char *expr_text(Ir *ir, Expr *expr);
const char *region_text(Ir *ir, const Region *region);

// The name under `T.` that makes such a call.
const char *callee_name(Callee callee);

const char *function_text(Ir *ir, const Function *function);
const char *kernel_text(Ir *ir, const Kernel *kernel);
const char *entry_text(Ir *ir, const Entry *entry);

#endif
