// wgmma. The four warps of a warpgroup meet at each one, and it is over for all of them once any has waited for it.
//
// Its operands are the accumulators, then whether to add to them, B's descriptor, A's descriptor or registers, and
// a sparse A's metadata.
#include "sim/isa/isa.h"
#include "sim/isa/matrix.h"
#include "sim/machine/clock.h"
#include "sim/machine/report.h"
#include "sim/machine/undefined.h"

#include <stdlib.h>

enum { WARP_ROWS = 16, A_REGISTERS = 4 };
enum {
    A_IN_REGISTERS = 1,
    A_TRANSPOSED = 2,
    B_TRANSPOSED = 4,
    NEGATES = 8,
    SATURATES = 16,
    SPARSE = 32,
    SECOND_PAIR = 64
};

typedef struct {
    PtxType a, b;
} OperandTypes;

static Step multiply(Warp *warp, const Instruction *in, uint32_t lanes);

static bool is_busy(const Warp *warp, uint32_t slot) {
    return warp->memory.states[slot].busy / 2 > warp->wgmma_finished;
}

static bool is_accumulating(const Warp *warp, uint32_t slot) {
    return is_busy(warp, slot) && warp->memory.states[slot].busy % 2;
}

static _Noreturn void report_busy(const Warp *warp, uint32_t slot, const char *verb) {
    sim_fault(
        warp, NO_LANE, TILECC_SIM_ASYNC,
        "this %s %s of a wgmma that may not have finished: wgmma.commit_group and wgmma.wait_group must come first",
        verb, is_accumulating(warp, slot) ? "the accumulator" : "the A registers");
}

void sim_check_wgmma_registers(const Warp *warp, const Instruction *in) {
    if (in->spread == SPREAD_COPY || in->execute == multiply) return;
    for (int i = 0; i < in->operand_count; i++) {
        uint32_t slot = in->operands[i].slot;
        if (i < in->result_count ? is_busy(warp, slot) : is_accumulating(warp, slot))
            report_busy(warp, slot, i < in->result_count ? "overwrites" : "reads");
    }
}

static void check_register(const Warp *warp, Value value, bool accumulator) {
    if (is_busy(warp, value.slot) && is_accumulating(warp, value.slot) != accumulator)
        report_busy(warp, value.slot, accumulator ? "overwrites" : "reads");
    if (warp->cluster->launch->strict &&
        (!warp->wgmma_fences || warp->memory.states[value.slot].written > warp->wgmma_fences))
        sim_fault(warp, NO_LANE, TILECC_SIM_ASYNC, "wgmma.fence must come between this and the last write to its %s",
                  accumulator ? "accumulator" : "A registers");
}

static SharedMatrix read_descriptor(Warp *const *group, Warp *warp, int operand, bool transposed) {
    static const Swizzle SWIZZLES[] = {SWIZZLE_NONE, SWIZZLE_128, SWIZZLE_64, SWIZZLE_32};
    uint64_t descriptor = lane_of(warp, warp->at->operands[operand], 0);
    for (int i = 0; i < WARPGROUP_WARPS; i++)
        if (lane_of(group[i], group[i]->at->operands[operand], WARP_LANES - 1) != descriptor)
            sim_fault(group[i], NO_LANE, TILECC_SIM_UNSUPPORTED,
                      "the threads of a warpgroup give different descriptors");
    SharedMatrix matrix = sim_shared_matrix(descriptor, SWIZZLES[descriptor >> 62]);
    matrix.transposed = transposed;
    return matrix;
}

