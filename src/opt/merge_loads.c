// Load vectorisation: joins a thread's loads of neighbouring bytes, such as an unrolled loop leaves.
//
//     a = ld.u16 [p + 2]               w = ld.b32 [p]
//     ...                    =>        ...
//     b = ld.u16 [p]                                       and a and b become the halves of w
//
// The loads of one aligned 16 bytes form a line. Each aligned part of a line that they cover whole becomes one load,
// where the first of them was.
#include "base/integer.h"
#include "base/text.h"
#include "ir/linear.h"
#include "ir/walk.h"
#include "opt/obstacles.h"

#include <string.h>

enum { LINE_BYTES = 16, SEARCHED_LINES = 16 };

typedef struct {
    int index;  // in the block
    int offset; // in the line
} Member;

typedef struct Line {
    struct Line *earlier; // with the same base
    Expr *base;
    int64_t start;
    Vec(Member) members;
} Line;

typedef struct {
    Ir *ir;
    Rewriter results; // of the loads that are gone
    bool has_merged;
} Merger;

static Instruction *load_of(Block block, const Member *member) {
    return &block.items[member->index]->instruction;
}

static bool can_merge(const Instruction *load) {
    if (load->transfer->bytes == LINE_BYTES || dtype_bits(load->operands.items[0].expr->type) > 32) return false;
    vec_each (operand, load->operands) {
        const Expr *value = operand->expr;
        if (operand->role == OPERAND_DEFAULT && (!expr_is_const(value) || value->value.integer)) return false;
    }
    return true;
}

static bool can_join(Block block, const Line *line, const Instruction *load, int64_t start) {
    const Instruction *first = load_of(block, line->members.items);
    return line->start == start && first->guard == load->guard && first->buffer == load->buffer &&
           first->transfer->tensor == load->transfer->tensor && !strcmp(first->transfer->stem, load->transfer->stem);
}

// Returns its line if that is a new one.
static Line *add_to_line(Ir *ir, Block block, int index, const Obstacles *obstacles, Map *lines) {
    const Instruction *load = &block.items[index]->instruction;
    int64_t offset;
    Expr *base = linear_split_constant(ir, transfer_address(load), &offset);
    if (base->divisor % (INT64_C(2) * load->transfer->bytes)) return NULL;
    Member member = {index, (int)floor_mod(offset, LINE_BYTES)};
    Line *newest = map_get(lines, base), *line = newest;
    for (int left = SEARCHED_LINES; line && !can_join(block, line, load, offset - member.offset); left--)
        line = left ? line->earlier : NULL;
    bool is_new = !line || line->members.items[0].index < last_obstacle(obstacles, load);
    if (is_new) {
        line = duplicate(ir->context, &(Line){newest, base, .start = offset - member.offset}, sizeof *line);
        map_put(ir->context, lines, base, line);
    }
    vec_push(ir->context, &line->members, member);
    return is_new ? line : NULL;
}

static Instruction wide_load(Ir *ir, const Instruction *like, Expr *address, int bytes) {
    static const char *const FORMS[] = {
        [2] = "u16 $, $", [4] = "b32 $, $", [8] = "v2.b32 {$, $}, $", [16] = "v4.b32 {$, $, $, $}, $"};
    Transfer *transfer = duplicate(ir->context, like->transfer, sizeof *transfer);
    transfer->bytes = bytes;
    Instruction load = {format_string(ir->context, "%s.%s", transfer->stem, FORMS[bytes]), .guard = like->guard,
                        .removable = true, .buffer = like->buffer, .transfer = transfer};
    DType type = bytes == 2 ? TYPE_U16 : TYPE_U32;
    for (int i = 0; i < bytes; i += 4)
        vec_push(ir->context, &load.operands, (Operand){OPERAND_WRITTEN, var_new(ir, "word", VAR_BOUND, type)->expr});
    vec_push(ir->context, &load.operands, (Operand){OPERAND_MEMORY, address});
    for (int i = 0; load.guard && i < bytes; i += 4)
        vec_push(ir->context, &load.operands, (Operand){OPERAND_DEFAULT, expr_const(ir, type, 0)});
    return load;
}

static void take_results_from(Merger *merger, const Instruction *narrow, const Instruction *wide, int offset) {
    for (const Operand *result = narrow->operands.items; result->role == OPERAND_WRITTEN; result++) {
        int bytes = dtype_bits(result->expr->type) / 8;
        Expr *word = wide->operands.items[offset / 4].expr;
        rewriter_bind(&merger->results, result->expr->var,
                      expr_extract(merger->ir, result->expr->type, word, offset % 4 / bytes));
        offset += bytes;
    }
}

// The first member in that part of the line, if several there cover it whole.
static const Member *first_of_cover(Block block, const Line *line, int offset, int bytes) {
    const Member *first = NULL;
    unsigned covered = 0, count = 0;
    vec_each (member, line->members) {
        if (member->offset < offset || member->offset >= offset + bytes) continue;
        covered |= ((1U << load_of(block, member)->transfer->bytes) - 1) << (member->offset - offset);
        if (!count++) first = member;
    }
    return count > 1 && covered == (1U << bytes) - 1 ? first : NULL;
}

// The statements that are no longer needed are left with no text.
static void merge_part(Merger *merger, Block block, const Line *line, int offset, int bytes) {
    if (bytes == 1) return;
    const Member *first = line->base->divisor % bytes ? NULL : first_of_cover(block, line, offset, bytes);
    if (!first) {
        merge_part(merger, block, line, offset, bytes / 2);
        merge_part(merger, block, line, offset + bytes / 2, bytes / 2);
        return;
    }
    Expr *address = ix_plus(merger->ir, line->base, line->start + offset);
    Instruction wide = wide_load(merger->ir, load_of(block, first), address, bytes);
    vec_each (member, line->members) {
        if (member->offset < offset || member->offset >= offset + bytes) continue;
        take_results_from(merger, load_of(block, member), &wide, member->offset - offset);
        load_of(block, member)->text = NULL;
    }
    *load_of(block, first) = wide;
    merger->has_merged = true;
}

static void merge_in(Merger *merger, Block *block) {
    Obstacles obstacles = {0};
    Map by_base = {0};
    Vec(Line *) lines = {0};
    for (int i = 0; i < block->count; i++) {
        Stmt *stmt = block->items[i];
        if (stmt->body.count) merge_in(merger, &stmt->body);
        if (stmt->otherwise.count) merge_in(merger, &stmt->otherwise);
        bool is_candidate = is_plain_load(stmt) && can_merge(&stmt->instruction);
        Line *line = is_candidate ? add_to_line(merger->ir, *block, i, &obstacles, &by_base) : NULL;
        if (line) vec_push(merger->ir->context, &lines, line);
        obstacles_add(&obstacles, stmt, i + 1);
    }
    vec_each (line, lines)
        if ((*line)->members.count > 1) merge_part(merger, *block, *line, 0, LINE_BYTES);
    int kept = 0;
    vec_each (stmt, *block)
        if ((*stmt)->kind != STMT_INSTRUCTION || (*stmt)->instruction.text) block->items[kept++] = *stmt;
    block->count = kept;
}

static void use_wide_results(Stmt *stmt, void *rewriter) {
    rewrite_operands(rewriter, stmt);
}

void merge_loads(const Unit *unit) {
    Merger merger = {unit->ir, .results = {.ir = unit->ir}};
    merge_in(&merger, &unit->entry->body);
    if (merger.has_merged) block_visit(unit->entry->body, use_wide_results, &merger.results);
}
