// Stand-ins that let the library link while some of its parts are still to be written. Real definitions replace them.
#include "base/context.h"
#include "plan/plan.h"

#define MISSING(name)                                                                                                  \
    __attribute__((weak)) void name(void);                                                                             \
    void name(void) {                                                                                                  \
        __builtin_trap();                                                                                              \
    }

__attribute__((weak)) void plan_function(Compilation *compilation) {
    fail_as(compilation->ir->context, FAULT_INTERNAL, NOWHERE, "this build has no planner");
}

__attribute__((weak)) const char *plan_pass_name(int index) {
    return index ? NULL : "plan";
}

__attribute__((weak)) void *lower_function(Compilation *compilation) {
    fail_as(compilation->ir->context, FAULT_INTERNAL, NOWHERE, "this build has no lowering");
}

__attribute__((weak)) const char *report_text(const Compilation *compilation) {
    fail_as(compilation->ir->context, FAULT_INTERNAL, NOWHERE, "this build has no reports");
}

__attribute__((weak)) const char *report_json(const Compilation *compilation) {
    return report_text(compilation);
}

MISSING(tilecc_sim_status_name)
MISSING(tilecc_sim_parse)
MISSING(tilecc_sim_free)
MISSING(tilecc_sim_run)
MISSING(tilecc_sim_encode_tensor_map)
