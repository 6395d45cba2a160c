// Warp specialisation: a producer issues the loads, and the user's threads consume them.
//
// The producer runs the slice of the kernel that the loads need: their loops, branches and scalars. It is one warp
// where that will do. It is a warpgroup where gathers need its threads, or where the consumers need the registers that
// only a whole warpgroup can give away. Loads with the same live range share a pipeline.
#include "plan/memory/memory.h"
#include "plan/schedule/pipeline.h"
#include "plan/select/select.h"

enum { SPARE_REGISTERS = 48, TIGHT_SPARE = 32, FEWEST_SPARE = 24, INSTRUCTION_SPARE = 26, MOST_REGISTERS = 240 };
enum { GATHER_REGISTERS = 40, ROOMY_GATHER_REGISTERS = 56 };
enum { BYTES_FOR_ONE_WARP = 2048 }; // by cp.async, in each iteration

typedef struct {
    int threads, loaders; // of the producer, and those of them that issue cp.async
    int min_blocks;
    int consumer_registers, producer_registers; // 0 without setmaxnreg
    const char *refusal;
    bool is_tight; // the consumers have hardly a register to spare
} Budget;

typedef struct {
    Scheduler *scheduler;
    Planner *planner;
    GridPlan *grid;
    Slice slice;
    Gates *gates; // or NULL
    Budget budget;
    Map loads; // by each of their parts
    Block producer_opening;
} Splitter;

// ---- Which loads ----

static bool is_tma_load(const Stmt *stmt) {
    return uses_tma(stmt) && stmt->copy.source.buffer->space == SPACE_GLOBAL;
}

static bool is_asynchronous_mma(const Stmt *stmt) {
    return stmt->kind == STMT_GEMM && stmt->gemm.plan->kind != MMA_SYNC;
}

// Threads that issue their own cp.async meet at a barrier in each iteration, which costs little unless they could
// otherwise drift apart, as they can while the tensor cores or TMA work for them.
static bool gains_from_loaders(const Load *load) {
    return load->loop && load->loop->loop.stages > 1 &&
           (stmt_contains(load->loop, is_asynchronous_mma) || stmt_contains(load->loop, is_tma_load));
}

static const char *why_not_the_producers(Splitter *splitter, const Load *load) {
    vec_each (around, load->around)
        if (!slice_has(&splitter->slice, *around)) return "only the consumers know whether it runs";
    if (!slice_has_load(&splitter->slice, load)) return "only the consumers know where it reads";
    vec_each (each, load->parts) {
        Stmt *part = *each;
        if (part->group.count != splitter->planner->kernel->threads) return "only some threads make it";
        if (part->copy.cluster_mask && !load->loop) return "it is a multicast outside any pipeline";
        if (!uses_tma(part) && (part->copy.loop_layout || !gains_from_loaders(load)))
            return "the consumers' own cp.async serves as well";
    }
    return NULL;
}

// The producer's buffers are in use from the start, so one that is filled after the loops could not share their memory.
static bool crowds_the_stages(Planner *planner, Loads earlier, const Load *load) {
    bool follows_loop = false;
    vec_each (other, earlier) {
        if ((*other)->buffer == load->buffer) return false;
        follows_loop |= (*other)->loop != NULL;
    }
    return follows_loop && !load->repeats && estimate_shared_bytes(planner) > planner->target->shared_limit;
}

static Loads find_producer_loads(Splitter *splitter, bool may_add_gates) {
    Planner *planner = splitter->planner;
    Loads all = find_loads(splitter->scheduler), loads = {0};
    if (all.count) splitter->slice = slice_kernel(planner, NULL);
    if (may_add_gates) splitter->gates = plan_gates(planner, &splitter->slice, all);
    if (may_add_gates && splitter->gates) all = find_loads(splitter->scheduler);
    if (splitter->gates) splitter->slice = slice_through(planner, splitter->gates);
    splitter->loads = (Map){0};
    vec_each (load, all) {
        const char *refusal = why_not_the_producers(splitter, *load);
        if (!refusal && crowds_the_stages(planner, loads, *load)) refusal = "it needs the stages' shared memory";
        if (refusal) {
            refuse_load(splitter->scheduler, (*load)->parts, refusal);
            continue;
        }
        vec_push(planner->context, &loads, *load);
        vec_each (part, (*load)->parts) map_put(planner->context, &splitter->loads, *part, *load);
    }
    return loads;
}

