// The one function behind the macros of vec.h.
#include "base/vec.h"

#include <limits.h>
#include <string.h>

void *vec_grow(Context *context, void *items, int count, int *capacity, size_t item_bytes) {
    if (count < *capacity) return items;
    if (count > INT_MAX / 2) fail_as(context, FAULT_MEMORY, NOWHERE, "out of memory: a list passed %d items", count);
    int room = count < 2 ? 4 : 2 * count;
    void *larger = allocate(context, (size_t)room * item_bytes);
    if (count) memcpy(larger, items, (size_t)count * item_bytes);
    *capacity = room;
    return larger;
}
