// Copies through a tensor map. Every mode is a list of rows of the tensor, which lie one after another in shared
// memory.
#include "base/integer.h"
#include "sim/isa/copy.h"
#include "sim/isa/tensor_map.h"
#include "sim/machine/memory.h"
#include "sim/machine/report.h"
#include "sim/machine/undefined.h"

typedef enum { MODE_TILE, MODE_FOUR_ROWS, MODE_IM2COL } Mode;

enum { CHUNK = 16, MAX_RANK = 5, SHARED_ALIGNMENT = 128, NAN_FILL = 0x7FF7, MODE_UNIT = COPY_FLAGS_END };

typedef struct {
    Warp *warp;
    uint32_t lane;
    EncodedMap map;
    MapElement element;
    Mode mode;
    int64_t start[MAX_RANK], offsets[3]; // the instruction's coordinates, and those of im2col
    uint32_t rows, chunks, pitch;        // a chunk is 16 bytes of shared memory
    int64_t chunk_bytes;                 // and this many of the tensor
} Box;

static void read_map(Box *box, uint64_t address) {
    Warp *warp = box->warp;
    Place place = sim_locate(warp, box->lane, SPACE_GLOBAL, address, TILECC_SIM_TENSOR_MAP_BYTES, 64, LOCATE_READ);
    Access access = sim_access(warp, box->lane, ACCESS_READ);
    sim_record(&access, &place, TILECC_SIM_TENSOR_MAP_BYTES, NULL);
    EncodedMap *map = memcpy(&box->map, place.data, sizeof box->map);
    if (map->swizzle == SWIZZLE_128) map->swizzle += map->atomicity;
    const char *rule =
        map->signature == MAP_SIGNATURE ? sim_check_tensor_map(map) : "it is made by the simulator's encoder";
    if (rule)
        sim_fault(warp, (int)box->lane, TILECC_SIM_UNSUPPORTED, "the tensor map at %s breaks a rule: %s",
                  sim_name_place(warp, &place, 0), rule);
    if (map->interleave || map->swizzle == SWIZZLE_128_ATOM_32_FLIP)
        sim_fault(warp, (int)box->lane, TILECC_SIM_UNSUPPORTED,
                  "the simulator does not model interleaved tensor maps or the 8-byte flip");
    if (map->rank != warp->at->count || map->im2col != (box->mode == MODE_IM2COL) ||
        (box->mode == MODE_FOUR_ROWS && map->box[1] != 1))
        sim_fault(warp, (int)box->lane, TILECC_SIM_UNSUPPORTED,
                  "this does not suit its tensor map, which is %s, of rank %d, with a box of %d rows",
                  map->im2col ? "im2col" : "tiled", map->rank, map->im2col ? map->pixels : map->box[1]);
}

static uint32_t steps_along(const EncodedMap *map, int dimension) {
    return (uint32_t)ceil_div(map->box[dimension], map->element_stride[dimension]);
}

