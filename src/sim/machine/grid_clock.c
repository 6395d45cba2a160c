// The trie behind a GridClock. Anyone who holds a node may read it; counts and spare nodes are under one lock.
#include "sim/machine/grid_clock.h"

enum { FAN_BITS = 3, FAN = 1 << FAN_BITS };

// The agents from the end of the run before, up to `end`.
typedef struct {
    uint32_t end;
    Knowledge knowledge;
} Run;

struct ClockNode {
    uint32_t references, size_class;
    uint32_t run_count; // 0 for a branch
    union {
        ClockNode *next_spare;
        Run *runs; // the last ends at UINT32_MAX
    };
    ClockNode *children[]; // for a leaf, the room that `runs` points at
};

static ClockNode *new_node(Cluster *cluster, size_t bytes) {
    uint32_t size_class = 64 - (uint32_t)__builtin_clzll(bytes - 1);
    ClockNode **spare = &cluster->launch->spare_nodes[size_class], *node = *spare;
    if (node)
        *spare = node->next_spare;
    else
        node = allocate(&cluster->context, sizeof *node + ((size_t)1 << size_class));
    *node = (ClockNode){.references = 1, .size_class = size_class, .runs = (Run *)node->children};
    return node;
}

static ClockNode *new_branch(Cluster *cluster) {
    ClockNode *branch = new_node(cluster, sizeof(ClockNode *[FAN]));
    for (int i = 0; i < FAN; i++) branch->children[i] = NULL;
    return branch;
}

static ClockNode *retain(ClockNode *node) {
    if (node) node->references++;
    return node;
}

static void release(Launch *launch, ClockNode *node) {
    if (!node || --node->references) return;
    for (int i = 0; i < FAN && !node->run_count; i++) release(launch, node->children[i]);
    node->next_spare = launch->spare_nodes[node->size_class];
    launch->spare_nodes[node->size_class] = node;
}

static bool same_knowledge(Knowledge a, Knowledge b) {
    return a.seen == b.seen && a.fenced == b.fenced;
}

static void append_run(ClockNode *leaf, uint32_t end, Knowledge knowledge) {
    bool continues = leaf->run_count && same_knowledge(leaf->runs[leaf->run_count - 1].knowledge, knowledge);
    leaf->run_count += !continues;
    leaf->runs[leaf->run_count - 1] = (Run){end, knowledge};
}

static bool same_node(const ClockNode *a, const ClockNode *b) {
    size_t bytes = a->run_count ? sizeof(Run) * a->run_count : sizeof(ClockNode *[FAN]);
    return a->run_count == b->run_count && !memcmp((const void *)a->children, (const void *)b->children, bytes);
}

static ClockNode *merge_leaves(Cluster *cluster, const ClockNode *a, const ClockNode *b) {
    ClockNode *leaf = new_node(cluster, sizeof(Run) * (a->run_count + b->run_count));
    for (const Run *x = a->runs, *y = b->runs; x < a->runs + a->run_count;) {
        uint32_t end = x->end < y->end ? x->end : y->end;
        append_run(leaf, end, later_knowledge(x->knowledge, y->knowledge));
        x += x->end == end;
        y += y->end == end;
    }
    return leaf;
}

// The caller owns the result. It is one of the two if that one knows all that the other does.
static ClockNode *merge(Cluster *cluster, ClockNode *a, ClockNode *b) {
    if (!a || !b || a == b) return retain(a ? a : b);
    ClockNode *merged = a->run_count ? merge_leaves(cluster, a, b) : new_branch(cluster);
    for (int i = 0; i < FAN && !a->run_count; i++) merged->children[i] = merge(cluster, a->children[i], b->children[i]);
    ClockNode *existing = same_node(merged, b) ? b : same_node(merged, a) ? a : NULL;
    if (!existing) return merged;
    release(cluster->launch, merged);
    return retain(existing);
}

static void merge_into(Cluster *cluster, ClockNode **into, ClockNode *from) {
    if (!from || from == *into) return;
    sim_lock(cluster, &cluster->launch->node_lock);
    ClockNode *merged = merge(cluster, *into, from);
    release(cluster->launch, *into);
    *into = merged;
    sim_unlock(cluster);
}

static void drop(Cluster *cluster, ClockNode **node) {
    if (!*node) return;
    sim_lock(cluster, &cluster->launch->node_lock);
    release(cluster->launch, *node);
    *node = NULL;
    sim_unlock(cluster);
}

