// Gives a block more warps than the kernel asked for, where its fragments would not fit their registers.
//
// A thread has at most 255 registers, so 128 threads can use only half of an SM's. Two 128 x 128 tiles of float32 need
// 256 in each: they spill, and ptxas then waits for every wgmma as soon as it is issued. With 256 threads they need
// 128. A kernel that speaks only of tiles cannot tell how many threads run it, so that number is ours to choose.
//
// Requires that nothing has been planned yet. Ensures that the kernel's count of threads is final.
#include "analysis/liveness.h"
#include "plan/memory/memory.h"

enum { SPARE_REGISTERS = 16, MOST_THREADS = 1024 }; // the first: for addresses and counters, at the very least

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
    if (root->pointer && root->pointer->uses & USES_THREAD) return "it uses the threads' numbers";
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

void plan_warps(Planner *planner) {
    Kernel *kernel = planner->kernel;
    Uses uses = block_uses(planner->ir, kernel->body);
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
    kernel->threads = planner->plan->threads = threads;
    kernel->thread = var_in_range(planner->ir, kernel->thread->name, VAR_THREAD, TYPE_I32, 0, threads - 1, 1);
    planner->plan->hardware_thread = var_in_range(planner->ir, "thread", VAR_THREAD, TYPE_I32, 0, threads - 1, 1);
}
