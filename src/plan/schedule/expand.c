// Writes a schedule out as statements: the prologue, the passes and the epilogue, with their waits.
//
// If only releases are late, the first pass skips them under a flag, and that works in any loop. Otherwise the first
// iteration's early stage is written out before the loop; where iterations may be skipped, that is a copy of the loop
// which ends at the first that is not. Values go from one stage to the next in local variables.
#include "plan/schedule/graph.h"
#include "plan/select/tmem.h"
#include "plan/sync/sync.h"

typedef struct {
    Expr *variable;
    Buffer *carrier;
} Carried;

typedef struct {
    Planner *planner;
    const Graph *graph;
    const Schedule *schedule;
    Position at;
    Vec(Carried) carried;
    Buffer *twin;                // of the doubled fragment
    Buffer *pending;             // true once there is a late stage to run; NULL if there always is
    Expr *turns;                 // the first of the warpgroups' barriers
    Commits commits[MOST_NODES]; // of each tcgen05.mma, made when it is first written out
} Expander;

// One run of slots.
typedef struct {
    Expander *expander;
    Rewriter *iterations[FARTHEST + 1]; // by iteration + 1; NULL to use the statements themselves
    Slots in_flight;
    Block *out;
} Writer;

static void note_operands(Planner *planner, Stmt *wait, const Stmt *mma) {
    if (mma->gemm.a.buffer->space == SPACE_SHARED) vec_push(planner->context, &wait->call.operands, mma->gemm.a.buffer);
    if (mma->gemm.b.buffer->space == SPACE_SHARED) vec_push(planner->context, &wait->call.operands, mma->gemm.b.buffer);
}

static const Commits *commits_of(Expander *expander, int node) {
    const Slots *outlasting = &expander->schedule->in_flight;
    int depth = 1;
    for (int i = 0; i < outlasting->count; i++) depth += outlasting->at[i].node == node;
    Commits *commits = &expander->commits[node];
    if (!commits->barriers)
        *commits = new_commits(expander->planner, expander->graph->nodes.items[node].stmts.items[0], depth);
    return commits;
}

// One wait ends any number of wgmma, but only one tcgen05.mma.
static void add_wait(Writer *writer, int count) {
    Planner *planner = writer->expander->planner;
    Slots *in_flight = &writer->in_flight;
    const Node *nodes = writer->expander->graph->nodes.items;
    Stmt *wait = NULL;
    for (int i = 0; i < count; i++) {
        int node = (unsigned char)in_flight->at[i].node, newer = 0;
        const Stmt *mma = nodes[node].stmts.items[0];
        for (int later = i + 1; later < in_flight->count; later++) newer += in_flight->at[later].node == node;
        if (runs_on_tensor_memory(mma))
            wait = await_commit(planner, commits_of(writer->expander, node), newer, mma->at, writer->out);
        else if (!wait)
            wait = add_call(planner, writer->out, nodes[in_flight->at[count - 1].node].stmts.items[0]->at,
                            CALL_WGMMA_WAIT, expr_int(planner->ir, in_flight->count - count), NULL);
        note_operands(planner, wait, mma);
    }
    finish_mmas(in_flight, count);
}

typedef enum { IN_ALL, IN_LAST, IN_OTHERS } Warpgroups;

// Waits for this warpgroup's turn, or passes the turn on.
static void add_turn(const Expander *expander, Block *out, Callee callee, Warpgroups which) {
    Planner *planner = expander->planner;
    Ir *ir = planner->ir;
    if (!expander->turns) return;
    Expr *own = ix_div(ir, planner->kernel->thread->expr, WARPGROUP);
    Expr *whose = ix_mod(ir, ix_plus(ir, own, callee == CALL_NAMED_ARRIVE), expander->graph->warpgroups);
    Expr *is_last = ix_is(ir, own, expander->graph->warpgroups - 1);
    if (which != IN_ALL) out = &block_if(ir, out, expander->at, which == IN_LAST ? is_last : ix_not(ir, is_last))->body;
    add_call(planner, out, expander->at, callee, ix_add(ir, expander->turns, whose),
             expr_int(ir, INT64_C(2) * WARPGROUP));
}

