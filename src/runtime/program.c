// Keeps a program's variants.
#include "runtime/program.h"

#include "base/integer.h"
#include "runtime/maps.h"

#include <string.h>

void program_start(Program *program) {
    pthread_mutex_init(&program->lock, NULL);
}

void program_release(Program *program) {
    for (Variant *variant = program->variants; variant; variant = variant->next)
        if (variant->simulated) tilecc_sim_free(variant->simulated);
    context_release(&program->memory);
    pthread_mutex_destroy(&program->lock);
}

void program_locked(Context *context, Program *program, void (*body)(void *), void *data) {
    pthread_mutex_lock(&program->lock);
    bool succeeded = context_protect(&program->memory, body, data);
    if (!succeeded) context->fault = program->memory.fault;
    pthread_mutex_unlock(&program->lock);
    if (!succeeded) fail_again(context);
}

static bool is_always_wide(const Program *program) {
    return program->outgrowth->op == FORMULA_CONSTANT && program->outgrowth->value;
}

void program_best_case(const Program *program, Assumed *assumed) {
    *assumed = (Assumed){.wide = is_always_wide(program)};
    for (int i = 0; i < program->slot_count; i++) assumed->divisors[i] = (uint8_t)program->slots[i].wanted;
}

void program_worst_case(const Program *program, Assumed *assumed) {
    *assumed = (Assumed){.overlapping = true, .empty = true, .wide = is_always_wide(program)};
    for (int i = 0; i < program->slot_count; i++) {
        const Slot *slot = &program->slots[i];
        assumed->divisors[i] = (uint8_t)(slot->rank ? max64(slot->bits / 8, 1) : 1);
    }
}

static bool is_same(const Program *program, const Assumed *a, const Assumed *b) {
    return !memcmp(a, b, offsetof(Assumed, divisors) + (size_t)program->slot_count);
}

bool variant_assumes(const Program *program, const Variant *variant, const Assumed *assumed) {
    return is_same(program, &variant->assumed, assumed);
}

static Variant *find_variant(const Program *program, const Assumed *assumed) {
    Variant *variant = program->variants;
    while (variant && !variant_assumes(program, variant, assumed)) variant = variant->next;
    return variant;
}

Variant *program_distinct(const Program *program, int index) {
    Variant *variant = program->variants;
    while (variant && (variant->original != variant || index--)) variant = variant->next;
    return variant;
}

// ---- Adding a variant ----

static bool has_same_code(const Variant *a, const Variant *b) {
    if (strcmp(a->ptx, b->ptx) != 0) return false;
    for (int i = 0; i < a->stage_count; i++)
        if (a->stages[i].shared_bytes != b->stages[i].shared_bytes ||
            a->stages[i].persistent != b->stages[i].persistent)
            return false;
    return true;
}

typedef struct {
    Program *program;
    Assumed assumed;
    bool is_trial;
    Variant *variant;
} Request;

// A trial is kept only if it has the first variant's code.
static void add_variant(void *data) {
    Request *request = data;
    Program *program = request->program;
    request->variant = find_variant(program, &request->assumed); // another thread may have come first
    if (request->variant) return;

    Variant *variant = NEW(&program->memory, Variant), *original = program->variants;
    variant->assumed = request->assumed;
    variant->is_trial = request->is_trial;
    program->compile(program, variant);
    while (original && !has_same_code(original, variant)) original = original->next;
    variant->original = original ? original : variant;
    bool is_best = original == program->variants;
    if (request->is_trial && !is_best) return;
    for (int i = 0; i < variant->map_count; i++) variant->maps[i].cache = map_cache_new(&program->memory);

    _Atomic(Variant *) *end = &program->variants;
    while (*end) end = &(*end)->next;
    *end = request->variant = variant;
    if (is_best && variant->assumed.wide == is_always_wide(program)) program->best = &variant->assumed;
}

Variant *program_variant(Context *context, Program *program, const Assumed *assumed) {
    Request request = {program, *assumed, false, find_variant(program, assumed)};
    if (!request.variant) program_locked(context, program, add_variant, &request);
    return request.variant;
}

// ---- Choosing one ----

static void assume_no_more_than(const Program *program, Assumed *assumed, const Assumed *limit) {
    assumed->overlapping |= limit->overlapping;
    assumed->empty |= limit->empty;
    for (int i = 0; i < program->slot_count; i++)
        assumed->divisors[i] = divisor_within(assumed->divisors[i], limit->divisors[i]);
}

// Gives one assumption, numbered as in `tried`, the value that it has in `from`. Returns whether that changed it.
static bool take_assumption(const Program *program, Assumed *assumed, const Assumed *from, int which) {
    Assumed before = *assumed;
    if (which < program->slot_count)
        assumed->divisors[which] = from->divisors[which];
    else if (which == program->slot_count)
        assumed->overlapping = from->overlapping;
    else
        assumed->empty = from->empty;
    return !is_same(program, assumed, &before);
}

static void try_without_and_add(void *data) {
    Request *request = data;
    Program *program = request->program;
    Assumed worst;
    program_worst_case(program, &worst);
    for (int which = 0; which < program->slot_count + 2; which++) {
        assume_no_more_than(program, &request->assumed, program->best);
        Request trial = {program, *(const Assumed *)program->best, true, NULL};
        if (program->tried[which] || !take_assumption(program, &trial.assumed, &request->assumed, which)) continue;
        program->tried[which] = true;
        take_assumption(program, &trial.assumed, &worst, which);
        // A trial that cannot be compiled shows that the assumption is used.
        if (!is_same(program, &trial.assumed, &request->assumed))
            context_protect(&program->memory, add_variant, &trial);
    }
    assume_no_more_than(program, &request->assumed, program->best);
    add_variant(request);
}

Variant *program_choose(Context *context, Program *program, const Assumed *holds) {
    Variant *variant = find_variant(program, holds);
    if (variant) return variant;
    Request request = {program, *holds, false, NULL};
    program_locked(context, program, try_without_and_add, &request);
    return request.variant;
}
