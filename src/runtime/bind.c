// Checks a launch's arguments against the parameters, and reads the symbols off their shapes and strides.
#include "runtime/launch.h"

#include "base/integer.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

// A tensor's sizes and strides, counted in the parameter's own elements.
typedef struct {
    const int64_t *shape, *strides; // NULL for anything but a tensor that was passed
    int bits;                       // of the elements that the caller counted in
} View;

static uint64_t symbol_bit(const Launch *launch, int slot) {
    return UINT64_C(1) << (slot - launch->program->parameter_count);
}

static bool is_ready(const Launch *launch, const Formula *formula) {
    return !(formula->symbols & ~launch->known);
}

static const char *tuple_text(Context *context, const int64_t *items, int count) {
    Text text = {.context = context};
    for (int i = 0; i < count; i++) text_printf(&text, "%s%" PRId64, i ? ", " : "", items[i]);
    return format_string(context, "(%s%s)", text_string(&text), count == 1 ? "," : "");
}

// Such as "(M=128, 64)".
static const char *extents_text(const Launch *launch, const Extent *extents, int count) {
    Text text = {.context = launch->context};
    for (int i = 0; i < count; i++) {
        const Formula *formula = extents[i].formula;
        text_printf(&text, "%s%s", i ? ", " : "", extents[i].text);
        if (formula->op != FORMULA_CONSTANT && is_ready(launch, formula))
            text_printf(&text, "=%" PRId64, formula_value(formula, launch->values));
    }
    return format_string(launch->context, "(%s%s)", text_string(&text), count == 1 ? "," : "");
}

static const char *device_text(Context *context, int device) {
    return device == TILECC_HOST ? "the host" : format_string(context, "GPU %d", device);
}

static const char *kind_text(const tilecc_argument *argument) {
    static const char *const KINDS[] = {"None", "a tensor", "an output", "an integer", "a float"};
    return (unsigned)argument->kind < COUNT_OF(KINDS) ? KINDS[argument->kind] : "of no known kind";
}

// ---- Scalars ----

static void bind_scalar(Launch *launch, int parameter, const tilecc_argument *argument) {
    const Slot *slot = &launch->program->slots[parameter];
    bool is_integer = argument->kind == TILECC_ARGUMENT_INTEGER;
    if (dtype_is_float(slot->type) && (is_integer || argument->kind == TILECC_ARGUMENT_REAL)) {
        double value = is_integer ? (double)argument->integer : argument->real;
        launch->values[parameter] = (int64_t)dtype_encode(slot->type, value);
    } else if (is_integer) {
        int64_t value = slot->type == TYPE_BOOL ? argument->integer != 0 : argument->integer;
        if (slot->type != TYPE_U64 && (value < slot->min || value > slot->max))
            launch_refuse(launch, FAULT_VALUE, "%s is %" PRId64 ", but this %s must lie from %" PRId64 " to %" PRId64,
                          slot->name, value, dtype_name(slot->type), slot->min, slot->max);
        launch->values[parameter] = value;
    } else if (!slot->is_pointer || argument->kind != TILECC_ARGUMENT_ABSENT) {
        launch_refuse(launch, FAULT_TYPE, "%s must be a scalar of type %s, but it is %s", slot->name,
                      dtype_name(slot->type), kind_text(argument));
    }
}

static void bind_symbol(Launch *launch, int index, int64_t value) {
    const Slot *slot = &launch->program->slots[index];
    if (value > slot->max && slot->type == TYPE_I32)
        launch_refuse(launch, FAULT_VALUE,
                      "%s would be %" PRId64 ", too much for int32: make it T.dynamic(\"%s\", \"int64\")", slot->name,
                      value, slot->name);
    if (value < 0 || value > slot->max)
        launch_refuse(launch, FAULT_VALUE, "%s would be %" PRId64 ", but must lie from 0 to %" PRId64, slot->name,
                      value, slot->max);
    launch->values[index] = value;
    launch->known |= symbol_bit(launch, index);
}

static void bind_named_symbol(Launch *launch, const tilecc_symbol *symbol) {
    const Program *program = launch->program;
    int index = program->parameter_count;
    while (index < program->slot_count && strcmp(program->slots[index].name, symbol->name) != 0) index++;
    if (index == program->slot_count)
        launch_refuse(launch, FAULT_VALUE, "there is no run-time size named %s", symbol->name);
    bind_symbol(launch, index, symbol->value);
}

