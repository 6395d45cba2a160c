// Stream-K: where the last wave of tiles would leave SMs idle, the blocks share out its iterations instead.
//
// With 3 blocks and 7 tiles of 6 iterations, each block takes one whole tile, and then 8 of the other 24 iterations:
//
//     tile     3       4       5       6
//     block    000000  001111  111122  222222
//
// A block does its pieces last first. So the piece that ends short of its tile's end comes first, and what its loop
// carries waits in global memory behind a flag. By the time that the next block comes to the rest of that tile, it is
// there. That block loads it, and goes on where the other left off: a relay. The iterations thus run in their order,
// whatever they compute, and the result has the same bits as if the tile had not been cut.
//
// With fewer tiles than SMs, a tile's pieces have to run at the same time, which only a loop that sums allows. Each
// starts from zero, and the block that has the tile's end adds the others' sums in a fixed order. The pieces are equal
// where that fills the card: split-K. Either way a block waits only for lower ones.
//
// The launcher decides whether to cut, by the same formula that decides here whether it ever could. relay.c does
// the handing on.
#include "plan/schedule/stream_k.h"

#include "analysis/dependence.h"
#include "plan/memory/memory.h"
#include "plan/select/tmem.h"

#include <math.h>

enum { MOST_PIECES = 8, LEAST_TOLL = 3 };

// A cut must save one part in so many of the whole kernel. A plain GEMM is bound by the card's power as much as by its
// SMs, and gains less from filling them.
enum { SPLIT_GAIN_IN = 10, GEMM_GAIN_IN = 25, OTHER_GAIN_IN = 50 };

// ---- What the loop carries ----

static bool adds_to_itself(Ir *ir, const Use *use) {
    Stmt *stmt = use->stmt;
    if (stmt->kind == STMT_GEMM) return use->region == &stmt->gemm.c;
    if (stmt->kind != STMT_STORE || !use->loop || stmt->value->op != EXPR_ADD) return false;
    const Expr *target = stmt->store.target, *old = stmt->value->args[stmt->value->args[0]->op != EXPR_LOAD ||
                                                                      stmt->value->args[0]->buffer != target->buffer];
    if (old->op != EXPR_LOAD || old->buffer != target->buffer || (use->element != old && use->element != target))
        return false;
    for (int dim = 0; dim < target->count; dim++)
        if (old->args[dim] != target->args[dim]) return false;
    const Expr *added = stmt->value->args[stmt->value->args[0] == old];
    return !expr_mentions(ir, (Expr *)added, &(Var){.expr = (Expr *)old});
}

static Expr *is_first_iteration(Ir *ir, const Stmt *loop) {
    return ix_is(ir, loop->var->expr, 0);
}

static bool is_sum(Planner *planner, const Stmt *loop, Uses uses) {
    const Buffer *buffer = uses.items[0].buffer;
    if (dtype_bits(buffer->type) != 32 || layout_replicas(buffer->layout) > 1) return false;
    vec_each (use, uses) {
        const Expr *clear = use->stmt->kind == STMT_GEMM ? use->stmt->gemm.clear : NULL;
        bool clears_first = use == uses.items && clear == is_first_iteration(planner->ir, loop);
        if (use->buffer != buffer || !adds_to_itself(planner->ir, use) ||
            (clear && !expr_is(clear, false) && !clears_first))
            return false;
    }
    return true;
}

static bool can_be_handed_over(Buffer *buffer) {
    return buffer->space == SPACE_FRAGMENT && buffer_governor(buffer) == buffer && !buffer->partial &&
           dtype_bits(buffer->type) >= 16 && buffer->layout && !buffer->layout->table;
}

static bool is_unload(const Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    return stmt->kind == STMT_COPY && copy->source.buffer->space == SPACE_TMEM && copy->plan->tmem &&
           region_is_whole(&copy->source) && region_is_whole(&copy->target);
}

