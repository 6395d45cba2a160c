// tcgen05.mma. Its shape and types come at run time, in an instruction descriptor that ptxas does not check.
#include "sim/isa/tmem.h"
#include "sim/machine/report.h"
#include "sim/machine/undefined.h"

#include <math.h>

typedef enum { KIND_F16, KIND_TF32, KIND_F8F6F4, KIND_I8, KIND_MXF8F6F4, KIND_MXF4, KIND_NVF4 } Kind;

// The sources. Last come the words of disable-output-lane, if there are any.
enum { D_ADDRESS, A_SOURCE, B_DESCRIPTOR, DESCRIPTOR, ADDS, D_SHIFT, A_SCALES, B_SCALES, DISABLED_LANES };

typedef struct {
    Kind kind;
    int group, scales; // scales: for each row of one instruction, or 0
    bool stationary, a_in_tmem;
} Form;

static const struct {
    PtxType operands[8], results[4]; // by their codes in the descriptor
    uint32_t reserved;               // bits that must be 0
} KINDS[] = {
    [KIND_F16] = {{PTX_F16, PTX_BF16}, {PTX_F16, PTX_F32}, 0x2080004C},
    [KIND_TF32] = {{[2] = PTX_TF32}, {[1] = PTX_F32}, 0x2080004C},
    [KIND_F8F6F4] = {{PTX_E4M3, PTX_E5M2, PTX_NONE, PTX_E2M3, PTX_E3M2, PTX_E2M1}, {PTX_F16, PTX_F32}, 0x2080004C},
    [KIND_I8] = {{PTX_U8, PTX_S8}, {[2] = PTX_S32}, 0x20806044},
    [KIND_MXF8F6F4] = {{PTX_E4M3, PTX_E5M2, PTX_NONE, PTX_E2M3, PTX_E3M2, PTX_E2M1},
                       {PTX_F32, PTX_F32, PTX_F32, PTX_F32},
                       0x8700004F},
    [KIND_MXF4] = {{[1] = PTX_E2M1}, {PTX_F32, PTX_F32, PTX_F32, PTX_F32}, 0x8701804F},
    [KIND_NVF4] = {{[1] = PTX_E2M1}, {PTX_F32, PTX_F32, PTX_F32, PTX_F32}, 0x8701804F},
};

typedef struct {
    Warp *warp;
    uint32_t lane;
    const Form *form;
    Access access;
    MatrixSpace *space;
    SumRule rule;
    uint32_t descriptor;
    PtxType a_type, b_type, d_type, scale_type;
    uint32_t m, n, rows; // rows: of one block
    bool scattered;      // 64 rows lie 16 to a quarter
    uint32_t folds;      // otherwise, fewer than 128 rows fill the lanes by putting parts of N one below another
} Mma;

// The part of the result that is worked out at once: a block's rows, and some of N.
typedef struct {
    Block *block;
    uint32_t lane, column, first_scale;
} Piece;

static uint32_t source(const Mma *mma, int index) {
    return (uint32_t)address_in(mma->warp, mma->warp->at->operands[index], mma->lane);
}

static bool shape_is_legal(const Mma *mma) {
    const Form *form = mma->form;
    if (form->stationary)
        return (mma->m == 32 || mma->m == 64 || mma->m == 128) && (mma->n == 64 || mma->n == 128 || mma->n == 256);
    uint32_t step = 8 * (uint32_t)form->group * (form->kind == KIND_I8 && (form->group == 2 || mma->n > 32) ? 2 : 1);
    bool rows_fit = mma->rows == 128 || (mma->rows == 64 && (form->group == 2 || !form->scales));
    return rows_fit && mma->n >= step && mma->n <= 256 && mma->n % step == 0;
}