// The turn goes round once more and stays with the last warpgroup, which could otherwise start the next loop's round
// before the first had taken up this one's.
static void close_turns(const Expander *expander, Block *out) {
    add_turn(expander, out, CALL_SYNC_THREADS, IN_ALL);
    add_turn(expander, out, CALL_NAMED_ARRIVE, IN_OTHERS);
}

static void write_local(const Expander *expander, Block *out, Buffer *local, Expr *value) {
    Expr *zero = expr_int(expander->planner->ir, 0);
    block_store(expander->planner->ir, out, expander->at, expr_address(expander->planner->ir, local, &zero), value);
}

static void add_slot(Writer *writer, Slot slot, bool in_turns) {
    Expander *expander = writer->expander;
    Ir *ir = expander->planner->ir;
    const Node *node = &expander->graph->nodes.items[slot.node];
    Rewriter *rewriter = writer->iterations[slot.iteration + 1];
    add_wait(writer, finished_before(expander->schedule->order, &writer->in_flight, slot));
    if (in_turns && slot.opens_turn) add_turn(expander, writer->out, CALL_SYNC_THREADS, IN_ALL);
    Block *out = writer->out;
    if (slot.iteration < 0 && expander->pending)
        out = &block_if(ir, out, expander->at, read_local(ir, expander->pending))->body;
    bool commits = node->kind == NODE_MMA && runs_on_tensor_memory(node->stmts.items[0]);
    Expr *barrier =
        commits ? next_commit(expander->planner, commits_of(expander, slot.node), node->stmts.items[0]->at, out) : NULL;
    block_append(ir, out, rewriter ? rewrite_block(rewriter, node->stmts) : node->stmts);
    if (node->kind == NODE_MMA) {
        Gemm *gemm = &vec_last(*out)->gemm;
        gemm->mode = commits ? GEMM_TCGEN05 : GEMM_WGMMA;
        gemm->barrier = barrier;
        if (commits) gemm->plan->tmem->is_awaited = true;
        writer->in_flight.at[writer->in_flight.count++] = slot;
    }
    if (in_turns && slot.closes_turn) add_turn(expander, writer->out, CALL_NAMED_ARRIVE, IN_ALL);
}

// A jump comes after the last iteration's late stage and before this one's, so it leaves none to run.
static void add_pass(Writer *writer) {
    const Expander *expander = writer->expander;
    const Schedule *schedule = expander->schedule;
    Planner *planner = expander->planner;
    bool may_have_left = false;
    for (const Slot *slot = schedule->pass.at; slot < schedule->pass.at + schedule->pass.count; slot++) {
        if (expander->pending && expander->graph->nodes.items[slot->node].footprint.effects & EFFECT_JUMPS) {
            ENSURE(planner->context, !(schedule->late & (bit(slot->node) - 1)));
            if (!may_have_left) write_local(expander, writer->out, expander->pending, expr_bool(planner->ir, false));
            may_have_left = true;
        }
        ENSURE(planner->context, slot->iteration >= 0 || !may_have_left);
        add_slot(writer, *slot, true);
    }
    add_wait(writer, schedule->closing);
}

void expand_once(const Graph *graph, const Schedule *schedule, Block *out) {
    Expander expander = {graph->scheduler->planner, graph, .schedule = schedule};
    add_pass(&(Writer){&expander, .out = out});
}

// ---- Iterations ----

static Buffer *use_twin(Rewriter *rewriter, Buffer *buffer) {
    const Expander *expander = rewriter->data;
    return buffer == expander->graph->fragments.items[expander->schedule->doubled].buffer ? expander->twin : buffer;
}

