// Runs statements over the workers that reach them.
#include "eval/machine.h"

static bool varies(const Machine *machine, const Expr *expr) {
    return machine->slots[expr->id].varies;
}

void machine_set(Machine *machine, const Var *var, Scalar value) {
    Slot *slot = &machine->slots[var->expr->id];
    *(slot->by_worker ? &slot->by_worker[machine->worker] : &slot->value) = value;
}

// Each depth of nesting has two lists: one for its block, and one for the branch or loop that the block is running.
static int *list_at(Machine *machine, int depth) {
    while (machine->lists.count <= depth) vec_push(machine->context, &machine->lists, NULL);
    int **list = &machine->lists.items[depth];
    if (!*list) *list = NEW_ARRAY(machine->context, int, machine->worker_count);
    return *list;
}

static Workers still_running(Machine *machine, Workers workers, int depth) {
    int *kept = list_at(machine, depth), count = 0;
    for (int i = 0; i < workers.count; i++)
        if (machine->status[workers.items[i]] == RUNNING) kept[count++] = workers.items[i];
    return (Workers){kept, count};
}

// ---- Scalars ----

static void execute_let(Machine *machine, const Stmt *stmt, Workers workers) {
    int count = varies(machine, stmt->var->expr) ? workers.count : 1;
    for (int i = 0; i < count; i++) {
        machine->worker = workers.items[i];
        machine_set(machine, stmt->var, machine_value(machine, stmt->value));
    }
}

typedef struct {
    Memory memory;
    int64_t place;
    uint64_t bits;
} PendingStore;

// A fragment has one copy here, so threads cannot use theirs as variables of their own.
static void require_one_value(Machine *machine, const Buffer *fragment, const PendingStore *stores, int count) {
    for (int i = 1; i < count; i++)
        if (stores[i].place == stores[i - 1].place && stores[i].bits != stores[i - 1].bits)
            machine_refuse(machine,
                           "threads keep different values in one element of the fragment '%s'; "
                           "T.alloc_local would say the same",
                           fragment->name);
}

// All the workers read before any writes, except that each adds its own update to a reducer.
static void execute_store(Machine *machine, const Stmt *stmt, Workers workers) {
    const Expr *target = stmt->store.target;
    const Memory *memory = machine->slots[target->id].memory;
    int count = stmt->store.accumulates || varies(machine, target) || varies(machine, stmt->value) ? workers.count : 1;
    bool at_once = count == 1 || stmt->store.accumulates || target->buffer->space == SPACE_LOCAL;
    PendingStore *pending = at_once ? NULL : machine_scratch(machine, 0, count, sizeof *pending);
    for (int i = 0; i < count; i++) {
        machine->worker = workers.items[i];
        uint64_t bits = encode(target->buffer->type, machine_value(machine, stmt->value));
        int64_t place = machine_place(machine, target);
        if (pending)
            pending[i] = (PendingStore){*memory, place, bits};
        else
            memory_write(machine, memory, place, bits);
    }
    if (pending && target->buffer->space == SPACE_FRAGMENT) require_one_value(machine, target->buffer, pending, count);
    for (int i = 0; pending && i < count; i++)
        memory_write(machine, &pending[i].memory, pending[i].place, pending[i].bits);
}

// ---- Control flow ----

static void execute_if(Machine *machine, const Stmt *stmt, Workers workers, int depth) {
    if (workers.count == 1 || !varies(machine, stmt->value)) {
        machine_run_block(machine, machine_integer(machine, stmt->value) ? stmt->body : stmt->otherwise, workers,
                          depth + 1);
        return;
    }
    int *sorted = list_at(machine, depth), *others = machine_scratch(machine, 0, workers.count, sizeof *others),
        taken = 0;
    for (int i = 0; i < workers.count; i++) {
        machine->worker = workers.items[i];
        if (machine_integer(machine, stmt->value))
            sorted[taken++] = machine->worker;
        else
            others[i - taken] = machine->worker;
    }
    for (int i = taken; i < workers.count; i++) sorted[i] = others[i - taken];
    machine_run_block(machine, stmt->body, (Workers){sorted, taken}, depth + 1);
    machine_run_block(machine, stmt->otherwise, (Workers){sorted + taken, workers.count - taken}, depth + 1);
}

