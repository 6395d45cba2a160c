// Overlaps the tensor cores with the work between two products, as in attention's loop.
//
// The loop is rotated, so that one trip's last product is issued together with the next trip's first, and runs while
// the threads work on the first one's result:
//
//     first(k);  last(k-1);  wait for first;  what does not touch last;  wait for last;  the rest
//
// Warpgroups also take turns to issue, so that one multiplies while another does that work.
#include "plan/schedule/channel.h"

enum { FIRST_TURN_BARRIER = 1 };

typedef struct {
    Planner *planner;
    Stmt *loop, *first, *last;
    Block head;        // up to the first product
    Block early, late; // after it: what the last product may run beside, and what must wait for it
    Block take, give;  // the last product's channels
    int groups;        // that take turns; 1 for none
} Rotation;

static bool holds(Block block, const Stmt *stmt) {
    vec_each (each, block)
        if (*each == stmt) return true;
    return false;
}

typedef struct {
    Ir *ir;
    const Var *var;
    bool found;
} Search;

static void search_slot(Expr **slot, void *data) {
    Search *search = data;
    search->found |= expr_mentions(search->ir, *slot, search->var);
}

static void search_stmt(Stmt *stmt, void *search) {
    stmt_each_expr(stmt, search_slot, search);
}

static bool reads_variable_of(Planner *planner, Stmt *stmt, Block binders) {
    vec_each (binder, binders) {
        Search search = {planner->ir, (*binder)->var, false};
        if (search.var) block_visit((Block){&stmt, 1, 1}, search_stmt, &search);
        if (search.found) return true;
    }
    return false;
}

static bool conflicts(Planner *planner, Stmt *stmt, Block others) {
    Uses own = stmt_uses(planner->ir, stmt), theirs = block_uses(planner->ir, others);
    vec_each (a, own)
        vec_each (b, theirs)
            if ((a->writes || b->writes) && may_share_memory(planner, a->buffer, b->buffer)) return true;
    return reads_variable_of(planner, stmt, others);
}

static void find_channels(Rotation *rotation, Channels channels) {
    const Gemm *last = &rotation->last->gemm;
    vec_each (each, channels) {
        const Channel *channel = *each;
        const Load *load = channel->loads.items[0];
        bool feeds_last = false;
        vec_each (ring, channel->rings) feeds_last |= *ring == last->a.buffer || *ring == last->b.buffer;
        if (!feeds_last || load->parent != rotation->loop || load->first_use != load->last_use || channel->stages < 2)
            continue;
        block_append(rotation->planner->ir, &rotation->take, channel->taking);
        block_append(rotation->planner->ir, &rotation->give, channel->giving);
    }
}

// Sorts the body's statements into the rotation's parts. False if their dependences do not allow it.
static bool sort_body(Rotation *rotation) {
    Planner *planner = rotation->planner;
    Block last = {&rotation->last, 1, 1}, others = {0}, *part = &rotation->head;
    bool is_fenced = false;
    vec_each (each, rotation->loop->body) {
        Stmt *stmt = *each;
        if (holds(rotation->take, stmt) || holds(rotation->give, stmt)) continue;
        if (!part) return false;
        bool waits = stmt != rotation->last && conflicts(planner, stmt, last);
        if (stmt == rotation->last) {
            part = NULL;
        } else if (part == &rotation->head) {
            if (waits) return false;
            if (stmt == rotation->first)
                part = &rotation->early;
            else
                add_stmt(planner, part, stmt);
        } else {
            // A stage's wait and its release touch no buffer, yet nothing may pass them, nor they anything.
            bool synchronizes = stmt_contains(stmt, synchronizes_by_hand) || is_call(stmt, CALL_SYNC_WARP);
            is_fenced |= synchronizes && (waits || rotation->late.count);
            add_stmt(planner, waits || is_fenced || conflicts(planner, stmt, rotation->late) ? &rotation->late : part,
                     stmt);
        }
        if (stmt != rotation->last) add_stmt(planner, &others, stmt);
    }
    return rotation->take.count && !reads_variable_of(planner, rotation->last, others);
}

static void count_products(Stmt *stmt, void *count) {
    *(int *)count += stmt->kind == STMT_GEMM;
}

// Barriers would keep the warpgroups in step, and the user's calls are not to be reordered.
static bool is_suitable(Rotation *rotation) {
    Planner *planner = rotation->planner;
    int products = 0;
    block_visit(rotation->loop->body, count_products, &products);
    vec_each (stmt, rotation->loop->body) {
        if (is_call(*stmt, CALL_SYNC_THREADS)) return false;
        if (is_wgmma_of_all(*stmt) && (*stmt)->gemm.mode == GEMM_PLAIN)
            *(rotation->first ? &rotation->last : &rotation->first) = *stmt;
    }
    Uses uses = block_uses(planner->ir, rotation->loop->body);
    vec_each (use, uses)
        if (use->writes && use->buffer->space <= SPACE_SHARED) return false;
    return products == 2 && rotation->last;
}

static Expr *turn_barrier(const Rotation *rotation, int ahead) {
    Ir *ir = rotation->planner->ir;
    Expr *group = ix_div(ir, rotation->planner->kernel->thread->expr, WARPGROUP);
    return ix_plus(ir, ix_mod(ir, ix_plus(ir, group, ahead), rotation->groups), FIRST_TURN_BARRIER);
}

