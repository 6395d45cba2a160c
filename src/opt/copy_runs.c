// Keeps runs of asynchronous copies short.
//
// Once 200 cp.async instructions follow one another with no barrier, ptxas (13.0) forgets what the shared loads around
// them depend on, and moves those above the stores, copies and waits that they must follow. Where a run would grow too
// long, we add a barrier that is never reached, and that ptxas cannot rule out. The program's own branches and loops do
// not end a run, since ptxas may resolve or unroll them.
#include "base/integer.h"
#include "ir/walk.h"
#include "opt/passes.h"

#include <string.h>

enum { LONGEST_RUN = 160 };

// ptxas may write out a loop of this many iterations whole, and unrolls a longer one by at most that factor.
enum { LONGEST_FLATTENED = 1024, MOST_UNROLLED = 16 };

typedef struct {
    const Unit *unit;
    Expr *never;
} Walk;

static bool is_copy_or_commit(const Stmt *stmt) {
    return is_instruction(stmt, "cp.async.c");
}

static bool ends_run(const Walk *walk, const Stmt *stmt) {
    if (stmt->kind != STMT_INSTRUCTION) return false;
    if (stmt->instruction.guard) return stmt->instruction.guard == walk->never;
    const char *text = stmt->instruction.text;
    return starts_with(text, "bar.") || strstr(text, "mbarrier.try_wait") || strstr(text, "mbarrier.test_wait");
}

static int after_block(Walk *walk, Block *block, int run);

// A body may also be skipped, so the run is never shorter for it.
static int after_bodies(Walk *walk, Block *body, int64_t count, int run) {
    for (int before = -1, now = run; count-- > 0 && now != before; run = (int)max64(run, now)) {
        before = now;
        now = after_block(walk, body, before);
    }
    return run;
}

static int64_t most_in_a_row(const Stmt *stmt) {
    if (!stmt_is_loop(stmt)) return 1;
    return stmt->kind == STMT_FOR && stmt->value->max <= LONGEST_FLATTENED ? stmt->value->max : MOST_UNROLLED;
}

// Takes the length of the run before the block, and returns its length afterwards.
static int after_block(Walk *walk, Block *block, int run) {
    Ir *ir = walk->unit->ir;
    Block out = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each;
        if (ends_run(walk, stmt)) {
            run = 0;
        } else if (!is_copy_or_commit(stmt)) {
            run = after_bodies(walk, &stmt->body, most_in_a_row(stmt), run);
            run = after_bodies(walk, &stmt->otherwise, 1, run);
        } else if (++run > LONGEST_RUN) {
            if (!walk->never) walk->never = opaque_false(walk->unit);
            thin_add(ir, &out, STMT_INSTRUCTION, stmt->at)->instruction =
                (Instruction){"bar.warp.sync -1", .guard = walk->never};
            run = 1;
        }
        vec_push(ir->context, &out, stmt);
    }
    *block = out;
    return run;
}

void shorten_copy_runs(const Unit *unit) {
    if (block_contains(unit->entry->body, is_copy_or_commit)) after_block(&(Walk){.unit = unit}, &unit->entry->body, 0);
}
