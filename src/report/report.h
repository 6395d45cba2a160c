// Shows what planning chose, and why.
#ifndef TILECC_REPORT_REPORT_H
#define TILECC_REPORT_REPORT_H

#include "base/text.h"
#include "ir/module.h"
#include "plan/decisions.h"

// The first two need each kernel's prediction.
const char *report_text(const Compilation *compilation, const Module *module);
const char *report_json(const Compilation *compilation, const Module *module);

typedef struct {
    int registers, local_bytes, resident_blocks;
} MachineUsage;

// What a page shows that the compilation does not hold.
typedef struct {
    const char *(*read)(Context *context, const char *file, void *data); // with "\n" after every line, or NULL
    void *data;
    const MachineUsage *usage;       // by kernel, or NULL
    const char *remarks;             // the assembler's, or NULL
    const struct Measured *measured; // a profile, or NULL
} PageRequest;

const char *report_html(const Compilation *compilation, const Module *module, const PageRequest *request);

// As in "float16[128, 64]".
const char *report_buffer_type(Context *context, const Buffer *buffer);

// Quoted and escaped.
const char *json_string(Context *context, const char *string);

// The bytes of the UTF-8 character that starts here, or 0 if none does. Names and paths may be any bytes.
int character_length(const char *text);

// The instruction that finishes a copy, or a few words where none does.
const char *report_copy_summary(const CopyPlan *copy);

// The predicted time in words. (prediction.c)
struct Prediction;
struct AccessCost;
const char *report_bound(Context *context, const struct Prediction *prediction);
const char *report_assumptions(Context *context, const struct Prediction *prediction); // "" for none
const char *report_access(Context *context, const struct AccessCost *access);
void report_findings(Text *text, const struct Prediction *prediction);
void report_lines(Text *text, const struct Prediction *prediction);

// Appends the column map of a kernel's tensor memory. (tmem.c)
void report_tmem(Text *text, const KernelPlan *kernel);

#endif
