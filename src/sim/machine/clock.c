// The ways in which knowledge passes between agents.
#include "sim/machine/clock.h"

#include "sim/machine/report.h"

Clock sim_new_clock(Cluster *cluster) {
    GridClock *grid_clock = sim_allocate(cluster, sizeof(GridClock) + sizeof(Knowledge) * cluster->agent_capacity);
    sim_hold_grid_clock(cluster, grid_clock);
    return (Clock)(grid_clock + 1);
}

uint32_t sim_new_agent(const Warp *warp, AgentKind kind, bool owned) {
    Cluster *cluster = warp->cluster;
    if (cluster->agent_count == cluster->agent_capacity)
        sim_fault(warp, NO_LANE, TILECC_SIM_UNSUPPORTED, "the kernel has more mbarriers than the simulator can follow");
    cluster->agents[cluster->agent_count] = (Agent){.kind = kind, .owner = owned ? warp : NULL, .home = warp->block};
    return cluster->agent_count++;
}

WIDELY_VECTORIZED static void join_range(Knowledge *restrict into, const Knowledge *restrict from, uint32_t count) {
    for (size_t i = 0; i < count; i++) {
        into[i].seen = into[i].seen > from[i].seen ? into[i].seen : from[i].seen;
        into[i].fenced = into[i].fenced > from[i].fenced ? into[i].fenced : from[i].fenced;
    }
}

void sim_join(Cluster *cluster, Clock into, const Knowledge *from) {
    if (!from || from == into) return;
    join_range(into, from, cluster->agent_count);
    sim_join_grid_clock(cluster, grid_clock_of(into), grid_clock_of(from));
}

void sim_clear_clock(Cluster *cluster, Clock clock) {
    sim_clear_grid_clock(cluster, grid_clock_of(clock));
    memset(clock, 0, sizeof(Knowledge) * cluster->agent_count);
}

static void stamp_lanes(Warp *warp, uint32_t lanes, Clock into) {
    Knowledge *own = into + warp->first_agent;
    uint32_t now = warp->now++;
    if (lanes == ALL_LANES)
        for (int lane = 0; lane < WARP_LANES; lane++) own[lane].seen = now;
    else
        EACH_LANE (lane, lanes) own[lane].seen = now;
    into[progress_agent(warp)].seen = now;
}

void sim_publish(Warp *warp, uint32_t lanes, Clock into) {
    sim_join(warp->cluster, into, warp->clock);
    stamp_lanes(warp, lanes, into);
}

void sim_publish_as(Warp *warp, uint32_t lanes, unsigned order, Clock into) {
    Cluster *cluster = warp->cluster;
    if (order & ORDER_RELEASE || !cluster->launch->strict) {
        sim_publish(warp, lanes, into);
        return;
    }
    sim_join(cluster, into, warp->released);
    join_range(into + cluster->thread_count, warp->clock + cluster->thread_count, (uint32_t)cluster->warp_count);
    grid_clock_of(into)->after_earlier_kernels |= grid_clock_of(warp->clock)->after_earlier_kernels;
    stamp_lanes(warp, 0, into);
}

void sim_sync_lanes(Warp *warp, uint32_t lanes) {
    stamp_lanes(warp, lanes, warp->clock);
}

void sim_fence(Warp *warp, uint32_t lanes) {
    if (!warp->released) warp->released = sim_new_clock(warp->cluster);
    sim_publish(warp, lanes, warp->released);
}

void sim_proxy_fence(Warp *warp, uint32_t lanes, bool covers_global) {
    Clock clock = warp->clock;
    for (size_t i = 0, count = warp->cluster->agent_count; i < count; i++)
        clock[i].fenced = clock[i].fenced > clock[i].seen ? clock[i].fenced : clock[i].seen;
    EACH_LANE (lane, lanes) clock[warp->first_agent + lane].fenced = warp->now;
    if (covers_global) sim_fence_grid_clock(warp->cluster, grid_clock_of(clock));
    warp->now++;
}

void sim_commit_group(Groups *groups, uint32_t time) {
    groups->time = time;
    groups->ends[groups->count++ % GROUP_HISTORY] = time;
}

uint32_t sim_finished_time(const Groups *groups, int pending) {
    return groups->count > (uint32_t)pending ? groups->ends[(groups->count - 1 - (uint32_t)pending) % GROUP_HISTORY]
                                             : 0;
}
