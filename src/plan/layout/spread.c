// Layouts for loops that no fragment constrains: the widest vectors that memory allows, neighbouring threads on
// neighbouring vectors, and as little padding as the thread count permits.
#include "ir/linear.h"
#include "layout/transport.h"
#include "plan/layout/layouts.h"
#include "plan/schedule/schedule.h"
#include "target/mma.h"

enum { VECTOR_BITS = 128, LINE_BITS = 1024, LONGEST_BOUND = 1 << 14, FEWEST_CUT_VECTORS = 16 };

static bool is_addressable(const Buffer *buffer) {
    return buffer->space == SPACE_GLOBAL || buffer->space == SPACE_SHARED;
}

// Shared buffers with no layout yet will keep their rows' vectors whole, whatever layout they get.
static Expr *offset_so_far(Ir *ir, Buffer *buffer, Expr *const *indices) {
    if (buffer->space == SPACE_GLOBAL || buffer_governor(buffer)->layout) return element_offset(ir, buffer, indices);
    Buffer flat = *buffer;
    flat.space = SPACE_LOCAL;
    return element_offset(ir, &flat, indices);
}

// The same sum in 64 bits, with each term widened on its own, so that terms can cancel.
static Expr *widened(Ir *ir, Expr *expr) {
    if (expr->op == EXPR_CAST && expr->type == TYPE_I64 && expr->args[0]->type == TYPE_I32) expr = expr->args[0];
    Linear sum;
    linear_of(&sum, expr);
    Expr *total = expr_const(ir, TYPE_I64, sum.constant);
    for (int i = 0; i < sum.count; i++) {
        Expr *atom = sum.terms[i].atom;
        bool is_widening = atom->op == EXPR_CAST && atom->type == TYPE_I64 && atom->args[0]->type == TYPE_I32;
        total =
            ix_add(ir, total,
                   ix_times(ir, is_widening ? widened(ir, atom) : expr_cast(ir, TYPE_I64, atom), sum.terms[i].factor));
    }
    return total;
}

static bool moves_as_one(Planner *planner, const Use *use, const Var *var, int width, bool may_be_cut) {
    Ir *ir = planner->ir;
    Var *high = var_counting(ir, "high", expr_int(ir, var->expr->max / width + 1));
    Var *low = var_counting(ir, "low", expr_int(ir, width));
    Rewriter rewriter = {.ir = ir};
    rewriter_bind(&rewriter, var, ix_add(ir, ix_times(ir, high->expr, width), low->expr));
    Expr *indices[MAX_RANK];
    for (int dim = 0; dim < use->buffer->rank; dim++) indices[dim] = rewrite_expr(&rewriter, use->element->args[dim]);
    Expr *start = ix_sub(ir, widened(ir, offset_so_far(ir, use->buffer, indices)), widened(ir, low->expr));
    if (start->divisor % width || expr_mentions(ir, start, low)) return false;
    for (int dim = 0; !may_be_cut && use->buffer->space == SPACE_GLOBAL && dim < use->buffer->rank; dim++) {
        bool edge_may_cut = !expr_is(ix_within(ir, indices[dim], use->buffer->shape[dim]), true) &&
                            expr_mentions(ir, indices[dim], low);
        if (edge_may_cut &&
            gcd64(ix_sub(ir, indices[dim], low->expr)->divisor, use->buffer->shape[dim]->divisor) % width)
            return false;
    }
    return true;
}

static bool steps_by_one(Planner *planner, const Use *use, const Var *var) {
    Expr *offsets[2];
    for (int step = 0; step < 2; step++) {
        Rewriter rewriter = {.ir = planner->ir};
        const Parallel *loop = &use->loop->parallel;
        for (int dim = 0; dim < loop->rank; dim++)
            rewriter_bind(&rewriter, loop->vars[dim], expr_int(planner->ir, loop->vars[dim] == var ? step : 0));
        Expr *indices[MAX_RANK];
        for (int dim = 0; dim < use->buffer->rank; dim++) {
            Expr *index = use->element->args[dim];
            indices[dim] =
                expr_mentions(planner->ir, index, var) ? rewrite_expr(&rewriter, index) : expr_int(planner->ir, 0);
        }
        offsets[step] = offset_so_far(planner->ir, use->buffer, indices);
    }
    return expr_is(ix_sub(planner->ir, offsets[1], offsets[0]), 1);
}

