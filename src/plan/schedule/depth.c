// Gives a producer's loops more stages than they asked for, where too few cover a load's latency and shared memory
// would otherwise stay empty.
//
// A 128 x 128 x 64 step in fp8 takes 256 cycles, and its 16 KB arrive some 1,250 after they are asked for. A block that
// is alone on its SM then needs five loads in flight beside the stage in use. Two blocks need three each. A stage
// costs a resident block only where memory bounds the loop, and the trade puts more bytes in flight.
//
// A GEMM of few rows is another case. It uses each weight once, so memory is busy and loads take three times as
// long. Its grid may depend on the rows, and is then as likely to be small as large. So it gets the stages that the
// smallest grid needs, and keeps only as many resident blocks as fill the issue slots.
#include "plan/memory/memory.h"
#include "plan/schedule/scheduler.h"

#include <math.h>

enum { MOST_STAGES = 8, STAGE_ALIGNMENT = 1024, RESERVED_SHARED = 1024, SPARE_BYTES = 2048 };
enum { FEWEST_ROUNDS = 4 }; // through the stages: a shorter loop has little latency to hide
enum { LEAST_CYCLES = 64 }; // of an iteration, for its waits and releases
enum { BUSY_MEMORY_DELAY = 3, WARPS_TO_FILL_ISSUE = 12 };

static int64_t stage_bytes(Loads loads, const Stmt *loop) {
    int64_t bytes = 0;
    vec_each (load, loads)
        bytes += (*load)->loop == loop ? round_up(shared_bytes_of((*load)->buffer), STAGE_ALIGNMENT) : 0;
    return bytes;
}

static Block loops_of(Planner *planner, Loads loads) {
    Block loops = {0};
    Map seen = {0};
    vec_each (load, loads) {
        Stmt *loop = (*load)->loop;
        if (!loop || map_get(&seen, loop)) continue;
        map_put(planner->context, &seen, loop, loop);
        add_stmt(planner, &loops, loop);
    }
    return loops;
}

// For each SM, in the largest grid or in the smallest that has any.
static double blocks_launched(const Scheduler *scheduler, bool at_most) {
    double blocks = 1;
    for (int axis = 0; axis < 3; axis++) {
        const Expr *size = scheduler->planner->kernel->grid[axis];
        blocks *= (double)max64(at_most ? size->max : size->min, 1);
    }
    return ceil(blocks / scheduler->costs->sms);
}

// It errs towards more, by counting no shared memory but the stages.
static int64_t resident_blocks(const Scheduler *scheduler, Loads loads, Block loops, int by_registers) {
    Planner *planner = scheduler->planner;
    double blocks = blocks_launched(scheduler, true);
    if (loops.count == 1 && has_idle_tensor_cores(block_work(planner, loops.items[0]->body)))
        blocks = fmin(blocks, fmax(blocks_launched(scheduler, false),
                                   (double)ceil_div(WARPS_TO_FILL_ISSUE, planner->kernel->threads / WARP)));
    int64_t bytes = 0;
    vec_each (loop, loops) bytes = max64(bytes, stage_bytes(loads, *loop) * stages_of(planner, *loop));
    int64_t by_memory = (planner->target->shared_limit + RESERVED_SHARED) / (bytes + RESERVED_SHARED);
    return max64((int64_t)fmin((double)min64(by_registers, by_memory), blocks), 1);
}

static int64_t stages_wanted(const Scheduler *scheduler, Stmt *loop, int64_t bytes, int64_t blocks) {
    const Costs *costs = scheduler->costs;
    Work work = block_work(scheduler->planner, loop->body);
    double transfer = (double)bytes / costs->l2_bytes;
    double cycles = fmax(fmax(work.cycles[UNIT_TENSOR], work.cycles[UNIT_ISSUE]), LEAST_CYCLES);
    bool streams = has_idle_tensor_cores(work);
    double latency = costs->memory_latency * (streams ? BUSY_MEMORY_DELAY : 1) + transfer;
    double sharers = streams ? fmin((double)blocks, blocks_launched(scheduler, false)) : (double)blocks;
    int64_t in_use = streams ? 3 : 1; // converted, multiplied, and waiting to be released
    return min64(min64((int64_t)ceil(latency / (cycles * sharers)) + in_use, MOST_STAGES),
                 loop->value->max / FEWEST_ROUNDS);
}

// A block's stage in use loads nothing. So where memory bounds a loop, two blocks of three stages keep more loads in
// flight than three of two, in the same shared memory.
static bool trades_block_for_stage(const Scheduler *scheduler, Loads loads, Block loops, int64_t blocks) {
    const Costs *costs = scheduler->costs;
    if (loops.count != 1 || blocks != 3 || loops.items[0]->loop.stages != 2) return false;
    int64_t bytes = stage_bytes(loads, loops.items[0]);
    Work work = block_work(scheduler->planner, loops.items[0]->body);
    work.cycles[UNIT_L2] = 0;
    double from_memory = (double)bytes * costs->sms * costs->ghz / costs->memory_bytes_per_ns;
    return from_memory > 2 * (work.cycles[busiest_unit(work)] + work.latency) &&
           8 * bytes > scheduler->planner->target->shared_limit && blocks_launched(scheduler, true) > 2 * 3;
}

void deepen_pipelines(Scheduler *scheduler, Loads loads, int blocks_by_registers) {
    Planner *planner = scheduler->planner;
    if (!scheduler->costs->is_measured || planner->options->disable_extra_stages || planner->restraint.fewer_stages ||
        planner->restraint.no_extra_stages)
        return;
    Block loops = loops_of(planner, loads);
    int64_t blocks = resident_blocks(scheduler, loads, loops, blocks_by_registers);
    bool trades = trades_block_for_stage(scheduler, loads, loops, blocks);
    blocks -= trades;
    int64_t room = (planner->target->shared_limit + RESERVED_SHARED) / blocks - RESERVED_SHARED -
                   estimate_shared_bytes(planner) - SPARE_BYTES;
    vec_each (each, loops) {
        Stmt *loop = *each;
        int64_t bytes = stage_bytes(loads, loop), asked = loop->loop.stages;
        int64_t more = min64(trades ? 1 : stages_wanted(scheduler, loop, bytes, blocks) - asked, room / bytes);
        if (more <= 0) continue;
        room -= more * bytes;
        loop->loop.stages += (int)more;
        planner->added_stages = true;
        note(planner, "schedule", loop->at,
             "%d stages instead of %d, to cover the loads' latency in spare shared memory", loop->loop.stages,
             (int)asked);
    }
}