// `values` are the tensor map's address, the coordinates and the im2col offsets.
static Box read_box(Warp *warp, uint32_t lane, const Value *values, const Value *end) {
    Box box = {.warp = warp, .lane = lane, .mode = (Mode)((warp->at->flags & ~(unsigned)FLAG_STORES) / MODE_UNIT)};
    read_map(&box, address_in(warp, *values++, lane));
    const EncodedMap *map = &box.map;
    for (int i = 0; i < (box.mode == MODE_FOUR_ROWS ? MAX_RANK : map->rank); i++)
        box.start[i] = (int32_t)lane_of(warp, *values++, lane);
    for (int i = 0; values < end; i++) box.offsets[i] = (int64_t)lane_of(warp, *values++, lane);

    box.element = SIM_MAP_ELEMENTS[map->data_type];
    box.chunk_bytes = box.element.padded ? 2 * box.element.bits : CHUNK;
    box.chunks = (uint32_t)((map->im2col ? map->channels : map->box[0]) * box.element.bits / 8 / box.chunk_bytes);
    box.pitch = map->swizzle ? swizzle_span((Swizzle)map->swizzle) : box.chunks * CHUNK;
    box.rows = box.mode == MODE_IM2COL ? map->pixels : box.mode == MODE_FOUR_ROWS ? 4 : 1;
    for (int i = 1; box.mode == MODE_TILE && i < map->rank; i++) box.rows *= steps_along(map, i);
    if (box.start[0] * box.element.bits % (box.element.padded ? 128 * box.element.bits : 128))
        sim_fault(warp, (int)lane, TILECC_SIM_MISALIGNED,
                  "misaligned: the innermost coordinate, %lld, is not a multiple of %s", (long long)box.start[0],
                  box.element.padded ? "128" : "16 bytes");
    for (int i = 1; map->im2col && i + 1 < map->rank; i++)
        if (box.start[i] < map->lower[i - 1] || box.start[i] > (int64_t)map->last_index[i] + map->upper[i - 1])
            sim_fault(warp, (int)lane, TILECC_SIM_BOUNDS,
                      "out of bounds: the im2col coordinate %lld is outside the map's corners",
                      (long long)box.start[i]);
    return box;
}

// Moves `at` from the coordinates of row - 1 to those of the row.
static void step_to_row(const Box *box, uint32_t row, int64_t *at) {
    const EncodedMap *map = &box->map;
    if (box->mode == MODE_FOUR_ROWS) {
        at[1] = box->start[1 + row];
        return;
    }
    for (int i = 1; row > 0 && i < map->rank; i++) {
        bool image = map->im2col && i + 1 == map->rank;
        at[i] += image ? 1 : map->element_stride[i];
        if (image || (map->im2col ? at[i] <= (int64_t)map->last_index[i] + map->upper[i - 1]
                                  : at[i] < box->start[i] + map->box[i]))
            return;
        at[i] = map->im2col ? map->lower[i - 1] : box->start[i];
    }
}

// The part of a row that lies inside the tensor: `bytes` of it, from byte `skipped` on.
typedef struct {
    Place place;
    int64_t skipped, bytes;
} Row;

static Row locate_row(const Box *box, const int64_t *at, unsigned flags) {
    const EncodedMap *map = &box->map;
    uint64_t address = map->address;
    for (int i = 1; i < map->rank; i++) {
        int64_t index = at[i] + (i <= COUNT_OF(box->offsets) ? box->offsets[i - 1] : 0);
        if (index < 0 || index > map->last_index[i]) return (Row){0};
        address += (uint64_t)index * map->strides[i - 1];
    }
    int64_t start = box->start[0] * box->element.bits / 8, first = max64(start, 0);
    int64_t end =
        min64(start + box->chunks * box->chunk_bytes, ((int64_t)map->last_index[0] + 1) * box->element.bits / 8);
    if (end <= first) return (Row){0};
    if (flags & LOCATE_WRITE)
        end = round_up(end, CHUNK); // a store clips only whole chunks, so it writes past a ragged edge
    return (Row){
        sim_locate(box->warp, box->lane, SPACE_GLOBAL, address + (uint64_t)first, (size_t)(end - first), 1, flags),
        first - start, end - first};
}

static Place part_of(const Row *row, int64_t offset) {
    Place part = row->place;
    part.data += offset;
    part.address += (uint64_t)offset;
    return part;
}

static Place locate_chunk(const Box *box, uint32_t address, unsigned flags) {
    return sim_locate(box->warp, box->lane, SPACE_CLUSTER, swizzled((Swizzle)box->map.swizzle, address), CHUNK, CHUNK,
                      flags);
}

static void round_to_tf32(uint8_t *bytes, int64_t count) {
    for (int64_t at = 0; at < count; at += 4) {
        uint32_t word;
        memcpy(&word, bytes + at, 4);
        word = (uint32_t)sim_encode(PTX_TF32, as_float(word), ROUND_EVEN, false);
        memcpy(bytes + at, &word, 4);
    }
}

