// Warp specialisation: a producer warp issues the TMA loads, and the user's threads consume them.
//
// The producer runs a slice of the kernel: the loops, branches and scalars that the loads need. Loads with the same
// segment share a channel: a ring of stages, each with a "full" barrier that the bytes complete and an "empty" one on
// which every consumer warp arrives. Each side counts its own stage and phase, so they stay in step through any nest of
// loops and branches.
#include "plan/memory/memory.h"
#include "plan/schedule/channel.h"
#include "plan/select/select.h"

enum { SPARE_REGISTERS = 48, INSTRUCTION_SPARE = 26, PRODUCER_REGISTERS = 24 };

typedef struct {
    Planner *planner;
    Taint taint;
    Map loads;
    const GridPlan *grid;
    Block producer_opening;
    Channels channels;
    bool is_tainted;
} Splitter;

static void find_taint(Expr **slot, void *data) {
    Splitter *splitter = data;
    splitter->is_tainted |= is_tainted(&splitter->taint, *slot);
}

static bool producer_can_issue(Splitter *splitter, const Load *load) {
    splitter->is_tainted = !uses_tma(load->stmt) || load->stmt->group.count != splitter->planner->kernel->threads;
    vec_each (control, load->controls) splitter->is_tainted |= !*control || is_tainted(&splitter->taint, *control);
    stmt_each_expr(load->stmt, find_taint, splitter);
    return !splitter->is_tainted && (load->pipeline || !load->stmt->copy.cluster_mask);
}

static bool producer_can_run(Splitter *splitter, const Stmt *stmt) {
    if (stmt->kind == STMT_LET) return !is_tainted(&splitter->taint, stmt->var->expr);
    if (stmt->kind == STMT_STORE)
        return stmt->store.target->buffer->space == SPACE_LOCAL && !is_tainted(&splitter->taint, stmt->store.target);
    return is_call(stmt, CALL_WAIT_PREVIOUS) || stmt->kind == STMT_FOREVER || stmt->kind == STMT_BREAK ||
           stmt->kind == STMT_CONTINUE ||
           ((stmt->kind == STMT_FOR || stmt->kind == STMT_IF) && !is_tainted(&splitter->taint, stmt->value));
}

static bool does_work(const Stmt *stmt) {
    return stmt->kind == STMT_STORE || stmt->kind == STMT_COPY || stmt->kind == STMT_CALL;
}

// Takes the loads from block.items[at] on that have the same segment as the first, with nothing but lets between.
static Channel *open_channel(Splitter *splitter, Block block, int at, Map *channels) {
    Planner *planner = splitter->planner;
    const Load *first = map_get(&splitter->loads, block.items[at]);
    Loads loads = {0};
    for (int i = at; i < first->first_use; i++) {
        Load *load = map_get(&splitter->loads, block.items[i]);
        if (load && load->first_use == first->first_use && load->last_use == first->last_use)
            vec_push(planner->context, &loads, load);
        else if (block.items[i]->kind != STMT_LET)
            break;
    }
    Channel *channel = new_channel(planner, loads, splitter->grid->persistent, &splitter->producer_opening);
    vec_each (load, loads) map_put(planner->context, channels, (*load)->stmt, channel);
    vec_push(planner->context, &splitter->channels, channel);
    return channel;
}

static Block split_block(Splitter *splitter, Block *block, Block *after_parent);

static void split_compound(Splitter *splitter, Stmt *stmt, Block *producer, Block *after) {
    Stmt *slice = duplicate(splitter->planner->context, stmt, sizeof *stmt);
    slice->body = split_block(splitter, &stmt->body, after);
    slice->otherwise = split_block(splitter, &stmt->otherwise, after);
    if (stmt->kind == STMT_FOR) slice->loop = (Loop){LOOP_SERIAL, 0};
    bool is_needed = stmt_contains(slice, does_work) || (stmt->kind == STMT_IF && stmt_contains(slice, is_jump));
    if (is_needed) add_stmt(splitter->planner, producer, slice);
}