// Waits for this warpgroup's turn, or passes the turn on; in every warpgroup, or only in the one given.
static void add_turn(const Rotation *rotation, Block *out, Callee callee, int only) {
    Planner *planner = rotation->planner;
    Ir *ir = planner->ir;
    if (rotation->groups == 1) return;
    if (only >= 0)
        out = &block_if(ir, out, rotation->loop->at,
                        ix_is(ir, ix_div(ir, planner->kernel->thread->expr, WARPGROUP), only))
                   ->body;
    add_call(planner, out, rotation->loop->at, callee, turn_barrier(rotation, callee == CALL_NAMED_ARRIVE),
             expr_int(ir, INT64_C(2) * WARPGROUP));
}

static Rewriter at_trip(const Rotation *rotation, Expr *trip) {
    Rewriter rewriter = {.ir = rotation->planner->ir};
    rewriter_bind(&rewriter, rotation->loop->var, trip);
    return rewriter;
}

static void add_copies(Rewriter *rewriter, Block *out, Block block) {
    block_append(rewriter->ir, out, rewrite_block(rewriter, block));
}

static void add_product(Rewriter *rewriter, Block *out, const Stmt *product, GemmMode mode) {
    vec_push(rewriter->ir->context, out, rewrite_stmt(rewriter, product));
    vec_last(*out)->gemm.mode = mode;
}

static void add_steady_trips(const Rotation *rotation, Block *out) {
    Planner *planner = rotation->planner;
    Ir *ir = planner->ir;
    Stmt *loop = block_for(ir, out, rotation->loop->at, rotation->loop->var->name,
                           ix_plus(ir, rotation->loop->value, -1), LOOP_SERIAL);
    Rewriter before = at_trip(rotation, loop->var->expr), now = at_trip(rotation, ix_plus(ir, loop->var->expr, 1));
    Block *body = &loop->body;
    add_copies(&now, body, rotation->head);
    add_turn(rotation, body, CALL_SYNC_THREADS, -1);
    add_product(&now, body, rotation->first, GEMM_WGMMA);
    add_copies(&before, body, rotation->take);
    add_product(&before, body, rotation->last, GEMM_WGMMA);
    add_turn(rotation, body, CALL_NAMED_ARRIVE, -1);
    add_call(planner, body, rotation->first->at, CALL_WGMMA_WAIT, expr_int(ir, 1), NULL);
    add_copies(&now, body, rotation->early);
    // Waiting again passes at once, but its branch stops ptxas from lifting the next wait above the work.
    add_copies(&before, body, (Block){&vec_last(rotation->take), 1, 1});
    add_call(planner, body, rotation->last->at, CALL_WGMMA_WAIT, expr_int(ir, 0), NULL);
    add_copies(&before, body, rotation->give);
    add_copies(&now, body, rotation->late);
}

static void rotate(const Rotation *rotation, Block *out) {
    Planner *planner = rotation->planner;
    Ir *ir = planner->ir;
    const Stmt *loop = rotation->loop;
    Block *body = &block_if(ir, out, loop->at, ix_binary(ir, EXPR_LT, expr_int(ir, 0), loop->value))->body;
    Rewriter opening = at_trip(rotation, expr_int(ir, 0)), closing = at_trip(rotation, ix_plus(ir, loop->value, -1));
    add_copies(&opening, body, rotation->head);
    add_product(&opening, body, rotation->first, GEMM_PLAIN);
    add_copies(&opening, body, rotation->early);
    add_copies(&opening, body, rotation->late);
    add_turn(rotation, body, CALL_NAMED_ARRIVE, rotation->groups - 1);
    add_steady_trips(rotation, body);
    add_turn(rotation, body, CALL_SYNC_THREADS, 0);
    add_copies(&closing, body, rotation->take);
    add_product(&closing, body, rotation->last, GEMM_PLAIN);
    add_copies(&closing, body, rotation->give);
    note(planner, "schedule", rotation->last->at,
         "this product is issued with the next trip's first, and runs beside the work between them%s",
         rotation->groups > 1 ? "; the warpgroups take turns" : "");
}

// Both products' registers are in use at once.
static bool has_registers(const Rotation *rotation, int registers) {
    const Buffer *fragments[] = {rotation->first->gemm.a.buffer, rotation->first->gemm.c.buffer,
                                 rotation->last->gemm.a.buffer, rotation->last->gemm.c.buffer};
    for (int i = 0; i < COUNT_OF(fragments); i++)
        if (fragments[i]->space == SPACE_FRAGMENT)
            registers -= (int)(layout_span(fragments[i]->layout, AXIS_REG) * dtype_bits(fragments[i]->type) / 32);
    return registers >= 24;
}

void overlap_products(Planner *planner, Block *block, Channels channels, int registers) {
    Block out = {0};
    vec_each (each, *block) {
        Rotation rotation = {planner, *each, .groups = 1};
        bool rotates =
            (*each)->kind == STMT_FOR && stages_of(planner, *each) && (*each)->value->max > 1 && is_suitable(&rotation);
        if (rotates) find_channels(&rotation, channels);
        if (rotates && sort_body(&rotation) && has_registers(&rotation, registers)) {
            if (!planner->options->disable_turns && planner->kernel->threads % WARPGROUP == 0)
                rotation.groups = planner->kernel->threads / WARPGROUP;
            rotate(&rotation, &out);
            continue;
        }
        add_stmt(planner, &out, *each);
        if (is_tile_operation(*each)) continue;
        overlap_products(planner, &(*each)->body, channels, registers);
        overlap_products(planner, &(*each)->otherwise, channels, registers);
    }
    *block = out;
}
