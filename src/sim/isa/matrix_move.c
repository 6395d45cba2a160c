// ldmatrix, stmatrix and movmatrix. A register holds an 8 x 8 matrix of 16-bit values, in row-major order by lane.
//
// The lanes meet before the access, and each row counts as used by the lane that gives its address. A launch that is
// not strict lets them meet after it too.
#include "sim/isa/isa.h"
#include "sim/machine/clock.h"
#include "sim/machine/memory.h"
#include "sim/machine/undefined.h"

enum { SIDE = 8, ROW_BYTES = 16, TRANSPOSES = 1 };

typedef union {
    uint16_t halves[SIDE][SIDE];
    uint32_t lanes[WARP_LANES];
} Square;

static void transpose(Square *square) {
    Square original = *square;
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++) square->halves[row][column] = original.halves[column][row];
}

static void to_register(Warp *warp, const Instruction *in, Value result, Square *data, Square *undefined,
                        Origin origin) {
    if (in->flags & TRANSPOSES) transpose(data);
    memcpy(slot_of(warp, result), data, sizeof *data);
    define_slot(warp, result.slot, ALL_LANES);
    if (!undefined) return;
    if (in->flags & TRANSPOSES) transpose(undefined);
    for (uint32_t lane = 0; lane < WARP_LANES; lane++) sim_undefine(warp, result, lane, undefined->lanes[lane], origin);
}

static void from_register(const Warp *warp, Value source, Square *data, Square *undefined) {
    memcpy(data, slot_of(warp, source), sizeof *data);
    memset(undefined, 0, sizeof *undefined);
    EACH_LANE (lane, undefined_lanes(warp, source)) undefined->lanes[lane] = undefined_word(warp, source.slot, lane);
}

static void locate_rows(Warp *warp, const Instruction *in, Value address, unsigned flags, uint32_t *rows) {
    require_defined(warp, address, (uint32_t)low_bits(SIDE * in->count), "is used as an address");
    for (uint32_t lane = 0; lane < SIDE * (uint32_t)in->count; lane++)
        rows[lane] = (uint32_t)sim_locate(warp, lane, SPACE_SHARED, (uint32_t)address_in(warp, address, lane),
                                          ROW_BYTES, ROW_BYTES, flags)
                         .address;
    sim_sync_lanes(warp, ALL_LANES);
}

static Step load_matrices(Warp *warp, const Instruction *in, uint32_t lanes) {
    if (!sim_whole_warp(warp, lanes)) return STEP_BLOCK;
    uint32_t rows[WARP_LANES];
    locate_rows(warp, in, in->operands[in->count], LOCATE_READ, rows);
    Access access = sim_access(warp, 0, ACCESS_READ);
    for (int i = 0; i < in->count; i++) {
        Square data, undefined;
        Origin origin = {0};
        for (int row = 0; row < SIDE; row++) {
            Place place = shared_place(warp->block, rows[SIDE * i + row]);
            move_to_lane(&access, (uint32_t)(SIDE * i + row));
            sim_record(&access, &place, ROW_BYTES, NULL);
            memcpy(data.halves[row], place.data, ROW_BYTES);
            uint64_t words[2];
            memcpy(undefined.halves[row], memcpy(words, place.undefined, ROW_BYTES), ROW_BYTES);
            if (words[0] | words[1])
                origin = sim_origin_at(
                    warp, &place,
                    (size_t)(words[0] ? __builtin_ctzll(words[0]) / 8 : 8 + __builtin_ctzll(words[1]) / 8));
        }
        to_register(warp, in, in->operands[i], &data, origin.load ? &undefined : NULL, origin);
    }
    if (!warp->cluster->launch->strict) sim_sync_lanes(warp, ALL_LANES);
    return STEP_NEXT;
}

static Step store_matrices(Warp *warp, const Instruction *in, uint32_t lanes) {
    if (!sim_whole_warp(warp, lanes)) return STEP_BLOCK;
    uint32_t rows[WARP_LANES];
    locate_rows(warp, in, in->operands[0], LOCATE_WRITE, rows);
    Access access = sim_access(warp, 0, ACCESS_WRITE);
    for (int i = 0; i < in->count; i++) {
        Square data, undefined;
        from_register(warp, in->operands[1 + i], &data, &undefined);
        if (in->flags & TRANSPOSES) transpose(&data), transpose(&undefined);
        for (int row = 0; row < SIDE; row++) {
            Place place = shared_place(warp->block, rows[SIDE * i + row]);
            move_to_lane(&access, (uint32_t)(SIDE * i + row));
            sim_record(&access, &place, ROW_BYTES, data.halves[row]);
            memcpy(place.data, data.halves[row], ROW_BYTES);
            memcpy(place.undefined, undefined.halves[row], ROW_BYTES);
        }
    }
    if (!warp->cluster->launch->strict) sim_sync_lanes(warp, ALL_LANES);
    return STEP_NEXT;
}

static Step move_matrix(Warp *warp, const Instruction *in, uint32_t lanes) {
    if (!sim_whole_warp(warp, lanes)) return STEP_BLOCK;
    Square data, undefined;
    from_register(warp, in->operands[1], &data, &undefined);
    to_register(warp, in, in->operands[0], &data, &undefined, sim_origin_of(warp, in->operands[1]));
    return STEP_NEXT;
}

void sim_decode_matrix_move(Decoder *decoder) {
    sim_take_one(decoder, "m8n8");
    while (sim_take_any(decoder, "sync aligned b16 shared shared::cta") >= 0) continue;
    bool loads = decoder->name[0] == 'l', stores = decoder->name[0] == 's';
    int count = loads || stores ? 1 << sim_take_one(decoder, "x1 x2 x4") : 1;
    const Syntax *registers = sim_operand(decoder, stores);
    sim_expect_items(decoder, registers, count);
    Values values = {0};
    if (stores) sim_add(decoder, &values, sim_address(decoder, 0, NULL));
    for (int i = 0; i < count; i++)
        sim_add(decoder, &values, (stores ? sim_read : sim_write)(decoder, sim_item(decoder, registers, i), PTX_B32));
    if (!stores) sim_add(decoder, &values, loads ? sim_address(decoder, 1, NULL) : sim_source(decoder, 1, PTX_B32));
    Instruction *in = sim_emit(decoder,
                               loads    ? load_matrices
                               : stores ? store_matrices
                                        : move_matrix,
                               stores ? 0 : count, values.count, values.items);
    in->count = count;
    in->flags = sim_take(decoder, "trans") ? TRANSPOSES : 0;
}
