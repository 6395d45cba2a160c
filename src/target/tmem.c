// The tables behind tensor memory's instructions.
#include "target/tmem.h"

// clang-format off
const TmemShape TMEM_SHAPES[TMEM_SHAPE_COUNT] = {
    {"32x32b",   32, {{1, 0}, {2, 0}, {4, 0}, {8, 0}, {16, 0}}, 1, {{0, 0}},                         1, false},
    {"16x256b",  16, {{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}},  4, {{0, 0}, {0, 1}, {8, 0}, {8, 1}}, 8, false},
    {"16x128b",  16, {{0, 1}, {0, 2}, {1, 0}, {2, 0}, {4, 0}},  2, {{0, 0}, {8, 0}},                 4, false},
    {"16x64b",   16, {{8, 0}, {0, 1}, {1, 0}, {2, 0}, {4, 0}},  1, {{0, 0}},                         2, false},
    {"16x32bx2", 16, {{1, 0}, {2, 0}, {4, 0}, {8, 0}, {0, 0}},  1, {{0, 0}},                         1, true},
};

const TmemMulticast TMEM_MULTICASTS[4] = {
    {"none",         "",               128, 32, 0},
    {"warpx4",       ".warpx4",        32,  32, 32},
    {"warpx2_02_13", ".warpx2::02_13", 64,  32, 64},
    {"warpx2_01_23", ".warpx2::01_23", 64,  64, 32},
};
// clang-format on

Cell tmem_shape_cell(const TmemShape *shape, bool packs, int split, int thread, int word) {
    Cell cell = shape->registers[word % shape->words];
    cell.column += word / shape->words * shape->columns;
    for (int bit = 0; bit < COUNT_OF(shape->threads); bit++) {
        cell.lane += (thread >> bit & 1) * shape->threads[bit].lane;
        cell.column += (thread >> bit & 1) * shape->threads[bit].column;
    }
    cell.column = cell.column * (packs ? 2 : 1) + (shape->splits && thread >= 16 ? split : 0);
    return cell;
}

void tmem_add_multicast_rows(Context *context, Layout *layout, int dim, const TmemMulticast *multicast) {
    layout_add(context, layout, dim, TMEM_QUARTER, 1, AXIS_LANE);
    layout_add(context, layout, dim, multicast->rows / TMEM_QUARTER, multicast->row_32, AXIS_LANE);
    layout_add(context, layout, REPLICA, TMEM_LANES / multicast->rows, multicast->replicas, AXIS_LANE);
}

const Layout *tmem_layout_copy(Context *context, const TmemMulticast *multicast, int64_t columns) {
    Layout *layout = layout_start(context, 2, (int64_t[]){multicast->rows, columns});
    tmem_add_multicast_rows(context, layout, 0, multicast);
    layout_add(context, layout, 1, columns, 1, AXIS_COLUMN);
    return layout_finish(layout);
}

static TmemMmaKind family_of(DType type) {
    switch (type) {
    case TYPE_F16:
    case TYPE_BF16: return KIND_F16;
    case TYPE_F32:
    case TYPE_TF32: return KIND_TF32;
    case TYPE_E4M3:
    case TYPE_E5M2:
    case TYPE_E2M1_UNPACKED: return KIND_F8F6F4;
    case TYPE_I8:
    case TYPE_U8: return KIND_I8;
    case TYPE_E2M1: return KIND_MXF4;
    default: return KIND_NONE;
    }
}

TmemMmaKind tmem_mma_kind(DType a, DType b, DType sum, int granularity) {
    TmemMmaKind family = family_of(a);
    if (family != family_of(b) || (family == KIND_F16 && a != b)) return KIND_NONE;
    if (granularity && sum != TYPE_F32) return KIND_NONE;
    if (family == KIND_MXF4) return granularity == 32 ? KIND_MXF4 : granularity == 16 ? KIND_NVF4 : KIND_NONE;
    if (granularity) return family == KIND_F8F6F4 && granularity % 32 == 0 ? KIND_MXF8F6F4 : KIND_NONE;
    if (sum == TYPE_F16) return a == TYPE_F16 || family == KIND_F8F6F4 ? family : KIND_NONE;
    return sum == (family == KIND_I8 ? TYPE_I32 : TYPE_F32) ? family : KIND_NONE;
}

