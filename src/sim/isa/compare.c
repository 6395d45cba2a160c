// Comparisons. Each is the set of outcomes for which it holds.
#include "sim/isa/isa.h"

#include <math.h>

enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8, FLUSH = 16, UPPER_HALF = 32 };

ALWAYS_INLINE uint32_t holds(const Instruction *in, bool less, bool equal, bool greater) {
    uint32_t outcome = (less ? LESS : 0) | (equal ? EQUAL : 0) | (greater ? GREATER : 0);
    return (outcome ? outcome : UNORDERED) & in->flags ? UINT32_MAX : 0;
}

LANEWISE(compare_s32, int32_t, uint32_t, holds(in, (a < b), a == b, (a > b)))
LANEWISE(compare_u32, uint32_t, uint32_t, holds(in, (a < b), a == b, (a > b)))
LANEWISE(compare_s64, int64_t, uint32_t, holds(in, (a < b), a == b, (a > b)))
LANEWISE(compare_f32, uint32_t, uint32_t,
         holds(in, as_float(a) < as_float(b), as_float(a) == as_float(b), as_float(a) > as_float(b)))

static double float_in(const Instruction *in, uint64_t bits) {
    PtxType type = element_of(in->type);
    double value = sim_decode(type, in->flags & UPPER_HALF ? bits >> 16 : bits);
    return in->flags & FLUSH && fabs(value) < (type == PTX_F16 ? 0x1p-14 : 0x1p-126) ? 0 : value;
}

static uint64_t compare_any(const Instruction *in, const uint64_t *sources) {
    if (is_float(in->type)) {
        double a = float_in(in, sources[0]), b = float_in(in, sources[1]);
        return holds(in, (a < b), a == b, (a > b));
    }
    uint64_t bias = is_signed(in->type) ? UINT64_C(1) << 63 : 0;
    uint64_t a = extend(in->type, sources[0]) ^ bias, b = extend(in->type, sources[1]) ^ bias;
    return holds(in, (a < b), a == b, (a > b));
}

typedef struct {
    PtxType type;
    unsigned flags;
    Value a, b;
    int combine; // and, or, xor, or -1
    Value with;
} Comparison;

static void emit_comparison(Decoder *decoder, const Comparison *comparison, unsigned toggled, Value result) {
    PtxType type = comparison->type;
    Compute fast = type == PTX_S32                                   ? compare_s32
                   : type == PTX_U32 || type == PTX_B32              ? compare_u32
                   : type == PTX_S64                                 ? compare_s64
                   : type == PTX_F32 && !(comparison->flags & FLUSH) ? compare_f32
                                                                     : NULL;
    Value outcome = comparison->combine < 0 ? result : sim_scratch(decoder, 32);
    Instruction *in = sim_emit_scalar(decoder, compare_any, is_pair(type) ? SPREAD_BITS : SPREAD_ALL,
                                      VALUES(outcome, comparison->a, comparison->b));
    in->type = type;
    in->flags = comparison->flags ^ toggled;
    if (fast) in->compute = fast;
    if (comparison->combine >= 0) sim_emit_logic(decoder, comparison->combine, result, outcome, comparison->with);
}

static Comparison take_comparison(Decoder *decoder) {
    static const unsigned OUTCOMES[] = {2, 5, 1, 3, 4, 6, 1, 3, 4, 6, 10, 13, 9, 11, 12, 14, 7, 8};
    Comparison comparison = {.type = sim_take_type(decoder), .combine = sim_take_any(decoder, "and or xor")};
    comparison.flags = OUTCOMES[sim_take_one(decoder, "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan")];
    if (sim_take(decoder, "ftz")) comparison.flags |= FLUSH;
    comparison.a = sim_source(decoder, 1, comparison.type);
    comparison.b = sim_source(decoder, 2, comparison.type);
    if (comparison.combine >= 0) comparison.with = sim_source(decoder, 3, PTX_PRED);
    return comparison;
}

void sim_decode_setp(Decoder *decoder) {
    Comparison comparison = take_comparison(decoder);
    const Syntax *second = sim_operand(decoder, 0)->second;
    Value other = second ? sim_scratch(decoder, 32) : (Value){0};
    if (second)
        emit_comparison(decoder, &comparison,
                        is_pair(comparison.type) ? UPPER_HALF : LESS | EQUAL | GREATER | UNORDERED, other);
    emit_comparison(decoder, &comparison, 0, sim_result(decoder, 0, PTX_PRED));
    if (second) sim_emit_move(decoder, sim_write(decoder, second, PTX_PRED), other);
}

void sim_decode_set(Decoder *decoder) {
    PtxType type = sim_take_type(decoder);
    Comparison comparison = take_comparison(decoder);
    Value outcome = sim_scratch(decoder, 32);
    emit_comparison(decoder, &comparison, 0, outcome);
    uint64_t truth = is_float(type) ? sim_encode(element_of(type), 1, ROUND_EVEN, false) : UINT32_MAX;
    if (is_pair(comparison.type)) {
        Value upper = sim_scratch(decoder, 32);
        emit_comparison(decoder, &comparison, UPPER_HALF, upper);
        sim_emit_select(decoder, outcome, outcome, upper, sim_constant(decoder, 0xFFFF, 32));
        truth |= truth << 16;
    }
    sim_emit_logic(decoder, 0, sim_result(decoder, 0, type), outcome, sim_constant(decoder, truth, 32));
}

void sim_decode_slct(Decoder *decoder) {
    PtxType type = sim_take_type(decoder);
    Comparison comparison = {sim_take_type(decoder), EQUAL | GREATER | (sim_take(decoder, "ftz") ? FLUSH : 0),
                             .combine = -1};
    comparison.a = sim_source(decoder, 3, comparison.type);
    comparison.b = sim_constant(decoder, 0, 64);
    Value outcome = sim_scratch(decoder, 32), if_true = sim_source(decoder, 1, type),
          if_false = sim_source(decoder, 2, type);
    emit_comparison(decoder, &comparison, 0, outcome);
    sim_emit_select(decoder, sim_result(decoder, 0, type), if_true, if_false, outcome);
}

static uint64_t classify(const Instruction *in, const uint64_t *sources) {
    double value = sim_decode(in->type, sources[0]);
    bool subnormal = value != 0 && fabs(value) < (in->type == PTX_F32 ? 0x1p-126 : 0x1p-1022);
    bool answers[] = {isfinite(value), isinf(value), !isnan(value), isnan(value), isfinite(value) && !subnormal,
                      subnormal};
    return answers[in->operation] ? UINT32_MAX : 0;
}

void sim_decode_testp(Decoder *decoder) {
    PtxType type = sim_take_one(decoder, "f32 f64") ? PTX_F64 : PTX_F32;
    int question = sim_take_one(decoder, "finite infinite number notanumber normal subnormal");
    Instruction *in = sim_emit_scalar(decoder, classify, SPREAD_ALL,
                                      VALUES(sim_result(decoder, 0, PTX_PRED), sim_source(decoder, 1, type)));
    in->type = type;
    in->operation = question;
}
