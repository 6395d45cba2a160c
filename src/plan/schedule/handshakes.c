// Gives a loop's stages to a producer that the user wrote with one buffer for each tile.
//
//     for k in T.Pipelined(n, num_stages=S):
//         producer:  wait(empty, (k + 1) % 2);  T.tma_copy(..., tile, barrier=full);  arrive(full)
//         consumers: wait(full, k % 2);  ... read tile ...;  arrive(empty)
//
// As written, the two take turns. The tiles and both barriers get S copies, of which iteration k uses copy k % S, so
// the producer waits for iteration k - S and not k - 1. That is safe if the tiles are all that the handshake guards.
#include "plan/schedule/scheduler.h"
#include "plan/select/select.h"

typedef struct {
    Planner *planner;
    Stmt *loop;
    Block producer;
    Vec(Block) consumers;
    Buffer *full, *empty;
    Map tiles; // those that the producer fills
} Handshake;

static Buffer *barrier_of(const Stmt *call) {
    return call->call.args.items[0]->buffer;
}

// ---- Who takes part ----

static bool waits_and_arrives(Block arm) {
    return arm.count > 2 && is_call(arm.items[0], CALL_WAIT) && is_call(vec_last(arm), CALL_ARRIVE) &&
           vec_last(arm)->call.args.count == 1 && !arm.items[0]->group.divergent && !arm.items[0]->group.members;
}

static Block between_barriers(Block arm) {
    return (Block){arm.items + 1, arm.count - 2, 0};
}

// Whether the wait is for the phase that this iteration completes, or for the one before.
static bool waits_for(const Handshake *handshake, const Stmt *wait, int iterations_back) {
    Ir *ir = handshake->planner->ir;
    Expr *iteration = handshake->loop->var->expr, *parity = wait->call.args.items[1];
    return parity == ix_mod(ir, ix_plus(ir, iteration, iterations_back), 2) ||
           parity == ix_binary(ir, EXPR_XOR, ix_mod(ir, iteration, 2), expr_int(ir, iterations_back));
}

static bool add_arm(Handshake *handshake, Block arm) {
    if (!arm.count) return true;
    if (!waits_and_arrives(arm)) return false;
    if (waits_for(handshake, arm.items[0], 0)) {
        vec_push(handshake->planner->context, &handshake->consumers, arm);
        return true;
    }
    if (handshake->producer.count || !waits_for(handshake, arm.items[0], 1)) return false;
    handshake->producer = arm;
    handshake->empty = barrier_of(arm.items[0]);
    handshake->full = barrier_of(vec_last(arm));
    return true;
}

static bool is_pure_let(const Stmt *stmt) {
    return stmt->kind == STMT_LET && !(stmt->value->uses & USES_MEMORY);
}

static bool find_roles(Handshake *handshake) {
    vec_each (each, handshake->loop->body) {
        const Stmt *stmt = *each;
        if (is_pure_let(stmt)) continue;
        if (stmt->kind != STMT_IF || stmt->value->uses != USES_THREAD || !add_arm(handshake, stmt->body) ||
            !add_arm(handshake, stmt->otherwise))
            return false;
    }
    return handshake->producer.count && handshake->consumers.count && handshake->full != handshake->empty;
}

// ---- Whether the tiles are all that it guards ----

static bool is_private(const Buffer *barriers, int arrivals) {
    return !barriers->base && buffer_elements(barriers) == 1 && !barriers->cluster_visible &&
           barriers->arrivals[0] == arrivals;
}

static bool overlap(ThreadGroup a, ThreadGroup b) {
    return a.first < b.first + b.count && b.first < a.first + a.count;
}

static const char *why_phases_are_unclear(const Handshake *handshake) {
    ThreadGroup producer = handshake->producer.items[0]->group;
    int readers = 0;
    vec_each (arm, handshake->consumers) {
        ThreadGroup group = arm->items[0]->group;
        bool is_apart = !overlap(group, producer);
        for (const Block *other = handshake->consumers.items; other < arm; other++)
            is_apart &= !overlap(group, other->items[0]->group);
        if (!is_apart) return "some threads have two roles";
        if (barrier_of(arm->items[0]) != handshake->full || barrier_of(vec_last(*arm)) != handshake->empty)
            return "its roles meet at more than two barriers";
        readers += group.count;
    }
    return is_private(handshake->full, producer.count) && is_private(handshake->empty, readers)
               ? NULL
               : "its barriers are not single ones on which each thread of a role arrives once";
}

static bool is_constant(Planner *planner, const Use *use) {
    return use->buffer->space == SPACE_GLOBAL && !buffer_plan(planner->ir, use->buffer)->written;
}

static const char *why_producer_does_more(Handshake *handshake) {
    Planner *planner = handshake->planner;
    Block work = between_barriers(handshake->producer);
    vec_each (each, work) {
        Stmt *stmt = *each;
        const Copy *copy = &stmt->copy;
        bool is_load = uses_tma(stmt) && copy->mode == COPY_TMA && !copy->cluster_mask && copy->barrier &&
                       copy->barrier->buffer == handshake->full && region_is_whole(&copy->target) &&
                       !copy->target.buffer->base;
        if (!is_load && stmt->kind != STMT_LET) return "its producer does more than load whole tiles by TMA";
        if (is_load) map_put(planner->context, &handshake->tiles, copy->target.buffer, stmt);
    }
    Uses uses = block_uses(planner->ir, work);
    vec_each (use, uses)
        if (use->reads && !is_constant(planner, use)) return "its producer reads memory that may change";
    return NULL;
}