const char *tmem_mma_kind_name(TmemMmaKind kind) {
    static const char *const NAMES[] = {"f16",
                                        "tf32",
                                        "f8f6f4",
                                        "i8",
                                        "mxf8f6f4.block_scale.block32",
                                        "mxf4.block_scale.block32",
                                        "mxf4nvf4.block_scale.block16"};
    return NAMES[kind];
}

// tf32 could, but only under a swizzle that nothing else uses.
bool tmem_mma_transposes(DType type) {
    return dtype_bits(type) == 16 || (dtype_bits(type) == 8 && type != TYPE_E2M1_UNPACKED);
}

// With A in tensor memory the manual allows the finer steps too, but CUTLASS does not use them.
bool tmem_mma_has_width(const TmemMma *mma) {
    bool is_coarse = mma->a_in_tmem || (mma->kind == KIND_I8 && (mma->paired || mma->n > 32)) ||
                     (dtype_bits(mma->b) == 8 && !mma->b_along_k);
    return mma->n <= TMEM_WIDEST_N && mma->n % (8 << mma->paired << is_coarse) == 0;
}

uint32_t tmem_mma_descriptor(const TmemMma *mma) {
    static const uint32_t OPERANDS[TYPE_COUNT] = {
        [TYPE_BF16] = 1, [TYPE_F32] = 2, [TYPE_TF32] = 2,         [TYPE_E5M2] = 1,
        [TYPE_E2M1] = 1, [TYPE_I8] = 1,  [TYPE_E2M1_UNPACKED] = 5};
    static const uint32_t SUMS[TYPE_COUNT] = {[TYPE_F32] = 1, [TYPE_I32] = 2};
    uint32_t bits = OPERANDS[mma->a] << 7 | OPERANDS[mma->b] << 10 | (uint32_t)!mma->a_along_k << 15 |
                    (uint32_t)!mma->b_along_k << 16 | (uint32_t)(mma->n / 8) << 17 |
                    (uint32_t)((mma->m << mma->paired) / 16) << 24;
    return bits | (mma->kind >= KIND_MXF8F6F4 ? (uint32_t)!mma->e4m3_scales << 23 : SUMS[mma->sum] << 4);
}

// 64 rows take the lower half of each quarter in a block on its own, and the lower half of the lanes in a pair.
static Layout *start_with_rows(Context *context, const TmemMma *mma, int64_t columns) {
    Layout *layout = layout_start(context, 2, (int64_t[]){mma->m, columns});
    layout_add(context, layout, 0, 16, 1, AXIS_LANE);
    layout_add(context, layout, 0, mma->m / 16, mma->m == 64 && !mma->paired ? TMEM_QUARTER : 16, AXIS_LANE);
    return layout;
}

const Layout *tmem_layout_sum(Context *context, const TmemMma *mma) {
    Layout *layout = start_with_rows(context, mma, mma->n);
    int halves = mma->paired && mma->m == 64 ? 2 : 1;
    layout_add(context, layout, 1, mma->n / halves, CELL_BITS / dtype_bits(mma->sum), AXIS_COLUMN);
    layout_add(context, layout, 1, halves, 64, AXIS_LANE);
    return layout_finish(layout);
}

const Layout *tmem_layout_a(Context *context, const TmemMma *mma) {
    int k = TMEM_K_BITS / dtype_bits(mma->a);
    Layout *layout = start_with_rows(context, mma, k);
    layout_add(context, layout, 1, k, 1, AXIS_COLUMN);
    if (mma->paired && mma->m == 64) layout_add(context, layout, REPLICA, 2, 64, AXIS_LANE);
    return layout_finish(layout);
}
