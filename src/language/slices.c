// The edges of a slice that is indexed again.
//
// After `rows = X[first:last, :]`, the elements of `rows` end where the slice does. Outside it, as outside a tensor, a
// read gives zero or the safe value, and a write does nothing. Whatever is taken from a slice therefore remembers it,
// and the tests below fold away wherever the indices' ranges keep them inside.
#include "language/builder.h"

static bool has_edges(const Region *region, int dim) {
    return !expr_is(region->origin[dim], 0) || region->extent[dim] != region->buffer->shape[dim];
}

// Barriers, tensor memory and reducers have no elements to leave out.
const Slice *slice_around(Builder *b, const Window *window) {
    const Buffer *buffer = window->region.buffer;
    if (buffer->arrivals || buffer->partial || buffer->space == SPACE_TMEM) return NULL;
    for (int d = window->hidden; d < buffer->rank; d++)
        if (has_edges(&window->region, d))
            return duplicate(&b->context, &(Slice){window->region, window->slice}, sizeof(Slice));
    return window->slice;
}

static Expr *offset_in(Builder *b, const Slice *slice, int dim, Expr *index) {
    return ix_sub(&b->ir, index, slice->region.origin[dim]);
}

Expr *slice_holds(Builder *b, const Slice *slice, const Expr *place) {
    Ir *ir = &b->ir;
    Expr *holds = expr_bool(ir, true);
    for (; slice; slice = slice->outer)
        for (int d = 0; d < place->count; d++)
            if (has_edges(&slice->region, d))
                holds =
                    ix_and(ir, holds, ix_within(ir, offset_in(b, slice, d, place->args[d]), slice->region.extent[d]));
    return holds;
}

Expr *value_outside(Builder *b, const Buffer *buffer) {
    Expr *safe = map_get(&scope_kernel(b)->safe_values, buffer);
    notes_of(b, buffer)->padded_in = b->scope->kernel->kernel;
    return safe ? safe : expr_const(&b->ir, buffer->type, 0);
}

// ---- Elements ----

Value *element_within(Builder *b, const Slice *slice, Expr *place) {
    Value *element = value_element(b, place);
    Expr *holds = slice_holds(b, slice, place);
    element->slice = slice;
    if (!expr_is(holds, true))
        element->expr = expr_select(&b->ir, holds, element->expr, value_outside(b, place->buffer));
    return element;
}

void store_within(Builder *b, const Slice *slice, Expr *place, Value *value) {
    if (!expr_is(slice_holds(b, slice, place), true)) place = capture_place(b, place);
    Expr *holds = slice_holds(b, slice, place);
    store_element(b, place, value);
    if (expr_is(holds, true)) return;
    Block *block = scope_block(b);
    Stmt *store = block->items[--block->count];
    Stmt *branch = block_if(&b->ir, block, b->at, holds);
    vec_push(&b->context, &branch->body, store);
}

Expr *place_within(Builder *b, const Slice *slice, Expr *place) {
    Expr *holds = slice_holds(b, slice, place), *indices[MAX_RANK];
    if (expr_is(holds, true) || place->buffer->space != SPACE_GLOBAL) return place;
    memcpy(indices, place->args, sizeof(Expr *) * (size_t)place->count);
    indices[0] = expr_select(&b->ir, holds, indices[0], expr_const(&b->ir, indices[0]->type, -1));
    return expr_address(&b->ir, place->buffer, indices);
}

const Slice *slice_of(const Value *value) {
    return value->kind == TILECC_REGION ? value->window->slice : value_place(value) ? value->slice : NULL;
}

static void require_held(Builder *b, Expr *holds, const Buffer *buffer) {
    assert_at_run_time(b, holds, format_string(&b->context, "this reaches outside the slice of '%s'", buffer->name));
}

Expr *want_element(Builder *b, const Value *value, const char *what) {
    Expr *place = want_place(b, value, what);
    if (place->buffer->space != SPACE_GLOBAL) require_held(b, slice_holds(b, slice_of(value), place), place->buffer);
    return place_within(b, slice_of(value), place);
}

// ---- Regions ----

