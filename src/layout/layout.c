// Writing out, measuring and printing layouts.
#include "layout/layout.h"

#include "base/text.h"

#include <string.h>

Layout *layout_start(Context *context, int rank, const int64_t *shape) {
    ENSURE(context, rank <= MAX_RANK);
    Layout *layout = NEW(context, Layout);
    layout->rank = rank;
    for (int dim = 0; dim < rank; dim++) layout->shape[dim] = shape[dim];
    return layout;
}

void layout_add(Context *context, Layout *layout, int dim, int64_t extent, int64_t stride, Axis axis) {
    if (extent == 1) return;
    ENSURE(context, layout->count < MAX_DIGITS);
    Digit digit = {dim, layout_padded(layout, dim), extent, stride, axis};
    layout->digits[layout->count++] = digit;
}

static bool comes_before(const Digit *a, const Digit *b) {
    if (a->dim != b->dim) return (unsigned)a->dim < (unsigned)b->dim;
    if (a->dim != REPLICA) return a->place > b->place;
    return a->axis != b->axis ? a->axis > b->axis : a->stride > b->stride;
}

const Layout *layout_finish(Layout *layout) {
    Digit *digits = layout->digits;
    for (int i = 1; i < layout->count; i++) {
        Digit digit = digits[i];
        int j = i;
        for (; j > 0 && comes_before(&digit, &digits[j - 1]); j--) digits[j] = digits[j - 1];
        digits[j] = digit;
    }
    int kept = 0;
    for (int i = 0; i < layout->count; i++) {
        Digit digit = digits[i];
        const Digit *above = kept ? &digits[kept - 1] : NULL;
        if (above && above->dim == digit.dim && above->axis == digit.axis &&
            above->stride == digit.stride * digit.extent)
            digit.extent *= digits[--kept].extent;
        digits[kept++] = digit;
    }
    layout->count = kept;
    int64_t place = 1;
    for (int i = kept - 1; i >= 0 && digits[i].dim == REPLICA; i--) {
        digits[i].place = place;
        place *= digits[i].extent;
    }
    return layout;
}

int64_t layout_padded(const Layout *layout, int dim) {
    if (layout->table) return dim == REPLICA ? layout->table->replicas : layout->shape[dim];
    int64_t size = 1;
    for (int i = 0; i < layout->count; i++)
        if (layout->digits[i].dim == dim) size *= layout->digits[i].extent;
    return size;
}

int64_t layout_span(const Layout *layout, Axis axis) {
    if (layout->table) return layout->table->span[axis];
    int64_t span = 1;
    for (int i = 0; i < layout->count; i++)
        if (layout->digits[i].axis == axis) span += (layout->digits[i].extent - 1) * layout->digits[i].stride;
    if (axis != AXIS_MEM || !layout->swizzle.bits) return span;
    return ((span - 1) | ((INT64_C(1) << (layout->swizzle.base + layout->swizzle.bits)) - 1)) + 1;
}

int64_t layout_elements(const Layout *layout) {
    int64_t elements = 1;
    for (int dim = 0; dim < layout->rank; dim++) elements *= layout->shape[dim];
    return elements;
}

int64_t layout_replicas(const Layout *layout) {
    return layout_padded(layout, REPLICA);
}

bool layout_equal(const Layout *a, const Layout *b) {
    if (a->rank != b->rank || a->count != b->count || a->table != b->table ||
        memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) != 0 ||
        memcmp(a->origin, b->origin, sizeof a->origin) != 0 || memcmp(&a->swizzle, &b->swizzle, sizeof a->swizzle) != 0)
        return false;
    for (int i = 0; i < a->count; i++) {
        const Digit *x = &a->digits[i], *y = &b->digits[i];
        if (x->dim != y->dim || x->extent != y->extent || x->stride != y->stride || x->axis != y->axis) return false;
    }
    return true;
}

void layout_locate(const Layout *layout, const int64_t *index, int64_t replica, int64_t coordinates[AXIS_COUNT]) {
    memcpy(coordinates, layout->origin, sizeof layout->origin);
    if (layout->table) {
        int64_t element = 0;
        for (int dim = 0; dim < layout->rank; dim++) element = element * layout->shape[dim] + index[dim];
        for (int axis = 0; axis < AXIS_COUNT; axis++)
            if (layout->table->coordinates[axis])
                coordinates[axis] += layout->table->coordinates[axis][element * layout->table->replicas + replica];
        return;
    }
    for (int i = 0; i < layout->count; i++) {
        const Digit *digit = &layout->digits[i];
        int64_t whole = digit->dim == REPLICA ? replica : index[digit->dim];
        coordinates[digit->axis] += whole / digit->place % digit->extent * digit->stride;
    }
    coordinates[AXIS_MEM] = swizzle_apply(layout->swizzle, coordinates[AXIS_MEM]);
}

const char *layout_axis_name(Axis axis) {
    static const char *const NAMES[AXIS_COUNT] = {"reg", "thread", "cluster", "cta", "mem", "lane", "column"};
    return NAMES[axis];
}

static void print_digits(Text *text, const Layout *layout, int dim) {
    const char *gap = "";
    for (int i = 0; i < layout->count; i++) {
        const Digit *digit = &layout->digits[i];
        if (digit->dim != dim) continue;
        text_printf(text, "%s%lld:%lld@%s", gap, (long long)digit->extent, (long long)digit->stride,
                    layout_axis_name(digit->axis));
        gap = " ";
    }
    if (!*gap) text_add(text, "1");
}

const char *layout_text(Context *context, const Layout *layout) {
    if (layout->table) return format_string(context, "a table of %lld elements", (long long)layout_elements(layout));
    Text text = {.context = context};
    for (int dim = 0; dim < layout->rank; dim++) {
        if (dim) text_add(&text, ", ");
        print_digits(&text, layout, dim);
    }
    if (layout_replicas(layout) > 1) {
        text_add(&text, "; replicas ");
        print_digits(&text, layout, REPLICA);
    }
    Swizzle swizzle = layout->swizzle;
    if (swizzle.bits) text_printf(&text, "; xor(%d,%d,%d)", swizzle.bits, swizzle.base, swizzle.shift);
    for (int axis = 0; axis < AXIS_COUNT; axis++)
        if (layout->origin[axis])
            text_printf(&text, "; from %s %lld", layout_axis_name((Axis)axis), (long long)layout->origin[axis]);
    return text_string(&text);
}
