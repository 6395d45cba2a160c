// Where an element should be, in plain numbers.
#include "lower/locate.h"

enum { LONGEST_TABLE = 1 << 16 };

Locator locator_of_layout(Lowering *lowering, const Layout *layout, Axis axis) {
    Locator locator = {.layout = layout, .axis = axis};
    for (int dim = 0; dim < layout->rank; dim++)
        if (layout->table || layout->shape[dim] > LONGEST_TABLE) return locator;
    for (int dim = 0; dim < layout->rank; dim++) {
        int32_t *steps = NEW_ARRAY(lowering->context, int32_t, layout->shape[dim]);
        for (int i = 0; i < layout->count; i++) {
            const Digit *digit = &layout->digits[i];
            for (int32_t index = 0; digit->dim == dim && digit->axis == axis && index < layout->shape[dim]; index++)
                steps[index] += (int32_t)(index / digit->place % digit->extent * digit->stride);
        }
        locator.steps[dim] = steps;
    }
    return locator;
}

Locator locator_for(Lowering *lowering, Sampler *sampler, Buffer *buffer, Axis axis) {
    Locator locator = {0};
    if (buffer->space != SPACE_GLOBAL) locator = locator_of_layout(lowering, buffer_governor(buffer)->layout, axis);
    locator.buffer = buffer;
    for (int dim = 0; buffer->space == SPACE_GLOBAL && dim < buffer->rank; dim++) {
        locator.shape[dim] = sampler_add(sampler, buffer->shape[dim]);
        locator.strides[dim] = sampler_add(sampler, buffer->strides[dim]);
    }
    return locator;
}

static bool locate_in_layout(const Locator *locator, const int64_t *index, int64_t *offset) {
    const Layout *layout = locator->layout;
    int64_t sum = layout->origin[locator->axis];
    for (int dim = 0; dim < layout->rank; dim++) {
        if ((uint64_t)index[dim] >= (uint64_t)layout->shape[dim]) return false;
        if (locator->steps[0]) sum += locator->steps[dim][index[dim]];
    }
    if (locator->steps[0]) {
        *offset = locator->axis == AXIS_MEM ? swizzle_apply(layout->swizzle, sum) : sum;
    } else {
        int64_t coordinates[AXIS_COUNT];
        layout_locate(layout, index, 0, coordinates);
        *offset = coordinates[locator->axis];
    }
    return true;
}

static bool locate_through_view(const Locator *locator, const int64_t *index, int64_t *offset) {
    Buffer *view = locator->buffer;
    const Buffer *governor = buffer_governor(view);
    int64_t bit = 0, own[MAX_RANK], bits = dtype_bits(governor->type);
    for (int dim = 0; dim < view->rank; dim++) {
        if ((uint64_t)index[dim] >= (uint64_t)view->shape[dim]->max) return false;
        bit = bit * view->shape[dim]->max + index[dim];
    }
    bit *= dtype_bits(view->type);
    for (int64_t dim = governor->rank - 1, rest = bit / bits; dim >= 0; rest /= governor->shape[dim--]->max)
        own[dim] = rest % governor->shape[dim]->max;
    if (!locate_in_layout(locator, own, offset)) return false;
    if (locator->axis != AXIS_THREAD) *offset = (*offset * bits + bit % bits) / dtype_bits(view->type);
    return true;
}

static bool has_own_layout(const Locator *locator) {
    return !locator->buffer || (locator->buffer->layout && locator->buffer->layout == locator->layout);
}

bool locate(const Locator *locator, const int64_t *index, int64_t *offset) {
    Buffer *buffer = locator->buffer;
    if (has_own_layout(locator)) return locate_in_layout(locator, index, offset);
    if (buffer->space != SPACE_GLOBAL) return locate_through_view(locator, index, offset);
    uint64_t sum = 0;
    for (int dim = 0; dim < buffer->rank; dim++) {
        if (index[dim] < 0 || index[dim] >= column_at(locator->shape[dim], 0)) return false;
        sum += (uint64_t)index[dim] * (uint64_t)column_at(locator->strides[dim], 0);
    }
    *offset = (int64_t)sum;
    return true;
}

