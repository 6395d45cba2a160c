// Tensor maps, and the rules by which the driver accepts one.
#ifndef TILECC_TARGET_TENSOR_MAP_H
#define TILECC_TARGET_TENSOR_MAP_H

#include "base/context.h"
#include "base/dtype.h"

enum { TENSOR_MAP_RANK = 5, TENSOR_MAP_BOX_LIMIT = 256 };

// Numbered as in the driver.
typedef enum {
    MAP_UINT8,
    MAP_UINT16,
    MAP_UINT32,
    MAP_INT32,
    MAP_UINT64,
    MAP_INT64,
    MAP_FLOAT16,
    MAP_FLOAT32,
    MAP_FLOAT64,
    MAP_BFLOAT16,
    MAP_FLOAT32_FTZ,
    MAP_TFLOAT32,
    MAP_TFLOAT32_FTZ,
    MAP_16U4_ALIGN8B,
    MAP_16U4_ALIGN16B,
    MAP_16U6_ALIGN16B,
    MAP_TYPE_COUNT
} MapType;

// The arguments of cuTensorMapEncodeTiled or cuTensorMapEncodeIm2col. Innermost dimension first.
typedef struct {
    MapType type;
    int rank;
    uint64_t address;
    int64_t sizes[TENSOR_MAP_RANK];
    int64_t strides[TENSOR_MAP_RANK - 1]; // in bytes
    int64_t box[TENSOR_MAP_RANK];         // im2col: channels per pixel, then pixels per column
    int64_t element_strides[TENSOR_MAP_RANK];
    int interleave, swizzle, l2_promotion; // in bytes; 0 for none
    bool nan_fill;
    bool im2col;
    int lower_corner[TENSOR_MAP_RANK - 2], upper_corner[TENSOR_MAP_RANK - 2];
} TensorMapFields;

// The type that moves these elements bit for bit.
MapType tensor_map_type(DType type);

// The driver's name without its prefix, such as "FLOAT16".
const char *tensor_map_type_name(MapType type);

// The room that one element takes in shared memory.
int tensor_map_type_bits(MapType type);

// The driver's number for an interleave, swizzle or L2 promotion, whose smallest choices are 16, 32 and 64 bytes.
int tensor_map_enumerator(int bytes, int smallest);

// What the address and every stride must be a multiple of.
int tensor_map_alignment(const TensorMapFields *map);

// NULL, or the first rule that the map breaks, with its numbers.
const char *tensor_map_why_rejected(Context *context, const TensorMapFields *map);

// The same, or else why a kernel cannot reach all of the tensor through it.
const char *tensor_map_why_unusable(Context *context, const TensorMapFields *map);

// Moves each field of a tiled map, whose type and rank are legal, to the nearest value that breaks no rule.
void tensor_map_mend(TensorMapFields *map);

#endif
