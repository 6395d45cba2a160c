// Finds races through global memory across the whole launch, and with the kernels that the launch overlaps.
//
// race.c keeps every access, but only for one cluster and its recent traffic. Here each piece of memory that the kernel
// may write keeps a few *stamps* for good: its last write, and since then two each of the reads, strong reads, strong
// writes and echoes. The two are of different clusters, so a cluster that has synchronised with none always meets one.
//
// A page holds a layer of stamps for each of these, made when first needed. A stamp stands for 16 bytes, or for fewer
// once anything has used fewer in that page. An output that is stored in vectors thus costs 3/4 of its own size.
#include "sim/machine/grid_race.h"

#include "sim/machine/clock.h"
#include "sim/machine/report.h"

enum { PAGE_BYTES = 1024, KEPT = 2, LAST_WRITE = 2 * ACCESS_WRITE, LAYERS = KEPT * (ACCESS_ECHO + 1) };
enum { LEAST_BUCKETS = 64, MOST_BUCKETS = 1 << 18 };

// Who else has written the value of a write, unordered with it.
typedef enum { ECHO_NONE, ECHO_IN_CLUSTER, ECHO_IN_GRID } Echo;

typedef struct __attribute__((packed, aligned(4))) {
    uint64_t agent : 42, pc : 20, echo : 2; // agents are numbered through the grid, cluster by cluster
    uint32_t time;                          // 0 for no access
} Stamp;

typedef struct GridPage {
    uint64_t number;
    struct GridPage *next;
    pthread_mutex_t lock; // guards the rest, and the page's memory while it is written
    int shift;            // a stamp stands for 2^shift bytes
    unsigned made;        // the layers that exist
    Stamp *layers[LAYERS];
} GridPage;

// An access at one stamp's worth of memory.
typedef struct {
    Access *access;
    Cluster *cluster;
    GridPage *page;
    Stamp stamp;
    uint64_t first_agent; // of the cluster
    uint64_t own_thread;  // the access's agent, if that is a thread
    size_t index;
} Check;

void sim_prepare_grid_races(Context *context, Launch *launch) {
    uint64_t pages = 0;
    for (const Range *range = launch->ranges; range < launch->ranges + launch->range_count; range++)
        if (range->watched) pages += (range->end - range->start) / PAGE_BYTES;
    for (launch->bucket_count = LEAST_BUCKETS; launch->bucket_count < pages && launch->bucket_count < MOST_BUCKETS;)
        launch->bucket_count *= 2;
    launch->pages = allocate(context, sizeof *launch->pages * launch->bucket_count);
}

static GridPage *find_page(Cluster *cluster, uint64_t number) {
    if (cluster->last_page && cluster->last_page->number == number) return cluster->last_page;
    const Launch *launch = cluster->launch;
    _Atomic(GridPage *) *bucket = &launch->pages[number & (launch->bucket_count - 1)];
    for (GridPage *first = *bucket, *fresh = NULL;;) {
        for (GridPage *page = first; page; page = page->next)
            if (page->number == number) return cluster->last_page = page;
        if (!fresh) fresh = NEW(&cluster->context, GridPage);
        *fresh = (GridPage){number, first, PTHREAD_MUTEX_INITIALIZER, .shift = __builtin_ctz(CELL_BYTES)};
        if (atomic_compare_exchange_strong(bucket, &first, fresh)) return cluster->last_page = fresh;
    }
}

static void refine(Cluster *cluster, GridPage *page, int shift) {
    Stamp *finer[LAYERS] = {0};
    EACH_LANE (layer, page->made) {
        finer[layer] = NEW_ARRAY(&cluster->context, Stamp, PAGE_BYTES >> shift);
        for (int i = 0; i < PAGE_BYTES >> shift; i++) finer[layer][i] = page->layers[layer][i >> (page->shift - shift)];
    }
    memcpy((void *)page->layers, (const void *)finer, sizeof finer);
    page->shift = shift;
}

