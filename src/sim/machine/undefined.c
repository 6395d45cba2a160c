// Marks undefined bits, and reports where they came from.
#include "sim/machine/undefined.h"

#include "sim/machine/memory.h"
#include "sim/machine/report.h"

void sim_undefine(Warp *warp, Value result, uint32_t lane, uint64_t bits, Origin origin) {
    uint64_t all = low_bits(result.bits);
    for (uint32_t word = 0; word <= (result.bits > 32); word++) {
        uint32_t slot = result.slot + word, part = (uint32_t)((bits & all) >> 32 * word);
        if (!part) continue;
        SlotState *state = &warp->memory.states[slot];
        state->undefined |= 1U << lane;
        if (first_lane(state->undefined) == lane) warp->memory.origins[slot] = origin; // the lane that reports name
        if (part == (uint32_t)all) continue;
        state->partial |= 1U << lane;
        warp->memory.shadow[slot][lane] = part;
    }
}

Origin sim_origin_of(const Warp *warp, Value value) {
    uint32_t slot = value.slot + (value.bits > 32 && !warp->memory.states[value.slot].undefined);
    return warp->memory.origins[slot];
}

Origin sim_origin_at(const Warp *warp, const Place *place, size_t offset) {
    return (Origin){warp->at, (uint32_t)(place->address + offset), place->space};
}

static const char *describe_origin(Cluster *cluster, Origin origin) {
    if (!origin.load) return "a register that was never written";
    const char *where = origin.space == SPACE_SHARED  ? sim_name_shared(cluster, origin.load, origin.address)
                        : origin.space == SPACE_LOCAL ? "local memory"
                        : origin.space == SPACE_GLOBAL
                            ? "a lane that took no part"
                            : format_string(&cluster->context, "lane %u, column %u of tensor memory",
                                            origin.address >> 16, origin.address & 0xFFFF);
    return format_string(&cluster->context, "%s (%s)", where, sim_name_instruction(cluster, origin.load));
}

void sim_report_undefined(const Warp *warp, int lane, Origin origin, const char *use) {
    sim_fault(warp, lane, TILECC_SIM_UNINITIALIZED, "an uninitialised value %s; it comes from %s", use,
              describe_origin(warp->cluster, origin));
}

void sim_check_bits(const Warp *warp, Value value, uint32_t lanes, const char *use) {
    EACH_LANE (lane, lanes)
        if (undefined_bits(warp, value, lane)) sim_report_undefined(warp, (int)lane, sim_origin_of(warp, value), use);
}

void sim_require_sources(const Warp *warp, const Instruction *in, uint32_t lanes) {
    for (int i = in->result_count; i < in->operand_count; i++)
        require_defined(warp, in->operands[i], lanes, "is an address or controls this instruction");
}

void sim_require_bytes(const Warp *warp, uint32_t lane, const Place *from, size_t bytes, const Place *to) {
    uint8_t any = 0;
    for (size_t i = 0; i < bytes; i++) any |= from->undefined[i];
    for (size_t i = 0; any; i++)
        if (from->undefined[i])
            sim_report_undefined(
                warp, (int)lane, sim_origin_at(warp, from, i),
                format_string(&warp->cluster->context, "is written to %s", sim_name_place(warp, to, i)));
}
