// Makes a tile's body that of one piece of it, and hands the pieces' results from block to block. See stream_k.c.
//
//     a giver's consumers     store their registers;  barrier;  one of them sets the block's flag
//     a receiver's producer   waits for that flag;  clears it for the next launch;  arrives on `handed`
//     its consumers           wait on `handed`;  load what was given, or add it to their own
#include "plan/schedule/stream_k.h"
#include "plan/select/tmem.h"

enum { VECTOR = 4 };

// ---- Through global memory ----

static Stmt *add_loop_over(Planner *planner, Block *out, Position at, Buffer *sum, Expr **indices) {
    Stmt *loop = add_parallel(planner, out, at, sum->rank, sum->shape, indices);
    loop->parallel.layout = sum->layout;
    loop->parallel.coalesced_width = VECTOR;
    return loop;
}

// Each four of a thread's registers are a vector, and neighbouring threads' vectors lie side by side.
static Expr *place_of_sum(Ir *ir, const Layout *layout, Expr *block, Expr *const *indices) {
    int64_t threads = layout_span(layout, AXIS_THREAD), vectors = ceil_div(layout_span(layout, AXIS_REG), VECTOR);
    Expr *held = layout_coordinate(ir, layout, indices, AXIS_REG);
    Expr *thread = ix_plus(ir, layout_coordinate(ir, layout, indices, AXIS_THREAD), -layout->origin[AXIS_THREAD]);
    Expr *vector =
        ix_add(ir, ix_times(ir, ix_add(ir, ix_times(ir, block, vectors), ix_div(ir, held, VECTOR)), threads), thread);
    return ix_add(ir, ix_times(ir, vector, VECTOR), ix_mod(ir, held, VECTOR));
}

static Buffer *new_partial(Planner *planner, const Buffer *carried) {
    const Layout *layout = carried->layout;
    int64_t each = layout_span(layout, AXIS_THREAD) * round_up(layout_span(layout, AXIS_REG), VECTOR);
    Buffer *partial = new_scratch(planner, format_string(planner->context, "%s_partial", carried->name), carried->type,
                                  MOST_BLOCKS * each, false);
    partial->plan->is_kept_in_order = true;
    return partial;
}

typedef enum { TAKE, ADD } Handling;

// Gives what is carried under the number `own`, and receives that of `peer`; either may be NULL. Stores and loads go
// opposite ways between the SM and L2, so both together take little longer than one.
static void hand_over(Planner *planner, const Split *split, Expr *own, Expr *peer, Handling how, Block *out) {
    Ir *ir = planner->ir;
    Position at = split->loop->at;
    for (int i = 0; i < split->carried.count; i++) {
        Buffer *carried = split->carried.items[i], *partial = split->partials.items[i];
        Expr *indices[MAX_RANK];
        Block *body = &add_loop_over(planner, out, at, carried, indices)->body;
        if (own) {
            Expr *to = place_of_sum(ir, carried->layout, own, indices);
            block_store(ir, body, at, expr_address(ir, partial, &to), expr_load(ir, carried, indices));
        }
        if (!peer) continue;
        Expr *from = place_of_sum(ir, carried->layout, peer, indices);
        Expr *held = expr_load(ir, carried, indices), *given = expr_load(ir, partial, &from);
        block_store(ir, body, at, expr_address(ir, carried, indices),
                    how == ADD ? expr_binary(ir, EXPR_ADD, held, given) : given);
    }
}

static Expr *block_number(Planner *planner, Block *out, Expr *value) {
    return add_let(planner, out, var_counting(planner->ir, "block", expr_int(planner->ir, MOST_BLOCKS)), value);
}

static Expr *block_before(Planner *planner, Block *out, Expr *clusters) {
    Expr *back = ix_times(planner->ir, clusters, planner->kernel->cluster[0]);
    return block_number(planner, out, ix_sub(planner->ir, planner->kernel->block[0]->expr, back));
}

// Opens a loop over the blocks whose sums are added, and returns its body.
static Block *for_each_peer(Planner *planner, const Split *split, Block *out, Expr **peer) {
    Stmt *loop = block_for(planner->ir, out, split->loop->at, "peer", split->peers->expr, LOOP_SERIAL);
    *peer = block_before(planner, &loop->body, ix_plus(planner->ir, loop->var->expr, 1));
    return &loop->body;
}

static Expr *resumes(Ir *ir, const Split *split) {
    return ix_and(ir, split->cut.is_relay, ix_not(ir, ix_is(ir, split->first->expr, 0)));
}

static Expr *finishes(Ir *ir, const Split *split) {
    return ix_binary(ir, EXPR_LE, split->iterations, ix_add(ir, split->first->expr, split->count->expr));
}

