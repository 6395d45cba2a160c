// Shows the program between the compiler's passes.
#include "api/kernel.h"

#include "base/text.h"
#include "ir/print.h"
#include "language/result.h"
#include "lower/lower.h"
#include "opt/opt.h"

#include <string.h>

const char *tilecc_pass_name(int index) {
    if (index-- <= 0) return index == -1 ? "parse" : NULL;
    for (int i = 0; plan_pass_name(i); i++)
        if (index-- == 0) return plan_pass_name(i);
    if (index-- == 0) return "lower";
    for (int i = 0; opt_pass_name(i); i++)
        if (index-- == 0) return opt_pass_name(i);
    return NULL;
}

typedef struct {
    tilecc_kernel kernel; // described but never compiled; all the work is done in its program's memory
    const tilecc_compile_options *options;
    const char *pass;
    void (*show)(void *user, const char *pass, const char *text);
    void *user;
    Ir *ir;
    bool is_shown;
} Dump;

static bool wants(Dump *dump, const char *pass) {
    dump->is_shown |= !strcmp(dump->pass, pass);
    return !strcmp(dump->pass, pass) || !strcmp(dump->pass, "all");
}

static void show_kernel(Compilation *compilation, const char *pass, const Kernel *kernel) {
    Dump *dump = compilation->data;
    if (wants(dump, pass)) dump->show(dump->user, pass, kernel_text(dump->ir, kernel));
}

static void show_entry(const char *pass, const Entry *entry, void *data) {
    Dump *dump = data;
    if (wants(dump, pass)) dump->show(dump->user, pass, entry_text(dump->ir, entry));
}

static void check_pass(Context *context, const char *pass) {
    Text names = {.context = context};
    for (int i = 0; tilecc_pass_name(i); i++) {
        if (!strcmp(pass, tilecc_pass_name(i)) || !strcmp(pass, "all")) return;
        text_printf(&names, "%s, ", tilecc_pass_name(i));
    }
    fail_as(context, FAULT_VALUE, NOWHERE, "there is no pass '%s'; choose from %sor all", pass, text_string(&names));
}

static Compilation *start(Context *context, Dump *dump) {
    tilecc_kernel *kernel = &dump->kernel;
    kernel->program.target = target_requested(context, dump->options ? dump->options->arch : NULL);
    kernel->options = options_requested(context, kernel->function, dump->options);
    describe_function(dump->ir, &kernel->program, kernel->function);
    Assumed best;
    program_best_case(&kernel->program, &best);
    Compilation *compilation = compilation_start(context, kernel, &best);
    compilation->after_pass = show_kernel;
    compilation->data = dump;
    return compilation;
}

static void run_passes(void *data) {
    Dump *dump = data;
    Context *context = &dump->kernel.program.memory;
    const Function *function = dump->kernel.function;
    if (!function) fail_as(context, FAULT_VALUE, NOWHERE, "only a finished function can be compiled");
    check_pass(context, dump->pass);
    dump->ir = NEW(context, Ir);
    dump->ir->context = context;
    if (wants(dump, "parse"))
        dump->show(dump->user, "parse", function_text(dump->ir, function_clone(dump->ir, function, &(Assumptions){0})));
    if (dump->is_shown) return;
    Compilation *compilation = start(context, dump);
    dump->ir = compilation->ir;
    plan_function(compilation);
    if (dump->is_shown) return;
    Module *module = lower_function(compilation);
    vec_each (entry, module->entries) show_entry("lower", *entry, dump);
    if (!dump->is_shown) optimize_module(compilation->ir, module, compilation->target, show_entry, dump);
}

bool tilecc_dump(tilecc_function *function, const tilecc_compile_options *options, const char *pass,
                 void (*show)(void *user, const char *pass, const char *text), void *user, tilecc_error *error) {
    Dump dump = {.kernel.function = function ? builder_function(function) : NULL,
                 .options = options,
                 .pass = pass,
                 .show = show,
                 .user = user};
    Context *context = &dump.kernel.program.memory;
    bool succeeded = context_protect(context, run_passes, &dump);
    if (!succeeded) error_from_fault(error, &context->fault);
    context_release(context);
    return succeeded;
}