// Rewrites the block for the consumers, and returns the producer's.
static Block split_block(Splitter *splitter, Block *block, Block *after_parent) {
    Planner *planner = splitter->planner;
    Block producer = {0}, consumer = {0};
    Block *before = NEW_ARRAY(planner->context, Block, block->count + 1),
          *after = NEW_ARRAY(planner->context, Block, block->count + 1);
    Map channels = {0};
    Channels opened = {0};
    for (int i = 0; i < block->count; i++) {
        Stmt *stmt = block->items[i];
        const Load *load = map_get(&splitter->loads, stmt);
        if (load && !map_get(&channels, stmt)) {
            Channel *channel = open_channel(splitter, *block, i, &channels);
            channel_acquire(channel, &producer);
            channel_receive(channel, *block, &before[i], &before[load->first_use]);
            vec_push(planner->context, &opened, channel);
        }
        if (load)
            channel_issue(map_get(&channels, stmt), stmt, &producer);
        else if (producer_can_run(splitter, stmt) && (stmt->body.count || stmt->otherwise.count))
            split_compound(splitter, stmt, &producer, &after[i]);
        else if (producer_can_run(splitter, stmt))
            add_stmt(planner, &producer, stmt);
    }
    vec_each (channel, opened)
        channel_release(*channel, *block, &after[(*channel)->loads.items[0]->last_use], after_parent);
    for (int i = 0; i < block->count; i++) {
        block_append(planner->ir, &consumer, before[i]);
        if (!map_get(&splitter->loads, block->items[i])) add_stmt(planner, &consumer, block->items[i]);
        block_append(planner->ir, &consumer, after[i]);
    }
    *block = consumer;
    return producer;
}

typedef struct {
    int in_all, in_one_instruction;
} RegisterNeeds;

// The fragments that pipelined loops touch are taken to be alive together.
static RegisterNeeds estimate_registers(Planner *planner, Loads loads) {
    RegisterNeeds needs = {0};
    vec_each (load, loads) {
        if (!(*load)->pipeline) continue;
        Uses uses = stmt_uses(planner->ir, (*load)->pipeline);
        Map seen = {0};
        int64_t words = 0;
        vec_each (use, uses) {
            const Buffer *fragment = buffer_governor(use->buffer);
            if (fragment->space != SPACE_FRAGMENT || map_get(&seen, fragment)) continue;
            map_put(planner->context, &seen, fragment, (void *)fragment);
            words += ceil_div(layout_span(fragment->layout, AXIS_REG) * dtype_bits(fragment->type), 32);
        }
        vec_each (use, uses)
            if (use->stmt->kind == STMT_GEMM && use->writes && use->buffer->space == SPACE_FRAGMENT)
                needs.in_one_instruction =
                    (int)max64(needs.in_one_instruction, use->stmt->gemm.plan->n * dtype_bits(use->buffer->type) / 64);
        needs.in_all = (int)min64(max64(needs.in_all, words), 1024);
    }
    return needs;
}

typedef struct {
    int threads; // of the producer
    int min_blocks;
    int consumer_registers, producer_registers; // 0 without setmaxnreg
    const char *refusal;
} Budget;

// One producer warp does if the consumers' registers fit beside it. If not, it takes a warpgroup, which can give its
// away.
static Budget plan_budget(Planner *planner, Loads loads) {
    int users = planner->kernel->threads;
    RegisterNeeds needs = estimate_registers(planner, loads);
    int wanted = needs.in_all + SPARE_REGISTERS;
    bool fits_twice =
        2 * (estimate_shared_bytes(planner) + 1024) <= planner->target->shared_limit && users == WARPGROUP;
    if (users + WARP > 1024) return (Budget){.refusal = "the block has no room for another warp"};
    if (wanted <= register_limit((users + WARP) * (fits_twice ? 2 : 1))) return (Budget){.threads = WARP};

    int total = users + WARPGROUP;
    int blocks =
        fits_twice && needs.in_one_instruction + INSTRUCTION_SPARE <= register_limit(2 * total) && wanted <= 232 ? 2
                                                                                                                 : 1;
    int at_entry = register_limit(total * blocks) / 8 * 8;
    int granted = (int)min64((at_entry * total - PRODUCER_REGISTERS * WARPGROUP) / users / 8 * 8, 240);
    if (blocks == 1 && users == WARPGROUP) return (Budget){.threads = WARP};
    if (!planner->target->has_setmaxnreg || users % WARPGROUP || total > 1024 ||
        needs.in_one_instruction + INSTRUCTION_SPARE > at_entry ||
        (needs.in_all + 24 > granted && granted + 16 < register_limit(users)))
        return (Budget){.refusal = format_string(planner->context,
                                                 "%d threads with about %d registers each leave no room for one", users,
                                                 wanted)};
    return (Budget){WARPGROUP, blocks, granted, PRODUCER_REGISTERS, NULL};
}

static bool needs_every_thread_of_block(const Stmt *stmt) {
    if (stmt->kind == STMT_COPY) return stmt->copy.peer != NULL;
    if (stmt->kind == STMT_REDUCE) return stmt->reduce.plan->has_peers;
    return stmt->kind == STMT_RETURN ||
           (stmt->kind == STMT_CALL && stmt->call.callee >= CALL_SYNC_CLUSTER && stmt->call.callee <= CALL_SYNC_GRID);
}

