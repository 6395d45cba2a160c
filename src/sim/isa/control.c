// Branches, exits, traps, hints, and the pool of registers that setmaxnreg draws on.
#include "sim/isa/isa.h"
#include "sim/machine/clock.h"
#include "sim/machine/report.h"
#include "sim/machine/undefined.h"

Step sim_jump(Warp *warp, const Instruction *in, uint32_t lanes) {
    (void)warp, (void)in, (void)lanes;
    return STEP_JUMP;
}

Step sim_exit(Warp *warp, const Instruction *in, uint32_t lanes) {
    (void)warp, (void)in, (void)lanes;
    return STEP_EXIT;
}

Step sim_trap(Warp *warp, const Instruction *in, uint32_t lanes) {
    bool assertion = !strncmp(in->from->opcode, "call", 4);
    sim_fault(warp, (int)first_lane(lanes), TILECC_SIM_ASSERT,
              assertion ? "an assertion failed" : "the kernel trapped");
}

Step sim_unsupported(Warp *warp, const Instruction *in, uint32_t lanes) {
    const char *why = in->detail;
    sim_fault(warp, (int)first_lane(lanes), TILECC_SIM_UNSUPPORTED, "the simulator does not model %s%s%s",
              in->from->opcode, *why ? ": " : "", why);
}

void sim_decode_branch(Decoder *decoder) {
    sim_take(decoder, "uni");
    const Symbol *label = sim_operand(decoder, 0)->symbol;
    if (!label || label->kind != SYMBOL_LABEL) sim_syntax_error(&decoder->cursor, "a branch needs a label");
    sim_emit_jump(decoder, label);
}

LANEWISE(is_index, uint32_t, uint32_t, a == b ? UINT32_MAX : 0)

static Step miss_table(Warp *warp, const Instruction *in, uint32_t lanes) {
    (void)in;
    sim_fault(warp, (int)first_lane(lanes), TILECC_SIM_BOUNDS,
              "out of bounds: the index is past the list of branch targets");
}

// One conditional branch for each target.
void sim_decode_indexed_branch(Decoder *decoder) {
    while (sim_take_any(decoder, "idx uni") >= 0) continue;
    const Symbol *table = sim_operand(decoder, 1)->symbol;
    if (!table || table->kind != SYMBOL_LABEL || decoder->guard >= 0)
        sim_reject(decoder, "it has a guard, or no list of targets");
    Value index = sim_source(decoder, 0, PTX_U32), chosen = sim_scratch(decoder, 32);
    decoder->cursor.at = table->body;
    if (!sim_accept_directive(&decoder->cursor, ".branchtargets"))
        sim_syntax_error(&decoder->cursor, "expected .branchtargets");
    uint64_t position = 0;
    do {
        const Symbol *label = sim_expect(&decoder->cursor, TOKEN_WORD)->name->symbol;
        if (!label || label->kind != SYMBOL_LABEL) sim_syntax_error(&decoder->cursor, "a branch needs a label");
        sim_emit_compute(decoder, is_index, SPREAD_ALL, VALUES(chosen, index, sim_constant(decoder, position++, 32)));
        decoder->guard = (int)chosen.slot;
        decoder->guard_negated = false;
        sim_emit_jump(decoder, label);
        decoder->guard = -1;
    } while (sim_accept(&decoder->cursor, ','));
    sim_emit(decoder, miss_table, 0, 0, NULL);
}

void sim_decode_return(Decoder *decoder) {
    sim_take(decoder, "uni");
    if (decoder->return_label && !strcmp(decoder->name, "ret"))
        sim_emit_jump(decoder, decoder->return_label);
    else
        sim_emit(decoder, sim_exit, 0, 0, NULL);
}

void sim_decode_trap(Decoder *decoder) {
    sim_emit(decoder, sim_trap, 0, 0, NULL);
}

static Step read_clock(Warp *warp, const Instruction *in, uint32_t lanes) {
    EACH_LANE (lane, lanes) set_lane(warp, in->operands[0], lane, warp->executed);
    return STEP_NEXT;
}

Value sim_emit_clock(Decoder *decoder) {
    Value time = sim_scratch(decoder, 64);
    sim_emit(decoder, read_clock, 1, VALUES(time));
    return time;
}

static Step give_way(Warp *warp, const Instruction *in, uint32_t lanes) {
    (void)warp, (void)in, (void)lanes;
    return STEP_SPIN;
}

void sim_decode_sleep(Decoder *decoder) {
    sim_take(decoder, "u32");
    sim_emit(decoder, give_way, 0, 0, NULL);
}

static Step wait_for_earlier_kernels(Warp *warp, const Instruction *in, uint32_t lanes) {
    (void)in, (void)lanes;
    grid_clock_of(warp->clock)->after_earlier_kernels = true;
    return STEP_NEXT;
}

// A later kernel is checked as if it started at once, so letting it start changes nothing.
void sim_decode_grid_dependency(Decoder *decoder) {
    if (sim_take_one(decoder, "launch_dependents wait")) sim_emit(decoder, wait_for_earlier_kernels, 0, 0, NULL);
}

// These change only what is cached.
void sim_decode_hint(Decoder *decoder) {
    decoder->modifier_count = 0;
    if (!strcmp(decoder->name, "createpolicy"))
        sim_emit_move(decoder, sim_result(decoder, 0, PTX_B64), sim_constant(decoder, 0, 64));
}

enum { MOST_REGISTERS = 256 };

static void explain_registers(const Warp *warp, Text *text) {
    text_printf(
        text, "it can never be granted: each thread has %d registers and wants %d, but the block has only %d to spare",
        warp->registers, warp->wait.at->count, warp->block->spare_registers * WARP_LANES);
}

static Step set_registers(Warp *warp, const Instruction *in, uint32_t lanes) {
    if (!sim_converged(warp, lanes, ALL_LANES)) return STEP_BLOCK;
    int start = warp->cluster->launch->start_registers, more = in->count - warp->registers;
    if (!start || start == MOST_REGISTERS)
        return STEP_NEXT; // ptxas ignores it, or every thread can have all it may ask
    if (in->operation ? more < 0 : more > 0)
        sim_fault(warp, NO_LANE, TILECC_SIM_UNSUPPORTED, "setmaxnreg.%s cannot go from %d registers to %d",
                  in->operation ? "inc" : "dec", warp->registers, in->count);
    if (more > warp->block->spare_registers) return sim_block(warp, explain_registers, NULL, 0);
    warp->block->spare_registers -= more;
    warp->registers = in->count;
    return STEP_NEXT;
}

void sim_decode_setmaxnreg(Decoder *decoder) {
    int increases = sim_take_one(decoder, "dec inc");
    while (sim_take_any(decoder, "sync aligned u32") >= 0) continue;
    int64_t count = sim_immediate(decoder, 0);
    if (count < 24 || count > MOST_REGISTERS || count % 8)
        sim_reject(decoder, "the count must be a multiple of 8 from 24 to 256");
    Instruction *in = sim_emit(decoder, set_registers, 0, 0, NULL);
    in->operation = increases;
    in->count = (int)count;
}
