// Converts fragments that are too large for the shared memory that is left, a window at a time.
//
// A loop's access to elements that its threads do not hold becomes an access to a stand-in, which has the loop's own
// shape and layout. That is gathered before the loop and scattered after it, in rounds: the holders put one run of the
// fragment's elements in shared memory, and each iteration whose element is among them takes it.
#include "plan/layout/layouts.h"
#include "plan/layout/links.h"

typedef struct {
    Planner *planner;
    Stmt *loop;
    const Use *use;
    Buffer *standin, *window;
} Exchange;

// Opens a loop, the holders' or the user's, over the elements in this round's window. Gives the place of each there.
static Block *enter_window(const Exchange *exchange, Block *out, const Layout *layout, Expr **iteration, Expr *round,
                           bool by_holders, Expr **place) {
    Planner *planner = exchange->planner;
    Ir *ir = planner->ir;
    const Parallel *like = &exchange->loop->parallel;
    const Buffer *fragment = buffer_governor(exchange->use->buffer);
    Position at = exchange->loop->at;
    Stmt *loop = add_parallel(planner, out, at, layout->rank, by_holders ? fragment->shape : like->extents, iteration);
    loop->parallel.layout = layout;
    Rewriter rewriter = {.ir = ir};
    for (int dim = 0; !by_holders && dim < like->rank; dim++) rewriter_bind(&rewriter, like->vars[dim], iteration[dim]);
    const Buffer *named = by_holders ? fragment : exchange->use->buffer;
    Expr *flat = expr_int(ir, 0);
    for (int dim = 0; dim < named->rank; dim++) {
        Expr *index = by_holders ? iteration[dim] : rewrite_expr(&rewriter, exchange->use->element->args[dim]);
        flat = ix_add(ir, ix_times(ir, flat, named->shape[dim]->max), expr_cast(ir, TYPE_I32, index));
    }
    int64_t size = buffer_elements(exchange->window);
    Expr *cell = ix_mod(ir, flat, size);
    *place = expr_address(ir, exchange->window, &cell);
    return &block_if(ir, &loop->body, at, ix_binary(ir, EXPR_EQ, ix_div(ir, flat, size), round))->body;
}

static void add_side(const Exchange *exchange, Block *out, Expr *round, bool by_holders, bool into_window) {
    Ir *ir = exchange->planner->ir;
    Buffer *own = by_holders ? buffer_governor(exchange->use->buffer) : exchange->standin;
    Expr *iteration[MAX_RANK], *place;
    Block *body = enter_window(exchange, out, own->layout, iteration, round, by_holders, &place);
    if (into_window)
        block_store(ir, body, exchange->loop->at, place, expr_load(ir, own, iteration));
    else
        block_store(ir, body, exchange->loop->at, expr_address(ir, own, iteration),
                    expr_load(ir, exchange->window, place->args));
}

static void add_rounds(const Exchange *exchange, Block *out, bool scatters) {
    Ir *ir = exchange->planner->ir;
    int64_t rounds = ceil_div(buffer_elements(exchange->use->buffer), buffer_elements(exchange->window));
    Stmt *loop = block_for(ir, out, exchange->loop->at, "window", expr_int(ir, rounds), LOOP_SERIAL);
    add_side(exchange, &loop->body, loop->var->expr, true, true);
    add_side(exchange, &loop->body, loop->var->expr, false, scatters);
    if (scatters) add_side(exchange, &loop->body, loop->var->expr, true, false);
}

static bool same_element(const Use *a, const Use *b) {
    for (int dim = 0; a->buffer == b->buffer && dim < a->buffer->rank; dim++)
        if (a->element->args[dim] != b->element->args[dim]) return false;
    return a->buffer == b->buffer;
}

