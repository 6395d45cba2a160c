// Carrying a layout from one index space to another.
#include "layout/transport.h"

#include "base/integer.h"

#include <string.h>

typedef struct {
    int count;
    Digit items[2 * MAX_DIGITS];
} Digits;

Links links_reversed(const Links *links) {
    Links reversed = {.count = links->count};
    for (int i = 0; i < links->count; i++)
        reversed.items[i] = (Link){links->items[i].to, links->items[i].from, links->items[i].extent};
    return reversed;
}

// The link that holds `place` of dimension `dim`, if any, and where that link or the gap between links ends. A link
// that reaches the end of both its dimensions goes on through their padding.
static const Link *link_at(const Layout *layout, const Links *links, const int64_t *shape, int dim, int64_t place,
                           int64_t *end) {
    *end = INT64_MAX;
    for (int i = 0; i < links->count; i++) {
        const Link *link = &links->items[i];
        if (link->from.dim != dim) continue;
        int64_t start = link->from.place, stop = start * link->extent;
        bool fills_target = link->to.place * link->extent >= shape[link->to.dim];
        if (fills_target && stop >= layout->shape[dim]) stop = INT64_MAX;
        if (start <= place && place < stop) {
            *end = stop;
            return link;
        }
        if (start > place) *end = min64(*end, start);
    }
    return NULL;
}

static bool move_digit(const Layout *layout, const Links *links, const int64_t *shape, Digit digit, Digits *moved) {
    while (digit.extent > 1) {
        int64_t end;
        const Link *link = link_at(layout, links, shape, digit.dim, digit.place, &end);
        Digit part = digit;
        if (end < digit.place * digit.extent) {
            part.extent = ceil_div(end, digit.place);
            bool is_clean = end % digit.place == 0 && digit.extent % part.extent == 0;
            if (!is_clean && digit.axis != AXIS_REG) part.extent = digit.extent;
        }
        if (link && digit.place % link->from.place) return false;
        part.dim = link ? link->to.dim : REPLICA;
        part.place = link ? digit.place / link->from.place * link->to.place : 0;
        if (moved->count == COUNT_OF(moved->items)) return false;
        if (link || part.axis != AXIS_REG) moved->items[moved->count++] = part;
        digit = (Digit){digit.dim, digit.place * part.extent, digit.extent / part.extent, digit.stride * part.extent,
                        digit.axis};
    }
    return true;
}

static const Digit *lowest_from(const Digits *digits, int dim, int64_t place) {
    const Digit *lowest = NULL;
    for (int i = 0; i < digits->count; i++) {
        const Digit *digit = &digits->items[i];
        if (digit->dim == dim && digit->place >= place && (!lowest || digit->place < lowest->place)) lowest = digit;
    }
    return lowest;
}

enum { LAST_REGISTERS = 1 << 30 }; // the stride that sorts new register digits after the old

// Lays down one dimension's digits, with registers in the gaps. False if two overlap.
static bool fill_dimension(Context *context, Layout *result, const Digits *moved, int dim, int64_t *unlinked) {
    int64_t place = 1, size = result->shape[dim], after = 1;
    for (const Digit *digit; (digit = lowest_from(moved, dim, after)); after = digit->place + 1) {
        if (digit->place % place || result->count + 3 > MAX_DIGITS) return false;
        *unlinked *= digit->place / place;
        layout_add(context, result, dim, digit->place / place, LAST_REGISTERS, AXIS_REG);
        int64_t extent = digit->axis == AXIS_REG ? min64(digit->extent, ceil_div(size, digit->place)) : digit->extent;
        layout_add(context, result, dim, extent, digit->stride, digit->axis);
        place = digit->place * extent;
    }
    *unlinked *= ceil_div(size, place);
    layout_add(context, result, dim, ceil_div(size, place), LAST_REGISTERS, AXIS_REG);
    return true;
}

void layout_renumber_registers(Layout *layout) {
    bool done[MAX_DIGITS] = {0};
    for (int64_t stride = 1;;) {
        int next = -1;
        for (int i = 0; i < layout->count; i++)
            if (layout->digits[i].axis == AXIS_REG && !done[i] &&
                (next < 0 || layout->digits[i].stride < layout->digits[next].stride))
                next = i;
        if (next < 0) return;
        done[next] = true;
        layout->digits[next].stride = stride;
        stride *= layout->digits[next].extent;
    }
}

static int64_t workers(const Layout *layout) {
    int64_t count = 1;
    for (int i = 0; i < layout->count; i++)
        if (layout->digits[i].axis != AXIS_REG) count *= layout->digits[i].extent;
    return count;
}

const Layout *layout_transport(Context *context, const Layout *layout, const Links *links, int rank,
                               const int64_t *shape, int64_t *unlinked) {
    if (layout->table) return NULL;
    Digits moved = {0};
    for (int i = 0; i < layout->count; i++)
        if (!move_digit(layout, links, shape, layout->digits[i], &moved)) return NULL;

    Layout *result = layout_start(context, rank, shape);
    memcpy(result->origin, layout->origin, sizeof layout->origin);
    int64_t gaps = 1;
    for (int dim = rank - 1; dim >= 0; dim--)
        if (!fill_dimension(context, result, &moved, dim, &gaps)) return NULL;
    for (int i = 0; i < moved.count && result->count < MAX_DIGITS; i++)
        if (moved.items[i].dim == REPLICA)
            layout_add(context, result, REPLICA, moved.items[i].extent, moved.items[i].stride, moved.items[i].axis);
    if (workers(result) != workers(layout)) return NULL; // two digits landed on one place
    layout_renumber_registers(result);
    if (unlinked) *unlinked = gaps;
    return layout_finish(result);
}

const Layout *layout_everywhere(Context *context, int rank, const int64_t *shape, int first, int threads) {
    Layout *layout = layout_start(context, rank, shape);
    for (int64_t dim = rank - 1, stride = 1; dim >= 0; stride *= shape[dim--])
        layout_add(context, layout, (int)dim, shape[dim], stride, AXIS_REG);
    layout_add(context, layout, REPLICA, threads, 1, AXIS_THREAD);
    layout->origin[AXIS_THREAD] = first;
    return layout_finish(layout);
}

bool layout_splits(const Layout *layout, Axis axis) {
    if (layout->table) return layout->table->span[axis] > 1;
    for (int i = 0; i < layout->count; i++)
        if (layout->digits[i].axis == axis && layout->digits[i].dim != REPLICA) return true;
    return false;
}

bool layout_spans_blocks(const Layout *layout) {
    return layout_splits(layout, AXIS_CLUSTER) || layout_splits(layout, AXIS_CTA);
}

bool layout_is_everywhere(const Layout *layout) {
    return !layout->table && !layout_splits(layout, AXIS_THREAD) && !layout_spans_blocks(layout);
}

int64_t layout_replicas_along(const Layout *layout, Axis axis) {
    if (layout->table) return axis == AXIS_THREAD ? layout->table->replicas : 1;
    int64_t replicas = 1;
    for (int i = 0; i < layout->count; i++)
        if (layout->digits[i].axis == axis && layout->digits[i].dim == REPLICA) replicas *= layout->digits[i].extent;
    return replicas;
}
