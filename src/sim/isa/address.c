// Addresses moved between state spaces, and between the blocks of a cluster; and notes on the indices behind them.
#include "sim/isa/isa.h"
#include "sim/machine/memory.h"
#include "sim/machine/report.h"
#include "sim/machine/undefined.h"

LANEWISE(into_window, uint32_t, uint64_t, SOURCE_IN(uint64_t, 1) + a)
LANEWISE(out_of_window, uint32_t, uint64_t, a - b)

static uint64_t window_of(Space space) {
    return space == SPACE_SHARED || space == SPACE_CLUSTER ? SHARED_WINDOW : space == SPACE_LOCAL ? LOCAL_WINDOW : 0;
}

// The generic address at which a space starts.
static Value window_value(Decoder *decoder, Space space) {
    if (space == SPACE_PARAMETER) return sim_preset(decoder, PRESET_PARAMETER_WINDOW, 0, 64);
    if (space == SPACE_CONSTANT) return sim_preset(decoder, PRESET_VARIABLE, 0, 64);
    return sim_constant(decoder, window_of(space), 64);
}

Value sim_generic_address(Decoder *decoder, int index) {
    Space space = SPACE_GENERIC;
    Value address = sim_address(decoder, index, &space);
    if (space <= SPACE_GLOBAL) return address;
    Value generic = sim_scratch(decoder, 64);
    sim_emit_compute(decoder, into_window, SPREAD_ALL, VALUES(generic, address, window_value(decoder, space)));
    generic.offset = address.offset;
    return generic;
}

void sim_decode_cvta(Decoder *decoder) {
    Compute convert = sim_take(decoder, "to") ? out_of_window : into_window;
    Space space = sim_take_space(decoder);
    PtxType type = sim_take_type(decoder);
    Value result = sim_result(decoder, 0, type), address = sim_source(decoder, 1, type);
    if (space <= SPACE_GLOBAL)
        sim_emit_move(decoder, result, address);
    else
        sim_emit_compute(decoder, convert, SPREAD_ALL, VALUES(result, address, window_value(decoder, space)));
}

// The sources are the address and the block's rank.
static uint64_t is_in_space(const Instruction *in, const uint64_t *sources) {
    uint64_t window = sources[0] & ~(uint64_t)UINT32_MAX;
    if (window != SHARED_WINDOW && window != LOCAL_WINDOW) window = 0;
    bool inside =
        window == window_of(in->space) && (in->space != SPACE_SHARED || shared_rank(sources[0]) == sources[1]);
    return inside ? UINT32_MAX : 0;
}

void sim_decode_isspacep(Decoder *decoder) {
    if (sim_take_any(decoder, "const param param::entry") >= 0)
        sim_reject(decoder, "that space has no window of its own");
    Value rank = sim_preset(decoder, PRESET_CLUSTER_RANK, 0, 32);
    Space space = sim_take_space(decoder);
    sim_emit_scalar(decoder, is_in_space, SPREAD_ALL,
                    VALUES(sim_result(decoder, 0, PTX_PRED), sim_source(decoder, 1, PTX_U64), rank))
        ->space = space;
}

static uint64_t in_other_block(const Instruction *in, const uint64_t *sources) {
    (void)in;
    uint64_t rank = sources[1] < 0xFF ? sources[1] : 0xFF;
    return (sources[0] & ~(UINT64_C(0xFF) << RANK_SHIFT)) | rank << RANK_SHIFT;
}

LANEWISE(rank_of, uint32_t, uint32_t, a >> RANK_SHIFT)

void sim_decode_mapa(Decoder *decoder) {
    sim_take(decoder, "shared::cluster");
    PtxType type = sim_take_type(decoder);
    Value address = sim_source(decoder, 1, type);
    if (!strcmp(decoder->name, "mapa"))
        sim_emit_scalar(decoder, in_other_block, SPREAD_ALL,
                        VALUES(sim_result(decoder, 0, type), address, sim_source(decoder, 2, PTX_U32)));
    else
        sim_emit_compute(decoder, rank_of, SPREAD_ALL, VALUES(sim_result(decoder, 0, PTX_U32), address));
}

// The sources are the guard, the first index, how many there are, and the size of their dimension. What is undefined
// is left for the access to report.
static Step check_indices(Warp *warp, const Instruction *in, uint32_t lanes) {
    const Value *sources = in->operands;
    lanes &= sim_true_lanes(slot_of(warp, sources[0])) & ~undefined_lanes(warp, sources[0]) &
             ~undefined_lanes(warp, sources[1]);
    int64_t count = slot_of(warp, sources[2])[0], size = slot_of(warp, sources[3])[0];
    EACH_LANE (lane, lanes) {
        int64_t first = (int64_t)extend(in->type, lane_of(warp, sources[1], lane));
        if (first >= 0 && first <= size - count) continue;
        sim_fault(warp, (int)lane, TILECC_SIM_BOUNDS,
                  "out of bounds: this uses index %lld of %s, in a dimension of size %lld",
                  (long long)(first < 0 || first >= size ? first : first + count - 1),
                  in->from->buffers[0] ? in->from->buffers[0]->name : "a shared buffer", (long long)size);
    }
    return STEP_NEXT;
}

// The sources are the offsets of a thread's updates, which all read before any writes.
static Step check_distinct(Warp *warp, const Instruction *in, uint32_t lanes) {
    for (int later = 0; later < in->operand_count; later++) {
        lanes &= ~undefined_lanes(warp, in->operands[later]);
        EACH_LANE (lane, lanes) {
            int64_t offset = (int64_t)extend(in->type, lane_of(warp, in->operands[later], lane));
            for (int earlier = 0; offset >= 0 && earlier < later; earlier++)
                if (offset == (int64_t)extend(in->type, lane_of(warp, in->operands[earlier], lane)))
                    sim_fault(warp, (int)lane, TILECC_SIM_RACE,
                              "race: two iterations of a parallel loop update the element at offset %lld, and one "
                              "update is lost; use an atomic",
                              (long long)offset);
        }
    }
    return STEP_NEXT;
}

void sim_decode_index_note(Decoder *decoder) {
    sim_take_one(decoder, "index");
    PtxType type = sim_take_one(decoder, "s32 s64") ? PTX_S64 : PTX_S32;
    if (sim_take(decoder, "distinct")) {
        const Syntax *list = sim_operand(decoder, 0);
        Values offsets = {0};
        for (int i = 0; i < list->count; i++)
            sim_add(decoder, &offsets, sim_read(decoder, sim_item(decoder, list, i), type));
        sim_emit(decoder, check_distinct, 0, offsets.count, offsets.items)->type = type;
        return;
    }
    Value guard = sim_source(decoder, 0, PTX_PRED), first = sim_source(decoder, 1, type);
    sim_emit(decoder, check_indices, 0,
             VALUES(guard, first, sim_source(decoder, 2, PTX_U32), sim_source(decoder, 3, PTX_U32)))
        ->type = type;
}
