// Reads and writes whole files.
#include "runtime/files.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LARGEST_FILE = 1 << 30, NAME_ATTEMPTS = 1000 };

char *file_read(Context *context, const char *path, size_t *bytes) {
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode) || status.st_size > LARGEST_FILE) return NULL;
    char *data = allocate(context, (size_t)status.st_size + 1);
    FILE *file = fopen(path, "rbe");
    if (!file) return NULL;
    *bytes = fread(data, 1, (size_t)status.st_size, file);
    bool failed = ferror(file);
    fclose(file);
    return failed ? NULL : data;
}

static bool write_and_close(FILE *file, const void *data, size_t bytes) {
    bool written = fwrite(data, 1, bytes, file) == bytes;
    return !fclose(file) && written;
}

void file_discard(const char *draft) {
    int cause = errno;
    if (draft) unlink(draft);
    errno = cause;
}

const char *file_draft(Context *context, const char *path, const void *data, size_t bytes) {
    for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
        const char *draft = format_string(context, "%s.%d-%d.part", path, (int)getpid(), attempt);
        FILE *file = fopen(draft, "wbxe");
        if (!file && errno == EEXIST) continue;
        if (!file) return NULL;
        if (write_and_close(file, data, bytes)) return draft;
        file_discard(draft);
        return NULL;
    }
    return NULL;
}

bool file_write(Context *context, const char *path, const void *data, size_t bytes) {
    const char *draft = file_draft(context, path, data, bytes);
    if (draft && !rename(draft, path)) return true;
    file_discard(draft);
    return false;
}

void folder_make(Context *context, const char *path) {
    if (!*path || !mkdir(path, 0700) || errno != ENOENT) return;
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(format_string(context, "%.*s", (int)(slash - path), path), 0700);
    mkdir(path, 0700);
}
