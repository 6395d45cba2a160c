// The `tilecc` command: reads and compiles a file, then runs, builds, explains or profiles it.
#include "cli.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A wrong value here can only have come from an option.
static _Noreturn void die_compiling(const Command *command, const tilecc_error *error) {
    die_of(command, error->status == TILECC_ERROR_VALUE ? EXIT_USAGE : EXIT_FAULT, error);
}

static void read_function(Command *command) {
    command->source = read_file(command->file, TILECC_SOURCE_LIMIT + 1, &command->source_length);
    tilecc_parse_options options = {
        .file = strcmp(command->file, "-") ? command->file : "<stdin>",
        .function = command->function_name,
        .definitions = command->definitions.items,
        .definition_count = command->definitions.count,
    };
    tilecc_error error;
    double start = seconds_now();
    command->function = tilecc_parse(command->source, command->source_length, &options, &error);
    command->compile_seconds = seconds_now() - start;
    if (!command->function) die_compiling(command, &error);
    tilecc_builder_message warning;
    for (int i = 0; tilecc_builder_warning(command->function, i, &warning); i++)
        print_diagnostic(command, "warning", warning.file, warning.line, warning.column, warning.message);
}

static tilecc_compile_options compile_options(const Command *command) {
    return (tilecc_compile_options){command->arch ? command->arch : tilecc_default_arch(), command->switches.items,
                                    command->switches.count};
}

static void warn_of_unknown_gpu(void) {
    tilecc_gpu gpu;
    if (tilecc_gpu_count() && tilecc_gpu_info(0, &gpu, NULL) && gpu.arch && !gpu.is_known)
        fprintf(stderr, "tilecc: warning: the %s (compute capability %d.%d) is not known, and gets code for %s\n",
                gpu.name, gpu.major, gpu.minor, gpu.arch);
}

static void compile(Command *command) {
    if (!command->arch) warn_of_unknown_gpu();
    tilecc_compile_options options = compile_options(command);
    tilecc_error error;
    double start = seconds_now();
    command->kernel = tilecc_compile(command->function, &options, &error);
    command->compile_seconds += seconds_now() - start;
    if (!command->kernel) die_compiling(command, &error);
}

static void write_text(const char *path, const char *text) {
    write_files(&(OutputFile){.path = path, .body = text, .body_bytes = strlen(text)}, 1);
}

static void refuse_to_overwrite_source(const Command *command, const char *path) {
    char *source = realpath(command->file, NULL), *output = path ? realpath(path, NULL) : NULL;
    bool is_same = source && output && !strcmp(source, output);
    free(source);
    free(output);
    if (is_same) die(EXIT_USAGE, "the output would replace the source file %s", command->file);
}

// ---- build ----

static void print_dump(void *user, const char *pass, const char *text) {
    if (!strcmp(user, "all")) printf("# ---- after %s ----\n", pass);
    fputs(text, stdout);
}

static void dump(const Command *command) {
    tilecc_compile_options options = compile_options(command);
    tilecc_error error;
    if (!tilecc_dump(command->function, &options, command->dump, print_dump, (void *)command->dump, &error))
        die_compiling(command, &error);
}

static void write_cubin(const Command *command, const char *path) {
    tilecc_error error;
    OutputFile file = {.path = path};
    if (!strcmp(path, "-") && isatty(STDOUT_FILENO)) die(EXIT_USAGE, "a cubin is not text; name a file with -o");
    file.body = tilecc_kernel_cubin(command->kernel, &file.body_bytes, &error);
    if (!file.body) die_of(command, EXIT_FAULT, &error);
    write_files(&file, 1);
    tilecc_free((void *)file.body);
}

static const char *format_to_emit(const Command *command) {
    const char *dot = command->output ? strrchr(command->output, '.') : NULL;
    if (command->emit) return command->emit;
    return dot && (!strcmp(dot, ".cubin") || !strcmp(dot, ".c")) ? dot + 1 : "ptx";
}

static int build_command(Command *command) {
    refuse_to_overwrite_source(command, command->output);
    if (command->dump) dump(command);
    if (command->dump && !command->output && !command->emit) return EXIT_FINE;
    compile(command);
    const char *format = format_to_emit(command);
    char *usual = format_text("%s.%s", tilecc_kernel_name(command->kernel), format);
    const char *path = command->output ? command->output : usual;
    tilecc_error error;
    if (!strcmp(format, "ptx")) write_text(command->output, tilecc_kernel_ptx(command->kernel));
    if (!strcmp(format, "cubin")) write_cubin(command, path);
    if (!strcmp(format, "c") && !tilecc_export_files(command->kernel, path, &error)) die_compiling(command, &error);
    free(usual);
    return EXIT_FINE;
}