static Rewriter *at_iteration(Expander *expander, Expr *number, bool is_odd) {
    Planner *planner = expander->planner;
    Rewriter *rewriter = NEW(planner->context, Rewriter);
    *rewriter = (Rewriter){.ir = planner->ir, .buffer = is_odd && expander->twin ? use_twin : NULL, .data = expander};
    if (number) rewriter_bind(rewriter, expander->graph->loop->var, number);
    return rewriter;
}

static Rewriter *in_late_stage(Expander *expander, Expr *number, Block *out) {
    Ir *ir = expander->planner->ir;
    Rewriter *rewriter = at_iteration(expander, number, true);
    vec_each (each, expander->carried)
        rewriter_bind(rewriter, each->variable->var,
                      add_let(expander->planner, out, var_like(ir, each->variable->var->name, each->variable),
                              read_local(ir, each->carrier)));
    return rewriter;
}

static void carry_on(const Expander *expander, Rewriter *from, Block *out) {
    vec_each (each, expander->carried)
        write_local(expander, out, each->carrier, from ? rewrite_expr(from, each->variable) : each->variable);
    if (expander->pending) write_local(expander, out, expander->pending, expr_bool(expander->planner->ir, true));
}

static Buffer *new_local(const Expander *expander, Block *out, const char *name, DType type) {
    Ir *ir = expander->planner->ir;
    Buffer *local = buffer_new(ir, name, expander->at, SPACE_LOCAL, type, 1, (int64_t[]){1});
    write_local(expander, out, local, expr_const(ir, type, 0));
    return local;
}

static bool is_needed_late(const Expander *expander, const Expr *variable) {
    for (Bits late = expander->schedule->late; late; late &= late - 1)
        vec_each (mention, expander->graph->nodes.items[__builtin_ctzll(late)].footprint.mentions)
            if (*mention == variable) return true;
    return false;
}

static void carry(Expander *expander, Expr *variable, Block *out) {
    if (!is_needed_late(expander, variable)) return;
    vec_push(expander->planner->context, &expander->carried,
             (Carried){variable, new_local(expander, out, variable->var->name, variable->type)});
}

// The variables that the loop binds on the way to the nodes. Returns whether the block leads to them.
static bool carry_outer(Expander *expander, Block block, Stmt *const *core, Block *out) {
    for (int i = 0; i < block.count; i++) {
        if (block.items + i != core && !carry_outer(expander, block.items[i]->body, core, out)) continue;
        for (int earlier = 0; earlier < i; earlier++)
            if (block.items[earlier]->var) carry(expander, block.items[earlier]->var->expr, out);
        return true;
    }
    return false;
}

static void prepare(Expander *expander, Block *out) {
    Planner *planner = expander->planner;
    const Graph *graph = expander->graph;
    const Schedule *schedule = expander->schedule;
    for (int node = 0; node < graph->nodes.count; node++)
        vec_each (bound, graph->nodes.items[node].footprint.binds)
            if (!(schedule->late & bit(node))) carry(expander, *bound, out);
    if (schedule->late && !is_peeled(graph, schedule->late))
        expander->pending = new_local(expander, out, "pending", TYPE_BOOL);
    if (schedule->takes_turns) expander->turns = new_named_barriers(planner, graph->warpgroups);
    if (schedule->doubled < 0) return;
    Buffer *fragment = graph->fragments.items[schedule->doubled].buffer;
    expander->twin = duplicate(planner->context, fragment, sizeof *fragment);
    expander->twin->plan = NULL;
    set_layout(planner, expander->twin, fragment->layout, "a second copy, for every other iteration");
    vec_push(planner->context, &planner->plan->fragments, expander->twin);
}

// An iteration that does not fill a pass runs first, by itself.
static void add_odd_iteration(Expander *expander, Block *out) {
    Writer writer = {expander, {NULL, at_iteration(expander, expr_int(expander->planner->ir, 0), false)}, .out = out};
    for (int node = 0; node < expander->graph->nodes.count; node++)
        add_slot(&writer, (Slot){.node = (signed char)node}, false);
    add_wait(&writer, writer.in_flight.count);
}

