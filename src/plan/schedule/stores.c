// Takes the stores that end a persistent block's tile off the tensor cores' path.
//
// A tile leaves through shared memory, by TMA. Two things make the tensor cores wait for that, and each has its remedy.
//
// - The block's barriers hold every warpgroup until the last has finished its MMAs. But a warp holds whole rows of an
//   accumulator, so it can stage and send its own, and wait for no other.
// - Where the buffer takes only a part of the tile, each part waits until TMA has read the one before, just when every
//   other SM is storing too. So the later parts are converted, held in registers, and sent one at a time from the next
//   tile's loop, while its MMAs are in flight.
//
//     as written   loop | part 0, wait ........ part 1 | loop
//     here         loop | part 0 | loop .. part 1 ......
//
// A counter says how many iterations are left until the last held part is due. What a short loop has not sent goes
// before the next tile's parts, or after the last tile.
#include "plan/memory/memory.h"
#include "plan/schedule/pipeline.h"
#include "plan/select/select.h"
#include "plan/sweeps.h"

#include <math.h>

enum { MOST_PARTS = 16 };
enum { SENDING_ITERATIONS = 24, LONGEST_PAUSE = 8 }; // for all the held parts, and between two

// A loop that fills a shared buffer from registers, and the TMA store of that buffer.
typedef struct {
    Stmt **inward, **outward; // their places in the kernel's body
    Stmt *loop, *copy;
    CopyPlan *of_warp;        // the store of one warp's rows
    Buffer *held;             // if it is put off
    Buffer *origin[MAX_RANK]; // ... with those of its coordinates that are no constants
} Part;

struct Stores {
    Planner *planner;
    const GridPlan *grid;
    Stmt *loop;
    Vec(Part) parts;
    int64_t rows_of_warp; // 0 unless each warp holds so many whole rows of every part
    int first_held, spacing;
    Buffer *due;
};

static Buffer *stage_of(const Part *part) {
    return part->copy->copy.source.buffer;
}

// ---- Finding them ----

static Stmt *filling_loop(Planner *planner, Stmt *stmt) {
    if (stmt->kind == STMT_COPY && stmt->copy.plan->kind == MOVE_LOOP && stmt->body.count == 1)
        stmt = stmt->body.items[0];
    const Stmt *store = only_store(stmt);
    const Layout *layout = store ? stmt->parallel.layout : NULL;
    if (!layout || layout->table || layout->rank != 2 || layout_replicas(layout) > 1) return NULL;
    const Expr *target = store->store.target;
    if (target->buffer->space != SPACE_SHARED || target->buffer->rank != 2 ||
        buffer_governor(target->buffer) != target->buffer || target->buffer->base)
        return NULL;
    for (int dim = 0; dim < 2; dim++)
        if (target->args[dim] != stmt->parallel.vars[dim]->expr ||
            !expr_is(stmt->parallel.extents[dim], layout_padded(layout, dim)) ||
            stmt->parallel.extents[dim] != target->buffer->shape[dim])
            return NULL;
    Uses uses = stmt_uses(planner->ir, stmt);
    vec_each (use, uses)
        if (use->reads && buffer_root(use->buffer) == target->buffer) return NULL;
    return stmt;
}

static Stmt *store_of(const GridPlan *grid, Stmt *stmt, const Buffer *stage) {
    if (grid->is_real && stmt->kind == STMT_IF && stmt->value == grid->is_real->expr) stmt = stmt->body.items[0];
    const Copy *copy = &stmt->copy;
    if (!uses_tma(stmt) || copy->mode != COPY_PLAIN || copy->plan->kind > MOVE_TILED || copy->source.buffer != stage ||
        copy->target.buffer->space != SPACE_GLOBAL || !region_is_whole(&copy->source))
        return NULL;
    for (int dim = 0; dim < copy->target.buffer->rank; dim++)
        if (copy->target.origin[dim]->uses & USES_MEMORY || !expr_is_const(copy->target.extent[dim])) return NULL;
    return stmt;
}

