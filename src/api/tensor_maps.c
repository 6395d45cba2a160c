// Checks tensor maps for people who write their own, and finds the legal one nearest to a refused one.
#include "api/errors.h"

#include "base/integer.h"
#include "target/tensor_map.h"

#include <string.h>

// MAP_TYPE_COUNT if there is none.
static MapType type_named(const char *name) {
    for (MapType type = 0; name && type < MAP_TYPE_COUNT; type++)
        if (!strcmp(name, tensor_map_type_name(type))) return type;
    DType element = name ? dtype_from_name(name) : TYPE_VOID;
    return element == TYPE_VOID ? MAP_TYPE_COUNT : tensor_map_type(element);
}

const char *tilecc_tensor_map_dtype(const char *dtype, int *bits) {
    MapType type = type_named(dtype);
    if (type == MAP_TYPE_COUNT) return NULL;
    *bits = type == MAP_16U4_ALIGN16B ? 4 : type == MAP_16U6_ALIGN16B ? 6 : tensor_map_type_bits(type);
    return tensor_map_type_name(type);
}

static TensorMapFields fields_of(const tilecc_tensor_map *map) {
    TensorMapFields fields = {.type = type_named(map->dtype),
                              .rank = map->rank,
                              .address = map->address,
                              .interleave = map->interleave,
                              .swizzle = map->swizzle,
                              .l2_promotion = map->l2_promotion,
                              .nan_fill = map->nan_fill};
    memcpy(fields.sizes, map->sizes, sizeof fields.sizes);
    memcpy(fields.strides, map->strides, sizeof fields.strides);
    memcpy(fields.box, map->box, sizeof fields.box);
    memcpy(fields.element_strides, map->element_strides, sizeof fields.element_strides);
    return fields;
}

static void check(Context *context, void *data) {
    const tilecc_tensor_map *map = data;
    TensorMapFields fields = fields_of(map);
    if (fields.type == MAP_TYPE_COUNT)
        fail_as(context, FAULT_TYPE, NOWHERE, "there is no data type '%s'", map->dtype ? map->dtype : "");
    const char *reason = tensor_map_why_rejected(context, &fields);
    if (reason) fail_as(context, FAULT_VALUE, NOWHERE, "%s", reason);
}

bool tilecc_tensor_map_check(const tilecc_tensor_map *map, tilecc_error *error) {
    return api_call(check, (void *)map, error);
}

bool tilecc_tensor_map_nearest(tilecc_tensor_map *map) {
    TensorMapFields fields = fields_of(map);
    if (fields.type == MAP_TYPE_COUNT || map->rank < 1 || map->rank > TENSOR_MAP_RANK) return false;
    if (tilecc_tensor_map_check(map, NULL)) return true;
    tensor_map_mend(&fields);
    map->address = fields.address;
    memcpy(map->sizes, fields.sizes, sizeof fields.sizes);
    memcpy(map->strides, fields.strides, sizeof fields.strides);
    memcpy(map->box, fields.box, sizeof fields.box);
    memcpy(map->element_strides, fields.element_strides, sizeof fields.element_strides);
    map->interleave = fields.interleave;
    map->swizzle = fields.swizzle;
    map->l2_promotion = fields.l2_promotion;
    map->nan_fill = fields.nan_fill;
    return tilecc_tensor_map_check(map, NULL);
}
