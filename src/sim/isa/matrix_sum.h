// The arithmetic of tensor cores, bit for bit.
//
// A tensor core does not add products one by one. It takes a few at once, exact, with the accumulator as one more
// term. It lines them all up with the largest exponent, cuts off what falls below a fixed number of bits, adds what is
// left exactly, and cuts the sum to the result's width. With 13 bits, as for fp8 on Hopper:
//
//     1024 + 0.1 + 0.1 + ... + 0.1 = 1024      since the largest exponent is 10, and each 0.1 is below 2^(10 - 13)
//
// The exponent of a product is the sum of its factors' exponents, so 1.5 x 1.5 counts as 2.25 x 2^0. A subnormal factor
// has its type's least exponent, and a zero has none. The rule and its parameters are those published with MMA-Sim, and
// by Khattak and Mikaitis. docs/simulator.md says which have been compared with a GPU.
#ifndef TILECC_SIM_ISA_MATRIX_SUM_H
#define TILECC_SIM_ISA_MATRIX_SUM_H

#include "sim/machine/machine.h"

enum { MAX_LINES = 256, MAX_DEPTH = 64, MAX_SCALES = 4, STRIP = 16 };

// A's rows or B's columns, as `count` lines of `depth` elements. A float holds any operand type exactly.
typedef struct {
    _Alignas(64) float values[MAX_LINES * MAX_DEPTH];
    PtxType type;
    int count, depth, line_stride, depth_stride;
    bool negated;
    bool is_sparse;       // it is a sparse A, spread out, or the B of one
    uint64_t kept[STRIP]; // of such an A: a bit for each element that is there
    int scale_count;      // for each line, of equal parts of it
    PtxType scale_type;
    float scales[MAX_LINES][MAX_SCALES];
    bool any_undefined, undefined[MAX_LINES]; // the array counts only if the flag is set
    Origin origin;
} MatrixOperand;

typedef enum { UNIT_MMA, UNIT_WGMMA, UNIT_TCGEN05 } MatrixUnit;

typedef struct {
    PtxType result;    // f32, f16 or s32
    int terms;         // products that are summed at once
    int group;         // products that are first summed exactly, to make one term
    int aligned_bits;  // kept below the largest exponent
    int least_largest; // the largest exponent counts as no less than this
    int kept_bits;     // of an f32 result's fraction. An f16 result is rounded to nearest.
    bool through_f16;  // fp8 with no instruction of its own: see matrix_sum.c
    bool is_sparse;    // only half of the terms are there
    bool saturates;    // for s32
} SumRule;

// Either operand will do. `architecture` is 90 for sm_90a.
SumRule sim_sum_rule(int architecture, MatrixUnit unit, PtxType result, const MatrixOperand *a);

// An operand as the sum wants it.
typedef struct {
    _Alignas(64) float values[MAX_LINES * MAX_DEPTH];
    _Alignas(64) int32_t exponents[MAX_LINES * MAX_DEPTH];
    int count, depth;
} Factors;

// One operand goes in strips of 16 lines, which are worked on side by side, and the other line by line.
void sim_pack_strips(Factors *factors, const MatrixOperand *operand, const SumRule *rule);
void sim_pack_lines(Factors *factors, const MatrixOperand *operand, const SumRule *rule);

// Adds the products to `sums`, which has a row of whole strips for each line. An f16 lies in the low half of its word.
void sim_multiply(const SumRule *rule, const Factors *lines, const Factors *strips, uint32_t *sums);

#endif
