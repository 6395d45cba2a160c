// Has a load bring its whole line of 128 bytes into L2, where the same thread is about to read more of that line.
//
// A warp that reads a tile 64 bytes wide asks memory for half lines, and for the other halves in its next iteration.
// Memory serves one request for both faster. A load with no such neighbour may be a gather, which would pay for bytes
// that nobody wants.
#include "base/text.h"
#include "ir/linear.h"
#include "ir/walk.h"
#include "opt/obstacles.h"

#include <string.h>

enum { SECTOR_BYTES = 32, LINE_BYTES = 128, NEAREST_LOADS = 16 };

// Whether the second address is at least a sector further on, and within a line's length.
static bool is_in_later_sector(Expr *first, Expr *second) {
    int64_t ahead;
    return first->type == second->type && linear_difference(second, first, &ahead) && ahead >= SECTOR_BYTES &&
           ahead < LINE_BYTES;
}

static bool has_neighbour(Block block, int index) {
    const Instruction *load = &block.items[index]->instruction;
    for (int i = index + 1, seen = 0; i < block.count && seen < NEAREST_LOADS; i++) {
        if (!is_global_load(block.items[i])) continue;
        if (is_in_later_sector(transfer_address(load), transfer_address(&block.items[i]->instruction))) return true;
        seen++;
    }
    return false;
}

static bool walks_along_line(Ir *ir, const Stmt *loop, Expr *address) {
    return loop && loop->kind == STMT_FOR && dtype_bits(loop->var->expr->type) >= 32 &&
           is_in_later_sector(address, expr_substitute(ir, address, loop->var, ix_plus(ir, loop->var->expr, 1)));
}

static void mark_in(Ir *ir, Block block, const Stmt *loop) {
    for (int i = 0; i < block.count; i++) {
        Stmt *stmt = block.items[i];
        mark_in(ir, stmt->body, stmt_is_loop(stmt) ? stmt : loop);
        mark_in(ir, stmt->otherwise, loop);
        Instruction *load = &stmt->instruction;
        if (!is_global_load(stmt) || !load->transfer->is_constant ||
            !(has_neighbour(block, i) || walks_along_line(ir, loop, transfer_address(load))))
            continue;
        const char *stem = load->transfer->stem;
        load->text = format_string(ir->context, "%s.L2::128B%s", stem, load->text + strlen(stem));
    }
}

void fetch_whole_lines(const Unit *unit) {
    mark_in(unit->ir, unit->entry->body, NULL);
}