static void load_row(const Box *box, Transfer *transfer, const Row *row, uint32_t address) {
    if (row->bytes) sim_record(&transfer->read, &row->place, (size_t)row->bytes, NULL);
    for (uint32_t chunk = 0; chunk < box->chunks; chunk++) {
        int64_t offset = chunk * box->chunk_bytes - row->skipped,
                inside = offset < 0 ? 0 : min64(row->bytes - offset, box->chunk_bytes);
        uint16_t data[CHUNK / 2];
        if (inside == CHUNK) {
            memcpy(data, row->place.data + offset, CHUNK);
        } else {
            for (int i = 0; i < CHUNK / 2; i++) data[i] = box->map.nan_fill ? NAN_FILL : 0;
            if (inside > 0) memcpy(data, row->place.data + offset, (size_t)inside);
        }
        if (box->element.type == PTX_TF32) round_to_tf32((uint8_t *)data, inside);
        Place to = locate_chunk(box, address + chunk * CHUNK, LOCATE_WRITE);
        sim_record(&transfer->write, &to, CHUNK, data);
        memcpy(to.data, data, CHUNK);
        memset(to.undefined, 0, CHUNK);
        if (inside > 0 && row->place.range->written) {
            Place from = part_of(row, offset);
            sim_mark_unwritten(&from, (size_t)inside, to.undefined);
        }
        if (box->element.padded) memset(to.undefined + box->chunk_bytes, 0xFF, (size_t)(CHUNK - box->chunk_bytes));
    }
}

static void store_row(const Box *box, Transfer *transfer, const Row *row, uint32_t address) {
    for (uint32_t chunk = 0; chunk < box->chunks; chunk++) {
        Place from = locate_chunk(box, address + chunk * CHUNK, LOCATE_READ);
        int64_t offset = (int64_t)chunk * CHUNK;
        if (offset >= row->bytes) continue;
        Place to = part_of(row, offset);
        sim_transfer(transfer, &to, &from, CHUNK);
    }
}

static void copy_rows(const Box *box, Transfer *transfer, uint32_t address, bool stores) {
    if (address % SHARED_ALIGNMENT)
        sim_fault(box->warp, (int)box->lane, TILECC_SIM_MISALIGNED,
                  "misaligned: a tensor copy needs a multiple of 128 bytes as the address of %s",
                  sim_name_shared(box->warp->cluster, box->warp->at, shared_offset(address)));
    int64_t at[MAX_RANK];
    memcpy(at, box->start, sizeof at);
    for (uint32_t index = 0; index < box->rows; index++) {
        step_to_row(box, index, at);
        Row row = locate_row(box, at, stores ? LOCATE_WRITE : LOCATE_READ);
        (stores ? store_row : load_row)(box, transfer, &row, address + index * box->pitch);
    }
}

// The sources are the destination, the mbarrier, the mask, and then the box.
static Step load_tensor(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_require_sources(warp, in, lanes);
    bool completed = false;
    EACH_LANE (lane, lanes) {
        Box box = read_box(warp, lane, in->operands + 3, in->operands + in->operand_count);
        Destination destinations[MAX_CLUSTER];
        for (int i = 0, count = sim_find_destinations(warp, in, lane, destinations); i < count; i++) {
            Transfer transfer = sim_transfer_on(warp, lane, destinations[i].barrier, NO_REDUCTION, PTX_NONE);
            copy_rows(&box, &transfer, destinations[i].address, false);
            completed |=
                sim_finish_copy(warp, lane, destinations[i].barrier, (int64_t)box.rows * box.chunks * box.chunk_bytes);
        }
    }
    return completed ? STEP_PAUSE : STEP_NEXT;
}

