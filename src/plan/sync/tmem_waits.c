// Waiting for the tensor cores. They tell of their progress only by a commit to an mbarrier.
#include "plan/select/tmem.h"

bool runs_on_tensor_memory(const Stmt *stmt) {
    if (stmt->kind == STMT_GEMM) return stmt->gemm.c.buffer->space == SPACE_TMEM;
    return stmt->kind == STMT_COPY && stmt->copy.plan->kind == MOVE_TMEM && !stmt->copy.plan->tmem->shape;
}

bool is_left_running(const Stmt *stmt) {
    return stmt->kind == STMT_GEMM && stmt->gemm.mode == GEMM_TCGEN05 && !stmt->gemm.plan->tmem->releases_stage;
}

Expr *committed_barrier(const Stmt *stmt) {
    if (is_call(stmt, CALL_TMEM_COMMIT)) return stmt->call.args.items[0];
    if (!runs_on_tensor_memory(stmt)) return NULL;
    return stmt->kind == STMT_GEMM ? stmt->gemm.barrier : stmt->copy.barrier;
}

// A barrier with a count of its own phases. Gives the parity of the next, in statements appended to `out`.
static Expr *new_phase(Planner *planner, const Stmt *stmt, const Buffer *subject, Expr **barrier, Block *out) {
    Ir *ir = planner->ir;
    Buffer *done = new_barriers(planner, stmt->at, format_string(planner->context, "%s_done", subject->name), 1, 1);
    Buffer *counter = add_counter(planner, &planner->opening, stmt->at, "phase", 0);
    Expr *zero = expr_int(ir, 0), *phase = read_counter(planner, out, stmt->at, counter, 2);
    set_counter(planner, out, stmt->at, counter, ix_binary(ir, EXPR_XOR, phase, expr_int(ir, 1)));
    *barrier = expr_address(ir, done, &zero);
    return phase;
}

void tell_users_barrier(Planner *planner, Position at, Expr *barrier, Block *out) {
    if (barrier && planner->by_hand)
        add_call(planner, out, at, CALL_TMEM_COMMIT, barrier, expr_bool(planner->ir, false));
}

static void await_one(Planner *planner, Stmt *stmt, Block *out) {
    bool is_product = stmt->kind == STMT_GEMM;
    if (!runs_on_tensor_memory(stmt) || stmt->value || (is_product && stmt->gemm.mode != GEMM_PLAIN)) {
        add_stmt(planner, out, stmt);
        return;
    }
    Expr **barrier = is_product ? &stmt->gemm.barrier : &stmt->copy.barrier, *users = *barrier;
    stmt->value = new_phase(planner, stmt, is_product ? stmt->gemm.c.buffer : stmt->copy.target.buffer, barrier, out);
    add_stmt(planner, out, stmt);
    tell_users_barrier(planner, stmt->at, users, out);
}

void await_tensor_cores(Planner *planner) {
    replace_each(planner, &planner->kernel->body, await_one);
}

// The product is all that the loop does with its accumulator and its operands, so it may run on past its trip.
static bool can_run_on(const Channel *channel, Block block, Stmt *product) {
    Planner *planner = channel->planner;
    const Load *load = channel->loads.items[0];
    if (planner->options->disable_overlap || load->parent != load->pipeline || load->first_use != load->last_use ||
        product->kind != STMT_GEMM || !runs_on_tensor_memory(product) || product->gemm.mode != GEMM_PLAIN ||
        product->gemm.barrier || product->group.count != planner->kernel->threads)
        return false;
    Uses uses = block_uses(planner->ir, block);
    vec_each (use, uses) {
        Buffer *root = buffer_root(use->buffer);
        bool is_operand = root == buffer_root(product->gemm.a.buffer) || root == buffer_root(product->gemm.b.buffer);
        vec_each (ring, channel->rings) is_operand &= root != *ring;
        if (use->stmt != product && (root->space == SPACE_TMEM || (is_operand && use->writes))) return false;
    }
    return true;
}

// Only the warp that issues the product then follows the ring, so no other can fall a phase behind it.
bool release_from_tensor_cores(const Channel *channel, Block block, Block *after_parent) {
    Planner *planner = channel->planner;
    Ir *ir = planner->ir;
    Stmt *product = block.items[channel->loads.items[0]->last_use];
    if (channel->blocks > 2 || !can_run_on(channel, block, product)) return false;
    int *arrivals = NEW_ARRAY(planner->context, int, channel->stages);
    for (int stage = 0; stage < channel->stages; stage++) arrivals[stage] = channel->blocks;
    channel->empty->arrivals = arrivals;
    product->gemm.mode = GEMM_TCGEN05;
    product->gemm.barrier = expr_address(ir, channel->empty, &channel->consumer.stage);
    product->gemm.plan->tmem->releases_stage = true;
    product->gemm.plan->tmem->tells_pair = channel->blocks > 1;

    Stmt *branch = vec_last(channel->taking), *wait = duplicate(planner->context, branch, sizeof *wait);
    *branch = (Stmt){.kind = STMT_IF, .at = wait->at, .value = ix_below(ir, planner->kernel->thread->expr, WARP)};
    add_stmt(planner, &branch->body, wait);

    Expr *done, *phase = new_phase(planner, product, product->gemm.c.buffer, &done, after_parent);
    add_call(planner, after_parent, product->at, CALL_TMEM_COMMIT, done, expr_bool(ir, false));
    add_call(planner, after_parent, product->at, CALL_WAIT, done, phase);
    note(planner, "schedule", product->at, "the tensor cores run on, and give each stage back themselves");
    return true;
}
