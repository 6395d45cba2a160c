// The rules by which the driver accepts a tensor map.
//
// The tiled rules are those that a real driver applies, which differ from cuda.h in two places: the innermost box must
// be whole 16-byte units even when interleaved, and the box must fit an SM's shared memory. The rules for
// im2col and for 4- and 6-bit types follow cuda.h.
#include "target/tensor_map.h"

#include "base/integer.h"
#include "base/text.h"

#include <inttypes.h>

enum { BOX_BYTES_LIMIT = 233472, ELEMENT_STRIDE_LIMIT = 8, PIXEL_LIMIT = 1024, PADDED_BOX = 128 };

static const struct {
    const char *name;
    int bits; // of room in shared memory
    bool has_nan;
} TYPES[MAP_TYPE_COUNT] = {
    [MAP_UINT8] = {"UINT8", 8, false},
    [MAP_UINT16] = {"UINT16", 16, false},
    [MAP_UINT32] = {"UINT32", 32, false},
    [MAP_INT32] = {"INT32", 32, false},
    [MAP_UINT64] = {"UINT64", 64, false},
    [MAP_INT64] = {"INT64", 64, false},
    [MAP_FLOAT16] = {"FLOAT16", 16, true},
    [MAP_FLOAT32] = {"FLOAT32", 32, true},
    [MAP_FLOAT64] = {"FLOAT64", 64, true},
    [MAP_BFLOAT16] = {"BFLOAT16", 16, true},
    [MAP_FLOAT32_FTZ] = {"FLOAT32_FTZ", 32, true},
    [MAP_TFLOAT32] = {"TFLOAT32", 32, true},
    [MAP_TFLOAT32_FTZ] = {"TFLOAT32_FTZ", 32, true},
    [MAP_16U4_ALIGN8B] = {"16U4_ALIGN8B", 4, false},
    [MAP_16U4_ALIGN16B] = {"16U4_ALIGN16B", 8, false},
    [MAP_16U6_ALIGN16B] = {"16U6_ALIGN16B", 8, false},
};

MapType tensor_map_type(DType type) {
    switch (type) {
    case TYPE_F16: return MAP_FLOAT16;
    case TYPE_BF16: return MAP_BFLOAT16;
    case TYPE_F32:
    case TYPE_TF32: return MAP_FLOAT32; // MAP_TFLOAT32 would round
    case TYPE_F64: return MAP_FLOAT64;
    case TYPE_I32: return MAP_INT32;
    case TYPE_I64: return MAP_INT64;
    case TYPE_E2M1_UNPACKED: return MAP_16U4_ALIGN16B;
    default: break;
    }
    int bits = dtype_bits(type);
    return bits == 4    ? MAP_16U4_ALIGN8B
           : bits == 16 ? MAP_UINT16
           : bits == 32 ? MAP_UINT32
           : bits == 64 ? MAP_UINT64
                        : MAP_UINT8;
}

const char *tensor_map_type_name(MapType type) {
    return TYPES[type].name;
}

int tensor_map_type_bits(MapType type) {
    return TYPES[type].bits;
}

int tensor_map_enumerator(int bytes, int smallest) {
    int value = 0;
    for (; bytes >= smallest; bytes /= 2) value++;
    return value;
}

static bool is_padded(const TensorMapFields *map) {
    return map->type == MAP_16U4_ALIGN16B || map->type == MAP_16U6_ALIGN16B;
}

// What the innermost dimension must be a multiple of.
static int inner_multiple(const TensorMapFields *map) {
    return is_padded(map) ? PADDED_BOX : map->type == MAP_16U4_ALIGN8B ? 2 : 1;
}

int tensor_map_alignment(const TensorMapFields *map) {
    return map->interleave == 32 || is_padded(map) ? 32 : 16;
}

static bool is_choice(int bytes, int smallest, int count) {
    return bytes == 0 || (bytes >= smallest && bytes < smallest << count && (bytes & (bytes - 1)) == 0);
}

