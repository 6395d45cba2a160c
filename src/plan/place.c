// Layouts applied to index expressions.
#include "plan/place.h"

#include "base/integer.h"
#include "ir/linear.h"

#include <math.h>

BufferPlan *buffer_plan(Ir *ir, Buffer *buffer) {
    Buffer *root = buffer_root(buffer);
    if (!root->plan) root->plan = NEW(ir->context, BufferPlan);
    return root->plan;
}

Buffer *buffer_governor(Buffer *buffer) {
    Buffer *root = buffer_root(buffer);
    return root->plan && root->plan->governor ? root->plan->governor : root;
}

static Expr *flatten(Ir *ir, const Buffer *buffer, Expr *const *indices) {
    Expr *flat = expr_int(ir, 0);
    for (int dim = 0; dim < buffer->rank; dim++)
        flat = ix_add(ir, ix_times(ir, flat, buffer->shape[dim]->max), expr_cast(ir, TYPE_I32, indices[dim]));
    return flat;
}

int view_unit(const Buffer *buffer, const Buffer *other) {
    return dtype_bits(other->type) / (int)gcd64(dtype_bits(buffer->type), dtype_bits(other->type));
}

Expr *view_position(Ir *ir, Buffer *view, Expr *position, Expr *part) {
    const Buffer *governor = buffer_governor(view);
    return ix_add(ir, ix_times(ir, ix_div(ir, position, view_unit(governor, view)), view_unit(view, governor)), part);
}

Expr *ix_eighths(Ir *ir, Expr *a, int eighths) {
    int64_t unit = 8 / gcd64(eighths, 8);
    if (unit == 1) return ix_times(ir, a, eighths / 8);
    return ix_add(ir, ix_times(ir, ix_div(ir, a, unit), unit * eighths / 8),
                  ix_div(ir, ix_times(ir, ix_mod(ir, a, unit), eighths), 8));
}

Expr *view_indices(Ir *ir, const Buffer *from, Expr *const *indices, const Buffer *to, Expr **result) {
    Expr *part = expr_int(ir, 0);
    if (from == to) {
        for (int dim = 0; dim < to->rank; dim++) result[dim] = expr_cast(ir, TYPE_I32, indices[dim]);
        return part;
    }
    Expr *flat = flatten(ir, from, indices);
    part = ix_mod(ir, flat, view_unit(from, to));
    flat = ix_times(ir, ix_div(ir, flat, view_unit(from, to)), view_unit(to, from));
    for (int64_t dim = to->rank - 1, place = 1; dim >= 0; place *= to->shape[dim--]->max)
        result[dim] = dim ? ix_digit(ir, flat, place, to->shape[dim]->max) : ix_div(ir, flat, place);
    return part;
}

static Expr *table_coordinate(Ir *ir, const Layout *layout, Expr *const *indices, Axis axis) {
    const LayoutTable *points = layout->table;
    if (!points->coordinates[axis]) return expr_int(ir, 0);
    Table *table = NEW(ir->context, Table);
    *table = (Table){points->coordinates[axis], (int)(layout_elements(layout) * points->replicas)};
    Expr *flat = expr_int(ir, 0);
    for (int dim = 0; dim < layout->rank; dim++)
        flat = ix_add(ir, ix_times(ir, flat, layout->shape[dim]), indices[dim]);
    return expr_lookup(ir, table, ix_times(ir, flat, points->replicas));
}

Expr *layout_coordinate(Ir *ir, const Layout *layout, Expr *const *indices, Axis axis) {
    if (layout->table) return table_coordinate(ir, layout, indices, axis);
    Expr *coordinate = expr_int(ir, layout->origin[axis]);
    for (int i = 0; i < layout->count; i++) {
        const Digit *digit = &layout->digits[i];
        if (digit->axis != axis || digit->dim == REPLICA) continue;
        bool is_top = !i || digit[-1].dim != digit->dim; // an index in range needs no remainder there
        Expr *value = ix_div(ir, indices[digit->dim], digit->place);
        coordinate =
            ix_add(ir, coordinate, ix_times(ir, is_top ? value : ix_mod(ir, value, digit->extent), digit->stride));
    }
    return coordinate;
}

// Written digit by digit, so that whatever lies outside the swizzled field stays a constant offset.
static Expr *swizzled(Ir *ir, Swizzle swizzle, Expr *offset) {
    if (!swizzle.bits) return offset;
    int64_t unit = INT64_C(1) << swizzle.base, units = INT64_C(1) << swizzle.bits;
    Expr *field =
        ix_binary(ir, EXPR_XOR, ix_digit(ir, offset, unit, units), ix_digit(ir, offset, unit << swizzle.shift, units));
    Expr *above = ix_times(ir, ix_div(ir, offset, unit * units), unit * units);
    return ix_add(ir, ix_add(ir, above, ix_times(ir, field, unit)), ix_mod(ir, offset, unit));
}

