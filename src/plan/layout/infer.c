// Layout inference for fragments and parallel loops.
//
// Annotations and matrix instructions fix some fragments' layouts. A loop takes its layout from a fragment that it
// covers, and hands it on to the others that it touches. When nothing more follows, the largest loop left is a seed.
//
//     T.copy(X[0, 0], x)                 the seed: 32 x 64 float32, over 128 threads
//     T.reduce_sum(x, total, dim=1)      follows x, and gives `total` the digits that are left
//
// The usual layout for the seed, 16 threads with 4 elements each along a row, leaves each thread 4 rows to merge in 4
// shuffles each. With 8 threads to a row the loads still fill their lines, and 2 rows take 3 shuffles each. So a few
// layouts are tried for each seed: each is propagated, all the loops, merges and conversions that follow from it are
// priced (price.c), and it is taken back. The cheapest stays.
//
// No choice made here can be wrong, only slow: convert.c mends every access that the layouts do not serve.
#include "plan/layout/layouts.h"
#include "plan/layout/links.h"
#include "plan/layout/price.h"

#include <stdlib.h>

enum { SMALL_FRAGMENT = 32, LARGEST_OWN_ARRAY = 1024 }; // elements that every thread may be given, to read or to write
enum { LONGEST_VECTOR = 16, MOST_PRICINGS = 2000 };     // in elements; and loops priced for one kernel

// A layout must be this much cheaper than the usual one to displace it.
static const double MARGIN = 0.92;

typedef struct {
    Stmt *stmt;
    int64_t shape[MAX_RANK], size;
    Uses fragments;
    bool must_run_once; // replicas of an iteration would see each other's effects
    bool fills_tile;    // from a tensor, and so is best left wide, for cp.async
    bool settled;
    int64_t precedence; // as a seed
    int order;
    double times;         // that it is expected to run
    const Layout *usual;  // what spread_loop gives it, and
    LoopModel *model;     // both made on first use
    const void *gathered; // the seed in whose component it was last found
} LoopNode;

typedef Vec(LoopNode *) LoopNodes;

typedef struct {
    Planner *planner;
    LoopNodes loops, ready;
    Map users;        // fragment -> LoopNodes
    Map folding;      // a reduction's loop -> its merge
    Buffers assigned; // in order, so that a trial can be taken back
    int pricings;
} Inference;

static const Layout *layout_of(Buffer *fragment) {
    return buffer_governor(fragment)->layout;
}

static void assign(Inference *inference, Buffer *fragment, const Layout *layout, const char *reason) {
    Buffer *governor = buffer_governor(fragment);
    set_layout(inference->planner, governor, ordered_for_views(inference->planner, layout, governor), reason);
    vec_push(inference->planner->context, &inference->assigned, governor);
    const LoopNodes *users = map_get(&inference->users, buffer_root(fragment));
    for (int i = 0; users && i < users->count; i++)
        vec_push(inference->planner->context, &inference->ready, users->items[i]);
}

static void add_loop(Inference *inference, Stmt *stmt, double times) {
    Context *context = inference->planner->context;
    if (stmt->kind == STMT_REDUCE && stmt->reduce.plan->loop)
        map_put(context, &inference->folding, stmt->reduce.plan->loop, stmt);
    if (stmt->kind != STMT_PARALLEL) return;
    LoopNode *node = NEW(context, LoopNode);
    node->stmt = stmt;
    node->times = stmt->parallel.is_cold ? 0 : times;
    loop_shape(inference->planner, stmt, node->shape);
    node->size = 1;
    for (int dim = 0; dim < stmt->parallel.rank; dim++)
        node->size = min64(node->size * min64(node->shape[dim], 1 << 24), 1L << 32);
    Uses uses = stmt_uses(inference->planner->ir, stmt);
    bool writes_fragment = false;
    node->fills_tile = uses.count == 2 && uses.items[0].element == stmt->body.items[0]->value &&
                       uses.items[0].buffer->space == SPACE_GLOBAL && uses.items[1].buffer->space == SPACE_SHARED;
    vec_each (use, uses) {
        if (use->buffer->space != SPACE_FRAGMENT) continue;
        writes_fragment |= use->writes;
        vec_push(context, &node->fragments, *use);
        LoopNodes *users = map_get(&inference->users, buffer_root(use->buffer));
        if (!users) map_put(context, &inference->users, buffer_root(use->buffer), users = NEW(context, LoopNodes));
        if (!users->count || vec_last(*users) != node) vec_push(context, users, node);
    }
    node->must_run_once = writes_fragment && !has_repeatable_effects(inference->planner, uses);
    vec_push(context, &inference->loops, node);
    vec_push(context, &inference->ready, node);
}

