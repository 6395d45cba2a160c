// `tilecc run` and `profile`: launch a kernel on a GPU or in the simulator. `run` shows, checks or saves what it wrote.
#include "cli.h"

#include <stdlib.h>
#include <string.h>

enum { DEVICE = 0, TIMED_LAUNCHES = 20 };

static bool choose_gpu(const Command *command, tilecc_gpu *gpu) {
    const char *device = command->device ? command->device : "auto", *arch = tilecc_kernel_arch(command->kernel);
    if (!strcmp(device, "sim")) return false;
    tilecc_error error;
    bool is_present = tilecc_gpu_count() > 0;
    if (is_present && !tilecc_gpu_info(DEVICE, gpu, &error)) die_of(command, EXIT_FAULT, &error);
    bool is_usable = is_present && tilecc_gpu_can_run(gpu, arch);
    if (is_usable || !strcmp(device, "auto")) return is_usable;
    if (!is_present) die(EXIT_USAGE, "no GPU was found; --device sim runs the kernel in the simulator");
    die(EXIT_USAGE, "the %s cannot run code for %s; change --arch, or use --device sim", gpu->name, arch);
}

static void print_line(void *progress, const char *line) {
    progress_clear(progress);
    puts(line);
}

static tilecc_launch_options simulator_options(const Launch *launch, Progress *progress) {
    return (tilecc_launch_options){.symbols = launch->symbols,
                                   .symbol_count = launch->symbol_count,
                                   .print = print_line,
                                   .progress = progress_update,
                                   .user = progress};
}

static tilecc_launch_options gpu_options(const Launch *launch) {
    return (tilecc_launch_options){
        .on_gpu = true, .device = DEVICE, .symbols = launch->symbols, .symbol_count = launch->symbol_count};
}

static double run_in_simulator(const Command *command, Launch *launch) {
    Progress progress = progress_start("simulating");
    tilecc_launch_options options = simulator_options(launch, &progress);
    tilecc_error error;
    double start = seconds_now();
    bool succeeded = tilecc_launch(command->kernel, launch->arguments, launch->count, &options, &error);
    progress_clear(&progress);
    if (!succeeded) die_of(command, EXIT_FAULT, &error);
    return seconds_now() - start;
}

static bool upload(const Launch *launch, tilecc_argument *on_gpu, tilecc_error *error) {
    for (int i = 0; i < launch->count; i++) {
        on_gpu[i] = launch->arguments[i];
        if (on_gpu[i].kind != TILECC_ARGUMENT_TENSOR) continue;
        size_t bytes = tilecc_tensor_bytes(&on_gpu[i]);
        on_gpu[i].device = DEVICE;
        on_gpu[i].data = tilecc_gpu_allocate(DEVICE, bytes ? bytes : 1, error);
        if (!on_gpu[i].data || !tilecc_gpu_copy(DEVICE, on_gpu[i].data, launch->arguments[i].data, bytes, error))
            return false;
    }
    return true;
}

static bool download(Launch *launch, const tilecc_argument *on_gpu, tilecc_error *error) {
    for (int i = 0; i < launch->count; i++)
        if (is_result(launch, i) &&
            !tilecc_gpu_copy(DEVICE, launch->arguments[i].data, on_gpu[i].data, tilecc_tensor_bytes(&on_gpu[i]), error))
            return false;
    return true;
}

static void release(const Launch *launch, tilecc_argument *on_gpu) {
    for (int i = 0; i < launch->count; i++)
        if (on_gpu[i].kind == TILECC_ARGUMENT_TENSOR) tilecc_gpu_free(DEVICE, on_gpu[i].data);
    free(on_gpu);
}

// The results are those of the first launch, since timing repeats it.
static double run_on_gpu(const Command *command, Launch *launch) {
    tilecc_argument *on_gpu = allocate_or_die((size_t)launch->count, sizeof *on_gpu);
    tilecc_launch_options options = gpu_options(launch);
    tilecc_error error;
    double milliseconds = 0;
    if (!upload(launch, on_gpu, &error) || !tilecc_launch(command->kernel, on_gpu, launch->count, &options, &error) ||
        !tilecc_gpu_synchronize(DEVICE, NULL, &error) || !download(launch, on_gpu, &error) ||
        (command->time && !tilecc_time(command->kernel, on_gpu, launch->count, TIMED_LAUNCHES, &milliseconds, &error)))
        die_of(command, EXIT_FAULT, &error);
    release(launch, on_gpu);
    return milliseconds / 1000;
}

