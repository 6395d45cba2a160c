// Finds conflicting accesses that nothing orders, and missing proxy fences.
#include "sim/machine/race.h"

#include "sim/machine/grid_race.h"
#include "sim/machine/memory.h"
#include "sim/machine/report.h"
#include "sim/machine/undefined.h"

// A cluster remembers every access to its last 2 MB of global memory. grid_race.c keeps fewer, for all of it.
enum { PAGE_CELLS = 16, PAGE_BYTES = PAGE_CELLS * CELL_BYTES, MOST_PAGES = (2 << 20) / PAGE_BYTES, BUCKETS = 2048 };

typedef struct Page {
    uint64_t number;
    struct Page *next, *younger;
    Cell cells[PAGE_CELLS];
} Page;

// The cells of the global memory that one cluster has used, and spare parts for all its cells.
typedef struct Shadow {
    Page *buckets[BUCKETS], *last, *oldest, *youngest;
    size_t page_count;
    MarkList *spare_marks;
    History *spare_parts[CELL_BYTES]; // by the size of a part, and linked through since.next
} Shadow;

static Shadow *shadow_of(Cluster *cluster) {
    if (!cluster->shadow) cluster->shadow = sim_allocate(cluster, sizeof(Shadow));
    return cluster->shadow;
}

ALWAYS_INLINE bool by_threads(const Cluster *cluster, const Mark *mark) {
    return mark->agent < cluster->thread_count;
}

ALWAYS_INLINE bool all_know(const Access *access, uint32_t agent, uint32_t time) {
    for (int i = 0; i < access->view_count; i++)
        if (access->views[i][agent].seen < time) return false;
    return true;
}

// The lanes of a mark by threads that the access is not known to follow.
ALWAYS_INLINE uint32_t unordered_lanes(const Access *access, const Mark *mark) {
    uint32_t lanes = mark->who;
    if (mark->agent == access->warp->first_agent) lanes &= ~(1U << access->lane);
    EACH_LANE (lane, lanes)
        if (all_know(access, mark->agent + lane, mark->time)) lanes &= ~(1U << lane);
    return lanes;
}

ALWAYS_INLINE bool comes_after(const Access *access, const Mark *mark) {
    if (!mark->time) return true;
    if (by_threads(access->warp->cluster, mark)) return !unordered_lanes(access, mark);
    return all_know(access, mark->agent, mark->time) || (access->in_order && mark->agent == access->mark.agent);
}

bool sim_comes_after(const Access *access, const Mark *mark) {
    return comes_after(access, mark);
}

const char *sim_describe_mark(Cluster *cluster, const Mark *mark, const char *verb) {
    uint32_t thread = by_threads(cluster, mark) ? mark->agent + first_lane(mark->who) : mark->who;
    return format_string(&cluster->context, "%s %s (%s)",
                         sim_name_thread(&cluster->warps[thread / WARP_LANES], (int)(thread % WARP_LANES)), verb,
                         sim_name_instruction(cluster, &cluster->launch->kernel->code[mark->pc]));
}

static bool writes(const Mark *mark) {
    return is_write((AccessKind)mark->kind);
}

static const char *name_target(const Access *access) {
    Cluster *cluster = access->warp->cluster;
    const Place *place = access->place;
    if (!place)
        return format_string(&cluster->context, "lane %zu, column %zu of tensor memory", access->offset >> 16,
                             access->offset & 0xFFFF);
    if (place->space == SPACE_GLOBAL) return sim_name_global(cluster, place->address + access->offset);
    const char *name = sim_name_shared(cluster, access->warp->at, (uint32_t)(place->address + access->offset));
    if (place->block == access->warp->block) return name;
    return format_string(&cluster->context, "%s in the block of rank %d", name, place->block->rank);
}

static const char *missing_wait(AgentKind kind) {
    switch (kind) {
    case AGENT_COPY: return "cp.async.wait_group";
    case AGENT_BULK_READ:
    case AGENT_BULK_WRITE: return "cp.async.bulk.wait_group";
    case AGENT_MBARRIER: return "a wait on its mbarrier";
    case AGENT_WGMMA: return "wgmma.wait_group";
    case AGENT_TCGEN05: return "tcgen05.commit and a wait on the mbarrier";
    case AGENT_TMEM_LOAD: return "tcgen05.wait::ld";
    default: return "tcgen05.wait::st";
    }
}

