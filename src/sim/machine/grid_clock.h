// What is known of other clusters: a vector clock over the whole grid, which is sparse and shared.
//
// It is a trie by cluster index. A leaf is a cluster's own clock as some release saw it, in runs of equal entries.
// Nodes never change and are counted, so passing a clock on copies a pointer, and joining two visits only the nodes
// in which they differ. When each of n blocks adds itself to a counter, the counter's clock gains a leaf and the path
// to it each time, and the block that acquires the counter holds all n leaves by one pointer.
#ifndef TILECC_SIM_MACHINE_GRID_CLOCK_H
#define TILECC_SIM_MACHINE_GRID_CLOCK_H

#include "sim/machine/machine.h"

void sim_join_grid_clock(Cluster *cluster, GridClock *into, const GridClock *from);
void sim_clear_grid_clock(Cluster *cluster, GridClock *clock);

// Has the clock cleared when the cluster ends.
void sim_hold_grid_clock(Cluster *cluster, GridClock *clock);
void sim_drop_grid_clocks(Cluster *cluster);

// A proxy fence now follows all that has been seen.
void sim_fence_grid_clock(Cluster *cluster, GridClock *clock);

// These two go between a cluster's own entries and its leaf.
void sim_add_own_entries(Cluster *cluster, GridClock *into, const Knowledge *entries);
void sim_learn_own_entries(const Cluster *cluster, Knowledge *entries, const GridClock *from);

Knowledge sim_knowledge_of(const Launch *launch, const GridClock *clock, uint64_t cluster, uint32_t agent);

// Whether anything at all is known of a cluster.
bool sim_has_heard_from(const Launch *launch, const GridClock *clock, uint64_t cluster);

#endif
