// Verifies TMA's instructions, by doing with their lowered operands what the hardware would.
//
// Every 16 bytes of every run or box must pair an element of the source region with the same element of the target
// region, each just once, and together they must come to the bytes that the barrier is told to expect.
#include "lower/locate.h"
#include "plan/select/select.h"

typedef struct {
    Lowering *lowering;
    const Copy *copy;
    const Region *near, *far;
    Sampler sampler;
    Locator near_locator, far_locator;
    const Column *near_origin[MAX_RANK], *far_origin[MAX_RANK];
    const Column *near_address, *far_address, *coordinates[TENSOR_MAP_RANK];
    int unit, unit_bytes; // the fewest elements that fill a multiple of 16 bytes of shared memory
    // By unit of the shared buffer: 1 + the row-major number in the region of the element there; 0 once it is moved.
    int32_t *elements;
    int64_t units, base, moved;
} Verifier;

// The indices of a region's n-th element in row-major order.
static void nth_element(const Region *region, const Column *const *origin, int64_t n, int64_t *index) {
    for (int dim = region->buffer->rank - 1; dim >= 0; dim--) {
        int64_t extent = region->extent[dim]->max;
        index[dim] = column_at(origin[dim], 0) + (extent > 1 ? n % extent : 0);
        if (extent > 1) n /= extent;
    }
}

// The dimension along which the region is contiguous in shared memory.
static int inner_dimension(const Verifier *verifier) {
    const Region *near = verifier->near;
    int64_t index[MAX_RANK], first = 0, second = 0;
    nth_element(near, verifier->near_origin, 0, index);
    locate(&verifier->near_locator, index, &first);
    for (int dim = near->buffer->rank - 1; dim >= 0; index[dim--]--) {
        index[dim]++;
        if (near->extent[dim]->max > 1 && locate(&verifier->near_locator, index, &second) && second == first + 1)
            return dim;
    }
    return near->buffer->rank - 1;
}

// Notes which element belongs at the start of each unit. False if the sampled origin puts the region outside its
// buffer.
static bool map_units(Verifier *verifier, int64_t *step) {
    const Region *near = verifier->near;
    int inner = inner_dimension(verifier);
    *step = 1;
    for (int dim = near->buffer->rank - 1; dim > inner; dim--) *step *= near->extent[dim]->max;
    for (int64_t unit = 0; unit < verifier->units; unit++) verifier->elements[unit] = 0;
    int64_t stride = near->extent[inner]->max % verifier->unit ? 1 : verifier->unit, total = region_elements(near);
    for (int64_t outer = 0; outer < total; outer += *step * stride)
        for (int64_t n = outer; n < outer + *step; n++) {
            int64_t index[MAX_RANK], offset;
            nth_element(near, verifier->near_origin, n, index);
            if (!locate(&verifier->near_locator, index, &offset)) return false;
            if (offset % verifier->unit == 0) verifier->elements[offset / verifier->unit] = (int32_t)n + 1;
        }
    return true;
}

// Takes the unit at a byte of the shared buffer, and gives the number of the element that belongs there.
static int64_t take_unit(Verifier *verifier, int64_t byte) {
    int64_t unit = byte / verifier->unit_bytes;
    if (byte % verifier->unit_bytes || unit < 0 || unit >= verifier->units || !verifier->elements[unit])
        fail_verification(verifier->lowering, "byte %lld of `%s` is outside the region, or is moved twice",
                          (long long)byte, verifier->near->buffer->name);
    int64_t element = verifier->elements[unit] - 1;
    verifier->elements[unit] = 0;
    verifier->moved += verifier->unit;
    return element;
}

static _Noreturn void fail_pairing(Verifier *verifier, int64_t byte) {
    fail_verification(verifier->lowering, "byte %lld of `%s` is paired with the wrong element of `%s`", (long long)byte,
                      verifier->near->buffer->name, verifier->far->buffer->name);
}

static void check_run(Verifier *verifier) {
    int64_t near = column_at(verifier->near_address, 0), far = column_at(verifier->far_address, 0);
    int64_t bytes = bit_of(verifier->far->buffer, verifier->copy->plan->run) / 8;
    if ((verifier->base + near) % 16 || far % 16 || bytes % 16)
        fail_verification(verifier->lowering, "a run in `%s` is not aligned to 16 bytes", verifier->far->buffer->name);
    for (int64_t byte = 0; byte < bytes; byte += verifier->unit_bytes) {
        int64_t index[MAX_RANK], offset;
        nth_element(verifier->far, verifier->far_origin, take_unit(verifier, near + byte), index);
        if (locate(&verifier->far_locator, index, &offset) && bit_of(verifier->far->buffer, offset) != 8 * (far + byte))
            fail_pairing(verifier, near + byte);
    }
}

// Im2col and gathers find their rows themselves, so only the shared side's order is ours: row-major within a box.
static bool is_expected(const Verifier *verifier, int64_t element, const int64_t *within, int64_t *first) {
    const CopyPlan *plan = verifier->copy->plan;
    if (plan->kind != MOVE_TILED) {
        int64_t columns = verifier->near->extent[verifier->near->buffer->rank - 1]->max;
        if (!within[0] && !within[1]) *first = element;
        return element == *first + within[1] * columns + within[0];
    }
    int64_t index[MAX_RANK];
    nth_element(verifier->far, verifier->far_origin, element, index);
    for (int i = 0; i < plan->map.fields.rank; i++)
        if ((int32_t)index[plan->dims[i]] !=
            (int32_t)(column_at(verifier->coordinates[i], 0) * 8 / (i ? 8 : plan->eighths) + within[i]))
            return false;
    return true;
}

