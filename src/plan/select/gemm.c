// Chooses the instruction for each T.gemm: wgmma, else mma.sync, else scalar multiply-adds, which can do anything.
#include "plan/select/gemm.h"
#include "plan/select/select.h"

Matrix matrix_of(const Region *region, bool k_is_last) {
    int last = region->buffer->rank - 1;
    return (Matrix){region, last - k_is_last, last - !k_is_last};
}

Product product_of(Planner *planner, Stmt *stmt) {
    const Gemm *gemm = &stmt->gemm;
    Matrix a = matrix_of(&gemm->a, !gemm->transpose_a), b = matrix_of(&gemm->b, gemm->transpose_b);
    return (Product){planner,
                     stmt,
                     a,
                     b,
                     gemm->a.extent[a.outer_dim]->max,
                     gemm->b.extent[b.outer_dim]->max,
                     gemm->a.extent[a.k_dim]->max};
}

Expr *matrix_element(Ir *ir, const Matrix *matrix, Expr *outer, Expr *k) {
    const Region *region = matrix->region;
    Expr *indices[MAX_RANK];
    for (int dim = 0; dim < region->buffer->rank; dim++) indices[dim] = region->origin[dim];
    indices[matrix->outer_dim] = ix_add(ir, indices[matrix->outer_dim], outer);
    indices[matrix->k_dim] = ix_add(ir, indices[matrix->k_dim], k);
    Expr *inside = ix_and(ir, ix_below(ir, outer, region->extent[matrix->outer_dim]->max),
                          ix_below(ir, k, region->extent[matrix->k_dim]->max));
    return expr_select(ir, inside, expr_load(ir, region->buffer, indices), expr_const(ir, region->buffer->type, 0));
}

void prefer_swizzled(Planner *planner, const Matrix *matrix) {
    Buffer *buffer = matrix->region->buffer;
    if (buffer->space != SPACE_SHARED || buffer_governor(buffer)->layout) return;
    int64_t shape[MAX_RANK];
    buffer_shape(buffer, shape);
    set_layout(planner, buffer, layout_swizzled(planner->context, buffer->rank, shape, dtype_bits(buffer->type), 0),
               "a matrix operand");
}

const Layout *accumulator_layout(const Product *product, MmaGrid grid) {
    const Layout *layout = mma_layout_c(product->planner->context, grid, product->m, product->n);
    if (!product->stmt->gemm.transpose_c) return layout;
    Layout *turned = duplicate(product->planner->context, layout, sizeof *layout);
    turned->shape[0] = product->n;
    turned->shape[1] = product->m;
    for (int i = 0; i < turned->count; i++) turned->digits[i].dim = !turned->digits[i].dim;
    return layout_finish(turned);
}

bool can_hold(const Region *region, DType type, const Layout *layout) {
    Buffer *buffer = region->buffer;
    if (buffer->space != SPACE_FRAGMENT || buffer->type != type || buffer->rank != 2 || !region_is_whole(region))
        return false;
    const Buffer *governor = buffer_governor(buffer);
    return !governor->layout || (governor == buffer && layout_equal(buffer->layout, layout));
}

Buffer *new_operand(const Product *product, const Region *like, DType type, const Layout *layout) {
    Planner *planner = product->planner;
    const char *name = format_string(planner->context, "%s_registers", like->buffer->name);
    Buffer *buffer = buffer_new(planner->ir, name, product->stmt->at, SPACE_FRAGMENT, type, 2, layout->shape);
    set_layout(planner, buffer, layout, "a matrix operand");
    return buffer;
}

Buffer *load_operand(const Product *product, Block *out, const Matrix *matrix, DType type, const Layout *layout,
                     bool is_b, Expr *k_origin) {
    Ir *ir = product->planner->ir;
    Buffer *operand = new_operand(product, matrix->region, type, layout);
    Expr *indices[MAX_RANK];
    Stmt *loop = add_parallel(product->planner, out, product->stmt->at, 2, operand->shape, indices);
    Expr *k = ix_add(ir, k_origin, indices[!is_b]), *value = matrix_element(ir, matrix, indices[is_b], k);
    if (product->stmt->gemm.scale_a.buffer && !mma_scale_block(product))
        value = expr_binary(ir, EXPR_MUL, expr_cast(ir, type, value),
                            expr_cast(ir, type, scale_factor(product, is_b, indices[is_b], k)));
    block_store(ir, &loop->body, loop->at, expr_address(ir, operand, indices), expr_cast(ir, type, value));
    return operand;
}

Buffer *accumulator_for(const Product *product, DType type, const Layout *layout, Block *before, Block *after) {
    Planner *planner = product->planner;
    const Stmt *stmt = product->stmt;
    const Region *c = &stmt->gemm.c;
    if (can_hold(c, type, layout)) {
        if (!c->buffer->layout) set_layout(planner, c->buffer, layout, "an accumulator");
        return c->buffer;
    }
    Buffer *standin = new_operand(product, c, type, layout);
    if (!expr_is(stmt->gemm.clear, true)) add_copy(planner, before, stmt->at, *c, region_whole(planner->ir, standin));
    add_copy(planner, after, stmt->at, region_whole(planner->ir, standin), *c);
    return standin;
}