// Takes a term `- x % n` out of an index, and gives it as `x / n * n - x`. If x is where a row starts, that cancels in
// the offset, which then shows that peeling has aligned it.
static Expr *take_remainder(Ir *ir, Expr **index, DType type) {
    Linear sum;
    if ((*index)->op != EXPR_ADD) return expr_const(ir, type, 0);
    linear_of(&sum, *index);
    for (int i = 0; i < sum.count; i++) {
        Expr *atom = sum.terms[i].atom, *rest = atom->op == EXPR_CAST && atom->min >= 0 ? atom->args[0] : atom;
        if (sum.terms[i].factor != -1 || rest->op != EXPR_FLOORMOD || !expr_is_const(rest->args[1]) ||
            rest->type != type || rest->args[1]->max < 2 || rest->args[1]->max > 16)
            continue;
        *index = ix_add(ir, *index, atom);
        return ix_sub(ir, ix_times(ir, ix_div(ir, rest->args[0], rest->args[1]->max), rest->args[1]->max),
                      rest->args[0]);
    }
    return expr_const(ir, type, 0);
}

static Expr *strided_offset(Ir *ir, DType type, const Buffer *buffer, Expr *const *indices) {
    Expr *last = indices[buffer->rank - 1];
    Expr *offset =
        expr_is(buffer->strides[buffer->rank - 1], 1) ? take_remainder(ir, &last, type) : expr_const(ir, type, 0);
    for (int dim = 0; dim < buffer->rank; dim++) {
        Expr *index = expr_cast(ir, type, dim + 1 == buffer->rank ? last : indices[dim]);
        offset = ix_add(ir, offset, ix_mul(ir, index, expr_cast(ir, type, buffer->strides[dim])));
    }
    return offset;
}

// In 32 bits only if that cannot overflow, even outside the tensor: else its constant could not become an immediate.
static Expr *global_offset(Ir *ir, const Buffer *buffer, Expr *const *indices) {
    double reach = 0, farthest = 0;
    for (int dim = 0; dim < buffer->rank; dim++) {
        double stride = (double)buffer->strides[dim]->max;
        reach += (double)buffer->shape[dim]->max * stride;
        farthest += fmax((double)indices[dim]->max, -(double)indices[dim]->min) * stride;
    }
    return strided_offset(ir, fmax(reach, farthest) <= INT32_MAX ? TYPE_I32 : TYPE_I64, buffer, indices);
}

static Expr *shared_offset(Ir *ir, Buffer *buffer, Expr *const *indices, bool swizzle) {
    const Buffer *governor = buffer_governor(buffer);
    Expr *own[MAX_RANK];
    Expr *part = view_indices(ir, buffer, indices, governor, own);
    Expr *offset = layout_coordinate(ir, governor->layout, own, AXIS_MEM);
    if (swizzle) offset = swizzled(ir, governor->layout->swizzle, offset);
    return view_position(ir, buffer, offset, part);
}

Expr *element_offset(Ir *ir, Buffer *buffer, Expr *const *indices) {
    if (buffer->space == SPACE_GLOBAL) return global_offset(ir, buffer, indices);
    return buffer->space == SPACE_SHARED ? shared_offset(ir, buffer, indices, true) : flatten(ir, buffer, indices);
}

Expr *unswizzled_offset(Ir *ir, Buffer *buffer, Expr *const *indices) {
    return buffer->space == SPACE_SHARED ? shared_offset(ir, buffer, indices, false)
                                         : element_offset(ir, buffer, indices);
}

Expr *element_exists(Ir *ir, const Buffer *buffer, Expr *const *indices) {
    Expr *exists = expr_bool(ir, true);
    for (int dim = 0; buffer->space == SPACE_GLOBAL && dim < buffer->rank; dim++)
        exists = ix_and(ir, exists, ix_within(ir, indices[dim], buffer->shape[dim]));
    return exists;
}

Worker worker_of(Ir *ir, const Kernel *kernel, Expr *thread, Expr *block_x) {
    Worker worker = {0};
    worker.along[AXIS_THREAD] = thread;
    worker.along[AXIS_CLUSTER] = ix_mod(ir, block_x, kernel->cluster[0]);
    worker.along[AXIS_CTA] = ix_div(ir, block_x, kernel->cluster[0]);
    return worker;
}

bool is_along(const MeshAxis *axis, const Digit *digit) {
    return digit->axis == axis->axis && digit->stride < axis->stride * axis->extent &&
           axis->stride < digit->stride * digit->extent;
}