static void check_box(Verifier *verifier) {
    const CopyPlan *plan = verifier->copy->plan;
    const TensorMapFields *map = &plan->map.fields;
    int64_t address = verifier->base + column_at(verifier->near_address, 0), within[TENSOR_MAP_RANK] = {0}, first = 0;
    int64_t box[TENSOR_MAP_RANK] = {map->box[0] * 8 / plan->eighths, plan->kind == MOVE_GATHER ? 4 : map->box[1],
                                    map->box[2], map->box[3], map->box[4]};
    int rank = plan->kind == MOVE_TILED ? map->rank : 2;
    int64_t start_bit =
        column_at(verifier->coordinates[0], 0) * 8 / plan->eighths * dtype_bits(verifier->far->buffer->type);
    if (address % 128 || (start_bit % 128 && !plan->start_on_trust))
        fail_verification(verifier->lowering, "a box of `%s` is not aligned", verifier->near->buffer->name);
    for (int dim = 0; dim < rank; address += verifier->unit_bytes) {
        int64_t swizzled = map->swizzle ? address ^ (address >> 7 & (map->swizzle / 16 - 1)) << 4 : address;
        if (!is_expected(verifier, take_unit(verifier, swizzled - verifier->base), within, &first))
            fail_pairing(verifier, swizzled - verifier->base);
        for (dim = 0; dim < rank && (within[dim] += dim ? 1 : verifier->unit) >= box[dim]; dim++) within[dim] = 0;
    }
}

static void check_map(Verifier *verifier) {
    const CopyPlan *plan = verifier->copy->plan;
    const Buffer *tensor = verifier->far->buffer;
    for (int i = 0; plan->kind != MOVE_BULK && i < plan->map.fields.rank; i++) {
        const Expr *stride = tensor->strides[plan->dims[i]], *size = tensor->shape[plan->dims[i]];
        bool stride_agrees =
            !i ? expr_is(stride, 1)
               : !expr_is_const(stride) || expr_is(plan->map.strides[i - 1], bit_of(tensor, stride->max) / 8);
        if (!stride_agrees ||
            (expr_is_const(size) && !expr_is(plan->map.sizes[i], size->max * (i ? 8 : plan->eighths) / 8)))
            fail_verification(verifier->lowering, "the tensor map does not describe `%s`", tensor->name);
    }
}

static void check_sample(Verifier *verifier, Expr *number) {
    const CopyPlan *plan = verifier->copy->plan;
    int64_t step;
    sampler_run(&verifier->sampler);
    if (!map_units(verifier, &step)) return;
    verifier->moved = 0;
    for (int64_t i = 0; i < issue_count(plan); i++) {
        if (!expr_is_const(number)) sampler_set(&verifier->sampler, number, i);
        sampler_run(&verifier->sampler);
        (plan->kind == MOVE_BULK ? check_run : check_box)(verifier);
    }
    int64_t bytes = verifier->moved * dtype_bits(verifier->far->buffer->type) / 8;
    if (verifier->moved != region_elements(verifier->near) || bytes != plan->bytes)
        fail_verification(verifier->lowering, "%lld of %lld elements are moved, in %lld bytes where %lld are expected",
                          (long long)verifier->moved, (long long)region_elements(verifier->near), (long long)bytes,
                          (long long)plan->bytes);
}

void verify_tma_copy(Lowering *lowering, const Stmt *stmt, const Region *near, const Region *far, const Issue *issue) {
    const BufferPlan *storage = buffer_root(near->buffer)->plan;
    Verifier verifier = {lowering, &stmt->copy, near, far, .sampler = {.ir = lowering->ir, .threads = 1}};
    Sampler *sampler = &verifier.sampler;
    verifier.unit = 128 / dtype_grain(near->buffer->type);
    verifier.unit_bytes = verifier.unit * dtype_bits(near->buffer->type) / 8;
    verifier.base = storage->offset;
    verifier.units = ceil_div(storage->bytes, 16);
    int32_t elements[verifier.units + 1]; // under 64 KB, as the buffer fits shared memory
    verifier.elements = elements;
    verifier.near_locator = locator_for(lowering, sampler, near->buffer, AXIS_MEM);
    verifier.far_locator = locator_for(lowering, sampler, far->buffer, AXIS_MEM);
    for (int dim = 0; dim < near->buffer->rank; dim++)
        verifier.near_origin[dim] = sampler_add(sampler, near->origin[dim]);
    for (int dim = 0; dim < far->buffer->rank; dim++) verifier.far_origin[dim] = sampler_add(sampler, far->origin[dim]);
    for (int i = 0; i < TENSOR_MAP_RANK && issue->coordinates[i]; i++)
        verifier.coordinates[i] = sampler_add(sampler, issue->coordinates[i]);
    verifier.near_address = sampler_add(sampler, issue->near);
    if (issue->far) verifier.far_address = sampler_add(sampler, issue->far);
    if (!expr_is_const(issue->number)) sampler_set(sampler, issue->number, 0);
    check_map(&verifier);
    for (int sample = 0; (sampler_choose(sampler, sample) && sample < 2) || !sample; sample++)
        check_sample(&verifier, issue->number);
}

void verify_announcement(Lowering *lowering, const CopyPlan *load) {
    bool starts_anew = !load || load->arrives;
    if (starts_anew && lowering->announced)
        fail_verification(lowering, "a barrier expects %lld bytes more than its loads bring",
                          (long long)lowering->announced);
    if (load) lowering->announced += (load->arrives ? load->announced : 0) - load->bytes * (load->split ? 2 : 1);
}
