// Gives a block more warps than the kernel asked for, where its fragments would not fit their registers, and fewer
// where some would add little but instructions.
//
// A thread has at most 255 registers, so 128 threads can use only half of an SM's. Two 128 x 128 tiles of float32 need
// 256 in each: they spill, and ptxas then waits for every wgmma as soon as it is issued. With 256 threads they need
// 128. A kernel that speaks only of tiles cannot tell how many threads run it, so that number is ours to choose.
//
// 128 threads that normalise a 4 x 4 matrix all hold copies of its 16 elements. Three of the four warps then repeat the
// first one's instructions, and take the places of blocks that are waiting. One warp is enough.
//
// Requires that nothing has been planned yet. Ensures that the kernel's count of threads is final.
#include "analysis/liveness.h"
#include "plan/memory/memory.h"
#include "target/costs.h"

enum { SPARE_REGISTERS = 16, MOST_THREADS = 1024 }; // the first: for addresses and counters, at the very least
enum { ROOMY_WORDS = 64, ENOUGH_THREADS = 512 };    // of fragments in a thread, and on an SM
enum { VECTOR_BITS = 128 };

// ---- What the fragments need ----

// The accumulators of a target with tensor memory move there.
static Buffers find_fragments(Planner *planner, Uses uses) {
    Buffers fragments = {0};
    Map seen = {0};
    vec_each (use, uses)
        if (planner->target->has_tmem && use->stmt->kind == STMT_GEMM && use->writes)
            map_put(planner->context, &seen, buffer_root(use->buffer), use->stmt);
    vec_each (use, uses) {
        Buffer *root = buffer_root(use->buffer);
        if (root->space != SPACE_FRAGMENT || map_get(&seen, root)) continue;
        map_put(planner->context, &seen, root, root);
        vec_push(planner->context, &fragments, root);
    }
    return fragments;
}

static int64_t words_of(const Buffer *fragment) {
    return ceil_div(buffer_elements(fragment) * dtype_bits(fragment->type), 32);
}

static int64_t most_live_words(const Liveness *liveness, Buffers fragments, Block block) {
    int64_t most = 0;
    vec_each (stmt, block) {
        int64_t words = 0;
        vec_each (fragment, fragments) words += is_live_after(liveness, *stmt, *fragment) ? words_of(*fragment) : 0;
        most = max64(most, words);
        if (is_tile_operation(*stmt)) continue;
        most = max64(most, most_live_words(liveness, fragments, (*stmt)->body));
        most = max64(most, most_live_words(liveness, fragments, (*stmt)->otherwise));
    }
    return most;
}

// The words of fragments that so many threads can hold between them.
static int64_t room_in(int threads) {
    return (int64_t)threads * (register_limit(threads) - SPARE_REGISTERS);
}

// ---- What the tiles can use ----

static int64_t times_extents(int64_t count, Expr *const *extents, int rank) {
    for (int dim = 0; dim < rank; dim++)
        count = min64(count * max64(min64(extents[dim]->max, INT32_MAX), 1), INT32_MAX);
    return count;
}

static void measure_region(Region *region, bool written, void *data) {
    (void)written;
    int64_t *most = data;
    *most = max64(*most, times_extents(1, region->extent, region->buffer->rank));
}

// The most elements in any tile operation. A GEMM uses all the warps that it is given.
static int64_t largest_tile(Block block, int64_t iterations) {
    int64_t most = iterations;
    vec_each (each, block) {
        Stmt *stmt = *each;
        if (stmt->kind == STMT_GEMM) return INT32_MAX;
        int64_t inner = stmt->kind == STMT_PARALLEL
                            ? times_extents(iterations, stmt->parallel.extents, stmt->parallel.rank)
                            : iterations;
        stmt_each_region(stmt, measure_region, &most);
        most = max64(most, max64(largest_tile(stmt->body, inner), largest_tile(stmt->otherwise, inner)));
    }
    return most;
}

// ---- Whether the kernel could tell ----

typedef struct {
    Planner *planner;
    const char *refusal;
} Inspection;

static void inspect_expr(Expr **slot, void *data) {
    Inspection *inspection = data;
    if ((*slot)->uses & USES_THREAD) inspection->refusal = "it uses the threads' numbers";
}