static Block unloads_after(Planner *planner, const Stmt *loop) {
    Block body = planner->kernel->body, unloads = {0};
    int at = 0;
    while (body.items[at] != loop) at++;
    while (++at < body.count && is_unload(body.items[at])) add_stmt(planner, &unloads, body.items[at]);
    return unloads;
}

// The fragment that holds all of a buffer in tensor memory from the loop's end on; or else that buffer.
static Buffer *handed_as(Planner *planner, const Split *split, const Liveness *liveness, Buffer *buffer) {
    vec_each (each, split->unloads) {
        const Copy *copy = &(*each)->copy;
        if (copy->source.buffer == buffer && !is_live_after(liveness, *each, buffer) &&
            !stmt_touches(planner->ir, split->loop, copy->target.buffer) &&
            match_tmem_move(planner, &copy->source, copy->target.buffer->layout, true))
            return copy->target.buffer;
    }
    return buffer;
}

// Whether the loop's first iteration is sure to fill the buffer, or to count on its being filled.
static bool starts_with_value(Ir *ir, const Stmt *loop, Block block, Buffer *buffer) {
    vec_each (each, block) {
        Stmt *stmt = *each;
        Uses uses = (is_tile_operation(stmt) ? stmt_uses : own_uses)(ir, stmt);
        vec_each (use, uses)
            if (use->buffer == buffer && (use->reads || kills(ir, stmt, buffer))) return true;
        bool enters = stmt->kind == STMT_IF
                          ? expr_is(expr_substitute(ir, stmt->value, loop->var, expr_int(ir, 0)), true)
                          : stmt_is_loop(stmt);
        if (enters && starts_with_value(ir, loop, stmt->body, buffer)) return true;
    }
    return false;
}

// The simulator would take the handing on of such a fragment for a mistake of the user's.
static bool may_lack_value(Planner *planner, const Liveness *liveness, const Stmt *loop, Buffer *buffer) {
    return is_live_before(liveness, planner->kernel->body.items[0], buffer) &&
           !starts_with_value(planner->ir, loop, loop->body, buffer);
}

static const char *find_carried(Planner *planner, Split *split) {
    Stmt *loop = split->loop;
    Liveness *liveness = analyze_liveness(planner->ir, planner->kernel->body);
    Footprint footprint = footprint_of(planner->ir, loop->body);
    Map by_buffer = uses_by_buffer(planner->ir, block_uses(planner->ir, loop->body));
    int unloaded = 0;
    split->unloads = unloads_after(planner, loop);
    vec_each (touch, footprint.touches) {
        if (!touch->writes || (!is_live_before(liveness, loop->body.items[0], touch->root) &&
                               !is_live_after(liveness, loop, touch->root)))
            continue;
        Buffer *fragment = handed_as(planner, split, liveness, touch->root);
        if (touch->through_view || !can_be_handed_over(fragment))
            return format_string(planner->context, "`%s` is carried round the loop, and is no plain fragment",
                                 touch->root->name);
        if (may_lack_value(planner, liveness, loop, touch->root))
            return format_string(planner->context, "`%s` may have no value yet where a piece ends", touch->root->name);
        split->only_sums &= is_sum(planner, loop, *(Uses *)map_get(&by_buffer, touch->root));
        vec_push(planner->context, &split->carried, fragment);
        unloaded += fragment != touch->root;
    }
    if (unloaded < split->unloads.count) return "something else than its results is read from tensor memory after it";
    return split->carried.count ? NULL : "the loop carries nothing";
}