static void resume(Machine *machine, Workers workers, Status status) {
    for (int i = 0; i < workers.count; i++)
        if (machine->status[workers.items[i]] == status) machine->status[workers.items[i]] = RUNNING;
}

static Workers with_trips_left(Machine *machine, const Stmt *loop, Workers workers, int64_t trip, int depth) {
    machine->worker = workers.items[0];
    if (!varies(machine, loop->value)) return trip < machine_integer(machine, loop->value) ? workers : (Workers){0};
    int *kept = list_at(machine, depth), count = 0;
    for (int i = 0; i < workers.count; i++) {
        machine->worker = workers.items[i];
        if (trip < machine_integer(machine, loop->value)) kept[count++] = machine->worker;
    }
    return (Workers){kept, count};
}

static void execute_loop(Machine *machine, const Stmt *stmt, Workers entered, int depth) {
    uint64_t jumps_before = machine->jumps;
    Workers workers = entered;
    for (int64_t trip = 0; workers.count; trip++) {
        if (stmt->kind == STMT_FOR) {
            workers = with_trips_left(machine, stmt, workers, trip, depth);
            machine_set(machine, stmt->var, (Scalar){.integer = trip});
        }
        uint64_t jumps = machine->jumps;
        machine_run_block(machine, stmt->body, workers, depth + 1);
        if (++machine->work >= machine->next_poll) machine_poll(machine);
        if (jumps == machine->jumps) continue;
        resume(machine, workers, CONTINUED);
        workers = still_running(machine, workers, depth);
    }
    if (jumps_before != machine->jumps) resume(machine, entered, BROKEN);
}

static void execute_jump(Machine *machine, Status status, Workers workers) {
    if (status == EXITED && machine->in_parallel)
        machine_refuse(machine, "a thread returns from within a parallel loop");
    for (int i = 0; i < workers.count; i++) machine->status[workers.items[i]] = (uint8_t)status;
    if (status == EXITED) machine->live_count -= workers.count;
    machine->jumps++;
}

// ---- Parallel loops ----

static bool all_agree(Machine *machine, Exprs exprs, Workers workers) {
    vec_each (expr, exprs) {
        machine->worker = workers.items[0];
        int64_t first = machine_integer(machine, *expr);
        for (int i = 1; i < workers.count; i++) {
            machine->worker = workers.items[i];
            if (machine_integer(machine, *expr) != first) return false;
        }
    }
    return true;
}

static int owner_of(Machine *machine, const Parallel *loop, const Expr *guide, const int64_t *iteration) {
    int64_t index[MAX_RANK], at[AXIS_COUNT];
    const Layout *layout = loop->layout ? loop->layout : guide->buffer->layout;
    for (int d = 0; d < layout->rank; d++) {
        index[d] = loop->layout ? iteration[d] : machine_integer(machine, guide->args[d]);
        if (index[d] < 0 || index[d] >= layout->shape[d])
            machine_refuse(machine, "this loop passes the end of the layout that it follows");
    }
    layout_locate(layout, index, 0, at);
    int64_t block = (at[AXIS_CTA] * kernel_cluster_size(machine->kernel) + at[AXIS_CLUSTER]) % machine->team_blocks;
    return (int)(block * machine->kernel->threads + at[AXIS_THREAD] % machine->kernel->threads);
}

static bool next_iteration(int64_t *index, const int64_t *extents, int rank) {
    for (int d = rank - 1; d >= 0; d--) {
        if (++index[d] < extents[d]) return true;
        index[d] = 0;
    }
    return false;
}

static void execute_parallel(Machine *machine, const Stmt *stmt, Workers workers, int depth);

