// Reads files, and writes them whole or not at all.
#include "cli.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

char *read_file(const char *path, size_t limit, size_t *length) {
    FILE *file = strcmp(path, "-") ? fopen(path, "rb") : stdin;
    struct stat status;
    if (!file || fstat(fileno(file), &status) != 0) die(EXIT_USAGE, "cannot read %s: %s", path, strerror(errno));
    char *bytes = NULL;
    *length = 0;
    for (size_t room = (size_t)status.st_size + 4096; *length < limit && !feof(file); room *= 2) {
        if (room > limit) room = limit;
        char *grown = realloc(bytes, room);
        if (!grown) die(EXIT_FAULT, "there is not enough memory to read %s", path);
        bytes = grown;
        *length += fread(bytes + *length, 1, room - *length, file);
        if (ferror(file)) die(EXIT_USAGE, "cannot read %s: %s", path, strerror(errno));
    }
    if (file != stdin) fclose(file);
    return bytes;
}

void make_directories(const char *path) {
    char *prefix = format_text("%s/", path);
    for (char *slash = strchr(prefix + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        struct stat status;
        int problem = mkdir(prefix, 0777) ? errno : 0;
        if (problem && (stat(prefix, &status) != 0 || !S_ISDIR(status.st_mode)))
            die(EXIT_FAULT, "cannot make the folder %s: %s", prefix, strerror(problem));
        *slash = '/';
    }
    free(prefix);
}

// Returns an error number, or 0.
static int put(FILE *stream, const OutputFile *file) {
    if (!stream) return errno;
    bool written = (!file->head_bytes || fwrite(file->head, file->head_bytes, 1, stream) == 1) &&
                   (!file->body_bytes || fwrite(file->body, file->body_bytes, 1, stream) == 1) && fflush(stream) == 0;
    int problem = written ? 0 : errno;
    return stream != stdout && fclose(stream) != 0 && !problem ? errno : problem;
}

// A file's new contents, beside it under another name.
typedef struct {
    char *target, *temporary;
} Draft;

static int write_draft(const OutputFile *file, Draft *draft) {
    struct stat status;
    bool exists = stat(file->path, &status) == 0;
    if (exists && (S_ISDIR(status.st_mode) || access(file->path, W_OK) != 0))
        return S_ISDIR(status.st_mode) ? EISDIR : errno;
    draft->target = exists ? realpath(file->path, NULL) : format_text("%s", file->path);
    if (!draft->target) return errno;
    const char *slash = strrchr(draft->target, '/');
    draft->temporary = format_text("%.*s.tilecc-XXXXXX", slash ? (int)(slash + 1 - draft->target) : 0, draft->target);
    int descriptor = mkstemp(draft->temporary);
    if (descriptor < 0) return errno;
    mode_t mask = umask(0);
    umask(mask);
    fchmod(descriptor, exists ? status.st_mode & 0777 : 0666 & ~mask);
    return put(fdopen(descriptor, "wb"), file);
}

static bool is_standard_output(const char *path) {
    return !path || !strcmp(path, "-");
}

// Devices and pipes cannot be replaced, only written.
static bool is_stream(const char *path) {
    struct stat status;
    return is_standard_output(path) ||
           (stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode));
}

// Signals wait until the drafts are in place or gone.
static void replace_files(const OutputFile *files, int count) {
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    Draft *drafts = allocate_or_die((size_t)count, sizeof *drafts);
    int problem = 0, last = 0;
    for (int i = 0; i < count && !problem; i++)
        if (!is_stream(files[last = i].path)) problem = write_draft(&files[i], &drafts[i]);
    for (int i = 0; i < count; i++) {
        if (!problem && drafts[i].temporary && rename(drafts[i].temporary, drafts[last = i].target) != 0)
            problem = errno;
        if (problem && drafts[i].temporary) unlink(drafts[i].temporary);
        free(drafts[i].target);
        free(drafts[i].temporary);
    }
    free(drafts);
    if (problem) die(EXIT_FAULT, "cannot write %s: %s", files[last].path, strerror(problem));
    sigprocmask(SIG_SETMASK, &before, NULL);
}

void write_files(const OutputFile *files, int count) {
    for (const OutputFile *file = files; file < files + count; file++) {
        bool is_standard = is_standard_output(file->path);
        int problem = is_stream(file->path) ? put(is_standard ? stdout : fopen(file->path, "wb"), file) : 0;
        if (problem) die(EXIT_FAULT, "cannot write %s: %s", is_standard ? "the output" : file->path, strerror(problem));
    }
    replace_files(files, count);
}
