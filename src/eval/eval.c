// Runs a function's kernels, team by team.
#include "eval/machine.h"

#include "base/integer.h"

#include <string.h>

void machine_poll(Machine *machine) {
    const Evaluation *evaluation = machine->evaluation;
    machine->next_poll = machine->work + (1 << 18);
    if (evaluation->progress && !evaluation->progress(evaluation->user, evaluation->blocks_run, evaluation->blocks))
        fail_as(machine->context, FAULT_SYSTEM, NOWHERE, "the evaluation was interrupted");
}

static uint64_t measure_grid(Machine *machine, const Kernel *kernel, uint64_t grid[3]) {
    uint64_t blocks = 1;
    for (int d = 0; d < 3; d++) {
        machine_prepare_expr(machine, kernel->grid[d]);
        grid[d] = (uint64_t)max64(machine_integer(machine, kernel->grid[d]), 0);
        if (__builtin_mul_overflow(blocks, grid[d], &blocks) || blocks > INT64_MAX)
            fail_as(machine->context, FAULT_VALUE, kernel->at, "the grid has too many blocks");
    }
    return blocks;
}

// On-chip memory starts as all ones, which every float format but the narrowest reads as NaN.
static void run_team(Machine *machine, const uint64_t grid[3], uint64_t first_block, Workers everyone) {
    const Kernel *kernel = machine->kernel;
    vec_each (memory, machine->on_chip) {
        int64_t copies = (*memory)->buffer->space == SPACE_LOCAL ? everyone.count : 1;
        memset((*memory)->data, 0xFF, (size_t)((*memory)->bytes * copies));
    }
    for (machine->worker = 0; machine->worker < everyone.count; machine->worker++) {
        uint64_t block = first_block + (uint64_t)(machine->worker / kernel->threads);
        machine_set(machine, kernel->thread, (Scalar){.integer = machine->worker % kernel->threads});
        for (int d = 0; d < 3; block /= grid[d++])
            machine_set(machine, kernel->block[d], (Scalar){.integer = (int64_t)(block % grid[d])});
    }
    memset(machine->status, RUNNING, (size_t)everyone.count);
    machine->live_count = everyone.count;
    machine_run_block(machine, kernel->body, everyone, 0);
    machine->evaluation->blocks_run += (uint64_t)machine->team_blocks;
    machine->work += (uint64_t)everyone.count;
    if (machine->work >= machine->next_poll) machine_poll(machine);
}

// Steps of about 0.618 of the way round visit every team once, and any prefix of them is well spread.
static uint64_t scattered(uint64_t turn, uint64_t teams) {
    if (turn < 2) return turn * (teams - 1);
    int64_t inner = (int64_t)teams - 2, step = (int64_t)((double)inner * 0.618) | 1;
    while (gcd64(step, inner) != 1) step++;
    return 1 + (uint64_t)((unsigned __int128)(turn - 1) * (uint64_t)step % (uint64_t)inner);
}

// What earlier kernels wrote may be overwritten by a block that does not run.
static void forget_writes(const Evaluation *evaluation) {
    for (int i = 0; i < evaluation->function->parameters.count; i++)
        if (evaluation->arguments[i].written)
            memset(evaluation->arguments[i].written, 0, (evaluation->arguments[i].bytes + 7) / 8);
}

static void run_kernel(Machine *machine, const Kernel *kernel, bool is_last) {
    const Evaluation *evaluation = machine->evaluation;
    uint64_t grid[3], blocks = measure_grid(machine, kernel, grid);
    machine_prepare(machine, kernel);
    int *all = NEW_ARRAY(machine->context, int, machine->worker_count);
    for (int i = 0; i < machine->worker_count; i++) all[i] = i;
    bool samples = is_last && evaluation->work_limit && !machine->has_global_atomics;
    if (samples && evaluation->function->kernels.count > 1) forget_writes(evaluation);
    uint64_t teams = blocks / (uint64_t)machine->team_blocks, work_before = machine->work;
    for (uint64_t turn = 0; turn < teams; turn++) {
        if (samples && turn >= 2 && machine->work - work_before > evaluation->work_limit) return;
        uint64_t team = samples ? scattered(turn, teams) : turn;
        run_team(machine, grid, team * (uint64_t)machine->team_blocks, (Workers){all, machine->worker_count});
    }
}

void evaluate_function(Context *context, Evaluation *evaluation) {
    const Function *function = evaluation->function;
    Machine machine = {.context = context, .ir = &(Ir){.context = context}, .evaluation = evaluation};
    for (int i = 0; i < function->symbols.count; i++)
        machine_slot(&machine, function->symbols.items[i]->expr)->value.integer = evaluation->symbols[i];
    for (int i = 0; i < function->parameters.count; i++) {
        const Var *var = function->parameters.items[i].var;
        if (var) machine_slot(&machine, var->expr)->value = evaluation->arguments[i].scalar;
    }
    evaluation->blocks = evaluation->blocks_run = 0;
    uint64_t grid[3];
    vec_each (kernel, function->kernels) evaluation->blocks += measure_grid(&machine, *kernel, grid);
    vec_each (kernel, function->kernels) run_kernel(&machine, *kernel, *kernel == vec_last(function->kernels));
}