// ---- How many threads and registers ----

typedef struct {
    int at_once, if_overlapped, in_one_instruction;
    int mmas; // in the loops
} RegisterNeeds;

// Overlapping may keep all the fragments that a loop touches alive together.
static RegisterNeeds estimate_registers(Planner *planner, Loads loads) {
    RegisterNeeds needs = {0};
    Liveness *liveness = analyze_liveness(planner->ir, planner->kernel->body);
    Map counted = {0};
    vec_each (load, loads) {
        Stmt *loop = (*load)->loop;
        if (!loop || map_get(&counted, loop)) continue;
        map_put(planner->context, &counted, loop, loop);
        Uses uses = stmt_uses(planner->ir, loop);
        Map seen = {0};
        int all = 0;
        vec_each (use, uses) {
            Buffer *governor = buffer_governor(use->buffer);
            if (!map_get(&seen, governor)) all += fragment_registers(governor);
            map_put(planner->context, &seen, governor, governor);
            needs.mmas += use->stmt->kind == STMT_GEMM && use->writes;
            if (use->stmt->kind == STMT_GEMM && use->writes && use->buffer->space == SPACE_FRAGMENT)
                needs.in_one_instruction =
                    (int)max64(needs.in_one_instruction, use->stmt->gemm.plan->n * dtype_bits(use->buffer->type) / 64);
        }
        needs.at_once = (int)max64(needs.at_once, min64(register_pressure(liveness, loop), all));
        needs.if_overlapped = (int)max64(needs.if_overlapped, all);
    }
    return needs;
}

static int loaders_for(Loads loads) {
    int64_t bytes = 0;
    vec_each (load, loads) bytes += max64(load_bytes(*load) - tma_bytes(*load), 0) * !uses_tma((*load)->parts.items[0]);
    vec_each (load, loads)
        vec_each (part, (*load)->parts)
            if (!uses_tma(*part)) return bytes > BYTES_FOR_ONE_WARP ? WARPGROUP : WARP;
    return 0;
}

int registers_beside_producer(int consumers, int blocks, int kept) {
    int total = consumers + WARPGROUP;
    return (int)min64((register_limit(total * blocks) / 8 * 8 * total - kept * WARPGROUP) / consumers / 8 * 8,
                      MOST_REGISTERS);
}

// Without persistence, the buffers that come after the last pipelined loop take its memory.
static int64_t bytes_through_loops(Planner *planner) {
    Block whole = planner->kernel->body;
    while (!stmt_contains(vec_last(planner->kernel->body), is_pipelined)) planner->kernel->body.count--;
    int64_t bytes = estimate_shared_bytes(planner);
    planner->kernel->body = whole;
    return bytes;
}

// One warpgroup alone on an SM has nothing to fill the gaps between its MMAs, where it has other work than those.
static bool costs_second_block(Planner *planner, RegisterNeeds needs, int producers) {
    Expr *const *grid = planner->kernel->grid;
    return needs.at_once + FEWEST_SPARE > register_limit(2 * (WARPGROUP + producers)) && needs.mmas > 1 &&
           likely_count(grid[0]) * likely_count(grid[1]) * likely_count(grid[2]) >
               2 * target_costs(planner->target)->sms &&
           2 * (bytes_through_loops(planner) + 1024) <= planner->target->shared_limit;
}

