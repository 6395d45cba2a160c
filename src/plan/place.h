// Layouts applied to index expressions: where an element is, and which iteration a thread runs.
#ifndef TILECC_PLAN_PLACE_H
#define TILECC_PLAN_PLACE_H

#include "plan/decisions.h"

// The plan of the buffer's family, made on first use.
BufferPlan *buffer_plan(Ir *ir, Buffer *buffer);

// The member of the family that has the layout; the base if none has yet.
Buffer *buffer_governor(Buffer *buffer);

// Turns indices of `from` into those of `to`, of the same family. Between widths it gives the first element of
// the unit, and returns which of `from`'s elements in that unit is meant.
Expr *view_indices(Ir *ir, const Buffer *from, Expr *const *indices, const Buffer *to, Expr **result);

// How many of a buffer's elements there are in the fewest bits that are whole elements of the other's too.
int view_unit(const Buffer *buffer, const Buffer *other);

// A register's number or an offset in the governor's elements, with the part that view_indices gave, in the view's.
Expr *view_position(Ir *ir, Buffer *view, Expr *position, Expr *part);

// a * eighths / 8, with no product greater than that.
Expr *ix_eighths(Ir *ir, Expr *a, int eighths);

// Along any axis. Replica digits are taken as 0, and the swizzle is not applied.
Expr *layout_coordinate(Ir *ir, const Layout *layout, Expr *const *indices, Axis axis);

// How far an element is from the start of its global, shared or local buffer, in elements of the buffer's own type.
Expr *element_offset(Ir *ir, Buffer *buffer, Expr *const *indices);

// The same before the swizzle, as TMA and the tensor cores want it.
Expr *unswizzled_offset(Ir *ir, Buffer *buffer, Expr *const *indices);

// Whether the element exists. Only global memory is checked.
Expr *element_exists(Ir *ir, const Buffer *buffer, Expr *const *indices);

// Who is running: the thread counted from the layout's first, the block's rank in its cluster, the cluster's number.
typedef struct {
    Expr *along[AXIS_COUNT];
} Worker;

Worker worker_of(Ir *ir, const Kernel *kernel, Expr *thread, Expr *block_x);

// Whether the digit counts along the axis, or a part of it.
bool is_along(const MeshAxis *axis, const Digit *digit);

// The indices that a worker runs, given the value of each register digit. The layout is not a table.
void iteration_of(Ir *ir, const Layout *layout, const Worker *worker, Expr *const *registers, Expr **indices);

// The digits of a region within its buffer's layout, with their places counted from the region's origin. False if
// where an element lies, relative to the origin, depends on the origin.
bool region_window(Ir *ir, const Region *region, Layout *window);

// The element of a region with these offsets along its dimensions of extent other than 1.
void region_element(Ir *ir, const Region *region, Expr *const *offsets, Expr **indices);

// Whether two regions of one buffer certainly have no element in common.
bool regions_are_apart(Ir *ir, const Region *a, const Region *b);

// An upper bound on one extent. On chip it is no greater than the buffer's.
int64_t region_bound(const Region *region, int dim);
// The product of the extents' upper bounds.
int64_t region_elements(const Region *region);

#endif
