// Visiting and rewriting expressions and statements.
#include "ir/walk.h"

void block_visit(Block block, void (*visit)(Stmt *stmt, void *data), void *data) {
    vec_each (stmt, block) {
        visit(*stmt, data);
        block_visit((*stmt)->body, visit, data);
        block_visit((*stmt)->otherwise, visit, data);
    }
}

void stmt_each_region(Stmt *stmt, void (*visit)(Region *region, bool written, void *data), void *data) {
    if (stmt->kind == STMT_COPY) {
        visit(&stmt->copy.source, false, data);
        visit(&stmt->copy.target, true, data);
    } else if (stmt->kind == STMT_GEMM) {
        visit(&stmt->gemm.a, false, data);
        visit(&stmt->gemm.b, false, data);
        if (stmt->gemm.scale_a.buffer) visit(&stmt->gemm.scale_a, false, data);
        if (stmt->gemm.scale_b.buffer) visit(&stmt->gemm.scale_b, false, data);
        if (stmt->gemm.metadata.buffer) visit(&stmt->gemm.metadata, false, data);
        visit(&stmt->gemm.c, true, data);
    } else if (stmt->kind == STMT_REDUCE || stmt->kind == STMT_SCAN) {
        visit(&stmt->reduce.source, false, data);
        visit(&stmt->reduce.target, true, data);
    }
}

typedef struct {
    void (*visit)(Expr **slot, void *data);
    void *data;
} SlotVisitor;

static void visit_slots(const SlotVisitor *visitor, Expr **slots, int count) {
    for (int i = 0; i < count; i++)
        if (slots[i]) visitor->visit(&slots[i], visitor->data);
}

static void visit_region_slots(Region *region, bool written, void *visitor) {
    (void)written;
    visit_slots(visitor, region->origin, region->buffer->rank);
    visit_slots(visitor, region->extent, region->buffer->rank);
}

void stmt_each_expr(Stmt *stmt, void (*visit)(Expr **slot, void *data), void *data) {
    SlotVisitor visitor = {visit, data};
    visit_slots(&visitor, &stmt->value, 1);
    stmt_each_region(stmt, visit_region_slots, &visitor);
    switch (stmt->kind) {
    case STMT_STORE: visit_slots(&visitor, &stmt->store.target, 1); break;
    case STMT_PARALLEL: visit_slots(&visitor, stmt->parallel.extents, stmt->parallel.rank); break;
    case STMT_COPY:
        visit_slots(&visitor, &stmt->copy.barrier, 1);
        visit_slots(&visitor, &stmt->copy.peer, 1);
        visit_slots(&visitor, &stmt->copy.im2col.pixel, 1);
        visit_slots(&visitor, &stmt->copy.im2col.column, 1);
        visit_slots(&visitor, stmt->copy.rows, COUNT_OF(stmt->copy.rows));
        break;
    case STMT_GEMM:
        visit_slots(&visitor, &stmt->gemm.clear, 1);
        visit_slots(&visitor, &stmt->gemm.barrier, 1);
        visit_slots(&visitor, &stmt->gemm.k_start, 1);
        break;
    case STMT_CALL: visit_slots(&visitor, stmt->call.args.items, stmt->call.args.count); break;
    case STMT_INSTRUCTION:
        visit_slots(&visitor, &stmt->instruction.guard, 1);
        vec_each (operand, stmt->instruction.operands) visit_slots(&visitor, &operand->expr, 1);
        break;
    default: break;
    }
}

bool tensor_has_operands(Buffer *buffer) {
    for (int dim = 0; buffer->base && dim < buffer->rank; dim++)
        if (buffer->shape[dim]->uses) return true;
    return buffer_root(buffer)->pointer;
}

void tensor_each_expr(Buffer *buffer, void (*visit)(Expr **slot, void *data), void *data) {
    SlotVisitor visitor = {visit, data};
    if (!tensor_has_operands(buffer)) return;
    visit_slots(&visitor, &buffer_root(buffer)->pointer, 1);
    visit_slots(&visitor, buffer->shape, buffer->rank);
    visit_slots(&visitor, buffer->strides, buffer->rank);
}

// The nodes that one walk has met. Most walks meet few, and leave nothing behind in the arena.
typedef struct {
    int count;
    const Expr *first[24];
    Map rest;
} Seen;

