// The stack of open loops, branches and `with` blocks, and adding statements to the innermost.
#include "language/operations.h"

Scope *scope_open(Builder *b, ScopeKind kind, Stmt *stmt, Block *block) {
    Scope *outer = b->scope, *scope = NEW(&b->context, Scope);
    *scope =
        (Scope){.kind = kind, .outer = outer, .at = b->at, .first_id = b->ir.next_id, .stmt = stmt, .block = block};
    if (outer) {
        if (outer->depth == MAX_NESTING) builder_refuse(b, "loops and branches may nest at most %d deep", MAX_NESTING);
        scope->depth = outer->depth + 1;
        scope->kernel = outer->kernel;
    }
    b->effects.count = 0;
    locals_open(b, scope);
    return b->scope = scope;
}

static Scope *scope_pop(Builder *b) {
    Scope *scope = b->scope;
    if (!scope->outer) builder_refuse(b, "there is no open block to end");
    scope->closed = true;
    b->scope = scope->outer;
    return scope;
}

// A `while` whose condition is false, and did nothing.
static bool ends_at_once(const Scope *loop) {
    return loop->block->count == 1 && loop->block->items[0]->kind == STMT_BREAK && !loop->flow.changes.count;
}

void scope_close(Builder *b) {
    Scope *scope = scope_pop(b);
    Position at = b->at;
    b->at = scope->at;
    locals_close(b, scope);
    if (scope->kind == SCOPE_KERNEL) kernel_close(b, scope->kernel);
    if (scope->kind == SCOPE_PARALLEL) parallel_close(b, scope);
    if (scope->kind == SCOPE_WHILE && !scope->exited)
        builder_refuse(b, "this loop never ends: its condition is always true, and it has no `break`");
    if (scope->kind == SCOPE_WHILE && ends_at_once(scope)) b->scope->block->count--;
    b->at = at;
}

const Scope *scope_of_names(const Scope *scope) {
    while (scope->transparent) scope = scope->outer;
    return scope;
}

KernelNotes *scope_kernel(Builder *b) {
    if (b->scope->kernel) return b->scope->kernel;
    if (b->row) builder_refuse(b, "it can be used only inside `with T.Kernel(...)`");
    builder_refuse(b, "this runs on the device, so it must stand inside `with T.Kernel(...)`");
}

bool scope_in_parallel(const Builder *b) {
    for (const Scope *scope = b->scope; scope; scope = scope->outer)
        if (scope->kind == SCOPE_PARALLEL) return true;
    return false;
}

Block *scope_block(Builder *b) {
    if (b->ir.statement_count >= MAX_STATEMENTS)
        fail(&b->context, b->at,
             "a function may have at most %d statements once its macros and plain loops are written out; use T.serial "
             "for a long loop",
             MAX_STATEMENTS);
    scope_kernel(b);
    return b->scope->block;
}

Stmt *scope_add(Builder *b, StmtKind kind) {
    return block_add(&b->ir, scope_block(b), kind, b->at);
}

Stmt *scope_call(Builder *b, Callee callee, int count, Expr *const *operands) {
    return block_call(&b->ir, scope_block(b), b->at, callee, count, operands);
}

Expr *scope_result(Builder *b, Stmt *call, const char *name, DType type) {
    call->var = var_new(&b->ir, name, VAR_BOUND, type);
    return call->var->expr;
}

Value *scope_enter(Builder *b, Value *value, tilecc_kind kind) {
    if (value->kind == kind) return args_run(b, value->deferred);
    if (kind == TILECC_LOOP && value->kind == TILECC_EXPRESSION && value->iterable) {
        scope_open(b, SCOPE_WITH, NULL, scope_block(b));
        return value;
    }
    if (kind == TILECC_LOOP)
        builder_refuse(b, "`for` needs a range such as T.serial(n) or T.Parallel(n), not %s", describe_value(b, value));
    builder_refuse(b, "`with` needs T.Kernel(...), T.ws(...) or a slice of a mesh axis, not %s",
                   describe_value(b, value));
}

// ---- Branches ----

void scope_open_if(Builder *b, ScopeKind kind, Expr *condition) {
    if (!b->scope->kernel)
        builder_refuse(b, "outside `with T.Kernel(...)`, a condition must be known when the function is compiled");
    Stmt *stmt = block_if(&b->ir, scope_block(b), b->at, condition);
    scope_open(b, kind, stmt, &stmt->body);
}

void scope_else(Builder *b) {
    if (b->scope->kind != SCOPE_IF) builder_refuse(b, "there is no open `if` for this `else`");
    const Scope *first = scope_pop(b);
    Scope *second = scope_open(b, SCOPE_ELSE, first->stmt, &first->stmt->otherwise);
    locals_else(b, first, second);
}

// An `if` that only chose among numbers is left with nothing to do.
void drop_empty_branches(Block *block) {
    int kept = 0;
    vec_each (each, *block) {
        Stmt *stmt = *each;
        drop_empty_branches(&stmt->body);
        drop_empty_branches(&stmt->otherwise);
        if (stmt->kind != STMT_IF || stmt->body.count || stmt->otherwise.count) block->items[kept++] = stmt;
    }
    block->count = kept;
}