// The passes count on finding no more in flight than they leave each other. Without a number, the statements
// themselves are used, and nothing is left in flight.
static void add_prologue(Expander *expander, Expr *number, Block *out) {
    const Schedule *schedule = expander->schedule;
    Writer writer = {expander, {NULL, number ? at_iteration(expander, number, true) : NULL}, .out = out};
    for (const Slot *slot = schedule->pass.at; slot < schedule->pass.at + schedule->pass.count; slot++)
        if (!slot->iteration && !(schedule->late & bit(slot->node))) add_slot(&writer, *slot, false);
    int alike = 0;
    for (; number && alike < writer.in_flight.count && alike < schedule->in_flight.count; alike++) {
        Slot steady = schedule->in_flight.at[schedule->in_flight.count - 1 - alike];
        if (steady.iteration != -1 || steady.node != writer.in_flight.at[writer.in_flight.count - 1 - alike].node)
            break;
    }
    add_wait(&writer, writer.in_flight.count - alike);
    carry_on(expander, writer.iterations[1], out);
}

static void add_epilogue(Expander *expander, Expr *number, Block *out) {
    const Schedule *schedule = expander->schedule;
    Writer writer = {expander, {in_late_stage(expander, number, out)}, schedule->in_flight, out};
    for (const Slot *slot = schedule->pass.at; slot < schedule->pass.at + schedule->pass.count; slot++)
        if (slot->iteration < 0) add_slot(&writer, *slot, false);
    add_wait(&writer, writer.in_flight.count);
}

static void add_counted_passes(Expander *expander, const Stmt *loop, Block *out) {
    Ir *ir = expander->planner->ir;
    const Schedule *schedule = expander->schedule;
    int step = iterations_per_pass(schedule), peeled = is_peeled(expander->graph, schedule->late);
    Expr *count = ix_binary(ir, EXPR_MAX, ix_plus(ir, loop->value, -peeled), expr_int(ir, 0)),
         *first = ix_mod(ir, count, step);
    if (!expr_is(first, 0)) add_odd_iteration(expander, &block_if(ir, out, loop->at, ix_is(ir, first, 1))->body);
    if (peeled) add_prologue(expander, first, out);
    Expr *trips = ix_div(ir, count, step);
    if (!peeled && !expr_is(first, 0) && schedule->in_flight.count) // as in expand_loop, since that may leave no pass
        out = &block_if(ir, out, loop->at, ix_binary(ir, EXPR_LT, expr_int(ir, 0), trips))->body;
    add_turn(expander, out, CALL_NAMED_ARRIVE, IN_LAST);
    Stmt *passes = block_for(ir, out, loop->at, loop->var->name, trips, LOOP_SERIAL);
    Expr *number = ix_plus(ir, ix_add(ir, first, ix_times(ir, passes->var->expr, step)), peeled);
    Writer writer = {expander,
                     {in_late_stage(expander, ix_plus(ir, number, -1), &passes->body),
                      at_iteration(expander, number, false), at_iteration(expander, ix_plus(ir, number, 1), true)},
                     schedule->in_flight,
                     &passes->body};
    add_pass(&writer);
    carry_on(expander, writer.iterations[step], &passes->body);
    close_turns(expander, out);
    add_epilogue(expander, ix_plus(ir, loop->value, -1), out);
}

// ---- Loops whose iterations may be skipped ----

// The nodes' statements, within their block.
typedef struct {
    Block *block, written;
    int first, count;
} Core;

static void replace_core(Ir *ir, const Core *core, Block stmts) {
    int end = core->first + core->count;
    *core->block = (Block){0};
    block_append(ir, core->block, (Block){core->written.items, core->first, 0});
    block_append(ir, core->block, stmts);
    block_append(ir, core->block, (Block){core->written.items + end, core->written.count - end, 0});
}

