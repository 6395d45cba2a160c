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
    return (Origin){warp->at, place->address + offset, place->space};
}

static const char *name_origin(Cluster *cluster, Origin origin) {
    uint32_t offset = (uint32_t)origin.address;
    switch ((int)origin.space) {
    case SPACE_SHARED: return sim_name_shared(cluster, origin.load, offset);
    case SPACE_LOCAL: return "local memory";
    case SPACE_GLOBAL:
        return format_string(&cluster->context, "%s, which nothing has written",
                             sim_name_global(cluster, origin.address));
    case ORIGIN_IDLE_LANE: return "a lane that took no part";
    default:
        return format_string(&cluster->context, "lane %u, column %u of tensor memory", offset >> 16, offset & 0xFFFF);
    }
}

static const char *describe_origin(Cluster *cluster, Origin origin) {
    if (!origin.load) return "a register that was never written";
    return format_string(&cluster->context, "%s (%s)", name_origin(cluster, origin),
                         sim_name_instruction(cluster, origin.load));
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

// Other host threads set other bits of the map meanwhile.
void sim_note_written(const Place *place, size_t bytes) {
    if (!place->range || !place->range->written) return;
    for (size_t at = place->address - place->range->start, end = at + bytes, count; at < end; at += count) {
        count = end - at < 8 - at % 8 ? end - at : 8 - at % 8;
        uint8_t *bits = &place->range->written[at / 8];
        if (count == 8)
            __atomic_store_n(bits, UINT8_MAX, __ATOMIC_RELAXED);
        else
            __atomic_fetch_or(bits, (uint8_t)(low_bits((int)count) << at % 8), __ATOMIC_RELAXED);
    }
}

static bool is_written(const Place *place, size_t offset) {
    size_t at = place->address + offset - place->range->start;
    return __atomic_load_n(&place->range->written[at / 8], __ATOMIC_RELAXED) >> at % 8 & 1;
}

static size_t first_unwritten(const Place *place, size_t bytes) {
    size_t offset = 0;
    while (offset < bytes && is_written(place, offset)) offset++;
    return offset;
}

bool sim_mark_unwritten(const Place *place, size_t bytes, uint8_t *undefined) {
    if (first_unwritten(place, bytes) == bytes) return false;
    for (size_t i = 0; i < bytes; i++) undefined[i] = is_written(place, i) ? 0 : 0xFF;
    return true;
}

void sim_require_written(const Warp *warp, uint32_t lane, const Place *place, size_t bytes) {
    size_t offset = place->range && place->range->written ? first_unwritten(place, bytes) : bytes;
    if (offset < bytes)
        sim_fault(warp, (int)lane, TILECC_SIM_UNINITIALIZED, "this updates %s, which nothing has written",
                  sim_name_place(warp, place, offset));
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
