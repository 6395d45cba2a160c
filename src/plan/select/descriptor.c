// Asks whether a shared-memory descriptor can show the tiles of a matrix, by comparing its formula with their layout.
#include "plan/select/gemm.h"

typedef struct {
    Layout window;
    int outer_dim, k_dim, bits;
} Tile;

static int64_t bits_to(const Tile *tile, int dim, int64_t position) {
    int64_t index[MAX_RANK] = {0}, coordinates[AXIS_COUNT];
    index[dim] = position;
    layout_locate(&tile->window, index, 0, coordinates);
    return coordinates[AXIS_MEM] * tile->bits;
}

// Whether the positions go in runs of `run`, `pitch` bits apart within one, with the runs evenly spaced. Gives that
// spacing in bytes, unless there is only one run.
static bool goes_in_runs(const Tile *tile, int dim, int64_t run, int64_t pitch, int64_t *spacing) {
    int64_t size = tile->window.shape[dim];
    if (size > run) *spacing = bits_to(tile, dim, run) / 8;
    for (int64_t position = 0; position < size; position++)
        if (bits_to(tile, dim, position) != position % run * pitch + position / run * *spacing * 8) return false;
    return *spacing % 16 == 0 && *spacing < 1 << 18;
}

// A tile must start in the first row of a swizzle pattern, and not run past the end of that row.
static bool starts_well(Ir *ir, const Region *tile, const MatrixView *view, int64_t row_bytes) {
    Expr *start = unswizzled_offset(ir, tile->buffer, tile->origin);
    int bits = dtype_bits(tile->buffer->type);
    if (bits < 8 && start->divisor % (8 / bits)) return false;
    start = bits < 8 ? ix_div(ir, start, 8 / bits) : ix_times(ir, start, bits / 8);
    if (view->swizzle == 16) return start->divisor % 16 == 0;
    Expr *within = ix_mod(ir, start, INT64_C(8) * view->swizzle);
    int64_t last = within->divisor ? within->max / within->divisor * within->divisor : 0;
    return start->divisor % 16 == 0 && last + min64(row_bytes, view->swizzle) <= view->swizzle;
}

Region any_tile(Ir *ir, const Region *matrix, const int dims[2], const int64_t sizes[2]) {
    Region tile = *matrix;
    for (int i = 0; i < 2; i++) {
        Expr *which = var_counting(ir, "tile", ix_div(ir, matrix->extent[dims[i]], sizes[i]))->expr;
        if (which->max) tile.origin[dims[i]] = ix_add(ir, tile.origin[dims[i]], ix_times(ir, which, sizes[i]));
        tile.extent[dims[i]] = expr_int(ir, sizes[i]);
    }
    return tile;
}

bool describe_matrix(Planner *planner, const Matrix *matrix, int64_t outer, int64_t k, MatrixView *view) {
    Ir *ir = planner->ir;
    int dims[] = {matrix->outer_dim, matrix->k_dim};
    Region region = any_tile(ir, matrix->region, dims, (int64_t[]){outer, k});
    Tile tile = {.outer_dim = dims[0], .k_dim = dims[1], .bits = dtype_bits(region.buffer->type)};
    if (!region_window(ir, &region, &tile.window)) return false;
    Swizzle swizzle = tile.window.swizzle;
    if (swizzle.bits && (swizzle.bits > 3 || swizzle.shift != 3 || tile.bits << swizzle.base != 128)) return false;
    tile.window.swizzle = (Swizzle){0};

    *view = (MatrixView){bits_to(&tile, tile.k_dim, 1) == tile.bits, 16 << swizzle.bits, 16, 16};
    int along = view->along_k ? tile.k_dim : tile.outer_dim, across = view->along_k ? tile.outer_dim : tile.k_dim;
    bool swaps = !view->along_k && !swizzle.bits;
    return goes_in_runs(&tile, along, view->swizzle * 8 / tile.bits, tile.bits,
                        swaps ? &view->step_bytes : &view->leading_bytes) &&
           goes_in_runs(&tile, across, 8, INT64_C(8) * view->swizzle,
                        swaps ? &view->leading_bytes : &view->step_bytes) &&
           (!swizzle.bits ||
            (tile.window.shape[across] <= 8 || view->step_bytes % (INT64_C(8) * view->swizzle) == 0)) &&
           starts_well(ir, &region, view, tile.window.shape[along] * tile.bits / 8);
}
