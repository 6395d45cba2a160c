// Makes tensor maps, and remembers the latest so that a repeated launch only copies them.
#include "runtime/maps.h"

#include "runtime/driver.h"

#include <string.h>

enum { CACHE_WAYS = 8 };

// What a launch fills in.
typedef struct {
    int64_t device, address, sizes[TENSOR_MAP_RANK], strides[TENSOR_MAP_RANK - 1];
} MapKey;

// A thread that finds the cache busy does without it.
struct MapCache {
    atomic_bool busy;
    int next;
    MapKey keys[CACHE_WAYS];
    unsigned char encoded[CACHE_WAYS][MAP_BYTES];
};

struct MapCache *map_cache_new(Context *context) {
    return NEW(context, struct MapCache);
}

static void fill_extents(const MapRecipe *recipe, const int64_t *values, int64_t *sizes, int64_t *strides) {
    for (int i = 0; i < recipe->fields.rank; i++) sizes[i] = formula_value(recipe->sizes[i], values);
    for (int i = 0; i < recipe->fields.rank - 1; i++) strides[i] = formula_value(recipe->strides[i], values);
}

TensorMapFields map_fields(const MapRecipe *recipe, const int64_t *values) {
    TensorMapFields fields = recipe->fields;
    fields.address = (uint64_t)values[recipe->slot];
    fill_extents(recipe, values, fields.sizes, fields.strides);
    return fields;
}

tilecc_sim_tensor_map map_in_driver_terms(const TensorMapFields *fields) {
    tilecc_sim_tensor_map map = {.data_type = (int)fields->type,
                                 .rank = fields->rank,
                                 .address = (void *)(uintptr_t)fields->address,
                                 .interleave = tensor_map_enumerator(fields->interleave, 16),
                                 .swizzle = tensor_map_enumerator(fields->swizzle, 32),
                                 .oob_fill = fields->nan_fill,
                                 .im2col = fields->im2col};
    for (int i = 0; i < fields->rank; i++) {
        map.global_dim[i] = (uint64_t)fields->sizes[i];
        map.element_stride[i] = (uint32_t)fields->element_strides[i];
        if (i) map.global_stride_bytes[i - 1] = (uint64_t)fields->strides[i - 1];
        if (!fields->im2col) map.box_dim[i] = (uint32_t)fields->box[i];
    }
    if (fields->im2col) {
        map.channels_per_pixel = (uint32_t)fields->box[0];
        map.pixels_per_column = (uint32_t)fields->box[1];
        memcpy(map.lower_corner, fields->lower_corner, sizeof map.lower_corner);
        memcpy(map.upper_corner, fields->upper_corner, sizeof map.upper_corner);
    }
    return map;
}

static void mend_small_map(const Driver *cuda, const TensorMapFields *fields, EncodedMap *encoded) {
    double bytes = (double)fields->sizes[0] * tensor_map_type_bits(fields->type) / 8;
    for (int i = 1; i < fields->rank; i++) bytes += (double)(fields->sizes[i] - 1) * (double)fields->strides[i - 1];
    if (cuda->version <= SMALL_MAP_LAST_DRIVER && bytes < SMALL_MAP_BYTES)
        encoded->bytes[SMALL_MAP_BIT / 8] &= ~(1U << SMALL_MAP_BIT % 8);
}

static void encode(Context *context, const TensorMapFields *fields, EncodedMap *encoded) {
    const Driver *cuda = driver(context);
    tilecc_sim_tensor_map map = map_in_driver_terms(fields);
    unsigned l2 = (unsigned)tensor_map_enumerator(fields->l2_promotion, 64);
    if (map.im2col)
        CUDA(context, cuTensorMapEncodeIm2col, (void *)encoded, map.data_type, map.rank, map.address, map.global_dim,
             map.global_stride_bytes, map.lower_corner, map.upper_corner, map.channels_per_pixel, map.pixels_per_column,
             map.element_stride, map.interleave, map.swizzle, l2, map.oob_fill);
    else
        CUDA(context, cuTensorMapEncodeTiled, (void *)encoded, map.data_type, map.rank, map.address, map.global_dim,
             map.global_stride_bytes, map.box_dim, map.element_stride, map.interleave, map.swizzle, l2, map.oob_fill);
    mend_small_map(cuda, fields, encoded);
}

static bool recall(struct MapCache *cache, const MapKey *key, EncodedMap *encoded) {
    if (atomic_exchange_explicit(&cache->busy, true, memory_order_acquire)) return false;
    int way = 0;
    while (way < CACHE_WAYS &&
           (cache->keys[way].address != key->address || memcmp(&cache->keys[way], key, sizeof *key) != 0))
        way++;
    if (way < CACHE_WAYS) memcpy(encoded->bytes, cache->encoded[way], MAP_BYTES);
    atomic_store_explicit(&cache->busy, false, memory_order_release);
    return way < CACHE_WAYS;
}

static void remember(struct MapCache *cache, const MapKey *key, const EncodedMap *encoded) {
    if (atomic_exchange_explicit(&cache->busy, true, memory_order_acquire)) return;
    cache->keys[cache->next] = *key;
    memcpy(cache->encoded[cache->next], encoded->bytes, MAP_BYTES);
    cache->next = (cache->next + 1) % CACHE_WAYS;
    atomic_store_explicit(&cache->busy, false, memory_order_release);
}

const char *map_encode_for_gpu(Launch *launch, const MapRecipe *recipe, EncodedMap *encoded) {
    MapKey key = {.device = launch->device + 1, .address = launch->values[recipe->slot]}; // never an unused way's zeros
    fill_extents(recipe, launch->values, key.sizes, key.strides);
    if (recall(recipe->cache, &key, encoded)) return NULL;
    TensorMapFields fields = map_fields(recipe, launch->values);
    const char *reason = tensor_map_why_unusable(launch->context, &fields);
    if (reason) return reason;
    encode(launch->context, &fields, encoded);
    remember(recipe->cache, &key, encoded);
    return NULL;
}