// Gives the formula's one unknown symbol the value that makes it `actual`, if the formula is linear in it.
static void solve(Launch *launch, const Formula *formula, int64_t actual) {
    uint64_t unknown = formula->symbols & ~launch->known;
    if (!unknown || unknown & (unknown - 1) || actual < 0) return;
    int index = launch->program->parameter_count + __builtin_ctzll(unknown);
    if (formula->op == FORMULA_SLOT) {
        bind_symbol(launch, index, actual);
        return;
    }
    static const int64_t SAMPLES[] = {0, 1, 1000003};
    uint64_t at[3];
    for (int i = 0; i < 3; i++) {
        launch->values[index] = SAMPLES[i];
        at[i] = (uint64_t)formula_value(formula, launch->values);
    }
    launch->values[index] = 0;
    uint64_t slope = at[1] - at[0];
    if (slope && at[2] - at[0] == slope * (uint64_t)SAMPLES[2])
        bind_symbol(launch, index, max64(floor_div((int64_t)((uint64_t)actual - at[0]), (int64_t)slope), 0));
}

// ---- Tensors, one at a time ----

bool tensor_bytes(const tilecc_argument *tensor, int bits, size_t *bytes) {
    int64_t elements = 1, reach;
    *bytes = 0;
    for (int i = 0; i < tensor->rank; i++)
        if (!tensor->shape[i]) return true;
    for (int i = 0; i < tensor->rank; i++)
        if (__builtin_mul_overflow(tensor->shape[i] - 1, tensor->strides[i], &reach) ||
            __builtin_add_overflow(elements, reach, &elements))
            return false;
    if (elements < 1 || elements > INT64_MAX / 128) return false;
    *bytes = (size_t)((elements * bits + 7) / 8);
    return true;
}

// The width of the caller's elements if they can stand for the parameter's, else 0.
static int accepted_bits(const Slot *slot, const char *dtype) {
    const char *own = dtype_name(slot->type);
    if (slot->rank && (dtype == own || !strcmp(dtype, own))) return slot->bits;
    if (!strcmp(dtype, "float4_e2m1fn_x2"))
        return slot->is_pointer || (slot->bits == 4 && dtype_is_float(slot->type)) ? 8 : 0;
    DType given = dtype_from_name(dtype);
    if (given == TYPE_VOID) return 0;
    if (given == slot->type && slot->rank) return slot->bits;
    bool fits = slot->is_pointer || (slot->type == TYPE_TF32 && given == TYPE_F32) ||
                (slot->type == TYPE_BOOL && (given == TYPE_I8 || given == TYPE_U8)) ||
                (slot->type == TYPE_E2M1_UNPACKED && given == TYPE_E2M1) ||
                (slot->bits < 8 && dtype_is_integer(given) && dtype_bits(given) >= 8);
    return fits ? dtype_bits(given) : 0;
}

static void check_form(Launch *launch, const Slot *slot, const tilecc_argument *tensor) {
    bool is_lone_element = tensor->rank == 0 && slot->rank == 1 && slot->bits >= 8;
    if (tensor->rank < 0 || tensor->rank > TILECC_MAX_RANK)
        launch_refuse(launch, FAULT_VALUE, "%s has %d dimensions, but at most %d are supported", slot->name,
                      tensor->rank, TILECC_MAX_RANK);
    if (tensor->rank != slot->rank && !is_lone_element && !slot->is_pointer)
        launch_refuse(launch, FAULT_VALUE, "%s must have the %d-dimensional shape %s, but it has shape %s", slot->name,
                      slot->rank, extents_text(launch, slot->shape, slot->rank),
                      tuple_text(launch->context, tensor->shape, tensor->rank));
    for (int i = 0; i < tensor->rank; i++)
        if (tensor->shape[i] < 0 || (tensor->strides[i] < 0 && tensor->shape[i] > 1))
            launch_refuse(launch, FAULT_VALUE, "%s has shape %s and strides %s, but none of these may be negative",
                          slot->name, tuple_text(launch->context, tensor->shape, tensor->rank),
                          tuple_text(launch->context, tensor->strides, tensor->rank));
}