int contiguous_dimension(Planner *planner, const Use *use, int *width) {
    const Parallel *loop = &use->loop->parallel;
    *width = 1;
    if (!is_addressable(use->buffer)) return -1;
    int dim = loop->rank - 1;
    while (dim >= 0 && (loop->extents[dim]->max < 2 || !steps_by_one(planner, use, loop->vars[dim]))) dim--;
    if (dim < 0 || planner->options->disable_vectorize) return dim;
    int alignment =
        use->buffer->space == SPACE_GLOBAL ? 8 * buffer_plan(planner->ir, use->buffer)->alignment : VECTOR_BITS;
    *width = (int)gcd64(loop->extents[dim]->divisor, max64(alignment / dtype_grain(use->buffer->type), 1));
    while (*width > 1 && !moves_as_one(planner, use, loop->vars[dim], *width, false)) *width /= 2;
    return dim;
}

// cp.async has no second path, and being asynchronous is worth more than being wide.
static bool suits_cp_async(const Use *use, int width) {
    const Stmt *store = use->stmt;
    return store && store->kind == STMT_STORE && store->store.target->buffer->space == SPACE_SHARED &&
           store->value == use->element && width * dtype_bits(use->buffer->type) >= 32;
}

int wide_dimension(Planner *planner, const Use *use, int *width) {
    const Parallel *loop = &use->loop->parallel;
    Buffer *root = buffer_root(use->buffer);
    int dim = contiguous_dimension(planner, use, width), bits = dtype_bits(use->buffer->type);
    if (dim < 0 || planner->options->disable_vectorize || use->atomic || bits < 8 || use->buffer->type == TYPE_BOOL ||
        (root->space == SPACE_GLOBAL && suits_cp_async(use, *width)))
        return dim;
    bool is_parameter = root->space == SPACE_GLOBAL && !root->pointer;
    int wide = (is_parameter ? 8 * buffer_plan(planner->ir, root)->alignment : VECTOR_BITS) / bits;
    if (loop->extents[dim]->max < FEWEST_CUT_VECTORS * wide) wide = (int)gcd64(loop->extents[dim]->divisor, wide);
    while (wide > *width && !moves_as_one(planner, use, loop->vars[dim], wide, true)) wide /= 2;
    *width = (int)max64(*width, wide);
    return dim;
}

// An index that is the variable times something, plus what does not change with it.
static bool rises_with(Ir *ir, const Parallel *loop, Expr *index, const Var *var) {
    Linear sum;
    linear_of(&sum, index);
    bool rises = false;
    for (int i = 0; i < sum.count; i++) {
        Expr *atom = sum.terms[i].atom;
        if (atom == var->expr)
            rises = true;
        else if (atom->newest > loop->vars[loop->rank - 1]->expr->id || expr_mentions(ir, atom, var))
            return false;
    }
    return rises;
}

// On-chip accesses are in range, so one that every iteration makes keeps the variable below the buffer's size.
static int64_t bound_from_buffers(Planner *planner, Stmt *loop, const Var *var) {
    int64_t bound = INT64_MAX;
    for (int i = 0; i < loop->body.count && !stmt_contains(loop->body.items[i], is_jump); i++) {
        Uses uses = own_uses(planner->ir, loop->body.items[i]);
        vec_each (use, uses)
            for (int dim = 0; use->buffer->space != SPACE_GLOBAL && dim < use->buffer->rank; dim++)
                if (rises_with(planner->ir, &loop->parallel, use->element->args[dim], var) && is_certain(use))
                    bound = min64(bound, use->buffer->shape[dim]->max);
    }
    return bound;
}

void loop_shape(Planner *planner, Stmt *loop, int64_t *shape) {
    for (int dim = 0; dim < loop->parallel.rank; dim++) {
        const Expr *extent = loop->parallel.extents[dim];
        shape[dim] = max64(extent->max, 1);
        if (!expr_is_const(extent))
            shape[dim] = min64(shape[dim], bound_from_buffers(planner, loop, loop->parallel.vars[dim]));
    }
}

typedef struct {
    int rank, order[MAX_RANK];                 // fastest dimension first
    int64_t vector[MAX_RANK], units[MAX_RANK]; // elements in a vector, and vectors along each dimension
    int bits;                                  // of an element of the access that sets the order
    int64_t threads[MAX_RANK], best[MAX_RANK];
    double best_cost;
    int64_t run;  // the threads along the fastest dimension, if that is given
    int crossing; // a second dimension along which global memory is contiguous, or -1
} Search;

static double cost_of(const Search *search) {
    double cost = 1;
    for (int dim = 0; dim < search->rank; dim++) cost *= (double)ceil_div(search->units[dim], search->threads[dim]);
    int fastest = search->order[0];
    int64_t run = search->threads[fastest];
    if (run < search->units[fastest] && run * search->vector[fastest] * search->bits < LINE_BITS)
        cost *= 1 + 1.0 / (double)run;
    // Among equals, a row to a warp: reductions along it then need only shuffles.
    int ideal = search->crossing < 0 ? WARP : 8;
    return cost * (1 + 1e-3 * (double)(run > ideal ? run / ideal : ideal / run));
}