// A fill or an atomic on a region that differs is done by each run of workers that agree; and by every worker, if it
// adds values that differ. Returns whether the loop is one of these.
static bool execute_by_runs(Machine *machine, const Stmt *stmt, Exprs outer, Workers workers, int depth) {
    const Stmt *effect = stmt->parallel.over_region && stmt->body.count == 1 ? stmt->body.items[0] : NULL;
    if (!effect || (effect->kind != STMT_STORE && !is_call(effect, CALL_ATOMIC))) return false;
    Expr *value = effect->kind == STMT_STORE ? effect->value : effect->call.args.items[1];
    if (value->uses & USES_MEMORY) return false;
    bool differs = !all_agree(machine, (Exprs){&value, 1, 1}, workers);
    if (differs && effect->kind == STMT_STORE) return false;
    for (int i = 0; i < workers.count; i++)
        if (!i || differs || !all_agree(machine, outer, (Workers){workers.items + i - 1, 2})) {
            machine->worker = workers.items[i];
            execute_parallel(machine, stmt, (Workers){workers.items + i, 1}, depth);
        }
    return true;
}

// Where it makes no difference which worker runs an iteration, the first runs them all.
static void execute_parallel(Machine *machine, const Stmt *stmt, Workers workers, int depth) {
    const Parallel *loop = &stmt->parallel;
    const Ownership *ownership = map_get(&machine->owners, stmt);
    int64_t extents[MAX_RANK], index[MAX_RANK] = {0};
    for (int d = 0; d < loop->rank; d++)
        if ((extents[d] = machine_integer(machine, loop->extents[d])) <= 0) return;
    bool needs_owner = !all_agree(machine, ownership->outer, workers);
    if (needs_owner && execute_by_runs(machine, stmt, ownership->outer, workers, depth)) return;
    if (needs_owner && !loop->layout && !ownership->guide)
        machine_refuse(machine,
                       "this parallel loop depends on which thread runs each iteration, and no layout says which");
    machine->in_parallel = true;
    do {
        for (int d = 0; d < loop->rank; d++) machine_set(machine, loop->vars[d], (Scalar){.integer = index[d]});
        int worker = needs_owner ? owner_of(machine, loop, ownership->guide, index) : workers.items[0];
        uint8_t status = machine->status[worker];
        machine->status[worker] = RUNNING;
        machine_run_block(machine, stmt->body, (Workers){&worker, 1}, depth + 1);
        machine->status[worker] = status;
        if (++machine->work >= machine->next_poll) machine_poll(machine);
    } while (next_iteration(index, extents, loop->rank));
    machine->in_parallel = false;
}

static void execute_stmt(Machine *machine, Stmt *stmt, Workers workers, int depth) {
    machine->at = stmt->at;
    machine->worker = workers.items[0];
    switch (stmt->kind) {
    case STMT_LET: execute_let(machine, stmt, workers); break;
    case STMT_STORE: execute_store(machine, stmt, workers); break;
    case STMT_IF: execute_if(machine, stmt, workers, depth); break;
    case STMT_FOR:
    case STMT_FOREVER: execute_loop(machine, stmt, workers, depth); break;
    case STMT_BREAK: execute_jump(machine, BROKEN, workers); break;
    case STMT_CONTINUE: execute_jump(machine, CONTINUED, workers); break;
    case STMT_RETURN: execute_jump(machine, EXITED, workers); break;
    case STMT_PARALLEL: execute_parallel(machine, stmt, workers, depth); break;
    case STMT_CALL: machine_run_call(machine, stmt, workers); break;
    case STMT_INSTRUCTION: machine_refuse(machine, "it holds an instruction written in PTX");
    default: machine_run_tiles(machine, stmt, workers);
    }
}

void machine_run_block(Machine *machine, Block block, Workers workers, int depth) {
    for (int i = 0; i < block.count && workers.count; i++) {
        uint64_t jumps = machine->jumps;
        execute_stmt(machine, block.items[i], workers, depth + 1);
        if (jumps != machine->jumps) workers = still_running(machine, workers, depth);
    }
}
