// Keeps the clocks of flags, and passes them to and from warps.
#include "sim/machine/flag.h"

#include "sim/machine/clock.h"

enum { WORD_BYTES = 4 };

// A node of a hash trie. The launch has one for the scope of the GPU, and each cluster one for the rest.
typedef struct Flag {
    uint64_t key;
    struct Flag *children[4];
    uint64_t last_writer;
    GridClock clock;
} Flag;

// Only the scopes that the kernel names are kept: two that meet do so in the narrower of them.
#define EACH_SCOPE(scope, warp)                                                                                        \
    EACH_LANE (scope, (warp)->cluster->launch->kernel->scopes & ((2U << (warp)->at->scope) - 1))

static Flag *find_flag(Warp *warp, const Place *place, uintptr_t word, Scope scope, bool creates) {
    Cluster *cluster = warp->cluster;
    bool own = place->space != SPACE_GLOBAL || scope != SCOPE_GPU;
    uint64_t key = (uint64_t)word << 5 | (scope == SCOPE_BLOCK ? (uint64_t)warp->block->rank : MAX_CLUSTER + scope);
    Flag **link = own ? &cluster->flags : &cluster->launch->flags;
    for (uint64_t hash = key * UINT64_C(0x9E3779B97F4A7C15); *link && (*link)->key != key; hash <<= 2)
        link = &(*link)->children[hash >> 62];
    if (*link || !creates) return *link;
    Flag *flag = own ? sim_allocate(cluster, sizeof *flag) : NEW(&cluster->context, Flag);
    flag->key = key;
    if (own) sim_hold_grid_clock(cluster, &flag->clock);
    return *link = flag;
}

// A relaxed write passes on what its thread knows, so far as a fence in its block has covered that.
static void gather_release(Warp *warp, uint32_t lanes, const Knowledge *fenced, GridClock *into) {
    Cluster *cluster = warp->cluster;
    if (!cluster->spare_clock) cluster->spare_clock = sim_new_clock(cluster);
    Clock known = cluster->spare_clock;
    sim_publish(warp, lanes, known);
    for (uint32_t i = 0; fenced && i < cluster->agent_count; i++)
        if (known[i].seen > fenced[i].seen) known[i].seen = fenced[i].seen;
    sim_join_grid_clock(cluster, into, grid_clock_of(fenced ? fenced : known));
    sim_add_own_entries(cluster, into, known);
    sim_clear_clock(cluster, known);
}

void sim_begin_flags(FlagAccess *access, Warp *warp, uint32_t lanes, unsigned use) {
    Launch *launch = warp->cluster->launch;
    const Instruction *in = warp->at;
    *access = (FlagAccess){.warp = warp, .use = use, .active = launch->kernel->uses & USES_RELEASES};
    if (!access->active) return;
    EACH_SCOPE (scope, warp) {
        const Knowledge *fenced = in->order & ORDER_RELEASE ? NULL : warp->block->released[scope];
        if (use & FLAG_WRITE && (in->order & ORDER_RELEASE || fenced))
            gather_release(warp, lanes, fenced, &access->released[scope]);
    }
    access->locked = in->space <= SPACE_GLOBAL;
    if (access->locked) sim_lock(warp->cluster, &launch->flag_lock);
}

// An update adds to what earlier writes released. A store by another warp replaces it.
static void use_flag(FlagAccess *access, const Place *place, uintptr_t word, Scope scope, bool whole) {
    Cluster *cluster = access->warp->cluster;
    Flag *flag = find_flag(access->warp, place, word, scope, access->released[scope].seen);
    if (!flag) return;
    if (access->use & FLAG_READ) sim_join_grid_clock(cluster, &access->observed[scope], &flag->clock);
    if (!(access->use & FLAG_WRITE)) return;
    uint64_t writer = cluster->index * MAX_CLUSTER * MAX_WARPS + (uint64_t)access->warp->id;
    bool updates = access->warp->at->order & ORDER_UPDATE;
    if (!updates && whole && flag->last_writer != writer) sim_clear_grid_clock(cluster, &flag->clock);
    flag->last_writer = writer;
    sim_join_grid_clock(cluster, &flag->clock, &access->released[scope]);
}

void sim_use_flags(FlagAccess *access, const Place *place, size_t bytes) {
    if (!access->active) return;
    uintptr_t start = (uintptr_t)place->data;
    for (uintptr_t word = start / WORD_BYTES; word * WORD_BYTES < start + bytes; word++)
        EACH_SCOPE (scope, access->warp) use_flag(access, place, word, (Scope)scope, bytes >= WORD_BYTES);
}

static void acquire(Warp *warp, const GridClock *released) {
    sim_join_grid_clock(warp->cluster, grid_clock_of(warp->clock), released);
    sim_learn_own_entries(warp->cluster, warp->clock, released);
}

void sim_end_flags(FlagAccess *access) {
    if (!access->active) return;
    Warp *warp = access->warp;
    Cluster *cluster = warp->cluster;
    if (access->locked) sim_unlock(cluster);
    EACH_SCOPE (scope, warp) {
        if (warp->at->order & ORDER_ACQUIRE || !cluster->launch->strict)
            acquire(warp, &access->observed[scope]);
        else if (cluster->launch->kernel->uses & USES_FENCES)
            sim_join_grid_clock(cluster, &warp->block->observed[scope], &access->observed[scope]);
        sim_clear_grid_clock(cluster, &access->observed[scope]);
        sim_clear_grid_clock(cluster, &access->released[scope]);
    }
}

// Much tested code fences in one thread and sets or polls the flag in another, with a barrier between. The hardware
// allows that, so the two halves of a fence are kept for the block.
void sim_fence_flags(Warp *warp, uint32_t lanes) {
    Block *block = warp->block;
    EACH_SCOPE (scope, warp)
        if (warp->at->order & ORDER_ACQUIRE) acquire(warp, &block->observed[scope]);
    if (!(warp->at->order & ORDER_RELEASE)) return;
    EACH_SCOPE (scope, warp) {
        if (!block->released[scope]) block->released[scope] = sim_new_clock(warp->cluster);
        sim_publish(warp, lanes, block->released[scope]);
    }
}