static void search_from(Search *search, int next, int64_t left) {
    if (next == search->rank) {
        double cost = cost_of(search);
        if (cost >= search->best_cost) return;
        search->best_cost = cost;
        for (int dim = 0; dim < search->rank; dim++) search->best[dim] = search->threads[dim];
        return;
    }
    int dim = search->order[next];
    int64_t most = min64(left, search->units[dim]);
    while (left % most) most++;
    for (int64_t threads = most; threads >= (next + 1 == search->rank && (next || !search->run) ? most : 1);
         threads--) {
        if (left % threads || (!next && search->run && threads != min64(search->run, most))) continue;
        search->threads[dim] = threads;
        search_from(search, next + 1, left / threads);
    }
}

static void move_to_front(Search *search, int position, int dim) {
    int at = position;
    while (search->order[at] != dim) at++;
    for (; at > position; at--) search->order[at] = search->order[at - 1];
    search->order[position] = dim;
}

// The row numbers of a gather into shared memory, or the like.
static bool is_index_of_move(Ir *ir, const Use *use) {
    const Expr *moved = moved_element(use->loop);
    bool is_narrower = false;
    for (int dim = 0; moved && use->reads && use->element != moved && dim < use->loop->parallel.rank; dim++)
        is_narrower |= !expr_mentions(ir, use->element, use->loop->parallel.vars[dim]);
    return is_narrower;
}

// Global accesses have the say over shared ones. Where two run along different dimensions, as in a transposition,
// each thread takes a small block, so that both move vectors.
static void choose_vectors(Planner *planner, Stmt *loop, Search *search) {
    Uses uses = stmt_uses(planner->ir, loop);
    int fastest = -1;
    for (Space space = SPACE_GLOBAL; space <= SPACE_SHARED && fastest < 0; space++)
        vec_each (use, uses) {
            int width, dim = use->buffer->space == space ? wide_dimension(planner, use, &width) : -1;
            if (dim < 0 || is_index_of_move(planner->ir, use)) continue;
            if (fastest < 0) {
                fastest = dim;
                search->bits = dtype_grain(use->buffer->type);
            }
            bool broadcasts = !expr_mentions(planner->ir, use->element, loop->parallel.vars[fastest]);
            if (dim != fastest && search->crossing < 0 && !broadcasts) search->crossing = dim;
            if (dim == fastest || dim == search->crossing) search->vector[dim] = max64(search->vector[dim], width);
        }
    if (fastest < 0) {
        fastest = search->order[0];
        search->vector[fastest] = gcd64(loop->parallel.extents[fastest]->divisor, 4);
    }
    if (loop->parallel.coalesced_width)
        search->vector[fastest] = gcd64(loop->parallel.extents[fastest]->divisor, loop->parallel.coalesced_width);
    move_to_front(search, 0, fastest);
    if (search->crossing >= 0) move_to_front(search, 1, search->crossing);
}

// Vectors narrow, down to a word, rather than leave threads idle.
static void narrow_vectors(Search *search, const int64_t *shape, int threads) {
    double units = 1;
    for (int dim = 0; dim < search->rank; dim++) units *= (double)shape[dim] / (double)search->vector[dim];
    for (int next = search->crossing < 0 ? 0 : 1; next >= 0; next--) {
        int64_t *vector = &search->vector[search->order[next]];
        for (; 2 * units <= threads && *vector % 2 == 0 && *vector * search->bits > 32; units *= 2) *vector /= 2;
    }
}

// A thread takes whole units of a fragment's view, so that it keeps their bits.
static void cover_units(Planner *planner, Stmt *loop, Search *search) {
    Uses uses = stmt_uses(planner->ir, loop);
    int dim = search->rank - 1;
    vec_each (use, uses) {
        if (use->buffer->space != SPACE_FRAGMENT) continue;
        int64_t unit = max64(buffer_plan(planner->ir, use->buffer)->unit_bits / dtype_bits(use->buffer->type), 1);
        int64_t wider = search->vector[dim] * unit / gcd64(search->vector[dim], unit);
        if (loop->parallel.extents[dim]->divisor % wider == 0) search->vector[dim] = wider;
    }
}