// ---- explain ----

// Every position in the kernel is in the one file that was read.
static const char *give_source(void *user, const char *file, size_t *length) {
    (void)file;
    const Command *command = user;
    *length = command->source_length;
    return command->source;
}

static int explain_command(Command *command) {
    refuse_to_overwrite_source(command, command->html);
    compile(command);
    tilecc_error error;
    char *report = command->html ? tilecc_explain_html(command->kernel, give_source, command, &error)
                                 : tilecc_explain(command->kernel,
                                                  command->json ? TILECC_REPORT_JSON : TILECC_REPORT_TEXT, &error);
    if (!report) die_of(command, EXIT_FAULT, &error);
    write_text(command->html, report);
    if (!command->html && *report && report[strlen(report) - 1] != '\n') putchar('\n');
    tilecc_free(report);
    return EXIT_FINE;
}

// ---- profile ----

static void write_profile(Command *command, const tilecc_profile *profile, tilecc_profile_format format,
                          const char *path) {
    tilecc_error error;
    char *report = tilecc_profile_report(profile, format, give_source, command, &error);
    if (!report) die_of(command, EXIT_FAULT, &error);
    write_text(path, report);
    if (format == TILECC_PROFILE_JSON) putchar('\n');
    tilecc_free(report);
}

static int profile_command(Command *command) {
    refuse_to_overwrite_source(command, command->html);
    refuse_to_overwrite_source(command, command->trace);
    compile(command);
    tilecc_profile *profile = profile_launch(command);
    write_profile(command, profile, command->json ? TILECC_PROFILE_JSON : TILECC_PROFILE_TEXT, NULL);
    if (command->html) write_profile(command, profile, TILECC_PROFILE_HTML, command->html);
    if (command->trace) write_profile(command, profile, TILECC_PROFILE_TRACE, command->trace);
    tilecc_profile_free(profile);
    return EXIT_FINE;
}

// ---- Dispatch ----

static int carry_out(CommandKind kind, int count, char **words) {
    Command command = parse_command_line(kind, count, words);
    read_function(&command);
    if (kind == COMMAND_RUN) compile(&command);
    int status = kind == COMMAND_RUN       ? run_command(&command)
                 : kind == COMMAND_BUILD   ? build_command(&command)
                 : kind == COMMAND_PROFILE ? profile_command(&command)
                                           : explain_command(&command);
    if (command.kernel) tilecc_kernel_free(command.kernel);
    tilecc_builder_free(command.function);
    free(command.source);
    free(command.definitions.items);
    free(command.switches.items);
    free(command.inputs.items);
    return status;
}

static bool asks_for_help(int count, char **words) {
    for (int i = 0; i < count && strcmp(words[i], "--") != 0; i++)
        if (!strcmp(words[i], "--help") || !strcmp(words[i], "-h")) return true;
    return !strcmp(words[0], "help");
}

static int dispatch(int count, char **words) {
    if (count > 0 && !strcmp(words[0], "tma")) return tma_command(count - 1, words + 1);
    if (count <= 0 || asks_for_help(count, words)) {
        print_usage(count > 0 ? stdout : stderr);
        return count > 0 ? EXIT_FINE : EXIT_USAGE;
    }
    if (!strcmp(words[0], "run")) return carry_out(COMMAND_RUN, count - 1, words + 1);
    if (!strcmp(words[0], "build")) return carry_out(COMMAND_BUILD, count - 1, words + 1);
    if (!strcmp(words[0], "explain")) return carry_out(COMMAND_EXPLAIN, count - 1, words + 1);
    if (!strcmp(words[0], "profile")) return carry_out(COMMAND_PROFILE, count - 1, words + 1);
    if (strcmp(words[0], "--version") != 0)
        die(EXIT_USAGE, "unknown command '%s'; the commands are run, build, explain, profile and tma", words[0]);
    printf("tilecc %s\n", tilecc_version());
    return EXIT_FINE;
}

int main(int argc, char **argv) {
    signal(SIGXFSZ, SIG_IGN); // a file that is too large is then an error like any other, and is cleared away
    int status = dispatch(argc - 1, argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout)) die(EXIT_FAULT, "cannot write the output: %s", strerror(errno));
    return status;
}