ALWAYS_INLINE Stamp *stamp_in(const Check *check, int layer) {
    GridPage *page = check->page;
    if (!page->layers[layer]) {
        page->layers[layer] = NEW_ARRAY(&check->cluster->context, Stamp, PAGE_BYTES >> page->shift);
        page->made |= 1U << layer;
    }
    return &page->layers[layer][check->index];
}

static unsigned layers_of(AccessKind kind) {
    return ((1U << KEPT) - 1) << KEPT * kind;
}

static bool is_own(const Check *check, const Stamp *stamp) {
    return stamp->agent - check->first_agent < check->cluster->agent_capacity;
}

static uint64_t cluster_of(const Check *check, const Stamp *stamp) {
    return (uint64_t)stamp->agent / check->cluster->agent_capacity;
}

static uint32_t agent_of(const Check *check, const Stamp *stamp) {
    return (uint32_t)((uint64_t)stamp->agent % check->cluster->agent_capacity);
}

static const GridClock *view_of(const Check *check) {
    return grid_clock_of(check->access->warp->clock);
}

static Knowledge knowledge_of(const Check *check, const Stamp *stamp) {
    return sim_knowledge_of(check->cluster->launch, view_of(check), cluster_of(check, stamp), agent_of(check, stamp));
}

static bool follows_access(const Check *check, const Stamp *stamp) {
    if (!is_own(check, stamp)) return view_of(check)->seen && knowledge_of(check, stamp).seen >= stamp->time;
    Mark mark = {.time = stamp->time, .agent = (uint32_t)(stamp->agent - check->first_agent)};
    if (mark.agent < check->cluster->thread_count) {
        mark.who = 1U << mark.agent % WARP_LANES;
        mark.agent -= mark.agent % WARP_LANES;
    }
    return sim_comes_after(check->access, &mark);
}

ALWAYS_INLINE bool follows(const Check *check, const Stamp *stamp) {
    return !stamp->time || stamp->agent == check->own_thread || follows_access(check, stamp);
}

static const char *describe(const Check *check, const Stamp *stamp, const char *verb) {
    Cluster *cluster = check->cluster;
    const Launch *launch = cluster->launch;
    uint32_t agent = agent_of(check, stamp), threads = (uint32_t)launch->block_warps * WARP_LANES, id[3];
    bool by_thread = agent < cluster->thread_count;
    sim_find_block(launch, cluster_of(check, stamp), by_thread ? (int)(agent / threads) : 0, id);
    const char *who = by_thread                    ? format_string(&cluster->context, "thread %u of ", agent % threads)
                      : launch->cluster_blocks > 1 ? "the cluster of "
                                                   : "";
    return format_string(&cluster->context, "%sblock (%u, %u, %u) %s (%s)", who, id[0], id[1], id[2], verb,
                         sim_name_instruction(cluster, &launch->kernel->code[stamp->pc]));
}

static const char *name_use(const Access *access) {
    Cluster *cluster = access->warp->cluster;
    return format_string(&cluster->context, "%s %s", is_write(access->mark.kind) ? "writes" : "reads",
                         sim_name_global(cluster, access->place->address + access->offset));
}

static _Noreturn void report(const Check *check, const Stamp *stamp, AccessKind kind, const char *why) {
    const Access *access = check->access;
    if (!why && is_own(check, stamp)) why = "no barrier orders the two";
    sim_fault(access->warp, access->lane, TILECC_SIM_RACE, "race: this %s, which %s, and %s", name_use(access),
              describe(check, stamp, is_write(kind) ? "writes" : "reads"),
              why ? why : "no grid barrier, and no release and acquire with the scope of the GPU, orders the two");
}

static Scope scope_of(const Instruction *in) {
    return in->order ? in->scope : SCOPE_GPU;
}

