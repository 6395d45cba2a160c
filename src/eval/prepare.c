// Looks a kernel over before it runs: gives its buffers memory, and finds what may differ between workers.
#include "eval/machine.h"

#include "base/integer.h"
#include "base/text.h"
#include "ir/walk.h"

#include <string.h>

void machine_refuse(Machine *machine, const char *format, ...) {
    Text reason = {.context = machine->context};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&reason, format, arguments);
    va_end(arguments);
    fail(machine->context, machine->at, "the reference evaluator cannot run '%s': %s",
         machine->evaluation->function->name, text_string(&reason));
}

Slot *machine_slot(Machine *machine, const Expr *expr) {
    if (expr->id >= machine->slot_count) {
        int count = 2 * expr->id + 64;
        Slot *slots = NEW_ARRAY(machine->context, Slot, count);
        if (machine->slot_count) memcpy(slots, machine->slots, (size_t)machine->slot_count * sizeof *slots);
        machine->slots = slots;
        machine->slot_count = count;
    }
    return &machine->slots[expr->id];
}

// ---- Buffers ----

// Returns whether it comes from the kernel's own variables.
static bool prepare_part(Machine *machine, Expr *expr) {
    if (expr) machine_prepare_expr(machine, expr);
    return expr && expr->uses;
}

static Memory *prepare_buffer(Machine *machine, Buffer *buffer);

static void provide(Machine *machine, Memory *memory) {
    Buffer *buffer = memory->buffer;
    const Evaluation *evaluation = machine->evaluation;
    if (buffer->base) {
        *memory = *prepare_buffer(machine, buffer->base);
        memory->buffer = buffer;
    } else if (buffer->space != SPACE_GLOBAL) {
        memory->bytes = ceil_div(buffer_elements(buffer) * dtype_bits(buffer->type), 8);
        int64_t copies = buffer->space == SPACE_LOCAL ? machine->worker_count : 1;
        memory->data = allocate(machine->context, (size_t)(memory->bytes * copies));
        vec_push(machine->context, &machine->on_chip, memory);
    }
    for (int i = 0; i < evaluation->function->parameters.count; i++) {
        if (evaluation->function->parameters.items[i].buffer != buffer) continue;
        memory->argument = &evaluation->arguments[i];
        memory->data = memory->argument->data;
    }
}

static Memory *prepare_buffer(Machine *machine, Buffer *buffer) {
    Memory *memory = map_get(&machine->memories, buffer);
    if (memory) return memory;
    memory = NEW(machine->context, Memory);
    memory->buffer = buffer;
    map_put(machine->context, &machine->memories, buffer, memory);
    provide(machine, memory);
    memory->bits = buffer->space == SPACE_GLOBAL ? global_bits(buffer->type) : dtype_bits(buffer->type);
    for (int d = 0; d < buffer->rank; d++) {
        memory->is_moving |= prepare_part(machine, buffer->shape[d]);
        memory->is_moving |= prepare_part(machine, buffer->strides[d]);
    }
    prepare_part(machine, buffer->safe_value);
    memory->is_moving |= prepare_part(machine, buffer->pointer);
    if (!memory->is_moving) memory_settle(machine, memory);
    return memory;
}

// ---- Expressions ----

static bool varies(Machine *machine, const Expr *expr) {
    return expr && machine_slot(machine, expr)->varies;
}

void machine_prepare_expr(Machine *machine, Expr *expr) {
    if (machine_slot(machine, expr)->is_known) return;
    machine_slot(machine, expr)->is_known = true;
    bool differs = varies(machine, expr);
    for (int i = 0; i < expr->count; i++) {
        machine_prepare_expr(machine, expr->args[i]);
        differs |= varies(machine, expr->args[i]);
    }
    if (expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS) {
        Memory *memory = prepare_buffer(machine, expr->buffer);
        machine_slot(machine, expr)->memory = memory;
        differs |= expr->buffer->space == SPACE_LOCAL || varies(machine, buffer_root(expr->buffer)->pointer);
        for (int d = 0; d < expr->buffer->rank; d++)
            differs |= varies(machine, expr->buffer->shape[d]) || varies(machine, expr->buffer->strides[d]);
    }
    machine_slot(machine, expr)->varies = differs;
}