// Between two shared buffers, ldmatrix and stmatrix turn 16-bit tiles for nothing, given an accumulator's layout.
static const Layout *turning_layout(Planner *planner, Stmt *loop, const int64_t *shape, const Search *search) {
    if (search->crossing < 0 || search->bits != 16 || search->rank != 2 || search->vector[0] < 8 ||
        search->vector[1] < 8 || shape[0] % MMA_M || shape[1] % MMA_M || !group_is_aligned(loop->group, WARP) ||
        !planner->target->has_tma)
        return NULL;
    Uses uses = stmt_uses(planner->ir, loop);
    vec_each (use, uses)
        if (use->buffer->space != SPACE_SHARED) return NULL;
    int warps = loop->group.count / WARP, rows = (int)gcd64(warps, shape[0] / MMA_M),
        columns = (int)gcd64(warps / rows, shape[1] / MMA_M);
    MmaGrid grid = {
        loop->group.first, 1, rows, columns, (int)(shape[0] / MMA_M / rows), (int)(shape[1] / MMA_N / columns)};
    return mma_layout_c(planner->context, grid, shape[0], shape[1]);
}

static Search new_search(int rank) {
    Search search = {.rank = rank, .bits = 32, .best_cost = 1e300, .crossing = -1};
    for (int dim = 0; dim < rank; dim++) {
        search.order[dim] = rank - 1 - dim;
        search.vector[dim] = 1;
    }
    return search;
}

static void deal_threads(Search *search, const int64_t *shape, int threads) {
    for (int dim = 0; dim < search->rank; dim++)
        search->units[dim] = min64(ceil_div(shape[dim], search->vector[dim]), 1 << 24);
    search_from(search, 0, threads);
}

static const Layout *layout_found(Planner *planner, Stmt *loop, const int64_t *shape, bool replicate, Search search) {
    Context *context = planner->context;
    int rank = loop->parallel.rank, threads = loop->group.count;
    Layout *layout = layout_start(context, rank, shape);
    layout->origin[AXIS_THREAD] = loop->group.first;
    int64_t registers = 1, stride = 1;
    for (int next = 0; next < rank; next++) {
        int dim = search.order[next];
        layout_add(context, layout, dim, search.vector[dim], registers, AXIS_REG);
        registers *= search.vector[dim];
    }
    for (int next = 0; next < rank; next++) {
        int dim = search.order[next];
        int64_t step = search.vector[dim] * search.best[dim];
        if (!expr_is_const(loop->parallel.extents[dim]) && shape[dim] > LONGEST_BOUND) layout->shape[dim] = step;
        int64_t slots = ceil_div(layout->shape[dim], step);
        layout_add(context, layout, dim, search.best[dim], stride, AXIS_THREAD);
        layout_add(context, layout, dim, slots, registers, AXIS_REG);
        stride *= search.best[dim];
        registers *= slots;
    }
    if (replicate) layout_add(context, layout, REPLICA, threads / stride, stride, AXIS_THREAD);
    return layout_finish(layout);
}

static void finish_search(Planner *planner, Stmt *loop, const int64_t *shape, Search *search) {
    if (!loop->parallel.coalesced_width) narrow_vectors(search, shape, loop->group.count);
    cover_units(planner, loop, search);
    deal_threads(search, shape, loop->group.count);
}

const Layout *spread_loop(Planner *planner, Stmt *loop, const int64_t *shape, bool replicate) {
    Search search = new_search(loop->parallel.rank);
    choose_vectors(planner, loop, &search);
    const Layout *turning = turning_layout(planner, loop, shape, &search);
    if (turning) return turning;
    finish_search(planner, loop, shape, &search);
    return layout_found(planner, loop, shape, replicate, search);
}

Spread usual_spread(Planner *planner, Stmt *loop, const int64_t *shape) {
    Search search = new_search(loop->parallel.rank);
    choose_vectors(planner, loop, &search);
    if (loop->parallel.coalesced_width || turning_layout(planner, loop, shape, &search)) return (Spread){0};
    finish_search(planner, loop, shape, &search);
    return (Spread){search.order[0], search.vector[search.order[0]], 0};
}

const Layout *spread_as(Planner *planner, Stmt *loop, const int64_t *shape, bool replicate, Spread spread) {
    bool is_cut = loop->parallel.extents[spread.dim]->divisor % spread.vector;
    if (shape[spread.dim] < (is_cut ? FEWEST_CUT_VECTORS * spread.vector : 2)) return NULL;
    Search search = new_search(loop->parallel.rank);
    move_to_front(&search, 0, spread.dim);
    search.vector[spread.dim] = spread.vector;
    search.run = spread.threads;
    cover_units(planner, loop, &search);
    deal_threads(&search, shape, loop->group.count);
    return search.best[spread.dim] ? layout_found(planner, loop, shape, replicate, search) : NULL;
}
