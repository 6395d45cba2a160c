// Builds tensor maps, on the host and, with tensormap.replace, in a kernel.
#include "sim/isa/tensor_map.h"

#include "sim/isa/isa.h"
#include "sim/machine/clock.h"
#include "sim/machine/memory.h"
#include "sim/machine/undefined.h"

#include <stdio.h>

const MapElement SIM_MAP_ELEMENTS[MAP_ELEMENT_COUNT] = {
    {PTX_U8, 8, false},    {PTX_U16, 16, false},  {PTX_U32, 32, false}, {PTX_S32, 32, false},
    {PTX_U64, 64, false},  {PTX_S64, 64, false},  {PTX_F16, 16, false}, {PTX_F32, 32, false},
    {PTX_F64, 64, false},  {PTX_BF16, 16, false}, {PTX_F32, 32, false}, {PTX_TF32, 32, false},
    {PTX_TF32, 32, false}, {PTX_U4, 4, false},    {PTX_U4, 4, true},    {PTX_U8, 6, true},
};

enum { MAX_RANK = 5, MAX_BOX = 256, MAX_PIXELS = 1024, MAX_BOX_BYTES = 233472 };

static const char *check_box(const EncodedMap *map, const MapElement *element) {
    uint32_t inner = map->im2col ? map->channels : map->box[0];
    uint64_t room = element->padded ? 8 : (uint64_t)element->bits, bits = room;
    for (int i = 0; i < map->rank; i++) {
        if (map->element_stride[i] < 1 || map->element_stride[i] > 8) return "an element stride is 1 to 8";
        if (!map->im2col && (map->box[i] < 1 || map->box[i] > MAX_BOX)) return "a box dimension is 1 to 256";
        bits *= map->box[i] / map->element_stride[i];
    }
    if (map->im2col && (inner < 1 || inner > MAX_BOX || map->pixels < 1 || map->pixels > MAX_PIXELS))
        return "im2col takes 1 to 256 channels of 1 to 1024 pixels";
    if (inner * room % 128) return "the innermost box is a multiple of 16 bytes";
    if (element->padded && (inner != 128 || (map->last_index[0] + 1) % 128))
        return "with a padded type the innermost box is 128 elements, and the innermost dimension a multiple of that";
    if (!map->interleave && map->swizzle && inner * room / 8 > swizzle_span((Swizzle)map->swizzle))
        return "the innermost box is at most the swizzle's span";
    return bits / 8 > MAX_BOX_BYTES ? "the box is at most 233,472 bytes" : NULL;
}

static const char *check_corners(const EncodedMap *map) {
    int limit = map->rank == 3 ? 32768 : map->rank == 4 ? 128 : 16;
    for (int i = 0; i < map->rank - 2; i++) {
        if (map->lower[i] < -limit || map->lower[i] >= limit || map->upper[i] < -limit || map->upper[i] >= limit)
            return "a corner is out of range for the rank";
        if (map->lower[i] > (int64_t)map->last_index[i + 1] + map->upper[i]) return "the corners leave no pixels";
    }
    return NULL;
}

const char *sim_check_tensor_map(const EncodedMap *map) {
    if (map->data_type >= MAP_ELEMENT_COUNT || map->swizzle >= SWIZZLE_COUNT || map->interleave > 2 ||
        map->nan_fill > 1)
        return "the data type, interleave, swizzle or fill is not one of the driver's";
    if (map->rank < (map->interleave || map->im2col ? 3 : 1) || map->rank > MAX_RANK)
        return "the rank is 1 to 5, and at least 3 with interleave or im2col";
    const MapElement *element = &SIM_MAP_ELEMENTS[map->data_type];
    uint64_t alignment = map->interleave == 2 || element->padded ? 32 : 16;
    const char *misaligned = alignment == 16 ? "the address and strides are multiples of 16 bytes"
                                             : "the address and strides are multiples of 32 bytes";
    if (map->address % alignment) return misaligned;
    for (int i = 0; i + 1 < map->rank; i++) {
        if (map->strides[i] % alignment) return misaligned;
        if (map->strides[i] >> 40) return "a stride is below 2^40 bytes";
    }
    if (map->nan_fill && !is_float(element->type)) return "only floating-point types can fill with NaN";
    if (element->bits == 4 && map->last_index[0] % 2 == 0) return "the innermost dimension of a 4-bit type is even";
    const char *rule = check_box(map, element);
    return rule || !map->im2col ? rule : check_corners(map);
}

