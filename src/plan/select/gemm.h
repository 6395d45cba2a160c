// What the planners of the matrix instructions share.
#ifndef TILECC_PLAN_SELECT_GEMM_H
#define TILECC_PLAN_SELECT_GEMM_H

#include "plan/planner.h"
#include "target/mma.h"

// One operand, whichever way it is stored.
typedef struct {
    const Region *region;
    int outer_dim, k_dim; // of its buffer; the outer one runs along m or n
} Matrix;

typedef struct {
    Planner *planner;
    Stmt *stmt;
    Matrix a, b;
    int64_t m, n, k; // k counts A's columns, which are half of B's rows if it is sparse
} Product;

Matrix matrix_of(const Region *region, bool k_is_last);
Product product_of(Planner *planner, Stmt *stmt);

// Reads an element, or zero outside the matrix.
Expr *matrix_element(Ir *ir, const Matrix *matrix, Expr *outer, Expr *k);

// Gives a shared operand the swizzled layout, if it has none.
void prefer_swizzled(Planner *planner, const Matrix *matrix);

// A whole fragment of that type and layout which stands for C: C itself if it can. If not, what fills it is appended
// to `before`, and what empties it to `after`.
Buffer *accumulator_for(const Product *product, DType type, const Layout *layout, Block *before, Block *after);

// C's layout when the product is cut up so.
const Layout *accumulator_layout(const Product *product, MmaGrid grid);

// Whether the region is a whole fragment of that type that has the layout or can still be given it.
bool can_hold(const Region *region, DType type, const Layout *layout);

// Copies the operands that share elements with the result, since the product is of them as they were.
void set_operands_aside(Planner *planner, Stmt *stmt, Block *out);

Buffer *new_operand(const Product *product, const Region *like, DType type, const Layout *layout);

// Fills a new fragment from a matrix: from B with k as its first dimension. If no instruction takes the product's scale
// factors, they are applied here.
Buffer *load_operand(const Product *product, Block *out, const Matrix *matrix, DType type, const Layout *layout,
                     bool is_b, Expr *k_origin);

// A sparse A's metadata for `steps` instructions from `step` on; and one instruction's scale factors. (side_operands.c)
Region load_metadata(const Product *product, Block *out, MmaGrid grid, int bits, int steps, Expr *step);
Region load_scales(const Product *product, Block *out, MmaGrid grid, bool is_b, Expr *k, int depth);
Expr *scale_factor(const Product *product, bool is_b, Expr *row, Expr *k);

// The columns that share a factor in the mma.sync that can take the product's; 0 if there is none.
int mma_scale_block(const Product *product);

// Swaps operands, and keeps computed ones in registers. (operands.c)
void choose_operands(Planner *planner);

// Whether wgmma has a form for the product, given that its shared operands can take the usual layouts.
bool suits_wgmma(const Product *product);

// Why no tensor core can take a product whose C is a fragment, or NULL. (mma_sync.c)
const char *why_scalar(Planner *planner, Stmt *stmt);

// Each appends the planned statements and returns NULL, or returns why it cannot.
const char *plan_wgmma(const Product *product, Block *out);
const char *plan_mma_sync(const Product *product, Block *out);

// The region that stands for any of a matrix's tiles of that size.
Region any_tile(Ir *ir, const Region *matrix, const int dims[2], const int64_t sizes[2]);

// How a descriptor shows `outer` x `k` elements of a shared matrix, from any multiples of those; false if none can.
bool describe_matrix(Planner *planner, const Matrix *matrix, int64_t outer, int64_t k, MatrixView *view);

#endif