static void declare(Machine *machine, const Var *var, bool differs) {
    Slot *slot = machine_slot(machine, var->expr);
    slot->varies = differs;
    slot->by_worker = differs ? NEW_ARRAY(machine->context, Scalar, machine->worker_count) : NULL;
}

// ---- Parallel loops ----

typedef struct {
    Machine *machine;
    const Parallel *loop;
    Ownership *ownership;
    Map inner; // the Var of each variable bound within the loop
    Map seen;  // Expr -> itself if it reads such a variable or memory, else the Ownership
} Survey;

static bool is_indexed_by_loop(const Parallel *loop, const Expr *access) {
    for (int d = 0; d < access->count; d++) {
        bool found = expr_is_const(access->args[d]);
        for (int i = 0; i < loop->rank; i++) found |= access->args[d] == loop->vars[i]->expr;
        if (!found) return false;
    }
    return true;
}

static void note_if_outer(Survey *survey, Expr *expr) {
    if (map_get(&survey->seen, expr) != expr && varies(survey->machine, expr))
        vec_push(survey->machine->context, &survey->ownership->outer, expr);
}

// Returns whether the expression belongs to the loop.
static bool survey_expr(Survey *survey, Expr *expr) {
    if (map_get(&survey->seen, expr)) return map_get(&survey->seen, expr) == expr;
    bool is_access = expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS;
    bool is_inner = is_access || (expr->op == EXPR_VAR && map_get(&survey->inner, expr->var));
    for (int i = 0; i < expr->count; i++) is_inner |= survey_expr(survey, expr->args[i]);
    for (int i = 0; is_inner && i < expr->count; i++) note_if_outer(survey, expr->args[i]);
    map_put(survey->machine->context, &survey->seen, expr, is_inner ? (void *)expr : survey->ownership);
    Expr *guide = survey->ownership->guide;
    if (is_access && expr->buffer->space == SPACE_FRAGMENT && expr->buffer->layout &&
        is_indexed_by_loop(survey->loop, expr) &&
        (!guide || buffer_elements(expr->buffer) > buffer_elements(guide->buffer)))
        survey->ownership->guide = expr;
    return is_inner;
}

static void survey_slot(Expr **slot, void *survey) {
    survey_expr(survey, *slot);
    note_if_outer(survey, *slot);
}

static void survey_stmt(Stmt *stmt, void *data) {
    Survey *survey = data;
    stmt_each_expr(stmt, survey_slot, survey);
    if (stmt->var) map_put(survey->machine->context, &survey->inner, stmt->var, stmt->var);
}

static void survey_loop(Machine *machine, const Stmt *stmt) {
    Survey survey = {.machine = machine, .loop = &stmt->parallel, .ownership = NEW(machine->context, Ownership)};
    for (int d = 0; d < survey.loop->rank; d++)
        map_put(machine->context, &survey.inner, survey.loop->vars[d], survey.loop->vars[d]);
    block_visit(stmt->body, survey_stmt, &survey);
    map_put(machine->context, &machine->owners, stmt, survey.ownership);
}

// ---- Statements ----

static void prepare_slot(Expr **slot, void *machine) {
    machine_prepare_expr(machine, *slot);
}

static void prepare_region(Region *region, bool written, void *machine) {
    (void)written;
    prepare_buffer(machine, region->buffer);
}

static void note_atomics(Machine *machine, const Stmt *stmt) {
    if (stmt->kind == STMT_COPY && stmt->copy.combine)
        machine->has_global_atomics |= stmt->copy.target.buffer->space == SPACE_GLOBAL;
    if (stmt->kind == STMT_CALL && stmt->call.callee == CALL_ATOMIC)
        machine->has_global_atomics |= stmt->call.args.items[0]->buffer->space == SPACE_GLOBAL;
}

