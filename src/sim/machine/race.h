// Who last used each byte, and whether a new access is known to come after them.
//
// A cell stands for 16 bytes. It keeps one history until something touches a part of it, and then one for each part.
#ifndef TILECC_SIM_MACHINE_RACE_H
#define TILECC_SIM_MACHINE_RACE_H

#include "sim/machine/machine.h"

enum { CELL_BYTES = 16 };

typedef enum {
    ACCESS_READ,
    ACCESS_WRITE,
    ACCESS_STRONG_READ, // strong accesses never race with each other
    ACCESS_STRONG_WRITE,
    ACCESS_ECHO, // a write of the value that an unordered write had just put there
} AccessKind;

static inline bool is_write(AccessKind kind) {
    return kind != ACCESS_READ && kind != ACCESS_STRONG_READ;
}

typedef struct {
    uint32_t time;  // 0 for no access
    uint32_t agent; // for threads, the first of the warp
    uint32_t who;   // for threads, a set of lanes; otherwise the thread that issued the operation
    uint32_t pc : 28, kind : 4;
} Mark;

typedef struct MarkList {
    Mark mark;
    struct MarkList *next;
} MarkList;

typedef struct {
    Mark write;
    MarkList since; // at most one of each kind for each warp or asynchronous agent
} History;

typedef struct Cell {
    History whole;
    History *parts;
    int part_bytes;
} Cell;

// Memory that has passed its bounds check.
typedef struct {
    Space space;               // global, shared or local
    uint8_t *data, *undefined; // `undefined` has a bit for each bit, and is NULL for global memory
    Block *block;
    uint64_t address;   // within the block or the thread, unless global
    bool watched;       // sim_record has something to do
    const Range *range; // of global memory
} Place;

typedef struct {
    Warp *warp;
    int lane;
    Mark mark;
    const Knowledge *views[WARPGROUP_WARPS]; // each must know of an earlier access
    int view_count;
    bool async_proxy; // ordinary accesses must be followed by a proxy fence
    bool in_order;    // it follows its own agent's earlier operations

    // What is being recorded. Without a place it is tensor memory, and `offset` is a tensor-memory address.
    const Place *place;
    const uint8_t *new_data;
    size_t offset, bytes;
    size_t lane_bytes;            // if not 0, the place is global, and each lane in turn uses this much of it
    const SharedBuffer *recycled; // the buffer being read, if others use its bytes too
} Access;

static inline uint32_t current_pc(const Warp *warp) {
    return (uint32_t)(warp->at - warp->cluster->launch->kernel->code);
}

// An access by one thread, at the instruction that its warp is at.
static inline Access sim_access(Warp *warp, uint32_t lane, AccessKind kind) {
    Mark mark = {warp->now, warp->first_agent, 1U << lane, current_pc(warp), kind};
    return (Access){warp, (int)lane, mark, {warp->clock}, .view_count = 1};
}

static inline void move_to_lane(Access *access, uint32_t lane) {
    access->lane = (int)lane;
    access->mark.who = 1U << lane;
}

static inline void move_to_offset(Access *access, size_t offset) {
    access->offset = offset;
    if (access->lane_bytes) move_to_lane(access, (uint32_t)(offset >> __builtin_ctzll(access->lane_bytes)));
}

// An access by an asynchronous operation that the thread issues.
static inline Access sim_async_access(Warp *warp, uint32_t lane, AccessKind kind, uint32_t agent, uint32_t time) {
    Mark mark = {time, agent, warp->first_agent + lane, current_pc(warp), kind};
    bool async_proxy = warp->cluster->launch->strict && warp->cluster->agents[agent].kind != AGENT_COPY;
    return (Access){warp, (int)lane, mark, {warp->clock}, .view_count = 1, .async_proxy = async_proxy};
}

// Checks and records an access. For a write, call it before the bytes change, with the new ones (or NULL).
void sim_record(Access *access, const Place *place, size_t bytes, const void *new_data);

void sim_record_in(Access *access, History *history);

// Whether what is being recorded is a plain write of the bytes that are there.
bool sim_repeats_value(const Access *access);

// Whether the access is known to come after the marked one.
bool sim_comes_after(const Access *access, const Mark *mark);

// What the marked access was, and who made it.
const char *sim_describe_mark(Cluster *cluster, const Mark *mark, const char *verb);

#endif