static const char *check_modes(Context *context, const TensorMapFields *map) {
    if ((unsigned)map->type >= MAP_TYPE_COUNT) return format_string(context, "there is no data type %d", map->type);
    if (map->rank < 1 || map->rank > TENSOR_MAP_RANK)
        return format_string(context, "the rank is %d, but must be 1 to %d", map->rank, TENSOR_MAP_RANK);
    if (!is_choice(map->interleave, 16, 2))
        return format_string(context, "the interleave is %d bytes, but must be 16, 32 or none", map->interleave);
    if (!is_choice(map->swizzle, 32, 3))
        return format_string(context, "the swizzle is %d bytes, but must be 32, 64, 128 or none", map->swizzle);
    if (!is_choice(map->l2_promotion, 64, 3))
        return format_string(context, "the L2 promotion is %d bytes, but must be 64, 128, 256 or none",
                             map->l2_promotion);
    if ((map->interleave || map->im2col) && map->rank < 3)
        return format_string(context, "the rank is %d, but an %s map needs at least 3", map->rank,
                             map->im2col ? "im2col" : "interleaved");
    if (map->nan_fill && !TYPES[map->type].has_nan)
        return format_string(context, "NaN fill needs a floating-point type, not %s", TYPES[map->type].name);
    return NULL;
}

static const char *check_tensor(Context *context, const TensorMapFields *map) {
    int alignment = tensor_map_alignment(map);
    if (map->address % alignment)
        return format_string(context, "the address lies %d bytes past a multiple of %d, but must be on one",
                             (int)(map->address % alignment), alignment);
    for (int i = 0; i < map->rank; i++)
        if (map->sizes[i] < 1 || map->sizes[i] > INT64_C(1) << 32)
            return format_string(context, "a dimension has %" PRId64 " elements, but must have 1 to 2^32",
                                 map->sizes[i]);
    for (int i = 0; i < map->rank - 1; i++) {
        if (map->strides[i] < 0 || map->strides[i] >= INT64_C(1) << 40)
            return format_string(context, "a stride is %" PRId64 " bytes, but must be 0 to 2^40 - 1", map->strides[i]);
        if (map->strides[i] % alignment)
            return format_string(context, "a stride is %" PRId64 " bytes, but must be a multiple of %d",
                                 map->strides[i], alignment);
    }
    return NULL;
}

static const char *check_extents(Context *context, const TensorMapFields *map) {
    for (int i = 0; i < (map->im2col ? 1 : map->rank); i++)
        if (map->box[i] < 1 || map->box[i] > TENSOR_MAP_BOX_LIMIT)
            return format_string(context, "a box dimension is %" PRId64 ", but must be 1 to %d", map->box[i],
                                 TENSOR_MAP_BOX_LIMIT);
    if (map->im2col && (map->box[1] < 1 || map->box[1] > PIXEL_LIMIT))
        return format_string(context, "the box has %" PRId64 " pixels, but must have 1 to %d", map->box[1],
                             PIXEL_LIMIT);
    for (int i = 0; i < map->rank; i++)
        if (map->element_strides[i] < 1 || map->element_strides[i] > ELEMENT_STRIDE_LIMIT)
            return format_string(context, "an element stride is %" PRId64 ", but must be 1 to %d",
                                 map->element_strides[i], ELEMENT_STRIDE_LIMIT);
    return NULL;
}

static const char *check_packing(Context *context, const TensorMapFields *map) {
    const char *name = TYPES[map->type].name;
    int multiple = inner_multiple(map);
    if (map->sizes[0] % multiple)
        return format_string(context, "the innermost dimension is %" PRId64 ", but %s needs a multiple of %d",
                             map->sizes[0], name, multiple);
    if (!is_padded(map)) return NULL;
    if (map->box[0] != PADDED_BOX)
        return format_string(context, "the innermost box is %" PRId64 " elements, but %s needs exactly %d", map->box[0],
                             name, PADDED_BOX);
    if (map->swizzle && map->swizzle != 128)
        return format_string(context, "the swizzle is %d bytes, but %s needs 128 or none", map->swizzle, name);
    if (map->interleave && map->type == MAP_16U6_ALIGN16B)
        return format_string(context, "%s cannot be interleaved", name);
    return NULL;
}

// As the driver counts it.
static int64_t box_bytes(const TensorMapFields *map) {
    int64_t bits = TYPES[map->type].bits;
    if (map->im2col) return bits * map->box[0] * map->box[1] / 8;
    for (int i = 0; i < map->rank; i++) bits *= map->box[i] / map->element_strides[i];
    return bits / 8;
}

static const char *check_box_bytes(Context *context, const TensorMapFields *map) {
    int64_t row_bits = map->box[0] * TYPES[map->type].bits;
    if (row_bits % 128)
        return format_string(context, "the innermost box is %g bytes, but must be a multiple of 16",
                             (double)row_bits / 8);
    if (map->swizzle && !map->interleave && row_bits / 8 > map->swizzle)
        return format_string(context, "the innermost box is %" PRId64 " bytes, more than the swizzle's span of %d",
                             row_bits / 8, map->swizzle);
    if (box_bytes(map) > BOX_BYTES_LIMIT)
        return format_string(context, "the box is %" PRId64 " bytes, but must be at most %d", box_bytes(map),
                             BOX_BYTES_LIMIT);
    return NULL;
}