// The indices must be known outside the loop's body, and the stand-in must not miss any of the loop's writes.
static bool can_stand_in(Planner *planner, Stmt *loop, Uses uses, const Use *use) {
    const Parallel *parallel = &loop->parallel;
    const Buffer *fragment = buffer_governor(use->buffer);
    const Layout *held = fragment->layout;
    if (fragment->partial || use->buffer->type != fragment->type || block_part_layout(planner, held) ||
        !group_covers(loop->group, held->origin[AXIS_THREAD], layout_span(held, AXIS_THREAD)) ||
        block_contains(loop->body, is_jump) || use->escapes || use->atomic)
        return false;
    for (int dim = 0; dim < parallel->rank; dim++)
        if (!expr_is(parallel->extents[dim], parallel->layout->shape[dim])) return false;
    for (int dim = 0; dim < use->buffer->rank; dim++)
        if (use->element->args[dim]->newest > parallel->vars[parallel->rank - 1]->expr->id) return false;
    bool is_written = false, is_alike = true, always = false;
    vec_each (other, uses) {
        if (buffer_root(other->buffer) != buffer_root(use->buffer)) continue;
        is_written |= other->writes;
        is_alike &= same_element(use, other);
        vec_each (stmt, loop->body) always |= other->writes && *stmt == other->stmt;
    }
    return !is_written || (is_alike && always);
}

static Expr *stand_in(Rewriter *rewriter, Expr *expr, Expr **args) {
    (void)args;
    const Exchange *exchange = rewriter->data;
    if (expr->op != EXPR_LOAD && expr->op != EXPR_ADDRESS) return NULL;
    if (!same_element(exchange->use, &(Use){.buffer = expr->buffer, .element = expr})) return NULL;
    Expr *iteration[MAX_RANK];
    for (int dim = 0; dim < exchange->standin->rank; dim++) iteration[dim] = exchange->loop->parallel.vars[dim]->expr;
    return (expr->op == EXPR_LOAD ? expr_load : expr_address)(rewriter->ir, exchange->standin, iteration);
}

static void exchange_around(Planner *planner, Stmt *loop, Uses uses, const Use *use, Block *before, Block *after) {
    const Buffer *fragment = use->buffer;
    const Layout *layout = loop->parallel.layout;
    const char *name = format_string(planner->context, "%s_converted", fragment->name);
    int64_t size = INT64_C(8) * planner->restraint.window_bytes / dtype_bits(fragment->type);
    Exchange exchange = {
        planner, loop, use,
        buffer_new(planner->ir, name, loop->at, SPACE_FRAGMENT, fragment->type, layout->rank, layout->shape),
        buffer_new(planner->ir, name, loop->at, SPACE_SHARED, fragment->type, 1, &size)};
    set_layout(planner, exchange.standin, layout, "stands in for elements that other threads hold");
    bool reads = false;
    vec_each (other, uses) reads |= other->reads && same_element(use, other);
    if (reads) add_rounds(&exchange, before, false);
    if (any_writes(planner, uses, use->buffer)) add_rounds(&exchange, after, true);
    rewrite_in_place(&(Rewriter){.ir = planner->ir, .node = stand_in, .data = &exchange}, loop->body);
    planner->borrows_memory = true;
    note(planner, "conversion", loop->at, "`%s` goes through shared memory, %lld elements at a time", fragment->name,
         (long long)size);
}

static const Use *next_to_exchange(Planner *planner, Stmt *loop, Uses uses) {
    vec_each (use, uses) {
        const Buffer *buffer = use->buffer;
        if (buffer->space == SPACE_FRAGMENT &&
            buffer_elements(buffer) * dtype_bits(buffer->type) / 8 > planner->restraint.window_bytes &&
            can_stand_in(planner, loop, uses, use) && !is_local(planner, use))
            return use;
    }
    return NULL;
}

static void add_exchanges(Planner *planner, Stmt *stmt, Block *out) {
    Stmt *loop = stmt->kind == STMT_COPY && stmt->body.count ? stmt->body.items[0] : stmt;
    Block after = {0};
    while (loop->kind == STMT_PARALLEL) {
        Uses uses = stmt_uses(planner->ir, loop);
        const Use *use = next_to_exchange(planner, loop, uses);
        if (!use) break;
        exchange_around(planner, loop, uses, use, out, &after);
    }
    add_stmt(planner, out, stmt);
    block_append(planner->ir, out, after);
}

void plan_chunks(Planner *planner) {
    if (planner->restraint.window_bytes) replace_each(planner, &planner->kernel->body, add_exchanges);
}
