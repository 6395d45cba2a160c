// The disk cache: one file for each key, in sixteen folders.
//
// A file holds the digest of its remainder, which is the key and then the data, so neither a damaged file nor one under
// the wrong name is believed. Files appear by renaming, and need no lock. Each folder keeps to a sixteenth of the
// limit, so that a store looks only at its own neighbours when it drops the least recently used.
#include "runtime/cache.h"

#include "base/text.h"
#include "base/vec.h"
#include "runtime/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FOLDERS = 16, DEFAULT_MEGABYTES = 512, HEADER_BYTES = 2 * DIGEST_DIGITS };

typedef struct {
    const char *path;
    double used, bytes;
} CacheFile;

typedef Vec(CacheFile) CacheFiles;

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static double limit_in_bytes(void) {
    const char *megabytes = setting("TILECC_CACHE_MB");
    return (megabytes ? strtod(megabytes, NULL) : DEFAULT_MEGABYTES) * 1024 * 1024;
}

// NULL when there is to be no cache.
static const char *folder_for(Context *context, const Digest *key) {
    const char *own = setting("TILECC_CACHE_DIR"), *shared = setting("XDG_CACHE_HOME"), *home = setting("HOME");
    if (!(limit_in_bytes() > 0) || (!own && !shared && !home)) return NULL;
    const char *root =
        own ? own : format_string(context, "%s%s/tilecc", shared ? shared : home, shared ? "" : "/.cache");
    return format_string(context, "%s/code/%c", root, key->hex[0]);
}

const char *cache_get(Context *context, const Digest *key, size_t *bytes) {
    const char *folder = folder_for(context, key);
    if (!folder) return NULL;
    const char *path = format_string(context, "%s/%s", folder, key->hex);
    size_t length;
    const char *file = file_read(context, path, &length);
    if (!file || length < HEADER_BYTES || memcmp(file + DIGEST_DIGITS, key->hex, DIGEST_DIGITS) != 0) return NULL;
    if (memcmp(file, digest_of(file + DIGEST_DIGITS, length - DIGEST_DIGITS).hex, DIGEST_DIGITS) != 0) return NULL;
    utimensat(AT_FDCWD, path, NULL, 0);
    *bytes = length - HEADER_BYTES;
    return file + HEADER_BYTES;
}

// Entries, and what a process that died while writing one left behind.
static CacheFiles list_files(Context *context, const char *folder) {
    CacheFiles files = {0};
    DIR *listing = opendir(folder);
    if (!listing) return files;
    for (struct dirent *entry; (entry = readdir(listing));) {
        const char *path = format_string(context, "%s/%s", folder, entry->d_name);
        struct stat status;
        if (strspn(entry->d_name, "0123456789abcdef") == DIGEST_DIGITS && !stat(path, &status))
            vec_push(context, &files,
                     (CacheFile){path, (double)status.st_mtim.tv_sec + 1e-9 * (double)status.st_mtim.tv_nsec,
                                 (double)status.st_size});
    }
    closedir(listing);
    return files;
}

static int newest_first(const void *a, const void *b) {
    double first = ((const CacheFile *)a)->used, second = ((const CacheFile *)b)->used;
    return (first < second) - (first > second);
}

static void trim(Context *context, const char *folder) {
    CacheFiles files = list_files(context, folder);
    double room = limit_in_bytes() / FOLDERS;
    if (files.count) qsort(files.items, (size_t)files.count, sizeof *files.items, newest_first);
    vec_each (file, files) {
        room -= file->bytes;
        if (room < 0) unlink(file->path);
    }
}

void cache_put(Context *context, const Digest *key, const void *data, size_t bytes) {
    const char *folder = folder_for(context, key);
    if (!folder) return;
    char *file = allocate(context, HEADER_BYTES + bytes);
    memcpy(file + DIGEST_DIGITS, key->hex, DIGEST_DIGITS);
    memcpy(file + HEADER_BYTES, data, bytes);
    memcpy(file, digest_of(file + DIGEST_DIGITS, DIGEST_DIGITS + bytes).hex, DIGEST_DIGITS);
    folder_make(context, folder);
    if (file_write(context, format_string(context, "%s/%s", folder, key->hex), file, HEADER_BYTES + bytes))
        trim(context, folder);
}