static Expr *handed(Ir *ir, const Split *split) {
    Expr *zero = expr_int(ir, 0);
    return expr_address(ir, split->handed, &zero);
}

static void give(Planner *planner, const Split *split, Block *out) {
    Ir *ir = planner->ir;
    Position at = split->loop->at;
    Expr *own = block_number(planner, out, planner->kernel->block[0]->expr);
    Block *alone = out;
    if (split->may_swap) {
        Stmt *choice = block_if(ir, out, at, split->swaps->expr);
        add_call(planner, &choice->body, at, CALL_WAIT, handed(ir, split), expr_int(ir, 0));
        hand_over(planner, split, own, block_before(planner, &choice->body, expr_int(ir, 1)), TAKE, &choice->body);
        alone = &choice->otherwise;
    }
    hand_over(planner, split, own, NULL, TAKE, alone);
    add_call(planner, out, at, CALL_SYNC_THREADS, NULL, NULL);
    Block *first_thread = &block_if(ir, out, at, ix_is(ir, planner->kernel->thread->expr, 0))->body;
    add_call(planner, first_thread, at, CALL_ATOMIC_STORE, expr_address(ir, split->flags, &own), expr_int(ir, 1))
        ->call.order = ORDER_RELEASE;
}

static Block *once_handed(Planner *planner, const Split *split, Expr *condition, Block *out) {
    out = &block_if(planner->ir, out, split->loop->at, condition)->body;
    add_call(planner, out, split->loop->at, CALL_WAIT, handed(planner->ir, split), expr_int(planner->ir, 0));
    return out;
}

// ---- The flags ----

static Block *in_first_lane(Planner *planner, Position at, Block *out) {
    Expr *is_first = ix_is(planner->ir, planner->plan->hardware_thread->expr, planner->kernel->threads);
    return &block_if(planner->ir, out, at, is_first)->body;
}

// The whole warp looks and votes, which shows ptxas that it stays together.
static void await_flag(Planner *planner, const Split *split, Expr *peer, Block *out) {
    Ir *ir = planner->ir;
    Position at = split->loop->at;
    Expr *flag = expr_address(ir, split->flags, &peer), *all = expr_const(ir, TYPE_U32, -1);
    Block *spin = &block_add(ir, out, STMT_FOREVER, at)->body;
    Stmt *look = add_call(planner, spin, at, CALL_ATOMIC_LOAD, flag, NULL);
    look->call.order = ORDER_ACQUIRE;
    look->var = var_new(ir, "flag", VAR_BOUND, TYPE_I32);
    Stmt *vote = add_call(planner, spin, at, CALL_VOTE_ALL, all, ix_is(ir, look->var->expr, 1));
    vote->var = var_new(ir, "is_given", VAR_BOUND, TYPE_BOOL);
    block_add(ir, &block_if(ir, spin, at, vote->var->expr)->body, STMT_BREAK, at);
    add_call(planner, in_first_lane(planner, at, out), at, CALL_ATOMIC_STORE, flag, expr_int(ir, 0));
}

static void watch(Planner *planner, const Split *split, Handling how, Block *out) {
    Ir *ir = planner->ir;
    Position at = split->loop->at;
    Expr *peer, *is_due = how == TAKE ? resumes(ir, split)
                                      : ix_and(ir, finishes(ir, split), ix_not(ir, ix_is(ir, split->peers->expr, 0)));
    if (planner->plan->issuers > WARP)
        is_due =
            ix_and(ir, is_due, ix_below(ir, planner->plan->hardware_thread->expr, planner->kernel->threads + WARP));
    out = &block_if(ir, out, at, is_due)->body;
    Block *each = how == TAKE ? out : for_each_peer(planner, split, out, &peer);
    await_flag(planner, split, how == TAKE ? block_before(planner, out, expr_int(ir, 1)) : peer, each);
    add_call(planner, in_first_lane(planner, at, out), at, CALL_ARRIVE, handed(ir, split), NULL);
}

// The producer runs some iterations ahead, so it can wait for the flags at no cost to the consumers. A block receives
// at most once, for its last piece, and one phase of a barrier passes the news on.
Block watch_flags(Planner *planner, const GridPlan *grid, Block producer) {
    const Split *split = grid->split;
    Block out = {0};
    vec_each (stmt, producer) {
        bool is_loop = (*stmt)->var == split->loop->var;
        if (is_loop) watch(planner, split, TAKE, &out);
        add_stmt(planner, &out, *stmt);
        if (is_loop && split->only_sums) watch(planner, split, ADD, &out);
    }
    return out;
}

// ---- A piece's start and end ----

// The copy that reads the fragment out of tensor memory, or NULL.
static const Stmt *unload_of(const Split *split, const Buffer *fragment) {
    vec_each (each, split->unloads)
        if ((*each)->copy.target.buffer == fragment) return *each;
    return NULL;
}