static void add_multiply_adds(const Product *product, const Region *c, Block *out) {
    Planner *planner = product->planner;
    Ir *ir = planner->ir;
    const Gemm *gemm = &product->stmt->gemm;
    Position at = product->stmt->at;
    DType type = c->buffer->type;
    int last = c->buffer->rank - 1;
    Expr *offsets[MAX_RANK], *indices[MAX_RANK];
    Stmt *loop = add_parallel(planner, out, at, 2, &c->extent[last - 1], offsets);
    for (int dim = 0; dim <= last; dim++)
        indices[dim] = dim < last - 1 ? c->origin[dim] : ix_add(ir, c->origin[dim], offsets[dim - last + 1]);
    block_store(ir, &block_if(ir, &loop->body, at, gemm->clear)->body, at, expr_address(ir, c->buffer, indices),
                expr_const(ir, type, 0));
    Stmt *steps = block_for(ir, &loop->body, at, "k", expr_int(ir, product->k), LOOP_SERIAL);
    Expr *a = expr_cast(ir, type, matrix_element(ir, &product->a, offsets[gemm->transpose_c], steps->var->expr));
    Expr *b = expr_cast(ir, type, matrix_element(ir, &product->b, offsets[!gemm->transpose_c], steps->var->expr));
    Expr *sum = expr_binary(ir, EXPR_ADD, expr_load(ir, c->buffer, indices), expr_binary(ir, EXPR_MUL, a, b));
    block_store(ir, &steps->body, at, expr_address(ir, c->buffer, indices), sum);
}

// A 16-bit float may not hold the operands, and would lose bits at every step, so the sums are then kept in float32.
static void plan_scalar(const Product *product, Block *out) {
    Planner *planner = product->planner;
    const Stmt *stmt = product->stmt;
    Region c = stmt->gemm.c, sums = c;
    if (dtype_is_float(c.buffer->type) && dtype_bits(c.buffer->type) < 32) {
        int64_t shape[] = {c.extent[c.buffer->rank - 2]->max, c.extent[c.buffer->rank - 1]->max};
        const char *name = format_string(planner->context, "%s_sums", c.buffer->name);
        sums = region_whole(planner->ir, buffer_new(planner->ir, name, stmt->at, SPACE_FRAGMENT, TYPE_F32, 2, shape));
        if (!expr_is(stmt->gemm.clear, true)) add_copy(planner, out, stmt->at, c, sums);
    }
    add_multiply_adds(product, &sums, out);
    if (sums.buffer != c.buffer) add_copy(planner, out, stmt->at, sums, c);
}

static void set_aside(Planner *planner, const Stmt *stmt, Region *operand, Block *out) {
    const Buffer *like = operand->buffer;
    if (like->space != SPACE_FRAGMENT || !may_share_memory(planner, operand->buffer, stmt->gemm.c.buffer)) return;
    int64_t shape[] = {operand->extent[like->rank - 2]->max, operand->extent[like->rank - 1]->max};
    const char *name = format_string(planner->context, "%s_before", like->name);
    Region held =
        region_whole(planner->ir, buffer_new(planner->ir, name, stmt->at, SPACE_FRAGMENT, like->type, 2, shape));
    add_copy(planner, out, stmt->at, *operand, held);
    *operand = held;
}

void set_operands_aside(Planner *planner, Stmt *stmt, Block *out) {
    set_aside(planner, stmt, &stmt->gemm.a, out);
    set_aside(planner, stmt, &stmt->gemm.b, out);
}

static void plan_gemm(Planner *planner, Stmt *stmt, Block *out) {
    if (stmt->kind != STMT_GEMM || stmt->gemm.plan) {
        add_stmt(planner, out, stmt);
        return;
    }
    if (!stmt->gemm.clear) stmt->gemm.clear = expr_bool(planner->ir, false);
    set_operands_aside(planner, stmt, out);
    Product product = product_of(planner, stmt);
    const char *refusal = plan_wgmma(&product, out);
    if (!refusal) return;
    if (stmt->gemm.mode != GEMM_PLAIN) fail(planner->context, stmt->at, "this product cannot be a wgmma: %s", refusal);
    if (planner->target->has_wgmma) note(planner, "gemm", stmt->at, "not wgmma: %s", refusal);
    refusal = plan_mma_sync(&product, out);
    if (!refusal) return;
    if (stmt->gemm.metadata.buffer || stmt->gemm.scale_a.buffer)
        fail(planner->context, stmt->at, "a sparse or block-scaled product must be an mma.sync, but %s", refusal);
    note(planner, "gemm", stmt->at, "scalar multiply-adds, not mma.sync: %s", refusal);
    plan_scalar(&product, out);
}

void plan_gemms(Planner *planner) {
    choose_operands(planner);
    replace_each(planner, &planner->kernel->body, plan_gemm);
}
