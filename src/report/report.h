// Shows what planning chose, and why.
#ifndef TILECC_REPORT_REPORT_H
#define TILECC_REPORT_REPORT_H

#include "base/text.h"
#include "ir/module.h"
#include "plan/decisions.h"

const char *report_text(const Compilation *compilation, const Module *module);
const char *report_json(const Compilation *compilation, const Module *module);

// The instruction that finishes a copy, or a few words where none does.
const char *report_copy_summary(const CopyPlan *copy);

// Appends the column map of a kernel's tensor memory. (tmem.c)
void report_tmem(Text *text, const KernelPlan *kernel);

#endif