static void inspect_stmt(Stmt *stmt, void *data) {
    Inspection *inspection = data;
    stmt_each_expr(stmt, inspect_expr, inspection);
    if (has_effect(stmt, EFFECT_WARP_WIDE | EFFECT_WITH_PEERS | EFFECT_BY_HAND | EFFECT_ASYNC | EFFECT_OUTPUT |
                             EFFECT_OPAQUE | EFFECT_PER_BLOCK) ||
        (stmt->kind == STMT_CALL && stmt->var && !has_effect(stmt, EFFECT_ATOMIC)))
        inspection->refusal = "it has a call that speaks of its threads";
    if ((stmt->kind == STMT_PARALLEL && stmt->parallel.layout) || (stmt->kind == STMT_COPY && stmt->copy.loop_layout))
        inspection->refusal = "it gives a loop a layout";
}

static const char *why_use_counts_threads(const Use *use) {
    const Buffer *root = buffer_root(use->buffer);
    bool is_in_tile = use->loop || is_tile_operation(use->stmt);
    if (root->space == SPACE_TMEM || root->arrivals) return "it places its own tensor memory or barriers";
    if (root->space == SPACE_FRAGMENT && (root->layout || use->buffer->layout)) return "it gives a fragment a layout";
    if (root->space == SPACE_LOCAL && use->writes && is_in_tile) return "each thread keeps values of its own";
    Inspection tensor = {0};
    tensor_each_expr(use->buffer, inspect_expr, &tensor);
    if (tensor.refusal) return tensor.refusal;
    bool accumulates = use->atomic || (use->stmt->kind == STMT_STORE && use->stmt->store.accumulates);
    return accumulates && !is_in_tile ? "each thread makes an update of its own" : NULL;
}

static const char *why_threads_are_fixed(Planner *planner, Uses uses) {
    const Kernel *kernel = planner->kernel;
    if (planner->options->disable_extra_warps) return "it is disabled";
    if (planner->restraint.no_extra_warps) return "more would need too much shared memory";
    if (kernel->mesh.count || kernel->min_blocks) return "it says how its blocks are laid out or fill an SM";
    if (kernel->threads % WARP) return "its threads do not fill whole warps";
    Inspection inspection = {planner, NULL};
    block_visit(kernel->body, inspect_stmt, &inspection);
    for (int i = 0; i < uses.count && !inspection.refusal; i++)
        inspection.refusal = why_use_counts_threads(&uses.items[i]);
    return inspection.refusal;
}

// ---- The choice ----

static void set_threads(Planner *planner, int threads) {
    Kernel *kernel = planner->kernel;
    kernel->threads = planner->plan->threads = threads;
    kernel->thread = var_in_range(planner->ir, kernel->thread->name, VAR_THREAD, TYPE_I32, 0, threads - 1, 1);
    planner->plan->hardware_thread = var_in_range(planner->ir, "thread", VAR_THREAD, TYPE_I32, 0, threads - 1, 1);
}

static void add_warps(Planner *planner, Uses uses) {
    const Kernel *kernel = planner->kernel;
    Buffers fragments = find_fragments(planner, uses);
    int64_t words = 0;
    vec_each (fragment, fragments) words += words_of(*fragment);
    if (words <= room_in(kernel->threads)) return;
    words = most_live_words(analyze_liveness(planner->ir, kernel->body), fragments, kernel->body);
    int threads = kernel->threads;
    while (words > room_in(threads) && 2 * threads <= MOST_THREADS && room_in(2 * threads) > room_in(threads))
        threads *= 2;
    if (threads == kernel->threads) return;
    const char *refusal = why_threads_are_fixed(planner, uses);
    long long each = ceil_div(words, kernel->threads);
    if (refusal) {
        note(planner, "threads", kernel->at, "fragments need %lld registers in each thread, but no warps are added: %s",
             each, refusal);
        return;
    }
    note(planner, "threads", kernel->at,
         "a block has %d threads, since fragments would need %lld registers in each of %d", threads, each,
         kernel->threads);
    planner->added_warps = true;
    set_threads(planner, threads);
}