static _Noreturn void report_conflict(const Access *access, Mark earlier) {
    Warp *warp = access->warp;
    Cluster *cluster = warp->cluster;
    const char *verb = writes(&access->mark) ? "writes" : "reads", *target = name_target(access);
    if (by_threads(cluster, &earlier)) {
        earlier.who = unordered_lanes(access, &earlier);
    } else {
        const Agent *agent = &cluster->agents[earlier.agent];
        const char *issue = sim_describe_mark(cluster, &earlier, "issued");
        if (!access->place && access->views[0] != warp->clock && warp->clock[earlier.agent].seen >= earlier.time)
            sim_fault(warp, access->lane, TILECC_SIM_ASYNC,
                      "this %s %s without tcgen05.fence::after_thread_sync since it waited for the operation that %s",
                      verb, target, issue);
        bool waited = (agent->owner ? agent->owner : warp)->clock[earlier.agent].seen >= earlier.time;
        if (!waited && !access->place && agent->owner && agent->owner->tensor_clock[earlier.agent].seen >= earlier.time)
            sim_fault(warp, access->lane, TILECC_SIM_ASYNC,
                      "this %s %s, but tcgen05.fence::before_thread_sync has not followed the operation that %s", verb,
                      target, issue);
        if (!waited)
            sim_fault(warp, access->lane, TILECC_SIM_ASYNC,
                      "this %s %s while an asynchronous operation may still be %s it: %s must come between this and "
                      "the operation that %s",
                      verb, target, writes(&earlier) ? "writing" : "reading", missing_wait(agent->kind), issue);
    }
    sim_fault(warp, access->lane, TILECC_SIM_RACE, "race: this %s %s, which %s, and no barrier orders the two", verb,
              target, sim_describe_mark(cluster, &earlier, writes(&earlier) ? "writes" : "reads"));
}

static void check_proxy_fence(const Access *access, const Mark *earlier) {
    Cluster *cluster = access->warp->cluster;
    uint32_t agent = earlier->agent;
    if (by_threads(cluster, earlier))
        agent += first_lane(earlier->who);
    else if (cluster->agents[agent].kind != AGENT_COPY)
        return;
    for (int i = 0; i < access->view_count; i++)
        if (access->views[i][agent].fenced < earlier->time)
            sim_fault(access->warp, access->lane, TILECC_SIM_ASYNC,
                      "this %s %s through the async proxy, but no fence.proxy.async has followed since %s",
                      writes(&access->mark) ? "writes" : "reads", name_target(access),
                      sim_describe_mark(cluster, earlier, writes(earlier) ? "wrote it" : "read it"));
}

// Other compilers' kernels seldom fence a read, so only one that names its buffer is held to that.
static void check_fenced_reads(const Access *access, const History *history) {
    const Cluster *cluster = access->warp->cluster;
    for (const MarkList *node = &history->since; node; node = node->next) {
        const Mark *mark = &node->mark;
        if (mark->time && mark->kind == ACCESS_READ && by_threads(cluster, mark) &&
            cluster->launch->kernel->code[mark->pc].from->buffers[0])
            check_proxy_fence(access, mark);
    }
}

static void push_mark(Cluster *cluster, History *history, const Mark *mark) {
    Shadow *shadow = shadow_of(cluster);
    MarkList *node = shadow->spare_marks;
    if (node)
        shadow->spare_marks = node->next;
    else
        node = sim_allocate(cluster, sizeof *node);
    *node = (MarkList){*mark, history->since.next};
    history->since.next = node;
}

ALWAYS_INLINE void add_mark(Cluster *cluster, History *history, const Mark *mark) {
    for (MarkList *node = &history->since; node; node = node->next) {
        Mark *old = &node->mark;
        if (old->time && (old->agent != mark->agent || old->kind != mark->kind)) continue;
        if (old->time == mark->time && by_threads(cluster, mark))
            old->who |= mark->who;
        else
            *old = *mark;
        return;
    }
    push_mark(cluster, history, mark);
}

ALWAYS_INLINE void forget_marks(Cluster *cluster, History *history) {
    history->since.mark.time = 0;
    for (MarkList *node; (node = history->since.next);) {
        history->since.next = node->next;
        node->next = cluster->shadow->spare_marks;
        cluster->shadow->spare_marks = node;
    }
}

// Whether the access follows some write of the value that is there.
static bool follows_echo(const Access *access, const History *history) {
    for (const MarkList *node = &history->since; node; node = node->next) {
        const Mark *mark = &node->mark;
        if (!mark->time || mark->kind != ACCESS_ECHO) continue;
        if (by_threads(access->warp->cluster, mark) ? unordered_lanes(access, mark) != mark->who
                                                    : comes_after(access, mark))
            return true;
    }
    return false;
}

