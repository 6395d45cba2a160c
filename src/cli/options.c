// Reads the command line of `tilecc run`, `build`, `explain` and `profile`.
#include "cli.h"

#include <stdlib.h>
#include <string.h>

void print_usage(FILE *stream) {
    fputs("usage: tilecc run     FILE [NAME=in.npy ...] [--device auto|gpu|sim] [--out DIR] [--check] [--time]\n"
          "       tilecc build   FILE [--emit ptx|cubin|c] [--dump PASS] [-o OUT]\n"
          "       tilecc explain FILE [--json | --html OUT]\n"
          "       tilecc profile FILE [NAME=in.npy ...] [--device auto|gpu|sim] [--json] [--html OUT] [--trace OUT]\n"
          "       tilecc tma     --dtype f16 --shape 4096,4096 --box 128,64 ...   (see tilecc tma --help)\n"
          "\n"
          "run, build, explain and profile:\n"
          "  -D NAME=VALUE      set one of the file's constants\n"
          "  --arch ARCH        sm_80, sm_90a, sm_100a...; by default the GPU's, else $TILECC_ARCH, else sm_90a\n"
          "  --kernel NAME      choose among the file's kernels\n"
          "  --option NAME[=V]  set a switch of the compiler's, such as fast_math\n"
          "run:\n"
          "  NAME=in.npy        a tensor; those not given are filled with random values\n"
          "  NAME=NUMBER        a scalar parameter or a run-time size\n"
          "  --device WHERE     by default a GPU if one can run the kernel, else the simulator\n"
          "  --out DIR          save the tensors that the kernel writes, as DIR/NAME.npy\n"
          "  --check            compare the results with the reference evaluator's\n"
          "  --tolerance X      the relative error that --check allows; by default it follows the dtypes\n"
          "  --time             time the compilation and the kernel\n"
          "  --seed N           for the random values; 0 by default\n"
          "build:\n"
          "  --emit FORMAT      by default what OUT's extension says, else ptx\n"
          "  --dump PASS        print the program after that pass, or after each with `all`\n"
          "  -o OUT             by default standard output for PTX, else a file named after the kernel\n"
          "explain:\n"
          "  --json             the report as JSON\n"
          "  --html OUT         the report as one web page\n"
          "profile takes run's inputs, --device and --seed, and prints the measured time of each source line:\n"
          "  --json             the same as JSON\n"
          "  --html OUT         the report's web page, with the measured timeline\n"
          "  --trace OUT        a trace file that Perfetto opens\n"
          "\n"
          "Exit status: 0 fine, 1 the kernel or its data is at fault, 2 bad usage.\n",
          stream);
}

typedef enum { TAKES_NOTHING, TAKES_VALUE, TAKES_PAIR } Takes;

typedef struct {
    const char *name;
    int commands;
    Takes takes;
    size_t field;
    const char *choices; // between bars, or NULL for any value
} Option;

enum {
    LAUNCHING = COMMAND_RUN | COMMAND_PROFILE,
    REPORTING = COMMAND_EXPLAIN | COMMAND_PROFILE,
    ANY = LAUNCHING | REPORTING | COMMAND_BUILD,
};

static const Option OPTIONS[] = {
    {"-D", ANY, TAKES_PAIR, offsetof(Command, definitions), NULL},
    {"--option", ANY, TAKES_PAIR, offsetof(Command, switches), NULL},
    {"--arch", ANY, TAKES_VALUE, offsetof(Command, arch), NULL},
    {"--kernel", ANY, TAKES_VALUE, offsetof(Command, function_name), NULL},
    {"--device", LAUNCHING, TAKES_VALUE, offsetof(Command, device), "auto|gpu|sim"},
    {"--out", COMMAND_RUN, TAKES_VALUE, offsetof(Command, out), NULL},
    {"--check", COMMAND_RUN, TAKES_NOTHING, offsetof(Command, check), NULL},
    {"--tolerance", COMMAND_RUN, TAKES_VALUE, offsetof(Command, tolerance), NULL},
    {"--time", COMMAND_RUN, TAKES_NOTHING, offsetof(Command, time), NULL},
    {"--seed", LAUNCHING, TAKES_VALUE, offsetof(Command, seed), NULL},
    {"--emit", COMMAND_BUILD, TAKES_VALUE, offsetof(Command, emit), "ptx|cubin|c"},
    {"--dump", COMMAND_BUILD, TAKES_VALUE, offsetof(Command, dump), NULL},
    {"-o", COMMAND_BUILD, TAKES_VALUE, offsetof(Command, output), NULL},
    {"--json", REPORTING, TAKES_NOTHING, offsetof(Command, json), NULL},
    {"--html", REPORTING, TAKES_VALUE, offsetof(Command, html), NULL},
    {"--trace", COMMAND_PROFILE, TAKES_VALUE, offsetof(Command, trace), NULL},
};