static void add_loops(Inference *inference, Block block, double times) {
    vec_each (each, block) {
        Stmt *stmt = *each;
        bool repeats = stmt->kind == STMT_FOR || stmt->kind == STMT_FOREVER;
        add_loop(inference, stmt, times);
        add_loops(inference, stmt->body, repeats ? times * expected_trips(stmt) : times);
        add_loops(inference, stmt->otherwise, times);
    }
}

// Keeps how a layout splits iterations between blocks, and gives each to one thread of the thread group.
static const Layout *dealt_to_group(Planner *planner, const Layout *layout, ThreadGroup group) {
    Layout *dealt = duplicate(planner->context, layout, sizeof *layout);
    int64_t threads = 1, registers = layout_span(layout, AXIS_REG);
    dealt->count = 0;
    dealt->origin[AXIS_THREAD] = group.first;
    for (int i = layout->count - 1; i >= 0; i--) {
        Digit digit = layout->digits[i];
        if (digit.axis == AXIS_THREAD && digit.dim == REPLICA) continue;
        if (digit.axis == AXIS_THREAD) {
            if (threads * digit.extent > group.count) digit.axis = AXIS_REG;
            int64_t *taken = digit.axis == AXIS_REG ? &registers : &threads;
            digit.stride = *taken;
            *taken *= digit.extent;
        }
        dealt->digits[dealt->count++] = digit;
    }
    return layout_finish(dealt);
}

// A loop over the first part of a dimension leaves the rest as padding, and the threads that hold only that idle.
static Links links_to_loop(Planner *planner, const Use *use) {
    Links links = links_of(planner, use);
    const Layout *held = layout_of(use->buffer);
    for (Link *link = links.items; use->buffer->layout && link < links.items + links.count; link++)
        if (use->element->args[link->to.dim] == use->loop->parallel.vars[link->from.dim]->expr)
            link->extent = max64(link->extent, held->shape[link->to.dim]);
    return links_reversed(&links);
}

// The loop's layout if the fragment's is to serve this access; `unlinked` counts the iterations it leaves undecided.
static const Layout *pulled_back(Inference *inference, const LoopNode *node, const Use *use, int64_t *unlinked) {
    Planner *planner = inference->planner;
    const Layout *held = layout_of(use->buffer), *layout = held;
    ThreadGroup group = node->stmt->group;
    int rank = node->stmt->parallel.rank;
    *unlinked = 1;
    if (!held) return NULL;
    if (layout_is_everywhere(held) && !group_covers(group, held->origin[AXIS_THREAD], layout_span(held, AXIS_THREAD)))
        held = layout = layout_everywhere(planner->context, held->rank, held->shape, group.first, group.count);
    if (!is_one_to_one(planner, use)) {
        Links reversed = links_to_loop(planner, use);
        layout = node->size > 1 << 20
                     ? NULL
                     : layout_transport(planner->context, held, &reversed, rank, node->shape, unlinked);
    }
    if (!layout || (layout->table && map_get(&inference->folding, node->stmt))) return NULL; // a merge needs digits
    if (group_covers(group, layout->origin[AXIS_THREAD], layout_span(layout, AXIS_THREAD)) &&
        !(node->must_run_once && layout_replicas_along(layout, AXIS_THREAD) > 1))
        return layout;
    bool binds_blocks = use->writes ? layout_spans_blocks(layout) : layout_splits(layout, AXIS_CTA);
    return binds_blocks ? dealt_to_group(planner, layout, group) : NULL;
}

