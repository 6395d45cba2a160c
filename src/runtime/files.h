// Whole files. These report trouble through errno, since a cache or an assembler can be done without.
#ifndef TILECC_RUNTIME_FILES_H
#define TILECC_RUNTIME_FILES_H

#include "base/context.h"

// A regular file's bytes and a terminator, or NULL.
char *file_read(Context *context, const char *path, size_t *bytes);

// By way of a new file beside it, so that no reader ever sees a part.
bool file_write(Context *context, const char *path, const void *data, size_t bytes);

// The first half of that, for files that change together: returns the name of the new file, or NULL.
const char *file_draft(Context *context, const char *path, const void *data, size_t bytes);

// Removes a draft, if it is not NULL, and leaves errno as it is.
void file_discard(const char *draft);

// With its parents, for this user alone.
void folder_make(Context *context, const char *path);

#endif