static bool is_new(Ir *ir, Seen *seen, Expr *expr) {
    for (int i = 0; i < seen->count; i++)
        if (seen->first[i] == expr) return false;
    if (map_get(&seen->rest, expr)) return false;
    if (seen->count < COUNT_OF(seen->first))
        seen->first[seen->count++] = expr;
    else
        map_put(ir->context, &seen->rest, expr, expr);
    return true;
}

typedef struct {
    Ir *ir;
    unsigned uses;
    void (*visit)(Expr *expr, void *data);
    void *data;
    Seen seen;
} NodeVisitor;

static void visit_nodes(NodeVisitor *visitor, Expr *expr) {
    if (!(expr->uses & visitor->uses) || !is_new(visitor->ir, &visitor->seen, expr)) return;
    for (int i = 0; i < expr->count; i++) visit_nodes(visitor, expr->args[i]);
    visitor->visit(expr, visitor->data);
}

void expr_visit(Ir *ir, Expr *expr, unsigned uses, void (*visit)(Expr *expr, void *data), void *data) {
    if (expr->uses & uses) visit_nodes(&(NodeVisitor){ir, uses, visit, data, {0}}, expr);
}

typedef struct {
    Ir *ir;
    const Var *var;
    bool found;
} Mention;

static void find_mention(Expr **slot, void *data) {
    Mention *mention = data;
    mention->found |= expr_mentions(mention->ir, *slot, mention->var);
}

bool tensor_mentions(Ir *ir, Buffer *buffer, const Var *var) {
    Mention mention = {ir, var, false};
    tensor_each_expr(buffer, find_mention, &mention);
    return mention.found;
}

static bool is_access(const Expr *expr) {
    return expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS;
}

static bool mentions(Ir *ir, Expr *expr, const Expr *wanted, Seen *seen) {
    if (expr == wanted) return true;
    if (expr->newest < wanted->id || !expr->count || !is_new(ir, seen, expr)) return false;
    for (int i = 0; i < expr->count; i++)
        if (mentions(ir, expr->args[i], wanted, seen)) return true;
    return is_access(expr) && wanted->op == EXPR_VAR && tensor_mentions(ir, expr->buffer, wanted->var);
}

bool expr_mentions(Ir *ir, Expr *expr, const Var *var) {
    return mentions(ir, expr, var->expr, &(Seen){0});
}

void rewriter_bind(Rewriter *rewriter, const Var *var, Expr *value) {
    map_put(rewriter->ir->context, &rewriter->done, var->expr, expr_cast(rewriter->ir, var->expr->type, value));
}

static void rewrite_slot(Expr **slot, void *rewriter) {
    *slot = rewrite_expr(rewriter, *slot);
}

static Buffer *moved_tensor(Rewriter *rewriter, Buffer *buffer) {
    if (!tensor_has_operands(buffer) || rewriter->foreign) return buffer;
    Buffer *result = map_get(&rewriter->done, buffer), moved = *buffer;
    if (result) return result;
    if (buffer->base) moved.base = moved_tensor(rewriter, buffer->base);
    if (buffer->pointer) moved.pointer = rewrite_expr(rewriter, buffer->pointer);
    bool changed = moved.base != buffer->base || moved.pointer != buffer->pointer;
    for (int dim = 0; dim < buffer->rank; dim++) {
        moved.shape[dim] = rewrite_expr(rewriter, buffer->shape[dim]);
        moved.strides[dim] = rewrite_expr(rewriter, buffer->strides[dim]);
        changed |= moved.shape[dim] != buffer->shape[dim] || moved.strides[dim] != buffer->strides[dim];
    }
    result = changed ? duplicate(rewriter->ir->context, &moved, sizeof moved) : buffer;
    map_put(rewriter->ir->context, &rewriter->done, buffer, result);
    return result;
}

static Expr *access_like(Ir *ir, const Expr *access, Buffer *buffer, Expr *const *indices) {
    return (access->op == EXPR_LOAD ? expr_load : expr_address)(ir, buffer, indices);
}

Expr *rewrite_expr(Rewriter *rewriter, Expr *expr) {
    if (expr_is_const(expr) && !rewriter->foreign) return expr;
    Expr *result = map_get(&rewriter->done, expr), *original = expr;
    if (result) return result;

    Buffer *moved = is_access(expr) ? moved_tensor(rewriter, expr->buffer) : NULL;
    if (moved && moved != expr->buffer) expr = access_like(rewriter->ir, expr, moved, expr->args);
    Expr *args[MAX_RANK];
    bool changed = rewriter->foreign;
    for (int i = 0; i < expr->count; i++) {
        args[i] = rewrite_expr(rewriter, expr->args[i]);
        changed |= args[i] != expr->args[i];
    }
    if (rewriter->node) result = rewriter->node(rewriter, expr, args);
    if (!result && rewriter->buffer && moved)
        result = access_like(rewriter->ir, expr, rewriter->buffer(rewriter, moved), args);
    if (!result) result = changed ? expr_rebuild(rewriter->ir, expr, args) : expr;
    map_put(rewriter->ir->context, &rewriter->done, original, result);
    return result;
}

