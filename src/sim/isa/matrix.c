// The places of a tensor core's operands and results.
#include "sim/isa/matrix.h"

#include "base/integer.h"
#include "sim/machine/memory.h"
#include "sim/machine/undefined.h"

enum { CHUNK = 16, QUAD = 4 };

MatrixSpace *sim_matrix_space(Cluster *cluster) {
    if (!cluster->matrix_space) {
        char *memory = allocate(&cluster->context, sizeof(MatrixSpace) + 64);
        cluster->matrix_space = memory + -(uintptr_t)memory % 64;
    }
    return cluster->matrix_space;
}

SharedMatrix sim_shared_matrix(uint64_t descriptor, Swizzle swizzle) {
    return (SharedMatrix){.start = (descriptor & 0x3FFF) << 4,
                          .leading = (descriptor >> 16 & 0x3FFF) << 4,
                          .stride = (descriptor >> 32 & 0x3FFF) << 4,
                          .base_offset = descriptor >> 49 & 7,
                          .swizzle = swizzle};
}

ALWAYS_INLINE uint32_t offset_in(const SharedMatrix *matrix, uint32_t line, uint32_t byte, uint32_t element_bytes) {
    uint32_t span = swizzle_span(matrix->swizzle);
    if (!matrix->transposed)
        return span * (line % 8) + matrix->stride * (line / 8) +
               (matrix->swizzle ? byte : byte % CHUNK + matrix->leading * (byte / CHUNK));
    uint32_t along = line * element_bytes, k = byte >> __builtin_ctz(element_bytes),
             spans = along >> __builtin_ctz(span);
    if (!matrix->swizzle) return along % CHUNK + matrix->stride * spans + CHUNK * (k % 8) + matrix->leading * (k / 8);
    uint32_t row = matrix->swizzle == SWIZZLE_128_ATOM_32 ? span * (k % 4) + matrix->stride * (k / 4)
                                                          : span * (k % 8) + matrix->stride * (k / 8);
    return (along & (span - 1)) + matrix->leading * spans + row;
}

Place sim_locate_in_matrix(Access *access, Block *block, const SharedMatrix *matrix, uint32_t line, uint32_t byte,
                           uint32_t element_bytes) {
    uint32_t shift = matrix->base_offset << 7, address = matrix->start + offset_in(matrix, line, byte, element_bytes);
    address = shared_address(block->rank, (swizzled(matrix->swizzle, address - shift) + shift) & 0x3FFFF);
    unsigned flags =
        access->warp->at->from->buffers[1] ? LOCATE_READ : LOCATE_ANY_BUFFER; // one name cannot cover A and B
    Place place = sim_locate(access->warp, (uint32_t)access->lane, SPACE_CLUSTER, address, CHUNK, CHUNK, flags);
    sim_record(access, &place, CHUNK, NULL);
    return place;
}

void sim_begin_operand(MatrixOperand *operand, PtxType type, int count, int depth) {
    operand->type = type;
    operand->count = count;
    operand->depth = operand->line_stride = depth;
    operand->depth_stride = 1;
    operand->scale_count = 0;
    operand->negated = operand->is_sparse = operand->any_undefined = false;
}

void sim_mark_undefined(MatrixOperand *operand, int line, Origin origin) {
    if (!operand->any_undefined) {
        memset(operand->undefined, 0, sizeof operand->undefined);
        operand->origin = origin;
    }
    operand->any_undefined = operand->undefined[line] = true;
}

// `per_line` of the bytes belong to each line from `line` on.
static void note_undefined(MatrixOperand *operand, const Access *access, const Place *place, int bytes, int line,
                           int per_line) {
    uint64_t words[2];
    memcpy(words, place->undefined, CHUNK);
    for (int i = 0; (words[0] | words[1]) && i < bytes; i++)
        if (place->undefined[i])
            sim_mark_undefined(operand, line + i / per_line, sim_origin_at(access->warp, place, (size_t)i));
}

void sim_widen_chunk(uint8_t *to, const uint8_t *from, int bits) {
    for (int i = 0; i < CHUNK; i++)
        to[i] = (uint8_t)((from[i * bits / 8] | from[i * bits / 8 + 1] << 8) >> i * bits % 8 & low_bits(bits));
}

