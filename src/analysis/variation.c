// Sets of edges between neighbouring threads, and those of the formulas that can be worked out for every thread.
#include "analysis/variation.h"

#include "base/integer.h"
#include "ir/sample.h"
#include "ir/walk.h"

enum { WORDS = 20, WARP = 32, WARPGROUP = 128 }; // room for the largest block, and a producer

typedef struct Edges {
    uint64_t before[WORDS]; // bit t: thread t may differ from thread t - 1
    unsigned grid_axes;
    bool iterations;
} Edges;

static void add_edge(Edges *edges, int thread) {
    edges->before[thread / 64] |= UINT64_C(1) << thread % 64;
}

static bool includes(const Edges *a, const Edges *b) {
    uint64_t beyond = (b->grid_axes & ~a->grid_axes) | (b->iterations && !a->iterations);
    for (int word = 0; word < WORDS; word++) beyond |= b->before[word] & ~a->before[word];
    return !beyond;
}

static Variation kept(Context *context, const Edges *edges) {
    return includes(&(Edges){0}, edges) ? NULL : duplicate(context, edges, sizeof *edges);
}

Variation variation_every(Context *context, int run, int threads) {
    Edges edges = {0};
    ENSURE(context, threads <= WORDS * 64);
    for (int thread = run; thread < threads; thread += run) add_edge(&edges, thread);
    return kept(context, &edges);
}

Variation variation_along(Context *context, unsigned grid_axes) {
    return kept(context, &(Edges){.grid_axes = grid_axes});
}

Variation variation_by_iteration(Context *context) {
    return kept(context, &(Edges){.iterations = true});
}

typedef struct {
    const Column *column;
    int threads;
} Enumeration;

static void count_threads(Expr *expr, void *sampler) {
    if (expr->op == EXPR_VAR) sampler_count_threads(sampler, expr, 0);
}

// The formula's value in at least the first `count` threads, or NULL if it depends on anything else. The analysis runs
// after every pass, so the values are kept.
static const Column *enumerate(Ir *ir, Expr *formula, int count) {
    if (formula->uses != USES_THREAD || dtype_is_float(formula->type)) return NULL;
    Enumeration *known = map_get(&ir->enumerated, formula);
    if (known && known->threads >= count) return known->column;
    Sampler sampler = {.ir = ir, .threads = count};
    expr_visit(ir, formula, USES_THREAD, count_threads, &sampler);
    known = NEW(ir->context, Enumeration);
    *known = (Enumeration){sampler_add(&sampler, formula), count};
    if (sampler_choose(&sampler, 0)) return NULL;
    sampler_run(&sampler);
    map_put(ir->context, &ir->enumerated, formula, known);
    return known->column;
}

bool formula_variation(Ir *ir, Expr *formula, int threads, Variation *variation) {
    const Column *column = enumerate(ir, formula, threads);
    if (!column) return false;
    Edges edges = {0};
    for (int thread = 1; thread < threads; thread++)
        if (column_at(column, thread) != column_at(column, thread - 1)) add_edge(&edges, thread);
    *variation = kept(ir->context, &edges);
    return true;
}

bool threads_where(Ir *ir, ThreadGroup group, Expr *formula, bool wanted, ThreadGroup *threads) {
    const Column *column = enumerate(ir, formula, group.first + group.count);
    if (!column) return false;
    int first = 0, end = 0, count = 0, run = 0;
    for (int thread = 0; thread < group.count; thread++) {
        if (column_at(column, group.first + thread) != wanted) continue;
        if (!count++) first = thread;
        end = thread + 1;
        if (count == end - first) run = count;
    }
    bool has_gaps = run < count;
    *threads = (ThreadGroup){group.first + first, end - first, .divergent = group.divergent || has_gaps};
    if (has_gaps && !group.divergent) {
        threads->members = count;
        threads->run = run;
    }
    return true;
}

Variation variation_join(Context *context, Variation a, Variation b) {
    if (!b || a == b || (a && includes(a, b))) return a;
    if (!a || includes(b, a)) return b;
    Edges both = {.grid_axes = a->grid_axes | b->grid_axes, .iterations = a->iterations || b->iterations};
    for (int word = 0; word < WORDS; word++) both.before[word] = a->before[word] | b->before[word];
    return kept(context, &both);
}

// One word of the edges that have a thread of the group on either side.
static uint64_t edges_within(Variation variation, ThreadGroup group, int word) {
    int64_t low = max64(group.first + 1 - word * 64, 0), high = min64(group.first + group.count - word * 64, 64);
    return low < high ? variation->before[word] & UINT64_MAX >> (64 - (high - low)) << low : 0;
}

Variation variation_within(Context *context, Variation variation, ThreadGroup group) {
    if (!variation) return NULL;
    Edges inside = *variation;
    for (int word = 0; word < WORDS; word++) inside.before[word] = edges_within(variation, group, word);
    return includes(&inside, variation) ? variation : kept(context, &inside);
}

Variation variation_of_blocks(Context *context, Variation variation) {
    return variation ? variation_along(context, variation->grid_axes) : NULL;
}

// The greatest number that divides `size` and the place of each edge in the group.
static int common_run(Variation variation, ThreadGroup group, int size) {
    if (varies_by_iteration(variation)) return 1;
    for (int word = 0; variation && word < WORDS; word++)
        for (uint64_t bits = edges_within(variation, group, word); bits && size != 1; bits &= bits - 1)
            size = (int)gcd64(size, word * 64 + __builtin_ctzll(bits) - group.first);
    return size;
}

int uniform_run(Variation variation, ThreadGroup group) {
    return common_run(variation, group, group.count);
}

int count_runs(Variation variation, ThreadGroup group) {
    int runs = 1;
    for (int word = 0; variation && word < WORDS; word++)
        runs += __builtin_popcountll(edges_within(variation, group, word));
    return runs;
}

Scope variation_scope(Variation variation) {
    int run = common_run(variation, (ThreadGroup){.count = WORDS * 64}, 0);
    if (!run) return variation ? SCOPE_BLOCK : SCOPE_GRID;
    return run % WARPGROUP == 0 ? SCOPE_WARPGROUP : run % WARP == 0 ? SCOPE_WARP : SCOPE_THREAD;
}

bool varies_along(Variation variation, int grid_axis) {
    return variation && variation->grid_axes >> grid_axis & 1;
}

bool varies_by_iteration(Variation variation) {
    return variation && variation->iterations;
}

bool varies_by_thread(Variation variation, ThreadGroup group) {
    for (int word = 0; variation && word < WORDS; word++)
        if (edges_within(variation, group, word)) return true;
    return false;
}
