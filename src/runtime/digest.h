// SHA-256, which names and guards the entries of the disk cache.
#ifndef TILECC_RUNTIME_DIGEST_H
#define TILECC_RUNTIME_DIGEST_H

#include <stddef.h>

enum { DIGEST_DIGITS = 64 };

typedef struct {
    char hex[DIGEST_DIGITS + 1];
} Digest;

Digest digest_of(const void *data, size_t bytes);

#endif