static void list_parts(Stores *stores) {
    Planner *planner = stores->planner;
    Block body = planner->kernel->body;
    int at = body.count;
    while (at && body.items[at - 1] != stores->loop) at--;
    for (; at && at < body.count && stores->parts.count < MOST_PARTS; at++) {
        Stmt *loop = filling_loop(planner, body.items[at]);
        int next = at + 1;
        while (next < body.count && body.items[next]->kind == STMT_LET) next++;
        Stmt *copy = loop && next < body.count
                         ? store_of(stores->grid, body.items[next], only_store(loop)->store.target->buffer)
                         : NULL;
        if (copy)
            vec_push(planner->context, &stores->parts, (Part){&body.items[at], &body.items[next], loop, .copy = copy});
    }
}

// Whether nothing else reaches their buffers or tensors, and no two parts overlap, so that their order is free.
static bool keep_to_themselves(const Stores *stores) {
    Planner *planner = stores->planner;
    Map own = {0};
    vec_each (part, stores->parts) {
        map_put(planner->context, &own, part->inward, part);
        map_put(planner->context, &own, part->outward, part);
        const Region *target = &part->copy->copy.target;
        for (const Part *other = stores->parts.items; other < part; other++)
            if (may_share_memory(planner, target->buffer, other->copy->copy.target.buffer) &&
                (target->buffer != other->copy->copy.target.buffer ||
                 !regions_are_apart(planner->ir, target, &other->copy->copy.target)))
                return false;
    }
    vec_each (stmt, planner->kernel->body) {
        const Part *owner = map_get(&own, stmt);
        Uses uses = owner && owner->outward == stmt ? (Uses){0} : stmt_uses(planner->ir, *stmt);
        vec_each (use, uses)
            vec_each (part, stores->parts)
                if ((!owner || use->reads) && (may_share_memory(planner, use->buffer, stage_of(part)) ||
                                               may_share_memory(planner, use->buffer, part->copy->copy.target.buffer)))
                    return false;
    }
    return true;
}

static bool gives_warps_rows(const Layout *layout, int64_t rows) {
    for (const Digit *digit = layout->digits; digit < layout->digits + layout->count; digit++) {
        bool counts_warps = digit->axis == AXIS_THREAD && digit->stride * digit->extent > WARP;
        if (counts_warps ? digit->dim != 0 || digit->place * WARP != rows * digit->stride
                         : digit->dim == 0 && digit->place * digit->extent > rows)
            return false;
    }
    return !layout->origin[AXIS_THREAD];
}

static void narrow_to_warp(Ir *ir, Copy *copy, int64_t rows, Expr *warp) {
    int dim = 0;
    while (expr_is(copy->target.extent[dim], 1)) dim++;
    copy->source.origin[0] = ix_times(ir, warp, rows);
    copy->target.origin[dim] = ix_add(ir, copy->target.origin[dim], copy->source.origin[0]);
    copy->source.extent[0] = copy->target.extent[dim] = expr_int(ir, rows);
}

static Var *new_warp(Planner *planner) {
    return var_counting(planner->ir, "warp", expr_int(planner->ir, planner->kernel->threads / WARP));
}

static int64_t rows_of_warp(const Stores *stores) {
    Planner *planner = stores->planner;
    int warps = planner->kernel->threads / WARP;
    int64_t rows = stage_of(stores->parts.items)->shape[0]->max / warps;
    vec_each (part, stores->parts) {
        if (rows < 8 || !expr_is(stage_of(part)->shape[0], rows * warps) ||
            !gives_warps_rows(part->loop->parallel.layout, rows))
            return 0;
        Copy own = part->copy->copy;
        narrow_to_warp(planner->ir, &own, rows, new_warp(planner)->expr);
        part->of_warp = duplicate(planner->context, own.plan, sizeof *own.plan);
        part->of_warp->by_each_warp = true;
        if (plan_tma(planner, &own, part->of_warp) || issue_count(part->of_warp) > issue_count(own.plan)) return 0;
    }
    return rows;
}