static bool is_multicast(const Stmt *stmt) {
    return uses_tma(stmt) && stmt->copy.cluster_mask;
}

static void find_stray_multicast(Stmt *stmt, void *data) {
    Splitter *splitter = data;
    splitter->is_tainted |= is_multicast(stmt) && !map_get(&splitter->loads, stmt);
}

static const char *why_no_producer(Planner *planner) {
    if (planner->options->disable_warp_specialization) return "it is disabled";
    if (planner->restraint.no_producer) return "its stages would not fit shared memory";
    if (planner->by_hand) return "the kernel synchronises its own threads";
    if (planner->kernel->threads % WARP) return "the threads do not fill whole warps";
    if (block_contains(planner->kernel->body, needs_every_thread_of_block))
        return "the kernel returns early, or meets other blocks at barriers";
    return NULL;
}

static void add_roles(Splitter *splitter, Budget budget, bool multicasts) {
    Planner *planner = splitter->planner;
    Ir *ir = planner->ir;
    Kernel *kernel = planner->kernel;
    Block slice = split_block(splitter, &kernel->body, NULL), issuing = splitter->producer_opening, body = {0};
    block_append(ir, &issuing, in_user_blocks(planner, splitter->grid, slice));
    issuing = rewrite_block(&(Rewriter){.ir = ir}, issuing);

    planner->plan->threads = kernel->threads + budget.threads;
    if (!planner->options->disable_overlap)
        overlap_products(planner, &kernel->body, splitter->channels,
                         budget.consumer_registers ? budget.consumer_registers
                                                   : register_limit(planner->plan->threads));
    Expr *thread = (planner->plan->hardware_thread =
                        var_in_range(ir, "thread", VAR_THREAD, TYPE_I32, 0, planner->plan->threads - 1, 1))
                       ->expr;
    Stmt *roles = block_if(ir, &body, kernel->at, ix_below(ir, thread, kernel->threads));
    if (budget.consumer_registers) {
        add_call(planner, &roles->body, kernel->at, CALL_SET_REGISTERS, expr_int(ir, budget.consumer_registers),
                 expr_bool(ir, true));
        add_call(planner, &roles->otherwise, kernel->at, CALL_SET_REGISTERS, expr_int(ir, budget.producer_registers),
                 expr_bool(ir, false));
    }
    block_append(ir, &roles->body, in_user_blocks(planner, splitter->grid, kernel->body));
    block_if(ir, &roles->otherwise, kernel->at, ix_below(ir, thread, kernel->threads + WARP))->body = issuing;
    if (multicasts) { // no block may leave while a peer can still arrive on its barriers
        add_farewell(planner, &roles->body);
        add_farewell(planner, &roles->otherwise);
    }
    kernel->body = body;
}

bool specialize(Planner *planner, GridPlan *grid) {
    Loads all = find_loads(planner), loads = {0};
    if (!all.count || !planner->target->has_tma) return false;
    Splitter splitter = {planner, taint_kernel(planner, true, NULL), .grid = grid};
    const Stmt *pipeline = NULL;
    vec_each (load, all) {
        if (!producer_can_issue(&splitter, *load)) continue;
        vec_push(planner->context, &loads, *load);
        map_put(planner->context, &splitter.loads, (*load)->stmt, *load);
        if (!pipeline) pipeline = (*load)->pipeline;
    }
    if (!pipeline) return false;
    Budget budget = {.refusal = why_no_producer(planner)};
    if (!budget.refusal) budget = plan_budget(planner, loads);
    splitter.is_tainted = false;
    block_visit(planner->kernel->body, find_stray_multicast, &splitter);
    if (splitter.is_tainted) budget.refusal = "a multicast outside the pipeline needs every thread";
    if (budget.refusal) {
        note(planner, "schedule", pipeline->at, "no producer warp: %s", budget.refusal);
        return false;
    }
    if (budget.min_blocks) planner->plan->min_blocks = budget.min_blocks;
    plan_sharing(planner, loads, grid);
    add_roles(&splitter, budget, block_contains(planner->kernel->body, is_multicast));
    if (budget.consumer_registers)
        note(planner, "schedule", pipeline->at,
             "a producer warpgroup issues the loads, keeping %d registers and leaving %d to each consumer",
             budget.producer_registers, budget.consumer_registers);
    else
        note(planner, "schedule", pipeline->at, "a producer warp issues the loads");
    return planner->specialized = true;
}