// `held` registers are wanted beside what the loops need.
static Budget plan_budget(Planner *planner, Loads loads, int held) {
    int users = planner->kernel->threads, loaders = loaders_for(loads), threads = (int)max64(loaders, WARP);
    RegisterNeeds needs = estimate_registers(planner, loads);
    int wanted = needs.if_overlapped + SPARE_REGISTERS + held, total = users + WARPGROUP;
    bool fits_twice =
        2 * (estimate_shared_bytes(planner) + 1024) <= planner->target->shared_limit && users == WARPGROUP;
    if (users + threads > 1024) return (Budget){.refusal = "the block has no room for more threads"};
    if (wanted <= register_limit((users + threads) * (fits_twice ? 2 : 1)))
        return (Budget){threads, loaders, .refusal = NULL};

    int kept = loaders == WARPGROUP ? GATHER_REGISTERS : TMA_REGISTERS;
    bool runs_twice = fits_twice && needs.in_one_instruction + INSTRUCTION_SPARE <= register_limit(2 * total) &&
                      wanted <= registers_beside_producer(users, 2, kept);
    int blocks = runs_twice ? 2 : 1;
    if (!runs_twice && users == WARPGROUP && !held && costs_second_block(planner, needs, threads))
        return (Budget){.refusal = "its registers would cost the SM its second block"};
    if (!runs_twice && users == WARPGROUP) return (Budget){threads, loaders, .refusal = NULL};
    int roomy = loaders == WARPGROUP ? ROOMY_GATHER_REGISTERS : GATHER_REGISTERS;
    if (loaders && wanted <= registers_beside_producer(users, blocks, roomy)) kept = roomy;
    int granted = registers_beside_producer(users, blocks, kept);
    if (!planner->target->has_setmaxnreg || users % WARPGROUP || total > 1024 ||
        needs.in_one_instruction + INSTRUCTION_SPARE > register_limit(total * blocks) / 8 * 8 ||
        granted < register_limit(total * blocks) / 8 * 8 ||
        (needs.at_once + FEWEST_SPARE > granted && granted + 16 < register_limit(users)))
        return (Budget){.refusal = format_string(planner->context,
                                                 "%d threads with about %d registers each leave no room for one", users,
                                                 needs.at_once + SPARE_REGISTERS)};
    return (Budget){WARPGROUP, loaders, blocks, granted, kept, NULL, needs.at_once + TIGHT_SPARE >= granted};
}

// That an SM's threads and registers could allow.
static int most_blocks(Planner *planner, Loads loads, Budget budget) {
    if (budget.min_blocks) return budget.min_blocks;
    int threads = planner->kernel->threads + budget.threads, blocks = 1;
    int needed = estimate_registers(planner, loads).at_once + FEWEST_SPARE;
    while ((blocks + 1) * threads <= planner->target->resident_warps * WARP &&
           register_limit((blocks + 1) * threads) >= needed)
        blocks++;
    return blocks;
}

// ---- Whether at all ----

static bool needs_every_thread_of_block(const Stmt *stmt) {
    if (stmt->kind == STMT_COPY) return stmt->copy.peer != NULL;
    if (stmt->kind == STMT_REDUCE) return stmt->reduce.plan->has_peers;
    return stmt->kind == STMT_RETURN || (stmt->kind == STMT_CALL && has_effect(stmt, EFFECT_WITH_PEERS));
}

static bool is_multicast(const Stmt *stmt) {
    return uses_tma(stmt) && stmt->copy.cluster_mask;
}

static void find_stray_multicast(Stmt *stmt, void *data) {
    Splitter *splitter = data;
    if (is_multicast(stmt) && !map_get(&splitter->loads, stmt))
        splitter->budget.refusal = "a multicast outside the pipeline needs every thread";
}

static const char *why_no_producer(Planner *planner) {
    if (planner->options->disable_warp_specialization) return "it is disabled";
    if (planner->restraint.no_producer) return "its stages would not fit shared memory";
    if (planner->by_hand) return "the kernel synchronises its own threads";
    if (planner->kernel->threads % WARP) return "the threads do not fill whole warps";
    if (block_contains(planner->kernel->body, needs_every_thread_of_block))
        return "some threads return early, or the block meets others at barriers";
    return NULL;
}

// ---- The split ----

static bool does_work(const Stmt *stmt) {
    return stmt->kind == STMT_STORE || stmt->kind == STMT_COPY || stmt->kind == STMT_CALL;
}

// Where the innermost loop's roles put what goes outside it.
typedef struct {
    Block *before_producers, *after_consumers;
} Outside;

static Block split_block(Splitter *splitter, Block *block, Outside outside);

static void split_compound(Splitter *splitter, Stmt *stmt, Block *producer, Block *after, Outside outside) {
    Stmt *slice = duplicate(splitter->planner->context, stmt, sizeof *stmt);
    if (stmt->kind != STMT_IF) outside = (Outside){producer, after};
    slice->body = split_block(splitter, &stmt->body, outside);
    slice->otherwise = split_block(splitter, &stmt->otherwise, outside);
    if (stmt->kind == STMT_FOR) slice->loop = (Loop){.kind = LOOP_SERIAL};
    bool is_needed = stmt_contains(slice, does_work) || (stmt->kind == STMT_IF && stmt_contains(slice, is_jump));
    if (is_needed) add_stmt(splitter->planner, producer, slice);
}