void iteration_of(Ir *ir, const Layout *layout, const Worker *worker, Expr *const *registers, Expr **indices) {
    for (int dim = 0; dim < layout->rank; dim++) indices[dim] = expr_int(ir, 0);
    for (int i = 0; i < layout->count; i++) {
        const Digit *digit = &layout->digits[i];
        if (digit->dim == REPLICA) continue;
        Expr *value = digit->axis == AXIS_REG ? registers[i]
                                              : ix_digit(ir, worker->along[digit->axis], digit->stride, digit->extent);
        indices[digit->dim] = ix_add(ir, indices[digit->dim], ix_times(ir, value, digit->place));
    }
}

// Adds to the window the digits that `size` elements from `origin` run through.
static bool add_window_digits(Ir *ir, const Layout *layout, int dim, Expr *origin, int64_t size, Layout *window) {
    for (int i = layout->count - 1; i >= 0; i--) {
        const Digit *digit = &layout->digits[i];
        if (digit->dim != dim || digit->place >= size) continue;
        if (size % digit->place || origin->divisor % digit->place) return false;
        int64_t extent = min64(digit->extent, size / digit->place);
        Expr *start = ix_digit(ir, origin, digit->place, digit->extent);
        int64_t last_start = start->divisor ? start->max / start->divisor * start->divisor : 0;
        bool is_top = !i || digit[-1].dim != dim;
        if (!is_top && last_start + extent > digit->extent) return false;
        layout_add(ir->context, window, dim, extent, digit->stride, digit->axis);
    }
    return true;
}

// A view's own layout, if its elements are the governor's and its digits do not straddle the governor's.
static const Layout *view_layout(Ir *ir, Buffer *view) {
    Buffer *governor = buffer_governor(view);
    if (view == governor) return view->layout;
    if (governor->layout->table || dtype_bits(view->type) != dtype_bits(governor->type)) return NULL;
    int64_t shape[MAX_RANK], places[MAX_RANK], own_places[MAX_RANK];
    buffer_shape(view, shape);
    for (int64_t dim = view->rank - 1, place = 1; dim >= 0; place *= shape[dim--]) places[dim] = place;
    for (int64_t dim = governor->rank - 1, place = 1; dim >= 0; place *= governor->shape[dim--]->max)
        own_places[dim] = place;
    Layout *layout = layout_start(ir->context, view->rank, shape);
    layout->swizzle = governor->layout->swizzle;
    int dim = view->rank - 1;
    for (int i = governor->layout->count - 1; i >= 0; i--) {
        Digit digit = governor->layout->digits[i];
        for (int64_t place = digit.place * own_places[digit.dim], part; digit.extent > 1; place *= part) {
            while (dim > 0 && places[dim] * shape[dim] <= place) dim--;
            part = min64(digit.extent, places[dim] * shape[dim] / place);
            if (place != places[dim] * layout_padded(layout, dim) || part < 2 || digit.extent % part) return NULL;
            layout_add(ir->context, layout, dim, part, digit.stride, digit.axis);
            digit.extent /= part;
            digit.stride *= part;
        }
    }
    return layout_finish(layout);
}

bool region_window(Ir *ir, const Region *region, Layout *window) {
    const Layout *layout = view_layout(ir, region->buffer);
    if (!layout || layout->table) return false;
    *window = (Layout){.rank = layout->rank, .swizzle = layout->swizzle};
    for (int dim = 0; dim < layout->rank; dim++) {
        window->shape[dim] = region->extent[dim]->max;
        if (!expr_is_const(region->extent[dim]) ||
            !add_window_digits(ir, layout, dim, region->origin[dim], window->shape[dim], window))
            return false;
    }
    layout_finish(window);
    return true;
}

void region_element(Ir *ir, const Region *region, Expr *const *offsets, Expr **indices) {
    for (int dim = 0, next = 0; dim < region->buffer->rank; dim++)
        indices[dim] =
            expr_is(region->extent[dim], 1) ? region->origin[dim] : ix_add(ir, region->origin[dim], offsets[next++]);
}

bool regions_are_apart(Ir *ir, const Region *a, const Region *b) {
    for (int dim = 0; a->buffer == b->buffer && dim < a->buffer->rank; dim++)
        if (ix_sub(ir, b->origin[dim], ix_add(ir, a->origin[dim], a->extent[dim]))->min >= 0 ||
            ix_sub(ir, a->origin[dim], ix_add(ir, b->origin[dim], b->extent[dim]))->min >= 0)
            return true;
    return false;
}

int64_t region_bound(const Region *region, int dim) {
    int64_t bound = max64(region->extent[dim]->max, 1);
    return region->buffer->space == SPACE_GLOBAL ? bound : min64(bound, region->buffer->shape[dim]->max);
}

int64_t region_elements(const Region *region) {
    int64_t elements = 1;
    for (int dim = 0; dim < region->buffer->rank; dim++)
        if (__builtin_mul_overflow(elements, region->extent[dim]->max, &elements)) return INT64_MAX;
    return elements;
}