static void fetch_padded(MatrixOperand *operand, Access *access, Block *block, const SharedMatrix *matrix, PtxType type,
                         int first) {
    int bits = type == PTX_E2M1 ? 4 : 6;
    for (int line = 0; line < operand->count; line++) {
        for (int byte = 0; byte < DEPTH_BYTES; byte += CHUNK) {
            Place place = sim_locate_in_matrix(access, block, matrix, (uint32_t)(first + line), (uint32_t)byte, 1);
            note_undefined(operand, access, &place, 2 * bits, line, CHUNK);
            uint8_t elements[CHUNK];
            sim_widen_chunk(elements, place.data, bits);
            for (int i = 0; i < CHUNK; i++)
                operand->values[line * DEPTH_BYTES + byte + i] = (float)sim_decode(type, elements[i]);
        }
    }
}

void sim_fetch_shared(MatrixOperand *operand, Access *access, Block *block, const SharedMatrix *matrix, PtxType type,
                      int first, int count) {
    int size = (type_bits(type) + 7) / 8, depth_bytes = DEPTH_BYTES << matrix->doubled;
    sim_begin_operand(operand, type, count, matrix->padded ? DEPTH_BYTES : depth_bytes * 8 / type_bits(type));
    operand->is_sparse = matrix->doubled;
    if (matrix->padded) {
        fetch_padded(operand, access, block, matrix, type, first);
        return;
    }
    uint8_t *raw = sim_matrix_space(block->cluster)->raw, *next = raw;
    int runs = matrix->transposed ? operand->depth : count, run_bytes = matrix->transposed ? count * size : depth_bytes;
    for (int run = 0; run < runs; run++) {
        for (int done = 0; done < run_bytes; done += CHUNK) {
            int line = matrix->transposed ? done >> __builtin_ctz((unsigned)size) : run,
                bytes = (int)min64(CHUNK, run_bytes - done);
            Place place = sim_locate_in_matrix(access, block, matrix, (uint32_t)(first + line),
                                               (uint32_t)(matrix->transposed ? run * size : done), (uint32_t)size);
            note_undefined(operand, access, &place, bytes, line, matrix->transposed ? size : CHUNK);
            memcpy(next, place.data, CHUNK);
            next += bytes;
        }
    }
    sim_unpack(type, raw, count * operand->depth, operand->values);
    if (matrix->transposed) operand->line_stride = 1, operand->depth_stride = count;
}

// A register holds 16 bytes of K for each of 8 lines, four lanes to a line. The next registers go on to lines 8 to 15,
// if there are any, and then along K.
void sim_fetch_registers(MatrixOperand *operand, Warp *warp, const Value *registers, int register_count, PtxType type,
                         int count) {
    int halves = count / TILE, line_bytes = register_count / halves * CHUNK;
    sim_begin_operand(operand, type, count, line_bytes * 8 / type_bits(type));
    uint8_t *raw = sim_matrix_space(warp->cluster)->raw;
    for (int i = 0; i < register_count; i++) {
        int first = i & (halves - 1) ? TILE : 0, byte = (i >> (halves - 1)) * CHUNK;
        for (int line = 0; line < TILE; line++)
            memcpy(raw + (ptrdiff_t)(first + line) * line_bytes + byte,
                   slot_of(warp, registers[i]) + (ptrdiff_t)QUAD * line, CHUNK);
        EACH_LANE (lane, undefined_lanes(warp, registers[i]))
            sim_mark_undefined(operand, first + (int)lane / QUAD, sim_origin_of(warp, registers[i]));
    }
    sim_unpack(type, raw, count * operand->depth, operand->values);
}

