// Plans products on tcgen05.mma: the kind, the instruction's size, and the layouts that it asks of its operands.
#include "plan/select/tmem.h"

static int granularity_of(const Gemm *gemm) {
    if (!gemm->scale_a.buffer) return 0;
    bool is_packed = gemm->a.buffer->type == TYPE_E2M1;
    if (is_packed && gemm->granularity_a != gemm->granularity_b) return 1;
    return (int)gcd64(gemm->granularity_a, gemm->granularity_b);
}

static const char *why_no_kind(const Product *product, DType sum) {
    const Gemm *gemm = &product->stmt->gemm;
    const char *a = dtype_name(gemm->a.buffer->type), *b = dtype_name(gemm->b.buffer->type);
    if (!gemm->scale_a.buffer)
        return format_string(product->planner->context, "it has no form for %s times %s summed in %s", a, b,
                             dtype_name(sum));
    return format_string(product->planner->context,
                         "it sums in float32, and scales 8-bit and unpacked 4-bit floats by multiples of 32 and packed "
                         "4-bit floats by 16 or 32; this is %s by %d times %s by %d in %s",
                         a, gemm->granularity_a, b, gemm->granularity_b, dtype_name(sum));
}

static bool can_read(Planner *planner, const Matrix *matrix, int64_t outer, int64_t k, MatrixView *view) {
    if (matrix->region->buffer->space != SPACE_SHARED) return false;
    prefer_swizzled(planner, matrix);
    return describe_matrix(planner, matrix, outer, k, view) &&
           (view->along_k || tmem_mma_transposes(matrix->region->buffer->type));
}

// A pair's halves of B and a product's scale factors are laid out for the whole of n, so those are never cut.
static bool choose_width(const Product *product, GemmPlan *plan) {
    TmemMma *mma = &plan->tmem->mma;
    int whole = (int)product->n << mma->paired;
    int narrowest = mma->paired || mma->kind >= KIND_MXF8F6F4 ? whole : MMA_N;
    for (mma->n = (int)min64(whole, TMEM_WIDEST_N); mma->n >= narrowest; mma->n -= MMA_N) {
        if (whole % mma->n || !can_read(product->planner, &product->b, mma->n >> mma->paired, plan->k, &plan->b_view))
            continue;
        mma->b_along_k = plan->b_view.along_k;
        plan->n = mma->n;
        plan->tiles_n = whole / mma->n;
        if (tmem_mma_has_width(mma)) return true;
    }
    return false;
}

static const char *why_unreadable(const Product *product, const Matrix *matrix) {
    const Buffer *buffer = matrix->region->buffer;
    return format_string(product->planner->context,
                         buffer->space == SPACE_SHARED
                             ? "no descriptor can show `%s` with this layout, origin, size and operand order"
                             : "`%s` is not in shared memory",
                         buffer->name);
}

const char *shape_tmem_product(const Product *product, DType sum, GemmPlan *plan) {
    Context *context = product->planner->context;
    const Gemm *gemm = &product->stmt->gemm;
    DType a = gemm->a.buffer->type, b = gemm->b.buffer->type;
    TmemMma mma = {tmem_mma_kind(a, b, sum, granularity_of(gemm)),
                   a,
                   b,
                   sum,
                   .m = product->m % 128 && !gemm->scale_a.buffer ? 64 : 128,
                   .paired = gemm->paired,
                   .a_along_k = true,
                   .a_in_tmem = gemm->a.buffer->space != SPACE_SHARED};
    if (mma.kind == KIND_NONE) return why_no_kind(product, sum);
    if (mma.kind == KIND_I8 && !product->planner->target->has_tmem_int8)
        return format_string(context, "on %s it does not multiply integers", product->planner->target->name);
    *plan = (GemmPlan){MMA_TCGEN05, mma.m, 0, TMEM_K_BITS / dtype_bits(a), 1, 1, .tiles_m = (int)product->m / mma.m};
    if (product->m % mma.m || product->n % MMA_N || product->k % plan->k)
        return format_string(context, "%lld x %lld x %lld is no multiple of %d x 8 x %d", (long long)product->m,
                             (long long)product->n, (long long)product->k, mma.m, plan->k);
    if (mma.a_in_tmem && product->n % 16)
        return format_string(context, "with A in tensor memory, N must be a multiple of %d", 16 << mma.paired);
    if (gemm->a.buffer->space == SPACE_SHARED) {
        if (!can_read(product->planner, &product->a, mma.m, plan->k, &plan->a_view))
            return why_unreadable(product, &product->a);
        mma.a_along_k = plan->a_view.along_k;
    } else if (gemm->transpose_a || a == TYPE_E2M1_UNPACKED) {
        return "an A that is transposed, or of unpacked 4-bit values, must be in shared memory";
    }
    plan->tmem = NEW(context, TmemProduct);
    *plan->tmem = (TmemProduct){mma, .tells_pair = gemm->paired};
    return choose_width(product, plan) ? NULL : why_unreadable(product, &product->b);
}