// Runs the loop until an iteration has run the early stage. Returns the block for what follows if one has, and
// gives the number of iterations that remain.
static Block *add_search(Expander *expander, const Core *core, const Stmt *loop, Expr **remaining, Block *out) {
    Planner *planner = expander->planner;
    Ir *ir = planner->ir;
    Buffer *has_begun = new_local(expander, out, "has_begun", TYPE_BOOL);
    Buffer *later = new_local(expander, out, "later", loop->value->type);
    Buffer *left = new_local(expander, out, "left", loop->value->type); // none, if that iteration breaks
    Block prologue = {0}, body = {0};
    add_prologue(expander, NULL, &prologue);
    write_local(expander, &prologue, has_begun, expr_bool(ir, true));
    write_local(expander, &prologue, later, ix_plus(ir, ix_sub(ir, loop->value, loop->var->expr), -1));
    replace_core(ir, core, prologue);
    Stmt *search = rewrite_stmt(&(Rewriter){.ir = ir}, loop);
    Block *stop = &block_if(ir, &body, loop->at, read_local(ir, has_begun))->body;
    write_local(expander, stop, left, read_local(ir, later));
    block_add(ir, stop, STMT_BREAK, loop->at);
    block_append(ir, &body, search->body);
    search->body = body;
    search->loop = (Loop){.kind = LOOP_ROLLED};
    add_stmt(planner, out, search);

    out = &block_if(ir, out, loop->at, read_local(ir, has_begun))->body;
    Var *count = var_in_range(ir, "left", VAR_BOUND, loop->value->type, 0, loop->value->max, 1);
    *remaining = add_let(planner, out, count, read_local(ir, left));
    return out;
}

static void add_passes_in_place(Expander *expander, const Core *core, Stmt *loop, Block *out) {
    Planner *planner = expander->planner;
    Ir *ir = planner->ir;
    Expr *left = NULL;
    if (is_peeled(expander->graph, expander->schedule->late)) out = add_search(expander, core, loop, &left, out);
    Block pass = {0};
    Writer writer = {expander, {in_late_stage(expander, NULL, &pass)}, expander->schedule->in_flight, &pass};
    add_pass(&writer);
    carry_on(expander, NULL, &pass);
    replace_core(ir, core, pass);
    add_turn(expander, out, CALL_NAMED_ARRIVE, IN_LAST);
    if (left) {
        Stmt *rest = block_for(ir, out, loop->at, "step", left, LOOP_SERIAL);
        add_let(planner, &rest->body, loop->var, ix_add(ir, ix_sub(ir, loop->value, left), rest->var->expr));
        block_append(ir, &rest->body, loop->body);
    } else {
        add_stmt(planner, out, duplicate(planner->context, loop, sizeof *loop));
    }
    close_turns(expander, out);
    add_epilogue(expander, NULL, out);
}

void expand_loop(const Graph *graph, const Schedule *schedule, Block *block, int first, int count) {
    Planner *planner = graph->scheduler->planner;
    Ir *ir = planner->ir;
    Stmt *loop = graph->loop;
    Expander expander = {planner, graph, schedule, .at = loop->at};
    Stmt whole = {STMT_IF, loop->at, loop->group, .value = expr_bool(ir, true)};
    prepare(&expander, &whole.body);
    if (graph->is_counted) {
        // Without the branch, ptxas may serialise the MMAs over what a loop of no iterations leaves in their registers.
        if (is_peeled(graph, schedule->late) || schedule->in_flight.count)
            whole.value = ix_binary(ir, EXPR_LT, expr_int(ir, 0), loop->value);
        add_counted_passes(&expander, loop, &whole.body);
    } else {
        carry(&expander, loop->var->expr, &whole.body);
        carry_outer(&expander, loop->body, block->items + first, &whole.body);
        add_passes_in_place(&expander, &(Core){block, *block, first, count}, loop, &whole.body);
    }
    *loop = whole;
}
