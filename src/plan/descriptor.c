// Asks whether a shared-memory descriptor can show the tiles of a matrix, by comparing its formula with their layout.
#include "plan/gemm.h"

typedef struct {
    Layout window;
    int outer_dim, k_dim, bytes;
} Tile;

static int64_t bytes_to(const Tile *tile, int dim, int64_t position) {
    int64_t index[MAX_RANK] = {0}, coordinates[AXIS_COUNT];
    index[dim] = position;
    layout_locate(&tile->window, index, 0, coordinates);
    return coordinates[AXIS_MEM] * tile->bytes;
}

// Whether the positions go in runs of `run`, `pitch` bytes apart within one, with the runs evenly spaced. Gives that
// spacing, unless there is only one run.
static bool goes_in_runs(const Tile *tile, int dim, int64_t run, int64_t pitch, int64_t *spacing) {
    int64_t size = tile->window.shape[dim];
    if (size > run) *spacing = bytes_to(tile, dim, run);
    for (int64_t position = 0; position < size; position++)
        if (bytes_to(tile, dim, position) != position % run * pitch + position / run * *spacing) return false;
    return *spacing % 16 == 0 && *spacing < 1 << 18;
}

// A tile must start in the first row of a swizzle pattern, and not run past the end of that row.
static bool starts_well(Ir *ir, const Region *tile, const MatrixView *view, int64_t row_bytes) {
    Expr *start = ix_times(ir, unswizzled_offset(ir, tile->buffer, tile->origin), dtype_bits(tile->buffer->type) / 8);
    if (view->swizzle == 16) return start->divisor % 16 == 0;
    Expr *within = ix_mod(ir, start, INT64_C(8) * view->swizzle);
    int64_t last = within->divisor ? within->max / within->divisor * within->divisor : 0;
    return start->divisor % 16 == 0 && last + min64(row_bytes, view->swizzle) <= view->swizzle;
}

bool describe_matrix(Planner *planner, const Matrix *matrix, int64_t outer, int64_t k, MatrixView *view) {
    Ir *ir = planner->ir;
    Region region = *matrix->region;
    int dims[] = {matrix->outer_dim, matrix->k_dim};
    int64_t sizes[] = {outer, k};
    for (int i = 0; i < 2; i++) {
        Var *which = var_counting(ir, "tile", ix_div(ir, region.extent[dims[i]], sizes[i]));
        region.origin[dims[i]] = ix_add(ir, region.origin[dims[i]],
                                        which->expr->max ? ix_times(ir, which->expr, sizes[i]) : expr_int(ir, 0));
        region.extent[dims[i]] = expr_int(ir, sizes[i]);
    }
    Tile tile = {.outer_dim = dims[0], .k_dim = dims[1], .bytes = dtype_bits(region.buffer->type) / 8};
    if (!tile.bytes || !region_window(ir, &region, &tile.window)) return false;
    Swizzle swizzle = tile.window.swizzle;
    if (swizzle.bits && (swizzle.bits > 3 || swizzle.shift != 3 || tile.bytes << swizzle.base != 16)) return false;
    tile.window.swizzle = (Swizzle){0};

    *view = (MatrixView){bytes_to(&tile, tile.k_dim, 1) == tile.bytes, 16 << swizzle.bits, 16, 16};
    int along = view->along_k ? tile.k_dim : tile.outer_dim, across = view->along_k ? tile.outer_dim : tile.k_dim;
    bool swaps = !view->along_k && !swizzle.bits;
    return goes_in_runs(&tile, along, view->swizzle / tile.bytes, tile.bytes,
                        swaps ? &view->step_bytes : &view->leading_bytes) &&
           goes_in_runs(&tile, across, 8, view->swizzle, swaps ? &view->leading_bytes : &view->step_bytes) &&
           (!swizzle.bits ||
            (tile.window.shape[across] <= 8 || view->step_bytes % (INT64_C(8) * view->swizzle) == 0)) &&
           starts_well(ir, &region, view, tile.window.shape[along] * tile.bytes);
}
