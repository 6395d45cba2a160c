// What the lanes of a warp do together: shuffles, votes, matches, reductions and elections.
//
// Each has the results d and p, then a source a, and the member mask last. Lanes may name different members, so one
// instruction can serve several groups. None orders memory, though a launch that is not strict lets them.
#include "sim/isa/isa.h"
#include "sim/machine/clock.h"
#include "sim/machine/report.h"
#include "sim/machine/undefined.h"

enum { RESULT, PREDICATE, SOURCE };

typedef struct {
    uint32_t value;
    bool predicate;
    uint32_t undefined;
} Outcome;

// What one lane gets, given the members of its group that are here.
typedef Outcome (*Collective)(const Warp *warp, const Instruction *in, uint32_t lane, uint32_t group);

ALWAYS_INLINE Step run_collective(Warp *warp, const Instruction *in, uint32_t lanes, Collective collective,
                                  bool same_for_group) {
    for (int i = SOURCE + 1; i < in->operand_count; i++)
        require_defined(warp, in->operands[i], lanes, "chooses a lane");
    const uint32_t *members = slot_of(warp, in->operands[in->operand_count - 1]);
    uint32_t wanted = 0;
    EACH_LANE (lane, lanes) {
        wanted |= members[lane];
        if (!(members[lane] >> lane & 1))
            sim_fault(warp, (int)lane, TILECC_SIM_UNSUPPORTED, "the thread is not in its own member mask, 0x%08x",
                      members[lane]);
    }
    if (!sim_converged(warp, lanes, wanted)) return STEP_BLOCK;
    if (!warp->cluster->launch->strict) sim_sync_lanes(warp, lanes);

    Outcome outcomes[WARP_LANES];
    uint32_t first = first_lane(lanes);
    EACH_LANE (lane, lanes)
        outcomes[lane] = same_for_group && lane != first && members[lane] == members[first]
                             ? outcomes[first]
                             : collective(warp, in, lane, members[lane] & lanes);
    Origin origin = undefined_lanes(warp, in->operands[SOURCE]) & lanes ? sim_origin_of(warp, in->operands[SOURCE])
                                                                        : (Origin){in, 0, ORIGIN_IDLE_LANE};
    define_slot(warp, in->operands[RESULT].slot, lanes);
    define_slot(warp, in->operands[PREDICATE].slot, lanes);
    EACH_LANE (lane, lanes) {
        slot_of(warp, in->operands[RESULT])[lane] = outcomes[lane].value;
        slot_of(warp, in->operands[PREDICATE])[lane] = outcomes[lane].predicate ? UINT32_MAX : 0;
        if (outcomes[lane].undefined) sim_undefine(warp, in->operands[RESULT], lane, outcomes[lane].undefined, origin);
    }
    return STEP_NEXT;
}

static Instruction *emit(Decoder *decoder, Execute execute, int source_count, PtxType type) {
    sim_take(decoder, "sync");
    const Syntax *result = sim_operand(decoder, 0);
    Values values = {0};
    sim_add(decoder, &values, sim_write(decoder, result, PTX_B32));
    sim_add(decoder, &values, result->second ? sim_write(decoder, result->second, PTX_PRED) : sim_scratch(decoder, 32));
    if (!source_count) sim_add(decoder, &values, sim_constant(decoder, 0, 32));
    for (int i = 1; i <= source_count + 1; i++)
        sim_add(decoder, &values, sim_source(decoder, i, i == 1 ? type : PTX_B32));
    Instruction *in = sim_emit(decoder, execute, 2, values.count, values.items);
    in->type = type;
    return in;
}

static uint32_t any_undefined(const Warp *warp, const Instruction *in, uint32_t group) {
    return undefined_lanes(warp, in->operands[SOURCE]) & group ? UINT32_MAX : 0;
}

enum { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BUTTERFLY, SHUFFLE_INDEX };

ALWAYS_INLINE Outcome shuffle_lane(const Warp *warp, const Instruction *in, uint32_t lane, uint32_t group) {
    uint32_t b = slot_of(warp, in->operands[SOURCE + 1])[lane] & 31, c = slot_of(warp, in->operands[SOURCE + 2])[lane];
    uint32_t segment = c >> 8 & 31, limit = (lane & segment) | (c & 31 & ~segment);
    uint32_t from = in->operation == SHUFFLE_UP          ? lane - b
                    : in->operation == SHUFFLE_DOWN      ? lane + b
                    : in->operation == SHUFFLE_BUTTERFLY ? lane ^ b
                                                         : (lane & segment) | (b & ~segment);
    bool valid = in->operation == SHUFFLE_UP ? (int32_t)from >= (int32_t)limit : from <= limit;
    if (!valid) from = lane;
    Value source = in->operands[SOURCE];
    return (Outcome){slot_of(warp, source)[from], valid,
                     group >> from & 1 ? undefined_word(warp, source.slot, from) : UINT32_MAX};
}

