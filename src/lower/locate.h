// For the verifier: where an element should be, worked out in plain numbers and apart from any address expression.
#ifndef TILECC_LOWER_LOCATE_H
#define TILECC_LOWER_LOCATE_H

#include "ir/sample.h"
#include "lower/lowering.h"

typedef struct {
    Buffer *buffer;
    const Column *shape[MAX_RANK], *strides[MAX_RANK]; // global memory
    const int32_t *steps[MAX_RANK]; // otherwise: what each index adds, unless it is a view or a table
    const Layout *layout;
    Axis axis;
} Locator;

// Along AXIS_MEM for global and shared buffers. The sampler gets the tensor's sizes and strides.
Locator locator_for(Lowering *lowering, Sampler *sampler, Buffer *buffer, Axis axis);
Locator locator_of_layout(Lowering *lowering, const Layout *layout, Axis axis);

// False if the element does not exist.
bool locate(const Locator *locator, const int64_t *index, int64_t *offset);

// The same for the element that each thread's indices name. One that does not exist gets NO_ELEMENT.
#define NO_ELEMENT INT64_MIN
void locate_each(const Locator *locator, const Column *const *indices, int threads, int64_t *offsets);

// Where an element's first bit is, from the start of its buffer.
int64_t bit_of(const Buffer *buffer, int64_t offset);

// Fails if a shared buffer's digits put two elements in one place.
void verify_one_to_one(Lowering *lowering, Buffer *buffer);

_Noreturn void fail_verification(Lowering *lowering, const char *format, ...) PRINTF_LIKE(2);

#endif
