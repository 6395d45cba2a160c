// How far back a load may move within its block.
//
// A walk gives each statement a time, and adds it to the Obstacles. They are what a later load must not
// pass: a loop, a jump or a trap stops every load; a barrier or any unknown instruction stops those of memory that the
// kernel writes; and a plain store stops those that may overlap it.
//
// The check of a T.assume stops only what counts on it. A load tests its own bounds, unless it goes through a pointer
// or its index is a variable that the assumption has narrowed.
#ifndef TILECC_OPT_OBSTACLES_H
#define TILECC_OPT_OBSTACLES_H

#include "opt/passes.h"

enum { REMEMBERED_STORES = 32 };

// A zeroed one is that at a block's start.
typedef struct {
    int stops_all, stops_written, checked;
    int store_count;
    struct {
        const Instruction *instruction;
        int time;
    } stores[REMEMBERED_STORES];
} Obstacles;

// Takes in the statement, with all that it contains.
void obstacles_add(Obstacles *obstacles, const Stmt *stmt, int time);

// The time of the last statement that the load must follow, or 0.
int last_obstacle(const Obstacles *obstacles, const Instruction *load);

static inline bool is_plain_load(const Stmt *stmt) {
    return stmt->kind == STMT_INSTRUCTION && stmt->instruction.transfer && !stmt->instruction.transfer->is_store;
}

static inline bool is_global_load(const Stmt *stmt) {
    return is_plain_load(stmt) && stmt->instruction.transfer->space == SPACE_GLOBAL &&
           !stmt->instruction.transfer->is_rare;
}

bool has_global_load(Block block); // not counting the blocks within it

// Before such an instruction a load might fault, lose its registers, or read what an earlier kernel has yet to write.
bool stops_every_load(const Instruction *instruction);

// Whether it ends the launch where an assumption is false, which is where its guard holds.
bool is_check(const Stmt *stmt);

// Of plain loads and stores.
Expr *transfer_address(const Instruction *instruction);
bool may_overlap(const Instruction *one, const Instruction *other);

#endif