void sim_join_grid_clock(Cluster *cluster, GridClock *into, const GridClock *from) {
    merge_into(cluster, &into->seen, from->seen);
    merge_into(cluster, &into->fenced, from->fenced);
    into->after_earlier_kernels |= from->after_earlier_kernels;
}

void sim_clear_grid_clock(Cluster *cluster, GridClock *clock) {
    drop(cluster, &clock->seen);
    drop(cluster, &clock->fenced);
    clock->after_earlier_kernels = false;
}

void sim_hold_grid_clock(Cluster *cluster, GridClock *clock) {
    clock->next_held = cluster->grid_clocks;
    cluster->grid_clocks = clock;
}

void sim_drop_grid_clocks(Cluster *cluster) {
    for (GridClock *clock = cluster->grid_clocks; clock; clock = clock->next_held) sim_clear_grid_clock(cluster, clock);
}

void sim_fence_grid_clock(Cluster *cluster, GridClock *clock) {
    merge_into(cluster, &clock->fenced, clock->seen);
}

static int depth_of(const Launch *launch) {
    int depth = 0;
    for (uint64_t rest = launch->cluster_count - 1; rest; rest >>= FAN_BITS) depth++;
    return depth;
}

static ClockNode *new_leaf(Cluster *cluster, const Knowledge *entries) {
    size_t runs = 2;
    for (uint32_t i = 1; i < cluster->agent_count; i++) runs += !same_knowledge(entries[i - 1], entries[i]);
    ClockNode *leaf = new_node(cluster, sizeof(Run) * runs);
    for (uint32_t i = 0; i < cluster->agent_count; i++) append_run(leaf, i + 1, entries[i]);
    append_run(leaf, UINT32_MAX, (Knowledge){0});
    return leaf;
}

void sim_add_own_entries(Cluster *cluster, GridClock *into, const Knowledge *entries) {
    sim_lock(cluster, &cluster->launch->node_lock);
    ClockNode *path = new_leaf(cluster, entries);
    for (int level = 0, depth = depth_of(cluster->launch); level < depth; level++) {
        ClockNode *branch = new_branch(cluster);
        branch->children[cluster->index >> FAN_BITS * level & (FAN - 1)] = path;
        path = branch;
    }
    sim_unlock(cluster);
    merge_into(cluster, &into->seen, path);
    drop(cluster, &path);
}

static const ClockNode *leaf_of(const Launch *launch, const ClockNode *node, uint64_t cluster) {
    for (int level = depth_of(launch) - 1; node && level >= 0; level--)
        node = node->children[cluster >> FAN_BITS * level & (FAN - 1)];
    return node;
}

static Knowledge entry_of(const ClockNode *leaf, uint32_t agent) {
    if (!leaf) return (Knowledge){0};
    const Run *run = leaf->runs;
    while (run->end <= agent) run++;
    return run->knowledge;
}

// A leaf of the trie of what has been fenced says so by what it has seen.
static void learn_leaf(const Cluster *cluster, Knowledge *entries, const ClockNode *leaf, bool fenced) {
    const Run *run = leaf ? leaf->runs : NULL;
    for (uint32_t agent = 0; run && agent < cluster->agent_count; agent++) {
        run += run->end == agent;
        Knowledge known = {run->knowledge.seen, fenced ? run->knowledge.seen : run->knowledge.fenced};
        entries[agent] = later_knowledge(entries[agent], known);
    }
}

void sim_learn_own_entries(const Cluster *cluster, Knowledge *entries, const GridClock *from) {
    learn_leaf(cluster, entries, leaf_of(cluster->launch, from->seen, cluster->index), false);
    learn_leaf(cluster, entries, leaf_of(cluster->launch, from->fenced, cluster->index), true);
}

Knowledge sim_knowledge_of(const Launch *launch, const GridClock *clock, uint64_t cluster, uint32_t agent) {
    Knowledge fenced = {.fenced = entry_of(leaf_of(launch, clock->fenced, cluster), agent).seen};
    return later_knowledge(entry_of(leaf_of(launch, clock->seen, cluster), agent), fenced);
}

bool sim_has_heard_from(const Launch *launch, const GridClock *clock, uint64_t cluster) {
    return leaf_of(launch, clock->seen, cluster);
}