// A fragment that is written must match the loop exactly, so it comes first; then the least replicated that is read.
static const Layout *layout_from_fragments(Inference *inference, const LoopNode *node) {
    const Layout *best = NULL;
    int64_t best_rank = INT64_MAX;
    vec_each (use, node->fragments) {
        int64_t unlinked;
        const Layout *layout = pulled_back(inference, node, use, &unlinked);
        bool is_update = use->buffer->partial && use->stmt->kind == STMT_STORE && use->stmt->store.accumulates;
        bool binds = use->writes && !is_update;
        if (!layout || unlinked > 1 || (!binds && layout_is_everywhere(layout) && node->size > 1)) continue;
        int64_t rank = binds ? 0 : layout_replicas(layout);
        if (rank < best_rank) {
            best = layout;
            best_rank = rank;
        }
    }
    return best;
}

// Gives the threads that hold the same elements the dimension that the fragment says nothing about.
static const Layout *spread_replicas(Planner *planner, const LoopNode *node, const Use *use, const Layout *layout) {
    int dim = layout->rank - 1;
    while (dim >= 0 && expr_mentions(planner->ir, use->element, node->stmt->parallel.vars[dim])) dim--;
    int64_t replicas = layout_replicas_along(layout, AXIS_THREAD);
    if (dim < 0 || node->shape[dim] % replicas) return NULL;
    Layout *wider = duplicate(planner->context, layout, sizeof *layout);
    int64_t vector = gcd64(node->shape[dim] / replicas, 4), registers = layout_span(layout, AXIS_REG);
    wider->count = 0;
    for (int i = 0; i < layout->count; i++) {
        Digit digit = layout->digits[i];
        if (digit.axis == AXIS_REG) digit.stride *= vector;
        if (digit.dim != dim && (digit.dim != REPLICA || digit.axis != AXIS_THREAD))
            wider->digits[wider->count++] = digit;
    }
    layout_add(planner->context, wider, dim, vector, 1, AXIS_REG);
    for (int i = layout->count - 1; i >= 0; i--)
        if (layout->digits[i].dim == REPLICA && layout->digits[i].axis == AXIS_THREAD)
            layout_add(planner->context, wider, dim, layout->digits[i].extent, layout->digits[i].stride, AXIS_THREAD);
    layout_add(planner->context, wider, dim, node->shape[dim] / replicas / vector, registers * vector, AXIS_REG);
    layout_renumber_registers(wider);
    return layout_finish(wider);
}

static const Layout *seed_from_fragments(Inference *inference, const LoopNode *node, bool only_across_grid) {
    vec_each (use, node->fragments) {
        int64_t unlinked;
        const Layout *layout = pulled_back(inference, node, use, &unlinked);
        if (!layout || layout_is_everywhere(layout) || (only_across_grid && !layout_splits(layout, AXIS_CTA))) continue;
        bool has_room = layout_replicas_along(layout, AXIS_THREAD) >= 4;
        const Layout *wider = has_room ? spread_replicas(inference->planner, node, use, layout) : NULL;
        if (wider || layout_spans_blocks(layout)) return wider ? wider : layout;
    }
    return NULL;
}

static bool may_replicate(const LoopNode *node) {
    return node->fragments.count && !node->must_run_once;
}

static const Layout *usual_layout(Inference *inference, LoopNode *node) {
    const Layout *layout = seed_from_fragments(inference, node, false);
    if (!layout && !node->usual)
        node->usual = spread_loop(inference->planner, node->stmt, node->shape, may_replicate(node));
    return layout ? layout : node->usual;
}

static bool is_folded_by(const Inference *inference, const LoopNode *node, const Buffer *fragment) {
    const Stmt *merge = map_get(&inference->folding, node->stmt);
    return merge && merge->reduce.source.buffer == fragment;
}

