// Issues global loads in batches, so that a thread waits for memory once and not once for each.
//
// ptxas moves a load up only within a basic block, and not past a barrier or a store. Guards end its blocks, and it
// does not know that tensors are apart. Here each load joins the earliest batch that comes after what it depends on:
//
//     i = ld [I]       x = ld [X + i]     st [Y], x            i = ld [I]        j = ld [I + 4]
//     j = ld [I + 4]   y = ld [X + j]     st [Y + 4], y   =>   x = ld [X + i]    y = ld [X + j]
//                                                              st [Y], x         st [Y + 4], y
//
// The lets that it needs come with it. Its results then hold registers for longer, so once the spare ones are spent,
// the next load starts afresh.
#include "base/integer.h"
#include "ir/side_table.h"
#include "ir/walk.h"
#include "opt/obstacles.h"

#include <stdlib.h>

enum { MOST_WORDS = 64, MOST_BATCHES = 8, DEEPEST = 64 };

// Statements are numbered in program order. A batch has the time of its first load, which stays where it is.
typedef struct {
    int ready;         // the last time that the value depends on, looking through lets, plus 1; 0 if not yet known
    int time;          // by which it has been worked out; 0 if not yet known
    int depth;         // of operators, looking through the lets that may move
    const Expr *value; // of a variable that such a let binds
} Note;

typedef struct {
    const Unit *unit;
    Context *context;
    SideTable notes;
    Map written; // register -> the time of its last store
    int now;
    int budget; // in words; -1 until it is needed
} Mover;

// The batches of one block that a load may still join.
typedef struct {
    Obstacles obstacles;
    int times[MOST_BATCHES];
    int count, words;
    bool has_moved;
} Batches;

typedef struct {
    Stmt *stmt;
    int was, time;
} Placement;

static Note *note_of(Mover *mover, const Expr *expr) {
    return NOTE_OF(mover->context, &mover->notes, Note, expr);
}

static int ready_at(Mover *mover, const Expr *expr) {
    if (!expr || !(expr->uses & USES_BOUND)) return 0;
    Note *note = note_of(mover, expr);
    if (note->ready) return note->ready - 1;
    int ready = 0;
    for (int i = 0; i < expr->count; i++) {
        ready = (int)max64(ready, ready_at(mover, expr->args[i]));
        note->depth = (int)max64(note->depth, note_of(mover, expr->args[i])->depth + 1);
    }
    note->ready = ready + 1;
    return ready;
}

// Moves back to that time each later let that the value needs.
static void need_by(Mover *mover, const Expr *expr, int time) {
    if (!expr || !(expr->uses & USES_BOUND)) return;
    Note *note = note_of(mover, expr);
    if (note->time && note->time <= time) return;
    note->time = time;
    need_by(mover, note->value, time);
    for (int i = 0; i < expr->count; i++) need_by(mover, expr->args[i], time);
}

static void note_result(Mover *mover, const Expr *result, int time) {
    if (result->op == EXPR_VAR)
        *note_of(mover, result) = (Note){.ready = time + 1, .time = time};
    else
        map_put(mover->context, &mover->written, result->buffer, (void *)(intptr_t)time);
}

// A register that an asynchronous instruction writes has its value only after some later wait.
static void note_let(Mover *mover, const Stmt *let, const Obstacles *obstacles, int time) {
    const Expr *value = let->value;
    int ready = value->op == EXPR_LOAD
                    ? (int)max64((intptr_t)map_get(&mover->written, value->buffer), obstacles->stops_written)
                    : ready_at(mover, value);
    if (let_narrows(let)) ready = (int)max64(ready, obstacles->checked);
    int depth = note_of(mover, value)->depth + 1;
    if (depth > DEEPEST)
        note_result(mover, let->var->expr, time);
    else
        *note_of(mover, let->var->expr) = (Note){ready + 1, time, depth, value};
}

static bool fits(Mover *mover, int words) {
    if (mover->budget < 0) mover->budget = (int)min64(spare_registers(mover->unit), MOST_WORDS);
    return words <= mover->budget;
}

// Returns its new time.
static int place_load(Mover *mover, Batches *batches, const Instruction *load, int time) {
    int ready = (int)max64(last_obstacle(&batches->obstacles, load), ready_at(mover, load->guard));
    vec_each (operand, load->operands)
        if (operand->role != OPERAND_WRITTEN) ready = (int)max64(ready, ready_at(mover, operand->expr));
    int batch = 0, words = (int)ceil_div(load->transfer->bytes, 4);
    while (batch < batches->count && batches->times[batch] <= ready) batch++;
    bool joins = batch < batches->count;
    if (!batches->count || batches->times[batches->count - 1] <= batches->obstacles.stops_all ||
        (joins ? !fits(mover, batches->words + words) : batch == MOST_BATCHES))
        batches->count = batches->words = batch = 0;
    batches->words += words;
    if (batch == batches->count) return batches->times[batches->count++] = time;
    need_by(mover, load->guard, batches->times[batch]);
    vec_each (operand, load->operands)
        if (operand->role != OPERAND_WRITTEN) need_by(mover, operand->expr, batches->times[batch]);
    batches->has_moved = true;
    return batches->times[batch];
}

static int compare_placements(const void *first, const void *second) {
    const Placement *a = first, *b = second;
    return a->time != b->time ? a->time - b->time : a->was - b->was;
}

static void reorder(Mover *mover, Block block, Placement *placements) {
    for (int i = 0; i < block.count; i++)
        if (block.items[i]->kind == STMT_LET) placements[i].time = note_of(mover, block.items[i]->var->expr)->time;
    qsort(placements, (size_t)block.count, sizeof *placements, compare_placements);
    for (int i = 0; i < block.count; i++) block.items[i] = placements[i].stmt;
}

static int place(Mover *mover, Batches *batches, const Stmt *stmt) {
    int time = mover->now;
    if (is_global_load(stmt)) time = place_load(mover, batches, &stmt->instruction, time);
    if (stmt->kind == STMT_LET) note_let(mover, stmt, &batches->obstacles, time);
    if (stmt->kind == STMT_FOR) note_result(mover, stmt->var->expr, time);
    if (stmt->kind == STMT_STORE) note_result(mover, stmt->store.target, time);
    if (stmt->kind == STMT_INSTRUCTION)
        vec_each (operand, stmt->instruction.operands)
            if (operand_is_written(operand)) note_result(mover, operand->expr, time);
    obstacles_add(&batches->obstacles, stmt, mover->now);
    return time;
}

static void move_in(Mover *mover, Block block) {
    Batches batches = {0};
    Placement *placements = NEW_ARRAY(mover->context, Placement, block.count);
    for (int i = 0; i < block.count; i++) {
        Stmt *stmt = block.items[i];
        int was = ++mover->now;
        placements[i] = (Placement){stmt, was, place(mover, &batches, stmt)};
        if (stmt->body.count) move_in(mover, stmt->body);
        if (stmt->otherwise.count) move_in(mover, stmt->otherwise);
    }
    if (batches.has_moved) reorder(mover, block, placements);
}

void issue_loads_early(const Unit *unit) {
    Mover mover = {unit, unit->ir->context, .budget = -1};
    if (block_contains(unit->entry->body, is_global_load)) move_in(&mover, unit->entry->body);
}