// A value too large for its field becomes one that breaks the field's rule.
static uint64_t at_most(uint64_t value, uint64_t limit) {
    return value < limit ? value : limit;
}

static const char *encode(const tilecc_sim_tensor_map *given, EncodedMap *map) {
    memset(map, 0, sizeof *map);
    map->address = (uintptr_t)given->address;
    map->signature = MAP_SIGNATURE;
    map->data_type = (uint8_t)at_most((uint64_t)given->data_type, UINT8_MAX);
    map->rank = (uint8_t)at_most((uint64_t)given->rank, UINT8_MAX);
    map->interleave = (uint8_t)at_most((uint64_t)given->interleave, UINT8_MAX);
    map->swizzle = (uint8_t)at_most((uint64_t)given->swizzle, UINT8_MAX);
    map->nan_fill = (uint8_t)at_most((uint64_t)given->oob_fill, UINT8_MAX);
    map->im2col = given->im2col;
    map->channels = (uint16_t)at_most(given->channels_per_pixel, UINT16_MAX);
    map->pixels = (uint16_t)at_most(given->pixels_per_column, UINT16_MAX);
    for (int i = 0; i < given->rank && i < MAX_RANK; i++) {
        if (given->global_dim[i] - 1 > UINT32_MAX) return "a global dimension is 1 to 2^32";
        map->last_index[i] = (uint32_t)(given->global_dim[i] - 1);
        map->box[i] = given->im2col ? 0 : (uint16_t)at_most(given->box_dim[i], UINT16_MAX);
        map->element_stride[i] = (uint8_t)at_most(given->element_stride[i], UINT8_MAX);
        if (i > 0) map->strides[i - 1] = given->global_stride_bytes[i - 1];
        if (i < 2 || !given->im2col) continue;
        map->lower[i - 2] = (int16_t)given->lower_corner[i - 2];
        map->upper[i - 2] = (int16_t)given->upper_corner[i - 2];
        if (map->lower[i - 2] != given->lower_corner[i - 2] || map->upper[i - 2] != given->upper_corner[i - 2])
            return "a corner is out of range for the rank";
    }
    return sim_check_tensor_map(map);
}

tilecc_sim_status tilecc_sim_encode_tensor_map(const tilecc_sim_tensor_map *map,
                                               unsigned char encoded[TILECC_SIM_TENSOR_MAP_BYTES],
                                               tilecc_sim_error *error) {
    EncodedMap fields;
    const char *rule = encode(map, &fields);
    error->status = rule ? TILECC_SIM_INVALID : TILECC_SIM_OK;
    snprintf(error->message, sizeof error->message, "%s%s", rule ? "the tensor map breaks a rule: " : "",
             rule ? rule : "");
    memset(encoded, 0, TILECC_SIM_TENSOR_MAP_BYTES);
    if (!rule) memcpy(encoded, &fields, sizeof fields);
    return error->status;
}

#define FIELD_NAMES                                                                                                    \
    "global_address rank elemtype interleave_layout swizzle_mode swizzle_atomicity fill_mode box_dim global_dim "      \
    "global_stride element_stride"
typedef enum {
    ADDRESS,
    RANK,
    ELEMENT_TYPE,
    INTERLEAVE,
    SWIZZLE_MODE,
    ATOMICITY,
    FILL,
    BOX,
    DIMENSION,
    STRIDE,
    ELEMENT_STRIDE
} Field;