static void replace_region_buffer(Region *region, bool written, void *data) {
    (void)written;
    Rewriter *rewriter = data;
    region->buffer = moved_tensor(rewriter, region->buffer);
    if (rewriter->buffer) region->buffer = rewriter->buffer(rewriter, region->buffer);
}

void rewrite_operands(Rewriter *rewriter, Stmt *stmt) {
    stmt_each_expr(stmt, rewrite_slot, rewriter);
    stmt_each_region(stmt, replace_region_buffer, rewriter);
}

static void replace_operands(Stmt *stmt, void *rewriter) {
    rewrite_operands(rewriter, stmt);
}

void rewrite_in_place(Rewriter *rewriter, Block block) {
    block_visit(block, replace_operands, rewriter);
}

static Var *rebind(Rewriter *rewriter, const Var *old, Var *fresh) {
    rewriter_bind(rewriter, old, fresh->expr);
    return fresh;
}

static void copy_operand_lists(Rewriter *rewriter, Stmt *stmt) {
    Context *context = rewriter->ir->context;
    if (stmt->kind == STMT_CALL) {
        Exprs *args = &stmt->call.args;
        args->items = duplicate(context, args->items, (size_t)args->count * sizeof(Expr *));
        args->capacity = args->count;
    } else if (stmt->kind == STMT_INSTRUCTION) {
        Instruction *instruction = &stmt->instruction;
        instruction->operands.items =
            duplicate(context, instruction->operands.items, (size_t)instruction->operands.count * sizeof(Operand));
        instruction->operands.capacity = instruction->operands.count;
        vec_each (operand, instruction->operands)
            if (operand->role == OPERAND_WRITTEN && operand->expr->op == EXPR_VAR)
                rebind(rewriter, operand->expr->var, var_like(rewriter->ir, operand->expr->var->name, operand->expr));
    }
}

Stmt *rewrite_stmt(Rewriter *rewriter, const Stmt *stmt) {
    Ir *ir = rewriter->ir;
    Stmt *copy = duplicate(ir->context, stmt, sizeof *stmt);
    copy_operand_lists(rewriter, copy);
    rewrite_operands(rewriter, copy);
    const Var *var = stmt->var;
    if (var && stmt->kind == STMT_FOR)
        copy->var = rebind(rewriter, var, var_counting(ir, var->name, expr_cast(ir, var->expr->type, copy->value)));
    else if (var)
        copy->var = rebind(rewriter, var, var_like(ir, var->name, var->expr));
    for (int dim = 0; stmt->kind == STMT_PARALLEL && dim < stmt->parallel.rank; dim++) {
        var = stmt->parallel.vars[dim];
        copy->parallel.vars[dim] = rebind(rewriter, var, var_like(ir, var->name, var->expr));
    }
    if (rewriter->stmt) rewriter->stmt(rewriter, stmt, copy);
    copy->body = rewrite_block(rewriter, stmt->body);
    copy->otherwise = rewrite_block(rewriter, stmt->otherwise);
    return copy;
}

Block rewrite_block(Rewriter *rewriter, Block block) {
    Block copy = {0};
    vec_each (stmt, block) vec_push(rewriter->ir->context, &copy, rewrite_stmt(rewriter, *stmt));
    return copy;
}

Expr *expr_substitute(Ir *ir, Expr *expr, const Var *var, Expr *value) {
    Rewriter rewriter = {.ir = ir};
    rewriter_bind(&rewriter, var, value);
    return rewrite_expr(&rewriter, expr);
}

bool stmt_contains(Stmt *stmt, bool (*wanted)(const Stmt *)) {
    return wanted(stmt) || block_contains(stmt->body, wanted) || block_contains(stmt->otherwise, wanted);
}

bool block_contains(Block block, bool (*wanted)(const Stmt *)) {
    vec_each (stmt, block)
        if (stmt_contains(*stmt, wanted)) return true;
    return false;
}
