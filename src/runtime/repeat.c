// Keeps and finds a program's repeats.
#include "runtime/repeat.h"

#include "base/text.h"

#include <string.h>

enum { MOST_REPEATS = 8 };

typedef struct Repeat {
    Loaded *loaded;
    Variant *variant;
    tilecc_argument *arguments;
    int64_t *values;
    Span *spans;
    uint32_t (*grids)[3];
    int device;
    int number; // counting from the oldest, which is the last
    struct Repeat *next;
} Repeat;

static bool is_same_tensor(const tilecc_argument *given, const tilecc_argument *known) {
    if (given->rank != known->rank || given->device != known->device || given->read_only != known->read_only ||
        !given->data != !known->data)
        return false;
    for (int dim = 0; dim < known->rank; dim++)
        if (given->shape[dim] != known->shape[dim] || given->strides[dim] != known->strides[dim]) return false;
    return given->dtype == known->dtype || (given->dtype && !strcmp(given->dtype, known->dtype));
}

static bool is_same_argument(const tilecc_argument *given, const tilecc_argument *known) {
    if (given->kind != known->kind) return false;
    switch (known->kind) {
    case TILECC_ARGUMENT_TENSOR: return is_same_tensor(given, known);
    case TILECC_ARGUMENT_INTEGER: return given->integer == known->integer;
    case TILECC_ARGUMENT_REAL: return dtype_encode(TYPE_F64, given->real) == dtype_encode(TYPE_F64, known->real);
    default: return true;
    }
}

static bool has_same_arguments(const Launch *launch, const Repeat *repeat) {
    for (int i = 0; i < launch->count; i++)
        if (!is_same_argument(&launch->arguments[i], &repeat->arguments[i])) return false;
    return true;
}

// False if the new addresses need another variant, or split an element.
static bool bind_addresses(Launch *launch, const Repeat *repeat) {
    const Program *program = launch->program;
    bool has_moved = false;
    for (int i = 0; i < program->slot_count; i++) launch->values[i] = repeat->values[i];
    for (int i = 0; i < program->parameter_count; i++) {
        launch->spans[i] = repeat->spans[i];
        if (!launch->spans[i].bytes) continue;
        launch->values[i] = (int64_t)(uintptr_t)launch->arguments[program->slots[i].argument].data;
        if (launch->values[i] == repeat->values[i]) continue;
        if (splits_element(&program->slots[i], launch->values[i])) return false;
        has_moved = true;
    }
    return !has_moved || launch_suits(launch, repeat->variant);
}

Loaded *recall_launch(Launch *launch, unsigned long long context_id) {
    if (launch->count != launch->program->argument_count || launch->options->symbol_count) return NULL;
    const Repeat *repeat = launch->program->repeats;
    while (repeat && !(repeat->loaded->context_id == context_id && has_same_arguments(launch, repeat) &&
                       bind_addresses(launch, repeat)))
        repeat = repeat->next;
    if (!repeat) return NULL;
    launch->device = repeat->device;
    launch->variant = repeat->variant;
    launch->grids = repeat->grids;
    return repeat->loaded;
}

// ---- Remembering ----

typedef struct {
    Launch *launch;
    Loaded *loaded;
} Remembering;

static bool has_room(const Program *program) {
    const Repeat *newest = program->repeats;
    return !newest || newest->number + 1 < MOST_REPEATS;
}

// Whether the arguments alone say where and how it runs, and it needs nothing but to be started.
static bool can_repeat(const Launch *launch) {
    bool has_tensor = false;
    for (int i = 0; i < launch->program->parameter_count; i++) has_tensor |= launch->spans[i].present;
    return has_tensor && !launch->trace && !launch->has_allocated && !launch->scratch &&
           !launch->options->symbol_count && launch_suits(launch, launch->variant);
}

static bool is_remembered(const Launch *launch, const Loaded *loaded) {
    for (const Repeat *repeat = launch->program->repeats; repeat; repeat = repeat->next)
        if (repeat->loaded == loaded && repeat->variant == launch->variant && has_same_arguments(launch, repeat))
            return true;
    return false;
}

// Where it can, it names a dtype by our own string, which most callers pass too.
static tilecc_argument *copy_arguments(Context *memory, const Launch *launch) {
    tilecc_argument *copies = duplicate(memory, launch->arguments, (size_t)launch->count * sizeof *copies);
    for (tilecc_argument *copy = copies; copy < copies + launch->count; copy++) {
        if (copy->kind != TILECC_ARGUMENT_TENSOR) continue;
        const char *own = dtype_name(dtype_from_name(copy->dtype));
        copy->dtype = strcmp(own, copy->dtype) ? copy_string(memory, copy->dtype) : own;
    }
    return copies;
}

static void add_repeat(void *data) {
    const Launch *launch = ((Remembering *)data)->launch;
    Loaded *loaded = ((Remembering *)data)->loaded;
    Program *program = launch->program;
    if (!has_room(program) || is_remembered(launch, loaded)) return; // another thread may have come first
    Context *memory = &program->memory;
    Repeat *newest = program->repeats, *repeat = NEW(memory, Repeat);
    *repeat = (Repeat){loaded,
                       launch->variant,
                       copy_arguments(memory, launch),
                       duplicate(memory, launch->values, (size_t)program->slot_count * sizeof *launch->values),
                       duplicate(memory, launch->spans, (size_t)program->parameter_count * sizeof *launch->spans),
                       duplicate(memory, launch->grids, (size_t)launch->variant->stage_count * sizeof *launch->grids),
                       launch->device,
                       newest ? newest->number + 1 : 0,
                       newest};
    program->repeats = repeat;
}

void remember_launch(Launch *launch, Loaded *loaded) {
    if (has_room(launch->program) && can_repeat(launch) && !is_remembered(launch, loaded))
        program_locked(launch->context, launch->program, add_repeat, &(Remembering){launch, loaded});
}
