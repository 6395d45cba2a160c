// The operands that go beside a product's matrices: a sparse product's metadata, and a block-scaled one's factors.
//
// Like A and B, each is loaded by an ordinary parallel loop into a fragment that has the instruction's layout.
#include "plan/select/gemm.h"

enum { WORD_BYTES = 4, CHUNK_ROWS = 32, FIRST_TWO = 0x4444 };

static Expr *as_word(Ir *ir, Expr *element) {
    return expr_cast(ir, TYPE_U32, expr_reinterpret(ir, dtype_unsigned(dtype_bits(element->type)), element));
}

static Expr *shifted(Ir *ir, ExprOp op, Expr *word, Expr *bits) {
    return expr_binary(ir, op, word, expr_cast(ir, TYPE_U32, bits));
}

static Expr *joined(Ir *ir, Expr *low, Expr *high, int bits) {
    return low ? expr_binary(ir, EXPR_OR, low, shifted(ir, EXPR_SHL, high, expr_int(ir, bits))) : high;
}

static Stmt *add_loading_loop(const Product *product, Block *out, const Buffer *operand, Expr **indices) {
    return add_parallel(product->planner, out, product->stmt->at, 2, operand->shape, indices);
}

// ---- Sparsity ----

// Past a tensor's edge both A and its metadata are zeros, but the hardware defines no code below "the first two".
static Expr *defined(Ir *ir, Expr *codes, int bits) {
    return expr_binary(ir, EXPR_MAX, codes, expr_const(ir, codes->type, FIRST_TWO >> (16 - bits)));
}

// 16 bits of a row.
static Expr *metadata_at(Ir *ir, const Gemm *gemm, Expr *row, Expr *column) {
    Matrix matrix = matrix_of(&gemm->metadata, !gemm->transpose_metadata);
    int bits = dtype_bits(gemm->metadata.buffer->type);
    Expr *value = NULL;
    for (int part = 0; part * bits < 16; part++) {
        Expr *place = bits > 16 ? ix_div(ir, column, bits / 16) : ix_plus(ir, ix_times(ir, column, 16 / bits), part);
        Expr *element = as_word(ir, matrix_element(ir, &matrix, row, place));
        value = joined(ir, value, bits < 16 ? defined(ir, element, bits) : element, part * bits);
    }
    if (bits > 16) value = shifted(ir, EXPR_SHR, value, ix_times(ir, ix_mod(ir, column, bits / 16), 16));
    value = expr_cast(ir, TYPE_U16, value);
    return bits < 16 ? value : defined(ir, value, 16);
}

Region load_metadata(const Product *product, Block *out, MmaGrid grid, int bits, int steps, Expr *step) {
    Ir *ir = product->planner->ir;
    const Gemm *gemm = &product->stmt->gemm;
    const Layout *layout = mma_layout_metadata(ir->context, grid, steps, bits);
    Buffer *operand = new_operand(product, &gemm->metadata, TYPE_U16, layout);
    Expr *indices[MAX_RANK];
    Stmt *loop = add_loading_loop(product, out, operand, indices);
    Expr *column = ix_add(ir, ix_times(ir, step, layout->shape[1] / steps), indices[1]);
    block_store(ir, &loop->body, loop->at, expr_address(ir, operand, indices),
                metadata_at(ir, gemm, indices[0], column));
    return region_whole(ir, operand);
}

// ---- Block scaling ----

typedef struct {
    Matrix matrix;
    DType type;
    int granularity;
    int64_t rows, columns, per_element;
} Scales;

static Scales scales_of(const Gemm *gemm, bool is_b) {
    const Region *region = is_b ? &gemm->scale_b : &gemm->scale_a;
    Matrix matrix = matrix_of(region, true);
    return (Scales){matrix,
                    gemm_scale_type(gemm, is_b),
                    is_b ? gemm->granularity_b : gemm->granularity_a,
                    region->extent[matrix.outer_dim]->max,
                    region->extent[matrix.k_dim]->max,
                    dtype_bits(region->buffer->type) / 8};
}

