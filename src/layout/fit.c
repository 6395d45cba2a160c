// Finds the digits of a map given point by point.
//
// Walking along one dimension from the origin, a digit lasts for as long as each step moves the same way. That guess
// is then checked at every point, for each swizzle in turn. A map that no guess matches stays a table.
#include "base/integer.h"
#include "base/text.h"
#include "layout/layout.h"

enum { SPAN_LIMIT = 1 << 24 };

typedef struct {
    Context *context;
    Position at;
    int rank;
    const int64_t *shape;
    int64_t count; // of points: elements times replicas
    LayoutTable table;
} Fit;

static const char *element_text(const Fit *fit, int64_t point) {
    int64_t index[MAX_RANK], element = point / fit->table.replicas;
    for (int dim = fit->rank - 1; dim >= 0; element /= fit->shape[dim--]) index[dim] = element % fit->shape[dim];
    Text text = {.context = fit->context};
    for (int dim = 0; dim < fit->rank; dim++) text_printf(&text, "%s%lld", dim ? ", " : "", (long long)index[dim]);
    return text_string(&text);
}

static void measure(Fit *fit, Axis axis) {
    const int32_t *values = fit->table.coordinates[axis];
    fit->table.span[axis] = 1;
    for (int64_t point = 0; values && point < fit->count; point++) {
        if (values[point] < 0 || values[point] >= SPAN_LIMIT)
            fail(fit->context, fit->at, "this layout puts element [%s] at %s %d, which is out of range",
                 element_text(fit, point), layout_axis_name(axis), values[point]);
        fit->table.span[axis] = max64(fit->table.span[axis], values[point] + 1);
    }
}

static void number_registers(Fit *fit) {
    int32_t *used = NEW_ARRAY(fit->context, int32_t, fit->table.span[AXIS_THREAD]);
    int32_t *registers = NEW_ARRAY(fit->context, int32_t, fit->count);
    for (int64_t point = 0; point < fit->count; point++)
        registers[point] = used[fit->table.coordinates[AXIS_THREAD][point]]++;
    fit->table.coordinates[AXIS_REG] = registers;
    measure(fit, AXIS_REG);
}

static void invert(Fit *fit) {
    int64_t places = 1;
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        places *= fit->table.span[axis];
        if (places > SPAN_LIMIT)
            fail(fit->context, fit->at, "this layout spreads its elements over more than %d places", SPAN_LIMIT);
    }
    int32_t *holder = NEW_ARRAY(fit->context, int32_t, places);
    for (int64_t place = 0; place < places; place++) holder[place] = -1;
    for (int64_t point = 0; point < fit->count; point++) {
        int64_t place = 0;
        for (int axis = AXIS_COUNT - 1; axis >= 0; axis--)
            if (fit->table.coordinates[axis])
                place = place * fit->table.span[axis] + fit->table.coordinates[axis][point];
        if (holder[place] >= 0)
            fail(fit->context, fit->at,
                 "this layout is not one-to-one: it puts elements [%s] and [%s] in the same place",
                 element_text(fit, holder[place]), element_text(fit, point));
        holder[place] = (int32_t)point;
    }
    fit->table.holder = holder;
}

// A point's coordinate before the swizzle, which undoes itself.
static int64_t plain(const Fit *fit, const Layout *guess, int axis, int64_t point) {
    const int32_t *values = fit->table.coordinates[axis];
    return !values ? 0 : axis == AXIS_MEM ? swizzle_apply(guess->swizzle, values[point]) : values[point];
}

static bool guess_dimension(const Fit *fit, Layout *guess, int dim, int64_t size, int64_t step) {
    for (int64_t place = 1, extent; place < size; place *= extent) {
        int axis = 0;
        while (plain(fit, guess, axis, place * step) == guess->origin[axis]) axis++;
        int64_t stride = plain(fit, guess, axis, place * step) - guess->origin[axis];
        if (stride < 0 || guess->count == MAX_DIGITS) return false;
        for (extent = 2; extent * place < size; extent++)
            if (plain(fit, guess, axis, extent * place * step) != guess->origin[axis] + extent * stride) break;
        layout_add(fit->context, guess, dim, extent, stride, (Axis)axis);
    }
    return dim != REPLICA || layout_padded(guess, dim) == size;
}