// A value may be attached, as in --arch=sm_80 and -DM=64.
static const Option *find_option(char *word, char **attached) {
    for (const Option *option = OPTIONS; option < OPTIONS + sizeof OPTIONS / sizeof *OPTIONS; option++) {
        size_t length = strlen(option->name);
        if (strncmp(word, option->name, length) != 0 || (length > 2 && word[length] && word[length] != '=')) continue;
        *attached = word[length] ? word + length + (length > 2) : NULL;
        return option;
    }
    die(EXIT_USAGE, "unknown option '%s'; see tilecc --help", word);
}

static bool is_among(const char *value, const char *choices) {
    for (size_t length; *choices; choices += length + (choices[length] == '|')) {
        length = strcspn(choices, "|");
        if (strlen(value) == length && !strncmp(value, choices, length)) return true;
    }
    return false;
}

// As for a C compiler, a name alone is set to 1.
static void add_pair(Pairs *pairs, char *word) {
    char *equals = strchr(word, '=');
    if (equals == word || (equals && !equals[1])) die(EXIT_USAGE, "expected NAME=VALUE, not '%s'", word);
    if (equals) *equals = '\0';
    pairs->items[pairs->count++] = (tilecc_option){word, equals ? equals + 1 : "1"};
}

// Returns whether it took the next word too.
static bool read_option(Command *command, char *word, char *next) {
    char *attached;
    const Option *option = find_option(word, &attached);
    if (!(option->commands & (int)command->kind))
        die(EXIT_USAGE, "%s belongs to 'tilecc %s'", option->name,
            option->commands & COMMAND_RUN       ? "run"
            : option->commands & COMMAND_BUILD   ? "build"
            : option->commands & COMMAND_EXPLAIN ? "explain"
                                                 : "profile");
    if (option->takes == TAKES_NOTHING && attached) die(EXIT_USAGE, "%s takes no value", option->name);
    char *value = option->takes == TAKES_NOTHING ? word : attached ? attached : next;
    if (!value || !*value || (value == next && !strncmp(next, "--", 2)))
        die(EXIT_USAGE, "%s needs a value", option->name);
    if (option->choices && !is_among(value, option->choices))
        die(EXIT_USAGE, "%s takes %s, not '%s'", option->name, option->choices, value);
    void *field = (char *)command + option->field;
    if (option->takes == TAKES_PAIR)
        add_pair(field, value);
    else
        *(const char **)field = value;
    return value == next;
}

static bool is_input(const Command *command, const char *word) {
    const char *equals = strchr(word, '=');
    if (!((int)command->kind & LAUNCHING) || !equals || strcspn(word, "/.") < (size_t)(equals - word)) return false;
    return command->file || !strstr(equals, ".tile");
}

static void check_numbers(const Command *command) {
    char *end = "";
    if (command->seed && (strtoull(command->seed, &end, 10), *end))
        die(EXIT_USAGE, "--seed takes an integer, not '%s'", command->seed);
    if (command->tolerance && (!(strtod(command->tolerance, &end) >= 0) || *end))
        die(EXIT_USAGE, "--tolerance takes a number such as 0.01, not '%s'", command->tolerance);
}

Command parse_command_line(CommandKind kind, int count, char **words) {
    Command command = {.kind = kind};
    Pairs *lists[] = {&command.definitions, &command.switches, &command.inputs};
    for (int i = 0; i < 3; i++) lists[i]->items = allocate_or_die((size_t)count, sizeof(tilecc_option));
    bool options_ended = false;
    for (int i = 0; i < count; i++) {
        if (!options_ended && !strcmp(words[i], "--"))
            options_ended = true;
        else if (!options_ended && words[i][0] == '-' && words[i][1])
            i += read_option(&command, words[i], i + 1 < count ? words[i + 1] : NULL);
        else if (is_input(&command, words[i]))
            add_pair(&command.inputs, words[i]);
        else if (command.file)
            die(EXIT_USAGE, "unexpected argument '%s'%s", words[i],
                (int)kind & LAUNCHING ? "; give a tensor as NAME=FILE.npy" : "");
        else
            command.file = words[i];
    }
    if (!command.file) die(EXIT_USAGE, "no file was given; see tilecc --help");
    if (command.json && command.html && kind == COMMAND_EXPLAIN) die(EXIT_USAGE, "choose one of --json and --html");
    if (command.tolerance && !command.check) die(EXIT_USAGE, "--tolerance is for use with --check");
    check_numbers(&command);
    return command;
}
