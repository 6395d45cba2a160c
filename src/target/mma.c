// The matrix instructions' types and register layouts.
#include "target/mma.h"

#include "base/integer.h"

const char *mma_type_name(DType type) {
    static const char *const NAMES[TYPE_COUNT] = {
        [TYPE_F16] = "f16",   [TYPE_BF16] = "bf16", [TYPE_TF32] = "tf32", [TYPE_F32] = "f32", [TYPE_E4M3] = "e4m3",
        [TYPE_E5M2] = "e5m2", [TYPE_I8] = "s8",     [TYPE_U8] = "u8",     [TYPE_I32] = "s32"};
    return NAMES[type];
}

static bool is_either(DType type, DType one, DType other) {
    return type == one || type == other;
}

DType mma_accumulator(DType a, DType b, DType wanted) {
    if (is_either(a, TYPE_I8, TYPE_U8) && is_either(b, TYPE_I8, TYPE_U8)) return TYPE_I32;
    if (is_either(a, TYPE_E4M3, TYPE_E5M2) && is_either(b, TYPE_E4M3, TYPE_E5M2)) return TYPE_F32;
    if (is_either(a, TYPE_F32, TYPE_TF32) && is_either(b, TYPE_F32, TYPE_TF32)) return TYPE_F32;
    if (a != b || !is_either(a, TYPE_F16, TYPE_BF16)) return TYPE_VOID;
    return a == TYPE_F16 && wanted == TYPE_F16 ? TYPE_F16 : TYPE_F32;
}

static Layout *start(Context *context, MmaGrid grid, int64_t rows, int64_t columns) {
    Layout *layout = layout_start(context, 2, (int64_t[]){rows, columns});
    layout->origin[AXIS_THREAD] = grid.first;
    return layout;
}

// The rows of A and C. `half` is the register step to the lower eight rows, and `tile` that to the next tile.
static void add_rows(Context *context, Layout *layout, MmaGrid grid, int64_t half, int64_t tile) {
    layout_add(context, layout, 0, 8, 4, AXIS_THREAD);
    layout_add(context, layout, 0, 2, half, AXIS_REG);
    layout_add(context, layout, 0, grid.warps > 1 ? grid.warps : grid.groups_m, 32, AXIS_THREAD);
    layout_add(context, layout, 0, grid.tiles_m, tile, AXIS_REG);
    if (grid.warps > 1) layout_add(context, layout, 0, grid.groups_m, INT64_C(32) * grid.warps, AXIS_THREAD);
}

static int64_t column_group_stride(MmaGrid grid) {
    return INT64_C(32) * grid.warps * grid.groups_m;
}

const Layout *mma_layout_c(Context *context, MmaGrid grid, int64_t m, int64_t n) {
    Layout *layout = start(context, grid, m, n);
    add_rows(context, layout, grid, 2, INT64_C(4) * grid.tiles_n);
    layout_add(context, layout, 1, 2, 1, AXIS_REG);
    layout_add(context, layout, 1, 4, 1, AXIS_THREAD);
    layout_add(context, layout, 1, grid.tiles_n, 4, AXIS_REG);
    layout_add(context, layout, 1, grid.groups_n, column_group_stride(grid), AXIS_THREAD);
    return layout_finish(layout);
}

const Layout *mma_layout_a(Context *context, MmaGrid grid, int64_t m, int64_t k, int bits) {
    Layout *layout = start(context, grid, m, k);
    int64_t word = 32 / bits, halves = 2 * ceil_div(k * bits, MMA_K_BITS);
    add_rows(context, layout, grid, word, 2 * word * halves);
    layout_add(context, layout, 1, word, 1, AXIS_REG);
    layout_add(context, layout, 1, 4, 1, AXIS_THREAD);
    layout_add(context, layout, 1, halves, 2 * word, AXIS_REG);
    layout_add(context, layout, REPLICA, grid.groups_n, column_group_stride(grid), AXIS_THREAD);
    return layout_finish(layout);
}

const Layout *mma_layout_b(Context *context, MmaGrid grid, int64_t k, int64_t n, int bits) {
    Layout *layout = start(context, grid, k, n);
    int64_t word = 32 / bits;
    layout_add(context, layout, 0, word, 1, AXIS_REG);
    layout_add(context, layout, 0, 4, 1, AXIS_THREAD);
    layout_add(context, layout, 0, 2, word, AXIS_REG);
    layout_add(context, layout, 1, 8, 4, AXIS_THREAD);
    layout_add(context, layout, 1, grid.tiles_n, 2 * word, AXIS_REG);
    layout_add(context, layout, 1, grid.groups_n, column_group_stride(grid), AXIS_THREAD);
    layout_add(context, layout, REPLICA, grid.groups_m, 32, AXIS_THREAD);
    return layout_finish(layout);
}