static void save_results(const char *directory, const Launch *launch) {
    OutputFile *files = allocate_or_die((size_t)launch->count, sizeof *files);
    int count = 0;
    for (int i = 0; i < launch->count; i++)
        if (is_result(launch, i))
            files[count++] = tensor_file(directory, launch->parameters[i].name, &launch->arguments[i]);
    make_directories(directory);
    write_files(files, count);
    for (int i = 0; i < count; i++) {
        printf("saved %s\n", files[i].path);
        free((void *)files[i].path);
        free((void *)files[i].head);
        free((void *)files[i].body);
    }
    free(files);
}

static void print_times(const Command *command, bool on_gpu, double seconds) {
    printf("time: %.2f ms to compile, ", command->compile_seconds * 1e3);
    if (on_gpu)
        printf("%.2f us to run (median of %d launches with a cold L2 cache)\n", seconds * 1e6, TIMED_LAUNCHES);
    else
        printf("%.1f ms to simulate (which says nothing of a GPU's speed)\n", seconds * 1e3);
}

int run_command(const Command *command) {
    tilecc_gpu gpu;
    bool on_gpu = choose_gpu(command, &gpu);
    Launch launch = prepare_launch(command), before = command->check ? copy_launch(&launch) : (Launch){0};
    double seconds = on_gpu ? run_on_gpu(command, &launch) : run_in_simulator(command, &launch);
    printf("ran %s for %s %s%s\n", tilecc_kernel_name(command->kernel), tilecc_kernel_arch(command->kernel),
           on_gpu ? "on the " : "in the simulator", on_gpu ? gpu.name : "");
    for (int i = 0; i < launch.count; i++)
        if (is_result(&launch, i)) print_summary(launch.parameters[i].name, &launch.arguments[i]);
    if (command->time) print_times(command, on_gpu, seconds);
    bool passed = !command->check || check_launch(command, &before, &launch);
    if (passed && command->out) save_results(command->out, &launch);
    free_launch(&before);
    free_launch(&launch);
    return passed ? EXIT_FINE : EXIT_FAULT;
}

// ---- Profiling ----

static tilecc_profile *profile_in_simulator(const Command *command, Launch *launch) {
    Progress progress = progress_start("simulating");
    tilecc_launch_options options = simulator_options(launch, &progress);
    tilecc_error error;
    tilecc_profile *profile =
        tilecc_launch_profiled(command->kernel, launch->arguments, launch->count, &options, &error);
    progress_clear(&progress);
    if (!profile) die_of(command, EXIT_FAULT, &error);
    return profile;
}

static tilecc_profile *profile_on_gpu(const Command *command, const Launch *launch) {
    tilecc_argument *on_gpu = allocate_or_die((size_t)launch->count, sizeof *on_gpu);
    tilecc_launch_options options = gpu_options(launch);
    tilecc_error error;
    tilecc_profile *profile = upload(launch, on_gpu, &error)
                                  ? tilecc_launch_profiled(command->kernel, on_gpu, launch->count, &options, &error)
                                  : NULL;
    if (!profile) die_of(command, EXIT_FAULT, &error);
    release(launch, on_gpu);
    return profile;
}

// On a GPU a first launch loads the code, and the second, on the same inputs, is measured.
tilecc_profile *profile_launch(const Command *command) {
    tilecc_gpu gpu;
    bool on_gpu = choose_gpu(command, &gpu);
    Launch launch = prepare_launch(command);
    if (on_gpu) tilecc_profile_free(profile_on_gpu(command, &launch));
    tilecc_profile *profile = on_gpu ? profile_on_gpu(command, &launch) : profile_in_simulator(command, &launch);
    free_launch(&launch);
    return profile;
}