static void keep_span(Launch *launch, int parameter, const tilecc_argument *tensor, int bits) {
    const Slot *slot = &launch->program->slots[parameter];
    Span *span = &launch->spans[parameter];
    *span = (Span){.present = true, .read_only = tensor->read_only};
    if (!tensor_bytes(tensor, bits, &span->bytes))
        launch_refuse(launch, FAULT_VALUE, "%s is impossibly large", slot->name);
    if (!span->bytes) return;
    if (!tensor->data) launch_refuse(launch, FAULT_VALUE, "%s has elements but no memory", slot->name);
    if (splits_element(slot, (int64_t)(uintptr_t)tensor->data))
        launch_refuse(launch, FAULT_VALUE, "%s starts at an address that is no multiple of its %d-byte elements",
                      slot->name, slot->bits / 8);
    if (tensor->read_only && slot->is_written && !slot->is_pointer)
        launch_refuse(launch, FAULT_VALUE, "%s is read-only, but the kernel writes it", slot->name);
    launch->values[parameter] = (int64_t)(uintptr_t)tensor->data;
}

void bind_memory(Launch *launch, int parameter, const tilecc_argument *tensor) {
    keep_span(launch, parameter, tensor, launch->program->slots[parameter].bits);
}

// Counts a tensor of packed values in those values.
static View unpacked_view(Launch *launch, const Slot *slot, const tilecc_argument *tensor, int bits, int64_t *storage) {
    int last = slot->rank - 1;
    int64_t *shape = storage, *strides = storage + TILECC_MAX_RANK;
    if (tensor->strides[last] != 1 && tensor->shape[last] > 1)
        launch_refuse(launch, FAULT_VALUE, "%s holds packed values, so its last stride must be 1, not %" PRId64,
                      slot->name, tensor->strides[last]);
    for (int i = 0; i <= last; i++) {
        int64_t run = (int64_t)((uint64_t)(i == last ? tensor->shape : tensor->strides)[i] * (uint64_t)bits);
        if (run % slot->bits && (i == last || tensor->shape[i] > 1))
            launch_refuse(launch, FAULT_VALUE, "%s of %s is %" PRId64 " bits, which is no whole number of %s values",
                          i == last ? "a row" : "a stride", slot->name, run, dtype_name(slot->type));
        shape[i] = i == last ? run / slot->bits : tensor->shape[i];
        strides[i] = i == last ? 1 : run / slot->bits;
    }
    return (View){shape, strides, bits};
}

static View bind_tensor(Launch *launch, int parameter, const tilecc_argument *tensor, int64_t *storage) {
    static const int64_t ONE = 1;
    const Slot *slot = &launch->program->slots[parameter];
    int bits = tensor->dtype ? accepted_bits(slot, tensor->dtype) : 0;
    if (!bits)
        launch_refuse(launch, FAULT_TYPE, "%s must be %s%s, but it is %s", slot->name,
                      slot->is_pointer ? "of a dtype that kernels have" : dtype_name(slot->type),
                      slot->bits == 4  ? ", packed two to a byte in an integer tensor"
                      : slot->bits < 8 ? ", packed in an integer tensor"
                                       : "",
                      tensor->dtype ? tensor->dtype : "without a dtype");
    check_form(launch, slot, tensor);
    keep_span(launch, parameter, tensor, bits);
    if (slot->is_pointer) return (View){0};
    if (!tensor->rank) return (View){&ONE, &ONE, bits};
    return bits == slot->bits ? (View){tensor->shape, tensor->strides, bits}
                              : unpacked_view(launch, slot, tensor, bits, storage);
}

static View bind_argument(Launch *launch, int parameter, int64_t *storage) {
    const Slot *slot = &launch->program->slots[parameter];
    if (slot->argument < 0) return (View){0};
    const tilecc_argument *argument = &launch->arguments[slot->argument];
    if (argument->kind == TILECC_ARGUMENT_TENSOR && (slot->rank || slot->is_pointer))
        return bind_tensor(launch, parameter, argument, storage);
    if (!slot->rank)
        bind_scalar(launch, parameter, argument);
    else if (argument->kind != TILECC_ARGUMENT_OUTPUT && (argument->kind != TILECC_ARGUMENT_ABSENT || slot->is_used))
        launch_refuse(launch, FAULT_TYPE, "%s must be a %s tensor of shape %s, but it is %s", slot->name,
                      dtype_name(slot->type), extents_text(launch, slot->shape, slot->rank), kind_text(argument));
    return (View){0};
}

