// Runs the calls that have an effect: atomics, shuffles, and synchronisation, which program order mostly makes idle.
#include "eval/machine.h"

#include "base/integer.h"
#include "base/text.h"
#include "ir/print.h"

#include <string.h>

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
        if (stmt->call.args.count < 3 ||
            encode(type, old) == encode(type, machine_value(machine, stmt->call.args.items[2])))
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

// In the order of a butterfly, which decides how a floating-point sum rounds.
static void reduce_warp(Machine *machine, const Stmt *stmt, Workers workers) {
    if (machine->in_parallel)
        machine_refuse(machine, "a warp's reduction in a parallel loop depends on the loop's layout");
    DType type = stmt->call.args.items[0]->type;
    for (int first = 0, end = 0; stmt->var && first < workers.count; first = end) {
        int start = workers.items[first] - workers.items[first] % machine->kernel->threads % 32;
        int beyond = start + (int)min64(32, machine->kernel->threads - start % machine->kernel->threads);
        Scalar partial[32] = {0};
        bool is_present[32] = {0};
        for (; end < workers.count && workers.items[end] < beyond; end++) {
            machine->worker = workers.items[end];
            partial[machine->worker - start] = machine_value(machine, stmt->call.args.items[0]);
            is_present[machine->worker - start] = true;
        }
        for (int from = 31; from; from--) {
            int to = from - (1 << floor_log2(from));
            if (!is_present[from]) continue;
            Scalar both =
                is_present[to] ? scalar_merge(stmt->call.combine, type, partial[to], partial[from]) : partial[from];
            partial[to] = decode(type, encode(type, both));
            is_present[to] = true;
        }
        for (int i = first; i < end; i++) {
            machine->worker = workers.items[i];
            machine_set(machine, stmt->var, partial[0]);
        }
    }
}

// Each worker has offered the rest of its warp, or of its block, its last operand.
static uint64_t answer_for(Machine *machine, const Call *call, const int64_t *offered, const bool *is_present) {
    int threads = machine->kernel->threads, thread = machine->worker % threads;
    int group = call->callee == CALL_SYNC_COUNT ? threads : 32, first = machine->worker - thread % group;
    uint64_t mask = call->args.count == 2 ? (uint64_t)machine_integer(machine, call->args.items[0]) : UINT64_MAX;
    bool matches = call->callee == CALL_MATCH_ANY || call->callee == CALL_MATCH_ALL;
    uint64_t present = 0, agreeing = 0, count = 0;
    for (int i = 0; i < group && thread - thread % group + i < threads; i++) {
        if (!is_present[first + i] || !(mask >> i % 32 & 1)) continue;
        bool agrees = matches ? offered[first + i] == offered[machine->worker] : offered[first + i] != 0;
        present |= UINT64_C(1) << i % 32;
        agreeing |= (uint64_t)agrees << i % 32;
        count += agrees;
    }
    switch (call->callee) {
    case CALL_SYNC_COUNT: return count;
    case CALL_VOTE_ANY: return agreeing != 0;
    case CALL_VOTE_ALL: return agreeing == present;
    case CALL_MATCH_ALL: return agreeing == present ? mask : 0;
    default: return agreeing;
    }
}

static void vote(Machine *machine, const Stmt *stmt, Workers workers) {
    if (machine->in_parallel) machine_refuse(machine, "a vote in a parallel loop depends on the loop's layout");
    int64_t *offered = machine_scratch(machine, 0, machine->worker_count, sizeof *offered);
    bool *is_present = memset(machine_scratch(machine, 1, machine->worker_count, 1), 0, (size_t)machine->worker_count);
    for (int i = 0; i < workers.count; i++) {
        machine->worker = workers.items[i];
        offered[machine->worker] = stmt->call.args.count ? machine_integer(machine, vec_last(stmt->call.args)) : 1;
        is_present[machine->worker] = true;
    }
    for (int i = 0; stmt->var && i < workers.count; i++) {
        machine->worker = workers.items[i];
        machine_set(machine, stmt->var,
                    (Scalar){.integer = (int64_t)answer_for(machine, &stmt->call, offered, is_present)});
    }
}