// The element that holds a row's factor for column `k` of the tile, and which of its bytes that is.
static Expr *element_with(Ir *ir, const Gemm *gemm, const Scales *scales, Expr *row, Expr *k, Expr **byte) {
    Expr *factor = ix_div(ir, ix_add(ir, gemm->k_start, k), scales->granularity);
    Expr *column = ix_digit(ir, factor, scales->per_element, scales->columns);
    *byte = ix_mod(ir, factor, scales->per_element);
    if (!gemm->scales_in_chunks) return as_word(ir, matrix_element(ir, &scales->matrix, row, column));
    Expr *within =
        ix_add(ir, ix_times(ir, ix_mod(ir, row, CHUNK_ROWS), scales->rows / CHUNK_ROWS), ix_div(ir, row, CHUNK_ROWS));
    Expr *flat = ix_add(ir, ix_times(ir, column, scales->rows), within);
    Expr *element = as_word(
        ir, matrix_element(ir, &scales->matrix, ix_div(ir, flat, scales->columns), ix_mod(ir, flat, scales->columns)));
    return expr_select(ir, ix_below(ir, row, scales->rows), element, expr_const(ir, TYPE_U32, 0));
}

// The top bit of a ue4m3 is no sign. Past the tile's end along k the operands are zero, and their factor must be no
// NaN.
static Expr *factor_bits(const Product *product, const Scales *scales, Expr *row, Expr *k) {
    Ir *ir = product->planner->ir;
    Expr *byte, *element = element_with(ir, &product->stmt->gemm, scales, row, k, &byte);
    Expr *bits = expr_binary(ir, EXPR_AND, shifted(ir, EXPR_SHR, element, ix_times(ir, byte, 8)),
                             expr_const(ir, TYPE_U32, scales->type == TYPE_E4M3 ? 0x7F : 0xFF));
    return expr_select(ir, ix_below(ir, k, product->k), bits, expr_const(ir, TYPE_U32, 0));
}

Expr *scale_factor(const Product *product, bool is_b, Expr *row, Expr *k) {
    Ir *ir = product->planner->ir;
    Scales scales = scales_of(&product->stmt->gemm, is_b);
    return expr_reinterpret(ir, scales.type, expr_cast(ir, TYPE_U8, factor_bits(product, &scales, row, k)));
}

int mma_scale_block(const Product *product) {
    const Gemm *gemm = &product->stmt->gemm;
    DType a = gemm->a.buffer->type, b = gemm->b.buffer->type, scale = gemm_scale_type(gemm, false);
    bool are_fp4 = a == TYPE_E2M1 && b == TYPE_E2M1,
         are_fp8 = mma_accumulator(a, b, TYPE_F32) == TYPE_F32 && dtype_bits(a) == 8;
    int block = scale == TYPE_E4M3 ? 16 : 32;
    bool has_form = product->planner->target->has_scaled_mma && scale == gemm_scale_type(gemm, true) &&
                    (are_fp4 || (are_fp8 && scale == TYPE_E8M0));
    return has_form && gemm->granularity_a % block == 0 && gemm->granularity_b % block == 0 &&
                   gemm->k_start->divisor % block == 0
               ? block
               : 0;
}

Region load_scales(const Product *product, Block *out, MmaGrid grid, bool is_b, Expr *k, int depth) {
    Ir *ir = product->planner->ir;
    const Gemm *gemm = &product->stmt->gemm;
    Scales scales = scales_of(gemm, is_b);
    Buffer *operand = new_operand(product, scales.matrix.region, TYPE_U32, mma_layout_scales(ir->context, grid, is_b));
    Expr *indices[MAX_RANK], *word = NULL, *byte;
    Stmt *loop = add_loading_loop(product, out, operand, indices);
    int block = mma_scale_block(product);
    if (scales.granularity == block && depth == WORD_BYTES * block && scales.per_element == WORD_BYTES &&
        gemm->k_start->divisor % depth == 0 && product->k % depth == 0)
        word = element_with(ir, gemm, &scales, indices[0], k, &byte);
    else
        for (int i = 0; i * block < depth; i++)
            word = joined(ir, word, factor_bits(product, &scales, indices[0], ix_plus(ir, k, INT64_C(1) * i * block)),
                          8 * i);
    block_store(ir, &loop->body, loop->at, expr_address(ir, operand, indices), word);
    return region_whole(ir, operand);
}