// Every piece of a tile runs what comes before the loop.
static const char *why_not_repeatable(Planner *planner, const Stmt *loop) {
    Block body = planner->kernel->body;
    if (loop->value->uses) return "the loop's length is not known before a tile is chosen";
    if (!can_derive(planner, loop->value)) return "the loop's length takes more than integer arithmetic";
    if (block_effects(loop->body) & EFFECT_JUMPS) return "the loop has a jump";
    bool is_alone = !planner->plan->overlaps || !planner->plan->waits_by_hand;
    for (int i = 0; !i || body.items[i - 1] != loop; i++) {
        Stmt *stmt = body.items[i];
        is_alone |= is_call(stmt, CALL_WAIT_PREVIOUS);
        Effects effects = is_call(stmt, CALL_WAIT_PREVIOUS) ? 0 : stmt_effects(stmt);
        if (effects & (EFFECT_OUTPUT | EFFECT_ATOMIC | EFFECT_ASYNC | EFFECT_ACQUIRES)) return "it would repeat a call";
        Uses uses = stmt_uses(planner->ir, stmt);
        vec_each (use, uses)
            if (use->buffer->space == SPACE_GLOBAL && buffer_root(use->buffer)->plan->written)
                return format_string(planner->context, "`%s` is written, and is used before the loop's end",
                                     use->buffer->name);
    }
    return is_alone ? NULL : "the kernel before it may still be using the memory where results are handed on";
}

// ---- The cut ----

static Expr *least(Ir *ir, Expr *a, Expr *b) {
    return ix_binary(ir, EXPR_MIN, a, b);
}

static Expr *at_least(Ir *ir, Expr *a, int64_t b) {
    return ix_binary(ir, EXPR_MAX, a, expr_int(ir, b));
}

static Expr *quotient_up(Ir *ir, Expr *a, Expr *b) {
    return quotient(ir, ix_plus(ir, ix_add(ir, a, b), -1), b);
}

// One more piece is worth its toll while it shortens the others by more.
static Expr *most_pieces(Ir *ir, int toll, Expr *iterations) {
    Expr *pieces = expr_int(ir, 1);
    for (int64_t count = 2; count <= MOST_PIECES; count++)
        pieces = ix_add(ir, pieces,
                        expr_cast(ir, TYPE_I32, ix_not(ir, ix_below(ir, iterations, toll * count * (count - 1)))));
    return pieces;
}

static Expr *as_it_is(Planner *planner, const char *name, Expr *value) {
    (void)planner, (void)name;
    return value;
}

// `keep` gets each value that is used more than once.
static Cut cut_for(Planner *planner, const Split *split, Expr *all, Expr *offered, int cluster,
                   Expr *(*keep)(Planner *, const char *, Expr *)) {
    Ir *ir = planner->ir;
    int toll = (int)max64(split->toll, LEAST_TOLL);
    Expr *iterations =
        keep(planner, "iterations",
             at_least(ir, expr_cast(ir, TYPE_I32, least(ir, split->iterations, expr_int(ir, MOST_ITERATIONS))), 1));
    Expr *fits =
        ix_and(ir, ix_below(ir, iterations, MOST_ITERATIONS), ix_below(ir, offered, MOST_BLOCKS / cluster + 1));
    Expr *blocks = keep(planner, "blocks", least(ir, offered, expr_int(ir, MOST_BLOCKS)));
    all = keep(planner, "all_tiles", expr_cast(ir, TYPE_I32, all));
    Expr *is_one_wave = ix_binary(ir, EXPR_LT, all, blocks), *rest = ix_binary(ir, EXPR_FLOORMOD, all, blocks);
    Expr *tiles = keep(planner, "tiles", expr_select(ir, is_one_wave, rest, ix_add(ir, rest, blocks)));
    Expr *pieces = keep(planner, "pieces",
                        at_least(ir, least(ir, quotient(ir, blocks, tiles), most_pieces(ir, toll, iterations)), 1));
    Expr *is_even = ix_not(ir, ix_below(ir, pieces, 2));
    Expr *share = keep(planner, "share",
                       expr_select(ir, is_even, at_least(ir, quotient(ir, ix_plus(ir, iterations, -toll), pieces), 1),
                                   quotient_up(ir, ix_mul(ir, tiles, iterations), blocks)));
    Expr *pitch = keep(planner, "pitch", expr_select(ir, is_even, ix_mul(ir, share, pieces), iterations));
    Expr *tolls = expr_select(ir, is_one_wave, ix_times(ir, expr_select(ir, is_even, pieces, expr_int(ir, 3)), toll),
                              expr_int(ir, 2 * split->toll));
    Expr *without = expr_select(ir, is_one_wave, iterations, ix_times(ir, iterations, 2));
    Expr *saved = ix_sub(ir, without, ix_add(ir, share, tolls));
    Expr *waves = keep(planner, "waves", ix_ceil_div(ir, all, offered));
    Expr *pays = ix_and(ir, fits, ix_not(ir, ix_is(ir, rest, 0)));
    if (!split->only_sums) pays = ix_and(ir, pays, ix_not(ir, is_one_wave));
    pays = ix_and(ir, pays,
                  ix_binary(ir, EXPR_LT, ix_mul(ir, least(ir, waves, expr_int(ir, 100)), iterations),
                            ix_mul(ir, saved,
                                   expr_select(ir, is_one_wave, expr_int(ir, SPLIT_GAIN_IN),
                                               expr_int(ir, split->only_sums ? GEMM_GAIN_IN : OTHER_GAIN_IN)))));
    Cut cut = {keep(planner, "cut_tiles", expr_select(ir, pays, tiles, expr_int(ir, 0))), pitch, .share = share};
    // Without a cut, the fewest blocks that need no more waves: the SMs left idle leave their power to the rest.
    cut.blocks = expr_select(ir, ix_is(ir, cut.tiles, 0), ix_ceil_div(ir, all, at_least(ir, waves, 1)), offered);
    cut.is_relay = split->only_sums ? ix_not(ir, is_one_wave) : expr_bool(ir, true);
    return cut;
}

