// Finds the parameters that a kernel may write through, so that reads of the other arguments need no record.
//
// Each slot gets the set of parameters that its value may be computed from, ignoring the order of instructions. An
// address that comes from none of them, such as one read from a table, may point anywhere.
#include "sim/isa/isa.h"
#include "sim/read/decoder.h"

static uint64_t parameter_bit(uint64_t offset) {
    return UINT64_C(1) << (offset / 8 < 63 ? offset / 8 : 63);
}

// Only 64-bit values carry pointers, and their low slots stand for them.
static uint64_t sources_of(const Instruction *in, const uint64_t *sets, int result) {
    if (in->execute == sim_load_parameter) return parameter_bit((uint64_t)in->count + 4 * (uint64_t)result);
    uint64_t set = 0;
    for (int i = in->result_count; in->compute && i < in->operand_count; i++) set |= sets[in->operands[i].slot];
    return set;
}

static bool propagate(const SimKernel *kernel, uint64_t *sets) {
    bool changed = false;
    for (const Instruction *in = kernel->code; in < kernel->code + kernel->code_count; in++) {
        for (int i = 0; i < in->result_count; i++) {
            uint64_t *set = &sets[in->operands[i].slot], more = sources_of(in, sets, i) & ~*set;
            changed |= more != 0;
            *set |= more;
        }
    }
    return changed;
}

uint64_t sim_find_written_parameters(Context *context, const SimKernel *kernel) {
    uint64_t *sets = NEW_ARRAY(context, uint64_t, kernel->slot_count), written = 0;
    vec_each (preset, kernel->presets)
        if (preset->kind == PRESET_PARAMETER) sets[preset->slot] = parameter_bit(preset->value);
    while (propagate(kernel, sets)) continue;
    for (const Instruction *in = kernel->code; in < kernel->code + kernel->code_count; in++) {
        if (!(in->flags & FLAG_STORES) || (in->space != SPACE_GLOBAL && in->space != SPACE_GENERIC)) continue;
        uint64_t set = sets[in->operands[in->result_count].slot];
        written |= set ? set : UINT64_MAX;
    }
    return written;
}
