// Errors, warnings and the progress bar.
#include "cli.h"

#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

void die(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fputs("tilecc: error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(status);
}

void print_diagnostic(const Command *command, const char *severity, const char *file, int line, int column,
                      const char *message) {
    fflush(stdout);
    fputs(file && *file ? file : "tilecc", stderr);
    if (line) fprintf(stderr, ":%d", line);
    if (line && column) fprintf(stderr, ":%d", column);
    fprintf(stderr, ": %s: %s\n", severity, message);
    char *quote = line ? tilecc_quote(command->source, command->source_length, line, column) : NULL;
    if (quote) fputs(quote, stderr);
    tilecc_free(quote);
}

void die_of(const Command *command, int status, const tilecc_error *error) {
    print_diagnostic(command, "error", error->file, error->line, error->column, error->message);
    exit(status);
}

void *allocate_or_die(size_t count, size_t item_bytes) {
    void *memory = calloc(count ? count : 1, item_bytes);
    if (!memory) die(EXIT_FAULT, "out of memory: %.0f more bytes were needed", (double)count * (double)item_bytes);
    return memory;
}

char *format_text(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t room = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = allocate_or_die(room, 1);
    va_start(arguments, format);
    vsnprintf(text, room, format, arguments);
    va_end(arguments);
    return text;
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

// ---- Progress ----

static const char CLEAR_LINE[] = "\r\033[K";

static void clear_and_stop(int number) {
    ssize_t written = write(STDERR_FILENO, CLEAR_LINE, sizeof CLEAR_LINE - 1);
    (void)written;
    signal(number, SIG_DFL);
    raise(number);
}

Progress progress_start(const char *label) {
    const char *terminal = getenv("TERM");
    bool is_wanted = isatty(STDERR_FILENO) && !(terminal && !strcmp(terminal, "dumb"));
    return (Progress){.label = is_wanted ? label : NULL, .next_drawn = seconds_now() + 0.3};
}

bool progress_update(void *progress, uint64_t done, uint64_t total) {
    enum { WIDTH = 30 };
    Progress *bar = progress;
    if (!bar->label || !total || seconds_now() < bar->next_drawn) return true;
    if (!bar->is_shown && signal(SIGINT, clear_and_stop) == SIG_IGN) signal(SIGINT, SIG_IGN);
    bar->is_shown = true;
    bar->next_drawn = seconds_now() + 0.1;
    char cells[WIDTH + 1] = {0};
    for (int i = 0; i < WIDTH; i++) cells[i] = (double)(i + 1) * (double)total <= (double)done * WIDTH ? '#' : '.';
    fprintf(stderr, "%s%s [%s] %llu of %llu blocks", CLEAR_LINE, bar->label, cells, (unsigned long long)done,
            (unsigned long long)total);
    return true;
}

void progress_clear(Progress *progress) {
    if (progress->is_shown) fputs(CLEAR_LINE, stderr);
    progress->is_shown = false;
}