static const Layout *pushed_forward(Planner *planner, const LoopNode *node, const Use *use) {
    const Layout *layout = node->stmt->parallel.layout;
    // One element is folded into one partial result, which the threads that hold only padding must have too.
    bool needs_replicas = use->buffer->partial && (layout->table || node->size == 1);
    if (is_one_to_one(planner, use) && !needs_replicas) return layout;
    const Buffer *governor = buffer_governor(use->buffer);
    int64_t shape[MAX_RANK];
    buffer_shape(governor, shape);
    Links links = links_of(planner, use);
    return layout_transport(planner->context, layout, &links, governor->rank, shape, NULL);
}

// Indices that do not follow the loop's digits ask for a copy in every thread, which only a small fragment can afford.
static bool is_hoarded(const Layout *layout, const Layout *loop) {
    return layout_span(layout, AXIS_REG) > max64(layout_span(loop, AXIS_REG), 256) &&
           layout_replicas(layout) > layout_replicas(loop);
}

// A loop over a small part of a fragment, run by a few threads, would crowd all the rest of it into those threads.
// The choice is then left to a larger loop, if one is still to come.
static bool is_crowded(const Inference *inference, const LoopNode *node, const Use *use, const Layout *layout) {
    int64_t own = layout_span(node->stmt->parallel.layout, AXIS_REG);
    if (layout_span(layout, AXIS_REG) <= max64(4 * own, SMALL_FRAGMENT) || layout_spans_blocks(layout) ||
        4 * layout_span(layout, AXIS_THREAD) > node->stmt->group.count)
        return false;
    const LoopNodes *users = map_get(&inference->users, buffer_root(use->buffer));
    vec_each (user, *users)
        if (!(*user)->settled && (*user)->size > 4 * node->size) return true;
    return false;
}

// A table cannot be reshaped, and a loop that only reads does not follow a copy in every thread. With either, each loop
// that sees the fragment through a view would need a conversion.
static bool hinders_views(const Inference *inference, const Use *use, const Layout *layout) {
    if (!layout->table && !(layout_is_everywhere(layout) && layout_span(layout, AXIS_REG) > SMALL_FRAGMENT))
        return false;
    const Buffer *root = buffer_root(use->buffer);
    const LoopNodes *users = map_get(&inference->users, root);
    vec_each (user, *users)
        vec_each (other, (*user)->fragments)
            if (!(*user)->settled && other->buffer != root && buffer_root(other->buffer) == root) return true;
    return false;
}

// Partial results take their layout from the loop that accumulates into them, and from no other.
static void hand_on(Inference *inference, const LoopNode *node) {
    Planner *planner = inference->planner;
    for (int writes = 1; writes >= 0; writes--)
        vec_each (use, node->fragments) {
            if (use->writes != writes || layout_of(use->buffer)) continue;
            bool accumulates =
                is_folded_by(inference, node, use->buffer) || (use->writes && use->stmt->store.accumulates);
            const Layout *layout = use->buffer->partial && !accumulates ? NULL : pushed_forward(planner, node, use);
            if (!layout) continue;
            if (use->buffer->partial ||
                !(is_hoarded(layout, node->stmt->parallel.layout) || is_crowded(inference, node, use, layout) ||
                  hinders_views(inference, use, layout)))
                assign(inference, use->buffer, layout,
                       format_string(planner->context, "follows the loop on line %d", node->stmt->at.line));
        }
}

static void settle(Inference *inference, LoopNode *node, const Layout *layout) {
    node->stmt->parallel.layout = layout;
    node->settled = true;
    hand_on(inference, node);
}

// Loops are taken in the order in which they became ready, which is at first the program's.
static void propagate(Inference *inference) {
    for (int i = 0; i < inference->ready.count; i++) {
        LoopNode *node = inference->ready.items[i];
        if (node->settled) continue;
        const Layout *layout =
            node->stmt->parallel.layout ? node->stmt->parallel.layout : layout_from_fragments(inference, node);
        if (layout) settle(inference, node, layout);
    }
    inference->ready.count = 0;
}

