// Load and store vectorisation: joins a thread's accesses to neighbouring bytes, such as an unrolled loop leaves.
//
//     a = ld.u16 [p + 2]               w = ld.b32 [p]
//     ...                    =>        ...
//     b = ld.u16 [p]                                       and a and b become the halves of w
//
// The loads of one aligned 16 bytes form a line, and so do the stores. Each aligned part of a line that they cover
// whole becomes one access: a load where the first of them was, or a store where the last was.
#include "base/integer.h"
#include "base/text.h"
#include "ir/linear.h"
#include "ir/walk.h"
#include "opt/obstacles.h"

#include <string.h>

enum { LINE_BYTES = 16, SEARCHED_LINES = 16 };

typedef struct {
    Instruction *access; // its text is NULL once it has been merged
    int time;            // in the block
    int offset, bytes;   // in the line
} Member;

typedef struct Line {
    struct Line *earlier; // of loads, with the same base
    Expr *base;
    int64_t start;
    Vec(Member) members;
} Line;

typedef Vec(Line *) Lines;

typedef struct {
    Ir *ir;
    Rewriter results; // of the loads that are gone
} Merger;

// The walk through one block.
typedef struct {
    Ir *ir;
    Obstacles obstacles;
    Map loads_by_base;
    Lines all, open_stores;
} Collector;

// ---- Forming lines ----

static bool can_merge(const Instruction *access, bool stores) {
    if (!access->transfer || access->transfer->is_store != stores || access->transfer->bytes == LINE_BYTES)
        return false;
    vec_each (operand, access->operands) {
        const Expr *value = operand->expr;
        if (operand->role != OPERAND_MEMORY && dtype_bits(value->type) > 32) return false;
        if (operand->role == OPERAND_DEFAULT && (!expr_is_const(value) || value->value.integer)) return false;
    }
    return true;
}

static bool can_join(const Line *line, const Line *own, const Instruction *access) {
    const Instruction *first = line->members.items[0].access;
    return line->base == own->base && line->start == own->start && first->guard == access->guard &&
           first->buffer == access->buffer && first->transfer->tensor == access->transfer->tensor &&
           !strcmp(first->transfer->stem, access->transfer->stem);
}

static Line *new_line(Collector *collector, const Line *like) {
    vec_push(collector->ir->context, &collector->all, duplicate(collector->ir->context, like, sizeof *like));
    return vec_last(collector->all);
}

static Line *line_for_load(Collector *collector, Line own, const Instruction *load) {
    Line *line = own.earlier = map_get(&collector->loads_by_base, own.base);
    for (int left = SEARCHED_LINES; line && !can_join(line, &own, load); left--) line = left ? line->earlier : NULL;
    if (line && line->members.items[0].time > last_obstacle(&collector->obstacles, load)) return line;
    map_put(collector->ir->context, &collector->loads_by_base, own.base, line = new_line(collector, &own));
    return line;
}

static Line *line_for_store(Collector *collector, Line own, const Instruction *store) {
    Lines *open = &collector->open_stores;
    vec_each (line, *open)
        if (can_join(*line, &own, store)) return *line;
    if (open->count == SEARCHED_LINES) open->count = 0;
    vec_push(collector->ir->context, open, new_line(collector, &own));
    return vec_last(*open);
}

static void collect(Collector *collector, Instruction *access, int time) {
    int64_t offset;
    Expr *base = linear_split_constant(collector->ir, transfer_address(access), &offset);
    if (base->divisor % (INT64_C(2) * access->transfer->bytes)) return;
    Member member = {access, time, (int)floor_mod(offset, LINE_BYTES), access->transfer->bytes};
    Line own = {.base = base, .start = offset - member.offset};
    Line *line = (access->transfer->is_store ? line_for_store : line_for_load)(collector, own, access);
    vec_push(collector->ir->context, &line->members, member);
}

static bool must_precede(const Line *stores, const Stmt *stmt) {
    if (stmt_is_loop(stmt) || is_jump(stmt)) return true;
    vec_each (inner, stmt->body)
        if (must_precede(stores, *inner)) return true;
    vec_each (inner, stmt->otherwise)
        if (must_precede(stores, *inner)) return true;
    if (stmt->kind != STMT_INSTRUCTION) return false;
    vec_each (member, stores->members)
        if (!stmt->instruction.transfer || may_overlap(member->access, &stmt->instruction)) return true;
    return false;
}

static void close_stores_before(Collector *collector, const Stmt *stmt) {
    Lines *open = &collector->open_stores;
    int kept = 0;
    vec_each (line, *open)
        if (!must_precede(*line, stmt)) open->items[kept++] = *line;
    open->count = kept;
}

// ---- Merging a part of a line ----

typedef struct {
    const Line *line;
    int offset, bytes;
} Part;

static bool is_in(Part part, const Member *member) {
    return member->offset >= part.offset && member->offset < part.offset + part.bytes;
}

static Part half_of(Part part, int half) {
    return (Part){part.line, part.offset + half * part.bytes / 2, part.bytes / 2};
}

