// tcgen05.ld, tcgen05.st and tcgen05.cp.
#include "sim/isa/tmem.h"
#include "sim/machine/clock.h"
#include "sim/machine/report.h"
#include "sim/machine/undefined.h"

typedef enum { SHAPE_32X32, SHAPE_16X64, SHAPE_16X128, SHAPE_16X256, SHAPE_16X32_TWICE } MoveShape;

static const struct {
    int registers, columns; // for .x1
} SHAPES[] = {{1, 1}, {1, 2}, {2, 4}, {4, 8}, {1, 1}};

enum { PACKS = 1, MAX_REGISTERS = 128 };

typedef struct {
    uint32_t lane, column;
} Spot;

// Where a thread's register is, from the instruction's address, before packing and the split of 16x32bx2.
ALWAYS_INLINE Spot spot_of(MoveShape shape, uint32_t thread, uint32_t index) {
    switch (shape) {
    case SHAPE_32X32: return (Spot){thread, index};
    case SHAPE_16X64: return (Spot){thread / 4 + 8 * (thread % 2), thread / 2 % 2 + 2 * index};
    case SHAPE_16X128: return (Spot){thread / 4 + 8 * (index % 2), thread % 4 + 4 * (index / 2)};
    case SHAPE_16X256: return (Spot){thread / 4 + 8 * (index / 2 % 2), index % 2 + 2 * (thread % 4) + 8 * (index / 4)};
    default: return (Spot){thread % 16, index};
    }
}

typedef struct {
    TensorMemory *memory;
    MoveShape shape;
    Spot start;
    uint32_t split, step; // step: the columns that one register takes
} Move;

ALWAYS_INLINE Spot find(const Move *move, uint32_t thread, int index) {
    Spot spot = spot_of(move->shape, thread, (uint32_t)index);
    return (Spot){move->start.lane + spot.lane,
                  move->start.column + spot.column * move->step + thread / 16 * move->split};
}

// `sources` are the address and the split.
static Move begin_move(Warp *warp, const Instruction *in, const Value *sources, TensorStream stream) {
    require_defined(warp, sources[0], ALL_LANES, "is used as an address");
    uint32_t address = (uint32_t)address_in(warp, sources[0], 0), own = (uint32_t)warp->index % 4 * QUARTER;
    for (uint32_t lane = 1; lane < WARP_LANES; lane++)
        if (address_in(warp, sources[0], lane) != address)
            sim_fault(warp, (int)lane, TILECC_SIM_TMEM, "the threads of a warp give different tensor-memory addresses");
    Move move = {NULL,
                 (MoveShape)in->operation,
                 {tmem_lane(address), tmem_column(address)},
                 slot_of(warp, sources[1])[0],
                 in->flags & PACKS ? 2 : 1};
    if (!warp->cluster->launch->strict && move.start.lane < QUARTER)
        move.start.lane += own; // DeepGEMM leaves this to the hardware
    uint32_t lanes = move.shape == SHAPE_32X32 ? QUARTER : BAND,
             columns = (uint32_t)(in->count * SHAPES[move.shape].columns) * move.step;
    if (move.start.lane / QUARTER * QUARTER != own || move.start.lane % lanes)
        sim_fault(
            warp, NO_LANE, TILECC_SIM_TMEM,
            "this uses lanes %u to %u of tensor memory, but warp %d reaches only lanes %u to %u, in aligned runs of %u",
            move.start.lane, move.start.lane + lanes - 1, warp->index, own, own + QUARTER - 1, lanes);
    Access access = sim_issue_tcgen05(warp, 0, stream);
    AccessKind kind = stream == STREAM_LOADS ? ACCESS_READ : ACCESS_WRITE;
    move.memory = sim_use_tmem(&access, kind, warp->block, move.start.lane, lanes, move.start.column, columns);
    if (move.split)
        sim_use_tmem(&access, kind, warp->block, move.start.lane, lanes, move.start.column + move.split, columns);
    return move;
}