static int by_precedence(const void *left, const void *right) {
    const LoopNode *a = *(LoopNode *const *)left, *b = *(LoopNode *const *)right;
    return a->precedence != b->precedence ? (a->precedence < b->precedence ? 1 : -1) : a->order - b->order;
}

// The size of the largest fragment that the loop goes through a row at a time, as in `x[k, j]` inside a serial loop on
// k; or 0. Such a loop needs every row spread alike, which a layout chosen for the whole fragment would not give it.
static int64_t size_by_rows(Planner *planner, const LoopNode *node) {
    int64_t size = 0;
    if (node->size < node->stmt->group.count) return 0;
    vec_each (use, node->fragments)
        for (int dim = 0; dim < use->element->count; dim++) {
            Expr *index = use->element->args[dim];
            bool is_row = use->buffer->shape[dim]->max > 1 && !(index->uses & USES_THREAD);
            for (int i = 0; is_row && i < node->stmt->parallel.rank; i++)
                is_row = !expr_mentions(planner->ir, index, node->stmt->parallel.vars[i]);
            if (is_row && buffer_elements(use->buffer) >= node->size) size = max64(size, buffer_elements(use->buffer));
        }
    return size;
}

// The loops left, largest first; among equals, those that reach global memory, then those that reduce.
static LoopNodes seeds_in_order(const Inference *inference) {
    LoopNodes seeds = {0};
    vec_each (each, inference->loops) {
        LoopNode *node = *each;
        if (node->settled) continue;
        node->order = seeds.count;
        node->precedence = 4 * node->size + (map_get(&inference->folding, node->stmt) != NULL);
        int64_t by_rows = size_by_rows(inference->planner, node);
        if (by_rows) node->precedence = 4 * (by_rows + 1);
        Uses uses = stmt_uses(inference->planner->ir, node->stmt);
        vec_each (use, uses)
            if (use->buffer->space == SPACE_GLOBAL && use->element->count >= node->stmt->parallel.rank)
                node->precedence |= 2;
        vec_push(inference->planner->context, &seeds, node);
    }
    if (seeds.count) qsort(seeds.items, (size_t)seeds.count, sizeof(LoopNode *), by_precedence);
    return seeds;
}

// ---- Choosing a seed's layout ----

typedef struct {
    Inference *inference;
    LoopNode *seed;
    LoopNodes component; // the loops left that fragments with no layout connect to it, in their order as seeds
    Vec(const Layout *) tried;
    const Layout *best;
    double best_cycles;
} Trial;

static void gather_component(Inference *inference, LoopNode *seed, LoopNodes *component) {
    Context *context = inference->planner->context;
    seed->gathered = seed;
    vec_push(context, component, seed);
    for (int i = 0; i < component->count; i++)
        vec_each (use, component->items[i]->fragments) {
            const LoopNodes *users =
                layout_of(use->buffer) ? NULL : map_get(&inference->users, buffer_root(use->buffer));
            for (int j = 0; users && j < users->count; j++) {
                if (users->items[j]->settled || users->items[j]->gathered == seed) continue;
                users->items[j]->gathered = seed;
                vec_push(context, component, users->items[j]);
            }
        }
    qsort(component->items, (size_t)component->count, sizeof(LoopNode *), by_precedence);
}

static double node_cycles(Inference *inference, LoopNode *node) {
    Planner *planner = inference->planner;
    if (!node->model) node->model = model_loop(planner, node->stmt);
    inference->pricings++;
    double cycles = loop_cycles(node->model, node->stmt->parallel.layout);
    const Stmt *merge = map_get(&inference->folding, node->stmt);
    if (merge) cycles += merge_cycles(planner, node->stmt, merge->reduce.plan->dim);
    const Buffer *converted = NULL;
    vec_each (use, node->fragments) {
        Buffer *fragment = buffer_governor(use->buffer);
        if (!fragment->layout) {
            cycles += (double)buffer_elements(fragment);
        } else if (fragment != converted && !(fragment->partial && use->writes) && !is_local(planner, use)) {
            cycles += foreign_read_cycles(planner, use);
            converted = fragment;
        }
    }
    return cycles * node->times;
}

