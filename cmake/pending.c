// Stand-ins that let the library link while some of its parts are still to be written. Real definitions replace them.
#include "base/context.h"
#include "plan/plan.h"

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