ALWAYS_INLINE uint32_t read_cells(const uint32_t *cells, uint32_t step) {
    return step == 1 ? cells[0] : (cells[0] & 0xFFFF) | cells[1] << 16;
}

static Step load_registers(Warp *warp, const Instruction *in, uint32_t lanes) {
    if (!sim_whole_warp(warp, lanes)) return STEP_BLOCK;
    Move move = begin_move(warp, in, in->operands + in->result_count, STREAM_LOADS);
    for (int i = 0; i < in->result_count; i++) {
        define_slot(warp, in->operands[i].slot, ALL_LANES);
        for (uint32_t thread = 0; thread < WARP_LANES; thread++) {
            Spot spot = find(&move, thread, i);
            slot_of(warp, in->operands[i])[thread] = read_cells(&move.memory->cells[spot.lane][spot.column], move.step);
            uint32_t undefined = read_cells(&move.memory->undefined[spot.lane][spot.column], move.step);
            if (undefined)
                sim_undefine(warp, in->operands[i], thread, undefined, tmem_origin(warp, spot.lane, spot.column));
        }
    }
    // CUTLASS's kernels leave tcgen05.wait::ld out, and rely on having used the registers.
    if (!warp->cluster->launch->strict) learn(warp->clock, warp->tcgen05_agent + STREAM_LOADS, warp->tcgen05_time);
    return STEP_NEXT;
}

ALWAYS_INLINE void write_cells(uint32_t *cells, uint32_t step, uint32_t value, uint32_t upper_halves) {
    cells[0] = step == 1 ? value : (value & 0xFFFF) | upper_halves;
    if (step == 2) cells[1] = value >> 16 | upper_halves;
}

static Step store_registers(Warp *warp, const Instruction *in, uint32_t lanes) {
    if (!sim_whole_warp(warp, lanes)) return STEP_BLOCK;
    Move move = begin_move(warp, in, in->operands, STREAM_STORES);
    for (int i = 0; i + 2 < in->operand_count; i++) {
        for (uint32_t thread = 0; thread < WARP_LANES; thread++) {
            Spot spot = find(&move, thread, i);
            write_cells(&move.memory->cells[spot.lane][spot.column], move.step,
                        slot_of(warp, in->operands[i + 2])[thread], 0);
            write_cells(&move.memory->undefined[spot.lane][spot.column], move.step,
                        undefined_word(warp, in->operands[i + 2].slot, thread), 0xFFFF0000);
        }
    }
    return STEP_NEXT;
}

void sim_decode_tmem_move(Decoder *decoder, bool stores) {
    MoveShape shape = (MoveShape)sim_take_one(decoder, "32x32b 16x64b 16x128b 16x256b 16x32bx2");
    int repeats = 1 << sim_take_one(decoder, "x1 x2 x4 x8 x16 x32 x64 x128"), count = repeats * SHAPES[shape].registers;
    if (count > MAX_REGISTERS) sim_reject(decoder, "it moves more than 128 registers");
    bool splits = shape == SHAPE_16X32_TWICE;
    const Syntax *registers = sim_operand(decoder, stores ? 1 + splits : 0);
    sim_expect_items(decoder, registers, count);
    Values values = {0};
    for (int i = 0; !stores && i < count; i++)
        sim_add(decoder, &values, sim_write(decoder, sim_item(decoder, registers, i), PTX_B32));
    sim_add(decoder, &values, sim_address(decoder, !stores, NULL));
    sim_add(decoder, &values, sim_constant(decoder, splits ? (uint16_t)sim_immediate(decoder, 1 + !stores) : 0, 32));
    if (stores) sim_add_pieces(decoder, &values, registers, count, PTX_B32);
    Instruction *in =
        sim_emit(decoder, stores ? store_registers : load_registers, stores ? 0 : count, values.count, values.items);
    in->operation = (int)shape;
    in->count = repeats;
    in->flags = sim_take(decoder, stores ? "unpack::16b" : "pack::16b") ? PACKS : 0;
}