static int registers_of(const Part *part) {
    return (int)ceil_div(layout_span(part->loop->parallel.layout, AXIS_REG) * dtype_bits(stage_of(part)->type), 32);
}

// Where the threads wait for each MMA to use its result, they have no time to spare inside the loop.
static bool only_accumulates(Planner *planner, Stmt *loop) {
    Uses uses = stmt_uses(planner->ir, loop);
    vec_each (sum, uses)
        for (const Use *use = uses.items; sum->writes && is_wgmma(sum->stmt) && use < uses.items + uses.count; use++)
            if (use->buffer == sum->buffer && !is_wgmma(use->stmt)) return false;
    return true;
}

// The first that has to wait for TMA to be done with its buffer.
static int first_to_wait(const Stores *stores) {
    if (!only_accumulates(stores->planner, stores->loop)) return stores->parts.count;
    for (int i = 1; i < stores->parts.count; i++)
        for (int earlier = 0; earlier < i; earlier++)
            if (stage_of(&stores->parts.items[earlier]) == stage_of(&stores->parts.items[i])) return i;
    return stores->parts.count;
}

Stores *find_stores(Scheduler *scheduler, const GridPlan *grid, Loads loads) {
    Planner *planner = scheduler->planner;
    Stores stores = {planner, .grid = grid};
    vec_each (load, loads) stores.loop = (*load)->loop ? (*load)->loop : stores.loop;
    if (grid->order == TILES_ONE_EACH || grid->order == TILES_BY_TEAMS || planner->options->disable_overlap ||
        !stmt_contains(stores.loop, is_wgmma) || planner->publishes ||
        block_effects(planner->kernel->body) & (EFFECT_RELEASES | EFFECT_OPAQUE | EFFECT_ENDS_STORES) ||
        estimate_shared_bytes(planner) + 512 > planner->target->shared_limit)
        return NULL;
    list_parts(&stores);
    if (!stores.parts.count || !keep_to_themselves(&stores)) return NULL;
    stores.rows_of_warp = rows_of_warp(&stores);
    stores.first_held = first_to_wait(&stores);
    if (!stores.rows_of_warp && stores.first_held == stores.parts.count) return NULL;
    return duplicate(planner->context, &stores, sizeof stores);
}

int registers_to_hold(const Stores *stores) {
    int registers = 0;
    for (int i = stores->first_held; i < stores->parts.count; i++) registers += registers_of(&stores->parts.items[i]);
    return registers;
}

// ---- Sending one ----

static void add_barrier(const Stores *stores, Position at, Block *out) {
    Planner *planner = stores->planner;
    add_call(planner, out, at, stores->rows_of_warp ? CALL_SYNC_WARP : CALL_SYNC_THREADS,
             stores->rows_of_warp ? expr_const(planner->ir, TYPE_U32, -1) : NULL, NULL);
}

static void wait_until_read(Planner *planner, Position at, Block *out) {
    add_call(planner, out, at, CALL_STORE_WAIT, expr_int(planner->ir, 0), expr_bool(planner->ir, true));
}

static void add_filling(const Stores *stores, Stmt *filling, Block *out) {
    wait_until_read(stores->planner, filling->at, out);
    add_barrier(stores, filling->at, out);
    add_stmt(stores->planner, out, filling);
    add_barrier(stores, filling->at, out);
}