// ---- All tensors together ----

static void find_device(Launch *launch) {
    const Slot *first = NULL;
    launch->device = launch->options->on_gpu ? launch->options->device : TILECC_HOST;
    for (int i = 0; i < launch->program->parameter_count; i++) {
        const Slot *slot = &launch->program->slots[i];
        if (!launch->spans[i].present) continue;
        int device = launch->arguments[slot->argument].device;
        if (first && device != launch->device)
            launch_refuse(launch, FAULT_VALUE, "%s is on %s, but %s is on %s: all tensors must be on one device",
                          slot->name, device_text(launch->context, device), first->name,
                          device_text(launch->context, launch->device));
        first = first ? first : slot;
        launch->device = device;
    }
}

// No element's place depends on the stride of a dimension of 1, or on any stride of an empty tensor.
static bool stride_matters(const Launch *launch, int parameter, const View *view, int dim) {
    return view->shape[dim] > 1 && launch->spans[parameter].bytes;
}

typedef enum { FROM_SHAPES, FROM_STRIDES, FROM_IDLE_STRIDES, SOURCE_COUNT } Source;

static bool solve_from(Launch *launch, const View *views, Source source) {
    uint64_t before = launch->known;
    for (int i = 0; i < launch->program->parameter_count; i++) {
        const Slot *slot = &launch->program->slots[i];
        for (int dim = 0; views[i].shape && dim < slot->rank; dim++) {
            if (source == FROM_SHAPES)
                solve(launch, slot->shape[dim].formula, views[i].shape[dim]);
            else if (source == FROM_IDLE_STRIDES || stride_matters(launch, i, &views[i], dim))
                solve(launch, slot->strides[dim].formula, max64(views[i].strides[dim], 0));
        }
    }
    return launch->known != before;
}

static uint64_t unknown_symbols(const Launch *launch) {
    int count = launch->program->slot_count - launch->program->parameter_count;
    return count ? ~launch->known & UINT64_MAX >> (64 - count) : 0;
}

// Each value found may let a better source give the next.
static void solve_symbols(Launch *launch, const View *views) {
    Source source = FROM_SHAPES;
    while (source < SOURCE_COUNT && unknown_symbols(launch))
        source = solve_from(launch, views, source) ? FROM_SHAPES : source + 1;
}

static _Noreturn void refuse_view(Launch *launch, const Slot *slot, const View *view, bool strides) {
    const char *unit = view->bits == slot->bits ? "" : ", counted in 4-bit values";
    const Formula *last = slot->strides[slot->rank - 1].formula;
    bool is_row_major = last->op == FORMULA_CONSTANT && last->value == 1;
    launch_refuse(
        launch, FAULT_VALUE, "%s must have %s %s, but it has %s%s%s", slot->name, strides ? "strides" : "shape",
        extents_text(launch, strides ? slot->strides : slot->shape, slot->rank),
        tuple_text(launch->context, strides ? view->strides : view->shape, slot->rank), unit,
        strides && is_row_major ? "; pass a contiguous copy, or declare its strides with T.StridedTensor" : "");
}

static int64_t extent_value(Launch *launch, const Slot *slot, const Extent *extent) {
    uint64_t unknown = extent->formula->symbols & ~launch->known;
    if (unknown)
        launch_refuse(launch, FAULT_VALUE, "%s depends on %s, which no argument's shape or strides give", slot->name,
                      launch->program->slots[launch->program->parameter_count + __builtin_ctzll(unknown)].name);
    return formula_value(extent->formula, launch->values);
}

