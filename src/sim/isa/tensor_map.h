// The simulator's own encoding of a tensor map, and the swizzles of shared memory.
#ifndef TILECC_SIM_ISA_TENSOR_MAP_H
#define TILECC_SIM_ISA_TENSOR_MAP_H

#include "sim/program.h"

// With the driver's values.
typedef enum {
    SWIZZLE_NONE,
    SWIZZLE_32,
    SWIZZLE_64,
    SWIZZLE_128,
    SWIZZLE_128_ATOM_32,
    SWIZZLE_128_ATOM_32_FLIP,
    SWIZZLE_128_ATOM_64,
    SWIZZLE_COUNT
} Swizzle;

static inline uint32_t swizzle_span(Swizzle swizzle) {
    return swizzle >= SWIZZLE_128 ? 128 : 16U << swizzle;
}

// Where the byte that would be at a shared address is kept. Each run of 16 bytes stays whole.
static inline uint32_t swizzled(Swizzle swizzle, uint32_t address) {
    if (swizzle == SWIZZLE_128_ATOM_32) return address ^ (address >> 7 & 3) << 5;
    if (swizzle == SWIZZLE_128_ATOM_64) return address ^ (address >> 7 & 1) << 6;
    return address ^ (address >> 7 & (swizzle_span(swizzle) / 16 - 1)) << 4;
}

typedef struct {
    PtxType type;
    int bits;
    bool padded; // 16 elements take 16 bytes in shared memory
} MapElement;

enum { MAP_ELEMENT_COUNT = 16, MAP_SIGNATURE = 0x4D54 };
extern const MapElement SIM_MAP_ELEMENTS[MAP_ELEMENT_COUNT];

typedef struct {
    uint64_t address;
    uint16_t signature;
    uint8_t unused; // CUTLASS clears a bit here
    uint8_t data_type, rank, interleave, swizzle, nan_fill;
    uint64_t strides[4];
    uint32_t last_index[5];
    uint16_t box[5], channels, pixels;
    int16_t lower[3], upper[3];
    uint8_t element_stride[5], im2col, atomicity;
} EncodedMap;

_Static_assert(sizeof(EncodedMap) <= TILECC_SIM_TENSOR_MAP_BYTES, "a tensor map has 128 bytes");

// The rule that the map breaks, or NULL.
const char *sim_check_tensor_map(const EncodedMap *map);

#endif
