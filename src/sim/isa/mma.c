// mma.sync. Its operands are the registers of D, then those of A, B and C, then any metadata or scale factors.
#include "sim/isa/isa.h"
#include "sim/isa/matrix.h"
#include "sim/machine/undefined.h"

#include <math.h>

typedef struct {
    int rows, depth, a_count, b_count;
    PtxType a_type, b_type;
    bool saturate;
    bool is_sparse, is_ordered;
    int selector;
    int scale_count, scale_bytes[2], scale_threads[2];
    PtxType scale_type;
} Shape;

static Step multiply(Warp *warp, const Instruction *in, uint32_t lanes) {
    if (!sim_whole_warp(warp, lanes)) return STEP_BLOCK;
    const Shape *shape = in->detail;
    const Value *a = in->operands + in->result_count, *b = a + shape->a_count;
    MatrixSpace *space = sim_matrix_space(warp->cluster);
    sim_fetch_registers(&space->a, warp, a, shape->a_count, shape->a_type, shape->rows);
    sim_fetch_registers(&space->b, warp, b, shape->b_count, shape->b_type, TILE);
    const Value *rest = b + shape->b_count + in->result_count;
    if (shape->is_sparse) sim_expand_sparse(&space->a, warp, *rest, shape->selector, shape->is_ordered);
    for (int i = 0; shape->scale_count && i < 2; i++)
        sim_fetch_scales(i ? &space->b : &space->a, warp, rest[i], shape->scale_type, shape->scale_count,
                         shape->scale_bytes[i], shape->scale_threads[i]);
    SumRule rule = sim_sum_rule(warp->cluster->launch->module->architecture, UNIT_MMA, in->type, &space->a);
    rule.saturates = shape->saturate;
    sim_pack_lines(&space->lines, &space->b, &rule);
    sim_multiply_registers(warp, space, &rule, in->operands, b + shape->b_count);
    return STEP_NEXT;
}

// Reads one double, and notes the register if it is undefined there.
static double double_in(const Warp *warp, const Value *value, int lane, const Value **undefined) {
    if (undefined_lanes(warp, *value) >> lane & 1) *undefined = value;
    return as_double(lane_of(warp, *value, (uint32_t)lane));
}

static Step multiply_doubles(Warp *warp, const Instruction *in, uint32_t lanes) {
    if (!sim_whole_warp(warp, lanes)) return STEP_BLOCK;
    const Shape *shape = in->detail;
    const Value *a = in->operands + in->result_count, *b = a + shape->a_count, *c = b + shape->b_count;
    for (int i = 0; i < in->result_count; i++) {
        for (int lane = 0; lane < WARP_LANES; lane++) {
            const Value *undefined = NULL;
            double sum = double_in(warp, &c[i], lane, &undefined);
            for (int k = 0, column = lane % 4 * 2 + i % 2; k < shape->depth; k++)
                sum = fma(double_in(warp, &a[k / 4 * (shape->rows / TILE) + i / 2], lane / 4 * 4 + k % 4, &undefined),
                          double_in(warp, &b[k / 4], column * 4 + k % 4, &undefined), sum);
            Origin origin = undefined ? sim_origin_of(warp, *undefined) : (Origin){0};
            set_lane(warp, in->operands[i], (uint32_t)lane, double_bits(sum));
            if (undefined) sim_undefine(warp, in->operands[i], (uint32_t)lane, UINT64_MAX, origin);
        }
    }
    return STEP_NEXT;
}

static bool suits(PtxType accumulator, PtxType operand) {
    if (accumulator == PTX_S32) return operand == PTX_S8 || operand == PTX_U8 || operand == PTX_S4 || operand == PTX_U4;
    if (accumulator == PTX_F64) return operand == PTX_F64;
    if (accumulator == PTX_F32 && (operand == PTX_BF16 || operand == PTX_TF32)) return true;
    return (accumulator == PTX_F32 || accumulator == PTX_F16) &&
           (operand == PTX_F16 || operand == PTX_E4M3 || operand == PTX_E5M2);
}

static int64_t selector_in(Decoder *decoder, int operand, int index) {
    const Syntax *item = sim_item(decoder, sim_operand(decoder, operand), index);
    if (item->kind != SYNTAX_NUMBER) sim_reject(decoder, "its selectors are not constants");
    return (int64_t)item->bits;
}

