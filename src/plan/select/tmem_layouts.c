// Lays out the buffers in tensor memory that no annotation or product has, and checks their duplication.
//
// tcgen05.cp can put one row on several lanes. A buffer has that pattern if it was allocated with it, if a copy into it
// names it, or if it has 32 rows that are copied from shared memory, which no other pattern can do.
#include "plan/select/tmem.h"

static bool is_from_shared(const Stmt *stmt) {
    return stmt->kind == STMT_COPY && stmt->copy.source.buffer->space == SPACE_SHARED &&
           stmt->copy.target.buffer->space == SPACE_TMEM;
}

// The first, unless it is a few stages in front of a matrix.
static int row_dimension(const Buffer *buffer) {
    int last = buffer->rank - 1;
    bool has_stages = last > 1 && buffer->shape[0]->max < TMEM_QUARTER && buffer->shape[last - 1]->max >= TMEM_QUARTER;
    return has_stages ? last - 1 : 0;
}

static int64_t rows_of(const Buffer *buffer) {
    return buffer->shape[row_dimension(buffer)]->max;
}

static void adopt_multicast(Stmt *stmt, void *data) {
    const Planner *planner = data;
    if (!is_from_shared(stmt) || !stmt->copy.multicast) return;
    Buffer *buffer = buffer_root(stmt->copy.target.buffer);
    const TmemMulticast *multicast = &TMEM_MULTICASTS[stmt->copy.multicast];
    Expr *extents[MAX_RANK];
    if (buffer->duplication && buffer->duplication != stmt->copy.multicast)
        fail(planner->context, stmt->at, "this copy multicasts as %s, but `%s` is duplicated as %s", multicast->name,
             buffer->name, TMEM_MULTICASTS[buffer->duplication].name);
    if (squeezed_extents(&stmt->copy.source, extents) != 2 || !expr_is(extents[0], multicast->rows))
        fail(planner->context, stmt->at, "a copy that multicasts as %s takes a matrix of %d rows", multicast->name,
             multicast->rows);
    buffer->duplication = stmt->copy.multicast;
}

static void infer_from_rows(Stmt *stmt, void *data) {
    const Planner *planner = data;
    if (!is_from_shared(stmt)) return;
    Buffer *buffer = buffer_root(stmt->copy.target.buffer);
    if (buffer->duplication || buffer_governor(buffer)->layout) return;
    if (rows_of(buffer) == TMEM_QUARTER)
        buffer->duplication = DUPLICATE_WARPX4;
    else if (rows_of(buffer) % TMEM_LANES)
        fail(
            planner->context, stmt->at,
            "`%s` has %lld rows; a copy from shared to tensor memory takes 128, or 32 as warpx4, or 64 with multicast= "
            "warpx2_02_13 or warpx2_01_23",
            buffer->name, (long long)rows_of(buffer));
}

static const Layout *rows_on_lanes(Context *context, const Buffer *buffer) {
    int64_t shape[MAX_RANK], stride = 1;
    buffer_shape(buffer, shape);
    Layout *layout = layout_start(context, buffer->rank, shape);
    int rows = row_dimension(buffer);
    if (buffer->duplication)
        tmem_add_multicast_rows(context, layout, rows, &TMEM_MULTICASTS[buffer->duplication]);
    else
        layout_add(context, layout, rows, min64(shape[rows], TMEM_LANES), 1, AXIS_LANE);
    for (int dim = buffer->rank - 1; dim >= 0; dim--) {
        int64_t extent = dim == rows ? ceil_div(shape[dim], TMEM_LANES) : shape[dim];
        if (dim == rows) stride = round_up(stride, ceil_div(CELL_BITS, dtype_bits(buffer->type)));
        layout_add(context, layout, dim, extent, stride, AXIS_COLUMN);
        stride *= extent;
    }
    return layout_finish(layout);
}

static int lane_digits(const Layout *layout, Digit *digits) {
    int count = 0;
    for (int i = 0; i < layout->count; i++)
        if (layout->digits[i].axis == AXIS_LANE) digits[count++] = layout->digits[i];
    return count;
}

