// Buffers and regions.
#include "ir/buffer.h"

Buffer *buffer_new(Ir *ir, const char *name, Position at, Space space, DType type, int rank, const int64_t *shape) {
    Buffer *buffer = NEW(ir->context, Buffer);
    *buffer = (Buffer){.name = name, .at = at, .space = space, .type = type, .rank = rank};
    for (int dim = 0; dim < rank; dim++) buffer->shape[dim] = expr_int(ir, shape[dim]);
    return buffer;
}

void buffer_shape(const Buffer *buffer, int64_t shape[MAX_RANK]) {
    for (int dim = 0; dim < buffer->rank; dim++) shape[dim] = buffer->shape[dim]->max;
}

int64_t buffer_elements(const Buffer *buffer) {
    int64_t elements = 1;
    for (int dim = 0; dim < buffer->rank; dim++) elements *= buffer->shape[dim]->max;
    return elements;
}

const char *space_name(Space space) {
    static const char *const NAMES[] = {"global", "shared", "fragment", "local", "tmem"};
    return NAMES[space];
}

Region region_whole(Ir *ir, Buffer *buffer) {
    Region region = {.buffer = buffer};
    for (int dim = 0; dim < buffer->rank; dim++) {
        region.origin[dim] = expr_int(ir, 0);
        region.extent[dim] = buffer->shape[dim];
    }
    return region;
}

int region_squeeze(const Region *region, int dims[MAX_RANK]) {
    int count = 0;
    for (int d = 0; d < region->buffer->rank; d++)
        if (!expr_is(region->extent[d], 1)) dims[count++] = d;
    return count;
}

Region region_transposed(const Region *region) {
    Region turned = *region;
    for (int last = region->buffer->rank - 1, i = 0; i < 2; i++) {
        turned.origin[last - i] = region->origin[last - !i];
        turned.extent[last - i] = region->extent[last - !i];
    }
    return turned;
}

bool region_is_whole(const Region *region) {
    for (int dim = 0; dim < region->buffer->rank; dim++) {
        const Expr *extent = region->extent[dim], *size = region->buffer->shape[dim];
        if (!expr_is(region->origin[dim], 0) ||
            (extent != size && !(expr_is_const(size) && expr_is(extent, size->max))))
            return false;
    }
    return true;
}