bool sim_repeats_value(const Access *access) {
    return access->mark.kind == ACCESS_WRITE && access->new_data &&
           !memcmp(access->place->data + access->offset, access->new_data + access->offset, access->bytes);
}

static void add_echo(const Access *access, History *history) {
    Mark echo = access->mark;
    echo.kind = ACCESS_ECHO;
    add_mark(access->warp->cluster, history, &echo);
}

// Handles an access that is not known to follow the last write. Returns whether it is an echo of that write.
static bool excuse_or_report(const Access *access, History *history) {
    if (!writes(&access->mark) && follows_echo(access, history)) return false;
    if (!sim_repeats_value(access)) report_conflict(access, history->write);
    add_echo(access, history);
    return true;
}

// The buffer that an instruction's comment names for a byte of shared memory, or NULL.
static const SharedBuffer *buffer_meant(const Launch *launch, const Instruction *in, uint32_t offset) {
    for (int i = 0; i < COUNT_OF(in->from->buffers); i++)
        if (in->from->buffers[i] && buffer_holds(launch, in->from->buffers[i], offset, 1)) return in->from->buffers[i];
    return NULL;
}

// What another buffer has left behind is no value of this one. A write that names no buffer may be any's.
static void undefine_leftovers(const Access *access, const History *history) {
    const Launch *launch = access->warp->cluster->launch;
    uint32_t offset = (uint32_t)(access->place->address + access->offset);
    const Mark *last = &history->write;
    for (const MarkList *node = &history->since; node; node = node->next) {
        if (!node->mark.time || node->mark.kind != ACCESS_STRONG_WRITE) continue;
        const SharedBuffer *updated = buffer_meant(launch, &launch->kernel->code[node->mark.pc], offset);
        if (!updated || updated == access->recycled) return;
        last = &node->mark;
    }
    const SharedBuffer *written = last->time ? buffer_meant(launch, &launch->kernel->code[last->pc], offset) : NULL;
    if (written && written != access->recycled) memset(access->place->undefined + access->offset, 0xFF, access->bytes);
}

// Returns whether the access is now the history's last write.
ALWAYS_INLINE bool record_in(Access *access, History *history) {
    static const uint8_t CONFLICTS[] = {
        [ACCESS_READ] = 1 << ACCESS_STRONG_WRITE,
        [ACCESS_WRITE] = 0xFF,
        [ACCESS_STRONG_READ] = 0,
        [ACCESS_STRONG_WRITE] = 1 << ACCESS_READ | 1 << ACCESS_ECHO,
    };
    Cluster *cluster = access->warp->cluster;
    if (!comes_after(access, &history->write)) {
        if (excuse_or_report(access, history)) return false;
    } else if (access->async_proxy && history->write.time) {
        check_proxy_fence(access, &history->write);
    }
    if (access->recycled) undefine_leftovers(access, history);
    unsigned conflicts = CONFLICTS[access->mark.kind];
    bool is_echo = false;
    for (const MarkList *node = &history->since; node; node = node->next) {
        if (!(conflicts >> node->mark.kind & 1) || comes_after(access, &node->mark)) continue;
        is_echo = node->mark.kind == ACCESS_ECHO && sim_repeats_value(access);
        if (!is_echo) report_conflict(access, node->mark);
    }
    if (is_echo) {
        add_echo(access, history);
        return false;
    }
    if (access->async_proxy && writes(&access->mark)) check_fenced_reads(access, history);
    if (access->mark.kind != ACCESS_WRITE) {
        add_mark(cluster, history, &access->mark);
        return false;
    }
    forget_marks(cluster, history);
    history->write = access->mark;
    return true;
}

void sim_record_in(Access *access, History *history) {
    record_in(access, history);
}

static void release_parts(Cluster *cluster, Cell *cell) {
    for (int i = 0; i * cell->part_bytes < CELL_BYTES; i++) forget_marks(cluster, &cell->parts[i]);
    History **spare = &cluster->shadow->spare_parts[cell->part_bytes];
    cell->parts->since.next = (MarkList *)*spare;
    *spare = cell->parts;
    cell->parts = NULL;
}

static void split_cell(Cluster *cluster, Cell *cell, int part_bytes) {
    History **spare = &shadow_of(cluster)->spare_parts[part_bytes], *parts = *spare;
    if (parts)
        *spare = (History *)parts->since.next;
    else
        parts = sim_allocate(cluster, sizeof(History) * (size_t)(CELL_BYTES / part_bytes));
    for (int i = 0; i * part_bytes < CELL_BYTES; i++) {
        const History *from = cell->parts ? &cell->parts[i * part_bytes / cell->part_bytes] : &cell->whole;
        parts[i] = (History){from->write, {from->since.mark, NULL}};
        for (const MarkList *node = from->since.next; node; node = node->next)
            push_mark(cluster, &parts[i], &node->mark);
    }
    if (cell->parts) release_parts(cluster, cell);
    forget_marks(cluster, &cell->whole);
    cell->parts = parts;
    cell->part_bytes = part_bytes;
}

