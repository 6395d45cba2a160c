// Carrying a layout from one index space to another: the one operation behind permuting, slicing, reshaping,
// broadcasting and reducing.
//
// In `y[j // 32, i] = x[i, j]`, the index i of x is the second index of y, and the part of j from place 32 upward is
// the first. These are links. Cutting x's digits at the links' edges and moving the parts gives a layout for y in which
// every thread already holds what it needs. Threads that differ only in an unlinked part need the same element, so
// that part becomes a replica digit.
#ifndef TILECC_LAYOUT_TRANSPORT_H
#define TILECC_LAYOUT_TRANSPORT_H

#include "layout/layout.h"

typedef struct {
    int dim;
    int64_t place;
} LinkEnd;

typedef struct {
    LinkEnd from, to;
    int64_t extent;
} Link;

typedef struct {
    int count;
    Link items[MAX_DIGITS];
} Links;

Links links_reversed(const Links *links);

// Parts of the new space that no link reaches go to registers; `unlinked`, if not NULL, gets the product of their
// extents. NULL if a link's edge falls inside a digit that it does not divide.
const Layout *layout_transport(Context *context, const Layout *layout, const Links *links, int rank,
                               const int64_t *shape, int64_t *unlinked);

// Numbers an unfinished layout's registers without gaps, in the order that their strides had.
void layout_renumber_registers(Layout *layout);

// Every one of `threads` threads, from `first` on, holds every element.
const Layout *layout_everywhere(Context *context, int rank, const int64_t *shape, int first, int threads);
bool layout_is_everywhere(const Layout *layout);

// The product of the replica digits along one axis.
int64_t layout_replicas_along(const Layout *layout, Axis axis);

// Whether some index is split along the axis.
bool layout_splits(const Layout *layout, Axis axis);
bool layout_spans_blocks(const Layout *layout);

#endif
