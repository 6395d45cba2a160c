// Compiles variants before any launch needs them.
#include "api/kernel.h"

#include "base/integer.h"
#include "runtime/assemble.h"
#include "runtime/gpu.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_COMBINATIONS = 256 };

typedef struct {
    Context *context;
    Program *program;
    const tilecc_precompile_options *options;
    Assumed assumed;
    bool is_given[MAX_PARAMETERS + MAX_SYMBOLS];
    int device;
} Preparation;

static void take_value(Preparation *preparation, const tilecc_symbol *given, bool is_size) {
    const Program *program = preparation->program;
    int index = is_size ? program->parameter_count : 0, end = is_size ? program->slot_count : program->parameter_count;
    while (index < end &&
           (strcmp(program->slots[index].name, given->name) != 0 || is_size == !!program->slots[index].rank))
        index++;
    if (index == end)
        fail_as(preparation->context, FAULT_VALUE, NOWHERE, "%s: there is no %s named %s", program->name,
                is_size ? "run-time size" : "tensor", given->name);
    const Slot *slot = &program->slots[index];
    if (given->value < !is_size || splits_element(slot, given->value))
        fail_as(preparation->context, FAULT_VALUE, NOWHERE, "%s: the %s of %s cannot be %" PRId64, program->name,
                is_size ? "value" : "alignment in bytes", given->name, given->value);
    preparation->assumed.divisors[index] = divisor_within(given->value, slot->wanted);
    preparation->is_given[index] = true;
}

static void choose(void *data) {
    Preparation *preparation = data;
    program_choose(preparation->context, preparation->program, &preparation->assumed);
}

// Sizes that the kernel cannot take are left for a launch to refuse.
static void try_to_choose(Preparation *preparation) {
    Context *context = preparation->context;
    if (!context_protect(context, choose, preparation) && context->fault.kind != FAULT_SOURCE) fail_again(context);
}

static int best_divisor(const Preparation *preparation, int slot) {
    return preparation->is_given[slot] ? 0 : ((const Assumed *)preparation->program->best)->divisors[slot];
}

// Finds how much of each size's divisibility the code uses, and returns how many combinations that leaves.
static int64_t survey_sizes(Preparation *preparation) {
    const Program *program = preparation->program;
    Assumed asked = preparation->assumed;
    int64_t combinations = 1;
    for (int slot = program->parameter_count; slot < program->slot_count; slot++) {
        preparation->assumed = *(const Assumed *)program->best;
        int classes = 1;
        for (int divisor = 1; divisor < best_divisor(preparation, slot); divisor *= 2) {
            preparation->assumed.divisors[slot] = (uint8_t)divisor;
            try_to_choose(preparation);
            classes += divisor < best_divisor(preparation, slot);
        }
        combinations = min64(combinations * classes, MOST_COMBINATIONS + 1);
    }
    preparation->assumed = asked;
    return combinations;
}

static void vary_sizes(Preparation *preparation, int slot) {
    if (slot == preparation->program->slot_count)
        try_to_choose(preparation);
    else if (preparation->is_given[slot])
        vary_sizes(preparation, slot + 1);
    else
        for (int divisor = 1; divisor <= best_divisor(preparation, slot); divisor *= 2) {
            preparation->assumed.divisors[slot] = (uint8_t)divisor;
            vary_sizes(preparation, slot + 1);
        }
}

static void load_all(void *data) {
    Preparation *preparation = data;
    Variant *variant;
    for (int i = 0; (variant = program_distinct(preparation->program, i)); i++)
        gpu_loaded(preparation->context, preparation->program, variant, preparation->device);
}

// Without a GPU to load it on, machine code goes into the disk cache if there is a ptxas.
static void make_machine_code(Preparation *preparation) {
    Context *context = preparation->context;
    const Target *target = preparation->program->target;
    preparation->device = gpu_suited_to(context, target);
    if (preparation->device != TILECC_HOST) {
        driver_on_device(context, preparation->device, load_all, preparation);
        return;
    }
    const Variant *variant;
    for (int i = 0; (variant = program_distinct(preparation->program, i)); i++)
        assemble(context, variant->ptx, target->name, &(Assembly){0});
}

static void precompile(Context *context, void *data) {
    Preparation *preparation = data;
    const tilecc_precompile_options *options = preparation->options;
    Program *program = preparation->program;
    preparation->context = context;
    program_best_case(program, &preparation->assumed);
    preparation->assumed.overlapping = options->overlapping;
    preparation->assumed.empty = options->empty;
    for (int i = 0; i < options->size_count; i++) take_value(preparation, &options->sizes[i], true);
    for (int i = 0; i < options->alignment_count; i++) take_value(preparation, &options->alignments[i], false);
    choose(preparation);
    if (survey_sizes(preparation) > MOST_COMBINATIONS)
        fail_as(context, FAULT_VALUE, NOWHERE,
                "%s: its run-time sizes could need more than %d variants; give sample values for some of them",
                program->name, MOST_COMBINATIONS);
    vary_sizes(preparation, program->parameter_count);
    make_machine_code(preparation);
}

bool tilecc_precompile(tilecc_kernel *kernel, const tilecc_precompile_options *options, tilecc_error *error) {
    static const tilecc_precompile_options DEFAULTS;
    return api_call(precompile, &(Preparation){.program = &kernel->program, .options = options ? options : &DEFAULTS},
                    error);
}
