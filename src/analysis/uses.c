// Collects the buffers that each statement reads and writes.
#include "analysis/uses.h"

#include "ir/walk.h"

typedef struct {
    Ir *ir;
    Uses uses;
    Stmt *stmt, *loop;
} Collector;

static void add_use(Collector *collector, Use use) {
    use.stmt = collector->stmt;
    use.loop = collector->loop;
    vec_push(collector->ir->context, &collector->uses, use);
}

static bool is_operand_of_call(const Stmt *stmt, const Expr *address) {
    return stmt->kind == STMT_CALL && stmt->call.args.count && stmt->call.args.items[0] == address;
}

static Region *whole_of(const Collector *collector, Buffer *buffer) {
    Region whole = region_whole(collector->ir, buffer);
    return duplicate(collector->ir->context, &whole, sizeof whole);
}

static void collect_element(Expr *expr, void *data) {
    Collector *collector = data;
    if ((expr->op != EXPR_LOAD && expr->op != EXPR_ADDRESS) || expr->buffer->arrivals) return;
    const Stmt *stmt = collector->stmt;
    Use use = {.buffer = expr->buffer, .element = expr, .reads = true};
    if (expr->op == EXPR_ADDRESS) {
        bool is_target = stmt->kind == STMT_STORE && stmt->store.target == expr;
        bool is_operand = is_operand_of_call(stmt, expr);
        Effects effects = stmt->kind == STMT_CALL ? own_effects(stmt) : 0;
        use.atomic = is_operand && effects & EFFECT_ATOMIC;
        use.escapes = !is_target && !use.atomic;
        use.reads = !is_target;
        use.writes = !(effects & (is_operand ? EFFECT_KEEPS_FIRST : EFFECT_KEEPS_OTHERS));
    }
    if (use.escapes && expr->buffer->space == SPACE_FRAGMENT && is_call(stmt, CALL_EXTERN)) { // each thread's own part
        use.element = NULL;
        use.region = whole_of(collector, expr->buffer);
    }
    add_use(collector, use);
}

static void collect_slot(Expr **slot, void *data) {
    Collector *collector = data;
    if ((*slot)->uses & USES_MEMORY) expr_visit(collector->ir, *slot, USES_MEMORY, collect_element, data);
}

static void collect_region(Region *region, bool written, void *data) {
    Collector *collector = data;
    const Stmt *stmt = collector->stmt;
    bool atomic = written && stmt->kind == STMT_COPY && stmt->copy.combine;
    bool merges = stmt->kind == STMT_GEMM     ? !expr_is(stmt->gemm.clear, true)
                  : stmt->kind == STMT_REDUCE ? !stmt->reduce.clear
                                              : atomic;
    add_use(collector, (Use){.buffer = region->buffer,
                             .region = region,
                             .reads = !written || merges,
                             .writes = written,
                             .atomic = atomic});
}

static void add_whole(Collector *collector, Buffer *buffer, bool writes) {
    add_use(collector,
            (Use){.buffer = buffer, .region = whole_of(collector, buffer), .reads = !writes, .writes = writes});
}

static void collect_own(Collector *collector, Stmt *stmt) {
    collector->stmt = stmt;
    stmt_each_expr(stmt, collect_slot, collector);
    if (!stmt->body.count) stmt_each_region(stmt, collect_region, collector);
    if (stmt->kind == STMT_REDUCE && stmt->reduce.workspace) add_whole(collector, stmt->reduce.workspace, true);
    for (int i = 0; stmt->kind == STMT_CALL && i < stmt->call.operands.count; i++)
        add_whole(collector, stmt->call.operands.items[i], false);
}

static void collect(Collector *collector, Stmt *stmt) {
    collect_own(collector, stmt);
    Stmt *outer = collector->loop;
    if (stmt->kind == STMT_PARALLEL) collector->loop = stmt;
    vec_each (inner, stmt->body) collect(collector, *inner);
    vec_each (inner, stmt->otherwise) collect(collector, *inner);
    collector->loop = outer;
}

Uses own_uses(Ir *ir, Stmt *stmt) {
    Collector collector = {.ir = ir};
    collect_own(&collector, stmt);
    return collector.uses;
}

Uses block_uses(Ir *ir, Block block) {
    Collector collector = {.ir = ir};
    vec_each (stmt, block) collect(&collector, *stmt);
    return collector.uses;
}

Uses stmt_uses(Ir *ir, Stmt *stmt) {
    return block_uses(ir, (Block){&stmt, 1, 1});
}

Map uses_by_buffer(Ir *ir, Uses uses) {
    Map groups = {0};
    vec_each (use, uses) {
        Uses *group = map_get(&groups, buffer_root(use->buffer));
        if (!group) map_put(ir->context, &groups, buffer_root(use->buffer), group = NEW(ir->context, Uses));
        vec_push(ir->context, group, *use);
    }
    return groups;
}

static bool any_touches(Uses uses, Buffer *buffer, bool only_reads) {
    vec_each (use, uses)
        if (buffer_root(use->buffer) == buffer_root(buffer) && (use->reads || !only_reads)) return true;
    return false;
}

bool stmt_touches(Ir *ir, Stmt *stmt, Buffer *buffer) {
    return any_touches(stmt_uses(ir, stmt), buffer, false);
}

static bool always_evaluates(const Expr *expr, const Expr *element) {
    if (!expr || expr == element) return expr != NULL;
    bool is_lazy =
        expr->op == EXPR_SELECT || ((expr->op == EXPR_AND || expr->op == EXPR_OR) && expr->type == TYPE_BOOL);
    for (int i = 0; expr->newest >= element->newest && i < (is_lazy ? 1 : expr->count); i++)
        if (always_evaluates(expr->args[i], element)) return true;
    return false;
}

bool is_certain(const Use *use) {
    const Stmt *stmt = use->stmt;
    for (int i = 0; stmt->kind == STMT_CALL && i < stmt->call.args.count; i++)
        if (always_evaluates(stmt->call.args.items[i], use->element)) return true;
    return always_evaluates(stmt->value, use->element) ||
           (stmt->kind == STMT_STORE && always_evaluates(stmt->store.target, use->element));
}

// Whether a store's indices are the loop's variables, each running over its whole dimension.
static bool stores_everywhere(const Parallel *loop, const Expr *target) {
    unsigned seen = 0;
    for (int dim = 0; dim < target->count; dim++) {
        int64_t size = target->buffer->shape[dim]->max;
        int which = 0;
        while (which < loop->rank && loop->vars[which]->expr != target->args[dim]) which++;
        if (size > 1 && (which == loop->rank || !expr_is(loop->extents[which], size) || seen >> which & 1))
            return false;
        seen |= 1U << which;
    }
    return true;
}

bool overwrites(Ir *ir, Stmt *stmt, Buffer *buffer) {
    buffer = buffer_root(buffer);
    bool whole = false;
    if (stmt->kind == STMT_COPY) {
        const Copy *copy = &stmt->copy;
        whole = buffer_root(copy->target.buffer) == buffer && region_is_whole(&copy->target) && !copy->peer;
    } else if (stmt->kind == STMT_REDUCE) {
        whole = stmt->reduce.workspace == buffer;
    } else if (stmt->kind == STMT_PARALLEL && !block_contains(stmt->body, is_jump)) {
        vec_each (inner, stmt->body)
            whole |= (*inner)->kind == STMT_STORE && buffer_root((*inner)->store.target->buffer) == buffer &&
                     stores_everywhere(&stmt->parallel, (*inner)->store.target);
    }
    return whole && !any_touches(stmt_uses(ir, stmt), buffer, true);
}
