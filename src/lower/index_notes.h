// Comments that let the simulator check each index of a shared buffer, where nothing proves it to be in range.
//
// An address alone cannot show that S[0, 70] has left a row of 64, so the PTX also says, with the guard first:
//
//     // tilecc.index.s32 %p1, %r5, 8, 64; // buffer 2
//
// that is, 8 indices from %r5 on must be below 64. ptxas sees a comment, and drops whatever was computed only for it.
//
// Nor can addresses show that an update is lost between two iterations that one thread runs side by side, as those of
// `s[key[i]] += 1` are. This says that the offsets must differ, but for negative ones, which stand for no update:
//
//     // tilecc.index.distinct.s32 {%r5, %r6, %r7, %r8};
#ifndef TILECC_LOWER_INDEX_NOTES_H
#define TILECC_LOWER_INDEX_NOTES_H

#include "lower/lowering.h"

void note_element_indices(Lowering *lowering, const Reach *reach);
void note_scatter(Lowering *lowering, const Reach *reach);
void note_region_indices(Lowering *lowering, const Region *source, const Region *lowered);

#endif