// The shuffle shows ptxas that a warp agrees on its number.
static void add_sending(const Stores *stores, const Part *part, Region target, Block *out) {
    Planner *planner = stores->planner;
    Ir *ir = planner->ir;
    Stmt *store = duplicate(planner->context, part->copy, sizeof *store);
    store->body = (Block){0};
    store->copy.target = target;
    if (stores->rows_of_warp) {
        Expr *args[] = {expr_const(ir, TYPE_U32, -1), ix_div(ir, planner->kernel->thread->expr, WARP), expr_int(ir, 0),
                        expr_int(ir, WARP)};
        Var *warp = block_call(ir, out, store->at, CALL_SHUFFLE, COUNT_OF(args), args)->var = new_warp(planner);
        narrow_to_warp(ir, &store->copy, stores->rows_of_warp, warp->expr);
        store->copy.plan = part->of_warp;
    }
    add_stmt(planner, out, store);
}

static void send_held(const Stores *stores, const Part *part, Block *out) {
    Planner *planner = stores->planner;
    Ir *ir = planner->ir;
    Expr *indices[MAX_RANK];
    Stmt *loop = add_parallel(planner, &(Block){0}, part->loop->at, 2, part->held->shape, indices);
    loop->parallel.layout = part->held->layout;
    block_store(ir, &loop->body, loop->at, expr_address(ir, stage_of(part), indices),
                expr_load(ir, part->held, indices));
    add_filling(stores, loop, out);
    Region target = part->copy->copy.target;
    for (int dim = 0; dim < target.buffer->rank; dim++)
        if (part->origin[dim])
            target.origin[dim] =
                add_let(planner, out, var_like(ir, "origin", target.origin[dim]), read_local(ir, part->origin[dim]));
    add_sending(stores, part, target, out);
}

// Sends each held part whose turn has come, or with EXPR_LT, has not.
static void send_due(const Stores *stores, ExprOp op, Block *out) {
    Ir *ir = stores->planner->ir;
    for (int i = stores->first_held; i < stores->parts.count; i++) {
        Expr *turn = expr_int(ir, (int64_t)(stores->parts.count - 1 - i) * stores->spacing);
        Stmt *branch =
            block_if(ir, out, stores->parts.items[i].loop->at, ix_binary(ir, op, turn, read_local(ir, stores->due)));
        send_held(stores, &stores->parts.items[i], &branch->body);
    }
}

// ---- The rewriting ----

static void hold_values(Planner *planner, Part *part, Block *out) {
    Ir *ir = planner->ir;
    const Buffer *stage = stage_of(part);
    const Layout *layout = part->loop->parallel.layout;
    part->held = buffer_new(ir, format_string(planner->context, "%s_held", stage->name), part->loop->at, SPACE_FRAGMENT,
                            stage->type, 2, layout->shape);
    set_layout(planner, part->held, layout, "a store that waits for the next tile's loop");
    vec_push(planner->context, &planner->plan->fragments, part->held);
    Store *store = &only_store(part->loop)->store;
    store->target = expr_address(ir, part->held, store->target->args);
    add_stmt(planner, out, part->loop);
}

static void hold_origin(Planner *planner, Part *part, Block *out) {
    Ir *ir = planner->ir;
    Position at = part->copy->at;
    const Region *target = &part->copy->copy.target;
    for (int dim = 0; dim < target->buffer->rank; dim++) {
        if (expr_is_const(target->origin[dim])) continue;
        DType type = target->origin[dim]->type;
        part->origin[dim] = buffer_new(ir, "origin", at, SPACE_LOCAL, type, 1, (int64_t[]){1});
        Expr *held = expr_address(ir, part->origin[dim], (Expr *[]){expr_int(ir, 0)});
        block_store(ir, &planner->opening, at, held, expr_const(ir, type, 0));
        block_store(ir, out, at, held, target->origin[dim]);
    }
}

static void rewrite_part(Stores *stores, Part *part, Stmt **place, Block *out) {
    Planner *planner = stores->planner;
    bool is_held = part - stores->parts.items >= stores->first_held;
    if (place == part->inward && is_held) {
        hold_values(planner, part, out);
    } else if (place == part->inward) {
        add_filling(stores, *place, out);
    } else if (is_held) {
        hold_origin(planner, part, out);
    } else {
        if (*place != part->copy) out = &block_if(planner->ir, out, (*place)->at, (*place)->value)->body;
        add_sending(stores, part, part->copy->copy.target, out);
    }
}

