// Open addressing with linear probing, kept under half full.
#include "base/map.h"

struct MapEntry {
    const void *key;
    void *value;
};

static struct MapEntry *find(const Map *map, const void *key) {
    size_t slot = (size_t)(((uint64_t)(uintptr_t)key * 0x9E3779B97F4A7C15U) >> 32);
    for (;; slot++) {
        struct MapEntry *entry = &map->entries[slot & (map->capacity - 1)];
        if (entry->key == key || !entry->key) return entry;
    }
}

void *map_get(const Map *map, const void *key) {
    return map->count ? find(map, key)->value : NULL;
}

static void grow(Context *context, Map *map) {
    Map larger = {.count = map->count, .capacity = map->capacity ? 4 * map->capacity : 16};
    larger.entries = NEW_ARRAY(context, struct MapEntry, larger.capacity);
    for (size_t slot = 0; slot < map->capacity; slot++)
        if (map->entries[slot].key) *find(&larger, map->entries[slot].key) = map->entries[slot];
    *map = larger;
}

void map_put(Context *context, Map *map, const void *key, void *value) {
    if (2 * map->count >= map->capacity) grow(context, map);
    struct MapEntry *entry = find(map, key);
    map->count += !entry->key;
    *entry = (struct MapEntry){key, value};
}

Map map_copy(Context *context, const Map *map) {
    if (!map->capacity) return *map;
    return (Map){duplicate(context, map->entries, map->capacity * sizeof *map->entries), map->count, map->capacity};
}