// A layout that is already there may order the columns as it likes, but the pattern dictates the lanes.
static const Layout *duplicated(Planner *planner, const Buffer *buffer, const Layout *given) {
    const Layout *pattern = rows_on_lanes(planner->context, buffer);
    Layout *layout = duplicate(planner->context, given, sizeof *given);
    const TmemMulticast *multicast = &TMEM_MULTICASTS[buffer->duplication];
    if (!given->table && layout_replicas(given) == 1)
        layout_add(planner->context, layout, REPLICA, TMEM_LANES / multicast->rows, multicast->replicas, AXIS_LANE);
    Digit own[MAX_DIGITS], wanted[MAX_DIGITS];
    int count = lane_digits(pattern, wanted);
    bool agree = lane_digits(layout, own) == count && !layout->origin[AXIS_LANE] && buffer->layout == given;
    for (int i = 0; agree && i < count; i++)
        agree = own[i].dim == wanted[i].dim && own[i].place == wanted[i].place && own[i].extent == wanted[i].extent &&
                own[i].stride == wanted[i].stride;
    if (!agree)
        fail(planner->context, buffer->at, "`%s` is duplicated as %s, which needs the lanes of `%s`, but is %s as `%s`",
             buffer->name, multicast->name, layout_text(planner->context, pattern), buffer->plan->reason,
             layout_text(planner->context, given));
    return layout;
}

static void lay_out(Planner *planner, Buffer *buffer) {
    const TmemMulticast *multicast = &TMEM_MULTICASTS[buffer->duplication];
    const Layout *given = buffer_governor(buffer)->layout;
    if (buffer->duplication && (buffer->rank < 2 || rows_of(buffer) != multicast->rows))
        fail(planner->context, buffer->at, "`%s` is duplicated as %s, so it must be a matrix of %d rows", buffer->name,
             multicast->name, multicast->rows);
    if (!given)
        set_layout(planner, buffer, rows_on_lanes(planner->context, buffer),
                   buffer->duplication ? format_string(planner->context, "duplicated as %s", multicast->name)
                                       : "rows on lanes");
    else if (buffer->duplication)
        buffer->layout = duplicated(planner, buffer, given);
}

static void refuse_lane_slice(Region *region, bool written, void *data) {
    (void)written;
    const Product *where = data;
    const Buffer *buffer = buffer_root(region->buffer);
    if (buffer->space != SPACE_TMEM || !buffer->duplication) return;
    if (region->buffer != buffer || !expr_is(region->extent[row_dimension(buffer)], rows_of(buffer)))
        fail(
            where->planner->context, where->stmt->at,
            "`%s` is duplicated as %s, so it can be sliced along its columns, but not along its rows or through a view",
            buffer->name, TMEM_MULTICASTS[buffer->duplication].name);
}

static bool lies_in_runs(const Layout *layout, int64_t run) {
    bool has_run = false;
    for (const Digit *digit = layout->digits; digit < layout->digits + layout->count; digit++) {
        bool is_lowest = digit->dim == layout->rank - 1 && digit->place == 1;
        has_run |= is_lowest && digit->axis == AXIS_COLUMN && digit->stride == 1 && digit->extent % run == 0;
        if (!is_lowest && digit->axis == AXIS_COLUMN && digit->stride % run) return false;
    }
    return has_run && layout->origin[AXIS_COLUMN] % run == 0;
}

static void refuse_scattered_elements(Region *region, bool written, void *data) {
    (void)written;
    const Product *where = data;
    const Buffer *view = region->buffer, *governor = buffer_governor(region->buffer);
    int run = dtype_bits(view->type) / dtype_bits(governor->type);
    if (view->space == SPACE_TMEM && run > 1 && !lies_in_runs(governor->layout, run))
        fail(where->planner->context, where->stmt->at,
             "`%s` cannot be seen as %s: its layout does not put each %d of its elements side by side", governor->name,
             dtype_name(view->type), run);
}

static void check_slices(Stmt *stmt, void *planner) {
    stmt_each_region(stmt, refuse_scattered_elements, &(Product){planner, .stmt = stmt});
    stmt_each_region(stmt, refuse_lane_slice, &(Product){planner, .stmt = stmt});
}

void plan_tmem_layouts(Planner *planner) {
    block_visit(planner->kernel->body, adopt_multicast, planner);
    block_visit(planner->kernel->body, infer_from_rows, planner);
    Buffers buffers = tmem_buffers(planner);
    vec_each (buffer, buffers) lay_out(planner, *buffer);
    block_visit(planner->kernel->body, check_slices, planner);
}