static int toll_of(Scheduler *scheduler, const Split *split) {
    double bytes = 0;
    vec_each (each, split->carried) bytes += dtype_bits((*each)->type) / 8.0 * (double)buffer_elements(*each);
    Work work = block_work(scheduler->planner, split->loop->body);
    work.cycles[UNIT_L2] *= scheduler->costs->l2_bytes / scheduler->costs->l2_common_bytes;
    double cycles = bytes / scheduler->costs->l2_bytes + 2 * scheduler->costs->l2_latency;
    return (int)fmin(fmax(ceil(cycles / fmax(work.cycles[busiest_unit(work)], 1)), 1), 1000);
}

const char *plan_split(Scheduler *scheduler, Stmt *loop, GridPlan *grid) {
    Planner *planner = scheduler->planner;
    Ir *ir = planner->ir;
    if (planner->options->disable_stream_k) return "it is disabled";
    if (planner->plan->tmem->buffers.count && 2 * estimate_shared_bytes(planner) <= planner->target->shared_limit)
        return "a block might wait for one that waits for its tensor memory";
    Split *split = NEW(planner->context, Split);
    *split = (Split){.loop = loop, .iterations = loop->value, .only_sums = true};
    const char *refusal = why_not_repeatable(planner, loop);
    if (!refusal) refusal = find_carried(planner, split);
    if (refusal) return refusal;
    split->toll = toll_of(scheduler, split);
    int cluster = grid->paired_axis < 0 ? 1 : 2;
    Cut cut = cut_for(planner, split, count_tiles(planner, grid), expr_int(ir, scheduler->costs->sms / cluster),
                      cluster, as_it_is);
    if (expr_is(cut.tiles, 0) || loop->value->max < 4 * max64(split->toll, LEAST_TOLL))
        return "the last wave is too full, or the loop too short, to pay for handing its results on";
    grid->split = split;
    note(planner, "schedule", loop->at,
         "stream-K: where the last wave would idle, blocks share out its iterations, and hand their results on in a "
         "fixed order");
    return NULL;
}

void make_cut(Planner *planner, const GridPlan *grid, Split *split) {
    int cluster = planner->kernel->cluster[0];
    split->cut = cut_for(planner, split, grid->tiles, resident_clusters(planner), cluster, derive);
    planner->plan->derivation.blocks =
        ix_times(planner->ir, derive(planner, "clusters", at_least(planner->ir, split->cut.blocks, 1)), cluster);
}

