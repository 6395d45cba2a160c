// What the files of the `tilecc` command share. The command uses the library only through tilecc.h.
#ifndef TILECC_CLI_CLI_H
#define TILECC_CLI_CLI_H

#include "tilecc.h"

#include <stdio.h>

enum { EXIT_FINE, EXIT_FAULT, EXIT_USAGE };

typedef enum { COMMAND_RUN = 1, COMMAND_BUILD = 2, COMMAND_EXPLAIN = 4, COMMAND_PROFILE = 8 } CommandKind;

typedef struct {
    tilecc_option *items;
    int count;
} Pairs;

// A command line, and what has been made of its file so far. An option that was not given is NULL.
typedef struct {
    CommandKind kind;
    const char *file, *function_name, *arch;
    Pairs definitions, switches, inputs;
    const char *device, *out, *check, *time, *seed, *tolerance; // run
    const char *emit, *dump, *output;                           // build
    const char *json, *html;                                    // explain and profile
    const char *trace;                                          // profile

    char *source;
    size_t source_length;
    tilecc_function *function;
    tilecc_kernel *kernel;
    double compile_seconds;
} Command;

// ---- The command line (options.c) ----

void print_usage(FILE *stream);
Command parse_command_line(CommandKind kind, int count, char **words);

// ---- Messages and the terminal (terminal.c) ----

// Prints "tilecc: error: ..." and exits.
_Noreturn void die(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
_Noreturn void die_of(const Command *command, int status, const tilecc_error *error);
void print_diagnostic(const Command *command, const char *severity, const char *file, int line, int column,
                      const char *message);

// Zeroed, or the command dies.
void *allocate_or_die(size_t count, size_t item_bytes);
char *format_text(const char *format, ...) __attribute__((format(printf, 1, 2)));
double seconds_now(void);

// A bar on standard error, if that is a terminal and the work lasts long enough to need one.
typedef struct {
    const char *label;
    double next_drawn;
    bool is_shown;
} Progress;

Progress progress_start(const char *label);
bool progress_update(void *progress, uint64_t done, uint64_t total);
void progress_clear(Progress *progress);

// ---- Files (files.c) ----

// At most `limit` bytes, for the caller to free. "-" is standard input.
char *read_file(const char *path, size_t limit, size_t *length);
void make_directories(const char *path);

typedef struct {
    const char *path;
    const void *head, *body;
    size_t head_bytes, body_bytes;
} OutputFile;

// No file is replaced until all have been written. A NULL path, or "-", is standard output.
void write_files(const OutputFile *files, int count);

// ---- Tensors on the host (tensors.c) ----

bool is_float(const char *dtype);
size_t element_count(const tilecc_argument *tensor);

// The place in memory, counted in elements, of the one that is at `flat` in row-major order.
size_t element_place(const tilecc_argument *tensor, size_t flat);

enum { BATCH = 4096 };

// Up to BATCH elements from `first` on, in row-major order. Returns how many there were.
size_t read_elements(const tilecc_argument *tensor, size_t first, double values[BATCH]);
void fill_randomly(tilecc_argument *tensor, uint64_t seed, const char *name);
void print_summary(const char *name, const tilecc_argument *tensor);

// A row-major tensor of the parameter's dtype, whose data the caller frees.
tilecc_argument load_tensor(const char *path, const tilecc_parameter_info *parameter);

// The path and the bytes are for the caller to free.
OutputFile tensor_file(const char *directory, const char *name, const tilecc_argument *tensor);

// Between two tensors of one shape and dtype.
void copy_elements(tilecc_argument *to, const tilecc_argument *from, int bits);

// ---- The commands ----

// The arguments of one launch, on the host.
typedef struct {
    int count;
    tilecc_parameter_info *parameters;
    tilecc_argument *arguments;
    tilecc_symbol *symbols;
    int symbol_count;
} Launch;

// Whether it is a tensor that the kernel may write, as any behind a pointer may be.
static inline bool is_result(const Launch *launch, int index) {
    const tilecc_parameter_info *parameter = &launch->parameters[index];
    return launch->arguments[index].kind == TILECC_ARGUMENT_TENSOR &&
           (parameter->is_written || parameter->is_output || !parameter->rank);
}

Launch prepare_launch(const Command *command);
Launch copy_launch(const Launch *launch);
void free_launch(Launch *launch);

// Evaluates the function on `before`, and compares. Prints the verdict.
bool check_launch(const Command *command, Launch *before, const Launch *after);

int run_command(const Command *command);
tilecc_profile *profile_launch(const Command *command);
int tma_command(int count, char **words);

#endif