// Puts what a piece starts from where the loop carries it.
static void reload(Planner *planner, const Split *split, const Buffer *fragment, Block *out) {
    const Stmt *unload = unload_of(split, fragment);
    if (unload) add_planned_copy(planner, unload, unload->copy.target, unload->copy.source, COMBINE_NONE, out);
}

// A piece that does not begin its tile starts its sums from zero. A GEMM can clear them only if it is sure to run
// once in each iteration.
static void start_sum(Planner *planner, const Split *split, Buffer *sum, Expr *is_first, Block *out) {
    Ir *ir = planner->ir;
    const Stmt *loop = split->loop, *unload = unload_of(split, sum);
    const Buffer *accumulator = unload ? unload->copy.source.buffer : sum;
    vec_each (each, loop->body) {
        Gemm *gemm = &(*each)->gemm;
        if ((*each)->kind != STMT_GEMM || gemm->c.buffer != accumulator || expr_is(gemm->clear, false) ||
            !region_is_whole(&gemm->c))
            continue;
        gemm->clear = is_first;
        return;
    }
    Expr *indices[MAX_RANK];
    Block *later = &block_if(ir, out, loop->at, ix_not(ir, ix_is(ir, split->first->expr, 0)))->body;
    Stmt *fill = add_loop_over(planner, later, loop->at, sum, indices);
    block_store(ir, &fill->body, loop->at, expr_address(ir, sum, indices), expr_const(ir, sum->type, 0));
    reload(planner, split, sum, later);
}

// Any work before the loop might overwrite what a swap has taken, or keep the producer from the flag that it waits for.
static bool does_no_work(const Stmt *stmt) {
    return stmt->kind == STMT_LET || is_call(stmt, CALL_WAIT_PREVIOUS) || is_call(stmt, CALL_LAUNCH_NEXT);
}

void apply_split(Planner *planner, GridPlan *grid) {
    Ir *ir = planner->ir;
    Split *split = grid->split;
    Stmt *loop = split->loop;
    Block old = planner->kernel->body, body = {0}, inner = {0};
    int64_t most = loop->value->max;
    split->first = var_in_range(ir, "first", VAR_BOUND, TYPE_I32, 0, min64(most, MOST_ITERATIONS) - 1, 1);
    split->count = var_in_range(ir, "count", VAR_BOUND, loop->value->type, loop->value->min > 0, most, 1);
    split->swaps = var_new(ir, "swaps", VAR_BOUND, TYPE_BOOL);
    split->peers = var_counting(ir, "peers", expr_int(ir, MOST_BLOCKS));
    Var *step = var_counting(ir, "step", split->count->expr);
    make_cut(planner, grid, split);
    split->flags = new_scratch(planner, "given", TYPE_I32, MOST_BLOCKS, true);
    split->handed = new_barriers(planner, loop->at, "handed", 1, 1);
    vec_each (each, split->carried) vec_push(planner->context, &split->partials, new_partial(planner, *each));

    int at = 0;
    while (old.items[at] != loop) add_stmt(planner, &body, old.items[at++]);
    Expr *starts = ix_and(ir, ix_is(ir, step->expr, 0), ix_not(ir, resumes(ir, split)));
    for (int i = 0; split->only_sums && i < split->carried.count; i++)
        start_sum(planner, split, split->carried.items[i], starts, &body);
    split->may_swap = !split->unloads.count;
    vec_each (stmt, body) split->may_swap &= does_no_work(*stmt);
    Expr *takes = resumes(ir, split);
    if (split->may_swap) takes = ix_and(ir, takes, ix_not(ir, split->swaps->expr));
    Block *taking = once_handed(planner, split, takes, &body);
    hand_over(planner, split, NULL, block_before(planner, taking, expr_int(ir, 1)), TAKE, taking);
    vec_each (each, split->carried) reload(planner, split, *each, taking);
    add_let(planner, &inner, loop->var, ix_add(ir, split->first->expr, step->expr));
    block_append(ir, &inner, loop->body);
    loop->body = inner;
    loop->var = step;
    loop->value = split->count->expr;
    add_stmt(planner, &body, loop);
    block_append(ir, &body, split->unloads);
    at += split->unloads.count;

    Stmt *end = block_if(ir, &body, loop->at, finishes(ir, split));
    give(planner, split, &end->otherwise);
    if (split->only_sums) {
        Expr *peer, *has_peers = ix_not(ir, ix_is(ir, split->peers->expr, 0));
        Block *adding = for_each_peer(planner, split, once_handed(planner, split, has_peers, &end->body), &peer);
        hand_over(planner, split, NULL, peer, ADD, adding);
    }
    block_append(ir, &end->body, (Block){old.items + at + 1, old.count - at - 1, 0});
    planner->kernel->body = body;
}