// The buffer as tiles side by side along the columns.
static const Layout *tiled(Context *context, const Buffer *buffer, const Layout *tile) {
    int64_t shape[MAX_RANK], stride = 1;
    buffer_shape(buffer, shape);
    Layout *layout = layout_start(context, buffer->rank, shape);
    int rows = buffer->rank - 2;
    for (const Digit *digit = tile->digits + tile->count; digit-- > tile->digits;) {
        layout_add(context, layout, digit->dim == REPLICA ? REPLICA : rows + digit->dim, digit->extent, digit->stride,
                   digit->axis);
        if (digit->axis == AXIS_COLUMN) stride = digit->extent * digit->stride;
    }
    for (int dim = buffer->rank - 1; dim >= 0; dim--) {
        int64_t extent = ceil_div(shape[dim], layout_padded(layout, dim));
        layout_add(context, layout, dim, extent, stride, AXIS_COLUMN);
        stride *= extent;
    }
    return layout_finish(layout);
}

// Gives the operand its layout if it has none. If every tile lies as the instruction wants, gives the lane that they
// start on and returns NULL.
static const char *settle(Planner *planner, const Region *region, const Layout *tile, const char *role, Expr **lane) {
    Buffer *buffer = region->buffer;
    if (!buffer_governor(buffer)->layout) set_layout(planner, buffer, tiled(planner->context, buffer, tile), role);
    Region any = any_tile(planner->ir, region, (int[]){buffer->rank - 2, buffer->rank - 1}, tile->shape);
    const Layout *window = tmem_window(planner->ir, &any);
    TmemPlace origin = tmem_place(planner->ir, buffer, any.origin);
    *lane = origin.lane;
    if (window && layout_equal(window, tile) && origin.bit->divisor % CELL_BITS == 0 &&
        origin.lane->divisor % 16 == 0 && origin.lane->max <= TMEM_LANES - layout_span(tile, AXIS_LANE))
        return NULL;
    return format_string(
        planner->context,
        "as %s, each %lld x %lld tile of `%s` must lie as `%s`, which its layout `%s` and this origin do not give",
        role, (long long)tile->shape[0], (long long)tile->shape[1], buffer->name, layout_text(planner->context, tile),
        layout_text(planner->context, tmem_governor(buffer)->layout));
}

static const char *settle_operands(Planner *planner, const Gemm *gemm, const TmemMma *mma) {
    Expr *lane, *a_lane = expr_int(planner->ir, 0);
    const char *refusal = settle(planner, &gemm->c, tmem_layout_sum(planner->context, mma), "an accumulator", &lane);
    if (!refusal && gemm->a.buffer->space == SPACE_TMEM)
        refusal = settle(planner, &gemm->a, tmem_layout_a(planner->context, mma), "a matrix operand", &a_lane);
    if (refusal || gemm->a.buffer->space == SPACE_SHARED || a_lane == lane) return refusal;
    return format_string(planner->context, "`%s` and `%s` must start on the same lane", gemm->a.buffer->name,
                         gemm->c.buffer->name);
}