// Settles the whole component from this layout of the seed, prices it, and takes it all back.
static double cycles_with(Trial *trial, const Layout *layout) {
    Inference *inference = trial->inference;
    int before = inference->assigned.count;
    vec_each (node, trial->component) {
        if ((*node)->settled) continue;
        settle(inference, *node, *node == trial->seed ? layout : usual_layout(inference, *node));
        propagate(inference);
    }
    double cycles = 0;
    vec_each (node, trial->component) cycles += node_cycles(inference, *node);
    vec_each (node, trial->component) {
        (*node)->settled = false;
        (*node)->stmt->parallel.layout = NULL;
    }
    for (; inference->assigned.count > before; inference->assigned.count--)
        vec_last(inference->assigned)->layout = NULL;
    return cycles;
}

// Returns whether it is the best so far.
static bool try_layout(Trial *trial, const Layout *layout) {
    if (!layout || trial->inference->pricings > MOST_PRICINGS) return false;
    vec_each (tried, trial->tried)
        if (layout_equal(*tried, layout)) return false;
    vec_push(trial->inference->planner->context, &trial->tried, layout);
    double cycles = cycles_with(trial, layout) * (trial->best ? 1 : MARGIN);
    if (trial->best && cycles >= trial->best_cycles) return false;
    trial->best = layout;
    trial->best_cycles = cycles;
    return true;
}

static void try_spread(Trial *trial, Spread spread, Spread *best) {
    const LoopNode *seed = trial->seed;
    if (try_layout(trial, spread_as(trial->inference->planner, seed->stmt, seed->shape, may_replicate(seed), spread)))
        *best = spread;
}

static void vary_threads(Trial *trial, Spread *best) {
    const Stmt *loop = trial->seed->stmt;
    for (int64_t threads = 1; threads <= loop->group.count && loop->parallel.rank > 1; threads *= 2)
        try_spread(trial, (Spread){best->dim, best->vector, threads}, best);
}

// Varies one choice at a time: the threads along the vectors, the vectors' dimension and length, and the threads again.
static const Layout *cheapest_layout(Inference *inference, LoopNode *seed) {
    Planner *planner = inference->planner;
    const Layout *usual = usual_layout(inference, seed);
    if (planner->kernel->mesh.count || planner->options->disable_vectorize || seed->size == 1 || seed->fills_tile ||
        inference->pricings > MOST_PRICINGS)
        return usual;
    Spread best = usual_spread(planner, seed->stmt, seed->shape);
    if (!best.vector) return usual;
    Trial trial = {inference, seed, .best = NULL};
    gather_component(inference, seed, &trial.component);
    try_layout(&trial, usual);
    vary_threads(&trial, &best);
    for (int dim = seed->stmt->parallel.rank - 1; dim >= 0; dim--)
        for (int64_t vector = LONGEST_VECTOR; vector >= 1; vector /= 2)
            try_spread(&trial, (Spread){dim, vector, 0}, &best);
    vary_threads(&trial, &best);
    return trial.best;
}

// Nothing can mend an access to an independent block's part, so the loops that must be split with one go first.
static void seed_across_grid(Inference *inference, LoopNodes seeds) {
    for (bool has_grown = inference->planner->kernel->mesh.count; has_grown;) {
        has_grown = false;
        vec_each (node, seeds) {
            const Layout *layout = (*node)->settled ? NULL : seed_from_fragments(inference, *node, true);
            if (!layout) continue;
            settle(inference, *node, layout);
            propagate(inference);
            has_grown = true;
        }
    }
}

static void replicate(Inference *inference, Buffer *fragment, const char *reason) {
    Planner *planner = inference->planner;
    const Buffer *governor = buffer_governor(fragment);
    int64_t shape[MAX_RANK];
    buffer_shape(governor, shape);
    assign(inference, fragment, layout_everywhere(planner->context, governor->rank, shape, 0, planner->kernel->threads),
           reason);
}