static bool is_own(Planner *planner, const Use *use) {
    return use->buffer->space == SPACE_FRAGMENT || use->buffer->space == SPACE_LOCAL || is_constant(planner, use);
}

static const char *why_consumer_does_more(Handshake *handshake, Block work) {
    Planner *planner = handshake->planner;
    if (block_effects(work)) return "its consumers synchronise, jump or leave work running";
    Uses uses = block_uses(planner->ir, work);
    vec_each (use, uses) {
        Buffer *root = buffer_root(use->buffer);
        if (!is_own(planner, use) &&
            !(map_get(&handshake->tiles, root) && !use->writes && is_plain_user(planner, use->stmt, root)))
            return "its consumers use other shared or changing memory than the tiles";
    }
    return NULL;
}

typedef struct {
    const Handshake *handshake;
    bool found;
} Search;

static void find_in_expr(Expr *expr, void *data) {
    Search *search = data;
    Buffer *root = expr->op == EXPR_ADDRESS || expr->op == EXPR_LOAD ? buffer_root(expr->buffer) : NULL;
    search->found |= root && (root == search->handshake->full || root == search->handshake->empty);
}

static void find_in_slot(Expr **slot, void *data) {
    expr_visit(((Search *)data)->handshake->planner->ir, *slot, USES_MEMORY, find_in_expr, data);
}

static void find_in_stmt(Stmt *stmt, void *data) {
    Search *search = data;
    stmt_each_expr(stmt, find_in_slot, search);
    Uses uses = own_uses(search->handshake->planner->ir, stmt);
    vec_each (use, uses) search->found |= map_get(&search->handshake->tiles, buffer_root(use->buffer)) != NULL;
}

// The producer's first wait for the consumers also tells it that they are done with all that came before the loop. It
// makes no such wait unless the stages go round.
static bool may_lose_order(const Handshake *handshake, int stages) {
    Planner *planner = handshake->planner;
    Block before = {planner->kernel->body.items, 0, 0};
    if (handshake->loop->value->min > stages) return false;
    while (before.items[before.count] != handshake->loop) before.count++;
    Uses uses = block_uses(planner->ir, before);
    vec_each (use, uses)
        if (!is_own(planner, use)) return true;
    return block_effects(before) & (EFFECT_ACQUIRES | EFFECT_OPAQUE);
}

static const char *why_no_stages(Handshake *handshake, int stages) {
    if (!find_roles(handshake)) return "its body is no plain handshake between one producer and its consumers";
    const char *refusal = why_phases_are_unclear(handshake);
    if (!refusal) refusal = why_producer_does_more(handshake);
    vec_each (arm, handshake->consumers)
        if (!refusal) refusal = why_consumer_does_more(handshake, between_barriers(*arm));
    if (refusal) return refusal;
    if (may_lose_order(handshake, stages)) return "it may be short, and its barriers may order what comes before it";
    Search search = {handshake, false};
    vec_each (stmt, handshake->planner->kernel->body)
        if (*stmt != handshake->loop) block_visit((Block){stmt, 1, 1}, find_in_stmt, &search);
    return search.found ? "its tiles or barriers are also used outside it" : NULL;
}

// ---- The stages ----

static Expr *stage_barrier(Planner *planner, const Buffer *single, int stages, Expr *stage) {
    return expr_address(planner->ir, new_barriers(planner, single->at, single->name, stages, single->arrivals[0]),
                        &stage);
}

static void redirect(Block arm, Expr *awaited, Expr *parity, Expr *told) {
    arm.items[0]->call.args.items[0] = awaited;
    arm.items[0]->call.args.items[1] = parity;
    vec_last(arm)->call.args.items[0] = told;
}

static void add_stages(Handshake *handshake, int stages) {
    Planner *planner = handshake->planner;
    Ir *ir = planner->ir;
    Stmt *loop = handshake->loop;
    Expr *iteration = expr_cast(ir, TYPE_I32, loop->var->expr), *stage = ix_mod(ir, iteration, stages);
    Expr *full = stage_barrier(planner, handshake->full, stages, stage), *parity = ix_digit(ir, iteration, stages, 2);
    Expr *empty = stage_barrier(planner, handshake->empty, stages, stage);
    redirect(handshake->producer, empty, ix_binary(ir, EXPR_XOR, parity, expr_int(ir, 1)), full);
    vec_each (arm, handshake->consumers) redirect(*arm, full, parity, empty);
    vec_each (each, handshake->producer) {
        if ((*each)->kind != STMT_COPY) continue;
        Buffer *tile = (*each)->copy.target.buffer;
        (*each)->copy.barrier = full;
        if (map_get(&handshake->tiles, tile)) use_stage(planner, loop, tile, new_ring(planner, tile, stages), stage);
    }
    note(planner, "schedule", loop->at, "the tiles and barriers of this loop's own producer get %d stages", stages);
}

static bool waits_by_hand(const Stmt *stmt) {
    return is_call(stmt, CALL_WAIT);
}

// A loop within another would start at any phase.
void stage_handshakes(Scheduler *scheduler) {
    Planner *planner = scheduler->planner;
    vec_each (stmt, planner->kernel->body) {
        int stages = stages_of(planner, *stmt);
        if (stages < 2 || !stmt_contains(*stmt, waits_by_hand)) continue;
        Handshake handshake = {planner, *stmt, .full = NULL};
        const char *refusal = why_no_stages(&handshake, stages);
        if (refusal)
            note(planner, "schedule", (*stmt)->at, "this loop keeps the buffers that it was written with: %s", refusal);
        else
            add_stages(&handshake, stages);
    }
}