static void spread_undefined(Warp *warp, const MatrixSpace *space, Value d, const Value *c, int row, int column,
                             bool packed) {
    const MatrixOperand *a = &space->a, *b = &space->b;
    Origin origin = c && undefined_lanes(warp, *c) ? sim_origin_of(warp, *c) : a->any_undefined ? a->origin : b->origin;
    uint32_t bits[WARP_LANES];
    for (int lane = 0; lane < WARP_LANES; lane++) {
        const bool *columns = &b->undefined[column + 2 * (lane % QUAD)];
        bits[lane] = c ? undefined_word(warp, c->slot, (uint32_t)lane) : 0;
        if (a->any_undefined && a->undefined[row + lane / QUAD]) bits[lane] = UINT32_MAX;
        if (b->any_undefined) bits[lane] |= (columns[0] ? 0xFFFF : 0) | (columns[packed] ? 0xFFFF0000 : 0);
    }
    define_slot(warp, d.slot, ALL_LANES);
    for (uint32_t lane = 0; lane < WARP_LANES; lane++) sim_undefine(warp, d, lane, bits[lane], origin);
}

// Of each 8 x 8 tile, lane 4r + q holds columns 2q and 2q + 1 of row r: in two registers, or for f16 in one.
typedef uint32_t Tiles[2][STRIP * QUAD]; // the even and the odd columns of 16 rows

ALWAYS_INLINE void gather_tiles(const Warp *warp, const Value *c, int halves, bool packed, uint32_t *restrict sums) {
    Tiles tiles;
    for (int i = 0; i < 4; i++)
        memcpy(tiles[i % 2] + (ptrdiff_t)(i / 2) * WARP_LANES,
               warp->memory.slots[i < 2 * halves ? c[i >> packed].slot : ZERO_SLOT], sizeof(Slot));
    for (int i = 0; packed && i < STRIP * QUAD; i++) tiles[1][i] >>= 16;
    for (int odd = 0; odd < 2; odd++)
        for (int row = 0; row < STRIP; row++)
#pragma GCC unroll 4
            for (int q = 0; q < QUAD; q++) sums[(2 * q + odd) * STRIP + row] = tiles[odd][QUAD * row + q];
}

ALWAYS_INLINE void scatter_tiles(Warp *warp, const Value *d, int halves, bool packed, const uint32_t *restrict sums) {
    Tiles tiles;
    for (int odd = 0; odd < 2; odd++)
        for (int row = 0; row < STRIP; row++)
#pragma GCC unroll 4
            for (int q = 0; q < QUAD; q++) tiles[odd][QUAD * row + q] = sums[(2 * q + odd) * STRIP + row];
    for (int i = 0; packed && i < STRIP * QUAD; i++) tiles[0][i] |= tiles[1][i] << 16;
    for (int i = 0; i < 2 * halves; i += 1 + packed)
        memcpy(slot_of(warp, d[i >> packed]), tiles[i % 2] + (ptrdiff_t)(i / 2) * WARP_LANES, sizeof(Slot));
}

WIDELY_VECTORIZED void sim_multiply_registers(Warp *warp, MatrixSpace *space, const SumRule *rule, const Value *d,
                                              const Value *c) {
    bool packed = rule->result == PTX_F16, undefined = space->a.any_undefined || space->b.any_undefined;
    ptrdiff_t halves = space->a.count / TILE, each = 2 * halves >> packed, tiles = space->b.count / TILE;
    for (ptrdiff_t tile = 0; tile < tiles; tile++)
        gather_tiles(warp, c ? c + tile * each : NULL, c ? (int)halves : 0, packed, space->sums + tile * TILE * STRIP);
    sim_pack_strips(&space->strips, &space->a, rule);
    sim_multiply(rule, &space->lines, &space->strips, space->sums);
    for (ptrdiff_t tile = 0; tile < tiles; tile++) {
        scatter_tiles(warp, d + tile * each, (int)halves, packed, space->sums + tile * TILE * STRIP);
        for (int i = 0; i < each; i++) {
            const Value *result = &d[tile * each + i], *old = c ? &c[tile * each + i] : NULL;
            if (undefined || (old && undefined_lanes(warp, *old)))
                spread_undefined(warp, space, *result, old, (i >> !packed) * TILE,
                                 (int)tile * TILE + (packed ? 0 : i % 2), packed);
            else
                define_slot(warp, result->slot, ALL_LANES);
        }
    }
}
