// Growable arrays in a Context. A zeroed one is empty.
//
//     Vec(int) sizes = {0};
//     vec_push(context, &sizes, 64);
//     vec_each (size, sizes) total += *size;
#ifndef TILECC_BASE_VEC_H
#define TILECC_BASE_VEC_H

#include "base/context.h"

#define Vec(Type)                                                                                                      \
    struct {                                                                                                           \
        Type *items;                                                                                                   \
        int count, capacity;                                                                                           \
    }

// Returns storage with room for one more item.
void *vec_grow(Context *context, void *items, int count, int *capacity, size_t item_bytes);

// The value is worked out before the vector grows, so working it out may itself push.
#define vec_push(context, vec, ...)                                                                                    \
    do {                                                                                                               \
        __typeof__(*(vec)->items) pushed_ = __VA_ARGS__;                                                               \
        (vec)->items = vec_grow(context, (vec)->items, (vec)->count, &(vec)->capacity, sizeof(__typeof__(pushed_)));   \
        (vec)->items[(vec)->count++] = pushed_;                                                                        \
    } while (0)

// Points `item` at each item in turn. The vector must not grow meanwhile.
#define vec_each(item, vec)                                                                                            \
    for (__typeof__(*(vec).items) *item = (vec).items; (item) && (item) < (vec).items + (vec).count; (item)++)

#define vec_last(vec) ((vec).items[(vec).count - 1])

#endif
