// What the operations along one dimension of a tile share: sorting, selecting and scanning.
//
// Each is written out as parallel loops and plain reductions over fragments of its own. So its values meet as a
// reduction's do, in registers, by shuffles, or through the shared memory of a block or a cluster, in any layout.
#ifndef TILECC_LANGUAGE_LINES_H
#define TILECC_LANGUAGE_LINES_H

#include "language/builder.h"

// The shape of a tile, as lines along `dim`. It has no other dimension of extent 1.
typedef struct {
    int rank, dim;
    int64_t shape[MAX_RANK];
} Lines;

static inline int64_t lines_length(Lines lines) {
    return lines.shape[lines.dim];
}

static inline Lines lines_of_length(Lines lines, int64_t length) {
    lines.shape[lines.dim] = length;
    return lines;
}

// Reads an operand and the call's `dim`.
Lines want_lines(Builder *b, const Args *args, const Value *value, const char *what, Region *region);

// Reads another operand, which must have that shape, give or take extents of 1.
Region want_like(Builder *b, const Value *value, const char *what, Lines lines);

// A loop over every element.
typedef struct {
    Builder *b;
    Lines lines;
    Stmt *stmt;
    Expr *along; // its variable for `dim`
} Sweep;

Sweep sweep_add(Builder *b, Lines lines);

// The element at `along` in the sweep's line, of a region whose lines have that length.
Expr *sweep_place(const Sweep *sweep, const Region *region, int64_t length, Expr *along);
Expr *sweep_read(const Sweep *sweep, const Region *region, int64_t length, Expr *along);
void sweep_write(const Sweep *sweep, const Region *region, int64_t length, Expr *along, Expr *value); // converted

// A new fragment, named after the operand that it serves.
Region lines_new(Builder *b, Lines lines, DType type, const Region *operand, const char *role);

// Reduces a fragment of ours along one dimension, into a new one in which that has extent 1.
Region lines_reduce(Builder *b, const Region *source, int dim, Combine combine, bool propagates_nan);

#endif
