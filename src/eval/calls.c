// Runs the calls that have an effect: atomics, shuffles, and synchronisation, which program order mostly makes idle.
#include "eval/machine.h"

#include "base/integer.h"
#include "ir/print.h"

typedef void Handler(Machine *machine, const Stmt *stmt, Workers workers);

static void ignore(Machine *machine, const Stmt *stmt, Workers workers) {
    (void)machine, (void)stmt, (void)workers;
}

// When the whole block waits, whatever it waits for came earlier in program order.
static void wait_together(Machine *machine, const Stmt *stmt, Workers workers) {
    if (stmt->call.args.count && workers.count != machine->live_count)
        machine_refuse(machine, "it synchronises its own threads, with T.%s", callee_name(stmt->call.callee));
}

static void arrive(Machine *machine, const Stmt *stmt, Workers workers) {
    (void)workers;
    if (stmt->call.args.count > 1)
        machine_refuse(machine, "its blocks signal one another, with T.%s", callee_name(stmt->call.callee));
}

static void atomic(Machine *machine, const Stmt *stmt, Workers workers) {
    const Expr *target = stmt->call.args.items[0];
    const Memory *memory = machine->slots[target->id].memory;
    DType type = target->buffer->type;
    for (int i = 0; i < workers.count; i++) {
        machine->worker = workers.items[i];
        Scalar value = machine_value(machine, stmt->call.args.items[1]);
        int64_t place = machine_place(machine, target);
        Scalar old = place == OUTSIDE ? (Scalar){0} : decode(type, memory_read(machine, memory, place));
        memory_write(machine, memory, place, encode(type, scalar_merge(stmt->call.combine, type, old, value)));
        if (stmt->var) machine_set(machine, stmt->var, old);
    }
}

// A lane whose source would lie beyond its group of `width` keeps its own value.
static int source_lane(Callee callee, int lane, int operand, int width) {
    int first = lane & -width, last = first + width - 1;
    switch (callee) {
    case CALL_SHUFFLE: return first + (operand & (width - 1));
    case CALL_SHUFFLE_XOR: return (lane ^ operand) <= last ? lane ^ operand : lane;
    case CALL_SHUFFLE_UP: return lane - operand >= first ? lane - operand : lane;
    default: return lane + operand <= last ? lane + operand : lane;
    }
}

static void shuffle(Machine *machine, const Stmt *stmt, Workers workers) {
    if (machine->in_parallel) machine_refuse(machine, "a shuffle in a parallel loop depends on the loop's layout");
    Expr *const *args = stmt->call.args.items;
    Scalar *offered = machine_scratch(machine, 0, machine->worker_count + 32, sizeof *offered);
    for (int i = 0; i < workers.count; i++) {
        machine->worker = workers.items[i];
        offered[machine->worker] = machine_value(machine, args[1]);
    }
    for (int i = 0; stmt->var && i < workers.count; i++) {
        machine->worker = workers.items[i];
        int lane = machine->worker % machine->kernel->threads % 32,
            operand = (int)(machine_integer(machine, args[2]) & 31);
        int64_t width = machine_integer(machine, args[3]);
        if (width > 32 || !is_power_of_two(width))
            fail_as(machine->context, FAULT_KERNEL, machine->at, "a shuffle's width must be a power of two up to 32");
        machine_set(machine, stmt->var,
                    offered[machine->worker - lane + source_lane(stmt->call.callee, lane, operand, (int)width)]);
    }
}

// The calls that are left out have no meaning in program order.
static Handler *const HANDLERS[CALL_COUNT] = {
    [CALL_SYNC_THREADS] = wait_together,
    [CALL_SYNC_WARP] = ignore,
    [CALL_ARRIVE] = arrive,
    [CALL_EXPECT] = ignore,
    [CALL_ARRIVE_EXPECT] = ignore,
    [CALL_WAIT] = wait_together,
    [CALL_ASYNC_COMMIT] = ignore,
    [CALL_ASYNC_WAIT] = ignore,
    [CALL_ASYNC_ARRIVE] = ignore,
    [CALL_STORE_COMMIT] = ignore,
    [CALL_STORE_WAIT] = ignore,
    [CALL_WGMMA_WAIT] = ignore,
    [CALL_PROXY_FENCE] = ignore,
    [CALL_SET_REGISTERS] = ignore,
    [CALL_ATOMIC] = atomic,
    [CALL_SHUFFLE] = shuffle,
    [CALL_SHUFFLE_XOR] = shuffle,
    [CALL_SHUFFLE_UP] = shuffle,
    [CALL_SHUFFLE_DOWN] = shuffle,
};

void machine_check_call(Machine *machine, const Stmt *stmt) {
    if (!HANDLERS[stmt->call.callee])
        machine_refuse(machine, "T.%s has no meaning when threads and blocks run in program order",
                       callee_name(stmt->call.callee));
}

void machine_run_call(Machine *machine, const Stmt *stmt, Workers workers) {
    HANDLERS[stmt->call.callee](machine, stmt, workers);
}