static void move_a_to_tmem(const Product *product, Block *out) {
    Planner *planner = product->planner;
    Gemm *gemm = &product->stmt->gemm;
    Region held =
        region_whole(planner->ir, buffer_for_region(planner, &gemm->a, SPACE_TMEM, gemm->a.buffer->type, "tmem"));
    add_copy(planner, out, product->stmt->at, gemm->a, held);
    gemm->a = held;
}

const char *add_tmem_product(const Product *product, const GemmPlan *plan, Block *out) {
    Planner *planner = product->planner;
    Stmt *stmt = product->stmt;
    Gemm *gemm = &stmt->gemm;
    const TmemMma *mma = &plan->tmem->mma;
    const char *refusal = settle_operands(planner, gemm, mma);
    if (refusal) return refusal;
    if (gemm->a.buffer->space == SPACE_FRAGMENT) {
        move_a_to_tmem(product, out);
        settle_operands(planner, gemm, mma);
    }
    buffer_plan(planner->ir, gemm->a.buffer)->async_access = true;
    buffer_plan(planner->ir, gemm->b.buffer)->async_access = true;
    gemm->plan = duplicate(planner->context, plan, sizeof *plan);
    add_stmt(planner, out, stmt);
    note(planner, "gemm", stmt->at, "tcgen05.mma m%dn%dk%d of kind %s%s, A from %s memory, %d x %d tiles in `%s`",
         mma->m << mma->paired, mma->n, plan->k, tmem_mma_kind_name(mma->kind), mma->paired ? " across two blocks" : "",
         gemm->a.buffer->space == SPACE_SHARED ? "shared" : "tensor", plan->tiles_m, plan->tiles_n,
         gemm->c.buffer->name);
    return NULL;
}

// Copies an operand that no descriptor can show to a shared buffer that runs along k.
static void restage(const Product *product, const Matrix *matrix, Region *region, Block *out) {
    Planner *planner = product->planner;
    Ir *ir = planner->ir;
    const Buffer *original = region->buffer;
    int64_t shape[] = {region->extent[matrix->outer_dim]->max,
                       round_up(product->k, TMEM_K_BITS / dtype_bits(original->type))};
    Buffer *copy = buffer_new(ir, format_string(planner->context, "%s_restaged", original->name), product->stmt->at,
                              SPACE_SHARED, original->type, 2, shape);
    Expr *indices[MAX_RANK];
    Stmt *loop = add_parallel(planner, out, product->stmt->at, 2, copy->shape, indices);
    block_store(ir, &loop->body, loop->at, expr_address(ir, copy, indices),
                matrix_element(ir, matrix, indices[0], indices[1]));
    *region = region_whole(ir, copy);
}

// Only a product that is waited for at once can work on copies: nothing else says when they may be overwritten.
static const char *try_restaged(Product *product, GemmPlan *plan, const char *refusal, Block *out) {
    Planner *planner = product->planner;
    Gemm *gemm = &product->stmt->gemm;
    if (gemm->mode != GEMM_PLAIN || gemm->paired || dtype_bits(gemm->a.buffer->type) < 8) return refusal;
    int64_t k = TMEM_K_BITS / dtype_bits(gemm->a.buffer->type), m = product->m % 128 ? 64 : 128;
    MatrixView view;
    bool pads = product->k % k != 0, in_shared = gemm->a.buffer->space == SPACE_SHARED;
    if (product->m % m || product->n % MMA_N || (pads && gemm->a.buffer->space == SPACE_TMEM) ||
        tmem_mma_kind(gemm->a.buffer->type, gemm->b.buffer->type, gemm->c.buffer->type, granularity_of(gemm)) ==
            KIND_NONE)
        return refusal;
    if (gemm->a.buffer->space != SPACE_TMEM &&
        (pads || (in_shared ? !can_read(planner, &product->a, m, k, &view) : gemm->transpose_a || product->n % 16))) {
        restage(product, &product->a, &gemm->a, out);
        gemm->transpose_a = false;
    }
    if (pads || !can_read(planner, &product->b, min64(product->n, TMEM_WIDEST_N), k, &view) || !view.along_k) {
        restage(product, &product->b, &gemm->b, out);
        gemm->transpose_b = true;
    }
    note(planner, "gemm", product->stmt->at, "operands are copied within shared memory first: %s", refusal);
    *product = product_of(planner, product->stmt);
    return shape_tmem_product(product, gemm->c.buffer->type, plan);
}

