// Operands as lines along one dimension, and loops over them.
#include "language/lines.h"

#include "language/operations.h"

enum { SPARE_DIMENSIONS = 2 }; // into which a line may be cut

Lines want_lines(Builder *b, const Args *args, const Value *value, const char *what, Region *region) {
    *region = want_reducible(b, value, what, false);
    int dim = read_dim(b, args, value, -1);
    Lines lines = {0};
    for (int d = 0; d < region->buffer->rank; d++) {
        if (!expr_is_const(region->extent[d]) || region->extent[d]->max < 1)
            builder_refuse(b, "%s must have a constant size, but is %s of '%s'", what,
                           describe_extents(b, region->buffer->rank, region->extent), region->buffer->name);
        if (d == dim) lines.dim = lines.rank;
        if (d == dim || region->extent[d]->max > 1) lines.shape[lines.rank++] = region->extent[d]->max;
    }
    if (lines.rank + SPARE_DIMENSIONS > MAX_RANK)
        builder_refuse(b, "%s may have at most %d dimensions", what, MAX_RANK - SPARE_DIMENSIONS);
    return lines;
}

static void extents_of(Builder *b, Lines lines, Expr **extents) {
    for (int d = 0; d < lines.rank; d++) extents[d] = expr_int(&b->ir, lines.shape[d]);
}

Region want_like(Builder *b, const Value *value, const char *what, Lines lines) {
    Region region = want_reducible(b, value, what, false);
    int dims[MAX_RANK], count = region_squeeze(&region, dims), matched = 0;
    bool same = true;
    for (int d = 0; d < lines.rank; d++)
        if (lines.shape[d] > 1) same &= matched < count && expr_is(region.extent[dims[matched++]], lines.shape[d]);
    if (same && matched == count) return region;
    Expr *wanted[MAX_RANK];
    extents_of(b, lines, wanted);
    builder_refuse(b, "the shapes do not match: %s must be %s, but is %s of '%s'", what,
                   describe_extents(b, lines.rank, wanted), describe_extents(b, region.buffer->rank, region.extent),
                   region.buffer->name);
}

Sweep sweep_add(Builder *b, Lines lines) {
    Expr *extents[MAX_RANK];
    extents_of(b, lines, extents);
    Stmt *stmt = parallel_add(b, lines.rank, extents);
    return (Sweep){b, lines, stmt, stmt->parallel.vars[lines.dim]->expr};
}

Expr *sweep_place(const Sweep *sweep, const Region *region, int64_t length, Expr *along) {
    Ir *ir = &sweep->b->ir;
    Expr *indices[MAX_RANK];
    int dims[MAX_RANK], *next = dims;
    region_squeeze(region, dims);
    memcpy(indices, region->origin, sizeof indices);
    for (int d = 0; d < sweep->lines.rank; d++) {
        bool is_along = d == sweep->lines.dim;
        if (is_along && length == 1) continue;
        indices[*next] = ix_add(ir, indices[*next], is_along ? along : sweep->stmt->parallel.vars[d]->expr);
        next++;
    }
    return expr_address(ir, region->buffer, indices);
}

Expr *sweep_read(const Sweep *sweep, const Region *region, int64_t length, Expr *along) {
    return load_element(sweep->b, sweep_place(sweep, region, length, along));
}

void sweep_write(const Sweep *sweep, const Region *region, int64_t length, Expr *along, Expr *value) {
    Builder *b = sweep->b;
    block_store(&b->ir, &sweep->stmt->body, b->at, sweep_place(sweep, region, length, along),
                expr_cast(&b->ir, region->buffer->type, value));
}

Region lines_new(Builder *b, Lines lines, DType type, const Region *operand, const char *role) {
    Expr *extents[MAX_RANK];
    extents_of(b, lines, extents);
    Buffer *buffer = tile_new(b, SPACE_FRAGMENT, type, lines.rank, extents);
    buffer->name = format_string(&b->context, "%s_%s", operand->buffer->name, role);
    return region_whole(&b->ir, buffer);
}

Region lines_reduce(Builder *b, const Region *source, int dim, Combine combine, bool propagates_nan) {
    Lines merged = {.rank = source->buffer->rank, .dim = dim};
    for (int d = 0; d < merged.rank; d++) merged.shape[d] = d == dim ? 1 : source->extent[d]->max;
    Region target = lines_new(b, merged, source->buffer->type, source, "merged");
    scope_add(b, STMT_REDUCE)->reduce =
        (Reduce){*source, target, dim, combine, .propagates_nan = propagates_nan, .clear = true};
    return target;
}
