// What the three generations of tensor cores share: fetching operands, multiplying them, and adding into registers.
//
// Every operand type fits a float, and so does every product of two elements, exactly. The products of one
// instruction are summed in floats, from zero, and the sum is then added to the accumulator.
#ifndef TILECC_SIM_ISA_MATRIX_H
#define TILECC_SIM_ISA_MATRIX_H

#include "sim/isa/tensor_map.h"
#include "sim/machine/race.h"

enum { MAX_LINES = 256, MAX_DEPTH = 64, DEPTH_BYTES = 32, TILE = 8 };

// A's rows or B's columns, as `count` lines of `depth` elements.
typedef struct {
    _Alignas(64) float values[MAX_LINES * MAX_DEPTH];
    int count, depth, line_stride, depth_stride;
    bool any_undefined, undefined[MAX_LINES]; // the array counts only if the flag is set
    Origin origin;
} MatrixOperand;

typedef struct {
    MatrixOperand a, b;
    _Alignas(64) float transposed[MAX_LINES * MAX_DEPTH];
    _Alignas(64) float product[128 * MAX_LINES]; // as 8 x 8 tiles, in rows of tiles
    _Alignas(64) uint8_t raw[(MAX_LINES + 1) * DEPTH_BYTES];
} MatrixSpace;

MatrixSpace *sim_matrix_space(Cluster *cluster);

// A matrix in shared memory, as a descriptor gives it.
typedef struct {
    uint32_t start, leading, stride, base_offset;
    Swizzle swizzle;
    bool transposed; // M or N, not K, runs along memory
    bool padded;     // 16 elements of fewer than 8 bits take 16 bytes
} SharedMatrix;

// The fields that wgmma's and tcgen05's descriptors have in common.
SharedMatrix sim_shared_matrix(uint64_t descriptor, Swizzle swizzle);

// Finds 16 bytes of a matrix in a block's shared memory: those that start with line `line` and byte `byte` along K.
Place sim_locate_in_matrix(Access *access, Block *block, const SharedMatrix *matrix, uint32_t line, uint32_t byte,
                           uint32_t element_bytes);

// Gives each of 16 packed elements of `bits` bits a byte.
void sim_widen_chunk(uint8_t *to, const uint8_t *from, int bits);

void sim_begin_operand(MatrixOperand *operand, int count, int depth);
void sim_mark_undefined(MatrixOperand *operand, int line, Origin origin);

// Reads the lines from `first` on, 32 bytes of K each.
void sim_fetch_shared(MatrixOperand *operand, Access *access, Block *block, const SharedMatrix *matrix, PtxType type,
                      int first, int count);

// Reads `count` lines, 8 or 16, from the registers of mma's or wgmma's operand.
void sim_fetch_registers(MatrixOperand *operand, Warp *warp, const Value *registers, int register_count, PtxType type,
                         int count);

// Makes B ready for any number of sim_multiply calls.
void sim_prepare_b(MatrixSpace *space);
void sim_multiply(MatrixSpace *space, bool negate);

static inline const float *product_tile(const MatrixSpace *space, int row, int column) {
    return space->product + (ptrdiff_t)(row / TILE * (space->b.count / TILE) + column / TILE) * TILE * TILE;
}

// One element of the result from its accumulator's bits. `type` is f32, f16 or s32.
uint32_t sim_add_product(PtxType type, uint32_t accumulator, float product, bool saturate);

// d = product + c, over registers in the layout of mma's accumulator. `c` may be NULL.
void sim_accumulate(Warp *warp, const MatrixSpace *space, const Value *d, const Value *c, PtxType type, bool saturate);

#endif
