// Evaluates an instruction's operands and finds what it costs. Those that reach memory are in memory.c.
#include "report/predict/issued.h"

#include <math.h>

// ---- Tensor cores. Each takes 256 bits along k, and a sparse one skips as many more. ----

static void multiply(Walk *walk, double cycles, int units) {
    occupy(walk, UNIT_TENSOR, cycles / units);
    walk->mma_end = fmax(walk->mma_end, walk->now) + cycles;
    walk->mma_line = walk->line;
}

static void mma_sync(Issued *issued) {
    Walk *walk = issued->walk;
    stall_until(walk, walk->mma_end, walk->line, false);
    multiply(walk, 16 * 8 * 16 * SCHEDULERS / walk->costs->mma_sync_terms, SCHEDULERS);
    finish_after(issued, walk->costs->shared_latency);
}

// An instruction runs no faster than shared memory delivers its operands.
static void multiply_from_shared(Walk *walk, int m, int n, bool a_is_shared, int warps) {
    double shared = (n + a_is_shared * m) * SECTOR_BYTES / walk->costs->shared_bytes;
    occupy(walk, UNIT_SHARED, shared / warps);
    multiply(walk, fmax(m * n * 16.0 / walk->costs->mma_terms, shared), warps);
}

// In a loop that spills, ptxas waits for each before it issues the next.
static void wgmma(Issued *issued) {
    Walk *walk = issued->walk;
    multiply_from_shared(walk, 64, number_after(issued->text, "m64n"), !strstr(issued->text, "}, {"), SCHEDULERS);
    if (walk->iteration && map_get(&walk->spills, walk->iteration->loop))
        stall_until(walk, walk->mma_end + walk->costs->mma_latency, walk->line, false);
}

static void tcgen05_mma(Issued *issued) {
    int64_t descriptor = lane_value(walk_value(issued->walk, issued->instruction->operands.items[3].expr), 0);
    int blocks = (int)max64(number_after(issued->text, "cta_group::"), 1);
    multiply_from_shared(issued->walk, 128 * blocks, (int)(descriptor >> 17 & 63) * 8, blocks == 1, 1);
}

static void commit_mma(Issued *issued) {
    Walk *walk = issued->walk;
    memmove(walk->mma_commits + 1, walk->mma_commits, sizeof(double[MMA_GROUPS - 1]));
    walk->mma_commits[0] = walk->mma_end + walk->costs->mma_latency;
}

static void wait_for_mma(Issued *issued) {
    Walk *walk = issued->walk;
    int pending = number_after(issued->text, " ");
    double start = walk->now;
    if (pending < MMA_GROUPS && walk->mma_line) stall_until(walk, walk->mma_commits[pending], walk->mma_line, false);
    walk->fence = walk->mma_fence = walk->now;
    walk->mma_stall = walk->now - start;
}

// ---- The rest ----

// A shuffle from a named lane may pass an index round, or only tell ptxas that all lanes share a number.
static void shuffle(Issued *issued) {
    Walk *walk = issued->walk;
    occupy(walk, UNIT_SHARED, LANES / walk->costs->shuffles);
    finish_after(issued, walk->costs->shuffle_latency);
    if (!issued->first || !starts_with(issued->text, "shfl.sync.idx")) return;
    issued->result.from = issued->first->from;
    const Instruction *instruction = issued->instruction;
    const Reading *source =
        instruction->operands.count > 2 ? walk_value(walk, instruction->operands.items[2].expr) : &(Reading){0};
    if (!issued->first->varies || !source->varies) {
        issued->result.common = lane_value(issued->first, (int)(lane_value(source, 0) & (LANES - 1)));
        return;
    }
    issued->result.from |= source->from;
    int64_t *lanes = vary_reading(walk, &issued->result);
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = lane_value(issued->first, (int)(lane_value(source, lane) & (LANES - 1)));
}

static void vote(Issued *issued) {
    bool is_any = strstr(issued->text, ".any."), found = false;
    if (!issued->first || !(is_any || strstr(issued->text, ".all."))) return;
    for (int lane = 0; lane < LANES; lane++)
        found |= issued->lanes >> lane & 1 && (lane_value(issued->first, lane) != 0) == is_any;
    issued->result.from = issued->first->from;
    issued->result.common = found == is_any;
}

static void elect(Issued *issued) {
    int64_t *lanes = vary_reading(issued->walk, &issued->result);
    for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane == __builtin_ctz(issued->lanes);
    issued->result.from = FROM_THREAD;
}

static void map_to_peer(Issued *issued) {
    if (issued->first) assign_reading(issued->walk, &issued->result, issued->first);
}

static void resize_registers(Issued *issued) {
    issued->walk->registers_allowed = number_after(issued->text, " ");
}

