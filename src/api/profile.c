// Profiles: a launch of a kernel's twin that reads the clock, and the reports of what it recorded.
#include "api/kernel.h"

#include "report/measured.h"
#include "runtime/launch.h"

#include <stdlib.h>
#include <string.h>

struct tilecc_profile {
    tilecc_kernel *twin;
    Recording recording;
};

typedef struct {
    tilecc_kernel *kernel;
    Launch launch;
    tilecc_profile *profile;
} Profiling;

static void run(Context *context, void *data) {
    Profiling *profiling = data;
    tilecc_profile *profile = profiling->profile = calloc(1, sizeof *profile);
    if (!profile) fail_as(context, FAULT_MEMORY, NOWHERE, "out of memory");
    profile->twin = profiled_twin(context, profiling->kernel);
    profiling->launch.context = context;
    profiling->launch.program = &profile->twin->program;
    profiling->launch.recording = &profile->recording;
    launch_program(&profiling->launch);
}

tilecc_profile *tilecc_launch_profiled(tilecc_kernel *kernel, tilecc_argument *arguments, int count,
                                       const tilecc_launch_options *options, tilecc_error *error) {
    Profiling profiling = {kernel, .launch = {.arguments = arguments, .count = count, .options = options}};
    if (api_call(run, &profiling, error)) return profiling.profile;
    if (error && profiling.launch.verdict) error->fault = profiling.launch.verdict;
    tilecc_profile_free(profiling.profile);
    return NULL;
}

void tilecc_profile_free(tilecc_profile *profile) {
    if (profile) free(profile->recording.trace);
    free(profile);
}

typedef struct {
    const tilecc_profile *profile;
    tilecc_profile_format format;
    tilecc_source_reader *read;
    void *user;
    char *result;
} Showing;

static void show(Context *context, void *data) {
    Showing *showing = data;
    tilecc_kernel *twin = showing->profile->twin;
    const Recording *recording = &showing->profile->recording;
    Variant *variant = recording->variant ? recording->variant : twin->program.variants;
    Compilation *compilation = compilation_start(context, twin, &variant->assumed);
    const Module *module = compilation_run(compilation, NULL);
    const Measured *measured = measure(compilation, module, recording->trace, recording->is_simulated);
    const char *text = showing->format == TILECC_PROFILE_JSON    ? profile_json(measured)
                       : showing->format == TILECC_PROFILE_TRACE ? profile_trace(measured)
                       : showing->format == TILECC_PROFILE_HTML
                           ? page_of(twin, variant, compilation, module, measured, showing->read, showing->user)
                           : profile_text(measured);
    showing->result = api_give(context, text, strlen(text));
}

char *tilecc_profile_report(const tilecc_profile *profile, tilecc_profile_format format, tilecc_source_reader *read,
                            void *user, tilecc_error *error) {
    Showing showing = {profile, format, read, user, NULL};
    api_call(show, &showing, error);
    return showing.result;
}