typedef enum { COPY_128X256, COPY_128X128, COPY_02_13, COPY_01_23, COPY_TO_ALL_QUARTERS, COPY_4X256 } CopyShape;

static uint32_t source_row(CopyShape shape, uint32_t lane) {
    switch (shape) {
    case COPY_02_13: return lane % 64;
    case COPY_01_23: return lane % 32 + 32 * (lane / 64);
    case COPY_TO_ALL_QUARTERS: return lane % 32;
    case COPY_4X256: return lane / 32;
    default: return lane;
    }
}

// 16 bytes go to 4 cells. Elements of `bits` bits get a byte each; a 4-bit one sits in the middle of its byte.
static void fill_cells(uint32_t *cells, const uint8_t *bytes, int bits) {
    uint8_t widened[16];
    if (bits) sim_widen_chunk(widened, bytes, bits);
    for (int i = 0; bits == 4 && i < 16; i++) widened[i] <<= 2;
    memcpy(cells, bits ? widened : bytes, sizeof widened);
}

static void copy_into(Access *access, Block *block, const SharedMatrix *matrix, uint32_t address) {
    const Instruction *in = access->warp->at;
    CopyShape shape = (CopyShape)in->operation;
    uint32_t columns = shape == COPY_128X256 || shape == COPY_4X256 ? 8 : 4, step = shape == COPY_4X256 ? QUARTER : 1;
    if (tmem_lane(address) >= step)
        sim_fault(access->warp, access->lane, TILECC_SIM_TMEM, "this copy cannot start at lane %u of tensor memory",
                  tmem_lane(address));
    TensorMemory *memory = sim_use_tmem(access, ACCESS_WRITE, block, 0, TMEM_LANES, tmem_column(address), columns);
    for (uint32_t lane = tmem_lane(address); lane < TMEM_LANES; lane += step) {
        for (uint32_t column = 0; column < columns; column += 4) {
            Place place = sim_locate_in_matrix(access, block, matrix, source_row(shape, lane), 4 * column, 1);
            fill_cells(&memory->cells[lane][tmem_column(address) + column], place.data, (int)in->flags);
            fill_cells(&memory->undefined[lane][tmem_column(address) + column], place.undefined, (int)in->flags);
        }
    }
}

// `flags` is the width of the elements to widen, or 0.
static Step copy_from_shared(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_require_sources(warp, in, lanes);
    EACH_LANE (lane, lanes) {
        SharedMatrix matrix = sim_read_tcgen05_descriptor(warp, lane, lane_of(warp, in->operands[1], lane));
        Access access = sim_issue_tcgen05(warp, lane, STREAM_PIPELINE);
        for (int i = 0; i < in->count; i++)
            copy_into(&access, sim_cta_group(warp, in->count) + i, &matrix,
                      (uint32_t)address_in(warp, in->operands[0], lane));
    }
    return STEP_NEXT;
}

void sim_decode_tmem_copy(Decoder *decoder) {
    static const CopyShape BY_NAME[] = {COPY_128X256, COPY_128X128, COPY_02_13, COPY_TO_ALL_QUARTERS, COPY_4X256};
    CopyShape shape = BY_NAME[sim_take_one(decoder, "128x256b 128x128b 64x128b 32x128b 4x256b")];
    if (shape == COPY_02_13 && sim_take_one(decoder, "warpx2::02_13 warpx2::01_23")) shape = COPY_01_23;
    if (shape == COPY_TO_ALL_QUARTERS) sim_take_one(decoder, "warpx4");
    Instruction *in =
        sim_emit(decoder, copy_from_shared, 0, VALUES(sim_address(decoder, 0, NULL), sim_source(decoder, 1, PTX_B64)));
    in->operation = (int)shape;
    in->count = sim_take_cta_group(decoder);
    if (sim_take(decoder, "b8x16")) in->flags = sim_take_one(decoder, "b4x16_p64 b6x16_p32") ? 6 : 4;
}