static const char *check_corners(Context *context, const TensorMapFields *map) {
    if (!map->im2col) return NULL;
    int limit = map->rank == 3 ? 32768 : map->rank == 4 ? 128 : 16;
    for (int i = 0; i < map->rank - 2; i++) {
        int lower = map->lower_corner[i], upper = map->upper_corner[i];
        if (lower < -limit || lower >= limit || upper < -limit || upper >= limit)
            return format_string(context, "the corners are %d and %d, but at rank %d must be %d to %d", lower, upper,
                                 map->rank, -limit, limit - 1);
        if (map->sizes[i + 1] + upper - lower < 1)
            return format_string(context, "the corners %d and %d leave nothing of a dimension of %" PRId64, lower,
                                 upper, map->sizes[i + 1]);
    }
    return NULL;
}

const char *tensor_map_why_rejected(Context *context, const TensorMapFields *map) {
    // Each check relies on those before it.
    static const char *(*const CHECKS[])(Context *, const TensorMapFields *) = {
        check_modes, check_tensor, check_extents, check_packing, check_box_bytes, check_corners};
    const char *reason = NULL;
    for (int i = 0; i < COUNT_OF(CHECKS) && !reason; i++) reason = CHECKS[i](context, map);
    return reason;
}

const char *tensor_map_why_unusable(Context *context, const TensorMapFields *map) {
    for (int i = 0; i < map->rank; i++)
        if (map->sizes[i] > INT32_MAX) return "a dimension is longer than TMA's signed 32-bit coordinates reach";
    return tensor_map_why_rejected(context, map);
}

// ---- The nearest legal map ----

static int64_t clamp(int64_t value, int64_t least, int64_t most) {
    return max64(least, min64(value, most));
}

static int nearest_choice(int bytes, int smallest, int count) {
    return bytes <= 0 ? 0 : (int)clamp(next_power_of_two(bytes), smallest, smallest << (count - 1));
}

static void mend_modes(TensorMapFields *map) {
    map->interleave = map->rank < 3 || map->type == MAP_16U6_ALIGN16B ? 0 : nearest_choice(map->interleave, 16, 2);
    map->swizzle = map->swizzle && is_padded(map) ? 128 : nearest_choice(map->swizzle, 32, 3);
    map->l2_promotion = nearest_choice(map->l2_promotion, 64, 3);
    map->nan_fill = map->nan_fill && TYPES[map->type].has_nan;
}

// Padding a row moves the outer dimensions apart with it.
static void mend_tensor(TensorMapFields *map) {
    int64_t alignment = tensor_map_alignment(map), largest = (INT64_C(1) << 40) - alignment, before = 0;
    map->address -= map->address % (uint64_t)alignment;
    for (int i = 0; i < map->rank; i++) map->sizes[i] = clamp(map->sizes[i], 1, INT64_C(1) << 32);
    map->sizes[0] = round_up(map->sizes[0], inner_multiple(map));
    for (int i = 0; i < map->rank - 1; i++) {
        int64_t stride = clamp(map->strides[i], 0, largest);
        bool follows = before && stride % before == 0 && stride / before <= largest / map->strides[i - 1];
        map->strides[i] = follows ? stride / before * map->strides[i - 1] : round_up(stride, alignment);
        before = stride;
    }
}

static void mend_box(TensorMapFields *map) {
    int bits = TYPES[map->type].bits;
    for (int i = 0; i < map->rank; i++) {
        map->box[i] = clamp(map->box[i], 1, TENSOR_MAP_BOX_LIMIT);
        map->element_strides[i] = clamp(map->element_strides[i], 1, ELEMENT_STRIDE_LIMIT);
    }
    map->box[0] = is_padded(map) ? PADDED_BOX : round_up(map->box[0], 128 / bits);
    if (map->swizzle && !map->interleave) map->box[0] = min64(map->box[0], map->swizzle * 8 / bits);
    while (box_bytes(map) > BOX_BYTES_LIMIT) {
        int widest = 1;
        for (int i = 2; i < map->rank; i++) widest = map->box[i] >= map->box[widest] ? i : widest;
        map->box[widest]--;
    }
}

void tensor_map_mend(TensorMapFields *map) {
    mend_modes(map);
    mend_tensor(map);
    mend_box(map);
}