Value *build_if(Builder *b, const Args *args) {
    scope_open_if(b, SCOPE_WITH, want_condition(b, arg(args, "condition"), "the condition"));
    return NULL;
}

// T.Then and T.Else; the variant is true for the second.
Value *build_arm(Builder *b, const Args *args) {
    Stmt *stmt = b->scope->stmt;
    if (b->scope->kind != SCOPE_WITH || !stmt) builder_refuse(b, "it must stand directly inside `with T.If(...)`");
    scope_open(b, SCOPE_WITH, NULL, args->row->variant ? &stmt->otherwise : &stmt->body);
    return NULL;
}

Value *build_transparent(Builder *b, const Args *args) {
    const Value *subject = arg(args, "node");
    Scope *scope = scope_open(b, SCOPE_WITH, NULL, b->scope->block);
    scope->transparent = true;
    if (subject && subject->kind == TILECC_OBJECT) scope->combiner = subject->combiner;
    return NULL;
}

// ---- `while`, and leaving loops ----

void scope_begin_while(Builder *b) {
    Stmt *stmt = scope_add(b, STMT_FOREVER);
    scope_open(b, SCOPE_WHILE, stmt, &stmt->body);
}

void scope_while_condition(Builder *b, Value *condition) {
    if (b->scope->kind != SCOPE_WHILE) builder_refuse(b, "there is no open `while` for this condition");
    Expr *done = ix_not(&b->ir, want_condition(b, condition, "a condition"));
    if (expr_is(done, false)) return;
    if (expr_is(done, true)) {
        scope_jump(b, STMT_BREAK);
        return;
    }
    locals_jump(b, b->scope, STMT_BREAK);
    block_add(&b->ir, &block_if(&b->ir, scope_block(b), b->at, done)->body, STMT_BREAK, b->at);
    b->scope->exited = true;
}

Value *build_while(Builder *b, const Args *args) {
    scope_begin_while(b);
    scope_while_condition(b, arg(args, "condition"));
    return NULL;
}

static bool is_loop(const Scope *scope) {
    return scope->kind == SCOPE_FOR || scope->kind == SCOPE_WHILE || scope->kind == SCOPE_PARALLEL;
}

// T.grid is one loop to its `break`, but a nest here. So its outer loops end on a flag, which this adds and gives.
static Expr *add_grid_exits(Builder *b, Stmt *outermost, const Stmt *innermost) {
    Ir *ir = &b->ir;
    Buffer *flag = buffer_new(ir, "left", outermost->at, SPACE_LOCAL, TYPE_BOOL, 1, (int64_t[]){1});
    flag->is_variable = true;
    Expr *place = expr_address(ir, flag, (Expr *[]){expr_int(ir, 0)});
    for (Stmt *loop = outermost; loop != innermost; loop = loop->body.items[0])
        block_add(ir, &block_if(ir, &loop->body, loop->at, load_element(b, place))->body, STMT_BREAK, loop->at);
    Block rest = outermost->body;
    outermost->body = (Block){0};
    block_store(ir, &outermost->body, outermost->at, place, expr_const(ir, TYPE_BOOL, false));
    block_append(ir, &outermost->body, rest);
    return place;
}

static void leave_outer_loops(Builder *b, const Scope *loop) {
    Stmt *outermost = vec_last(*loop->outer->block);
    if (loop->kind != SCOPE_FOR || outermost == loop->stmt) return;
    Expr *flag = loop->flow.breaks ? outermost->body.items[0]->store.target : add_grid_exits(b, outermost, loop->stmt);
    block_store(&b->ir, scope_block(b), b->at, flag, expr_const(&b->ir, TYPE_BOOL, true));
}

void scope_jump(Builder *b, StmtKind kind) {
    Scope *loop = b->scope;
    if (kind == STMT_RETURN) {
        if (scope_in_parallel(b))
            builder_refuse(b, "a thread cannot return from inside a T.Parallel loop, whose other iterations would be "
                              "lost; `continue` leaves one iteration");
        for (; loop; loop = loop->outer) loop->exited = true;
    } else {
        while (loop && !is_loop(loop)) loop = loop->outer;
        if (!loop) builder_refuse(b, "`%s` is outside any loop", kind == STMT_BREAK ? "break" : "continue");
        if (kind == STMT_BREAK && loop->kind == SCOPE_PARALLEL)
            builder_refuse(b, "`break` cannot leave a T.Parallel loop, whose iterations have no order");
        if (kind == STMT_BREAK) leave_outer_loops(b, loop);
        *(kind == STMT_BREAK ? &loop->exited : &loop->continued) = true;
        locals_jump(b, loop, kind);
    }
    ((Scope *)scope_of_names(b->scope))->flow.jumps = true;
    scope_add(b, kind);
}

Value *build_jump(Builder *b, const Args *args) {
    scope_jump(b, (StmtKind)args->row->variant);
    return NULL;
}
