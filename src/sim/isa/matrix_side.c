// The operands that go beside an MMA's matrices: the metadata of a sparse A, and mma.sync's scale factors.
#include "sim/isa/matrix.h"
#include "sim/machine/report.h"
#include "sim/machine/undefined.h"

enum { ROWS = 16, QUAD = 4 };

static uint32_t word_for(MatrixOperand *operand, Warp *warp, Value value, int lane, int line, uint32_t needed) {
    if (undefined_word(warp, value.slot, (uint32_t)lane) & needed)
        sim_mark_undefined(operand, line, sim_origin_of(warp, value));
    return (uint32_t)lane_of(warp, value, (uint32_t)lane) & needed;
}

// Four bits say where the two kept elements of a group of four lie. A quad has those of rows r and r + 8. For 8-bit
// types its lanes hold 32 bits of one row each. For the others the pair of lanes that the selector names hold 16 bits
// of both.
static uint32_t metadata_of(MatrixOperand *a, Warp *warp, Value metadata, int selector, int row, int group) {
    bool is_byte = type_bits(a->type) == 8;
    int lane = QUAD * (row % TILE) + (is_byte ? row / TILE + 2 * (group / 8) : 2 * selector + group / 4);
    int shift = is_byte ? 4 * (group % 8) : 16 * (row / TILE) + 4 * (group % 4);
    return word_for(a, warp, metadata, lane, row, 15U << shift) >> shift;
}

// A tf32 counts as two halves, so one is kept of each two.
void sim_expand_sparse(MatrixOperand *a, Warp *warp, Value metadata, int selector, bool is_ordered) {
    float dense[ROWS * MAX_DEPTH] = {0};
    int kept = a->type == PTX_TF32 ? 1 : 2, depth = 2 * a->depth;
    a->is_sparse = true;
    memset(a->kept, 0, sizeof a->kept);
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < a->depth; column++) {
            uint32_t bits = metadata_of(a, warp, metadata, selector, row, column / kept), first = bits % 4,
                     second = bits / 4;
            bool is_valid = kept == 1 ? bits == 0x4 || bits == 0xE : is_ordered ? first < second : first != second;
            if (!is_valid && !(a->any_undefined && a->undefined[row]))
                sim_fault(warp, NO_LANE, TILECC_SIM_UNSUPPORTED,
                          "the metadata for group %d of row %d is 0x%X, for which the result is not defined",
                          column / kept, row, bits);
            int place = kept == 1 ? 2 * column + (int)first / 2 : 4 * (column / 2) + (int)(column % 2 ? second : first);
            a->kept[row] |= UINT64_C(1) << place;
            dense[row * depth + place] = a->values[row * a->line_stride + column * a->depth_stride];
        }
    memcpy(a->values, dense, sizeof(float) * ROWS * (size_t)depth);
    a->depth = a->line_stride = depth;
    a->depth_stride = 1;
}

// Of A, a pair of each quad's lanes has rows r and r + 8; of B, one lane has column r.
void sim_fetch_scales(MatrixOperand *operand, Warp *warp, Value scales, PtxType type, int count, int byte, int thread) {
    operand->scale_count = count;
    operand->scale_type = type;
    for (int line = 0; line < operand->count; line++)
        for (int i = 0; i < count; i++) {
            int lane = QUAD * (line % TILE) + (operand->count > TILE ? 2 * thread + line / TILE : thread),
                shift = 8 * (byte + i);
            uint32_t bits = word_for(operand, warp, scales, lane, line, (type == PTX_UE8M0 ? 0xFFU : 0x7FU) << shift);
            operand->scales[line][i] = (float)sim_decode(type, bits >> shift);
        }
}

int sim_take_selector(Decoder *decoder, int operand, PtxType type) {
    int64_t selector = sim_immediate(decoder, operand);
    if (selector < 0 || selector > (type_bits(type) > 8)) sim_reject(decoder, "its sparsity selector is out of range");
    return (int)selector;
}
