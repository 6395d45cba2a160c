// What the three generations of tensor cores share: fetching operands, and adding their product into registers.
#ifndef TILECC_SIM_ISA_MATRIX_H
#define TILECC_SIM_ISA_MATRIX_H

#include "sim/isa/matrix_sum.h"
#include "sim/isa/tensor_map.h"
#include "sim/machine/race.h"
#include "sim/read/decoder.h"

enum { DEPTH_BYTES = 32, TILE = 8 };

typedef struct {
    MatrixOperand a, b;
    Factors lines, strips;
    _Alignas(64) uint32_t sums[128 * MAX_LINES];
    _Alignas(64) uint8_t raw[(2 * MAX_LINES + 1) * DEPTH_BYTES];
} MatrixSpace;

MatrixSpace *sim_matrix_space(Cluster *cluster);

// A matrix in shared memory, as a descriptor gives it.
typedef struct {
    uint32_t start, leading, stride, base_offset;
    Swizzle swizzle;
    bool transposed; // M or N, not K, runs along memory
    bool doubled;    // it is the B of a sparse A, so it has twice the depth
    bool padded;     // 16 elements of fewer than 8 bits take 16 bytes
} SharedMatrix;

// The fields that wgmma's and tcgen05's descriptors have in common.
SharedMatrix sim_shared_matrix(uint64_t descriptor, Swizzle swizzle);

// Finds 16 bytes of a matrix in a block's shared memory: those that start with line `line` and byte `byte` along K.
Place sim_locate_in_matrix(Access *access, Block *block, const SharedMatrix *matrix, uint32_t line, uint32_t byte,
                           uint32_t element_bytes);

// Gives each of 16 packed elements of `bits` bits a byte.
void sim_widen_chunk(uint8_t *to, const uint8_t *from, int bits);

void sim_begin_operand(MatrixOperand *operand, PtxType type, int count, int depth);
void sim_mark_undefined(MatrixOperand *operand, int line, Origin origin);

// Reads the lines from `first` on, 32 bytes of K each.
void sim_fetch_shared(MatrixOperand *operand, Access *access, Block *block, const SharedMatrix *matrix, PtxType type,
                      int first, int count);

// Reads `count` lines, 8 or 16, from the registers of mma's or wgmma's operand.
void sim_fetch_registers(MatrixOperand *operand, Warp *warp, const Value *registers, int register_count, PtxType type,
                         int count);

// Spreads 16 rows of a sparse A out to the dense matrix that they stand for. (matrix_side.c)
void sim_expand_sparse(MatrixOperand *a, Warp *warp, Value metadata, int selector, bool is_ordered);

int sim_take_selector(Decoder *decoder, int operand, PtxType type);

// Reads `count` factors for each line, from that byte on of the registers that `thread` selects. (matrix_side.c)
void sim_fetch_scales(MatrixOperand *operand, Warp *warp, Value scales, PtxType type, int count, int byte, int thread);

// d = A B + c, over registers in the layout of mma's accumulator. `c` may be NULL. B must be packed in space->lines.
void sim_multiply_registers(Warp *warp, MatrixSpace *space, const SumRule *rule, const Value *d, const Value *c);

#endif