void take_from_tmem(Planner *planner, Position at, Region *region, bool is_read, Block *out) {
    Buffer *buffer = region->buffer;
    int64_t shape[] = {region->extent[buffer->rank - 2]->max, region->extent[buffer->rank - 1]->max};
    const char *name = format_string(planner->context, "%s_registers", buffer->name);
    Region held = region_whole(planner->ir, buffer_new(planner->ir, name, at, SPACE_FRAGMENT, buffer->type, 2, shape));
    if (is_read) add_copy(planner, out, at, *region, held);
    *region = held;
}

// T.gemm promises only the result, so one that no instruction can do in place is done on a fragment.
static void sum_in_registers(Planner *planner, Stmt *stmt, const char *refusal, Block *out) {
    Gemm *gemm = &stmt->gemm;
    if (gemm->mode != GEMM_PLAIN || stmt->value)
        fail(planner->context, stmt->at, "this product cannot be a tcgen05.mma: %s", refusal);
    note(planner, "gemm", stmt->at, "`%s` goes through registers: %s", gemm->c.buffer->name, refusal);
    Region c = gemm->c;
    take_from_tmem(planner, stmt->at, &gemm->c, !expr_is(gemm->clear, true), out);
    add_stmt(planner, out, stmt);
    add_copy(planner, out, stmt->at, gemm->c, c);
    tell_users_barrier(planner, stmt->at, gemm->barrier, out);
    gemm->barrier = NULL;
}

static void plan_product(Planner *planner, Stmt *stmt, Block *out) {
    if (stmt->kind != STMT_GEMM || stmt->gemm.c.buffer->space != SPACE_TMEM) {
        add_stmt(planner, out, stmt);
        return;
    }
    const Gemm *gemm = &stmt->gemm;
    Product product = product_of(planner, stmt);
    GemmPlan plan;
    const char *refusal = shape_tmem_product(&product, gemm->c.buffer->type, &plan);
    if (refusal) refusal = try_restaged(&product, &plan, refusal, out);
    if (!refusal && gemm->mode != GEMM_PLAIN && gemm->a.buffer->space == SPACE_FRAGMENT)
        refusal = "A is a fragment; copy it into tensor or shared memory first";
    if (!refusal) refusal = add_tmem_product(&product, &plan, out);
    if (refusal) sum_in_registers(planner, stmt, refusal, out);
}

// ---- Scale factors ----

int scale_words(const Gemm *gemm, int granularity) {
    int last = gemm->b.buffer->rank - 1;
    return (int)ceil_div(gemm->b.extent[last - !gemm->transpose_b]->max, INT64_C(4) * granularity);
}

static void check_scales(const Product *product, const Region *scales, int64_t rows, int granularity) {
    Planner *planner = product->planner;
    const Gemm *gemm = &product->stmt->gemm;
    const Layout *window = tmem_window(planner->ir, scales);
    TmemPlace origin = tmem_place(planner->ir, scales->buffer, scales->origin);
    int64_t needed = ceil_div(rows, SCALE_ROWS) * SCALE_COLUMNS * scale_words(gemm, granularity);
    int64_t columns = window ? layout_span(window, AXIS_COLUMN) * dtype_bits(scales->buffer->type) / CELL_BITS : 0;
    if (columns < needed || !expr_is(origin.lane, 0) || origin.bit->divisor % (SCALE_COLUMNS * CELL_BITS))
        fail(planner->context, product->stmt->at,
             "the scale factors in `%s` need %lld columns from lane 0, starting on a multiple of 4",
             scales->buffer->name, (long long)needed);
}

