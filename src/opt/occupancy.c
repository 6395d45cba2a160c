// How many registers a thread may use at no cost in resident blocks, and how many of those it needs already.
#include "base/integer.h"
#include "ir/side_table.h"
#include "ir/walk.h"
#include "opt/obstacles.h"
#include "target/costs.h"

#include <string.h>

enum {
    REGISTER_FILE = 65536,
    MOST_REGISTERS = 255,
    REGISTER_STEP = 8,
    SCHEDULERS = 4,
    ENOUGH_BLOCKS = 4,
    RESERVED_SHARED_BYTES = 1024, // for each block
    TEMPORARIES = 16,             // for addresses and the like, which the estimate does not see
    FEW_THREADS = 512,            // on an SM
    CHEAP_REGISTERS = 64,         // so many still leave half of an SM's threads resident
};

// The blocks that an SM would hold at once if registers were no limit.
static int resident_blocks(const Unit *unit) {
    const Entry *entry = unit->entry;
    const Target *target = unit->target;
    int64_t blocks = min64(target->resident_blocks, target->resident_warps / ceil_div(entry->threads, 32)), grid = 1;
    blocks =
        min64(blocks, (target->shared_limit + RESERVED_SHARED_BYTES) / (entry->shared_bytes + RESERVED_SHARED_BYTES));
    for (int axis = 0; axis < 3; axis++) grid = min64(grid * min64(entry->grid[axis]->max, INT32_MAX), INT32_MAX);
    return (int)max64(1, min64(blocks, ceil_div(grid, target_costs(target)->sms)));
}

// ---- Register pressure, from live intervals over the statements in program order ----

typedef struct Nest {
    struct Nest *outer;
    int start, end;
} Nest;

typedef struct {
    int start, end, words;
    const Nest *until; // a loop that it must outlast
} Interval;

typedef struct {
    Context *context;
    SideTable values; // an Interval * for each variable; for other expressions, whether they have been worked out
    Map registers;
    Vec(Interval *) intervals;
    Nest *loop;
    int now;
} Scan;

static Interval *new_interval(Scan *scan, DType type) {
    Interval *interval = NEW(scan->context, Interval);
    *interval = (Interval){.start = scan->now, .words = type == TYPE_BOOL ? 0 : dtype_bits(type) > 32 ? 2 : 1};
    vec_push(scan->context, &scan->intervals, interval);
    return interval;
}

static void extend(Scan *scan, Interval *interval) {
    interval->end = scan->now;
    for (const Nest *loop = scan->loop; loop && loop->start > interval->start; loop = loop->outer)
        interval->until = loop;
}

// A register that is only read into a variable is that variable, as the printer has it.
static void touch(Expr **slot, void *data) {
    Scan *scan = data;
    const Expr *expr = *slot;
    if (!(expr->uses & (USES_BOUND | USES_MEMORY))) return;
    Interval **interval = NOTE_OF(scan->context, &scan->values, Interval *, expr);
    if (expr->uses & USES_MEMORY && !(*interval = map_get(&scan->registers, expr->buffer)))
        map_put(scan->context, &scan->registers, expr->buffer, *interval = new_interval(scan, expr->buffer->type));
    if (!*interval) {
        for (int i = 0; i < expr->count; i++) touch((Expr **)&expr->args[i], scan);
        *interval = new_interval(scan, expr->type);
    }
    extend(scan, *interval);
}

static void scan_block(Scan *scan, Block block) {
    vec_each (item, block) {
        Stmt *stmt = *item;
        scan->now++;
        stmt_each_expr(stmt, touch, scan);
        if (stmt->kind == STMT_LET)
            *NOTE_OF(scan->context, &scan->values, Interval *, stmt->var->expr) =
                *NOTE_OF(scan->context, &scan->values, Interval *, stmt->value);
        Nest *outer = scan->loop;
        if (stmt_is_loop(stmt)) scan->loop = duplicate(scan->context, &(Nest){outer, scan->now, 0}, sizeof(Nest));
        scan_block(scan, stmt->body);
        scan_block(scan, stmt->otherwise);
        if (stmt_is_loop(stmt)) scan->loop->end = scan->now;
        scan->loop = outer;
    }
}

static int peak_pressure(const Unit *unit) {
    Scan scan = {.context = unit->ir->context};
    scan_block(&scan, unit->entry->body);
    int *changes = NEW_ARRAY(scan.context, int, scan.now + 1), live = 0, peak = 0;
    vec_each (each, scan.intervals) {
        const Interval *interval = *each;
        changes[interval->start] += interval->words;
        changes[max64(interval->end, interval->until ? interval->until->end : 0)] -= interval->words;
    }
    for (int time = 0; time <= scan.now; time++) peak = (int)max64(peak, live += changes[time]);
    return peak;
}

// What each thread may use if that many blocks are to be resident. Each of an SM's schedulers has its own registers.
static int64_t registers_for(const Entry *entry, int64_t blocks) {
    int64_t warps = round_up(ceil_div(entry->threads, 32) * blocks, SCHEDULERS);
    return min64(REGISTER_FILE / (32 * warps) / REGISTER_STEP * REGISTER_STEP, MOST_REGISTERS);
}

int spare_registers(const Unit *unit) {
    int64_t threads = round_up(unit->entry->threads, 32), needed = peak_pressure(unit) + TEMPORARIES;
    int64_t blocks = min64(resident_blocks(unit), REGISTER_FILE / (threads * max64(needed, CHEAP_REGISTERS)));
    blocks = max64(blocks, max64(unit->entry->min_blocks, 1));
    return (int)max64(registers_for(unit->entry, blocks) - needed, 0);
}

static bool takes_whole_tiles(const Stmt *stmt) {
    const char *text = stmt->kind == STMT_INSTRUCTION && !stmt->instruction.transfer ? stmt->instruction.text : "";
    return strstr(text, "cp.async.bulk") || strstr(text, "wgmma") || strstr(text, "tcgen05");
}

static bool multiplies_matrices(const Stmt *stmt) {
    return stmt->kind == STMT_INSTRUCTION && strstr(stmt->instruction.text, "mma");
}

bool has_lonely_threads(const Unit *unit) {
    return registers_for(unit->entry, resident_blocks(unit)) == MOST_REGISTERS &&
           !block_contains(unit->entry->body, multiplies_matrices);
}

// Told nothing, ptxas gives up parallelism within a thread to fit more blocks. That is a loss if no more could come, or
// if the kernel's data comes by the threads' own loads, of which it then keeps fewer in flight. It is told to keep room
// for a few blocks, which cover each other's waits, unless that might make it spill.
void set_launch_bounds(const Unit *unit) {
    Entry *entry = unit->entry;
    int resident = resident_blocks(unit), blocks = (int)min64(resident, ENOUGH_BLOCKS);
    bool gains = resident * entry->threads <= FEW_THREADS ||
                 (block_contains(entry->body, is_global_load) && !block_contains(entry->body, takes_whole_tiles));
    if (entry->min_blocks || entry->wants_blocks || !gains) return;
    int64_t allowed = registers_for(entry, blocks);
    if (allowed == registers_for(entry, 1) || peak_pressure(unit) + TEMPORARIES <= allowed) entry->min_blocks = blocks;
}