static bool fills_card(const Planner *planner) {
    const Kernel *kernel = planner->kernel;
    int64_t each = planner->target->resident_warps / ceil_div(kernel->threads, WARP);
    return times_extents(1, kernel->grid, 3) > target_costs(planner->target)->sms * each;
}

// Whether it has fewer results than there are warps, so that each must be merged through shared memory.
static bool merges_across_warps(const Stmt *stmt) {
    if (stmt->kind != STMT_REDUCE || stmt->reduce.dim == ACROSS_PARTIALS) return false;
    const Region *source = &stmt->reduce.source, *target = &stmt->reduce.target;
    return source->extent[stmt->reduce.dim]->max >= stmt->group.count &&
           times_extents(1, target->extent, target->buffer->rank) < stmt->group.count / WARP;
}

static bool repeats_merge(const Stmt *stmt) {
    return stmt_is_loop(stmt) && block_contains(stmt->body, merges_across_warps);
}

// Every warp spends the same instructions on a merge, however few elements it brings. Blocks of fewer warps, with as
// many bytes in flight between them, spend less. One warp for each scheduler keeps a lone block as fast as it was.
static int threads_for_merges(Planner *planner, Uses uses) {
    const Kernel *kernel = planner->kernel;
    int threads = kernel->threads;
    if (!block_contains(kernel->body, repeats_merge)) return threads;
    int64_t words =
        most_live_words(analyze_liveness(planner->ir, kernel->body), find_fragments(planner, uses), kernel->body);
    int64_t blocks = planner->target->shared_limit / max64(estimate_shared_bytes(planner), 1);
    while (threads % (2 * WARPGROUP) == 0 && words / (threads / 2) <= ROOMY_WORDS &&
           blocks * (threads / 2) >= ENOUGH_THREADS)
        threads /= 2;
    return threads;
}

static bool is_more_than_elementwise(const Stmt *stmt) {
    return stmt_is_loop(stmt) || stmt->kind == STMT_REDUCE || stmt->kind == STMT_SCAN;
}

// Whether the kernel only maps elements, and a thread's share of some tensor is less than a vector.
static bool has_short_vectors(const Kernel *kernel, Uses uses, int64_t elements) {
    if (kernel->threads % (2 * WARPGROUP) || block_contains(kernel->body, is_more_than_elementwise)) return false;
    bool is_short = false;
    vec_each (use, uses) {
        if (use->buffer->space == SPACE_SHARED) return false;
        is_short |= use->buffer->space == SPACE_GLOBAL && (use->loop || use->region) &&
                    elements * dtype_bits(use->buffer->type) < (int64_t)VECTOR_BITS * kernel->threads;
    }
    return is_short;
}

typedef struct {
    int threads;
    const char *reason;
} Fewer;

static Fewer fewer_threads(Planner *planner, Uses uses, int64_t elements) {
    const Kernel *kernel = planner->kernel;
    if (2 * round_up(elements, WARP) <= kernel->threads)
        return (Fewer){(int)round_up(elements, WARP), "no tile has more elements"};
    if (has_short_vectors(kernel, uses, elements))
        return (Fewer){kernel->threads / 2, "more would each move less than a vector"};
    return (Fewer){threads_for_merges(planner, uses), "more would spend their time on merging partial results"};
}

// Spare warps cost nothing while all the blocks are resident at once.
static void drop_warps(Planner *planner, Uses uses) {
    const Kernel *kernel = planner->kernel;
    int64_t elements = largest_tile(kernel->body, 1);
    if (elements == INT32_MAX || !fills_card(planner) || kernel_cluster_size(kernel) > 1) return;
    Fewer fewer = fewer_threads(planner, uses, elements);
    if (fewer.threads == kernel->threads || why_threads_are_fixed(planner, uses)) return;
    note(planner, "threads", kernel->at, "a block has %d threads, since %s", fewer.threads, fewer.reason);
    planner->plan->has_fewer_warps = true;
    set_threads(planner, fewer.threads);
}

void plan_warps(Planner *planner) {
    Uses uses = block_uses(planner->ir, planner->kernel->body);
    add_warps(planner, uses);
    if (!planner->added_warps) drop_warps(planner, uses);
}