static const char *descriptor_fault(const Mma *mma) {
    const Form *form = mma->form;
    if (mma->descriptor & KINDS[form->kind].reserved) return "it sets a bit that is reserved, or asks for sparsity";
    if (!mma->a_type || !mma->b_type || !mma->d_type) return "a type code does not suit the kind";
    if (form->kind == KIND_F16 && (mma->a_type != mma->b_type || (mma->d_type == PTX_F16 && mma->a_type == PTX_BF16)))
        return "its types do not go together";
    if (!shape_is_legal(mma))
        return format_string(&mma->warp->cluster->context, "M = %u and N = %u are not a shape of this form", mma->m,
                             mma->n);
    if (form->a_in_tmem && mma->descriptor >> 15 & 1) return "A in tensor memory cannot be transposed";
    if (!form->scales) return NULL;
    if (mma->scale_type != PTX_UE8M0 && form->scales != 4) return "only blocks of 16 take ue4m3 scales";
    return (mma->descriptor >> 4 & 3) % (uint32_t)form->scales || (mma->descriptor >> 29 & 3) % (uint32_t)form->scales
               ? "a scale id is not a multiple of the scales in a row"
               : NULL;
}

static void read_descriptor(Mma *mma) {
    const Form *form = mma->form;
    uint32_t bits = mma->descriptor = source(mma, DESCRIPTOR);
    mma->a_type = KINDS[form->kind].operands[bits >> 7 & 7];
    mma->b_type = KINDS[form->kind].operands[bits >> 10 & 7];
    mma->d_type = KINDS[form->kind].results[bits >> 4 & 3];
    mma->scale_type = bits >> 23 & 1 ? PTX_UE8M0 : PTX_E4M3;
    mma->n = (bits >> 17 & 63) << 3;
    mma->m = (bits >> 24 & 31) << 4;
    mma->rows = mma->m / (uint32_t)form->group;
    const char *fault = descriptor_fault(mma);
    if (fault)
        sim_fault(mma->warp, (int)mma->lane, TILECC_SIM_TMEM, "the instruction descriptor 0x%08x is not valid: %s",
                  bits, fault);
    mma->scattered = mma->rows == 64 && form->group == 1 && !form->stationary;
    mma->folds = mma->scattered ? 1 : TMEM_LANES / mma->rows;
    uint32_t lane = tmem_lane(source(mma, D_ADDRESS));
    if ((lane && !(mma->scattered && lane == BAND)) || (form->a_in_tmem && tmem_lane(source(mma, A_SOURCE)) != lane))
        sim_fault(
            mma->warp, (int)mma->lane, TILECC_SIM_TMEM,
            "D must start at lane 0 of tensor memory, or 16 for M = 64, and A there at the same lane; D starts at %u",
            lane);
}

static uint32_t lane_of_row(const Mma *mma, const Piece *piece, uint32_t row) {
    return piece->lane + (mma->scattered ? row % BAND + QUARTER * (row / BAND) : row);
}

static TensorMemory *use_rows(const Mma *mma, const Piece *piece, AccessKind kind, uint32_t column, uint32_t columns) {
    for (uint32_t row = 0; row < mma->rows; row += BAND)
        sim_use_tmem(&mma->access, kind, piece->block, lane_of_row(mma, piece, row), BAND, column, columns);
    return piece->block->tensor_memory;
}

static bool is_padded(const Mma *mma, PtxType type) {
    return mma->form->kind < KIND_MXF4 && (type == PTX_E2M1 || type == PTX_E2M3 || type == PTX_E3M2);
}

static void fetch_from_shared(Mma *mma, bool is_b, Block *block, uint32_t first, uint32_t count) {
    PtxType type = is_b ? mma->b_type : mma->a_type;
    SharedMatrix matrix = sim_read_tcgen05_descriptor(
        mma->warp, mma->lane, lane_of(mma->warp, mma->warp->at->operands[A_SOURCE + is_b], mma->lane));
    matrix.transposed = mma->descriptor >> (15 + is_b) & 1;
    matrix.padded = is_padded(mma, type);
    if (matrix.transposed && (matrix.padded || (matrix.swizzle == SWIZZLE_128_ATOM_32) != (type == PTX_TF32)))
        sim_fault(mma->warp, (int)mma->lane, TILECC_SIM_TMEM,
                  "%s cannot be transposed so: tf32 needs the swizzle with 32-byte atoms, 8- and 16-bit types any "
                  "other, and narrower ones cannot be",
                  is_b ? "B" : "A");
    sim_fetch_shared(is_b ? &mma->space->b : &mma->space->a, &mma->access, block, &matrix, type, (int)first,
                     (int)count);
}

