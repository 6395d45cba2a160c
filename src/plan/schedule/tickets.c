// Persistent blocks whose tiles take uneven times draw tickets, so that each takes the next tile as it comes free.
//
// A block starts on the tile of its own number. When the producer has issued a tile's last load, it adds one to a
// counter in global memory and hands the ticket on through a small pipeline. Every tile draws one ticket, so whoever
// draws the last knows it, and sets the counter back to zero for the next launch.
#include "plan/schedule/pipeline.h"

enum { TICKET_STAGES = 2 };

typedef struct Tickets {
    Pipeline pipeline;
    Buffer *counter, *slots;
    Buffer *next;  // of the role at hand
    Cursor taking; // likewise: the producer's threads read the ticket as the consumers do
    bool waits_for_previous;
} Tickets;

static bool is_wait_for_previous(const Stmt *stmt) {
    return is_call(stmt, CALL_WAIT_PREVIOUS);
}

static Tickets *new_tickets(Planner *planner, Block *producer_opening) {
    Position at = planner->kernel->at;
    int64_t shape[] = {TICKET_STAGES};
    Tickets *tickets = NEW(planner->context, Tickets);
    tickets->pipeline =
        (Pipeline){planner,       at,           "ticket",
                   TICKET_STAGES, .fillers = 1, .readers = (planner->kernel->threads + planner->plan->issuers) / WARP,
                   .blocks = 1};
    open_pipeline(&tickets->pipeline, producer_opening);
    tickets->counter = new_scratch(planner, "tickets", TYPE_I32, 1, true);
    tickets->slots = buffer_new(planner->ir, "ticket", at, SPACE_SHARED, TYPE_I32, 1, shape);
    set_layout(planner, tickets->slots, layout_row_major(planner->context, 1, shape), "the next tile's number");
    tickets->slots->plan->is_ring = tickets->slots->plan->filled_ahead = true;
    tickets->waits_for_previous = block_contains(planner->kernel->body, is_wait_for_previous);
    return tickets;
}

Block *open_ticket_loop(Planner *planner, GridPlan *grid, Role role, Block *out, Expr **number) {
    Position at = planner->kernel->at;
    if (role == ROLE_PRODUCER) grid->tickets = new_tickets(planner, out);
    Tickets *tickets = grid->tickets;
    tickets->taking = role == ROLE_PRODUCER ? new_cursor(&tickets->pipeline, out, 0) : tickets->pipeline.cursors[role];
    tickets->next = add_counter(planner, out, at, "next_tile", 0);
    set_counter(planner, out, at, tickets->next, own_cluster(planner));
    Block *body = &block_add(planner->ir, out, STMT_FOREVER, at)->body;
    Expr *zero = expr_int(planner->ir, 0);
    *number = add_let(planner, body, new_tile_number(planner, grid), expr_load(planner->ir, tickets->next, &zero));
    return body;
}

static void draw(Planner *planner, const GridPlan *grid, Block *out) {
    Ir *ir = planner->ir;
    Position at = planner->kernel->at;
    Tickets *tickets = grid->tickets;
    if (tickets->waits_for_previous) add_call(planner, out, at, CALL_WAIT_PREVIOUS, NULL, NULL);
    pipeline_acquire(&tickets->pipeline, out);
    Expr *stage = tickets->pipeline.cursors[ROLE_PRODUCER].stage, *zero = expr_int(ir, 0);
    Expr *counter = expr_address(ir, tickets->counter, &zero);
    out = &block_if(ir, out, at, ix_is(ir, planner->plan->hardware_thread->expr, planner->kernel->threads))->body;
    Stmt *add = add_call(planner, out, at, CALL_ATOMIC, counter, expr_int(ir, 1));
    add->call.combine = COMBINE_SUM;
    add->var = var_new(ir, "ticket", VAR_BOUND, TYPE_I32);
    block_store(ir, out, at, expr_address(ir, tickets->slots, &stage), add->var->expr);
    add_call(planner, out, at, CALL_ARRIVE, expr_address(ir, tickets->pipeline.full, &stage), NULL);
    Expr *is_last = ix_is(ir, ix_sub(ir, expr_cast(ir, TYPE_I32, grid->tiles), add->var->expr), 1);
    add_call(planner, &block_if(ir, out, at, is_last)->body, at, CALL_ATOMIC_STORE, counter, zero);
}

// The shuffle shows ptxas that a warp agrees on the ticket, and that all its lanes have read it.
void close_ticket_loop(Planner *planner, const GridPlan *grid, Role role, Block *body) {
    Ir *ir = planner->ir;
    Position at = planner->kernel->at;
    Tickets *tickets = grid->tickets;
    if (role == ROLE_PRODUCER) draw(planner, grid, body);
    pipeline_take(&tickets->pipeline, &tickets->taking, body);
    Expr *read = block_let(ir, body, at, "ticket", expr_load(ir, tickets->slots, &tickets->taking.stage));
    Expr *all = expr_const(ir, TYPE_U32, -1), *args[] = {all, read, expr_int(ir, 0), expr_int(ir, WARP)};
    Var *ticket = block_call(ir, body, at, CALL_SHUFFLE, COUNT_OF(args), args)->var =
        var_in_range(ir, "ticket", VAR_BOUND, TYPE_I32, 0, INT32_MAX, 1);
    add_call(planner, body, at, CALL_SYNC_WARP, all, NULL);
    pipeline_release(&tickets->pipeline, planner->plan->hardware_thread->expr, tickets->taking.stage, body);
    Expr *left = ix_sub(ir, expr_cast(ir, TYPE_I32, grid->tiles), resident_clusters(planner));
    block_add(ir, &block_if(ir, body, at, ix_binary(ir, EXPR_LE, left, ticket->expr))->body, STMT_BREAK, at);
    set_counter(planner, body, at, tickets->next, ix_add(ir, ticket->expr, resident_clusters(planner)));
}