Expr *most_split_blocks(Planner *planner, const GridPlan *grid) {
    Ir *ir = planner->ir;
    return ix_times(ir, least(ir, grid->tiles, expr_int(ir, MOST_BLOCKS)), MOST_PIECES);
}

static Expr *name(Planner *planner, Block *out, const char *text, Expr *value) {
    return add_let(planner, out, var_in_range(planner->ir, text, VAR_BOUND, TYPE_I32, 0, INT32_MAX, 1), value);
}

Block *open_split_loop(Planner *planner, const GridPlan *grid, Block *out, Expr **number) {
    Ir *ir = planner->ir;
    const Split *split = grid->split;
    Expr *own = own_cluster(planner), *blocks = resident_clusters(planner), *zero = expr_int(ir, 0);
    Expr *tiles = split->cut.tiles, *pitch = split->cut.pitch, *share = split->cut.share;
    Expr *total = ix_mul(ir, tiles, pitch);
    Expr *low =
        name(planner, out, "low", least(ir, ix_mul(ir, least(ir, own, expr_int(ir, MOST_BLOCKS)), share), total));
    Expr *high = name(planner, out, "high", least(ir, ix_add(ir, low, share), total));
    Division start = divide(planner, out, low, pitch), stop = divide(planner, out, high, pitch);
    Expr *gives = ix_not(ir, ix_is(ir, stop.rest, 0));
    Expr *end = name(planner, out, "end_tile", ix_add(ir, stop.quotient, expr_cast(ir, TYPE_I32, gives)));
    Expr *pieces = expr_select(ir, ix_binary(ir, EXPR_LT, low, high), ix_sub(ir, end, start.quotient), zero);
    // A block that swaps gives only after its peer has, so the peer must be well ahead, or delays would add up.
    Expr *has_slack = ix_binary(ir, EXPR_LE, ix_plus(ir, pitch, split->toll + 1), share);
    add_let(planner, out, split->swaps,
            ix_and(ir, ix_and(ir, has_slack, gives),
                   ix_and(ir, ix_is(ir, pieces, 2), ix_not(ir, ix_is(ir, start.rest, 0)))));
    Expr *uncut = derive(planner, "uncut", ix_sub(ir, expr_cast(ir, TYPE_I32, grid->tiles), tiles));
    Expr *whole = name(planner, out, "whole_tiles", tiles_in_turn(planner, uncut));
    Expr *items = name(planner, out, "items", ix_add(ir, whole, pieces));

    Stmt *loop = block_for(ir, out, planner->kernel->at, "item", items, LOOP_SERIAL);
    Block *body = &loop->body;
    Expr *item = loop->var->expr, *is_whole = ix_binary(ir, EXPR_LT, item, whole);
    Expr *tile = name(planner, body, "cut_tile",
                      expr_select(ir, is_whole, zero, ix_plus(ir, ix_sub(ir, ix_add(ir, end, whole), item), -1)));
    Expr *iterations = at_least(ir, split->iterations, 0), *edge = ix_mul(ir, tile, pitch);
    Expr *first =
        add_let(planner, body, split->first, expr_select(ir, is_whole, zero, at_least(ir, ix_sub(ir, low, edge), 0)));
    Expr *ends_short = ix_and(ir, ix_not(ir, is_whole), ix_binary(ir, EXPR_LT, ix_sub(ir, high, edge), pitch));
    Expr *last = expr_select(ir, ends_short, expr_cast(ir, iterations->type, ix_sub(ir, high, edge)), iterations);
    add_let(planner, body, split->count, ix_sub(ir, last, first));
    add_let(planner, body, split->peers,
            expr_select(ir, ix_and(ir, ix_not(ir, split->cut.is_relay), ix_not(ir, ix_is(ir, first, 0))),
                        ix_sub(ir, own, divide(planner, body, edge, share).quotient), zero));
    *number = add_let(planner, body, new_tile_number(planner, grid),
                      expr_select(ir, is_whole, ix_add(ir, own, ix_mul(ir, item, blocks)), ix_add(ir, uncut, tile)));
    return body;
}
