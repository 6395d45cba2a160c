// The arithmetic of tensor cores, and the places of their operands.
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

void sim_begin_operand(MatrixOperand *operand, int count, int depth) {
    operand->count = count;
    operand->depth = operand->line_stride = depth;
    operand->depth_stride = 1;
    operand->any_undefined = false;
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
    int size = (type_bits(type) + 7) / 8;
    sim_begin_operand(operand, count, matrix->padded ? DEPTH_BYTES : DEPTH_BYTES * 8 / type_bits(type));
    if (matrix->padded) {
        fetch_padded(operand, access, block, matrix, type, first);
        return;
    }
    uint8_t *raw = sim_matrix_space(block->cluster)->raw, *next = raw;
    int runs = matrix->transposed ? operand->depth : count, run_bytes = matrix->transposed ? count * size : DEPTH_BYTES;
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
    sim_begin_operand(operand, count, line_bytes * 8 / type_bits(type));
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

void sim_prepare_b(MatrixSpace *space) {
    const MatrixOperand *b = &space->b;
    if (b->line_stride == 1) return;
    for (ptrdiff_t first = 0, count = b->count, depth = b->depth; first < count; first += TILE)
        for (ptrdiff_t k = 0; k < depth; k++)
            for (int i = 0; i < TILE; i++)
                space->transposed[k * count + first + i] = b->values[(first + i) * depth + k];
}

typedef float TileRow __attribute__((vector_size(TILE * sizeof(float)), may_alias));

WIDELY_VECTORIZED void sim_multiply(MatrixSpace *space, bool negate) {
    const MatrixOperand *a = &space->a;
    const TileRow *b = (const TileRow *)(space->b.line_stride == 1 ? space->b.values : space->transposed);
    TileRow *product = (TileRow *)space->product;
    ptrdiff_t tiles = space->b.count / TILE, line_stride = a->line_stride, depth_stride = a->depth_stride;
    float sign = negate ? -1 : 1;
    for (ptrdiff_t row = 0; row < a->count; row += TILE) {
        for (ptrdiff_t tile = 0; tile < tiles; tile++, product += TILE) {
            TileRow sums[TILE] = {{0}};
            for (ptrdiff_t k = 0; k < a->depth; k++) {
                const float *column = a->values + row * line_stride + k * depth_stride;
                TileRow values = b[k * tiles + tile];
#pragma GCC unroll 8
                for (int i = 0; i < TILE; i++) sums[i] += column[i * line_stride] * values;
            }
#pragma GCC unroll 8
            for (int i = 0; i < TILE; i++) product[i] = sums[i] * sign;
        }
    }
}

uint32_t sim_add_product(PtxType type, uint32_t accumulator, float product, bool saturate) {
    if (type == PTX_F32) return canonical_bits(as_float(accumulator) + product);
    if (type == PTX_F16) return float_to_half(half_to_float(accumulator) + product);
    int64_t sum = (int64_t)(int32_t)accumulator + (int64_t)product;
    return (uint32_t)(saturate ? max64(INT32_MIN, min64(sum, INT32_MAX)) : sum);
}

// Lane l holds elements 2l and 2l + 1 of an 8 x 8 tile: in two registers, or for f16 in one.
ALWAYS_INLINE void add_tile(Slot *sums, const uint32_t *even, const uint32_t *odd, const float *tile, PtxType type,
                            bool saturate) {
    if (type == PTX_F32) {
        for (ptrdiff_t lane = 0; lane < WARP_LANES; lane++) {
            sums[0][lane] = canonical_bits(as_float(even[lane]) + tile[2 * lane]);
            sums[1][lane] = canonical_bits(as_float(odd[lane]) + tile[2 * lane + 1]);
        }
        return;
    }
    for (ptrdiff_t lane = 0; lane < WARP_LANES; lane++) {
        sums[0][lane] = sim_add_product(type, even[lane], tile[2 * lane], saturate);
        sums[1][lane] =
            sim_add_product(type, type == PTX_F16 ? even[lane] >> 16 : odd[lane], tile[2 * lane + 1], saturate);
        if (type == PTX_F16) sums[0][lane] |= sums[1][lane] << 16;
    }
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

WIDELY_VECTORIZED void sim_accumulate(Warp *warp, const MatrixSpace *space, const Value *d, const Value *c,
                                      PtxType type, bool saturate) {
    int per_tile = type == PTX_F16 ? 1 : 2, index = 0;
    bool undefined = space->a.any_undefined || space->b.any_undefined;
    const uint32_t *zero = warp->memory.slots[ZERO_SLOT];
    for (int column = 0; column < space->b.count; column += TILE) {
        for (int row = 0; row < space->a.count; row += TILE) {
            _Alignas(64) Slot sums[2];
            add_tile(sums, c ? slot_of(warp, c[index]) : zero, c ? slot_of(warp, c[index + per_tile - 1]) : zero,
                     product_tile(space, row, column), type, saturate);
            for (int i = 0; i < per_tile; i++, index++) {
                memcpy(slot_of(warp, d[index]), sums[i], sizeof(Slot));
                if (undefined || (c && undefined_lanes(warp, c[index])))
                    spread_undefined(warp, space, d[index], c ? &c[index] : NULL, row, column + i, per_tile == 1);
                else
                    define_slot(warp, d[index].slot, ALL_LANES);
            }
        }
    }
}