void require_within(Builder *b, const Slice *slice, const Region *region) {
    Ir *ir = &b->ir;
    if (!slice) return;
    Expr *last[MAX_RANK], *is_empty = expr_bool(ir, false);
    for (int d = 0; d < region->buffer->rank; d++) {
        last[d] = ix_plus(ir, ix_add(ir, region->origin[d], region->extent[d]), -1);
        is_empty = expr_binary(ir, EXPR_OR, is_empty, ix_below(ir, region->extent[d], 1));
    }
    Expr *holds = ix_and(ir, slice_holds(b, slice, expr_address(ir, region->buffer, region->origin)),
                         slice_holds(b, slice, expr_address(ir, region->buffer, last)));
    require_held(b, expr_binary(ir, EXPR_OR, is_empty, holds), region->buffer);
}

static bool reaches_the_end(Builder *b, const Region *region, int dim, Expr *stop) {
    return region->buffer->space == SPACE_GLOBAL && ix_sub(&b->ir, stop, region->buffer->shape[dim])->min >= 0;
}

// Where the region ends with its tensor, the usual bounds check sees to that, and a copy can keep its constant extent:
// Y[first : T.min(first + 64, M)] takes 64.
Expr *extent_that_fits(Builder *b, const Region *region, int dim, Expr *wanted) {
    Ir *ir = &b->ir;
    Expr *origin = region->origin[dim], *room = region->extent[dim], *stop = ix_add(ir, origin, room);
    if (reaches_the_end(b, region, dim, stop)) return wanted;
    for (int side = 0; side < 2; side++) {
        if (stop->op == EXPR_MIN && reaches_the_end(b, region, dim, stop->args[side]))
            room = ix_sub(ir, stop->args[!side], origin);
        else if (room->op == EXPR_MIN && reaches_the_end(b, region, dim, ix_add(ir, origin, room->args[side])))
            room = room->args[!side];
    }
    if (ix_sub(ir, room, wanted)->min >= 0) return wanted;
    Expr *extent = ix_binary(ir, EXPR_MIN, room, wanted);
    return expr_is_const(extent) ? expr_int(ir, max64(extent->value.integer, 0)) : extent;
}

// The dimension of `partner` that pairs up with one of the region's whose extent is not 1.
static int paired_with(const Region *region, int dim, const Region *partner) {
    int own[MAX_RANK], other[MAX_RANK], place = 0;
    region_squeeze(region, own);
    region_squeeze(partner, other);
    while (own[place] != dim) place++;
    return other[place];
}

static void clip_along(Builder *b, const Slice *slice, int dim, Region *region, Region *partner) {
    Ir *ir = &b->ir;
    int other = partner ? paired_with(region, dim, partner) : 0;
    Expr *offset = offset_in(b, slice, dim, region->origin[dim]), *skipped = expr_int(ir, 0);
    if (offset->min < 0 && (region->buffer->space != SPACE_GLOBAL || slice->region.origin[dim]->max > 0))
        skipped = ix_binary(ir, EXPR_MAX, ix_times(ir, offset, -1), skipped);
    region->origin[dim] = ix_add(ir, region->origin[dim], skipped);
    Region rest = *region;
    rest.extent[dim] = ix_sub(ir, slice->region.extent[dim], ix_add(ir, offset, skipped));
    region->extent[dim] = extent_that_fits(b, &rest, dim, ix_sub(ir, region->extent[dim], skipped));
    if (!partner) return;
    partner->origin[other] = ix_add(ir, partner->origin[other], skipped);
    partner->extent[other] = region->extent[dim];
}

static void empty_unless(Builder *b, Expr *condition, Region *region) {
    int dims[MAX_RANK];
    Expr **extent = &region->extent[region_squeeze(region, dims) ? dims[0] : region->buffer->rank - 1];
    *extent = expr_select(&b->ir, condition, *extent, expr_const(&b->ir, (*extent)->type, 0));
}

void clip_to_slice(Builder *b, const Slice *slice, Region *region, Region *partner) {
    Ir *ir = &b->ir;
    Expr *meets = expr_bool(ir, true);
    for (; slice; slice = slice->outer)
        for (int d = 0; d < region->buffer->rank; d++) {
            if (!has_edges(&slice->region, d)) continue;
            if (expr_is(region->extent[d], 1))
                meets = ix_and(ir, meets,
                               ix_within(ir, offset_in(b, slice, d, region->origin[d]), slice->region.extent[d]));
            else
                clip_along(b, slice, d, region, partner);
        }
    empty_unless(b, meets, region);
    if (partner) empty_unless(b, meets, partner);
}