// Two strong accesses do not race if each one's scope holds the other's thread.
static bool share_scope(const Check *check, const Stamp *stamp) {
    const Warp *warp = check->access->warp;
    const Launch *launch = check->cluster->launch;
    Scope mine = scope_of(warp->at), theirs = scope_of(&launch->kernel->code[stamp->pc]);
    if (mine == SCOPE_GPU && theirs == SCOPE_GPU) return true;
    if (!is_own(check, stamp)) return false;
    uint32_t agent = agent_of(check, stamp);
    return (mine != SCOPE_BLOCK && theirs != SCOPE_BLOCK) || agent >= check->cluster->thread_count ||
           check->cluster->warps[agent / WARP_LANES].block == warp->block;
}

static bool is_strong(AccessKind kind) {
    return kind == ACCESS_STRONG_READ || kind == ACCESS_STRONG_WRITE;
}

static void check_since_write(const Check *check, AccessKind kind) {
    unsigned conflicts = layers_of(ACCESS_STRONG_WRITE);
    if (is_write(kind)) conflicts |= layers_of(ACCESS_READ) | layers_of(ACCESS_STRONG_READ) | layers_of(ACCESS_ECHO);
    EACH_LANE (layer, conflicts & check->page->made) {
        const Stamp *stamp = &check->page->layers[layer][check->index];
        AccessKind earlier = (AccessKind)(layer / KEPT);
        bool both_strong = is_strong(kind) && is_strong(earlier);
        if (!stamp->time || (both_strong && share_scope(check, stamp)) || follows(check, stamp)) continue;
        report(check, stamp, earlier, both_strong ? "the scope of one of them leaves out the other's block" : NULL);
    }
}

static void check_proxy_fence(const Check *check, const Stamp *write) {
    const Access *access = check->access;
    if (!write->time || is_own(check, write) || agent_of(check, write) >= check->cluster->thread_count) return;
    if (knowledge_of(check, write).fenced < write->time)
        sim_fault(access->warp, access->lane, TILECC_SIM_ASYNC,
                  "this %s through the async proxy, but no fence.proxy.async has followed since %s", name_use(access),
                  describe(check, write, "wrote it"));
}

ALWAYS_INLINE void forget(const Check *check, unsigned layers) {
    EACH_LANE (layer, layers & check->page->made) check->page->layers[layer][check->index].time = 0;
}

ALWAYS_INLINE void remember(const Check *check, AccessKind kind) {
    Stamp *first = stamp_in(check, KEPT * (int)kind);
    *(is_own(check, first) || follows(check, first) ? first : stamp_in(check, KEPT * (int)kind + 1)) = check->stamp;
}

// Not every echo is kept, so a read passes if it may follow one.
static bool may_follow_echo(const Check *check, const Stamp *write) {
    if (write->echo != ECHO_IN_CLUSTER) return write->echo == ECHO_IN_GRID;
    return is_own(check, write) || sim_has_heard_from(check->cluster->launch, view_of(check), cluster_of(check, write));
}

// Handles an access that is not known to follow the last write. Returns whether it is an echo of that write.
static bool excuse_or_report(const Check *check, Stamp *write) {
    const Access *access = check->access;
    if (!is_write(access->mark.kind) && may_follow_echo(check, write)) return false;
    if (!sim_repeats_value(access)) report(check, write, ACCESS_WRITE, NULL);
    if (write->echo != ECHO_IN_GRID) write->echo = is_own(check, write) ? ECHO_IN_CLUSTER : ECHO_IN_GRID;
    remember(check, ACCESS_ECHO);
    return true;
}

