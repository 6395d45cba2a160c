// The matrix instructions: which types each takes, and their register operands as layouts.
#ifndef TILECC_TARGET_MMA_H
#define TILECC_TARGET_MMA_H

#include "base/dtype.h"
#include "layout/layout.h"

enum { MMA_M = 16, MMA_N = 8, MMA_K_BITS = 256, WGMMA_M = 64 };

// PTX's name for an operand or accumulator type; NULL if no matrix instruction has it.
const char *mma_type_name(DType type);

// The accumulator that goes with these operands when the user's is `wanted`; TYPE_VOID if they do not go together.
DType mma_accumulator(DType a, DType b, DType wanted);

// How a product is cut up: groups_m x groups_n groups of `warps` warps, from thread `first` on. A group takes turns
// with the others along m if it is one warp, and has its rows together otherwise; along n its tiles are always
// together.
typedef struct {
    int first, warps;
    int groups_m, groups_n;
    int tiles_m, tiles_n; // of 16 * warps rows, and of 8 columns
} MmaGrid;

// In each, registers are numbered so that one instruction's are consecutive. The shape may be smaller than the grid.
const Layout *mma_layout_c(Context *context, MmaGrid grid, int64_t m, int64_t n);
const Layout *mma_layout_a(Context *context, MmaGrid grid, int64_t m, int64_t k, int bits);
const Layout *mma_layout_b(Context *context, MmaGrid grid, int64_t k, int64_t n, int bits);

// A sparse A's metadata for that many instructions along k, as rows of 16-bit elements.
const Layout *mma_layout_metadata(Context *context, MmaGrid grid, int steps, int bits);

// How many such instructions share a register of it, each choosing its part by the selector.
static inline int mma_steps_per_word(int steps, int bits) {
    return bits > 8 && steps % 2 == 0 ? 2 : 1;
}

// One mma.sync's scale factors: a column of words, with one for each row of A or column of B.
const Layout *mma_layout_scales(Context *context, MmaGrid grid, bool is_b);

#endif
