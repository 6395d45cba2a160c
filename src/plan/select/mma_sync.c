// Plans a product on mma.sync: a loop along k that loads both operands into registers and multiplies them.
//
// The loads are ordinary parallel loops. They become ldmatrix where the shared layout allows, convert types that the
// instruction lacks, and read zero past the matrix's edge, so any tile fits.
#include "plan/select/gemm.h"

static DType operand_type(const Target *target, DType type, DType other) {
    if (dtype_is_integer(type) && dtype_bits(type) < 8) return dtype_is_signed(type) ? TYPE_I8 : TYPE_U8;
    if (dtype_is_float(type) != dtype_is_float(other) && dtype_bits(type) <= 8 && dtype_bits(other) > 8) return other;
    if (!dtype_is_float(type) || dtype_bits(type) > 8) return type;
    bool is_fp8 = type == TYPE_E4M3 || type == TYPE_E5M2, other_is_fp8 = other == TYPE_E4M3 || other == TYPE_E5M2;
    if (is_fp8 && other_is_fp8 && target->has_fp8) return type;
    return dtype_bits(other) > 8 ? other : TYPE_F16;
}

static bool has_register_operand(const Stmt *stmt) {
    return stmt->kind == STMT_GEMM && stmt->gemm.a.buffer->space == SPACE_FRAGMENT;
}

// Counts instructions and loads in each warp. A layout that is already fixed outweighs all, and then the policy.
static int64_t cost_of(const Product *product, MmaGrid grid, WarpPolicy policy, DType type) {
    const Region *c = &product->stmt->gemm.c;
    int64_t cost = INT64_C(8) * grid.tiles_m * grid.tiles_n;
    cost += policy == POLICY_FULL_ROW ? grid.groups_n - 1 : policy == POLICY_FULL_COLUMN ? grid.groups_m - 1 : 0;
    cost = cost * 1024 + INT64_C(2) * grid.tiles_m + grid.tiles_n;
    if (!c->buffer->layout || c->buffer->space != SPACE_FRAGMENT) return cost;
    return can_hold(c, type, accumulator_layout(product, grid)) ? 0 : cost;
}

static MmaGrid choose_grid(const Product *product, DType type) {
    const Stmt *stmt = product->stmt;
    WarpPolicy policy = stmt->gemm.policy;
    if (policy == POLICY_SQUARE && block_contains(product->planner->kernel->body, has_register_operand))
        policy = POLICY_FULL_ROW; // one product's result can then feed the next without leaving its warp
    int warps = stmt->group.count / WARP;
    MmaGrid best = {0};
    int64_t best_cost = INT64_MAX;
    for (int rows = 1; rows <= warps && rows <= ceil_div(product->m, MMA_M); rows++) {
        int columns = (int)min64(warps / rows, ceil_div(product->n, MMA_N));
        MmaGrid grid = {stmt->group.first,
                        1,
                        rows,
                        columns,
                        (int)ceil_div(product->m, INT64_C(1) * MMA_M * rows),
                        (int)ceil_div(product->n, INT64_C(1) * MMA_N * columns)};
        int64_t cost = cost_of(product, grid, policy, type);
        if (cost >= best_cost) continue;
        best = grid;
        best_cost = cost;
    }
    return best;
}