static void describe(const Stores *stores, int wanted) {
    Planner *planner = stores->planner;
    Position at = stores->parts.items[0].copy->at;
    int held = stores->parts.count - stores->first_held;
    if (stores->rows_of_warp) note(planner, "epilogue", at, "each warp sends its own rows, and waits for no other");
    if (held)
        note(planner, "epilogue", at, "the last %d of %d parts wait in registers, and leave under the next tile's MMAs",
             held, stores->parts.count);
    if (held < wanted)
        note(planner, "epilogue", at, "%d parts wait for their buffer, as no registers are left to hold them",
             wanted - held);
}

void rewrite_stores(Stores *stores, int spare_registers) {
    Planner *planner = stores->planner;
    Ir *ir = planner->ir;
    int wanted = stores->parts.count - stores->first_held;
    while (registers_to_hold(stores) > max64(spare_registers, 0)) stores->first_held++;
    int held = stores->parts.count - stores->first_held;
    Position at = stores->parts.items[0].loop->at;
    double iterations = fmin(likely_count(stores->loop->value) / 2, SENDING_ITERATIONS);
    stores->spacing = (int)fmax(fmin(iterations / fmax(held, 1), LONGEST_PAUSE), 1);
    if (held) stores->due = add_counter(planner, &planner->opening, at, "due", 0);
    Block body = {0};
    Part *part = stores->parts.items;
    Stmt *drain = NULL;
    vec_each (place, planner->kernel->body) {
        if (held && place == stores->parts.items[0].inward) drain = block_if(ir, &body, at, expr_bool(ir, true));
        if (part < stores->parts.items + stores->parts.count && (place == part->inward || place == part->outward)) {
            buffer_plan(ir, stage_of(part))->is_kept_in_order = true;
            buffer_plan(ir, part->copy->copy.target.buffer)->is_kept_in_order = true;
            rewrite_part(stores, part, place, &body);
            part += place == part->outward;
        } else {
            add_stmt(planner, &body, *place);
        }
    }
    if (drain) {
        Expr *due = expr_int(ir, (int64_t)(held - 1) * stores->spacing + (stores->first_held ? stores->spacing : 1));
        send_due(stores, EXPR_LT, &drain->body);
        set_counter(planner, &body, at, stores->due,
                    stores->grid->is_real ? expr_select(ir, stores->grid->is_real->expr, due, expr_int(ir, 0)) : due);
    }
    planner->kernel->body = body;
    describe(stores, wanted);
}

void finish_stores(Stores *stores, Block *consumers) {
    send_due(stores, EXPR_LT, consumers);
    wait_until_read(stores->planner, stores->parts.items[0].copy->at, consumers);
}

// Scheduling leaves the passes as the only counted loop in a branch.
static Stmt *passes_of(Stmt *stmt) {
    if (stmt->kind != STMT_IF) return stmt->kind == STMT_FOR ? stmt : NULL;
    vec_each (inner, stmt->body)
        if ((*inner)->kind == STMT_FOR && stmt_contains(*inner, is_wgmma)) return *inner;
    return NULL;
}

void put_stores_in_loop(Stores *stores) {
    Planner *planner = stores->planner;
    Ir *ir = planner->ir;
    Stmt *loop = passes_of(stores->loop);
    if (!stores->due || !loop) return;
    Block *step = &block_if(ir, &loop->body, loop->at, ix_not(ir, ix_is(ir, read_local(ir, stores->due), 0)))->body;
    set_counter(planner, step, loop->at, stores->due, ix_plus(ir, read_local(ir, stores->due), -1));
    send_due(stores, EXPR_EQ, step);
}