static void fetch_from_tmem(const Mma *mma, const Piece *piece) {
    enum { COLUMNS = DEPTH_BYTES / 4 };
    uint32_t column = tmem_column(source(mma, A_SOURCE));
    const TensorMemory *memory = use_rows(mma, piece, ACCESS_READ, column, COLUMNS);
    MatrixOperand *a = &mma->space->a;
    uint8_t *raw = mma->space->raw;
    bool padded = is_padded(mma, mma->a_type);
    sim_begin_operand(a, mma->a_type, (int)mma->rows, padded ? DEPTH_BYTES : DEPTH_BYTES * 8 / type_bits(mma->a_type));
    for (uint32_t row = 0; row < mma->rows; row++) {
        uint32_t lane = lane_of_row(mma, piece, row);
        memcpy(raw + (size_t)row * DEPTH_BYTES, &memory->cells[lane][column], DEPTH_BYTES);
        for (uint32_t at = column; at < column + COLUMNS; at++)
            if (memory->undefined[lane][at]) sim_mark_undefined(a, (int)row, tmem_origin(mma->warp, lane, at));
    }
    if (!padded) sim_unpack(mma->a_type, raw, a->count * a->depth, a->values);
    for (int i = 0; padded && i < a->count * a->depth; i++)
        a->values[i] = (float)sim_decode(mma->a_type, mma->a_type == PTX_E2M1 ? raw[i] >> 2 : raw[i]);
}

// The bytes that scale one line. Each quarter of the lanes reads its own copy, so those that need the line must agree.
static uint32_t read_scales(const Mma *mma, const Piece *piece, bool is_b, uint32_t line) {
    const TensorMemory *memory = piece->block->tensor_memory;
    uint32_t index = is_b ? piece->first_scale + line : line,
             column = tmem_column(source(mma, A_SCALES + is_b)) + index / QUARTER;
    uint32_t shift = 8 * (mma->descriptor >> (is_b ? 4 : 29) & 3), mask = (uint32_t)low_bits(8 * mma->form->scales);
    uint32_t first = piece->lane + (is_b ? index % QUARTER : line),
             scales = memory->cells[first][column] >> shift & mask;
    for (uint32_t lane = first; lane < (is_b ? piece->lane + mma->rows : first + 1); lane += QUARTER) {
        if (memory->undefined[lane][column] >> shift & mask)
            sim_mark_undefined(is_b ? &mma->space->b : &mma->space->a, (int)line, tmem_origin(mma->warp, lane, column));
        else if ((memory->cells[lane][column] >> shift & mask) != scales)
            sim_fault(mma->warp, (int)mma->lane, TILECC_SIM_TMEM,
                      "the scales of B differ between lanes %u and %u of column %u, which must hold copies", first,
                      lane, column);
    }
    return scales;
}

static void fetch_scales(const Mma *mma, const Piece *piece, bool is_b) {
    MatrixOperand *operand = is_b ? &mma->space->b : &mma->space->a;
    uint32_t address = source(mma, A_SCALES + is_b), first = is_b ? piece->first_scale : 0;
    if (tmem_lane(address))
        sim_fault(mma->warp, (int)mma->lane, TILECC_SIM_TMEM, "scales must start at lane 0 of tensor memory, not %u",
                  tmem_lane(address));
    use_rows(mma, piece, ACCESS_READ, tmem_column(address), (first + (uint32_t)operand->count + QUARTER - 1) / QUARTER);
    operand->scale_count = mma->form->scales;
    operand->scale_type = mma->scale_type;
    for (int line = 0; line < operand->count; line++) {
        uint32_t scales = read_scales(mma, piece, is_b, (uint32_t)line);
        for (int i = 0; i < operand->scale_count; i++, scales >>= 8)
            operand->scales[line][i] =
                (float)sim_decode(mma->scale_type, scales & (mma->scale_type == PTX_UE8M0 ? 0xFF : 0x7F));
    }
}

