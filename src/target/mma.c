// The matrix instructions' types and register layouts.
#include "target/mma.h"

#include "base/integer.h"

const char *mma_type_name(DType type) {
    static const char *const NAMES[TYPE_COUNT] = {
        [TYPE_F16] = "f16",   [TYPE_BF16] = "bf16", [TYPE_TF32] = "tf32", [TYPE_F32] = "f32", [TYPE_E4M3] = "e4m3",
        [TYPE_E5M2] = "e5m2", [TYPE_I8] = "s8",     [TYPE_U8] = "u8",     [TYPE_I32] = "s32", [TYPE_E2M1] = "e2m1"};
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

// The rows of A and C. `half` is the step to the lower eight rows, and `tile` the register step to the next tile.
static void add_rows(Context *context, Layout *layout, MmaGrid grid, int64_t half, Axis half_axis, int64_t tile) {
    layout_add(context, layout, 0, 8, 4, AXIS_THREAD);
    layout_add(context, layout, 0, 2, half, half_axis);
    layout_add(context, layout, 0, grid.warps > 1 ? grid.warps : grid.groups_m, 32, AXIS_THREAD);
    layout_add(context, layout, 0, grid.tiles_m, tile, AXIS_REG);
    if (grid.warps > 1) layout_add(context, layout, 0, grid.groups_m, INT64_C(32) * grid.warps, AXIS_THREAD);
}

static int64_t column_group_stride(MmaGrid grid) {
    return INT64_C(32) * grid.warps * grid.groups_m;
}

const Layout *mma_layout_c(Context *context, MmaGrid grid, int64_t m, int64_t n) {
    Layout *layout = start(context, grid, m, n);
    add_rows(context, layout, grid, 2, AXIS_REG, INT64_C(4) * grid.tiles_n);
    layout_add(context, layout, 1, 2, 1, AXIS_REG);
    layout_add(context, layout, 1, 4, 1, AXIS_THREAD);
    layout_add(context, layout, 1, grid.tiles_n, 4, AXIS_REG);
    layout_add(context, layout, 1, grid.groups_n, column_group_stride(grid), AXIS_THREAD);
    return layout_finish(layout);
}

const Layout *mma_layout_a(Context *context, MmaGrid grid, int64_t m, int64_t k, int bits) {
    Layout *layout = start(context, grid, m, k);
    int64_t word = 32 / bits, halves = 2 * ceil_div(k * bits, MMA_K_BITS);
    add_rows(context, layout, grid, word, AXIS_REG, 2 * word * halves);
    layout_add(context, layout, 1, word, 1, AXIS_REG);
    layout_add(context, layout, 1, 4, 1, AXIS_THREAD);
    layout_add(context, layout, 1, halves, 2 * word, AXIS_REG);
    layout_add(context, layout, REPLICA, grid.groups_n, column_group_stride(grid), AXIS_THREAD);
    return layout_finish(layout);
}

const Layout *mma_layout_b(Context *context, MmaGrid grid, int64_t k, int64_t n, int bits) {
    Layout *layout = start(context, grid, k, n);
    int64_t word = 32 / bits, words = k / (4 * word);
    layout_add(context, layout, 0, word, 1, AXIS_REG);
    layout_add(context, layout, 0, 4, 1, AXIS_THREAD);
    layout_add(context, layout, 0, words, word, AXIS_REG);
    layout_add(context, layout, 1, 8, 4, AXIS_THREAD);
    layout_add(context, layout, 1, grid.tiles_n, words * word, AXIS_REG);
    layout_add(context, layout, 1, grid.groups_n, column_group_stride(grid), AXIS_THREAD);
    layout_add(context, layout, REPLICA, grid.groups_m, 32, AXIS_THREAD);
    return layout_finish(layout);
}

static int64_t rows_of(MmaGrid grid) {
    return INT64_C(1) * MMA_M * grid.warps * grid.groups_m * grid.tiles_m;
}

const Layout *mma_layout_metadata(Context *context, MmaGrid grid, int steps, int bits) {
    bool is_byte = bits == 8;
    int shared = mma_steps_per_word(steps, bits), words = steps / shared;
    Layout *layout = start(context, grid, rows_of(grid), INT64_C(1) * steps * (is_byte ? 4 : 2));
    add_rows(context, layout, grid, 1, is_byte ? AXIS_THREAD : AXIS_REG, INT64_C(2) * words);
    layout_add(context, layout, 1, 2, 1, is_byte ? AXIS_REG : AXIS_THREAD);
    layout_add(context, layout, is_byte || shared == 2 ? 1 : REPLICA, 2, 2, AXIS_THREAD);
    layout_add(context, layout, 1, words, 2, AXIS_REG);
    layout_add(context, layout, REPLICA, grid.groups_n, column_group_stride(grid), AXIS_THREAD);
    return layout_finish(layout);
}

const Layout *mma_layout_scales(Context *context, MmaGrid grid, bool is_b) {
    Layout *layout = start(context, grid, is_b ? INT64_C(1) * MMA_N * grid.groups_n * grid.tiles_n : rows_of(grid), 1);
    if (is_b) {
        layout_add(context, layout, 0, 8, 4, AXIS_THREAD);
        layout_add(context, layout, 0, grid.tiles_n, 1, AXIS_REG);
        layout_add(context, layout, REPLICA, 4, 1, AXIS_THREAD);
        layout_add(context, layout, REPLICA, grid.groups_m, 32, AXIS_THREAD);
    } else {
        add_rows(context, layout, grid, 1, AXIS_THREAD, 1);
        layout_add(context, layout, REPLICA, 2, 2, AXIS_THREAD);
    }
    layout_add(context, layout, is_b ? 0 : REPLICA, grid.groups_n, column_group_stride(grid), AXIS_THREAD);
    return layout_finish(layout);
}
