// The approximate instructions, with the bits that the special-function unit gives.
//
// The unit reduces its argument to a 23-bit fraction. The top few bits pick a segment, and the next 17 are an offset x
// into it. The result is a + b x + c x^2, cut to a float, where the square comes from a multiplier that leaves out its
// low partial products. For 2^1.5, the fraction 0.5 picks segment 32 of 64 at offset 0, whose a is the root of 2.
// Oberman and Siu published the design, and the envytools project found the square and the rounding of early GPUs.
#ifndef TILECC_SIM_ISA_APPROXIMATE_H
#define TILECC_SIM_ISA_APPROXIMATE_H

#include <stdint.h>

typedef struct {
    int32_t a, b, c;
} Segment;

extern const Segment SIM_RCP_SEGMENTS[128], SIM_RSQRT_SEGMENTS[128], SIM_SQRT_SEGMENTS[128], SIM_EX2_SEGMENTS[64],
    SIM_LG2_SEGMENTS[64], SIM_SIN_SEGMENTS[64], SIM_TANH_SEGMENTS[51];

#endif