static void copy_bytes(Machine *machine, const Stmt *stmt, Workers workers) {
    Expr *const *args = stmt->call.args.items;
    const Memory *to = machine->slots[args[0]->id].memory, *from = machine->slots[args[1]->id].memory;
    for (int i = 0; i < workers.count; i++) {
        machine->worker = workers.items[i];
        bool is_wanted = machine_integer(machine, args[3]);
        int64_t target = machine_place(machine, args[0]),
                source = is_wanted ? machine_place(machine, args[1]) : OUTSIDE;
        int64_t bits = 8 * args[2]->value.integer;
        if (target + bits > 8 * to->bytes || (source != OUTSIDE && source + bits > 8 * (int64_t)from->argument->bytes))
            fail_as(machine->context, FAULT_KERNEL, machine->at, "this copy runs past the end of a buffer");
        for (int64_t bit = 0; bit < bits; bit += to->bits)
            memory_write(machine, to, target + bit, source == OUTSIDE ? 0 : memory_read(machine, from, source + bit));
    }
}

static void fail_assertion(Machine *machine, const Stmt *stmt, Workers workers) {
    (void)workers;
    Text message = {.context = machine->context};
    int next = 0;
    for (const char *at = stmt->call.text; *at; at++) {
        const Expr *value =
            !strncmp(at, "{}", 2) && next < stmt->call.args.count ? stmt->call.args.items[next++] : NULL;
        if (value)
            text_printf(&message, "%.17g", scalar_cast(TYPE_F64, value->type, machine_value(machine, value)).real);
        if (!value) text_append(&message, at, 1);
        at += value || !strncmp(at, "{{", 2);
    }
    machine->evaluation->has_failed_assertion = true;
    fail_as(machine->context, FAULT_KERNEL, machine->at, "assertion failed: %s", text_string(&message));
}

static void check_assumption(Machine *machine, const Stmt *stmt, Workers workers) {
    for (int i = 0; i < workers.count; i++) {
        machine->worker = workers.items[i];
        if (machine_integer(machine, stmt->call.args.items[0])) continue;
        machine->evaluation->has_failed_assertion = true;
        fail_as(machine->context, FAULT_KERNEL, machine->at, "%s",
                stmt->call.text ? stmt->call.text : "the condition of this T.assume is false");
    }
}

// Those that are left out have no meaning in program order, or none but the hardware's.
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
    [CALL_PREFETCH] = ignore,
    [CALL_ATOMIC] = atomic,
    [CALL_ATOMIC_STORE] = atomic,
    [CALL_VOTE_ANY] = vote,
    [CALL_VOTE_ALL] = vote,
    [CALL_BALLOT] = vote,
    [CALL_ACTIVE_MASK] = vote,
    [CALL_MATCH_ANY] = vote,
    [CALL_MATCH_ALL] = vote,
    [CALL_SYNC_COUNT] = vote,
    [CALL_ASYNC_COPY] = copy_bytes,
    [CALL_LAUNCH_NEXT] = ignore,
    [CALL_WAIT_PREVIOUS] = ignore,
    [CALL_PRINT] = ignore,
    [CALL_FAIL] = fail_assertion,
    [CALL_ASSUME] = check_assumption,
    [CALL_WGMMA_FENCE] = ignore,
    [CALL_WGMMA_COMMIT] = ignore,
    [CALL_TMEM_FREE] = ignore,
    [CALL_TMEM_COMMIT] = ignore,
    [CALL_TMEM_FENCE] = ignore,
    [CALL_SCALES_COPY] = machine_copy_scales,
    [CALL_SCALES_SHUFFLE] = machine_shuffle_scales,
    [CALL_WARP_REDUCE] = reduce_warp,
    [CALL_SHUFFLE] = shuffle,
    [CALL_SHUFFLE_XOR] = shuffle,
    [CALL_SHUFFLE_UP] = shuffle,
    [CALL_SHUFFLE_DOWN] = shuffle,
};

void machine_check_call(Machine *machine, const Stmt *stmt) {
    if (!HANDLERS[stmt->call.callee]) machine_refuse(machine, "it does not model T.%s", callee_name(stmt->call.callee));
}

void machine_run_call(Machine *machine, const Stmt *stmt, Workers workers) {
    HANDLERS[stmt->call.callee](machine, stmt, workers);
}