static uint32_t *row_of_sums(const Mma *mma, int row) {
    return mma->space->sums + (ptrdiff_t)row * mma->space->strips.count;
}

static void fetch_accumulator(const Mma *mma, const Piece *piece, const TensorMemory *memory) {
    uint32_t adds = source(mma, ADDS), shift = source(mma, D_SHIFT);
    size_t count = (size_t)mma->space->b.count;
    float weight = ldexpf(1, -(int)shift);
    for (int row = 0; row < mma->space->a.count; row++) {
        uint32_t *sums = row_of_sums(mma, row);
        size_t kept = adds ? count : 0;
        memcpy(sums, &memory->cells[lane_of_row(mma, piece, (uint32_t)row)][piece->column], sizeof *sums * kept);
        memset(sums + kept, 0, sizeof *sums * ((size_t)mma->space->strips.count - kept));
        for (size_t i = 0; shift && mma->d_type != PTX_S32 && i < kept; i++)
            sums[i] = mma->d_type == PTX_F16 ? float_to_half(half_to_float(sums[i]) * weight)
                                             : float_bits(as_float(sums[i]) * weight);
    }
}

static void add_product(const Mma *mma, const Piece *piece) {
    const MatrixOperand *a = &mma->space->a, *b = &mma->space->b;
    TensorMemory *memory = use_rows(mma, piece, ACCESS_WRITE, piece->column, (uint32_t)b->count);
    bool adds = source(mma, ADDS);
    fetch_accumulator(mma, piece, memory);
    sim_pack_lines(&mma->space->lines, a, &mma->rule);
    sim_multiply(&mma->rule, &mma->space->lines, &mma->space->strips, mma->space->sums);
    for (int row = 0; row < a->count; row++) {
        uint32_t lane = lane_of_row(mma, piece, (uint32_t)row), *undefined = &memory->undefined[lane][piece->column];
        int word = DISABLED_LANES + piece->block->rank % mma->form->group * 4 + (int)lane / QUARTER;
        if (word < mma->warp->at->operand_count && source(mma, word) >> lane % QUARTER & 1) continue;
        memcpy(&memory->cells[lane][piece->column], row_of_sums(mma, row), sizeof(uint32_t) * (size_t)b->count);
        uint32_t kept = adds ? UINT32_MAX : 0, added = a->any_undefined && a->undefined[row] ? UINT32_MAX
                                                       : mma->d_type == PTX_F16              ? 0xFFFF0000
                                                                                             : 0;
        for (int i = 0, count = b->count; i < count; i++) undefined[i] = (undefined[i] & kept) | added;
        for (int i = 0; b->any_undefined && i < b->count; i++) undefined[i] |= b->undefined[i] ? UINT32_MAX : 0;
    }
}

// In a pair, each block holds its own rows of A and D, and half of B.
static void multiply_part(Mma *mma, Block *blocks, uint32_t part, uint32_t width) {
    const Form *form = mma->form;
    uint32_t along = mma->folds > 1 ? 0 : part * width, address = source(mma, D_ADDRESS);
    for (int i = 0; i < form->group; i++) {
        Piece piece = {&blocks[i], mma->folds > 1 ? part * mma->rows : tmem_lane(address), tmem_column(address) + along,
                       along};
        if (i == 0 || form->scales) {
            fetch_from_shared(mma, true, form->group == 2 ? &blocks[part] : blocks, form->group == 2 ? 0 : part * width,
                              width);
            if (form->scales) fetch_scales(mma, &piece, true);
            mma->rule = sim_sum_rule(100, UNIT_TCGEN05, mma->d_type, &mma->space->b);
            mma->rule.saturates = mma->descriptor >> 3 & 1;
            sim_pack_strips(&mma->space->strips, &mma->space->b, &mma->rule);
        }
        if (form->a_in_tmem)
            fetch_from_tmem(mma, &piece);
        else
            fetch_from_shared(mma, false, piece.block, 0, mma->rows);
        if (form->scales) fetch_scales(mma, &piece, false);
        mma->space->a.negated = (mma->descriptor >> 13 ^ mma->descriptor >> 14) & 1;
        add_product(mma, &piece);
    }
}