static void multiply_rows(Warp *const *group, int index, MatrixSpace *space, const SumRule *rule) {
    Warp *warp = group[index];
    const Instruction *in = warp->at;
    const OperandTypes *types = in->detail;
    const Value *a = in->operands + in->result_count + 2;
    uint32_t time = ++warp->wgmma_issued;
    if (in->flags & A_IN_REGISTERS) {
        sim_fetch_registers(&space->a, warp, a, A_REGISTERS, types->a, WARP_ROWS);
        for (int i = 0; i < A_REGISTERS; i++) warp->memory.states[a[i].slot].busy = 2 * time;
    } else {
        SharedMatrix matrix = read_descriptor(group, warp, in->result_count + 2, in->flags & A_TRANSPOSED);
        Access access = sim_async_access(warp, 0, ACCESS_READ, warp->wgmmas.agent, time);
        sim_fetch_shared(&space->a, &access, warp->block, &matrix, types->a, index * WARP_ROWS, WARP_ROWS);
    }
    if (in->flags & SPARSE) {
        Value metadata = in->operands[in->operand_count - 1];
        sim_expand_sparse(&space->a, warp, metadata, !!(in->flags & SECOND_PAIR), false);
        warp->memory.states[metadata.slot].busy = 2 * time;
    }
    space->a.negated = in->flags & NEGATES;
    bool adds = slot_of(warp, in->operands[in->result_count])[0];
    sim_multiply_registers(warp, space, rule, in->operands, adds ? in->operands : NULL);
    for (int i = 0; i < in->result_count; i++) {
        warp->memory.states[in->operands[i].slot].busy = 2 * time + 1;
        warp->memory.states[in->operands[i].slot].written = 0;
    }
}

static void multiply_together(Warp *const *group, const Instruction *in) {
    Warp *first = group[0];
    uint32_t agent = first->wgmmas.agent ? first->wgmmas.agent : sim_new_agent(first, AGENT_WGMMA, true);
    Access access = sim_async_access(first, 0, ACCESS_READ, agent, first->wgmma_issued + 1);
    access.view_count = WARPGROUP_WARPS;
    for (int i = 0; i < WARPGROUP_WARPS; i++) {
        if (group[i]->at != in)
            sim_fault(group[i], NO_LANE, TILECC_SIM_DEADLOCK,
                      "the warps of a warpgroup are at different wgmma instructions");
        group[i]->wgmmas.agent = agent;
        access.views[i] = group[i]->clock;
        for (int other = 0; other < WARPGROUP_WARPS; other++)
            learn(group[other]->clock, progress_agent(group[i]), group[i]->clock[progress_agent(group[i])].seen);
    }
    MatrixSpace *space = sim_matrix_space(first->cluster);
    SharedMatrix b = read_descriptor(group, first, in->result_count + 1, in->flags & B_TRANSPOSED);
    b.doubled = in->flags & SPARSE;
    sim_fetch_shared(&space->b, &access, first->block, &b, ((const OperandTypes *)in->detail)->b, 0, in->count);
    SumRule rule = sim_sum_rule(90, UNIT_WGMMA, in->type, &space->b);
    rule.saturates = in->flags & SATURATES;
    sim_pack_lines(&space->lines, &space->b, &rule);
    for (int i = 0; i < WARPGROUP_WARPS; i++) multiply_rows(group, i, space, &rule);
}

static Step multiply(Warp *warp, const Instruction *in, uint32_t lanes) {
    int first = warp->index / WARPGROUP_WARPS * WARPGROUP_WARPS;
    if (warp->meeting == MEETING_NONE) {
        if (!sim_whole_warp(warp, lanes)) return STEP_BLOCK;
        if (first + WARPGROUP_WARPS > warp->cluster->launch->block_warps)
            sim_fault(warp, NO_LANE, TILECC_SIM_DEADLOCK, "wgmma needs a whole warpgroup of 128 threads");
        for (int i = 0; i < in->operand_count; i++) {
            bool data = i < in->result_count || i >= in->result_count + (in->flags & A_IN_REGISTERS ? 2 : 3);
            if (data)
                check_register(warp, in->operands[i], i < in->result_count);
            else
                require_defined(warp, in->operands[i], lanes, "controls this instruction");
        }
        sim_sync_lanes(warp, lanes);
    }
    Warp *warps = warp->block->warps + first;
    return sim_meet(warp, (Warp *[]){&warps[0], &warps[1], &warps[2], &warps[3]}, WARPGROUP_WARPS, multiply_together);
}

typedef enum { FENCE, COMMIT, WAIT } Control;

static Step control(Warp *warp, const Instruction *in, uint32_t lanes) {
    if (!sim_whole_warp(warp, lanes)) return STEP_BLOCK;
    sim_sync_lanes(warp, lanes);
    if (in->operation == FENCE) warp->wgmma_fences++;
    if (in->operation == COMMIT) sim_commit_group(&warp->wgmmas, warp->wgmma_issued);
    uint32_t time = in->operation == WAIT ? sim_finished_time(&warp->wgmmas, in->count) : 0;
    if (time > warp->wgmma_finished) {
        warp->wgmma_finished = time;
        learn(warp->clock, warp->wgmmas.agent, time);
    }
    return STEP_NEXT;
}