static void meet(Issued *issued) {
    Walk *walk = issued->walk;
    stall_until(walk, walk->now + walk->costs->barrier_latency, walk->line, false);
    walk->fence = walk->now;
}

static void meet_across_the_card(Issued *issued) {
    stall_until(issued->walk, issued->walk->now + issued->walk->costs->l2_latency, issued->walk->line, false);
}

// By how an instruction starts.
static const struct {
    const char *mark;
    void (*run)(Issued *);
    bool needs_address;
} KINDS[] = {
    {"ld.", predict_plain_access, true},
    {"st.", predict_plain_access, true},
    {"atom.", predict_plain_access, true},
    {"red.", predict_plain_access, true},
    {"ldmatrix", predict_matrix_access, true},
    {"stmatrix", predict_matrix_access, true},
    {"cp.async.c", predict_copy_vector, true},
    {"cp.async.wait", predict_wait_for_group, false},
    {"cp.async.bulk.wait", predict_wait_for_stores, false},
    {"cp.async.bulk.", predict_copy_by_tma, true},
    {"cp.reduce", predict_copy_by_tma, true},
    {"mma.", mma_sync, false},
    {"wgmma.mma", wgmma, false},
    {"wgmma.commit", commit_mma, false},
    {"wgmma.wait", wait_for_mma, false},
    {"tcgen05.mma", tcgen05_mma, true},
    {"shfl.", shuffle, false},
    {"redux.", shuffle, false},
    {"vote.", vote, false},
    {"elect.", elect, false},
    {"mapa.", map_to_peer, false},
    {"setmaxnreg", resize_registers, false},
    {"bar.sync", meet, false},
    {"bar.red", meet, false},
    {"barrier.cluster.wait", meet_across_the_card, false},
    {"fence.sc", meet_across_the_card, false},
};

static void read_operands(Issued *issued) {
    Walk *walk = issued->walk;
    bool clears =
        starts_with(issued->text, "wgmma.mma") && expr_is(vec_last(issued->instruction->operands).expr, false);
    vec_each (operand, issued->instruction->operands) {
        if (clears && operand->role == OPERAND_UPDATED) continue;
        bool is_chained = operand->role == OPERAND_UPDATED && !starts_with(issued->text, "mma.");
        if (operand->role == OPERAND_WRITTEN || operand->role == OPERAND_DEFAULT) continue;
        const Reading *value = walk_value(walk, operand->expr);
        if (!is_chained) stall_until(walk, value->ready, value->late_line, value->from_memory);
        if (operand->role == OPERAND_MEMORY && issued->address_count < COUNT_OF(issued->addresses))
            issued->addresses[issued->address_count++] = value;
        else if (!issued->first)
            issued->first = value;
    }
}

static uint32_t guarded_lanes(Walk *walk, Expr *guard) {
    const Reading *value = guard ? walk_value(walk, guard) : NULL;
    if (!value) return walk->active;
    stall_until(walk, value->ready, value->late_line, value->from_memory);
    uint32_t lanes = 0;
    for (int lane = 0; lane < LANES; lane++) lanes |= (uint32_t)(lane_value(value, lane) != 0) << lane;
    return value->from & FROM_DATA ? walk->active : walk->active & lanes;
}

void walk_instruction(Walk *walk, const Instruction *instruction) {
    if (!instruction->text[0]) return;
    Issued issued = {walk, instruction, instruction->text, .lanes = guarded_lanes(walk, instruction->guard)};
    issued.is_guess = walk->guesses || (instruction->guard && walk_value(walk, instruction->guard)->from & FROM_DATA);
    read_operands(&issued);
    issue_instructions(walk, 1);
    issued.result = (Reading){.lanes = (int64_t[LANES]){0}, .from = FROM_DATA};
    finish_after(&issued, walk->costs->alu_latency);
    int kind = 0;
    while (kind < COUNT_OF(KINDS) && !starts_with(issued.text, KINDS[kind].mark)) kind++;
    if (kind < COUNT_OF(KINDS) && issued.lanes && (issued.address_count || !KINDS[kind].needs_address))
        KINDS[kind].run(&issued);
    else if (issued.lanes && strstr(issued.text, "_wait."))
        predict_wait_for_barrier(&issued);
    else if (issued.lanes && strstr(issued.text, "elect."))
        elect(&issued);
    issued.result.run = walk->run, issued.result.changed = ++walk->changes, issued.result.late_line = walk->line;
    vec_each (operand, instruction->operands)
        if (operand->role == OPERAND_WRITTEN || operand->role == OPERAND_UPDATED)
            assign_reading(walk, written_reading(walk, operand->expr), &issued.result);
}