// Rewrites the block for the consumers, and returns the producer's.
static Block split_block(Splitter *splitter, Block *block, Outside outside) {
    Planner *planner = splitter->planner;
    Block producer = {0}, consumer = {0};
    Block *before = NEW_ARRAY(planner->context, Block, block->count + 1),
          *after = NEW_ARRAY(planner->context, Block, block->count + 1);
    Map issued_at = {0};
    vec_each (pipeline, splitter->grid->pipelines)
        if ((*pipeline)->loads.items[0]->block == block)
            map_put(planner->context, &issued_at, block->items[(*pipeline)->position], *pipeline);
    for (int i = 0; i < block->count; i++) {
        Stmt *stmt = block->items[i];
        Pipeline *pipeline = map_get(&issued_at, stmt);
        Gates *gates = splitter->gates;
        bool is_known = slice_has(&splitter->slice, stmt);
        if (is_known && gates && map_get(&gates->handed, stmt))
            hand_on(planner, gates, stmt, &after[i], &producer);
        else if (pipeline)
            issue_loads(pipeline, outside.before_producers, &producer);
        else if (is_known && (stmt->body.count || stmt->otherwise.count))
            split_compound(splitter, stmt, &producer, &after[i], outside);
        else if (is_known)
            add_stmt(planner, &producer, stmt);
        else if (gates && gates->acquired.count && stmt_contains(stmt, listens))
            pass_acquire(planner, gates, stmt, &after[i], &producer);
    }
    vec_each (each, splitter->grid->pipelines)
        if ((*each)->loads.items[0]->block == block)
            receive_loads(splitter->scheduler, *each, &before[(*each)->first_use], &after[(*each)->last_use],
                          outside.after_consumers);
    for (int i = 0; i < block->count; i++) {
        block_append(planner->ir, &consumer, before[i]);
        if (!map_get(&splitter->loads, block->items[i])) add_stmt(planner, &consumer, block->items[i]);
        block_append(planner->ir, &consumer, after[i]);
    }
    *block = consumer;
    return producer;
}

static void set_registers(Planner *planner, Block *role, int count, bool increases) {
    if (!count) return;
    add_call(planner, role, planner->kernel->at, CALL_SET_REGISTERS, expr_int(planner->ir, count),
             expr_bool(planner->ir, increases));
}

static void add_roles(Splitter *splitter) {
    Planner *planner = splitter->planner;
    Ir *ir = planner->ir;
    Kernel *kernel = planner->kernel;
    KernelPlan *plan = planner->plan;
    Budget budget = splitter->budget;
    bool multicasts = block_contains(kernel->body, is_multicast);
    plan->threads = kernel->threads + budget.threads;
    plan->issuers = (int)max64(budget.loaders, WARP);
    plan->hardware_thread = var_in_range(ir, "thread", VAR_THREAD, TYPE_I32, 0, plan->threads - 1, 1);

    Block slice = split_block(splitter, &kernel->body, (Outside){0}), issuing = splitter->producer_opening, body = {0};
    block_append(ir, &issuing, in_user_blocks(planner, splitter->grid, ROLE_PRODUCER, slice));
    vec_each (pipeline, splitter->grid->pipelines) await_peers_releases(*pipeline, &issuing);
    if (budget.loaders) { // a thread outlasts its cp.async
        add_call(planner, &issuing, kernel->at, CALL_ASYNC_COMMIT, NULL, NULL);
        add_call(planner, &issuing, kernel->at, CALL_ASYNC_WAIT, expr_int(ir, 0), NULL);
    }
    Stmt *roles = block_if(ir, &body, kernel->at, ix_below(ir, plan->hardware_thread->expr, kernel->threads));
    set_registers(planner, &roles->body, budget.consumer_registers, true);
    set_registers(planner, &roles->otherwise, budget.producer_registers, false);
    block_append(ir, &roles->body, in_user_blocks(planner, splitter->grid, ROLE_CONSUMER, kernel->body));
    if (splitter->scheduler->stores) finish_stores(splitter->scheduler->stores, &roles->body);
    Expr *issues = ix_below(ir, plan->hardware_thread->expr, kernel->threads + plan->issuers);
    block_if(ir, &roles->otherwise, kernel->at, issues)->body = rewrite_block(&(Rewriter){.ir = ir}, issuing);
    if (multicasts) { // the sender outlasts its data's journey
        add_farewell(planner, &roles->body);
        add_farewell(planner, &roles->otherwise);
    }
    kernel->body = body;
}