static void check_and_stamp(const Check *check) {
    const Access *access = check->access;
    AccessKind kind = (AccessKind)access->mark.kind;
    Stamp *write = check->page->layers[LAST_WRITE] ? stamp_in(check, LAST_WRITE) : NULL;
    if (write && (!follows(check, write) || (write->echo && sim_repeats_value(access)))) {
        if (excuse_or_report(check, write)) return;
    } else if (write && access->async_proxy) {
        check_proxy_fence(check, write);
    }
    if (write && write->time && access->warp->at->noncoherent && check->cluster->launch->strict)
        report(check, write, ACCESS_WRITE, "ld.global.nc may not see what is written while the kernel runs");
    check_since_write(check, kind);
    if (kind == ACCESS_WRITE) {
        forget(check, ~0U);
        *stamp_in(check, LAST_WRITE) = check->stamp;
        return;
    }
    // A thread comes after the strong writes whose result it has read, even with no acquire: it may reset a counter.
    if (is_strong(kind) && access->warp->at->result_count) forget(check, layers_of(ACCESS_STRONG_WRITE));
    remember(check, kind);
}

static void check_earlier_kernels(Access *access, size_t bytes, const char *why) {
    const Launch *launch = access->warp->cluster->launch;
    uint64_t start = access->place->address;
    tilecc_sim_use least = is_write(access->mark.kind) ? TILECC_SIM_READ : TILECC_SIM_WRITTEN;
    for (const Range *range = launch->ranges; range < launch->ranges + launch->range_count; range++) {
        if (range->earlier < least || range->end <= start || range->start >= start + bytes) continue;
        move_to_offset(access, range->start > start ? range->start - start : 0);
        sim_fault(access->warp, access->lane, TILECC_SIM_RACE,
                  "race: this %s, which an earlier kernel may still be %s: %s", name_use(access),
                  range->earlier == TILECC_SIM_WRITTEN ? "writing" : "reading", why);
    }
}

// A write lands here, under the lock, so that the next one can tell whether it repeats the value.
static void record_in_page(Check *check, size_t done, size_t bytes) {
    Access *access = check->access;
    uint64_t address = access->place->address + done;
    GridPage *page = check->page = find_page(check->cluster, address / PAGE_BYTES);
    int shift = __builtin_ctzll(address | bytes | access->lane_bytes);
    sim_lock(check->cluster, &page->lock);
    if (shift < page->shift) refine(check->cluster, page, shift);
    access->bytes = (size_t)1 << page->shift;
    check->index = address % PAGE_BYTES >> page->shift;
    const Mark *mark = &access->mark;
    bool by_thread = mark->agent < check->cluster->thread_count;
    for (size_t offset = done; offset < done + bytes; offset += access->bytes, check->index++) {
        move_to_offset(access, offset);
        uint64_t agent = check->first_agent + mark->agent + (by_thread ? (uint32_t)access->lane : 0);
        check->stamp = (Stamp){agent, mark->pc, ECHO_NONE, mark->time};
        check->own_thread = by_thread ? agent : UINT64_MAX;
        check_and_stamp(check);
    }
    if (access->mark.kind == ACCESS_WRITE && access->new_data)
        memmove(access->place->data + done, access->new_data + done, bytes);
    sim_unlock(check->cluster);
}

void sim_record_in_grid(Access *access, size_t bytes) {
    Cluster *cluster = access->warp->cluster;
    Check check = {access, cluster, .first_agent = cluster->index * cluster->agent_capacity};
    for (size_t done = 0, step; done < bytes; done += step) {
        size_t room = PAGE_BYTES - (access->place->address + done) % PAGE_BYTES;
        step = bytes - done < room ? bytes - done : room;
        record_in_page(&check, done, step);
    }
}

void sim_check_earlier_kernels(Access *access, size_t bytes) {
    const Warp *warp = access->warp;
    if (!warp->cluster->launch->overlaps) return;
    if (!grid_clock_of(warp->clock)->after_earlier_kernels)
        check_earlier_kernels(access, bytes,
                              "the wait for that kernel (griddepcontrol.wait, which is T.pdl_sync) must come first");
    else if (warp->at->noncoherent && warp->cluster->launch->strict)
        check_earlier_kernels(access, bytes, "ld.global.nc may run before the wait for that kernel");
}