static void record_in_parts(Access *access, Cell *cell, int start, int bytes) {
    int grain = (start | bytes) & -(start | bytes);
    if (!cell->parts || grain < cell->part_bytes) split_cell(access->warp->cluster, cell, grain);
    int shift = __builtin_ctz((unsigned)cell->part_bytes);
    bool uniform = bytes == CELL_BYTES;
    access->bytes = (size_t)cell->part_bytes;
    for (int at = start; at < start + bytes; at += cell->part_bytes, access->offset += access->bytes)
        uniform &= record_in(access, &cell->parts[at >> shift]);
    if (!uniform) return;
    cell->whole.write = access->mark;
    release_parts(access->warp->cluster, cell);
}

static Page **bucket_of(Shadow *shadow, uint64_t number) {
    return &shadow->buckets[(number * UINT64_C(0x9E3779B97F4A7C15) >> 32) % BUCKETS];
}

static Page *forget_oldest_page(Cluster *cluster, Shadow *shadow) {
    Page *page = shadow->oldest, **link = bucket_of(shadow, page->number);
    while (*link != page) link = &(*link)->next;
    *link = page->next;
    shadow->oldest = page->younger;
    for (Cell *cell = page->cells; cell < page->cells + PAGE_CELLS; cell++) {
        if (cell->parts) release_parts(cluster, cell);
        forget_marks(cluster, &cell->whole);
    }
    return memset(page, 0, sizeof *page);
}

static Page *add_page(Cluster *cluster, Shadow *shadow, uint64_t number) {
    Page *page =
        shadow->page_count++ < MOST_PAGES ? sim_allocate(cluster, sizeof(Page)) : forget_oldest_page(cluster, shadow);
    page->number = number;
    page->next = *bucket_of(shadow, number);
    *(shadow->youngest ? &shadow->youngest->younger : &shadow->oldest) = page;
    return shadow->youngest = *bucket_of(shadow, number) = page;
}

static Cell *global_cell(Cluster *cluster, uint64_t address) {
    Shadow *shadow = shadow_of(cluster);
    uint64_t number = address / PAGE_BYTES;
    if (!shadow->last || shadow->last->number != number) {
        Page *page = *bucket_of(shadow, number);
        while (page && page->number != number) page = page->next;
        shadow->last = page ? page : add_page(cluster, shadow, number);
    }
    return &shadow->last->cells[address % PAGE_BYTES / CELL_BYTES];
}

ALWAYS_INLINE void record_in_cells(Access *access, const Place *place, size_t bytes) {
    if (place->block && access->mark.kind != ACCESS_WRITE && access->warp->cluster->launch->kernel->has_overlaps) {
        const SharedBuffer *buffer =
            buffer_meant(access->warp->cluster->launch, access->warp->at, (uint32_t)place->address);
        if (buffer && buffer->overlaps) access->recycled = buffer;
    }
    for (size_t done = 0, step; done < bytes; done += step) {
        uint64_t address = place->address + done;
        size_t start = address % CELL_BYTES;
        step = bytes - done < CELL_BYTES - start ? bytes - done : CELL_BYTES - start;
        Cell *cell = place->block ? &place->block->memory.cells[address / CELL_BYTES]
                                  : global_cell(access->warp->cluster, address);
        if (access->lane_bytes && step > access->lane_bytes) step = access->lane_bytes;
        move_to_offset(access, done);
        access->bytes = step;
        if (step == CELL_BYTES && !cell->parts)
            record_in(access, &cell->whole);
        else
            record_in_parts(access, cell, (int)start, (int)step);
    }
}

static void record_global(Access *access, const Place *place, size_t bytes) {
    sim_check_earlier_kernels(access, bytes);
    if (!atomic_load_explicit(&place->range->watched, memory_order_relaxed)) return;
    record_in_cells(access, place, bytes);
    sim_record_in_grid(access, bytes);
    if (access->mark.kind == ACCESS_WRITE) sim_note_written(place, bytes);
}

void sim_record(Access *access, const Place *place, size_t bytes, const void *new_data) {
    if (!place->watched) return;
    access->place = place;
    access->new_data = new_data;
    access->recycled = NULL;
    if (place->block)
        record_in_cells(access, place, bytes);
    else if (bytes)
        record_global(access, place, bytes);
}
