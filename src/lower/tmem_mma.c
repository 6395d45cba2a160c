// tcgen05.mma.
#include "lower/tmem.h"

typedef struct {
    Region region;
    int dims[2];        // the one along m or n, then the other
    const Layout *tile; // in tensor memory
    const MatrixView *view;
} Factor;

static Factor factor_of(Lowering *lowering, const Region *region, bool k_is_last, const Layout *tile,
                        const MatrixView *view) {
    int last = region->buffer->rank - 1;
    return (Factor){lower_region(lowering, region), {last - k_is_last, last - !k_is_last}, tile, view};
}

// A descriptor, or an address in tensor memory.
static Expr *tile_at(Lowering *lowering, const Factor *factor, int outer, int inner) {
    Ir *ir = lowering->ir;
    Region tile = factor->region;
    tile.origin[factor->dims[0]] = ix_plus(ir, tile.origin[factor->dims[0]], outer);
    tile.origin[factor->dims[1]] = ix_plus(ir, tile.origin[factor->dims[1]], inner);
    if (tile.buffer->space == SPACE_SHARED)
        return matrix_descriptor(lowering, tile.buffer, tile.origin, factor->view, TMEM_DESCRIPTOR_VERSION);
    Expr *offset = tmem_offset(lowering, tile.buffer, tmem_place(ir, tile.buffer, tile.origin));
    verify_tmem_tile(lowering, tile.buffer, tile.origin, factor->dims, factor->tile, offset);
    return tmem_address(lowering, tile.buffer, offset);
}

typedef struct {
    Expr *address, *byte;
} Scales;

// The factors along k are bytes, four to a word. The words of a product follow one another, each for all its rows.
static Scales scales_at(Lowering *lowering, const Gemm *gemm, bool of_a, int row, int k) {
    Ir *ir = lowering->ir;
    const GemmPlan *plan = gemm->plan;
    Region region = lower_region(lowering, of_a ? &gemm->scale_a : &gemm->scale_b);
    int granularity = of_a ? gemm->granularity_a : gemm->granularity_b;
    int64_t columns = (of_a ? plan->tiles_m : ceil_div(plan->n, SCALE_ROWS)) * SCALE_COLUMNS;
    Expr *factor = ix_div(ir, ix_plus(ir, lower_scalar(lowering, gemm->k_start), k), granularity);
    Expr *word = expr_cast(ir, TYPE_I32, ix_digit(ir, factor, 4, scale_words(gemm, granularity)));
    Expr *first = ix_plus(ir, tmem_element(lowering, region.buffer, region.origin), (int64_t)row * SCALE_COLUMNS);
    return (Scales){ix_add(ir, first, ix_times(ir, word, columns)), expr_cast(ir, TYPE_I32, ix_mod(ir, factor, 4))};
}

static void add_operand(Lowering *lowering, Instruction *instruction, OperandRole role, Expr *operand) {
    instruction->text = format_string(lowering->context, "%s, $", instruction->text);
    vec_push(lowering->context, &instruction->operands, (Operand){role, operand});
}

static void emit_mma(Lowering *lowering, const Gemm *gemm, Expr *const tiles[3], int row, int k, Expr *adds) {
    Ir *ir = lowering->ir;
    const TmemMma *mma = &gemm->plan->tmem->mma;
    Expr *descriptor = expr_const(ir, TYPE_I32, tmem_mma_descriptor(mma));
    Scales scales[2] = {0};
    for (int i = 0; gemm->scale_a.buffer && i < 2; i++) {
        scales[i] = scales_at(lowering, gemm, !i, i ? 0 : row, k);
        descriptor = ix_add(ir, descriptor, ix_times(ir, scales[i].byte, 1 << (i ? SCALE_B_SHIFT : SCALE_A_SHIFT)));
    }
    Instruction *instruction = emit(lowering, "tcgen05.mma.cta_group::%d.kind::%s %m", block_group(lowering),
                                    tmem_mma_kind_name(mma->kind), tiles[0]);
    add_operand(lowering, instruction, gemm->a.buffer->space == SPACE_TMEM ? OPERAND_MEMORY : OPERAND_REGISTER,
                tiles[1]);
    add_operand(lowering, instruction, OPERAND_REGISTER, tiles[2]);
    add_operand(lowering, instruction, OPERAND_REGISTER, descriptor);
    for (int i = 0; gemm->scale_a.buffer && i < 2; i++)
        add_operand(lowering, instruction, OPERAND_MEMORY, scales[i].address);
    add_operand(lowering, instruction, OPERAND_REGISTER, adds);
}

void lower_tmem_product(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    const Gemm *gemm = &stmt->gemm;
    const GemmPlan *plan = gemm->plan;
    const TmemMma *mma = &plan->tmem->mma;
    Factor a = factor_of(lowering, &gemm->a, !gemm->transpose_a, tmem_layout_a(lowering->context, mma), &plan->a_view);
    Factor b = factor_of(lowering, &gemm->b, gemm->transpose_b, NULL, &plan->b_view);
    Factor c = factor_of(lowering, &gemm->c, true, tmem_layout_sum(lowering->context, mma), NULL);
    Expr *keeps = emit_let(lowering, "keeps", ix_not(ir, lower_scalar(lowering, gemm->clear)));
    Block *outer = enter_issuer(lowering);
    for (int tile = 0; tile < plan->tiles_m * plan->tiles_n; tile++) {
        int row = tile / plan->tiles_n, column = tile % plan->tiles_n * plan->n;
        Expr *sum = tile_at(lowering, &c, row * plan->m, column);
        for (int k = 0; k < b.region.extent[b.dims[1]]->max; k += plan->k)
            emit_mma(lowering, gemm,
                     (Expr *[]){sum, tile_at(lowering, &a, row * plan->m, k), tile_at(lowering, &b, column, k)}, row, k,
                     k ? expr_bool(ir, true) : keeps);
    }
    finish_issue(lowering, outer, gemm->barrier, plan->tmem->tells_pair);
}
