// What keeps a load from moving back.
#include "opt/obstacles.h"

#include "ir/linear.h"

#include <string.h>

Expr *transfer_address(const Instruction *instruction) {
    const Operand *operand = instruction->operands.items;
    while (operand->role != OPERAND_MEMORY) operand++;
    return operand->expr;
}

// After these a load might fault in a launch that has already failed, or find its registers given away.
static bool stops_every_load(const Instruction *instruction) {
    return strstr(instruction->text, "trap") || strstr(instruction->text, "exit") ||
           strstr(instruction->text, "setmaxnreg") || strstr(instruction->text, "griddepcontrol.wait");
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
    if (stmt->kind == STMT_INSTRUCTION) add_instruction(obstacles, &stmt->instruction, time);
    if (stmt_is_loop(stmt) || is_jump(stmt)) obstacles->stops_all = time;
    if (stmt->kind != STMT_IF) return;
    vec_each (inner, stmt->body) obstacles_add(obstacles, *inner, time);
    vec_each (inner, stmt->otherwise) obstacles_add(obstacles, *inner, time);
}

static bool may_overlap(const Instruction *load, const Instruction *store) {
    const Transfer *read = load->transfer, *written = store->transfer;
    if (read->space != written->space) return false;
    if (read->tensor && written->tensor && read->tensor != written->tensor) return false;
    int64_t ahead;
    Expr *from = transfer_address(load), *to = transfer_address(store);
    if (from->type != to->type || !linear_difference(from, to, &ahead)) return true;
    return ahead < written->bytes && -ahead < read->bytes;
}

int last_obstacle(const Obstacles *obstacles, const Instruction *load) {
    if (load->transfer->is_constant) return obstacles->stops_all;
    int time = obstacles->stops_all > obstacles->stops_written ? obstacles->stops_all : obstacles->stops_written;
    for (int i = obstacles->store_count - 1; i >= 0 && obstacles->stores[i].time > time; i--)
        if (may_overlap(load, obstacles->stores[i].instruction)) return obstacles->stores[i].time;
    return time;
}
