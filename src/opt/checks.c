// Joins the checks that unrolling has made of one T.assume, since each of them ends one of ptxas's basic blocks.
//
//     @(n <= i) trap        ...                @(n <= i + 1) trap        ...
//     @(n <= i + 1) trap    ...        =>                                ...
//
// The launch then ends a little sooner, on the same line. Only plain loads and stores may lie between the two.
#include "base/integer.h"
#include "ir/conditions.h"
#include "ir/walk.h"
#include "opt/obstacles.h"

enum { REMEMBERED_CHECKS = 8 };

typedef struct {
    Stmt *stmt;
    int time; // in its block; 0 if that is an outer one
} Check;

typedef struct {
    Check items[REMEMBERED_CHECKS];
    int count;
} Checks;

static bool absorb(Ir *ir, Stmt *earlier, const Stmt *later) {
    Expr *first = earlier->instruction.guard, *second = later->instruction.guard;
    if (earlier->at.line != later->at.line || earlier->at.file != later->at.file ||
        (first->uses | second->uses) & USES_MEMORY)
        return false;
    Expr *both = holds_in_all(ir, (Expr *[]){ix_not(ir, first), ix_not(ir, second)}, 2);
    if (both) earlier->instruction.guard = ix_not(ir, both);
    return both;
}

// Whether the check need not stay. One that a check on the way here has made already never does.
static bool is_absorbed(Ir *ir, const Checks *checks, const Obstacles *obstacles, const Stmt *check) {
    for (int i = 0; i < min64(checks->count, REMEMBERED_CHECKS); i++) {
        const Check *earlier = &checks->items[i];
        Expr *guard = check->instruction.guard;
        if (guard == earlier->stmt->instruction.guard && !(guard->uses & USES_MEMORY)) return true;
        if (earlier->time > max64(obstacles->stops_all, obstacles->stops_written) && absorb(ir, earlier->stmt, check))
            return true;
    }
    return false;
}

static void join_in(Ir *ir, Block *block, const Checks *outer) {
    Checks checks = *outer;
    Obstacles obstacles = {0};
    int kept = 0;
    for (int i = 0; i < REMEMBERED_CHECKS; i++) checks.items[i].time = 0;
    vec_each (item, *block) {
        Stmt *stmt = *item;
        if (stmt->body.count) join_in(ir, &stmt->body, &checks);
        if (stmt->otherwise.count) join_in(ir, &stmt->otherwise, &checks);
        if (is_check(stmt) && is_absorbed(ir, &checks, &obstacles, stmt)) continue;
        block->items[kept++] = stmt;
        if (is_check(stmt)) checks.items[checks.count++ % REMEMBERED_CHECKS] = (Check){stmt, kept};
        obstacles_add(&obstacles, stmt, kept);
    }
    block->count = kept;
}

void join_checks(const Unit *unit) {
    if (block_contains(unit->entry->body, is_check)) join_in(unit->ir, &unit->entry->body, &(Checks){0});
}
