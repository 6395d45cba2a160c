// The state of a running kernel: a launch has clusters, a cluster has blocks, a block has warps.
//
// One host thread runs a whole cluster, a warp at a time. Every instruction, asynchronous ones too, takes effect at
// once. What makes that sound is the checker: each access is stamped, and another that conflicts with it must be able
// to show that it comes later (clock.h, race.h), whatever order the two happened to run in.
#ifndef TILECC_SIM_MACHINE_MACHINE_H
#define TILECC_SIM_MACHINE_MACHINE_H

#include "base/text.h"
#include "sim/program.h"

#include <pthread.h>
#include <stdatomic.h>

#define EACH_LANE(lane, lanes)                                                                                         \
    for (uint32_t left_##lane = (lanes), lane = 0; left_##lane && (lane = (uint32_t)__builtin_ctz(left_##lane), true); \
         left_##lane &= left_##lane - 1)

enum { NO_LANE = -1, NAMED_BARRIERS = 16, WARPGROUP_WARPS = 4, MAX_WARPS = 32, MAX_CLUSTER = 16, SM_COUNT = 148 };

typedef struct Block Block;
typedef struct Cluster Cluster;

// How far one agent's operations are known to have finished, and how far a proxy fence has followed them.
typedef struct {
    uint32_t seen, fenced;
} Knowledge;

typedef Knowledge *Clock; // one for each agent of the cluster. Each has a GridClock too: see clock.h.

static inline Knowledge later_knowledge(Knowledge a, Knowledge b) {
    return (Knowledge){a.seen > b.seen ? a.seen : b.seen, a.fenced > b.fenced ? a.fenced : b.fenced};
}

typedef struct ClockNode ClockNode;

// See grid_clock.h.
typedef struct GridClock {
    ClockNode *seen, *fenced; // fenced: what had been seen at a proxy fence
    bool after_earlier_kernels;
    struct GridClock *next_held;
} GridClock;

typedef enum {
    AGENT_COPY,
    AGENT_BULK_READ,
    AGENT_BULK_WRITE,
    AGENT_MBARRIER,
    AGENT_WGMMA,
    AGENT_TCGEN05,
    AGENT_TMEM_LOAD,
    AGENT_TMEM_STORE
} AgentKind;

// A stream of asynchronous operations that finish in order.
typedef struct {
    AgentKind kind;
    const Warp *owner; // the warp that can wait for it directly, if one can
    const Block *home;
    uint32_t busy_until; // the time of the last operation that uses the shared memory of `home`
    const Instruction *last;
} Agent;

enum { GROUP_HISTORY = 64 }; // a wait may leave fewer than this pending

// Operations that are committed and waited for in groups.
typedef struct {
    uint32_t agent, time, count; // time: the last that a commit covers
    uint32_t ends[GROUP_HISTORY];
} Groups;

typedef struct {
    uint32_t undefined; // the lanes that hold any undefined bit
    uint32_t partial;   // those of them whose exact bits are in Warp.shadow
    uint32_t written;   // Warp.wgmma_fences, plus 1, when an ordinary instruction last wrote it
    uint32_t busy;      // twice the time of the last wgmma that uses it, plus 1 if as the accumulator
} SlotState;

// The load that an undefined value came from. Without one, it came from a register that was never written.
typedef struct {
    const Instruction *load;
    uint64_t address : 60, space : 4; // a Space, or one of those below
} Origin;

enum { ORIGIN_TENSOR_MEMORY = SPACE_GENERIC, ORIGIN_IDLE_LANE = SPACE_CONSTANT + 1 };

typedef uint32_t Slot[WARP_LANES];

typedef struct {
    Slot *slots, *shadow;
    SlotState *states;
    Origin *origins;
    uint8_t *local, *local_undefined;
} WarpMemory;

// Lanes that are at the same instruction.
typedef struct {
    int pc;
    uint32_t lanes;
} Path;

// Why a warp is not moving.
typedef struct {
    const Instruction *at;
    void (*explain)(const Warp *warp, Text *text);
    const void *object;
    uint32_t value;
} Wait;

typedef enum { MEETING_NONE, MEETING_ARRIVED, MEETING_OVER } Meeting;

enum { POLL_MEMORY = 64 };

struct Warp {
    WarpMemory memory;
    Cluster *cluster;
    Block *block;
    int index, id; // in its block, and in its cluster
    const Instruction *at;
    Path paths[WARP_LANES]; // in order of pc
    int path_count;
    uint32_t alive;
    Wait wait;
    uint64_t executed, executed_at_poll;
    uint32_t polls[POLL_MEMORY];

    uint32_t now, first_agent;
    Clock clock;
    Clock released;     // what it could pass on at its last fence, or NULL
    Clock tensor_clock; // what tcgen05 instructions may rely on

    uint32_t arriving, held;   // lanes at a named barrier before the whole warp is, and until it completes
    uint32_t votes, reduction; // of bar.red
    int barrier;
    uint32_t barrier_threads;
    uint32_t syncing; // lanes at bar.warp.sync
    uint32_t cluster_arriving, cluster_arrivals, cluster_waits[WARP_LANES];
    Meeting meeting; // at an instruction that several warps run together
    const Instruction *meeting_at;

    Groups *copies[WARP_LANES], *bulk_copies[WARP_LANES], wgmmas;
    uint32_t wgmma_fences, wgmma_issued, wgmma_finished;
    uint32_t tcgen05_agent, tcgen05_time; // the agents for loads and stores follow the one for mma and cp
    int registers;
};

typedef struct {
    uint32_t arrived, waiters; // sets of warps
    uint32_t threads, expected, votes, voters;
    Clock clock;
} NamedBarrier;

typedef struct {
    uint8_t *shared, *undefined;
    struct Cell *cells;
} BlockMemory;

// The last time that a warp of another block used a block's shared memory.
typedef struct {
    uint32_t time;
    const Instruction *at;
    uint32_t lane;
} Visit;

struct Block {
    BlockMemory memory;
    Cluster *cluster;
    uint32_t id[3];
    int rank, live_warps, spare_registers;
    Warp *warps;
    NamedBarrier barriers[NAMED_BARRIERS];
    Clock departed;                  // what its exited threads knew
    Clock released[SCOPE_COUNT];     // what its fences have covered, or NULL
    GridClock observed[SCOPE_COUNT]; // what its relaxed reads have found, for a fence to acquire
    Visit *visits, *arrivals;        // each other warp's last use of its memory, and last arrival on its mbarriers
    struct Mbarrier *mbarriers;
    struct TensorMemory *tensor_memory;
};

typedef struct {
    const char *name;
    uintptr_t start, end;
    int element_bits;
    bool read_only;
    tilecc_sim_use earlier;
    uint8_t *written;
    atomic_bool watched; // the kernel may write it, so accesses are recorded
} Range;

typedef struct {
    const tilecc_sim_module *module;
    const SimKernel *kernel;
    const tilecc_sim_launch *request;
    bool strict;
    bool overlaps; // earlier kernels may still use some range
    uint32_t cluster_shape[3], clusters_across[3];
    uint64_t cluster_count;
    int block_threads, block_warps, cluster_blocks;
    uint32_t dynamic_start, shared_end;
    int start_registers; // 0 if setmaxnreg has no effect
    uint8_t *parameters, *variables;
    Range *ranges;
    int range_count;
    SlotState *first_states;

    // What clusters share as they run. Its memory is that of whichever cluster needed it, and lasts as long as the
    // launch.
    _Atomic(struct GridPage *) *pages;
    size_t bucket_count;
    pthread_mutex_t flag_lock, node_lock;
    struct Flag *flags;
    ClockNode *spare_nodes[32]; // by the logarithm of their size
} Launch;

struct Cluster {
    Context context;
    struct Slab *slabs, *slab; // memory that is used again by the next cluster
    size_t slab_used;
    WarpMemory *warp_memory;
    BlockMemory *block_memory;
    Agent *agents;
    void *matrix_space;
    tilecc_sim_error error;
    Cluster *next;
    Launch *launch;

    uint64_t index; // everything from here on is cleared for each cluster
    uint64_t random;
    Block *blocks;
    Warp *warps;
    int warp_count, live_warps;

    // Agents are numbered: the threads, then one for each warp's place in its program, then asynchronous ones.
    uint32_t thread_count, agent_count, agent_capacity;
    struct Flag *flags;
    GridClock *grid_clocks;
    Clock spare_clock;
    Clock gathering, gathered;
    uint32_t barrier_phase; // of the cluster barrier

    Range *last_range;
    struct Shadow *shadow;
    struct GridPage *last_page;
    pthread_mutex_t *locks[2];
    int lock_count;

    bool impatient;          // nothing else can move, so try_wait gives up
    bool progressed, polled; // in this round
    int idle_rounds, global_polls;
};

// Zeroed memory that lasts until the cluster ends.
void *sim_allocate(Cluster *cluster, size_t bytes);

// The cluster notes the locks that it holds, so that they can be given back after a fault.
static inline void sim_lock(Cluster *cluster, pthread_mutex_t *lock) {
    pthread_mutex_lock(cluster->locks[cluster->lock_count++] = lock);
}

static inline void sim_unlock(Cluster *cluster) {
    pthread_mutex_unlock(cluster->locks[--cluster->lock_count]);
}

// The place in the grid of a cluster's block.
void sim_find_block(const Launch *launch, uint64_t cluster, int rank, uint32_t id[3]);

static inline uint32_t *slot_of(const Warp *warp, Value value) {
    return warp->memory.slots[value.slot];
}

// One lane of a value of up to 64 bits.
static inline uint64_t lane_of(const Warp *warp, Value value, uint32_t lane) {
    const uint32_t *words = slot_of(warp, value);
    return value.bits > 32 ? words[lane] | (uint64_t)words[WARP_LANES + lane] << 32
                           : words[lane] & low_bits(value.bits);
}

static inline uint64_t address_in(const Warp *warp, Value value, uint32_t lane) {
    uint64_t address = lane_of(warp, value, lane) + (uint64_t)(int64_t)value.offset;
    return value.bits > 32 ? address : (uint32_t)address;
}

static inline uint32_t first_lane(uint32_t lanes) {
    return (uint32_t)__builtin_ctz(lanes);
}

// The lanes where a predicate is true.
uint32_t sim_true_lanes(const uint32_t *predicate);

// Runs a warp until it must wait, or for about `quantum` instructions.
void sim_run_warp(Warp *warp, int quantum);

// Says why the warp waits, for the report of a deadlock.
Step sim_block(Warp *warp, void (*explain)(const Warp *, Text *), const void *object, uint32_t value);

// Whether all the live lanes of `members` are here. If not, the instruction should return STEP_BLOCK.
bool sim_converged(Warp *warp, uint32_t lanes, uint32_t members);

// The same for an instruction that needs all 32 lanes.
bool sim_whole_warp(Warp *warp, uint32_t lanes);

// Notes a poll that found nothing new. Returns STEP_SPIN.
Step sim_poll_in_vain(Warp *warp, bool global);

// What to return after a strong read, given a hash of its addresses and values.
Step sim_poll(Warp *warp, uint64_t hash, bool global);

// For an instruction that `count` warps run together: the last to arrive calls `perform`.
Step sim_meet(Warp *warp, Warp *const *members, int count,
              void (*perform)(Warp *const *members, const Instruction *in));

typedef enum { CLUSTER_FINISHED, CLUSTER_RUNNING, CLUSTER_WAITING, CLUSTER_STUCK } ClusterState;

// Both fail through cluster->context.
void sim_start_cluster(Cluster *cluster, uint64_t index);
ClusterState sim_run_cluster(Cluster *cluster);

// Runs every cluster of a launch.
void sim_run_grid(Launch *launch, tilecc_sim_error *error);

#endif
