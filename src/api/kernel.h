// What stands behind a tilecc_kernel.
//
// A kernel keeps its PTX and the launcher's description of it, but not the IR that they came from. Whatever needs that,
// such as a report, compiles the variant again.
#ifndef TILECC_API_KERNEL_H
#define TILECC_API_KERNEL_H

#include "api/errors.h"
#include "ir/module.h"
#include "plan/plan.h"
#include "runtime/program.h"

struct tilecc_kernel {
    Program program; // first, so that its callbacks can find the rest
    tilecc_builder *builder;
    const Function *function;
    Options options;
    _Atomic(tilecc_kernel *) twin; // the same with probes, once it has been profiled
};

// ---- Compiling (compile.c) ----

const Target *target_requested(Context *context, const char *arch);
Options options_requested(Context *context, const Function *function, const tilecc_compile_options *options);

// Compiles it if it is new. It lasts as long as the kernel.
tilecc_kernel *profiled_twin(Context *context, tilecc_kernel *kernel);

// A clone of the function, ready for planning.
Compilation *compilation_start(Context *context, const tilecc_kernel *kernel, const Assumed *assumed);

// Plans, lowers and optimises. after_opt_pass may be NULL, and is passed the compilation's data.
Module *compilation_run(Compilation *compilation, void (*after_opt_pass)(const char *, const Entry *, void *));

// The same, leaving each kernel's prediction in its plan. The conditions may be NULL.
Module *compilation_predict(Compilation *compilation, const tilecc_conditions *conditions);

// ---- The web page (inspect.c) ----

// `measured` may be NULL.
struct Measured;
const char *page_of(tilecc_kernel *kernel, Variant *variant, const Compilation *compilation, const Module *module,
                    const struct Measured *measured, tilecc_source_reader *read, void *user);

// ---- From the IR to the launcher's terms (describe.c) ----

// Both allocate in the program's memory, and use `ir` for scratch.
void describe_function(Ir *ir, Program *program, const Function *function);
void describe_module(Ir *ir, Program *program, const Module *module, Variant *variant);

// After describe_function: sets the program's side effects, and says which pointers are written. (addresses.c)
void describe_side_effects(Ir *ir, Program *program, const Function *function);

#endif