// Returns whether the kind has these types and that many factors.
static bool take_scaling(Decoder *decoder, Shape *shape) {
    int kind = sim_take_one(decoder, "kind::mxf8f6f4 kind::mxf4 kind::mxf4nvf4");
    int size = sim_take_any(decoder, "scale_vec::1X scale_vec::2X scale_vec::4X");
    shape->scale_count = 1 << (size < 0 ? kind : size);
    shape->scale_type = sim_take_one(decoder, "ue8m0 ue4m3") ? PTX_E4M3 : PTX_UE8M0;
    for (int i = 0; i < 2; i++) {
        int64_t byte = selector_in(decoder, 5 + 2 * i, 0), thread = selector_in(decoder, 5 + 2 * i, 1);
        if (byte < 0 || byte > 3 || byte % shape->scale_count || thread < 0 || thread > (i ? 3 : 1))
            sim_reject(decoder, "a selector is out of range");
        shape->scale_bytes[i] = (int)byte;
        shape->scale_threads[i] = (int)thread;
    }
    bool has_factors = kind == 2 ? size > 0 && (shape->scale_type == PTX_UE8M0 || size == 2)
                                 : shape->scale_count == 1 << kind && shape->scale_type == PTX_UE8M0;
    bool has_types =
        kind ? shape->a_type == PTX_E2M1 && shape->b_type == PTX_E2M1
             : type_bits(shape->a_type) == 8 && suits(PTX_F32, shape->a_type) && suits(PTX_F32, shape->b_type);
    return has_factors && has_types && !shape->is_sparse && shape->rows == 16 && shape->b_count == 2;
}

static Shape take_shape(Decoder *decoder, PtxType type) {
    static const int ROWS[] = {8, 8, 8, 16, 16, 16, 16, 16}, DEPTHS[] = {4, 16, 32, 4, 8, 16, 32, 64};
    int index = sim_take_one(decoder, "m8n8k4 m8n8k16 m8n8k32 m16n8k4 m16n8k8 m16n8k16 m16n8k32 m16n8k64");
    Shape shape = {.rows = ROWS[index], .depth = DEPTHS[index], .saturate = sim_take(decoder, "satfinite")};
    int sparsity = sim_take_any(decoder, "sp sp::ordered_metadata");
    shape.is_sparse = sparsity >= 0;
    shape.is_ordered = sparsity > 0;
    shape.a_type = sim_take_type(decoder);
    shape.b_type = sim_take_type(decoder);
    int bits = type_bits(shape.a_type);
    shape.b_count = shape.depth * bits / (type == PTX_F64 ? 256 : 128);
    shape.a_count = shape.b_count * shape.rows / TILE >> shape.is_sparse;
    bool have_type = sim_take(decoder, "block_scale") ? take_scaling(decoder, &shape) && type == PTX_F32
                                                      : suits(type, shape.a_type) && suits(type, shape.b_type);
    bool have_depth = shape.is_sparse ? shape.b_count == 4 && shape.rows == 16 && bits >= 8 && type != PTX_F64
                                      : shape.b_count >= 1 && shape.b_count <= (type == PTX_F64 ? 4 : 2);
    if (sim_take_type(decoder) != type || !have_type || bits != type_bits(shape.b_type) || !have_depth)
        sim_reject(decoder, "it does not take these types in this shape");
    return shape;
}

void sim_decode_mma(Decoder *decoder) {
    while (sim_take_any(decoder, "sync aligned kind::f8f6f4 rn") >= 0) continue;
    if (sim_take_any(decoder, "row col") != 0 || sim_take_any(decoder, "row col") != 1)
        sim_reject(decoder, "it is not .row.col");
    PtxType type = sim_take_type(decoder), word = type == PTX_F64 ? PTX_F64 : type == PTX_F32 ? PTX_F32 : PTX_B32;
    Shape shape = take_shape(decoder, type);
    int accumulators = shape.rows / (type == PTX_F16 ? 8 : 4),
        counts[] = {accumulators, shape.a_count, shape.b_count, accumulators};
    Values values = {0};
    for (int operand = 0; operand < COUNT_OF(counts); operand++) {
        const Syntax *list = sim_operand(decoder, operand);
        sim_expect_items(decoder, list, counts[operand]);
        for (int i = 0; i < counts[operand]; i++)
            sim_add(decoder, &values, (operand ? sim_read : sim_write)(decoder, sim_item(decoder, list, i), word));
    }
    if (shape.is_sparse) shape.selector = sim_take_selector(decoder, 5, shape.a_type);
    for (int i = 0; i < shape.is_sparse + 2 * !!shape.scale_count; i++)
        sim_add(decoder, &values, sim_source(decoder, 4 + 2 * i, PTX_B32));
    Instruction *in =
        sim_emit(decoder, type == PTX_F64 ? multiply_doubles : multiply, accumulators, values.count, values.items);
    in->type = type;
    in->detail = duplicate(&decoder->module->context, &shape, sizeof shape);
}