// These two go a dimension at a time, as most of a compilation's arithmetic is done here.
static void locate_each_by_strides(const Locator *locator, const Column *const *indices, int threads,
                                   int64_t *offsets) {
    for (int thread = 0; thread < threads; thread++) offsets[thread] = 0;
    for (int dim = 0; dim < locator->buffer->rank; dim++) {
        Column column = *indices[dim], sizes = *locator->shape[dim], strides = *locator->strides[dim];
        for (int thread = 0; thread < threads; thread++) {
            uint64_t index = (uint64_t)column_at(&column, thread), stride = (uint64_t)column_at(&strides, thread);
            uint64_t size = (uint64_t)max64(column_at(&sizes, thread), 0);
            if (index >= size)
                offsets[thread] = NO_ELEMENT;
            else if (offsets[thread] != NO_ELEMENT)
                offsets[thread] = (int64_t)((uint64_t)offsets[thread] + index * stride);
        }
    }
}

static void locate_each_by_steps(const Locator *locator, const Column *const *indices, int threads, int64_t *offsets) {
    const Layout *layout = locator->layout;
    int64_t origin = layout->origin[locator->axis];
    for (int thread = 0; thread < threads; thread++) offsets[thread] = origin;
    for (int dim = 0; dim < layout->rank; dim++) {
        Column column = *indices[dim];
        const int32_t *steps = locator->steps[dim];
        uint64_t size = (uint64_t)layout->shape[dim];
        for (int thread = 0; thread < threads; thread++) {
            uint64_t index = (uint64_t)column_at(&column, thread);
            if (index >= size)
                offsets[thread] = NO_ELEMENT;
            else if (offsets[thread] != NO_ELEMENT)
                offsets[thread] += steps[index];
        }
    }
    Swizzle swizzle = layout->swizzle;
    for (int thread = 0; locator->axis == AXIS_MEM && swizzle.bits && thread < threads; thread++)
        if (offsets[thread] != NO_ELEMENT) offsets[thread] = swizzle_apply(swizzle, offsets[thread]);
}

void locate_each(const Locator *locator, const Column *const *indices, int threads, int64_t *offsets) {
    if (has_own_layout(locator) && locator->steps[0]) {
        locate_each_by_steps(locator, indices, threads, offsets);
        return;
    }
    if (locator->buffer && locator->buffer->space == SPACE_GLOBAL) {
        locate_each_by_strides(locator, indices, threads, offsets);
        return;
    }
    int rank = locator->buffer ? locator->buffer->rank : locator->layout->rank;
    for (int thread = 0; thread < threads; thread++) {
        int64_t index[MAX_RANK];
        for (int dim = 0; dim < rank; dim++) index[dim] = column_at(indices[dim], thread);
        if (!locate(locator, index, &offsets[thread])) offsets[thread] = NO_ELEMENT;
    }
}

int64_t bit_of(const Buffer *buffer, int64_t offset) {
    return buffer->type == TYPE_E2M1_UNPACKED ? offset / 16 * 128 + offset % 16 * 4 : offset * dtype_bits(buffer->type);
}

void verify_one_to_one(Lowering *lowering, Buffer *buffer) {
    const Layout *layout = buffer_governor(buffer)->layout;
    for (int i = 0; i < layout->count; i++)
        for (int j = 0; j < layout->count; j++) {
            const Digit *low = &layout->digits[i], *high = &layout->digits[j];
            int64_t values = min64(low->extent, ceil_div(layout->shape[low->dim < 0 ? 0 : low->dim], low->place));
            bool both_in_memory = low->axis == AXIS_MEM && high->axis == AXIS_MEM && i != j;
            if (both_in_memory && high->stride % low->stride == 0 && high->stride / low->stride < values &&
                layout_padded(layout, low->dim) == layout->shape[low->dim])
                fail_verification(lowering, "two elements of `%s` lie in one place", buffer->name);
        }
}

void fail_verification(Lowering *lowering, const char *format, ...) {
    Text text = {.context = lowering->context};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&text, format, arguments);
    va_end(arguments);
    fail_as(lowering->context, FAULT_INTERNAL, lowering->stmt ? lowering->stmt->at : lowering->kernel->at,
            "the verifier rejected this data movement: %s", text_string(&text));
}
