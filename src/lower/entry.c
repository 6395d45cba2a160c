// A kernel's entry: its name and geometry, the hardware's numbers, and the barriers' initialisation.
#include "lower/extern.h"
#include "lower/lowering.h"
#include "plan/select/tmem.h"

#include <ctype.h>

static const char *entry_name(Context *context, const Function *function, int index) {
    Text name = {.context = context};
    for (const char *letter = function->name; *letter && name.length < 100; letter++) {
        bool is_plain = (unsigned char)*letter < 128 && isalnum((unsigned char)*letter);
        if (!name.length && !(is_plain && isalpha((unsigned char)*letter))) text_add(&name, "k");
        text_append(&name, is_plain ? letter : "_", 1);
    }
    text_add(&name, "_kernel");
    if (index) text_printf(&name, "_%d", index);
    return text_string(&name);
}

static Expr *read_special(Lowering *lowering, const char *name, const Var *like) {
    Ir *ir = lowering->ir;
    const Expr *range = like->expr;
    if (range->min == range->max) return expr_const(ir, range->type, range->min);
    Expr *special =
        var_in_range(ir, name, VAR_SPECIAL, TYPE_I32, range->min, min64(range->max, INT32_MAX), range->divisor)->expr;
    return block_let(ir, &lowering->opening, lowering->kernel->at, like->name, expr_cast(ir, range->type, special));
}

// The second team's threads take the first's numbers, and the producer's follow on. ptxas is shown that a warp agrees.
static void fold_teams(Lowering *lowering) {
    Ir *ir = lowering->ir;
    const Kernel *kernel = lowering->kernel;
    Expr *team = var_like(ir, "team", kernel->plan->team->expr)->expr;
    Block *outer = lowering->out;
    lowering->out = &lowering->opening;
    emit(lowering, "shfl.sync.idx.b32 %w, %r, 0, 31, -1", team,
         expr_cast(ir, TYPE_I32, ix_not(ir, ix_below(ir, lowering->thread, kernel->threads))));
    lowering->out = outer;
    bind_values(lowering, kernel->plan->team, same_in_all(lowering, team));
    Stmt *let = block_add(ir, &lowering->opening, STMT_LET, kernel->at);
    let->var = var_counting(ir, "thread", expr_int(ir, kernel->plan->threads));
    let->value = ix_sub(ir, lowering->thread, ix_times(ir, team, kernel->threads));
    lowering->thread = let->var->expr;
}

static void bind_hardware(Lowering *lowering) {
    static const char *const BLOCKS[] = {"%ctaid.x", "%ctaid.y", "%ctaid.z"};
    Ir *ir = lowering->ir;
    const Kernel *kernel = lowering->kernel;
    const KernelPlan *plan = kernel->plan;
    Var *launched = var_counting(ir, "thread", expr_int(ir, lowering->entry->threads));
    lowering->thread = lowering->launched_thread = read_special(lowering, "%tid.x", launched);
    if (plan->team) fold_teams(lowering);
    bind_values(lowering, plan->hardware_thread, same_in_all(lowering, lowering->thread));
    bind_values(lowering, kernel->thread, same_in_all(lowering, thread_from(lowering, 0, kernel->threads)->expr));
    for (int axis = 0; axis < 3; axis++) {
        Expr *index = read_special(lowering, BLOCKS[axis], kernel->block[axis]);
        bind_values(lowering, kernel->block[axis], same_in_all(lowering, index));
        note_bound(lowering, index, kernel->grid[axis]);
    }
    if (!plan->shared_bytes) return;
    Stmt *let = block_add(ir, &lowering->opening, STMT_LET, kernel->at);
    let->var = var_in_range(ir, "shared", VAR_BOUND, TYPE_I32, 0, 1 << 30, 1024);
    let->value = expr_cast(ir, TYPE_I32, var_new(ir, SHARED_SYMBOL, VAR_SPECIAL, TYPE_U32)->expr);
    lowering->shared = let->var->expr;
}

static bool has_barriers(const Kernel *kernel) {
    vec_each (buffer, kernel->plan->shared)
        if ((*buffer)->arrivals) return true;
    return false;
}

// A block may reach a peer only once that has started and initialised its barriers. A kernel with tensor memory begins
// by allocating it, which ends with a barrier: the block's, or for paired products the cluster's.
static bool meets_peers_at_start(const Lowering *lowering) {
    if (lowering->kernel->plan->tmem->paired) return false;
    return kernel_cluster_size(lowering->kernel) > 1 && (has_barriers(lowering->kernel) || lowering->reaches_peers);
}