// One worker at a time runs the body of a parallel loop, so a variable bound there needs one value.
static void prepare_block(Machine *machine, Block block, bool in_parallel) {
    vec_each (item, block) {
        Stmt *stmt = *item;
        machine->at = stmt->at;
        if (stmt->kind == STMT_CALL) machine_check_call(machine, stmt);
        if (stmt->kind == STMT_COPY && stmt->copy.mode == COPY_CLUSTER)
            machine_refuse(machine, "its blocks work together, with T.copy_cluster");
        if (stmt->kind == STMT_GEMM && stmt->gemm.paired)
            machine_refuse(machine, "it does not model two-block products");
        stmt_each_region(stmt, prepare_region, machine);
        stmt_each_expr(stmt, prepare_slot, machine);
        note_atomics(machine, stmt);
        if (stmt->var)
            declare(machine, stmt->var,
                    !in_parallel &&
                        (stmt->kind == STMT_CALL || (stmt->kind == STMT_LET && varies(machine, stmt->value))));
        for (int d = 0; stmt->kind == STMT_PARALLEL && d < stmt->parallel.rank; d++)
            declare(machine, stmt->parallel.vars[d], false);
        prepare_block(machine, stmt->body, in_parallel || stmt->kind == STMT_PARALLEL);
        prepare_block(machine, stmt->otherwise, in_parallel);
        if (stmt->kind == STMT_PARALLEL) survey_loop(machine, stmt);
    }
}

// ---- Teams ----

static void note_block_in_slot(Expr **slot, void *machine) {
    ((Machine *)machine)->blocks_differ |= ((*slot)->uses & USES_BLOCK) != 0;
}

static void note_block(Stmt *stmt, void *machine) {
    stmt_each_expr(stmt, note_block_in_slot, machine);
}

// Blocks that hold the same part, and cannot tell themselves apart, join the team so that its effects happen once.
static void widen_team(Machine *machine, const Layout *layout) {
    for (int i = 0; layout && i < layout->count; i++) {
        const Digit *digit = &layout->digits[i];
        if (digit->axis != AXIS_CTA && digit->axis != AXIS_CLUSTER) continue;
        if (digit->dim == REPLICA && machine->blocks_differ) continue;
        int64_t blocks = digit->axis == AXIS_CTA ? machine_integer(machine, machine->kernel->grid[0])
                                                 : kernel_cluster_size(machine->kernel);
        if (blocks * machine->kernel->threads > INT32_MAX)
            machine_refuse(machine, "a fragment is spread over too many blocks");
        machine->team_blocks = (int)max64(machine->team_blocks, blocks);
    }
}

static void widen_for_node(Expr *expr, void *machine) {
    if (expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS) widen_team(machine, buffer_root(expr->buffer)->layout);
}

static void widen_for_slot(Expr **slot, void *machine) {
    expr_visit(((Machine *)machine)->ir, *slot, USES_MEMORY, widen_for_node, machine);
}

static void widen_for_region(Region *region, bool written, void *machine) {
    (void)written;
    widen_team(machine, region->buffer->layout);
    widen_team(machine, buffer_root(region->buffer)->layout);
}

static void widen_for_stmt(Stmt *stmt, void *machine) {
    stmt_each_region(stmt, widen_for_region, machine);
    stmt_each_expr(stmt, widen_for_slot, machine);
    if (stmt->kind == STMT_PARALLEL) widen_team(machine, stmt->parallel.layout);
}

void machine_prepare(Machine *machine, const Kernel *kernel) {
    machine->kernel = kernel;
    machine->at = kernel->at;
    machine->on_chip.count = machine->lists.count = 0;
    machine->has_global_atomics = false;
    for (int d = 0; d < 3; d++) machine_prepare_expr(machine, kernel->grid[d]);
    machine->team_blocks = 1;
    machine->blocks_differ = false;
    if (kernel->mesh.count) block_visit(kernel->body, note_block, machine);
    if (kernel->mesh.count) block_visit(kernel->body, widen_for_stmt, machine);
    machine->worker_count = machine->team_blocks * kernel->threads;
    machine->status = allocate(machine->context, (size_t)machine->worker_count);
    declare(machine, kernel->thread, true);
    for (int d = 0; d < 3; d++) declare(machine, kernel->block[d], d == 0 && machine->team_blocks > 1);
    prepare_block(machine, kernel->body, false);
}
