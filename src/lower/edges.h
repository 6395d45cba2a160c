// Vectors that an edge may cut: a tensor's end, a mask's bound, or an address that may be misaligned.
#ifndef TILECC_LOWER_EDGES_H
#define TILECC_LOWER_EDGES_H

#include "lower/lowering.h"

// As load_memory and store_memory, but whole vectors wherever the running kernel finds them whole.
Values load_at_edges(Lowering *lowering, const Reach *reach);
void store_at_edges(Lowering *lowering, const Reach *reach, Values values);

// Where lanes differ on a branch, makes the global loads with which it begins before it, under its condition and for
// all the lanes at once. Their values stand until they are forgotten.
Exprs load_ahead(Lowering *lowering, Block arm, Values condition);
void forget_loads(Lowering *lowering, Exprs loads);

#endif