// Compares a dimension at a time: each slab must be the first one, moved by what the digits say.
static bool matches(const Fit *fit, const Layout *guess, int dim, int64_t size, int64_t step) {
    for (int64_t index = 1; index < size; index++) {
        int64_t move[AXIS_COUNT] = {0};
        for (int i = 0; i < guess->count; i++) {
            const Digit *digit = &guess->digits[i];
            if (digit->dim == dim) move[digit->axis] += index / digit->place % digit->extent * digit->stride;
        }
        for (int axis = 0; axis < AXIS_COUNT; axis++)
            for (int64_t point = 0; fit->table.coordinates[axis] && point < step; point++)
                if (plain(fit, guess, axis, index * step + point) != plain(fit, guess, axis, point) + move[axis])
                    return false;
    }
    return true;
}

// A fragment's threads must be recoverable digit by digit, so its thread digits may leave no gaps.
static bool threads_are_dense(const Layout *layout) {
    int64_t threads = 1;
    for (int i = 0; i < layout->count; i++)
        if (layout->digits[i].axis == AXIS_THREAD && layout->digits[i].stride == threads) {
            threads *= layout->digits[i].extent;
            i = -1;
        }
    for (int i = 0; i < layout->count; i++) {
        const Digit *digit = &layout->digits[i];
        if (digit->axis == AXIS_THREAD ? digit->stride >= threads : digit->dim == REPLICA && digit->axis == AXIS_REG)
            return false;
    }
    return threads == layout_span(layout, AXIS_THREAD) && !layout->origin[AXIS_REG];
}

static const Layout *fit_digits(const Fit *fit, Swizzle swizzle) {
    Layout guess = {.rank = fit->rank, .swizzle = swizzle};
    for (int axis = 0; axis < AXIS_COUNT; axis++) guess.origin[axis] = plain(fit, &guess, axis, 0);
    int64_t step = 1;
    for (int dim = fit->rank; dim >= 0; dim--) {
        int which = dim == fit->rank ? REPLICA : dim;
        int64_t size = which == REPLICA ? fit->table.replicas : fit->shape[dim];
        if (!guess_dimension(fit, &guess, which, size, step) || !matches(fit, &guess, which, size, step)) return NULL;
        if (which != REPLICA) guess.shape[dim] = size;
        step *= size;
    }
    if (guess.origin[AXIS_MEM] || !threads_are_dense(&guess)) return NULL;
    return layout_finish(duplicate(fit->context, &guess, sizeof guess));
}

static const Layout *fit_swizzled(const Fit *fit) {
    const Layout *layout = NULL;
    for (int bits = 1; bits <= 5 && !layout; bits++)
        for (int base = 0; base <= 5 && !layout; base++)
            for (int shift = bits; shift <= 9 && !layout; shift++)
                layout = fit_digits(fit, (Swizzle){bits, base, shift});
    return layout;
}

const Layout *layout_fit(Context *context, Position at, int rank, const int64_t *shape, const LayoutTable *points) {
    Layout *layout = layout_start(context, rank, shape);
    Fit fit = {context, at, rank, shape, .table = *points};
    fit.table.replicas = points->replicas > 1 ? points->replicas : 1;
    fit.count = layout_elements(layout) * fit.table.replicas;
    for (int axis = 0; axis < AXIS_COUNT; axis++) measure(&fit, (Axis)axis);
    if (points->coordinates[AXIS_THREAD] && !points->coordinates[AXIS_REG]) number_registers(&fit);
    invert(&fit);

    const Layout *digits = fit_digits(&fit, (Swizzle){0});
    if (!digits && points->coordinates[AXIS_MEM]) digits = fit_swizzled(&fit);
    if (digits) return digits;
    layout->table = duplicate(context, &fit.table, sizeof fit.table);
    return layout;
}
