// A hash map from pointers to pointers, in a Context. A zeroed one is empty. Keys are never NULL.
#ifndef TILECC_BASE_MAP_H
#define TILECC_BASE_MAP_H

#include "base/context.h"

typedef struct {
    struct MapEntry *entries;
    size_t count, capacity;
} Map;

// NULL when the key is absent.
void *map_get(const Map *map, const void *key);
void map_put(Context *context, Map *map, const void *key, void *value);
Map map_copy(Context *context, const Map *map);

#endif