static void describe_producer(Planner *planner, Position at, Budget budget) {
    const char *kind = budget.threads == WARP ? "warp" : "warpgroup";
    if (budget.consumer_registers)
        note(planner, "schedule", at,
             "a producer %s issues the loads, keeping %d registers and leaving %d to each consumer", kind,
             budget.producer_registers, budget.consumer_registers);
    else
        note(planner, "schedule", at, "a producer %s issues the loads", kind);
}

// A producer's whole warpgroup may be worth having for the registers that it leaves to hold a tile's results.
static void plan_stores(Splitter *splitter, Loads loads) {
    Planner *planner = splitter->planner;
    Budget *budget = &splitter->budget;
    Stores *stores = splitter->scheduler->stores = find_stores(splitter->scheduler, splitter->grid, loads);
    if (!stores) return;
    Budget roomier = plan_budget(planner, loads, registers_to_hold(stores));
    if (!budget->consumer_registers && registers_to_hold(stores) && !roomier.refusal && roomier.min_blocks == 1) {
        *budget = roomier;
        planner->plan->min_blocks = 1;
    }
    int registers = budget->consumer_registers ? budget->consumer_registers
                                               : register_limit(planner->kernel->threads + budget->threads);
    rewrite_stores(stores, registers - estimate_registers(planner, loads).if_overlapped - SPARE_REGISTERS);
}

bool specialize(Scheduler *scheduler, GridPlan *grid) {
    Planner *planner = scheduler->planner;
    if (!planner->target->has_tma || !block_contains(planner->kernel->body, is_pipelined)) return false;
    nest_after_jumps(planner, &planner->kernel->body, STMT_RETURN); // persistent blocks cannot return
    Splitter splitter = {scheduler, planner, .grid = grid};
    Loads loads = find_producer_loads(&splitter, !why_no_producer(planner));
    const Stmt *loop = NULL;
    vec_each (load, loads)
        if (!loop) loop = (*load)->loop;
    if (!loop) return false;
    splitter.budget.refusal = why_no_producer(planner);
    if (!splitter.budget.refusal) splitter.budget = plan_budget(planner, loads, 0);
    block_visit(planner->kernel->body, find_stray_multicast, &splitter);
    if (splitter.budget.refusal) {
        note(planner, "schedule", loop->at, "no producer warp: %s", splitter.budget.refusal);
        return false;
    }
    if (splitter.budget.min_blocks) planner->plan->min_blocks = splitter.budget.min_blocks;
    if (splitter.gates) {
        note(planner, "schedule", planner->kernel->at,
             "blocks do not persist: the producer could not run on past its wait");
        renumber_blocks(planner, grid);
    } else {
        plan_grid(scheduler, loads, splitter.budget.is_tight, grid);
    }
    if (grid->order == TILES_BY_TEAMS) {
        splitter.budget = (Budget){
            WARPGROUP, 0, planner->plan->min_blocks = 1, team_registers(planner), TMA_REGISTERS, .refusal = NULL};
        planner->plan->team = var_in_range(planner->ir, "team", VAR_BLOCK, TYPE_I32, 0, 1, 1);
    }
    plan_stores(&splitter, loads);
    if (grid->split) apply_split(planner, grid);
    describe_producer(planner, loop->at, splitter.budget);
    scheduler->registers = splitter.budget.consumer_registers;
    if (grid->split || grid->has_ghosts || scheduler->stores) loads = find_producer_loads(&splitter, false);
    if (grid->order != TILES_BY_TEAMS) // a block persists only where it is alone on its SM
        deepen_pipelines(scheduler, loads,
                         grid->order == TILES_ONE_EACH ? most_blocks(planner, loads, splitter.budget) : 1);
    share_loads(scheduler, loads, grid);
    assign_pipelines(planner, loads, splitter.budget.loaders, grid, &splitter.producer_opening);
    add_roles(&splitter);
    return planner->specialized = true;
}
