// A channel from the producer to the consumers: the rings, barriers and counters of the loads that share a segment.
#ifndef TILECC_PLAN_SCHEDULE_CHANNEL_H
#define TILECC_PLAN_SCHEDULE_CHANNEL_H

#include "plan/schedule/schedule.h"

// One side's place in the ring: mutable counters, and their values for the fill at hand.
typedef struct {
    Buffer *stage_counter, *phase_counter;
    Expr *stage, *phase;
} Cursor;

typedef struct {
    Planner *planner;
    Position at;
    Loads loads;
    Buffers targets, rings;
    int stages;
    int blocks;           // that must all be done with a stage before it is filled again
    Buffer *full, *empty; // `empty` is NULL if it is filled only once
    Cursor producer, consumer;
    bool read_by_lanes;   // something other than wgmma, whose waits hold the whole warp, uses a stage
    Block taking, giving; // the consumers' statements
} Channel;

typedef Vec(Channel *) Channels;

// `persists` says that a block takes one tile after another. The producer's counters start in `producer_opening`.
Channel *new_channel(Planner *planner, Loads loads, bool persists, Block *producer_opening);

// The producer waits for a free stage, then issues each load into it.
void channel_acquire(Channel *channel, Block *out);
void channel_issue(const Channel *channel, Stmt *load, Block *out);

// The consumers take the next stage where the loads stood, wait for it before its first use, and use it in the segment.
void channel_receive(Channel *channel, Block block, Block *at_load, Block *before_use);

// They give it back after its last use, or a trip later if that is a wgmma that can stay in flight.
void channel_release(Channel *channel, Block block, Block *after_use, Block *after_parent);

// ptxas lets a wgmma stay in flight only if no branch keeps some warpgroups out of it.
bool is_wgmma_of_all(const Stmt *stmt);

// Rotates the consumers' loops that have two products. Each consumer has that many registers. (overlap.c)
void overlap_products(Planner *planner, Block *block, Channels channels, int registers);

#endif
