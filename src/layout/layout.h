// Where each element of a tile lives, in any memory.
//
// Cut each index into mixed-radix digits and give every digit a stride along one hardware axis. A 4 x 64 tile whose
// column pairs are dealt to 32 threads is
//
//     4:2@reg, 32:1@thread 2:1@reg        (extent:stride@axis, slowest first, a comma between dimensions)
//
// so element (3, 11) has digits 3, 5 and 1, and lives in register 3*2 + 1 of thread 5. A replica digit belongs to no
// index: it puts the same element in several places. A dimension's digits may cover more than its size; the excess is
// padding. An XOR swizzle may follow on the mem axis.
//
// Bit matrices would compose more neatly, but only for powers of two, and tiles such as 192 x 96 are common. The price
// is that digits are not closed under every formula, so a layout has a second form: a table.
//
// Layouts are immutable once made. Their digits are kept merged and sorted, so equal maps have equal digits.
#ifndef TILECC_LAYOUT_LAYOUT_H
#define TILECC_LAYOUT_LAYOUT_H

#include "base/context.h"

enum { MAX_RANK = 8, MAX_DIGITS = 48 };

typedef enum {
    AXIS_REG,
    AXIS_THREAD,
    AXIS_CLUSTER, // the block's rank in its cluster
    AXIS_CTA,     // the cluster's number in the grid
    AXIS_MEM,     // counted in elements
    AXIS_LANE,
    AXIS_COLUMN, // counted in elements
    AXIS_COUNT
} Axis;

enum { REPLICA = -1 };

// Adds (index[dim] / place % extent) * stride along its axis.
typedef struct {
    int dim; // or REPLICA
    int64_t place, extent, stride;
    Axis axis;
} Digit;

// offset ^= (offset >> (base + shift) & (2^bits - 1)) << base. No bits, no swizzle.
typedef struct {
    int bits, base, shift;
} Swizzle;

static inline int64_t swizzle_apply(Swizzle swizzle, int64_t offset) {
    return offset ^ (offset >> (swizzle.base + swizzle.shift) & ((1 << swizzle.bits) - 1)) << swizzle.base;
}

typedef struct {
    int replicas;
    int64_t span[AXIS_COUNT];
    const int32_t *coordinates[AXIS_COUNT]; // by row-major element * replicas + replica; NULL for an unused axis
    const int32_t *holder;                  // fragments: the same numbering by thread * span[AXIS_REG] + reg, or -1
} LayoutTable;

typedef struct Layout {
    int rank;
    int64_t shape[MAX_RANK];
    int count;
    Digit digits[MAX_DIGITS];   // by dimension, slowest first, then the replicas
    int64_t origin[AXIS_COUNT]; // added along each axis: a fragment's first thread, a lane offset
    Swizzle swizzle;
    const LayoutTable *table; // the second form; there are then no digits
} Layout;

// Writing one out: start, add each dimension's digits fastest first, finish.
Layout *layout_start(Context *context, int rank, const int64_t *shape);
void layout_add(Context *context, Layout *layout, int dim, int64_t extent, int64_t stride, Axis axis);
const Layout *layout_finish(Layout *layout);

// The product of a dimension's digits: its size with padding.
int64_t layout_padded(const Layout *layout, int dim);

// One more than the greatest coordinate along an axis, not counting the origin.
int64_t layout_span(const Layout *layout, Axis axis);

int64_t layout_elements(const Layout *layout);
int64_t layout_replicas(const Layout *layout);
bool layout_equal(const Layout *a, const Layout *b);

// The coordinates of one replica of one element.
void layout_locate(const Layout *layout, const int64_t *index, int64_t replica, int64_t coordinates[AXIS_COUNT]);

const char *layout_axis_name(Axis axis);
const char *layout_text(Context *context, const Layout *layout);

// ---- Layouts of addressable memory (memory.c) ----

const Layout *layout_row_major(Context *context, int rank, const int64_t *shape);

// What TMA and the tensor cores share: the last dimension cut into panels `span` bytes wide (16, 32, 64 or 128), whose
// 16-byte units are swizzled by row. A span of 0 takes the widest that divides a row, or else gives row-major.
const Layout *layout_swizzled(Context *context, int rank, const int64_t *shape, int element_bits, int span);

// `count` copies of a layout under a new first dimension, `pitch` apart along `axis`.
const Layout *layout_stack(Context *context, const Layout *layout, int64_t count, int64_t pitch, Axis axis);

// ---- Layouts given point by point (fit.c) ----

// points->coordinates gives the map; its other arrays and spans are worked out here. A fragment may leave out
// AXIS_REG, and its registers are then numbered in element order. Gives digits where they fit, else a table. Fails
// at `at`, naming two elements, if the map folds them together.
const Layout *layout_fit(Context *context, Position at, int rank, const int64_t *shape, const LayoutTable *points);

#endif