// A shard that names only blocks leaves each block's window to be spread over its threads.
static const Layout *spread_window(Planner *planner, const Buffer *fragment) {
    const Layout *shard = fragment->layout;
    Expr *extents[MAX_RANK], *indices[MAX_RANK];
    int64_t window[MAX_RANK];
    for (int dim = 0; dim < shard->rank; dim++) window[dim] = shard->shape[dim];
    for (int i = 0; i < shard->count; i++)
        if (shard->digits[i].dim != REPLICA && shard->digits[i].axis != AXIS_REG)
            window[shard->digits[i].dim] = shard->digits[i].place;
    for (int dim = 0; dim < shard->rank; dim++) extents[dim] = expr_int(planner->ir, window[dim]);
    Stmt *loop = add_parallel(planner, &(Block){0}, fragment->at, shard->rank, extents, indices);
    loop->group = (ThreadGroup){0, planner->kernel->threads, .divergent = false};
    int64_t row = window[shard->rank - 1];
    loop->parallel.coalesced_width = (int)gcd64(row % loop->group.count ? row : row / loop->group.count, 8);
    Layout *layout = duplicate(planner->context, spread_loop(planner, loop, window, true), sizeof *layout);
    for (int dim = 0; dim < shard->rank; dim++) {
        if (layout_padded(layout, dim) != window[dim]) return NULL;
        layout->shape[dim] = shard->shape[dim];
    }
    for (int i = shard->count - 1; i >= 0; i--) {
        const Digit *digit = &shard->digits[i];
        if (digit->axis > AXIS_THREAD)
            layout_add(planner->context, layout, digit->dim, digit->extent, digit->stride, digit->axis);
    }
    return layout_finish(layout);
}

static void complete_shard(Planner *planner, Buffer *fragment) {
    const Layout *shard = fragment->layout;
    bool has_thread_level = false;
    vec_each (axis, planner->kernel->mesh) has_thread_level |= axis->axis == AXIS_THREAD;
    if (!shard || has_thread_level || !planner->kernel->mesh.count || layout_splits(shard, AXIS_THREAD)) return;
    for (int threads = planner->kernel->threads; threads >= 1 && fragment->layout == shard; threads /= 2) {
        Kernel narrower = *planner->kernel;
        Planner attempt = *planner;
        narrower.threads = threads;
        attempt.kernel = &narrower;
        const Layout *layout = spread_window(&attempt, fragment);
        if (layout) fragment->layout = layout;
    }
}

void plan_fragments(Planner *planner) {
    Inference inference = {.planner = planner};
    add_loops(&inference, planner->kernel->body, 1);
    Uses uses = block_uses(planner->ir, planner->kernel->body);
    note_units(planner, uses);
    vec_each (use, uses) {
        if (use->buffer->space != SPACE_FRAGMENT) continue;
        complete_shard(planner, buffer_governor(use->buffer));
        bool is_scalar = use->element && !use->loop && !layout_of(use->buffer);
        if (is_scalar && buffer_elements(use->buffer) <= (use->writes ? LARGEST_OWN_ARRAY : SMALL_FRAGMENT))
            replicate(&inference, use->buffer,
                      format_string(planner->context, "line %d indexes it outside a loop", use->stmt->at.line));
    }
    propagate(&inference);
    LoopNodes seeds = seeds_in_order(&inference);
    seed_across_grid(&inference, seeds);
    vec_each (node, seeds) {
        if ((*node)->settled) continue;
        settle(&inference, *node, cheapest_layout(&inference, *node));
        propagate(&inference);
    }
    vec_each (use, uses)
        if (use->buffer->space == SPACE_FRAGMENT && !layout_of(use->buffer))
            replicate(&inference, use->buffer, "no loop's layout carries over to it");
    check_passed_fragments(planner, uses);
}