static Step shuffle(Warp *warp, const Instruction *in, uint32_t lanes) {
    return run_collective(warp, in, lanes, shuffle_lane, false);
}

void sim_decode_shuffle(Decoder *decoder) {
    int mode = sim_take_one(decoder, "up down bfly idx");
    sim_take(decoder, "b32");
    emit(decoder, shuffle, 3, PTX_B32)->operation = mode;
}

enum { VOTE_ALL, VOTE_ANY, VOTE_UNIFORM, VOTE_BALLOT };

static Outcome vote_lane(const Warp *warp, const Instruction *in, uint32_t lane, uint32_t group) {
    (void)lane;
    uint32_t ayes = sim_true_lanes(slot_of(warp, in->operands[SOURCE])) & group;
    if (in->operation == VOTE_BALLOT)
        return (Outcome){ayes, false, undefined_lanes(warp, in->operands[SOURCE]) & group};
    bool carried = in->operation == VOTE_ANY ? ayes != 0 : ayes == group || (in->operation == VOTE_UNIFORM && !ayes);
    return (Outcome){carried ? UINT32_MAX : 0, false, any_undefined(warp, in, group)};
}

static Step vote(Warp *warp, const Instruction *in, uint32_t lanes) {
    return run_collective(warp, in, lanes, vote_lane, true);
}

void sim_decode_vote(Decoder *decoder) {
    int mode = sim_take_one(decoder, "all any uni ballot");
    sim_take_one(decoder, "pred b32");
    emit(decoder, vote, 1, PTX_PRED)->operation = mode;
}

static Outcome match_lane(const Warp *warp, const Instruction *in, uint32_t lane, uint32_t group) {
    uint32_t same = 0;
    EACH_LANE (other, group)
        same |= (uint32_t)(lane_of(warp, in->operands[SOURCE], other) == lane_of(warp, in->operands[SOURCE], lane))
                << other;
    return (Outcome){in->operation && same != group ? 0 : same, same == group, any_undefined(warp, in, group)};
}

static Step match(Warp *warp, const Instruction *in, uint32_t lanes) {
    return run_collective(warp, in, lanes, match_lane, false);
}

void sim_decode_match(Decoder *decoder) {
    int all = sim_take_one(decoder, "any all");
    emit(decoder, match, 1, sim_take_one(decoder, "b32 b64") ? PTX_B64 : PTX_B32)->operation = all;
}

enum { OF_SIZES = 1, KEEP_NAN = 2 };

static Outcome redux_lane(const Warp *warp, const Instruction *in, uint32_t lane, uint32_t group) {
    const uint32_t *values = slot_of(warp, in->operands[SOURCE]);
    uint32_t mask = in->flags & OF_SIZES ? 0x7FFFFFFF : UINT32_MAX, total = values[lane] & mask;
    EACH_LANE (other, group & ~(1U << lane)) {
        uint32_t value = values[other] & mask;
        if (in->type == PTX_F32)
            total = canonical_bits((float)sim_float_extreme(as_float(total), as_float(value),
                                                            in->operation == ATOMIC_MAX, in->flags & KEEP_NAN));
        else
            sim_reduce_into((uint8_t *)&total, (const uint8_t *)&value, sizeof total, (AtomicOperation)in->operation,
                            in->type);
    }
    return (Outcome){total, false, any_undefined(warp, in, group)};
}

static Step redux(Warp *warp, const Instruction *in, uint32_t lanes) {
    return run_collective(warp, in, lanes, redux_lane, true);
}

void sim_decode_redux(Decoder *decoder) {
    static const PtxType TYPES[] = {PTX_B32, PTX_U32, PTX_S32, PTX_F32};
    int operation = sim_take_one(decoder, REDUCTION_NAMES);
    Instruction *in = emit(decoder, redux, 1, TYPES[sim_take_one(decoder, "b32 u32 s32 f32")]);
    in->operation = operation;
    in->flags = (sim_take(decoder, "abs") ? OF_SIZES : 0) | (sim_take(decoder, "NaN") ? KEEP_NAN : 0);
}

static Outcome elect_lane(const Warp *warp, const Instruction *in, uint32_t lane, uint32_t group) {
    (void)warp, (void)in;
    return (Outcome){first_lane(group), lane == first_lane(group), 0};
}

static Step elect(Warp *warp, const Instruction *in, uint32_t lanes) {
    return run_collective(warp, in, lanes, elect_lane, false);
}

void sim_decode_elect(Decoder *decoder) {
    emit(decoder, elect, 0, PTX_B32);
}

static Step active_mask(Warp *warp, const Instruction *in, uint32_t lanes) {
    EACH_LANE (lane, lanes) set_lane(warp, in->operands[0], lane, lanes);
    return STEP_NEXT;
}

void sim_decode_activemask(Decoder *decoder) {
    sim_take(decoder, "b32");
    sim_emit(decoder, active_mask, 1, VALUES(sim_result(decoder, 0, PTX_B32)));
}