static bool suits(PtxType accumulator, PtxType operand) {
    if (accumulator == PTX_S32) return operand == PTX_S8 || operand == PTX_U8;
    if (accumulator == PTX_F32 && (operand == PTX_BF16 || operand == PTX_TF32)) return true;
    return (accumulator == PTX_F32 || accumulator == PTX_F16) &&
           (operand == PTX_F16 || operand == PTX_E4M3 || operand == PTX_E5M2);
}

// Returns N.
static int take_shape(Decoder *decoder, PtxType type, OperandTypes types, bool is_sparse) {
    const char *shape = sim_take_prefixed(decoder, "m64n");
    long columns = shape ? strtol(shape, (char **)&shape, 10) : 0;
    if (!suits(type, types.a) || !suits(type, types.b) || type_bits(types.a) != type_bits(types.b) || columns < 8 ||
        columns > MAX_LINES || columns % 8 || *shape != 'k' ||
        strtol(shape + 1, NULL, 10) != (DEPTH_BYTES << is_sparse) * 8 / type_bits(types.a))
        sim_reject(decoder, "it does not take these types in this shape");
    return (int)columns;
}

static unsigned take_flags(Decoder *decoder, PtxType type, PtxType a_type, int adds) {
    unsigned flags = (sim_operand(decoder, 1)->kind == SYNTAX_LIST ? A_IN_REGISTERS : 0) |
                     (sim_take(decoder, "satfinite") ? SATURATES : 0);
    if (adds > 3) flags |= SPARSE | (sim_take_selector(decoder, 4, a_type) ? SECOND_PAIR : 0);
    if (type != PTX_S32 && (sim_immediate(decoder, adds + 1) < 0) != (sim_immediate(decoder, adds + 2) < 0))
        flags |= NEGATES;
    if (type_bits(a_type) != 16) return flags;
    if (!(flags & A_IN_REGISTERS) && sim_immediate(decoder, adds + 3)) flags |= A_TRANSPOSED;
    return flags | (sim_immediate(decoder, adds + (flags & A_IN_REGISTERS ? 3 : 4)) ? B_TRANSPOSED : 0);
}

static void decode_multiply(Decoder *decoder) {
    PtxType type = sim_take_type(decoder);
    OperandTypes types = {.a = sim_take_type(decoder)};
    types.b = sim_take_type(decoder);
    int adds = sim_take(decoder, "sp") ? 5 : 3; // which operand says whether to
    int columns = take_shape(decoder, type, types, adds > 3), count = columns / (type == PTX_F16 ? 4 : 2);
    unsigned flags = take_flags(decoder, type, types.a, adds);
    Values values = {0};
    sim_expect_items(decoder, sim_operand(decoder, 0), count);
    for (int i = 0; i < count; i++)
        sim_add(decoder, &values, sim_write(decoder, sim_item(decoder, sim_operand(decoder, 0), i), PTX_B32));
    sim_add(decoder, &values, sim_source(decoder, adds, PTX_PRED));
    sim_add(decoder, &values, sim_source(decoder, 2, PTX_B64));
    if (flags & A_IN_REGISTERS)
        sim_add_pieces(decoder, &values, sim_operand(decoder, 1), A_REGISTERS, PTX_B32);
    else
        sim_add(decoder, &values, sim_source(decoder, 1, PTX_B64));
    if (flags & SPARSE) sim_add(decoder, &values, sim_source(decoder, 3, PTX_B32));
    Instruction *in = sim_emit(decoder, multiply, count, values.count, values.items);
    in->type = type;
    in->count = columns;
    in->flags = flags;
    in->detail = duplicate(&decoder->module->context, &types, sizeof types);
}

void sim_decode_wgmma(Decoder *decoder) {
    while (sim_take_any(decoder, "sync aligned") >= 0) continue;
    int operation = sim_take_one(decoder, "fence commit_group wait_group mma_async");
    if (operation > WAIT) {
        decode_multiply(decoder);
        return;
    }
    uint64_t pending = operation == WAIT ? (uint64_t)sim_immediate(decoder, 0) : 0;
    if (pending >= GROUP_HISTORY) sim_reject(decoder, "it leaves too many groups pending");
    Instruction *in = sim_emit(decoder, control, 0, 0, NULL);
    in->operation = operation;
    in->count = (int)pending;
}
