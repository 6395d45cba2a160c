// The disk cache. Any number of processes may share it, and whatever goes wrong with it only makes it miss.
#ifndef TILECC_RUNTIME_CACHE_H
#define TILECC_RUNTIME_CACHE_H

#include "base/context.h"
#include "runtime/digest.h"

// What was put under that key, with a terminator after it, or NULL.
const char *cache_get(Context *context, const Digest *key, size_t *bytes);
void cache_put(Context *context, const Digest *key, const void *data, size_t bytes);

#endif
