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

void program_best_case(const Program *program, Assumed *assumed) {
    *assumed = (Assumed){0};
    for (int i = 0; i < program->slot_count; i++) assumed->divisors[i] = (uint8_t)program->slots[i].wanted;
}

void program_worst_case(const Program *program, Assumed *assumed) {
    *assumed = (Assumed){.overlapping = true, .empty = true};
    for (int i = 0; i < program->slot_count; i++) {
        const Slot *slot = &program->slots[i];
        assumed->divisors[i] = (uint8_t)(slot->rank ? max64(slot->bits / 8, 1) : 1);
    }
}

bool variant_assumes(const Program *program, const Variant *variant, const Assumed *assumed) {
    return !memcmp(&variant->assumed, assumed, offsetof(Assumed, divisors) + (size_t)program->slot_count);
}

static Variant *find_variant(const Program *program, const Assumed *assumed) {
    Variant *variant = program->variants;
    while (variant && !variant_assumes(program, variant, assumed)) variant = variant->next;
    return variant;
}

typedef struct {
    Program *program;
    const Assumed *assumed;
    Variant *variant;
} Request;

static void add_variant(void *data) {
    Request *request = data;
    Program *program = request->program;
    request->variant = find_variant(program, request->assumed); // another thread may have come first
    if (request->variant) return;

    Variant *variant = NEW(&program->memory, Variant);
    variant->assumed = *request->assumed;
    program->compile(program, variant);
    for (int i = 0; i < variant->map_count; i++) variant->maps[i].cache = map_cache_new(&program->memory);

    _Atomic(Variant *) *end = &program->variants;
    while (*end) end = &(*end)->next;
    *end = request->variant = variant;
}

Variant *program_variant(Context *context, Program *program, const Assumed *assumed) {
    Request request = {program, assumed, find_variant(program, assumed)};
    if (!request.variant) program_locked(context, program, add_variant, &request);
    return request.variant;
}