// The member whose place the wide access takes, if several cover the part whole.
static const Member *anchor_of(Part part) {
    const Member *anchor = NULL;
    unsigned covered = 0, count = 0;
    vec_each (member, part.line->members) {
        if (!is_in(part, member)) continue;
        covered |= ((1U << member->bytes) - 1) << (member->offset - part.offset);
        if (!count++ || member->access->transfer->is_store) anchor = member;
    }
    return count > 1 && covered == (1U << part.bytes) - 1 ? anchor : NULL;
}

// The part is a word or less.
static Expr *stored_in(Ir *ir, Part part) {
    vec_each (member, part.line->members) {
        int within = part.offset - member->offset;
        if (within >= 0 && within + part.bytes <= member->bytes)
            return expr_reinterpret(ir, dtype_unsigned(8 * part.bytes),
                                    member->access->operands.items[1 + within / 4].expr);
    }
    return expr_pack(ir, stored_in(ir, half_of(part, 0)), stored_in(ir, half_of(part, 1)));
}

static void add_operands(Ir *ir, Instruction *wide, Part part) {
    Operand address = {OPERAND_MEMORY, ix_plus(ir, part.line->base, part.line->start + part.offset)};
    int word = part.bytes == 2 ? 2 : 4;
    DType type = dtype_unsigned(8 * word);
    bool is_store = wide->transfer->is_store;
    if (is_store) vec_push(ir->context, &wide->operands, address);
    for (int i = 0; i < part.bytes; i += word) {
        Expr *value = is_store ? stored_in(ir, (Part){part.line, part.offset + i, word})
                               : var_new(ir, "word", VAR_BOUND, type)->expr;
        vec_push(ir->context, &wide->operands, (Operand){is_store ? OPERAND_REGISTER : OPERAND_WRITTEN, value});
    }
    if (is_store) return;
    vec_push(ir->context, &wide->operands, address);
    for (int i = 0; wide->guard && i < part.bytes; i += word)
        vec_push(ir->context, &wide->operands, (Operand){OPERAND_DEFAULT, expr_const(ir, type, 0)});
}

static Instruction wide_access(Ir *ir, const Instruction *like, Part part) {
    static const char *const FORMS[][2] = {[2] = {"u16 $, $", "u16 $, $"},
                                           [4] = {"b32 $, $", "b32 $, $"},
                                           [8] = {"v2.b32 {$, $}, $", "v2.b32 $, {$, $}"},
                                           [16] = {"v4.b32 {$, $, $, $}, $", "v4.b32 $, {$, $, $, $}"}};
    Transfer *transfer = duplicate(ir->context, like->transfer, sizeof *transfer);
    transfer->bytes = part.bytes;
    Instruction wide = {format_string(ir->context, "%s.%s", transfer->stem, FORMS[part.bytes][transfer->is_store]),
                        .guard = like->guard, .removable = like->removable, .buffer = like->buffer,
                        .transfer = transfer};
    add_operands(ir, &wide, part);
    return wide;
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

static void merge_part(Merger *merger, Part part) {
    if (part.bytes == 1) return;
    const Member *anchor = part.line->base->divisor % part.bytes ? NULL : anchor_of(part);
    if (!anchor) {
        merge_part(merger, half_of(part, 0));
        merge_part(merger, half_of(part, 1));
        return;
    }
    Instruction wide = wide_access(merger->ir, anchor->access, part);
    vec_each (member, part.line->members) {
        if (!is_in(part, member)) continue;
        take_results_from(merger, member->access, &wide, member->offset - part.offset);
        member->access->text = NULL;
    }
    *anchor->access = wide;
}

// Loads and stores take turns, or a load that moves up could pass a store that moves down.
static void merge_in(Merger *merger, Block *block, bool stores) {
    Collector collector = {.ir = merger->ir};
    for (int i = 0; i < block->count; i++) {
        Stmt *stmt = block->items[i];
        if (stmt->body.count) merge_in(merger, &stmt->body, stores);
        if (stmt->otherwise.count) merge_in(merger, &stmt->otherwise, stores);
        close_stores_before(&collector, stmt);
        if (stmt->kind == STMT_INSTRUCTION && can_merge(&stmt->instruction, stores))
            collect(&collector, &stmt->instruction, i + 1);
        if (!stores) obstacles_add(&collector.obstacles, stmt, i + 1);
    }
    vec_each (line, collector.all)
        if ((*line)->members.count > 1) merge_part(merger, (Part){*line, 0, LINE_BYTES});
    int kept = 0;
    vec_each (stmt, *block)
        if ((*stmt)->kind != STMT_INSTRUCTION || (*stmt)->instruction.text) block->items[kept++] = *stmt;
    block->count = kept;
}

void merge_accesses(const Unit *unit) {
    Merger merger = {unit->ir, .results = {.ir = unit->ir}};
    merge_in(&merger, &unit->entry->body, false);
    if (merger.results.done.count) rewrite_in_place(&merger.results, unit->entry->body);
    merge_in(&merger, &unit->entry->body, true);
}
