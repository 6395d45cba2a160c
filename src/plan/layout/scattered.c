// Moves to shared memory a fragment that threads fill one element at a time, and that is then read as a tile.
//
// Outside parallel loops, each thread indexes a copy of its own. After `f[thread] = x`, no thread's copy has every
// element, so `T.copy(f, Y)` would store a mixture of old and new. Shared memory gives such stores one place to meet.
// A fragment in which threads keep different values under one index is their private storage, and stays as it is.
#include "plan/layout/layouts.h"
#include "plan/layout/links.h"

static bool is_element_store(const Use *use) {
    return use->writes && !use->loop && use->stmt->kind == STMT_STORE;
}

// Whether several threads may store different values to one element, or each update it.
static bool is_private_store(Planner *planner, const Use *store) {
    Stmt *stmt = store->stmt;
    if (stmt->group.count == 1 || !all_name_one_element(planner, store)) return false;
    Uses uses = own_uses(planner->ir, stmt);
    vec_each (use, uses)
        if (use->reads && buffer_root(use->buffer) == buffer_root(store->buffer)) return true;
    return !is_uniform(planner->uniformity, stmt->value, stmt->group);
}

// A loop that reads one element may be reading each thread's own flag, if several threads make the store alike.
static bool reads_as_a_tile(Planner *planner, const Use *use, const Use *store) {
    if (!use->reads || (!use->region && !use->loop)) return false;
    bool is_so = !use->loop || store->stmt->group.count == 1 || !all_name_one_element(planner, store);
    for (int dim = 0; !is_so && dim < use->loop->parallel.rank; dim++)
        is_so = expr_mentions(planner->ir, use->element, use->loop->parallel.vars[dim]);
    return is_so && !is_personal(planner, use->loop ? use->loop : use->stmt);
}

// Whether some of the reader's threads may not have made the store in their own copies.
static bool may_miss(Planner *planner, const Use *reader, const Use *store) {
    ThreadGroup readers = (reader->loop ? reader->loop : reader->stmt)->group, writers = store->stmt->group;
    if (!all_name_one_element(planner, store)) return true;
    return !readers.divergent && (writers.divergent || !group_includes(writers, readers));
}

static bool must_be_fragment(const Use *use) {
    const Stmt *stmt = use->stmt;
    bool meets_tmem = stmt->kind == STMT_COPY &&
                      (stmt->copy.source.buffer->space == SPACE_TMEM || stmt->copy.target.buffer->space == SPACE_TMEM);
    return use->buffer->layout || buffer_root(use->buffer)->layout || use->buffer->partial || use->escapes ||
           meets_tmem || (stmt->kind == STMT_GEMM && use->writes);
}

static bool is_scattered(Planner *planner, Uses uses) {
    Uses stores = {0};
    vec_each (use, uses) {
        if (must_be_fragment(use) || (is_element_store(use) && is_private_store(planner, use))) return false;
        if (!is_element_store(use)) continue;
        const Use *last = stores.count ? &vec_last(stores) : NULL;
        if (!last || !group_equals(last->stmt->group, use->stmt->group) ||
            all_name_one_element(planner, last) != all_name_one_element(planner, use))
            vec_push(planner->context, &stores, *use);
    }
    vec_each (use, uses)
        for (int i = 0; i < stores.count; i++)
            if (may_miss(planner, use, &stores.items[i]) && reads_as_a_tile(planner, use, &stores.items[i]))
                return true;
    return false;
}

void share_scattered_fragments(Planner *planner) {
    Uses all = block_uses(planner->ir, planner->kernel->body);
    Map by_buffer = {0}, judged = {0};
    bool has_moved = false;
    vec_each (use, all) {
        Buffer *root = buffer_root(use->buffer);
        if (root->space != SPACE_FRAGMENT || !is_element_store(use) || map_get(&judged, root)) continue;
        if (!by_buffer.count) by_buffer = uses_by_buffer(planner->ir, all);
        map_put(planner->context, &judged, root, root);
        const Uses *own = map_get(&by_buffer, root);
        if (!is_scattered(planner, *own)) continue;
        note(planner, "divergence", use->stmt->at,
             "threads store their own elements of `%s`, which is read as a tile, so it is kept in shared memory",
             root->name);
        vec_each (each, *own) each->buffer->space = SPACE_SHARED;
        root->space = SPACE_SHARED;
        buffer_plan(planner->ir, root)->was_fragment = true;
        has_moved = true;
    }
    if (!has_moved) return;
    planner->uniformity = NULL;
    mark_thread_groups(planner);
}
