// Follows undefined bits through registers. They are a fault only where they would decide something.
#ifndef TILECC_SIM_MACHINE_UNDEFINED_H
#define TILECC_SIM_MACHINE_UNDEFINED_H

#include "sim/machine/race.h"

static inline uint32_t undefined_lanes(const Warp *warp, Value value) {
    const SlotState *states = warp->memory.states;
    return states[value.slot].undefined | states[value.slot + (value.bits > 32)].undefined;
}

static inline uint32_t undefined_word(const Warp *warp, uint32_t slot, uint32_t lane) {
    const SlotState *state = &warp->memory.states[slot];
    return !(state->undefined >> lane & 1) ? 0
           : state->partial >> lane & 1    ? warp->memory.shadow[slot][lane]
                                           : UINT32_MAX;
}

// Among the bits that the instruction uses.
static inline uint64_t undefined_bits(const Warp *warp, Value value, uint32_t lane) {
    uint64_t high = value.bits > 32 ? undefined_word(warp, value.slot + 1, lane) : 0;
    return (undefined_word(warp, value.slot, lane) | high << 32) & low_bits(value.bits);
}

// Every write to a slot calls this.
static inline void define_slot(Warp *warp, uint32_t slot, uint32_t lanes) {
    SlotState *state = &warp->memory.states[slot];
    state->undefined &= ~lanes;
    state->partial &= ~lanes;
    state->written = warp->wgmma_fences + 1;
}

// Writes one lane of a result.
static inline void set_lane(Warp *warp, Value result, uint32_t lane, uint64_t bits) {
    for (uint32_t word = 0; word <= (result.bits > 32); word++) {
        warp->memory.slots[result.slot + word][lane] = (uint32_t)(bits >> 32 * word);
        define_slot(warp, result.slot + word, 1U << lane);
    }
}

// Marks bits of a lane that has just been written.
void sim_undefine(Warp *warp, Value result, uint32_t lane, uint64_t bits, Origin origin);

Origin sim_origin_of(const Warp *warp, Value value);
Origin sim_origin_at(const Warp *warp, const Place *place, size_t offset);

// `use` ends the sentence "an uninitialised value ...".
_Noreturn void sim_report_undefined(const Warp *warp, int lane, Origin origin, const char *use);

void sim_check_bits(const Warp *warp, Value value, uint32_t lanes, const char *use);

static inline void require_defined(const Warp *warp, Value value, uint32_t lanes, const char *use) {
    if (undefined_lanes(warp, value) & lanes) sim_check_bits(warp, value, lanes, use);
}

// For an instruction whose sources are all addresses, counts and the like.
void sim_require_sources(const Warp *warp, const Instruction *in, uint32_t lanes);

// Global memory is defined, except for the bytes of a range with a `written` map that nothing has written.
void sim_note_written(const Place *place, size_t bytes);
bool sim_mark_unwritten(const Place *place, size_t bytes, uint8_t *undefined);

// Returns whether there are such bytes here, and if so gives `undefined` a bit for each of their bits.
static inline bool find_unwritten(const Place *place, size_t bytes, uint8_t *undefined) {
    return place->range && place->range->written && sim_mark_unwritten(place, bytes, undefined);
}

// For an atomic update of global memory.
void sim_require_written(const Warp *warp, uint32_t lane, const Place *place, size_t bytes);

// Fails if any of these bytes, which are on their way to global memory, is undefined.
void sim_require_bytes(const Warp *warp, uint32_t lane, const Place *from, size_t bytes, const Place *to);

#endif