static void set_field(EncodedMap *map, Field field, int index, uint64_t value) {
    static const uint8_t DRIVER_TYPES[MAP_ELEMENT_COUNT] = {0, 1, 2, 3, 4, 5, 6, 7, 10, 8, 9, 11, 12, 13, 14, 15};
    switch (field) {
    case ADDRESS: map->address = value, map->signature = MAP_SIGNATURE; break;
    case RANK: map->rank = (uint8_t)(value + 1); break;
    case ELEMENT_TYPE: map->data_type = value < MAP_ELEMENT_COUNT ? DRIVER_TYPES[value] : UINT8_MAX; break;
    case INTERLEAVE: map->interleave = (uint8_t)value; break;
    case SWIZZLE_MODE: map->swizzle = value <= SWIZZLE_128 ? (uint8_t)value : UINT8_MAX; break;
    case ATOMICITY: map->atomicity = value & 3; break;
    case FILL: map->nan_fill = (uint8_t)value; break;
    case BOX: map->box[index] = (uint16_t)at_most(value, UINT16_MAX); break;
    case DIMENSION: map->last_index[index] = (uint32_t)(value - 1); break;
    case STRIDE: map->strides[index] = value; break;
    default: map->element_stride[index] = (uint8_t)at_most(value, UINT8_MAX); break;
    }
}

static Step replace_field(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_require_sources(warp, in, lanes);
    EACH_LANE (lane, lanes) {
        Place place = sim_locate(warp, lane, in->space, address_in(warp, in->operands[0], lane),
                                 TILECC_SIM_TENSOR_MAP_BYTES, 64, LOCATE_WRITE);
        Access access = sim_access(warp, lane, ACCESS_WRITE);
        sim_record(&access, &place, TILECC_SIM_TENSOR_MAP_BYTES, NULL);
        EncodedMap map;
        memcpy(&map, place.data, sizeof map);
        set_field(&map, (Field)in->operation, in->count, lane_of(warp, in->operands[1], lane));
        memcpy(place.data, &map, sizeof map);
    }
    return STEP_NEXT;
}

static Step publish_map(Warp *warp, const Instruction *in, uint32_t lanes) {
    if (!sim_whole_warp(warp, lanes)) return STEP_BLOCK;
    sim_require_sources(warp, in, lanes);
    sim_sync_lanes(warp, lanes);
    Place to = sim_locate(warp, 0, SPACE_GLOBAL, address_in(warp, in->operands[0], 0), TILECC_SIM_TENSOR_MAP_BYTES, 64,
                          LOCATE_WRITE);
    Place from = sim_locate(warp, 0, SPACE_SHARED, address_in(warp, in->operands[1], 0), TILECC_SIM_TENSOR_MAP_BYTES,
                            64, LOCATE_READ);
    Access read = sim_access(warp, 0, ACCESS_READ), write = sim_access(warp, 0, ACCESS_WRITE);
    sim_record(&read, &from, TILECC_SIM_TENSOR_MAP_BYTES, NULL);
    sim_record(&write, &to, TILECC_SIM_TENSOR_MAP_BYTES, from.data);
    sim_require_bytes(warp, 0, &from, TILECC_SIM_TENSOR_MAP_BYTES, &to);
    memcpy(to.data, from.data, TILECC_SIM_TENSOR_MAP_BYTES);
    sim_sync_lanes(warp, lanes);
    return STEP_NEXT;
}

void sim_decode_tensormap(Decoder *decoder) {
    if (sim_take(decoder, "cp_fenceproxy")) {
        sim_take_order(decoder, ORDER_WEAK);
        while (sim_take_any(decoder, "global shared::cta tensormap::generic sync aligned") >= 0) continue;
        sim_emit(decoder, publish_map, 0, VALUES(sim_address(decoder, 0, NULL), sim_address(decoder, 1, NULL)))->flags =
            FLAG_STORES;
        return;
    }
    while (sim_take_any(decoder, "replace tile b1024") >= 0) continue;
    Field field = (Field)sim_take_one(decoder, FIELD_NAMES);
    Space space = sim_take_space(decoder);
    uint64_t index = field >= BOX ? (uint64_t)sim_immediate(decoder, 1) : 0;
    if (index >= (uint64_t)(MAX_RANK - (field == STRIDE)))
        sim_reject(decoder, "it names a dimension that no tensor map has");
    Value address = sim_address(decoder, 0, &space),
          value = sim_source(decoder, 1 + (field >= BOX), sim_take_one(decoder, "b32 b64") ? PTX_B64 : PTX_B32);
    Instruction *in = sim_emit(decoder, replace_field, 0, VALUES(address, value));
    in->operation = (int)field;
    in->count = (int)index;
    in->space = space;
    in->flags = FLAG_STORES;
}