static void add_steps(const Product *product, Block *out, MmaGrid grid, const DType types[2], Buffer *c) {
    Planner *planner = product->planner;
    Ir *ir = planner->ir;
    Position at = product->stmt->at;
    int bits = dtype_bits(types[0]), depth = MMA_K_BITS / bits;
    bool is_turned = product->stmt->gemm.transpose_c;
    int64_t rows = layout_padded(c->layout, is_turned), columns = layout_padded(c->layout, !is_turned);
    Stmt *steps = block_for(ir, out, at, "step", expr_int(ir, ceil_div(product->k, depth)), LOOP_UNROLLED);
    const Gemm *whole = &product->stmt->gemm;
    int spread = whole->metadata.buffer ? 2 : 1;
    Expr *k = ix_times(ir, steps->var->expr, depth);
    Buffer *a = load_operand(product, &steps->body, &product->a, types[0],
                             mma_layout_a(planner->context, grid, rows, depth, bits), false, k);
    Buffer *b = load_operand(product, &steps->body, &product->b, types[1],
                             mma_layout_b(planner->context, grid, INT64_C(1) * depth * spread, columns, bits), true,
                             ix_times(ir, k, spread));
    GemmPlan *plan = NEW(planner->context, GemmPlan);
    *plan = (GemmPlan){MMA_SYNC,      MMA_M,         MMA_N,        depth * spread,
                       grid.groups_m, grid.groups_n, grid.tiles_m, .tiles_n = grid.tiles_n};
    Gemm step = {region_whole(ir, a),      region_whole(ir, b),           region_whole(ir, c),
                 .transpose_c = is_turned, .clear = expr_bool(ir, false), .plan = plan};
    step.policy = whole->policy;
    if (whole->metadata.buffer) step.metadata = load_metadata(product, &steps->body, grid, bits, 1, steps->var->expr);
    if (whole->scale_a.buffer && mma_scale_block(product)) {
        step.scale_a = load_scales(product, &steps->body, grid, false, k, depth);
        step.scale_b = load_scales(product, &steps->body, grid, true, k, depth);
        step.k_start = expr_int(ir, 0);
        step.granularity_a = step.granularity_b = mma_scale_block(product);
        plan->scale_type = gemm_scale_type(whole, false);
    } else if (whole->scale_a.buffer) {
        note(planner, "gemm", at,
             "no instruction of %s takes these scale factors, so the operands are multiplied by them first",
             planner->target->name);
    }
    block_add(ir, &steps->body, STMT_GEMM, at)->gemm = step;
    note(planner, "gemm", at, "%smma.sync m16n8k%d on %s, %d x %d warps with %d x %d tiles each",
         spread > 1         ? "sparse "
         : plan->scale_type ? "block-scaled "
                            : "",
         plan->k, dtype_name(types[0]), grid.groups_m, grid.groups_n, grid.tiles_m, grid.tiles_n);
}

// A narrow float times its factor is exact in bfloat16.
static DType choose_types(const Product *product, DType types[2]) {
    const Gemm *gemm = &product->stmt->gemm;
    DType given[] = {gemm->a.buffer->type, gemm->b.buffer->type};
    for (int i = 0; i < 2; i++)
        types[i] = !gemm->scale_a.buffer      ? operand_type(product->planner->target, given[i], given[!i])
                   : mma_scale_block(product) ? given[i]
                                              : TYPE_BF16;
    return gemm->scale_a.buffer ? TYPE_F32 : mma_accumulator(types[0], types[1], gemm->c.buffer->type);
}

const char *why_scalar(Planner *planner, Stmt *stmt) {
    Product product = product_of(planner, stmt);
    DType a = stmt->gemm.a.buffer->type, b = stmt->gemm.b.buffer->type, c = stmt->gemm.c.buffer->type;
    DType types[2];
    if (!choose_types(&product, types) || c == TYPE_F64 || c == TYPE_I64)
        return format_string(planner->context, "it has no form for %s times %s into %s", dtype_name(a), dtype_name(b),
                             dtype_name(c));
    return stmt->group.first % WARP || stmt->group.count < WARP ? "it needs a whole warp" : NULL;
}

const char *plan_mma_sync(const Product *product, Block *out) {
    Planner *planner = product->planner;
    const Stmt *stmt = product->stmt;
    const char *refusal = why_scalar(planner, product->stmt);
    if (refusal) return refusal;

    DType types[2], type = choose_types(product, types);
    prefer_swizzled(planner, &product->a);
    prefer_swizzled(planner, &product->b);
    MmaGrid grid = choose_grid(product, type);
    Block after = {0};
    Buffer *sum = accumulator_for(product, type, accumulator_layout(product, grid), out, &after);
    Expr *clear = stmt->gemm.clear;
    if (!expr_is(clear, false))
        add_fill(planner, expr_is_const(clear) ? out : &block_if(planner->ir, out, stmt->at, clear)->body, stmt->at,
                 sum, expr_const(planner->ir, type, 0));
    add_steps(product, out, grid, types, sum);
    block_append(planner->ir, out, after);
    return NULL;
}