// Whether some steps along one dimension go as far as some along another, or nowhere.
static bool overlaps_itself(const View *view, int rank) {
    for (int a = 0; a < rank; a++) {
        if (view->shape[a] <= 1) continue;
        if (!view->strides[a]) return true;
        for (int b = 0; b < a; b++) {
            if (view->shape[b] <= 1) continue;
            int64_t divisor = gcd64(view->strides[a], view->strides[b]);
            if (view->strides[b] / divisor < view->shape[a] && view->strides[a] / divisor < view->shape[b]) return true;
        }
    }
    return false;
}

static void check_view(Launch *launch, int parameter, const View *view) {
    const Slot *slot = &launch->program->slots[parameter];
    for (int dim = 0; dim < slot->rank; dim++)
        if (extent_value(launch, slot, &slot->shape[dim]) != view->shape[dim]) refuse_view(launch, slot, view, false);
    for (int dim = 0; dim < slot->rank; dim++)
        if (stride_matters(launch, parameter, view, dim) &&
            extent_value(launch, slot, &slot->strides[dim]) != view->strides[dim])
            refuse_view(launch, slot, view, true);
    if (slot->is_written && !slot->is_sum && launch->spans[parameter].bytes && overlaps_itself(view, slot->rank))
        launch_refuse(launch, FAULT_VALUE, "%s is written, but with shape %s and strides %s its elements overlap",
                      slot->name, tuple_text(launch->context, view->shape, slot->rank),
                      tuple_text(launch->context, view->strides, slot->rank));
}

// Strides that nothing has settled become row-major.
void describe_tensor(Launch *launch, int parameter, tilecc_argument *tensor) {
    const Slot *slot = &launch->program->slots[parameter];
    *tensor = (tilecc_argument){
        .kind = TILECC_ARGUMENT_OUTPUT, .dtype = dtype_name(slot->type), .device = launch->device, .rank = slot->rank};
    int64_t dense = 1;
    for (int dim = slot->rank - 1; dim >= 0; dim--) {
        tensor->shape[dim] = extent_value(launch, slot, &slot->shape[dim]);
        solve(launch, slot->strides[dim].formula, dense);
        tensor->strides[dim] = extent_value(launch, slot, &slot->strides[dim]);
        if (tensor->shape[dim] < 0 || tensor->strides[dim] < 0 ||
            __builtin_mul_overflow(dense, tensor->shape[dim], &dense))
            launch_refuse(launch, FAULT_VALUE, "%s would have the impossible shape %s", slot->name,
                          extents_text(launch, slot->shape, slot->rank));
    }
}

static void check_count(Launch *launch) {
    const Program *program = launch->program;
    if (launch->count == program->argument_count) return;
    Text names = {.context = launch->context};
    for (int i = 0; i < program->parameter_count; i++)
        if (program->slots[i].argument >= 0)
            text_printf(&names, "%s%s", names.length ? ", " : "", program->slots[i].name);
    launch_refuse(launch, FAULT_TYPE, "it takes %d arguments (%s), but %d were given", program->argument_count,
                  text_string(&names), launch->count);
}

void bind_arguments(Launch *launch) {
    const Program *program = launch->program;
    check_count(launch);
    View views[program->parameter_count + 1];
    int64_t storage[program->parameter_count + 1][2 * TILECC_MAX_RANK];
    for (int i = 0; i < launch->options->symbol_count; i++) bind_named_symbol(launch, &launch->options->symbols[i]);
    for (int i = 0; i < program->parameter_count; i++) views[i] = bind_argument(launch, i, storage[i]);
    find_device(launch);
    solve_symbols(launch, views);
    for (int i = 0; i < program->parameter_count; i++)
        if (views[i].shape) check_view(launch, i, &views[i]);
    for (int i = 0; i < program->parameter_count; i++) {
        int place = program->slots[i].argument;
        if (place >= 0 && launch->arguments[place].kind == TILECC_ARGUMENT_OUTPUT)
            describe_tensor(launch, i, &launch->arguments[place]);
    }
    // What is still unknown belongs to absent tensors alone, and stays 0.
    for (uint64_t unknown = unknown_symbols(launch); unknown; unknown &= unknown - 1) {
        const Slot *symbol = &program->slots[program->parameter_count + __builtin_ctzll(unknown)];
        if (symbol->is_used)
            launch_refuse(launch, FAULT_VALUE, "no argument's shape or strides give the value of %s", symbol->name);
    }
    launch->known = UINT64_MAX;
}
