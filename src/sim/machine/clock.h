// Happens-before, as vector clocks.
//
// An *agent* does things in order: a thread, or a stream of asynchronous operations such as one thread's cp.async
// groups or the copies that complete on one mbarrier. Each access is stamped with its agent and a time. A warp has a
// clock, which says up to what time it knows each agent's accesses to be over. Synchronising passes clocks on, and
// waiting for an asynchronous operation advances the entry of its agent.
//
// The lanes of a warp share a clock but have an entry each, so what lane 3 wrote is unknown to lane 4, and is not
// passed on by it, until the warp synchronises.
#ifndef TILECC_SIM_MACHINE_CLOCK_H
#define TILECC_SIM_MACHINE_CLOCK_H

#include "sim/machine/grid_clock.h"

// What a clock knows of other clusters lies just before its entries, and is passed on with them.
static inline GridClock *grid_clock_of(const Knowledge *clock) {
    return (GridClock *)clock - 1;
}

Clock sim_new_clock(Cluster *cluster);
uint32_t sim_new_agent(const Warp *warp, AgentKind kind, bool owned);

void sim_join(Cluster *cluster, Clock into, const Knowledge *from);
void sim_clear_clock(Cluster *cluster, Clock clock);

// Adds to `into` all that these lanes know and have done.
void sim_publish(Warp *warp, uint32_t lanes, Clock into);

// The same if `order` releases. A relaxed operation passes on only what an earlier fence covered.
void sim_publish_as(Warp *warp, uint32_t lanes, unsigned order, Clock into);

// The lanes learn of each other's accesses.
void sim_sync_lanes(Warp *warp, uint32_t lanes);

// Lets later relaxed arrivals at mbarriers and cluster barriers pass on what the lanes know. For flags see flag.h.
void sim_fence(Warp *warp, uint32_t lanes);
void sim_proxy_fence(Warp *warp, uint32_t lanes, bool covers_global);

// The agent that tracks how far a warp has got, apart from what it has made visible.
static inline uint32_t progress_agent(const Warp *warp) {
    return warp->cluster->thread_count + (uint32_t)warp->id;
}

static inline void learn(Clock clock, uint32_t agent, uint32_t time) {
    if (clock[agent].seen < time) clock[agent].seen = time;
}

// Closes the group that holds the operations up to `time`.
void sim_commit_group(Groups *groups, uint32_t time);

// The time up to which operations are over once at most `pending` groups are not.
uint32_t sim_finished_time(const Groups *groups, int pending);

#endif