// Scale factors of type e4m3 or e8m0 say what they are. Plain words hold e4m3 in blocks of 16, and e8m0 otherwise.
static void plan_scales(Stmt *stmt, void *data) {
    if (stmt->kind != STMT_GEMM || !stmt->gemm.scale_a.buffer || stmt->gemm.scale_a.buffer->space != SPACE_TMEM) return;
    const Gemm *gemm = &stmt->gemm;
    Product product = product_of(data, stmt);
    Context *context = product.planner->context;
    TmemMma *mma = &gemm->plan->tmem->mma;
    check_scales(&product, &gemm->scale_a, product.m, gemm->granularity_a);
    check_scales(&product, &gemm->scale_b, mma->n, gemm->granularity_b);
    DType a = gemm->scale_a.buffer->type, b = gemm->scale_b.buffer->type;
    mma->e4m3_scales = mma->kind == KIND_NVF4 && a != TYPE_E8M0;
    DType type = mma->e4m3_scales ? TYPE_E4M3 : TYPE_E8M0;
    if ((dtype_is_float(a) && a != type) || (dtype_is_float(b) && b != type))
        fail(context, stmt->at, "both scale factors must be %s here, or integers that hold those", dtype_name(type));
    if (gemm->k_start->divisor % gemm->plan->k)
        fail(context, stmt->at, "k_start must be known to be a multiple of %d", gemm->plan->k);
}

// The helpers take a run of words by its address alone.
static void plan_scale_helpers(Stmt *stmt, void *data) {
    Planner *planner = data;
    Ir *ir = planner->ir;
    if (!is_call(stmt, CALL_SCALES_COPY) && !is_call(stmt, CALL_SCALES_SHUFFLE)) return;
    Expr *const *args = stmt->call.args.items;
    Buffer *source = args[0]->buffer, *governor = buffer_governor(source);
    int64_t shape[MAX_RANK];
    buffer_shape(governor, shape);
    const Layout *plain = layout_row_major(planner->context, governor->rank, shape);
    if (!governor->layout) set_layout(planner, governor, plain, "scale factors");
    if (!layout_equal(governor->layout, plain) ||
        element_offset(ir, source, args[0]->args)->divisor * dtype_bits(source->type) % 128)
        fail(planner->context, stmt->at,
             "the scale factors in `%s` must be in row-major order from a multiple of 16 bytes", source->name);
    if (is_call(stmt, CALL_SCALES_SHUFFLE)) {
        if (!group_is_aligned(stmt->group, WARP)) fail(planner->context, stmt->at, "this takes a whole warp");
        return;
    }
    buffer_plan(ir, source)->async_access = true;
    TmemPlace place = tmem_place(ir, args[1]->buffer, args[1]->args);
    int64_t columns = args[2]->max / SCALE_ROWS * SCALE_COLUMNS;
    if (!expr_is(place.lane, 0) || place.bit->divisor % (SCALE_COLUMNS * CELL_BITS) ||
        max64(place.bit->min, 0) / CELL_BITS + columns > tmem_width(args[1]->buffer))
        fail(planner->context, stmt->at, "this fills %lld columns of `%s` from lane 0, starting on a multiple of 4",
             (long long)columns, args[1]->buffer->name);
}

void plan_tmem_products(Planner *planner) {
    if (!planner->target->has_tmem) return;
    replace_each(planner, &planner->kernel->body, plan_product);
    plan_tmem_layouts(planner);
    block_visit(planner->kernel->body, plan_scales, planner);
    block_visit(planner->kernel->body, plan_scale_helpers, planner);
    promote_accumulators(planner);
    assign_tmem_columns(planner);
}