// The sources are the box, and then the shared address.
static Step store_tensor(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_require_sources(warp, in, lanes);
    EACH_LANE (lane, lanes) {
        const Value *source = &in->operands[in->operand_count - 1];
        Box box = read_box(warp, lane, in->operands, source);
        for (int i = 0; i < MAX_RANK; i++)
            if (box.start[i] < 0)
                sim_fault(warp, (int)lane, TILECC_SIM_BOUNDS,
                          "out of bounds: a tensor store cannot start at the coordinate %lld", (long long)box.start[i]);
        if (box.element.padded || (in->operation != NO_REDUCTION && box.element.bits < 16))
            sim_fault(warp, (int)lane, TILECC_SIM_UNSUPPORTED,
                      "the simulator does not model this with the tensor map's data type");
        Transfer transfer =
            sim_transfer_in_group(warp, lane, in->operation, box.element.type == PTX_TF32 ? PTX_F32 : box.element.type);
        copy_rows(&box, &transfer, shared_address(warp->block->rank, shared_offset(address_in(warp, *source, lane))),
                  true);
    }
    return STEP_NEXT;
}

static void add_vector(Decoder *decoder, Values *values, const Syntax *list, int count, PtxType type) {
    sim_expect_items(decoder, list, count);
    for (int i = 0; i < count; i++) sim_add(decoder, values, sim_read(decoder, sim_item(decoder, list, i), type));
}

static void add_box(Decoder *decoder, Values *values, int operand, int coordinates) {
    sim_add(decoder, values, sim_generic_address(decoder, operand));
    add_vector(decoder, values, sim_item(decoder, sim_operand(decoder, operand), 1), coordinates, PTX_S32);
}

void sim_decode_tensor_copy(Decoder *decoder, int reduction) {
    static const Mode MODES[] = {MODE_TILE, MODE_TILE, MODE_FOUR_ROWS, MODE_FOUR_ROWS, MODE_IM2COL, MODE_IM2COL};
    int rank = 1 + sim_take_one(decoder, "1d 2d 3d 4d 5d");
    Mode mode = MODES[1 + sim_take_any(decoder, "tile tile::gather4 tile::scatter4 im2col im2col_no_offs")];
    if ((mode == MODE_FOUR_ROWS && rank != 2) || (mode == MODE_IM2COL && rank < 3))
        sim_reject(decoder, "its mode does not suit its rank");
    Space to = sim_take_space(decoder);
    sim_take_space(decoder);
    int coordinates = mode == MODE_FOUR_ROWS ? MAX_RANK : rank;
    unsigned flags = mode * MODE_UNIT;
    Values values = {0};
    if (to == SPACE_GLOBAL) {
        sim_take_one(decoder, "bulk_group");
        add_box(decoder, &values, 0, coordinates);
        sim_add(decoder, &values, sim_address(decoder, 1, NULL));
        flags |= FLAG_STORES;
    } else {
        sim_take_one(decoder, "mbarrier::complete_tx::bytes");
        flags |= (sim_take(decoder, "multicast::cluster") ? COPY_MULTICAST : 0) |
                 (to == SPACE_SHARED ? COPY_TO_OWN_BLOCK : 0) |
                 (sim_take_any(decoder, "cta_group::1 cta_group::2") == 1 ? COPY_IN_PAIR : 0);
        sim_add(decoder, &values, sim_address(decoder, 0, NULL));
        sim_add(decoder, &values, sim_address(decoder, 2, NULL));
        sim_add(decoder, &values,
                flags & COPY_MULTICAST ? sim_source(decoder, decoder->operand_count - 1, PTX_B16)
                                       : sim_constant(decoder, 0, 16));
        add_box(decoder, &values, 1, coordinates);
        if (mode == MODE_IM2COL) add_vector(decoder, &values, sim_operand(decoder, 3), rank - 2, PTX_U16);
    }
    Instruction *in = sim_emit(decoder, to == SPACE_GLOBAL ? store_tensor : load_tensor, 0, values.count, values.items);
    in->count = rank;
    in->operation = reduction;
    in->flags = flags;
}
