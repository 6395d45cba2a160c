// What keeps a load from moving back.
#include "opt/obstacles.h"

#include "base/integer.h"
#include "ir/linear.h"

#include <string.h>

Expr *transfer_address(const Instruction *instruction) {
    const Operand *operand = instruction->operands.items;
    while (operand->role != OPERAND_MEMORY) operand++;
    return operand->expr;
}

bool has_global_load(Block block) {
    vec_each (stmt, block)
        if (is_global_load(*stmt)) return true;
    return false;
}

bool stops_every_load(const Instruction *instruction) {
    return strstr(instruction->text, "trap") || strstr(instruction->text, "brkpt") ||
           strstr(instruction->text, "exit") || strstr(instruction->text, "setmaxnreg") ||
           strstr(instruction->text, "griddepcontrol.wait");
}

bool is_check(const Stmt *stmt) {
    return stmt->kind == STMT_INSTRUCTION && stmt->instruction.guard && !strcmp(stmt->instruction.text, "brkpt");
}

static void add_instruction(Obstacles *obstacles, const Instruction *instruction, int time) {
    const Transfer *transfer = instruction->transfer;
    if (transfer && !transfer->is_store) return;
    if (transfer && obstacles->store_count < REMEMBERED_STORES) {
        obstacles->stores[obstacles->store_count].instruction = instruction;
        obstacles->stores[obstacles->store_count++].time = time;
        return;
    }
    obstacles->stops_written = time;
    obstacles->store_count = 0;
    if (!transfer && stops_every_load(instruction)) obstacles->stops_all = time;
}

void obstacles_add(Obstacles *obstacles, const Stmt *stmt, int time) {
    if (is_check(stmt))
        obstacles->checked = time;
    else if (stmt->kind == STMT_INSTRUCTION && !is_note(stmt))
        add_instruction(obstacles, &stmt->instruction, time);
    if (stmt_is_loop(stmt) || is_jump(stmt)) obstacles->stops_all = time;
    if (stmt->kind != STMT_IF) return;
    vec_each (inner, stmt->body) obstacles_add(obstacles, *inner, time);
    vec_each (inner, stmt->otherwise) obstacles_add(obstacles, *inner, time);
}

bool may_overlap(const Instruction *one, const Instruction *other) {
    const Transfer *a = one->transfer, *b = other->transfer;
    if (a->space != b->space || a->is_constant || b->is_constant) return false;
    if (a->tensor && b->tensor && a->tensor != b->tensor) return false;
    int64_t ahead;
    Expr *first = transfer_address(one), *second = transfer_address(other);
    if (first->type != second->type || !linear_difference(first, second, &ahead)) return true;
    return ahead < b->bytes && -ahead < a->bytes;
}

int last_obstacle(const Obstacles *obstacles, const Instruction *load) {
    int time = (int)max64(obstacles->stops_all, load->transfer->tensor ? 0 : obstacles->checked);
    if (load->transfer->is_constant) return time;
    time = (int)max64(time, obstacles->stops_written);
    for (int i = obstacles->store_count - 1; i >= 0 && obstacles->stores[i].time > time; i--)
        if (may_overlap(load, obstacles->stores[i].instruction)) return obstacles->stores[i].time;
    return time;
}