static void initialize_barriers(Lowering *lowering) {
    Ir *ir = lowering->ir;
    const Kernel *kernel = lowering->kernel;
    Block initializing = {0};
    lowering->out = &initializing;
    vec_each (argument, lowering->entry->arguments)
        if (argument->kind == ARGUMENT_TENSOR_MAP) emit(lowering, "prefetch.tensormap %m", argument->var->expr);
    vec_each (buffer, kernel->plan->shared)
        for (int i = 0; (*buffer)->arrivals && i < buffer_elements(*buffer); i++)
            emit(lowering, "mbarrier.init.shared.b64 %m, %d",
                 address_in(lowering, *buffer, expr_int(ir, INT64_C(8) * i)), (*buffer)->arrivals[i]);
    if (has_barriers(kernel) && meets_peers_at_start(lowering)) emit(lowering, "fence.mbarrier_init.release.cluster");
    lowering->out = &lowering->opening;
    if (initializing.count)
        block_if(ir, lowering->out, kernel->at, ix_is(ir, lowering->launched_thread, 0))->body = initializing;
    if (meets_peers_at_start(lowering))
        emit(lowering, "barrier.cluster.arrive.relaxed");
    else if (has_barriers(kernel) && !kernel->plan->tmem->buffers.count)
        emit(lowering, "bar.sync 0");
}

static bool may_involve_peers(const Stmt *stmt) {
    if (stmt->kind == STMT_COPY) return !stmt->body.count || stmt->copy.peer;
    if (stmt->kind == STMT_REDUCE) return stmt->reduce.plan->has_peers;
    return stmt->kind == STMT_CALL || stmt->kind == STMT_GEMM || stmt->kind == STMT_RETURN;
}

// The wait for the peers comes as late as it can, so that the first loads are on their way meanwhile.
static void lower_body(Lowering *lowering) {
    Block body = lowering->kernel->body;
    int alone = 0;
    while (alone < body.count && !stmt_contains(body.items[alone], may_involve_peers)) alone++;
    lower_block(lowering, (Block){body.items, alone, alone});
    if (meets_peers_at_start(lowering)) emit(lowering, "barrier.cluster.wait");
    if (alone < body.count) lower_block(lowering, (Block){body.items + alone, body.count - alone, 0});
}

static void note_peer_copy(Stmt *stmt, void *data) {
    Lowering *lowering = data;
    if (stmt->kind == STMT_COPY) lowering->reaches_peers |= stmt->copy.peer != NULL;
}

static Entry *lower_kernel(Compilation *compilation, Module *module, int index) {
    Context *context = compilation->ir->context;
    const Kernel *kernel = compilation->function->kernels.items[index];
    const KernelPlan *plan = kernel->plan;
    for (int i = 0; i < compilation->function->parameters.count; i++)
        if (compilation->function->parameters.items[i].buffer)
            compilation->function->parameters.items[i].buffer->plan = &plan->tensors[i];
    Entry *entry = NEW(context, Entry);
    *entry = (Entry){.name = entry_name(context, compilation->function, index),
                     .at = kernel->at,
                     .threads = plan->threads + (plan->team ? kernel->threads : 0),
                     .shared_bytes = plan->shared_bytes,
                     .min_blocks = plan->min_blocks,
                     .wants_blocks = plan->has_fewer_warps,
                     .persistent = plan->persistent,
                     .fills_card = plan->fills_card,
                     .derivation = plan->derivation,
                     .scratch_bytes = plan->scratch_bytes,
                     .cooperative = plan->cooperative,
                     .overlaps = plan->overlaps,
                     .waits_by_hand = plan->waits_by_hand};
    for (int axis = 0; axis < 3; axis++) {
        entry->grid[axis] = kernel->grid[axis];
        entry->cluster[axis] = kernel->cluster[axis];
    }
    vec_each (buffer, plan->shared)
        vec_push(context, &entry->shared,
                 (SharedSlot){(*buffer)->plan->slot, buffer_governor(*buffer), (*buffer)->plan->offset,
                              (*buffer)->plan->bytes, .is_plain = kernel_cluster_size(kernel) == 1});
    Uses uses = block_uses(compilation->ir, kernel->body);
    vec_each (use, uses)
        if (use->buffer->space == SPACE_SHARED && (use->escapes || use->region || use->atomic) && slot_of(use->buffer))
            entry->shared.items[slot_of(use->buffer) - 1].is_plain = false;

    Frame top = {.lanes = 1};
    Block body = {0};
    Lowering lowering = {compilation->ir, context, compilation,  compilation->target, kernel,
                         module,          entry,   .out = &body, .frame = &top,       .top = &top};
    block_visit(kernel->body, note_peer_copy, &lowering);
    bind_hardware(&lowering);
    start_trace(&lowering);
    lower_body(&lowering);
    finish_externs(&lowering);
    end_trace(&lowering);
    verify_announcement(&lowering, NULL);
    initialize_barriers(&lowering);
    entry->body = lowering.opening;
    block_append(compilation->ir, &entry->body, body);
    return entry;
}

Module *lower_function(Compilation *compilation) {
    Context *context = compilation->ir->context;
    const Function *function = compilation->function;
    Module *module = NEW(context, Module);
    module->function = function;
    for (int i = 0; i < function->kernels.count; i++)
        vec_push(context, &module->entries, lower_kernel(compilation, module, i));
    vec_each (parameter, function->parameters)
        vec_push(context, &module->written,
                 parameter->buffer && parameter->buffer->plan && parameter->buffer->plan->is_output);
    return module;
}