static Step multiply(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_require_sources(warp, in, lanes);
    EACH_LANE (lane, lanes) {
        Mma mma = {.warp = warp, .lane = lane, .form = in->detail, .space = sim_matrix_space(warp->cluster)};
        read_descriptor(&mma);
        mma.access = sim_issue_tcgen05(warp, lane, STREAM_PIPELINE);
        uint32_t parts = mma.form->group == 2 ? 2 : mma.folds;
        for (uint32_t part = 0; part < parts; part++)
            multiply_part(&mma, sim_cta_group(warp, mma.form->group), part, mma.n / parts);
    }
    return STEP_NEXT;
}

static int take_scales(Decoder *decoder, Kind kind) {
    if (kind < KIND_MXF8F6F4) return 0;
    sim_take_one(decoder, "block_scale");
    int usual = kind == KIND_MXF8F6F4 ? 1 : 2;
    int scales =
        (int[]){
            usual, 1, 2, 4, usual, 4}[1 + sim_take_any(decoder,
                                                       "scale_vec::1X scale_vec::2X scale_vec::4X block32 block16")];
    if (scales != usual && !(kind == KIND_NVF4 && scales == 4))
        sim_reject(decoder, "its scale vector does not suit its kind");
    return scales;
}

void sim_decode_tmem_mma(Decoder *decoder) {
    Form form = {.group = sim_take_cta_group(decoder), .stationary = sim_take(decoder, "ws")};
    form.kind = (Kind)sim_take_one(
        decoder, "kind::f16 kind::tf32 kind::f8f6f4 kind::i8 kind::mxf8f6f4 kind::mxf4 kind::mxf4nvf4");
    form.scales = take_scales(decoder, form.kind);
    form.a_in_tmem = sim_operand(decoder, 1)->kind == SYNTAX_ADDRESS;
    if (sim_take(decoder, "sp")) sim_reject(decoder, "it is sparse");
    sim_take_prefixed(decoder, "collector::"); // a cache of an operand, which may be read again at any time
    const Syntax *disabled = sim_operand(decoder, 4)->kind == SYNTAX_LIST ? sim_operand(decoder, 4) : NULL;
    int adds = form.scales ? 6 : disabled ? 5 : 4;
    uint64_t last = decoder->operand_count > adds + 1 ? (uint64_t)sim_immediate(decoder, adds + 1) : 0;
    if (last > (form.stationary ? 0 : 15)) sim_reject(decoder, "it masks columns of B, or scales D too far");

    Values values = {0};
    sim_add(decoder, &values, sim_address(decoder, 0, NULL));
    sim_add(decoder, &values, form.a_in_tmem ? sim_address(decoder, 1, NULL) : sim_source(decoder, 1, PTX_B64));
    sim_add(decoder, &values, sim_source(decoder, 2, PTX_B64));
    sim_add(decoder, &values, sim_source(decoder, 3, PTX_B32));
    sim_add(decoder, &values, sim_source(decoder, adds, PTX_PRED));
    sim_add(decoder, &values, sim_constant(decoder, last, 32));
    for (int i = 4; i < 6; i++)
        sim_add(decoder, &values, form.scales ? sim_address(decoder, i, NULL) : sim_constant(decoder, 0, 32));
    if (disabled) sim_add_pieces(decoder, &values, disabled, 4 * form.group, PTX_B32);
    sim_emit(decoder, multiply, 0, values.count, values.items)->detail =
        duplicate(&decoder->module->context, &form, sizeof form);
}
